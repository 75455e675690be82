// Every call that leaves a trace in a log.
#pragma once

#include <cstdint>

#include "clviz/base/config.hpp"

// clang-format off
#define CLVIZ_OPS(X) \
  X(nd_range, "clEnqueueNDRangeKernel") X(task, "clEnqueueTask") X(native_kernel, "clEnqueueNativeKernel") \
  X(read_buffer, "clEnqueueReadBuffer") X(write_buffer, "clEnqueueWriteBuffer") \
  X(copy_buffer, "clEnqueueCopyBuffer") X(fill_buffer, "clEnqueueFillBuffer") X(map_buffer, "clEnqueueMapBuffer") \
  X(read_rect, "clEnqueueReadBufferRect") X(write_rect, "clEnqueueWriteBufferRect") \
  X(copy_rect, "clEnqueueCopyBufferRect") \
  X(read_image, "clEnqueueReadImage") X(write_image, "clEnqueueWriteImage") X(copy_image, "clEnqueueCopyImage") \
  X(fill_image, "clEnqueueFillImage") X(map_image, "clEnqueueMapImage") \
  X(image_to_buffer, "clEnqueueCopyImageToBuffer") X(buffer_to_image, "clEnqueueCopyBufferToImage") \
  X(unmap, "clEnqueueUnmapMemObject") X(migrate, "clEnqueueMigrateMemObjects") \
  X(acquire_gl, "clEnqueueAcquireGLObjects") X(release_gl, "clEnqueueReleaseGLObjects") \
  X(acquire_egl, "clEnqueueAcquireEGLObjectsKHR") X(release_egl, "clEnqueueReleaseEGLObjectsKHR") \
  X(svm_free, "clEnqueueSVMFree") X(svm_copy, "clEnqueueSVMMemcpy") X(svm_fill, "clEnqueueSVMMemFill") \
  X(svm_map, "clEnqueueSVMMap") X(svm_unmap, "clEnqueueSVMUnmap") X(svm_migrate, "clEnqueueSVMMigrateMem") \
  X(usm_copy, "clEnqueueMemcpyINTEL") X(usm_fill, "clEnqueueMemFillINTEL") X(usm_set, "clEnqueueMemsetINTEL") \
  X(usm_migrate, "clEnqueueMigrateMemINTEL") X(usm_advise, "clEnqueueMemAdviseINTEL") \
  X(marker, "clEnqueueMarkerWithWaitList") X(barrier, "clEnqueueBarrierWithWaitList") \
  X(marker_1_1, "clEnqueueMarker") X(barrier_1_1, "clEnqueueBarrier") X(barrier_on_events, "clEnqueueWaitForEvents") \
  X(replay, "clEnqueueCommandBufferKHR") \
  X(finish, "clFinish") X(wait_for_events, "clWaitForEvents") X(poll, "clGetEventInfo") \
  X(callback, "clSetEventCallback") X(user_event, "clCreateUserEvent") X(external, "external")
// clang-format on

CLVIZ_BEGIN_NAMESPACE
namespace detail {

#define CLVIZ_ENUMERATOR(op, name) op,
enum class Op : std::uint8_t { CLVIZ_OPS(CLVIZ_ENUMERATOR) };
#undef CLVIZ_ENUMERATOR

#define CLVIZ_NAME(op, name) name,
inline constexpr const char* op_names[] = {CLVIZ_OPS(CLVIZ_NAME)};
#undef CLVIZ_NAME

constexpr const char* name_of(Op op) { return op_names[static_cast<std::uint8_t>(op)]; }

constexpr bool is_launch(Op op) { return op == Op::nd_range || op == Op::task; }

constexpr bool is_map(Op op) { return op == Op::map_buffer || op == Op::map_image || op == Op::svm_map; }

constexpr bool is_host_transfer(Op op) {
  return op == Op::read_buffer || op == Op::write_buffer || op == Op::read_rect || op == Op::write_rect ||
         op == Op::read_image || op == Op::write_image;
}

/// Later commands of the queue wait for it.
constexpr bool is_barrier(Op op) { return op == Op::barrier || op == Op::barrier_1_1 || op == Op::barrier_on_events; }

/// Without a wait list, it waits for all earlier commands of the queue.
constexpr bool is_marker_or_barrier(Op op) { return is_barrier(op) || op == Op::marker || op == Op::marker_1_1; }

}  // namespace detail
CLVIZ_END_NAMESPACE
