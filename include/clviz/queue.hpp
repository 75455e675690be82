#pragma once

#include <memory>
#include <optional>
#include <type_traits>
#include <utility>

#include "clviz/command_buffer.hpp"
#include "clviz/commands/buffer.hpp"
#include "clviz/commands/image.hpp"
#include "clviz/commands/pointer.hpp"
#include "clviz/commands/rect.hpp"
#include "clviz/commands/sync.hpp"
#include "clviz/event.hpp"
#include "clviz/graph.hpp"
#include "clviz/parameters.hpp"
#include "clviz/record/submit.hpp"
#include "clviz/replay/capture.hpp"

CLVIZ_BEGIN_NAMESPACE

/// A `cl::CommandQueue` that records into a graph. Its methods are CLHPP's, and also note where they were called.
class Queue : public cl::CommandQueue {
 public:
  Queue() = default;
  /// No queue yet; one that is assigned later records into `graph`.
  explicit Queue(const Graph& graph) : graph_(graph) {}

  Queue(const Graph& graph, cl::CommandQueue queue)
      : cl::CommandQueue(std::move(queue)), graph_(graph), attached_(object_) {
    attach();
  }
  Queue(cl::CommandQueue queue) : Queue(default_graph(), std::move(queue)) {}

  explicit Queue(const cl_command_queue& queue, bool retain = false) : Queue(cl::CommandQueue(queue, retain)) {}
  Queue(const Graph& graph, const cl_command_queue& queue, bool retain = false)
      : Queue(graph, cl::CommandQueue(queue, retain)) {}

  Queue(cl_command_queue_properties flags, cl_int* error = nullptr) : Queue(default_graph(), flags, error) {}
  Queue(cl::QueueProperties flags, cl_int* error = nullptr) : Queue(default_graph(), flags, error) {}
  Queue(const Graph& graph, cl_command_queue_properties flags, cl_int* error = nullptr)
      : Queue(graph, cl::CommandQueue(flags_for(graph, flags), error)) {}
  Queue(const Graph& graph, cl::QueueProperties flags, cl_int* error = nullptr)
      : Queue(graph, cl::CommandQueue(flags_for(graph, flags), error)) {}

  explicit Queue(const cl::Context& context, QueueFlags flags = {}, cl_int* error = nullptr)
      : Queue(default_graph(), context, flags, error) {}
  Queue(const Graph& graph, const cl::Context& context, QueueFlags flags = {}, cl_int* error = nullptr)
      : Queue(graph, cl::CommandQueue(context, flags_for(graph, flags), error)) {}

  Queue(const cl::Context& context, const cl::Device& device, QueueFlags flags = {}, cl_int* error = nullptr)
      : Queue(default_graph(), context, device, flags, error) {}
  Queue(const Graph& graph, const cl::Context& context, const cl::Device& device, QueueFlags flags = {},
        cl_int* error = nullptr)
      : Queue(graph, cl::CommandQueue(context, device, flags_for(graph, flags), error)) {}

  /// Keeps this object's graph, whereas assigning a `Queue` takes over the other's.
  template <class Plain, std::enable_if_t<std::is_same_v<std::decay_t<Plain>, cl::CommandQueue>, int> = 0>
  Queue& operator=(Plain&& queue) {
    *this = Queue(graph(), std::forward<Plain>(queue));
    return *this;
  }
  Queue& operator=(const cl_command_queue& queue) { return *this = cl::CommandQueue(queue); }

  Graph graph() const { return graph_ ? *graph_ : default_graph(); }

  cl_int enqueueNDRangeKernel(const cl::Kernel& kernel, const cl::NDRange& offset, const cl::NDRange& global,
                              const cl::NDRange& local = cl::NullRange, WaitList events = {},
                              cl::Event* event = nullptr, Site site = Site::here()) const {
    return run(detail::launch_of(kernel, offset, global, local), events, event, site);
  }
  cl_int enqueueTask(const cl::Kernel& kernel, WaitList events = {}, cl::Event* event = nullptr,
                     Site site = Site::here()) const {
    return run(detail::Task{kernel()}, events, event, site);
  }
  cl_int enqueueNativeKernel(void(CL_CALLBACK* function)(void*), std::pair<void*, size_t> arguments,
                             const cl::vector<cl::Memory>* objects = nullptr,
                             const cl::vector<const void*>* locations = nullptr, WaitList events = {},
                             cl::Event* event = nullptr, Site site = Site::here()) const {
    auto* places = locations != nullptr && !locations->empty() ? const_cast<const void**>(locations->data()) : nullptr;
    return run(
        detail::NativeKernel{function, arguments.first, arguments.second, count(objects), handles(objects), places},
        events, event, site);
  }

