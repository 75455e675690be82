#pragma once

#include <string>
#include <type_traits>
#include <utility>

#include "clviz/objects/kernels.hpp"
#include "clviz/objects/memory.hpp"
#include "clviz/parameters.hpp"

CLVIZ_BEGIN_NAMESPACE

/// A `cl::Kernel` whose arguments are seen without interception.
class Kernel : public cl::Kernel {
 public:
  Kernel() = default;
  Kernel(const cl::Program& program, const char* name, cl_int* error = nullptr) : cl::Kernel(program, name, error) {
    if (object_ != nullptr && is_only_witness()) detail::the<detail::KernelTable>().add(object_);
  }
  Kernel(const cl::Program& program, const std::string& name, cl_int* error = nullptr)
      : Kernel(program, name.c_str(), error) {}
  explicit Kernel(const cl_kernel& kernel, bool retain = false) : cl::Kernel(kernel, retain) { hold(); }
  Kernel(cl::Kernel kernel) : cl::Kernel(std::move(kernel)) { hold(); }
  Kernel(const Kernel& other) : cl::Kernel(other) { hold(); }
  Kernel(Kernel&& other) noexcept = default;
  Kernel& operator=(Kernel other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }
  Kernel& operator=(const cl_kernel& kernel) { return *this = Kernel(kernel); }
  ~Kernel() {
    if (object_ != nullptr && is_only_witness()) detail::the<detail::KernelTable>().drop_owner(object_);
  }

  cl_int setArg(cl_uint index, cl::size_type size, const void* value) {
    return detail::raise_as(detail::set_argument(object_, index, size, value), "clSetKernelArg");
  }

  template <class T, std::enable_if_t<!std::is_pointer_v<T>, int> = 0>
  cl_int setArg(cl_uint index, const T& value) {
    using Handler = cl::detail::KernelArgumentHandler<T>;
    const cl_int error = setArg(index, Handler::size(value), Handler::ptr(value));
    if (error == CL_SUCCESS) detail::track_argument(value);
    return error;
  }

#if CL_HPP_TARGET_OPENCL_VERSION >= 200
  template <class T, std::enable_if_t<std::is_pointer_v<T>, int> = 0>
  cl_int setArg(cl_uint index, const T pointer) {
    const cl_int error = set_pointer_argument(object_, index, detail::ArgumentKind::svm, pointer);
    return detail::raise_as(error, "clSetKernelArg");
  }
  template <class T, class Deleter>
  cl_int setArg(cl_uint index, const cl::pointer<T, Deleter>& pointer) {
    return setArg(index, pointer.get());
  }
  template <class T, class Allocator>
  cl_int setArg(cl_uint index, const cl::vector<T, Allocator>& container) {
    return setArg(index, container.data());
  }

  template <class T>
  cl_int setExecInfo(cl_uint name, const T& value) {
    return set_exec_info(name, sizeof value, &value);
  }
  template <cl_uint Name, class T>
  cl_int setExecInfo(const T& value) {
    return setExecInfo(Name, value);
  }
  cl_int enableFineGrainedSystemSVM(bool enabled) {
    return setExecInfo(CL_KERNEL_EXEC_INFO_SVM_FINE_GRAIN_SYSTEM, cl_bool{enabled});
  }
  cl_int setSVMPointers(const cl::vector<void*>& pointers) {
    return set_exec_info(CL_KERNEL_EXEC_INFO_SVM_PTRS, pointers.size() * sizeof(void*), pointers.data());
  }
  template <int Length>
  cl_int setSVMPointers(const std::array<void*, static_cast<std::size_t>(Length)>& pointers) {
    return setSVMPointers(cl::vector<void*>(pointers.begin(), pointers.end()));
  }
  template <class... Shared>
  cl_int setSVMPointers(const Shared&... shared) {
    return setSVMPointers(cl::vector<void*>{detail::address(shared)...});
  }
#endif

#if CL_HPP_TARGET_OPENCL_VERSION >= 210
  Kernel clone() {
    Kernel copy;
    static_cast<cl::Kernel&>(copy) = cl::Kernel::clone();
    if (copy() != nullptr && is_only_witness()) detail::the<detail::KernelTable>().add(copy(), object_);
    return copy;
  }
#endif

 private:
  /// Without interception, wrappers stand in for the references that cannot be counted.
  static bool is_only_witness() { return interception() == Interception::none; }

  cl_int set_exec_info(cl_uint name, std::size_t size, const void* value) {
    return detail::raise_as(detail::set_exec_info(object_, name, size, value), "clSetKernelExecInfo");
  }

  void hold() {
    if (object_ == nullptr || !is_only_witness()) return;
    auto& kernels = detail::the<detail::KernelTable>();
    if (!kernels.add_owner(object_)) kernels.adopt(object_);
  }
};
static_assert(sizeof(Kernel) == sizeof(cl::Kernel));

CLVIZ_END_NAMESPACE
