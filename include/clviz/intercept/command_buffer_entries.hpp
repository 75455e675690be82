// cl_khr_command_buffer and its mutable dispatch, as C entry points.
#pragma once

#include <memory>
#include <vector>

#include "clviz/intercept/handles.hpp"
#include "clviz/intercept/lookup.hpp"
#include "clviz/replay/explicit.hpp"
#include "clviz/replay/update.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail {

struct BufferHandle {
  static constexpr auto kind = HandleEntry::Kind::command_buffer;
  std::shared_ptr<Recording> recording;
  std::vector<void*> commands;

  BufferHandle() = default;
  BufferHandle(const BufferHandle&) = delete;
  BufferHandle& operator=(const BufferHandle&) = delete;
  ~BufferHandle() {
    for (void* command : commands) the<Handles>().release(command);
  }
};

struct CommandHandle {
  static constexpr auto kind = HandleEntry::Kind::mutable_command;
  BufferHandle* buffer;
  std::size_t index;
};

template <class Work>
cl_int with_buffer(void* handle, Work work) noexcept {
  auto* buffer = the<Handles>().get<BufferHandle>(handle);
  if (buffer == nullptr) return khr::invalid_command_buffer;
  return as_c_call([&] {
    const std::lock_guard<std::recursive_mutex> lock(buffer->recording->mutex);
    return work(*buffer);
  });
}

inline void* create_buffer_handle(cl_uint count, const cl_command_queue* queues, const cl_ulong* properties,
                                  Backend backend, cl_int* error_out) {
  void* handle = nullptr;
  const cl_int error = as_c_call([&] {
    cl_int code = CL_SUCCESS;
    const auto buffer = std::make_shared<BufferHandle>();
    buffer->recording = create_recording({queues, count}, properties, {backend}, code);
    if (code == CL_SUCCESS) handle = the<Handles>().add(buffer);
    return code;
  });
  if (error_out != nullptr) *error_out = error;
  return handle;
}

template <Backend Which>
void* CL_API_CALL create_buffer_entry(cl_uint count, const cl_command_queue* queues, const cl_ulong* properties,
                                      cl_int* error) {
  return create_buffer_handle(count, queues, properties, Which, error);
}

inline cl_int CL_API_CALL retain_buffer_entry(void* handle) {
  if (the<Handles>().get<BufferHandle>(handle) == nullptr) return khr::invalid_command_buffer;
  ++the<Handles>().find(handle)->references;
  return CL_SUCCESS;
}

inline cl_int CL_API_CALL release_buffer_entry(void* handle) {
  if (the<Handles>().get<BufferHandle>(handle) == nullptr) return khr::invalid_command_buffer;
  the<Handles>().release(handle);
  return CL_SUCCESS;
}

inline cl_int CL_API_CALL finalize_entry(void* handle) {
  return with_buffer(handle, [](BufferHandle& buffer) { return buffer.recording->finalize(); });
}

inline cl_int CL_API_CALL enqueue_buffer_entry(cl_uint count, const cl_command_queue* queues, void* handle,
                                               cl_uint wait_count, const cl_event* wait_list, cl_event* event) {
  return with_buffer(handle, [&](BufferHandle& buffer) {
    return enqueue_recording(*buffer.recording, {queues, count}, {nullptr, wait_count, wait_list, event});
  });
}

inline cl_int CL_API_CALL buffer_info_entry(void* handle, cl_uint name, size_t size, void* value, size_t* size_out) {
  return with_buffer(handle, [&](BufferHandle& buffer) {
    return query_recording(*buffer.recording, the<Handles>().find(handle)->references, name, {size, value, size_out});
  });
}

inline cl_int record_through_handle(void* handle, const Storable& command, const RecordCall& call, void** command_out) {
  return with_buffer(handle, [&](BufferHandle& buffer) {
    const cl_int error = record_command(*buffer.recording, command, call);
    if (error != CL_SUCCESS || command_out == nullptr) return error;
    const CommandHandle made{&buffer, buffer.recording->steps().size() - 1};
    *command_out = buffer.commands.emplace_back(the<Handles>().add(std::make_shared<CommandHandle>(made)));
    return error;
  });
}

