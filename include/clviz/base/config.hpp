// Version, build options and compiler attributes.
#pragma once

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
