// The intercepted enqueue calls and host waits.
#pragma once

#include "clviz/commands/buffer.hpp"
#include "clviz/commands/image.hpp"
#include "clviz/commands/pointer.hpp"
#include "clviz/commands/rect.hpp"
#include "clviz/commands/sync.hpp"
#include "clviz/intercept/hook.hpp"
#include "clviz/record/submit.hpp"

#ifdef CLVIZ_INTERCEPTS

#define CLVIZ_EVENTS cl_uint wait_count, const cl_event *wait_list, cl_event *event
#define CLVIZ_CALL(blocking) \
  { queue, wait_count, wait_list, event, blocking }
#define CLVIZ_CALLER __builtin_return_address(0)
#define CLVIZ_SUBMIT(blocking, ...) submit_from(CLVIZ_CALLER, clviz::detail::__VA_ARGS__, CLVIZ_CALL(blocking))

CLVIZ_BEGIN_NAMESPACE
namespace detail {

template <class Command>
CLVIZ_ALWAYS_INLINE cl_int submit_from(const void* caller, const Command& command, const Call& call) {
  return driver().code.holds(caller) ? command.enqueue(call) : submit(command, call);
}

/// For a map, whose last operand is where its pointer goes.
template <class Map>
void* map_from(const void* caller, Map command, const Call& call, cl_int* error_out) {
  void* mapped = nullptr;
  command.mapped = &mapped;
  const cl_int error = submit_from(caller, command, call);
  if (error_out != nullptr) *error_out = error;
  return error == CL_SUCCESS ? mapped : nullptr;
}

}  // namespace detail
CLVIZ_END_NAMESPACE

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the headers' names vary with their version
CLVIZ_HOOK cl_int clEnqueueNDRangeKernel(cl_command_queue queue, cl_kernel kernel, cl_uint dimensions,
                                         const size_t* offset, const size_t* global, const size_t* local,
                                         CLVIZ_EVENTS) {
  return CLVIZ_SUBMIT(CL_FALSE, NDRange{kernel, dimensions, offset, global, local});
}

CLVIZ_HOOK cl_int clEnqueueTask(cl_command_queue queue, cl_kernel kernel, CLVIZ_EVENTS) {
  return CLVIZ_SUBMIT(CL_FALSE, Task{kernel});
}

CLVIZ_HOOK cl_int clEnqueueNativeKernel(cl_command_queue queue, void (*function)(void*), void* arguments, size_t size,
                                        cl_uint count, const cl_mem* objects, const void** locations, CLVIZ_EVENTS) {
  return CLVIZ_SUBMIT(CL_FALSE, NativeKernel{function, arguments, size, count, objects, locations});
}

CLVIZ_HOOK cl_int clEnqueueReadBuffer(cl_command_queue queue, cl_mem buffer, cl_bool blocking, size_t offset,
                                      size_t size, void* host, CLVIZ_EVENTS) {
  return CLVIZ_SUBMIT(blocking, ReadBuffer{buffer, offset, size, host});
}

CLVIZ_HOOK cl_int clEnqueueWriteBuffer(cl_command_queue queue, cl_mem buffer, cl_bool blocking, size_t offset,
                                       size_t size, const void* host, CLVIZ_EVENTS) {
  return CLVIZ_SUBMIT(blocking, WriteBuffer{buffer, offset, size, host});
}

CLVIZ_HOOK cl_int clEnqueueCopyBuffer(cl_command_queue queue, cl_mem source, cl_mem target, size_t source_offset,
                                      size_t target_offset, size_t size, CLVIZ_EVENTS) {
  return CLVIZ_SUBMIT(CL_FALSE, CopyBuffer{source, target, source_offset, target_offset, size});
}

CLVIZ_HOOK cl_int clEnqueueFillBuffer(cl_command_queue queue, cl_mem buffer, const void* pattern, size_t pattern_size,
                                      size_t offset, size_t size, CLVIZ_EVENTS) {
  return CLVIZ_SUBMIT(CL_FALSE, FillBuffer{buffer, pattern, pattern_size, offset, size});
}

CLVIZ_HOOK void* clEnqueueMapBuffer(cl_command_queue queue, cl_mem buffer, cl_bool blocking, cl_map_flags flags,
                                    size_t offset, size_t size, CLVIZ_EVENTS, cl_int* error) {
  return map_from(CLVIZ_CALLER, clviz::detail::MapBuffer{buffer, flags, offset, size}, CLVIZ_CALL(blocking), error);
}

CLVIZ_HOOK cl_int clEnqueueReadBufferRect(cl_command_queue queue, cl_mem buffer, cl_bool blocking, const size_t* origin,
                                          const size_t* host_origin, const size_t* region, size_t row, size_t slice,
                                          size_t host_row, size_t host_slice, void* host, CLVIZ_EVENTS) {
  return CLVIZ_SUBMIT(blocking,
                      ReadRect{buffer, {origin, row, slice}, {host_origin, host_row, host_slice}, region, host});
}