/// The recording call of a command, in both layouts.
template <class Command, class... Operands>
struct RecordEntry {
  static cl_int CL_API_CALL with_properties(void* buffer, cl_command_queue queue, const cl_ulong* properties,
                                            Operands... operands, cl_uint wait_count, const cl_uint* wait_list,
                                            cl_uint* sync_point, void** command) {
    return record_through_handle(buffer, make(operands...),
                                 {queue, properties, wait_count, wait_list, sync_point, command != nullptr}, command);
  }

  static cl_int CL_API_CALL without_properties(void* buffer, cl_command_queue queue, Operands... operands,
                                               cl_uint wait_count, const cl_uint* wait_list, cl_uint* sync_point,
                                               void** command) {
    return with_properties(buffer, queue, nullptr, operands..., wait_count, wait_list, sync_point, command);
  }

  /// Null unless `name` is this call's.
  static void* named(std::string_view name, cl_uint version) {
    if (name != khr::call_for(Command::op)) return nullptr;
    return Command::op == Op::nd_range || version >= khr::version_with_properties ? address_of(with_properties)
                                                                                  : address_of(without_properties);
  }

 private:
  static Command make(Operands... operands) {
    if constexpr (Command::op == Op::copy_rect) {
      return [](cl_mem source, cl_mem target, auto from, auto to, auto region, size_t from_row, size_t from_slice,
                size_t to_row, size_t to_slice) {
        return CopyRect{source, target, {from, from_row, from_slice}, {to, to_row, to_slice}, region};
      }(operands...);
    } else {
      return {operands...};
    }
  }
};

inline void* record_entry(std::string_view name, cl_uint version) {
  using Sizes = const size_t*;
  for (const auto named :
       {RecordEntry<NDRange, cl_kernel, cl_uint, Sizes, Sizes, Sizes>::named, RecordEntry<Barrier>::named,
        RecordEntry<CopyBuffer, cl_mem, cl_mem, size_t, size_t, size_t>::named,
        RecordEntry<CopyRect, cl_mem, cl_mem, Sizes, Sizes, Sizes, size_t, size_t, size_t, size_t>::named,
        RecordEntry<FillBuffer, cl_mem, const void*, size_t, size_t, size_t>::named,
        RecordEntry<CopyImage, cl_mem, cl_mem, Sizes, Sizes, Sizes>::named,
        RecordEntry<FillImage, cl_mem, const void*, Sizes, Sizes>::named,
        RecordEntry<ImageToBuffer, cl_mem, cl_mem, Sizes, Sizes, size_t>::named,
        RecordEntry<BufferToImage, cl_mem, cl_mem, size_t, Sizes, Sizes>::named,
        RecordEntry<SvmCopy, void*, const void*, size_t>::named,
        RecordEntry<SvmFill, void*, const void*, size_t, size_t>::named}) {
    if (void* entry = named(name, version)) return entry;
  }
  return nullptr;
}

/// `cl_mutable_dispatch_config_khr`, without the header that it had before revision 0.9.2.
struct DispatchConfig {
  struct Value {
    cl_uint key;
    size_t size;
    const void* value;
  };

  void* command;
  cl_uint argument_count, svm_argument_count, exec_info_count, dimensions;
  const Value *arguments, *svm_arguments, *exec_infos;
  const size_t *offset, *global, *local;

  void add_to(Update& update, const BufferHandle& buffer) const {
    const auto* own = the<Handles>().get<CommandHandle>(command);
    if (own == nullptr || own->buffer != &buffer)
      return update.refuse(khr::invalid_mutable_command, "pass a mutable handle of this buffer.");
    const auto checked = [&](const Value* list, cl_uint count) {
      if ((count == 0) != (list == nullptr)) update.refuse(CL_INVALID_VALUE, "a count and its list disagree.");
      return Span<const Value>{list, list != nullptr ? count : 0};
    };
    for (const Value& one : checked(arguments, argument_count))
      update.set_argument(own->index, one.key, one.size, one.value);
    for (const Value& one : checked(svm_arguments, svm_argument_count))
      update.set_svm_argument(own->index, one.key, one.value);
    for (const Value& one : checked(exec_infos, exec_info_count))
      update.set_exec_info(own->index, one.key, one.size, one.value);
    update.set_ranges(own->index, dimensions, offset, global, local);
  }
};

