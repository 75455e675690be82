// Commands on a run of bytes in a buffer.
#pragma once

#include "clviz/commands/call.hpp"
#include "clviz/commands/description.hpp"
#include "clviz/driver/driver.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail {

struct ReadBuffer {
  static constexpr Op op = Op::read_buffer;
  cl_mem buffer;
  size_t offset, size;
  void* host;

  cl_int enqueue(const Call& call) const {
    return call.to(driver().clEnqueueReadBuffer, buffer, call.blocking, offset, size, host);
  }
  void describe(Description& out) const {
    out.object(buffer, Access::read, {offset, size});
    out.host(host, Access::write, Part::first(size));
  }
  template <class Visit>
  void operands(Visit& visit) {
    visit.object(buffer);
  }
};

struct WriteBuffer {
  static constexpr Op op = Op::write_buffer;
  cl_mem buffer;
  size_t offset, size;
  const void* host;

  cl_int enqueue(const Call& call) const {
    return call.to(driver().clEnqueueWriteBuffer, buffer, call.blocking, offset, size, host);
  }
  void describe(Description& out) const {
    out.host(host, Access::read, Part::first(size));
    out.object(buffer, Access::write, {offset, size});
  }
  template <class Visit>
  void operands(Visit& visit) {
    visit.object(buffer);
  }
};

struct CopyBuffer {
  static constexpr Op op = Op::copy_buffer;
  cl_mem source, target;
  size_t source_offset, target_offset, size;

  template <class To>
  cl_int enqueue(const To& call) const {
    return call.to(driver().clEnqueueCopyBuffer, source, target, source_offset, target_offset, size);
  }
  void describe(Description& out) const {
    out.object(source, Access::read, {source_offset, size});
    out.object(target, Access::write, {target_offset, size});
  }
  template <class Visit>
  void operands(Visit& visit) {
    visit.object(source);
    visit.object(target);
  }
};

struct FillBuffer {
  static constexpr Op op = Op::fill_buffer;
  cl_mem buffer;
  const void* pattern;
  size_t pattern_size, offset, size;

  template <class To>
  cl_int enqueue(const To& call) const {
    return call.to(driver().clEnqueueFillBuffer, buffer, pattern, pattern_size, offset, size);
  }
  void describe(Description& out) const {
    out.object(buffer, Access::write, {offset, size});
    out.pattern(pattern, pattern_size);
  }
  template <class Visit>
  void operands(Visit& visit) {
    visit.object(buffer);
    visit.bytes(pattern, pattern_size);
  }
};

struct MapBuffer {
  static constexpr Op op = Op::map_buffer;
  cl_mem buffer;
  cl_map_flags flags;
  size_t offset, size;
  void** mapped = nullptr;

  cl_int enqueue(const Call& call) const {
    return call.to_map(mapped, driver().clEnqueueMapBuffer, buffer, call.blocking, flags, offset, size);
  }
  void describe(Description& out) const {
    out.object(buffer, access_of(flags), {offset, size});
    out.will_map(mapped);
  }
};

}  // namespace detail
CLVIZ_END_NAMESPACE