  cl_int enqueueReadBuffer(const cl::Buffer& buffer, cl_bool blocking, size_t offset, size_t size, void* host,
                           WaitList events = {}, cl::Event* event = nullptr, Site site = Site::here()) const {
    return run(detail::ReadBuffer{buffer(), offset, size, host}, events, event, site, blocking);
  }
  cl_int enqueueWriteBuffer(const cl::Buffer& buffer, cl_bool blocking, size_t offset, size_t size, const void* host,
                            WaitList events = {}, cl::Event* event = nullptr, Site site = Site::here()) const {
    return run(detail::WriteBuffer{buffer(), offset, size, host}, events, event, site, blocking);
  }
  cl_int enqueueCopyBuffer(const cl::Buffer& source, const cl::Buffer& target, size_t source_offset,
                           size_t target_offset, size_t size, WaitList events = {}, cl::Event* event = nullptr,
                           Site site = Site::here()) const {
    return run(detail::CopyBuffer{source(), target(), source_offset, target_offset, size}, events, event, site);
  }
  template <class Pattern>
  cl_int enqueueFillBuffer(const cl::Buffer& buffer, Pattern pattern, size_t offset, size_t size, WaitList events = {},
                           cl::Event* event = nullptr, Site site = Site::here()) const {
    return run(detail::FillBuffer{buffer(), &pattern, sizeof pattern, offset, size}, events, event, site);
  }
  cl_int enqueueReadBufferRect(const cl::Buffer& buffer, cl_bool blocking, const Origin& origin,
                               const Origin& host_origin, const Region& region, size_t row, size_t slice,
                               size_t host_row, size_t host_slice, void* host, WaitList events = {},
                               cl::Event* event = nullptr, Site site = Site::here()) const {
    return run(
        detail::ReadRect{
            buffer(), {origin.data(), row, slice}, {host_origin.data(), host_row, host_slice}, region.data(), host},
        events, event, site, blocking);
  }
  cl_int enqueueWriteBufferRect(const cl::Buffer& buffer, cl_bool blocking, const Origin& origin,
                                const Origin& host_origin, const Region& region, size_t row, size_t slice,
                                size_t host_row, size_t host_slice, const void* host, WaitList events = {},
                                cl::Event* event = nullptr, Site site = Site::here()) const {
    return run(
        detail::WriteRect{
            buffer(), {origin.data(), row, slice}, {host_origin.data(), host_row, host_slice}, region.data(), host},
        events, event, site, blocking);
  }
  cl_int enqueueCopyBufferRect(const cl::Buffer& source, const cl::Buffer& target, const Origin& source_origin,
                               const Origin& target_origin, const Region& region, size_t source_row,
                               size_t source_slice, size_t target_row, size_t target_slice, WaitList events = {},
                               cl::Event* event = nullptr, Site site = Site::here()) const {
    return run(detail::CopyRect{source(),
                                target(),
                                {source_origin.data(), source_row, source_slice},
                                {target_origin.data(), target_row, target_slice},
                                region.data()},
               events, event, site);
  }

