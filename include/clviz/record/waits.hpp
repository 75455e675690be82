// Every way in which the host learns that commands are complete.
#pragma once

#include <memory>
#include <mutex>

#include "clviz/base/error.hpp"
#include "clviz/record/events.hpp"
#include "clviz/record/special_events.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail {

/// Logs a wait that has just succeeded, unless the queue is no longer the one with this `serial`.
inline void log_wait(QueueState& queue, std::uint64_t serial, Op op, Site site, const Record& record,
                     const EventRef* event = nullptr) {
  const Description description(op, site, this_thread());
  const std::lock_guard<SpinLock> guard(queue.lock);
  if (queue.serial != serial) return;
  for (const auto& log : queue.logs) log->add_wait(record, description, event);
}

/// Keeps how long a wait took. `start` is zero if nothing was being timed.
inline void time_wait(QueueState* queue, Stamp stamp, std::int64_t start, bool drains) {
  if (start == 0 || queue == nullptr || !queue->timed) return;
  const Measured measured{stamp, 0, start, host_now()};
  for (const auto& timeline : queue->timelines()) {
    timeline->add(measured, {});
    timeline->harvest(drains ? 256 : 8);
  }
}

inline Record wait_record(RecordKind kind, Stamp stamp, Stamp subject = 0) {
  return {stamp, subject, Pool::none, Pool::none, kind == RecordKind::wait_for_event ? 1U : 0U, 0, kind};
}

inline void log_wait(const FoundEvent& event, Op op, Site site, Stamp stamp) {
  if (event.queue == nullptr) return;
  log_wait(*event.queue, event.ref.queue, op, site, wait_record(RecordKind::wait_for_event, stamp), &event.ref);
}

/// The events of a host wait. They are looked up beforehand, since other threads may release them meanwhile.
class AwaitedEvents {
 public:
  explicit AwaitedEvents(Span<const cl_event> events) noexcept {
    if (!recording_compiled || events.first == nullptr || !the<QueueTable>().host.watched) return;
    keep_books([&] {
      for (cl_event event : events) found_.push_back(find_event(event));
    });
    if (the<QueueTable>().host.timed) start_ = host_now();
  }

  void log(Op op, Site site) const noexcept {
    if (found_.size() == 0) return;
    keep_books([&] {
      const Stamp stamp = stamp_now();
      const QueueState* previous = nullptr;
      for (const FoundEvent& event : found_) {
        log_wait(event, op, site, stamp);
        if (std::exchange(previous, event.queue) != event.queue && op != Op::poll)
          time_wait(event.queue, stamp, start_, false);
      }
    });
  }

 private:
  Scratch<FoundEvent, 4> found_;
  std::int64_t start_ = 0;
};

inline cl_int finish(cl_command_queue queue, Site site = {}) {
  QueueState* state = the<QueueTable>().find(queue);
  if (const auto capture = state != nullptr ? state->current_capture() : nullptr) {
    if (const cl_int refusal = capture->before_wait(Op::finish, site)) return refusal;
  }
  const auto wait = [queue, is_remote_queue = state != nullptr && state->info->is_remote] {
    return from_driver(true_status(driver().clFinish(queue), is_remote_queue ? device_of(queue) : nullptr),
                       name_of(Op::finish));
  };
  if (state == nullptr || !state->watched) return wait();
  const std::uint64_t serial = state->serial;
  const Stamp horizon = state->committed;
  const std::int64_t start = state->timed ? host_now() : 0;
  const cl_int error = wait();
  if (recording_compiled && error == CL_SUCCESS) {
    keep_books([&] {
      const Stamp stamp = stamp_now();
      log_wait(*state, serial, Op::finish, site, wait_record(RecordKind::wait_for_queue, stamp, horizon));
      time_wait(state, stamp, start, true);
    });
  }
  return error;
}

inline cl_int wait_for_events(cl_uint count, const cl_event* events, Site site = {}) {
  RealEvents real({events, count});
  if (const cl_int refusal = real.resolve_for_wait(Op::wait_for_events, site)) return refusal;
  events = real.data();
  const AwaitedEvents awaited({events, count});
  cl_device_id remote_device = nullptr;
  for (cl_uint at = 0; events != nullptr && at < count && remote_device == nullptr; ++at)
    remote_device = remote_device_of(events[at]);
  const cl_int error =
      from_driver(true_status(driver().clWaitForEvents(count, events), remote_device), name_of(Op::wait_for_events));
  if (error == CL_SUCCESS) awaited.log(Op::wait_for_events, site);
  return error;
}

