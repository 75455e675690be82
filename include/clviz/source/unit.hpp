// The outline of a program: its functions and their parameters, its types, and the rest of its top level.
#pragma once

#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "clviz/source/preprocessor.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail {

/// Tokens from `first` up to `last`.
struct TokenRange {
  std::size_t first = 0, last = 0;

  bool empty() const { return first >= last; }
};

/// As much of a type as the reader needs.
struct Type {
  enum class Space { own, global, constant, local };

  std::string base;  ///< Such as "uint" or "float4". Empty for a structure, union, enumeration or array.
  Space space = Space::own;
  unsigned pointers = 0;
  bool is_const = false;  ///< Of what the pointer points to, if it is one.
  bool is_volatile = false;
  bool is_write_only = false;
  bool is_read_write = false;

  bool is_image() const { return base.compare(0, 5, "image") == 0; }
};

struct Parameter {
  Type type;
  std::string_view name;
  TokenRange tokens;
};

struct Function {
  std::string_view name;
  bool is_kernel = false;
  TokenRange whole, head, body;  ///< The head is what precedes the name. The body has its braces.
  std::vector<Parameter> parameters;
  bool is_overloaded = false;
};

class Unit {
 public:
  Preprocessed text;
  std::vector<Function> functions;  ///< Those with a body.
  std::vector<TokenRange> others;   ///< Types, constants, prototypes and pragmas.

  Unit(std::string_view source, std::string_view options, const Predefined& predefined) {
    Preprocessor(text, predefined).run(source, options);
    if (!text.doubt) pair_brackets();
    for (std::size_t at = 0; at < text.tokens.size() && !text.doubt;) at = read_declaration(at);
  }
  Unit(const Unit&) = delete;
  Unit& operator=(const Unit&) = delete;
  ~Unit() = default;

  const Token& operator[](std::size_t at) const { return at < text.tokens.size() ? text.tokens[at] : end_; }

  /// The position after the token at `at`, or after all that it opens.
  std::size_t after(std::size_t at) const {
    return (at < partners_.size() && partners_[at] > at ? partners_[at] : at) + 1;
  }

  const Function* function(std::string_view name) const {
    const auto found = by_name_.find(name);
    return found != by_name_.end() ? &functions[found->second] : nullptr;
  }

  /// The name of the first variable at the top level that is not constant, or null.
  const Token* global_variable() const {
    for (const TokenRange& range : others) {
      Type type;
      const std::size_t name = read_pointers(read_specifiers(range.first, type), type);
      if ((*this)[name].is_name() && name < range.last && !(*this)[name + 1].is("(") &&
          !(*this)[range.first].is("typedef") && type.space != Type::Space::constant && type.base != "sampler_t")
        return &(*this)[name];
    }
    return nullptr;
  }

  static bool is_number_type(std::string_view name) {
    const std::size_t digits = name.find_first_of("0123456789");
    return is_among(name.substr(0, digits), " char uchar short ushort int uint long ulong half float double ") &&
           (digits == std::string_view::npos || is_among(name.substr(digits), " 2 3 4 8 16 "));
  }

  bool starts_type(const Token& token) const {
    Type ignored;
    return token.is_name() && (qualify(token.text, ignored) || is_type_name(token.text) ||
                               is_among(token.text, " struct union enum signed unsigned __attribute__ "));
  }

  /// Reads qualifiers and a type's name, and returns the position after them.
  std::size_t read_specifiers(std::size_t at, Type& type) const {
    bool is_named = false;
    bool is_unsigned = false;
    for (; (*this)[at].is_name(); ++at) {
      const std::string_view word = (*this)[at].text;
      if (qualify(word, type)) continue;
      if (word == "__attribute__") {
        at = after(at + 1) - 1;
      } else if (word == "signed" || word == "unsigned") {
        is_unsigned = word == "unsigned";
        if (!std::exchange(is_named, true)) type.base = "int";
      } else if (is_among(word, " struct union enum ")) {
        if ((*this)[at + 1].is("__attribute__")) at = after(at + 2) - 1;
        if ((*this)[at + 1].is_name()) ++at;
        if ((*this)[at + 1].is("{")) at = after(at + 1) - 1;
        is_named = true;
      } else if (is_among(word, " char short int long ")) {
        if (word != "int" || !is_named) type.base = word;
        is_named = true;
      } else if (!is_named) {
        // Any name will do: it may be defined in a file that was not read.
        inherit(word, type);
        is_named = true;
      } else {
        break;
      }
    }
    if (is_unsigned) type.base.insert(0, "u");
    return at;
  }

  /// Reads the stars after the specifiers, with their own qualifiers.
  std::size_t read_pointers(std::size_t at, Type& type) const {
    for (Type of_pointer; (*this)[at].is("*") || ((*this)[at].is_name() && qualify((*this)[at].text, of_pointer));
         ++at) {
      if ((*this)[at].is("*")) ++type.pointers;
    }
    return at;
  }

  /// The parts of `range` between its own commas.
  std::vector<TokenRange> split_at_commas(TokenRange range) const {
    std::vector<TokenRange> parts;
    for (std::size_t at = range.first, start = at; !range.empty() && at <= range.last;
         at = at == range.last ? at + 1 : after(at)) {
      if (at == range.last || (*this)[at].is(",")) parts.push_back({std::exchange(start, at + 1), at});
    }
    return parts;
  }

