// One launch, studied for fusion.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "clviz/fusion/options.hpp"
#include "clviz/replay/programs.hpp"
#include "clviz/replay/step.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail {

/// Buffers over the application's memory may overlap, so they all count as one storage.
inline const void* storage_of(const MemoryInfo& memory) {
  return memory.root().host != nullptr ? nullptr : &memory.root();
}

struct Stage {
  enum class Passed { null, buffer, local, constant, updatable };

  struct Argument {
    Passed as = Passed::constant;
    cl_mem buffer = nullptr;
    const MemoryInfo* memory = nullptr;
  };

  std::size_t command;
  const Step* step;
  Grid grid;
  std::shared_ptr<const DeviceProgram> program;
  const Function* kernel = nullptr;
  std::vector<Argument> arguments;
  Reading reading;  ///< Its doubt says why the launch cannot be fused at all.

  Stage(std::size_t index, const Step& launch, const FusionOptions& options, ProgramCache& cache)
      : command(index), step(&launch) {
    const FrozenKernel& frozen = launch.kernel();
    if (frozen.info->program == nullptr) {
      reading.doubt.raise(0, "its program was not built from source");
      return;
    }
    program = cache.read(frozen.info->program);
    kernel = program->unit->function(frozen.info->name);
    reading.doubt = program->doubt;
    if (kernel == nullptr || kernel->parameters.size() != frozen.arguments.size())
      reading.doubt.raise(0, "it was not found in its source");
    if (!frozen.arguments.exec_infos.empty())
      reading.doubt.raise(0, "it can reach memory that is not among its arguments");
    read_grid(*launch.launch());
    std::vector<std::optional<std::int64_t>> integers;
    for (cl_uint at = 0; !reading.doubt && at < frozen.arguments.size(); ++at) {
      const bool is_updatable = std::find(options.updatable.begin(), options.updatable.end(), std::pair(index, at)) !=
                                options.updatable.end();
      arguments.push_back(classify(at, is_updatable));
      integers.push_back(arguments.back().as == Passed::constant && !reading.doubt ? integer_value(at) : std::nullopt);
    }
    if (!reading.doubt) reading = ProgramCache::read(*program, *kernel, grid, integers);
    if (reading.repeats_effect != 0)
      reading.doubt.raise(reading.repeats_effect, "it multiplies into an element whose index may have a side effect");
  }

  const std::string& name() const { return step->kernel().info->name; }
  const Arguments& values() const { return step->kernel().arguments; }

 private:
  void read_grid(const NDRange& launch) {
    grid.dimensions = launch.dimensions;
    double items = 1;
    for (std::size_t axis = 0; axis < 3; ++axis) {
      const bool is_used = axis < launch.dimensions;
      const size_t offset = is_used && launch.offset != nullptr ? launch.offset[axis] : 0;
      const size_t size = is_used ? launch.global[axis] : 1;
      items *= static_cast<double>(size);
      if (items == 0 || items > 0x1p31 || offset > 1U << 30U)
        return reading.doubt.raise(0, "its range is empty or has over 2 billion work-items");
      grid.global[axis] = static_cast<std::int64_t>(size);
      grid.offset[axis] = static_cast<std::int64_t>(offset);
      grid.local[axis] = !is_used ? 1 : launch.local != nullptr ? static_cast<std::int64_t>(launch.local[axis]) : 0;
    }
  }

  Argument classify(cl_uint index, bool is_updatable) {
    const Parameter& parameter = kernel->parameters[index];
    const Type& type = parameter.type;
    const Arguments::Slot& slot = values()[index];
    const bool has_bytes = slot.kind() == ArgumentKind::bytes;
    if (type.pointers == 0 && has_bytes && static_cast<std::size_t>(NumberType::of(type).size()) == slot.size()) {
      return {is_updatable ? Passed::updatable : Passed::constant};
    }
    if (type.pointers == 1 && type.space == Type::Space::local && slot.kind() == ArgumentKind::no_value)
      return {Passed::local};
    if (type.pointers == 1 && (slot.kind() == ArgumentKind::no_value || (has_bytes && slot.bits == 0)))
      return {Passed::null};
    auto* buffer = type.pointers == 1 && slot.may_be_handle() ? from_word<_cl_mem>(slot.bits) : nullptr;
    const MemoryInfo* memory = the<MemoryTable>().info_of(buffer);
    if (memory == nullptr) {
      reading.doubt.raise((*program->unit)[parameter.tokens.first].line,
                          "its argument " + std::string(parameter.name) + " is not a buffer, a number or local memory");
    }
    return {Passed::buffer, buffer, memory};
  }

  std::optional<std::int64_t> integer_value(cl_uint index) const {
    const NumberType type = NumberType::of(kernel->parameters[index].type);
    if (!type.is_integer()) return std::nullopt;
    const auto unused = static_cast<unsigned>(64 - 8 * type.size());
    const Word bits = lane_bits(index, 0);
    if (type.is_unsigned()) return bits >> 63U == 0 ? std::optional(static_cast<std::int64_t>(bits)) : std::nullopt;
    return static_cast<std::int64_t>(bits << unused) >> unused;
  }

 public:
  /// One lane of a number, as an unsigned integer of its size.
  Word lane_bits(std::size_t index, std::int64_t lane) const {
    const std::int64_t size = NumberType::of(kernel->parameters[index].type).scalar_size;
    const auto read = [&](auto bits) {
      std::memcpy(&bits, reinterpret_cast<const char*>(values().value(index)) + lane * size, sizeof bits);
      return Word{bits};
    };
    return size == 1   ? read(std::uint8_t{})
           : size == 2 ? read(std::uint16_t{})
           : size == 4 ? read(std::uint32_t{})
                       : read(Word{});
  }
};

}  // namespace detail
CLVIZ_END_NAMESPACE
