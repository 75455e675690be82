// Finds the loops in a recording: runs of commands and host waits that repeat with the same structure.
#pragma once

#include <algorithm>
#include <map>
#include <numeric>
#include <unordered_map>
#include <utility>
#include <vector>

#include "clviz/analysis/identity.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail {

struct Loop {
  Index start;  ///< The position of its first step.
  Index period;
  Index count;
  Index parent;  ///< It lies in the first iteration of this loop, unless that is `no_index`.

  Index end() const { return start + period * count; }
};

/// Structure is each step's kind, optionally its sizes, and what it depends on. Buffers, scalars and offsets may
/// differ.
class Folding {
 public:
  /// The nodes, and the waits numbered on after them, in the order in which loops were looked for.
  std::vector<Index> steps;
  std::vector<Index> positions;  ///< Of each node and wait in `steps`.
  std::vector<Loop> loops;       ///< Outer ones before those inside them.
  std::vector<Index> shown_as;   ///< By position: the position that stands for it.
  std::vector<Index> innermost;  ///< By position, for those that stand for themselves: the loop, or `no_index`.

  Folding(const SnapshotData& data, bool compares_sizes) : data_(data) {
    line_up();
    make_tokens(compares_sizes);
    list_sources();
    shown_as.resize(steps.size());
    std::iota(shown_as.begin(), shown_as.end(), Index{0});
    innermost.assign(steps.size(), no_index);
    fold(0, count_of(steps), no_index);
  }

  bool is_node(Index position) const { return steps[position] < data_.nodes.size(); }
  Index node_shown_for(Index node) const { return steps[shown_as[positions[node]]]; }

  /// How many iterations apart two nodes are in the outermost loop that has them in different ones, or zero.
  Index iterations_apart(Index from, Index to) const {
    Index first = positions[from];
    Index second = positions[to];
    const Index parent = innermost[shown_as[second]];
    const auto descend = [&](Index index, const auto& self) -> Index {
      if (index == no_index) return 0;
      const Loop& loop = loops[index];
      if (const Index apart = self(loop.parent, self)) return apart;
      if (first < loop.start || first >= loop.end()) return 0;
      const Index apart = (second - loop.start) / loop.period - (first - loop.start) / loop.period;
      first = loop.start + (first - loop.start) % loop.period;
      second = loop.start + (second - loop.start) % loop.period;
      return apart;
    };
    return descend(parent, descend);
  }

 private:
  /// Threads interleave at random, so with several, queues that share no event are taken one after the other.
  void line_up() {
    const Dag& dag = data_.order.dag;
    std::vector<Index> leaders(data_.queues.size());
    std::iota(leaders.begin(), leaders.end(), Index{0});
    const auto leader = [&](Index queue) {
      while (leaders[queue] != queue) queue = leaders[queue] = leaders[leaders[queue]];
      return queue;
    };
    newest_awaited_.assign(data_.waits.size(), no_index);
    for (Index node = 0; node < data_.nodes.size(); ++node) {
      const NodeData& own = data_.nodes[node].data();
      if (const Index wait = data_.order.awaited_by[own.vertex]; wait != no_index) newest_awaited_[wait] = node;
      for (const Link& link :
           data_.threads > 1 && own.queue != no_index ? dag.links_to(own.vertex) : Span<const Link>()) {
        const Index other = link.kind == EdgeKind::event && !dag.is_junction(link.from)
                                ? data_.nodes[dag.node(link.from)].data().queue
                                : no_index;
        if (other != no_index) leaders[leader(other)] = leader(own.queue);
      }
    }
    groups_.assign(data_.nodes.size() + data_.waits.size(), 0);
    Index wait = 0;
    for (Index node = 0; node <= data_.nodes.size(); ++node) {
      for (; wait < data_.waits.size() && data_.waits[wait].nodes_before <= node; ++wait) {
        if (newest_awaited_[wait] == no_index) continue;
        steps.push_back(count_of(data_.nodes) + wait);
        groups_[steps.back()] = groups_[newest_awaited_[wait]];
      }
      if (node == data_.nodes.size()) break;
      steps.push_back(node);
      const Index queue = data_.nodes[node].data().queue;
      if (data_.threads > 1) groups_[node] = queue != no_index ? leader(queue) : node != 0 ? groups_[node - 1] : 0;
    }
    if (data_.threads > 1)
      std::stable_sort(steps.begin(), steps.end(), [&](Index a, Index b) { return groups_[a] < groups_[b]; });
    positions.assign(groups_.size(), no_index);
    for (Index position = 0; position < steps.size(); ++position) positions[steps[position]] = position;
  }

