// Four kernels on an out-of-order queue: A, then B and C, then D.
#include <clviz.hpp>
#include <iostream>

#include "common/device.hpp"
#include "common/program.hpp"

namespace {

const char* const source = R"(
kernel void A(global int* a) { a[get_global_id(0)] = 1; }
kernel void B(global const int* a, global int* b) { b[get_global_id(0)] = a[get_global_id(0)] + 1; }
kernel void C(global const int* a, global int* c) { c[get_global_id(0)] = a[get_global_id(0)] * 3; }
kernel void D(global const int* b, global const int* c, global int* d) {
  const size_t i = get_global_id(0);
  d[i] = b[i] * c[i];
})";

int diamond(example::Options& options) {
  const std::string path = options.text("--dot", "diamond.dot");
  options.done();
  const cl::Device device = example::choose_device();
  const cl::Context context(device);
  const cl::Program program = example::build(context, source);
  const cl::NDRange range(64);
  std::vector<cl::Buffer> buffers(4);
  for (cl::Buffer& buffer : buffers) buffer = cl::Buffer(context, CL_MEM_READ_WRITE, range[0] * sizeof(cl_int));
  const auto kernel = [&](const char* name, const auto&... arguments) {
    clviz::Kernel made(program, name);
    example::set_arguments(made, arguments...);
    return made;
  };
  const clviz::Kernel a = kernel("A", buffers[0]);
  const clviz::Kernel b = kernel("B", buffers[0], buffers[1]);
  const clviz::Kernel c = kernel("C", buffers[0], buffers[2]);
  const clviz::Kernel d = kernel("D", buffers[1], buffers[2], buffers[3]);

  // [diamond]
  const clviz::Graph graph;
  const clviz::Queue queue(graph, context, device, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE);  // was cl::CommandQueue
  std::vector<cl::Event> top(1), sides(2);
  queue.enqueueNDRangeKernel(a, cl::NullRange, range, cl::NullRange, nullptr, &top.front());
  queue.enqueueNDRangeKernel(b, cl::NullRange, range, cl::NullRange, &top, &sides.front());
  queue.enqueueNDRangeKernel(c, cl::NullRange, range, cl::NullRange, &top, &sides.back());
  queue.enqueueNDRangeKernel(d, cl::NullRange, range, cl::NullRange, &sides);
  queue.finish();
  graph.print_dot(path);
  // [diamond]

  cl_int result = 0;
  queue.enqueueReadBuffer(buffers[3], CL_TRUE, 0, sizeof result, &result);
  std::cout << "D computed " << result << " on " << device.getInfo<CL_DEVICE_NAME>() << "; wrote " << path << '\n';
  return result == 6 ? 0 : 1;
}

}  // namespace

int main(int count, char** words) { return example::run(count, words, diamond); }
