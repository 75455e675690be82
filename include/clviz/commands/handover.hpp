// Commands that hand whole memory objects to the host, another device or another API.
#pragma once

#include "clviz/commands/call.hpp"
#include "clviz/commands/description.hpp"
#include "clviz/driver/extensions.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail {

struct Unmap {
  static constexpr Op op = Op::unmap;
  cl_mem object;
  void* mapped;

  cl_int enqueue(const Call& call) const { return call.to(driver().clEnqueueUnmapMemObject, object, mapped); }
  void describe(Description& out) const {
    out.object(object, Access::none);
    out.mapped(mapped);
  }
};

/// Migration leaves the contents alone, unless told that they may be lost.
constexpr Access access_of_migration(cl_mem_migration_flags flags) {
  return (flags & CL_MIGRATE_MEM_OBJECT_CONTENT_UNDEFINED) != 0 ? Access::write : Access::none;
}

struct Migrate {
  static constexpr Op op = Op::migrate;
  cl_uint count;
  const cl_mem* objects;
  cl_mem_migration_flags flags;

  cl_int enqueue(const Call& call) const { return call.to(driver().clEnqueueMigrateMemObjects, count, objects, flags); }
  void describe(Description& out) const {
    for (cl_mem object : Span<const cl_mem>{objects, count}) out.object(object, access_of_migration(flags));
  }
};

/// Acquires objects from, or releases them to, GL or EGL.
template <Op Which>
struct Interop {
  static constexpr Op op = Which;
  cl_uint count;
  const cl_mem* objects;

  cl_int enqueue(const Call& call) const { return call.to(function(call.queue), count, objects); }
  void describe(Description& out) const {
    const Access access = op == Op::acquire_gl || op == Op::acquire_egl ? Access::write : Access::read;
    for (cl_mem object : Span<const cl_mem>{objects, count}) out.object(object, access);
  }

 private:
  static EnqueueFunction<cl_uint, const cl_mem*> function(cl_command_queue queue) {
    switch (op) {
      case Op::acquire_gl: return driver().clEnqueueAcquireGLObjects;
      case Op::release_gl: return driver().clEnqueueReleaseGLObjects;
      case Op::acquire_egl: return extensions_of(queue).clEnqueueAcquireEGLObjectsKHR;
      default: return extensions_of(queue).clEnqueueReleaseEGLObjectsKHR;
    }
  }
};
using AcquireGl = Interop<Op::acquire_gl>;
using ReleaseGl = Interop<Op::release_gl>;
using AcquireEgl = Interop<Op::acquire_egl>;
using ReleaseEgl = Interop<Op::release_egl>;

}  // namespace detail
CLVIZ_END_NAMESPACE
