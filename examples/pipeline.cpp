// Captures a chain of element-wise kernels and fuses it into one launch.
#include <clviz.hpp>
#include <iostream>

#include "common/program.hpp"
#include "pipeline/stages.hpp"

namespace {

int run_pipeline(example::Options& options) {
  const std::size_t elements = options.number("--elements", 4096);
  const std::size_t count = options.number("--stages", 8);
  const example::Outputs outputs(options, "pipeline");
  options.done();

  const cl::Context context(example::choose_device());
  const clviz::Queue queue(outputs.make_graph(), context);
  pipeline::Pipeline stages(context, elements, count);

  // [fuse]
  const clviz::CommandBuffer commands = queue.capture([&] { stages.enqueue(queue); });
  clviz::FusionOptions promises;
  promises.promote_private = stages.intermediates;  // optional: never store these
  const clviz::CommandBuffer fused = clviz::fuse(commands, promises);
  queue.enqueueCommandBuffer(fused);
  std::cout << clviz::explain_fusion(fused);
  // [fuse]

  const bool is_right = stages.is_right(queue);
  const clviz::FusionCheck check = clviz::check_fusion(fused);
  outputs.write(queue.graph().snapshot());
  std::cout << "The result is " << (is_right ? "right" : "wrong") << "; "
            << (check ? "fusion changed no byte" : check.difference) << '\n';
  return is_right && check && fused.size() == 1 ? 0 : 1;
}

}  // namespace

int main(int count, char** words) { return example::run(count, words, run_pipeline); }
