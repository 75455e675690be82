// Upload, compute and download on three queues, with a switch that leaves out one needed event.
#include <clviz.hpp>
#include <iostream>

#include "common/program.hpp"
#include "overlap/stream.hpp"

namespace {

int run_overlap(example::Options& options) {
  overlap::Settings settings;
  settings.chunks = options.number("--chunks", settings.chunks);
  settings.chunk_size = options.number("--chunk-size", settings.chunk_size);
  settings.omit_event = options.flag("--omit-event");
  const std::string path = options.text("--dot", "overlap.dot");
  clviz::DotOptions dot;
  dot.verbose = options.flag("--verbose");
  options.done();

  const clviz::Graph graph;
  const bool is_right = overlap::stream(graph, example::choose_device(), settings);
  graph.print_dot(path, dot);
  std::cout << "The result is " << (is_right ? "right" : "wrong")
            << (is_right && settings.omit_event ? ", by luck" : "") << "; wrote " << path << '\n';
  return is_right || settings.omit_event ? 0 : 1;
}

}  // namespace

int main(int count, char** words) { return example::run(count, words, run_overlap); }
