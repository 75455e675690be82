// Replays on Vulkan give OpenCL's results, and Khronos's layer has nothing to say about them.
#include <clviz/vulkan/clspv.hpp>
#include <clviz/vulkan/replay.hpp>
#include <numeric>
#include <random>

#include "../../examples/tower/network.hpp"
#include "../support/files.hpp"
#include "../support/fusion.hpp"

namespace test {
namespace {

namespace vulkan = clviz::vulkan;

/// lavapipe, or the device that $CLVIZ_VULKAN_DEVICE names, under the validation layer with synchronization validation.
struct ValidatedDevice {
  std::string messages;
  vulkan::Device device;

  static ValidatedDevice& get() {
    static auto* const only = new ValidatedDevice;
    return *only;
  }

  ValidatedDevice() {
    const vk::ApplicationInfo application("tests", 1, nullptr, 0, VK_API_VERSION_1_2);
    const std::array layers{"VK_LAYER_KHRONOS_validation"};
    const std::array extensions{VK_EXT_DEBUG_UTILS_EXTENSION_NAME, VK_EXT_VALIDATION_FEATURES_EXTENSION_NAME};
    const std::array checks{vk::ValidationFeatureEnableEXT::eSynchronizationValidation};
    const vk::ValidationFeaturesEXT features(checks);
    const vk::Instance instance =
        vk::createInstance(vk::InstanceCreateInfo({}, &application, layers, extensions).setPNext(&features));
    const VkDebugUtilsMessengerCreateInfoEXT listener{
        VK_STRUCTURE_TYPE_DEBUG_UTILS_MESSENGER_CREATE_INFO_EXT,
        nullptr,
        0,
        VK_DEBUG_UTILS_MESSAGE_SEVERITY_WARNING_BIT_EXT | VK_DEBUG_UTILS_MESSAGE_SEVERITY_ERROR_BIT_EXT,
        VK_DEBUG_UTILS_MESSAGE_TYPE_VALIDATION_BIT_EXT,
        [](VkDebugUtilsMessageSeverityFlagBitsEXT, VkDebugUtilsMessageTypeFlagsEXT,
           const VkDebugUtilsMessengerCallbackDataEXT* data, void* to) -> VkBool32 {
          (*static_cast<std::string*>(to) += data->pMessage) += '\n';
          return VK_FALSE;
        },
        &messages};
    VkDebugUtilsMessengerEXT messenger = VK_NULL_HANDLE;
    reinterpret_cast<PFN_vkCreateDebugUtilsMessengerEXT>(instance.getProcAddr("vkCreateDebugUtilsMessengerEXT"))(
        instance, &listener, nullptr, &messenger);
    const char* name = std::getenv("CLVIZ_VULKAN_DEVICE");
    device = clviz::detail::porting::open_device(instance, name != nullptr ? name : "llvmpipe");
  }
};

struct VulkanRig : FusionRig {
  ValidatedDevice& validated = ValidatedDevice::get();
  vulkan::ReplayOptions porting{vulkan::compile_with(CLVIZ_CLSPV), validated.device};

  std::string take_messages() { return std::exchange(validated.messages, {}); }

  void check_no_messages() {
    const std::string messages = take_messages();
    INFO(messages.substr(0, 1200));
    CHECK(messages.empty());
  }

  /// Runs the commands on both APIs, from the same contents, and leaves Vulkan's results in the buffers.
  void compare() {
    commands.finalizeCommandBuffer();
    {
      const vulkan::Replay replay(commands, porting);
      INFO(clviz::last_error());
      REQUIRE(replay);
      const std::vector<Ints> before = read_all();
      REQUIRE(queue.enqueueCommandBuffer(commands) == CL_SUCCESS);
      const std::vector<Ints> expected = read_all();
      CHECK(expected != before);
      for (std::size_t at = 0; at < buffers.size(); ++at)
        queue.enqueueWriteBuffer(buffers[at], CL_TRUE, 0, before[at].size() * sizeof(cl_int), before[at].data());
      REQUIRE(replay.submit() == CL_SUCCESS);
      REQUIRE(replay.download() == CL_SUCCESS);
      CHECK(read_all() == expected);
    }
    check_no_messages();
  }

  std::string refusal() {
    commands.finalizeCommandBuffer();
    cl_int error = CL_SUCCESS;
    CHECK_FALSE(vulkan::Replay(commands, porting, &error));
    CHECK(error != CL_SUCCESS);
    check_no_messages();
    return clviz::last_error();
  }

