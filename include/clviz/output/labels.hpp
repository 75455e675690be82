// Commands in words.
#pragma once

#include <fmt/format.h>

#include <chrono>
#include <cmath>
#include <iterator>
#include <string>
#include <string_view>

#include "clviz/analysis/identity.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail {

inline std::string wait_text(const WaitData& wait) { return op_text(wait.described().op()) + "()"; }

inline std::string duration_text(std::chrono::nanoseconds duration) {
  const auto ns = static_cast<double>(duration.count());
  if (ns < 999.5) return fmt::format("{:.0f} ns", ns);
  return ns < 999.5e3   ? fmt::format("{:.3g} us", ns / 1e3)
         : ns < 999.5e6 ? fmt::format("{:.3g} ms", ns / 1e6)
                        : fmt::format("{:.2f} s", ns / 1e9);
}

class Labels {
 public:
  explicit Labels(const SnapshotData& data) : data_(data), names_(data) {}

  /// The node's name, and below it the device memory of a command that is not a launch.
  void append_title(std::string& out, const Node& node) {
    out += node.name();
    if (node.data().launch != nullptr) out += node.data().launched().kernel().merged;
    std::size_t shown = 0;
    Access previous = Access::none;
    node.data().described().for_each_field([&](const Field& field) {
      if (field.kind != FieldKind::object && field.kind != FieldKind::shared) return;
      if (++shown > 3) {
        if (shown == 4) out += ", ...";
        return;
      }
      out += shown == 1 ? "\n" : previous == Access::read && field.access == Access::write ? " -> " : ", ";
      out += names_.of(field.kind, field.address());
      previous = field.access;
    });
  }

  /// Ranges, arguments, sizes, queue, thread and place, a line for each.
  void append_details(std::string& out, const Node& node) {
    const NodeData& data = node.data();
    if (node.kind() != NodeKind::command) {
      out += node.kind() == NodeKind::user_event ? "completed by the host"
                                                 : "the event of a command that is not in this recording";
      return;
    }
    data.described().for_each_field([&](const Field& field) { append_field(out, field); });
    if (data.launch != nullptr) append_arguments(out, data.launched());
    out += data_.queues[data.queue].name;
    out += ", thread ";
    append_number(out, data.thread);
    if (node.site().file != nullptr) (out += '\n') += site_text(node.site());
  }

 private:
  template <class Number>
  static void append_number(std::string& out, Number number) {
    const fmt::format_int text(number);
    out.append(text.data(), text.size());
  }

  void append_field(std::string& out, const Field& field) {
    switch (field.kind) {
      case FieldKind::replay:
      case FieldKind::mapped: return;
      case FieldKind::pattern:
        out += "pattern ";
        append_value(out, &field.values[1], static_cast<std::size_t>(field.values[0]));
        break;
      case FieldKind::offset:
      case FieldKind::global:
      case FieldKind::local:
        out += field.kind == FieldKind::offset ? "offset " : field.kind == FieldKind::global ? "global " : "local ";
        for (const Word& size : field.values) {
          if (&size != field.values.begin()) out += field.kind == FieldKind::offset ? ", " : " x ";
          append_number(out, size);
        }
        break;
      default:
        out += field.access == Access::read_write ? "reads and writes "
               : reads(field.access)              ? "reads "
               : writes(field.access)             ? "writes "
                                                  : "";
        out += names_.of(field.kind, field.address());
        append_part(out, field.part(), field.kind == FieldKind::object && field.object().pixel_size != 0);
    }
    out += '\n';
  }

  static void append_part(std::string& out, const Part& part, bool in_pixels) {
    const auto to = std::back_inserter(out);
    if (part.is_box()) {
      fmt::format_to(to, ", {} x {} x {} {} at ({}, {}, {})", part.extent(0), part.extent(1), part.extent(2),
                     in_pixels ? "pixels" : "B", part.origin(0), part.origin(1), part.origin(2));
      if (!in_pixels) fmt::format_to(to, ", pitches {}, {}", part.row_pitch(), part.slice_pitch());
    } else if (!part.is_whole()) {
      append_number(out += ", ", part.extent(0));
      out += " B";
      if (part.origin(0) != 0) append_number(out += " at ", part.origin(0));
    }
  }

  void append_arguments(std::string& out, const DescribedLaunch& launch) {
    bool any = false;
    launch.for_each_argument([&](const DescribedArgument& argument) {
      out += !std::exchange(any, true) ? "(" : argument.index % 4 == 0 ? ",\n" : ", ";
      switch (argument.kind) {
        case ArgumentKind::unset: out += '?'; break;
        case ArgumentKind::object: out += names_.of(argument.object()); break;
        case ArgumentKind::bytes: append_value(out, argument.value, argument.size); break;
        case ArgumentKind::no_value:
          append_number(out += argument.size == sizeof(cl_mem) ? "null or local " : "local ", argument.size);
          out += " B";
          break;
        default: out += *argument.value != 0 ? names_.of(FieldKind::shared, *argument.value) : "null";
      }
    });
    if (any) out += ")\n";
  }

  /// OpenCL does not say what type a value has. Bits that make a plausible floating-point number are shown both ways.
  static void append_value(std::string& out, const Word* value, std::size_t size) {
    if (size == 1) return append_number(out, +read_as<std::uint8_t>(value));
    if (size == 2) return append_number(out, +read_as<std::int16_t>(value));
    if (size == 4) return append_scalar<std::int32_t, float>(out, value);
    if (size == 8) return append_scalar<std::int64_t, double>(out, value);
    const auto* bytes = reinterpret_cast<const unsigned char*>(value);
    out += '{';
    for (std::size_t at = 0; at < std::min<std::size_t>(size, 32); ++at) {
      fmt::format_to(std::back_inserter(out), "{}{:02x}", at != 0 && at % 4 == 0 ? " " : "", bytes[at]);
    }
    out += size > 32 ? fmt::format(" ... {} B}}", size) : "}";
  }

  template <class T>
  static T read_as(const Word* value) {
    T typed{};
    std::memcpy(&typed, value, sizeof typed);
    return typed;
  }

  template <class Integer, class Real>
  static void append_scalar(std::string& out, const Word* value) {
    const auto real = read_as<Real>(value);
    if (std::abs(real) > Real(1e-20))
      fmt::format_to(std::back_inserter(out), "{}{} or ", real, sizeof(Real) == 4 ? "f" : "d");
    append_number(out, read_as<Integer>(value));
  }

  const SnapshotData& data_;
  MemoryNames names_;
};

}  // namespace detail
CLVIZ_END_NAMESPACE
