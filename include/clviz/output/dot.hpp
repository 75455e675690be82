// A snapshot as a Graphviz picture.
#pragma once

#include <filesystem>
#include <numeric>
#include <optional>
#include <ostream>
#include <string>
#include <vector>

#include "clviz/output/dot_style.hpp"
#include "clviz/output/labels.hpp"
#include "clviz/output/sink.hpp"

CLVIZ_BEGIN_NAMESPACE

struct DotOptions {
  bool reduce = true;    ///< Leave out edges that others imply.
  bool fold = true;      ///< Draw repeated work once.
  bool color = true;     ///< Tell queues apart by colour rather than by name.
  bool verbose = false;  ///< Put the details in the boxes rather than in tooltips.
};

namespace detail {

class DotWriter {
 public:
  DotWriter(const SnapshotData& data, const DotOptions& options, Sink& out)
      : data_(data), options_(options), out_(out), labels_(data), notes_(data.gaps) {}

  void print() {
    print_dot_opening(out_);
    print_nodes();
    print_edges();
    print_dot_closing(out_, data_.queues, options_.color, edge_kinds_, notes_);
  }

 private:
  Index wait_of(const Node& node) const { return data_.order.awaited_by[node.data().vertex]; }

  void print_nodes() {
    std::vector<Index> order = large_vector<Index>(data_.nodes.size());
    std::iota(order.begin(), order.end(), Index{0});
    // Grouping by thread keeps another thread's commands from splitting a scope.
    const auto by_cluster = [&](Index a, Index b) {
      const Node& first = data_.nodes[a];
      const Node& second = data_.nodes[b];
      return std::pair(wait_of(first), first.data().thread) < std::pair(wait_of(second), second.data().thread);
    };
    if (!std::is_sorted(order.begin(), order.end(), by_cluster))
      std::stable_sort(order.begin(), order.end(), by_cluster);

    Index wait = no_index;
    for (const Index index : order) {
      const Node& node = data_.nodes[index];
      if (wait_of(node) != wait) {
        enter(nullptr, nullptr);
        if (wait != no_index) out_ << "  }\n";
        wait = wait_of(node);
        if (wait != no_index) open_wait(wait);
      }
      enter(node.data().replay, node.data().described().scope());
      out_ << "    node_" << index << attributes_of(node);
    }
    enter(nullptr, nullptr);
    if (wait != no_index) out_ << "  }\n";
  }

  /// A replay's cluster lies within the scopes of the call, and holds the scopes of its commands.
  void enter(const ReplayData* replay, const ScopeInfo* scope) {
    if (replay != replay_ && replay_ != nullptr) {
      enter_scope(nullptr);
      out_ << "    }\n";
      scope_ = replay_->call.scope();
    }
    if (replay != replay_ && replay != nullptr) {
      enter_scope(replay->call.scope());
      out_ << "    subgraph cluster_replay_" << scope_clusters_++ << " {\n    label=\"command buffer\"; tooltip="
           << dot_string("clEnqueueCommandBufferKHR " + site_text(replay->call.site()), true)
           << "; labeljust=l; style=\"rounded,bold\"; color=gray40;\n";
      scope_ = nullptr;
    }
    replay_ = replay;
    enter_scope(scope);
  }

  void open_wait(Index wait) {
    const WaitData& data = data_.waits[wait];
    const std::string& attributes = cached(data.description, nullptr, 0, [&](std::string& text) {
      const std::string site = site_text(data.described().site());
      const std::string label = wait_text(data) + (options_.verbose && !site.empty() ? " " + site : "");
      text = fmt::format(" {{\n    label={}; tooltip={}; labeljust=l; style=solid; color=gray50;\n", dot_string(label),
                         dot_string(site.empty() ? label : site, true));
    });
    out_ << "  subgraph cluster_" << clusters_++ << attributes;
  }

  /// Closes and opens the clusters between the current scope and `scope`.
  void enter_scope(const ScopeInfo* scope) {
    if (scope == scope_) return;
    const auto depth = [](const ScopeInfo* one) { return one != nullptr ? one->depth : 0; };
    std::vector<const ScopeInfo*> opening;
    for (const ScopeInfo* target = scope; target != scope_;) {
      if (depth(scope_) >= depth(target)) {
        out_ << "    }\n";
        scope_ = scope_->parent.get();
      } else {
        opening.push_back(std::exchange(target, target->parent.get()));
      }
    }
    for (auto one = opening.rbegin(); one != opening.rend(); ++one) {
      const std::string& attributes = cached(*one, nullptr, 0, [&](std::string& text) {
        text = fmt::format(" {{\n    label={}; tooltip={}; labeljust=l; style=\"rounded,dashed\"; color=gray60;\n",
                           dot_string((*one)->name), dot_string((*one)->name, true));
      });
      out_ << "    subgraph cluster_scope_" << scope_clusters_++ << attributes;
    }
    scope_ = scope;
  }

