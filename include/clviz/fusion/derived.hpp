// Keeps a fused buffer in step with updates.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "clviz/fusion/fuser.hpp"
#include "clviz/replay/update.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail {

/// An update may undo what was proved, by making two buffers one or by changing a size, so the buffer is fused again.
/// Nothing is built again unless the source changes.
class Fusion final : public Derivation {
 public:
  std::shared_ptr<Recording> original;   ///< A copy.
  std::optional<FusionOptions> options;  ///< Without any, the commands stay as they are.
  std::shared_ptr<ProgramCache> cache;
  std::vector<FusionNote> notes;
  std::vector<cl_mem> promoted;

  /// `commands` is finalized and nobody else has it. Null on failure.
  static std::shared_ptr<Recording> make(std::shared_ptr<Recording> commands, std::optional<FusionOptions> options,
                                         std::shared_ptr<ProgramCache> cache, cl_int& error) {
    const auto fusion = std::make_shared<Fusion>();
    fusion->cache = std::move(cache);
    auto fused = fusion->fuse(std::move(commands), std::move(options), error);
    if (fused != nullptr) fused->derivation = fusion;
    return fused;
  }

  cl_int update(Recording& derived, const char* call, const std::function<void(Update&)>& change) override {
    Update in_place(*original, call);
    change(in_place);
    const auto target = in_place.only_argument() ? updatable_.find(*in_place.only_argument()) : updatable_.end();
    if (target != updatable_.end()) {
      if (const cl_int error = in_place.apply()) return error;
      const Arguments& values = original->steps()[target->first.first]->kernel().arguments;
      Update passed_on(derived, call);
      passed_on.set_argument(target->second.first, target->second.second, values[target->first.second].size(),
                             values.value(target->first.second));
      return passed_on.apply();
    }
    cl_int error = CL_SUCCESS;
    const std::shared_ptr<Recording> changed = original->clone(error);
    if (error != CL_SUCCESS) return error;
    Update on_copy(*changed, call);
    change(on_copy);
    if ((error = on_copy.apply()) != CL_SUCCESS) return error;
    const auto fused = fuse(changed, options ? std::optional(rebound(*options, on_copy.rebound())) : options, error);
    if (fused != nullptr) derived.take_commands(*fused);
    return error;
  }

  /// Promises about a buffer pass to its replacement.
  static FusionOptions rebound(FusionOptions options, const std::vector<std::pair<cl_mem, cl_mem>>& pairs) {
    for (auto* list : {&options.promote_private, &options.promote_local}) {
      for (cl::Buffer& buffer : *list) {
        const auto pair =
            std::find_if(pairs.begin(), pairs.end(), [&](const auto& one) { return one.first == buffer(); });
        if (pair != pairs.end()) buffer = cl::Buffer(pair->second, true);
      }
    }
    return options;
  }

 private:
  std::shared_ptr<Recording> fuse(std::shared_ptr<Recording> commands, std::optional<FusionOptions> wanted,
                                  cl_int& error) {
    std::shared_ptr<Recording> fused = wanted ? nullptr : commands->clone(error);
    if (wanted) {
      const std::lock_guard<std::recursive_mutex> lock(cache->mutex);
      Fuser fuser(*commands, *wanted, *cache);
      if ((fused = fuser.run(error)) == nullptr) return nullptr;
      notes = std::move(fuser.notes);
      promoted = std::move(fuser.promoted);
      updatable_ = std::move(fuser.updatable);
    }
    if (fused == nullptr) return nullptr;
    original = std::move(commands);
    options = std::move(wanted);
    return fused;
  }

  std::map<std::pair<std::size_t, cl_uint>, std::pair<std::size_t, cl_uint>> updatable_;
};

/// Null unless `fuse` made the buffer. The buffer's lock is held.
inline Fusion* fusion_of(const Recording& recording) { return static_cast<Fusion*>(recording.derivation.get()); }

}  // namespace detail
CLVIZ_END_NAMESPACE
