// Usage: analysis PROGRAM COUNT TASK
// Records about COUNT commands and prints the time, snapshot included, and the peak memory of races, dot or report.
#include <sys/resource.h>

#include <clviz.hpp>
#include <random>

#include "../../examples/common/device.hpp"
#include "harness.hpp"

namespace {

class Programs {
 public:
  clviz::Graph graph;

  Programs() {
    while (queues_.size() < 8) queues_.emplace_back(graph, context_);
    while (buffers_.size() < 64) buffers_.emplace_back(context_, CL_MEM_READ_WRITE, 1U << 24U);
  }

  /// Eight queues, each running passes of a network of its own.
  void layers(std::size_t count) {
    for (std::size_t at = 0; at < count; ++at) {
      const std::size_t queue = at / 100 % 8;
      launch(queues_[queue], 8 * queue + at % 8, 8 * queue + (at + 1) % 8);
      if (at % 100 == 99) queues_[queue].finish();
    }
  }

  /// A pipeline through eight queues, ordered by events alone.
  void streams(std::size_t count) {
    std::vector<cl::Event> newest(8);
    for (std::size_t at = 0; at < count; ++at) {
      const std::size_t stage = at % 8;
      std::vector<cl::Event> after;
      if (stage != 0) after.push_back(newest[stage - 1]);
      if (stage != 7 && at >= 8) after.push_back(newest[stage + 1]);
      newest[stage] = launch(queues_[stage], stage, stage + 1, after);
    }
  }

  /// Independent writes to parts of one buffer, a barrier, and as many independent readers of the whole.
  void wide(std::size_t count) {
    const clviz::Queue queue(graph, context_, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE);
    for (std::size_t at = 0; at < count / 2; ++at) queue.enqueueFillBuffer(buffers_[0], 0, 4 * at, 4);
    queue.enqueueBarrierWithWaitList();
    for (std::size_t at = 0; at < count / 2; ++at) queue.enqueueCopyBuffer(buffers_[0], buffers_[1], 4 * at, 4 * at, 4);
  }

  /// Random buffers and random events on eight queues: nothing repeats, and races abound.
  void tangle(std::size_t count) {
    std::mt19937 random(1);
    std::vector<cl::Event> newest;
    for (const clviz::Queue& queue : queues_) newest.push_back(launch(queue, 0, 1));
    for (std::size_t at = 0; at < count; ++at) {
      const std::size_t queue = random() % 8;
      newest[queue] = launch(queues_[queue], random() % 64, random() % 64, {newest[random() % 8]});
    }
  }

 private:
  cl::Event launch(const clviz::Queue& queue, std::size_t from, std::size_t to,
                   const std::vector<cl::Event>& after = {}) {
    example::set_arguments(kernel_, buffers_[from], buffers_[to], weights_);
    cl::Event event;
    queue.enqueueNDRangeKernel(kernel_, cl::NullRange, 64, cl::NullRange, &after, &event);
    return event;
  }

  cl::Context context_{example::choose_device()};
  clviz::Kernel kernel_{
      example::build(context_,
                     "kernel void k(global const int* a, global int* b, global const int* w) { b[0] = a[0] * w[0]; }"),
      "k"};
  cl::Buffer weights_{context_, CL_MEM_READ_ONLY, 4};
  std::vector<clviz::Queue> queues_;
  std::vector<cl::Buffer> buffers_;
};

}  // namespace

int main(int count, char** words) {
  if (count != 4) return 2;
  const std::string program = words[1];
  const std::string task = words[3];
  Programs programs;
  const auto enqueue = program == "layers"    ? &Programs::layers
                       : program == "streams" ? &Programs::streams
                       : program == "wide"    ? &Programs::wide
                                              : &Programs::tangle;
  (programs.*enqueue)(std::stoul(words[2]));
  std::string outcome;
  const double time = bench::nanoseconds([&] {
    const clviz::Snapshot snapshot = programs.graph.snapshot();
    if (task == "dot") clviz::print_dot(snapshot, "/dev/null");
    if (task == "report") clviz::print_report(snapshot, "/dev/null");
    if (task != "races") return;
    const clviz::Races races = clviz::find_races(snapshot);
    outcome = fmt::format(", {} found{}", races.size(), races.gaps.empty() ? "" : ", cut short");
  });
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  fmt::print("{:.2f} s, {} MB{}", time / 1e9, usage.ru_maxrss / 1000, outcome);
  return 0;
}
