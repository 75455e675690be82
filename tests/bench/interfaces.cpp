// Usage: interfaces              Awkward programs through each way in, and each feature, on the do-nothing driver.
//        interfaces COMMANDS     The heap while that many commands, objects and details come and go.
#include <clviz.hpp>

#include "record_loops.hpp"

namespace {

constexpr std::array<std::size_t, 3> sizes{10, 1000, 1000000};

/// Each method submits `count` commands.
template <class Queue, class Kernel>
struct Program {
  cl::Context context;
  std::function<Queue()> make_queue;
  cl::Program program{context, "kernel void k(global int* a, int n) { a[get_global_id(0)] += n; }"};
  cl::Buffer buffer{context, CL_MEM_READ_WRITE, 256};
  Kernel kernel = make_kernel(buffer);
  Queue queue = make_queue();
  std::vector<Queue> queues = {};
  cl_int turn = 0;

  Kernel make_kernel(const cl::Buffer& target) const {
    Kernel made(program, "k");
    made.setArg(0, target);
    made.setArg(1, 1);
    return made;
  }
  static void launch(const Queue& on, const cl::Kernel& one, const std::vector<cl::Event>* after = nullptr,
                     cl::Event* event = nullptr) {
    on.enqueueNDRangeKernel(one, cl::NullRange, 64, cl::NullRange, after, event);
  }

