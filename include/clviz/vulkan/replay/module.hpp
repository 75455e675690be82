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
    const auto on_instruction = [](void* self, const spv_parsed_instruction_t* instruction) {
      return without_throwing([&] { static_cast<Module*>(self)->add(*instruction); }) ? SPV_SUCCESS
                                                                                      : SPV_ERROR_OUT_OF_MEMORY;
    };
    if (spvBinaryParse(context.get(), this, words.data(), words.size(), nullptr, on_instruction, nullptr) !=
        SPV_SUCCESS)
      throw Refusal("the module could not be read.", CL_OUT_OF_HOST_MEMORY);
  }

  /// The set and binding of each descriptor that a kernel's code uses.
  std::set<std::pair<std::uint32_t, std::uint32_t>> descriptors_of(const std::string& kernel) const {
    if (entry_points_.count(kernel) == 0)
      throw Refusal("its module has no entry point of this name.", CL_INVALID_KERNEL_NAME);
    std::set<std::pair<std::uint32_t, std::uint32_t>> found;
    std::set<std::uint32_t> seen;
    for (std::vector<std::uint32_t> pending{entry_points_.at(kernel)}; !pending.empty();) {
      const std::uint32_t id = pending.back();
      pending.pop_back();
      if (descriptors_.count(id) != 0) found.insert(descriptors_.at(id));
      if (uses_.count(id) != 0 && seen.insert(id).second)
        pending.insert(pending.end(), uses_.at(id).begin(), uses_.at(id).end());
    }
    return found;
  }

 private:
  /// It asks nothing of the host, and older headers lack it.
  static constexpr auto workgroup_variable_size = static_cast<Kind>(42);

  void add(const spv_parsed_instruction_t& instruction) {
    if (read(instruction.words)) code.insert(code.end(), instruction.words, instruction.words + instruction.num_words);
    for (std::size_t at = 0; function_ != 0 && at < instruction.num_operands; ++at) {
      const std::uint32_t word = instruction.words[instruction.operands[at].offset];
      if (instruction.operands[at].type == SPV_OPERAND_TYPE_ID &&
          (descriptors_.count(word) != 0 || instruction.opcode == spv::OpFunctionCall))
        uses_[function_].insert(word);
    }
  }

  /// Returns whether the instruction stays in the code. The validator has checked its length and its strings.
  bool read(const std::uint32_t* words) {
    const auto text_at = [&](std::size_t at) { return std::string(reinterpret_cast<const char*>(words + at)); };
    switch (words[0] & spv::OpCodeMask) {
      case spv::OpCapability: capabilities.insert(static_cast<spv::Capability>(words[1])); return true;
      case spv::OpEntryPoint: entry_points_[text_at(3)] = words[2]; return true;
      case spv::OpFunction: function_ = words[2]; return true;
      case spv::OpFunctionEnd: function_ = 0; return true;
      case spv::OpDecorate:
        if (words[2] == spv::DecorationDescriptorSet) descriptors_[words[1]].first = words[3];
        if (words[2] == spv::DecorationBinding) descriptors_[words[1]].second = words[3];
        return true;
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

  std::map<std::string, std::uint32_t> entry_points_;
  std::map<std::uint32_t, std::pair<std::uint32_t, std::uint32_t>> descriptors_;
  std::map<std::uint32_t, std::set<std::uint32_t>> uses_;  ///< The descriptors and functions that each function names.
  std::uint32_t function_ = 0;
  std::map<std::uint32_t, std::string> strings_;
  std::map<std::uint32_t, std::uint32_t> constants_;
  std::map<std::uint32_t, bool> is_reflection_;  ///< For each non-semantic instruction set.
  std::map<std::uint32_t, std::vector<Record>*> kernel_ids_;
};

}  // namespace detail::porting
CLVIZ_END_NAMESPACE
