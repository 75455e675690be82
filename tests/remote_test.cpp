// Command buffers on PoCL-Remote. These run through tools/with-remote.
#include <csignal>
#include <future>
#include <regex>

#include "../examples/tower/network.hpp"
#include "support/fusion.hpp"
#include "support/relay.hpp"

namespace test {
namespace {

struct BehindRelay {
  Relay& relay = Relay::get();
};

struct RemoteRig : BehindRelay, FusionRig {
  template <class Work>
  std::size_t round_trips(Work work) {
    queue.finish();
    const std::size_t before = relay.round_trips;
    work();
    queue.finish();
    return relay.round_trips - before;
  }

  void enqueue_chain(const clviz::Queue& on, cl_int length) {
    for (cl_int step = 0; step < length; ++step) {
      adder.setArg(1, step);
      on.enqueueNDRangeKernel(adder, cl::NullRange, elements);
    }
  }

  /// The round trips of a replay, once the buffers are on the server.
  std::size_t replay_trips(const clviz::CommandBuffer& buffer) {
    INFO(buffer.backend_reason());
    CHECK(buffer.is_native());
    REQUIRE(queue.enqueueCommandBuffer(buffer) == CL_SUCCESS);
    return round_trips([&] { queue.enqueueCommandBuffer(buffer); });
  }

  /// Runs `work` on `x` and `y` twice directly, and twice as a replay. Returns the round trips of one.
  template <class Work>
  std::size_t compare(Work work) {
    for (int round = 0; round < 2; ++round) work();
    queue.finish();
    const std::vector<Ints> expected{read(x), read(y)};
    x = numbered(1), y = numbered(2);
    const std::size_t trips = replay_trips(queue.capture(work, options));
    CHECK(std::vector<Ints>{read(x), read(y)} == expected);
    return trips;
  }

