// Copies and fills in Vulkan.
#pragma once

#include <functional>
#include <vector>

#include "clviz/vulkan/replay/memory.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail::porting {

/// Records one command, once the memory is allocated.
using Recorder = std::function<void(vk::CommandBuffer)>;

inline constexpr vk::ImageSubresourceLayers color_layer{vk::ImageAspectFlagBits::eColor, 0, 0, 1};

inline vk::Offset3D corner_of(const size_t* origin) {
  return {static_cast<std::int32_t>(origin[0]), static_cast<std::int32_t>(origin[1]), 0};
}
inline vk::Extent3D extent_of(const size_t* region) {
  return {static_cast<std::uint32_t>(region[0]), static_cast<std::uint32_t>(region[1]), 1};
}

/// Notes what a command needs of the memory, and gives its recorder. The command outlives that.
class Transfers {
 public:
  Transfers(Memory& memory, cl_command_queue queue) : memory_(memory), queue_(queue) {}

  Recorder operator()(const CopyBuffer& copy) const {
    return between_buffers(copy.source, copy.target, {{copy.source_offset, copy.target_offset, copy.size}});
  }

  Recorder operator()(const CopyRect& copy) const {
    const Extent from = Extent::of(copy.in_source.part(copy.region), 0),
                 to = Extent::of(copy.in_target.part(copy.region), 0);
    const Part source = copy.in_source.part(copy.region), target = copy.in_target.part(copy.region);
    std::vector<vk::BufferCopy> rows;
    for (size_t slice = 0; slice < copy.region[2]; ++slice) {
      for (size_t row = 0; row < copy.region[1]; ++row)
        rows.emplace_back(from.start + slice * source.slice_pitch() + row * source.row_pitch(),
                          to.start + slice * target.slice_pitch() + row * target.row_pitch(), copy.region[0]);
    }
    return between_buffers(copy.source, copy.target, std::move(rows));
  }

  /// Vulkan fills only with aligned words. Any other pattern is copied from the constants.
  Recorder operator()(const FillBuffer& fill) const {
    memory_.use(fill.buffer, true);
    if (fill.size == 0) return [](vk::CommandBuffer) {};
    const bool is_words = fill.pattern_size <= 4 && fill.offset % 4 == 0 && fill.size % 4 == 0;
    const std::vector<std::byte> bytes =
        repeated(fill.pattern, fill.pattern_size, is_words ? 4 : std::min<size_t>(fill.size, 1U << 16U));
    const vk::DeviceSize start = is_words ? 0 : memory_.add_constant(bytes);
    std::uint32_t word = 0;
    if (is_words) std::memcpy(&word, bytes.data(), sizeof word);
    return [&fill, &memory = memory_, is_words, word, start, step = bytes.size()](vk::CommandBuffer commands) {
      const Place place = memory.place_of(fill.buffer);
      if (is_words) return commands.fillBuffer(place.buffer, place.offset + fill.offset, fill.size, word);
      std::vector<vk::BufferCopy> parts;
      for (size_t at = 0; at < fill.size; at += step)
        parts.emplace_back(start, place.offset + fill.offset + at, std::min(step, fill.size - at));
      commands.copyBuffer(memory.constant_buffer(), place.buffer, parts);
    };
  }

  /// Vulkan clears only whole images, so each row is copied from the constants.
  Recorder operator()(const FillImage& fill) const {
    memory_.use(fill.image, true);
    const size_t pixel_size = Memory::info_of(fill.image).pixel_size;
    const vk::DeviceSize start =
        memory_.add_constant(repeated(pixel_of(fill).data(), pixel_size, pixel_size * fill.region[0]));
    return [&fill, &memory = memory_, start](vk::CommandBuffer commands) {
      std::vector<vk::BufferImageCopy> rows(
          fill.region[1], {start, 0, 0, color_layer, corner_of(fill.origin), {extent_of(fill.region).width, 1, 1}});
      for (size_t row = 0; row < rows.size(); ++row) rows[row].imageOffset.y += static_cast<std::int32_t>(row);
      commands.copyBufferToImage(memory.constant_buffer(), memory.place_of(fill.image).image, vk::ImageLayout::eGeneral,
                                 rows);
    };
  }

