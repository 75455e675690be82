// A residual network with the shape of Leela Chess Zero's forward pass, checked against plain C++.
#include <clviz.hpp>
#include <deque>
#include <future>
#include <iostream>
#include <mutex>

#include "common/program.hpp"
#include "tower/network.hpp"

namespace {

struct Case {
  tower::Floats planes;
  tower::Outputs expected;
};

/// Workspaces that threads borrow for one pass.
class WorkspacePool {
 public:
  WorkspacePool(const clviz::Graph& graph, const tower::Network& network, std::size_t count, std::size_t max_batch) {
    for (std::size_t made = 0; made < count; ++made) idle_.push_back(&all_.emplace_back(graph, network, max_batch));
  }

  tower::Outputs forward(const tower::Floats& planes, bool captures) {
    std::unique_lock<std::mutex> lock(mutex_);
    tower::Workspace* workspace = idle_.front();
    idle_.pop_front();
    lock.unlock();
    tower::Outputs outputs = captures ? workspace->forward(planes, cache_) : workspace->forward(planes);
    lock.lock();
    idle_.push_back(workspace);
    return outputs;
  }

  void finish() {
    for (tower::Workspace& workspace : all_) workspace.queue().finish();
  }

 private:
  std::mutex mutex_;
  std::deque<tower::Workspace> all_;
  std::deque<tower::Workspace*> idle_;
  clviz::CaptureCache<> cache_;
};

int run_tower(example::Options& options) {
  const std::size_t blocks = options.number("--blocks", 4);
  const std::size_t channels = options.number("--channels", 64);
  const std::vector<std::size_t> batches = options.numbers("--batch", "1");
  const std::size_t passes = options.number("--passes", 1);
  const std::size_t threads = options.number("--threads", 1);
  const bool captures = options.flag("--graph-capture");
  const example::Outputs outputs(options, "tower");
  options.done();

  tower::Model model(blocks, channels);
  std::vector<Case> cases;
  for (const std::size_t batch : batches) {
    const tower::Floats planes = tower::random_floats(model.random, batch * tower::input_planes * tower::squares, 1);
    cases.push_back({planes, model.reference(planes)});
  }

  const clviz::Graph graph = outputs.make_graph();
  const tower::Network network(example::choose_device(), model);
  WorkspacePool pool(graph, network, threads, *std::max_element(batches.begin(), batches.end()));
  const auto count_wrong_passes = [&] {
    std::size_t wrong = 0;
    for (std::size_t pass = 0; pass < passes; ++pass) {
      for (const Case& one : cases)
        wrong += tower::difference(one.expected, pool.forward(one.planes, captures)) < 1e-3F ? 0U : 1U;
    }
    return wrong;
  };
  std::vector<std::future<std::size_t>> others;
  while (others.size() + 1 < threads) others.push_back(std::async(std::launch::async, count_wrong_passes));
  std::size_t wrong = count_wrong_passes();
  for (auto& other : others) wrong += other.get();
  pool.finish();

  const clviz::Snapshot snapshot = graph.snapshot();
  outputs.write(snapshot);
  std::cout << snapshot.nodes().size() << " commands on " << network.device.getInfo<CL_DEVICE_NAME>() << ", " << wrong
            << " wrong passes\n";
  return wrong == 0 ? 0 : 1;
}

}  // namespace

int main(int count, char** words) { return example::run(count, words, run_tower); }
