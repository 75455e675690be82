#pragma once

#include <cstddef>
#include <string>
#include <utility>
#include <vector>

#include "clviz/base/config.hpp"
#include "clviz/base/opencl.hpp"

CLVIZ_BEGIN_NAMESPACE

/// The sizes of a persistent launch. Zero leaves one to clviz, and each is cut to what the device allows.
struct PersistentShape {
  std::size_t groups = 0;         ///< The most work-groups to launch.
  std::size_t group_size = 0;     ///< It grows to hold the largest group of a stage.
  std::size_t largest_stage = 0;  ///< A stage with more work-items stays a launch of its own.
  cl_uint max_polls = 0;          ///< How often a group looks whether a phase is over before it fails the replay.
};

/// By default only what is proved safe is fused. The promises are yours to keep; `check_fusion` tests them.
struct FusionOptions {
  /// Scalar arguments, as command and index, that stay parameters of the fused kernel so that `set_arg` is cheap.
  /// Others become constants, and changing one builds the kernel again.
  std::vector<std::pair<std::size_t, cl_uint>> updatable;

  /// Allows the persistent launch, which runs kernels that read what other work-groups wrote. It needs no promise.
  bool across_groups = false;
  PersistentShape persistent;

  /// A promise that kernels with equal global and local sizes share data only within a work-group. They are fused with
  /// a barrier between them.
  bool within_groups = false;
  /// A promise that kernels with equal global sizes share data only within a work-item.
  bool no_barriers = false;

  /// A promise that these buffers only pass data between fused kernels, within a work-item or within a work-group.
  /// They are then never stored, and keep the contents they had.
  std::vector<cl::Buffer> promote_private, promote_local;
};

/// What became of some commands.
struct FusionNote {
  std::size_t first, last;  ///< Commands of the original buffer, both included.
  bool is_fused;
  std::string kernel;
  unsigned line;  ///< In the kernel's source, or zero.
  std::string reason;
  std::string source = {};     ///< The generated OpenCL C, also where it did not build.
  std::string build_log = {};  ///< Of a build that failed.
};

CLVIZ_END_NAMESPACE
