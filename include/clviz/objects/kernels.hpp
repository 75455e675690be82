// The live kernels, with their names and current arguments.
#pragma once

#include <array>
#include <memory>
#include <mutex>

#include "clviz/base/error.hpp"
#include "clviz/driver/coverage.hpp"
#include "clviz/driver/extensions.hpp"
#include "clviz/objects/arguments.hpp"
#include "clviz/objects/handle_table.hpp"
#include "clviz/objects/programs.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail {

/// Needs no lock: OpenCL forbids setting a kernel's arguments while another thread uses that kernel.
struct KernelEntry : Tracked {
  std::uint64_t version = 0;  ///< Changes with the arguments and is never reset, not even for the next kernel.
  /// Whether the handle can have been released and reused without clviz seeing it.
  bool may_be_stale = false;
  Arguments arguments;
  std::shared_ptr<const KernelInfo> info;
  /// The kernel keeps its program anyway, but on Intel's runtime the handle is valid only while someone holds it.
  std::shared_ptr<_cl_program> program;
  /// The application's references if those are intercepted, else its `Kernel` wrappers.
  std::atomic<std::int64_t> owners{0};
};

/// Null if the driver no longer takes the handle.
inline std::shared_ptr<_cl_program> retain_program_of(cl_kernel kernel) {
  auto* program = info<cl_program>(clGetKernelInfo, kernel, CL_KERNEL_PROGRAM);
  if (program == nullptr || clRetainProgram(program) != CL_SUCCESS) return nullptr;
  return {program, clReleaseProgram};
}

class KernelTable : public TableOf<KernelEntry> {
 public:
  static constexpr Singleton singleton = Singleton::kernels;

  /// Starts tracking a kernel that has just been made, as a copy of `original` if there is one.
  CLVIZ_COLD void add(cl_kernel kernel, cl_kernel original = nullptr) {
    const KernelEntry* source = find(original);
    KernelEntry& entry = start(kernel, 1, interception() != Interception::process);
    if (source != nullptr && source->arguments.size() == entry.arguments.size()) entry.arguments = source->arguments;
  }

  /// Starts tracking a kernel whose creation was not seen.
  CLVIZ_COLD KernelEntry& adopt(cl_kernel kernel) {
    const bool counts_references = interception() != Interception::none;
    return start(kernel, counts_references ? info<cl_uint>(clGetKernelInfo, kernel, CL_KERNEL_REFERENCE_COUNT) : 1,
                 true);
  }

  /// Returns false if the kernel is not tracked.
  bool add_owner(cl_kernel kernel) {
    KernelEntry* entry = find(kernel);
    if (entry != nullptr) ++entry->owners;
    return entry != nullptr;
  }

  /// Call it before the driver's release, after which the handle can be someone else's.
  void drop_owner(cl_kernel kernel) {
    KernelEntry* entry = find(kernel);
    if (entry == nullptr || --entry->owners != 0) return;
    const auto program = std::move(entry->program);
    const std::lock_guard<std::mutex> lock(mutex);
    entry->info.reset();
    erase(entry);
  }

  /// The kernel's entry, or null if there is none that can be trusted.
  CLVIZ_ALWAYS_INLINE const KernelEntry* current(cl_kernel kernel) {
    const KernelEntry* entry = find(kernel);
    return entry != nullptr && entry->may_be_stale && !has_name(kernel, entry->info->name) ? nullptr : entry;
  }

  /// The arguments, about to be changed at an index that the driver has accepted.
  Arguments* change_arguments(cl_kernel kernel, cl_uint index) {
    KernelEntry* entry = find(kernel);
    if (entry == nullptr || index >= entry->arguments.size()) {
      entry = &adopt(kernel);
      if (index >= entry->arguments.size()) return nullptr;
    }
    ++entry->version;
    return &entry->arguments;
  }

 private:
  CLVIZ_NOINLINE static bool has_name(cl_kernel kernel, const std::string& name) noexcept {
    std::array<char, 1024> actual;
    return clGetKernelInfo(kernel, CL_KERNEL_FUNCTION_NAME, actual.size(), actual.data(), nullptr) == CL_SUCCESS &&
           std::strcmp(actual.data(), name.c_str()) == 0;
  }

  KernelEntry& start(cl_kernel kernel, std::int64_t owners, bool may_be_stale) {
    auto made = describe_kernel(kernel);
    Arguments unset(made->argument_count);
    auto program = retain_program_of(kernel);
    const std::lock_guard<std::mutex> lock(mutex);
    return assign(kernel, [&](KernelEntry& entry) {
      ++entry.version;
      entry.may_be_stale = may_be_stale;
      entry.arguments = std::move(unset);
      entry.info = std::move(made);
      entry.program.swap(program);
      entry.owners = owners;
    });
  }
};

CLVIZ_NOINLINE inline void note_argument(cl_kernel kernel, cl_uint index, std::size_t size,
                                         const void* value) noexcept {
  keep_books([&] {
    if (Arguments* arguments = the<KernelTable>().change_arguments(kernel, index)) arguments->set(index, size, value);
  });
}

CLVIZ_ALWAYS_INLINE cl_int set_argument(cl_kernel kernel, cl_uint index, std::size_t size, const void* value) {
  const cl_int error = driver().clSetKernelArg(kernel, index, size, value);
  if (error != CL_SUCCESS) return fail_in_driver(error, "clSetKernelArg");
  KernelEntry* entry = the<KernelTable>().find(kernel);
  if (entry != nullptr && index < entry->arguments.size() && entry->arguments.set_quickly(index, size, value)) {
    ++entry->version;
  } else {
    note_argument(kernel, index, size, value);
  }
  return CL_SUCCESS;
}

inline cl_int pass_pointer_argument(cl_kernel kernel, cl_uint index, ArgumentKind kind, const void* pointer) {
  if (kind == ArgumentKind::svm)
    return from_driver(driver().clSetKernelArgSVMPointer(kernel, index, pointer), "clSetKernelArgSVMPointer");
  return from_driver(extensions_of(kernel).clSetKernelArgMemPointerINTEL(kernel, index, pointer),
                     "clSetKernelArgMemPointerINTEL");
}

inline cl_int set_exec_info(cl_kernel kernel, cl_uint name, std::size_t size, const void* value) {
  const cl_int error = from_driver(driver().clSetKernelExecInfo(kernel, name, size, value), "clSetKernelExecInfo");
  if (error != CL_SUCCESS) return error;
  keep_books([&] {
    KernelTable& kernels = the<KernelTable>();
    KernelEntry* entry = kernels.find(kernel);
    if (entry == nullptr) entry = &kernels.adopt(kernel);
    ++entry->version;
    entry->arguments.set_exec_info(name, size, value);
  });
  return CL_SUCCESS;
}

/// Sets an `svm` or `usm` argument.
inline cl_int set_pointer_argument(cl_kernel kernel, cl_uint index, ArgumentKind kind, const void* pointer) {
  const cl_int error = pass_pointer_argument(kernel, index, kind, pointer);
  if (error != CL_SUCCESS) return error;
  keep_books([&] {
    if (Arguments* arguments = the<KernelTable>().change_arguments(kernel, index)) {
      arguments->set_pointer(
          index, kind, pointer,
          kind == ArgumentKind::svm
              ? the<SvmAllocations>().around(pointer)
              : usm_allocation_around(info<cl_context>(clGetKernelInfo, kernel, CL_KERNEL_CONTEXT), pointer));
    }
  });
  return CL_SUCCESS;
}

}  // namespace detail
CLVIZ_END_NAMESPACE
