// A launch as its module's reflection wants it: bindings, push constants and specialization constants.
#pragma once

#include <fmt/format.h>

#include <cstring>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "clviz/vulkan/replay/memory.hpp"
#include "clviz/vulkan/survey.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail::porting {

class Dispatch {
 public:
  using Bytes = std::vector<std::byte>;

  struct Binding {
    vk::DescriptorType type;
    cl_mem object = nullptr;
    std::uint32_t sampler = 0;  ///< Its mask.
    Bytes bytes = {};           ///< Of a buffer that is no object, which goes to `offset` in the constants.
    vk::DeviceSize offset = 0;
  };

  const Module* module;
  std::string name;
  std::map<std::pair<std::uint32_t, std::uint32_t>, Binding> bindings;  ///< By set and binding.
  std::map<std::uint32_t, std::uint32_t> specialization;
  Bytes pushed;
  std::set<std::size_t> pushed_sizes;  ///< Of the arguments in it.
  std::size_t local_bytes = 0;         ///< Of the arguments.
  std::array<std::uint32_t, 3> groups{};

  /// `uses` says what the kernel does with each argument.
  Dispatch(const Step& step, const Ranges& ranges, const std::vector<Access>& uses, const Module& from,
           const vk::PhysicalDeviceLimits& limits, Memory& memory)
      : module(&from),
        name(step.kernel().info->name),
        arguments_(&step.kernel().arguments),
        limits_(&limits),
        ranges_(ranges) {
    if (from.kernels.count(name) == 0)
      throw Refusal("its module has no such kernel, or no reflection.", CL_INVALID_KERNEL_NAME);
    if (from.argument_counts.count(name) != 0 && from.argument_counts.at(name) != arguments_->size()) mismatch();
    choose_groups();
    bool takes_offset = false;
    for (const Module::Record& record : from.common)
      takes_offset = add_common(record, step.launch()->dimensions) || takes_offset;
    if (ranges.has_offset() && !takes_offset)
      throw Refusal("it has a global offset; compile it with -global-offset-push-constant.");
    for (const Module::Record& record : from.kernels.at(name)) add_argument(record, uses, memory);
    pushed.resize(round_up(pushed.size(), 4));
    for (const auto& used : from.descriptors_of(name)) {
      if (bindings.count(used) == 0)
        throw Refusal("its module uses a descriptor that the reflection does not list.", CL_INVALID_BINARY);
    }
    for (auto& [where, binding] : bindings) {
      if (binding.bytes.empty()) continue;
      binding.bytes.resize(round_up(binding.bytes.size(), 16));
      binding.offset = memory.add_constant(binding.bytes);
    }
  }

 private:
  [[noreturn]] static void mismatch() {
    throw Refusal("its module has other arguments than the OpenCL kernel; compile it from the same source.",
                  CL_INVALID_BINARY);
  }

  [[noreturn]] static void unsupported(const Module::Record& record) {
    throw Refusal(fmt::format(
        "its module needs reflection record {}, which the replay does not support: printf, sub-groups, texel "
        "buffers, queries of an image's format and device addresses are among those.",
        static_cast<unsigned>(record.kind)));
  }

  static void put(Bytes& bytes, std::uint32_t offset, const void* value, std::size_t size) {
    if (offset > 1U << 16U) mismatch();
    bytes.resize(std::max(bytes.size(), offset + size));
    std::memcpy(&bytes[offset], value, size);
  }

  void choose_groups() {
    Sizes& local = ranges_.local;
    const auto has = [](const std::vector<Module::Record>& records, Module::Kind kind) {
      return std::find_if(records.begin(), records.end(), [&](const Module::Record& one) { return one.kind == kind; });
    };
    const std::vector<Module::Record>& own = module->kernels.at(name);
    if (const auto required = has(own, NonSemanticClspvReflectionPropertyRequiredWorkgroupSize);
        required != own.end()) {
      const Sizes fixed{(*required)[0], (*required)[1], (*required)[2]};
      if (local[0] != 0 && !std::equal(local.begin(), local.end(), fixed.begin())) mismatch();
      local = fixed;
    } else if (has(module->common, NonSemanticClspvReflectionSpecConstantWorkgroupSize) == module->common.end()) {
      throw Refusal("its module has no way to set the work-group size.", CL_INVALID_BINARY);
    }
    const bool is_free = local[0] == 0;
    std::size_t items = 1;
    for (std::size_t axis = 0; axis < 3; ++axis) {
      const std::size_t global = ranges_.global[axis];
      const std::size_t most =
          global / 128 > limits_->maxComputeWorkGroupCount[axis] ? limits_->maxComputeWorkGroupInvocations : 128;
      if (is_free)
        local[axis] = std::max<std::size_t>(
            1, std::min<std::size_t>({global, most / items, limits_->maxComputeWorkGroupSize[axis]}));
      while (is_free && global % local[axis] != 0) --local[axis];
      if (local[axis] == 0 || global % local[axis] != 0) mismatch();
      items *= local[axis];
      if (local[axis] > limits_->maxComputeWorkGroupSize[axis] || items > limits_->maxComputeWorkGroupInvocations)
        throw Refusal("its work-groups are larger than the device's.", CL_INVALID_WORK_GROUP_SIZE);
      if (global / local[axis] > limits_->maxComputeWorkGroupCount[axis] || (global + ranges_.offset[axis]) >> 31U > 1)
        throw Refusal("it has more work-groups than one dispatch takes; give it larger groups.",
                      CL_INVALID_GLOBAL_WORK_SIZE);
      groups[axis] = static_cast<std::uint32_t>(global / local[axis]);
    }
  }

