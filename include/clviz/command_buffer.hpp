#pragma once

#include <filesystem>
#include <initializer_list>
#include <memory>
#include <mutex>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "clviz/event.hpp"
#include "clviz/output/dot.hpp"
#include "clviz/parameters.hpp"
#include "clviz/replay/explicit.hpp"
#include "clviz/replay/update.hpp"

CLVIZ_BEGIN_NAMESPACE

/// A kernel's position in its command buffer, for updates.
struct MutableCommand {
  std::size_t index = ~std::size_t{0};

  operator std::size_t() const { return index; }
};

/// Commands that are recorded once and replayed, with the same results on every driver. It stands in for
/// `cl::CommandBufferKhr`. Copies share one buffer, and every method is safe on any thread.
///
/// A command keeps the arguments it was recorded with, and keeps its kernel, buffers, images and samplers alive.
class CommandBuffer {
 public:
  using SyncPoints = cl::vector<cl_uint>;

  /// No buffer.
  CommandBuffer() = default;
  explicit CommandBuffer(std::shared_ptr<detail::Recording> recording) : recording_(std::move(recording)) {}

  /// Commands recorded for an in-order queue run in order wherever they are replayed.
  explicit CommandBuffer(const cl::CommandQueue& queue, const CommandBufferOptions& options = {},
                         cl_int* error = nullptr) {
    create({&queue(), 1}, 0, options, error);
  }
  explicit CommandBuffer(const cl::vector<cl::CommandQueue>& queues, cl_ulong flags = 0, cl_int* error = nullptr) {
    create(handles(queues), flags, {}, error);
  }
  CommandBuffer(const cl::vector<cl::CommandQueue>& queues, const CommandBufferOptions& options,
                cl_int* error = nullptr) {
    create(handles(queues), 0, options, error);
  }
  // So that `{queue}` is not ambiguous.
  explicit CommandBuffer(std::initializer_list<cl::CommandQueue> queues, const CommandBufferOptions& options = {},
                         cl_int* error = nullptr)
      : CommandBuffer(cl::vector<cl::CommandQueue>(queues), options, error) {}

  explicit operator bool() const { return recording_ != nullptr; }

