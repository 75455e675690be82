// Decides what a DOT picture shows: which nodes get a box, what each stands for, and the arrows between them.
#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "clviz/analysis/data_flow.hpp"
#include "clviz/analysis/folding.hpp"
#include "clviz/analysis/races.hpp"
#include "clviz/analysis/timing.hpp"

CLVIZ_BEGIN_NAMESPACE

struct DotOptions {
  bool reduce = true;      ///< Leave out edges that others imply.
  bool fold = true;        ///< Above a screenful, draw repeated work once, and summarise what is still too large.
  bool color = true;       ///< Tell queues apart by colour rather than by name.
  bool verbose = false;    ///< Put the details in the boxes rather than in tooltips.
  bool races = true;       ///< Look for races and draw them in red.
  bool data_flow = false;  ///< Draw which command feeds which, through which memory, instead of what orders them.
};

namespace detail {

class Picture {
 public:
  static constexpr std::size_t screenful = 50;
  static constexpr std::size_t max_named_races = 8;
  /// Graphviz takes seconds beyond these.
  static constexpr std::size_t max_boxes = 400, max_arrows = 1000;
  static constexpr std::size_t max_summary_boxes = 60, max_summary_arrows = 150;

  /// What a box stands for, where that is more than its own node.
  struct Box {
    std::size_t count = 0;
    bool varies = false;  ///< Its commands use different memory objects.
    bool is_racing = false;
    bool is_critical = false;
    std::optional<Duration> time;
  };

  struct Arrow {
    Index from, to;  ///< Nodes that have a box.
    EdgeKind kind;
    Index iterations;  ///< How much later in a loop the head is.
    std::string memory;

    auto key() const { return std::tie(to, from, kind, iterations, memory); }
    bool operator<(const Arrow& other) const { return key() < other.key(); }
  };

  enum class Summary { none, by_name, by_queue };

  std::optional<Folding> folding;
  Summary summary = Summary::none;
  std::vector<Index> shown;  ///< The nodes that have a box, unless all do.
  std::unordered_map<Index, Box> boxes;
  std::map<Arrow, std::size_t> arrows;  ///< With how many edges each stands for. Unused if `draws_dag()`.
  std::vector<std::string> notes;
  Races races;
  std::vector<bool> is_racing, is_critical;  ///< By node, or empty.
  Timing timing;

  Picture(const SnapshotData& data, const DotOptions& options)
      : notes(data.gaps), timing(analyze_time(data)), data_(data), options_(options) {
    if (options.races) add_races();
    add_times();
    if (!options.data_flow) simplify_order();
    if (options.fold && data.nodes.size() > screenful) {
      condense();
    } else if (options.data_flow) {
      add_arrows();
    }
  }

  bool is_condensed() const { return !shown_for_.empty(); }
  bool draws_dag() const { return !is_condensed() && !options_.data_flow; }
  const Dag& dag() const { return simplified_ ? *simplified_ : data_.order.dag; }
  Index box_of(Index node) const { return is_condensed() ? shown_for_[node] : node; }

  /// An arrow without a count stands for one edge in each iteration of the loops that hold both its ends.
  bool is_irregular(const Arrow& arrow, std::size_t count) const {
    const Index from = folding->positions[arrow.from];
    std::size_t iterations = 1;
    for (Index loop = folding->innermost[folding->positions[arrow.to]]; loop != no_index;
         loop = folding->loops[loop].parent) {
      if (from >= folding->loops[loop].start && from < folding->loops[loop].end())
        iterations *= folding->loops[loop].count;
    }
    return arrow.iterations == 0 ? count != iterations : 2 * count < iterations;
  }

  Box box(Index node) const {
    if (is_condensed()) return boxes.at(node);
    Box own;
    count(own, node, node);
    return own;
  }

 private:
  void add_races() {
    RaceFinder finder(data_);
    races = std::move(finder.races);
    is_racing = std::move(finder.is_racing);
    notes = races.gaps;
    for (std::size_t at = 0; at < std::min(races.size(), max_named_races); ++at) {
      const Race& race = races[at];
      notes.push_back("Race " + std::to_string(at + 1) + (race.certain ? ": " : " (possible): ") +
                      data_.nodes[race.first].name() + " and " + data_.nodes[race.second].name() + " on " +
                      race.memory);
    }
    if (races.size() > max_named_races)
      notes.push_back("find_races has " + std::to_string(races.size() - max_named_races) + " more.");
  }

  void add_times() {
    if (timing.elapsed && !timing.busy) notes.emplace_back("Device times are unavailable.");
    if (!timing.busy) return;
    notes.emplace_back("Heat is device time; thick borders are the critical path.");
    is_critical.resize(data_.nodes.size());
    for (const std::size_t node : timing.critical_path) is_critical[node] = true;
  }

  void simplify_order() {
    if (dag().has_junctions()) simplified_ = dissolve_junctions(dag(), 16);
    bool has_join = false;
    for (Vertex vertex = 0; options_.reduce && vertex < dag().size() && !has_join; ++vertex)
      has_join = dag().links_to(vertex).size() > 1;
    if (!has_join) return;
    Reduced reduced = reduce(dag());
    simplified_ = std::move(reduced.dag);
    if (reduced.undecided != 0)
      notes.push_back(std::to_string(reduced.undecided) +
                      " edges were too costly to check and may be implied by others.");
  }