  cl_int enqueueReadImage(const cl::Image& image, cl_bool blocking, const Origin& origin, const Region& region,
                          size_t row, size_t slice, void* host, WaitList events = {}, cl::Event* event = nullptr,
                          Site site = Site::here()) const {
    return run(detail::ReadImage{image(), origin.data(), region.data(), row, slice, host}, events, event, site,
               blocking);
  }
  cl_int enqueueWriteImage(const cl::Image& image, cl_bool blocking, const Origin& origin, const Region& region,
                           size_t row, size_t slice, const void* host, WaitList events = {}, cl::Event* event = nullptr,
                           Site site = Site::here()) const {
    return run(detail::WriteImage{image(), origin.data(), region.data(), row, slice, host}, events, event, site,
               blocking);
  }
  cl_int enqueueCopyImage(const cl::Image& source, const cl::Image& target, const Origin& source_origin,
                          const Origin& target_origin, const Region& region, WaitList events = {},
                          cl::Event* event = nullptr, Site site = Site::here()) const {
    return run(detail::CopyImage{source(), target(), source_origin.data(), target_origin.data(), region.data()}, events,
               event, site);
  }
  cl_int enqueueFillImage(const cl::Image& image, const Color& color, const Origin& origin, const Region& region,
                          WaitList events = {}, cl::Event* event = nullptr, Site site = Site::here()) const {
    return run(detail::FillImage{image(), color.data(), origin.data(), region.data()}, events, event, site);
  }
  cl_int enqueueCopyImageToBuffer(const cl::Image& image, const cl::Buffer& buffer, const Origin& origin,
                                  const Region& region, size_t offset, WaitList events = {}, cl::Event* event = nullptr,
                                  Site site = Site::here()) const {
    return run(detail::ImageToBuffer{image(), buffer(), origin.data(), region.data(), offset}, events, event, site);
  }
  cl_int enqueueCopyBufferToImage(const cl::Buffer& buffer, const cl::Image& image, size_t offset, const Origin& origin,
                                  const Region& region, WaitList events = {}, cl::Event* event = nullptr,
                                  Site site = Site::here()) const {
    return run(detail::BufferToImage{buffer(), image(), offset, origin.data(), region.data()}, events, event, site);
  }

  void* enqueueMapBuffer(const cl::Buffer& buffer, cl_bool blocking, cl_map_flags flags, size_t offset, size_t size,
                         WaitList events = {}, cl::Event* event = nullptr, cl_int* error = nullptr,
                         Site site = Site::here()) const {
    return map(detail::MapBuffer{buffer(), flags, offset, size}, events, event, site, blocking, error);
  }
  void* enqueueMapImage(const cl::Image& image, cl_bool blocking, cl_map_flags flags, const Origin& origin,
                        const Region& region, size_t* row, size_t* slice, WaitList events = {},
                        cl::Event* event = nullptr, cl_int* error = nullptr, Site site = Site::here()) const {
    return map(detail::MapImage{image(), flags, origin.data(), region.data(), row, slice}, events, event, site,
               blocking, error);
  }
  cl_int enqueueUnmapMemObject(const cl::Memory& object, void* mapped, WaitList events = {}, cl::Event* event = nullptr,
                               Site site = Site::here()) const {
    return run(detail::Unmap{object(), mapped}, events, event, site);
  }
  cl_int enqueueMigrateMemObjects(const cl::vector<cl::Memory>& objects, cl_mem_migration_flags flags,
                                  WaitList events = {}, cl::Event* event = nullptr, Site site = Site::here()) const {
    return run(detail::Migrate{count(&objects), handles(&objects), flags}, events, event, site);
  }
  cl_int enqueueAcquireGLObjects(const cl::vector<cl::Memory>* objects = nullptr, WaitList events = {},
                                 cl::Event* event = nullptr, Site site = Site::here()) const {
    return run(detail::AcquireGl{count(objects), handles(objects)}, events, event, site);
  }
  cl_int enqueueReleaseGLObjects(const cl::vector<cl::Memory>* objects = nullptr, WaitList events = {},
                                 cl::Event* event = nullptr, Site site = Site::here()) const {
    return run(detail::ReleaseGl{count(objects), handles(objects)}, events, event, site);
  }

