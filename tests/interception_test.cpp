// Calls that go around the wrappers.
#include "support/mock.hpp"

// After CLHPP, which chooses the version of the C headers.
#include <clblast.h>

namespace test {
namespace {

TEST_CASE_METHOD(Rig, "CLHPP's helpers and the C API are seen") {
  REQUIRE(clviz::interception() == clviz::Interception::process);
  clviz::Queue queue = make_queue();
  cl::Buffer buffer = make_buffer();
  Ints values = all(1);
  cl::copy(queue, values.begin(), values.end(), buffer);
  cl::KernelFunctor<cl::Buffer, cl_int> add(program, "add");
  add(cl::EnqueueArgs(queue, elements), buffer, 2).wait();
  [&](cl::CommandQueue& plain) { run(plain, make_kernel("times", buffer, 5)); }(queue);
  cl_event event = nullptr;
  clEnqueueMarker(queue(), &event);
  clReleaseEvent(event);
  clEnqueueReadBuffer(queue(), buffer(), CL_TRUE, 0, bytes, values.data(), 0, nullptr, nullptr);
  CHECK(values == all(15));
  CHECK(names() == Names{"clEnqueueMapBuffer", "clEnqueueUnmapMemObject", "add", "times", "clEnqueueMarker",
                         "clEnqueueReadBuffer"});
  CHECK(count(dot(), "label=\"clWaitForEvents()") == 2);
  CHECK(has(dot(verbose()), "(buf0, 2)"));
  CHECK_FALSE(has(dot(), "Partial"));
}

TEST_CASE_METHOD(Rig, "CLBlast's kernels are seen and captured", "[clblast]") {
  clviz::Queue queue = make_queue();
  std::vector<float> values(elements, 2);
  const cl::Buffer x(context, values.begin(), values.end(), false), y(context, values.begin(), values.end(), false);
  REQUIRE(clblast::Axpy(elements, 3.0F, x(), 0, 1, y(), 0, 1, &queue()) == clblast::StatusCode::kSuccess);
  queue.enqueueReadBuffer(y, CL_TRUE, 0, bytes, values.data());
  CHECK(values == std::vector<float>(elements, 8));
  REQUIRE(names().size() == 2);
  CHECK(has(names().at(0), "Xaxpy"));
  CHECK(has(dot(verbose()), "(16, 3f or 1077936128, buf0"));

  const clviz::CommandBuffer commands =
      queue.capture([&] { clblast::Axpy(elements, 3.0F, x(), 0, 1, y(), 0, 1, &queue()); });
  queue.enqueueCommandBuffer(commands);
  queue.enqueueCommandBuffer(commands);
  queue.enqueueReadBuffer(y, CL_TRUE, 0, bytes, values.data());
  CHECK(values == std::vector<float>(elements, 20));
  clblast::ClearCache();
}

TEST_CASE_METHOD(Rig, "the C API may write its event over the one it waits for") {
  const clviz::Queue first = make_queue(), second = make_queue();
  const cl::Event start = step(first);
  first.flush();
  cl_event event = start();
  clEnqueueMarkerWithWaitList(second(), 1, &event, &event);
  clviz::Event(event).wait();
  CHECK(edges() == "0e1");
}

TEST_CASE_METHOD(Rig, "attach records one plain queue and attach_all every one") {
  const cl::CommandQueue early(context, device), other(context, device);
  step(early);
  REQUIRE(graph.attach(early) == CL_SUCCESS);
  graph.attach(early);
  const clviz::Graph everything;
  everything.attach_all();
  const cl::CommandQueue late(context, device);
  for (const auto* queue : {&early, &other, &late}) {
    step(*queue);
    queue->finish();
  }
  CHECK(names() == Names{"nop"});
  CHECK(edges(everything.snapshot()) == "0h1 1h2");
  CHECK(graph.attach(cl::CommandQueue()) == CL_INVALID_COMMAND_QUEUE);
}

TEST_CASE_METHOD(Rig, "a queue is recorded for as long as its graph lives, whatever holds the handle") {
  const cl::CommandQueue sliced = make_queue();
  step(sliced);
  sliced.finish();
  CHECK(names() == Names{"nop"});
  graph = clviz::Graph();
  step(sliced);
  sliced.finish();
  CHECK(names().empty());
}

TEST_CASE_METHOD(Rig, "clones and samplers show as arguments", "[images]") {
  const clviz::Queue queue = make_queue();
  cl::Kernel kernel(example::build(context, "kernel void k(sampler_t s, int n) {}"), "k");
  const cl::Sampler sampler(context, CL_FALSE, CL_ADDRESS_NONE, CL_FILTER_NEAREST);
  example::set_arguments(kernel, sampler, 3);
  const cl::Kernel clone = kernel.clone();
  kernel.setArg(1, 4);
  run(queue, clone).wait();
  CHECK(has(dot(verbose()), "(sampler0, 3)"));
}

// The gap lasts for the life of the process, so this has one to itself.
TEST_CASE_METHOD(MockRig, "looking up an unknown enqueue function makes coverage partial", "[.][own-process]") {
  const clviz::Queue queue = make_queue();
  CHECK(graph.snapshot().gaps().empty());
  CHECK(clGetExtensionFunctionAddressForPlatform(platform, "clEnqueueMissingMOCK") == nullptr);
  CHECK(graph.snapshot().gaps().empty());
  CHECK(clGetExtensionFunctionAddressForPlatform(platform, "clEnqueueUnheardOfMOCK") != nullptr);
  CHECK(has(dot(), "Partial coverage: The program looked up clEnqueueUnheardOfMOCK"));
}

}  // namespace
}  // namespace test
