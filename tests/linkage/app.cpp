// Usage: app INTERCEPTION NODES [PLUG-IN]
// Enqueues three markers: by a wrapper, by a plain queue, and from other code. Checks how many are seen.
#include <clviz.hpp>
#include <iostream>

#include "../../examples/common/device.hpp"
#include "other.hpp"

namespace {

int check(const std::vector<std::string>& words) {
  const clviz::Graph graph;
  const clviz::Queue queue(graph, cl::Context(example::choose_device()));
  const clviz::Scope scope("app");
  queue.enqueueMarkerWithWaitList();
  static_cast<const cl::CommandQueue&>(queue).enqueueMarkerWithWaitList();
#ifdef OTHER_IS_PLUG_IN
  reinterpret_cast<decltype(&enqueue_elsewhere)>(dlsym(dlopen(words.at(2).c_str(), RTLD_NOW), "enqueue_elsewhere"))(
      queue());
#else
  enqueue_elsewhere(queue());
#endif
  queue.finish();

  const clviz::Snapshot snapshot = graph.snapshot();
  const char* const names[] = {"none", "module", "process"};
  const std::string interception = names[static_cast<int>(clviz::interception())];
  bool is_right = interception == words.at(0) && std::to_string(snapshot.nodes().size()) == words.at(1);
  is_right = is_right && snapshot.gaps().empty() == (snapshot.nodes().size() == 3 && interception == "process");
  for (const clviz::Node& node : snapshot.nodes()) is_right = is_right && node.scopes().size() == 1;
  // Whatever is recorded, command buffers work.
  clviz::CommandBufferOptions options;
  options.wrappers_only = true;
  cl_int value = 0;
  const cl::Buffer buffer(queue.getInfo<CL_QUEUE_CONTEXT>(), CL_MEM_READ_WRITE, sizeof value);
  queue.enqueueCommandBuffer(queue.capture([&] { queue.enqueueFillBuffer(buffer, 7, 0, sizeof value); }, options));
  queue.enqueueReadBuffer(buffer, CL_TRUE, 0, sizeof value, &value);
  is_right = is_right && value == 7;
  if (!is_right) graph.print_dot(std::cerr << "interception: " << interception << '\n');
  return is_right ? 0 : 1;
}

}  // namespace

int main(int count, char** words) { return check({words + 1, words + count}); }
