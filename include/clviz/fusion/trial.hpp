// Runs a buffer on copies of its memory, leaving the real thing alone.
#pragma once

#include <chrono>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "clviz/replay/update.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail {

class Trial {
 public:
  /// The buffers that the commands use, each that owns storage before those made from it. Fails for other memory.
  static Fault list_buffers(const Recording& commands, std::vector<cl_mem>& buffers) {
    Lister lister{{}, buffers};
    for (const auto& step : commands.steps()) {
      Storable command = step->command();
      const Op op = op_of(command);
      lister.is_all_buffers = lister.is_all_buffers && !is_host_transfer(op) && op != Op::svm_copy &&
                              op != Op::svm_fill && op != Op::usm_copy && op != Op::usm_fill;
      std::visit([&](auto& one) { one.operands(lister); }, command);
      const Arguments& arguments = step->kernel().arguments;
      for (std::size_t index = 0; index < arguments.size(); ++index) {
        const MemoryEntry* entry = arguments[index].may_be_handle()
                                       ? the<MemoryTable>().find(from_word<void>(arguments[index].bits))
                                       : nullptr;
        if (entry != nullptr && entry->info->type != MemoryInfo::sampler)
          lister.object(from_word<_cl_mem>(arguments[index].bits));
        lister.is_all_buffers = lister.is_all_buffers && !arguments[index].is_pointer() && arguments.exec_infos.empty();
      }
    }
    return unless(lister.is_all_buffers, CL_INVALID_OPERATION,
                  "only buffers can be copied for a trial; leave out images, shared memory and host transfers.");
  }

  Trial(const Target& target, const std::vector<cl_mem>& buffers) {
    queue_.reset(driver().clCreateCommandQueue(target.context, target.device, 0, &error_), [](cl_command_queue queue) {
      if (queue != nullptr) driver().clReleaseCommandQueue(queue);
    });
    for (std::size_t at = 0; at < buffers.size() && error_ == CL_SUCCESS; ++at) add_copy(target, buffers[at]);
  }

  cl_int error() const { return error_; }

  /// From each buffer to its copy.
  std::vector<std::pair<cl_mem, cl_mem>> pairs() const {
    std::vector<std::pair<cl_mem, cl_mem>> all;
    for (const auto& [buffer, copy] : copies_) all.emplace_back(buffer, copy.get());
    return all;
  }

  /// The commands, on the copies. Null on failure.
  std::shared_ptr<Recording> adopt(const Recording& commands) {
    std::shared_ptr<Recording> copy = error_ == CL_SUCCESS ? commands.clone(error_) : nullptr;
    if (copy == nullptr) return nullptr;
    Update update(*copy, "clviz::fuse");
    update.rebind(pairs(), false);
    error_ = update.apply();
    return copy;
  }

  /// Runs what `adopt` gave, from the contents that the buffers have now. Returns the seconds it took.
  double run(const std::shared_ptr<Recording>& adopted) {
    for (const auto& [buffer, copy] : copies_) {
      const MemoryInfo& memory = *the<MemoryTable>().info_of(buffer);
      if (error_ == CL_SUCCESS && memory.parent == nullptr && (!has_run_ || (memory.flags & CL_MEM_READ_ONLY) == 0))
        error_ = CopyBuffer{buffer, copy.get(), 0, 0, memory.size}.enqueue(Call{queue_.get()});
    }
    has_run_ = true;
    if (error_ == CL_SUCCESS) error_ = driver().clFinish(queue_.get());
    const auto start = std::chrono::steady_clock::now();
    if (error_ == CL_SUCCESS) error_ = adopted->submit({queue_.get()});
    if (error_ == CL_SUCCESS) error_ = driver().clFinish(queue_.get());
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }

  std::vector<unsigned char> contents(cl_mem buffer) {
    std::vector<unsigned char> bytes(the<MemoryTable>().info_of(buffer)->size);
    if (error_ == CL_SUCCESS)
      error_ = ReadBuffer{copies_.at(buffer).get(), 0, bytes.size(), bytes.data()}.enqueue(
          {queue_.get(), 0, nullptr, nullptr, CL_TRUE});
    return bytes;
  }

 private:
  struct Lister : ObjectVisitor {
    std::vector<cl_mem>& buffers;
    bool is_all_buffers = true;

    void object(cl_mem memory) {
      is_all_buffers = is_all_buffers && the<MemoryTable>().info_of(memory)->type == CL_MEM_OBJECT_BUFFER;
      if (auto* parent = info<cl_mem>(clGetMemObjectInfo, memory, CL_MEM_ASSOCIATED_MEMOBJECT)) object(parent);
      if (std::find(buffers.begin(), buffers.end(), memory) == buffers.end()) buffers.push_back(memory);
    }
  };

  void add_copy(const Target& target, cl_mem buffer) {
    const MemoryInfo& memory = *the<MemoryTable>().info_of(buffer);
    const cl_buffer_region region{memory.offset, memory.size};
    auto* parent = info<cl_mem>(clGetMemObjectInfo, buffer, CL_MEM_ASSOCIATED_MEMOBJECT);
    cl_mem copy =
        parent != nullptr
            ? driver().clCreateSubBuffer(copies_.at(parent).get(), 0, CL_BUFFER_CREATE_TYPE_REGION, &region, &error_)
            : driver().clCreateBuffer(target.context, CL_MEM_READ_WRITE, memory.size, nullptr, &error_);
    if (error_ == CL_SUCCESS) copies_[buffer].reset(copy, clReleaseMemObject);
  }

  cl_int error_ = CL_SUCCESS;
  bool has_run_ = false;
  std::shared_ptr<_cl_command_queue> queue_;
  std::map<cl_mem, std::shared_ptr<_cl_mem>> copies_;
};

}  // namespace detail
CLVIZ_END_NAMESPACE
