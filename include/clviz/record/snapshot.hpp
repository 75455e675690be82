#pragma once

#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "clviz/commands/description.hpp"
#include "clviz/driver/coverage.hpp"
#include "clviz/order/ordering.hpp"
#include "clviz/order/reach.hpp"
#include "clviz/record/timeline.hpp"

CLVIZ_BEGIN_NAMESPACE

namespace detail {

/// One submission of a command buffer.
struct ReplayData {
  Described call;
  Index first_node;
};

struct NodeData {
  const Word* description;
  const Word* launch;        ///< Null unless it launches a kernel.
  const ReplayData* replay;  ///< Null unless it is part of one.
  Index queue;               ///< `no_index` for user events and external events, as is the thread.
  Index thread;
  Vertex vertex;
  Index waits_before;  ///< How many host waits had returned when it was submitted.

  Described described() const { return Described(stored_words(description)); }
  DescribedLaunch launched() const { return DescribedLaunch(stored_words(launch)); }
};

inline const std::string& op_text(Op op) {
  static const auto* const texts = new std::vector<std::string>(std::begin(op_names), std::end(op_names));
  return (*texts)[static_cast<std::size_t>(op)];
}

}  // namespace detail

enum class NodeKind {
  command,
  user_event,
  external,  ///< An event whose command is not in the snapshot.
};

/// A command or an event. It is valid for as long as its snapshot.
class Node {
 public:
  static constexpr std::size_t none = detail::no_index;

  explicit Node(const detail::NodeData& data) : data_(data) {}

  /// The kernel's name, else the C entry point's, or "external".
  const std::string& name() const {
    return data_.launch != nullptr ? data_.launched().kernel().name : detail::op_text(data_.described().op());
  }

  NodeKind kind() const {
    const detail::Op op = data_.described().op();
    return op == detail::Op::user_event ? NodeKind::user_event
           : op == detail::Op::external ? NodeKind::external
                                        : NodeKind::command;
  }

  /// An index into `Snapshot::queues()`, or `none`.
  std::size_t queue() const { return data_.queue; }
  /// Threads are numbered from zero as they appear. `none` for an event.
  std::size_t thread() const { return data_.thread; }
  Site site() const { return data_.described().site(); }

  /// Whether it ran as part of a command buffer. Its site is then where it was recorded.
  bool is_replayed() const { return data_.replay != nullptr; }

  /// The names of its scopes, outermost first.
  std::vector<std::string> scopes() const {
    std::vector<std::string> names;
    for (const auto* scope : {data_.described().scope(), is_replayed() ? data_.replay->call.scope() : nullptr}) {
      for (; scope != nullptr; scope = scope->parent.get()) names.push_back(scope->name);
    }
    return {names.rbegin(), names.rend()};
  }

  /// For clviz's own analyses.
  const detail::NodeData& data() const { return data_; }

 private:
  detail::NodeData data_;
};

struct Edge {
  std::size_t from, to;  ///< Indexes into `Snapshot::nodes()`. `from` is the lower.
  EdgeKind kind;
};

struct RecordedQueue {
  std::string name;
  bool in_order;
  bool is_remote;
};

/// A read-only array that keeps its snapshot alive.
template <class T>
class Items {
 public:
  using value_type = T;
  using const_iterator = typename std::vector<T>::const_iterator;

  explicit Items(std::shared_ptr<const std::vector<T>> items) : items_(std::move(items)) {}

  const_iterator begin() const { return items_->begin(); }
  const_iterator end() const { return items_->end(); }
  std::size_t size() const { return items_->size(); }
  bool empty() const { return items_->empty(); }
  const T& operator[](std::size_t index) const { return (*items_)[index]; }
  const T& at(std::size_t index) const { return items_->at(index); }
  const T& front() const { return items_->front(); }
  const T& back() const { return items_->back(); }

 private:
  std::shared_ptr<const std::vector<T>> items_;
};

namespace detail {

struct WaitData {
  const Word* description;
  Index nodes_before;
  Index thread;  ///< `no_index` if it has submitted nothing yet.

