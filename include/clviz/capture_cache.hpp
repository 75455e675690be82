#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <utility>

#include "clviz/queue.hpp"

CLVIZ_BEGIN_NAMESPACE

/// Captures a piece of work the first time it is asked for on a queue, and replays it from then on.
///
/// The key must cover all that changes what the work enqueues, such as a batch size. Threads may share a cache, and a
/// queue too if all that they enqueue on it meanwhile goes through the cache.
template <class Key = std::size_t>
class CaptureCache {
 public:
  explicit CaptureCache(CommandBufferOptions options = {}) : options_(options) {}

  /// A capture that fails is not kept, and nothing runs.
  template <class Work>
  cl_int enqueue(const Queue& queue, const Key& key, Work&& work, WaitList events = {}, cl::Event* event = nullptr,
                 Site site = Site::here()) {
    const std::shared_ptr<ForQueue> own = for_queue(queue);
    const std::lock_guard<std::recursive_mutex> lock(own->mutex);
    auto known = own->buffers.find(key);
    if (known == own->buffers.end() && queue.is_capturing()) {
      // The work becomes part of that capture.
      const cl_int error = events.size() != 0 ? queue.enqueueBarrierWithWaitList(events, nullptr, site) : CL_SUCCESS;
      if (error == CL_SUCCESS) std::forward<Work>(work)();
      return error == CL_SUCCESS && event != nullptr ? queue.enqueueMarkerWithWaitList({}, event, site) : error;
    }
    if (known == own->buffers.end()) {
      cl_int error = CL_SUCCESS;
      CommandBuffer captured = queue.capture(std::forward<Work>(work), options_, &error);
      if (error != CL_SUCCESS) return error;
      known = own->buffers.emplace(key, std::move(captured)).first;
    }
    return queue.enqueueCommandBuffer(known->second, events, event, site);
  }

  /// Lets go of every buffer, and so of the queues and objects that they keep alive.
  void clear() {
    const std::lock_guard<std::mutex> lock(mutex_);
    queues_.clear();
  }

 private:
  struct ForQueue {
    std::recursive_mutex mutex;
    std::map<Key, CommandBuffer> buffers;
  };

  /// A buffer keeps its queue alive, so a handle with any buffers is never reused.
  std::shared_ptr<ForQueue> for_queue(const Queue& queue) {
    const std::lock_guard<std::mutex> lock(mutex_);
    std::shared_ptr<ForQueue>& own = queues_[queue()];
    if (own == nullptr) own = std::make_shared<ForQueue>();
    return own;
  }

  CommandBufferOptions options_;
  std::mutex mutex_;
  std::map<cl_command_queue, std::shared_ptr<ForQueue>> queues_;
};

CLVIZ_END_NAMESPACE
