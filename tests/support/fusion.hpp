#pragma once

#include <map>

#include "replay.hpp"

namespace test {

/// Records kernels from source, fuses them, and compares the result with direct launches.
struct FusionRig : ReplayRig {
  static constexpr std::size_t size = 64;

  clviz::Queue queue = make_queue();
  clviz::CommandBuffer commands = make_commands(queue);
  clviz::CommandBuffer fused;
  clviz::FusionOptions promises;
  std::vector<cl::Buffer> buffers{numbered(1), numbered(2), numbered(3)};
  cl::Buffer &x = buffers[0], &y = buffers[1], &z = buffers[2];
  std::string build_options;

  cl::Buffer numbered(cl_int seed) const {
    Ints values(16 * size);
    for (std::size_t at = 0; at < values.size(); ++at) values[at] = static_cast<cl_int>(at * 7 % 31) + seed;
    return {context, values.begin(), values.end(), false};
  }

  /// Every source calls its kernel `k`.
  template <class... Arguments>
  void launch(const std::string& text, const cl::NDRange& global, const cl::NDRange& local,
              const Arguments&... arguments) {
    cl::Program& built = programs_[build_options + text];
    if (built() == nullptr) built = example::build(context, text, build_options);
    clviz::Kernel kernel(built, "k");
    example::set_arguments(kernel, arguments...);
    REQUIRE(commands.commandNDRangeKernel({}, kernel, cl::NullRange, global, local) == CL_SUCCESS);
  }

  /// A kernel over `a` and `b`, with `i` for the global id.
  void stage(const std::string& body, const cl::Buffer& a, const cl::Buffer& other, const cl::NDRange& global = size,
             const cl::NDRange& local = cl::NullRange) {
    launch("kernel void k(global int* a, global int* b, int n) {\nconst int i = get_global_id(0);\n" + body + "}",
           global, local, a, other, cl_int{50});
  }

  /// Returns the number of launches.
  std::size_t fuse(bool expects_same = true) {
    commands.finalizeCommandBuffer();
    fused = clviz::fuse(commands, promises);
    INFO(clviz::last_error() << '\n' << explanation());
    REQUIRE(fused);
    CHECK_FALSE(has(explanation(), "the fused kernel"));

    if (!expects_same) return fused.size();
    const clviz::FusionCheck check = clviz::check_fusion(fused);
    INFO(check.difference);
    CHECK(check.is_same);
    return fused.size();
  }

  std::string explanation() const { return clviz::explain_fusion(fused); }

 private:
  std::map<std::string, cl::Program> programs_;
};

}  // namespace test