 private:
  static bool qualify(std::string_view word, Type& type) {
    if (word.substr(0, 2) == "__") word.remove_prefix(2);
    if (word == "global") type.space = Type::Space::global;
    if (word == "constant") type.space = Type::Space::constant;
    if (word == "local") type.space = Type::Space::local;
    // On a pointer that a typedef has made, it qualifies the pointer.
    if (word == "const" && type.pointers == 0) type.is_const = true;
    if (word == "volatile") type.is_volatile = true;
    if (word == "write_only") type.is_write_only = true;
    if (word == "read_write") type.is_read_write = true;
    return is_among(word,
                    " global constant local private generic const volatile restrict restrict__ read_only write_only "
                    "read_write static inline inline__ extern register typedef kernel ");
  }

  bool is_type_name(std::string_view word) const {
    return is_number_type(word) || typedefs_.count(word) != 0 ||
           is_among(word,
                    " void bool size_t ptrdiff_t intptr_t uintptr_t sampler_t event_t image1d_t image1d_array_t "
                    "image1d_buffer_t image2d_t image2d_array_t image2d_depth_t image3d_t ");
  }

  void inherit(std::string_view word, Type& type) const {
    const auto alias = typedefs_.find(word);
    if (alias == typedefs_.end()) {
      type.base = word;
      return;
    }
    const Type own = std::exchange(type, alias->second);
    if (type.pointers != 0) return;
    if (own.space != Type::Space::own) type.space = own.space;
    type.is_const = type.is_const || own.is_const;
    type.is_volatile = type.is_volatile || own.is_volatile;
    type.is_write_only = type.is_write_only || own.is_write_only;
    type.is_read_write = type.is_read_write || own.is_read_write;
  }

  void pair_brackets() {
    partners_.resize(text.tokens.size());
    std::vector<std::size_t> open;
    for (std::size_t at = 0; at < text.tokens.size() && !text.doubt; ++at) {
      const Token& token = text.tokens[at];
      if (token.kind != Token::Kind::symbol) continue;
      if (is_among(token.text, " ( [ { ")) open.push_back(at);
      if (!is_among(token.text, " ) ] } ")) continue;
      if (open.empty() || !is_among(std::string(text.tokens[open.back()].text).append(token.text), " () [] {} ")) {
        return text.doubt.raise(token.line, "its brackets do not match");
      }
      partners_[open.back()] = at;
      open.pop_back();
    }
    if (!open.empty()) text.doubt.raise(text.tokens[open.back()].line, "a bracket is not closed");
  }

  std::size_t read_declaration(const std::size_t start) {
    std::size_t call = 0;  // Where the parameters open.
    bool has_value = false;
    std::size_t at = start;
    for (; at < text.tokens.size() && !(*this)[at].is(";") && (*this)[start].kind != Token::Kind::pragma;
         at = after(at)) {
      has_value = has_value || (*this)[at].is("=");
      if ((*this)[at].is("(") && at > start && !(*this)[at - 1].is("__attribute__") && !has_value) call = at;
      if ((*this)[at].is("{") && call != 0 && !has_value) return add_function(start, call, at);
    }
    others.push_back({start, std::min(at + 1, text.tokens.size())});
    if ((*this)[start].is("typedef")) add_typedefs({start, at});
    return at + 1;
  }

  void add_typedefs(TokenRange range) {
    Type common;
    for (const TokenRange part : split_at_commas({read_specifiers(range.first, common), range.last})) {
      Type type = common;
      const std::size_t name = read_pointers(part.first, type);
      // An array, or a vector made by an attribute.
      if (name + 1 != part.last) type.base.clear();
      if ((*this)[name].is_name()) typedefs_[(*this)[name].text] = type;
    }
  }

  std::size_t add_function(std::size_t start, std::size_t call, std::size_t body) {
    Function made{(*this)[call - 1].text, false, {start, after(body)}, {start, call - 1}, {body, after(body)}, {}};
    for (std::size_t at = start; at < call; ++at)
      made.is_kernel = made.is_kernel || (*this)[at].is("kernel") || (*this)[at].is("__kernel");
    for (const TokenRange part : split_at_commas({call + 1, after(call) - 1})) {
      Parameter parameter{{}, {}, part};
      const std::size_t name = read_pointers(read_specifiers(part.first, parameter.type), parameter.type);
      if (name < part.last) parameter.name = (*this)[name].text;
      if ((*this)[name + 1].is("[") && name < part.last) ++parameter.type.pointers;
      if ((*this)[name + 1].is("[") && (*this)[after(name + 1)].is("[")) parameter.type.base.clear();
      if (parameter.type.base != "void" || parameter.type.pointers != 0)
        made.parameters.push_back(std::move(parameter));
    }
    const auto [known, is_new] = by_name_.try_emplace(made.name, functions.size());
    if (!is_new) functions[known->second].is_overloaded = true;
    functions.push_back(std::move(made));
    return after(body);
  }

  Token end_;
  std::vector<std::size_t> partners_;
  std::unordered_map<std::string_view, std::size_t> by_name_;
  std::unordered_map<std::string_view, Type> typedefs_;
};

}  // namespace detail
CLVIZ_END_NAMESPACE
