// Decides which consecutive stages share a persistent launch, and how they are spread over its work-groups.
#pragma once

#include <algorithm>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "clviz/fusion/persistent/functions.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail::persistent {

/// The sizes of a persistent launch on one device.
struct Shape {
  Target target;
  bool has_device_barrier;
  /// PoCL miscompiles a barrier under a branch. There, barriers stand only in loops that start with one.
  bool branches_around_barriers;
  std::int64_t groups, group_size, largest_group, largest_stage;
  std::int64_t local_bytes;  ///< What the stages may use.
  std::size_t max_buffers;
  cl_uint max_polls;

  Shape(const Target& device, const PersistentShape& wanted)
      : target(device), has_device_barrier(is_tested(target)), branches_around_barriers(!target.is_pocl()) {
    const auto choose = [](std::size_t given, std::size_t otherwise, std::size_t most) {
      return static_cast<std::int64_t>(std::min(given != 0 ? given : otherwise, most));
    };
    const std::size_t most_items = std::min<std::size_t>(
        {1024, target.limit<size_t>(CL_DEVICE_MAX_WORK_GROUP_SIZE),
         array_info<size_t>(driver().clGetDeviceInfo, target.device, CL_DEVICE_MAX_WORK_ITEM_SIZES).at(0)});
    const bool is_gpu = target.limit<cl_device_type>(CL_DEVICE_TYPE) == CL_DEVICE_TYPE_GPU;
    groups =
        has_device_barrier ? choose(wanted.groups, target.limit<cl_uint>(CL_DEVICE_MAX_COMPUTE_UNITS), 1U << 16U) : 1;
    group_size = choose(wanted.group_size, is_gpu ? 256 : 64, most_items);
    largest_group = static_cast<std::int64_t>(most_items);
    largest_stage =
        choose(wanted.largest_stage, std::max<std::size_t>(512 * static_cast<std::size_t>(groups), 8192), 1U << 30U);
    // About a minute.
    max_polls = wanted.max_polls != 0 ? wanted.max_polls : 1U << 28U;
    // The table and the number of stages are parameters too.
    max_buffers = std::min<std::size_t>(target.limit<size_t>(CL_DEVICE_MAX_PARAMETER_SIZE) / sizeof(cl_ulong) - 2, 512);
    const auto all_local = std::min<cl_ulong>(target.limit<cl_ulong>(CL_DEVICE_LOCAL_MEM_SIZE), 1U << 16U);
    local_bytes =
        static_cast<std::int64_t>(all_local - std::min<cl_ulong>(all_local, max_buffers * sizeof(cl_ulong) + 4096));
  }

 private:
  /// NVIDIA's Hopper cards. OpenCL promises neither progress nor visibility between work-groups.
  static bool is_tested(const Target& target) {
    constexpr cl_uint compute_capability_major = 0x4000;
    return target.is_nvidia() && target.limit<cl_uint>(compute_capability_major) == 9;
  }
};

/// Where a stage runs.
struct Placement {
  const Stage* stage;
  Bounds size, groups;  ///< Of its own work-groups. Those of a kernel that cannot tell have one work-item.
  std::int64_t local_bytes;
  std::int64_t slots = 1;         ///< How many of them make a chunk.
  std::int64_t first_chunk = 0;   ///< Within its phase, so that independent stages go to different residents.
  std::int64_t phase_chunks = 0;  ///< Zero unless it is the first stage of a phase.

  std::int64_t items_in_group() const { return size[0] * size[1] * size[2]; }
  std::int64_t group_count() const { return groups[0] * groups[1] * groups[2]; }
  std::int64_t chunks() const { return (group_count() + slots - 1) / slots; }
};

/// Stages in phases, with a device-wide barrier between one phase and the next.
class Run {
 public:
  /// So that the count of arrivals fits.
  static constexpr std::size_t max_stages = 1U << 14U;
  /// More take long to build, and each makes the others slower.
  static constexpr std::size_t max_kernels = 32;

  std::vector<Placement> placements;
  std::int64_t group_size;
  std::int64_t groups = 1;
  std::size_t barriers = 0;

  explicit Run(const Shape& shape) : group_size(shape.group_size), shape_(shape) {}

  const Shape& shape() const { return shape_; }
  bool is_written(const MemoryInfo& memory) const { return written_.count(storage_of(memory)) != 0; }