  // Shared memory is given as a pointer, a `cl::pointer`, or a `cl::vector`, which needs no size.
  template <class = void>
  cl_int enqueueMemcpySVM(SharedPointer target, SharedPointer source, cl_bool blocking, size_t size,
                          WaitList events = {}, cl::Event* event = nullptr, Site site = Site::here()) const {
    return run(detail::SvmCopy{target.address, source.address, size}, events, event, site, blocking);
  }
  template <class T, class Allocator>
  cl_int enqueueMemcpySVM(cl::vector<T, Allocator>& target, const cl::vector<T, Allocator>& source, cl_bool blocking,
                          WaitList events = {}, cl::Event* event = nullptr, Site site = Site::here()) const {
    if (target.size() != source.size())
      return detail::raise_as(detail::fail_in_driver(CL_INVALID_VALUE, "clEnqueueSVMMemcpy"), "clEnqueueSVMMemcpy");
    return run(detail::SvmCopy{target.data(), source.data(), source.size() * sizeof(T)}, events, event, site, blocking);
  }
  template <class = void, class Pattern>
  cl_int enqueueMemFillSVM(SharedPointer target, Pattern pattern, size_t size, WaitList events = {},
                           cl::Event* event = nullptr, Site site = Site::here()) const {
    return run(detail::SvmFill{target.address, &pattern, sizeof pattern, size}, events, event, site);
  }
  template <class T, class Allocator, class Pattern>
  cl_int enqueueMemFillSVM(cl::vector<T, Allocator>& target, Pattern pattern, WaitList events = {},
                           cl::Event* event = nullptr, Site site = Site::here()) const {
    return run(detail::SvmFill{target.data(), &pattern, sizeof pattern, target.size() * sizeof(T)}, events, event,
               site);
  }
  template <class = void>
  cl_int enqueueMapSVM(SharedPointer shared, cl_bool blocking, cl_map_flags flags, size_t size, WaitList events = {},
                       cl::Event* event = nullptr, Site site = Site::here()) const {
    return run(detail::SvmMap{flags, shared.address, size}, events, event, site, blocking);
  }
  template <class T, class Allocator>
  cl_int enqueueMapSVM(cl::vector<T, Allocator>& shared, cl_bool blocking, cl_map_flags flags, WaitList events = {},
                       cl::Event* event = nullptr, Site site = Site::here()) const {
    return run(detail::SvmMap{flags, shared.data(), shared.size() * sizeof(T)}, events, event, site, blocking);
  }
  template <class = void>
  cl_int enqueueUnmapSVM(SharedPointer shared, WaitList events = {}, cl::Event* event = nullptr,
                         Site site = Site::here()) const {
    return run(detail::SvmUnmap{shared.address}, events, event, site);
  }
  template <class T, class Allocator>
  cl_int enqueueUnmapSVM(cl::vector<T, Allocator>& shared, WaitList events = {}, cl::Event* event = nullptr,
                         Site site = Site::here()) const {
    return run(detail::SvmUnmap{shared.data()}, events, event, site);
  }
  template <class Shared>
  cl_int enqueueMigrateSVM(const cl::vector<Shared>& shared, const cl::vector<size_t>& sizes,
                           cl_mem_migration_flags flags = 0, WaitList events = {}, cl::Event* event = nullptr,
                           Site site = Site::here()) const {
    cl::vector<const void*> pointers;
    for (const Shared& one : shared) pointers.push_back(detail::address(one));
    return run(detail::SvmMigrate{count(&pointers), pointers.data(), sizes.empty() ? nullptr : sizes.data(), flags},
               events, event, site);
  }
  template <class Shared>
  cl_int enqueueMigrateSVM(const cl::vector<Shared>& shared, cl_mem_migration_flags flags = 0, WaitList events = {},
                           cl::Event* event = nullptr, Site site = Site::here()) const {
    return enqueueMigrateSVM(shared, cl::vector<size_t>(shared.size()), flags, events, event, site);
  }

  /// `clEnqueueSVMFree`, for which CLHPP has no method.
  cl_int enqueue_svm_free(cl::vector<void*> pointers, WaitList events = {}, cl::Event* event = nullptr,
                          Site site = Site::here()) const {
    return run(detail::SvmFree{count(&pointers), pointers.data(), nullptr, nullptr}, events, event, site);
  }

  cl_int enqueueMarkerWithWaitList(WaitList events = {}, cl::Event* event = nullptr, Site site = Site::here()) const {
    return run(detail::Marker{}, events, event, site);
  }
  cl_int enqueueBarrierWithWaitList(WaitList events = {}, cl::Event* event = nullptr, Site site = Site::here()) const {
    return run(detail::Barrier{}, events, event, site);
  }
  cl_int enqueueMarker(cl::Event* event = nullptr, Site site = Site::here()) const {
    return run(detail::Sync<detail::Op::marker_1_1>{}, {}, event, site);
  }
  cl_int enqueueBarrier(Site site = Site::here()) const {
    return run(detail::Sync<detail::Op::barrier_1_1>{}, {}, nullptr, site);
  }
  template <class E = cl::Event>
  cl_int enqueueWaitForEvents(const cl::vector<E>& events, Site site = Site::here()) const {
    return run(detail::Sync<detail::Op::barrier_on_events>{}, &events, nullptr, site);
  }

