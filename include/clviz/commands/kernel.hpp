// Commands that run code.
#pragma once

#include "clviz/commands/call.hpp"
#include "clviz/commands/description.hpp"
#include "clviz/driver/driver.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail {

struct NDRange {
  static constexpr Op op = Op::nd_range;
  cl_kernel kernel;
  cl_uint dimensions;
  const size_t* offset;
  const size_t* global;
  const size_t* local;

  template <class To>
  CLVIZ_ALWAYS_INLINE cl_int enqueue(const To& call) const {
    return call.to(driver().clEnqueueNDRangeKernel, kernel, dimensions, offset, global, local);
  }
  template <class Out>
  CLVIZ_ALWAYS_INLINE void describe(Out& out) const {
    out.range(FieldKind::global, global, dimensions);
    out.range(FieldKind::local, local, dimensions);
    out.range(FieldKind::offset, offset, dimensions);
  }
  template <class Visit>
  void operands(Visit& visit) {
    visit.sizes(offset, dimensions);
    visit.sizes(global, dimensions);
    visit.sizes(local, dimensions);
  }
};

struct Task {
  static constexpr Op op = Op::task;
  cl_kernel kernel;

  cl_int enqueue(const Call& call) const { return call.to(driver().clEnqueueTask, kernel); }
  void describe(Description& /*out*/) const {}
};

struct NativeKernel {
  static constexpr Op op = Op::native_kernel;
  void(CL_CALLBACK* function)(void*);
  void* arguments;
  size_t arguments_size;
  cl_uint count;
  const cl_mem* objects;
  const void** locations;

  cl_int enqueue(const Call& call) const {
    return call.to(driver().clEnqueueNativeKernel, function, arguments, arguments_size, count, objects, locations);
  }
  void describe(Description& out) const {
    for (cl_mem object : Span<const cl_mem>{objects, count}) out.object(object, Access::read_write);
  }
};

}  // namespace detail
CLVIZ_END_NAMESPACE
