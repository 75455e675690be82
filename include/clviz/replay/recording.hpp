// The state of a command buffer, behind both the C++ class and the C extension. Failures are codes in either error
// mode.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "clviz/objects/scopes.hpp"
#include "clviz/record/object_names.hpp"
#include "clviz/record/submit.hpp"
#include "clviz/replay/player.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail {

class Recording;
class Update;

/// What a fused buffer was made from. Its commands are numbered, and updated, as the original's.
class Derivation {
 public:
  Derivation() = default;
  Derivation(const Derivation&) = delete;
  Derivation& operator=(const Derivation&) = delete;
  virtual ~Derivation() = default;

  virtual cl_int update(Recording& derived, const char* call, const std::function<void(Update&)>& change) = 0;
};

/// The command that submits a command buffer. Its lock is held.
struct Replay {
  static constexpr Op op = Op::replay;
  Recording& recording;
  cl_command_queue_properties properties;

  cl_int enqueue(const Call& call) const;
  void describe(Description& out) const;
};

class Recording {
 public:
  /// More than any real program records, and few enough that every index fits.
  static constexpr std::size_t max_commands = std::size_t{1} << 24U;

  /// Held by every caller. Recursive, because a callback inside a replay may use the buffer.
  std::recursive_mutex mutex;
  std::vector<cl_ulong> properties;  ///< As the C extension was given them.

  std::shared_ptr<Derivation> derivation;

  /// Null on failure.
  static std::shared_ptr<Recording> create(cl_command_queue queue, const CommandBufferOptions& options, cl_int& error) {
    const char* const call = "clCreateCommandBufferKHR";
    const Target target = target_of(queue);
    if (target.context == nullptr) {
      error = fail_in_driver(CL_INVALID_COMMAND_QUEUE, call);
      return nullptr;
    }
    auto recording = std::make_shared<Recording>(queue, target, options);
    const bool is_refused = options.backend == Backend::native && !recording->choice().is_native;
    error = is_refused
                ? fail(CL_INVALID_OPERATION, call, std::string(recording->choice().reason) + " Use Backend::automatic.")
                : CL_SUCCESS;
    return is_refused ? nullptr : recording;
  }

  Recording(cl_command_queue queue, const Target& target, const CommandBufferOptions& options)
      : target_(target),
        options_(options),
        queue_properties_(properties_of(queue)),
        player_(queue, queue_properties_, target, options.backend) {
    driver().clRetainCommandQueue(queue);
    queue_.reset(queue, driver().clReleaseCommandQueue);
    if (const ScopeInfo* scope = this_thread().scope)
      base_scope_ = std::static_pointer_cast<const ScopeInfo>(scope->shared_from_this());
    add_queue(queue);
  }
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;
  ~Recording() {
    keep_books([] { the<SpecialEvents>().sweep(); });
  }

  static Target target_of(cl_command_queue queue) {
    if (queue == nullptr) return {};
    return {info<cl_context>(clGetCommandQueueInfo, queue, CL_QUEUE_CONTEXT), device_of(queue)};
  }

  cl_command_queue queue() const { return queue_.get(); }
  const Target& target() const { return target_; }
  const CommandBufferOptions& options() const { return options_; }
  const Choice& choice() const { return player_.choice(); }
  std::shared_ptr<ProgramCache> programs() const { return ProgramCache::of(queue(), target_); }
  const Steps& steps() const { return steps_; }
  const Ordering& ordering() const { return ordering_; }
  const RecordedQueue& recorded_queue(Index queue) const { return queues_[queue]; }

  khr::State state() const {
    if (dag_ == nullptr) return khr::State::recording;
    return incomplete_ != 0 ? khr::State::finalized : khr::State::executable;
  }

  /// Commands of a capture come from several queues. Returns the new one's number.
  Index add_queue(cl_command_queue queue) {
    const QueueState* state = the<QueueTable>().find(queue);
    std::string name = state != nullptr ? state->info->name.get() : "";
    queues_.push_back({name.empty() ? "q" + std::to_string(queues_.size()) : std::move(name),
                       is_in_order(properties_of(queue)), player_.remote() != nullptr});
    ordering_.add_queue(queues_.back().in_order, 0);
    return count_of(queues_) - 1;
  }

  /// Where and after what a command is recorded.
  struct Place {
    const char* call;
    Site site;
    Span<const Vertex> waits = {};
    Index queue = 0;
  };

