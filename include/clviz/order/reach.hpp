#pragma once

#include <algorithm>
#include <array>
#include <numeric>
#include <vector>

#include "clviz/order/dag.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail {

/// Answers whether a path leads from one vertex to another, in space linear in the graph.
///
/// The graph is cut into chains. For the busiest ones, every vertex knows its newest ancestor on the chain, which
/// settles any question that starts there. Other questions search from both ends until they meet such a chain.
/// Not thread-safe. It refers to the graph.
class Reach {
 public:
  enum class Answer { no, yes, gave_up };

  explicit Reach(const Dag& dag) : dag_(dag), facts_(large_vector<Facts>(dag.size())) {
    list_successors();
    choose_landmarks(cut_into_chains());
    set_clocks();
  }

  /// Searching draws on `budget`.
  Answer ask(Vertex from, Vertex to, std::size_t& budget) {
    if (from >= to || facts_[from].level >= facts_[to].level) return Answer::no;
    if (facts_[from].chain == facts_[to].chain) return Answer::yes;
    if (is_landmark(from)) return precedes(from, to) ? Answer::yes : Answer::no;
    return search(from, to, true, budget);
  }

  bool operator()(Vertex from, Vertex to) {
    std::size_t unlimited = std::numeric_limits<std::size_t>::max();
    return ask(from, to, unlimited) == Answer::yes;
  }

  /// Calls `visit(link, answer)` for each edge into `to`, saying whether a longer path implies it.
  /// Searching draws on `budget`.
  template <class Visit>
  void find_implied(Vertex to, std::size_t& budget, Visit visit) {
    const Span<const Link> links = dag_.links_to(to);
    std::array<Vertex, max_landmarks> through{};
    for (const Link& link : links.size() > 1 ? links : Span<const Link>()) {
      for (Index chain = 0; chain < landmarks_; ++chain)
        through[chain] = std::max(through[chain], clock(link.from)[chain]);
    }
    for (const Link& link : links) {
      if (&link == links.end() - 1 || facts_[link.from].level + 1 == facts_[to].level) {
        visit(link, Answer::no);
      } else if (is_landmark(link.from)) {
        visit(link, through[facts_[link.from].chain] > link.from ? Answer::yes : Answer::no);
      } else {
        visit(link, search(link.from, to, false, budget));
      }
    }
  }

  Span<const Vertex> successors(Vertex vertex) const {
    return {successors_.data() + starts_[vertex], starts_[vertex + 1] - starts_[vertex]};
  }

 private:
  static constexpr Index max_landmarks = 16;

  struct Facts {
    Index level = 0;  ///< The length of the longest path that ends here.
    Index chain = 0;  ///< Landmarks have the lowest numbers.
    std::uint64_t mark = 0;
  };

  struct Front {
    std::vector<Vertex> found;
    std::size_t next = 0;
    std::size_t spent = 0;
    std::uint64_t mark = 0;
  };

  bool is_landmark(Vertex vertex) const { return facts_[vertex].chain < landmarks_; }
  Vertex* clock(Vertex vertex) { return clocks_.data() + std::size_t{vertex} * landmarks_; }
  bool precedes(Vertex landmark, Vertex to) { return clock(to)[facts_[landmark].chain] > landmark; }

  void list_successors() {
    starts_ = large_vector<std::size_t>(std::size_t{dag_.size()} + 2);
    for (Vertex vertex = 0; vertex < dag_.size(); ++vertex) {
      for (const Link& link : dag_.links_to(vertex)) ++starts_[std::size_t{link.from} + 2];
    }
    std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
    successors_ = large_vector<Vertex>(dag_.link_count());
    for (Vertex vertex = 0; vertex < dag_.size(); ++vertex) {
      for (const Link& link : dag_.links_to(vertex)) successors_[starts_[std::size_t{link.from} + 1]++] = vertex;
    }
  }

  /// Keeps each in-order queue in one piece. Returns the number of edges that leave each chain's vertices.
  std::vector<std::size_t> cut_into_chains() {
    for (Vertex vertex = 0; vertex < dag_.size(); ++vertex) {
      for (const Link& link : dag_.links_to(vertex)) {
        if (link.kind == EdgeKind::queue_order && heir(link.from) == no_index) set_heir(link.from, vertex);
      }
    }
    std::vector<std::size_t> weights;
    for (Vertex vertex = 0; vertex < dag_.size(); ++vertex) {
      Facts& facts = facts_[vertex];
      Vertex tail = no_index;
      for (const Link& link : dag_.links_to(vertex)) {
        facts.level = std::max(facts.level, facts_[link.from].level + 1);
        if (tail != no_index && heir(tail) == vertex) continue;
        const bool is_better = tail == no_index || facts_[link.from].level > facts_[tail].level;
        if (heir(link.from) == vertex || (heir(link.from) == no_index && is_better)) tail = link.from;
      }
      if (tail != no_index) set_heir(tail, vertex);
      facts.chain = tail != no_index ? facts_[tail].chain : count_of(weights);
      if (tail == no_index) weights.push_back(0);
      weights[facts.chain] += successors(vertex).size();
    }
    for (Facts& facts : facts_) facts.mark = 0;
    return weights;
  }

  // Until the first search, the mark holds the vertex that continues the chain.
  Vertex heir(Vertex vertex) const { return static_cast<Vertex>(facts_[vertex].mark - 1); }
  void set_heir(Vertex vertex, Vertex heir) { facts_[vertex].mark = std::uint64_t{heir} + 1; }

