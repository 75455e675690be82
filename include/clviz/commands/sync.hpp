// Commands that only order others.
#pragma once

#include "clviz/commands/call.hpp"
#include "clviz/commands/description.hpp"
#include "clviz/driver/driver.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail {

template <Op Which>
struct Sync {
  static constexpr Op op = Which;

  cl_int enqueue(const Call& call) const {
    switch (op) {
      case Op::marker: return call.to(driver().clEnqueueMarkerWithWaitList);
      case Op::barrier: return call.to(driver().clEnqueueBarrierWithWaitList);
      case Op::marker_1_1: return driver().clEnqueueMarker(call.queue, call.event);
      case Op::barrier_1_1: return driver().clEnqueueBarrier(call.queue);
      default: return driver().clEnqueueWaitForEvents(call.queue, call.wait_count, call.wait_list);
    }
  }
  void describe(Description& /*out*/) const {}
  template <class Visit>
  void operands(Visit& /*visit*/) {}
};
using Marker = Sync<Op::marker>;
using Barrier = Sync<Op::barrier>;

}  // namespace detail
CLVIZ_END_NAMESPACE
