#pragma once

#include <array>
#include <iterator>
#include <map>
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
    sizes_.erase(sizes_.lower_bound(to_word(start)), sizes_.lower_bound(to_word(start) + size));
    sizes_[to_word(start)] = size;
  }

  void remove(const void* start) {
    const std::lock_guard<std::mutex> lock(mutex_);
    sizes_.erase(to_word(start));
  }

  Allocation around(const void* pointer) {
    const std::lock_guard<std::mutex> lock(mutex_);
    const auto next = sizes_.upper_bound(to_word(pointer));
    if (next == sizes_.begin() || to_word(pointer) - std::prev(next)->first >= std::prev(next)->second) return {};
    return {std::prev(next)->first, std::prev(next)->second};
  }

 private:
  std::mutex mutex_;
  std::map<Word, Word> sizes_;
};

inline Allocation usm_allocation_around(cl_kernel kernel, const void* pointer) {
  auto* context = info<cl_context>(clGetKernelInfo, kernel, CL_KERNEL_CONTEXT);
  const auto query = [&](const void* subject, cl_uint name, size_t room, void* value, size_t* size) {
    return extensions_of(context).clGetMemAllocInfoINTEL(context, subject, name, room, value, size);
  };
  constexpr cl_uint base_name = 0x419B, size_name = 0x419C;
  return {to_word(info<void*>(query, pointer, base_name)), info<size_t>(query, pointer, size_name)};
}

}  // namespace detail
CLVIZ_END_NAMESPACE
