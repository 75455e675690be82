// Where a replay gets its SPIR-V.
#pragma once

#include <filesystem>
#include <fstream>
#include <functional>
#include <iterator>
#include <string>
#include <vector>

#include "clviz/replay/programs.hpp"
#include "clviz/vulkan/obstacles.hpp"
#include "clviz/vulkan/replay/module.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace vulkan {

using Spirv = std::vector<std::uint32_t>;

struct ModuleRequest {
  std::string kernel;
  /// The kernel's program; empty if that was not built from source. For a launch with null buffers, it is a variant in
  /// which those arguments are null.
  std::string source;
  std::vector<std::string> options;  ///< For clspv: the program's own, and those that its source and the launch need.
};

/// Gives a module that has the kernel. It may throw, and the text is then part of the refusal.
using Modules = std::function<Spirv(const ModuleRequest&)>;

inline Spirv read_spirv(const std::filesystem::path& path) {
  std::error_code error;
  const std::uintmax_t size = std::filesystem::file_size(path, error);
  if (error)
    throw detail::porting::Refusal("cannot read " + path.string() + ": " + error.message() + ".", CL_INVALID_VALUE);
  if (size % 4 != 0 || size > 1U << 28U)
    throw detail::porting::Refusal(path.string() + " is not SPIR-V of up to 256 MiB.", CL_INVALID_BINARY);
  Spirv words(static_cast<std::size_t>(size / 4));
  if (!std::ifstream(path, std::ios::binary)
           .read(reinterpret_cast<char*>(words.data()), static_cast<std::streamsize>(size)))
    throw detail::porting::Refusal("cannot read " + path.string() + ".", CL_INVALID_VALUE);
  return words;
}

/// Finds each kernel by its name in ready files.
inline Modules modules_from(std::vector<std::filesystem::path> files) {
  return [files = std::move(files)](const ModuleRequest& request) {
    Spirv found;
    for (const std::filesystem::path& file : files) {
      Spirv words = read_spirv(file);
      if (detail::porting::Module(words).kernels.count(request.kernel) == 0) continue;
      if (!found.empty())
        throw detail::porting::Refusal("two of the files have this kernel; rename one, or choose in a callback.");
      found = std::move(words);
    }
    if (found.empty()) throw detail::porting::Refusal("none of the files has this kernel.", CL_INVALID_KERNEL_NAME);
    return found;
  };
}

}  // namespace vulkan

namespace detail::porting {

/// clspv takes a buffer never to be null, so the variant assigns those that are.
inline std::string with_null_arguments(const Unit& unit, const Function& kernel,
                                       const std::vector<std::size_t>& nulls) {
  std::string out;
  for (std::size_t at = 0; at < unit.text.tokens.size(); ++at) {
    const Token& token = unit[at];
    out += token.kind == Token::Kind::pragma ? fmt::format("\n#pragma {}\n", token.text)
                                             : fmt::format("{}{}", token.text, token.is(";") ? '\n' : ' ');
    for (std::size_t null = 0; at == kernel.body.first && null < nulls.size(); ++null)
      out += fmt::format("{} = 0;\n", kernel.parameters[nulls[null]].name);
  }
  return out;
}

inline vulkan::ModuleRequest request_for(const KernelInfo& kernel, const std::vector<std::size_t>& nulls,
                                         bool has_offset, KernelUses& kernels) {
  vulkan::ModuleRequest request{kernel.name, {}, {}};
  if (has_offset) request.options.emplace_back("-global-offset-push-constant");
  if (kernel.program == nullptr) return request;
  const Unit& unit = kernels.unit_of(*kernel.program);
  const bool is_variant = !nulls.empty() && !unit.text.guess;
  request.source =
      is_variant ? with_null_arguments(unit, *function_of(kernel, kernels), nulls) : kernel.program->source;
  for (const std::string& option : portable_options(kernel.program->options)) {
    // With this one, clspv binds unused arguments too.
    if (option != "-cl-kernel-arg-info" && option != "-g") request.options.push_back(option);
  }
  for (const SourceNeed& need : needs_of(unit, *kernel.program)) {
    if (*need.option != '\0') request.options.emplace_back(need.option);
  }
  return request;
}

}  // namespace detail::porting
CLVIZ_END_NAMESPACE
