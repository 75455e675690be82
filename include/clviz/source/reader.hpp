// The statements and functions of OpenCL C, for the reader.
#pragma once

#include <optional>
#include <vector>

#include "clviz/source/expressions.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail {

class Reader final : public Expressions {
 public:
  /// `integers` has the value of each integer argument that is known. Without a grid, no position is known.
  static Reading read(const Unit& unit, const Function& kernel, const std::optional<Grid>& grid,
                      const std::vector<std::optional<std::int64_t>>& integers) {
    Reader reader(unit, grid);
    std::vector<Value> arguments;
    for (const Parameter& parameter : kernel.parameters) {
      const std::size_t index = arguments.size();
      if (parameter.name == "(")
        reader.out_.doubt.raise(unit[parameter.tokens.first].line, "a parameter is in parentheses");
      const bool is_local = parameter.type.space == Type::Space::local;
      reader.out_.uses_groups = reader.out_.uses_groups || is_local;
      if (parameter.type.pointers != 0 && !is_local) {
        arguments.push_back({parameter.type, Linear(), index});
      } else {
        const bool is_known = index < integers.size() && integers[index] &&
                              std::abs(static_cast<double>(*integers[index])) < Linear::largest;
        arguments.push_back(
            reader.integer(parameter.type, is_known ? MaybeLinear(Linear{*integers[index]}) : std::nullopt));
      }
    }
    reader.call(kernel, arguments);
    for (const std::size_t argument : reader.escaped_in_rehearsal_) reader.escape({{}, {}, argument});
    return std::move(reader.out_);
  }

 private:
  using Expressions::Expressions;

  struct Frame {
    Type type;
    unsigned region;
    std::optional<Value> result = {};
    std::size_t outermost_block = 0;
  };

  Value call(const Function& function, const std::vector<Value>& arguments) override {
    const Nesting nesting(depth_, out_.doubt, line());
    if (function.is_overloaded) give_up(std::string(function.name) + " is overloaded");
    if (arguments.size() != function.parameters.size())
      give_up(std::string(function.name) + " has the wrong number of arguments");
    if (function.is_kernel && !frames_.empty()) give_up("it calls another kernel");
    if (out_.doubt) return {};
    out_.functions.insert(&function);
    Type type;
    unit_.read_pointers(unit_.read_specifiers(function.head.first, type), type);
    // An empty variable keeps a helper's frame from starting at zero, which is the kernel's.
    if (!frames_.empty()) declare({}, {});
    const std::size_t outer_frame = std::exchange(frame_, variables_.size());
    const std::size_t resume = std::exchange(at_, function.body.first);
    frames_.push_back({type, region_, {}, function.body.first});
    for (std::size_t index = 0; index < arguments.size(); ++index) {
      declare(function.parameters[index].name, convert(arguments[index], function.parameters[index].type));
    }
    statement();
    Value result = frames_.back().result.value_or(Value());
    frames_.pop_back();
    variables_.resize(frame_ - (frames_.empty() ? 0 : 1));
    frame_ = outer_frame;
    at_ = resume;
    return result;
  }

  /// Returns whether control never reaches its end.
  bool statement() {
    const Nesting nesting(depth_, out_.doubt, line());
    while (peek().kind == Token::Kind::pragma || peek().is("_Pragma") || peek().is("__attribute__")) {
      advance(peek().kind == Token::Kind::pragma ? at_ + 1 : unit_.after(at_ + 1));
    }
    if (peek().is("}") || take(";")) return false;
    if (peek().is("{")) return block();
    if (take("if")) return branch();
    if (take("return")) return leave();
    if (take("break") || take("continue")) return expect(";"), true;
    if (peek().is("for") || peek().is("while") || peek().is("do") || peek().is("switch")) return loop(), false;
    if (take("case") || take("default")) {
      if (label_ + 1 != at_) give_up("a label is inside another statement");
      if (!peek().is(":")) advance_to(":");
      return expect(":"), false;
    }
    if (peek().is("goto") || peek().is("typedef") || peek().is("enum"))
      give_up("it has " + std::string(peek().text) + " in a function");
    starts_type(at_) ? declaration() : static_cast<void>(load(expression()));
    expect(";");
    return false;
  }

