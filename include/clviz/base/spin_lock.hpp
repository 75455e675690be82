#pragma once

#include <atomic>
#include <chrono>
#include <thread>

#include "clviz/base/config.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail {

/// Lets another thread make progress. Yielding alone can starve a holder of lower priority, so it ends up sleeping.
inline void back_off(unsigned attempt) {
  if (attempt < 64) {
    std::this_thread::yield();
  } else {
    std::this_thread::sleep_for(std::chrono::microseconds(50));
  }
}

/// For sections of a few dozen instructions. Unlocking is a plain store, which halves the cost of a `std::mutex`.
class SpinLock {
 public:
  CLVIZ_ALWAYS_INLINE void lock() {
    if (locked_.exchange(true, std::memory_order_acquire)) wait();
  }
  void unlock() { locked_.store(false, std::memory_order_release); }

 private:
  CLVIZ_COLD void wait() {
    for (unsigned attempt = 0; locked_.exchange(true, std::memory_order_acquire); ++attempt) back_off(attempt);
  }

  std::atomic<bool> locked_{false};
};

}  // namespace detail
CLVIZ_END_NAMESPACE
