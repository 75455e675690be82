// Turns ordinary enqueue calls into the commands of a buffer.
#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "clviz/replay/recording.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail {

class QueueCapture final : public Capture, public std::enable_shared_from_this<QueueCapture> {
 public:
  QueueCapture() : Capture(this) {}

  /// Turns what a live fusion has collected into what is to run.
  using Transform = std::function<std::shared_ptr<Recording>(const std::shared_ptr<Recording>&)>;

  /// With a `transform` it is a live fusion: instead of failing, it runs what it has and gives way.
  static cl_int begin(cl_command_queue queue, const CommandBufferOptions& options, Transform transform = {}) {
    const char* const call = transform ? "clviz::start_fusion" : "clviz::Queue::begin_capture";
    if (interception() != Interception::process && !options.wrappers_only) {
      return fail(CL_INVALID_OPERATION, call,
                  "without interception, calls that go around the wrappers would run instead of being captured; "
                  "if there are none, set CommandBufferOptions::wrappers_only.");
    }
    cl_int error = CL_SUCCESS;
    const auto capture = std::make_shared<QueueCapture>();
    capture->recording_ = Recording::create(queue, options, error);
    capture->transform_ = std::move(transform);
    capture->outcome_.reset(new std::atomic<cl_event>(nullptr), [](std::atomic<cl_event>* event) {
      if (*event != nullptr) release_event(*event);
      delete event;
    });
    if (error != CL_SUCCESS) return error;
    capture->number_ = ++the<QueueTable>().captures_begun;
    std::unique_lock<std::recursive_mutex> lock(capture->mutex_);
    if (capture->claim(queue)) return CL_SUCCESS;
    lock.unlock();
    return spoil_capture(
        queue, fail(CL_INVALID_OPERATION, call,
                    "the queue is already capturing, or is not attached to a graph; end that capture first."));
  }

  /// The finalized buffer, or null. The queues work as before in either case.
  static std::shared_ptr<Recording> end(cl_command_queue queue, cl_int& error) {
    const char* const call = "clviz::Queue::end_capture";
    const std::shared_ptr<QueueCapture> capture = of(queue);
    if (capture == nullptr || capture->transform_) {
      error = fail(CL_INVALID_OPERATION, call, "the queue is not capturing; call begin_capture first.");
      return nullptr;
    }
    const std::lock_guard<std::recursive_mutex> lock(capture->mutex_);
    if (capture->recording_ == nullptr || capture->recording_->queue() != queue) {
      error = fail(CL_INVALID_OPERATION, call, "the queue only joined a capture; end it on the queue that began it.");
      return nullptr;
    }
    const std::shared_ptr<Recording> recording = capture->stop();
    if (capture->error_ == CL_SUCCESS) capture->check_joined(*recording);
    error = capture->error_ != CL_SUCCESS ? fail(capture->error_, call, capture->cause_) : recording->finalize();
    return error == CL_SUCCESS ? recording : nullptr;
  }

  /// Ends a capture without a result, leaving `last_error()` alone.
  static void cancel(cl_command_queue queue) noexcept {
    if (const std::shared_ptr<QueueCapture> capture = of(queue)) capture->released(*the<QueueTable>().find(queue));
  }

  /// Runs what a live fusion has collected, transformed or as it is. Does nothing if there is none.
  static cl_int end_live(cl_command_queue queue, bool transforms) {
    const std::shared_ptr<QueueCapture> capture = of(queue);
    if (capture == nullptr || !capture->transform_) return CL_SUCCESS;
    const std::lock_guard<std::recursive_mutex> lock(capture->mutex_);
    return capture->run(transforms);
  }

  std::optional<cl_int> add(const AnyCommand& command, const Call& call) noexcept {
    const std::lock_guard<std::recursive_mutex> lock(mutex_);
    if (recording_ == nullptr && transform_ && (*outcome_ != nullptr || !has_events_)) return std::nullopt;
    if (recording_ == nullptr)
      return fail(CL_INVALID_OPERATION, name_of(command.op), "the capture has just ended on another thread.");
    cl_int error = CL_OUT_OF_HOST_MEMORY;
    // A live fusion never takes in another queue, whose commands would then wait for it to end, or an empty replay.
    const bool is_own = !transform_ || (call.queue == recording_->queue() &&
                                        (command.op != Op::replay || !command.as<Replay>().recording.steps().empty()));
    if (!without_throwing([&] { error = is_own ? try_to_add(command, call) : CL_INVALID_OPERATION; }))
      fail_in_driver(error, name_of(command.op));
    if (error == CL_SUCCESS) return error;
    if (!transform_) return spoil(error, call.site);
    error = run(false);
    return error != CL_SUCCESS ? std::optional(error) : std::nullopt;
  }

  cl_int before_wait(Op op, Site site) noexcept {
    const std::lock_guard<std::recursive_mutex> lock(mutex_);
    if (transform_) return run(false);
    return spoil(fail(CL_INVALID_OPERATION, name_of(op),
                      "the host cannot wait for captured commands, which do not run yet; wait after the replay."),
                 site);
  }

