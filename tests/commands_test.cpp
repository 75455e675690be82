// Every enqueue call, through the wrappers and through a plain queue: it has its effect and is described.
#include <numeric>

#include "support/mock.hpp"

#ifdef CLVIZ_NO_INTERCEPT
#define BOTH_WAYS clviz::Queue
#else
#define BOTH_WAYS clviz::Queue, cl::CommandQueue
#endif

namespace test {
namespace {

using Triple = cl::array<std::size_t, 3>;

Ints counting(std::size_t size = elements) {
  Ints values(size);
  std::iota(values.begin(), values.end(), 0);
  return values;
}

TEMPLATE_TEST_CASE("buffer commands", "", BOTH_WAYS) {
  const Rig rig;
  const TestType queue = rig.make_queue();
  const cl::Buffer a = rig.make_buffer(), b = rig.make_buffer();
  clviz::set_name(b, "result");
  const Ints input = counting();
  Ints output(4);
  queue.enqueueWriteBuffer(a, CL_FALSE, 0, bytes, input.data());
  queue.enqueueFillBuffer(b, cl_int{7}, 0, 16);
  queue.enqueueCopyBuffer(a, b, 12, 4, 8);
  queue.enqueueMigrateMemObjects({a, b}, 0);
  queue.enqueueReadBuffer(b, CL_TRUE, 0, 16, output.data());
  CHECK(output == Ints{7, 3, 4, 7});
  cl_int error = 1;
  auto* mapped = static_cast<cl_int*>(queue.enqueueMapBuffer(a, CL_TRUE, CL_MAP_READ, 20, 4, nullptr, nullptr, &error));
  REQUIRE(error == CL_SUCCESS);
  CHECK(*mapped == 5);
  queue.enqueueUnmapMemObject(a, mapped);
  queue.finish();

  CHECK(rig.names() == Names{"clEnqueueWriteBuffer", "clEnqueueFillBuffer", "clEnqueueCopyBuffer",
                             "clEnqueueMigrateMemObjects", "clEnqueueReadBuffer", "clEnqueueMapBuffer",
                             "clEnqueueUnmapMemObject"});
  const std::string dot = rig.dot(verbose());
  CHECK(has(dot, R"(reads host0, 64 B\nwrites buf0, 64 B)"));
  CHECK(has(dot, R"(writes result, 16 B\npattern 7)"));
  CHECK(has(dot, R"(buf0 -> result\nreads buf0, 8 B at 12\nwrites result, 8 B at 4)"));
  CHECK(has(dot, "reads buf0, 4 B at 20"));
  CHECK(has(dot, "clEnqueueMapBuffer()"));
  CHECK(has(dot, "commands_test.cpp:") == std::is_same_v<TestType, clviz::Queue>);
}

TEMPLATE_TEST_CASE("rectangle commands", "", BOTH_WAYS) {
  const Rig rig;
  const TestType queue = rig.make_queue();
  const cl::Buffer a = rig.make_buffer(), b = rig.make_buffer();
  const Ints input = counting();
  Ints output(4);
  queue.enqueueWriteBufferRect(a, CL_FALSE, Triple{4, 1, 0}, Triple{8, 2, 0}, Triple{8, 2, 1}, 16, 0, 16, 0,
                               input.data());
  queue.enqueueCopyBufferRect(a, b, Triple{4, 1, 0}, Triple{0, 1, 0}, Triple{8, 2, 1}, 16, 0, 12, 0);
  queue.enqueueReadBufferRect(b, CL_TRUE, Triple{0, 1, 0}, Triple{0, 0, 0}, Triple{8, 2, 1}, 12, 0, 0, 0,
                              output.data());
  CHECK(output == Ints{10, 11, 14, 15});
  CHECK(rig.names() == Names{"clEnqueueWriteBufferRect", "clEnqueueCopyBufferRect", "clEnqueueReadBufferRect"});
  CHECK(has(rig.dot(verbose()), "writes buf1, 8 x 2 x 1 B at (0, 1, 0), pitches 12, 24"));
}

TEMPLATE_TEST_CASE("image commands", "[images]", BOTH_WAYS) {
  const Rig rig;
  const TestType queue = rig.make_queue();
  const cl::ImageFormat format(CL_RGBA, CL_SIGNED_INT32);
  const cl::Image2D a(rig.context, CL_MEM_READ_WRITE, format, 2, 2), b(rig.context, CL_MEM_READ_WRITE, format, 2, 2);
  const cl::Buffer buffer = rig.make_buffer();
  const Triple zero{0, 0, 0}, whole{2, 2, 1}, pixel{1, 1, 1};
  const Ints input = counting();
  Ints output(elements);
  queue.enqueueWriteImage(a, CL_FALSE, zero, whole, 0, 0, input.data());
  queue.enqueueFillImage(b, cl_int4{{9, 9, 9, 9}}, zero, whole);
  queue.enqueueCopyImage(a, b, Triple{1, 1, 0}, zero, pixel);
  queue.enqueueCopyImageToBuffer(a, buffer, Triple{1, 0, 0}, pixel, 16);
  queue.enqueueCopyBufferToImage(buffer, b, 16, Triple{0, 1, 0}, pixel);
  queue.enqueueReadImage(b, CL_TRUE, zero, whole, 0, 0, output.data());
  CHECK(output == Ints{12, 13, 14, 15, 9, 9, 9, 9, 4, 5, 6, 7, 9, 9, 9, 9});
  std::size_t row = 0;
  auto* mapped =
      static_cast<cl_int*>(queue.enqueueMapImage(a, CL_TRUE, CL_MAP_READ, Triple{1, 0, 0}, pixel, &row, nullptr));
  CHECK(*mapped == 4);
  queue.enqueueUnmapMemObject(a, mapped);
  queue.finish();
  CHECK(rig.names() == Names{"clEnqueueWriteImage", "clEnqueueFillImage", "clEnqueueCopyImage",
                             "clEnqueueCopyImageToBuffer", "clEnqueueCopyBufferToImage", "clEnqueueReadImage",
                             "clEnqueueMapImage", "clEnqueueUnmapMemObject"});
  CHECK(has(rig.dot(verbose()), R"(reads img0, 1 x 1 x 1 pixels at (1, 0, 0)\nwrites buf0, 16 B at 16)"));
}

TEST_CASE_METHOD(Rig, "coordinates can be written in each way that CLHPP takes") {
  const clviz::Queue queue = make_queue();
  const cl::Buffer a = make_buffer(), b = make_buffer();
  using Pair = cl::array<std::size_t, 2>;
  queue.enqueueCopyBufferRect(a, b, {4, 0, 0}, {0}, {8, 2, 1}, 16, 0, 16, 0);
  queue.enqueueCopyBufferRect(a, b, {{4, 0, 0}}, {}, {{8, 2, 1}}, 16, 0, 16, 0);
  // NOLINTNEXTLINE(modernize-use-nullptr)
  queue.enqueueCopyBufferRect(a, b, Pair{4, 0}, Pair{0, 0}, Pair{8, 2}, 16, 0, 16, 0, NULL, NULL);
  queue.finish();
  CHECK(count(dot(verbose()), "reads buf0, 8 x 2 x 1 B at (4, 0, 0)") == 3);
}

TEMPLATE_TEST_CASE("kernels show their ranges and arguments", "", BOTH_WAYS) {
  const Rig rig;
  const TestType queue = rig.make_queue();
  const cl::Buffer buffer = rig.make_buffer();
  std::conditional_t<std::is_same_v<TestType, clviz::Queue>, clviz::Kernel, cl::Kernel> kernel(rig.program, "mixed");
  example::set_arguments(kernel, buffer, cl::Buffer(), cl::Local(12), cl_int4{{0, 0, 0, 1}}, 2.5F, cl_long{-4});
  queue.enqueueNDRangeKernel(kernel, 2, 4, 1);
  kernel.setArg(5, cl_long{10});
  queue.enqueueTask(kernel);
  queue.finish();
  CHECK(rig.read(buffer) == Ints{13, 0, -1, -1, -1, -1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0});
  const std::string dot = rig.dot(verbose());
  CHECK(has(
      dot,
      R"(mixed\nglobal 4\nlocal 1\noffset 2\n(buf0, 0, local 12 B, {00000000 00000000 00000000 01000000},\n2.5f or 1075838976, -4))"));
  CHECK(has(dot, "1075838976, 10)"));
}

TEMPLATE_TEST_CASE("native kernels", "[native-kernels]", BOTH_WAYS) {
  const Rig rig;
  const TestType queue = rig.make_queue();
  const std::vector<cl::Memory> objects{rig.make_buffer()};
  void* argument = objects[0]();
  const std::vector<const void*> places{&argument};
  const auto function = [](void* block) { **static_cast<cl_int**>(block) = 42; };
  REQUIRE(queue.enqueueNativeKernel(function, {&argument, sizeof argument}, &objects, &places) == CL_SUCCESS);
  queue.finish();
  CHECK(rig.read(cl::Buffer(objects[0](), true))[0] == 42);
  CHECK(has(rig.dot(verbose()), R"(clEnqueueNativeKernel\nbuf0\nreads and writes buf0)"));
}

TEST_CASE_METHOD(Rig, "SVM commands", "[svm]") {
  const clviz::Queue queue = make_queue();
  auto* a = static_cast<cl_int*>(clSVMAlloc(context(), CL_MEM_READ_WRITE, bytes, 0));
  auto* b = static_cast<cl_int*>(clSVMAlloc(context(), CL_MEM_READ_WRITE, bytes, 0));
  const cl_int three = 3;
  const bool wrapped = GENERATE(true, false);
  if (!wrapped && clviz::interception() == clviz::Interception::none)
    return clSVMFree(context(), a), clSVMFree(context(), b);
  wrapped ? queue.enqueueMemFillSVM(a, three, bytes)
          : clEnqueueSVMMemFill(queue(), a, &three, sizeof three, bytes, 0, nullptr, nullptr);
  run(queue, make_kernel("add", a, 2));
  wrapped ? queue.enqueueMemcpySVM(b, a, CL_FALSE, bytes)
          : clEnqueueSVMMemcpy(queue(), CL_FALSE, b, a, bytes, 0, nullptr, nullptr);
  wrapped ? queue.enqueueMapSVM(b, CL_TRUE, CL_MAP_READ, bytes)
          : clEnqueueSVMMap(queue(), CL_TRUE, CL_MAP_READ, b, bytes, 0, nullptr, nullptr);
  CHECK(Ints(b, b + elements) == all(5));
  wrapped ? queue.enqueueUnmapSVM(b) : clEnqueueSVMUnmap(queue(), b, 0, nullptr, nullptr);
  CHECK(names() == Names{"clEnqueueSVMMemFill", "add", "clEnqueueSVMMemcpy", "clEnqueueSVMMap", "clEnqueueSVMUnmap"});
  CHECK(has(dot(verbose()), "(ptr0, 2)"));
  CHECK(has(dot(verbose()), "ptr0 -> ptr1"));
  void* both[] = {a, b};
  wrapped ? queue.enqueue_svm_free({a, b}) : clEnqueueSVMFree(queue(), 2, both, nullptr, nullptr, 0, nullptr, nullptr);
  queue.finish();
  CHECK(names().back() == "clEnqueueSVMFree");
}

TEMPLATE_TEST_CASE("calls that no real driver here has", "[mock]", BOTH_WAYS) {
  const MockRig rig;
  const TestType queue = rig.make_queue(out_of_order);
  const std::vector<cl::Memory> objects{rig.make_buffer()};
  cl::Event event;
  queue.enqueueAcquireGLObjects(&objects, nullptr, &event);
  queue.enqueueReleaseGLObjects(&objects);
  queue.enqueueWaitForEvents({event});
  queue.enqueueBarrier();
  const void* pointer = &event;
  if constexpr (std::is_same_v<TestType, clviz::Queue>) {
    queue.enqueueMigrateSVM(std::vector<const void*>{pointer});
  } else {
    clEnqueueSVMMigrateMem(queue(), 1, &pointer, nullptr, 0, 0, nullptr, nullptr);
  }
  CHECK(rig.names() == Names{"clEnqueueAcquireGLObjects", "clEnqueueReleaseGLObjects", "clEnqueueWaitForEvents",
                             "clEnqueueBarrier", "clEnqueueSVMMigrateMem"});
  CHECK(rig.edges() == "0e2 0b3 1b3 2b3 3b4");
}

template <class... Parameters>
cl_int call_extension(const Rig& rig, const char* name, Parameters... parameters) {
  auto* platform = clviz::detail::info<cl_platform_id>(clGetDeviceInfo, rig.device(), CL_DEVICE_PLATFORM);
  const bool intercepts = clviz::interception() != clviz::Interception::none;
  void* function =
      intercepts ? clGetExtensionFunctionAddressForPlatform(platform, name) : clviz::extension_function(platform, name);
  REQUIRE(function != nullptr);
  return reinterpret_cast<cl_int (*)(Parameters...)>(function)(parameters...);
}

template <class... Operands>
void enqueue_extension(const Rig& rig, const clviz::Queue& queue, const char* name, Operands... operands) {
  CHECK(call_extension(rig, name, queue(), operands..., cl_uint{0}, static_cast<const cl_event*>(nullptr),
                       static_cast<cl_event*>(nullptr)) == CL_SUCCESS);
  CHECK(rig.names().back() == name);
}

TEST_CASE_METHOD(Rig, "EGL and the rarer USM commands", "[mock]") {
  const clviz::Queue queue = make_queue();
  const cl::Buffer buffer = make_buffer();
  enqueue_extension(*this, queue, "clEnqueueAcquireEGLObjectsKHR", cl_uint{1}, &buffer());
  enqueue_extension(*this, queue, "clEnqueueReleaseEGLObjectsKHR", cl_uint{1}, &buffer());
  const void* pointer = &buffer;
  enqueue_extension(*this, queue, "clEnqueueMigrateMemINTEL", pointer, bytes, cl_mem_migration_flags{0});
  enqueue_extension(*this, queue, "clEnqueueMemAdviseINTEL", pointer, bytes, cl_uint{0});
  enqueue_extension(*this, queue, "clEnqueueMemsetINTEL", const_cast<void*>(pointer), cl_int{1}, bytes);
  CHECK(edges() == "0q1 1q2 2q3 3q4");
}

TEST_CASE_METHOD(Rig, "USM commands", "[usm]") {
  const clviz::Queue queue = make_queue();
  auto* platform = clviz::detail::info<cl_platform_id>(clGetDeviceInfo, device(), CL_DEVICE_PLATFORM);
  using Allocate = void* (*)(cl_context, cl_device_id, const cl_ulong*, std::size_t, cl_uint, cl_int*);
  const auto allocate =
      reinterpret_cast<Allocate>(clGetExtensionFunctionAddressForPlatform(platform, "clDeviceMemAllocINTEL"));
  REQUIRE(allocate != nullptr);
  void* memory = allocate(context(), device(), nullptr, bytes, 0, nullptr);
  const cl_int three = 3;
  enqueue_extension(*this, queue, "clEnqueueMemFillINTEL", memory, static_cast<const void*>(&three), sizeof three,
                    bytes);
  clviz::Kernel add(program, "add");
  CHECK(call_extension(*this, "clSetKernelArgMemPointerINTEL", add(), cl_uint{0}, static_cast<const void*>(memory)) ==
        CL_SUCCESS);
  add.setArg(1, 2);
  run(queue, add);
  Ints output(elements);
  enqueue_extension(*this, queue, "clEnqueueMemcpyINTEL", cl_bool{CL_TRUE}, static_cast<void*>(output.data()),
                    static_cast<const void*>(memory), bytes);
  CHECK(output == all(5));
  CHECK(has(dot(verbose()), "(ptr0, 2)"));
  CHECK(has(dot(), "clEnqueueMemcpyINTEL()"));
  call_extension(*this, "clMemBlockingFreeINTEL", context(), memory);
}

TEMPLATE_TEST_CASE("a failed enqueue gives the driver's own error and no node", "", BOTH_WAYS) {
  const Rig rig;
  const TestType queue = rig.make_queue();
  const cl::CommandQueue unrecorded(rig.context, rig.device);
  const cl::Buffer buffer = rig.make_buffer();
  const auto launch = [&](const auto& on) {
    return on.enqueueNDRangeKernel(rig.nop, cl::NullRange, 1U << 20U, 1U << 20U);
  };
  const cl_int expected = launch(unrecorded);
  REQUIRE(expected != CL_SUCCESS);
  CHECK(launch(queue) == expected);
  CHECK(has(clviz::last_error(), "clEnqueueNDRangeKernel: the driver gave error " + std::to_string(expected)));
  cl::Event event;
  cl_int error = CL_SUCCESS;
  CHECK(queue.enqueueMapBuffer(buffer, CL_TRUE, CL_MAP_READ, bytes, 4, nullptr, &event, &error) == nullptr);
  CHECK(error == CL_INVALID_VALUE);
  CHECK(event() == nullptr);
  CHECK(rig.names().empty());
}

TEST_CASE_METHOD(Rig, "recording retains nothing and leaves the queue's properties alone") {
  const auto observe = [&](const auto& queue) {
    const cl::Buffer buffer = make_buffer();
    const cl::Kernel kernel = make_kernel("add", buffer, 1);
    const cl::Event event = run(queue, kernel);
    queue.finish();
    // A driver's own threads let go a little after the command completes.
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    return std::vector<cl_ulong>{buffer.getInfo<CL_MEM_REFERENCE_COUNT>(), kernel.getInfo<CL_KERNEL_REFERENCE_COUNT>(),
                                 event.getInfo<CL_EVENT_REFERENCE_COUNT>(),
                                 queue.template getInfo<CL_QUEUE_REFERENCE_COUNT>(),
                                 queue.template getInfo<CL_QUEUE_PROPERTIES>()};
  };
  const auto unrecorded = observe(cl::CommandQueue(context, device));
  CHECK(observe(make_queue()) == unrecorded);
}

}  // namespace
}  // namespace test
