// The Vulkan device of a replay.
#pragma once

#include <memory>
#include <string>
#include <vector>
#include <vulkan/vulkan.hpp>

#include "clviz/vulkan/replay/module.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace vulkan {

/// A device of Vulkan 1.2 or later, with the features that the kernels need enabled, and a queue that can compute.
struct Device {
  VkPhysicalDevice physical = VK_NULL_HANDLE;
  VkDevice device = VK_NULL_HANDLE;
  VkQueue queue = VK_NULL_HANDLE;
  std::uint32_t queue_family = 0;
  std::shared_ptr<void> owner = {};  ///< Kept for as long as a replay uses the device.
};

}  // namespace vulkan

namespace detail::porting {

using Features = vk::StructureChain<vk::PhysicalDeviceFeatures2, vk::PhysicalDeviceVulkan11Features,
                                    vk::PhysicalDeviceVulkan12Features>;

inline Features features_of(vk::PhysicalDevice physical) {
  return physical.getFeatures2<vk::PhysicalDeviceFeatures2, vk::PhysicalDeviceVulkan11Features,
                               vk::PhysicalDeviceVulkan12Features>();
}

/// The first device whose name contains `name`, a discrete one if there is a choice, with all its features enabled.
inline vulkan::Device open_device(vk::Instance instance, const std::string& name) {
  std::vector<vk::PhysicalDevice> all = instance.enumeratePhysicalDevices();
  std::stable_partition(all.begin(), all.end(), [](vk::PhysicalDevice one) {
    return one.getProperties().deviceType == vk::PhysicalDeviceType::eDiscreteGpu;
  });
  for (const vk::PhysicalDevice physical : all) {
    const vk::PhysicalDeviceProperties properties = physical.getProperties();
    if (properties.apiVersion < VK_API_VERSION_1_2 ||
        std::string(properties.deviceName.data()).find(name) == std::string::npos)
      continue;
    const std::vector<vk::QueueFamilyProperties> families = physical.getQueueFamilyProperties();
    std::uint32_t family = 0;
    while (family < families.size() && !(families[family].queueFlags & vk::QueueFlagBits::eCompute)) ++family;
    if (family == families.size()) continue;
    Features features = features_of(physical);
    features.get().features.robustBufferAccess = VK_FALSE;
    const float priority = 1;
    const vk::DeviceQueueCreateInfo queue({}, family, 1, &priority);
    const auto made = std::make_shared<vk::UniqueDevice>(
        physical.createDeviceUnique(vk::DeviceCreateInfo({}, queue).setPNext(&features.get())));
    return {physical, **made, (*made)->getQueue(family, 0), family, made};
  }
  throw Refusal("no device of Vulkan 1.2 has \"" + name + "\" in its name; install a driver, or pass a device.",
                CL_DEVICE_NOT_FOUND);
}

/// The same, with an instance of its own.
inline vulkan::Device make_device(const std::string& name) {
  struct Owner {
    vk::UniqueInstance instance;
    std::shared_ptr<void> device;
  };
  const vk::ApplicationInfo application("clviz", 1, nullptr, 0, VK_API_VERSION_1_2);
  vk::UniqueInstance instance = vk::createInstanceUnique({{}, &application});
  vulkan::Device device = open_device(*instance, name);
  device.owner = std::make_shared<Owner>(Owner{std::move(instance), device.owner});
  return device;
}

inline const vulkan::Device& checked(const vulkan::Device& given) {
  if (given.physical == VK_NULL_HANDLE || given.queue == VK_NULL_HANDLE)
    throw Refusal("give the device's physical device and queue too.", CL_INVALID_DEVICE);
  const vk::PhysicalDevice physical(given.physical);
  const std::vector<vk::QueueFamilyProperties> families = physical.getQueueFamilyProperties();
  if (physical.getProperties().apiVersion < VK_API_VERSION_1_2 || given.queue_family >= families.size() ||
      !(families[given.queue_family].queueFlags & vk::QueueFlagBits::eCompute))
    throw Refusal("pass a device of Vulkan 1.2, and a queue that can compute.", CL_INVALID_DEVICE);
  return given;
}

inline void check_capabilities(const Module& module, vk::PhysicalDevice physical) {
  const Features chain = features_of(physical);
  const vk::PhysicalDeviceFeatures& core = chain.get().features;
  const auto& v11 = chain.get<vk::PhysicalDeviceVulkan11Features>();
  const auto& v12 = chain.get<vk::PhysicalDeviceVulkan12Features>();
  const std::map<spv::Capability, std::pair<vk::Bool32, const char*>> known{
      {spv::CapabilityShader, {VK_TRUE, ""}},
      {spv::CapabilityImageQuery, {VK_TRUE, ""}},
      {spv::CapabilitySampled1D, {VK_TRUE, ""}},
      {spv::CapabilityImage1D, {VK_TRUE, ""}},
      {spv::CapabilitySampledBuffer, {VK_TRUE, ""}},
      {spv::CapabilityImageBuffer, {VK_TRUE, ""}},
      {spv::CapabilityInt8,
       {v12.shaderInt8 & v12.storageBuffer8BitAccess & v12.uniformAndStorageBuffer8BitAccess,
        "shaderInt8 and 8-bit storage"}},
      {spv::CapabilityInt16,
       {core.shaderInt16 & v11.storageBuffer16BitAccess & v11.uniformAndStorageBuffer16BitAccess,
        "shaderInt16 and 16-bit storage"}},
      {spv::CapabilityInt64, {core.shaderInt64, "shaderInt64"}},
      {spv::CapabilityFloat16, {v12.shaderFloat16, "shaderFloat16"}},
      {spv::CapabilityFloat64, {core.shaderFloat64, "shaderFloat64"}},
      {spv::CapabilityVariablePointers, {v11.variablePointers, "variablePointers"}},
      {spv::CapabilityVariablePointersStorageBuffer,
       {v11.variablePointersStorageBuffer, "variablePointersStorageBuffer"}},
      {spv::CapabilityStorageImageReadWithoutFormat,
       {core.shaderStorageImageReadWithoutFormat, "shaderStorageImageReadWithoutFormat"}},
      {spv::CapabilityStorageImageWriteWithoutFormat,
       {core.shaderStorageImageWriteWithoutFormat, "shaderStorageImageWriteWithoutFormat"}},
  };
  for (const spv::Capability capability : module.capabilities) {
    const auto found = known.find(capability);
    if (found == known.end())
      throw Refusal("its module needs SPIR-V capability " + std::to_string(capability) +
                    ", which the replay does not support.");
    if (found->second.first == VK_FALSE)
      throw Refusal(std::string("its module needs ") + found->second.second + ", which the device lacks.");
  }
}

}  // namespace detail::porting
CLVIZ_END_NAMESPACE
