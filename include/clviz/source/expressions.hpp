// The expressions of OpenCL C, for the reader.
#pragma once

#include <string>
#include <vector>

#include "clviz/source/machine.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail {

class Expressions : public Machine {
 public:
  Expressions(const Expressions&) = delete;
  Expressions& operator=(const Expressions&) = delete;
  virtual ~Expressions() = default;

 protected:
  using Machine::Machine;

  virtual Value call(const Function& function, const std::vector<Value>& arguments) = 0;

  Value expression() {
    Value value = assignment();
    while (take(",")) {
      load(value);
      value = assignment();
    }
    return value;
  }

  Value assignment() {
    const Nesting nesting(depth_, out_.doubt, line());
    const std::size_t start = at_;
    Value place = conditional();
    const std::string_view symbol = peek().text;
    if (peek().kind != Token::Kind::symbol || !is_among(symbol, " = += -= *= /= %= &= |= ^= <<= >>= ")) return place;
    const std::size_t middle = at_;
    advance(at_ + 1);
    Value value = load(assignment());
    if (symbol != "=") value = combine(symbol.substr(0, symbol.size() - 1), load(place), value);
    if (place.is_element && value.may_be_product)
      note_store(place.type, {{start, middle}, {middle + 1, at_}, symbol != "=", {}});
    store(place, value);
    return place.variable != nowhere   ? load(place)
           : value.argument != nowhere ? Value{value.type}
                                       : convert(value, place.type);
  }

  /// A list in braces, or one value.
  Value initializer() {
    const Nesting nesting(depth_, out_.doubt, line());
    if (!take("{")) return load(assignment());
    while (!out_.doubt && !take("}")) {
      if (take(".")) advance(at_ + 2);
      escape(initializer());
      if (!peek().is("}")) expect(",");
    }
    return {};
  }

  Value operand_of_comparison() { return binary(8); }

  Value combine(std::string_view symbol, const Value& left, const Value& right) {
    const bool adds = symbol == "+" || symbol == "-";
    if (adds && left.argument != nowhere && right.argument == nowhere && right.type.pointers == 0)
      return moved(left, right, symbol == "+" ? 1 : -1);
    if (symbol == "+" && right.argument != nowhere && left.argument == nowhere) return moved(right, left, 1);
    // Comparing or subtracting pointers gives no way to reach memory.
    if (left.argument != nowhere || right.argument != nowhere) return {type_named("int")};
    if (is_among(symbol, " < > <= >= == != ")) return compare(symbol, left, right);

    const Type type =
        symbol == "<<" || symbol == ">>" ? common_type(left.type, left.type) : common_type(left.type, right.type);
    const MaybeLinear a = integer(type, left.number).number;
    const MaybeLinear b = integer(type, right.number).number;
    Value result = integer(type, a && b ? calculate(symbol, *a, *b, type) : std::nullopt);
    result.may_be_product = !adds;
    return result;
  }

 private:
  void note_store(const Type& element, Reading::Store store) {
    const NumberType number = NumberType::of(element);
    if (!number.is_real()) return;
    store.scalar = number.scalar;
    out_.stores[store.value.first] = store;
    for (std::size_t at = store.target.first; store.multiplies && at < store.target.last; ++at) {
      // Fusion writes the target twice.
      const bool has_effect = unit_[at].text.back() == '=' || unit_[at].is("++") || unit_[at].is("--") ||
                              unit_[at].text.substr(0, 4) == "atom" || unit_.function(unit_[at].text) != nullptr;
      if (has_effect) out_.repeats_effect = line();
    }
  }

  Value moved(const Value& pointer, const Value& count, std::int64_t sign) const {
    const std::int64_t size = NumberType::of(pointer.type).size();
    return {pointer.type, size != 0 ? add_scaled(pointer.number, count.number, sign * size, grid_) : std::nullopt,
            pointer.argument};
  }

  /// C's usual arithmetic conversions. `size_t` counts as 32 bits, whose values are the same in 64.
  static Type common_type(const Type& left, const Type& right) {
    const NumberType a = NumberType::of(left);
    const NumberType b = NumberType::of(right);
    if (!a.is_integer() || !b.is_integer() || left.pointers + right.pointers != 0) return {};
    const auto rank = [](const NumberType& one) {
      return one.scalar_size == 8   ? (one.is_unsigned() ? 4 : 2)
             : one.scalar_size == 0 ? (one.is_unsigned() ? 3 : 0)
             : one.scalar == "uint" ? 1
                                    : 0;
    };
    static constexpr std::array<const char*, 5> names{"int", "uint", "long", "size_t", "ulong"};
    return type_named(names[static_cast<std::size_t>(std::max(rank(a), rank(b)))]);
  }