  /// Checks and stores a command, and gives the vertex that stands for it. `kernel` brings a launch's properties.
  cl_int add(Storable command, const Place& place, Vertex& vertex, FrozenKernel kernel = {}) {
    if (const Fault fault = check_room(op_of(command), 1)) return fail(fault.code, place.call, fault.text);
    auto* launch = std::get_if<NDRange>(&command);
    if (const cl_int error = launch != nullptr ? freeze(*launch, place.call, kernel) : CL_SUCCESS) return error;
    std::unique_ptr<const Step> step;
    Provenance source{place.site, the<ScopeTable>().within(this_thread().scope, base_scope_.get()), place.queue};
    if (const cl_int error = make_step(command, std::move(kernel), std::move(source), place.call, step)) return error;
    vertex = add_step(std::move(step), place);
    return CL_SUCCESS;
  }

  /// Stores a copy of another buffer's command.
  cl_int add_copy(const Step& step, const Place& place, Vertex& vertex) {
    std::unique_ptr<const Step> made;
    if (const cl_int error = copy(step, place, made)) return error;
    vertex = add_step(std::move(made), place);
    return CL_SUCCESS;
  }

  Vertex add_step(std::unique_ptr<const Step> step, const Place& place) {
    const Op op = op_of(step->command());
    push(std::move(step));
    return ordering_.add_command(count_of(steps_) - 1, {place.queue, 0, op, place.waits});
  }

  /// An empty buffer like this one. Its commands are ordered by their wait lists alone, or as they are added.
  std::shared_ptr<Recording> make_sibling(bool in_order, Index& queue) const {
    auto sibling = std::make_shared<Recording>(queue_.get(), target_, options_);
    sibling->queues_[0].name = queues_[0].name;
    queue = in_order == queues_[0].in_order ? 0 : 1;
    if (queue == 0) return sibling;
    sibling->queues_.push_back({queues_[0].name, in_order, queues_[0].is_remote});
    sibling->ordering_.add_queue(in_order, 0);
    return sibling;
  }

  /// A finalized buffer with copies of the commands, in the same order. Null on failure.
  std::shared_ptr<Recording> clone(cl_int& error) const {
    Place place{"clviz::fuse", {}};
    auto copy = make_sibling(queues_[0].in_order, place.queue);
    Vertex ignored = 0;
    error = steps_.empty() ? CL_SUCCESS : copy->add_all(*this, place, ignored);
    if (error == CL_SUCCESS) error = copy->finalize(false);
    return error == CL_SUCCESS ? copy : nullptr;
  }

  /// Takes over the commands of a finalized sibling.
  void take_commands(Recording& other) {
    std::tie(queues_, ordering_, steps_, dag_, player_) =
        std::forward_as_tuple(std::move(other.queues_), std::move(other.ordering_), std::move(other.steps_), other.dag_,
                              std::move(other.player_));
    info_.reset();
  }

  /// Stores copies of another buffer's commands, which later updates of either do not share.
  cl_int add_all(const Recording& other, const Place& place, Vertex& vertex) {
    Steps copies;
    for (const auto& step : other.steps_) {
      if (const Fault fault = check_room(op_of(step->command()), other.steps_.size()))
        return fail(fault.code, place.call, fault.text);
      if (const cl_int error = copy(*step, place, copies.emplace_back())) return error;
    }
    const Ordering::Command command{place.queue, 0, Op::replay, place.waits};
    if (copies.empty()) {
      // A marker keeps the order that an empty replay passes on; with an empty list it would add to it.
      if (!place.waits.empty() || queues_[place.queue].in_order) return add(Marker{}, place, vertex);
      vertex = ordering_.add_command(no_index, command);
      return CL_SUCCESS;
    }
    vertex = ordering_.add_replay(count_of(steps_), command, *other.dag_).last;
    for (auto& copy : copies) push(std::move(copy));
    return CL_SUCCESS;
  }

  /// The driver's buffer is otherwise made at the first replay.
  cl_int finalize(bool prepares_native = true) {
    if (dag_ != nullptr)
      return fail(CL_INVALID_OPERATION, "clFinalizeCommandBufferKHR", "the buffer is already finalized.");
    if (const cl_int error = player_.finalize(steps_, ordering_.dag(), incomplete_ == 0 && prepares_native))
      return error;
    dag_ = std::make_shared<Dag>(ordering_.dag());
    return CL_SUCCESS;
  }

  /// Checks a launch or other command, and makes its step. A launch's own kernel object has its arguments.
  cl_int make_step(Storable command, FrozenKernel kernel, Provenance source, const char* call,
                   std::unique_ptr<const Step>& step) const {
    std::array<size_t, 3> required{};
    const Checks checks(target_, player_.remote() != nullptr && kernel.info != nullptr
                                     ? player_.remote()->required_group(*kernel.info)
                                     : required);
    if (auto* launch = std::get_if<NDRange>(&command)) {
      launch->kernel = kernel.own.get();
      // Older drivers insist on being told the size that the kernel requires.
      if (!kernel.has_local) required = checks.required_group(launch->kernel);
      if (required[0] != 0) launch->local = required.data();
    }
    if (const Fault fault = std::visit(checks, command)) return fail(fault.code, call, fault.text);
    step = std::make_unique<Step>(command, std::move(kernel), std::move(source));
    return CL_SUCCESS;
  }

