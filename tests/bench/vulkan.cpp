// Usage: vulkan CLSPV [DEVICE]    Direct launches on $CLVIZ_PLATFORM against one Vulkan command buffer.
#include <clviz.hpp>
#include <clviz/vulkan/clspv.hpp>
#include <clviz/vulkan/replay.hpp>

#include "../../examples/tower/network.hpp"
#include "harness.hpp"

namespace {

using Work = std::function<void()>;

/// The median times to submit and to complete.
std::array<double, 2> time_of(const Work& submit, const Work& wait) {
  std::vector<double> submitting;
  const double whole = bench::medians_in_turn({[&] { submitting.push_back(bench::nanoseconds(submit)); }}, wait)[0];
  return {bench::median(submitting) / 1000, whole / 1000};
}

void print_row(const std::string& title, const clviz::Queue& queue, const Work& direct,
               const clviz::vulkan::ReplayOptions& options) {
  const clviz::CommandBuffer commands = queue.capture(direct);
  const clviz::vulkan::Replay replay(commands, options);
  if (!replay) throw std::runtime_error(clviz::last_error());
  const auto before = time_of(direct, [&] { queue.finish(); }),
             after = time_of([&] { replay.submit(); }, [&] { replay.wait(); });
  fmt::print("| {} | {} | {:.0f} / {:.0f} | {:.1f} / {:.0f} | {:.0f}x / {:.2f}x |\n", title,
             clviz::vulkan::make_plan(commands).barriers().size(), before[0], before[1], after[0], after[1],
             before[0] / after[0], before[1] / after[1]);
}

}  // namespace

int main(int count, char** words) {
  const cl::Device device = example::choose_device();
  clviz::vulkan::ReplayOptions options;
  options.modules = clviz::vulkan::compile_with(count > 1 ? words[1] : "clspv");
  if (count > 2) options.device_name = words[2];
  const clviz::Graph graph;
  graph.pause();
  const cl::Context context(device);
  const clviz::Queue queue(graph, context);
  fmt::print(
      "{}, microseconds to submit / to complete:\n\n| Work | Barriers | OpenCL | Vulkan | Gain "
      "|\n|---|---|---|---|---|\n",
      device.getInfo<CL_DEVICE_NAME>());
  constexpr std::size_t stages = 374, elements = 4096;
  clviz::Kernel kernel(
      example::build(
          context,
          "kernel void scale(global float* b, float k) { size_t i = get_global_id(0); b[i] = b[i] * 0.99f + k; }"),
      "scale");
  std::vector<cl::Buffer> buffers;
  while (buffers.size() < stages) buffers.emplace_back(context, CL_MEM_READ_WRITE, elements * sizeof(float));
  for (const bool depends : {true, false}) {
    print_row(
        depends ? "374 dependent" : "374 independent", queue,
        [&] {
          for (std::size_t stage = 0; stage < stages; ++stage) {
            example::set_arguments(kernel, buffers[depends ? 0 : stage], static_cast<float>(stage));
            queue.enqueueNDRangeKernel(kernel, cl::NullRange, elements);
          }
        },
        options);
  }
  const tower::Network network(device, tower::Model(40, 64));
  tower::Workspace workspace(graph, network, 1);
  workspace.forward(tower::Floats(tower::input_planes * tower::squares));
  print_row(
      "tower, 40 x 64", workspace.queue(), [&] { workspace.enqueue_layers(1); }, options);
  return 0;
}
