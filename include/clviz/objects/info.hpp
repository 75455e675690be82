// What is copied from an OpenCL object while it lives. Logs keep these alive, never the object itself.
#pragma once

#include <array>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "clviz/base/opencl.hpp"
#include "clviz/base/process.hpp"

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
