// A device with a few kernels, and short ways to say what a snapshot holds.
#pragma once

#include <algorithm>
#include <clviz.hpp>
#include <set>
#include <sstream>
#include <string>
#include <vector>

#include "../../examples/common/device.hpp"
#include "catch.hpp"

namespace test {

inline constexpr std::size_t elements = 16;
inline constexpr std::size_t bytes = elements * sizeof(cl_int);
inline constexpr cl_command_queue_properties out_of_order = CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE;

inline constexpr const char* source = R"(
kernel void nop() {}
kernel void add(global int* b, int k) { b[get_global_id(0)] += k; }
kernel void times(global int* b, int k) { b[get_global_id(0)] *= k; }
kernel void copy(global const int* from, global int* to) { to[get_global_id(0)] = from[get_global_id(0)]; }
kernel void mixed(global int* b, global const int* maybe, local int* scratch, int4 v, float f, long l) {
  scratch[0] = v.w + (int)f + (int)l;
  b[get_global_id(0)] += scratch[0] + (maybe ? maybe[0] : 0);
})";

/// Made once and never released: some drivers are gone by the time static objects are destroyed.
struct Device {
  cl::Device device = example::choose_device();
  cl::Context context{device};
  cl::Program program = example::build(context, source);

  static const Device& get() {
    static const auto* const only = new Device;
    return *only;
  }
};

using Events = std::vector<cl::Event>;
using Names = std::vector<std::string>;
using Ints = std::vector<cl_int>;

/// Every test starts from one of these.
struct Rig {
  cl::Device device = Device::get().device;
  cl::Context context = Device::get().context;
  cl::Program program = Device::get().program;
  clviz::Graph graph;
  clviz::Kernel nop{program, "nop"};

  clviz::Queue make_queue(cl_command_queue_properties properties = 0) const {
    clviz::Queue queue(graph, context, device, properties);
    // Intel's CPU runtime can deadlock when a released out-of-order queue is destroyed by its own last command.
    static auto* const kept = new std::vector<cl::CommandQueue>;
    if (properties == out_of_order && device.getInfo<CL_DEVICE_VENDOR>().rfind("Intel(R)", 0) == 0)
      kept->push_back(queue);
    return queue;
  }

  cl::Buffer make_buffer(std::size_t count = elements) const {
    Ints zeros(count);
    return {context, CL_MEM_READ_WRITE | CL_MEM_COPY_HOST_PTR, count * sizeof(cl_int), zeros.data()};
  }

  template <class... Arguments>
  clviz::Kernel make_kernel(const char* name, const Arguments&... arguments) const {
    clviz::Kernel kernel(program, name);
    if constexpr (sizeof...(Arguments) != 0) example::set_arguments(kernel, arguments...);
    return kernel;
  }

  template <class Queue>
  static clviz::Event run(const Queue& queue, const cl::Kernel& kernel, const Events& after = {}) {
    clviz::Event event;
    REQUIRE(queue.enqueueNDRangeKernel(kernel, cl::NullRange, elements, cl::NullRange, &after, &event) == CL_SUCCESS);
    return event;
  }

  /// Enqueues a kernel that does nothing.
  template <class Queue>
  clviz::Event step(const Queue& queue, const Events& after = {}) const {
    return run(queue, nop, after);
  }

  /// Reads a buffer without leaving a trace in the graph.
  Ints read(const cl::Buffer& buffer) const {
    Ints values(buffer.getInfo<CL_MEM_SIZE>() / sizeof(cl_int));
    const cl::CommandQueue plain(context, device);
    REQUIRE(plain.enqueueReadBuffer(buffer, CL_TRUE, 0, values.size() * sizeof(cl_int), values.data()) == CL_SUCCESS);
    return values;
  }

  Names names() const { return names(graph.snapshot()); }
  static Names names(const clviz::Snapshot& snapshot) {
    Names all;
    for (const clviz::Node& node : snapshot.nodes()) all.push_back(node.name());
    return all;
  }

  /// Such as "0q1 1e2": the ends of each edge, with q, e, b or h between them for its kind.
  std::string edges() const { return edges(graph.snapshot()); }
  static std::string edges(const clviz::Snapshot& snapshot) {
    std::string text;
    for (const clviz::Edge& edge : snapshot.edges()) {
      text += (text.empty() ? "" : " ") + std::to_string(edge.from) + "qebh"[static_cast<int>(edge.kind)] +
              std::to_string(edge.to);
    }
    return text;
  }

  std::string dot(const clviz::DotOptions& options = {}) const {
    std::ostringstream out;
    REQUIRE(graph.print_dot(out, options) == CL_SUCCESS);
    return out.str();
  }
};

inline Ints all(cl_int value) { return Ints(elements, value); }  // NOLINT(modernize-return-braced-init-list)

inline bool has(const std::string& text, const std::string& part) { return text.find(part) != std::string::npos; }

inline std::size_t count(const std::string& text, const std::string& part) {
  std::size_t found = 0;
  for (std::size_t at = text.find(part); at != std::string::npos; at = text.find(part, at + 1)) ++found;
  return found;
}

inline clviz::DotOptions unfolded(bool reduce = true) {
  clviz::DotOptions options;
  options.fold = false;
  options.reduce = reduce;
  return options;
}

inline clviz::DotOptions verbose() {
  clviz::DotOptions options = unfolded();
  options.verbose = true;
  return options;
}

}  // namespace test
