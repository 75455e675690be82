// tower on two devices: its first and last layers on one, and the blocks between them on another, such as a remote one.
//
//   POCL_DEVICES="cpu remote" tools/with-remote build/test/examples/split_inference --first 1,2 --end 5,4
#include <clviz.hpp>
#include <iostream>

#include "common/program.hpp"
#include "tower/network.hpp"

namespace {

class SplitNetwork {
 public:
  SplitNetwork(const clviz::Graph& graph, const tower::Model& model, const cl::Device& near, const cl::Device& far)
      : near_network_(near, model),
        far_network_(far, model),
        near_(graph, near_network_, 1),
        far_(graph, far_network_, 1),
        boards_(model.channels * tower::squares) {}

  /// Blocks from `first` up to `end` run on the far device. The three buffers are captured anew.
  void split_at(std::size_t first, std::size_t end) {
    if (first >= end || end > near_network_.blocks.size())
      throw std::invalid_argument("each --first must be below its --end, and that at most --blocks");
    front_ = near_.queue().capture([&] {
      near_.enqueue_input(1);
      near_.enqueue_blocks(1, 0, first);
    });
    middle_ = far_.queue().capture([&] { far_.enqueue_blocks(1, first, end); });
    back_ = near_.queue().capture([&] {
      near_.enqueue_blocks(1, end, near_network_.blocks.size());
      near_.enqueue_heads(1);
    });
  }

  const clviz::CommandBuffer& middle() const { return middle_; }

  tower::Outputs forward(const tower::Floats& planes) {
    return near_.forward(planes, [this](std::size_t /*batch*/) {
      near_.queue().enqueueCommandBuffer(front_);
      move_boards(near_, far_);
      far_.queue().enqueueCommandBuffer(middle_);
      move_boards(far_, near_);
      near_.queue().enqueueCommandBuffer(back_);
    });
  }

 private:
  void move_boards(tower::Workspace& from, tower::Workspace& to) {
    const std::size_t bytes = boards_.size() * sizeof(float);
    from.queue().enqueueReadBuffer(from.boards(), CL_TRUE, 0, bytes, boards_.data());
    to.queue().enqueueWriteBuffer(to.boards(), CL_FALSE, 0, bytes, boards_.data());
  }

  tower::Network near_network_, far_network_;
  tower::Workspace near_, far_;
  tower::Floats boards_;
  clviz::CommandBuffer front_, middle_, back_;
};

int run_split(example::Options& options) {
  const std::size_t blocks = options.number("--blocks", 6);
  const std::vector<std::size_t> firsts = options.numbers("--first", "1,2"), ends = options.numbers("--end", "5,4");
  const bool has_one_device = options.flag("--one-device");
  const example::Outputs outputs(options, "split_inference");
  options.done();
  if (firsts.size() != ends.size()) throw std::invalid_argument("give as many --end as --first");

  std::vector<cl::Device> devices;
  cl::Platform(example::choose_device().getInfo<CL_DEVICE_PLATFORM>()).getDevices(CL_DEVICE_TYPE_ALL, &devices);
  if (devices.size() < 2 && !has_one_device)
    throw std::runtime_error("the platform has one device; add a remote one, or pass --one-device");

  tower::Model model(blocks, 32);
  const clviz::Graph graph = outputs.make_graph();
  SplitNetwork network(graph, model, devices.front(), has_one_device ? devices.front() : devices.back());
  bool is_right = true;
  for (std::size_t at = 0; at < firsts.size(); ++at) {
    network.split_at(firsts[at], ends[at]);
    const tower::Floats planes = tower::random_floats(model.random, tower::input_planes * tower::squares, 1);
    const bool matches = tower::difference(model.reference(planes), network.forward(planes)) < 1e-3F;
    std::cout << "Blocks " << firsts[at] << " up to " << ends[at] << ", " << network.middle().size()
              << " kernels: " << (matches ? "right. " : "WRONG. ") << network.middle().backend_reason() << '\n';
    is_right = is_right && matches;
  }
  outputs.write(graph.snapshot());
  return is_right ? 0 : 1;
}

}  // namespace

int main(int count, char** words) { return example::run(count, words, run_split); }