  cl_int finish(Site site = Site::here()) const { return detail::raise_as(detail::finish(handle(), site), "clFinish"); }

  /// Replays a buffer as one command. This queue needs the context and device of the buffer's own.
  cl_int enqueueCommandBuffer(const CommandBuffer& buffer, WaitList events = {}, cl::Event* event = nullptr,
                              Site site = Site::here()) const {
    cl_command_queue queue = handle();
    return buffer.enqueue({&queue, 1}, events, event, site);
  }

  /// Returns what `work` enqueues on this queue as a finalized buffer, and runs none of it. On failure there is no
  /// buffer. Whatever fails or is thrown, the queues work as before.
  template <class Work>
  CommandBuffer capture(Work&& work, const CommandBufferOptions& options = {}, cl_int* error = nullptr) const {
    if (const cl_int failure = begin_capture(options)) {
      if (error != nullptr) *error = failure;
      return {};
    }
    std::unique_ptr<_cl_command_queue, void (*)(cl_command_queue)> if_thrown(object_, detail::QueueCapture::cancel);
    std::forward<Work>(work)();
    static_cast<void>(if_thrown.release());
    return end_capture(error);
  }

  /// Until `end_capture`, commands that any thread enqueues on this queue are captured.
  cl_int begin_capture(const CommandBufferOptions& options = {}) const {
    return detail::raise(detail::QueueCapture::begin(handle(), options));
  }

  bool is_capturing() const {
    const detail::QueueState* state = detail::the<detail::QueueTable>().find(object_);
    return state != nullptr && state->capturing;
  }

  CommandBuffer end_capture(cl_int* error = nullptr) const {
    cl_int code = CL_SUCCESS;
    CommandBuffer buffer(detail::QueueCapture::end(object_, code));
    if (error != nullptr) *error = code;
    detail::raise(code);
    return buffer;
  }

 private:
  static cl_command_queue_properties flags_for(const Graph& graph, QueueFlags flags) {
    const bool is_timed = detail::recording_compiled && graph.state_->store->timeline != nullptr;
    return flags.bits | (is_timed ? CL_QUEUE_PROFILING_ENABLE : 0U);
  }

  void attach() const {
    state_ = detail::hold_queue(object_);
    if (state_ != nullptr) graph().attach(object_);
  }

  /// The handle can be replaced through the base class, behind this object's back.
  cl_command_queue handle() const {
    if (object_ != attached_) {
      static std::mutex mutex;
      const std::lock_guard<std::mutex> lock(mutex);
      const detail::QueueState* before = state_.get();
      attach();
      if (state_ != nullptr && state_.get() != before) graph().state_->store->joined_late = true;
    }
    return object_;
  }

  template <class Command>
  cl_int run(const Command& command, WaitList events, cl::Event* event, Site site, cl_bool blocking = CL_FALSE) const {
    cl_event made = nullptr;
    const cl_int error = detail::submit(
        command, {handle(), events.size(), events.data(), event != nullptr ? &made : nullptr, blocking, site});
    if (event != nullptr && error == CL_SUCCESS) *event = made;
    return detail::raise_as(error, name_of(Command::op));
  }

  template <class Map>
  void* map(Map command, WaitList events, cl::Event* event, Site site, cl_bool blocking, cl_int* error_out) const {
    void* mapped = nullptr;
    command.mapped = &mapped;
    const cl_int error = run(command, events, event, site, blocking);
    if (error_out != nullptr) *error_out = error;
    return error == CL_SUCCESS ? mapped : nullptr;
  }

  template <class T>
  static cl_uint count(const cl::vector<T>* items) {
    return items != nullptr ? static_cast<cl_uint>(items->size()) : 0;
  }
  static const cl_mem* handles(const cl::vector<cl::Memory>* objects) {
    return count(objects) != 0 ? reinterpret_cast<const cl_mem*>(objects->data()) : nullptr;
  }

  std::optional<Graph> graph_;
  mutable std::shared_ptr<detail::QueueState> state_;
  cl_command_queue attached_ = nullptr;
};

CLVIZ_END_NAMESPACE
