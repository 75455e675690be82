// Usage: record LOOP COUNT WAY, where WAY is intercepted, wrappers or unattached. $VIZ_DOT_FILE is where DOT goes.
//        record shapes COUNT
#include <clviz.hpp>

#include "../support/shapes.hpp"
#include "record_loops.hpp"

namespace {

const char* dot_file() { return std::getenv("VIZ_DOT_FILE") != nullptr ? std::getenv("VIZ_DOT_FILE") : "/dev/null"; }

void run_wrappers(const clviz::Graph& graph, bench::Launcher& launcher, const std::string& loop, std::size_t count) {
  const clviz::Queue queue(graph, launcher.queue);
  clviz::Kernel kernel = launcher.kernel;
  const bool wants_event = loop == "event";
  const bool repeats = loop == "arguments";
  const bool sets = repeats || loop == "unique";
  for (bool is_first = true; count-- > 0; is_first = false) {
    if (sets || is_first) {
      kernel.setArg(0, launcher.buffers[count % 8]);
      kernel.setArg(1, launcher.buffers[(count + 1) % 8]);
      kernel.setArg(2, static_cast<cl_int>(repeats ? 0 : count));
      kernel.setArg(3, static_cast<cl_float>(count % 256));
    }
    cl::Event event;
    queue.enqueueNDRangeKernel(kernel, cl::NullRange, launcher.size, cl::NullRange, nullptr,
                               wants_event ? &event : nullptr);
  }
}

/// Nanoseconds a command to snapshot, reduce and print each shape, at a tenth of the size and at the size.
void measure_shapes(std::size_t size) {
  const cl::Context context = bench::first_context();
  const bench::Launcher launcher(context);
  clviz::DotOptions options;
  options.fold = false;
  fmt::print("| Shape | {} | {} |\n|---|---|---|\n", size / 10, size);
  for (const test::Shapes::Named& shape : test::Shapes::all()) {
    fmt::print("| {} |", shape.name);
    for (const std::size_t count : {size / 10, size}) {
      const clviz::Graph graph;
      test::Shapes shapes(graph, context, launcher.kernel);
      (shapes.*shape.enqueue)(count);
      std::vector<double> samples(3);
      for (double& sample : samples) sample = bench::nanoseconds([&] { graph.print_dot("/dev/null", options); });
      fmt::print(" {:.0f} ns |", bench::median(samples) / static_cast<double>(count));
    }
    fmt::print("\n");
  }
}

}  // namespace

int main(int count, char** words) {
  const std::vector<std::string> arguments(words + 1, words + count);
  if (count == 3 && arguments[0] == "shapes") {
    measure_shapes(std::stoul(arguments[1]));
    return 0;
  }
  if (count != 4) return 2;
  const clviz::Graph graph;
  bench::Recorder recorder;
  if (arguments[2] == "intercepted") recorder.attach = [&](bench::Launcher& launcher) { graph.attach(launcher.queue); };
  if (arguments[2] == "wrappers") recorder.run = [&](auto&&... all) { run_wrappers(graph, all...); };
  recorder.print = [&] {
    clviz::DotOptions options;
    options.reduce = options.fold = false;
    graph.print_dot(dot_file(), options);
  };
  return bench::measure(arguments[0], std::stoul(arguments[1]), recorder);
}
