// Rewrites a function with barriers so that every work-item of a resident group reaches every one of them.
//
// A resident group holds several of a stage's groups, which may go different ways, and work-items that belong to none.
// So a work-item that would skip a barrier falls asleep instead: it follows the others and runs nothing but barriers.
// `clviz_sleep` is zero while it is awake, and otherwise names the construct at whose end it wakes. Both sides of a
// branch are walked, and a loop goes on while any work-item is awake in it.
#pragma once

#include <fmt/format.h>

#include <set>
#include <string>

#include "clviz/fusion/persistent/statements.hpp"
#include "clviz/fusion/rewriter.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail::persistent {

class Masking {
 public:
  /// What such a function takes after the work-item, and what it is passed.
  static constexpr const char* parameters = "local uint* clviz_votes, int clviz_sleep";
  static constexpr const char* arguments = "clviz_votes, clviz_sleep ? -1 : 0";

  static std::string body_of(const Function& function, const Rewriter& rewriter, const Edits& edits, bool counts_loops,
                             Doubt& doubt) {
    Masking masking(rewriter, edits, doubt);
    for (const Parameter& one : function.parameters) {
      if (function.is_kernel && one.type.pointers == 0 && NumberType::of(one.type).lanes == 1 &&
          !masking.code_.may_change(one.name, function.body))
        masking.fixed_.insert(one.name);
    }
    masking.is_certain_ = function.is_kernel && counts_loops;
    const std::string type = rewriter.result_type(function, edits);
    std::string block = masking.block(function.body.first);
    if (type == "void ") return block;
    return fmt::format("{{ {0}clviz_result = ({0}){{0}};\n{1}return clviz_result; }}\n", type, block);
  }

 private:
  static constexpr int returned = -1;

  Masking(const Rewriter& rewriter, const Edits& edits, Doubt& doubt)
      : rewriter_(rewriter), unit_(rewriter.unit()), code_(unit_), edits_(edits), doubt_(doubt) {}

  std::string text(TokenRange range) const { return rewriter_.text(range, edits_); }
  TokenRange inside(std::size_t bracket) const { return {bracket + 1, unit_.after(bracket) - 1}; }
  bool is_declaration(std::size_t at) const { return unit_.starts_type(unit_[code_.start_of(at)]); }
  static std::string wake(int construct) { return fmt::format("if (clviz_sleep == {}) clviz_sleep = 0;\n", construct); }

  void refuse(std::size_t at) {
    doubt_.raise(unit_[at].line, "it reaches a barrier from a switch, a condition or a compound expression");
  }

  std::string block(std::size_t brace) {
    const std::set<std::string_view> outer = fixed_;
    const TokenRange all = inside(brace);
    std::size_t last_barrier = all.last;
    while (last_barrier > all.first && !code_.synchronizes(last_barrier - 1)) --last_barrier;
    std::string out = "{\n";
    std::size_t at = all.first;
    for (; unit_[at].kind == Token::Kind::pragma && unit_[at].text.substr(0, 6) == "OPENCL"; ++at)
      out += text({at, at + 1});
    while (at < last_barrier) {
      std::size_t end = code_.end_of(at);
      const auto is_plain = [&](std::size_t start) {
        return !is_declaration(start) && !code_.synchronizes({start, code_.end_of(start)});
      };
      const bool starts_plain = is_plain(at);
      while (starts_plain && is_plain(end)) end = code_.end_of(end);
      out += starts_plain ? guarded({at, end}) : statement(at);
      at = end;
    }
    out += guarded({at, all.last});
    fixed_ = outer;
    return out + "}\n";
  }

  std::string statement(std::size_t first) {
    const std::size_t at = code_.start_of(first), end = code_.end_of(at);
    if (!code_.synchronizes({at, end})) return is_declaration(at) ? declaration({first, end}) : guarded({first, end});
    if (unit_[at].is("{")) return block(at);
    if (unit_[at].is("if")) return branch(at);
    if (is_among(unit_[at].text, " for while do ")) return loop(first, end);
    if (code_.is_barrier(at) && unit_.after(at + 1) + 1 == end) return "clviz_barrier();\n";
    const std::string call = hoisted_call({at, end});
    return call + (is_declaration(at) ? declaration({at, end}) : guarded({at, end}));
  }

