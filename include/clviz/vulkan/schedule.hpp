// Cuts a recording into submissions and finds what must synchronize them.
//
// Within a queue, only conflicts in memory order commands. Each command goes on the level after the last that it
// conflicts with, and one barrier stands between levels, so there are as many as the longest chain of conflicts needs.
#pragma once

#include <algorithm>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "clviz/analysis/data_flow.hpp"
#include "clviz/output/labels.hpp"
#include "clviz/vulkan/parts.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail::porting {

/// Whether Vulkan records a command for it. A buffer is mapped without one, and an image through a copy.
inline bool is_recorded(const NodeData& node, Footprints& footprints, Index index) {
  const Op op = node.described().op();
  if (op == Op::unmap && footprints.map_of(index) != no_index) {
    const std::vector<Footprint>& mapped = footprints.of(index);
    return !mapped.empty() && writes(mapped[0].access) &&
           from_word<const MemoryInfo>(mapped[0].subject)->pixel_size != 0;
  }
  if (op == Op::map_image) return !footprints.of(index).empty() && reads(footprints.of(index)[0].access);
  return node.launch != nullptr || (op != Op::native_kernel && !is_map(op) && op != Op::unmap && op != Op::svm_unmap &&
                                    op != Op::migrate && !footprints.of(index).empty());
}

class Schedule {
 public:
  std::vector<vulkan::Submission> submissions;
  std::vector<vulkan::Barrier> barriers;
  std::vector<vulkan::Semaphore> semaphores;
  std::vector<vulkan::Fence> fences;
  /// Commands that the host waits for while an earlier one of their queue may still wait for the host.
  std::set<Index> held_up;

  Schedule(const Snapshot& snapshot, Footprints& footprints)
      : data_(snapshot.data()),
        footprints_(footprints),
        lanes_(data_.queues.size()),
        submission_of_(data_.nodes.size()),
        level_of_(data_.nodes.size()) {
    std::vector<Edge> crossings;
    std::vector<bool> is_gated(data_.nodes.size()), waits(data_.nodes.size()), signals(data_.nodes.size());
    for (const Edge& edge : snapshot.edges()) {
      const NodeData &from = node(edge.from), &to = node(edge.to);
      if (from.queue == to.queue || to.queue == no_index || data_.awaited_before(from, to)) continue;
      crossings.push_back(edge);
      waits[edge.to] = signals[edge.from] = true;
      if (from.described().op() == Op::user_event) is_gated[edge.to] = true;
    }
    for (Index index = 0; index < data_.nodes.size(); ++index) {
      if (node(index).queue == no_index) continue;
      Lane& lane = lanes_[node(index).queue];
      if (lane.last == no_index || waits[index] || signals[lane.last] || wait_of(lane.last) != wait_of(index) ||
          node(lane.last).waits_before != node(index).waits_before) {
        lane.open = submissions.size();
        lane.floor = count_of(lane.barriers);
        submissions.push_back({node(index).queue});
      }
      if (wait_of(index) < lane.gated_until) held_up.insert(index);
      if (is_gated[index]) lane.gated_until = std::max(lane.gated_until, wait_of(index));
      submission_of_[lane.last = index] = lane.open;
      add(lane, index);
    }
    list_barriers();
    std::set<std::pair<std::size_t, std::size_t>> pairs;
    for (const Edge& edge : crossings) {
      const std::size_t from = node(edge.from).queue != no_index ? submission_of_[edge.from] : vulkan::Semaphore::host;
      if (pairs.emplace(from, submission_of_[edge.to]).second) semaphores.push_back({from, submission_of_[edge.to]});
    }
    list_fences();
  }

 private:
  /// The reads, or the write, that a later command may conflict with.
  struct Past {
    vulkan::Flags stages = 0;
    Index level = 0;
    Index completed_by = 0;

    void merge(const Past& other) {
      *this = {stages | other.stages, std::max(level, other.level), std::max(completed_by, other.completed_by)};
    }
  };
  struct Run {
    Word end;
    Past written = {}, read = {};
  };
  using Runs = std::map<Word, Run>;

  struct Lane {
    Index last = no_index;
    Index gated_until = 0;  ///< The last host wait that completes a command behind a user event.
    std::size_t open = 0;
    Index floor = 0;                        ///< The lowest level of the open submission.
    std::vector<vulkan::Barrier> barriers;  ///< The one after each level but the last.
    std::map<Index, Runs> spaces;
  };

  const NodeData& node(std::size_t index) const { return data_.nodes[index].data(); }
  Index wait_of(std::size_t index) const { return data_.order.completed_by[node(index).vertex]; }

  static vulkan::Flags access_in(vulkan::Flags stages, Access access) {
    const auto of = [&](vulkan::Flags stage, vulkan::Flags read, vulkan::Flags write) {
      return (stages & stage) == 0 ? 0 : (reads(access) ? read : 0) | (writes(access) ? write : 0);
    };
    return of(vulkan::stage::compute_shader, vulkan::access::shader_read, vulkan::access::shader_write) |
           of(vulkan::stage::transfer, vulkan::access::transfer_read, vulkan::access::transfer_write);
  }

