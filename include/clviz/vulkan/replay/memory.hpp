// The Vulkan twins of OpenCL's buffers, images and samplers.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "clviz/replay/step.hpp"
#include "clviz/vulkan/replay/device.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail::porting {

inline vk::DeviceSize round_up(vk::DeviceSize size, vk::DeviceSize step) { return (size + step - 1) / step * step; }

/// In the mask of a sampler.
inline constexpr std::uint32_t linear_filter = 32;

inline vk::Format format_of(const cl_image_format& format) {
  using F = vk::Format;
  // For one, two and four channels.
  static const std::map<cl_channel_type, std::array<F, 3>> formats{
      {CL_UNORM_INT8, {F::eR8Unorm, F::eR8G8Unorm, F::eR8G8B8A8Unorm}},
      {CL_SNORM_INT8, {F::eR8Snorm, F::eR8G8Snorm, F::eR8G8B8A8Snorm}},
      {CL_UNSIGNED_INT8, {F::eR8Uint, F::eR8G8Uint, F::eR8G8B8A8Uint}},
      {CL_SIGNED_INT8, {F::eR8Sint, F::eR8G8Sint, F::eR8G8B8A8Sint}},
      {CL_UNORM_INT16, {F::eR16Unorm, F::eR16G16Unorm, F::eR16G16B16A16Unorm}},
      {CL_SNORM_INT16, {F::eR16Snorm, F::eR16G16Snorm, F::eR16G16B16A16Snorm}},
      {CL_UNSIGNED_INT16, {F::eR16Uint, F::eR16G16Uint, F::eR16G16B16A16Uint}},
      {CL_SIGNED_INT16, {F::eR16Sint, F::eR16G16Sint, F::eR16G16B16A16Sint}},
      {CL_HALF_FLOAT, {F::eR16Sfloat, F::eR16G16Sfloat, F::eR16G16B16A16Sfloat}},
      {CL_UNSIGNED_INT32, {F::eR32Uint, F::eR32G32Uint, F::eR32G32B32A32Uint}},
      {CL_SIGNED_INT32, {F::eR32Sint, F::eR32G32Sint, F::eR32G32B32A32Sint}},
      {CL_FLOAT, {F::eR32Sfloat, F::eR32G32Sfloat, F::eR32G32B32A32Sfloat}},
  };
  const cl_channel_order order = format.image_channel_order;
  if (order == CL_BGRA && format.image_channel_data_type == CL_UNORM_INT8) return F::eB8G8R8A8Unorm;
  const auto found = formats.find(format.image_channel_data_type);
  if (found == formats.end() || (order != CL_R && order != CL_RG && order != CL_RGBA))
    throw Refusal("an image has a format that the replay does not support; use CL_R, CL_RG or CL_RGBA.",
                  CL_IMAGE_FORMAT_NOT_SUPPORTED);
  return found->second[order == CL_R ? 0 : order == CL_RG ? 1 : 2];
}

/// Some bytes of a Vulkan buffer, or an image.
struct Place {
  vk::Buffer buffer;
  vk::DeviceSize offset, size;
  vk::Image image;
  vk::ImageView view;
};

class Memory {
 public:
  /// An object that the commands use.
  struct Object {
    Reference held;
    vk::ImageUsageFlags image_usage = {};
    bool is_written = false;
  };

  std::map<cl_mem, Object> objects;
  /// Values, patterns and the modules' constants, which `allocate` gives a buffer.
  std::vector<std::byte> constants;

  explicit Memory(const vulkan::Device& device) : physical_(device.physical), device_(device.device) {}

  static const MemoryInfo& info_of(cl_mem object) { return *the<MemoryTable>().info_of(object); }

  void use(cl_mem object, bool is_written, vk::ImageUsageFlags image_usage = {}) {
    const MemoryInfo& memory = info_of(object);
    if (memory.type != CL_MEM_OBJECT_BUFFER && (memory.type != CL_MEM_OBJECT_IMAGE2D || memory.parent != nullptr))
      throw Refusal("the replay takes only buffers, and 2-D images with storage of their own.");
    Object& known = objects[object];
    if (known.held == nullptr) known.held = retain(object);
    known.image_usage |= image_usage;
    known.is_written = known.is_written || is_written;
  }