  MaybeLinear calculate(std::string_view symbol, const Linear& a, const Linear& b, const Type& type) const {
    if (symbol == "+" || symbol == "-") return add_scaled(a, b, symbol == "+" ? 1 : -1, grid_);
    if (symbol == "*" && (a.is_constant() || b.is_constant()))
      return add_scaled(Linear(), a.is_constant() ? b : a, (a.is_constant() ? a : b).constant, grid_);
    // OpenCL takes a shift's count modulo the width.
    const bool shifts = symbol == "<<" || symbol == ">>";
    if (!b.is_constant() || (shifts && (b.constant < 0 || b.constant >= 32))) return std::nullopt;
    if (symbol == "<<") return add_scaled(Linear(), a, std::int64_t{1} << b.constant, grid_);
    const auto result = a.is_constant()
                            ? apply_operator(symbol, a.constant, b.constant, NumberType::of(type).is_unsigned())
                            : std::nullopt;
    return result ? MaybeLinear(Linear{*result}) : std::nullopt;
  }

  /// The bounds under which `difference` is negative, if it grows with one axis and with every counter.
  std::optional<Bounds> where_negative(const MaybeLinear& difference) const {
    if (!difference || !difference->is_of_item() ||
        std::count(difference->item.begin(), difference->item.end(), 0) != 2)
      return std::nullopt;
    if (std::any_of(difference->counters.begin(), difference->counters.end(),
                    [](const auto& counter) { return counter.step < 0; }))
      return std::nullopt;
    Bounds bounds = bounds_;
    for (std::size_t axis = 0; axis < 3; ++axis) {
      const std::int64_t factor = difference->item[axis];
      if (factor > 0) bounds[axis] = std::max<std::int64_t>((factor - 1 - difference->constant) / factor, 1);
    }
    return bounds;
  }

  Value compare(std::string_view symbol, const Value& left, const Value& right) const {
    const Type type = common_type(left.type, right.type);
    const MaybeLinear a = integer(type, left.number).number;
    const MaybeLinear b = integer(type, right.number).number;
    const auto less = [&](const MaybeLinear& x, const MaybeLinear& y, bool or_equal) {
      return where_negative(add_scaled(add_scaled(x, y, -1, grid_), Linear{or_equal ? 1 : 0}, -1, grid_));
    };
    Value result{type_named("int")};
    if (symbol == "==" || symbol == "!=") {
      result.implies[symbol == "==" ? 1 : 0] = less(a, b, true);
    } else {
      const bool is_less = symbol[0] == '<';
      result.implies = {less(is_less ? b : a, is_less ? a : b, symbol.size() == 1),
                        less(is_less ? a : b, is_less ? b : a, symbol.size() == 2)};
    }
    return result;
  }

  Value conditional() {
    Value test = binary(1);
    if (!take("?")) return test;
    const Nesting nesting(depth_, out_.doubt, line());
    test = load(test);
    std::array<Value, 2> sides;

    conditionally(test.implies[1], [&] { sides[1] = load(expression()); });
    expect(":");
    conditionally(test.implies[0], [&] { sides[0] = load(conditional()); });
    if (sides[0].argument != nowhere && sides[0].argument == sides[1].argument)
      return {sides[0].type, std::nullopt, sides[0].argument};
    escape(sides[0]);
    escape(sides[1]);
    Value result;
    result.may_be_product = sides[0].may_be_product || sides[1].may_be_product;
    return result;
  }

  Value binary(int lowest) {
    Value left = unary();
    for (int level = 0; (level = precedence_of(peek())) >= lowest;) {
      const std::string_view symbol = peek().text;
      advance(at_ + 1);
      left = load(left);
      if (level > 2) {
        left = combine(symbol, left, load(binary(level + 1)));
        continue;
      }
      const std::size_t goes_on = symbol == "&&" ? 1 : 0;
      Value both{type_named("int")};
      conditionally(left.implies[goes_on], [&] {
        narrow(load(binary(level + 1)).implies[goes_on]);
        both.implies[goes_on] = bounds_;
      });
      left = both;
    }
    return left;
  }

  static Value element_at(const Value& pointer) {
    Value element = pointer;
    if (element.type.pointers != 0) --element.type.pointers;
    element.is_element = element.argument != nowhere;
    if (!element.is_element) element.number.reset();
    return element;
  }

  Value step(const Value& place, std::string_view symbol) {
    Value before = load(place);
    store(place, combine(symbol.substr(0, 1), before, {type_named("int"), Linear{1}}));
    return before;
  }

