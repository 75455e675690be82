// An installable OpenCL driver that runs nothing: commands are complete as soon as they are enqueued.
// It is for measuring overhead, injecting failures, and calls that no real driver here offers.
#define CL_TARGET_OPENCL_VERSION 300
#define CL_USE_DEPRECATED_OPENCL_1_2_APIS
#include <CL/cl_icd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <vector>

#include "control.hpp"

namespace {

mock::Control control;
const cl_icd_dispatch* dispatch_table();

struct Object {
  const cl_icd_dispatch* dispatch = dispatch_table();
  std::atomic<cl_uint> references{1};
};

struct alignas(64) Counted : Object {
  Counted() { ++control.objects; }
  Counted(const Counted&) = delete;
  Counted& operator=(const Counted&) = delete;
  ~Counted() { --control.objects; }
};

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier): OpenCL's own names
struct _cl_platform_id : Object {};
struct _cl_device_id : Object {};
struct _cl_context : Counted {};
struct _cl_command_queue : Counted {
  cl_context context = nullptr;
  cl_command_queue_properties properties = 0;
};
struct _cl_mem : Counted {
  cl_context context = nullptr;
  cl_mem_flags flags = 0;
  size_t size = 0;
  std::vector<std::pair<void (*)(cl_mem, void*), void*>> callbacks;

  ~_cl_mem() {
    for (const auto& [callback, data] : callbacks) callback(this, data);
  }
};
struct _cl_program : Counted {
  cl_context context = nullptr;
  std::string source;
};
struct _cl_kernel : Counted {
  cl_context context = nullptr;
  cl_program program = nullptr;
  std::string name;
  cl_uint arguments = 0;

  ~_cl_kernel() {
    if (--program->references == 0) delete program;
  }
};
struct _cl_event : Object {
  cl_command_queue queue = nullptr;
  cl_context context = nullptr;
  cl_command_type type = 0;
  std::atomic<cl_int> status{CL_COMPLETE};
  bool counted = control.count_events;

  _cl_event() {
    if (counted) ++control.events;
  }
  ~_cl_event() {
    if (counted) --control.events;
  }
};
// NOLINTEND(bugprone-reserved-identifier)

namespace {

_cl_platform_id the_platform;
_cl_device_id the_device;

bool fails() { return control.fail_in.load(std::memory_order_relaxed) > 0 && --control.fail_in == 0; }
cl_int outcome() { return fails() ? CL_OUT_OF_RESOURCES : CL_SUCCESS; }

/// The destination of a `clGet*Info` call.
struct Reply {
  size_t room;
  void* value;
  size_t* size;

