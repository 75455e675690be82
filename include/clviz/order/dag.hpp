#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <vector>

#include "clviz/base/large_pages.hpp"

CLVIZ_BEGIN_NAMESPACE

/// Why one command comes before another. Where there are several reasons, the first of these is given.
enum class EdgeKind : std::uint8_t { queue_order, event, barrier, host_wait };

namespace detail {

using Index = std::uint32_t;
using Vertex = Index;
inline constexpr Index no_index = std::numeric_limits<Index>::max();

template <class Container>
Index count_of(const Container& items) {
  return static_cast<Index>(items.size());
}

struct Link {
  Vertex from;
  EdgeKind kind;
};

/// Sorts links and keeps one from each vertex. Returns their new end.
inline std::vector<Link>::iterator sort_links(std::vector<Link>::iterator first, std::vector<Link>::iterator last) {
  const auto before = [](const Link& a, const Link& b) { return a.from != b.from ? a.from < b.from : a.kind < b.kind; };
  if (!std::is_sorted(first, last, before)) std::sort(first, last, before);
  return std::unique(first, last, [](const Link& a, const Link& b) { return a.from == b.from; });
}

/// Vertices in an order that every edge follows. A vertex is a node, or a junction that stands for an edge from each of
/// its predecessors to each of its successors and so keeps their number linear.
class Dag {
 public:
  Index size() const { return count_of(nodes_); }
  std::size_t link_count() const { return links_.size(); }
  bool has_junctions() const { return has_junctions_; }

  /// `no_index` for a junction.
  Index node(Vertex vertex) const { return nodes_[vertex]; }
  bool is_junction(Vertex vertex) const { return nodes_[vertex] == no_index; }

  /// Ascending, without repeats.
  Span<const Link> links_to(Vertex vertex) const {
    return {links_.data() + starts_[vertex], starts_[vertex + 1] - starts_[vertex]};
  }

  void reserve(std::size_t vertices) {
    reserve_large(nodes_, vertices);
    reserve_large(starts_, vertices + 1);
    reserve_large(links_, 2 * vertices);
  }

  /// Adds an edge into the vertex that is added next.
  void link(Vertex from, EdgeKind kind) { links_.push_back({from, kind}); }

  Vertex add(Index node) {
    if (links_.size() - starts_.back() > 1) {
      links_.erase(sort_links(links_.begin() + static_cast<std::ptrdiff_t>(starts_.back()), links_.end()),
                   links_.end());
    }
    starts_.push_back(links_.size());
    nodes_.push_back(node);
    has_junctions_ = has_junctions_ || node == no_index;
    return size() - 1;
  }

 private:
  std::vector<Index> nodes_;
  std::vector<std::size_t> starts_{0};
  std::vector<Link> links_;
  bool has_junctions_ = false;
};

/// The same order, with plain edges in place of each junction that needs no more than `max_edges` or no more than it
/// has, while the total stays linear. Vertices keep their numbers: a junction that is gone, or that leads nowhere, is
/// left without edges.
inline Dag dissolve_junctions(const Dag& dag, std::size_t max_edges) {
  std::vector<Index> consumers(dag.size());
  std::vector<bool> feeds_junction(dag.size());
  for (Vertex vertex = dag.size(); vertex-- > 0;) {
    if (dag.is_junction(vertex) && consumers[vertex] == 0) continue;
    for (const Link& link : dag.links_to(vertex)) {
      ++consumers[link.from];
      if (dag.is_junction(vertex)) feeds_junction[link.from] = true;
    }
  }

  Dag result;
  result.reserve(dag.size());
  std::vector<Vertex> sources;  // Of the dissolved junctions, one after the other.
  std::vector<std::size_t> starts{0};
  std::vector<bool> dissolved(dag.size());
  std::vector<Link> links;
  std::size_t budget = 64 * max_edges + 8 * std::size_t{dag.size()};
  for (Vertex vertex = 0; vertex < dag.size(); ++vertex) {
    links.clear();
    const bool is_dead = dag.is_junction(vertex) && consumers[vertex] == 0;
    for (const Link& link : is_dead ? Span<const Link>() : dag.links_to(vertex)) {
      if (!dissolved[link.from]) links.push_back(link);
      for (std::size_t at = starts[link.from]; at < starts[link.from + 1]; ++at)
        links.push_back({sources[at], link.kind});
    }
    if (dag.is_junction(vertex)) {
      links.erase(sort_links(links.begin(), links.end()), links.end());
      const std::size_t edges = links.size() * consumers[vertex];
      // A long list must not be handed down a chain of junctions, where each would copy it.
      const bool adds_none = links.size() == 1 || (consumers[vertex] == 1 && !feeds_junction[vertex]);
      dissolved[vertex] = adds_none || edges <= std::min(max_edges, budget);
      if (dissolved[vertex] && !adds_none) budget -= edges;
    }
    for (const Link& link : links) {
      if (dissolved[vertex]) {
        sources.push_back(link.from);
      } else {
        result.link(link.from, link.kind);
      }
    }
    starts.push_back(sources.size());
    result.add(dag.node(vertex));
  }
  return result;
}

}  // namespace detail

CLVIZ_END_NAMESPACE
