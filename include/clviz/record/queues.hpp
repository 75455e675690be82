// The queues that clviz knows, and which graphs record them.
#pragma once

#include <array>
#include <memory>
#include <mutex>
#include <vector>

#include "clviz/driver/coverage.hpp"
#include "clviz/record/queue_state.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail {

class QueueTable : public TableOf<QueueState> {
 public:
  static constexpr Singleton singleton = Singleton::queues;

  /// Takes the waits on user events, which belong to no queue. Every graph records it.
  QueueState host;

  /// Captures, and events that came from them. While there is none, no call need look for one.
  std::atomic<std::size_t> diversions{0};
  std::atomic<std::uint64_t> captures_begun{0};

  /// Starts tracking a queue that has just been made.
  CLVIZ_COLD void add(cl_command_queue queue) {
    auto identity = identify(queue);
    const std::lock_guard<std::mutex> lock(mutex);
    start(queue, std::move(identity), 1);
  }

  /// The state of a queue that the caller holds, with one more owner. Null if `queue` is not one.
  CLVIZ_COLD QueueState* own(cl_command_queue queue) {
    const cl_uint references = info<cl_uint>(clGetCommandQueueInfo, queue, CL_QUEUE_REFERENCE_COUNT);
    if (references == 0) return nullptr;
    const bool sees_releases = interception() != Interception::none;
    auto identity = identify(queue);
    const std::lock_guard<std::mutex> lock(mutex);
    QueueState* state = find(queue);
    // Without an owner, nothing shows that the handle still means the same queue.
    if (state == nullptr || state->owners <= 0)
      state = &start(queue, std::move(identity), sees_releases ? references : 0);
    ++state->owners;
    return state;
  }

  /// For an enqueue on a queue whose creation was not seen: tracks it if some graph wants every queue.
  CLVIZ_ALWAYS_INLINE QueueState* meet(cl_command_queue queue) {
    return wanted_by_any_.load(std::memory_order_relaxed) ? adopt(queue) : nullptr;
  }

  /// A released queue is remembered for a while, because its events can still be waited for.
  void drop_owner(QueueState& state) {
    if (--state.owners != 0) return;
    if (const auto capture = state.current_capture()) capture->released(state);
    std::shared_ptr<void> program_cache;
    const std::lock_guard<std::mutex> lock(mutex);
    {
      const std::lock_guard<SpinLock> guard(state.lock);
      program_cache.swap(state.program_cache);
      for (const auto& log : state.logs) log->rest();
    }
    const Retired oldest = std::exchange(retired_[retirements_++ % retired_.size()], {&state, state.serial});
    if (oldest.state == nullptr || oldest.state->serial != oldest.serial || oldest.state->owners != 0) return;
    const std::lock_guard<SpinLock> guard(oldest.state->lock);
    oldest.state->reset(nullptr);
    erase(oldest.state);
  }

  void attach_all(const std::shared_ptr<Store>& store) {
    const std::lock_guard<std::mutex> lock(mutex);
    if (std::find(want_all_.begin(), want_all_.end(), store) == want_all_.end()) want_all_.push_back(store);
    wanted_by_any_ = true;
    for_each([&](Tracked& state) { static_cast<QueueState&>(state).record_into(store); });
  }

  std::size_t blocked_calls(const Store& store) {
    std::size_t calls = 0;
    const std::lock_guard<std::mutex> lock(mutex);
    for_each([&](Tracked& entry) {
      auto& state = static_cast<QueueState&>(entry);
      if (state.blocked == 0) return;
      const std::lock_guard<SpinLock> guard(state.lock);
      if (state.records_into(store)) calls += state.blocked;
    });
    return calls;
  }

  void detach_all(const std::shared_ptr<Store>& store) {
    const std::lock_guard<std::mutex> lock(mutex);
    want_all_.erase(std::remove(want_all_.begin(), want_all_.end(), store), want_all_.end());
    wanted_by_any_ = !want_all_.empty();
    for_each([&](Tracked& state) { static_cast<QueueState&>(state).stop_recording_into(*store); });
    host.stop_recording_into(*store);
  }

 private:
  struct Retired {
    QueueState* state = nullptr;
    std::uint64_t serial = 0;
  };

  std::shared_ptr<const QueueInfo> identify(cl_command_queue queue) {
    auto identity = std::make_shared<QueueInfo>();
    identity->serial = ++serials_;
    identity->device = device_of(queue);
    identity->is_remote = is_remote(device_of(queue));
    const auto properties = info<cl_command_queue_properties>(clGetCommandQueueInfo, queue, CL_QUEUE_PROPERTIES);
    identity->in_order = (properties & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE) == 0;
    return identity;
  }

  QueueState& start(cl_command_queue queue, std::shared_ptr<const QueueInfo> identity, std::int64_t owners) {
    QueueState& state = assign(queue, [&](QueueState& fresh) {
      const std::lock_guard<SpinLock> guard(fresh.lock);
      fresh.reset(std::move(identity));
      fresh.owners = owners;
    });
    for (const auto& store : want_all_) state.record_into(store);
    return state;
  }

  CLVIZ_COLD QueueState* adopt(cl_command_queue queue) noexcept {
    QueueState* state = nullptr;
    keep_books([&] { state = own(queue); });
    if (state != nullptr) drop_owner(*state);
    return state;
  }

  std::atomic<bool> wanted_by_any_{false};
  std::atomic<std::uint64_t> serials_{0};
  std::vector<std::shared_ptr<Store>> want_all_;
  std::array<Retired, 4096> retired_{};
  std::size_t retirements_ = 0;
};

/// Tells the queue's capture, if it has one, that a call failed. Returns `error`.
inline cl_int spoil_capture(cl_command_queue queue, cl_int error, Site site = {}) {
  QueueState* state = the<QueueTable>().find(queue);
  if (const auto capture = state != nullptr ? state->current_capture() : nullptr) capture->failed(error, site);
  return error;
}

/// Owns a queue's state, so that it counts as the same queue for as long as this lives.
inline std::shared_ptr<QueueState> hold_queue(cl_command_queue queue) {
  QueueState* state = queue != nullptr ? the<QueueTable>().own(queue) : nullptr;
  if (state == nullptr) return nullptr;
  return {state, [](QueueState* held) { the<QueueTable>().drop_owner(*held); }};
}

}  // namespace detail
CLVIZ_END_NAMESPACE