  void advance_to(std::string_view spelling) {
    while (peek().kind != Token::Kind::end && !peek().is(spelling)) advance(unit_.after(at_));
  }

  bool block() {
    const std::size_t outer = variables_.size();
    const Bounds before = bounds_;
    const std::size_t outer_block = std::exchange(block_, at_);
    expect("{");
    bool leaves = false;
    while (!out_.doubt && !take("}")) {
      // A label is reached without the guards, or the assignments, above it.
      if (peek().is("case") || peek().is("default")) {
        bounds_ = before;
        label_ = at_;
        if (block_ != switch_block_ || variables_.size() != outer)
          give_up("a label is inside a block or after a declaration");
      }
      leaves = statement() || leaves;
    }
    block_ = outer_block;
    variables_.resize(outer);
    bounds_ = before;
    return leaves;
  }

  Value condition() {
    expect("(");
    Value test = load(expression());
    expect(")");
    return test;
  }

  bool branch() {
    const Value test = condition();
    std::array<bool, 2> leaves{};
    conditionally(test.implies[1], [&] { leaves[1] = statement(); });
    if (take("else")) conditionally(test.implies[0], [&] { leaves[0] = statement(); });
    if (leaves[0] != leaves[1]) narrow(test.implies[leaves[0] ? 1 : 0]);
    return leaves[0] && leaves[1];
  }

  bool leave() {
    if (!peek().is(";")) {
      const Value value = convert(load(expression()), frames_.back().type);
      Frame& frame = frames_.back();

      const bool is_only = !frame.result && frame.region == region_;
      if (!is_only) escape(value);
      if (!is_only && frame.result) escape(*frame.result);
      frame.result = is_only ? value : Value{frame.type};
    }
    expect(";");
    return true;
  }

  void declaration() {
    const std::size_t start = at_;
    Type common;
    advance(unit_.read_specifiers(at_, common));
    bool is_hoisted = false;
    do {
      Type type = common;
      advance(unit_.read_pointers(at_, type));
      const Token name = peek();
      if (!name.is_name()) return expect("a name");
      advance(at_ + 1);
      const bool is_array = peek().is("[");
      while (peek().is("[") || peek().is("__attribute__")) advance(unit_.after(peek().is("[") ? at_ : at_ + 1));
      if (type.pointers == 0 && type.space == Type::Space::constant) give_up("it declares a constant in a function");
      is_hoisted = is_hoisted || (type.pointers == 0 && type.space == Type::Space::local);
      // What is shared with other work-items, or is an array, is never known.
      if (is_array || is_hoisted) type = {};
      declare(name.text, {type});
      variables_.back().is_hoisted = is_hoisted;
      variables_.back().is_escaped = is_array || is_hoisted || type.is_volatile;
      Value place{type};
      place.variable = variables_.size() - 1;
      if (take("=")) store(place, initializer());
    } while (take(","));
    if (!is_hoisted) return;
    out_.uses_groups = true;
    if (block_ != frames_.front().outermost_block) give_up("it declares local memory in an inner block");
    out_.local_declarations.push_back({start, at_});
  }

  /// Runs `body` once to forget every variable that it changes. Returns whether it changes `watched`.
  template <class Body>
  bool rehearse(std::size_t watched, Body body) {
    const bool was_assigned = watched != nowhere && std::exchange(variables_[watched].is_assigned, false);
    ++rehearsals_;
    conditionally(std::nullopt, body);
    --rehearsals_;
    if (watched == nowhere) return false;
    return std::exchange(variables_[watched].is_assigned, was_assigned || variables_[watched].is_assigned);
  }

