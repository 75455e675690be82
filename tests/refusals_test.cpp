// What is refused when it is recorded.
#include <functional>
#include <random>

#include "support/replay.hpp"

namespace test {
namespace {

TEST_CASE_METHOD(ReplayRig, "bad commands get the enqueue call's code and leave the buffer as it was") {
  choose_backend();
  const clviz::Queue queue = make_queue();
  clviz::CommandBuffer commands = make_commands(queue);
  const clviz::Kernel add = make_kernel("add", b, 1);
  const auto launch = [&](const cl::Kernel& kernel, const cl::NDRange& global,
                          const cl::NDRange& local = cl::NullRange) {
    return commands.commandNDRangeKernel({}, kernel, cl::NullRange, global, local);
  };
  CHECK(launch(cl::Kernel(), 1) == CL_INVALID_KERNEL);
  CHECK(launch(make_kernel("add", b), 1) == CL_INVALID_KERNEL_ARGS);
  CHECK(launch(add, cl::NullRange) == CL_INVALID_WORK_DIMENSION);
  CHECK(launch(add, 16, 5) == CL_INVALID_WORK_GROUP_SIZE);
  CHECK(launch(add, 16, 0) == CL_INVALID_WORK_GROUP_SIZE);
  CHECK(launch(add, 1U << 20U, 1U << 20U) == CL_INVALID_WORK_GROUP_SIZE);
  CHECK(commands.commandNDRangeKernel({}, add, ~std::size_t{0}, 2) == CL_INVALID_GLOBAL_OFFSET);
  CHECK(commands.commandNDRangeKernel({1234, 1}, add, cl::NullRange, 1) == CL_INVALID_VALUE);

  const cl::Buffer other = make_buffer();
  CHECK(commands.commandCopyBuffer(b, other, 4, 0, bytes) == CL_INVALID_VALUE);
  CHECK(commands.commandCopyBuffer(b, other, ~std::size_t{0}, 0, 2) == CL_INVALID_VALUE);
  CHECK(commands.commandCopyBuffer(b, b, 0, 4, 8) == CL_MEM_COPY_OVERLAP);
  CHECK(commands.commandCopyBuffer(b, cl::Buffer(), 0, 0, 4) == CL_INVALID_MEM_OBJECT);
  CHECK(commands.commandCopyBuffer(b, cl::Buffer(cl::Context(device), CL_MEM_READ_WRITE, bytes), 0, 0, 4) ==
        CL_INVALID_CONTEXT);
  const cl_buffer_region region{0, 32};
  CHECK(commands.commandCopyBuffer(b, b.createSubBuffer(0, CL_BUFFER_CREATE_TYPE_REGION, &region), 8, 4, 8) ==
        CL_MEM_COPY_OVERLAP);
  CHECK(commands.commandCopyBufferRect(b, other, {0, 3, 0}, {0, 0, 0}, {16, 2, 1}, 16, 0, 16, 0) == CL_INVALID_VALUE);
  CHECK(commands.commandCopyBufferRect(b, other, {0, 0, 0}, {0, 0, 0}, {16, 2, 1}, 8, 0, 16, 0) == CL_INVALID_VALUE);
  CHECK(commands.commandCopyBufferRect(b, b, {0, 0, 0}, {4, 1, 0}, {8, 2, 1}, 16, 0, 16, 0) == CL_MEM_COPY_OVERLAP);
  CHECK(commands.commandFillBuffer(b, std::array<char, 3>{}, 0, 6) == CL_INVALID_VALUE);
  CHECK(commands.commandFillBuffer(b, 0, 2, 4) == CL_INVALID_VALUE);

  clviz::MutableCommand handle;
  const std::vector<cl_uint> unknown{7};
  CHECK(commands.commandFillBuffer(b, 0, 0, 4, nullptr, nullptr, &handle) == CL_INVALID_VALUE);
  CHECK(commands.commandCopyBuffer(b, other, 0, 0, 4, nullptr, nullptr, &handle) == CL_INVALID_VALUE);
  CHECK(commands.commandBarrierWithWaitList(&unknown) == clviz::detail::khr::invalid_sync_point_wait_list);
  CHECK(commands.commandBarrierWithWaitList(nullptr, nullptr, nullptr, &queue) == CL_INVALID_COMMAND_QUEUE);

  CHECK(commands.size() == 0);
  record(commands, add);
  commands.finalizeCommandBuffer();
  CHECK(result(queue, commands) == all(1));
}

TEST_CASE_METHOD(ReplayRig, "bad image commands are refused", "[images]") {
  clviz::CommandBuffer commands = make_commands(make_queue());
  const cl::Image2D ints(context, CL_MEM_READ_WRITE, {CL_RGBA, CL_SIGNED_INT32}, 4, 2);
  const cl::Image2D floats(context, CL_MEM_READ_WRITE, {CL_RGBA, CL_FLOAT}, 4, 2);
  CHECK(commands.commandCopyImage(ints, floats, {0, 0, 0}, {0, 0, 0}, {1, 1, 1}) == CL_IMAGE_FORMAT_MISMATCH);
  CHECK(commands.commandCopyImage(ints, ints, {0, 0, 0}, {1, 1, 0}, {2, 1, 1}) == CL_SUCCESS);
  CHECK(commands.commandCopyImage(ints, ints, {0, 0, 0}, {1, 0, 0}, {2, 1, 1}) == CL_MEM_COPY_OVERLAP);
  CHECK(commands.commandFillImage(ints, cl_int4{}, {0, 1, 0}, {1, 2, 1}) == CL_INVALID_VALUE);
  CHECK(commands.commandFillImage(ints, cl_int4{}, {0, 0, 1}, {1, 1, 1}) == CL_INVALID_VALUE);
  CHECK(commands.commandFillImage(cl::Image2D(b(), true), cl_int4{}, {0, 0, 0}, {1, 1, 1}) == CL_INVALID_MEM_OBJECT);
  CHECK(commands.commandCopyImageToBuffer(ints, b, {0, 0, 0}, {4, 2, 1}, 0) == CL_INVALID_VALUE);
  CHECK(commands.size() == 1);
}

TEST_CASE("boxes of bytes overlap exactly when they share one") {
  using clviz::detail::Extent;
  std::mt19937 random(GENERATE(1U, 2U));
  const auto make = [&](std::set<std::uint64_t>& members) {
    Extent box{random() % 40, 1 + random() % 4, 1 + random() % 3, 1 + random() % 3};
    box.row_pitch = box.row + random() % 5;
    box.slice_pitch = box.row_pitch * (box.rows + random() % 2);
    for (std::uint64_t at = 0; at < box.row * box.rows * box.slices; ++at) {
      members.insert(box.start + at % box.row + at / box.row % box.rows * box.row_pitch +
                     at / box.row / box.rows * box.slice_pitch);
    }
    return box;
  };
  for (int round = 0; round < 5000; ++round) {
    std::set<std::uint64_t> first, second;
    const Extent a = make(first), b = make(second);
    const bool shares = std::any_of(first.begin(), first.end(), [&](auto byte) { return second.count(byte) != 0; });
    if (a.overlaps(b) != shares) FAIL("round " << round);
  }
  CHECK_FALSE(Extent{0, 0}.overlaps({0, 4}));
}

}  // namespace
}  // namespace test
