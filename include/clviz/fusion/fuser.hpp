// Makes the fused form of a buffer, and keeps it in step with updates.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "clviz/fusion/generator.hpp"
#include "clviz/replay/update.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail {

class Fuser {
 public:
  std::vector<FusionNote> notes;
  /// From a command and argument of the original to those of the result, for each updatable scalar.
  std::map<std::pair<std::size_t, cl_uint>, std::pair<std::size_t, cl_uint>> updatable;
  std::vector<cl_mem> promoted;

  Fuser(const Recording& original, const FusionOptions& options, FusionCache& cache)
      : original_(original), options_(options), cache_(cache), limits_(original.target()) {}

  /// Null on failure.
  std::shared_ptr<Recording> run(cl_int& error) {
    const Dag& dag = original_.ordering().dag();
    for (Vertex vertex = 1; vertex < dag.size(); ++vertex)
      is_chain_ = is_chain_ && !dag.links_to(vertex).empty() && dag.links_to(vertex).end()[-1].from == vertex - 1;
    result_ = original_.make_sibling(is_chain_, place_.queue);
    new_vertex_.resize(dag.size());
    for (Vertex vertex = 0; vertex < dag.size(); ++vertex) {
      const Step* step = dag.is_junction(vertex) ? nullptr : original_.steps()[dag.node(vertex)].get();
      const bool is_launch = step != nullptr && step->launch() != nullptr;
      items_.push_back({step, is_launch ? &stages_.emplace_back(dag.node(vertex), *step, options_, cache_) : nullptr});
    }
    for (Vertex first = 0; first < dag.size() && error_ == CL_SUCCESS;) first = add_from(first, Group::max_stages);
    note_unpromoted();
    error = error_ != CL_SUCCESS ? error_ : result_->finalize();
    return error == CL_SUCCESS ? result_ : nullptr;
  }

 private:
  struct Item {
    const Step* step;  ///< Null for a junction.
    const Stage* stage;

    bool only_orders() const { return step == nullptr || step->only_orders(); }
  };

  void note(const Stage& stage, const Doubt& doubt) {
    notes.push_back({stage.command, stage.command, false, stage.name(), doubt.line, doubt.reason});
  }

  /// Adds the longest launch that starts at `first` and builds, or else that one command. Returns what comes next.
  Vertex add_from(Vertex first, std::size_t max_stages) {
    const Stage* start = items_[first].stage;
    Group group(options_, limits_);
    Vertex end = first + 1;
    Doubt refusal;
    const Stage* refused = nullptr;
    for (Vertex at = first; start != nullptr && at < items_.size() && group.stages.size() < max_stages; ++at) {
      const Stage* stage = items_[at].stage;
      if (items_[at].only_orders()) continue;
      if (stage == nullptr || stage->reading.doubt) break;
      if ((refusal = group.add(*stage))) {
        refused = stage;
        break;
      }
      end = at + 1;
    }
    if (group.stages.size() > 1) {
      FusionNote outcome = add_fused(group, first, end);
      const bool is_fused = outcome.is_fused;
      if (is_fused || max_stages == Group::max_stages) notes.push_back(std::move(outcome));
      if (!is_fused) {
        // Each retry is a build, so one that fails for a reason other than size soon gives up.
        return add_from(first, ++failures_ <= 12 ? group.stages.size() / 2 : 1);
      }
    } else {
      add_unfused(first);
      if (start != nullptr && start->reading.doubt) note(*start, start->reading.doubt);
    }
    if (refused != nullptr) note(*refused, refusal);
    return end;
  }

  /// Sets the place for a command that stands for these vertices.
  void wait_for_sources(Vertex first, Vertex end) {
    waits_.clear();
    for (Vertex vertex = first; vertex < end && !is_chain_; ++vertex) {
      for (const Link& link : original_.ordering().dag().links_to(vertex)) {
        if (link.from < first) waits_.push_back(new_vertex_[link.from]);
      }
    }
    place_.waits = {waits_.data(), waits_.size()};
  }

  void add_unfused(Vertex vertex) {
    wait_for_sources(vertex, vertex + 1);
    // Nothing waits for a last junction, and finalizing makes its own.
    if (items_[vertex].step == nullptr && (is_chain_ || vertex + 1 == items_.size())) return;
    // A barrier's effect on later commands is in their wait lists now.
    const bool is_marker = items_[vertex].only_orders() && !is_chain_;
    error_ = is_marker ? result_->add(Marker{}, place_, new_vertex_[vertex])
                       : result_->add_copy(*items_[vertex].step, place_, new_vertex_[vertex]);
  }

