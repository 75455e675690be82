// The state of a Vulkan replay. Failures are exceptions here.
#pragma once

#include <list>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "clviz/replay/recording.hpp"
#include "clviz/vulkan/plan.hpp"
#include "clviz/vulkan/replay/fit.hpp"
#include "clviz/vulkan/replay/pipelines.hpp"
#include "clviz/vulkan/replay/sources.hpp"
#include "clviz/vulkan/replay/transfers.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace vulkan {

struct ReplayOptions {
  Modules modules;
  /// The application's device. Without one, the replay makes the first whose name contains `device_name`.
  Device device = {};
  std::string device_name = {};
  /// Indexes into `Plan::barriers()`. Leave some out to see that a validation layer misses them.
  std::vector<std::size_t> omitted_barriers = {};
};

}  // namespace vulkan

namespace detail::porting {

class Port {
 public:
  const vulkan::Plan plan;

  /// The buffer's lock is held. Nothing refers to the buffer afterwards.
  Port(const Recording& recording, const vulkan::ReplayOptions& options)
      : plan(recording.snapshot()),
        owner_(options.device.device != VK_NULL_HANDLE ? checked(options.device) : make_device(options.device_name)),
        device_(owner_.device),
        queue_(recording.queue(), true),
        memory_(owner_),
        pipelines_(device_, memory_),
        pool_(
            device_.createCommandPoolUnique({vk::CommandPoolCreateFlagBits::eResetCommandBuffer, owner_.queue_family})),
        buffers_(device_.allocateCommandBuffers({*pool_, vk::CommandBufferLevel::ePrimary, 2})),
        fence_(device_.createFenceUnique({})) {
    for (const vulkan::Obstacle& one : plan.obstacles()) {
      if (one.stops_replay) throw Refusal(fmt::format("{}: {} {}", one.place, one.what, one.way_round));
    }
    std::vector<Recorder> recorders = translate(recording, options.modules);
    memory_.allocate();
    record(recorders, options.omitted_barriers);
    prepare_memory();
  }
  Port(const Port&) = delete;
  Port& operator=(const Port&) = delete;
  ~Port() {
    if (is_running_) static_cast<void>(device_.waitForFences(1, &*fence_, VK_TRUE, UINT64_MAX));
  }

  VkCommandBuffer command_buffer() const { return buffers_[0]; }
  const vulkan::Device& device() const { return owner_; }

  void submit(vk::CommandBuffer commands) {
    wait();
    vk::Queue(owner_.queue).submit(vk::SubmitInfo().setCommandBuffers(commands), *fence_);
    is_running_ = true;
  }

  void wait() {
    if (!std::exchange(is_running_, false)) return;
    static_cast<void>(device_.waitForFences(*fence_, VK_TRUE, UINT64_MAX));
    device_.resetFences(*fence_);
  }

  /// All the objects, or with `only_written` those that the commands may change.
  std::vector<cl_mem> objects(bool only_written) const {
    std::vector<cl_mem> list;
    for (const auto& [object, use] : memory_.objects) {
      if (use.is_written || !only_written) list.push_back(object);
    }
    return list;
  }

  /// Copies whole objects between the two APIs, and waits for that.
  void move(const std::vector<cl_mem>& list, bool is_upload) {
    std::map<cl_mem, vk::DeviceSize> starts;
    vk::DeviceSize end = 0;
    for (cl_mem object : list) {
      if (memory_.objects.count(object) == 0) throw Refusal("no command uses this object.", CL_INVALID_MEM_OBJECT);
      if (starts.emplace(object, end).second) end += round_up(Memory::bytes_of(object), 16);
    }
    wait();
    check(finish(queue_()));
    for (auto one = starts.begin(); is_upload && one != starts.end(); ++one)
      exchange(one->first, memory_.staged() + one->second, true);
    run_once([&](vk::CommandBuffer commands) {
      for (const auto& [object, start] : starts) {
        // A buffer and its sub-buffer may both be written.
        if (is_upload && Memory::info_of(object).pixel_size == 0 && has_sub_buffers_)
          order_all(commands, vk::PipelineStageFlagBits::eTransfer, vk::AccessFlagBits::eTransferWrite);
        copy_staged(commands, object, start, is_upload);
      }
    });
    for (auto one = starts.begin(); !is_upload && one != starts.end(); ++one)
      exchange(one->first, memory_.staged() + one->second, false);
  }

 private:
  static void check(cl_int error) {
    if (error != CL_SUCCESS) throw Refusal(last_error(), error);
  }

