// One command of a command buffer, with all that it needs to run later.
#pragma once

#include <memory>
#include <utility>
#include <variant>
#include <vector>

#include "clviz/commands/checks.hpp"
#include "clviz/objects/kernels.hpp"
#include "clviz/record/replay_info.hpp"
#include "clviz/replay/khr.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail {

using Storable = std::variant<NDRange, Barrier, Marker, CopyBuffer, CopyRect, FillBuffer, CopyImage, FillImage,
                              ImageToBuffer, BufferToImage, SvmCopy, SvmFill, UsmCopy, UsmFill, ReadBuffer, WriteBuffer,
                              ReadRect, WriteRect, ReadImage, WriteImage>;

inline Op op_of(const Storable& command) {
  return std::visit([](const auto& one) { return one.op; }, command);
}

/// A reference to an OpenCL object that never throws and is not seen as the application's.
using Reference = std::shared_ptr<const void>;

inline Reference retain(cl_mem memory) {
  clRetainMemObject(memory);
  return {memory, clReleaseMemObject};
}

inline Reference retain(cl_sampler sampler) {
  clRetainSampler(sampler);
  return {sampler, clReleaseSampler};
}

/// The kernel of a launch. Its arguments are frozen, on any driver, in a kernel object that only equal launches share.
struct FrozenKernel {
  std::shared_ptr<_cl_kernel> own;
  cl::Kernel original;
  std::shared_ptr<const KernelInfo> info;
  Arguments arguments;
  bool has_local = false;  ///< Whether the local size was given rather than required by the kernel.

  std::vector<cl_ulong> properties;
  cl_ulong updatable = khr::every_field;

  /// Brings the kernel object from the arguments `held` to these.
  cl_int bind(const Arguments& held) const {
    for (cl_uint index = 0; index < arguments.size(); ++index) {
      const Arguments::Slot& slot = arguments[index];
      if (slot.head == held[index].head && slot.bits == held[index].bits && !slot.is_wide()) continue;
      if (const cl_int error = bind(index, slot)) return error;
    }
    for (const auto& [name, value] : arguments.exec_infos) {
      const cl_int error =
          driver().clSetKernelExecInfo(own.get(), name, value.size(), value.empty() ? nullptr : value.data());
      if (error != CL_SUCCESS) return fail_in_driver(error, "clSetKernelExecInfo");
    }
    return CL_SUCCESS;
  }

 private:
  cl_int bind(cl_uint index, const Arguments::Slot& slot) const {
    if (slot.kind() == ArgumentKind::unset) return CL_SUCCESS;
    if (slot.is_pointer()) {
      return pass_pointer_argument(own.get(), index, slot.kind(), from_word<const void>(slot.bits));
    }
    const Word* value = slot.kind() == ArgumentKind::bytes ? arguments.value(index) : nullptr;
    return from_driver(driver().clSetKernelArg(own.get(), index, slot.size(), value), "clSetKernelArg");
  }
};

/// The base of a visitor of `operands` that cares only for memory objects.
struct ObjectVisitor {
  static void shared(const void* /*pointer*/) {}
  static void sizes(const size_t* /*values*/, size_t /*count*/ = 3) {}
  static void bytes(const void* /*data*/, size_t /*size*/) {}
};

/// Where a command was recorded.
struct Provenance {
  Site site;
  std::shared_ptr<const ScopeInfo> scope;
  Index queue = 0;
};

/// It never changes: an update makes a new one, around the same kernel object.
class Step {
 public:
  /// `command` has passed its checks, and a launch names the kernel's own object.
  Step(const Storable& command, FrozenKernel kernel, Provenance source)
      : command_(command), kernel_(std::move(kernel)), source_(std::move(source)) {
    std::visit([this](auto& one) { one.operands(*this); }, command_);
    for (std::size_t index = 0; index < kernel_.arguments.size(); ++index) {
      const Arguments::Slot& slot = kernel_.arguments[index];
      void* const handle = from_word<void>(slot.bits);
      if (slot.is_pointer()) shared(handle);
      if (const MemoryEntry* entry = slot.may_be_handle() ? the<MemoryTable>().find(handle) : nullptr) {
        const bool is_sampler = entry->info->type == MemoryInfo::sampler;
        references_.push_back(is_sampler ? retain(static_cast<cl_sampler>(handle))
                                         : retain(static_cast<cl_mem>(handle)));
      }
    }
  }
  Step(const Step&) = delete;
  Step& operator=(const Step&) = delete;
  ~Step() = default;

  const Storable& command() const { return command_; }
  const FrozenKernel& kernel() const { return kernel_; }
  const Provenance& source() const { return source_; }
  const NDRange* launch() const { return std::get_if<NDRange>(&command_); }
  bool only_orders() const {
    return std::holds_alternative<Barrier>(command_) || std::holds_alternative<Marker>(command_);
  }

  CLVIZ_NOINLINE cl_int enqueue(Call call) const {
    return std::visit([&](const auto& one) { return one.enqueue(call); }, command_);
  }

  /// Made when first asked for, under the buffer's lock.
  const std::shared_ptr<const StepInfo>& info() const {
    if (info_ != nullptr) return info_;
    Description description(header_of(op_of(command_), source_.site, source_.scope.get(), 0));
    std::visit([&](const auto& one) { one.describe(description); }, command_);
    LaunchWords words;
    if (launch() != nullptr) describe_launch(words, *kernel_.info, kernel_.arguments);
    return info_ = std::make_shared<StepInfo>(description.words(), Span<const Word>{words.begin(), words.size()});
  }

  // For `operands`.
  void object(cl_mem memory) { references_.push_back(retain(memory)); }
  void shared(const void* pointer) { references_.push_back(the<SvmAllocations>().hold(pointer)); }
  void sizes(const size_t*& values, size_t count = 3) {
    if (values == nullptr) return;
    auto& copy = sizes_.at(sizes_used_++);
    std::copy_n(values, count, copy.begin());
    values = copy.data();
  }
  void bytes(const void*& data, size_t size) {
    bytes_.resize(words_for(size));
    data = std::memcpy(bytes_.data(), data, size);
  }

 private:
  Storable command_;
  std::array<std::array<size_t, 3>, 3> sizes_{};
  std::size_t sizes_used_ = 0;
  std::vector<Word> bytes_;
  // Before the kernel, which some drivers expect to be released first.
  std::vector<Reference> references_;
  FrozenKernel kernel_;
  Provenance source_;
  mutable std::shared_ptr<const StepInfo> info_;
};

using Steps = std::vector<std::unique_ptr<const Step>>;

}  // namespace detail
CLVIZ_END_NAMESPACE
