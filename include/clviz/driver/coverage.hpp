// How much of the program's OpenCL traffic reaches clviz.
#pragma once

#include <algorithm>
#include <mutex>
#include <string>
#include <vector>

#include "clviz/driver/driver.hpp"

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