CLVIZ_HOOK cl_int clEnqueueWriteBufferRect(cl_command_queue queue, cl_mem buffer, cl_bool blocking,
                                           const size_t* origin, const size_t* host_origin, const size_t* region,
                                           size_t row, size_t slice, size_t host_row, size_t host_slice,
                                           const void* host, CLVIZ_EVENTS) {
  return CLVIZ_SUBMIT(blocking,
                      WriteRect{buffer, {origin, row, slice}, {host_origin, host_row, host_slice}, region, host});
}

CLVIZ_HOOK cl_int clEnqueueCopyBufferRect(cl_command_queue queue, cl_mem source, cl_mem target,
                                          const size_t* source_origin, const size_t* target_origin,
                                          const size_t* region, size_t source_row, size_t source_slice,
                                          size_t target_row, size_t target_slice, CLVIZ_EVENTS) {
  return CLVIZ_SUBMIT(CL_FALSE, CopyRect{source,
                                         target,
                                         {source_origin, source_row, source_slice},
                                         {target_origin, target_row, target_slice},
                                         region});
}

CLVIZ_HOOK cl_int clEnqueueReadImage(cl_command_queue queue, cl_mem image, cl_bool blocking, const size_t* origin,
                                     const size_t* region, size_t row, size_t slice, void* host, CLVIZ_EVENTS) {
  return CLVIZ_SUBMIT(blocking, ReadImage{image, origin, region, row, slice, host});
}

CLVIZ_HOOK cl_int clEnqueueWriteImage(cl_command_queue queue, cl_mem image, cl_bool blocking, const size_t* origin,
                                      const size_t* region, size_t row, size_t slice, const void* host, CLVIZ_EVENTS) {
  return CLVIZ_SUBMIT(blocking, WriteImage{image, origin, region, row, slice, host});
}

CLVIZ_HOOK cl_int clEnqueueCopyImage(cl_command_queue queue, cl_mem source, cl_mem target, const size_t* source_origin,
                                     const size_t* target_origin, const size_t* region, CLVIZ_EVENTS) {
  return CLVIZ_SUBMIT(CL_FALSE, CopyImage{source, target, source_origin, target_origin, region});
}

CLVIZ_HOOK cl_int clEnqueueFillImage(cl_command_queue queue, cl_mem image, const void* color, const size_t* origin,
                                     const size_t* region, CLVIZ_EVENTS) {
  return CLVIZ_SUBMIT(CL_FALSE, FillImage{image, color, origin, region});
}

CLVIZ_HOOK cl_int clEnqueueCopyImageToBuffer(cl_command_queue queue, cl_mem image, cl_mem buffer, const size_t* origin,
                                             const size_t* region, size_t offset, CLVIZ_EVENTS) {
  return CLVIZ_SUBMIT(CL_FALSE, ImageToBuffer{image, buffer, origin, region, offset});
}

CLVIZ_HOOK cl_int clEnqueueCopyBufferToImage(cl_command_queue queue, cl_mem buffer, cl_mem image, size_t offset,
                                             const size_t* origin, const size_t* region, CLVIZ_EVENTS) {
  return CLVIZ_SUBMIT(CL_FALSE, BufferToImage{buffer, image, offset, origin, region});
}

CLVIZ_HOOK void* clEnqueueMapImage(cl_command_queue queue, cl_mem image, cl_bool blocking, cl_map_flags flags,
                                   const size_t* origin, const size_t* region, size_t* row, size_t* slice, CLVIZ_EVENTS,
                                   cl_int* error) {
  return map_from(CLVIZ_CALLER, clviz::detail::MapImage{image, flags, origin, region, row, slice}, CLVIZ_CALL(blocking),
                  error);
}

CLVIZ_HOOK cl_int clEnqueueUnmapMemObject(cl_command_queue queue, cl_mem object, void* mapped, CLVIZ_EVENTS) {
  return CLVIZ_SUBMIT(CL_FALSE, Unmap{object, mapped});
}

CLVIZ_HOOK cl_int clEnqueueMigrateMemObjects(cl_command_queue queue, cl_uint count, const cl_mem* objects,
                                             cl_mem_migration_flags flags, CLVIZ_EVENTS) {
  return CLVIZ_SUBMIT(CL_FALSE, Migrate{count, objects, flags});
}

CLVIZ_HOOK cl_int clEnqueueAcquireGLObjects(cl_command_queue queue, cl_uint count, const cl_mem* objects,
                                            CLVIZ_EVENTS) {
  return CLVIZ_SUBMIT(CL_FALSE, AcquireGl{count, objects});
}

CLVIZ_HOOK cl_int clEnqueueReleaseGLObjects(cl_command_queue queue, cl_uint count, const cl_mem* objects,
                                            CLVIZ_EVENTS) {
  return CLVIZ_SUBMIT(CL_FALSE, ReleaseGl{count, objects});
}

