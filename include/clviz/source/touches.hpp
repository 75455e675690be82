// What a work-item does to the memory behind a kernel's arguments, and the proof that it keeps to its own.
#pragma once

#include <algorithm>
#include <cstdlib>
#include <string>
#include <vector>

#include "clviz/objects/info.hpp"
#include "clviz/source/linear.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail {

struct Touch {
  std::size_t argument = 0;
  Access access = Access::read;
  MaybeLinear offset;  ///< In bytes.
  std::int64_t size = 0;
  Bounds bounds{};
  std::string scalar;  ///< The type of the elements, without sign or width. Empty if it is not a number.
  unsigned line = 0;
};

inline bool is_placed(const Touch& touch) { return touch.offset && touch.offset->is_of_item() && touch.size != 0; }

/// The bytes that all work-items together may touch.
inline std::array<double, 2> reach_of(const Touch& touch, const Grid& grid) {
  if (!touch.offset || touch.size == 0) return {-Linear::largest, Linear::largest};
  const std::array<double, 2> ends = touch.offset->range(grid, touch.bounds);
  return {ends[0], ends[1] + static_cast<double>(touch.size)};
}

/// Whether two touches of one memory, with offsets from the same start, can share a byte only within one work-item.
///
/// Both must move alike with the position. Each axis and each loop is then a digit of the address; if every digit's
/// step is at least as large as all that the smaller digits span, an address belongs to one position.
inline bool stay_within_item(const Touch& first, const Touch& second) {
  if (!is_placed(first) || !is_placed(second)) {
    const Bounds one{1, 1, 1};
    return first.bounds == one && second.bounds == one;
  }
  struct Digit {
    std::int64_t step;
    std::array<std::int64_t, 2> counts;  // For each touch.
    bool is_axis;
  };
  std::vector<Digit> digits;
  for (std::size_t axis = 0; axis < 3; ++axis) {
    const std::int64_t count = std::max(first.bounds[axis], second.bounds[axis]);
    if (count <= 1) continue;
    // A touch that only position zero makes moves with any factor.
    const std::int64_t step = (first.bounds[axis] > 1 ? first : second).offset->item[axis];
    if (step == 0 || (second.bounds[axis] > 1 && second.offset->item[axis] != step)) return false;
    digits.push_back({std::abs(step), {count, count}, true});
  }
  std::array<std::int64_t, 2> starts{first.offset->constant, second.offset->constant};
  for (std::size_t side = 0; side < 2; ++side) {
    for (const Linear::Counter& counter : (side == 0 ? first : second).offset->counters) {
      const std::int64_t step = std::abs(counter.step);
      if (static_cast<double>(step) * static_cast<double>(counter.count) > Linear::largest) return false;
      if (counter.step < 0) starts[side] -= step * (counter.count - 1);
      auto same = std::find_if(digits.begin(), digits.end(),
                               [&](const Digit& digit) { return !digit.is_axis && digit.step == step; });
      if (same == digits.end()) same = digits.insert(same, {step, {1, 1}, false});
      same->counts[side] += counter.count - 1;
    }
  }
  std::sort(digits.begin(), digits.end(), [](const Digit& a, const Digit& b) { return a.step < b.step; });

  // The later start is some steps of the loops, and a remainder.
  const std::size_t later = starts[1] > starts[0] ? 1 : 0;
  std::int64_t distance = starts[later] - starts[1 - later];
  for (auto digit = digits.rbegin(); digit != digits.rend(); ++digit) {
    if (digit->is_axis) continue;
    digit->counts[later] += distance / digit->step;
    distance %= digit->step;
  }
  const std::array<std::int64_t, 2> sizes{first.size, second.size};
  double span = static_cast<double>(std::max(sizes[1 - later], distance + sizes[later]));
  // Loops may run into each other as long as no axis is below them.
  bool is_above_axis = false;
  for (const Digit& digit : digits) {
    is_above_axis = is_above_axis || digit.is_axis;
    if (is_above_axis && static_cast<double>(digit.step) < span) return false;
    span += static_cast<double>(digit.step) * static_cast<double>(std::max(digit.counts[0], digit.counts[1]) - 1);
  }
  return true;
}

}  // namespace detail
CLVIZ_END_NAMESPACE