  Value unary() {
    const Nesting nesting(depth_, out_.doubt, line());
    const std::string_view symbol = peek().text;
    if (peek().is("(") && starts_type(at_ + 1)) {
      const Type type = type_in_parentheses();
      return convert(peek().is("{") ? initializer() : load(unary()), type);
    }
    if (take("sizeof") || take("vec_step")) {
      const bool has_type = peek().is("(") && starts_type(at_ + 1);
      const Type type = has_type ? type_in_parentheses() : (unary(), Type());
      const std::int64_t size = symbol == "sizeof" && type.pointers == 0 ? NumberType::of(type).size() : 0;
      return {type_named("size_t"), size != 0 ? MaybeLinear(Linear{size}) : std::nullopt};
    }
    if (peek().kind != Token::Kind::symbol || !is_among(symbol, " ++ -- & * + - ! ~ ")) return postfix();
    advance(at_ + 1);
    const Value operand = unary();
    if (symbol == "++" || symbol == "--") {
      step(operand, symbol);
      return operand.variable != nowhere ? load(operand) : Value();
    }
    if (symbol == "&") return address_of(operand);
    Value value = load(operand);
    if (symbol == "*") return element_at(value);
    if (symbol == "+") return value;
    Value result = symbol == "-" ? combine("-", {type_named("int"), Linear()}, value) : Value();
    if (symbol == "!") result.implies = {value.implies[1], value.implies[0]};
    result.may_be_product = value.may_be_product;
    return result;
  }

  Value address_of(Value place) {
    if (place.variable != nowhere) {
      variables_[place.variable].is_escaped = true;
      store(place, {});
      return {};
    }
    ++place.type.pointers;
    place.is_element = false;
    return place;
  }

  Type type_in_parentheses() {
    Type type;
    advance(unit_.read_pointers(unit_.read_specifiers(at_ + 1, type), type));
    expect(")");
    return type;
  }

  Value postfix() {
    const std::size_t start = at_;
    Value value = primary();
    for (;;) {
      const std::string_view symbol = peek().text;
      if (take("[")) {
        const std::size_t first = at_;
        const bool is_lane = value.is_element && NumberType::of(value.type).lanes > 1 && value.type.pointers == 0;
        const Value pointer = is_lane ? Value() : load(value), index = load(expression());
        if (!is_lane) value = element_at(combine("+", pointer, index));
        if (first == start + 2) note_index(start, {first, at_}, NumberType::of(pointer.type).size());
        expect("]");
      } else if (take(".") || take("->")) {
        advance(at_ + 1);
        value = member_of(symbol == "->" ? element_at(load(value)) : value);
      } else if (take("++") || take("--")) {
        value = step(value, symbol);
      } else {
        return value;
      }
    }
  }

  /// A lane counts as its whole vector. A structure's member may be an array, so there the element is lost sight of.
  Value member_of(Value whole) {
    if (whole.is_element && NumberType::of(whole.type).lanes > 1) return whole;
    if (whole.is_element)
      escape(whole,
             whole.type.is_const || whole.type.space == Type::Space::constant ? Access::read : Access::read_write);
    return {};
  }

  void note_index(std::size_t name, TokenRange index, std::int64_t size) {
    if (frame_ == 0) out_.indexes[name] = {index, size};
  }

  Value primary() {
    const Token token = peek();
    if (take("(")) {
      Value inner = expression();
      expect(")");
      return inner;
    }
    if (token.kind == Token::Kind::symbol || token.kind == Token::Kind::end || token.kind == Token::Kind::pragma)
      expect("an expression");
    advance(at_ + 1);
    if (token.kind == Token::Kind::number) return number(token);
    if (const std::size_t variable = token.is_name() ? find(token.text) : nowhere; variable != nowhere) {
      Value place{variables_[variable].value.type};
      place.variable = variable;
      return place;
    }
    return token.is_name() && take("(") ? call_of(token.text) : Value();
  }

  Value number(const Token& token) const {
    const auto literal = read_integer(token.text);
    Value value;
    // A large constant's type depends on its base, so it stays unknown.
    if (literal && literal->value < 1U << 31U) {
      value = integer(type_named(literal->is_long       ? (literal->is_unsigned ? "ulong" : "long")
                                 : literal->is_unsigned ? "uint"
                                                        : "int"),
                      Linear{static_cast<std::int64_t>(literal->value)});
    }
    value.may_be_product = false;
    return value;
  }

