#pragma once

#include <cstring>
#include <vector>

#include "clviz/objects/allocations.hpp"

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
  /// A size of up to eight bytes above the kind. Eight of them fit in a word of a log.
  using Head = std::uint8_t;

  static constexpr Head head_of(ArgumentKind kind, std::size_t size = 0) {
    return static_cast<Head>(size << 4U | static_cast<std::size_t>(kind));
  }

  struct Slot {
    Word bits = 0;  ///< The value, or the size if the head has none.
    Head head = 0;

    ArgumentKind kind() const { return static_cast<ArgumentKind>(head & 15U); }
    std::size_t size() const { return head >> 4U != 0 ? head >> 4U : static_cast<std::size_t>(bits); }
    bool is_wide() const { return head == head_of(ArgumentKind::bytes); }
    bool is_pointer() const { return kind() == ArgumentKind::svm || kind() == ArgumentKind::usm; }
    /// The words that do not fit in the slot: a wide value, or the allocation of a pointer.
    std::size_t extra_words() const { return is_wide() ? words_for(size()) : is_pointer() ? 2 : 0; }
    bool may_be_handle() const { return head == head_of(ArgumentKind::bytes, sizeof(void*)) && bits != 0; }
  };

  Arguments() = default;
  explicit Arguments(std::size_t count) : slots_(count) {}

  std::size_t size() const { return slots_.size(); }
  const Slot& operator[](std::size_t index) const { return slots_[index]; }
  bool any_extra() const { return !wide_.empty(); }
  const Word* extra(std::size_t index) const { return wide_[index].data(); }

  /// The value of a `bytes` argument, padded with zeros to whole words.
  const Word* value(std::size_t index) const {
    return slots_[index].is_wide() ? wide_[index].data() : &slots_[index].bits;
  }

  /// Sets the common kinds of value with a single move. Returns false for the others.
  CLVIZ_ALWAYS_INLINE bool set_quickly(std::size_t index, std::size_t size, const void* value) {
    if (value == nullptr || (size != 8 && size != 4)) return false;
    Word bits = 0;
    size == 8 ? std::memcpy(&bits, value, 8) : std::memcpy(&bits, value, 4);
    slots_[index].bits = bits;
    slots_[index].head = head_of(ArgumentKind::bytes, size);
    return true;
  }

  void set(std::size_t index, std::size_t size, const void* value) {
    Slot slot{size, head_of(value != nullptr ? ArgumentKind::bytes : ArgumentKind::no_value)};
    if (value != nullptr && size != 0 && size <= sizeof(Word)) {
      slot = {0, head_of(ArgumentKind::bytes, size)};
      std::memcpy(&slot.bits, value, size);
    } else if (value != nullptr) {
      slots_[index] = {};
      wide_.resize(slots_.size());
      wide_[index].assign(words_for(size), 0);
      std::copy_n(static_cast<const char*>(value), size, reinterpret_cast<char*>(wide_[index].data()));
    }
    slots_[index] = slot;
  }

  /// What `clSetKernelExecInfo` was given, by name.
  std::vector<std::pair<cl_uint, std::vector<char>>> exec_infos;

  void set_exec_info(cl_uint name, std::size_t size, const void* value) {
    auto known = std::find_if(exec_infos.begin(), exec_infos.end(), [&](const auto& one) { return one.first == name; });
    if (known == exec_infos.end()) known = exec_infos.insert(known, {name, {}});
    known->second.assign(static_cast<const char*>(value), static_cast<const char*>(value) + size);
  }

  bool operator==(const Arguments& other) const {
    const auto same = [](const Slot& a, const Slot& b) { return a.head == b.head && a.bits == b.bits; };
    return std::equal(slots_.begin(), slots_.end(), other.slots_.begin(), other.slots_.end(), same) &&
           wide_ == other.wide_ && exec_infos == other.exec_infos;
  }

  bool is_complete() const {
    return std::none_of(slots_.begin(), slots_.end(),
                        [](const Slot& slot) { return slot.kind() == ArgumentKind::unset; });
  }

  void set_pointer(std::size_t index, ArgumentKind kind, const void* pointer, const Allocation& allocation) {
    wide_.resize(slots_.size());
    wide_[index].assign(allocation.begin(), allocation.end());
    slots_[index] = {to_word(pointer), head_of(kind, sizeof pointer)};
  }

 private:
  std::vector<Slot> slots_;
  std::vector<std::vector<Word>> wide_;
};

}  // namespace detail
CLVIZ_END_NAMESPACE
