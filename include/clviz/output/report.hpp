// A page of text about a snapshot, the most valuable first.
#pragma once

#include <algorithm>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "clviz/analysis/advice.hpp"
#include "clviz/analysis/races.hpp"
#include "clviz/analysis/round_trips.hpp"
#include "clviz/output/escape.hpp"
#include "clviz/output/labels.hpp"
#include "clviz/output/sink.hpp"

CLVIZ_BEGIN_NAMESPACE

namespace detail {

inline std::string bytes_text(Word bytes) {
  if (bytes < 10000) return fmt::format("{} B", bytes);
  const auto amount = static_cast<double>(bytes);
  return amount < 999.5e3   ? fmt::format("{:.3g} kB", amount / 1e3)
         : amount < 999.5e6 ? fmt::format("{:.3g} MB", amount / 1e6)
                            : fmt::format("{:.1f} GB", amount / 1e9);
}

class ReportWriter {
 public:
  ReportWriter(const SnapshotData& data, Sink& out)
      : data_(data), out_(out), timing_(analyze_time(data)), round_trips_(data) {}

  void print() {
    tally();
    out_ << fmt::format("clviz report: {} commands on {} queues, {} host waits\n", all_.count, data_.queues.size(),
                        data_.waits.size());
    print_races();
    print_bound();
    print_findings();
    print_table("By kernel and command", by_name_);
    print_table("By scope", by_scope_);
  }

 private:
  static constexpr std::size_t max_rows = 8;

  struct Totals {
    std::size_t count = 0;
    Word bytes = 0;
    std::optional<Duration> time;
    Index first = no_index;

    void add(const Totals& more) {
      count += more.count;
      bytes += more.bytes;
      if (more.time) time = time.value_or(Duration()) + *more.time;
      first = std::min(first, more.first);
    }
  };
  using Table = std::map<std::string, Totals>;

  void tally() {
    CommandKinds kinds(data_);
    std::vector<Totals> by_kind;
    for (Index index = 0; index < data_.nodes.size(); ++index) {
      const Node& node = data_.nodes[index];
      if (node.kind() != NodeKind::command) continue;
      Totals own{1, bytes_moved(node.data()), std::nullopt, index};
      if (timing_.busy && timing_.on_device[index]) own.time = timing_.on_device[index]->length();
      if (node.is_replayed() && own.time) replays_.add({1, 0, std::exchange(own.time, std::nullopt), index});
      const Index kind = kinds.of(index);
      if (kind >= by_kind.size()) by_kind.resize(std::size_t{kind} + 1);
      by_kind[kind].add(own);
    }
    for (const Totals& totals : by_kind) {
      const Node& node = data_.nodes[totals.first];
      all_.add(totals);
      (node.data().launch != nullptr ? kernels_ : transfers_).add(totals);
      by_name_[node.name()].add(totals);
      std::string path;
      for (const std::string& scope : node.scopes()) by_scope_[(path += path.empty() ? "" : "/") += scope].add(totals);
    }
    if (replays_.count != 0) by_name_["(whole replays)"] = replays_;
  }

  /// Wraps a paragraph under its bullet.
  void print_item(const std::string& raw, const char* bullet = "  ") {
    const std::string text = plain_text(raw);
    for (std::size_t at = 0, end = 0; at < text.size(); at = end + 1, bullet = "    ") {
      end = text.size() - at <= 110 ? text.size() : text.rfind(' ', at + 110);
      if (end == std::string::npos || end <= at) end = std::min(text.find(' ', at), text.size());
      out_ << bullet << std::string_view(text).substr(at, end - at) << "\n";
    }
  }

  void print_races() {
    const Races races = std::move(RaceFinder(data_).races);
    out_ << "\nRaces\n";
    for (std::size_t at = 0; at < std::min(races.size(), max_rows); ++at) {
      print_item(fmt::format("{}{}: {}", races[at].certain ? "Certain" : "Possible", times_text(races[at].count),
                             races[at].text),
                 "  - ");
    }
    if (races.size() > max_rows) print_item(fmt::format("find_races has {} more.", races.size() - max_rows));
    const auto is_user_event = [](const Node& node) { return node.kind() == NodeKind::user_event; };
    if (!races.empty() && std::any_of(data_.nodes.begin(), data_.nodes.end(), is_user_event))
      print_item("When the host completes a user event is not counted as an order.");
    if (races.empty())
      print_item(races.gaps.empty() ? "No races. Only the queues of this graph were checked."
                                    : "None among what was seen, which is not everything:");
    for (const std::string& gap : races.gaps) print_item(gap, "  - ");
  }

