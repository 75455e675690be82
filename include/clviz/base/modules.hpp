// What the dynamic linker knows: where the OpenCL loader is, and whose cl* definitions other modules call.
#pragma once

#include <initializer_list>
#ifdef __ELF__
#include <dlfcn.h>
#endif

#include "clviz/base/config.hpp"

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
