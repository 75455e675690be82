// The numbers of cl_khr_command_buffer and its mutable dispatch, which the application's headers may not declare.
#pragma once

#include "clviz/base/opencl.hpp"
#include "clviz/commands/op.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail::khr {

constexpr cl_uint version(cl_uint major, cl_uint minor, cl_uint patch) { return major << 22U | minor << 12U | patch; }

/// From here on, every recording call takes properties after the queue.
inline constexpr cl_uint version_with_properties = version(0, 9, 5);
inline constexpr cl_uint version_with_svm = version(0, 9, 4);
/// From here on, a buffer can be enqueued while it is pending without asking for that.
inline constexpr cl_uint version_without_pending = version(0, 9, 8);

inline constexpr cl_int invalid_command_buffer = -1138;
inline constexpr cl_int invalid_sync_point_wait_list = -1139;
inline constexpr cl_int invalid_mutable_command = -1141;

inline constexpr cl_uint device_extensions_with_version = 0x1060;
inline constexpr cl_uint platform_extensions_with_version = 0x0907;
inline constexpr cl_uint device_capabilities = 0x12A9;
inline constexpr cl_uint device_required_queue_properties = 0x12AA;
inline constexpr cl_uint device_supported_queue_properties = 0x129A;
inline constexpr cl_uint device_mutable_capabilities = 0x12B0;

inline constexpr cl_ulong can_printf = 1, can_enqueue_on_device = 2, can_run_simultaneously = 4,
                          can_run_out_of_order = 8;

inline constexpr cl_ulong buffer_flags = 0x1293;
inline constexpr cl_ulong simultaneous_use = 1, is_mutable = 2;
inline constexpr cl_ulong buffer_asserts = 0x12B7, command_asserts = 0x12B8, no_additional_groups = 1;
inline constexpr cl_ulong updatable_fields = 0x12B1;
inline constexpr cl_ulong field_offset = 1, field_global = 2, field_local = 4, field_arguments = 8,
                          field_exec_info = 16;
inline constexpr cl_ulong every_field = 31;

enum BufferInfo : cl_uint { queues = 0x1294, queue_count, reference_count, state, properties, context };
enum class State : cl_uint { recording, executable, finalized };

struct NameVersion {
  cl_uint version;
  char name[64];
};

/// The recording call for a command, or null if the extension has none.
constexpr const char* call_for(Op op) {
  switch (op) {
    case Op::nd_range: return "clCommandNDRangeKernelKHR";
    case Op::barrier: return "clCommandBarrierWithWaitListKHR";
    case Op::copy_buffer: return "clCommandCopyBufferKHR";
    case Op::copy_rect: return "clCommandCopyBufferRectKHR";
    case Op::fill_buffer: return "clCommandFillBufferKHR";
    case Op::copy_image: return "clCommandCopyImageKHR";
    case Op::fill_image: return "clCommandFillImageKHR";
    case Op::image_to_buffer: return "clCommandCopyImageToBufferKHR";
    case Op::buffer_to_image: return "clCommandCopyBufferToImageKHR";
    case Op::svm_copy: return "clCommandSVMMemcpyKHR";
    case Op::svm_fill: return "clCommandSVMMemFillKHR";
    default: return nullptr;
  }
}

}  // namespace detail::khr
CLVIZ_END_NAMESPACE
