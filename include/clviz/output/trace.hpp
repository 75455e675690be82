// A snapshot as Chrome trace JSON, which Perfetto opens.
#pragma once

#include <algorithm>
#include <filesystem>
#include <functional>
#include <queue>
#include <string>
#include <vector>

#include "clviz/analysis/timing.hpp"
#include "clviz/output/escape.hpp"
#include "clviz/output/labels.hpp"
#include "clviz/output/sink.hpp"

CLVIZ_BEGIN_NAMESPACE

namespace detail {

class TraceWriter {
 public:
  TraceWriter(const SnapshotData& data, Sink& out)
      : data_(data),
        out_(out),
        labels_(data),
        timing_(analyze_time(data)),
        dag_(reduce(dissolve_junctions(data.order.dag, 16)).dag) {}

  void print() {
    timing_.busy ? place_as_measured() : place_by_order();
    out_ << R"({"displayTimeUnit":"ns","traceEvents":[)"
         << "\n";
    name_track("process_name", host, 0,
               timing_.elapsed ? "Host threads" : "Host threads (not timed: in submission order)", true);
    name_track("process_name", device, 0,
               timing_.busy ? "Queues" : "Queues (device times unavailable: one step for each dependency)");
    for (Index thread = 0; thread < data_.threads; ++thread)
      name_track("thread_name", host, thread + 1, fmt::format("thread {}", thread));
    print_commands();
    print_host();
    print_dependencies();
    out_ << "\n],\"otherData\":{\"gaps\":[";
    for (const std::string& gap : data_.gaps) print_string(&gap == data_.gaps.data() ? "" : ",", gap);
    out_ << "]}}\n";
  }

 private:
  using Interval = Timing::Interval;
  static constexpr unsigned host = 1, device = 2;
  static constexpr Duration step{1000};

  /// A command that has no times of its own is an instant where its dependencies allow it.
  void place_as_measured() {
    place([&](Index node, Duration ready) {
      if (timing_.on_device[node]) return *timing_.on_device[node];
      const ReplayData* replay = data_.nodes[node].data().replay;
      if (timing_.on_host[node] && replay == nullptr) ready = std::max(ready, timing_.on_host[node]->start);
      return Interval{ready, ready};
    });
  }

  void place_by_order() {
    place([&](Index node, Duration ready) {
      ready = std::max(ready, timing_.elapsed ? timing_.on_host[node].value_or(Interval()).start : Duration());
      return Interval{ready, ready + step};
    });
  }

  template <class Place>
  void place(Place interval_of) {
    places_.resize(data_.nodes.size());
    std::vector<Duration> ends(dag_.size());
    for (Vertex vertex = 0; vertex < dag_.size(); ++vertex) {
      for (const Link& link : dag_.links_to(vertex)) ends[vertex] = std::max(ends[vertex], ends[link.from]);
      if (!dag_.is_junction(vertex))
        ends[vertex] = places_[dag_.node(vertex)].emplace(interval_of(dag_.node(vertex), ends[vertex])).end;
    }
  }

  void print_string(const char* before, std::string_view text) {
    append_json_string(text_ = before, text);
    out_ << text_;
  }

  void print_time(const char* key, Duration time) {
    const auto ns = static_cast<std::uint64_t>(std::max(time, Duration()).count());
    const std::array<char, 4> fraction{'.', static_cast<char>('0' + ns / 100 % 10),
                                       static_cast<char>('0' + ns / 10 % 10), static_cast<char>('0' + ns % 10)};
    out_ << key << ns / 1000 << std::string_view(fraction.data(), fraction.size());
  }

  void start_event(const char* phase, unsigned process, std::size_t track, std::string_view name,
                   bool is_first = false) {
    out_ << (is_first ? R"({"ph":")" : ",\n{\"ph\":\"") << phase << R"(","pid":)" << process << R"(,"tid":)" << track;
    print_string(R"(,"name":)", name);
  }

  void name_track(const char* what, unsigned process, std::size_t track, const std::string& name,
                  bool is_first = false) {
    start_event("M", process, track, what, is_first);
    print_string(R"(,"args":{"name":)", name);
    out_ << "}}";
  }

  void start_slice(unsigned process, std::size_t track, std::string_view name, const Interval& interval) {
    start_event("X", process, track, name);
    print_time(R"(,"ts":)", interval.start);
    print_time(R"(,"dur":)", interval.length());
  }