  Value call_of(std::string_view name) {
    std::vector<Value> arguments;
    std::vector<TokenRange> places;
    while (!out_.doubt && !take(")")) {
      const std::size_t first = at_;
      arguments.push_back(load(assignment()));
      places.push_back({first, at_});
      if (!peek().is(")")) expect(",");
    }
    if (out_.doubt) return {};
    if (const Function* function = unit_.function(name)) return call(*function, arguments);
    const auto has_prefix = [&](std::string_view prefix) { return name.substr(0, prefix.size()) == prefix; };
    if (has_prefix("vload") || has_prefix("vstore")) return vector_access(name, arguments, places);
    if (has_prefix("get_")) return work_item_query(name, arguments);
    if (name == "printf" || name == "asm" || name == "enqueue_kernel" || has_prefix("__"))
      give_up("it calls " + std::string(name));
    out_.uses_groups = out_.uses_groups || name.find("group") != std::string_view::npos || name == "barrier";
    if (is_among(name, " mul24 mad24 ") && arguments.size() >= 2 && is_small(arguments[0]) && is_small(arguments[1])) {
      const Value product = combine("*", arguments[0], arguments[1]);
      return arguments.size() == 3 ? combine("+", product, arguments[2]) : product;
    }
    for (const Value& argument : arguments) {
      if (name != "prefetch")
        escape(argument, argument.type.is_const || argument.type.space == Type::Space::constant ? Access::read
                                                                                                : Access::read_write);
    }
    Value result;
    result.may_be_product = !has_prefix("as_") || arguments.empty() || arguments[0].may_be_product;
    return result;
  }

  bool is_small(const Value& value) const {
    return value.number && value.number->range(grid_, bounds_)[0] >= 0 &&
           value.number->range(grid_, bounds_)[1] < 0x1p23;
  }

  Value vector_access(std::string_view name, const std::vector<Value>& arguments,
                      const std::vector<TokenRange>& places) {
    const bool stores = name[1] == 's';
    if (arguments.size() != (stores ? 3U : 2U))
      return give_up(std::string(name) + " has the wrong number of arguments"), Value();
    const std::size_t digits = name.find_first_of("0123456789");
    const std::string_view width =
        digits != std::string_view::npos ? name.substr(digits, name.find('_', digits) - digits) : "1";
    const std::int64_t lanes = is_among(width, " 1 2 3 4 8 16 ") ? std::stoi(std::string(width)) : 0;
    Value place = arguments.back();
    const std::int64_t size = lanes * NumberType::of(place.type).size();
    // The aligned forms step over a fourth lane.
    const std::int64_t stride = lanes == 3 && name.find("a_half") != std::string_view::npos ? size / 3 * 4 : size;
    place.number = add_scaled(place.number, arguments[arguments.size() - 2].number, stride, grid_);
    touch(place, stores ? Access::write : Access::read, size);
    if (places.back().last == places.back().first + 1)
      note_index(places.back().first, places[places.size() - 2], stride);
    if (stores && place.argument != nowhere && arguments[0].may_be_product &&
        name.find("half") == std::string_view::npos)
      note_store(place.type, {{}, places[0], false, {}});
    Value loaded;
    loaded.may_be_product = false;
    return loaded;
  }

  Value work_item_query(std::string_view name, const std::vector<Value>& arguments) {
    const bool is_image = name.substr(0, 9) == "get_image";
    out_.uses_groups = out_.uses_groups ||
                       !(is_image || is_among(name, " get_global_id get_global_size get_global_offset get_work_dim "));
    const auto axis = static_cast<std::size_t>(arguments.size() == 1 ? constant_of(arguments[0]).value_or(-1) : -1);
    if (!has_grid_ || axis >= 3) return {};
    const std::int64_t local = grid_.local[axis];
    const bool is_even = local != 0 && grid_.global[axis] % local == 0;
    MaybeLinear number = Linear();
    if (name == "get_global_id" || name == "get_global_offset") {
      number->constant = grid_.offset[axis];
      number->item[axis] = name == "get_global_id" ? 1 : 0;
    } else if (name == "get_global_size") {
      number->constant = grid_.global[axis];
    } else if (is_even && (name == "get_local_size" || name == "get_num_groups")) {
      number->constant = name == "get_local_size" ? local : grid_.global[axis] / local;
    } else if (is_even && (name == "get_local_id" || name == "get_group_id")) {
      (name == "get_local_id" ? number->in_group : number->group)[axis] = 1;
    } else {
      number.reset();
    }
    return integer(type_named("size_t"), number);
  }
};

}  // namespace detail
CLVIZ_END_NAMESPACE
