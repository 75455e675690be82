// Choosing what is recorded, and where.
#include "support/files.hpp"
#include "support/rig.hpp"

namespace test {
namespace {

TEST_CASE_METHOD(Rig, "each constructor of cl::CommandQueue works, with and without a graph") {
  const auto profiling = cl::QueueProperties::Profiling;
  const cl::CommandQueue plain(context, device);
  cl_int error = 1;
  clviz::Queue assigned(graph);
  assigned = cl::CommandQueue(context, device);
  const std::vector<clviz::Queue> own{{graph, context},
                                      {graph, context, profiling},
                                      {graph, context, device, 0, &error},
                                      {graph, context, device, profiling},
                                      {graph, plain},
                                      {graph, plain(), true},
                                      assigned};
  CHECK(error == CL_SUCCESS);
  CHECK(own[1].getInfo<CL_QUEUE_PROPERTIES>() == CL_QUEUE_PROFILING_ENABLE);
  for (const clviz::Queue& queue : own) {
    step(queue).wait();
    CHECK(queue.graph() == graph);
  }
  CHECK(names().size() == own.size());

  clviz::default_graph().clear();
  clviz::Queue member;
  member = cl::CommandQueue(context, device);
  const std::vector<clviz::Queue> others{
      clviz::Queue(context), {context, device}, {context, device, profiling}, member};
  for (const clviz::Queue& queue : others) step(queue).wait();
  CHECK(names(clviz::default_graph().snapshot()).size() == others.size());
  CHECK(names().size() == own.size());
  STATIC_REQUIRE(std::is_constructible_v<clviz::Queue, int>);
  STATIC_REQUIRE(std::is_constructible_v<clviz::Queue, clviz::Graph, cl::QueueProperties>);
}

TEST_CASE_METHOD(Rig, "a queue replaced through its base class still records") {
  clviz::Queue queue = make_queue();
  static_cast<cl::CommandQueue&>(queue) = cl::CommandQueue(context, device);
  step(queue);
  step(queue).wait();
  CHECK(edges() == "0q1");
  CHECK(has(dot(), "assigned through a cl::CommandQueue&"));
}

TEST_CASE_METHOD(Rig, "a pause leaves out commands, keeps waits, and says so") {
  const clviz::Queue first = make_queue(), second = make_queue();
  step(first);
  graph.pause();
  CHECK_FALSE(has(dot(), "paused"));
  for (int round = 0; round < 100; ++round) step(first).wait();
  graph.resume();
  step(second).wait();
  CHECK(edges() == "0h1");
  CHECK(has(dot(), "while paused"));
}

TEST_CASE_METHOD(Rig, "an event made during a pause is not taken for an older one", "[out-of-order]") {
  const clviz::Queue queue = make_queue(out_of_order);
  for (int round = 0; round < 30; ++round) {
    graph.clear();
    step(queue);
    queue.finish();
    graph.pause();
    const cl::Event unrecorded = step(queue);
    graph.resume();
    step(queue, {unrecorded});
    queue.finish();
    REQUIRE(names() == Names{"nop", "external", "nop"});
    REQUIRE(edges() == "0h2 1e2");
  }
}

TEST_CASE_METHOD(Rig, "clear forgets commands but not snapshots") {
  const clviz::Queue queue = make_queue();
  const cl::Event old = step(queue);
  const clviz::Snapshot before = graph.snapshot();
  graph.clear();
  CHECK(names().empty());
  step(queue, {old}).wait();
  CHECK(names() == Names{"external", "nop"});
  CHECK(graph.snapshot().dropped() == 0);
  CHECK(names(before) == Names{"nop"});
}

TEST_CASE_METHOD(Rig, "scoped graphs overlap, on the same queues too") {
  const Folder folder;
  const clviz::Queue first = make_queue(), second = make_queue();
  const cl::Buffer buffer = make_buffer();
  step(first);
  {
    clviz::ScopedGraph outer({first}, folder.path / "outer.dot");
    run(first, make_kernel("add", buffer, 1));
    const clviz::ScopedGraph inner({first, second}, folder.path / "inner.dot");
    run(first, make_kernel("times", buffer, 1));
    step(second).wait();
    CHECK(names(outer.graph().snapshot()) == Names{"add", "times"});
    CHECK(outer.close() == CL_SUCCESS);
    step(first).wait();
    CHECK(names(inner.graph().snapshot()) == Names{"times", "nop", "nop"});
  }
  CHECK(count(contents(folder.path / "outer.dot"), "[label=") == 2);
  CHECK(count(contents(folder.path / "inner.dot"), "[label=") == 3);
  CHECK(names().size() == 5);
}

TEST_CASE_METHOD(Rig, "a graph keeps its newest commands and counts the rest") {
  graph = clviz::Graph(clviz::GraphOptions{500});
  const clviz::Queue idle = make_queue(), busy = make_queue();
  step(idle).wait();
  for (std::size_t size = 1; size <= 3000; ++size) busy.enqueueNDRangeKernel(nop, size, 1);
  busy.finish();
  const clviz::Snapshot snapshot = graph.snapshot();
  CHECK(snapshot.nodes().size() == 500);
  CHECK(snapshot.dropped() == 2501);
  const std::string text = dot(verbose());
  CHECK(has(text, "2501 older commands were dropped"));
  CHECK(has(text, "offset 2501\\n"));
  CHECK_FALSE(has(text, "offset 2500\\n"));
}

TEST_CASE_METHOD(Rig, "scopes nest and belong to their thread", "[graphviz]") {
  const clviz::Queue queue = make_queue();
  {
    const clviz::Scope outer("outer");
    step(queue);
    const clviz::Scope inner("inner");
    step(queue);
    std::thread([&] { queue.enqueueMarkerWithWaitList(); }).join();
  }
  step(queue).wait();
  const auto nodes = graph.snapshot().nodes();
  CHECK(nodes[0].scopes() == Names{"outer"});
  CHECK(nodes[1].scopes() == Names{"outer", "inner"});
  CHECK(nodes[2].scopes().empty());
  CHECK(nodes[2].thread() == 1);
  CHECK(nodes[3].scopes().empty());
  CHECK(count(render(dot()), "cluster_scope_") == 2);
}

TEST_CASE_METHOD(Rig, "the output says whether coverage is partial") {
  CHECK(has(dot(), "No queue has been attached"));
  const clviz::Queue queue = make_queue();
#ifdef CLVIZ_NO_INTERCEPT
  CHECK(has(dot(), "Partial coverage: interception is off"));
#else
  CHECK(graph.snapshot().gaps().empty());
#endif
}

}  // namespace
}  // namespace test