  cl_int commandNDRangeKernel(cl::vector<cl_ulong> properties, const cl::Kernel& kernel, const cl::NDRange& offset,
                              const cl::NDRange& global, const cl::NDRange& local = cl::NullRange,
                              const SyncPoints* waits = nullptr, cl_uint* sync_point = nullptr,
                              MutableCommand* handle = nullptr, const cl::CommandQueue* queue = nullptr,
                              Site site = Site::here()) {
    if (properties.size() % 2 == 0 && !properties.empty()) properties.push_back(0);
    return record(detail::launch_of(kernel, offset, global, local), waits, sync_point, handle, queue, site,
                  properties.empty() ? nullptr : properties.data());
  }
  cl_int commandBarrierWithWaitList(const SyncPoints* waits = nullptr, cl_uint* sync_point = nullptr,
                                    MutableCommand* handle = nullptr, const cl::CommandQueue* queue = nullptr,
                                    Site site = Site::here()) {
    return record(detail::Barrier{}, waits, sync_point, handle, queue, site);
  }
  cl_int commandCopyBuffer(const cl::Buffer& source, const cl::Buffer& target, size_t source_offset,
                           size_t target_offset, size_t size, const SyncPoints* waits = nullptr,
                           cl_uint* sync_point = nullptr, MutableCommand* handle = nullptr,
                           const cl::CommandQueue* queue = nullptr, Site site = Site::here()) {
    return record(detail::CopyBuffer{source(), target(), source_offset, target_offset, size}, waits, sync_point, handle,
                  queue, site);
  }
  cl_int commandCopyBufferRect(const cl::Buffer& source, const cl::Buffer& target, const Origin& source_origin,
                               const Origin& target_origin, const Region& region, size_t source_row,
                               size_t source_slice, size_t target_row, size_t target_slice,
                               const SyncPoints* waits = nullptr, cl_uint* sync_point = nullptr,
                               MutableCommand* handle = nullptr, const cl::CommandQueue* queue = nullptr,
                               Site site = Site::here()) {
    return record(detail::CopyRect{source(),
                                   target(),
                                   {source_origin.data(), source_row, source_slice},
                                   {target_origin.data(), target_row, target_slice},
                                   region.data()},
                  waits, sync_point, handle, queue, site);
  }
  template <class Pattern>
  cl_int commandFillBuffer(const cl::Buffer& buffer, Pattern pattern, size_t offset, size_t size,
                           const SyncPoints* waits = nullptr, cl_uint* sync_point = nullptr,
                           MutableCommand* handle = nullptr, const cl::CommandQueue* queue = nullptr,
                           Site site = Site::here()) {
    return record(detail::FillBuffer{buffer(), &pattern, sizeof pattern, offset, size}, waits, sync_point, handle,
                  queue, site);
  }
  cl_int commandCopyImage(const cl::Image& source, const cl::Image& target, const Origin& source_origin,
                          const Origin& target_origin, const Region& region, const SyncPoints* waits = nullptr,
                          cl_uint* sync_point = nullptr, MutableCommand* handle = nullptr,
                          const cl::CommandQueue* queue = nullptr, Site site = Site::here()) {
    return record(detail::CopyImage{source(), target(), source_origin.data(), target_origin.data(), region.data()},
                  waits, sync_point, handle, queue, site);
  }
  cl_int commandFillImage(const cl::Image& image, const Color& color, const Origin& origin, const Region& region,
                          const SyncPoints* waits = nullptr, cl_uint* sync_point = nullptr,
                          MutableCommand* handle = nullptr, const cl::CommandQueue* queue = nullptr,
                          Site site = Site::here()) {
    return record(detail::FillImage{image(), color.data(), origin.data(), region.data()}, waits, sync_point, handle,
                  queue, site);
  }
  cl_int commandCopyImageToBuffer(const cl::Image& image, const cl::Buffer& buffer, const Origin& origin,
                                  const Region& region, size_t offset, const SyncPoints* waits = nullptr,
                                  cl_uint* sync_point = nullptr, MutableCommand* handle = nullptr,
                                  const cl::CommandQueue* queue = nullptr, Site site = Site::here()) {
    return record(detail::ImageToBuffer{image(), buffer(), origin.data(), region.data(), offset}, waits, sync_point,
                  handle, queue, site);
  }
  cl_int commandCopyBufferToImage(const cl::Buffer& buffer, const cl::Image& image, size_t offset, const Origin& origin,
                                  const Region& region, const SyncPoints* waits = nullptr,
                                  cl_uint* sync_point = nullptr, MutableCommand* handle = nullptr,
                                  const cl::CommandQueue* queue = nullptr, Site site = Site::here()) {
    return record(detail::BufferToImage{buffer(), image(), offset, origin.data(), region.data()}, waits, sync_point,
                  handle, queue, site);
  }
  cl_int command_svm_copy(void* target, const void* source, size_t size, const SyncPoints* waits = nullptr,
                          cl_uint* sync_point = nullptr, MutableCommand* handle = nullptr,
                          const cl::CommandQueue* queue = nullptr, Site site = Site::here()) {
    return record(detail::SvmCopy{target, source, size}, waits, sync_point, handle, queue, site);
  }
  template <class Pattern>
  cl_int command_svm_fill(void* target, Pattern pattern, size_t size, const SyncPoints* waits = nullptr,
                          cl_uint* sync_point = nullptr, MutableCommand* handle = nullptr,
                          const cl::CommandQueue* queue = nullptr, Site site = Site::here()) {
    return record(detail::SvmFill{target, &pattern, sizeof pattern, size}, waits, sync_point, handle, queue, site);
  }

  cl_int finalizeCommandBuffer() const {
    return locked("clFinalizeCommandBufferKHR", [](detail::Recording& recording) { return recording.finalize(); });
  }

