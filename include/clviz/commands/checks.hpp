// What an enqueue call would reject, found out without enqueuing. A gated trial run will not do: some drivers run a
// command whose gate has failed, and some hang on one that is shut.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "clviz/commands/buffer.hpp"
#include "clviz/commands/extent.hpp"
#include "clviz/commands/image.hpp"
#include "clviz/commands/kernel.hpp"
#include "clviz/commands/pointer.hpp"
#include "clviz/commands/rect.hpp"
#include "clviz/commands/sync.hpp"
#include "clviz/objects/programs.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail {

/// An error code with its cause and cure. Converts to true if there is an error.
struct Fault {
  cl_int code = CL_SUCCESS;
  const char* text = "";

  explicit operator bool() const { return code != CL_SUCCESS; }
};

/// The first of some faults. All are worked out, so none may rely on the others being absent.
template <class... More>
Fault first_of(Fault fault, More... more) {
  ((fault = fault ? fault : more), ...);
  return fault;
}

inline Fault unless(bool is_fine, cl_int code, const char* text) { return is_fine ? Fault() : Fault{code, text}; }

/// Where commands will run.
struct Target {
  cl_context context = nullptr;
  cl_device_id device = nullptr;

  template <class T>
  T limit(cl_uint name) const {
    return info<T>(driver().clGetDeviceInfo, device, name);
  }

  std::string platform() const {
    return text_info(driver().clGetPlatformInfo, limit<cl_platform_id>(CL_DEVICE_PLATFORM), CL_PLATFORM_NAME);
  }
  bool is_nvidia() const { return platform() == "NVIDIA CUDA"; }
  bool is_pocl() const { return platform() == "Portable Computing Language"; }

  /// Such as 120, from "OpenCL 1.2 ...".
  unsigned version() const {
    const std::string text = text_info(driver().clGetDeviceInfo, device, CL_DEVICE_VERSION);
    return text.size() < 10 ? 120 : static_cast<unsigned>((text[7] - '0') * 100 + (text[9] - '0') * 10);
  }
};

class Checks {
 public:
  /// `required` stands in for a kernel's `reqd_work_group_size` where the driver does not report it.
  explicit Checks(Target target, std::array<size_t, 3> required = {}) : target_(target), required_(required) {}

  Fault operator()(const NDRange& launch) const {
    if (launch.dimensions == 0 || launch.dimensions > 3) return {CL_INVALID_WORK_DIMENSION, "use 1 to 3 dimensions."};
    if (launch.global == nullptr) return {CL_INVALID_GLOBAL_WORK_SIZE, "give a global size."};
    const size_t max_group = largest_group(launch.kernel);
    if (max_group == 0) return {CL_INVALID_PROGRAM_EXECUTABLE, "build the kernel's program for this device."};
    const size_t largest = target_.limit<cl_uint>(CL_DEVICE_ADDRESS_BITS) == 32 ? size_t{0xFFFFFFFFU} : ~size_t{0};
    for (cl_uint axis = 0; axis < launch.dimensions; ++axis) {
      const size_t size = launch.global[axis];
      if (size > largest || (size == 0 && target_.version() < 210))
        return {CL_INVALID_GLOBAL_WORK_SIZE, "the device does not take this global size."};
      if (launch.offset != nullptr && launch.offset[axis] > largest - size)
        return {CL_INVALID_GLOBAL_OFFSET, "the offset plus the global size overflows."};
    }
    const bool fits = local_bytes(launch.kernel) <= target_.limit<cl_ulong>(CL_DEVICE_LOCAL_MEM_SIZE);
    return first_of(launch.local != nullptr ? group(launch, max_group) : Fault(),
                    unless(fits, CL_OUT_OF_RESOURCES, "the kernel needs more local memory than the device has."));
  }

  /// NVIDIA's driver answers 256 for kernels that it launches with more.
  size_t largest_group(cl_kernel kernel) const {
    const auto said = group_info<size_t>(kernel, CL_KERNEL_WORK_GROUP_SIZE);
    return said == 256 && target_.is_nvidia() ? target_.limit<size_t>(CL_DEVICE_MAX_WORK_GROUP_SIZE) : said;
  }
  cl_ulong local_bytes(cl_kernel kernel) const { return group_info<cl_ulong>(kernel, CL_KERNEL_LOCAL_MEM_SIZE); }

  /// All zero unless the kernel has `reqd_work_group_size`.
  std::array<size_t, 3> required_group(cl_kernel kernel) const {
    return required_[0] != 0 ? required_ : group_info<std::array<size_t, 3>>(kernel, CL_KERNEL_COMPILE_WORK_GROUP_SIZE);
  }

