// C's integer constants and operators, for the preprocessor and for the study of indexes.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <optional>
#include <string>

#include "clviz/source/lexer.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail {

struct IntegerLiteral {
  std::uint64_t value;
  bool is_unsigned;
  bool is_long;
};

/// Nothing for a floating-point constant.
inline std::optional<IntegerLiteral> read_integer(std::string_view spelling) {
  const std::size_t digits = spelling.find_last_not_of("uUlL") + 1;
  const std::string text(spelling.substr(0, digits));
  char* end = nullptr;
  const std::uint64_t value = std::strtoull(text.c_str(), &end, 0);
  if (text.empty() || *end != '\0') return std::nullopt;
  const std::string_view suffix = spelling.substr(digits);
  return IntegerLiteral{value, suffix.find_first_of("uU") != std::string_view::npos,
                        suffix.find_first_of("lL") != std::string_view::npos};
}

/// How tightly a binary operator binds, from 1 for `||`, or zero for any other token.
inline int precedence_of(const Token& token) {
  if (token.kind != Token::Kind::symbol) return 0;
  int level = 0;
  for (const char* operators :
       {" || ", " && ", " | ", " ^ ", " & ", " == != ", " < > <= >= ", " << >> ", " + - ", " * / % "}) {
    if (++level; is_among(token.text, operators)) return level;
  }
  return 0;
}

/// In 64 bits that wrap. Nothing where C leaves the result undefined.
inline std::optional<std::int64_t> apply_operator(std::string_view name, std::int64_t left, std::int64_t right,
                                                  bool is_unsigned) {
  const auto a = static_cast<std::uint64_t>(left);
  const auto b = static_cast<std::uint64_t>(right);
  const auto wrap = [](std::uint64_t value) { return static_cast<std::int64_t>(value); };
  const bool is_less = is_unsigned ? a < b : left < right;
  if (name == "/" || name == "%") {
    if (right == 0 || (!is_unsigned && right == -1 && a == std::uint64_t{1} << 63U)) return std::nullopt;
    if (name == "/") return is_unsigned ? wrap(a / b) : left / right;
    return is_unsigned ? wrap(a % b) : left % right;
  }
  if (name == "<<" || name == ">>") {
    if (b >= 64) return std::nullopt;
    return name == "<<" ? wrap(a << b) : is_unsigned ? wrap(a >> b) : left >> right;
  }
  if (name == "+") return wrap(a + b);
  if (name == "-") return wrap(a - b);
  if (name == "*") return wrap(a * b);
  if (name == "&") return wrap(a & b);
  if (name == "|") return wrap(a | b);
  if (name == "^") return wrap(a ^ b);
  if (name == "&&") return a != 0 && b != 0;
  if (name == "||") return a != 0 || b != 0;
  if (name == "==" || name == "!=") return (a == b) == (name == "==");
  if (name == "<" || name == ">=") return is_less == (name == "<");
  return (!is_less && a != b) == (name == ">");
}

/// Limits on source, far above what people write, that keep the reader quick and its stack small.
inline constexpr std::size_t max_source_bytes = std::size_t{8} << 20U;
inline constexpr std::size_t max_tokens = std::size_t{4} << 20U;
inline constexpr unsigned max_nesting = 128;

/// Counts one level of recursion.
class Nesting {
 public:
  Nesting(unsigned& depth, Doubt& doubt, unsigned line) : depth_(depth) {
    if (++depth_ > max_nesting) doubt.raise(line, "it is nested more than 128 deep");
  }
  Nesting(const Nesting&) = delete;
  Nesting& operator=(const Nesting&) = delete;
  ~Nesting() { --depth_; }

 private:
  unsigned& depth_;
};

/// The value of a constant expression whose macros have been expanded, such as an `#if` line.
class Condition {
 public:
  Condition(const Tokens& tokens, unsigned line, Doubt& doubt) : tokens_(tokens), line_(line), doubt_(doubt) {}

  bool holds() { return number() != 0; }

  std::int64_t number() {
    const Value value = choice();
    if (at_ != tokens_.size() || !value.number) doubt_.raise(line_, "a condition cannot be worked out");
    return value.number.value_or(0);
  }

 private:
  struct Value {
    std::optional<std::int64_t> number;
    bool is_unsigned = false;
  };

  Token peek() const { return at_ < tokens_.size() && !doubt_ ? tokens_[at_] : Token(); }
  bool take(std::string_view spelling) { return peek().is(spelling) && ++at_ != 0; }

  Value choice() {
    const Nesting nesting(depth_, doubt_, line_);
    const Value condition = binary(1);
    if (!take("?")) return condition;
    const Value first = choice();
    const Value second = take(":") ? choice() : Value();
    if (!condition.number) return {};
    return {(*condition.number != 0 ? first : second).number, first.is_unsigned || second.is_unsigned};
  }

  Value binary(int lowest) {
    Value left = unary();
    while (precedence_of(peek()) >= lowest) {
      const Token symbol = tokens_[at_++];
      const int level = precedence_of(symbol);
      const Value right = binary(level + 1);
      const bool is_unsigned = left.is_unsigned || (right.is_unsigned && level != 8);
      const bool is_decided = level <= 2 && left.number && (*left.number != 0) == (level == 1);
      left.number = is_decided ? level == 1
                    : left.number && right.number
                        ? apply_operator(symbol.text, *left.number, *right.number, is_unsigned)
                        : std::nullopt;
      left.is_unsigned = is_unsigned && level > 2 && level != 6 && level != 7;
    }
    return left;
  }

  Value unary() {
    const Nesting nesting(depth_, doubt_, line_);
    const Token token = peek();
    if (token.kind == Token::Kind::end) return {};
    ++at_;
    if (token.is_name()) return {token.is("true") ? 1 : 0};
    if (token.is("(")) {
      const Value inner = choice();
      return take(")") ? inner : Value();
    }
    if (is_among(token.text, " ! - + ~ ")) {
      const Value inner = unary();
      if (!inner.number) return {};
      const char* name = token.is("!") ? "==" : token.is("~") ? "^" : token.is("-") ? "-" : "+";
      return {apply_operator(name, token.is("~") ? -1 : 0, *inner.number, false), inner.is_unsigned && !token.is("!")};
    }
    const auto literal = token.kind == Token::Kind::number ? read_integer(token.text) : std::nullopt;
    return literal
               ? Value{static_cast<std::int64_t>(literal->value), literal->is_unsigned || literal->value >> 63U != 0}
               : Value();
  }

  const Tokens& tokens_;
  unsigned line_;
  Doubt& doubt_;
  std::size_t at_ = 0;
  unsigned depth_ = 0;
};

}  // namespace detail
CLVIZ_END_NAMESPACE
