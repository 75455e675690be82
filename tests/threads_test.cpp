// Many threads at once.
#include <atomic>
#include <future>

#include "support/mock.hpp"

namespace test {
namespace {

template <class Work>
void on_threads(std::size_t threads, Work work) {
  std::vector<std::future<void>> running;
  for (std::size_t thread = 0; thread < threads; ++thread)
    running.push_back(std::async(std::launch::async, work, thread));
  for (auto& one : running) one.get();
}

TEST_CASE_METHOD(Rig, "four threads lose no command while another prints", "[many-commands]") {
  const bool share = GENERATE(false, true);
  const clviz::Queue shared = make_queue();
  std::atomic<int> working{4};
  on_threads(5, [&](std::size_t thread) {
    if (thread == 4) {
      for (std::ostringstream out; working != 0; out.str("")) graph.print_dot(out, unfolded());
      return;
    }
    const clviz::Queue queue = share ? shared : make_queue();
    const clviz::Kernel kernel(program, "nop");
    for (int command = 0; command < 10000; ++command) {
      queue.enqueueNDRangeKernel(kernel, cl::NullRange, 1);
      if (command % 500 == 499) queue.finish();
    }
    --working;
  });
  const clviz::Snapshot snapshot = graph.snapshot();
  CHECK(snapshot.nodes().size() == 40000);
  const auto edges = snapshot.edges();
  const auto is_queue_order = [](const clviz::Edge& edge) { return edge.kind == clviz::EdgeKind::queue_order; };
  CHECK(std::count_if(edges.begin(), edges.end(), is_queue_order) == (share ? 39999 : 39996));
}

TEST_CASE_METHOD(Rig, "a command enqueued behind a blocked read comes after it", "[gates][enqueue-while-blocked]") {
  const clviz::Queue queue = make_queue();
  const cl::Buffer buffer = make_buffer();
  // The first time the threads have not met; after that the read gives up its turn before it blocks.
  for (cl_int round = 0; round < 3; ++round) {
    graph.clear();
    cl::UserEvent gate(context);
    const Events after{gate};
    const cl_uint references = gate.getInfo<CL_EVENT_REFERENCE_COUNT>();
    cl_int value = -1;
    auto reader = std::async(std::launch::async,
                             [&] { return queue.enqueueReadBuffer(buffer, CL_TRUE, 0, sizeof value, &value, &after); });
    for (int tries = 0; tries < 300 && gate.getInfo<CL_EVENT_REFERENCE_COUNT>() == references; ++tries) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    run(queue, make_kernel("add", buffer, 1));
    CHECK(has(dot(), "1 blocking commands have not returned"));
    gate.setStatus(CL_COMPLETE);
    REQUIRE(reader.get() == CL_SUCCESS);
    queue.finish();
    REQUIRE(value == round);
    CHECK(names() == Names{"clCreateUserEvent", "clEnqueueReadBuffer", "add"});
  }
}

TEST_CASE_METHOD(Rig, "with threads sharing a queue, the recorded order is the driver's", "[many-commands]") {
  const clviz::Queue queue = make_queue();
  const cl::Buffer buffer = make_buffer();
  Ints seen(300);
  on_threads(2, [&](std::size_t thread) {
    const clviz::Kernel add = make_kernel("add", buffer, 1);
    for (cl_int& value : seen) {
      thread == 0 ? queue.enqueueNDRangeKernel(add, cl::NullRange, 1)
                  : queue.enqueueReadBuffer(buffer, CL_TRUE, 0, sizeof value, &value);
      std::this_thread::yield();
    }
  });
  queue.finish();
  Ints predicted;
  cl_int adds = 0;
  for (const std::string& name : names()) name == "add" ? static_cast<void>(++adds) : predicted.push_back(adds);
  CHECK(seen == predicted);
}

TEST_CASE_METHOD(MockRig, "events passed between busy threads give exactly their edges", "[mock]") {
  constexpr std::size_t rounds = 5000;
  std::mutex mutex;
  std::vector<std::pair<cl::Event, std::size_t>> mailbox;
  std::vector<std::size_t> consumed;
  const clviz::Queue producer = make_queue(out_of_order), consumer = make_queue(out_of_order);
  on_threads(2, [&](std::size_t thread) {
    for (std::size_t made = 0; thread == 0 ? made < rounds : consumed.size() < rounds; ++made) {
      Events events(1);
      if (thread == 0) producer.enqueueMarkerWithWaitList(nullptr, &events.front());
      std::unique_lock<std::mutex> lock(mutex);
      if (thread == 0) mailbox.emplace_back(std::move(events.front()), made);
      if (thread == 0 || mailbox.empty()) continue;
      events.front() = std::move(mailbox.back().first);
      consumed.push_back(mailbox.back().second);
      mailbox.pop_back();
      lock.unlock();
      consumer.enqueueNDRangeKernel(nop, cl::NullRange, 1, cl::NullRange, &events);
    }
  });
  const clviz::Snapshot snapshot = graph.snapshot();
  REQUIRE(snapshot.nodes().size() == 2 * rounds);
  std::vector<std::size_t> position, found;
  std::size_t markers = 0;
  for (const clviz::Node& node : snapshot.nodes()) position.push_back(node.name() == "nop" ? 0 : markers++);
  for (const clviz::Edge& edge : snapshot.edges()) {
    if (edge.kind == clviz::EdgeKind::event) found.push_back(position[edge.from]);
  }
  CHECK(found == consumed);
}

TEST_CASE_METHOD(MockRig, "threads can enqueue, capture, print, clear, pause and make graphs and objects together",
                 "[mock]") {
  graph = clviz::Graph(clviz::GraphOptions{1000});
  const clviz::Queue shared = make_queue();
  const long objects = control.objects;
  on_threads(8, [&](std::size_t thread) {
    for (cl_int round = 0; round < 150; ++round) {
      const clviz::Queue own = make_queue(out_of_order);
      const clviz::Scope scope("round " + std::to_string(round));
      const clviz::Graph extra;
      extra.attach(shared);
      const cl::Buffer buffer = make_buffer();
      const clviz::Kernel kernel = make_kernel("add", buffer, round);
      Events events(1);
      own.enqueueNDRangeKernel(kernel, cl::NullRange, 1, cl::NullRange, nullptr, &events.front());
      shared.enqueueReadBuffer(buffer, CL_TRUE, 0, sizeof round, &round, &events);
      own.enqueueCommandBuffer(own.capture([&] { own.enqueueNDRangeKernel(kernel, cl::NullRange, 1); }));
      clviz::set_name(shared, std::to_string(round));
      std::ostringstream out;
      if (thread == 0) graph.print_dot(out);
      if (thread == 1 && round % 20 == 0) graph.clear();
      if (thread == 2) round % 2 == 0 ? graph.pause() : graph.resume();
    }
  });
  CHECK(control.objects == objects);
  graph.clear();
  step(shared);
  CHECK(names() == Names{"nop"});
}

}  // namespace
}  // namespace test