  cl_int bytes(const void* data, size_t count) const {
    if (value != nullptr && room < count) return CL_INVALID_VALUE;
    if (value != nullptr) std::memcpy(value, data, count);
    if (size != nullptr) *size = count;
    return CL_SUCCESS;
  }
  template <class T>
  cl_int operator()(const T& data) const {
    return bytes(&data, sizeof(T));  // NOLINT(bugprone-sizeof-expression)
  }
  cl_int text(const char* data) const { return bytes(data, std::strlen(data) + 1); }
};

template <class T, class Fill>
T* create(cl_int* error, Fill fill) {
  const cl_int code = outcome();
  if (error != nullptr) *error = code;
  if (code != CL_SUCCESS) return nullptr;
  auto* object = new T;
  fill(*object);
  return object;
}

template <class T>
cl_int retain(T* object) {
  ++object->references;
  return CL_SUCCESS;
}

template <class T>
cl_int release(T* object) {
  if (--object->references == 0) delete object;
  return CL_SUCCESS;
}

template <class... Parameters>
cl_int accept(Parameters... /*unused*/) {
  return outcome();
}

template <class... Parameters>
cl_int ignore(Parameters... /*unused*/) {
  return CL_SUCCESS;
}

template <cl_command_type Type, class... Parameters>
cl_int enqueue(cl_command_queue queue, Parameters... parameters) {
  if (fails()) return CL_OUT_OF_RESOURCES;
  const std::tuple all{parameters...};
  cl_event* event = std::get<sizeof...(Parameters) - 1>(all);
  if (event != nullptr) {
    *event = new _cl_event;
    (*event)->queue = queue;
    (*event)->context = queue->context;
    (*event)->type = Type;
  }
  if (control.on_enqueue != nullptr) {
    cl_kernel kernel = nullptr;
    if constexpr (Type == CL_COMMAND_NDRANGE_KERNEL) kernel = std::get<0>(all);
    control.on_enqueue(queue, kernel, event != nullptr);
  }
  return CL_SUCCESS;
}

template <class... Operands>
void* extension_enqueue() {
  cl_int (*function)(cl_command_queue, Operands..., cl_uint, const cl_event*, cl_event*) = enqueue<0x4204>;
  return reinterpret_cast<void*>(function);
}

cl_int list_platforms(cl_uint room, cl_platform_id* platforms, cl_uint* count) {
  if (room != 0 && platforms != nullptr) *platforms = &the_platform;
  if (count != nullptr) *count = 1;
  return CL_SUCCESS;
}

cl_int platform_info(cl_platform_id /*platform*/, cl_platform_info name, size_t room, void* value, size_t* size) {
  const Reply reply{room, value, size};
  switch (name) {
    case CL_PLATFORM_VERSION: return reply.text("OpenCL 3.0 mock");
    case CL_PLATFORM_EXTENSIONS: return reply.text("cl_khr_icd");
    case CL_PLATFORM_EXTENSIONS_WITH_VERSION: return reply(cl_name_version{1U << 22U, "cl_khr_icd"});
    default: return reply.text(mock::platform_name);
  }
}

void* look_up(const char* function) {
  const std::string_view name = function;
  if (name == "clIcdGetPlatformIDsKHR") return reinterpret_cast<void*>(list_platforms);
  if (name == "clGetPlatformInfo") return reinterpret_cast<void*>(platform_info);
  if (name == mock::control_name) return &control;
  if (name == "clEnqueueAcquireEGLObjectsKHR" || name == "clEnqueueReleaseEGLObjectsKHR")
    return extension_enqueue<cl_uint, const cl_mem*>();
  if (name == "clEnqueueMemcpyINTEL") return extension_enqueue<cl_bool, void*, const void*, size_t>();
  if (name == "clEnqueueMemFillINTEL") return extension_enqueue<void*, const void*, size_t, size_t>();
  if (name == "clEnqueueMemsetINTEL") return extension_enqueue<void*, cl_int, size_t>();
  if (name == "clEnqueueMigrateMemINTEL") return extension_enqueue<const void*, size_t, cl_mem_migration_flags>();
  if (name == "clEnqueueMemAdviseINTEL") return extension_enqueue<const void*, size_t, cl_uint>();
  if (name == "clEnqueueUnheardOfMOCK") return extension_enqueue<>();
  if (name == "clSetKernelArgMemPointerINTEL") return reinterpret_cast<void*>(accept<cl_kernel, cl_uint, const void*>);
  return nullptr;
}

void add_platform_calls(cl_icd_dispatch& table) {
  table.clGetPlatformIDs = list_platforms;
  table.clGetPlatformInfo = platform_info;
  table.clGetExtensionFunctionAddressForPlatform = [](cl_platform_id, const char* name) { return look_up(name); };
  table.clGetDeviceIDs = [](cl_platform_id, cl_device_type, cl_uint room, cl_device_id* devices, cl_uint* count) {
    if (room != 0 && devices != nullptr) *devices = &the_device;
    if (count != nullptr) *count = 1;
    return CL_SUCCESS;
  };
  table.clGetDeviceInfo = [](cl_device_id, cl_device_info name, size_t room, void* value, size_t* size) {
    const Reply reply{room, value, size};
    switch (name) {
      case CL_DEVICE_PLATFORM: return reply(&the_platform);
      case CL_DEVICE_NAME: return reply.text(mock::platform_name);
      case CL_DEVICE_VERSION: return reply.text("OpenCL 3.0 mock");
      case CL_DEVICE_EXTENSIONS: return reply.text("");
      case CL_DEVICE_EXTENSIONS_WITH_VERSION: return reply.bytes("", 0);
      case CL_DEVICE_MAX_WORK_ITEM_DIMENSIONS: return reply(cl_uint{3});
      case CL_DEVICE_MAX_WORK_GROUP_SIZE: return reply(size_t{1024});
      case CL_DEVICE_MAX_WORK_ITEM_SIZES: return reply(std::array<size_t, 3>{1024, 1024, 1024});
      case CL_DEVICE_QUEUE_ON_HOST_PROPERTIES: return reply(cl_command_queue_properties{3});
      default: return CL_INVALID_VALUE;
    }
  };
  table.clRetainDevice = table.clReleaseDevice = ignore;
  table.clCreateContext = [](auto, auto, auto, auto, auto, cl_int* error) {
    return create<_cl_context>(error, [](auto&) {});
  };
  table.clRetainContext = retain;
  table.clReleaseContext = release;
  table.clGetContextInfo = [](cl_context, cl_context_info name, size_t room, void* value, size_t* size) {
    const Reply reply{room, value, size};
    return name == CL_CONTEXT_DEVICES ? reply(&the_device) : reply(cl_uint{1});
  };
}

void add_queue_calls(cl_icd_dispatch& table) {
  table.clCreateCommandQueue = [](cl_context context, cl_device_id, cl_command_queue_properties properties,
                                  cl_int* error) {
    return create<_cl_command_queue>(error, [&](auto& queue) {
      queue.context = context;
      queue.properties = properties;
    });
  };
  table.clCreateCommandQueueWithProperties = [](cl_context context, cl_device_id device, const cl_ulong* list,
                                                cl_int* error) {
    return dispatch_table()->clCreateCommandQueue(context, device, list != nullptr && list[0] != 0 ? list[1] : 0,
                                                  error);
  };
  table.clRetainCommandQueue = retain;
  table.clReleaseCommandQueue = release;
  table.clGetCommandQueueInfo = [](cl_command_queue queue, cl_uint name, size_t room, void* value, size_t* size) {
    const Reply reply{room, value, size};
    switch (name) {
      case CL_QUEUE_CONTEXT: return reply(queue->context);
      case CL_QUEUE_DEVICE: return reply(&the_device);
      case CL_QUEUE_PROPERTIES: return reply(queue->properties);
      case CL_QUEUE_REFERENCE_COUNT: return reply(queue->references.load());
      default: return CL_INVALID_VALUE;
    }
  };
  table.clFlush = table.clFinish = accept;
  table.clEnqueueNDRangeKernel = enqueue<CL_COMMAND_NDRANGE_KERNEL>;
  table.clEnqueueTask = enqueue<CL_COMMAND_TASK>;
  table.clEnqueueReadBuffer = enqueue<CL_COMMAND_READ_BUFFER>;
  table.clEnqueueWriteBuffer = enqueue<CL_COMMAND_WRITE_BUFFER>;
  table.clEnqueueCopyBuffer = enqueue<CL_COMMAND_COPY_BUFFER>;
  table.clEnqueueCopyBufferRect = enqueue<CL_COMMAND_COPY_BUFFER_RECT>;
  table.clEnqueueFillBuffer = enqueue<CL_COMMAND_FILL_BUFFER>;
  table.clEnqueueMarkerWithWaitList = enqueue<CL_COMMAND_MARKER>;
  table.clEnqueueBarrierWithWaitList = enqueue<CL_COMMAND_BARRIER>;
  table.clEnqueueAcquireGLObjects = enqueue<CL_COMMAND_ACQUIRE_GL_OBJECTS>;
  table.clEnqueueReleaseGLObjects = enqueue<CL_COMMAND_RELEASE_GL_OBJECTS>;
  table.clEnqueueAcquireEGLObjectsKHR = enqueue<CL_COMMAND_ACQUIRE_EGL_OBJECTS_KHR>;
  table.clEnqueueReleaseEGLObjectsKHR = enqueue<CL_COMMAND_RELEASE_EGL_OBJECTS_KHR>;
  table.clEnqueueSVMMigrateMem = enqueue<CL_COMMAND_SVM_MIGRATE_MEM>;
  table.clEnqueueBarrier = accept;
  table.clEnqueueWaitForEvents = accept;
}

void add_memory_calls(cl_icd_dispatch& table) {
  table.clCreateBuffer = [](cl_context context, cl_mem_flags flags, size_t size, void*, cl_int* error) {
    return create<_cl_mem>(error, [&](auto& buffer) {
      buffer.context = context;
      buffer.flags = flags;
      buffer.size = size;
    });
  };
  table.clRetainMemObject = retain;
  table.clReleaseMemObject = release;
  table.clSetMemObjectDestructorCallback = [](cl_mem buffer, auto callback, void* data) {
    buffer->callbacks.emplace_back(callback, data);
    return CL_SUCCESS;
  };
  table.clGetMemObjectInfo = [](cl_mem buffer, cl_mem_info name, size_t room, void* value, size_t* size) {
    const Reply reply{room, value, size};
    switch (name) {
      case CL_MEM_TYPE: return reply(cl_mem_object_type{CL_MEM_OBJECT_BUFFER});
      case CL_MEM_FLAGS: return reply(buffer->flags);
      case CL_MEM_SIZE: return reply(buffer->size);
      case CL_MEM_CONTEXT: return reply(buffer->context);
      case CL_MEM_REFERENCE_COUNT: return reply(buffer->references.load());
      default: return CL_INVALID_VALUE;
    }
  };
}

cl_kernel make_kernel(cl_program program, const std::string& name, cl_uint arguments, cl_int* error) {
  return create<_cl_kernel>(error, [&](auto& kernel) {
    kernel.context = program->context;
    kernel.program = program;
    retain(program);
    kernel.name = name;
    kernel.arguments = arguments;
  });
}

void add_kernel_calls(cl_icd_dispatch& table) {
  table.clCreateProgramWithSource = [](cl_context context, cl_uint, const char** texts, const size_t*, cl_int* error) {
    return create<_cl_program>(error, [&](auto& program) {
      program.context = context;
      program.source = texts[0];
    });
  };
  table.clBuildProgram = accept;
  table.clGetProgramInfo = [](cl_program program, cl_uint name, size_t room, void* value, size_t* size) {
    return name == CL_PROGRAM_SOURCE ? Reply{room, value, size}.text(program->source.c_str()) : CL_INVALID_VALUE;
  };
  table.clGetKernelArgInfo = [](auto...) { return CL_KERNEL_ARG_INFO_NOT_AVAILABLE; };
  table.clRetainProgram = retain;
  table.clReleaseProgram = release;
  table.clCreateKernel = [](cl_program program, const char* name, cl_int* error) {
    const std::string_view source = program->source;
    const std::string_view rest = source.substr(source.find("void " + std::string(name) + "("));
    const std::string_view head = rest.substr(0, rest.find(')'));
    const auto commas = static_cast<cl_uint>(std::count(head.begin(), head.end(), ','));
    return make_kernel(program, name, head.back() == '(' ? 0 : commas + 1, error);
  };
  table.clCloneKernel = [](cl_kernel kernel, cl_int* error) {
    return make_kernel(kernel->program, kernel->name, kernel->arguments, error);
  };
  table.clRetainKernel = retain;
  table.clReleaseKernel = release;
  table.clSetKernelArg = accept;
  table.clGetKernelWorkGroupInfo = [](cl_kernel, cl_device_id, cl_uint name, size_t room, void* value, size_t* size) {
    const Reply reply{room, value, size};
    return name == CL_KERNEL_COMPILE_WORK_GROUP_SIZE ? reply(std::array<size_t, 3>{})
                                                     : reply(size_t{name == CL_KERNEL_WORK_GROUP_SIZE ? 1024U : 0U});
  };
  table.clGetKernelInfo = [](cl_kernel kernel, cl_kernel_info name, size_t room, void* value, size_t* size) {
    const Reply reply{room, value, size};
    switch (name) {
      case CL_KERNEL_FUNCTION_NAME: return reply.text(kernel->name.c_str());
      case CL_KERNEL_NUM_ARGS: return reply(kernel->arguments);
      case CL_KERNEL_PROGRAM: return reply(kernel->program);
      case CL_KERNEL_CONTEXT: return reply(kernel->context);
      case CL_KERNEL_REFERENCE_COUNT: return reply(kernel->references.load());
      default: return CL_INVALID_VALUE;
    }
  };
}

void add_event_calls(cl_icd_dispatch& table) {
  table.clCreateUserEvent = [](cl_context context, cl_int* error) {
    return create<_cl_event>(error, [&](auto& event) {
      event.context = context;
      event.type = CL_COMMAND_USER;
      event.status = CL_SUBMITTED;
    });
  };
  table.clSetUserEventStatus = [](cl_event event, cl_int status) {
    event->status = status;
    return CL_SUCCESS;
  };
  table.clRetainEvent = retain;
  table.clReleaseEvent = release;
  table.clWaitForEvents = accept;
  table.clGetEventProfilingInfo = [](cl_event, cl_uint, size_t room, void* value, size_t* size) {
    return Reply{room, value, size}(cl_ulong{0});
  };
  table.clSetEventCallback = [](cl_event event, cl_int status, auto callback, void* data) {
    const cl_int error = event->status == CL_COMPLETE ? outcome() : CL_INVALID_OPERATION;
    if (error == CL_SUCCESS) callback(event, status, data);
    return error;
  };
  table.clGetEventInfo = [](cl_event event, cl_event_info name, size_t room, void* value, size_t* size) {
    const Reply reply{room, value, size};
    switch (name) {
      case CL_EVENT_COMMAND_QUEUE: return reply(event->queue);
      case CL_EVENT_CONTEXT: return reply(event->context);
      case CL_EVENT_COMMAND_TYPE: return reply(event->type);
      case CL_EVENT_COMMAND_EXECUTION_STATUS: return reply(event->status.load());
      case CL_EVENT_REFERENCE_COUNT: return reply(event->references.load());
      default: return CL_INVALID_VALUE;
    }
  };
}

cl_icd_dispatch table;
const cl_icd_dispatch* dispatch_table() { return &table; }

[[maybe_unused]] const bool table_is_filled = [] {
  for (const auto add : {add_platform_calls, add_queue_calls, add_memory_calls, add_kernel_calls, add_event_calls})
    add(table);
  return true;
}();

}  // namespace

extern "C" __attribute__((visibility("default"))) void* clGetExtensionFunctionAddress(const char* func_name) {
  return look_up(func_name);
}
