// What the dynamic linker knows: where the OpenCL loader is, and whose cl* definitions other modules call.
#pragma once

#include <cstdint>
#include <initializer_list>
#ifdef __ELF__
#include <dlfcn.h>
#include <link.h>
#endif

#include "clviz/base/config.hpp"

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
