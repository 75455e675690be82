// Turns ordinary enqueue calls into the commands of a buffer.
#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "clviz/replay/recording.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail {

class QueueCapture final : public Capture, public std::enable_shared_from_this<QueueCapture> {
 public:
  static cl_int begin(cl_command_queue queue, const CommandBufferOptions& options) {
    const char* const call = "clviz::Queue::begin_capture";
    if (interception() != Interception::process && !options.wrappers_only) {
      return fail(CL_INVALID_OPERATION, call,
                  "without interception, calls that go around the wrappers would run instead of being captured; "
                  "if there are none, set CommandBufferOptions::wrappers_only.");
    }
    cl_int error = CL_SUCCESS;
    const auto capture = std::make_shared<QueueCapture>();
    capture->recording_ = Recording::create(queue, options, error);
    if (error != CL_SUCCESS) return error;
    const std::lock_guard<std::mutex> lock(capture->mutex_);
    return capture->claim(queue)
               ? CL_SUCCESS
               : fail(CL_INVALID_OPERATION, call, "the queue is already capturing; end that capture first.");
  }

  /// The finalized buffer, or null. The queues work as before in either case.
  static std::shared_ptr<Recording> end(cl_command_queue queue, cl_int& error) {
    const char* const call = "clviz::Queue::end_capture";
    const std::shared_ptr<QueueCapture> capture = of(queue);
    if (capture == nullptr) {
      error = fail(CL_INVALID_OPERATION, call, "the queue is not capturing; call begin_capture first.");
      return nullptr;
    }
    const std::lock_guard<std::mutex> lock(capture->mutex_);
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

  cl_int add(const AnyCommand& command, const Call& call) noexcept override {
    const std::lock_guard<std::mutex> lock(mutex_);
    if (recording_ == nullptr)
      return fail(CL_INVALID_OPERATION, name_of(command.op), "the capture has just ended on another thread.");
    cl_int error = CL_OUT_OF_HOST_MEMORY;
    if (!without_throwing([&] { error = try_to_add(command, call); })) fail_in_driver(error, name_of(command.op));
    return error != CL_SUCCESS ? spoil(error, call.site) : error;
  }

  cl_int refuse_wait(Op op, Site site) noexcept override {
    const std::lock_guard<std::mutex> lock(mutex_);
    return spoil(fail(CL_INVALID_OPERATION, name_of(op),
                      "the host cannot wait for captured commands, which do not run yet; wait after the replay."),
                 site);
  }

  void released(const QueueState& queue) noexcept override {
    const std::lock_guard<std::mutex> lock(mutex_);
    if (recording_ == nullptr) return;
    if (&queue == members_.front()) {
      stop();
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
    return {};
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
    if (is_host_transfer(command.op) && !recording_->options().host_transfers) {
      return fail(CL_INVALID_OPERATION, place.call,
                  "every replay would use this host pointer; move the transfer out of the capture, or set "
                  "CommandBufferOptions::host_transfers.");
    }
    return recording_->add(*stored, place, vertex);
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
    the<SpecialEvents>().add_captured(made, weak_from_this(), vertex);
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

  std::mutex mutex_;
  std::shared_ptr<Recording> recording_;  ///< Null once the capture has ended.
  std::vector<QueueState*> members_;      ///< By their numbers in the recording. Null for one that was released.
  cl_int error_ = CL_SUCCESS;
  std::string cause_;
};

}  // namespace detail
CLVIZ_END_NAMESPACE