  std::vector<Ints> read_all() {
    queue.finish();
    return {read(x), read(y), read(z)};
  }

  void launch_ready() { launch(contents(CLVIZ_TESTS_DIR "/vulkan/ready.cl"), 1, cl::NullRange, y, x, cl_int{1234}); }
};

TEST_CASE_METHOD(VulkanRig, "bindings come from the reflection of a ready module") {
  launch_ready();
  porting.modules = vulkan::modules_from({CLVIZ_READY_MODULE});
  compare();
  CHECK(read(x)[0] == 1234);
}

TEST_CASE_METHOD(VulkanRig, "values arrive by whichever route the module takes") {
  const auto [count, route] =
      GENERATE(table<int, std::vector<std::string>>({{40, {}},
                                                     {4, {}},
                                                     {4, {"-pod-ubo"}},
                                                     {4, {"-cluster-pod-kernel-args=0"}},
                                                     {4, {"-cl-std=CL2.0", "-inline-entry-points"}}}));
  std::string parameters, sum = "0";
  for (int at = 0; at < count; ++at) parameters += fmt::format(", int a{}", at), sum += fmt::format(" + a{}", at);
  clviz::Kernel kernel(
      example::build(
          context, fmt::format("kernel void k(global int* out{}) {{ out[get_global_id(0)] = {}; }}", parameters, sum)),
      "k");
  for (const cl_int value : {1, 2}) {
    kernel.setArg(0, value == 1 ? x : y);
    for (cl_uint at = 1; at <= static_cast<cl_uint>(count); ++at) kernel.setArg(at, value);
    record(commands, kernel);
  }
  porting.modules = vulkan::compile_with(CLVIZ_CLSPV, route);
  compare();
  CHECK(Ints{read(x)[0], read(y)[0]} == Ints{count, 2 * count});
}

TEST_CASE_METHOD(VulkanRig, "ranges, offsets, local memory, constants and null buffers carry over") {
  clviz::Kernel kernel(example::build(context, R"(
constant int primes[] = {2, 3, 5, 7};
kernel void k(global int* b, global const int* maybe, constant int* c, local int* t, int3 v, float f) {
  const int l = get_local_id(1) * get_local_size(0) + get_local_id(0), i = get_global_id(1) * 16 + get_global_id(0);
  t[l] = i * primes[l % 4] + get_group_id(1) + get_num_groups(0) * get_work_dim() + get_global_size(1);
  barrier(CLK_LOCAL_MEM_FENCE);
  b[i] += t[0] + (maybe ? maybe[i] : SEVEN) + c[l] + v.z + (int)f;
})",
                                      "-D SEVEN=7"),
                       "k");
  const cl_buffer_region half{2048, 2048};
  example::set_arguments(kernel, x, y, z, cl::Local(32), cl_int3{{1, 2, 3}}, 9.5F);
  commands.commandNDRangeKernel({}, kernel, cl::NullRange, {8, 6}, {4, 2});
  const cl::Buffer part = y.createSubBuffer(0, CL_BUFFER_CREATE_TYPE_REGION, &half);
  example::set_arguments(kernel, part, cl::Buffer(), z, cl::Local(64), cl_int3{{1, 2, 4}}, 1.0F);
  commands.commandNDRangeKernel({}, kernel, {2, 3}, {4, 8}, {2, 8});
  porting.modules = vulkan::compile_with(
      CLVIZ_CLSPV,
      GENERATE(std::vector<std::string>{}, std::vector<std::string>{"-module-constants-in-storage-buffer"}));
  compare();
}

TEST_CASE_METHOD(VulkanRig, "random copies, fills and kernels give the same bytes") {
  std::mt19937 random(GENERATE(range(0U, 4U)));
  for (int command = 0; command < 40; ++command) {
    const std::size_t from = random() % 3, to = (from + 1 + random() % 2) % 3, at = random() % 200,
                      length = 1 + random() % 99;
    switch (random() % 6) {
      case 0: commands.commandFillBuffer(buffers[to], static_cast<cl_uchar>(command), at, length); break;
      case 1: commands.commandFillBuffer(buffers[to], cl_int2{{command, 5}}, 8 * at, 8 * length); break;
      case 2: commands.commandFillBuffer(buffers[to], static_cast<cl_short>(command), 4 * at, 4 * length); break;
      case 3: commands.commandCopyBuffer(buffers[from], buffers[to], length, at, length); break;
      case 4:
        commands.commandCopyBufferRect(buffers[from], buffers[to], {at % 7, 1, 0}, {3, 2, 1}, {9, 3, 2}, 20, 100, 16,
                                       96);
        break;
      default: stage("b[i] ^= a[63 - i] + n;", buffers[from], buffers[to]);
    }
  }
  REQUIRE(commands.size() == 40);
  compare();
}

TEST_CASE_METHOD(VulkanRig, "images are sampled, written, filled and copied") {
  const cl::ImageFormat format(CL_RGBA, CL_FLOAT);
  std::vector<float> pixels(8 * 8 * 4);
  std::iota(pixels.begin(), pixels.end(), 0.0F);
  const auto make_image = [&] {
    return cl::Image2D(context, CL_MEM_READ_WRITE | CL_MEM_COPY_HOST_PTR, format, 8, 8, 0, pixels.data());
  };
  const cl::Image2D from = make_image(), to = make_image();
  commands.commandFillImage(from, cl_float4{{1, 2, 3, 4}}, {1, 2, 0}, {3, 4, 1});
  launch(R"(
constant sampler_t edge = CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_CLAMP_TO_EDGE | CLK_FILTER_NEAREST;
kernel void k(read_only image2d_t a, write_only image2d_t b, sampler_t wrap) {
  const int2 at = (int2)(get_global_id(0), get_global_id(1));
  write_imagef(b, at, read_imagef(a, edge, at - 2) + read_imagef(a, wrap, (convert_float2(at) + 3.5f) / 8));
})",
         {8, 8}, cl::NullRange, from, to, cl::Sampler(context, CL_TRUE, CL_ADDRESS_REPEAT, CL_FILTER_NEAREST));
  commands.commandCopyImage(to, from, {0, 0, 0}, {4, 4, 0}, {4, 3, 1});
  commands.commandCopyImageToBuffer(from, x, {0, 0, 0}, {8, 8, 1}, 16);
  commands.commandCopyBufferToImage(x, to, 32, {0, 1, 0}, {2, 2, 1});
  commands.commandCopyImageToBuffer(to, y, {0, 0, 0}, {8, 8, 1}, 0);
  compare();
  std::vector<cl_int> downloaded(pixels.size());
  queue.enqueueReadImage(to, CL_TRUE, {0, 0, 0}, {8, 8, 1}, 0, 0, downloaded.data());
  CHECK(std::equal(downloaded.begin(), downloaded.end(), read(y).begin()));
}

