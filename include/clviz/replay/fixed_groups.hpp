// Makes a kernel keep its work-group size in a command buffer of PoCL-Remote 7.1, whose server drops the local size.
//
// `reqd_work_group_size` does not help: without a local size the server refuses such a kernel. But the server takes the
// largest group that divides the range. So a private variant of the kernel runs on a range that is one group wide and
// high, and whose depth is a prime too large for a group. Each layer stands for one of the launch's groups, and the
// spare ones return at once. The real group counts travel in the global offset, so one build serves every launch.
#pragma once

#include <fmt/format.h>

#include <array>
#include <optional>
#include <string>

#include "clviz/replay/programs.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail {

class FixedGroups {
 public:
  std::array<size_t, 3> offset{}, global{}, local{};
  size_t depth = 1;  ///< Of the launch's own groups, which the source depends on.

  /// For a launch with a local size. None if its ranges cannot be carried.
  static std::optional<FixedGroups> of(const NDRange& launch, const Target& target) {
    FixedGroups made;
    std::array<size_t, 3> sizes{1, 1, 1};
    size_t count = 1;
    for (cl_uint axis = 0; axis < 3; ++axis) {
      const bool is_used = axis < launch.dimensions;
      sizes[axis] = is_used ? launch.local[axis] : 1;
      const size_t groups = is_used ? launch.global[axis] / sizes[axis] : 1;
      made.offset[axis] = axis == 2 ? 4 * groups + launch.dimensions : groups;
      // PoCL's compiler takes an offset to be this small.
      if (groups > 65000 || made.offset[axis] > 65000 || (count *= groups) > 1U << 24U) return std::nullopt;
      if (is_used && (launch.global[axis] % sizes[axis] != 0 || (launch.offset != nullptr && launch.offset[axis] != 0)))
        return std::nullopt;
    }
    const auto limits = array_info<size_t>(driver().clGetDeviceInfo, target.device, CL_DEVICE_MAX_WORK_ITEM_SIZES);
    if (limits.size() < 3 || sizes[1] * sizes[2] > limits[1]) return std::nullopt;
    made.local = {sizes[0], sizes[1] * sizes[2], 1};
    // The server shrinks a group that is too large, first by halving a side that is a multiple of 16, and only then by
    // giving up its depth. With fewer layers than compute units, it would split the groups.
    const size_t too_deep =
        made.local[0] % 16 == 0 || made.local[1] % 16 == 0
            ? limits[2] + 1
            : target.limit<size_t>(CL_DEVICE_MAX_WORK_GROUP_SIZE) / (made.local[0] * made.local[1]) + 1;
    const size_t least = std::max<size_t>({count, too_deep, 3, target.limit<cl_uint>(CL_DEVICE_MAX_COMPUTE_UNITS)});
    made.global = {made.local[0], made.local[1], prime_from(least)};
    made.depth = sizes[2];
    return made;
  }

  /// The variants of all the program's kernels, under their own names.
  static std::string source(const DeviceProgram& program, size_t depth) {
    const Unit& unit = *program.unit;
    std::set<std::size_t> kernel_starts;
    for (const Function& function : unit.functions) {
      if (function.is_kernel) kernel_starts.insert(function.body.first);
    }
    std::string out = fmt::format("{}#define CLVIZ_INLINE {}\n#define CLVIZ_DEPTH {}\n{}", program.assumptions(),
                                  program.inline_words(), depth, work_item_source);
    for (std::size_t at = 0; at < unit.text.tokens.size(); ++at) {
      const Token& token = unit[at];
      if (token.kind == Token::Kind::pragma) {
        out += fmt::format("\n#pragma {}\n", token.text);
      } else if (token.is("reqd_work_group_size")) {
        at = unit.after(at + 1) - 1;
      } else {
        if (token.is_name() && is_among(token.text, work_item_functions)) out += "clviz_";
        (out += token.text) += kernel_starts.count(at) != 0 ? " if (clviz_is_spare()) return;\n"
                               : token.is(";")              ? "\n"
                                                            : " ";
      }
    }
    return out;
  }

 private:
  static size_t prime_from(size_t number) {
    for (size_t divisor = 2; divisor * divisor <= number; ++divisor) {
      if (number % divisor == 0) ++number, divisor = 1;
    }
    return number;
  }

  /// PoCL 7.1 fails to link a built-in whose dimension is not a constant, so each is asked for all three.
  static constexpr const char* work_item_source = R"(
CLVIZ_INLINE uint3 clviz_groups(void) { return (uint3)(get_global_offset(0), get_global_offset(1), get_global_offset(2) / 4); }
CLVIZ_INLINE uint3 clviz_size(void) { return (uint3)(get_local_size(0), get_local_size(1) / CLVIZ_DEPTH, CLVIZ_DEPTH); }
CLVIZ_INLINE size_t clviz_axis(uint3 values, uint d, uint beyond) {
  return d == 0 ? values.x : d == 1 ? values.y : d == 2 ? values.z : beyond;
}
CLVIZ_INLINE uint clviz_get_work_dim(void) { return get_global_offset(2) % 4; }
CLVIZ_INLINE size_t clviz_get_global_offset(uint d) { return 0; }
CLVIZ_INLINE size_t clviz_get_num_groups(uint d) { return clviz_axis(clviz_groups(), d, 1); }
CLVIZ_INLINE size_t clviz_get_local_size(uint d) { return clviz_axis(clviz_size(), d, 1); }
CLVIZ_INLINE size_t clviz_get_local_id(uint d) {
  const size_t x = get_local_id(0), row = get_local_id(1), height = clviz_size().y;
  return d == 0 ? x : d == 1 ? (CLVIZ_DEPTH == 1 ? row : row % height) : d == 2 && CLVIZ_DEPTH != 1 ? row / height : 0;
}
CLVIZ_INLINE size_t clviz_get_group_id(uint d) {
  const uint layer = get_group_id(2), width = clviz_groups().x, height = clviz_groups().y;
  return d == 0 ? layer % width : d == 1 ? layer / width % height : d == 2 ? layer / width / height : 0;
}
CLVIZ_INLINE size_t clviz_get_global_size(uint d) { return clviz_get_num_groups(d) * clviz_get_local_size(d); }
CLVIZ_INLINE size_t clviz_at(uint d) { return clviz_get_group_id(d) * clviz_get_local_size(d) + clviz_get_local_id(d); }
#define clviz_get_global_id clviz_at
CLVIZ_INLINE size_t clviz_get_global_linear_id(void) {
  return (clviz_at(2) * clviz_get_global_size(1) + clviz_at(1)) * clviz_get_global_size(0) + clviz_at(0);
}
CLVIZ_INLINE bool clviz_is_spare(void) {
  return get_group_id(2) >= clviz_groups().x * clviz_groups().y * clviz_groups().z;
}
#define clviz_get_enqueued_local_size clviz_get_local_size
#define clviz_get_local_linear_id get_local_linear_id
)";
};

}  // namespace detail
CLVIZ_END_NAMESPACE
