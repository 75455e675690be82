// What is copied from programs and their kernels. A program that makes a kernel for each launch shares one copy.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>
#include <utility>

#include "clviz/driver/coverage.hpp"
#include "clviz/objects/info.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail {

inline std::string name_of(cl_kernel kernel) { return text_info(clGetKernelInfo, kernel, CL_KERNEL_FUNCTION_NAME); }

inline std::string build_text(cl_program program, cl_device_id device, cl_uint name) {
  const auto query = [device](cl_program subject, cl_uint what, size_t room, void* value, size_t* size) {
    return clGetProgramBuildInfo(subject, device, what, room, value, size);
  };
  return text_info(query, program, name);
}

class ProgramTable {
 public:
  static constexpr Singleton singleton = Singleton::programs;

  CLVIZ_COLD std::shared_ptr<const KernelInfo> describe(cl_kernel kernel) {
    auto* program = info<cl_program>(clGetKernelInfo, kernel, CL_KERNEL_PROGRAM);
    const std::string name = name_of(kernel);
    const std::shared_ptr<Known> known = find(program);
    const std::lock_guard<std::mutex> lock(mutex_);
    std::shared_ptr<const KernelInfo>& described = known->kernels[name];
    if (described == nullptr) described = read_kernel(kernel, name, known->text);
    return described;
  }

  /// Every program is built before it has kernels, so this is also where a reused handle shows.
  CLVIZ_COLD void forget(cl_program program) {
    const std::lock_guard<std::mutex> lock(mutex_);
    by_handle_.erase(program);
  }

 private:
  static constexpr std::size_t max_programs = 256;

  struct Known {
    std::shared_ptr<const ProgramText> text;
    std::map<std::string, std::shared_ptr<const KernelInfo>> kernels;
  };

  std::shared_ptr<Known> find(cl_program program) {
    std::unique_lock<std::mutex> lock(mutex_);
    if (const auto known = by_handle_.find(program); known != by_handle_.end()) return known->second;
    lock.unlock();
    ProgramText text{text_info(clGetProgramInfo, program, CL_PROGRAM_SOURCE), {}};
    for (cl_device_id device : array_info<cl_device_id>(clGetProgramInfo, program, CL_PROGRAM_DEVICES)) {
      const std::string options = build_text(program, device, CL_PROGRAM_BUILD_OPTIONS);
      // Options that differ by device would make the text mean different things.
      if (!options.empty() && !text.options.empty() && options != text.options) text.source.clear();
      if (!options.empty()) text.options = options;
    }
    const bool sees_builds = interception() == Interception::process;
    lock.lock();
    if (by_handle_.size() == max_programs) by_handle_.clear();
    if (by_text_.size() == max_programs) by_text_.clear();
    auto made = std::make_shared<Known>();
    if (!text.source.empty()) {
      std::shared_ptr<const ProgramText>& equal = by_text_[std::hash<std::string>()(text.source + text.options)];
      if (equal == nullptr || equal->source != text.source || equal->options != text.options)
        equal = std::make_shared<ProgramText>(std::move(text));
      made->text = equal;
    }
    if (sees_builds) by_handle_[program] = made;
    return made;
  }

  static std::shared_ptr<const KernelInfo> read_kernel(cl_kernel kernel, const std::string& name,
                                                       std::shared_ptr<const ProgramText> text) {
    const auto made = std::make_shared<KernelInfo>();
    made->name = name;
    made->argument_count = info<cl_uint>(clGetKernelInfo, kernel, CL_KERNEL_NUM_ARGS);
    made->program = std::move(text);
    for (cl_uint index = 0; index < made->argument_count; ++index) {
      const auto query = [index](cl_kernel subject, cl_uint what, size_t room, void* value, size_t* size) {
        return clGetKernelArgInfo(subject, index, what, room, value, size);
      };
      const auto space = info<cl_kernel_arg_address_qualifier>(query, kernel, CL_KERNEL_ARG_ADDRESS_QUALIFIER);
      if (space == 0) break;
      const auto access = info<cl_kernel_arg_access_qualifier>(query, kernel, CL_KERNEL_ARG_ACCESS_QUALIFIER);
      const bool is_const = (info<cl_kernel_arg_type_qualifier>(query, kernel, CL_KERNEL_ARG_TYPE_QUALIFIER) &
                             CL_KERNEL_ARG_TYPE_CONST) != 0;
      const bool only_reads =
          is_const || space == CL_KERNEL_ARG_ADDRESS_CONSTANT || access == CL_KERNEL_ARG_ACCESS_READ_ONLY;
      made->declared.push_back(access == CL_KERNEL_ARG_ACCESS_WRITE_ONLY ? Access::write
                               : only_reads                              ? Access::read
                                                                         : Access::read_write);
    }
    return made;
  }

  std::mutex mutex_;
  std::unordered_map<cl_program, std::shared_ptr<Known>> by_handle_;
  std::unordered_map<std::size_t, std::shared_ptr<const ProgramText>> by_text_;
};

inline std::shared_ptr<const KernelInfo> describe_kernel(cl_kernel kernel) {
  return the<ProgramTable>().describe(kernel);
}

}  // namespace detail
CLVIZ_END_NAMESPACE
