#pragma once

#include <array>
#include <memory>
#include <new>
#include <vector>

#include "clviz/base/large_pages.hpp"
#include "clviz/objects/info.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail {

/// Interned descriptions, so that a loop stores each of its commands once. A pool has a fixed size and only appends:
/// a reader may use any id that it has been handed while the writer goes on.
class Pool {
 public:
  using Id = std::uint32_t;
  static constexpr Id none = 0;
  static constexpr std::size_t smallest = 256;       ///< In words.
  static constexpr std::size_t largest = 1U << 18U;  ///< A huge page, unless one description needs more.

  /// `capacity` is a power of two.
  explicit Pool(std::size_t capacity)
      : alignment_(static_cast<std::align_val_t>(capacity >= largest ? largest * sizeof(Word) : alignof(Word))),
        capacity_(capacity),
        slots_(capacity / 2),
        slot_mask_(capacity / 2 - 1),
        words_(static_cast<Word*>(::operator new(capacity * sizeof(Word), alignment_))) {
    prefer_large_pages(words_, capacity * sizeof(Word));
  }
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;
  ~Pool() { ::operator delete(words_, alignment_); }

  Span<const Word> operator[](Id id) const { return {&words_[id], static_cast<std::size_t>(words_[id - 1])}; }

  std::size_t capacity() const { return capacity_; }
  std::size_t bytes_used() const { return used_ * sizeof(Word) + kept_.size() * bytes_per_info; }

  /// Frees what only adding needs.
  void seal() { slots_ = std::vector<std::uint32_t>(); }

  /// Returns `none` if the description is new and does not fit. `Reader` finds the infos that it refers to.
  template <class Reader>
  CLVIZ_ALWAYS_INLINE Id intern(Span<const Word> description) {
    Word hash = 0;
    for (const Word word : description) hash = mix(hash, word);
    const auto tag = static_cast<std::uint32_t>(hash >> 32U) & tag_mask;
    for (auto at = static_cast<std::size_t>(hash >> 34U);; ++at) {
      std::uint32_t& slot = slots_[at & slot_mask_];
      if (slot == 0) return add<Reader>(description, slot, tag);
      if ((slot & tag_mask) == tag && holds(slot & ~tag_mask, description)) return slot & ~tag_mask;
    }
  }

 private:
  static constexpr std::uint32_t tag_mask = 0xFF000000U;
  static constexpr std::size_t bytes_per_info = 128;

  bool holds(Id id, Span<const Word> description) const {
    if (words_[id - 1] != description.size()) return false;
    // Word by word: a wider load of words that were just stored would stall.
    const Word* stored = &words_[id];
    for (const Word word : description) {
      if (word != *stored++) return false;
    }
    return true;
  }

  /// An entry takes three words or more, so the slots never fill up.
  template <class Reader>
  CLVIZ_NOINLINE Id add(Span<const Word> description, std::uint32_t& slot, std::uint32_t tag) {
    if (used_ + 1 + description.size() > capacity_) return none;
    Reader(description).for_each_info([this](const Info& info) { keep(info); });
    words_[used_] = description.size();
    const auto id = static_cast<Id>(used_ + 1);
    std::memcpy(&words_[id], description.first, description.size() * sizeof(Word));
    used_ = id + description.size();
    if ((id & tag_mask) == 0) slot = tag | id;
    return id;
  }

  void keep(const Info& info) {
    const Info*& recent = recently_kept_[mix(0, to_word(&info)) >> 58U];
    if (recent == &info) return;
    kept_.push_back(info.shared_from_this());
    recent = &info;
  }

  std::align_val_t alignment_;
  std::size_t capacity_;
  std::size_t used_ = 0;
  std::vector<std::uint32_t> slots_;
  std::size_t slot_mask_;
  Word* words_;
  std::vector<std::shared_ptr<const Info>> kept_;
  std::array<const Info*, 64> recently_kept_{};
};

}  // namespace detail
CLVIZ_END_NAMESPACE
