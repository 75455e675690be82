// CLVizulayer's cl_ext_dot_graph and cl_ext_command_buffer_dot_print, as C entry points.
#pragma once

#include <memory>
#include <optional>

#include "clviz/graph.hpp"
#include "clviz/intercept/command_buffer_entries.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail {

inline constexpr cl_ulong dot_graph_flags = 0xDCBA;
inline constexpr cl_ulong dot_print_flags = 0xABCD;

struct GraphHandle {
  static constexpr auto kind = HandleEntry::Kind::dot_graph;
  Graph graph;
  std::filesystem::path path;
  DotOptions options;
};

inline std::optional<DotOptions> dot_options(const cl_ulong* properties, cl_ulong name) {
  PropertyList list(properties);
  const cl_ulong flags = list.take(name, 3).value_or(0);
  DotOptions options;
  options.color = (flags & 1U) != 0;
  options.verbose = (flags & 2U) != 0;
  return list.check() ? std::nullopt : std::optional(options);
}

inline void* CL_API_CALL create_graph_entry(cl_uint count, const cl_command_queue* queues, const cl_ulong* properties,
                                            const char* path, cl_int* error_out) {
  void* handle = nullptr;
  const cl_int error = as_c_call([&] {
    const std::optional<DotOptions> options = dot_options(properties, dot_graph_flags);
    if (count == 0 || queues == nullptr || !options) return CL_INVALID_VALUE;
    const auto made = std::make_shared<GraphHandle>(GraphHandle{Graph(), path != nullptr ? path : "", *options});
    for (cl_command_queue queue : Span<const cl_command_queue>{queues, count}) {
      if (Recording::target_of(queue).context == nullptr) return CL_INVALID_COMMAND_QUEUE;
      made->graph.attach(queue);
    }
    handle = the<Handles>().add(made);
    return CL_SUCCESS;
  });
  if (error_out != nullptr) *error_out = error;
  return handle;
}

inline cl_int CL_API_CALL retain_graph_entry(void* handle) {
  if (the<Handles>().get<GraphHandle>(handle) == nullptr) return CL_INVALID_VALUE;
  ++the<Handles>().find(handle)->references;
  return CL_SUCCESS;
}

/// The last release prints.
inline cl_int CL_API_CALL release_graph_entry(void* handle) {
  if (the<Handles>().get<GraphHandle>(handle) == nullptr) return CL_INVALID_VALUE;
  return as_c_call([&] {
    const auto last = std::static_pointer_cast<GraphHandle>(the<Handles>().release(handle));
    return last != nullptr ? print_dot_somewhere(last->graph.snapshot(), last->path, last->options) : CL_SUCCESS;
  });
}

inline cl_int CL_API_CALL print_buffer_entry(void* handle, const cl_ulong* properties, const char* path) {
  return with_buffer(handle, [&](BufferHandle& buffer) {
    const std::optional<DotOptions> options = dot_options(properties, dot_print_flags);
    return options ? print_dot_somewhere(buffer.recording->snapshot(), path != nullptr ? path : "", *options)
                   : CL_INVALID_VALUE;
  });
}

}  // namespace detail
CLVIZ_END_NAMESPACE
