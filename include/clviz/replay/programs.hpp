// Programs as the reader sees them on one device, and those that clviz builds from them.
#pragma once

#include <fmt/format.h>

#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <tuple>
#include <vector>

#include "clviz/commands/checks.hpp"
#include "clviz/record/queues.hpp"
#include "clviz/source/reader.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail {

/// A program's build options, as a build takes them. PoCL reports some as it passes them to its compiler.
inline std::vector<std::string> portable_options(const std::string& reported) {
  std::vector<std::string> options = split_options(reported);
  for (std::string& option : options) {
    if (option == "-fdenormal-fp-math=positive-zero") option = "-cl-denorms-are-zero";
    if (is_among(option.substr(0, 6), " -debug -dwarf ")) option = "-g";
  }
  return options;
}

/// The built-in functions that tell a work-item where it is.
inline constexpr const char* work_item_functions =
    " get_work_dim get_global_id get_global_size get_global_offset get_local_id get_local_size "
    "get_enqueued_local_size get_group_id get_num_groups get_global_linear_id get_local_linear_id ";

struct DeviceProgram {
  std::shared_ptr<const ProgramText> text;
  std::unique_ptr<Unit> unit;
  Doubt doubt;
  std::string options;  ///< Those that are not about the preprocessor or warnings, sorted.
  /// What the compiler was taken to define.
  std::map<std::string, std::string> assumed;
  std::set<std::string_view> names;  ///< All that it declares at the top level.

  mutable std::map<std::tuple<const Function*, Bounds, Bounds, Bounds, std::vector<std::optional<std::int64_t>>>,
                   Reading>
      readings;

  DeviceProgram(std::shared_ptr<const ProgramText> source, const Target& target) : text(std::move(source)) {
    std::set<std::string> kept;
    for (const std::string& option : portable_options(text->options)) {
      if (!is_among(option.substr(0, 2), " -D -U -I -W -w ") && option != "-cl-kernel-arg-info") kept.insert(option);
      if (option[0] != '-' || is_among(option, " -x -O0 -cl-opt-disable -cl-std=CLC++ "))
        doubt.raise(0, "it is built with " + option);
    }
    for (const std::string& option : kept) (options += option) += ' ';
    unit = std::make_unique<Unit>(text->source, text->options, [&](std::string_view name) {
      return assumed[std::string(name)] = likely_value(std::string(name), target);
    });
    for (const Doubt& other : {unit->text.doubt, unit->text.guess}) {
      if (other) doubt.raise(other.line, other.reason);
    }
    if (const Token* variable = unit->global_variable())
      doubt.raise(variable->line, "its program has a global variable");
    for (const Function& function : unit->functions) names.insert(function.name);
    for (const TokenRange& range : unit->others) declare(range);
  }

  bool has_option(std::string_view option) const { return is_among(option, " " + options); }

  /// Directives that fail a build unless the compiler defines what the reader took it to.
  std::string assumptions() const {
    std::string out;
    for (const auto& [macro, value] : assumed) {
      out +=
          fmt::format("#if {}\n#error the compiler does not define {} as expected\n#endif\n",
                      value.empty() ? fmt::format("defined({})", macro) : fmt::format("{} != {}", macro, value), macro);
    }
    return out;
  }

  /// What starts a function of a generated source. `static` came with OpenCL C 1.2.
  const char* inline_words() const {
    return has_option("-cl-std=CL1.1") ? "__attribute__((always_inline)) "
                                       : "static inline __attribute__((always_inline)) ";
  }

  /// Whether this is a function's prototype, which the fused source writes anew.
  bool is_prototype(TokenRange range) const {
    for (std::size_t at = range.first; at < range.last && !(*unit)[at].is("="); at = unit->after(at)) {
      if ((*unit)[at].is("(") && at > range.first && !(*unit)[at - 1].is("__attribute__")) return true;
    }
    return false;
  }

 private:
  std::string likely_value(const std::string& name, const Target& target) const {
    const std::size_t standard = options.find("-cl-std=CL");
    const auto version_at = [](const std::string& digits, std::size_t at) {
      return std::string{digits[at], digits[at + 2], '0'};
    };
    if (name == "__OPENCL_VERSION__") return std::to_string(target.version());
    if (name == "__OPENCL_C_VERSION__")
      return standard != std::string::npos && standard + 13 <= options.size() ? version_at(options, standard + 10)
                                                                              : "120";
    if (name.size() == 14 && name.compare(0, 11, "CL_VERSION_") == 0) return version_at(name, 11);
    if (name == "__ENDIAN_LITTLE__") return target.limit<cl_bool>(CL_DEVICE_ENDIAN_LITTLE) != CL_FALSE ? "1" : "";
    if (name == "__IMAGE_SUPPORT__") return target.limit<cl_bool>(CL_DEVICE_IMAGE_SUPPORT) != CL_FALSE ? "1" : "";
    if (name == "__FAST_RELAXED_MATH__") return has_option("-cl-fast-relaxed-math") ? "1" : "";
    const bool is_extension =
        name.compare(0, 3, "cl_") == 0 &&
        is_among(name, " " + text_info(driver().clGetDeviceInfo, target.device, CL_DEVICE_EXTENSIONS) + " ");
    return is_extension ? "1" : "";
  }

