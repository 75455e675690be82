// What a program could do better, going by its recording.
#pragma once

#include <algorithm>
#include <map>
#include <numeric>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "clviz/analysis/data_flow.hpp"
#include "clviz/analysis/folding.hpp"
#include "clviz/analysis/timing.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail {

struct Finding {
  enum class Kind {
    needless_wait,   ///< `subject` is a wait.
    blocking_write,  ///< `subject` is a node.
    blocking_read,
    serialised,    ///< The nodes `subject` and `other` follow each other only because their queue is in order.
    worth_fusing,  ///< `subject` is the first launch of a loop, of `other` launches in each iteration.
    not_worth_fusing,
  };

  Kind kind;
  Index subject;
  Index other = 0;
  std::size_t count = 0;
  Duration at_stake{0};  ///< Zero if the graph is not timed.
  bool can_be_captured = true;
};

/// The bytes that a transfer, copy, fill or map moves, and zero for other commands.
inline Word bytes_moved(const NodeData& node) {
  Word bytes = 0;
  node.described().for_each_field([&](const Field& field) {
    if (bytes != 0 || (field.kind != FieldKind::object && field.kind != FieldKind::shared) ||
        field.access == Access::none)
      return;
    const Part part = field.part();
    bytes = part.extent(0) * part.extent(1) * part.extent(2) *
            (field.kind == FieldKind::object ? std::max<Word>(field.object().pixel_size, 1) : 1);
  });
  return bytes;
}

class Advisor {
 public:
  std::vector<Finding> findings;  ///< The most valuable first.

  Advisor(const SnapshotData& data, const Timing& timing) : data_(data), timing_(timing), kinds_(data) {
    follow_data();
    find_needless_waits();
    find_serialised_work();
    find_repeats();
    findings.erase(std::remove_if(findings.begin(), findings.end(), [](const Finding& one) { return one.count == 0; }),
                   findings.end());
    const auto value = [](const Finding& one) {
      return std::tuple(one.kind != Finding::Kind::not_worth_fusing, one.at_stake,
                        one.count * std::max<Index>(one.kind == Finding::Kind::worth_fusing ? one.other : 1, 1));
    };
    std::stable_sort(findings.begin(), findings.end(),
                     [&](const Finding& a, const Finding& b) { return value(a) > value(b); });
  }

 private:
  Op op_of(Index node) const { return data_.nodes[node].data().described().op(); }
  Index wait_of(Index node) const { return data_.order.completed_by[data_.nodes[node].data().vertex]; }
  Duration device_time(Index node) const {
    return timing_.busy && timing_.on_device[node] ? timing_.on_device[node]->length() : Duration();
  }
  Duration host_time(Index node) const {
    return timing_.elapsed && timing_.on_host[node] ? timing_.on_host[node]->length() : Duration();
  }

  /// Findings of one kind from the same place are counted together.
  void add(Finding::Kind kind, Word place, Index subject, Index other, Duration at_stake) {
    const auto [known, is_new] = by_place_.try_emplace({kind, place}, findings.size());
    if (is_new) findings.push_back({kind, subject, other});
    ++findings[known->second].count;
    findings[known->second].at_stake += at_stake;
  }

  /// Finds the waits that alone order two uses of memory, and the commands that need the one before them.
  void follow_data() {
    Dag on_device;
    on_device.reserve(data_.order.dag.size());
    for (Vertex vertex = 0; vertex < data_.order.dag.size(); ++vertex) {
      for (const Link& link : data_.order.dag.links_to(vertex)) {
        if (link.kind != EdgeKind::host_wait) on_device.link(link.from, link.kind);
      }
      on_device.add(data_.order.dag.node(vertex));
    }
    std::optional<Reach> reach;
    std::size_t budget = std::size_t{1} << 22U;
    std::vector<Index> last(data_.queues.size(), no_index);
    previous_.reserve(data_.nodes.size());
    for (const Node& node : data_.nodes)
      previous_.push_back(node.queue() != Node::none ? std::exchange(last[node.queue()], count_of(previous_))
                                                     : no_index);
    needs_previous_.resize(data_.nodes.size());
    orders_memory_.resize(data_.waits.size());
    DataFlow::for_each(data_, [&](const Dependency& dependency) {
      const NodeData& to = data_.nodes[dependency.to].data();
      if (dependency.from == no_index || dependency.from == previous_[dependency.to])
        needs_previous_[dependency.to] = true;
      if (dependency.from == no_index) unknown_before_ = std::max(unknown_before_, to.waits_before);
      // If nothing orders the two yet, the wait may be what orders the first before some later command.
      if (dependency.from == no_index || wait_of(dependency.from) == no_index ||
          orders_memory_[wait_of(dependency.from)])
        return;
      const NodeData& from = data_.nodes[dependency.from].data();
      if (from.queue == to.queue && data_.queues[to.queue].in_order) return;
      if (!reach) reach.emplace(on_device);
      orders_memory_[wait_of(dependency.from)] = reach->ask(from.vertex, to.vertex, budget += 8) != Reach::Answer::yes;
    });
  }