  /// Returns where the bytes start. Every device takes this alignment.
  vk::DeviceSize add_constant(const std::vector<std::byte>& bytes) {
    const vk::DeviceSize start = round_up(constants.size(), 256);
    constants.resize(start);
    constants.insert(constants.end(), bytes.begin(), bytes.end());
    return start;
  }

  /// Call it after the last `use` and `add_constant`.
  void allocate() {
    vk::DeviceSize all_bytes = 0;
    for (const auto& [object, use] : objects) {
      const MemoryInfo& root = info_of(object).root();
      all_bytes += round_up(bytes_of(object), 16);
      if (twins_.count(&root) != 0) continue;
      check_apart(root);
      Twin& twin = twins_[&root];
      if (root.pixel_size == 0) twin.buffer = make_buffer(root.size);
      if (root.pixel_size != 0) make_image(twin, object, use.image_usage);
    }
    constants.resize(round_up(constants.size() + 1, 256));
    twins_[nullptr].buffer = make_buffer(constants.size());
    bind_all();
    staging_ = make_buffer(std::max<vk::DeviceSize>(all_bytes, constants.size()));
    using Property = vk::MemoryPropertyFlagBits;
    const vk::DeviceMemory host = allocate(device_.getBufferMemoryRequirements(*staging_),
                                           Property::eHostVisible | Property::eHostCoherent, Property::eHostCached);
    device_.bindBufferMemory(*staging_, host, 0);
    mapped_ = static_cast<std::byte*>(device_.mapMemory(host, 0, VK_WHOLE_SIZE));
  }

  /// Of an image, without padding.
  static std::size_t bytes_of(cl_mem object) {
    const MemoryInfo& memory = info_of(object);
    return memory.pixel_size != 0 ? memory.pixel_size * memory.pixels[0] * memory.pixels[1] : memory.size;
  }

  Place place_of(cl_mem object) const {
    const MemoryInfo& memory = info_of(object);
    const Twin& twin = twins_.at(&memory.root());
    return {*twin.buffer, memory.offset, memory.size, *twin.image, *twin.view};
  }
  vk::Buffer constant_buffer() const { return *twins_.at(nullptr).buffer; }
  /// Large enough for all the objects together.
  vk::Buffer staging() const { return *staging_; }
  std::byte* staged() const { return mapped_; }

  /// `mask` is that of a sampler in OpenCL C.
  vk::Sampler sampler(std::uint32_t mask) {
    vk::UniqueSampler& known = samplers_[mask];
    if (known) return *known;
    using Mode = vk::SamplerAddressMode;
    const std::uint32_t addressing = mask & 14U;
    const Mode mode = addressing == 4   ? Mode::eClampToBorder
                      : addressing == 6 ? Mode::eRepeat
                      : addressing == 8 ? Mode::eMirroredRepeat
                                        : Mode::eClampToEdge;
    const vk::Filter filter = (mask & linear_filter) != 0 ? vk::Filter::eLinear : vk::Filter::eNearest;
    vk::SamplerCreateInfo wanted({}, filter, filter, vk::SamplerMipmapMode::eNearest, mode, mode, mode);
    return *(known =
                 device_.createSamplerUnique(wanted.setUnnormalizedCoordinates((mask & 1U) == 0 ? VK_TRUE : VK_FALSE)));
  }

 private:
  struct Twin {
    vk::UniqueBuffer buffer;
    vk::UniqueImage image;
    vk::UniqueImageView view;
    vk::Format format = vk::Format::eUndefined;
    bool needs_view = false;
  };

  void check_apart(const MemoryInfo& root) const {
    for (auto other = twins_.begin(); root.host != nullptr && other != twins_.end(); ++other) {
      if (other->first->host != nullptr &&
          Extent{to_word(root.host), root.size}.overlaps({to_word(other->first->host), other->first->size}))
        throw Refusal("two objects share host memory; use sub-buffers of one buffer.");
    }
  }

  vk::UniqueBuffer make_buffer(vk::DeviceSize size) const {
    using Usage = vk::BufferUsageFlagBits;
    // clspv may read the last bytes as a whole word.
    return device_.createBufferUnique(
        {{},
         round_up(size, 4),
         Usage::eTransferSrc | Usage::eTransferDst | Usage::eStorageBuffer | Usage::eUniformBuffer});
  }

