// The path of every command: to the driver, and then to the logs.
#pragma once

#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "clviz/commands/call.hpp"
#include "clviz/commands/kernel.hpp"
#include "clviz/record/waits.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail {

/// Any command. The recording path is compiled once for this, rather than for each command.
class AnyCommand {
 public:
  Op op;
  cl_kernel kernel = nullptr;

  template <class Command>
  explicit AnyCommand(const Command& command)
      : op(Command::op),
        command_(&command),
        enqueue_([](const void* self, const Call& call) { return static_cast<const Command*>(self)->enqueue(call); }),
        describe_([](const void* self, Description& out) { static_cast<const Command*>(self)->describe(out); }) {
    if constexpr (is_launch(Command::op)) kernel = command.kernel;
  }

  cl_int enqueue(const Call& call) const { return enqueue_(command_, call); }
  void describe(Description& out) const { describe_(command_, out); }

  /// Only if `op` is `Command::op`.
  template <class Command>
  const Command& as() const {
    return *static_cast<const Command*>(command_);
  }

 private:
  const void* command_;
  cl_int (*enqueue_)(const void*, const Call&);
  void (*describe_)(const void*, Description&);
};

/// Enqueues a blocking command so that it blocks only after its turn has ended.
CLVIZ_COLD inline cl_int enqueue_then_wait(QueueState& queue, const QueueState::Turn& turn, const AnyCommand& command,
                                           Call call) {
  cl_event own = nullptr;
  const bool keeps_event = call.event != nullptr;
  if (!keeps_event) call.event = &own;
  call.blocking = CL_FALSE;
  cl_int error = command.enqueue(call);
  {
    const std::lock_guard<SpinLock> guard(queue.lock);
    queue.end_turn(turn);
  }
  if (error != CL_SUCCESS) return error;
  error = driver().clWaitForEvents(1, call.event);
  if (!keeps_event || error != CL_SUCCESS) driver().clReleaseEvent(*call.event);
  return error;
}

/// What the log needs to know of a call's operands.
struct Observed {
  Description description;
  Scratch<EventRef, 4> events;
  std::vector<std::shared_ptr<const Info>> kept;

  Observed(const AnyCommand& command, const Call& call) : description(command.op, call.site, this_thread()) {
    command.describe(description);
    for (cl_uint at = 0; call.wait_list != nullptr && at < call.wait_count; ++at)
      events.push_back(find_event(call.wait_list[at]).ref);
    if (call.blocking == CL_FALSE) return;
    Described(description.words()).for_each_info([this](const Info& info) { kept.push_back(info.shared_from_this()); });
  }
};

/// Logs a command that the driver has accepted.
inline void log_command(QueueState& queue, const QueueState::Turn& turn, const AnyCommand& command, const Call& call,
                        Observed& observed, cl_event event) {
  Description& description = observed.description;
  description.settle();
  Record record{turn.stamp,      to_word(event), Pool::none,         Pool::none,
                call.wait_count, type_of(event), RecordKind::command};
  record.set_replayed(description.replayed());
  Launch launch;
  std::string name;
  if (is_launch(command.op) && (launch.tracked = the<KernelTable>().current(command.kernel)) == nullptr) {
    launch.name = &(name = name_of(command.kernel));
    launch.argument_count = info<cl_uint>(clGetKernelInfo, command.kernel, CL_KERNEL_NUM_ARGS);
  }

  const std::lock_guard<SpinLock> guard(queue.lock);
  if (queue.serial.load(std::memory_order_relaxed) != turn.serial) return;
  for (const auto& log : queue.logs)
    log->add_command(record, description, is_launch(command.op) ? &launch : nullptr, observed.events.begin());
  queue.commit(turn);
}

