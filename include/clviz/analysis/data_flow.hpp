// Which command needs which, going by the memory they touch and the order of submission.
#pragma once

#include <iterator>
#include <map>
#include <vector>

#include "clviz/analysis/footprints.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail {

struct Dependency {
  Index from;  ///< `no_index` stands for more commands than are worth listing.
  Index to;
  bool carries_data;  ///< Otherwise `to` overwrites what `from` read or wrote.
  const Footprint& memory;
};

/// In a map from where each run of bytes starts to a run with an `end`: the run that starts at `at`, after splitting
/// one that holds it, or else the next.
template <class Runs>
auto split_run(Runs& runs, Word at) {
  const auto next = runs.lower_bound(at);
  if (next == runs.begin() || std::prev(next)->second.end <= at) return next;
  const auto rest = runs.emplace_hint(next, at, std::prev(next)->second);
  std::prev(rest)->second.end = at;
  return rest;
}

class DataFlow {
 public:
  /// Visits dependencies in the order of `to`. One pair may come several times.
  template <class Visit>
  static void for_each(const SnapshotData& data, Visit visit) {
    Footprints footprints(data);
    std::vector<Runs> spaces;
    for (Index node = 0; node < data.nodes.size(); ++node) {
      const std::vector<Footprint>& own = footprints.of(node);
      spaces.resize(footprints.space_count());
      for (const Footprint& footprint : own) touch(data, spaces[footprint.space], node, footprint, visit);
    }
  }

 private:
  static constexpr std::size_t max_listed = 32;

  /// Consecutive bytes with the same history.
  struct Run {
    Word end;
    Index writer = no_index;
    std::vector<Index> readers = {};
    std::vector<Index> patchers = {};  ///< Later writers of rectangles, which leave some of its bytes alone.
  };
  using Runs = std::map<Word, Run>;

  static void add_reader(const SnapshotData& data, std::vector<Index>& readers, Index node) {
    const Index queue = data.nodes[node].data().queue;
    const auto same_queue = std::find_if(readers.begin(), readers.end(), [&](Index other) {
      return other != no_index && data.nodes[other].data().queue == queue;
    });
    if (same_queue != readers.end() && data.queues[queue].in_order) {
      *same_queue = node;
    } else if (readers.size() <= max_listed) {
      readers.push_back(readers.size() < max_listed ? node : no_index);
    }
  }

  template <class Visit>
  static void touch(const SnapshotData& data, Runs& runs, Index node, const Footprint& memory, Visit& visit) {
    const Word low = memory.extent.start;
    const Word high = memory.extent.end();
    if (low == high) return;
    const auto depend = [&](Index from, bool carries_data) {
      if (from != node) visit(Dependency{from, node, carries_data, memory});
    };
    const auto last = split_run(runs, high);
    const auto first = split_run(runs, low);
    if (writes(memory.access) && memory.extent.is_dense()) {
      for (auto run = first; run != last; ++run) {
        if (run->second.writer != no_index) depend(run->second.writer, reads(memory.access));
        for (const Index patcher : run->second.patchers) depend(patcher, reads(memory.access));
        for (const Index reader : run->second.readers) depend(reader, false);
      }
      const auto whole = first != last && first->first == low ? first : runs.emplace_hint(first, low, Run{high});
      runs.erase(std::next(whole), last);
      whole->second.end = high;
      whole->second.writer = node;
      whole->second.readers.clear();
      whole->second.patchers.clear();
      return;
    }
    Word covered = low;
    std::size_t listed = 0;
    for (auto run = first; covered < high; covered = run++->second.end) {
      if (++listed > max_listed) return depend(no_index, true);
      if (run == last || run->first > covered)
        run = runs.emplace_hint(run, covered, Run{run == last ? high : run->first});
      Run& part = run->second;
      if (part.writer != no_index) depend(part.writer, reads(memory.access));
      for (const Index patcher : part.patchers) depend(patcher, reads(memory.access));
      if (!writes(memory.access)) {
        add_reader(data, part.readers, node);
        continue;
      }
      for (const Index reader : part.readers) depend(reader, false);
      if (part.patchers.size() <= max_listed)
        part.patchers.push_back(part.patchers.size() < max_listed ? node : no_index);
    }
  }
};

}  // namespace detail
CLVIZ_END_NAMESPACE
