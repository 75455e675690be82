// Set-up that the examples, tests and benchmarks share.
#pragma once

#include <clviz.hpp>
#include <cstdlib>
#include <stdexcept>
#include <string>
#include <vector>

namespace example {

/// The first device of the first platform whose name contains $CLVIZ_PLATFORM. Without that, PoCL's or else any.
inline cl::Device choose_device() {
  const char* wanted = std::getenv("CLVIZ_PLATFORM");
  std::vector<cl::Platform> platforms;
  cl::Platform::get(&platforms);
  for (const char* name :
       {wanted != nullptr ? wanted : "Portable Computing Language", wanted != nullptr ? wanted : ""}) {
    for (const cl::Platform& platform : platforms) {
      cl_device_id device = nullptr;
      if (platform.getInfo<CL_PLATFORM_NAME>().find(name) != std::string::npos &&
          clGetDeviceIDs(platform(), CL_DEVICE_TYPE_ALL, 1, &device, nullptr) == CL_SUCCESS) {
        return cl::Device(device);
      }
    }
  }
  throw std::runtime_error("no OpenCL device found; install a driver, or set CLVIZ_PLATFORM to part of its name");
}

inline cl::Program build(const cl::Context& context, const std::string& source, const std::string& options = "") {
  cl::Program program(context, source);
  if (clBuildProgram(program(), 0, nullptr, options.c_str(), nullptr, nullptr) != CL_SUCCESS) {
    throw std::runtime_error(program.getBuildInfo<CL_PROGRAM_BUILD_LOG>(context.getInfo<CL_CONTEXT_DEVICES>()[0]));
  }
  return program;
}

/// Sets every argument in order.
template <class Kernel, class... Arguments>
void set_arguments(Kernel& kernel, const Arguments&... arguments) {
  cl_uint index = 0;
  (kernel.setArg(index++, arguments), ...);
}

}  // namespace example
