#pragma once

#include <cstddef>
#include <vector>
#ifdef __linux__
#include <sys/mman.h>
#endif

#include "clviz/base/words.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail {

/// Asks for huge pages where fresh memory spans any. Otherwise page faults are half the cost of filling it.
inline void prefer_large_pages([[maybe_unused]] void* memory, [[maybe_unused]] std::size_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr Word page = Word{1} << 21U;
  const Word first = (to_word(memory) + page - 1) / page * page;
  const Word last = (to_word(memory) + bytes) / page * page;
  if (first < last) madvise(from_word<void>(first), static_cast<std::size_t>(last - first), MADV_HUGEPAGE);
#endif
}

/// `reserve` for an array with an item for each command.
template <class T>
void reserve_large(std::vector<T>& items, std::size_t count) {
  items.reserve(count);
  prefer_large_pages(items.data(), count * sizeof(T));
}

template <class T>
std::vector<T> large_vector(std::size_t count, const T& value = T()) {
  std::vector<T> items;
  reserve_large(items, count);
  items.resize(count, value);
  return items;
}

}  // namespace detail
CLVIZ_END_NAMESPACE
