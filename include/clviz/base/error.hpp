// Failures: a code or an exception as the application's CLHPP does it, and a sentence in either case.
#pragma once

#include <cstdio>
#include <stdexcept>
#include <string>

#include "clviz/base/opencl.hpp"
#include "clviz/base/process.hpp"

CLVIZ_BEGIN_NAMESPACE

/// This thread's last failure in clviz, as a sentence that names the call, the cause and the cure. Empty if none.
inline std::string last_error() { return detail::this_thread().last_error.data(); }

namespace detail {

/// Keeps the sentence for `last_error()` and returns `code`.
CLVIZ_COLD inline cl_int fail(cl_int code, const char* call, const char* cause_and_cure) {
  auto& text = this_thread().last_error;
  if (std::snprintf(text.data(), text.size(), "%s: %s", call, cause_and_cure) < 0) text[0] = '\0';
  return code;
}

inline cl_int fail(cl_int code, const char* call, const std::string& cause_and_cure) {
  return fail(code, call, cause_and_cure.c_str());
}

/// The name of a code and what to do about it.
inline const char* explain(cl_int code) {
#define CLVIZ_CODE(name, cure) \
  case name: return #name "; " cure
  switch (code) {
    CLVIZ_CODE(CL_DEVICE_NOT_AVAILABLE, "the device is gone, so create a new context");
    CLVIZ_CODE(CL_MEM_OBJECT_ALLOCATION_FAILURE, "use less device memory");
    CLVIZ_CODE(CL_OUT_OF_RESOURCES, "look for an earlier kernel that faulted, or use a smaller work-group");
    CLVIZ_CODE(CL_OUT_OF_HOST_MEMORY, "use less host memory");
    CLVIZ_CODE(CL_MEM_COPY_OVERLAP, "copy between ranges that do not overlap");
    CLVIZ_CODE(CL_IMAGE_FORMAT_MISMATCH, "give both images the same format");
    CLVIZ_CODE(CL_MISALIGNED_SUB_BUFFER_OFFSET, "align the sub-buffer to CL_DEVICE_MEM_BASE_ADDR_ALIGN");
    CLVIZ_CODE(CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST, "find the event with a negative status");
    CLVIZ_CODE(CL_INVALID_VALUE, "check the offsets, sizes and pointers");
    CLVIZ_CODE(CL_INVALID_CONTEXT, "use objects of one context");
    CLVIZ_CODE(CL_INVALID_COMMAND_QUEUE, "create the queue first");
    CLVIZ_CODE(CL_INVALID_MEM_OBJECT, "pass a live buffer or image of the right kind");
    CLVIZ_CODE(CL_INVALID_PROGRAM_EXECUTABLE, "build the program for this device");
    CLVIZ_CODE(CL_INVALID_KERNEL, "create the kernel first");
    CLVIZ_CODE(CL_INVALID_ARG_INDEX, "compare the index with the kernel's parameters");
    CLVIZ_CODE(CL_INVALID_ARG_VALUE, "compare the value with the kernel's parameter");
    CLVIZ_CODE(CL_INVALID_ARG_SIZE, "pass a value of the parameter's size");
    CLVIZ_CODE(CL_INVALID_KERNEL_ARGS, "set every argument of the kernel");
    CLVIZ_CODE(CL_INVALID_WORK_DIMENSION, "use 1 to 3 dimensions");
    CLVIZ_CODE(CL_INVALID_WORK_GROUP_SIZE, "use a local size that divides the global size and fits the kernel");
    CLVIZ_CODE(CL_INVALID_WORK_ITEM_SIZE, "keep the local size within CL_DEVICE_MAX_WORK_ITEM_SIZES");
    CLVIZ_CODE(CL_INVALID_GLOBAL_WORK_SIZE, "give a global size that is not zero");
    CLVIZ_CODE(CL_INVALID_EVENT_WAIT_LIST, "list only live events");
    CLVIZ_CODE(CL_INVALID_EVENT, "pass a live event");
    CLVIZ_CODE(CL_INVALID_OPERATION, "check that the device and the objects' flags allow this call");
    default: return "look it up under this call in the OpenCL specification";
  }
#undef CLVIZ_CODE
}

CLVIZ_COLD inline cl_int fail_in_driver(cl_int code, const char* call) {
  auto& text = this_thread().last_error;
  if (std::snprintf(text.data(), text.size(), "%s: the driver gave error %d, %s.", call, code, explain(code)) < 0) {
    text[0] = '\0';
  }
  return code;
}

/// Passes on what the driver answered to `call`, leaving a sentence if that is an error.
CLVIZ_ALWAYS_INLINE cl_int from_driver(cl_int code, const char* call) {
  return code == CL_SUCCESS ? code : fail_in_driver(code, call);
}

/// Ends a method that stands in for one of CLHPP's: an exception's `what()` is the C call, as it is there.
inline cl_int raise_as(cl_int code, const char* call) { return cl::detail::errHandler(code, call); }

#ifdef CL_HPP_ENABLE_EXCEPTIONS
class ExplainedError : public cl::Error {
 public:
  ExplainedError(cl_int code, const std::string& sentence) : cl::Error(code), sentence_(sentence) {}
  const char* what() const noexcept override { return sentence_.what(); }

 private:
  std::runtime_error sentence_;  // A string that copies without throwing.
};
#endif

/// Ends a function of clviz's own: an exception's `what()` is the sentence.
inline cl_int raise(cl_int code) {
#ifdef CL_HPP_ENABLE_EXCEPTIONS
  if (code != CL_SUCCESS) throw ExplainedError(code, last_error());
#endif
  return code;
}

}  // namespace detail
CLVIZ_END_NAMESPACE
