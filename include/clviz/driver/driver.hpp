// The real entry points behind those that clviz intercepts. clviz's own calls go through here, so they are never seen
// as the application's.
#pragma once

#include <algorithm>
#include <cstring>
#include <string>
#include <type_traits>
#include <vector>

#include "clviz/base/modules.hpp"
#include "clviz/base/opencl.hpp"
#include "clviz/base/process.hpp"

// clang-format off
#define CLVIZ_CALLS_1_2(X) \
  X(clCreateCommandQueue) X(clRetainCommandQueue) X(clReleaseCommandQueue) X(clFinish) \
  X(clCreateBuffer) X(clCreateSubBuffer) X(clCreateImage) X(clCreateImage2D) X(clCreateImage3D) \
  X(clCreateFromGLBuffer) X(clCreateFromGLTexture) X(clCreateFromGLRenderbuffer) \
  X(clCreateSampler) X(clReleaseSampler) X(clBuildProgram) X(clLinkProgram) \
  X(clCreateKernel) X(clCreateKernelsInProgram) X(clRetainKernel) X(clReleaseKernel) X(clSetKernelArg) \
  X(clCreateUserEvent) X(clWaitForEvents) X(clGetEventInfo) X(clSetEventCallback) \
  X(clRetainEvent) X(clReleaseEvent) X(clGetEventProfilingInfo) X(clGetDeviceInfo) X(clGetPlatformInfo) \
  X(clGetExtensionFunctionAddress) X(clGetExtensionFunctionAddressForPlatform) \
  X(clEnqueueNDRangeKernel) X(clEnqueueTask) X(clEnqueueNativeKernel) \
  X(clEnqueueReadBuffer) X(clEnqueueWriteBuffer) X(clEnqueueCopyBuffer) X(clEnqueueFillBuffer) X(clEnqueueMapBuffer) \
  X(clEnqueueReadBufferRect) X(clEnqueueWriteBufferRect) X(clEnqueueCopyBufferRect) \
  X(clEnqueueReadImage) X(clEnqueueWriteImage) X(clEnqueueCopyImage) X(clEnqueueFillImage) X(clEnqueueMapImage) \
  X(clEnqueueCopyImageToBuffer) X(clEnqueueCopyBufferToImage) X(clEnqueueUnmapMemObject) \
  X(clEnqueueMigrateMemObjects) X(clEnqueueAcquireGLObjects) X(clEnqueueReleaseGLObjects) \
  X(clEnqueueMarkerWithWaitList) X(clEnqueueBarrierWithWaitList) \
  X(clEnqueueMarker) X(clEnqueueBarrier) X(clEnqueueWaitForEvents)
#define CLVIZ_CALLS_2_0(X) \
  X(clCreateCommandQueueWithProperties) X(clCreatePipe) X(clCreateSamplerWithProperties) \
  X(clSetKernelArgSVMPointer) X(clSetKernelExecInfo) X(clSVMAlloc) X(clSVMFree) \
  X(clEnqueueSVMFree) X(clEnqueueSVMMemcpy) X(clEnqueueSVMMemFill) X(clEnqueueSVMMap) X(clEnqueueSVMUnmap)
#define CLVIZ_CALLS_2_1(X) X(clCloneKernel) X(clEnqueueSVMMigrateMem)
#define CLVIZ_CALLS_3_0(X) X(clCreateBufferWithProperties) X(clCreateImageWithProperties)
#define CLVIZ_CALLS(X) CLVIZ_CALLS_1_2(X) CLVIZ_CALLS_2_0(X) CLVIZ_CALLS_2_1(X) CLVIZ_CALLS_3_0(X)
// clang-format on

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
#pragma GCC diagnostic ignored "-Wignored-attributes"

