// Failures and awkward drivers, on the do-nothing driver.
#include "support/mock.hpp"

namespace test {
namespace {

TEST_CASE_METHOD(MockRig, "whichever driver call fails, the graph holds what succeeded and nothing leaks", "[mock]") {
  const long objects = control.objects;
  const long events = control.events;
  for (long failing = 1; failing <= 6; ++failing) {
    graph.clear();
    const clviz::Queue queue = make_queue();
    const cl::Buffer buffer = make_buffer();
    clviz::Kernel kernel = make_kernel("add", buffer, 1);
    cl::Event event;
    cl_int value = 0;
    control.fail_in = failing;
    const std::vector<cl_int> results{
        kernel.setArg(1, 2),
        queue.enqueueNDRangeKernel(kernel, cl::NullRange, 1, cl::NullRange, nullptr, &event),
        queue.enqueueReadBuffer(buffer, CL_TRUE, 0, sizeof value, &value),
        queue.enqueueBarrierWithWaitList(),
        queue.finish(),
        queue.flush()};
    for (long call = 1; call <= 6; ++call) {
      CHECK(results[static_cast<std::size_t>(call - 1)] == (call == failing ? CL_OUT_OF_RESOURCES : CL_SUCCESS));
    }
    const std::string text = dot(verbose());
    CHECK(has(text, failing == 1 ? "(buf0, 1)" : "(buf0, 2)") == (failing != 2));
    CHECK(has(text, "clEnqueueReadBuffer") == (failing != 3));
    CHECK(has(text, "clEnqueueBarrier") == (failing != 4));
    CHECK(has(text, "clFinish()") == (failing != 4 && failing != 5));
  }
  CHECK(control.objects == objects);
  CHECK(control.events == events);
}

TEST_CASE_METHOD(MockRig, "a callback inside an enqueue can enqueue on the same queue", "[mock]") {
  static const clviz::Queue* inner = nullptr;
  const clviz::Queue queue = make_queue();
  inner = &queue;
  control.on_enqueue = [](cl_command_queue, cl_kernel kernel, bool) {
    if (kernel != nullptr) inner->enqueueMarkerWithWaitList();
  };
  step(queue);
  step(queue);
  CHECK(names() == Names{"nop", "clEnqueueMarkerWithWaitList", "nop", "clEnqueueMarkerWithWaitList"});
}

TEST_CASE_METHOD(MockRig, "a repeated launch shows only once the driver has accepted it", "[mock]") {
  static clviz::Graph* observed = nullptr;
  static std::size_t seen_inside = 0;
  const cl::CommandQueue plain(context, device);
  const auto launch = [&](const clviz::Queue& queue) { return queue.enqueueNDRangeKernel(nop, cl::NullRange, 1); };
  const clviz::Queue queue(graph, plain);
  launch(queue);
  control.fail_in = 1;
  CHECK(launch(queue) == CL_OUT_OF_RESOURCES);
  observed = &graph;
  control.on_enqueue = [](cl_command_queue, cl_kernel, bool) { seen_inside = observed->snapshot().nodes().size(); };
  launch(queue);
  CHECK(seen_inside == 1);
  CHECK(edges() == "0q1");
}

#ifndef CLVIZ_NO_INTERCEPT
TEST_CASE_METHOD(MockRig, "a graph can end while a launch is in the driver", "[mock]") {
  static clviz::Graph* doomed = nullptr;
  const cl::CommandQueue plain(context, device);
  graph.attach(plain);
  step(plain);
  doomed = &graph;
  control.on_enqueue = [](cl_command_queue, cl_kernel, bool) { *doomed = clviz::Graph(); };
  step(plain);
  CHECK(names().empty());
}
#endif

TEST_CASE_METHOD(MockRig, "operands may be released while a command blocks", "[mock]") {
  static cl::Buffer* buffer = nullptr;
  static Events* after = nullptr;
  const clviz::Queue queue = make_queue(out_of_order);
  cl::Buffer own_buffer = make_buffer();
  Events own_events{step(queue)};
  buffer = &own_buffer;
  after = &own_events;
  control.on_enqueue = [](cl_command_queue, cl_kernel, bool) {
    *buffer = cl::Buffer();
    after->front() = cl::Event();
  };
  cl_int value = 0;
  CHECK(queue.enqueueReadBuffer(own_buffer, CL_TRUE, 0, sizeof value, &value, &own_events) == CL_SUCCESS);
  CHECK(edges() == "0e1");
  CHECK(has(dot(), "reads buf0"));
}

TEST_CASE_METHOD(MockRig, "callbacks that share a thread are not ordered by it", "[mock]") {
  const auto callback = [](cl_event, cl_int, void* queue) {
    static_cast<clviz::Queue*>(queue)->enqueueMarkerWithWaitList();
  };
  for (int chain = 0; chain < 2; ++chain) {
    clviz::Queue follower = make_queue();
    step(make_queue()).setCallback(CL_COMPLETE, callback, &follower);
  }
  CHECK(edges() == "0h1 2h3");
}

TEST_CASE_METHOD(MockRig, "recording asks for no event", "[mock]") {
  static int wanted = 0;
  control.on_enqueue = [](cl_command_queue, cl_kernel, bool wants_event) { wanted += wants_event ? 1 : 0; };
  const clviz::Queue queue = make_queue();
  cl_int value = 0;
  queue.enqueueNDRangeKernel(nop, cl::NullRange, 1);
  queue.enqueueReadBuffer(make_buffer(), CL_TRUE, 0, sizeof value, &value);
  CHECK(wanted == 0);
  step(queue);
  CHECK(wanted == 1);
}

}  // namespace
}  // namespace test
