// Events that mean more than the driver knows. They are the driver's own handles, so any call can take them.
// The event of a replay is that of its last command. The event of a captured command is a completed user event.
#pragma once

#include <algorithm>
#include <limits>
#include <memory>
#include <mutex>
#include <vector>

#include "clviz/base/error.hpp"
#include "clviz/order/dag.hpp"
#include "clviz/record/queues.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail {

inline constexpr cl_command_type command_buffer_type = 0x12A8;

inline constexpr char stale_event[] =
    "the event came from a capture, so its command never ran; use the event of enqueueCommandBuffer instead.";

struct SpecialEvent : Tracked {
  /// The application's references if all are intercepted. Otherwise clviz holds one, and this never reaches zero.
  std::atomic<std::int64_t> owners{0};
  std::vector<cl_event> starts;          ///< The retained events of a profiled replay's first commands.
  cl_device_id remote_device = nullptr;  ///< Of a replay on one.
  std::weak_ptr<Capture> capture;
  Vertex vertex = no_index;  ///< In the capture.

  /// Once a live fusion has run its commands, the event of that replay, which this then stands for.
  std::shared_ptr<std::atomic<cl_event>> outcome;

  cl_event alias() const { return outcome != nullptr ? outcome->load() : nullptr; }
  bool is_captured() const { return vertex != no_index; }
};

class SpecialEvents : public TableOf<SpecialEvent> {
 public:
  static constexpr Singleton singleton = Singleton::special_events;

  /// Takes over the references in `starts`.
  void add_replay(cl_event event, std::vector<cl_event> starts, cl_device_id remote_device) {
    add(event, [&](SpecialEvent& special) {
      special.starts = std::move(starts);
      special.remote_device = remote_device;
    });
  }

  void add_captured(cl_event event, const std::weak_ptr<Capture>& capture, Vertex vertex,
                    const std::shared_ptr<std::atomic<cl_event>>& outcome) {
    add(event, [&](SpecialEvent& special) {
      special.capture = capture;
      special.vertex = vertex;
      special.outcome = outcome;
      ++the<QueueTable>().diversions;
    });
  }

  void drop_owner(SpecialEvent& special) {
    if (--special.owners == 0) remove(special);
  }

  /// Lets go of the events that only clviz still holds, where it cannot see them being released.
  void sweep() {
    std::unique_lock<std::mutex> lock(mutex);
    std::vector<cl_event> held = std::exchange(held_, {});
    lock.unlock();
    const auto release_if_last = [this](cl_event event) {
      if (info<cl_uint>(driver().clGetEventInfo, event, CL_EVENT_REFERENCE_COUNT) != 1) return false;
      remove(*find(event));
      driver().clReleaseEvent(event);
      return true;
    };
    held.erase(std::remove_if(held.begin(), held.end(), release_if_last), held.end());
    lock.lock();
    held_.insert(held_.end(), held.begin(), held.end());
    sweep_at_ = 2 * held_.size() + 8;
  }

 private:
  template <class Fill>
  void add(cl_event event, Fill fill) {
    const bool sees_releases = interception() == Interception::process;
    // A library that loads OpenCL itself can release an event unseen.
    if (SpecialEvent* stale = find(event)) remove(*stale);
    std::unique_lock<std::mutex> lock(mutex);
    assign(event, [&](SpecialEvent& special) {
      special.owners = sees_releases ? 1 : std::numeric_limits<std::int32_t>::max();
      fill(special);
    });
    if (sees_releases) return;
    held_.push_back(event);
    driver().clRetainEvent(event);
    const bool is_due = held_.size() >= sweep_at_;
    lock.unlock();
    if (is_due) sweep();
  }

  CLVIZ_NOINLINE void remove(SpecialEvent& special) {
    for (cl_event start : std::exchange(special.starts, {})) driver().clReleaseEvent(start);
    if (special.is_captured()) --the<QueueTable>().diversions;
    special.remote_device = nullptr;
    special.capture.reset();
    special.outcome.reset();
    special.vertex = no_index;
    const std::lock_guard<std::mutex> lock(mutex);
    erase(&special);
  }

  std::vector<cl_event> held_;
  std::size_t sweep_at_ = 8;
};

