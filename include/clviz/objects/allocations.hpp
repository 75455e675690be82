#pragma once

#include <array>
#include <iterator>
#include <map>
#include <memory>
#include <mutex>

#include "clviz/base/words.hpp"
#include "clviz/driver/extensions.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail {

/// Where an allocation of shared memory starts, and its size, which is zero if that is not known.
using Allocation = std::array<Word, 2>;

/// The live SVM allocations. A kernel that is given a pointer can reach all of the allocation, and OpenCL has no query.
class SvmAllocations {
 public:
  static constexpr Singleton singleton = Singleton::allocations;

  void add(const void* start, std::size_t size) {
    const std::lock_guard<std::mutex> lock(mutex_);
    // Any in its place were freed by a command.
    known_.erase(known_.lower_bound(to_word(start)), known_.lower_bound(to_word(start) + size));
    known_[to_word(start)] = {size, {}};
  }

  /// `clSVMFree`, which is put off while a command buffer holds the allocation.
  void free(cl_context context, void* start) {
    std::unique_lock<std::mutex> lock(mutex_);
    const auto found = known_.find(to_word(start));
    const std::shared_ptr<Hold> hold = found != known_.end() ? found->second.hold.lock() : nullptr;
    if (hold == nullptr && found != known_.end()) known_.erase(found);
    if (hold != nullptr) hold->freed_in = context;
    lock.unlock();
    if (hold == nullptr) driver().clSVMFree(context, start);
  }

  Allocation around(const void* pointer) {
    const std::lock_guard<std::mutex> lock(mutex_);
    const auto found = find(pointer);
    return found != known_.end() ? Allocation{found->first, found->second.size} : Allocation();
  }

  /// Keeps the allocation that `pointer` is in alive. Null if there is none.
  std::shared_ptr<const void> hold(const void* pointer) {
    const std::lock_guard<std::mutex> lock(mutex_);
    const auto found = find(pointer);
    if (found == known_.end()) return nullptr;
    std::shared_ptr<Hold> shared = found->second.hold.lock();
    if (shared == nullptr) found->second.hold = shared = std::make_shared<Hold>(from_word<void>(found->first));
    return shared;
  }

 private:
  struct Hold {
    void* start;
    cl_context freed_in = nullptr;

    explicit Hold(void* memory) : start(memory) {}
    Hold(const Hold&) = delete;
    Hold& operator=(const Hold&) = delete;
    ~Hold() {
      if (freed_in != nullptr) the<SvmAllocations>().free(freed_in, start);
    }
  };

  struct Known {
    Word size;
    std::weak_ptr<Hold> hold;
  };

  std::map<Word, Known>::iterator find(const void* pointer) {
    const auto next = known_.upper_bound(to_word(pointer));
    return next != known_.begin() && to_word(pointer) - std::prev(next)->first < std::prev(next)->second.size
               ? std::prev(next)
               : known_.end();
  }

  std::mutex mutex_;
  std::map<Word, Known> known_;
};

inline Allocation usm_allocation_around(cl_context context, const void* pointer) {
  const auto query = [&](const void* subject, cl_uint name, size_t room, void* value, size_t* size) {
    return extensions_of(context).clGetMemAllocInfoINTEL(context, subject, name, room, value, size);
  };
  constexpr cl_uint base_name = 0x419B, size_name = 0x419C;
  return {to_word(info<void*>(query, pointer, base_name)), info<size_t>(query, pointer, size_name)};
}

}  // namespace detail
CLVIZ_END_NAMESPACE
