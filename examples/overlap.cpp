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
  const example::Outputs outputs(options, "overlap");
  options.done();

  const clviz::Graph graph = outputs.make_graph();
  const bool is_right = overlap::stream(graph, example::choose_device(), settings);
  const clviz::Snapshot snapshot = graph.snapshot();
  outputs.write(snapshot);
  const clviz::Races races = clviz::find_races(snapshot);
  std::cout << "The result is " << (is_right ? "right" : "wrong") << "; races: " << races.size() << '\n';
  for (const clviz::Race& race : races) std::cout << race.text << '\n';
  return (is_right || settings.omit_event) && races.size() == (settings.omit_event ? 1U : 0U) ? 0 : 1;
}

}  // namespace

int main(int count, char** words) { return example::run(count, words, run_overlap); }
