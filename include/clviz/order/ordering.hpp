// OpenCL's rules for what orders commands, applied to commands and host waits in the order they happened.
#pragma once

#include <algorithm>
#include <utility>
#include <vector>

#include "clviz/commands/op.hpp"
#include "clviz/order/dag.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail {

struct Order {
  /// Every order that the device guarantees, and the host waits as the waiting thread's later commands see them.
  Dag dag;
  /// For each vertex, the first host wait that showed it complete, or `no_index`.
  std::vector<Index> completed_by;
  /// The same without callbacks, whose timing varies from run to run.
  std::vector<Index> awaited_by;
};

/// Queues, threads and waits are numbered from zero by the caller.
class Ordering {
 public:
  struct Command {
    Index queue;
    Index thread;
    Op op;
    Span<const Vertex> wait_list;
  };

  explicit Ordering(std::size_t expected_vertices) {
    order_.dag.reserve(expected_vertices);
    reserve_large(facts_, expected_vertices);
    reserve_large(order_.completed_by, expected_vertices);
    reserve_large(order_.awaited_by, expected_vertices);
  }

  void add_queue(bool in_order, std::size_t expected_commands) {
    queues_.emplace_back().in_order = in_order;
    reserve_large(queues_.back().commands, expected_commands);
  }

  /// A node of no queue: a user event, or an event from outside that is known to follow `after`.
  Vertex add_event(Index node, Vertex after = no_index) {
    if (after != no_index) order_.dag.link(after, EdgeKind::queue_order);
    return add(node, {});
  }

  Vertex add_command(Index node, const Command& command) {
    const Facts facts = gather_links(command);
    for (const Link& link : links_) order_.dag.link(link.from, link.kind);
    return leave(command, add(node, facts));
  }

  struct Replayed {
    Vertex first;  ///< Where vertex zero of the inner graph went; the others follow it.
    Vertex last;
  };

  /// A command that consists of the graph `inner`, which is not empty. Its nodes are numbered on from `first_node`.
  Replayed add_replay(Index first_node, const Command& command, const Dag& inner) {
    Dag& dag = order_.dag;
    const Facts facts = gather_links(command);
    std::vector<bool> is_last(inner.size(), true);
    std::size_t roots = 0;
    for (Vertex vertex = 0; vertex < inner.size(); ++vertex) {
      for (const Link& link : inner.links_to(vertex)) is_last[link.from] = false;
      if (inner.links_to(vertex).empty()) ++roots;
    }
    if (roots > 1 && links_.size() > 1 && roots * links_.size() > max_fan) {
      for (const Link& link : links_) dag.link(link.from, link.kind);
      links_.assign(1, {add(no_index, facts), links_.front().kind});
    }
    const Vertex first = dag.size();
    std::vector<Vertex> last;
    for (Vertex vertex = 0; vertex < inner.size(); ++vertex) {
      for (const Link& link : inner.links_to(vertex)) dag.link(first + link.from, link.kind);
      for (const Link& link :
           inner.links_to(vertex).empty() ? Span<const Link>{links_.data(), links_.size()} : Span<const Link>())
        dag.link(link.from, link.kind);
      add(inner.is_junction(vertex) ? no_index : first_node + inner.node(vertex), facts);
      if (is_last[vertex]) last.push_back(first + vertex);
    }
    return {first, leave(command, last.size() == 1 ? last[0] : add_junction(last, EdgeKind::queue_order, facts))};
  }

  const Dag& dag() const { return order_.dag; }
  std::size_t command_count(Index queue) const { return queues_[queue].commands.size(); }

  Vertex command(Index queue, std::size_t position) const { return queues_[queue].commands[position]; }