  void declare(TokenRange range) {
    const Unit& tokens = *unit;
    const Token& first = tokens[range.first];
    if (first.kind == Token::Kind::pragma) {
      const bool is_known = first.text.substr(0, 16) == "OPENCL EXTENSION" ||
                            first.text.substr(0, 18) == "OPENCL FP_CONTRACT" || first.text == "once";
      if (!is_known) doubt.raise(first.line, "it has a pragma that is not understood");
      return;
    }
    if (first.is("_Pragma")) doubt.raise(first.line, "it has a pragma that is not understood");
    if (is_prototype(range)) return;
    for (std::size_t at = range.first; at < range.last; ++at) {
      if (!is_among(tokens[at].text, " struct union enum ")) continue;
      const std::size_t tag = tokens[at + 1].is("__attribute__") ? tokens.after(at + 2) : at + 1;
      if (tokens[tag].is_name()) names.insert(tokens[tag].text);
      const std::size_t open = tag + (tokens[tag].is_name() ? 1 : 0);
      if (!tokens[at].is("enum") || !tokens[open].is("{")) continue;
      for (const TokenRange& part : tokens.split_at_commas({open + 1, tokens.after(open) - 1})) {
        if (!part.empty()) names.insert(tokens[part.first].text);
      }
    }
    Type type;
    for (const TokenRange& part : tokens.split_at_commas({tokens.read_specifiers(range.first, type), range.last - 1})) {
      const Token& name = tokens[tokens.read_pointers(part.first, type)];
      if (name.is_name()) names.insert(name.text);
    }
  }
};

/// Keeps what the same commands would work out and build again.
class ProgramCache {
 public:
  std::recursive_mutex mutex;

  explicit ProgramCache(const Target& target) : target_(target) {}

  /// It lives as long as the queue. A queue whose release clviz would not see gets a new one each time.
  static std::shared_ptr<ProgramCache> of(cl_command_queue queue, const Target& target) {
    auto made = std::make_shared<ProgramCache>(target);
    QueueState* state = the<QueueTable>().find(queue);
    if (state == nullptr) return made;
    const std::lock_guard<SpinLock> guard(state->lock);
    if (state->owners <= 0) return made;
    if (state->program_cache == nullptr) state->program_cache = made;
    return std::static_pointer_cast<ProgramCache>(state->program_cache);
  }

  std::shared_ptr<const DeviceProgram> read(const std::shared_ptr<const ProgramText>& text) {
    if (read_.size() > max_entries) read_.clear();
    auto& known = read_[text.get()];
    if (known == nullptr) known = std::make_shared<DeviceProgram>(text, target_);
    return known;
  }

  /// What a launch of one of the program's kernels touches. The program keeps the answers, since layers repeat.
  static const Reading& read(const DeviceProgram& program, const Function& kernel, const std::optional<Grid>& grid,
                             const std::vector<std::optional<std::int64_t>>& integers) {
    if (program.readings.size() > max_entries) program.readings.clear();
    const Grid key = grid.value_or(Grid{all_zero});
    const auto [known, is_new] = program.readings.try_emplace({&kernel, key.global, key.local, key.offset, integers});
    if (is_new) known->second = Reader::read(*program.unit, kernel, grid, integers);
    return known->second;
  }

  struct Built {
    std::shared_ptr<_cl_program> program;
    std::string failure;  ///< The first error of the log.
    std::string log = {};
  };

  Built build(const std::string& source, const std::string& options) {
    if (built_.size() > max_entries) built_.clear();
    Built& known = built_[options + '\n' + source];
    if (known.program != nullptr || !known.failure.empty()) return known;
    const char* text = source.c_str();
    cl_int error = CL_SUCCESS;
    cl_program made = clCreateProgramWithSource(target_.context, 1, &text, nullptr, &error);
    if (error != CL_SUCCESS) return {nullptr, "error " + std::to_string(error)};
    const std::shared_ptr<_cl_program> program(made, clReleaseProgram);
    the<ProgramTable>().forget(made);
    error = driver().clBuildProgram(made, 1, &target_.device, (options + "-w").c_str(), nullptr, nullptr);
    if (error == CL_SUCCESS) return known = {program, {}};
    const std::string log = build_text(made, target_.device, CL_PROGRAM_BUILD_LOG);
    const std::size_t start = std::min(log.find("error"), log.size());
    return known = {nullptr,
                    "error " + std::to_string(error) + ", " +
                        log.substr(start, std::min<std::size_t>(log.find('\n', start) - start, 200)),
                    log};
  }

 private:
  static constexpr std::size_t max_entries = 256;

  Target target_;
  std::map<const ProgramText*, std::shared_ptr<const DeviceProgram>> read_;
  std::map<std::string, Built> built_;
};

}  // namespace detail
CLVIZ_END_NAMESPACE
