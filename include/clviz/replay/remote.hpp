// Replay on a device of PoCL-Remote, where each command, and making or releasing each kernel, costs a round trip.
//
// Runs of commands become command buffers on the server. What those would get wrong is enqueued between them.
// All launches of one kernel share an object, which is given its arguments just before each use.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "clviz/replay/fixed_groups.hpp"
#include "clviz/replay/native.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail {

class RemoteReplay {
 public:
  RemoteReplay(const Target& target, const NativeSupport& support, std::shared_ptr<ProgramCache> programs)
      : target_(target), support_(support), programs_(std::move(programs)) {}

  /// Call it when a step has been replaced.
  void reset() { segments_.clear(); }

  /// The kernel's `reqd_work_group_size`, which the server does not report. All zero if it has none, or no source.
  std::array<size_t, 3> required_group(const KernelInfo& kernel) const {
    std::array<size_t, 3> sizes{};
    look_at(kernel, [&](const DeviceProgram& program, const Function& function) {
      const Unit& unit = *program.unit;
      std::size_t at = function.whole.first;
      while (at < function.body.first && !unit[at].is("reqd_work_group_size")) ++at;
      if (at == function.body.first) return;
      const std::vector<TokenRange> parts = unit.split_at_commas({at + 2, unit.after(at + 1) - 1});
      Doubt doubt;
      for (std::size_t axis = 0; axis < 3 && parts.size() == 3; ++axis) {
        const Tokens expression(&unit[parts[axis].first], &unit[parts[axis].last]);
        sizes[axis] = static_cast<size_t>(Condition(expression, 0, doubt).number());
      }
      if (doubt) sizes = {};
    });
    return sizes;
  }

  /// The server takes only queues with the properties of the first, so each kind has its own segments.
  cl_int prepare(const Steps& steps, cl_command_queue queue, cl_command_queue_properties flags, bool uses_server) {
    if (segments_.count(flags) != 0) return CL_SUCCESS;
    std::vector<Segment> made;
    for (Index index = 0; index < steps.size(); ++index) {
      if (steps[index]->only_orders()) continue;
      const bool is_native = uses_server && way_for(*steps[index]) != Way::direct;
      if (!is_native || made.empty() || !made.back().is_native) made.push_back({is_native});
      made.back().items.push_back({index});
    }
    for (Segment& segment : made) segment.is_native = segment.is_native && segment.items.size() > 1;
    if (const cl_int error = introduce_kernels(steps, queue, made)) return error;
    for (Segment& segment : made) {
      if (!segment.is_native) continue;
      Plan plan{segment.items, {}, {}};
      for (Index at = 1; (flags & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE) != 0 && at < plan.items.size(); ++at) {
        plan.items[at] = {plan.items[at].step, at - 1, 1};
        plan.waits.push_back(at - 1);
      }
      const cl_int error = segment.buffer.build(support_, queue, plan, [&](Index step, Storable& command) {
        return command_of(*steps[step], way_for(*steps[step]), command);
      });
      if (error != CL_SUCCESS) return error;
    }
    segments_[flags] = std::move(made);
    return CL_SUCCESS;
  }

  /// After `prepare`, for a buffer with some work. Leaves the event of the first segment in `starts`, as the emulation
  /// does.
  cl_int replay(const Steps& steps, const Call& call, cl_command_queue_properties flags,
                std::vector<cl_event>* starts) {
    // A copy, because a callback inside an enqueue may update the buffer.
    const std::vector<Segment> segments = segments_.at(flags);
    const bool chains = (flags & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE) != 0;
    if (starts != nullptr) starts->reserve(1);
    cl_event previous = nullptr;
    cl_int error = CL_SUCCESS;
    for (std::size_t at = 0; at < segments.size() && error == CL_SUCCESS; ++at) {
      const bool is_last = at + 1 == segments.size(), is_start = at == 0 && !is_last && starts != nullptr;
      cl_event made = nullptr;
      Call one{call.queue, call.wait_count, call.wait_list,
               is_last              ? call.event
               : chains || is_start ? &made
                                    : nullptr};
      if (at != 0) one = {call.queue, chains ? 1U : 0U, chains ? &previous : nullptr, one.event};
      error =
          segments[at].is_native ? segments[at].buffer.replay(one) : enqueue(*steps[segments[at].items[0].step], one);
      if (is_start && made != nullptr) driver().clRetainEvent(starts->emplace_back(made));
      if (previous != nullptr) driver().clReleaseEvent(previous);
      previous = made;
    }
    return error;
  }

