// A program's functions as a persistent kernel calls them: each once, with the work-item's position as a parameter.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "clviz/fusion/persistent/masking.hpp"
#include "clviz/fusion/persistent/runtime.hpp"
#include "clviz/fusion/persistent/strides.hpp"
#include "clviz/fusion/stage.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail::persistent {

class Functions {
 public:
  Doubt doubt;

  /// Without `counts_loops`, every loop with a barrier takes a vote.
  explicit Functions(bool counts_loops) : counts_loops_(counts_loops) {}

  std::string text() const { return prototypes_ + definitions_; }

  /// Adds a stage's kernel, once, and what it calls. Pointer parameters that are `unaliased` become `restrict`.
  void add(const Stage& stage, const std::string& prefix, const std::vector<bool>& unaliased) {
    const Rewriter rewriter{*stage.program, prefix, prefix, ""};
    const Unit& unit = rewriter.unit();
    const Statements code(unit);
    for (const Function* function : stage.reading.functions) {
      if (!written_.insert(function).second) continue;
      Edits edits = common_edits(*function, *stage.kernel, unit);
      std::vector<LocalVariable> locals;
      if (function == stage.kernel) {
        rewriter.hoist(*function, stage.reading, edits);
        locals = local_variables(unit, stage.reading);
      }
      for (std::size_t index = 0; function == stage.kernel && index < unaliased.size(); ++index) {
        const Parameter& parameter = function->parameters[index];
        if (unaliased[index] && unit[parameter.tokens.last - 1].is(parameter.name))
          edits.before[parameter.tokens.last - 1] = "restrict ";
      }
      count_strided_loops(*function, rewriter, edits);
      const bool is_masked = code.synchronizes(*function);
      const std::string head = rewriter.head(
          *function, edits,
          std::string("const clviz_item clviz_me") + (is_masked ? ", " : "") + (is_masked ? Masking::parameters : ""),
          locals);
      prototypes_ += head + ";\n";
      definitions_ += rewriter.contraction(*function) + head;
      definitions_ += is_masked ? Masking::body_of(*function, rewriter, edits, counts_loops_, doubt)
                                : rewriter.text(function->body, edits);
      definitions_ += '\n';
    }
  }

 private:
  static Edits common_edits(const Function& function, const Function& kernel, const Unit& unit) {
    const Statements code(unit);
    // A kernel has few constant parameters, so they become global. A function that takes a pointer to them follows.
    const bool has_constants =
        std::any_of(kernel.parameters.begin(), kernel.parameters.end(),
                    [](const Parameter& one) { return one.type.space == Type::Space::constant; });
    Edits edits;
    for (std::size_t at = function.whole.first; at < function.whole.last; ++at) {
      if (has_constants && is_among(unit[at].text, " constant __constant ")) edits.instead[at] = "global const";
      if (at < function.body.first || !code.is_call(at)) continue;
      if (const Function* callee = code.callee(at)) {
        edits.after[at + 1] =
            fmt::format("clviz_me{}{}{}", code.synchronizes(*callee) ? ", " : "",
                        code.synchronizes(*callee) ? Masking::arguments : "", callee->parameters.empty() ? "" : ",");
      } else if (is_among(unit[at].text, work_item_functions)) {
        edits.before[at] = "clviz_";
      }
    }
    return edits;
  }

  bool counts_loops_;
  std::set<const Function*> written_;
  std::string prototypes_, definitions_;
};

}  // namespace detail::persistent
CLVIZ_END_NAMESPACE
