// The objects that a port needs: buffers and images, staging, and the interfaces of the kernels.
#pragma once

#include <fmt/format.h>

#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "clviz/analysis/advice.hpp"
#include "clviz/vulkan/schedule.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail::porting {

using Sizes = std::array<std::size_t, 3>;

/// The ranges of a recorded launch.
struct Ranges {
  Sizes offset{}, global{1, 1, 1}, local{};  ///< `local` is zero if the driver chose it.

  explicit Ranges(const Described& launch) {
    if (launch.op() == Op::task) local = {1, 1, 1};
    launch.for_each_field([&](const Field& field) {
      if (field.kind == FieldKind::local) local = {1, 1, 1};
      Sizes& sizes = field.kind == FieldKind::offset ? offset : field.kind == FieldKind::global ? global : local;
      std::copy(field.values.begin(), field.values.end(), sizes.begin());
    });
  }

  bool has_offset() const { return offset[0] != 0 || offset[1] != 0 || offset[2] != 0; }
  bool is_uneven() const {
    return local[0] != 0 && (global[0] % local[0] != 0 || global[1] % local[1] != 0 || global[2] % local[2] != 0);
  }
};

/// Null if the kernel is not in a source that can be read.
inline const Function* function_of(const KernelInfo& kernel, KernelUses& kernels) {
  if (kernel.program == nullptr) return nullptr;
  const Unit& unit = kernels.unit_of(*kernel.program);
  const Function* function = unit.text.doubt ? nullptr : unit.function(kernel.name);
  return function != nullptr && function->parameters.size() == kernel.argument_count ? function : nullptr;
}

inline bool is_null(const DescribedArgument& argument, const Function* function) {
  if (function == nullptr) return false;
  const Type& type = function->parameters[argument.index].type;
  return type.pointers != 0 && type.space != Type::Space::local &&
         (argument.kind == ArgumentKind::no_value || (argument.kind == ArgumentKind::bytes && *argument.value == 0));
}

class Survey {
 public:
  std::vector<vulkan::Resource> resources;
  std::vector<vulkan::Staging> staging;
  std::vector<vulkan::KernelInterface> kernels;

  Survey(const SnapshotData& data, Footprints& footprints) : footprints_(footprints), names_(data) {
    for (Index index = 0; index < data.nodes.size(); ++index) {
      const NodeData& node = data.nodes[index].data();
      if (node.launch != nullptr) {
        add_launch(node);
      } else if (node.queue != no_index) {
        add_transfer(node, index,
                     footprints.map_of(index) != no_index ? data.nodes[footprints.map_of(index)].data() : node);
      }
    }
  }

 private:
  std::size_t resource_of(const MemoryInfo& object) {
    const MemoryInfo& root = object.root();
    const auto [known, is_new] = resource_numbers_.try_emplace(&root, resources.size());
    if (is_new) resources.push_back({names_.of(root), root.pixel_size != 0, root.size});
    return known->second;
  }

  /// `sized` is the map of an unmap.
  void add_transfer(const NodeData& node, Index index, const NodeData& sized) {
    const Op op = node.described().op();
    const bool is_copy = is_recorded(node, footprints_, index);
    for (const Footprint& memory : footprints_.of(index)) {
      if (memory.kind != FieldKind::object) continue;
      const std::size_t resource = resource_of(*from_word<const MemoryInfo>(memory.subject));
      if (op == Op::map_buffer) resources[resource].is_mapped = true;
      if (!is_copy) continue;
      const bool is_source = op == Op::map_image || (op != Op::unmap && reads(memory.access));
      resources[resource].usage |=
          is_source ? vulkan::buffer_usage::transfer_source : vulkan::buffer_usage::transfer_target;
      if (is_host_transfer(op) || op == Op::map_image || op == Op::unmap)
        staging.push_back({index, resource, static_cast<std::size_t>(bytes_moved(sized)), is_source});
    }
  }

  /// Notes the usage of an argument's object, and says what the argument becomes. Empty for a value.
  std::string bind(const DescribedArgument& argument, const Function* function, Access access) {
    const Type* type = function != nullptr ? &function->parameters[argument.index].type : nullptr;
    if (argument.kind == ArgumentKind::svm || argument.kind == ArgumentKind::usm) return "shared pointer";
    if (argument.kind == ArgumentKind::unset) return "not seen";
    if (is_null(argument, function)) return "storage buffer";
    if (argument.kind == ArgumentKind::no_value) return "workgroup array, sized by a specialization constant";
    if (argument.kind != ArgumentKind::object) return "";
    const MemoryInfo& object = argument.object();
    if (object.type == MemoryInfo::sampler) return "sampler";
    const bool is_storage = type != nullptr ? type->is_write_only || type->is_read_write : writes(access);
    vulkan::Flags& usage = resources[resource_of(object)].usage;
    if (object.pixel_size == 0) return usage |= vulkan::buffer_usage::storage, "storage buffer";
    if (object.root().pixel_size == 0) {
      usage |= is_storage ? vulkan::buffer_usage::storage_texel : vulkan::buffer_usage::uniform_texel;
      return is_storage ? "storage texel buffer" : "uniform texel buffer";
    }
    usage |= is_storage ? vulkan::image_usage::storage : vulkan::image_usage::sampled;
    return is_storage ? "storage image" : "sampled image";
  }

  void add_launch(const NodeData& node) {
    const KernelInfo& kernel = node.launched().kernel();
    const Function* function = function_of(kernel, footprints_.kernels());
    const auto [known, is_new] = kernel_numbers_.try_emplace({kernel.program.get(), kernel.name}, kernels.size());
    if (is_new) kernels.push_back({kernel.name, {}, {}});
    vulkan::KernelInterface& own = kernels[known->second];
    std::size_t value_bytes = 0;
    node.launched().for_each_argument([&, lists = is_new](const DescribedArgument& argument) {
      std::string form = bind(argument, function, footprints_.kernels().of(kernel)[argument.index]);
      if (!lists) return;
      if (form.empty()) {
        const std::size_t alignment =
            std::max<std::size_t>(std::min<std::size_t>(argument.size & (~argument.size + 1), 16), 1);
        value_bytes = (value_bytes + alignment - 1) / alignment * alignment + argument.size;
      }
      own.arguments.push_back({function != nullptr ? std::string(function->parameters[argument.index].name)
                                                   : fmt::format("argument {}", argument.index),
                               std::move(form)});
    });
    for (std::size_t at = 0; is_new && at < own.arguments.size(); ++at) {
      if (own.arguments[at].form.empty())
        own.arguments[at].form = value_bytes <= 128 ? "push constant" : "member of a uniform buffer";
    }

    const Ranges ranges(node.described());
    const auto [shape, is_new_shape] =
        shape_numbers_.try_emplace({known->second, ranges.global, ranges.local}, own.shapes.size());
    if (is_new_shape) own.shapes.push_back({ranges.global, ranges.local, {}, 0});
    for (std::size_t axis = 0; is_new_shape && ranges.local[0] != 0 && axis < 3; ++axis)
      own.shapes.back().groups[axis] = (ranges.global[axis] + ranges.local[axis] - 1) / ranges.local[axis];
    ++own.shapes[shape->second].count;
  }

  Footprints& footprints_;
  MemoryNames names_;
  std::map<const MemoryInfo*, std::size_t> resource_numbers_;
  std::map<std::pair<const ProgramText*, std::string>, std::size_t> kernel_numbers_;
  std::map<std::tuple<std::size_t, Sizes, Sizes>, std::size_t> shape_numbers_;
};

}  // namespace detail::porting
CLVIZ_END_NAMESPACE
