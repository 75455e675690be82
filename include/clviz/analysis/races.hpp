#pragma once

#include <algorithm>
#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "clviz/analysis/access_history.hpp"
#include "clviz/analysis/footprints.hpp"
#include "clviz/analysis/identity.hpp"

CLVIZ_BEGIN_NAMESPACE

/// What the later command does, after what the earlier one does.
enum class Hazard {
  read_after_write,
  write_after_read,
  write_after_write,
  while_mapped,  ///< The first is a map, and the second uses the memory before it is unmapped.
};

/// Two commands that touch the same memory, at least one writing, with nothing to order them.
struct Race {
  std::size_t first, second;  ///< Indexes into `Snapshot::nodes()` of the earliest such pair.
  /// False if it rests on what a kernel may do, since a kernel may use any part of a buffer or none.
  bool certain;
  Hazard hazard;
  std::string memory;  ///< Its name. A loop over several buffers gives the first few.
  std::size_t count;   ///< How many pairs of commands like these race.
  std::string text;    ///< Both commands with their scopes and places, the memory, and the cure.
};

struct Races : std::vector<Race> {
  /// Why there may be more races, or why one may be ordered in a way that was not seen. Only if this is empty does an
  /// empty list mean that there are none.
  std::vector<std::string> gaps;
};

namespace detail {

class RaceFinder {
 public:
  Races races;
  std::vector<bool> is_racing;  ///< By node. Empty if none is.

  explicit RaceFinder(const SnapshotData& data) : data_(data), names_(data), kinds_(data) {
    races.gaps = data.gaps;
    if (is_one_chain()) return;
    Footprints footprints(data);
    AccessHistory history(data);
    search(footprints, history);
    for (std::size_t at = 0; at < races.size(); ++at) finish(races[at], memories_[at]);
    std::stable_sort(races.begin(), races.end(), [](const Race& a, const Race& b) { return a.certain && !b.certain; });
    if (footprints.met_unknown())
      races.gaps.emplace_back(
          "Some kernels can reach memory that is not known: through arguments that were not seen, or shared memory.");
    if (history.gave_up() || is_full_)
      races.gaps.emplace_back("There are too many unordered pairs to check them all; counts are lower bounds.");
  }

 private:
  static constexpr std::size_t max_races = 100000;

  struct Conflict {
    Index first;
    Index space;
    bool is_uncertain;
    Hazard hazard;
    Footprint footprint;

    auto key() const { return std::tuple(first, space, is_uncertain, hazard); }
  };

  struct Space {
    AccessHistory::Shelf reads, writes;
    std::vector<std::pair<Index, Footprint>> mapped;
    bool is_written = false;
  };

  /// The common case of one in-order queue, where only a map can go wrong.
  bool is_one_chain() const {
    const Dag& dag = data_.order.dag;
    for (Vertex vertex = 1; vertex < dag.size(); ++vertex) {
      if (dag.links_to(vertex).empty() || dag.links_to(vertex).end()[-1].from != vertex - 1) return false;
    }
    return std::none_of(data_.nodes.begin(), data_.nodes.end(),
                        [](const Node& node) { return is_map(node.data().described().op()); });
  }

  void search(Footprints& footprints, AccessHistory& history) {
    std::vector<Space> spaces;
    for (Index node = 0; node < data_.nodes.size(); ++node) {
      for (const Footprint& footprint : footprints.of(node)) {
        if (footprint.space >= spaces.size()) spaces.resize(std::size_t{footprint.space} + 1);
        if (writes(footprint.access)) spaces[footprint.space].is_written = true;
      }
    }
    std::vector<Footprint> own;
    for (Index node = 0; node < data_.nodes.size(); ++node) {
      own = footprints.of(node);
      conflicts_.clear();
      for (const Footprint& footprint : own) {
        if (spaces[footprint.space].is_written) check(node, footprint, spaces[footprint.space], footprints, history);
      }
      if (!conflicts_.empty()) count_conflicts(node);
      for (Index slot = 0; slot < own.size(); ++slot) {
        Space& space = spaces[own[slot].space];
        if (!space.is_written) continue;
        AccessHistory::add(writes(own[slot].access) ? space.writes : space.reads,
                           {own[slot].extent.start, own[slot].extent.end(), node, slot});
        if (is_map(data_.nodes[node].data().described().op())) space.mapped.emplace_back(node, own[slot]);
      }
    }
  }

