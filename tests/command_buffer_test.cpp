// Explicit recording and replay, on both back ends.
#include <future>

#include "support/mock.hpp"
#include "support/replay.hpp"

namespace test {
namespace {

namespace khr = clviz::detail::khr;

TEST_CASE_METHOD(ReplayRig, "arguments are fixed when recorded, and nothing runs until the replay") {
  choose_backend();
  const clviz::Queue queue = make_queue();
  clviz::CommandBuffer commands = make_commands(queue);
  clviz::Kernel add = make_kernel("add", b, 1);
  record(commands, add);
  add.setArg(1, 10);
  record(commands, add);
  add.setArg(1, 100);
  commands.finalizeCommandBuffer();
  queue.finish();
  CHECK(read(b) == all(0));
  CHECK(result(queue, commands) == all(11));
  run(queue, add);
  queue.flush();
  CHECK(result(queue, commands) == all(122));
}

TEST_CASE_METHOD(ReplayRig,
                 "a buffer keeps every kind of argument and operand alive, and may be released while it runs") {
  choose_backend();
  const clviz::Queue queue = make_queue();
  clviz::CommandBuffer commands = make_commands(queue);
  {
    const cl::Buffer temporary = make_buffer(), other = make_buffer();
    CHECK(commands.commandFillBuffer(temporary, 5, 0, bytes) == CL_SUCCESS);
    record(commands, make_kernel("copy", temporary, other));
    record(commands, make_kernel("mixed", b, other, cl::Local(64), cl_int4{{0, 0, 0, 1}}, 2.0F, cl_long{3}));
    record(commands, make_kernel("mixed", b, cl::Buffer(), cl::Local(64), cl_int4{{0, 0, 0, 1}}, 0.0F, cl_long{0}));
  }
  const std::vector<cl::Buffer> reusing{make_buffer(), make_buffer()};
  commands.finalizeCommandBuffer();
  CHECK(queue.enqueueCommandBuffer(commands) == CL_SUCCESS);
  commands = {};
  step(queue).wait();
  CHECK(read(b) == all(12));
  CHECK(read(reusing[0]) == all(0));
}

TEST_CASE_METHOD(ReplayRig, "copies and fills replay") {
  choose_backend();
  const clviz::Queue queue = make_queue();
  const cl::Buffer a = make_buffer();
  clviz::CommandBuffer commands = make_commands(queue);
  commands.commandFillBuffer(a, cl_int2{{1, 2}}, 0, 32);
  commands.commandBarrierWithWaitList();
  commands.commandCopyBuffer(a, b, 4, 0, 8);
  commands.commandCopyBufferRect(a, b, {0, 0, 0}, {4, 2, 0}, {4, 2, 1}, 4, 0, 16, 0);
  commands.finalizeCommandBuffer();
  CHECK(commands.size() == 4);
  CHECK(result(queue, commands) == Ints{2, 1, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 2, 0, 0});
}

TEST_CASE_METHOD(ReplayRig, "image commands replay", "[images]") {
  choose_backend();
  const clviz::Queue queue = make_queue();
  const cl::ImageFormat format(CL_RGBA, CL_SIGNED_INT32);
  const cl::Image2D first(context, CL_MEM_READ_WRITE, format, 2, 2), second(context, CL_MEM_READ_WRITE, format, 2, 2);
  clviz::CommandBuffer commands = make_commands(queue);
  commands.commandFillImage(first, cl_int4{{1, 2, 3, 4}}, {0, 0, 0}, {2, 2, 1});
  commands.commandCopyBufferToImage(make_buffer(), second, 0, {0, 0, 0}, {2, 2, 1});
  commands.commandCopyImage(first, second, {0, 0, 0}, {1, 0, 0}, {1, 1, 1});
  commands.commandCopyImageToBuffer(second, b, {0, 0, 0}, {2, 1, 1}, 16);
  REQUIRE(commands.finalizeCommandBuffer() == CL_SUCCESS);
  CHECK(result(queue, commands) == Ints{0, 0, 0, 0, 0, 0, 0, 0, 1, 2, 3, 4, 0, 0, 0, 0});
}

TEST_CASE_METHOD(ReplayRig, "SVM commands replay, or the native back end refuses them at once", "[svm]") {
  choose_backend();
  const clviz::Queue queue = make_queue();
  auto* shared = static_cast<cl_int*>(clSVMAlloc(context(), CL_MEM_READ_WRITE, 2 * bytes, 0));
  clviz::CommandBuffer commands = make_commands(queue);
  if (commands.command_svm_fill(shared, 3, bytes) != CL_SUCCESS) {
    CHECK(commands.is_native());
    CHECK(has(clviz::last_error(), "Backend::automatic"));
  } else {
    commands.command_svm_copy(shared + elements, shared, bytes);
    record(commands, make_kernel("copy", shared + elements, b));
    commands.finalizeCommandBuffer();
    CHECK(result(queue, commands) == all(3));
  }
  clSVMFree(context(), shared);
}

TEST_CASE_METHOD(ReplayRig, "a kernel with a required group size needs no local size") {
  choose_backend();
  const clviz::Queue queue = make_queue();
  clviz::Kernel kernel(example::build(context, R"(
    __attribute__((reqd_work_group_size(4, 1, 1)))
    kernel void k(global int* b) { b[get_global_id(0)] = get_local_size(0); })"),
                       "k");
  kernel.setArg(0, b);
  clviz::CommandBuffer commands = make_commands(queue);
  CHECK(commands.commandNDRangeKernel({}, kernel, cl::NullRange, elements, 8) == CL_INVALID_WORK_GROUP_SIZE);
  record(commands, kernel);
  commands.finalizeCommandBuffer();
  CHECK(result(queue, commands) == all(4));
}

TEST_CASE_METHOD(ReplayRig, "replays can follow each other without a wait, or with one each time", "[many-commands]") {
  choose_backend();
  const clviz::Queue queue = make_queue();
  const clviz::CommandBuffer commands = make_increment(queue);
  int failures = 0;
  for (int round = 0; round < 1000; ++round) failures += queue.enqueueCommandBuffer(commands) != CL_SUCCESS ? 1 : 0;
  for (int round = 0; round < 10000; ++round) {
    clviz::Event event;
    failures +=
        queue.enqueueCommandBuffer(commands, nullptr, &event) != CL_SUCCESS || event.wait() != CL_SUCCESS ? 1 : 0;
  }
  CHECK(failures == 0);
  CHECK(read(b) == all(11000));
}

TEST_CASE_METHOD(ReplayRig, "the recorded order holds on either kind of queue", "[out-of-order]") {
  choose_backend();
  const bool recorded_in_order = GENERATE(true, false);
  const clviz::Queue origin = make_queue(recorded_in_order ? 0 : out_of_order);
  const clviz::Queue queue = GENERATE(true, false) ? origin : make_queue(recorded_in_order ? out_of_order : 0);
  clviz::CommandBuffer commands = make_commands(origin);
  cl_uint filled = 0;
  commands.commandFillBuffer(b, 1, 0, bytes, nullptr, &filled);
  record(commands, make_kernel("times", b, 3),
         recorded_in_order ? std::vector<cl_uint>() : std::vector<cl_uint>{filled});
  if (!recorded_in_order) commands.commandBarrierWithWaitList();
  record(commands, make_kernel("add", b, 2));
  commands.finalizeCommandBuffer();
  for (int round = 0; round < 100; ++round) REQUIRE(result(queue, commands) == all(5));
}

TEST_CASE_METHOD(ReplayRig, "a replay waits for its list and for nothing else", "[out-of-order][gates]") {
  choose_backend();
  const clviz::Queue queue = make_queue(out_of_order);
  clviz::CommandBuffer commands = make_commands(queue);
  const bool is_empty = GENERATE(false, true);
  const cl::Buffer other = make_buffer();
  if (!is_empty) {
    record(commands, make_kernel("add", b, 1));
    record(commands, make_kernel("add", other, 1));
  }
  commands.finalizeCommandBuffer();
  cl::UserEvent gate(context);
  const Events after{gate};
  clviz::Event held, free;
  queue.enqueueCommandBuffer(commands, &after, &held);
  queue.flush();
  std::this_thread::sleep_for(std::chrono::milliseconds(30));
  CHECK(held.getInfo<CL_EVENT_COMMAND_EXECUTION_STATUS>() > CL_COMPLETE);
  gate.setStatus(CL_COMPLETE);
  CHECK(held.wait() == CL_SUCCESS);
  CHECK(read(other) == all(is_empty ? 0 : 1));

  // Some drivers run an out-of-order queue in order, so direct commands say what to expect.
  const auto overtakes = [&](auto enqueue) {
    cl::UserEvent unrelated(context);
    step(queue, {unrelated});
    enqueue();
    queue.flush();
    auto waiter = std::async(std::launch::async, [&] { return free.wait(); });
    const bool is_done = waiter.wait_for(std::chrono::seconds(1)) == std::future_status::ready;
    unrelated.setStatus(CL_COMPLETE);
    queue.finish();
    return is_done;
  };
  if (overtakes([&] { free = step(queue); }))
    CHECK(overtakes([&] { queue.enqueueCommandBuffer(commands, nullptr, &free); }));
}

TEST_CASE_METHOD(ReplayRig, "a replay's event has its own type and spans its commands", "[profiling]") {
  choose_backend();
  const clviz::Queue origin = make_queue(), queue = make_queue(CL_QUEUE_PROFILING_ENABLE);
  clviz::Kernel slow(example::build(context, R"(
    kernel void k(global uint* b) { for (int i = 0; i < 200000; ++i) b[0] = b[0] * b[1] + i; })"),
                     "k");
  slow.setArg(0, b);
  const auto duration = [](const clviz::Event& event) {
    event.wait();
    CHECK(event.getProfilingInfo<CL_PROFILING_COMMAND_QUEUED>() <=
          event.getProfilingInfo<CL_PROFILING_COMMAND_SUBMIT>());
    CHECK(event.getProfilingInfo<CL_PROFILING_COMMAND_SUBMIT>() <=
          event.getProfilingInfo<CL_PROFILING_COMMAND_START>());
    return event.getProfilingInfo<CL_PROFILING_COMMAND_END>() - event.getProfilingInfo<CL_PROFILING_COMMAND_START>();
  };
  clviz::CommandBuffer commands = make_commands(GENERATE(true, false) ? origin : queue);
  for (int copy = 0; copy < 8; ++copy) commands.commandNDRangeKernel({}, slow, cl::NullRange, 1);
  record(commands, nop);
  commands.finalizeCommandBuffer();
  clviz::Event event;
  cl_ulong one = ~cl_ulong{0};
  for (int round = 0; round < 5; ++round) {
    queue.enqueueNDRangeKernel(slow, cl::NullRange, 1, cl::NullRange, nullptr, &event);
    one = std::min(one, duration(event));
  }
  queue.enqueueCommandBuffer(commands, nullptr, &event);
  CHECK(duration(event) > one);
  CHECK(event.getInfo<CL_EVENT_COMMAND_TYPE>() == 0x12A8);
  CHECK(event.getInfo<CL_EVENT_COMMAND_QUEUE>()() == queue());

  // Its address does not pass that on.
  for (int round = 0; round < 20; ++round) {
    origin.enqueueCommandBuffer(make_increment(origin), nullptr, &event);
    event.wait();
    event = step(origin);
    REQUIRE(event.getInfo<CL_EVENT_COMMAND_TYPE>() == CL_COMMAND_NDRANGE_KERNEL);
  }
  origin.finish();
}

TEST_CASE_METHOD(ReplayRig, "a buffer answers queries and keeps to its states") {
  const clviz::Queue queue = make_queue();
  clviz::CommandBuffer commands({queue});
  CHECK(commands.getInfo<khr::state>() == 0);
  CHECK(commands.getInfo<khr::queues>().at(0)() == queue());
  CHECK(commands.getInfo<khr::context>()() == context());
  CHECK(commands.getInfo<khr::reference_count>() == 1);
  CHECK(commands.enqueueCommandBuffer() == CL_INVALID_OPERATION);
  CHECK(commands.finalizeCommandBuffer() == CL_SUCCESS);
  CHECK(commands.getInfo<khr::state>() == 1);
  CHECK(commands.finalizeCommandBuffer() == CL_INVALID_OPERATION);
  CHECK(commands.commandBarrierWithWaitList() == CL_INVALID_OPERATION);
  CHECK(commands.enqueueCommandBuffer() == CL_SUCCESS);
  CHECK(commands.enqueueCommandBuffer({queue, queue}) == CL_INVALID_VALUE);
  CHECK(commands.enqueueCommandBuffer({cl::CommandQueue(cl::Context(device))}) == CL_INVALID_CONTEXT);
  CHECK(commands.backend_reason().size() > 20);
  CHECK(clviz::CommandBuffer().finalizeCommandBuffer() == khr::invalid_command_buffer);
  CHECK(names() == Names{"clEnqueueCommandBufferKHR"});
}

TEST_CASE_METHOD(ReplayRig, "a buffer prints before it runs, and each replay is a cluster", "[out-of-order]") {
  choose_backend();
  const clviz::Queue queue = make_queue(), origin = make_queue(out_of_order);
  const clviz::Scope outer("outer");
  clviz::CommandBuffer commands = make_commands(origin);
  const cl_uint first = record(commands, make_kernel("add", b, 1));
  {
    const clviz::Scope inner("inner");
    record(commands, make_kernel("times", b, 2), {first});
  }
  record(commands, nop);
  commands.finalizeCommandBuffer();
  std::ostringstream out;
  commands.print_dot(out);
  CHECK(count(out.str(), "[label=") == 3);
  CHECK(names(commands.snapshot()) == Names{"add", "times", "nop"});
  CHECK(edges(commands.snapshot()) == "0e1");
  CHECK(names().empty());

  step(queue);
  clviz::Event event;
  queue.enqueueCommandBuffer(commands, nullptr, &event);
  queue.flush();
  step(origin, {event}).wait();
  CHECK(names() == Names{"nop", "add", "times", "nop", "nop"});
  CHECK(edges() == "0q1 1e2 0q3 2e4 3e4");
  CHECK(graph.snapshot().nodes()[2].scopes() == Names{"outer", "inner"});
  CHECK(count(dot(), "label=\"command buffer\"") == 1);
}

TEST_CASE_METHOD(MockRig, "an emulated replay makes only the calls and events that it needs", "[mock]") {
  static int calls = 0, events = 0;
  const clviz::Queue in_order = make_queue(), unordered = make_queue(out_of_order);
  clviz::CommandBuffer commands(unordered);
  const cl_uint top = ReplayRig::record(commands, make_kernel("add", make_buffer(), 1));
  const cl_uint left = ReplayRig::record(commands, nop, {top});
  ReplayRig::record(commands, nop, {top});
  commands.commandBarrierWithWaitList();
  ReplayRig::record(commands, nop, {top, left});
  commands.finalizeCommandBuffer();
  control.on_enqueue = [](cl_command_queue, cl_kernel, bool wants_event) {
    ++calls;
    events += wants_event ? 1 : 0;
  };
  const long alive = control.events;
  const auto cost = [&](const clviz::Queue& queue) {
    calls = events = 0;
    control.fail_in = 1000;
    queue.enqueueCommandBuffer(commands);
    return Ints{calls, events, static_cast<cl_int>(1000 - control.fail_in)};
  };
  CHECK(cost(in_order) == Ints{4, 0, 4});
  CHECK(cost(unordered) == Ints{4, 3, 4});

  graph.clear();
  for (long failing = 1; failing <= 4; ++failing) {
    control.fail_in = failing;
    cl::Event event;
    CHECK(unordered.enqueueCommandBuffer(commands, nullptr, &event) == CL_OUT_OF_RESOURCES);
  }
  CHECK(control.events == alive);
  CHECK(names().empty());
}

TEST_CASE_METHOD(MockRig, "a buffer that fails to record leaks nothing, and replays count towards a graph's limit",
                 "[mock]") {
  graph = clviz::Graph(clviz::GraphOptions{1000});
  const clviz::Queue queue = make_queue();
  const long objects = control.objects;
  for (long failing = 1; failing <= 3; ++failing) {
    clviz::CommandBuffer commands(queue);
    const cl::Buffer buffer = make_buffer();
    const clviz::Kernel add = make_kernel("add", buffer, 1);
    control.fail_in = failing;
    CHECK(commands.commandNDRangeKernel({}, add, cl::NullRange, 1) == CL_OUT_OF_RESOURCES);
    CHECK(commands.size() == 0);
  }
  CHECK(control.objects == objects);

  clviz::CommandBuffer commands(queue);
  while (commands.size() < 100) ReplayRig::record(commands, nop);
  commands.finalizeCommandBuffer();
  for (int round = 0; round < 1000; ++round) queue.enqueueCommandBuffer(commands);
  CHECK(graph.snapshot().nodes().size() == 1000);
  CHECK(graph.snapshot().dropped() == 99000);
}

}  // namespace
}  // namespace test
