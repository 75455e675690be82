// The intercepted calls that create, release and set up objects.
#pragma once

#include "clviz/intercept/hook.hpp"
#include "clviz/objects/kernels.hpp"
#include "clviz/objects/memory.hpp"
#include "clviz/record/events.hpp"
#include "clviz/record/special_events.hpp"

#ifdef CLVIZ_INTERCEPTS

CLVIZ_BEGIN_NAMESPACE
namespace detail {

inline void track(cl_command_queue queue) { the<QueueTable>().add(queue); }
inline void track(cl_mem memory) { the<MemoryTable>().add(memory, true); }
inline void track(cl_sampler sampler) { the<MemoryTable>().add(sampler); }
inline void track(cl_kernel kernel) { the<KernelTable>().add(kernel); }
inline void track(cl_event user_event) { the<UserEvents>().created(user_event); }

template <class Handle>
CLVIZ_COLD Handle created(Handle handle) {
  if (handle != nullptr) keep_books([&] { track(handle); });
  return handle;
}

}  // namespace detail
CLVIZ_END_NAMESPACE

#define CLVIZ_CREATE(call) clviz::detail::created(clviz::detail::driver().call)

// The driver's own references are not the application's.
#define CLVIZ_COUNTED(handle) (driver().code.holds(__builtin_return_address(0)) ? nullptr : handle)

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the headers' names vary with their version
CLVIZ_HOOK cl_command_queue clCreateCommandQueue(cl_context context, cl_device_id device,
                                                 cl_command_queue_properties properties, cl_int* error) {
  return CLVIZ_CREATE(clCreateCommandQueue(context, device, properties, error));
}

CLVIZ_HOOK cl_command_queue clCreateCommandQueueWithProperties(cl_context context, cl_device_id device,
                                                               const cl_ulong* properties, cl_int* error) {
  return CLVIZ_CREATE(clCreateCommandQueueWithProperties(context, device, properties, error));
}

CLVIZ_HOOK cl_int clRetainCommandQueue(cl_command_queue queue) {
  using namespace clviz::detail;
  if (QueueState* state = the<QueueTable>().find(CLVIZ_COUNTED(queue))) ++state->owners;
  return driver().clRetainCommandQueue(queue);
}

CLVIZ_HOOK cl_int clReleaseCommandQueue(cl_command_queue queue) {
  using namespace clviz::detail;
  if (QueueState* state = the<QueueTable>().find(CLVIZ_COUNTED(queue))) the<QueueTable>().drop_owner(*state);
  return driver().clReleaseCommandQueue(queue);
}

CLVIZ_HOOK cl_mem clCreateBuffer(cl_context context, cl_mem_flags flags, size_t size, void* host, cl_int* error) {
  return CLVIZ_CREATE(clCreateBuffer(context, flags, size, host, error));
}

CLVIZ_HOOK cl_mem clCreateBufferWithProperties(cl_context context, const cl_ulong* properties, cl_mem_flags flags,
                                               size_t size, void* host, cl_int* error) {
  return CLVIZ_CREATE(clCreateBufferWithProperties(context, properties, flags, size, host, error));
}

CLVIZ_HOOK cl_mem clCreateSubBuffer(cl_mem parent, cl_mem_flags flags, cl_buffer_create_type type, const void* region,
                                    cl_int* error) {
  return CLVIZ_CREATE(clCreateSubBuffer(parent, flags, type, region, error));
}

CLVIZ_HOOK cl_mem clCreateImage(cl_context context, cl_mem_flags flags, const cl_image_format* format,
                                const cl_image_desc* shape, void* host, cl_int* error) {
  return CLVIZ_CREATE(clCreateImage(context, flags, format, shape, host, error));
}

CLVIZ_HOOK cl_mem clCreateImageWithProperties(cl_context context, const cl_ulong* properties, cl_mem_flags flags,
                                              const cl_image_format* format, const cl_image_desc* shape, void* host,
                                              cl_int* error) {
  return CLVIZ_CREATE(clCreateImageWithProperties(context, properties, flags, format, shape, host, error));
}

CLVIZ_HOOK cl_mem clCreateImage2D(cl_context context, cl_mem_flags flags, const cl_image_format* format, size_t width,
                                  size_t height, size_t row, void* host, cl_int* error) {
  return CLVIZ_CREATE(clCreateImage2D(context, flags, format, width, height, row, host, error));
}

CLVIZ_HOOK cl_mem clCreateImage3D(cl_context context, cl_mem_flags flags, const cl_image_format* format, size_t width,
                                  size_t height, size_t depth, size_t row, size_t slice, void* host, cl_int* error) {
  return CLVIZ_CREATE(clCreateImage3D(context, flags, format, width, height, depth, row, slice, host, error));
}

CLVIZ_HOOK cl_mem clCreatePipe(cl_context context, cl_mem_flags flags, cl_uint packet_size, cl_uint packets,
                               const intptr_t* properties, cl_int* error) {
  return CLVIZ_CREATE(clCreatePipe(context, flags, packet_size, packets, properties, error));
}

CLVIZ_HOOK cl_mem clCreateFromGLBuffer(cl_context context, cl_mem_flags flags, cl_GLuint buffer, cl_int* error) {
  return CLVIZ_CREATE(clCreateFromGLBuffer(context, flags, buffer, error));
}

CLVIZ_HOOK cl_mem clCreateFromGLTexture(cl_context context, cl_mem_flags flags, cl_GLenum target, cl_GLint level,
                                        cl_GLuint texture, cl_int* error) {
  return CLVIZ_CREATE(clCreateFromGLTexture(context, flags, target, level, texture, error));
}