/// `clGetEventInfo`. A status of complete is a host wait.
inline cl_int query_event(cl_event event, cl_event_info name, size_t size, void* value, size_t* size_out,
                          Site site = {}) {
  if (const SpecialEvent* special = the<SpecialEvents>().find(event)) {
    if (name == CL_EVENT_COMMAND_TYPE && !special->is_captured())
      return Reply{size, value, size_out}(command_buffer_type);
    if (name == CL_EVENT_COMMAND_EXECUTION_STATUS && special->is_captured()) {
      if (const cl_int refusal = RealEvents({&event, 1}).resolve_for_wait(Op::poll, site)) return refusal;
      event = special->alias();
    }
  }
  const cl_int error = from_driver(driver().clGetEventInfo(event, name, size, value, size_out), name_of(Op::poll));
  if (error == CL_SUCCESS && name == CL_EVENT_COMMAND_EXECUTION_STATUS && value != nullptr) {
    cl_int status = 0;
    std::memcpy(&status, value, sizeof status);
    status = true_status(status, remote_device_of(event));
    std::memcpy(value, &status, sizeof status);
    if (status == CL_COMPLETE) AwaitedEvents({&event, 1}).log(Op::poll, site);
  }
  return error;
}

using EventCallback = void(CL_CALLBACK*)(cl_event, cl_int, void*);

/// `clSetEventCallback`. What a completion callback enqueues comes after the event's command.
inline cl_int set_event_callback(cl_event event, cl_int status, EventCallback callback, void* data, Site site = {}) {
  struct Relay {
    EventCallback callback;
    void* data;
    Site site;
    FoundEvent event;
    SpecialEvent* special;  ///< Held, so that it is still special in the callback.
    cl_device_id remote_device;

    static void CL_CALLBACK run(cl_event done, cl_int outcome, void* self) {
      const std::unique_ptr<Relay> relay(static_cast<Relay*>(self));
      outcome = true_status(outcome, relay->remote_device);
      // Which thread a driver lends is an accident, so a callback inherits neither its waits nor its scopes.
      ThreadState& thread = this_thread();
      const auto id = std::exchange(thread.id, thread.id | in_callback);
      const ScopeInfo* const scope = std::exchange(thread.scope, nullptr);
      if (outcome == CL_COMPLETE) keep_books([&] { log_wait(relay->event, Op::callback, relay->site, stamp_now()); });
      relay->callback(done, outcome, relay->data);
      thread.id = id;
      thread.scope = scope;
      if (relay->special != nullptr) the<SpecialEvents>().drop_owner(*relay->special);
    }
  };
  RealEvents real({&event, 1});
  if (const cl_int refusal = real.resolve_for_wait(Op::callback, site)) return refusal;
  event = *real.data();
  Relay* relay = nullptr;
  if (status == CL_COMPLETE && callback != nullptr) {
    keep_books([&] {
      const FoundEvent found = the<QueueTable>().host.watched ? find_event(event) : FoundEvent();
      SpecialEvent* special = interception() == Interception::process ? the<SpecialEvents>().find(event) : nullptr;
      cl_device_id remote_device = remote_device_of(event);
      if (found.queue != nullptr || special != nullptr || remote_device != nullptr)
        relay = new Relay{callback, data, site, found, special, remote_device};
      if (special != nullptr) ++special->owners;
    });
  }
  const cl_int error = relay != nullptr ? driver().clSetEventCallback(event, status, Relay::run, relay)
                                        : driver().clSetEventCallback(event, status, callback, data);
  if (error != CL_SUCCESS && relay != nullptr && relay->special != nullptr)
    the<SpecialEvents>().drop_owner(*relay->special);
  if (error != CL_SUCCESS) delete relay;
  return from_driver(error, name_of(Op::callback));
}

}  // namespace detail
CLVIZ_END_NAMESPACE
