// Gives a loop such as `for (int i = id; i < 512; i += 64)` a copy with a constant number of steps.
//
// Work-items load a tile that way. A compiler cannot tell that `id` is below the stride, so it leaves the loop rolled
// and waits for each load in turn, and a persistent launch has no other work to hide that behind.
#pragma once

#include <fmt/format.h>

#include "clviz/fusion/persistent/statements.hpp"
#include "clviz/fusion/rewriter.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail::persistent {

/// `edits` has all other changes to the loops' bodies.
inline void count_strided_loops(const Function& function, const Rewriter& rewriter, Edits& edits) {
  const Unit& unit = rewriter.unit();
  const Statements code(unit);
  const auto is_constant = [&](TokenRange range) {
    return !range.empty() && !code.any_of(range, [&](std::size_t at) {
      const bool is_integer = unit[at].kind == Token::Kind::number && read_integer(unit[at].text);
      return !is_integer && !is_among(unit[at].text, " ( ) + * / get_local_size ");
    });
  };
  for (std::size_t at = function.body.first; at < function.body.last; ++at) {
    if (!unit[at].is("for") || unit[at - 1].kind == Token::Kind::pragma || !is_among(unit[at - 1].text, " ; { } "))
      continue;
    const std::size_t test = code.find(at + 2, ";") + 1, step = code.find(test, ";") + 1;
    const TokenRange limit{test + 2, step - 1}, stride{step + 2, unit.after(at + 1) - 1},
        body{stride.last + 1, code.end_of(at)};
    const std::string_view counter = unit[at + 3].text;
    const bool has_form = is_among(unit[at + 2].text, " int uint size_t ") && unit[at + 4].is("=") &&
                          !is_constant({at + 5, test - 1}) && unit[test].is(counter) && unit[test + 1].is("<") &&
                          unit[step].is(counter) && unit[step + 1].is("+=");
    if (!has_form || !is_constant(limit) || !is_constant(stride) || code.may_change(counter, body) ||
        code.has(body, " for while do return case default ") || code.synchronizes({at, body.last}))
      continue;
    edits.before[at] += fmt::format(
        "{{ {0} if ((ulong){1} < ({3}) && ({2}) % ({3}) == 0 && ({2}) / ({3}) <= 32)\n"
        "for (uint clviz_step = 0; clviz_step < ({2}) / ({3}); ++clviz_step, {1} += ({3})) {{ {4} }} else ",
        rewriter.text({at + 2, test}, edits), rewriter.spelling(unit[at + 3]), rewriter.text(limit, edits),
        rewriter.text(stride, edits), rewriter.text(body, edits));
    for (std::size_t start = at + 2; start + 1 < test; ++start)
      edits.before[start] = edits.instead[start] = edits.after[start] = "";
    edits.after[body.last - 1] += '}';
  }
}

}  // namespace detail::persistent
CLVIZ_END_NAMESPACE