  /// Returns whether the record carries the global offset.
  bool add_common(const Module::Record& record, cl_uint dimensions) {
    const auto specialize = [&](const Sizes& sizes) {
      for (std::size_t axis = 0; axis < 3; ++axis)
        specialization[record[axis]] = static_cast<std::uint32_t>(sizes[axis]);
    };
    const auto push = [&](const auto& sizes) {
      const std::array<std::uint32_t, 3> words{static_cast<std::uint32_t>(sizes[0]),
                                               static_cast<std::uint32_t>(sizes[1]),
                                               static_cast<std::uint32_t>(sizes[2])};
      put(pushed, record[0], words.data(), std::min<std::size_t>(record[1], sizeof words));
    };
    switch (record.kind) {
      case NonSemanticClspvReflectionSpecConstantWorkgroupSize: return specialize(ranges_.local), false;
      case NonSemanticClspvReflectionSpecConstantGlobalOffset: return specialize(ranges_.offset), true;
      case NonSemanticClspvReflectionSpecConstantWorkDim: return specialization[record[0]] = dimensions, false;
      case NonSemanticClspvReflectionPushConstantGlobalOffset:
      case NonSemanticClspvReflectionPushConstantRegionOffset: return push(ranges_.offset), true;
      case NonSemanticClspvReflectionPushConstantEnqueuedLocalSize: return push(ranges_.local), false;
      case NonSemanticClspvReflectionPushConstantGlobalSize: return push(ranges_.global), false;
      case NonSemanticClspvReflectionPushConstantNumWorkgroups: return push(groups), false;
      case NonSemanticClspvReflectionPushConstantRegionGroupOffset: return push(Sizes{}), false;
      case NonSemanticClspvReflectionLiteralSampler:
        return bindings[{record[0], record[1]}] = {vk::DescriptorType::eSampler, nullptr, record[2]}, false;
      case NonSemanticClspvReflectionConstantDataStorageBuffer:
      case NonSemanticClspvReflectionConstantDataUniform: {
        Binding& data = bindings[{record[0], record[1]}] = {record.kind == NonSemanticClspvReflectionConstantDataUniform
                                                                ? vk::DescriptorType::eUniformBuffer
                                                                : vk::DescriptorType::eStorageBuffer};
        if (record.text.empty() || record.text.find_first_not_of("0123456789abcdefABCDEF") != std::string::npos)
          throw Refusal("its module's constants are not hexadecimal.", CL_INVALID_BINARY);
        for (std::size_t at = 0; at < record.text.size(); at += 2)
          data.bytes.push_back(static_cast<std::byte>(std::stoi(record.text.substr(at, 2), nullptr, 16)));
        return false;
      }
      default: unsupported(record);
    }
  }

  /// The value of a record's argument, which has this size.
  const void* value_of(const Module::Record& record, std::size_t size) const {
    const Arguments::Slot& slot = (*arguments_)[record[0]];
    // clspv gives a vector of three its unpadded size.
    if (slot.kind() != ArgumentKind::bytes || (slot.size() != size && slot.size() * 3 != size * 4)) mismatch();
    return arguments_->value(record[0]);
  }

  const MemoryInfo& object_of(const Module::Record& record, void*& handle) const {
    const Arguments::Slot& slot = (*arguments_)[record[0]];
    if (slot.kind() == ArgumentKind::no_value || (slot.kind() == ArgumentKind::bytes && slot.bits == 0))
      throw Refusal(fmt::format(
          "its argument {} is null but its module binds it; compile the source that a callback is given.", record[0]));
    const MemoryEntry* entry =
        slot.may_be_handle() ? the<MemoryTable>().find(handle = from_word<void>(slot.bits)) : nullptr;
    if (entry == nullptr) mismatch();
    return *entry->info;
  }

