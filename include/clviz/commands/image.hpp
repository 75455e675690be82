// Commands on images.
#pragma once

#include "clviz/commands/call.hpp"
#include "clviz/commands/description.hpp"
#include "clviz/driver/driver.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail {

/// The bytes that a region of `image` takes in linear memory.
inline Part bytes_of(cl_mem image, const size_t* region, size_t offset, size_t row_pitch = 0, size_t slice_pitch = 0) {
  const MemoryInfo* object = the<MemoryTable>().info_of(image);
  if (object == nullptr || region == nullptr) return {};
  const size_t row = region[0] * object->pixel_size;
  if (row_pitch == 0 && slice_pitch == 0) return {offset, row * region[1] * region[2]};
  const size_t origin[] = {offset, 0, 0};
  const size_t bytes[] = {row, region[1], region[2]};
  // The second coordinate of a 1-D array counts its slices.
  if (object->type == CL_MEM_OBJECT_IMAGE1D_ARRAY && slice_pitch != 0) return {origin, bytes, slice_pitch};
  return {origin, bytes, row_pitch, slice_pitch};
}

struct ReadImage {
  static constexpr Op op = Op::read_image;
  cl_mem image;
  const size_t *origin, *region;
  size_t row_pitch, slice_pitch;
  void* host;

  cl_int enqueue(const Call& call) const {
    return call.to(driver().clEnqueueReadImage, image, call.blocking, origin, region, row_pitch, slice_pitch, host);
  }
  void describe(Description& out) const {
    out.object(image, Access::read, {origin, region});
    out.host(host, Access::write, bytes_of(image, region, 0, row_pitch, slice_pitch));
  }
  template <class Visit>
  void operands(Visit& visit) {
    visit.object(image);
    visit.sizes(origin);
    visit.sizes(region);
  }
};

struct WriteImage {
  static constexpr Op op = Op::write_image;
  cl_mem image;
  const size_t *origin, *region;
  size_t row_pitch, slice_pitch;
  const void* host;

  cl_int enqueue(const Call& call) const {
    return call.to(driver().clEnqueueWriteImage, image, call.blocking, origin, region, row_pitch, slice_pitch, host);
  }
  void describe(Description& out) const {
    out.host(host, Access::read, bytes_of(image, region, 0, row_pitch, slice_pitch));
    out.object(image, Access::write, {origin, region});
  }
  template <class Visit>
  void operands(Visit& visit) {
    visit.object(image);
    visit.sizes(origin);
    visit.sizes(region);
  }
};

struct CopyImage {
  static constexpr Op op = Op::copy_image;
  cl_mem source, target;
  const size_t *source_origin, *target_origin, *region;

  template <class To>
  cl_int enqueue(const To& call) const {
    return call.to(driver().clEnqueueCopyImage, source, target, source_origin, target_origin, region);
  }
  void describe(Description& out) const {
    out.object(source, Access::read, {source_origin, region});
    out.object(target, Access::write, {target_origin, region});
  }
  template <class Visit>
  void operands(Visit& visit) {
    visit.object(source);
    visit.object(target);
    visit.sizes(source_origin);
    visit.sizes(target_origin);
    visit.sizes(region);
  }
};

struct FillImage {
  static constexpr Op op = Op::fill_image;
  cl_mem image;
  const void* color;
  const size_t *origin, *region;

  /// Four channels, except that a depth image takes one float.
  size_t color_size() const {
    constexpr cl_channel_order depth = 0x10BD;
    const bool is_depth = info<cl_image_format>(clGetImageInfo, image, CL_IMAGE_FORMAT).image_channel_order == depth;
    return is_depth ? sizeof(cl_float) : sizeof(cl_float4);
  }
  template <class To>
  cl_int enqueue(const To& call) const {
    return call.to(driver().clEnqueueFillImage, image, color, origin, region);
  }
  void describe(Description& out) const {
    out.object(image, Access::write, {origin, region});
    out.pattern(color, color_size());
  }
  template <class Visit>
  void operands(Visit& visit) {
    visit.object(image);
    visit.bytes(color, color_size());
    visit.sizes(origin);
    visit.sizes(region);
  }
};

struct ImageToBuffer {
  static constexpr Op op = Op::image_to_buffer;
  cl_mem image, buffer;
  const size_t *origin, *region;
  size_t offset;

  template <class To>
  cl_int enqueue(const To& call) const {
    return call.to(driver().clEnqueueCopyImageToBuffer, image, buffer, origin, region, offset);
  }
  void describe(Description& out) const {
    out.object(image, Access::read, {origin, region});
    out.object(buffer, Access::write, bytes_of(image, region, offset));
  }
  template <class Visit>
  void operands(Visit& visit) {
    visit.object(image);
    visit.object(buffer);
    visit.sizes(origin);
    visit.sizes(region);
  }
};

struct BufferToImage {
  static constexpr Op op = Op::buffer_to_image;
  cl_mem buffer, image;
  size_t offset;
  const size_t *origin, *region;

  template <class To>
  cl_int enqueue(const To& call) const {
    return call.to(driver().clEnqueueCopyBufferToImage, buffer, image, offset, origin, region);
  }
  void describe(Description& out) const {
    out.object(buffer, Access::read, bytes_of(image, region, offset));
    out.object(image, Access::write, {origin, region});
  }
  template <class Visit>
  void operands(Visit& visit) {
    visit.object(image);
    visit.object(buffer);
    visit.sizes(origin);
    visit.sizes(region);
  }
};

struct MapImage {
  static constexpr Op op = Op::map_image;
  cl_mem image;
  cl_map_flags flags;
  const size_t *origin, *region;
  size_t *row_pitch, *slice_pitch;
  void** mapped = nullptr;

  cl_int enqueue(const Call& call) const {
    return call.to_map(mapped, driver().clEnqueueMapImage, image, call.blocking, flags, origin, region, row_pitch,
                       slice_pitch);
  }
  void describe(Description& out) const {
    out.object(image, access_of(flags), {origin, region});
    out.will_map(mapped);
  }
};

}  // namespace detail
CLVIZ_END_NAMESPACE