  /// Replays on the one queue given, or on the buffer's own if there is none.
  cl_int enqueueCommandBuffer(const cl::vector<cl::CommandQueue>& queues = {}, WaitList events = {},
                              cl::Event* event = nullptr, Site site = Site::here()) const {
    return enqueue(handles(queues), events, event, site);
  }

  template <class T>
  cl_int getInfo(cl_uint name, T* value) const {
    const auto query = [this](int /*unused*/, cl_uint what, size_t size, void* out, size_t* size_out) {
      return locked("clGetCommandBufferInfoKHR", [&](const detail::Recording& recording) {
        const auto references = static_cast<cl_uint>(recording_.use_count());
        return detail::from_driver(query_recording(recording, references, what, {size, out, size_out}),
                                   "clGetCommandBufferInfoKHR");
      });
    };
    return cl::detail::getInfo(query, 0, name, value);
  }
  template <cl_uint Name>
  auto getInfo(cl_int* error = nullptr) const {
    namespace khr = detail::khr;
    std::conditional_t<Name == khr::queues, cl::vector<cl::CommandQueue>,
                       std::conditional_t<Name == khr::properties, cl::vector<cl_ulong>,
                                          std::conditional_t<Name == khr::context, cl::Context, cl_uint>>>
        value{};
    const cl_int code = getInfo(Name, &value);
    if (error != nullptr) *error = code;
    return value;
  }

  // Updates last, affect only later replays, and change nothing if they fail. Commands count from zero as recorded.

  /// Takes what `cl::Kernel::setArg` takes.
  template <class T>
  cl_int set_arg(std::size_t command, cl_uint index, const T& value) {
    if constexpr (std::is_pointer_v<T> && !std::is_same_v<T, cl_mem> && !std::is_same_v<T, cl_sampler>) {
      return update("clviz::CommandBuffer::set_arg",
                    [&](detail::Update& change) { change.set_svm_argument(command, index, value); });
    } else {
      using Handler = cl::detail::KernelArgumentHandler<T>;
      detail::track_argument(value);
      return set_arg(command, index, Handler::size(value), Handler::ptr(value));
    }
  }
  cl_int set_arg(std::size_t command, cl_uint index, std::size_t size, const void* value) {
    return update("clviz::CommandBuffer::set_arg",
                  [&](detail::Update& change) { change.set_argument(command, index, size, value); });
  }

  /// `cl::NullRange` leaves a range as it is. The number of dimensions cannot change.
  cl_int set_ranges(std::size_t command, const cl::NDRange& offset, const cl::NDRange& global,
                    const cl::NDRange& local = cl::NullRange) {
    return update("clviz::CommandBuffer::set_ranges", [&](detail::Update& change) {
      for (const cl::NDRange* range : {&offset, &global, &local}) {
        const auto given = [&](const cl::NDRange& one) { return range == &one ? detail::sizes_of(one) : nullptr; };
        change.set_ranges(command, static_cast<cl_uint>(range->dimensions()), given(offset), given(global),
                          given(local));
      }
    });
  }

  /// Makes every command that uses `old` use `replacement`.
  cl_int rebind(const cl::Memory& old, const cl::Memory& replacement) { return rebind({{old, replacement}}); }
  /// Several at once, so that two buffers can swap.
  cl_int rebind(const std::vector<std::pair<cl::Memory, cl::Memory>>& replacements) {
    std::vector<std::pair<cl_mem, cl_mem>> pairs;
    pairs.reserve(replacements.size());
    for (const auto& [old, replacement] : replacements) pairs.emplace_back(old(), replacement());
    return update("clviz::CommandBuffer::rebind", [&](detail::Update& change) { change.rebind(pairs); });
  }

