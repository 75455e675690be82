#pragma once

#include <cstring>
#include <vector>

#include "clviz/base/words.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail {

enum class ArgumentKind : std::uint8_t {
  unset,     ///< Or set where clviz could not see it.
  bytes,     ///< A value, or the handle of an object.
  no_value,  ///< A size alone: local memory, or a null buffer if it is the size of a handle.
  svm,
  usm,
  object,  ///< Only in a log, where a handle has been replaced by its `MemoryInfo`.
};

/// The values of a kernel's arguments as they were passed. OpenCL has no query for them.
class Arguments {
 public:
  struct Slot {
    Word head = 0;  ///< The size above the kind.
    Word bits = 0;  ///< The value if it fits.

    ArgumentKind kind() const { return static_cast<ArgumentKind>(head & 0xFFU); }
    std::size_t size() const { return static_cast<std::size_t>(head >> 8U); }
    bool is_wide() const { return kind() == ArgumentKind::bytes && size() > sizeof(Word); }
    bool may_be_handle() const { return head == head_of(ArgumentKind::bytes, sizeof(void*)) && bits != 0; }
  };

  static constexpr Word head_of(ArgumentKind kind, std::size_t size) {
    return Word{size} << 8U | static_cast<Word>(kind);
  }

  explicit Arguments(std::size_t count = 0) : slots_(count) {}

  std::size_t size() const { return slots_.size(); }
  const Slot& operator[](std::size_t index) const { return slots_[index]; }
  bool any_wide() const { return !wide_.empty(); }

  /// The value of a `bytes` argument, padded with zeros to whole words.
  const Word* value(std::size_t index) const {
    return slots_[index].is_wide() ? wide_[index].data() : &slots_[index].bits;
  }

  CLVIZ_ALWAYS_INLINE void set(std::size_t index, std::size_t size, const void* value) {
    // Copies of a constant size are single moves.
    Word bits = 0;
    if (value == nullptr || (size != 8 && size != 4)) return set_unusual(index, size, value);
    if (size == 8) std::memcpy(&bits, value, 8);
    if (size == 4) std::memcpy(&bits, value, 4);
    slots_[index] = {head_of(ArgumentKind::bytes, size), bits};
  }

  void set_pointer(std::size_t index, ArgumentKind kind, const void* pointer) {
    slots_[index] = {head_of(kind, sizeof pointer), to_word(pointer)};
  }

 private:
  void set_unusual(std::size_t index, std::size_t size, const void* value) {
    Slot slot{head_of(value != nullptr ? ArgumentKind::bytes : ArgumentKind::no_value, size), 0};
    if (slot.is_wide()) {
      slots_[index] = {};
      wide_.resize(slots_.size());
      wide_[index].assign(words_for(size), 0);
      std::memcpy(wide_[index].data(), value, size);
    } else if (value != nullptr) {
      std::memcpy(&slot.bits, value, std::min(size, sizeof slot.bits));
    }
    slots_[index] = slot;
  }

  std::vector<Slot> slots_;
  std::vector<std::vector<Word>> wide_;
};

}  // namespace detail
CLVIZ_END_NAMESPACE
