// Decides which consecutive stages can share a launch.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "clviz/fusion/stage.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail {

struct Limits {
  std::size_t parameter_bytes;
  std::size_t constant_arguments;
  cl_ulong local_bytes;
  bool is_cpu;  ///< A simulator, which claims every type, is not.

  explicit Limits(const Target& target)
      : parameter_bytes(target.limit<size_t>(CL_DEVICE_MAX_PARAMETER_SIZE)),
        constant_arguments(target.limit<cl_uint>(CL_DEVICE_MAX_CONSTANT_ARGS)),
        local_bytes(target.limit<cl_ulong>(CL_DEVICE_LOCAL_MEM_SIZE)),
        is_cpu((target.limit<cl_device_type>(CL_DEVICE_TYPE) & (CL_DEVICE_TYPE_CPU | CL_DEVICE_TYPE_GPU)) ==
               CL_DEVICE_TYPE_CPU) {}
};

class Group {
 public:
  /// A longer kernel takes long to build and saves next to nothing more.
  static constexpr std::size_t max_stages = 512;
  /// Up to this many work-items, a launch costs more than idle work-items do.
  static constexpr std::int64_t small_launch = 1 << 16;

  std::vector<const Stage*> stages;
  std::vector<bool> follows_barrier;
  Grid grid;

  Group(const FusionOptions& options, const Limits& limits) : options_(&options), limits_(&limits) {}

  bool is_for_cpu() const { return limits_->is_cpu; }

  /// The positions that pass every guard at the end of the range, such as `if (i >= n) return;`.
  Bounds interior() const {
    Bounds inside = grid.global;
    for (std::size_t at = 0; at < uses_.size() && !uses_groups_; ++at) {
      for (std::size_t axis = 0; axis < 3; ++axis) {
        const std::int64_t bound = uses_[at].touch.bounds[axis];
        if (2 * bound > grid.global[axis]) inside[axis] = std::min(inside[axis], bound);
      }
    }
    return inside;
  }

  /// Adds the stage, or says why not.
  Doubt add(const Stage& stage) {
    Doubt refusal;
    Grid merged = stage.grid;
    bool needs_barrier = false;
    if (!stages.empty()) {
      if (stage.program->options != stages[0]->program->options)
        return {0, "it is built with other options than the kernels before it"};
      if ((refusal = merge_grids(stage, merged)) || (refusal = check_memory(stage, needs_barrier))) return refusal;
    }
    Needs needs = needs_;
    needs.add(stage);
    if (!stages.empty() &&
        (needs.parameter_bytes > limits_->parameter_bytes || needs.constants > limits_->constant_arguments ||
         needs.local_bytes > limits_->local_bytes)) {
      return {0, "the device's limits on parameters and local memory are reached"};
    }
    needs_ = std::move(needs);
    grid = merged;
    uses_groups_ = uses_groups_ || stage.reading.uses_groups || needs_barrier;
    if (needs_barrier) {
      for (Use& use : uses_) use.is_behind_barrier = true;
    }
    for (const Touch& touch : stage.reading.touches) remember(stage, touch);
    stages.push_back(&stage);
    follows_barrier.push_back(needs_barrier);
    return {};
  }

 private:
  /// A touch, with its offset counted from the start of the storage.
  struct Use {
    const void* storage;
    Touch touch;
    std::array<double, 2> reach;
    bool is_constant;
    const Stage* stage;
    bool is_behind_barrier = false;
  };

  struct Needs {
    std::set<std::pair<cl_mem, Type::Space>> buffers;
    std::size_t parameter_bytes = 0;
    std::size_t constants = 0;
    cl_ulong local_bytes = 0;

    void add(const Stage& stage) {
      for (std::size_t index = 0; index < stage.arguments.size(); ++index) {
        const Stage::Passed as = stage.arguments[index].as;
        const Type::Space space = stage.kernel->parameters[index].type.space;
        const bool is_new_buffer =
            as == Stage::Passed::buffer && buffers.emplace(stage.arguments[index].buffer, space).second;
        if (is_new_buffer || as == Stage::Passed::local) parameter_bytes += sizeof(cl_ulong);
        // With room for its alignment.
        if (as == Stage::Passed::updatable)
          parameter_bytes += 2 * std::max(stage.values()[index].size(), sizeof(cl_uint));
        if (is_new_buffer && space == Type::Space::constant) ++constants;
        if (as == Stage::Passed::local) local_bytes += stage.values()[index].size();
      }
    }
  };

  static std::optional<Use> use_of(const Stage& stage, Touch touch) {
    const MemoryInfo* memory = stage.arguments[touch.argument].memory;
    if (memory == nullptr) return std::nullopt;
    // User addresses fit a double.
    const MemoryInfo& root = memory->root();
    const auto start = static_cast<std::int64_t>((memory->offset + to_word(root.host)) % (Word{1} << 48U));
    std::array<double, 2> reach = reach_of(touch, stage.grid);
    reach = {std::max(reach[0], 0.0) + static_cast<double>(start),
             std::min(reach[1], static_cast<double>(memory->size)) + static_cast<double>(start)};
    touch.offset = add_scaled(touch.offset, Linear{start}, 1, stage.grid);
    return Use{storage_of(*memory), touch, reach,
               stage.kernel->parameters[touch.argument].type.space == Type::Space::constant, &stage};
  }