  /// The number of commands, barriers included.
  std::size_t size() const {
    return read<std::size_t>([](const auto& recording) { return recording.steps().size(); });
  }
  bool is_native() const {
    return read<bool>([](const auto& recording) { return recording.choice().is_native; });
  }
  /// Why it is native or emulated, as a sentence.
  std::string backend_reason() const {
    return read<std::string>([](const auto& recording) { return recording.choice().reason; });
  }

  /// The commands as they are now, whether or not they have ever run.
  Snapshot snapshot() const {
    return read<Snapshot>([](const auto& recording) { return recording.snapshot(); });
  }

  cl_int print_dot(const std::filesystem::path& path, const DotOptions& options = {}) const {
    return clviz::print_dot(snapshot(), path, options);
  }
  cl_int print_dot(std::ostream& out, const DotOptions& options = {}) const {
    return clviz::print_dot(snapshot(), out, options);
  }
  std::string print_dot(const DotOptions& options = {}) const { return clviz::print_dot(snapshot(), options); }

  /// For clviz's own use.
  const std::shared_ptr<detail::Recording>& recording() const { return recording_; }

 private:
  friend class Queue;

  static detail::Span<const cl_command_queue> handles(const cl::vector<cl::CommandQueue>& queues) {
    return {queues.empty() ? nullptr : reinterpret_cast<const cl_command_queue*>(queues.data()), queues.size()};
  }

  void create(detail::Span<const cl_command_queue> queues, cl_ulong flags, const CommandBufferOptions& options,
              cl_int* error_out) {
    const cl_ulong properties[] = {detail::khr::buffer_flags, flags, 0};
    cl_int error = CL_SUCCESS;
    recording_ = create_recording(queues, properties, options, error);
    if (error_out != nullptr) *error_out = error;
    detail::raise(error);
  }

  template <class Work>
  cl_int locked(const char* call, Work work) const {
    if (recording_ == nullptr)
      return detail::raise(
          detail::fail(detail::khr::invalid_command_buffer, call, "there is no buffer; create or capture one first."));
    const std::lock_guard<std::recursive_mutex> lock(recording_->mutex);
    return detail::raise(work(*recording_));
  }

  template <class T, class Work>
  T read(Work work) const {
    if (recording_ == nullptr) return T();
    const std::lock_guard<std::recursive_mutex> lock(recording_->mutex);
    return work(*recording_);
  }

  template <class Change>
  cl_int update(const char* call, Change change) {
    return locked(call, [&](detail::Recording& recording) {
      if (recording.derivation != nullptr) return recording.derivation->update(recording, call, change);
      detail::Update changes(recording, call);
      change(changes);
      return changes.apply();
    });
  }

  cl_int record(const detail::Storable& command, const SyncPoints* waits, cl_uint* sync_point, MutableCommand* handle,
                const cl::CommandQueue* queue, Site site, const cl_ulong* properties = nullptr) {
    const cl_uint count = waits != nullptr ? detail::count_of(*waits) : 0;
    const detail::RecordCall call{queue != nullptr ? queue->get() : nullptr,
                                  properties,
                                  count,
                                  count != 0 ? waits->data() : nullptr,
                                  sync_point,
                                  handle != nullptr,
                                  site};
    return locked(detail::khr::call_for(detail::op_of(command)), [&](detail::Recording& recording) {
      const cl_int error = record_command(recording, command, call);
      if (error == CL_SUCCESS && handle != nullptr) handle->index = recording.steps().size() - 1;
      return error;
    });
  }

  cl_int enqueue(detail::Span<const cl_command_queue> queues, WaitList events, cl::Event* event, Site site) const {
    cl_event made = nullptr;
    const detail::Call call{nullptr, events.size(), events.data(), event != nullptr ? &made : nullptr, CL_FALSE, site};
    const cl_int error = locked(name_of(detail::Op::replay), [&](detail::Recording& recording) {
      return enqueue_recording(recording, queues, call);
    });
    if (event != nullptr && error == CL_SUCCESS) *event = made;
    return error;
  }

  std::shared_ptr<detail::Recording> recording_;
};

CLVIZ_END_NAMESPACE
