// How a test steers the do-nothing driver. It is found by looking up `control_name` on the driver's platform.
#pragma once

#include <CL/cl.h>

#include <atomic>

namespace mock {

inline constexpr const char* platform_name = "clviz do-nothing driver";
inline constexpr const char* control_name = "mockControl";

struct Control {
  /// If positive, counts down with each call that can fail; the one that reaches zero gives CL_OUT_OF_RESOURCES.
  std::atomic<long> fail_in{0};
  /// Runs inside each enqueue, once the command is in the queue.
  void (*on_enqueue)(cl_command_queue queue, cl_kernel kernel, bool wants_event) = nullptr;
  /// Objects that exist now, events apart.
  std::atomic<long> objects{0};
  /// Events that exist now. Counted only if `count_events` is set, since that would slow the benchmarks.
  std::atomic<long> events{0};
  bool count_events = false;
};

}  // namespace mock