/// Does all that follows the driver's answer, and ends the turn. A blocking call has been observed already.
CLVIZ_NOINLINE inline cl_int conclude(QueueState& queue, const QueueState::Turn& turn, const AnyCommand& command,
                                      const Call& call, std::optional<Observed>& observed, cl_event event,
                                      cl_int error) noexcept {
  bool turn_ended = false;
  if (error == CL_SUCCESS) {
    keep_books([&] {
      if (call.blocking == CL_FALSE) observed.emplace(command, call);
      if (!observed) return;
      log_command(queue, turn, command, call, *observed, event);
      turn_ended = true;
      if (call.blocking == CL_FALSE) return;
      log_wait(queue, turn.serial, command.op, call.site,
               wait_record(RecordKind::wait_for_command, stamp_now(), turn.stamp));
    });
    if (call.event != nullptr) *call.event = event;
  }
  if (!turn_ended) {
    const std::lock_guard<SpinLock> guard(queue.lock);
    queue.end_turn(turn);
  }
  return from_driver(error, name_of(command.op));
}

/// Gives each timeline its own reference to the command's event.
inline void time_command(QueueState& queue, const Measured& measured, cl_event event) noexcept {
  keep_books([&] {
    for (const auto& timeline : queue.timelines()) {
      if (event != nullptr) retain_event(event);
      timeline->add(measured, {event, query_profile, release_event});
    }
  });
}

inline cl_int submit_recorded(QueueState& queue, const AnyCommand& command, const Call& call) {
  const bool blocks = call.blocking != CL_FALSE;
  // While a call blocks, other threads may release its operands.
  std::optional<Observed> observed;
  if (blocks) keep_books([&] { observed.emplace(command, call); });
  ThreadState& thread = this_thread();
  queue.lock.lock();
  const QueueState::Turn turn = queue.take_turn(thread, blocks, call.wait_count != 0);
  queue.lock.unlock();
  if (blocks) ++queue.blocked;
  // The caller's event may be part of its own wait list, which is read after the driver has answered.
  cl_event event = nullptr;
  Call own = call;
  const bool is_timed = queue.timed;
  // This one call must have an event, so it must fail without one.
  if (call.event != nullptr || (is_timed && command.op != Op::marker_1_1)) own.event = &event;
  Measured measured{turn.stamp, turn.serial, is_timed ? host_now() : 0};
  cl_int error = turn.must_not_block ? enqueue_then_wait(queue, turn, command, own) : command.enqueue(own);
  measured.host_end = is_timed ? host_now() : 0;
  if (blocks) --queue.blocked;
  error = conclude(queue, turn, command, call, observed, call.event != nullptr ? event : nullptr, error);
  if (is_timed && error == CL_SUCCESS) {
    time_command(queue, measured, event);
    if (call.event == nullptr && event != nullptr) release_event(event);
  }
  return error;
}

// By value and out of line, so that the short way need not keep its operands in memory.
CLVIZ_NOINLINE inline cl_int submit_unusual(QueueState& queue, NDRange launch, Call call) {
  return submit_recorded(queue, AnyCommand(launch), call);
}
CLVIZ_NOINLINE inline cl_int submit_in_turn(QueueState& queue, QueueState::Turn turn, NDRange launch, Call call) {
  const cl_int error = launch.enqueue(call);
  std::optional<Observed> observed;
  return conclude(queue, turn, AnyCommand(launch), call, observed,
                  error == CL_SUCCESS && call.event != nullptr ? *call.event : nullptr, error);
}

