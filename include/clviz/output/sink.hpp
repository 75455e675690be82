// Writes output to streams and files, and reports what goes wrong.
#pragma once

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

#include "clviz/base/error.hpp"
#include "clviz/record/clock.hpp"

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
