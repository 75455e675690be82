// Records dispatches, with the pipelines and descriptor sets that they need.
#pragma once

#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "clviz/vulkan/replay/dispatch.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail::porting {

class Pipelines {
 public:
  Pipelines(vk::Device device, Memory& memory) : device_(device), memory_(memory) {}

  /// The memory is allocated. What is bound already is not bound again.
  void record(vk::CommandBuffer commands, const Dispatch& dispatch) {
    Kernel& kernel = kernel_for(dispatch);
    const vk::Pipeline pipeline = pipeline_for(kernel, dispatch);
    if (std::exchange(bound_pipeline_, pipeline) != pipeline)
      commands.bindPipeline(vk::PipelineBindPoint::eCompute, pipeline);
    const std::vector<vk::DescriptorSet>& sets = sets_for(kernel, dispatch);
    if (std::exchange(bound_sets_, &sets) != &sets && !sets.empty())
      commands.bindDescriptorSets(vk::PipelineBindPoint::eCompute, *kernel.layout, 0, sets, {});
    if (!dispatch.pushed.empty())
      commands.pushConstants(*kernel.layout, vk::ShaderStageFlagBits::eCompute, 0, count_of(dispatch.pushed),
                             dispatch.pushed.data());
    commands.dispatch(dispatch.groups[0], dispatch.groups[1], dispatch.groups[2]);
  }

 private:
  using Contents = std::vector<std::tuple<cl_mem, std::uint32_t, vk::DeviceSize>>;

  struct Kernel {
    std::vector<vk::UniqueDescriptorSetLayout> set_layouts;
    vk::UniquePipelineLayout layout;
    std::map<std::map<std::uint32_t, std::uint32_t>, vk::UniquePipeline> pipelines;
    std::vector<vk::UniqueDescriptorPool> pools;
    std::map<Contents, std::vector<vk::DescriptorSet>> sets;
  };

  /// How many dispatches one descriptor pool serves.
  static constexpr std::uint32_t pool_size = 64;

  Kernel& kernel_for(const Dispatch& dispatch) {
    Kernel& kernel = kernels_[{dispatch.module, dispatch.name}];
    if (kernel.layout) return kernel;
    std::vector<std::vector<vk::DescriptorSetLayoutBinding>> sets;
    for (const auto& [where, binding] : dispatch.bindings) {
      sets.resize(where.first + 1);
      sets.back().emplace_back(where.second, binding.type, 1, vk::ShaderStageFlagBits::eCompute);
    }
    for (const auto& set : sets) kernel.set_layouts.push_back(device_.createDescriptorSetLayoutUnique({{}, set}));
    const std::vector<vk::DescriptorSetLayout> layouts = vk::uniqueToRaw(kernel.set_layouts);
    const vk::PushConstantRange range(vk::ShaderStageFlagBits::eCompute, 0, count_of(dispatch.pushed));
    kernel.layout =
        device_.createPipelineLayoutUnique({{}, count_of(layouts), layouts.data(), range.size != 0 ? 1U : 0U, &range});
    return kernel;
  }

  vk::Pipeline pipeline_for(Kernel& kernel, const Dispatch& dispatch) {
    vk::UniquePipeline& pipeline = kernel.pipelines[dispatch.specialization];
    if (pipeline) return *pipeline;
    vk::UniqueShaderModule& shader = shaders_[dispatch.module];
    if (!shader) shader = device_.createShaderModuleUnique({{}, dispatch.module->code});
    std::vector<vk::SpecializationMapEntry> entries;
    std::vector<std::uint32_t> values;
    for (const auto& [id, value] : dispatch.specialization) {
      entries.emplace_back(id, 4 * count_of(values), sizeof value);
      values.push_back(value);
    }
    const vk::SpecializationInfo constants(count_of(entries), entries.data(), 4 * values.size(), values.data());
    const vk::PipelineShaderStageCreateInfo stage({}, vk::ShaderStageFlagBits::eCompute, *shader, dispatch.name.c_str(),
                                                  &constants);
    return *(pipeline = device_.createComputePipelineUnique(nullptr, {{}, stage, *kernel.layout}).value);
  }

  const std::vector<vk::DescriptorSet>& sets_for(Kernel& kernel, const Dispatch& dispatch) {
    Contents contents;
    std::vector<vk::DescriptorPoolSize> sizes;
    for (const auto& [where, binding] : dispatch.bindings) {
      contents.emplace_back(binding.object, binding.sampler, binding.offset);
      sizes.emplace_back(binding.type, pool_size);
    }
    const auto [known, is_new] = kernel.sets.try_emplace(contents);
    if (!is_new || contents.empty()) return known->second;
    if (kernel.sets.size() > pool_size * kernel.pools.size())
      kernel.pools.push_back(device_.createDescriptorPoolUnique({{}, pool_size * count_of(kernel.set_layouts), sizes}));
    const std::vector<vk::DescriptorSetLayout> layouts = vk::uniqueToRaw(kernel.set_layouts);
    known->second = device_.allocateDescriptorSets({*kernel.pools.back(), layouts});
    for (const auto& [where, binding] : dispatch.bindings) {
      const Place place = binding.object != nullptr
                              ? memory_.place_of(binding.object)
                              : Place{memory_.constant_buffer(), binding.offset, binding.bytes.size(), {}, {}};
      const vk::DescriptorBufferInfo buffer(place.buffer, place.offset, round_up(place.size, 4));
      const vk::DescriptorImageInfo image(
          binding.type == vk::DescriptorType::eSampler ? memory_.sampler(binding.sampler) : nullptr, place.view,
          vk::ImageLayout::eGeneral);
      device_.updateDescriptorSets(
          vk::WriteDescriptorSet(known->second[where.first], where.second, 0, 1, binding.type, &image, &buffer), {});
    }
    return known->second;
  }

  vk::Device device_;
  Memory& memory_;
  std::map<const Module*, vk::UniqueShaderModule> shaders_;
  std::map<std::pair<const Module*, std::string>, Kernel> kernels_;
  vk::Pipeline bound_pipeline_;
  const std::vector<vk::DescriptorSet>* bound_sets_ = nullptr;
};

}  // namespace detail::porting
CLVIZ_END_NAMESPACE