  /// Wait number `wait` showed `thread` that `target` is complete.
  void wait_for(Index wait, Index thread, Vertex target, bool is_callback = false) {
    if (wait >= waiters_.size()) waiters_.resize(std::size_t{wait} + 1, thread);
    order_.completed_by.resize(order_.dag.size(), no_index);
    order_.awaited_by.resize(order_.dag.size(), no_index);
    if (!is_callback) cover(order_.awaited_by, wait, target, no_index);
    const Index earlier = order_.completed_by[target];
    if (earlier != no_index && waiters_[earlier] == thread) return;
    cover(order_.completed_by, wait, target, thread);
    ThreadOrder& waiter = thread_order(thread);
    // Covering stops at what other threads have awaited, so it may not have met this thread's previous target.
    if (!waiter.awaited.empty() && precedes_in_queue(waiter.awaited.back().vertex, target)) waiter.awaited.pop_back();
    waiter.awaited.push_back({target, ++waiter.version});
  }

  /// The same for the first `count` commands of `queue`.
  void wait_for_queue(Index wait, Index thread, Index queue, std::size_t count) {
    if (count == 0) return;
    QueueOrder& order = queues_[queue];
    if (order.in_order) return wait_for(wait, thread, order.commands[count - 1]);
    for (const Vertex target : last_commands(order, count)) wait_for(wait, thread, target);
  }

  Order finish() && {
    order_.completed_by.resize(order_.dag.size(), no_index);
    order_.awaited_by.resize(order_.dag.size(), no_index);
    return std::move(order_);
  }

 private:
  /// More sources than this are gathered in a junction.
  static constexpr std::size_t max_fan = 16;

  struct Facts {
    Index queue = no_index;
    Index thread = no_index;
    Index version = 0;  ///< It follows everything that its thread had awaited up to this version.
    Vertex next_on_queue = no_index;
    Index superseded_for = no_index;  ///< A thread that has awaited something that follows it.
  };

  /// Vertices that complete only once the first `count` commands of a queue have.
  struct Summary {
    std::size_t count;
    std::vector<Vertex> last;
  };

  struct QueueOrder {
    bool in_order = true;
    std::vector<Vertex> commands;
    Vertex barrier = no_index;
    std::size_t fence = 0;  ///< The position of the last command that waited for all before it.
    std::vector<Summary> summaries{{0, {}}};
  };

  struct Awaited {
    Vertex vertex;
    Index version;
  };

  struct ThreadOrder {
    std::vector<Awaited> awaited;
    Index version = 0;
  };

  ThreadOrder& thread_order(Index thread) {
    if (thread >= threads_.size()) threads_.resize(std::size_t{thread} + 1);
    return threads_[thread];
  }

  bool precedes_in_queue(Vertex first, Vertex second) const {
    const Index queue = facts_[first].queue;
    return first < second && queue != no_index && queue == facts_[second].queue && queues_[queue].in_order;
  }

  Vertex add(Index node, const Facts& facts) {
    facts_.push_back(facts);
    return order_.dag.add(node);
  }

  template <class Vertices>
  Vertex add_junction(const Vertices& sources, EdgeKind kind, const Facts& facts) {
    for (const Vertex source : sources) order_.dag.link(source, kind);
    return add(no_index, facts);
  }

  /// Leaves all that a command waits for in `links_`.
  Facts gather_links(const Command& command) {
    QueueOrder& queue = queues_[command.queue];
    links_.clear();
    if (queue.in_order) {
      if (!queue.commands.empty()) links_.push_back({queue.commands.back(), EdgeKind::queue_order});
    } else if (is_marker_or_barrier(command.op) && command.wait_list.empty()) {
      for (; queue.fence < queue.commands.size(); ++queue.fence)
        links_.push_back({queue.commands[queue.fence], EdgeKind::barrier});
    } else if (queue.barrier != no_index) {
      links_.push_back({queue.barrier, EdgeKind::barrier});
    }
    for (const Vertex waited : command.wait_list) links_.push_back({waited, EdgeKind::event});
    ThreadOrder& thread = thread_order(command.thread);
    if (!thread.awaited.empty()) follow_host_waits(thread, command);

    const Vertex vertex = order_.dag.size();
    for (const Link& link : links_) {
      Facts& source = facts_[link.from];
      if (source.queue == command.queue) source.next_on_queue = std::min(source.next_on_queue, vertex);
    }
    return {command.queue, command.thread, thread.version};
  }

