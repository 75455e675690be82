// Captures pipeline and tower, prints how to port them to Vulkan, runs them there, and compares results and times.
#include <chrono>
#include <clviz.hpp>
#include <clviz/vulkan/clspv.hpp>
#include <clviz/vulkan/replay.hpp>
#include <iostream>

#include "common/program.hpp"
#include "pipeline/stages.hpp"
#include "tower/network.hpp"

namespace {

/// The median microseconds until `submit` returns, and until `wait` does.
template <class Submit, class Wait>
std::string time_of(std::size_t runs, Submit submit, Wait wait) {
  using Clock = std::chrono::steady_clock;
  std::array<std::vector<double>, 2> samples;
  while (samples[0].size() < runs) {
    const auto start = Clock::now();
    const auto note = [&](std::size_t which) {
      samples[which].push_back(std::chrono::duration<double, std::micro>(Clock::now() - start).count());
    };
    submit(), note(0);
    wait(), note(1);
  }
  for (std::vector<double>& some : samples) std::sort(some.begin(), some.end());
  return fmt::format("submits in {:.1f} us and completes in {:.1f} us", samples[0][runs / 2], samples[1][runs / 2]);
}

struct Porter {
  clviz::vulkan::ReplayOptions options;
  std::size_t runs, rows;

  template <class Work>
  clviz::vulkan::Replay port(const std::string& name, const clviz::Queue& queue, Work work) const {
    const clviz::CommandBuffer commands = queue.capture(work);
    std::cout << "\n== " << name << '\n';
    const clviz::vulkan::Plan plan = clviz::vulkan::make_plan(commands);
    clviz::vulkan::print_guide(plan, std::cout, rows);
    clviz::vulkan::print_dot(plan, name + ".vulkan.dot");
    return {commands, options};
  }

  template <class Work>
  void compare_times(const clviz::Queue& queue, Work work, const clviz::vulkan::Replay& replay, bool is_right) const {
    std::cout << "\nOpenCL " << time_of(runs, work, [&] { queue.finish(); }) << ".\nVulkan "
              << time_of(
                     runs, [&] { replay.submit(); }, [&] { replay.wait(); })
              << ", with " << (is_right ? "the same" : "OTHER") << " results.\n";
  }
};

bool port_pipeline(const Porter& porter, const cl::Device& device) {
  const cl::Context context(device);
  const clviz::Queue queue(context);
  pipeline::Pipeline stages(context, 4096, 8);
  const auto work = [&] { stages.enqueue(queue); };
  const clviz::vulkan::Replay replay = porter.port("pipeline", queue, work);
  replay.submit();
  replay.download();
  const bool is_right = stages.is_right(queue);
  porter.compare_times(queue, work, replay, is_right);
  return is_right;
}

bool port_tower(const Porter& porter, const cl::Device& device, std::size_t blocks, std::size_t channels) {
  tower::Model model(blocks, channels);
  const tower::Network network(device, model);
  tower::Workspace workspace(clviz::default_graph(), network, 1);
  const auto work = [&] { workspace.enqueue_layers(1); };
  const clviz::vulkan::Replay replay = porter.port("tower", workspace.queue(), work);
  const tower::Floats planes = tower::random_floats(model.random, tower::input_planes * tower::squares, 1);
  const tower::Outputs outputs = workspace.forward(planes, [&](std::size_t /*batch*/) {
    replay.upload({workspace.boards()});
    replay.submit();
    replay.download();
  });
  const bool is_right = tower::difference(workspace.forward(planes), outputs) < 1e-3F;
  porter.compare_times(workspace.queue(), work, replay, is_right);
  return is_right;
}

int run_port(example::Options& options) {
  Porter porter{{clviz::vulkan::compile_with(options.text("--clspv", "clspv"))},
                options.number("--runs", 21),
                options.number("--rows", 10)};
  porter.options.device_name = options.text("--vulkan-device", "");
  const std::size_t blocks = options.number("--blocks", 4), channels = options.number("--channels", 64);
  options.done();
  const cl::Device device = example::choose_device();
  const bool is_right = port_pipeline(porter, device);
  return port_tower(porter, device, blocks, channels) && is_right ? 0 : 1;
}

}  // namespace

int main(int count, char** words) { return example::run(count, words, run_port); }
