#pragma once

#include <string>

#include "clviz/base/config.hpp"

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