 private:
  enum class Way { direct, native, fixed_groups };

  struct Segment {
    bool is_native;
    std::vector<Plan::Item> items = {};
    NativeBuffer buffer = {};
  };

  /// What a kernel object is used for. The driver's own threads read the arguments of one that is launched, so no
  /// object has two roles.
  using Role = std::pair<Way, size_t>;

  Way way_for(const Step& step) {
    const Op op = op_of(step.command());
    if (!support_.has(op) || op == Op::svm_copy || op == Op::svm_fill) return Way::direct;
    // The server knows no pattern of 128 bytes.
    if (const auto* fill = std::get_if<FillBuffer>(&step.command()))
      return fill->pattern_size <= 64 ? Way::native : Way::direct;
    const NDRange* launch = step.launch();
    if (launch == nullptr) return Way::native;
    const FrozenKernel& kernel = step.kernel();
    for (std::size_t index = 0; index < kernel.arguments.size(); ++index) {
      const Arguments::Slot& slot = kernel.arguments[index];
      const MemoryEntry* entry = slot.may_be_handle() ? the<MemoryTable>().find(from_word<void>(slot.bits)) : nullptr;
      // Releasing a command buffer corrupts its samplers.
      if (slot.is_pointer() || (entry != nullptr && entry->info->type == MemoryInfo::sampler)) return Way::direct;
    }
    if (!kernel.arguments.exec_infos.empty() || std::count(launch->global, launch->global + launch->dimensions, 0) != 0)
      return Way::direct;
    const std::optional<bool> uses_groups = sees_groups(*kernel.info);
    // The client picks the size for a direct launch, and the server may pick another.
    if (launch->local == nullptr) return uses_groups.value_or(true) ? Way::direct : Way::native;
    if (!uses_groups.value_or(true) && required_group(*kernel.info)[0] == 0) return Way::native;
    const std::optional<FixedGroups> fixed = FixedGroups::of(*launch, target_);
    return fixed && variant(*kernel.info, fixed->depth) != nullptr ? Way::fixed_groups : Way::direct;
  }

  /// Calls `look` if the kernel is in a source that can be read.
  template <class Look>
  void look_at(const KernelInfo& kernel, Look look) const {
    if (kernel.program == nullptr) return;
    const std::lock_guard<std::recursive_mutex> lock(programs_->mutex);
    const auto program = programs_->read(kernel.program);
    const Function* function = program->doubt ? nullptr : program->unit->function(kernel.name);
    if (function != nullptr) look(*program, *function);
  }

  /// Unknown without a source that the reader can follow.
  std::optional<bool> sees_groups(const KernelInfo& kernel) {
    std::optional<bool> sees;
    look_at(kernel, [&](const DeviceProgram& program, const Function& function) {
      const Reading& reading = ProgramCache::read(program, function, std::nullopt, {});
      // Only a build shows that the compiler's macros are what the reader took them to be.
      if (!reading.doubt && (program.assumed.empty() || variant(kernel, 1) != nullptr)) sees = reading.uses_groups;
    });
    return sees;
  }

  /// Null if there can be none.
  cl_program variant(const KernelInfo& kernel, size_t depth) {
    if (kernel.program == nullptr) return nullptr;
    const auto [known, is_new] = variants_.try_emplace({kernel.program, depth});
    if (!is_new) return known->second.get();
    const std::lock_guard<std::recursive_mutex> lock(programs_->mutex);
    const auto program = programs_->read(kernel.program);
    // This function takes ids of the real group, whose depth is folded into its height.
    const bool needs_depth = depth != 1 && kernel.program->source.find("work_group_broadcast") != std::string::npos;
    if (!program->doubt && !needs_depth)
      known->second = programs_->build(FixedGroups::source(*program, depth), program->options).program;
    return known->second.get();
  }