  /// Whether the host may look at, or reuse, memory that the command touches. So it may if the arguments were not seen.
  bool concerns_host(Index index) const {
    const NodeData& node = data_.nodes[index].data();
    const Op op = op_of(index);
    bool concerns = node.queue == no_index || is_map(op) || op == Op::native_kernel || op == Op::release_gl ||
                    op == Op::release_egl;
    node.described().for_each_field([&](const Field& field) {
      concerns = concerns || field.kind == FieldKind::host || field.kind == FieldKind::shared;
    });
    if (node.launch == nullptr) return concerns;
    concerns = concerns || node.launched().reaches_further();
    node.launched().for_each_argument([&](const DescribedArgument& argument) {
      concerns = concerns || argument.kind == ArgumentKind::svm || argument.kind == ArgumentKind::usm ||
                 argument.kind == ArgumentKind::unset ||
                 (argument.kind == ArgumentKind::object && argument.object().root().host != nullptr);
    });
    return concerns;
  }

  void find_needless_waits() {
    std::vector<Index> host_commands(data_.waits.size());
    std::vector<Index> newest(data_.waits.size(), no_index);
    std::vector<Index> last_wait(data_.queues.size(), 0);
    for (Index node = 0; node < data_.nodes.size(); ++node) {
      const Index wait = wait_of(node);
      if (wait == no_index) continue;
      newest[wait] = node;
      if (concerns_host(node)) ++host_commands[wait];
      if (const std::size_t queue = data_.nodes[node].queue(); queue != Node::none)
        last_wait[queue] = std::max(last_wait[queue], wait);
    }
    // A line is named only if no call from it was needed.
    std::set<Word> needed;
    bool may_cover_a_poll = false;
    for (Index wait = 0; wait < data_.waits.size(); ++wait) {
      const Described call = data_.waits[wait].described();
      const Index node = newest[wait];
      // The last wait for a queue is what lets the program end.
      const bool is_last =
          node != no_index && (data_.nodes[node].queue() == Node::none || last_wait[data_.nodes[node].queue()] == wait);
      const bool is_needed = orders_memory_[wait] || is_last || wait < unknown_before_ || may_cover_a_poll ||
                             (node == no_index && data_.threads > 1);
      const Word place = mix(mix(static_cast<Word>(call.op()), to_word(call.site().file)),
                             mix(call.site().line, call.site().file != nullptr ? 0 : to_word(call.scope())));
      if (call.op() == Op::poll || call.op() == Op::callback) {
        // It only happened to see first what some later wait is there for.
        may_cover_a_poll = is_needed || host_commands[wait] != 0;
      } else if (!is_needed && !is_host_transfer(call.op()) && host_commands[wait] == 0) {
        const Measured times = timing_.elapsed ? data_.wait_times[wait] : Measured();
        add(Finding::Kind::needless_wait, place, wait, 0, Duration(times.host_end - times.host_start));
      } else if (!is_needed && node != no_index && call.op() == op_of(node) && host_commands[wait] == 1 &&
                 need_not_block(node)) {
        add(reads_to_host(call.op()) ? Finding::Kind::blocking_read : Finding::Kind::blocking_write, place, node, 0,
            host_time(node));
      } else {
        needed.insert(place);
      }
    }
    for (const auto& [key, index] : by_place_) {
      if (needed.count(key.second) != 0) findings[index].count = 0;
    }
  }

  static bool reads_to_host(Op op) { return op == Op::read_buffer || op == Op::read_rect || op == Op::read_image; }