  /// Makes `vertex` the command's end for whatever comes later.
  Vertex leave(const Command& command, Vertex vertex) {
    QueueOrder& queue = queues_[command.queue];
    queue.commands.push_back(vertex);
    if (is_barrier(command.op)) queue.barrier = vertex;
    return vertex;
  }

  /// Links what the thread has awaited, unless the command already follows it.
  void follow_host_waits(ThreadOrder& thread, const Command& command) {
    const Index id = command.thread;
    Index followed = 0;
    for (const Link& link : links_) {
      if (facts_[link.from].thread == id) followed = std::max(followed, facts_[link.from].version);
    }
    auto& awaited = thread.awaited;
    auto first = awaited.end();
    while (first != awaited.begin() && (first - 1)->version > followed) --first;
    const auto start = static_cast<std::size_t>(first - awaited.begin());
    const auto is_superseded = [&](const Awaited& one) { return facts_[one.vertex].superseded_for == id; };
    awaited.erase(std::remove_if(first, awaited.end(), is_superseded), awaited.end());
    if (awaited.size() - start > max_fan) {
      for (std::size_t at = start; at < awaited.size(); ++at) order_.dag.link(awaited[at].vertex, EdgeKind::host_wait);
      awaited.resize(start);
      awaited.push_back({add(no_index, {}), thread.version});
    }
    for (std::size_t at = start; at < awaited.size(); ++at) {
      const bool follows_in_queue =
          queues_[command.queue].in_order && facts_[awaited[at].vertex].queue == command.queue;
      if (!follows_in_queue) links_.push_back({awaited[at].vertex, EdgeKind::host_wait});
    }
  }

  /// Marks `target` and its ancestors that have no mark yet. `thread` need not link any ancestor from now on.
  void cover(std::vector<Index>& marks, Index wait, Vertex target, Index thread) {
    if (marks[target] != no_index && order_.dag.links_to(target).size() > max_fan) return;
    marks[target] = std::min(marks[target], wait);
    pending_.assign(1, target);
    while (!pending_.empty()) {
      const Vertex vertex = pending_.back();
      pending_.pop_back();
      for (const Link& link : order_.dag.links_to(vertex)) {
        if (thread != no_index) facts_[link.from].superseded_for = thread;
        if (marks[link.from] != no_index) continue;
        marks[link.from] = wait;
        pending_.push_back(link.from);
      }
    }
  }

  /// Builds on an earlier summary, so that many waits on one out-of-order queue stay linear.
  std::vector<Vertex> last_commands(QueueOrder& queue, std::size_t count) {
    auto base = queue.summaries.end() - 1;
    while (base->count > count) --base;
    std::vector<Vertex> last = base->last;
    last.insert(last.end(), queue.commands.begin() + static_cast<std::ptrdiff_t>(base->count),
                queue.commands.begin() + static_cast<std::ptrdiff_t>(count));
    const auto is_followed = [&](Vertex vertex) { return facts_[vertex].next_on_queue <= queue.commands[count - 1]; };
    last.erase(std::remove_if(last.begin(), last.end(), is_followed), last.end());
    if (last.size() > max_fan) last.assign(1, add_junction(last, EdgeKind::host_wait, {}));
    if (count > queue.summaries.back().count) queue.summaries.push_back({count, last});
    return last;
  }

  Order order_;
  std::vector<Facts> facts_;
  std::vector<QueueOrder> queues_;
  std::vector<ThreadOrder> threads_;
  std::vector<Index> waiters_;  ///< The thread of each wait.
  std::vector<Link> links_;
  std::vector<Vertex> pending_;
};

}  // namespace detail
CLVIZ_END_NAMESPACE