  /// The step's command, on a kernel object that has its arguments. It is valid until the next call.
  cl_int command_of(const Step& step, Way way, Storable& command) {
    auto* launch = std::get_if<NDRange>(&(command = step.command()));
    if (launch == nullptr) return CL_SUCCESS;
    if (way == Way::fixed_groups) {
      fixed_ = FixedGroups::of(*launch, target_).value_or(FixedGroups());
      *launch = {nullptr, 3, fixed_.offset.data(), fixed_.global.data(), fixed_.local.data()};
    }
    FrozenKernel kernel = step.kernel();
    std::map<Role, std::shared_ptr<_cl_kernel>>& roles = objects_[kernel.own];
    const bool is_taken =
        std::any_of(roles.begin(), roles.end(), [&](const auto& role) { return role.second == kernel.own; });
    std::shared_ptr<_cl_kernel>& object = roles[{way, way == Way::fixed_groups ? fixed_.depth : 0}];
    if (object == nullptr && way != Way::fixed_groups && !is_taken) object = kernel.own;
    if (object == nullptr) {
      cl_program program = way == Way::fixed_groups
                               ? variant(*kernel.info, fixed_.depth)
                               : info<cl_program>(clGetKernelInfo, kernel.own.get(), CL_KERNEL_PROGRAM);
      cl_int error = CL_SUCCESS;
      cl_kernel made = driver().clCreateKernel(program, kernel.info->name.c_str(), &error);
      if (error != CL_SUCCESS) return fail_in_driver(error, "clCreateKernel");
      object.reset(made, driver().clReleaseKernel);
    }
    launch->kernel = (kernel.own = object).get();
    return kernel.bind(Arguments(kernel.arguments.size()));
  }

  cl_int enqueue(const Step& step, const Call& call) {
    Storable command;
    if (const cl_int error = command_of(step, Way::direct, command)) return error;
    return std::visit([&](const auto& one) { return one.enqueue(call); }, command);
  }

  /// The client sends a kernel object's values only from the second time it is finalized, and overruns its message if
  /// that is in the same buffer. So each new object first appears once in a buffer that is thrown away. Missing values
  /// can crash the server, so that buffer starts with a fill at which the server gives up.
  cl_int introduce_kernels(const Steps& steps, cl_command_queue queue, const std::vector<Segment>& segments) {
    constexpr Index refused_fill = no_index - 1;
    Plan plan{{{refused_fill}}, {}, {}};
    std::set<cl_kernel> fresh;
    for (const Segment& segment : segments) {
      for (std::size_t at = 0; segment.is_native && at < segment.items.size(); ++at) {
        const Step& step = *steps[segment.items[at].step];
        if (step.launch() == nullptr) continue;
        Storable command;
        if (const cl_int error = command_of(step, way_for(step), command)) return error;
        cl_kernel object = std::get<NDRange>(command).kernel;
        if (introduced_.count(object) == 0 && fresh.insert(object).second) plan.items.push_back(segment.items[at]);
      }
    }
    if (fresh.empty()) return CL_SUCCESS;
    const cl_long16 pattern{};
    cl_int error = CL_SUCCESS;
    cl_mem scrap = driver().clCreateBuffer(target_.context, CL_MEM_READ_WRITE, sizeof pattern, nullptr, &error);
    if (error != CL_SUCCESS) return fail_in_driver(error, "clCreateBuffer");
    const Reference until_discarded(scrap, clReleaseMemObject);
    error = NativeBuffer().build(support_, queue, plan, [&](Index step, Storable& command) {
      if (step != refused_fill) return command_of(*steps[step], way_for(*steps[step]), command);
      return command = FillBuffer{scrap, &pattern, sizeof pattern, 0, sizeof pattern}, CL_SUCCESS;
    });
    if (error != CL_SUCCESS && error != CL_INVALID_ARG_VALUE) return error;
    introduced_.merge(fresh);
    return CL_SUCCESS;
  }

  Target target_;
  NativeSupport support_;
  std::shared_ptr<ProgramCache> programs_;
  std::map<std::pair<std::shared_ptr<const ProgramText>, size_t>, std::shared_ptr<_cl_program>> variants_;
  std::map<std::shared_ptr<_cl_kernel>, std::map<Role, std::shared_ptr<_cl_kernel>>> objects_;
  std::set<cl_kernel> introduced_;
  std::map<cl_command_queue_properties, std::vector<Segment>> segments_;
  FixedGroups fixed_;
};

}  // namespace detail
CLVIZ_END_NAMESPACE
