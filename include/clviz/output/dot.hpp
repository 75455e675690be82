// A snapshot as a Graphviz picture.
#pragma once

#include <filesystem>
#include <numeric>

#include <ostream>
#include <set>
#include <string>
#include <tuple>
#include <vector>

#include "clviz/output/dot_clusters.hpp"

CLVIZ_BEGIN_NAMESPACE

namespace detail {

class DotWriter {
 public:
  DotWriter(const SnapshotData& data, const DotOptions& options, Sink& out)
      : data_(data), options_(options), out_(out), picture_(data, options), labels_(data) {}

  void print() {
    print_dot_opening(out_);
    print_nodes();
    picture_.draws_dag() ? print_dag(picture_.dag()) : print_arrows();

    print_dot_closing(out_, data_.queues, options_.color, !picture_.timing.busy, edge_kinds_, picture_.notes);
  }

 private:
  std::vector<Index> all_by_cluster() const {
    std::vector<Index> order = large_vector<Index>(data_.nodes.size());
    std::iota(order.begin(), order.end(), Index{0});
    // Grouping by thread keeps another thread's commands from splitting a scope.
    const auto key = [&](Index node) {
      return std::pair(data_.order.awaited_by[data_.nodes[node].data().vertex], data_.nodes[node].data().thread);
    };
    const auto before = [&](Index a, Index b) { return key(a) < key(b); };
    if (!std::is_sorted(order.begin(), order.end(), before)) std::stable_sort(order.begin(), order.end(), before);
    return order;
  }

  void print_nodes() {
    const std::vector<Index> order = picture_.is_condensed() ? picture_.shown : all_by_cluster();
    const bool is_plain = !picture_.is_condensed() && picture_.is_racing.empty() && !picture_.timing.busy;
    for (std::size_t at = 0; picture_.timing.busy && at < order.size(); ++at)
      hottest_ = std::max(hottest_, picture_.box(order[at]).time.value_or(Duration()));
    DotClusters clusters(data_, picture_, options_.verbose, out_);
    for (const Index index : order) {
      if (picture_.summary == Picture::Summary::none) clusters.enter(index);
      const Node& node = data_.nodes[index];
      if (!is_plain) make_attributes(text_, node, picture_.box(index));
      out_ << "    node_" << index << (is_plain ? plain_attributes(node) : text_);
    }
    clusters.close();
  }

  /// Descriptions are interned, so equal addresses mean equal text.
  const std::string& plain_attributes(const Node& node) {
    const NodeData& data = node.data();
    const std::tuple key(data.description, data.launch, data.queue, data.thread);
    Cached& entry =
        cache_[(mix(mix(data.queue, to_word(data.description)), to_word(data.launch)) >> 32U) * cache_.size() >> 32U];
    if (entry.key != key) make_attributes(entry.text, node, {});
    entry.key = key;
    return entry.text;
  }

  /// A race is no dependency, so it is not a line that could be taken for one: both commands carry its number.
  std::string race_mark(const Node& node) const {
    std::string mark;
    const auto box = static_cast<Index>(&node - data_.nodes.data());
    for (std::size_t at = 0; at < std::min(picture_.races.size(), Picture::max_named_races); ++at) {
      const Race& race = picture_.races[at];
      if (picture_.box_of(static_cast<Index>(race.first)) == box ||
          picture_.box_of(static_cast<Index>(race.second)) == box) {
        mark += fmt::format("{}{}", mark.empty() ? " " : ", ", at + 1);
      }
    }
    return "race" + mark;
  }

  void make_label(const Node& node, const Picture::Box& box) {
    const bool is_command = node.queue() != Node::none;
    const bool is_summary = picture_.summary != Picture::Summary::none;
    label_.clear();
    if (picture_.summary == Picture::Summary::by_queue) {
      label_ = is_command ? data_.queues[node.queue()].name : "events";
    } else if (is_summary) {
      label_ = node.name();
    } else {
      labels_.append_title(label_, node);
      if (box.varies) label_ += " and others";
    }
    if (is_summary) label_ += fmt::format("\nx{}", box.count);
    if (box.time) (label_ += '\n') += duration_text(*box.time);
    if (box.is_racing) label_ += "\n" + race_mark(node);
    if (options_.verbose && !is_summary) {
      labels_.append_details(label_ += '\n', node);
    } else if (is_command && (!options_.color || picture_.timing.busy) && data_.queues.size() > 1 &&
               picture_.summary != Picture::Summary::by_queue) {
      (label_ += '\n') += data_.queues[node.queue()].name;
    }
  }

  void make_attributes(std::string& text, const Node& node, const Picture::Box& box) {
    make_label(node, box);
    append_dot_string(text = " [label=", label_);
    if (!options_.verbose) {
      label_ = box.count > 1 ? fmt::format("{} commands; the first:\n", box.count) : "";
      labels_.append_details(label_, node);
      append_dot_string(text += ", tooltip=", label_, true);
    }
    if (node.kind() != NodeKind::command) {
      text += node.kind() == NodeKind::external ? ", shape=ellipse, style=dashed" : ", shape=ellipse";
    } else if (options_.color) {
      const double share = box.time && hottest_.count() > 0
                               ? static_cast<double>(box.time->count()) / static_cast<double>(hottest_.count())
                               : 0;
      ((text += ", fillcolor=\"") += picture_.timing.busy ? heat_color(share) : queue_color(node.queue())) += '"';
    }
    if (box.is_racing && options_.color) text += ", color=red, fontcolor=red";
    if (box.is_racing || box.is_critical) text += ", penwidth=2.5";
    text += "];\n";
  }

  void print_dag(const Dag& dag) {
    std::array<std::string, edge_styles.size()> endings;
    for (std::size_t kind = 0; kind < endings.size(); ++kind)
      endings[kind] = edge_ending(static_cast<EdgeKind>(kind), options_.color);
    const auto print_vertex = [&](Vertex vertex) {
      dag.is_junction(vertex) ? out_ << "join_" << vertex : out_ << "node_" << dag.node(vertex);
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

  void print_arrows() {
    for (const auto& [arrow, count] : picture_.arrows) {
      std::string label = arrow.memory;
      const auto add = [&label](const std::string& text) { (label += label.empty() ? "" : ", ") += text; };
      if (arrow.iterations != 0)
        add(arrow.iterations == 1          ? "next"
            : arrow.iterations == no_index ? "later"
                                           : fmt::format("{} later", arrow.iterations));
      if (picture_.summary != Picture::Summary::none) add(fmt::format("x{}", count));
      if (picture_.folding && !options_.data_flow && picture_.is_irregular(arrow, count))
        add(count == 1 ? "once" : fmt::format("{} times", count));
      std::string more = label.empty() ? "" : "label=" + dot_string(" " + label);
      if (arrow.iterations != 0) more += ", constraint=false";
      out_ << "  node_" << arrow.from << " -> node_" << arrow.to << edge_ending(arrow.kind, options_.color, more);
      edge_kinds_[static_cast<std::size_t>(arrow.kind)] = !options_.data_flow;
    }
  }

  struct Cached {
    std::tuple<const Word*, const Word*, Index, Index> key;
    std::string text;
  };

  const SnapshotData& data_;
  DotOptions options_;
  Sink& out_;
  Picture picture_;
  Labels labels_;
  std::array<bool, edge_styles.size()> edge_kinds_{};
  std::vector<Cached> cache_{std::min<std::size_t>(4 * data_.nodes.size() + 1, 16384)};
  std::string label_, text_;
  Duration hottest_{0};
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
