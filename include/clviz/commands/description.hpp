// What a command does, as words that can be compared, interned and read back without its objects.
//
// A description is a header (call, line; file; scope; thread) and then fields, each a head word and its values.
// A launch has a second one: the kernel, a word for each argument, their heads eight to a word, and the extra words.
#pragma once

#include <array>
#include <utility>

#include "clviz/base/site.hpp"
#include "clviz/base/words.hpp"
#include "clviz/commands/op.hpp"
#include "clviz/objects/arguments.hpp"
#include "clviz/objects/info.hpp"
#include "clviz/objects/memory.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail {

enum class FieldKind : std::uint8_t {
  object,   ///< A `MemoryInfo` and the part of it that is used.
  host,     ///< An address in the application's own memory, and the part.
  shared,   ///< An address given to an SVM or USM call, and the part.
  mapped,   ///< The address that a map gave or an unmap took.
  pattern,  ///< A size and that many bytes.
  replay,   ///< The `ReplayInfo` of a command buffer.
  offset,
  global,
  local,
};

/// What the host may do through a map.
constexpr Access access_of(cl_map_flags flags) {
  if ((flags & CL_MAP_WRITE_INVALIDATE_REGION) != 0) return Access::write;
  return flags == CL_MAP_READ ? Access::read : Access::read_write;
}

/// The part of a memory operand that is used: all of it or an unknown part, a run of bytes, or a box.
class Part {
 public:
  Part() = default;
  Part(std::size_t offset, std::size_t size) : count_(2), words_{offset, size} {}
  /// Pixels of an image. With pitches, bytes of a buffer; a pitch of zero means tightly packed, as in OpenCL.
  Part(const std::size_t* origin, const std::size_t* region, std::size_t row_pitch = 0, std::size_t slice_pitch = 0) {
    if (origin == nullptr || region == nullptr) return;
    count_ = 8;
    words_ = {origin[0], origin[1], origin[2], region[0], region[1], region[2], row_pitch, slice_pitch};
    if (row_pitch == 0) words_[6] = region[0];
    if (slice_pitch == 0) words_[7] = words_[6] * region[1];
  }
  explicit Part(Span<const Word> words) : count_(words.size()) {
    std::copy(words.begin(), words.end(), words_.begin());
  }

  static Part first(std::size_t size) { return {std::size_t{0}, size}; }

  bool is_whole() const { return count_ == 0; }
  bool is_box() const { return count_ == 8; }
  Word origin(std::size_t axis) const { return is_box() || axis == 0 ? words_[axis] : 0; }
  Word extent(std::size_t axis) const { return is_box() ? words_[3 + axis] : axis == 0 ? words_[1] : 1; }
  Word row_pitch() const { return words_[6]; }
  Word slice_pitch() const { return words_[7]; }
  Span<const Word> words() const { return {words_.data(), count_}; }

 private:
  std::size_t count_ = 0;
  std::array<Word, 8> words_{};
};

inline constexpr std::size_t header_words = 4;

using Header = std::array<Word, header_words>;

inline Header header_of(Op op, Site site, const ScopeInfo* scope, Word thread) {
  return {Word{site.line} << 32U | static_cast<Word>(op), to_word(site.file), to_word(scope), thread};
}

inline Header header_of(Op op, Site site, const ThreadState& thread) {
  return header_of(op, site, thread.scope, thread.id);
}

/// A description where it is stored: its length is the word before it.
inline Span<const Word> stored_words(const Word* first) { return {first, static_cast<std::size_t>(first[-1])}; }

constexpr Word field_head(FieldKind kind, Access access, std::size_t count) {
  return Word{count} << 16U | static_cast<Word>(access) << 8U | static_cast<Word>(kind);
}

/// Builds a description.
class Description {
 public:
  Description(Op op, Site site, const ThreadState& thread) : Description(header_of(op, site, thread)) {}
  explicit Description(const Header& header) {
    for (const Word word : header) words_.push_back(word);
  }