  void check(Index node, const Footprint& later, Space& space, Footprints& footprints, AccessHistory& history) {
    const auto note = [&](Index first, const Footprint& earlier, Hazard hazard) {
      if (!earlier.extent.overlaps(later.extent)) return;
      conflicts_.push_back({first, later.space, !earlier.is_exact || !later.is_exact, hazard, later});
    };
    const auto unordered = [&](const AccessHistory::Entry& entry) {
      history.spend(16);
      const Footprint& earlier = footprints.of(entry.id)[entry.slot];
      note(entry.id, earlier,
           !writes(later.access)    ? Hazard::read_after_write
           : writes(earlier.access) ? Hazard::write_after_write
                                    : Hazard::write_after_read);
    };
    history.find_unordered(space.writes, node, later.extent.start, later.extent.end(), unordered);
    if (writes(later.access))
      history.find_unordered(space.reads, node, later.extent.start, later.extent.end(), unordered);

    if (space.mapped.empty() || later.kind == FieldKind::host) return;
    const Index ended = footprints.map_of(node);
    for (auto map = space.mapped.end(); map != space.mapped.begin() && history.spend(1);) {
      const auto& [first, earlier] = *--map;
      if (first == ended) {
        map = space.mapped.erase(map);
      } else if (ended == no_index && (writes(earlier.access) || writes(later.access)) &&
                 history.is_ordered(first, node)) {
        note(first, earlier, Hazard::while_mapped);
      }
    }
  }

  /// Pairs from the same two lines of source are one race. Without lines, the memory must be the same too.
  void count_conflicts(Index second) {
    std::sort(conflicts_.begin(), conflicts_.end(),
              [](const Conflict& a, const Conflict& b) { return a.key() < b.key(); });
    is_racing.resize(data_.nodes.size());
    const Conflict* previous = nullptr;
    for (const Conflict& conflict : conflicts_) {
      if (std::exchange(previous, &conflict) != nullptr && (&conflict)[-1].first == conflict.first &&
          (&conflict)[-1].space == conflict.space)
        continue;
      is_racing[conflict.first] = is_racing[second] = true;
      const bool has_lines =
          data_.nodes[conflict.first].site().file != nullptr && data_.nodes[second].site().file != nullptr;
      const Key key{kinds_.of(conflict.first), kinds_.of(second), has_lines ? no_index : conflict.space,
                    conflict.hazard, conflict.is_uncertain};
      auto known = by_key_.find(key);
      if (known == by_key_.end()) {
        if (races.size() == max_races) {
          is_full_ = true;
          continue;
        }
        known = by_key_.emplace(key, races.size()).first;
        races.push_back({conflict.first, second, !conflict.is_uncertain, conflict.hazard, {}, 0, {}});
        memories_.emplace_back();
      }
      ++races[known->second].count;
      std::vector<std::string>& memories = memories_[known->second];
      if (memories.size() > 3) continue;
      const std::string& name = names_.of(conflict.footprint.kind, conflict.footprint.subject);
      if (std::find(memories.begin(), memories.end(), name) == memories.end()) memories.push_back(name);
    }
  }

  void finish(Race& race, const std::vector<std::string>& memories) {
    for (std::size_t at = 0; at < memories.size(); ++at)
      (race.memory += at == 0 ? "" : ", ") += at < 3 ? memories[at] : "...";
    const Node& first = data_.nodes[race.first];
    const Node& second = data_.nodes[race.second];
    const bool first_reads = race.hazard == Hazard::write_after_read;
    const bool second_reads = race.hazard == Hazard::read_after_write;
    const auto verb = [](const Node& node, bool only_reads) {
      return node.data().launch != nullptr ? (only_reads ? " may read " : " may write ")
             : only_reads                  ? " reads "
                                           : " writes ";
    };
    if (race.hazard == Hazard::while_mapped) {
      race.text = command_text(data_, second) + " uses " + race.memory + " while " + command_text(data_, first) +
                  " has it mapped. Unmap it first.";
      return;
    }
    race.text = command_text(data_, second) + verb(second, second_reads) + race.memory + ", which " +
                command_text(data_, first) + verb(first, first_reads) + "with nothing to order them. ";
    if (first.data().replay != nullptr && first.data().replay == second.data().replay) {
      race.text += "Make the later one wait for the sync point of " + first.name() + '.';
    } else {
      race.text += "Put the event of " + (first.is_replayed() ? "the earlier replay" : first.name()) +
                   " in the wait list of " + (second.is_replayed() ? "the later replay" : "this " + second.name()) +
                   '.';
    }
  }

  using Key = std::tuple<Index, Index, Index, Hazard, bool>;

  const SnapshotData& data_;
  MemoryNames names_;
  CommandKinds kinds_;
  std::vector<Conflict> conflicts_;
  std::map<Key, std::size_t> by_key_;
  std::vector<std::vector<std::string>> memories_;
  bool is_full_ = false;
};

}  // namespace detail

/// Certain races come first, and then in the order they happened.
inline Races find_races(const Snapshot& snapshot) { return std::move(detail::RaceFinder(snapshot.data()).races); }

CLVIZ_END_NAMESPACE
