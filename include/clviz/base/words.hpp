// The 64-bit word that logs are made of, and a buffer to assemble them in.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>

#include "clviz/base/config.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail {

using Word = std::uint64_t;

inline Word to_word(const void* pointer) { return reinterpret_cast<std::uintptr_t>(pointer); }

template <class T>
T* from_word(Word word) {
  return reinterpret_cast<T*>(static_cast<std::uintptr_t>(word));  // NOLINT(performance-no-int-to-ptr)
}

constexpr std::size_t words_for(std::size_t bytes) { return (bytes + sizeof(Word) - 1) / sizeof(Word); }

/// One step of a fast hash. The high bits are the well-mixed ones.
constexpr Word mix(Word hash, Word word) { return ((hash << 26U | hash >> 38U) ^ word) * 0x9E3779B97F4A7C15U; }

/// A growing array of trivial items that allocates nothing for the first `Inline` of them.
template <class T, std::size_t Inline>
class Scratch {
 public:
  Scratch() {}  // NOLINT(modernize-use-equals-default): value initialization must not zero the storage
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() {
    if (begin_ != local_) delete[] begin_;
  }

  /// Appends `count` uninitialized items and returns the first.
  CLVIZ_ALWAYS_INLINE T* extend(std::size_t count) {
    if (size_ + count > capacity_) grow(size_ + count);
    size_ += count;
    return begin_ + size_ - count;
  }
  CLVIZ_ALWAYS_INLINE void push_back(T item) { *extend(1) = item; }

  T* data() { return begin_; }
  const T* begin() const { return begin_; }
  const T* end() const { return begin_ + size_; }
  std::size_t size() const { return size_; }

 private:
  CLVIZ_COLD void grow(std::size_t needed) {
    T* larger = new T[2 * needed];
    std::memcpy(larger, begin_, size_ * sizeof(T));
    if (begin_ != local_) delete[] begin_;
    begin_ = larger;
    capacity_ = 2 * needed;
  }

  T* begin_ = local_;
  std::size_t size_ = 0;
  std::size_t capacity_ = Inline;
  T local_[Inline];
};

/// A view of consecutive items.
template <class T>
struct Span {
  T* first = nullptr;
  std::size_t count = 0;

  T* begin() const { return first; }
  T* end() const { return first + count; }
  std::size_t size() const { return count; }
  bool empty() const { return count == 0; }
  T& operator[](std::size_t index) const { return first[index]; }
};

}  // namespace detail
CLVIZ_END_NAMESPACE