  /// Adds the stage, or says why not.
  Doubt add(const Stage& stage) {
    const Grid& grid = stage.grid;
    Placement placement{&stage, stage.reading.uses_groups ? grid.local : Bounds{1, 1, 1}, {}, local_bytes_of(stage)};
    if (placement.size[0] == 0) return {0, "it depends on work-groups whose size the driver chooses"};
    for (std::size_t axis = 0; axis < 3; ++axis) {
      if (grid.global[axis] % placement.size[axis] != 0) return {0, "its work-groups differ in size"};
      placement.groups[axis] = grid.global[axis] / placement.size[axis];
    }
    if (grid.items() > shape_.largest_stage)
      return {0, fmt::format("it has over {} work-items, and so runs better alone", shape_.largest_stage)};
    if (placement.items_in_group() > shape_.largest_group || placement.local_bytes > shape_.local_bytes)
      return {0, "its work-groups or its local memory do not fit in a persistent launch"};
    if (!placements.empty() && stage.program->options != placements[0].stage->program->options)
      return {0, "it is built with other options than the kernels before it"};
    if (kernels_.count(stage.kernel) == 0) {
      if (kernels_.size() == max_kernels) return {0, fmt::format("a persistent launch takes {} kernels", max_kernels)};
      Functions trial(shape_.branches_around_barriers);
      trial.doubt = Statements(*stage.program->unit).why_not_resident(stage.reading);
      trial.add(stage, "", {});
      if (trial.doubt) return trial.doubt;
      // A kernel's own limit may be far below the device's.
      group_size = std::min(
          group_size, static_cast<std::int64_t>(Checks(shape_.target).largest_group(stage.step->launch()->kernel)));
    }
    std::set<cl_mem> more;
    for (const Stage::Argument& argument : stage.arguments) {
      if (argument.buffer != nullptr && buffers_.count(argument.buffer) == 0) more.insert(argument.buffer);
    }
    if (buffers_.size() + more.size() > shape_.max_buffers) return {0, "the device's limit on parameters is reached"};

    buffers_.merge(more);
    kernels_.insert(stage.kernel);
    placements.push_back(placement);
    return {};
  }

  /// Call it after the last `add`.
  void arrange() {
    for (const Placement& placement : placements) group_size = std::max(group_size, placement.items_in_group());
    std::map<const void*, std::vector<Use>> phase;
    Placement* opening = nullptr;
    for (Placement& placement : placements) {
      placement.slots = slots_for(placement);
      const std::vector<Use> uses = uses_of(*placement.stage);
      const bool depends = std::any_of(uses.begin(), uses.end(), [&](const Use& use) {
        const std::vector<Use>& earlier = phase[use.storage];
        return std::any_of(earlier.begin(), earlier.end(), [&](const Use& other) { return use.conflicts_with(other); });
      });
      // What the first resident runs alone is ordered by its own barriers.
      const bool stays_in_group = opening != nullptr && opening->phase_chunks == 1 && placement.chunks() == 1;
      if (opening == nullptr || (depends && !stays_in_group)) {
        barriers += opening != nullptr ? 1 : 0;
        opening = &placement;
        phase.clear();
      }
      placement.first_chunk = stays_in_group ? 0 : opening->phase_chunks;
      opening->phase_chunks = placement.first_chunk + placement.chunks();
      groups = std::min(shape_.groups, std::max(groups, opening->phase_chunks));
      for (const Use& use : uses) {
        std::vector<Use>& known = phase[use.storage];
        if (std::find(known.begin(), known.end(), use) == known.end()) known.push_back(use);
        if (use.writes) written_.insert(use.storage);
      }
    }
  }

 private:
  struct Use {
    const void* storage;
    Word begin, end;
    bool writes;

    bool conflicts_with(const Use& other) const {
      return (writes || other.writes) && begin < other.end && other.begin < end;
    }
    bool operator==(const Use& other) const {
      return begin == other.begin && end == other.end && writes == other.writes;
    }
  };

  static std::vector<Use> uses_of(const Stage& stage) {
    std::vector<Use> uses;
    for (std::size_t index = 0; index < stage.arguments.size(); ++index) {
      const MemoryInfo* memory = stage.arguments[index].memory;
      const Access access = stage.reading.access(index);
      if (memory == nullptr || access == Access::none) continue;
      const Word begin = to_word(memory->root().host) + memory->offset;
      uses.push_back({storage_of(*memory), begin, begin + memory->size, writes(access)});
    }
    return uses;
  }

  /// Too much rather than too little: some drivers count the arguments in their answer, and some do not.
  std::int64_t local_bytes_of(const Stage& stage) const {
    cl_ulong bytes =
        stage.reading.local_declarations.empty() ? 0 : Checks(shape_.target).local_bytes(stage.step->launch()->kernel);
    for (std::size_t index = 0; index < stage.arguments.size(); ++index) {
      if (stage.arguments[index].as == Stage::Passed::local) bytes += (stage.values()[index].size() + 127) / 128 * 128;
    }
    return static_cast<std::int64_t>(std::min<cl_ulong>(bytes, static_cast<cl_ulong>(shape_.local_bytes) + 1));
  }

  /// A stage that fits one resident stays on it, which may save a barrier. A larger one is spread thinly.
  std::int64_t slots_for(const Placement& placement) const {
    const std::int64_t items = placement.items_in_group(), count = placement.group_count();
    const std::int64_t most =
        std::min(group_size / items, shape_.local_bytes / std::max<std::int64_t>(placement.local_bytes, 1));
    if (count <= most) return count;
    const std::int64_t warp = std::max<std::int64_t>(32 / items, 1), even = (count + shape_.groups - 1) / shape_.groups;
    return std::min(most, (even + warp - 1) / warp * warp);
  }

  const Shape& shape_;
  std::set<const Function*> kernels_;
  std::set<cl_mem> buffers_;
  std::set<const void*> written_;
};

}  // namespace detail::persistent
CLVIZ_END_NAMESPACE
