// Follows one launch of a kernel through its source, with what is known of its arguments, and finds what it touches.
//
// It runs every branch once and every loop body twice, over values that are linear in the work-item's position.
// Anything else is unknown, and memory reached through an unknown is touched anywhere.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "clviz/source/touches.hpp"
#include "clviz/source/value.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail {

struct Reading {
  /// An assignment of a floating-point value to an argument's memory, if that value may be a product.
  struct Store {
    TokenRange target, value;
    bool multiplies;  ///< It is `*=` or `/=`.
    std::string scalar;
  };

  /// An element of a pointer parameter that is reached by naming the parameter itself.
  struct Index {
    TokenRange index;
    std::int64_t size;
  };

  std::vector<Touch> touches;
  std::set<const Function*> functions;   ///< The kernel and all that it calls.
  std::map<std::size_t, Store> stores;   ///< By where the value starts.
  std::map<std::size_t, Index> indexes;  ///< By where the parameter is named.
  std::vector<TokenRange> local_declarations;
  bool uses_groups = false;
  unsigned repeats_effect = 0;  ///< The line of a `*=` whose target may have a side effect.
  Doubt doubt;

  Access access(std::size_t argument) const {
    unsigned all = 0;
    for (const Touch& touch : touches) all |= touch.argument == argument ? static_cast<unsigned>(touch.access) : 0U;
    return static_cast<Access>(all);
  }
};

/// The state of the walk: variables, bounds and findings. `Expressions` and `Reader` add the grammar.
class Machine {
 protected:
  struct Variable {
    std::string_view name;
    Value value;
    unsigned region;  ///< It keeps a known value only if it is assigned under the same conditions as it was declared.
    bool is_escaped = false;
    bool is_assigned = false;
    bool is_hoisted = false;
  };

  Machine(const Unit& unit, const std::optional<Grid>& grid)
      : unit_(unit), has_grid_(grid.has_value()), grid_(grid.value_or(Grid())), bounds_(grid_.global) {}

  const Token& peek(std::size_t ahead = 0) const { return unit_[out_.doubt ? nowhere : at_ + ahead]; }
  unsigned line() const { return unit_[at_].line; }
  void give_up(const std::string& reason) { out_.doubt.raise(line(), reason); }

  void advance(std::size_t to) {
    at_ = to;
    if (++steps_ > 400000) give_up("it is too long to follow");
  }

  bool take(std::string_view spelling) {
    const bool is_next = peek().is(spelling);
    if (is_next) advance(at_ + 1);
    return is_next;
  }

  void expect(std::string_view spelling) {
    if (!take(spelling)) give_up("\"" + std::string(peek().text.substr(0, 40)) + "\" is not understood here");
  }

  /// Runs `work` as code that may or may not run.
  template <class Work>
  void conditionally(const std::optional<Bounds>& bounds, Work work) {
    const unsigned outer = std::exchange(region_, ++regions_);
    const Bounds before = bounds_;
    narrow(bounds);
    work();
    bounds_ = before;
    region_ = outer;
  }

  void narrow(const std::optional<Bounds>& bounds) {
    for (std::size_t axis = 0; bounds && axis < 3; ++axis) bounds_[axis] = std::min(bounds_[axis], (*bounds)[axis]);
  }

  static Type type_named(const char* name) { return {name}; }

  /// Unknown unless the type holds every value, so that wrapping around never needs to be modelled.
  Value integer(const Type& type, const MaybeLinear& number) const {
    const bool fits = number && type.pointers == 0 && NumberType::of(type).holds(number->range(grid_, bounds_));
    return {type, fits ? number : std::nullopt};
  }

  static std::optional<std::int64_t> constant_of(const Value& value) {
    return value.argument == nowhere && value.number && value.number->is_constant()
               ? std::optional(value.number->constant)
               : std::nullopt;
  }

  void touch(const Value& place, Access access, std::int64_t size) {
    if (place.argument == nowhere || rehearsals_ != 0) return;
    const NumberType element = NumberType::of(place.type);
    out_.touches.push_back(
        {place.argument, access, place.number, size, bounds_, size != 0 ? element.without_sign() : "", line()});
    if (out_.touches.size() > 4096) give_up("it touches memory in more than 4,096 places");
  }

  /// A pointer goes where it cannot be followed.
  void escape(const Value& value, Access access = Access::read_write) {
    if (value.argument == nowhere) return;
    if (rehearsals_ != 0) return static_cast<void>(escaped_in_rehearsal_.insert(value.argument));
    touch({value.type, std::nullopt, value.argument}, access, 0);
  }

  Value load(Value value) {
    if (value.variable != nowhere) return variables_[value.variable].value;
    if (!value.is_element) return value;
    // An element that is no number may be an array, which stands for a pointer to itself.
    if (value.type.base.empty() && !value.type.is_const && value.type.space != Type::Space::constant) escape(value);
    touch(value, Access::read, NumberType::of(value.type).size());
    if (value.type.pointers != 0) give_up("it loads a pointer from memory");
    Value loaded{value.type};
    loaded.may_be_product = false;
    return loaded;
  }

  /// `value`, already loaded, as a `type`.
  Value convert(const Value& value, const Type& type) {
    if (value.argument != nowhere && type.pointers == 1) return {type, value.number, value.argument};
    escape(value);
    Value converted = integer(type, value.argument == nowhere ? value.number : std::nullopt);
    converted.may_be_product = value.may_be_product;
    return converted;
  }

  void store(const Value& place, const Value& value) {
    if (place.variable == nowhere) {
      if (place.is_element) touch(place, Access::write, NumberType::of(place.type).size());
      return escape(value);
    }
    Variable& variable = variables_[place.variable];
    Value next = convert(value, variable.value.type);
    variable.is_assigned = true;
    if (variable.is_escaped || (variable.region != region_ && next.argument != variable.value.argument)) {
      escape(next);
      escape(variable.value);
      next.argument = nowhere;
    }
    if (variable.is_escaped || variable.region != region_) next = {next.type, std::nullopt, next.argument};
    variable.value = next;
  }

  void declare(std::string_view name, Value value) {
    if (const std::size_t outer = find(name); outer != nowhere && variables_[outer].is_hoisted)
      give_up("a name hides a local array");
    if (variables_.size() == 1024) give_up("it has more than 1,024 variables");
    value.implies = {};
    variables_.push_back({name, std::move(value), region_});
  }

  std::size_t find(std::string_view name) const {
    for (std::size_t index = variables_.size(); index-- > frame_;) {
      if (variables_[index].name == name) return index;
    }
    return nowhere;
  }

  bool starts_type(std::size_t at) const {
    return !out_.doubt && unit_.starts_type(unit_[at]) && find(unit_[at].text) == nowhere;
  }

  const Unit& unit_;
  bool has_grid_;
  Grid grid_;
  Bounds bounds_;
  Reading out_;
  std::size_t at_ = 0;
  std::vector<Variable> variables_;
  std::size_t frame_ = 0;  ///< Where the current function's variables start.
  unsigned region_ = 0, regions_ = 0;
  unsigned rehearsals_ = 0;  ///< A loop's first run only finds out which variables it changes.
  std::set<std::size_t> escaped_in_rehearsal_;
  unsigned depth_ = 0;
  std::size_t steps_ = 0;
};

}  // namespace detail
CLVIZ_END_NAMESPACE
