// Runs the steps of a command buffer through the back end that suits the device, the queue and the call.
#pragma once

#include <optional>
#include <vector>

#include "clviz/replay/quirks.hpp"
#include "clviz/replay/remote.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail {

inline bool is_in_order(cl_command_queue_properties flags) {
  return (flags & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE) == 0;
}

class Player {
 public:
  /// `queue` is the buffer's own, and outlives this.
  Player(cl_command_queue queue, cl_command_queue_properties flags, const Target& target, Backend wanted)
      : queue_(queue),
        flags_(flags),
        target_(target),
        support_(target),
        choice_(choose_backend(wanted, target, support_)),
        insists_(wanted == Backend::native) {
    if (is_remote(target.device)) remote_.emplace(target, support_, ProgramCache::of(queue, target));
  }

  const Choice& choice() const { return choice_; }
  /// Null on a local device.
  const RemoteReplay* remote() const { return remote_ ? &*remote_ : nullptr; }

  bool takes(Op op) const { return !insists_ || support_.has(op); }

  void note_added(Op op) {
    if (choice_.is_native && !remote_ && !support_.has(op))
      choice_ = {false, "The buffer has a command that the driver's command buffers cannot hold."};
  }

  void note_replaced(std::size_t index, const Step& step) {
    native_.reset();
    if (remote_) remote_->reset();
    emulation_.refresh(index, step);
  }

  /// Without `prepares`, the driver's buffer is made at the first replay.
  cl_int finalize(const Steps& steps, const Dag& dag, bool prepares) {
    emulation_ = Emulation(steps, target_.context);
    return prepares ? prepare(steps, dag, queue_, flags_) : CL_SUCCESS;
  }

  /// `flags` are those of the call's queue.
  cl_int replay(const Steps& steps, const Dag& dag, const Call& call, cl_command_queue_properties flags) {
    const bool is_timed = call.event != nullptr && (flags & CL_QUEUE_PROFILING_ENABLE) != 0;
    std::vector<cl_event> starts;
    const cl_int error = play(steps, dag, call, flags, is_timed ? &starts : nullptr);
    if (error != CL_SUCCESS) {
      for (cl_event start : starts) driver().clReleaseEvent(start);
    } else if (call.event != nullptr) {
      keep_books(
          [&] { the<SpecialEvents>().add_replay(*call.event, std::move(starts), remote_ ? target_.device : nullptr); });
    }
    return error;
  }

 private:
  /// Drivers do not make an empty buffer obey its wait list, so that is left to the emulation.
  cl_int prepare(const Steps& steps, const Dag& dag, cl_command_queue queue, cl_command_queue_properties flags) {
    if (!emulation_.has_work() || (!remote_ && (!choice_.is_native || native_))) return CL_SUCCESS;
    const auto command_of = [&](Index step, Storable& command) { return command = steps[step]->command(), CL_SUCCESS; };
    const cl_int error =
        remote_ ? remote_->prepare(steps, queue, flags, choice_.is_native)
                : native_.build(support_, queue, emulation_.plan(steps, dag, is_in_order(flags)), command_of);
    if (error == CL_SUCCESS || error == CL_DEVICE_NOT_AVAILABLE || insists_ || !choice_.is_native) return error;
    choice_ = {false, "The driver refused the command buffer."};
    return prepare(steps, dag, queue, flags);
  }

  cl_int play(const Steps& steps, const Dag& dag, const Call& call, cl_command_queue_properties flags,
              std::vector<cl_event>* starts) {
    if (remote_ && emulation_.has_work()) {
      const cl_int error = prepare(steps, dag, call.queue, flags);
      return error != CL_SUCCESS ? error : remote_->replay(steps, call, flags, starts);
    }
    // Drivers take only a queue like the first, and their timestamps do not span a replay. On an out-of-order queue,
    // PoCL's event waits for unrelated commands too.
    if (choice_.is_native && flags == flags_ && starts == nullptr && (call.event == nullptr || is_in_order(flags))) {
      if (const cl_int error = prepare(steps, dag, queue_, flags)) return error;
      if (native_) return native_.replay(call);
    }
    return emulation_.replay(steps, dag, call, is_in_order(flags), starts);
  }

  cl_command_queue queue_;
  cl_command_queue_properties flags_;
  Target target_;
  NativeSupport support_;
  Choice choice_;
  bool insists_;  ///< On the driver's command buffers.
  Emulation emulation_;
  NativeBuffer native_;
  std::optional<RemoteReplay> remote_;
};

}  // namespace detail
CLVIZ_END_NAMESPACE