  /// Slices on one track must not overlap, so a queue gets as many tracks as it runs commands at once.
  void print_commands() {
    using Lane = std::pair<Duration, Index>;
    std::vector<std::priority_queue<Lane, std::vector<Lane>, std::greater<>>> lanes(data_.queues.size() + 1);
    tracks_.resize(data_.nodes.size());
    Index last_track = data_.threads;
    for (const Index index : by_start(places_)) {
      const Node& node = data_.nodes[index];
      auto& own = lanes[std::min(node.queue(), data_.queues.size())];
      if (!own.empty() && own.top().first <= places_[index]->start) {
        tracks_[index] = own.top().second;
        own.pop();
      } else {
        const std::string name = node.queue() != Node::none ? data_.queues[node.queue()].name : "events";
        name_track("thread_name", device, tracks_[index] = ++last_track,
                   own.empty() ? name : fmt::format("{} ({})", name, own.size() + 1));
      }
      own.emplace(places_[index]->end, tracks_[index]);
      const bool is_whole_replay = timing_.busy && node.is_replayed() && timing_.on_device[index];
      start_slice(device, tracks_[index], is_whole_replay ? "command buffer" : node.name(), *places_[index]);
      details_.clear();
      labels_.append_details(details_, node);
      out_ << R"(,"args":{"node":)" << index;
      print_string(R"(,"details":)", details_);
      if (const std::string path = scope_path(node); !path.empty()) print_string(R"(,"scope":)", path);
      out_ << "}}";
    }
  }

  void print_host() {
    for (Index index = 0; index < data_.nodes.size(); ++index) {
      const Node& node = data_.nodes[index];
      if (node.thread() == Node::none || (timing_.elapsed && !timing_.on_host[index])) continue;
      start_slice(host, node.thread() + 1, timing_.elapsed && node.is_replayed() ? name_of(Op::replay) : node.name(),
                  timing_.elapsed ? *timing_.on_host[index] : Interval{index * step, (index + 1) * step});
      out_ << R"(,"args":{"node":)" << index << "}}";
    }
    const std::int64_t origin = time_origin(data_);
    for (std::size_t wait = 0; wait < data_.wait_times.size(); ++wait) {
      const Measured& times = data_.wait_times[wait];
      if (times.host_start == 0) continue;
      const Index thread = data_.waits[wait].thread;
      start_slice(host, thread != no_index ? thread + 1 : 0, wait_text(data_.waits[wait]),
                  {Duration(std::max(times.host_start, origin) - origin), Duration(times.host_end - origin)});
      out_ << "}";
    }
  }

  /// Arrows start and end inside their slices, which is how a viewer finds them. A wide junction's come from the source
  /// that ended last.
  void print_dependencies() {
    static constexpr std::array<const char*, 4> causes{"queue order", "event", "barrier", "host wait"};
    std::vector<Index> latest(dag_.size(), no_index);
    std::uint64_t flows = 0;
    for (Vertex vertex = 0; vertex < dag_.size(); ++vertex) {
      latest[vertex] = dag_.node(vertex);
      for (const Link& link : dag_.links_to(vertex)) {
        const Index from = latest[link.from];
        if (dag_.is_junction(vertex)) {
          if (latest[vertex] == no_index || places_[from]->end > places_[latest[vertex]]->end) latest[vertex] = from;
          continue;
        }
        ++flows;
        for (const Index node : {from, dag_.node(vertex)}) {
          start_event(node == from ? "s" : "f", device, tracks_[node], causes[static_cast<std::size_t>(link.kind)]);
          print_time(R"(,"ts":)", places_[node]->start + places_[node]->length() / 2);
          out_ << R"(,"cat":"dependency","bp":"e","id":)" << flows << "}";
        }
      }
    }
  }

  const SnapshotData& data_;
  Sink& out_;
  Labels labels_;
  Timing timing_;
  Dag dag_;
  std::vector<std::optional<Interval>> places_;
  std::vector<Index> tracks_;
  std::string text_, details_;
};

}  // namespace detail

/// A timeline with a track for each thread and queue, and an arrow for each dependency. Commands that follow each other
/// without an arrow only happened to. `destination` is a path or a stream.
template <class Destination>
cl_int print_trace(const Snapshot& snapshot, Destination&& destination) {
  return detail::raise(detail::print_to(destination, "clviz::print_trace",
                                        [&](detail::Sink& out) { detail::TraceWriter(snapshot.data(), out).print(); }));
}

CLVIZ_END_NAMESPACE
