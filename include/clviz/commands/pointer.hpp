// Commands on pointers: shared virtual memory, and Intel's unified shared memory.
#pragma once

#include "clviz/commands/call.hpp"
#include "clviz/commands/description.hpp"
#include "clviz/commands/handover.hpp"
#include "clviz/driver/extensions.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail {

template <Op Which>
struct PointerCopy {
  static constexpr Op op = Which;
  void* target;
  const void* source;
  size_t size;

  cl_int enqueue(const Call& call) const {
    return call.to(op == Op::svm_copy ? driver().clEnqueueSVMMemcpy : extensions_of(call.queue).clEnqueueMemcpyINTEL,
                   call.blocking, target, source, size);
  }
  void describe(Description& out) const {
    out.shared(source, Access::read, Part::first(size));
    out.shared(target, Access::write, Part::first(size));
  }
  template <class Visit>
  void operands(Visit& visit) {
    visit.shared(source);
    visit.shared(target);
  }
};
using SvmCopy = PointerCopy<Op::svm_copy>;
using UsmCopy = PointerCopy<Op::usm_copy>;

template <Op Which>
struct PointerFill {
  static constexpr Op op = Which;
  void* target;
  const void* pattern;
  size_t pattern_size, size;

  cl_int enqueue(const Call& call) const {
    return call.to(op == Op::svm_fill ? driver().clEnqueueSVMMemFill : extensions_of(call.queue).clEnqueueMemFillINTEL,
                   target, pattern, pattern_size, size);
  }
  void describe(Description& out) const {
    out.shared(target, Access::write, Part::first(size));
    out.pattern(pattern, pattern_size);
  }
  template <class Visit>
  void operands(Visit& visit) {
    visit.shared(target);
    visit.bytes(pattern, pattern_size);
  }
};
using SvmFill = PointerFill<Op::svm_fill>;
using UsmFill = PointerFill<Op::usm_fill>;

struct SvmFree {
  static constexpr Op op = Op::svm_free;
  cl_uint count;
  void** pointers;
  void(CL_CALLBACK* free)(cl_command_queue, cl_uint, void**, void*);
  void* user_data;

  cl_int enqueue(const Call& call) const {
    return call.to(driver().clEnqueueSVMFree, count, pointers, free, user_data);
  }
  void describe(Description& out) const {
    for (void* pointer : Span<void*>{pointers, count}) out.shared(pointer, Access::write);
  }
};

struct SvmMap {
  static constexpr Op op = Op::svm_map;
  cl_map_flags flags;
  void* pointer;
  size_t size;

  cl_int enqueue(const Call& call) const {
    return call.to(driver().clEnqueueSVMMap, call.blocking, flags, pointer, size);
  }
  void describe(Description& out) const {
    out.shared(pointer, access_of(flags), Part::first(size));
    out.mapped(pointer);
  }
};

struct SvmUnmap {
  static constexpr Op op = Op::svm_unmap;
  void* pointer;

  cl_int enqueue(const Call& call) const { return call.to(driver().clEnqueueSVMUnmap, pointer); }
  void describe(Description& out) const {
    out.shared(pointer, Access::none);
    out.mapped(pointer);
  }
};

struct SvmMigrate {
  static constexpr Op op = Op::svm_migrate;
  cl_uint count;
  const void** pointers;
  const size_t* sizes;
  cl_mem_migration_flags flags;

  cl_int enqueue(const Call& call) const {
    return call.to(driver().clEnqueueSVMMigrateMem, count, pointers, sizes, flags);
  }
  void describe(Description& out) const {
    for (cl_uint index = 0; index < count; ++index) {
      const bool whole = sizes == nullptr || sizes[index] == 0;
      out.shared(pointers[index], access_of_migration(flags), whole ? Part() : Part::first(sizes[index]));
    }
  }
};

struct UsmSet {
  static constexpr Op op = Op::usm_set;
  void* target;
  cl_int value;
  size_t size;

  cl_int enqueue(const Call& call) const {
    return call.to(extensions_of(call.queue).clEnqueueMemsetINTEL, target, value, size);
  }
  void describe(Description& out) const {
    const auto byte = static_cast<unsigned char>(value);
    UsmFill{target, &byte, 1, size}.describe(out);
  }
};

struct UsmMigrate {
  static constexpr Op op = Op::usm_migrate;
  const void* pointer;
  size_t size;
  cl_mem_migration_flags flags;

  cl_int enqueue(const Call& call) const {
    return call.to(extensions_of(call.queue).clEnqueueMigrateMemINTEL, pointer, size, flags);
  }
  void describe(Description& out) const { out.shared(pointer, access_of_migration(flags), Part::first(size)); }
};

struct UsmAdvise {
  static constexpr Op op = Op::usm_advise;
  const void* pointer;
  size_t size;
  cl_uint advice;

  cl_int enqueue(const Call& call) const {
    return call.to(extensions_of(call.queue).clEnqueueMemAdviseINTEL, pointer, size, advice);
  }
  void describe(Description& out) const { out.shared(pointer, Access::none, Part::first(size)); }
};

}  // namespace detail
CLVIZ_END_NAMESPACE
