// Folding, summaries and the data-flow view.
#include <random>

#include "support/files.hpp"
#include "support/mock.hpp"

namespace test {
namespace {

std::size_t boxes(const std::string& dot) { return count(dot, "\n    node_"); }

TEST_CASE_METHOD(MockRig, "nested loops fold, though scalars and buffers differ", "[mock]") {
  const clviz::Queue queue = make_queue();
  const std::vector<cl::Buffer> buffers{make_buffer(), make_buffer()};
  for (cl_int pass = 0; pass < 100; ++pass) {
    const clviz::Scope scope("pass " + std::to_string(pass));
    step(queue);
    for (std::size_t block = 0; block < 40; ++block) {
      for (const char* name : {"add", "add", "times"}) run(queue, make_kernel(name, buffers[block % 2], pass));
    }
    queue.finish();
  }
  const std::string text = dot();
  CHECK(boxes(text) == 4);
  CHECK(count(text, "label=\"x100\"") == 1);
  CHECK(count(text, "label=\"x40\"") == 1);
  CHECK(count(text, "clFinish()\";") == 1);
  CHECK(count(render(text), "class=\"node\"") == 4);
  CHECK(boxes(dot(unfolded())) == 12100);
}

TEST_CASE_METHOD(MockRig, "a screenful is not folded", "[mock]") {
  const clviz::Queue queue = make_queue();
  while (names().size() < 50) step(queue);
  CHECK(boxes(dot()) == 50);
  step(queue);
  CHECK(boxes(dot()) == 1);
  CHECK(has(dot(), "x51"));
}

TEST_CASE_METHOD(MockRig, "one iteration that differs in structure stands apart", "[mock]") {
  const clviz::Queue queue = make_queue(), other = make_queue(), third = make_queue();
  const cl::Buffer buffer = make_buffer();
  const int difference = GENERATE(range(0, 6));
  CAPTURE(difference);
  for (int round = 0; round < 60; ++round) {
    const int odd = round == 20 ? difference : 0;
    const cl::Event event = run(queue, odd == 1 ? make_kernel("times", buffer, 1) : nop);
    const Events after = odd == 2 ? Events() : Events{event};
    (odd == 3 ? third : other).enqueueNDRangeKernel(nop, cl::NullRange, odd == 4 ? 2 : 1, cl::NullRange, &after);
    if (odd == 5) other.finish();
  }
  const std::string text = dot();
  CHECK(has(text, "\"x60\"") == (difference == 0));
  CHECK(has(text, "\"x2") == (difference != 0));
  CHECK(boxes(text) <= 8);
}

TEST_CASE_METHOD(MockRig, "an arrow into a loop says if it enters every iteration", "[mock]") {
  const clviz::Queue queue = make_queue(out_of_order);
  const bool enters_each = GENERATE(false, true);
  Events start(1);
  queue.enqueueMarkerWithWaitList(nullptr, &start.front());
  for (int round = 0; round < 100; ++round) step(queue, enters_each || round == 0 ? start : Events());
  CHECK(has(dot(), "100 times") == enters_each);
}

TEST_CASE_METHOD(MockRig, "threads with their own queues fold however they interleave", "[mock]") {
  const auto work = [&] {
    const clviz::Queue queue = make_queue();
    for (int round = 0; round < 500; ++round) {
      queue.enqueueMarkerWithWaitList();
      queue.enqueueBarrierWithWaitList();
      queue.finish();
      std::this_thread::yield();
    }
  };
  std::thread other(work);
  work();
  other.join();
  CHECK(count(dot(), "\"x500\"") == 2);
}

TEST_CASE_METHOD(MockRig, "folding accounts for every node of a random program of loops", "[mock][random]") {
  std::mt19937 random(GENERATE(range(0U, 40U)));
  const clviz::Queue queue = make_queue(out_of_order);
  Events events{step(queue)};
  const auto enqueue = [&](const auto& self, unsigned seed, int depth) -> void {
    std::mt19937 own(seed);
    for (std::size_t part = 1 + own() % 3; part > 0; --part) {
      const auto inner = static_cast<unsigned>(own());
      for (std::size_t repeat = 1 + own() % 5; depth > 0 && repeat > 0; --repeat) self(self, inner, depth - 1);
      const Events after = inner % 3 == 0 || random() % 50 == 0 ? Events() : Events{events.back()};
      queue.enqueueNDRangeKernel(nop, cl::NullRange, 1 + inner % 4, cl::NullRange, &after, &events.emplace_back());
    }
  };
  enqueue(enqueue, static_cast<unsigned>(random()), 3);
  const clviz::Snapshot snapshot = graph.snapshot();
  const clviz::detail::Folding folding(snapshot.data(), true);
  std::map<clviz::detail::Index, std::size_t> members;
  for (clviz::detail::Index node = 0; node < snapshot.nodes().size(); ++node) {
    const auto shown = folding.node_shown_for(node);
    ++members[shown];
    if (snapshot.nodes()[shown].data().described().site().line != snapshot.nodes()[node].site().line) FAIL(node);
  }
  for (const auto& [shown, actual] : members) {
    std::size_t product = 1;
    for (auto loop = folding.innermost[folding.positions[shown]]; loop != clviz::detail::no_index;
         loop = folding.loops[loop].parent)
      product *= folding.loops[loop].count;
    if (product != actual) FAIL(shown);
  }
  CHECK(count(filter("nop", dot()), "digraph") == 1);
}

TEST_CASE_METHOD(MockRig, "what does not fold is summarised, and says so", "[mock]") {
  std::mt19937 random(GENERATE(1U));
  std::vector<clviz::Queue> queues(GENERATE(4U, 1000U));
  for (clviz::Queue& queue : queues) queue = make_queue();
  Events events{step(queues[0])};
  while (events.size() < 5000)
    events.push_back(step(queues[random() % queues.size()], {events[random() % events.size()]}));
  const std::string text = dot();
  CHECK(has(text, "summarised"));
  CHECK(boxes(text) == std::min<std::size_t>(queues.size(), 60));
  CHECK(count(render(text), "class=\"node\"") == boxes(text));
}

TEST_CASE_METHOD(Rig, "the data-flow view shows who feeds whom, through what") {
  const clviz::Queue queue = make_queue();
  const cl::Buffer in = make_buffer(), out = make_buffer(), unrelated = make_buffer();
  clviz::set_name(in, "in");
  clviz::set_name(out, "out");
  queue.enqueueFillBuffer(in, 1, 0, bytes);
  queue.enqueueFillBuffer(in, 2, 0, 8);
  queue.enqueueFillBuffer(unrelated, 3, 0, bytes);
  run(queue, make_kernel("copy", in, out));
  queue.enqueueCopyBuffer(out, unrelated, 0, 0, 4);
  queue.finish();
  clviz::DotOptions options;
  options.data_flow = true;
  const std::string text = dot(options);
  CHECK(count(text, "\n  node_") == 3);
  for (const char* arrow :
       {R"(0 -> node_3 [label=" in")", R"(1 -> node_3 [label=" in")", R"(3 -> node_4 [label=" out")"})
    CHECK(has(text, arrow));
}

}  // namespace
}  // namespace test
