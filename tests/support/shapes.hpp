// Programs that are hard on a graph tool. Each enqueues about `size` commands.
#pragma once

#include <clviz.hpp>
#include <random>
#include <vector>

namespace test {

class Shapes {
 public:
  Shapes(const clviz::Graph& graph, cl::Context context, cl::Kernel kernel)
      : graph_(graph), context_(std::move(context)), kernel_(std::move(kernel)) {}

  /// An in-order queue whose commands also wait for the previous event.
  void chain(std::size_t size) {
    const clviz::Queue queue = make_queue(true);
    for (Events last; size-- > 0;) last = {launch(queue, last)};
  }

  void diamonds(std::size_t size) {
    const clviz::Queue queue = make_queue(false);
    for (Events top{launch(queue)}; size >= 3; size -= 3)
      top = {launch(queue, {launch(queue, top), launch(queue, top), top[0]})};
  }

  /// Independent commands, a barrier, and as many again.
  void wide_barrier(std::size_t size) {
    const clviz::Queue queue = make_queue(false);
    for (std::size_t at = 0; at < size; ++at)
      at == size / 2 ? void(queue.enqueueBarrierWithWaitList()) : void(launch(queue));
  }

  /// The same with a host wait between them.
  void wide_finish(std::size_t size) {
    const clviz::Queue queue = make_queue(false);
    for (std::size_t at = 0; at < size; ++at) {
      if (at == size / 2) queue.finish();
      launch(queue);
    }
  }

  void many_markers(std::size_t size) {
    const clviz::Queue queue = make_queue(false);
    for (std::size_t at = 0; at < size; ++at)
      at % 2 == 0 ? void(launch(queue)) : void(queue.enqueueMarkerWithWaitList());
  }

  /// Keeps a hundred commands in flight, waiting for the oldest before each new one.
  void sliding_window(std::size_t size) {
    const clviz::Queue queue = make_queue(false);
    std::vector<clviz::Event> window(100);
    for (std::size_t at = 0; at < size; ++at) {
      if (at >= window.size()) window[at % window.size()].wait();
      window[at % window.size()] = launch(queue);
    }
  }

  /// A thousand in-order queues, each command also waiting for the newest of a random one.
  void many_queues(std::size_t size) {
    std::vector<clviz::Queue> queues;
    Events newest;
    while (queues.size() < 1000) newest.push_back(launch(queues.emplace_back(make_queue(true))));
    for (std::size_t at = 1000; at < size; ++at)
      newest[at % 1000] = launch(queues[at % 1000], {newest[random_() % 1000]});
  }

  /// Each command waits for three random earlier ones, however old.
  void random_edges(std::size_t size) {
    const clviz::Queue queue = make_queue(false);
    Events all{launch(queue)};
    const auto any = [&] { return all[random_() % all.size()]; };
    while (all.size() < size) all.push_back(launch(queue, {any(), any(), any()}));
  }

  struct Named {
    const char* name;
    void (Shapes::*enqueue)(std::size_t);
  };
  static std::vector<Named> all() {
    return {{"chain", &Shapes::chain},
            {"diamonds", &Shapes::diamonds},
            {"wide barrier", &Shapes::wide_barrier},
            {"wide finish", &Shapes::wide_finish},
            {"many markers", &Shapes::many_markers},
            {"sliding window", &Shapes::sliding_window},
            {"many queues", &Shapes::many_queues},
            {"random edges", &Shapes::random_edges}};
  }

 private:
  using Events = std::vector<cl::Event>;

  clviz::Queue make_queue(bool in_order) const {
    return {graph_, context_, in_order ? 0 : cl_command_queue_properties{CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE}};
  }

  cl::Event launch(const clviz::Queue& queue, const Events& after = {}) const {
    cl::Event event;
    queue.enqueueNDRangeKernel(kernel_, cl::NullRange, 1, cl::NullRange, &after, &event);
    return event;
  }

  clviz::Graph graph_;
  cl::Context context_;
  cl::Kernel kernel_;
  std::mt19937 random_{1};  // NOLINT(cert-msc32-c, cert-msc51-cpp): the same program in every run
};

}  // namespace test