  Recorder operator()(const CopyImage& copy) const {
    memory_.use(copy.source, false);
    memory_.use(copy.target, true);
    return [&copy, &memory = memory_](vk::CommandBuffer commands) {
      commands.copyImage(memory.place_of(copy.source).image, vk::ImageLayout::eGeneral,
                         memory.place_of(copy.target).image, vk::ImageLayout::eGeneral,
                         vk::ImageCopy(color_layer, corner_of(copy.source_origin), color_layer,
                                       corner_of(copy.target_origin), extent_of(copy.region)));
    };
  }

  Recorder operator()(const ImageToBuffer& copy) const { return with_image(copy, true); }
  Recorder operator()(const BufferToImage& copy) const { return with_image(copy, false); }

  template <class Command>
  Recorder operator()(const Command& /*command*/) const {
    throw Refusal("the replay takes only kernels, copies and fills; move host data with upload and download.");
  }

 private:
  static std::vector<std::byte> repeated(const void* pattern, size_t pattern_size, size_t size) {
    std::vector<std::byte> bytes(size);
    for (size_t at = 0; at < size; ++at) bytes[at] = static_cast<const std::byte*>(pattern)[at % pattern_size];
    return bytes;
  }

  /// The bytes that OpenCL makes of the colour.
  std::array<std::byte, 16> pixel_of(const FillImage& fill) const {
    const auto format = info<cl_image_format>(clGetImageInfo, fill.image, CL_IMAGE_FORMAT);
    cl_image_desc shape{};
    shape.image_type = CL_MEM_OBJECT_IMAGE2D;
    shape.image_width = shape.image_height = 1;
    cl_int error = CL_SUCCESS;
    const cl::Image2D one(driver().clCreateImage(info<cl_context>(clGetMemObjectInfo, fill.image, CL_MEM_CONTEXT),
                                                 CL_MEM_READ_WRITE, &format, &shape, nullptr, &error));
    const std::array<size_t, 3> origin{}, region{1, 1, 1};
    std::array<std::byte, 16> pixel{};
    if (error == CL_SUCCESS) error = FillImage{one(), fill.color, origin.data(), region.data()}.enqueue(Call{queue_});
    if (error == CL_SUCCESS)
      error = ReadImage{one(), origin.data(), region.data(), 0, 0, pixel.data()}.enqueue(
          {queue_, 0, nullptr, nullptr, CL_TRUE});
    if (error != CL_SUCCESS) throw Refusal("OpenCL could not convert the colour of a fill.", error);
    return pixel;
  }

  Recorder between_buffers(cl_mem source, cl_mem target, std::vector<vk::BufferCopy> parts) const {
    memory_.use(source, false);
    memory_.use(target, true);
    return [&memory = memory_, source, target, parts = std::move(parts)](vk::CommandBuffer commands) mutable {
      const Place from = memory.place_of(source), to = memory.place_of(target);
      for (vk::BufferCopy& part : parts)
        part.setSrcOffset(part.srcOffset + from.offset).setDstOffset(part.dstOffset + to.offset);
      commands.copyBuffer(from.buffer, to.buffer, parts);
    };
  }

  template <class Copy>
  Recorder with_image(const Copy& copy, bool is_to_buffer) const {
    memory_.use(copy.buffer, is_to_buffer);
    memory_.use(copy.image, !is_to_buffer);
    if (copy.offset % Memory::info_of(copy.image).pixel_size != 0)
      throw Refusal("Vulkan needs the buffer's offset to be a multiple of the pixel size.");
    return [&copy, &memory = memory_, is_to_buffer](vk::CommandBuffer commands) {
      const Place buffer = memory.place_of(copy.buffer);
      const vk::Image image = memory.place_of(copy.image).image;
      const vk::BufferImageCopy part(buffer.offset + copy.offset, 0, 0, color_layer, corner_of(copy.origin),
                                     extent_of(copy.region));
      is_to_buffer ? commands.copyImageToBuffer(image, vk::ImageLayout::eGeneral, buffer.buffer, part)
                   : commands.copyBufferToImage(buffer.buffer, image, vk::ImageLayout::eGeneral, part);
    };
  }

  Memory& memory_;
  cl_command_queue queue_;
};

}  // namespace detail::porting
CLVIZ_END_NAMESPACE
