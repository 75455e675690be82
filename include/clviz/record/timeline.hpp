// When commands were submitted and ran, for a graph that asked for timing.
#pragma once

#include <atomic>
#include <chrono>
#include <deque>
#include <mutex>
#include <utility>
#include <vector>

#include "clviz/driver/driver.hpp"
#include "clviz/record/clock.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail {

inline std::int64_t host_now() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

/// Of one call, in nanoseconds.
struct Measured {
  Stamp stamp = 0;
  std::uint64_t queue = 0;  ///< Its serial; zero for a host wait.
  std::int64_t host_start = 0, host_end = 0;
  cl_ulong queued = 0, start = 0, end = 0;  ///< On the device's clock.

  /// Some drivers answer with zeros, or count from zero for each event.
  bool has_device_times() const { return start > 1000 && end >= start; }
};

using ProfileQuery = cl_int (*)(cl_event, cl_profiling_info, size_t, void*, size_t*);

/// Events are read and released as soon as a later call finds them complete. Completion callbacks would be more
/// prompt, but they slow some drivers down and others lose them.
class Timeline {
 public:
  explicit Timeline(std::size_t capacity) : capacity_(capacity) {}
  Timeline(const Timeline&) = delete;
  Timeline& operator=(const Timeline&) = delete;
  ~Timeline() {
    for (const Pending& pending : pending_) pending.event.release(pending.event.handle);
  }

  /// A reference to an event, and how to read and release it, which for a replay is not the driver's business alone.
  struct Event {
    cl_event handle = nullptr;
    ProfileQuery query = nullptr;
    cl_int (*release)(cl_event) = nullptr;
  };

  void add(const Measured& measured, const Event& event) {
    std::unique_lock<std::mutex> lock(mutex_);
    if (event.handle == nullptr) return keep(measured);
    pending_.push_back({measured, event});
    lock.unlock();
    harvest(2);
  }

  /// Looks at pending events in turn until it has met this many that are still running.
  void harvest(std::size_t max_running = ~std::size_t{0}) {
    std::unique_lock<std::mutex> lock(mutex_);
    for (std::size_t left = pending_.size(); left > 0 && max_running > 0 && !pending_.empty(); --left) {
      Pending next = pending_.front();
      pending_.pop_front();
      lock.unlock();
      const bool is_over = read(next);
      lock.lock();
      is_over ? keep(next.measured) : pending_.push_back(next);
      if (!is_over) --max_running;
    }
  }

  std::vector<Measured> all() {
    harvest();
    const std::lock_guard<std::mutex> lock(mutex_);
    std::vector<Measured> copy(done_.begin(), done_.end());
    for (const Pending& pending : pending_) copy.push_back(pending.measured);
    return copy;
  }

  void clear() {
    const std::lock_guard<std::mutex> lock(mutex_);
    done_.clear();
  }

 private:
  struct Pending {
    Measured measured;
    Event event;
  };

  static bool read(Pending& pending) {
    const Event& event = pending.event;
    const auto status = info<cl_int>(driver().clGetEventInfo, event.handle, CL_EVENT_COMMAND_EXECUTION_STATUS);
    if (status > CL_COMPLETE) return false;
    if (status == CL_COMPLETE) {
      pending.measured.queued = info<cl_ulong>(event.query, event.handle, CL_PROFILING_COMMAND_QUEUED);
      pending.measured.start = info<cl_ulong>(event.query, event.handle, CL_PROFILING_COMMAND_START);
      pending.measured.end = info<cl_ulong>(event.query, event.handle, CL_PROFILING_COMMAND_END);
    }
    event.release(event.handle);
    return true;
  }

  void keep(const Measured& measured) {
    done_.push_back(measured);
    // Room for a wait with each command.
    if (done_.size() / 2 > capacity_) done_.pop_front();
  }

  std::mutex mutex_;
  std::deque<Pending> pending_;
  std::deque<Measured> done_;
  std::size_t capacity_;
};

}  // namespace detail
CLVIZ_END_NAMESPACE
