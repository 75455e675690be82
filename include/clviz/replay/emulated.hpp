// Replay by ordinary enqueue calls. All that can be is worked out once.
#pragma once

#include <vector>

#include "clviz/order/reach.hpp"
#include "clviz/record/special_events.hpp"
#include "clviz/replay/step.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail {

/// The least calls and events that keep a buffer's order on one kind of queue.
struct Plan {
  struct Item {
    Index step;  ///< `no_index` for a join, which saves many commands from each waiting for many.
    Index first_wait = 0;
    Index wait_count = 0;
    Index last_waiter = no_index;
  };

  std::vector<Item> items;
  std::vector<Index> waits;  ///< Indexes of items.
  std::vector<Index> last;   ///< The items that nothing waits for.

  /// Submission order is enough, so barriers and markers vanish.
  static Plan in_order(const Steps& steps) {
    Plan plan;
    for (Index step = 0; step < steps.size(); ++step) {
      if (!steps[step]->only_orders()) plan.items.push_back({step});
    }
    return plan;
  }

  /// Uses no queue barrier, which would tie the replay to unrelated commands.
  static Plan out_of_order(const Steps& steps, const Dag& recorded) {
    Dag work;
    for (Vertex vertex = 0; vertex < recorded.size(); ++vertex) {
      for (const Link& link : recorded.links_to(vertex)) work.link(link.from, link.kind);
      const bool does_nothing = recorded.is_junction(vertex) || steps[recorded.node(vertex)]->only_orders();
      work.add(does_nothing ? no_index : recorded.node(vertex));
    }
    const Dag dag = reduce(dissolve_junctions(reduce(work).dag, 16)).dag;
    Plan plan;
    std::vector<Index> item_of(dag.size());
    for (Vertex vertex = 0; vertex < dag.size(); ++vertex) {
      if (dag.is_junction(vertex) && dag.links_to(vertex).empty()) continue;
      item_of[vertex] = count_of(plan.items);
      plan.items.push_back({dag.node(vertex), count_of(plan.waits), count_of(dag.links_to(vertex))});
      for (const Link& link : dag.links_to(vertex)) {
        plan.waits.push_back(item_of[link.from]);
        plan.items[item_of[link.from]].last_waiter = item_of[vertex];
      }
    }
    for (Index item = 0; item < plan.items.size(); ++item) {
      if (plan.items[item].last_waiter == no_index) plan.last.push_back(item);
    }
    return plan;
  }
};

class Emulation {
 public:
  Emulation() = default;
  Emulation(const Steps& steps, cl_context context)
      : context_(context), in_order_(Plan::in_order(steps)), launches_(steps.size()) {
    for (std::size_t index = 0; index < steps.size(); ++index) refresh(index, *steps[index]);
  }

  /// Call it when a step has been replaced.
  void refresh(std::size_t index, const Step& step) {
    if (step.launch() != nullptr && index < launches_.size()) launches_[index] = *step.launch();
  }

  bool has_work() const { return !in_order_.items.empty(); }

  /// Most buffers never meet an out-of-order queue, so that plan is made when first asked for.
  const Plan& plan(const Steps& steps, const Dag& dag, bool in_order) {
    if (!in_order && out_of_order_.items.empty() && has_work()) out_of_order_ = Plan::out_of_order(steps, dag);
    return in_order ? in_order_ : out_of_order_;
  }

  /// Leaves the events of the first commands in `starts` if that is not null, unless the last command is the first.
  cl_int replay(const Steps& steps, const Dag& dag, const Call& call, bool in_order, std::vector<cl_event>* starts) {
    if (plan(steps, dag, in_order).items.empty()) return replay_nothing(call, in_order);
    return in_order ? replay_in_order(steps, call, starts) : replay_out_of_order(steps, call, starts);
  }

 private:
  cl_int replay_nothing(const Call& call, bool in_order) {
    if (call.event == nullptr && (call.wait_count == 0 || !in_order)) return CL_SUCCESS;
    return in_order ? Marker{}.enqueue(call) : join(call);
  }