  void failed(cl_int error, Site site) noexcept {
    const std::lock_guard<std::recursive_mutex> lock(mutex_);
    if (!transform_) spoil(error, site);
  }

  void released(const QueueState& queue) noexcept {
    const std::lock_guard<std::recursive_mutex> lock(mutex_);
    if (recording_ == nullptr) return;
    if (&queue == members_.front()) {
      transform_ ? static_cast<void>(run(false)) : static_cast<void>(stop());
    } else if (const auto member = std::find(members_.begin(), members_.end(), &queue); member != members_.end()) {
      leave(*std::exchange(*member, nullptr));
    }
  }

 private:
  static std::shared_ptr<QueueCapture> of(cl_command_queue queue) {
    QueueState* state = the<QueueTable>().find(queue);
    return std::static_pointer_cast<QueueCapture>(state != nullptr ? state->current_capture() : nullptr);
  }

  /// Makes the queue the next member, unless it is in a capture or would not stay known.
  bool claim(cl_command_queue queue) {
    QueueState* state = the<QueueTable>().find(queue);
    if (state == nullptr || state->owners <= 0) return false;
    members_.reserve(members_.size() + 1);
    const std::lock_guard<SpinLock> guard(state->lock);
    if (state->capture != nullptr) return false;
    members_.push_back(state);
    state->capture = shared_from_this();
    ++the<QueueTable>().diversions;
    state->capturing = true;
    return true;
  }

  static void leave(QueueState& queue) {
    const std::lock_guard<SpinLock> guard(queue.lock);
    queue.capturing = false;
    queue.capture.reset();
    --the<QueueTable>().diversions;
  }

  std::shared_ptr<Recording> stop() {
    for (QueueState* member : members_) {
      if (member != nullptr) leave(*member);
    }
    return std::move(recording_);
  }

  cl_int run(bool transforms) noexcept {
    if (recording_ == nullptr) return CL_SUCCESS;
    cl_int error = CL_OUT_OF_HOST_MEMORY;
    std::shared_ptr<Recording> collected = stop();
    without_throwing([&] {
      if ((error = collected->finalize()) != CL_SUCCESS || collected->steps().empty()) return;
      if (transforms) without_throwing([&] { collected = transform_(collected); });
      cl_event event = nullptr;
      const std::lock_guard<std::recursive_mutex> lock(collected->mutex);
      error = collected->submit({collected->queue(), 0, nullptr, has_events_ ? &event : nullptr});
      *outcome_ = event;
    });
    return error;
  }

  /// Keeps the first failure, whose sentence is this thread's last error.
  cl_int spoil(cl_int error, Site site) noexcept {
    if (error_ != CL_SUCCESS) return error;
    error_ = error;
    without_throwing([&] { cause_ = "the capture failed at " + place_text(site) + ". " + last_error(); });
    return error;
  }

  std::string place_text(Site site) const {
    std::string text = site.file != nullptr
                           ? site_text(site)
                           : "command " + std::to_string(recording_ != nullptr ? recording_->steps().size() : 0);
    if (const ScopeInfo* scope = this_thread().scope) text += " in scope \"" + scope->name + '"';
    return text;
  }

  cl_int try_to_add(const AnyCommand& command, const Call& call) {
    const char* const name = name_of(command.op);
    Recording::Place place{name, call.site};
    // Joining comes first, so that a side queue's later commands do not run after a failure.
    if (const Fault fault = join(call.queue, place.queue)) return fail(fault.code, name, fault.text);
    if (error_ != CL_SUCCESS) return fail(CL_INVALID_OPERATION, name, cause_);
    if (call.blocking != CL_FALSE)
      return fail(CL_INVALID_OPERATION, name,
                  "a blocking call cannot be captured; make it before or after the replay.");
    if ((call.wait_count == 0) != (call.wait_list == nullptr))
      return fail(CL_INVALID_EVENT_WAIT_LIST, name, "the count and the list disagree.");
    std::vector<Vertex> waits;
    for (cl_event event : Span<const cl_event>{call.wait_list, call.wait_count}) {
      const SpecialEvent* special = the<SpecialEvents>().find(event);
      if (special == nullptr || special->capture.lock().get() != this) {
        return fail(CL_INVALID_EVENT_WAIT_LIST, name,
                    "it waits for an event from outside the capture; give that event to enqueueCommandBuffer instead.");
      }
      waits.push_back(special->vertex);
    }
    place.waits = {waits.data(), waits.size()};
    Vertex vertex = 0;
    if (const cl_int error = store(command, place, vertex)) return error;
    return call.event != nullptr ? make_event(vertex, *call.event) : CL_SUCCESS;
  }

  Fault join(cl_command_queue queue, Index& number) {
    const QueueState* state = the<QueueTable>().find(queue);
    number = static_cast<Index>(std::find(members_.begin(), members_.end(), state) - members_.begin());
    if (state != nullptr && number < members_.size()) return {};
    const Target other = Recording::target_of(queue);
    if (other.context != recording_->target().context || other.device != recording_->target().device) {
      return {CL_INVALID_COMMAND_QUEUE, "only a queue of the same context and device can join a capture."};
    }
    if (!claim(queue))
      return {CL_INVALID_OPERATION, "the queue cannot join the capture; make it a clviz::Queue that is in no other."};
    number = recording_->add_queue(queue);
    return unless(state->ran_after_capture < number_, CL_INVALID_OPERATION,
                  "this queue ran commands between the start of the capture and joining it, and replays would lack "
                  "them; make its first command wait for a captured event.");
  }