  const Module& module_for(const Step& step, const NodeData& node, const vulkan::Modules& modules, KernelUses& uses) {
    const KernelInfo& kernel = *step.kernel().info;
    std::vector<std::size_t> nulls;
    const Function* function = function_of(kernel, uses);
    node.launched().for_each_argument([&](const DescribedArgument& argument) {
      if (is_null(argument, function)) nulls.push_back(argument.index);
    });
    const bool has_offset = Ranges(node.described()).has_offset();
    const Module*& known = requested_[{&kernel, nulls, has_offset}];
    if (known != nullptr) return *known;
    if (!modules) throw Refusal("set ReplayOptions::modules.", CL_INVALID_VALUE);
    vulkan::Spirv words = modules(request_for(kernel, nulls, has_offset, uses));
    const auto found = modules_.find(words);
    known = found != modules_.end() ? &found->second : &modules_.try_emplace(words, words).first->second;
    check_capabilities(*known, owner_.physical);
    return *known;
  }

  std::vector<Recorder> translate(const Recording& recording, const vulkan::Modules& modules) {
    const SnapshotData& data = plan.snapshot().data();
    const DeviceFit fit(owner_.physical);
    const cl::CommandQueue own(
        driver().clCreateCommandQueue(recording.target().context, recording.target().device, 0, nullptr));
    KernelUses uses;
    std::vector<Recorder> recorders(recording.steps().size());
    for (std::size_t index = 0; index < recorders.size(); ++index) {
      const Step& step = *recording.steps()[index];
      const NodeData& node = data.nodes[index].data();
      try {
        if (step.launch() != nullptr) {
          Dispatch dispatch(step, Ranges(node.described()), uses.of(*step.kernel().info),
                            module_for(step, node, modules, uses), fit.limits, memory_);
          fit.check(dispatch, Checks(recording.target()).local_bytes(step.launch()->kernel));
          for (const auto& bound : dispatch.bindings)
            binds_uniforms_ = binds_uniforms_ || (bound.second.object != nullptr &&
                                                  bound.second.type == vk::DescriptorType::eUniformBuffer);
          recorders[index] = [this, dispatch = std::move(dispatch)](vk::CommandBuffer commands) {
            pipelines_.record(commands, dispatch);
          };
        } else if (!step.only_orders()) {
          recorders[index] = std::visit(Transfers(memory_, own()), step.command());
        }
      } catch (const std::exception& error) {
        const auto* refusal = dynamic_cast<const Refusal*>(&error);
        throw Refusal(fmt::format("{}: {}", command_text(data, data.nodes[index]), error.what()),
                      refusal != nullptr ? refusal->code : CL_INVALID_OPERATION);
      }
    }
    for (const auto& object : memory_.objects)
      has_sub_buffers_ = has_sub_buffers_ || Memory::info_of(object.first).parent != nullptr;
    return recorders;
  }

  void record(std::vector<Recorder>& recorders, const std::vector<std::size_t>& omitted) {
    const vk::CommandBuffer commands = buffers_[0];
    commands.begin(vk::CommandBufferBeginInfo());
    std::size_t next = 0;
    for (const vulkan::Submission& submission : plan.submissions()) {
      // Only a capture of several queues has several, and these then follow each other.
      if (&submission != plan.submissions().data()) order_all(commands);
      for (const std::size_t command : submission.commands) {
        if (next < plan.barriers().size() && plan.barriers()[next].before == command) {
          if (std::find(omitted.begin(), omitted.end(), next) == omitted.end()) record(commands, plan.barriers()[next]);
          ++next;
        }
        recorders[command](commands);
      }
    }
    commands.end();
  }

  void record(vk::CommandBuffer commands, const vulkan::Barrier& barrier) const {
    // A module may have made a constant argument a uniform buffer.
    const vulkan::Flags uniform =
        binds_uniforms_ && (barrier.target_access & vulkan::access::shader_read) != 0 ? VK_ACCESS_UNIFORM_READ_BIT : 0;
    commands.pipelineBarrier(
        vk::PipelineStageFlags(barrier.source_stages), vk::PipelineStageFlags(barrier.target_stages), {},
        vk::MemoryBarrier(vk::AccessFlags(barrier.source_access), vk::AccessFlags(barrier.target_access | uniform)), {},
        {});
  }

  static void order_all(vk::CommandBuffer commands,
                        vk::PipelineStageFlags stage = vk::PipelineStageFlagBits::eAllCommands,
                        vk::AccessFlags access = vk::AccessFlagBits::eMemoryRead | vk::AccessFlagBits::eMemoryWrite) {
    commands.pipelineBarrier(vk::PipelineStageFlagBits::eAllCommands, stage, {},
                             vk::MemoryBarrier(vk::AccessFlagBits::eMemoryWrite, access), {}, {});
  }