  /// Returns the object's info, or null if the driver accepted something that is not a memory object.
  const MemoryInfo* object(cl_mem memory, Access access, const Part& part = {}) {
    const MemoryInfo* object = the<MemoryTable>().info_of(memory);
    if (object != nullptr) operand(FieldKind::object, object, access, part);
    return object;
  }
  void host(const void* address, Access access, const Part& part) { operand(FieldKind::host, address, access, part); }
  void shared(const void* address, Access access, const Part& part = {}) {
    operand(FieldKind::shared, address, access, part);
  }
  void mapped(const void* address) { operand(FieldKind::mapped, address, Access::none, {}); }

  /// For a map that may not have returned yet. `settle` reads the address once it has.
  void will_map(void* const* address) {
    mapped(nullptr);
    late_address_ = address;
  }
  void settle() {
    if (late_address_ != nullptr) words_.data()[words_.size() - 1] = to_word(*late_address_);
  }

  void replay(const Info& commands, std::size_t count) {
    operand(FieldKind::replay, &commands, Access::none, {});
    replayed_ = count;
  }
  std::size_t replayed() const { return replayed_; }

  void pattern(const void* bytes, std::size_t size) {
    Word* values = field(FieldKind::pattern, Access::none, 1 + words_for(size));
    values[words_for(size)] = 0;
    values[0] = size;
    std::memcpy(values + 1, bytes, size);
  }

  /// An offset, global size or local size. Null is left out.
  void range(FieldKind kind, const std::size_t* sizes, std::size_t dimensions) {
    if (sizes == nullptr || dimensions == 0) return;
    Word* values = field(kind, Access::none, dimensions);
    for (std::size_t axis = 0; axis < dimensions; ++axis) values[axis] = sizes[axis];
  }

  Span<const Word> words() const { return {words_.begin(), words_.size()}; }

 private:
  Word* field(FieldKind kind, Access access, std::size_t count) {
    Word* head = words_.extend(1 + count);
    *head = field_head(kind, access, count);
    return head + 1;
  }

  void operand(FieldKind kind, const void* address, Access access, const Part& part) {
    Word* values = field(kind, access, 1 + part.words().size());
    values[0] = to_word(address);
    std::copy(part.words().begin(), part.words().end(), values + 1);
  }

  Scratch<Word, 32> words_;
  std::size_t replayed_ = 0;
  void* const* late_address_ = nullptr;
};

/// Takes the place of a `Description` to find out whether a launch has the same one as an earlier launch.
class Comparison {
 public:
  CLVIZ_ALWAYS_INLINE Comparison(Span<const Word> earlier, Op op, Site site, const ThreadState& thread)
      : next_(earlier.first + header_words), end_(earlier.end()) {
    const auto header = header_of(op, site, thread);
    if (header[0] != earlier[0] || header[1] != earlier[1] || header[2] != earlier[2] || header[3] != earlier[3])
      differ();
  }

  CLVIZ_ALWAYS_INLINE void range(FieldKind kind, const std::size_t* sizes, std::size_t dimensions) {
    if (sizes == nullptr || next_ == nullptr) return;
    if (next_ == end_ || *next_++ != field_head(kind, Access::none, dimensions)) return differ();
    // No stored range is empty.
    const std::size_t* const last = sizes + dimensions;
    do {
      if (*next_++ != *sizes++) return differ();
    } while (sizes != last);
  }

  bool is_same() const { return next_ == end_; }

 private:
  void differ() { next_ = nullptr; }

  const Word* next_;
  const Word* end_;
};

struct Field {
  FieldKind kind;
  Access access;
  Span<const Word> values;

  const MemoryInfo& object() const { return *from_word<const MemoryInfo>(values[0]); }
  Word address() const { return values[0]; }
  Part part() const { return Part({values.first + 1, values.size() - 1}); }
};

/// Reads a description.
class Described {
 public:
  explicit Described(Span<const Word> words) : words_(words) {}