  static std::string times_text(std::size_t count) { return count > 1 ? fmt::format(", {} times", count) : ""; }
  static std::string time_text(const std::optional<Duration>& time) {
    return time ? duration_text(*time) : "unavailable";
  }

  /// What the host spent in OpenCL while the device did nothing.
  std::optional<Duration> time_in_transit() const {
    if (!timing_.busy) return std::nullopt;
    return std::max(*timing_.submitting + *timing_.waiting - *timing_.busy, Duration());
  }
  bool is_bound_by_round_trips() const {
    return round_trips_.dominate() && (!timing_.busy || time_in_transit() > timing_.busy);
  }

  std::string round_trip_advice() const {
    const std::string time =
        !timing_.busy
            ? ""
            : fmt::format(", about {}", duration_text(Duration(time_in_transit()->count() /
                                                               static_cast<Duration::rep>(round_trips_.total) *
                                                               static_cast<Duration::rep>(round_trips_.avoidable))));
    return fmt::format(
        "Worth capturing: on a remote device each dependent command is a round trip, and a replay is one. "
        "Capturing what lies between transfers and waits would save {} of {} round trips{}. The longest such run is {} "
        "commands from {}.",
        round_trips_.avoidable, round_trips_.total, time, round_trips_.longest_run,
        command(round_trips_.longest_start));
  }

  void print_bound() {
    out_ << "\nTime\n";
    if (is_bound_by_round_trips())
      print_item(timing_.busy ? "Bound by round trips." : "Likely bound by round trips, going by their number.");
    if (!timing_.elapsed) {
      return print_item(
          fmt::format("Not measured, so what bounds the program is unavailable; set GraphOptions::timing. It made {} "
                      "launches and moved {}.",
                      kernels_.count, bytes_text(transfers_.bytes)));
    }
    const Duration in_kernels = kernels_.time.value_or(Duration()) + replays_.time.value_or(Duration());
    const Duration in_transfers = transfers_.time.value_or(Duration());
    const Duration longest = std::max({in_kernels, in_transfers, *timing_.submitting});
    if (timing_.busy && !is_bound_by_round_trips()) {
      print_item(fmt::format("Bound by {}.", longest == *timing_.submitting ? "launches"
                                             : longest == in_kernels        ? "kernels"
                                                                            : "transfers"));
    } else if (!timing_.busy) {
      print_item("Device times are unavailable: the queues have no profiling, or the driver gives no real timestamps.");
    }
    print_item(fmt::format("Elapsed {}. The host spent {} submitting, {} waiting, and the rest outside OpenCL.",
                           time_text(timing_.elapsed), time_text(timing_.submitting), time_text(timing_.waiting)));
    if (!timing_.busy) return;
    print_item(
        fmt::format("The device was busy for {}: kernels {}, transfers {}. The critical path is {} in {} commands.",
                    time_text(timing_.busy), duration_text(in_kernels), duration_text(in_transfers),
                    time_text(timing_.critical_time), timing_.critical_path.size()));
    for (std::size_t at = 0; at < std::min<std::size_t>(timing_.idle_gaps.size(), 3); ++at) {
      const Timing::Gap& gap = timing_.idle_gaps[at];
      print_item(
          fmt::format("Idle for {} before {}.", duration_text(gap.length), command(static_cast<Index>(gap.before))),
          "  - ");
    }
  }

  std::string command(Index node) const { return command_text(data_, data_.nodes[node]); }

  std::string wait_place(const WaitData& wait) const {
    const std::string site = site_text(wait.described().site());
    return wait_text(wait) + (!site.empty()            ? " at " + site
                              : wait.nodes_before != 0 ? " after " + command(wait.nodes_before - 1)
                                                       : "");
  }

