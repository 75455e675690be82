// Seeded random programs give the same bytes replayed as run directly.
#include <random>

#include "support/replay.hpp"

namespace test {
namespace {

/// Enqueues commands on a few buffers, each after the last that used one of its buffers, by events or by barriers.
void enqueue_random(const Rig& rig, unsigned seed, const std::vector<clviz::Queue>& queues,
                    const std::vector<cl::Buffer>& buffers) {
  std::mt19937 random(seed);
  const auto below = [&](std::size_t limit) { return random() % limit; };
  cl::Event start;
  queues[0].enqueueMarkerWithWaitList(nullptr, &start);
  Events last(buffers.size(), start);
  for (int command = 0; command < 40; ++command) {
    const clviz::Queue& queue = queues[below(queues.size())];
    const std::size_t to = below(buffers.size()), from = (to + 1 + below(buffers.size() - 1)) % buffers.size();
    const std::size_t kind = below(5), first = below(elements / 2), size = 1 + below(elements / 2);
    const auto value = static_cast<cl_int>(below(3)) - 1;
    Events after{last[to]};
    if (kind >= 3) after.push_back(last[from]);
    if (below(4) == 0) {
      queue.enqueueBarrierWithWaitList(&after);
      after.clear();
    }
    const char* name = kind == 0 ? "add" : "times";
    if (kind < 2)
      queue.enqueueNDRangeKernel(rig.make_kernel(name, buffers[to], kind == 0 ? command : value), first, size,
                                 cl::NullRange, &after, &last[to]);
    if (kind == 2) queue.enqueueFillBuffer(buffers[to], command, 4 * first, 4 * size, &after, &last[to]);
    if (kind == 3)
      queue.enqueueCopyBuffer(buffers[from], buffers[to], 4 * below(elements / 2), 4 * first, 4 * size, &after,
                              &last[to]);
    if (kind == 4)
      queue.enqueueNDRangeKernel(rig.make_kernel("copy", buffers[from], buffers[to]), first, size, 1, &after,
                                 &last[to]);
    if (kind >= 3) last[from] = last[to];
    queue.flush();
  }
  queues[0].enqueueBarrierWithWaitList(&last);
}

void check_random_replays(ReplayRig& rig, unsigned seed, bool may_be_unordered) {
  CAPTURE(seed);
  const auto make_queue = [&](unsigned bit) {
    return rig.make_queue(may_be_unordered && (seed >> bit) % 2 == 0 ? out_of_order : 0);
  };
  std::vector<clviz::Queue> queues{make_queue(0)};
  while (queues.size() < 1 + seed % 3) queues.push_back(make_queue(1));
  std::vector<cl::Buffer> direct(4), replayed(4);
  for (auto* buffers : {&direct, &replayed})
    std::generate(buffers->begin(), buffers->end(), [&] { return rig.make_buffer(); });

  const clviz::CommandBuffer commands =
      queues[0].capture([&] { enqueue_random(rig, seed, queues, replayed); }, rig.options);
  INFO(clviz::last_error());
  REQUIRE(commands);
  const clviz::Queue target = seed % 4 == 3 ? make_queue(2) : queues[0];
  Events previous;
  for (int round = 0; round < 3; ++round) {
    enqueue_random(rig, seed, queues, direct);
    queues[0].finish();
    cl::Event event;
    REQUIRE(target.enqueueCommandBuffer(commands, &previous, &event) == CL_SUCCESS);
    previous = {event};
  }
  previous[0].wait();
  for (std::size_t at = 0; at < direct.size(); ++at) CHECK(rig.read(replayed[at]) == rig.read(direct[at]));
}

TEST_CASE_METHOD(ReplayRig, "random programs on in-order queues replay to the same bytes", "[random]") {
  choose_backend();
  check_random_replays(*this, GENERATE(range(0U, 6U)), false);
}

TEST_CASE_METHOD(ReplayRig, "random programs on any queues replay to the same bytes", "[random][out-of-order]") {
  choose_backend();
  check_random_replays(*this, GENERATE(range(0U, 24U)), true);
}

}  // namespace
}  // namespace test
