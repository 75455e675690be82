// The one place that holds process-wide and per-thread state, shared by every module that includes clviz.
// None of it is ever destroyed: OpenCL calls and driver callbacks go on during static destruction.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <mutex>
#include <string>

#include "clviz/base/config.hpp"
#include "clviz/base/modules.hpp"
#include "clviz/base/opencl.hpp"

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
