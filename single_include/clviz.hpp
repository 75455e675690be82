// Generated from include/ by tools/amalgamate. Do not edit.
#pragma once

// clviz: see what an OpenCL program submits and what orders it.
// Define CL_HPP_* macros, or include your own <CL/opencl.hpp>, before this header.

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

#include <initializer_list>
#ifdef __ELF__
#include <dlfcn.h>
#endif

CLVIZ_BEGIN_NAMESPACE
namespace detail {

#ifdef __ELF__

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

inline void* opencl_library() { return nullptr; }
inline void* library_symbol(void* /*library*/, const char* /*name*/) { return nullptr; }
inline void* global_symbol(const char* /*name*/) { return nullptr; }

#endif

}  // namespace detail
CLVIZ_END_NAMESPACE

CLVIZ_BEGIN_NAMESPACE
namespace detail {

struct ScopeInfo;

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
  user_events,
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

#include <type_traits>

// clang-format off
#define CLVIZ_CALLS_1_2(X) \
  X(clCreateCommandQueue) X(clRetainCommandQueue) X(clReleaseCommandQueue) X(clFinish) \
  X(clCreateBuffer) X(clCreateSubBuffer) X(clCreateImage) X(clCreateImage2D) X(clCreateImage3D) \
  X(clCreateFromGLBuffer) X(clCreateFromGLTexture) X(clCreateFromGLRenderbuffer) \
  X(clCreateSampler) X(clReleaseSampler) \
  X(clCreateKernel) X(clCreateKernelsInProgram) X(clRetainKernel) X(clReleaseKernel) X(clSetKernelArg) \
  X(clCreateUserEvent) X(clWaitForEvents) X(clGetEventInfo) X(clSetEventCallback) \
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
  X(clSetKernelArgSVMPointer) X(clSetKernelExecInfo) \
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
  } else {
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

  CLVIZ_COLD Driver() {
    if (void* library = opencl_library()) {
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

/// One text property from a `clGet*Info` function, or nothing if the query fails.
template <class Query, class Handle>
std::string text_info(Query query, Handle handle, cl_uint name) {
  std::size_t size = 0;
  if (query(handle, name, 0, nullptr, &size) != CL_SUCCESS) return {};
  std::string text(size, '\0');
  query(handle, name, size, text.data(), nullptr);
  text.resize(std::char_traits<char>::length(text.c_str()));
  return text;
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
// A launch has a second one: the kernel, a word for each argument, their heads eight to a word, and the wide values.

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

/// Later commands of the queue wait for it.
constexpr bool is_barrier(Op op) { return op == Op::barrier || op == Op::barrier_1_1 || op == Op::barrier_on_events; }

/// Without a wait list, it waits for all earlier commands of the queue.
constexpr bool is_marker_or_barrier(Op op) { return is_barrier(op) || op == Op::marker || op == Op::marker_1_1; }

}  // namespace detail
CLVIZ_END_NAMESPACE

#include <cstring>
#include <vector>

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
    bool may_be_handle() const { return head == head_of(ArgumentKind::bytes, sizeof(void*)) && bits != 0; }
  };

  explicit Arguments(std::size_t count = 0) : slots_(count) {}

  std::size_t size() const { return slots_.size(); }
  const Slot& operator[](std::size_t index) const { return slots_[index]; }
  bool any_wide() const { return !wide_.empty(); }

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

  void set_pointer(std::size_t index, ArgumentKind kind, const void* pointer) {
    slots_[index] = {to_word(pointer), head_of(kind, sizeof pointer)};
  }

 private:
  std::vector<Slot> slots_;
  std::vector<std::vector<Word>> wide_;
};

}  // namespace detail
CLVIZ_END_NAMESPACE
// What is copied from an OpenCL object while it lives. Logs keep these alive, never the object itself.

#include <memory>
#include <mutex>
#include <string>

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
  std::size_t pixel_size = 0;                ///< Zero unless this is an image.
  UserName name;
};

struct KernelInfo : Info {
  std::string name;
  std::size_t argument_count = 0;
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

struct MemoryEntry : Tracked {
  std::shared_ptr<const MemoryInfo> info;
};

class MemoryTable : public TableOf<MemoryEntry> {
 public:
  static constexpr Singleton singleton = Singleton::memory;

  /// Null if `memory` is not a memory object.
  const MemoryInfo* info_of(cl_mem memory) {
    const MemoryEntry* entry = find(memory);
    if (entry == nullptr) entry = add(memory, false);
    return entry != nullptr ? entry->info.get() : nullptr;
  }