  /// The runs that make up an extent, without holes. Too many become one, which keeps the whole linear.
  static std::pair<Runs::iterator, Runs::iterator> cover(Runs& runs, const Extent& extent) {
    const Word low = extent.start, high = extent.end();
    const auto last = split_run(runs, high);
    auto first = split_run(runs, low);
    Word covered = low;
    std::size_t count = 0;
    for (auto run = first; covered < high; covered = run++->second.end, ++count) {
      if (run == last || run->first > covered)
        run = runs.emplace_hint(run, covered, Run{run == last ? high : run->first});
      if (covered == low) first = run;
    }
    for (auto run = std::next(first); count > 64 && run != last; run = runs.erase(run)) {
      first->second.written.merge(run->second.written);
      first->second.read.merge(run->second.read);
      first->second.end = high;
    }
    return {first, last};
  }

  /// Every command reads one more space, which a launch writes if it may touch memory that is not known.
  std::vector<Footprint> touched_by(Index index) {
    std::vector<Footprint> all = footprints_.of(index);
    all.erase(std::remove_if(all.begin(), all.end(),
                             [](const Footprint& one) { return one.extent.start == one.extent.end(); }),
              all.end());
    bool is_known = node(index).launch == nullptr || !node(index).launched().reaches_further();
    if (node(index).launch != nullptr)
      node(index).launched().for_each_argument(
          [&](const DescribedArgument& one) { is_known = is_known && one.kind != ArgumentKind::unset; });
    all.push_back({no_index, {0, 1}, is_known ? Access::read : Access::read_write});
    return all;
  }

  void add(Lane& lane, Index index) {
    const Op op = node(index).described().op();
    vulkan::Submission& submission = submissions[lane.open];
    for (const Footprint& memory : footprints_.of(index)) {
      if (is_map(op) ? reads(memory.access) : memory.kind == FieldKind::host && writes(memory.access))
        submission.is_read_by_host = true;
    }
    if (!is_recorded(node(index), footprints_, index)) return;
    const vulkan::Flags stage = node(index).launch != nullptr ? vulkan::stage::compute_shader : vulkan::stage::transfer;
    const std::vector<Footprint> touched = touched_by(index);
    Index level = lane.floor;
    vulkan::Barrier needed{index};
    for (const Footprint& memory : touched) {
      // A fence has ordered what the host has waited for.
      const auto follow = [&](const Past& past, bool was_written) {
        if (past.stages == 0 || past.completed_by < node(index).waits_before) return;
        level = std::max(level, past.level + 1);
        needed.source_stages |= past.stages;
        if (!was_written) return;
        needed.source_access |= access_in(past.stages, Access::write);
        needed.target_access |= access_in(stage, memory.access);
      };
      for (auto [run, last] = cover(lane.spaces[memory.space], memory.extent); run != last; ++run) {
        follow(run->second.written, true);
        if (writes(memory.access)) follow(run->second.read, false);
      }
    }
    if (needed.source_stages != 0) {
      if (level > lane.barriers.size()) lane.barriers.push_back({index});
      vulkan::Barrier& barrier = lane.barriers[level - 1];
      barrier = {barrier.before, barrier.source_stages | needed.source_stages, barrier.target_stages | stage,
                 barrier.source_access | needed.source_access, barrier.target_access | needed.target_access};
    }
    const Past now{stage, level_of_[index] = level, wait_of(index)};
    for (const Footprint& memory : touched) {
      for (auto [run, last] = cover(lane.spaces[memory.space], memory.extent); run != last; ++run) {
        if (writes(memory.access)) run->second = {run->second.end, now};
        if (!writes(memory.access)) run->second.read.merge(now);
      }
    }
    submission.commands.push_back(index);
  }

  void list_barriers() {
    for (vulkan::Submission& submission : submissions) {
      std::stable_sort(submission.commands.begin(), submission.commands.end(),
                       [&](std::size_t a, std::size_t b) { return level_of_[a] < level_of_[b]; });
      for (const std::size_t command : submission.commands) {
        const std::vector<vulkan::Barrier>& own = lanes_[submission.queue].barriers;
        if (level_of_[command] != 0 && own[level_of_[command] - 1].before == command)
          barriers.push_back(own[level_of_[command] - 1]);
      }
    }
  }

  void list_fences() {
    std::map<Index, std::map<Index, std::size_t>> by_wait;
    for (Index index = 0; index < data_.nodes.size(); ++index) {
      if (node(index).queue != no_index && wait_of(index) != no_index)
        by_wait[wait_of(index)][node(index).queue] = submission_of_[index];
    }
    for (const auto& [wait, queues] : by_wait) {
      const std::string site = site_text(data_.waits[wait].described().site());
      fences.push_back({{}, fmt::format("{}{}{}", wait_text(data_.waits[wait]), site.empty() ? "" : " at ", site)});
      for (const auto& queue : queues) fences.back().submissions.push_back(queue.second);
    }
  }

  const SnapshotData& data_;
  Footprints& footprints_;
  std::vector<Lane> lanes_;
  std::vector<std::size_t> submission_of_;
  std::vector<Index> level_of_;
};

}  // namespace detail::porting
CLVIZ_END_NAMESPACE
