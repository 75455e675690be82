// Makes the fused form of a buffer.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "clviz/fusion/generator.hpp"
#include "clviz/fusion/persistent/generator.hpp"
#include "clviz/replay/recording.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail {

class Fuser {
 public:
  std::vector<FusionNote> notes;
  /// From a command and argument of the original to those of the result, for each updatable scalar.
  std::map<std::pair<std::size_t, cl_uint>, std::pair<std::size_t, cl_uint>> updatable;
  std::vector<cl_mem> promoted;

  Fuser(const Recording& original, const FusionOptions& options, ProgramCache& cache)
      : original_(original), options_(options), cache_(cache), limits_(original.target()) {
    if (options.across_groups) shape_.emplace(original.target(), options.persistent);
  }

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
    for (Vertex first = 0; first < dag.size() && error_ == CL_SUCCESS;) first = add_from(first, no_limit);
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
    // A stage that ended one launch may be refused again at the start of the next.
    if (!notes.empty() && notes.back().first == stage.command && notes.back().reason == doubt.reason) return;
    notes.push_back({stage.command, stage.command, false, stage.name(), doubt.line, doubt.reason});
  }

  static constexpr std::size_t no_limit = ~std::size_t{0};

  /// The stages that a launch took from some vertex on.
  struct Reach {
    Vertex end;
    std::size_t stages = 0;
    const Stage* refused = nullptr;
    Doubt refusal = {};
  };

  /// Offers stages to `launch` until it refuses one, or `stops_at` a vertex.
  template <class Launch, class Stops>
  Reach gather(Launch& launch, Vertex first, std::size_t max_stages, Stops stops_at) const {
    Reach reach{first + 1};
    for (Vertex at = first; items_[first].stage != nullptr && at < items_.size() && reach.stages < max_stages; ++at) {
      const Stage* stage = items_[at].stage;
      if (items_[at].only_orders()) continue;
      if (stage == nullptr || stage->reading.doubt || stops_at(at)) break;
      if ((reach.refusal = launch.add(*stage))) {
        reach.refused = stage;
        break;
      }
      reach.end = at + 1;
      ++reach.stages;
    }
    return reach;
  }

  Reach gather(Group& group, Vertex first, std::size_t max_stages) const {
    return gather(group, first, std::min(max_stages, Group::max_stages), [](Vertex) { return false; });
  }

  /// Proved fusion needs no barrier, which repays two more launches from about this length on. Only it can promote.
  bool is_better_proved(Vertex first) const {
    const std::size_t enough = options_.promote_private.empty() && options_.promote_local.empty() ? 16 : 2;
    Group group(options_, limits_);
    return gather(group, first, enough).stages == enough;
  }

  /// Adds the longest launch that starts at `first` and builds, or else that one command. Returns what comes next.
  Vertex add_from(Vertex first, std::size_t max_stages) {
    const Stage* start = items_[first].stage;
    Group group(options_, limits_);
    Reach reach = gather(group, first, max_stages);
    std::optional<persistent::Run> run;
    if (shape_) {
      const Reach further = gather(run.emplace(*shape_), first, std::min(max_stages, persistent::Run::max_stages),
                                   [&](Vertex at) { return is_better_proved(at); });
      if (further.stages <= std::max<std::size_t>(reach.stages, 1)) run.reset();
      if (run || reach.stages <= 1) reach = further;
    }
    if (reach.stages > 1) {
      FusionNote outcome = run ? add_persistent(*run, first, reach.end) : add_proved(group, first, reach.end);
      const bool is_fused = outcome.is_fused;
      if (is_fused || max_stages == no_limit) notes.push_back(std::move(outcome));
      // Each retry is a build, so one that fails for a reason other than size soon gives up.
      if (!is_fused) return add_from(first, ++failures_ <= 12 ? reach.stages / 2 : 1);
    } else {
      add_unfused(first);
      if (start != nullptr && start->reading.doubt) note(*start, start->reading.doubt);
    }
    if (reach.refused != nullptr) note(*reach.refused, reach.refusal);
    return reach.end;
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
  static std::string merged_names(const std::vector<const Stage*>& stages) {
    constexpr std::size_t max_names = 8;
    std::vector<std::string_view> names;
    std::map<std::string_view, std::size_t> counts;
    for (const Stage* stage : stages) {
      if (counts[stage->name()]++ == 0) names.emplace_back(stage->name());
    }
    std::string text;
    for (std::size_t at = 0; at < std::min(names.size(), max_names); ++at)
      text += fmt::format("\n{} x{}", names[at], counts[names[at]]);
    return names.size() > max_names ? fmt::format("{}\nand {} more", text, names.size() - max_names) : text;
  }

  /// A kernel that stands for some stages.
  struct Merged {
    std::vector<const Stage*> stages;
    std::string name, source, summary;
    Grid grid;
    Arguments arguments;
  };

  static FusionNote failure(const Merged& merged, std::string reason, std::string log = {}) {
    const Stage& start = *merged.stages.front();
    return {start.command, start.command, false, start.name(), 0, std::move(reason), merged.source, std::move(log)};
  }

  FusionNote add_merged(const Merged& merged, Vertex first, Vertex end) {
    const Stage& start = *merged.stages.front();
    const ProgramCache::Built built = cache_.build(merged.source, start.program->options);
    if (built.program == nullptr) return failure(merged, "the fused kernel did not build: " + built.failure, built.log);
    cl_int error = CL_SUCCESS;
    FrozenKernel kernel;
    kernel.original = cl::Kernel(clCreateKernel(built.program.get(), merged.name.c_str(), &error));
    if (error != CL_SUCCESS) return failure(merged, "the fused kernel could not be created");
    const auto info = std::make_shared<KernelInfo>(*describe_kernel(kernel.original()));
    info->merged = merged_names(merged.stages);
    kernel.info = info;
    kernel.arguments = merged.arguments;
    const auto sizes = [](const Bounds& bounds) {
      return std::array<size_t, 3>{static_cast<size_t>(bounds[0]), static_cast<size_t>(bounds[1]),
                                   static_cast<size_t>(bounds[2])};
    };
    const Grid& grid = merged.grid;
    const auto offset = sizes(grid.offset), global = sizes(grid.global), local = sizes(grid.local);
    kernel.has_local = local[0] != 0;
    const NDRange launch{nullptr, grid.dimensions, grid.offset != all_zero ? offset.data() : nullptr, global.data(),
                         kernel.has_local ? local.data() : nullptr};
    const Provenance& source = start.step->source();
    std::unique_ptr<const Step> step;
    if (result_->make_own_kernel(kernel) != CL_SUCCESS ||
        result_->make_step(launch, kernel, {source.site, source.scope, place_.queue}, place_.call, step) !=
            CL_SUCCESS) {
      return failure(merged, "the fused kernel is beyond the device's limits: " + last_error());
    }
    wait_for_sources(first, end);
    std::fill(new_vertex_.begin() + first, new_vertex_.begin() + end, result_->add_step(std::move(step), place_));
    return {start.command, merged.stages.back()->command, true, merged.name, 0, merged.summary, merged.source};
  }

  FusionNote add_proved(const Group& group, Vertex first, Vertex end) {
    const std::vector<Promotion> promotions = plan_promotions(group, first, end);
    const Generator generated(group, promotions);
    const auto barriers = std::count(group.follows_barrier.begin(), group.follows_barrier.end(), true);
    Merged merged{
        group.stages,
        generated.name,
        generated.source,
        fmt::format("{} kernels, {} barriers, {} promoted buffers", group.stages.size(), barriers, promotions.size()),
        group.grid,
        Arguments(generated.parameters.size())};
    for (std::size_t at = 0; at < generated.parameters.size(); ++at) {
      const auto& [stage, index] = generated.parameters[at];
      const Arguments::Slot& slot = stage->values()[index];
      merged.arguments.set(at, slot.size(),
                           slot.kind() == ArgumentKind::bytes ? stage->values().value(index) : nullptr);
    }
    FusionNote outcome = add_merged(merged, first, end);
    if (!outcome.is_fused) return outcome;
    for (cl_uint at = 0; at < generated.parameters.size(); ++at) {
      const auto& [stage, index] = generated.parameters[at];
      if (stage->arguments[index].as == Stage::Passed::updatable)
        updatable[{stage->command, static_cast<cl_uint>(index)}] = {result_->steps().size() - 1, at};
    }
    for (const Promotion& promotion : promotions) promoted.push_back(promotion.buffer);
    return outcome;
  }

  FusionNote add_persistent(persistent::Run& run, Vertex first, Vertex end) {
    run.arrange();
    persistent::Generator generated(run);
    const auto stages = static_cast<cl_uint>(run.placements.size());
    Merged merged{{},
                  persistent::Generator::name,
                  generated.source,
                  fmt::format("{} kernels, {} device-wide barriers, up to {} groups of {}", stages,
                              run.groups > 1 ? run.barriers : 0, run.groups, run.group_size),
                  {{run.groups * run.group_size, 1, 1}, {run.group_size, 1, 1}},
                  Arguments(2 + generated.buffers.size())};
    for (const persistent::Placement& placement : run.placements) merged.stages.push_back(placement.stage);
    cl_int error = CL_SUCCESS;
    cl_mem table = driver().clCreateBuffer(original_.target().context, CL_MEM_READ_WRITE | CL_MEM_COPY_HOST_PTR,
                                           generated.table.size() * sizeof(cl_uint), generated.table.data(), &error);
    if (error != CL_SUCCESS) return failure(merged, "its table of stages could not be created");
    // The step keeps whatever is tracked.
    const Reference until_recorded(table, clReleaseMemObject);
    the<MemoryTable>().add(table, true)->info->name.set("stages");
    merged.arguments.set(0, sizeof(cl_mem), &table);
    merged.arguments.set(1, sizeof stages, &stages);
    for (std::size_t at = 0; at < generated.buffers.size(); ++at)
      merged.arguments.set(2 + at, sizeof(cl_mem), &generated.buffers[at]);
    return add_merged(merged, first, end);
  }

  const Recording& original_;
  const FusionOptions& options_;
  ProgramCache& cache_;
  Limits limits_;
  std::optional<persistent::Shape> shape_;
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

}  // namespace detail
CLVIZ_END_NAMESPACE
