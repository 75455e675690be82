// Changes to the commands of a buffer, made all together or not at all.
#pragma once

#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "clviz/replay/recording.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail {

/// The buffer's lock is held for the life of this. After the first error the other calls do nothing.
class Update {
 public:
  Update(Recording& recording, const char* call) : recording_(recording), call_(call) {}

  void refuse(cl_int code, const std::string& cause_and_cure) {
    if (error_ == CL_SUCCESS) error_ = fail(code, call_, cause_and_cure);
  }

  void set_argument(std::size_t command, cl_uint index, std::size_t size, const void* value) {
    if (Arguments* arguments = arguments_of(command, index)) arguments->set(index, size, value);
  }

  void set_svm_argument(std::size_t command, cl_uint index, const void* pointer) {
    if (Arguments* arguments = arguments_of(command, index))
      arguments->set_pointer(index, ArgumentKind::svm, pointer, the<SvmAllocations>().around(pointer));
  }

  void set_exec_info(std::size_t command, cl_uint name, std::size_t size, const void* value) {
    if (value == nullptr && size != 0) return refuse(CL_INVALID_VALUE, "give the exec info's value.");
    if (Draft* draft = launch_draft(command, khr::field_exec_info))
      draft->kernel.arguments.set_exec_info(name, size, value);
  }

  /// Null leaves a range as it is, and zero `dimensions` their number. The arrays must last until `apply`.
  void set_ranges(std::size_t command, cl_uint dimensions, const size_t* offset, const size_t* global,
                  const size_t* local) {
    const cl_ulong fields = (offset != nullptr ? khr::field_offset : 0) | (global != nullptr ? khr::field_global : 0) |
                            (local != nullptr ? khr::field_local : 0);
    Draft* draft = launch_draft(command, fields);
    if (draft == nullptr) return;
    NDRange& launch = std::get<NDRange>(draft->command);
    if (dimensions != 0 && dimensions != launch.dimensions)
      return refuse(CL_INVALID_OPERATION, "the number of dimensions cannot change.");
    if (offset != nullptr) launch.offset = offset;
    if (global != nullptr) launch.global = global;
    if (local != nullptr) launch.local = local;
    draft->kernel.has_local = draft->kernel.has_local || local != nullptr;
  }

  /// Replaces each first object by the second, all at once, so that two can swap. clviz itself passes only copies
  /// that overlap as the originals do, which keeps what fusion proved.
  void rebind(const std::vector<std::pair<cl_mem, cl_mem>>& pairs, bool is_by_user = true) {
    rebound_ = pairs;
    Rebinding rebinding{{}, pairs, std::vector<bool>(pairs.size())};
    for (const auto& [old, replacement] : pairs) {
      const MemoryInfo* known = old != nullptr ? the<MemoryTable>().info_of(old) : nullptr;
      if (known == nullptr) return refuse(CL_INVALID_MEM_OBJECT, "pass the live object that is to be replaced.");
      if (const Fault fault = Checks(recording_.target()).object(replacement, is_image_type(known->type)))
        return refuse(fault.code, fault.text);
      the<MemoryTable>().info_of(replacement);
    }
    for (std::size_t command = 0; command < recording_.steps().size(); ++command) {
      const Step& step = *recording_.steps()[command];
      Storable operands = step.command();
      rebinding.changed = false;
      std::visit([&](auto& one) { one.operands(rebinding); }, operands);
      if (rebinding.changed) draft(command).command = operands;
      for (cl_uint index = 0; index < step.kernel().arguments.size(); ++index) {
        const Arguments::Slot& slot = step.kernel().arguments[index];
        auto* object = slot.may_be_handle() ? from_word<_cl_mem>(slot.bits) : nullptr;
        if (!rebinding.object(object)) continue;
        if (is_by_user && !step.kernel().info->merged.empty())
          return refuse(CL_INVALID_OPERATION,
                        "a fused launch was captured into this buffer; rebind the fused buffer and capture again.");
        draft(command).kernel.arguments.set(index, sizeof(cl_mem), &object);
      }
    }
    if (rebinding.meets_child)
      refuse(CL_INVALID_MEM_OBJECT,
             "a command uses a sub-buffer or image made from the old buffer; rebind that in the same call.");
    if (is_by_user && std::find(rebinding.used.begin(), rebinding.used.end(), false) != rebinding.used.end()) {
      refuse(CL_INVALID_MEM_OBJECT, "no command uses the old object; pass the one that was recorded or last bound.");
    }
  }