  /// A buffer can be promoted only if no command outside the launch uses it.
  bool is_used_outside(const MemoryInfo& memory, Vertex first, Vertex end) const {
    bool is_used = false;
    const auto look = [&](const MemoryInfo& other) { is_used = is_used || &other.root() == &memory.root(); };
    for (Vertex vertex = 0; vertex < items_.size(); ++vertex) {
      if ((vertex >= first && vertex < end) || items_[vertex].step == nullptr) continue;
      const StepInfo& info = *items_[vertex].step->info();
      Described(stored_words(info.description())).for_each_field([&](const Field& field) {
        if (field.kind == FieldKind::object) look(field.object());
      });
      if (info.launch() == nullptr) continue;
      DescribedLaunch(stored_words(info.launch())).for_each_argument([&](const DescribedArgument& argument) {
        if (argument.kind == ArgumentKind::object) look(argument.object());
      });
    }
    return is_used;
  }

  std::vector<Promotion> plan_promotions(const Group& group, Vertex first, Vertex end) {
    std::vector<Promotion> planned;
    for (const auto* list : {&options_.promote_private, &options_.promote_local}) {
      for (const cl::Buffer& buffer : *list) {
        const MemoryInfo* memory = the<MemoryTable>().info_of(buffer());
        const auto is_same = [&](const Promotion& other) { return other.buffer == buffer(); };
        if (memory == nullptr || std::any_of(planned.begin(), planned.end(), is_same) ||
            is_used_outside(*memory, first, end))
          continue;
        Promotion promotion{buffer(), list == &options_.promote_local, {}};
        const Doubt doubt = Promoter::plan(group, promotion);
        doubt ? static_cast<void>(unpromoted_[buffer()] = doubt) : planned.push_back(promotion);
      }
    }
    return planned;
  }

  void note_unpromoted() {
    for (const auto* list : {&options_.promote_private, &options_.promote_local}) {
      for (std::size_t at = 0; at < list->size(); ++at) {
        cl_mem buffer = (*list)[at]();
        if (std::find(promoted.begin(), promoted.end(), buffer) != promoted.end()) continue;
        const Doubt doubt =
            unpromoted_.count(buffer) != 0 ? unpromoted_[buffer] : Doubt{0, "not all its uses are in one fused launch"};
        notes.push_back({0, 0, false, "", doubt.line,
                         fmt::format("promote_{}[{}] is still stored: {}",
                                     list == &options_.promote_local ? "local" : "private", at, doubt.reason)});
      }
    }
  }

  /// The kernel names in order of first use, with counts.
  static std::string merged_names(const Group& group) {
    constexpr std::size_t max_names = 8;
    std::vector<std::string_view> names;
    std::map<std::string_view, std::size_t> counts;
    for (const Stage* stage : group.stages) {
      if (counts[stage->name()]++ == 0) names.emplace_back(stage->name());
    }
    std::string text;
    for (std::size_t at = 0; at < std::min(names.size(), max_names); ++at)
      text += fmt::format("\n{} x{}", names[at], counts[names[at]]);
    return names.size() > max_names ? fmt::format("{}\nand {} more", text, names.size() - max_names) : text;
  }