  void many_queues(std::size_t count) {
    while (queues.size() < 1000) queues.push_back(make_queue());
    while (count-- > 0) launch(queues[static_cast<std::size_t>(++turn) % queues.size()], kernel);
  }
  void long_wait_lists(std::size_t count) {
    std::vector<cl::Event> events(std::min<std::size_t>(32, count / 2));
    for (cl::Event& event : events) launch(queue, kernel, nullptr, &event);
    for (count -= events.size(); count-- > 0;) launch(queue, kernel, &events);
  }
  void new_arguments(std::size_t count) {
    for (; count-- > 0; launch(queue, kernel)) kernel.setArg(1, ++turn);
  }
  void new_objects(std::size_t count) {
    while (count-- > 0) launch(queue, make_kernel(cl::Buffer(context, CL_MEM_READ_WRITE, 256)));
  }
  void transfers(std::size_t count) {
    for (cl_int value = 0; count-- > 0;) queue.enqueueReadBuffer(buffer, count % 2, 0, sizeof value, &value);
  }
};

/// Prints the best nanoseconds a command at each size. `prepare` gives the work for a size.
template <class Prepare>
void print_cell(Prepare prepare) {
  for (const std::size_t size : sizes) {
    const auto work = prepare(size);
    double best = bench::nanoseconds(work);
    for (std::size_t round = 0; round < std::min<std::size_t>(200, 100000 / size); ++round)
      best = std::min(best, bench::nanoseconds(work));
    fmt::print(" {:.0f} {}", best / static_cast<double>(size), size == sizes.back() ? '|' : '/');
  }
  static_cast<void>(std::fflush(stdout));
}

template <class Queue, class Kernel>
void print_way(const char* name, const cl::Context& context, const std::function<Queue()>& make_queue) {
  using Own = Program<Queue, Kernel>;
  fmt::print("| {} |", name);
  for (const auto shape :
       {&Own::many_queues, &Own::long_wait_lists, &Own::new_arguments, &Own::new_objects, &Own::transfers}) {
    Own program{context, make_queue};
    (program.*shape)(10);
    print_cell([&](std::size_t size) { return [&, size] { (program.*shape)(size); }; });
  }
  fmt::print("\n");
}

void print_ways(const cl::Context& context) {
  const bool intercepts = clviz::interception() != clviz::Interception::none;
  const clviz::Graph graph;
  print_way<cl::CommandQueue, cl::Kernel>(intercepts ? "in no graph" : "without clviz", context,
                                          [&] { return cl::CommandQueue(context); });
  print_way<clviz::Queue, clviz::Kernel>(intercepts ? "wrappers" : "wrappers only", context,
                                         [&] { return clviz::Queue(graph, context); });
  graph.attach_all();
  if (intercepts)
    print_way<cl::CommandQueue, cl::Kernel>("intercepted", context, [&] { return cl::CommandQueue(context); });
}

/// Records and replays through the C entry points.
void run_through_extension(const cl::CommandQueue& queue, const cl::Kernel& kernel, std::size_t count) {
  const auto call = [](auto result, const char* name, auto... arguments) {
    using Function = decltype(result) (*)(decltype(arguments)...);
    return reinterpret_cast<Function>(clviz::extension_function(cl::Platform::getDefault()(), name))(arguments...);
  };
  const size_t items = 64;
  void* buffer = call(static_cast<void*>(nullptr), "clCreateCommandBufferKHR", 1, &queue(), nullptr, nullptr);
  while (count-- > 0)
    call(0, "clCommandNDRangeKernelKHR", buffer, nullptr, nullptr, kernel(), 1, nullptr, &items, nullptr, 0, nullptr,
         nullptr, nullptr);
  call(0, "clFinalizeCommandBufferKHR", buffer);
  call(0, "clEnqueueCommandBufferKHR", 0, nullptr, buffer, 0, nullptr, nullptr);
  call(0, "clReleaseCommandBufferKHR", buffer);
}

void print_features(const cl::Context& context) {
  const clviz::Graph graph;
  Program<clviz::Queue, clviz::Kernel> program{context, [&] { return clviz::Queue(graph, context); }};
  const auto row = [](const char* name, const auto& prepare) {
    fmt::print("| {} |", name), print_cell(prepare), fmt::print("\n");
  };
  const auto of_size = [&](const char* name, const auto& work) {
    row(name, [&](std::size_t size) { return [&, size] { work(size); }; });
  };
  const auto capture = [&](std::size_t size) { return program.queue.capture([&] { program.new_arguments(size); }); };
  of_size("capture, replay once and release", [&](std::size_t size) { capture(size).enqueueCommandBuffer(); });
  of_size("the same, in buffers of five", [&](std::size_t size) {
    for (; size >= 5; size -= 5) capture(5).enqueueCommandBuffer();
  });
  clviz::provide_extensions();
  of_size("one buffer through the C extension",
          [&](std::size_t size) { run_through_extension(program.queue, program.kernel, size); });
  row("replay", [&](std::size_t size) { return [buffer = capture(size)] { buffer.enqueueCommandBuffer(); }; });
  row("`set_arg`", [&](std::size_t size) {
    return [buffer = capture(size), size] {
      for (std::size_t at = 0; at < size; ++at) clviz::CommandBuffer(buffer).set_arg(at, 1, 7);
    };
  });
  const auto of_snapshot = [&](const char* name, auto work) {
    row(name, [&](std::size_t size) {
      graph.clear();
      for (std::size_t done = 0; done < size; done += 10) program.new_arguments(8), program.transfers(2);
      return [&graph, work] { work(graph.snapshot()); };
    });
  };
  of_snapshot("`print_dot`", [](const clviz::Snapshot& snapshot) { clviz::print_dot(snapshot, "/dev/null"); });
  of_snapshot("`find_races`", [](const clviz::Snapshot& snapshot) { clviz::find_races(snapshot); });
  of_snapshot("`print_report`", [](const clviz::Snapshot& snapshot) { clviz::print_report(snapshot, "/dev/null"); });
  of_snapshot("`vulkan::make_plan`", [](const clviz::Snapshot& snapshot) { clviz::vulkan::make_plan(snapshot); });
}

void print_heap(const cl::Context& context, std::size_t commands) {
  const clviz::Graph graph;
  Program<clviz::Queue, clviz::Kernel> program{context, [&] { return clviz::Queue(graph, context); }};
  for (std::size_t done = 0; done < commands;) {
    const clviz::Scope scope(std::to_string(done));
    program.queue = program.make_queue();
    program.new_arguments(700), program.new_objects(100), program.transfers(100), program.long_wait_lists(95);
    program.queue.capture([&] { program.new_arguments(5); }).enqueueCommandBuffer();
    if ((done += 1000) % (commands / 10) == 0)
      fmt::print("{:.0f} MB{}", bench::heap_bytes() / 1e6, done == commands ? "\n" : ", ");
  }
}

}  // namespace

int main(int count, char** words) {
  const cl::Context context = bench::first_context();
  if (count > 1) return print_heap(context, std::stoul(words[1])), 0;
  print_ways(context);
  if (clviz::interception() == clviz::Interception::none) return 0;
  fmt::print("\n| Feature | 10 / 1,000 / 1,000,000 |\n|---|---|\n");
  print_features(context);
  return 0;
}
