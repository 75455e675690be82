#pragma once

#include <algorithm>

#include "clviz/commands/description.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail {

/// Bytes in linear memory: equal rows at a pitch, in equal slices at a pitch. Neither rows nor slices overlap.
struct Extent {
  Word start = 0;
  Word row = 0;
  Word rows = 1;
  Word slices = 1;
  Word row_pitch = 0;
  Word slice_pitch = 0;

  /// A part that is not whole, of memory that starts at `base`.
  static Extent of(const Part& part, Word base) {
    if (!part.is_box()) return {base + part.origin(0), part.extent(0)};
    return {base + part.origin(0) + part.origin(1) * part.row_pitch() + part.origin(2) * part.slice_pitch(),
            part.extent(0),
            part.extent(1),
            part.extent(2),
            part.row_pitch(),
            part.slice_pitch()};
  }

  Word slice_span() const { return (rows - 1) * row_pitch + row; }
  Word end() const { return start + (slices - 1) * slice_pitch + slice_span(); }
  bool is_dense() const { return end() - start == row * rows * slices; }

  /// Whether it has a byte in [`low`, `high`).
  bool meets(Word low, Word high) const {
    if (low >= high || row == 0 || high <= start || low >= end()) return false;
    // The first slice, and in it the first row, that ends after `low`.
    const auto first_ending_after = [low](Word first, Word span, Word pitch) {
      return low < first + span ? first : first + ((low - first - span) / pitch + 1) * pitch;
    };
    return first_ending_after(first_ending_after(start, slice_span(), slice_pitch), row, row_pitch) < high;
  }

  bool overlaps(const Extent& other) const {
    if (is_dense()) return other.meets(start, end());
    if (other.is_dense() || other.rows * other.slices < rows * slices) return other.overlaps(*this);
    if (other.end() <= start || other.start >= end()) return false;
    for (Word at = 0; at < rows * slices; ++at) {
      const Word low = start + at / rows * slice_pitch + at % rows * row_pitch;
      if (other.meets(low, low + row)) return true;
    }
    return false;
  }
};

}  // namespace detail
CLVIZ_END_NAMESPACE