  Fault operator()(const ReadBuffer& c) const {
    return first_of(run(c.buffer, c.offset, c.size), host(c.buffer, c.host, Access::read));
  }
  Fault operator()(const WriteBuffer& c) const {
    return first_of(run(c.buffer, c.offset, c.size), host(c.buffer, c.host, Access::write));
  }

  Fault operator()(const CopyBuffer& c) const {
    const Fault fault =
        first_of(run(c.source, c.source_offset, c.size), run(c.target, c.target_offset, c.size), writable(c.target));
    return fault ? fault : apart(c.source, {c.source_offset, c.size}, c.target, {c.target_offset, c.size});
  }

  Fault operator()(const FillBuffer& c) const {
    return first_of(run(c.buffer, c.offset, c.size, true), pattern(c.pattern, c.pattern_size, c.offset, c.size),
                    writable(c.buffer));
  }

  Fault operator()(const ReadRect& c) const {
    return first_of(box(c.buffer, c.in_buffer, c.region), shape(c.in_host, c.region),
                    host(c.buffer, c.host, Access::read));
  }
  Fault operator()(const WriteRect& c) const {
    return first_of(box(c.buffer, c.in_buffer, c.region), shape(c.in_host, c.region),
                    host(c.buffer, c.host, Access::write));
  }

  Fault operator()(const CopyRect& c) const {
    if (const Fault fault =
            first_of(box(c.source, c.in_source, c.region), box(c.target, c.in_target, c.region), writable(c.target)))
      return fault;
    const Part from = c.in_source.part(c.region);
    const Part to = c.in_target.part(c.region);
    const bool pitches_differ = from.row_pitch() != to.row_pitch() && from.slice_pitch() != to.slice_pitch();
    return first_of(unless(c.source != c.target || !pitches_differ, CL_INVALID_VALUE,
                           "within one buffer, use the same pitches on both sides."),
                    apart(c.source, from, c.target, to));
  }

  Fault operator()(const ReadImage& c) const {
    return first_of(pixels(c.image, c.origin, c.region), pitches(c), host(c.image, c.host, Access::read));
  }
  Fault operator()(const WriteImage& c) const {
    return first_of(pixels(c.image, c.origin, c.region), pitches(c), host(c.image, c.host, Access::write));
  }

  Fault operator()(const CopyImage& c) const {
    if (const Fault fault = first_of(pixels(c.source, c.source_origin, c.region),
                                     pixels(c.target, c.target_origin, c.region), writable(c.target)))
      return fault;
    const auto from = info<cl_image_format>(clGetImageInfo, c.source, CL_IMAGE_FORMAT);
    const auto to = info<cl_image_format>(clGetImageInfo, c.target, CL_IMAGE_FORMAT);
    bool overlaps = c.source == c.target;
    for (size_t axis = 0; axis < 3; ++axis) {
      overlaps = overlaps && c.source_origin[axis] < c.target_origin[axis] + c.region[axis] &&
                 c.target_origin[axis] < c.source_origin[axis] + c.region[axis];
    }
    return first_of(unless(std::memcmp(&from, &to, sizeof from) == 0, CL_IMAGE_FORMAT_MISMATCH,
                           "give both images the same format."),
                    disjoint(overlaps));
  }

  Fault operator()(const FillImage& c) const {
    return first_of(pixels(c.image, c.origin, c.region), unless(c.color != nullptr, CL_INVALID_VALUE, "give a colour."),
                    writable(c.image));
  }

  Fault operator()(const ImageToBuffer& c) const { return first_of(between(c), writable(c.buffer)); }
  Fault operator()(const BufferToImage& c) const { return first_of(between(c), writable(c.image)); }

  template <Op Which>
  Fault operator()(const PointerCopy<Which>& c) const {
    return first_of(pointer(Which == Op::svm_copy, c.source), pointer(false, c.target),
                    disjoint(Extent{to_word(c.source), c.size}.overlaps({to_word(c.target), c.size})));
  }

  template <Op Which>
  Fault operator()(const PointerFill<Which>& c) const {
    return first_of(pointer(Which == Op::svm_fill, c.target),
                    pattern(c.pattern, c.pattern_size, to_word(c.target), c.size));
  }

  template <Op Which>
  Fault operator()(const Sync<Which>& /*command*/) const {
    return {};
  }

  /// Whether `memory` is a buffer, or an image, of the target's context.
  Fault object(cl_mem memory, bool is_image) const {
    const auto type = memory != nullptr ? info<cl_mem_object_type>(clGetMemObjectInfo, memory, CL_MEM_TYPE) : 0;
    if (is_image ? !is_image_type(type) : type != CL_MEM_OBJECT_BUFFER)
      return {CL_INVALID_MEM_OBJECT, is_image ? "pass a live image." : "pass a live buffer."};
    return same_context(info<cl_context>(clGetMemObjectInfo, memory, CL_MEM_CONTEXT));
  }

