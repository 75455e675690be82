#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "clviz/source/macros.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail {

/// Build options, word by word. Double quotes group, and `-D NAME` becomes `-DNAME`.
inline std::vector<std::string> split_options(std::string_view options) {
  std::vector<std::string> words(1);
  bool is_quoted = false;
  for (const char c : options) {
    if (c == '"') {
      is_quoted = !is_quoted;
    } else if (is_quoted || (c != ' ' && (c < '\t' || c > '\r'))) {
      words.back() += c;
    } else if (!words.back().empty() && !is_among(words.back(), " -D -U -I ")) {
      words.emplace_back();
    }
  }
  if (words.back().empty()) words.pop_back();
  return words;
}

/// What the compiler itself defines: a macro's value, an empty string if it is not defined, or nothing if unknown.
using Predefined = std::function<std::optional<std::string>(std::string_view name)>;

struct Preprocessed {
  TextStore store;
  Tokens tokens;
  Doubt doubt;
  /// Set if the tokens are only likely: a file is included, or a condition rests on what the compiler defines.
  Doubt guess;
};

class Preprocessor {
 public:
  Preprocessor(Preprocessed& result, const Predefined& predefined)
      : out_(result), predefined_(predefined), macros_(result.store, result.doubt) {}

  void run(std::string_view source, std::string_view options) {
    if (source.size() > max_source_bytes) return out_.doubt.raise(0, "the source is larger than 8 MiB");
    for (std::string option : split_options(options)) {
      if (option.compare(0, 2, "-U") == 0) macros_.remove(std::string_view(option).substr(2));
      if (option.compare(0, 8, "-include") == 0) out_.guess.raise(0, "it includes a file");
      if (option.compare(0, 2, "-D") != 0) continue;
      const std::size_t equals = option.find('=');
      equals != std::string::npos ? option.replace(equals, 1, " ") : option.append(" 1");
      macros_.define(Lexer::split(option.substr(2), out_.store, out_.doubt), 0);
    }
    const Tokens tokens = Lexer::split(source, out_.store, out_.doubt);
    const auto is_directive = [](const Token& token) { return token.starts_line && token.is("#"); };
    for (auto at = tokens.begin(), end = at; at != tokens.end() && !out_.doubt; at = end) {
      if (is_directive(*at)) {
        end = std::find_if(at + 1, tokens.end(), [](const Token& token) { return token.starts_line; });
        if (end - at > 1) obey(at[1], Tokens(at + 2, end));
      } else {
        end = std::find_if(at, tokens.end(), is_directive);
        if (is_live()) macros_.expand(Tokens(at, end), out_.tokens);
      }
    }
    if (!branches_.empty()) out_.doubt.raise(0, "an #if is not closed");
  }

 private:
  enum class Branch { taking, looking, done };

  bool is_live() const { return branches_.empty() || branches_.back() == Branch::taking; }

  void obey(const Token& word, const Tokens& rest) {
    if (is_among(word.text, " if ifdef ifndef ")) {
      branches_.push_back(!is_live() ? Branch::done : holds(word, rest) ? Branch::taking : Branch::looking);
    } else if (is_among(word.text, " elif else endif ")) {
      if (branches_.empty()) return out_.doubt.raise(word.line, "a directive has no #if");
      Branch& branch = branches_.back();
      if (word.is("endif")) return branches_.pop_back();
      branch = branch != Branch::looking              ? Branch::done
               : word.is("else") || holds(word, rest) ? Branch::taking
                                                      : Branch::looking;
    } else if (!is_live() || is_among(word.text, " line warning ") || word.kind == Token::Kind::number) {
      return;
    } else if (word.is("define")) {
      macros_.define(rest, word.line);
    } else if (word.is("undef") && !rest.empty()) {
      macros_.remove(rest[0].text);
    } else if (word.is("pragma")) {
      keep_pragma(word, rest);
    } else if (word.is("include")) {
      out_.guess.raise(word.line, "it includes a file");
    } else {
      out_.guess.raise(word.line, "it has #" + std::string(word.text));
    }
  }

  /// Only loop hints take macros.
  void keep_pragma(const Token& word, const Tokens& rest) {
    Tokens tokens;
    !rest.empty() && rest[0].is("unroll") ? macros_.expand(rest, tokens) : static_cast<void>(tokens = rest);
    std::string& text = out_.store.emplace_back();
    for (const Token& token : tokens) (text += text.empty() ? "" : " ") += token.text;
    out_.tokens.push_back({text, word.line, Token::Kind::pragma});
  }

  /// Empty if `name` is not defined, or is assumed not to be.
  std::string predefined(const Token& name) {
    const std::optional<std::string> value = predefined_(name.text);
    if (!value)
      out_.guess.raise(name.line, "a condition rests on " + std::string(name.text) + ", which the compiler may define");
    return value.value_or("");
  }

  bool is_defined(const Token& name) { return macros_.has(name.text) || !predefined(name).empty(); }

  bool holds(const Token& word, const Tokens& rest) {
    if (word.is("ifdef") || word.is("ifndef")) return !rest.empty() && is_defined(rest[0]) == word.is("ifdef");
    Tokens tested;
    for (std::size_t at = 0; at < rest.size(); ++at) {
      const bool has_parentheses = at + 3 < rest.size() && rest[at + 1].is("(");
      if (!rest[at].is("defined") || at + 1 == rest.size()) {
        tested.push_back(rest[at]);
        continue;
      }
      tested.push_back({is_defined(rest[at + (has_parentheses ? 2 : 1)]) ? "1" : "0", word.line, Token::Kind::number});
      at += has_parentheses ? 3 : 1;
    }
    Tokens expanded;
    macros_.expand(tested, expanded);
    for (Token& token : expanded) {
      if (!token.is_name() || macros_.has(token.text)) continue;
      if (std::string value = predefined(token); !value.empty())
        token = {out_.store.emplace_back(std::move(value)), word.line, Token::Kind::number};
    }
    return Condition(expanded, word.line, out_.doubt).holds();
  }

  Preprocessed& out_;
  const Predefined& predefined_;
  Macros macros_;
  std::vector<Branch> branches_;
};

/// For when there is no device to ask. Names of the kinds that compilers define are unknown, and no others are defined.
inline std::optional<std::string> known_without_device(std::string_view name) {
  for (const std::string_view prefix : {"_", "cl_", "cles_", "CL_", "CLK_", "FP_", "FLT_", "DBL_", "HALF_", "M_",
                                        "ATOMIC_", "POCL", "LLVM", "INTEL", "CLANG"}) {
    if (name.substr(0, prefix.size()) == prefix) return std::nullopt;
  }
  const bool is_limit = is_among(
      name,
      " NULL NAN INFINITY MAXFLOAT HUGE_VAL HUGE_VALF CHAR_BIT CHAR_MAX CHAR_MIN SCHAR_MAX SCHAR_MIN UCHAR_MAX "
      "SHRT_MAX SHRT_MIN USHRT_MAX INT_MAX INT_MIN UINT_MAX LONG_MAX LONG_MIN ULONG_MAX VULKAN linux unix ");
  // Drivers implement built-in functions as macros, and those are in lower case.
  const bool may_be_function = !name.empty() && name[0] >= 'a' && name[0] <= 'z' && name != "true" && name != "false";
  return is_limit || may_be_function ? std::nullopt : std::optional<std::string>("");
}

}  // namespace detail
CLVIZ_END_NAMESPACE