TEST_CASE_METHOD(VulkanRig, "without any one of its barriers, a replay has a hazard") {
  commands.commandFillBuffer(x, 3, 0, 64);
  stage("b[i] = a[63 - i];", x, y);
  stage("b[i] = a[63 - i];", y, z);
  commands.commandCopyBuffer(z, x, 0, 0, 64);
  compare();
  REQUIRE(vulkan::make_plan(commands).barriers().size() == 3);
  porting.omitted_barriers = {GENERATE(0U, 1U, 2U)};
  REQUIRE(vulkan::Replay(commands, porting));
  CHECK(has(take_messages(), "SYNC-HAZARD"));
}

TEST_CASE_METHOD(VulkanRig, "uploads and downloads move what they are given, whatever the host may touch") {
  const cl::Buffer hidden(context, CL_MEM_READ_WRITE | CL_MEM_HOST_NO_ACCESS, bytes);
  record(commands, make_kernel("add", hidden, 1));
  commands.finalizeCommandBuffer();
  porting.device = {};
  const vulkan::Replay replay(commands, porting);
  INFO(clviz::last_error());
  queue.enqueueFillBuffer(hidden, 40, 0, bytes);
  REQUIRE(replay.upload({hidden}) == CL_SUCCESS);
  replay.submit(), replay.submit();
  REQUIRE(replay.download({hidden}) == CL_SUCCESS);
  queue.enqueueCopyBuffer(hidden, b, 0, 0, bytes), queue.finish();
  CHECK(read(b) == all(42));
  CHECK(replay.upload({x}) == CL_INVALID_MEM_OBJECT);
}

