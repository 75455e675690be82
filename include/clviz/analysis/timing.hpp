#pragma once

#include <algorithm>
#include <chrono>
#include <optional>
#include <unordered_map>
#include <vector>

#include "clviz/record/snapshot.hpp"

CLVIZ_BEGIN_NAMESPACE

using Duration = std::chrono::nanoseconds;

/// Where the time went. A time that was not measured, or that the driver does not give, is absent rather than zero.
struct Timing {
  /// In nanoseconds since the first submission, on the host's clock.
  struct Interval {
    Duration start, end;

    Duration length() const { return end - start; }
  };

  /// A device had nothing to do until node `before` started.
  struct Gap {
    std::size_t before;
    Duration length;
  };

  /// By node. A replay is measured as a whole, under its first node.
  std::vector<std::optional<Interval>> on_device, on_host;
  std::optional<Duration> elapsed;     ///< From the first submission to the last thing measured.
  std::optional<Duration> submitting;  ///< In enqueue calls that do not block.
  std::optional<Duration> waiting;     ///< In host waits and blocking calls.
  std::optional<Duration> busy;        ///< While a device ran some command, summed over the devices.
  /// The chain of dependencies with the most device time, and that time.
  std::vector<std::size_t> critical_path;
  std::optional<Duration> critical_time;
  std::vector<Gap> idle_gaps;  ///< The longest first.
};

namespace detail {

/// The host's clock at the first submission, or zero if nothing was measured.
inline std::int64_t time_origin(const SnapshotData& data) {
  std::int64_t origin = 0;
  for (const Measured& times : data.node_times) {
    if (times.host_start != 0 && (origin == 0 || times.host_start < origin)) origin = times.host_start;
  }
  return origin;
}

/// The wait that a blocking command made, by node, or `no_index`.
inline Index own_wait(const SnapshotData& data, const Node& node) {
  const Index wait = data.order.completed_by[node.data().vertex];
  return wait != no_index && data.waits[wait].described().op() == node.data().described().op() &&
                 data.waits[wait].nodes_before > 0 && &data.nodes[data.waits[wait].nodes_before - 1] == &node
             ? wait
             : no_index;
}

/// A command is queued during its enqueue call, so no device's clock can be further behind the host's than this.
inline std::unordered_map<const void*, std::int64_t> clock_offsets(const SnapshotData& data) {
  std::unordered_map<const void*, std::int64_t> offsets;
  for (std::size_t node = 0; node < data.node_times.size(); ++node) {
    const Measured& times = data.node_times[node];
    if (!times.has_device_times()) continue;
    const std::int64_t offset =
        times.host_start - static_cast<std::int64_t>(times.queued != 0 ? times.queued : times.start);
    std::int64_t& best = offsets.try_emplace(data.devices[data.nodes[node].queue()], offset).first->second;
    best = std::max(best, offset);
  }
  return offsets;
}

inline void find_critical_path(const SnapshotData& data, Timing& timing) {
  const Dag& dag = data.order.dag;
  std::vector<Duration> total(dag.size());
  std::vector<Vertex> previous(dag.size(), no_index);
  Vertex last = 0;
  for (Vertex vertex = 0; vertex < dag.size(); ++vertex) {
    for (const Link& link : dag.links_to(vertex)) {
      if (total[link.from] >= total[vertex]) total[vertex] = total[previous[vertex] = link.from];
    }
    if (!dag.is_junction(vertex) && timing.on_device[dag.node(vertex)])
      total[vertex] += timing.on_device[dag.node(vertex)]->length();
    if (total[vertex] >= total[last]) last = vertex;
  }
  timing.critical_time = total[last];
  for (; last != no_index; last = previous[last]) {
    if (!dag.is_junction(last)) timing.critical_path.push_back(dag.node(last));
  }
  std::reverse(timing.critical_path.begin(), timing.critical_path.end());
}

/// The nodes that have device times, as they started.
inline std::vector<Index> by_start(const std::vector<std::optional<Timing::Interval>>& intervals) {
  std::vector<Index> nodes;
  for (Index node = 0; node < intervals.size(); ++node) {
    if (intervals[node]) nodes.push_back(node);
  }
  std::stable_sort(nodes.begin(), nodes.end(),
                   [&](Index a, Index b) { return intervals[a]->start < intervals[b]->start; });
  return nodes;
}

inline void find_idle_gaps(const SnapshotData& data, Timing& timing) {
  std::unordered_map<const void*, Duration> busy_until;
  timing.busy = Duration::zero();
  for (const Index node : by_start(timing.on_device)) {
    const Timing::Interval& run = *timing.on_device[node];
    Duration& until = busy_until.try_emplace(data.devices[data.nodes[node].queue()], run.start).first->second;
    if (run.start > until) timing.idle_gaps.push_back({node, run.start - until});
    *timing.busy += std::max(run.end, until) - std::max(run.start, until);
    until = std::max(until, run.end);
  }
  std::stable_sort(timing.idle_gaps.begin(), timing.idle_gaps.end(),
                   [](const auto& a, const auto& b) { return a.length > b.length; });
}

inline Timing analyze_time(const SnapshotData& data) {
  Timing timing;
  const std::int64_t origin = time_origin(data);
  if (origin == 0) return timing;
  timing.on_device.resize(data.nodes.size());
  timing.on_host.resize(data.nodes.size());
  timing.elapsed = timing.submitting = timing.waiting = Duration::zero();
  const auto place = [&](std::int64_t start, std::int64_t end) {
    timing.elapsed = std::max(*timing.elapsed, Duration(end - origin));
    return Timing::Interval{Duration(start - origin), Duration(end - origin)};
  };
  const auto offsets = clock_offsets(data);
  for (std::size_t node = 0; node < data.nodes.size(); ++node) {
    const Measured& times = data.node_times[node];
    if (times.host_start == 0) continue;
    timing.on_host[node] = place(times.host_start, times.host_end);
    *(own_wait(data, data.nodes[node]) != no_index ? timing.waiting : timing.submitting) +=
        timing.on_host[node]->length();
    // A marker does no work, and some drivers count its waiting as running.
    if (!times.has_device_times() ||
        (is_marker_or_barrier(data.nodes[node].data().described().op()) && !data.nodes[node].is_replayed()))
      continue;
    const std::int64_t offset = offsets.at(data.devices[data.nodes[node].queue()]);
    timing.on_device[node] =
        place(static_cast<std::int64_t>(times.start) + offset, static_cast<std::int64_t>(times.end) + offset);
  }
  for (const Measured& times : data.wait_times) {
    if (times.host_start != 0) *timing.waiting += place(times.host_start, times.host_end).length();
  }
  if (offsets.empty()) return timing;
  find_critical_path(data, timing);
  find_idle_gaps(data, timing);
  return timing;
}

}  // namespace detail

/// Everything is absent or empty unless the graph was made with `GraphOptions::timing`.
inline Timing analyze_time(const Snapshot& snapshot) { return detail::analyze_time(snapshot.data()); }

CLVIZ_END_NAMESPACE