/// Most commands are launches that look much like the kernel's last one. Logging such a launch before the driver call
/// takes the lock once rather than twice, and taking it is a quarter of the whole cost.
CLVIZ_ALWAYS_INLINE cl_int submit_recorded(QueueState& queue, const NDRange& launch, const Call& call) {
  const KernelEntry* kernel = call.wait_count == 0 && !queue.timed.load(std::memory_order_relaxed)
                                  ? the<KernelTable>().current(launch.kernel)
                                  : nullptr;
  if (kernel == nullptr) return submit_unusual(queue, launch, call);
  ThreadState& thread = this_thread();
  queue.lock.lock();
  const QueueState::Turn turn = queue.take_turn(thread, false, false);
  Chunk* chunk =
      queue.logs.size() == 1 ? queue.logs[0]->add_pending(turn.stamp, launch, *kernel, call.site, thread) : nullptr;
  queue.lock.unlock();

  if (chunk == nullptr) return submit_in_turn(queue, turn, launch, call);

  const cl_int error = launch.enqueue(call);
  if (error != CL_SUCCESS) {
    chunk->pending.load(std::memory_order_relaxed)->kind = RecordKind::refused;
  } else if (call.event != nullptr) {
    Record& record = *chunk->pending.load(std::memory_order_relaxed);
    record.subject = to_word(*call.event);
    record.event_type = type_of(*call.event);
  }
  chunk->pending.store(nullptr, std::memory_order_release);
  queue.commit(turn);
  return from_driver(error, name_of(NDRange::op));
}

inline cl_int submit(const AnyCommand& command, const Call& call);

/// Gives the command to the capture that its queue is in, or that it waits for. Nothing if it is to go on as it is.
CLVIZ_NOINLINE inline std::optional<cl_int> divert(const AnyCommand& command, Call call) {
  RealEvents real({call.wait_list, call.wait_count});
  bool is_changed = false;
  if (!without_throwing([&] { is_changed = real.resolve(); })) return CL_OUT_OF_HOST_MEMORY;
  call.wait_list = real.data();
  QueueState* queue = the<QueueTable>().find(call.queue);
  std::shared_ptr<Capture> capture = queue != nullptr ? queue->current_capture() : nullptr;
  for (cl_uint at = 0; capture == nullptr && call.wait_list != nullptr && at < call.wait_count; ++at) {
    const SpecialEvent* special = the<SpecialEvents>().find(call.wait_list[at]);
    if (special == nullptr || !special->is_captured()) continue;
    capture = special->capture.lock();
    if (capture == nullptr && special->alias() == nullptr)
      return fail(CL_INVALID_EVENT_WAIT_LIST, name_of(command.op), stale_event);
    is_changed = true;
  }
  if (const std::optional<cl_int> outcome = capture != nullptr ? capture->add(command, call) : std::nullopt)
    return outcome;
  if (queue != nullptr) queue->ran_after_capture = the<QueueTable>().captures_begun.load();
  return is_changed || capture != nullptr ? std::optional(submit(command, call)) : std::nullopt;
}

CLVIZ_NOINLINE inline std::optional<cl_int> divert(NDRange launch, Call call) {
  return divert(AnyCommand(launch), call);
}

template <class Command>
CLVIZ_ALWAYS_INLINE cl_int route(const Command& command, const Call& call) {
  QueueTable& queues = the<QueueTable>();
  if (queues.diversions.load(std::memory_order_relaxed) != 0) {
    if (const std::optional<cl_int> outcome = divert(command, call)) return *outcome;
  }
  if constexpr (recording_compiled) {
    QueueState* queue = queues.find(call.queue);
    if (queue == nullptr) queue = queues.meet(call.queue);
    if (queue != nullptr && queue->watched.load(std::memory_order_relaxed))
      return submit_recorded(*queue, command, call);
    if (queue != nullptr && call.event != nullptr) {
      queue->unwatched_events.store(queue->unwatched_events.load(std::memory_order_relaxed) + 1,
                                    std::memory_order_relaxed);
    }
  }
  return from_driver(command.enqueue(call), name_of(command.op));
}

inline cl_int submit(const AnyCommand& command, const Call& call) { return route(command, call); }
CLVIZ_ALWAYS_INLINE cl_int submit(const NDRange& command, const Call& call) { return route(command, call); }

/// Enqueues a command and records it. Returns the driver's code and throws nothing.
template <class Command>
cl_int submit(const Command& command, const Call& call) {
  return submit(AnyCommand(command), call);
}

}  // namespace detail
CLVIZ_END_NAMESPACE