  Fault same_context(cl_context context) const {
    return unless(context == target_.context, CL_INVALID_CONTEXT, "use objects of the queue's context.");
  }

 private:
  template <class T>
  T group_info(cl_kernel kernel, cl_uint name) const {
    T value{};
    clGetKernelWorkGroupInfo(kernel, target_.device, name, sizeof value, &value, nullptr);
    return value;
  }

  Fault group(const NDRange& launch, size_t max_group) const {
    const std::array<size_t, 3> required = required_group(launch.kernel);
    const auto max_items = array_info<size_t>(driver().clGetDeviceInfo, target_.device, CL_DEVICE_MAX_WORK_ITEM_SIZES);
    size_t items = 1;
    bool divides = true;
    bool each_fits = true;
    for (cl_uint axis = 0; axis < 3; ++axis) {
      const size_t size = axis < launch.dimensions ? launch.local[axis] : 1;
      if (size == 0 || size > max_group / items)
        return {CL_INVALID_WORK_GROUP_SIZE, "use a local size between one and the kernel's CL_KERNEL_WORK_GROUP_SIZE."};
      if (required[0] != 0 && required[axis] != size)
        return {CL_INVALID_WORK_GROUP_SIZE, "use the kernel's reqd_work_group_size."};
      items *= size;
      divides = divides && (axis >= launch.dimensions || launch.global[axis] % size == 0);
      each_fits = each_fits && (axis >= max_items.size() || size <= max_items[axis]);
    }
    return first_of(
        unless(each_fits, CL_INVALID_WORK_ITEM_SIZE, "keep the local size within CL_DEVICE_MAX_WORK_ITEM_SIZES."),
        unless(divides || allows_uneven_groups(launch.kernel), CL_INVALID_WORK_GROUP_SIZE,
               "use a local size that divides the global size."));
  }

  bool allows_uneven_groups(cl_kernel kernel) const {
    constexpr cl_uint non_uniform_support = 0x1065;
    const unsigned version = target_.version();
    if (version < 200 || (version >= 300 && target_.limit<cl_bool>(non_uniform_support) == CL_FALSE)) return false;
    auto* program = info<cl_program>(clGetKernelInfo, kernel, CL_KERNEL_PROGRAM);
    const std::string options = build_text(program, target_.device, CL_PROGRAM_BUILD_OPTIONS);
    const auto has = [&](const char* option) { return options.find(option) != std::string::npos; };
    // Only source is OpenCL C 1.2 by default.
    return !has("-cl-uniform-work-group-size") && (has("-cl-std=CL2") || has("-cl-std=CL3") || has("-cl-std=CLC++") ||
                                                   text_info(clGetProgramInfo, program, CL_PROGRAM_SOURCE).empty());
  }

  static cl_mem_flags flags(cl_mem memory) {
    return memory != nullptr ? info<cl_mem_flags>(clGetMemObjectInfo, memory, CL_MEM_FLAGS) : 0;
  }
  static size_t size_of(cl_mem memory) { return info<size_t>(clGetMemObjectInfo, memory, CL_MEM_SIZE); }
  static Fault inside(bool is_inside) {
    return unless(is_inside, CL_INVALID_VALUE, "give a range that is not empty and lies within the object.");
  }
  static Fault disjoint(bool overlaps) {
    return unless(!overlaps, CL_MEM_COPY_OVERLAP, "copy between ranges that do not overlap.");
  }

  static Fault writable(cl_mem memory) {
    constexpr cl_mem_flags immutable = 1U << 6U;
    return unless((flags(memory) & immutable) == 0, CL_INVALID_OPERATION, "the target is immutable.");
  }

  static Fault host(cl_mem memory, const void* address, Access access) {
    const cl_mem_flags forbidding =
        CL_MEM_HOST_NO_ACCESS | (access == Access::read ? CL_MEM_HOST_WRITE_ONLY : CL_MEM_HOST_READ_ONLY);
    return first_of(unless(address != nullptr, CL_INVALID_VALUE, "give a host pointer."),
                    unless((flags(memory) & forbidding) == 0, CL_INVALID_OPERATION,
                           "the object's flags forbid this access by the host."),
                    access == Access::write ? writable(memory) : Fault());
  }

  Fault run(cl_mem buffer, size_t offset, size_t size, bool may_be_empty = false) const {
    if (const Fault fault = object(buffer, false)) return fault;
    return inside((size != 0 || may_be_empty) && offset <= size_of(buffer) && size <= size_of(buffer) - offset);
  }

