#pragma once

#include "rig.hpp"

// After CLHPP, which chooses the version of the C headers.
#include "../mock/control.hpp"

namespace test {

/// For tests tagged [mock], which run with the do-nothing driver as the only platform.
struct MockRig : Rig {
  cl_platform_id platform = platform_of(device);
  mock::Control& control = control_of(platform);

  MockRig() { control.count_events = true; }
  MockRig(const MockRig&) = delete;
  MockRig& operator=(const MockRig&) = delete;
  ~MockRig() {
    control.fail_in = 0;
    control.on_enqueue = nullptr;
  }

 private:
  static cl_platform_id platform_of(const cl::Device& one) {
    return clviz::detail::info<cl_platform_id>(clGetDeviceInfo, one(), CL_DEVICE_PLATFORM);
  }
  static mock::Control& control_of(cl_platform_id one) {
    void* found = clGetExtensionFunctionAddressForPlatform(one, mock::control_name);
    if (found == nullptr) throw std::runtime_error("this test needs the do-nothing driver");
    return *static_cast<mock::Control*>(found);
  }
};

}  // namespace test
