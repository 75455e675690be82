// The form of a log in memory.
#pragma once

#include <atomic>
#include <forward_list>
#include <memory>
#include <mutex>

#include "clviz/base/words.hpp"
#include "clviz/record/clock.hpp"
#include "clviz/record/pool.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail {

/// An event, as a later command or wait saw it. Drivers reuse the address of a released event at once, so it stands
/// for the newest command of `queue` that returned `handle` and was submitted no later than `horizon`.
struct EventRef {
  Word handle;
  /// For a user event, when it was created. For a queue that no graph records, a count of its events.
  Stamp horizon;
  Word queue : 48;  ///< A `QueueInfo::serial`, or zero if the event has no queue that clviz knows.
  Word type : 16;   ///< Its `CL_EVENT_COMMAND_TYPE`.
};

enum class RecordKind : std::uint8_t {
  command,
  refused,           ///< A launch that was logged in advance and then failed.
  wait_for_queue,    ///< The host saw every command up to the stamp `subject` complete.
  wait_for_command,  ///< The host saw the command with the stamp `subject` complete.
  wait_for_event,    ///< The host saw the one event that follows complete.
  unrecorded_event,  ///< A command that was not recorded returned the event `subject`.
};

/// Followed in its chunk by `event_count` of `EventRef`.
struct Record {
  Stamp stamp;
  Word subject;  ///< For a command, the event that it returned, if any.
  Pool::Id description;
  Pool::Id launch;  ///< For a replay, the number of its commands.
  std::uint32_t event_count;
  std::uint16_t event_type;
  RecordKind kind;
  bool is_replay = false;

  /// A replay of no commands is logged as an ordinary command.
  void set_replayed(std::size_t count) {
    is_replay = count != 0;
    launch = static_cast<Pool::Id>(count);
  }
  std::size_t commands() const { return kind != RecordKind::command ? 0 : is_replay ? launch : 1; }

  Span<const EventRef> events() const { return {reinterpret_cast<const EventRef*>(this + 1), event_count}; }
  static constexpr std::size_t bytes_with(std::size_t events) { return sizeof(Record) + events * sizeof(EventRef); }
};
static_assert(sizeof(Record) == 32 && sizeof(EventRef) == 24);

/// Consecutive records of one queue. One thread appends at a time, and any may read up to `size`.
struct alignas(64) Chunk : std::enable_shared_from_this<Chunk> {
  static constexpr std::size_t smallest = 256;
  static constexpr std::size_t largest = 16384;  ///< Unless one record needs more.

  std::atomic<std::size_t> size{0};
  /// A record whose call is still in the driver. Its thread completes it without a lock, and then clears this.
  std::atomic<Record*> pending{nullptr};
  std::size_t capacity = 0;
  std::unique_ptr<unsigned char[]> bytes;
  std::shared_ptr<const Pool> pool;
  std::shared_ptr<const QueueInfo> queue;  ///< Null for waits on user events.

  // For the store, once the chunk is closed.
  std::size_t commands = 0;  ///< Refused ones included.
  std::size_t weight = 0;    ///< In bytes, with what its records added to the pool.

  std::size_t open_index = 0;

  template <class Visit>
  void for_each(Visit visit) const {
    const std::size_t end = size.load(std::memory_order_acquire);
    const Record* unfinished = pending.load(std::memory_order_acquire);
    for (std::size_t at = 0; at < end;) {
      const Record& record = *reinterpret_cast<const Record*>(&bytes[at]);
      if (&record != unfinished) visit(record);
      at += Record::bytes_with(record.event_count);
    }
  }
};

/// Keeps closed chunks alive while their pending records are being completed, whatever becomes of their graphs.
class UnfinishedChunks {
 public:
  static constexpr Singleton singleton = Singleton::unfinished_chunks;

  CLVIZ_COLD void add(const Chunk& chunk) {
    const std::lock_guard<std::mutex> lock(mutex_);
    chunks_.remove_if([](const auto& other) { return other->pending == nullptr; });
    chunks_.push_front(chunk.shared_from_this());
  }

 private:
  std::mutex mutex_;
  std::forward_list<std::shared_ptr<const Chunk>> chunks_;
};

}  // namespace detail
CLVIZ_END_NAMESPACE
