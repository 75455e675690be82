#pragma once

#include <algorithm>
#include <atomic>
#include <deque>
#include <memory>
#include <mutex>
#include <vector>

#include "clviz/record/chunk.hpp"
#include "clviz/record/timeline.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail {

/// The chunks of one graph. A queue comes here once for each chunk, never for a command.
class Store {
 public:
  struct Contents {
    std::vector<std::shared_ptr<const Chunk>> chunks;
    Stamp cleared = 0;        ///< Records up to here do not count.
    Stamp cut = 0;            ///< Records up to here are dropped, so that what remains has no holes.
    Stamp end = 0;            ///< Records from here on came too late.
    std::size_t evicted = 0;  ///< Commands in chunks that are gone.
    std::size_t max_commands = 0;
  };

  std::atomic<bool> paused{false};
  std::atomic<bool> skipped{false};  ///< Whether a command was submitted during a pause.

  std::atomic<bool> has_queue{false};
  std::atomic<bool> joined_late{false};  ///< Whether a `Queue` was given its handle unseen.

  const std::shared_ptr<Timeline> timeline;  ///< Null unless the graph is timed.

  Store(std::size_t max_commands, bool is_timed)
      : timeline(is_timed ? std::make_shared<Timeline>(max_commands) : nullptr), max_commands_(max_commands) {}

  /// Returns how large the queue's next chunk may be. Evicting a chunk also cuts off what other queues logged during
  /// its life, so with many queues chunks stay small.
  std::size_t open(const std::shared_ptr<Chunk>& chunk) {
    const std::lock_guard<std::mutex> lock(mutex_);
    chunk->open_index = open_.size();
    open_.push_back(chunk);
    return std::clamp(64 * Chunk::largest / open_.size(), Chunk::smallest, Chunk::largest);
  }

  void close(const Chunk& chunk) {
    const std::lock_guard<std::mutex> lock(mutex_);
    const std::size_t index = chunk.open_index;
    closed_.push_back(open_[index]);
    open_[index] = open_.back();
    open_[index]->open_index = index;
    open_.pop_back();
    commands_ += chunk.commands;
    weight_ += chunk.weight;
    while (closed_.size() > 1 && is_too_large()) evict();
  }

  void clear() {
    const std::lock_guard<std::mutex> lock(mutex_);
    cleared_ = cut_ = stamp_now();
    closed_.clear();
    if (timeline != nullptr) timeline->clear();
    commands_ = weight_ = evicted_ = 0;
    skipped = joined_late = false;
  }

  Contents contents() {
    const std::lock_guard<std::mutex> lock(mutex_);
    Contents all{{closed_.begin(), closed_.end()}, cleared_, cut_, stamp_now(), evicted_, max_commands_};
    all.chunks.insert(all.chunks.end(), open_.begin(), open_.end());
    return all;
  }

 private:
  /// Long wait lists and arguments that never repeat could make a command of any size, so bytes count too.
  bool is_too_large() const {
    constexpr std::size_t bytes_per_command = 256;
    constexpr std::size_t spare_bytes = std::size_t{1} << 20U;
    return commands_ - closed_.front()->commands >= max_commands_ ||
           (weight_ > spare_bytes && (weight_ - spare_bytes) / bytes_per_command > max_commands_);
  }

  void evict() {
    const Chunk& oldest = *closed_.front();
    oldest.for_each([&](const Record& record) {
      if (record.stamp > cleared_) evicted_ += record.commands();
      cut_ = std::max(cut_, record.stamp);
    });

    commands_ -= oldest.commands;
    weight_ -= oldest.weight;
    closed_.pop_front();
  }

  alignas(64) std::mutex mutex_;
  std::vector<std::shared_ptr<Chunk>> open_;
  std::deque<std::shared_ptr<const Chunk>> closed_;
  std::size_t max_commands_;
  std::size_t commands_ = 0;
  std::size_t weight_ = 0;
  std::size_t evicted_ = 0;
  Stamp cleared_ = 0;
  Stamp cut_ = 0;
};

}  // namespace detail
CLVIZ_END_NAMESPACE
