// Writes the OpenCL C of a fused launch.
//
// Kernels become inline functions that the fused kernel calls in order, with constants for their scalars.
//
// A CPU compiler vectorizes a chain of guarded stages badly, so there it is told how far the ids go, which removes the
// guards. Where guards do cut the range, the work-groups that lie wholly inside them take a path of their own.
#pragma once

#include <fmt/format.h>

#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "clviz/fusion/promotion.hpp"
#include "clviz/fusion/rewriter.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail {

class Generator {
 public:
  /// Where an argument of the fused kernel comes from.
  struct Origin {
    const Stage* stage;
    std::size_t index;
  };

  std::string source;
  std::string name;
  std::vector<Origin> parameters;

  Generator(const Group& group, const std::vector<Promotion>& promotions) : group_(group), promotions_(promotions) {
    name = "fused_" + group.stages.front()->name() + "_to_" + group.stages.back()->name();
    for (std::size_t at = 0; at < promotions.size(); ++at) {
      const Promotion& promotion = promotions[at];
      declarations_ +=
          fmt::format("  {}{} clviz_t{}[{}];\n", promotion.is_local ? "local " : "", promotion.element.base, at,
                      promotion.bytes / NumberType::of(promotion.element).size());
    }
    paths_.push_back({group.grid.global, {}});
    const Bounds interior = group.is_for_cpu() ? group.interior() : group.grid.global;
    if (interior != group.grid.global) paths_.push_back({interior, {}});
    for (std::size_t at = 0; at < group.stages.size(); ++at) {
      if (group.follows_barrier[at]) paths_[0].calls += "  barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);\n";
      call(*group.stages[at]);
    }
    source = preamble_.text() + source + "#pragma OPENCL FP_CONTRACT DEFAULT\nkernel void " + name + "(" + signature_ +
             ") {\n" + declarations_ + body() + "}\n";
  }

 private:
  /// The stages' calls, for work-items whose position is below `limit`.
  struct Path {
    Bounds limit;
    std::string calls;
  };

  std::string body() const {
    if (paths_.size() == 1) return paths_[0].calls;
    std::string is_inside;
    for (std::size_t axis = 0; axis < 3; ++axis) {
      if (paths_[1].limit[axis] == paths_[0].limit[axis]) continue;
      is_inside += fmt::format("{0}(get_group_id({1}) + 1) * clviz_group_size({1}) <= {2}u",
                               is_inside.empty() ? "" : " && ", axis, paths_[1].limit[axis]);
    }
    // From OpenCL C 2.0, the last work-group may be smaller than the others.
    return "#if __OPENCL_C_VERSION__ >= 200\n#define clviz_group_size get_enqueued_local_size\n"
           "#else\n#define clviz_group_size get_local_size\n#endif\n  if (" +
           is_inside + ") {\n" + paths_[1].calls + "  } else {\n" + paths_[0].calls + "  }\n";
  }

  const Promotion* promotion_of(const Stage::Argument& argument) const {
    const auto found = std::find_if(promotions_.begin(), promotions_.end(),
                                    [&](const Promotion& one) { return one.buffer == argument.buffer; });
    return found != promotions_.end() ? &*found : nullptr;
  }

  std::string parameter(const Stage& stage, std::size_t index, const std::string& type) {
    std::string made = "clviz_a" + std::to_string(parameters.size());
    signature_ += (parameters.empty() ? "" : ", ") + type + ' ' + made;
    parameters.push_back({&stage, index});
    return made;
  }

  /// `restrict` lets values stay in registers from stage to stage. It holds unless another handle has the same storage.
  bool is_alone(const Stage::Argument& own) const {
    for (const Stage* stage : group_.stages) {
      for (const Stage::Argument& other : stage->arguments) {
        if (other.memory != nullptr && other.buffer != own.buffer &&
            storage_of(*other.memory) == storage_of(*own.memory))
          return false;
      }
    }
    return true;
  }

  std::string argument(const Stage& stage, std::size_t index) {
    const Stage::Argument& given = stage.arguments[index];
    const Type& type = stage.kernel->parameters[index].type;
    switch (given.as) {
      case Stage::Passed::null: return "0";
      case Stage::Passed::local:
        return "(local void*)" +
               parameter(stage, index, "local " + (NumberType::of(type).size() != 0 ? type.base : "long16") + '*');
      case Stage::Passed::updatable: return parameter(stage, index, type.base);
      case Stage::Passed::constant:
        return number_from_bits(type, [&](std::int64_t lane, bool is_wide) {
          return fmt::format("{:#x}{}", stage.lane_bits(index, lane), is_wide ? "ul" : "u");
        });
      default: break;
    }
    if (const Promotion* promotion = promotion_of(given))
      return fmt::format("({} void*)clviz_t{}", promotion->is_local ? "local" : "private",
                         promotion - promotions_.data());
    const std::string space = type.space == Type::Space::constant ? "constant " : "global ";
    std::string& known = buffers_[{given.buffer, type.space}];
    if (known.empty())
      known = parameter(
          stage, index,
          space + (NumberType::of(type).size() != 0 ? type.base : "uchar") + (is_alone(given) ? "* restrict" : "*"));
    return "(" + space + "void*)" + known;
  }