  cl_int store(const AnyCommand& command, const Recording::Place& place, Vertex& vertex) {
    const size_t one = 1;
    unsigned char byte = 0;
    std::optional<Storable> stored;
    switch (command.op) {
      case Op::replay: return recording_->add_all(command.as<Replay>().recording, place, vertex);
      case Op::task: stored = NDRange{command.kernel, 1, nullptr, &one, &one}; break;
      case Op::marker_1_1: stored = Marker{}; break;
      case Op::barrier_1_1:
      case Op::barrier_on_events: stored = Barrier{}; break;
      case Op::usm_set:
        byte = static_cast<unsigned char>(command.as<UsmSet>().value);
        stored = UsmFill{command.as<UsmSet>().target, &byte, 1, command.as<UsmSet>().size};
        break;
      default: stored = storable(command, static_cast<Storable*>(nullptr));
    }
    if (!stored)
      return fail(CL_INVALID_OPERATION, place.call,
                  "this command cannot be captured; enqueue it before or after the replay.");
    if (!recording_->options().host_transfers && uses_host_memory(command)) {
      return fail(CL_INVALID_OPERATION, place.call,
                  "every replay would use this host pointer; move the transfer out of the capture, or set "
                  "CommandBufferOptions::host_transfers.");
    }
    return recording_->add(*stored, place, vertex);
  }

  /// Either end of an SVM or USM copy may be the application's own memory.
  bool uses_host_memory(const AnyCommand& command) const {
    const auto is_shared = [&](const void* pointer) {
      return the<SvmAllocations>().around(pointer)[1] != 0 ||
             usm_allocation_around(recording_->target().context, pointer)[1] != 0;
    };
    const auto leaves_shared = [&](const auto& copy) { return !is_shared(copy.source) || !is_shared(copy.target); };
    return command.op == Op::svm_copy   ? leaves_shared(command.as<SvmCopy>())
           : command.op == Op::usm_copy ? leaves_shared(command.as<UsmCopy>())
                                        : is_host_transfer(command.op);
  }

  template <class... Commands>
  static std::optional<Storable> storable(const AnyCommand& command, std::variant<Commands...>* /*kinds*/) {
    std::optional<Storable> stored;
    ((command.op == Commands::op ? static_cast<void>(stored = command.as<Commands>()) : void()), ...);
    return stored;
  }

  cl_int make_event(Vertex vertex, cl_event& event) {
    cl_int error = CL_SUCCESS;
    cl_event made = driver().clCreateUserEvent(recording_->target().context, &error);
    if (error != CL_SUCCESS) return fail_in_driver(error, "clCreateUserEvent");
    // Complete, so that a wait which clviz does not see cannot hang.
    clSetUserEventStatus(made, CL_COMPLETE);
    the<SpecialEvents>().add_captured(made, weak_from_this(), vertex, outcome_);
    has_events_ = true;
    event = made;
    return CL_SUCCESS;
  }

  /// Every command must lead to one on the first queue, or the replay's end would not be the end of its work.
  void check_joined(const Recording& recording) {
    error_ = CL_INVALID_OPERATION;
    if (recording.steps().empty()) {
      cause_ = "nothing was captured; check that the code enqueues on this queue.";
      return;
    }
    const Ordering& ordering = recording.ordering();
    std::vector<bool> is_joined(ordering.dag().size());
    for (std::size_t at = 0; at < ordering.command_count(0); ++at) is_joined[ordering.command(0, at)] = true;
    for (Vertex vertex = ordering.dag().size(); vertex-- > 0;) {
      if (!is_joined[vertex] && !ordering.dag().is_junction(vertex)) {
        const Step& step = *recording.steps()[ordering.dag().node(vertex)];
        const std::string site = site_text(step.source().site);
        cause_ = (step.launch() != nullptr ? step.kernel().info->name : name_of(op_of(step.command()))) +
                 (site.empty() ? "" : " at " + site) + " on queue " +
                 recording.recorded_queue(step.source().queue).name +
                 " was never joined back; make the capturing queue wait for its event.";
        return;
      }
      for (const Link& link : ordering.dag().links_to(vertex))
        is_joined[link.from] = is_joined[link.from] || is_joined[vertex];
    }
    error_ = CL_SUCCESS;
  }

  std::recursive_mutex mutex_;
  Transform transform_;
  std::shared_ptr<std::atomic<cl_event>> outcome_;
  bool has_events_ = false;
  std::uint64_t number_ = 0;
  std::shared_ptr<Recording> recording_;  ///< Null once the capture has ended.
  std::vector<QueueState*> members_;      ///< By their numbers in the recording. Null for one that was released.
  cl_int error_ = CL_SUCCESS;
  std::string cause_;
};

}  // namespace detail
CLVIZ_END_NAMESPACE
