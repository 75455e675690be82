// Commands on a rectangle or box of bytes in a buffer.
#pragma once

#include "clviz/commands/call.hpp"
#include "clviz/commands/description.hpp"
#include "clviz/driver/driver.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail {

/// Where a box lies in linear memory.
struct Placement {
  const size_t* origin;
  size_t row_pitch, slice_pitch;

  Part part(const size_t* region) const { return {origin, region, row_pitch, slice_pitch}; }
};

struct ReadRect {
  static constexpr Op op = Op::read_rect;
  cl_mem buffer;
  Placement in_buffer, in_host;
  const size_t* region;
  void* host;

  cl_int enqueue(const Call& call) const {
    return call.to(driver().clEnqueueReadBufferRect, buffer, call.blocking, in_buffer.origin, in_host.origin, region,
                   in_buffer.row_pitch, in_buffer.slice_pitch, in_host.row_pitch, in_host.slice_pitch, host);
  }
  void describe(Description& out) const {
    out.object(buffer, Access::read, in_buffer.part(region));
    out.host(host, Access::write, in_host.part(region));
  }
  template <class Visit>
  void operands(Visit& visit) {
    visit.object(buffer);
    visit.sizes(in_buffer.origin);
    visit.sizes(in_host.origin);
    visit.sizes(region);
  }
};

struct WriteRect {
  static constexpr Op op = Op::write_rect;
  cl_mem buffer;
  Placement in_buffer, in_host;
  const size_t* region;
  const void* host;

  cl_int enqueue(const Call& call) const {
    return call.to(driver().clEnqueueWriteBufferRect, buffer, call.blocking, in_buffer.origin, in_host.origin, region,
                   in_buffer.row_pitch, in_buffer.slice_pitch, in_host.row_pitch, in_host.slice_pitch, host);
  }
  void describe(Description& out) const {
    out.host(host, Access::read, in_host.part(region));
    out.object(buffer, Access::write, in_buffer.part(region));
  }
  template <class Visit>
  void operands(Visit& visit) {
    visit.object(buffer);
    visit.sizes(in_buffer.origin);
    visit.sizes(in_host.origin);
    visit.sizes(region);
  }
};

struct CopyRect {
  static constexpr Op op = Op::copy_rect;
  cl_mem source, target;
  Placement in_source, in_target;
  const size_t* region;

  template <class To>
  cl_int enqueue(const To& call) const {
    return call.to(driver().clEnqueueCopyBufferRect, source, target, in_source.origin, in_target.origin, region,
                   in_source.row_pitch, in_source.slice_pitch, in_target.row_pitch, in_target.slice_pitch);
  }
  void describe(Description& out) const {
    out.object(source, Access::read, in_source.part(region));
    out.object(target, Access::write, in_target.part(region));
  }
  template <class Visit>
  void operands(Visit& visit) {
    visit.object(source);
    visit.object(target);
    visit.sizes(in_source.origin);
    visit.sizes(in_target.origin);
    visit.sizes(region);
  }
};

}  // namespace detail
CLVIZ_END_NAMESPACE
