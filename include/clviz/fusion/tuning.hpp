// Times the ways to run a buffer and keeps the fastest.
#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "clviz/fusion/derived.hpp"
#include "clviz/fusion/trial.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail {

struct Candidate {
  std::string name;
  std::optional<FusionOptions> options;
  std::shared_ptr<Recording> result = {}, on_copies = {};
  std::vector<double> seconds = {};

  double median() {
    std::sort(seconds.begin(), seconds.end());
    return seconds[seconds.size() / 2];
  }
};

/// Simpler ones come first.
inline std::vector<Candidate> candidates_for(const Target& target, const FusionOptions& options) {
  std::vector<Candidate> all{{"no fusion", std::nullopt}, {"proved fusion", options}};
  all.back().options->across_groups = false;
  if (!options.across_groups) return all;
  const persistent::Shape usual(target, {});
  const auto units = static_cast<std::size_t>(usual.groups), largest = static_cast<std::size_t>(usual.largest_stage);
  std::vector<PersistentShape> shapes{options.persistent, {1, 1024, 4 * 4096}};
  if (usual.has_device_barrier) {
    shapes.insert(shapes.end(), {{units, 512, largest},
                                 {units / 2, 512, largest},
                                 {units / 4, 256, largest},
                                 {units, 256, largest / 8},
                                 {4 * units, 128, 8 * largest}});
  }
  for (const PersistentShape& wanted : shapes) {
    const persistent::Shape shape(target, wanted);
    all.push_back(
        {fmt::format("persistent {{{}, {}, {}}}", shape.groups, shape.group_size, shape.largest_stage), options});
    all.back().options->persistent = {wanted.groups, wanted.group_size, wanted.largest_stage,
                                      options.persistent.max_polls};
  }
  return all;
}

/// Equal for two results that launch the same.
inline std::string outline_of(const Recording& fused) {
  std::string outline;
  for (const FusionNote& note : fusion_of(fused)->notes) {
    if (note.is_fused) outline += fmt::format("{} {} {} {}", note.first, note.last, note.reason, note.source);
  }
  return outline;
}

/// `commands` is finalized and nobody else has it. Null on failure.
inline std::shared_ptr<Recording> keep_fastest(const std::shared_ptr<Recording>& commands, const FusionOptions& options,
                                               const std::shared_ptr<ProgramCache>& cache, cl_int& error) {
  const char* const call = "clviz::fuse_fastest";
  std::vector<cl_mem> buffers;
  if (const Fault fault = Trial::list_buffers(*commands, buffers))
    return error = fail(fault.code, call, fault.text), nullptr;
  Trial trial(commands->target(), buffers);
  std::vector<Candidate> candidates;
  std::set<std::string> outlines;
  for (Candidate& one : candidates_for(commands->target(), options)) {
    if ((one.result = Fusion::make(commands, one.options, cache, error)) == nullptr) return nullptr;
    if (!outlines.insert(outline_of(*one.result)).second) continue;
    // Drivers finish building at the first launch.
    trial.run(one.on_copies = trial.adopt(*one.result));
    candidates.push_back(std::move(one));
  }
  // They take turns, so that a busy moment hits them alike.
  double spent = 0;
  for (int round = 0; round < 3 || (round < 31 && spent < 1); ++round) {
    for (Candidate& one : candidates) spent += one.seconds.emplace_back(trial.run(one.on_copies));
  }
  if (trial.error() != CL_SUCCESS) return error = fail_in_driver(trial.error(), call), nullptr;
  Candidate* kept = candidates.data();
  for (Candidate& one : candidates) {
    // Less than this is noise.
    if (one.median() < 0.97 * kept->median()) kept = &one;
  }
  for (Candidate& one : candidates) {
    fusion_of(*kept->result)
        ->notes.push_back({0, 0, false, "", 0,
                           fmt::format("{} {}: {} commands in {:.1f} us", &one == kept ? "Kept" : "Timed", one.name,
                                       one.result->steps().size(), one.median() * 1e6)});
  }
  return kept->result;
}

}  // namespace detail
CLVIZ_END_NAMESPACE
