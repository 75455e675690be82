// Integers as linear functions of a work-item's position and of loop counters.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <limits>
#include <optional>
#include <vector>

#include "clviz/base/config.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail {

/// For each axis, a number that the work-item's position is below. Positions count from the global offset.
using Bounds = std::array<std::int64_t, 3>;
inline constexpr Bounds all_zero{0, 0, 0};

/// The ranges of a launch.
struct Grid {
  Bounds global{1, 1, 1};
  Bounds local{0, 0, 0};  ///< Zero if the driver chooses.
  Bounds offset{0, 0, 0};
  unsigned dimensions = 1;

  std::int64_t items() const { return global[0] * global[1] * global[2]; }
};

struct Linear {
  /// `step` times a counter that goes from zero to below `count`.
  struct Counter {
    unsigned id;
    std::int64_t step, count;
  };

  /// Beyond this nothing is known, so that a `double` checks every operation exactly.
  static constexpr double largest = 0x1p52;

  std::int64_t constant = 0;
  Bounds item{}, in_group{}, group{};  ///< The factors of the position, the local id and the group id.
  std::vector<Counter> counters = {};

  bool is_constant() const { return item == all_zero && is_of_item() && counters.empty(); }
  bool is_of_item() const { return in_group == all_zero && group == all_zero; }

  /// The least and greatest values.
  std::array<double, 2> range(const Grid& grid, const Bounds& bounds) const {
    std::array<double, 2> ends{static_cast<double>(constant), static_cast<double>(constant)};
    const auto add = [&](std::int64_t factor, std::int64_t count) {
      ends[factor > 0 ? 1 : 0] +=
          static_cast<double>(factor) * static_cast<double>(std::max<std::int64_t>(count - 1, 0));
    };
    for (std::size_t axis = 0; axis < 3; ++axis) {
      const std::int64_t local = grid.local[axis];
      add(item[axis], bounds[axis]);
      add(in_group[axis], local != 0 ? local : grid.global[axis]);
      add(group[axis], local != 0 ? (grid.global[axis] + local - 1) / local : grid.global[axis]);
    }
    for (const Counter& counter : counters) add(counter.step, counter.count);
    return ends;
  }
};

using MaybeLinear = std::optional<Linear>;

/// `left` plus `factor` times `right`. A group id times the group's size, plus a local id, is a position.
inline MaybeLinear add_scaled(MaybeLinear left, const MaybeLinear& right, std::int64_t factor, const Grid& grid) {
  if (!left || !right) return std::nullopt;
  bool fits = true;
  const auto add = [&](std::int64_t& sum, std::int64_t term) {
    fits =
        fits && std::abs(static_cast<double>(sum)) + std::abs(static_cast<double>(term) * static_cast<double>(factor)) <
                    Linear::largest;
    if (fits) sum += term * factor;
  };
  add(left->constant, right->constant);
  for (std::size_t axis = 0; axis < 3; ++axis) {
    add(left->item[axis], right->item[axis]);
    add(left->in_group[axis], right->in_group[axis]);
    add(left->group[axis], right->group[axis]);
    const std::int64_t local = grid.local[axis];
    if (local == 0 || left->group[axis] % local != 0 || left->group[axis] / local != left->in_group[axis]) continue;
    left->item[axis] += left->in_group[axis];
    left->in_group[axis] = left->group[axis] = 0;
  }
  auto& counters = left->counters;
  for (const Linear::Counter& counter : right->counters) {
    auto same = std::find_if(counters.begin(), counters.end(), [&](const auto& own) { return own.id == counter.id; });
    if (same == counters.end()) same = counters.insert(same, {counter.id, 0, counter.count});
    add(same->step, counter.step);
    if (same->step == 0) counters.erase(same);
  }
  return fits && counters.size() <= 4 ? left : std::nullopt;
}

}  // namespace detail
CLVIZ_END_NAMESPACE
