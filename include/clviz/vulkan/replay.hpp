// Runs a command buffer on Vulkan. It is not part of <clviz.hpp>, and needs Vulkan-Hpp, SPIRV-Headers and SPIRV-Tools.
#pragma once

#include <memory>
#include <vector>

#include "clviz/vulkan.hpp"
#include "clviz/vulkan/replay/port.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace vulkan {

/// A `VkCommandBuffer` with the commands that a buffer had when this was made, on Vulkan copies of their objects.
/// Copies share one replay. One thread may use it at a time, and none may use its Vulkan queue meanwhile.
class Replay {
 public:
  /// No replay.
  Replay() = default;

  /// Uploads every object too, after finishing the buffer's queue. On failure there is no replay.
  Replay(const CommandBuffer& buffer, const ReplayOptions& options, cl_int* error = nullptr) {
    const cl_int code = attempt("clviz::vulkan::Replay", [&] {
      const auto& recording = buffer.recording();
      if (recording == nullptr) throw Refusal("create or capture a buffer first.", detail::khr::invalid_command_buffer);
      std::unique_lock<std::recursive_mutex> lock(recording->mutex);
      if (recording->state() != detail::khr::State::executable)
        throw Refusal("pass a finalized buffer whose kernels have all their arguments.");
      const auto made = std::make_shared<Port>(*recording, options);
      lock.unlock();
      made->move(made->objects(false), true);
      port_ = made;
    });
    if (error != nullptr) *error = code;
    detail::raise(code);
  }

  explicit operator bool() const { return port_ != nullptr; }

  /// Starts a run, after waiting for the one before.
  cl_int submit() const {
    return with_port("clviz::vulkan::Replay::submit", [](Port& port) { port.submit(port.command_buffer()); });
  }
  cl_int wait() const {
    return with_port("clviz::vulkan::Replay::wait", [](Port& port) { port.wait(); });
  }

  /// Copies these objects, or else all, from OpenCL. It waits for the last run and finishes the buffer's queue first.
  cl_int upload(const std::vector<cl::Memory>& objects = {}) const {
    return move("clviz::vulkan::Replay::upload", objects, true);
  }
  /// The same the other way, for these objects or else all that the commands may write. Each is copied whole.
  cl_int download(const std::vector<cl::Memory>& objects = {}) const {
    return move("clviz::vulkan::Replay::download", objects, false);
  }

  /// To submit yourself. It starts and ends without a barrier.
  VkCommandBuffer command_buffer() const { return port_ != nullptr ? port_->command_buffer() : VK_NULL_HANDLE; }
  /// To share with other replays.
  Device device() const { return port_ != nullptr ? port_->device() : Device(); }

 private:
  using Port = detail::porting::Port;
  using Refusal = detail::porting::Refusal;

  template <class Work>
  static cl_int attempt(const char* call, Work work) {
    try {
      work();
      return CL_SUCCESS;
    } catch (const Refusal& refusal) {
      return detail::fail(refusal.code, call, refusal.what());
    } catch (const vk::Error& error) {
      return detail::fail(CL_OUT_OF_RESOURCES, call,
                          fmt::format("Vulkan failed in {}; run with the validation layer to see why.", error.what()));
    }
  }

  template <class Work>
  cl_int with_port(const char* call, Work work) const {
    return detail::raise(attempt(call, [&] {
      if (port_ == nullptr) throw Refusal("there is no replay; make one first.");
      work(*port_);
    }));
  }

  cl_int move(const char* call, const std::vector<cl::Memory>& objects, bool is_upload) const {
    return with_port(call, [&](Port& port) {
      std::vector<cl_mem> list = objects.empty() ? port.objects(!is_upload) : std::vector<cl_mem>();
      for (const cl::Memory& object : objects) list.push_back(object());
      port.move(list, is_upload);
    });
  }

  std::shared_ptr<Port> port_;
};

}  // namespace vulkan
CLVIZ_END_NAMESPACE
