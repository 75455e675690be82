#pragma once

#include <filesystem>
#include <memory>
#include <ostream>
#include <string>

#include "clviz/output/dot.hpp"
#include "clviz/record/build_snapshot.hpp"
#include "clviz/record/queues.hpp"

CLVIZ_BEGIN_NAMESPACE

struct GraphOptions {
  /// How many of the newest commands are kept. Fewer are if they average more than 256 bytes.
  std::size_t max_commands = std::size_t{1} << 20U;
  /// Measures device and host times. It costs: a `Queue` made for this graph has profiling on, and every command gets
  /// an event. Other queues give device times only if they have profiling on themselves.
  bool timing = false;
};

/// A recording of what some queues submit. Copies share it, and every method is safe on any thread at any time.
/// Recording stops when the last copy is gone; each `Queue` holds one.
class Graph {
 public:
  Graph() : Graph(GraphOptions()) {}
  explicit Graph(GraphOptions options) : state_(std::make_shared<State>(options)) {}
  // No move, so that there is no empty graph.
  Graph(const Graph&) = default;
  Graph& operator=(const Graph&) = default;
  ~Graph() = default;

  /// Records a plain queue from now on, through interception. A queue can be in several graphs.
  cl_int attach(const cl::CommandQueue& queue) const { return attach(queue()); }
  cl_int attach(cl_command_queue queue) const {
    const auto held = detail::hold_queue(queue);
    if (held == nullptr) return detail::raise(detail::fail_in_driver(CL_INVALID_COMMAND_QUEUE, "clviz::Graph::attach"));
    held->record_into(state_->store);
    return CL_SUCCESS;
  }

  /// Records every queue in the program from now on, those made later included.
  void attach_all() const { detail::the<detail::QueueTable>().attach_all(state_->store); }

  /// Leaves out commands until `resume()`. Host waits still count, since they order what was recorded.
  void pause() const { state_->store->paused = true; }
  void resume() const { state_->store->paused = false; }

  /// Forgets all that was submitted so far. Queues stay attached.
  void clear() const { state_->store->clear(); }

  /// What has been recorded up to now. It never waits for the device.
  Snapshot snapshot() const { return detail::build_snapshot(*state_->store); }

  cl_int print_dot(const std::filesystem::path& path, const DotOptions& options = {}) const {
    return clviz::print_dot(snapshot(), path, options);
  }
  cl_int print_dot(std::ostream& out, const DotOptions& options = {}) const {
    return clviz::print_dot(snapshot(), out, options);
  }
  /// Writes a new timestamped file in the working directory and returns its name, which is empty on failure.
  std::string print_dot(const DotOptions& options = {}) const { return clviz::print_dot(snapshot(), options); }

  friend bool operator==(const Graph& left, const Graph& right) { return left.state_ == right.state_; }
  friend bool operator!=(const Graph& left, const Graph& right) { return !(left == right); }

 private:
  friend class Queue;

  struct State {
    std::shared_ptr<detail::Store> store;

    explicit State(GraphOptions options)
        : store(std::make_shared<detail::Store>(options.max_commands, options.timing)) {
      detail::the<detail::QueueTable>().host.record_into(store);
    }
    State(const State&) = delete;
    State& operator=(const State&) = delete;
    ~State() { detail::the<detail::QueueTable>().detach_all(store); }
  };

  std::shared_ptr<State> state_;
};

namespace detail {
struct DefaultGraph {
  static constexpr Singleton singleton = Singleton::graph;
  Graph graph;
};
}  // namespace detail

/// Where a `Queue` made without a graph records.
inline Graph& default_graph() { return detail::the<detail::DefaultGraph>().graph; }

CLVIZ_END_NAMESPACE
