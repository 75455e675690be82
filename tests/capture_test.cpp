// Capturing ordinary enqueue code.
#include <future>

#include "support/replay.hpp"

namespace test {
namespace {

TEST_CASE_METHOD(ReplayRig, "a capture runs nothing, and may start with a barrier") {
  choose_backend();
  const clviz::Queue queue = make_queue();
  const clviz::CommandBuffer commands = queue.capture(
      [&] {
        cl::Event event;
        queue.enqueueBarrierWithWaitList(nullptr, &event);
        run(queue, make_kernel("add", b, 1), {event});
        queue.enqueueMarkerWithWaitList();
        queue.enqueueTask(nop);
        queue.flush();
      },
      options);
  queue.finish();
  CHECK(read(b) == all(0));
  CHECK(names().empty());
  CHECK(commands.size() == 4);
  CHECK(result(queue, commands) == all(1));
}

TEST_CASE_METHOD(ReplayRig, "a second queue joins by an event and must be joined back") {
  choose_backend();
  const clviz::Queue queue = make_queue(), side = make_queue();
  clviz::set_name(side, "side");
  const bool joins = GENERATE(true, false);
  cl_int error = 1;
  const clviz::CommandBuffer commands = queue.capture(
      [&] {
        const Events forked{run(queue, make_kernel("add", b, 1))};
        side.enqueueBarrierWithWaitList(&forked);
        const Events doubled{run(side, make_kernel("times", b, 2))};
        if (joins) queue.enqueueMarkerWithWaitList(&doubled);
      },
      options, &error);
  if (joins) {
    CHECK(read(b) == all(0));
    CHECK(result(queue, commands) == all(2));
  } else {
    CHECK(error == CL_INVALID_OPERATION);
    CHECK(has(clviz::last_error(), "times at rig.hpp:"));
    CHECK(has(clviz::last_error(), "on queue side was never joined"));
  }
  run(side, make_kernel("add", b, 10)).wait();
  run(queue, make_kernel("add", b, 10)).wait();
  CHECK(read(b) == all(joins ? 22 : 20));
}

TEST_CASE_METHOD(ReplayRig, "work on another queue runs, and leaves an error for an empty capture") {
  const clviz::Queue queue = make_queue(), unrelated = make_queue();
  CHECK_FALSE(queue.capture([&] { run(unrelated, make_kernel("add", b, 1)).wait(); }, options));
  CHECK(has(clviz::last_error(), "nothing was captured"));
  CHECK(read(b) == all(1));
}

TEST_CASE_METHOD(ReplayRig, "what cannot be captured fails, and the end names that first cause") {
  const clviz::Queue queue = make_queue();
  const Events outside{step(queue)};
  queue.finish();
  const clviz::Kernel add = make_kernel("add", b, 1);
  cl_int value = 0, error = CL_SUCCESS;
  const clviz::Site site{"engine.cpp", 42};
  const int kind = GENERATE(range(0, 8));
  CAPTURE(kind);
  REQUIRE(queue.begin_capture(options) == CL_SUCCESS);
  const clviz::Event event = run(queue, add);
  if (kind == 0) error = queue.enqueueReadBuffer(b, CL_TRUE, 0, 4, &value, nullptr, nullptr, site);
  if (kind == 1) error = queue.enqueueWriteBuffer(b, CL_FALSE, 0, 4, &value, nullptr, nullptr, site);
  if (kind == 2) queue.enqueueMapBuffer(b, CL_FALSE, CL_MAP_READ, 0, 4, nullptr, nullptr, &error, site);
  if (kind == 3) error = queue.finish(site);
  if (kind == 4) error = event.wait(site);
  if (kind == 5) event.getInfo<CL_EVENT_COMMAND_EXECUTION_STATUS>(&error, site);
  if (kind == 6) error = queue.enqueueMarkerWithWaitList(&outside, nullptr, site);
  if (kind == 7) error = queue.enqueueFillBuffer(b, 0, bytes, 4, nullptr, nullptr, site);
  CHECK(error != CL_SUCCESS);
  CHECK(queue.enqueueNDRangeKernel(add, cl::NullRange, elements) == CL_INVALID_OPERATION);
  cl_int ended = CL_SUCCESS;
  CHECK_FALSE(queue.end_capture(&ended));
  CHECK(ended == error);
  const char* causes[] = {"clEnqueueReadBuffer: a blocking",
                          "host_transfers",
                          "clEnqueueMapBuffer",
                          "clFinish",
                          "clWaitForEvents",
                          "clGetEventInfo",
                          "outside the capture",
                          "clEnqueueFillBuffer"};
  CHECK(has(clviz::last_error(), causes[kind]));
  CHECK(has(clviz::last_error(), "engine.cpp:42"));
  CHECK(result(queue, queue.capture([&] { run(queue, add); }, options)) == all(1));
}

TEST_CASE_METHOD(ReplayRig, "host transfers can be allowed, and use the memory as it is at each replay") {
  options.host_transfers = true;
  const clviz::Queue queue = make_queue();
  Ints input = all(1), output(elements);
  const clviz::CommandBuffer commands = queue.capture(
      [&] {
        queue.enqueueWriteBuffer(b, CL_FALSE, 0, bytes, input.data());
        run(queue, make_kernel("times", b, 2));
        queue.enqueueReadBuffer(b, CL_FALSE, 0, bytes, output.data());
      },
      options);
  std::fill(input.begin(), input.end(), 4);
  CHECK(result(queue, commands) == all(8));
  CHECK(output == all(8));
}

TEST_CASE_METHOD(ReplayRig, "an exception ends a capture, and its events cannot be used later") {
  const clviz::Queue queue = make_queue();
  clviz::Event event;
  CHECK_THROWS_AS(queue.capture(
                      [&] {
                        event = run(queue, make_kernel("add", b, 1));
                        CHECK(queue.begin_capture(options) == CL_INVALID_OPERATION);
                        throw std::logic_error("stop");
                      },
                      options),
                  std::logic_error);
  const Events stale{event};
  CHECK(event.wait() == CL_INVALID_EVENT);
  CHECK(queue.enqueueMarkerWithWaitList(&stale) == CL_INVALID_EVENT_WAIT_LIST);
  CHECK(has(clviz::last_error(), "came from a capture"));
  run(queue, make_kernel("add", b, 5)).wait();
  CHECK(read(b) == all(5));
  CHECK_FALSE(queue.end_capture());
}

TEST_CASE_METHOD(ReplayRig, "a replay inside a capture is inlined as a copy") {
  choose_backend();
  const clviz::Queue queue = make_queue();
  clviz::CommandBuffer inner = make_increment(queue);
  const clviz::CommandBuffer outer = queue.capture(
      [&] {
        queue.enqueueCommandBuffer(inner);
        run(queue, make_kernel("times", b, 3));
        queue.enqueueCommandBuffer(inner);
      },
      options);
  inner.set_arg(0, 1, 100);
  CHECK(edges(outer.snapshot()) == "0q1 1q2");
  CHECK(result(queue, outer) == all(4));
}

TEST_CASE_METHOD(ReplayRig, "a capture belongs to the queue, not to the thread or the wrapper") {
  const clviz::Queue queue = make_queue(), other = make_queue();
  const clviz::Kernel add = make_kernel("add", b, 1), more = make_kernel("add", b, 10);
  queue.begin_capture(options);
  const clviz::CommandBuffer commands = std::async(std::launch::async, [&, copy = queue] {
                                          copy.enqueueNDRangeKernel(add, cl::NullRange, elements);
                                          other.enqueueNDRangeKernel(more, cl::NullRange, elements);
                                          other.finish();
                                          return copy.end_capture();
                                        }).get();
  CHECK(read(b) == all(10));
  CHECK(result(queue, commands) == all(11));
}

TEST_CASE_METHOD(ReplayRig, "a capture that is never ended goes with its queue") {
  {
    const clviz::Queue queue = make_queue();
    queue.begin_capture(options);
    queue.enqueueFillBuffer(b, 1, 0, bytes);
    CHECK(b.getInfo<CL_MEM_REFERENCE_COUNT>() == 2);
  }
  CHECK(b.getInfo<CL_MEM_REFERENCE_COUNT>() == 1);
}

TEST_CASE_METHOD(ReplayRig, "a capture never succeeds with work missing") {
  const clviz::Queue queue = make_queue(), side = make_queue();
  const clviz::Kernel add = make_kernel("add", b, 1);
  clviz::CaptureCache<> cache(options);
  CHECK(result(queue, queue.capture([&] { cache.enqueue(queue, 0, [&] { run(queue, add); }); }, options)) == all(1));
  CHECK_FALSE(queue.capture(
      [&] {
        run(queue, add);
        queue.enqueueCommandBuffer(make_commands(queue));
      },
      options));
  CHECK_FALSE(queue.capture(
      [&] {
        const Events forked{run(queue, add)};
        step(side).wait();
        side.enqueueMarkerWithWaitList(&forked);
      },
      options));
  CHECK(has(clviz::last_error(), "replays would lack them"));
}

#ifndef CLVIZ_NO_INTERCEPT
TEST_CASE_METHOD(ReplayRig, "a capture keeps SVM alive, and knows host memory from it", "[svm]") {
  const clviz::Queue queue = make_queue();
  auto* shared = static_cast<cl_int*>(clSVMAlloc(context(), CL_MEM_READ_WRITE, 1U << 24U, 0));
  const Ints host = all(1);
  CHECK_FALSE(queue.capture([&] { queue.enqueueMemcpySVM(shared, host.data(), CL_FALSE, bytes); }));
  const clviz::CommandBuffer commands = queue.capture([&] {
    queue.enqueueMemFillSVM(shared, 4, bytes);
    run(queue, make_kernel("copy", shared, b));
    clSVMFree(context(), shared);
  });
  CHECK(result(queue, commands) == all(4));
}
#endif

TEST_CASE_METHOD(ReplayRig, "a cache captures once for each queue and key") {
  choose_backend();
  clviz::CaptureCache<cl_int> cache(options);
  const clviz::Queue queue = make_queue();
  std::atomic<int> captures{0};
  const auto work = [&] {
    for (cl_int round = 0; round < 30; ++round) {
      cache.enqueue(queue, round % 3, [&] {
        ++captures;
        queue.enqueueNDRangeKernel(make_kernel("add", b, round % 3), cl::NullRange, elements);
      });
    }
  };
  auto other = std::async(std::launch::async, work);
  work();
  other.get();
  queue.finish();
  CHECK(captures == 3);
  CHECK(read(b) == all(60));
  CHECK(cache.enqueue(queue, 9, [] {}) == CL_INVALID_OPERATION);
}

#ifdef CLVIZ_NO_INTERCEPT
TEST_CASE_METHOD(ReplayRig, "without interception, what cannot be seen is refused") {
  const clviz::Queue queue = make_queue();
  CHECK(queue.begin_capture() == CL_INVALID_OPERATION);
  CHECK(has(clviz::last_error(), "wrappers_only"));
  cl::Kernel plain(program, "add");
  example::set_arguments(plain, b, 1);
  CHECK(make_commands(queue).commandNDRangeKernel({}, plain, cl::NullRange, 1) == CL_INVALID_KERNEL_ARGS);
  CHECK(has(clviz::last_error(), "clviz::Kernel"));
  CHECK(clviz::provide_extensions() == CL_INVALID_OPERATION);
}
#endif

}  // namespace
}  // namespace test