  Described described() const { return Described(stored_words(description)); }
};

struct SnapshotData {
  std::vector<Node> nodes;
  std::vector<WaitData> waits;
  std::deque<ReplayData> replays;
  std::vector<RecordedQueue> queues;
  Index threads = 0;
  Order order;
  std::unordered_map<const MemoryInfo*, std::string> object_names;
  /// Empty unless the graph is timed. A replay's times are those of its first node.
  std::vector<Measured> node_times, wait_times;
  std::vector<const void*> devices;  ///< Of each queue.
  std::size_t dropped = 0;
  std::vector<std::string> gaps;
  std::vector<std::shared_ptr<const void>> storage;  ///< Where the descriptions are.

  // Worked out when first asked for.
  mutable std::mutex mutex;
  mutable std::optional<Reach> reach;
  mutable std::optional<std::vector<Edge>> edges;

  /// Whether a host wait had shown `from` complete when `to` was submitted.
  bool awaited_before(const NodeData& from, const NodeData& to) const {
    return order.completed_by[from.vertex] < to.waits_before;
  }
};

/// Where a junction is too wide to spell out, its first successor gets every source and the others get the last one.
inline std::vector<Edge> list_edges(const Dag& with_junctions) {
  const Dag dag = dissolve_junctions(with_junctions, std::size_t{1} << 14U);
  std::vector<Edge> edges;
  std::vector<Vertex> last_source(dag.size());
  std::vector<bool> spelled_out(dag.size());
  std::vector<Vertex> listed_for(dag.size(), no_index);
  std::vector<Link> pending;
  for (Vertex vertex = 0; vertex < dag.size(); ++vertex) {
    const Span<const Link> links = dag.links_to(vertex);
    last_source[vertex] = dag.is_junction(vertex) && !links.empty() ? last_source[links.end()[-1].from] : vertex;
    if (dag.is_junction(vertex)) continue;
    pending.assign(links.begin(), links.end());
    for (std::size_t at = 0; at < pending.size(); ++at) {
      const Link link = pending[at];
      if (!dag.is_junction(link.from)) {
        if (std::exchange(listed_for[link.from], vertex) != vertex)
          edges.push_back({dag.node(link.from), dag.node(vertex), link.kind});
      } else if (spelled_out[link.from]) {
        pending.push_back({last_source[link.from], link.kind});
      } else {
        spelled_out[link.from] = true;
        for (const Link& source : dag.links_to(link.from)) pending.push_back({source.from, link.kind});
      }
    }
  }
  return edges;
}

}  // namespace detail

/// A recording at one moment. It never changes, needs no OpenCL object, is cheap to copy and is safe on any thread.
class Snapshot {
 public:
  Snapshot() : data_(std::make_shared<detail::SnapshotData>()) {}
  explicit Snapshot(std::shared_ptr<const detail::SnapshotData> data) : data_(std::move(data)) {}

  /// In submission order.
  Items<Node> nodes() const { return Items<Node>({data_, &data_->nodes}); }
  Items<RecordedQueue> queues() const { return Items<RecordedQueue>({data_, &data_->queues}); }

  /// The direct dependencies, each pair once, not reduced. A host wait gives edges to the waiting thread's commands.
  /// Where one point joins over 16,384 pairs, or all such points over a million, each command is listed but not each
  /// pair.
  Items<Edge> edges() const {
    const std::lock_guard<std::mutex> lock(data_->mutex);
    if (!data_->edges) data_->edges = detail::list_edges(data_->order.dag);
    return Items<Edge>({data_, &*data_->edges});
  }

  /// Whether node `from` is certain to complete before node `to` starts. Every thread's host waits count.
  bool happens_before(std::size_t from, std::size_t to) const {
    const detail::NodeData& first = data_->nodes.at(from).data();
    const detail::NodeData& second = data_->nodes.at(to).data();
    if (data_->awaited_before(first, second)) return true;
    const std::lock_guard<std::mutex> lock(data_->mutex);
    if (!data_->reach) data_->reach.emplace(data_->order.dag);
    return (*data_->reach)(first.vertex, second.vertex);
  }

  /// How many older commands the graph had no room for.
  std::size_t dropped() const { return data_->dropped; }

  /// What may be missing, a sentence for each cause. Empty if the recording is known to be whole.
  Items<std::string> gaps() const { return Items<std::string>({data_, &data_->gaps}); }

  /// For clviz's own analyses.
  const detail::SnapshotData& data() const { return *data_; }

 private:
  std::shared_ptr<const detail::SnapshotData> data_;
};

CLVIZ_END_NAMESPACE
