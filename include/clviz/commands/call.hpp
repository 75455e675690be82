// A command is a struct of its operands, exactly as the C call takes them, with
//   static constexpr Op op;
//   cl_int enqueue(const Call&) const;    hands it to the driver
//   void describe(Description&) const;    says what it does; operands are known to be valid unless the command can
//   block
// One that a command buffer can hold also has
//   void operands(Visit&);                shows the objects to keep alive and the arrays to copy
// Wrappers, intercepted calls and extension entry points all build these.
#pragma once

#include "clviz/base/opencl.hpp"
#include "clviz/base/site.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail {

/// The parts of an enqueue call that all commands share.
struct Call {
  cl_command_queue queue = nullptr;
  cl_uint wait_count = 0;
  const cl_event* wait_list = nullptr;
  cl_event* event = nullptr;
  cl_bool blocking = CL_FALSE;
  Site site = {};

  /// Calls an enqueue function with the queue before its operands and the events after them.
  template <class Function, class... Operands>
  CLVIZ_ALWAYS_INLINE cl_int to(Function function, Operands... operands) const {
    return function(queue, operands..., wait_count, wait_list, event);
  }

  /// The same for a map, whose pointer goes to `mapped`.
  template <class Function, class... Operands>
  cl_int to_map(void** mapped, Function function, Operands... operands) const {
    cl_int error = CL_SUCCESS;
    *mapped = function(queue, operands..., wait_count, wait_list, event, &error);
    return error;
  }
};

}  // namespace detail
CLVIZ_END_NAMESPACE
