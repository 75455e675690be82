// Splits OpenCL C into preprocessing tokens.
#pragma once

#include <algorithm>
#include <deque>
#include <string>
#include <string_view>
#include <vector>

#include "clviz/base/config.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail {

/// Why the reader gave up on some source. Once it is set, every stage winds down at once.
struct Doubt {
  unsigned line = 0;
  std::string reason;

  explicit operator bool() const { return !reason.empty(); }
  /// The first reason stands.
  void raise(unsigned at, std::string why) {
    if (reason.empty()) *this = {at, std::move(why)};
  }
};

struct Token {
  enum class Kind : unsigned char { end, name, number, literal, symbol, pragma };

  std::string_view text;  ///< For a pragma, what follows the word.
  unsigned line = 0;
  Kind kind = Kind::end;
  bool starts_line = false;
  bool follows_space = false;
  bool is_final = false;  ///< A macro's name that must not be expanded again.

  bool is(std::string_view spelling) const { return text == spelling && kind != Kind::pragma; }
  bool is_name() const { return kind == Kind::name; }
};

using Tokens = std::vector<Token>;

/// Holds the text that tokens point to.
using TextStore = std::deque<std::string>;

/// Whether `word` is one of the space-separated `words`, which begin and end with a space.
inline bool is_among(std::string_view word, std::string_view words) {
  for (std::size_t at = words.find(word); !word.empty() && at != std::string_view::npos;
       at = words.find(word, at + 1)) {
    if (words[at - 1] == ' ' && words[at + word.size()] == ' ') return true;
  }
  return false;
}

class Lexer {
 public:
  static Tokens split(std::string_view source, TextStore& store, Doubt& doubt) {
    Lexer lexer;
    lexer.text_ = store.emplace_back(lexer.join_lines(source));
    return lexer.run(doubt);
  }

 private:
  static bool is_digit(char c) { return c >= '0' && c <= '9'; }
  static bool is_letter(char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_' || c == '$' ||
           static_cast<unsigned char>(c) >= 0x80;
  }

  /// Drops a byte-order mark, makes every line end one character, and splices lines that end in a backslash.
  std::string join_lines(std::string_view source) {
    if (source.substr(0, 3) == "\xEF\xBB\xBF") source.remove_prefix(3);
    std::string text;
    text.reserve(source.size());
    for (std::size_t at = 0; at < source.size(); ++at) {
      if (source[at] != '\r' && source[at] != '\n') {
        text += source[at];
        continue;
      }
      if (source.substr(at, 2) == "\r\n") ++at;
      const std::size_t start = line_starts_.empty() ? 0 : line_starts_.back();
      const std::size_t last = std::string_view(text).substr(start).find_last_not_of(" \t");
      if (last != std::string::npos && text[start + last] == '\\') {
        text.resize(start + last);
      } else {
        text += '\n';
      }
      line_starts_.push_back(text.size());
    }
    return text;
  }

  char peek(std::size_t ahead = 0) const { return at_ + ahead < text_.size() ? text_[at_ + ahead] : '\0'; }

  Tokens run(Doubt& doubt) {
    Tokens tokens;
    std::size_t lines = 0;
    for (bool is_first = true; !doubt; is_first = false) {
      Token token;
      token.starts_line = is_first;
      const bool is_closed = skip_space(token);
      while (lines < line_starts_.size() && line_starts_[lines] <= at_) ++lines;
      token.line = static_cast<unsigned>(lines + 1);
      if (!is_closed) doubt.raise(token.line, "a comment is not closed");
      if (at_ >= text_.size()) break;
      const std::size_t start = at_;
      token.kind = scan();
      token.text = text_.substr(start, at_ - start);
      if (is_among(token.text, " ?? <: <% %: ")) doubt.raise(token.line, "it has a digraph or trigraph");
      tokens.push_back(token);
    }
    return tokens;
  }

  bool skip_space(Token& token) {
    for (;; token.follows_space = true) {
      if (peek() == '/' && peek(1) == '/') {
        at_ = std::min(text_.find('\n', at_), text_.size());
      } else if (peek() == '/' && peek(1) == '*') {
        const std::size_t end = text_.find("*/", at_ + 2);
        if (end == std::string_view::npos) return false;
        at_ = end + 2;
      } else if (peek() == ' ' || (peek() >= '\t' && peek() <= '\f')) {
        token.starts_line = token.starts_line || peek() == '\n';
        ++at_;
      } else {
        return true;
      }
    }
  }

  Token::Kind scan() {
    const char first = peek();
    if (is_letter(first)) {
      while (is_letter(peek()) || is_digit(peek())) ++at_;
      return Token::Kind::name;
    }
    if (is_digit(first) || (first == '.' && is_digit(peek(1)))) {
      const auto is_exponent_sign = [this] {
        return (peek() == '+' || peek() == '-') && is_among(text_.substr(at_ - 1, 1), " e E p P ");
      };
      for (++at_; is_letter(peek()) || is_digit(peek()) || peek() == '.' || is_exponent_sign();) ++at_;
      return Token::Kind::number;
    }
    if (first == '"' || first == '\'') {
      // One that is not closed ends with its line, as an apostrophe in skipped text does.
      for (++at_; at_ < text_.size() && peek() != first && peek() != '\n';) at_ += peek() == '\\' ? 2U : 1U;
      at_ = std::min(at_ + (peek() == first ? 1 : 0), text_.size());
      return Token::Kind::literal;
    }
    const bool is_triple = is_among(text_.substr(at_, 3), " <<= >>= ... ");
    const bool is_double =
        is_among(text_.substr(at_, 2), " -> ++ -- << >> <= >= == != && || += -= *= /= %= &= |= ^= ## ?? <: <% %: ");
    at_ += is_triple ? 3U : is_double && peek(1) != ' ' ? 2U : 1U;
    return Token::Kind::symbol;
  }

  std::string_view text_;
  std::size_t at_ = 0;
  std::vector<std::size_t> line_starts_;
};

}  // namespace detail
CLVIZ_END_NAMESPACE
