// One case for each ordering rule. These use only the wrappers, so they also run without interception.
#include <future>

#include "support/rig.hpp"

namespace test {
namespace {

TEST_CASE_METHOD(Rig, "an in-order queue chains its commands, once") {
  const clviz::Queue queue = make_queue();
  const cl::Event first = step(queue);
  step(queue, {step(queue, {first}), first});
  queue.finish();
  CHECK(edges() == "0q1 0e2 1q2");
  CHECK(count(dot(), "->") == 2);
  CHECK(count(dot(unfolded(false)), "->") == 3);
}

TEST_CASE_METHOD(Rig, "readers of one writer are independent, however often they list its event", "[out-of-order]") {
  const clviz::Queue queue = make_queue(out_of_order);
  const cl::Event written = step(queue);
  step(queue, {written, written});
  step(queue, {written, written});
  queue.finish();
  CHECK(edges() == "0e1 0e2");
  CHECK_FALSE(graph.snapshot().happens_before(1, 2));
}

TEST_CASE_METHOD(Rig, "later commands wait for a barrier but not for a marker", "[out-of-order]") {
  const clviz::Queue queue = make_queue(out_of_order);
  const Events first{step(queue)};
  step(queue);
  std::string expected;
  SECTION("barrier") {
    queue.enqueueBarrierWithWaitList();
    expected = "0b2 1b2 2b3";
  }
  SECTION("barrier with a list") {
    queue.enqueueBarrierWithWaitList(&first);
    expected = "0e2 2b3";
  }
  SECTION("marker") {
    queue.enqueueMarkerWithWaitList();
    expected = "0b2 1b2";
  }
  SECTION("marker with a list") {
    queue.enqueueMarkerWithWaitList(&first);
    expected = "0e2";
  }
  step(queue);
  queue.finish();
  CHECK(edges() == expected);
}

TEST_CASE_METHOD(Rig, "each kind of host wait orders what follows it") {
  const clviz::Queue first = make_queue(), second = make_queue();
  const cl::Buffer buffer = make_buffer();
  clviz::Event event;
  cl_int value = 0;
  const int kind = GENERATE(range(0, 5));
  first.enqueueReadBuffer(buffer, kind == 0 ? CL_TRUE : CL_FALSE, 0, sizeof value, &value, nullptr, &event);
  first.flush();
  if (kind == 1) first.finish();
  if (kind == 2) event.wait();
  if (kind == 3) clviz::Event::waitForEvents({event});
  while (kind == 4 && event.getInfo<CL_EVENT_COMMAND_EXECUTION_STATUS>() != CL_COMPLETE) std::this_thread::yield();
  step(second).wait();
  CHECK(edges() == "0h1");
  const char* labels[] = {"clEnqueueReadBuffer()", "clFinish()", "clWaitForEvents()", "clWaitForEvents()",
                          "clGetEventInfo()"};
  CHECK(has(dot(), std::string("cluster_0 {\n    label=\"") + labels[kind]));
}

TEST_CASE_METHOD(Rig, "flushing or releasing a queue orders nothing, and its events still count", "[released-queue]") {
  cl::Event event;
  {
    const clviz::Queue first = make_queue();
    event = step(first);
    first.flush();
  }
  const clviz::Queue second = make_queue();
  step(second);
  step(second, {event});
  second.finish();
  CHECK(edges() == "0e2 1q2");
}

TEST_CASE_METHOD(Rig, "a new queue at an old address is a new queue") {
  for (int made = 0; made < 20; ++made) step(make_queue()).wait();
  CHECK(graph.snapshot().queues().size() == 20);
  CHECK_FALSE(has(edges(), "q"));
}

TEST_CASE_METHOD(Rig, "another thread's wait orders commands but is not drawn") {
  const clviz::Queue first = make_queue(), second = make_queue();
  step(first);
  std::async(std::launch::async, [&] { first.finish(); }).get();
  step(second);
  second.finish();
  CHECK(edges().empty());
  CHECK(graph.snapshot().happens_before(0, 1));
}

TEST_CASE_METHOD(Rig, "a wait that fails orders nothing", "[failing-events]") {
  const clviz::Queue first = make_queue(), second = make_queue();
  cl::UserEvent gate(context);
  const clviz::Event doomed = step(first, {gate});
  gate.setStatus(-5);
  REQUIRE(doomed.wait() == CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST);
  step(second);
  CHECK(edges() == "0e1");
  CHECK_FALSE(graph.snapshot().happens_before(1, 2));
  CHECK_FALSE(has(dot(), "cluster"));
  second.finish();
}

TEST_CASE_METHOD(Rig, "a user event is one node, even at a released event's address") {
  const clviz::Queue queue = make_queue();
  for (std::size_t round = 0; round < 30; ++round) {
    graph.clear();
    step(queue).wait();
    cl::UserEvent gate(context);
    step(queue, {gate});
    step(queue, {gate});
    gate.setStatus(CL_COMPLETE);
    queue.finish();
    REQUIRE(names() == Names{"nop", "clCreateUserEvent", "nop", "nop"});
    REQUIRE(edges() == "0q2 1e2 1e3 2q3");
  }
}

TEST_CASE_METHOD(Rig, "an event from an unrecorded queue is an external node, even at a known address") {
  const clviz::Queue queue = make_queue();
  const cl::CommandQueue plain(context, device);
  for (std::size_t round = 0; round < 30; ++round) {
    graph.clear();
    step(queue).wait();
    const cl::Event outside = step(plain);
    plain.flush();
    step(queue, {outside});
    step(queue, {outside});
    queue.finish();
    REQUIRE(names() == Names{"nop", "external", "nop", "nop"});
    REQUIRE(edges() == "0q2 1e2 1e3 2q3");
  }
  CHECK(has(dot(), "External nodes"));
}

TEST_CASE_METHOD(Rig, "a command can replace the event that it waits for") {
  const clviz::Queue first = make_queue(), second = make_queue();
  Events chain{step(first)};
  first.flush();
  second.enqueueMarkerWithWaitList(&chain, &chain.front());
  second.flush();
  step(make_queue(), chain).wait();
  CHECK(edges() == "0e1 1e2");
}

TEST_CASE_METHOD(Rig, "what a completion callback enqueues follows the event's command", "[callbacks]") {
  struct Job {
    clviz::Queue queue;
    std::promise<void> done;
  };
  const clviz::Queue first = make_queue();
  const auto job = std::make_shared<Job>(Job{make_queue(), {}});
  const auto callback = [](cl_event, cl_int, void* data) {
    const std::unique_ptr<std::shared_ptr<Job>> own(static_cast<std::shared_ptr<Job>*>(data));
    (*own)->queue.enqueueMarkerWithWaitList();
    (*own)->done.set_value();
  };
  std::future<void> done = job->done.get_future();
  step(first).setCallback(CL_COMPLETE, callback, new std::shared_ptr<Job>(job));
  first.flush();
  done.get();
  CHECK(edges() == "0h1");
  job->queue.finish();
}

TEST_CASE_METHOD(Rig, "a kernel keeps its name after it is released") {
  const clviz::Queue queue = make_queue();
  const cl::Buffer buffer = make_buffer();
  Names expected;
  for (int round = 0; round < 20; ++round) {
    expected.emplace_back(round % 2 == 0 ? "add" : "times");
    cl::Kernel plain(program, expected.back().c_str());
    example::set_arguments(plain, buffer, 1);
    run(queue, round % 4 < 2 ? plain : make_kernel(expected.back().c_str(), buffer, 1));
    queue.finish();
  }
  CHECK(names() == expected);
}

}  // namespace
}  // namespace test
