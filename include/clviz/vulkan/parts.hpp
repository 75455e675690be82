// The parts of a porting plan. Flags have the values of Vulkan's, and commands are indexes into the snapshot's nodes.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "clviz/base/config.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace vulkan {

using Flags = std::uint32_t;

namespace stage {
inline constexpr Flags compute_shader = 0x800, transfer = 0x1000;
}
namespace access {
inline constexpr Flags shader_read = 0x20, shader_write = 0x40, transfer_read = 0x800, transfer_write = 0x1000;
}
namespace buffer_usage {
inline constexpr Flags transfer_source = 1, transfer_target = 2, uniform_texel = 4, storage_texel = 8, storage = 0x20;
}
namespace image_usage {
inline constexpr Flags transfer_source = 1, transfer_target = 2, sampled = 4, storage = 8;
}

/// A `vkCmdPipelineBarrier` with one `VkMemoryBarrier`. Access masks of zero mean that it only orders execution.
struct Barrier {
  std::size_t before;  ///< The command that follows it.
  Flags source_stages = 0, target_stages = 0;
  Flags source_access = 0, target_access = 0;
};

/// One `VkCommandBuffer` and its `vkQueueSubmit`.
struct Submission {
  std::size_t queue;  ///< An index into `Snapshot::queues()`.
  /// In the order to record them, in which independent commands have moved up to share barriers.
  std::vector<std::size_t> commands = {};
  bool is_read_by_host = false;  ///< It then ends with a barrier to `VK_ACCESS_HOST_READ_BIT`.
};

struct Semaphore {
  static constexpr std::size_t host = ~std::size_t{0};

  std::size_t from, to;  ///< Submissions. `from` is `host` for a user event or an event from outside the recording.
};

/// A host wait.
struct Fence {
  std::vector<std::size_t> submissions;  ///< The last of each queue that it waits for.
  std::string call;                      ///< With its place.
};

/// A buffer or image that owns its storage. Sub-buffers become offsets into it.
struct Resource {
  std::string name;
  bool is_image;
  std::size_t bytes;
  Flags usage = 0;
  bool is_mapped = false;  ///< A buffer that needs host-visible memory.
};

/// A copy through a host-visible buffer.
struct Staging {
  std::size_t command, resource, bytes;
  bool is_to_host;
};

struct KernelInterface {
  struct Argument {
    std::string name;
    std::string form;  ///< What clspv makes of it by default.
  };
  struct Shape {
    std::array<std::size_t, 3> global, local, groups;  ///< The last two are zero where the driver chose the size.
    std::size_t count;
  };

  std::string name;
  std::vector<Argument> arguments;
  std::vector<Shape> shapes;
};

/// Something that will not port as it is.
struct Obstacle {
  std::size_t command;  ///< The first that meets it.
  std::size_t count;
  std::string place, what, way_round;
  bool stops_replay;  ///< Otherwise an option or a feature deals with it.
};

}  // namespace vulkan
CLVIZ_END_NAMESPACE
