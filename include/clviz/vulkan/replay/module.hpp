// A SPIR-V module from clspv, and what its reflection says a host must do.
#pragma once

#include <spirv-tools/libspirv.h>
#include <spirv/unified1/NonSemanticClspvReflection.h>

#include <algorithm>
#include <array>
#include <map>
#include <memory>
#include <set>
#include <spirv/unified1/spirv.hpp>
#include <stdexcept>
#include <string>
#include <vector>

#include "clviz/base/opencl.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail::porting {

/// Ends the making of a replay, which turns it into the application's error mode.
struct Refusal : std::runtime_error {
  cl_int code;

  explicit Refusal(const std::string& cause_and_cure, cl_int error = CL_INVALID_OPERATION)
      : std::runtime_error(cause_and_cure), code(error) {}
};

class Module {
 public:
  using Kind = NonSemanticClspvReflectionInstructions;

  /// A reflection instruction. Its kernel, if it has one, is not among the numbers.
  struct Record {
    Kind kind;
    std::vector<std::uint32_t> numbers;
    std::string text;  ///< The first string among its operands.

    std::uint32_t operator[](std::size_t at) const {
      if (at >= numbers.size())
        throw Refusal("a reflection record lacks an operand; compile the module with clspv.", CL_INVALID_BINARY);
      return numbers[at];
    }
  };

  std::vector<std::uint32_t> code;  ///< Without the reflection, so that no device needs an extension for it.
  std::set<spv::Capability> capabilities;
  std::vector<Record> common;  ///< The records that belong to no kernel.
  std::map<std::string, std::vector<Record>> kernels;
  std::map<std::string, std::uint32_t> argument_counts;  ///< Where the reflection gives them.

  explicit Module(const std::vector<std::uint32_t>& words) {
    const std::shared_ptr<spv_context_t> context(spvContextCreate(SPV_ENV_VULKAN_1_2), spvContextDestroy);
    spv_diagnostic diagnostic = nullptr;
    const bool is_native = words.size() > 5 && words[0] == spv::MagicNumber;
    const spv_result_t result = is_native ? spvValidateBinary(context.get(), words.data(), words.size(), &diagnostic)
                                          : SPV_ERROR_INVALID_BINARY;
    const std::shared_ptr<spv_diagnostic_t> owned(diagnostic, spvDiagnosticDestroy);
    if (result != SPV_SUCCESS) {
      throw Refusal("the module is not valid SPIR-V for Vulkan 1.2: " +
                        std::string(diagnostic != nullptr ? diagnostic->error : "it has no header").substr(0, 200),
                    CL_INVALID_BINARY);
    }
    code.assign(words.begin(), words.begin() + 5);
    for (std::size_t at = 5; at < words.size(); at += words[at] >> spv::WordCountShift) {
      if (read(&words[at])) code.insert(code.end(), &words[at], &words[at] + (words[at] >> spv::WordCountShift));
    }
  }

 private:
  /// It asks nothing of the host, and older headers lack it.
  static constexpr auto workgroup_variable_size = static_cast<Kind>(42);

  /// Returns whether the instruction stays in the code. The validator has checked its length and its strings.
  bool read(const std::uint32_t* words) {
    const auto text_at = [&](std::size_t at) { return std::string(reinterpret_cast<const char*>(words + at)); };
    switch (words[0] & spv::OpCodeMask) {
      case spv::OpCapability: capabilities.insert(static_cast<spv::Capability>(words[1])); return true;
      case spv::OpString: strings_[words[1]] = text_at(2); return true;
      case spv::OpConstant: constants_[words[2]] = words[3]; return true;
      case spv::OpExtension: return text_at(1) != "SPV_KHR_non_semantic_info";
      case spv::OpExtInstImport:
        if (text_at(2).rfind("NonSemantic.", 0) != 0) return true;
        is_reflection_[words[1]] = text_at(2).rfind("NonSemantic.ClspvReflection.", 0) == 0;
        return false;
      case spv::OpExtInst:
        if (is_reflection_.count(words[3]) == 0) return true;
        if (is_reflection_[words[3]])
          add_record(words[2], static_cast<Kind>(words[4]), words + 5, words + (words[0] >> spv::WordCountShift));
        return false;
      default: return true;
    }
  }

  void add_record(std::uint32_t id, Kind kind, const std::uint32_t* operand, const std::uint32_t* end) {
    Record record{kind, {}, {}};
    std::vector<Record>* owner = &common;
    for (; operand != end; ++operand) {
      if (constants_.count(*operand) != 0) record.numbers.push_back(constants_[*operand]);
      if (strings_.count(*operand) != 0 && record.text.empty()) record.text = strings_[*operand];
      if (kernel_ids_.count(*operand) != 0) owner = kernel_ids_[*operand];
    }
    if (kind == NonSemanticClspvReflectionKernel) {
      kernel_ids_[id] = &kernels[record.text];
      if (!record.numbers.empty()) argument_counts[record.text] = record[0];
    } else if (kind != NonSemanticClspvReflectionArgumentInfo && kind != workgroup_variable_size) {
      owner->push_back(std::move(record));
    }
  }

  std::map<std::uint32_t, std::string> strings_;
  std::map<std::uint32_t, std::uint32_t> constants_;
  std::map<std::uint32_t, bool> is_reflection_;  ///< For each non-semantic instruction set.
  std::map<std::uint32_t, std::vector<Record>*> kernel_ids_;
};

}  // namespace detail::porting
CLVIZ_END_NAMESPACE
