#pragma once

#include <atomic>
#include <memory>
#include <mutex>

#include "clviz/base/spin_lock.hpp"
#include "clviz/base/words.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail {

/// The base of what a `HandleTable` holds. A line of its own keeps threads that use different objects apart.
struct alignas(64) Tracked {
  std::atomic<const void*> handle{nullptr};
  std::size_t number = 0;  ///< Entries are numbered as they are made, which spreads them evenly over a small cache.
  Tracked* next_spare = nullptr;
};

/// Maps OpenCL handles to entries. Finding takes no lock and writes nothing; changes need `mutex`.
/// Entries are recycled and never freed, so a reader that races with a change touches only valid memory.
class HandleTable {
 public:
  std::mutex mutex;

  CLVIZ_ALWAYS_INLINE Tracked* find(const void* handle) {
    // The mask is published after the larger array, so it is never too large for the array read here.
    const std::size_t at = home(handle) & mask_.load(std::memory_order_acquire);
    Tracked* entry = items_.load(std::memory_order_acquire)[at].load(std::memory_order_acquire);
    if (entry != nullptr && entry->handle.load(std::memory_order_acquire) == handle) return entry;
    return search(handle);
  }

  /// An erased entry to use again, or null.
  Tracked* take_spare() {
    Tracked* entry = spare_;
    if (entry != nullptr) spare_ = entry->next_spare;
    return entry;
  }

  /// Publishes `entry`. The handle must not be in the table.
  CLVIZ_COLD void insert(const void* handle, Tracked* entry) {
    if (4 * ++size_ > slots_.load()->mask) grow();
    entry->handle.store(handle, std::memory_order_release);
    place(*slots_.load(), entry);
  }

  /// Closes the hole by moving later entries back, so that churn leaves no tombstones.
  CLVIZ_COLD void erase(Tracked* entry) {
    const Slots& slots = *slots_.load();
    std::size_t hole = home(entry->handle);
    while (slots[hole] != entry) ++hole;
    ++moves_;
    for (std::size_t at = hole + 1; slots[at] != nullptr; ++at) {
      if (((at - home(slots[at].load()->handle)) & slots.mask) < at - hole) continue;
      slots[hole] = slots[at].load();
      hole = at;
    }
    slots[hole] = nullptr;
    entry->handle = entry;  // Which no caller can be asking for.
    ++moves_;
    entry->next_spare = spare_;
    spare_ = entry;
    --size_;
  }

  template <class Visit>
  void for_each(Visit visit) {
    const Slots& slots = *slots_.load();
    for (std::size_t at = 0; at <= slots.mask; ++at) {
      if (Tracked* entry = slots[at]) visit(*entry);
    }
  }

 private:
  struct Slots {
    std::size_t mask;
    std::atomic<Tracked*>* items;
    const Slots* outgrown;  // Kept, because a reader may still be in it.

    std::atomic<Tracked*>& operator[](std::size_t at) const { return items[at & mask]; }
  };

  static std::size_t home(const void* handle) { return static_cast<std::size_t>(mix(0, to_word(handle)) >> 36U); }

  static void place(const Slots& slots, Tracked* entry) {
    std::size_t at = home(entry->handle);
    while (slots[at] != nullptr) ++at;
    slots[at] = entry;
  }

  /// A hit proves itself, but a miss counts only if no entry moved meanwhile.
  CLVIZ_NOINLINE Tracked* search(const void* handle) {
    if (handle == nullptr) return nullptr;
    for (;;) {
      const std::size_t moves = moves_;
      const Slots& slots = *slots_.load();
      for (std::size_t at = home(handle); Tracked* entry = slots[at]; ++at) {
        if (entry->handle == handle) return entry;
      }
      if (moves % 2 == 0 && moves == moves_) return nullptr;
      back_off(0);
    }
  }

  void grow() {
    const Slots* old = slots_;
    const std::size_t count = 2 * (old->mask + 1);
    auto* larger = new Slots{count - 1, new std::atomic<Tracked*>[count](), old};
    for_each([&](Tracked& entry) { place(*larger, &entry); });
    slots_ = larger;
    items_ = larger->items;
    mask_ = larger->mask;
  }

  alignas(64) std::atomic<const Slots*> slots_{new Slots{255, new std::atomic<Tracked*>[ 256 ](), nullptr}};
  std::atomic<std::atomic<Tracked*>*> items_{slots_.load()->items};
  std::atomic<std::size_t> mask_{slots_.load()->mask};
  alignas(64) std::atomic<std::size_t> moves_{0};
  std::size_t size_ = 0;
  Tracked* spare_ = nullptr;
};

/// A `HandleTable` of one kind of entry.
template <class Entry>
class TableOf : protected HandleTable {
 public:
  CLVIZ_ALWAYS_INLINE Entry* find(const void* handle) { return static_cast<Entry*>(HandleTable::find(handle)); }

 protected:
  /// Sets up the handle's entry with `fill`, which must not throw, adding one if there is none. Needs `mutex`.
  template <class Fill>
  Entry& assign(const void* handle, Fill fill) {
    Entry* const existing = find(handle);
    Entry* entry = existing != nullptr ? existing : static_cast<Entry*>(take_spare());
    if (entry == nullptr) {
      entry = new Entry;
      entry->number = entries_++;
    }
    fill(*entry);
    if (existing == nullptr) insert(handle, entry);
    return *entry;
  }

 private:
  std::size_t entries_ = 0;
};

}  // namespace detail
CLVIZ_END_NAMESPACE
