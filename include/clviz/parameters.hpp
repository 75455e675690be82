// Parameter types that take whatever the matching overloads of CLHPP take.
#pragma once

#include <array>
#include <cstddef>
#include <cstring>
#include <memory>
#include <type_traits>

#include "clviz/commands/kernel.hpp"

CLVIZ_BEGIN_NAMESPACE

/// Two or three coordinates, as CLHPP takes them: an array of either length, or a list in braces.
template <std::size_t Missing>
class Coordinates {
 public:
  Coordinates(std::size_t x = 0, std::size_t y = Missing, std::size_t z = Missing) : values_{x, y, z} {}
  Coordinates(const std::array<std::size_t, 3>& values) : values_(values) {}
  template <std::size_t Two, std::enable_if_t<Two == 2, int> = 0>
  Coordinates(const std::array<std::size_t, Two>& values) : Coordinates(values[0], values[1]) {}

  /// Such as `cl::compatibility::size_t<3>`.
  template <class Other, class = decltype(std::declval<const Other&>().operator std::array<std::size_t, 3>())>
  Coordinates(const Other& values) : values_{values[0], values[1], values[2]} {}

  const std::size_t* data() const { return values_.data(); }

 private:
  std::array<std::size_t, 3> values_;
};

using Origin = Coordinates<0>;
using Region = Coordinates<1>;

/// The four channels of a fill colour.
class Color {
 public:
  Color(cl_float4 color) { std::memcpy(bytes_.data(), &color, sizeof color); }
  Color(cl_int4 color) { std::memcpy(bytes_.data(), &color, sizeof color); }
  Color(cl_uint4 color) { std::memcpy(bytes_.data(), &color, sizeof color); }

  const void* data() const { return bytes_.data(); }

 private:
  alignas(cl_float4) std::array<unsigned char, sizeof(cl_float4)> bytes_{};
};

/// Shared memory, as a plain pointer or a `cl::pointer`.
struct SharedPointer {
  void* address;

  SharedPointer(const void* pointer) : address(const_cast<void*>(pointer)) {}
  template <class T, class Deleter>
  SharedPointer(const std::unique_ptr<T, Deleter>& pointer) : SharedPointer(pointer.get()) {}
};

struct QueueFlags {
  cl_command_queue_properties bits;

  QueueFlags(cl_command_queue_properties properties = 0) : bits(properties) {}
  QueueFlags(cl::QueueProperties properties) : bits(static_cast<cl_command_queue_properties>(properties)) {}
};

namespace detail {

/// The sizes of a range, or null for `cl::NullRange`.
inline const std::size_t* sizes_of(const cl::NDRange& range) {
  return range.dimensions() != 0 ? static_cast<const std::size_t*>(range) : nullptr;
}

/// Without interception, this is how clviz learns that an argument is an object.
template <class T>
void track_argument([[maybe_unused]] const T& value) {
  if constexpr (std::is_base_of_v<cl::Memory, T>) {
    if (value() != nullptr) the<MemoryTable>().info_of(value());
  } else if constexpr (std::is_same_v<cl::Sampler, T>) {
    if (value() != nullptr && the<MemoryTable>().find(value()) == nullptr) the<MemoryTable>().add(value());
  }
}

/// Where shared memory starts, however it is held.
template <class T>
T* address(T* pointer) {
  return pointer;
}
template <class T, class Deleter>
T* address(const std::unique_ptr<T, Deleter>& pointer) {
  return pointer.get();
}
template <class Vector>
auto address(Vector& container) -> decltype(container.data()) {
  return container.data();
}

inline NDRange launch_of(const cl::Kernel& kernel, const cl::NDRange& offset, const cl::NDRange& global,
                         const cl::NDRange& local) {
  return {kernel(), static_cast<cl_uint>(global.dimensions()), sizes_of(offset), global, sizes_of(local)};
}

}  // namespace detail

CLVIZ_END_NAMESPACE
