// Names for output. Objects without one are numbered in the order of their first use.
#pragma once

#include <string>

#include "clviz/base/error.hpp"
#include "clviz/objects/memory.hpp"
#include "clviz/record/queues.hpp"

CLVIZ_BEGIN_NAMESPACE

/// Names a buffer or image, in commands that were already recorded too.
inline cl_int set_name(const cl::Memory& memory, std::string name) {
  const detail::MemoryInfo* info = detail::the<detail::MemoryTable>().info_of(memory());
  if (info == nullptr) return detail::raise(detail::fail_in_driver(CL_INVALID_MEM_OBJECT, "clviz::set_name"));
  info->name.set(std::move(name));
  return CL_SUCCESS;
}

/// Names a queue, in commands that were already recorded too.
inline cl_int set_name(const cl::CommandQueue& queue, std::string name) {
  const auto state = detail::hold_queue(queue());
  if (state == nullptr) return detail::raise(detail::fail_in_driver(CL_INVALID_COMMAND_QUEUE, "clviz::set_name"));
  state->info->name.set(std::move(name));
  return CL_SUCCESS;
}

CLVIZ_END_NAMESPACE