/// When its server dies, PoCL-Remote calls the interrupted replay complete, and a wait for it a success.
inline cl_int true_status(cl_int status, cl_device_id remote_device) {
  const bool is_lost = status == CL_COMPLETE && remote_device != nullptr &&
                       info<cl_bool>(driver().clGetDeviceInfo, remote_device, CL_DEVICE_AVAILABLE) == CL_FALSE;
  return is_lost ? CL_DEVICE_NOT_AVAILABLE : status;
}

inline cl_device_id remote_device_of(cl_event event) {
  const SpecialEvent* special = the<SpecialEvents>().find(event);
  return special != nullptr ? special->remote_device : nullptr;
}

inline cl_int retain_event(cl_event event) {
  if (SpecialEvent* special = the<SpecialEvents>().find(event)) ++special->owners;
  return driver().clRetainEvent(event);
}

inline cl_int release_event(cl_event event) {
  if (SpecialEvent* special = the<SpecialEvents>().find(event)) the<SpecialEvents>().drop_owner(*special);
  return driver().clReleaseEvent(event);
}

/// Events as the driver must be given them: one from a live fusion is that of its replay.
class RealEvents {
 public:
  explicit RealEvents(Span<const cl_event> events) : events_(events) {}

  /// For a host wait, which makes a live fusion run. Gives an error if an event's command is only captured.
  cl_int resolve_for_wait(Op op, Site site) {
    if (the<QueueTable>().diversions.load(std::memory_order_relaxed) == 0) return CL_SUCCESS;
    for (std::size_t at = 0; events_.first != nullptr && at < events_.size(); ++at) {
      const SpecialEvent* special = the<SpecialEvents>().find(events_[at]);
      if (special == nullptr || !special->is_captured()) continue;
      const std::shared_ptr<Capture> capture = special->alias() == nullptr ? special->capture.lock() : nullptr;
      if (const cl_int error = capture != nullptr ? capture->before_wait(op, site) : CL_SUCCESS) return error;
      if (special->alias() == nullptr) return fail(CL_INVALID_EVENT, name_of(op), stale_event);
    }
    return without_throwing([&] { resolve(); }) ? CL_SUCCESS : CL_OUT_OF_HOST_MEMORY;
  }

  /// Returns whether any was replaced.
  bool resolve() {
    for (std::size_t at = 0; events_.first != nullptr && at < events_.size(); ++at) {
      const SpecialEvent* special = the<SpecialEvents>().find(events_[at]);
      if (special == nullptr || special->alias() == nullptr) continue;
      if (copy_.empty()) copy_.assign(events_.begin(), events_.end());
      copy_[at] = special->alias();
    }
    return !copy_.empty();
  }

  const cl_event* data() const { return copy_.empty() ? events_.first : copy_.data(); }

 private:
  Span<const cl_event> events_;
  std::vector<cl_event> copy_;
};

/// `clGetEventProfilingInfo`. A replay is queued, submitted and started when the first of its commands is.
inline cl_int query_profile(cl_event event, cl_profiling_info name, size_t size, void* value, size_t* size_out) {
  const SpecialEvent* special = the<SpecialEvents>().find(event);
  if (special != nullptr && special->alias() != nullptr)
    return query_profile(special->alias(), name, size, value, size_out);
  const cl_int error = driver().clGetEventProfilingInfo(event, name, size, value, size_out);
  if (error != CL_SUCCESS || special == nullptr || value == nullptr || name > CL_PROFILING_COMMAND_START) return error;
  cl_ulong earliest = special->starts.empty() ? 0 : std::numeric_limits<cl_ulong>::max();
  for (cl_event start : special->starts) {
    cl_ulong time = 0;
    // A driver may report the last command complete before it has finished its bookkeeping for the first.
    driver().clWaitForEvents(1, &start);
    if (const cl_int failure = driver().clGetEventProfilingInfo(start, name, sizeof time, &time, nullptr))
      return failure;
    earliest = std::min(earliest, time);
  }
  return special->starts.empty() ? error : Reply{size, value, size_out}(earliest);
}

}  // namespace detail
CLVIZ_END_NAMESPACE
