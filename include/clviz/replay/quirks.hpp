// Which drivers' own command buffers to use.
#pragma once

#include <string>

#include "clviz/replay/native.hpp"

CLVIZ_BEGIN_NAMESPACE

enum class Backend {
  automatic,  ///< Native where it is known to behave like the emulation and to be no slower.
  native,     ///< The driver's own command buffers, or an error.
  emulated,   ///< Ordinary enqueue calls.
};

struct CommandBufferOptions {
  Backend backend = Backend::automatic;
  /// Lets a capture take non-blocking reads and writes. Their host memory must stay valid for every replay.
  bool host_transfers = false;
  /// A promise that captured code uses only `Queue`, `Event` and `Kernel`. Needed without interception.
  bool wrappers_only = false;
  /// Lets a kernel be recorded before all its arguments are set. The buffer runs once `set_arg` has supplied them.
  bool deferred_arguments = false;
};

namespace detail {

struct Choice {
  bool is_native;
  const char* reason;
};

inline Choice choose_backend(Backend wanted, const Target& target, const NativeSupport& support) {
  if (wanted == Backend::emulated) return {false, "Emulation was asked for."};
  if (support.version == 0) return {false, "The device does not have cl_khr_command_buffer."};
  if (support.version < khr::version_without_pending && (support.capabilities & khr::can_run_simultaneously) == 0) {
    return {false, "The driver cannot enqueue a command buffer while an earlier replay is pending."};
  }
  const bool is_cpu = (target.limit<cl_device_type>(CL_DEVICE_TYPE) & CL_DEVICE_TYPE_CPU) != 0;
  if (is_remote(target.device)) {
    // With other drivers behind it, the server refuses buffers, hangs, or picks other work-group sizes.
    if (is_cpu && text_info(driver().clGetDeviceInfo, target.device, CL_DRIVER_VERSION).rfind("7.1", 0) == 0)
      return {true, "The device is remote, so its server keeps the commands."};
    return {false, "A remote server's command buffers are known to work only with PoCL 7.1's CPU driver."};
  }
  if (wanted == Backend::native) return {true, "The driver's command buffers were asked for."};

  if (is_cpu && target.is_pocl()) {
    if (support.version < khr::version_with_properties)
      return {false, "This PoCL leaves a command buffer unusable once an event that it waits for has failed."};
    return {false, "PoCL's command buffers are no faster on a local CPU."};
  }
  if (is_cpu && target.platform().rfind("Intel", 0) == 0)
    return {false, "Intel's CPU runtime runs a command buffer even if an event that it waits for has failed."};
  return {false, "This driver's command buffers have not been tested against the emulation."};
}

}  // namespace detail

CLVIZ_END_NAMESPACE
