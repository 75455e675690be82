#pragma once

#include <atomic>
#include <chrono>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "clviz/base/spin_lock.hpp"
#include "clviz/objects/handle_table.hpp"
#include "clviz/record/log.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail {

class AnyCommand;
struct Call;
struct QueueState;

/// Takes the commands of some queues in place of the driver. Only a program that captures compiles what is behind this.
class Capture {
 public:
  Capture(const Capture&) = delete;
  Capture& operator=(const Capture&) = delete;

  /// Nothing means that the capture has given way, and the call is to be made as usual.
  std::optional<cl_int> add(const AnyCommand& command, const Call& call) noexcept { return add_(*this, command, call); }
  /// The error of a host wait, which spoils the capture, or `CL_SUCCESS` if the capture has given way.
  cl_int before_wait(Op op, Site site) noexcept { return before_wait_(*this, op, site); }

  /// A call on the queue failed before it got this far, so work is missing. The sentence is the last error.
  void failed(cl_int error, Site site) noexcept { failed_(*this, error, site); }
  /// The application has let go of this queue, so it may never end the capture.
  void released(const QueueState& queue) noexcept { released_(*this, queue); }

 protected:
  /// `Own` derives from this and has the four methods. They are not virtual because g++ would then compile all of
  /// replay into every source file, in case it could guess the target of a call.
  template <class Own>
  explicit Capture(Own* /*self*/)
      : add_([](Capture& self, const AnyCommand& command, const Call& call) {
          return static_cast<Own&>(self).add(command, call);
        }),
        before_wait_([](Capture& self, Op op, Site site) { return static_cast<Own&>(self).before_wait(op, site); }),
        failed_([](Capture& self, cl_int error, Site site) { static_cast<Own&>(self).failed(error, site); }),
        released_([](Capture& self, const QueueState& queue) { static_cast<Own&>(self).released(queue); }) {}
  ~Capture() = default;

 private:
  std::optional<cl_int> (*add_)(Capture&, const AnyCommand&, const Call&);
  cl_int (*before_wait_)(Capture&, Op, Site);
  void (*failed_)(Capture&, cl_int, Site);
  void (*released_)(Capture&, const QueueState&);
};

/// What clviz keeps for one command queue.
///
/// Threads take turns at entering the driver, so that stamps follow the driver's order. A turn is not a lock: a thread
/// that has waited long enough concludes that the holder's command is in the queue and that its call is blocked, and
/// goes ahead. So does a callback that enqueues from inside an enqueue. Once threads have met, blocking commands give
/// up the turn before they block, and the order is exact.
struct QueueState : Tracked {
  /// Whether some graph records it.
  std::atomic<bool> watched{false};
  std::atomic<bool> timed{false};
  std::atomic<std::uint64_t> ran_after_capture{0};  ///< The newest capture that had begun when it last ran a command.
  std::atomic<bool> capturing{false};
  std::atomic<std::size_t> blocked{0};  ///< Blocking commands that have not returned, and so are not logged yet.
  std::atomic<std::uint64_t> serial{0};
  /// The newest command whose enqueue has returned.
  std::atomic<Stamp> committed{0};
  std::atomic<std::uint64_t> unwatched_events{0};
  /// References that were seen being taken, and `Queue` wrappers.
  std::atomic<std::int64_t> owners{0};

  SpinLock lock;  ///< Guards the rest, and is never held during a driver call.
  std::shared_ptr<const QueueInfo> info;
  std::vector<std::unique_ptr<Log>> logs;

  std::shared_ptr<Capture> capture;
  std::shared_ptr<void> program_cache;

  std::shared_ptr<Capture> current_capture() {
    if (!capturing) return nullptr;
    const std::lock_guard<SpinLock> guard(lock);
    return capture;
  }

  struct Turn {
    Stamp stamp;
    std::uint64_t serial;
    bool must_not_block;
  };

  /// Needs `lock`, and lets go of it while waiting.
  CLVIZ_ALWAYS_INLINE Turn take_turn(ThreadState& thread, bool blocking, bool waits) {
    if (turn_.load(std::memory_order_acquire) != 0) wait_for_turn(thread);
    const Stamp stamp = issued_ = the<Clock>().next(thread, issued_, waits);
    turn_.store(stamp, std::memory_order_relaxed);
    holder_ = &thread;
    holder_blocks_ = blocking && !threads_met_;
    return {stamp, serial.load(std::memory_order_relaxed), blocking && threads_met_};
  }

  /// Needs `lock` if the call may have blocked, since other threads will have gone ahead.
  void end_turn(const Turn& turn) {
    if (turn_.load(std::memory_order_relaxed) == turn.stamp) turn_.store(0, std::memory_order_release);
  }

  /// The same for a command that has been logged.
  void commit(const Turn& turn) {
    if (turn.stamp > committed.load(std::memory_order_relaxed)) committed.store(turn.stamp, std::memory_order_release);
    end_turn(turn);
  }

  /// Makes this the state of another queue. Needs `lock`.
  void reset(std::shared_ptr<const QueueInfo> queue) {
    logs.clear();
    update_watched();
    serial = queue != nullptr ? queue->serial : 0;
    info = std::move(queue);
    committed = turn_ = 0;
    threads_met_ = false;
  }

  void update_watched() {
    watched = !logs.empty();
    timed = std::any_of(logs.begin(), logs.end(), [](const auto& log) { return log->store().timeline != nullptr; });
  }

  /// Of the graphs that are timing this queue now.
  std::vector<std::shared_ptr<Timeline>> timelines() {
    std::vector<std::shared_ptr<Timeline>> found;
    const std::lock_guard<SpinLock> guard(lock);
    for (const auto& log : logs) {
      if (log->store().timeline != nullptr && !log->store().paused) found.push_back(log->store().timeline);
    }
    return found;
  }

  bool records_into(const Store& store) const {
    return std::any_of(logs.begin(), logs.end(), [&](const auto& log) { return &log->store() == &store; });
  }

  void record_into(const std::shared_ptr<Store>& store) {
    if constexpr (!recording_compiled) return;
    const std::lock_guard<SpinLock> guard(lock);
    if (records_into(*store)) return;
    if (info != nullptr) store->has_queue = true;
    logs.push_back(std::make_unique<Log>(store, info));
    update_watched();
  }

  void stop_recording_into(const Store& store) {
    const std::lock_guard<SpinLock> guard(lock);
    logs.erase(std::remove_if(logs.begin(), logs.end(), [&](const auto& log) { return &log->store() == &store; }),
               logs.end());
    update_watched();
  }

 private:
  CLVIZ_COLD void wait_for_turn(const ThreadState& thread) {
    using std::chrono::milliseconds;
    using std::chrono::steady_clock;
    Stamp observed = 0;
    steady_clock::time_point deadline;
    for (unsigned attempt = 0; turn_ != 0 && holder_ != &thread; ++attempt) {
      threads_met_ = true;
      if (turn_ != observed) {
        observed = turn_;
        deadline = steady_clock::now() + milliseconds(holder_blocks_ ? 50 : 1000);
      } else if (steady_clock::now() > deadline) {
        return;
      }
      lock.unlock();
      back_off(attempt);
      lock.lock();
    }
  }

  Stamp issued_ = 0;
  std::atomic<Stamp> turn_{0};
  const ThreadState* holder_ = nullptr;
  bool holder_blocks_ = false;
  bool threads_met_ = false;
};

}  // namespace detail
CLVIZ_END_NAMESPACE
