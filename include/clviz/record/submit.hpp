// The path of every command: to the driver, and then to the logs.
#pragma once

#include <mutex>
#include <string>

#include "clviz/commands/call.hpp"
#include "clviz/commands/kernel.hpp"
#include "clviz/record/waits.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail {

/// Any command. The recording path is compiled once for this and once for launches, rather than for each command.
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
  if (!keeps_event || error != CL_SUCCESS) clReleaseEvent(*call.event);
  return error;
}

/// Logs a command that the driver has accepted, and ends its turn.
template <class Command>
CLVIZ_ALWAYS_INLINE void commit(QueueState& queue, const QueueState::Turn& turn, const ThreadState& thread,
                                const Command& command, const Call& call, cl_event event) {
  Description description(command.op, call.site, thread);
  command.describe(description);
  Scratch<EventRef, 4> events;
  for (cl_event waited : Span<const cl_event>{call.wait_list, call.wait_count})
    events.push_back(find_event(waited).ref);
  const Record record{turn.stamp,         to_word(event),  Pool::none,
                      Pool::none,         call.wait_count, event != nullptr ? type_of(event) : std::uint16_t{0},
                      RecordKind::command};
  Launch launch;
  std::string name;
  if (is_launch(command.op) && (launch.tracked = the<KernelTable>().current(command.kernel)) == nullptr) {
    name = name_of(command.kernel);
    launch = {nullptr, &name, info<cl_uint>(clGetKernelInfo, command.kernel, CL_KERNEL_NUM_ARGS)};
  }

  const std::lock_guard<SpinLock> guard(queue.lock);
  queue.end_turn(turn);
  if (queue.serial.load(std::memory_order_relaxed) != turn.serial) return;
  for (const auto& log : queue.logs) {
    log->add_command(record, description, is_launch(command.op) ? &launch : nullptr, events.begin());
  }
  if (turn.stamp > queue.committed.load(std::memory_order_relaxed)) {
    queue.committed.store(turn.stamp, std::memory_order_release);
  }
}

template <class Command>
cl_int submit_recorded(QueueState& queue, const Command& command, const Call& call) {
  ThreadState& thread = this_thread();
  const bool blocking = !is_launch(command.op) && call.blocking != CL_FALSE;
  const QueueState::Turn turn = queue.take_turn(thread, blocking, call.wait_count != 0);
  // The caller's event may be part of its own wait list, which is still to be read.
  cl_event event = nullptr;
  Call own = call;
  if (call.event != nullptr) own.event = &event;
  cl_int error = CL_SUCCESS;
  if constexpr (std::is_same_v<Command, AnyCommand>) {
    error = turn.must_not_block ? enqueue_then_wait(queue, turn, command, own) : command.enqueue(own);
  } else {
    error = command.enqueue(own);
  }

  bool turn_ended = false;
  if (error == CL_SUCCESS) {
    keep_books([&] {
      commit(queue, turn, thread, command, call, event);
      turn_ended = true;
      if (!blocking) return;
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

template <class Command>
CLVIZ_ALWAYS_INLINE cl_int route(const Command& command, const Call& call) {
  if constexpr (recording_compiled) {
    QueueTable& queues = the<QueueTable>();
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

/// The same for a map, whose last operand is where its pointer goes.
template <class Map>
void* submit_map(Map command, const Call& call, cl_int* error_out) {
  void* mapped = nullptr;
  command.mapped = &mapped;
  const cl_int error = submit(command, call);
  if (error_out != nullptr) *error_out = error;
  return error == CL_SUCCESS ? mapped : nullptr;
}

}  // namespace detail
CLVIZ_END_NAMESPACE
