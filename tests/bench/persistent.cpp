// Usage: persistent [BLOCKS CHANNELS BATCH [GROUPS,SIZE]...]    Direct launches against persistent ones on
// $CLVIZ_PLATFORM.
//        persistent soak PASSES                                 Compares their outputs, alone and beside a busy queue.
#include <atomic>
#include <clviz.hpp>
#include <functional>
#include <thread>

#include "../../examples/tower/network.hpp"
#include "harness.hpp"

namespace {

using Work = std::function<void()>;

clviz::FusionOptions across_groups() {
  clviz::FusionOptions options;
  options.across_groups = true;
  return options;
}

void print_row(const std::string& title, const clviz::Queue& queue, const Work& direct,
               const std::vector<clviz::PersistentShape>& shapes = {}) {
  const clviz::CommandBuffer commands = queue.capture(direct);
  std::vector<clviz::CommandBuffer> ways;
  const double building = bench::nanoseconds([&] { ways.push_back(clviz::fuse(commands, across_groups())); });
  if (shapes.empty()) ways.push_back(clviz::fuse_fastest(commands, across_groups()));
  for (const clviz::PersistentShape& shape : shapes) {
    clviz::FusionOptions options = across_groups();
    options.persistent = shape;
    ways.push_back(clviz::fuse(commands, options));
  }
  std::vector<Work> works{direct};
  for (const clviz::CommandBuffer& way : ways) works.emplace_back([&] { queue.enqueueCommandBuffer(way); });
  const std::vector<double> times = bench::medians_in_turn(works, [&] { queue.finish(); });
  fmt::print("| {} | {:.0f} |", title, times[0] / 1000);
  for (std::size_t at = 0; at < ways.size(); ++at) {
    fmt::print(" {:.0f} in {}, {:.2f}x{} |", times[at + 1] / 1000, ways[at].size(), times[0] / times[at + 1],
               clviz::check_fusion(ways[at]) ? "" : " DIFFERENT");
  }
  fmt::print(" {:.0f} ms |\n", building / 1e6);
  for (const clviz::FusionNote& note : clviz::fusion_notes(ways.back())) {
    if (note.kernel.empty() || note.reason.rfind("the fused kernel", 0) == 0) fmt::print(stderr, "{}\n", note.reason);
  }
}

/// Each stage reads what another group wrote in the one before.
void print_chain(const cl::Context& context, const clviz::Queue& queue,
                 const std::vector<clviz::PersistentShape>& shapes) {
  constexpr std::size_t elements = 4096;
  std::vector<float> ones(elements, 1.0F);
  const std::array<cl::Buffer, 2> buffers{
      {{context, ones.begin(), ones.end(), false}, {context, ones.begin(), ones.end(), false}}};
  clviz::Kernel kernel(example::build(context, R"(kernel void shift(global const float* a, global float* b, float k) {
    const int i = get_global_id(0); b[i] = a[(i + 1031) % 4096] * 0.99f + k; })"),
                       "shift");
  print_row(
      "chain, 374 x 4096", queue,
      [&] {
        for (std::size_t stage = 0; stage < 374; ++stage) {
          example::set_arguments(kernel, buffers[stage % 2], buffers[1 - stage % 2], static_cast<float>(stage));
          queue.enqueueNDRangeKernel(kernel, cl::NullRange, elements);
        }
      },
      shapes);
}

void print_tower(const cl::Device& device, const clviz::Graph& graph, std::size_t blocks, std::size_t channels,
                 std::size_t batch, const std::vector<clviz::PersistentShape>& shapes = {}) {
  tower::Model model(blocks, channels);
  const tower::Network network(device, model);
  tower::Workspace workspace(graph, network, batch);
  workspace.forward(tower::random_floats(model.random, batch * tower::input_planes * tower::squares, 1));
  print_row(
      fmt::format("tower, {} x {}, batch {}", blocks, channels, batch), workspace.queue(),
      [&] { workspace.enqueue_layers(batch); }, shapes);
}

int soak(const cl::Device& device, const clviz::Graph& graph, std::size_t passes) {
  tower::Model model(40, 64);
  const tower::Network network(device, model);
  tower::Workspace direct(graph, network, 1), persistent(graph, network, 1), busy(graph, network, 256);
  const clviz::CommandBuffer fused =
      clviz::fuse(persistent.queue().capture([&] { persistent.enqueue_layers(1); }), across_groups());
  std::vector<std::pair<tower::Floats, tower::Outputs>> cases;
  while (cases.size() < passes) {
    const tower::Floats planes = tower::random_floats(model.random, tower::input_planes * tower::squares, 1);
    cases.emplace_back(planes, direct.forward(planes));
  }
  std::size_t all_wrong = 0;
  for (const bool is_shared : {false, true}) {
    std::atomic<bool> is_done{!is_shared};
    std::size_t other_passes = 0, wrong = 0;
    std::thread other([&] {
      for (; !is_done; ++other_passes) busy.enqueue_layers(256), busy.queue().finish();
    });
    const double time = bench::nanoseconds([&] {
      for (const auto& [planes, expected] : cases)
        wrong +=
            persistent.forward(planes, [&](std::size_t) { persistent.queue().enqueueCommandBuffer(fused); }) != expected
                ? 1U
                : 0U;
    });
    is_done = true;
    other.join();
    fmt::print("{} passes of {} launches beside {} of another queue: {} differ, {:.0f} us each\n", passes, fused.size(),
               other_passes, wrong, time / 1000 / static_cast<double>(passes));
    all_wrong += wrong;
  }
  return all_wrong == 0 ? 0 : 1;
}

}  // namespace

int main(int count, char** words) {
  const cl::Device device = example::choose_device();
  const clviz::Graph graph;
  graph.pause();
  if (count == 3) return soak(device, graph, std::stoul(words[2]));
  fmt::print(
      "{}, microseconds to complete:\n\n| Work | Direct | `fuse` | `fuse_fastest` | Fusing |\n|---|---|---|---|---|\n",
      device.getInfo<CL_DEVICE_NAME>());
  std::vector<clviz::PersistentShape> shapes;
  for (int at = 4; at < count; ++at)
    shapes.push_back({std::stoul(words[at]), std::stoul(std::strchr(words[at], ',') + 1), 1U << 20U});
  const cl::Context context(device);
  print_chain(context, clviz::Queue(graph, context), shapes);
  if (count >= 4)
    return print_tower(device, graph, std::stoul(words[1]), std::stoul(words[2]), std::stoul(words[3]), shapes), 0;
  print_tower(device, graph, 40, 64, 1);
  for (const std::size_t batch : {1U, 16U}) print_tower(device, graph, 20, 256, batch);
  return 0;
}
