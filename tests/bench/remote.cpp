// Usage: tools/with-remote remote    Direct launches against replays on PoCL-Remote, without and with a delay.
#include <clviz.hpp>
#include <functional>

#include "../../examples/tower/network.hpp"
#include "../support/relay.hpp"
#include "harness.hpp"

namespace {

using Work = std::function<void()>;

/// The driver's extension, called as a program without clviz would. Right only for kernels that ignore their groups.
class HandWritten {
 public:
  explicit HandWritten(const cl::CommandQueue& queue)
      : platform_(cl::Platform(queue.getInfo<CL_QUEUE_DEVICE>().getInfo<CL_DEVICE_PLATFORM>())()),
        buffer_(call<void*>("clCreateCommandBufferKHR", 1, &queue(), nullptr, nullptr)) {}

  void add(const cl::Kernel& kernel, size_t items) const {
    call("clCommandNDRangeKernelKHR", buffer_, nullptr, nullptr, kernel(), 1, nullptr, &items, nullptr, 0, nullptr,
         nullptr, nullptr);
  }
  void finalize() const { call("clFinalizeCommandBufferKHR", buffer_); }
  void enqueue() const {
    // PoCL may think the last replay is pending for a moment after it has finished.
    while (call("clEnqueueCommandBufferKHR", 0, nullptr, buffer_, 0, nullptr, nullptr) == CL_INVALID_OPERATION) {
    }
  }

 private:
  template <class Result = cl_int, class... Arguments>
  Result call(const char* name, Arguments... arguments) const {
    return reinterpret_cast<Result (*)(Arguments...)>(clGetExtensionFunctionAddressForPlatform(platform_, name))(
        arguments...);
  }

  cl_platform_id platform_;
  void* buffer_;
};

void print_rows(const std::string& title, const clviz::Queue& queue, const Work& direct,
                const Work& hand_written = {}) {
  const auto finish = [&] { queue.finish(); };
  clviz::CommandBuffer commands;
  const Work replay = [&] { queue.enqueueCommandBuffer(commands); };
  direct(), finish();
  const double first = bench::nanoseconds([&] { commands = queue.capture(direct), replay(), finish(); });
  clviz::FusionOptions options;
  options.across_groups = true;
  const clviz::CommandBuffer fused = clviz::fuse(commands, options);
  for (const int delay : {0, 1000}) {
    test::Relay::get().delay = std::chrono::microseconds(delay);
    const double direct_time = bench::medians_in_turn({direct}, finish)[0];
    std::vector<Work> works{replay, [&] { queue.enqueueCommandBuffer(fused); }};
    if (hand_written) works.push_back(hand_written);
    const std::vector<double> times = bench::medians_in_turn(works, finish);
    const double once = bench::medians_in_turn({[&] { queue.capture(direct); }}, finish)[0];
    fmt::print("| {} | {} | {:.2f} | {:.2f} | {:.1f}x | {} | {:.2f} | {:.2f} | {:.2f} | {} |\n", title, delay / 1000,
               direct_time / 1e6, times[0] / 1e6, direct_time / times[0],
               hand_written ? fmt::format("{:.2f}", times[2] / 1e6) : "", times[1] / 1e6, once / 1e6,
               once / (direct_time - times[0]), delay == 0 ? fmt::format("{:.0f}", first / 1e6) : "");
  }
  test::Relay::get().delay = std::chrono::microseconds();
}

void print_chain(const clviz::Queue& queue, std::size_t stages) {
  constexpr std::size_t elements = 64;
  const auto context = queue.getInfo<CL_QUEUE_CONTEXT>();
  const cl::Buffer buffer(context, CL_MEM_READ_WRITE, elements * sizeof(cl_int));
  clviz::Kernel kernel(example::build(context, "kernel void add(global int* b, int k) { b[get_global_id(0)] += k; }"),
                       "add");
  const auto each_stage = [&](const Work& submit) {
    for (std::size_t stage = 0; stage < stages; ++stage)
      example::set_arguments(kernel, buffer, static_cast<cl_int>(stage)), submit();
  };
  const Work direct = [&] { each_stage([&] { queue.enqueueNDRangeKernel(kernel, cl::NullRange, elements); }); };
  direct(), queue.finish();
  const HandWritten by_hand(queue);
  each_stage([&] { by_hand.add(kernel, elements); });
  by_hand.finalize();
  print_rows(fmt::format("chain, {}", stages), queue, direct, [&] { by_hand.enqueue(); });
}

}  // namespace

int main() {
  test::Relay::get();
  const cl::Device device = example::choose_device();
  const clviz::Graph graph;
  graph.pause();
  fmt::print(
      "Milliseconds to complete:\n\n| Work | Delay | Direct | Replay | Gain | Hand-written | Fused | Making and "
      "releasing "
      "| Replays to repay | First capture and run |\n|---|---|---|---|---|---|---|---|---|---|\n");
  const clviz::Queue queue(graph, cl::Context(device));
  for (const std::size_t stages : {10U, 374U}) print_chain(queue, stages);
  const tower::Network network(device, tower::Model(40, 32));
  tower::Workspace workspace(graph, network, 1);
  workspace.forward(tower::Floats(tower::input_planes * tower::squares));
  print_rows("tower, 40 x 32", workspace.queue(), [&] { workspace.enqueue_layers(1); });
  return 0;
}
