// Generated from include/ by tools/amalgamate. Do not edit.
#pragma once

// clviz: see what an OpenCL program submits and what orders it.
// Define CL_HPP_* macros, or include your own <CL/opencl.hpp>, before this header.

#include <map>
#include <memory>
#include <mutex>
#include <utility>

#include <memory>
#include <optional>
#include <type_traits>
#include <utility>

#include <filesystem>
#include <initializer_list>
#include <memory>
#include <mutex>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include <type_traits>
#include <utility>

// Failures: a code or an exception as the application's CLHPP does it, and a sentence in either case.

#include <cstdio>
#include <stdexcept>
#include <string>

// The application's OpenCL headers, plus the entry points that a low target version hides. A library in the same
// program may be built for a higher target, so clviz must know them all.

#ifndef CL_HPP_
#include <CL/opencl.hpp>
#endif

#ifndef CL_VERSION_1_2
#error "clviz needs CL_HPP_TARGET_OPENCL_VERSION and CL_TARGET_OPENCL_VERSION to be 120 or higher"
#endif

extern "C" {
#ifndef CL_VERSION_2_0
cl_command_queue CL_API_CALL clCreateCommandQueueWithProperties(cl_context, cl_device_id, const cl_ulong*, cl_int*);
cl_mem CL_API_CALL clCreatePipe(cl_context, cl_mem_flags, cl_uint, cl_uint, const intptr_t*, cl_int*);
cl_sampler CL_API_CALL clCreateSamplerWithProperties(cl_context, const cl_ulong*, cl_int*);
void* CL_API_CALL clSVMAlloc(cl_context, cl_bitfield, size_t, cl_uint);
void CL_API_CALL clSVMFree(cl_context, void*);
cl_int CL_API_CALL clSetKernelArgSVMPointer(cl_kernel, cl_uint, const void*);
cl_int CL_API_CALL clSetKernelExecInfo(cl_kernel, cl_uint, size_t, const void*);
cl_int CL_API_CALL clEnqueueSVMFree(cl_command_queue, cl_uint, void**,
                                    void(CL_CALLBACK*)(cl_command_queue, cl_uint, void**, void*), void*, cl_uint,
                                    const cl_event*, cl_event*);
cl_int CL_API_CALL clEnqueueSVMMemcpy(cl_command_queue, cl_bool, void*, const void*, size_t, cl_uint, const cl_event*,
                                      cl_event*);
cl_int CL_API_CALL clEnqueueSVMMemFill(cl_command_queue, void*, const void*, size_t, size_t, cl_uint, const cl_event*,
                                       cl_event*);
cl_int CL_API_CALL clEnqueueSVMMap(cl_command_queue, cl_bool, cl_map_flags, void*, size_t, cl_uint, const cl_event*,
                                   cl_event*);
cl_int CL_API_CALL clEnqueueSVMUnmap(cl_command_queue, void*, cl_uint, const cl_event*, cl_event*);
#endif
#ifndef CL_VERSION_2_1
cl_kernel CL_API_CALL clCloneKernel(cl_kernel, cl_int*);
cl_int CL_API_CALL clEnqueueSVMMigrateMem(cl_command_queue, cl_uint, const void**, const size_t*,
                                          cl_mem_migration_flags, cl_uint, const cl_event*, cl_event*);
#endif
#ifndef CL_VERSION_3_0
cl_mem CL_API_CALL clCreateBufferWithProperties(cl_context, const cl_ulong*, cl_mem_flags, size_t, void*, cl_int*);
cl_mem CL_API_CALL clCreateImageWithProperties(cl_context, const cl_ulong*, cl_mem_flags, const cl_image_format*,
                                               const cl_image_desc*, void*, cl_int*);
#endif
}
// The one place that holds process-wide and per-thread state, shared by every module that includes clviz.
// None of it is ever destroyed: OpenCL calls and driver callbacks go on during static destruction.

#include <array>
#include <atomic>
#include <cstdint>
#include <mutex>
#include <string>

// Version, build options and compiler attributes.

#define CLVIZ_VERSION "0.1.0"

// Code built with different versions or options must not share symbols or state.
#ifdef CLVIZ_DISABLE
#define CLVIZ_ABI v0_1_disabled
#else
#define CLVIZ_ABI v0_1
#endif

#define CLVIZ_BEGIN_NAMESPACE \
  namespace clviz {           \
  inline namespace CLVIZ_ABI {
#define CLVIZ_END_NAMESPACE \
  }                         \
  }

#ifdef __GNUC__
#define CLVIZ_COLD __attribute__((cold, noinline))
#define CLVIZ_NOINLINE __attribute__((noinline))
#define CLVIZ_ALWAYS_INLINE __attribute__((always_inline)) inline
#else
#define CLVIZ_COLD
#define CLVIZ_NOINLINE
#define CLVIZ_ALWAYS_INLINE inline
#endif

#ifdef __ELF__
#define CLVIZ_VISIBLE __attribute__((visibility("default")))
#define CLVIZ_HIDDEN __attribute__((visibility("hidden")))
#else
#define CLVIZ_VISIBLE
#define CLVIZ_HIDDEN
#endif

CLVIZ_BEGIN_NAMESPACE
namespace detail {

#ifdef CLVIZ_DISABLE
inline constexpr bool recording_compiled = false;
#else
inline constexpr bool recording_compiled = true;
#endif

/// Runs `work` and returns false if it threw. For code that the driver or a C caller is waiting behind.
template <class Work>
CLVIZ_ALWAYS_INLINE bool without_throwing(Work&& work) noexcept {
#if defined(__cpp_exceptions) || defined(_CPPUNWIND)
  try {
    work();
  } catch (...) {
    return false;
  }
#else
  work();
#endif
  return true;
}

}  // namespace detail
CLVIZ_END_NAMESPACE
// What the dynamic linker knows: where the OpenCL loader is, and whose cl* definitions other modules call.

#include <cstdint>
#include <initializer_list>
#ifdef __ELF__
#include <dlfcn.h>
#include <link.h>
#endif

CLVIZ_BEGIN_NAMESPACE
namespace detail {

struct AddressRange {
  std::uintptr_t start = 0;
  std::uintptr_t size = 0;

  bool holds(const void* address) const { return reinterpret_cast<std::uintptr_t>(address) - start < size; }
};

#ifdef __ELF__

/// The loaded segment that holds `address`.
inline AddressRange segment_of(const void* address) {
  struct Search {
    const void* address;
    AddressRange found;
  } search{address, {}};
  const auto look = [](dl_phdr_info* module, std::size_t /*size*/, void* data) {
    for (std::size_t at = 0; at < module->dlpi_phnum; ++at) {
      const auto& segment = module->dlpi_phdr[at];
      const AddressRange range{module->dlpi_addr + segment.p_vaddr, segment.p_memsz};
      if (segment.p_type == PT_LOAD && range.holds(static_cast<Search*>(data)->address))
        static_cast<Search*>(data)->found = range;
    }
    return 0;
  };
  dl_iterate_phdr(look, &search);
  return search.found;
}

CLVIZ_HIDDEN inline const char module_anchor = 0;

/// Logs point to this module's string literals and drivers hold its callbacks, so `dlclose` must not unmap it.
CLVIZ_HIDDEN inline const bool module_pinned = [] {
  Dl_info module{};
  const bool pinned = dladdr(&module_anchor, &module) != 0 &&
                      dlopen(module.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE) != nullptr;
  dlerror();  // The executable cannot be opened and needs no pin. Leave no error for the application to find.
  return pinned;
}();

/// The shared library that provides OpenCL, or null if OpenCL is linked into this module.
CLVIZ_HIDDEN inline void* opencl_library() {
  Dl_info self{};
  dladdr(&module_anchor, &self);
  // The default scope gives the executable's own stub when that is not position independent and takes the address.
  for (void* scope : {RTLD_DEFAULT, RTLD_NEXT}) {
    Dl_info holder{};
    if (dladdr(dlsym(scope, "clGetPlatformIDs"), &holder) == 0 || holder.dli_fbase == self.dli_fbase) continue;
    if (void* library = dlopen(holder.dli_fname, RTLD_LAZY | RTLD_NOLOAD)) return library;
  }
  return nullptr;
}

inline void* library_symbol(void* library, const char* name) { return dlsym(library, name); }

/// The definition of `name` that a module without its own would call.
inline void* global_symbol(const char* name) { return dlsym(RTLD_DEFAULT, name); }

#else

inline AddressRange segment_of(const void* /*address*/) { return {}; }
inline void* opencl_library() { return nullptr; }
inline void* library_symbol(void* /*library*/, const char* /*name*/) { return nullptr; }
inline void* global_symbol(const char* /*name*/) { return nullptr; }

#endif

}  // namespace detail
CLVIZ_END_NAMESPACE

CLVIZ_BEGIN_NAMESPACE
namespace detail {

struct ScopeInfo;

/// Set in a thread's id while it runs a completion callback.
inline constexpr std::uint64_t in_callback = std::uint64_t{1} << 63U;

/// Trivially destructible, so that it outlives the thread's other `thread_local` objects.
struct ThreadState {
  std::uint64_t id;
  const ScopeInfo* scope;
  std::uint64_t last_stamp;
  std::int64_t last_overtaken_ns;
  std::array<char, 2048> last_error;
};

enum class Singleton {
  driver,
  extensions,
  gaps,
  memory,
  kernels,
  names,
  scopes,
  clock,
  queues,
  programs,
  allocations,
  user_events,
  special_events,
  provided,
  handles,
  unfinished_chunks,
  graph,
  count
};

struct Registry {
  std::recursive_mutex mutex;
  std::array<void*, static_cast<std::size_t>(Singleton::count)> singletons{};
  std::atomic<std::uint64_t> threads{0};
  ThreadState* (*thread_state)() = [] {
    static thread_local ThreadState state{};
    return &state;
  };
};

/// The dynamic linker merges this across libraries, but not between an executable and its plug-ins.
CLVIZ_VISIBLE inline Registry& module_registry() {
  static auto* const instance = new Registry;
  return *instance;
}

// An executable does export its cl* definitions, so modules find each other by asking the extension lookup for this
// name. It spells out what the layout of the shared state depends on.
#define CLVIZ_TEXT_OF(token) #token
#define CLVIZ_TEXT(macro) CLVIZ_TEXT_OF(macro)
inline constexpr char registry_prefix[] = "clviz:";
inline constexpr char registry_name[] = "clviz:" CLVIZ_TEXT(CLVIZ_ABI) ":" CLVIZ_TEXT(_GLIBCXX_USE_CXX11_ABI) ":"  //
    CLVIZ_TEXT(_GLIBCXX_DEBUG) ":" CLVIZ_TEXT(_LIBCPP_ABI_VERSION);
#undef CLVIZ_TEXT
#undef CLVIZ_TEXT_OF

using ExtensionLookup = void*(CL_API_CALL*)(cl_platform_id, const char*);

/// The registry of the module whose cl* definitions the whole process calls, or null if there is no such module.
inline Registry* intercepting_registry() {
  const char* const lookup_name = "clGetExtensionFunctionAddressForPlatform";
  void* const library = opencl_library();
  void* const lookup = global_symbol(lookup_name);
  if (library == nullptr || lookup == nullptr || lookup == library_symbol(library, lookup_name)) return nullptr;
  return static_cast<Registry*>(reinterpret_cast<ExtensionLookup>(lookup)(nullptr, registry_name));
}

inline Registry& registry() {
  static Registry* const intercepting = intercepting_registry();
  return intercepting != nullptr ? *intercepting : module_registry();
}

CLVIZ_COLD inline void* find_or_make(Singleton which, void* (*make)()) {
  const std::lock_guard<std::recursive_mutex> lock(registry().mutex);
  void*& instance = registry().singletons[static_cast<std::size_t>(which)];
  if (instance == nullptr) instance = make();
  return instance;
}

/// The process's only `T`, which names its slot in `T::singleton`.
template <class T>
CLVIZ_ALWAYS_INLINE T& the() {
  static std::atomic<void*> cached{nullptr};
  void* instance = cached.load(std::memory_order_acquire);
  if (instance == nullptr) {
    instance = find_or_make(T::singleton, []() -> void* { return new T; });
    cached.store(instance, std::memory_order_release);
  }
  return *static_cast<T*>(instance);
}

CLVIZ_COLD inline ThreadState* register_thread() {
  ThreadState* state = registry().thread_state();
  if (state->id == 0) state->id = ++registry().threads;
  return state;
}

CLVIZ_ALWAYS_INLINE ThreadState& this_thread() {
  static thread_local ThreadState* cached = nullptr;
  if (cached == nullptr) cached = register_thread();
  return *cached;
}

}  // namespace detail
CLVIZ_END_NAMESPACE

CLVIZ_BEGIN_NAMESPACE

/// This thread's last failure in clviz, as a sentence that names the call, the cause and the cure. Empty if none.
inline std::string last_error() { return detail::this_thread().last_error.data(); }

namespace detail {

/// Keeps the sentence for `last_error()` and returns `code`.
CLVIZ_COLD inline cl_int fail(cl_int code, const char* call, const char* cause_and_cure) {
  auto& text = this_thread().last_error;
  if (std::snprintf(text.data(), text.size(), "%s: %s", call, cause_and_cure) < 0) text[0] = '\0';
  return code;
}

inline cl_int fail(cl_int code, const char* call, const std::string& cause_and_cure) {
  return fail(code, call, cause_and_cure.c_str());
}

/// The name of a code and what to do about it.
inline const char* explain(cl_int code) {
#define CLVIZ_CODE(name, cure) \
  case name: return #name "; " cure
  switch (code) {
    CLVIZ_CODE(CL_DEVICE_NOT_AVAILABLE, "the device is gone, so create a new context");
    CLVIZ_CODE(CL_MEM_OBJECT_ALLOCATION_FAILURE, "use less device memory");
    CLVIZ_CODE(CL_OUT_OF_RESOURCES, "look for an earlier kernel that faulted, or use a smaller work-group");
    CLVIZ_CODE(CL_OUT_OF_HOST_MEMORY, "use less host memory");
    CLVIZ_CODE(CL_MEM_COPY_OVERLAP, "copy between ranges that do not overlap");
    CLVIZ_CODE(CL_IMAGE_FORMAT_MISMATCH, "give both images the same format");
    CLVIZ_CODE(CL_MISALIGNED_SUB_BUFFER_OFFSET, "align the sub-buffer to CL_DEVICE_MEM_BASE_ADDR_ALIGN");
    CLVIZ_CODE(CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST, "find the event with a negative status");
    CLVIZ_CODE(CL_INVALID_VALUE, "check the offsets, sizes and pointers");
    CLVIZ_CODE(CL_INVALID_CONTEXT, "use objects of one context");
    CLVIZ_CODE(CL_INVALID_COMMAND_QUEUE, "create the queue first");
    CLVIZ_CODE(CL_INVALID_MEM_OBJECT, "pass a live buffer or image of the right kind");
    CLVIZ_CODE(CL_INVALID_PROGRAM_EXECUTABLE, "build the program for this device");
    CLVIZ_CODE(CL_INVALID_KERNEL, "create the kernel first");
    CLVIZ_CODE(CL_INVALID_ARG_INDEX, "compare the index with the kernel's parameters");
    CLVIZ_CODE(CL_INVALID_ARG_VALUE, "compare the value with the kernel's parameter");
    CLVIZ_CODE(CL_INVALID_ARG_SIZE, "pass a value of the parameter's size");
    CLVIZ_CODE(CL_INVALID_KERNEL_ARGS, "set every argument of the kernel");
    CLVIZ_CODE(CL_INVALID_WORK_DIMENSION, "use 1 to 3 dimensions");
    CLVIZ_CODE(CL_INVALID_WORK_GROUP_SIZE, "use a local size that divides the global size and fits the kernel");
    CLVIZ_CODE(CL_INVALID_WORK_ITEM_SIZE, "keep the local size within CL_DEVICE_MAX_WORK_ITEM_SIZES");
    CLVIZ_CODE(CL_INVALID_GLOBAL_WORK_SIZE, "give a global size that is not zero");
    CLVIZ_CODE(CL_INVALID_EVENT_WAIT_LIST, "list only live events");
    CLVIZ_CODE(CL_INVALID_EVENT, "pass a live event");
    CLVIZ_CODE(CL_INVALID_OPERATION, "check that the device and the objects' flags allow this call");
    default: return "look it up under this call in the OpenCL specification";
  }
#undef CLVIZ_CODE
}

CLVIZ_COLD inline cl_int fail_in_driver(cl_int code, const char* call) {
  auto& text = this_thread().last_error;
  if (std::snprintf(text.data(), text.size(), "%s: the driver gave error %d, %s.", call, code, explain(code)) < 0) {
    text[0] = '\0';
  }
  return code;
}

/// Passes on what the driver answered to `call`, leaving a sentence if that is an error.
CLVIZ_ALWAYS_INLINE cl_int from_driver(cl_int code, const char* call) {
  return code == CL_SUCCESS ? code : fail_in_driver(code, call);
}

/// Ends a method that stands in for one of CLHPP's: an exception's `what()` is the C call, as it is there.
inline cl_int raise_as(cl_int code, const char* call) { return cl::detail::errHandler(code, call); }

#ifdef CL_HPP_ENABLE_EXCEPTIONS
class ExplainedError : public cl::Error {
 public:
  ExplainedError(cl_int code, const std::string& sentence) : cl::Error(code), sentence_(sentence) {}
  const char* what() const noexcept override { return sentence_.what(); }

 private:
  std::runtime_error sentence_;  // A string that copies without throwing.
};
#endif

/// Ends a function of clviz's own: an exception's `what()` is the sentence.
inline cl_int raise(cl_int code) {
#ifdef CL_HPP_ENABLE_EXCEPTIONS
  if (code != CL_SUCCESS) throw ExplainedError(code, last_error());
#endif
  return code;
}

}  // namespace detail
CLVIZ_END_NAMESPACE

#include <string>

CLVIZ_BEGIN_NAMESPACE

/// A place in the application's source. Wrappers take one as a last, defaulted parameter; a helper of your own can do
/// the same and pass it on. Intercepted calls have none.
struct Site {
  const char* file = nullptr;  ///< Not copied, so it must have static storage.
  unsigned line = 0;

  static constexpr Site here(const char* file = __builtin_FILE(), unsigned line = __builtin_LINE()) {
    return {file, line};
  }
};

namespace detail {

/// "file:line" with the file's last component, or nothing. Directories differ between builds of one program.
inline std::string site_text(Site site) {
  if (site.file == nullptr) return {};
  const std::string path = site.file;
  return path.substr(path.find_last_of("/\\") + 1) + ':' + std::to_string(site.line);
}

}  // namespace detail

CLVIZ_END_NAMESPACE
// Every way in which the host learns that commands are complete.

#include <memory>
#include <mutex>

// Works out which command an event handle stands for, without retaining it.

#include <mutex>
#include <unordered_map>

// The queues that clviz knows, and which graphs record them.

#include <array>
#include <memory>
#include <mutex>
#include <vector>

// How much of the program's OpenCL traffic reaches clviz.

#include <algorithm>
#include <mutex>
#include <string>
#include <vector>

// The real entry points behind those that clviz intercepts. clviz's own calls go through here, so they are never seen
// as the application's.

#include <algorithm>
#include <cstring>
#include <string>
#include <type_traits>
#include <vector>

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

CLVIZ_BEGIN_NAMESPACE

enum class Interception {
  none,     ///< Only calls on `Queue`, `Event` and `Kernel` are seen.
  module,   ///< Calls from the libraries that include clviz are seen, but not those from the rest of the program.
  process,  ///< Every call that the dynamic linker resolves is seen.
};

namespace detail {

CLVIZ_COLD inline Interception probe_interception() {
  if (intercepting_registry() != nullptr) return Interception::process;
  // Volatile, because the linker decides whose definition this is, not the compiler.
  const volatile ExtensionLookup linked = &::clGetExtensionFunctionAddressForPlatform;
  const bool ours = linked != driver().clGetExtensionFunctionAddressForPlatform &&
                    linked(nullptr, registry_name) == &module_registry();
  return ours ? Interception::module : Interception::none;
}

}  // namespace detail

/// Which calls clviz sees besides those on its wrappers. Found out at run time.
inline Interception interception() {
  static const Interception reach = detail::probe_interception();
  return reach;
}

namespace detail {

/// Reasons to believe that the program did something clviz could not see.
class Gaps {
 public:
  static constexpr Singleton singleton = Singleton::gaps;

  CLVIZ_COLD void add(const char* before, const char* name = "", const char* after = "") noexcept {
    without_throwing([&] {
      const std::string gap = std::string(before) + name + after;
      const std::lock_guard<std::mutex> lock(mutex_);
      if (std::find(gaps_.begin(), gaps_.end(), gap) == gaps_.end()) gaps_.push_back(gap);
    });
  }

  std::vector<std::string> all() {
    const std::lock_guard<std::mutex> lock(mutex_);
    return gaps_;
  }

 private:
  std::mutex mutex_;
  std::vector<std::string> gaps_;
};

/// Runs bookkeeping that follows a successful driver call. The call stands even if this runs out of memory.
template <class Work>
CLVIZ_ALWAYS_INLINE void keep_books(Work&& work) noexcept {
  if (!without_throwing(work)) {
    without_throwing([] { the<Gaps>().add("clviz ran out of memory, so commands or their details are missing."); });
  }
}

}  // namespace detail
CLVIZ_END_NAMESPACE

#include <atomic>
#include <chrono>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include <atomic>
#include <chrono>
#include <thread>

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

#include <atomic>
#include <memory>
#include <mutex>

// The 64-bit word that logs are made of, and a buffer to assemble them in.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>

CLVIZ_BEGIN_NAMESPACE
namespace detail {

using Word = std::uint64_t;

inline Word to_word(const void* pointer) { return reinterpret_cast<std::uintptr_t>(pointer); }

template <class T>
T* from_word(Word word) {
  return reinterpret_cast<T*>(static_cast<std::uintptr_t>(word));  // NOLINT(performance-no-int-to-ptr)
}

constexpr std::size_t words_for(std::size_t bytes) { return (bytes + sizeof(Word) - 1) / sizeof(Word); }

/// One step of a fast hash. The high bits are the well-mixed ones.
constexpr Word mix(Word hash, Word word) { return ((hash << 26U | hash >> 38U) ^ word) * 0x9E3779B97F4A7C15U; }

/// A growing array of trivial items that allocates nothing for the first `Inline` of them.
template <class T, std::size_t Inline>
class Scratch {
 public:
  Scratch() {}  // NOLINT(modernize-use-equals-default): value initialization must not zero the storage
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() {
    if (begin_ != local_) delete[] begin_;
  }

  /// Appends `count` uninitialized items and returns the first.
  CLVIZ_ALWAYS_INLINE T* extend(std::size_t count) {
    if (size_ + count > capacity_) grow(size_ + count);
    size_ += count;
    return begin_ + size_ - count;
  }
  CLVIZ_ALWAYS_INLINE void push_back(T item) { *extend(1) = item; }

  T* data() { return begin_; }
  const T* begin() const { return begin_; }
  const T* end() const { return begin_ + size_; }
  std::size_t size() const { return size_; }

 private:
  CLVIZ_COLD void grow(std::size_t needed) {
    T* larger = new T[2 * needed];
    std::memcpy(larger, begin_, size_ * sizeof(T));
    if (begin_ != local_) delete[] begin_;
    begin_ = larger;
    capacity_ = 2 * needed;
  }

  T* begin_ = local_;
  std::size_t size_ = 0;
  std::size_t capacity_ = Inline;
  T local_[Inline];
};

/// A view of consecutive items.
template <class T>
struct Span {
  T* first = nullptr;
  std::size_t count = 0;

  T* begin() const { return first; }
  T* end() const { return first + count; }
  std::size_t size() const { return count; }
  bool empty() const { return count == 0; }
  T& operator[](std::size_t index) const { return first[index]; }
};

}  // namespace detail
CLVIZ_END_NAMESPACE

CLVIZ_BEGIN_NAMESPACE
namespace detail {

/// The base of what a `HandleTable` holds. A line of its own keeps threads that use different objects apart.
struct alignas(64) Tracked {
  std::atomic<const void*> handle{nullptr};
  std::size_t number = 0;  ///< Entries are numbered as they are made, which spreads them evenly over a small cache.
  Tracked* next_spare = nullptr;
};

/// Maps OpenCL handles to entries. Finding takes no lock and writes nothing; changes need `mutex`.
/// Entries are recycled and never freed, so a reader that races with a change touches only valid memory.
class HandleTable {
 public:
  std::mutex mutex;

  CLVIZ_ALWAYS_INLINE Tracked* find(const void* handle) {
    // The mask is published after the larger array, so it is never too large for the array read here.
    const std::size_t at = home(handle) & mask_.load(std::memory_order_acquire);
    Tracked* entry = items_.load(std::memory_order_acquire)[at].load(std::memory_order_acquire);
    if (entry != nullptr && entry->handle.load(std::memory_order_acquire) == handle) return entry;
    return search(handle);
  }

  /// An erased entry to use again, or null.
  Tracked* take_spare() {
    Tracked* entry = spare_;
    if (entry != nullptr) spare_ = entry->next_spare;
    return entry;
  }

  /// Publishes `entry`. The handle must not be in the table.
  CLVIZ_COLD void insert(const void* handle, Tracked* entry) {
    if (4 * ++size_ > slots_.load()->mask) grow();
    entry->handle.store(handle, std::memory_order_release);
    place(*slots_.load(), entry);
  }

  /// Closes the hole by moving later entries back, so that churn leaves no tombstones.
  CLVIZ_COLD void erase(Tracked* entry) {
    const Slots& slots = *slots_.load();
    std::size_t hole = home(entry->handle);
    while (slots[hole] != entry) ++hole;
    ++moves_;
    for (std::size_t at = hole + 1; slots[at] != nullptr; ++at) {
      if (((at - home(slots[at].load()->handle)) & slots.mask) < at - hole) continue;
      slots[hole] = slots[at].load();
      hole = at;
    }
    slots[hole] = nullptr;
    entry->handle = entry;  // Which no caller can be asking for.
    ++moves_;
    entry->next_spare = spare_;
    spare_ = entry;
    --size_;
  }

  template <class Visit>
  void for_each(Visit visit) {
    const Slots& slots = *slots_.load();
    for (std::size_t at = 0; at <= slots.mask; ++at) {
      if (Tracked* entry = slots[at]) visit(*entry);
    }
  }

 private:
  struct Slots {
    std::size_t mask;
    std::atomic<Tracked*>* items;
    const Slots* outgrown;  // Kept, because a reader may still be in it.

    std::atomic<Tracked*>& operator[](std::size_t at) const { return items[at & mask]; }
  };

  static std::size_t home(const void* handle) { return static_cast<std::size_t>(mix(0, to_word(handle)) >> 36U); }

  static void place(const Slots& slots, Tracked* entry) {
    std::size_t at = home(entry->handle);
    while (slots[at] != nullptr) ++at;
    slots[at] = entry;
  }

  /// A hit proves itself, but a miss counts only if no entry moved meanwhile.
  CLVIZ_NOINLINE Tracked* search(const void* handle) {
    if (handle == nullptr) return nullptr;
    for (;;) {
      const std::size_t moves = moves_;
      const Slots& slots = *slots_.load();
      for (std::size_t at = home(handle); Tracked* entry = slots[at]; ++at) {
        if (entry->handle == handle) return entry;
      }
      if (moves % 2 == 0 && moves == moves_) return nullptr;
      back_off(0);
    }
  }

  void grow() {
    const Slots* old = slots_;
    const std::size_t count = 2 * (old->mask + 1);
    auto* larger = new Slots{count - 1, new std::atomic<Tracked*>[count](), old};
    for_each([&](Tracked& entry) { place(*larger, &entry); });
    slots_ = larger;
    items_ = larger->items;
    mask_ = larger->mask;
  }

  alignas(64) std::atomic<const Slots*> slots_{new Slots{255, new std::atomic<Tracked*>[ 256 ](), nullptr}};
  std::atomic<std::atomic<Tracked*>*> items_{slots_.load()->items};
  std::atomic<std::size_t> mask_{slots_.load()->mask};
  alignas(64) std::atomic<std::size_t> moves_{0};
  std::size_t size_ = 0;
  Tracked* spare_ = nullptr;
};

/// A `HandleTable` of one kind of entry.
template <class Entry>
class TableOf : protected HandleTable {
 public:
  CLVIZ_ALWAYS_INLINE Entry* find(const void* handle) { return static_cast<Entry*>(HandleTable::find(handle)); }

 protected:
  /// Sets up the handle's entry with `fill`, which must not throw, adding one if there is none. Needs `mutex`.
  template <class Fill>
  Entry& assign(const void* handle, Fill fill) {
    Entry* const existing = find(handle);
    Entry* entry = existing != nullptr ? existing : static_cast<Entry*>(take_spare());
    if (entry == nullptr) {
      entry = new Entry;
      entry->number = entries_++;
    }
    fill(*entry);
    if (existing == nullptr) insert(handle, entry);
    return *entry;
  }

 private:
  std::size_t entries_ = 0;
};

}  // namespace detail
CLVIZ_END_NAMESPACE

#include <array>
#include <memory>
#include <new>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <utility>

// What a command does, as words that can be compared, interned and read back without its objects.
//
// A description is a header (call, line; file; scope; thread) and then fields, each a head word and its values.
// A launch has a second one: the kernel, a word for each argument, their heads eight to a word, and the extra words.

#include <array>
#include <utility>

// Every call that leaves a trace in a log.

#include <cstdint>

// clang-format off
#define CLVIZ_OPS(X) \
  X(nd_range, "clEnqueueNDRangeKernel") X(task, "clEnqueueTask") X(native_kernel, "clEnqueueNativeKernel") \
  X(read_buffer, "clEnqueueReadBuffer") X(write_buffer, "clEnqueueWriteBuffer") \
  X(copy_buffer, "clEnqueueCopyBuffer") X(fill_buffer, "clEnqueueFillBuffer") X(map_buffer, "clEnqueueMapBuffer") \
  X(read_rect, "clEnqueueReadBufferRect") X(write_rect, "clEnqueueWriteBufferRect") \
  X(copy_rect, "clEnqueueCopyBufferRect") \
  X(read_image, "clEnqueueReadImage") X(write_image, "clEnqueueWriteImage") X(copy_image, "clEnqueueCopyImage") \
  X(fill_image, "clEnqueueFillImage") X(map_image, "clEnqueueMapImage") \
  X(image_to_buffer, "clEnqueueCopyImageToBuffer") X(buffer_to_image, "clEnqueueCopyBufferToImage") \
  X(unmap, "clEnqueueUnmapMemObject") X(migrate, "clEnqueueMigrateMemObjects") \
  X(acquire_gl, "clEnqueueAcquireGLObjects") X(release_gl, "clEnqueueReleaseGLObjects") \
  X(acquire_egl, "clEnqueueAcquireEGLObjectsKHR") X(release_egl, "clEnqueueReleaseEGLObjectsKHR") \
  X(svm_free, "clEnqueueSVMFree") X(svm_copy, "clEnqueueSVMMemcpy") X(svm_fill, "clEnqueueSVMMemFill") \
  X(svm_map, "clEnqueueSVMMap") X(svm_unmap, "clEnqueueSVMUnmap") X(svm_migrate, "clEnqueueSVMMigrateMem") \
  X(usm_copy, "clEnqueueMemcpyINTEL") X(usm_fill, "clEnqueueMemFillINTEL") X(usm_set, "clEnqueueMemsetINTEL") \
  X(usm_migrate, "clEnqueueMigrateMemINTEL") X(usm_advise, "clEnqueueMemAdviseINTEL") \
  X(marker, "clEnqueueMarkerWithWaitList") X(barrier, "clEnqueueBarrierWithWaitList") \
  X(marker_1_1, "clEnqueueMarker") X(barrier_1_1, "clEnqueueBarrier") X(barrier_on_events, "clEnqueueWaitForEvents") \
  X(replay, "clEnqueueCommandBufferKHR") \
  X(finish, "clFinish") X(wait_for_events, "clWaitForEvents") X(poll, "clGetEventInfo") \
  X(callback, "clSetEventCallback") X(user_event, "clCreateUserEvent") X(external, "external")
// clang-format on

CLVIZ_BEGIN_NAMESPACE
namespace detail {

#define CLVIZ_ENUMERATOR(op, name) op,
enum class Op : std::uint8_t { CLVIZ_OPS(CLVIZ_ENUMERATOR) };
#undef CLVIZ_ENUMERATOR

#define CLVIZ_NAME(op, name) name,
inline constexpr const char* op_names[] = {CLVIZ_OPS(CLVIZ_NAME)};
#undef CLVIZ_NAME

constexpr const char* name_of(Op op) { return op_names[static_cast<std::uint8_t>(op)]; }

constexpr bool is_launch(Op op) { return op == Op::nd_range || op == Op::task; }

constexpr bool is_map(Op op) { return op == Op::map_buffer || op == Op::map_image || op == Op::svm_map; }

constexpr bool is_host_transfer(Op op) {
  return op == Op::read_buffer || op == Op::write_buffer || op == Op::read_rect || op == Op::write_rect ||
         op == Op::read_image || op == Op::write_image;
}

/// Later commands of the queue wait for it.
constexpr bool is_barrier(Op op) { return op == Op::barrier || op == Op::barrier_1_1 || op == Op::barrier_on_events; }

/// Without a wait list, it waits for all earlier commands of the queue.
constexpr bool is_marker_or_barrier(Op op) { return is_barrier(op) || op == Op::marker || op == Op::marker_1_1; }

}  // namespace detail
CLVIZ_END_NAMESPACE

#include <cstring>
#include <vector>

#include <array>
#include <iterator>
#include <map>
#include <memory>
#include <mutex>

// Extension entry points. Each platform has its own, and none is a link-time symbol.

#include <atomic>
#include <mutex>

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

CLVIZ_BEGIN_NAMESPACE
namespace detail {

/// Where an allocation of shared memory starts, and its size, which is zero if that is not known.
using Allocation = std::array<Word, 2>;

/// The live SVM allocations. A kernel that is given a pointer can reach all of the allocation, and OpenCL has no query.
class SvmAllocations {
 public:
  static constexpr Singleton singleton = Singleton::allocations;

  void add(const void* start, std::size_t size) {
    const std::lock_guard<std::mutex> lock(mutex_);
    // Any in its place were freed by a command.
    known_.erase(known_.lower_bound(to_word(start)), known_.lower_bound(to_word(start) + size));
    known_[to_word(start)] = {size, {}};
  }

  /// `clSVMFree`, which is put off while a command buffer holds the allocation.
  void free(cl_context context, void* start) {
    std::unique_lock<std::mutex> lock(mutex_);
    const auto found = known_.find(to_word(start));
    const std::shared_ptr<Hold> hold = found != known_.end() ? found->second.hold.lock() : nullptr;
    if (hold == nullptr && found != known_.end()) known_.erase(found);
    if (hold != nullptr) hold->freed_in = context;
    lock.unlock();
    if (hold == nullptr) driver().clSVMFree(context, start);
  }

  Allocation around(const void* pointer) {
    const std::lock_guard<std::mutex> lock(mutex_);
    const auto found = find(pointer);
    return found != known_.end() ? Allocation{found->first, found->second.size} : Allocation();
  }

  /// Keeps the allocation that `pointer` is in alive. Null if there is none.
  std::shared_ptr<const void> hold(const void* pointer) {
    const std::lock_guard<std::mutex> lock(mutex_);
    const auto found = find(pointer);
    if (found == known_.end()) return nullptr;
    std::shared_ptr<Hold> shared = found->second.hold.lock();
    if (shared == nullptr) found->second.hold = shared = std::make_shared<Hold>(from_word<void>(found->first));
    return shared;
  }

 private:
  struct Hold {
    void* start;
    cl_context freed_in = nullptr;

    explicit Hold(void* memory) : start(memory) {}
    Hold(const Hold&) = delete;
    Hold& operator=(const Hold&) = delete;
    ~Hold() {
      if (freed_in != nullptr) the<SvmAllocations>().free(freed_in, start);
    }
  };

  struct Known {
    Word size;
    std::weak_ptr<Hold> hold;
  };

  std::map<Word, Known>::iterator find(const void* pointer) {
    const auto next = known_.upper_bound(to_word(pointer));
    return next != known_.begin() && to_word(pointer) - std::prev(next)->first < std::prev(next)->second.size
               ? std::prev(next)
               : known_.end();
  }

  std::mutex mutex_;
  std::map<Word, Known> known_;
};

inline Allocation usm_allocation_around(cl_context context, const void* pointer) {
  const auto query = [&](const void* subject, cl_uint name, size_t room, void* value, size_t* size) {
    return extensions_of(context).clGetMemAllocInfoINTEL(context, subject, name, room, value, size);
  };
  constexpr cl_uint base_name = 0x419B, size_name = 0x419C;
  return {to_word(info<void*>(query, pointer, base_name)), info<size_t>(query, pointer, size_name)};
}

}  // namespace detail
CLVIZ_END_NAMESPACE

CLVIZ_BEGIN_NAMESPACE
namespace detail {

enum class ArgumentKind : std::uint8_t {
  unset,     ///< Or set where clviz could not see it.
  bytes,     ///< A value, or the handle of an object.
  no_value,  ///< A size alone: local memory, or a null buffer if it is the size of a handle.
  svm,
  usm,
  object,  ///< Only in a log, where a handle has been replaced by its `MemoryInfo`.
};

/// The values of a kernel's arguments as they were passed. OpenCL has no query for them.
class Arguments {
 public:
  /// A size of up to eight bytes above the kind. Eight of them fit in a word of a log.
  using Head = std::uint8_t;

  static constexpr Head head_of(ArgumentKind kind, std::size_t size = 0) {
    return static_cast<Head>(size << 4U | static_cast<std::size_t>(kind));
  }

  struct Slot {
    Word bits = 0;  ///< The value, or the size if the head has none.
    Head head = 0;

    ArgumentKind kind() const { return static_cast<ArgumentKind>(head & 15U); }
    std::size_t size() const { return head >> 4U != 0 ? head >> 4U : static_cast<std::size_t>(bits); }
    bool is_wide() const { return head == head_of(ArgumentKind::bytes); }
    bool is_pointer() const { return kind() == ArgumentKind::svm || kind() == ArgumentKind::usm; }
    /// The words that do not fit in the slot: a wide value, or the allocation of a pointer.
    std::size_t extra_words() const { return is_wide() ? words_for(size()) : is_pointer() ? 2 : 0; }
    bool may_be_handle() const { return head == head_of(ArgumentKind::bytes, sizeof(void*)) && bits != 0; }
  };

  Arguments() = default;
  explicit Arguments(std::size_t count) : slots_(count) {}

  std::size_t size() const { return slots_.size(); }
  const Slot& operator[](std::size_t index) const { return slots_[index]; }
  bool any_extra() const { return !wide_.empty(); }
  const Word* extra(std::size_t index) const { return wide_[index].data(); }

  /// The value of a `bytes` argument, padded with zeros to whole words.
  const Word* value(std::size_t index) const {
    return slots_[index].is_wide() ? wide_[index].data() : &slots_[index].bits;
  }

  /// Sets the common kinds of value with a single move. Returns false for the others.
  CLVIZ_ALWAYS_INLINE bool set_quickly(std::size_t index, std::size_t size, const void* value) {
    if (value == nullptr || (size != 8 && size != 4)) return false;
    Word bits = 0;
    size == 8 ? std::memcpy(&bits, value, 8) : std::memcpy(&bits, value, 4);
    slots_[index].bits = bits;
    slots_[index].head = head_of(ArgumentKind::bytes, size);
    return true;
  }

  void set(std::size_t index, std::size_t size, const void* value) {
    Slot slot{size, head_of(value != nullptr ? ArgumentKind::bytes : ArgumentKind::no_value)};
    if (value != nullptr && size != 0 && size <= sizeof(Word)) {
      slot = {0, head_of(ArgumentKind::bytes, size)};
      std::memcpy(&slot.bits, value, size);
    } else if (value != nullptr) {
      slots_[index] = {};
      wide_.resize(slots_.size());
      wide_[index].assign(words_for(size), 0);
      std::copy_n(static_cast<const char*>(value), size, reinterpret_cast<char*>(wide_[index].data()));
    }
    slots_[index] = slot;
  }

  /// What `clSetKernelExecInfo` was given, by name.
  std::vector<std::pair<cl_uint, std::vector<char>>> exec_infos;

  void set_exec_info(cl_uint name, std::size_t size, const void* value) {
    auto known = std::find_if(exec_infos.begin(), exec_infos.end(), [&](const auto& one) { return one.first == name; });
    if (known == exec_infos.end()) known = exec_infos.insert(known, {name, {}});
    known->second.assign(static_cast<const char*>(value), static_cast<const char*>(value) + size);
  }

  bool operator==(const Arguments& other) const {
    const auto same = [](const Slot& a, const Slot& b) { return a.head == b.head && a.bits == b.bits; };
    return std::equal(slots_.begin(), slots_.end(), other.slots_.begin(), other.slots_.end(), same) &&
           wide_ == other.wide_ && exec_infos == other.exec_infos;
  }

  bool is_complete() const {
    return std::none_of(slots_.begin(), slots_.end(),
                        [](const Slot& slot) { return slot.kind() == ArgumentKind::unset; });
  }

  void set_pointer(std::size_t index, ArgumentKind kind, const void* pointer, const Allocation& allocation) {
    wide_.resize(slots_.size());
    wide_[index].assign(allocation.begin(), allocation.end());
    slots_[index] = {to_word(pointer), head_of(kind, sizeof pointer)};
  }

 private:
  std::vector<Slot> slots_;
  std::vector<std::vector<Word>> wide_;
};

}  // namespace detail
CLVIZ_END_NAMESPACE
// What is copied from an OpenCL object while it lives. Logs keep these alive, never the object itself.

#include <array>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

CLVIZ_BEGIN_NAMESPACE
namespace detail {

/// Its address identifies the object for as long as anything refers to it, which a handle does not.
struct Info : std::enable_shared_from_this<Info> {};

/// The one part of an `Info` that can change.
class UserName {
 public:
  std::string get() const {
    const std::lock_guard<std::mutex> lock(the<Guard>().mutex);
    return text_;
  }
  void set(std::string text) const {
    const std::lock_guard<std::mutex> lock(the<Guard>().mutex);
    text_ = std::move(text);
  }

 private:
  struct Guard {
    static constexpr Singleton singleton = Singleton::names;
    std::mutex mutex;
  };
  mutable std::string text_;
};

struct QueueInfo {
  std::uint64_t serial = 0;  ///< From 1, never reused.
  bool in_order = true;
  bool is_remote = false;
  const void* device = nullptr;
  UserName name;
};

/// A buffer, image, pipe or sampler: whatever a kernel takes by handle.
struct MemoryInfo : Info {
  static constexpr cl_mem_object_type sampler = 0;

  cl_mem_object_type type = sampler;
  cl_mem_flags flags = 0;
  std::size_t size = 0;
  std::shared_ptr<const MemoryInfo> parent;  ///< Of a sub-buffer, or of an image made from another object.
  std::size_t offset = 0;                    ///< In the parent.
  const void* host = nullptr;                ///< The application's memory, if that is what it uses.
  std::size_t pixel_size = 0;                ///< Zero unless this is an image.
  std::array<std::size_t, 3> pixels{};       ///< Along each coordinate of an image; one of them may count layers.
  UserName name;

  /// The object that owns the storage.
  const MemoryInfo& root() const { return parent != nullptr ? parent->root() : *this; }
};

/// What a command does to memory, as bits.
enum class Access : std::uint8_t { none = 0, read = 1, write = 2, read_write = 3 };

constexpr bool reads(Access access) { return access == Access::read || access == Access::read_write; }
constexpr bool writes(Access access) { return access == Access::write || access == Access::read_write; }

struct ProgramText {
  std::string source, options;
};

struct KernelInfo : Info {
  std::string name;
  std::size_t argument_count = 0;
  std::vector<Access> declared;                ///< For each argument, if the driver says.
  std::shared_ptr<const ProgramText> program;  ///< Null unless it was built from source.
  std::string merged;                          ///< What a fused kernel stands for, a line for each kernel name.
};

struct ScopeInfo : Info {
  std::string name;
  std::shared_ptr<const ScopeInfo> parent;
  std::size_t depth = 1;
};

}  // namespace detail
CLVIZ_END_NAMESPACE
// The live memory objects and samplers. Knowing them is also how an eight-byte kernel argument is told from a number.

#include <memory>
#include <mutex>

CLVIZ_BEGIN_NAMESPACE
namespace detail {

constexpr bool is_image_type(cl_mem_object_type type) {
  return type > CL_MEM_OBJECT_BUFFER && type <= CL_MEM_OBJECT_IMAGE1D_BUFFER;
}

struct MemoryEntry : Tracked {
  std::shared_ptr<const MemoryInfo> info;
};

class MemoryTable : public TableOf<MemoryEntry> {
 public:
  static constexpr Singleton singleton = Singleton::memory;

  /// Null if `memory` is not a memory object.
  const MemoryInfo* info_of(cl_mem memory) {
    if (memory == nullptr) return nullptr;
    const MemoryEntry* entry = find(memory);
    // Without interception, a released sampler stays in the table.
    if (entry == nullptr || entry->info->type == MemoryInfo::sampler) entry = add(memory, entry != nullptr);
    return entry != nullptr ? entry->info.get() : nullptr;
  }

  /// Starts tracking `memory`. The driver says when it dies, so this needs no interception.
  CLVIZ_COLD const MemoryEntry* add(cl_mem memory, bool just_created) {
    auto made = std::make_shared<MemoryInfo>();
    made->type = info<cl_mem_object_type>(clGetMemObjectInfo, memory, CL_MEM_TYPE);
    if (made->type == MemoryInfo::sampler) return nullptr;
    made->flags = info<cl_mem_flags>(clGetMemObjectInfo, memory, CL_MEM_FLAGS);
    made->size = info<std::size_t>(clGetMemObjectInfo, memory, CL_MEM_SIZE);
    if ((made->flags & CL_MEM_USE_HOST_PTR) != 0) made->host = info<void*>(clGetMemObjectInfo, memory, CL_MEM_HOST_PTR);
    if (is_image_type(made->type)) {
      const auto count = [&](cl_uint name) {
        return std::max<std::size_t>(1, info<std::size_t>(clGetImageInfo, memory, name));
      };
      made->pixel_size = count(CL_IMAGE_ELEMENT_SIZE);
      made->pixels = {count(CL_IMAGE_WIDTH),
                      count(made->type == CL_MEM_OBJECT_IMAGE1D_ARRAY ? CL_IMAGE_ARRAY_SIZE : CL_IMAGE_HEIGHT),
                      count(made->type == CL_MEM_OBJECT_IMAGE2D_ARRAY ? CL_IMAGE_ARRAY_SIZE : CL_IMAGE_DEPTH)};
    }
    if (auto* parent = info<cl_mem>(clGetMemObjectInfo, memory, CL_MEM_ASSOCIATED_MEMOBJECT)) {
      if (info_of(parent) != nullptr) made->parent = find(parent)->info;
      made->offset = info<std::size_t>(clGetMemObjectInfo, memory, CL_MEM_OFFSET);
    }
    std::unique_lock<std::mutex> lock(mutex);
    if (const MemoryEntry* added_meanwhile = just_created ? nullptr : find(memory)) return added_meanwhile;
    const MemoryEntry& entry = assign(memory, [&](MemoryEntry& fresh) { fresh.info = made; });
    lock.unlock();
    clSetMemObjectDestructorCallback(
        memory, [](cl_mem dead, void* identity) { the<MemoryTable>().remove(dead, identity); }, made.get());
    return &entry;
  }

  CLVIZ_COLD void add(cl_sampler sampler) {
    const auto made = std::make_shared<MemoryInfo>();
    const std::lock_guard<std::mutex> lock(mutex);
    assign(sampler, [&](MemoryEntry& fresh) { fresh.info = made; });
  }

  /// With an `identity`, spares a newer object that already has the same handle.
  CLVIZ_COLD void remove(const void* handle, const void* identity = nullptr) {
    const std::lock_guard<std::mutex> lock(mutex);
    MemoryEntry* entry = find(handle);
    if (entry == nullptr || (identity != nullptr && entry->info.get() != identity)) return;
    entry->info.reset();
    erase(entry);
  }
};

}  // namespace detail
CLVIZ_END_NAMESPACE

CLVIZ_BEGIN_NAMESPACE
namespace detail {

enum class FieldKind : std::uint8_t {
  object,   ///< A `MemoryInfo` and the part of it that is used.
  host,     ///< An address in the application's own memory, and the part.
  shared,   ///< An address given to an SVM or USM call, and the part.
  mapped,   ///< The address that a map gave or an unmap took.
  pattern,  ///< A size and that many bytes.
  replay,   ///< The `ReplayInfo` of a command buffer.
  offset,
  global,
  local,
};

/// What the host may do through a map.
constexpr Access access_of(cl_map_flags flags) {
  if ((flags & CL_MAP_WRITE_INVALIDATE_REGION) != 0) return Access::write;
  return flags == CL_MAP_READ ? Access::read : Access::read_write;
}

/// The part of a memory operand that is used: all of it or an unknown part, a run of bytes, or a box.
class Part {
 public:
  Part() = default;
  Part(std::size_t offset, std::size_t size) : count_(2), words_{offset, size} {}
  /// Pixels of an image. With pitches, bytes of a buffer; a pitch of zero means tightly packed, as in OpenCL.
  Part(const std::size_t* origin, const std::size_t* region, std::size_t row_pitch = 0, std::size_t slice_pitch = 0) {
    if (origin == nullptr || region == nullptr) return;
    count_ = 8;
    words_ = {origin[0], origin[1], origin[2], region[0], region[1], region[2], row_pitch, slice_pitch};
    if (row_pitch == 0) words_[6] = region[0];
    if (slice_pitch == 0) words_[7] = words_[6] * region[1];
  }
  explicit Part(Span<const Word> words) : count_(words.size()) {
    std::copy(words.begin(), words.end(), words_.begin());
  }

  static Part first(std::size_t size) { return {std::size_t{0}, size}; }

  bool is_whole() const { return count_ == 0; }
  bool is_box() const { return count_ == 8; }
  Word origin(std::size_t axis) const { return is_box() || axis == 0 ? words_[axis] : 0; }
  Word extent(std::size_t axis) const { return is_box() ? words_[3 + axis] : axis == 0 ? words_[1] : 1; }
  Word row_pitch() const { return words_[6]; }
  Word slice_pitch() const { return words_[7]; }
  Span<const Word> words() const { return {words_.data(), count_}; }

 private:
  std::size_t count_ = 0;
  std::array<Word, 8> words_{};
};

inline constexpr std::size_t header_words = 4;

using Header = std::array<Word, header_words>;

inline Header header_of(Op op, Site site, const ScopeInfo* scope, Word thread) {
  return {Word{site.line} << 32U | static_cast<Word>(op), to_word(site.file), to_word(scope), thread};
}

inline Header header_of(Op op, Site site, const ThreadState& thread) {
  return header_of(op, site, thread.scope, thread.id);
}

/// A description where it is stored: its length is the word before it.
inline Span<const Word> stored_words(const Word* first) { return {first, static_cast<std::size_t>(first[-1])}; }

constexpr Word field_head(FieldKind kind, Access access, std::size_t count) {
  return Word{count} << 16U | static_cast<Word>(access) << 8U | static_cast<Word>(kind);
}

/// Builds a description.
class Description {
 public:
  Description(Op op, Site site, const ThreadState& thread) : Description(header_of(op, site, thread)) {}
  explicit Description(const Header& header) {
    for (const Word word : header) words_.push_back(word);
  }

  /// Returns the object's info, or null if the driver accepted something that is not a memory object.
  const MemoryInfo* object(cl_mem memory, Access access, const Part& part = {}) {
    const MemoryInfo* object = the<MemoryTable>().info_of(memory);
    if (object != nullptr) operand(FieldKind::object, object, access, part);
    return object;
  }
  void host(const void* address, Access access, const Part& part) { operand(FieldKind::host, address, access, part); }
  void shared(const void* address, Access access, const Part& part = {}) {
    operand(FieldKind::shared, address, access, part);
  }
  void mapped(const void* address) { operand(FieldKind::mapped, address, Access::none, {}); }

  /// For a map that may not have returned yet. `settle` reads the address once it has.
  void will_map(void* const* address) {
    mapped(nullptr);
    late_address_ = address;
  }
  void settle() {
    if (late_address_ != nullptr) words_.data()[words_.size() - 1] = to_word(*late_address_);
  }

  void replay(const Info& commands, std::size_t count) {
    operand(FieldKind::replay, &commands, Access::none, {});
    replayed_ = count;
  }
  std::size_t replayed() const { return replayed_; }

  void pattern(const void* bytes, std::size_t size) {
    Word* values = field(FieldKind::pattern, Access::none, 1 + words_for(size));
    values[words_for(size)] = 0;
    values[0] = size;
    std::memcpy(values + 1, bytes, size);
  }

  /// An offset, global size or local size. Null is left out.
  void range(FieldKind kind, const std::size_t* sizes, std::size_t dimensions) {
    if (sizes == nullptr || dimensions == 0) return;
    Word* values = field(kind, Access::none, dimensions);
    for (std::size_t axis = 0; axis < dimensions; ++axis) values[axis] = sizes[axis];
  }

  Span<const Word> words() const { return {words_.begin(), words_.size()}; }

 private:
  Word* field(FieldKind kind, Access access, std::size_t count) {
    Word* head = words_.extend(1 + count);
    *head = field_head(kind, access, count);
    return head + 1;
  }

  void operand(FieldKind kind, const void* address, Access access, const Part& part) {
    Word* values = field(kind, access, 1 + part.words().size());
    values[0] = to_word(address);
    std::copy(part.words().begin(), part.words().end(), values + 1);
  }

  Scratch<Word, 32> words_;
  std::size_t replayed_ = 0;
  void* const* late_address_ = nullptr;
};

/// Takes the place of a `Description` to find out whether a launch has the same one as an earlier launch.
class Comparison {
 public:
  CLVIZ_ALWAYS_INLINE Comparison(Span<const Word> earlier, Op op, Site site, const ThreadState& thread)
      : next_(earlier.first + header_words), end_(earlier.end()) {
    const auto header = header_of(op, site, thread);
    if (header[0] != earlier[0] || header[1] != earlier[1] || header[2] != earlier[2] || header[3] != earlier[3])
      differ();
  }

  CLVIZ_ALWAYS_INLINE void range(FieldKind kind, const std::size_t* sizes, std::size_t dimensions) {
    if (sizes == nullptr || next_ == nullptr) return;
    if (next_ == end_ || *next_++ != field_head(kind, Access::none, dimensions)) return differ();
    // No stored range is empty.
    const std::size_t* const last = sizes + dimensions;
    do {
      if (*next_++ != *sizes++) return differ();
    } while (sizes != last);
  }

  bool is_same() const { return next_ == end_; }

 private:
  void differ() { next_ = nullptr; }

  const Word* next_;
  const Word* end_;
};

struct Field {
  FieldKind kind;
  Access access;
  Span<const Word> values;

  const MemoryInfo& object() const { return *from_word<const MemoryInfo>(values[0]); }
  Word address() const { return values[0]; }
  Part part() const { return Part({values.first + 1, values.size() - 1}); }
};

/// Reads a description.
class Described {
 public:
  explicit Described(Span<const Word> words) : words_(words) {}

  Op op() const { return static_cast<Op>(words_[0] & 0xFFU); }
  Site site() const { return {from_word<const char>(words_[1]), static_cast<unsigned>(words_[0] >> 32U)}; }
  const ScopeInfo* scope() const { return from_word<const ScopeInfo>(words_[2]); }
  Word thread() const { return words_[3]; }

  template <class Visit>
  void for_each_field(Visit visit) const {
    for (const Word* head = words_.first + header_words; head != words_.end();) {
      const Field field{static_cast<FieldKind>(*head & 0xFFU),
                        static_cast<Access>(*head >> 8U & 0xFFU),
                        {head + 1, static_cast<std::size_t>(*head >> 16U)}};
      visit(field);
      head = field.values.end();
    }
  }

  /// Visits what must stay alive for this to be read.
  template <class Visit>
  void for_each_info(Visit visit) const {
    if (scope() != nullptr) visit(*scope());
    for_each_field([&](const Field& field) {
      if (field.kind == FieldKind::object) visit(field.object());
      if (field.kind == FieldKind::replay) visit(*from_word<const Info>(field.address()));
    });
  }

 private:
  Span<const Word> words_;
};

using LaunchWords = Scratch<Word, 64>;

CLVIZ_ALWAYS_INLINE void describe_launch(LaunchWords& words, const KernelInfo& kernel, const Arguments& arguments) {
  const std::size_t count = arguments.size();
  Word* const values = words.extend(2 + count + count / 8) + 1;
  values[-1] = to_word(&kernel);
  MemoryTable& memory = the<MemoryTable>();
  Word heads = 0;
  for (std::size_t index = 0; index < count; ++index) {
    Word bits = arguments[index].bits;
    Word head = arguments[index].head;
    if (const MemoryEntry* entry =
            arguments[index].may_be_handle() ? memory.find(from_word<const void>(bits)) : nullptr) {
      bits = to_word(entry->info.get());
      head = Arguments::head_of(ArgumentKind::object, sizeof(void*));
    }
    values[index] = bits;
    heads |= head << index % 8 * 8;
    if (index % 8 == 7) values[count + index / 8] = std::exchange(heads, 0);
  }
  // The last word never has eight heads.
  values[count + count / 8] = heads | Word{!arguments.exec_infos.empty()} << 63U;
  for (std::size_t index = 0; arguments.any_extra() && index < count; ++index) {
    const std::size_t size = arguments[index].extra_words();
    std::copy_n(arguments.extra(index), size, words.extend(size));
  }
}

struct DescribedArgument {
  std::size_t index;
  ArgumentKind kind;
  std::size_t size;
  const Word* value;
  const Word* allocation;  ///< Of a pointer: its start and size.

  const MemoryInfo& object() const { return *from_word<const MemoryInfo>(*value); }
};

/// Reads the kernel and arguments of a launch.
class DescribedLaunch {
 public:
  explicit DescribedLaunch(Span<const Word> words) : words_(words.first) {}

  const KernelInfo& kernel() const { return *from_word<const KernelInfo>(words_[0]); }

  /// Whether it has exec info, which lets it reach shared memory that is not among its arguments.
  bool reaches_further() const { return words_[1 + kernel().argument_count + kernel().argument_count / 8] >> 63U != 0; }

  template <class Visit>
  void for_each_argument(Visit visit) const {
    const std::size_t count = kernel().argument_count;
    const Word* values = words_ + 1;
    const Word* wide = values + count + count / 8 + 1;
    for (std::size_t index = 0; index < count; ++index) {
      const Arguments::Slot slot{values[index],
                                 static_cast<Arguments::Head>(values[count + index / 8] >> index % 8 * 8)};
      visit(DescribedArgument{index, slot.kind(), slot.size(), slot.is_wide() ? wide : values + index, wide});
      wide += slot.extra_words();
    }
  }

  template <class Visit>
  void for_each_info(Visit visit) const {
    visit(kernel());
    for_each_argument([&](const DescribedArgument& argument) {
      if (argument.kind == ArgumentKind::object) visit(argument.object());
    });
  }

 private:
  const Word* words_;
};

}  // namespace detail
CLVIZ_END_NAMESPACE
// Commands that run code.

// A command is a struct of its operands, exactly as the C call takes them, with
//   static constexpr Op op;
//   cl_int enqueue(const Call&) const;    hands it to the driver
//   void describe(Description&) const;    says what it does; operands are known to be valid unless the command can
//   block
// One that a command buffer can hold also has
//   void operands(Visit&);                shows the objects to keep alive and the arrays to copy
// Wrappers, intercepted calls and extension entry points all build these.

CLVIZ_BEGIN_NAMESPACE
namespace detail {

/// The parts of an enqueue call that all commands share.
struct Call {
  cl_command_queue queue = nullptr;
  cl_uint wait_count = 0;
  const cl_event* wait_list = nullptr;
  cl_event* event = nullptr;
  cl_bool blocking = CL_FALSE;
  Site site = {};

  /// Calls an enqueue function with the queue before its operands and the events after them.
  template <class Function, class... Operands>
  CLVIZ_ALWAYS_INLINE cl_int to(Function function, Operands... operands) const {
    return function(queue, operands..., wait_count, wait_list, event);
  }

  /// The same for a map, whose pointer goes to `mapped`.
  template <class Function, class... Operands>
  cl_int to_map(void** mapped, Function function, Operands... operands) const {
    cl_int error = CL_SUCCESS;
    *mapped = function(queue, operands..., wait_count, wait_list, event, &error);
    return error;
  }
};

}  // namespace detail
CLVIZ_END_NAMESPACE

CLVIZ_BEGIN_NAMESPACE
namespace detail {

struct NDRange {
  static constexpr Op op = Op::nd_range;
  cl_kernel kernel;
  cl_uint dimensions;
  const size_t* offset;
  const size_t* global;
  const size_t* local;

  template <class To>
  CLVIZ_ALWAYS_INLINE cl_int enqueue(const To& call) const {
    return call.to(driver().clEnqueueNDRangeKernel, kernel, dimensions, offset, global, local);
  }
  template <class Out>
  CLVIZ_ALWAYS_INLINE void describe(Out& out) const {
    out.range(FieldKind::global, global, dimensions);
    out.range(FieldKind::local, local, dimensions);
    out.range(FieldKind::offset, offset, dimensions);
  }
  template <class Visit>
  void operands(Visit& visit) {
    visit.sizes(offset, dimensions);
    visit.sizes(global, dimensions);
    visit.sizes(local, dimensions);
  }
};

struct Task {
  static constexpr Op op = Op::task;
  cl_kernel kernel;

  cl_int enqueue(const Call& call) const { return call.to(driver().clEnqueueTask, kernel); }
  void describe(Description& /*out*/) const {}
};

struct NativeKernel {
  static constexpr Op op = Op::native_kernel;
  void(CL_CALLBACK* function)(void*);
  void* arguments;
  size_t arguments_size;
  cl_uint count;
  const cl_mem* objects;
  const void** locations;

  cl_int enqueue(const Call& call) const {
    return call.to(driver().clEnqueueNativeKernel, function, arguments, arguments_size, count, objects, locations);
  }
  void describe(Description& out) const {
    for (cl_mem object : Span<const cl_mem>{objects, count}) out.object(object, Access::read_write);
  }
};

}  // namespace detail
CLVIZ_END_NAMESPACE
// The live kernels, with their names and current arguments.

#include <array>
#include <memory>
#include <mutex>

// What is copied from programs and their kernels. A program that makes a kernel for each launch shares one copy.

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>
#include <utility>

CLVIZ_BEGIN_NAMESPACE
namespace detail {

inline std::string name_of(cl_kernel kernel) { return text_info(clGetKernelInfo, kernel, CL_KERNEL_FUNCTION_NAME); }

inline std::string build_text(cl_program program, cl_device_id device, cl_uint name) {
  const auto query = [device](cl_program subject, cl_uint what, size_t room, void* value, size_t* size) {
    return clGetProgramBuildInfo(subject, device, what, room, value, size);
  };
  return text_info(query, program, name);
}

class ProgramTable {
 public:
  static constexpr Singleton singleton = Singleton::programs;

  CLVIZ_COLD std::shared_ptr<const KernelInfo> describe(cl_kernel kernel) {
    auto* program = info<cl_program>(clGetKernelInfo, kernel, CL_KERNEL_PROGRAM);
    const std::string name = name_of(kernel);
    const std::shared_ptr<Known> known = find(program);
    const std::lock_guard<std::mutex> lock(mutex_);
    std::shared_ptr<const KernelInfo>& described = known->kernels[name];
    if (described == nullptr) described = read_kernel(kernel, name, known->text);
    return described;
  }

  /// Every program is built before it has kernels, so this is also where a reused handle shows.
  CLVIZ_COLD void forget(cl_program program) {
    const std::lock_guard<std::mutex> lock(mutex_);
    by_handle_.erase(program);
  }

 private:
  static constexpr std::size_t max_programs = 256;

  struct Known {
    std::shared_ptr<const ProgramText> text;
    std::map<std::string, std::shared_ptr<const KernelInfo>> kernels;
  };

  std::shared_ptr<Known> find(cl_program program) {
    std::unique_lock<std::mutex> lock(mutex_);
    if (const auto known = by_handle_.find(program); known != by_handle_.end()) return known->second;
    lock.unlock();
    ProgramText text{text_info(clGetProgramInfo, program, CL_PROGRAM_SOURCE), {}};
    for (cl_device_id device : array_info<cl_device_id>(clGetProgramInfo, program, CL_PROGRAM_DEVICES)) {
      const std::string options = build_text(program, device, CL_PROGRAM_BUILD_OPTIONS);
      // Options that differ by device would make the text mean different things.
      if (!options.empty() && !text.options.empty() && options != text.options) text.source.clear();
      if (!options.empty()) text.options = options;
    }
    const bool sees_builds = interception() == Interception::process;
    lock.lock();
    if (by_handle_.size() == max_programs) by_handle_.clear();
    if (by_text_.size() == max_programs) by_text_.clear();
    auto made = std::make_shared<Known>();
    if (!text.source.empty()) {
      std::shared_ptr<const ProgramText>& equal = by_text_[std::hash<std::string>()(text.source + text.options)];
      if (equal == nullptr || equal->source != text.source || equal->options != text.options)
        equal = std::make_shared<ProgramText>(std::move(text));
      made->text = equal;
    }
    if (sees_builds) by_handle_[program] = made;
    return made;
  }

  static std::shared_ptr<const KernelInfo> read_kernel(cl_kernel kernel, const std::string& name,
                                                       std::shared_ptr<const ProgramText> text) {
    const auto made = std::make_shared<KernelInfo>();
    made->name = name;
    made->argument_count = info<cl_uint>(clGetKernelInfo, kernel, CL_KERNEL_NUM_ARGS);
    made->program = std::move(text);
    for (cl_uint index = 0; index < made->argument_count; ++index) {
      const auto query = [index](cl_kernel subject, cl_uint what, size_t room, void* value, size_t* size) {
        return clGetKernelArgInfo(subject, index, what, room, value, size);
      };
      const auto space = info<cl_kernel_arg_address_qualifier>(query, kernel, CL_KERNEL_ARG_ADDRESS_QUALIFIER);
      if (space == 0) break;
      const auto access = info<cl_kernel_arg_access_qualifier>(query, kernel, CL_KERNEL_ARG_ACCESS_QUALIFIER);
      const bool is_const = (info<cl_kernel_arg_type_qualifier>(query, kernel, CL_KERNEL_ARG_TYPE_QUALIFIER) &
                             CL_KERNEL_ARG_TYPE_CONST) != 0;
      const bool only_reads =
          is_const || space == CL_KERNEL_ARG_ADDRESS_CONSTANT || access == CL_KERNEL_ARG_ACCESS_READ_ONLY;
      made->declared.push_back(access == CL_KERNEL_ARG_ACCESS_WRITE_ONLY ? Access::write
                               : only_reads                              ? Access::read
                                                                         : Access::read_write);
    }
    return made;
  }

  std::mutex mutex_;
  std::unordered_map<cl_program, std::shared_ptr<Known>> by_handle_;
  std::unordered_map<std::size_t, std::shared_ptr<const ProgramText>> by_text_;
};

inline std::shared_ptr<const KernelInfo> describe_kernel(cl_kernel kernel) {
  return the<ProgramTable>().describe(kernel);
}

}  // namespace detail
CLVIZ_END_NAMESPACE

CLVIZ_BEGIN_NAMESPACE
namespace detail {

/// Needs no lock: OpenCL forbids setting a kernel's arguments while another thread uses that kernel.
struct KernelEntry : Tracked {
  std::uint64_t version = 0;  ///< Changes with the arguments and is never reset, not even for the next kernel.
  /// Whether the handle can have been released and reused without clviz seeing it.
  bool may_be_stale = false;
  Arguments arguments;
  std::shared_ptr<const KernelInfo> info;
  /// The kernel keeps its program anyway, but on Intel's runtime the handle is valid only while someone holds it.
  std::shared_ptr<_cl_program> program;
  /// The application's references if those are intercepted, else its `Kernel` wrappers.
  std::atomic<std::int64_t> owners{0};
};

/// Null if the driver no longer takes the handle.
inline std::shared_ptr<_cl_program> retain_program_of(cl_kernel kernel) {
  auto* program = info<cl_program>(clGetKernelInfo, kernel, CL_KERNEL_PROGRAM);
  if (program == nullptr || clRetainProgram(program) != CL_SUCCESS) return nullptr;
  return {program, clReleaseProgram};
}

class KernelTable : public TableOf<KernelEntry> {
 public:
  static constexpr Singleton singleton = Singleton::kernels;

  /// Starts tracking a kernel that has just been made, as a copy of `original` if there is one.
  CLVIZ_COLD void add(cl_kernel kernel, cl_kernel original = nullptr) {
    const KernelEntry* source = find(original);
    KernelEntry& entry = start(kernel, 1, interception() != Interception::process);
    if (source != nullptr && source->arguments.size() == entry.arguments.size()) entry.arguments = source->arguments;
  }

  /// Starts tracking a kernel whose creation was not seen.
  CLVIZ_COLD KernelEntry& adopt(cl_kernel kernel) {
    const bool counts_references = interception() != Interception::none;
    return start(kernel, counts_references ? info<cl_uint>(clGetKernelInfo, kernel, CL_KERNEL_REFERENCE_COUNT) : 1,
                 true);
  }

  /// Returns false if the kernel is not tracked.
  bool add_owner(cl_kernel kernel) {
    KernelEntry* entry = find(kernel);
    if (entry != nullptr) ++entry->owners;
    return entry != nullptr;
  }

  /// Call it before the driver's release, after which the handle can be someone else's.
  void drop_owner(cl_kernel kernel) {
    KernelEntry* entry = find(kernel);
    if (entry == nullptr || --entry->owners != 0) return;
    const auto program = std::move(entry->program);
    const std::lock_guard<std::mutex> lock(mutex);
    entry->info.reset();
    erase(entry);
  }

  /// The kernel's entry, or null if there is none that can be trusted.
  CLVIZ_ALWAYS_INLINE const KernelEntry* current(cl_kernel kernel) {
    const KernelEntry* entry = find(kernel);
    return entry != nullptr && entry->may_be_stale && !has_name(kernel, entry->info->name) ? nullptr : entry;
  }

  /// The arguments, about to be changed at an index that the driver has accepted.
  Arguments* change_arguments(cl_kernel kernel, cl_uint index) {
    KernelEntry* entry = find(kernel);
    if (entry == nullptr || index >= entry->arguments.size()) {
      entry = &adopt(kernel);
      if (index >= entry->arguments.size()) return nullptr;
    }
    ++entry->version;
    return &entry->arguments;
  }

 private:
  CLVIZ_NOINLINE static bool has_name(cl_kernel kernel, const std::string& name) noexcept {
    std::array<char, 1024> actual;
    return clGetKernelInfo(kernel, CL_KERNEL_FUNCTION_NAME, actual.size(), actual.data(), nullptr) == CL_SUCCESS &&
           std::strcmp(actual.data(), name.c_str()) == 0;
  }

  KernelEntry& start(cl_kernel kernel, std::int64_t owners, bool may_be_stale) {
    auto made = describe_kernel(kernel);
    Arguments unset(made->argument_count);
    auto program = retain_program_of(kernel);
    const std::lock_guard<std::mutex> lock(mutex);
    return assign(kernel, [&](KernelEntry& entry) {
      ++entry.version;
      entry.may_be_stale = may_be_stale;
      entry.arguments = std::move(unset);
      entry.info = std::move(made);
      entry.program.swap(program);
      entry.owners = owners;
    });
  }
};

CLVIZ_NOINLINE inline void note_argument(cl_kernel kernel, cl_uint index, std::size_t size,
                                         const void* value) noexcept {
  keep_books([&] {
    if (Arguments* arguments = the<KernelTable>().change_arguments(kernel, index)) arguments->set(index, size, value);
  });
}

CLVIZ_ALWAYS_INLINE cl_int set_argument(cl_kernel kernel, cl_uint index, std::size_t size, const void* value) {
  const cl_int error = driver().clSetKernelArg(kernel, index, size, value);
  if (error != CL_SUCCESS) return fail_in_driver(error, "clSetKernelArg");
  KernelEntry* entry = the<KernelTable>().find(kernel);
  if (entry != nullptr && index < entry->arguments.size() && entry->arguments.set_quickly(index, size, value)) {
    ++entry->version;
  } else {
    note_argument(kernel, index, size, value);
  }
  return CL_SUCCESS;
}

inline cl_int pass_pointer_argument(cl_kernel kernel, cl_uint index, ArgumentKind kind, const void* pointer) {
  if (kind == ArgumentKind::svm)
    return from_driver(driver().clSetKernelArgSVMPointer(kernel, index, pointer), "clSetKernelArgSVMPointer");
  return from_driver(extensions_of(kernel).clSetKernelArgMemPointerINTEL(kernel, index, pointer),
                     "clSetKernelArgMemPointerINTEL");
}

inline cl_int set_exec_info(cl_kernel kernel, cl_uint name, std::size_t size, const void* value) {
  const cl_int error = from_driver(driver().clSetKernelExecInfo(kernel, name, size, value), "clSetKernelExecInfo");
  if (error != CL_SUCCESS) return error;
  keep_books([&] {
    KernelTable& kernels = the<KernelTable>();
    KernelEntry* entry = kernels.find(kernel);
    if (entry == nullptr) entry = &kernels.adopt(kernel);
    ++entry->version;
    entry->arguments.set_exec_info(name, size, value);
  });
  return CL_SUCCESS;
}

/// Sets an `svm` or `usm` argument.
inline cl_int set_pointer_argument(cl_kernel kernel, cl_uint index, ArgumentKind kind, const void* pointer) {
  const cl_int error = pass_pointer_argument(kernel, index, kind, pointer);
  if (error != CL_SUCCESS) return error;
  keep_books([&] {
    if (Arguments* arguments = the<KernelTable>().change_arguments(kernel, index)) {
      arguments->set_pointer(
          index, kind, pointer,
          kind == ArgumentKind::svm
              ? the<SvmAllocations>().around(pointer)
              : usm_allocation_around(info<cl_context>(clGetKernelInfo, kernel, CL_KERNEL_CONTEXT), pointer));
    }
  });
  return CL_SUCCESS;
}

}  // namespace detail
CLVIZ_END_NAMESPACE

#include <algorithm>
#include <atomic>
#include <deque>
#include <memory>
#include <mutex>
#include <vector>

// The form of a log in memory.

#include <atomic>
#include <forward_list>
#include <memory>
#include <mutex>

// Puts submissions from all threads in one order without making them share a counter.
//
// A stamp is an epoch and a position in it. A thread that finds itself the last to have started an epoch counts on
// privately; otherwise it starts a new one. A host wait always starts one, so "returned before it was submitted" is
// exact. Threads that overtake each other within a microsecond would fight over the counter, so one of them stays a
// guest in the other's epoch for a while. That blurs only the order of commands that have nothing to do with each
// other.

#include <atomic>
#include <chrono>
#include <cstdint>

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

#include <array>
#include <memory>
#include <new>
#include <vector>

#include <cstddef>
#include <vector>
#ifdef __linux__
#include <sys/mman.h>
#endif

CLVIZ_BEGIN_NAMESPACE
namespace detail {

/// Asks for huge pages where fresh memory spans any. Otherwise page faults are half the cost of filling it.
inline void prefer_large_pages([[maybe_unused]] void* memory, [[maybe_unused]] std::size_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr Word page = Word{1} << 21U;
  const Word first = (to_word(memory) + page - 1) / page * page;
  const Word last = (to_word(memory) + bytes) / page * page;
  if (first < last) madvise(from_word<void>(first), static_cast<std::size_t>(last - first), MADV_HUGEPAGE);
#endif
}

/// `reserve` for an array with an item for each command.
template <class T>
void reserve_large(std::vector<T>& items, std::size_t count) {
  items.reserve(count);
  prefer_large_pages(items.data(), count * sizeof(T));
}

template <class T>
std::vector<T> large_vector(std::size_t count, const T& value = T()) {
  std::vector<T> items;
  reserve_large(items, count);
  items.resize(count, value);
  return items;
}

}  // namespace detail
CLVIZ_END_NAMESPACE

CLVIZ_BEGIN_NAMESPACE
namespace detail {

/// Interned descriptions, so that a loop stores each of its commands once. A pool has a fixed size and only appends:
/// a reader may use any id that it has been handed while the writer goes on.
class Pool {
 public:
  using Id = std::uint32_t;
  static constexpr Id none = 0;
  static constexpr std::size_t smallest = 256;       ///< In words.
  static constexpr std::size_t largest = 1U << 18U;  ///< A huge page, unless one description needs more.

  /// `capacity` is a power of two.
  explicit Pool(std::size_t capacity)
      : alignment_(static_cast<std::align_val_t>(capacity >= largest ? largest * sizeof(Word) : alignof(Word))),
        capacity_(capacity),
        slots_(capacity / 2),
        slot_mask_(capacity / 2 - 1),
        words_(static_cast<Word*>(::operator new(capacity * sizeof(Word), alignment_))) {
    prefer_large_pages(words_, capacity * sizeof(Word));
  }
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;
  ~Pool() { ::operator delete(words_, alignment_); }

  Span<const Word> operator[](Id id) const { return {&words_[id], static_cast<std::size_t>(words_[id - 1])}; }

  std::size_t capacity() const { return capacity_; }
  std::size_t bytes_used() const { return used_ * sizeof(Word) + kept_.size() * bytes_per_info; }

  /// Frees what only adding needs.
  void seal() { slots_ = std::vector<std::uint32_t>(); }

  /// Returns `none` if the description is new and does not fit. `Reader` finds the infos that it refers to.
  template <class Reader>
  CLVIZ_ALWAYS_INLINE Id intern(Span<const Word> description) {
    Word hash = 0;
    for (const Word word : description) hash = mix(hash, word);
    const auto tag = static_cast<std::uint32_t>(hash >> 32U) & tag_mask;
    for (auto at = static_cast<std::size_t>(hash >> 34U);; ++at) {
      std::uint32_t& slot = slots_[at & slot_mask_];
      if (slot == 0) return add<Reader>(description, slot, tag);
      if ((slot & tag_mask) == tag && holds(slot & ~tag_mask, description)) return slot & ~tag_mask;
    }
  }

 private:
  static constexpr std::uint32_t tag_mask = 0xFF000000U;
  static constexpr std::size_t bytes_per_info = 128;

  bool holds(Id id, Span<const Word> description) const {
    if (words_[id - 1] != description.size()) return false;
    // Word by word: a wider load of words that were just stored would stall.
    const Word* stored = &words_[id];
    for (const Word word : description) {
      if (word != *stored++) return false;
    }
    return true;
  }

  /// An entry takes three words or more, so the slots never fill up.
  template <class Reader>
  CLVIZ_NOINLINE Id add(Span<const Word> description, std::uint32_t& slot, std::uint32_t tag) {
    if (used_ + 1 + description.size() > capacity_) return none;
    Reader(description).for_each_info([this](const Info& info) { keep(info); });
    words_[used_] = description.size();
    const auto id = static_cast<Id>(used_ + 1);
    std::memcpy(&words_[id], description.first, description.size() * sizeof(Word));
    used_ = id + description.size();
    if ((id & tag_mask) == 0) slot = tag | id;
    return id;
  }

  void keep(const Info& info) {
    const Info*& recent = recently_kept_[mix(0, to_word(&info)) >> 58U];
    if (recent == &info) return;
    kept_.push_back(info.shared_from_this());
    recent = &info;
  }

  std::align_val_t alignment_;
  std::size_t capacity_;
  std::size_t used_ = 0;
  std::vector<std::uint32_t> slots_;
  std::size_t slot_mask_;
  Word* words_;
  std::vector<std::shared_ptr<const Info>> kept_;
  std::array<const Info*, 64> recently_kept_{};
};

}  // namespace detail
CLVIZ_END_NAMESPACE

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
// When commands were submitted and ran, for a graph that asked for timing.

#include <atomic>
#include <chrono>
#include <deque>
#include <mutex>
#include <utility>
#include <vector>

CLVIZ_BEGIN_NAMESPACE
namespace detail {

inline std::int64_t host_now() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

/// Of one call, in nanoseconds.
struct Measured {
  Stamp stamp = 0;
  std::uint64_t queue = 0;  ///< Its serial; zero for a host wait.
  std::int64_t host_start = 0, host_end = 0;
  cl_ulong queued = 0, start = 0, end = 0;  ///< On the device's clock.

  /// Some drivers answer with zeros, or count from zero for each event.
  bool has_device_times() const { return start > 1000 && end >= start; }
};

using ProfileQuery = cl_int (*)(cl_event, cl_profiling_info, size_t, void*, size_t*);

/// Events are read and released as soon as a later call finds them complete. Completion callbacks would be more
/// prompt, but they slow some drivers down and others lose them.
class Timeline {
 public:
  explicit Timeline(std::size_t capacity) : capacity_(capacity) {}
  Timeline(const Timeline&) = delete;
  Timeline& operator=(const Timeline&) = delete;
  ~Timeline() {
    for (const Pending& pending : pending_) pending.event.release(pending.event.handle);
  }

  /// A reference to an event, and how to read and release it, which for a replay is not the driver's business alone.
  struct Event {
    cl_event handle = nullptr;
    ProfileQuery query = nullptr;
    cl_int (*release)(cl_event) = nullptr;
  };

  void add(const Measured& measured, const Event& event) {
    std::unique_lock<std::mutex> lock(mutex_);
    if (event.handle == nullptr) return keep(measured);
    pending_.push_back({measured, event});
    lock.unlock();
    harvest(2);
  }

  /// Looks at pending events in turn until it has met this many that are still running.
  void harvest(std::size_t max_running = ~std::size_t{0}) {
    std::unique_lock<std::mutex> lock(mutex_);
    for (std::size_t left = pending_.size(); left > 0 && max_running > 0 && !pending_.empty(); --left) {
      Pending next = pending_.front();
      pending_.pop_front();
      lock.unlock();
      const bool is_over = read(next);
      lock.lock();
      is_over ? keep(next.measured) : pending_.push_back(next);
      if (!is_over) --max_running;
    }
  }

  std::vector<Measured> all() {
    harvest();
    const std::lock_guard<std::mutex> lock(mutex_);
    std::vector<Measured> copy(done_.begin(), done_.end());
    for (const Pending& pending : pending_) copy.push_back(pending.measured);
    return copy;
  }

  void clear() {
    const std::lock_guard<std::mutex> lock(mutex_);
    done_.clear();
  }

 private:
  struct Pending {
    Measured measured;
    Event event;
  };

  static bool read(Pending& pending) {
    const Event& event = pending.event;
    const auto status = info<cl_int>(driver().clGetEventInfo, event.handle, CL_EVENT_COMMAND_EXECUTION_STATUS);
    if (status > CL_COMPLETE) return false;
    if (status == CL_COMPLETE) {
      pending.measured.queued = info<cl_ulong>(event.query, event.handle, CL_PROFILING_COMMAND_QUEUED);
      pending.measured.start = info<cl_ulong>(event.query, event.handle, CL_PROFILING_COMMAND_START);
      pending.measured.end = info<cl_ulong>(event.query, event.handle, CL_PROFILING_COMMAND_END);
    }
    event.release(event.handle);
    return true;
  }

  void keep(const Measured& measured) {
    done_.push_back(measured);
    // Room for a wait with each command.
    if (done_.size() / 2 > capacity_) done_.pop_front();
  }

  std::mutex mutex_;
  std::deque<Pending> pending_;
  std::deque<Measured> done_;
  std::size_t capacity_;
};

}  // namespace detail
CLVIZ_END_NAMESPACE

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

CLVIZ_BEGIN_NAMESPACE
namespace detail {

/// A kernel about to be logged: tracked, or else known only by its name.
struct Launch {
  const KernelEntry* tracked = nullptr;
  const std::string* name = nullptr;
  std::size_t argument_count = 0;
};

/// Writes one queue's records into one graph's store. The queue's lock guards it.
class alignas(64) Log {
 public:
  Log(std::shared_ptr<Store> store, std::shared_ptr<const QueueInfo> queue)
      : store_(std::move(store)), queue_(std::move(queue)) {}
  Log(const Log&) = delete;
  Log& operator=(const Log&) = delete;
  ~Log() { rest(); }

  Store& store() const { return *store_; }

  void add_command(const Record& record, const Description& description, const Launch* launch, const EventRef* events) {
    if (store_->paused.load(std::memory_order_relaxed)) return skip(record, description);
    append(record, description, launch, events);
    count_commands(*chunk_, record.commands(), std::max(newest_command_, record.stamp));
    // A replay keeps its commands alive, and the store can only count those in closed chunks.
    if (chunk_->commands > Chunk::largest) close_chunk();
  }

  /// The short way, for a kernel that is about to be launched from the same place and over the same ranges as last
  /// time. Returns the chunk that has it as its pending record, or null if it must go the long way.
  CLVIZ_ALWAYS_INLINE Chunk* add_pending(Stamp stamp, const NDRange& launch, const KernelEntry& kernel, Site site,
                                         const ThreadState& thread) noexcept {
    RecentLaunch& recent = recent_of(kernel);
    if (recent.kernel != &kernel || room_ < sizeof(Record) || store_->paused.load(std::memory_order_relaxed))
      return nullptr;
    Comparison comparison(stored_words(recent.words), NDRange::op, site, thread);
    launch.describe(comparison);
    if (!comparison.is_same() || (recent.version != kernel.version && !refresh(recent))) return nullptr;
    Chunk* const chunk = chunk_;
    if (chunk->pending.load(std::memory_order_acquire) != nullptr) return nullptr;
    chunk->pending.store(new (free_) Record{stamp, 0, recent.description, recent.launch, 0, 0, RecordKind::command},
                         std::memory_order_release);
    count_commands(*chunk, 1, stamp);
    publish(*chunk, sizeof(Record));
    return chunk;
  }

  /// Waits are logged during a pause too, because they order what was recorded before it.
  void add_wait(Record record, const Description& description, const EventRef* event) {
    if (record.kind == RecordKind::wait_for_command && store_->paused) {
      if (!queue_->in_order) return;
      record.kind = RecordKind::wait_for_queue;
    }
    const Word subject = event != nullptr ? mix(event->handle, event->queue == 0 ? event->horizon : 0)
                                          : std::min(record.subject, newest_command_);
    const bool starts_callback = Described(description.words()).op() == Op::callback && !store_->paused;
    if (starts_callback || is_news(mix(mix(this_thread().id, static_cast<Word>(record.kind)), subject))) {
      append(record, description, nullptr, event);
    }
  }

  /// Lets go of the memory that only further records would need.
  CLVIZ_COLD void rest() noexcept {
    keep_books([&] { close_chunk(); });
    if (pool_ != nullptr) pool_->seal();
    pool_.reset();
    recent_ = {};
    chunk_capacity_ = Chunk::smallest;
    said_.clear();
    untracked_.clear();
  }

 private:
  struct RecentLaunch {
    const KernelEntry* kernel = nullptr;
    std::uint64_t version = 0;
    Pool::Id description = Pool::none;
    Pool::Id launch = Pool::none;
    const Word* words = nullptr;  ///< Of the description.
  };

  RecentLaunch& recent_of(const KernelEntry& kernel) { return recent_[kernel.number % recent_.size()]; }

  CLVIZ_NOINLINE bool refresh(RecentLaunch& recent) noexcept {
    Pool::Id id = Pool::none;
    without_throwing([&] { id = intern(*recent.kernel->info, recent.kernel->arguments); });
    if (id != Pool::none) recent = {recent.kernel, recent.kernel->version, recent.description, id, recent.words};
    return id != Pool::none;
  }

  CLVIZ_ALWAYS_INLINE void publish(Chunk& chunk, std::size_t size) {
    free_ += size;
    room_ -= size;
    chunk.size.store(chunk.size.load(std::memory_order_relaxed) + size, std::memory_order_release);
  }

  CLVIZ_ALWAYS_INLINE void count_commands(Chunk& chunk, std::size_t count, Stamp newest) {
    chunk.commands += count;
    newest_command_ = newest;
    others_since_command_ = 0;
  }

  /// Notes that the command's event is not that of an older command with the same address.
  CLVIZ_COLD void skip(Record record, const Description& description) {
    if (!store_->skipped) store_->skipped = true;
    record.kind = RecordKind::unrecorded_event;
    record.event_count = 0;
    if (record.subject != 0 && is_news(record.subject)) append(record, description, nullptr, nullptr);
  }

  /// Whether this has not been logged since the last command. A polling loop or a long pause must not push commands
  /// out.
  bool is_news(Word fact) {
    if (others_since_command_++ < 2) {
      if (!said_.empty()) said_ = std::unordered_set<Word>();
      return true;
    }
    if (said_.size() == std::size_t{1} << 16U) said_.clear();
    return said_.insert(fact).second;
  }

  void append(Record record, const Description& description, const Launch* launch, const EventRef* events) {
    if (pool_ == nullptr) next_pool();
    for (;; next_pool()) {
      record.description = pool_->intern<Described>(description.words());
      if (launch != nullptr) record.launch = intern(*launch, record.description);
      if (record.description != Pool::none && (launch == nullptr || record.launch != Pool::none)) break;
    }
    const std::size_t size = Record::bytes_with(record.event_count);
    if (size > room_) next_chunk(size);
    auto* stored = new (free_) Record(record);
    if (events != nullptr)
      std::uninitialized_copy_n(events, record.event_count, reinterpret_cast<EventRef*>(stored + 1));
    publish(*chunk_, size);
  }

  Pool::Id intern(const Launch& launch, Pool::Id description) {
    const KernelEntry* kernel = launch.tracked;
    if (kernel == nullptr) return intern_untracked(launch);
    RecentLaunch& recent = recent_of(*kernel);
    const bool is_known = recent.kernel == kernel && recent.version == kernel->version;
    const Pool::Id id = is_known ? recent.launch : intern(*kernel->info, kernel->arguments);
    if (id != Pool::none && description != Pool::none)
      recent = {kernel, kernel->version, description, id, (*pool_)[description].first};
    return id;
  }

  Pool::Id intern(const KernelInfo& kernel, const Arguments& arguments) {
    LaunchWords words;
    describe_launch(words, kernel, arguments);
    return pool_->intern<DescribedLaunch>({words.begin(), words.size()});
  }

  Pool::Id intern_untracked(const Launch& launch) {
    Untracked& known = untracked_[*launch.name];
    if (known.id == Pool::none || known.argument_count != launch.argument_count) {
      const auto kernel = std::make_shared<KernelInfo>();
      kernel->name = *launch.name;
      kernel->argument_count = launch.argument_count;
      known = {launch.argument_count, intern(*kernel, Arguments(launch.argument_count))};
    }
    return known.id;
  }

  CLVIZ_COLD void next_pool() {
    close_chunk();
    std::size_t capacity = Pool::smallest;
    if (pool_ != nullptr) {
      const bool one_is_too_large = pool_->bytes_used() < pool_->capacity() * sizeof(Word) / 2;
      capacity = one_is_too_large ? 2 * pool_->capacity() : std::min(4 * pool_->capacity(), Pool::largest);
    }
    const auto full = std::exchange(pool_, std::make_shared<Pool>(capacity));
    if (full != nullptr) full->seal();
    pool_bytes_counted_ = 0;
    recent_ = {};
    untracked_.clear();
  }

  CLVIZ_COLD void next_chunk(std::size_t needed) {
    close_chunk();
    const auto chunk = std::make_shared<Chunk>();
    chunk->capacity = std::max(needed, chunk_capacity_);
    chunk->bytes.reset(new unsigned char[chunk->capacity]);
    chunk->pool = pool_;
    chunk->queue = queue_;
    chunk_capacity_ = std::min(2 * chunk_capacity_, store_->open(chunk));
    chunk_ = chunk.get();
    free_ = chunk->bytes.get();
    room_ = chunk->capacity;
  }

  CLVIZ_COLD void close_chunk() {
    Chunk* const chunk = std::exchange(chunk_, nullptr);
    room_ = 0;
    if (chunk == nullptr) return;
    if (chunk->pending != nullptr) the<UnfinishedChunks>().add(*chunk);
    chunk->weight = sizeof(Chunk) + chunk->capacity + pool_->bytes_used() - pool_bytes_counted_;
    pool_bytes_counted_ = pool_->bytes_used();
    store_->close(*chunk);
  }

  struct Untracked {
    std::size_t argument_count = 0;
    Pool::Id id = Pool::none;
  };

  std::shared_ptr<Store> store_;
  std::shared_ptr<Pool> pool_;
  Chunk* chunk_ = nullptr;  // The store's.
  unsigned char* free_ = nullptr;
  std::size_t room_ = 0;
  Stamp newest_command_ = 0;
  std::size_t others_since_command_ = 0;
  std::array<RecentLaunch, 32> recent_{};
  std::shared_ptr<const QueueInfo> queue_;
  std::size_t chunk_capacity_ = Chunk::smallest;
  std::size_t pool_bytes_counted_ = 0;
  std::unordered_set<Word> said_;
  std::unordered_map<std::string, Untracked> untracked_;
};

}  // namespace detail
CLVIZ_END_NAMESPACE

CLVIZ_BEGIN_NAMESPACE
namespace detail {

class AnyCommand;
struct Call;
struct QueueState;

/// Takes the commands of some queues in place of the driver. Only a program that captures compiles what is behind this.
class Capture {
 public:
  Capture(const Capture&) = delete;
  Capture& operator=(const Capture&) = delete;

  /// Nothing means that the capture has given way, and the call is to be made as usual.
  std::optional<cl_int> add(const AnyCommand& command, const Call& call) noexcept { return add_(*this, command, call); }
  /// The error of a host wait, which spoils the capture, or `CL_SUCCESS` if the capture has given way.
  cl_int before_wait(Op op, Site site) noexcept { return before_wait_(*this, op, site); }

  /// A call on the queue failed before it got this far, so work is missing. The sentence is the last error.
  void failed(cl_int error, Site site) noexcept { failed_(*this, error, site); }
  /// The application has let go of this queue, so it may never end the capture.
  void released(const QueueState& queue) noexcept { released_(*this, queue); }

 protected:
  /// `Own` derives from this and has the four methods. They are not virtual because g++ would then compile all of
  /// replay into every source file, in case it could guess the target of a call.
  template <class Own>
  explicit Capture(Own* /*self*/)
      : add_([](Capture& self, const AnyCommand& command, const Call& call) {
          return static_cast<Own&>(self).add(command, call);
        }),
        before_wait_([](Capture& self, Op op, Site site) { return static_cast<Own&>(self).before_wait(op, site); }),
        failed_([](Capture& self, cl_int error, Site site) { static_cast<Own&>(self).failed(error, site); }),
        released_([](Capture& self, const QueueState& queue) { static_cast<Own&>(self).released(queue); }) {}
  ~Capture() = default;

 private:
  std::optional<cl_int> (*add_)(Capture&, const AnyCommand&, const Call&);
  cl_int (*before_wait_)(Capture&, Op, Site);
  void (*failed_)(Capture&, cl_int, Site);
  void (*released_)(Capture&, const QueueState&);
};

/// What clviz keeps for one command queue.
///
/// Threads take turns at entering the driver, so that stamps follow the driver's order. A turn is not a lock: a thread
/// that has waited long enough concludes that the holder's command is in the queue and that its call is blocked, and
/// goes ahead. So does a callback that enqueues from inside an enqueue. Once threads have met, blocking commands give
/// up the turn before they block, and the order is exact.
struct QueueState : Tracked {
  /// Whether some graph records it.
  std::atomic<bool> watched{false};
  std::atomic<bool> timed{false};
  std::atomic<std::uint64_t> ran_after_capture{0};  ///< The newest capture that had begun when it last ran a command.
  std::atomic<bool> capturing{false};
  std::atomic<std::size_t> blocked{0};  ///< Blocking commands that have not returned, and so are not logged yet.
  std::atomic<std::uint64_t> serial{0};
  /// The newest command whose enqueue has returned.
  std::atomic<Stamp> committed{0};
  std::atomic<std::uint64_t> unwatched_events{0};
  /// References that were seen being taken, and `Queue` wrappers.
  std::atomic<std::int64_t> owners{0};

  SpinLock lock;  ///< Guards the rest, and is never held during a driver call.
  std::shared_ptr<const QueueInfo> info;
  std::vector<std::unique_ptr<Log>> logs;

  std::shared_ptr<Capture> capture;
  std::shared_ptr<void> program_cache;

  std::shared_ptr<Capture> current_capture() {
    if (!capturing) return nullptr;
    const std::lock_guard<SpinLock> guard(lock);
    return capture;
  }

  struct Turn {
    Stamp stamp;
    std::uint64_t serial;
    bool must_not_block;
  };

  /// Needs `lock`, and lets go of it while waiting.
  CLVIZ_ALWAYS_INLINE Turn take_turn(ThreadState& thread, bool blocking, bool waits) {
    if (turn_.load(std::memory_order_acquire) != 0) wait_for_turn(thread);
    const Stamp stamp = issued_ = the<Clock>().next(thread, issued_, waits);
    turn_.store(stamp, std::memory_order_relaxed);
    holder_ = &thread;
    holder_blocks_ = blocking && !threads_met_;
    return {stamp, serial.load(std::memory_order_relaxed), blocking && threads_met_};
  }

  /// Needs `lock` if the call may have blocked, since other threads will have gone ahead.
  void end_turn(const Turn& turn) {
    if (turn_.load(std::memory_order_relaxed) == turn.stamp) turn_.store(0, std::memory_order_release);
  }

  /// The same for a command that has been logged.
  void commit(const Turn& turn) {
    if (turn.stamp > committed.load(std::memory_order_relaxed)) committed.store(turn.stamp, std::memory_order_release);
    end_turn(turn);
  }

  /// Makes this the state of another queue. Needs `lock`.
  void reset(std::shared_ptr<const QueueInfo> queue) {
    logs.clear();
    update_watched();
    serial = queue != nullptr ? queue->serial : 0;
    info = std::move(queue);
    committed = turn_ = 0;
    threads_met_ = false;
  }

  void update_watched() {
    watched = !logs.empty();
    timed = std::any_of(logs.begin(), logs.end(), [](const auto& log) { return log->store().timeline != nullptr; });
  }

  /// Of the graphs that are timing this queue now.
  std::vector<std::shared_ptr<Timeline>> timelines() {
    std::vector<std::shared_ptr<Timeline>> found;
    const std::lock_guard<SpinLock> guard(lock);
    for (const auto& log : logs) {
      if (log->store().timeline != nullptr && !log->store().paused) found.push_back(log->store().timeline);
    }
    return found;
  }

  bool records_into(const Store& store) const {
    return std::any_of(logs.begin(), logs.end(), [&](const auto& log) { return &log->store() == &store; });
  }

  void record_into(const std::shared_ptr<Store>& store) {
    if constexpr (!recording_compiled) return;
    const std::lock_guard<SpinLock> guard(lock);
    if (records_into(*store)) return;
    if (info != nullptr) store->has_queue = true;
    logs.push_back(std::make_unique<Log>(store, info));
    update_watched();
  }

  void stop_recording_into(const Store& store) {
    const std::lock_guard<SpinLock> guard(lock);
    logs.erase(std::remove_if(logs.begin(), logs.end(), [&](const auto& log) { return &log->store() == &store; }),
               logs.end());
    update_watched();
  }

 private:
  CLVIZ_COLD void wait_for_turn(const ThreadState& thread) {
    using std::chrono::milliseconds;
    using std::chrono::steady_clock;
    Stamp observed = 0;
    steady_clock::time_point deadline;
    for (unsigned attempt = 0; turn_ != 0 && holder_ != &thread; ++attempt) {
      threads_met_ = true;
      if (turn_ != observed) {
        observed = turn_;
        deadline = steady_clock::now() + milliseconds(holder_blocks_ ? 50 : 1000);
      } else if (steady_clock::now() > deadline) {
        return;
      }
      lock.unlock();
      back_off(attempt);
      lock.lock();
    }
  }

  Stamp issued_ = 0;
  std::atomic<Stamp> turn_{0};
  const ThreadState* holder_ = nullptr;
  bool holder_blocks_ = false;
  bool threads_met_ = false;
};

}  // namespace detail
CLVIZ_END_NAMESPACE

CLVIZ_BEGIN_NAMESPACE
namespace detail {

class QueueTable : public TableOf<QueueState> {
 public:
  static constexpr Singleton singleton = Singleton::queues;

  /// Takes the waits on user events, which belong to no queue. Every graph records it.
  QueueState host;

  /// Captures, and events that came from them. While there is none, no call need look for one.
  std::atomic<std::size_t> diversions{0};
  std::atomic<std::uint64_t> captures_begun{0};

  /// Starts tracking a queue that has just been made.
  CLVIZ_COLD void add(cl_command_queue queue) {
    auto identity = identify(queue);
    const std::lock_guard<std::mutex> lock(mutex);
    start(queue, std::move(identity), 1);
  }

  /// The state of a queue that the caller holds, with one more owner. Null if `queue` is not one.
  CLVIZ_COLD QueueState* own(cl_command_queue queue) {
    const cl_uint references = info<cl_uint>(clGetCommandQueueInfo, queue, CL_QUEUE_REFERENCE_COUNT);
    if (references == 0) return nullptr;
    const bool sees_releases = interception() != Interception::none;
    auto identity = identify(queue);
    const std::lock_guard<std::mutex> lock(mutex);
    QueueState* state = find(queue);
    // Without an owner, nothing shows that the handle still means the same queue.
    if (state == nullptr || state->owners <= 0)
      state = &start(queue, std::move(identity), sees_releases ? references : 0);
    ++state->owners;
    return state;
  }

  /// For an enqueue on a queue whose creation was not seen: tracks it if some graph wants every queue.
  CLVIZ_ALWAYS_INLINE QueueState* meet(cl_command_queue queue) {
    return wanted_by_any_.load(std::memory_order_relaxed) ? adopt(queue) : nullptr;
  }

  /// A released queue is remembered for a while, because its events can still be waited for.
  void drop_owner(QueueState& state) {
    if (--state.owners != 0) return;
    if (const auto capture = state.current_capture()) capture->released(state);
    std::shared_ptr<void> program_cache;
    const std::lock_guard<std::mutex> lock(mutex);
    {
      const std::lock_guard<SpinLock> guard(state.lock);
      program_cache.swap(state.program_cache);
      for (const auto& log : state.logs) log->rest();
    }
    const Retired oldest = std::exchange(retired_[retirements_++ % retired_.size()], {&state, state.serial});
    if (oldest.state == nullptr || oldest.state->serial != oldest.serial || oldest.state->owners != 0) return;
    const std::lock_guard<SpinLock> guard(oldest.state->lock);
    oldest.state->reset(nullptr);
    erase(oldest.state);
  }

  void attach_all(const std::shared_ptr<Store>& store) {
    const std::lock_guard<std::mutex> lock(mutex);
    if (std::find(want_all_.begin(), want_all_.end(), store) == want_all_.end()) want_all_.push_back(store);
    wanted_by_any_ = true;
    for_each([&](Tracked& state) { static_cast<QueueState&>(state).record_into(store); });
  }

  std::size_t blocked_calls(const Store& store) {
    std::size_t calls = 0;
    const std::lock_guard<std::mutex> lock(mutex);
    for_each([&](Tracked& entry) {
      auto& state = static_cast<QueueState&>(entry);
      if (state.blocked == 0) return;
      const std::lock_guard<SpinLock> guard(state.lock);
      if (state.records_into(store)) calls += state.blocked;
    });
    return calls;
  }

  void detach_all(const std::shared_ptr<Store>& store) {
    const std::lock_guard<std::mutex> lock(mutex);
    want_all_.erase(std::remove(want_all_.begin(), want_all_.end(), store), want_all_.end());
    wanted_by_any_ = !want_all_.empty();
    for_each([&](Tracked& state) { static_cast<QueueState&>(state).stop_recording_into(*store); });
    host.stop_recording_into(*store);
  }

 private:
  struct Retired {
    QueueState* state = nullptr;
    std::uint64_t serial = 0;
  };

  std::shared_ptr<const QueueInfo> identify(cl_command_queue queue) {
    auto identity = std::make_shared<QueueInfo>();
    identity->serial = ++serials_;
    identity->device = device_of(queue);
    identity->is_remote = is_remote(device_of(queue));
    const auto properties = info<cl_command_queue_properties>(clGetCommandQueueInfo, queue, CL_QUEUE_PROPERTIES);
    identity->in_order = (properties & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE) == 0;
    return identity;
  }

  QueueState& start(cl_command_queue queue, std::shared_ptr<const QueueInfo> identity, std::int64_t owners) {
    QueueState& state = assign(queue, [&](QueueState& fresh) {
      const std::lock_guard<SpinLock> guard(fresh.lock);
      fresh.reset(std::move(identity));
      fresh.owners = owners;
    });
    for (const auto& store : want_all_) state.record_into(store);
    return state;
  }

  CLVIZ_COLD QueueState* adopt(cl_command_queue queue) noexcept {
    QueueState* state = nullptr;
    keep_books([&] { state = own(queue); });
    if (state != nullptr) drop_owner(*state);
    return state;
  }

  std::atomic<bool> wanted_by_any_{false};
  std::atomic<std::uint64_t> serials_{0};
  std::vector<std::shared_ptr<Store>> want_all_;
  std::array<Retired, 4096> retired_{};
  std::size_t retirements_ = 0;
};

/// Tells the queue's capture, if it has one, that a call failed. Returns `error`.
inline cl_int spoil_capture(cl_command_queue queue, cl_int error, Site site = {}) {
  QueueState* state = the<QueueTable>().find(queue);
  if (const auto capture = state != nullptr ? state->current_capture() : nullptr) capture->failed(error, site);
  return error;
}

/// Owns a queue's state, so that it counts as the same queue for as long as this lives.
inline std::shared_ptr<QueueState> hold_queue(cl_command_queue queue) {
  QueueState* state = queue != nullptr ? the<QueueTable>().own(queue) : nullptr;
  if (state == nullptr) return nullptr;
  return {state, [](QueueState* held) { the<QueueTable>().drop_owner(*held); }};
}

}  // namespace detail
CLVIZ_END_NAMESPACE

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
// Events that mean more than the driver knows. They are the driver's own handles, so any call can take them.
// The event of a replay is that of its last command. The event of a captured command is a completed user event.

#include <algorithm>
#include <limits>
#include <memory>
#include <mutex>
#include <vector>

#include <algorithm>
#include <cstdint>
#include <limits>
#include <vector>

CLVIZ_BEGIN_NAMESPACE

/// Why one command comes before another. Where there are several reasons, the first of these is given.
enum class EdgeKind : std::uint8_t { queue_order, event, barrier, host_wait };

namespace detail {

using Index = std::uint32_t;
using Vertex = Index;
inline constexpr Index no_index = std::numeric_limits<Index>::max();

template <class Container>
Index count_of(const Container& items) {
  return static_cast<Index>(items.size());
}

struct Link {
  Vertex from;
  EdgeKind kind;
};

/// Sorts links and keeps one from each vertex. Returns their new end.
inline std::vector<Link>::iterator sort_links(std::vector<Link>::iterator first, std::vector<Link>::iterator last) {
  const auto before = [](const Link& a, const Link& b) { return a.from != b.from ? a.from < b.from : a.kind < b.kind; };
  if (!std::is_sorted(first, last, before)) std::sort(first, last, before);
  return std::unique(first, last, [](const Link& a, const Link& b) { return a.from == b.from; });
}

/// Vertices in an order that every edge follows. A vertex is a node, or a junction that stands for an edge from each of
/// its predecessors to each of its successors and so keeps their number linear.
class Dag {
 public:
  Index size() const { return count_of(nodes_); }
  std::size_t link_count() const { return links_.size(); }
  bool has_junctions() const { return has_junctions_; }

  /// `no_index` for a junction.
  Index node(Vertex vertex) const { return nodes_[vertex]; }
  bool is_junction(Vertex vertex) const { return nodes_[vertex] == no_index; }

  /// Ascending, without repeats.
  Span<const Link> links_to(Vertex vertex) const {
    return {links_.data() + starts_[vertex], starts_[vertex + 1] - starts_[vertex]};
  }

  void reserve(std::size_t vertices) {
    reserve_large(nodes_, vertices);
    reserve_large(starts_, vertices + 1);
    reserve_large(links_, 2 * vertices);
  }

  /// Adds an edge into the vertex that is added next.
  void link(Vertex from, EdgeKind kind) { links_.push_back({from, kind}); }

  Vertex add(Index node) {
    if (links_.size() - starts_.back() > 1) {
      links_.erase(sort_links(links_.begin() + static_cast<std::ptrdiff_t>(starts_.back()), links_.end()),
                   links_.end());
    }
    starts_.push_back(links_.size());
    nodes_.push_back(node);
    has_junctions_ = has_junctions_ || node == no_index;
    return size() - 1;
  }

 private:
  std::vector<Index> nodes_;
  std::vector<std::size_t> starts_{0};
  std::vector<Link> links_;
  bool has_junctions_ = false;
};

/// The same order, with plain edges in place of each junction that needs no more than `max_edges` or no more than it
/// has, while the total stays linear. Vertices keep their numbers: a junction that is gone, or that leads nowhere, is
/// left without edges.
inline Dag dissolve_junctions(const Dag& dag, std::size_t max_edges) {
  std::vector<Index> consumers(dag.size());
  std::vector<bool> feeds_junction(dag.size());
  for (Vertex vertex = dag.size(); vertex-- > 0;) {
    if (dag.is_junction(vertex) && consumers[vertex] == 0) continue;
    for (const Link& link : dag.links_to(vertex)) {
      ++consumers[link.from];
      if (dag.is_junction(vertex)) feeds_junction[link.from] = true;
    }
  }

  Dag result;
  result.reserve(dag.size());
  std::vector<Vertex> sources;  // Of the dissolved junctions, one after the other.
  std::vector<std::size_t> starts{0};
  std::vector<bool> dissolved(dag.size());
  std::vector<Link> links;
  std::size_t budget = 64 * max_edges + 8 * std::size_t{dag.size()};
  for (Vertex vertex = 0; vertex < dag.size(); ++vertex) {
    links.clear();
    const bool is_dead = dag.is_junction(vertex) && consumers[vertex] == 0;
    for (const Link& link : is_dead ? Span<const Link>() : dag.links_to(vertex)) {
      if (!dissolved[link.from]) links.push_back(link);
      for (std::size_t at = starts[link.from]; at < starts[link.from + 1]; ++at)
        links.push_back({sources[at], link.kind});
    }
    if (dag.is_junction(vertex)) {
      links.erase(sort_links(links.begin(), links.end()), links.end());
      const std::size_t edges = links.size() * consumers[vertex];
      // A long list must not be handed down a chain of junctions, where each would copy it.
      const bool adds_none = links.size() == 1 || (consumers[vertex] == 1 && !feeds_junction[vertex]);
      dissolved[vertex] = adds_none || edges <= std::min(max_edges, budget);
      if (dissolved[vertex] && !adds_none) budget -= edges;
    }
    for (const Link& link : links) {
      if (dissolved[vertex]) {
        sources.push_back(link.from);
      } else {
        result.link(link.from, link.kind);
      }
    }
    starts.push_back(sources.size());
    result.add(dag.node(vertex));
  }
  return result;
}

}  // namespace detail

CLVIZ_END_NAMESPACE

CLVIZ_BEGIN_NAMESPACE
namespace detail {

inline constexpr cl_command_type command_buffer_type = 0x12A8;

inline constexpr char stale_event[] =
    "the event came from a capture, so its command never ran; use the event of enqueueCommandBuffer instead.";

struct SpecialEvent : Tracked {
  /// The application's references if all are intercepted. Otherwise clviz holds one, and this never reaches zero.
  std::atomic<std::int64_t> owners{0};
  std::vector<cl_event> starts;          ///< The retained events of a profiled replay's first commands.
  cl_device_id remote_device = nullptr;  ///< Of a replay on one.
  std::weak_ptr<Capture> capture;
  Vertex vertex = no_index;  ///< In the capture.

  /// Once a live fusion has run its commands, the event of that replay, which this then stands for.
  std::shared_ptr<std::atomic<cl_event>> outcome;

  cl_event alias() const { return outcome != nullptr ? outcome->load() : nullptr; }
  bool is_captured() const { return vertex != no_index; }
};

class SpecialEvents : public TableOf<SpecialEvent> {
 public:
  static constexpr Singleton singleton = Singleton::special_events;

  /// Takes over the references in `starts`.
  void add_replay(cl_event event, std::vector<cl_event> starts, cl_device_id remote_device) {
    add(event, [&](SpecialEvent& special) {
      special.starts = std::move(starts);
      special.remote_device = remote_device;
    });
  }

  void add_captured(cl_event event, const std::weak_ptr<Capture>& capture, Vertex vertex,
                    const std::shared_ptr<std::atomic<cl_event>>& outcome) {
    add(event, [&](SpecialEvent& special) {
      special.capture = capture;
      special.vertex = vertex;
      special.outcome = outcome;
      ++the<QueueTable>().diversions;
    });
  }

  void drop_owner(SpecialEvent& special) {
    if (--special.owners == 0) remove(special);
  }

  /// Lets go of the events that only clviz still holds, where it cannot see them being released.
  void sweep() {
    std::unique_lock<std::mutex> lock(mutex);
    std::vector<cl_event> held = std::exchange(held_, {});
    lock.unlock();
    const auto release_if_last = [this](cl_event event) {
      if (info<cl_uint>(driver().clGetEventInfo, event, CL_EVENT_REFERENCE_COUNT) != 1) return false;
      remove(*find(event));
      driver().clReleaseEvent(event);
      return true;
    };
    held.erase(std::remove_if(held.begin(), held.end(), release_if_last), held.end());
    lock.lock();
    held_.insert(held_.end(), held.begin(), held.end());
    sweep_at_ = 2 * held_.size() + 8;
  }

 private:
  template <class Fill>
  void add(cl_event event, Fill fill) {
    const bool sees_releases = interception() == Interception::process;
    // A library that loads OpenCL itself can release an event unseen.
    if (SpecialEvent* stale = find(event)) remove(*stale);
    std::unique_lock<std::mutex> lock(mutex);
    assign(event, [&](SpecialEvent& special) {
      special.owners = sees_releases ? 1 : std::numeric_limits<std::int32_t>::max();
      fill(special);
    });
    if (sees_releases) return;
    held_.push_back(event);
    driver().clRetainEvent(event);
    const bool is_due = held_.size() >= sweep_at_;
    lock.unlock();
    if (is_due) sweep();
  }

  CLVIZ_NOINLINE void remove(SpecialEvent& special) {
    for (cl_event start : std::exchange(special.starts, {})) driver().clReleaseEvent(start);
    if (special.is_captured()) --the<QueueTable>().diversions;
    special.remote_device = nullptr;
    special.capture.reset();
    special.outcome.reset();
    special.vertex = no_index;
    const std::lock_guard<std::mutex> lock(mutex);
    erase(&special);
  }

  std::vector<cl_event> held_;
  std::size_t sweep_at_ = 8;
};

/// When its server dies, PoCL-Remote calls the interrupted replay complete, and a wait for it a success.
inline cl_int true_status(cl_int status, cl_device_id remote_device) {
  const bool is_lost = status == CL_COMPLETE && remote_device != nullptr &&
                       info<cl_bool>(driver().clGetDeviceInfo, remote_device, CL_DEVICE_AVAILABLE) == CL_FALSE;
  return is_lost ? CL_DEVICE_NOT_AVAILABLE : status;
}

inline cl_device_id remote_device_of(cl_event event) {
  const SpecialEvent* special = the<SpecialEvents>().find(event);
  return special != nullptr ? special->remote_device : nullptr;
}

inline cl_int retain_event(cl_event event) {
  if (SpecialEvent* special = the<SpecialEvents>().find(event)) ++special->owners;
  return driver().clRetainEvent(event);
}

inline cl_int release_event(cl_event event) {
  if (SpecialEvent* special = the<SpecialEvents>().find(event)) the<SpecialEvents>().drop_owner(*special);
  return driver().clReleaseEvent(event);
}

/// Events as the driver must be given them: one from a live fusion is that of its replay.
class RealEvents {
 public:
  explicit RealEvents(Span<const cl_event> events) : events_(events) {}

  /// For a host wait, which makes a live fusion run. Gives an error if an event's command is only captured.
  cl_int resolve_for_wait(Op op, Site site) {
    if (the<QueueTable>().diversions.load(std::memory_order_relaxed) == 0) return CL_SUCCESS;
    for (std::size_t at = 0; events_.first != nullptr && at < events_.size(); ++at) {
      const SpecialEvent* special = the<SpecialEvents>().find(events_[at]);
      if (special == nullptr || !special->is_captured()) continue;
      const std::shared_ptr<Capture> capture = special->alias() == nullptr ? special->capture.lock() : nullptr;
      if (const cl_int error = capture != nullptr ? capture->before_wait(op, site) : CL_SUCCESS) return error;
      if (special->alias() == nullptr) return fail(CL_INVALID_EVENT, name_of(op), stale_event);
    }
    return without_throwing([&] { resolve(); }) ? CL_SUCCESS : CL_OUT_OF_HOST_MEMORY;
  }

  /// Returns whether any was replaced.
  bool resolve() {
    for (std::size_t at = 0; events_.first != nullptr && at < events_.size(); ++at) {
      const SpecialEvent* special = the<SpecialEvents>().find(events_[at]);
      if (special == nullptr || special->alias() == nullptr) continue;
      if (copy_.empty()) copy_.assign(events_.begin(), events_.end());
      copy_[at] = special->alias();
    }
    return !copy_.empty();
  }

  const cl_event* data() const { return copy_.empty() ? events_.first : copy_.data(); }

 private:
  Span<const cl_event> events_;
  std::vector<cl_event> copy_;
};

/// `clGetEventProfilingInfo`. A replay is queued, submitted and started when the first of its commands is.
inline cl_int query_profile(cl_event event, cl_profiling_info name, size_t size, void* value, size_t* size_out) {
  const SpecialEvent* special = the<SpecialEvents>().find(event);
  if (special != nullptr && special->alias() != nullptr)
    return query_profile(special->alias(), name, size, value, size_out);
  const cl_int error = driver().clGetEventProfilingInfo(event, name, size, value, size_out);
  if (error != CL_SUCCESS || special == nullptr || value == nullptr || name > CL_PROFILING_COMMAND_START) return error;
  cl_ulong earliest = special->starts.empty() ? 0 : std::numeric_limits<cl_ulong>::max();
  for (cl_event start : special->starts) {
    cl_ulong time = 0;
    // A driver may report the last command complete before it has finished its bookkeeping for the first.
    driver().clWaitForEvents(1, &start);
    if (const cl_int failure = driver().clGetEventProfilingInfo(start, name, sizeof time, &time, nullptr))
      return failure;
    earliest = std::min(earliest, time);
  }
  return special->starts.empty() ? error : Reply{size, value, size_out}(earliest);
}

}  // namespace detail
CLVIZ_END_NAMESPACE

CLVIZ_BEGIN_NAMESPACE
namespace detail {

/// Logs a wait that has just succeeded, unless the queue is no longer the one with this `serial`.
inline void log_wait(QueueState& queue, std::uint64_t serial, Op op, Site site, const Record& record,
                     const EventRef* event = nullptr) {
  const Description description(op, site, this_thread());
  const std::lock_guard<SpinLock> guard(queue.lock);
  if (queue.serial != serial) return;
  for (const auto& log : queue.logs) log->add_wait(record, description, event);
}

/// Keeps how long a wait took. `start` is zero if nothing was being timed.
inline void time_wait(QueueState* queue, Stamp stamp, std::int64_t start, bool drains) {
  if (start == 0 || queue == nullptr || !queue->timed) return;
  const Measured measured{stamp, 0, start, host_now()};
  for (const auto& timeline : queue->timelines()) {
    timeline->add(measured, {});
    timeline->harvest(drains ? 256 : 8);
  }
}

inline Record wait_record(RecordKind kind, Stamp stamp, Stamp subject = 0) {
  return {stamp, subject, Pool::none, Pool::none, kind == RecordKind::wait_for_event ? 1U : 0U, 0, kind};
}

inline void log_wait(const FoundEvent& event, Op op, Site site, Stamp stamp) {
  if (event.queue == nullptr) return;
  log_wait(*event.queue, event.ref.queue, op, site, wait_record(RecordKind::wait_for_event, stamp), &event.ref);
}

/// The events of a host wait. They are looked up beforehand, since other threads may release them meanwhile.
class AwaitedEvents {
 public:
  explicit AwaitedEvents(Span<const cl_event> events) noexcept {
    if (!recording_compiled || events.first == nullptr || !the<QueueTable>().host.watched) return;
    keep_books([&] {
      for (cl_event event : events) found_.push_back(find_event(event));
    });
    if (the<QueueTable>().host.timed) start_ = host_now();
  }

  void log(Op op, Site site) const noexcept {
    if (found_.size() == 0) return;
    keep_books([&] {
      const Stamp stamp = stamp_now();
      const QueueState* previous = nullptr;
      for (const FoundEvent& event : found_) {
        log_wait(event, op, site, stamp);
        if (std::exchange(previous, event.queue) != event.queue && op != Op::poll)
          time_wait(event.queue, stamp, start_, false);
      }
    });
  }

 private:
  Scratch<FoundEvent, 4> found_;
  std::int64_t start_ = 0;
};

inline cl_int finish(cl_command_queue queue, Site site = {}) {
  QueueState* state = the<QueueTable>().find(queue);
  if (const auto capture = state != nullptr ? state->current_capture() : nullptr) {
    if (const cl_int refusal = capture->before_wait(Op::finish, site)) return refusal;
  }
  const auto wait = [queue, is_remote_queue = state != nullptr && state->info->is_remote] {
    return from_driver(true_status(driver().clFinish(queue), is_remote_queue ? device_of(queue) : nullptr),
                       name_of(Op::finish));
  };
  if (state == nullptr || !state->watched) return wait();
  const std::uint64_t serial = state->serial;
  const Stamp horizon = state->committed;
  const std::int64_t start = state->timed ? host_now() : 0;
  const cl_int error = wait();
  if (recording_compiled && error == CL_SUCCESS) {
    keep_books([&] {
      const Stamp stamp = stamp_now();
      log_wait(*state, serial, Op::finish, site, wait_record(RecordKind::wait_for_queue, stamp, horizon));
      time_wait(state, stamp, start, true);
    });
  }
  return error;
}

inline cl_int wait_for_events(cl_uint count, const cl_event* events, Site site = {}) {
  RealEvents real({events, count});
  if (const cl_int refusal = real.resolve_for_wait(Op::wait_for_events, site)) return refusal;
  events = real.data();
  const AwaitedEvents awaited({events, count});
  cl_device_id remote_device = nullptr;
  for (cl_uint at = 0; events != nullptr && at < count && remote_device == nullptr; ++at)
    remote_device = remote_device_of(events[at]);
  const cl_int error =
      from_driver(true_status(driver().clWaitForEvents(count, events), remote_device), name_of(Op::wait_for_events));
  if (error == CL_SUCCESS) awaited.log(Op::wait_for_events, site);
  return error;
}

/// `clGetEventInfo`. A status of complete is a host wait.
inline cl_int query_event(cl_event event, cl_event_info name, size_t size, void* value, size_t* size_out,
                          Site site = {}) {
  if (const SpecialEvent* special = the<SpecialEvents>().find(event)) {
    if (name == CL_EVENT_COMMAND_TYPE && !special->is_captured())
      return Reply{size, value, size_out}(command_buffer_type);
    if (name == CL_EVENT_COMMAND_EXECUTION_STATUS && special->is_captured()) {
      if (const cl_int refusal = RealEvents({&event, 1}).resolve_for_wait(Op::poll, site)) return refusal;
      event = special->alias();
    }
  }
  const cl_int error = from_driver(driver().clGetEventInfo(event, name, size, value, size_out), name_of(Op::poll));
  if (error == CL_SUCCESS && name == CL_EVENT_COMMAND_EXECUTION_STATUS && value != nullptr) {
    cl_int status = 0;
    std::memcpy(&status, value, sizeof status);
    status = true_status(status, remote_device_of(event));
    std::memcpy(value, &status, sizeof status);
    if (status == CL_COMPLETE) AwaitedEvents({&event, 1}).log(Op::poll, site);
  }
  return error;
}

using EventCallback = void(CL_CALLBACK*)(cl_event, cl_int, void*);

/// `clSetEventCallback`. What a completion callback enqueues comes after the event's command.
inline cl_int set_event_callback(cl_event event, cl_int status, EventCallback callback, void* data, Site site = {}) {
  struct Relay {
    EventCallback callback;
    void* data;
    Site site;
    FoundEvent event;
    SpecialEvent* special;  ///< Held, so that it is still special in the callback.
    cl_device_id remote_device;

    static void CL_CALLBACK run(cl_event done, cl_int outcome, void* self) {
      const std::unique_ptr<Relay> relay(static_cast<Relay*>(self));
      outcome = true_status(outcome, relay->remote_device);
      // Which thread a driver lends is an accident, so a callback inherits neither its waits nor its scopes.
      ThreadState& thread = this_thread();
      const auto id = std::exchange(thread.id, thread.id | in_callback);
      const ScopeInfo* const scope = std::exchange(thread.scope, nullptr);
      if (outcome == CL_COMPLETE) keep_books([&] { log_wait(relay->event, Op::callback, relay->site, stamp_now()); });
      relay->callback(done, outcome, relay->data);
      thread.id = id;
      thread.scope = scope;
      if (relay->special != nullptr) the<SpecialEvents>().drop_owner(*relay->special);
    }
  };
  RealEvents real({&event, 1});
  if (const cl_int refusal = real.resolve_for_wait(Op::callback, site)) return refusal;
  event = *real.data();
  Relay* relay = nullptr;
  if (status == CL_COMPLETE && callback != nullptr) {
    keep_books([&] {
      const FoundEvent found = the<QueueTable>().host.watched ? find_event(event) : FoundEvent();
      SpecialEvent* special = interception() == Interception::process ? the<SpecialEvents>().find(event) : nullptr;
      cl_device_id remote_device = remote_device_of(event);
      if (found.queue != nullptr || special != nullptr || remote_device != nullptr)
        relay = new Relay{callback, data, site, found, special, remote_device};
      if (special != nullptr) ++special->owners;
    });
  }
  const cl_int error = relay != nullptr ? driver().clSetEventCallback(event, status, Relay::run, relay)
                                        : driver().clSetEventCallback(event, status, callback, data);
  if (error != CL_SUCCESS && relay != nullptr && relay->special != nullptr)
    the<SpecialEvents>().drop_owner(*relay->special);
  if (error != CL_SUCCESS) delete relay;
  return from_driver(error, name_of(Op::callback));
}

}  // namespace detail
CLVIZ_END_NAMESPACE

CLVIZ_BEGIN_NAMESPACE

/// A list of either kind of event, as CLHPP passes it: by a pointer that may be null.
class WaitList {
 public:
  WaitList(const cl::vector<cl::Event>* events = nullptr) { view(events); }
  template <class E, std::enable_if_t<std::is_base_of_v<cl::Event, E> && !std::is_same_v<cl::Event, E>, int> = 0>
  WaitList(const cl::vector<E>* events) {
    view(events);
  }

  cl_uint size() const { return size_; }
  const cl_event* data() const { return data_; }

 private:
  template <class E>
  void view(const cl::vector<E>* events) {
    static_assert(sizeof(E) == sizeof(cl_event));
    if (events == nullptr || events->empty()) return;
    size_ = static_cast<cl_uint>(events->size());
    data_ = reinterpret_cast<const cl_event*>(events->data());
  }

  cl_uint size_ = 0;
  const cl_event* data_ = nullptr;
};

/// A `cl::Event` whose waits are seen without interception, and with their place in the source.
class Event : public cl::Event {
 public:
  Event() = default;
  explicit Event(const cl_event& event, bool retain = false) : cl::Event(event, retain) {}
  Event(cl::Event event) : cl::Event(std::move(event)) {}
  Event& operator=(const cl_event& event) {
    cl::Event::operator=(event);
    return *this;
  }

  cl_int wait(Site site = Site::here()) const {
    return detail::raise_as(detail::wait_for_events(1, &object_, site), "clWaitForEvents");
  }

  static cl_int waitForEvents(const cl::vector<cl::Event>& events, Site site = Site::here()) {
    return wait_for(&events, site);
  }
  template <class E>
  static cl_int waitForEvents(const cl::vector<E>& events, Site site = Site::here()) {
    return wait_for(&events, site);
  }

  template <class T>
  cl_int getInfo(cl_event_info name, T* value, Site site = Site::here()) const {
    const auto query = [site](cl_event event, cl_uint what, size_t size, void* out, size_t* size_out) {
      return detail::query_event(event, what, size, out, size_out, site);
    };
    return detail::raise_as(cl::detail::getInfo(query, object_, name, value), "clGetEventInfo");
  }
  template <cl_event_info Name>
  auto getInfo(cl_int* error = nullptr, Site site = Site::here()) const {
    decltype(cl::Event::getInfo<Name>()) value{};
    const cl_int code = getInfo(Name, &value, site);
    if (error != nullptr) *error = code;
    return value;
  }

  template <class T>
  cl_int getProfilingInfo(cl_profiling_info name, T* value) const {
    return detail::raise_as(cl::detail::getInfo(&detail::query_profile, object_, name, value),
                            "clGetEventProfilingInfo");
  }
  template <cl_profiling_info Name>
  cl_ulong getProfilingInfo(cl_int* error = nullptr) const {
    cl_ulong value = 0;
    const cl_int code = getProfilingInfo(Name, &value);
    if (error != nullptr) *error = code;
    return value;
  }

  cl_int setCallback(cl_int status, detail::EventCallback callback, void* data = nullptr, Site site = Site::here()) {
    return detail::raise_as(detail::set_event_callback(object_, status, callback, data, site), "clSetEventCallback");
  }

 private:
  static cl_int wait_for(WaitList events, Site site) {
    return detail::raise_as(detail::wait_for_events(events.size(), events.data(), site), "clWaitForEvents");
  }
};
static_assert(sizeof(Event) == sizeof(cl::Event));

CLVIZ_END_NAMESPACE
// A snapshot as a Graphviz picture.

#include <filesystem>
#include <numeric>

#include <ostream>
#include <set>
#include <string>
#include <tuple>
#include <vector>

// The nested frames of a DOT picture: host waits, scopes, replays and loops.

#include <algorithm>
#include <string>
#include <unordered_map>
#include <vector>

// The look of a DOT picture, and the legend that explains it.

#include <array>
#include <cmath>
#include <string>
#include <vector>

// Keeps users' text as text.

#include <string>
#include <string_view>

CLVIZ_BEGIN_NAMESPACE
namespace detail {

/// The length of the printable UTF-8 character that starts `text`, or zero.
inline std::size_t printable_length(std::string_view text) {
  const auto byte = [&](std::size_t at) { return at < text.size() ? static_cast<unsigned char>(text[at]) : 0U; };
  if (byte(0) < 0x80) return byte(0) >= 0x20 && byte(0) != 0x7F ? 1 : 0;
  const std::size_t length = byte(0) >= 0xF0 ? 4 : byte(0) >= 0xE0 ? 3 : 2;
  unsigned code = byte(0) & (0xFFU >> (length + 1));
  for (std::size_t at = 1; at < length; ++at) {
    if ((byte(at) & 0xC0U) != 0x80) return 0;
    code = code << 6U | (byte(at) & 0x3FU);
  }
  const unsigned least = length == 2 ? 0xA0 : length == 3 ? 0x800 : 0x10000;
  const bool is_valid = byte(0) >= 0xC2 && byte(0) <= 0xF4 && code >= least && code <= 0x10FFFF &&
                        (code < 0xD800 || code > 0xDFFF) && code != 0xFFFE && code != 0xFFFF;
  return is_valid ? length : 0;
}

/// Appends `text`, with `replace(character)` in place of each ASCII character for which that is not null. Other control
/// characters and bytes that are not UTF-8 are spelled `\xNN`. After every 2,000 bytes or so it appends `pause`.
template <class Replace>
void append_escaped(std::string& out, std::string_view text, Replace replace, const char* pause = "") {
  std::size_t since_pause = 0;
  for (std::size_t length = 0; !text.empty(); text.remove_prefix(length), since_pause += length) {
    if (since_pause >= 2000) {
      out += pause;
      since_pause = 0;
    }
    length = printable_length(text);
    if (const char* replacement = replace(text[0])) {
      out += replacement;
    } else if (length == 1) {
      out += text[0];
    } else if (length != 0) {
      out += text.substr(0, length);
    } else {
      const auto byte = static_cast<unsigned char>(text[0]);
      out.append(replace('\\')).append({'x', "0123456789ABCDEF"[byte >> 4U], "0123456789ABCDEF"[byte & 15U]});
    }
    if (length == 0) length = 1;
  }
}

/// Appends a quoted DOT string. Graphviz reads entities in these too, and its scanner has a limit on their length.
/// It undoes the backslashes of a tooltip twice.
inline void append_dot_string(std::string& out, std::string_view text, bool is_tooltip = false) {
  const auto replace = [is_tooltip](char character) -> const char* {
    switch (character) {
      case '"': return "\\\"";
      case '\\': return is_tooltip ? R"(\\\\)" : R"(\\)";
      case '\n': return "\\n";
      case '&': return "&amp;";
      default: return nullptr;
    }
  };
  out += '"';
  append_escaped(out, text, replace, "\" + \"");
  out += '"';
}

inline std::string dot_string(std::string_view text, bool is_tooltip = false) {
  std::string out;
  append_dot_string(out, text, is_tooltip);
  return out;
}

inline void append_json_string(std::string& out, std::string_view text) {
  const auto replace = [](char character) -> const char* {
    return character == '"'    ? "\\\""
           : character == '\\' ? R"(\\)"
           : character == '\n' ? "\\n"
           : character == '\t' ? "\\t"
           : character == '\r' ? "\\r"
                               : nullptr;
  };
  append_escaped(out += '"', text, replace);
  out += '"';
}

/// Text for one line of a terminal.
inline std::string plain_text(std::string_view text) {
  std::string out;
  append_escaped(out, text, [](char character) { return character == '\\' ? "\\" : nullptr; });
  return out;
}

/// Text inside one of DOT's HTML-like labels.
inline std::string dot_html(std::string_view text) {
  const auto replace = [](char character) -> const char* {
    switch (character) {
      case '"': return "&quot;";
      case '\\': return R"(\\)";
      case '\n': return "<br/>";
      case '&': return "&amp;";
      case '<': return "&lt;";
      case '>': return "&gt;";
      case ']': return "&#93;";  // Graphviz cannot parse one that stands alone.
      default: return nullptr;
    }
  };
  std::string out;
  append_escaped(out, text, replace, "<!-- -->");
  return out;
}

}  // namespace detail
CLVIZ_END_NAMESPACE
// Writes output to streams and files, and reports what goes wrong.

#include <fmt/format.h>

#include <cerrno>

#include <chrono>
#include <cstdio>
#include <ctime>
#include <filesystem>
#include <fstream>
#include <functional>
#include <ostream>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

CLVIZ_BEGIN_NAMESPACE
namespace detail {

inline constexpr cl_int output_error = CL_INVALID_VALUE;

/// Gathers text into large writes. A stream is too slow for millions of small pieces.
class Sink {
 public:
  explicit Sink(std::ostream& out) : out_(out) {}

  CLVIZ_ALWAYS_INLINE Sink& operator<<(std::string_view text) {
    if (text.size() > capacity - size_) return overflow(text);
    std::memcpy(buffer_.get() + size_, text.data(), text.size());
    size_ += text.size();
    return *this;
  }

  Sink& operator<<(std::uint64_t number) {
    const fmt::format_int digits(number);
    return *this << std::string_view(digits.data(), digits.size());
  }

  void flush() { out_.write(buffer_.get(), static_cast<std::streamsize>(std::exchange(size_, 0))); }

 private:
  static constexpr std::size_t capacity = std::size_t{1} << 18U;

  CLVIZ_NOINLINE Sink& overflow(std::string_view text) {
    flush();
    out_.write(text.data(), static_cast<std::streamsize>(text.size()));
    return *this;
  }

  std::ostream& out_;
  std::unique_ptr<char[]> buffer_{new char[capacity]};
  std::size_t size_ = 0;
};

using Printer = std::function<void(Sink&)>;

inline bool print_all(std::ostream& out, const Printer& print) {
  Sink sink(out);
  print(sink);
  sink.flush();
  return static_cast<bool>(out.flush());
}

inline cl_int print_to(std::ostream& out, const char* call, const Printer& print) {
  if (print_all(out, print)) return CL_SUCCESS;
  return fail(output_error, call, "the stream failed; check that it is open and has room.");
}

inline std::error_code last_system_error() { return {errno != 0 ? errno : EIO, std::generic_category()}; }

inline std::error_code write_file(const std::filesystem::path& path, std::ios::openmode mode, const Printer& print) {
  errno = 0;
  std::ofstream out(path, std::ios::binary | mode);
  if (out && print_all(out, print)) out.close();
  return out ? std::error_code() : last_system_error();
}

/// Writes beside the file and renames, so that a failure leaves an earlier file whole.
inline std::error_code replace_file(const std::filesystem::path& path, const Printer& print) {
  namespace fs = std::filesystem;
  std::error_code error;
  const fs::file_status old = fs::status(path, error);
  // These stand for a descriptor that is open already, such as the shell's redirection.
  const std::string text = path.generic_string();
  const bool is_descriptor =
      text.rfind("/dev/std", 0) == 0 || text.rfind("/dev/fd/", 0) == 0 || text.rfind("/proc/", 0) == 0;
  if (is_descriptor || (fs::exists(old) && !fs::is_regular_file(old))) return write_file(path, std::ios::app, print);
  // Renaming would get round a file's own protection.
  if (fs::exists(old) && (error = write_file(path, std::ios::app, [](Sink&) {}))) return error;
  const fs::path target = fs::weakly_canonical(path, error);
  if (error) return error;

  struct Temporary {
    fs::path path;
    ~Temporary() {
      std::error_code ignored;
      fs::remove(path, ignored);
    }
  };
  const auto time = std::chrono::system_clock::now().time_since_epoch().count();
  const Temporary temporary{target.parent_path() / fmt::format(".clviz-{:x}-{:x}.tmp", time, stamp_now())};
  if ((error = write_file(temporary.path, std::ios::trunc, print))) return error;
  if (fs::exists(old)) fs::permissions(temporary.path, old.permissions(), error);
  fs::rename(temporary.path, target, error);
  return error;
}

inline cl_int fail_to_write(const std::filesystem::path& path, const char* call, const std::error_code& error) {
  return fail(output_error, call,
              fmt::format("cannot write \"{}\": {}; choose a writable path on a disk with room.", path.string(),
                          error.message()));
}

inline cl_int print_to(const std::filesystem::path& path, const char* call, const Printer& print) {
  const std::error_code error = replace_file(path, print);
  return error ? fail_to_write(path, call, error) : CL_SUCCESS;
}

/// Prints to a file named after the time in UTC that did not exist before. Returns its name, or nothing on failure.
inline std::string print_to_new_file(const char* extension, const char* call, const Printer& print) {
  const std::time_t now = std::time(nullptr);
  std::tm parts{};
#ifdef _WIN32
  gmtime_s(&parts, &now);
#else
  gmtime_r(&now, &parts);
#endif
  const std::string stem = fmt::format("clviz_{}-{:02}-{:02}_{:02}-{:02}-{:02}", parts.tm_year + 1900, parts.tm_mon + 1,
                                       parts.tm_mday, parts.tm_hour, parts.tm_min, parts.tm_sec);
  for (unsigned attempt = 1;; ++attempt) {
    std::string name = (attempt == 1 ? stem : fmt::format("{}_{}", stem, attempt)) + extension;
    // "x" claims the name, against other threads and processes too.
    std::FILE* claimed = std::fopen(name.c_str(), "wx");
    if (claimed == nullptr && errno == EEXIST) continue;
    const std::error_code error =
        claimed == nullptr || std::fclose(claimed) != 0 ? last_system_error() : replace_file(name, print);
    if (!error) return name;
    if (claimed != nullptr) static_cast<void>(std::remove(name.c_str()));
    fail_to_write(name, call, error);
    return {};
  }
}

}  // namespace detail
CLVIZ_END_NAMESPACE

#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

// OpenCL's rules for what orders commands, applied to commands and host waits in the order they happened.

#include <algorithm>
#include <utility>
#include <vector>

CLVIZ_BEGIN_NAMESPACE
namespace detail {

struct Order {
  /// Every order that the device guarantees, and the host waits as the waiting thread's later commands see them.
  Dag dag;
  /// For each vertex, the first host wait that showed it complete, or `no_index`.
  std::vector<Index> completed_by;
  /// The same without callbacks, whose timing varies from run to run.
  std::vector<Index> awaited_by;
};

/// Queues, threads and waits are numbered from zero by the caller.
class Ordering {
 public:
  struct Command {
    Index queue;
    Index thread;
    Op op;
    Span<const Vertex> wait_list;
  };

  explicit Ordering(std::size_t expected_vertices) {
    order_.dag.reserve(expected_vertices);
    reserve_large(facts_, expected_vertices);
    reserve_large(order_.completed_by, expected_vertices);
    reserve_large(order_.awaited_by, expected_vertices);
  }

  void add_queue(bool in_order, std::size_t expected_commands) {
    queues_.emplace_back().in_order = in_order;
    reserve_large(queues_.back().commands, expected_commands);
  }

  /// A node of no queue: a user event, or an event from outside that is known to follow `after`.
  Vertex add_event(Index node, Vertex after = no_index) {
    if (after != no_index) order_.dag.link(after, EdgeKind::queue_order);
    return add(node, {});
  }

  Vertex add_command(Index node, const Command& command) {
    const Facts facts = gather_links(command);
    for (const Link& link : links_) order_.dag.link(link.from, link.kind);
    return leave(command, add(node, facts));
  }

  struct Replayed {
    Vertex first;  ///< Where vertex zero of the inner graph went; the others follow it.
    Vertex last;
  };

  /// A command that consists of the graph `inner`, which is not empty. Its nodes are numbered on from `first_node`.
  Replayed add_replay(Index first_node, const Command& command, const Dag& inner) {
    Dag& dag = order_.dag;
    const Facts facts = gather_links(command);
    std::vector<bool> is_last(inner.size(), true);
    std::size_t roots = 0;
    for (Vertex vertex = 0; vertex < inner.size(); ++vertex) {
      for (const Link& link : inner.links_to(vertex)) is_last[link.from] = false;
      if (inner.links_to(vertex).empty()) ++roots;
    }
    if (roots > 1 && links_.size() > 1 && roots * links_.size() > max_fan) {
      for (const Link& link : links_) dag.link(link.from, link.kind);
      links_.assign(1, {add(no_index, facts), links_.front().kind});
    }
    const Vertex first = dag.size();
    std::vector<Vertex> last;
    for (Vertex vertex = 0; vertex < inner.size(); ++vertex) {
      for (const Link& link : inner.links_to(vertex)) dag.link(first + link.from, link.kind);
      for (const Link& link :
           inner.links_to(vertex).empty() ? Span<const Link>{links_.data(), links_.size()} : Span<const Link>())
        dag.link(link.from, link.kind);
      add(inner.is_junction(vertex) ? no_index : first_node + inner.node(vertex), facts);
      if (is_last[vertex]) last.push_back(first + vertex);
    }
    return {first, leave(command, last.size() == 1 ? last[0] : add_junction(last, EdgeKind::queue_order, facts))};
  }

  const Dag& dag() const { return order_.dag; }
  std::size_t command_count(Index queue) const { return queues_[queue].commands.size(); }

  Vertex command(Index queue, std::size_t position) const { return queues_[queue].commands[position]; }

  /// Wait number `wait` showed `thread` that `target` is complete.
  void wait_for(Index wait, Index thread, Vertex target, bool is_callback = false) {
    if (wait >= waiters_.size()) waiters_.resize(std::size_t{wait} + 1, thread);
    order_.completed_by.resize(order_.dag.size(), no_index);
    order_.awaited_by.resize(order_.dag.size(), no_index);
    if (!is_callback) cover(order_.awaited_by, wait, target, no_index);
    const Index earlier = order_.completed_by[target];
    if (earlier != no_index && waiters_[earlier] == thread) return;
    cover(order_.completed_by, wait, target, thread);
    ThreadOrder& waiter = thread_order(thread);
    // Covering stops at what other threads have awaited, so it may not have met this thread's previous target.
    if (!waiter.awaited.empty() && precedes_in_queue(waiter.awaited.back().vertex, target)) waiter.awaited.pop_back();
    waiter.awaited.push_back({target, ++waiter.version});
  }

  /// The same for the first `count` commands of `queue`.
  void wait_for_queue(Index wait, Index thread, Index queue, std::size_t count) {
    if (count == 0) return;
    QueueOrder& order = queues_[queue];
    if (order.in_order) return wait_for(wait, thread, order.commands[count - 1]);
    for (const Vertex target : last_commands(order, count)) wait_for(wait, thread, target);
  }

  Order finish() && {
    order_.completed_by.resize(order_.dag.size(), no_index);
    order_.awaited_by.resize(order_.dag.size(), no_index);
    return std::move(order_);
  }

 private:
  /// More sources than this are gathered in a junction.
  static constexpr std::size_t max_fan = 16;

  struct Facts {
    Index queue = no_index;
    Index thread = no_index;
    Index version = 0;  ///< It follows everything that its thread had awaited up to this version.
    Vertex next_on_queue = no_index;
    Index superseded_for = no_index;  ///< A thread that has awaited something that follows it.
  };

  /// Vertices that complete only once the first `count` commands of a queue have.
  struct Summary {
    std::size_t count;
    std::vector<Vertex> last;
  };

  struct QueueOrder {
    bool in_order = true;
    std::vector<Vertex> commands;
    Vertex barrier = no_index;
    std::size_t fence = 0;  ///< The position of the last command that waited for all before it.
    std::vector<Summary> summaries{{0, {}}};
  };

  struct Awaited {
    Vertex vertex;
    Index version;
  };

  struct ThreadOrder {
    std::vector<Awaited> awaited;
    Index version = 0;
  };

  ThreadOrder& thread_order(Index thread) {
    if (thread >= threads_.size()) threads_.resize(std::size_t{thread} + 1);
    return threads_[thread];
  }

  bool precedes_in_queue(Vertex first, Vertex second) const {
    const Index queue = facts_[first].queue;
    return first < second && queue != no_index && queue == facts_[second].queue && queues_[queue].in_order;
  }

  Vertex add(Index node, const Facts& facts) {
    facts_.push_back(facts);
    return order_.dag.add(node);
  }

  template <class Vertices>
  Vertex add_junction(const Vertices& sources, EdgeKind kind, const Facts& facts) {
    for (const Vertex source : sources) order_.dag.link(source, kind);
    return add(no_index, facts);
  }

  /// Leaves all that a command waits for in `links_`.
  Facts gather_links(const Command& command) {
    QueueOrder& queue = queues_[command.queue];
    links_.clear();
    if (queue.in_order) {
      if (!queue.commands.empty()) links_.push_back({queue.commands.back(), EdgeKind::queue_order});
    } else if (is_marker_or_barrier(command.op) && command.wait_list.empty()) {
      for (; queue.fence < queue.commands.size(); ++queue.fence)
        links_.push_back({queue.commands[queue.fence], EdgeKind::barrier});
    } else if (queue.barrier != no_index) {
      links_.push_back({queue.barrier, EdgeKind::barrier});
    }
    for (const Vertex waited : command.wait_list) links_.push_back({waited, EdgeKind::event});
    ThreadOrder& thread = thread_order(command.thread);
    if (!thread.awaited.empty()) follow_host_waits(thread, command);

    const Vertex vertex = order_.dag.size();
    for (const Link& link : links_) {
      Facts& source = facts_[link.from];
      if (source.queue == command.queue) source.next_on_queue = std::min(source.next_on_queue, vertex);
    }
    return {command.queue, command.thread, thread.version};
  }

  /// Makes `vertex` the command's end for whatever comes later.
  Vertex leave(const Command& command, Vertex vertex) {
    QueueOrder& queue = queues_[command.queue];
    queue.commands.push_back(vertex);
    if (is_barrier(command.op)) queue.barrier = vertex;
    return vertex;
  }

  /// Links what the thread has awaited, unless the command already follows it.
  void follow_host_waits(ThreadOrder& thread, const Command& command) {
    const Index id = command.thread;
    Index followed = 0;
    for (const Link& link : links_) {
      if (facts_[link.from].thread == id) followed = std::max(followed, facts_[link.from].version);
    }
    auto& awaited = thread.awaited;
    auto first = awaited.end();
    while (first != awaited.begin() && (first - 1)->version > followed) --first;
    const auto start = static_cast<std::size_t>(first - awaited.begin());
    const auto is_superseded = [&](const Awaited& one) { return facts_[one.vertex].superseded_for == id; };
    awaited.erase(std::remove_if(first, awaited.end(), is_superseded), awaited.end());
    if (awaited.size() - start > max_fan) {
      for (std::size_t at = start; at < awaited.size(); ++at) order_.dag.link(awaited[at].vertex, EdgeKind::host_wait);
      awaited.resize(start);
      awaited.push_back({add(no_index, {}), thread.version});
    }
    for (std::size_t at = start; at < awaited.size(); ++at) {
      const bool follows_in_queue =
          queues_[command.queue].in_order && facts_[awaited[at].vertex].queue == command.queue;
      if (!follows_in_queue) links_.push_back({awaited[at].vertex, EdgeKind::host_wait});
    }
  }

  /// Marks `target` and its ancestors that have no mark yet. `thread` need not link any ancestor from now on.
  void cover(std::vector<Index>& marks, Index wait, Vertex target, Index thread) {
    if (marks[target] != no_index && order_.dag.links_to(target).size() > max_fan) return;
    marks[target] = std::min(marks[target], wait);
    pending_.assign(1, target);
    while (!pending_.empty()) {
      const Vertex vertex = pending_.back();
      pending_.pop_back();
      for (const Link& link : order_.dag.links_to(vertex)) {
        if (thread != no_index) facts_[link.from].superseded_for = thread;
        if (marks[link.from] != no_index) continue;
        marks[link.from] = wait;
        pending_.push_back(link.from);
      }
    }
  }

  /// Builds on an earlier summary, so that many waits on one out-of-order queue stay linear.
  std::vector<Vertex> last_commands(QueueOrder& queue, std::size_t count) {
    auto base = queue.summaries.end() - 1;
    while (base->count > count) --base;
    std::vector<Vertex> last = base->last;
    last.insert(last.end(), queue.commands.begin() + static_cast<std::ptrdiff_t>(base->count),
                queue.commands.begin() + static_cast<std::ptrdiff_t>(count));
    const auto is_followed = [&](Vertex vertex) { return facts_[vertex].next_on_queue <= queue.commands[count - 1]; };
    last.erase(std::remove_if(last.begin(), last.end(), is_followed), last.end());
    if (last.size() > max_fan) last.assign(1, add_junction(last, EdgeKind::host_wait, {}));
    if (count > queue.summaries.back().count) queue.summaries.push_back({count, last});
    return last;
  }

  Order order_;
  std::vector<Facts> facts_;
  std::vector<QueueOrder> queues_;
  std::vector<ThreadOrder> threads_;
  std::vector<Index> waiters_;  ///< The thread of each wait.
  std::vector<Link> links_;
  std::vector<Vertex> pending_;
};

}  // namespace detail
CLVIZ_END_NAMESPACE

#include <algorithm>
#include <array>
#include <numeric>
#include <vector>

CLVIZ_BEGIN_NAMESPACE
namespace detail {

/// Answers whether a path leads from one vertex to another, in space linear in the graph.
///
/// The graph is cut into chains. For the busiest ones, every vertex knows its newest ancestor on the chain, which
/// settles any question that starts there. Other questions search from both ends until they meet such a chain.
/// Not thread-safe. It refers to the graph.
class Reach {
 public:
  enum class Answer { no, yes, gave_up };

  explicit Reach(const Dag& dag) : dag_(dag), facts_(large_vector<Facts>(dag.size())) {
    list_successors();
    choose_landmarks(cut_into_chains());
    set_clocks();
  }

  /// Searching draws on `budget`.
  Answer ask(Vertex from, Vertex to, std::size_t& budget) {
    if (from >= to || facts_[from].level >= facts_[to].level) return Answer::no;
    if (facts_[from].chain == facts_[to].chain) return Answer::yes;
    if (is_landmark(from)) return precedes(from, to) ? Answer::yes : Answer::no;
    return search(from, to, true, budget);
  }

  bool operator()(Vertex from, Vertex to) {
    std::size_t unlimited = std::numeric_limits<std::size_t>::max();
    return ask(from, to, unlimited) == Answer::yes;
  }

  /// Calls `visit(link, answer)` for each edge into `to`, saying whether a longer path implies it.
  /// Searching draws on `budget`.
  template <class Visit>
  void find_implied(Vertex to, std::size_t& budget, Visit visit) {
    const Span<const Link> links = dag_.links_to(to);
    std::array<Vertex, max_landmarks> through{};
    for (const Link& link : links.size() > 1 ? links : Span<const Link>()) {
      for (Index chain = 0; chain < landmarks_; ++chain)
        through[chain] = std::max(through[chain], clock(link.from)[chain]);
    }
    for (const Link& link : links) {
      if (&link == links.end() - 1 || facts_[link.from].level + 1 == facts_[to].level) {
        visit(link, Answer::no);
      } else if (is_landmark(link.from)) {
        visit(link, through[facts_[link.from].chain] > link.from ? Answer::yes : Answer::no);
      } else {
        visit(link, search(link.from, to, false, budget));
      }
    }
  }

  Span<const Vertex> successors(Vertex vertex) const {
    return {successors_.data() + starts_[vertex], starts_[vertex + 1] - starts_[vertex]};
  }

 private:
  static constexpr Index max_landmarks = 16;

  struct Facts {
    Index level = 0;  ///< The length of the longest path that ends here.
    Index chain = 0;  ///< Landmarks have the lowest numbers.
    std::uint64_t mark = 0;
  };

  struct Front {
    std::vector<Vertex> found;
    std::size_t next = 0;
    std::size_t spent = 0;
    std::uint64_t mark = 0;
  };

  bool is_landmark(Vertex vertex) const { return facts_[vertex].chain < landmarks_; }
  Vertex* clock(Vertex vertex) { return clocks_.data() + std::size_t{vertex} * landmarks_; }
  bool precedes(Vertex landmark, Vertex to) { return clock(to)[facts_[landmark].chain] > landmark; }

  void list_successors() {
    starts_ = large_vector<std::size_t>(std::size_t{dag_.size()} + 2);
    for (Vertex vertex = 0; vertex < dag_.size(); ++vertex) {
      for (const Link& link : dag_.links_to(vertex)) ++starts_[std::size_t{link.from} + 2];
    }
    std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
    successors_ = large_vector<Vertex>(dag_.link_count());
    for (Vertex vertex = 0; vertex < dag_.size(); ++vertex) {
      for (const Link& link : dag_.links_to(vertex)) successors_[starts_[std::size_t{link.from} + 1]++] = vertex;
    }
  }

  /// Keeps each in-order queue in one piece. Returns the number of edges that leave each chain's vertices.
  std::vector<std::size_t> cut_into_chains() {
    for (Vertex vertex = 0; vertex < dag_.size(); ++vertex) {
      for (const Link& link : dag_.links_to(vertex)) {
        if (link.kind == EdgeKind::queue_order && heir(link.from) == no_index) set_heir(link.from, vertex);
      }
    }
    std::vector<std::size_t> weights;
    for (Vertex vertex = 0; vertex < dag_.size(); ++vertex) {
      Facts& facts = facts_[vertex];
      Vertex tail = no_index;
      for (const Link& link : dag_.links_to(vertex)) {
        facts.level = std::max(facts.level, facts_[link.from].level + 1);
        if (tail != no_index && heir(tail) == vertex) continue;
        const bool is_better = tail == no_index || facts_[link.from].level > facts_[tail].level;
        if (heir(link.from) == vertex || (heir(link.from) == no_index && is_better)) tail = link.from;
      }
      if (tail != no_index) set_heir(tail, vertex);
      facts.chain = tail != no_index ? facts_[tail].chain : count_of(weights);
      if (tail == no_index) weights.push_back(0);
      weights[facts.chain] += successors(vertex).size();
    }
    for (Facts& facts : facts_) facts.mark = 0;
    return weights;
  }

  // Until the first search, the mark holds the vertex that continues the chain.
  Vertex heir(Vertex vertex) const { return static_cast<Vertex>(facts_[vertex].mark - 1); }
  void set_heir(Vertex vertex, Vertex heir) { facts_[vertex].mark = std::uint64_t{heir} + 1; }

  void choose_landmarks(const std::vector<std::size_t>& weights) {
    std::vector<Index> busiest;
    for (Index chain = 0; chain < weights.size(); ++chain) {
      if (weights[chain] >= 16) busiest.push_back(chain);
    }
    landmarks_ = std::min(count_of(busiest), max_landmarks);
    std::partial_sort(busiest.begin(), busiest.begin() + landmarks_, busiest.end(),
                      [&](Index a, Index b) { return weights[a] > weights[b]; });
    std::vector<Index> renumbered(weights.size());
    std::iota(renumbered.begin(), renumbered.end(), landmarks_);
    for (Index rank = 0; rank < landmarks_; ++rank) renumbered[busiest[rank]] = rank;
    for (Facts& facts : facts_) facts.chain = renumbered[facts.chain];
  }

  /// A clock holds, for each landmark chain, one more than the newest proper ancestor on it.
  void set_clocks() {
    clocks_ = large_vector<Vertex>(std::size_t{dag_.size()} * landmarks_);
    for (Vertex vertex = 0; vertex < dag_.size(); ++vertex) {
      Vertex* own = clock(vertex);
      for (const Link& link : dag_.links_to(vertex)) {
        const Vertex* inherited = clock(link.from);
        for (Index chain = 0; chain < landmarks_; ++chain) own[chain] = std::max(own[chain], inherited[chain]);
        if (is_landmark(link.from)) own[facts_[link.from].chain] = link.from + 1;
      }
    }
  }

  /// Always takes the cheaper step, so it costs at most twice what the better direction alone would.
  Answer search(Vertex from, Vertex to, bool direct_counts, std::size_t& budget) {
    start(forward_, from);
    start(backward_, to);
    while (forward_.next < forward_.found.size() && backward_.next < backward_.found.size()) {
      const Vertex ahead = forward_.found[forward_.next];
      const Vertex behind = backward_.found[backward_.next];
      const std::size_t forward_cost = 1 + successors(ahead).size();
      const std::size_t backward_cost = 1 + dag_.links_to(behind).size();
      const bool goes_forward = forward_.spent + forward_cost <= backward_.spent + backward_cost;
      const std::size_t cost = goes_forward ? forward_cost : backward_cost;
      if (cost > budget) return Answer::gave_up;
      budget -= cost;
      Front& front = goes_forward ? forward_ : backward_;
      front.spent += cost;
      ++front.next;
      if (goes_forward ? step_forward(ahead, to, direct_counts || ahead != from)
                       : step_backward(behind, from, direct_counts || behind != to)) {
        return Answer::yes;
      }
    }
    return Answer::no;
  }

  void start(Front& front, Vertex vertex) {
    front.found.assign(1, vertex);
    front.next = front.spent = 0;
    facts_[vertex].mark = front.mark = ++marks_;
  }

  bool step_forward(Vertex vertex, Vertex to, bool may_arrive) {
    for (const Vertex next : successors(vertex)) {
      if (next >= to) return next == to && may_arrive;
      Facts& facts = facts_[next];
      if (facts.mark == forward_.mark || facts.level >= facts_[to].level) continue;
      if (facts.mark == backward_.mark || facts.chain == facts_[to].chain) return true;
      if (is_landmark(next) && precedes(next, to)) return true;
      facts.mark = forward_.mark;
      if (!is_landmark(next)) forward_.found.push_back(next);
    }
    return false;
  }

  bool step_backward(Vertex vertex, Vertex from, bool may_arrive) {
    const Span<const Link> links = dag_.links_to(vertex);
    for (std::size_t at = links.size(); at-- > 0;) {
      const Vertex next = links[at].from;
      if (next <= from) return next == from && may_arrive;
      Facts& facts = facts_[next];
      if (facts.mark == backward_.mark || facts.level <= facts_[from].level) continue;
      if (facts.mark == forward_.mark || facts.chain == facts_[from].chain) return true;
      facts.mark = backward_.mark;
      backward_.found.push_back(next);
    }
    return false;
  }

  const Dag& dag_;
  std::vector<Facts> facts_;
  std::vector<std::size_t> starts_;
  std::vector<Vertex> successors_;
  Index landmarks_ = 0;
  std::vector<Vertex> clocks_;
  Front forward_, backward_;
  std::uint64_t marks_ = 0;
};

struct Reduced {
  Dag dag;
  std::size_t undecided = 0;  ///< Edges that were kept without knowing whether they are implied.
};

/// Leaves out the edges that longer paths imply. No exact method is near linear for every graph, so the search has a
/// budget in proportion to the edges, on top of an amount that is enough for any graph small enough to draw.
inline Reduced reduce(const Dag& dag) {
  Reduced reduced;
  reduced.dag.reserve(dag.size());
  Reach reach(dag);
  std::size_t budget = std::size_t{1} << 24U;
  for (Vertex vertex = 0; vertex < dag.size(); ++vertex) {
    budget += 24 * dag.links_to(vertex).size();
    reach.find_implied(vertex, budget, [&](const Link& link, Reach::Answer implied) {
      if (implied != Reach::Answer::yes) reduced.dag.link(link.from, link.kind);
      if (implied == Reach::Answer::gave_up) ++reduced.undecided;
    });
    reduced.dag.add(dag.node(vertex));
  }
  return reduced;
}

}  // namespace detail
CLVIZ_END_NAMESPACE

CLVIZ_BEGIN_NAMESPACE

namespace detail {

/// One submission of a command buffer.
struct ReplayData {
  Described call;
  Index first_node;
};

struct NodeData {
  const Word* description;
  const Word* launch;        ///< Null unless it launches a kernel.
  const ReplayData* replay;  ///< Null unless it is part of one.
  Index queue;               ///< `no_index` for user events and external events, as is the thread.
  Index thread;
  Vertex vertex;
  Index waits_before;  ///< How many host waits had returned when it was submitted.

  Described described() const { return Described(stored_words(description)); }
  DescribedLaunch launched() const { return DescribedLaunch(stored_words(launch)); }
};

inline const std::string& op_text(Op op) {
  static const auto* const texts = new std::vector<std::string>(std::begin(op_names), std::end(op_names));
  return (*texts)[static_cast<std::size_t>(op)];
}

}  // namespace detail

enum class NodeKind {
  command,
  user_event,
  external,  ///< An event whose command is not in the snapshot.
};

/// A command or an event. It is valid for as long as its snapshot.
class Node {
 public:
  static constexpr std::size_t none = detail::no_index;

  explicit Node(const detail::NodeData& data) : data_(data) {}

  /// The kernel's name, else the C entry point's, or "external".
  const std::string& name() const {
    return data_.launch != nullptr ? data_.launched().kernel().name : detail::op_text(data_.described().op());
  }

  NodeKind kind() const {
    const detail::Op op = data_.described().op();
    return op == detail::Op::user_event ? NodeKind::user_event
           : op == detail::Op::external ? NodeKind::external
                                        : NodeKind::command;
  }

  /// An index into `Snapshot::queues()`, or `none`.
  std::size_t queue() const { return data_.queue; }
  /// Threads are numbered from zero as they appear. `none` for an event.
  std::size_t thread() const { return data_.thread; }
  Site site() const { return data_.described().site(); }

  /// Whether it ran as part of a command buffer. Its site is then where it was recorded.
  bool is_replayed() const { return data_.replay != nullptr; }

  /// The names of its scopes, outermost first.
  std::vector<std::string> scopes() const {
    std::vector<std::string> names;
    for (const auto* scope : {data_.described().scope(), is_replayed() ? data_.replay->call.scope() : nullptr}) {
      for (; scope != nullptr; scope = scope->parent.get()) names.push_back(scope->name);
    }
    return {names.rbegin(), names.rend()};
  }

  /// For clviz's own analyses.
  const detail::NodeData& data() const { return data_; }

 private:
  detail::NodeData data_;
};

struct Edge {
  std::size_t from, to;  ///< Indexes into `Snapshot::nodes()`. `from` is the lower.
  EdgeKind kind;
};

struct RecordedQueue {
  std::string name;
  bool in_order;
  bool is_remote;
};

/// A read-only array that keeps its snapshot alive.
template <class T>
class Items {
 public:
  using value_type = T;
  using const_iterator = typename std::vector<T>::const_iterator;

  explicit Items(std::shared_ptr<const std::vector<T>> items) : items_(std::move(items)) {}

  const_iterator begin() const { return items_->begin(); }
  const_iterator end() const { return items_->end(); }
  std::size_t size() const { return items_->size(); }
  bool empty() const { return items_->empty(); }
  const T& operator[](std::size_t index) const { return (*items_)[index]; }
  const T& at(std::size_t index) const { return items_->at(index); }
  const T& front() const { return items_->front(); }
  const T& back() const { return items_->back(); }

 private:
  std::shared_ptr<const std::vector<T>> items_;
};

namespace detail {

struct WaitData {
  const Word* description;
  Index nodes_before;
  Index thread;  ///< `no_index` if it has submitted nothing yet.

  Described described() const { return Described(stored_words(description)); }
};

struct SnapshotData {
  std::vector<Node> nodes;
  std::vector<WaitData> waits;
  std::deque<ReplayData> replays;
  std::vector<RecordedQueue> queues;
  Index threads = 0;
  Order order;
  std::unordered_map<const MemoryInfo*, std::string> object_names;
  /// Empty unless the graph is timed. A replay's times are those of its first node.
  std::vector<Measured> node_times, wait_times;
  std::vector<const void*> devices;  ///< Of each queue.
  std::size_t dropped = 0;
  std::vector<std::string> gaps;
  std::vector<std::shared_ptr<const void>> storage;  ///< Where the descriptions are.

  // Worked out when first asked for.
  mutable std::mutex mutex;
  mutable std::optional<Reach> reach;
  mutable std::optional<std::vector<Edge>> edges;

  /// Whether a host wait had shown `from` complete when `to` was submitted.
  bool awaited_before(const NodeData& from, const NodeData& to) const {
    return order.completed_by[from.vertex] < to.waits_before;
  }
};

/// Where a junction is too wide to spell out, its first successor gets every source and the others get the last one.
inline std::vector<Edge> list_edges(const Dag& with_junctions) {
  const Dag dag = dissolve_junctions(with_junctions, std::size_t{1} << 14U);
  std::vector<Edge> edges;
  std::vector<Vertex> last_source(dag.size());
  std::vector<bool> spelled_out(dag.size());
  std::vector<Vertex> listed_for(dag.size(), no_index);
  std::vector<Link> pending;
  for (Vertex vertex = 0; vertex < dag.size(); ++vertex) {
    const Span<const Link> links = dag.links_to(vertex);
    last_source[vertex] = dag.is_junction(vertex) && !links.empty() ? last_source[links.end()[-1].from] : vertex;
    if (dag.is_junction(vertex)) continue;
    pending.assign(links.begin(), links.end());
    for (std::size_t at = 0; at < pending.size(); ++at) {
      const Link link = pending[at];
      if (!dag.is_junction(link.from)) {
        if (std::exchange(listed_for[link.from], vertex) != vertex)
          edges.push_back({dag.node(link.from), dag.node(vertex), link.kind});
      } else if (spelled_out[link.from]) {
        pending.push_back({last_source[link.from], link.kind});
      } else {
        spelled_out[link.from] = true;
        for (const Link& source : dag.links_to(link.from)) pending.push_back({source.from, link.kind});
      }
    }
  }
  return edges;
}

}  // namespace detail

/// A recording at one moment. It never changes, needs no OpenCL object, is cheap to copy and is safe on any thread.
class Snapshot {
 public:
  Snapshot() : data_(std::make_shared<detail::SnapshotData>()) {}
  explicit Snapshot(std::shared_ptr<const detail::SnapshotData> data) : data_(std::move(data)) {}

  /// In submission order.
  Items<Node> nodes() const { return Items<Node>({data_, &data_->nodes}); }
  Items<RecordedQueue> queues() const { return Items<RecordedQueue>({data_, &data_->queues}); }

  /// The direct dependencies, each pair once, not reduced. A host wait gives edges to the waiting thread's commands.
  /// Where one point joins over 16,384 pairs, or all such points over a million, each command is listed but not each
  /// pair.
  Items<Edge> edges() const {
    const std::lock_guard<std::mutex> lock(data_->mutex);
    if (!data_->edges) data_->edges = detail::list_edges(data_->order.dag);
    return Items<Edge>({data_, &*data_->edges});
  }

  /// Whether node `from` is certain to complete before node `to` starts. Every thread's host waits count.
  bool happens_before(std::size_t from, std::size_t to) const {
    const detail::NodeData& first = data_->nodes.at(from).data();
    const detail::NodeData& second = data_->nodes.at(to).data();
    if (data_->awaited_before(first, second)) return true;
    const std::lock_guard<std::mutex> lock(data_->mutex);
    if (!data_->reach) data_->reach.emplace(data_->order.dag);
    return (*data_->reach)(first.vertex, second.vertex);
  }

  /// How many older commands the graph had no room for.
  std::size_t dropped() const { return data_->dropped; }

  /// What may be missing, a sentence for each cause. Empty if the recording is known to be whole.
  Items<std::string> gaps() const { return Items<std::string>({data_, &data_->gaps}); }

  /// For clviz's own analyses.
  const detail::SnapshotData& data() const { return *data_; }

 private:
  std::shared_ptr<const detail::SnapshotData> data_;
};

CLVIZ_END_NAMESPACE

CLVIZ_BEGIN_NAMESPACE
namespace detail {

/// Light enough for black text.
inline std::string queue_color(std::size_t queue) {
  static constexpr std::array<const char*, 8> palette{"#b3d9f2", "#fdd9a0", "#bfe6b8", "#e0c8ee",
                                                      "#fff3a8", "#b5ece4", "#e6d3bf", "#f8cfe3"};
  if (queue < palette.size()) return palette[queue];
  // Steps of the golden ratio keep neighbouring hues apart, however many there are.
  return fmt::format("{:.4f} 0.{} 0.95", std::fmod(static_cast<double>(queue) * 0.6180339887, 1.0),
                     25 + queue % 3 * 10);
}

/// From white to orange as `share` goes from zero to one. Red is for races.
inline std::string heat_color(double share) { return fmt::format("0.09 {:.2f} 1", 0.9 * share); }

struct EdgeStyle {
  const char* name;
  const char* color;
  const char* attributes;
  const char* sample;
};

/// By `EdgeKind`. Lines differ in form as well as colour.
inline constexpr std::array<EdgeStyle, 4> edge_styles{{
    {"queue order", "#000000", "", "solid"},
    {"event", "#1f66b5", "class=event, style=dashed", "dashed"},
    {"barrier", "#8a4fb8", "class=barrier, style=bold", "bold"},
    {"host wait", "#b86e00", "class=host_wait, style=dotted, penwidth=1.6", "dotted"},
}};

/// What follows an edge's ends.
inline std::string edge_ending(EdgeKind kind, bool color, const std::string& more = "") {
  const EdgeStyle& style = edge_styles[static_cast<std::size_t>(kind)];
  std::string all = style.attributes;
  if (color && !all.empty()) all += fmt::format(", color=\"{}\"", style.color);
  if (!more.empty()) (all += all.empty() ? "" : ", ") += more;
  return all.empty() ? ";\n" : " [" + all + "];\n";
}

inline void print_dot_opening(Sink& out) {
  out << "digraph clviz {\n"
         "  graph [fontname=\"Helvetica\", fontsize=11, nodesep=0.3, ranksep=0.35, newrank=true, tooltip=\" \"];\n"
         "  node [fontname=\"Helvetica\", fontsize=11, shape=box, style=\"rounded,filled\", fillcolor=white, "
         "height=0.3];\n"
         "  edge [fontname=\"Helvetica\", fontsize=10, arrowsize=0.7];\n";
}

/// The legend and the notes are the graph's label, so that every node in the file is part of the recording.
/// They come last, so that clusters do not inherit them.
inline void print_dot_closing(Sink& out, const std::vector<RecordedQueue>& queues, bool color, bool fills_by_queue,
                              const std::array<bool, edge_styles.size()>& edge_kinds,
                              const std::vector<std::string>& notes) {
  constexpr std::size_t columns = 4;
  constexpr std::size_t max_queues = 1024;
  std::vector<std::string> cells;
  for (std::size_t queue = 0; queue < std::min(queues.size(), max_queues); ++queue) {
    cells.push_back(fmt::format(R"(<td border="1" bgcolor="{}">{} ({})</td>)",
                                color && fills_by_queue ? queue_color(queue) : "white", dot_html(queues[queue].name),
                                queues[queue].in_order ? "in order" : "out of order"));
  }
  if (queues.size() > max_queues) cells.push_back(fmt::format("<td>and {} more</td>", queues.size() - max_queues));
  std::string rows;
  for (std::size_t at = 0; at < cells.size(); ++at) {
    rows += (at % columns == 0 ? "    <tr>" : "") + cells[at];
    if (at % columns == columns - 1 || at + 1 == cells.size()) rows += "</tr>\n";
  }
  const auto add_line = [&](const std::string& html) {
    rows += fmt::format("    <tr><td colspan=\"{}\">{}</td></tr>\n", std::clamp<std::size_t>(cells.size(), 1, columns),
                        html);
  };
  std::string kinds;
  for (std::size_t kind = 0; kind < edge_styles.size(); ++kind) {
    if (!edge_kinds[kind]) continue;
    kinds += fmt::format(R"({}<font color="{}">{}: {}</font>)", kinds.empty() ? "" : " &#160; ",
                         color ? edge_styles[kind].color : "black", edge_styles[kind].sample, edge_styles[kind].name);
  }
  if (!kinds.empty()) add_line(kinds);
  for (const std::string& note : notes) add_line("<b>" + dot_html(note) + "</b>");
  if (!rows.empty()) {
    out << "  labelloc=t;\n  label=<<table id=\"legend\" border=\"0\" cellspacing=\"4\">\n" << rows << "  </table>>;\n";
  }
  out << "}\n";
}

}  // namespace detail
CLVIZ_END_NAMESPACE
// Commands in words.

#include <fmt/format.h>

#include <chrono>
#include <cmath>
#include <iterator>
#include <string>
#include <string_view>

// How commands and memory are told apart and named, the same in every analysis and output.

#include <map>
#include <string>
#include <tuple>
#include <unordered_map>
#include <vector>

CLVIZ_BEGIN_NAMESPACE
namespace detail {

/// Objects have the snapshot's names. Addresses are numbered in the order of their first use.
class MemoryNames {
 public:
  explicit MemoryNames(const SnapshotData& data) : data_(data) {}

  const std::string& of(const MemoryInfo& object) const { return data_.object_names.at(&object); }

  const std::string& of(FieldKind kind, Word subject) {
    if (kind == FieldKind::object) return of(*from_word<const MemoryInfo>(subject));
    Addresses& addresses = kind == FieldKind::host ? host_ : shared_;
    while (addresses.count(subject) == 0) number_addresses(data_.nodes.at(numbered_++).data());
    return addresses[subject];
  }

 private:
  using Addresses = std::unordered_map<Word, std::string>;

  void number_addresses(const NodeData& node) {
    const auto number = [](Addresses& addresses, const char* prefix, Word address) {
      const auto [known, is_new] = addresses.try_emplace(address);
      if (is_new) known->second = prefix + std::to_string(addresses.size() - 1);
    };
    node.described().for_each_field([&](const Field& field) {
      if (field.kind == FieldKind::host) number(host_, "host", field.address());
      if (field.kind == FieldKind::shared) number(shared_, "ptr", field.address());
    });
    if (node.launch == nullptr) return;
    node.launched().for_each_argument([&](const DescribedArgument& argument) {
      if ((argument.kind == ArgumentKind::svm || argument.kind == ArgumentKind::usm) && *argument.value != 0)
        number(shared_, "ptr", *argument.value);
    });
  }

  const SnapshotData& data_;
  Addresses host_, shared_;
  std::size_t numbered_ = 0;
};

/// Numbers the kinds of command from zero: the same name, queue, place and scopes, whatever the operands.
class CommandKinds {
 public:
  explicit CommandKinds(const SnapshotData& data) : data_(data), recent_(1024) {}

  Index of(Index index) {
    const Node& node = data_.nodes[index];
    const Described described = node.data().described();
    const ReplayData* replay = node.data().replay;
    const Identity identity{&node.name(),
                            described.site().file,
                            described.scope(),
                            replay != nullptr ? replay->call.scope() : nullptr,
                            Word{described.site().line} << 32U | node.data().queue,
                            replay != nullptr};
    const Word hash = mix(mix(mix(std::get<4>(identity), to_word(&node.name())), to_word(described.scope())),
                          to_word(std::get<3>(identity)));
    auto& [cached, kind] = recent_[hash >> 54U];
    if (cached != identity) {
      cached = identity;
      const Text text{node.name(),
                      described.site().file != nullptr ? described.site().file : "",
                      scope_number(described.scope()),
                      scope_number(std::get<3>(identity)),
                      std::get<4>(identity),
                      replay != nullptr};
      kind = kinds_.try_emplace(text, count_of(kinds_)).first->second;
    }
    return kind;
  }

 private:
  using Identity = std::tuple<const std::string*, const char*, const ScopeInfo*, const ScopeInfo*, Word, bool>;
  using Text = std::tuple<std::string_view, std::string_view, Index, Index, Word, bool>;

  /// Scopes that differ only in a number, such as "pass 7", are the same step of a loop.
  Index scope_number(const ScopeInfo* scope) {
    if (scope == nullptr) return no_index;
    std::string name = scope->name;
    name.erase(std::remove_if(name.begin(), name.end(), [](char c) { return c >= '0' && c <= '9'; }), name.end());
    const Index parent = scope_number(scope->parent.get());
    return scopes_.try_emplace({parent, std::move(name)}, count_of(scopes_)).first->second;
  }

  const SnapshotData& data_;
  std::vector<std::pair<Identity, Index>> recent_;
  std::map<Text, Index> kinds_;
  std::map<std::pair<Index, std::string>, Index> scopes_;
};

inline std::string scope_path(const Node& node) {
  std::string path;
  for (const std::string& scope : node.scopes()) (path += path.empty() ? "" : "/") += scope;
  return path;
}

/// Such as `smooth (node 4, queue compute, scope filter, stream.hpp:61)`.
inline std::string command_text(const SnapshotData& data, const Node& node) {
  std::string text = node.name() + " (node " + std::to_string(&node - data.nodes.data());
  if (node.queue() != Node::none) text += ", queue " + data.queues[node.queue()].name;
  if (const std::string path = scope_path(node); !path.empty()) text += ", scope " + path;
  if (node.site().file != nullptr) text += ", " + site_text(node.site());
  return text + ')';
}

}  // namespace detail
CLVIZ_END_NAMESPACE

CLVIZ_BEGIN_NAMESPACE
namespace detail {

inline std::string wait_text(const WaitData& wait) { return op_text(wait.described().op()) + "()"; }

inline std::string duration_text(std::chrono::nanoseconds duration) {
  const auto ns = static_cast<double>(duration.count());
  if (ns < 999.5) return fmt::format("{:.0f} ns", ns);
  return ns < 999.5e3   ? fmt::format("{:.3g} us", ns / 1e3)
         : ns < 999.5e6 ? fmt::format("{:.3g} ms", ns / 1e6)
                        : fmt::format("{:.2f} s", ns / 1e9);
}

class Labels {
 public:
  explicit Labels(const SnapshotData& data) : data_(data), names_(data) {}

  /// The node's name, and below it the device memory of a command that is not a launch.
  void append_title(std::string& out, const Node& node) {
    out += node.name();
    if (node.data().launch != nullptr) out += node.data().launched().kernel().merged;
    std::size_t shown = 0;
    Access previous = Access::none;
    node.data().described().for_each_field([&](const Field& field) {
      if (field.kind != FieldKind::object && field.kind != FieldKind::shared) return;
      if (++shown > 3) {
        if (shown == 4) out += ", ...";
        return;
      }
      out += shown == 1 ? "\n" : previous == Access::read && field.access == Access::write ? " -> " : ", ";
      out += names_.of(field.kind, field.address());
      previous = field.access;
    });
  }

  /// Ranges, arguments, sizes, queue, thread and place, a line for each.
  void append_details(std::string& out, const Node& node) {
    const NodeData& data = node.data();
    if (node.kind() != NodeKind::command) {
      out += node.kind() == NodeKind::user_event ? "completed by the host"
                                                 : "the event of a command that is not in this recording";
      return;
    }
    data.described().for_each_field([&](const Field& field) { append_field(out, field); });
    if (data.launch != nullptr) append_arguments(out, data.launched());
    out += data_.queues[data.queue].name;
    out += ", thread ";
    append_number(out, data.thread);
    if (node.site().file != nullptr) (out += '\n') += site_text(node.site());
  }

 private:
  template <class Number>
  static void append_number(std::string& out, Number number) {
    const fmt::format_int text(number);
    out.append(text.data(), text.size());
  }

  void append_field(std::string& out, const Field& field) {
    switch (field.kind) {
      case FieldKind::replay:
      case FieldKind::mapped: return;
      case FieldKind::pattern:
        out += "pattern ";
        append_value(out, &field.values[1], static_cast<std::size_t>(field.values[0]));
        break;
      case FieldKind::offset:
      case FieldKind::global:
      case FieldKind::local:
        out += field.kind == FieldKind::offset ? "offset " : field.kind == FieldKind::global ? "global " : "local ";
        for (const Word& size : field.values) {
          if (&size != field.values.begin()) out += field.kind == FieldKind::offset ? ", " : " x ";
          append_number(out, size);
        }
        break;
      default:
        out += field.access == Access::read_write ? "reads and writes "
               : reads(field.access)              ? "reads "
               : writes(field.access)             ? "writes "
                                                  : "";
        out += names_.of(field.kind, field.address());
        append_part(out, field.part(), field.kind == FieldKind::object && field.object().pixel_size != 0);
    }
    out += '\n';
  }

  static void append_part(std::string& out, const Part& part, bool in_pixels) {
    const auto to = std::back_inserter(out);
    if (part.is_box()) {
      fmt::format_to(to, ", {} x {} x {} {} at ({}, {}, {})", part.extent(0), part.extent(1), part.extent(2),
                     in_pixels ? "pixels" : "B", part.origin(0), part.origin(1), part.origin(2));
      if (!in_pixels) fmt::format_to(to, ", pitches {}, {}", part.row_pitch(), part.slice_pitch());
    } else if (!part.is_whole()) {
      append_number(out += ", ", part.extent(0));
      out += " B";
      if (part.origin(0) != 0) append_number(out += " at ", part.origin(0));
    }
  }

  void append_arguments(std::string& out, const DescribedLaunch& launch) {
    bool any = false;
    launch.for_each_argument([&](const DescribedArgument& argument) {
      out += !std::exchange(any, true) ? "(" : argument.index % 4 == 0 ? ",\n" : ", ";
      switch (argument.kind) {
        case ArgumentKind::unset: out += '?'; break;
        case ArgumentKind::object: out += names_.of(argument.object()); break;
        case ArgumentKind::bytes: append_value(out, argument.value, argument.size); break;
        case ArgumentKind::no_value:
          append_number(out += argument.size == sizeof(cl_mem) ? "null or local " : "local ", argument.size);
          out += " B";
          break;
        default: out += *argument.value != 0 ? names_.of(FieldKind::shared, *argument.value) : "null";
      }
    });
    if (any) out += ")\n";
  }

  /// OpenCL does not say what type a value has. Bits that make a plausible floating-point number are shown both ways.
  static void append_value(std::string& out, const Word* value, std::size_t size) {
    if (size == 1) return append_number(out, +read_as<std::uint8_t>(value));
    if (size == 2) return append_number(out, +read_as<std::int16_t>(value));
    if (size == 4) return append_scalar<std::int32_t, float>(out, value);
    if (size == 8) return append_scalar<std::int64_t, double>(out, value);
    const auto* bytes = reinterpret_cast<const unsigned char*>(value);
    out += '{';
    for (std::size_t at = 0; at < std::min<std::size_t>(size, 32); ++at) {
      fmt::format_to(std::back_inserter(out), "{}{:02x}", at != 0 && at % 4 == 0 ? " " : "", bytes[at]);
    }
    out += size > 32 ? fmt::format(" ... {} B}}", size) : "}";
  }

  template <class T>
  static T read_as(const Word* value) {
    T typed{};
    std::memcpy(&typed, value, sizeof typed);
    return typed;
  }

  template <class Integer, class Real>
  static void append_scalar(std::string& out, const Word* value) {
    const auto real = read_as<Real>(value);
    if (std::abs(real) > Real(1e-20))
      fmt::format_to(std::back_inserter(out), "{}{} or ", real, sizeof(Real) == 4 ? "f" : "d");
    append_number(out, read_as<Integer>(value));
  }

  const SnapshotData& data_;
  MemoryNames names_;
};

}  // namespace detail
CLVIZ_END_NAMESPACE
// Decides what a DOT picture shows: which nodes get a box, what each stands for, and the arrows between them.

#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <unordered_map>
#include <vector>

// Which command needs which, going by the memory they touch and the order of submission.

#include <iterator>
#include <map>
#include <vector>

// The memory that each command touches.

#include <map>
#include <unordered_map>
#include <utility>
#include <vector>

// How a kernel uses its arguments. Most drivers hide that under ordinary build options, so the source is read.

#include <memory>
#include <unordered_map>
#include <vector>

// The statements and functions of OpenCL C, for the reader.

#include <optional>
#include <vector>

// The expressions of OpenCL C, for the reader.

#include <string>
#include <vector>

// Follows one launch of a kernel through its source, with what is known of its arguments, and finds what it touches.
//
// It runs every branch once and every loop body twice, over values that are linear in the work-item's position.
// Anything else is unknown, and memory reached through an unknown is touched anywhere.

#include <map>
#include <set>
#include <string>
#include <vector>

// What a work-item does to the memory behind a kernel's arguments, and the proof that it keeps to its own.

#include <algorithm>
#include <cstdlib>
#include <string>
#include <vector>

// Integers as linear functions of a work-item's position and of loop counters.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <limits>
#include <optional>
#include <vector>

CLVIZ_BEGIN_NAMESPACE
namespace detail {

/// For each axis, a number that the work-item's position is below. Positions count from the global offset.
using Bounds = std::array<std::int64_t, 3>;
inline constexpr Bounds all_zero{0, 0, 0};

/// The ranges of a launch.
struct Grid {
  Bounds global{1, 1, 1};
  Bounds local{0, 0, 0};  ///< Zero if the driver chooses.
  Bounds offset{0, 0, 0};
  unsigned dimensions = 1;

  std::int64_t items() const { return global[0] * global[1] * global[2]; }
};

struct Linear {
  /// `step` times a counter that goes from zero to below `count`.
  struct Counter {
    unsigned id;
    std::int64_t step, count;
  };

  /// Beyond this nothing is known, so that a `double` checks every operation exactly.
  static constexpr double largest = 0x1p52;

  std::int64_t constant = 0;
  Bounds item{}, in_group{}, group{};  ///< The factors of the position, the local id and the group id.
  std::vector<Counter> counters = {};

  bool is_constant() const { return item == all_zero && is_of_item() && counters.empty(); }
  bool is_of_item() const { return in_group == all_zero && group == all_zero; }

  /// The least and greatest values.
  std::array<double, 2> range(const Grid& grid, const Bounds& bounds) const {
    std::array<double, 2> ends{static_cast<double>(constant), static_cast<double>(constant)};
    const auto add = [&](std::int64_t factor, std::int64_t count) {
      ends[factor > 0 ? 1 : 0] +=
          static_cast<double>(factor) * static_cast<double>(std::max<std::int64_t>(count - 1, 0));
    };
    for (std::size_t axis = 0; axis < 3; ++axis) {
      const std::int64_t local = grid.local[axis];
      add(item[axis], bounds[axis]);
      add(in_group[axis], local != 0 ? local : grid.global[axis]);
      add(group[axis], local != 0 ? (grid.global[axis] + local - 1) / local : grid.global[axis]);
    }
    for (const Counter& counter : counters) add(counter.step, counter.count);
    return ends;
  }
};

using MaybeLinear = std::optional<Linear>;

/// `left` plus `factor` times `right`. A group id times the group's size, plus a local id, is a position.
inline MaybeLinear add_scaled(MaybeLinear left, const MaybeLinear& right, std::int64_t factor, const Grid& grid) {
  if (!left || !right) return std::nullopt;
  bool fits = true;
  const auto add = [&](std::int64_t& sum, std::int64_t term) {
    fits =
        fits && std::abs(static_cast<double>(sum)) + std::abs(static_cast<double>(term) * static_cast<double>(factor)) <
                    Linear::largest;
    if (fits) sum += term * factor;
  };
  add(left->constant, right->constant);
  for (std::size_t axis = 0; axis < 3; ++axis) {
    add(left->item[axis], right->item[axis]);
    add(left->in_group[axis], right->in_group[axis]);
    add(left->group[axis], right->group[axis]);
    const std::int64_t local = grid.local[axis];
    if (local == 0 || left->group[axis] % local != 0 || left->group[axis] / local != left->in_group[axis]) continue;
    left->item[axis] += left->in_group[axis];
    left->in_group[axis] = left->group[axis] = 0;
  }
  auto& counters = left->counters;
  for (const Linear::Counter& counter : right->counters) {
    auto same = std::find_if(counters.begin(), counters.end(), [&](const auto& own) { return own.id == counter.id; });
    if (same == counters.end()) same = counters.insert(same, {counter.id, 0, counter.count});
    add(same->step, counter.step);
    if (same->step == 0) counters.erase(same);
  }
  return fits && counters.size() <= 4 ? left : std::nullopt;
}

}  // namespace detail
CLVIZ_END_NAMESPACE

CLVIZ_BEGIN_NAMESPACE
namespace detail {

struct Touch {
  std::size_t argument = 0;
  Access access = Access::read;
  MaybeLinear offset;  ///< In bytes.
  std::int64_t size = 0;
  Bounds bounds{};
  std::string scalar;  ///< The type of the elements, without sign or width. Empty if it is not a number.
  unsigned line = 0;
};

inline bool is_placed(const Touch& touch) { return touch.offset && touch.offset->is_of_item() && touch.size != 0; }

/// The bytes that all work-items together may touch.
inline std::array<double, 2> reach_of(const Touch& touch, const Grid& grid) {
  if (!touch.offset || touch.size == 0) return {-Linear::largest, Linear::largest};
  const std::array<double, 2> ends = touch.offset->range(grid, touch.bounds);
  return {ends[0], ends[1] + static_cast<double>(touch.size)};
}

/// Whether two touches of one memory, with offsets from the same start, can share a byte only within one work-item.
///
/// Both must move alike with the position. Each axis and each loop is then a digit of the address; if every digit's
/// step is at least as large as all that the smaller digits span, an address belongs to one position.
inline bool stay_within_item(const Touch& first, const Touch& second) {
  if (!is_placed(first) || !is_placed(second)) {
    const Bounds one{1, 1, 1};
    return first.bounds == one && second.bounds == one;
  }
  struct Digit {
    std::int64_t step;
    std::array<std::int64_t, 2> counts;  // For each touch.
    bool is_axis;
  };
  std::vector<Digit> digits;
  for (std::size_t axis = 0; axis < 3; ++axis) {
    const std::int64_t count = std::max(first.bounds[axis], second.bounds[axis]);
    if (count <= 1) continue;
    // A touch that only position zero makes moves with any factor.
    const std::int64_t step = (first.bounds[axis] > 1 ? first : second).offset->item[axis];
    if (step == 0 || (second.bounds[axis] > 1 && second.offset->item[axis] != step)) return false;
    digits.push_back({std::abs(step), {count, count}, true});
  }
  std::array<std::int64_t, 2> starts{first.offset->constant, second.offset->constant};
  for (std::size_t side = 0; side < 2; ++side) {
    for (const Linear::Counter& counter : (side == 0 ? first : second).offset->counters) {
      const std::int64_t step = std::abs(counter.step);
      if (static_cast<double>(step) * static_cast<double>(counter.count) > Linear::largest) return false;
      if (counter.step < 0) starts[side] -= step * (counter.count - 1);
      auto same = std::find_if(digits.begin(), digits.end(),
                               [&](const Digit& digit) { return !digit.is_axis && digit.step == step; });
      if (same == digits.end()) same = digits.insert(same, {step, {1, 1}, false});
      same->counts[side] += counter.count - 1;
    }
  }
  std::sort(digits.begin(), digits.end(), [](const Digit& a, const Digit& b) { return a.step < b.step; });

  // The later start is some steps of the loops, and a remainder.
  const std::size_t later = starts[1] > starts[0] ? 1 : 0;
  std::int64_t distance = starts[later] - starts[1 - later];
  for (auto digit = digits.rbegin(); digit != digits.rend(); ++digit) {
    if (digit->is_axis) continue;
    digit->counts[later] += distance / digit->step;
    distance %= digit->step;
  }
  const std::array<std::int64_t, 2> sizes{first.size, second.size};
  double span = static_cast<double>(std::max(sizes[1 - later], distance + sizes[later]));
  // Loops may run into each other as long as no axis is below them.
  bool is_above_axis = false;
  for (const Digit& digit : digits) {
    is_above_axis = is_above_axis || digit.is_axis;
    if (is_above_axis && static_cast<double>(digit.step) < span) return false;
    span += static_cast<double>(digit.step) * static_cast<double>(std::max(digit.counts[0], digit.counts[1]) - 1);
  }
  return true;
}

}  // namespace detail
CLVIZ_END_NAMESPACE
// What the reader knows of the value of an expression.

#include <string>

// The outline of a program: its functions and their parameters, its types, and the rest of its top level.

#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include <algorithm>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

// C's integer constants and operators, for the preprocessor and for the study of indexes.

#include <cstdint>
#include <cstdlib>
#include <optional>
#include <string>

// Splits OpenCL C into preprocessing tokens.

#include <algorithm>
#include <deque>
#include <string>
#include <string_view>
#include <vector>

CLVIZ_BEGIN_NAMESPACE
namespace detail {

/// Why the reader gave up on some source. Once it is set, every stage winds down at once.
struct Doubt {
  unsigned line = 0;
  std::string reason;

  explicit operator bool() const { return !reason.empty(); }
  /// The first reason stands.
  void raise(unsigned at, std::string why) {
    if (reason.empty()) *this = {at, std::move(why)};
  }
};

struct Token {
  enum class Kind : unsigned char { end, name, number, literal, symbol, pragma };

  std::string_view text;  ///< For a pragma, what follows the word.
  unsigned line = 0;
  Kind kind = Kind::end;
  bool starts_line = false;
  bool follows_space = false;
  bool is_final = false;  ///< A macro's name that must not be expanded again.

  bool is(std::string_view spelling) const { return text == spelling && kind != Kind::pragma; }
  bool is_name() const { return kind == Kind::name; }
};

using Tokens = std::vector<Token>;

/// Holds the text that tokens point to.
using TextStore = std::deque<std::string>;

/// Whether `word` is one of the space-separated `words`, which begin and end with a space.
inline bool is_among(std::string_view word, std::string_view words) {
  for (std::size_t at = words.find(word); !word.empty() && at != std::string_view::npos;
       at = words.find(word, at + 1)) {
    if (words[at - 1] == ' ' && words[at + word.size()] == ' ') return true;
  }
  return false;
}

class Lexer {
 public:
  static Tokens split(std::string_view source, TextStore& store, Doubt& doubt) {
    Lexer lexer;
    lexer.text_ = store.emplace_back(lexer.join_lines(source));
    return lexer.run(doubt);
  }

 private:
  static bool is_digit(char c) { return c >= '0' && c <= '9'; }
  static bool is_letter(char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_' || c == '$' ||
           static_cast<unsigned char>(c) >= 0x80;
  }

  /// Drops a byte-order mark, makes every line end one character, and splices lines that end in a backslash.
  std::string join_lines(std::string_view source) {
    if (source.substr(0, 3) == "\xEF\xBB\xBF") source.remove_prefix(3);
    std::string text;
    text.reserve(source.size());
    for (std::size_t at = 0; at < source.size(); ++at) {
      if (source[at] != '\r' && source[at] != '\n') {
        text += source[at];
        continue;
      }
      if (source.substr(at, 2) == "\r\n") ++at;
      const std::size_t start = line_starts_.empty() ? 0 : line_starts_.back();
      const std::size_t last = std::string_view(text).substr(start).find_last_not_of(" \t");
      if (last != std::string::npos && text[start + last] == '\\') {
        text.resize(start + last);
      } else {
        text += '\n';
      }
      line_starts_.push_back(text.size());
    }
    return text;
  }

  char peek(std::size_t ahead = 0) const { return at_ + ahead < text_.size() ? text_[at_ + ahead] : '\0'; }

  Tokens run(Doubt& doubt) {
    Tokens tokens;
    std::size_t lines = 0;
    for (bool is_first = true; !doubt; is_first = false) {
      Token token;
      token.starts_line = is_first;
      const bool is_closed = skip_space(token);
      while (lines < line_starts_.size() && line_starts_[lines] <= at_) ++lines;
      token.line = static_cast<unsigned>(lines + 1);
      if (!is_closed) doubt.raise(token.line, "a comment is not closed");
      if (at_ >= text_.size()) break;
      const std::size_t start = at_;
      token.kind = scan();
      token.text = text_.substr(start, at_ - start);
      if (is_among(token.text, " ?? <: <% %: ")) doubt.raise(token.line, "it has a digraph or trigraph");
      tokens.push_back(token);
    }
    return tokens;
  }

  bool skip_space(Token& token) {
    for (;; token.follows_space = true) {
      if (peek() == '/' && peek(1) == '/') {
        at_ = std::min(text_.find('\n', at_), text_.size());
      } else if (peek() == '/' && peek(1) == '*') {
        const std::size_t end = text_.find("*/", at_ + 2);
        if (end == std::string_view::npos) return false;
        at_ = end + 2;
      } else if (peek() == ' ' || (peek() >= '\t' && peek() <= '\f')) {
        token.starts_line = token.starts_line || peek() == '\n';
        ++at_;
      } else {
        return true;
      }
    }
  }

  Token::Kind scan() {
    const char first = peek();
    if (is_letter(first)) {
      while (is_letter(peek()) || is_digit(peek())) ++at_;
      return Token::Kind::name;
    }
    if (is_digit(first) || (first == '.' && is_digit(peek(1)))) {
      const auto is_exponent_sign = [this] {
        return (peek() == '+' || peek() == '-') && is_among(text_.substr(at_ - 1, 1), " e E p P ");
      };
      for (++at_; is_letter(peek()) || is_digit(peek()) || peek() == '.' || is_exponent_sign();) ++at_;
      return Token::Kind::number;
    }
    if (first == '"' || first == '\'') {
      // One that is not closed ends with its line, as an apostrophe in skipped text does.
      for (++at_; at_ < text_.size() && peek() != first && peek() != '\n';) at_ += peek() == '\\' ? 2U : 1U;
      at_ = std::min(at_ + (peek() == first ? 1 : 0), text_.size());
      return Token::Kind::literal;
    }
    const bool is_triple = is_among(text_.substr(at_, 3), " <<= >>= ... ");
    const bool is_double =
        is_among(text_.substr(at_, 2), " -> ++ -- << >> <= >= == != && || += -= *= /= %= &= |= ^= ## ?? <: <% %: ");
    at_ += is_triple ? 3U : is_double && peek(1) != ' ' ? 2U : 1U;
    return Token::Kind::symbol;
  }

  std::string_view text_;
  std::size_t at_ = 0;
  std::vector<std::size_t> line_starts_;
};

}  // namespace detail
CLVIZ_END_NAMESPACE

CLVIZ_BEGIN_NAMESPACE
namespace detail {

struct IntegerLiteral {
  std::uint64_t value;
  bool is_unsigned;
  bool is_long;
};

/// Nothing for a floating-point constant.
inline std::optional<IntegerLiteral> read_integer(std::string_view spelling) {
  const std::size_t digits = spelling.find_last_not_of("uUlL") + 1;
  const std::string text(spelling.substr(0, digits));
  char* end = nullptr;
  const std::uint64_t value = std::strtoull(text.c_str(), &end, 0);
  if (text.empty() || *end != '\0') return std::nullopt;
  const std::string_view suffix = spelling.substr(digits);
  return IntegerLiteral{value, suffix.find_first_of("uU") != std::string_view::npos,
                        suffix.find_first_of("lL") != std::string_view::npos};
}

/// How tightly a binary operator binds, from 1 for `||`, or zero for any other token.
inline int precedence_of(const Token& token) {
  if (token.kind != Token::Kind::symbol) return 0;
  int level = 0;
  for (const char* operators :
       {" || ", " && ", " | ", " ^ ", " & ", " == != ", " < > <= >= ", " << >> ", " + - ", " * / % "}) {
    if (++level; is_among(token.text, operators)) return level;
  }
  return 0;
}

/// In 64 bits that wrap. Nothing where C leaves the result undefined.
inline std::optional<std::int64_t> apply_operator(std::string_view name, std::int64_t left, std::int64_t right,
                                                  bool is_unsigned) {
  const auto a = static_cast<std::uint64_t>(left);
  const auto b = static_cast<std::uint64_t>(right);
  const auto wrap = [](std::uint64_t value) { return static_cast<std::int64_t>(value); };
  const bool is_less = is_unsigned ? a < b : left < right;
  if (name == "/" || name == "%") {
    if (right == 0 || (!is_unsigned && right == -1 && a == std::uint64_t{1} << 63U)) return std::nullopt;
    if (name == "/") return is_unsigned ? wrap(a / b) : left / right;
    return is_unsigned ? wrap(a % b) : left % right;
  }
  if (name == "<<" || name == ">>") {
    if (b >= 64) return std::nullopt;
    return name == "<<" ? wrap(a << b) : is_unsigned ? wrap(a >> b) : left >> right;
  }
  if (name == "+") return wrap(a + b);
  if (name == "-") return wrap(a - b);
  if (name == "*") return wrap(a * b);
  if (name == "&") return wrap(a & b);
  if (name == "|") return wrap(a | b);
  if (name == "^") return wrap(a ^ b);
  if (name == "&&") return a != 0 && b != 0;
  if (name == "||") return a != 0 || b != 0;
  if (name == "==" || name == "!=") return (a == b) == (name == "==");
  if (name == "<" || name == ">=") return is_less == (name == "<");
  return (!is_less && a != b) == (name == ">");
}

/// Limits on source, far above what people write, that keep the reader quick and its stack small.
inline constexpr std::size_t max_source_bytes = std::size_t{8} << 20U;
inline constexpr std::size_t max_tokens = std::size_t{4} << 20U;
inline constexpr unsigned max_nesting = 128;

/// Counts one level of recursion.
class Nesting {
 public:
  Nesting(unsigned& depth, Doubt& doubt, unsigned line) : depth_(depth) {
    if (++depth_ > max_nesting) doubt.raise(line, "it is nested more than 128 deep");
  }
  Nesting(const Nesting&) = delete;
  Nesting& operator=(const Nesting&) = delete;
  ~Nesting() { --depth_; }

 private:
  unsigned& depth_;
};

/// The value of a constant expression whose macros have been expanded, such as an `#if` line.
class Condition {
 public:
  Condition(const Tokens& tokens, unsigned line, Doubt& doubt) : tokens_(tokens), line_(line), doubt_(doubt) {}

  bool holds() { return number() != 0; }

  std::int64_t number() {
    const Value value = choice();
    if (at_ != tokens_.size() || !value.number) doubt_.raise(line_, "a condition cannot be worked out");
    return value.number.value_or(0);
  }

 private:
  struct Value {
    std::optional<std::int64_t> number;
    bool is_unsigned = false;
  };

  Token peek() const { return at_ < tokens_.size() && !doubt_ ? tokens_[at_] : Token(); }
  bool take(std::string_view spelling) { return peek().is(spelling) && ++at_ != 0; }

  Value choice() {
    const Nesting nesting(depth_, doubt_, line_);
    const Value condition = binary(1);
    if (!take("?")) return condition;
    const Value first = choice();
    const Value second = take(":") ? choice() : Value();
    if (!condition.number) return {};
    return {(*condition.number != 0 ? first : second).number, first.is_unsigned || second.is_unsigned};
  }

  Value binary(int lowest) {
    Value left = unary();
    while (precedence_of(peek()) >= lowest) {
      const Token symbol = tokens_[at_++];
      const int level = precedence_of(symbol);
      const Value right = binary(level + 1);
      const bool is_unsigned = left.is_unsigned || (right.is_unsigned && level != 8);
      const bool is_decided = level <= 2 && left.number && (*left.number != 0) == (level == 1);
      left.number = is_decided ? level == 1
                    : left.number && right.number
                        ? apply_operator(symbol.text, *left.number, *right.number, is_unsigned)
                        : std::nullopt;
      left.is_unsigned = is_unsigned && level > 2 && level != 6 && level != 7;
    }
    return left;
  }

  Value unary() {
    const Nesting nesting(depth_, doubt_, line_);
    const Token token = peek();
    if (token.kind == Token::Kind::end) return {};
    ++at_;
    if (token.is_name()) return {token.is("true") ? 1 : 0};
    if (token.is("(")) {
      const Value inner = choice();
      return take(")") ? inner : Value();
    }
    if (is_among(token.text, " ! - + ~ ")) {
      const Value inner = unary();
      if (!inner.number) return {};
      const char* name = token.is("!") ? "==" : token.is("~") ? "^" : token.is("-") ? "-" : "+";
      return {apply_operator(name, token.is("~") ? -1 : 0, *inner.number, false), inner.is_unsigned && !token.is("!")};
    }
    const auto literal = token.kind == Token::Kind::number ? read_integer(token.text) : std::nullopt;
    return literal
               ? Value{static_cast<std::int64_t>(literal->value), literal->is_unsigned || literal->value >> 63U != 0}
               : Value();
  }

  const Tokens& tokens_;
  unsigned line_;
  Doubt& doubt_;
  std::size_t at_ = 0;
  unsigned depth_ = 0;
};

}  // namespace detail
CLVIZ_END_NAMESPACE

CLVIZ_BEGIN_NAMESPACE
namespace detail {

/// The macros of a program, and their expansion by the rules of C99.
class Macros {
 public:
  Macros(TextStore& store, Doubt& doubt) : store_(store), doubt_(doubt) {}

  bool has(std::string_view name) const { return macros_.count(name) != 0; }
  void remove(std::string_view name) { macros_.erase(name); }

  /// `line` is what follows `#define`.
  void define(const Tokens& line, unsigned number) {
    if (line.empty() || !line[0].is_name()) return doubt_.raise(number, "a macro has no name");
    Macro macro;
    std::size_t at = 1;
    macro.takes_arguments = line.size() > 1 && line[1].is("(") && !line[1].follows_space;
    for (; macro.takes_arguments && !line[at - 1].is(")"); ++at) {
      if (at == line.size()) return doubt_.raise(number, "a macro's parameters are not closed");
      if (line[at].is_name()) macro.parameters.push_back(line[at].text);
      if (line[at].is("...") && !line[at - 1].is_name()) macro.parameters.emplace_back("__VA_ARGS__");
      macro.is_variadic = macro.is_variadic || line[at].is("...");
    }
    if (macro.parameters.size() > 256) return doubt_.raise(number, "a macro has more than 256 parameters");
    macro.body.assign(line.begin() + static_cast<std::ptrdiff_t>(at), line.end());
    macros_[line[0].text] = std::move(macro);
  }

  void expand(const Tokens& input, Tokens& output) {
    const Nesting nesting(depth_, doubt_, input.empty() ? 0 : input[0].line);
    // Reversed, so that a replacement is pushed on the end. An `end` token marks where a macro's own text stops.
    Tokens pending(input.rbegin(), input.rend());
    spend(input.size(), 0);
    while (!doubt_ && skip_ends(pending)) {
      Token token = pending.back();
      pending.pop_back();
      const auto found = token.is_name() && !token.is_final ? macros_.find(token.text) : macros_.end();
      if (found != macros_.end() && found->second.is_active) token.is_final = true;
      const bool is_call = found != macros_.end() && !token.is_final &&
                           (!found->second.takes_arguments || (skip_ends(pending) && pending.back().is("(")));
      if (is_call) {
        replace(token, found->second, pending);
      } else if (token.is("__LINE__")) {
        output.push_back(made(std::to_string(token.line), token));
      } else {
        output.push_back(token);
      }
    }
  }

 private:
  struct Macro {
    std::vector<std::string_view> parameters;
    Tokens body;
    bool takes_arguments = false;
    bool is_variadic = false;
    bool is_active = false;
  };

  void spend(std::size_t tokens, unsigned line) {
    if ((spent_ += tokens + 1) > max_tokens) doubt_.raise(line, "its macros expand to more than 4 million tokens");
  }

  /// Returns whether a token follows.
  bool skip_ends(Tokens& pending) {
    for (; !pending.empty() && pending.back().kind == Token::Kind::end; pending.pop_back())
      macros_[pending.back().text].is_active = false;
    return !pending.empty();
  }

  Token made(const std::string& text, Token like) {
    spend(text.size(), like.line);
    const Tokens tokens = Lexer::split(text, store_, doubt_);
    if (tokens.size() != 1) doubt_.raise(like.line, "pasting does not give one token");
    if (doubt_) return like;
    return {tokens[0].text, like.line, tokens[0].kind, false, like.follows_space};
  }

  std::vector<Tokens> take_arguments(const Token& name, const Macro& macro, Tokens& pending) {
    std::vector<Tokens> arguments(1);
    pending.pop_back();
    for (int open = 1; !doubt_; pending.pop_back()) {
      if (!skip_ends(pending)) {
        doubt_.raise(name.line,
                     "the arguments of " + std::string(name.text) + " are not closed before the next directive");
        break;
      }
      Token token = pending.back();
      spend(0, name.line);
      if ((open += token.is("(") ? 1 : token.is(")") ? -1 : 0) == 0) {
        pending.pop_back();
        break;
      }
      const auto inner = token.is_name() ? macros_.find(token.text) : macros_.end();
      token.is_final = token.is_final || (inner != macros_.end() && inner->second.is_active);
      const bool is_rest = macro.is_variadic && arguments.size() == macro.parameters.size();
      open == 1 && token.is(",") && !is_rest ? static_cast<void>(arguments.emplace_back())
                                             : arguments.back().push_back(token);
    }
    if (macro.is_variadic && arguments.size() + 1 == macro.parameters.size()) arguments.emplace_back();
    if (macro.parameters.empty() && arguments.size() == 1 && arguments[0].empty()) arguments.clear();
    if (arguments.size() != macro.parameters.size())
      doubt_.raise(name.line, std::string(name.text) + " has the wrong number of arguments");
    return arguments;
  }

  Token quoted(const Tokens& argument, const Token& like) {
    std::string text = "\"";
    for (const Token& token : argument) {
      if (token.follows_space && text.size() > 1) text += ' ';
      for (const char c : token.text) (c == '"' || c == '\\' ? text += '\\' : text) += c;
      if (text.size() > max_tokens) break;
    }
    return made(text + '"', like);
  }

  void replace(const Token& name, Macro& macro, Tokens& pending) {
    const std::vector<Tokens> arguments =
        macro.takes_arguments ? take_arguments(name, macro, pending) : std::vector<Tokens>();
    const auto argument_at = [&](std::size_t at) -> const Tokens* {
      if (at >= macro.body.size()) return nullptr;
      const auto found = std::find(macro.parameters.begin(), macro.parameters.end(), macro.body[at].text);
      return found != macro.parameters.end() ? &arguments[static_cast<std::size_t>(found - macro.parameters.begin())]
                                             : nullptr;
    };
    const auto is_paste = [&](std::size_t at) { return at < macro.body.size() && macro.body[at].is("##"); };
    Tokens result;
    bool left_is_empty = true;
    for (std::size_t at = 0; at < macro.body.size() && !doubt_; ++at) {
      if (is_paste(at)) continue;
      const bool pastes = at != 0 && is_paste(at - 1);
      Tokens piece;
      if (macro.takes_arguments && macro.body[at].is("#") && argument_at(at + 1) != nullptr) {
        piece.push_back(quoted(*argument_at(++at), name));
      } else if (argument_at(at) == nullptr) {
        piece.push_back(macro.body[at]);
        piece[0].line = name.line;
      } else if (pastes || is_paste(at + 1)) {
        piece = *argument_at(at);
      } else {
        expand(*argument_at(at), piece);
      }
      spend(piece.size(), name.line);
      const bool joins = pastes && !left_is_empty && !piece.empty();
      if (joins) result.back() = made(std::string(result.back().text).append(piece[0].text), result.back());
      result.insert(result.end(), piece.begin() + (joins ? 1 : 0), piece.end());
      left_is_empty = piece.empty() && (!pastes || left_is_empty);
    }
    spend(0, name.line);
    macro.is_active = true;
    pending.push_back({name.text});
    pending.insert(pending.end(), result.rbegin(), result.rend());
  }

  TextStore& store_;
  Doubt& doubt_;
  std::unordered_map<std::string_view, Macro> macros_;
  std::size_t spent_ = 0;
  unsigned depth_ = 0;
};

}  // namespace detail
CLVIZ_END_NAMESPACE

CLVIZ_BEGIN_NAMESPACE
namespace detail {

/// Build options, word by word. Double quotes group, and `-D NAME` becomes `-DNAME`.
inline std::vector<std::string> split_options(std::string_view options) {
  std::vector<std::string> words(1);
  bool is_quoted = false;
  for (const char c : options) {
    if (c == '"') {
      is_quoted = !is_quoted;
    } else if (is_quoted || (c != ' ' && (c < '\t' || c > '\r'))) {
      words.back() += c;
    } else if (!words.back().empty() && !is_among(words.back(), " -D -U -I ")) {
      words.emplace_back();
    }
  }
  if (words.back().empty()) words.pop_back();
  return words;
}

/// What the compiler itself defines: a macro's value, an empty string if it is not defined, or nothing if unknown.
using Predefined = std::function<std::optional<std::string>(std::string_view name)>;

struct Preprocessed {
  TextStore store;
  Tokens tokens;
  Doubt doubt;
  /// Set if the tokens are only likely: a file is included, or a condition rests on what the compiler defines.
  Doubt guess;
};

class Preprocessor {
 public:
  Preprocessor(Preprocessed& result, const Predefined& predefined)
      : out_(result), predefined_(predefined), macros_(result.store, result.doubt) {}

  void run(std::string_view source, std::string_view options) {
    if (source.size() > max_source_bytes) return out_.doubt.raise(0, "the source is larger than 8 MiB");
    for (std::string option : split_options(options)) {
      if (option.compare(0, 2, "-U") == 0) macros_.remove(std::string_view(option).substr(2));
      if (option.compare(0, 8, "-include") == 0) out_.guess.raise(0, "it includes a file");
      if (option.compare(0, 2, "-D") != 0) continue;
      const std::size_t equals = option.find('=');
      equals != std::string::npos ? option.replace(equals, 1, " ") : option.append(" 1");
      macros_.define(Lexer::split(option.substr(2), out_.store, out_.doubt), 0);
    }
    const Tokens tokens = Lexer::split(source, out_.store, out_.doubt);
    const auto is_directive = [](const Token& token) { return token.starts_line && token.is("#"); };
    for (auto at = tokens.begin(), end = at; at != tokens.end() && !out_.doubt; at = end) {
      if (is_directive(*at)) {
        end = std::find_if(at + 1, tokens.end(), [](const Token& token) { return token.starts_line; });
        if (end - at > 1) obey(at[1], Tokens(at + 2, end));
      } else {
        end = std::find_if(at, tokens.end(), is_directive);
        if (is_live()) macros_.expand(Tokens(at, end), out_.tokens);
      }
    }
    if (!branches_.empty()) out_.doubt.raise(0, "an #if is not closed");
  }

 private:
  enum class Branch { taking, looking, done };

  bool is_live() const { return branches_.empty() || branches_.back() == Branch::taking; }

  void obey(const Token& word, const Tokens& rest) {
    if (is_among(word.text, " if ifdef ifndef ")) {
      branches_.push_back(!is_live() ? Branch::done : holds(word, rest) ? Branch::taking : Branch::looking);
    } else if (is_among(word.text, " elif else endif ")) {
      if (branches_.empty()) return out_.doubt.raise(word.line, "a directive has no #if");
      Branch& branch = branches_.back();
      if (word.is("endif")) return branches_.pop_back();
      branch = branch != Branch::looking              ? Branch::done
               : word.is("else") || holds(word, rest) ? Branch::taking
                                                      : Branch::looking;
    } else if (!is_live() || is_among(word.text, " line warning ") || word.kind == Token::Kind::number) {
      return;
    } else if (word.is("define")) {
      macros_.define(rest, word.line);
    } else if (word.is("undef") && !rest.empty()) {
      macros_.remove(rest[0].text);
    } else if (word.is("pragma")) {
      keep_pragma(word, rest);
    } else if (word.is("include")) {
      out_.guess.raise(word.line, "it includes a file");
    } else {
      out_.guess.raise(word.line, "it has #" + std::string(word.text));
    }
  }

  /// Only loop hints take macros.
  void keep_pragma(const Token& word, const Tokens& rest) {
    Tokens tokens;
    !rest.empty() && rest[0].is("unroll") ? macros_.expand(rest, tokens) : static_cast<void>(tokens = rest);
    std::string& text = out_.store.emplace_back();
    for (const Token& token : tokens) (text += text.empty() ? "" : " ") += token.text;
    out_.tokens.push_back({text, word.line, Token::Kind::pragma});
  }

  /// Empty if `name` is not defined, or is assumed not to be.
  std::string predefined(const Token& name) {
    const std::optional<std::string> value = predefined_(name.text);
    if (!value)
      out_.guess.raise(name.line, "a condition rests on " + std::string(name.text) + ", which the compiler may define");
    return value.value_or("");
  }

  bool is_defined(const Token& name) { return macros_.has(name.text) || !predefined(name).empty(); }

  bool holds(const Token& word, const Tokens& rest) {
    if (word.is("ifdef") || word.is("ifndef")) return !rest.empty() && is_defined(rest[0]) == word.is("ifdef");
    Tokens tested;
    for (std::size_t at = 0; at < rest.size(); ++at) {
      const bool has_parentheses = at + 3 < rest.size() && rest[at + 1].is("(");
      if (!rest[at].is("defined") || at + 1 == rest.size()) {
        tested.push_back(rest[at]);
        continue;
      }
      tested.push_back({is_defined(rest[at + (has_parentheses ? 2 : 1)]) ? "1" : "0", word.line, Token::Kind::number});
      at += has_parentheses ? 3 : 1;
    }
    Tokens expanded;
    macros_.expand(tested, expanded);
    for (Token& token : expanded) {
      if (!token.is_name() || macros_.has(token.text)) continue;
      if (std::string value = predefined(token); !value.empty())
        token = {out_.store.emplace_back(std::move(value)), word.line, Token::Kind::number};
    }
    return Condition(expanded, word.line, out_.doubt).holds();
  }

  Preprocessed& out_;
  const Predefined& predefined_;
  Macros macros_;
  std::vector<Branch> branches_;
};

/// For when there is no device to ask. Names of the kinds that compilers define are unknown, and no others are defined.
inline std::optional<std::string> known_without_device(std::string_view name) {
  for (const std::string_view prefix : {"_", "cl_", "cles_", "CL_", "CLK_", "FP_", "FLT_", "DBL_", "HALF_", "M_",
                                        "ATOMIC_", "POCL", "LLVM", "INTEL", "CLANG"}) {
    if (name.substr(0, prefix.size()) == prefix) return std::nullopt;
  }
  const bool is_limit = is_among(
      name,
      " NULL NAN INFINITY MAXFLOAT HUGE_VAL HUGE_VALF CHAR_BIT CHAR_MAX CHAR_MIN SCHAR_MAX SCHAR_MIN UCHAR_MAX "
      "SHRT_MAX SHRT_MIN USHRT_MAX INT_MAX INT_MIN UINT_MAX LONG_MAX LONG_MIN ULONG_MAX VULKAN linux unix ");
  // Drivers implement built-in functions as macros, and those are in lower case.
  const bool may_be_function = !name.empty() && name[0] >= 'a' && name[0] <= 'z' && name != "true" && name != "false";
  return is_limit || may_be_function ? std::nullopt : std::optional<std::string>("");
}

}  // namespace detail
CLVIZ_END_NAMESPACE

CLVIZ_BEGIN_NAMESPACE
namespace detail {

/// Tokens from `first` up to `last`.
struct TokenRange {
  std::size_t first = 0, last = 0;

  bool empty() const { return first >= last; }
};

/// As much of a type as the reader needs.
struct Type {
  enum class Space { own, global, constant, local };

  std::string base;  ///< Such as "uint" or "float4". Empty for a structure, union, enumeration or array.
  Space space = Space::own;
  unsigned pointers = 0;
  bool is_const = false;  ///< Of what the pointer points to, if it is one.
  bool is_volatile = false;
  bool is_write_only = false;
  bool is_read_write = false;

  bool is_image() const { return base.compare(0, 5, "image") == 0; }
};

struct Parameter {
  Type type;
  std::string_view name;
  TokenRange tokens;
};

struct Function {
  std::string_view name;
  bool is_kernel = false;
  TokenRange whole, head, body;  ///< The head is what precedes the name. The body has its braces.
  std::vector<Parameter> parameters;
  bool is_overloaded = false;
};

class Unit {
 public:
  Preprocessed text;
  std::vector<Function> functions;  ///< Those with a body.
  std::vector<TokenRange> others;   ///< Types, constants, prototypes and pragmas.

  Unit(std::string_view source, std::string_view options, const Predefined& predefined) {
    Preprocessor(text, predefined).run(source, options);
    if (!text.doubt) pair_brackets();
    for (std::size_t at = 0; at < text.tokens.size() && !text.doubt;) at = read_declaration(at);
  }
  Unit(const Unit&) = delete;
  Unit& operator=(const Unit&) = delete;
  ~Unit() = default;

  const Token& operator[](std::size_t at) const { return at < text.tokens.size() ? text.tokens[at] : end_; }

  /// The position after the token at `at`, or after all that it opens.
  std::size_t after(std::size_t at) const {
    return (at < partners_.size() && partners_[at] > at ? partners_[at] : at) + 1;
  }

  const Function* function(std::string_view name) const {
    const auto found = by_name_.find(name);
    return found != by_name_.end() ? &functions[found->second] : nullptr;
  }

  /// The name of the first variable at the top level that is not constant, or null.
  const Token* global_variable() const {
    for (const TokenRange& range : others) {
      Type type;
      const std::size_t name = read_pointers(read_specifiers(range.first, type), type);
      if ((*this)[name].is_name() && name < range.last && !(*this)[name + 1].is("(") &&
          !(*this)[range.first].is("typedef") && type.space != Type::Space::constant && type.base != "sampler_t")
        return &(*this)[name];
    }
    return nullptr;
  }

  static bool is_number_type(std::string_view name) {
    const std::size_t digits = name.find_first_of("0123456789");
    return is_among(name.substr(0, digits), " char uchar short ushort int uint long ulong half float double ") &&
           (digits == std::string_view::npos || is_among(name.substr(digits), " 2 3 4 8 16 "));
  }

  bool starts_type(const Token& token) const {
    Type ignored;
    return token.is_name() && (qualify(token.text, ignored) || is_type_name(token.text) ||
                               is_among(token.text, " struct union enum signed unsigned __attribute__ "));
  }

  /// Reads qualifiers and a type's name, and returns the position after them.
  std::size_t read_specifiers(std::size_t at, Type& type) const {
    bool is_named = false;
    bool is_unsigned = false;
    for (; (*this)[at].is_name(); ++at) {
      const std::string_view word = (*this)[at].text;
      if (qualify(word, type)) continue;
      if (word == "__attribute__") {
        at = after(at + 1) - 1;
      } else if (word == "signed" || word == "unsigned") {
        is_unsigned = word == "unsigned";
        if (!std::exchange(is_named, true)) type.base = "int";
      } else if (is_among(word, " struct union enum ")) {
        if ((*this)[at + 1].is("__attribute__")) at = after(at + 2) - 1;
        if ((*this)[at + 1].is_name()) ++at;
        if ((*this)[at + 1].is("{")) at = after(at + 1) - 1;
        is_named = true;
      } else if (is_among(word, " char short int long ")) {
        if (word != "int" || !is_named) type.base = word;
        is_named = true;
      } else if (!is_named) {
        // Any name will do: it may be defined in a file that was not read.
        inherit(word, type);
        is_named = true;
      } else {
        break;
      }
    }
    if (is_unsigned) type.base.insert(0, "u");
    return at;
  }

  /// Reads the stars after the specifiers, with their own qualifiers.
  std::size_t read_pointers(std::size_t at, Type& type) const {
    for (Type of_pointer; (*this)[at].is("*") || ((*this)[at].is_name() && qualify((*this)[at].text, of_pointer));
         ++at) {
      if ((*this)[at].is("*")) ++type.pointers;
    }
    return at;
  }

  /// The parts of `range` between its own commas.
  std::vector<TokenRange> split_at_commas(TokenRange range) const {
    std::vector<TokenRange> parts;
    for (std::size_t at = range.first, start = at; !range.empty() && at <= range.last;
         at = at == range.last ? at + 1 : after(at)) {
      if (at == range.last || (*this)[at].is(",")) parts.push_back({std::exchange(start, at + 1), at});
    }
    return parts;
  }

 private:
  static bool qualify(std::string_view word, Type& type) {
    if (word.substr(0, 2) == "__") word.remove_prefix(2);
    if (word == "global") type.space = Type::Space::global;
    if (word == "constant") type.space = Type::Space::constant;
    if (word == "local") type.space = Type::Space::local;
    // On a pointer that a typedef has made, it qualifies the pointer.
    if (word == "const" && type.pointers == 0) type.is_const = true;
    if (word == "volatile") type.is_volatile = true;
    if (word == "write_only") type.is_write_only = true;
    if (word == "read_write") type.is_read_write = true;
    return is_among(word,
                    " global constant local private generic const volatile restrict restrict__ read_only write_only "
                    "read_write static inline inline__ extern register typedef kernel ");
  }

  bool is_type_name(std::string_view word) const {
    return is_number_type(word) || typedefs_.count(word) != 0 ||
           is_among(word,
                    " void bool size_t ptrdiff_t intptr_t uintptr_t sampler_t event_t image1d_t image1d_array_t "
                    "image1d_buffer_t image2d_t image2d_array_t image2d_depth_t image3d_t ");
  }

  void inherit(std::string_view word, Type& type) const {
    const auto alias = typedefs_.find(word);
    if (alias == typedefs_.end()) {
      type.base = word;
      return;
    }
    const Type own = std::exchange(type, alias->second);
    if (type.pointers != 0) return;
    if (own.space != Type::Space::own) type.space = own.space;
    type.is_const = type.is_const || own.is_const;
    type.is_volatile = type.is_volatile || own.is_volatile;
    type.is_write_only = type.is_write_only || own.is_write_only;
    type.is_read_write = type.is_read_write || own.is_read_write;
  }

  void pair_brackets() {
    partners_.resize(text.tokens.size());
    std::vector<std::size_t> open;
    for (std::size_t at = 0; at < text.tokens.size() && !text.doubt; ++at) {
      const Token& token = text.tokens[at];
      if (token.kind != Token::Kind::symbol) continue;
      if (is_among(token.text, " ( [ { ")) open.push_back(at);
      if (!is_among(token.text, " ) ] } ")) continue;
      if (open.empty() || !is_among(std::string(text.tokens[open.back()].text).append(token.text), " () [] {} ")) {
        return text.doubt.raise(token.line, "its brackets do not match");
      }
      partners_[open.back()] = at;
      open.pop_back();
    }
    if (!open.empty()) text.doubt.raise(text.tokens[open.back()].line, "a bracket is not closed");
  }

  std::size_t read_declaration(const std::size_t start) {
    std::size_t call = 0;  // Where the parameters open.
    bool has_value = false;
    std::size_t at = start;
    for (; at < text.tokens.size() && !(*this)[at].is(";") && (*this)[start].kind != Token::Kind::pragma;
         at = after(at)) {
      has_value = has_value || (*this)[at].is("=");
      if ((*this)[at].is("(") && at > start && !(*this)[at - 1].is("__attribute__") && !has_value) call = at;
      if ((*this)[at].is("{") && call != 0 && !has_value) return add_function(start, call, at);
    }
    others.push_back({start, std::min(at + 1, text.tokens.size())});
    if ((*this)[start].is("typedef")) add_typedefs({start, at});
    return at + 1;
  }

  void add_typedefs(TokenRange range) {
    Type common;
    for (const TokenRange part : split_at_commas({read_specifiers(range.first, common), range.last})) {
      Type type = common;
      const std::size_t name = read_pointers(part.first, type);
      // An array, or a vector made by an attribute.
      if (name + 1 != part.last) type.base.clear();
      if ((*this)[name].is_name()) typedefs_[(*this)[name].text] = type;
    }
  }

  std::size_t add_function(std::size_t start, std::size_t call, std::size_t body) {
    Function made{(*this)[call - 1].text, false, {start, after(body)}, {start, call - 1}, {body, after(body)}, {}};
    for (std::size_t at = start; at < call; ++at)
      made.is_kernel = made.is_kernel || (*this)[at].is("kernel") || (*this)[at].is("__kernel");
    for (const TokenRange part : split_at_commas({call + 1, after(call) - 1})) {
      Parameter parameter{{}, {}, part};
      const std::size_t name = read_pointers(read_specifiers(part.first, parameter.type), parameter.type);
      if (name < part.last) parameter.name = (*this)[name].text;
      if ((*this)[name + 1].is("[") && name < part.last) ++parameter.type.pointers;
      if ((*this)[name + 1].is("[") && (*this)[after(name + 1)].is("[")) parameter.type.base.clear();
      if (parameter.type.base != "void" || parameter.type.pointers != 0)
        made.parameters.push_back(std::move(parameter));
    }
    const auto [known, is_new] = by_name_.try_emplace(made.name, functions.size());
    if (!is_new) functions[known->second].is_overloaded = true;
    functions.push_back(std::move(made));
    return after(body);
  }

  Token end_;
  std::vector<std::size_t> partners_;
  std::unordered_map<std::string_view, std::size_t> by_name_;
  std::unordered_map<std::string_view, Type> typedefs_;
};

}  // namespace detail
CLVIZ_END_NAMESPACE

CLVIZ_BEGIN_NAMESPACE
namespace detail {

inline constexpr std::size_t nowhere = ~std::size_t{0};

/// A built-in number type, or a vector of one.
struct NumberType {
  std::string scalar;  ///< Empty for any other type.
  std::int64_t scalar_size = 0;
  std::int64_t lanes = 1;

  static NumberType of(const Type& type) {
    // The smaller of their two possible sizes, so that no value is taken to fit that might not.
    if (is_among(type.base, " size_t uintptr_t ")) return {"uint", 0};
    if (is_among(type.base, " ptrdiff_t intptr_t ")) return {"int", 0};
    if (!Unit::is_number_type(type.base)) return {};
    const std::size_t digits = std::min(type.base.find_first_of("0123456789"), type.base.size());
    const std::string scalar = type.base.substr(0, digits);
    const std::int64_t size = is_among(scalar, " char uchar ")          ? 1
                              : is_among(scalar, " short ushort half ") ? 2
                              : is_among(scalar, " long ulong double ") ? 8
                                                                        : 4;
    return {scalar, size, digits == type.base.size() ? 1 : std::stoi(type.base.substr(digits))};
  }

  std::int64_t size() const { return scalar_size * (lanes == 3 ? 4 : lanes); }
  bool is_real() const { return is_among(scalar, " half float double "); }
  bool is_integer() const { return !scalar.empty() && !is_real() && lanes == 1; }
  bool is_unsigned() const { return !scalar.empty() && scalar[0] == 'u'; }
  std::string without_sign() const { return scalar.substr(is_unsigned() ? 1 : 0); }

  bool holds(const std::array<double, 2>& range) const {
    const double limit =
        std::min(std::ldexp(1.0, static_cast<int>(8 * (scalar_size != 0 ? scalar_size : 4)) - (is_unsigned() ? 0 : 1)),
                 Linear::largest);
    return is_integer() && range[0] >= (is_unsigned() ? 0 : -limit) && range[1] < limit;
  }
};

struct Value {
  Type type;
  /// An integer, exactly, or the offset in bytes of a pointer into an argument.
  MaybeLinear number = {};
  std::size_t argument = nowhere;  ///< The kernel argument that it points into, or is an element of.
  bool is_element = false;         ///< Not loaded yet. `number` is its offset.
  std::size_t variable = nowhere;  ///< Not loaded yet either.
  bool may_be_product = true;      ///< Whether a compiler could contract it with a later addition.
  /// What holds where it is true, and where it is false.
  std::array<std::optional<Bounds>, 2> implies = {};
};

}  // namespace detail
CLVIZ_END_NAMESPACE

CLVIZ_BEGIN_NAMESPACE
namespace detail {

struct Reading {
  /// An assignment of a floating-point value to an argument's memory, if that value may be a product.
  struct Store {
    TokenRange target, value;
    bool multiplies;  ///< It is `*=` or `/=`.
    std::string scalar;
  };

  /// An element of a pointer parameter that is reached by naming the parameter itself.
  struct Index {
    TokenRange index;
    std::int64_t size;
  };

  std::vector<Touch> touches;
  std::set<const Function*> functions;   ///< The kernel and all that it calls.
  std::map<std::size_t, Store> stores;   ///< By where the value starts.
  std::map<std::size_t, Index> indexes;  ///< By where the parameter is named.
  std::vector<TokenRange> local_declarations;
  bool uses_groups = false;
  unsigned repeats_effect = 0;  ///< The line of a `*=` whose target may have a side effect.
  Doubt doubt;

  Access access(std::size_t argument) const {
    unsigned all = 0;
    for (const Touch& touch : touches) all |= touch.argument == argument ? static_cast<unsigned>(touch.access) : 0U;
    return static_cast<Access>(all);
  }
};

/// The state of the walk: variables, bounds and findings. `Expressions` and `Reader` add the grammar.
class Machine {
 protected:
  struct Variable {
    std::string_view name;
    Value value;
    unsigned region;  ///< It keeps a known value only if it is assigned under the same conditions as it was declared.
    bool is_escaped = false;
    bool is_assigned = false;
    bool is_hoisted = false;
  };

  Machine(const Unit& unit, const std::optional<Grid>& grid)
      : unit_(unit), has_grid_(grid.has_value()), grid_(grid.value_or(Grid())), bounds_(grid_.global) {}

  const Token& peek(std::size_t ahead = 0) const { return unit_[out_.doubt ? nowhere : at_ + ahead]; }
  unsigned line() const { return unit_[at_].line; }
  void give_up(const std::string& reason) { out_.doubt.raise(line(), reason); }

  void advance(std::size_t to) {
    at_ = to;
    if (++steps_ > 400000) give_up("it is too long to follow");
  }

  bool take(std::string_view spelling) {
    const bool is_next = peek().is(spelling);
    if (is_next) advance(at_ + 1);
    return is_next;
  }

  void expect(std::string_view spelling) {
    if (!take(spelling)) give_up("\"" + std::string(peek().text.substr(0, 40)) + "\" is not understood here");
  }

  /// Runs `work` as code that may or may not run.
  template <class Work>
  void conditionally(const std::optional<Bounds>& bounds, Work work) {
    const unsigned outer = std::exchange(region_, ++regions_);
    const Bounds before = bounds_;
    narrow(bounds);
    work();
    bounds_ = before;
    region_ = outer;
  }

  void narrow(const std::optional<Bounds>& bounds) {
    for (std::size_t axis = 0; bounds && axis < 3; ++axis) bounds_[axis] = std::min(bounds_[axis], (*bounds)[axis]);
  }

  static Type type_named(const char* name) { return {name}; }

  /// Unknown unless the type holds every value, so that wrapping around never needs to be modelled.
  Value integer(const Type& type, const MaybeLinear& number) const {
    const bool fits = number && type.pointers == 0 && NumberType::of(type).holds(number->range(grid_, bounds_));
    return {type, fits ? number : std::nullopt};
  }

  static std::optional<std::int64_t> constant_of(const Value& value) {
    return value.argument == nowhere && value.number && value.number->is_constant()
               ? std::optional(value.number->constant)
               : std::nullopt;
  }

  void touch(const Value& place, Access access, std::int64_t size) {
    if (place.argument == nowhere || rehearsals_ != 0) return;
    const NumberType element = NumberType::of(place.type);
    out_.touches.push_back(
        {place.argument, access, place.number, size, bounds_, size != 0 ? element.without_sign() : "", line()});
    if (out_.touches.size() > 4096) give_up("it touches memory in more than 4,096 places");
  }

  /// A pointer goes where it cannot be followed.
  void escape(const Value& value, Access access = Access::read_write) {
    if (value.argument == nowhere) return;
    if (rehearsals_ != 0) return static_cast<void>(escaped_in_rehearsal_.insert(value.argument));
    touch({value.type, std::nullopt, value.argument}, access, 0);
  }

  Value load(Value value) {
    if (value.variable != nowhere) return variables_[value.variable].value;
    if (!value.is_element) return value;
    // An element that is no number may be an array, which stands for a pointer to itself.
    if (value.type.base.empty() && !value.type.is_const && value.type.space != Type::Space::constant) escape(value);
    touch(value, Access::read, NumberType::of(value.type).size());
    if (value.type.pointers != 0) give_up("it loads a pointer from memory");
    Value loaded{value.type};
    loaded.may_be_product = false;
    return loaded;
  }

  /// `value`, already loaded, as a `type`.
  Value convert(const Value& value, const Type& type) {
    if (value.argument != nowhere && type.pointers == 1) return {type, value.number, value.argument};
    escape(value);
    Value converted = integer(type, value.argument == nowhere ? value.number : std::nullopt);
    converted.may_be_product = value.may_be_product;
    return converted;
  }

  void store(const Value& place, const Value& value) {
    if (place.variable == nowhere) {
      if (place.is_element) touch(place, Access::write, NumberType::of(place.type).size());
      return escape(value);
    }
    Variable& variable = variables_[place.variable];
    Value next = convert(value, variable.value.type);
    variable.is_assigned = true;
    if (variable.is_escaped || (variable.region != region_ && next.argument != variable.value.argument)) {
      escape(next);
      escape(variable.value);
      next.argument = nowhere;
    }
    if (variable.is_escaped || variable.region != region_) next = {next.type, std::nullopt, next.argument};
    variable.value = next;
  }

  void declare(std::string_view name, Value value) {
    if (const std::size_t outer = find(name); outer != nowhere && variables_[outer].is_hoisted)
      give_up("a name hides a local array");
    if (variables_.size() == 1024) give_up("it has more than 1,024 variables");
    value.implies = {};
    variables_.push_back({name, std::move(value), region_});
  }

  std::size_t find(std::string_view name) const {
    for (std::size_t index = variables_.size(); index-- > frame_;) {
      if (variables_[index].name == name) return index;
    }
    return nowhere;
  }

  bool starts_type(std::size_t at) const {
    return !out_.doubt && unit_.starts_type(unit_[at]) && find(unit_[at].text) == nowhere;
  }

  const Unit& unit_;
  bool has_grid_;
  Grid grid_;
  Bounds bounds_;
  Reading out_;
  std::size_t at_ = 0;
  std::vector<Variable> variables_;
  std::size_t frame_ = 0;  ///< Where the current function's variables start.
  unsigned region_ = 0, regions_ = 0;
  unsigned rehearsals_ = 0;  ///< A loop's first run only finds out which variables it changes.
  std::set<std::size_t> escaped_in_rehearsal_;
  unsigned depth_ = 0;
  std::size_t steps_ = 0;
};

}  // namespace detail
CLVIZ_END_NAMESPACE

CLVIZ_BEGIN_NAMESPACE
namespace detail {

class Expressions : public Machine {
 public:
  Expressions(const Expressions&) = delete;
  Expressions& operator=(const Expressions&) = delete;
  virtual ~Expressions() = default;

 protected:
  using Machine::Machine;

  virtual Value call(const Function& function, const std::vector<Value>& arguments) = 0;

  Value expression() {
    Value value = assignment();
    while (take(",")) {
      load(value);
      value = assignment();
    }
    return value;
  }

  Value assignment() {
    const Nesting nesting(depth_, out_.doubt, line());
    const std::size_t start = at_;
    Value place = conditional();
    const std::string_view symbol = peek().text;
    if (peek().kind != Token::Kind::symbol || !is_among(symbol, " = += -= *= /= %= &= |= ^= <<= >>= ")) return place;
    const std::size_t middle = at_;
    advance(at_ + 1);
    Value value = load(assignment());
    if (symbol != "=") value = combine(symbol.substr(0, symbol.size() - 1), load(place), value);
    if (place.is_element && value.may_be_product)
      note_store(place.type, {{start, middle}, {middle + 1, at_}, symbol != "=", {}});
    store(place, value);
    return place.variable != nowhere   ? load(place)
           : value.argument != nowhere ? Value{value.type}
                                       : convert(value, place.type);
  }

  /// A list in braces, or one value.
  Value initializer() {
    const Nesting nesting(depth_, out_.doubt, line());
    if (!take("{")) return load(assignment());
    while (!out_.doubt && !take("}")) {
      if (take(".")) advance(at_ + 2);
      escape(initializer());
      if (!peek().is("}")) expect(",");
    }
    return {};
  }

  Value operand_of_comparison() { return binary(8); }

  Value combine(std::string_view symbol, const Value& left, const Value& right) {
    const bool adds = symbol == "+" || symbol == "-";
    if (adds && left.argument != nowhere && right.argument == nowhere && right.type.pointers == 0)
      return moved(left, right, symbol == "+" ? 1 : -1);
    if (symbol == "+" && right.argument != nowhere && left.argument == nowhere) return moved(right, left, 1);
    // Comparing or subtracting pointers gives no way to reach memory.
    if (left.argument != nowhere || right.argument != nowhere) return {type_named("int")};
    if (is_among(symbol, " < > <= >= == != ")) return compare(symbol, left, right);

    const Type type =
        symbol == "<<" || symbol == ">>" ? common_type(left.type, left.type) : common_type(left.type, right.type);
    const MaybeLinear a = integer(type, left.number).number;
    const MaybeLinear b = integer(type, right.number).number;
    Value result = integer(type, a && b ? calculate(symbol, *a, *b, type) : std::nullopt);
    result.may_be_product = !adds;
    return result;
  }

 private:
  void note_store(const Type& element, Reading::Store store) {
    const NumberType number = NumberType::of(element);
    if (!number.is_real()) return;
    store.scalar = number.scalar;
    out_.stores[store.value.first] = store;
    for (std::size_t at = store.target.first; store.multiplies && at < store.target.last; ++at) {
      // Fusion writes the target twice.
      const bool has_effect = unit_[at].text.back() == '=' || unit_[at].is("++") || unit_[at].is("--") ||
                              unit_[at].text.substr(0, 4) == "atom" || unit_.function(unit_[at].text) != nullptr;
      if (has_effect) out_.repeats_effect = line();
    }
  }

  Value moved(const Value& pointer, const Value& count, std::int64_t sign) const {
    const std::int64_t size = NumberType::of(pointer.type).size();
    return {pointer.type, size != 0 ? add_scaled(pointer.number, count.number, sign * size, grid_) : std::nullopt,
            pointer.argument};
  }

  /// C's usual arithmetic conversions. `size_t` counts as 32 bits, whose values are the same in 64.
  static Type common_type(const Type& left, const Type& right) {
    const NumberType a = NumberType::of(left);
    const NumberType b = NumberType::of(right);
    if (!a.is_integer() || !b.is_integer() || left.pointers + right.pointers != 0) return {};
    const auto rank = [](const NumberType& one) {
      return one.scalar_size == 8   ? (one.is_unsigned() ? 4 : 2)
             : one.scalar_size == 0 ? (one.is_unsigned() ? 3 : 0)
             : one.scalar == "uint" ? 1
                                    : 0;
    };
    static constexpr std::array<const char*, 5> names{"int", "uint", "long", "size_t", "ulong"};
    return type_named(names[static_cast<std::size_t>(std::max(rank(a), rank(b)))]);
  }

  MaybeLinear calculate(std::string_view symbol, const Linear& a, const Linear& b, const Type& type) const {
    if (symbol == "+" || symbol == "-") return add_scaled(a, b, symbol == "+" ? 1 : -1, grid_);
    if (symbol == "*" && (a.is_constant() || b.is_constant()))
      return add_scaled(Linear(), a.is_constant() ? b : a, (a.is_constant() ? a : b).constant, grid_);
    // OpenCL takes a shift's count modulo the width.
    const bool shifts = symbol == "<<" || symbol == ">>";
    if (!b.is_constant() || (shifts && (b.constant < 0 || b.constant >= 32))) return std::nullopt;
    if (symbol == "<<") return add_scaled(Linear(), a, std::int64_t{1} << b.constant, grid_);
    const auto result = a.is_constant()
                            ? apply_operator(symbol, a.constant, b.constant, NumberType::of(type).is_unsigned())
                            : std::nullopt;
    return result ? MaybeLinear(Linear{*result}) : std::nullopt;
  }

  /// The bounds under which `difference` is negative, if it grows with one axis and with every counter.
  std::optional<Bounds> where_negative(const MaybeLinear& difference) const {
    if (!difference || !difference->is_of_item() ||
        std::count(difference->item.begin(), difference->item.end(), 0) != 2)
      return std::nullopt;
    if (std::any_of(difference->counters.begin(), difference->counters.end(),
                    [](const auto& counter) { return counter.step < 0; }))
      return std::nullopt;
    Bounds bounds = bounds_;
    for (std::size_t axis = 0; axis < 3; ++axis) {
      const std::int64_t factor = difference->item[axis];
      if (factor > 0) bounds[axis] = std::max<std::int64_t>((factor - 1 - difference->constant) / factor, 1);
    }
    return bounds;
  }

  Value compare(std::string_view symbol, const Value& left, const Value& right) const {
    const Type type = common_type(left.type, right.type);
    const MaybeLinear a = integer(type, left.number).number;
    const MaybeLinear b = integer(type, right.number).number;
    const auto less = [&](const MaybeLinear& x, const MaybeLinear& y, bool or_equal) {
      return where_negative(add_scaled(add_scaled(x, y, -1, grid_), Linear{or_equal ? 1 : 0}, -1, grid_));
    };
    Value result{type_named("int")};
    if (symbol == "==" || symbol == "!=") {
      result.implies[symbol == "==" ? 1 : 0] = less(a, b, true);
    } else {
      const bool is_less = symbol[0] == '<';
      result.implies = {less(is_less ? b : a, is_less ? a : b, symbol.size() == 1),
                        less(is_less ? a : b, is_less ? b : a, symbol.size() == 2)};
    }
    return result;
  }

  Value conditional() {
    Value test = binary(1);
    if (!take("?")) return test;
    const Nesting nesting(depth_, out_.doubt, line());
    test = load(test);
    std::array<Value, 2> sides;

    conditionally(test.implies[1], [&] { sides[1] = load(expression()); });
    expect(":");
    conditionally(test.implies[0], [&] { sides[0] = load(conditional()); });
    if (sides[0].argument != nowhere && sides[0].argument == sides[1].argument)
      return {sides[0].type, std::nullopt, sides[0].argument};
    escape(sides[0]);
    escape(sides[1]);
    Value result;
    result.may_be_product = sides[0].may_be_product || sides[1].may_be_product;
    return result;
  }

  Value binary(int lowest) {
    Value left = unary();
    for (int level = 0; (level = precedence_of(peek())) >= lowest;) {
      const std::string_view symbol = peek().text;
      advance(at_ + 1);
      left = load(left);
      if (level > 2) {
        left = combine(symbol, left, load(binary(level + 1)));
        continue;
      }
      const std::size_t goes_on = symbol == "&&" ? 1 : 0;
      Value both{type_named("int")};
      conditionally(left.implies[goes_on], [&] {
        narrow(load(binary(level + 1)).implies[goes_on]);
        both.implies[goes_on] = bounds_;
      });
      left = both;
    }
    return left;
  }

  static Value element_at(const Value& pointer) {
    Value element = pointer;
    if (element.type.pointers != 0) --element.type.pointers;
    element.is_element = element.argument != nowhere;
    if (!element.is_element) element.number.reset();
    return element;
  }

  Value step(const Value& place, std::string_view symbol) {
    Value before = load(place);
    store(place, combine(symbol.substr(0, 1), before, {type_named("int"), Linear{1}}));
    return before;
  }

  Value unary() {
    const Nesting nesting(depth_, out_.doubt, line());
    const std::string_view symbol = peek().text;
    if (peek().is("(") && starts_type(at_ + 1)) {
      const Type type = type_in_parentheses();
      return convert(peek().is("{") ? initializer() : load(unary()), type);
    }
    if (take("sizeof") || take("vec_step")) {
      const bool has_type = peek().is("(") && starts_type(at_ + 1);
      const Type type = has_type ? type_in_parentheses() : (unary(), Type());
      const std::int64_t size = symbol == "sizeof" && type.pointers == 0 ? NumberType::of(type).size() : 0;
      return {type_named("size_t"), size != 0 ? MaybeLinear(Linear{size}) : std::nullopt};
    }
    if (peek().kind != Token::Kind::symbol || !is_among(symbol, " ++ -- & * + - ! ~ ")) return postfix();
    advance(at_ + 1);
    const Value operand = unary();
    if (symbol == "++" || symbol == "--") {
      step(operand, symbol);
      return operand.variable != nowhere ? load(operand) : Value();
    }
    if (symbol == "&") return address_of(operand);
    Value value = load(operand);
    if (symbol == "*") return element_at(value);
    if (symbol == "+") return value;
    Value result = symbol == "-" ? combine("-", {type_named("int"), Linear()}, value) : Value();
    if (symbol == "!") result.implies = {value.implies[1], value.implies[0]};
    result.may_be_product = value.may_be_product;
    return result;
  }

  Value address_of(Value place) {
    if (place.variable != nowhere) {
      variables_[place.variable].is_escaped = true;
      store(place, {});
      return {};
    }
    ++place.type.pointers;
    place.is_element = false;
    return place;
  }

  Type type_in_parentheses() {
    Type type;
    advance(unit_.read_pointers(unit_.read_specifiers(at_ + 1, type), type));
    expect(")");
    return type;
  }

  Value postfix() {
    const std::size_t start = at_;
    Value value = primary();
    for (;;) {
      const std::string_view symbol = peek().text;
      if (take("[")) {
        const std::size_t first = at_;
        const bool is_lane = value.is_element && NumberType::of(value.type).lanes > 1 && value.type.pointers == 0;
        const Value pointer = is_lane ? Value() : load(value), index = load(expression());
        if (!is_lane) value = element_at(combine("+", pointer, index));
        if (first == start + 2) note_index(start, {first, at_}, NumberType::of(pointer.type).size());
        expect("]");
      } else if (take(".") || take("->")) {
        advance(at_ + 1);
        value = member_of(symbol == "->" ? element_at(load(value)) : value);
      } else if (take("++") || take("--")) {
        value = step(value, symbol);
      } else {
        return value;
      }
    }
  }

  /// A lane counts as its whole vector. A structure's member may be an array, so there the element is lost sight of.
  Value member_of(Value whole) {
    if (whole.is_element && NumberType::of(whole.type).lanes > 1) return whole;
    if (whole.is_element)
      escape(whole,
             whole.type.is_const || whole.type.space == Type::Space::constant ? Access::read : Access::read_write);
    return {};
  }

  void note_index(std::size_t name, TokenRange index, std::int64_t size) {
    if (frame_ == 0) out_.indexes[name] = {index, size};
  }

  Value primary() {
    const Token token = peek();
    if (take("(")) {
      Value inner = expression();
      expect(")");
      return inner;
    }
    if (token.kind == Token::Kind::symbol || token.kind == Token::Kind::end || token.kind == Token::Kind::pragma)
      expect("an expression");
    advance(at_ + 1);
    if (token.kind == Token::Kind::number) return number(token);
    if (const std::size_t variable = token.is_name() ? find(token.text) : nowhere; variable != nowhere) {
      Value place{variables_[variable].value.type};
      place.variable = variable;
      return place;
    }
    return token.is_name() && take("(") ? call_of(token.text) : Value();
  }

  Value number(const Token& token) const {
    const auto literal = read_integer(token.text);
    Value value;
    // A large constant's type depends on its base, so it stays unknown.
    if (literal && literal->value < 1U << 31U) {
      value = integer(type_named(literal->is_long       ? (literal->is_unsigned ? "ulong" : "long")
                                 : literal->is_unsigned ? "uint"
                                                        : "int"),
                      Linear{static_cast<std::int64_t>(literal->value)});
    }
    value.may_be_product = false;
    return value;
  }

  Value call_of(std::string_view name) {
    std::vector<Value> arguments;
    std::vector<TokenRange> places;
    while (!out_.doubt && !take(")")) {
      const std::size_t first = at_;
      arguments.push_back(load(assignment()));
      places.push_back({first, at_});
      if (!peek().is(")")) expect(",");
    }
    if (out_.doubt) return {};
    if (const Function* function = unit_.function(name)) return call(*function, arguments);
    const auto has_prefix = [&](std::string_view prefix) { return name.substr(0, prefix.size()) == prefix; };
    if (has_prefix("vload") || has_prefix("vstore")) return vector_access(name, arguments, places);
    if (has_prefix("get_")) return work_item_query(name, arguments);
    if (name == "printf" || name == "asm" || name == "enqueue_kernel" || has_prefix("__"))
      give_up("it calls " + std::string(name));
    out_.uses_groups = out_.uses_groups || name.find("group") != std::string_view::npos || name == "barrier";
    if (is_among(name, " mul24 mad24 ") && arguments.size() >= 2 && is_small(arguments[0]) && is_small(arguments[1])) {
      const Value product = combine("*", arguments[0], arguments[1]);
      return arguments.size() == 3 ? combine("+", product, arguments[2]) : product;
    }
    for (const Value& argument : arguments) {
      if (name != "prefetch")
        escape(argument, argument.type.is_const || argument.type.space == Type::Space::constant ? Access::read
                                                                                                : Access::read_write);
    }
    Value result;
    result.may_be_product = !has_prefix("as_") || arguments.empty() || arguments[0].may_be_product;
    return result;
  }

  bool is_small(const Value& value) const {
    return value.number && value.number->range(grid_, bounds_)[0] >= 0 &&
           value.number->range(grid_, bounds_)[1] < 0x1p23;
  }

  Value vector_access(std::string_view name, const std::vector<Value>& arguments,
                      const std::vector<TokenRange>& places) {
    const bool stores = name[1] == 's';
    if (arguments.size() != (stores ? 3U : 2U))
      return give_up(std::string(name) + " has the wrong number of arguments"), Value();
    const std::size_t digits = name.find_first_of("0123456789");
    const std::string_view width =
        digits != std::string_view::npos ? name.substr(digits, name.find('_', digits) - digits) : "1";
    const std::int64_t lanes = is_among(width, " 1 2 3 4 8 16 ") ? std::stoi(std::string(width)) : 0;
    Value place = arguments.back();
    const std::int64_t size = lanes * NumberType::of(place.type).size();
    // The aligned forms step over a fourth lane.
    const std::int64_t stride = lanes == 3 && name.find("a_half") != std::string_view::npos ? size / 3 * 4 : size;
    place.number = add_scaled(place.number, arguments[arguments.size() - 2].number, stride, grid_);
    touch(place, stores ? Access::write : Access::read, size);
    if (places.back().last == places.back().first + 1)
      note_index(places.back().first, places[places.size() - 2], stride);
    if (stores && place.argument != nowhere && arguments[0].may_be_product &&
        name.find("half") == std::string_view::npos)
      note_store(place.type, {{}, places[0], false, {}});
    Value loaded;
    loaded.may_be_product = false;
    return loaded;
  }

  Value work_item_query(std::string_view name, const std::vector<Value>& arguments) {
    const bool is_image = name.substr(0, 9) == "get_image";
    out_.uses_groups = out_.uses_groups ||
                       !(is_image || is_among(name, " get_global_id get_global_size get_global_offset get_work_dim "));
    const auto axis = static_cast<std::size_t>(arguments.size() == 1 ? constant_of(arguments[0]).value_or(-1) : -1);
    if (!has_grid_ || axis >= 3) return {};
    const std::int64_t local = grid_.local[axis];
    const bool is_even = local != 0 && grid_.global[axis] % local == 0;
    MaybeLinear number = Linear();
    if (name == "get_global_id" || name == "get_global_offset") {
      number->constant = grid_.offset[axis];
      number->item[axis] = name == "get_global_id" ? 1 : 0;
    } else if (name == "get_global_size") {
      number->constant = grid_.global[axis];
    } else if (is_even && (name == "get_local_size" || name == "get_num_groups")) {
      number->constant = name == "get_local_size" ? local : grid_.global[axis] / local;
    } else if (is_even && (name == "get_local_id" || name == "get_group_id")) {
      (name == "get_local_id" ? number->in_group : number->group)[axis] = 1;
    } else {
      number.reset();
    }
    return integer(type_named("size_t"), number);
  }
};

}  // namespace detail
CLVIZ_END_NAMESPACE

CLVIZ_BEGIN_NAMESPACE
namespace detail {

class Reader final : public Expressions {
 public:
  /// `integers` has the value of each integer argument that is known. Without a grid, no position is known.
  static Reading read(const Unit& unit, const Function& kernel, const std::optional<Grid>& grid,
                      const std::vector<std::optional<std::int64_t>>& integers) {
    Reader reader(unit, grid);
    std::vector<Value> arguments;
    for (const Parameter& parameter : kernel.parameters) {
      const std::size_t index = arguments.size();
      if (parameter.name == "(")
        reader.out_.doubt.raise(unit[parameter.tokens.first].line, "a parameter is in parentheses");
      const bool is_local = parameter.type.space == Type::Space::local;
      reader.out_.uses_groups = reader.out_.uses_groups || is_local;
      if (parameter.type.pointers != 0 && !is_local) {
        arguments.push_back({parameter.type, Linear(), index});
      } else {
        const bool is_known = index < integers.size() && integers[index] &&
                              std::abs(static_cast<double>(*integers[index])) < Linear::largest;
        arguments.push_back(
            reader.integer(parameter.type, is_known ? MaybeLinear(Linear{*integers[index]}) : std::nullopt));
      }
    }
    reader.call(kernel, arguments);
    for (const std::size_t argument : reader.escaped_in_rehearsal_) reader.escape({{}, {}, argument});
    return std::move(reader.out_);
  }

 private:
  using Expressions::Expressions;

  struct Frame {
    Type type;
    unsigned region;
    std::optional<Value> result = {};
    std::size_t outermost_block = 0;
  };

  Value call(const Function& function, const std::vector<Value>& arguments) override {
    const Nesting nesting(depth_, out_.doubt, line());
    if (function.is_overloaded) give_up(std::string(function.name) + " is overloaded");
    if (arguments.size() != function.parameters.size())
      give_up(std::string(function.name) + " has the wrong number of arguments");
    if (function.is_kernel && !frames_.empty()) give_up("it calls another kernel");
    if (out_.doubt) return {};
    out_.functions.insert(&function);
    Type type;
    unit_.read_pointers(unit_.read_specifiers(function.head.first, type), type);
    // An empty variable keeps a helper's frame from starting at zero, which is the kernel's.
    if (!frames_.empty()) declare({}, {});
    const std::size_t outer_frame = std::exchange(frame_, variables_.size());
    const std::size_t resume = std::exchange(at_, function.body.first);
    frames_.push_back({type, region_, {}, function.body.first});
    for (std::size_t index = 0; index < arguments.size(); ++index) {
      declare(function.parameters[index].name, convert(arguments[index], function.parameters[index].type));
    }
    statement();
    Value result = frames_.back().result.value_or(Value());
    frames_.pop_back();
    variables_.resize(frame_ - (frames_.empty() ? 0 : 1));
    frame_ = outer_frame;
    at_ = resume;
    return result;
  }

  /// Returns whether control never reaches its end.
  bool statement() {
    const Nesting nesting(depth_, out_.doubt, line());
    while (peek().kind == Token::Kind::pragma || peek().is("_Pragma") || peek().is("__attribute__")) {
      advance(peek().kind == Token::Kind::pragma ? at_ + 1 : unit_.after(at_ + 1));
    }
    if (peek().is("}") || take(";")) return false;
    if (peek().is("{")) return block();
    if (take("if")) return branch();
    if (take("return")) return leave();
    if (take("break") || take("continue")) return expect(";"), true;
    if (peek().is("for") || peek().is("while") || peek().is("do") || peek().is("switch")) return loop(), false;
    if (take("case") || take("default")) {
      if (label_ + 1 != at_) give_up("a label is inside another statement");
      if (!peek().is(":")) advance_to(":");
      return expect(":"), false;
    }
    if (peek().is("goto") || peek().is("typedef") || peek().is("enum"))
      give_up("it has " + std::string(peek().text) + " in a function");
    starts_type(at_) ? declaration() : static_cast<void>(load(expression()));
    expect(";");
    return false;
  }

  void advance_to(std::string_view spelling) {
    while (peek().kind != Token::Kind::end && !peek().is(spelling)) advance(unit_.after(at_));
  }

  bool block() {
    const std::size_t outer = variables_.size();
    const Bounds before = bounds_;
    const std::size_t outer_block = std::exchange(block_, at_);
    expect("{");
    bool leaves = false;
    while (!out_.doubt && !take("}")) {
      // A label is reached without the guards, or the assignments, above it.
      if (peek().is("case") || peek().is("default")) {
        bounds_ = before;
        label_ = at_;
        if (block_ != switch_block_ || variables_.size() != outer)
          give_up("a label is inside a block or after a declaration");
      }
      leaves = statement() || leaves;
    }
    block_ = outer_block;
    variables_.resize(outer);
    bounds_ = before;
    return leaves;
  }

  Value condition() {
    expect("(");
    Value test = load(expression());
    expect(")");
    return test;
  }

  bool branch() {
    const Value test = condition();
    std::array<bool, 2> leaves{};
    conditionally(test.implies[1], [&] { leaves[1] = statement(); });
    if (take("else")) conditionally(test.implies[0], [&] { leaves[0] = statement(); });
    if (leaves[0] != leaves[1]) narrow(test.implies[leaves[0] ? 1 : 0]);
    return leaves[0] && leaves[1];
  }

  bool leave() {
    if (!peek().is(";")) {
      const Value value = convert(load(expression()), frames_.back().type);
      Frame& frame = frames_.back();

      const bool is_only = !frame.result && frame.region == region_;
      if (!is_only) escape(value);
      if (!is_only && frame.result) escape(*frame.result);
      frame.result = is_only ? value : Value{frame.type};
    }
    expect(";");
    return true;
  }

  void declaration() {
    const std::size_t start = at_;
    Type common;
    advance(unit_.read_specifiers(at_, common));
    bool is_hoisted = false;
    do {
      Type type = common;
      advance(unit_.read_pointers(at_, type));
      const Token name = peek();
      if (!name.is_name()) return expect("a name");
      advance(at_ + 1);
      const bool is_array = peek().is("[");
      while (peek().is("[") || peek().is("__attribute__")) advance(unit_.after(peek().is("[") ? at_ : at_ + 1));
      if (type.pointers == 0 && type.space == Type::Space::constant) give_up("it declares a constant in a function");
      is_hoisted = is_hoisted || (type.pointers == 0 && type.space == Type::Space::local);
      // What is shared with other work-items, or is an array, is never known.
      if (is_array || is_hoisted) type = {};
      declare(name.text, {type});
      variables_.back().is_hoisted = is_hoisted;
      variables_.back().is_escaped = is_array || is_hoisted || type.is_volatile;
      Value place{type};
      place.variable = variables_.size() - 1;
      if (take("=")) store(place, initializer());
    } while (take(","));
    if (!is_hoisted) return;
    out_.uses_groups = true;
    if (block_ != frames_.front().outermost_block) give_up("it declares local memory in an inner block");
    out_.local_declarations.push_back({start, at_});
  }

  /// Runs `body` once to forget every variable that it changes. Returns whether it changes `watched`.
  template <class Body>
  bool rehearse(std::size_t watched, Body body) {
    const bool was_assigned = watched != nowhere && std::exchange(variables_[watched].is_assigned, false);
    ++rehearsals_;
    conditionally(std::nullopt, body);
    --rehearsals_;
    if (watched == nowhere) return false;
    return std::exchange(variables_[watched].is_assigned, was_assigned || variables_[watched].is_assigned);
  }

  void loop() {
    const std::string_view word = peek().text;
    advance(at_ + 1);
    if (word == "for") return for_loop();
    const std::size_t start = at_;
    const auto run = [&] {
      at_ = start;
      if (word != "do") condition();
      const std::size_t outer = std::exchange(switch_block_, word == "switch" ? at_ : nowhere);
      if (word == "switch" && !peek().is("{")) expect("{");
      statement();
      switch_block_ = outer;
      if (word != "do") return;
      expect("while");
      condition();
      expect(";");
    };
    rehearse(nowhere, run);
    conditionally(std::nullopt, run);
  }

  void for_loop() {
    const std::size_t outer = variables_.size();
    const std::size_t body = unit_.after(at_);
    expect("(");
    if (!peek().is(";")) starts_type(at_) ? declaration() : static_cast<void>(load(expression()));
    expect(";");
    const std::size_t test = at_;
    advance_to(";");
    const std::size_t update = at_ + 1;
    const std::size_t counter = unit_[test + 1].is("<") || unit_[test + 1].is("<=") ? find(unit_[test].text) : nowhere;
    const Value first = counter != nowhere ? variables_[counter].value : Value();
    const auto run_test = [&] { return at_ = test, peek().is(";") ? Value() : load(expression()); };
    const auto run_update = [&] {
      if (at_ = update; !peek().is(")")) load(expression());
    };
    const auto run_body = [&] { at_ = body, statement(); };

    const bool is_disturbed = rehearse(counter, [&] { run_test(), run_body(); });
    rehearse(nowhere, run_update);
    conditionally(std::nullopt, [&] {
      if (counter != nowhere && !is_disturbed && !variables_[counter].is_escaped)
        variables_[counter].value = counted(first, counter, test, update);
      narrow(run_test().implies[1]);
      run_body();
      const std::size_t end = at_;
      run_update();
      at_ = end;
    });
    if (counter != nowhere) variables_[counter].value.number.reset();
    variables_.resize(outer);
  }

  /// The counter of `for (...; i < limit; i += step)` in its body, if the limit and the step are constants.
  Value counted(const Value& first, std::size_t counter, std::size_t test, std::size_t update) {
    const std::string_view name = variables_[counter].name;
    if (first.argument != nowhere || !first.number) return variables_[counter].value;
    const auto evaluate = [&](std::size_t at, std::string_view end, bool is_operand) {
      Value value;
      rehearse(nowhere, [&] { at_ = at, value = load(is_operand ? operand_of_comparison() : assignment()); });
      return peek().is(end) ? constant_of(value) : std::nullopt;
    };
    const bool is_increment = ((unit_[update].is(name) && unit_[update + 1].is("++")) ||
                               (unit_[update].is("++") && unit_[update + 1].is(name))) &&
                              unit_[update + 2].is(")");
    const bool is_addition = unit_[update].is(name) && unit_[update + 1].is("+=");
    const std::int64_t step =
        is_addition ? evaluate(update + 2, ")", false).value_or(0) : static_cast<std::int64_t>(is_increment);
    const auto limit = evaluate(test + 2, ";", true);
    const double lowest = first.number->range(grid_, bounds_)[0];
    // Nothing may be negative, in case the comparison is unsigned, and the last step must not wrap.
    if (!limit || step <= 0 || *limit < 0 || lowest < 0 ||
        !NumberType::of(first.type).holds({0, static_cast<double>(*limit + step)}))
      return variables_[counter].value;
    const std::int64_t distance = *limit + (unit_[test + 1].is("<=") ? 1 : 0) - static_cast<std::int64_t>(lowest);
    Linear steps;
    steps.counters.push_back({++regions_, step, std::max<std::int64_t>((distance + step - 1) / step, 1)});
    return integer(first.type, add_scaled(first.number, steps, 1, grid_));
  }

  std::vector<Frame> frames_;
  std::size_t block_ = 0;
  std::size_t switch_block_ = nowhere;
  std::size_t label_ = 0;
};

}  // namespace detail
CLVIZ_END_NAMESPACE

CLVIZ_BEGIN_NAMESPACE
namespace detail {

class KernelUses {
 public:
  /// For each argument. One that nothing is known about may be read and written.
  const std::vector<Access>& of(const KernelInfo& kernel) {
    if (&kernel == recent_) return *recent_uses_;
    const auto [known, is_new] = uses_.try_emplace(&kernel);
    if (is_new) known->second = work_out(kernel);
    recent_ = &kernel;
    return *(recent_uses_ = &known->second);
  }

  const Unit& unit_of(const ProgramText& program) {
    std::unique_ptr<Unit>& unit = units_[&program];
    if (unit == nullptr) unit = std::make_unique<Unit>(program.source, program.options, known_without_device);
    return *unit;
  }

 private:
  static Access declared(const Type& type) {
    if (type.is_image())
      return type.is_write_only ? Access::write : type.is_read_write ? Access::read_write : Access::read;
    return type.is_const || type.space == Type::Space::constant ? Access::read : Access::read_write;
  }

  std::vector<Access> work_out(const KernelInfo& kernel) {
    const bool is_declared = kernel.declared.size() == kernel.argument_count;
    std::vector<Access> uses =
        is_declared ? kernel.declared : std::vector<Access>(kernel.argument_count, Access::read_write);
    if (kernel.program == nullptr) return uses;
    const Unit* unit = &unit_of(*kernel.program);
    const Function* function = unit->text.doubt ? nullptr : unit->function(kernel.name);
    if (function == nullptr || function->parameters.size() != uses.size()) return uses;
    const Reading reading = Reader::read(*unit, *function, std::nullopt, {});
    for (std::size_t index = 0; index < uses.size(); ++index) {
      const Type& type = function->parameters[index].type;
      if (!is_declared) uses[index] = declared(type);
      if (type.pointers == 0 || reading.doubt || unit->text.guess) continue;
      uses[index] =
          static_cast<Access>(static_cast<unsigned>(uses[index]) & static_cast<unsigned>(reading.access(index)));
      // A cast can take `const` away. A pointer that was only lost sight of has no size.
      const auto stores = [&](const Touch& touch) {
        return touch.argument == index && writes(touch.access) && touch.size != 0;
      };
      if (std::any_of(reading.touches.begin(), reading.touches.end(), stores)) uses[index] = reading.access(index);
    }
    return uses;
  }

  std::unordered_map<const ProgramText*, std::unique_ptr<Unit>> units_;
  std::unordered_map<const KernelInfo*, std::vector<Access>> uses_;
  const KernelInfo* recent_ = nullptr;
  const std::vector<Access>* recent_uses_ = nullptr;
};

}  // namespace detail
CLVIZ_END_NAMESPACE

#include <algorithm>

CLVIZ_BEGIN_NAMESPACE
namespace detail {

/// Bytes in linear memory: equal rows at a pitch, in equal slices at a pitch. Neither rows nor slices overlap.
struct Extent {
  Word start = 0;
  Word row = 0;
  Word rows = 1;
  Word slices = 1;
  Word row_pitch = 0;
  Word slice_pitch = 0;

  /// A part that is not whole, of memory that starts at `base`.
  static Extent of(const Part& part, Word base) {
    if (!part.is_box()) return {base + part.origin(0), part.extent(0)};
    return {base + part.origin(0) + part.origin(1) * part.row_pitch() + part.origin(2) * part.slice_pitch(),
            part.extent(0),
            part.extent(1),
            part.extent(2),
            part.row_pitch(),
            part.slice_pitch()};
  }

  Word slice_span() const { return (rows - 1) * row_pitch + row; }
  Word end() const { return start + (slices - 1) * slice_pitch + slice_span(); }
  bool is_dense() const { return end() - start == row * rows * slices; }

  /// Whether it has a byte in [`low`, `high`).
  bool meets(Word low, Word high) const {
    if (low >= high || row == 0 || high <= start || low >= end()) return false;
    // The first slice, and in it the first row, that ends after `low`.
    const auto first_ending_after = [low](Word first, Word span, Word pitch) {
      return low < first + span ? first : first + ((low - first - span) / pitch + 1) * pitch;
    };
    return first_ending_after(first_ending_after(start, slice_span(), slice_pitch), row, row_pitch) < high;
  }

  bool overlaps(const Extent& other) const {
    if (is_dense()) return other.meets(start, end());
    if (other.is_dense() || other.rows * other.slices < rows * slices) return other.overlaps(*this);
    if (other.end() <= start || other.start >= end()) return false;
    for (Word at = 0; at < rows * slices; ++at) {
      const Word low = start + at / rows * slice_pitch + at % rows * row_pitch;
      if (other.meets(low, low + row)) return true;
    }
    return false;
  }
};

}  // namespace detail
CLVIZ_END_NAMESPACE

CLVIZ_BEGIN_NAMESPACE
namespace detail {

struct Footprint {
  /// Zero is the application's address space, which SVM shares. Each other number is the storage of one object.
  Index space = 0;
  Extent extent;
  Access access = Access::none;
  bool is_exact = true;  ///< Otherwise the command may use less than this, or nothing.
  FieldKind kind = FieldKind::object;
  Word subject = 0;  ///< The `MemoryInfo` or the address, for its name.
};

class Footprints {
 public:
  explicit Footprints(const SnapshotData& data) : data_(data) { pair_maps(); }

  Index space_count() const { return count_of(spaces_) + 1; }
  KernelUses& kernels() { return uses_; }
  /// The map that an unmap ends, or `no_index`.
  Index map_of(Index unmap) const {
    const auto found = maps_.find(unmap);
    return found != maps_.end() ? found->second : no_index;
  }

  /// Whether some launch so far had an argument, or the size of an allocation, that was not seen.
  bool met_unknown() const { return met_unknown_; }

  /// Valid until the next call. An unmap touches what its map did.
  const std::vector<Footprint>& of(Index node) {
    found_.clear();
    const Op op = data_.nodes[node].data().described().op();
    if ((op == Op::unmap || op == Op::svm_unmap) && map_of(node) != no_index) node = map_of(node);
    const NodeData& data = data_.nodes[node].data();
    if (data.launch != nullptr) {
      add_arguments(data.launched());
      return found_;
    }
    data.described().for_each_field([&](const Field& field) {
      if (field.access == Access::none) return;
      const Part part = field.part();
      if (field.kind == FieldKind::object)
        return add_object(field.object(), field.access, part, op != Op::native_kernel);
      const Extent extent = part.is_whole() ? Extent{field.address(), 1} : Extent::of(part, field.address());
      found_.push_back({0, extent, field.access, true, field.kind, field.address()});
    });
    return found_;
  }

 private:
  void pair_maps() {
    std::multimap<std::pair<Word, Word>, Index> open;
    for (Index node = 0; node < data_.nodes.size(); ++node) {
      const Described described = data_.nodes[node].data().described();
      const Op op = described.op();
      if (!is_map(op) && op != Op::unmap && op != Op::svm_unmap) continue;
      std::pair<Word, Word> key;
      described.for_each_field(
          [&](const Field& field) { (field.kind == FieldKind::mapped ? key.second : key.first) = field.address(); });
      if (is_map(op)) {
        open.emplace(key, node);
      } else if (const auto map = open.lower_bound(key); map != open.end() && map->first == key) {
        maps_[node] = map->second;
        open.erase(map);
      }
    }
  }

  void add_arguments(const DescribedLaunch& launch) {
    const std::vector<Access>& uses = uses_.of(launch.kernel());
    met_unknown_ = met_unknown_ || launch.reaches_further();
    launch.for_each_argument([&](const DescribedArgument& argument) {
      Access access = uses[argument.index];
      if (argument.kind == ArgumentKind::unset) met_unknown_ = true;
      if (access == Access::none) return;
      if (argument.kind == ArgumentKind::object && argument.object().type != MemoryInfo::sampler) {
        if ((argument.object().flags & CL_MEM_READ_ONLY) != 0) access = Access::read;
        if ((argument.object().flags & CL_MEM_WRITE_ONLY) != 0 && writes(access)) access = Access::write;
        add_object(argument.object(), access, {}, false);
      } else if ((argument.kind == ArgumentKind::svm || argument.kind == ArgumentKind::usm) && *argument.value != 0) {
        const bool is_known = argument.allocation[1] != 0;
        met_unknown_ = met_unknown_ || !is_known;
        const Extent extent =
            is_known ? Extent{argument.allocation[0], argument.allocation[1]} : Extent{*argument.value, 1};
        found_.push_back({0, extent, access, false, FieldKind::shared, *argument.value});
      }
    });
  }

  void add_object(const MemoryInfo& object, Access access, const Part& part, bool is_exact) {
    const MemoryInfo& root = object.root();
    Footprint footprint{0, {}, access, is_exact, FieldKind::object, to_word(&object)};
    Word base = 0;
    for (const MemoryInfo* level = &object; level != nullptr; level = level->parent.get()) base += level->offset;
    if (root.host != nullptr && root.pixel_size == 0) {
      base += to_word(root.host);
    } else {
      footprint.space = spaces_.try_emplace(&root, space_count()).first->second;
    }

    if (root.pixel_size != 0) {
      // Its storage is measured in pixels.
      const Word row = root.pixels[0];
      const Word slice = row * root.pixels[1];
      footprint.extent = part.is_whole() ? Extent{0, slice * root.pixels[2]}
                                         : Extent{part.origin(0) + part.origin(1) * row + part.origin(2) * slice,
                                                  part.extent(0),
                                                  part.extent(1),
                                                  part.extent(2),
                                                  row,
                                                  slice};
    } else if (object.type == CL_MEM_OBJECT_IMAGE1D_BUFFER && !part.is_whole()) {
      footprint.extent = {base + part.origin(0) * object.pixel_size, part.extent(0) * object.pixel_size};
    } else if (object.pixel_size != 0) {
      footprint.extent = {base, object.parent->size};
      footprint.is_exact = false;
    } else {
      footprint.extent = part.is_whole() ? Extent{base, object.size} : Extent::of(part, base);
    }
    found_.push_back(footprint);
  }

  const SnapshotData& data_;
  KernelUses uses_;
  std::unordered_map<const MemoryInfo*, Index> spaces_;
  std::unordered_map<Index, Index> maps_;
  std::vector<Footprint> found_;
  bool met_unknown_ = false;
};

}  // namespace detail
CLVIZ_END_NAMESPACE

CLVIZ_BEGIN_NAMESPACE
namespace detail {

struct Dependency {
  Index from;  ///< `no_index` stands for more commands than are worth listing.
  Index to;
  bool carries_data;  ///< Otherwise `to` overwrites what `from` read or wrote.
  const Footprint& memory;
};

/// In a map from where each run of bytes starts to a run with an `end`: the run that starts at `at`, after splitting
/// one that holds it, or else the next.
template <class Runs>
auto split_run(Runs& runs, Word at) {
  const auto next = runs.lower_bound(at);
  if (next == runs.begin() || std::prev(next)->second.end <= at) return next;
  const auto rest = runs.emplace_hint(next, at, std::prev(next)->second);
  std::prev(rest)->second.end = at;
  return rest;
}

class DataFlow {
 public:
  /// Visits dependencies in the order of `to`. One pair may come several times.
  template <class Visit>
  static void for_each(const SnapshotData& data, Visit visit) {
    Footprints footprints(data);
    std::vector<Runs> spaces;
    for (Index node = 0; node < data.nodes.size(); ++node) {
      const std::vector<Footprint>& own = footprints.of(node);
      spaces.resize(footprints.space_count());
      for (const Footprint& footprint : own) touch(data, spaces[footprint.space], node, footprint, visit);
    }
  }

 private:
  static constexpr std::size_t max_listed = 32;

  /// Consecutive bytes with the same history.
  struct Run {
    Word end;
    Index writer = no_index;
    std::vector<Index> readers = {};
    std::vector<Index> patchers = {};  ///< Later writers of rectangles, which leave some of its bytes alone.
  };
  using Runs = std::map<Word, Run>;

  static void add_reader(const SnapshotData& data, std::vector<Index>& readers, Index node) {
    const Index queue = data.nodes[node].data().queue;
    const auto same_queue = std::find_if(readers.begin(), readers.end(), [&](Index other) {
      return other != no_index && data.nodes[other].data().queue == queue;
    });
    if (same_queue != readers.end() && data.queues[queue].in_order) {
      *same_queue = node;
    } else if (readers.size() <= max_listed) {
      readers.push_back(readers.size() < max_listed ? node : no_index);
    }
  }

  template <class Visit>
  static void touch(const SnapshotData& data, Runs& runs, Index node, const Footprint& memory, Visit& visit) {
    const Word low = memory.extent.start;
    const Word high = memory.extent.end();
    if (low == high) return;
    const auto depend = [&](Index from, bool carries_data) {
      if (from != node) visit(Dependency{from, node, carries_data, memory});
    };
    const auto last = split_run(runs, high);
    const auto first = split_run(runs, low);
    if (writes(memory.access) && memory.extent.is_dense()) {
      for (auto run = first; run != last; ++run) {
        if (run->second.writer != no_index) depend(run->second.writer, reads(memory.access));
        for (const Index patcher : run->second.patchers) depend(patcher, reads(memory.access));
        for (const Index reader : run->second.readers) depend(reader, false);
      }
      const auto whole = first != last && first->first == low ? first : runs.emplace_hint(first, low, Run{high});
      runs.erase(std::next(whole), last);
      whole->second.end = high;
      whole->second.writer = node;
      whole->second.readers.clear();
      whole->second.patchers.clear();
      return;
    }
    Word covered = low;
    std::size_t listed = 0;
    for (auto run = first; covered < high; covered = run++->second.end) {
      if (++listed > max_listed) return depend(no_index, true);
      if (run == last || run->first > covered)
        run = runs.emplace_hint(run, covered, Run{run == last ? high : run->first});
      Run& part = run->second;
      if (part.writer != no_index) depend(part.writer, reads(memory.access));
      for (const Index patcher : part.patchers) depend(patcher, reads(memory.access));
      if (!writes(memory.access)) {
        add_reader(data, part.readers, node);
        continue;
      }
      for (const Index reader : part.readers) depend(reader, false);
      if (part.patchers.size() <= max_listed)
        part.patchers.push_back(part.patchers.size() < max_listed ? node : no_index);
    }
  }
};

}  // namespace detail
CLVIZ_END_NAMESPACE
// Finds the loops in a recording: runs of commands and host waits that repeat with the same structure.

#include <algorithm>
#include <map>
#include <numeric>
#include <unordered_map>
#include <utility>
#include <vector>

CLVIZ_BEGIN_NAMESPACE
namespace detail {

struct Loop {
  Index start;  ///< The position of its first step.
  Index period;
  Index count;
  Index parent;  ///< It lies in the first iteration of this loop, unless that is `no_index`.

  Index end() const { return start + period * count; }
};

/// Structure is each step's kind, optionally its sizes, and what it depends on. Buffers, scalars and offsets may
/// differ.
class Folding {
 public:
  /// The nodes, and the waits numbered on after them, in the order in which loops were looked for.
  std::vector<Index> steps;
  std::vector<Index> positions;  ///< Of each node and wait in `steps`.
  std::vector<Loop> loops;       ///< Outer ones before those inside them.
  std::vector<Index> shown_as;   ///< By position: the position that stands for it.
  std::vector<Index> innermost;  ///< By position, for those that stand for themselves: the loop, or `no_index`.

  Folding(const SnapshotData& data, bool compares_sizes) : data_(data) {
    line_up();
    make_tokens(compares_sizes);
    list_sources();
    shown_as.resize(steps.size());
    std::iota(shown_as.begin(), shown_as.end(), Index{0});
    innermost.assign(steps.size(), no_index);
    fold(0, count_of(steps), no_index);
  }

  bool is_node(Index position) const { return steps[position] < data_.nodes.size(); }
  Index node_shown_for(Index node) const { return steps[shown_as[positions[node]]]; }

  /// How many iterations apart two nodes are in the outermost loop that has them in different ones, or zero.
  Index iterations_apart(Index from, Index to) const {
    Index first = positions[from];
    Index second = positions[to];
    const Index parent = innermost[shown_as[second]];
    const auto descend = [&](Index index, const auto& self) -> Index {
      if (index == no_index) return 0;
      const Loop& loop = loops[index];
      if (const Index apart = self(loop.parent, self)) return apart;
      if (first < loop.start || first >= loop.end()) return 0;
      const Index apart = (second - loop.start) / loop.period - (first - loop.start) / loop.period;
      first = loop.start + (first - loop.start) % loop.period;
      second = loop.start + (second - loop.start) % loop.period;
      return apart;
    };
    return descend(parent, descend);
  }

 private:
  /// Threads interleave at random, so with several, queues that share no event are taken one after the other.
  void line_up() {
    const Dag& dag = data_.order.dag;
    std::vector<Index> leaders(data_.queues.size());
    std::iota(leaders.begin(), leaders.end(), Index{0});
    const auto leader = [&](Index queue) {
      while (leaders[queue] != queue) queue = leaders[queue] = leaders[leaders[queue]];
      return queue;
    };
    newest_awaited_.assign(data_.waits.size(), no_index);
    for (Index node = 0; node < data_.nodes.size(); ++node) {
      const NodeData& own = data_.nodes[node].data();
      if (const Index wait = data_.order.awaited_by[own.vertex]; wait != no_index) newest_awaited_[wait] = node;
      for (const Link& link :
           data_.threads > 1 && own.queue != no_index ? dag.links_to(own.vertex) : Span<const Link>()) {
        const Index other = link.kind == EdgeKind::event && !dag.is_junction(link.from)
                                ? data_.nodes[dag.node(link.from)].data().queue
                                : no_index;
        if (other != no_index) leaders[leader(other)] = leader(own.queue);
      }
    }
    groups_.assign(data_.nodes.size() + data_.waits.size(), 0);
    Index wait = 0;
    for (Index node = 0; node <= data_.nodes.size(); ++node) {
      for (; wait < data_.waits.size() && data_.waits[wait].nodes_before <= node; ++wait) {
        if (newest_awaited_[wait] == no_index) continue;
        steps.push_back(count_of(data_.nodes) + wait);
        groups_[steps.back()] = groups_[newest_awaited_[wait]];
      }
      if (node == data_.nodes.size()) break;
      steps.push_back(node);
      const Index queue = data_.nodes[node].data().queue;
      if (data_.threads > 1) groups_[node] = queue != no_index ? leader(queue) : node != 0 ? groups_[node - 1] : 0;
    }
    if (data_.threads > 1)
      std::stable_sort(steps.begin(), steps.end(), [&](Index a, Index b) { return groups_[a] < groups_[b]; });
    positions.assign(groups_.size(), no_index);
    for (Index position = 0; position < steps.size(); ++position) positions[steps[position]] = position;
  }

  void make_tokens(bool compares_sizes) {
    CommandKinds kinds(data_);
    tokens_.reserve(steps.size());
    for (const Index step : steps) {
      if (step >= data_.nodes.size()) {
        const Described wait = data_.waits[step - data_.nodes.size()].described();
        tokens_.push_back(mix(mix(~Word{0}, static_cast<Word>(wait.op())), wait.site().line));
        continue;
      }
      const NodeData& node = data_.nodes[step].data();
      // Where a replay starts is structure too.
      Word token = mix(kinds.of(step), node.replay != nullptr && node.replay->first_node == step ? 2 : 1);
      node.described().for_each_field([&](const Field& field) {
        if (!compares_sizes) return;
        if (field.kind == FieldKind::global || field.kind == FieldKind::local) {
          for (const Word size : field.values) token = mix(mix(token, static_cast<Word>(field.kind)), size);
        } else if (field.kind == FieldKind::object || field.kind == FieldKind::shared) {
          const Part part = field.part();
          for (std::size_t axis = 0; axis < 3; ++axis) token = mix(token, part.extent(axis));
        }
      });
      tokens_.push_back(token);
    }
  }

  /// Queue order follows from the tokens. A junction is known by its last source.
  void list_sources() {
    const Dag& dag = data_.order.dag;
    source_starts_.assign(1, 0);
    for (const Index step : steps) {
      if (step >= data_.nodes.size()) sources_.push_back(positions[newest_awaited_[step - data_.nodes.size()]]);
      for (const Link& link :
           step < data_.nodes.size() ? dag.links_to(data_.nodes[step].data().vertex) : Span<const Link>()) {
        Vertex from = link.from;
        while (dag.is_junction(from) && !dag.links_to(from).empty()) from = dag.links_to(from).end()[-1].from;
        if (link.kind == EdgeKind::queue_order || dag.is_junction(from) || groups_[dag.node(from)] != groups_[step])
          continue;
        sources_.push_back(positions[dag.node(from)]);
      }
      std::sort(sources_.begin() + static_cast<std::ptrdiff_t>(source_starts_.back()), sources_.end());
      source_starts_.push_back(sources_.size());
    }
  }

  Span<const Index> sources(Index position) const {
    return {sources_.data() + source_starts_[position], source_starts_[position + 1] - source_starts_[position]};
  }

  /// Whether the step at `position` depends on what its twin one period earlier does: the same step outside the loop,
  /// or one a period later. The first iterations may be entered from outside instead of from iterations before them.
  bool depends_alike(Index position, Index start, Index period) const {
    const Span<const Index> own = sources(position);
    const Span<const Index> twin = sources(position - period);
    const auto has = [](Span<const Index> list, Index source) {
      return std::binary_search(list.begin(), list.end(), source);
    };
    const auto explained = [&](Index source) {
      return source < start ? has(twin, source) || (source >= period && has(twin, source - period))
                            : source - start < period || has(twin, source - period);
    };
    const auto continued = [&](Index source) {
      return has(own, source + period) || (source < start && (has(own, source) || position - start < 2 * period));
    };

    return std::all_of(own.begin(), own.end(), explained) && std::all_of(twin.begin(), twin.end(), continued);
  }

  struct Run {
    Index start, end, period;

    Index saving() const { return ((end - start) / period - 1) * period; }
  };

  /// Every period has some few steps that come only once in it, so the distance between equal ones is a candidate.
  std::vector<Run> find_runs(Index first, Index last) const {
    std::vector<Run> runs;
    std::unordered_map<Index, Index> checked_until;
    unsigned bits = 4;
    while (bits < 20 && Index{1} << bits < 2 * (last - first)) ++bits;
    for (const Index width : {1U, 2U, 8U, 32U}) {
      std::vector<Index> seen(std::size_t{1} << bits, no_index);
      checked_until.clear();
      Index recent_period = 0;
      Index recent_end = 0;
      Word window = 0;
      Word oldest_weight = 1;
      constexpr Word base = 0x100000001B3;
      for (Index at = 0; at < width; ++at) oldest_weight *= base;
      for (Index at = first; at < last; ++at) {
        window = window * base + tokens_[at] - (at - first >= width ? tokens_[at - width] * oldest_weight : 0);
        const Index earlier = std::exchange(seen[mix(0, window ^ window >> 32U) >> (64 - bits)], at);
        if (earlier == no_index || tokens_[earlier] != tokens_[at] ||
            (at - earlier == recent_period && at < recent_end))
          continue;
        const Index period = recent_period = at - earlier;
        Index& until = checked_until[period];
        if (at >= until) {
          Index start = earlier;
          while (start > first && tokens_[start - 1] == tokens_[start - 1 + period]) --start;
          for (until = at; until < last && tokens_[until] == tokens_[until - period];) ++until;
          if (until - start >= 2 * period) runs.push_back({start, until, period});
        }
        recent_end = until;
      }
    }
    return runs;
  }

  /// Takes the runs that save most first, and what is left of the others between them.
  void fold(Index first, Index last, Index parent) {
    std::vector<Run> runs = find_runs(first, last);
    const auto is_worse = [](const Run& a, const Run& b) {
      return std::tuple(a.saving(), b.period, b.start) < std::tuple(b.saving(), a.period, a.start);
    };
    std::make_heap(runs.begin(), runs.end(), is_worse);
    std::map<Index, Index> free{{last, first}};  // From the end of each stretch to its start.
    while (!runs.empty()) {
      std::pop_heap(runs.begin(), runs.end(), is_worse);
      const Run run = runs.back();
      runs.pop_back();
      for (auto stretch = free.upper_bound(run.start); stretch != free.end() && stretch->second < run.end;) {
        const Run part{std::max(run.start, stretch->second), std::min(run.end, stretch->first), run.period};
        ++stretch;
        if (part.end - part.start < 2 * part.period) continue;
        if (part.start == run.start && part.end == run.end) {
          take(run, parent, free);
          break;
        }
        runs.push_back(part);
        std::push_heap(runs.begin(), runs.end(), is_worse);
      }
    }
  }

  /// Makes loops of the stretches of a run whose iterations depend alike.
  void take(const Run& run, Index parent, std::map<Index, Index>& free) {
    for (Index start = run.start; run.end - start >= 2 * run.period;) {
      Index end = start + run.period;
      while (end < run.end && depends_alike(end, start, run.period)) ++end;
      const Loop loop{start, run.period, (end - start) / run.period, parent};
      start = loop.end();
      // Two single steps are as easy to read as a loop.
      if (loop.count < 2 || loop.period * loop.count < 3) continue;
      const auto stretch = free.upper_bound(loop.start);
      const Index stretch_start = std::exchange(stretch->second, loop.end());
      if (stretch_start < loop.start) free[loop.start] = stretch_start;
      const Index index = count_of(loops);
      loops.push_back(loop);
      std::fill_n(innermost.begin() + loop.start, loop.period, index);
      if (loop.period > 2) fold(loop.start, loop.start + loop.period, index);
      for (Index at = loop.start + loop.period; at < loop.end(); ++at) shown_as[at] = shown_as[at - loop.period];
    }
  }

  const SnapshotData& data_;
  std::vector<Index> newest_awaited_;  ///< By wait.
  std::vector<Index> groups_;
  std::vector<Word> tokens_;
  std::vector<Index> sources_;
  std::vector<std::size_t> source_starts_;
};

}  // namespace detail
CLVIZ_END_NAMESPACE

#include <algorithm>
#include <map>
#include <string>
#include <tuple>
#include <vector>

#include <algorithm>
#include <deque>
#include <map>
#include <utility>
#include <vector>

CLVIZ_BEGIN_NAMESPACE
namespace detail {

/// The earlier accesses to memory that a command is not ordered after, found in near-linear time in all.
///
/// Accesses are indexed by range. Those that a search finds ordered are put away in a bundle, with the few vertices
/// through which they were ordered. A later command that follows those vertices skips the whole bundle.
class AccessHistory {
 public:
  struct Entry {
    Word low, high;
    Index id;    ///< Of a node, or of a bundle.
    Index slot;  ///< Which of the node's footprints; `no_index` for a bundle.
  };

  /// Holds either the reads or the writes of one space.
  struct Shelf {
    /// By the power of two that bounds the length, and then by where the range starts.
    std::map<std::pair<unsigned, Word>, std::vector<Entry>> buckets;
  };

  explicit AccessHistory(const SnapshotData& data) : data_(data), reach_(data.order.dag) {}

  /// Whether a search ran out of budget.
  bool gave_up() const { return gave_up_; }
  /// Counts work of the caller's against the budget. Returns whether any is left.
  bool spend(std::size_t amount) {
    if (budget_ < amount) gave_up_ = true;
    budget_ -= std::min(budget_, amount);
    return budget_ != 0;
  }

  bool is_ordered(Index first, Index second) {
    const NodeData& from = data_.nodes[first].data();
    const NodeData& to = data_.nodes[second].data();
    return data_.awaited_before(from, to) || reaches(from.vertex, to.vertex);
  }

  static void add(Shelf& shelf, const Entry& entry) {
    unsigned bits = 0;
    for (Word length = entry.high - entry.low; length != 0; length >>= 2U) bits += 2;
    shelf.buckets[{bits, entry.low}].push_back(entry);
  }

  /// Visits the entries that meet [`low`, `high`) and are not ordered before `node`.
  template <class Visit>
  void find_unordered(Shelf& shelf, Index node, Word low, Word high, Visit visit) {
    if (shelf.buckets.empty()) return;
    budget_ += 24;
    const Search search{data_.nodes[node].data(), low, high};
    ordered_.clear();
    auto& buckets = shelf.buckets;
    for (auto bucket = buckets.begin(); bucket != buckets.end() && spend(1);) {
      const auto [bits, start] = bucket->first;
      const Word earliest = bits >= 64 || low >> bits == 0 ? 0 : low - (Word{1} << bits);
      if (start < earliest || start >= high) {
        bucket = start < earliest ? buckets.lower_bound({bits, earliest}) : buckets.lower_bound({bits + 1, 0});
        continue;
      }
      sift(bucket->second, search, visit);
      bucket = bucket->second.empty() && buckets.size() > 4 ? buckets.erase(bucket) : std::next(bucket);
    }
    put_away(shelf, search.node);
  }

 private:
  struct Bundle {
    Index first, count;
    Index first_witness, witness_count;
    Index completed_by;
  };

  struct Search {
    const NodeData& node;
    Word low, high;
  };

  /// A search that is cut short counts as ordered, so that no race is made up.
  bool reaches(Vertex from, Vertex to) {
    const Reach::Answer answer = reach_.ask(from, to, budget_);
    gave_up_ = gave_up_ || answer == Reach::Answer::gave_up;
    return answer != Reach::Answer::no;
  }

  Index completed_by(const Entry& entry) const {
    return entry.slot == no_index ? bundles_[entry.id].completed_by
                                  : data_.order.completed_by[data_.nodes[entry.id].data().vertex];
  }

  /// Whether all that the entry stands for is `vertex` or leads to it.
  bool leads_to(const Entry& entry, Vertex vertex) {
    const auto leads = [&](Vertex from) { return from == vertex || reaches(from, vertex); };
    if (entry.slot != no_index) return leads(data_.nodes[entry.id].data().vertex);
    const auto first = witnesses_.begin() + bundles_[entry.id].first_witness;
    return std::all_of(first, first + bundles_[entry.id].witness_count, leads);
  }

  /// Drops what the host has awaited, takes out what is ordered, and visits the rest. The newest come first.
  template <class Visit>
  void sift(std::vector<Entry>& entries, const Search& search, Visit& visit) {
    for (std::size_t at = entries.size(); at-- > 0 && spend(1);) {
      const Entry entry = entries[at];
      const bool is_awaited = completed_by(entry) < search.node.waits_before;
      if (!is_awaited && (entry.high <= search.low || entry.low >= search.high)) continue;
      if (!is_awaited && !leads_to(entry, search.node.vertex)) {
        open(entry, search, visit);
        continue;
      }
      if (!is_awaited) ordered_.push_back(entry);
      entries[at] = entries.back();
      entries.pop_back();
    }
  }

  template <class Visit>
  void open(const Entry& unordered, const Search& search, Visit& visit) {
    for (pending_.assign(1, unordered); !pending_.empty();) {
      const Entry entry = pending_.back();
      pending_.pop_back();
      if (entry.slot != no_index) {
        visit(entry);
        continue;
      }
      for (Index at = bundles_[entry.id].count; at-- > 0 && spend(1);) {
        const Entry& inner = stored_[bundles_[entry.id].first + at];
        const bool matters =
            inner.high > search.low && inner.low < search.high && completed_by(inner) >= search.node.waits_before;
        if (matters && !leads_to(inner, search.node.vertex)) pending_.push_back(inner);
      }
    }
  }

  void put_away(Shelf& shelf, const NodeData& node) {
    if (ordered_.size() < 3) {
      for (const Entry& entry : ordered_) add(shelf, entry);
      return;
    }
    Bundle bundle{count_of(stored_), count_of(ordered_), count_of(witnesses_), 0, 0};
    Entry all{~Word{0}, 0, count_of(bundles_), no_index};
    const Span<const Link> links = data_.order.dag.links_to(node.vertex);
    for (const Entry& entry : ordered_) {
      stored_.push_back(entry);
      all.low = std::min(all.low, entry.low);
      all.high = std::max(all.high, entry.high);
      bundle.completed_by = std::max(bundle.completed_by, completed_by(entry));
      // A command's own predecessors serve its siblings too, such as all that follow one barrier.
      const auto leads = [&](Vertex vertex) { return leads_to(entry, vertex); };
      if (std::any_of(witnesses_.begin() + bundle.first_witness, witnesses_.end(), leads)) continue;
      const Link* link =
          links.size() > 4 ? links.end()
                           : std::find_if(links.begin(), links.end(), [&](const Link& one) { return leads(one.from); });
      witnesses_.push_back(link != links.end() ? link->from : node.vertex);
    }
    bundle.witness_count = count_of(witnesses_) - bundle.first_witness;
    bundles_.push_back(bundle);
    add(shelf, all);
  }

  const SnapshotData& data_;
  Reach reach_;
  std::deque<Entry> stored_;
  std::deque<Bundle> bundles_;
  std::vector<Vertex> witnesses_;
  std::vector<Entry> ordered_, pending_;
  /// Enough for every pair in a small graph, and growing with a large one.
  std::size_t budget_ = std::size_t{1} << 24U;
  bool gave_up_ = false;
};

}  // namespace detail
CLVIZ_END_NAMESPACE

CLVIZ_BEGIN_NAMESPACE

/// What the later command does, after what the earlier one does.
enum class Hazard {
  read_after_write,
  write_after_read,
  write_after_write,
  while_mapped,  ///< The first is a map, and the second uses the memory before it is unmapped.
};

/// Two commands that touch the same memory, at least one writing, with nothing to order them.
struct Race {
  std::size_t first, second;  ///< Indexes into `Snapshot::nodes()` of the earliest such pair.
  /// False if it rests on what a kernel may do, since a kernel may use any part of a buffer or none.
  bool certain;
  Hazard hazard;
  std::string memory;  ///< Its name. A loop over several buffers gives the first few.
  std::size_t count;   ///< How many pairs of commands like these race.
  std::string text;    ///< Both commands with their scopes and places, the memory, and the cure.
};

struct Races : std::vector<Race> {
  /// Why there may be more races, or why one may be ordered in a way that was not seen. Only if this is empty does an
  /// empty list mean that there are none.
  std::vector<std::string> gaps;
};

namespace detail {

class RaceFinder {
 public:
  Races races;
  std::vector<bool> is_racing;  ///< By node. Empty if none is.

  explicit RaceFinder(const SnapshotData& data) : data_(data), names_(data), kinds_(data) {
    races.gaps = data.gaps;
    if (is_one_chain()) return;
    Footprints footprints(data);
    AccessHistory history(data);
    search(footprints, history);
    for (std::size_t at = 0; at < races.size(); ++at) finish(races[at], memories_[at]);
    std::stable_sort(races.begin(), races.end(), [](const Race& a, const Race& b) { return a.certain && !b.certain; });
    if (footprints.met_unknown())
      races.gaps.emplace_back(
          "Some kernels can reach memory that is not known: through arguments that were not seen, or shared memory.");
    if (history.gave_up() || is_full_)
      races.gaps.emplace_back("There are too many unordered pairs to check them all; counts are lower bounds.");
  }

 private:
  static constexpr std::size_t max_races = 100000;

  struct Conflict {
    Index first;
    Index space;
    bool is_uncertain;
    Hazard hazard;
    Footprint footprint;

    auto key() const { return std::tuple(first, space, is_uncertain, hazard); }
  };

  struct Space {
    AccessHistory::Shelf reads, writes;
    std::vector<std::pair<Index, Footprint>> mapped;
    bool is_written = false;
  };

  /// The common case of one in-order queue, where only a map can go wrong.
  bool is_one_chain() const {
    const Dag& dag = data_.order.dag;
    for (Vertex vertex = 1; vertex < dag.size(); ++vertex) {
      if (dag.links_to(vertex).empty() || dag.links_to(vertex).end()[-1].from != vertex - 1) return false;
    }
    return std::none_of(data_.nodes.begin(), data_.nodes.end(),
                        [](const Node& node) { return is_map(node.data().described().op()); });
  }

  void search(Footprints& footprints, AccessHistory& history) {
    std::vector<Space> spaces;
    for (Index node = 0; node < data_.nodes.size(); ++node) {
      for (const Footprint& footprint : footprints.of(node)) {
        if (footprint.space >= spaces.size()) spaces.resize(std::size_t{footprint.space} + 1);
        if (writes(footprint.access)) spaces[footprint.space].is_written = true;
      }
    }
    std::vector<Footprint> own;
    for (Index node = 0; node < data_.nodes.size(); ++node) {
      own = footprints.of(node);
      conflicts_.clear();
      for (const Footprint& footprint : own) {
        if (spaces[footprint.space].is_written) check(node, footprint, spaces[footprint.space], footprints, history);
      }
      if (!conflicts_.empty()) count_conflicts(node);
      for (Index slot = 0; slot < own.size(); ++slot) {
        Space& space = spaces[own[slot].space];
        if (!space.is_written) continue;
        AccessHistory::add(writes(own[slot].access) ? space.writes : space.reads,
                           {own[slot].extent.start, own[slot].extent.end(), node, slot});
        if (is_map(data_.nodes[node].data().described().op())) space.mapped.emplace_back(node, own[slot]);
      }
    }
  }

  void check(Index node, const Footprint& later, Space& space, Footprints& footprints, AccessHistory& history) {
    const auto note = [&](Index first, const Footprint& earlier, Hazard hazard) {
      if (!earlier.extent.overlaps(later.extent)) return;
      conflicts_.push_back({first, later.space, !earlier.is_exact || !later.is_exact, hazard, later});
    };
    const auto unordered = [&](const AccessHistory::Entry& entry) {
      history.spend(16);
      const Footprint& earlier = footprints.of(entry.id)[entry.slot];
      note(entry.id, earlier,
           !writes(later.access)    ? Hazard::read_after_write
           : writes(earlier.access) ? Hazard::write_after_write
                                    : Hazard::write_after_read);
    };
    history.find_unordered(space.writes, node, later.extent.start, later.extent.end(), unordered);
    if (writes(later.access))
      history.find_unordered(space.reads, node, later.extent.start, later.extent.end(), unordered);

    if (space.mapped.empty() || later.kind == FieldKind::host) return;
    const Index ended = footprints.map_of(node);
    for (auto map = space.mapped.end(); map != space.mapped.begin() && history.spend(1);) {
      const auto& [first, earlier] = *--map;
      if (first == ended) {
        map = space.mapped.erase(map);
      } else if (ended == no_index && (writes(earlier.access) || writes(later.access)) &&
                 history.is_ordered(first, node)) {
        note(first, earlier, Hazard::while_mapped);
      }
    }
  }

  /// Pairs from the same two lines of source are one race. Without lines, the memory must be the same too.
  void count_conflicts(Index second) {
    std::sort(conflicts_.begin(), conflicts_.end(),
              [](const Conflict& a, const Conflict& b) { return a.key() < b.key(); });
    is_racing.resize(data_.nodes.size());
    const Conflict* previous = nullptr;
    for (const Conflict& conflict : conflicts_) {
      if (std::exchange(previous, &conflict) != nullptr && (&conflict)[-1].first == conflict.first &&
          (&conflict)[-1].space == conflict.space)
        continue;
      is_racing[conflict.first] = is_racing[second] = true;
      const bool has_lines =
          data_.nodes[conflict.first].site().file != nullptr && data_.nodes[second].site().file != nullptr;
      const Key key{kinds_.of(conflict.first), kinds_.of(second), has_lines ? no_index : conflict.space,
                    conflict.hazard, conflict.is_uncertain};
      auto known = by_key_.find(key);
      if (known == by_key_.end()) {
        if (races.size() == max_races) {
          is_full_ = true;
          continue;
        }
        known = by_key_.emplace(key, races.size()).first;
        races.push_back({conflict.first, second, !conflict.is_uncertain, conflict.hazard, {}, 0, {}});
        memories_.emplace_back();
      }
      ++races[known->second].count;
      std::vector<std::string>& memories = memories_[known->second];
      if (memories.size() > 3) continue;
      const std::string& name = names_.of(conflict.footprint.kind, conflict.footprint.subject);
      if (std::find(memories.begin(), memories.end(), name) == memories.end()) memories.push_back(name);
    }
  }

  void finish(Race& race, const std::vector<std::string>& memories) {
    for (std::size_t at = 0; at < memories.size(); ++at)
      (race.memory += at == 0 ? "" : ", ") += at < 3 ? memories[at] : "...";
    const Node& first = data_.nodes[race.first];
    const Node& second = data_.nodes[race.second];
    const bool first_reads = race.hazard == Hazard::write_after_read;
    const bool second_reads = race.hazard == Hazard::read_after_write;
    const auto verb = [](const Node& node, bool only_reads) {
      return node.data().launch != nullptr ? (only_reads ? " may read " : " may write ")
             : only_reads                  ? " reads "
                                           : " writes ";
    };
    if (race.hazard == Hazard::while_mapped) {
      race.text = command_text(data_, second) + " uses " + race.memory + " while " + command_text(data_, first) +
                  " has it mapped. Unmap it first.";
      return;
    }
    race.text = command_text(data_, second) + verb(second, second_reads) + race.memory + ", which " +
                command_text(data_, first) + verb(first, first_reads) + "with nothing to order them. ";
    if (first.data().replay != nullptr && first.data().replay == second.data().replay) {
      race.text += "Make the later one wait for the sync point of " + first.name() + '.';
    } else {
      race.text += "Put the event of " + (first.is_replayed() ? "the earlier replay" : first.name()) +
                   " in the wait list of " + (second.is_replayed() ? "the later replay" : "this " + second.name()) +
                   '.';
    }
  }

  using Key = std::tuple<Index, Index, Index, Hazard, bool>;

  const SnapshotData& data_;
  MemoryNames names_;
  CommandKinds kinds_;
  std::vector<Conflict> conflicts_;
  std::map<Key, std::size_t> by_key_;
  std::vector<std::vector<std::string>> memories_;
  bool is_full_ = false;
};

}  // namespace detail

/// Certain races come first, and then in the order they happened.
inline Races find_races(const Snapshot& snapshot) { return std::move(detail::RaceFinder(snapshot.data()).races); }

CLVIZ_END_NAMESPACE

#include <algorithm>
#include <chrono>
#include <optional>
#include <unordered_map>
#include <vector>

CLVIZ_BEGIN_NAMESPACE

using Duration = std::chrono::nanoseconds;

/// Where the time went. A time that was not measured, or that the driver does not give, is absent rather than zero.
struct Timing {
  /// In nanoseconds since the first submission, on the host's clock.
  struct Interval {
    Duration start, end;

    Duration length() const { return end - start; }
  };

  /// A device had nothing to do until node `before` started.
  struct Gap {
    std::size_t before;
    Duration length;
  };

  /// By node. A replay is measured as a whole, under its first node.
  std::vector<std::optional<Interval>> on_device, on_host;
  std::optional<Duration> elapsed;     ///< From the first submission to the last thing measured.
  std::optional<Duration> submitting;  ///< In enqueue calls that do not block.
  std::optional<Duration> waiting;     ///< In host waits and blocking calls.
  std::optional<Duration> busy;        ///< While a device ran some command, summed over the devices.
  /// The chain of dependencies with the most device time, and that time.
  std::vector<std::size_t> critical_path;
  std::optional<Duration> critical_time;
  std::vector<Gap> idle_gaps;  ///< The longest first.
};

namespace detail {

/// The host's clock at the first submission, or zero if nothing was measured.
inline std::int64_t time_origin(const SnapshotData& data) {
  std::int64_t origin = 0;
  for (const Measured& times : data.node_times) {
    if (times.host_start != 0 && (origin == 0 || times.host_start < origin)) origin = times.host_start;
  }
  return origin;
}

/// The wait that a blocking command made, by node, or `no_index`.
inline Index own_wait(const SnapshotData& data, const Node& node) {
  const Index wait = data.order.completed_by[node.data().vertex];
  return wait != no_index && data.waits[wait].described().op() == node.data().described().op() &&
                 data.waits[wait].nodes_before > 0 && &data.nodes[data.waits[wait].nodes_before - 1] == &node
             ? wait
             : no_index;
}

/// A command is queued during its enqueue call, so no device's clock can be further behind the host's than this.
inline std::unordered_map<const void*, std::int64_t> clock_offsets(const SnapshotData& data) {
  std::unordered_map<const void*, std::int64_t> offsets;
  for (std::size_t node = 0; node < data.node_times.size(); ++node) {
    const Measured& times = data.node_times[node];
    if (!times.has_device_times()) continue;
    const std::int64_t offset =
        times.host_start - static_cast<std::int64_t>(times.queued != 0 ? times.queued : times.start);
    std::int64_t& best = offsets.try_emplace(data.devices[data.nodes[node].queue()], offset).first->second;
    best = std::max(best, offset);
  }
  return offsets;
}

inline void find_critical_path(const SnapshotData& data, Timing& timing) {
  const Dag& dag = data.order.dag;
  std::vector<Duration> total(dag.size());
  std::vector<Vertex> previous(dag.size(), no_index);
  Vertex last = 0;
  for (Vertex vertex = 0; vertex < dag.size(); ++vertex) {
    for (const Link& link : dag.links_to(vertex)) {
      if (total[link.from] >= total[vertex]) total[vertex] = total[previous[vertex] = link.from];
    }
    if (!dag.is_junction(vertex) && timing.on_device[dag.node(vertex)])
      total[vertex] += timing.on_device[dag.node(vertex)]->length();
    if (total[vertex] >= total[last]) last = vertex;
  }
  timing.critical_time = total[last];
  for (; last != no_index; last = previous[last]) {
    if (!dag.is_junction(last)) timing.critical_path.push_back(dag.node(last));
  }
  std::reverse(timing.critical_path.begin(), timing.critical_path.end());
}

/// The nodes that have device times, as they started.
inline std::vector<Index> by_start(const std::vector<std::optional<Timing::Interval>>& intervals) {
  std::vector<Index> nodes;
  for (Index node = 0; node < intervals.size(); ++node) {
    if (intervals[node]) nodes.push_back(node);
  }
  std::stable_sort(nodes.begin(), nodes.end(),
                   [&](Index a, Index b) { return intervals[a]->start < intervals[b]->start; });
  return nodes;
}

inline void find_idle_gaps(const SnapshotData& data, Timing& timing) {
  std::unordered_map<const void*, Duration> busy_until;
  timing.busy = Duration::zero();
  for (const Index node : by_start(timing.on_device)) {
    const Timing::Interval& run = *timing.on_device[node];
    Duration& until = busy_until.try_emplace(data.devices[data.nodes[node].queue()], run.start).first->second;
    if (run.start > until) timing.idle_gaps.push_back({node, run.start - until});
    *timing.busy += std::max(run.end, until) - std::max(run.start, until);
    until = std::max(until, run.end);
  }
  std::stable_sort(timing.idle_gaps.begin(), timing.idle_gaps.end(),
                   [](const auto& a, const auto& b) { return a.length > b.length; });
}

inline Timing analyze_time(const SnapshotData& data) {
  Timing timing;
  const std::int64_t origin = time_origin(data);
  if (origin == 0) return timing;
  timing.on_device.resize(data.nodes.size());
  timing.on_host.resize(data.nodes.size());
  timing.elapsed = timing.submitting = timing.waiting = Duration::zero();
  const auto place = [&](std::int64_t start, std::int64_t end) {
    timing.elapsed = std::max(*timing.elapsed, Duration(end - origin));
    return Timing::Interval{Duration(start - origin), Duration(end - origin)};
  };
  const auto offsets = clock_offsets(data);
  for (std::size_t node = 0; node < data.nodes.size(); ++node) {
    const Measured& times = data.node_times[node];
    if (times.host_start == 0) continue;
    timing.on_host[node] = place(times.host_start, times.host_end);
    *(own_wait(data, data.nodes[node]) != no_index ? timing.waiting : timing.submitting) +=
        timing.on_host[node]->length();
    // A marker does no work, and some drivers count its waiting as running.
    if (!times.has_device_times() ||
        (is_marker_or_barrier(data.nodes[node].data().described().op()) && !data.nodes[node].is_replayed()))
      continue;
    const std::int64_t offset = offsets.at(data.devices[data.nodes[node].queue()]);
    timing.on_device[node] =
        place(static_cast<std::int64_t>(times.start) + offset, static_cast<std::int64_t>(times.end) + offset);
  }
  for (const Measured& times : data.wait_times) {
    if (times.host_start != 0) *timing.waiting += place(times.host_start, times.host_end).length();
  }
  if (offsets.empty()) return timing;
  find_critical_path(data, timing);
  find_idle_gaps(data, timing);
  return timing;
}

}  // namespace detail

/// Everything is absent or empty unless the graph was made with `GraphOptions::timing`.
inline Timing analyze_time(const Snapshot& snapshot) { return detail::analyze_time(snapshot.data()); }

CLVIZ_END_NAMESPACE

CLVIZ_BEGIN_NAMESPACE

struct DotOptions {
  bool reduce = true;      ///< Leave out edges that others imply.
  bool fold = true;        ///< Above a screenful, draw repeated work once, and summarise what is still too large.
  bool color = true;       ///< Tell queues apart by colour rather than by name.
  bool verbose = false;    ///< Put the details in the boxes rather than in tooltips.
  bool races = true;       ///< Look for races and draw them in red.
  bool data_flow = false;  ///< Draw which command feeds which, through which memory, instead of what orders them.
};

namespace detail {

class Picture {
 public:
  static constexpr std::size_t screenful = 50;
  static constexpr std::size_t max_named_races = 8;
  /// Graphviz takes seconds beyond these.
  static constexpr std::size_t max_boxes = 400, max_arrows = 1000;
  static constexpr std::size_t max_summary_boxes = 60, max_summary_arrows = 150;

  /// What a box stands for, where that is more than its own node.
  struct Box {
    std::size_t count = 0;
    bool varies = false;  ///< Its commands use different memory objects.
    bool is_racing = false;
    bool is_critical = false;
    std::optional<Duration> time;
  };

  struct Arrow {
    Index from, to;  ///< Nodes that have a box.
    EdgeKind kind;
    Index iterations;  ///< How much later in a loop the head is.
    std::string memory;

    auto key() const { return std::tie(to, from, kind, iterations, memory); }
    bool operator<(const Arrow& other) const { return key() < other.key(); }
  };

  enum class Summary { none, by_name, by_queue };

  std::optional<Folding> folding;
  Summary summary = Summary::none;
  std::vector<Index> shown;  ///< The nodes that have a box, unless all do.
  std::unordered_map<Index, Box> boxes;
  std::map<Arrow, std::size_t> arrows;  ///< With how many edges each stands for. Unused if `draws_dag()`.
  std::vector<std::string> notes;
  Races races;
  std::vector<bool> is_racing, is_critical;  ///< By node, or empty.
  Timing timing;

  Picture(const SnapshotData& data, const DotOptions& options)
      : notes(data.gaps), timing(analyze_time(data)), data_(data), options_(options) {
    if (options.races) add_races();
    add_times();
    if (!options.data_flow) simplify_order();
    if (options.fold && data.nodes.size() > screenful) {
      condense();
    } else if (options.data_flow) {
      add_arrows();
    }
  }

  bool is_condensed() const { return !shown_for_.empty(); }
  bool draws_dag() const { return !is_condensed() && !options_.data_flow; }
  const Dag& dag() const { return simplified_ ? *simplified_ : data_.order.dag; }
  Index box_of(Index node) const { return is_condensed() ? shown_for_[node] : node; }

  /// An arrow without a count stands for one edge in each iteration of the loops that hold both its ends.
  bool is_irregular(const Arrow& arrow, std::size_t count) const {
    const Index from = folding->positions[arrow.from];
    std::size_t iterations = 1;
    for (Index loop = folding->innermost[folding->positions[arrow.to]]; loop != no_index;
         loop = folding->loops[loop].parent) {
      if (from >= folding->loops[loop].start && from < folding->loops[loop].end())
        iterations *= folding->loops[loop].count;
    }
    return arrow.iterations == 0 ? count != iterations : 2 * count < iterations;
  }

  Box box(Index node) const {
    if (is_condensed()) return boxes.at(node);
    Box own;
    count(own, node, node);
    return own;
  }

 private:
  void add_races() {
    RaceFinder finder(data_);
    races = std::move(finder.races);
    is_racing = std::move(finder.is_racing);
    notes = races.gaps;
    for (std::size_t at = 0; at < std::min(races.size(), max_named_races); ++at) {
      const Race& race = races[at];
      notes.push_back("Race " + std::to_string(at + 1) + (race.certain ? ": " : " (possible): ") +
                      data_.nodes[race.first].name() + " and " + data_.nodes[race.second].name() + " on " +
                      race.memory);
    }
    if (races.size() > max_named_races)
      notes.push_back("find_races has " + std::to_string(races.size() - max_named_races) + " more.");
  }

  void add_times() {
    if (timing.elapsed && !timing.busy) notes.emplace_back("Device times are unavailable.");
    if (!timing.busy) return;
    notes.emplace_back("Heat is device time; thick borders are the critical path.");
    is_critical.resize(data_.nodes.size());
    for (const std::size_t node : timing.critical_path) is_critical[node] = true;
  }

  void simplify_order() {
    if (dag().has_junctions()) simplified_ = dissolve_junctions(dag(), 16);
    bool has_join = false;
    for (Vertex vertex = 0; options_.reduce && vertex < dag().size() && !has_join; ++vertex)
      has_join = dag().links_to(vertex).size() > 1;
    if (!has_join) return;
    Reduced reduced = reduce(dag());
    simplified_ = std::move(reduced.dag);
    if (reduced.undecided != 0)
      notes.push_back(std::to_string(reduced.undecided) +
                      " edges were too costly to check and may be implied by others.");
  }

  void condense() {
    if (try_folding(true)) return;
    if (try_folding(false)) {
      notes.emplace_back("Repeats were folded although their sizes differ.");
      return;
    }
    folding.reset();
    std::map<std::pair<Index, std::string_view>, Index> first_of_kind;
    for (const Summary level : {Summary::by_name, Summary::by_queue}) {
      summary = level;
      first_of_kind.clear();
      const bool fits = show(
          [&](Index node) {
            const Index queue = data_.nodes[node].data().queue;
            const std::pair key(queue, level == Summary::by_name ? std::string_view(data_.nodes[node].name()) : "");
            const bool is_rest = level == Summary::by_queue && first_of_kind.size() == max_summary_boxes &&
                                 first_of_kind.count(key) == 0;
            return is_rest ? shown.back() : first_of_kind.try_emplace(key, node).first->second;
          },
          max_summary_boxes);
      if (fits) break;
    }
    add_arrows();
    notes.push_back(
        "Too large to draw, so summarised: a box is all the " +
        std::string(summary == Summary::by_name ? "commands of one name on a queue." : "commands of a queue.") +
        (data_.queues.size() > max_summary_boxes ? " The last has all further queues." : "") +
        " Turn off DotOptions::fold for every node.");
    keep_heaviest_arrows();
  }

  bool try_folding(bool compares_sizes) {
    folding.emplace(data_, compares_sizes);
    return show([&](Index node) { return folding->node_shown_for(node); }, max_boxes) && add_arrows(max_arrows);
  }

  template <class Choose>
  bool show(Choose choose, std::size_t limit) {
    shown.clear();
    boxes.clear();
    shown_for_.resize(data_.nodes.size());
    for (Index node = 0; node < data_.nodes.size(); ++node) {
      const Index chosen = shown_for_[node] = choose(node);
      if (chosen == node) shown.push_back(node);
      if (shown.size() > limit) return false;
      count(boxes[chosen], chosen, node);
    }
    if (folding)
      std::sort(shown.begin(), shown.end(),
                [&](Index a, Index b) { return folding->positions[a] < folding->positions[b]; });
    return true;
  }

  Word objects_of(Index node) const {
    Word hash = 0;
    data_.nodes[node].data().described().for_each_field([&](const Field& field) {
      if (field.kind == FieldKind::object || field.kind == FieldKind::shared) hash = mix(hash, field.address());
    });
    return hash;
  }

  void count(Box& box, Index chosen, Index node) const {
    ++box.count;
    box.varies = box.varies || (chosen != node && data_.nodes[node].data().launch == nullptr &&
                                objects_of(chosen) != objects_of(node));
    box.is_racing = box.is_racing || (!is_racing.empty() && is_racing[node]);
    if (!timing.busy) return;
    box.is_critical = box.is_critical || is_critical[node];
    if (timing.on_device[node] && !data_.nodes[node].is_replayed())
      box.time = box.time.value_or(Duration()) + timing.on_device[node]->length();
  }

  bool add_arrows(std::size_t limit = ~std::size_t{0}) {
    arrows.clear();
    const auto add = [&](Index from, Index to, EdgeKind kind, const std::string& memory) {
      if (arrows.size() > limit) return;
      const Index apart = folding ? folding->iterations_apart(from, to) : 0;
      ++arrows[{box_of(from), box_of(to), kind, apart > 3 ? no_index : apart, memory}];
    };
    if (options_.data_flow) {
      MemoryNames names(data_);
      DataFlow::for_each(data_, [&](const Dependency& flow) {
        if (flow.from == no_index && flow.carries_data && !std::exchange(flow_is_cut_, true))
          notes.emplace_back("Where more than 32 commands feed one, the rest are left out.");
        if (flow.from != no_index && flow.carries_data)
          add(flow.from, flow.to, EdgeKind::queue_order, names.of(flow.memory.kind, flow.memory.subject));
      });
      return arrows.size() <= limit;
    }
    // A junction has no place in a loop, so it becomes arrows from one node for each box that feeds it.
    std::unordered_map<Vertex, std::vector<Index>> feeders;
    std::vector<Index> sources;
    for (Vertex vertex = 0; vertex < dag().size(); ++vertex) {
      for (const Link& link : dag().links_to(vertex)) {
        sources.assign(1, dag().node(link.from));
        if (dag().is_junction(link.from)) sources = feeders[link.from];
        for (const Index source : sources)
          dag().is_junction(vertex) ? feed(feeders[vertex], source) : add(source, dag().node(vertex), link.kind, {});
      }
    }
    return arrows.size() <= limit;
  }

  void feed(std::vector<Index>& feeders, Index source) const {
    const auto same =
        std::find_if(feeders.begin(), feeders.end(), [&](Index other) { return box_of(other) == box_of(source); });
    same != feeders.end() ? static_cast<void>(*same = source) : feeders.push_back(source);
  }

  void keep_heaviest_arrows() {
    if (arrows.size() <= max_summary_arrows) return;
    std::vector<std::pair<Arrow, std::size_t>> all(arrows.begin(), arrows.end());
    std::stable_sort(all.begin(), all.end(), [](const auto& a, const auto& b) { return a.second > b.second; });
    notes.push_back("The " + std::to_string(all.size() - max_summary_arrows) + " rarest arrows are left out.");
    arrows = {all.begin(), all.begin() + max_summary_arrows};
  }

  const SnapshotData& data_;
  DotOptions options_;
  std::optional<Dag> simplified_;
  std::vector<Index> shown_for_;
  bool flow_is_cut_ = false;
};

}  // namespace detail

CLVIZ_END_NAMESPACE

CLVIZ_BEGIN_NAMESPACE
namespace detail {

class DotClusters {
 public:
  DotClusters(const SnapshotData& data, const Picture& picture, bool verbose, Sink& out)
      : data_(data), picture_(picture), verbose_(verbose), out_(out) {
    if (!picture.folding) return;
    for (const Loop& loop : picture.folding->loops)
      depths_.push_back(std::max(shared_depth(loop), loop.parent != no_index ? depths_[loop.parent] : 0));
  }

  /// Closes and opens frames until they are those of `node`.
  CLVIZ_ALWAYS_INLINE void enter(Index node) {
    const Setting setting = setting_of(node);
    if (picture_.folding || setting != setting_) change_to(node);
    setting_ = setting;
  }

  void close() { switch_to({}); }

 private:
  struct Frame {
    enum class Kind { wait, scope, replay, loop } kind;
    const void* subject;

    bool operator==(const Frame& other) const { return subject == other.subject; }
  };
  using Frames = std::vector<Frame>;
  using Setting = std::tuple<Index, const ReplayData*, const ScopeInfo*>;

  Setting setting_of(Index index) const {
    const NodeData& node = data_.nodes[index].data();
    return {data_.order.awaited_by[node.vertex], node.replay, node.described().scope()};
  }

  static void add_scopes(Frames& frames, const ScopeInfo* scope) {
    const std::size_t outer = frames.size();
    for (; scope != nullptr; scope = scope->parent.get()) frames.push_back({Frame::Kind::scope, scope});
    std::reverse(frames.begin() + static_cast<std::ptrdiff_t>(outer), frames.end());
  }

  /// A replay lies within the scopes of its call, and holds the scopes of its commands.
  void list_frames(Index node, Frames& frames) const {
    const auto [wait, replay, scope] = setting_of(node);
    frames.clear();
    if (wait != no_index) frames.push_back({Frame::Kind::wait, &data_.waits[wait]});
    if (replay != nullptr) {
      add_scopes(frames, replay->call.scope());
      frames.push_back({Frame::Kind::replay, replay});
    }
    add_scopes(frames, scope);
  }

  /// How many frames hold all iterations of a loop.
  std::size_t shared_depth(const Loop& loop) const {
    Frames shared, own;
    Index previous = no_index;
    for (Index position = loop.start; position < loop.end() && (previous == no_index || !shared.empty()); ++position) {
      if (!picture_.folding->is_node(position)) continue;
      const Index node = picture_.folding->steps[position];
      if (previous != no_index && setting_of(node) == setting_of(previous)) continue;
      list_frames(node, previous == no_index ? shared : own);
      if (previous != no_index)
        shared.erase(std::mismatch(shared.begin(), shared.end(), own.begin(), own.end()).first, shared.end());
      previous = node;
    }
    return shared.size();
  }

  void change_to(Index node) {
    list_frames(node, wanted_);
    if (const auto& folding = picture_.folding) {
      for (Index loop = folding->innermost[folding->positions[node]]; loop != no_index;
           loop = folding->loops[loop].parent) {
        wanted_.insert(wanted_.begin() + static_cast<std::ptrdiff_t>(depths_[loop]),
                       {Frame::Kind::loop, &folding->loops[loop]});
      }
    }
    switch_to(wanted_);
  }

  void switch_to(const Frames& wanted) {
    const auto [stale, fresh] = std::mismatch(open_.begin(), open_.end(), wanted.begin(), wanted.end());
    for (auto frame = stale; frame != open_.end(); ++frame) out_ << "  }\n";
    for (auto frame = fresh; frame != wanted.end(); ++frame) {
      static constexpr std::array<const char*, 4> prefixes{"", "scope_", "replay_", "loop_"};
      const auto kind = static_cast<std::size_t>(frame->kind);
      out_ << "  subgraph cluster_" << prefixes[kind] << counts_[kind]++ << " {\n    " << attributes_of(*frame)
           << "; labeljust=l;\n";
    }
    open_ = wanted;
  }

  const std::string& attributes_of(const Frame& frame) {
    const auto* wait = static_cast<const WaitData*>(frame.subject);
    const void* key = frame.kind == Frame::Kind::wait ? wait->description : frame.subject;
    if (texts_.size() > 4096) texts_.clear();
    std::string& text = texts_[key];
    if (!text.empty()) return text;
    const auto make = [&](const std::string& label, const std::string& tooltip,
                          const char* style) -> const std::string& {
      return text = fmt::format("label={}; tooltip={}; {}", dot_string(label),
                                dot_string(tooltip.empty() ? label : tooltip, true), style);
    };
    switch (frame.kind) {
      case Frame::Kind::wait: {
        const std::string site = site_text(wait->described().site());
        return make(wait_text(*wait) + (verbose_ && !site.empty() ? " " + site : ""), site,
                    "style=solid; color=gray50; penwidth=1");
      }
      case Frame::Kind::scope:
        return make(static_cast<const ScopeInfo*>(frame.subject)->name, "",
                    R"(style="rounded,dashed"; color=gray60; penwidth=1)");
      case Frame::Kind::replay: {
        const auto& replay = *static_cast<const ReplayData*>(frame.subject);
        const auto& time = picture_.timing.busy ? picture_.timing.on_device[replay.first_node] : std::nullopt;
        return make("command buffer" + (time ? ", " + duration_text(time->length()) : ""),
                    site_text(replay.call.site()), "style=rounded; color=gray40; penwidth=2");
      }
      default:
        return make("x" + std::to_string(static_cast<const Loop*>(frame.subject)->count),
                    "details are those of the first iteration", "style=solid; color=black; penwidth=2");
    }
  }

  const SnapshotData& data_;
  const Picture& picture_;
  bool verbose_;
  Sink& out_;
  std::vector<std::size_t> depths_;  ///< By loop.
  Frames open_, wanted_;
  Setting setting_{no_index, nullptr, nullptr};
  std::array<std::size_t, 4> counts_{};
  std::unordered_map<const void*, std::string> texts_;
};

}  // namespace detail
CLVIZ_END_NAMESPACE

CLVIZ_BEGIN_NAMESPACE

namespace detail {

class DotWriter {
 public:
  DotWriter(const SnapshotData& data, const DotOptions& options, Sink& out)
      : data_(data), options_(options), out_(out), picture_(data, options), labels_(data) {}

  void print() {
    print_dot_opening(out_);
    print_nodes();
    picture_.draws_dag() ? print_dag(picture_.dag()) : print_arrows();

    print_dot_closing(out_, data_.queues, options_.color, !picture_.timing.busy, edge_kinds_, picture_.notes);
  }

 private:
  std::vector<Index> all_by_cluster() const {
    std::vector<Index> order = large_vector<Index>(data_.nodes.size());
    std::iota(order.begin(), order.end(), Index{0});
    // Grouping by thread keeps another thread's commands from splitting a scope.
    const auto key = [&](Index node) {
      return std::pair(data_.order.awaited_by[data_.nodes[node].data().vertex], data_.nodes[node].data().thread);
    };
    const auto before = [&](Index a, Index b) { return key(a) < key(b); };
    if (!std::is_sorted(order.begin(), order.end(), before)) std::stable_sort(order.begin(), order.end(), before);
    return order;
  }

  void print_nodes() {
    const std::vector<Index> order = picture_.is_condensed() ? picture_.shown : all_by_cluster();
    const bool is_plain = !picture_.is_condensed() && picture_.is_racing.empty() && !picture_.timing.busy;
    for (std::size_t at = 0; picture_.timing.busy && at < order.size(); ++at)
      hottest_ = std::max(hottest_, picture_.box(order[at]).time.value_or(Duration()));
    DotClusters clusters(data_, picture_, options_.verbose, out_);
    for (const Index index : order) {
      if (picture_.summary == Picture::Summary::none) clusters.enter(index);
      const Node& node = data_.nodes[index];
      if (!is_plain) make_attributes(text_, node, picture_.box(index));
      out_ << "    node_" << index << (is_plain ? plain_attributes(node) : text_);
    }
    clusters.close();
  }

  /// Descriptions are interned, so equal addresses mean equal text.
  const std::string& plain_attributes(const Node& node) {
    const NodeData& data = node.data();
    const std::tuple key(data.description, data.launch, data.queue, data.thread);
    Cached& entry =
        cache_[(mix(mix(data.queue, to_word(data.description)), to_word(data.launch)) >> 32U) * cache_.size() >> 32U];
    if (entry.key != key) make_attributes(entry.text, node, {});
    entry.key = key;
    return entry.text;
  }

  /// A race is no dependency, so it is not a line that could be taken for one: both commands carry its number.
  std::string race_mark(const Node& node) const {
    std::string mark;
    const auto box = static_cast<Index>(&node - data_.nodes.data());
    for (std::size_t at = 0; at < std::min(picture_.races.size(), Picture::max_named_races); ++at) {
      const Race& race = picture_.races[at];
      if (picture_.box_of(static_cast<Index>(race.first)) == box ||
          picture_.box_of(static_cast<Index>(race.second)) == box) {
        mark += fmt::format("{}{}", mark.empty() ? " " : ", ", at + 1);
      }
    }
    return "race" + mark;
  }

  void make_label(const Node& node, const Picture::Box& box) {
    const bool is_command = node.queue() != Node::none;
    const bool is_summary = picture_.summary != Picture::Summary::none;
    label_.clear();
    if (picture_.summary == Picture::Summary::by_queue) {
      label_ = is_command ? data_.queues[node.queue()].name : "events";
    } else if (is_summary) {
      label_ = node.name();
    } else {
      labels_.append_title(label_, node);
      if (box.varies) label_ += " and others";
    }
    if (is_summary) label_ += fmt::format("\nx{}", box.count);
    if (box.time) (label_ += '\n') += duration_text(*box.time);
    if (box.is_racing) label_ += "\n" + race_mark(node);
    if (options_.verbose && !is_summary) {
      labels_.append_details(label_ += '\n', node);
    } else if (is_command && (!options_.color || picture_.timing.busy) && data_.queues.size() > 1 &&
               picture_.summary != Picture::Summary::by_queue) {
      (label_ += '\n') += data_.queues[node.queue()].name;
    }
  }

  void make_attributes(std::string& text, const Node& node, const Picture::Box& box) {
    make_label(node, box);
    append_dot_string(text = " [label=", label_);
    if (!options_.verbose) {
      label_ = box.count > 1 ? fmt::format("{} commands; the first:\n", box.count) : "";
      labels_.append_details(label_, node);
      append_dot_string(text += ", tooltip=", label_, true);
    }
    if (node.kind() != NodeKind::command) {
      text += node.kind() == NodeKind::external ? ", shape=ellipse, style=dashed" : ", shape=ellipse";
    } else if (options_.color) {
      const double share = box.time && hottest_.count() > 0
                               ? static_cast<double>(box.time->count()) / static_cast<double>(hottest_.count())
                               : 0;
      ((text += ", fillcolor=\"") += picture_.timing.busy ? heat_color(share) : queue_color(node.queue())) += '"';
    }
    if (box.is_racing && options_.color) text += ", color=red, fontcolor=red";
    if (box.is_racing || box.is_critical) text += ", penwidth=2.5";
    text += "];\n";
  }

  void print_dag(const Dag& dag) {
    std::array<std::string, edge_styles.size()> endings;
    for (std::size_t kind = 0; kind < endings.size(); ++kind)
      endings[kind] = edge_ending(static_cast<EdgeKind>(kind), options_.color);
    const auto print_vertex = [&](Vertex vertex) {
      dag.is_junction(vertex) ? out_ << "join_" << vertex : out_ << "node_" << dag.node(vertex);
    };
    for (Vertex vertex = 0; vertex < dag.size(); ++vertex) {
      if (dag.is_junction(vertex) && !dag.links_to(vertex).empty()) {
        out_ << "  join_" << vertex
             << " [shape=point, width=0.12, height=0.12, fillcolor=black, tooltip=\"all above come before all "
                "below\"];\n";
      }
      for (const Link& link : dag.links_to(vertex)) {
        out_ << "  ";
        print_vertex(link.from);
        out_ << " -> ";
        print_vertex(vertex);
        out_ << endings[static_cast<std::size_t>(link.kind)];
        edge_kinds_[static_cast<std::size_t>(link.kind)] = true;
      }
    }
  }

  void print_arrows() {
    for (const auto& [arrow, count] : picture_.arrows) {
      std::string label = arrow.memory;
      const auto add = [&label](const std::string& text) { (label += label.empty() ? "" : ", ") += text; };
      if (arrow.iterations != 0)
        add(arrow.iterations == 1          ? "next"
            : arrow.iterations == no_index ? "later"
                                           : fmt::format("{} later", arrow.iterations));
      if (picture_.summary != Picture::Summary::none) add(fmt::format("x{}", count));
      if (picture_.folding && !options_.data_flow && picture_.is_irregular(arrow, count))
        add(count == 1 ? "once" : fmt::format("{} times", count));
      std::string more = label.empty() ? "" : "label=" + dot_string(" " + label);
      if (arrow.iterations != 0) more += ", constraint=false";
      out_ << "  node_" << arrow.from << " -> node_" << arrow.to << edge_ending(arrow.kind, options_.color, more);
      edge_kinds_[static_cast<std::size_t>(arrow.kind)] = !options_.data_flow;
    }
  }

  struct Cached {
    std::tuple<const Word*, const Word*, Index, Index> key;
    std::string text;
  };

  const SnapshotData& data_;
  DotOptions options_;
  Sink& out_;
  Picture picture_;
  Labels labels_;
  std::array<bool, edge_styles.size()> edge_kinds_{};
  std::vector<Cached> cache_{std::min<std::size_t>(4 * data_.nodes.size() + 1, 16384)};
  std::string label_, text_;
  Duration hottest_{0};
};

inline Printer dot_printer(const Snapshot& snapshot, const DotOptions& options) {
  return [&snapshot, options](Sink& out) { DotWriter(snapshot.data(), options, out).print(); };
}

/// An empty `path` means a new timestamped file. It gives a code whatever the error mode.
inline cl_int print_dot_somewhere(const Snapshot& snapshot, const std::filesystem::path& path,
                                  const DotOptions& options) {
  const char* const call = "clviz::print_dot";
  if (!path.empty()) return print_to(path, call, dot_printer(snapshot, options));
  return print_to_new_file(".dot", call, dot_printer(snapshot, options)).empty() ? output_error : CL_SUCCESS;
}

}  // namespace detail

/// A failure leaves an earlier file at `path` whole.
inline cl_int print_dot(const Snapshot& snapshot, const std::filesystem::path& path, const DotOptions& options = {}) {
  return detail::raise(detail::print_to(path, "clviz::print_dot", detail::dot_printer(snapshot, options)));
}

inline cl_int print_dot(const Snapshot& snapshot, std::ostream& out, const DotOptions& options = {}) {
  return detail::raise(detail::print_to(out, "clviz::print_dot", detail::dot_printer(snapshot, options)));
}

/// Writes a new timestamped file in the working directory and returns its name, which is empty on failure.
inline std::string print_dot(const Snapshot& snapshot, const DotOptions& options = {}) {
  std::string name = detail::print_to_new_file(".dot", "clviz::print_dot", detail::dot_printer(snapshot, options));
  if (name.empty()) detail::raise(detail::output_error);
  return name;
}

CLVIZ_END_NAMESPACE
// Parameter types that take whatever the matching overloads of CLHPP take.

#include <array>
#include <cstddef>
#include <cstring>
#include <memory>
#include <type_traits>

CLVIZ_BEGIN_NAMESPACE

/// Two or three coordinates, as CLHPP takes them: an array of either length, or a list in braces.
template <std::size_t Missing>
class Coordinates {
 public:
  Coordinates(std::size_t x = 0, std::size_t y = Missing, std::size_t z = Missing) : values_{x, y, z} {}
  Coordinates(const std::array<std::size_t, 3>& values) : values_(values) {}
  template <std::size_t Two, std::enable_if_t<Two == 2, int> = 0>
  Coordinates(const std::array<std::size_t, Two>& values) : Coordinates(values[0], values[1]) {}

  /// Such as `cl::compatibility::size_t<3>`.
  template <class Other, class = decltype(std::declval<const Other&>().operator std::array<std::size_t, 3>())>
  Coordinates(const Other& values) : values_{values[0], values[1], values[2]} {}

  const std::size_t* data() const { return values_.data(); }

 private:
  std::array<std::size_t, 3> values_;
};

using Origin = Coordinates<0>;
using Region = Coordinates<1>;

/// The four channels of a fill colour.
class Color {
 public:
  Color(cl_float4 color) { std::memcpy(bytes_.data(), &color, sizeof color); }
  Color(cl_int4 color) { std::memcpy(bytes_.data(), &color, sizeof color); }
  Color(cl_uint4 color) { std::memcpy(bytes_.data(), &color, sizeof color); }

  const void* data() const { return bytes_.data(); }

 private:
  alignas(cl_float4) std::array<unsigned char, sizeof(cl_float4)> bytes_{};
};

/// Shared memory, as a plain pointer or a `cl::pointer`.
struct SharedPointer {
  void* address;

  SharedPointer(const void* pointer) : address(const_cast<void*>(pointer)) {}
  template <class T, class Deleter>
  SharedPointer(const std::unique_ptr<T, Deleter>& pointer) : SharedPointer(pointer.get()) {}
};

struct QueueFlags {
  cl_command_queue_properties bits;

  QueueFlags(cl_command_queue_properties properties = 0) : bits(properties) {}
  QueueFlags(cl::QueueProperties properties) : bits(static_cast<cl_command_queue_properties>(properties)) {}
};

namespace detail {

/// The sizes of a range, or null for `cl::NullRange`.
inline const std::size_t* sizes_of(const cl::NDRange& range) {
  return range.dimensions() != 0 ? static_cast<const std::size_t*>(range) : nullptr;
}

/// Without interception, this is how clviz learns that an argument is an object.
template <class T>
void track_argument([[maybe_unused]] const T& value) {
  if constexpr (std::is_base_of_v<cl::Memory, T>) {
    if (value() != nullptr) the<MemoryTable>().info_of(value());
  } else if constexpr (std::is_same_v<cl::Sampler, T>) {
    if (value() != nullptr && the<MemoryTable>().find(value()) == nullptr) the<MemoryTable>().add(value());
  }
}

/// Where shared memory starts, however it is held.
template <class T>
T* address(T* pointer) {
  return pointer;
}
template <class T, class Deleter>
T* address(const std::unique_ptr<T, Deleter>& pointer) {
  return pointer.get();
}
template <class Vector>
auto address(Vector& container) -> decltype(container.data()) {
  return container.data();
}

inline NDRange launch_of(const cl::Kernel& kernel, const cl::NDRange& offset, const cl::NDRange& global,
                         const cl::NDRange& local) {
  return {kernel(), static_cast<cl_uint>(global.dimensions()), sizes_of(offset), global, sizes_of(local)};
}

}  // namespace detail

CLVIZ_END_NAMESPACE
// Explicit recording and queries, with the rules of cl_khr_command_buffer.

#include <optional>
#include <vector>

// The state of a command buffer, behind both the C++ class and the C extension. Failures are codes in either error
// mode.

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include <map>
#include <memory>
#include <mutex>
#include <string_view>
#include <utility>

CLVIZ_BEGIN_NAMESPACE
namespace detail {

/// Gives equal scopes one identity, so that a loop's commands stay equal and are stored once.
class ScopeTable {
 public:
  static constexpr Singleton singleton = Singleton::scopes;

  std::shared_ptr<const ScopeInfo> child(const ScopeInfo* parent, std::string_view name) {
    const std::lock_guard<std::mutex> lock(mutex_);
    const auto known = scopes_.find({parent, name});
    if (known != scopes_.end()) return known->second;
    // Names may never repeat. Starting over costs a few more descriptions and nothing else.
    if (scopes_.size() == std::size_t{1} << 14U) scopes_.clear();
    const auto scope = std::make_shared<ScopeInfo>();
    scope->name = name;
    if (parent != nullptr) {
      scope->parent = std::static_pointer_cast<const ScopeInfo>(parent->shared_from_this());
      scope->depth = parent->depth + 1;
    }
    return scopes_[{parent, scope->name}] = scope;
  }

  /// `scope` without the enclosing scopes that it shares with `base`.
  std::shared_ptr<const ScopeInfo> within(const ScopeInfo* scope, const ScopeInfo* base) {
    if (scope == nullptr) return nullptr;
    while (base != nullptr && base->depth > scope->depth) base = base->parent.get();
    return scope == base ? nullptr : child(within(scope->parent.get(), base).get(), scope->name);
  }

 private:
  std::mutex mutex_;
  std::map<std::pair<const ScopeInfo*, std::string_view>, std::shared_ptr<const ScopeInfo>> scopes_;
};

}  // namespace detail
CLVIZ_END_NAMESPACE

#include <array>
#include <string>
#include <utility>
#include <vector>

CLVIZ_BEGIN_NAMESPACE
namespace detail {

/// Names the memory objects of a snapshot: as the user did, or else by kind and order of first use.
inline void name_objects(SnapshotData& data) {
  std::array<std::size_t, 4> counts{};
  const auto name = [&](const MemoryInfo& object, const auto& self) -> void {
    if (data.object_names.count(&object) != 0) return;
    if (object.parent != nullptr) self(*object.parent, self);
    static constexpr std::array<const char*, 4> prefixes{"buf", "img", "sampler", "pipe"};
    const std::size_t kind = object.type == CL_MEM_OBJECT_BUFFER  ? 0
                             : object.pixel_size != 0             ? 1
                             : object.type == MemoryInfo::sampler ? 2
                                                                  : 3;
    std::string given = object.name.get();
    data.object_names[&object] = given.empty() ? prefixes[kind] + std::to_string(counts[kind]++) : std::move(given);
  };

  std::vector<const Word*> recent(4096);
  const auto is_new = [&](const Word* words) {
    return std::exchange(recent[mix(0, to_word(words)) >> 52U], words) != words;
  };
  for (const Node& node : data.nodes) {
    const NodeData& fields = node.data();
    if (fields.launch != nullptr && is_new(fields.launch)) {
      fields.launched().for_each_argument([&](const DescribedArgument& argument) {
        if (argument.kind == ArgumentKind::object) name(argument.object(), name);
      });
    } else if (fields.launch == nullptr && is_new(fields.description)) {
      fields.described().for_each_field([&](const Field& field) {
        if (field.kind == FieldKind::object) name(field.object(), name);
      });
    }
  }
}

}  // namespace detail
CLVIZ_END_NAMESPACE
// The path of every command: to the driver, and then to the logs.

#include <mutex>
#include <optional>
#include <string>
#include <vector>

CLVIZ_BEGIN_NAMESPACE
namespace detail {

/// Any command. The recording path is compiled once for this, rather than for each command.
class AnyCommand {
 public:
  Op op;
  cl_kernel kernel = nullptr;

  template <class Command>
  explicit AnyCommand(const Command& command)
      : op(Command::op),
        command_(&command),
        enqueue_([](const void* self, const Call& call) { return static_cast<const Command*>(self)->enqueue(call); }),
        describe_([](const void* self, Description& out) { static_cast<const Command*>(self)->describe(out); }) {
    if constexpr (is_launch(Command::op)) kernel = command.kernel;
  }

  cl_int enqueue(const Call& call) const { return enqueue_(command_, call); }
  void describe(Description& out) const { describe_(command_, out); }

  /// Only if `op` is `Command::op`.
  template <class Command>
  const Command& as() const {
    return *static_cast<const Command*>(command_);
  }

 private:
  const void* command_;
  cl_int (*enqueue_)(const void*, const Call&);
  void (*describe_)(const void*, Description&);
};

/// Enqueues a blocking command so that it blocks only after its turn has ended.
CLVIZ_COLD inline cl_int enqueue_then_wait(QueueState& queue, const QueueState::Turn& turn, const AnyCommand& command,
                                           Call call) {
  cl_event own = nullptr;
  const bool keeps_event = call.event != nullptr;
  if (!keeps_event) call.event = &own;
  call.blocking = CL_FALSE;
  cl_int error = command.enqueue(call);
  {
    const std::lock_guard<SpinLock> guard(queue.lock);
    queue.end_turn(turn);
  }
  if (error != CL_SUCCESS) return error;
  error = driver().clWaitForEvents(1, call.event);
  if (!keeps_event || error != CL_SUCCESS) driver().clReleaseEvent(*call.event);
  return error;
}

/// What the log needs to know of a call's operands.
struct Observed {
  Description description;
  Scratch<EventRef, 4> events;
  std::vector<std::shared_ptr<const Info>> kept;

  Observed(const AnyCommand& command, const Call& call) : description(command.op, call.site, this_thread()) {
    command.describe(description);
    for (cl_uint at = 0; call.wait_list != nullptr && at < call.wait_count; ++at)
      events.push_back(find_event(call.wait_list[at]).ref);
    if (call.blocking == CL_FALSE) return;
    Described(description.words()).for_each_info([this](const Info& info) { kept.push_back(info.shared_from_this()); });
  }
};

/// Logs a command that the driver has accepted.
inline void log_command(QueueState& queue, const QueueState::Turn& turn, const AnyCommand& command, const Call& call,
                        Observed& observed, cl_event event) {
  Description& description = observed.description;
  description.settle();
  Record record{turn.stamp,      to_word(event), Pool::none,         Pool::none,
                call.wait_count, type_of(event), RecordKind::command};
  record.set_replayed(description.replayed());
  Launch launch;
  std::string name;
  if (is_launch(command.op) && (launch.tracked = the<KernelTable>().current(command.kernel)) == nullptr) {
    launch.name = &(name = name_of(command.kernel));
    launch.argument_count = info<cl_uint>(clGetKernelInfo, command.kernel, CL_KERNEL_NUM_ARGS);
  }

  const std::lock_guard<SpinLock> guard(queue.lock);
  if (queue.serial.load(std::memory_order_relaxed) != turn.serial) return;
  for (const auto& log : queue.logs)
    log->add_command(record, description, is_launch(command.op) ? &launch : nullptr, observed.events.begin());
  queue.commit(turn);
}

/// Does all that follows the driver's answer, and ends the turn. A blocking call has been observed already.
CLVIZ_NOINLINE inline cl_int conclude(QueueState& queue, const QueueState::Turn& turn, const AnyCommand& command,
                                      const Call& call, std::optional<Observed>& observed, cl_event event,
                                      cl_int error) noexcept {
  bool turn_ended = false;
  if (error == CL_SUCCESS) {
    keep_books([&] {
      if (call.blocking == CL_FALSE) observed.emplace(command, call);
      if (!observed) return;
      log_command(queue, turn, command, call, *observed, event);
      turn_ended = true;
      if (call.blocking == CL_FALSE) return;
      log_wait(queue, turn.serial, command.op, call.site,
               wait_record(RecordKind::wait_for_command, stamp_now(), turn.stamp));
    });
    if (call.event != nullptr) *call.event = event;
  }
  if (!turn_ended) {
    const std::lock_guard<SpinLock> guard(queue.lock);
    queue.end_turn(turn);
  }
  return from_driver(error, name_of(command.op));
}

/// Gives each timeline its own reference to the command's event.
inline void time_command(QueueState& queue, const Measured& measured, cl_event event) noexcept {
  keep_books([&] {
    for (const auto& timeline : queue.timelines()) {
      if (event != nullptr) retain_event(event);
      timeline->add(measured, {event, query_profile, release_event});
    }
  });
}

inline cl_int submit_recorded(QueueState& queue, const AnyCommand& command, const Call& call) {
  const bool blocks = call.blocking != CL_FALSE;
  // While a call blocks, other threads may release its operands.
  std::optional<Observed> observed;
  if (blocks) keep_books([&] { observed.emplace(command, call); });
  ThreadState& thread = this_thread();
  queue.lock.lock();
  const QueueState::Turn turn = queue.take_turn(thread, blocks, call.wait_count != 0);
  queue.lock.unlock();
  if (blocks) ++queue.blocked;
  // The caller's event may be part of its own wait list, which is read after the driver has answered.
  cl_event event = nullptr;
  Call own = call;
  const bool is_timed = queue.timed;
  // This one call must have an event, so it must fail without one.
  if (call.event != nullptr || (is_timed && command.op != Op::marker_1_1)) own.event = &event;
  Measured measured{turn.stamp, turn.serial, is_timed ? host_now() : 0};
  cl_int error = turn.must_not_block ? enqueue_then_wait(queue, turn, command, own) : command.enqueue(own);
  measured.host_end = is_timed ? host_now() : 0;
  if (blocks) --queue.blocked;
  error = conclude(queue, turn, command, call, observed, call.event != nullptr ? event : nullptr, error);
  if (is_timed && error == CL_SUCCESS) {
    time_command(queue, measured, event);
    if (call.event == nullptr && event != nullptr) release_event(event);
  }
  return error;
}

// By value and out of line, so that the short way need not keep its operands in memory.
CLVIZ_NOINLINE inline cl_int submit_unusual(QueueState& queue, NDRange launch, Call call) {
  return submit_recorded(queue, AnyCommand(launch), call);
}
CLVIZ_NOINLINE inline cl_int submit_in_turn(QueueState& queue, QueueState::Turn turn, NDRange launch, Call call) {
  const cl_int error = launch.enqueue(call);
  std::optional<Observed> observed;
  return conclude(queue, turn, AnyCommand(launch), call, observed,
                  error == CL_SUCCESS && call.event != nullptr ? *call.event : nullptr, error);
}

/// Most commands are launches that look much like the kernel's last one. Logging such a launch before the driver call
/// takes the lock once rather than twice, and taking it is a quarter of the whole cost.
CLVIZ_ALWAYS_INLINE cl_int submit_recorded(QueueState& queue, const NDRange& launch, const Call& call) {
  const KernelEntry* kernel = call.wait_count == 0 && !queue.timed.load(std::memory_order_relaxed)
                                  ? the<KernelTable>().current(launch.kernel)
                                  : nullptr;
  if (kernel == nullptr) return submit_unusual(queue, launch, call);
  ThreadState& thread = this_thread();
  queue.lock.lock();
  const QueueState::Turn turn = queue.take_turn(thread, false, false);
  Chunk* chunk =
      queue.logs.size() == 1 ? queue.logs[0]->add_pending(turn.stamp, launch, *kernel, call.site, thread) : nullptr;
  queue.lock.unlock();

  if (chunk == nullptr) return submit_in_turn(queue, turn, launch, call);

  const cl_int error = launch.enqueue(call);
  if (error != CL_SUCCESS) {
    chunk->pending.load(std::memory_order_relaxed)->kind = RecordKind::refused;
  } else if (call.event != nullptr) {
    Record& record = *chunk->pending.load(std::memory_order_relaxed);
    record.subject = to_word(*call.event);
    record.event_type = type_of(*call.event);
  }
  chunk->pending.store(nullptr, std::memory_order_release);
  queue.commit(turn);
  return from_driver(error, name_of(NDRange::op));
}

inline cl_int submit(const AnyCommand& command, const Call& call);

/// Gives the command to the capture that its queue is in, or that it waits for. Nothing if it is to go on as it is.
CLVIZ_NOINLINE inline std::optional<cl_int> divert(const AnyCommand& command, Call call) {
  RealEvents real({call.wait_list, call.wait_count});
  bool is_changed = false;
  if (!without_throwing([&] { is_changed = real.resolve(); })) return CL_OUT_OF_HOST_MEMORY;
  call.wait_list = real.data();
  QueueState* queue = the<QueueTable>().find(call.queue);
  std::shared_ptr<Capture> capture = queue != nullptr ? queue->current_capture() : nullptr;
  for (cl_uint at = 0; capture == nullptr && call.wait_list != nullptr && at < call.wait_count; ++at) {
    const SpecialEvent* special = the<SpecialEvents>().find(call.wait_list[at]);
    if (special == nullptr || !special->is_captured()) continue;
    capture = special->capture.lock();
    if (capture == nullptr && special->alias() == nullptr)
      return fail(CL_INVALID_EVENT_WAIT_LIST, name_of(command.op), stale_event);
    is_changed = true;
  }
  if (const std::optional<cl_int> outcome = capture != nullptr ? capture->add(command, call) : std::nullopt)
    return outcome;
  if (queue != nullptr) queue->ran_after_capture = the<QueueTable>().captures_begun.load();
  return is_changed || capture != nullptr ? std::optional(submit(command, call)) : std::nullopt;
}

CLVIZ_NOINLINE inline std::optional<cl_int> divert(NDRange launch, Call call) {
  return divert(AnyCommand(launch), call);
}

template <class Command>
CLVIZ_ALWAYS_INLINE cl_int route(const Command& command, const Call& call) {
  QueueTable& queues = the<QueueTable>();
  if (queues.diversions.load(std::memory_order_relaxed) != 0) {
    if (const std::optional<cl_int> outcome = divert(command, call)) return *outcome;
  }
  if constexpr (recording_compiled) {
    QueueState* queue = queues.find(call.queue);
    if (queue == nullptr) queue = queues.meet(call.queue);
    if (queue != nullptr && queue->watched.load(std::memory_order_relaxed))
      return submit_recorded(*queue, command, call);
    if (queue != nullptr && call.event != nullptr) {
      queue->unwatched_events.store(queue->unwatched_events.load(std::memory_order_relaxed) + 1,
                                    std::memory_order_relaxed);
    }
  }
  return from_driver(command.enqueue(call), name_of(command.op));
}

inline cl_int submit(const AnyCommand& command, const Call& call) { return route(command, call); }
CLVIZ_ALWAYS_INLINE cl_int submit(const NDRange& command, const Call& call) { return route(command, call); }

/// Enqueues a command and records it. Returns the driver's code and throws nothing.
template <class Command>
cl_int submit(const Command& command, const Call& call) {
  return submit(AnyCommand(command), call);
}

}  // namespace detail
CLVIZ_END_NAMESPACE
// Runs the steps of a command buffer through the back end that suits the device, the queue and the call.

#include <optional>
#include <vector>

// Which drivers' own command buffers to use.

#include <string>

// Replay by the driver's own cl_khr_command_buffer. The entry points never changed their names, so the version that
// the device reports decides their signatures, whatever the headers say.

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

// Replay by ordinary enqueue calls. All that can be is worked out once.

#include <vector>

// One command of a command buffer, with all that it needs to run later.

#include <memory>
#include <utility>
#include <variant>
#include <vector>

// What an enqueue call would reject, found out without enqueuing. A gated trial run will not do: some drivers run a
// command whose gate has failed, and some hang on one that is shut.

#include <array>
#include <string>
#include <vector>

// Commands on a run of bytes in a buffer.

CLVIZ_BEGIN_NAMESPACE
namespace detail {

struct ReadBuffer {
  static constexpr Op op = Op::read_buffer;
  cl_mem buffer;
  size_t offset, size;
  void* host;

  cl_int enqueue(const Call& call) const {
    return call.to(driver().clEnqueueReadBuffer, buffer, call.blocking, offset, size, host);
  }
  void describe(Description& out) const {
    out.object(buffer, Access::read, {offset, size});
    out.host(host, Access::write, Part::first(size));
  }
  template <class Visit>
  void operands(Visit& visit) {
    visit.object(buffer);
  }
};

struct WriteBuffer {
  static constexpr Op op = Op::write_buffer;
  cl_mem buffer;
  size_t offset, size;
  const void* host;

  cl_int enqueue(const Call& call) const {
    return call.to(driver().clEnqueueWriteBuffer, buffer, call.blocking, offset, size, host);
  }
  void describe(Description& out) const {
    out.host(host, Access::read, Part::first(size));
    out.object(buffer, Access::write, {offset, size});
  }
  template <class Visit>
  void operands(Visit& visit) {
    visit.object(buffer);
  }
};

struct CopyBuffer {
  static constexpr Op op = Op::copy_buffer;
  cl_mem source, target;
  size_t source_offset, target_offset, size;

  template <class To>
  cl_int enqueue(const To& call) const {
    return call.to(driver().clEnqueueCopyBuffer, source, target, source_offset, target_offset, size);
  }
  void describe(Description& out) const {
    out.object(source, Access::read, {source_offset, size});
    out.object(target, Access::write, {target_offset, size});
  }
  template <class Visit>
  void operands(Visit& visit) {
    visit.object(source);
    visit.object(target);
  }
};

struct FillBuffer {
  static constexpr Op op = Op::fill_buffer;
  cl_mem buffer;
  const void* pattern;
  size_t pattern_size, offset, size;

  template <class To>
  cl_int enqueue(const To& call) const {
    return call.to(driver().clEnqueueFillBuffer, buffer, pattern, pattern_size, offset, size);
  }
  void describe(Description& out) const {
    out.object(buffer, Access::write, {offset, size});
    out.pattern(pattern, pattern_size);
  }
  template <class Visit>
  void operands(Visit& visit) {
    visit.object(buffer);
    visit.bytes(pattern, pattern_size);
  }
};

struct MapBuffer {
  static constexpr Op op = Op::map_buffer;
  cl_mem buffer;
  cl_map_flags flags;
  size_t offset, size;
  void** mapped = nullptr;

  cl_int enqueue(const Call& call) const {
    return call.to_map(mapped, driver().clEnqueueMapBuffer, buffer, call.blocking, flags, offset, size);
  }
  void describe(Description& out) const {
    out.object(buffer, access_of(flags), {offset, size});
    out.will_map(mapped);
  }
};

}  // namespace detail
CLVIZ_END_NAMESPACE
// Commands on images.

CLVIZ_BEGIN_NAMESPACE
namespace detail {

/// The bytes that a region of `image` takes in linear memory.
inline Part bytes_of(cl_mem image, const size_t* region, size_t offset, size_t row_pitch = 0, size_t slice_pitch = 0) {
  const MemoryInfo* object = the<MemoryTable>().info_of(image);
  if (object == nullptr || region == nullptr) return {};
  const size_t row = region[0] * object->pixel_size;
  if (row_pitch == 0 && slice_pitch == 0) return {offset, row * region[1] * region[2]};
  const size_t origin[] = {offset, 0, 0};
  const size_t bytes[] = {row, region[1], region[2]};
  // The second coordinate of a 1-D array counts its slices.
  if (object->type == CL_MEM_OBJECT_IMAGE1D_ARRAY && slice_pitch != 0) return {origin, bytes, slice_pitch};
  return {origin, bytes, row_pitch, slice_pitch};
}

struct ReadImage {
  static constexpr Op op = Op::read_image;
  cl_mem image;
  const size_t *origin, *region;
  size_t row_pitch, slice_pitch;
  void* host;

  cl_int enqueue(const Call& call) const {
    return call.to(driver().clEnqueueReadImage, image, call.blocking, origin, region, row_pitch, slice_pitch, host);
  }
  void describe(Description& out) const {
    out.object(image, Access::read, {origin, region});
    out.host(host, Access::write, bytes_of(image, region, 0, row_pitch, slice_pitch));
  }
  template <class Visit>
  void operands(Visit& visit) {
    visit.object(image);
    visit.sizes(origin);
    visit.sizes(region);
  }
};

struct WriteImage {
  static constexpr Op op = Op::write_image;
  cl_mem image;
  const size_t *origin, *region;
  size_t row_pitch, slice_pitch;
  const void* host;

  cl_int enqueue(const Call& call) const {
    return call.to(driver().clEnqueueWriteImage, image, call.blocking, origin, region, row_pitch, slice_pitch, host);
  }
  void describe(Description& out) const {
    out.host(host, Access::read, bytes_of(image, region, 0, row_pitch, slice_pitch));
    out.object(image, Access::write, {origin, region});
  }
  template <class Visit>
  void operands(Visit& visit) {
    visit.object(image);
    visit.sizes(origin);
    visit.sizes(region);
  }
};

struct CopyImage {
  static constexpr Op op = Op::copy_image;
  cl_mem source, target;
  const size_t *source_origin, *target_origin, *region;

  template <class To>
  cl_int enqueue(const To& call) const {
    return call.to(driver().clEnqueueCopyImage, source, target, source_origin, target_origin, region);
  }
  void describe(Description& out) const {
    out.object(source, Access::read, {source_origin, region});
    out.object(target, Access::write, {target_origin, region});
  }
  template <class Visit>
  void operands(Visit& visit) {
    visit.object(source);
    visit.object(target);
    visit.sizes(source_origin);
    visit.sizes(target_origin);
    visit.sizes(region);
  }
};

struct FillImage {
  static constexpr Op op = Op::fill_image;
  cl_mem image;
  const void* color;
  const size_t *origin, *region;

  /// Four channels, except that a depth image takes one float.
  size_t color_size() const {
    constexpr cl_channel_order depth = 0x10BD;
    const bool is_depth = info<cl_image_format>(clGetImageInfo, image, CL_IMAGE_FORMAT).image_channel_order == depth;
    return is_depth ? sizeof(cl_float) : sizeof(cl_float4);
  }
  template <class To>
  cl_int enqueue(const To& call) const {
    return call.to(driver().clEnqueueFillImage, image, color, origin, region);
  }
  void describe(Description& out) const {
    out.object(image, Access::write, {origin, region});
    out.pattern(color, color_size());
  }
  template <class Visit>
  void operands(Visit& visit) {
    visit.object(image);
    visit.bytes(color, color_size());
    visit.sizes(origin);
    visit.sizes(region);
  }
};

struct ImageToBuffer {
  static constexpr Op op = Op::image_to_buffer;
  cl_mem image, buffer;
  const size_t *origin, *region;
  size_t offset;

  template <class To>
  cl_int enqueue(const To& call) const {
    return call.to(driver().clEnqueueCopyImageToBuffer, image, buffer, origin, region, offset);
  }
  void describe(Description& out) const {
    out.object(image, Access::read, {origin, region});
    out.object(buffer, Access::write, bytes_of(image, region, offset));
  }
  template <class Visit>
  void operands(Visit& visit) {
    visit.object(image);
    visit.object(buffer);
    visit.sizes(origin);
    visit.sizes(region);
  }
};

struct BufferToImage {
  static constexpr Op op = Op::buffer_to_image;
  cl_mem buffer, image;
  size_t offset;
  const size_t *origin, *region;

  template <class To>
  cl_int enqueue(const To& call) const {
    return call.to(driver().clEnqueueCopyBufferToImage, buffer, image, offset, origin, region);
  }
  void describe(Description& out) const {
    out.object(buffer, Access::read, bytes_of(image, region, offset));
    out.object(image, Access::write, {origin, region});
  }
  template <class Visit>
  void operands(Visit& visit) {
    visit.object(image);
    visit.object(buffer);
    visit.sizes(origin);
    visit.sizes(region);
  }
};

struct MapImage {
  static constexpr Op op = Op::map_image;
  cl_mem image;
  cl_map_flags flags;
  const size_t *origin, *region;
  size_t *row_pitch, *slice_pitch;
  void** mapped = nullptr;

  cl_int enqueue(const Call& call) const {
    return call.to_map(mapped, driver().clEnqueueMapImage, image, call.blocking, flags, origin, region, row_pitch,
                       slice_pitch);
  }
  void describe(Description& out) const {
    out.object(image, access_of(flags), {origin, region});
    out.will_map(mapped);
  }
};

}  // namespace detail
CLVIZ_END_NAMESPACE
// Commands on pointers: shared virtual memory, and Intel's unified shared memory.

// Commands that hand whole memory objects to the host, another device or another API.

CLVIZ_BEGIN_NAMESPACE
namespace detail {

struct Unmap {
  static constexpr Op op = Op::unmap;
  cl_mem object;
  void* mapped;

  cl_int enqueue(const Call& call) const { return call.to(driver().clEnqueueUnmapMemObject, object, mapped); }
  void describe(Description& out) const {
    out.object(object, Access::none);
    out.mapped(mapped);
  }
};

/// Migration leaves the contents alone, unless told that they may be lost.
constexpr Access access_of_migration(cl_mem_migration_flags flags) {
  return (flags & CL_MIGRATE_MEM_OBJECT_CONTENT_UNDEFINED) != 0 ? Access::write : Access::none;
}

struct Migrate {
  static constexpr Op op = Op::migrate;
  cl_uint count;
  const cl_mem* objects;
  cl_mem_migration_flags flags;

  cl_int enqueue(const Call& call) const { return call.to(driver().clEnqueueMigrateMemObjects, count, objects, flags); }
  void describe(Description& out) const {
    for (cl_mem object : Span<const cl_mem>{objects, count}) out.object(object, access_of_migration(flags));
  }
};

/// Acquires objects from, or releases them to, GL or EGL.
template <Op Which>
struct Interop {
  static constexpr Op op = Which;
  cl_uint count;
  const cl_mem* objects;

  cl_int enqueue(const Call& call) const { return call.to(function(call.queue), count, objects); }
  void describe(Description& out) const {
    const Access access = op == Op::acquire_gl || op == Op::acquire_egl ? Access::write : Access::read;
    for (cl_mem object : Span<const cl_mem>{objects, count}) out.object(object, access);
  }

 private:
  static EnqueueFunction<cl_uint, const cl_mem*> function(cl_command_queue queue) {
    switch (op) {
      case Op::acquire_gl: return driver().clEnqueueAcquireGLObjects;
      case Op::release_gl: return driver().clEnqueueReleaseGLObjects;
      case Op::acquire_egl: return extensions_of(queue).clEnqueueAcquireEGLObjectsKHR;
      default: return extensions_of(queue).clEnqueueReleaseEGLObjectsKHR;
    }
  }
};
using AcquireGl = Interop<Op::acquire_gl>;
using ReleaseGl = Interop<Op::release_gl>;
using AcquireEgl = Interop<Op::acquire_egl>;
using ReleaseEgl = Interop<Op::release_egl>;

}  // namespace detail
CLVIZ_END_NAMESPACE

CLVIZ_BEGIN_NAMESPACE
namespace detail {

template <Op Which>
struct PointerCopy {
  static constexpr Op op = Which;
  void* target;
  const void* source;
  size_t size;

  cl_int enqueue(const Call& call) const {
    return call.to(op == Op::svm_copy ? driver().clEnqueueSVMMemcpy : extensions_of(call.queue).clEnqueueMemcpyINTEL,
                   call.blocking, target, source, size);
  }
  void describe(Description& out) const {
    out.shared(source, Access::read, Part::first(size));
    out.shared(target, Access::write, Part::first(size));
  }
  template <class Visit>
  void operands(Visit& visit) {
    visit.shared(source);
    visit.shared(target);
  }
};
using SvmCopy = PointerCopy<Op::svm_copy>;
using UsmCopy = PointerCopy<Op::usm_copy>;

template <Op Which>
struct PointerFill {
  static constexpr Op op = Which;
  void* target;
  const void* pattern;
  size_t pattern_size, size;

  cl_int enqueue(const Call& call) const {
    return call.to(op == Op::svm_fill ? driver().clEnqueueSVMMemFill : extensions_of(call.queue).clEnqueueMemFillINTEL,
                   target, pattern, pattern_size, size);
  }
  void describe(Description& out) const {
    out.shared(target, Access::write, Part::first(size));
    out.pattern(pattern, pattern_size);
  }
  template <class Visit>
  void operands(Visit& visit) {
    visit.shared(target);
    visit.bytes(pattern, pattern_size);
  }
};
using SvmFill = PointerFill<Op::svm_fill>;
using UsmFill = PointerFill<Op::usm_fill>;

struct SvmFree {
  static constexpr Op op = Op::svm_free;
  cl_uint count;
  void** pointers;
  void(CL_CALLBACK* free)(cl_command_queue, cl_uint, void**, void*);
  void* user_data;

  cl_int enqueue(const Call& call) const {
    return call.to(driver().clEnqueueSVMFree, count, pointers, free, user_data);
  }
  void describe(Description& out) const {
    for (void* pointer : Span<void*>{pointers, count}) out.shared(pointer, Access::write);
  }
};

struct SvmMap {
  static constexpr Op op = Op::svm_map;
  cl_map_flags flags;
  void* pointer;
  size_t size;

  cl_int enqueue(const Call& call) const {
    return call.to(driver().clEnqueueSVMMap, call.blocking, flags, pointer, size);
  }
  void describe(Description& out) const {
    out.shared(pointer, access_of(flags), Part::first(size));
    out.mapped(pointer);
  }
};

struct SvmUnmap {
  static constexpr Op op = Op::svm_unmap;
  void* pointer;

  cl_int enqueue(const Call& call) const { return call.to(driver().clEnqueueSVMUnmap, pointer); }
  void describe(Description& out) const {
    out.shared(pointer, Access::none);
    out.mapped(pointer);
  }
};

struct SvmMigrate {
  static constexpr Op op = Op::svm_migrate;
  cl_uint count;
  const void** pointers;
  const size_t* sizes;
  cl_mem_migration_flags flags;

  cl_int enqueue(const Call& call) const {
    return call.to(driver().clEnqueueSVMMigrateMem, count, pointers, sizes, flags);
  }
  void describe(Description& out) const {
    for (cl_uint index = 0; index < count; ++index) {
      const bool whole = sizes == nullptr || sizes[index] == 0;
      out.shared(pointers[index], access_of_migration(flags), whole ? Part() : Part::first(sizes[index]));
    }
  }
};

struct UsmSet {
  static constexpr Op op = Op::usm_set;
  void* target;
  cl_int value;
  size_t size;

  cl_int enqueue(const Call& call) const {
    return call.to(extensions_of(call.queue).clEnqueueMemsetINTEL, target, value, size);
  }
  void describe(Description& out) const {
    const auto byte = static_cast<unsigned char>(value);
    UsmFill{target, &byte, 1, size}.describe(out);
  }
};

struct UsmMigrate {
  static constexpr Op op = Op::usm_migrate;
  const void* pointer;
  size_t size;
  cl_mem_migration_flags flags;

  cl_int enqueue(const Call& call) const {
    return call.to(extensions_of(call.queue).clEnqueueMigrateMemINTEL, pointer, size, flags);
  }
  void describe(Description& out) const { out.shared(pointer, access_of_migration(flags), Part::first(size)); }
};

struct UsmAdvise {
  static constexpr Op op = Op::usm_advise;
  const void* pointer;
  size_t size;
  cl_uint advice;

  cl_int enqueue(const Call& call) const {
    return call.to(extensions_of(call.queue).clEnqueueMemAdviseINTEL, pointer, size, advice);
  }
  void describe(Description& out) const { out.shared(pointer, Access::none, Part::first(size)); }
};

}  // namespace detail
CLVIZ_END_NAMESPACE
// Commands on a rectangle or box of bytes in a buffer.

CLVIZ_BEGIN_NAMESPACE
namespace detail {

/// Where a box lies in linear memory.
struct Placement {
  const size_t* origin;
  size_t row_pitch, slice_pitch;

  Part part(const size_t* region) const { return {origin, region, row_pitch, slice_pitch}; }
};

struct ReadRect {
  static constexpr Op op = Op::read_rect;
  cl_mem buffer;
  Placement in_buffer, in_host;
  const size_t* region;
  void* host;

  cl_int enqueue(const Call& call) const {
    return call.to(driver().clEnqueueReadBufferRect, buffer, call.blocking, in_buffer.origin, in_host.origin, region,
                   in_buffer.row_pitch, in_buffer.slice_pitch, in_host.row_pitch, in_host.slice_pitch, host);
  }
  void describe(Description& out) const {
    out.object(buffer, Access::read, in_buffer.part(region));
    out.host(host, Access::write, in_host.part(region));
  }
  template <class Visit>
  void operands(Visit& visit) {
    visit.object(buffer);
    visit.sizes(in_buffer.origin);
    visit.sizes(in_host.origin);
    visit.sizes(region);
  }
};

struct WriteRect {
  static constexpr Op op = Op::write_rect;
  cl_mem buffer;
  Placement in_buffer, in_host;
  const size_t* region;
  const void* host;

  cl_int enqueue(const Call& call) const {
    return call.to(driver().clEnqueueWriteBufferRect, buffer, call.blocking, in_buffer.origin, in_host.origin, region,
                   in_buffer.row_pitch, in_buffer.slice_pitch, in_host.row_pitch, in_host.slice_pitch, host);
  }
  void describe(Description& out) const {
    out.host(host, Access::read, in_host.part(region));
    out.object(buffer, Access::write, in_buffer.part(region));
  }
  template <class Visit>
  void operands(Visit& visit) {
    visit.object(buffer);
    visit.sizes(in_buffer.origin);
    visit.sizes(in_host.origin);
    visit.sizes(region);
  }
};

struct CopyRect {
  static constexpr Op op = Op::copy_rect;
  cl_mem source, target;
  Placement in_source, in_target;
  const size_t* region;

  template <class To>
  cl_int enqueue(const To& call) const {
    return call.to(driver().clEnqueueCopyBufferRect, source, target, in_source.origin, in_target.origin, region,
                   in_source.row_pitch, in_source.slice_pitch, in_target.row_pitch, in_target.slice_pitch);
  }
  void describe(Description& out) const {
    out.object(source, Access::read, in_source.part(region));
    out.object(target, Access::write, in_target.part(region));
  }
  template <class Visit>
  void operands(Visit& visit) {
    visit.object(source);
    visit.object(target);
    visit.sizes(in_source.origin);
    visit.sizes(in_target.origin);
    visit.sizes(region);
  }
};

}  // namespace detail
CLVIZ_END_NAMESPACE
// Commands that only order others.

CLVIZ_BEGIN_NAMESPACE
namespace detail {

template <Op Which>
struct Sync {
  static constexpr Op op = Which;

  cl_int enqueue(const Call& call) const {
    switch (op) {
      case Op::marker: return call.to(driver().clEnqueueMarkerWithWaitList);
      case Op::barrier: return call.to(driver().clEnqueueBarrierWithWaitList);
      case Op::marker_1_1: return driver().clEnqueueMarker(call.queue, call.event);
      case Op::barrier_1_1: return driver().clEnqueueBarrier(call.queue);
      default: return driver().clEnqueueWaitForEvents(call.queue, call.wait_count, call.wait_list);
    }
  }
  void describe(Description& /*out*/) const {}
  template <class Visit>
  void operands(Visit& /*visit*/) {}
};
using Marker = Sync<Op::marker>;
using Barrier = Sync<Op::barrier>;

}  // namespace detail
CLVIZ_END_NAMESPACE

CLVIZ_BEGIN_NAMESPACE
namespace detail {

/// An error code with its cause and cure. Converts to true if there is an error.
struct Fault {
  cl_int code = CL_SUCCESS;
  const char* text = "";

  explicit operator bool() const { return code != CL_SUCCESS; }
};

/// The first of some faults. All are worked out, so none may rely on the others being absent.
template <class... More>
Fault first_of(Fault fault, More... more) {
  ((fault = fault ? fault : more), ...);
  return fault;
}

inline Fault unless(bool is_fine, cl_int code, const char* text) { return is_fine ? Fault() : Fault{code, text}; }

/// Where commands will run.
struct Target {
  cl_context context = nullptr;
  cl_device_id device = nullptr;

  template <class T>
  T limit(cl_uint name) const {
    return info<T>(driver().clGetDeviceInfo, device, name);
  }

  std::string platform() const {
    return text_info(driver().clGetPlatformInfo, limit<cl_platform_id>(CL_DEVICE_PLATFORM), CL_PLATFORM_NAME);
  }
  bool is_nvidia() const { return platform() == "NVIDIA CUDA"; }
  bool is_pocl() const { return platform() == "Portable Computing Language"; }

  /// Such as 120, from "OpenCL 1.2 ...".
  unsigned version() const {
    const std::string text = text_info(driver().clGetDeviceInfo, device, CL_DEVICE_VERSION);
    return text.size() < 10 ? 120 : static_cast<unsigned>((text[7] - '0') * 100 + (text[9] - '0') * 10);
  }
};

class Checks {
 public:
  /// `required` stands in for a kernel's `reqd_work_group_size` where the driver does not report it.
  explicit Checks(Target target, std::array<size_t, 3> required = {}) : target_(target), required_(required) {}

  Fault operator()(const NDRange& launch) const {
    if (launch.dimensions == 0 || launch.dimensions > 3) return {CL_INVALID_WORK_DIMENSION, "use 1 to 3 dimensions."};
    if (launch.global == nullptr) return {CL_INVALID_GLOBAL_WORK_SIZE, "give a global size."};
    const size_t max_group = largest_group(launch.kernel);
    if (max_group == 0) return {CL_INVALID_PROGRAM_EXECUTABLE, "build the kernel's program for this device."};
    const size_t largest = target_.limit<cl_uint>(CL_DEVICE_ADDRESS_BITS) == 32 ? size_t{0xFFFFFFFFU} : ~size_t{0};
    for (cl_uint axis = 0; axis < launch.dimensions; ++axis) {
      const size_t size = launch.global[axis];
      if (size > largest || (size == 0 && target_.version() < 210))
        return {CL_INVALID_GLOBAL_WORK_SIZE, "the device does not take this global size."};
      if (launch.offset != nullptr && launch.offset[axis] > largest - size)
        return {CL_INVALID_GLOBAL_OFFSET, "the offset plus the global size overflows."};
    }
    const bool fits = local_bytes(launch.kernel) <= target_.limit<cl_ulong>(CL_DEVICE_LOCAL_MEM_SIZE);
    return first_of(launch.local != nullptr ? group(launch, max_group) : Fault(),
                    unless(fits, CL_OUT_OF_RESOURCES, "the kernel needs more local memory than the device has."));
  }

  /// NVIDIA's driver answers 256 for kernels that it launches with more.
  size_t largest_group(cl_kernel kernel) const {
    const auto said = group_info<size_t>(kernel, CL_KERNEL_WORK_GROUP_SIZE);
    return said == 256 && target_.is_nvidia() ? target_.limit<size_t>(CL_DEVICE_MAX_WORK_GROUP_SIZE) : said;
  }
  cl_ulong local_bytes(cl_kernel kernel) const { return group_info<cl_ulong>(kernel, CL_KERNEL_LOCAL_MEM_SIZE); }

  /// All zero unless the kernel has `reqd_work_group_size`.
  std::array<size_t, 3> required_group(cl_kernel kernel) const {
    return required_[0] != 0 ? required_ : group_info<std::array<size_t, 3>>(kernel, CL_KERNEL_COMPILE_WORK_GROUP_SIZE);
  }

  Fault operator()(const ReadBuffer& c) const {
    return first_of(run(c.buffer, c.offset, c.size), host(c.buffer, c.host, Access::read));
  }
  Fault operator()(const WriteBuffer& c) const {
    return first_of(run(c.buffer, c.offset, c.size), host(c.buffer, c.host, Access::write));
  }

  Fault operator()(const CopyBuffer& c) const {
    const Fault fault =
        first_of(run(c.source, c.source_offset, c.size), run(c.target, c.target_offset, c.size), writable(c.target));
    return fault ? fault : apart(c.source, {c.source_offset, c.size}, c.target, {c.target_offset, c.size});
  }

  Fault operator()(const FillBuffer& c) const {
    return first_of(run(c.buffer, c.offset, c.size, true), pattern(c.pattern, c.pattern_size, c.offset, c.size),
                    writable(c.buffer));
  }

  Fault operator()(const ReadRect& c) const {
    return first_of(box(c.buffer, c.in_buffer, c.region), shape(c.in_host, c.region),
                    host(c.buffer, c.host, Access::read));
  }
  Fault operator()(const WriteRect& c) const {
    return first_of(box(c.buffer, c.in_buffer, c.region), shape(c.in_host, c.region),
                    host(c.buffer, c.host, Access::write));
  }

  Fault operator()(const CopyRect& c) const {
    if (const Fault fault =
            first_of(box(c.source, c.in_source, c.region), box(c.target, c.in_target, c.region), writable(c.target)))
      return fault;
    const Part from = c.in_source.part(c.region);
    const Part to = c.in_target.part(c.region);
    const bool pitches_differ = from.row_pitch() != to.row_pitch() && from.slice_pitch() != to.slice_pitch();
    return first_of(unless(c.source != c.target || !pitches_differ, CL_INVALID_VALUE,
                           "within one buffer, use the same pitches on both sides."),
                    apart(c.source, from, c.target, to));
  }

  Fault operator()(const ReadImage& c) const {
    return first_of(pixels(c.image, c.origin, c.region), pitches(c), host(c.image, c.host, Access::read));
  }
  Fault operator()(const WriteImage& c) const {
    return first_of(pixels(c.image, c.origin, c.region), pitches(c), host(c.image, c.host, Access::write));
  }

  Fault operator()(const CopyImage& c) const {
    if (const Fault fault = first_of(pixels(c.source, c.source_origin, c.region),
                                     pixels(c.target, c.target_origin, c.region), writable(c.target)))
      return fault;
    const auto from = info<cl_image_format>(clGetImageInfo, c.source, CL_IMAGE_FORMAT);
    const auto to = info<cl_image_format>(clGetImageInfo, c.target, CL_IMAGE_FORMAT);
    bool overlaps = c.source == c.target;
    for (size_t axis = 0; axis < 3; ++axis) {
      overlaps = overlaps && c.source_origin[axis] < c.target_origin[axis] + c.region[axis] &&
                 c.target_origin[axis] < c.source_origin[axis] + c.region[axis];
    }
    return first_of(unless(std::memcmp(&from, &to, sizeof from) == 0, CL_IMAGE_FORMAT_MISMATCH,
                           "give both images the same format."),
                    disjoint(overlaps));
  }

  Fault operator()(const FillImage& c) const {
    return first_of(pixels(c.image, c.origin, c.region), unless(c.color != nullptr, CL_INVALID_VALUE, "give a colour."),
                    writable(c.image));
  }

  Fault operator()(const ImageToBuffer& c) const { return first_of(between(c), writable(c.buffer)); }
  Fault operator()(const BufferToImage& c) const { return first_of(between(c), writable(c.image)); }

  template <Op Which>
  Fault operator()(const PointerCopy<Which>& c) const {
    return first_of(pointer(Which == Op::svm_copy, c.source), pointer(false, c.target),
                    disjoint(Extent{to_word(c.source), c.size}.overlaps({to_word(c.target), c.size})));
  }

  template <Op Which>
  Fault operator()(const PointerFill<Which>& c) const {
    return first_of(pointer(Which == Op::svm_fill, c.target),
                    pattern(c.pattern, c.pattern_size, to_word(c.target), c.size));
  }

  template <Op Which>
  Fault operator()(const Sync<Which>& /*command*/) const {
    return {};
  }

  /// Whether `memory` is a buffer, or an image, of the target's context.
  Fault object(cl_mem memory, bool is_image) const {
    const auto type = memory != nullptr ? info<cl_mem_object_type>(clGetMemObjectInfo, memory, CL_MEM_TYPE) : 0;
    if (is_image ? !is_image_type(type) : type != CL_MEM_OBJECT_BUFFER)
      return {CL_INVALID_MEM_OBJECT, is_image ? "pass a live image." : "pass a live buffer."};
    return same_context(info<cl_context>(clGetMemObjectInfo, memory, CL_MEM_CONTEXT));
  }

  Fault same_context(cl_context context) const {
    return unless(context == target_.context, CL_INVALID_CONTEXT, "use objects of the queue's context.");
  }

 private:
  template <class T>
  T group_info(cl_kernel kernel, cl_uint name) const {
    T value{};
    clGetKernelWorkGroupInfo(kernel, target_.device, name, sizeof value, &value, nullptr);
    return value;
  }

  Fault group(const NDRange& launch, size_t max_group) const {
    const std::array<size_t, 3> required = required_group(launch.kernel);
    const auto max_items = array_info<size_t>(driver().clGetDeviceInfo, target_.device, CL_DEVICE_MAX_WORK_ITEM_SIZES);
    size_t items = 1;
    bool divides = true;
    bool each_fits = true;
    for (cl_uint axis = 0; axis < 3; ++axis) {
      const size_t size = axis < launch.dimensions ? launch.local[axis] : 1;
      if (size == 0 || size > max_group / items)
        return {CL_INVALID_WORK_GROUP_SIZE, "use a local size between one and the kernel's CL_KERNEL_WORK_GROUP_SIZE."};
      if (required[0] != 0 && required[axis] != size)
        return {CL_INVALID_WORK_GROUP_SIZE, "use the kernel's reqd_work_group_size."};
      items *= size;
      divides = divides && (axis >= launch.dimensions || launch.global[axis] % size == 0);
      each_fits = each_fits && (axis >= max_items.size() || size <= max_items[axis]);
    }
    return first_of(
        unless(each_fits, CL_INVALID_WORK_ITEM_SIZE, "keep the local size within CL_DEVICE_MAX_WORK_ITEM_SIZES."),
        unless(divides || allows_uneven_groups(launch.kernel), CL_INVALID_WORK_GROUP_SIZE,
               "use a local size that divides the global size."));
  }

  bool allows_uneven_groups(cl_kernel kernel) const {
    constexpr cl_uint non_uniform_support = 0x1065;
    const unsigned version = target_.version();
    if (version < 200 || (version >= 300 && target_.limit<cl_bool>(non_uniform_support) == CL_FALSE)) return false;
    auto* program = info<cl_program>(clGetKernelInfo, kernel, CL_KERNEL_PROGRAM);
    const std::string options = build_text(program, target_.device, CL_PROGRAM_BUILD_OPTIONS);
    const auto has = [&](const char* option) { return options.find(option) != std::string::npos; };
    // Only source is OpenCL C 1.2 by default.
    return !has("-cl-uniform-work-group-size") && (has("-cl-std=CL2") || has("-cl-std=CL3") || has("-cl-std=CLC++") ||
                                                   text_info(clGetProgramInfo, program, CL_PROGRAM_SOURCE).empty());
  }

  static cl_mem_flags flags(cl_mem memory) {
    return memory != nullptr ? info<cl_mem_flags>(clGetMemObjectInfo, memory, CL_MEM_FLAGS) : 0;
  }
  static size_t size_of(cl_mem memory) { return info<size_t>(clGetMemObjectInfo, memory, CL_MEM_SIZE); }
  static Fault inside(bool is_inside) {
    return unless(is_inside, CL_INVALID_VALUE, "give a range that is not empty and lies within the object.");
  }
  static Fault disjoint(bool overlaps) {
    return unless(!overlaps, CL_MEM_COPY_OVERLAP, "copy between ranges that do not overlap.");
  }

  static Fault writable(cl_mem memory) {
    constexpr cl_mem_flags immutable = 1U << 6U;
    return unless((flags(memory) & immutable) == 0, CL_INVALID_OPERATION, "the target is immutable.");
  }

  static Fault host(cl_mem memory, const void* address, Access access) {
    const cl_mem_flags forbidding =
        CL_MEM_HOST_NO_ACCESS | (access == Access::read ? CL_MEM_HOST_WRITE_ONLY : CL_MEM_HOST_READ_ONLY);
    return first_of(unless(address != nullptr, CL_INVALID_VALUE, "give a host pointer."),
                    unless((flags(memory) & forbidding) == 0, CL_INVALID_OPERATION,
                           "the object's flags forbid this access by the host."),
                    access == Access::write ? writable(memory) : Fault());
  }

  Fault run(cl_mem buffer, size_t offset, size_t size, bool may_be_empty = false) const {
    if (const Fault fault = object(buffer, false)) return fault;
    return inside((size != 0 || may_be_empty) && offset <= size_of(buffer) && size <= size_of(buffer) - offset);
  }

  static Fault pattern(const void* bytes, size_t size, Word start, size_t length) {
    const bool is_valid = bytes != nullptr && size != 0 && size <= 128 && (size & (size - 1)) == 0;
    return unless(is_valid && start % size == 0 && length % size == 0, CL_INVALID_VALUE,
                  "use a pattern of 1, 2, 4, ... 128 bytes whose size divides the offset and the length.");
  }

  static Fault shape(const Placement& placement, const size_t* region) {
    if (placement.origin == nullptr || region == nullptr || region[0] == 0 || region[1] == 0 || region[2] == 0)
      return inside(false);
    const Part part = placement.part(region);
    const bool is_valid = part.row_pitch() >= region[0] && part.slice_pitch() / part.row_pitch() >= region[1] &&
                          part.slice_pitch() % part.row_pitch() == 0;
    return unless(is_valid, CL_INVALID_VALUE,
                  "use a row pitch that holds a row, and a slice pitch that is a multiple of it and holds a slice.");
  }

  Fault box(cl_mem buffer, const Placement& placement, const size_t* region) const {
    if (const Fault fault = first_of(object(buffer, false), shape(placement, region))) return fault;
    const Part part = placement.part(region);
    const Word size = size_of(buffer);
    const std::array<Word, 3> pitches{1, part.row_pitch(), part.slice_pitch()};
    for (size_t axis = 0; axis < 3; ++axis) {
      if (part.origin(axis) > size / pitches[axis] || region[axis] - 1 > size / pitches[axis]) return inside(false);
    }
    return inside(Extent::of(part, 0).end() <= size);
  }

  /// Sub-buffers count as the part of their parent that they are.
  static Fault apart(cl_mem source, const Part& from, cl_mem target, const Part& to) {
    const MemoryInfo& first = *the<MemoryTable>().info_of(source);
    const MemoryInfo& second = *the<MemoryTable>().info_of(target);
    return disjoint(&first.root() == &second.root() &&
                    Extent::of(from, first.offset).overlaps(Extent::of(to, second.offset)));
  }

  Fault pixels(cl_mem image, const size_t* origin, const size_t* region) const {
    if (const Fault fault = object(image, true)) return fault;
    if (origin == nullptr || region == nullptr) return inside(false);
    const std::array<size_t, 3>& sizes = the<MemoryTable>().info_of(image)->pixels;
    for (size_t axis = 0; axis < 3; ++axis) {
      if (region[axis] == 0 || region[axis] > sizes[axis] || origin[axis] > sizes[axis] - region[axis])
        return inside(false);
    }
    return unless(target_.limit<cl_bool>(CL_DEVICE_IMAGE_SUPPORT) != CL_FALSE, CL_INVALID_OPERATION,
                  "the device has no images.");
  }

  template <class Transfer>
  Fault pitches(const Transfer& c) const {
    if (pixels(c.image, c.origin, c.region)) return {};
    const MemoryInfo& image = *the<MemoryTable>().info_of(c.image);
    const size_t row = c.region[0] * image.pixel_size;
    const size_t rows = image.type == CL_MEM_OBJECT_IMAGE1D_ARRAY ? 1 : c.region[1];
    return unless((c.row_pitch == 0 || c.row_pitch >= row) &&
                      (c.slice_pitch == 0 || c.slice_pitch >= std::max(row, c.row_pitch) * rows),
                  CL_INVALID_VALUE, "use pitches that hold a row and a slice.");
  }

  template <class Copy>
  Fault between(const Copy& c) const {
    if (const Fault fault = first_of(object(c.buffer, false), pixels(c.image, c.origin, c.region))) return fault;
    const bool is_own = info<cl_mem>(clGetMemObjectInfo, c.image, CL_MEM_ASSOCIATED_MEMOBJECT) == c.buffer;
    return first_of(unless(!is_own, CL_INVALID_MEM_OBJECT, "the image was made from this buffer."),
                    run(c.buffer, c.offset, static_cast<size_t>(bytes_of(c.image, c.region, 0).extent(0))));
  }

  Fault pointer(bool needs_svm, const void* address) const {
    constexpr cl_uint svm_capabilities = 0x1053;
    return first_of(unless(!needs_svm || target_.limit<cl_bitfield>(svm_capabilities) != 0, CL_INVALID_OPERATION,
                           "the device has no SVM."),
                    unless(address != nullptr, CL_INVALID_VALUE, "give a pointer."));
  }

  Target target_;
  std::array<size_t, 3> required_;
};

}  // namespace detail
CLVIZ_END_NAMESPACE
// The commands of a command buffer as a graph shows them. An update makes new ones, so logs keep what really ran.

#include <memory>
#include <vector>

CLVIZ_BEGIN_NAMESPACE
namespace detail {

class StepInfo {
 public:
  /// `launch` is empty unless the command launches a kernel.
  StepInfo(Span<const Word> description, Span<const Word> launch) {
    const auto keep = [this](const Info& info) { kept_.push_back(info.shared_from_this()); };
    Described(description).for_each_info(keep);
    if (!launch.empty()) DescribedLaunch(launch).for_each_info(keep);
    words_.reserve(2 + description.size() + launch.size());
    for (const Span<const Word> part : {description, launch}) {
      words_.push_back(part.size());
      words_.insert(words_.end(), part.begin(), part.end());
    }
  }

  const Word* description() const { return words_.data() + 1; }
  const Word* launch() const {
    const Word* length = description() + words_[0];
    return *length != 0 ? length + 1 : nullptr;
  }

 private:
  std::vector<Word> words_;
  std::vector<std::shared_ptr<const Info>> kept_;
};

struct ReplayInfo : Info {
  std::vector<std::shared_ptr<const StepInfo>> steps;
  std::shared_ptr<const Dag> dag;  ///< Its nodes are indexes into `steps`.
};

}  // namespace detail
CLVIZ_END_NAMESPACE
// The numbers of cl_khr_command_buffer and its mutable dispatch, which the application's headers may not declare.

CLVIZ_BEGIN_NAMESPACE
namespace detail::khr {

constexpr cl_uint version(cl_uint major, cl_uint minor, cl_uint patch) { return major << 22U | minor << 12U | patch; }

/// From here on, every recording call takes properties after the queue.
inline constexpr cl_uint version_with_properties = version(0, 9, 5);
inline constexpr cl_uint version_with_svm = version(0, 9, 4);
/// From here on, a buffer can be enqueued while it is pending without asking for that.
inline constexpr cl_uint version_without_pending = version(0, 9, 8);

inline constexpr cl_int invalid_command_buffer = -1138;
inline constexpr cl_int invalid_sync_point_wait_list = -1139;
inline constexpr cl_int invalid_mutable_command = -1141;

inline constexpr cl_uint device_extensions_with_version = 0x1060;
inline constexpr cl_uint platform_extensions_with_version = 0x0907;
inline constexpr cl_uint device_capabilities = 0x12A9;
inline constexpr cl_uint device_required_queue_properties = 0x12AA;
inline constexpr cl_uint device_supported_queue_properties = 0x129A;
inline constexpr cl_uint device_mutable_capabilities = 0x12B0;

inline constexpr cl_ulong can_printf = 1, can_enqueue_on_device = 2, can_run_simultaneously = 4,
                          can_run_out_of_order = 8;

inline constexpr cl_ulong buffer_flags = 0x1293;
inline constexpr cl_ulong simultaneous_use = 1, is_mutable = 2;
inline constexpr cl_ulong buffer_asserts = 0x12B7, command_asserts = 0x12B8, no_additional_groups = 1;
inline constexpr cl_ulong updatable_fields = 0x12B1;
inline constexpr cl_ulong field_offset = 1, field_global = 2, field_local = 4, field_arguments = 8,
                          field_exec_info = 16;
inline constexpr cl_ulong every_field = 31;

enum BufferInfo : cl_uint { queues = 0x1294, queue_count, reference_count, state, properties, context };
enum class State : cl_uint { recording, executable, finalized };

struct NameVersion {
  cl_uint version;
  char name[64];
};

/// The recording call for a command, or null if the extension has none.
constexpr const char* call_for(Op op) {
  switch (op) {
    case Op::nd_range: return "clCommandNDRangeKernelKHR";
    case Op::barrier: return "clCommandBarrierWithWaitListKHR";
    case Op::copy_buffer: return "clCommandCopyBufferKHR";
    case Op::copy_rect: return "clCommandCopyBufferRectKHR";
    case Op::fill_buffer: return "clCommandFillBufferKHR";
    case Op::copy_image: return "clCommandCopyImageKHR";
    case Op::fill_image: return "clCommandFillImageKHR";
    case Op::image_to_buffer: return "clCommandCopyImageToBufferKHR";
    case Op::buffer_to_image: return "clCommandCopyBufferToImageKHR";
    case Op::svm_copy: return "clCommandSVMMemcpyKHR";
    case Op::svm_fill: return "clCommandSVMMemFillKHR";
    default: return nullptr;
  }
}

}  // namespace detail::khr
CLVIZ_END_NAMESPACE

CLVIZ_BEGIN_NAMESPACE
namespace detail {

using Storable = std::variant<NDRange, Barrier, Marker, CopyBuffer, CopyRect, FillBuffer, CopyImage, FillImage,
                              ImageToBuffer, BufferToImage, SvmCopy, SvmFill, UsmCopy, UsmFill, ReadBuffer, WriteBuffer,
                              ReadRect, WriteRect, ReadImage, WriteImage>;

inline Op op_of(const Storable& command) {
  return std::visit([](const auto& one) { return one.op; }, command);
}

/// A reference to an OpenCL object that never throws and is not seen as the application's.
using Reference = std::shared_ptr<const void>;

inline Reference retain(cl_mem memory) {
  clRetainMemObject(memory);
  return {memory, clReleaseMemObject};
}

inline Reference retain(cl_sampler sampler) {
  clRetainSampler(sampler);
  return {sampler, clReleaseSampler};
}

/// The kernel of a launch. Its arguments are frozen, on any driver, in a kernel object that only equal launches share.
struct FrozenKernel {
  std::shared_ptr<_cl_kernel> own;
  cl::Kernel original;
  std::shared_ptr<const KernelInfo> info;
  Arguments arguments;
  bool has_local = false;  ///< Whether the local size was given rather than required by the kernel.

  std::vector<cl_ulong> properties;
  cl_ulong updatable = khr::every_field;

  /// Brings the kernel object from the arguments `held` to these.
  cl_int bind(const Arguments& held) const {
    for (cl_uint index = 0; index < arguments.size(); ++index) {
      const Arguments::Slot& slot = arguments[index];
      if (slot.head == held[index].head && slot.bits == held[index].bits && !slot.is_wide()) continue;
      if (const cl_int error = bind(index, slot)) return error;
    }
    for (const auto& [name, value] : arguments.exec_infos) {
      const cl_int error =
          driver().clSetKernelExecInfo(own.get(), name, value.size(), value.empty() ? nullptr : value.data());
      if (error != CL_SUCCESS) return fail_in_driver(error, "clSetKernelExecInfo");
    }
    return CL_SUCCESS;
  }

 private:
  cl_int bind(cl_uint index, const Arguments::Slot& slot) const {
    if (slot.kind() == ArgumentKind::unset) return CL_SUCCESS;
    if (slot.is_pointer()) {
      return pass_pointer_argument(own.get(), index, slot.kind(), from_word<const void>(slot.bits));
    }
    const Word* value = slot.kind() == ArgumentKind::bytes ? arguments.value(index) : nullptr;
    return from_driver(driver().clSetKernelArg(own.get(), index, slot.size(), value), "clSetKernelArg");
  }
};

/// The base of a visitor of `operands` that cares only for memory objects.
struct ObjectVisitor {
  static void shared(const void* /*pointer*/) {}
  static void sizes(const size_t* /*values*/, size_t /*count*/ = 3) {}
  static void bytes(const void* /*data*/, size_t /*size*/) {}
};

/// Where a command was recorded.
struct Provenance {
  Site site;
  std::shared_ptr<const ScopeInfo> scope;
  Index queue = 0;
};

/// It never changes: an update makes a new one, around the same kernel object.
class Step {
 public:
  /// `command` has passed its checks, and a launch names the kernel's own object.
  Step(const Storable& command, FrozenKernel kernel, Provenance source)
      : command_(command), kernel_(std::move(kernel)), source_(std::move(source)) {
    std::visit([this](auto& one) { one.operands(*this); }, command_);
    for (std::size_t index = 0; index < kernel_.arguments.size(); ++index) {
      const Arguments::Slot& slot = kernel_.arguments[index];
      void* const handle = from_word<void>(slot.bits);
      if (slot.is_pointer()) shared(handle);
      if (const MemoryEntry* entry = slot.may_be_handle() ? the<MemoryTable>().find(handle) : nullptr) {
        const bool is_sampler = entry->info->type == MemoryInfo::sampler;
        references_.push_back(is_sampler ? retain(static_cast<cl_sampler>(handle))
                                         : retain(static_cast<cl_mem>(handle)));
      }
    }
  }
  Step(const Step&) = delete;
  Step& operator=(const Step&) = delete;
  ~Step() = default;

  const Storable& command() const { return command_; }
  const FrozenKernel& kernel() const { return kernel_; }
  const Provenance& source() const { return source_; }
  const NDRange* launch() const { return std::get_if<NDRange>(&command_); }
  bool only_orders() const {
    return std::holds_alternative<Barrier>(command_) || std::holds_alternative<Marker>(command_);
  }

  CLVIZ_NOINLINE cl_int enqueue(Call call) const {
    return std::visit([&](const auto& one) { return one.enqueue(call); }, command_);
  }

  /// Made when first asked for, under the buffer's lock.
  const std::shared_ptr<const StepInfo>& info() const {
    if (info_ != nullptr) return info_;
    Description description(header_of(op_of(command_), source_.site, source_.scope.get(), 0));
    std::visit([&](const auto& one) { one.describe(description); }, command_);
    LaunchWords words;
    if (launch() != nullptr) describe_launch(words, *kernel_.info, kernel_.arguments);
    return info_ = std::make_shared<StepInfo>(description.words(), Span<const Word>{words.begin(), words.size()});
  }

  // For `operands`.
  void object(cl_mem memory) { references_.push_back(retain(memory)); }
  void shared(const void* pointer) { references_.push_back(the<SvmAllocations>().hold(pointer)); }
  void sizes(const size_t*& values, size_t count = 3) {
    if (values == nullptr) return;
    auto& copy = sizes_.at(sizes_used_++);
    std::copy_n(values, count, copy.begin());
    values = copy.data();
  }
  void bytes(const void*& data, size_t size) {
    bytes_.resize(words_for(size));
    data = std::memcpy(bytes_.data(), data, size);
  }

 private:
  Storable command_;
  std::array<std::array<size_t, 3>, 3> sizes_{};
  std::size_t sizes_used_ = 0;
  std::vector<Word> bytes_;
  // Before the kernel, which some drivers expect to be released first.
  std::vector<Reference> references_;
  FrozenKernel kernel_;
  Provenance source_;
  mutable std::shared_ptr<const StepInfo> info_;
};

using Steps = std::vector<std::unique_ptr<const Step>>;

}  // namespace detail
CLVIZ_END_NAMESPACE

CLVIZ_BEGIN_NAMESPACE
namespace detail {

/// The least calls and events that keep a buffer's order on one kind of queue.
struct Plan {
  struct Item {
    Index step;  ///< `no_index` for a join, which saves many commands from each waiting for many.
    Index first_wait = 0;
    Index wait_count = 0;
    Index last_waiter = no_index;
  };

  std::vector<Item> items;
  std::vector<Index> waits;  ///< Indexes of items.
  std::vector<Index> last;   ///< The items that nothing waits for.

  /// Submission order is enough, so barriers and markers vanish.
  static Plan in_order(const Steps& steps) {
    Plan plan;
    for (Index step = 0; step < steps.size(); ++step) {
      if (!steps[step]->only_orders()) plan.items.push_back({step});
    }
    return plan;
  }

  /// Uses no queue barrier, which would tie the replay to unrelated commands.
  static Plan out_of_order(const Steps& steps, const Dag& recorded) {
    Dag work;
    for (Vertex vertex = 0; vertex < recorded.size(); ++vertex) {
      for (const Link& link : recorded.links_to(vertex)) work.link(link.from, link.kind);
      const bool does_nothing = recorded.is_junction(vertex) || steps[recorded.node(vertex)]->only_orders();
      work.add(does_nothing ? no_index : recorded.node(vertex));
    }
    const Dag dag = reduce(dissolve_junctions(reduce(work).dag, 16)).dag;
    Plan plan;
    std::vector<Index> item_of(dag.size());
    for (Vertex vertex = 0; vertex < dag.size(); ++vertex) {
      if (dag.is_junction(vertex) && dag.links_to(vertex).empty()) continue;
      item_of[vertex] = count_of(plan.items);
      plan.items.push_back({dag.node(vertex), count_of(plan.waits), count_of(dag.links_to(vertex))});
      for (const Link& link : dag.links_to(vertex)) {
        plan.waits.push_back(item_of[link.from]);
        plan.items[item_of[link.from]].last_waiter = item_of[vertex];
      }
    }
    for (Index item = 0; item < plan.items.size(); ++item) {
      if (plan.items[item].last_waiter == no_index) plan.last.push_back(item);
    }
    return plan;
  }
};

class Emulation {
 public:
  Emulation() = default;
  Emulation(const Steps& steps, cl_context context)
      : context_(context), in_order_(Plan::in_order(steps)), launches_(steps.size()) {
    for (std::size_t index = 0; index < steps.size(); ++index) refresh(index, *steps[index]);
  }

  /// Call it when a step has been replaced.
  void refresh(std::size_t index, const Step& step) {
    if (step.launch() != nullptr && index < launches_.size()) launches_[index] = *step.launch();
  }

  bool has_work() const { return !in_order_.items.empty(); }

  /// Most buffers never meet an out-of-order queue, so that plan is made when first asked for.
  const Plan& plan(const Steps& steps, const Dag& dag, bool in_order) {
    if (!in_order && out_of_order_.items.empty() && has_work()) out_of_order_ = Plan::out_of_order(steps, dag);
    return in_order ? in_order_ : out_of_order_;
  }

  /// Leaves the events of the first commands in `starts` if that is not null, unless the last command is the first.
  cl_int replay(const Steps& steps, const Dag& dag, const Call& call, bool in_order, std::vector<cl_event>* starts) {
    if (plan(steps, dag, in_order).items.empty()) return replay_nothing(call, in_order);
    return in_order ? replay_in_order(steps, call, starts) : replay_out_of_order(steps, call, starts);
  }

 private:
  cl_int replay_nothing(const Call& call, bool in_order) {
    if (call.event == nullptr && (call.wait_count == 0 || !in_order)) return CL_SUCCESS;
    return in_order ? Marker{}.enqueue(call) : join(call);
  }

  /// A command that only waits for its list. Not a marker: on PoCL that waits for all earlier commands as well.
  cl_int join(const Call& call) {
    const cl_int zero = 0;
    if (scrap_ == nullptr) {
      cl_int error = CL_SUCCESS;
      cl_mem made = driver().clCreateBuffer(context_, CL_MEM_READ_WRITE, sizeof zero, nullptr, &error);
      if (error != CL_SUCCESS) return error;
      scrap_.reset(made, clReleaseMemObject);
    }
    return FillBuffer{scrap_.get(), &zero, sizeof zero, 0, sizeof zero}.enqueue(call);
  }

  CLVIZ_ALWAYS_INLINE cl_int enqueue(const Steps& steps, Index step, const Call& call) const {
    const NDRange& launch = launches_[step];
    return launch.kernel != nullptr ? launch.enqueue(call) : steps[step]->enqueue(call);
  }

  cl_int replay_in_order(const Steps& steps, const Call& call, std::vector<cl_event>* starts) const {
    const std::vector<Plan::Item>& items = in_order_.items;
    if (items.size() == 1) return enqueue(steps, items[0].step, call);
    cl_event start = nullptr;
    if (starts != nullptr) starts->reserve(1);
    cl_int error = enqueue(steps, items.front().step,
                           {call.queue, call.wait_count, call.wait_list, starts != nullptr ? &start : nullptr});
    if (starts != nullptr && error == CL_SUCCESS) starts->push_back(start);
    const Call plain{call.queue};
    for (auto item = items.begin() + 1, last = items.end() - 1; error == CL_SUCCESS && item != last; ++item) {
      error = enqueue(steps, item->step, plain);
    }
    return error != CL_SUCCESS ? error : enqueue(steps, items.back().step, {call.queue, 0, nullptr, call.event});
  }

  cl_int replay_out_of_order(const Steps& steps, const Call& call, std::vector<cl_event>* starts) {
    const Plan& plan = out_of_order_;
    const std::size_t count = plan.items.size();
    if (starts != nullptr) starts->reserve(count);
    // Taken, because a callback inside an enqueue may replay this buffer again.
    std::vector<cl_event> events = std::move(events_);
    events.resize(2 * count);
    cl_event* const list = events.data() + count;

    const auto release = driver().clReleaseEvent;
    const auto let_go = [&](Index item) {
      cl_event event = std::exchange(events[item], nullptr);
      starts != nullptr&& plan.items[item].wait_count == 0 ? starts->push_back(event)
                                                           : static_cast<void>(release(event));
    };

    cl_int error = CL_SUCCESS;
    for (Index index = 0; index < count && error == CL_SUCCESS; ++index) {
      const Plan::Item& item = plan.items[index];
      const Span<const Index> waits{plan.waits.data() + item.first_wait, item.wait_count};
      Call one{call.queue, item.wait_count, list,
               item.last_waiter != no_index || call.event != nullptr ? &events[index] : nullptr};
      if (waits.size() == 1) {
        one.wait_list = &events[waits[0]];
      } else if (waits.empty()) {
        one = {call.queue, call.wait_count, call.wait_list, one.event};
      } else {
        std::transform(waits.begin(), waits.end(), list, [&](Index waited) { return events[waited]; });
      }
      error = item.step != no_index ? enqueue(steps, item.step, one) : join(one);
      // At once, because some drivers slow down with every event that is alive.
      for (const Index waited : waits) {
        if (plan.items[waited].last_waiter == index) let_go(waited);
      }
    }
    if (error == CL_SUCCESS && call.event != nullptr && plan.last.size() == 1) {
      *call.event = std::exchange(events[plan.last[0]], nullptr);
    } else if (error == CL_SUCCESS && call.event != nullptr) {
      for (std::size_t at = 0; at < plan.last.size(); ++at) list[at] = events[plan.last[at]];
      error = join({call.queue, count_of(plan.last), list, call.event});
    }

    for (Index item = 0; (error != CL_SUCCESS || call.event != nullptr) && item < count; ++item) {
      if (events[item] != nullptr) let_go(item);
    }
    events_ = std::move(events);
    return error;
  }

  cl_context context_ = nullptr;
  std::shared_ptr<_cl_mem> scrap_;
  Plan in_order_, out_of_order_;
  std::vector<cl_event> events_;   ///< One for each item, null between replays, and then room for a wait list.
  std::vector<NDRange> launches_;  ///< By step, side by side for the cache. Other commands have no kernel.
};

}  // namespace detail
CLVIZ_END_NAMESPACE

CLVIZ_BEGIN_NAMESPACE
namespace detail {

/// What a device offers.
struct NativeSupport {
  cl_platform_id platform = nullptr;
  cl_uint version = 0;  ///< Zero if it has no command buffers.
  cl_ulong capabilities = 0;

  explicit NativeSupport(const Target& target) : platform(target.limit<cl_platform_id>(CL_DEVICE_PLATFORM)) {
    for (const auto& extension :
         array_info<khr::NameVersion>(driver().clGetDeviceInfo, target.device, khr::device_extensions_with_version)) {
      if (std::string_view(extension.name) == "cl_khr_command_buffer") version = extension.version;
    }
    if (version != 0) capabilities = target.limit<cl_ulong>(khr::device_capabilities);
  }

  bool has(Op op) const {
    const bool is_svm = op == Op::svm_copy || op == Op::svm_fill;
    return op == Op::marker || (khr::call_for(op) != nullptr && (!is_svm || version >= khr::version_with_svm));
  }

  template <class Result, class... Parameters>
  auto function(const char* name) const {
    Result(CL_API_CALL * found)(Parameters...) = unavailable;
    detail::bind(found, driver().clGetExtensionFunctionAddressForPlatform(platform, name));
    return found;
  }
};

/// Stands in for a `Call`, so that a command records itself the way it enqueues itself.
struct NativeCall {
  const NativeSupport& support;
  void* buffer;
  Op op;
  const std::vector<cl_uint>& waits;
  cl_uint* point;

  template <class Enqueue, class... Operands>
  cl_int to(Enqueue /*unused*/, Operands... operands) const {
    if (op == Op::nd_range || support.version >= khr::version_with_properties)
      return with(static_cast<const cl_ulong*>(nullptr), operands...);
    return with(operands...);
  }

 private:
  template <class... Middle>
  cl_int with(Middle... middle) const {
    const auto record =
        support.function<cl_int, void*, cl_command_queue, Middle..., cl_uint, const cl_uint*, cl_uint*, void*>(
            khr::call_for(op));
    return record(buffer, nullptr, middle..., count_of(waits), waits.empty() ? nullptr : waits.data(), point, nullptr);
  }
};

class NativeBuffer {
 public:
  explicit operator bool() const { return handle_ != nullptr; }
  void reset() { handle_.reset(); }

  /// Records and finalizes `plan`, asking for the command of each step. On failure there is no buffer.
  cl_int build(const NativeSupport& support, cl_command_queue queue, const Plan& plan,
               const std::function<cl_int(Index, Storable&)>& command_of) {
    handle_.reset();
    // Older revisions refuse a buffer that is still pending, and some drivers think it is for a moment too long.
    const cl_ulong simultaneous[] = {khr::buffer_flags, khr::simultaneous_use, 0};
    const bool asks = (support.capabilities & khr::can_run_simultaneously) != 0;
    cl_int error = CL_SUCCESS;
    void* made = support.function<void*, cl_uint, const cl_command_queue*, const cl_ulong*, cl_int*>(
        "clCreateCommandBufferKHR")(1, &queue, asks ? simultaneous : nullptr, &error);
    if (error != CL_SUCCESS) return fail_in_driver(error, "clCreateCommandBufferKHR");
    const std::shared_ptr<void> buffer(made, support.function<cl_int, void*>("clReleaseCommandBufferKHR"));

    std::vector<cl_uint> points(plan.items.size());
    std::vector<cl_uint> waits;
    for (std::size_t at = 0; at < plan.items.size(); ++at) {
      const Plan::Item& item = plan.items[at];
      waits.clear();
      for (Index wait = 0; wait < item.wait_count; ++wait) waits.push_back(points[plan.waits[item.first_wait + wait]]);
      Storable command = Barrier{};
      if (item.step != no_index && (error = command_of(item.step, command)) != CL_SUCCESS) return error;
      const NativeCall call{support, made, op_of(command), waits, &points[at]};
      error = std::visit([&](const auto& one) { return record(one, call); }, command);
      if (error != CL_SUCCESS) return fail_in_driver(error, name_of(call.op));
    }
    error = support.function<cl_int, void*>("clFinalizeCommandBufferKHR")(made);
    if (error != CL_SUCCESS) return fail_in_driver(error, "clFinalizeCommandBufferKHR");
    enqueue_ = support.function<cl_int, cl_uint, const cl_command_queue*, void*, cl_uint, const cl_event*, cl_event*>(
        name_of(Op::replay));
    handle_ = buffer;
    return CL_SUCCESS;
  }

  cl_int replay(const Call& call) const {
    return enqueue_(1, &call.queue, handle_.get(), call.wait_count, call.wait_list, call.event);
  }

 private:
  template <class Command>
  static cl_int record(const Command& command, const NativeCall& call) {
    if constexpr (Command::op == Op::barrier) {
      return call.to(nullptr);
    } else if constexpr (Command::op == Op::svm_copy) {
      return call.to(nullptr, command.target, command.source, command.size);
    } else if constexpr (Command::op == Op::svm_fill) {
      return call.to(nullptr, command.target, command.pattern, command.pattern_size, command.size);
    } else if constexpr (khr::call_for(Command::op) != nullptr) {
      return command.enqueue(call);
    } else {
      return CL_INVALID_OPERATION;
    }
  }

  std::shared_ptr<void> handle_;
  cl_int(CL_API_CALL* enqueue_)(cl_uint, const cl_command_queue*, void*, cl_uint, const cl_event*, cl_event*) = nullptr;
};

}  // namespace detail
CLVIZ_END_NAMESPACE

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
// Replay on a device of PoCL-Remote, where each command, and making or releasing each kernel, costs a round trip.
//
// Runs of commands become command buffers on the server. What those would get wrong is enqueued between them.
// All launches of one kernel share an object, which is given its arguments just before each use.

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <utility>
#include <vector>

// Makes a kernel keep its work-group size in a command buffer of PoCL-Remote 7.1, whose server drops the local size.
//
// `reqd_work_group_size` does not help: without a local size the server refuses such a kernel. But the server takes the
// largest group that divides the range. So a private variant of the kernel runs on a range that is one group wide and
// high, and whose depth is a prime too large for a group. Each layer stands for one of the launch's groups, and the
// spare ones return at once. The real group counts travel in the global offset, so one build serves every launch.

#include <fmt/format.h>

#include <array>
#include <optional>
#include <string>

// Programs as the reader sees them on one device, and those that clviz builds from them.

#include <fmt/format.h>

#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <tuple>
#include <vector>

CLVIZ_BEGIN_NAMESPACE
namespace detail {

/// A program's build options, as a build takes them. PoCL reports some as it passes them to its compiler.
inline std::vector<std::string> portable_options(const std::string& reported) {
  std::vector<std::string> options = split_options(reported);
  for (std::string& option : options) {
    if (option == "-fdenormal-fp-math=positive-zero") option = "-cl-denorms-are-zero";
    if (is_among(option.substr(0, 6), " -debug -dwarf ")) option = "-g";
  }
  return options;
}

/// The built-in functions that tell a work-item where it is.
inline constexpr const char* work_item_functions =
    " get_work_dim get_global_id get_global_size get_global_offset get_local_id get_local_size "
    "get_enqueued_local_size get_group_id get_num_groups get_global_linear_id get_local_linear_id ";

struct DeviceProgram {
  std::shared_ptr<const ProgramText> text;
  std::unique_ptr<Unit> unit;
  Doubt doubt;
  std::string options;  ///< Those that are not about the preprocessor or warnings, sorted.
  /// What the compiler was taken to define.
  std::map<std::string, std::string> assumed;
  std::set<std::string_view> names;  ///< All that it declares at the top level.

  mutable std::map<std::tuple<const Function*, Bounds, Bounds, Bounds, std::vector<std::optional<std::int64_t>>>,
                   Reading>
      readings;

  DeviceProgram(std::shared_ptr<const ProgramText> source, const Target& target) : text(std::move(source)) {
    std::set<std::string> kept;
    for (const std::string& option : portable_options(text->options)) {
      if (!is_among(option.substr(0, 2), " -D -U -I -W -w ") && option != "-cl-kernel-arg-info") kept.insert(option);
      if (option[0] != '-' || is_among(option, " -x -O0 -cl-opt-disable -cl-std=CLC++ "))
        doubt.raise(0, "it is built with " + option);
    }
    for (const std::string& option : kept) (options += option) += ' ';
    unit = std::make_unique<Unit>(text->source, text->options, [&](std::string_view name) {
      return assumed[std::string(name)] = likely_value(std::string(name), target);
    });
    for (const Doubt& other : {unit->text.doubt, unit->text.guess}) {
      if (other) doubt.raise(other.line, other.reason);
    }
    if (const Token* variable = unit->global_variable())
      doubt.raise(variable->line, "its program has a global variable");
    for (const Function& function : unit->functions) names.insert(function.name);
    for (const TokenRange& range : unit->others) declare(range);
  }

  bool has_option(std::string_view option) const { return is_among(option, " " + options); }

  /// Directives that fail a build unless the compiler defines what the reader took it to.
  std::string assumptions() const {
    std::string out;
    for (const auto& [macro, value] : assumed) {
      out +=
          fmt::format("#if {}\n#error the compiler does not define {} as expected\n#endif\n",
                      value.empty() ? fmt::format("defined({})", macro) : fmt::format("{} != {}", macro, value), macro);
    }
    return out;
  }

  /// What starts a function of a generated source. `static` came with OpenCL C 1.2.
  const char* inline_words() const {
    return has_option("-cl-std=CL1.1") ? "__attribute__((always_inline)) "
                                       : "static inline __attribute__((always_inline)) ";
  }

  /// Whether this is a function's prototype, which the fused source writes anew.
  bool is_prototype(TokenRange range) const {
    for (std::size_t at = range.first; at < range.last && !(*unit)[at].is("="); at = unit->after(at)) {
      if ((*unit)[at].is("(") && at > range.first && !(*unit)[at - 1].is("__attribute__")) return true;
    }
    return false;
  }

 private:
  std::string likely_value(const std::string& name, const Target& target) const {
    const std::size_t standard = options.find("-cl-std=CL");
    const auto version_at = [](const std::string& digits, std::size_t at) {
      return std::string{digits[at], digits[at + 2], '0'};
    };
    if (name == "__OPENCL_VERSION__") return std::to_string(target.version());
    if (name == "__OPENCL_C_VERSION__")
      return standard != std::string::npos && standard + 13 <= options.size() ? version_at(options, standard + 10)
                                                                              : "120";
    if (name.size() == 14 && name.compare(0, 11, "CL_VERSION_") == 0) return version_at(name, 11);
    if (name == "__ENDIAN_LITTLE__") return target.limit<cl_bool>(CL_DEVICE_ENDIAN_LITTLE) != CL_FALSE ? "1" : "";
    if (name == "__IMAGE_SUPPORT__") return target.limit<cl_bool>(CL_DEVICE_IMAGE_SUPPORT) != CL_FALSE ? "1" : "";
    if (name == "__FAST_RELAXED_MATH__") return has_option("-cl-fast-relaxed-math") ? "1" : "";
    const bool is_extension =
        name.compare(0, 3, "cl_") == 0 &&
        is_among(name, " " + text_info(driver().clGetDeviceInfo, target.device, CL_DEVICE_EXTENSIONS) + " ");
    return is_extension ? "1" : "";
  }

  void declare(TokenRange range) {
    const Unit& tokens = *unit;
    const Token& first = tokens[range.first];
    if (first.kind == Token::Kind::pragma) {
      const bool is_known = first.text.substr(0, 16) == "OPENCL EXTENSION" ||
                            first.text.substr(0, 18) == "OPENCL FP_CONTRACT" || first.text == "once";
      if (!is_known) doubt.raise(first.line, "it has a pragma that is not understood");
      return;
    }
    if (first.is("_Pragma")) doubt.raise(first.line, "it has a pragma that is not understood");
    if (is_prototype(range)) return;
    for (std::size_t at = range.first; at < range.last; ++at) {
      if (!is_among(tokens[at].text, " struct union enum ")) continue;
      const std::size_t tag = tokens[at + 1].is("__attribute__") ? tokens.after(at + 2) : at + 1;
      if (tokens[tag].is_name()) names.insert(tokens[tag].text);
      const std::size_t open = tag + (tokens[tag].is_name() ? 1 : 0);
      if (!tokens[at].is("enum") || !tokens[open].is("{")) continue;
      for (const TokenRange& part : tokens.split_at_commas({open + 1, tokens.after(open) - 1})) {
        if (!part.empty()) names.insert(tokens[part.first].text);
      }
    }
    Type type;
    for (const TokenRange& part : tokens.split_at_commas({tokens.read_specifiers(range.first, type), range.last - 1})) {
      const Token& name = tokens[tokens.read_pointers(part.first, type)];
      if (name.is_name()) names.insert(name.text);
    }
  }
};

/// Keeps what the same commands would work out and build again.
class ProgramCache {
 public:
  std::recursive_mutex mutex;

  explicit ProgramCache(const Target& target) : target_(target) {}

  /// It lives as long as the queue. A queue whose release clviz would not see gets a new one each time.
  static std::shared_ptr<ProgramCache> of(cl_command_queue queue, const Target& target) {
    auto made = std::make_shared<ProgramCache>(target);
    QueueState* state = the<QueueTable>().find(queue);
    if (state == nullptr) return made;
    const std::lock_guard<SpinLock> guard(state->lock);
    if (state->owners <= 0) return made;
    if (state->program_cache == nullptr) state->program_cache = made;
    return std::static_pointer_cast<ProgramCache>(state->program_cache);
  }

  std::shared_ptr<const DeviceProgram> read(const std::shared_ptr<const ProgramText>& text) {
    if (read_.size() > max_entries) read_.clear();
    auto& known = read_[text.get()];
    if (known == nullptr) known = std::make_shared<DeviceProgram>(text, target_);
    return known;
  }

  /// What a launch of one of the program's kernels touches. The program keeps the answers, since layers repeat.
  static const Reading& read(const DeviceProgram& program, const Function& kernel, const std::optional<Grid>& grid,
                             const std::vector<std::optional<std::int64_t>>& integers) {
    if (program.readings.size() > max_entries) program.readings.clear();
    const Grid key = grid.value_or(Grid{all_zero});
    const auto [known, is_new] = program.readings.try_emplace({&kernel, key.global, key.local, key.offset, integers});
    if (is_new) known->second = Reader::read(*program.unit, kernel, grid, integers);
    return known->second;
  }

  struct Built {
    std::shared_ptr<_cl_program> program;
    std::string failure;  ///< The first error of the log.
    std::string log = {};
  };

  Built build(const std::string& source, const std::string& options) {
    if (built_.size() > max_entries) built_.clear();
    Built& known = built_[options + '\n' + source];
    if (known.program != nullptr || !known.failure.empty()) return known;
    const char* text = source.c_str();
    cl_int error = CL_SUCCESS;
    cl_program made = clCreateProgramWithSource(target_.context, 1, &text, nullptr, &error);
    if (error != CL_SUCCESS) return {nullptr, "error " + std::to_string(error)};
    const std::shared_ptr<_cl_program> program(made, clReleaseProgram);
    the<ProgramTable>().forget(made);
    error = driver().clBuildProgram(made, 1, &target_.device, (options + "-w").c_str(), nullptr, nullptr);
    if (error == CL_SUCCESS) return known = {program, {}};
    const std::string log = build_text(made, target_.device, CL_PROGRAM_BUILD_LOG);
    const std::size_t start = std::min(log.find("error"), log.size());
    return known = {nullptr,
                    "error " + std::to_string(error) + ", " +
                        log.substr(start, std::min<std::size_t>(log.find('\n', start) - start, 200)),
                    log};
  }

 private:
  static constexpr std::size_t max_entries = 256;

  Target target_;
  std::map<const ProgramText*, std::shared_ptr<const DeviceProgram>> read_;
  std::map<std::string, Built> built_;
};

}  // namespace detail
CLVIZ_END_NAMESPACE

CLVIZ_BEGIN_NAMESPACE
namespace detail {

class FixedGroups {
 public:
  std::array<size_t, 3> offset{}, global{}, local{};
  size_t depth = 1;  ///< Of the launch's own groups, which the source depends on.

  /// For a launch with a local size. None if its ranges cannot be carried.
  static std::optional<FixedGroups> of(const NDRange& launch, const Target& target) {
    FixedGroups made;
    std::array<size_t, 3> sizes{1, 1, 1};
    size_t count = 1;
    for (cl_uint axis = 0; axis < 3; ++axis) {
      const bool is_used = axis < launch.dimensions;
      sizes[axis] = is_used ? launch.local[axis] : 1;
      const size_t groups = is_used ? launch.global[axis] / sizes[axis] : 1;
      made.offset[axis] = axis == 2 ? 4 * groups + launch.dimensions : groups;
      // PoCL's compiler takes an offset to be this small.
      if (groups > 65000 || made.offset[axis] > 65000 || (count *= groups) > 1U << 24U) return std::nullopt;
      if (is_used && (launch.global[axis] % sizes[axis] != 0 || (launch.offset != nullptr && launch.offset[axis] != 0)))
        return std::nullopt;
    }
    const auto limits = array_info<size_t>(driver().clGetDeviceInfo, target.device, CL_DEVICE_MAX_WORK_ITEM_SIZES);
    if (limits.size() < 3 || sizes[1] * sizes[2] > limits[1]) return std::nullopt;
    made.local = {sizes[0], sizes[1] * sizes[2], 1};
    // The server shrinks a group that is too large, first by halving a side that is a multiple of 16, and only then by
    // giving up its depth. With fewer layers than compute units, it would split the groups.
    const size_t too_deep =
        made.local[0] % 16 == 0 || made.local[1] % 16 == 0
            ? limits[2] + 1
            : target.limit<size_t>(CL_DEVICE_MAX_WORK_GROUP_SIZE) / (made.local[0] * made.local[1]) + 1;
    const size_t least = std::max<size_t>({count, too_deep, 3, target.limit<cl_uint>(CL_DEVICE_MAX_COMPUTE_UNITS)});
    made.global = {made.local[0], made.local[1], prime_from(least)};
    made.depth = sizes[2];
    return made;
  }

  /// The variants of all the program's kernels, under their own names.
  static std::string source(const DeviceProgram& program, size_t depth) {
    const Unit& unit = *program.unit;
    std::set<std::size_t> kernel_starts;
    for (const Function& function : unit.functions) {
      if (function.is_kernel) kernel_starts.insert(function.body.first);
    }
    std::string out = fmt::format("{}#define CLVIZ_INLINE {}\n#define CLVIZ_DEPTH {}\n{}", program.assumptions(),
                                  program.inline_words(), depth, work_item_source);
    for (std::size_t at = 0; at < unit.text.tokens.size(); ++at) {
      const Token& token = unit[at];
      if (token.kind == Token::Kind::pragma) {
        out += fmt::format("\n#pragma {}\n", token.text);
      } else if (token.is("reqd_work_group_size")) {
        at = unit.after(at + 1) - 1;
      } else {
        if (token.is_name() && is_among(token.text, work_item_functions)) out += "clviz_";
        (out += token.text) += kernel_starts.count(at) != 0 ? " if (clviz_is_spare()) return;\n"
                               : token.is(";")              ? "\n"
                                                            : " ";
      }
    }
    return out;
  }

 private:
  static size_t prime_from(size_t number) {
    for (size_t divisor = 2; divisor * divisor <= number; ++divisor) {
      if (number % divisor == 0) ++number, divisor = 1;
    }
    return number;
  }

  /// PoCL 7.1 fails to link a built-in whose dimension is not a constant, so each is asked for all three.
  static constexpr const char* work_item_source = R"(
CLVIZ_INLINE uint3 clviz_groups(void) { return (uint3)(get_global_offset(0), get_global_offset(1), get_global_offset(2) / 4); }
CLVIZ_INLINE uint3 clviz_size(void) { return (uint3)(get_local_size(0), get_local_size(1) / CLVIZ_DEPTH, CLVIZ_DEPTH); }
CLVIZ_INLINE size_t clviz_axis(uint3 values, uint d, uint beyond) {
  return d == 0 ? values.x : d == 1 ? values.y : d == 2 ? values.z : beyond;
}
CLVIZ_INLINE uint clviz_get_work_dim(void) { return get_global_offset(2) % 4; }
CLVIZ_INLINE size_t clviz_get_global_offset(uint d) { return 0; }
CLVIZ_INLINE size_t clviz_get_num_groups(uint d) { return clviz_axis(clviz_groups(), d, 1); }
CLVIZ_INLINE size_t clviz_get_local_size(uint d) { return clviz_axis(clviz_size(), d, 1); }
CLVIZ_INLINE size_t clviz_get_local_id(uint d) {
  const size_t x = get_local_id(0), row = get_local_id(1), height = clviz_size().y;
  return d == 0 ? x : d == 1 ? (CLVIZ_DEPTH == 1 ? row : row % height) : d == 2 && CLVIZ_DEPTH != 1 ? row / height : 0;
}
CLVIZ_INLINE size_t clviz_get_group_id(uint d) {
  const uint layer = get_group_id(2), width = clviz_groups().x, height = clviz_groups().y;
  return d == 0 ? layer % width : d == 1 ? layer / width % height : d == 2 ? layer / width / height : 0;
}
CLVIZ_INLINE size_t clviz_get_global_size(uint d) { return clviz_get_num_groups(d) * clviz_get_local_size(d); }
CLVIZ_INLINE size_t clviz_at(uint d) { return clviz_get_group_id(d) * clviz_get_local_size(d) + clviz_get_local_id(d); }
#define clviz_get_global_id clviz_at
CLVIZ_INLINE size_t clviz_get_global_linear_id(void) {
  return (clviz_at(2) * clviz_get_global_size(1) + clviz_at(1)) * clviz_get_global_size(0) + clviz_at(0);
}
CLVIZ_INLINE bool clviz_is_spare(void) {
  return get_group_id(2) >= clviz_groups().x * clviz_groups().y * clviz_groups().z;
}
#define clviz_get_enqueued_local_size clviz_get_local_size
#define clviz_get_local_linear_id get_local_linear_id
)";
};

}  // namespace detail
CLVIZ_END_NAMESPACE

CLVIZ_BEGIN_NAMESPACE
namespace detail {

class RemoteReplay {
 public:
  RemoteReplay(const Target& target, const NativeSupport& support, std::shared_ptr<ProgramCache> programs)
      : target_(target), support_(support), programs_(std::move(programs)) {}

  /// Call it when a step has been replaced.
  void reset() { segments_.clear(); }

  /// The kernel's `reqd_work_group_size`, which the server does not report. All zero if it has none, or no source.
  std::array<size_t, 3> required_group(const KernelInfo& kernel) const {
    std::array<size_t, 3> sizes{};
    look_at(kernel, [&](const DeviceProgram& program, const Function& function) {
      const Unit& unit = *program.unit;
      std::size_t at = function.whole.first;
      while (at < function.body.first && !unit[at].is("reqd_work_group_size")) ++at;
      if (at == function.body.first) return;
      const std::vector<TokenRange> parts = unit.split_at_commas({at + 2, unit.after(at + 1) - 1});
      Doubt doubt;
      for (std::size_t axis = 0; axis < 3 && parts.size() == 3; ++axis) {
        const Tokens expression(&unit[parts[axis].first], &unit[parts[axis].last]);
        sizes[axis] = static_cast<size_t>(Condition(expression, 0, doubt).number());
      }
      if (doubt) sizes = {};
    });
    return sizes;
  }

  /// The server takes only queues with the properties of the first, so each kind has its own segments.
  cl_int prepare(const Steps& steps, cl_command_queue queue, cl_command_queue_properties flags, bool uses_server) {
    if (segments_.count(flags) != 0) return CL_SUCCESS;
    std::vector<Segment> made;
    for (Index index = 0; index < steps.size(); ++index) {
      if (steps[index]->only_orders()) continue;
      const bool is_native = uses_server && way_for(*steps[index]) != Way::direct;
      if (!is_native || made.empty() || !made.back().is_native) made.push_back({is_native});
      made.back().items.push_back({index});
    }
    for (Segment& segment : made) segment.is_native = segment.is_native && segment.items.size() > 1;
    if (const cl_int error = introduce_kernels(steps, queue, made)) return error;
    for (Segment& segment : made) {
      if (!segment.is_native) continue;
      Plan plan{segment.items, {}, {}};
      for (Index at = 1; (flags & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE) != 0 && at < plan.items.size(); ++at) {
        plan.items[at] = {plan.items[at].step, at - 1, 1};
        plan.waits.push_back(at - 1);
      }
      const cl_int error = segment.buffer.build(support_, queue, plan, [&](Index step, Storable& command) {
        return command_of(*steps[step], way_for(*steps[step]), command);
      });
      if (error != CL_SUCCESS) return error;
    }
    segments_[flags] = std::move(made);
    return CL_SUCCESS;
  }

  /// After `prepare`, for a buffer with some work. Leaves the event of the first segment in `starts`, as the emulation
  /// does.
  cl_int replay(const Steps& steps, const Call& call, cl_command_queue_properties flags,
                std::vector<cl_event>* starts) {
    // A copy, because a callback inside an enqueue may update the buffer.
    const std::vector<Segment> segments = segments_.at(flags);
    const bool chains = (flags & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE) != 0;
    if (starts != nullptr) starts->reserve(1);
    cl_event previous = nullptr;
    cl_int error = CL_SUCCESS;
    for (std::size_t at = 0; at < segments.size() && error == CL_SUCCESS; ++at) {
      const bool is_last = at + 1 == segments.size(), is_start = at == 0 && !is_last && starts != nullptr;
      cl_event made = nullptr;
      Call one{call.queue, call.wait_count, call.wait_list,
               is_last              ? call.event
               : chains || is_start ? &made
                                    : nullptr};
      if (at != 0) one = {call.queue, chains ? 1U : 0U, chains ? &previous : nullptr, one.event};
      error =
          segments[at].is_native ? segments[at].buffer.replay(one) : enqueue(*steps[segments[at].items[0].step], one);
      if (is_start && made != nullptr) driver().clRetainEvent(starts->emplace_back(made));
      if (previous != nullptr) driver().clReleaseEvent(previous);
      previous = made;
    }
    return error;
  }

 private:
  enum class Way { direct, native, fixed_groups };

  struct Segment {
    bool is_native;
    std::vector<Plan::Item> items = {};
    NativeBuffer buffer = {};
  };

  /// What a kernel object is used for. The driver's own threads read the arguments of one that is launched, so no
  /// object has two roles.
  using Role = std::pair<Way, size_t>;

  Way way_for(const Step& step) {
    const Op op = op_of(step.command());
    if (!support_.has(op) || op == Op::svm_copy || op == Op::svm_fill) return Way::direct;
    // The server knows no pattern of 128 bytes.
    if (const auto* fill = std::get_if<FillBuffer>(&step.command()))
      return fill->pattern_size <= 64 ? Way::native : Way::direct;
    const NDRange* launch = step.launch();
    if (launch == nullptr) return Way::native;
    const FrozenKernel& kernel = step.kernel();
    for (std::size_t index = 0; index < kernel.arguments.size(); ++index) {
      const Arguments::Slot& slot = kernel.arguments[index];
      const MemoryEntry* entry = slot.may_be_handle() ? the<MemoryTable>().find(from_word<void>(slot.bits)) : nullptr;
      // Releasing a command buffer corrupts its samplers.
      if (slot.is_pointer() || (entry != nullptr && entry->info->type == MemoryInfo::sampler)) return Way::direct;
    }
    if (!kernel.arguments.exec_infos.empty() || std::count(launch->global, launch->global + launch->dimensions, 0) != 0)
      return Way::direct;
    const std::optional<bool> uses_groups = sees_groups(*kernel.info);
    // The client picks the size for a direct launch, and the server may pick another.
    if (launch->local == nullptr) return uses_groups.value_or(true) ? Way::direct : Way::native;
    if (!uses_groups.value_or(true) && required_group(*kernel.info)[0] == 0) return Way::native;
    const std::optional<FixedGroups> fixed = FixedGroups::of(*launch, target_);
    return fixed && variant(*kernel.info, fixed->depth) != nullptr ? Way::fixed_groups : Way::direct;
  }

  /// Calls `look` if the kernel is in a source that can be read.
  template <class Look>
  void look_at(const KernelInfo& kernel, Look look) const {
    if (kernel.program == nullptr) return;
    const std::lock_guard<std::recursive_mutex> lock(programs_->mutex);
    const auto program = programs_->read(kernel.program);
    const Function* function = program->doubt ? nullptr : program->unit->function(kernel.name);
    if (function != nullptr) look(*program, *function);
  }

  /// Unknown without a source that the reader can follow.
  std::optional<bool> sees_groups(const KernelInfo& kernel) {
    std::optional<bool> sees;
    look_at(kernel, [&](const DeviceProgram& program, const Function& function) {
      const Reading& reading = ProgramCache::read(program, function, std::nullopt, {});
      // Only a build shows that the compiler's macros are what the reader took them to be.
      if (!reading.doubt && (program.assumed.empty() || variant(kernel, 1) != nullptr)) sees = reading.uses_groups;
    });
    return sees;
  }

  /// Null if there can be none.
  cl_program variant(const KernelInfo& kernel, size_t depth) {
    if (kernel.program == nullptr) return nullptr;
    const auto [known, is_new] = variants_.try_emplace({kernel.program, depth});
    if (!is_new) return known->second.get();
    const std::lock_guard<std::recursive_mutex> lock(programs_->mutex);
    const auto program = programs_->read(kernel.program);
    // This function takes ids of the real group, whose depth is folded into its height.
    const bool needs_depth = depth != 1 && kernel.program->source.find("work_group_broadcast") != std::string::npos;
    if (!program->doubt && !needs_depth)
      known->second = programs_->build(FixedGroups::source(*program, depth), program->options).program;
    return known->second.get();
  }

  /// The step's command, on a kernel object that has its arguments. It is valid until the next call.
  cl_int command_of(const Step& step, Way way, Storable& command) {
    auto* launch = std::get_if<NDRange>(&(command = step.command()));
    if (launch == nullptr) return CL_SUCCESS;
    if (way == Way::fixed_groups) {
      fixed_ = FixedGroups::of(*launch, target_).value_or(FixedGroups());
      *launch = {nullptr, 3, fixed_.offset.data(), fixed_.global.data(), fixed_.local.data()};
    }
    FrozenKernel kernel = step.kernel();
    std::map<Role, std::shared_ptr<_cl_kernel>>& roles = objects_[kernel.own];
    const bool is_taken =
        std::any_of(roles.begin(), roles.end(), [&](const auto& role) { return role.second == kernel.own; });
    std::shared_ptr<_cl_kernel>& object = roles[{way, way == Way::fixed_groups ? fixed_.depth : 0}];
    if (object == nullptr && way != Way::fixed_groups && !is_taken) object = kernel.own;
    if (object == nullptr) {
      cl_program program = way == Way::fixed_groups
                               ? variant(*kernel.info, fixed_.depth)
                               : info<cl_program>(clGetKernelInfo, kernel.own.get(), CL_KERNEL_PROGRAM);
      cl_int error = CL_SUCCESS;
      cl_kernel made = driver().clCreateKernel(program, kernel.info->name.c_str(), &error);
      if (error != CL_SUCCESS) return fail_in_driver(error, "clCreateKernel");
      object.reset(made, driver().clReleaseKernel);
    }
    launch->kernel = (kernel.own = object).get();
    return kernel.bind(Arguments(kernel.arguments.size()));
  }

  cl_int enqueue(const Step& step, const Call& call) {
    Storable command;
    if (const cl_int error = command_of(step, Way::direct, command)) return error;
    return std::visit([&](const auto& one) { return one.enqueue(call); }, command);
  }

  /// The client sends a kernel object's values only from the second time it is finalized, and overruns its message if
  /// that is in the same buffer. So each new object first appears once in a buffer that is thrown away. Missing values
  /// can crash the server, so that buffer starts with a fill at which the server gives up.
  cl_int introduce_kernels(const Steps& steps, cl_command_queue queue, const std::vector<Segment>& segments) {
    constexpr Index refused_fill = no_index - 1;
    Plan plan{{{refused_fill}}, {}, {}};
    std::set<cl_kernel> fresh;
    for (const Segment& segment : segments) {
      for (std::size_t at = 0; segment.is_native && at < segment.items.size(); ++at) {
        const Step& step = *steps[segment.items[at].step];
        if (step.launch() == nullptr) continue;
        Storable command;
        if (const cl_int error = command_of(step, way_for(step), command)) return error;
        cl_kernel object = std::get<NDRange>(command).kernel;
        if (introduced_.count(object) == 0 && fresh.insert(object).second) plan.items.push_back(segment.items[at]);
      }
    }
    if (fresh.empty()) return CL_SUCCESS;
    const cl_long16 pattern{};
    cl_int error = CL_SUCCESS;
    cl_mem scrap = driver().clCreateBuffer(target_.context, CL_MEM_READ_WRITE, sizeof pattern, nullptr, &error);
    if (error != CL_SUCCESS) return fail_in_driver(error, "clCreateBuffer");
    const Reference until_discarded(scrap, clReleaseMemObject);
    error = NativeBuffer().build(support_, queue, plan, [&](Index step, Storable& command) {
      if (step != refused_fill) return command_of(*steps[step], way_for(*steps[step]), command);
      return command = FillBuffer{scrap, &pattern, sizeof pattern, 0, sizeof pattern}, CL_SUCCESS;
    });
    if (error != CL_SUCCESS && error != CL_INVALID_ARG_VALUE) return error;
    introduced_.merge(fresh);
    return CL_SUCCESS;
  }

  Target target_;
  NativeSupport support_;
  std::shared_ptr<ProgramCache> programs_;
  std::map<std::pair<std::shared_ptr<const ProgramText>, size_t>, std::shared_ptr<_cl_program>> variants_;
  std::map<std::shared_ptr<_cl_kernel>, std::map<Role, std::shared_ptr<_cl_kernel>>> objects_;
  std::set<cl_kernel> introduced_;
  std::map<cl_command_queue_properties, std::vector<Segment>> segments_;
  FixedGroups fixed_;
};

}  // namespace detail
CLVIZ_END_NAMESPACE

CLVIZ_BEGIN_NAMESPACE
namespace detail {

inline bool is_in_order(cl_command_queue_properties flags) {
  return (flags & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE) == 0;
}

class Player {
 public:
  /// `queue` is the buffer's own, and outlives this.
  Player(cl_command_queue queue, cl_command_queue_properties flags, const Target& target, Backend wanted)
      : queue_(queue),
        flags_(flags),
        target_(target),
        support_(target),
        choice_(choose_backend(wanted, target, support_)),
        insists_(wanted == Backend::native) {
    if (is_remote(target.device)) remote_.emplace(target, support_, ProgramCache::of(queue, target));
  }

  const Choice& choice() const { return choice_; }
  /// Null on a local device.
  const RemoteReplay* remote() const { return remote_ ? &*remote_ : nullptr; }

  bool takes(Op op) const { return !insists_ || support_.has(op); }

  void note_added(Op op) {
    if (choice_.is_native && !remote_ && !support_.has(op))
      choice_ = {false, "The buffer has a command that the driver's command buffers cannot hold."};
  }

  void note_replaced(std::size_t index, const Step& step) {
    native_.reset();
    if (remote_) remote_->reset();
    emulation_.refresh(index, step);
  }

  /// Without `prepares`, the driver's buffer is made at the first replay.
  cl_int finalize(const Steps& steps, const Dag& dag, bool prepares) {
    emulation_ = Emulation(steps, target_.context);
    return prepares ? prepare(steps, dag, queue_, flags_) : CL_SUCCESS;
  }

  /// `flags` are those of the call's queue.
  cl_int replay(const Steps& steps, const Dag& dag, const Call& call, cl_command_queue_properties flags) {
    const bool is_timed = call.event != nullptr && (flags & CL_QUEUE_PROFILING_ENABLE) != 0;
    std::vector<cl_event> starts;
    const cl_int error = play(steps, dag, call, flags, is_timed ? &starts : nullptr);
    if (error != CL_SUCCESS) {
      for (cl_event start : starts) driver().clReleaseEvent(start);
    } else if (call.event != nullptr) {
      keep_books(
          [&] { the<SpecialEvents>().add_replay(*call.event, std::move(starts), remote_ ? target_.device : nullptr); });
    }
    return error;
  }

 private:
  /// Drivers do not make an empty buffer obey its wait list, so that is left to the emulation.
  cl_int prepare(const Steps& steps, const Dag& dag, cl_command_queue queue, cl_command_queue_properties flags) {
    if (!emulation_.has_work() || (!remote_ && (!choice_.is_native || native_))) return CL_SUCCESS;
    const auto command_of = [&](Index step, Storable& command) { return command = steps[step]->command(), CL_SUCCESS; };
    const cl_int error =
        remote_ ? remote_->prepare(steps, queue, flags, choice_.is_native)
                : native_.build(support_, queue, emulation_.plan(steps, dag, is_in_order(flags)), command_of);
    if (error == CL_SUCCESS || error == CL_DEVICE_NOT_AVAILABLE || insists_ || !choice_.is_native) return error;
    choice_ = {false, "The driver refused the command buffer."};
    return prepare(steps, dag, queue, flags);
  }

  cl_int play(const Steps& steps, const Dag& dag, const Call& call, cl_command_queue_properties flags,
              std::vector<cl_event>* starts) {
    if (remote_ && emulation_.has_work()) {
      const cl_int error = prepare(steps, dag, call.queue, flags);
      return error != CL_SUCCESS ? error : remote_->replay(steps, call, flags, starts);
    }
    // Drivers take only a queue like the first, and their timestamps do not span a replay. On an out-of-order queue,
    // PoCL's event waits for unrelated commands too.
    if (choice_.is_native && flags == flags_ && starts == nullptr && (call.event == nullptr || is_in_order(flags))) {
      if (const cl_int error = prepare(steps, dag, queue_, flags)) return error;
      if (native_) return native_.replay(call);
    }
    return emulation_.replay(steps, dag, call, is_in_order(flags), starts);
  }

  cl_command_queue queue_;
  cl_command_queue_properties flags_;
  Target target_;
  NativeSupport support_;
  Choice choice_;
  bool insists_;  ///< On the driver's command buffers.
  Emulation emulation_;
  NativeBuffer native_;
  std::optional<RemoteReplay> remote_;
};

}  // namespace detail
CLVIZ_END_NAMESPACE

CLVIZ_BEGIN_NAMESPACE
namespace detail {

class Recording;
class Update;

/// What a fused buffer was made from. Its commands are numbered, and updated, as the original's.
class Derivation {
 public:
  Derivation() = default;
  Derivation(const Derivation&) = delete;
  Derivation& operator=(const Derivation&) = delete;
  virtual ~Derivation() = default;

  virtual cl_int update(Recording& derived, const char* call, const std::function<void(Update&)>& change) = 0;
};

/// The command that submits a command buffer. Its lock is held.
struct Replay {
  static constexpr Op op = Op::replay;
  Recording& recording;
  cl_command_queue_properties properties;

  cl_int enqueue(const Call& call) const;
  void describe(Description& out) const;
};

class Recording {
 public:
  /// More than any real program records, and few enough that every index fits.
  static constexpr std::size_t max_commands = std::size_t{1} << 24U;

  /// Held by every caller. Recursive, because a callback inside a replay may use the buffer.
  std::recursive_mutex mutex;
  std::vector<cl_ulong> properties;  ///< As the C extension was given them.

  std::shared_ptr<Derivation> derivation;

  /// Null on failure.
  static std::shared_ptr<Recording> create(cl_command_queue queue, const CommandBufferOptions& options, cl_int& error) {
    const char* const call = "clCreateCommandBufferKHR";
    const Target target = target_of(queue);
    if (target.context == nullptr) {
      error = fail_in_driver(CL_INVALID_COMMAND_QUEUE, call);
      return nullptr;
    }
    auto recording = std::make_shared<Recording>(queue, target, options);
    const bool is_refused = options.backend == Backend::native && !recording->choice().is_native;
    error = is_refused
                ? fail(CL_INVALID_OPERATION, call, std::string(recording->choice().reason) + " Use Backend::automatic.")
                : CL_SUCCESS;
    return is_refused ? nullptr : recording;
  }

  Recording(cl_command_queue queue, const Target& target, const CommandBufferOptions& options)
      : target_(target),
        options_(options),
        queue_properties_(properties_of(queue)),
        player_(queue, queue_properties_, target, options.backend) {
    driver().clRetainCommandQueue(queue);
    queue_.reset(queue, driver().clReleaseCommandQueue);
    if (const ScopeInfo* scope = this_thread().scope)
      base_scope_ = std::static_pointer_cast<const ScopeInfo>(scope->shared_from_this());
    add_queue(queue);
  }
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;
  ~Recording() {
    keep_books([] { the<SpecialEvents>().sweep(); });
  }

  static Target target_of(cl_command_queue queue) {
    if (queue == nullptr) return {};
    return {info<cl_context>(clGetCommandQueueInfo, queue, CL_QUEUE_CONTEXT), device_of(queue)};
  }

  cl_command_queue queue() const { return queue_.get(); }
  const Target& target() const { return target_; }
  const CommandBufferOptions& options() const { return options_; }
  const Choice& choice() const { return player_.choice(); }
  std::shared_ptr<ProgramCache> programs() const { return ProgramCache::of(queue(), target_); }
  const Steps& steps() const { return steps_; }
  const Ordering& ordering() const { return ordering_; }
  const RecordedQueue& recorded_queue(Index queue) const { return queues_[queue]; }

  khr::State state() const {
    if (dag_ == nullptr) return khr::State::recording;
    return incomplete_ != 0 ? khr::State::finalized : khr::State::executable;
  }

  /// Commands of a capture come from several queues. Returns the new one's number.
  Index add_queue(cl_command_queue queue) {
    const QueueState* state = the<QueueTable>().find(queue);
    std::string name = state != nullptr ? state->info->name.get() : "";
    queues_.push_back({name.empty() ? "q" + std::to_string(queues_.size()) : std::move(name),
                       is_in_order(properties_of(queue)), player_.remote() != nullptr});
    ordering_.add_queue(queues_.back().in_order, 0);
    return count_of(queues_) - 1;
  }

  /// Where and after what a command is recorded.
  struct Place {
    const char* call;
    Site site;
    Span<const Vertex> waits = {};
    Index queue = 0;
  };

  /// Checks and stores a command, and gives the vertex that stands for it. `kernel` brings a launch's properties.
  cl_int add(Storable command, const Place& place, Vertex& vertex, FrozenKernel kernel = {}) {
    if (const Fault fault = check_room(op_of(command), 1)) return fail(fault.code, place.call, fault.text);
    auto* launch = std::get_if<NDRange>(&command);
    if (const cl_int error = launch != nullptr ? freeze(*launch, place.call, kernel) : CL_SUCCESS) return error;
    std::unique_ptr<const Step> step;
    Provenance source{place.site, the<ScopeTable>().within(this_thread().scope, base_scope_.get()), place.queue};
    if (const cl_int error = make_step(command, std::move(kernel), std::move(source), place.call, step)) return error;
    vertex = add_step(std::move(step), place);
    return CL_SUCCESS;
  }

  /// Stores a copy of another buffer's command.
  cl_int add_copy(const Step& step, const Place& place, Vertex& vertex) {
    std::unique_ptr<const Step> made;
    if (const cl_int error = copy(step, place, made)) return error;
    vertex = add_step(std::move(made), place);
    return CL_SUCCESS;
  }

  Vertex add_step(std::unique_ptr<const Step> step, const Place& place) {
    const Op op = op_of(step->command());
    push(std::move(step));
    return ordering_.add_command(count_of(steps_) - 1, {place.queue, 0, op, place.waits});
  }

  /// An empty buffer like this one. Its commands are ordered by their wait lists alone, or as they are added.
  std::shared_ptr<Recording> make_sibling(bool in_order, Index& queue) const {
    auto sibling = std::make_shared<Recording>(queue_.get(), target_, options_);
    sibling->queues_[0].name = queues_[0].name;
    queue = in_order == queues_[0].in_order ? 0 : 1;
    if (queue == 0) return sibling;
    sibling->queues_.push_back({queues_[0].name, in_order, queues_[0].is_remote});
    sibling->ordering_.add_queue(in_order, 0);
    return sibling;
  }

  /// A finalized buffer with copies of the commands, in the same order. Null on failure.
  std::shared_ptr<Recording> clone(cl_int& error) const {
    Place place{"clviz::fuse", {}};
    auto copy = make_sibling(queues_[0].in_order, place.queue);
    Vertex ignored = 0;
    error = steps_.empty() ? CL_SUCCESS : copy->add_all(*this, place, ignored);
    if (error == CL_SUCCESS) error = copy->finalize(false);
    return error == CL_SUCCESS ? copy : nullptr;
  }

  /// Takes over the commands of a finalized sibling.
  void take_commands(Recording& other) {
    std::tie(queues_, ordering_, steps_, dag_, player_) =
        std::forward_as_tuple(std::move(other.queues_), std::move(other.ordering_), std::move(other.steps_), other.dag_,
                              std::move(other.player_));
    info_.reset();
  }

  /// Stores copies of another buffer's commands, which later updates of either do not share.
  cl_int add_all(const Recording& other, const Place& place, Vertex& vertex) {
    Steps copies;
    for (const auto& step : other.steps_) {
      if (const Fault fault = check_room(op_of(step->command()), other.steps_.size()))
        return fail(fault.code, place.call, fault.text);
      if (const cl_int error = copy(*step, place, copies.emplace_back())) return error;
    }
    const Ordering::Command command{place.queue, 0, Op::replay, place.waits};
    if (copies.empty()) {
      // A marker keeps the order that an empty replay passes on; with an empty list it would add to it.
      if (!place.waits.empty() || queues_[place.queue].in_order) return add(Marker{}, place, vertex);
      vertex = ordering_.add_command(no_index, command);
      return CL_SUCCESS;
    }
    vertex = ordering_.add_replay(count_of(steps_), command, *other.dag_).last;
    for (auto& copy : copies) push(std::move(copy));
    return CL_SUCCESS;
  }

  /// The driver's buffer is otherwise made at the first replay.
  cl_int finalize(bool prepares_native = true) {
    if (dag_ != nullptr)
      return fail(CL_INVALID_OPERATION, "clFinalizeCommandBufferKHR", "the buffer is already finalized.");
    if (const cl_int error = player_.finalize(steps_, ordering_.dag(), incomplete_ == 0 && prepares_native))
      return error;
    dag_ = std::make_shared<Dag>(ordering_.dag());
    return CL_SUCCESS;
  }

  /// Checks a launch or other command, and makes its step. A launch's own kernel object has its arguments.
  cl_int make_step(Storable command, FrozenKernel kernel, Provenance source, const char* call,
                   std::unique_ptr<const Step>& step) const {
    std::array<size_t, 3> required{};
    const Checks checks(target_, player_.remote() != nullptr && kernel.info != nullptr
                                     ? player_.remote()->required_group(*kernel.info)
                                     : required);
    if (auto* launch = std::get_if<NDRange>(&command)) {
      launch->kernel = kernel.own.get();
      // Older drivers insist on being told the size that the kernel requires.
      if (!kernel.has_local) required = checks.required_group(launch->kernel);
      if (required[0] != 0) launch->local = required.data();
    }
    if (const Fault fault = std::visit(checks, command)) return fail(fault.code, call, fault.text);
    step = std::make_unique<Step>(command, std::move(kernel), std::move(source));
    return CL_SUCCESS;
  }

  /// OpenCL 1.2 cannot clone. Every argument is set in either case, because PoCL's clones crash on a null buffer.
  cl_int make_own_kernel(FrozenKernel& kernel) const {
    cl_int error = CL_SUCCESS;
    auto* program = info<cl_program>(clGetKernelInfo, kernel.original(), CL_KERNEL_PROGRAM);
    const auto shared = shared_kernels_.find({program, kernel.info->name});
    if (shared != shared_kernels_.end()) {
      kernel.own = shared->second;
      return kernel.bind(Arguments(kernel.arguments.size()));
    }
    cl_kernel own = driver().clCreateKernel(program, kernel.info->name.c_str(), &error);
    if (error == CL_INVALID_PROGRAM && target_.version() >= 210)
      own = driver().clCloneKernel(kernel.original(), &error);
    if (error != CL_SUCCESS) return fail_in_driver(error, "clCreateKernel");
    kernel.own.reset(own, driver().clReleaseKernel);
    if (player_.remote() != nullptr) shared_kernels_[{program, kernel.info->name}] = kernel.own;
    return kernel.bind(Arguments(kernel.arguments.size()));
  }

  /// Puts an updated step in the place of the old one.
  void replace(std::size_t index, std::unique_ptr<const Step> step) {
    if (!steps_[index]->kernel().arguments.is_complete() && step->kernel().arguments.is_complete()) --incomplete_;
    info_.reset();
    player_.note_replaced(index, *step);
    steps_[index] = std::move(step);
  }

  /// Replays on the call's queue, or inlines into the capture that this belongs to.
  cl_int submit(const Call& call) {
    cl_command_queue_properties flags = queue_properties_;
    if (const Fault fault = check_replay(call, flags))
      return spoil_capture(call.queue, fail(fault.code, name_of(Op::replay), fault.text), call.site);
    return detail::submit(Replay{*this, flags}, call);
  }

  Snapshot snapshot() const {
    const auto data = std::make_shared<SnapshotData>();
    data->queues = queues_;
    data->threads = 1;
    data->devices.assign(queues_.size(), target_.device);
    data->order = Ordering(ordering_).finish();
    const Dag& dag = data->order.dag;
    for (Vertex vertex = 0; vertex < dag.size(); ++vertex) {
      if (dag.is_junction(vertex)) continue;
      const Step& step = *steps_[dag.node(vertex)];
      data->nodes.emplace_back(
          NodeData{step.info()->description(), step.info()->launch(), nullptr, step.source().queue, 0, vertex, 0});
      data->storage.push_back(step.info());
    }
    name_objects(*data);
    return Snapshot(data);
  }

 private:
  friend struct Replay;

  static cl_command_queue_properties properties_of(cl_command_queue queue) {
    return info<cl_command_queue_properties>(clGetCommandQueueInfo, queue, CL_QUEUE_PROPERTIES);
  }

  Fault check_room(Op op, std::size_t count) const {
    return first_of(unless(dag_ == nullptr, CL_INVALID_OPERATION, "the buffer is finalized; record into a new one."),
                    unless(steps_.size() + count <= max_commands, CL_OUT_OF_RESOURCES,
                           "a buffer holds up to 16,777,216 commands; use several."),
                    unless(player_.takes(op), CL_INVALID_OPERATION,
                           "the driver's command buffers cannot hold this command; use Backend::automatic."));
  }

  cl_int copy(const Step& step, const Place& place, std::unique_ptr<const Step>& made) const {
    FrozenKernel kernel = step.kernel();
    // Both buffers have their own locks, so they cannot share a kernel object.
    if (const cl_int error = step.launch() != nullptr ? make_own_kernel(kernel) : CL_SUCCESS) return error;
    return make_step(step.command(), std::move(kernel), {step.source().site, step.source().scope, place.queue},
                     place.call, made);
  }

  void push(std::unique_ptr<const Step> step) {
    steps_.push_back(std::move(step));
    if (steps_.back()->launch() != nullptr) last_launch_[steps_.back()->kernel().original()] = steps_.size() - 1;
    if (!steps_.back()->kernel().arguments.is_complete()) ++incomplete_;
    player_.note_added(op_of(steps_.back()->command()));
  }

  cl_int freeze(const NDRange& launch, const char* call, FrozenKernel& kernel) const {
    auto* context =
        launch.kernel != nullptr ? info<cl_context>(clGetKernelInfo, launch.kernel, CL_KERNEL_CONTEXT) : nullptr;
    if (context == nullptr) return fail(CL_INVALID_KERNEL, call, "create the kernel first.");
    if (const Fault fault = Checks(target_).same_context(context)) return fail(fault.code, call, fault.text);
    if (const KernelEntry* entry = the<KernelTable>().current(launch.kernel)) {
      kernel.info = entry->info;
      kernel.arguments = entry->arguments;
    } else {
      kernel.info = describe_kernel(launch.kernel);
      kernel.arguments = Arguments(kernel.info->argument_count);
    }
    if (!kernel.arguments.is_complete() &&
        !(options_.deferred_arguments && (kernel.updatable & khr::field_arguments) != 0)) {
      return fail(
          CL_INVALID_KERNEL_ARGS, call,
          "an argument of " + kernel.info->name +
              (interception() == Interception::process
                   ? " is not set; set every one first."
                   : " is not set, or was set where clviz cannot see it; set every one through a clviz::Kernel."));
    }
    kernel.original = cl::Kernel(launch.kernel, true);
    kernel.has_local = launch.local != nullptr;
    const auto last = last_launch_.find(launch.kernel);
    if (last == last_launch_.end() || !(steps_[last->second]->kernel().arguments == kernel.arguments))
      return make_own_kernel(kernel);
    kernel.own = steps_[last->second]->kernel().own;
    return CL_SUCCESS;
  }

  Fault check_replay(const Call& call, cl_command_queue_properties& flags) const {
    if (dag_ == nullptr) return {CL_INVALID_OPERATION, "finalize the buffer first."};
    if (incomplete_ != 0) return {CL_INVALID_OPERATION, "a kernel still lacks an argument; supply it with set_arg."};
    if (call.queue != queue_.get()) {
      const Target other = target_of(call.queue);
      if (other.context == nullptr) return {CL_INVALID_COMMAND_QUEUE, "create the queue first."};
      if (other.context != target_.context) return {CL_INVALID_CONTEXT, "use a queue of the buffer's context."};
      if (other.device != target_.device) return {CL_INVALID_DEVICE, "use a queue of the buffer's device."};
      flags = properties_of(call.queue);
    }
    if ((call.wait_count == 0) != (call.wait_list == nullptr))
      return {CL_INVALID_EVENT_WAIT_LIST, "the count and the list disagree."};
    for (cl_event event : Span<const cl_event>{call.wait_list, call.wait_count}) {
      auto* context = event != nullptr ? info<cl_context>(driver().clGetEventInfo, event, CL_EVENT_CONTEXT) : nullptr;
      if (context == nullptr) return {CL_INVALID_EVENT_WAIT_LIST, "list only live events."};
      if (context != target_.context) return {CL_INVALID_CONTEXT, "wait for events of the buffer's context."};
    }
    return {};
  }

  const ReplayInfo& replay_info() {
    if (info_ != nullptr) return *info_;
    const auto made = std::make_shared<ReplayInfo>();
    made->dag = dag_;
    made->steps.reserve(steps_.size());
    for (const auto& step : steps_) made->steps.push_back(step->info());
    return *(info_ = made);
  }

  std::shared_ptr<_cl_command_queue> queue_;
  Target target_;
  CommandBufferOptions options_;

  cl_command_queue_properties queue_properties_;
  std::shared_ptr<const ScopeInfo> base_scope_;  ///< A replay is drawn in its own caller's scopes, not in these.
  std::vector<RecordedQueue> queues_;
  Ordering ordering_{0};
  Steps steps_;
  std::unordered_map<cl_kernel, std::size_t> last_launch_;
  std::size_t incomplete_ = 0;
  std::shared_ptr<const Dag> dag_;  ///< Null until finalized.
  Player player_;
  /// On a remote device, the one object for all launches of a kernel.
  mutable std::map<std::pair<cl_program, std::string>, std::shared_ptr<_cl_kernel>> shared_kernels_;
  std::shared_ptr<const ReplayInfo> info_;
};

inline cl_int Replay::enqueue(const Call& call) const {
  cl_int error = CL_OUT_OF_HOST_MEMORY;
  without_throwing(
      [&] { error = recording.player_.replay(recording.steps_, recording.ordering_.dag(), call, properties); });
  return error;
}

inline void Replay::describe(Description& out) const { out.replay(recording.replay_info(), recording.steps().size()); }

}  // namespace detail
CLVIZ_END_NAMESPACE

CLVIZ_BEGIN_NAMESPACE
namespace detail {

/// The parts of a recording call that all commands share.
struct RecordCall {
  cl_command_queue queue = nullptr;
  const cl_ulong* properties = nullptr;
  cl_uint wait_count = 0;
  const cl_uint* wait_list = nullptr;
  cl_uint* sync_point = nullptr;
  bool wants_handle = false;
  Site site = {};
};

/// A zero-terminated list of names and values.
class PropertyList {
 public:
  explicit PropertyList(const cl_ulong* list) {
    for (; list != nullptr && *list != 0; list += 2) words_.insert(words_.end(), list, list + 2);
    if (list != nullptr) words_.push_back(0);
  }

  /// The value, if it has only `valid_bits`. Otherwise, or if the name is repeated, the list stays unaccepted.
  std::optional<cl_ulong> take(cl_ulong name, cl_ulong valid_bits) {
    for (std::size_t at = 0; at + 1 < words_.size(); at += 2) {
      if (words_[at] != name || (words_[at + 1] & ~valid_bits) != 0) continue;
      ++taken_;
      return words_[at + 1];
    }
    return std::nullopt;
  }

  Fault check() const {
    return unless(taken_ == words_.size() / 2, CL_INVALID_VALUE, "a property is unknown, repeated or has a bad value.");
  }
  const std::vector<cl_ulong>& words() const { return words_; }

 private:
  std::vector<cl_ulong> words_;
  std::size_t taken_ = 0;
};

inline std::shared_ptr<Recording> create_recording(Span<const cl_command_queue> queues, const cl_ulong* properties,
                                                   CommandBufferOptions options, cl_int& error) {
  PropertyList list(properties);
  const cl_ulong flags = list.take(khr::buffer_flags, khr::simultaneous_use | khr::is_mutable).value_or(0);
  list.take(khr::buffer_asserts, khr::no_additional_groups);
  if (const Fault fault =
          first_of(unless(queues.size() == 1 && queues.first != nullptr, CL_INVALID_VALUE, "give exactly one queue."),
                   list.check())) {
    error = fail(fault.code, "clCreateCommandBufferKHR", fault.text);
    return nullptr;
  }
  options.deferred_arguments = options.deferred_arguments || (flags & khr::is_mutable) != 0;
  auto recording = Recording::create(queues[0], options, error);
  if (recording != nullptr) recording->properties = list.words();
  return recording;
}

inline cl_ulong property_of(const Recording& recording, cl_ulong name) {
  return PropertyList(recording.properties.empty() ? nullptr : recording.properties.data())
      .take(name, ~cl_ulong{0})
      .value_or(0);
}

/// The buffer's lock is held. A sync point is one more than the command's vertex.
inline cl_int record_command(Recording& recording, const Storable& command, const RecordCall& call) {
  const char* const name = khr::call_for(op_of(command));
  const auto* launch = std::get_if<NDRange>(&command);
  PropertyList properties(call.properties);
  FrozenKernel kernel;
  bool asserts = false;
  if (launch != nullptr) {
    kernel.properties = properties.words();
    kernel.updatable = properties.take(khr::updatable_fields, khr::every_field).value_or(khr::every_field);
    asserts = (properties.take(khr::command_asserts, khr::no_additional_groups).value_or(0) |
               property_of(recording, khr::buffer_asserts)) != 0;
  }
  bool is_list_valid = (call.wait_count == 0) == (call.wait_list == nullptr);
  std::vector<Vertex> waits;
  for (cl_uint at = 0; is_list_valid && at < call.wait_count; ++at) {
    waits.push_back(call.wait_list[at] - 1);
    is_list_valid = waits.back() < recording.ordering().dag().size();
  }
  const Fault fault =
      first_of(unless(call.queue == nullptr, CL_INVALID_COMMAND_QUEUE, "pass no queue; the buffer has its own."),
               properties.check(),
               unless(!call.wants_handle || launch != nullptr, CL_INVALID_VALUE, "only a kernel has a mutable handle."),
               unless(is_list_valid, khr::invalid_sync_point_wait_list, "list only sync points of this buffer."),
               unless(!asserts || launch->local != nullptr, CL_INVALID_VALUE,
                      "give a local size, or do not assert the number of work-groups."));
  if (fault) return fail(fault.code, name, fault.text);
  Vertex vertex = 0;
  const cl_int error =
      recording.add(command, {name, call.site, {waits.data(), waits.size()}}, vertex, std::move(kernel));
  if (error == CL_SUCCESS && call.sync_point != nullptr) *call.sync_point = vertex + 1;
  return error;
}

/// `clEnqueueCommandBufferKHR`, with the buffer's lock held. No queue means the buffer's own.
inline cl_int enqueue_recording(Recording& recording, Span<const cl_command_queue> queues, Call call) {
  if (queues.size() > 1 || queues.empty() != (queues.first == nullptr))
    return fail(CL_INVALID_VALUE, name_of(Op::replay), "give one queue or none.");
  call.queue = queues.empty() ? recording.queue() : queues[0];
  return recording.submit(call);
}

inline cl_int query_recording(const Recording& recording, cl_uint references, cl_uint name, const Reply& reply) {
  switch (name) {
    case khr::queues: return reply(recording.queue());
    case khr::queue_count: return reply(cl_uint{1});
    case khr::reference_count: return reply(references);
    case khr::state: return reply(recording.state());
    case khr::properties: return reply(recording.properties);
    case khr::context: return reply(recording.target().context);
    default: return CL_INVALID_VALUE;
  }
}

}  // namespace detail
CLVIZ_END_NAMESPACE
// Changes to the commands of a buffer, made all together or not at all.

#include <map>
#include <optional>
#include <utility>
#include <vector>

CLVIZ_BEGIN_NAMESPACE
namespace detail {

/// The buffer's lock is held for the life of this. After the first error the other calls do nothing.
class Update {
 public:
  Update(Recording& recording, const char* call) : recording_(recording), call_(call) {}

  void refuse(cl_int code, const std::string& cause_and_cure) {
    if (error_ == CL_SUCCESS) error_ = fail(code, call_, cause_and_cure);
  }

  void set_argument(std::size_t command, cl_uint index, std::size_t size, const void* value) {
    if (Arguments* arguments = arguments_of(command, index)) arguments->set(index, size, value);
  }

  void set_svm_argument(std::size_t command, cl_uint index, const void* pointer) {
    if (Arguments* arguments = arguments_of(command, index))
      arguments->set_pointer(index, ArgumentKind::svm, pointer, the<SvmAllocations>().around(pointer));
  }

  void set_exec_info(std::size_t command, cl_uint name, std::size_t size, const void* value) {
    if (value == nullptr && size != 0) return refuse(CL_INVALID_VALUE, "give the exec info's value.");
    if (Draft* draft = launch_draft(command, khr::field_exec_info))
      draft->kernel.arguments.set_exec_info(name, size, value);
  }

  /// Null leaves a range as it is, and zero `dimensions` their number. The arrays must last until `apply`.
  void set_ranges(std::size_t command, cl_uint dimensions, const size_t* offset, const size_t* global,
                  const size_t* local) {
    const cl_ulong fields = (offset != nullptr ? khr::field_offset : 0) | (global != nullptr ? khr::field_global : 0) |
                            (local != nullptr ? khr::field_local : 0);
    Draft* draft = launch_draft(command, fields);
    if (draft == nullptr) return;
    NDRange& launch = std::get<NDRange>(draft->command);
    if (dimensions != 0 && dimensions != launch.dimensions)
      return refuse(CL_INVALID_OPERATION, "the number of dimensions cannot change.");
    if (offset != nullptr) launch.offset = offset;
    if (global != nullptr) launch.global = global;
    if (local != nullptr) launch.local = local;
    draft->kernel.has_local = draft->kernel.has_local || local != nullptr;
  }

  /// Replaces each first object by the second, all at once, so that two can swap. clviz itself passes only copies
  /// that overlap as the originals do, which keeps what fusion proved.
  void rebind(const std::vector<std::pair<cl_mem, cl_mem>>& pairs, bool is_by_user = true) {
    rebound_ = pairs;
    Rebinding rebinding{{}, pairs, std::vector<bool>(pairs.size())};
    for (const auto& [old, replacement] : pairs) {
      const MemoryInfo* known = old != nullptr ? the<MemoryTable>().info_of(old) : nullptr;
      if (known == nullptr) return refuse(CL_INVALID_MEM_OBJECT, "pass the live object that is to be replaced.");
      if (const Fault fault = Checks(recording_.target()).object(replacement, is_image_type(known->type)))
        return refuse(fault.code, fault.text);
      the<MemoryTable>().info_of(replacement);
    }
    for (std::size_t command = 0; command < recording_.steps().size(); ++command) {
      const Step& step = *recording_.steps()[command];
      Storable operands = step.command();
      rebinding.changed = false;
      std::visit([&](auto& one) { one.operands(rebinding); }, operands);
      if (rebinding.changed) draft(command).command = operands;
      for (cl_uint index = 0; index < step.kernel().arguments.size(); ++index) {
        const Arguments::Slot& slot = step.kernel().arguments[index];
        auto* object = slot.may_be_handle() ? from_word<_cl_mem>(slot.bits) : nullptr;
        if (!rebinding.object(object)) continue;
        if (is_by_user && !step.kernel().info->merged.empty())
          return refuse(CL_INVALID_OPERATION,
                        "a fused launch was captured into this buffer; rebind the fused buffer and capture again.");
        draft(command).kernel.arguments.set(index, sizeof(cl_mem), &object);
      }
    }
    if (rebinding.meets_child)
      refuse(CL_INVALID_MEM_OBJECT,
             "a command uses a sub-buffer or image made from the old buffer; rebind that in the same call.");
    if (is_by_user && std::find(rebinding.used.begin(), rebinding.used.end(), false) != rebinding.used.end()) {
      refuse(CL_INVALID_MEM_OBJECT, "no command uses the old object; pass the one that was recorded or last bound.");
    }
  }

  /// If all that changes is the value of one argument : the command and the index.
  std::optional<std::pair<std::size_t, cl_uint>> only_argument() const {
    return changes_ == 1 ? last_argument_ : std::nullopt;
  }
  const std::vector<std::pair<cl_mem, cl_mem>>& rebound() const { return rebound_; }

  cl_int apply() {
    Steps made;
    auto draft = drafts_.begin();
    for (; error_ == CL_SUCCESS && draft != drafts_.end(); ++draft) {
      const Step& old = *recording_.steps()[draft->first];
      Draft& next = draft->second;
      // The old step and the draft hold the kernel object. Any more are other commands, which must not change.
      if (old.launch() != nullptr && !(next.kernel.arguments == old.kernel().arguments)) {
        error_ = old.kernel().own.use_count() > 2 ? recording_.make_own_kernel(next.kernel)
                                                  : next.kernel.bind(old.kernel().arguments);
      }
      if (error_ == CL_SUCCESS)
        error_ = recording_.make_step(next.command, next.kernel, old.source(), call_, made.emplace_back());
    }
    auto step = made.begin();
    for (auto tried = drafts_.begin(); tried != draft; ++tried) {
      if (error_ == CL_SUCCESS) {
        recording_.replace(tried->first, std::move(*step++));
      } else if (const Step& old = *recording_.steps()[tried->first]; old.launch() != nullptr) {
        old.kernel().bind(tried->second.kernel.arguments);
      }
    }
    return error_;
  }

 private:
  struct Draft {
    Storable command;
    FrozenKernel kernel;
  };

  struct Rebinding : ObjectVisitor {
    const std::vector<std::pair<cl_mem, cl_mem>>& pairs;
    std::vector<bool> used;
    bool changed = false;
    bool meets_child = false;

    bool object(cl_mem& memory) {
      for (std::size_t at = 0; at < pairs.size(); ++at) {
        if (pairs[at].first != memory) continue;
        memory = pairs[at].second;
        used[at] = changed = true;
        return true;
      }
      const MemoryEntry* entry = the<MemoryTable>().find(memory);
      for (const auto& pair : pairs) {
        meets_child =
            meets_child || (entry != nullptr && entry->info->parent.get() == the<MemoryTable>().info_of(pair.first));
      }
      return false;
    }
  };

  Draft& draft(std::size_t command) {
    ++changes_;
    const auto known = drafts_.find(command);
    if (known != drafts_.end()) return known->second;
    const Step& step = *recording_.steps()[command];
    return drafts_.emplace(command, Draft{step.command(), step.kernel()}).first->second;
  }

  Draft* launch_draft(std::size_t command, cl_ulong fields) {
    const Steps& steps = recording_.steps();
    if (command >= steps.size() || steps[command]->launch() == nullptr) {
      refuse(khr::invalid_mutable_command,
             "command " + std::to_string(command) +
                 " is not a kernel of this buffer; commands count from zero as recorded.");
    } else if ((fields & ~steps[command]->kernel().updatable) != 0) {
      refuse(CL_INVALID_OPERATION, "the command was recorded without making this field updatable.");
    }
    return error_ == CL_SUCCESS ? &draft(command) : nullptr;
  }

  Arguments* arguments_of(std::size_t command, cl_uint index) {
    last_argument_ = {command, index};
    Draft* draft = launch_draft(command, khr::field_arguments);
    if (draft != nullptr && index >= draft->kernel.arguments.size())
      refuse(CL_INVALID_ARG_INDEX, draft->kernel.info->name + " has no argument " + std::to_string(index) + ".");
    return error_ == CL_SUCCESS ? &draft->kernel.arguments : nullptr;
  }

  Recording& recording_;
  const char* call_;
  std::map<std::size_t, Draft> drafts_;
  std::size_t changes_ = 0;
  std::optional<std::pair<std::size_t, cl_uint>> last_argument_;
  std::vector<std::pair<cl_mem, cl_mem>> rebound_;
  cl_int error_ = CL_SUCCESS;
};

}  // namespace detail
CLVIZ_END_NAMESPACE

CLVIZ_BEGIN_NAMESPACE

/// A kernel's position in its command buffer, for updates.
struct MutableCommand {
  std::size_t index = ~std::size_t{0};

  operator std::size_t() const { return index; }
};

/// Commands that are recorded once and replayed, with the same results on every driver. It stands in for
/// `cl::CommandBufferKhr`. Copies share one buffer, and every method is safe on any thread.
///
/// A command keeps the arguments it was recorded with, and keeps its kernel, buffers, images and samplers alive.
class CommandBuffer {
 public:
  using SyncPoints = cl::vector<cl_uint>;

  /// No buffer.
  CommandBuffer() = default;
  explicit CommandBuffer(std::shared_ptr<detail::Recording> recording) : recording_(std::move(recording)) {}

  /// Commands recorded for an in-order queue run in order wherever they are replayed.
  explicit CommandBuffer(const cl::CommandQueue& queue, const CommandBufferOptions& options = {},
                         cl_int* error = nullptr) {
    create({&queue(), 1}, 0, options, error);
  }
  explicit CommandBuffer(const cl::vector<cl::CommandQueue>& queues, cl_ulong flags = 0, cl_int* error = nullptr) {
    create(handles(queues), flags, {}, error);
  }
  CommandBuffer(const cl::vector<cl::CommandQueue>& queues, const CommandBufferOptions& options,
                cl_int* error = nullptr) {
    create(handles(queues), 0, options, error);
  }
  // So that `{queue}` is not ambiguous.
  explicit CommandBuffer(std::initializer_list<cl::CommandQueue> queues, const CommandBufferOptions& options = {},
                         cl_int* error = nullptr)
      : CommandBuffer(cl::vector<cl::CommandQueue>(queues), options, error) {}

  explicit operator bool() const { return recording_ != nullptr; }

  cl_int commandNDRangeKernel(cl::vector<cl_ulong> properties, const cl::Kernel& kernel, const cl::NDRange& offset,
                              const cl::NDRange& global, const cl::NDRange& local = cl::NullRange,
                              const SyncPoints* waits = nullptr, cl_uint* sync_point = nullptr,
                              MutableCommand* handle = nullptr, const cl::CommandQueue* queue = nullptr,
                              Site site = Site::here()) {
    if (properties.size() % 2 == 0 && !properties.empty()) properties.push_back(0);
    return record(detail::launch_of(kernel, offset, global, local), waits, sync_point, handle, queue, site,
                  properties.empty() ? nullptr : properties.data());
  }
  cl_int commandBarrierWithWaitList(const SyncPoints* waits = nullptr, cl_uint* sync_point = nullptr,
                                    MutableCommand* handle = nullptr, const cl::CommandQueue* queue = nullptr,
                                    Site site = Site::here()) {
    return record(detail::Barrier{}, waits, sync_point, handle, queue, site);
  }
  cl_int commandCopyBuffer(const cl::Buffer& source, const cl::Buffer& target, size_t source_offset,
                           size_t target_offset, size_t size, const SyncPoints* waits = nullptr,
                           cl_uint* sync_point = nullptr, MutableCommand* handle = nullptr,
                           const cl::CommandQueue* queue = nullptr, Site site = Site::here()) {
    return record(detail::CopyBuffer{source(), target(), source_offset, target_offset, size}, waits, sync_point, handle,
                  queue, site);
  }
  cl_int commandCopyBufferRect(const cl::Buffer& source, const cl::Buffer& target, const Origin& source_origin,
                               const Origin& target_origin, const Region& region, size_t source_row,
                               size_t source_slice, size_t target_row, size_t target_slice,
                               const SyncPoints* waits = nullptr, cl_uint* sync_point = nullptr,
                               MutableCommand* handle = nullptr, const cl::CommandQueue* queue = nullptr,
                               Site site = Site::here()) {
    return record(detail::CopyRect{source(),
                                   target(),
                                   {source_origin.data(), source_row, source_slice},
                                   {target_origin.data(), target_row, target_slice},
                                   region.data()},
                  waits, sync_point, handle, queue, site);
  }
  template <class Pattern>
  cl_int commandFillBuffer(const cl::Buffer& buffer, Pattern pattern, size_t offset, size_t size,
                           const SyncPoints* waits = nullptr, cl_uint* sync_point = nullptr,
                           MutableCommand* handle = nullptr, const cl::CommandQueue* queue = nullptr,
                           Site site = Site::here()) {
    return record(detail::FillBuffer{buffer(), &pattern, sizeof pattern, offset, size}, waits, sync_point, handle,
                  queue, site);
  }
  cl_int commandCopyImage(const cl::Image& source, const cl::Image& target, const Origin& source_origin,
                          const Origin& target_origin, const Region& region, const SyncPoints* waits = nullptr,
                          cl_uint* sync_point = nullptr, MutableCommand* handle = nullptr,
                          const cl::CommandQueue* queue = nullptr, Site site = Site::here()) {
    return record(detail::CopyImage{source(), target(), source_origin.data(), target_origin.data(), region.data()},
                  waits, sync_point, handle, queue, site);
  }
  cl_int commandFillImage(const cl::Image& image, const Color& color, const Origin& origin, const Region& region,
                          const SyncPoints* waits = nullptr, cl_uint* sync_point = nullptr,
                          MutableCommand* handle = nullptr, const cl::CommandQueue* queue = nullptr,
                          Site site = Site::here()) {
    return record(detail::FillImage{image(), color.data(), origin.data(), region.data()}, waits, sync_point, handle,
                  queue, site);
  }
  cl_int commandCopyImageToBuffer(const cl::Image& image, const cl::Buffer& buffer, const Origin& origin,
                                  const Region& region, size_t offset, const SyncPoints* waits = nullptr,
                                  cl_uint* sync_point = nullptr, MutableCommand* handle = nullptr,
                                  const cl::CommandQueue* queue = nullptr, Site site = Site::here()) {
    return record(detail::ImageToBuffer{image(), buffer(), origin.data(), region.data(), offset}, waits, sync_point,
                  handle, queue, site);
  }
  cl_int commandCopyBufferToImage(const cl::Buffer& buffer, const cl::Image& image, size_t offset, const Origin& origin,
                                  const Region& region, const SyncPoints* waits = nullptr,
                                  cl_uint* sync_point = nullptr, MutableCommand* handle = nullptr,
                                  const cl::CommandQueue* queue = nullptr, Site site = Site::here()) {
    return record(detail::BufferToImage{buffer(), image(), offset, origin.data(), region.data()}, waits, sync_point,
                  handle, queue, site);
  }
  cl_int command_svm_copy(void* target, const void* source, size_t size, const SyncPoints* waits = nullptr,
                          cl_uint* sync_point = nullptr, MutableCommand* handle = nullptr,
                          const cl::CommandQueue* queue = nullptr, Site site = Site::here()) {
    return record(detail::SvmCopy{target, source, size}, waits, sync_point, handle, queue, site);
  }
  template <class Pattern>
  cl_int command_svm_fill(void* target, Pattern pattern, size_t size, const SyncPoints* waits = nullptr,
                          cl_uint* sync_point = nullptr, MutableCommand* handle = nullptr,
                          const cl::CommandQueue* queue = nullptr, Site site = Site::here()) {
    return record(detail::SvmFill{target, &pattern, sizeof pattern, size}, waits, sync_point, handle, queue, site);
  }

  cl_int finalizeCommandBuffer() const {
    return locked("clFinalizeCommandBufferKHR", [](detail::Recording& recording) { return recording.finalize(); });
  }

  /// Replays on the one queue given, or on the buffer's own if there is none.
  cl_int enqueueCommandBuffer(const cl::vector<cl::CommandQueue>& queues = {}, WaitList events = {},
                              cl::Event* event = nullptr, Site site = Site::here()) const {
    return enqueue(handles(queues), events, event, site);
  }

  template <class T>
  cl_int getInfo(cl_uint name, T* value) const {
    const auto query = [this](int /*unused*/, cl_uint what, size_t size, void* out, size_t* size_out) {
      return locked("clGetCommandBufferInfoKHR", [&](const detail::Recording& recording) {
        const auto references = static_cast<cl_uint>(recording_.use_count());
        return detail::from_driver(query_recording(recording, references, what, {size, out, size_out}),
                                   "clGetCommandBufferInfoKHR");
      });
    };
    return cl::detail::getInfo(query, 0, name, value);
  }
  template <cl_uint Name>
  auto getInfo(cl_int* error = nullptr) const {
    namespace khr = detail::khr;
    std::conditional_t<Name == khr::queues, cl::vector<cl::CommandQueue>,
                       std::conditional_t<Name == khr::properties, cl::vector<cl_ulong>,
                                          std::conditional_t<Name == khr::context, cl::Context, cl_uint>>>
        value{};
    const cl_int code = getInfo(Name, &value);
    if (error != nullptr) *error = code;
    return value;
  }

  // Updates last, affect only later replays, and change nothing if they fail. Commands count from zero as recorded.

  /// Takes what `cl::Kernel::setArg` takes.
  template <class T>
  cl_int set_arg(std::size_t command, cl_uint index, const T& value) {
    if constexpr (std::is_pointer_v<T> && !std::is_same_v<T, cl_mem> && !std::is_same_v<T, cl_sampler>) {
      return update("clviz::CommandBuffer::set_arg",
                    [&](detail::Update& change) { change.set_svm_argument(command, index, value); });
    } else {
      using Handler = cl::detail::KernelArgumentHandler<T>;
      detail::track_argument(value);
      return set_arg(command, index, Handler::size(value), Handler::ptr(value));
    }
  }
  cl_int set_arg(std::size_t command, cl_uint index, std::size_t size, const void* value) {
    return update("clviz::CommandBuffer::set_arg",
                  [&](detail::Update& change) { change.set_argument(command, index, size, value); });
  }

  /// `cl::NullRange` leaves a range as it is. The number of dimensions cannot change.
  cl_int set_ranges(std::size_t command, const cl::NDRange& offset, const cl::NDRange& global,
                    const cl::NDRange& local = cl::NullRange) {
    return update("clviz::CommandBuffer::set_ranges", [&](detail::Update& change) {
      for (const cl::NDRange* range : {&offset, &global, &local}) {
        const auto given = [&](const cl::NDRange& one) { return range == &one ? detail::sizes_of(one) : nullptr; };
        change.set_ranges(command, static_cast<cl_uint>(range->dimensions()), given(offset), given(global),
                          given(local));
      }
    });
  }

  /// Makes every command that uses `old` use `replacement`.
  cl_int rebind(const cl::Memory& old, const cl::Memory& replacement) { return rebind({{old, replacement}}); }
  /// Several at once, so that two buffers can swap.
  cl_int rebind(const std::vector<std::pair<cl::Memory, cl::Memory>>& replacements) {
    std::vector<std::pair<cl_mem, cl_mem>> pairs;
    pairs.reserve(replacements.size());
    for (const auto& [old, replacement] : replacements) pairs.emplace_back(old(), replacement());
    return update("clviz::CommandBuffer::rebind", [&](detail::Update& change) { change.rebind(pairs); });
  }

  /// The number of commands, barriers included.
  std::size_t size() const {
    return read<std::size_t>([](const auto& recording) { return recording.steps().size(); });
  }
  bool is_native() const {
    return read<bool>([](const auto& recording) { return recording.choice().is_native; });
  }
  /// Why it is native or emulated, as a sentence.
  std::string backend_reason() const {
    return read<std::string>([](const auto& recording) { return recording.choice().reason; });
  }

  /// The commands as they are now, whether or not they have ever run.
  Snapshot snapshot() const {
    return read<Snapshot>([](const auto& recording) { return recording.snapshot(); });
  }

  cl_int print_dot(const std::filesystem::path& path, const DotOptions& options = {}) const {
    return clviz::print_dot(snapshot(), path, options);
  }
  cl_int print_dot(std::ostream& out, const DotOptions& options = {}) const {
    return clviz::print_dot(snapshot(), out, options);
  }
  std::string print_dot(const DotOptions& options = {}) const { return clviz::print_dot(snapshot(), options); }

  /// For clviz's own use.
  const std::shared_ptr<detail::Recording>& recording() const { return recording_; }

 private:
  friend class Queue;

  static detail::Span<const cl_command_queue> handles(const cl::vector<cl::CommandQueue>& queues) {
    return {queues.empty() ? nullptr : reinterpret_cast<const cl_command_queue*>(queues.data()), queues.size()};
  }

  void create(detail::Span<const cl_command_queue> queues, cl_ulong flags, const CommandBufferOptions& options,
              cl_int* error_out) {
    const cl_ulong properties[] = {detail::khr::buffer_flags, flags, 0};
    cl_int error = CL_SUCCESS;
    recording_ = create_recording(queues, properties, options, error);
    if (error_out != nullptr) *error_out = error;
    detail::raise(error);
  }

  template <class Work>
  cl_int locked(const char* call, Work work) const {
    if (recording_ == nullptr)
      return detail::raise(
          detail::fail(detail::khr::invalid_command_buffer, call, "there is no buffer; create or capture one first."));
    const std::lock_guard<std::recursive_mutex> lock(recording_->mutex);
    return detail::raise(work(*recording_));
  }

  template <class T, class Work>
  T read(Work work) const {
    if (recording_ == nullptr) return T();
    const std::lock_guard<std::recursive_mutex> lock(recording_->mutex);
    return work(*recording_);
  }

  template <class Change>
  cl_int update(const char* call, Change change) {
    return locked(call, [&](detail::Recording& recording) {
      if (recording.derivation != nullptr) return recording.derivation->update(recording, call, change);
      detail::Update changes(recording, call);
      change(changes);
      return changes.apply();
    });
  }

  cl_int record(const detail::Storable& command, const SyncPoints* waits, cl_uint* sync_point, MutableCommand* handle,
                const cl::CommandQueue* queue, Site site, const cl_ulong* properties = nullptr) {
    const cl_uint count = waits != nullptr ? detail::count_of(*waits) : 0;
    const detail::RecordCall call{queue != nullptr ? queue->get() : nullptr,
                                  properties,
                                  count,
                                  count != 0 ? waits->data() : nullptr,
                                  sync_point,
                                  handle != nullptr,
                                  site};
    return locked(detail::khr::call_for(detail::op_of(command)), [&](detail::Recording& recording) {
      const cl_int error = record_command(recording, command, call);
      if (error == CL_SUCCESS && handle != nullptr) handle->index = recording.steps().size() - 1;
      return error;
    });
  }

  cl_int enqueue(detail::Span<const cl_command_queue> queues, WaitList events, cl::Event* event, Site site) const {
    cl_event made = nullptr;
    const detail::Call call{nullptr, events.size(), events.data(), event != nullptr ? &made : nullptr, CL_FALSE, site};
    const cl_int error = locked(name_of(detail::Op::replay), [&](detail::Recording& recording) {
      return enqueue_recording(recording, queues, call);
    });
    if (event != nullptr && error == CL_SUCCESS) *event = made;
    return error;
  }

  std::shared_ptr<detail::Recording> recording_;
};

CLVIZ_END_NAMESPACE

#include <filesystem>
#include <memory>
#include <ostream>
#include <string>

// Turns a graph's logs into a snapshot.

#include <algorithm>
#include <deque>
#include <memory>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

CLVIZ_BEGIN_NAMESPACE
namespace detail {

/// The stored description of a node that no call describes.
template <Op Which>
inline constexpr Word bare_description[1 + header_words] = {header_words, static_cast<Word>(Which)};

class SnapshotBuilder {
 public:
  explicit SnapshotBuilder(Store& store)
      : store_(store), blocked_calls_(the<QueueTable>().blocked_calls(store)), contents_(store.contents()) {}

  Snapshot build() && {
    collect();
    if (store_.timeline != nullptr) times_ = store_.timeline->all();
    std::sort(times_.begin(), times_.end(), by_stamp);

    auto user_event = created_user_events_.begin();
    for (const Entry& entry : entries_) {
      const Record& record = *entry.record;
      for (; user_event != created_user_events_.end() && *user_event < record.stamp; ++user_event) {
        user_events_[*user_event] = add_event(Op::user_event, count_of(data_->waits));
      }
      switch (record.kind) {
        case RecordKind::command: add_command(record, *entry.chunk); break;
        case RecordKind::unrecorded_event: add_unrecorded_event(record, *entry.chunk); break;
        case RecordKind::refused: break;
        default: add_wait(record, *entry.chunk);
      }
    }
    data_->order = std::move(ordering_).finish();
    if (store_.timeline != nullptr) data_->node_times.resize(data_->nodes.size());
    name_objects(*data_);
    list_gaps();
    return Snapshot(std::move(data_));
  }

 private:
  struct Entry {
    const Record* record;
    const Chunk* chunk;
  };

  /// A command that returned an event.
  struct Source {
    Stamp stamp;
    std::uint16_t type;
    Vertex vertex;  ///< Of an unrecorded command, once something has waited for it.
    Vertex after;   ///< The recorded command that an unrecorded one follows.
    Index older;    ///< The previous source with the same handle.
  };

  struct PairHash {
    std::size_t operator()(const std::pair<Word, Word>& pair) const {
      return static_cast<std::size_t>(mix(mix(0, pair.first), pair.second) >> 16U);
    }
  };
  using PairMap = std::unordered_map<std::pair<Word, Word>, Index, PairHash>;

  struct QueueLog {
    Index index = no_index;
    std::size_t most_records = 0;
    std::vector<Stamp> stamps;
  };

  /// Gathers the newest records in the order of their stamps.
  void collect() {
    std::size_t commands = 0;
    std::size_t bytes = 0;
    for (const auto& chunk : contents_.chunks) {
      bytes += chunk->size;
      log_of(*chunk).most_records += chunk->size / sizeof(Record);
    }
    reserve_large(entries_, bytes / sizeof(Record));
    data_->dropped = contents_.evicted;
    Stamp previous = 0;
    bool sorted = true;
    bool any_user_event = false;
    for (const auto& chunk : contents_.chunks) {
      if (data_->storage.empty() || data_->storage.back() != chunk->pool) data_->storage.push_back(chunk->pool);
      chunk->for_each([&](const Record& record) {
        if (record.stamp <= contents_.cleared || record.stamp >= contents_.end) return;
        (record.stamp > contents_.cut ? commands : data_->dropped) += record.commands();
        if (record.stamp <= contents_.cut) return;
        entries_.push_back({&record, chunk.get()});
        sorted = sorted && std::exchange(previous, record.stamp) <= record.stamp;
        for (const EventRef& event : record.events()) any_user_event = any_user_event || event.type == CL_COMMAND_USER;
      });
    }
    if (!sorted) {
      std::stable_sort(entries_.begin(), entries_.end(),
                       [](const Entry& a, const Entry& b) { return a.record->stamp < b.record->stamp; });
    }
    auto first = entries_.begin();
    for (; commands > contents_.max_commands; ++first) {
      commands -= first->record->commands();
      data_->dropped += first->record->commands();
    }
    reserve_large(data_->nodes, commands + commands / 8);
    ordering_ = Ordering(commands + commands / 8);
    entries_.erase(entries_.begin(), first);
    if (any_user_event) collect_user_events();
  }

  /// A user event is a node if a command waits for it. It stands where it was created, if that was seen.
  void collect_user_events() {
    for (const Entry& entry : entries_) {
      if (entry.record->kind != RecordKind::command) continue;
      for (const EventRef& event : entry.record->events()) {
        if (event.type == CL_COMMAND_USER && event.horizon < entry.record->stamp &&
            interception() != Interception::none) {
          created_user_events_.push_back(event.horizon);
        }
      }
    }
    std::sort(created_user_events_.begin(), created_user_events_.end());
    created_user_events_.erase(std::unique(created_user_events_.begin(), created_user_events_.end()),
                               created_user_events_.end());
  }

  static bool by_stamp(const Measured& a, const Measured& b) {
    return std::pair(a.stamp, a.queue) < std::pair(b.stamp, b.queue);
  }

  Measured measured(Stamp stamp, std::uint64_t queue) const {
    const auto found = std::lower_bound(times_.begin(), times_.end(), Measured{stamp, queue}, by_stamp);
    return found != times_.end() && found->stamp == stamp && found->queue == queue ? *found : Measured();
  }

  QueueLog& log_of(const Chunk& chunk) {
    if (chunk.queue.get() != recent_queue_ || recent_log_ == nullptr) {
      recent_queue_ = chunk.queue.get();
      recent_log_ = &logs_[recent_queue_];
    }
    return *recent_log_;
  }

  /// The thread as far as ordering goes, for which each run of a callback is a new one.
  Index thread_of(const Word* description, bool is_new = false) {
    const Word id = Described(stored_words(description)).thread();
    if (id == recent_thread_.first && !is_new) return recent_thread_.second;
    const auto [known, is_first] = threads_.try_emplace(id);
    if (is_first || is_new) {
      known->second = count_of(thread_numbers_);
      thread_numbers_.push_back((id & in_callback) != 0 ? &callback_number_ : &own_numbers_.emplace_back(no_index));
    }
    recent_thread_ = *known;
    return known->second;
  }

  /// Output numbers only the threads that submit, and all callbacks as one.
  Index number_of(Index thread) {
    Index& number = *thread_numbers_[thread];
    if (number == no_index) number = data_->threads++;
    return number;
  }

  Vertex add_event(Op op, Index waits_before, Vertex after = no_index) {
    const Word* description = op == Op::user_event ? bare_description<Op::user_event> : bare_description<Op::external>;
    const Vertex vertex = ordering_.add_event(count_of(data_->nodes), after);
    data_->nodes.emplace_back(NodeData{description + 1, nullptr, nullptr, no_index, no_index, vertex, waits_before});
    if (op == Op::external) ++externals_;
    return vertex;
  }

  void add_command(const Record& record, const Chunk& chunk) {
    QueueLog& log = log_of(chunk);
    if (log.index == no_index) {
      log.index = count_of(data_->queues);
      std::string name = chunk.queue->name.get();
      data_->queues.push_back({name.empty() ? "q" + std::to_string(log.index) : std::move(name), chunk.queue->in_order,
                               chunk.queue->is_remote});
      data_->devices.push_back(chunk.queue->device);
      ordering_.add_queue(chunk.queue->in_order, log.most_records);
      reserve_large(log.stamps, log.most_records);
    }
    wait_list_.clear();
    for (const EventRef& event : record.events()) wait_list_.push_back(vertex_for(event));

    const Span<const Word> description = (*chunk.pool)[record.description];

    const Ordering::Command command{
        log.index, thread_of(description.first), Described(description).op(), {wait_list_.data(), wait_list_.size()}};
    if (store_.timeline != nullptr) {
      data_->node_times.resize(data_->nodes.size());
      data_->node_times.push_back(measured(record.stamp, chunk.queue->serial));
    }
    Vertex vertex = no_index;
    if (record.is_replay) {
      vertex = add_replay(Described(description), command);
    } else {
      const Word* launch = record.launch != Pool::none ? (*chunk.pool)[record.launch].first : nullptr;
      vertex = ordering_.add_command(count_of(data_->nodes), command);
      data_->nodes.emplace_back(NodeData{description.first, launch, nullptr, command.queue, number_of(command.thread),
                                         vertex, count_of(data_->waits)});
    }
    log.stamps.push_back(record.stamp);
    if (record.subject != 0) add_source(record, chunk, vertex, no_index);
  }

  /// Returns the vertex at which the replay ends.
  Vertex add_replay(const Described& call, const Ordering::Command& command) {
    const ReplayInfo* commands = nullptr;
    call.for_each_field(
        [&](const Field& field) { commands = static_cast<const ReplayInfo*>(from_word<const Info>(field.address())); });
    const ReplayData* replay = &data_->replays.emplace_back(ReplayData{call, count_of(data_->nodes)});
    const Ordering::Replayed placed = ordering_.add_replay(count_of(data_->nodes), command, *commands->dag);
    for (Vertex inner = 0; inner < commands->dag->size(); ++inner) {
      if (commands->dag->is_junction(inner)) continue;
      const StepInfo& step = *commands->steps[commands->dag->node(inner)];
      data_->nodes.emplace_back(NodeData{step.description(), step.launch(), replay, command.queue,
                                         number_of(command.thread), placed.first + inner, count_of(data_->waits)});
    }
    return placed.last;
  }

  void add_unrecorded_event(const Record& record, const Chunk& chunk) {
    const QueueLog& log = log_of(chunk);
    const bool follows = chunk.queue->in_order && !log.stamps.empty();
    add_source(record, chunk, no_index, follows ? ordering_.command(log.index, log.stamps.size() - 1) : no_index);
  }

  void add_source(const Record& record, const Chunk& chunk, Vertex vertex, Vertex after) {
    Index& newest = newest_source_.try_emplace({chunk.queue->serial, record.subject}, no_index).first->second;
    sources_.push_back({record.stamp, record.event_type, vertex, after, newest});
    newest = count_of(sources_) - 1;
  }

  /// Null if the event is not that of a logged command.
  Source* source_of(const EventRef& event) {
    const auto newest = newest_source_.find({Word{event.queue}, event.handle});
    Index index = newest != newest_source_.end() ? newest->second : no_index;
    while (index != no_index && sources_[index].stamp > event.horizon) index = sources_[index].older;
    if (index == no_index) return nullptr;
    // A pause logs each address once, so only a recorded command's type says anything.
    const bool is_recorded = sources_[index].after == no_index && sources_[index].vertex != no_index;
    return !is_recorded || sources_[index].type == event.type ? &sources_[index] : nullptr;
  }

  /// The vertex of an event in a wait list, which is added if it has none yet.
  Vertex vertex_for(const EventRef& event) {
    if (event.type == CL_COMMAND_USER) {
      const auto [known, is_new] = user_events_.try_emplace(event.horizon, no_index);
      if (is_new) known->second = add_event(Op::user_event, 0);
      return known->second;
    }
    if (Source* source = source_of(event)) {
      if (source->vertex == no_index) source->vertex = add_event(Op::external, 0, source->after);
      return source->vertex;
    }
    const auto [known, is_new] = external_events_.try_emplace(external_key(event), no_index);
    if (is_new) known->second = add_event(Op::external, 0);
    return known->second;
  }

  /// On a queue of this graph, a new event at the same address would have been logged. Elsewhere it may have come with
  /// any new command, and two nodes for one event say nothing false.
  std::pair<Word, Word> external_key(const EventRef& event) {
    if (own_queues_.empty()) {
      for (const auto& chunk : contents_.chunks) {
        if (chunk->queue != nullptr) own_queues_.insert(chunk->queue->serial);
      }
    }
    return {event.handle, mix(mix(event.queue, event.type), own_queues_.count(event.queue) != 0 ? 0 : event.horizon)};
  }

  /// The vertex of an event that the host waited for, or of the last one known to precede it, or `no_index`.
  Vertex awaited_vertex(const EventRef& event) {
    if (event.type == CL_COMMAND_USER) {
      const auto known = user_events_.find(event.horizon);
      return known != user_events_.end() ? known->second : no_index;
    }
    if (const Source* source = source_of(event)) return source->vertex != no_index ? source->vertex : source->after;
    const auto known = external_events_.find(external_key(event));
    return known != external_events_.end() ? known->second : no_index;
  }

  void add_wait(const Record& record, const Chunk& chunk) {
    const Span<const Word> description = (*chunk.pool)[record.description];
    const bool is_callback = Described(description).op() == Op::callback;
    const Index thread = thread_of(description.first, is_callback);
    const QueueLog& log = log_of(chunk);
    const auto count = static_cast<std::size_t>(std::upper_bound(log.stamps.begin(), log.stamps.end(), record.subject) -
                                                log.stamps.begin());
    Vertex target = no_index;
    if (record.kind == RecordKind::wait_for_event) {
      target = awaited_vertex(record.events()[0]);
    } else if (count != 0 && (record.kind == RecordKind::wait_for_queue || log.stamps[count - 1] == record.subject)) {
      target = ordering_.command(log.index, count - 1);
    }
    if (target == no_index) return;

    // One call that waits for several events has a record for each.
    if (std::exchange(last_wait_, record.stamp) != record.stamp) {
      data_->waits.push_back({description.first, count_of(data_->nodes), *thread_numbers_[thread]});
      if (store_.timeline != nullptr) data_->wait_times.push_back(measured(record.stamp, 0));
    }
    const Index wait = count_of(data_->waits) - 1;

    if (record.kind == RecordKind::wait_for_queue) {
      ordering_.wait_for_queue(wait, thread, log.index, count);
    } else {
      ordering_.wait_for(wait, thread, target, is_callback);
    }
  }

  void list_gaps() {
    std::vector<std::string>& gaps = data_->gaps;
    if constexpr (!recording_compiled) {
      gaps.emplace_back("Nothing is recorded: CLVIZ_DISABLE is defined.");
      return;
    }
    if (interception() == Interception::none) {
      gaps.emplace_back(
          "Partial coverage: interception is off, so only calls on clviz::Queue, Event and Kernel are seen.");
    } else if (interception() == Interception::module) {
      gaps.emplace_back(
          "Partial coverage: only calls from libraries that include clviz are seen. Link them before OpenCL to see "
          "all.");
    }
    for (const std::string& gap : the<Gaps>().all()) gaps.push_back("Partial coverage: " + gap);
    if (data_->dropped != 0) gaps.push_back(std::to_string(data_->dropped) + " older commands were dropped.");
    if (!store_.has_queue)
      gaps.emplace_back("No queue has been attached. One assigned through a cl::CommandQueue& needs Graph::attach.");
    if (store_.joined_late)
      gaps.emplace_back(
          "A queue was assigned through a cl::CommandQueue&; commands before its first use as a clviz::Queue are "
          "missing.");
    if (blocked_calls_ != 0)
      gaps.push_back(std::to_string(blocked_calls_) + " blocking commands have not returned yet and are not shown.");
    if (store_.skipped) gaps.emplace_back("Commands submitted while paused, and the order they impose, are not shown.");
    if (externals_ != 0)
      gaps.emplace_back(
          "External nodes are events of commands outside this recording; what those wait for is not shown.");
  }

  const Store& store_;
  std::size_t blocked_calls_;
  Store::Contents contents_;
  std::shared_ptr<SnapshotData> data_ = std::make_shared<SnapshotData>();
  std::vector<Entry> entries_;
  std::vector<Measured> times_;
  Ordering ordering_{0};
  std::unordered_map<const QueueInfo*, QueueLog> logs_;
  const QueueInfo* recent_queue_ = nullptr;
  QueueLog* recent_log_ = nullptr;
  std::unordered_map<Word, Index> threads_;
  std::pair<Word, Index> recent_thread_{0, 0};
  std::vector<Index*> thread_numbers_;
  std::deque<Index> own_numbers_;
  Index callback_number_ = no_index;
  std::vector<Source> sources_;
  PairMap newest_source_;
  std::vector<Stamp> created_user_events_;
  std::unordered_map<Stamp, Vertex> user_events_;
  PairMap external_events_;
  std::unordered_set<Word> own_queues_;
  std::size_t externals_ = 0;
  std::vector<Vertex> wait_list_;
  Stamp last_wait_ = 0;
};

inline Snapshot build_snapshot(Store& store) { return SnapshotBuilder(store).build(); }

}  // namespace detail
CLVIZ_END_NAMESPACE

CLVIZ_BEGIN_NAMESPACE

struct GraphOptions {
  /// How many of the newest commands are kept. Fewer are if they average more than 256 bytes.
  std::size_t max_commands = std::size_t{1} << 20U;
  /// Measures device and host times. It costs: a `Queue` made for this graph has profiling on, and every command gets
  /// an event. Other queues give device times only if they have profiling on themselves.
  bool timing = false;
};

/// A recording of what some queues submit. Copies share it, and every method is safe on any thread at any time.
/// Recording stops when the last copy is gone; each `Queue` holds one.
class Graph {
 public:
  Graph() : Graph(GraphOptions()) {}
  explicit Graph(GraphOptions options) : state_(std::make_shared<State>(options)) {}
  // No move, so that there is no empty graph.
  Graph(const Graph&) = default;
  Graph& operator=(const Graph&) = default;
  ~Graph() = default;

  /// Records a plain queue from now on, through interception. A queue can be in several graphs.
  cl_int attach(const cl::CommandQueue& queue) const { return attach(queue()); }
  cl_int attach(cl_command_queue queue) const {
    const auto held = detail::hold_queue(queue);
    if (held == nullptr) return detail::raise(detail::fail_in_driver(CL_INVALID_COMMAND_QUEUE, "clviz::Graph::attach"));
    held->record_into(state_->store);
    return CL_SUCCESS;
  }

  /// Records every queue in the program from now on, those made later included.
  void attach_all() const { detail::the<detail::QueueTable>().attach_all(state_->store); }

  /// Leaves out commands until `resume()`. Host waits still count, since they order what was recorded.
  void pause() const { state_->store->paused = true; }
  void resume() const { state_->store->paused = false; }

  /// Forgets all that was submitted so far. Queues stay attached.
  void clear() const { state_->store->clear(); }

  /// What has been recorded up to now. It never waits for the device.
  Snapshot snapshot() const { return detail::build_snapshot(*state_->store); }

  cl_int print_dot(const std::filesystem::path& path, const DotOptions& options = {}) const {
    return clviz::print_dot(snapshot(), path, options);
  }
  cl_int print_dot(std::ostream& out, const DotOptions& options = {}) const {
    return clviz::print_dot(snapshot(), out, options);
  }
  /// Writes a new timestamped file in the working directory and returns its name, which is empty on failure.
  std::string print_dot(const DotOptions& options = {}) const { return clviz::print_dot(snapshot(), options); }

  friend bool operator==(const Graph& left, const Graph& right) { return left.state_ == right.state_; }
  friend bool operator!=(const Graph& left, const Graph& right) { return !(left == right); }

 private:
  friend class Queue;

  struct State {
    std::shared_ptr<detail::Store> store;

    explicit State(GraphOptions options)
        : store(std::make_shared<detail::Store>(options.max_commands, options.timing)) {
      detail::the<detail::QueueTable>().host.record_into(store);
    }
    State(const State&) = delete;
    State& operator=(const State&) = delete;
    ~State() { detail::the<detail::QueueTable>().detach_all(store); }
  };

  std::shared_ptr<State> state_;
};

namespace detail {
struct DefaultGraph {
  static constexpr Singleton singleton = Singleton::graph;
  Graph graph;
};
}  // namespace detail

/// Where a `Queue` made without a graph records.
inline Graph& default_graph() { return detail::the<detail::DefaultGraph>().graph; }

CLVIZ_END_NAMESPACE
// Turns ordinary enqueue calls into the commands of a buffer.

#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

CLVIZ_BEGIN_NAMESPACE
namespace detail {

class QueueCapture final : public Capture, public std::enable_shared_from_this<QueueCapture> {
 public:
  QueueCapture() : Capture(this) {}

  /// Turns what a live fusion has collected into what is to run.
  using Transform = std::function<std::shared_ptr<Recording>(const std::shared_ptr<Recording>&)>;

  /// With a `transform` it is a live fusion: instead of failing, it runs what it has and gives way.
  static cl_int begin(cl_command_queue queue, const CommandBufferOptions& options, Transform transform = {}) {
    const char* const call = transform ? "clviz::start_fusion" : "clviz::Queue::begin_capture";
    if (interception() != Interception::process && !options.wrappers_only) {
      return fail(CL_INVALID_OPERATION, call,
                  "without interception, calls that go around the wrappers would run instead of being captured; "
                  "if there are none, set CommandBufferOptions::wrappers_only.");
    }
    cl_int error = CL_SUCCESS;
    const auto capture = std::make_shared<QueueCapture>();
    capture->recording_ = Recording::create(queue, options, error);
    capture->transform_ = std::move(transform);
    capture->outcome_.reset(new std::atomic<cl_event>(nullptr), [](std::atomic<cl_event>* event) {
      if (*event != nullptr) release_event(*event);
      delete event;
    });
    if (error != CL_SUCCESS) return error;
    capture->number_ = ++the<QueueTable>().captures_begun;
    std::unique_lock<std::recursive_mutex> lock(capture->mutex_);
    if (capture->claim(queue)) return CL_SUCCESS;
    lock.unlock();
    return spoil_capture(
        queue, fail(CL_INVALID_OPERATION, call,
                    "the queue is already capturing, or is not attached to a graph; end that capture first."));
  }

  /// The finalized buffer, or null. The queues work as before in either case.
  static std::shared_ptr<Recording> end(cl_command_queue queue, cl_int& error) {
    const char* const call = "clviz::Queue::end_capture";
    const std::shared_ptr<QueueCapture> capture = of(queue);
    if (capture == nullptr || capture->transform_) {
      error = fail(CL_INVALID_OPERATION, call, "the queue is not capturing; call begin_capture first.");
      return nullptr;
    }
    const std::lock_guard<std::recursive_mutex> lock(capture->mutex_);
    if (capture->recording_ == nullptr || capture->recording_->queue() != queue) {
      error = fail(CL_INVALID_OPERATION, call, "the queue only joined a capture; end it on the queue that began it.");
      return nullptr;
    }
    const std::shared_ptr<Recording> recording = capture->stop();
    if (capture->error_ == CL_SUCCESS) capture->check_joined(*recording);
    error = capture->error_ != CL_SUCCESS ? fail(capture->error_, call, capture->cause_) : recording->finalize();
    return error == CL_SUCCESS ? recording : nullptr;
  }

  /// Ends a capture without a result, leaving `last_error()` alone.
  static void cancel(cl_command_queue queue) noexcept {
    if (const std::shared_ptr<QueueCapture> capture = of(queue)) capture->released(*the<QueueTable>().find(queue));
  }

  /// Runs what a live fusion has collected, transformed or as it is. Does nothing if there is none.
  static cl_int end_live(cl_command_queue queue, bool transforms) {
    const std::shared_ptr<QueueCapture> capture = of(queue);
    if (capture == nullptr || !capture->transform_) return CL_SUCCESS;
    const std::lock_guard<std::recursive_mutex> lock(capture->mutex_);
    return capture->run(transforms);
  }

  std::optional<cl_int> add(const AnyCommand& command, const Call& call) noexcept {
    const std::lock_guard<std::recursive_mutex> lock(mutex_);
    if (recording_ == nullptr && transform_ && (*outcome_ != nullptr || !has_events_)) return std::nullopt;
    if (recording_ == nullptr)
      return fail(CL_INVALID_OPERATION, name_of(command.op), "the capture has just ended on another thread.");
    cl_int error = CL_OUT_OF_HOST_MEMORY;
    // A live fusion never takes in another queue, whose commands would then wait for it to end, or an empty replay.
    const bool is_own = !transform_ || (call.queue == recording_->queue() &&
                                        (command.op != Op::replay || !command.as<Replay>().recording.steps().empty()));
    if (!without_throwing([&] { error = is_own ? try_to_add(command, call) : CL_INVALID_OPERATION; }))
      fail_in_driver(error, name_of(command.op));
    if (error == CL_SUCCESS) return error;
    if (!transform_) return spoil(error, call.site);
    error = run(false);
    return error != CL_SUCCESS ? std::optional(error) : std::nullopt;
  }

  cl_int before_wait(Op op, Site site) noexcept {
    const std::lock_guard<std::recursive_mutex> lock(mutex_);
    if (transform_) return run(false);
    return spoil(fail(CL_INVALID_OPERATION, name_of(op),
                      "the host cannot wait for captured commands, which do not run yet; wait after the replay."),
                 site);
  }

  void failed(cl_int error, Site site) noexcept {
    const std::lock_guard<std::recursive_mutex> lock(mutex_);
    if (!transform_) spoil(error, site);
  }

  void released(const QueueState& queue) noexcept {
    const std::lock_guard<std::recursive_mutex> lock(mutex_);
    if (recording_ == nullptr) return;
    if (&queue == members_.front()) {
      transform_ ? static_cast<void>(run(false)) : static_cast<void>(stop());
    } else if (const auto member = std::find(members_.begin(), members_.end(), &queue); member != members_.end()) {
      leave(*std::exchange(*member, nullptr));
    }
  }

 private:
  static std::shared_ptr<QueueCapture> of(cl_command_queue queue) {
    QueueState* state = the<QueueTable>().find(queue);
    return std::static_pointer_cast<QueueCapture>(state != nullptr ? state->current_capture() : nullptr);
  }

  /// Makes the queue the next member, unless it is in a capture or would not stay known.
  bool claim(cl_command_queue queue) {
    QueueState* state = the<QueueTable>().find(queue);
    if (state == nullptr || state->owners <= 0) return false;
    members_.reserve(members_.size() + 1);
    const std::lock_guard<SpinLock> guard(state->lock);
    if (state->capture != nullptr) return false;
    members_.push_back(state);
    state->capture = shared_from_this();
    ++the<QueueTable>().diversions;
    state->capturing = true;
    return true;
  }

  static void leave(QueueState& queue) {
    const std::lock_guard<SpinLock> guard(queue.lock);
    queue.capturing = false;
    queue.capture.reset();
    --the<QueueTable>().diversions;
  }

  std::shared_ptr<Recording> stop() {
    for (QueueState* member : members_) {
      if (member != nullptr) leave(*member);
    }
    return std::move(recording_);
  }

  cl_int run(bool transforms) noexcept {
    if (recording_ == nullptr) return CL_SUCCESS;
    cl_int error = CL_OUT_OF_HOST_MEMORY;
    std::shared_ptr<Recording> collected = stop();
    without_throwing([&] {
      if ((error = collected->finalize()) != CL_SUCCESS || collected->steps().empty()) return;
      if (transforms) without_throwing([&] { collected = transform_(collected); });
      cl_event event = nullptr;
      const std::lock_guard<std::recursive_mutex> lock(collected->mutex);
      error = collected->submit({collected->queue(), 0, nullptr, has_events_ ? &event : nullptr});
      *outcome_ = event;
    });
    return error;
  }

  /// Keeps the first failure, whose sentence is this thread's last error.
  cl_int spoil(cl_int error, Site site) noexcept {
    if (error_ != CL_SUCCESS) return error;
    error_ = error;
    without_throwing([&] { cause_ = "the capture failed at " + place_text(site) + ". " + last_error(); });
    return error;
  }

  std::string place_text(Site site) const {
    std::string text = site.file != nullptr
                           ? site_text(site)
                           : "command " + std::to_string(recording_ != nullptr ? recording_->steps().size() : 0);
    if (const ScopeInfo* scope = this_thread().scope) text += " in scope \"" + scope->name + '"';
    return text;
  }

  cl_int try_to_add(const AnyCommand& command, const Call& call) {
    const char* const name = name_of(command.op);
    Recording::Place place{name, call.site};
    // Joining comes first, so that a side queue's later commands do not run after a failure.
    if (const Fault fault = join(call.queue, place.queue)) return fail(fault.code, name, fault.text);
    if (error_ != CL_SUCCESS) return fail(CL_INVALID_OPERATION, name, cause_);
    if (call.blocking != CL_FALSE)
      return fail(CL_INVALID_OPERATION, name,
                  "a blocking call cannot be captured; make it before or after the replay.");
    if ((call.wait_count == 0) != (call.wait_list == nullptr))
      return fail(CL_INVALID_EVENT_WAIT_LIST, name, "the count and the list disagree.");
    std::vector<Vertex> waits;
    for (cl_event event : Span<const cl_event>{call.wait_list, call.wait_count}) {
      const SpecialEvent* special = the<SpecialEvents>().find(event);
      if (special == nullptr || special->capture.lock().get() != this) {
        return fail(CL_INVALID_EVENT_WAIT_LIST, name,
                    "it waits for an event from outside the capture; give that event to enqueueCommandBuffer instead.");
      }
      waits.push_back(special->vertex);
    }
    place.waits = {waits.data(), waits.size()};
    Vertex vertex = 0;
    if (const cl_int error = store(command, place, vertex)) return error;
    return call.event != nullptr ? make_event(vertex, *call.event) : CL_SUCCESS;
  }

  Fault join(cl_command_queue queue, Index& number) {
    const QueueState* state = the<QueueTable>().find(queue);
    number = static_cast<Index>(std::find(members_.begin(), members_.end(), state) - members_.begin());
    if (state != nullptr && number < members_.size()) return {};
    const Target other = Recording::target_of(queue);
    if (other.context != recording_->target().context || other.device != recording_->target().device) {
      return {CL_INVALID_COMMAND_QUEUE, "only a queue of the same context and device can join a capture."};
    }
    if (!claim(queue))
      return {CL_INVALID_OPERATION, "the queue cannot join the capture; make it a clviz::Queue that is in no other."};
    number = recording_->add_queue(queue);
    return unless(state->ran_after_capture < number_, CL_INVALID_OPERATION,
                  "this queue ran commands between the start of the capture and joining it, and replays would lack "
                  "them; make its first command wait for a captured event.");
  }

  cl_int store(const AnyCommand& command, const Recording::Place& place, Vertex& vertex) {
    const size_t one = 1;
    unsigned char byte = 0;
    std::optional<Storable> stored;
    switch (command.op) {
      case Op::replay: return recording_->add_all(command.as<Replay>().recording, place, vertex);
      case Op::task: stored = NDRange{command.kernel, 1, nullptr, &one, &one}; break;
      case Op::marker_1_1: stored = Marker{}; break;
      case Op::barrier_1_1:
      case Op::barrier_on_events: stored = Barrier{}; break;
      case Op::usm_set:
        byte = static_cast<unsigned char>(command.as<UsmSet>().value);
        stored = UsmFill{command.as<UsmSet>().target, &byte, 1, command.as<UsmSet>().size};
        break;
      default: stored = storable(command, static_cast<Storable*>(nullptr));
    }
    if (!stored)
      return fail(CL_INVALID_OPERATION, place.call,
                  "this command cannot be captured; enqueue it before or after the replay.");
    if (!recording_->options().host_transfers && uses_host_memory(command)) {
      return fail(CL_INVALID_OPERATION, place.call,
                  "every replay would use this host pointer; move the transfer out of the capture, or set "
                  "CommandBufferOptions::host_transfers.");
    }
    return recording_->add(*stored, place, vertex);
  }

  /// Either end of an SVM or USM copy may be the application's own memory.
  bool uses_host_memory(const AnyCommand& command) const {
    const auto is_shared = [&](const void* pointer) {
      return the<SvmAllocations>().around(pointer)[1] != 0 ||
             usm_allocation_around(recording_->target().context, pointer)[1] != 0;
    };
    const auto leaves_shared = [&](const auto& copy) { return !is_shared(copy.source) || !is_shared(copy.target); };
    return command.op == Op::svm_copy   ? leaves_shared(command.as<SvmCopy>())
           : command.op == Op::usm_copy ? leaves_shared(command.as<UsmCopy>())
                                        : is_host_transfer(command.op);
  }

  template <class... Commands>
  static std::optional<Storable> storable(const AnyCommand& command, std::variant<Commands...>* /*kinds*/) {
    std::optional<Storable> stored;
    ((command.op == Commands::op ? static_cast<void>(stored = command.as<Commands>()) : void()), ...);
    return stored;
  }

  cl_int make_event(Vertex vertex, cl_event& event) {
    cl_int error = CL_SUCCESS;
    cl_event made = driver().clCreateUserEvent(recording_->target().context, &error);
    if (error != CL_SUCCESS) return fail_in_driver(error, "clCreateUserEvent");
    // Complete, so that a wait which clviz does not see cannot hang.
    clSetUserEventStatus(made, CL_COMPLETE);
    the<SpecialEvents>().add_captured(made, weak_from_this(), vertex, outcome_);
    has_events_ = true;
    event = made;
    return CL_SUCCESS;
  }

  /// Every command must lead to one on the first queue, or the replay's end would not be the end of its work.
  void check_joined(const Recording& recording) {
    error_ = CL_INVALID_OPERATION;
    if (recording.steps().empty()) {
      cause_ = "nothing was captured; check that the code enqueues on this queue.";
      return;
    }
    const Ordering& ordering = recording.ordering();
    std::vector<bool> is_joined(ordering.dag().size());
    for (std::size_t at = 0; at < ordering.command_count(0); ++at) is_joined[ordering.command(0, at)] = true;
    for (Vertex vertex = ordering.dag().size(); vertex-- > 0;) {
      if (!is_joined[vertex] && !ordering.dag().is_junction(vertex)) {
        const Step& step = *recording.steps()[ordering.dag().node(vertex)];
        const std::string site = site_text(step.source().site);
        cause_ = (step.launch() != nullptr ? step.kernel().info->name : name_of(op_of(step.command()))) +
                 (site.empty() ? "" : " at " + site) + " on queue " +
                 recording.recorded_queue(step.source().queue).name +
                 " was never joined back; make the capturing queue wait for its event.";
        return;
      }
      for (const Link& link : ordering.dag().links_to(vertex))
        is_joined[link.from] = is_joined[link.from] || is_joined[vertex];
    }
    error_ = CL_SUCCESS;
  }

  std::recursive_mutex mutex_;
  Transform transform_;
  std::shared_ptr<std::atomic<cl_event>> outcome_;
  bool has_events_ = false;
  std::uint64_t number_ = 0;
  std::shared_ptr<Recording> recording_;  ///< Null once the capture has ended.
  std::vector<QueueState*> members_;      ///< By their numbers in the recording. Null for one that was released.
  cl_int error_ = CL_SUCCESS;
  std::string cause_;
};

}  // namespace detail
CLVIZ_END_NAMESPACE

CLVIZ_BEGIN_NAMESPACE

/// A `cl::CommandQueue` that records into a graph. Its methods are CLHPP's, and also note where they were called.
class Queue : public cl::CommandQueue {
 public:
  Queue() = default;
  /// No queue yet; one that is assigned later records into `graph`.
  explicit Queue(const Graph& graph) : graph_(graph) {}

  Queue(const Graph& graph, cl::CommandQueue queue)
      : cl::CommandQueue(std::move(queue)), graph_(graph), attached_(object_) {
    attach();
  }
  Queue(cl::CommandQueue queue) : Queue(default_graph(), std::move(queue)) {}

  explicit Queue(const cl_command_queue& queue, bool retain = false) : Queue(cl::CommandQueue(queue, retain)) {}
  Queue(const Graph& graph, const cl_command_queue& queue, bool retain = false)
      : Queue(graph, cl::CommandQueue(queue, retain)) {}

  Queue(cl_command_queue_properties flags, cl_int* error = nullptr) : Queue(default_graph(), flags, error) {}
  Queue(cl::QueueProperties flags, cl_int* error = nullptr) : Queue(default_graph(), flags, error) {}
  Queue(const Graph& graph, cl_command_queue_properties flags, cl_int* error = nullptr)
      : Queue(graph, cl::CommandQueue(flags_for(graph, flags), error)) {}
  Queue(const Graph& graph, cl::QueueProperties flags, cl_int* error = nullptr)
      : Queue(graph, cl::CommandQueue(flags_for(graph, flags), error)) {}

  explicit Queue(const cl::Context& context, QueueFlags flags = {}, cl_int* error = nullptr)
      : Queue(default_graph(), context, flags, error) {}
  Queue(const Graph& graph, const cl::Context& context, QueueFlags flags = {}, cl_int* error = nullptr)
      : Queue(graph, cl::CommandQueue(context, flags_for(graph, flags), error)) {}

  Queue(const cl::Context& context, const cl::Device& device, QueueFlags flags = {}, cl_int* error = nullptr)
      : Queue(default_graph(), context, device, flags, error) {}
  Queue(const Graph& graph, const cl::Context& context, const cl::Device& device, QueueFlags flags = {},
        cl_int* error = nullptr)
      : Queue(graph, cl::CommandQueue(context, device, flags_for(graph, flags), error)) {}

  /// Keeps this object's graph, whereas assigning a `Queue` takes over the other's.
  template <class Plain, std::enable_if_t<std::is_same_v<std::decay_t<Plain>, cl::CommandQueue>, int> = 0>
  Queue& operator=(Plain&& queue) {
    *this = Queue(graph(), std::forward<Plain>(queue));
    return *this;
  }
  Queue& operator=(const cl_command_queue& queue) { return *this = cl::CommandQueue(queue); }

  Graph graph() const { return graph_ ? *graph_ : default_graph(); }

  cl_int enqueueNDRangeKernel(const cl::Kernel& kernel, const cl::NDRange& offset, const cl::NDRange& global,
                              const cl::NDRange& local = cl::NullRange, WaitList events = {},
                              cl::Event* event = nullptr, Site site = Site::here()) const {
    return run(detail::launch_of(kernel, offset, global, local), events, event, site);
  }
  cl_int enqueueTask(const cl::Kernel& kernel, WaitList events = {}, cl::Event* event = nullptr,
                     Site site = Site::here()) const {
    return run(detail::Task{kernel()}, events, event, site);
  }
  cl_int enqueueNativeKernel(void(CL_CALLBACK* function)(void*), std::pair<void*, size_t> arguments,
                             const cl::vector<cl::Memory>* objects = nullptr,
                             const cl::vector<const void*>* locations = nullptr, WaitList events = {},
                             cl::Event* event = nullptr, Site site = Site::here()) const {
    auto* places = locations != nullptr && !locations->empty() ? const_cast<const void**>(locations->data()) : nullptr;
    return run(
        detail::NativeKernel{function, arguments.first, arguments.second, count(objects), handles(objects), places},
        events, event, site);
  }

  cl_int enqueueReadBuffer(const cl::Buffer& buffer, cl_bool blocking, size_t offset, size_t size, void* host,
                           WaitList events = {}, cl::Event* event = nullptr, Site site = Site::here()) const {
    return run(detail::ReadBuffer{buffer(), offset, size, host}, events, event, site, blocking);
  }
  cl_int enqueueWriteBuffer(const cl::Buffer& buffer, cl_bool blocking, size_t offset, size_t size, const void* host,
                            WaitList events = {}, cl::Event* event = nullptr, Site site = Site::here()) const {
    return run(detail::WriteBuffer{buffer(), offset, size, host}, events, event, site, blocking);
  }
  cl_int enqueueCopyBuffer(const cl::Buffer& source, const cl::Buffer& target, size_t source_offset,
                           size_t target_offset, size_t size, WaitList events = {}, cl::Event* event = nullptr,
                           Site site = Site::here()) const {
    return run(detail::CopyBuffer{source(), target(), source_offset, target_offset, size}, events, event, site);
  }
  template <class Pattern>
  cl_int enqueueFillBuffer(const cl::Buffer& buffer, Pattern pattern, size_t offset, size_t size, WaitList events = {},
                           cl::Event* event = nullptr, Site site = Site::here()) const {
    return run(detail::FillBuffer{buffer(), &pattern, sizeof pattern, offset, size}, events, event, site);
  }
  cl_int enqueueReadBufferRect(const cl::Buffer& buffer, cl_bool blocking, const Origin& origin,
                               const Origin& host_origin, const Region& region, size_t row, size_t slice,
                               size_t host_row, size_t host_slice, void* host, WaitList events = {},
                               cl::Event* event = nullptr, Site site = Site::here()) const {
    return run(
        detail::ReadRect{
            buffer(), {origin.data(), row, slice}, {host_origin.data(), host_row, host_slice}, region.data(), host},
        events, event, site, blocking);
  }
  cl_int enqueueWriteBufferRect(const cl::Buffer& buffer, cl_bool blocking, const Origin& origin,
                                const Origin& host_origin, const Region& region, size_t row, size_t slice,
                                size_t host_row, size_t host_slice, const void* host, WaitList events = {},
                                cl::Event* event = nullptr, Site site = Site::here()) const {
    return run(
        detail::WriteRect{
            buffer(), {origin.data(), row, slice}, {host_origin.data(), host_row, host_slice}, region.data(), host},
        events, event, site, blocking);
  }
  cl_int enqueueCopyBufferRect(const cl::Buffer& source, const cl::Buffer& target, const Origin& source_origin,
                               const Origin& target_origin, const Region& region, size_t source_row,
                               size_t source_slice, size_t target_row, size_t target_slice, WaitList events = {},
                               cl::Event* event = nullptr, Site site = Site::here()) const {
    return run(detail::CopyRect{source(),
                                target(),
                                {source_origin.data(), source_row, source_slice},
                                {target_origin.data(), target_row, target_slice},
                                region.data()},
               events, event, site);
  }

  cl_int enqueueReadImage(const cl::Image& image, cl_bool blocking, const Origin& origin, const Region& region,
                          size_t row, size_t slice, void* host, WaitList events = {}, cl::Event* event = nullptr,
                          Site site = Site::here()) const {
    return run(detail::ReadImage{image(), origin.data(), region.data(), row, slice, host}, events, event, site,
               blocking);
  }
  cl_int enqueueWriteImage(const cl::Image& image, cl_bool blocking, const Origin& origin, const Region& region,
                           size_t row, size_t slice, const void* host, WaitList events = {}, cl::Event* event = nullptr,
                           Site site = Site::here()) const {
    return run(detail::WriteImage{image(), origin.data(), region.data(), row, slice, host}, events, event, site,
               blocking);
  }
  cl_int enqueueCopyImage(const cl::Image& source, const cl::Image& target, const Origin& source_origin,
                          const Origin& target_origin, const Region& region, WaitList events = {},
                          cl::Event* event = nullptr, Site site = Site::here()) const {
    return run(detail::CopyImage{source(), target(), source_origin.data(), target_origin.data(), region.data()}, events,
               event, site);
  }
  cl_int enqueueFillImage(const cl::Image& image, const Color& color, const Origin& origin, const Region& region,
                          WaitList events = {}, cl::Event* event = nullptr, Site site = Site::here()) const {
    return run(detail::FillImage{image(), color.data(), origin.data(), region.data()}, events, event, site);
  }
  cl_int enqueueCopyImageToBuffer(const cl::Image& image, const cl::Buffer& buffer, const Origin& origin,
                                  const Region& region, size_t offset, WaitList events = {}, cl::Event* event = nullptr,
                                  Site site = Site::here()) const {
    return run(detail::ImageToBuffer{image(), buffer(), origin.data(), region.data(), offset}, events, event, site);
  }
  cl_int enqueueCopyBufferToImage(const cl::Buffer& buffer, const cl::Image& image, size_t offset, const Origin& origin,
                                  const Region& region, WaitList events = {}, cl::Event* event = nullptr,
                                  Site site = Site::here()) const {
    return run(detail::BufferToImage{buffer(), image(), offset, origin.data(), region.data()}, events, event, site);
  }

  void* enqueueMapBuffer(const cl::Buffer& buffer, cl_bool blocking, cl_map_flags flags, size_t offset, size_t size,
                         WaitList events = {}, cl::Event* event = nullptr, cl_int* error = nullptr,
                         Site site = Site::here()) const {
    return map(detail::MapBuffer{buffer(), flags, offset, size}, events, event, site, blocking, error);
  }
  void* enqueueMapImage(const cl::Image& image, cl_bool blocking, cl_map_flags flags, const Origin& origin,
                        const Region& region, size_t* row, size_t* slice, WaitList events = {},
                        cl::Event* event = nullptr, cl_int* error = nullptr, Site site = Site::here()) const {
    return map(detail::MapImage{image(), flags, origin.data(), region.data(), row, slice}, events, event, site,
               blocking, error);
  }
  cl_int enqueueUnmapMemObject(const cl::Memory& object, void* mapped, WaitList events = {}, cl::Event* event = nullptr,
                               Site site = Site::here()) const {
    return run(detail::Unmap{object(), mapped}, events, event, site);
  }
  cl_int enqueueMigrateMemObjects(const cl::vector<cl::Memory>& objects, cl_mem_migration_flags flags,
                                  WaitList events = {}, cl::Event* event = nullptr, Site site = Site::here()) const {
    return run(detail::Migrate{count(&objects), handles(&objects), flags}, events, event, site);
  }
  cl_int enqueueAcquireGLObjects(const cl::vector<cl::Memory>* objects = nullptr, WaitList events = {},
                                 cl::Event* event = nullptr, Site site = Site::here()) const {
    return run(detail::AcquireGl{count(objects), handles(objects)}, events, event, site);
  }
  cl_int enqueueReleaseGLObjects(const cl::vector<cl::Memory>* objects = nullptr, WaitList events = {},
                                 cl::Event* event = nullptr, Site site = Site::here()) const {
    return run(detail::ReleaseGl{count(objects), handles(objects)}, events, event, site);
  }

  // Shared memory is given as a pointer, a `cl::pointer`, or a `cl::vector`, which needs no size.
  template <class = void>
  cl_int enqueueMemcpySVM(SharedPointer target, SharedPointer source, cl_bool blocking, size_t size,
                          WaitList events = {}, cl::Event* event = nullptr, Site site = Site::here()) const {
    return run(detail::SvmCopy{target.address, source.address, size}, events, event, site, blocking);
  }
  template <class T, class Allocator>
  cl_int enqueueMemcpySVM(cl::vector<T, Allocator>& target, const cl::vector<T, Allocator>& source, cl_bool blocking,
                          WaitList events = {}, cl::Event* event = nullptr, Site site = Site::here()) const {
    if (target.size() != source.size())
      return detail::raise_as(detail::fail_in_driver(CL_INVALID_VALUE, "clEnqueueSVMMemcpy"), "clEnqueueSVMMemcpy");
    return run(detail::SvmCopy{target.data(), source.data(), source.size() * sizeof(T)}, events, event, site, blocking);
  }
  template <class = void, class Pattern>
  cl_int enqueueMemFillSVM(SharedPointer target, Pattern pattern, size_t size, WaitList events = {},
                           cl::Event* event = nullptr, Site site = Site::here()) const {
    return run(detail::SvmFill{target.address, &pattern, sizeof pattern, size}, events, event, site);
  }
  template <class T, class Allocator, class Pattern>
  cl_int enqueueMemFillSVM(cl::vector<T, Allocator>& target, Pattern pattern, WaitList events = {},
                           cl::Event* event = nullptr, Site site = Site::here()) const {
    return run(detail::SvmFill{target.data(), &pattern, sizeof pattern, target.size() * sizeof(T)}, events, event,
               site);
  }
  template <class = void>
  cl_int enqueueMapSVM(SharedPointer shared, cl_bool blocking, cl_map_flags flags, size_t size, WaitList events = {},
                       cl::Event* event = nullptr, Site site = Site::here()) const {
    return run(detail::SvmMap{flags, shared.address, size}, events, event, site, blocking);
  }
  template <class T, class Allocator>
  cl_int enqueueMapSVM(cl::vector<T, Allocator>& shared, cl_bool blocking, cl_map_flags flags, WaitList events = {},
                       cl::Event* event = nullptr, Site site = Site::here()) const {
    return run(detail::SvmMap{flags, shared.data(), shared.size() * sizeof(T)}, events, event, site, blocking);
  }
  template <class = void>
  cl_int enqueueUnmapSVM(SharedPointer shared, WaitList events = {}, cl::Event* event = nullptr,
                         Site site = Site::here()) const {
    return run(detail::SvmUnmap{shared.address}, events, event, site);
  }
  template <class T, class Allocator>
  cl_int enqueueUnmapSVM(cl::vector<T, Allocator>& shared, WaitList events = {}, cl::Event* event = nullptr,
                         Site site = Site::here()) const {
    return run(detail::SvmUnmap{shared.data()}, events, event, site);
  }
  template <class Shared>
  cl_int enqueueMigrateSVM(const cl::vector<Shared>& shared, const cl::vector<size_t>& sizes,
                           cl_mem_migration_flags flags = 0, WaitList events = {}, cl::Event* event = nullptr,
                           Site site = Site::here()) const {
    cl::vector<const void*> pointers;
    for (const Shared& one : shared) pointers.push_back(detail::address(one));
    return run(detail::SvmMigrate{count(&pointers), pointers.data(), sizes.empty() ? nullptr : sizes.data(), flags},
               events, event, site);
  }
  template <class Shared>
  cl_int enqueueMigrateSVM(const cl::vector<Shared>& shared, cl_mem_migration_flags flags = 0, WaitList events = {},
                           cl::Event* event = nullptr, Site site = Site::here()) const {
    return enqueueMigrateSVM(shared, cl::vector<size_t>(shared.size()), flags, events, event, site);
  }

  /// `clEnqueueSVMFree`, for which CLHPP has no method.
  cl_int enqueue_svm_free(cl::vector<void*> pointers, WaitList events = {}, cl::Event* event = nullptr,
                          Site site = Site::here()) const {
    return run(detail::SvmFree{count(&pointers), pointers.data(), nullptr, nullptr}, events, event, site);
  }

  cl_int enqueueMarkerWithWaitList(WaitList events = {}, cl::Event* event = nullptr, Site site = Site::here()) const {
    return run(detail::Marker{}, events, event, site);
  }
  cl_int enqueueBarrierWithWaitList(WaitList events = {}, cl::Event* event = nullptr, Site site = Site::here()) const {
    return run(detail::Barrier{}, events, event, site);
  }
  cl_int enqueueMarker(cl::Event* event = nullptr, Site site = Site::here()) const {
    return run(detail::Sync<detail::Op::marker_1_1>{}, {}, event, site);
  }
  cl_int enqueueBarrier(Site site = Site::here()) const {
    return run(detail::Sync<detail::Op::barrier_1_1>{}, {}, nullptr, site);
  }
  template <class E = cl::Event>
  cl_int enqueueWaitForEvents(const cl::vector<E>& events, Site site = Site::here()) const {
    return run(detail::Sync<detail::Op::barrier_on_events>{}, &events, nullptr, site);
  }

  cl_int finish(Site site = Site::here()) const { return detail::raise_as(detail::finish(handle(), site), "clFinish"); }

  /// Replays a buffer as one command. This queue needs the context and device of the buffer's own.
  cl_int enqueueCommandBuffer(const CommandBuffer& buffer, WaitList events = {}, cl::Event* event = nullptr,
                              Site site = Site::here()) const {
    cl_command_queue queue = handle();
    return buffer.enqueue({&queue, 1}, events, event, site);
  }

  /// Returns what `work` enqueues on this queue as a finalized buffer, and runs none of it. On failure there is no
  /// buffer. Whatever fails or is thrown, the queues work as before.
  template <class Work>
  CommandBuffer capture(Work&& work, const CommandBufferOptions& options = {}, cl_int* error = nullptr) const {
    if (const cl_int failure = begin_capture(options)) {
      if (error != nullptr) *error = failure;
      return {};
    }
    std::unique_ptr<_cl_command_queue, void (*)(cl_command_queue)> if_thrown(object_, detail::QueueCapture::cancel);
    std::forward<Work>(work)();
    static_cast<void>(if_thrown.release());
    return end_capture(error);
  }

  /// Until `end_capture`, commands that any thread enqueues on this queue are captured.
  cl_int begin_capture(const CommandBufferOptions& options = {}) const {
    return detail::raise(detail::QueueCapture::begin(handle(), options));
  }

  bool is_capturing() const {
    const detail::QueueState* state = detail::the<detail::QueueTable>().find(object_);
    return state != nullptr && state->capturing;
  }

  CommandBuffer end_capture(cl_int* error = nullptr) const {
    cl_int code = CL_SUCCESS;
    CommandBuffer buffer(detail::QueueCapture::end(object_, code));
    if (error != nullptr) *error = code;
    detail::raise(code);
    return buffer;
  }

 private:
  static cl_command_queue_properties flags_for(const Graph& graph, QueueFlags flags) {
    const bool is_timed = detail::recording_compiled && graph.state_->store->timeline != nullptr;
    return flags.bits | (is_timed ? CL_QUEUE_PROFILING_ENABLE : 0U);
  }

  void attach() const {
    state_ = detail::hold_queue(object_);
    if (state_ != nullptr) graph().attach(object_);
  }

  /// The handle can be replaced through the base class, behind this object's back.
  cl_command_queue handle() const {
    if (object_ != attached_) {
      static std::mutex mutex;
      const std::lock_guard<std::mutex> lock(mutex);
      const detail::QueueState* before = state_.get();
      attach();
      if (state_ != nullptr && state_.get() != before) graph().state_->store->joined_late = true;
    }
    return object_;
  }

  template <class Command>
  cl_int run(const Command& command, WaitList events, cl::Event* event, Site site, cl_bool blocking = CL_FALSE) const {
    cl_event made = nullptr;
    const cl_int error = detail::submit(
        command, {handle(), events.size(), events.data(), event != nullptr ? &made : nullptr, blocking, site});
    if (event != nullptr && error == CL_SUCCESS) *event = made;
    return detail::raise_as(error, name_of(Command::op));
  }

  template <class Map>
  void* map(Map command, WaitList events, cl::Event* event, Site site, cl_bool blocking, cl_int* error_out) const {
    void* mapped = nullptr;
    command.mapped = &mapped;
    const cl_int error = run(command, events, event, site, blocking);
    if (error_out != nullptr) *error_out = error;
    return error == CL_SUCCESS ? mapped : nullptr;
  }

  template <class T>
  static cl_uint count(const cl::vector<T>* items) {
    return items != nullptr ? static_cast<cl_uint>(items->size()) : 0;
  }
  static const cl_mem* handles(const cl::vector<cl::Memory>* objects) {
    return count(objects) != 0 ? reinterpret_cast<const cl_mem*>(objects->data()) : nullptr;
  }

  std::optional<Graph> graph_;
  mutable std::shared_ptr<detail::QueueState> state_;
  cl_command_queue attached_ = nullptr;
};

CLVIZ_END_NAMESPACE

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

#include <optional>
#include <string>
#include <string_view>
#include <vector>

// cl_khr_command_buffer and its mutable dispatch, as C entry points.

#include <memory>
#include <vector>

// The objects behind the handles of the C extensions.

#include <atomic>
#include <memory>
#include <mutex>

CLVIZ_BEGIN_NAMESPACE
namespace detail {

/// The object's address is the handle. Being in the table is what makes a handle valid, so a bad one is never read.
struct HandleEntry : Tracked {
  enum class Kind { command_buffer, mutable_command, dot_graph };

  Kind kind = Kind::command_buffer;
  std::atomic<cl_uint> references{0};
  std::shared_ptr<void> object;
};

class Handles : public TableOf<HandleEntry> {
 public:
  static constexpr Singleton singleton = Singleton::handles;

  template <class Object>
  void* add(const std::shared_ptr<Object>& object) {
    const std::lock_guard<std::mutex> lock(mutex);
    assign(object.get(), [&](HandleEntry& entry) {
      entry.kind = Object::kind;
      entry.references = 1;
      entry.object = object;
    });
    return object.get();
  }

  template <class Object>
  Object* get(void* handle) {
    const HandleEntry* entry = find(handle);
    return entry != nullptr && entry->kind == Object::kind ? static_cast<Object*>(handle) : nullptr;
  }

  /// Returns the object if that was the last reference.
  std::shared_ptr<void> release(const void* handle) {
    HandleEntry& entry = *find(handle);
    if (--entry.references != 0) return nullptr;
    const std::lock_guard<std::mutex> lock(mutex);
    std::shared_ptr<void> object = std::move(entry.object);
    erase(&entry);
    return object;
  }
};

/// The body of a C entry point, which no exception may leave.
template <class Work>
cl_int as_c_call(Work work) noexcept {
  cl_int error = CL_OUT_OF_HOST_MEMORY;
  without_throwing([&] { error = work(); });
  return error;
}

}  // namespace detail
CLVIZ_END_NAMESPACE
// Extension lookup, which hands out entry points that record.

#include <functional>
#include <optional>
#include <string_view>

// How the cl* definitions are declared. Every source file that includes clviz has them and the linker keeps one.
// `used` emits them for callers elsewhere. `protected` exports them even under hidden visibility, and makes a plug-in
// call its own rather than the loader's.

#if defined(__ELF__) && !defined(CLVIZ_NO_INTERCEPT)
#define CLVIZ_INTERCEPTS
#define CLVIZ_HOOK extern "C" inline __attribute__((used, noinline, visibility("protected")))
#endif

CLVIZ_BEGIN_NAMESPACE
namespace detail {

/// The C entry point of a command whose operands are the call's, in order.
template <class Command, class... Operands>
cl_int CL_API_CALL enqueue_entry(cl_command_queue queue, Operands... operands, cl_uint wait_count,
                                 const cl_event* wait_list, cl_event* event) {
  return submit(Command{operands...}, {queue, wait_count, wait_list, event});
}

inline cl_int CL_API_CALL usm_copy_entry(cl_command_queue queue, cl_bool blocking, void* target, const void* source,
                                         size_t size, cl_uint wait_count, const cl_event* wait_list, cl_event* event) {
  return submit(UsmCopy{target, source, size}, {queue, wait_count, wait_list, event, blocking});
}

inline cl_int CL_API_CALL usm_argument_entry(cl_kernel kernel, cl_uint index, const void* pointer) {
  return set_pointer_argument(kernel, index, ArgumentKind::usm, pointer);
}

template <class Function>
void* address_of(Function* function) {
  return reinterpret_cast<void*>(function);
}

template <class Command, class... Operands>
void* enqueue_address() {
  const EnqueueFunction<Operands...> function = enqueue_entry<Command, Operands...>;
  return address_of(function);
}

inline bool starts_with(std::string_view text, std::string_view prefix) {
  return text.substr(0, prefix.size()) == prefix;
}

/// The extensions that clviz offers. Only a program that calls `provide_extensions` compiles what is behind this.
/// Virtual functions would undo that, as they would for a `Capture`.
struct Provider {
  /// Nothing if the name is the driver's business. Null hides an entry point that could not take clviz's handles.
  std::function<std::optional<void*>(std::string_view name)> entry;
  std::function<cl_int(cl_device_id, cl_uint name, const Reply&)> device_info;
  std::function<cl_int(cl_platform_id, cl_uint name, const Reply&)> platform_info;
  const Provider* replaced;  ///< Kept, because another thread may be using it.
};

struct Provided {
  static constexpr Singleton singleton = Singleton::provided;
  std::atomic<const Provider*> provider{nullptr};
};

/// What to give the application in place of the driver's entry point `real`.
CLVIZ_COLD inline void* recording_entry(const char* function, void* real) {
  const Provider* provider = the<Provided>().provider;
  if (const auto own = provider != nullptr && function != nullptr ? provider->entry(function) : std::nullopt)
    return *own;
  if (real == nullptr) return nullptr;
  const std::string_view name = function;
  if (name == name_of(Op::acquire_egl)) return enqueue_address<AcquireEgl, cl_uint, const cl_mem*>();
  if (name == name_of(Op::release_egl)) return enqueue_address<ReleaseEgl, cl_uint, const cl_mem*>();
  if (name == name_of(Op::acquire_gl)) return enqueue_address<AcquireGl, cl_uint, const cl_mem*>();
  if (name == name_of(Op::release_gl)) return enqueue_address<ReleaseGl, cl_uint, const cl_mem*>();
  if (name == name_of(Op::usm_copy)) return address_of(usm_copy_entry);
  if (name == name_of(Op::usm_fill)) return enqueue_address<UsmFill, void*, const void*, size_t, size_t>();
  if (name == name_of(Op::usm_set)) return enqueue_address<UsmSet, void*, cl_int, size_t>();
  if (name == name_of(Op::usm_migrate))
    return enqueue_address<UsmMigrate, const void*, size_t, cl_mem_migration_flags>();
  if (name == name_of(Op::usm_advise)) return enqueue_address<UsmAdvise, const void*, size_t, cl_uint>();
  if (name == "clSetKernelArgMemPointerINTEL") return address_of(usm_argument_entry);
  if (starts_with(name, "clEnqueue") || starts_with(name, "clSetKernelArg") ||
      starts_with(name, "clCreateCommandQueue")) {
    the<Gaps>().add("The program looked up ", function, ", whose calls are not seen.");
  }
  return real;
}

}  // namespace detail

/// `clGetExtensionFunctionAddressForPlatform` for programs without interception: USM and EGL calls made through the
/// result are recorded.
inline void* extension_function(cl_platform_id platform, const char* name) {
  return detail::recording_entry(name, detail::driver().clGetExtensionFunctionAddressForPlatform(platform, name));
}

CLVIZ_END_NAMESPACE

#ifdef CLVIZ_INTERCEPTS

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the headers' names vary with their version
CLVIZ_HOOK void* clGetExtensionFunctionAddressForPlatform(cl_platform_id platform, const char* name) {
  using namespace clviz::detail;
  if (name == nullptr || !starts_with(name, registry_prefix)) return clviz::extension_function(platform, name);
  if (std::string_view(name) == registry_name) return &module_registry();
  the<Gaps>().add("Part of the program has another version or configuration of clviz, and its calls may be missing.");
  return nullptr;
}

CLVIZ_HOOK void* clGetExtensionFunctionAddress(const char* name) {
  return clviz::detail::recording_entry(name, clviz::detail::driver().clGetExtensionFunctionAddress(name));
}

CLVIZ_HOOK cl_int clGetDeviceInfo(cl_device_id device, cl_device_info name, size_t size, void* value,
                                  size_t* size_out) {
  using namespace clviz::detail;
  const Provider* provider = the<Provided>().provider;
  return provider != nullptr ? provider->device_info(device, name, {size, value, size_out})
                             : driver().clGetDeviceInfo(device, name, size, value, size_out);
}

CLVIZ_HOOK cl_int clGetPlatformInfo(cl_platform_id platform, cl_platform_info name, size_t size, void* value,
                                    size_t* size_out) {
  using namespace clviz::detail;
  const Provider* provider = the<Provided>().provider;
  return provider != nullptr ? provider->platform_info(platform, name, {size, value, size_out})
                             : driver().clGetPlatformInfo(platform, name, size, value, size_out);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

#endif

CLVIZ_BEGIN_NAMESPACE
namespace detail {

struct BufferHandle {
  static constexpr auto kind = HandleEntry::Kind::command_buffer;
  std::shared_ptr<Recording> recording;
  std::vector<void*> commands;

  BufferHandle() = default;
  BufferHandle(const BufferHandle&) = delete;
  BufferHandle& operator=(const BufferHandle&) = delete;
  ~BufferHandle() {
    for (void* command : commands) the<Handles>().release(command);
  }
};

struct CommandHandle {
  static constexpr auto kind = HandleEntry::Kind::mutable_command;
  BufferHandle* buffer;
  std::size_t index;
};

template <class Work>
cl_int with_buffer(void* handle, Work work) noexcept {
  auto* buffer = the<Handles>().get<BufferHandle>(handle);
  if (buffer == nullptr) return khr::invalid_command_buffer;
  return as_c_call([&] {
    const std::lock_guard<std::recursive_mutex> lock(buffer->recording->mutex);
    return work(*buffer);
  });
}

inline void* create_buffer_handle(cl_uint count, const cl_command_queue* queues, const cl_ulong* properties,
                                  Backend backend, cl_int* error_out) {
  void* handle = nullptr;
  const cl_int error = as_c_call([&] {
    cl_int code = CL_SUCCESS;
    const auto buffer = std::make_shared<BufferHandle>();
    buffer->recording = create_recording({queues, count}, properties, {backend}, code);
    if (code == CL_SUCCESS) handle = the<Handles>().add(buffer);
    return code;
  });
  if (error_out != nullptr) *error_out = error;
  return handle;
}

template <Backend Which>
void* CL_API_CALL create_buffer_entry(cl_uint count, const cl_command_queue* queues, const cl_ulong* properties,
                                      cl_int* error) {
  return create_buffer_handle(count, queues, properties, Which, error);
}

inline cl_int CL_API_CALL retain_buffer_entry(void* handle) {
  if (the<Handles>().get<BufferHandle>(handle) == nullptr) return khr::invalid_command_buffer;
  ++the<Handles>().find(handle)->references;
  return CL_SUCCESS;
}

inline cl_int CL_API_CALL release_buffer_entry(void* handle) {
  if (the<Handles>().get<BufferHandle>(handle) == nullptr) return khr::invalid_command_buffer;
  the<Handles>().release(handle);
  return CL_SUCCESS;
}

inline cl_int CL_API_CALL finalize_entry(void* handle) {
  return with_buffer(handle, [](BufferHandle& buffer) { return buffer.recording->finalize(); });
}

inline cl_int CL_API_CALL enqueue_buffer_entry(cl_uint count, const cl_command_queue* queues, void* handle,
                                               cl_uint wait_count, const cl_event* wait_list, cl_event* event) {
  return with_buffer(handle, [&](BufferHandle& buffer) {
    return enqueue_recording(*buffer.recording, {queues, count}, {nullptr, wait_count, wait_list, event});
  });
}

inline cl_int CL_API_CALL buffer_info_entry(void* handle, cl_uint name, size_t size, void* value, size_t* size_out) {
  return with_buffer(handle, [&](BufferHandle& buffer) {
    return query_recording(*buffer.recording, the<Handles>().find(handle)->references, name, {size, value, size_out});
  });
}

inline cl_int record_through_handle(void* handle, const Storable& command, const RecordCall& call, void** command_out) {
  return with_buffer(handle, [&](BufferHandle& buffer) {
    const cl_int error = record_command(*buffer.recording, command, call);
    if (error != CL_SUCCESS || command_out == nullptr) return error;
    const CommandHandle made{&buffer, buffer.recording->steps().size() - 1};
    *command_out = buffer.commands.emplace_back(the<Handles>().add(std::make_shared<CommandHandle>(made)));
    return error;
  });
}

/// The recording call of a command, in both layouts.
template <class Command, class... Operands>
struct RecordEntry {
  static cl_int CL_API_CALL with_properties(void* buffer, cl_command_queue queue, const cl_ulong* properties,
                                            Operands... operands, cl_uint wait_count, const cl_uint* wait_list,
                                            cl_uint* sync_point, void** command) {
    return record_through_handle(buffer, make(operands...),
                                 {queue, properties, wait_count, wait_list, sync_point, command != nullptr}, command);
  }

  static cl_int CL_API_CALL without_properties(void* buffer, cl_command_queue queue, Operands... operands,
                                               cl_uint wait_count, const cl_uint* wait_list, cl_uint* sync_point,
                                               void** command) {
    return with_properties(buffer, queue, nullptr, operands..., wait_count, wait_list, sync_point, command);
  }

  /// Null unless `name` is this call's.
  static void* named(std::string_view name, cl_uint version) {
    if (name != khr::call_for(Command::op)) return nullptr;
    return Command::op == Op::nd_range || version >= khr::version_with_properties ? address_of(with_properties)
                                                                                  : address_of(without_properties);
  }

 private:
  static Command make(Operands... operands) {
    if constexpr (Command::op == Op::copy_rect) {
      return [](cl_mem source, cl_mem target, auto from, auto to, auto region, size_t from_row, size_t from_slice,
                size_t to_row, size_t to_slice) {
        return CopyRect{source, target, {from, from_row, from_slice}, {to, to_row, to_slice}, region};
      }(operands...);
    } else {
      return {operands...};
    }
  }
};

inline void* record_entry(std::string_view name, cl_uint version) {
  using Sizes = const size_t*;
  for (const auto named :
       {RecordEntry<NDRange, cl_kernel, cl_uint, Sizes, Sizes, Sizes>::named, RecordEntry<Barrier>::named,
        RecordEntry<CopyBuffer, cl_mem, cl_mem, size_t, size_t, size_t>::named,
        RecordEntry<CopyRect, cl_mem, cl_mem, Sizes, Sizes, Sizes, size_t, size_t, size_t, size_t>::named,
        RecordEntry<FillBuffer, cl_mem, const void*, size_t, size_t, size_t>::named,
        RecordEntry<CopyImage, cl_mem, cl_mem, Sizes, Sizes, Sizes>::named,
        RecordEntry<FillImage, cl_mem, const void*, Sizes, Sizes>::named,
        RecordEntry<ImageToBuffer, cl_mem, cl_mem, Sizes, Sizes, size_t>::named,
        RecordEntry<BufferToImage, cl_mem, cl_mem, size_t, Sizes, Sizes>::named,
        RecordEntry<SvmCopy, void*, const void*, size_t>::named,
        RecordEntry<SvmFill, void*, const void*, size_t, size_t>::named}) {
    if (void* entry = named(name, version)) return entry;
  }
  return nullptr;
}

/// `cl_mutable_dispatch_config_khr`, without the header that it had before revision 0.9.2.
struct DispatchConfig {
  struct Value {
    cl_uint key;
    size_t size;
    const void* value;
  };

  void* command;
  cl_uint argument_count, svm_argument_count, exec_info_count, dimensions;
  const Value *arguments, *svm_arguments, *exec_infos;
  const size_t *offset, *global, *local;

  void add_to(Update& update, const BufferHandle& buffer) const {
    const auto* own = the<Handles>().get<CommandHandle>(command);
    if (own == nullptr || own->buffer != &buffer)
      return update.refuse(khr::invalid_mutable_command, "pass a mutable handle of this buffer.");
    const auto checked = [&](const Value* list, cl_uint count) {
      if ((count == 0) != (list == nullptr)) update.refuse(CL_INVALID_VALUE, "a count and its list disagree.");
      return Span<const Value>{list, list != nullptr ? count : 0};
    };
    for (const Value& one : checked(arguments, argument_count))
      update.set_argument(own->index, one.key, one.size, one.value);
    for (const Value& one : checked(svm_arguments, svm_argument_count))
      update.set_svm_argument(own->index, one.key, one.value);
    for (const Value& one : checked(exec_infos, exec_info_count))
      update.set_exec_info(own->index, one.key, one.size, one.value);
    update.set_ranges(own->index, dimensions, offset, global, local);
  }
};

template <class Gather>
cl_int update_through_handle(void* handle, Gather gather) {
  return with_buffer(handle, [&](BufferHandle& buffer) {
    Update update(*buffer.recording, "clUpdateMutableCommandsKHR");
    if (buffer.recording->state() == khr::State::recording)
      update.refuse(CL_INVALID_OPERATION, "finalize the buffer first.");
    if ((property_of(*buffer.recording, khr::buffer_flags) & khr::is_mutable) == 0)
      update.refuse(CL_INVALID_OPERATION, "create the buffer with CL_COMMAND_BUFFER_MUTABLE_KHR.");
    if (!gather([&](const DispatchConfig& config) { config.add_to(update, buffer); }))
      update.refuse(CL_INVALID_VALUE, "the list of changes is malformed.");
    return update.apply();
  });
}

inline cl_int CL_API_CALL update_entry(void* handle, cl_uint count, const cl_uint* types, const void** configs) {
  return update_through_handle(handle, [&](auto add) {
    if ((count == 0) != (types == nullptr) || (count == 0) != (configs == nullptr)) return false;
    for (cl_uint at = 0; at < count; ++at) {
      if (types[at] != 0 || configs[at] == nullptr) return false;
      add(*static_cast<const DispatchConfig*>(configs[at]));
    }
    return true;
  });
}

/// The form before revision 0.9.2 of mutable dispatch.
struct ChainedConfig {
  struct Dispatch {
    cl_uint type;
    const void* next;
    DispatchConfig config;
  };

  cl_uint type;
  const void* next;
  cl_uint count;
  const Dispatch* list;
};

inline cl_int CL_API_CALL chained_update_entry(void* handle, const ChainedConfig* base) {
  return update_through_handle(handle, [&](auto add) {
    if (base == nullptr || base->type != 0 || base->next != nullptr || (base->count == 0) != (base->list == nullptr))
      return false;
    for (const auto& dispatch : Span<const ChainedConfig::Dispatch>{base->list, base->count}) {
      if (dispatch.type != 1) return false;
      add(dispatch.config);
    }
    return true;
  });
}

inline cl_int CL_API_CALL command_info_entry(void* handle, cl_uint name, size_t size, void* value, size_t* size_out) {
  const auto* command = the<Handles>().get<CommandHandle>(handle);
  if (command == nullptr) return khr::invalid_mutable_command;
  return with_buffer(command->buffer, [&](BufferHandle& buffer) {
    enum : cl_uint { queue = 0x12A0, owner, properties, kernel, dimensions, offset, global, local, type = 0x12AD };
    const Reply reply{size, value, size_out};
    const Step& step = *buffer.recording->steps()[command->index];
    const NDRange& launch = *step.launch();
    const std::array<size_t, 3> zeros{};
    const auto range = [&](const size_t* sizes) {
      return reply.bytes(sizes != nullptr ? sizes : zeros.data(), launch.dimensions * sizeof(size_t));
    };
    switch (name) {
      case queue: return reply(buffer.recording->queue());
      case owner: return reply(&buffer);
      case properties: return reply(step.kernel().properties);
      case kernel: return reply(step.kernel().original());
      case dimensions: return reply(launch.dimensions);
      case offset: return range(launch.offset);
      case global: return range(launch.global);
      case local: return range(step.kernel().has_local ? launch.local : nullptr);
      case type: return reply(cl_command_type{CL_COMMAND_NDRANGE_KERNEL});
      default: return CL_INVALID_VALUE;
    }
  });
}

}  // namespace detail
CLVIZ_END_NAMESPACE
// CLVizulayer's cl_ext_dot_graph and cl_ext_command_buffer_dot_print, as C entry points.

#include <memory>
#include <optional>

CLVIZ_BEGIN_NAMESPACE
namespace detail {

inline constexpr cl_ulong dot_graph_flags = 0xDCBA;
inline constexpr cl_ulong dot_print_flags = 0xABCD;

struct GraphHandle {
  static constexpr auto kind = HandleEntry::Kind::dot_graph;
  Graph graph;
  std::filesystem::path path;
  DotOptions options;
};

inline std::optional<DotOptions> dot_options(const cl_ulong* properties, cl_ulong name) {
  PropertyList list(properties);
  const cl_ulong flags = list.take(name, 3).value_or(0);
  DotOptions options;
  options.color = (flags & 1U) != 0;
  options.verbose = (flags & 2U) != 0;
  return list.check() ? std::nullopt : std::optional(options);
}

inline void* CL_API_CALL create_graph_entry(cl_uint count, const cl_command_queue* queues, const cl_ulong* properties,
                                            const char* path, cl_int* error_out) {
  void* handle = nullptr;
  const cl_int error = as_c_call([&] {
    const std::optional<DotOptions> options = dot_options(properties, dot_graph_flags);
    if (count == 0 || queues == nullptr || !options) return CL_INVALID_VALUE;
    const auto made = std::make_shared<GraphHandle>(GraphHandle{Graph(), path != nullptr ? path : "", *options});
    for (cl_command_queue queue : Span<const cl_command_queue>{queues, count}) {
      if (Recording::target_of(queue).context == nullptr) return CL_INVALID_COMMAND_QUEUE;
      made->graph.attach(queue);
    }
    handle = the<Handles>().add(made);
    return CL_SUCCESS;
  });
  if (error_out != nullptr) *error_out = error;
  return handle;
}

inline cl_int CL_API_CALL retain_graph_entry(void* handle) {
  if (the<Handles>().get<GraphHandle>(handle) == nullptr) return CL_INVALID_VALUE;
  ++the<Handles>().find(handle)->references;
  return CL_SUCCESS;
}

/// The last release prints.
inline cl_int CL_API_CALL release_graph_entry(void* handle) {
  if (the<Handles>().get<GraphHandle>(handle) == nullptr) return CL_INVALID_VALUE;
  return as_c_call([&] {
    const auto last = std::static_pointer_cast<GraphHandle>(the<Handles>().release(handle));
    return last != nullptr ? print_dot_somewhere(last->graph.snapshot(), last->path, last->options) : CL_SUCCESS;
  });
}

inline cl_int CL_API_CALL print_buffer_entry(void* handle, const cl_ulong* properties, const char* path) {
  return with_buffer(handle, [&](BufferHandle& buffer) {
    const std::optional<DotOptions> options = dot_options(properties, dot_print_flags);
    return options ? print_dot_somewhere(buffer.recording->snapshot(), path != nullptr ? path : "", *options)
                   : CL_INVALID_VALUE;
  });
}

}  // namespace detail
CLVIZ_END_NAMESPACE

CLVIZ_BEGIN_NAMESPACE

/// The revisions to offer. By default those of the headers that the caller is compiled with, or the newest if the
/// headers do not declare the extensions.
struct ExtensionVersions {
  cl_uint command_buffer;
  cl_uint mutable_dispatch;
};

#if defined(CL_KHR_COMMAND_BUFFER_EXTENSION_VERSION) && \
    defined(CL_KHR_COMMAND_BUFFER_MUTABLE_DISPATCH_EXTENSION_VERSION)
#define CLVIZ_HEADER_VERSIONS \
  { CL_KHR_COMMAND_BUFFER_EXTENSION_VERSION, CL_KHR_COMMAND_BUFFER_MUTABLE_DISPATCH_EXTENSION_VERSION }
#elif defined(cl_khr_command_buffer)
#define CLVIZ_HEADER_VERSIONS \
  { detail::khr::version(0, 9, 0), detail::khr::version(0, 9, 0) }
#else
#define CLVIZ_HEADER_VERSIONS \
  { detail::khr::version(0, 9, 8), detail::khr::version(0, 9, 5) }
#endif

namespace detail {

class ExtensionProvider {
 public:
  ExtensionProvider(Backend backend, ExtensionVersions versions) : backend_(backend), versions_(versions) {}

  std::optional<void*> entry(std::string_view name) const noexcept {
    if (void* record = record_entry(name, versions_.command_buffer)) return record;
    if (name == "clCreateCommandBufferKHR") {
      if (backend_ == Backend::automatic) return address_of(create_buffer_entry<Backend::automatic>);
      return backend_ == Backend::native ? address_of(create_buffer_entry<Backend::native>)
                                         : address_of(create_buffer_entry<Backend::emulated>);
    }
    if (name == "clRetainCommandBufferKHR") return address_of(retain_buffer_entry);
    if (name == "clReleaseCommandBufferKHR") return address_of(release_buffer_entry);
    if (name == "clFinalizeCommandBufferKHR") return address_of(finalize_entry);
    if (name == "clEnqueueCommandBufferKHR") return address_of(enqueue_buffer_entry);
    if (name == "clGetCommandBufferInfoKHR") return address_of(buffer_info_entry);
    if (name == "clUpdateMutableCommandsKHR") {
      return versions_.mutable_dispatch >= khr::version(0, 9, 2) ? address_of(update_entry)
                                                                 : address_of(chained_update_entry);
    }
    if (name == "clGetMutableCommandInfoKHR") return address_of(command_info_entry);
    if (name == "clCreateDotGraphEXT") return address_of(create_graph_entry);
    if (name == "clRetainDotGraphEXT") return address_of(retain_graph_entry);
    if (name == "clReleaseDotGraphEXT") return address_of(release_graph_entry);
    if (name == "clDotPrintCommandBufferEXT") return address_of(print_buffer_entry);
    if (starts_with(name, "clCommand") || name.find("CommandBuffer") != std::string_view::npos) return nullptr;
    return std::nullopt;
  }

  cl_int device_info(cl_device_id device, cl_uint name, const Reply& reply) const noexcept {
    const auto query = driver().clGetDeviceInfo;
    const auto queue_properties = [&] { return info<cl_command_queue_properties>(query, device, 0x102A); };
    if (device == nullptr) return CL_INVALID_DEVICE;
    switch (name) {
      case CL_DEVICE_EXTENSIONS: return list_names(query, device, name, reply);
      case khr::device_extensions_with_version: return list_versions(query, device, name, reply);
      case khr::device_required_queue_properties: return reply(cl_command_queue_properties{0});
      case khr::device_supported_queue_properties: return reply(queue_properties());
      case khr::device_mutable_capabilities: return reply(khr::every_field);
      case khr::device_capabilities: {
        constexpr cl_uint max_device_queues = 0x1051;
        const bool lists_order = versions_.command_buffer < khr::version(0, 9, 6) &&
                                 (queue_properties() & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE) != 0;
        return reply(khr::can_printf | khr::can_run_simultaneously | (lists_order ? khr::can_run_out_of_order : 0) |
                     (info<cl_uint>(query, device, max_device_queues) != 0 ? khr::can_enqueue_on_device : 0));
      }
      default: return query(device, name, reply.room, reply.value, reply.size);
    }
  }

  cl_int platform_info(cl_platform_id platform, cl_uint name, const Reply& reply) const noexcept {
    const auto query = driver().clGetPlatformInfo;
    if (name == CL_PLATFORM_EXTENSIONS) return list_names(query, platform, name, reply);
    if (name == khr::platform_extensions_with_version) return list_versions(query, platform, name, reply);
    return query(platform, name, reply.room, reply.value, reply.size);
  }

 private:
  std::array<khr::NameVersion, 4> offered() const {
    return {{{versions_.command_buffer, "cl_khr_command_buffer"},
             {versions_.mutable_dispatch, "cl_khr_command_buffer_mutable_dispatch"},
             {khr::version(0, 2, 0), "cl_ext_dot_graph"},
             {khr::version(0, 2, 0), "cl_ext_command_buffer_dot_print"}}};
  }

  /// The driver's extensions of its own command buffers go too, since they could not take these.
  static bool is_replaced(std::string_view extension) {
    return extension.find("command_buffer") != std::string_view::npos || extension == "cl_ext_dot_graph";
  }

  template <class Query, class Handle>
  cl_int list_names(Query query, Handle handle, cl_uint name, const Reply& reply) const noexcept {
    return as_c_call([&] {
      std::size_t size = 0;
      if (const cl_int error = query(handle, name, 0, nullptr, &size)) return error;
      const std::string given = text_info(query, handle, name) + ' ';
      std::string names;
      for (std::size_t at = 0, end = 0; (end = given.find(' ', at)) != std::string::npos; at = end + 1) {
        if (end != at && !is_replaced(given.substr(at, end - at))) names.append(given, at, end - at + 1);
      }
      for (const khr::NameVersion& extension : offered()) (names += extension.name) += ' ';
      names.back() = '\0';
      return reply.bytes(names.data(), names.size());
    });
  }

  template <class Query, class Handle>
  cl_int list_versions(Query query, Handle handle, cl_uint name, const Reply& reply) const noexcept {
    return as_c_call([&] {
      auto all = array_info<khr::NameVersion>(query, handle, name);
      // Code asks this for the revision even on OpenCL 1.2, where the driver has no answer.
      all.erase(std::remove_if(all.begin(), all.end(), [](const auto& one) { return is_replaced(one.name); }),
                all.end());
      for (const khr::NameVersion& extension : offered()) all.push_back(extension);
      return reply(all);
    });
  }

  Backend backend_;
  ExtensionVersions versions_;
};

}  // namespace detail

/// From now on, code that asks any driver finds `cl_khr_command_buffer`, `cl_khr_command_buffer_mutable_dispatch`,
/// `cl_ext_dot_graph` and `cl_ext_command_buffer_dot_print`, and gets clviz's. It needs interception.
inline cl_int provide_extensions(Backend backend = Backend::automatic,
                                 ExtensionVersions versions = CLVIZ_HEADER_VERSIONS) {
  if (interception() == Interception::none) {
    return detail::raise(detail::fail(CL_INVALID_OPERATION, "clviz::provide_extensions",
                                      "it needs interception, which is off; use clviz::CommandBuffer directly."));
  }
  auto& provider = detail::the<detail::Provided>().provider;
  const detail::ExtensionProvider own(backend, versions);
  provider = new detail::Provider{[own](std::string_view name) { return own.entry(name); },
                                  [own](auto... query) { return own.device_info(query...); },
                                  [own](auto... query) { return own.platform_info(query...); }, provider};
  return CL_SUCCESS;
}

#undef CLVIZ_HEADER_VERSIONS

CLVIZ_END_NAMESPACE
// Kernel fusion: the same effect with fewer launches.

#include <memory>
#include <string>
#include <vector>

// Times the ways to run a buffer and keeps the fastest.

#include <fmt/format.h>

#include <algorithm>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

// Keeps a fused buffer in step with updates.

#include <map>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

// Makes the fused form of a buffer.

#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

// Writes the OpenCL C of a fused launch.
//
// Kernels become inline functions that the fused kernel calls in order, with constants for their scalars.
//
// A CPU compiler vectorizes a chain of guarded stages badly, so there it is told how far the ids go, which removes the
// guards. Where guards do cut the range, the work-groups that lie wholly inside them take a path of their own.

#include <fmt/format.h>

#include <map>
#include <string>
#include <tuple>
#include <vector>

// Moves an intermediate buffer of a fused launch into private or local memory.
//
// The stages are left as they are, except that their indexes into it are taken modulo the part that a work-item or a
// work-group has.

#include <map>
#include <string>
#include <vector>

// Decides which consecutive stages can share a launch.

#include <map>
#include <set>
#include <string>
#include <vector>

// One launch, studied for fusion.

#include <memory>
#include <string>
#include <vector>

#include <cstddef>
#include <string>
#include <utility>
#include <vector>

CLVIZ_BEGIN_NAMESPACE

/// The sizes of a persistent launch. Zero leaves one to clviz, and each is cut to what the device allows.
struct PersistentShape {
  std::size_t groups = 0;         ///< The most work-groups to launch.
  std::size_t group_size = 0;     ///< It grows to hold the largest group of a stage.
  std::size_t largest_stage = 0;  ///< A stage with more work-items stays a launch of its own.
  cl_uint max_polls = 0;          ///< How often a group looks whether a phase is over before it fails the replay.
};

/// By default only what is proved safe is fused. The promises are yours to keep; `check_fusion` tests them.
struct FusionOptions {
  /// Scalar arguments, as command and index, that stay parameters of the fused kernel so that `set_arg` is cheap.
  /// Others become constants, and changing one builds the kernel again.
  std::vector<std::pair<std::size_t, cl_uint>> updatable;

  /// Allows the persistent launch, which runs kernels that read what other work-groups wrote. It needs no promise.
  bool across_groups = false;
  PersistentShape persistent;

  /// A promise that kernels with equal global and local sizes share data only within a work-group. They are fused with
  /// a barrier between them.
  bool within_groups = false;
  /// A promise that kernels with equal global sizes share data only within a work-item.
  bool no_barriers = false;

  /// A promise that these buffers only pass data between fused kernels, within a work-item or within a work-group.
  /// They are then never stored, and keep the contents they had.
  std::vector<cl::Buffer> promote_private, promote_local;
};

/// What became of some commands.
struct FusionNote {
  std::size_t first, last;  ///< Commands of the original buffer, both included.
  bool is_fused;
  std::string kernel;
  unsigned line;  ///< In the kernel's source, or zero.
  std::string reason;
  std::string source = {};     ///< The generated OpenCL C, also where it did not build.
  std::string build_log = {};  ///< Of a build that failed.
};

CLVIZ_END_NAMESPACE

CLVIZ_BEGIN_NAMESPACE
namespace detail {

/// Buffers over the application's memory may overlap, so they all count as one storage.
inline const void* storage_of(const MemoryInfo& memory) {
  return memory.root().host != nullptr ? nullptr : &memory.root();
}

struct Stage {
  enum class Passed { null, buffer, local, constant, updatable };

  struct Argument {
    Passed as = Passed::constant;
    cl_mem buffer = nullptr;
    const MemoryInfo* memory = nullptr;
  };

  std::size_t command;
  const Step* step;
  Grid grid;
  std::shared_ptr<const DeviceProgram> program;
  const Function* kernel = nullptr;
  std::vector<Argument> arguments;
  Reading reading;  ///< Its doubt says why the launch cannot be fused at all.

  Stage(std::size_t index, const Step& launch, const FusionOptions& options, ProgramCache& cache)
      : command(index), step(&launch) {
    const FrozenKernel& frozen = launch.kernel();
    if (frozen.info->program == nullptr) {
      reading.doubt.raise(0, "its program was not built from source");
      return;
    }
    program = cache.read(frozen.info->program);
    kernel = program->unit->function(frozen.info->name);
    reading.doubt = program->doubt;
    if (kernel == nullptr || kernel->parameters.size() != frozen.arguments.size())
      reading.doubt.raise(0, "it was not found in its source");
    if (!frozen.arguments.exec_infos.empty())
      reading.doubt.raise(0, "it can reach memory that is not among its arguments");
    read_grid(*launch.launch());
    std::vector<std::optional<std::int64_t>> integers;
    for (cl_uint at = 0; !reading.doubt && at < frozen.arguments.size(); ++at) {
      const bool is_updatable = std::find(options.updatable.begin(), options.updatable.end(), std::pair(index, at)) !=
                                options.updatable.end();
      arguments.push_back(classify(at, is_updatable));
      integers.push_back(arguments.back().as == Passed::constant && !reading.doubt ? integer_value(at) : std::nullopt);
    }
    if (!reading.doubt) reading = ProgramCache::read(*program, *kernel, grid, integers);
    if (reading.repeats_effect != 0)
      reading.doubt.raise(reading.repeats_effect, "it multiplies into an element whose index may have a side effect");
  }

  const std::string& name() const { return step->kernel().info->name; }
  const Arguments& values() const { return step->kernel().arguments; }

 private:
  void read_grid(const NDRange& launch) {
    grid.dimensions = launch.dimensions;
    double items = 1;
    for (std::size_t axis = 0; axis < 3; ++axis) {
      const bool is_used = axis < launch.dimensions;
      const size_t offset = is_used && launch.offset != nullptr ? launch.offset[axis] : 0;
      const size_t size = is_used ? launch.global[axis] : 1;
      items *= static_cast<double>(size);
      if (items == 0 || items > 0x1p31 || offset > 1U << 30U)
        return reading.doubt.raise(0, "its range is empty or has over 2 billion work-items");
      grid.global[axis] = static_cast<std::int64_t>(size);
      grid.offset[axis] = static_cast<std::int64_t>(offset);
      grid.local[axis] = !is_used ? 1 : launch.local != nullptr ? static_cast<std::int64_t>(launch.local[axis]) : 0;
    }
  }

  Argument classify(cl_uint index, bool is_updatable) {
    const Parameter& parameter = kernel->parameters[index];
    const Type& type = parameter.type;
    const Arguments::Slot& slot = values()[index];
    const bool has_bytes = slot.kind() == ArgumentKind::bytes;
    if (type.pointers == 0 && has_bytes && static_cast<std::size_t>(NumberType::of(type).size()) == slot.size()) {
      return {is_updatable ? Passed::updatable : Passed::constant};
    }
    if (type.pointers == 1 && type.space == Type::Space::local && slot.kind() == ArgumentKind::no_value)
      return {Passed::local};
    if (type.pointers == 1 && (slot.kind() == ArgumentKind::no_value || (has_bytes && slot.bits == 0)))
      return {Passed::null};
    auto* buffer = type.pointers == 1 && slot.may_be_handle() ? from_word<_cl_mem>(slot.bits) : nullptr;
    const MemoryInfo* memory = the<MemoryTable>().info_of(buffer);
    if (memory == nullptr) {
      reading.doubt.raise((*program->unit)[parameter.tokens.first].line,
                          "its argument " + std::string(parameter.name) + " is not a buffer, a number or local memory");
    }
    return {Passed::buffer, buffer, memory};
  }

  std::optional<std::int64_t> integer_value(cl_uint index) const {
    const NumberType type = NumberType::of(kernel->parameters[index].type);
    if (!type.is_integer()) return std::nullopt;
    const auto unused = static_cast<unsigned>(64 - 8 * type.size());
    const Word bits = lane_bits(index, 0);
    if (type.is_unsigned()) return bits >> 63U == 0 ? std::optional(static_cast<std::int64_t>(bits)) : std::nullopt;
    return static_cast<std::int64_t>(bits << unused) >> unused;
  }

 public:
  /// One lane of a number, as an unsigned integer of its size.
  Word lane_bits(std::size_t index, std::int64_t lane) const {
    const std::int64_t size = NumberType::of(kernel->parameters[index].type).scalar_size;
    const auto read = [&](auto bits) {
      std::memcpy(&bits, reinterpret_cast<const char*>(values().value(index)) + lane * size, sizeof bits);
      return Word{bits};
    };
    return size == 1   ? read(std::uint8_t{})
           : size == 2 ? read(std::uint16_t{})
           : size == 4 ? read(std::uint32_t{})
                       : read(Word{});
  }
};

}  // namespace detail
CLVIZ_END_NAMESPACE

CLVIZ_BEGIN_NAMESPACE
namespace detail {

struct Limits {
  std::size_t parameter_bytes;
  std::size_t constant_arguments;
  cl_ulong local_bytes;
  bool is_cpu;  ///< A simulator, which claims every type, is not.

  explicit Limits(const Target& target)
      : parameter_bytes(target.limit<size_t>(CL_DEVICE_MAX_PARAMETER_SIZE)),
        constant_arguments(target.limit<cl_uint>(CL_DEVICE_MAX_CONSTANT_ARGS)),
        local_bytes(target.limit<cl_ulong>(CL_DEVICE_LOCAL_MEM_SIZE)),
        is_cpu((target.limit<cl_device_type>(CL_DEVICE_TYPE) & (CL_DEVICE_TYPE_CPU | CL_DEVICE_TYPE_GPU)) ==
               CL_DEVICE_TYPE_CPU) {}
};

class Group {
 public:
  /// A longer kernel takes long to build and saves next to nothing more.
  static constexpr std::size_t max_stages = 512;
  /// Up to this many work-items, a launch costs more than idle work-items do.
  static constexpr std::int64_t small_launch = 1 << 16;

  std::vector<const Stage*> stages;
  std::vector<bool> follows_barrier;
  Grid grid;

  Group(const FusionOptions& options, const Limits& limits) : options_(&options), limits_(&limits) {}

  bool is_for_cpu() const { return limits_->is_cpu; }

  /// The positions that pass every guard at the end of the range, such as `if (i >= n) return;`.
  Bounds interior() const {
    Bounds inside = grid.global;
    for (std::size_t at = 0; at < uses_.size() && !uses_groups_; ++at) {
      for (std::size_t axis = 0; axis < 3; ++axis) {
        const std::int64_t bound = uses_[at].touch.bounds[axis];
        if (2 * bound > grid.global[axis]) inside[axis] = std::min(inside[axis], bound);
      }
    }
    return inside;
  }

  /// Adds the stage, or says why not.
  Doubt add(const Stage& stage) {
    Doubt refusal;
    Grid merged = stage.grid;
    bool needs_barrier = false;
    if (!stages.empty()) {
      if (stage.program->options != stages[0]->program->options)
        return {0, "it is built with other options than the kernels before it"};
      if ((refusal = merge_grids(stage, merged)) || (refusal = check_memory(stage, needs_barrier))) return refusal;
    }
    Needs needs = needs_;
    needs.add(stage);
    if (!stages.empty() &&
        (needs.parameter_bytes > limits_->parameter_bytes || needs.constants > limits_->constant_arguments ||
         needs.local_bytes > limits_->local_bytes)) {
      return {0, "the device's limits on parameters and local memory are reached"};
    }
    needs_ = std::move(needs);
    grid = merged;
    uses_groups_ = uses_groups_ || stage.reading.uses_groups || needs_barrier;
    if (needs_barrier) {
      for (Use& use : uses_) use.is_behind_barrier = true;
    }
    for (const Touch& touch : stage.reading.touches) remember(stage, touch);
    stages.push_back(&stage);
    follows_barrier.push_back(needs_barrier);
    return {};
  }

 private:
  /// A touch, with its offset counted from the start of the storage.
  struct Use {
    const void* storage;
    Touch touch;
    std::array<double, 2> reach;
    bool is_constant;
    const Stage* stage;
    bool is_behind_barrier = false;
  };

  struct Needs {
    std::set<std::pair<cl_mem, Type::Space>> buffers;
    std::size_t parameter_bytes = 0;
    std::size_t constants = 0;
    cl_ulong local_bytes = 0;

    void add(const Stage& stage) {
      for (std::size_t index = 0; index < stage.arguments.size(); ++index) {
        const Stage::Passed as = stage.arguments[index].as;
        const Type::Space space = stage.kernel->parameters[index].type.space;
        const bool is_new_buffer =
            as == Stage::Passed::buffer && buffers.emplace(stage.arguments[index].buffer, space).second;
        if (is_new_buffer || as == Stage::Passed::local) parameter_bytes += sizeof(cl_ulong);
        // With room for its alignment.
        if (as == Stage::Passed::updatable)
          parameter_bytes += 2 * std::max(stage.values()[index].size(), sizeof(cl_uint));
        if (is_new_buffer && space == Type::Space::constant) ++constants;
        if (as == Stage::Passed::local) local_bytes += stage.values()[index].size();
      }
    }
  };

  static std::optional<Use> use_of(const Stage& stage, Touch touch) {
    const MemoryInfo* memory = stage.arguments[touch.argument].memory;
    if (memory == nullptr) return std::nullopt;
    // User addresses fit a double.
    const MemoryInfo& root = memory->root();
    const auto start = static_cast<std::int64_t>((memory->offset + to_word(root.host)) % (Word{1} << 48U));
    std::array<double, 2> reach = reach_of(touch, stage.grid);
    reach = {std::max(reach[0], 0.0) + static_cast<double>(start),
             std::min(reach[1], static_cast<double>(memory->size)) + static_cast<double>(start)};
    touch.offset = add_scaled(touch.offset, Linear{start}, 1, stage.grid);
    return Use{storage_of(*memory), touch, reach,
               stage.kernel->parameters[touch.argument].type.space == Type::Space::constant, &stage};
  }

  /// Equal uses are kept once, so that a long chain stays linear.
  void remember(const Stage& stage, const Touch& touch) {
    const std::optional<Use> use = use_of(stage, touch);
    if (!use) return;
    const auto is_same = [&](const Use& other) {
      const MaybeLinear& a = use->touch.offset;
      const MaybeLinear& b = other.touch.offset;
      const auto same_counter = [](const auto& x, const auto& y) { return x.step == y.step && x.count == y.count; };
      return other.storage == use->storage && other.reach == use->reach && !other.is_behind_barrier &&
             other.is_constant == use->is_constant &&
             std::tie(other.touch.access, other.touch.size, other.touch.bounds, other.touch.scalar) ==
                 std::tie(touch.access, touch.size, touch.bounds, touch.scalar) &&
             is_placed(other.touch) == is_placed(use->touch) &&
             (!is_placed(use->touch) || (a->constant == b->constant && a->item == b->item &&
                                         std::equal(a->counters.begin(), a->counters.end(), b->counters.begin(),
                                                    b->counters.end(), same_counter)));
    };
    if (std::none_of(uses_.begin(), uses_.end(), is_same)) uses_.push_back(*use);
  }

  bool has_equal_ranges(const Stage& stage, bool with_local) const {
    return std::all_of(stages.begin(), stages.end(), [&](const Stage* other) {
      return other->grid.global == stage.grid.global &&
             (!with_local || (other->grid.local == stage.grid.local && stage.grid.local[0] != 0));
    });
  }

  /// A kernel that knows about work-groups keeps its exact ranges. Others can run in any groups, under a guard.
  Doubt merge_grids(const Stage& stage, Grid& merged) const {
    const Grid& own = stage.grid;
    if (own.dimensions != grid.dimensions || own.offset != grid.offset)
      return {0, "its dimensions or offset differ from those of the kernels before it"};
    merged = stage.reading.uses_groups ? own : grid;
    for (std::size_t axis = 0; axis < 3; ++axis) merged.global[axis] = std::max(own.global[axis], grid.global[axis]);
    const auto keeps = [&](const Grid& one) { return one.global == merged.global && one.local == merged.local; };
    if ((stage.reading.uses_groups && !keeps(own)) || (uses_groups_ && !keeps(grid))) {
      return {0, "a kernel depends on its work-groups, and the ranges differ"};
    }
    if (!stage.reading.uses_groups && !uses_groups_ && (own.local != grid.local || own.global != grid.global))
      merged.local = {};
    const double items = static_cast<double>(merged.global[0]) * static_cast<double>(merged.global[1]) *
                         static_cast<double>(merged.global[2]);
    if (items > small_launch && items > 1.25 * static_cast<double>(std::min(own.items(), grid.items())))
      return {0, "its range is far from that of the kernels before it"};
    return {};
  }

  Doubt check_memory(const Stage& stage, bool& needs_barrier) const {
    if (uses_.size() * stage.reading.touches.size() > std::size_t{1} << 20U)
      return {0, "there are too many accesses to compare"};
    bool shares = false;
    for (const Touch& touch : stage.reading.touches) {
      const std::optional<Use> later = use_of(stage, touch);
      for (std::size_t at = 0; later && at < uses_.size(); ++at) {
        const Use& earlier = uses_[at];
        if (earlier.storage != later->storage) continue;
        shares = true;
        if (!writes(earlier.touch.access) && !writes(touch.access)) continue;
        const auto refuse = [&](const char* problem) {
          return Doubt{touch.line, std::string(stage.kernel->parameters[touch.argument].name) + " is shared with " +
                                       earlier.stage->name() + " (line " + std::to_string(earlier.touch.line) + ") " +
                                       problem};
        };
        if (earlier.is_constant || later->is_constant) return refuse("and is both written and constant");
        if (earlier.reach[1] <= later->reach[0] || later->reach[1] <= earlier.reach[0] || earlier.is_behind_barrier)
          continue;
        // A compiler may reorder accesses of different types.
        const bool is_punned =
            earlier.touch.scalar != touch.scalar && !earlier.touch.scalar.empty() && !touch.scalar.empty();
        if (!is_punned && stay_within_item(earlier.touch, later->touch)) continue;
        if (!is_punned && options_->no_barriers && has_equal_ranges(stage, false)) continue;
        if (!options_->within_groups || !has_equal_ranges(stage, true)) {
          return refuse(is_punned                 ? "as another type"
                        : options_->within_groups ? "and their global and local sizes are not given and equal"
                                                  : "and is not proved to stay within a work-item");
        }
        needs_barrier = true;
      }
    }
    if (!shares && std::max(stage.grid.items(), grid.items()) > small_launch)
      return {0, "it is large and shares no memory with the kernels before it, so nothing would be gained"};
    return {};
  }

  const FusionOptions* options_;
  const Limits* limits_;
  std::vector<Use> uses_;
  Needs needs_;
  bool uses_groups_ = false;
};

}  // namespace detail
CLVIZ_END_NAMESPACE

CLVIZ_BEGIN_NAMESPACE
namespace detail {

struct Promotion {
  cl_mem buffer;
  bool is_local;
  Type element;
  std::int64_t bytes = 0;  ///< For each work-item, or for each work-group.
};

class Promoter {
 public:
  /// Fills in the promotion's element and size, or says why it cannot be done.
  static Doubt plan(const Group& group, Promotion& promotion) {
    const MemoryInfo& memory = *the<MemoryTable>().info_of(promotion.buffer);
    const Grid& grid = group.grid;
    if (promotion.is_local && grid.local[0] == 0) return {0, "the kernels have no common local size"};
    std::vector<Touch> touches;
    for (const Stage* stage : group.stages) {
      const bool is_first_user = touches.empty();
      for (std::size_t index = 0; index < stage->arguments.size(); ++index) {
        const MemoryInfo* used = stage->arguments[index].memory;
        if (used == nullptr || &used->root() != &memory.root()) continue;
        if (used != &memory) return {0, stage->name() + " uses a sub-buffer of it"};
        if (Doubt doubt = check_parameter(*stage, index, promotion)) return doubt;
        std::copy_if(stage->reading.touches.begin(), stage->reading.touches.end(), std::back_inserter(touches),
                     [&](const Touch& touch) { return touch.argument == index; });
      }
      if (is_first_user && !touches.empty() && reads(touches[0].access))
        return {touches[0].line, stage->name() + " reads it before anything writes it"};
    }
    if (touches.empty()) return {0, "no kernel touches it"};
    if (Doubt doubt =
            promotion.is_local ? size_for_group(touches, memory, grid, promotion) : size_for_item(touches, promotion))
      return doubt;
    const auto is_whole = [&](const Touch& touch) { return touch.size != 0 && promotion.bytes % touch.size == 0; };
    return std::all_of(touches.begin(), touches.end(), is_whole)
               ? Doubt()
               : Doubt{0, "its vectors do not fit a whole number of times"};
  }

 private:
  static Doubt check_parameter(const Stage& stage, std::size_t index, Promotion& promotion) {
    const Unit& unit = *stage.program->unit;
    const Parameter& parameter = stage.kernel->parameters[index];
    const NumberType type = NumberType::of(parameter.type);
    bool names_space = false;
    for (std::size_t at = parameter.tokens.first; at < parameter.tokens.last; ++at)
      names_space = names_space || is_among(unit[at].text, " global __global ");
    if (!names_space || type.size() == 0 || type.scalar == "half")
      return {unit[parameter.tokens.first].line,
              stage.name() + " does not take it as a plain global pointer to numbers"};
    if (type.size() > NumberType::of(promotion.element).size()) promotion.element = parameter.type;
    for (std::size_t at = stage.kernel->body.first; at < stage.kernel->body.last; ++at) {
      const bool is_address = unit[at - 1].is("&") || (unit[at - 1].is("(") && unit[at - 2].is("&"));
      const bool is_declared = unit.starts_type(unit[at - 1]);
      if (unit[at].is(parameter.name) && (stage.reading.indexes.count(at) == 0 || is_address || is_declared)) {
        return {unit[at].line, stage.name() + " uses it other than by an index, vload or vstore"};
      }
    }
    return {};
  }

  /// A work-item's bytes must be distinct modulo the size, which they are if they lie close together.
  static Doubt size_for_item(const std::vector<Touch>& touches, Promotion& promotion) {
    std::array<double, 2> own{Linear::largest, -Linear::largest};
    std::int64_t widest = NumberType::of(promotion.element).size();
    for (const Touch& touch : touches) {
      if (!stay_within_item(touches[0], touch) || !is_placed(touch))
        return {touch.line, "a work-item's part of it is not known"};
      Touch at_origin = touch;
      at_origin.bounds = {1, 1, 1};
      const std::array<double, 2> reach = reach_of(at_origin, Grid());
      own = {std::min(own[0], reach[0]), std::max(own[1], reach[1])};
      widest = std::max(widest, touch.size);
    }
    if (own[1] - own[0] > 1024) return {touches[0].line, "a work-item's part of it spans more than 1,024 bytes"};
    promotion.bytes = (static_cast<std::int64_t>(own[1] - own[0]) + widest - 1) / widest * widest;
    return {};
  }

  /// Each work-group has an equal run of the buffer, which the user promises and a known index can contradict.
  static Doubt size_for_group(const std::vector<Touch>& touches, const MemoryInfo& memory, const Grid& grid,
                              Promotion& promotion) {
    if (grid.global[1] * grid.global[2] != 1) return {0, "the range has more than one dimension"};
    const std::int64_t groups = (grid.global[0] + grid.local[0] - 1) / grid.local[0];
    const std::int64_t element = NumberType::of(promotion.element).size();
    const std::int64_t per_item = (static_cast<std::int64_t>(memory.size) / element + groups * grid.local[0] - 1) /
                                  (groups * grid.local[0]) * element;
    promotion.bytes = per_item * grid.local[0];
    for (const Touch& touch : touches) {
      if (!is_placed(touch)) continue;
      Touch in_group = touch;
      in_group.bounds = {grid.local[0], 1, 1};
      const std::array<double, 2> reach = reach_of(in_group, grid);
      if (reach[1] - reach[0] > static_cast<double>(promotion.bytes))
        return {touch.line, "a work-group's part of it is not one run"};
    }
    return {};
  }
};

}  // namespace detail
CLVIZ_END_NAMESPACE
// Writes a program's preprocessed tokens again under prefixes, so that nothing collides in a fused source.

#include <fmt/format.h>

#include <map>
#include <string>
#include <vector>

CLVIZ_BEGIN_NAMESPACE
namespace detail {

/// Changes to a program's tokens, by position.
struct Edits {
  using Texts = std::map<std::size_t, std::string>;

  Texts before = {}, instead = {}, after = {};
  std::map<std::size_t, TokenRange> repeats = {};  ///< From the `*=` in `a *= b` to the `a`, to make it `a = a * b`.

  void wrap(TokenRange range, const std::string& opening, const std::string& closing) {
    before[range.first].insert(0, opening);
    after[range.last - 1] += closing;
  }
};

/// A variable that a kernel declares in local memory. Only a kernel may, so a stage is given a pointer to it instead.
struct LocalVariable {
  TokenRange type;
  std::size_t name;
  TokenRange rest;  ///< Its dimensions and attributes.
};

inline std::vector<LocalVariable> local_variables(const Unit& unit, const Reading& reading) {
  std::vector<LocalVariable> variables;
  for (const TokenRange& declaration : reading.local_declarations) {
    Type type;
    const std::size_t names = unit.read_specifiers(declaration.first, type);
    for (const TokenRange& part : unit.split_at_commas({names, declaration.last}))
      variables.push_back({{declaration.first, names}, part.first, {part.first + 1, part.last}});
  }
  return variables;
}

/// A number written by its bits, so that every value survives. `bits` gives a lane as a `uint`, or a wide one as a
/// `ulong`.
template <class Bits>
std::string number_from_bits(const Type& type, Bits bits) {
  const NumberType number = NumberType::of(type);
  const char* carrier = number.scalar_size == 1   ? "uchar"
                        : number.scalar_size == 2 ? "ushort"
                        : number.scalar_size == 4 ? "uint"
                                                  : "ulong";
  std::string lanes;
  for (std::int64_t lane = 0; lane < number.lanes; ++lane)
    lanes += fmt::format("{}as_{}(({}){})", lane == 0 ? "" : ", ", number.scalar, carrier,
                         bits(lane, number.scalar_size == 8));
  return number.lanes == 1 ? lanes : "(" + type.base + ")(" + lanes + ")";
}

/// One copy of some of a program's functions.
struct Rewriter {
  const DeviceProgram& program;
  std::string shared;    ///< The prefix of the program's types and constants.
  std::string own;       ///< The prefix of the functions.
  std::string replaced;  ///< The built-in functions that take that prefix too, between spaces.

  const Unit& unit() const { return *program.unit; }

  std::string text(TokenRange range, const Edits& edits = {}) const {
    const auto edit = [](const Edits::Texts& texts, std::size_t at) {
      return texts.count(at) != 0 ? texts.at(at) : std::string();
    };
    std::string out;
    for (std::size_t at = range.first; at < range.last; ++at) {
      const Token& token = unit()[at];
      std::string word = edits.instead.count(at) != 0 ? edits.instead.at(at) : spelling(token);
      if (edits.repeats.count(at) != 0) word = "= " + text(edits.repeats.at(at), edits) + word[0];
      out += edit(edits.before, at) + word + edit(edits.after, at) + (token.is(";") ? '\n' : ' ');
    }
    return out;
  }

  /// Takes a kernel's local variables out of its body, where their names then go through pointers.
  void hoist(const Function& kernel, const Reading& reading, Edits& edits) const {
    for (const LocalVariable& variable : local_variables(unit(), reading)) {
      const Token& name = unit()[variable.name];
      for (std::size_t at = variable.name + 1; at < kernel.body.last; ++at) {
        if (unit()[at].is(name.text) && !unit()[at - 1].is(".") && !unit()[at - 1].is("->"))
          edits.instead[at] = "(*" + spelling(name) + ")";
      }
    }
    for (const TokenRange& declaration : reading.local_declarations) {
      for (std::size_t at = declaration.first; at < declaration.last; ++at) edits.instead[at] = "";
    }
  }

  std::string result_type(const Function& function, const Edits& edits) const {
    std::string type;
    for (std::size_t at = function.head.first; at < function.head.last; ++at) {
      if (unit()[at].is("__attribute__")) {
        at = unit().after(at + 1) - 1;
      } else if (!is_among(unit()[at].text, " kernel __kernel static extern inline __inline __inline__ ")) {
        type += text({at, at + 1}, edits);
      }
    }
    return type;
  }

  /// Of an inline function that takes `list`, then its own parameters, then pointers to `locals`.
  std::string head(const Function& function, const Edits& edits, std::string list,
                   const std::vector<LocalVariable>& locals) const {
    for (const Parameter& one : function.parameters) (list += list.empty() ? "" : ", ") += text(one.tokens, edits);
    for (LocalVariable variable : locals) {
      while (!variable.rest.empty() && !unit()[variable.rest.last - 1].is("]")) --variable.rest.last;
      list += fmt::format("{}{}(*{}){}", list.empty() ? "" : ", ", text(variable.type), spelling(unit()[variable.name]),
                          text(variable.rest));
    }
    return fmt::format("{}{}{}{}({}) ", program.inline_words(), result_type(function, edits), own, function.name,
                       list.empty() ? "void" : list);
  }

  /// The pragma that was in force where the function stood.
  std::string contraction(const Function& function) const {
    std::string_view pragma = "OPENCL FP_CONTRACT DEFAULT";
    for (const TokenRange& range : unit().others) {
      const Token& first = unit()[range.first];
      if (range.first < function.whole.first && first.kind == Token::Kind::pragma &&
          first.text.substr(0, 18) == "OPENCL FP_CONTRACT")
        pragma = first.text;
    }
    return fmt::format("#pragma {}\n", pragma);
  }

  std::string spelling(const Token& token) const {
    if (token.kind == Token::Kind::pragma) return fmt::format("\n#pragma {}\n", token.text);
    std::string word(token.text);
    if (!token.is_name()) return word;
    // Stages may alias where their own launches did not, and a GPU reads `const restrict` memory through a stale cache.
    if (is_among(word, " restrict __restrict __restrict__ ")) return "";
    if (unit().function(word) != nullptr || is_among(word, replaced)) return own + word;
    return program.names.count(word) != 0 ? shared + word : word;
  }
};

/// The start of a fused source: the extensions, types and constants of its programs.
class Preamble {
 public:
  std::string text() const { return extensions_ + declarations_; }

  /// Adds the program the first time.
  std::string prefix_of(const DeviceProgram& program) {
    const auto [known, is_new] = prefixes_.try_emplace(&program, fmt::format("clviz_p{}_", prefixes_.size()));
    if (!is_new) return known->second;
    declarations_ += program.assumptions();
    const Rewriter rewriter{program, known->second, known->second, ""};
    for (const TokenRange& range : program.unit->others) {
      const Token& first = (*program.unit)[range.first];
      if (first.kind != Token::Kind::pragma && !program.is_prototype(range)) {
        declarations_ += rewriter.text(range) + '\n';
      } else if (first.text.substr(0, 16) == "OPENCL EXTENSION" &&
                 first.text.find("disable") == std::string_view::npos) {
        extensions_ += fmt::format("#pragma {}\n", first.text);
      }
    }
    return known->second;
  }

 private:
  std::map<const DeviceProgram*, std::string> prefixes_;
  std::string extensions_, declarations_;
};

}  // namespace detail
CLVIZ_END_NAMESPACE

CLVIZ_BEGIN_NAMESPACE
namespace detail {

class Generator {
 public:
  /// Where an argument of the fused kernel comes from.
  struct Origin {
    const Stage* stage;
    std::size_t index;
  };

  std::string source;
  std::string name;
  std::vector<Origin> parameters;

  Generator(const Group& group, const std::vector<Promotion>& promotions) : group_(group), promotions_(promotions) {
    name = "fused_" + group.stages.front()->name() + "_to_" + group.stages.back()->name();
    for (std::size_t at = 0; at < promotions.size(); ++at) {
      const Promotion& promotion = promotions[at];
      declarations_ +=
          fmt::format("  {}{} clviz_t{}[{}];\n", promotion.is_local ? "local " : "", promotion.element.base, at,
                      promotion.bytes / NumberType::of(promotion.element).size());
    }
    paths_.push_back({group.grid.global, {}});
    const Bounds interior = group.is_for_cpu() ? group.interior() : group.grid.global;
    if (interior != group.grid.global) paths_.push_back({interior, {}});
    for (std::size_t at = 0; at < group.stages.size(); ++at) {
      if (group.follows_barrier[at]) paths_[0].calls += "  barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);\n";
      call(*group.stages[at]);
    }
    source = preamble_.text() + source + "#pragma OPENCL FP_CONTRACT DEFAULT\nkernel void " + name + "(" + signature_ +
             ") {\n" + declarations_ + body() + "}\n";
  }

 private:
  /// The stages' calls, for work-items whose position is below `limit`.
  struct Path {
    Bounds limit;
    std::string calls;
  };

  std::string body() const {
    if (paths_.size() == 1) return paths_[0].calls;
    std::string is_inside;
    for (std::size_t axis = 0; axis < 3; ++axis) {
      if (paths_[1].limit[axis] == paths_[0].limit[axis]) continue;
      is_inside += fmt::format("{0}(get_group_id({1}) + 1) * clviz_group_size({1}) <= {2}u",
                               is_inside.empty() ? "" : " && ", axis, paths_[1].limit[axis]);
    }
    // From OpenCL C 2.0, the last work-group may be smaller than the others.
    return "#if __OPENCL_C_VERSION__ >= 200\n#define clviz_group_size get_enqueued_local_size\n"
           "#else\n#define clviz_group_size get_local_size\n#endif\n  if (" +
           is_inside + ") {\n" + paths_[1].calls + "  } else {\n" + paths_[0].calls + "  }\n";
  }

  const Promotion* promotion_of(const Stage::Argument& argument) const {
    const auto found = std::find_if(promotions_.begin(), promotions_.end(),
                                    [&](const Promotion& one) { return one.buffer == argument.buffer; });
    return found != promotions_.end() ? &*found : nullptr;
  }

  std::string parameter(const Stage& stage, std::size_t index, const std::string& type) {
    std::string made = "clviz_a" + std::to_string(parameters.size());
    signature_ += (parameters.empty() ? "" : ", ") + type + ' ' + made;
    parameters.push_back({&stage, index});
    return made;
  }

  /// `restrict` lets values stay in registers from stage to stage. It holds unless another handle has the same storage.
  bool is_alone(const Stage::Argument& own) const {
    for (const Stage* stage : group_.stages) {
      for (const Stage::Argument& other : stage->arguments) {
        if (other.memory != nullptr && other.buffer != own.buffer &&
            storage_of(*other.memory) == storage_of(*own.memory))
          return false;
      }
    }
    return true;
  }

  std::string argument(const Stage& stage, std::size_t index) {
    const Stage::Argument& given = stage.arguments[index];
    const Type& type = stage.kernel->parameters[index].type;
    switch (given.as) {
      case Stage::Passed::null: return "0";
      case Stage::Passed::local:
        return "(local void*)" +
               parameter(stage, index, "local " + (NumberType::of(type).size() != 0 ? type.base : "long16") + '*');
      case Stage::Passed::updatable: return parameter(stage, index, type.base);
      case Stage::Passed::constant:
        return number_from_bits(type, [&](std::int64_t lane, bool is_wide) {
          return fmt::format("{:#x}{}", stage.lane_bits(index, lane), is_wide ? "ul" : "u");
        });
      default: break;
    }
    if (const Promotion* promotion = promotion_of(given))
      return fmt::format("({} void*)clviz_t{}", promotion->is_local ? "local" : "private",
                         promotion - promotions_.data());
    const std::string space = type.space == Type::Space::constant ? "constant " : "global ";
    std::string& known = buffers_[{given.buffer, type.space}];
    if (known.empty())
      known = parameter(
          stage, index,
          space + (NumberType::of(type).size() != 0 ? type.base : "uchar") + (is_alone(given) ? "* restrict" : "*"));
    return "(" + space + "void*)" + known;
  }

  void call(const Stage& stage) {
    const std::string program = preamble_.prefix_of(*stage.program);
    const Rewriter types{*stage.program, program, program, ""};
    const Edits edits = edits_for(stage);
    std::string arguments;
    for (std::size_t index = 0; index < stage.arguments.size(); ++index)
      (arguments += index == 0 ? "" : ", ") += argument(stage, index);
    for (const LocalVariable& variable : local_variables(types.unit(), stage.reading)) {
      declarations_ +=
          fmt::format("  {}clviz_l{} {};\n", types.text(variable.type), locals_, types.text(variable.rest));
      arguments += fmt::format("{}&clviz_l{}", arguments.empty() ? "" : ", ", locals_++);
    }
    for (Path& path : paths_) {
      const std::string prefix = instance_prefix(stage, edits, program, path.limit);
      std::string guard;
      for (std::size_t axis = 0; axis < 3; ++axis) {
        if (stage.grid.global[axis] >= path.limit[axis]) continue;
        guard += fmt::format("{}get_global_id({}) < {}u", guard.empty() ? "if (" : " && ", axis,
                             stage.grid.offset[axis] + stage.grid.global[axis]);
      }
      path.calls += fmt::format("  {}{}{}{}({});\n", guard, guard.empty() ? "" : ") ", prefix, stage.name(), arguments);
    }
  }

  /// Writes a stage's functions, unless a stage with the same edits has.
  std::string instance_prefix(const Stage& stage, Edits edits, const std::string& program, const Bounds& limit) {
    const bool is_smaller = stage.grid.global != group_.grid.global;
    const auto [known, is_new] = instances_.try_emplace(
        {stage.kernel, limit, is_smaller ? stage.grid.global : Bounds(), edits.before, edits.instead, edits.after},
        fmt::format("clviz_s{}_", instances_.size()));
    const std::string& own = known->second;
    if (!is_new) return own;
    Rewriter rewriter{*stage.program, program, own, " "};
    if (is_smaller) {
      const Bounds& size = stage.grid.global;
      rewriter.replaced += "get_global_size ";
      source += fmt::format(
          "{}size_t {}get_global_size(uint d) {{ return d == 0 ? {}u : d == 1 ? {}u : d == 2 ? {}u : 1u; }}\n",
          stage.program->inline_words(), own, size[0], size[1], size[2]);
    }
    if (group_.is_for_cpu()) {
      const Bounds& offset = group_.grid.offset;
      rewriter.replaced += "get_global_id ";
      source += fmt::format(
          "{}size_t {}get_global_id(uint d) {{\n"
          "  const size_t id = get_global_id(d);\n"
          "#ifdef __clang__\n  __builtin_assume(id < (d == 0 ? {}u : d == 1 ? {}u : {}u));\n#endif\n  return id;\n}}\n",
          stage.program->inline_words(), own, offset[0] + limit[0], offset[1] + limit[1], offset[2] + limit[2]);
    }
    rewriter.hoist(*stage.kernel, stage.reading, edits);
    std::string definitions;
    for (const Function* function : stage.reading.functions) {
      const std::string head = rewriter.head(
          *function, edits, "",
          function == stage.kernel ? local_variables(rewriter.unit(), stage.reading) : std::vector<LocalVariable>());
      source += head + ";\n";
      definitions +=
          fmt::format("{}{}{}\n", rewriter.contraction(*function), head, rewriter.text(function->body, edits));
    }
    source += definitions;
    return own;
  }

  Edits edits_for(const Stage& stage) const {
    const Unit& unit = *stage.program->unit;
    Edits edits;
    for (std::size_t index = 0; index < stage.arguments.size(); ++index) {
      const Promotion* promotion =
          stage.arguments[index].buffer != nullptr ? promotion_of(stage.arguments[index]) : nullptr;
      const Parameter& own = stage.kernel->parameters[index];
      for (std::size_t at = own.tokens.first; promotion != nullptr && at < own.tokens.last; ++at) {
        if (is_among(unit[at].text, " global __global ")) edits.instead[at] = promotion->is_local ? "local" : "private";
      }
      for (const auto& [at, use] : stage.reading.indexes) {
        if (promotion != nullptr && unit[at].is(own.name))
          edits.wrap(use.index, "(size_t)(", fmt::format(") % {}u", promotion->bytes / use.size));
      }
    }
    // A product that was rounded on its way to memory must not be contracted with the next stage's addition. Adding a
    // negative zero that the compiler cannot see changes no value and makes it a sum.
    const bool may_round_differently = stage.program->has_option("-cl-fast-relaxed-math") ||
                                       stage.program->has_option("-cl-unsafe-math-optimizations");
    for (auto store = stage.reading.stores.rbegin();
         !may_round_differently && &stage != group_.stages.back() && store != stage.reading.stores.rend(); ++store) {
      const std::string zero = "(" + store->second.scalar + ")as_float(0x80000000u | get_work_dim() >> 2)";
      if (store->second.multiplies) edits.repeats[store->second.target.last] = store->second.target;
      edits.wrap(store->second.value, "(", ") + " + zero);
    }
    return edits;
  }

  const Group& group_;
  const std::vector<Promotion>& promotions_;
  Preamble preamble_;
  std::map<std::tuple<const Function*, Bounds, Bounds, Edits::Texts, Edits::Texts, Edits::Texts>, std::string>
      instances_;
  std::map<std::pair<cl_mem, Type::Space>, std::string> buffers_;
  std::string signature_, declarations_;
  std::vector<Path> paths_;
  std::size_t locals_ = 0;
};

}  // namespace detail
CLVIZ_END_NAMESPACE
// Writes a persistent kernel and its table of stages.
//
// Each kernel is in the source once. It is called from a few variants, in which what their stages agree on is a
// constant, and the rest comes from the stage's row. So a deeper network has a longer table and the same source.

#include <fmt/format.h>

#include <map>
#include <string>
#include <tuple>
#include <vector>

// Decides which consecutive stages share a persistent launch, and how they are spread over its work-groups.

#include <algorithm>
#include <map>
#include <set>
#include <string>
#include <vector>

// A program's functions as a persistent kernel calls them: each once, with the work-item's position as a parameter.

#include <set>
#include <string>
#include <vector>

// Rewrites a function with barriers so that every work-item of a resident group reaches every one of them.
//
// A resident group holds several of a stage's groups, which may go different ways, and work-items that belong to none.
// So a work-item that would skip a barrier falls asleep instead: it follows the others and runs nothing but barriers.
// `clviz_sleep` is zero while it is awake, and otherwise names the construct at whose end it wakes. Both sides of a
// branch are walked, and a loop goes on while any work-item is awake in it.

#include <fmt/format.h>

#include <set>
#include <string>

// What can be told about statements from their tokens alone. The reader has accepted the functions, so they are well
// formed, not recursive, and not nested deeply.

#include <map>
#include <set>
#include <string>

CLVIZ_BEGIN_NAMESPACE
namespace detail::persistent {

class Statements {
 public:
  explicit Statements(const Unit& unit) : unit_(unit) {}

  /// Past any pragmas and attributes.
  std::size_t start_of(std::size_t at) const {
    while (unit_[at].kind == Token::Kind::pragma || unit_[at].is("_Pragma") || unit_[at].is("__attribute__"))
      at = unit_[at].kind == Token::Kind::pragma ? at + 1 : unit_.after(at + 1);
    return at;
  }

  std::size_t end_of(std::size_t at) const {
    const Token& first = unit_[at = start_of(at)];
    if (first.is("{")) return unit_.after(at);
    if (first.is("do")) return unit_.after(end_of(at + 1) + 1) + 1;
    if (first.is("for") || first.is("while") || first.is("switch")) return end_of(unit_.after(at + 1));
    if (!first.is("if")) return first.is("}") ? at : find(at, ";") + 1;
    const std::size_t end = end_of(unit_.after(at + 1));
    return unit_[end].is("else") ? end_of(end + 1) : end;
  }

  /// The next `spelling` outside brackets.
  std::size_t find(std::size_t at, std::string_view spelling) const {
    while (unit_[at].kind != Token::Kind::end && !unit_[at].is(spelling)) at = unit_.after(at);
    return at;
  }

  template <class Test>
  bool any_of(TokenRange range, Test test) const {
    for (std::size_t at = range.first; at < range.last; ++at) {
      if (test(at)) return true;
    }
    return false;
  }

  bool has(TokenRange range, std::string_view words) const {
    return any_of(range, [&](std::size_t at) { return is_among(unit_[at].text, words); });
  }

  bool is_call(std::size_t at) const { return unit_[at].is_name() && unit_[at + 1].is("("); }
  bool is_barrier(std::size_t at) const {
    return is_call(at) && is_among(unit_[at].text, " barrier work_group_barrier ");
  }
  const Function* callee(std::size_t at) const { return is_call(at) ? unit_.function(unit_[at].text) : nullptr; }

  /// Whether this is a barrier, or calls a function that reaches one.
  bool synchronizes(std::size_t at) const {
    return is_barrier(at) || (callee(at) != nullptr && synchronizes(*callee(at)));
  }
  bool synchronizes(TokenRange range) const {
    return any_of(range, [&](std::size_t at) { return synchronizes(at); });
  }
  bool synchronizes(const Function& function) const {
    const auto [known, is_new] = synchronizes_.try_emplace(&function, false);
    if (is_new) known->second = synchronizes(function.body);
    return known->second;
  }

  /// Whether a variable of this name may be assigned, stepped, declared or pointed to here.
  bool may_change(std::string_view name, TokenRange range) const {
    return any_of(range, [&](std::size_t at) {
      if (!unit_[at].is(name)) return false;
      std::size_t before = at - 1, after = at + 1;
      while (unit_[before].is("(") && unit_[after].is(")")) --before, ++after;
      return is_among(unit_[before].text, " ++ -- & ") ||
             is_among(unit_[after].text, " ++ -- = += -= *= /= %= &= |= ^= <<= >>= ");
    });
  }

  bool has_global_fence(const Reading& reading) const {
    return std::any_of(reading.functions.begin(), reading.functions.end(),
                       [&](const Function* one) { return has(one->body, " CLK_GLOBAL_MEM_FENCE "); });
  }

  /// Why a kernel cannot take turns with others on resident work-groups.
  Doubt why_not_resident(const Reading& reading) const {
    const bool has_loop = std::any_of(reading.functions.begin(), reading.functions.end(),
                                      [&](const Function* one) { return has(one->body, " for while do "); });
    const char* const may_wait = "it has a loop and reads an atomic or volatile, so it may wait for another group";
    Doubt doubt;
    for (const TokenRange& range : unit_.others) {
      if (has_loop && has(range, " volatile ") && !has(range, " ( local __local "))
        doubt.raise(unit_[range.first].line, may_wait);
    }
    for (const Function* function : reading.functions) {
      for (std::size_t at = function->whole.first; at < function->whole.last; ++at) {
        const Token& token = unit_[at];
        const bool is_built_in = is_call(at) && unit_.function(token.text) == nullptr;
        if (is_built_in && token.text.find("group") != std::string_view::npos && !is_barrier(at) &&
            !is_among(token.text, " get_group_id get_num_groups reqd_work_group_size work_group_size_hint "))
          doubt.raise(token.line, "it uses " + std::string(token.text) + ", which needs real work-groups");
        const bool watches = (is_built_in && token.text.substr(0, 4) == "atom" && is_result_used(at)) ||
                             (token.is("volatile") && has({at - 3, at + 5}, " * global __global ") &&
                              !has({at - 3, at + 3}, " local __local "));
        if (watches && has_loop) doubt.raise(token.line, may_wait);
      }
    }
    return doubt;
  }

 private:
  bool is_result_used(std::size_t call) const {
    std::size_t start = call;
    while (!is_among(unit_[start - 1].text, " ; { } ")) --start;
    return !unit_[unit_.after(call + 1)].is(";") || !is_among(unit_[call - 1].text, " ; { } ) else ") ||
           (unit_[call - 1].is(")") && has({start, call}, " = return "));
  }

  const Unit& unit_;
  mutable std::map<const Function*, bool> synchronizes_;
};

}  // namespace detail::persistent
CLVIZ_END_NAMESPACE

CLVIZ_BEGIN_NAMESPACE
namespace detail::persistent {

class Masking {
 public:
  /// What such a function takes after the work-item, and what it is passed.
  static constexpr const char* parameters = "local uint* clviz_votes, int clviz_sleep";
  static constexpr const char* arguments = "clviz_votes, clviz_sleep ? -1 : 0";

  static std::string body_of(const Function& function, const Rewriter& rewriter, const Edits& edits, bool counts_loops,
                             Doubt& doubt) {
    Masking masking(rewriter, edits, doubt);
    for (const Parameter& one : function.parameters) {
      if (function.is_kernel && one.type.pointers == 0 && NumberType::of(one.type).lanes == 1 &&
          !masking.code_.may_change(one.name, function.body))
        masking.fixed_.insert(one.name);
    }
    masking.is_certain_ = function.is_kernel && counts_loops;
    const std::string type = rewriter.result_type(function, edits);
    std::string block = masking.block(function.body.first);
    if (type == "void ") return block;
    return fmt::format("{{ {0}clviz_result = ({0}){{0}};\n{1}return clviz_result; }}\n", type, block);
  }

 private:
  static constexpr int returned = -1;

  Masking(const Rewriter& rewriter, const Edits& edits, Doubt& doubt)
      : rewriter_(rewriter), unit_(rewriter.unit()), code_(unit_), edits_(edits), doubt_(doubt) {}

  std::string text(TokenRange range) const { return rewriter_.text(range, edits_); }
  TokenRange inside(std::size_t bracket) const { return {bracket + 1, unit_.after(bracket) - 1}; }
  bool is_declaration(std::size_t at) const { return unit_.starts_type(unit_[code_.start_of(at)]); }
  static std::string wake(int construct) { return fmt::format("if (clviz_sleep == {}) clviz_sleep = 0;\n", construct); }

  void refuse(std::size_t at) {
    doubt_.raise(unit_[at].line, "it reaches a barrier from a switch, a condition or a compound expression");
  }

  std::string block(std::size_t brace) {
    const std::set<std::string_view> outer = fixed_;
    const TokenRange all = inside(brace);
    std::size_t last_barrier = all.last;
    while (last_barrier > all.first && !code_.synchronizes(last_barrier - 1)) --last_barrier;
    std::string out = "{\n";
    std::size_t at = all.first;
    for (; unit_[at].kind == Token::Kind::pragma && unit_[at].text.substr(0, 6) == "OPENCL"; ++at)
      out += text({at, at + 1});
    while (at < last_barrier) {
      std::size_t end = code_.end_of(at);
      const auto is_plain = [&](std::size_t start) {
        return !is_declaration(start) && !code_.synchronizes({start, code_.end_of(start)});
      };
      const bool starts_plain = is_plain(at);
      while (starts_plain && is_plain(end)) end = code_.end_of(end);
      out += starts_plain ? guarded({at, end}) : statement(at);
      at = end;
    }
    out += guarded({at, all.last});
    fixed_ = outer;
    return out + "}\n";
  }

  std::string statement(std::size_t first) {
    const std::size_t at = code_.start_of(first), end = code_.end_of(at);
    if (!code_.synchronizes({at, end})) return is_declaration(at) ? declaration({first, end}) : guarded({first, end});
    if (unit_[at].is("{")) return block(at);
    if (unit_[at].is("if")) return branch(at);
    if (is_among(unit_[at].text, " for while do ")) return loop(first, end);
    if (code_.is_barrier(at) && unit_.after(at + 1) + 1 == end) return "clviz_barrier();\n";
    const std::string call = hoisted_call({at, end});
    return call + (is_declaration(at) ? declaration({at, end}) : guarded({at, end}));
  }

  /// Statements without barriers, for those awake. A jump out of them becomes sleep.
  std::string guarded(TokenRange range) {
    if (range.empty()) return "";
    const int label = ++constructs_;
    const auto sleep = [&](int construct) {
      return fmt::format("clviz_sleep = {}; goto clviz_{}; }}", construct, label);
    };
    std::size_t inner_loop_end = 0, inner_switch_end = 0;
    bool jumps = false;
    for (std::size_t at = range.first; at < range.last; ++at) {
      const Token& token = unit_[at];
      if (at >= inner_loop_end && is_among(token.text, " for while do ")) inner_loop_end = code_.end_of(at);
      if (at >= inner_switch_end && token.is("switch")) inner_switch_end = code_.end_of(at);
      const bool breaks = token.is("break") && at >= std::max(inner_loop_end, inner_switch_end);
      if (!breaks && !token.is("return") && !(token.is("continue") && at >= inner_loop_end)) continue;
      edits_.instead[at] = unit_[at + 1].is(";") ? "{" : "{ clviz_result =";
      edits_.instead[code_.find(at, ";")] = "; " + sleep(token.is("return") ? returned : breaks ? loop_ : loop_ + 1);
      jumps = true;
    }
    is_certain_ = is_certain_ && !jumps;
    return fmt::format("if (!clviz_sleep) {{\n{}}}\n{}", text(range), jumps ? fmt::format("clviz_{}:;\n", label) : "");
  }

  /// The names stay in scope, so only the values are guarded.
  std::string declaration(TokenRange range) {
    Type common;
    const std::size_t names = unit_.read_specifiers(code_.start_of(range.first), common);
    for (const TokenRange& part : unit_.split_at_commas({names, range.last - 1})) {
      Type type = common;
      const std::size_t name = unit_.read_pointers(part.first, type);
      std::size_t equals = name;
      while (equals < part.last && !unit_[equals].is("=")) equals = unit_.after(equals);
      fixed_.erase(unit_[name].text);
      if (equals >= part.last) continue;
      const TokenRange value{equals + 1, part.last};
      if (type.is_const && type.pointers == 0 && equals == name + 1 && is_fixed(value)) fixed_.insert(unit_[name].text);
      guard_value(value);
    }
    return text(range);
  }

  void guard_value(TokenRange value) {
    if (value.empty() || is_fixed(value)) return;
    if (!unit_[value.first].is("{")) return edits_.wrap(value, "(clviz_sleep ? 0 : (", "))");
    for (const TokenRange& element : unit_.split_at_commas(inside(value.first))) guard_value(element);
  }

  /// Whether all work-items, asleep or not, can safely work this out and get the same.
  bool is_fixed(TokenRange range) const {
    return !code_.any_of(range, [&](std::size_t at) {
      const Token& token = unit_[at];
      // A guard that was walked past may have kept the divisor from being zero.
      if (token.is("/") || token.is("%")) return !is_certain_ && unit_[at + 1].kind != Token::Kind::number;
      return token.is_name() && fixed_.count(token.text) == 0 && !unit_.starts_type(token) &&
             !is_among(token.text, " sizeof min max get_global_size get_local_size get_num_groups ");
    });
  }

  /// Makes a statement's one call of a function with barriers ahead of it, and leaves the result in its place.
  std::string hoisted_call(TokenRange range) {
    std::size_t call = range.first;
    while (!code_.synchronizes(call)) ++call;
    const std::size_t end = unit_.after(call + 1);
    const bool follows_other_work = code_.has({range.first, call}, " switch ? && || , ");
    if (code_.is_barrier(call) || follows_other_work || code_.synchronizes({call + 1, range.last}))
      return refuse(call), "";
    for (const TokenRange& argument : unit_.split_at_commas(inside(call + 1))) {
      if (argument.last > argument.first + 1) guard_value(argument);
    }
    const std::string type = rewriter_.result_type(*code_.callee(call), edits_), made = text({call, end});
    const std::string result = fmt::format("clviz_result{}", ++constructs_);
    for (std::size_t at = call; at < end; ++at) edits_.before[at] = edits_.instead[at] = edits_.after[at] = "";
    if (type == "void ") return made + ";\n";
    edits_.instead[call] = result;
    return fmt::format("{}{} = {};\n", type, result, made);
  }

  /// Those for whom the condition is false fall asleep.
  std::string test(TokenRange condition, int construct) {
    if (code_.synchronizes(condition)) refuse(condition.first);
    if (condition.empty()) return "";
    return fmt::format("if (!clviz_sleep && !({})) clviz_sleep = {};\n", text(condition), construct);
  }

  std::string branch(std::size_t at) {
    const int own = ++constructs_;
    const bool was_certain = std::exchange(is_certain_, false);
    const std::size_t then = unit_.after(at + 1), otherwise = code_.end_of(then);
    std::string out = test(inside(at + 1), own);
    out += statement(then);
    if (unit_[otherwise].is("else")) {
      out += fmt::format("clviz_sleep = clviz_sleep == {0} ? 0 : clviz_sleep == 0 ? {0} : clviz_sleep;\n", own);
      out += statement(otherwise + 1);
    }
    is_certain_ = was_certain && !code_.has({at, code_.end_of(at)}, " return break continue ");
    return "{\n" + out + wake(own) + "}\n";
  }

  struct Loop {
    TokenRange start, condition, step, body;
  };

  Loop parts_of(std::size_t at, std::size_t end) const {
    if (unit_[at].is("do")) return {{}, inside(code_.end_of(at + 1) + 1), {}, {at + 1, code_.end_of(at + 1)}};
    const TokenRange header = inside(at + 1), body{header.last + 1, end};
    if (unit_[at].is("while")) return {{}, header, {}, body};
    const std::size_t condition = code_.find(header.first, ";") + 1, step = code_.find(condition, ";") + 1;
    return {{header.first, condition}, {condition, step - 1}, {step, header.last}, body};
  }

  /// Whether it is `for (type i = ...)` and takes every work-item the same number of steps. It then needs no vote, and
  /// the compiler can unroll it.
  bool is_counted(const Loop& loop) {
    if (!is_certain_ || loop.start.empty() || !is_declaration(loop.start.first)) return false;
    Type type;
    const std::size_t counter = unit_.read_specifiers(loop.start.first, type);
    const std::string_view name = unit_[counter].text;
    if (!unit_[counter + 1].is("=") || !is_fixed({counter + 2, loop.start.last}) || code_.may_change(name, loop.body) ||
        code_.has(loop.body, " return break "))
      return false;
    fixed_.insert(name);
    return is_fixed(loop.condition) && is_fixed(loop.step);
  }

  std::string loop(std::size_t first, std::size_t end) {
    const std::size_t at = code_.start_of(first);
    const Loop parts = parts_of(at, end);
    const std::set<std::string_view> outer = fixed_;
    const int own = ++constructs_, outer_loop = std::exchange(loop_, own), next_step = ++constructs_;
    const bool was_certain = is_certain_;
    std::string out;
    if (is_counted(parts)) {
      out = text({first, parts.body.first}) + "{\n";
      out += statement(parts.body.first) + wake(next_step);
    } else {
      if (code_.synchronizes(parts.start) || code_.synchronizes(parts.step)) refuse(at);
      fixed_ = outer;
      if (!parts.start.empty()) out = statement(parts.start.first);
      is_certain_ = false;
      const std::string vote = test(parts.condition, own) + "if (!clviz_any(clviz_votes, !clviz_sleep)) break;\n";
      const std::string body = statement(parts.body.first) + wake(next_step);
      out += "for (;;) {\n" + (unit_[at].is("do") ? body + vote : vote + body);
      if (!parts.step.empty()) out += fmt::format("if (!clviz_sleep) {};\n", text(parts.step));
    }
    is_certain_ = was_certain && !code_.has(parts.body, " return ");
    loop_ = outer_loop;
    fixed_ = outer;
    return "{\n" + out + "}\n" + wake(own) + "}\n";
  }

  const Rewriter& rewriter_;
  const Unit& unit_;
  Statements code_;
  Edits edits_;
  Doubt& doubt_;
  std::set<std::string_view> fixed_;  ///< Variables that have one value for the whole stage.
  bool is_certain_ = false;           ///< Whether every work-item of the stage is awake here.
  int constructs_ = 0;
  int loop_ = 0;  ///< The construct that `break` sleeps for. The next is for `continue`.
};

}  // namespace detail::persistent
CLVIZ_END_NAMESPACE
// The OpenCL C that every persistent kernel starts with.

#include <cstddef>

CLVIZ_BEGIN_NAMESPACE
namespace detail::persistent {

/// A resident work-group runs a stage in chunks. A chunk is `slots` of the stage's own groups, side by side.
inline constexpr const char* work_item_source = R"(
typedef struct {
  uint3 id, size, group, groups, offset;
  uint dimensions;
} clviz_item;

CLVIZ_INLINE uint3 clviz_split(uint index, uint3 sizes) {
  return (uint3)(index % sizes.x, index / sizes.x % sizes.y, index / sizes.x / sizes.y);
}
CLVIZ_INLINE size_t clviz_axis(uint3 values, uint d, uint beyond) {
  return d == 0 ? values.x : d == 1 ? values.y : d == 2 ? values.z : beyond;
}
CLVIZ_INLINE size_t clviz_join(uint3 ids, uint3 sizes) { return (ids.z * sizes.y + ids.y) * sizes.x + ids.x; }

#define clviz_get_work_dim() (clviz_me.dimensions + 0)
#define clviz_get_global_id(d) clviz_axis(clviz_me.offset + clviz_me.group * clviz_me.size + clviz_me.id, (d), 0)
#define clviz_get_global_size(d) clviz_axis(clviz_me.groups * clviz_me.size, (d), 1)
#define clviz_get_global_offset(d) clviz_axis(clviz_me.offset, (d), 0)
#define clviz_get_local_id(d) clviz_axis(clviz_me.id, (d), 0)
#define clviz_get_local_size(d) clviz_axis(clviz_me.size, (d), 1)
#define clviz_get_enqueued_local_size clviz_get_local_size
#define clviz_get_group_id(d) clviz_axis(clviz_me.group, (d), 0)
#define clviz_get_num_groups(d) clviz_axis(clviz_me.groups, (d), 1)
#define clviz_get_global_linear_id() \
  clviz_join(clviz_me.group * clviz_me.size + clviz_me.id, clviz_me.groups * clviz_me.size)
#define clviz_get_local_linear_id() clviz_join(clviz_me.id, clviz_me.size)

#define clviz_barrier() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)

CLVIZ_INLINE bool clviz_any(local uint* votes, bool mine) {
  clviz_barrier();
  if (get_local_id(0) == 0) *votes = 0;
  clviz_barrier();
  if (mine) *votes = 1;
  clviz_barrier();
  return *votes != 0;
}
)";

/// The words before the table of stages, which are zero between launches. Each counter has a cache line of its own.
inline constexpr std::size_t counter_words = 160;

/// For the first work-item of each group. Nothing here waits for a group that is not already running.
///
/// A group joins by taking a ticket while the poll is open. The first closes it once all have joined or a short time
/// has passed, and publishes the count: occupancy discovery, after Sorensen and others (OOPSLA 2016).
/// A wait that outlasts its bound traps, which the driver reports as an error from every later call.
inline constexpr const char* nvidia_source = R"(
enum { clviz_poll = 0, clviz_residents = 32, clviz_arrivals = 64, clviz_exits = 96, clviz_owner = 128 };
enum { clviz_closed = 1 << 30 };

CLVIZ_INLINE uint clviz_peek(global uint* counter) {
  uint value;
  asm volatile("ld.relaxed.gpu.global.u32 %0, [%1];" : "=r"(value) : "l"(counter) : "memory");
  return value;
}

CLVIZ_INLINE uint clviz_wait(global uint* counter, uint target) {
  for (uint polls = 0; polls < CLVIZ_MAX_POLLS; ++polls) {
    uint value;
    asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(value) : "l"(counter) : "memory");
    if (value >= target) return value;
  }
  asm volatile("trap;");
  return 0;
}

CLVIZ_INLINE void clviz_arrive(global uint* counters) {
  asm volatile("red.release.gpu.global.add.u32 [%0], 1;" : : "l"(counters + clviz_arrivals) : "memory");
}

// Launches that overlap take turns with the counters.
CLVIZ_INLINE void clviz_claim(global uint* counters) {
  ulong launch;
  asm volatile("mov.u64 %0, %%gridid;" : "=l"(launch));
  const uint own = (uint)launch | 1u << 31;
  for (uint polls = 0; polls < CLVIZ_MAX_POLLS; ++polls) {
    const uint owner = atomic_cmpxchg(counters + clviz_owner, 0, own);
    asm volatile("fence.acq_rel.gpu;" : : : "memory");
    if (owner == 0 || owner == own) return;
  }
  asm volatile("trap;");
}

// The rank and the number of residents. A group that came late has neither.
CLVIZ_INLINE uint2 clviz_enter(global uint* counters) {
  clviz_claim(counters);
  const uint ticket = atomic_inc(counters + clviz_poll);
  if (ticket >= clviz_closed) return 0;
  if (ticket != 0) return (uint2)(ticket, clviz_wait(counters + clviz_residents, 1));
  for (uint polls = 0; polls < 16 && clviz_peek(counters + clviz_poll) < get_num_groups(0); ++polls) {}
  const uint residents = atomic_or(counters + clviz_poll, clviz_closed);
  atomic_xchg(counters + clviz_residents, residents);
  return (uint2)(0, residents);
}

// The last group to leave, resident or late, clears the counters.
CLVIZ_INLINE void clviz_leave(global uint* counters) {
  asm volatile("fence.acq_rel.gpu;" : : : "memory");
  if (atomic_inc(counters + clviz_exits) != get_num_groups(0) - 1) return;
  asm volatile("fence.acq_rel.gpu;" : : : "memory");
  for (uint at = 0; at <= clviz_exits; at += 32) counters[at] = 0;
  asm volatile("fence.acq_rel.gpu;" : : : "memory");
  atomic_xchg(counters + clviz_owner, 0);
}
)";

/// With one work-group, its own barriers order everything.
inline constexpr const char* one_group_source = R"(
#define clviz_wait(counter, target)
#define clviz_arrive(counters)
#define clviz_enter(counters) (uint2)(0, 1)
#define clviz_leave(counters)
)";

/// A row of the table starts with its variant, its first chunk, and the chunks of the phase that it opens, if any.
/// Only the groups that have a chunk in a phase wait for the one before, and only they are waited for.
/// Each row is fetched while the one before runs.
inline constexpr const char* main_loop_source = R"(
  const uint clviz_thread = get_local_id(0);
  local uint clviz_rows[2][CLVIZ_ROW], clviz_votes, clviz_place[2];
  global const uint* clviz_next = clviz_table + CLVIZ_COUNTERS;
  for (uint word = clviz_thread; word < CLVIZ_ROW; word += CLVIZ_GROUP) clviz_rows[0][word] = clviz_next[word];
  if (clviz_thread == 0) {
    const uint2 place = clviz_enter(clviz_table);
    clviz_place[0] = place.x;
    clviz_place[1] = place.y;
  }
  clviz_barrier();
  const uint clviz_rank = CLVIZ_MANY ? clviz_place[0] : 0, clviz_count = CLVIZ_MANY ? clviz_place[1] : 1;
  uint clviz_workers = 0, clviz_arrived = 0;
  for (uint clviz_stage = 0; clviz_stage < (clviz_count != 0 ? clviz_stages : 0); ++clviz_stage) {
    local const uint* row = clviz_rows[clviz_stage % 2];
    const bool opens_phase = CLVIZ_MANY && row[2] != 0;
    if (opens_phase && clviz_thread == 0 && clviz_rank < clviz_workers) clviz_arrive(clviz_table);
    clviz_next += CLVIZ_ROW;
    uint ahead[(CLVIZ_ROW - 1) / CLVIZ_GROUP + 1];
    for (uint at = 0; at * CLVIZ_GROUP < CLVIZ_ROW; ++at) {
      const uint word = at * CLVIZ_GROUP + clviz_thread;
      ahead[at] = word < CLVIZ_ROW ? clviz_next[word] : 0;
    }
    if (opens_phase) {
      clviz_arrived += clviz_workers;
      clviz_workers = min(row[2], clviz_count);
      if (clviz_thread == 0 && clviz_rank < clviz_workers) clviz_wait(clviz_table + clviz_arrivals, clviz_arrived);
      clviz_barrier();
    }
    const uint first_chunk = row[1] == 0 ? clviz_rank : (clviz_rank + clviz_count - row[1] % clviz_count) % clviz_count;
    CLVIZ_STAGE
    for (uint at = 0; at * CLVIZ_GROUP < CLVIZ_ROW; ++at) {
      const uint word = at * CLVIZ_GROUP + clviz_thread;
      if (word < CLVIZ_ROW) clviz_rows[(clviz_stage + 1) % 2][word] = ahead[at];
    }
    clviz_barrier();
  }
  if (clviz_thread == 0) clviz_leave(clviz_table);
)";

}  // namespace detail::persistent
CLVIZ_END_NAMESPACE
// Gives a loop such as `for (int i = id; i < 512; i += 64)` a copy with a constant number of steps.
//
// Work-items load a tile that way. A compiler cannot tell that `id` is below the stride, so it leaves the loop rolled
// and waits for each load in turn, and a persistent launch has no other work to hide that behind.

#include <fmt/format.h>

CLVIZ_BEGIN_NAMESPACE
namespace detail::persistent {

/// `edits` has all other changes to the loops' bodies.
inline void count_strided_loops(const Function& function, const Rewriter& rewriter, Edits& edits) {
  const Unit& unit = rewriter.unit();
  const Statements code(unit);
  const auto is_constant = [&](TokenRange range) {
    return !range.empty() && !code.any_of(range, [&](std::size_t at) {
      const bool is_integer = unit[at].kind == Token::Kind::number && read_integer(unit[at].text);
      return !is_integer && !is_among(unit[at].text, " ( ) + * / get_local_size ");
    });
  };
  for (std::size_t at = function.body.first; at < function.body.last; ++at) {
    if (!unit[at].is("for") || unit[at - 1].kind == Token::Kind::pragma || !is_among(unit[at - 1].text, " ; { } "))
      continue;
    const std::size_t test = code.find(at + 2, ";") + 1, step = code.find(test, ";") + 1;
    const TokenRange limit{test + 2, step - 1}, stride{step + 2, unit.after(at + 1) - 1},
        body{stride.last + 1, code.end_of(at)};
    const std::string_view counter = unit[at + 3].text;
    const bool has_form = is_among(unit[at + 2].text, " int uint size_t ") && unit[at + 4].is("=") &&
                          !is_constant({at + 5, test - 1}) && unit[test].is(counter) && unit[test + 1].is("<") &&
                          unit[step].is(counter) && unit[step + 1].is("+=");
    if (!has_form || !is_constant(limit) || !is_constant(stride) || code.may_change(counter, body) ||
        code.has(body, " for while do return case default ") || code.synchronizes({at, body.last}))
      continue;
    edits.before[at] += fmt::format(
        "{{ {0} if ((ulong){1} < ({3}) && ({2}) % ({3}) == 0 && ({2}) / ({3}) <= 32)\n"
        "for (uint clviz_step = 0; clviz_step < ({2}) / ({3}); ++clviz_step, {1} += ({3})) {{ {4} }} else ",
        rewriter.text({at + 2, test}, edits), rewriter.spelling(unit[at + 3]), rewriter.text(limit, edits),
        rewriter.text(stride, edits), rewriter.text(body, edits));
    for (std::size_t start = at + 2; start + 1 < test; ++start)
      edits.before[start] = edits.instead[start] = edits.after[start] = "";
    edits.after[body.last - 1] += '}';
  }
}

}  // namespace detail::persistent
CLVIZ_END_NAMESPACE

CLVIZ_BEGIN_NAMESPACE
namespace detail::persistent {

class Functions {
 public:
  Doubt doubt;

  /// Without `counts_loops`, every loop with a barrier takes a vote.
  explicit Functions(bool counts_loops) : counts_loops_(counts_loops) {}

  std::string text() const { return prototypes_ + definitions_; }

  /// Adds a stage's kernel, once, and what it calls. Pointer parameters that are `unaliased` become `restrict`.
  void add(const Stage& stage, const std::string& prefix, const std::vector<bool>& unaliased) {
    const Rewriter rewriter{*stage.program, prefix, prefix, ""};
    const Unit& unit = rewriter.unit();
    const Statements code(unit);
    for (const Function* function : stage.reading.functions) {
      if (!written_.insert(function).second) continue;
      Edits edits = common_edits(*function, *stage.kernel, unit);
      std::vector<LocalVariable> locals;
      if (function == stage.kernel) {
        rewriter.hoist(*function, stage.reading, edits);
        locals = local_variables(unit, stage.reading);
      }
      for (std::size_t index = 0; function == stage.kernel && index < unaliased.size(); ++index) {
        const Parameter& parameter = function->parameters[index];
        if (unaliased[index] && unit[parameter.tokens.last - 1].is(parameter.name))
          edits.before[parameter.tokens.last - 1] = "restrict ";
      }
      count_strided_loops(*function, rewriter, edits);
      const bool is_masked = code.synchronizes(*function);
      const std::string head = rewriter.head(
          *function, edits,
          std::string("const clviz_item clviz_me") + (is_masked ? ", " : "") + (is_masked ? Masking::parameters : ""),
          locals);
      prototypes_ += head + ";\n";
      definitions_ += rewriter.contraction(*function) + head;
      definitions_ += is_masked ? Masking::body_of(*function, rewriter, edits, counts_loops_, doubt)
                                : rewriter.text(function->body, edits);
      definitions_ += '\n';
    }
  }

 private:
  static Edits common_edits(const Function& function, const Function& kernel, const Unit& unit) {
    const Statements code(unit);
    // A kernel has few constant parameters, so they become global. A function that takes a pointer to them follows.
    const bool has_constants =
        std::any_of(kernel.parameters.begin(), kernel.parameters.end(),
                    [](const Parameter& one) { return one.type.space == Type::Space::constant; });
    Edits edits;
    for (std::size_t at = function.whole.first; at < function.whole.last; ++at) {
      if (has_constants && is_among(unit[at].text, " constant __constant ")) edits.instead[at] = "global const";
      if (at < function.body.first || !code.is_call(at)) continue;
      if (const Function* callee = code.callee(at)) {
        edits.after[at + 1] =
            fmt::format("clviz_me{}{}{}", code.synchronizes(*callee) ? ", " : "",
                        code.synchronizes(*callee) ? Masking::arguments : "", callee->parameters.empty() ? "" : ",");
      } else if (is_among(unit[at].text, work_item_functions)) {
        edits.before[at] = "clviz_";
      }
    }
    return edits;
  }

  bool counts_loops_;
  std::set<const Function*> written_;
  std::string prototypes_, definitions_;
};

}  // namespace detail::persistent
CLVIZ_END_NAMESPACE

CLVIZ_BEGIN_NAMESPACE
namespace detail::persistent {

/// The sizes of a persistent launch on one device.
struct Shape {
  Target target;
  bool has_device_barrier;
  /// PoCL miscompiles a barrier under a branch. There, barriers stand only in loops that start with one.
  bool branches_around_barriers;
  std::int64_t groups, group_size, largest_group, largest_stage;
  std::int64_t local_bytes;  ///< What the stages may use.
  std::size_t max_buffers;
  cl_uint max_polls;

  Shape(const Target& device, const PersistentShape& wanted)
      : target(device), has_device_barrier(is_tested(target)), branches_around_barriers(!target.is_pocl()) {
    const auto choose = [](std::size_t given, std::size_t otherwise, std::size_t most) {
      return static_cast<std::int64_t>(std::min(given != 0 ? given : otherwise, most));
    };
    const std::size_t most_items = std::min<std::size_t>(
        {1024, target.limit<size_t>(CL_DEVICE_MAX_WORK_GROUP_SIZE),
         array_info<size_t>(driver().clGetDeviceInfo, target.device, CL_DEVICE_MAX_WORK_ITEM_SIZES).at(0)});
    const bool is_gpu = target.limit<cl_device_type>(CL_DEVICE_TYPE) == CL_DEVICE_TYPE_GPU;
    groups =
        has_device_barrier ? choose(wanted.groups, target.limit<cl_uint>(CL_DEVICE_MAX_COMPUTE_UNITS), 1U << 16U) : 1;
    group_size = choose(wanted.group_size, is_gpu ? 256 : 64, most_items);
    largest_group = static_cast<std::int64_t>(most_items);
    largest_stage =
        choose(wanted.largest_stage, std::max<std::size_t>(512 * static_cast<std::size_t>(groups), 8192), 1U << 30U);
    // About a minute.
    max_polls = wanted.max_polls != 0 ? wanted.max_polls : 1U << 28U;
    // The table and the number of stages are parameters too.
    max_buffers = std::min<std::size_t>(target.limit<size_t>(CL_DEVICE_MAX_PARAMETER_SIZE) / sizeof(cl_ulong) - 2, 512);
    const auto all_local = std::min<cl_ulong>(target.limit<cl_ulong>(CL_DEVICE_LOCAL_MEM_SIZE), 1U << 16U);
    local_bytes =
        static_cast<std::int64_t>(all_local - std::min<cl_ulong>(all_local, max_buffers * sizeof(cl_ulong) + 4096));
  }

 private:
  /// NVIDIA's Hopper cards. OpenCL promises neither progress nor visibility between work-groups.
  static bool is_tested(const Target& target) {
    constexpr cl_uint compute_capability_major = 0x4000;
    return target.is_nvidia() && target.limit<cl_uint>(compute_capability_major) == 9;
  }
};

/// Where a stage runs.
struct Placement {
  const Stage* stage;
  Bounds size, groups;  ///< Of its own work-groups. Those of a kernel that cannot tell have one work-item.
  std::int64_t local_bytes;
  std::int64_t slots = 1;         ///< How many of them make a chunk.
  std::int64_t first_chunk = 0;   ///< Within its phase, so that independent stages go to different residents.
  std::int64_t phase_chunks = 0;  ///< Zero unless it is the first stage of a phase.

  std::int64_t items_in_group() const { return size[0] * size[1] * size[2]; }
  std::int64_t group_count() const { return groups[0] * groups[1] * groups[2]; }
  std::int64_t chunks() const { return (group_count() + slots - 1) / slots; }
};

/// Stages in phases, with a device-wide barrier between one phase and the next.
class Run {
 public:
  /// So that the count of arrivals fits.
  static constexpr std::size_t max_stages = 1U << 14U;
  /// More take long to build, and each makes the others slower.
  static constexpr std::size_t max_kernels = 32;

  std::vector<Placement> placements;
  std::int64_t group_size;
  std::int64_t groups = 1;
  std::size_t barriers = 0;

  explicit Run(const Shape& shape) : group_size(shape.group_size), shape_(shape) {}

  const Shape& shape() const { return shape_; }
  bool is_written(const MemoryInfo& memory) const { return written_.count(storage_of(memory)) != 0; }

  /// Adds the stage, or says why not.
  Doubt add(const Stage& stage) {
    const Grid& grid = stage.grid;
    Placement placement{&stage, stage.reading.uses_groups ? grid.local : Bounds{1, 1, 1}, {}, local_bytes_of(stage)};
    if (placement.size[0] == 0) return {0, "it depends on work-groups whose size the driver chooses"};
    for (std::size_t axis = 0; axis < 3; ++axis) {
      if (grid.global[axis] % placement.size[axis] != 0) return {0, "its work-groups differ in size"};
      placement.groups[axis] = grid.global[axis] / placement.size[axis];
    }
    if (grid.items() > shape_.largest_stage)
      return {0, fmt::format("it has over {} work-items, and so runs better alone", shape_.largest_stage)};
    if (placement.items_in_group() > shape_.largest_group || placement.local_bytes > shape_.local_bytes)
      return {0, "its work-groups or its local memory do not fit in a persistent launch"};
    if (!placements.empty() && stage.program->options != placements[0].stage->program->options)
      return {0, "it is built with other options than the kernels before it"};
    if (kernels_.count(stage.kernel) == 0) {
      if (kernels_.size() == max_kernels) return {0, fmt::format("a persistent launch takes {} kernels", max_kernels)};
      Functions trial(shape_.branches_around_barriers);
      trial.doubt = Statements(*stage.program->unit).why_not_resident(stage.reading);
      trial.add(stage, "", {});
      if (trial.doubt) return trial.doubt;
      // A kernel's own limit may be far below the device's.
      group_size = std::min(
          group_size, static_cast<std::int64_t>(Checks(shape_.target).largest_group(stage.step->launch()->kernel)));
    }
    std::set<cl_mem> more;
    for (const Stage::Argument& argument : stage.arguments) {
      if (argument.buffer != nullptr && buffers_.count(argument.buffer) == 0) more.insert(argument.buffer);
    }
    if (buffers_.size() + more.size() > shape_.max_buffers) return {0, "the device's limit on parameters is reached"};

    buffers_.merge(more);
    kernels_.insert(stage.kernel);
    placements.push_back(placement);
    return {};
  }

  /// Call it after the last `add`.
  void arrange() {
    for (const Placement& placement : placements) group_size = std::max(group_size, placement.items_in_group());
    std::map<const void*, std::vector<Use>> phase;
    Placement* opening = nullptr;
    for (Placement& placement : placements) {
      placement.slots = slots_for(placement);
      const std::vector<Use> uses = uses_of(*placement.stage);
      const bool depends = std::any_of(uses.begin(), uses.end(), [&](const Use& use) {
        const std::vector<Use>& earlier = phase[use.storage];
        return std::any_of(earlier.begin(), earlier.end(), [&](const Use& other) { return use.conflicts_with(other); });
      });
      // What the first resident runs alone is ordered by its own barriers.
      const bool stays_in_group = opening != nullptr && opening->phase_chunks == 1 && placement.chunks() == 1;
      if (opening == nullptr || (depends && !stays_in_group)) {
        barriers += opening != nullptr ? 1 : 0;
        opening = &placement;
        phase.clear();
      }
      placement.first_chunk = stays_in_group ? 0 : opening->phase_chunks;
      opening->phase_chunks = placement.first_chunk + placement.chunks();
      groups = std::min(shape_.groups, std::max(groups, opening->phase_chunks));
      for (const Use& use : uses) {
        std::vector<Use>& known = phase[use.storage];
        if (std::find(known.begin(), known.end(), use) == known.end()) known.push_back(use);
        if (use.writes) written_.insert(use.storage);
      }
    }
  }

 private:
  struct Use {
    const void* storage;
    Word begin, end;
    bool writes;

    bool conflicts_with(const Use& other) const {
      return (writes || other.writes) && begin < other.end && other.begin < end;
    }
    bool operator==(const Use& other) const {
      return begin == other.begin && end == other.end && writes == other.writes;
    }
  };

  static std::vector<Use> uses_of(const Stage& stage) {
    std::vector<Use> uses;
    for (std::size_t index = 0; index < stage.arguments.size(); ++index) {
      const MemoryInfo* memory = stage.arguments[index].memory;
      const Access access = stage.reading.access(index);
      if (memory == nullptr || access == Access::none) continue;
      const Word begin = to_word(memory->root().host) + memory->offset;
      uses.push_back({storage_of(*memory), begin, begin + memory->size, writes(access)});
    }
    return uses;
  }

  /// Too much rather than too little: some drivers count the arguments in their answer, and some do not.
  std::int64_t local_bytes_of(const Stage& stage) const {
    cl_ulong bytes =
        stage.reading.local_declarations.empty() ? 0 : Checks(shape_.target).local_bytes(stage.step->launch()->kernel);
    for (std::size_t index = 0; index < stage.arguments.size(); ++index) {
      if (stage.arguments[index].as == Stage::Passed::local) bytes += (stage.values()[index].size() + 127) / 128 * 128;
    }
    return static_cast<std::int64_t>(std::min<cl_ulong>(bytes, static_cast<cl_ulong>(shape_.local_bytes) + 1));
  }

  /// A stage that fits one resident stays on it, which may save a barrier. A larger one is spread thinly.
  std::int64_t slots_for(const Placement& placement) const {
    const std::int64_t items = placement.items_in_group(), count = placement.group_count();
    const std::int64_t most =
        std::min(group_size / items, shape_.local_bytes / std::max<std::int64_t>(placement.local_bytes, 1));
    if (count <= most) return count;
    const std::int64_t warp = std::max<std::int64_t>(32 / items, 1), even = (count + shape_.groups - 1) / shape_.groups;
    return std::min(most, (even + warp - 1) / warp * warp);
  }

  const Shape& shape_;
  std::set<const Function*> kernels_;
  std::set<cl_mem> buffers_;
  std::set<const void*> written_;
};

}  // namespace detail::persistent
CLVIZ_END_NAMESPACE

CLVIZ_BEGIN_NAMESPACE
namespace detail::persistent {

class Generator {
 public:
  static constexpr const char* name = "clviz_persistent";

  std::string source;
  std::vector<cl_uint> table;
  /// The kernel takes the table, the number of stages, and then these. Some are null.
  std::vector<cl_mem> buffers;

  explicit Generator(const Run& run) : run_(run), functions_(run.shape().branches_around_barriers) {
    number_buffers();
    rows_.resize(run.placements.size());
    // By name, so that runs that start at different points of a network have one source.
    std::map<std::string, std::map<const Function*, Members>> kernels;
    for (const Placement& one : run.placements) kernels[one.stage->name()][one.stage->kernel].push_back(&one);
    for (const auto& named : kernels) {
      for (const auto& kernel : named.second) add_kernel(kernel.second);
    }
    std::size_t row_words = 0;
    for (const auto& row : rows_) row_words = std::max(row_words, row.size());
    table.resize(counter_words);
    // The last stage fetches one more.
    rows_.emplace_back();
    for (const auto& row : rows_) {
      table.insert(table.end(), row.begin(), row.end());
      table.resize(table.size() + row_words - row.size());
    }
    write_source(row_words);
  }

 private:
  using Members = std::vector<const Placement*>;
  using Words = std::vector<cl_uint>;

  static constexpr std::size_t max_variants = 8;  // For each kernel.

  /// Those that are written come first, since the others are `const`. Their counts are rounded up to share sources.
  void number_buffers() {
    std::array<std::vector<cl_mem>, 2> lists;
    for (const Placement& one : run_.placements) {
      for (const Stage::Argument& argument : one.stage->arguments) {
        if (argument.buffer != nullptr && numbers_.emplace(argument.buffer, 0).second)
          lists[run_.is_written(*argument.memory) ? 0 : 1].push_back(argument.buffer);
      }
    }
    const std::size_t most = run_.shape().max_buffers;
    written_ = std::min((lists[0].size() + 7) / 8 * 8, most - lists[1].size());
    buffers = lists[0];
    buffers.resize(written_);
    buffers.insert(buffers.end(), lists[1].begin(), lists[1].end());
    buffers.resize(std::min((buffers.size() + 15) / 16 * 16, most));
    for (std::size_t at = 0; at < buffers.size(); ++at) numbers_[buffers[at]] = static_cast<cl_uint>(at + 1);
    numbers_[nullptr] = 0;
  }

  /// Whether `restrict` holds whatever the other stages do, and cannot lead to a load from a stale cache.
  bool is_unaliased(const Stage& stage, std::size_t index) const {
    const MemoryInfo* own = stage.arguments[index].memory;
    if (own == nullptr) return stage.arguments[index].as == Stage::Passed::null;
    const auto shares = [&](const Stage::Argument& one) {
      return one.memory != nullptr && storage_of(*one.memory) == storage_of(*own);
    };
    return !run_.is_written(*own) || (stage.reading.access(index) == Access::write &&
                                      !Statements(*stage.program->unit).has_global_fence(stage.reading) &&
                                      std::count_if(stage.arguments.begin(), stage.arguments.end(), shares) == 1);
  }

  /// What is worth a variant: the ranges, the integers, and which buffers are null.
  static Words signature_of(const Placement& placement) {
    const Stage& stage = *placement.stage;
    Words words{stage.grid.dimensions, static_cast<cl_uint>(placement.slots)};
    for (const Bounds* bounds : {&placement.size, &placement.groups, &stage.grid.offset}) {
      for (const std::int64_t value : *bounds) words.push_back(static_cast<cl_uint>(value));
    }
    for (std::size_t index = 0; index < stage.arguments.size(); ++index) {
      words.push_back(stage.arguments[index].as == Stage::Passed::null ? 1 : 0);
      if (may_fold(stage, index)) words.push_back(static_cast<cl_uint>(stage.lane_bits(index, 0)));
    }
    return words;
  }

  /// Real numbers are never constants, so that the arithmetic stays as it is in a direct launch.
  static bool may_fold(const Stage& stage, std::size_t index) {
    return stage.arguments[index].as == Stage::Passed::constant &&
           NumberType::of(stage.kernel->parameters[index].type).is_integer();
  }

  void add_kernel(const Members& members) {
    const Stage& first = *members[0]->stage;
    // Oclgrind cannot run what an inlined `restrict` becomes.
    std::vector<bool> unaliased(first.arguments.size(), run_.shape().has_device_barrier);
    std::map<Words, Members> variants;
    for (const Placement* one : members) {
      variants[signature_of(*one)].push_back(one);
      for (std::size_t index = 0; index < unaliased.size(); ++index)
        unaliased[index] = unaliased[index] && is_unaliased(*one->stage, index);
    }
    functions_.add(first, preamble_.prefix_of(*first.program), unaliased);
    if (variants.size() > max_variants) return add_variant(members);
    for (const auto& variant : variants) add_variant(variant.second);
  }

  Words& row_of(const Placement* one) { return rows_[static_cast<std::size_t>(one - run_.placements.data())]; }

  /// An expression for a number that each member has.
  template <class Of>
  std::string word(const Members& members, Of of, bool may_be_constant = true) {
    const auto first = static_cast<cl_uint>(of(*members[0]));
    const auto is_same = [&](const Placement* one) { return static_cast<cl_uint>(of(*one)) == first; };
    if (may_be_constant && std::all_of(members.begin(), members.end(), is_same)) return fmt::format("{}u", first);
    for (const Placement* one : members) row_of(one).push_back(static_cast<cl_uint>(of(*one)));
    return fmt::format("row[{}]", row_of(members[0]).size() - 1);
  }

  template <class Of>
  std::string triple(const Members& members, Of of) {
    std::array<std::string, 3> axes;
    for (std::size_t axis = 0; axis < 3; ++axis)
      axes[axis] = word(members, [&](const Placement& one) { return of(one)[axis]; });
    return fmt::format("(uint3)({}, {}, {})", axes[0], axes[1], axes[2]);
  }

  std::string number(const Members& members, std::size_t index) {
    const Stage& first = *members[0]->stage;
    const bool folds =
        std::all_of(members.begin(), members.end(), [&](const Placement* one) { return may_fold(*one->stage, index); });
    return number_from_bits(first.kernel->parameters[index].type, [&](std::int64_t lane, bool is_wide) {
      const auto half = [&](unsigned shift) {
        return word(
            members, [&](const Placement& one) { return one.stage->lane_bits(index, lane) >> shift; }, folds);
      };
      const std::string low = half(0);
      return is_wide ? fmt::format("upsample({}, {})", half(32), low) : low;
    });
  }

  /// `fields` gets what the argument needs in local memory, which is reached through `own`.
  std::string argument(const Members& members, std::size_t index, const std::string& own, std::string& fields) {
    const Stage& first = *members[0]->stage;
    const Type& type = first.kernel->parameters[index].type;
    if (type.pointers == 0) return number(members, index);
    if (type.space == Type::Space::local) {
      std::size_t bytes = 1;
      for (const Placement* one : members) bytes = std::max(bytes, one->stage->values()[index].size());
      fields += fmt::format("uchar a{}[{}] __attribute__((aligned(128))); ", index, bytes);
      return fmt::format("(local void*){}a{}", own, index);
    }
    const auto number_of = [&](const Placement& one) { return numbers_.at(one.stage->arguments[index].buffer); };
    const auto is_null = [&](const Placement* one) { return number_of(*one) == 0; };
    if (std::all_of(members.begin(), members.end(), is_null)) return "0";
    return fmt::format("(global void*)clviz_buffers[{}]", word(members, number_of, false));
  }

  void add_variant(const Members& members) {
    const cl_uint variant = variants_++;
    const Stage& first = *members[0]->stage;
    const std::string prefix = preamble_.prefix_of(*first.program);
    const Rewriter rewriter{*first.program, prefix, prefix, ""};
    std::int64_t most_slots = 1;
    for (const Placement* one : members) {
      row_of(one) = {variant, static_cast<cl_uint>(one->first_chunk), static_cast<cl_uint>(one->phase_chunks)};
      most_slots = std::max(most_slots, one->slots);
    }
    const std::string own = fmt::format("clviz_local.v{}[min(slot, {}u)].", variant, most_slots - 1);
    std::string arguments, fields;
    for (std::size_t index = 0; index < first.arguments.size(); ++index)
      (arguments += ", ") += argument(members, index, own, fields);
    for (const LocalVariable& variable : local_variables(rewriter.unit(), first.reading)) {
      Edits unqualified;
      for (std::size_t at = variable.type.first; at < variable.type.last; ++at) {
        if (is_among(rewriter.unit()[at].text, " local __local ")) unqualified.instead[at] = "";
      }
      fields += fmt::format("{}l{} {}; ", rewriter.text(variable.type, unqualified), variable.name,
                            rewriter.text(variable.rest));
      arguments += fmt::format(", &{}l{}", own, variable.name);
    }
    if (!fields.empty()) local_memory_ += fmt::format("    struct {{ {}}} v{}[{}];\n", fields, variant, most_slots);

    // One after the other, since each may add to the rows.
    const std::string size = triple(members, [](const Placement& one) { return one.size; });
    const std::string groups = triple(members, [](const Placement& one) { return one.groups; });
    const std::string offset = triple(members, [](const Placement& one) { return one.stage->grid.offset; });
    const std::string dimensions = word(members, [](const Placement& one) { return one.stage->grid.dimensions; });
    const std::string slots = word(members, [](const Placement& one) { return one.slots; });
    const bool is_masked = Statements(rewriter.unit()).synchronizes(*first.kernel);
    const bool is_case = run_.shape().branches_around_barriers;
    const std::string chunks =
        fmt::format(R"({{
      const uint3 size = {}, groups = {};
      const uint items = size.x * size.y * size.z, total = groups.x * groups.y * groups.z, slots = {};
      for (uint start = first_chunk * slots; {}start < total; start += clviz_count * slots) {{
        const uint slot = clviz_thread / items;
        const bool sleeps = slot >= slots || start + slot >= total;
        const clviz_item me = {{clviz_split(clviz_thread % items, size), size, clviz_split(start + slot, groups), groups, {}, {}}};
        {}{}{}(me{}{});
        {}
      }}
    }})",
                    size, groups, slots, is_case ? "" : fmt::format("clviz_barrier(), row[0] == {} && ", variant),
                    offset, dimensions, is_masked ? "" : "if (!sleeps) ", prefix, first.name(),
                    is_masked ? ", &clviz_votes, -(int)sleeps" : "", arguments,
                    is_case && !fields.empty() ? "if (start + clviz_count * slots < total) clviz_barrier();" : "");
    cases_ += is_case ? fmt::format("case {}: {} break;\n    ", variant, chunks) : chunks;
  }

  void write_source(std::size_t row_words) {
    const bool is_many = run_.groups > 1;
    std::string parameters, stores;
    for (std::size_t at = 1; at <= buffers.size(); ++at) {
      parameters += fmt::format(", global {}uchar* b{}", at > written_ ? "const " : "", at);
      stores += fmt::format("    clviz_buffers[{0}] = b{0};\n", at);
    }
    std::string loop = main_loop_source;
    const std::string_view hole = "CLVIZ_STAGE";
    loop.replace(loop.find(hole), hole.size(),
                 run_.shape().branches_around_barriers ? "switch (row[0]) {\n    " + cases_ + "}" : cases_);
    source = fmt::format(R"({}#define CLVIZ_INLINE {}
#define CLVIZ_MANY {:d}
#define CLVIZ_GROUP {}
#define CLVIZ_ROW {}
#define CLVIZ_COUNTERS {}
#define CLVIZ_MAX_POLLS {}u
{}{}
{}#pragma OPENCL FP_CONTRACT DEFAULT
kernel __attribute__((reqd_work_group_size(CLVIZ_GROUP, 1, 1)))
void {}(global uint* clviz_table, uint clviz_stages{}) {{
  local union {{
    uint unused;
{}  }} clviz_local;
  global const uchar* local clviz_buffers[{}];
  if (get_local_id(0) == CLVIZ_GROUP - 1) {{
    clviz_buffers[0] = 0;
{}  }}{}}}
)",
                         preamble_.text(), run_.placements[0].stage->program->inline_words(), is_many, run_.group_size,
                         row_words, counter_words, run_.shape().max_polls, work_item_source,
                         is_many ? nvidia_source : one_group_source, functions_.text(), name, parameters, local_memory_,
                         buffers.size() + 1, stores, loop);
  }

  const Run& run_;
  std::map<cl_mem, cl_uint> numbers_;
  std::size_t written_ = 0;
  std::vector<Words> rows_;
  cl_uint variants_ = 0;
  Preamble preamble_;
  Functions functions_;
  std::string local_memory_, cases_;
};

}  // namespace detail::persistent
CLVIZ_END_NAMESPACE

CLVIZ_BEGIN_NAMESPACE
namespace detail {

class Fuser {
 public:
  std::vector<FusionNote> notes;
  /// From a command and argument of the original to those of the result, for each updatable scalar.
  std::map<std::pair<std::size_t, cl_uint>, std::pair<std::size_t, cl_uint>> updatable;
  std::vector<cl_mem> promoted;

  Fuser(const Recording& original, const FusionOptions& options, ProgramCache& cache)
      : original_(original), options_(options), cache_(cache), limits_(original.target()) {
    if (options.across_groups) shape_.emplace(original.target(), options.persistent);
  }

  /// Null on failure.
  std::shared_ptr<Recording> run(cl_int& error) {
    const Dag& dag = original_.ordering().dag();
    for (Vertex vertex = 1; vertex < dag.size(); ++vertex)
      is_chain_ = is_chain_ && !dag.links_to(vertex).empty() && dag.links_to(vertex).end()[-1].from == vertex - 1;
    result_ = original_.make_sibling(is_chain_, place_.queue);
    new_vertex_.resize(dag.size());
    for (Vertex vertex = 0; vertex < dag.size(); ++vertex) {
      const Step* step = dag.is_junction(vertex) ? nullptr : original_.steps()[dag.node(vertex)].get();
      const bool is_launch = step != nullptr && step->launch() != nullptr;
      items_.push_back({step, is_launch ? &stages_.emplace_back(dag.node(vertex), *step, options_, cache_) : nullptr});
    }
    for (Vertex first = 0; first < dag.size() && error_ == CL_SUCCESS;) first = add_from(first, no_limit);
    note_unpromoted();
    error = error_ != CL_SUCCESS ? error_ : result_->finalize();
    return error == CL_SUCCESS ? result_ : nullptr;
  }

 private:
  struct Item {
    const Step* step;  ///< Null for a junction.
    const Stage* stage;

    bool only_orders() const { return step == nullptr || step->only_orders(); }
  };

  void note(const Stage& stage, const Doubt& doubt) {
    // A stage that ended one launch may be refused again at the start of the next.
    if (!notes.empty() && notes.back().first == stage.command && notes.back().reason == doubt.reason) return;
    notes.push_back({stage.command, stage.command, false, stage.name(), doubt.line, doubt.reason});
  }

  static constexpr std::size_t no_limit = ~std::size_t{0};

  /// The stages that a launch took from some vertex on.
  struct Reach {
    Vertex end;
    std::size_t stages = 0;
    const Stage* refused = nullptr;
    Doubt refusal = {};
  };

  /// Offers stages to `launch` until it refuses one, or `stops_at` a vertex.
  template <class Launch, class Stops>
  Reach gather(Launch& launch, Vertex first, std::size_t max_stages, Stops stops_at) const {
    Reach reach{first + 1};
    for (Vertex at = first; items_[first].stage != nullptr && at < items_.size() && reach.stages < max_stages; ++at) {
      const Stage* stage = items_[at].stage;
      if (items_[at].only_orders()) continue;
      if (stage == nullptr || stage->reading.doubt || stops_at(at)) break;
      if ((reach.refusal = launch.add(*stage))) {
        reach.refused = stage;
        break;
      }
      reach.end = at + 1;
      ++reach.stages;
    }
    return reach;
  }

  Reach gather(Group& group, Vertex first, std::size_t max_stages) const {
    return gather(group, first, std::min(max_stages, Group::max_stages), [](Vertex) { return false; });
  }

  /// Proved fusion needs no barrier, which repays two more launches from about this length on. Only it can promote.
  bool is_better_proved(Vertex first) const {
    const std::size_t enough = options_.promote_private.empty() && options_.promote_local.empty() ? 16 : 2;
    Group group(options_, limits_);
    return gather(group, first, enough).stages == enough;
  }

  /// Adds the longest launch that starts at `first` and builds, or else that one command. Returns what comes next.
  Vertex add_from(Vertex first, std::size_t max_stages) {
    const Stage* start = items_[first].stage;
    Group group(options_, limits_);
    Reach reach = gather(group, first, max_stages);
    std::optional<persistent::Run> run;
    if (shape_) {
      const Reach further = gather(run.emplace(*shape_), first, std::min(max_stages, persistent::Run::max_stages),
                                   [&](Vertex at) { return is_better_proved(at); });
      if (further.stages <= std::max<std::size_t>(reach.stages, 1)) run.reset();
      if (run || reach.stages <= 1) reach = further;
    }
    if (reach.stages > 1) {
      FusionNote outcome = run ? add_persistent(*run, first, reach.end) : add_proved(group, first, reach.end);
      const bool is_fused = outcome.is_fused;
      if (is_fused || max_stages == no_limit) notes.push_back(std::move(outcome));
      // Each retry is a build, so one that fails for a reason other than size soon gives up.
      if (!is_fused) return add_from(first, ++failures_ <= 12 ? reach.stages / 2 : 1);
    } else {
      add_unfused(first);
      if (start != nullptr && start->reading.doubt) note(*start, start->reading.doubt);
    }
    if (reach.refused != nullptr) note(*reach.refused, reach.refusal);
    return reach.end;
  }

  /// Sets the place for a command that stands for these vertices.
  void wait_for_sources(Vertex first, Vertex end) {
    waits_.clear();
    for (Vertex vertex = first; vertex < end && !is_chain_; ++vertex) {
      for (const Link& link : original_.ordering().dag().links_to(vertex)) {
        if (link.from < first) waits_.push_back(new_vertex_[link.from]);
      }
    }
    place_.waits = {waits_.data(), waits_.size()};
  }

  void add_unfused(Vertex vertex) {
    wait_for_sources(vertex, vertex + 1);
    // Nothing waits for a last junction, and finalizing makes its own.
    if (items_[vertex].step == nullptr && (is_chain_ || vertex + 1 == items_.size())) return;
    // A barrier's effect on later commands is in their wait lists now.
    const bool is_marker = items_[vertex].only_orders() && !is_chain_;
    error_ = is_marker ? result_->add(Marker{}, place_, new_vertex_[vertex])
                       : result_->add_copy(*items_[vertex].step, place_, new_vertex_[vertex]);
  }

  /// A buffer can be promoted only if no command outside the launch uses it.
  bool is_used_outside(const MemoryInfo& memory, Vertex first, Vertex end) const {
    bool is_used = false;
    const auto look = [&](const MemoryInfo& other) { is_used = is_used || &other.root() == &memory.root(); };
    for (Vertex vertex = 0; vertex < items_.size(); ++vertex) {
      if ((vertex >= first && vertex < end) || items_[vertex].step == nullptr) continue;
      const StepInfo& info = *items_[vertex].step->info();
      Described(stored_words(info.description())).for_each_field([&](const Field& field) {
        if (field.kind == FieldKind::object) look(field.object());
      });
      if (info.launch() == nullptr) continue;
      DescribedLaunch(stored_words(info.launch())).for_each_argument([&](const DescribedArgument& argument) {
        if (argument.kind == ArgumentKind::object) look(argument.object());
      });
    }
    return is_used;
  }

  std::vector<Promotion> plan_promotions(const Group& group, Vertex first, Vertex end) {
    std::vector<Promotion> planned;
    for (const auto* list : {&options_.promote_private, &options_.promote_local}) {
      for (const cl::Buffer& buffer : *list) {
        const MemoryInfo* memory = the<MemoryTable>().info_of(buffer());
        const auto is_same = [&](const Promotion& other) { return other.buffer == buffer(); };
        if (memory == nullptr || std::any_of(planned.begin(), planned.end(), is_same) ||
            is_used_outside(*memory, first, end))
          continue;
        Promotion promotion{buffer(), list == &options_.promote_local, {}};
        const Doubt doubt = Promoter::plan(group, promotion);
        doubt ? static_cast<void>(unpromoted_[buffer()] = doubt) : planned.push_back(promotion);
      }
    }
    return planned;
  }

  void note_unpromoted() {
    for (const auto* list : {&options_.promote_private, &options_.promote_local}) {
      for (std::size_t at = 0; at < list->size(); ++at) {
        cl_mem buffer = (*list)[at]();
        if (std::find(promoted.begin(), promoted.end(), buffer) != promoted.end()) continue;
        const Doubt doubt =
            unpromoted_.count(buffer) != 0 ? unpromoted_[buffer] : Doubt{0, "not all its uses are in one fused launch"};
        notes.push_back({0, 0, false, "", doubt.line,
                         fmt::format("promote_{}[{}] is still stored: {}",
                                     list == &options_.promote_local ? "local" : "private", at, doubt.reason)});
      }
    }
  }

  /// The kernel names in order of first use, with counts.
  static std::string merged_names(const std::vector<const Stage*>& stages) {
    constexpr std::size_t max_names = 8;
    std::vector<std::string_view> names;
    std::map<std::string_view, std::size_t> counts;
    for (const Stage* stage : stages) {
      if (counts[stage->name()]++ == 0) names.emplace_back(stage->name());
    }
    std::string text;
    for (std::size_t at = 0; at < std::min(names.size(), max_names); ++at)
      text += fmt::format("\n{} x{}", names[at], counts[names[at]]);
    return names.size() > max_names ? fmt::format("{}\nand {} more", text, names.size() - max_names) : text;
  }

  /// A kernel that stands for some stages.
  struct Merged {
    std::vector<const Stage*> stages;
    std::string name, source, summary;
    Grid grid;
    Arguments arguments;
  };

  static FusionNote failure(const Merged& merged, std::string reason, std::string log = {}) {
    const Stage& start = *merged.stages.front();
    return {start.command, start.command, false, start.name(), 0, std::move(reason), merged.source, std::move(log)};
  }

  FusionNote add_merged(const Merged& merged, Vertex first, Vertex end) {
    const Stage& start = *merged.stages.front();
    const ProgramCache::Built built = cache_.build(merged.source, start.program->options);
    if (built.program == nullptr) return failure(merged, "the fused kernel did not build: " + built.failure, built.log);
    cl_int error = CL_SUCCESS;
    FrozenKernel kernel;
    kernel.original = cl::Kernel(clCreateKernel(built.program.get(), merged.name.c_str(), &error));
    if (error != CL_SUCCESS) return failure(merged, "the fused kernel could not be created");
    const auto info = std::make_shared<KernelInfo>(*describe_kernel(kernel.original()));
    info->merged = merged_names(merged.stages);
    kernel.info = info;
    kernel.arguments = merged.arguments;
    const auto sizes = [](const Bounds& bounds) {
      return std::array<size_t, 3>{static_cast<size_t>(bounds[0]), static_cast<size_t>(bounds[1]),
                                   static_cast<size_t>(bounds[2])};
    };
    const Grid& grid = merged.grid;
    const auto offset = sizes(grid.offset), global = sizes(grid.global), local = sizes(grid.local);
    kernel.has_local = local[0] != 0;
    const NDRange launch{nullptr, grid.dimensions, grid.offset != all_zero ? offset.data() : nullptr, global.data(),
                         kernel.has_local ? local.data() : nullptr};
    const Provenance& source = start.step->source();
    std::unique_ptr<const Step> step;
    if (result_->make_own_kernel(kernel) != CL_SUCCESS ||
        result_->make_step(launch, kernel, {source.site, source.scope, place_.queue}, place_.call, step) !=
            CL_SUCCESS) {
      return failure(merged, "the fused kernel is beyond the device's limits: " + last_error());
    }
    wait_for_sources(first, end);
    std::fill(new_vertex_.begin() + first, new_vertex_.begin() + end, result_->add_step(std::move(step), place_));
    return {start.command, merged.stages.back()->command, true, merged.name, 0, merged.summary, merged.source};
  }

  FusionNote add_proved(const Group& group, Vertex first, Vertex end) {
    const std::vector<Promotion> promotions = plan_promotions(group, first, end);
    const Generator generated(group, promotions);
    const auto barriers = std::count(group.follows_barrier.begin(), group.follows_barrier.end(), true);
    Merged merged{
        group.stages,
        generated.name,
        generated.source,
        fmt::format("{} kernels, {} barriers, {} promoted buffers", group.stages.size(), barriers, promotions.size()),
        group.grid,
        Arguments(generated.parameters.size())};
    for (std::size_t at = 0; at < generated.parameters.size(); ++at) {
      const auto& [stage, index] = generated.parameters[at];
      const Arguments::Slot& slot = stage->values()[index];
      merged.arguments.set(at, slot.size(),
                           slot.kind() == ArgumentKind::bytes ? stage->values().value(index) : nullptr);
    }
    FusionNote outcome = add_merged(merged, first, end);
    if (!outcome.is_fused) return outcome;
    for (cl_uint at = 0; at < generated.parameters.size(); ++at) {
      const auto& [stage, index] = generated.parameters[at];
      if (stage->arguments[index].as == Stage::Passed::updatable)
        updatable[{stage->command, static_cast<cl_uint>(index)}] = {result_->steps().size() - 1, at};
    }
    for (const Promotion& promotion : promotions) promoted.push_back(promotion.buffer);
    return outcome;
  }

  FusionNote add_persistent(persistent::Run& run, Vertex first, Vertex end) {
    run.arrange();
    persistent::Generator generated(run);
    const auto stages = static_cast<cl_uint>(run.placements.size());
    Merged merged{{},
                  persistent::Generator::name,
                  generated.source,
                  fmt::format("{} kernels, {} device-wide barriers, up to {} groups of {}", stages,
                              run.groups > 1 ? run.barriers : 0, run.groups, run.group_size),
                  {{run.groups * run.group_size, 1, 1}, {run.group_size, 1, 1}},
                  Arguments(2 + generated.buffers.size())};
    for (const persistent::Placement& placement : run.placements) merged.stages.push_back(placement.stage);
    cl_int error = CL_SUCCESS;
    cl_mem table = driver().clCreateBuffer(original_.target().context, CL_MEM_READ_WRITE | CL_MEM_COPY_HOST_PTR,
                                           generated.table.size() * sizeof(cl_uint), generated.table.data(), &error);
    if (error != CL_SUCCESS) return failure(merged, "its table of stages could not be created");
    // The step keeps whatever is tracked.
    const Reference until_recorded(table, clReleaseMemObject);
    the<MemoryTable>().add(table, true)->info->name.set("stages");
    merged.arguments.set(0, sizeof(cl_mem), &table);
    merged.arguments.set(1, sizeof stages, &stages);
    for (std::size_t at = 0; at < generated.buffers.size(); ++at)
      merged.arguments.set(2 + at, sizeof(cl_mem), &generated.buffers[at]);
    return add_merged(merged, first, end);
  }

  const Recording& original_;
  const FusionOptions& options_;
  ProgramCache& cache_;
  Limits limits_;
  std::optional<persistent::Shape> shape_;
  std::deque<Stage> stages_;
  std::vector<Item> items_;  ///< By vertex of the original.
  std::vector<Vertex> new_vertex_, waits_;
  std::shared_ptr<Recording> result_;
  Recording::Place place_{"clviz::fuse", {}};
  bool is_chain_ = true;
  std::map<cl_mem, Doubt> unpromoted_;
  std::size_t failures_ = 0;
  cl_int error_ = CL_SUCCESS;
};

}  // namespace detail
CLVIZ_END_NAMESPACE

CLVIZ_BEGIN_NAMESPACE
namespace detail {

/// An update may undo what was proved, by making two buffers one or by changing a size, so the buffer is fused again.
/// Nothing is built again unless the source changes.
class Fusion final : public Derivation {
 public:
  std::shared_ptr<Recording> original;   ///< A copy.
  std::optional<FusionOptions> options;  ///< Without any, the commands stay as they are.
  std::shared_ptr<ProgramCache> cache;
  std::vector<FusionNote> notes;
  std::vector<cl_mem> promoted;

  /// `commands` is finalized and nobody else has it. Null on failure.
  static std::shared_ptr<Recording> make(std::shared_ptr<Recording> commands, std::optional<FusionOptions> options,
                                         std::shared_ptr<ProgramCache> cache, cl_int& error) {
    const auto fusion = std::make_shared<Fusion>();
    fusion->cache = std::move(cache);
    auto fused = fusion->fuse(std::move(commands), std::move(options), error);
    if (fused != nullptr) fused->derivation = fusion;
    return fused;
  }

  cl_int update(Recording& derived, const char* call, const std::function<void(Update&)>& change) override {
    Update in_place(*original, call);
    change(in_place);
    const auto target = in_place.only_argument() ? updatable_.find(*in_place.only_argument()) : updatable_.end();
    if (target != updatable_.end()) {
      if (const cl_int error = in_place.apply()) return error;
      const Arguments& values = original->steps()[target->first.first]->kernel().arguments;
      Update passed_on(derived, call);
      passed_on.set_argument(target->second.first, target->second.second, values[target->first.second].size(),
                             values.value(target->first.second));
      return passed_on.apply();
    }
    cl_int error = CL_SUCCESS;
    const std::shared_ptr<Recording> changed = original->clone(error);
    if (error != CL_SUCCESS) return error;
    Update on_copy(*changed, call);
    change(on_copy);
    if ((error = on_copy.apply()) != CL_SUCCESS) return error;
    const auto fused = fuse(changed, options ? std::optional(rebound(*options, on_copy.rebound())) : options, error);
    if (fused != nullptr) derived.take_commands(*fused);
    return error;
  }

  /// Promises about a buffer pass to its replacement.
  static FusionOptions rebound(FusionOptions options, const std::vector<std::pair<cl_mem, cl_mem>>& pairs) {
    for (auto* list : {&options.promote_private, &options.promote_local}) {
      for (cl::Buffer& buffer : *list) {
        const auto pair =
            std::find_if(pairs.begin(), pairs.end(), [&](const auto& one) { return one.first == buffer(); });
        if (pair != pairs.end()) buffer = cl::Buffer(pair->second, true);
      }
    }
    return options;
  }

 private:
  std::shared_ptr<Recording> fuse(std::shared_ptr<Recording> commands, std::optional<FusionOptions> wanted,
                                  cl_int& error) {
    std::shared_ptr<Recording> fused = wanted ? nullptr : commands->clone(error);
    if (wanted) {
      const std::lock_guard<std::recursive_mutex> lock(cache->mutex);
      Fuser fuser(*commands, *wanted, *cache);
      if ((fused = fuser.run(error)) == nullptr) return nullptr;
      notes = std::move(fuser.notes);
      promoted = std::move(fuser.promoted);
      updatable_ = std::move(fuser.updatable);
    }
    if (fused == nullptr) return nullptr;
    original = std::move(commands);
    options = std::move(wanted);
    return fused;
  }

  std::map<std::pair<std::size_t, cl_uint>, std::pair<std::size_t, cl_uint>> updatable_;
};

/// Null unless `fuse` made the buffer. The buffer's lock is held.
inline Fusion* fusion_of(const Recording& recording) { return static_cast<Fusion*>(recording.derivation.get()); }

}  // namespace detail
CLVIZ_END_NAMESPACE
// Runs a buffer on copies of its memory, leaving the real thing alone.

#include <chrono>
#include <map>
#include <memory>
#include <utility>
#include <vector>

CLVIZ_BEGIN_NAMESPACE
namespace detail {

class Trial {
 public:
  /// The buffers that the commands use, each that owns storage before those made from it. Fails for other memory.
  static Fault list_buffers(const Recording& commands, std::vector<cl_mem>& buffers) {
    Lister lister{{}, buffers};
    for (const auto& step : commands.steps()) {
      Storable command = step->command();
      const Op op = op_of(command);
      lister.is_all_buffers = lister.is_all_buffers && !is_host_transfer(op) && op != Op::svm_copy &&
                              op != Op::svm_fill && op != Op::usm_copy && op != Op::usm_fill;
      std::visit([&](auto& one) { one.operands(lister); }, command);
      const Arguments& arguments = step->kernel().arguments;
      for (std::size_t index = 0; index < arguments.size(); ++index) {
        const MemoryEntry* entry = arguments[index].may_be_handle()
                                       ? the<MemoryTable>().find(from_word<void>(arguments[index].bits))
                                       : nullptr;
        if (entry != nullptr && entry->info->type != MemoryInfo::sampler)
          lister.object(from_word<_cl_mem>(arguments[index].bits));
        lister.is_all_buffers = lister.is_all_buffers && !arguments[index].is_pointer() && arguments.exec_infos.empty();
      }
    }
    return unless(lister.is_all_buffers, CL_INVALID_OPERATION,
                  "only buffers can be copied for a trial; leave out images, shared memory and host transfers.");
  }

  Trial(const Target& target, const std::vector<cl_mem>& buffers) {
    queue_.reset(driver().clCreateCommandQueue(target.context, target.device, 0, &error_), [](cl_command_queue queue) {
      if (queue != nullptr) driver().clReleaseCommandQueue(queue);
    });
    for (std::size_t at = 0; at < buffers.size() && error_ == CL_SUCCESS; ++at) add_copy(target, buffers[at]);
  }

  cl_int error() const { return error_; }

  /// From each buffer to its copy.
  std::vector<std::pair<cl_mem, cl_mem>> pairs() const {
    std::vector<std::pair<cl_mem, cl_mem>> all;
    for (const auto& [buffer, copy] : copies_) all.emplace_back(buffer, copy.get());
    return all;
  }

  /// The commands, on the copies. Null on failure.
  std::shared_ptr<Recording> adopt(const Recording& commands) {
    std::shared_ptr<Recording> copy = error_ == CL_SUCCESS ? commands.clone(error_) : nullptr;
    if (copy == nullptr) return nullptr;
    Update update(*copy, "clviz::fuse");
    update.rebind(pairs(), false);
    error_ = update.apply();
    return copy;
  }

  /// Runs what `adopt` gave, from the contents that the buffers have now. Returns the seconds it took.
  double run(const std::shared_ptr<Recording>& adopted) {
    for (const auto& [buffer, copy] : copies_) {
      const MemoryInfo& memory = *the<MemoryTable>().info_of(buffer);
      if (error_ == CL_SUCCESS && memory.parent == nullptr && (!has_run_ || (memory.flags & CL_MEM_READ_ONLY) == 0))
        error_ = CopyBuffer{buffer, copy.get(), 0, 0, memory.size}.enqueue(Call{queue_.get()});
    }
    has_run_ = true;
    if (error_ == CL_SUCCESS) error_ = driver().clFinish(queue_.get());
    const auto start = std::chrono::steady_clock::now();
    if (error_ == CL_SUCCESS) error_ = adopted->submit({queue_.get()});
    if (error_ == CL_SUCCESS) error_ = driver().clFinish(queue_.get());
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }

  std::vector<unsigned char> contents(cl_mem buffer) {
    std::vector<unsigned char> bytes(the<MemoryTable>().info_of(buffer)->size);
    if (error_ == CL_SUCCESS)
      error_ = ReadBuffer{copies_.at(buffer).get(), 0, bytes.size(), bytes.data()}.enqueue(
          {queue_.get(), 0, nullptr, nullptr, CL_TRUE});
    return bytes;
  }

 private:
  struct Lister : ObjectVisitor {
    std::vector<cl_mem>& buffers;
    bool is_all_buffers = true;

    void object(cl_mem memory) {
      is_all_buffers = is_all_buffers && the<MemoryTable>().info_of(memory)->type == CL_MEM_OBJECT_BUFFER;
      if (auto* parent = info<cl_mem>(clGetMemObjectInfo, memory, CL_MEM_ASSOCIATED_MEMOBJECT)) object(parent);
      if (std::find(buffers.begin(), buffers.end(), memory) == buffers.end()) buffers.push_back(memory);
    }
  };

  void add_copy(const Target& target, cl_mem buffer) {
    const MemoryInfo& memory = *the<MemoryTable>().info_of(buffer);
    const cl_buffer_region region{memory.offset, memory.size};
    auto* parent = info<cl_mem>(clGetMemObjectInfo, buffer, CL_MEM_ASSOCIATED_MEMOBJECT);
    cl_mem copy =
        parent != nullptr
            ? driver().clCreateSubBuffer(copies_.at(parent).get(), 0, CL_BUFFER_CREATE_TYPE_REGION, &region, &error_)
            : driver().clCreateBuffer(target.context, CL_MEM_READ_WRITE, memory.size, nullptr, &error_);
    if (error_ == CL_SUCCESS) copies_[buffer].reset(copy, clReleaseMemObject);
  }

  cl_int error_ = CL_SUCCESS;
  bool has_run_ = false;
  std::shared_ptr<_cl_command_queue> queue_;
  std::map<cl_mem, std::shared_ptr<_cl_mem>> copies_;
};

}  // namespace detail
CLVIZ_END_NAMESPACE

CLVIZ_BEGIN_NAMESPACE
namespace detail {

struct Candidate {
  std::string name;
  std::optional<FusionOptions> options;
  std::shared_ptr<Recording> result = {}, on_copies = {};
  std::vector<double> seconds = {};

  double median() {
    std::sort(seconds.begin(), seconds.end());
    return seconds[seconds.size() / 2];
  }
};

/// Simpler ones come first.
inline std::vector<Candidate> candidates_for(const Target& target, const FusionOptions& options) {
  std::vector<Candidate> all{{"no fusion", std::nullopt}, {"proved fusion", options}};
  all.back().options->across_groups = false;
  if (!options.across_groups) return all;
  const persistent::Shape usual(target, {});
  const auto units = static_cast<std::size_t>(usual.groups), largest = static_cast<std::size_t>(usual.largest_stage);
  std::vector<PersistentShape> shapes{options.persistent, {1, 1024, 4 * 4096}};
  if (usual.has_device_barrier) {
    shapes.insert(shapes.end(), {{units, 512, largest},
                                 {units / 2, 512, largest},
                                 {units / 4, 256, largest},
                                 {units, 256, largest / 8},
                                 {4 * units, 128, 8 * largest}});
  }
  for (const PersistentShape& wanted : shapes) {
    const persistent::Shape shape(target, wanted);
    all.push_back(
        {fmt::format("persistent {{{}, {}, {}}}", shape.groups, shape.group_size, shape.largest_stage), options});
    all.back().options->persistent = {wanted.groups, wanted.group_size, wanted.largest_stage,
                                      options.persistent.max_polls};
  }
  return all;
}

/// Equal for two results that launch the same.
inline std::string outline_of(const Recording& fused) {
  std::string outline;
  for (const FusionNote& note : fusion_of(fused)->notes) {
    if (note.is_fused) outline += fmt::format("{} {} {} {}", note.first, note.last, note.reason, note.source);
  }
  return outline;
}

/// `commands` is finalized and nobody else has it. Null on failure.
inline std::shared_ptr<Recording> keep_fastest(const std::shared_ptr<Recording>& commands, const FusionOptions& options,
                                               const std::shared_ptr<ProgramCache>& cache, cl_int& error) {
  const char* const call = "clviz::fuse_fastest";
  std::vector<cl_mem> buffers;
  if (const Fault fault = Trial::list_buffers(*commands, buffers))
    return error = fail(fault.code, call, fault.text), nullptr;
  Trial trial(commands->target(), buffers);
  std::vector<Candidate> candidates;
  std::set<std::string> outlines;
  for (Candidate& one : candidates_for(commands->target(), options)) {
    if ((one.result = Fusion::make(commands, one.options, cache, error)) == nullptr) return nullptr;
    if (!outlines.insert(outline_of(*one.result)).second) continue;
    // Drivers finish building at the first launch.
    trial.run(one.on_copies = trial.adopt(*one.result));
    candidates.push_back(std::move(one));
  }
  // They take turns, so that a busy moment hits them alike.
  double spent = 0;
  for (int round = 0; round < 3 || (round < 31 && spent < 1); ++round) {
    for (Candidate& one : candidates) spent += one.seconds.emplace_back(trial.run(one.on_copies));
  }
  if (trial.error() != CL_SUCCESS) return error = fail_in_driver(trial.error(), call), nullptr;
  Candidate* kept = candidates.data();
  for (Candidate& one : candidates) {
    // Less than this is noise.
    if (one.median() < 0.97 * kept->median()) kept = &one;
  }
  for (Candidate& one : candidates) {
    fusion_of(*kept->result)
        ->notes.push_back({0, 0, false, "", 0,
                           fmt::format("{} {}: {} commands in {:.1f} us", &one == kept ? "Kept" : "Timed", one.name,
                                       one.result->steps().size(), one.median() * 1e6)});
  }
  return kept->result;
}

}  // namespace detail
CLVIZ_END_NAMESPACE

CLVIZ_BEGIN_NAMESPACE

namespace detail {

/// `make` takes a copy of the buffer's unfused commands.
template <class Make>
CommandBuffer derive(const CommandBuffer& buffer, const char* call, cl_int* error, Make make) {
  cl_int code = CL_SUCCESS;
  std::shared_ptr<Recording> made;
  if (const auto& recording = buffer.recording()) {
    const std::lock_guard<std::recursive_mutex> lock(recording->mutex);
    const Fusion* earlier = fusion_of(*recording);
    if (recording->state() == khr::State::executable)
      made = (earlier != nullptr ? earlier->original : recording)->clone(code);
  }
  if (made != nullptr) {
    made = make(made, code);
  } else if (code == CL_SUCCESS) {
    code = fail(CL_INVALID_OPERATION, call, "pass a finalized buffer whose kernels have all their arguments.");
  }
  if (error != nullptr) *error = code;
  raise(code);
  return CommandBuffer(made);
}

}  // namespace detail

/// A new buffer with the same effect and fewer launches. What cannot be fused is kept as it is, and `explain_fusion`
/// says why. Updates to the result use the command numbers of the original. On failure there is no buffer.
inline CommandBuffer fuse(const CommandBuffer& buffer, const FusionOptions& options = {}, cl_int* error = nullptr) {
  return detail::derive(buffer, "clviz::fuse", error,
                        [&](const std::shared_ptr<detail::Recording>& commands, cl_int& code) {
                          return detail::Fusion::make(commands, options, commands->programs(), code);
                        });
}

/// Like `fuse`, but times the candidates on copies of the buffers, as those are now, and keeps the fastest: the
/// commands as they are, proved fusion and, with `across_groups`, persistent launches of several shapes.
/// Finish the work that writes the buffers first. `explain_fusion` lists the times.
inline CommandBuffer fuse_fastest(const CommandBuffer& buffer, const FusionOptions& options = {},
                                  cl_int* error = nullptr) {
  return detail::derive(buffer, "clviz::fuse_fastest", error,
                        [&](const std::shared_ptr<detail::Recording>& commands, cl_int& code) {
                          return detail::keep_fastest(commands, options, commands->programs(), code);
                        });
}

/// What was fused, and why each other kernel starts a launch of its own. Empty unless `fuse` made the buffer.
inline std::vector<FusionNote> fusion_notes(const CommandBuffer& fused) {
  if (!fused) return {};
  const std::lock_guard<std::recursive_mutex> lock(fused.recording()->mutex);
  const detail::Fusion* fusion = fusion_of(*fused.recording());
  return fusion != nullptr ? fusion->notes : std::vector<FusionNote>();
}

/// The same as text, a line for each note. A reason that repeats is given once, with a count.
inline std::string explain_fusion(const CommandBuffer& fused) {
  std::vector<std::pair<std::string, std::size_t>> lines;
  std::map<std::string, std::size_t> seen;
  for (const FusionNote& note : fusion_notes(fused)) {
    const std::string line = note.line != 0 ? fmt::format(", line {}", note.line) : "";
    const std::string what = note.kernel + line + (note.kernel.empty() && line.empty() ? "" : ": ") + note.reason;
    const auto [known, is_new] = seen.try_emplace(what, lines.size());
    const std::string where = note.is_fused         ? fmt::format("Fused commands {} to {} as ", note.first, note.last)
                              : note.kernel.empty() ? ""
                                                    : fmt::format("Not fused at command {}, ", note.first);
    if (is_new) lines.emplace_back(where + what, 0);
    ++lines[known->second].second;
  }
  std::string text;
  for (const auto& [line, count] : lines)
    text += detail::plain_text(line) + (count > 1 ? fmt::format(" ({} times)", count) : "") + ".\n";
  return text;
}

struct FusionCheck {
  bool is_same = false;
  std::string difference;  ///< The first buffer and byte that differ, or why nothing could be compared.

  explicit operator bool() const { return is_same; }
};

/// Runs the fused and the original commands on copies of their buffers, as those are now, and compares every byte but
/// those of promoted buffers. Finish the work that writes them first. The buffers themselves do not change.
inline FusionCheck check_fusion(const CommandBuffer& fused) {
  using namespace detail;
  const auto failure = [](cl_int code, const char* cause) {
    detail::raise(cause != nullptr ? fail(code, "clviz::check_fusion", cause)
                                   : fail_in_driver(code, "clviz::check_fusion"));
    return FusionCheck{false, last_error()};
  };
  if (!fused || fused.recording()->derivation == nullptr)
    return failure(CL_INVALID_OPERATION, "pass a buffer that fuse made.");
  const std::lock_guard<std::recursive_mutex> lock(fused.recording()->mutex);
  const Fusion& fusion = *fusion_of(*fused.recording());
  std::vector<cl_mem> buffers;
  if (const Fault fault = Trial::list_buffers(*fusion.original, buffers)) return failure(fault.code, fault.text);
  Trial expected(fusion.original->target(), buffers), actual(fusion.original->target(), buffers);
  expected.run(expected.adopt(*fusion.original));
  actual.run(actual.adopt(*fused.recording()));
  const Snapshot names = fusion.original->snapshot();
  for (cl_mem buffer : buffers) {
    const MemoryInfo& memory = *the<MemoryTable>().info_of(buffer);
    if (memory.parent != nullptr) continue;
    std::vector<unsigned char> wanted = expected.contents(buffer);
    const std::vector<unsigned char> found = actual.contents(buffer);
    if (const cl_int error = expected.error() != CL_SUCCESS ? expected.error() : actual.error())
      return failure(error, nullptr);
    for (cl_mem promoted : fusion.promoted) {
      const MemoryInfo& part = *the<MemoryTable>().info_of(promoted);
      if (&part.root() == &memory) std::memcpy(&wanted[part.offset], &found[part.offset], part.size);
    }
    const auto at = std::mismatch(wanted.begin(), wanted.end(), found.begin()).first;
    if (at != wanted.end())
      return {false, fmt::format("{} differs at byte {}", names.data().object_names.at(&memory), at - wanted.begin())};
  }
  return {true, {}};
}

/// Collects what is enqueued on the queue from now on. A call that needs the commands to have run, such as a blocking
/// read, a wait or another queue's command that lists one of their events, cancels the fusion first.
/// Without interception, `wrappers_only` promises that nothing goes around the wrappers meanwhile.
inline cl_int start_fusion(const cl::CommandQueue& queue, const FusionOptions& options = {},
                           bool wrappers_only = false) {
  using namespace detail;
  CommandBufferOptions collecting;
  collecting.backend = Backend::emulated;
  collecting.host_transfers = true;
  collecting.wrappers_only = wrappers_only;
  return detail::raise(QueueCapture::begin(queue(), collecting, [options](const std::shared_ptr<Recording>& collected) {
    cl_int error = CL_SUCCESS;
    const auto fused = Fusion::make(collected, options, collected->programs(), error);
    return fused != nullptr ? fused : collected;
  }));
}

/// Fuses and enqueues what was collected. The queue keeps the kernels it builds. After a cancellation it does nothing.
inline cl_int complete_fusion(const cl::CommandQueue& queue) {
  return detail::raise(detail::QueueCapture::end_live(queue(), true));
}

/// Enqueues what was collected as it is.
inline cl_int cancel_fusion(const cl::CommandQueue& queue) {
  return detail::raise(detail::QueueCapture::end_live(queue(), false));
}

CLVIZ_END_NAMESPACE
// The intercepted enqueue calls and host waits.

#ifdef CLVIZ_INTERCEPTS

#define CLVIZ_EVENTS cl_uint wait_count, const cl_event *wait_list, cl_event *event
#define CLVIZ_CALL(blocking) \
  { queue, wait_count, wait_list, event, blocking }
#define CLVIZ_CALLER __builtin_return_address(0)
#define CLVIZ_SUBMIT(blocking, ...) submit_from(CLVIZ_CALLER, clviz::detail::__VA_ARGS__, CLVIZ_CALL(blocking))

CLVIZ_BEGIN_NAMESPACE
namespace detail {

template <class Command>
CLVIZ_ALWAYS_INLINE cl_int submit_from(const void* caller, const Command& command, const Call& call) {
  return driver().code.holds(caller) ? command.enqueue(call) : submit(command, call);
}

/// For a map, whose last operand is where its pointer goes.
template <class Map>
void* map_from(const void* caller, Map command, const Call& call, cl_int* error_out) {
  void* mapped = nullptr;
  command.mapped = &mapped;
  const cl_int error = submit_from(caller, command, call);
  if (error_out != nullptr) *error_out = error;
  return error == CL_SUCCESS ? mapped : nullptr;
}

}  // namespace detail
CLVIZ_END_NAMESPACE

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the headers' names vary with their version
CLVIZ_HOOK cl_int clEnqueueNDRangeKernel(cl_command_queue queue, cl_kernel kernel, cl_uint dimensions,
                                         const size_t* offset, const size_t* global, const size_t* local,
                                         CLVIZ_EVENTS) {
  return CLVIZ_SUBMIT(CL_FALSE, NDRange{kernel, dimensions, offset, global, local});
}

CLVIZ_HOOK cl_int clEnqueueTask(cl_command_queue queue, cl_kernel kernel, CLVIZ_EVENTS) {
  return CLVIZ_SUBMIT(CL_FALSE, Task{kernel});
}

CLVIZ_HOOK cl_int clEnqueueNativeKernel(cl_command_queue queue, void (*function)(void*), void* arguments, size_t size,
                                        cl_uint count, const cl_mem* objects, const void** locations, CLVIZ_EVENTS) {
  return CLVIZ_SUBMIT(CL_FALSE, NativeKernel{function, arguments, size, count, objects, locations});
}

CLVIZ_HOOK cl_int clEnqueueReadBuffer(cl_command_queue queue, cl_mem buffer, cl_bool blocking, size_t offset,
                                      size_t size, void* host, CLVIZ_EVENTS) {
  return CLVIZ_SUBMIT(blocking, ReadBuffer{buffer, offset, size, host});
}

CLVIZ_HOOK cl_int clEnqueueWriteBuffer(cl_command_queue queue, cl_mem buffer, cl_bool blocking, size_t offset,
                                       size_t size, const void* host, CLVIZ_EVENTS) {
  return CLVIZ_SUBMIT(blocking, WriteBuffer{buffer, offset, size, host});
}

CLVIZ_HOOK cl_int clEnqueueCopyBuffer(cl_command_queue queue, cl_mem source, cl_mem target, size_t source_offset,
                                      size_t target_offset, size_t size, CLVIZ_EVENTS) {
  return CLVIZ_SUBMIT(CL_FALSE, CopyBuffer{source, target, source_offset, target_offset, size});
}

CLVIZ_HOOK cl_int clEnqueueFillBuffer(cl_command_queue queue, cl_mem buffer, const void* pattern, size_t pattern_size,
                                      size_t offset, size_t size, CLVIZ_EVENTS) {
  return CLVIZ_SUBMIT(CL_FALSE, FillBuffer{buffer, pattern, pattern_size, offset, size});
}

CLVIZ_HOOK void* clEnqueueMapBuffer(cl_command_queue queue, cl_mem buffer, cl_bool blocking, cl_map_flags flags,
                                    size_t offset, size_t size, CLVIZ_EVENTS, cl_int* error) {
  return map_from(CLVIZ_CALLER, clviz::detail::MapBuffer{buffer, flags, offset, size}, CLVIZ_CALL(blocking), error);
}

CLVIZ_HOOK cl_int clEnqueueReadBufferRect(cl_command_queue queue, cl_mem buffer, cl_bool blocking, const size_t* origin,
                                          const size_t* host_origin, const size_t* region, size_t row, size_t slice,
                                          size_t host_row, size_t host_slice, void* host, CLVIZ_EVENTS) {
  return CLVIZ_SUBMIT(blocking,
                      ReadRect{buffer, {origin, row, slice}, {host_origin, host_row, host_slice}, region, host});
}

CLVIZ_HOOK cl_int clEnqueueWriteBufferRect(cl_command_queue queue, cl_mem buffer, cl_bool blocking,
                                           const size_t* origin, const size_t* host_origin, const size_t* region,
                                           size_t row, size_t slice, size_t host_row, size_t host_slice,
                                           const void* host, CLVIZ_EVENTS) {
  return CLVIZ_SUBMIT(blocking,
                      WriteRect{buffer, {origin, row, slice}, {host_origin, host_row, host_slice}, region, host});
}

CLVIZ_HOOK cl_int clEnqueueCopyBufferRect(cl_command_queue queue, cl_mem source, cl_mem target,
                                          const size_t* source_origin, const size_t* target_origin,
                                          const size_t* region, size_t source_row, size_t source_slice,
                                          size_t target_row, size_t target_slice, CLVIZ_EVENTS) {
  return CLVIZ_SUBMIT(CL_FALSE, CopyRect{source,
                                         target,
                                         {source_origin, source_row, source_slice},
                                         {target_origin, target_row, target_slice},
                                         region});
}

CLVIZ_HOOK cl_int clEnqueueReadImage(cl_command_queue queue, cl_mem image, cl_bool blocking, const size_t* origin,
                                     const size_t* region, size_t row, size_t slice, void* host, CLVIZ_EVENTS) {
  return CLVIZ_SUBMIT(blocking, ReadImage{image, origin, region, row, slice, host});
}

CLVIZ_HOOK cl_int clEnqueueWriteImage(cl_command_queue queue, cl_mem image, cl_bool blocking, const size_t* origin,
                                      const size_t* region, size_t row, size_t slice, const void* host, CLVIZ_EVENTS) {
  return CLVIZ_SUBMIT(blocking, WriteImage{image, origin, region, row, slice, host});
}

CLVIZ_HOOK cl_int clEnqueueCopyImage(cl_command_queue queue, cl_mem source, cl_mem target, const size_t* source_origin,
                                     const size_t* target_origin, const size_t* region, CLVIZ_EVENTS) {
  return CLVIZ_SUBMIT(CL_FALSE, CopyImage{source, target, source_origin, target_origin, region});
}

CLVIZ_HOOK cl_int clEnqueueFillImage(cl_command_queue queue, cl_mem image, const void* color, const size_t* origin,
                                     const size_t* region, CLVIZ_EVENTS) {
  return CLVIZ_SUBMIT(CL_FALSE, FillImage{image, color, origin, region});
}

CLVIZ_HOOK cl_int clEnqueueCopyImageToBuffer(cl_command_queue queue, cl_mem image, cl_mem buffer, const size_t* origin,
                                             const size_t* region, size_t offset, CLVIZ_EVENTS) {
  return CLVIZ_SUBMIT(CL_FALSE, ImageToBuffer{image, buffer, origin, region, offset});
}

CLVIZ_HOOK cl_int clEnqueueCopyBufferToImage(cl_command_queue queue, cl_mem buffer, cl_mem image, size_t offset,
                                             const size_t* origin, const size_t* region, CLVIZ_EVENTS) {
  return CLVIZ_SUBMIT(CL_FALSE, BufferToImage{buffer, image, offset, origin, region});
}

CLVIZ_HOOK void* clEnqueueMapImage(cl_command_queue queue, cl_mem image, cl_bool blocking, cl_map_flags flags,
                                   const size_t* origin, const size_t* region, size_t* row, size_t* slice, CLVIZ_EVENTS,
                                   cl_int* error) {
  return map_from(CLVIZ_CALLER, clviz::detail::MapImage{image, flags, origin, region, row, slice}, CLVIZ_CALL(blocking),
                  error);
}

CLVIZ_HOOK cl_int clEnqueueUnmapMemObject(cl_command_queue queue, cl_mem object, void* mapped, CLVIZ_EVENTS) {
  return CLVIZ_SUBMIT(CL_FALSE, Unmap{object, mapped});
}

CLVIZ_HOOK cl_int clEnqueueMigrateMemObjects(cl_command_queue queue, cl_uint count, const cl_mem* objects,
                                             cl_mem_migration_flags flags, CLVIZ_EVENTS) {
  return CLVIZ_SUBMIT(CL_FALSE, Migrate{count, objects, flags});
}

CLVIZ_HOOK cl_int clEnqueueAcquireGLObjects(cl_command_queue queue, cl_uint count, const cl_mem* objects,
                                            CLVIZ_EVENTS) {
  return CLVIZ_SUBMIT(CL_FALSE, AcquireGl{count, objects});
}

CLVIZ_HOOK cl_int clEnqueueReleaseGLObjects(cl_command_queue queue, cl_uint count, const cl_mem* objects,
                                            CLVIZ_EVENTS) {
  return CLVIZ_SUBMIT(CL_FALSE, ReleaseGl{count, objects});
}

// Loaders export these two, so programs link to them as well as look them up.
CLVIZ_HOOK cl_int clEnqueueAcquireEGLObjectsKHR(cl_command_queue queue, cl_uint count, const cl_mem* objects,
                                                CLVIZ_EVENTS) {
  return CLVIZ_SUBMIT(CL_FALSE, AcquireEgl{count, objects});
}

CLVIZ_HOOK cl_int clEnqueueReleaseEGLObjectsKHR(cl_command_queue queue, cl_uint count, const cl_mem* objects,
                                                CLVIZ_EVENTS) {
  return CLVIZ_SUBMIT(CL_FALSE, ReleaseEgl{count, objects});
}

CLVIZ_HOOK cl_int clEnqueueSVMFree(cl_command_queue queue, cl_uint count, void** pointers,
                                   void (*free)(cl_command_queue, cl_uint, void**, void*), void* user_data,
                                   CLVIZ_EVENTS) {
  return CLVIZ_SUBMIT(CL_FALSE, SvmFree{count, pointers, free, user_data});
}

CLVIZ_HOOK cl_int clEnqueueSVMMemcpy(cl_command_queue queue, cl_bool blocking, void* target, const void* source,
                                     size_t size, CLVIZ_EVENTS) {
  return CLVIZ_SUBMIT(blocking, SvmCopy{target, source, size});
}

CLVIZ_HOOK cl_int clEnqueueSVMMemFill(cl_command_queue queue, void* target, const void* pattern, size_t pattern_size,
                                      size_t size, CLVIZ_EVENTS) {
  return CLVIZ_SUBMIT(CL_FALSE, SvmFill{target, pattern, pattern_size, size});
}

CLVIZ_HOOK cl_int clEnqueueSVMMap(cl_command_queue queue, cl_bool blocking, cl_map_flags flags, void* pointer,
                                  size_t size, CLVIZ_EVENTS) {
  return CLVIZ_SUBMIT(blocking, SvmMap{flags, pointer, size});
}

CLVIZ_HOOK cl_int clEnqueueSVMUnmap(cl_command_queue queue, void* pointer, CLVIZ_EVENTS) {
  return CLVIZ_SUBMIT(CL_FALSE, SvmUnmap{pointer});
}

CLVIZ_HOOK cl_int clEnqueueSVMMigrateMem(cl_command_queue queue, cl_uint count, const void** pointers,
                                         const size_t* sizes, cl_mem_migration_flags flags, CLVIZ_EVENTS) {
  return CLVIZ_SUBMIT(CL_FALSE, SvmMigrate{count, pointers, sizes, flags});
}

CLVIZ_HOOK cl_int clEnqueueMarkerWithWaitList(cl_command_queue queue, CLVIZ_EVENTS) {
  return CLVIZ_SUBMIT(CL_FALSE, Marker{});
}

CLVIZ_HOOK cl_int clEnqueueBarrierWithWaitList(cl_command_queue queue, CLVIZ_EVENTS) {
  return CLVIZ_SUBMIT(CL_FALSE, Barrier{});
}

CLVIZ_HOOK cl_int clEnqueueMarker(cl_command_queue queue, cl_event* event) {
  return submit_from(CLVIZ_CALLER, clviz::detail::Sync<clviz::detail::Op::marker_1_1>{}, {queue, 0, nullptr, event});
}

CLVIZ_HOOK cl_int clEnqueueBarrier(cl_command_queue queue) {
  return submit_from(CLVIZ_CALLER, clviz::detail::Sync<clviz::detail::Op::barrier_1_1>{}, {queue});
}

CLVIZ_HOOK cl_int clEnqueueWaitForEvents(cl_command_queue queue, cl_uint count, const cl_event* events) {
  return submit_from(CLVIZ_CALLER, clviz::detail::Sync<clviz::detail::Op::barrier_on_events>{}, {queue, count, events});
}

CLVIZ_HOOK cl_int clFinish(cl_command_queue queue) {
  using namespace clviz::detail;
  return driver().code.holds(CLVIZ_CALLER) ? driver().clFinish(queue) : finish(queue);
}

CLVIZ_HOOK cl_int clWaitForEvents(cl_uint count, const cl_event* events) {
  using namespace clviz::detail;
  return driver().code.holds(CLVIZ_CALLER) ? driver().clWaitForEvents(count, events) : wait_for_events(count, events);
}

CLVIZ_HOOK cl_int clGetEventInfo(cl_event event, cl_event_info name, size_t size, void* value, size_t* size_out) {
  return clviz::detail::query_event(event, name, size, value, size_out);
}

CLVIZ_HOOK cl_int clSetEventCallback(cl_event event, cl_int status, clviz::detail::EventCallback callback, void* data) {
  return clviz::detail::set_event_callback(event, status, callback, data);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

#undef CLVIZ_SUBMIT
#undef CLVIZ_CALLER
#undef CLVIZ_CALL
#undef CLVIZ_EVENTS

#endif
// The intercepted calls that create, release and set up objects.

#ifdef CLVIZ_INTERCEPTS

CLVIZ_BEGIN_NAMESPACE
namespace detail {

inline void track(cl_command_queue queue) { the<QueueTable>().add(queue); }
inline void track(cl_mem memory) { the<MemoryTable>().add(memory, true); }
inline void track(cl_sampler sampler) { the<MemoryTable>().add(sampler); }
inline void track(cl_kernel kernel) { the<KernelTable>().add(kernel); }
inline void track(cl_event user_event) { the<UserEvents>().created(user_event); }

template <class Handle>
CLVIZ_COLD Handle created(Handle handle) {
  if (handle != nullptr) keep_books([&] { track(handle); });
  return handle;
}

}  // namespace detail
CLVIZ_END_NAMESPACE

#define CLVIZ_CREATE(call) clviz::detail::created(clviz::detail::driver().call)

// The driver's own references are not the application's.
#define CLVIZ_COUNTED(handle) (driver().code.holds(__builtin_return_address(0)) ? nullptr : handle)

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the headers' names vary with their version
CLVIZ_HOOK cl_command_queue clCreateCommandQueue(cl_context context, cl_device_id device,
                                                 cl_command_queue_properties properties, cl_int* error) {
  return CLVIZ_CREATE(clCreateCommandQueue(context, device, properties, error));
}

CLVIZ_HOOK cl_command_queue clCreateCommandQueueWithProperties(cl_context context, cl_device_id device,
                                                               const cl_ulong* properties, cl_int* error) {
  return CLVIZ_CREATE(clCreateCommandQueueWithProperties(context, device, properties, error));
}

CLVIZ_HOOK cl_int clRetainCommandQueue(cl_command_queue queue) {
  using namespace clviz::detail;
  if (QueueState* state = the<QueueTable>().find(CLVIZ_COUNTED(queue))) ++state->owners;
  return driver().clRetainCommandQueue(queue);
}

CLVIZ_HOOK cl_int clReleaseCommandQueue(cl_command_queue queue) {
  using namespace clviz::detail;
  if (QueueState* state = the<QueueTable>().find(CLVIZ_COUNTED(queue))) the<QueueTable>().drop_owner(*state);
  return driver().clReleaseCommandQueue(queue);
}

CLVIZ_HOOK cl_mem clCreateBuffer(cl_context context, cl_mem_flags flags, size_t size, void* host, cl_int* error) {
  return CLVIZ_CREATE(clCreateBuffer(context, flags, size, host, error));
}

CLVIZ_HOOK cl_mem clCreateBufferWithProperties(cl_context context, const cl_ulong* properties, cl_mem_flags flags,
                                               size_t size, void* host, cl_int* error) {
  return CLVIZ_CREATE(clCreateBufferWithProperties(context, properties, flags, size, host, error));
}

CLVIZ_HOOK cl_mem clCreateSubBuffer(cl_mem parent, cl_mem_flags flags, cl_buffer_create_type type, const void* region,
                                    cl_int* error) {
  return CLVIZ_CREATE(clCreateSubBuffer(parent, flags, type, region, error));
}

CLVIZ_HOOK cl_mem clCreateImage(cl_context context, cl_mem_flags flags, const cl_image_format* format,
                                const cl_image_desc* shape, void* host, cl_int* error) {
  return CLVIZ_CREATE(clCreateImage(context, flags, format, shape, host, error));
}

CLVIZ_HOOK cl_mem clCreateImageWithProperties(cl_context context, const cl_ulong* properties, cl_mem_flags flags,
                                              const cl_image_format* format, const cl_image_desc* shape, void* host,
                                              cl_int* error) {
  return CLVIZ_CREATE(clCreateImageWithProperties(context, properties, flags, format, shape, host, error));
}

CLVIZ_HOOK cl_mem clCreateImage2D(cl_context context, cl_mem_flags flags, const cl_image_format* format, size_t width,
                                  size_t height, size_t row, void* host, cl_int* error) {
  return CLVIZ_CREATE(clCreateImage2D(context, flags, format, width, height, row, host, error));
}

CLVIZ_HOOK cl_mem clCreateImage3D(cl_context context, cl_mem_flags flags, const cl_image_format* format, size_t width,
                                  size_t height, size_t depth, size_t row, size_t slice, void* host, cl_int* error) {
  return CLVIZ_CREATE(clCreateImage3D(context, flags, format, width, height, depth, row, slice, host, error));
}

CLVIZ_HOOK cl_mem clCreatePipe(cl_context context, cl_mem_flags flags, cl_uint packet_size, cl_uint packets,
                               const intptr_t* properties, cl_int* error) {
  return CLVIZ_CREATE(clCreatePipe(context, flags, packet_size, packets, properties, error));
}

CLVIZ_HOOK cl_mem clCreateFromGLBuffer(cl_context context, cl_mem_flags flags, cl_GLuint buffer, cl_int* error) {
  return CLVIZ_CREATE(clCreateFromGLBuffer(context, flags, buffer, error));
}

CLVIZ_HOOK cl_mem clCreateFromGLTexture(cl_context context, cl_mem_flags flags, cl_GLenum target, cl_GLint level,
                                        cl_GLuint texture, cl_int* error) {
  return CLVIZ_CREATE(clCreateFromGLTexture(context, flags, target, level, texture, error));
}

CLVIZ_HOOK cl_mem clCreateFromGLRenderbuffer(cl_context context, cl_mem_flags flags, cl_GLuint buffer, cl_int* error) {
  return CLVIZ_CREATE(clCreateFromGLRenderbuffer(context, flags, buffer, error));
}

CLVIZ_HOOK cl_sampler clCreateSampler(cl_context context, cl_bool normalized, cl_addressing_mode addressing,
                                      cl_filter_mode filter, cl_int* error) {
  return CLVIZ_CREATE(clCreateSampler(context, normalized, addressing, filter, error));
}

CLVIZ_HOOK cl_sampler clCreateSamplerWithProperties(cl_context context, const cl_ulong* properties, cl_int* error) {
  return CLVIZ_CREATE(clCreateSamplerWithProperties(context, properties, error));
}

CLVIZ_HOOK cl_int clReleaseSampler(cl_sampler sampler) {
  using namespace clviz::detail;
  MemoryTable& objects = the<MemoryTable>();
  if (objects.find(sampler) != nullptr && info<cl_uint>(clGetSamplerInfo, sampler, CL_SAMPLER_REFERENCE_COUNT) == 1) {
    objects.remove(sampler);
  }
  return driver().clReleaseSampler(sampler);
}

CLVIZ_HOOK cl_event clCreateUserEvent(cl_context context, cl_int* error) {
  return CLVIZ_CREATE(clCreateUserEvent(context, error));
}

CLVIZ_HOOK void* clSVMAlloc(cl_context context, cl_bitfield flags, size_t size, cl_uint alignment) {
  using namespace clviz::detail;
  void* start = driver().clSVMAlloc(context, flags, size, alignment);
  if (start != nullptr) keep_books([&] { the<SvmAllocations>().add(start, size); });
  return start;
}

CLVIZ_HOOK void clSVMFree(cl_context context, void* start) {
  using namespace clviz::detail;
  the<SvmAllocations>().free(context, start);
}

CLVIZ_HOOK cl_int clBuildProgram(cl_program program, cl_uint count, const cl_device_id* devices, const char* options,
                                 void (*notify)(cl_program, void*), void* data) {
  using namespace clviz::detail;
  the<ProgramTable>().forget(program);
  return driver().clBuildProgram(program, count, devices, options, notify, data);
}

CLVIZ_HOOK cl_program clLinkProgram(cl_context context, cl_uint count, const cl_device_id* devices, const char* options,
                                    cl_uint input_count, const cl_program* inputs, void (*notify)(cl_program, void*),
                                    void* data, cl_int* error) {
  using namespace clviz::detail;
  cl_program linked =
      driver().clLinkProgram(context, count, devices, options, input_count, inputs, notify, data, error);
  the<ProgramTable>().forget(linked);
  return linked;
}

CLVIZ_HOOK cl_kernel clCreateKernel(cl_program program, const char* name, cl_int* error) {
  return CLVIZ_CREATE(clCreateKernel(program, name, error));
}

CLVIZ_HOOK cl_int clCreateKernelsInProgram(cl_program program, cl_uint room, cl_kernel* kernels, cl_uint* count_out) {
  cl_uint own_count = 0;
  cl_uint* count = count_out != nullptr ? count_out : &own_count;
  const cl_int error = clviz::detail::driver().clCreateKernelsInProgram(program, room, kernels, count);
  for (cl_uint index = 0; error == CL_SUCCESS && kernels != nullptr && index < *count; ++index) {
    clviz::detail::created(kernels[index]);
  }
  return error;
}

CLVIZ_HOOK cl_kernel clCloneKernel(cl_kernel original, cl_int* error) {
  using namespace clviz::detail;
  cl_kernel clone = driver().clCloneKernel(original, error);
  if (clone != nullptr) keep_books([&] { the<KernelTable>().add(clone, original); });
  return clone;
}

CLVIZ_HOOK cl_int clRetainKernel(cl_kernel kernel) {
  using namespace clviz::detail;
  the<KernelTable>().add_owner(CLVIZ_COUNTED(kernel));
  return driver().clRetainKernel(kernel);
}

CLVIZ_HOOK cl_int clReleaseKernel(cl_kernel kernel) {
  using namespace clviz::detail;
  the<KernelTable>().drop_owner(CLVIZ_COUNTED(kernel));
  return driver().clReleaseKernel(kernel);
}

CLVIZ_HOOK cl_int clSetKernelArg(cl_kernel kernel, cl_uint index, size_t size, const void* value) {
  return clviz::detail::set_argument(kernel, index, size, value);
}

CLVIZ_HOOK cl_int clSetKernelArgSVMPointer(cl_kernel kernel, cl_uint index, const void* pointer) {
  return set_pointer_argument(kernel, index, clviz::detail::ArgumentKind::svm, pointer);
}

CLVIZ_HOOK cl_int clSetKernelExecInfo(cl_kernel kernel, cl_uint name, size_t size, const void* value) {
  return clviz::detail::set_exec_info(kernel, name, size, value);
}

CLVIZ_HOOK cl_int clRetainEvent(cl_event event) {
  using namespace clviz::detail;
  return CLVIZ_COUNTED(event) != nullptr ? retain_event(event) : driver().clRetainEvent(event);
}

CLVIZ_HOOK cl_int clReleaseEvent(cl_event event) {
  using namespace clviz::detail;
  return CLVIZ_COUNTED(event) != nullptr ? release_event(event) : driver().clReleaseEvent(event);
}

CLVIZ_HOOK cl_int clGetEventProfilingInfo(cl_event event, cl_profiling_info name, size_t size, void* value,
                                          size_t* size_out) {
  return clviz::detail::query_profile(event, name, size, value, size_out);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

#undef CLVIZ_COUNTED
#undef CLVIZ_CREATE

#endif

#include <string>
#include <type_traits>
#include <utility>

CLVIZ_BEGIN_NAMESPACE

/// A `cl::Kernel` whose arguments are seen without interception.
class Kernel : public cl::Kernel {
 public:
  Kernel() = default;
  Kernel(const cl::Program& program, const char* name, cl_int* error = nullptr) : cl::Kernel(program, name, error) {
    if (object_ != nullptr && is_only_witness()) detail::the<detail::KernelTable>().add(object_);
  }
  Kernel(const cl::Program& program, const std::string& name, cl_int* error = nullptr)
      : Kernel(program, name.c_str(), error) {}
  explicit Kernel(const cl_kernel& kernel, bool retain = false) : cl::Kernel(kernel, retain) { hold(); }
  Kernel(cl::Kernel kernel) : cl::Kernel(std::move(kernel)) { hold(); }
  Kernel(const Kernel& other) : cl::Kernel(other) { hold(); }
  Kernel(Kernel&& other) noexcept = default;
  Kernel& operator=(Kernel other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }
  Kernel& operator=(const cl_kernel& kernel) { return *this = Kernel(kernel); }
  ~Kernel() {
    if (object_ != nullptr && is_only_witness()) detail::the<detail::KernelTable>().drop_owner(object_);
  }

  cl_int setArg(cl_uint index, cl::size_type size, const void* value) {
    return detail::raise_as(detail::set_argument(object_, index, size, value), "clSetKernelArg");
  }

  template <class T, std::enable_if_t<!std::is_pointer_v<T>, int> = 0>
  cl_int setArg(cl_uint index, const T& value) {
    using Handler = cl::detail::KernelArgumentHandler<T>;
    const cl_int error = setArg(index, Handler::size(value), Handler::ptr(value));
    if (error == CL_SUCCESS) detail::track_argument(value);
    return error;
  }

#if CL_HPP_TARGET_OPENCL_VERSION >= 200
  template <class T, std::enable_if_t<std::is_pointer_v<T>, int> = 0>
  cl_int setArg(cl_uint index, const T pointer) {
    const cl_int error = set_pointer_argument(object_, index, detail::ArgumentKind::svm, pointer);
    return detail::raise_as(error, "clSetKernelArg");
  }
  template <class T, class Deleter>
  cl_int setArg(cl_uint index, const cl::pointer<T, Deleter>& pointer) {
    return setArg(index, pointer.get());
  }
  template <class T, class Allocator>
  cl_int setArg(cl_uint index, const cl::vector<T, Allocator>& container) {
    return setArg(index, container.data());
  }

  template <class T>
  cl_int setExecInfo(cl_uint name, const T& value) {
    return set_exec_info(name, sizeof value, &value);
  }
  template <cl_uint Name, class T>
  cl_int setExecInfo(const T& value) {
    return setExecInfo(Name, value);
  }
  cl_int enableFineGrainedSystemSVM(bool enabled) {
    return setExecInfo(CL_KERNEL_EXEC_INFO_SVM_FINE_GRAIN_SYSTEM, cl_bool{enabled});
  }
  cl_int setSVMPointers(const cl::vector<void*>& pointers) {
    return set_exec_info(CL_KERNEL_EXEC_INFO_SVM_PTRS, pointers.size() * sizeof(void*), pointers.data());
  }
  template <int Length>
  cl_int setSVMPointers(const std::array<void*, static_cast<std::size_t>(Length)>& pointers) {
    return setSVMPointers(cl::vector<void*>(pointers.begin(), pointers.end()));
  }
  template <class... Shared>
  cl_int setSVMPointers(const Shared&... shared) {
    return setSVMPointers(cl::vector<void*>{detail::address(shared)...});
  }
#endif

#if CL_HPP_TARGET_OPENCL_VERSION >= 210
  Kernel clone() {
    Kernel copy;
    static_cast<cl::Kernel&>(copy) = cl::Kernel::clone();
    if (copy() != nullptr && is_only_witness()) detail::the<detail::KernelTable>().add(copy(), object_);
    return copy;
  }
#endif

 private:
  /// Without interception, wrappers stand in for the references that cannot be counted.
  static bool is_only_witness() { return interception() == Interception::none; }

  cl_int set_exec_info(cl_uint name, std::size_t size, const void* value) {
    return detail::raise_as(detail::set_exec_info(object_, name, size, value), "clSetKernelExecInfo");
  }

  void hold() {
    if (object_ == nullptr || !is_only_witness()) return;
    auto& kernels = detail::the<detail::KernelTable>();
    if (!kernels.add_owner(object_)) kernels.adopt(object_);
  }
};
static_assert(sizeof(Kernel) == sizeof(cl::Kernel));

CLVIZ_END_NAMESPACE
// Names for output. Objects without one are numbered in the order of their first use.

#include <string>

CLVIZ_BEGIN_NAMESPACE

/// Names a buffer or image, in commands that were already recorded too.
inline cl_int set_name(const cl::Memory& memory, std::string name) {
  const detail::MemoryInfo* info = detail::the<detail::MemoryTable>().info_of(memory());
  if (info == nullptr) return detail::raise(detail::fail_in_driver(CL_INVALID_MEM_OBJECT, "clviz::set_name"));
  info->name.set(std::move(name));
  return CL_SUCCESS;
}

/// Names a queue, in commands that were already recorded too.
inline cl_int set_name(const cl::CommandQueue& queue, std::string name) {
  const auto state = detail::hold_queue(queue());
  if (state == nullptr) return detail::raise(detail::fail_in_driver(CL_INVALID_COMMAND_QUEUE, "clviz::set_name"));
  state->info->name.set(std::move(name));
  return CL_SUCCESS;
}

CLVIZ_END_NAMESPACE
// A page of text about a snapshot, the most valuable first.

#include <algorithm>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

// What a program could do better, going by its recording.

#include <algorithm>
#include <map>
#include <numeric>
#include <set>
#include <string>
#include <utility>
#include <vector>

CLVIZ_BEGIN_NAMESPACE
namespace detail {

struct Finding {
  enum class Kind {
    needless_wait,   ///< `subject` is a wait.
    blocking_write,  ///< `subject` is a node.
    blocking_read,
    serialised,    ///< The nodes `subject` and `other` follow each other only because their queue is in order.
    worth_fusing,  ///< `subject` is the first launch of a loop, of `other` launches in each iteration.
    not_worth_fusing,
  };

  Kind kind;
  Index subject;
  Index other = 0;
  std::size_t count = 0;
  Duration at_stake{0};  ///< Zero if the graph is not timed.
  bool can_be_captured = true;
};

/// The bytes that a transfer, copy, fill or map moves, and zero for other commands.
inline Word bytes_moved(const NodeData& node) {
  Word bytes = 0;
  node.described().for_each_field([&](const Field& field) {
    if (bytes != 0 || (field.kind != FieldKind::object && field.kind != FieldKind::shared) ||
        field.access == Access::none)
      return;
    const Part part = field.part();
    bytes = part.extent(0) * part.extent(1) * part.extent(2) *
            (field.kind == FieldKind::object ? std::max<Word>(field.object().pixel_size, 1) : 1);
  });
  return bytes;
}

class Advisor {
 public:
  std::vector<Finding> findings;  ///< The most valuable first.

  Advisor(const SnapshotData& data, const Timing& timing) : data_(data), timing_(timing), kinds_(data) {
    follow_data();
    find_needless_waits();
    find_serialised_work();
    find_repeats();
    findings.erase(std::remove_if(findings.begin(), findings.end(), [](const Finding& one) { return one.count == 0; }),
                   findings.end());
    const auto value = [](const Finding& one) {
      return std::tuple(one.kind != Finding::Kind::not_worth_fusing, one.at_stake,
                        one.count * std::max<Index>(one.kind == Finding::Kind::worth_fusing ? one.other : 1, 1));
    };
    std::stable_sort(findings.begin(), findings.end(),
                     [&](const Finding& a, const Finding& b) { return value(a) > value(b); });
  }

 private:
  Op op_of(Index node) const { return data_.nodes[node].data().described().op(); }
  Index wait_of(Index node) const { return data_.order.completed_by[data_.nodes[node].data().vertex]; }
  Duration device_time(Index node) const {
    return timing_.busy && timing_.on_device[node] ? timing_.on_device[node]->length() : Duration();
  }
  Duration host_time(Index node) const {
    return timing_.elapsed && timing_.on_host[node] ? timing_.on_host[node]->length() : Duration();
  }

  /// Findings of one kind from the same place are counted together.
  void add(Finding::Kind kind, Word place, Index subject, Index other, Duration at_stake) {
    const auto [known, is_new] = by_place_.try_emplace({kind, place}, findings.size());
    if (is_new) findings.push_back({kind, subject, other});
    ++findings[known->second].count;
    findings[known->second].at_stake += at_stake;
  }

  /// Finds the waits that alone order two uses of memory, and the commands that need the one before them.
  void follow_data() {
    Dag on_device;
    on_device.reserve(data_.order.dag.size());
    for (Vertex vertex = 0; vertex < data_.order.dag.size(); ++vertex) {
      for (const Link& link : data_.order.dag.links_to(vertex)) {
        if (link.kind != EdgeKind::host_wait) on_device.link(link.from, link.kind);
      }
      on_device.add(data_.order.dag.node(vertex));
    }
    std::optional<Reach> reach;
    std::size_t budget = std::size_t{1} << 22U;
    std::vector<Index> last(data_.queues.size(), no_index);
    previous_.reserve(data_.nodes.size());
    for (const Node& node : data_.nodes)
      previous_.push_back(node.queue() != Node::none ? std::exchange(last[node.queue()], count_of(previous_))
                                                     : no_index);
    needs_previous_.resize(data_.nodes.size());
    orders_memory_.resize(data_.waits.size());
    DataFlow::for_each(data_, [&](const Dependency& dependency) {
      const NodeData& to = data_.nodes[dependency.to].data();
      if (dependency.from == no_index || dependency.from == previous_[dependency.to])
        needs_previous_[dependency.to] = true;
      if (dependency.from == no_index) unknown_before_ = std::max(unknown_before_, to.waits_before);
      // If nothing orders the two yet, the wait may be what orders the first before some later command.
      if (dependency.from == no_index || wait_of(dependency.from) == no_index ||
          orders_memory_[wait_of(dependency.from)])
        return;
      const NodeData& from = data_.nodes[dependency.from].data();
      if (from.queue == to.queue && data_.queues[to.queue].in_order) return;
      if (!reach) reach.emplace(on_device);
      orders_memory_[wait_of(dependency.from)] = reach->ask(from.vertex, to.vertex, budget += 8) != Reach::Answer::yes;
    });
  }

  /// Whether the host may look at, or reuse, memory that the command touches. So it may if the arguments were not seen.
  bool concerns_host(Index index) const {
    const NodeData& node = data_.nodes[index].data();
    const Op op = op_of(index);
    bool concerns = node.queue == no_index || is_map(op) || op == Op::native_kernel || op == Op::release_gl ||
                    op == Op::release_egl;
    node.described().for_each_field([&](const Field& field) {
      concerns = concerns || field.kind == FieldKind::host || field.kind == FieldKind::shared;
    });
    if (node.launch == nullptr) return concerns;
    concerns = concerns || node.launched().reaches_further();
    node.launched().for_each_argument([&](const DescribedArgument& argument) {
      concerns = concerns || argument.kind == ArgumentKind::svm || argument.kind == ArgumentKind::usm ||
                 argument.kind == ArgumentKind::unset ||
                 (argument.kind == ArgumentKind::object && argument.object().root().host != nullptr);
    });
    return concerns;
  }

  void find_needless_waits() {
    std::vector<Index> host_commands(data_.waits.size());
    std::vector<Index> newest(data_.waits.size(), no_index);
    std::vector<Index> last_wait(data_.queues.size(), 0);
    for (Index node = 0; node < data_.nodes.size(); ++node) {
      const Index wait = wait_of(node);
      if (wait == no_index) continue;
      newest[wait] = node;
      if (concerns_host(node)) ++host_commands[wait];
      if (const std::size_t queue = data_.nodes[node].queue(); queue != Node::none)
        last_wait[queue] = std::max(last_wait[queue], wait);
    }
    // A line is named only if no call from it was needed.
    std::set<Word> needed;
    bool may_cover_a_poll = false;
    for (Index wait = 0; wait < data_.waits.size(); ++wait) {
      const Described call = data_.waits[wait].described();
      const Index node = newest[wait];
      // The last wait for a queue is what lets the program end.
      const bool is_last =
          node != no_index && (data_.nodes[node].queue() == Node::none || last_wait[data_.nodes[node].queue()] == wait);
      const bool is_needed = orders_memory_[wait] || is_last || wait < unknown_before_ || may_cover_a_poll ||
                             (node == no_index && data_.threads > 1);
      const Word place = mix(mix(static_cast<Word>(call.op()), to_word(call.site().file)),
                             mix(call.site().line, call.site().file != nullptr ? 0 : to_word(call.scope())));
      if (call.op() == Op::poll || call.op() == Op::callback) {
        // It only happened to see first what some later wait is there for.
        may_cover_a_poll = is_needed || host_commands[wait] != 0;
      } else if (!is_needed && !is_host_transfer(call.op()) && host_commands[wait] == 0) {
        const Measured times = timing_.elapsed ? data_.wait_times[wait] : Measured();
        add(Finding::Kind::needless_wait, place, wait, 0, Duration(times.host_end - times.host_start));
      } else if (!is_needed && node != no_index && call.op() == op_of(node) && host_commands[wait] == 1 &&
                 need_not_block(node)) {
        add(reads_to_host(call.op()) ? Finding::Kind::blocking_read : Finding::Kind::blocking_write, place, node, 0,
            host_time(node));
      } else {
        needed.insert(place);
      }
    }
    for (const auto& [key, index] : by_place_) {
      if (needed.count(key.second) != 0) findings[index].count = 0;
    }
  }

  static bool reads_to_host(Op op) { return op == Op::read_buffer || op == Op::read_rect || op == Op::read_image; }

  /// A write, or a read that is followed at once by another that blocks.
  bool need_not_block(Index node) const {
    if (!reads_to_host(op_of(node))) return is_host_transfer(op_of(node));
    return node + 1 < data_.nodes.size() && op_of(node + 1) == op_of(node) && previous_[node + 1] == node &&
           data_.queues[data_.nodes[node].queue()].in_order && own_wait(data_, data_.nodes[node + 1]) != no_index &&
           !needs_previous_[node + 1];
  }

  /// Whether a command does work, on memory that is all known.
  bool is_known_work(Index index) const {
    const NodeData& node = data_.nodes[index].data();
    if (node.replay != nullptr || is_map(op_of(index))) return false;
    bool has_memory = bytes_moved(node) != 0;
    bool is_known = true;
    if (node.launch == nullptr) return has_memory;
    node.launched().for_each_argument([&](const DescribedArgument& argument) {
      has_memory = has_memory || argument.kind == ArgumentKind::object;
      is_known = is_known && argument.kind != ArgumentKind::unset && argument.kind != ArgumentKind::svm &&
                 argument.kind != ArgumentKind::usm;
    });
    return has_memory && is_known && !node.launched().reaches_further();
  }

  void find_serialised_work() {
    for (Index node = 0; node < data_.nodes.size(); ++node) {
      const Index previous = previous_[node];
      if (previous == no_index || needs_previous_[node] || !data_.queues[data_.nodes[node].queue()].in_order) continue;
      const bool has_kernel = is_launch(op_of(node)) || is_launch(op_of(previous));
      if (!has_kernel || wait_of(previous) < data_.nodes[node].data().waits_before || !is_known_work(node) ||
          !is_known_work(previous))
        continue;
      add(Finding::Kind::serialised, Word{kinds_.of(previous)} << 32U | kinds_.of(node), previous, node,
          std::min(device_time(previous), device_time(node)));
    }
  }

  /// Without times, a launch of up to this many work-items is taken to cost more than its work.
  static constexpr Word small_launch = 1U << 16U;

  void find_repeats() {
    const Folding folding(data_, true);
    for (const Loop& loop : folding.loops) {
      if (loop.parent != no_index) continue;
      Finding finding{Finding::Kind::worth_fusing, no_index, 0, loop.count};
      Duration running{0};
      std::size_t large = 0;
      for (Index position = loop.start; position < loop.end(); ++position) {
        const Index node = folding.steps[position];
        if (!folding.is_node(position) || is_map(op_of(node)) || is_host_transfer(op_of(node)))
          finding.can_be_captured = false;
        if (!folding.is_node(position) || !is_launch(op_of(node)) || data_.nodes[node].is_replayed()) continue;
        if (finding.subject == no_index) finding.subject = node;
        ++finding.other;
        finding.at_stake += host_time(node);
        running += device_time(node);
        data_.nodes[node].data().described().for_each_field([&](const Field& field) {
          if (field.kind == FieldKind::global &&
              std::accumulate(field.values.begin(), field.values.end(), Word{1}, std::multiplies<>()) > small_launch)
            ++large;
        });
      }
      // A lone launch between other commands has nothing to fuse with.
      if (finding.other < 8 || (finding.other == loop.count && loop.period > 1)) continue;
      // On a remote device, `RoundTrips` decides.
      if (data_.queues[data_.nodes[finding.subject].queue()].is_remote) continue;
      if (timing_.busy ? running > 4 * finding.at_stake : 2 * large > finding.other)
        finding.kind = Finding::Kind::not_worth_fusing;
      finding.other /= loop.count;
      // The same loop may be entered many times.
      const auto [known, is_new] = by_place_.try_emplace(
          {finding.kind, Word{kinds_.of(finding.subject)} << 32U | finding.other}, findings.size());
      if (is_new) {
        findings.push_back(finding);
      } else {
        findings[known->second].count += finding.count;
        findings[known->second].at_stake += finding.at_stake;
      }
    }
  }

  const SnapshotData& data_;
  const Timing& timing_;
  CommandKinds kinds_;
  std::vector<Index> previous_;  ///< By node: the one before it on its queue.
  std::vector<bool> needs_previous_;
  std::vector<bool> orders_memory_;  ///< By wait.
  Index unknown_before_ = 0;         ///< Earlier waits may order dependencies that were too many to list.
  std::map<std::pair<Finding::Kind, Word>, std::size_t> by_place_;
};

}  // namespace detail
CLVIZ_END_NAMESPACE
// What the commands on remote queues cost in round trips, and what capturing them would save.

#include <vector>

CLVIZ_BEGIN_NAMESPACE
namespace detail {

/// A command that waits for the one before costs a round trip, as does a replay as a whole.
struct RoundTrips {
  std::size_t total = 0;
  std::size_t avoidable = 0;  ///< If each run of commands between host transfers and waits were one replay.
  std::size_t longest_run = 0;
  Index longest_start = no_index;

  explicit RoundTrips(const SnapshotData& data) {
    struct Run {
      std::size_t length = 0;
      Index start = no_index, waits_before = 0;
    };
    std::vector<Run> runs(data.queues.size());
    const Dag& dag = data.order.dag;
    for (Index index = 0; index < data.nodes.size(); ++index) {
      const NodeData& node = data.nodes[index].data();
      const Op op = node.described().op();
      if (node.queue == no_index || !data.queues[node.queue].is_remote || op == Op::marker || op == Op::barrier)
        continue;
      if (node.replay != nullptr && node.replay->first_node != index) continue;
      // Commands that wait for nothing travel together.
      if (dag.links_to(node.vertex).empty() && total != 0 && !data.queues[node.queue].in_order) continue;
      ++total;
      Run& run = runs[node.queue];
      const bool can_be_captured = node.replay == nullptr && !is_map(op) && !is_host_transfer(op) && op != Op::unmap;
      if (!can_be_captured || run.length == 0 || run.waits_before != node.waits_before)
        run = {0, index, node.waits_before};
      if (!can_be_captured) continue;
      if (++run.length > 1) ++avoidable;
      if (run.length > longest_run) longest_run = run.length, longest_start = run.start;
    }
  }

  bool dominate() const { return avoidable >= 8 && 2 * avoidable >= total; }
};

}  // namespace detail
CLVIZ_END_NAMESPACE

CLVIZ_BEGIN_NAMESPACE

namespace detail {

inline std::string bytes_text(Word bytes) {
  if (bytes < 10000) return fmt::format("{} B", bytes);
  const auto amount = static_cast<double>(bytes);
  return amount < 999.5e3   ? fmt::format("{:.3g} kB", amount / 1e3)
         : amount < 999.5e6 ? fmt::format("{:.3g} MB", amount / 1e6)
                            : fmt::format("{:.1f} GB", amount / 1e9);
}

class ReportWriter {
 public:
  ReportWriter(const SnapshotData& data, Sink& out)
      : data_(data), out_(out), timing_(analyze_time(data)), round_trips_(data) {}

  void print() {
    tally();
    out_ << fmt::format("clviz report: {} commands on {} queues, {} host waits\n", all_.count, data_.queues.size(),
                        data_.waits.size());
    print_races();
    print_bound();
    print_findings();
    print_table("By kernel and command", by_name_);
    print_table("By scope", by_scope_);
  }

 private:
  static constexpr std::size_t max_rows = 8;

  struct Totals {
    std::size_t count = 0;
    Word bytes = 0;
    std::optional<Duration> time;
    Index first = no_index;

    void add(const Totals& more) {
      count += more.count;
      bytes += more.bytes;
      if (more.time) time = time.value_or(Duration()) + *more.time;
      first = std::min(first, more.first);
    }
  };
  using Table = std::map<std::string, Totals>;

  void tally() {
    CommandKinds kinds(data_);
    std::vector<Totals> by_kind;
    for (Index index = 0; index < data_.nodes.size(); ++index) {
      const Node& node = data_.nodes[index];
      if (node.kind() != NodeKind::command) continue;
      Totals own{1, bytes_moved(node.data()), std::nullopt, index};
      if (timing_.busy && timing_.on_device[index]) own.time = timing_.on_device[index]->length();
      if (node.is_replayed() && own.time) replays_.add({1, 0, std::exchange(own.time, std::nullopt), index});
      const Index kind = kinds.of(index);
      if (kind >= by_kind.size()) by_kind.resize(std::size_t{kind} + 1);
      by_kind[kind].add(own);
    }
    for (const Totals& totals : by_kind) {
      const Node& node = data_.nodes[totals.first];
      all_.add(totals);
      (node.data().launch != nullptr ? kernels_ : transfers_).add(totals);
      by_name_[node.name()].add(totals);
      std::string path;
      for (const std::string& scope : node.scopes()) by_scope_[(path += path.empty() ? "" : "/") += scope].add(totals);
    }
    if (replays_.count != 0) by_name_["(whole replays)"] = replays_;
  }

  /// Wraps a paragraph under its bullet.
  void print_item(const std::string& raw, const char* bullet = "  ") {
    const std::string text = plain_text(raw);
    for (std::size_t at = 0, end = 0; at < text.size(); at = end + 1, bullet = "    ") {
      end = text.size() - at <= 110 ? text.size() : text.rfind(' ', at + 110);
      if (end == std::string::npos || end <= at) end = std::min(text.find(' ', at), text.size());
      out_ << bullet << std::string_view(text).substr(at, end - at) << "\n";
    }
  }

  void print_races() {
    const Races races = std::move(RaceFinder(data_).races);
    out_ << "\nRaces\n";
    for (std::size_t at = 0; at < std::min(races.size(), max_rows); ++at) {
      print_item(fmt::format("{}{}: {}", races[at].certain ? "Certain" : "Possible", times_text(races[at].count),
                             races[at].text),
                 "  - ");
    }
    if (races.size() > max_rows) print_item(fmt::format("find_races has {} more.", races.size() - max_rows));
    const auto is_user_event = [](const Node& node) { return node.kind() == NodeKind::user_event; };
    if (!races.empty() && std::any_of(data_.nodes.begin(), data_.nodes.end(), is_user_event))
      print_item("When the host completes a user event is not counted as an order.");
    if (races.empty())
      print_item(races.gaps.empty() ? "No races. Only the queues of this graph were checked."
                                    : "None among what was seen, which is not everything:");
    for (const std::string& gap : races.gaps) print_item(gap, "  - ");
  }

  static std::string times_text(std::size_t count) { return count > 1 ? fmt::format(", {} times", count) : ""; }
  static std::string time_text(const std::optional<Duration>& time) {
    return time ? duration_text(*time) : "unavailable";
  }

  /// What the host spent in OpenCL while the device did nothing.
  std::optional<Duration> time_in_transit() const {
    if (!timing_.busy) return std::nullopt;
    return std::max(*timing_.submitting + *timing_.waiting - *timing_.busy, Duration());
  }
  bool is_bound_by_round_trips() const {
    return round_trips_.dominate() && (!timing_.busy || time_in_transit() > timing_.busy);
  }

  std::string round_trip_advice() const {
    const std::string time =
        !timing_.busy
            ? ""
            : fmt::format(", about {}", duration_text(Duration(time_in_transit()->count() /
                                                               static_cast<Duration::rep>(round_trips_.total) *
                                                               static_cast<Duration::rep>(round_trips_.avoidable))));
    return fmt::format(
        "Worth capturing: on a remote device each dependent command is a round trip, and a replay is one. "
        "Capturing what lies between transfers and waits would save {} of {} round trips{}. The longest such run is {} "
        "commands from {}.",
        round_trips_.avoidable, round_trips_.total, time, round_trips_.longest_run,
        command(round_trips_.longest_start));
  }

  void print_bound() {
    out_ << "\nTime\n";
    if (is_bound_by_round_trips())
      print_item(timing_.busy ? "Bound by round trips." : "Likely bound by round trips, going by their number.");
    if (!timing_.elapsed) {
      return print_item(
          fmt::format("Not measured, so what bounds the program is unavailable; set GraphOptions::timing. It made {} "
                      "launches and moved {}.",
                      kernels_.count, bytes_text(transfers_.bytes)));
    }
    const Duration in_kernels = kernels_.time.value_or(Duration()) + replays_.time.value_or(Duration());
    const Duration in_transfers = transfers_.time.value_or(Duration());
    const Duration longest = std::max({in_kernels, in_transfers, *timing_.submitting});
    if (timing_.busy && !is_bound_by_round_trips()) {
      print_item(fmt::format("Bound by {}.", longest == *timing_.submitting ? "launches"
                                             : longest == in_kernels        ? "kernels"
                                                                            : "transfers"));
    } else if (!timing_.busy) {
      print_item("Device times are unavailable: the queues have no profiling, or the driver gives no real timestamps.");
    }
    print_item(fmt::format("Elapsed {}. The host spent {} submitting, {} waiting, and the rest outside OpenCL.",
                           time_text(timing_.elapsed), time_text(timing_.submitting), time_text(timing_.waiting)));
    if (!timing_.busy) return;
    print_item(
        fmt::format("The device was busy for {}: kernels {}, transfers {}. The critical path is {} in {} commands.",
                    time_text(timing_.busy), duration_text(in_kernels), duration_text(in_transfers),
                    time_text(timing_.critical_time), timing_.critical_path.size()));
    for (std::size_t at = 0; at < std::min<std::size_t>(timing_.idle_gaps.size(), 3); ++at) {
      const Timing::Gap& gap = timing_.idle_gaps[at];
      print_item(
          fmt::format("Idle for {} before {}.", duration_text(gap.length), command(static_cast<Index>(gap.before))),
          "  - ");
    }
  }

  std::string command(Index node) const { return command_text(data_, data_.nodes[node]); }

  std::string wait_place(const WaitData& wait) const {
    const std::string site = site_text(wait.described().site());
    return wait_text(wait) + (!site.empty()            ? " at " + site
                              : wait.nodes_before != 0 ? " after " + command(wait.nodes_before - 1)
                                                       : "");
  }

  std::string text_of(const Finding& finding) const {
    const std::string times = times_text(finding.count);
    const std::string stake = finding.at_stake != Duration() ? duration_text(finding.at_stake) : "";
    const std::string cost = stake.empty() ? "" : " It took " + stake + '.';
    const std::string loop =
        fmt::format("{} launches from {} repeat {} times", finding.other,
                    finding.kind == Finding::Kind::needless_wait ? "" : command(finding.subject), finding.count);
    switch (finding.kind) {
      case Finding::Kind::needless_wait:
        return fmt::format(
            "Needless wait{}: {} brings the host no data and orders no use of memory. Remove it unless it paces the "
            "host or serves a queue that is not recorded.{}",
            times, wait_place(data_.waits[finding.subject]), cost);
      case Finding::Kind::blocking_write:
        return fmt::format(
            "Needless blocking{}: no command depends on {} blocking. Make it non-blocking if its source stays "
            "unchanged until the next wait.{}",
            times, command(finding.subject), cost);
      case Finding::Kind::blocking_read:
        return fmt::format(
            "Needless blocking{}: {} is followed by another blocking read. Block only in the last, unless the host "
            "uses the data between them.{}",
            times, command(finding.subject), cost);
      case Finding::Kind::serialised:
        return fmt::format(
            "Independent work{}: {} waits for {} only because their queue is in order. A second queue, with events for "
            "what each still needs, would let them "
            "overlap{}.",
            times, command(finding.other), command(finding.subject), stake.empty() ? "" : ", saving up to " + stake);
      case Finding::Kind::worth_fusing:
        return fmt::format(
            "Worth capturing and fusing: {}, {}. Capture {} and fuse it; on a local device, replay alone saves no "
            "launch.",
            loop, stake.empty() ? "and most are small" : "and submitting them took " + stake,
            finding.can_be_captured ? "the sequence" : "the part between its transfers and waits");
      default:
        return fmt::format("Not worth capturing: {}, but {}, so fewer launches would gain nothing.", loop,
                           timing_.busy ? "they run far longer than they take to submit" : "most are large");
    }
  }

  void print_findings() {
    const std::vector<Finding> findings = std::move(Advisor(data_, timing_).findings);
    out_ << "\nAdvice\n";
    if (round_trips_.dominate()) print_item(round_trip_advice(), "  - ");
    if (findings.empty() && !round_trips_.dominate()) print_item("Nothing to suggest.");
    for (std::size_t at = 0; at < std::min(findings.size(), max_rows); ++at) print_item(text_of(findings[at]), "  - ");
    if (findings.size() > max_rows) print_item(fmt::format("And {} lesser findings.", findings.size() - max_rows));
  }

  void print_table(const char* title, const Table& table) {
    if (table.empty()) return;
    std::vector<std::pair<std::string, Totals>> rows(table.begin(), table.end());
    const auto weight = [](const Totals& totals) { return std::tuple(totals.time, totals.count, totals.bytes); };
    std::stable_sort(rows.begin(), rows.end(),
                     [&](const auto& a, const auto& b) { return weight(a.second) > weight(b.second); });
    constexpr std::size_t shown = 12;
    for (std::size_t at = shown; at < rows.size(); ++at) rows[shown - 1].second.add(rows[at].second);
    if (rows.size() > shown) rows[shown - 1].first = fmt::format("({} others)", rows.size() - shown + 1);
    rows.resize(std::min(rows.size(), shown));
    out_ << fmt::format("\n{:<36} {:>9} {:>12} {:>10}  first at\n", title, "count", "device time", "bytes");
    for (const auto& [name, totals] : rows) {
      out_ << fmt::format("  {:<34} {:>9} {:>12} {:>10}  {}\n", plain_text(name), totals.count,
                          timing_.elapsed ? time_text(totals.time) : "-",
                          totals.bytes != 0 ? bytes_text(totals.bytes) : "-",
                          plain_text(site_text(data_.nodes[totals.first].site())));
    }
  }

  const SnapshotData& data_;
  Sink& out_;
  Timing timing_;
  RoundTrips round_trips_;
  Totals all_, kernels_, transfers_, replays_;
  Table by_name_, by_scope_;
};

}  // namespace detail

/// Races, what bounds the program, advice, and totals. `destination` is a path or a stream.
template <class Destination>
cl_int print_report(const Snapshot& snapshot, Destination&& destination) {
  return detail::raise(detail::print_to(destination, "clviz::print_report", [&](detail::Sink& out) {
    detail::ReportWriter(snapshot.data(), out).print();
  }));
}

CLVIZ_END_NAMESPACE
// A snapshot as Chrome trace JSON, which Perfetto opens.

#include <algorithm>
#include <filesystem>
#include <functional>
#include <queue>
#include <string>
#include <vector>

CLVIZ_BEGIN_NAMESPACE

namespace detail {

class TraceWriter {
 public:
  TraceWriter(const SnapshotData& data, Sink& out)
      : data_(data),
        out_(out),
        labels_(data),
        timing_(analyze_time(data)),
        dag_(reduce(dissolve_junctions(data.order.dag, 16)).dag) {}

  void print() {
    timing_.busy ? place_as_measured() : place_by_order();
    out_ << R"({"displayTimeUnit":"ns","traceEvents":[)"
         << "\n";
    name_track("process_name", host, 0,
               timing_.elapsed ? "Host threads" : "Host threads (not timed: in submission order)", true);
    name_track("process_name", device, 0,
               timing_.busy ? "Queues" : "Queues (device times unavailable: one step for each dependency)");
    for (Index thread = 0; thread < data_.threads; ++thread)
      name_track("thread_name", host, thread + 1, fmt::format("thread {}", thread));
    print_commands();
    print_host();
    print_dependencies();
    out_ << "\n],\"otherData\":{\"gaps\":[";
    for (const std::string& gap : data_.gaps) print_string(&gap == data_.gaps.data() ? "" : ",", gap);
    out_ << "]}}\n";
  }

 private:
  using Interval = Timing::Interval;
  static constexpr unsigned host = 1, device = 2;
  static constexpr Duration step{1000};

  /// A command that has no times of its own is an instant where its dependencies allow it.
  void place_as_measured() {
    place([&](Index node, Duration ready) {
      if (timing_.on_device[node]) return *timing_.on_device[node];
      const ReplayData* replay = data_.nodes[node].data().replay;
      if (timing_.on_host[node] && replay == nullptr) ready = std::max(ready, timing_.on_host[node]->start);
      return Interval{ready, ready};
    });
  }

  void place_by_order() {
    place([&](Index node, Duration ready) {
      ready = std::max(ready, timing_.elapsed ? timing_.on_host[node].value_or(Interval()).start : Duration());
      return Interval{ready, ready + step};
    });
  }

  template <class Place>
  void place(Place interval_of) {
    places_.resize(data_.nodes.size());
    std::vector<Duration> ends(dag_.size());
    for (Vertex vertex = 0; vertex < dag_.size(); ++vertex) {
      for (const Link& link : dag_.links_to(vertex)) ends[vertex] = std::max(ends[vertex], ends[link.from]);
      if (!dag_.is_junction(vertex))
        ends[vertex] = places_[dag_.node(vertex)].emplace(interval_of(dag_.node(vertex), ends[vertex])).end;
    }
  }

  void print_string(const char* before, std::string_view text) {
    append_json_string(text_ = before, text);
    out_ << text_;
  }

  void print_time(const char* key, Duration time) {
    const auto ns = static_cast<std::uint64_t>(std::max(time, Duration()).count());
    const std::array<char, 4> fraction{'.', static_cast<char>('0' + ns / 100 % 10),
                                       static_cast<char>('0' + ns / 10 % 10), static_cast<char>('0' + ns % 10)};
    out_ << key << ns / 1000 << std::string_view(fraction.data(), fraction.size());
  }

  void start_event(const char* phase, unsigned process, std::size_t track, std::string_view name,
                   bool is_first = false) {
    out_ << (is_first ? R"({"ph":")" : ",\n{\"ph\":\"") << phase << R"(","pid":)" << process << R"(,"tid":)" << track;
    print_string(R"(,"name":)", name);
  }

  void name_track(const char* what, unsigned process, std::size_t track, const std::string& name,
                  bool is_first = false) {
    start_event("M", process, track, what, is_first);
    print_string(R"(,"args":{"name":)", name);
    out_ << "}}";
  }

  void start_slice(unsigned process, std::size_t track, std::string_view name, const Interval& interval) {
    start_event("X", process, track, name);
    print_time(R"(,"ts":)", interval.start);
    print_time(R"(,"dur":)", interval.length());
  }

  /// Slices on one track must not overlap, so a queue gets as many tracks as it runs commands at once.
  void print_commands() {
    using Lane = std::pair<Duration, Index>;
    std::vector<std::priority_queue<Lane, std::vector<Lane>, std::greater<>>> lanes(data_.queues.size() + 1);
    tracks_.resize(data_.nodes.size());
    Index last_track = data_.threads;
    for (const Index index : by_start(places_)) {
      const Node& node = data_.nodes[index];
      auto& own = lanes[std::min(node.queue(), data_.queues.size())];
      if (!own.empty() && own.top().first <= places_[index]->start) {
        tracks_[index] = own.top().second;
        own.pop();
      } else {
        const std::string name = node.queue() != Node::none ? data_.queues[node.queue()].name : "events";
        name_track("thread_name", device, tracks_[index] = ++last_track,
                   own.empty() ? name : fmt::format("{} ({})", name, own.size() + 1));
      }
      own.emplace(places_[index]->end, tracks_[index]);
      const bool is_whole_replay = timing_.busy && node.is_replayed() && timing_.on_device[index];
      start_slice(device, tracks_[index], is_whole_replay ? "command buffer" : node.name(), *places_[index]);
      details_.clear();
      labels_.append_details(details_, node);
      out_ << R"(,"args":{"node":)" << index;
      print_string(R"(,"details":)", details_);
      if (const std::string path = scope_path(node); !path.empty()) print_string(R"(,"scope":)", path);
      out_ << "}}";
    }
  }

  void print_host() {
    for (Index index = 0; index < data_.nodes.size(); ++index) {
      const Node& node = data_.nodes[index];
      if (node.thread() == Node::none || (timing_.elapsed && !timing_.on_host[index])) continue;
      start_slice(host, node.thread() + 1, timing_.elapsed && node.is_replayed() ? name_of(Op::replay) : node.name(),
                  timing_.elapsed ? *timing_.on_host[index] : Interval{index * step, (index + 1) * step});
      out_ << R"(,"args":{"node":)" << index << "}}";
    }
    const std::int64_t origin = time_origin(data_);
    for (std::size_t wait = 0; wait < data_.wait_times.size(); ++wait) {
      const Measured& times = data_.wait_times[wait];
      if (times.host_start == 0) continue;
      const Index thread = data_.waits[wait].thread;
      start_slice(host, thread != no_index ? thread + 1 : 0, wait_text(data_.waits[wait]),
                  {Duration(std::max(times.host_start, origin) - origin), Duration(times.host_end - origin)});
      out_ << "}";
    }
  }

  /// Arrows start and end inside their slices, which is how a viewer finds them. A wide junction's come from the source
  /// that ended last.
  void print_dependencies() {
    static constexpr std::array<const char*, 4> causes{"queue order", "event", "barrier", "host wait"};
    std::vector<Index> latest(dag_.size(), no_index);
    std::uint64_t flows = 0;
    for (Vertex vertex = 0; vertex < dag_.size(); ++vertex) {
      latest[vertex] = dag_.node(vertex);
      for (const Link& link : dag_.links_to(vertex)) {
        const Index from = latest[link.from];
        if (dag_.is_junction(vertex)) {
          if (latest[vertex] == no_index || places_[from]->end > places_[latest[vertex]]->end) latest[vertex] = from;
          continue;
        }
        ++flows;
        for (const Index node : {from, dag_.node(vertex)}) {
          start_event(node == from ? "s" : "f", device, tracks_[node], causes[static_cast<std::size_t>(link.kind)]);
          print_time(R"(,"ts":)", places_[node]->start + places_[node]->length() / 2);
          out_ << R"(,"cat":"dependency","bp":"e","id":)" << flows << "}";
        }
      }
    }
  }

  const SnapshotData& data_;
  Sink& out_;
  Labels labels_;
  Timing timing_;
  Dag dag_;
  std::vector<std::optional<Interval>> places_;
  std::vector<Index> tracks_;
  std::string text_, details_;
};

}  // namespace detail

/// A timeline with a track for each thread and queue, and an arrow for each dependency. Commands that follow each other
/// without an arrow only happened to. `destination` is a path or a stream.
template <class Destination>
cl_int print_trace(const Snapshot& snapshot, Destination&& destination) {
  return detail::raise(detail::print_to(destination, "clviz::print_trace",
                                        [&](detail::Sink& out) { detail::TraceWriter(snapshot.data(), out).print(); }));
}

CLVIZ_END_NAMESPACE

#include <memory>
#include <string_view>

CLVIZ_BEGIN_NAMESPACE

/// Groups what this thread submits while it lives. Scopes nest, and must end in the reverse order on the same thread.
class Scope {
 public:
  explicit Scope(std::string_view name) {
    if constexpr (!detail::recording_compiled) return;
    detail::ThreadState& thread = detail::this_thread();
    info_ = detail::the<detail::ScopeTable>().child(thread.scope, name);
    thread.scope = info_.get();
  }
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;
  ~Scope() {
    if (info_ == nullptr) return;
    // Ending out of order closes the inner scopes too, so that the thread never points to one that is gone.
    const detail::ScopeInfo*& current = detail::this_thread().scope;
    const detail::ScopeInfo* open = current;
    while (open != nullptr && open != info_.get()) open = open->parent.get();
    if (open != nullptr) current = info_->parent.get();
  }

 private:
  std::shared_ptr<const detail::ScopeInfo> info_;
};

CLVIZ_END_NAMESPACE

#include <filesystem>
#include <optional>
#include <utility>
#include <vector>

CLVIZ_BEGIN_NAMESPACE

/// Prints what some queues submit while it lives. Any number may overlap, on the same queues too, and the queues'
/// other graphs are not affected.
class ScopedGraph {
 public:
  /// An empty `path` means a new timestamped file.
  template <class Queues = std::vector<cl::CommandQueue>>
  explicit ScopedGraph(const Queues& queues, std::filesystem::path path = {}, DotOptions options = {})
      : path_(std::move(path)), options_(options) {
    for (const auto& queue : queues) graph_->attach(queue);
  }
  ScopedGraph(const ScopedGraph&) = delete;
  ScopedGraph& operator=(const ScopedGraph&) = delete;

  /// Prints unless `close()` has. A destructor has no caller to tell, so a failure goes to standard error.
  ~ScopedGraph() {
    cl_int error = CL_OUT_OF_HOST_MEMORY;
    detail::without_throwing([&] { error = close(); });
    if (error != CL_SUCCESS) static_cast<void>(std::fprintf(stderr, "%s\n", detail::this_thread().last_error.data()));
  }

  /// The recording so far. Not after `close()`.
  const Graph& graph() const { return graph_.value(); }

  /// Stops recording and prints, once.
  cl_int close() {
    if (!graph_) return CL_SUCCESS;
    const Snapshot snapshot = std::exchange(graph_, std::nullopt)->snapshot();
    return detail::raise(detail::print_dot_somewhere(snapshot, path_, options_));
  }

 private:
  std::optional<Graph> graph_{std::in_place};
  std::filesystem::path path_;
  DotOptions options_;
};

CLVIZ_END_NAMESPACE
// The way from OpenCL to Vulkan. To run a buffer there, include <clviz/vulkan/replay.hpp> as well.

// A plan as text and as DOT.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <initializer_list>
#include <map>
#include <set>
#include <string>
#include <vector>

// What a recording becomes in Vulkan. It needs no Vulkan header or library.

#include <utility>
#include <vector>

// What will not port to Vulkan as it is.

#include <fmt/format.h>

#include <map>
#include <set>
#include <string>
#include <vector>

// The objects that a port needs: buffers and images, staging, and the interfaces of the kernels.

#include <fmt/format.h>

#include <map>
#include <string>
#include <tuple>
#include <vector>

// Cuts a recording into submissions and finds what must synchronize them.
//
// Within a queue, only conflicts in memory order commands. Each command goes on the level after the last that it
// conflicts with, and one barrier stands between levels, so there are as many as the longest chain of conflicts needs.

#include <algorithm>
#include <map>
#include <set>
#include <utility>
#include <vector>

// The parts of a porting plan. Flags have the values of Vulkan's, and commands are indexes into the snapshot's nodes.

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

CLVIZ_BEGIN_NAMESPACE
namespace vulkan {

using Flags = std::uint32_t;

namespace stage {
inline constexpr Flags compute_shader = 0x800, transfer = 0x1000;
}
namespace access {
inline constexpr Flags shader_read = 0x20, shader_write = 0x40, transfer_read = 0x800, transfer_write = 0x1000;
}
namespace buffer_usage {
inline constexpr Flags transfer_source = 1, transfer_target = 2, uniform_texel = 4, storage_texel = 8, storage = 0x20;
}
namespace image_usage {
inline constexpr Flags transfer_source = 1, transfer_target = 2, sampled = 4, storage = 8;
}

/// A `vkCmdPipelineBarrier` with one `VkMemoryBarrier`. Access masks of zero mean that it only orders execution.
struct Barrier {
  std::size_t before;  ///< The command that follows it.
  Flags source_stages = 0, target_stages = 0;
  Flags source_access = 0, target_access = 0;
};

/// One `VkCommandBuffer` and its `vkQueueSubmit`.
struct Submission {
  std::size_t queue;  ///< An index into `Snapshot::queues()`.
  /// In the order to record them, in which independent commands have moved up to share barriers.
  std::vector<std::size_t> commands = {};
  bool is_read_by_host = false;  ///< It then ends with a barrier to `VK_ACCESS_HOST_READ_BIT`.
};

struct Semaphore {
  static constexpr std::size_t host = ~std::size_t{0};

  std::size_t from, to;  ///< Submissions. `from` is `host` for a user event or an event from outside the recording.
};

/// A host wait.
struct Fence {
  std::vector<std::size_t> submissions;  ///< The last of each queue that it waits for.
  std::string call;                      ///< With its place.
};

/// A buffer or image that owns its storage. Sub-buffers become offsets into it.
struct Resource {
  std::string name;
  bool is_image;
  std::size_t bytes;
  Flags usage = 0;
  bool is_mapped = false;  ///< A buffer that needs host-visible memory.
};

/// A copy through a host-visible buffer.
struct Staging {
  std::size_t command, resource, bytes;
  bool is_to_host;
};

struct KernelInterface {
  struct Argument {
    std::string name;
    std::string form;  ///< What clspv makes of it by default.
  };
  struct Shape {
    std::array<std::size_t, 3> global, local, groups;  ///< The last two are zero where the driver chose the size.
    std::size_t count;
  };

  std::string name;
  std::vector<Argument> arguments;
  std::vector<Shape> shapes;
};

/// Something that will not port as it is.
struct Obstacle {
  std::size_t command;  ///< The first that meets it.
  std::size_t count;
  std::string place, what, way_round;
  bool stops_replay;  ///< Otherwise an option or a feature deals with it.
};

}  // namespace vulkan
CLVIZ_END_NAMESPACE

CLVIZ_BEGIN_NAMESPACE
namespace detail::porting {

/// Whether Vulkan records a command for it. A buffer is mapped without one, and an image through a copy.
inline bool is_recorded(const NodeData& node, Footprints& footprints, Index index) {
  const Op op = node.described().op();
  if (op == Op::unmap && footprints.map_of(index) != no_index) {
    const std::vector<Footprint>& mapped = footprints.of(index);
    return !mapped.empty() && writes(mapped[0].access) &&
           from_word<const MemoryInfo>(mapped[0].subject)->pixel_size != 0;
  }
  if (op == Op::map_image) return !footprints.of(index).empty() && reads(footprints.of(index)[0].access);
  return node.launch != nullptr || (op != Op::native_kernel && !is_map(op) && op != Op::unmap && op != Op::svm_unmap &&
                                    op != Op::migrate && !footprints.of(index).empty());
}

class Schedule {
 public:
  std::vector<vulkan::Submission> submissions;
  std::vector<vulkan::Barrier> barriers;
  std::vector<vulkan::Semaphore> semaphores;
  std::vector<vulkan::Fence> fences;
  /// Commands that the host waits for while an earlier one of their queue may still wait for the host.
  std::set<Index> held_up;

  Schedule(const Snapshot& snapshot, Footprints& footprints)
      : data_(snapshot.data()),
        footprints_(footprints),
        lanes_(data_.queues.size()),
        submission_of_(data_.nodes.size()),
        level_of_(data_.nodes.size()) {
    std::vector<Edge> crossings;
    std::vector<bool> is_gated(data_.nodes.size()), waits(data_.nodes.size()), signals(data_.nodes.size());
    for (const Edge& edge : snapshot.edges()) {
      const NodeData &from = node(edge.from), &to = node(edge.to);
      if (from.queue == to.queue || to.queue == no_index || data_.awaited_before(from, to)) continue;
      crossings.push_back(edge);
      waits[edge.to] = signals[edge.from] = true;
      if (from.described().op() == Op::user_event) is_gated[edge.to] = true;
    }
    for (Index index = 0; index < data_.nodes.size(); ++index) {
      if (node(index).queue == no_index) continue;
      Lane& lane = lanes_[node(index).queue];
      if (lane.last == no_index || waits[index] || signals[lane.last] || wait_of(lane.last) != wait_of(index) ||
          node(lane.last).waits_before != node(index).waits_before) {
        lane.open = submissions.size();
        lane.floor = count_of(lane.barriers);
        submissions.push_back({node(index).queue});
      }
      if (wait_of(index) < lane.gated_until) held_up.insert(index);
      if (is_gated[index]) lane.gated_until = std::max(lane.gated_until, wait_of(index));
      submission_of_[lane.last = index] = lane.open;
      add(lane, index);
    }
    list_barriers();
    std::set<std::pair<std::size_t, std::size_t>> pairs;
    for (const Edge& edge : crossings) {
      const std::size_t from = node(edge.from).queue != no_index ? submission_of_[edge.from] : vulkan::Semaphore::host;
      if (pairs.emplace(from, submission_of_[edge.to]).second) semaphores.push_back({from, submission_of_[edge.to]});
    }
    list_fences();
  }

 private:
  /// The reads, or the write, that a later command may conflict with.
  struct Past {
    vulkan::Flags stages = 0;
    Index level = 0;
    Index completed_by = 0;

    void merge(const Past& other) {
      *this = {stages | other.stages, std::max(level, other.level), std::max(completed_by, other.completed_by)};
    }
  };
  struct Run {
    Word end;
    Past written = {}, read = {};
  };
  using Runs = std::map<Word, Run>;

  struct Lane {
    Index last = no_index;
    Index gated_until = 0;  ///< The last host wait that completes a command behind a user event.
    std::size_t open = 0;
    Index floor = 0;                        ///< The lowest level of the open submission.
    std::vector<vulkan::Barrier> barriers;  ///< The one after each level but the last.
    std::map<Index, Runs> spaces;
  };

  const NodeData& node(std::size_t index) const { return data_.nodes[index].data(); }
  Index wait_of(std::size_t index) const { return data_.order.completed_by[node(index).vertex]; }

  static vulkan::Flags access_in(vulkan::Flags stages, Access access) {
    const auto of = [&](vulkan::Flags stage, vulkan::Flags read, vulkan::Flags write) {
      return (stages & stage) == 0 ? 0 : (reads(access) ? read : 0) | (writes(access) ? write : 0);
    };
    return of(vulkan::stage::compute_shader, vulkan::access::shader_read, vulkan::access::shader_write) |
           of(vulkan::stage::transfer, vulkan::access::transfer_read, vulkan::access::transfer_write);
  }

  /// The runs that make up an extent, without holes. Too many become one, which keeps the whole linear.
  static std::pair<Runs::iterator, Runs::iterator> cover(Runs& runs, const Extent& extent) {
    const Word low = extent.start, high = extent.end();
    const auto last = split_run(runs, high);
    auto first = split_run(runs, low);
    Word covered = low;
    std::size_t count = 0;
    for (auto run = first; covered < high; covered = run++->second.end, ++count) {
      if (run == last || run->first > covered)
        run = runs.emplace_hint(run, covered, Run{run == last ? high : run->first});
      if (covered == low) first = run;
    }
    for (auto run = std::next(first); count > 64 && run != last; run = runs.erase(run)) {
      first->second.written.merge(run->second.written);
      first->second.read.merge(run->second.read);
      first->second.end = high;
    }
    return {first, last};
  }

  /// Every command reads one more space, which a launch writes if it may touch memory that is not known.
  std::vector<Footprint> touched_by(Index index) {
    std::vector<Footprint> all = footprints_.of(index);
    all.erase(std::remove_if(all.begin(), all.end(),
                             [](const Footprint& one) { return one.extent.start == one.extent.end(); }),
              all.end());
    bool is_known = node(index).launch == nullptr || !node(index).launched().reaches_further();
    if (node(index).launch != nullptr)
      node(index).launched().for_each_argument(
          [&](const DescribedArgument& one) { is_known = is_known && one.kind != ArgumentKind::unset; });
    all.push_back({no_index, {0, 1}, is_known ? Access::read : Access::read_write});
    return all;
  }

  void add(Lane& lane, Index index) {
    const Op op = node(index).described().op();
    vulkan::Submission& submission = submissions[lane.open];
    for (const Footprint& memory : footprints_.of(index)) {
      if (is_map(op) ? reads(memory.access) : memory.kind == FieldKind::host && writes(memory.access))
        submission.is_read_by_host = true;
    }
    if (!is_recorded(node(index), footprints_, index)) return;
    const vulkan::Flags stage = node(index).launch != nullptr ? vulkan::stage::compute_shader : vulkan::stage::transfer;
    const std::vector<Footprint> touched = touched_by(index);
    Index level = lane.floor;
    vulkan::Barrier needed{index};
    for (const Footprint& memory : touched) {
      // A fence has ordered what the host has waited for.
      const auto follow = [&](const Past& past, bool was_written) {
        if (past.stages == 0 || past.completed_by < node(index).waits_before) return;
        level = std::max(level, past.level + 1);
        needed.source_stages |= past.stages;
        if (!was_written) return;
        needed.source_access |= access_in(past.stages, Access::write);
        needed.target_access |= access_in(stage, memory.access);
      };
      for (auto [run, last] = cover(lane.spaces[memory.space], memory.extent); run != last; ++run) {
        follow(run->second.written, true);
        if (writes(memory.access)) follow(run->second.read, false);
      }
    }
    if (needed.source_stages != 0) {
      if (level > lane.barriers.size()) lane.barriers.push_back({index});
      vulkan::Barrier& barrier = lane.barriers[level - 1];
      barrier = {barrier.before, barrier.source_stages | needed.source_stages, barrier.target_stages | stage,
                 barrier.source_access | needed.source_access, barrier.target_access | needed.target_access};
    }
    const Past now{stage, level_of_[index] = level, wait_of(index)};
    for (const Footprint& memory : touched) {
      for (auto [run, last] = cover(lane.spaces[memory.space], memory.extent); run != last; ++run) {
        if (writes(memory.access)) run->second = {run->second.end, now};
        if (!writes(memory.access)) run->second.read.merge(now);
      }
    }
    submission.commands.push_back(index);
  }

  void list_barriers() {
    for (vulkan::Submission& submission : submissions) {
      std::stable_sort(submission.commands.begin(), submission.commands.end(),
                       [&](std::size_t a, std::size_t b) { return level_of_[a] < level_of_[b]; });
      for (const std::size_t command : submission.commands) {
        const std::vector<vulkan::Barrier>& own = lanes_[submission.queue].barriers;
        if (level_of_[command] != 0 && own[level_of_[command] - 1].before == command)
          barriers.push_back(own[level_of_[command] - 1]);
      }
    }
  }

  void list_fences() {
    std::map<Index, std::map<Index, std::size_t>> by_wait;
    for (Index index = 0; index < data_.nodes.size(); ++index) {
      if (node(index).queue != no_index && wait_of(index) != no_index)
        by_wait[wait_of(index)][node(index).queue] = submission_of_[index];
    }
    for (const auto& [wait, queues] : by_wait) {
      const std::string site = site_text(data_.waits[wait].described().site());
      fences.push_back({{}, fmt::format("{}{}{}", wait_text(data_.waits[wait]), site.empty() ? "" : " at ", site)});
      for (const auto& queue : queues) fences.back().submissions.push_back(queue.second);
    }
  }

  const SnapshotData& data_;
  Footprints& footprints_;
  std::vector<Lane> lanes_;
  std::vector<std::size_t> submission_of_;
  std::vector<Index> level_of_;
};

}  // namespace detail::porting
CLVIZ_END_NAMESPACE

CLVIZ_BEGIN_NAMESPACE
namespace detail::porting {

using Sizes = std::array<std::size_t, 3>;

/// The ranges of a recorded launch.
struct Ranges {
  Sizes offset{}, global{1, 1, 1}, local{};  ///< `local` is zero if the driver chose it.

  explicit Ranges(const Described& launch) {
    if (launch.op() == Op::task) local = {1, 1, 1};
    launch.for_each_field([&](const Field& field) {
      if (field.kind == FieldKind::local) local = {1, 1, 1};
      Sizes& sizes = field.kind == FieldKind::offset ? offset : field.kind == FieldKind::global ? global : local;
      std::copy(field.values.begin(), field.values.end(), sizes.begin());
    });
  }

  bool has_offset() const { return offset[0] != 0 || offset[1] != 0 || offset[2] != 0; }
  bool is_uneven() const {
    return local[0] != 0 && (global[0] % local[0] != 0 || global[1] % local[1] != 0 || global[2] % local[2] != 0);
  }
};

/// Null if the kernel is not in a source that can be read.
inline const Function* function_of(const KernelInfo& kernel, KernelUses& kernels) {
  if (kernel.program == nullptr) return nullptr;
  const Unit& unit = kernels.unit_of(*kernel.program);
  const Function* function = unit.text.doubt ? nullptr : unit.function(kernel.name);
  return function != nullptr && function->parameters.size() == kernel.argument_count ? function : nullptr;
}

inline bool is_null(const DescribedArgument& argument, const Function* function) {
  if (function == nullptr) return false;
  const Type& type = function->parameters[argument.index].type;
  return type.pointers != 0 && type.space != Type::Space::local &&
         (argument.kind == ArgumentKind::no_value || (argument.kind == ArgumentKind::bytes && *argument.value == 0));
}

class Survey {
 public:
  std::vector<vulkan::Resource> resources;
  std::vector<vulkan::Staging> staging;
  std::vector<vulkan::KernelInterface> kernels;

  Survey(const SnapshotData& data, Footprints& footprints) : footprints_(footprints), names_(data) {
    for (Index index = 0; index < data.nodes.size(); ++index) {
      const NodeData& node = data.nodes[index].data();
      if (node.launch != nullptr) {
        add_launch(node);
      } else if (node.queue != no_index) {
        add_transfer(node, index,
                     footprints.map_of(index) != no_index ? data.nodes[footprints.map_of(index)].data() : node);
      }
    }
  }

 private:
  std::size_t resource_of(const MemoryInfo& object) {
    const MemoryInfo& root = object.root();
    const auto [known, is_new] = resource_numbers_.try_emplace(&root, resources.size());
    if (is_new) resources.push_back({names_.of(root), root.pixel_size != 0, root.size});
    return known->second;
  }

  /// `sized` is the map of an unmap.
  void add_transfer(const NodeData& node, Index index, const NodeData& sized) {
    const Op op = node.described().op();
    const bool is_copy = is_recorded(node, footprints_, index);
    for (const Footprint& memory : footprints_.of(index)) {
      if (memory.kind != FieldKind::object) continue;
      const std::size_t resource = resource_of(*from_word<const MemoryInfo>(memory.subject));
      if (op == Op::map_buffer) resources[resource].is_mapped = true;
      if (!is_copy) continue;
      const bool is_source = op == Op::map_image || (op != Op::unmap && reads(memory.access));
      resources[resource].usage |=
          is_source ? vulkan::buffer_usage::transfer_source : vulkan::buffer_usage::transfer_target;
      if (is_host_transfer(op) || op == Op::map_image || op == Op::unmap)
        staging.push_back({index, resource, static_cast<std::size_t>(bytes_moved(sized)), is_source});
    }
  }

  /// Notes the usage of an argument's object, and says what the argument becomes. Empty for a value.
  std::string bind(const DescribedArgument& argument, const Function* function, Access access) {
    const Type* type = function != nullptr ? &function->parameters[argument.index].type : nullptr;
    if (argument.kind == ArgumentKind::svm || argument.kind == ArgumentKind::usm) return "shared pointer";
    if (argument.kind == ArgumentKind::unset) return "not seen";
    if (is_null(argument, function)) return "storage buffer";
    if (argument.kind == ArgumentKind::no_value) return "workgroup array, sized by a specialization constant";
    if (argument.kind != ArgumentKind::object) return "";
    const MemoryInfo& object = argument.object();
    if (object.type == MemoryInfo::sampler) return "sampler";
    const bool is_storage = type != nullptr ? type->is_write_only || type->is_read_write : writes(access);
    vulkan::Flags& usage = resources[resource_of(object)].usage;
    if (object.pixel_size == 0) return usage |= vulkan::buffer_usage::storage, "storage buffer";
    if (object.root().pixel_size == 0) {
      usage |= is_storage ? vulkan::buffer_usage::storage_texel : vulkan::buffer_usage::uniform_texel;
      return is_storage ? "storage texel buffer" : "uniform texel buffer";
    }
    usage |= is_storage ? vulkan::image_usage::storage : vulkan::image_usage::sampled;
    return is_storage ? "storage image" : "sampled image";
  }

  void add_launch(const NodeData& node) {
    const KernelInfo& kernel = node.launched().kernel();
    const Function* function = function_of(kernel, footprints_.kernels());
    const auto [known, is_new] = kernel_numbers_.try_emplace({kernel.program.get(), kernel.name}, kernels.size());
    if (is_new) kernels.push_back({kernel.name, {}, {}});
    vulkan::KernelInterface& own = kernels[known->second];
    std::size_t value_bytes = 0;
    node.launched().for_each_argument([&, lists = is_new](const DescribedArgument& argument) {
      std::string form = bind(argument, function, footprints_.kernels().of(kernel)[argument.index]);
      if (!lists) return;
      if (form.empty()) {
        const std::size_t alignment =
            std::max<std::size_t>(std::min<std::size_t>(argument.size & (~argument.size + 1), 16), 1);
        value_bytes = (value_bytes + alignment - 1) / alignment * alignment + argument.size;
      }
      own.arguments.push_back({function != nullptr ? std::string(function->parameters[argument.index].name)
                                                   : fmt::format("argument {}", argument.index),
                               std::move(form)});
    });
    for (std::size_t at = 0; is_new && at < own.arguments.size(); ++at) {
      if (own.arguments[at].form.empty())
        own.arguments[at].form = value_bytes <= 128 ? "push constant" : "member of a uniform buffer";
    }

    const Ranges ranges(node.described());
    const auto [shape, is_new_shape] =
        shape_numbers_.try_emplace({known->second, ranges.global, ranges.local}, own.shapes.size());
    if (is_new_shape) own.shapes.push_back({ranges.global, ranges.local, {}, 0});
    for (std::size_t axis = 0; is_new_shape && ranges.local[0] != 0 && axis < 3; ++axis)
      own.shapes.back().groups[axis] = (ranges.global[axis] + ranges.local[axis] - 1) / ranges.local[axis];
    ++own.shapes[shape->second].count;
  }

  Footprints& footprints_;
  MemoryNames names_;
  std::map<const MemoryInfo*, std::size_t> resource_numbers_;
  std::map<std::pair<const ProgramText*, std::string>, std::size_t> kernel_numbers_;
  std::map<std::tuple<std::size_t, Sizes, Sizes>, std::size_t> shape_numbers_;
};

}  // namespace detail::porting
CLVIZ_END_NAMESPACE

CLVIZ_BEGIN_NAMESPACE
namespace detail::porting {

/// Something in OpenCL C that clspv takes only with an option, or a device only with a feature.
struct SourceNeed {
  unsigned line;
  std::string word;
  const char* option;  ///< Of clspv, or empty.
  const char* advice;
  bool is_rejected = false;
};

inline std::vector<SourceNeed> needs_of(const Unit& unit, const ProgramText& program) {
  std::vector<SourceNeed> needs;
  const auto need = [&](SourceNeed one) {
    const auto is_same = [&](const SourceNeed& other) { return std::string_view(other.advice) == one.advice; };
    if (std::none_of(needs.begin(), needs.end(), is_same)) needs.push_back(std::move(one));
  };
  for (const char* standard : {"-cl-std=CL2.0", "-cl-std=CL3.0"}) {
    if (program.options.find(standard) != std::string::npos)
      need({0, standard, "-inline-entry-points", "Compile with -inline-entry-points."});
  }
  if (const Token* variable = unit.global_variable())
    need({variable->line, "the global variable " + std::string(variable->text), "",
          "Pass it as a buffer; until then, no barrier in this plan covers it.", true});
  for (const Token& token : unit.text.tokens) {
    if (!token.is_name()) continue;
    const auto add = [&](const char* option, const char* advice, bool is_rejected = false) {
      need({token.line, std::string(token.text), option, advice, is_rejected});
    };
    const NumberType number =
        Unit::is_number_type(token.text) ? NumberType::of({std::string(token.text)}) : NumberType();
    if (number.lanes >= 8) add("-long-vector", "Compile with -long-vector.");
    if (number.scalar == "double") add("", "Enable shaderFloat64.");
    if (number.scalar == "half") add("", "Enable shaderFloat16 and storageBuffer16BitAccess.");
    if (number.without_sign() == "long") add("", "Enable shaderInt64.");
    if (number.without_sign() == "short") add("", "Enable shaderInt16 and storageBuffer16BitAccess.");
    if (number.without_sign() == "char") add("", "Enable shaderInt8 and storageBuffer8BitAccess.");
    if (token.text.substr(0, 11) == "write_image") add("", "Enable shaderStorageImageWriteWithoutFormat.");
    if (token.text.find("sub_group") != std::string_view::npos)
      add("-spv-version=1.3", "Compile with -spv-version=1.3.");
    if (is_among(token.text, " packed __packed__ "))
      add("-rewrite-packed-structs", "Compile with -rewrite-packed-structs.");
    if (token.is("printf")) add("-enable-printf", "Compile with -enable-printf, and format its buffer on the host.");
    if (token.text.substr(0, 5) == "atom_") add("", "clspv's atomics are for 32-bit integers; check that this is one.");
    if (is_among(token.text,
                 " read_pipe write_pipe enqueue_kernel memory_scope_all_svm_devices memory_scope_all_devices "))
      add("", "clspv rejects this; use buffers, and dispatch from the host.", true);
  }
  return needs;
}

class Obstacles {
 public:
  std::vector<vulkan::Obstacle> found;

  Obstacles(const SnapshotData& data, Footprints& footprints, const Schedule& schedule)
      : data_(data), footprints_(footprints) {
    for (at_ = 0; at_ < data.nodes.size(); ++at_) {
      const NodeData& node = data.nodes[at_].data();
      const Op op = node.described().op();
      bool is_shared = node.launch != nullptr && node.launched().reaches_further();
      for (const Footprint& memory : footprints.of(at_)) is_shared = is_shared || memory.kind == FieldKind::shared;
      if (is_shared)
        add("It uses SVM or USM.",
            "Use a host-visible buffer, and offsets or buffer device addresses for pointers inside it.");
      if (op == Op::native_kernel)
        add("It is a native kernel.", "Run the function on the host, between a fence and the next submission.");
      if (op == Op::acquire_gl || op == Op::acquire_egl)
        add("It shares an object with OpenGL or EGL.", "Use external memory and semaphores.");
      if (schedule.held_up.count(at_) != 0)
        add("The host waits for it before an earlier command of its queue that a user event holds back, but a fence "
            "waits for both.",
            "Submit the held command after that fence, or on another queue.");
      if (node.launch != nullptr) check_launch(node);
    }
  }

 private:
  /// Equal ones from one kernel or command and one place are counted together.
  void add(const std::string& what, const char* way_round, bool stops_replay = true, const std::string& place = "") {
    const Node& node = data_.nodes[at_];
    const auto [known, is_new] =
        numbers_.try_emplace({what, node.name(), node.site().file, node.site().line}, found.size());
    if (is_new)
      found.push_back({at_, 0, place.empty() ? command_text(data_, node) : place, what, way_round, stops_replay});
    ++found[known->second].count;
  }

  void check_launch(const NodeData& node) {
    const KernelInfo& kernel = node.launched().kernel();
    const Function* function = function_of(kernel, footprints_.kernels());
    const Ranges ranges(node.described());
    if (ranges.has_offset())
      add("It has a global offset, which clspv ignores by default.", "Compile with -global-offset-push-constant.",
          false);
    if (ranges.is_uneven())
      add("Its work-groups are uneven.", "Round the range up and guard the kernel, or dispatch each even region.");
    node.launched().for_each_argument([&](const DescribedArgument& argument) {
      if (argument.kind == ArgumentKind::unset)
        add("An argument was set where clviz could not see it.", "Record with interception, or through clviz::Kernel.");
      if (is_null(argument, function))
        add(fmt::format("Its argument {} is null, and clspv takes every buffer to be there.",
                        function->parameters[argument.index].name),
            "Compile a variant of the kernel without that argument, or pass a flag.", false);
    });
    const std::vector<Footprint>& all = footprints_.of(at_);
    for (auto one = all.begin(); one != all.end(); ++one) {
      const auto aliases = [&](const Footprint& other) {
        return other.space == one->space && (writes(other.access) || writes(one->access)) &&
               other.extent.overlaps(one->extent);
      };
      if (std::none_of(all.begin(), one, aliases)) continue;
      add("Two of its arguments overlap and one is written, but clspv takes arguments to be apart.",
          "Pass the memory once, with offsets.");
      break;
    }
    if (function == nullptr) {
      add("Its source is not at hand, or cannot be read.", "Check it for what clspv needs yourself.", false);
    } else if (programs_.insert(kernel.program.get()).second) {
      for (const SourceNeed& need : needs_of(footprints_.kernels().unit_of(*kernel.program), *kernel.program))
        add(fmt::format("It uses {}.", need.word), need.advice, need.is_rejected,
            fmt::format("the program of {}{}", kernel.name, need.line != 0 ? fmt::format(", line {}", need.line) : ""));
    }
  }

  const SnapshotData& data_;
  Footprints& footprints_;
  Index at_ = 0;
  std::set<const ProgramText*> programs_;
  std::map<std::tuple<std::string, std::string, const char*, unsigned>, std::size_t> numbers_;
};

}  // namespace detail::porting
CLVIZ_END_NAMESPACE

CLVIZ_BEGIN_NAMESPACE
namespace vulkan {

class Plan {
 public:
  explicit Plan(Snapshot snapshot) : snapshot_(std::move(snapshot)) {
    detail::Footprints footprints(snapshot_.data());
    detail::porting::Schedule schedule(snapshot_, footprints);
    submissions_ = std::move(schedule.submissions);
    barriers_ = std::move(schedule.barriers);
    semaphores_ = std::move(schedule.semaphores);
    fences_ = std::move(schedule.fences);
    detail::porting::Survey survey(snapshot_.data(), footprints);
    resources_ = std::move(survey.resources);
    staging_ = std::move(survey.staging);
    kernels_ = std::move(survey.kernels);
    obstacles_ = std::move(detail::porting::Obstacles(snapshot_.data(), footprints, schedule).found);
  }

  const Snapshot& snapshot() const { return snapshot_; }
  /// In an order in which they can be submitted.
  const std::vector<Submission>& submissions() const { return submissions_; }
  /// Those between commands, in the order of the submissions and their commands.
  const std::vector<Barrier>& barriers() const { return barriers_; }
  const std::vector<Semaphore>& semaphores() const { return semaphores_; }
  const std::vector<Fence>& fences() const { return fences_; }
  const std::vector<Resource>& resources() const { return resources_; }
  const std::vector<Staging>& staging() const { return staging_; }
  const std::vector<KernelInterface>& kernels() const { return kernels_; }
  const std::vector<Obstacle>& obstacles() const { return obstacles_; }

 private:
  Snapshot snapshot_;
  std::vector<Submission> submissions_;
  std::vector<Barrier> barriers_;
  std::vector<Semaphore> semaphores_;
  std::vector<Fence> fences_;
  std::vector<Resource> resources_;
  std::vector<Staging> staging_;
  std::vector<KernelInterface> kernels_;
  std::vector<Obstacle> obstacles_;
};

}  // namespace vulkan
CLVIZ_END_NAMESPACE

CLVIZ_BEGIN_NAMESPACE
namespace detail::porting {

inline std::string flag_text(vulkan::Flags flags, std::initializer_list<std::pair<vulkan::Flags, const char*>> names) {
  std::string text;
  for (const auto& [flag, name] : names) {
    if ((flags & flag) != 0) (text += text.empty() ? "" : "|") += name;
  }
  return text.empty() ? "0" : text;
}

inline std::string barrier_text(const vulkan::Barrier& barrier) {
  const auto side = [](vulkan::Flags stages, vulkan::Flags access) {
    using namespace vulkan::access;
    return fmt::format(
        "{} ({})",
        flag_text(stages, {{vulkan::stage::compute_shader, "COMPUTE_SHADER"}, {vulkan::stage::transfer, "TRANSFER"}}),
        flag_text(access, {{shader_read, "SHADER_READ"},
                           {shader_write, "SHADER_WRITE"},
                           {transfer_read, "TRANSFER_READ"},
                           {transfer_write, "TRANSFER_WRITE"}}));
  };
  return side(barrier.source_stages, barrier.source_access) + " to " +
         side(barrier.target_stages, barrier.target_access);
}

inline const char* vulkan_call(Op op) {
  switch (op) {
    case Op::nd_range:
    case Op::task: return "vkCmdDispatch";
    case Op::fill_buffer: return "vkCmdFillBuffer";
    case Op::fill_image: return "vkCmdClearColorImage";
    case Op::copy_image: return "vkCmdCopyImage";
    case Op::read_image:
    case Op::map_image:
    case Op::image_to_buffer: return "vkCmdCopyImageToBuffer";
    case Op::write_image:
    case Op::unmap:
    case Op::buffer_to_image: return "vkCmdCopyBufferToImage";
    default: return "vkCmdCopyBuffer";
  }
}

class GuideWriter {
 public:
  GuideWriter(const vulkan::Plan& plan, Sink& out, std::size_t max_rows)
      : plan_(plan), data_(plan.snapshot().data()), out_(out), max_rows_(max_rows), labels_(data_) {
    for (const vulkan::Barrier& barrier : plan.barriers()) barrier_before_[barrier.before] = &barrier;
    for (const vulkan::Semaphore& semaphore : plan.semaphores()) {
      semaphores_to_.emplace(semaphore.to, semaphore.from);
      signalling_.insert(semaphore.from);
    }
    for (const vulkan::Fence& fence : plan.fences()) {
      for (const std::size_t submission : fence.submissions) fence_after_[submission] = &fence;
    }
  }

  void print_text() {
    out_ << fmt::format("Vulkan plan: {} submissions on {} queues, {} barriers, {} semaphores, {} host waits\n",
                        plan_.submissions().size(), data_.queues.size(), plan_.barriers().size(),
                        plan_.semaphores().size(), plan_.fences().size());
    for (const std::string& gap : data_.gaps) line("Not everything was seen: " + gap);
    section("What will not port as it is", plan_.obstacles(), [&](const vulkan::Obstacle& one) {
      line(fmt::format("{}{}: {}", one.place, one.count > 1 ? fmt::format(", {} times", one.count) : "", one.what));
      line("  " + one.way_round);
    });
    section("Create these. Keep images in VK_IMAGE_LAYOUT_GENERAL; add TRANSFER_DST to give one its first contents",
            plan_.resources(), [&](const vulkan::Resource& one) { line(resource_text(one)); });
    section("Stage these through a host-visible buffer", plan_.staging(), [&](const vulkan::Staging& one) {
      line(fmt::format("{} {} {}, for {}", bytes_text(one.bytes), one.is_to_host ? "from" : "into",
                       plan_.resources()[one.resource].name, command_text(data_, data_.nodes[one.command])));
    });
    section("Compile these with clspv, and take sets, bindings and offsets from its reflection", plan_.kernels(),
            [&](const vulkan::KernelInterface& one) { print_kernel(one); });
    section("Record and submit these. A fill with a pattern other than four bytes, or of part of an image, is a copy",
            plan_.submissions(), [&](const vulkan::Submission& one) { print_submission(one); });
  }

  /// A box holds the commands between two barriers.
  void print_dot() {
    out_ << "digraph vulkan_plan {\nnode [shape=box fontname=\"sans-serif\" fontsize=11]\nedge "
            "[fontname=\"sans-serif\" fontsize=9]\n";
    std::vector<std::size_t> last_box;
    std::map<std::size_t, std::size_t> last_on_queue;
    for (const vulkan::Submission& submission : plan_.submissions()) {
      const std::size_t number = last_box.size();
      out_ << fmt::format("subgraph cluster_{} {{\nlabel={}\n", number, dot_string(title_of(number)));
      last_box.push_back(print_boxes(submission, number));
      out_ << "}\n";
      const auto tail = [&](std::size_t from) { return fmt::format("s{}_{} -> s{}_0", from, last_box[from], number); };
      if (last_on_queue.count(submission.queue) != 0)
        out_ << tail(last_on_queue[submission.queue]) << " [style=dotted]\n";
      last_on_queue[submission.queue] = number;
      for (auto [from, end] = semaphores_to_.equal_range(number); from != end; ++from)
        out_ << (from->second != vulkan::Semaphore::host ? tail(from->second) : fmt::format("host -> s{}_0", number))
             << " [label=semaphore color=blue]\n";
    }
    for (std::size_t at = 0; at < plan_.fences().size(); ++at) {
      out_ << fmt::format("f{} [shape=octagon label={}]\n", at,
                          dot_string("vkWaitForFences\n" + plan_.fences()[at].call));
      for (const std::size_t from : plan_.fences()[at].submissions)
        out_ << fmt::format("s{}_{} -> f{} [label=fence style=dashed]\n", from, last_box[from], at);
    }
    out_ << "}\n";
  }

 private:
  void line(const std::string& text) { out_ << "  " << plain_text(text) << "\n"; }

  template <class Item, class Print>
  void rows(const std::vector<Item>& items, const char* indent, Print print) {
    for (std::size_t at = 0; at < std::min(items.size(), max_rows_); ++at) print(items[at]);
    if (items.size() > max_rows_) line(fmt::format("{}... and {} more", indent, items.size() - max_rows_));
  }

  template <class Item, class Print>
  void section(const char* title, const std::vector<Item>& items, Print print) {
    if (!items.empty()) out_ << "\n" << title << "\n";
    rows(items, "", print);
  }

  static std::string resource_text(const vulkan::Resource& one) {
    using namespace vulkan::buffer_usage;
    const std::string usage = one.is_image ? flag_text(one.usage, {{transfer_source, "TRANSFER_SRC"},
                                                                   {transfer_target, "TRANSFER_DST"},
                                                                   {vulkan::image_usage::sampled, "SAMPLED"},
                                                                   {vulkan::image_usage::storage, "STORAGE"}})
                                           : flag_text(one.usage, {{transfer_source, "TRANSFER_SRC"},
                                                                   {transfer_target, "TRANSFER_DST"},
                                                                   {uniform_texel, "UNIFORM_TEXEL_BUFFER"},
                                                                   {storage_texel, "STORAGE_TEXEL_BUFFER"},
                                                                   {storage, "STORAGE_BUFFER"}});
    return fmt::format("{}: {} of {}, usage {}{}", one.name, one.is_image ? "VkImage" : "VkBuffer",
                       bytes_text(one.bytes), usage, one.is_mapped ? ", in host-visible memory" : "");
  }

  void print_kernel(const vulkan::KernelInterface& kernel) {
    line(kernel.name);
    for (const auto& argument : kernel.arguments) line(fmt::format("  {}: {}", argument.name, argument.form));
    rows(kernel.shapes, "  ", [&](const vulkan::KernelInterface::Shape& shape) {
      line(shape.local[0] != 0
               ? fmt::format("  {} dispatches of {} groups of {}", shape.count, fmt::join(shape.groups, " x "),
                             fmt::join(shape.local, " x "))
               : fmt::format("  {} dispatches of {} work-items, in groups of a size that you choose to divide that",
                             shape.count, fmt::join(shape.global, " x ")));
    });
  }

  std::string title_of(std::size_t number) const {
    return fmt::format("Submission {} on {}", number, data_.queues[plan_.submissions()[number].queue].name);
  }

  std::string call_text(std::size_t command) {
    const Node& node = data_.nodes[command];
    std::string title;
    labels_.append_title(title, node);
    std::replace(title.begin(), title.end(), '\n', ' ');
    return fmt::format("{}: {}", vulkan_call(node.data().described().op()), title);
  }

  void print_submission(const vulkan::Submission& submission) {
    const auto number = static_cast<std::size_t>(&submission - plan_.submissions().data());
    line(title_of(number));
    for (auto [from, end] = semaphores_to_.equal_range(number); from != end; ++from) {
      line(from->second != vulkan::Semaphore::host
               ? fmt::format("  wait at ALL_COMMANDS for the semaphore of submission {}", from->second)
               : "  wait at ALL_COMMANDS for a timeline semaphore that the host signals");
    }
    rows(submission.commands, "  ", [&](std::size_t command) {
      if (barrier_before_.count(command) != 0) line("  barrier: " + barrier_text(*barrier_before_[command]));
      line("  " + call_text(command));
    });
    if (submission.is_read_by_host) line("  barrier: ALL_COMMANDS (MEMORY_WRITE) to HOST (HOST_READ)");
    if (signalling_.count(number) != 0) line("  signal a timeline semaphore");
    if (fence_after_.count(number) != 0) line("  signal a fence, which replaces " + fence_after_[number]->call);
  }

  /// Returns the number of the last box.
  std::size_t print_boxes(const vulkan::Submission& submission, std::size_t number) {
    std::size_t box = 0, lines = 0;
    std::string label;
    const auto close = [&] {
      if (lines > 8) label += fmt::format("and {} more", lines - 8);
      out_ << fmt::format("s{}_{} [label={}]\n", number, box, dot_string(label.empty() ? "no commands" : label));
      label.clear();
      lines = 0;
    };
    for (const std::size_t command : submission.commands) {
      if (barrier_before_.count(command) != 0) {
        close();
        out_ << fmt::format("s{0}_{1} -> s{0}_{2} [label={3} color=red]\n", number, box, box + 1,
                            dot_string(barrier_text(*barrier_before_[command])));
        ++box;
      }
      if (++lines <= 8) (label += call_text(command)) += '\n';
    }
    close();
    return box;
  }

  const vulkan::Plan& plan_;
  const SnapshotData& data_;
  Sink& out_;
  std::size_t max_rows_;
  Labels labels_;
  std::map<std::size_t, const vulkan::Barrier*> barrier_before_;
  std::multimap<std::size_t, std::size_t> semaphores_to_;
  std::set<std::size_t> signalling_;
  std::map<std::size_t, const vulkan::Fence*> fence_after_;
};

}  // namespace detail::porting
CLVIZ_END_NAMESPACE

CLVIZ_BEGIN_NAMESPACE
namespace vulkan {

inline Plan make_plan(const Snapshot& snapshot) { return Plan(snapshot); }
inline Plan make_plan(const CommandBuffer& buffer) { return Plan(buffer.snapshot()); }

/// The plan as a porting guide, with each list cut to `max_rows`. `destination` is a path or a stream.
template <class Destination>
cl_int print_guide(const Plan& plan, Destination&& destination, std::size_t max_rows = 40) {
  return detail::raise(detail::print_to(destination, "clviz::vulkan::print_guide", [&](detail::Sink& out) {
    detail::porting::GuideWriter(plan, out, max_rows).print_text();
  }));
}

template <class Destination>
cl_int print_dot(const Plan& plan, Destination&& destination) {
  return detail::raise(detail::print_to(destination, "clviz::vulkan::print_dot", [&](detail::Sink& out) {
    detail::porting::GuideWriter(plan, out, 0).print_dot();
  }));
}

}  // namespace vulkan
CLVIZ_END_NAMESPACE
