// The objects behind the handles of the C extensions.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>

#include "clviz/base/error.hpp"
#include "clviz/objects/handle_table.hpp"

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
