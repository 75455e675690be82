// What the commands on remote queues cost in round trips, and what capturing them would save.
#pragma once

#include <vector>

#include "clviz/record/snapshot.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail {

/// A command that waits for the one before costs a round trip, as does a replay as a whole.
struct RoundTrips {
  std::size_t total = 0;
  std::size_t avoidable = 0;  ///< If each run of commands between host transfers and waits were one replay.
  std::size_t longest_run = 0;
  Index longest_start = no_index;

  explicit RoundTrips(const SnapshotData& data) {
    struct Run {
      std::size_t length = 0;
      Index start = no_index, waits_before = 0;
    };
    std::vector<Run> runs(data.queues.size());
    const Dag& dag = data.order.dag;
    for (Index index = 0; index < data.nodes.size(); ++index) {
      const NodeData& node = data.nodes[index].data();
      const Op op = node.described().op();
      if (node.queue == no_index || !data.queues[node.queue].is_remote || op == Op::marker || op == Op::barrier)
        continue;
      if (node.replay != nullptr && node.replay->first_node != index) continue;
      // Commands that wait for nothing travel together.
      if (dag.links_to(node.vertex).empty() && total != 0 && !data.queues[node.queue].in_order) continue;
      ++total;
      Run& run = runs[node.queue];
      const bool can_be_captured = node.replay == nullptr && !is_map(op) && !is_host_transfer(op) && op != Op::unmap;
      if (!can_be_captured || run.length == 0 || run.waits_before != node.waits_before)
        run = {0, index, node.waits_before};
      if (!can_be_captured) continue;
      if (++run.length > 1) ++avoidable;
      if (run.length > longest_run) longest_run = run.length, longest_start = run.start;
    }
  }

  bool dominate() const { return avoidable >= 8 && 2 * avoidable >= total; }
};

}  // namespace detail
CLVIZ_END_NAMESPACE
