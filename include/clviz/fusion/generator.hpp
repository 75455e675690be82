// Writes the OpenCL C of a fused launch.
//
// Each program's preprocessed tokens are written again under a prefix, so that nothing collides. Kernels become inline
// functions that the fused kernel calls in order, with constants for their scalars.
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
    source = extensions_ + source + "#pragma OPENCL FP_CONTRACT DEFAULT\nkernel void " + name + "(" + signature_ +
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

  /// Changes to a function's tokens.
  struct Edits {
    std::map<std::size_t, std::string> before, instead, after;
    std::map<std::string_view, std::size_t> hoisted;  ///< Local variables, with where they were declared.
    std::map<std::size_t, TokenRange> repeats = {};   ///< From the `*=` in `a *= b` to the `a`, to make it `a = a * b`.
  };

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
            (&other.memory->root() == &own.memory->root() ||
             (other.memory->root().host != nullptr && own.memory->root().host != nullptr)))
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
      case Stage::Passed::constant: return constant(stage, index);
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

  /// By its bits, so that every value survives.
  static std::string constant(const Stage& stage, std::size_t index) {
    const Type& type = stage.kernel->parameters[index].type;
    const NumberType number = NumberType::of(type);
    const char* bits = number.scalar_size == 1   ? "uchar"
                       : number.scalar_size == 2 ? "ushort"
                       : number.scalar_size == 4 ? "uint"
                                                 : "ulong";
    std::string lanes;
    for (std::int64_t lane = 0; lane < number.lanes; ++lane) {
      lanes += fmt::format("{}as_{}(({}){:#x}{})", lane == 0 ? "" : ", ", number.scalar, bits,
                           stage.lane_bits(index, lane), number.scalar_size == 8 ? "ul" : "u");
    }
    return number.lanes == 1 ? lanes : "(" + type.base + ")(" + lanes + ")";
  }

  void call(const Stage& stage) {
    const std::string program = program_prefix(*stage.program);
    const std::string own = instance_prefix(stage, program, paths_[0].limit);
    std::string arguments;
    for (std::size_t index = 0; index < stage.arguments.size(); ++index)
      (arguments += index == 0 ? "" : ", ") += argument(stage, index);
    for (const TokenRange& declaration : stage.reading.local_declarations) {
      for_each_local(stage, declaration, [&](TokenRange type, std::size_t /*name*/, TokenRange rest) {
        const std::string made = fmt::format("clviz_l{}", locals_++);
        declarations_ +=
            "  " + text(stage, type, program, own, {}) + made + ' ' + text(stage, rest, program, own, {}) + ";\n";
        arguments += (arguments.empty() ? "&" : ", &") + made;
      });
    }
    for (Path& path : paths_) {
      const std::string prefix = &path == paths_.data() ? own : instance_prefix(stage, program, path.limit);
      std::string guard;
      for (std::size_t axis = 0; axis < 3; ++axis) {
        if (stage.grid.global[axis] >= path.limit[axis]) continue;
        guard += fmt::format("{}get_global_id({}) < {}u", guard.empty() ? "if (" : " && ", axis,
                             stage.grid.offset[axis] + stage.grid.global[axis]);
      }
      path.calls += fmt::format("  {}{}{}{}({});\n", guard, guard.empty() ? "" : ") ", prefix, stage.name(), arguments);
    }
  }

  /// Visits the type, the position of the name, and the dimensions of each variable in a declaration.
  template <class Visit>
  static void for_each_local(const Stage& stage, TokenRange declaration, Visit visit) {
    const Unit& unit = *stage.program->unit;
    Type type;
    const std::size_t names = unit.read_specifiers(declaration.first, type);
    for (const TokenRange& part : unit.split_at_commas({names, declaration.last}))
      visit(TokenRange{declaration.first, names}, part.first, TokenRange{part.first + 1, part.last});
  }

  /// Writes a program's types and constants the first time.
  std::string program_prefix(const FusableProgram& program) {
    const auto [known, is_new] = programs_.try_emplace(&program, fmt::format("clviz_p{}_", programs_.size()));
    if (!is_new) return known->second;
    for (const auto& [macro, value] : program.assumed) {
      source +=
          fmt::format("#if {}\n#error the compiler does not define {} as expected\n#endif\n",
                      value.empty() ? fmt::format("defined({})", macro) : fmt::format("{} != {}", macro, value), macro);
    }
    for (const TokenRange& range : program.unit->others) {
      const Token& first = (*program.unit)[range.first];
      if (first.kind != Token::Kind::pragma && !program.is_prototype(range)) {
        source += text(program, range, known->second, known->second, {}, "") + '\n';
      } else if (first.text.substr(0, 16) == "OPENCL EXTENSION" &&
                 first.text.find("disable") == std::string_view::npos) {
        extensions_ += "#pragma " + std::string(first.text) + '\n';
      }
    }
    return known->second;
  }

  /// Writes a stage's functions, unless a stage with the same edits has.
  std::string instance_prefix(const Stage& stage, const std::string& program, const Bounds& limit) {
    const Edits edits = edits_for(stage);
    const bool is_smaller = stage.grid.global != group_.grid.global;
    const auto [known, is_new] = instances_.try_emplace(
        {stage.kernel, limit, is_smaller ? stage.grid.global : Bounds(), edits.before, edits.instead, edits.after},
        fmt::format("clviz_s{}_", instances_.size()));
    const std::string& own = known->second;
    if (!is_new) return own;
    const Bounds& size = stage.grid.global;
    const std::string linkage =
        stage.program->has_option("-cl-std=CL1.1") ? "" : "static inline ";  // `static` came with 1.2.
    if (is_smaller)
      source += fmt::format(
          "{}size_t {}get_global_size(uint d) {{ return d == 0 ? {}u : d == 1 ? {}u : d == 2 ? {}u : 1u; }}\n", linkage,
          own, size[0], size[1], size[2]);
    if (group_.is_for_cpu()) {
      const Bounds& offset = group_.grid.offset;
      source += fmt::format(
          "{}__attribute__((always_inline)) size_t {}get_global_id(uint d) {{\n"
          "  const size_t id = get_global_id(d);\n"
          "#ifdef __clang__\n  __builtin_assume(id < (d == 0 ? {}u : d == 1 ? {}u : {}u));\n#endif\n  return id;\n}}\n",
          linkage, own, offset[0] + limit[0], offset[1] + limit[1], offset[2] + limit[2]);
    }
    std::string definitions;
    for (const Function* function : stage.reading.functions) {
      const Edits none{edits.before, {}, edits.after, {}, edits.repeats};
      const Edits& own_edits = function == stage.kernel ? edits : none;
      const std::string head =
          linkage + "__attribute__((always_inline)) " + head_of(stage, *function, program, own, own_edits);
      source += head + ";\n";
      definitions += "#pragma " + contraction_at(*stage.program, function->whole.first) + '\n' + head +
                     text(stage, function->body, program, own, own_edits) + '\n';
    }
    source += definitions;
    return own;
  }

  static std::string contraction_at(const FusableProgram& program, std::size_t position) {
    std::string pragma = "OPENCL FP_CONTRACT DEFAULT";
    for (const TokenRange& range : program.unit->others) {
      const Token& first = (*program.unit)[range.first];
      if (range.first < position && first.kind == Token::Kind::pragma &&
          first.text.substr(0, 18) == "OPENCL FP_CONTRACT")
        pragma = first.text;
    }
    return pragma;
  }

  std::string head_of(const Stage& stage, const Function& function, const std::string& program, const std::string& own,
                      const Edits& edits) const {
    const Unit& unit = *stage.program->unit;
    std::string head;
    for (std::size_t at = function.head.first; at < function.head.last; ++at) {
      if (unit[at].is("__attribute__")) {
        at = unit.after(at + 1) - 1;
      } else if (!is_among(unit[at].text, " kernel __kernel static extern inline __inline __inline__ ")) {
        head += text(stage, {at, at + 1}, program, own, {});
      }
    }
    std::string list;
    for (const Parameter& one : function.parameters)
      (list += list.empty() ? "" : ", ") += text(stage, one.tokens, program, own, {{}, edits.instead, {}, {}});
    // Only a kernel may declare local memory, so a stage is given pointers to the fused kernel's.
    for (const TokenRange& declaration :
         &function == stage.kernel ? stage.reading.local_declarations : std::vector<TokenRange>()) {
      for_each_local(stage, declaration, [&](TokenRange type, std::size_t at, TokenRange rest) {
        while (!rest.empty() && !unit[rest.last - 1].is("]")) --rest.last;
        (list += list.empty() ? "" : ", ") += text(stage, type, program, own, {}) + "(*" +
                                              text(stage, {at, at + 1}, program, own, {}) + ")" +
                                              text(stage, rest, program, own, {});
      });
    }
    return head + own + std::string(function.name) + '(' + (list.empty() ? "void" : list) + ") ";
  }

  Edits edits_for(const Stage& stage) const {
    const Unit& unit = *stage.program->unit;
    Edits edits;
    const auto wrap = [&](TokenRange range, const std::string& opening, const std::string& closing) {
      edits.before[range.first].insert(0, opening);
      edits.after[range.last - 1] += closing;
    };
    for (std::size_t index = 0; index < stage.arguments.size(); ++index) {
      const Promotion* promotion =
          stage.arguments[index].buffer != nullptr ? promotion_of(stage.arguments[index]) : nullptr;
      const Parameter& own = stage.kernel->parameters[index];
      for (std::size_t at = own.tokens.first; promotion != nullptr && at < own.tokens.last; ++at) {
        if (is_among(unit[at].text, " global __global ")) edits.instead[at] = promotion->is_local ? "local" : "private";
      }
      for (const auto& [at, use] : stage.reading.indexes) {
        if (promotion != nullptr && unit[at].is(own.name))
          wrap(use.index, "(size_t)(", fmt::format(") % {}u", promotion->bytes / use.size));
      }
    }
    for (const TokenRange& declaration : stage.reading.local_declarations) {
      for (std::size_t at = declaration.first; at < declaration.last; ++at) edits.instead[at] = "";
      for_each_local(stage, declaration,
                     [&](TokenRange, std::size_t at, TokenRange) { edits.hoisted[unit[at].text] = at; });
    }
    // A product that was rounded on its way to memory must not be contracted with the next stage's addition. Adding a
    // negative zero that the compiler cannot see changes no value and makes it a sum.
    const bool may_round_differently = stage.program->has_option("-cl-fast-relaxed-math") ||
                                       stage.program->has_option("-cl-unsafe-math-optimizations");
    for (auto store = stage.reading.stores.rbegin();
         !may_round_differently && &stage != group_.stages.back() && store != stage.reading.stores.rend(); ++store) {
      const std::string zero = "(" + store->second.scalar + ")as_float(0x80000000u | get_work_dim() >> 2)";
      if (store->second.multiplies) edits.repeats[store->second.target.last] = store->second.target;
      wrap(store->second.value, "(", ") + " + zero);
    }
    return edits;
  }

  std::string text(const Stage& stage, TokenRange range, const std::string& program, const std::string& own,
                   const Edits& edits) const {
    const std::string replaced = std::string(group_.is_for_cpu() ? " get_global_id " : " ") +
                                 (stage.grid.global != group_.grid.global ? "get_global_size " : "");
    return text(*stage.program, range, program, own, edits, replaced);
  }

  /// `replaced` lists the built-in functions that the stage has its own version of.
  static std::string text(const FusableProgram& program, TokenRange range, const std::string& prefix,
                          const std::string& own, const Edits& edits, std::string_view replaced) {
    const Unit& unit = *program.unit;
    const auto edit = [](const std::map<std::size_t, std::string>& map, std::size_t at) {
      return map.count(at) != 0 ? map.at(at) : std::string();
    };
    std::string out;
    for (std::size_t at = range.first; at < range.last; ++at) {
      const Token& token = unit[at];
      std::string word(token.text);
      if (token.kind == Token::Kind::pragma) word = fmt::format("\n#pragma {}\n", word);
      if (token.is_name() && (unit.function(token.text) != nullptr || is_among(token.text, replaced))) {
        word.insert(0, own);
      } else if (token.is_name() && program.names.count(token.text) != 0) {
        word.insert(0, prefix);
      }
      if (edits.hoisted.count(token.text) != 0 && at > edits.hoisted.at(token.text) && !unit[at - 1].is(".") &&
          !unit[at - 1].is("->"))
        word = fmt::format("(*{})", word);
      if (edits.repeats.count(at) != 0)
        word = "= " + text(program, edits.repeats.at(at), prefix, own, edits, replaced) + word[0];
      // Stages may alias where their own launches did not, and a GPU reads `const restrict` memory through a stale
      // cache.
      if (token.is_name() && is_among(token.text, " restrict __restrict __restrict__ ")) word.clear();
      out += edit(edits.before, at) + (edits.instead.count(at) != 0 ? edits.instead.at(at) : word) +
             edit(edits.after, at) + (token.is(";") ? '\n' : ' ');
    }
    return out;
  }

  using Edited = std::map<std::size_t, std::string>;

  const Group& group_;
  const std::vector<Promotion>& promotions_;
  std::map<const FusableProgram*, std::string> programs_;
  std::map<std::tuple<const Function*, Bounds, Bounds, Edited, Edited, Edited>, std::string> instances_;
  std::map<std::pair<cl_mem, Type::Space>, std::string> buffers_;
  std::string extensions_, signature_, declarations_;
  std::vector<Path> paths_;
  std::size_t locals_ = 0;
};

}  // namespace detail
CLVIZ_END_NAMESPACE