  std::string text_of(const Finding& finding) const {
    const std::string times = times_text(finding.count);
    const std::string stake = finding.at_stake != Duration() ? duration_text(finding.at_stake) : "";
    const std::string cost = stake.empty() ? "" : " It took " + stake + '.';
    const std::string loop =
        fmt::format("{} launches from {} repeat {} times", finding.other,
                    finding.kind == Finding::Kind::needless_wait ? "" : command(finding.subject), finding.count);
    switch (finding.kind) {
      case Finding::Kind::needless_wait:
        return fmt::format(
            "Needless wait{}: {} brings the host no data and orders no use of memory. Remove it unless it paces the "
            "host or serves a queue that is not recorded.{}",
            times, wait_place(data_.waits[finding.subject]), cost);
      case Finding::Kind::blocking_write:
        return fmt::format(
            "Needless blocking{}: no command depends on {} blocking. Make it non-blocking if its source stays "
            "unchanged until the next wait.{}",
            times, command(finding.subject), cost);
      case Finding::Kind::blocking_read:
        return fmt::format(
            "Needless blocking{}: {} is followed by another blocking read. Block only in the last, unless the host "
            "uses the data between them.{}",
            times, command(finding.subject), cost);
      case Finding::Kind::serialised:
        return fmt::format(
            "Independent work{}: {} waits for {} only because their queue is in order. A second queue, with events for "
            "what each still needs, would let them "
            "overlap{}.",
            times, command(finding.other), command(finding.subject), stake.empty() ? "" : ", saving up to " + stake);
      case Finding::Kind::worth_fusing:
        return fmt::format(
            "Worth capturing and fusing: {}, {}. Capture {} and fuse it; on a local device, replay alone saves no "
            "launch.",
            loop, stake.empty() ? "and most are small" : "and submitting them took " + stake,
            finding.can_be_captured ? "the sequence" : "the part between its transfers and waits");
      default:
        return fmt::format("Not worth capturing: {}, but {}, so fewer launches would gain nothing.", loop,
                           timing_.busy ? "they run far longer than they take to submit" : "most are large");
    }
  }

  void print_findings() {
    const std::vector<Finding> findings = std::move(Advisor(data_, timing_).findings);
    out_ << "\nAdvice\n";
    if (round_trips_.dominate()) print_item(round_trip_advice(), "  - ");
    if (findings.empty() && !round_trips_.dominate()) print_item("Nothing to suggest.");
    for (std::size_t at = 0; at < std::min(findings.size(), max_rows); ++at) print_item(text_of(findings[at]), "  - ");
    if (findings.size() > max_rows) print_item(fmt::format("And {} lesser findings.", findings.size() - max_rows));
  }

  void print_table(const char* title, const Table& table) {
    if (table.empty()) return;
    std::vector<std::pair<std::string, Totals>> rows(table.begin(), table.end());
    const auto weight = [](const Totals& totals) { return std::tuple(totals.time, totals.count, totals.bytes); };
    std::stable_sort(rows.begin(), rows.end(),
                     [&](const auto& a, const auto& b) { return weight(a.second) > weight(b.second); });
    constexpr std::size_t shown = 12;
    for (std::size_t at = shown; at < rows.size(); ++at) rows[shown - 1].second.add(rows[at].second);
    if (rows.size() > shown) rows[shown - 1].first = fmt::format("({} others)", rows.size() - shown + 1);
    rows.resize(std::min(rows.size(), shown));
    out_ << fmt::format("\n{:<36} {:>9} {:>12} {:>10}  first at\n", title, "count", "device time", "bytes");
    for (const auto& [name, totals] : rows) {
      out_ << fmt::format("  {:<34} {:>9} {:>12} {:>10}  {}\n", plain_text(name), totals.count,
                          timing_.elapsed ? time_text(totals.time) : "-",
                          totals.bytes != 0 ? bytes_text(totals.bytes) : "-",
                          plain_text(site_text(data_.nodes[totals.first].site())));
    }
  }

  const SnapshotData& data_;
  Sink& out_;
  Timing timing_;
  RoundTrips round_trips_;
  Totals all_, kernels_, transfers_, replays_;
  Table by_name_, by_scope_;
};

}  // namespace detail

/// Races, what bounds the program, advice, and totals. `destination` is a path or a stream.
template <class Destination>
cl_int print_report(const Snapshot& snapshot, Destination&& destination) {
  return detail::raise(detail::print_to(destination, "clviz::print_report", [&](detail::Sink& out) {
    detail::ReportWriter(snapshot.data(), out).print();
  }));
}

CLVIZ_END_NAMESPACE