  FusionNote add_fused(const Group& group, Vertex first, Vertex end) {
    const std::vector<Promotion> promotions = plan_promotions(group, first, end);
    const Generator generated(group, promotions);
    const FusionCache::Built built = cache_.build(generated.source, group.stages[0]->program->options);
    const Stage& start = *group.stages.front();
    const auto failure = [&](std::string reason) {
      return FusionNote{start.command,     start.command,    false,    start.name(), 0,
                        std::move(reason), generated.source, built.log};
    };
    if (built.program == nullptr) return failure("the fused kernel did not build: " + built.failure);
    cl_int error = CL_SUCCESS;
    FrozenKernel kernel;
    kernel.original = cl::Kernel(clCreateKernel(built.program.get(), generated.name.c_str(), &error));
    if (error != CL_SUCCESS) return failure("the fused kernel could not be created");
    const auto info = std::make_shared<KernelInfo>(*describe_kernel(kernel.original()));
    info->merged = merged_names(group);
    kernel.info = info;
    kernel.arguments = Arguments(generated.parameters.size());
    for (std::size_t at = 0; at < generated.parameters.size(); ++at) {
      const auto& [stage, index] = generated.parameters[at];
      const Arguments::Slot& slot = stage->values()[index];
      kernel.arguments.set(at, slot.size(),
                           slot.kind() == ArgumentKind::bytes ? stage->values().value(index) : nullptr);
    }
    const auto sizes = [](const Bounds& bounds) {
      return std::array<size_t, 3>{static_cast<size_t>(bounds[0]), static_cast<size_t>(bounds[1]),
                                   static_cast<size_t>(bounds[2])};
    };
    const auto offset = sizes(group.grid.offset), global = sizes(group.grid.global), local = sizes(group.grid.local);
    kernel.has_local = local[0] != 0;
    const NDRange launch{nullptr, group.grid.dimensions, group.grid.offset != all_zero ? offset.data() : nullptr,
                         global.data(), kernel.has_local ? local.data() : nullptr};
    const Provenance& source = group.stages[0]->step->source();
    std::unique_ptr<const Step> step;
    if (result_->make_own_kernel(kernel) != CL_SUCCESS ||
        result_->make_step(launch, kernel, {source.site, source.scope, place_.queue}, place_.call, step) !=
            CL_SUCCESS) {
      return failure("the fused kernel is beyond the device's limits: " + last_error());
    }

    wait_for_sources(first, end);
    std::fill(new_vertex_.begin() + first, new_vertex_.begin() + end, result_->add_step(std::move(step), place_));
    for (cl_uint at = 0; at < generated.parameters.size(); ++at) {
      const auto& [stage, index] = generated.parameters[at];
      if (stage->arguments[index].as == Stage::Passed::updatable)
        updatable[{stage->command, static_cast<cl_uint>(index)}] = {result_->steps().size() - 1, at};
    }
    for (const Promotion& promotion : promotions) promoted.push_back(promotion.buffer);
    const auto barriers = std::count(group.follows_barrier.begin(), group.follows_barrier.end(), true);
    return {
        start.command,
        group.stages.back()->command,
        true,
        generated.name,
        0,
        fmt::format("{} kernels, {} barriers, {} promoted buffers", group.stages.size(), barriers, promotions.size()),
        generated.source};
  }

  const Recording& original_;
  const FusionOptions& options_;
  FusionCache& cache_;
  Limits limits_;
  std::deque<Stage> stages_;
  std::vector<Item> items_;  ///< By vertex of the original.
  std::vector<Vertex> new_vertex_, waits_;
  std::shared_ptr<Recording> result_;
  Recording::Place place_{"clviz::fuse", {}};
  bool is_chain_ = true;
  std::map<cl_mem, Doubt> unpromoted_;
  std::size_t failures_ = 0;
  cl_int error_ = CL_SUCCESS;
};

/// An update may undo what was proved, by making two buffers one or by changing a size, so the buffer is fused again.
/// Nothing is built again unless the source changes.
class Fusion final : public Derivation {
 public:
  std::shared_ptr<Recording> original;  ///< A copy.
  FusionOptions options;
  std::shared_ptr<FusionCache> cache;
  std::vector<FusionNote> notes;
  std::vector<cl_mem> promoted;

  /// `commands` is finalized and nobody else has it. Null on failure.
  static std::shared_ptr<Recording> make(std::shared_ptr<Recording> commands, FusionOptions options,
                                         std::shared_ptr<FusionCache> cache, cl_int& error) {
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
    const auto fused = fuse(changed, rebound(options, on_copy.rebound()), error);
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
  std::shared_ptr<Recording> fuse(std::shared_ptr<Recording> commands, FusionOptions wanted, cl_int& error) {
    const std::lock_guard<std::mutex> lock(cache->mutex);
    Fuser fuser(*commands, wanted, *cache);
    auto fused = fuser.run(error);
    if (fused == nullptr) return nullptr;
    notes = std::move(fuser.notes);
    promoted = std::move(fuser.promoted);
    updatable_ = std::move(fuser.updatable);
    original = std::move(commands);
    options = std::move(wanted);
    return fused;
  }

  std::map<std::pair<std::size_t, cl_uint>, std::pair<std::size_t, cl_uint>> updatable_;
};

}  // namespace detail
CLVIZ_END_NAMESPACE
