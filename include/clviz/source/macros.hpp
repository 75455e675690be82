#pragma once

#include <algorithm>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "clviz/source/arithmetic.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail {

/// The macros of a program, and their expansion by the rules of C99.
class Macros {
 public:
  Macros(TextStore& store, Doubt& doubt) : store_(store), doubt_(doubt) {}

  bool has(std::string_view name) const { return macros_.count(name) != 0; }
  void remove(std::string_view name) { macros_.erase(name); }

  /// `line` is what follows `#define`.
  void define(const Tokens& line, unsigned number) {
    if (line.empty() || !line[0].is_name()) return doubt_.raise(number, "a macro has no name");
    Macro macro;
    std::size_t at = 1;
    macro.takes_arguments = line.size() > 1 && line[1].is("(") && !line[1].follows_space;
    for (; macro.takes_arguments && !line[at - 1].is(")"); ++at) {
      if (at == line.size()) return doubt_.raise(number, "a macro's parameters are not closed");
      if (line[at].is_name()) macro.parameters.push_back(line[at].text);
      if (line[at].is("...") && !line[at - 1].is_name()) macro.parameters.emplace_back("__VA_ARGS__");
      macro.is_variadic = macro.is_variadic || line[at].is("...");
    }
    if (macro.parameters.size() > 256) return doubt_.raise(number, "a macro has more than 256 parameters");
    macro.body.assign(line.begin() + static_cast<std::ptrdiff_t>(at), line.end());
    macros_[line[0].text] = std::move(macro);
  }

  void expand(const Tokens& input, Tokens& output) {
    const Nesting nesting(depth_, doubt_, input.empty() ? 0 : input[0].line);
    // Reversed, so that a replacement is pushed on the end. An `end` token marks where a macro's own text stops.
    Tokens pending(input.rbegin(), input.rend());
    spend(input.size(), 0);
    while (!doubt_ && skip_ends(pending)) {
      Token token = pending.back();
      pending.pop_back();
      const auto found = token.is_name() && !token.is_final ? macros_.find(token.text) : macros_.end();
      if (found != macros_.end() && found->second.is_active) token.is_final = true;
      const bool is_call = found != macros_.end() && !token.is_final &&
                           (!found->second.takes_arguments || (skip_ends(pending) && pending.back().is("(")));
      if (is_call) {
        replace(token, found->second, pending);
      } else if (token.is("__LINE__")) {
        output.push_back(made(std::to_string(token.line), token));
      } else {
        output.push_back(token);
      }
    }
  }

 private:
  struct Macro {
    std::vector<std::string_view> parameters;
    Tokens body;
    bool takes_arguments = false;
    bool is_variadic = false;
    bool is_active = false;
  };

  void spend(std::size_t tokens, unsigned line) {
    if ((spent_ += tokens + 1) > max_tokens) doubt_.raise(line, "its macros expand to more than 4 million tokens");
  }

  /// Returns whether a token follows.
  bool skip_ends(Tokens& pending) {
    for (; !pending.empty() && pending.back().kind == Token::Kind::end; pending.pop_back())
      macros_[pending.back().text].is_active = false;
    return !pending.empty();
  }

  Token made(const std::string& text, Token like) {
    spend(text.size(), like.line);
    const Tokens tokens = Lexer::split(text, store_, doubt_);
    if (tokens.size() != 1) doubt_.raise(like.line, "pasting does not give one token");
    if (doubt_) return like;
    return {tokens[0].text, like.line, tokens[0].kind, false, like.follows_space};
  }

  std::vector<Tokens> take_arguments(const Token& name, const Macro& macro, Tokens& pending) {
    std::vector<Tokens> arguments(1);
    pending.pop_back();
    for (int open = 1; !doubt_; pending.pop_back()) {
      if (!skip_ends(pending)) {
        doubt_.raise(name.line,
                     "the arguments of " + std::string(name.text) + " are not closed before the next directive");
        break;
      }
      Token token = pending.back();
      spend(0, name.line);
      if ((open += token.is("(") ? 1 : token.is(")") ? -1 : 0) == 0) {
        pending.pop_back();
        break;
      }
      const auto inner = token.is_name() ? macros_.find(token.text) : macros_.end();
      token.is_final = token.is_final || (inner != macros_.end() && inner->second.is_active);
      const bool is_rest = macro.is_variadic && arguments.size() == macro.parameters.size();
      open == 1 && token.is(",") && !is_rest ? static_cast<void>(arguments.emplace_back())
                                             : arguments.back().push_back(token);
    }
    if (macro.is_variadic && arguments.size() + 1 == macro.parameters.size()) arguments.emplace_back();
    if (macro.parameters.empty() && arguments.size() == 1 && arguments[0].empty()) arguments.clear();
    if (arguments.size() != macro.parameters.size())
      doubt_.raise(name.line, std::string(name.text) + " has the wrong number of arguments");
    return arguments;
  }

  Token quoted(const Tokens& argument, const Token& like) {
    std::string text = "\"";
    for (const Token& token : argument) {
      if (token.follows_space && text.size() > 1) text += ' ';
      for (const char c : token.text) (c == '"' || c == '\\' ? text += '\\' : text) += c;
      if (text.size() > max_tokens) break;
    }
    return made(text + '"', like);
  }

  void replace(const Token& name, Macro& macro, Tokens& pending) {
    const std::vector<Tokens> arguments =
        macro.takes_arguments ? take_arguments(name, macro, pending) : std::vector<Tokens>();
    const auto argument_at = [&](std::size_t at) -> const Tokens* {
      if (at >= macro.body.size()) return nullptr;
      const auto found = std::find(macro.parameters.begin(), macro.parameters.end(), macro.body[at].text);
      return found != macro.parameters.end() ? &arguments[static_cast<std::size_t>(found - macro.parameters.begin())]
                                             : nullptr;
    };
    const auto is_paste = [&](std::size_t at) { return at < macro.body.size() && macro.body[at].is("##"); };
    Tokens result;
    bool left_is_empty = true;
    for (std::size_t at = 0; at < macro.body.size() && !doubt_; ++at) {
      if (is_paste(at)) continue;
      const bool pastes = at != 0 && is_paste(at - 1);
      Tokens piece;
      if (macro.takes_arguments && macro.body[at].is("#") && argument_at(at + 1) != nullptr) {
        piece.push_back(quoted(*argument_at(++at), name));
      } else if (argument_at(at) == nullptr) {
        piece.push_back(macro.body[at]);
        piece[0].line = name.line;
      } else if (pastes || is_paste(at + 1)) {
        piece = *argument_at(at);
      } else {
        expand(*argument_at(at), piece);
      }
      spend(piece.size(), name.line);
      const bool joins = pastes && !left_is_empty && !piece.empty();
      if (joins) result.back() = made(std::string(result.back().text).append(piece[0].text), result.back());
      result.insert(result.end(), piece.begin() + (joins ? 1 : 0), piece.end());
      left_is_empty = piece.empty() && (!pastes || left_is_empty);
    }
    spend(0, name.line);
    macro.is_active = true;
    pending.push_back({name.text});
    pending.insert(pending.end(), result.rbegin(), result.rend());
  }

  TextStore& store_;
  Doubt& doubt_;
  std::unordered_map<std::string_view, Macro> macros_;
  std::size_t spent_ = 0;
  unsigned depth_ = 0;
};

}  // namespace detail
CLVIZ_END_NAMESPACE
