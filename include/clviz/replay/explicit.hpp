// Explicit recording and queries, with the rules of cl_khr_command_buffer.
#pragma once

#include <optional>
#include <vector>

#include "clviz/replay/recording.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail {

/// The parts of a recording call that all commands share.
struct RecordCall {
  cl_command_queue queue = nullptr;
  const cl_ulong* properties = nullptr;
  cl_uint wait_count = 0;
  const cl_uint* wait_list = nullptr;
  cl_uint* sync_point = nullptr;
  bool wants_handle = false;
  Site site = {};
};

/// A zero-terminated list of names and values.
class PropertyList {
 public:
  explicit PropertyList(const cl_ulong* list) {
    for (; list != nullptr && *list != 0; list += 2) words_.insert(words_.end(), list, list + 2);
    if (list != nullptr) words_.push_back(0);
  }

  /// The value, if it has only `valid_bits`. Otherwise, or if the name is repeated, the list stays unaccepted.
  std::optional<cl_ulong> take(cl_ulong name, cl_ulong valid_bits) {
    for (std::size_t at = 0; at + 1 < words_.size(); at += 2) {
      if (words_[at] != name || (words_[at + 1] & ~valid_bits) != 0) continue;
      ++taken_;
      return words_[at + 1];
    }
    return std::nullopt;
  }

  Fault check() const {
    return unless(taken_ == words_.size() / 2, CL_INVALID_VALUE, "a property is unknown, repeated or has a bad value.");
  }
  const std::vector<cl_ulong>& words() const { return words_; }

 private:
  std::vector<cl_ulong> words_;
  std::size_t taken_ = 0;
};

inline std::shared_ptr<Recording> create_recording(Span<const cl_command_queue> queues, const cl_ulong* properties,
                                                   CommandBufferOptions options, cl_int& error) {
  PropertyList list(properties);
  const cl_ulong flags = list.take(khr::buffer_flags, khr::simultaneous_use | khr::is_mutable).value_or(0);
  list.take(khr::buffer_asserts, khr::no_additional_groups);
  if (const Fault fault =
          first_of(unless(queues.size() == 1 && queues.first != nullptr, CL_INVALID_VALUE, "give exactly one queue."),
                   list.check())) {
    error = fail(fault.code, "clCreateCommandBufferKHR", fault.text);
    return nullptr;
  }
  options.deferred_arguments = options.deferred_arguments || (flags & khr::is_mutable) != 0;
  auto recording = Recording::create(queues[0], options, error);
  if (recording != nullptr) recording->properties = list.words();
  return recording;
}

inline cl_ulong property_of(const Recording& recording, cl_ulong name) {
  return PropertyList(recording.properties.empty() ? nullptr : recording.properties.data())
      .take(name, ~cl_ulong{0})
      .value_or(0);
}

/// The buffer's lock is held. A sync point is one more than the command's vertex.
inline cl_int record_command(Recording& recording, const Storable& command, const RecordCall& call) {
  const char* const name = khr::call_for(op_of(command));
  const auto* launch = std::get_if<NDRange>(&command);
  PropertyList properties(call.properties);
  FrozenKernel kernel;
  bool asserts = false;
  if (launch != nullptr) {
    kernel.properties = properties.words();
    kernel.updatable = properties.take(khr::updatable_fields, khr::every_field).value_or(khr::every_field);
    asserts = (properties.take(khr::command_asserts, khr::no_additional_groups).value_or(0) |
               property_of(recording, khr::buffer_asserts)) != 0;
  }
  bool is_list_valid = (call.wait_count == 0) == (call.wait_list == nullptr);
  std::vector<Vertex> waits;
  for (cl_uint at = 0; is_list_valid && at < call.wait_count; ++at) {
    waits.push_back(call.wait_list[at] - 1);
    is_list_valid = waits.back() < recording.ordering().dag().size();
  }
  const Fault fault =
      first_of(unless(call.queue == nullptr, CL_INVALID_COMMAND_QUEUE, "pass no queue; the buffer has its own."),
               properties.check(),
               unless(!call.wants_handle || launch != nullptr, CL_INVALID_VALUE, "only a kernel has a mutable handle."),
               unless(is_list_valid, khr::invalid_sync_point_wait_list, "list only sync points of this buffer."),
               unless(!asserts || launch->local != nullptr, CL_INVALID_VALUE,
                      "give a local size, or do not assert the number of work-groups."));
  if (fault) return fail(fault.code, name, fault.text);
  Vertex vertex = 0;
  const cl_int error =
      recording.add(command, {name, call.site, {waits.data(), waits.size()}}, vertex, std::move(kernel));
  if (error == CL_SUCCESS && call.sync_point != nullptr) *call.sync_point = vertex + 1;
  return error;
}

/// `clEnqueueCommandBufferKHR`, with the buffer's lock held. No queue means the buffer's own.
inline cl_int enqueue_recording(Recording& recording, Span<const cl_command_queue> queues, Call call) {
  if (queues.size() > 1 || queues.empty() != (queues.first == nullptr))
    return fail(CL_INVALID_VALUE, name_of(Op::replay), "give one queue or none.");
  call.queue = queues.empty() ? recording.queue() : queues[0];
  return recording.submit(call);
}

inline cl_int query_recording(const Recording& recording, cl_uint references, cl_uint name, const Reply& reply) {
  switch (name) {
    case khr::queues: return reply(recording.queue());
    case khr::queue_count: return reply(cl_uint{1});
    case khr::reference_count: return reply(references);
    case khr::state: return reply(recording.state());
    case khr::properties: return reply(recording.properties);
    case khr::context: return reply(recording.target().context);
    default: return CL_INVALID_VALUE;
  }
}

}  // namespace detail
CLVIZ_END_NAMESPACE
