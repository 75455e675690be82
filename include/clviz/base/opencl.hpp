// The application's OpenCL headers, plus the entry points that a low target version hides. A library in the same
// program may be built for a higher target, so clviz must know them all.
#pragma once

#ifndef CL_HPP_
#include <CL/opencl.hpp>
#endif

#ifndef CL_VERSION_1_2
#error "clviz needs CL_HPP_TARGET_OPENCL_VERSION and CL_TARGET_OPENCL_VERSION to be 120 or higher"
#endif

extern "C" {
#ifndef CL_VERSION_2_0
cl_command_queue CL_API_CALL clCreateCommandQueueWithProperties(cl_context, cl_device_id, const cl_ulong*, cl_int*);
cl_mem CL_API_CALL clCreatePipe(cl_context, cl_mem_flags, cl_uint, cl_uint, const intptr_t*, cl_int*);
cl_sampler CL_API_CALL clCreateSamplerWithProperties(cl_context, const cl_ulong*, cl_int*);
void* CL_API_CALL clSVMAlloc(cl_context, cl_bitfield, size_t, cl_uint);
void CL_API_CALL clSVMFree(cl_context, void*);
cl_int CL_API_CALL clSetKernelArgSVMPointer(cl_kernel, cl_uint, const void*);
cl_int CL_API_CALL clSetKernelExecInfo(cl_kernel, cl_uint, size_t, const void*);
cl_int CL_API_CALL clEnqueueSVMFree(cl_command_queue, cl_uint, void**,
                                    void(CL_CALLBACK*)(cl_command_queue, cl_uint, void**, void*), void*, cl_uint,
                                    const cl_event*, cl_event*);
cl_int CL_API_CALL clEnqueueSVMMemcpy(cl_command_queue, cl_bool, void*, const void*, size_t, cl_uint, const cl_event*,
                                      cl_event*);
cl_int CL_API_CALL clEnqueueSVMMemFill(cl_command_queue, void*, const void*, size_t, size_t, cl_uint, const cl_event*,
                                       cl_event*);
cl_int CL_API_CALL clEnqueueSVMMap(cl_command_queue, cl_bool, cl_map_flags, void*, size_t, cl_uint, const cl_event*,
                                   cl_event*);
cl_int CL_API_CALL clEnqueueSVMUnmap(cl_command_queue, void*, cl_uint, const cl_event*, cl_event*);
#endif
#ifndef CL_VERSION_2_1
cl_kernel CL_API_CALL clCloneKernel(cl_kernel, cl_int*);
cl_int CL_API_CALL clEnqueueSVMMigrateMem(cl_command_queue, cl_uint, const void**, const size_t*,
                                          cl_mem_migration_flags, cl_uint, const cl_event*, cl_event*);
#endif
#ifndef CL_VERSION_3_0
cl_mem CL_API_CALL clCreateBufferWithProperties(cl_context, const cl_ulong*, cl_mem_flags, size_t, void*, cl_int*);
cl_mem CL_API_CALL clCreateImageWithProperties(cl_context, const cl_ulong*, cl_mem_flags, const cl_image_format*,
                                               const cl_image_desc*, void*, cl_int*);
#endif
}
