// Kernel fusion: the same effect with fewer launches.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "clviz/command_buffer.hpp"
#include "clviz/fusion/tuning.hpp"
#include "clviz/output/escape.hpp"
#include "clviz/replay/capture.hpp"

CLVIZ_BEGIN_NAMESPACE

namespace detail {

/// `make` takes a copy of the buffer's unfused commands.
template <class Make>
CommandBuffer derive(const CommandBuffer& buffer, const char* call, cl_int* error, Make make) {
  cl_int code = CL_SUCCESS;
  std::shared_ptr<Recording> made;
  if (const auto& recording = buffer.recording()) {
    const std::lock_guard<std::recursive_mutex> lock(recording->mutex);
    const Fusion* earlier = fusion_of(*recording);
    if (recording->state() == khr::State::executable)
      made = (earlier != nullptr ? earlier->original : recording)->clone(code);
  }
  if (made != nullptr) {
    made = make(made, code);
  } else if (code == CL_SUCCESS) {
    code = fail(CL_INVALID_OPERATION, call, "pass a finalized buffer whose kernels have all their arguments.");
  }
  if (error != nullptr) *error = code;
  raise(code);
  return CommandBuffer(made);
}

}  // namespace detail

/// A new buffer with the same effect and fewer launches. What cannot be fused is kept as it is, and `explain_fusion`
/// says why. Updates to the result use the command numbers of the original. On failure there is no buffer.
inline CommandBuffer fuse(const CommandBuffer& buffer, const FusionOptions& options = {}, cl_int* error = nullptr) {
  return detail::derive(buffer, "clviz::fuse", error,
                        [&](const std::shared_ptr<detail::Recording>& commands, cl_int& code) {
                          return detail::Fusion::make(commands, options, commands->programs(), code);
                        });
}

/// Like `fuse`, but times the candidates on copies of the buffers, as those are now, and keeps the fastest: the
/// commands as they are, proved fusion and, with `across_groups`, persistent launches of several shapes.
/// Finish the work that writes the buffers first. `explain_fusion` lists the times.
inline CommandBuffer fuse_fastest(const CommandBuffer& buffer, const FusionOptions& options = {},
                                  cl_int* error = nullptr) {
  return detail::derive(buffer, "clviz::fuse_fastest", error,
                        [&](const std::shared_ptr<detail::Recording>& commands, cl_int& code) {
                          return detail::keep_fastest(commands, options, commands->programs(), code);
                        });
}

/// What was fused, and why each other kernel starts a launch of its own. Empty unless `fuse` made the buffer.
inline std::vector<FusionNote> fusion_notes(const CommandBuffer& fused) {
  if (!fused) return {};
  const std::lock_guard<std::recursive_mutex> lock(fused.recording()->mutex);
  const detail::Fusion* fusion = fusion_of(*fused.recording());
  return fusion != nullptr ? fusion->notes : std::vector<FusionNote>();
}

/// The same as text, a line for each note. A reason that repeats is given once, with a count.
inline std::string explain_fusion(const CommandBuffer& fused) {
  std::vector<std::pair<std::string, std::size_t>> lines;
  std::map<std::string, std::size_t> seen;
  for (const FusionNote& note : fusion_notes(fused)) {
    const std::string line = note.line != 0 ? fmt::format(", line {}", note.line) : "";
    const std::string what = note.kernel + line + (note.kernel.empty() && line.empty() ? "" : ": ") + note.reason;
    const auto [known, is_new] = seen.try_emplace(what, lines.size());
    const std::string where = note.is_fused         ? fmt::format("Fused commands {} to {} as ", note.first, note.last)
                              : note.kernel.empty() ? ""
                                                    : fmt::format("Not fused at command {}, ", note.first);
    if (is_new) lines.emplace_back(where + what, 0);
    ++lines[known->second].second;
  }
  std::string text;
  for (const auto& [line, count] : lines)
    text += detail::plain_text(line) + (count > 1 ? fmt::format(" ({} times)", count) : "") + ".\n";
  return text;
}

