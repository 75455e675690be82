// The look of a DOT picture, and the legend that explains it.
#pragma once

#include <array>
#include <cmath>
#include <string>
#include <vector>

#include "clviz/output/escape.hpp"
#include "clviz/output/sink.hpp"
#include "clviz/record/snapshot.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail {

/// Light enough for black text.
inline std::string queue_color(std::size_t queue) {
  static constexpr std::array<const char*, 8> palette{"#b3d9f2", "#fdd9a0", "#bfe6b8", "#e0c8ee",
                                                      "#fff3a8", "#b5ece4", "#e6d3bf", "#f8cfe3"};
  if (queue < palette.size()) return palette[queue];
  // Steps of the golden ratio keep neighbouring hues apart, however many there are.
  return fmt::format("{:.4f} 0.{} 0.95", std::fmod(static_cast<double>(queue) * 0.6180339887, 1.0),
                     25 + queue % 3 * 10);
}

/// From white to orange as `share` goes from zero to one. Red is for races.
inline std::string heat_color(double share) { return fmt::format("0.09 {:.2f} 1", 0.9 * share); }

struct EdgeStyle {
  const char* name;
  const char* color;
  const char* attributes;
  const char* sample;
};

/// By `EdgeKind`. Lines differ in form as well as colour.
inline constexpr std::array<EdgeStyle, 4> edge_styles{{
    {"queue order", "#000000", "", "solid"},
    {"event", "#1f66b5", "class=event, style=dashed", "dashed"},
    {"barrier", "#8a4fb8", "class=barrier, style=bold", "bold"},
    {"host wait", "#b86e00", "class=host_wait, style=dotted, penwidth=1.6", "dotted"},
}};

/// What follows an edge's ends.
inline std::string edge_ending(EdgeKind kind, bool color, const std::string& more = "") {
  const EdgeStyle& style = edge_styles[static_cast<std::size_t>(kind)];
  std::string all = style.attributes;
  if (color && !all.empty()) all += fmt::format(", color=\"{}\"", style.color);
  if (!more.empty()) (all += all.empty() ? "" : ", ") += more;
  return all.empty() ? ";\n" : " [" + all + "];\n";
}

inline void print_dot_opening(Sink& out) {
  out << "digraph clviz {\n"
         "  graph [fontname=\"Helvetica\", fontsize=11, nodesep=0.3, ranksep=0.35, newrank=true, tooltip=\" \"];\n"
         "  node [fontname=\"Helvetica\", fontsize=11, shape=box, style=\"rounded,filled\", fillcolor=white, "
         "height=0.3];\n"
         "  edge [fontname=\"Helvetica\", fontsize=10, arrowsize=0.7];\n";
}

/// The legend and the notes are the graph's label, so that every node in the file is part of the recording.
/// They come last, so that clusters do not inherit them.
inline void print_dot_closing(Sink& out, const std::vector<RecordedQueue>& queues, bool color, bool fills_by_queue,
                              const std::array<bool, edge_styles.size()>& edge_kinds,
                              const std::vector<std::string>& notes) {
  constexpr std::size_t columns = 4;
  constexpr std::size_t max_queues = 1024;
  std::vector<std::string> cells;
  for (std::size_t queue = 0; queue < std::min(queues.size(), max_queues); ++queue) {
    cells.push_back(fmt::format(R"(<td border="1" bgcolor="{}">{} ({})</td>)",
                                color && fills_by_queue ? queue_color(queue) : "white", dot_html(queues[queue].name),
                                queues[queue].in_order ? "in order" : "out of order"));
  }
  if (queues.size() > max_queues) cells.push_back(fmt::format("<td>and {} more</td>", queues.size() - max_queues));
  std::string rows;
  for (std::size_t at = 0; at < cells.size(); ++at) {
    rows += (at % columns == 0 ? "    <tr>" : "") + cells[at];
    if (at % columns == columns - 1 || at + 1 == cells.size()) rows += "</tr>\n";
  }
  const auto add_line = [&](const std::string& html) {
    rows += fmt::format("    <tr><td colspan=\"{}\">{}</td></tr>\n", std::clamp<std::size_t>(cells.size(), 1, columns),
                        html);
  };
  std::string kinds;
  for (std::size_t kind = 0; kind < edge_styles.size(); ++kind) {
    if (!edge_kinds[kind]) continue;
    kinds += fmt::format(R"({}<font color="{}">{}: {}</font>)", kinds.empty() ? "" : " &#160; ",
                         color ? edge_styles[kind].color : "black", edge_styles[kind].sample, edge_styles[kind].name);
  }
  if (!kinds.empty()) add_line(kinds);
  for (const std::string& note : notes) add_line("<b>" + dot_html(note) + "</b>");
  if (!rows.empty()) {
    out << "  labelloc=t;\n  label=<<table id=\"legend\" border=\"0\" cellspacing=\"4\">\n" << rows << "  </table>>;\n";
  }
  out << "}\n";
}

}  // namespace detail
CLVIZ_END_NAMESPACE