  /// A command that only waits for its list. Not a marker: on PoCL that waits for all earlier commands as well.
  cl_int join(const Call& call) {
    const cl_int zero = 0;
    if (scrap_ == nullptr) {
      cl_int error = CL_SUCCESS;
      cl_mem made = driver().clCreateBuffer(context_, CL_MEM_READ_WRITE, sizeof zero, nullptr, &error);
      if (error != CL_SUCCESS) return error;
      scrap_.reset(made, clReleaseMemObject);
    }
    return FillBuffer{scrap_.get(), &zero, sizeof zero, 0, sizeof zero}.enqueue(call);
  }

  CLVIZ_ALWAYS_INLINE cl_int enqueue(const Steps& steps, Index step, const Call& call) const {
    const NDRange& launch = launches_[step];
    return launch.kernel != nullptr ? launch.enqueue(call) : steps[step]->enqueue(call);
  }

  cl_int replay_in_order(const Steps& steps, const Call& call, std::vector<cl_event>* starts) const {
    const std::vector<Plan::Item>& items = in_order_.items;
    if (items.size() == 1) return enqueue(steps, items[0].step, call);
    cl_event start = nullptr;
    if (starts != nullptr) starts->reserve(1);
    cl_int error = enqueue(steps, items.front().step,
                           {call.queue, call.wait_count, call.wait_list, starts != nullptr ? &start : nullptr});
    if (starts != nullptr && error == CL_SUCCESS) starts->push_back(start);
    const Call plain{call.queue};
    for (auto item = items.begin() + 1, last = items.end() - 1; error == CL_SUCCESS && item != last; ++item) {
      error = enqueue(steps, item->step, plain);
    }
    return error != CL_SUCCESS ? error : enqueue(steps, items.back().step, {call.queue, 0, nullptr, call.event});
  }

  cl_int replay_out_of_order(const Steps& steps, const Call& call, std::vector<cl_event>* starts) {
    const Plan& plan = out_of_order_;
    const std::size_t count = plan.items.size();
    if (starts != nullptr) starts->reserve(count);
    // Taken, because a callback inside an enqueue may replay this buffer again.
    std::vector<cl_event> events = std::move(events_);
    events.resize(2 * count);
    cl_event* const list = events.data() + count;

    const auto release = driver().clReleaseEvent;
    const auto let_go = [&](Index item) {
      cl_event event = std::exchange(events[item], nullptr);
      starts != nullptr&& plan.items[item].wait_count == 0 ? starts->push_back(event)
                                                           : static_cast<void>(release(event));
    };

    cl_int error = CL_SUCCESS;
    for (Index index = 0; index < count && error == CL_SUCCESS; ++index) {
      const Plan::Item& item = plan.items[index];
      const Span<const Index> waits{plan.waits.data() + item.first_wait, item.wait_count};
      Call one{call.queue, item.wait_count, list,
               item.last_waiter != no_index || call.event != nullptr ? &events[index] : nullptr};
      if (waits.size() == 1) {
        one.wait_list = &events[waits[0]];
      } else if (waits.empty()) {
        one = {call.queue, call.wait_count, call.wait_list, one.event};
      } else {
        std::transform(waits.begin(), waits.end(), list, [&](Index waited) { return events[waited]; });
      }
      error = item.step != no_index ? enqueue(steps, item.step, one) : join(one);
      // At once, because some drivers slow down with every event that is alive.
      for (const Index waited : waits) {
        if (plan.items[waited].last_waiter == index) let_go(waited);
      }
    }
    if (error == CL_SUCCESS && call.event != nullptr && plan.last.size() == 1) {
      *call.event = std::exchange(events[plan.last[0]], nullptr);
    } else if (error == CL_SUCCESS && call.event != nullptr) {
      for (std::size_t at = 0; at < plan.last.size(); ++at) list[at] = events[plan.last[at]];
      error = join({call.queue, count_of(plan.last), list, call.event});
    }

    for (Index item = 0; (error != CL_SUCCESS || call.event != nullptr) && item < count; ++item) {
      if (events[item] != nullptr) let_go(item);
    }
    events_ = std::move(events);
    return error;
  }

  cl_context context_ = nullptr;
  std::shared_ptr<_cl_mem> scrap_;
  Plan in_order_, out_of_order_;
  std::vector<cl_event> events_;   ///< One for each item, null between replays, and then room for a wait list.
  std::vector<NDRange> launches_;  ///< By step, side by side for the cache. Other commands have no kernel.
};

}  // namespace detail
CLVIZ_END_NAMESPACE