TEST_CASE_METHOD(VulkanRig, "tower gives OpenCL's outputs") {
  tower::Model model(2, 32);
  const tower::Network network(device, model);
  tower::Workspace workspace(graph, network, 2);
  const vulkan::Replay replay(workspace.queue().capture([&] { workspace.enqueue_layers(2); }), porting);
  INFO(clviz::last_error());
  REQUIRE(replay);
  const tower::Floats planes = tower::random_floats(model.random, 2 * tower::input_planes * tower::squares, 1);
  const tower::Outputs outputs =
      workspace.forward(planes, [&](std::size_t) { replay.upload(), replay.submit(), replay.download(); });
  CHECK(tower::difference(workspace.forward(planes), outputs) < 1e-4F);
  check_no_messages();
}

TEST_CASE_METHOD(VulkanRig, "what cannot run right is refused with its cause") {
  SECTION("aliased arguments") {
    stage("b[i] = a[i] + 1;", x, x);
    CHECK(has(refusal(), "arguments overlap"));
  }
  SECTION("a host transfer") {
    options.host_transfers = true;
    Ints host(elements);
    commands = queue.capture([&] { queue.enqueueReadBuffer(x, CL_FALSE, 0, bytes, host.data()); }, options);
    CHECK(has(refusal(), "only kernels, copies and fills"));
  }
  SECTION("a compiler that is not there") {
    launch_ready();
    porting.modules = vulkan::compile_with("no-such-clspv");
    CHECK(has(refusal(), "cannot run no-such-clspv"));
  }
  SECTION("too much local memory") {
    launch(
        "kernel void k(global int* b) { local int t[16384]; t[b[0]] = 1; barrier(CLK_LOCAL_MEM_FENCE); b[1] = t[b[2]]; "
        "}",
        1, 1, x);
    CHECK(has(refusal(), "more local memory"));
  }
  SECTION("half a device") {
    launch_ready();
    porting.device.physical = VK_NULL_HANDLE;
    CHECK(has(refusal(), "physical device"));
  }
  SECTION("printf") {
    launch("kernel void k(global int* b) { printf(\"%d\", *b); }", 1, 1, x);
    CHECK(has(refusal(), "does not support"));
  }
}

TEST_CASE_METHOD(VulkanRig, "a ready module that does not fit the launch is refused") {
  porting.modules = vulkan::modules_from({CLVIZ_READY_MODULE});
  const std::string text = contents(CLVIZ_TESTS_DIR "/vulkan/ready.cl");
  SECTION("another signature") {
    launch("kernel void k(global int* a, int n, global int* b) { *b = n; }", 1, 1, x, 1, y);
    CHECK(has(refusal(), "other arguments"));
  }
  SECTION("a null buffer") {
    launch(text, 1, 1, x, cl::Buffer(), 1);
    CHECK(has(refusal(), "argument 1 is null"));
  }
  SECTION("an offset") {
    clviz::Kernel kernel(example::build(context, text), "k");
    example::set_arguments(kernel, y, x, 1);
    commands.commandNDRangeKernel({}, kernel, 1, 1);
    CHECK(has(refusal(), "-global-offset-push-constant"));
  }
}

TEST_CASE_METHOD(VulkanRig, "a module whose reflection lacks a binding is refused") {
  launch_ready();
  vulkan::Spirv words = vulkan::read_spirv(CLVIZ_READY_MODULE), kept(words.begin(), words.begin() + 5);
  for (auto at = words.begin() + 5; at != words.end(); at += *at >> spv::WordCountShift) {
    if ((*at & spv::OpCodeMask) != spv::OpExtInst || at[4] != NonSemanticClspvReflectionArgumentStorageBuffer)
      kept.insert(kept.end(), at, at + (*at >> spv::WordCountShift));
  }
  porting.modules = [&](const vulkan::ModuleRequest&) { return kept; };
  CHECK(has(refusal(), "reflection does not list"));
}

TEST_CASE_METHOD(VulkanRig, "a damaged module is refused") {
  launch_ready();
  vulkan::Spirv words = vulkan::read_spirv(CLVIZ_READY_MODULE);
  const std::size_t damage = GENERATE(range(0U, 5U));
  if (damage < 3) words.resize(damage * words.size() / 3);
  if (damage == 3) words[5] = 0xFFFF0011;
  if (damage == 4) words[3] = 2;
  porting.modules = [&](const vulkan::ModuleRequest&) { return words; };
  CHECK(has(refusal(), "not valid SPIR-V"));
}

}  // namespace
}  // namespace test