  void call(const Stage& stage) {
    const std::string program = preamble_.prefix_of(*stage.program);
    const Rewriter types{*stage.program, program, program, ""};
    const Edits edits = edits_for(stage);
    std::string arguments;
    for (std::size_t index = 0; index < stage.arguments.size(); ++index)
      (arguments += index == 0 ? "" : ", ") += argument(stage, index);
    for (const LocalVariable& variable : local_variables(types.unit(), stage.reading)) {
      declarations_ +=
          fmt::format("  {}clviz_l{} {};\n", types.text(variable.type), locals_, types.text(variable.rest));
      arguments += fmt::format("{}&clviz_l{}", arguments.empty() ? "" : ", ", locals_++);
    }
    for (Path& path : paths_) {
      const std::string prefix = instance_prefix(stage, edits, program, path.limit);
      std::string guard;
      for (std::size_t axis = 0; axis < 3; ++axis) {
        if (stage.grid.global[axis] >= path.limit[axis]) continue;
        guard += fmt::format("{}get_global_id({}) < {}u", guard.empty() ? "if (" : " && ", axis,
                             stage.grid.offset[axis] + stage.grid.global[axis]);
      }
      path.calls += fmt::format("  {}{}{}{}({});\n", guard, guard.empty() ? "" : ") ", prefix, stage.name(), arguments);
    }
  }

  /// Writes a stage's functions, unless a stage with the same edits has.
  std::string instance_prefix(const Stage& stage, Edits edits, const std::string& program, const Bounds& limit) {
    const bool is_smaller = stage.grid.global != group_.grid.global;
    const auto [known, is_new] = instances_.try_emplace(
        {stage.kernel, limit, is_smaller ? stage.grid.global : Bounds(), edits.before, edits.instead, edits.after},
        fmt::format("clviz_s{}_", instances_.size()));
    const std::string& own = known->second;
    if (!is_new) return own;
    Rewriter rewriter{*stage.program, program, own, " "};
    if (is_smaller) {
      const Bounds& size = stage.grid.global;
      rewriter.replaced += "get_global_size ";
      source += fmt::format(
          "{}size_t {}get_global_size(uint d) {{ return d == 0 ? {}u : d == 1 ? {}u : d == 2 ? {}u : 1u; }}\n",
          stage.program->inline_words(), own, size[0], size[1], size[2]);
    }
    if (group_.is_for_cpu()) {
      const Bounds& offset = group_.grid.offset;
      rewriter.replaced += "get_global_id ";
      source += fmt::format(
          "{}size_t {}get_global_id(uint d) {{\n"
          "  const size_t id = get_global_id(d);\n"
          "#ifdef __clang__\n  __builtin_assume(id < (d == 0 ? {}u : d == 1 ? {}u : {}u));\n#endif\n  return id;\n}}\n",
          stage.program->inline_words(), own, offset[0] + limit[0], offset[1] + limit[1], offset[2] + limit[2]);
    }
    rewriter.hoist(*stage.kernel, stage.reading, edits);
    std::string definitions;
    for (const Function* function : stage.reading.functions) {
      const std::string head = rewriter.head(
          *function, edits, "",
          function == stage.kernel ? local_variables(rewriter.unit(), stage.reading) : std::vector<LocalVariable>());
      source += head + ";\n";
      definitions +=
          fmt::format("{}{}{}\n", rewriter.contraction(*function), head, rewriter.text(function->body, edits));
    }
    source += definitions;
    return own;
  }

  Edits edits_for(const Stage& stage) const {
    const Unit& unit = *stage.program->unit;
    Edits edits;
    for (std::size_t index = 0; index < stage.arguments.size(); ++index) {
      const Promotion* promotion =
          stage.arguments[index].buffer != nullptr ? promotion_of(stage.arguments[index]) : nullptr;
      const Parameter& own = stage.kernel->parameters[index];
      for (std::size_t at = own.tokens.first; promotion != nullptr && at < own.tokens.last; ++at) {
        if (is_among(unit[at].text, " global __global ")) edits.instead[at] = promotion->is_local ? "local" : "private";
      }
      for (const auto& [at, use] : stage.reading.indexes) {
        if (promotion != nullptr && unit[at].is(own.name))
          edits.wrap(use.index, "(size_t)(", fmt::format(") % {}u", promotion->bytes / use.size));
      }
    }
    // A product that was rounded on its way to memory must not be contracted with the next stage's addition. Adding a
    // negative zero that the compiler cannot see changes no value and makes it a sum.
    const bool may_round_differently = stage.program->has_option("-cl-fast-relaxed-math") ||
                                       stage.program->has_option("-cl-unsafe-math-optimizations");
    for (auto store = stage.reading.stores.rbegin();
         !may_round_differently && &stage != group_.stages.back() && store != stage.reading.stores.rend(); ++store) {
      const std::string zero = "(" + store->second.scalar + ")as_float(0x80000000u | get_work_dim() >> 2)";
      if (store->second.multiplies) edits.repeats[store->second.target.last] = store->second.target;
      edits.wrap(store->second.value, "(", ") + " + zero);
    }
    return edits;
  }

  const Group& group_;
  const std::vector<Promotion>& promotions_;
  Preamble preamble_;
  std::map<std::tuple<const Function*, Bounds, Bounds, Edits::Texts, Edits::Texts, Edits::Texts>, std::string>
      instances_;
  std::map<std::pair<cl_mem, Type::Space>, std::string> buffers_;
  std::string signature_, declarations_;
  std::vector<Path> paths_;
  std::size_t locals_ = 0;
};

}  // namespace detail
CLVIZ_END_NAMESPACE