  clviz::Kernel adder = make_kernel("add", b, 0);
};

constexpr const char* group_source = R"(
int describe(uint d) {
  return get_global_id(d) + 3 * get_local_id(d) + 5 * get_group_id(d) + 7 * get_global_size(d) +
         11 * get_local_size(d) + 13 * get_num_groups(d) + 17 * get_global_offset(d);
}
kernel ATTRIBUTE void k(global int* b, int n) {
  local int first;
  int at = 0, sum = get_work_dim() + n;
  for (int d = 2; d >= 0; --d) {
    at = at * get_global_size(d) + get_global_id(d) - get_global_offset(d);
    sum = sum * 31 + describe(d);
  }
  if (get_local_id(0) + get_local_id(1) + get_local_id(2) == 0) first = at;
  barrier(CLK_LOCAL_MEM_FENCE);
  b[at] = b[at] % 1000 + sum + first;
})";

TEST_CASE_METHOD(RemoteRig, "a remote replay is one round trip, and making it takes a few", "[apart][remote]") {
  enqueue_chain(queue, 1);
  CHECK(round_trips([&] { enqueue_chain(queue, 50); }) == 50);
  clviz::CommandBuffer chain;
  // A kernel, its introduction to the client, and the buffer.
  CHECK(round_trips([&] { chain = queue.capture([&] { enqueue_chain(queue, 300); }); }) <= 6);
  CHECK(replay_trips(chain) == 1);
  CHECK(read(b) == all(49 * 25 + 299 * 300));

  CHECK(round_trips([&] { REQUIRE(chain.set_arg(7, 1, cl_int{1007}) == CL_SUCCESS); }) <= 1);
  CHECK(round_trips([&] { queue.enqueueCommandBuffer(chain); }) <= 3);
  CHECK(read(b) == all(49 * 25 + 299 * 450 + 1000));
  CHECK(round_trips([&] { graph.snapshot(), dot(verbose()); }) == 0);
}

TEST_CASE_METHOD(RemoteRig, "remote kernels keep their local sizes", "[apart][remote]") {
  const clviz::Kernel kernel(example::build(context, group_source, "-DATTRIBUTE="), "k");
  clviz::Kernel any = kernel,
                fixed(example::build(context, group_source, "-DATTRIBUTE=__attribute__((reqd_work_group_size(4,2,1)))"),
                      "k");
  CHECK(compare([&] {
          for (const auto& [offset, global, local] :
               std::vector<std::array<cl::NDRange, 3>>{{cl::NullRange, 1024, 2},
                                                       {cl::NullRange, 1024, 512},
                                                       {cl::NullRange, 1000, 1},
                                                       {cl::NullRange, {24, 40}, {24, 8}},
                                                       {cl::NullRange, {8, 32}, {2, 16}},
                                                       {cl::NullRange, {6, 10}, {3, 2}},
                                                       {cl::NullRange, {4, 6, 10}, {2, 3, 5}}}) {
            example::set_arguments(any, x, static_cast<cl_int>(local[0]));
            queue.enqueueNDRangeKernel(any, offset, global, local);
          }
          example::set_arguments(fixed, y, 1);
          queue.enqueueNDRangeKernel(fixed, cl::NullRange, {16, 8}, {4, 2});
        }) == 1);
}

TEST_CASE_METHOD(RemoteRig, "what the server would get wrong runs between its buffers", "[apart][remote]") {
  clviz::Kernel kernel(example::build(context, group_source, "-DATTRIBUTE="), "k");
  CHECK(compare([&] {
          queue.enqueueFillBuffer(y, cl_int{4}, 0, 64);
          queue.enqueueCopyBuffer(y, x, 0, 0, 256);
          example::set_arguments(kernel, x, 1);
          queue.enqueueNDRangeKernel(kernel, cl::NullRange, 1024);
          queue.enqueueFillBuffer(y, std::array<cl_long, 16>{1, 2, 3}, 256, 256);
          queue.enqueueCopyBuffer(x, y, 0, 1024, 256);
          queue.enqueueNDRangeKernel(kernel, cl::NullRange, 1024, 16);
          queue.enqueueNDRangeKernel(kernel, 7, 64, 16);
        }) == 5);
}

TEST_CASE_METHOD(RemoteRig, "a local size that only the compiler's own macros reveal is kept", "[apart][remote]") {
  clviz::Kernel kernel(
      example::build(
          context,
          "kernel void k(global int* b) {\n#ifdef __clang__\nb[get_global_id(0)] += get_local_id(0);\n#endif\n}"),
      "k");
  CHECK(compare([&] {
          kernel.setArg(0, x);
          for (int round = 0; round < 2; ++round) queue.enqueueNDRangeKernel(kernel, cl::NullRange, 1024, 2);
        }) == 2);
}

TEST_CASE_METHOD(RemoteRig, "tower gives the same bytes on the server, fused or not", "[apart][remote]") {
  tower::Model model(2, 32);
  const tower::Network network(device, model);
  tower::Workspace workspace(graph, network, 2);
  queue = workspace.queue();
  const tower::Floats planes = tower::random_floats(model.random, 2 * tower::input_planes * tower::squares, 1);
  const tower::Outputs expected = workspace.forward(planes);
  const clviz::CommandBuffer pass = queue.capture([&] { workspace.enqueue_layers(2); });
  CHECK(replay_trips(pass) == 1);
  for (const clviz::CommandBuffer& way : {pass, clviz::fuse(pass)})
    CHECK(workspace.forward(planes, [&](std::size_t) { queue.enqueueCommandBuffer(way); }) == expected);
}

TEST_CASE_METHOD(RemoteRig, "the report counts the round trips that capture would save", "[apart][remote]") {
  const auto report = [&] {
    std::ostringstream out;
    clviz::print_report(graph.snapshot(), out);
    return std::regex_replace(out.str(), std::regex("\\s+"), " ");
  };
  for (int pass = 0; pass < 3; ++pass) enqueue_chain(queue, 20), queue.finish();
  CHECK(has(report(), "bound by round trips"));
  CHECK(has(report(), "would save 57 of 60 round trips"));
  graph.clear();
  const clviz::CommandBuffer chain = queue.capture([&] { enqueue_chain(queue, 20); });
  for (int pass = 0; pass < 3; ++pass) queue.enqueueCommandBuffer(chain), queue.finish();
  CHECK_FALSE(has(report(), "round trips"));
}

TEST_CASE_METHOD(RemoteRig, "a replay whose server dies reports an error", "[apart][kills-server]") {
  clviz::Kernel slow(
      example::build(context, "kernel void k(global volatile int* b) { for (long i = 0; i < 1L << 34; ++i) *b += 1; }"),
      "k");
  slow.setArg(0, b);
  const clviz::CommandBuffer work = queue.capture([&] {
    enqueue_chain(queue, 2);
    queue.enqueueNDRangeKernel(slow, cl::NullRange, 1);
  });
  REQUIRE(work.is_native());
  clviz::Event event;
  std::promise<cl_int> outcome;
  REQUIRE(queue.enqueueCommandBuffer(work, {}, &event) == CL_SUCCESS);
  event.setCallback(
      CL_COMPLETE, [](cl_event, cl_int status, void* to) { static_cast<std::promise<cl_int>*>(to)->set_value(status); },
      &outcome);
  queue.flush();
  while (event.getInfo<CL_EVENT_COMMAND_EXECUTION_STATUS>() > CL_SUBMITTED) std::this_thread::yield();
  std::this_thread::sleep_for(std::chrono::milliseconds(200));
  REQUIRE(kill(std::stoi(std::getenv("CLVIZ_POCLD_PID")), SIGKILL) == 0);
  CHECK(event.wait() < 0);
  CHECK(event.getInfo<CL_EVENT_COMMAND_EXECUTION_STATUS>() < 0);
  CHECK(outcome.get_future().get() < 0);
  CHECK(queue.finish() < 0);
  CHECK(queue.enqueueCommandBuffer(work) < 0);
  CHECK_FALSE(queue.capture([&] { enqueue_chain(queue, 2); }));
}

}  // namespace
}  // namespace test