  void make_tokens(bool compares_sizes) {
    CommandKinds kinds(data_);
    tokens_.reserve(steps.size());
    for (const Index step : steps) {
      if (step >= data_.nodes.size()) {
        const Described wait = data_.waits[step - data_.nodes.size()].described();
        tokens_.push_back(mix(mix(~Word{0}, static_cast<Word>(wait.op())), wait.site().line));
        continue;
      }
      const NodeData& node = data_.nodes[step].data();
      // Where a replay starts is structure too.
      Word token = mix(kinds.of(step), node.replay != nullptr && node.replay->first_node == step ? 2 : 1);
      node.described().for_each_field([&](const Field& field) {
        if (!compares_sizes) return;
        if (field.kind == FieldKind::global || field.kind == FieldKind::local) {
          for (const Word size : field.values) token = mix(mix(token, static_cast<Word>(field.kind)), size);
        } else if (field.kind == FieldKind::object || field.kind == FieldKind::shared) {
          const Part part = field.part();
          for (std::size_t axis = 0; axis < 3; ++axis) token = mix(token, part.extent(axis));
        }
      });
      tokens_.push_back(token);
    }
  }

  /// Queue order follows from the tokens. A junction is known by its last source.
  void list_sources() {
    const Dag& dag = data_.order.dag;
    source_starts_.assign(1, 0);
    for (const Index step : steps) {
      if (step >= data_.nodes.size()) sources_.push_back(positions[newest_awaited_[step - data_.nodes.size()]]);
      for (const Link& link :
           step < data_.nodes.size() ? dag.links_to(data_.nodes[step].data().vertex) : Span<const Link>()) {
        Vertex from = link.from;
        while (dag.is_junction(from) && !dag.links_to(from).empty()) from = dag.links_to(from).end()[-1].from;
        if (link.kind == EdgeKind::queue_order || dag.is_junction(from) || groups_[dag.node(from)] != groups_[step])
          continue;
        sources_.push_back(positions[dag.node(from)]);
      }
      std::sort(sources_.begin() + static_cast<std::ptrdiff_t>(source_starts_.back()), sources_.end());
      source_starts_.push_back(sources_.size());
    }
  }

  Span<const Index> sources(Index position) const {
    return {sources_.data() + source_starts_[position], source_starts_[position + 1] - source_starts_[position]};
  }

  /// Whether the step at `position` depends on what its twin one period earlier does: the same step outside the loop,
  /// or one a period later. The first iterations may be entered from outside instead of from iterations before them.
  bool depends_alike(Index position, Index start, Index period) const {
    const Span<const Index> own = sources(position);
    const Span<const Index> twin = sources(position - period);
    const auto has = [](Span<const Index> list, Index source) {
      return std::binary_search(list.begin(), list.end(), source);
    };
    const auto explained = [&](Index source) {
      return source < start ? has(twin, source) || (source >= period && has(twin, source - period))
                            : source - start < period || has(twin, source - period);
    };
    const auto continued = [&](Index source) {
      return has(own, source + period) || (source < start && (has(own, source) || position - start < 2 * period));
    };

    return std::all_of(own.begin(), own.end(), explained) && std::all_of(twin.begin(), twin.end(), continued);
  }

  struct Run {
    Index start, end, period;

    Index saving() const { return ((end - start) / period - 1) * period; }
  };