  void run_once(const Recorder& recorder) {
    const vk::CommandBuffer commands = buffers_[1];
    commands.begin({vk::CommandBufferUsageFlagBits::eOneTimeSubmit});
    recorder(commands);
    order_all(commands, vk::PipelineStageFlagBits::eHost, vk::AccessFlagBits::eHostRead);
    commands.end();
    submit(commands);
    wait();
  }

  void prepare_memory() {
    std::copy(memory_.constants.begin(), memory_.constants.end(), memory_.staged());
    run_once([&](vk::CommandBuffer commands) {
      commands.copyBuffer(memory_.staging(), memory_.constant_buffer(), vk::BufferCopy(0, 0, memory_.constants.size()));
      for (const auto& object : memory_.objects) {
        const vk::Image image = memory_.place_of(object.first).image;
        if (!image) continue;
        commands.pipelineBarrier(vk::PipelineStageFlagBits::eTopOfPipe, vk::PipelineStageFlagBits::eAllCommands, {}, {},
                                 {},
                                 vk::ImageMemoryBarrier({}, {}, vk::ImageLayout::eUndefined, vk::ImageLayout::eGeneral,
                                                        VK_QUEUE_FAMILY_IGNORED, VK_QUEUE_FAMILY_IGNORED, image,
                                                        {vk::ImageAspectFlagBits::eColor, 0, 1, 0, 1}));
      }
    });
  }

  void copy_staged(vk::CommandBuffer commands, cl_mem object, vk::DeviceSize start, bool is_upload) const {
    const Place place = memory_.place_of(object);
    const vk::BufferImageCopy pixels(start, 0, 0, color_layer, {}, extent_of(Memory::info_of(object).pixels.data()));
    if (place.image && is_upload)
      return commands.copyBufferToImage(memory_.staging(), place.image, vk::ImageLayout::eGeneral, pixels);
    if (place.image)
      return commands.copyImageToBuffer(place.image, vk::ImageLayout::eGeneral, memory_.staging(), pixels);
    if (is_upload)
      return commands.copyBuffer(memory_.staging(), place.buffer, vk::BufferCopy(start, place.offset, place.size));
    commands.copyBuffer(place.buffer, memory_.staging(), vk::BufferCopy(place.offset, start, place.size));
  }

  template <class Command>
  void run(const Command& command) const {
    cl_command_queue queue = queue_.get();
    check(detail::submit(command, Call{queue}));
    check(finish(queue));
  }

  /// Between an OpenCL object and `bytes`. An image, or a buffer that the host may not touch, goes by way of a copy.
  void exchange(cl_mem object, std::byte* bytes, bool is_read) const {
    const MemoryInfo& memory = Memory::info_of(object);
    const std::size_t size = Memory::bytes_of(object);
    const bool is_direct =
        memory.pixel_size == 0 &&
        (memory.flags & (CL_MEM_HOST_NO_ACCESS | CL_MEM_HOST_READ_ONLY | CL_MEM_HOST_WRITE_ONLY)) == 0;
    cl_int error = CL_SUCCESS;
    const cl::Buffer flat(is_direct
                              ? object
                              : driver().clCreateBuffer(info<cl_context>(clGetMemObjectInfo, object, CL_MEM_CONTEXT),
                                                        CL_MEM_READ_WRITE, size, nullptr, &error),
                          is_direct);
    check(from_driver(error, "clCreateBuffer"));
    const std::array<size_t, 3> origin{};
    if (!is_read) run(WriteBuffer{flat(), 0, size, bytes});
    if (memory.pixel_size != 0 && is_read) run(ImageToBuffer{object, flat(), origin.data(), memory.pixels.data(), 0});
    if (memory.pixel_size != 0 && !is_read) run(BufferToImage{flat(), object, 0, origin.data(), memory.pixels.data()});
    if (memory.pixel_size == 0 && !is_direct)
      run(CopyBuffer{is_read ? object : flat(), is_read ? flat() : object, 0, 0, size});
    if (is_read) run(ReadBuffer{flat(), 0, size, bytes});
  }

  vulkan::Device owner_;
  vk::Device device_;
  cl::CommandQueue queue_;
  Memory memory_;
  std::map<vulkan::Spirv, Module> modules_;
  std::map<std::tuple<const KernelInfo*, std::vector<std::size_t>, bool>, const Module*> requested_;
  Pipelines pipelines_;
  vk::UniqueCommandPool pool_;
  std::vector<vk::CommandBuffer> buffers_;  ///< The replay, and one for uploads and downloads.
  vk::UniqueFence fence_;
  bool is_running_ = false;
  bool has_sub_buffers_ = false;
  bool binds_uniforms_ = false;
};

}  // namespace detail::porting
CLVIZ_END_NAMESPACE
