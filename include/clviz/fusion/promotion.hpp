// Moves an intermediate buffer of a fused launch into private or local memory.
//
// The stages are left as they are, except that their indexes into it are taken modulo the part that a work-item or a
// work-group has.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "clviz/fusion/group.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail {

struct Promotion {
  cl_mem buffer;
  bool is_local;
  Type element;
  std::int64_t bytes = 0;  ///< For each work-item, or for each work-group.
};

class Promoter {
 public:
  /// Fills in the promotion's element and size, or says why it cannot be done.
  static Doubt plan(const Group& group, Promotion& promotion) {
    const MemoryInfo& memory = *the<MemoryTable>().info_of(promotion.buffer);
    const Grid& grid = group.grid;
    if (promotion.is_local && grid.local[0] == 0) return {0, "the kernels have no common local size"};
    std::vector<Touch> touches;
    for (const Stage* stage : group.stages) {
      const bool is_first_user = touches.empty();
      for (std::size_t index = 0; index < stage->arguments.size(); ++index) {
        const MemoryInfo* used = stage->arguments[index].memory;
        if (used == nullptr || &used->root() != &memory.root()) continue;
        if (used != &memory) return {0, stage->name() + " uses a sub-buffer of it"};
        if (Doubt doubt = check_parameter(*stage, index, promotion)) return doubt;
        std::copy_if(stage->reading.touches.begin(), stage->reading.touches.end(), std::back_inserter(touches),
                     [&](const Touch& touch) { return touch.argument == index; });
      }
      if (is_first_user && !touches.empty() && reads(touches[0].access))
        return {touches[0].line, stage->name() + " reads it before anything writes it"};
    }
    if (touches.empty()) return {0, "no kernel touches it"};
    if (Doubt doubt =
            promotion.is_local ? size_for_group(touches, memory, grid, promotion) : size_for_item(touches, promotion))
      return doubt;
    const auto is_whole = [&](const Touch& touch) { return touch.size != 0 && promotion.bytes % touch.size == 0; };
    return std::all_of(touches.begin(), touches.end(), is_whole)
               ? Doubt()
               : Doubt{0, "its vectors do not fit a whole number of times"};
  }

 private:
  static Doubt check_parameter(const Stage& stage, std::size_t index, Promotion& promotion) {
    const Unit& unit = *stage.program->unit;
    const Parameter& parameter = stage.kernel->parameters[index];
    const NumberType type = NumberType::of(parameter.type);
    bool names_space = false;
    for (std::size_t at = parameter.tokens.first; at < parameter.tokens.last; ++at)
      names_space = names_space || is_among(unit[at].text, " global __global ");
    if (!names_space || type.size() == 0 || type.scalar == "half")
      return {unit[parameter.tokens.first].line,
              stage.name() + " does not take it as a plain global pointer to numbers"};
    if (type.size() > NumberType::of(promotion.element).size()) promotion.element = parameter.type;
    for (std::size_t at = stage.kernel->body.first; at < stage.kernel->body.last; ++at) {
      const bool is_address = unit[at - 1].is("&") || (unit[at - 1].is("(") && unit[at - 2].is("&"));
      const bool is_declared = unit.starts_type(unit[at - 1]);
      if (unit[at].is(parameter.name) && (stage.reading.indexes.count(at) == 0 || is_address || is_declared)) {
        return {unit[at].line, stage.name() + " uses it other than by an index, vload or vstore"};
      }
    }
    return {};
  }

  /// A work-item's bytes must be distinct modulo the size, which they are if they lie close together.
  static Doubt size_for_item(const std::vector<Touch>& touches, Promotion& promotion) {
    std::array<double, 2> own{Linear::largest, -Linear::largest};
    std::int64_t widest = NumberType::of(promotion.element).size();
    for (const Touch& touch : touches) {
      if (!stay_within_item(touches[0], touch) || !is_placed(touch))
        return {touch.line, "a work-item's part of it is not known"};
      Touch at_origin = touch;
      at_origin.bounds = {1, 1, 1};
      const std::array<double, 2> reach = reach_of(at_origin, Grid());
      own = {std::min(own[0], reach[0]), std::max(own[1], reach[1])};
      widest = std::max(widest, touch.size);
    }
    if (own[1] - own[0] > 1024) return {touches[0].line, "a work-item's part of it spans more than 1,024 bytes"};
    promotion.bytes = (static_cast<std::int64_t>(own[1] - own[0]) + widest - 1) / widest * widest;
    return {};
  }

  /// Each work-group has an equal run of the buffer, which the user promises and a known index can contradict.
  static Doubt size_for_group(const std::vector<Touch>& touches, const MemoryInfo& memory, const Grid& grid,
                              Promotion& promotion) {
    if (grid.global[1] * grid.global[2] != 1) return {0, "the range has more than one dimension"};
    const std::int64_t groups = (grid.global[0] + grid.local[0] - 1) / grid.local[0];
    const std::int64_t element = NumberType::of(promotion.element).size();
    const std::int64_t per_item = (static_cast<std::int64_t>(memory.size) / element + groups * grid.local[0] - 1) /
                                  (groups * grid.local[0]) * element;
    promotion.bytes = per_item * grid.local[0];
    for (const Touch& touch : touches) {
      if (!is_placed(touch)) continue;
      Touch in_group = touch;
      in_group.bounds = {grid.local[0], 1, 1};
      const std::array<double, 2> reach = reach_of(in_group, grid);
      if (reach[1] - reach[0] > static_cast<double>(promotion.bytes))
        return {touch.line, "a work-group's part of it is not one run"};
    }
    return {};
  }
};

}  // namespace detail
CLVIZ_END_NAMESPACE