// Loaders export these two, so programs link to them as well as look them up.
CLVIZ_HOOK cl_int clEnqueueAcquireEGLObjectsKHR(cl_command_queue queue, cl_uint count, const cl_mem* objects,
                                                CLVIZ_EVENTS) {
  return CLVIZ_SUBMIT(CL_FALSE, AcquireEgl{count, objects});
}

CLVIZ_HOOK cl_int clEnqueueReleaseEGLObjectsKHR(cl_command_queue queue, cl_uint count, const cl_mem* objects,
                                                CLVIZ_EVENTS) {
  return CLVIZ_SUBMIT(CL_FALSE, ReleaseEgl{count, objects});
}

CLVIZ_HOOK cl_int clEnqueueSVMFree(cl_command_queue queue, cl_uint count, void** pointers,
                                   void (*free)(cl_command_queue, cl_uint, void**, void*), void* user_data,
                                   CLVIZ_EVENTS) {
  return CLVIZ_SUBMIT(CL_FALSE, SvmFree{count, pointers, free, user_data});
}

CLVIZ_HOOK cl_int clEnqueueSVMMemcpy(cl_command_queue queue, cl_bool blocking, void* target, const void* source,
                                     size_t size, CLVIZ_EVENTS) {
  return CLVIZ_SUBMIT(blocking, SvmCopy{target, source, size});
}

CLVIZ_HOOK cl_int clEnqueueSVMMemFill(cl_command_queue queue, void* target, const void* pattern, size_t pattern_size,
                                      size_t size, CLVIZ_EVENTS) {
  return CLVIZ_SUBMIT(CL_FALSE, SvmFill{target, pattern, pattern_size, size});
}

CLVIZ_HOOK cl_int clEnqueueSVMMap(cl_command_queue queue, cl_bool blocking, cl_map_flags flags, void* pointer,
                                  size_t size, CLVIZ_EVENTS) {
  return CLVIZ_SUBMIT(blocking, SvmMap{flags, pointer, size});
}

CLVIZ_HOOK cl_int clEnqueueSVMUnmap(cl_command_queue queue, void* pointer, CLVIZ_EVENTS) {
  return CLVIZ_SUBMIT(CL_FALSE, SvmUnmap{pointer});
}

CLVIZ_HOOK cl_int clEnqueueSVMMigrateMem(cl_command_queue queue, cl_uint count, const void** pointers,
                                         const size_t* sizes, cl_mem_migration_flags flags, CLVIZ_EVENTS) {
  return CLVIZ_SUBMIT(CL_FALSE, SvmMigrate{count, pointers, sizes, flags});
}

CLVIZ_HOOK cl_int clEnqueueMarkerWithWaitList(cl_command_queue queue, CLVIZ_EVENTS) {
  return CLVIZ_SUBMIT(CL_FALSE, Marker{});
}

CLVIZ_HOOK cl_int clEnqueueBarrierWithWaitList(cl_command_queue queue, CLVIZ_EVENTS) {
  return CLVIZ_SUBMIT(CL_FALSE, Barrier{});
}

CLVIZ_HOOK cl_int clEnqueueMarker(cl_command_queue queue, cl_event* event) {
  return submit_from(CLVIZ_CALLER, clviz::detail::Sync<clviz::detail::Op::marker_1_1>{}, {queue, 0, nullptr, event});
}

CLVIZ_HOOK cl_int clEnqueueBarrier(cl_command_queue queue) {
  return submit_from(CLVIZ_CALLER, clviz::detail::Sync<clviz::detail::Op::barrier_1_1>{}, {queue});
}

CLVIZ_HOOK cl_int clEnqueueWaitForEvents(cl_command_queue queue, cl_uint count, const cl_event* events) {
  return submit_from(CLVIZ_CALLER, clviz::detail::Sync<clviz::detail::Op::barrier_on_events>{}, {queue, count, events});
}

CLVIZ_HOOK cl_int clFinish(cl_command_queue queue) {
  using namespace clviz::detail;
  return driver().code.holds(CLVIZ_CALLER) ? driver().clFinish(queue) : finish(queue);
}

CLVIZ_HOOK cl_int clWaitForEvents(cl_uint count, const cl_event* events) {
  using namespace clviz::detail;
  return driver().code.holds(CLVIZ_CALLER) ? driver().clWaitForEvents(count, events) : wait_for_events(count, events);
}

CLVIZ_HOOK cl_int clGetEventInfo(cl_event event, cl_event_info name, size_t size, void* value, size_t* size_out) {
  return clviz::detail::query_event(event, name, size, value, size_out);
}

CLVIZ_HOOK cl_int clSetEventCallback(cl_event event, cl_int status, clviz::detail::EventCallback callback, void* data) {
  return clviz::detail::set_event_callback(event, status, callback, data);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

#undef CLVIZ_SUBMIT
#undef CLVIZ_CALLER
#undef CLVIZ_CALL
#undef CLVIZ_EVENTS

#endif