  void condense() {
    if (try_folding(true)) return;
    if (try_folding(false)) {
      notes.emplace_back("Repeats were folded although their sizes differ.");
      return;
    }
    folding.reset();
    std::map<std::pair<Index, std::string_view>, Index> first_of_kind;
    for (const Summary level : {Summary::by_name, Summary::by_queue}) {
      summary = level;
      first_of_kind.clear();
      const bool fits = show(
          [&](Index node) {
            const Index queue = data_.nodes[node].data().queue;
            const std::pair key(queue, level == Summary::by_name ? std::string_view(data_.nodes[node].name()) : "");
            const bool is_rest = level == Summary::by_queue && first_of_kind.size() == max_summary_boxes &&
                                 first_of_kind.count(key) == 0;
            return is_rest ? shown.back() : first_of_kind.try_emplace(key, node).first->second;
          },
          max_summary_boxes);
      if (fits) break;
    }
    add_arrows();
    notes.push_back(
        "Too large to draw, so summarised: a box is all the " +
        std::string(summary == Summary::by_name ? "commands of one name on a queue." : "commands of a queue.") +
        (data_.queues.size() > max_summary_boxes ? " The last has all further queues." : "") +
        " Turn off DotOptions::fold for every node.");
    keep_heaviest_arrows();
  }

  bool try_folding(bool compares_sizes) {
    folding.emplace(data_, compares_sizes);
    return show([&](Index node) { return folding->node_shown_for(node); }, max_boxes) && add_arrows(max_arrows);
  }

  template <class Choose>
  bool show(Choose choose, std::size_t limit) {
    shown.clear();
    boxes.clear();
    shown_for_.resize(data_.nodes.size());
    for (Index node = 0; node < data_.nodes.size(); ++node) {
      const Index chosen = shown_for_[node] = choose(node);
      if (chosen == node) shown.push_back(node);
      if (shown.size() > limit) return false;
      count(boxes[chosen], chosen, node);
    }
    if (folding)
      std::sort(shown.begin(), shown.end(),
                [&](Index a, Index b) { return folding->positions[a] < folding->positions[b]; });
    return true;
  }

  Word objects_of(Index node) const {
    Word hash = 0;
    data_.nodes[node].data().described().for_each_field([&](const Field& field) {
      if (field.kind == FieldKind::object || field.kind == FieldKind::shared) hash = mix(hash, field.address());
    });
    return hash;
  }

  void count(Box& box, Index chosen, Index node) const {
    ++box.count;
    box.varies = box.varies || (chosen != node && data_.nodes[node].data().launch == nullptr &&
                                objects_of(chosen) != objects_of(node));
    box.is_racing = box.is_racing || (!is_racing.empty() && is_racing[node]);
    if (!timing.busy) return;
    box.is_critical = box.is_critical || is_critical[node];
    if (timing.on_device[node] && !data_.nodes[node].is_replayed())
      box.time = box.time.value_or(Duration()) + timing.on_device[node]->length();
  }

  bool add_arrows(std::size_t limit = ~std::size_t{0}) {
    arrows.clear();
    const auto add = [&](Index from, Index to, EdgeKind kind, const std::string& memory) {
      if (arrows.size() > limit) return;
      const Index apart = folding ? folding->iterations_apart(from, to) : 0;
      ++arrows[{box_of(from), box_of(to), kind, apart > 3 ? no_index : apart, memory}];
    };
    if (options_.data_flow) {
      MemoryNames names(data_);
      DataFlow::for_each(data_, [&](const Dependency& flow) {
        if (flow.from == no_index && flow.carries_data && !std::exchange(flow_is_cut_, true))
          notes.emplace_back("Where more than 32 commands feed one, the rest are left out.");
        if (flow.from != no_index && flow.carries_data)
          add(flow.from, flow.to, EdgeKind::queue_order, names.of(flow.memory.kind, flow.memory.subject));
      });
      return arrows.size() <= limit;
    }
    // A junction has no place in a loop, so it becomes arrows from one node for each box that feeds it.
    std::unordered_map<Vertex, std::vector<Index>> feeders;
    std::vector<Index> sources;
    for (Vertex vertex = 0; vertex < dag().size(); ++vertex) {
      for (const Link& link : dag().links_to(vertex)) {
        sources.assign(1, dag().node(link.from));
        if (dag().is_junction(link.from)) sources = feeders[link.from];
        for (const Index source : sources)
          dag().is_junction(vertex) ? feed(feeders[vertex], source) : add(source, dag().node(vertex), link.kind, {});
      }
    }
    return arrows.size() <= limit;
  }

  void feed(std::vector<Index>& feeders, Index source) const {
    const auto same =
        std::find_if(feeders.begin(), feeders.end(), [&](Index other) { return box_of(other) == box_of(source); });
    same != feeders.end() ? static_cast<void>(*same = source) : feeders.push_back(source);
  }

  void keep_heaviest_arrows() {
    if (arrows.size() <= max_summary_arrows) return;
    std::vector<std::pair<Arrow, std::size_t>> all(arrows.begin(), arrows.end());
    std::stable_sort(all.begin(), all.end(), [](const auto& a, const auto& b) { return a.second > b.second; });
    notes.push_back("The " + std::to_string(all.size() - max_summary_arrows) + " rarest arrows are left out.");
    arrows = {all.begin(), all.begin() + max_summary_arrows};
  }

  const SnapshotData& data_;
  DotOptions options_;
  std::optional<Dag> simplified_;
  std::vector<Index> shown_for_;
  bool flow_is_cut_ = false;
};

}  // namespace detail

CLVIZ_END_NAMESPACE