  /// OpenCL 1.2 cannot clone. Every argument is set in either case, because PoCL's clones crash on a null buffer.
  cl_int make_own_kernel(FrozenKernel& kernel) const {
    cl_int error = CL_SUCCESS;
    auto* program = info<cl_program>(clGetKernelInfo, kernel.original(), CL_KERNEL_PROGRAM);
    const auto shared = shared_kernels_.find({program, kernel.info->name});
    if (shared != shared_kernels_.end()) {
      kernel.own = shared->second;
      return kernel.bind(Arguments(kernel.arguments.size()));
    }
    cl_kernel own = driver().clCreateKernel(program, kernel.info->name.c_str(), &error);
    if (error == CL_INVALID_PROGRAM && target_.version() >= 210)
      own = driver().clCloneKernel(kernel.original(), &error);
    if (error != CL_SUCCESS) return fail_in_driver(error, "clCreateKernel");
    kernel.own.reset(own, driver().clReleaseKernel);
    if (player_.remote() != nullptr) shared_kernels_[{program, kernel.info->name}] = kernel.own;
    return kernel.bind(Arguments(kernel.arguments.size()));
  }

  /// Puts an updated step in the place of the old one.
  void replace(std::size_t index, std::unique_ptr<const Step> step) {
    if (!steps_[index]->kernel().arguments.is_complete() && step->kernel().arguments.is_complete()) --incomplete_;
    info_.reset();
    player_.note_replaced(index, *step);
    steps_[index] = std::move(step);
  }

  /// Replays on the call's queue, or inlines into the capture that this belongs to.
  cl_int submit(const Call& call) {
    cl_command_queue_properties flags = queue_properties_;
    if (const Fault fault = check_replay(call, flags))
      return spoil_capture(call.queue, fail(fault.code, name_of(Op::replay), fault.text), call.site);
    return detail::submit(Replay{*this, flags}, call);
  }

  Snapshot snapshot() const {
    const auto data = std::make_shared<SnapshotData>();
    data->queues = queues_;
    data->threads = 1;
    data->devices.assign(queues_.size(), target_.device);
    data->order = Ordering(ordering_).finish();
    const Dag& dag = data->order.dag;
    for (Vertex vertex = 0; vertex < dag.size(); ++vertex) {
      if (dag.is_junction(vertex)) continue;
      const Step& step = *steps_[dag.node(vertex)];
      data->nodes.emplace_back(
          NodeData{step.info()->description(), step.info()->launch(), nullptr, step.source().queue, 0, vertex, 0});
      data->storage.push_back(step.info());
    }
    name_objects(*data);
    return Snapshot(data);
  }

 private:
  friend struct Replay;

  static cl_command_queue_properties properties_of(cl_command_queue queue) {
    return info<cl_command_queue_properties>(clGetCommandQueueInfo, queue, CL_QUEUE_PROPERTIES);
  }

  Fault check_room(Op op, std::size_t count) const {
    return first_of(unless(dag_ == nullptr, CL_INVALID_OPERATION, "the buffer is finalized; record into a new one."),
                    unless(steps_.size() + count <= max_commands, CL_OUT_OF_RESOURCES,
                           "a buffer holds up to 16,777,216 commands; use several."),
                    unless(player_.takes(op), CL_INVALID_OPERATION,
                           "the driver's command buffers cannot hold this command; use Backend::automatic."));
  }

  cl_int copy(const Step& step, const Place& place, std::unique_ptr<const Step>& made) const {
    FrozenKernel kernel = step.kernel();
    // Both buffers have their own locks, so they cannot share a kernel object.
    if (const cl_int error = step.launch() != nullptr ? make_own_kernel(kernel) : CL_SUCCESS) return error;
    return make_step(step.command(), std::move(kernel), {step.source().site, step.source().scope, place.queue},
                     place.call, made);
  }

  void push(std::unique_ptr<const Step> step) {
    steps_.push_back(std::move(step));
    if (steps_.back()->launch() != nullptr) last_launch_[steps_.back()->kernel().original()] = steps_.size() - 1;
    if (!steps_.back()->kernel().arguments.is_complete()) ++incomplete_;
    player_.note_added(op_of(steps_.back()->command()));
  }

