// Usage: fusion [ELEMENTS]    Direct launches against fused replays on $CLVIZ_PLATFORM. ELEMENTS sizes the large rows.
#include <clviz.hpp>
#include <functional>

#include "../../examples/pipeline/stages.hpp"
#include "../../examples/tower/network.hpp"
#include "harness.hpp"

namespace {

using Work = std::function<void()>;

void print_row(const std::string& title, const clviz::Queue& queue, const Work& direct,
               const clviz::FusionOptions& options = {}) {
  const clviz::CommandBuffer commands = queue.capture(direct);
  clviz::CommandBuffer fused;
  const Work replay = [&] { queue.enqueueCommandBuffer(fused); };

  const double building = bench::nanoseconds([&] { fused = clviz::fuse(commands, options), replay(), queue.finish(); });
  const double again = bench::nanoseconds([&] { clviz::fuse(commands, options); });
  const std::vector<double> times = bench::medians_in_turn({direct, replay}, [&] { queue.finish(); });
  fmt::print("| {} | {} | {:.1f} | {:.1f} | {:.1f}x | {:.0f} ms | {:.0f} |{}\n", title, fused.size(), times[0] / 1000,
             times[1] / 1000, times[0] / times[1], building / 1e6, again / 1000,
             clviz::check_fusion(fused) ? "" : " DIFFERENT");
}

/// `b = b * m + k`, with other scalars in each stage.
void print_chain(const clviz::Queue& queue, std::size_t stages, std::size_t elements) {
  const auto context = queue.getInfo<CL_QUEUE_CONTEXT>();
  const cl::Buffer buffer(context, CL_MEM_READ_WRITE, elements * sizeof(float));
  clviz::Kernel kernel(
      example::build(
          context,
          "kernel void scale(global float* b, float m, float k) { size_t i = get_global_id(0); b[i] = b[i] * m + k; }"),
      "scale");
  queue.enqueueFillBuffer(buffer, 1.0F, 0, elements * sizeof(float));
  print_row(fmt::format("chain, {} x {}", stages, elements), queue, [&] {
    for (std::size_t stage = 0; stage < stages; ++stage) {
      example::set_arguments(kernel, buffer, 0.99F, static_cast<float>(stage));
      queue.enqueueNDRangeKernel(kernel, cl::NullRange, elements);
    }
  });
}

void print_pipeline(const clviz::Queue& queue, std::size_t count, std::size_t elements, bool promotes) {
  pipeline::Pipeline stages(queue.getInfo<CL_QUEUE_CONTEXT>(), elements, count);
  clviz::FusionOptions options;
  if (promotes) options.promote_private = stages.intermediates;
  print_row(
      fmt::format("pipeline, {} x {}{}", count, elements, promotes ? ", private" : ""), queue,
      [&] { stages.enqueue(queue); }, options);
}

}  // namespace

int main(int count, char** words) {
  const std::size_t large = count > 1 ? std::stoul(words[1]) : std::size_t{1} << 24U;
  const cl::Device device = example::choose_device();
  const clviz::Graph graph;
  graph.pause();
  const cl::Context context(device);
  const clviz::Queue queue(graph, context);
  fmt::print(
      "{}, microseconds to complete:\n\n| Work | Launches | Direct | Fused | Gain | Fusing and first run "
      "| Fusing again |\n|---|---|---|---|---|---|---|\n",
      device.getInfo<CL_DEVICE_NAME>());
  for (const std::size_t stages : {10U, 374U}) print_chain(queue, stages, 4096);
  for (const std::size_t stages : {2U, 10U, 374U}) print_pipeline(queue, stages, 4096, false);
  print_pipeline(queue, 3, 100003, false);
  for (const bool promotes : {false, true}) print_pipeline(queue, 8, large, promotes);

  const tower::Network network(device, tower::Model(4, 64));
  tower::Workspace workspace(graph, network, 1);
  workspace.forward(tower::Floats(tower::input_planes * tower::squares));
  print_row("tower, 4 blocks", workspace.queue(), [&] { workspace.enqueue_layers(1); });
  return 0;
}
