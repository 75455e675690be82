// The C extensions. Providing them lasts for the life of the process, so these tests have one to themselves.
#include "support/files.hpp"
#include "support/replay.hpp"

namespace test {
namespace {

namespace ext = clviz::detail::khr;

struct ProvidedRig : ReplayRig {
  cl_platform_id platform = clviz::detail::info<cl_platform_id>(clGetDeviceInfo, device(), CL_DEVICE_PLATFORM);
  clviz::Queue queue = make_queue();

  // Null pointers are passed as `nullptr`, so the types are not exactly the function's.
  template <class Result = cl_int, class... Parameters>
  __attribute__((no_sanitize("undefined"))) Result call(const char* name, Parameters... parameters) const {
    void* function = clGetExtensionFunctionAddressForPlatform(platform, name);
    REQUIRE(function != nullptr);
    return reinterpret_cast<Result (*)(Parameters...)>(function)(parameters...);
  }

  void* create(cl_ulong flags) const {
    const cl_ulong properties[] = {ext::buffer_flags, flags, 0};
    return call<void*>("clCreateCommandBufferKHR", 1U, &queue(), &properties[0], nullptr);
  }

  Ints replay(void* commands) const {
    CHECK(call("clEnqueueCommandBufferKHR", 0U, nullptr, commands, 0U, nullptr, nullptr) == CL_SUCCESS);
    queue.finish();
    return read(b);
  }
};

TEST_CASE_METHOD(ProvidedRig, "the extensions are listed once, in place of the driver's", "[.][provided]") {
  REQUIRE(clviz::provide_extensions() == CL_SUCCESS);
  for (const std::string& list :
       {device.getInfo<CL_DEVICE_EXTENSIONS>(), cl::Platform(platform).getInfo<CL_PLATFORM_EXTENSIONS>()}) {
    CHECK(count(list, "command_buffer") == 3);
    CHECK(has(list, "cl_khr_command_buffer cl_khr_command_buffer_mutable_dispatch cl_ext_dot_graph"));
  }
  CHECK(clGetExtensionFunctionAddressForPlatform(platform, "clRemapCommandBufferKHR") == nullptr);
  CHECK(clviz::detail::info<cl_ulong>(clGetDeviceInfo, device(), ext::device_mutable_capabilities) == ext::every_field);
}

TEST_CASE_METHOD(ProvidedRig, "each layout records, updates and answers", "[.][provided]") {
  const bool is_new = GENERATE(true, false);
  const cl_uint version = ext::version(0, 9, is_new ? 8 : 0);
  clviz::provide_extensions(clviz::Backend::automatic, {version, is_new ? ext::version(0, 9, 5) : version});
  void* commands = create(ext::is_mutable);
  const cl_int five = 5, ten = 10;
  const auto fill = [&](auto... properties) {
    return call("clCommandFillBufferKHR", commands, nullptr, properties..., b(), &five, sizeof five, std::size_t{0},
                bytes, 0U, nullptr, nullptr, nullptr);
  };
  CHECK((is_new ? fill(nullptr) : fill()) == CL_SUCCESS);
  const clviz::Kernel add = make_kernel("add", b, 1);
  void* command = nullptr;
  CHECK(call("clCommandNDRangeKernelKHR", commands, nullptr, nullptr, add(), 1U, nullptr, &elements, nullptr, 0U,
             nullptr, nullptr, &command) == CL_SUCCESS);

  const clviz::detail::DispatchConfig::Value argument{1, sizeof ten, &ten};
  const clviz::detail::ChainedConfig::Dispatch dispatch{
      1, nullptr, {command, 1, 0, 0, 0, &argument, nullptr, nullptr, nullptr, nullptr, nullptr}};
  const clviz::detail::ChainedConfig chain{0, nullptr, 1, &dispatch};
  const cl_uint type = 0;
  const void* config = &dispatch.config;
  const auto update = [&] {
    return is_new ? call("clUpdateMutableCommandsKHR", commands, 1U, &type, &config)
                  : call("clUpdateMutableCommandsKHR", commands, &chain);
  };
  CHECK(update() == CL_INVALID_OPERATION);
  CHECK(call("clFinalizeCommandBufferKHR", commands) == CL_SUCCESS);
  CHECK(replay(commands) == all(6));
  CHECK(update() == CL_SUCCESS);
  CHECK(replay(commands) == all(15));
  CHECK(names() == Names{"clEnqueueFillBuffer", "add", "clEnqueueFillBuffer", "add"});

  cl_kernel kernel = nullptr;
  CHECK(call("clGetMutableCommandInfoKHR", command, 0x12A3U, sizeof(cl_kernel), &kernel, nullptr) == CL_SUCCESS);
  CHECK(kernel == add());
  CHECK(call("clRetainCommandBufferKHR", commands) == CL_SUCCESS);
  for (const cl_int expected : {CL_SUCCESS, CL_SUCCESS, ext::invalid_command_buffer})
    CHECK(call("clReleaseCommandBufferKHR", commands) == expected);
  CHECK(call("clGetMutableCommandInfoKHR", command, 0x12A3U, sizeof(cl_kernel), &kernel, nullptr) ==
        ext::invalid_mutable_command);
}

TEST_CASE_METHOD(ProvidedRig, "the DOT extensions print", "[.][provided]") {
  clviz::provide_extensions();
  const Folder folder;
  const std::string path = (folder.path / "out.dot").string();
  const cl::CommandQueue plain(context, device);
  const cl_ulong verbose_flags[] = {0xDCBA, 2, 0}, color_flags[] = {0xABCD, 1, 0};
  cl_int error = CL_SUCCESS;
  CHECK(call<void*>("clCreateDotGraphEXT", 1U, &plain(), &color_flags[0], path.c_str(), &error) == nullptr);
  CHECK(error == CL_INVALID_VALUE);
  void* handle = call<void*>("clCreateDotGraphEXT", 1U, &plain(), &verbose_flags[0], path.c_str(), nullptr);
  step(plain).wait();
  call("clRetainDotGraphEXT", handle);
  call("clReleaseDotGraphEXT", handle);
  CHECK(folder.size() == 0);
  CHECK(call("clReleaseDotGraphEXT", handle) == CL_SUCCESS);
  CHECK(has(contents(path), R"(label="nop\nglobal 16)"));
  CHECK_FALSE(has(contents(path), "fillcolor=\"#"));

  void* commands = create(0);
  call("clCommandNDRangeKernelKHR", commands, nullptr, nullptr, nop(), 1U, nullptr, &elements, nullptr, 0U, nullptr,
       nullptr, nullptr);
  CHECK(call("clDotPrintCommandBufferEXT", commands, &color_flags[0], path.c_str()) == CL_SUCCESS);
  CHECK(has(contents(path), "fillcolor=\"#"));
  CHECK(call("clDotPrintCommandBufferEXT", commands, nullptr, "/dev/full") != CL_SUCCESS);
  call("clReleaseCommandBufferKHR", commands);
}

}  // namespace
}  // namespace test
