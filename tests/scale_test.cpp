// Sizes at which a quadratic step would run into the test's time limit. tools/bench has the timings.
#include "support/files.hpp"
#include "support/mock.hpp"
#include "support/shapes.hpp"

namespace test {
namespace {

TEST_CASE_METHOD(MockRig, "large graphs of every shape have a linear number of edges", "[mock][slow]") {
  constexpr std::size_t size = 100000;
  const Shapes::Named shape = GENERATE(from_range(Shapes::all()));
  CAPTURE(shape.name);
  Shapes shapes(graph, context, nop);
  (shapes.*shape.enqueue)(size);
  const clviz::Snapshot snapshot = graph.snapshot();
  CHECK(snapshot.nodes().size() >= size);
  CHECK(snapshot.edges().size() < 32 * size);
  const std::size_t arrows = count(dot(unfolded()), " -> ");
  CHECK(arrows >= size - 1000);
  CHECK(arrows < 16 * size);
  CHECK(count(dot(), "[label=") < 1500);
}

TEST_CASE_METHOD(MockRig, "stacked diamonds reduce to their outline", "[mock]") {
  Shapes(graph, context, nop).diamonds(3000);
  CHECK(count(dot(unfolded(false)), " -> ") == 5000);
  CHECK(count(dot(unfolded()), " -> ") == 4000);
}

TEST_CASE_METHOD(MockRig, "a wide host wait is drawn through one point and still orders every pair", "[mock]") {
  Shapes(graph, context, nop).wide_finish(2000);
  CHECK(count(dot(unfolded()), " -> ") == 2000);
  const clviz::Snapshot snapshot = graph.snapshot();
  CHECK(snapshot.happens_before(3, 1500));
  CHECK_FALSE(snapshot.happens_before(3, 500));
  CHECK_FALSE(snapshot.happens_before(1200, 1500));
}

TEST_CASE_METHOD(MockRig, "a thousand queues each get a colour", "[mock]") {
  for (int made = 0; made < 1000; ++made) step(make_queue());
  std::istringstream lines(filter("gvpr 'N{print($.fillcolor)}'", dot(unfolded())));
  std::set<std::string> distinct;
  for (std::string line; std::getline(lines, line);) distinct.insert(line);
  CHECK(distinct.size() == 1000);
  CHECK(count(render(dot(unfolded())), "(in order)") == 1000);
}

TEST_CASE_METHOD(MockRig, "by default a graph keeps about a million commands", "[mock]") {
  const clviz::Queue queue = make_queue();
  for (int command = 0; command < 1200000; ++command) queue.enqueueMarkerWithWaitList();
  const clviz::Snapshot snapshot = graph.snapshot();
  CHECK(snapshot.nodes().size() == 1U << 20U);
  CHECK(snapshot.nodes().size() + snapshot.dropped() == 1200000);
}

TEST_CASE_METHOD(MockRig, "polling and pausing do not push commands out", "[mock]") {
  graph = clviz::Graph(clviz::GraphOptions{100});
  const clviz::Queue queue = make_queue();
  const std::vector<clviz::Event> events{step(queue), step(queue), step(queue)};
  graph.pause();
  for (std::size_t round = 0; round < 100000; ++round) {
    events[round % 3].getInfo<CL_EVENT_COMMAND_EXECUTION_STATUS>();
    queue.enqueueMarkerWithWaitList();
    queue.finish();
  }
  CHECK(names().size() == 3);
}

TEST_CASE_METHOD(MockRig, "a wait list or an argument larger than a chunk is kept whole", "[mock]") {
  const clviz::Queue queue = make_queue(out_of_order);
  Events events;
  while (events.size() < 5000) events.push_back(step(queue));
  const cl::Buffer buffer = make_buffer();
  clviz::Kernel kernel = make_kernel("add", buffer, 0);
  const std::vector<char> huge(5U << 20U);
  kernel.setArg(1, huge.size(), huge.data());
  run(queue, kernel, events);
  CHECK(graph.snapshot().edges().size() == 5000);
  CHECK(has(dot(unfolded()), "5242880 B}"));
}

}  // namespace
}  // namespace test