CLVIZ_HOOK cl_mem clCreateFromGLRenderbuffer(cl_context context, cl_mem_flags flags, cl_GLuint buffer, cl_int* error) {
  return CLVIZ_CREATE(clCreateFromGLRenderbuffer(context, flags, buffer, error));
}

CLVIZ_HOOK cl_sampler clCreateSampler(cl_context context, cl_bool normalized, cl_addressing_mode addressing,
                                      cl_filter_mode filter, cl_int* error) {
  return CLVIZ_CREATE(clCreateSampler(context, normalized, addressing, filter, error));
}

CLVIZ_HOOK cl_sampler clCreateSamplerWithProperties(cl_context context, const cl_ulong* properties, cl_int* error) {
  return CLVIZ_CREATE(clCreateSamplerWithProperties(context, properties, error));
}

CLVIZ_HOOK cl_int clReleaseSampler(cl_sampler sampler) {
  using namespace clviz::detail;
  MemoryTable& objects = the<MemoryTable>();
  if (objects.find(sampler) != nullptr && info<cl_uint>(clGetSamplerInfo, sampler, CL_SAMPLER_REFERENCE_COUNT) == 1) {
    objects.remove(sampler);
  }
  return driver().clReleaseSampler(sampler);
}

CLVIZ_HOOK cl_event clCreateUserEvent(cl_context context, cl_int* error) {
  return CLVIZ_CREATE(clCreateUserEvent(context, error));
}

CLVIZ_HOOK void* clSVMAlloc(cl_context context, cl_bitfield flags, size_t size, cl_uint alignment) {
  using namespace clviz::detail;
  void* start = driver().clSVMAlloc(context, flags, size, alignment);
  if (start != nullptr) keep_books([&] { the<SvmAllocations>().add(start, size); });
  return start;
}

CLVIZ_HOOK void clSVMFree(cl_context context, void* start) {
  using namespace clviz::detail;
  the<SvmAllocations>().free(context, start);
}

CLVIZ_HOOK cl_int clBuildProgram(cl_program program, cl_uint count, const cl_device_id* devices, const char* options,
                                 void (*notify)(cl_program, void*), void* data) {
  using namespace clviz::detail;
  the<ProgramTable>().forget(program);
  return driver().clBuildProgram(program, count, devices, options, notify, data);
}

CLVIZ_HOOK cl_program clLinkProgram(cl_context context, cl_uint count, const cl_device_id* devices, const char* options,
                                    cl_uint input_count, const cl_program* inputs, void (*notify)(cl_program, void*),
                                    void* data, cl_int* error) {
  using namespace clviz::detail;
  cl_program linked =
      driver().clLinkProgram(context, count, devices, options, input_count, inputs, notify, data, error);
  the<ProgramTable>().forget(linked);
  return linked;
}

CLVIZ_HOOK cl_kernel clCreateKernel(cl_program program, const char* name, cl_int* error) {
  return CLVIZ_CREATE(clCreateKernel(program, name, error));
}

CLVIZ_HOOK cl_int clCreateKernelsInProgram(cl_program program, cl_uint room, cl_kernel* kernels, cl_uint* count_out) {
  cl_uint own_count = 0;
  cl_uint* count = count_out != nullptr ? count_out : &own_count;
  const cl_int error = clviz::detail::driver().clCreateKernelsInProgram(program, room, kernels, count);
  for (cl_uint index = 0; error == CL_SUCCESS && kernels != nullptr && index < *count; ++index) {
    clviz::detail::created(kernels[index]);
  }
  return error;
}

CLVIZ_HOOK cl_kernel clCloneKernel(cl_kernel original, cl_int* error) {
  using namespace clviz::detail;
  cl_kernel clone = driver().clCloneKernel(original, error);
  if (clone != nullptr) keep_books([&] { the<KernelTable>().add(clone, original); });
  return clone;
}

CLVIZ_HOOK cl_int clRetainKernel(cl_kernel kernel) {
  using namespace clviz::detail;
  the<KernelTable>().add_owner(CLVIZ_COUNTED(kernel));
  return driver().clRetainKernel(kernel);
}

CLVIZ_HOOK cl_int clReleaseKernel(cl_kernel kernel) {
  using namespace clviz::detail;
  the<KernelTable>().drop_owner(CLVIZ_COUNTED(kernel));
  return driver().clReleaseKernel(kernel);
}

CLVIZ_HOOK cl_int clSetKernelArg(cl_kernel kernel, cl_uint index, size_t size, const void* value) {
  return clviz::detail::set_argument(kernel, index, size, value);
}

CLVIZ_HOOK cl_int clSetKernelArgSVMPointer(cl_kernel kernel, cl_uint index, const void* pointer) {
  return set_pointer_argument(kernel, index, clviz::detail::ArgumentKind::svm, pointer);
}

CLVIZ_HOOK cl_int clSetKernelExecInfo(cl_kernel kernel, cl_uint name, size_t size, const void* value) {
  return clviz::detail::set_exec_info(kernel, name, size, value);
}

CLVIZ_HOOK cl_int clRetainEvent(cl_event event) {
  using namespace clviz::detail;
  return CLVIZ_COUNTED(event) != nullptr ? retain_event(event) : driver().clRetainEvent(event);
}

CLVIZ_HOOK cl_int clReleaseEvent(cl_event event) {
  using namespace clviz::detail;
  return CLVIZ_COUNTED(event) != nullptr ? release_event(event) : driver().clReleaseEvent(event);
}

CLVIZ_HOOK cl_int clGetEventProfilingInfo(cl_event event, cl_profiling_info name, size_t size, void* value,
                                          size_t* size_out) {
  return clviz::detail::query_profile(event, name, size, value, size_out);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

#undef CLVIZ_COUNTED
#undef CLVIZ_CREATE

#endif
