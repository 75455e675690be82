// Puts submissions from all threads in one order without making them share a counter.
//
// A stamp is an epoch and a position in it. A thread that finds itself the last to have started an epoch counts on
// privately; otherwise it starts a new one. A host wait always starts one, so "returned before it was submitted" is
// exact. Threads that overtake each other within a microsecond would fight over the counter, so one of them stays a
// guest in the other's epoch for a while. That blurs only the order of commands that have nothing to do with each
// other.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>

#include "clviz/base/process.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail {

using Stamp = std::uint64_t;

class Clock {
 public:
  static constexpr Singleton singleton = Singleton::clock;

  /// A stamp after every earlier one.
  Stamp now(ThreadState& thread) {
    const Stamp start = (epoch_.fetch_add(1) + 1) << position_bits;
    thread.last_stamp = start + first_of_owner;
    return start;
  }

  /// A stamp for a command, later than `previous`. One that `waits` on events is also later than their commands.
  CLVIZ_ALWAYS_INLINE Stamp next(ThreadState& thread, Stamp previous, bool waits) {
    const Stamp stamp = thread.last_stamp + 1;
    const bool is_current = stamp >> position_bits == epoch_.load(std::memory_order_acquire);
    const bool is_guest = (stamp & first_of_owner) == 0;
    if (!is_current || stamp <= previous || stamp % first_of_owner == 0 || (waits && is_guest)) {
      return next_epoch(thread, previous, waits || is_current);
    }
    return thread.last_stamp = stamp;
  }

 private:
  static constexpr unsigned position_bits = 12;
  static constexpr Stamp first_of_owner = Stamp{1} << (position_bits - 1);

  CLVIZ_COLD Stamp next_epoch(ThreadState& thread, Stamp previous, bool must_own) {
    if (!must_own) {
      const auto time = std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
      const bool crowded = time - thread.last_overtaken_ns < 1000;
      thread.last_overtaken_ns = time;
      const Stamp as_guest = (epoch_.load() << position_bits) + 1;
      if (crowded && as_guest > previous && as_guest > thread.last_stamp) return thread.last_stamp = as_guest;
    }
    now(thread);
    return ++thread.last_stamp;
  }

  alignas(64) std::atomic<Stamp> epoch_{1};
};

inline Stamp stamp_now() { return the<Clock>().now(this_thread()); }

}  // namespace detail
CLVIZ_END_NAMESPACE