  /// If all that changes is the value of one argument : the command and the index.
  std::optional<std::pair<std::size_t, cl_uint>> only_argument() const {
    return changes_ == 1 ? last_argument_ : std::nullopt;
  }
  const std::vector<std::pair<cl_mem, cl_mem>>& rebound() const { return rebound_; }

  cl_int apply() {
    Steps made;
    auto draft = drafts_.begin();
    for (; error_ == CL_SUCCESS && draft != drafts_.end(); ++draft) {
      const Step& old = *recording_.steps()[draft->first];
      Draft& next = draft->second;
      // The old step and the draft hold the kernel object. Any more are other commands, which must not change.
      if (old.launch() != nullptr && !(next.kernel.arguments == old.kernel().arguments)) {
        error_ = old.kernel().own.use_count() > 2 ? recording_.make_own_kernel(next.kernel)
                                                  : next.kernel.bind(old.kernel().arguments);
      }
      if (error_ == CL_SUCCESS)
        error_ = recording_.make_step(next.command, next.kernel, old.source(), call_, made.emplace_back());
    }
    auto step = made.begin();
    for (auto tried = drafts_.begin(); tried != draft; ++tried) {
      if (error_ == CL_SUCCESS) {
        recording_.replace(tried->first, std::move(*step++));
      } else if (const Step& old = *recording_.steps()[tried->first]; old.launch() != nullptr) {
        old.kernel().bind(tried->second.kernel.arguments);
      }
    }
    return error_;
  }

 private:
  struct Draft {
    Storable command;
    FrozenKernel kernel;
  };

  struct Rebinding : ObjectVisitor {
    const std::vector<std::pair<cl_mem, cl_mem>>& pairs;
    std::vector<bool> used;
    bool changed = false;
    bool meets_child = false;

    bool object(cl_mem& memory) {
      for (std::size_t at = 0; at < pairs.size(); ++at) {
        if (pairs[at].first != memory) continue;
        memory = pairs[at].second;
        used[at] = changed = true;
        return true;
      }
      const MemoryEntry* entry = the<MemoryTable>().find(memory);
      for (const auto& pair : pairs) {
        meets_child =
            meets_child || (entry != nullptr && entry->info->parent.get() == the<MemoryTable>().info_of(pair.first));
      }
      return false;
    }
  };

  Draft& draft(std::size_t command) {
    ++changes_;
    const auto known = drafts_.find(command);
    if (known != drafts_.end()) return known->second;
    const Step& step = *recording_.steps()[command];
    return drafts_.emplace(command, Draft{step.command(), step.kernel()}).first->second;
  }

  Draft* launch_draft(std::size_t command, cl_ulong fields) {
    const Steps& steps = recording_.steps();
    if (command >= steps.size() || steps[command]->launch() == nullptr) {
      refuse(khr::invalid_mutable_command,
             "command " + std::to_string(command) +
                 " is not a kernel of this buffer; commands count from zero as recorded.");
    } else if ((fields & ~steps[command]->kernel().updatable) != 0) {
      refuse(CL_INVALID_OPERATION, "the command was recorded without making this field updatable.");
    }
    return error_ == CL_SUCCESS ? &draft(command) : nullptr;
  }

  Arguments* arguments_of(std::size_t command, cl_uint index) {
    last_argument_ = {command, index};
    Draft* draft = launch_draft(command, khr::field_arguments);
    if (draft != nullptr && index >= draft->kernel.arguments.size())
      refuse(CL_INVALID_ARG_INDEX, draft->kernel.info->name + " has no argument " + std::to_string(index) + ".");
    return error_ == CL_SUCCESS ? &draft->kernel.arguments : nullptr;
  }

  Recording& recording_;
  const char* call_;
  std::map<std::size_t, Draft> drafts_;
  std::size_t changes_ = 0;
  std::optional<std::pair<std::size_t, cl_uint>> last_argument_;
  std::vector<std::pair<cl_mem, cl_mem>> rebound_;
  cl_int error_ = CL_SUCCESS;
};

}  // namespace detail
CLVIZ_END_NAMESPACE
