// Extension entry points. Each platform has its own, and none is a link-time symbol.
#pragma once

#include <atomic>
#include <mutex>

#include "clviz/driver/driver.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail {

/// The signature of an enqueue call with these operands.
template <class... Operands>
using EnqueueFunction = cl_int(CL_API_CALL*)(cl_command_queue, Operands..., cl_uint, const cl_event*, cl_event*);

/// A loader that exports the function may answer with the global symbol, which is the intercepting definition.
inline void* real_entry(cl_platform_id platform, const char* name) {
  void* const address = driver().clGetExtensionFunctionAddressForPlatform(platform, name);
  void* const library = address != nullptr && address == global_symbol(name) ? opencl_library() : nullptr;
  return library != nullptr ? library_symbol(library, name) : address;
}

struct Extensions {
  EnqueueFunction<cl_uint, const cl_mem*> clEnqueueAcquireEGLObjectsKHR = unavailable;
  EnqueueFunction<cl_uint, const cl_mem*> clEnqueueReleaseEGLObjectsKHR = unavailable;
  EnqueueFunction<cl_bool, void*, const void*, size_t> clEnqueueMemcpyINTEL = unavailable;
  EnqueueFunction<void*, const void*, size_t, size_t> clEnqueueMemFillINTEL = unavailable;
  EnqueueFunction<void*, cl_int, size_t> clEnqueueMemsetINTEL = unavailable;
  EnqueueFunction<const void*, size_t, cl_mem_migration_flags> clEnqueueMigrateMemINTEL = unavailable;
  EnqueueFunction<const void*, size_t, cl_uint> clEnqueueMemAdviseINTEL = unavailable;
  cl_int(CL_API_CALL* clSetKernelArgMemPointerINTEL)(cl_kernel, cl_uint, const void*) = unavailable;

  cl_int(CL_API_CALL* clGetMemAllocInfoINTEL)(cl_context, const void*, cl_uint, size_t, void*, size_t*) = unavailable;

  cl_platform_id platform;
  const Extensions* next;

  CLVIZ_COLD Extensions(cl_platform_id owner, const Extensions* others) : platform(owner), next(others) {
    if (platform == nullptr) return;
#define CLVIZ_LOAD(name) detail::bind(name, real_entry(platform, #name))
    CLVIZ_LOAD(clEnqueueAcquireEGLObjectsKHR);
    CLVIZ_LOAD(clEnqueueReleaseEGLObjectsKHR);
    CLVIZ_LOAD(clEnqueueMemcpyINTEL);
    CLVIZ_LOAD(clEnqueueMemFillINTEL);
    CLVIZ_LOAD(clEnqueueMemsetINTEL);
    CLVIZ_LOAD(clEnqueueMigrateMemINTEL);
    CLVIZ_LOAD(clEnqueueMemAdviseINTEL);
    CLVIZ_LOAD(clSetKernelArgMemPointerINTEL);
    CLVIZ_LOAD(clGetMemAllocInfoINTEL);
#undef CLVIZ_LOAD
  }
};

class ExtensionTables {
 public:
  static constexpr Singleton singleton = Singleton::extensions;

  const Extensions& of(cl_platform_id platform) {
    const Extensions* table = first_.load(std::memory_order_acquire);
    while (table != nullptr && table->platform != platform) table = table->next;
    if (table == nullptr) {
      const std::lock_guard<std::mutex> lock(mutex_);
      table = &none_;
      without_throwing([&] { first_ = table = new Extensions(platform, first_); });
    }
    return *table;
  }

  /// Gives a bad handle to the first platform in use, so that the error is a driver's own.
  const Extensions& of(cl_device_id device) {
    if (device == nullptr) return *first_;
    return of(info<cl_platform_id>(driver().clGetDeviceInfo, device, CL_DEVICE_PLATFORM));
  }

 private:
  const Extensions none_{nullptr, nullptr};
  std::atomic<const Extensions*> first_{&none_};
  std::mutex mutex_;
};

inline cl_device_id device_of(cl_command_queue queue) {
  return info<cl_device_id>(clGetCommandQueueInfo, queue, CL_QUEUE_DEVICE);
}

/// Whether it is on another machine, through PoCL-Remote.
inline bool is_remote(cl_device_id device) {
  constexpr cl_uint server_port = 0x4504;
  return info<cl_uint>(driver().clGetDeviceInfo, device, server_port) != 0;
}

/// Any one of the context's devices; they share a platform.
inline cl_device_id device_of(cl_context context) {
  cl_device_id devices[256];
  const cl_int error = clGetContextInfo(context, CL_CONTEXT_DEVICES, sizeof devices, devices, nullptr);
  return error == CL_SUCCESS ? devices[0] : nullptr;
}

inline cl_device_id device_of(cl_kernel kernel) {
  return device_of(info<cl_context>(clGetKernelInfo, kernel, CL_KERNEL_CONTEXT));
}

template <class Handle>
const Extensions& extensions_of(Handle handle) {
  return the<ExtensionTables>().of(device_of(handle));
}

}  // namespace detail
CLVIZ_END_NAMESPACE
