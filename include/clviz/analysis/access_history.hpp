#pragma once

#include <algorithm>
#include <deque>
#include <map>
#include <utility>
#include <vector>

#include "clviz/order/reach.hpp"
#include "clviz/record/snapshot.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail {

/// The earlier accesses to memory that a command is not ordered after, found in near-linear time in all.
///
/// Accesses are indexed by range. Those that a search finds ordered are put away in a bundle, with the few vertices
/// through which they were ordered. A later command that follows those vertices skips the whole bundle.
class AccessHistory {
 public:
  struct Entry {
    Word low, high;
    Index id;    ///< Of a node, or of a bundle.
    Index slot;  ///< Which of the node's footprints; `no_index` for a bundle.
  };

  /// Holds either the reads or the writes of one space.
  struct Shelf {
    /// By the power of two that bounds the length, and then by where the range starts.
    std::map<std::pair<unsigned, Word>, std::vector<Entry>> buckets;
  };

  explicit AccessHistory(const SnapshotData& data) : data_(data), reach_(data.order.dag) {}

  /// Whether a search ran out of budget.
  bool gave_up() const { return gave_up_; }
  /// Counts work of the caller's against the budget. Returns whether any is left.
  bool spend(std::size_t amount) {
    if (budget_ < amount) gave_up_ = true;
    budget_ -= std::min(budget_, amount);
    return budget_ != 0;
  }

  bool is_ordered(Index first, Index second) {
    const NodeData& from = data_.nodes[first].data();
    const NodeData& to = data_.nodes[second].data();
    return data_.awaited_before(from, to) || reaches(from.vertex, to.vertex);
  }

  static void add(Shelf& shelf, const Entry& entry) {
    unsigned bits = 0;
    for (Word length = entry.high - entry.low; length != 0; length >>= 2U) bits += 2;
    shelf.buckets[{bits, entry.low}].push_back(entry);
  }

  /// Visits the entries that meet [`low`, `high`) and are not ordered before `node`.
  template <class Visit>
  void find_unordered(Shelf& shelf, Index node, Word low, Word high, Visit visit) {
    if (shelf.buckets.empty()) return;
    budget_ += 24;
    const Search search{data_.nodes[node].data(), low, high};
    ordered_.clear();
    auto& buckets = shelf.buckets;
    for (auto bucket = buckets.begin(); bucket != buckets.end() && spend(1);) {
      const auto [bits, start] = bucket->first;
      const Word earliest = bits >= 64 || low >> bits == 0 ? 0 : low - (Word{1} << bits);
      if (start < earliest || start >= high) {
        bucket = start < earliest ? buckets.lower_bound({bits, earliest}) : buckets.lower_bound({bits + 1, 0});
        continue;
      }
      sift(bucket->second, search, visit);
      bucket = bucket->second.empty() && buckets.size() > 4 ? buckets.erase(bucket) : std::next(bucket);
    }
    put_away(shelf, search.node);
  }

 private:
  struct Bundle {
    Index first, count;
    Index first_witness, witness_count;
    Index completed_by;
  };

  struct Search {
    const NodeData& node;
    Word low, high;
  };

  /// A search that is cut short counts as ordered, so that no race is made up.
  bool reaches(Vertex from, Vertex to) {
    const Reach::Answer answer = reach_.ask(from, to, budget_);
    gave_up_ = gave_up_ || answer == Reach::Answer::gave_up;
    return answer != Reach::Answer::no;
  }

  Index completed_by(const Entry& entry) const {
    return entry.slot == no_index ? bundles_[entry.id].completed_by
                                  : data_.order.completed_by[data_.nodes[entry.id].data().vertex];
  }

  /// Whether all that the entry stands for is `vertex` or leads to it.
  bool leads_to(const Entry& entry, Vertex vertex) {
    const auto leads = [&](Vertex from) { return from == vertex || reaches(from, vertex); };
    if (entry.slot != no_index) return leads(data_.nodes[entry.id].data().vertex);
    const auto first = witnesses_.begin() + bundles_[entry.id].first_witness;
    return std::all_of(first, first + bundles_[entry.id].witness_count, leads);
  }

  /// Drops what the host has awaited, takes out what is ordered, and visits the rest. The newest come first.
  template <class Visit>
  void sift(std::vector<Entry>& entries, const Search& search, Visit& visit) {
    for (std::size_t at = entries.size(); at-- > 0 && spend(1);) {
      const Entry entry = entries[at];
      const bool is_awaited = completed_by(entry) < search.node.waits_before;
      if (!is_awaited && (entry.high <= search.low || entry.low >= search.high)) continue;
      if (!is_awaited && !leads_to(entry, search.node.vertex)) {
        open(entry, search, visit);
        continue;
      }
      if (!is_awaited) ordered_.push_back(entry);
      entries[at] = entries.back();
      entries.pop_back();
    }
  }

  template <class Visit>
  void open(const Entry& unordered, const Search& search, Visit& visit) {
    for (pending_.assign(1, unordered); !pending_.empty();) {
      const Entry entry = pending_.back();
      pending_.pop_back();
      if (entry.slot != no_index) {
        visit(entry);
        continue;
      }
      for (Index at = bundles_[entry.id].count; at-- > 0 && spend(1);) {
        const Entry& inner = stored_[bundles_[entry.id].first + at];
        const bool matters =
            inner.high > search.low && inner.low < search.high && completed_by(inner) >= search.node.waits_before;
        if (matters && !leads_to(inner, search.node.vertex)) pending_.push_back(inner);
      }
    }
  }

  void put_away(Shelf& shelf, const NodeData& node) {
    if (ordered_.size() < 3) {
      for (const Entry& entry : ordered_) add(shelf, entry);
      return;
    }
    Bundle bundle{count_of(stored_), count_of(ordered_), count_of(witnesses_), 0, 0};
    Entry all{~Word{0}, 0, count_of(bundles_), no_index};
    const Span<const Link> links = data_.order.dag.links_to(node.vertex);
    for (const Entry& entry : ordered_) {
      stored_.push_back(entry);
      all.low = std::min(all.low, entry.low);
      all.high = std::max(all.high, entry.high);
      bundle.completed_by = std::max(bundle.completed_by, completed_by(entry));
      // A command's own predecessors serve its siblings too, such as all that follow one barrier.
      const auto leads = [&](Vertex vertex) { return leads_to(entry, vertex); };
      if (std::any_of(witnesses_.begin() + bundle.first_witness, witnesses_.end(), leads)) continue;
      const Link* link =
          links.size() > 4 ? links.end()
                           : std::find_if(links.begin(), links.end(), [&](const Link& one) { return leads(one.from); });
      witnesses_.push_back(link != links.end() ? link->from : node.vertex);
    }
    bundle.witness_count = count_of(witnesses_) - bundle.first_witness;
    bundles_.push_back(bundle);
    add(shelf, all);
  }

  const SnapshotData& data_;
  Reach reach_;
  std::deque<Entry> stored_;
  std::deque<Bundle> bundles_;
  std::vector<Vertex> witnesses_;
  std::vector<Entry> ordered_, pending_;
  /// Enough for every pair in a small graph, and growing with a large one.
  std::size_t budget_ = std::size_t{1} << 24U;
  bool gave_up_ = false;
};

}  // namespace detail
CLVIZ_END_NAMESPACE
