// Changing a buffer without recording again.
#include "support/replay.hpp"

namespace test {
namespace {

TEST_CASE_METHOD(ReplayRig, "updates last, add up, and leave earlier replays and the kernel alone") {
  choose_backend();
  const clviz::Queue queue = make_queue();
  const clviz::Kernel add = make_kernel("add", b, 1);
  clviz::CommandBuffer commands = make_commands(queue);
  record(commands, nop);
  clviz::MutableCommand handle;
  commands.commandNDRangeKernel({}, add, cl::NullRange, elements, 2, nullptr, nullptr, &handle);
  commands.finalizeCommandBuffer();
  queue.enqueueCommandBuffer(commands);
  CHECK(commands.set_arg(handle, 1, 10) == CL_SUCCESS);
  queue.enqueueCommandBuffer(commands);
  CHECK(commands.set_ranges(1, 12, 4) == CL_SUCCESS);
  queue.enqueueCommandBuffer(commands);
  run(queue, add);
  CHECK(result(queue, commands) == Ints{12, 12, 12, 12, 12, 12, 12, 12, 12, 12, 12, 12, 32, 32, 32, 32});
  const std::string text = dot(verbose());
  CHECK(count(text, "(buf0, 1)") == 2);
  CHECK(count(text, "(buf0, 10)") == 3);
  CHECK(count(text, "offset 12") == 2);
}

TEST_CASE_METHOD(ReplayRig, "an update changes one of several equal launches") {
  choose_backend();
  const clviz::Queue queue = make_queue();
  const clviz::Kernel add = make_kernel("add", b, 1);
  clviz::CommandBuffer commands = make_commands(queue);
  while (commands.size() < 3) record(commands, add);
  commands.finalizeCommandBuffer();
  commands.set_arg(0, 1, 10);
  CHECK(result(queue, commands) == all(12));
  commands.set_arg(2, 1, 100);
  commands.set_arg(1, 1, 1000);
  CHECK(result(queue, commands) == all(1122));
}

TEST_CASE_METHOD(ReplayRig, "an update that fails changes nothing") {
  choose_backend();
  const clviz::Queue queue = make_queue();
  clviz::CommandBuffer commands = make_commands(queue);
  record(commands, make_kernel("add", b, 1));
  commands.commandCopyBuffer(b, make_buffer(), 0, 0, bytes);
  commands.finalizeCommandBuffer();
  CHECK(commands.set_arg(1, 0, 5) == clviz::detail::khr::invalid_mutable_command);
  CHECK(commands.set_arg(0, 2, 5) == CL_INVALID_ARG_INDEX);
  CHECK(commands.set_arg(0, 0, cl_char{5}) == CL_INVALID_ARG_SIZE);
  CHECK(commands.set_ranges(0, cl::NullRange, 16, 5) == CL_INVALID_WORK_GROUP_SIZE);
  CHECK(commands.set_ranges(0, cl::NullRange, {4, 4}) == CL_INVALID_OPERATION);
  CHECK(commands.rebind(b, make_buffer(4)) == CL_INVALID_VALUE);
  CHECK(commands.rebind(make_buffer(), b) == CL_INVALID_MEM_OBJECT);
  CHECK(commands.rebind(b, cl::Buffer()) == CL_INVALID_MEM_OBJECT);
  CHECK(result(queue, commands) == all(1));
}

TEST_CASE_METHOD(ReplayRig, "an argument can be supplied after recording") {
  choose_backend();
  options.deferred_arguments = true;
  const clviz::Queue queue = make_queue();
  clviz::CommandBuffer commands = make_commands(queue);
  record(commands, make_kernel("add", b));
  commands.finalizeCommandBuffer();
  CHECK(commands.getInfo<clviz::detail::khr::state>() == 2);
  CHECK(queue.enqueueCommandBuffer(commands) == CL_INVALID_OPERATION);
  commands.set_arg(0, 1, 7);
  CHECK(result(queue, commands) == all(7));
}

TEST_CASE_METHOD(ReplayRig, "rebind replaces a buffer throughout, swaps two, and lets go of the old one") {
  choose_backend();
  const clviz::Queue queue = make_queue();
  const cl::Buffer first = make_buffer(), second = make_buffer();
  clviz::CommandBuffer commands = make_commands(queue);
  commands.commandCopyBuffer(first, second, 0, 0, bytes);
  clviz::Kernel add = make_kernel("add", second, 3);
  record(commands, add);
  add.setArg(0, first);  // Some drivers count an argument as a reference.
  commands.finalizeCommandBuffer();
  REQUIRE(commands.rebind(second, b) == CL_SUCCESS);
  CHECK(second.getInfo<CL_MEM_REFERENCE_COUNT>() == 1);
  CHECK(result(queue, commands) == all(3));
  REQUIRE(commands.rebind({{first, b}, {b, first}}) == CL_SUCCESS);
  CHECK(result(queue, commands) == all(3));
  CHECK(read(first) == all(6));
  CHECK(read(second) == all(0));
}

TEST_CASE_METHOD(ReplayRig, "rebind does not leave a sub-buffer behind") {
  clviz::CommandBuffer commands = make_commands(make_queue());
  const cl_buffer_region region{0, bytes};
  record(commands, make_kernel("add", b, 1));
  record(commands, make_kernel("add", b.createSubBuffer(0, CL_BUFFER_CREATE_TYPE_REGION, &region), 1));
  CHECK(commands.rebind(b, make_buffer()) == CL_INVALID_MEM_OBJECT);
  CHECK(has(clviz::last_error(), "sub-buffer"));
}

}  // namespace
}  // namespace test
