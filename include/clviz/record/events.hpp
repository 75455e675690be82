// Works out which command an event handle stands for, without retaining it.
#pragma once

#include <mutex>
#include <unordered_map>

#include "clviz/record/queues.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail {

/// When each user event was created, which is its identity. Forgetting one only gives its next use a node of its own.
class UserEvents {
 public:
  static constexpr Singleton singleton = Singleton::user_events;

  void created(cl_event event) {
    const std::lock_guard<std::mutex> lock(mutex_);
    remember(event, stamp_now());
  }

  CLVIZ_COLD Stamp identify(cl_event event) {
    std::unique_lock<std::mutex> lock(mutex_);
    for (const auto* generation : {&newer_, &older_}) {
      const auto known = generation->find(event);
      if (known != generation->end()) return remember(event, known->second);
    }
    // Its creation was not seen and its successor's will not be either, but the address is its own until it completes.
    const Stamp identity = stamp_now();
    lock.unlock();
    if (info<cl_int>(driver().clGetEventInfo, event, CL_EVENT_COMMAND_EXECUTION_STATUS) <= CL_COMPLETE) return identity;
    lock.lock();
    remember(event, identity);
    lock.unlock();
    driver().clSetEventCallback(
        event, CL_COMPLETE, [](cl_event done, cl_int, void*) { the<UserEvents>().forget(done); }, nullptr);
    return identity;
  }

 private:
  Stamp remember(cl_event event, Stamp identity) {
    if (newer_.size() == std::size_t{1} << 16U) older_ = std::exchange(newer_, {});
    return newer_[event] = identity;
  }

  void forget(cl_event event) {
    const std::lock_guard<std::mutex> lock(mutex_);
    newer_.erase(event);
    older_.erase(event);
  }

  std::mutex mutex_;
  std::unordered_map<cl_event, Stamp> newer_, older_;
};

CLVIZ_ALWAYS_INLINE std::uint16_t type_of(cl_event event) {
  if (event == nullptr) return 0;
  return static_cast<std::uint16_t>(info<cl_command_type>(driver().clGetEventInfo, event, CL_EVENT_COMMAND_TYPE));
}

struct FoundEvent {
  EventRef ref;
  QueueState* queue;  ///< Where waits for it are logged. Null if nowhere.
};

/// `event` must be alive.
inline FoundEvent find_event(cl_event event) {
  if (event == nullptr) return {};
  QueueTable& queues = the<QueueTable>();
  FoundEvent found{{to_word(event), 0, 0, type_of(event)}, nullptr};
  if (found.ref.type == CL_COMMAND_USER) {
    found.ref.horizon = the<UserEvents>().identify(event);
    found.queue = &queues.host;
  } else if (QueueState* queue =
                 queues.find(info<cl_command_queue>(driver().clGetEventInfo, event, CL_EVENT_COMMAND_QUEUE))) {
    found.ref.queue = queue->serial.load(std::memory_order_relaxed) & 0xFFFFFFFFFFFFU;
    found.ref.horizon = queue->watched ? queue->committed.load() : queue->unwatched_events.load();
    if (queue->watched) found.queue = queue;
  }
  return found;
}

}  // namespace detail
CLVIZ_END_NAMESPACE
