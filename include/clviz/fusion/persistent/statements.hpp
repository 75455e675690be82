// What can be told about statements from their tokens alone. The reader has accepted the functions, so they are well
// formed, not recursive, and not nested deeply.
#pragma once

#include <map>
#include <set>
#include <string>

#include "clviz/source/machine.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail::persistent {

class Statements {
 public:
  explicit Statements(const Unit& unit) : unit_(unit) {}

  /// Past any pragmas and attributes.
  std::size_t start_of(std::size_t at) const {
    while (unit_[at].kind == Token::Kind::pragma || unit_[at].is("_Pragma") || unit_[at].is("__attribute__"))
      at = unit_[at].kind == Token::Kind::pragma ? at + 1 : unit_.after(at + 1);
    return at;
  }

  std::size_t end_of(std::size_t at) const {
    const Token& first = unit_[at = start_of(at)];
    if (first.is("{")) return unit_.after(at);
    if (first.is("do")) return unit_.after(end_of(at + 1) + 1) + 1;
    if (first.is("for") || first.is("while") || first.is("switch")) return end_of(unit_.after(at + 1));
    if (!first.is("if")) return first.is("}") ? at : find(at, ";") + 1;
    const std::size_t end = end_of(unit_.after(at + 1));
    return unit_[end].is("else") ? end_of(end + 1) : end;
  }

  /// The next `spelling` outside brackets.
  std::size_t find(std::size_t at, std::string_view spelling) const {
    while (unit_[at].kind != Token::Kind::end && !unit_[at].is(spelling)) at = unit_.after(at);
    return at;
  }

  template <class Test>
  bool any_of(TokenRange range, Test test) const {
    for (std::size_t at = range.first; at < range.last; ++at) {
      if (test(at)) return true;
    }
    return false;
  }

  bool has(TokenRange range, std::string_view words) const {
    return any_of(range, [&](std::size_t at) { return is_among(unit_[at].text, words); });
  }

  bool is_call(std::size_t at) const { return unit_[at].is_name() && unit_[at + 1].is("("); }
  bool is_barrier(std::size_t at) const {
    return is_call(at) && is_among(unit_[at].text, " barrier work_group_barrier ");
  }
  const Function* callee(std::size_t at) const { return is_call(at) ? unit_.function(unit_[at].text) : nullptr; }

  /// Whether this is a barrier, or calls a function that reaches one.
  bool synchronizes(std::size_t at) const {
    return is_barrier(at) || (callee(at) != nullptr && synchronizes(*callee(at)));
  }
  bool synchronizes(TokenRange range) const {
    return any_of(range, [&](std::size_t at) { return synchronizes(at); });
  }
  bool synchronizes(const Function& function) const {
    const auto [known, is_new] = synchronizes_.try_emplace(&function, false);
    if (is_new) known->second = synchronizes(function.body);
    return known->second;
  }

  /// Whether a variable of this name may be assigned, stepped, declared or pointed to here.
  bool may_change(std::string_view name, TokenRange range) const {
    return any_of(range, [&](std::size_t at) {
      if (!unit_[at].is(name)) return false;
      std::size_t before = at - 1, after = at + 1;
      while (unit_[before].is("(") && unit_[after].is(")")) --before, ++after;
      return is_among(unit_[before].text, " ++ -- & ") ||
             is_among(unit_[after].text, " ++ -- = += -= *= /= %= &= |= ^= <<= >>= ");
    });
  }

  bool has_global_fence(const Reading& reading) const {
    return std::any_of(reading.functions.begin(), reading.functions.end(),
                       [&](const Function* one) { return has(one->body, " CLK_GLOBAL_MEM_FENCE "); });
  }

  /// Why a kernel cannot take turns with others on resident work-groups.
  Doubt why_not_resident(const Reading& reading) const {
    const bool has_loop = std::any_of(reading.functions.begin(), reading.functions.end(),
                                      [&](const Function* one) { return has(one->body, " for while do "); });
    const char* const may_wait = "it has a loop and reads an atomic or volatile, so it may wait for another group";
    Doubt doubt;
    for (const TokenRange& range : unit_.others) {
      if (has_loop && has(range, " volatile ") && !has(range, " ( local __local "))
        doubt.raise(unit_[range.first].line, may_wait);
    }
    for (const Function* function : reading.functions) {
      for (std::size_t at = function->whole.first; at < function->whole.last; ++at) {
        const Token& token = unit_[at];
        const bool is_built_in = is_call(at) && unit_.function(token.text) == nullptr;
        if (is_built_in && token.text.find("group") != std::string_view::npos && !is_barrier(at) &&
            !is_among(token.text, " get_group_id get_num_groups reqd_work_group_size work_group_size_hint "))
          doubt.raise(token.line, "it uses " + std::string(token.text) + ", which needs real work-groups");
        const bool watches = (is_built_in && token.text.substr(0, 4) == "atom" && is_result_used(at)) ||
                             (token.is("volatile") && has({at - 3, at + 5}, " * global __global ") &&
                              !has({at - 3, at + 3}, " local __local "));
        if (watches && has_loop) doubt.raise(token.line, may_wait);
      }
    }
    return doubt;
  }

 private:
  bool is_result_used(std::size_t call) const {
    std::size_t start = call;
    while (!is_among(unit_[start - 1].text, " ; { } ")) --start;
    return !unit_[unit_.after(call + 1)].is(";") || !is_among(unit_[call - 1].text, " ; { } ) else ") ||
           (unit_[call - 1].is(")") && has({start, call}, " = return "));
  }

  const Unit& unit_;
  mutable std::map<const Function*, bool> synchronizes_;
};

}  // namespace detail::persistent
CLVIZ_END_NAMESPACE