  /// Equal uses are kept once, so that a long chain stays linear.
  void remember(const Stage& stage, const Touch& touch) {
    const std::optional<Use> use = use_of(stage, touch);
    if (!use) return;
    const auto is_same = [&](const Use& other) {
      const MaybeLinear& a = use->touch.offset;
      const MaybeLinear& b = other.touch.offset;
      const auto same_counter = [](const auto& x, const auto& y) { return x.step == y.step && x.count == y.count; };
      return other.storage == use->storage && other.reach == use->reach && !other.is_behind_barrier &&
             other.is_constant == use->is_constant &&
             std::tie(other.touch.access, other.touch.size, other.touch.bounds, other.touch.scalar) ==
                 std::tie(touch.access, touch.size, touch.bounds, touch.scalar) &&
             is_placed(other.touch) == is_placed(use->touch) &&
             (!is_placed(use->touch) || (a->constant == b->constant && a->item == b->item &&
                                         std::equal(a->counters.begin(), a->counters.end(), b->counters.begin(),
                                                    b->counters.end(), same_counter)));
    };
    if (std::none_of(uses_.begin(), uses_.end(), is_same)) uses_.push_back(*use);
  }

  bool has_equal_ranges(const Stage& stage, bool with_local) const {
    return std::all_of(stages.begin(), stages.end(), [&](const Stage* other) {
      return other->grid.global == stage.grid.global &&
             (!with_local || (other->grid.local == stage.grid.local && stage.grid.local[0] != 0));
    });
  }

  /// A kernel that knows about work-groups keeps its exact ranges. Others can run in any groups, under a guard.
  Doubt merge_grids(const Stage& stage, Grid& merged) const {
    const Grid& own = stage.grid;
    if (own.dimensions != grid.dimensions || own.offset != grid.offset)
      return {0, "its dimensions or offset differ from those of the kernels before it"};
    merged = stage.reading.uses_groups ? own : grid;
    for (std::size_t axis = 0; axis < 3; ++axis) merged.global[axis] = std::max(own.global[axis], grid.global[axis]);
    const auto keeps = [&](const Grid& one) { return one.global == merged.global && one.local == merged.local; };
    if ((stage.reading.uses_groups && !keeps(own)) || (uses_groups_ && !keeps(grid))) {
      return {0, "a kernel depends on its work-groups, and the ranges differ"};
    }
    if (!stage.reading.uses_groups && !uses_groups_ && (own.local != grid.local || own.global != grid.global))
      merged.local = {};
    const double items = static_cast<double>(merged.global[0]) * static_cast<double>(merged.global[1]) *
                         static_cast<double>(merged.global[2]);
    if (items > small_launch && items > 1.25 * static_cast<double>(std::min(own.items(), grid.items())))
      return {0, "its range is far from that of the kernels before it"};
    return {};
  }

  Doubt check_memory(const Stage& stage, bool& needs_barrier) const {
    if (uses_.size() * stage.reading.touches.size() > std::size_t{1} << 20U)
      return {0, "there are too many accesses to compare"};
    bool shares = false;
    for (const Touch& touch : stage.reading.touches) {
      const std::optional<Use> later = use_of(stage, touch);
      for (std::size_t at = 0; later && at < uses_.size(); ++at) {
        const Use& earlier = uses_[at];
        if (earlier.storage != later->storage) continue;
        shares = true;
        if (!writes(earlier.touch.access) && !writes(touch.access)) continue;
        const auto refuse = [&](const char* problem) {
          return Doubt{touch.line, std::string(stage.kernel->parameters[touch.argument].name) + " is shared with " +
                                       earlier.stage->name() + " (line " + std::to_string(earlier.touch.line) + ") " +
                                       problem};
        };
        if (earlier.is_constant || later->is_constant) return refuse("and is both written and constant");
        if (earlier.reach[1] <= later->reach[0] || later->reach[1] <= earlier.reach[0] || earlier.is_behind_barrier)
          continue;
        // A compiler may reorder accesses of different types.
        const bool is_punned =
            earlier.touch.scalar != touch.scalar && !earlier.touch.scalar.empty() && !touch.scalar.empty();
        if (!is_punned && stay_within_item(earlier.touch, later->touch)) continue;
        if (!is_punned && options_->no_barriers && has_equal_ranges(stage, false)) continue;
        if (!options_->within_groups || !has_equal_ranges(stage, true)) {
          return refuse(is_punned                 ? "as another type"
                        : options_->within_groups ? "and their global and local sizes are not given and equal"
                                                  : "and is not proved to stay within a work-item");
        }
        needs_barrier = true;
      }
    }
    if (!shares && std::max(stage.grid.items(), grid.items()) > small_launch)
      return {0, "it is large and shares no memory with the kernels before it, so nothing would be gained"};
    return {};
  }

  const FusionOptions* options_;
  const Limits* limits_;
  std::vector<Use> uses_;
  Needs needs_;
  bool uses_groups_ = false;
};

}  // namespace detail
CLVIZ_END_NAMESPACE