  void make_image(Twin& twin, cl_mem object, vk::ImageUsageFlags usage) const {
    const MemoryInfo& memory = info_of(object);
    twin.format = format_of(info<cl_image_format>(clGetImageInfo, object, CL_IMAGE_FORMAT));
    twin.needs_view = static_cast<bool>(usage);
    usage |= vk::ImageUsageFlagBits::eTransferSrc | vk::ImageUsageFlagBits::eTransferDst;
    vk::ImageFormatProperties allowed;
    if (physical_.getImageFormatProperties(twin.format, vk::ImageType::e2D, vk::ImageTiling::eOptimal, usage, {},
                                           &allowed) != vk::Result::eSuccess ||
        memory.pixels[0] > allowed.maxExtent.width || memory.pixels[1] > allowed.maxExtent.height)
      throw Refusal("the device has no image of this size and usage in " + vk::to_string(twin.format) + ".",
                    CL_IMAGE_FORMAT_NOT_SUPPORTED);
    const vk::Extent3D extent(static_cast<std::uint32_t>(memory.pixels[0]),
                              static_cast<std::uint32_t>(memory.pixels[1]), 1);
    twin.image = device_.createImageUnique({{},
                                            vk::ImageType::e2D,
                                            twin.format,
                                            extent,
                                            1,
                                            1,
                                            vk::SampleCountFlagBits::e1,
                                            vk::ImageTiling::eOptimal,
                                            usage});
  }

  vk::DeviceMemory allocate(const vk::MemoryRequirements& needs, vk::MemoryPropertyFlags required,
                            vk::MemoryPropertyFlags preferred) {
    const vk::PhysicalDeviceMemoryProperties all = physical_.getMemoryProperties();
    for (const vk::MemoryPropertyFlags wanted : {required | preferred, required}) {
      for (std::uint32_t type = 0; type < all.memoryTypeCount; ++type) {
        if ((needs.memoryTypeBits >> type & 1U) != 0 && (all.memoryTypes[type].propertyFlags & wanted) == wanted)
          return *allocations_.emplace_back(device_.allocateMemoryUnique({needs.size, type}));
      }
    }
    throw Refusal("the device has no suitable memory type.", CL_MEM_OBJECT_ALLOCATION_FAILURE);
  }

  /// Small buffers share allocations, of which a device may allow only 4,096.
  void bind_all() {
    constexpr vk::DeviceSize block = 1U << 24U;
    vk::DeviceMemory current;
    vk::DeviceSize used = 0;
    for (auto& entry : twins_) {
      Twin& twin = entry.second;
      if (twin.image) {
        device_.bindImageMemory(
            *twin.image,
            allocate(device_.getImageMemoryRequirements(*twin.image), {}, vk::MemoryPropertyFlagBits::eDeviceLocal), 0);
        if (twin.needs_view)
          twin.view = device_.createImageViewUnique({{},
                                                     *twin.image,
                                                     vk::ImageViewType::e2D,
                                                     twin.format,
                                                     {},
                                                     {vk::ImageAspectFlagBits::eColor, 0, 1, 0, 1}});
        continue;
      }
      // Buffers of one usage take the same memory types.
      const vk::MemoryRequirements needs = device_.getBufferMemoryRequirements(*twin.buffer);
      used = round_up(used, needs.alignment);
      if (!current || used + needs.size > block) {
        current = allocate({std::max(needs.size, block), needs.alignment, needs.memoryTypeBits}, {},
                           vk::MemoryPropertyFlagBits::eDeviceLocal);
        used = 0;
      }
      device_.bindBufferMemory(*twin.buffer, current, std::exchange(used, used + needs.size));
    }
  }

  vk::PhysicalDevice physical_;
  vk::Device device_;
  std::vector<vk::UniqueDeviceMemory> allocations_;
  std::map<const MemoryInfo*, Twin> twins_;  ///< By the object that owns the storage. Null has the constants.
  std::map<std::uint32_t, vk::UniqueSampler> samplers_;
  vk::UniqueBuffer staging_;
  std::byte* mapped_ = nullptr;
};

}  // namespace detail::porting
CLVIZ_END_NAMESPACE
