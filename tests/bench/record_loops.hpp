// The loops that recording is measured on. They use the C API alone, so the same code runs bare, under a layer, and
// with clviz compiled in.
#pragma once

#include <malloc.h>

#include <CL/opencl.hpp>
#include <functional>
#include <string>
#include <thread>

#include "harness.hpp"

namespace bench {

inline cl::Context first_context() {
  std::vector<cl::Device> devices;
  cl::Platform::getDefault().getDevices(CL_DEVICE_TYPE_ALL, &devices);
  return {devices.at(0)};
}

struct Launcher {
  cl::CommandQueue queue;
  cl::Kernel kernel;
  std::vector<cl::Buffer> buffers;
  std::size_t size = 64;

  explicit Launcher(const cl::Context& context) : queue(context) {
    const cl::Program program(context, "kernel void k(global int* a, global int* b, int c, float d) {}");
    kernel = cl::Kernel(program, "k");
    while (buffers.size() < 8) buffers.emplace_back(context, CL_MEM_READ_WRITE, 256);
    set_arguments(0, 0);
  }

  void set_arguments(std::size_t turn, std::size_t value) {
    const auto c = static_cast<cl_int>(value);
    const auto d = static_cast<cl_float>(turn);
    clSetKernelArg(kernel(), 0, sizeof(cl_mem), &buffers[turn % 8]());
    clSetKernelArg(kernel(), 1, sizeof(cl_mem), &buffers[(turn + 1) % 8]());
    clSetKernelArg(kernel(), 2, sizeof c, &c);
    clSetKernelArg(kernel(), 3, sizeof d, &d);
  }

  void launch(cl_event* event = nullptr) {
    clEnqueueNDRangeKernel(queue(), kernel(), 1, nullptr, &size, nullptr, 0, nullptr, event);
  }

  void run(const std::string& loop, std::size_t count) {
    if (loop == "event") {
      for (cl_event event = nullptr; count-- > 0; clReleaseEvent(event)) launch(&event);
    } else if (loop == "arguments" || loop == "unique") {
      // A network's layers come round again; a time step does not.
      for (const bool repeats = loop == "arguments"; count-- > 0; launch())
        set_arguments(count % 256, repeats ? 0 : count);
    } else {
      while (count-- > 0) launch();
    }
  }
};

inline double heap_bytes() {
  const struct mallinfo2 heap = mallinfo2();
  return static_cast<double>(heap.uordblks + heap.hblkhd);
}

/// What a recorder adds to the loops.
struct Recorder {
  std::function<void(Launcher&)> attach = [](Launcher&) {};
  std::function<void(Launcher&, const std::string&, std::size_t)> run = &Launcher::run;
  std::function<void()> print = [] {};
};

/// Runs one loop `count` times and prints nanoseconds, or bytes, for each command.
inline int measure(const std::string& loop, std::size_t count, const Recorder& recorder) {
  std::thread([] {}).join();  // Locks are cheaper in a process that has never had a second thread.
  const cl::Context context = first_context();
  Launcher first(context), second(context);
  recorder.attach(first);
  recorder.attach(second);
  const double before = heap_bytes();
  double total = nanoseconds([&] {
    std::thread other;
    if (loop == "threads") other = std::thread([&] { recorder.run(second, loop, count); });
    recorder.run(first, loop == "memory" ? "arguments" : loop, count);
    if (other.joinable()) other.join();
  });
  if (loop == "memory") total = heap_bytes() - before;
  if (loop == "dot") {
    // A layer prints at each host wait.
    total = nanoseconds([&] {
      clFinish(first.queue());
      recorder.print();
    });
  }
  fmt::print("{:.2f}\n", total / static_cast<double>(count));
  static_cast<void>(std::fflush(stdout));
  std::_Exit(0);  // A layer would print what is left.
}

}  // namespace bench