  /// Every period has some few steps that come only once in it, so the distance between equal ones is a candidate.
  std::vector<Run> find_runs(Index first, Index last) const {
    std::vector<Run> runs;
    std::unordered_map<Index, Index> checked_until;
    unsigned bits = 4;
    while (bits < 20 && Index{1} << bits < 2 * (last - first)) ++bits;
    for (const Index width : {1U, 2U, 8U, 32U}) {
      std::vector<Index> seen(std::size_t{1} << bits, no_index);
      checked_until.clear();
      Index recent_period = 0;
      Index recent_end = 0;
      Word window = 0;
      Word oldest_weight = 1;
      constexpr Word base = 0x100000001B3;
      for (Index at = 0; at < width; ++at) oldest_weight *= base;
      for (Index at = first; at < last; ++at) {
        window = window * base + tokens_[at] - (at - first >= width ? tokens_[at - width] * oldest_weight : 0);
        const Index earlier = std::exchange(seen[mix(0, window ^ window >> 32U) >> (64 - bits)], at);
        if (earlier == no_index || tokens_[earlier] != tokens_[at] ||
            (at - earlier == recent_period && at < recent_end))
          continue;
        const Index period = recent_period = at - earlier;
        Index& until = checked_until[period];
        if (at >= until) {
          Index start = earlier;
          while (start > first && tokens_[start - 1] == tokens_[start - 1 + period]) --start;
          for (until = at; until < last && tokens_[until] == tokens_[until - period];) ++until;
          if (until - start >= 2 * period) runs.push_back({start, until, period});
        }
        recent_end = until;
      }
    }
    return runs;
  }

  /// Takes the runs that save most first, and what is left of the others between them.
  void fold(Index first, Index last, Index parent) {
    std::vector<Run> runs = find_runs(first, last);
    const auto is_worse = [](const Run& a, const Run& b) {
      return std::tuple(a.saving(), b.period, b.start) < std::tuple(b.saving(), a.period, a.start);
    };
    std::make_heap(runs.begin(), runs.end(), is_worse);
    std::map<Index, Index> free{{last, first}};  // From the end of each stretch to its start.
    while (!runs.empty()) {
      std::pop_heap(runs.begin(), runs.end(), is_worse);
      const Run run = runs.back();
      runs.pop_back();
      for (auto stretch = free.upper_bound(run.start); stretch != free.end() && stretch->second < run.end;) {
        const Run part{std::max(run.start, stretch->second), std::min(run.end, stretch->first), run.period};
        ++stretch;
        if (part.end - part.start < 2 * part.period) continue;
        if (part.start == run.start && part.end == run.end) {
          take(run, parent, free);
          break;
        }
        runs.push_back(part);
        std::push_heap(runs.begin(), runs.end(), is_worse);
      }
    }
  }

  /// Makes loops of the stretches of a run whose iterations depend alike.
  void take(const Run& run, Index parent, std::map<Index, Index>& free) {
    for (Index start = run.start; run.end - start >= 2 * run.period;) {
      Index end = start + run.period;
      while (end < run.end && depends_alike(end, start, run.period)) ++end;
      const Loop loop{start, run.period, (end - start) / run.period, parent};
      start = loop.end();
      // Two single steps are as easy to read as a loop.
      if (loop.count < 2 || loop.period * loop.count < 3) continue;
      const auto stretch = free.upper_bound(loop.start);
      const Index stretch_start = std::exchange(stretch->second, loop.end());
      if (stretch_start < loop.start) free[loop.start] = stretch_start;
      const Index index = count_of(loops);
      loops.push_back(loop);
      std::fill_n(innermost.begin() + loop.start, loop.period, index);
      if (loop.period > 2) fold(loop.start, loop.start + loop.period, index);
      for (Index at = loop.start + loop.period; at < loop.end(); ++at) shown_as[at] = shown_as[at - loop.period];
    }
  }

  const SnapshotData& data_;
  std::vector<Index> newest_awaited_;  ///< By wait.
  std::vector<Index> groups_;
  std::vector<Word> tokens_;
  std::vector<Index> sources_;
  std::vector<std::size_t> source_starts_;
};

}  // namespace detail
CLVIZ_END_NAMESPACE