template <class Gather>
cl_int update_through_handle(void* handle, Gather gather) {
  return with_buffer(handle, [&](BufferHandle& buffer) {
    Update update(*buffer.recording, "clUpdateMutableCommandsKHR");
    if (buffer.recording->state() == khr::State::recording)
      update.refuse(CL_INVALID_OPERATION, "finalize the buffer first.");
    if ((property_of(*buffer.recording, khr::buffer_flags) & khr::is_mutable) == 0)
      update.refuse(CL_INVALID_OPERATION, "create the buffer with CL_COMMAND_BUFFER_MUTABLE_KHR.");
    if (!gather([&](const DispatchConfig& config) { config.add_to(update, buffer); }))
      update.refuse(CL_INVALID_VALUE, "the list of changes is malformed.");
    return update.apply();
  });
}

inline cl_int CL_API_CALL update_entry(void* handle, cl_uint count, const cl_uint* types, const void** configs) {
  return update_through_handle(handle, [&](auto add) {
    if ((count == 0) != (types == nullptr) || (count == 0) != (configs == nullptr)) return false;
    for (cl_uint at = 0; at < count; ++at) {
      if (types[at] != 0 || configs[at] == nullptr) return false;
      add(*static_cast<const DispatchConfig*>(configs[at]));
    }
    return true;
  });
}

/// The form before revision 0.9.2 of mutable dispatch.
struct ChainedConfig {
  struct Dispatch {
    cl_uint type;
    const void* next;
    DispatchConfig config;
  };

  cl_uint type;
  const void* next;
  cl_uint count;
  const Dispatch* list;
};

inline cl_int CL_API_CALL chained_update_entry(void* handle, const ChainedConfig* base) {
  return update_through_handle(handle, [&](auto add) {
    if (base == nullptr || base->type != 0 || base->next != nullptr || (base->count == 0) != (base->list == nullptr))
      return false;
    for (const auto& dispatch : Span<const ChainedConfig::Dispatch>{base->list, base->count}) {
      if (dispatch.type != 1) return false;
      add(dispatch.config);
    }
    return true;
  });
}

inline cl_int CL_API_CALL command_info_entry(void* handle, cl_uint name, size_t size, void* value, size_t* size_out) {
  const auto* command = the<Handles>().get<CommandHandle>(handle);
  if (command == nullptr) return khr::invalid_mutable_command;
  return with_buffer(command->buffer, [&](BufferHandle& buffer) {
    enum : cl_uint { queue = 0x12A0, owner, properties, kernel, dimensions, offset, global, local, type = 0x12AD };
    const Reply reply{size, value, size_out};
    const Step& step = *buffer.recording->steps()[command->index];
    const NDRange& launch = *step.launch();
    const std::array<size_t, 3> zeros{};
    const auto range = [&](const size_t* sizes) {
      return reply.bytes(sizes != nullptr ? sizes : zeros.data(), launch.dimensions * sizeof(size_t));
    };
    switch (name) {
      case queue: return reply(buffer.recording->queue());
      case owner: return reply(&buffer);
      case properties: return reply(step.kernel().properties);
      case kernel: return reply(step.kernel().original());
      case dimensions: return reply(launch.dimensions);
      case offset: return range(launch.offset);
      case global: return range(launch.global);
      case local: return range(step.kernel().has_local ? launch.local : nullptr);
      case type: return reply(cl_command_type{CL_COMMAND_NDRANGE_KERNEL});
      default: return CL_INVALID_VALUE;
    }
  });
}

}  // namespace detail
CLVIZ_END_NAMESPACE