  cl_int freeze(const NDRange& launch, const char* call, FrozenKernel& kernel) const {
    auto* context =
        launch.kernel != nullptr ? info<cl_context>(clGetKernelInfo, launch.kernel, CL_KERNEL_CONTEXT) : nullptr;
    if (context == nullptr) return fail(CL_INVALID_KERNEL, call, "create the kernel first.");
    if (const Fault fault = Checks(target_).same_context(context)) return fail(fault.code, call, fault.text);
    if (const KernelEntry* entry = the<KernelTable>().current(launch.kernel)) {
      kernel.info = entry->info;
      kernel.arguments = entry->arguments;
    } else {
      kernel.info = describe_kernel(launch.kernel);
      kernel.arguments = Arguments(kernel.info->argument_count);
    }
    if (!kernel.arguments.is_complete() &&
        !(options_.deferred_arguments && (kernel.updatable & khr::field_arguments) != 0)) {
      return fail(
          CL_INVALID_KERNEL_ARGS, call,
          "an argument of " + kernel.info->name +
              (interception() == Interception::process
                   ? " is not set; set every one first."
                   : " is not set, or was set where clviz cannot see it; set every one through a clviz::Kernel."));
    }
    kernel.original = cl::Kernel(launch.kernel, true);
    kernel.has_local = launch.local != nullptr;
    const auto last = last_launch_.find(launch.kernel);
    if (last == last_launch_.end() || !(steps_[last->second]->kernel().arguments == kernel.arguments))
      return make_own_kernel(kernel);
    kernel.own = steps_[last->second]->kernel().own;
    return CL_SUCCESS;
  }

  Fault check_replay(const Call& call, cl_command_queue_properties& flags) const {
    if (dag_ == nullptr) return {CL_INVALID_OPERATION, "finalize the buffer first."};
    if (incomplete_ != 0) return {CL_INVALID_OPERATION, "a kernel still lacks an argument; supply it with set_arg."};
    if (call.queue != queue_.get()) {
      const Target other = target_of(call.queue);
      if (other.context == nullptr) return {CL_INVALID_COMMAND_QUEUE, "create the queue first."};
      if (other.context != target_.context) return {CL_INVALID_CONTEXT, "use a queue of the buffer's context."};
      if (other.device != target_.device) return {CL_INVALID_DEVICE, "use a queue of the buffer's device."};
      flags = properties_of(call.queue);
    }
    if ((call.wait_count == 0) != (call.wait_list == nullptr))
      return {CL_INVALID_EVENT_WAIT_LIST, "the count and the list disagree."};
    for (cl_event event : Span<const cl_event>{call.wait_list, call.wait_count}) {
      auto* context = event != nullptr ? info<cl_context>(driver().clGetEventInfo, event, CL_EVENT_CONTEXT) : nullptr;
      if (context == nullptr) return {CL_INVALID_EVENT_WAIT_LIST, "list only live events."};
      if (context != target_.context) return {CL_INVALID_CONTEXT, "wait for events of the buffer's context."};
    }
    return {};
  }

  const ReplayInfo& replay_info() {
    if (info_ != nullptr) return *info_;
    const auto made = std::make_shared<ReplayInfo>();
    made->dag = dag_;
    made->steps.reserve(steps_.size());
    for (const auto& step : steps_) made->steps.push_back(step->info());
    return *(info_ = made);
  }

  std::shared_ptr<_cl_command_queue> queue_;
  Target target_;
  CommandBufferOptions options_;

  cl_command_queue_properties queue_properties_;
  std::shared_ptr<const ScopeInfo> base_scope_;  ///< A replay is drawn in its own caller's scopes, not in these.
  std::vector<RecordedQueue> queues_;
  Ordering ordering_{0};
  Steps steps_;
  std::unordered_map<cl_kernel, std::size_t> last_launch_;
  std::size_t incomplete_ = 0;
  std::shared_ptr<const Dag> dag_;  ///< Null until finalized.
  Player player_;
  /// On a remote device, the one object for all launches of a kernel.
  mutable std::map<std::pair<cl_program, std::string>, std::shared_ptr<_cl_kernel>> shared_kernels_;
  std::shared_ptr<const ReplayInfo> info_;
};

inline cl_int Replay::enqueue(const Call& call) const {
  cl_int error = CL_OUT_OF_HOST_MEMORY;
  without_throwing(
      [&] { error = recording.player_.replay(recording.steps_, recording.ordering_.dag(), call, properties); });
  return error;
}

inline void Replay::describe(Description& out) const { out.replay(recording.replay_info(), recording.steps().size()); }

}  // namespace detail
CLVIZ_END_NAMESPACE
