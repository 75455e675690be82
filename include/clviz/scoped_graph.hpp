#pragma once

#include <filesystem>
#include <optional>
#include <utility>
#include <vector>

#include "clviz/graph.hpp"

CLVIZ_BEGIN_NAMESPACE

/// Prints what some queues submit while it lives. Any number may overlap, on the same queues too, and the queues'
/// other graphs are not affected.
class ScopedGraph {
 public:
  /// An empty `path` means a new timestamped file.
  template <class Queues = std::vector<cl::CommandQueue>>
  explicit ScopedGraph(const Queues& queues, std::filesystem::path path = {}, DotOptions options = {})
      : path_(std::move(path)), options_(options) {
    for (const auto& queue : queues) graph_->attach(queue);
  }
  ScopedGraph(const ScopedGraph&) = delete;
  ScopedGraph& operator=(const ScopedGraph&) = delete;

  /// Prints unless `close()` has. A destructor has no caller to tell, so a failure goes to standard error.
  ~ScopedGraph() {
    cl_int error = CL_OUT_OF_HOST_MEMORY;
    detail::without_throwing([&] { error = close(); });
    if (error != CL_SUCCESS) static_cast<void>(std::fprintf(stderr, "%s\n", detail::this_thread().last_error.data()));
  }

  /// The recording so far. Not after `close()`.
  const Graph& graph() const { return graph_.value(); }

  /// Stops recording and prints, once.
  cl_int close() {
    if (!graph_) return CL_SUCCESS;
    const Snapshot snapshot = std::exchange(graph_, std::nullopt)->snapshot();
    return detail::raise(detail::print_dot_somewhere(snapshot, path_, options_));
  }

 private:
  std::optional<Graph> graph_{std::in_place};
  std::filesystem::path path_;
  DotOptions options_;
};

CLVIZ_END_NAMESPACE
