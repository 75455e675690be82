// Whether a device can run a dispatch. Past its limits Vulkan gives no error, but undefined behaviour.
#pragma once

#include <algorithm>
#include <map>

#include "clviz/vulkan/replay/dispatch.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail::porting {

class DeviceFit {
 public:
  vk::PhysicalDeviceLimits limits;

  explicit DeviceFit(vk::PhysicalDevice physical)
      : limits(physical.getProperties().limits), physical_(physical), features_(features_of(physical)) {}

  /// `local_bytes` is what OpenCL says the launch needs.
  void check(const Dispatch& dispatch, cl_ulong local_bytes) const {
    if (dispatch.pushed.size() > limits.maxPushConstantsSize)
      throw Refusal("it has more push constants than the device; lower -max-pushconstant-size.");
    if (std::max<cl_ulong>(local_bytes, dispatch.local_bytes) > limits.maxComputeSharedMemorySize)
      throw Refusal("it needs more local memory than the device has.", CL_OUT_OF_RESOURCES);
    if ((dispatch.pushed_sizes.count(1) != 0 &&
         features_.get<vk::PhysicalDeviceVulkan12Features>().storagePushConstant8 == VK_FALSE) ||
        (dispatch.pushed_sizes.count(2) != 0 &&
         features_.get<vk::PhysicalDeviceVulkan11Features>().storagePushConstant16 == VK_FALSE))
      throw Refusal("the device cannot push its 8- or 16-bit argument; compile it with -pod-ubo.");
    using Type = vk::DescriptorType;
    std::map<Type, std::uint32_t> room{{Type::eStorageBuffer, limits.maxPerStageDescriptorStorageBuffers},
                                       {Type::eUniformBuffer, limits.maxPerStageDescriptorUniformBuffers},
                                       {Type::eSampledImage, limits.maxPerStageDescriptorSampledImages},
                                       {Type::eStorageImage, limits.maxPerStageDescriptorStorageImages},
                                       {Type::eSampler, limits.maxPerStageDescriptorSamplers}};
    const bool filters = std::any_of(dispatch.bindings.begin(), dispatch.bindings.end(),
                                     [](const auto& one) { return (one.second.sampler & linear_filter) != 0; });
    for (const auto& [where, binding] : dispatch.bindings) {
      if (where.first >= limits.maxBoundDescriptorSets || room.at(binding.type)-- == 0 ||
          dispatch.bindings.size() > limits.maxPerStageResources)
        throw Refusal("it uses more descriptors or sets than the device has.", CL_OUT_OF_RESOURCES);
      if (!filters || binding.type != Type::eSampledImage) continue;
      const auto format = info<cl_image_format>(clGetImageInfo, binding.object, CL_IMAGE_FORMAT);
      if (format.image_channel_data_type == CL_FLOAT &&
          !(physical_.getFormatProperties(format_of(format)).optimalTilingFeatures &
            vk::FormatFeatureFlagBits::eSampledImageFilterLinear))
        throw Refusal("the device cannot filter an image of floats.", CL_IMAGE_FORMAT_NOT_SUPPORTED);
    }
  }

 private:
  vk::PhysicalDevice physical_;
  Features features_;
};

}  // namespace detail::porting
CLVIZ_END_NAMESPACE