  void loop() {
    const std::string_view word = peek().text;
    advance(at_ + 1);
    if (word == "for") return for_loop();
    const std::size_t start = at_;
    const auto run = [&] {
      at_ = start;
      if (word != "do") condition();
      const std::size_t outer = std::exchange(switch_block_, word == "switch" ? at_ : nowhere);
      if (word == "switch" && !peek().is("{")) expect("{");
      statement();
      switch_block_ = outer;
      if (word != "do") return;
      expect("while");
      condition();
      expect(";");
    };
    rehearse(nowhere, run);
    conditionally(std::nullopt, run);
  }

  void for_loop() {
    const std::size_t outer = variables_.size();
    const std::size_t body = unit_.after(at_);
    expect("(");
    if (!peek().is(";")) starts_type(at_) ? declaration() : static_cast<void>(load(expression()));
    expect(";");
    const std::size_t test = at_;
    advance_to(";");
    const std::size_t update = at_ + 1;
    const std::size_t counter = unit_[test + 1].is("<") || unit_[test + 1].is("<=") ? find(unit_[test].text) : nowhere;
    const Value first = counter != nowhere ? variables_[counter].value : Value();
    const auto run_test = [&] { return at_ = test, peek().is(";") ? Value() : load(expression()); };
    const auto run_update = [&] {
      if (at_ = update; !peek().is(")")) load(expression());
    };
    const auto run_body = [&] { at_ = body, statement(); };

    const bool is_disturbed = rehearse(counter, [&] { run_test(), run_body(); });
    rehearse(nowhere, run_update);
    conditionally(std::nullopt, [&] {
      if (counter != nowhere && !is_disturbed && !variables_[counter].is_escaped)
        variables_[counter].value = counted(first, counter, test, update);
      narrow(run_test().implies[1]);
      run_body();
      const std::size_t end = at_;
      run_update();
      at_ = end;
    });
    if (counter != nowhere) variables_[counter].value.number.reset();
    variables_.resize(outer);
  }

  /// The counter of `for (...; i < limit; i += step)` in its body, if the limit and the step are constants.
  Value counted(const Value& first, std::size_t counter, std::size_t test, std::size_t update) {
    const std::string_view name = variables_[counter].name;
    if (first.argument != nowhere || !first.number) return variables_[counter].value;
    const auto evaluate = [&](std::size_t at, std::string_view end, bool is_operand) {
      Value value;
      rehearse(nowhere, [&] { at_ = at, value = load(is_operand ? operand_of_comparison() : assignment()); });
      return peek().is(end) ? constant_of(value) : std::nullopt;
    };
    const bool is_increment = ((unit_[update].is(name) && unit_[update + 1].is("++")) ||
                               (unit_[update].is("++") && unit_[update + 1].is(name))) &&
                              unit_[update + 2].is(")");
    const bool is_addition = unit_[update].is(name) && unit_[update + 1].is("+=");
    const std::int64_t step =
        is_addition ? evaluate(update + 2, ")", false).value_or(0) : static_cast<std::int64_t>(is_increment);
    const auto limit = evaluate(test + 2, ";", true);
    const double lowest = first.number->range(grid_, bounds_)[0];
    // Nothing may be negative, in case the comparison is unsigned, and the last step must not wrap.
    if (!limit || step <= 0 || *limit < 0 || lowest < 0 ||
        !NumberType::of(first.type).holds({0, static_cast<double>(*limit + step)}))
      return variables_[counter].value;
    const std::int64_t distance = *limit + (unit_[test + 1].is("<=") ? 1 : 0) - static_cast<std::int64_t>(lowest);
    Linear steps;
    steps.counters.push_back({++regions_, step, std::max<std::int64_t>((distance + step - 1) / step, 1)});
    return integer(first.type, add_scaled(first.number, steps, 1, grid_));
  }

  std::vector<Frame> frames_;
  std::size_t block_ = 0;
  std::size_t switch_block_ = nowhere;
  std::size_t label_ = 0;
};

}  // namespace detail
CLVIZ_END_NAMESPACE