  void bind_object(const Module::Record& record, vk::DescriptorType type, Access access, Memory& memory) {
    using Type = vk::DescriptorType;
    void* handle = nullptr;
    const MemoryInfo& object = object_of(record, handle);
    const bool is_buffer = type == Type::eStorageBuffer || type == Type::eUniformBuffer,
               is_uniform = type == Type::eUniformBuffer;
    if (object.type == MemoryInfo::sampler || is_buffer != (object.pixel_size == 0)) mismatch();
    if (is_buffer && (object.size > (is_uniform ? limits_->maxUniformBufferRange : limits_->maxStorageBufferRange) ||
                      object.offset % (is_uniform ? limits_->minUniformBufferOffsetAlignment
                                                  : limits_->minStorageBufferOffsetAlignment) !=
                          0))
      throw Refusal(
          fmt::format("its argument {} is larger than the device can bind, or not aligned for it.", record[0]));
    memory.use(static_cast<cl_mem>(handle), writes(access) && (object.flags & CL_MEM_READ_ONLY) == 0,
               is_buffer                     ? vk::ImageUsageFlags()
               : type == Type::eSampledImage ? vk::ImageUsageFlagBits::eSampled
                                             : vk::ImageUsageFlagBits::eStorage);
    bindings[{record[1], record[2]}] = {type, static_cast<cl_mem>(handle)};
  }

  void bind_sampler(const Module::Record& record) {
    void* handle = nullptr;
    if (object_of(record, handle).type != MemoryInfo::sampler) mismatch();
    const auto ask = [&](cl_uint what) {
      return info<cl_uint>(clGetSamplerInfo, static_cast<cl_sampler>(handle), what);
    };
    const std::uint32_t mask = ask(CL_SAMPLER_NORMALIZED_COORDS) |
                               2 * (ask(CL_SAMPLER_ADDRESSING_MODE) - CL_ADDRESS_NONE) |
                               (ask(CL_SAMPLER_FILTER_MODE) == CL_FILTER_LINEAR ? linear_filter : 16U);
    bindings[{record[1], record[2]}] = {vk::DescriptorType::eSampler, nullptr, mask};
  }

  void add_argument(const Module::Record& record, const std::vector<Access>& uses, Memory& memory) {
    using Type = vk::DescriptorType;
    if (record.kind == NonSemanticClspvReflectionPropertyRequiredWorkgroupSize) return;
    if (record.kind > NonSemanticClspvReflectionArgumentWorkgroup) unsupported(record);
    if (record[0] >= arguments_->size()) mismatch();
    switch (record.kind) {
      case NonSemanticClspvReflectionArgumentStorageBuffer:
        return bind_object(record, Type::eStorageBuffer, uses[record[0]], memory);
      case NonSemanticClspvReflectionArgumentUniform:
        return bind_object(record, Type::eUniformBuffer, Access::read, memory);
      case NonSemanticClspvReflectionArgumentSampledImage:
        return bind_object(record, Type::eSampledImage, Access::read, memory);
      case NonSemanticClspvReflectionArgumentStorageImage:
        return bind_object(record, Type::eStorageImage, uses[record[0]], memory);
      case NonSemanticClspvReflectionArgumentSampler: return bind_sampler(record);
      case NonSemanticClspvReflectionArgumentPodPushConstant:
        pushed_sizes.insert(record[2]);
        return put(pushed, record[1], value_of(record, record[2]), record[2]);
      case NonSemanticClspvReflectionArgumentWorkgroup: {
        const Arguments::Slot& slot = (*arguments_)[record[0]];
        if (slot.kind() != ArgumentKind::no_value || record[2] == 0) mismatch();
        local_bytes += slot.size();
        specialization[record[1]] = static_cast<std::uint32_t>((slot.size() + record[2] - 1) / record[2]);
        return;
      }
      default: {
        Binding& values = bindings[{record[1], record[2]}];
        values.type =
            record.kind == NonSemanticClspvReflectionArgumentPodUniform ? Type::eUniformBuffer : Type::eStorageBuffer;
        put(values.bytes, record[3], value_of(record, record[4]), record[4]);
      }
    }
  }

  // These serve only the constructor.
  const Arguments* arguments_;
  const vk::PhysicalDeviceLimits* limits_;
  Ranges ranges_;
};

}  // namespace detail::porting
CLVIZ_END_NAMESPACE