  /// Statements without barriers, for those awake. A jump out of them becomes sleep.
  std::string guarded(TokenRange range) {
    if (range.empty()) return "";
    const int label = ++constructs_;
    const auto sleep = [&](int construct) {
      return fmt::format("clviz_sleep = {}; goto clviz_{}; }}", construct, label);
    };
    std::size_t inner_loop_end = 0, inner_switch_end = 0;
    bool jumps = false;
    for (std::size_t at = range.first; at < range.last; ++at) {
      const Token& token = unit_[at];
      if (at >= inner_loop_end && is_among(token.text, " for while do ")) inner_loop_end = code_.end_of(at);
      if (at >= inner_switch_end && token.is("switch")) inner_switch_end = code_.end_of(at);
      const bool breaks = token.is("break") && at >= std::max(inner_loop_end, inner_switch_end);
      if (!breaks && !token.is("return") && !(token.is("continue") && at >= inner_loop_end)) continue;
      edits_.instead[at] = unit_[at + 1].is(";") ? "{" : "{ clviz_result =";
      edits_.instead[code_.find(at, ";")] = "; " + sleep(token.is("return") ? returned : breaks ? loop_ : loop_ + 1);
      jumps = true;
    }
    is_certain_ = is_certain_ && !jumps;
    return fmt::format("if (!clviz_sleep) {{\n{}}}\n{}", text(range), jumps ? fmt::format("clviz_{}:;\n", label) : "");
  }

  /// The names stay in scope, so only the values are guarded.
  std::string declaration(TokenRange range) {
    Type common;
    const std::size_t names = unit_.read_specifiers(code_.start_of(range.first), common);
    for (const TokenRange& part : unit_.split_at_commas({names, range.last - 1})) {
      Type type = common;
      const std::size_t name = unit_.read_pointers(part.first, type);
      std::size_t equals = name;
      while (equals < part.last && !unit_[equals].is("=")) equals = unit_.after(equals);
      fixed_.erase(unit_[name].text);
      if (equals >= part.last) continue;
      const TokenRange value{equals + 1, part.last};
      if (type.is_const && type.pointers == 0 && equals == name + 1 && is_fixed(value)) fixed_.insert(unit_[name].text);
      guard_value(value);
    }
    return text(range);
  }

  void guard_value(TokenRange value) {
    if (value.empty() || is_fixed(value)) return;
    if (!unit_[value.first].is("{")) return edits_.wrap(value, "(clviz_sleep ? 0 : (", "))");
    for (const TokenRange& element : unit_.split_at_commas(inside(value.first))) guard_value(element);
  }

  /// Whether all work-items, asleep or not, can safely work this out and get the same.
  bool is_fixed(TokenRange range) const {
    return !code_.any_of(range, [&](std::size_t at) {
      const Token& token = unit_[at];
      // A guard that was walked past may have kept the divisor from being zero.
      if (token.is("/") || token.is("%")) return !is_certain_ && unit_[at + 1].kind != Token::Kind::number;
      return token.is_name() && fixed_.count(token.text) == 0 && !unit_.starts_type(token) &&
             !is_among(token.text, " sizeof min max get_global_size get_local_size get_num_groups ");
    });
  }

  /// Makes a statement's one call of a function with barriers ahead of it, and leaves the result in its place.
  std::string hoisted_call(TokenRange range) {
    std::size_t call = range.first;
    while (!code_.synchronizes(call)) ++call;
    const std::size_t end = unit_.after(call + 1);
    const bool follows_other_work = code_.has({range.first, call}, " switch ? && || , ");
    if (code_.is_barrier(call) || follows_other_work || code_.synchronizes({call + 1, range.last}))
      return refuse(call), "";
    for (const TokenRange& argument : unit_.split_at_commas(inside(call + 1))) {
      if (argument.last > argument.first + 1) guard_value(argument);
    }
    const std::string type = rewriter_.result_type(*code_.callee(call), edits_), made = text({call, end});
    const std::string result = fmt::format("clviz_result{}", ++constructs_);
    for (std::size_t at = call; at < end; ++at) edits_.before[at] = edits_.instead[at] = edits_.after[at] = "";
    if (type == "void ") return made + ";\n";
    edits_.instead[call] = result;
    return fmt::format("{}{} = {};\n", type, result, made);
  }

