// Replay by the driver's own cl_khr_command_buffer. The entry points never changed their names, so the version that
// the device reports decides their signatures, whatever the headers say.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "clviz/replay/emulated.hpp"
#include "clviz/replay/khr.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail {

/// What a device offers.
struct NativeSupport {
  cl_platform_id platform = nullptr;
  cl_uint version = 0;  ///< Zero if it has no command buffers.
  cl_ulong capabilities = 0;

  explicit NativeSupport(const Target& target) : platform(target.limit<cl_platform_id>(CL_DEVICE_PLATFORM)) {
    for (const auto& extension :
         array_info<khr::NameVersion>(driver().clGetDeviceInfo, target.device, khr::device_extensions_with_version)) {
      if (std::string_view(extension.name) == "cl_khr_command_buffer") version = extension.version;
    }
    if (version != 0) capabilities = target.limit<cl_ulong>(khr::device_capabilities);
  }

  bool has(Op op) const {
    const bool is_svm = op == Op::svm_copy || op == Op::svm_fill;
    return op == Op::marker || (khr::call_for(op) != nullptr && (!is_svm || version >= khr::version_with_svm));
  }

  template <class Result, class... Parameters>
  auto function(const char* name) const {
    Result(CL_API_CALL * found)(Parameters...) = unavailable;
    detail::bind(found, driver().clGetExtensionFunctionAddressForPlatform(platform, name));
    return found;
  }
};

/// Stands in for a `Call`, so that a command records itself the way it enqueues itself.
struct NativeCall {
  const NativeSupport& support;
  void* buffer;
  Op op;
  const std::vector<cl_uint>& waits;
  cl_uint* point;

  template <class Enqueue, class... Operands>
  cl_int to(Enqueue /*unused*/, Operands... operands) const {
    if (op == Op::nd_range || support.version >= khr::version_with_properties)
      return with(static_cast<const cl_ulong*>(nullptr), operands...);
    return with(operands...);
  }

 private:
  template <class... Middle>
  cl_int with(Middle... middle) const {
    const auto record =
        support.function<cl_int, void*, cl_command_queue, Middle..., cl_uint, const cl_uint*, cl_uint*, void*>(
            khr::call_for(op));
    return record(buffer, nullptr, middle..., count_of(waits), waits.empty() ? nullptr : waits.data(), point, nullptr);
  }
};

class NativeBuffer {
 public:
  explicit operator bool() const { return handle_ != nullptr; }
  void reset() { handle_.reset(); }

  /// Records and finalizes `plan`, asking for the command of each step. On failure there is no buffer.
  cl_int build(const NativeSupport& support, cl_command_queue queue, const Plan& plan,
               const std::function<cl_int(Index, Storable&)>& command_of) {
    handle_.reset();
    // Older revisions refuse a buffer that is still pending, and some drivers think it is for a moment too long.
    const cl_ulong simultaneous[] = {khr::buffer_flags, khr::simultaneous_use, 0};
    const bool asks = (support.capabilities & khr::can_run_simultaneously) != 0;
    cl_int error = CL_SUCCESS;
    void* made = support.function<void*, cl_uint, const cl_command_queue*, const cl_ulong*, cl_int*>(
        "clCreateCommandBufferKHR")(1, &queue, asks ? simultaneous : nullptr, &error);
    if (error != CL_SUCCESS) return fail_in_driver(error, "clCreateCommandBufferKHR");
    const std::shared_ptr<void> buffer(made, support.function<cl_int, void*>("clReleaseCommandBufferKHR"));

    std::vector<cl_uint> points(plan.items.size());
    std::vector<cl_uint> waits;
    for (std::size_t at = 0; at < plan.items.size(); ++at) {
      const Plan::Item& item = plan.items[at];
      waits.clear();
      for (Index wait = 0; wait < item.wait_count; ++wait) waits.push_back(points[plan.waits[item.first_wait + wait]]);
      Storable command = Barrier{};
      if (item.step != no_index && (error = command_of(item.step, command)) != CL_SUCCESS) return error;
      const NativeCall call{support, made, op_of(command), waits, &points[at]};
      error = std::visit([&](const auto& one) { return record(one, call); }, command);
      if (error != CL_SUCCESS) return fail_in_driver(error, name_of(call.op));
    }
    error = support.function<cl_int, void*>("clFinalizeCommandBufferKHR")(made);
    if (error != CL_SUCCESS) return fail_in_driver(error, "clFinalizeCommandBufferKHR");
    enqueue_ = support.function<cl_int, cl_uint, const cl_command_queue*, void*, cl_uint, const cl_event*, cl_event*>(
        name_of(Op::replay));
    handle_ = buffer;
    return CL_SUCCESS;
  }

  cl_int replay(const Call& call) const {
    return enqueue_(1, &call.queue, handle_.get(), call.wait_count, call.wait_list, call.event);
  }

 private:
  template <class Command>
  static cl_int record(const Command& command, const NativeCall& call) {
    if constexpr (Command::op == Op::barrier) {
      return call.to(nullptr);
    } else if constexpr (Command::op == Op::svm_copy) {
      return call.to(nullptr, command.target, command.source, command.size);
    } else if constexpr (Command::op == Op::svm_fill) {
      return call.to(nullptr, command.target, command.pattern, command.pattern_size, command.size);
    } else if constexpr (khr::call_for(Command::op) != nullptr) {
      return command.enqueue(call);
    } else {
      return CL_INVALID_OPERATION;
    }
  }

  std::shared_ptr<void> handle_;
  cl_int(CL_API_CALL* enqueue_)(cl_uint, const cl_command_queue*, void*, cl_uint, const cl_event*, cl_event*) = nullptr;
};

}  // namespace detail
CLVIZ_END_NAMESPACE