struct FusionCheck {
  bool is_same = false;
  std::string difference;  ///< The first buffer and byte that differ, or why nothing could be compared.

  explicit operator bool() const { return is_same; }
};

/// Runs the fused and the original commands on copies of their buffers, as those are now, and compares every byte but
/// those of promoted buffers. Finish the work that writes them first. The buffers themselves do not change.
inline FusionCheck check_fusion(const CommandBuffer& fused) {
  using namespace detail;
  const auto failure = [](cl_int code, const char* cause) {
    detail::raise(cause != nullptr ? fail(code, "clviz::check_fusion", cause)
                                   : fail_in_driver(code, "clviz::check_fusion"));
    return FusionCheck{false, last_error()};
  };
  if (!fused || fused.recording()->derivation == nullptr)
    return failure(CL_INVALID_OPERATION, "pass a buffer that fuse made.");
  const std::lock_guard<std::recursive_mutex> lock(fused.recording()->mutex);
  const Fusion& fusion = *fusion_of(*fused.recording());
  std::vector<cl_mem> buffers;
  if (const Fault fault = Trial::list_buffers(*fusion.original, buffers)) return failure(fault.code, fault.text);
  Trial expected(fusion.original->target(), buffers), actual(fusion.original->target(), buffers);
  expected.run(expected.adopt(*fusion.original));
  actual.run(actual.adopt(*fused.recording()));
  const Snapshot names = fusion.original->snapshot();
  for (cl_mem buffer : buffers) {
    const MemoryInfo& memory = *the<MemoryTable>().info_of(buffer);
    if (memory.parent != nullptr) continue;
    std::vector<unsigned char> wanted = expected.contents(buffer);
    const std::vector<unsigned char> found = actual.contents(buffer);
    if (const cl_int error = expected.error() != CL_SUCCESS ? expected.error() : actual.error())
      return failure(error, nullptr);
    for (cl_mem promoted : fusion.promoted) {
      const MemoryInfo& part = *the<MemoryTable>().info_of(promoted);
      if (&part.root() == &memory) std::memcpy(&wanted[part.offset], &found[part.offset], part.size);
    }
    const auto at = std::mismatch(wanted.begin(), wanted.end(), found.begin()).first;
    if (at != wanted.end())
      return {false, fmt::format("{} differs at byte {}", names.data().object_names.at(&memory), at - wanted.begin())};
  }
  return {true, {}};
}

/// Collects what is enqueued on the queue from now on. A call that needs the commands to have run, such as a blocking
/// read, a wait or another queue's command that lists one of their events, cancels the fusion first.
/// Without interception, `wrappers_only` promises that nothing goes around the wrappers meanwhile.
inline cl_int start_fusion(const cl::CommandQueue& queue, const FusionOptions& options = {},
                           bool wrappers_only = false) {
  using namespace detail;
  CommandBufferOptions collecting;
  collecting.backend = Backend::emulated;
  collecting.host_transfers = true;
  collecting.wrappers_only = wrappers_only;
  return detail::raise(QueueCapture::begin(queue(), collecting, [options](const std::shared_ptr<Recording>& collected) {
    cl_int error = CL_SUCCESS;
    const auto fused = Fusion::make(collected, options, collected->programs(), error);
    return fused != nullptr ? fused : collected;
  }));
}

/// Fuses and enqueues what was collected. The queue keeps the kernels it builds. After a cancellation it does nothing.
inline cl_int complete_fusion(const cl::CommandQueue& queue) {
  return detail::raise(detail::QueueCapture::end_live(queue(), true));
}

/// Enqueues what was collected as it is.
inline cl_int cancel_fusion(const cl::CommandQueue& queue) {
  return detail::raise(detail::QueueCapture::end_live(queue(), false));
}

CLVIZ_END_NAMESPACE