  /// Starts tracking `memory`. The driver says when it dies, so this needs no interception.
  CLVIZ_COLD const MemoryEntry* add(cl_mem memory, bool just_created) {
    auto made = std::make_shared<MemoryInfo>();
    made->type = info<cl_mem_object_type>(clGetMemObjectInfo, memory, CL_MEM_TYPE);
    if (made->type == MemoryInfo::sampler) return nullptr;
    made->flags = info<cl_mem_flags>(clGetMemObjectInfo, memory, CL_MEM_FLAGS);
    made->size = info<std::size_t>(clGetMemObjectInfo, memory, CL_MEM_SIZE);
    if (made->type > CL_MEM_OBJECT_BUFFER && made->type <= CL_MEM_OBJECT_IMAGE1D_BUFFER) {
      made->pixel_size = info<std::size_t>(clGetImageInfo, memory, CL_IMAGE_ELEMENT_SIZE);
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
  offset,
  global,
  local,
};

/// What a command does to memory, as bits.
enum class Access : std::uint8_t { none = 0, read = 1, write = 2, read_write = 3 };

constexpr bool reads(Access access) { return access == Access::read || access == Access::read_write; }
constexpr bool writes(Access access) { return access == Access::write || access == Access::read_write; }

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
  Part(const std::size_t* origin, const std::size_t* region, std::size_t row_pitch = 0, std::size_t slice_pitch = 0)
      : count_(8), words_{origin[0], origin[1], origin[2], region[0], region[1], region[2], row_pitch, slice_pitch} {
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

inline std::array<Word, header_words> header_of(Op op, Site site, const ThreadState& thread) {
  return {Word{site.line} << 32U | static_cast<Word>(op), to_word(site.file), to_word(thread.scope), thread.id};
}

/// A description where it is stored: its length is the word before it.
inline Span<const Word> stored_words(const Word* first) { return {first, static_cast<std::size_t>(first[-1])}; }

constexpr Word field_head(FieldKind kind, Access access, std::size_t count) {
  return Word{count} << 16U | static_cast<Word>(access) << 8U | static_cast<Word>(kind);
}

/// Builds a description.
class Description {
 public:
  Description(Op op, Site site, const ThreadState& thread) {
    for (const Word word : header_of(op, site, thread)) words_.push_back(word);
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
  values[count + count / 8] = heads;
  for (std::size_t index = 0; arguments.any_wide() && index < count; ++index) {
    if (!arguments[index].is_wide()) continue;
    const std::size_t size = words_for(arguments[index].size());
    std::copy_n(arguments.value(index), size, words.extend(size));
  }
}

struct DescribedArgument {
  std::size_t index;
  ArgumentKind kind;
  std::size_t size;
  const Word* value;

  const MemoryInfo& object() const { return *from_word<const MemoryInfo>(*value); }
};

/// Reads the kernel and arguments of a launch.
class DescribedLaunch {
 public:
  explicit DescribedLaunch(Span<const Word> words) : words_(words.first) {}

  const KernelInfo& kernel() const { return *from_word<const KernelInfo>(words_[0]); }

  template <class Visit>
  void for_each_argument(Visit visit) const {
    const std::size_t count = kernel().argument_count;
    const Word* values = words_ + 1;
    const Word* wide = values + count + count / 8 + 1;
    for (std::size_t index = 0; index < count; ++index) {
      const Arguments::Slot slot{values[index],
                                 static_cast<Arguments::Head>(values[count + index / 8] >> index % 8 * 8)};
      visit(DescribedArgument{index, slot.kind(), slot.size(), slot.is_wide() ? wide : values + index});
      if (slot.is_wide()) wide += words_for(slot.size());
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
//   void describe(Description&) const;    says what it does; only called once the operands are known to be valid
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

  CLVIZ_ALWAYS_INLINE cl_int enqueue(const Call& call) const {
    return call.to(driver().clEnqueueNDRangeKernel, kernel, dimensions, offset, global, local);
  }
  template <class Out>
  CLVIZ_ALWAYS_INLINE void describe(Out& out) const {
    out.range(FieldKind::global, global, dimensions);
    out.range(FieldKind::local, local, dimensions);
    out.range(FieldKind::offset, offset, dimensions);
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
    return of(info<cl_platform_id>(clGetDeviceInfo, device, CL_DEVICE_PLATFORM));
  }

 private:
  const Extensions none_{nullptr, nullptr};
  std::atomic<const Extensions*> first_{&none_};
  std::mutex mutex_;
};

inline cl_device_id device_of(cl_command_queue queue) {
  return info<cl_device_id>(clGetCommandQueueInfo, queue, CL_QUEUE_DEVICE);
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

/// Needs no lock: OpenCL forbids setting a kernel's arguments while another thread uses that kernel.
struct KernelEntry : Tracked {
  std::uint64_t version = 0;  ///< Changes with the arguments and is never reset, not even for the next kernel.
  /// Whether the handle can have been released and reused without clviz seeing it.
  bool may_be_stale = false;
  Arguments arguments;
  std::shared_ptr<const KernelInfo> info;
  /// The application's references if those are intercepted, else its `Kernel` wrappers.
  std::atomic<std::int64_t> owners{0};
};

inline std::string name_of(cl_kernel kernel) { return text_info(clGetKernelInfo, kernel, CL_KERNEL_FUNCTION_NAME); }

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
    auto made = std::make_shared<KernelInfo>();
    made->name = name_of(kernel);
    made->argument_count = info<cl_uint>(clGetKernelInfo, kernel, CL_KERNEL_NUM_ARGS);
    Arguments unset(made->argument_count);
    const std::lock_guard<std::mutex> lock(mutex);
    return assign(kernel, [&](KernelEntry& entry) {
      ++entry.version;
      entry.may_be_stale = may_be_stale;
      entry.arguments = std::move(unset);
      entry.info = std::move(made);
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

/// Sets an `svm` or `usm` argument.
inline cl_int set_pointer_argument(cl_kernel kernel, cl_uint index, ArgumentKind kind, const void* pointer) {
  const cl_int error =
      kind == ArgumentKind::svm
          ? from_driver(driver().clSetKernelArgSVMPointer(kernel, index, pointer), "clSetKernelArgSVMPointer")
          : from_driver(extensions_of(kernel).clSetKernelArgMemPointerINTEL(kernel, index, pointer),
                        "clSetKernelArgMemPointerINTEL");
  if (error != CL_SUCCESS) return error;
  keep_books([&] {
    if (Arguments* arguments = the<KernelTable>().change_arguments(kernel, index)) {
      arguments->set_pointer(index, kind, pointer);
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
  Pool::Id launch;
  std::uint32_t event_count;
  std::uint16_t event_type;
  RecordKind kind;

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
    bool skipped = false;
  };

  std::atomic<bool> paused{false};
  std::atomic<bool> skipped{false};  ///< Whether a command was submitted during a pause.

  explicit Store(std::size_t max_commands) : max_commands_(max_commands) {}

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
    commands_ = weight_ = evicted_ = 0;
    skipped = false;
  }

  Contents contents() {
    const std::lock_guard<std::mutex> lock(mutex_);
    Contents all{{closed_.begin(), closed_.end()}, cleared_, cut_, stamp_now(), evicted_, max_commands_, skipped};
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
      if (record.kind == RecordKind::command && record.stamp > cleared_) ++evicted_;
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
    count_command(*chunk_, std::max(newest_command_, record.stamp));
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
    count_command(*chunk, stamp);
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
    if (is_news(mix(mix(this_thread().id, static_cast<Word>(record.kind)), subject))) {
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

  CLVIZ_ALWAYS_INLINE void count_command(Chunk& chunk, Stamp newest) {
    ++chunk.commands;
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

/// What clviz keeps for one command queue.
///
/// Threads take turns at entering the driver, so that stamps follow the driver's order. A turn is not a lock: a thread
/// that has waited long enough concludes that the holder's command is in the queue and that its call is blocked, and
/// goes ahead. So does a callback that enqueues from inside an enqueue. Once threads have met, blocking commands give
/// up the turn before they block, and the order is exact.
struct QueueState : Tracked {
  /// Whether calls need more than passing on.
  std::atomic<bool> watched{false};
  std::atomic<std::uint64_t> serial{0};
  /// The newest command whose enqueue has returned.
  std::atomic<Stamp> committed{0};
  std::atomic<std::uint64_t> unwatched_events{0};
  /// References that were seen being taken, and `Queue` wrappers.
  std::atomic<std::int64_t> owners{0};

  SpinLock lock;  ///< Guards the rest, and is never held during a driver call.
  std::shared_ptr<const QueueInfo> info;
  std::vector<std::unique_ptr<Log>> logs;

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

  void update_watched() { watched = !logs.empty(); }

  void record_into(const std::shared_ptr<Store>& store) {
    if constexpr (!recording_compiled) return;
    const std::lock_guard<SpinLock> guard(lock);
    for (const auto& log : logs) {
      if (&log->store() == store.get()) return;
    }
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
    const std::lock_guard<std::mutex> lock(mutex);
    {
      const std::lock_guard<SpinLock> guard(state.lock);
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

inline Record wait_record(RecordKind kind, Stamp stamp, Stamp subject = 0) {
  return {stamp, subject, Pool::none, Pool::none, kind == RecordKind::wait_for_event ? 1U : 0U, 0, kind};
}

inline void log_wait(const FoundEvent& event, Op op, Site site, Stamp stamp) {
  if (event.queue == nullptr) return;
  log_wait(*event.queue, event.ref.queue, op, site, wait_record(RecordKind::wait_for_event, stamp), &event.ref);
}

inline void log_wait(Span<const cl_event> events, Op op, Site site) noexcept {
  if (!recording_compiled || !the<QueueTable>().host.watched) return;
  keep_books([&] {
    const Stamp stamp = stamp_now();
    for (cl_event event : events) log_wait(find_event(event), op, site, stamp);
  });
}

inline cl_int finish(cl_command_queue queue, Site site = {}) {
  QueueState* state = the<QueueTable>().find(queue);
  if (state == nullptr || !state->watched) return from_driver(driver().clFinish(queue), name_of(Op::finish));
  const std::uint64_t serial = state->serial;
  const Stamp horizon = state->committed;
  const cl_int error = from_driver(driver().clFinish(queue), name_of(Op::finish));
  if (recording_compiled && error == CL_SUCCESS) {
    keep_books([&] {
      log_wait(*state, serial, Op::finish, site, wait_record(RecordKind::wait_for_queue, stamp_now(), horizon));
    });
  }
  return error;
}

inline cl_int wait_for_events(cl_uint count, const cl_event* events, Site site = {}) {
  const cl_int error = from_driver(driver().clWaitForEvents(count, events), name_of(Op::wait_for_events));
  if (error == CL_SUCCESS) log_wait({events, count}, Op::wait_for_events, site);
  return error;
}

/// `clGetEventInfo`. A status of complete is a host wait.
inline cl_int query_event(cl_event event, cl_event_info name, size_t size, void* value, size_t* size_out,
                          Site site = {}) {
  const cl_int error = from_driver(driver().clGetEventInfo(event, name, size, value, size_out), name_of(Op::poll));
  if (error == CL_SUCCESS && name == CL_EVENT_COMMAND_EXECUTION_STATUS && value != nullptr) {
    cl_int status = 0;
    std::memcpy(&status, value, sizeof status);
    if (status == CL_COMPLETE) log_wait({&event, 1}, Op::poll, site);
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

    static void CL_CALLBACK run(cl_event done, cl_int outcome, void* self) {
      const std::unique_ptr<Relay> relay(static_cast<Relay*>(self));
      if (outcome == CL_COMPLETE) keep_books([&] { log_wait(relay->event, Op::callback, relay->site, stamp_now()); });
      relay->callback(done, outcome, relay->data);
    }
  };
  Relay* relay = nullptr;
  if (recording_compiled && status == CL_COMPLETE && callback != nullptr && the<QueueTable>().host.watched) {
    keep_books([&] {
      const FoundEvent found = find_event(event);
      if (found.queue != nullptr) relay = new Relay{callback, data, site, found};
    });
  }
  const cl_int error = relay != nullptr ? driver().clSetEventCallback(event, status, Relay::run, relay)
                                        : driver().clSetEventCallback(event, status, callback, data);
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

#include <filesystem>
#include <memory>
#include <ostream>
#include <string>

// A snapshot as a Graphviz picture.

#include <filesystem>
#include <numeric>
#include <optional>
#include <ostream>
#include <string>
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
  if (fs::exists(old) && !fs::is_regular_file(old)) return write_file(path, std::ios::app, print);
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

  Vertex add_command(Index node, const Command& command) { return leave(command, enter(node, command)); }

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
  Vertex add_junction(const Vertices& sources, EdgeKind kind) {
    for (const Vertex source : sources) order_.dag.link(source, kind);
    return add(no_index, {});
  }

  /// Adds the vertex at which a command starts, with all that it waits for.
  Vertex enter(Index node, const Command& command) {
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
      order_.dag.link(link.from, link.kind);
      Facts& source = facts_[link.from];
      if (source.queue == command.queue) source.next_on_queue = std::min(source.next_on_queue, vertex);
    }
    return add(node, {command.queue, command.thread, thread.version});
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
    if (last.size() > max_fan) last.assign(1, add_junction(last, EdgeKind::host_wait));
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

  bool operator()(Vertex from, Vertex to) {
    if (from >= to || facts_[from].level >= facts_[to].level) return false;
    if (facts_[from].chain == facts_[to].chain) return true;
    if (is_landmark(from)) return precedes(from, to);
    std::size_t unlimited = std::numeric_limits<std::size_t>::max();
    return search(from, to, true, unlimited) == Answer::yes;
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

struct NodeData {
  const Word* description;
  const Word* launch;  ///< Null unless it launches a kernel.
  Index queue;         ///< `no_index` for user events and external events, as is the thread.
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

  /// The names of its scopes, outermost first.
  std::vector<std::string> scopes() const {
    std::vector<std::string> names;
    for (const auto* scope = data_.described().scope(); scope != nullptr; scope = scope->parent.get())
      names.push_back(scope->name);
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

  Described described() const { return Described(stored_words(description)); }
};

struct SnapshotData {
  std::vector<Node> nodes;
  std::vector<WaitData> waits;
  std::vector<RecordedQueue> queues;
  Index threads = 0;
  Order order;
  std::unordered_map<const MemoryInfo*, std::string> object_names;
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
inline std::string edge_ending(EdgeKind kind, bool color) {
  const EdgeStyle& style = edge_styles[static_cast<std::size_t>(kind)];
  if (kind == EdgeKind::queue_order) return ";\n";
  return color ? fmt::format(" [{}, color=\"{}\"];\n", style.attributes, style.color)
               : fmt::format(" [{}];\n", style.attributes);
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
inline void print_dot_closing(Sink& out, const std::vector<RecordedQueue>& queues, bool color,
                              const std::array<bool, edge_styles.size()>& edge_kinds,
                              const std::vector<std::string>& notes) {
  constexpr std::size_t columns = 4;
  constexpr std::size_t max_queues = 1024;
  std::vector<std::string> cells;
  for (std::size_t queue = 0; queue < std::min(queues.size(), max_queues); ++queue) {
    cells.push_back(fmt::format(R"(<td border="1" bgcolor="{}">{} ({})</td>)", color ? queue_color(queue) : "white",
                                dot_html(queues[queue].name), queues[queue].in_order ? "in order" : "out of order"));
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

#include <iterator>
#include <string>
#include <string_view>
#include <unordered_map>

CLVIZ_BEGIN_NAMESPACE
namespace detail {

/// "file:line" with the file's last component, or nothing. Directories differ between builds of one program.
inline std::string site_text(Site site) {
  if (site.file == nullptr) return {};
  const std::string_view path = site.file;
  return fmt::format("{}:{}", path.substr(path.find_last_of("/\\") + 1), site.line);
}

inline std::string wait_text(const WaitData& wait) { return op_text(wait.described().op()) + "()"; }

class Labels {
 public:
  explicit Labels(const SnapshotData& data) : data_(data) {}

  const std::string& name(const MemoryInfo& object) const { return data_.object_names.at(&object); }

  /// The name of an operand. Addresses are numbered in the order they are asked for.
  const std::string& name(const Field& field) {
    return field.kind == FieldKind::object ? name(field.object())
                                           : pointer_name(field.address(), field.kind == FieldKind::host);
  }

  const std::string& pointer_name(Word address, bool is_host) {
    auto& names = is_host ? host_names_ : shared_names_;
    const auto [known, is_new] = names.try_emplace(address);
    if (is_new) known->second = (is_host ? "host" : "ptr") + std::to_string(names.size() - 1);
    return known->second;
  }

  /// The node's name, and below it the device memory of a command that is not a launch.
  void append_title(std::string& out, const Node& node) {
    out += node.name();
    std::size_t shown = 0;
    Access previous = Access::none;
    node.data().described().for_each_field([&](const Field& field) {
      if (field.kind != FieldKind::object && field.kind != FieldKind::shared) return;
      if (++shown > 3) {
        if (shown == 4) out += ", ...";
        return;
      }
      out += shown == 1 ? "\n" : previous == Access::read && field.access == Access::write ? " -> " : ", ";
      out += name(field);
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
        out += name(field);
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
        case ArgumentKind::object: out += name(argument.object()); break;
        case ArgumentKind::bytes: append_value(out, argument.value, argument.size); break;
        case ArgumentKind::no_value:
          append_number(out += argument.size == sizeof(cl_mem) ? "null or local " : "local ", argument.size);
          out += " B";
          break;
        default: out += *argument.value != 0 ? pointer_name(*argument.value, false) : "null";
      }
    });
    if (any) out += ")\n";
  }

  /// OpenCL does not say what type a value has. Small integers are rarely meant as floats, so only for other bit
  /// patterns is the floating-point reading given, after the bits.
  static void append_value(std::string& out, const Word* value, std::size_t size) {
    if (size == 4) return append_scalar<std::int32_t, float>(out, value, 23);
    if (size == 8) return append_scalar<std::int64_t, double>(out, value, 52);
    const auto* bytes = reinterpret_cast<const unsigned char*>(value);
    out += '{';
    for (std::size_t at = 0; at < std::min<std::size_t>(size, 32); ++at) {
      fmt::format_to(std::back_inserter(out), "{}{:02x}", at != 0 && at % 4 == 0 ? " " : "", bytes[at]);
    }
    out += size > 32 ? fmt::format(" ... {} B}}", size) : "}";
  }

  template <class Integer, class Real>
  static void append_scalar(std::string& out, const Word* value, unsigned mantissa_bits) {
    Integer integer = 0;
    Real real = 0;
    std::memcpy(&integer, value, sizeof integer);
    std::memcpy(&real, value, sizeof real);
    const Integer small = Integer{1} << mantissa_bits;
    if (integer > -small && integer < small) return append_number(out, integer);
    fmt::format_to(std::back_inserter(out), "{:#x} ({})", static_cast<std::make_unsigned_t<Integer>>(integer), real);
  }

  const SnapshotData& data_;
  std::unordered_map<Word, std::string> host_names_, shared_names_;
};

}  // namespace detail
CLVIZ_END_NAMESPACE

CLVIZ_BEGIN_NAMESPACE

struct DotOptions {
  bool reduce = true;    ///< Leave out edges that others imply.
  bool fold = true;      ///< Draw repeated work once.
  bool color = true;     ///< Tell queues apart by colour rather than by name.
  bool verbose = false;  ///< Put the details in the boxes rather than in tooltips.
};

namespace detail {

class DotWriter {
 public:
  DotWriter(const SnapshotData& data, const DotOptions& options, Sink& out)
      : data_(data), options_(options), out_(out), labels_(data), notes_(data.gaps) {}

  void print() {
    print_dot_opening(out_);
    print_nodes();
    print_edges();
    print_dot_closing(out_, data_.queues, options_.color, edge_kinds_, notes_);
  }

 private:
  Index wait_of(const Node& node) const { return data_.order.awaited_by[node.data().vertex]; }

  void print_nodes() {
    std::vector<Index> order = large_vector<Index>(data_.nodes.size());
    std::iota(order.begin(), order.end(), Index{0});
    // Grouping by thread keeps another thread's commands from splitting a scope.
    const auto by_cluster = [&](Index a, Index b) {
      const Node& first = data_.nodes[a];
      const Node& second = data_.nodes[b];
      return std::pair(wait_of(first), first.data().thread) < std::pair(wait_of(second), second.data().thread);
    };
    if (!std::is_sorted(order.begin(), order.end(), by_cluster))
      std::stable_sort(order.begin(), order.end(), by_cluster);

    Index wait = no_index;
    for (const Index index : order) {
      const Node& node = data_.nodes[index];
      if (wait_of(node) != wait) {
        enter_scope(nullptr);
        if (wait != no_index) out_ << "  }\n";
        wait = wait_of(node);
        if (wait != no_index) open_wait(wait);
      }
      enter_scope(node.data().described().scope());
      out_ << "    node_" << index << attributes_of(node);
    }
    enter_scope(nullptr);
    if (wait != no_index) out_ << "  }\n";
  }

  void open_wait(Index wait) {
    const WaitData& data = data_.waits[wait];
    const std::string& attributes = cached(data.description, nullptr, [&](std::string& text) {
      const std::string site = site_text(data.described().site());
      const std::string label = wait_text(data) + (options_.verbose && !site.empty() ? " " + site : "");
      text = fmt::format(" {{\n    label={}; tooltip={}; labeljust=l; style=solid; color=gray50;\n", dot_string(label),
                         dot_string(site.empty() ? label : site, true));
    });
    out_ << "  subgraph cluster_" << clusters_++ << attributes;
  }

  /// Closes and opens the clusters between the current scope and `scope`.
  void enter_scope(const ScopeInfo* scope) {
    if (scope == scope_) return;
    const auto depth = [](const ScopeInfo* one) { return one != nullptr ? one->depth : 0; };
    std::vector<const ScopeInfo*> opening;
    for (const ScopeInfo* target = scope; target != scope_;) {
      if (depth(scope_) >= depth(target)) {
        out_ << "    }\n";
        scope_ = scope_->parent.get();
      } else {
        opening.push_back(std::exchange(target, target->parent.get()));
      }
    }
    for (auto one = opening.rbegin(); one != opening.rend(); ++one) {
      const std::string& attributes = cached(*one, nullptr, [&](std::string& text) {
        text = fmt::format(" {{\n    label={}; tooltip={}; labeljust=l; style=\"rounded,dashed\"; color=gray60;\n",
                           dot_string((*one)->name), dot_string((*one)->name, true));
      });
      out_ << "    subgraph cluster_scope_" << scope_clusters_++ << attributes;
    }
    scope_ = scope;
  }

  /// Descriptions are interned for each queue, so equal addresses mean equal text.
  const std::string& attributes_of(const Node& node) {
    const NodeData& data = node.data();
    return cached(data.description, data.launch, [&](std::string& text) {
      label_.clear();
      labels_.append_title(label_, node);
      const bool is_command = data.queue != no_index;
      if (options_.verbose) {
        labels_.append_details(label_ += '\n', node);
      } else if (is_command && !options_.color && data_.queues.size() > 1) {
        (label_ += '\n') += data_.queues[data.queue].name;
      }
      append_dot_string(text = " [label=", label_);
      if (!options_.verbose) {
        label_.clear();
        labels_.append_details(label_, node);
        append_dot_string(text += ", tooltip=", label_, true);
      }
      if (!is_command) text += node.kind() == NodeKind::external ? ", shape=ellipse, style=dashed" : ", shape=ellipse";
      if (is_command && options_.color) ((text += ", fillcolor=\"") += queue_color(data.queue)) += '"';
      text += "];\n";
    });
  }

  template <class Make>
  const std::string& cached(const void* first, const void* second, Make make) {
    Cached& entry = cache_[(mix(mix(0, to_word(first)), to_word(second)) >> 32U) * cache_.size() >> 32U];
    if (entry.first != first || entry.second != second) {
      make(entry.text);
      entry.first = first;
      entry.second = second;
    }
    return entry.text;
  }

  void print_edges() {
    std::optional<Dag> simplified;
    const auto dag = [&]() -> const Dag& { return simplified ? *simplified : data_.order.dag; };
    if (dag().has_junctions()) simplified = dissolve_junctions(dag(), 16);
    if (options_.reduce && has_join(dag())) {
      Reduced reduced = reduce(dag());
      simplified = std::move(reduced.dag);
      if (reduced.undecided != 0) {
        notes_.push_back(
            fmt::format("{} edges were too costly to check and may be implied by others.", reduced.undecided));
      }
    }
    print_edges(dag());
  }

  static bool has_join(const Dag& dag) {
    for (Vertex vertex = 0; vertex < dag.size(); ++vertex) {
      if (dag.links_to(vertex).size() > 1) return true;
    }
    return false;
  }

  void print_edges(const Dag& dag) {
    std::array<std::string, edge_styles.size()> endings;
    for (std::size_t kind = 0; kind < endings.size(); ++kind)
      endings[kind] = edge_ending(static_cast<EdgeKind>(kind), options_.color);
    const auto print_vertex = [&](Vertex vertex) {
      if (dag.is_junction(vertex)) {
        out_ << "join_" << vertex;
      } else {
        out_ << "node_" << dag.node(vertex);
      }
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

  struct Cached {
    const void* first = nullptr;
    const void* second = nullptr;
    std::string text;
  };

  const SnapshotData& data_;
  DotOptions options_;
  Sink& out_;
  Labels labels_;
  std::vector<std::string> notes_;
  std::array<bool, edge_styles.size()> edge_kinds_{};
  std::vector<Cached> cache_{std::min<std::size_t>(4 * data_.nodes.size() + 1, 16384)};
  std::string label_;
  const ScopeInfo* scope_ = nullptr;
  std::size_t clusters_ = 0;
  std::size_t scope_clusters_ = 0;
};

inline Printer dot_printer(const Snapshot& snapshot, const DotOptions& options) {
  return [&snapshot, options](Sink& out) { DotWriter(snapshot.data(), options, out).print(); };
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
// Turns a graph's logs into a snapshot.

#include <algorithm>
#include <memory>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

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

CLVIZ_BEGIN_NAMESPACE
namespace detail {

/// The stored description of a node that no call describes.
template <Op Which>
inline constexpr Word bare_description[1 + header_words] = {header_words, static_cast<Word>(Which)};

class SnapshotBuilder {
 public:
  explicit SnapshotBuilder(const Store::Contents& contents) : contents_(contents) {}

  Snapshot build() && {
    collect();
    reserve_large(data_->nodes, entries_.size());
    ordering_ = Ordering(entries_.size());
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
        if (record.kind == RecordKind::command) ++(record.stamp > contents_.cut ? commands : data_->dropped);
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
      if (first->record->kind != RecordKind::command) continue;
      --commands;
      ++data_->dropped;
    }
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

  QueueLog& log_of(const Chunk& chunk) {
    if (chunk.queue.get() != recent_queue_ || recent_log_ == nullptr) {
      recent_queue_ = chunk.queue.get();
      recent_log_ = &logs_[recent_queue_];
    }
    return *recent_log_;
  }

  Index thread_of(const Word* description) {
    const Word id = Described(stored_words(description)).thread();
    if (id != recent_thread_.first) recent_thread_ = {id, threads_.try_emplace(id, count_of(threads_)).first->second};
    return recent_thread_.second;
  }

  /// Output numbers only the threads that submit, since a driver's callback threads come and go.
  Index number_of(Index thread) {
    if (thread >= thread_numbers_.size()) thread_numbers_.resize(std::size_t{thread} + 1, no_index);
    if (thread_numbers_[thread] == no_index) thread_numbers_[thread] = data_->threads++;
    return thread_numbers_[thread];
  }

  Vertex add_event(Op op, Index waits_before, Vertex after = no_index) {
    const Word* description = op == Op::user_event ? bare_description<Op::user_event> : bare_description<Op::external>;
    const Vertex vertex = ordering_.add_event(count_of(data_->nodes), after);
    data_->nodes.emplace_back(NodeData{description + 1, nullptr, no_index, no_index, vertex, waits_before});
    if (op == Op::external) ++externals_;
    return vertex;
  }

  void add_command(const Record& record, const Chunk& chunk) {
    QueueLog& log = log_of(chunk);
    if (log.index == no_index) {
      log.index = count_of(data_->queues);
      std::string name = chunk.queue->name.get();
      data_->queues.push_back(
          {name.empty() ? "q" + std::to_string(log.index) : std::move(name), chunk.queue->in_order});
      ordering_.add_queue(chunk.queue->in_order, log.most_records);
      reserve_large(log.stamps, log.most_records);
    }
    wait_list_.clear();
    for (const EventRef& event : record.events()) wait_list_.push_back(vertex_for(event));

    const Span<const Word> description = (*chunk.pool)[record.description];
    const Word* launch = record.launch != Pool::none ? (*chunk.pool)[record.launch].first : nullptr;
    const Ordering::Command command{
        log.index, thread_of(description.first), Described(description).op(), {wait_list_.data(), wait_list_.size()}};
    const Vertex vertex = ordering_.add_command(count_of(data_->nodes), command);
    data_->nodes.emplace_back(
        NodeData{description.first, launch, command.queue, number_of(command.thread), vertex, count_of(data_->waits)});
    log.stamps.push_back(record.stamp);
    if (record.subject != 0) add_source(record, chunk, vertex, no_index);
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
      data_->waits.push_back({description.first});
    }
    const Index wait = count_of(data_->waits) - 1;
    const Index thread = thread_of(description.first);
    if (record.kind == RecordKind::wait_for_queue) {
      ordering_.wait_for_queue(wait, thread, log.index, count);
    } else {
      ordering_.wait_for(wait, thread, target, is_callback);
    }
  }

  void list_gaps() {
    std::vector<std::string>& gaps = data_->gaps;
    if constexpr (!recording_compiled) return gaps.push_back("Nothing is recorded: CLVIZ_DISABLE is defined.");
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
    if (contents_.skipped)
      gaps.emplace_back("Commands submitted while paused, and the order they impose, are not shown.");
    if (externals_ != 0)
      gaps.emplace_back(
          "External nodes are events of commands outside this recording; what those wait for is not shown.");
  }

  const Store::Contents& contents_;
  std::shared_ptr<SnapshotData> data_ = std::make_shared<SnapshotData>();
  std::vector<Entry> entries_;
  Ordering ordering_{0};
  std::unordered_map<const QueueInfo*, QueueLog> logs_;
  const QueueInfo* recent_queue_ = nullptr;
  QueueLog* recent_log_ = nullptr;
  std::unordered_map<Word, Index> threads_;
  std::pair<Word, Index> recent_thread_{0, 0};
  std::vector<Index> thread_numbers_;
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

inline Snapshot build_snapshot(const Store::Contents& contents) { return SnapshotBuilder(contents).build(); }

}  // namespace detail
CLVIZ_END_NAMESPACE

CLVIZ_BEGIN_NAMESPACE

struct GraphOptions {
  /// How many of the newest commands are kept. Fewer are if they average more than 256 bytes.
  std::size_t max_commands = std::size_t{1} << 20U;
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
  Snapshot snapshot() const { return detail::build_snapshot(state_->store->contents()); }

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
  struct State {
    std::shared_ptr<detail::Store> store;

    explicit State(GraphOptions options) : store(std::make_shared<detail::Store>(options.max_commands)) {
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
// The intercepted enqueue calls and host waits.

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
};

struct CopyBuffer {
  static constexpr Op op = Op::copy_buffer;
  cl_mem source, target;
  size_t source_offset, target_offset, size;

  cl_int enqueue(const Call& call) const {
    return call.to(driver().clEnqueueCopyBuffer, source, target, source_offset, target_offset, size);
  }
  void describe(Description& out) const {
    out.object(source, Access::read, {source_offset, size});
    out.object(target, Access::write, {target_offset, size});
  }
};

struct FillBuffer {
  static constexpr Op op = Op::fill_buffer;
  cl_mem buffer;
  const void* pattern;
  size_t pattern_size, offset, size;

  cl_int enqueue(const Call& call) const {
    return call.to(driver().clEnqueueFillBuffer, buffer, pattern, pattern_size, offset, size);
  }
  void describe(Description& out) const {
    out.object(buffer, Access::write, {offset, size});
    out.pattern(pattern, pattern_size);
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
    out.mapped(*mapped);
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
  if (object == nullptr) return {};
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
};

struct CopyImage {
  static constexpr Op op = Op::copy_image;
  cl_mem source, target;
  const size_t *source_origin, *target_origin, *region;

  cl_int enqueue(const Call& call) const {
    return call.to(driver().clEnqueueCopyImage, source, target, source_origin, target_origin, region);
  }
  void describe(Description& out) const {
    out.object(source, Access::read, {source_origin, region});
    out.object(target, Access::write, {target_origin, region});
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
  cl_int enqueue(const Call& call) const { return call.to(driver().clEnqueueFillImage, image, color, origin, region); }
  void describe(Description& out) const {
    out.object(image, Access::write, {origin, region});
    out.pattern(color, color_size());
  }
};

struct ImageToBuffer {
  static constexpr Op op = Op::image_to_buffer;
  cl_mem image, buffer;
  const size_t *origin, *region;
  size_t offset;

  cl_int enqueue(const Call& call) const {
    return call.to(driver().clEnqueueCopyImageToBuffer, image, buffer, origin, region, offset);
  }
  void describe(Description& out) const {
    out.object(image, Access::read, {origin, region});
    out.object(buffer, Access::write, bytes_of(image, region, offset));
  }
};

struct BufferToImage {
  static constexpr Op op = Op::buffer_to_image;
  cl_mem buffer, image;
  size_t offset;
  const size_t *origin, *region;

  cl_int enqueue(const Call& call) const {
    return call.to(driver().clEnqueueCopyBufferToImage, buffer, image, offset, origin, region);
  }
  void describe(Description& out) const {
    out.object(buffer, Access::read, bytes_of(image, region, offset));
    out.object(image, Access::write, {origin, region});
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
    out.mapped(*mapped);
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
};

struct CopyRect {
  static constexpr Op op = Op::copy_rect;
  cl_mem source, target;
  Placement in_source, in_target;
  const size_t* region;

  cl_int enqueue(const Call& call) const {
    return call.to(driver().clEnqueueCopyBufferRect, source, target, in_source.origin, in_target.origin, region,
                   in_source.row_pitch, in_source.slice_pitch, in_target.row_pitch, in_target.slice_pitch);
  }
  void describe(Description& out) const {
    out.object(source, Access::read, in_source.part(region));
    out.object(target, Access::write, in_target.part(region));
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
};
using Marker = Sync<Op::marker>;
using Barrier = Sync<Op::barrier>;

}  // namespace detail
CLVIZ_END_NAMESPACE
// How the cl* definitions are declared. Every source file that includes clviz has them and the linker keeps one.
// `used` emits them for callers elsewhere. `protected` exports them even under hidden visibility, and makes a plug-in
// call its own rather than the loader's.

#if defined(__ELF__) && !defined(CLVIZ_NO_INTERCEPT)
#define CLVIZ_INTERCEPTS
#define CLVIZ_HOOK extern "C" inline __attribute__((used, noinline, visibility("protected")))
#endif
// The path of every command: to the driver, and then to the logs.

#include <mutex>
#include <string>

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
  if (!keeps_event || error != CL_SUCCESS) clReleaseEvent(*call.event);
  return error;
}

/// Logs a command that the driver has accepted.
inline void log_command(QueueState& queue, const QueueState::Turn& turn, const AnyCommand& command, const Call& call,
                        cl_event event) {
  Description description(command.op, call.site, this_thread());
  command.describe(description);
  Scratch<EventRef, 4> events;
  for (cl_event waited : Span<const cl_event>{call.wait_list, call.wait_count})
    events.push_back(find_event(waited).ref);
  const Record record{turn.stamp,      to_word(event), Pool::none,         Pool::none,
                      call.wait_count, type_of(event), RecordKind::command};
  Launch launch;
  std::string name;
  if (is_launch(command.op) && (launch.tracked = the<KernelTable>().current(command.kernel)) == nullptr) {
    name = name_of(command.kernel);
    launch = {nullptr, &name, info<cl_uint>(clGetKernelInfo, command.kernel, CL_KERNEL_NUM_ARGS)};
  }

  const std::lock_guard<SpinLock> guard(queue.lock);
  if (queue.serial.load(std::memory_order_relaxed) != turn.serial) return;
  for (const auto& log : queue.logs)
    log->add_command(record, description, is_launch(command.op) ? &launch : nullptr, events.begin());
  queue.commit(turn);
}

/// Does all that follows the driver's answer, and ends the turn.
CLVIZ_NOINLINE inline cl_int conclude(QueueState& queue, const QueueState::Turn& turn, const AnyCommand& command,
                                      const Call& call, cl_event event, cl_int error) noexcept {
  bool turn_ended = false;
  if (error == CL_SUCCESS) {
    keep_books([&] {
      log_command(queue, turn, command, call, event);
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

inline cl_int submit_recorded(QueueState& queue, const AnyCommand& command, const Call& call) {
  ThreadState& thread = this_thread();
  queue.lock.lock();
  const QueueState::Turn turn = queue.take_turn(thread, call.blocking != CL_FALSE, call.wait_count != 0);
  queue.lock.unlock();
  // The caller's event may be part of its own wait list, which is read after the driver has answered.
  cl_event event = nullptr;
  Call own = call;
  if (call.event != nullptr) own.event = &event;
  const cl_int error = turn.must_not_block ? enqueue_then_wait(queue, turn, command, own) : command.enqueue(own);
  return conclude(queue, turn, command, call, event, error);
}

// By value and out of line, so that the short way need not keep its operands in memory.
CLVIZ_NOINLINE inline cl_int submit_unusual(QueueState& queue, NDRange launch, Call call) {
  return submit_recorded(queue, AnyCommand(launch), call);
}
CLVIZ_NOINLINE inline cl_int submit_in_turn(QueueState& queue, QueueState::Turn turn, NDRange launch, Call call) {
  const cl_int error = launch.enqueue(call);
  return conclude(queue, turn, AnyCommand(launch), call,
                  error == CL_SUCCESS && call.event != nullptr ? *call.event : nullptr, error);
}

/// Most commands are launches that look much like the kernel's last one. Logging such a launch before the driver call
/// takes the lock once rather than twice, and taking it is a quarter of the whole cost.
CLVIZ_ALWAYS_INLINE cl_int submit_recorded(QueueState& queue, const NDRange& launch, const Call& call) {
  const KernelEntry* kernel = call.wait_count == 0 ? the<KernelTable>().current(launch.kernel) : nullptr;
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

template <class Command>
CLVIZ_ALWAYS_INLINE cl_int route(const Command& command, const Call& call) {
  if constexpr (recording_compiled) {
    QueueTable& queues = the<QueueTable>();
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

/// The same for a map, whose last operand is where its pointer goes.
template <class Map>
void* submit_map(Map command, const Call& call, cl_int* error_out) {
  void* mapped = nullptr;
  command.mapped = &mapped;
  const cl_int error = submit(command, call);
  if (error_out != nullptr) *error_out = error;
  return error == CL_SUCCESS ? mapped : nullptr;
}

}  // namespace detail
CLVIZ_END_NAMESPACE

#ifdef CLVIZ_INTERCEPTS

#define CLVIZ_EVENTS cl_uint wait_count, const cl_event *wait_list, cl_event *event
#define CLVIZ_CALL(blocking) \
  { queue, wait_count, wait_list, event, blocking }
#define CLVIZ_SUBMIT(blocking, ...) clviz::detail::submit(clviz::detail::__VA_ARGS__, CLVIZ_CALL(blocking))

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
  return submit_map(clviz::detail::MapBuffer{buffer, flags, offset, size}, CLVIZ_CALL(blocking), error);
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
  return submit_map(clviz::detail::MapImage{image, flags, origin, region, row, slice}, CLVIZ_CALL(blocking), error);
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
  return submit(clviz::detail::Sync<clviz::detail::Op::marker_1_1>{}, {queue, 0, nullptr, event});
}

CLVIZ_HOOK cl_int clEnqueueBarrier(cl_command_queue queue) {
  return submit(clviz::detail::Sync<clviz::detail::Op::barrier_1_1>{}, {queue});
}

CLVIZ_HOOK cl_int clEnqueueWaitForEvents(cl_command_queue queue, cl_uint count, const cl_event* events) {
  return submit(clviz::detail::Sync<clviz::detail::Op::barrier_on_events>{}, {queue, count, events});
}

CLVIZ_HOOK cl_int clFinish(cl_command_queue queue) { return clviz::detail::finish(queue); }

CLVIZ_HOOK cl_int clWaitForEvents(cl_uint count, const cl_event* events) {
  return clviz::detail::wait_for_events(count, events);
}

CLVIZ_HOOK cl_int clGetEventInfo(cl_event event, cl_event_info name, size_t size, void* value, size_t* size_out) {
  return clviz::detail::query_event(event, name, size, value, size_out);
}

CLVIZ_HOOK cl_int clSetEventCallback(cl_event event, cl_int status, clviz::detail::EventCallback callback, void* data) {
  return clviz::detail::set_event_callback(event, status, callback, data);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

#undef CLVIZ_SUBMIT
#undef CLVIZ_CALL
#undef CLVIZ_EVENTS

#endif
// Extension lookup, which hands out entry points that record.

#include <string_view>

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

/// What to give the application in place of the driver's entry point `real`.
CLVIZ_COLD inline void* recording_entry(const char* function, void* real) {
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
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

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
  if (QueueState* state = the<QueueTable>().find(queue)) ++state->owners;
  return driver().clRetainCommandQueue(queue);
}

CLVIZ_HOOK cl_int clReleaseCommandQueue(cl_command_queue queue) {
  using namespace clviz::detail;
  if (QueueState* state = the<QueueTable>().find(queue)) the<QueueTable>().drop_owner(*state);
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
  the<KernelTable>().add_owner(kernel);
  return driver().clRetainKernel(kernel);
}

CLVIZ_HOOK cl_int clReleaseKernel(cl_kernel kernel) {
  using namespace clviz::detail;
  the<KernelTable>().drop_owner(kernel);
  return driver().clReleaseKernel(kernel);
}

CLVIZ_HOOK cl_int clSetKernelArg(cl_kernel kernel, cl_uint index, size_t size, const void* value) {
  return clviz::detail::set_argument(kernel, index, size, value);
}

CLVIZ_HOOK cl_int clSetKernelArgSVMPointer(cl_kernel kernel, cl_uint index, const void* pointer) {
  return set_pointer_argument(kernel, index, clviz::detail::ArgumentKind::svm, pointer);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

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
    if constexpr (std::is_base_of_v<cl::Memory, T>) {
      if (error == CL_SUCCESS && value() != nullptr) detail::the<detail::MemoryTable>().info_of(value());
    } else if constexpr (std::is_same_v<cl::Sampler, T>) {
      auto& objects = detail::the<detail::MemoryTable>();
      if (error == CL_SUCCESS && objects.find(value()) == nullptr) objects.add(value());
    }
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

#include <memory>
#include <optional>
#include <type_traits>
#include <utility>

// Parameter types that take whatever the matching overloads of CLHPP take.

#include <array>
#include <cstddef>
#include <cstring>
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

inline NDRange launch_of(const cl::Kernel& kernel, const cl::NDRange& offset, const cl::NDRange& global,
                         const cl::NDRange& local) {
  return {kernel(), static_cast<cl_uint>(global.dimensions()), sizes_of(offset), global, sizes_of(local)};
}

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

  Queue(QueueFlags flags, cl_int* error) : Queue(default_graph(), flags, error) {}
  Queue(const Graph& graph, QueueFlags flags, cl_int* error) : Queue(graph, cl::CommandQueue(flags.bits, error)) {}

  explicit Queue(const cl::Context& context, QueueFlags flags = {}, cl_int* error = nullptr)
      : Queue(default_graph(), context, flags, error) {}
  Queue(const Graph& graph, const cl::Context& context, QueueFlags flags = {}, cl_int* error = nullptr)
      : Queue(graph, cl::CommandQueue(context, flags.bits, error)) {}

  Queue(const cl::Context& context, const cl::Device& device, QueueFlags flags = {}, cl_int* error = nullptr)
      : Queue(default_graph(), context, device, flags, error) {}
  Queue(const Graph& graph, const cl::Context& context, const cl::Device& device, QueueFlags flags = {},
        cl_int* error = nullptr)
      : Queue(graph, cl::CommandQueue(context, device, flags.bits, error)) {}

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
  template <class Target, class Source>
  cl_int enqueueMemcpySVM(Target&& target, const Source& source, cl_bool blocking, size_t size, WaitList events = {},
                          cl::Event* event = nullptr, Site site = Site::here()) const {
    return run(detail::SvmCopy{address(target), address(source), size}, events, event, site, blocking);
  }
  template <class T, class Allocator>
  cl_int enqueueMemcpySVM(cl::vector<T, Allocator>& target, const cl::vector<T, Allocator>& source, cl_bool blocking,
                          WaitList events = {}, cl::Event* event = nullptr, Site site = Site::here()) const {
    if (target.size() != source.size())
      return detail::raise_as(detail::fail_in_driver(CL_INVALID_VALUE, "clEnqueueSVMMemcpy"), "clEnqueueSVMMemcpy");
    return run(detail::SvmCopy{target.data(), source.data(), source.size() * sizeof(T)}, events, event, site, blocking);
  }
  template <class Shared, class Pattern>
  cl_int enqueueMemFillSVM(Shared&& target, Pattern pattern, size_t size, WaitList events = {},
                           cl::Event* event = nullptr, Site site = Site::here()) const {
    return run(detail::SvmFill{address(target), &pattern, sizeof pattern, size}, events, event, site);
  }
  template <class T, class Allocator, class Pattern>
  cl_int enqueueMemFillSVM(cl::vector<T, Allocator>& target, Pattern pattern, WaitList events = {},
                           cl::Event* event = nullptr, Site site = Site::here()) const {
    return run(detail::SvmFill{target.data(), &pattern, sizeof pattern, target.size() * sizeof(T)}, events, event,
               site);
  }
  template <class Shared>
  cl_int enqueueMapSVM(Shared&& shared, cl_bool blocking, cl_map_flags flags, size_t size, WaitList events = {},
                       cl::Event* event = nullptr, Site site = Site::here()) const {
    return run(detail::SvmMap{flags, address(shared), size}, events, event, site, blocking);
  }
  template <class T, class Allocator>
  cl_int enqueueMapSVM(cl::vector<T, Allocator>& shared, cl_bool blocking, cl_map_flags flags, WaitList events = {},
                       cl::Event* event = nullptr, Site site = Site::here()) const {
    return run(detail::SvmMap{flags, shared.data(), shared.size() * sizeof(T)}, events, event, site, blocking);
  }
  template <class Shared>
  cl_int enqueueUnmapSVM(Shared&& shared, WaitList events = {}, cl::Event* event = nullptr,
                         Site site = Site::here()) const {
    return run(detail::SvmUnmap{address(shared)}, events, event, site);
  }
  template <class Shared>
  cl_int enqueueMigrateSVM(const cl::vector<Shared>& shared, const cl::vector<size_t>& sizes,
                           cl_mem_migration_flags flags = 0, WaitList events = {}, cl::Event* event = nullptr,
                           Site site = Site::here()) const {
    cl::vector<const void*> pointers;
    for (const Shared& one : shared) pointers.push_back(address(one));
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

 private:
  void attach() const {
    state_ = detail::hold_queue(object_);
    if (state_ != nullptr) graph().attach(object_);
  }

  /// The handle can be replaced through the base class, behind this object's back.
  cl_command_queue handle() const {
    if (object_ != attached_) {
      const std::lock_guard<std::recursive_mutex> lock(detail::registry().mutex);
      attach();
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

  template <class T>
  static T* address(T* pointer) {
    return pointer;
  }
  template <class T, class Deleter>
  static T* address(const std::unique_ptr<T, Deleter>& pointer) {
    return pointer.get();
  }
  template <class Vector>
  static auto address(Vector& container) -> decltype(container.data()) {
    return container.data();
  }

  std::optional<Graph> graph_;
  mutable std::shared_ptr<detail::QueueState> state_;
  cl_command_queue attached_ = nullptr;
};

CLVIZ_END_NAMESPACE

#include <map>
#include <memory>
#include <mutex>
#include <string>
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

 private:
  std::mutex mutex_;
  std::map<std::pair<const ScopeInfo*, std::string_view>, std::shared_ptr<const ScopeInfo>> scopes_;
};

}  // namespace detail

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
  explicit ScopedGraph(const std::vector<cl::CommandQueue>& queues, std::filesystem::path path = {},
                       DotOptions options = {})
      : path_(std::move(path)), options_(options) {
    for (const cl::CommandQueue& queue : queues) graph_->attach(queue);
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
    if (!path_.empty()) return print_dot(snapshot, path_, options_);
    return print_dot(snapshot, options_).empty() ? detail::output_error : CL_SUCCESS;
  }

 private:
  std::optional<Graph> graph_{std::in_place};
  std::filesystem::path path_;
  DotOptions options_;
};

CLVIZ_END_NAMESPACE