  /// Those for whom the condition is false fall asleep.
  std::string test(TokenRange condition, int construct) {
    if (code_.synchronizes(condition)) refuse(condition.first);
    if (condition.empty()) return "";
    return fmt::format("if (!clviz_sleep && !({})) clviz_sleep = {};\n", text(condition), construct);
  }

  std::string branch(std::size_t at) {
    const int own = ++constructs_;
    const bool was_certain = std::exchange(is_certain_, false);
    const std::size_t then = unit_.after(at + 1), otherwise = code_.end_of(then);
    std::string out = test(inside(at + 1), own);
    out += statement(then);
    if (unit_[otherwise].is("else")) {
      out += fmt::format("clviz_sleep = clviz_sleep == {0} ? 0 : clviz_sleep == 0 ? {0} : clviz_sleep;\n", own);
      out += statement(otherwise + 1);
    }
    is_certain_ = was_certain && !code_.has({at, code_.end_of(at)}, " return break continue ");
    return "{\n" + out + wake(own) + "}\n";
  }

  struct Loop {
    TokenRange start, condition, step, body;
  };

  Loop parts_of(std::size_t at, std::size_t end) const {
    if (unit_[at].is("do")) return {{}, inside(code_.end_of(at + 1) + 1), {}, {at + 1, code_.end_of(at + 1)}};
    const TokenRange header = inside(at + 1), body{header.last + 1, end};
    if (unit_[at].is("while")) return {{}, header, {}, body};
    const std::size_t condition = code_.find(header.first, ";") + 1, step = code_.find(condition, ";") + 1;
    return {{header.first, condition}, {condition, step - 1}, {step, header.last}, body};
  }

  /// Whether it is `for (type i = ...)` and takes every work-item the same number of steps. It then needs no vote, and
  /// the compiler can unroll it.
  bool is_counted(const Loop& loop) {
    if (!is_certain_ || loop.start.empty() || !is_declaration(loop.start.first)) return false;
    Type type;
    const std::size_t counter = unit_.read_specifiers(loop.start.first, type);
    const std::string_view name = unit_[counter].text;
    if (!unit_[counter + 1].is("=") || !is_fixed({counter + 2, loop.start.last}) || code_.may_change(name, loop.body) ||
        code_.has(loop.body, " return break "))
      return false;
    fixed_.insert(name);
    return is_fixed(loop.condition) && is_fixed(loop.step);
  }

  std::string loop(std::size_t first, std::size_t end) {
    const std::size_t at = code_.start_of(first);
    const Loop parts = parts_of(at, end);
    const std::set<std::string_view> outer = fixed_;
    const int own = ++constructs_, outer_loop = std::exchange(loop_, own), next_step = ++constructs_;
    const bool was_certain = is_certain_;
    std::string out;
    if (is_counted(parts)) {
      out = text({first, parts.body.first}) + "{\n";
      out += statement(parts.body.first) + wake(next_step);
    } else {
      if (code_.synchronizes(parts.start) || code_.synchronizes(parts.step)) refuse(at);
      fixed_ = outer;
      if (!parts.start.empty()) out = statement(parts.start.first);
      is_certain_ = false;
      const std::string vote = test(parts.condition, own) + "if (!clviz_any(clviz_votes, !clviz_sleep)) break;\n";
      const std::string body = statement(parts.body.first) + wake(next_step);
      out += "for (;;) {\n" + (unit_[at].is("do") ? body + vote : vote + body);
      if (!parts.step.empty()) out += fmt::format("if (!clviz_sleep) {};\n", text(parts.step));
    }
    is_certain_ = was_certain && !code_.has(parts.body, " return ");
    loop_ = outer_loop;
    fixed_ = outer;
    return "{\n" + out + "}\n" + wake(own) + "}\n";
  }

  const Rewriter& rewriter_;
  const Unit& unit_;
  Statements code_;
  Edits edits_;
  Doubt& doubt_;
  std::set<std::string_view> fixed_;  ///< Variables that have one value for the whole stage.
  bool is_certain_ = false;           ///< Whether every work-item of the stage is awake here.
  int constructs_ = 0;
  int loop_ = 0;  ///< The construct that `break` sleeps for. The next is for `continue`.
};

}  // namespace detail::persistent
CLVIZ_END_NAMESPACE