  /// Descriptions are interned, so equal addresses mean equal text.
  const std::string& attributes_of(const Node& node) {
    const NodeData& data = node.data();
    return cached(data.description, data.launch, Word{data.queue} << 32U | data.thread, [&](std::string& text) {
      label_.clear();
      labels_.append_title(label_, node);
      const bool is_command = data.queue != no_index;
      if (options_.verbose) {
        labels_.append_details(label_ += '\n', node);
      } else if (is_command && !options_.color && data_.queues.size() > 1) {
        (label_ += '\n') += data_.queues[data.queue].name;
      }
      append_dot_string(text = " [label=", label_);
      if (!options_.verbose) {
        label_.clear();
        labels_.append_details(label_, node);
        append_dot_string(text += ", tooltip=", label_, true);
      }
      if (!is_command) text += node.kind() == NodeKind::external ? ", shape=ellipse, style=dashed" : ", shape=ellipse";
      if (is_command && options_.color) ((text += ", fillcolor=\"") += queue_color(data.queue)) += '"';
      text += "];\n";
    });
  }

  template <class Make>
  const std::string& cached(const void* first, const void* second, Word third, Make make) {
    Cached& entry = cache_[(mix(mix(third, to_word(first)), to_word(second)) >> 32U) * cache_.size() >> 32U];
    if (entry.first != first || entry.second != second || entry.third != third) {
      make(entry.text);
      entry.first = first;
      entry.second = second;
      entry.third = third;
    }
    return entry.text;
  }

  void print_edges() {
    std::optional<Dag> simplified;
    const auto dag = [&]() -> const Dag& { return simplified ? *simplified : data_.order.dag; };
    if (dag().has_junctions()) simplified = dissolve_junctions(dag(), 16);
    if (options_.reduce && has_join(dag())) {
      Reduced reduced = reduce(dag());
      simplified = std::move(reduced.dag);
      if (reduced.undecided != 0) {
        notes_.push_back(
            fmt::format("{} edges were too costly to check and may be implied by others.", reduced.undecided));
      }
    }
    print_edges(dag());
  }

  static bool has_join(const Dag& dag) {
    for (Vertex vertex = 0; vertex < dag.size(); ++vertex) {
      if (dag.links_to(vertex).size() > 1) return true;
    }
    return false;
  }

  void print_edges(const Dag& dag) {
    std::array<std::string, edge_styles.size()> endings;
    for (std::size_t kind = 0; kind < endings.size(); ++kind)
      endings[kind] = edge_ending(static_cast<EdgeKind>(kind), options_.color);
    const auto print_vertex = [&](Vertex vertex) {
      if (dag.is_junction(vertex)) {
        out_ << "join_" << vertex;
      } else {
        out_ << "node_" << dag.node(vertex);
      }
    };
    for (Vertex vertex = 0; vertex < dag.size(); ++vertex) {
      if (dag.is_junction(vertex) && !dag.links_to(vertex).empty()) {
        out_ << "  join_" << vertex
             << " [shape=point, width=0.12, height=0.12, fillcolor=black, tooltip=\"all above come before all "
                "below\"];\n";
      }
      for (const Link& link : dag.links_to(vertex)) {
        out_ << "  ";
        print_vertex(link.from);
        out_ << " -> ";
        print_vertex(vertex);
        out_ << endings[static_cast<std::size_t>(link.kind)];
        edge_kinds_[static_cast<std::size_t>(link.kind)] = true;
      }
    }
  }

  struct Cached {
    const void* first = nullptr;
    const void* second = nullptr;
    Word third = 0;
    std::string text;
  };

  const SnapshotData& data_;
  DotOptions options_;
  Sink& out_;
  Labels labels_;
  std::vector<std::string> notes_;
  std::array<bool, edge_styles.size()> edge_kinds_{};
  std::vector<Cached> cache_{std::min<std::size_t>(4 * data_.nodes.size() + 1, 16384)};
  std::string label_;
  const ReplayData* replay_ = nullptr;
  const ScopeInfo* scope_ = nullptr;
  std::size_t clusters_ = 0;
  std::size_t scope_clusters_ = 0;
};

inline Printer dot_printer(const Snapshot& snapshot, const DotOptions& options) {
  return [&snapshot, options](Sink& out) { DotWriter(snapshot.data(), options, out).print(); };
}

/// An empty `path` means a new timestamped file. It gives a code whatever the error mode.
inline cl_int print_dot_somewhere(const Snapshot& snapshot, const std::filesystem::path& path,
                                  const DotOptions& options) {
  const char* const call = "clviz::print_dot";
  if (!path.empty()) return print_to(path, call, dot_printer(snapshot, options));
  return print_to_new_file(".dot", call, dot_printer(snapshot, options)).empty() ? output_error : CL_SUCCESS;
}

}  // namespace detail

/// A failure leaves an earlier file at `path` whole.
inline cl_int print_dot(const Snapshot& snapshot, const std::filesystem::path& path, const DotOptions& options = {}) {
  return detail::raise(detail::print_to(path, "clviz::print_dot", detail::dot_printer(snapshot, options)));
}

inline cl_int print_dot(const Snapshot& snapshot, std::ostream& out, const DotOptions& options = {}) {
  return detail::raise(detail::print_to(out, "clviz::print_dot", detail::dot_printer(snapshot, options)));
}

/// Writes a new timestamped file in the working directory and returns its name, which is empty on failure.
inline std::string print_dot(const Snapshot& snapshot, const DotOptions& options = {}) {
  std::string name = detail::print_to_new_file(".dot", "clviz::print_dot", detail::dot_printer(snapshot, options));
  if (name.empty()) detail::raise(detail::output_error);
  return name;
}

CLVIZ_END_NAMESPACE
