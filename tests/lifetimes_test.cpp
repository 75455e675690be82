// Objects that end in any order, and driver calls that fail at any point.
#include <functional>
#include <numeric>
#include <optional>

#include "support/mock.hpp"

namespace test {
namespace {

TEST_CASE_METHOD(Rig, "graphs, queues and buffers may end in any order with work in flight", "[gates]") {
  std::array<std::size_t, 4> order{};
  std::iota(order.begin(), order.end(), 0);
  do {
    CAPTURE(order);
    const cl::Buffer buffer = make_buffer();
    cl::UserEvent gate(context);
    const Events after{gate};
    std::optional<clviz::Graph> own(std::in_place);
    std::optional<clviz::Queue> queue(std::in_place, *own, context, device);
    clviz::Kernel kernel = make_kernel("add", buffer, 2);
    clviz::CommandBuffer commands = queue->capture([&] { run(*queue, kernel), run(*queue, kernel); });
    cl::Event done;
    REQUIRE(queue->enqueueCommandBuffer(commands, &after, &done) == CL_SUCCESS);
    queue->flush();
    const clviz::Snapshot snapshot = own->snapshot();
    // Releasing the last reference to a queue may wait for its commands.
    const cl::CommandQueue plain = *queue;
    const std::array<std::function<void()>, 4> ends{[&] { own.reset(); }, [&] { queue.reset(); }, [&] { kernel = {}; },
                                                    [&] { commands = {}; }};
    for (const std::size_t next : order) ends[next]();
    gate.setStatus(CL_COMPLETE);
    REQUIRE(done.wait() == CL_SUCCESS);
    CHECK(read(buffer) == all(4));
    CHECK(names(snapshot) == Names{"clCreateUserEvent", "add", "add"});
  } while (std::next_permutation(order.begin(), order.end()));
}

/// Made before anything of clviz's, and so destroyed after all of it.
struct LastWords {
  std::function<bool()> check;

  ~LastWords() {
    if (check && !check()) std::abort();
  }
} last_words;

TEST_CASE_METHOD(MockRig, "recording, capture and printing work during static destruction", "[mock]") {
  const clviz::Queue queue = make_queue();
  step(queue);
  CHECK(names() == Names{"nop"});
  last_words.check = [queue, kernel = nop] {
    const auto launch = [&] { queue.enqueueNDRangeKernel(kernel, cl::NullRange, 1); };
    launch();
    queue.enqueueCommandBuffer(queue.capture(launch));
    std::ostringstream out;
    return queue.graph().print_dot(out) == CL_SUCCESS && queue.graph().snapshot().nodes().size() == 3;
  };
}

TEST_CASE_METHOD(MockRig, "whichever call fails under a command buffer, nothing leaks or is half recorded", "[mock]") {
  const cl_command_queue_properties properties = GENERATE(cl_command_queue_properties{0}, out_of_order);
  const long objects = control.objects, events = control.events;
  for (long failing = 1, left = 0; left == 0; ++failing) {
    CAPTURE(failing);
    graph.clear();
    {
      const clviz::Queue queue = make_queue(properties);
      const cl::Buffer buffer = make_buffer(), other = make_buffer();
      const clviz::Kernel first = make_kernel("add", buffer, 1), second = make_kernel("times", buffer, 2);
      std::size_t expected = 0;
      const auto replay = [&](const clviz::CommandBuffer& commands) {
        cl::Event event;
        const bool has_run = queue.enqueueCommandBuffer(commands, {}, &event) == CL_SUCCESS;
        CHECK(has_run == (event() != nullptr));
        if (has_run) expected += commands.size();
      };
      control.fail_in = failing;
      clviz::CommandBuffer commands = queue.capture([&] {
        for (const clviz::Kernel& kernel : {first, first, second})
          queue.enqueueNDRangeKernel(kernel, cl::NullRange, elements);
        queue.enqueueFillBuffer(other, 0, 0, bytes);
      });
      CHECK((!commands || commands.size() == 4));
      replay(commands);
      commands.set_arg(1, 1, 5);
      commands.rebind(buffer, other);
      replay(commands);
      replay(clviz::fuse(commands));
      left = control.fail_in.exchange(0);
      CHECK_FALSE(queue.is_capturing());
      CHECK(names().size() == expected);
    }
    CHECK(control.objects == objects);
    CHECK(control.events == events);
  }
}

}  // namespace
}  // namespace test
