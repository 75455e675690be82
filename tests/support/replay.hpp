#pragma once

#include "rig.hpp"

namespace test {

/// Where the driver has command buffers, a test that calls `choose_backend` runs with those and with the emulation.
struct ReplayRig : Rig {
  clviz::CommandBufferOptions options;
  cl::Buffer b = make_buffer();

  ReplayRig() { options.wrappers_only = clviz::interception() == clviz::Interception::none; }

  void choose_backend() {
    const bool is_native =
        GENERATE(false, true) && has(device.getInfo<CL_DEVICE_EXTENSIONS>(), "cl_khr_command_buffer");
    options.backend = is_native ? clviz::Backend::native : clviz::Backend::emulated;
    UNSCOPED_INFO((is_native ? "native" : "emulated"));
  }

  clviz::CommandBuffer make_commands(const cl::CommandQueue& queue) const {
    clviz::CommandBuffer commands(queue, options);
    INFO(clviz::last_error());
    REQUIRE(commands);
    return commands;
  }

  /// Records a kernel over all elements and returns its sync point.
  static cl_uint record(clviz::CommandBuffer& commands, const cl::Kernel& kernel,
                        const std::vector<cl_uint>& after = {}) {
    cl_uint point = 0;
    const cl_int error =
        commands.commandNDRangeKernel({}, kernel, cl::NullRange, elements, cl::NullRange, &after, &point);
    INFO(clviz::last_error());
    REQUIRE(error == CL_SUCCESS);
    return point;
  }

  /// A finalized buffer that adds one to `b`.
  clviz::CommandBuffer make_increment(const cl::CommandQueue& queue) const {
    clviz::CommandBuffer commands = make_commands(queue);
    record(commands, make_kernel("add", b, 1));
    REQUIRE(commands.finalizeCommandBuffer() == CL_SUCCESS);
    REQUIRE(commands.is_native() == (options.backend == clviz::Backend::native));
    return commands;
  }

  /// Replays, waits, and reads `b`.
  Ints result(const clviz::Queue& queue, const clviz::CommandBuffer& commands) const {
    const cl_int error = queue.enqueueCommandBuffer(commands);
    INFO(clviz::last_error());
    REQUIRE(error == CL_SUCCESS);
    queue.finish();
    return read(b);
  }
};

}  // namespace test