  /// A write, or a read that is followed at once by another that blocks.
  bool need_not_block(Index node) const {
    if (!reads_to_host(op_of(node))) return is_host_transfer(op_of(node));
    return node + 1 < data_.nodes.size() && op_of(node + 1) == op_of(node) && previous_[node + 1] == node &&
           data_.queues[data_.nodes[node].queue()].in_order && own_wait(data_, data_.nodes[node + 1]) != no_index &&
           !needs_previous_[node + 1];
  }

  /// Whether a command does work, on memory that is all known.
  bool is_known_work(Index index) const {
    const NodeData& node = data_.nodes[index].data();
    if (node.replay != nullptr || is_map(op_of(index))) return false;
    bool has_memory = bytes_moved(node) != 0;
    bool is_known = true;
    if (node.launch == nullptr) return has_memory;
    node.launched().for_each_argument([&](const DescribedArgument& argument) {
      has_memory = has_memory || argument.kind == ArgumentKind::object;
      is_known = is_known && argument.kind != ArgumentKind::unset && argument.kind != ArgumentKind::svm &&
                 argument.kind != ArgumentKind::usm;
    });
    return has_memory && is_known && !node.launched().reaches_further();
  }

  void find_serialised_work() {
    for (Index node = 0; node < data_.nodes.size(); ++node) {
      const Index previous = previous_[node];
      if (previous == no_index || needs_previous_[node] || !data_.queues[data_.nodes[node].queue()].in_order) continue;
      const bool has_kernel = is_launch(op_of(node)) || is_launch(op_of(previous));
      if (!has_kernel || wait_of(previous) < data_.nodes[node].data().waits_before || !is_known_work(node) ||
          !is_known_work(previous))
        continue;
      add(Finding::Kind::serialised, Word{kinds_.of(previous)} << 32U | kinds_.of(node), previous, node,
          std::min(device_time(previous), device_time(node)));
    }
  }

  /// Without times, a launch of up to this many work-items is taken to cost more than its work.
  static constexpr Word small_launch = 1U << 16U;

  void find_repeats() {
    const Folding folding(data_, true);
    for (const Loop& loop : folding.loops) {
      if (loop.parent != no_index) continue;
      Finding finding{Finding::Kind::worth_fusing, no_index, 0, loop.count};
      Duration running{0};
      std::size_t large = 0;
      for (Index position = loop.start; position < loop.end(); ++position) {
        const Index node = folding.steps[position];
        if (!folding.is_node(position) || is_map(op_of(node)) || is_host_transfer(op_of(node)))
          finding.can_be_captured = false;
        if (!folding.is_node(position) || !is_launch(op_of(node)) || data_.nodes[node].is_replayed()) continue;
        if (finding.subject == no_index) finding.subject = node;
        ++finding.other;
        finding.at_stake += host_time(node);
        running += device_time(node);
        data_.nodes[node].data().described().for_each_field([&](const Field& field) {
          if (field.kind == FieldKind::global &&
              std::accumulate(field.values.begin(), field.values.end(), Word{1}, std::multiplies<>()) > small_launch)
            ++large;
        });
      }
      // A lone launch between other commands has nothing to fuse with.
      if (finding.other < 8 || (finding.other == loop.count && loop.period > 1)) continue;
      // On a remote device, `RoundTrips` decides.
      if (data_.queues[data_.nodes[finding.subject].queue()].is_remote) continue;
      if (timing_.busy ? running > 4 * finding.at_stake : 2 * large > finding.other)
        finding.kind = Finding::Kind::not_worth_fusing;
      finding.other /= loop.count;
      // The same loop may be entered many times.
      const auto [known, is_new] = by_place_.try_emplace(
          {finding.kind, Word{kinds_.of(finding.subject)} << 32U | finding.other}, findings.size());
      if (is_new) {
        findings.push_back(finding);
      } else {
        findings[known->second].count += finding.count;
        findings[known->second].at_stake += finding.at_stake;
      }
    }
  }

  const SnapshotData& data_;
  const Timing& timing_;
  CommandKinds kinds_;
  std::vector<Index> previous_;  ///< By node: the one before it on its queue.
  std::vector<bool> needs_previous_;
  std::vector<bool> orders_memory_;  ///< By wait.
  Index unknown_before_ = 0;         ///< Earlier waits may order dependencies that were too many to list.
  std::map<std::pair<Finding::Kind, Word>, std::size_t> by_place_;
};

}  // namespace detail
CLVIZ_END_NAMESPACE