  Op op() const { return static_cast<Op>(words_[0] & 0xFFU); }
  Site site() const { return {from_word<const char>(words_[1]), static_cast<unsigned>(words_[0] >> 32U)}; }
  const ScopeInfo* scope() const { return from_word<const ScopeInfo>(words_[2]); }
  Word thread() const { return words_[3]; }

  template <class Visit>
  void for_each_field(Visit visit) const {
    for (const Word* head = words_.first + header_words; head != words_.end();) {
      const Field field{static_cast<FieldKind>(*head & 0xFFU),
                        static_cast<Access>(*head >> 8U & 0xFFU),
                        {head + 1, static_cast<std::size_t>(*head >> 16U)}};
      visit(field);
      head = field.values.end();
    }
  }

  /// Visits what must stay alive for this to be read.
  template <class Visit>
  void for_each_info(Visit visit) const {
    if (scope() != nullptr) visit(*scope());
    for_each_field([&](const Field& field) {
      if (field.kind == FieldKind::object) visit(field.object());
      if (field.kind == FieldKind::replay) visit(*from_word<const Info>(field.address()));
    });
  }

 private:
  Span<const Word> words_;
};

using LaunchWords = Scratch<Word, 64>;

CLVIZ_ALWAYS_INLINE void describe_launch(LaunchWords& words, const KernelInfo& kernel, const Arguments& arguments) {
  const std::size_t count = arguments.size();
  Word* const values = words.extend(2 + count + count / 8) + 1;
  values[-1] = to_word(&kernel);
  MemoryTable& memory = the<MemoryTable>();
  Word heads = 0;
  for (std::size_t index = 0; index < count; ++index) {
    Word bits = arguments[index].bits;
    Word head = arguments[index].head;
    if (const MemoryEntry* entry =
            arguments[index].may_be_handle() ? memory.find(from_word<const void>(bits)) : nullptr) {
      bits = to_word(entry->info.get());
      head = Arguments::head_of(ArgumentKind::object, sizeof(void*));
    }
    values[index] = bits;
    heads |= head << index % 8 * 8;
    if (index % 8 == 7) values[count + index / 8] = std::exchange(heads, 0);
  }
  // The last word never has eight heads.
  values[count + count / 8] = heads | Word{!arguments.exec_infos.empty()} << 63U;
  for (std::size_t index = 0; arguments.any_extra() && index < count; ++index) {
    const std::size_t size = arguments[index].extra_words();
    std::copy_n(arguments.extra(index), size, words.extend(size));
  }
}

struct DescribedArgument {
  std::size_t index;
  ArgumentKind kind;
  std::size_t size;
  const Word* value;
  const Word* allocation;  ///< Of a pointer: its start and size.

  const MemoryInfo& object() const { return *from_word<const MemoryInfo>(*value); }
};

/// Reads the kernel and arguments of a launch.
class DescribedLaunch {
 public:
  explicit DescribedLaunch(Span<const Word> words) : words_(words.first) {}

  const KernelInfo& kernel() const { return *from_word<const KernelInfo>(words_[0]); }

  /// Whether it has exec info, which lets it reach shared memory that is not among its arguments.
  bool reaches_further() const { return words_[1 + kernel().argument_count + kernel().argument_count / 8] >> 63U != 0; }

  template <class Visit>
  void for_each_argument(Visit visit) const {
    const std::size_t count = kernel().argument_count;
    const Word* values = words_ + 1;
    const Word* wide = values + count + count / 8 + 1;
    for (std::size_t index = 0; index < count; ++index) {
      const Arguments::Slot slot{values[index],
                                 static_cast<Arguments::Head>(values[count + index / 8] >> index % 8 * 8)};
      visit(DescribedArgument{index, slot.kind(), slot.size(), slot.is_wide() ? wide : values + index, wide});
      wide += slot.extra_words();
    }
  }

  template <class Visit>
  void for_each_info(Visit visit) const {
    visit(kernel());
    for_each_argument([&](const DescribedArgument& argument) {
      if (argument.kind == ArgumentKind::object) visit(argument.object());
    });
  }

 private:
  const Word* words_;
};

}  // namespace detail
CLVIZ_END_NAMESPACE