CLVIZ_BEGIN_NAMESPACE
namespace detail {

/// Stands in for an entry point that the loader or the platform lacks.
template <class Result, class... Parameters>
Result CL_API_CALL unavailable([[maybe_unused]] Parameters... parameters) {
  if constexpr (std::is_pointer_v<Result>) {
    const auto report = [](auto parameter) {
      if constexpr (std::is_same_v<decltype(parameter), cl_int*>) {
        if (parameter != nullptr) *parameter = CL_INVALID_OPERATION;
      }
    };
    (report(parameters), ...);
    return nullptr;
  } else if constexpr (!std::is_void_v<Result>) {
    return CL_INVALID_OPERATION;
  }
}

/// Sets `function` to `address` unless that is null.
template <class Function>
void bind(Function& function, void* address) {
  if (address != nullptr) function = reinterpret_cast<Function>(address);
}

struct Driver {
  static constexpr Singleton singleton = Singleton::driver;

#define CLVIZ_MEMBER(name) decltype(&::name) name = unavailable;
  CLVIZ_CALLS(CLVIZ_MEMBER)
#undef CLVIZ_MEMBER

  /// Of the library that provides OpenCL. Oclgrind builds some calls from others, which are not the application's.
  AddressRange code;

  CLVIZ_COLD Driver() {
    if (void* library = opencl_library()) {
      code = segment_of(library_symbol(library, "clGetPlatformIDs"));
#define CLVIZ_LOAD(name) detail::bind(name, library_symbol(library, #name));
      CLVIZ_CALLS(CLVIZ_LOAD)
#undef CLVIZ_LOAD
      return;
    }
    // OpenCL is linked in, and its definitions replace the intercepting ones. It may be no newer than the target.
#define CLVIZ_LINK(name) name = &::name;
    CLVIZ_CALLS_1_2(CLVIZ_LINK)
#ifdef CL_VERSION_2_0
    CLVIZ_CALLS_2_0(CLVIZ_LINK)
#endif
#ifdef CL_VERSION_2_1
    CLVIZ_CALLS_2_1(CLVIZ_LINK)
#endif
#ifdef CL_VERSION_3_0
    CLVIZ_CALLS_3_0(CLVIZ_LINK)
#endif
#undef CLVIZ_LINK
  }
};

CLVIZ_ALWAYS_INLINE const Driver& driver() { return the<Driver>(); }

/// One fixed-size property from a `clGet*Info` function, or zero if the query fails.
template <class T, class Query, class Handle>
CLVIZ_ALWAYS_INLINE T info(Query query, Handle handle, cl_uint name) {
  T value{};
  query(handle, name, sizeof(T), &value, nullptr);  // NOLINT(bugprone-sizeof-expression)
  return value;
}

/// A property that is an array, or nothing if the query fails.
template <class T, class Query, class Handle>
std::vector<T> array_info(Query query, Handle handle, cl_uint name) {
  std::size_t size = 0;
  if (query(handle, name, 0, nullptr, &size) != CL_SUCCESS || size == 0) return {};
  std::vector<T> items(size / sizeof(T));  // NOLINT(bugprone-sizeof-expression): T may be a handle.
  query(handle, name, size, items.data(), nullptr);
  return items;
}

/// The destination of a `clGet*Info` call that clviz answers itself.
struct Reply {
  std::size_t room;
  void* value;
  std::size_t* size;

  cl_int bytes(const void* data, std::size_t count) const {
    if (value != nullptr && room < count) return CL_INVALID_VALUE;
    if (value != nullptr && count != 0) std::memcpy(value, data, count);
    if (size != nullptr) *size = count;
    return CL_SUCCESS;
  }
  template <class T>
  cl_int operator()(const T& data) const {
    return bytes(&data, sizeof(T));  // NOLINT(bugprone-sizeof-expression)
  }
  template <class T>
  cl_int operator()(const std::vector<T>& items) const {
    return bytes(items.data(), items.size() * sizeof(T));
  }
};

/// One text property from a `clGet*Info` function, or nothing if the query fails.
template <class Query, class Handle>
std::string text_info(Query query, Handle handle, cl_uint name) {
  const std::vector<char> text = array_info<char>(query, handle, name);
  return {text.begin(), std::find(text.begin(), text.end(), '\0')};
}

}  // namespace detail
CLVIZ_END_NAMESPACE

#pragma GCC diagnostic pop