  void choose_landmarks(const std::vector<std::size_t>& weights) {
    std::vector<Index> busiest;
    for (Index chain = 0; chain < weights.size(); ++chain) {
      if (weights[chain] >= 16) busiest.push_back(chain);
    }
    landmarks_ = std::min(count_of(busiest), max_landmarks);
    std::partial_sort(busiest.begin(), busiest.begin() + landmarks_, busiest.end(),
                      [&](Index a, Index b) { return weights[a] > weights[b]; });
    std::vector<Index> renumbered(weights.size());
    std::iota(renumbered.begin(), renumbered.end(), landmarks_);
    for (Index rank = 0; rank < landmarks_; ++rank) renumbered[busiest[rank]] = rank;
    for (Facts& facts : facts_) facts.chain = renumbered[facts.chain];
  }

  /// A clock holds, for each landmark chain, one more than the newest proper ancestor on it.
  void set_clocks() {
    clocks_ = large_vector<Vertex>(std::size_t{dag_.size()} * landmarks_);
    for (Vertex vertex = 0; vertex < dag_.size(); ++vertex) {
      Vertex* own = clock(vertex);
      for (const Link& link : dag_.links_to(vertex)) {
        const Vertex* inherited = clock(link.from);
        for (Index chain = 0; chain < landmarks_; ++chain) own[chain] = std::max(own[chain], inherited[chain]);
        if (is_landmark(link.from)) own[facts_[link.from].chain] = link.from + 1;
      }
    }
  }

  /// Always takes the cheaper step, so it costs at most twice what the better direction alone would.
  Answer search(Vertex from, Vertex to, bool direct_counts, std::size_t& budget) {
    start(forward_, from);
    start(backward_, to);
    while (forward_.next < forward_.found.size() && backward_.next < backward_.found.size()) {
      const Vertex ahead = forward_.found[forward_.next];
      const Vertex behind = backward_.found[backward_.next];
      const std::size_t forward_cost = 1 + successors(ahead).size();
      const std::size_t backward_cost = 1 + dag_.links_to(behind).size();
      const bool goes_forward = forward_.spent + forward_cost <= backward_.spent + backward_cost;
      const std::size_t cost = goes_forward ? forward_cost : backward_cost;
      if (cost > budget) return Answer::gave_up;
      budget -= cost;
      Front& front = goes_forward ? forward_ : backward_;
      front.spent += cost;
      ++front.next;
      if (goes_forward ? step_forward(ahead, to, direct_counts || ahead != from)
                       : step_backward(behind, from, direct_counts || behind != to)) {
        return Answer::yes;
      }
    }
    return Answer::no;
  }

  void start(Front& front, Vertex vertex) {
    front.found.assign(1, vertex);
    front.next = front.spent = 0;
    facts_[vertex].mark = front.mark = ++marks_;
  }

  bool step_forward(Vertex vertex, Vertex to, bool may_arrive) {
    for (const Vertex next : successors(vertex)) {
      if (next >= to) return next == to && may_arrive;
      Facts& facts = facts_[next];
      if (facts.mark == forward_.mark || facts.level >= facts_[to].level) continue;
      if (facts.mark == backward_.mark || facts.chain == facts_[to].chain) return true;
      if (is_landmark(next) && precedes(next, to)) return true;
      facts.mark = forward_.mark;
      if (!is_landmark(next)) forward_.found.push_back(next);
    }
    return false;
  }

  bool step_backward(Vertex vertex, Vertex from, bool may_arrive) {
    const Span<const Link> links = dag_.links_to(vertex);
    for (std::size_t at = links.size(); at-- > 0;) {
      const Vertex next = links[at].from;
      if (next <= from) return next == from && may_arrive;
      Facts& facts = facts_[next];
      if (facts.mark == backward_.mark || facts.level <= facts_[from].level) continue;
      if (facts.mark == forward_.mark || facts.chain == facts_[from].chain) return true;
      facts.mark = backward_.mark;
      backward_.found.push_back(next);
    }
    return false;
  }

  const Dag& dag_;
  std::vector<Facts> facts_;
  std::vector<std::size_t> starts_;
  std::vector<Vertex> successors_;
  Index landmarks_ = 0;
  std::vector<Vertex> clocks_;
  Front forward_, backward_;
  std::uint64_t marks_ = 0;
};

struct Reduced {
  Dag dag;
  std::size_t undecided = 0;  ///< Edges that were kept without knowing whether they are implied.
};

/// Leaves out the edges that longer paths imply. No exact method is near linear for every graph, so the search has a
/// budget in proportion to the edges, on top of an amount that is enough for any graph small enough to draw.
inline Reduced reduce(const Dag& dag) {
  Reduced reduced;
  reduced.dag.reserve(dag.size());
  Reach reach(dag);
  std::size_t budget = std::size_t{1} << 24U;
  for (Vertex vertex = 0; vertex < dag.size(); ++vertex) {
    budget += 24 * dag.links_to(vertex).size();
    reach.find_implied(vertex, budget, [&](const Link& link, Reach::Answer implied) {
      if (implied != Reach::Answer::yes) reduced.dag.link(link.from, link.kind);
      if (implied == Reach::Answer::gave_up) ++reduced.undecided;
    });
    reduced.dag.add(dag.node(vertex));
  }
  return reduced;
}

}  // namespace detail
CLVIZ_END_NAMESPACE