  static Fault pattern(const void* bytes, size_t size, Word start, size_t length) {
    const bool is_valid = bytes != nullptr && size != 0 && size <= 128 && (size & (size - 1)) == 0;
    return unless(is_valid && start % size == 0 && length % size == 0, CL_INVALID_VALUE,
                  "use a pattern of 1, 2, 4, ... 128 bytes whose size divides the offset and the length.");
  }

  static Fault shape(const Placement& placement, const size_t* region) {
    if (placement.origin == nullptr || region == nullptr || region[0] == 0 || region[1] == 0 || region[2] == 0)
      return inside(false);
    const Part part = placement.part(region);
    const bool is_valid = part.row_pitch() >= region[0] && part.slice_pitch() / part.row_pitch() >= region[1] &&
                          part.slice_pitch() % part.row_pitch() == 0;
    return unless(is_valid, CL_INVALID_VALUE,
                  "use a row pitch that holds a row, and a slice pitch that is a multiple of it and holds a slice.");
  }

  Fault box(cl_mem buffer, const Placement& placement, const size_t* region) const {
    if (const Fault fault = first_of(object(buffer, false), shape(placement, region))) return fault;
    const Part part = placement.part(region);
    const Word size = size_of(buffer);
    const std::array<Word, 3> pitches{1, part.row_pitch(), part.slice_pitch()};
    for (size_t axis = 0; axis < 3; ++axis) {
      if (part.origin(axis) > size / pitches[axis] || region[axis] - 1 > size / pitches[axis]) return inside(false);
    }
    return inside(Extent::of(part, 0).end() <= size);
  }

  /// Sub-buffers count as the part of their parent that they are.
  static Fault apart(cl_mem source, const Part& from, cl_mem target, const Part& to) {
    const MemoryInfo& first = *the<MemoryTable>().info_of(source);
    const MemoryInfo& second = *the<MemoryTable>().info_of(target);
    return disjoint(&first.root() == &second.root() &&
                    Extent::of(from, first.offset).overlaps(Extent::of(to, second.offset)));
  }

  Fault pixels(cl_mem image, const size_t* origin, const size_t* region) const {
    if (const Fault fault = object(image, true)) return fault;
    if (origin == nullptr || region == nullptr) return inside(false);
    const std::array<size_t, 3>& sizes = the<MemoryTable>().info_of(image)->pixels;
    for (size_t axis = 0; axis < 3; ++axis) {
      if (region[axis] == 0 || region[axis] > sizes[axis] || origin[axis] > sizes[axis] - region[axis])
        return inside(false);
    }
    return unless(target_.limit<cl_bool>(CL_DEVICE_IMAGE_SUPPORT) != CL_FALSE, CL_INVALID_OPERATION,
                  "the device has no images.");
  }

  template <class Transfer>
  Fault pitches(const Transfer& c) const {
    if (pixels(c.image, c.origin, c.region)) return {};
    const MemoryInfo& image = *the<MemoryTable>().info_of(c.image);
    const size_t row = c.region[0] * image.pixel_size;
    const size_t rows = image.type == CL_MEM_OBJECT_IMAGE1D_ARRAY ? 1 : c.region[1];
    return unless((c.row_pitch == 0 || c.row_pitch >= row) &&
                      (c.slice_pitch == 0 || c.slice_pitch >= std::max(row, c.row_pitch) * rows),
                  CL_INVALID_VALUE, "use pitches that hold a row and a slice.");
  }

  template <class Copy>
  Fault between(const Copy& c) const {
    if (const Fault fault = first_of(object(c.buffer, false), pixels(c.image, c.origin, c.region))) return fault;
    const bool is_own = info<cl_mem>(clGetMemObjectInfo, c.image, CL_MEM_ASSOCIATED_MEMOBJECT) == c.buffer;
    return first_of(unless(!is_own, CL_INVALID_MEM_OBJECT, "the image was made from this buffer."),
                    run(c.buffer, c.offset, static_cast<size_t>(bytes_of(c.image, c.region, 0).extent(0))));
  }

  Fault pointer(bool needs_svm, const void* address) const {
    constexpr cl_uint svm_capabilities = 0x1053;
    return first_of(unless(!needs_svm || target_.limit<cl_bitfield>(svm_capabilities) != 0, CL_INVALID_OPERATION,
                           "the device has no SVM."),
                    unless(address != nullptr, CL_INVALID_VALUE, "give a pointer."));
  }

  Target target_;
  std::array<size_t, 3> required_;
};

}  // namespace detail
CLVIZ_END_NAMESPACE
