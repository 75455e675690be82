// Writes a program's preprocessed tokens again under prefixes, so that nothing collides in a fused source.
#pragma once

#include <fmt/format.h>

#include <map>
#include <string>
#include <vector>

#include "clviz/replay/programs.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail {

/// Changes to a program's tokens, by position.
struct Edits {
  using Texts = std::map<std::size_t, std::string>;

  Texts before = {}, instead = {}, after = {};
  std::map<std::size_t, TokenRange> repeats = {};  ///< From the `*=` in `a *= b` to the `a`, to make it `a = a * b`.

  void wrap(TokenRange range, const std::string& opening, const std::string& closing) {
    before[range.first].insert(0, opening);
    after[range.last - 1] += closing;
  }
};

/// A variable that a kernel declares in local memory. Only a kernel may, so a stage is given a pointer to it instead.
struct LocalVariable {
  TokenRange type;
  std::size_t name;
  TokenRange rest;  ///< Its dimensions and attributes.
};

inline std::vector<LocalVariable> local_variables(const Unit& unit, const Reading& reading) {
  std::vector<LocalVariable> variables;
  for (const TokenRange& declaration : reading.local_declarations) {
    Type type;
    const std::size_t names = unit.read_specifiers(declaration.first, type);
    for (const TokenRange& part : unit.split_at_commas({names, declaration.last}))
      variables.push_back({{declaration.first, names}, part.first, {part.first + 1, part.last}});
  }
  return variables;
}

/// A number written by its bits, so that every value survives. `bits` gives a lane as a `uint`, or a wide one as a
/// `ulong`.
template <class Bits>
std::string number_from_bits(const Type& type, Bits bits) {
  const NumberType number = NumberType::of(type);
  const char* carrier = number.scalar_size == 1   ? "uchar"
                        : number.scalar_size == 2 ? "ushort"
                        : number.scalar_size == 4 ? "uint"
                                                  : "ulong";
  std::string lanes;
  for (std::int64_t lane = 0; lane < number.lanes; ++lane)
    lanes += fmt::format("{}as_{}(({}){})", lane == 0 ? "" : ", ", number.scalar, carrier,
                         bits(lane, number.scalar_size == 8));
  return number.lanes == 1 ? lanes : "(" + type.base + ")(" + lanes + ")";
}

/// One copy of some of a program's functions.
struct Rewriter {
  const DeviceProgram& program;
  std::string shared;    ///< The prefix of the program's types and constants.
  std::string own;       ///< The prefix of the functions.
  std::string replaced;  ///< The built-in functions that take that prefix too, between spaces.

  const Unit& unit() const { return *program.unit; }

  std::string text(TokenRange range, const Edits& edits = {}) const {
    const auto edit = [](const Edits::Texts& texts, std::size_t at) {
      return texts.count(at) != 0 ? texts.at(at) : std::string();
    };
    std::string out;
    for (std::size_t at = range.first; at < range.last; ++at) {
      const Token& token = unit()[at];
      std::string word = edits.instead.count(at) != 0 ? edits.instead.at(at) : spelling(token);
      if (edits.repeats.count(at) != 0) word = "= " + text(edits.repeats.at(at), edits) + word[0];
      out += edit(edits.before, at) + word + edit(edits.after, at) + (token.is(";") ? '\n' : ' ');
    }
    return out;
  }

  /// Takes a kernel's local variables out of its body, where their names then go through pointers.
  void hoist(const Function& kernel, const Reading& reading, Edits& edits) const {
    for (const LocalVariable& variable : local_variables(unit(), reading)) {
      const Token& name = unit()[variable.name];
      for (std::size_t at = variable.name + 1; at < kernel.body.last; ++at) {
        if (unit()[at].is(name.text) && !unit()[at - 1].is(".") && !unit()[at - 1].is("->"))
          edits.instead[at] = "(*" + spelling(name) + ")";
      }
    }
    for (const TokenRange& declaration : reading.local_declarations) {
      for (std::size_t at = declaration.first; at < declaration.last; ++at) edits.instead[at] = "";
    }
  }

  std::string result_type(const Function& function, const Edits& edits) const {
    std::string type;
    for (std::size_t at = function.head.first; at < function.head.last; ++at) {
      if (unit()[at].is("__attribute__")) {
        at = unit().after(at + 1) - 1;
      } else if (!is_among(unit()[at].text, " kernel __kernel static extern inline __inline __inline__ ")) {
        type += text({at, at + 1}, edits);
      }
    }
    return type;
  }

  /// Of an inline function that takes `list`, then its own parameters, then pointers to `locals`.
  std::string head(const Function& function, const Edits& edits, std::string list,
                   const std::vector<LocalVariable>& locals) const {
    for (const Parameter& one : function.parameters) (list += list.empty() ? "" : ", ") += text(one.tokens, edits);
    for (LocalVariable variable : locals) {
      while (!variable.rest.empty() && !unit()[variable.rest.last - 1].is("]")) --variable.rest.last;
      list += fmt::format("{}{}(*{}){}", list.empty() ? "" : ", ", text(variable.type), spelling(unit()[variable.name]),
                          text(variable.rest));
    }
    return fmt::format("{}{}{}{}({}) ", program.inline_words(), result_type(function, edits), own, function.name,
                       list.empty() ? "void" : list);
  }

  /// The pragma that was in force where the function stood.
  std::string contraction(const Function& function) const {
    std::string_view pragma = "OPENCL FP_CONTRACT DEFAULT";
    for (const TokenRange& range : unit().others) {
      const Token& first = unit()[range.first];
      if (range.first < function.whole.first && first.kind == Token::Kind::pragma &&
          first.text.substr(0, 18) == "OPENCL FP_CONTRACT")
        pragma = first.text;
    }
    return fmt::format("#pragma {}\n", pragma);
  }

  std::string spelling(const Token& token) const {
    if (token.kind == Token::Kind::pragma) return fmt::format("\n#pragma {}\n", token.text);
    std::string word(token.text);
    if (!token.is_name()) return word;
    // Stages may alias where their own launches did not, and a GPU reads `const restrict` memory through a stale cache.
    if (is_among(word, " restrict __restrict __restrict__ ")) return "";
    if (unit().function(word) != nullptr || is_among(word, replaced)) return own + word;
    return program.names.count(word) != 0 ? shared + word : word;
  }
};

/// The start of a fused source: the extensions, types and constants of its programs.
class Preamble {
 public:
  std::string text() const { return extensions_ + declarations_; }

  /// Adds the program the first time.
  std::string prefix_of(const DeviceProgram& program) {
    const auto [known, is_new] = prefixes_.try_emplace(&program, fmt::format("clviz_p{}_", prefixes_.size()));
    if (!is_new) return known->second;
    declarations_ += program.assumptions();
    const Rewriter rewriter{program, known->second, known->second, ""};
    for (const TokenRange& range : program.unit->others) {
      const Token& first = (*program.unit)[range.first];
      if (first.kind != Token::Kind::pragma && !program.is_prototype(range)) {
        declarations_ += rewriter.text(range) + '\n';
      } else if (first.text.substr(0, 16) == "OPENCL EXTENSION" &&
                 first.text.find("disable") == std::string_view::npos) {
        extensions_ += fmt::format("#pragma {}\n", first.text);
      }
    }
    return known->second;
  }

 private:
  std::map<const DeviceProgram*, std::string> prefixes_;
  std::string extensions_, declarations_;
};

}  // namespace detail
CLVIZ_END_NAMESPACE
