// Keeps users' text as text.
#pragma once

#include <string>
#include <string_view>

#include "clviz/base/config.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail {

/// The length of the printable UTF-8 character that starts `text`, or zero.
inline std::size_t printable_length(std::string_view text) {
  const auto byte = [&](std::size_t at) { return at < text.size() ? static_cast<unsigned char>(text[at]) : 0U; };
  if (byte(0) < 0x80) return byte(0) >= 0x20 && byte(0) != 0x7F ? 1 : 0;
  const std::size_t length = byte(0) >= 0xF0 ? 4 : byte(0) >= 0xE0 ? 3 : 2;
  unsigned code = byte(0) & (0xFFU >> (length + 1));
  for (std::size_t at = 1; at < length; ++at) {
    if ((byte(at) & 0xC0U) != 0x80) return 0;
    code = code << 6U | (byte(at) & 0x3FU);
  }
  const unsigned least = length == 2 ? 0xA0 : length == 3 ? 0x800 : 0x10000;
  const bool is_valid = byte(0) >= 0xC2 && byte(0) <= 0xF4 && code >= least && code <= 0x10FFFF &&
                        (code < 0xD800 || code > 0xDFFF) && code != 0xFFFE && code != 0xFFFF;
  return is_valid ? length : 0;
}

/// Appends `text`, with `replace(character)` in place of each ASCII character for which that is not null. Other control
/// characters and bytes that are not UTF-8 are spelled `\xNN`. After every 2,000 bytes or so it appends `pause`.
template <class Replace>
void append_escaped(std::string& out, std::string_view text, Replace replace, const char* pause = "") {
  std::size_t since_pause = 0;
  for (std::size_t length = 0; !text.empty(); text.remove_prefix(length), since_pause += length) {
    if (since_pause >= 2000) {
      out += pause;
      since_pause = 0;
    }
    length = printable_length(text);
    if (const char* replacement = replace(text[0])) {
      out += replacement;
    } else if (length == 1) {
      out += text[0];
    } else if (length != 0) {
      out += text.substr(0, length);
    } else {
      const auto byte = static_cast<unsigned char>(text[0]);
      out.append(replace('\\')).append({'x', "0123456789ABCDEF"[byte >> 4U], "0123456789ABCDEF"[byte & 15U]});
    }
    if (length == 0) length = 1;
  }
}

/// Appends a quoted DOT string. Graphviz reads entities in these too, and its scanner has a limit on their length.
/// It undoes the backslashes of a tooltip twice.
inline void append_dot_string(std::string& out, std::string_view text, bool is_tooltip = false) {
  const auto replace = [is_tooltip](char character) -> const char* {
    switch (character) {
      case '"': return "\\\"";
      case '\\': return is_tooltip ? R"(\\\\)" : R"(\\)";
      case '\n': return "\\n";
      case '&': return "&amp;";
      default: return nullptr;
    }
  };
  out += '"';
  append_escaped(out, text, replace, "\" + \"");
  out += '"';
}

inline std::string dot_string(std::string_view text, bool is_tooltip = false) {
  std::string out;
  append_dot_string(out, text, is_tooltip);
  return out;
}

inline void append_json_string(std::string& out, std::string_view text) {
  const auto replace = [](char character) -> const char* {
    return character == '"'    ? "\\\""
           : character == '\\' ? R"(\\)"
           : character == '\n' ? "\\n"
           : character == '\t' ? "\\t"
           : character == '\r' ? "\\r"
                               : nullptr;
  };
  append_escaped(out += '"', text, replace);
  out += '"';
}

/// Text for one line of a terminal.
inline std::string plain_text(std::string_view text) {
  std::string out;
  append_escaped(out, text, [](char character) { return character == '\\' ? "\\" : nullptr; });
  return out;
}

/// Text inside one of DOT's HTML-like labels.
inline std::string dot_html(std::string_view text) {
  const auto replace = [](char character) -> const char* {
    switch (character) {
      case '"': return "&quot;";
      case '\\': return R"(\\)";
      case '\n': return "<br/>";
      case '&': return "&amp;";
      case '<': return "&lt;";
      case '>': return "&gt;";
      case ']': return "&#93;";  // Graphviz cannot parse one that stands alone.
      default: return nullptr;
    }
  };
  std::string out;
  append_escaped(out, text, replace, "<!-- -->");
  return out;
}

}  // namespace detail
CLVIZ_END_NAMESPACE
