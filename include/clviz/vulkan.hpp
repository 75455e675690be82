// The way from OpenCL to Vulkan. To run a buffer there, include <clviz/vulkan/replay.hpp> as well.
#pragma once

#include "clviz/command_buffer.hpp"
#include "clviz/vulkan/guide.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace vulkan {

inline Plan make_plan(const Snapshot& snapshot) { return Plan(snapshot); }
inline Plan make_plan(const CommandBuffer& buffer) { return Plan(buffer.snapshot()); }

/// The plan as a porting guide, with each list cut to `max_rows`. `destination` is a path or a stream.
template <class Destination>
cl_int print_guide(const Plan& plan, Destination&& destination, std::size_t max_rows = 40) {
  return detail::raise(detail::print_to(destination, "clviz::vulkan::print_guide", [&](detail::Sink& out) {
    detail::porting::GuideWriter(plan, out, max_rows).print_text();
  }));
}

template <class Destination>
cl_int print_dot(const Plan& plan, Destination&& destination) {
  return detail::raise(detail::print_to(destination, "clviz::vulkan::print_dot", [&](detail::Sink& out) {
    detail::porting::GuideWriter(plan, out, 0).print_dot();
  }));
}

}  // namespace vulkan
CLVIZ_END_NAMESPACE
