// What will not port to Vulkan as it is.
#pragma once

#include <fmt/format.h>

#include <map>
#include <set>
#include <string>
#include <vector>

#include "clviz/vulkan/survey.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail::porting {

/// Something in OpenCL C that clspv takes only with an option, or a device only with a feature.
struct SourceNeed {
  unsigned line;
  std::string word;
  const char* option;  ///< Of clspv, or empty.
  const char* advice;
  bool is_rejected = false;
};

inline std::vector<SourceNeed> needs_of(const Unit& unit, const ProgramText& program) {
  std::vector<SourceNeed> needs;
  const auto need = [&](SourceNeed one) {
    const auto is_same = [&](const SourceNeed& other) { return std::string_view(other.advice) == one.advice; };
    if (std::none_of(needs.begin(), needs.end(), is_same)) needs.push_back(std::move(one));
  };
  for (const char* standard : {"-cl-std=CL2.0", "-cl-std=CL3.0"}) {
    if (program.options.find(standard) != std::string::npos)
      need({0, standard, "-inline-entry-points", "Compile with -inline-entry-points."});
  }
  if (const Token* variable = unit.global_variable())
    need({variable->line, "the global variable " + std::string(variable->text), "",
          "Pass it as a buffer; until then, no barrier in this plan covers it.", true});
  for (const Token& token : unit.text.tokens) {
    if (!token.is_name()) continue;
    const auto add = [&](const char* option, const char* advice, bool is_rejected = false) {
      need({token.line, std::string(token.text), option, advice, is_rejected});
    };
    const NumberType number =
        Unit::is_number_type(token.text) ? NumberType::of({std::string(token.text)}) : NumberType();
    if (number.lanes >= 8) add("-long-vector", "Compile with -long-vector.");
    if (number.scalar == "double") add("", "Enable shaderFloat64.");
    if (number.scalar == "half") add("", "Enable shaderFloat16 and storageBuffer16BitAccess.");
    if (number.without_sign() == "long") add("", "Enable shaderInt64.");
    if (number.without_sign() == "short") add("", "Enable shaderInt16 and storageBuffer16BitAccess.");
    if (number.without_sign() == "char") add("", "Enable shaderInt8 and storageBuffer8BitAccess.");
    if (token.text.substr(0, 11) == "write_image") add("", "Enable shaderStorageImageWriteWithoutFormat.");
    if (token.text.find("sub_group") != std::string_view::npos)
      add("-spv-version=1.3", "Compile with -spv-version=1.3.");
    if (is_among(token.text, " packed __packed__ "))
      add("-rewrite-packed-structs", "Compile with -rewrite-packed-structs.");
    if (token.is("printf")) add("-enable-printf", "Compile with -enable-printf, and format its buffer on the host.");
    if (token.text.substr(0, 5) == "atom_") add("", "clspv's atomics are for 32-bit integers; check that this is one.");
    if (is_among(token.text,
                 " read_pipe write_pipe enqueue_kernel memory_scope_all_svm_devices memory_scope_all_devices "))
      add("", "clspv rejects this; use buffers, and dispatch from the host.", true);
  }
  return needs;
}

class Obstacles {
 public:
  std::vector<vulkan::Obstacle> found;

  Obstacles(const SnapshotData& data, Footprints& footprints, const Schedule& schedule)
      : data_(data), footprints_(footprints) {
    for (at_ = 0; at_ < data.nodes.size(); ++at_) {
      const NodeData& node = data.nodes[at_].data();
      const Op op = node.described().op();
      bool is_shared = node.launch != nullptr && node.launched().reaches_further();
      for (const Footprint& memory : footprints.of(at_)) is_shared = is_shared || memory.kind == FieldKind::shared;
      if (is_shared)
        add("It uses SVM or USM.",
            "Use a host-visible buffer, and offsets or buffer device addresses for pointers inside it.");
      if (op == Op::native_kernel)
        add("It is a native kernel.", "Run the function on the host, between a fence and the next submission.");
      if (op == Op::acquire_gl || op == Op::acquire_egl)
        add("It shares an object with OpenGL or EGL.", "Use external memory and semaphores.");
      if (schedule.held_up.count(at_) != 0)
        add("The host waits for it before an earlier command of its queue that a user event holds back, but a fence "
            "waits for both.",
            "Submit the held command after that fence, or on another queue.");
      if (node.launch != nullptr) check_launch(node);
    }
  }

 private:
  /// Equal ones from one kernel or command and one place are counted together.
  void add(const std::string& what, const char* way_round, bool stops_replay = true, const std::string& place = "") {
    const Node& node = data_.nodes[at_];
    const auto [known, is_new] =
        numbers_.try_emplace({what, node.name(), node.site().file, node.site().line}, found.size());
    if (is_new)
      found.push_back({at_, 0, place.empty() ? command_text(data_, node) : place, what, way_round, stops_replay});
    ++found[known->second].count;
  }

  void check_launch(const NodeData& node) {
    const KernelInfo& kernel = node.launched().kernel();
    const Function* function = function_of(kernel, footprints_.kernels());
    const Ranges ranges(node.described());
    if (ranges.has_offset())
      add("It has a global offset, which clspv ignores by default.", "Compile with -global-offset-push-constant.",
          false);
    if (ranges.is_uneven())
      add("Its work-groups are uneven.", "Round the range up and guard the kernel, or dispatch each even region.");
    node.launched().for_each_argument([&](const DescribedArgument& argument) {
      if (argument.kind == ArgumentKind::unset)
        add("An argument was set where clviz could not see it.", "Record with interception, or through clviz::Kernel.");
      if (is_null(argument, function))
        add(fmt::format("Its argument {} is null, and clspv takes every buffer to be there.",
                        function->parameters[argument.index].name),
            "Compile a variant of the kernel without that argument, or pass a flag.", false);
    });
    const std::vector<Footprint>& all = footprints_.of(at_);
    for (auto one = all.begin(); one != all.end(); ++one) {
      const auto aliases = [&](const Footprint& other) {
        return other.space == one->space && (writes(other.access) || writes(one->access)) &&
               other.extent.overlaps(one->extent);
      };
      if (std::none_of(all.begin(), one, aliases)) continue;
      add("Two of its arguments overlap and one is written, but clspv takes arguments to be apart.",
          "Pass the memory once, with offsets.");
      break;
    }
    if (function == nullptr) {
      add("Its source is not at hand, or cannot be read.", "Check it for what clspv needs yourself.", false);
    } else if (programs_.insert(kernel.program.get()).second) {
      for (const SourceNeed& need : needs_of(footprints_.kernels().unit_of(*kernel.program), *kernel.program))
        add(fmt::format("It uses {}.", need.word), need.advice, need.is_rejected,
            fmt::format("the program of {}{}", kernel.name, need.line != 0 ? fmt::format(", line {}", need.line) : ""));
    }
  }

  const SnapshotData& data_;
  Footprints& footprints_;
  Index at_ = 0;
  std::set<const ProgramText*> programs_;
  std::map<std::tuple<std::string, std::string, const char*, unsigned>, std::size_t> numbers_;
};

}  // namespace detail::porting
CLVIZ_END_NAMESPACE
