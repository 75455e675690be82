// find_races.
#include <map>
#include <random>

#include "support/mock.hpp"
#include "support/replay.hpp"

namespace test {
namespace {

/// The races here are real, so the commands write zeros over zeros.
struct RaceRig : ReplayRig {
  clviz::Queue first = make_queue(), second = make_queue();

  clviz::Races races() const {
    const clviz::Snapshot snapshot = graph.snapshot();
    first.finish();
    second.finish();
    graph.clear();
    return clviz::find_races(snapshot);
  }
};

TEST_CASE_METHOD(RaceRig, "a write and a read on two queues race unless something orders them") {
  const cl::Buffer other = make_buffer();
  clviz::set_name(b, "shared");
  const int order = GENERATE(range(0, 4));
  Events written(1);
  first.enqueueFillBuffer(b, 0, 0, bytes, nullptr, &written.front(), {"producer.cpp", 1});
  order == 3 ? first.finish() : order != 0 ? first.flush() : 0;
  const clviz::Scope scope("consumer");
  second.enqueueCopyBuffer(b, other, 0, 0, bytes, order == 2 ? &written : nullptr, nullptr, {"consumer.cpp", 2});
  CHECK(count(dot(), "fontcolor=red") == (order < 2 ? 2 : 0));
  const clviz::Races found = races();
  REQUIRE(found.size() == (order < 2 ? 1 : 0));
  if (found.empty()) return;
  CHECK((found[0].first == 0 && found[0].second == 1 && found[0].certain && found[0].count == 1));
  CHECK(found[0].hazard == clviz::Hazard::read_after_write);
  CHECK(found[0].memory == "shared");
  for (const char* part :
       {"producer.cpp:1", "consumer.cpp:2", "scope consumer", "shared", "Put the event of clEnqueueFillBuffer"})
    CHECK(has(found[0].text, part));
}

TEST_CASE_METHOD(RaceRig, "kernels may write what is not const, constant or read-only, whatever the build options") {
  const cl::Program own = example::build(context, R"(
    #define IN(type) const __global type* restrict
    typedef global const int* Input;
    kernel void reader(IN(int) a, Input b, constant int* c) { if (a[0] + b[0] + c[0] == 99) printf("?"); }
    kernel void writer(global int* const a) { a[get_global_id(0)] = 0; })",
                                         GENERATE("", "-cl-mad-enable -DX=1"));
  clviz::Kernel reader(own, "reader"), writer(own, "writer");
  example::set_arguments(reader, b, b, b);
  writer.setArg(0, b);
  run(first, reader);
  run(second, reader);
  CHECK(races().empty());

  first.enqueueFillBuffer(b, 0, bytes - 4, 4);
  run(second, writer);
  clviz::Races found = races();
  REQUIRE(found.size() == 1);
  CHECK_FALSE(found[0].certain);
  CHECK(found[0].hazard == clviz::Hazard::write_after_write);

  run(first, reader);
  run(second, writer);
  found = races();
  REQUIRE(found.size() == 1);
  CHECK(found[0].hazard == clviz::Hazard::write_after_read);
  CHECK(found[0].count == 1);
}

TEST_CASE_METHOD(RaceRig, "ranges, rectangles and sub-buffers race only where they share bytes") {
  cl::Buffer large = make_buffer(4096);
  const cl_buffer_region regions[] = {{0, 4096}, {4096, 8192}, {8192, 4096}};
  std::vector<cl::Buffer> parts;
  for (const auto& region : regions) parts.push_back(large.createSubBuffer(0, CL_BUFFER_CREATE_TYPE_REGION, &region));
  const auto fills_race = [&](const cl::Buffer& one, std::size_t at, const cl::Buffer& other, std::size_t other_at) {
    first.enqueueFillBuffer(one, 0, at, 8);
    second.enqueueFillBuffer(other, 0, other_at, 8);
    return races().size() == 1;
  };
  CHECK_FALSE(fills_race(large, 0, large, 8));
  CHECK(fills_race(large, 0, large, 4));
  CHECK_FALSE(fills_race(parts[0], 0, parts[1], 0));
  CHECK(fills_race(parts[1], 4096, parts[2], 0));
  CHECK(fills_race(large, 4100, parts[1], 0));

  for (const std::size_t column : {4U, 8U}) {
    first.enqueueCopyBufferRect(b, large, {0, 0, 0}, {0, 0, 0}, {8, 4, 1}, 0, 0, 16, 0);
    second.enqueueCopyBufferRect(b, large, {0, 0, 0}, {column, 0, 0}, {8, 4, 1}, 0, 0, 16, 0);
    CHECK(races().size() == (column == 4 ? 1 : 0));
  }
}

TEST_CASE_METHOD(RaceRig, "images race by pixel, and by access qualifier", "[images]") {
  const cl::Image2D image(context, CL_MEM_READ_WRITE, {CL_RGBA, CL_SIGNED_INT32}, 4, 4);
  for (const std::size_t x : {1U, 2U}) {
    first.enqueueFillImage(image, cl_int4{}, {0, 0, 0}, {2, 4, 1});
    second.enqueueFillImage(image, cl_int4{}, {x, 0, 0}, {2, 4, 1});
    CHECK(races().size() == (x == 1 ? 1 : 0));
  }
  const cl::Program own = example::build(context, R"(
    kernel void reader(image2d_t in) { if (read_imagei(in, (int2)(0, 0)).x == 99) printf("?"); }
    kernel void writer(__write_only image2d_t out) { write_imagei(out, (int2)(0, 0), (int4)(0)); })");
  for (const char* name : {"reader", "writer"}) {
    clviz::Kernel kernel(own, name);
    kernel.setArg(0, image);
    run(first, kernel);
    run(second, kernel);
    CHECK(races().size() == (name[0] == 'w' ? 1 : 0));
  }
}

TEST_CASE_METHOD(RaceRig, "host memory races under non-blocking transfers") {
  const cl::Buffer other = make_buffer();
  Ints host(elements);
  for (const cl_bool blocking : {cl_bool{CL_FALSE}, cl_bool{CL_TRUE}}) {
    first.enqueueReadBuffer(b, blocking, 0, bytes, host.data());
    second.enqueueWriteBuffer(other, CL_FALSE, 0, 4, &host.back());
    const clviz::Races found = races();
    REQUIRE(found.size() == (blocking == CL_TRUE ? 0 : 1));
    if (!found.empty()) CHECK(found[0].memory == "host1");
  }
}

TEST_CASE_METHOD(RaceRig, "mapped memory belongs to the host until it is unmapped") {
  const cl::Buffer other = make_buffer();
  const cl_map_flags flags = GENERATE(cl_map_flags{CL_MAP_READ}, cl_map_flags{CL_MAP_WRITE});
  void* mapped = first.enqueueMapBuffer(b, CL_TRUE, flags, 0, 8);
  first.enqueueCopyBuffer(b, other, 8, 0, 8);
  first.enqueueUnmapMemObject(b, mapped);
  second.enqueueCopyBuffer(b, other, 0, 8, 8);
  const clviz::Races found = races();
  REQUIRE(found.size() == (flags == CL_MAP_WRITE ? 1 : 0));
  if (!found.empty()) CHECK(found[0].first == 2);

  mapped = first.enqueueMapBuffer(b, CL_TRUE, flags, 0, 8);
  first.enqueueFillBuffer(b, 0, 0, 4);
  first.enqueueUnmapMemObject(b, mapped);
  CHECK(races().at(0).hazard == clviz::Hazard::while_mapped);
}

TEST_CASE_METHOD(RaceRig, "a kernel can reach the whole of an SVM allocation", "[svm]") {
  auto* one = static_cast<cl_int*>(clSVMAlloc(context(), CL_MEM_READ_WRITE, bytes, 0));
  auto* other = static_cast<cl_int*>(clSVMAlloc(context(), CL_MEM_READ_WRITE, bytes, 0));
  for (cl_int* target : {one, other}) {
    run(first, make_kernel("times", one, 0));
    second.enqueueMemFillSVM(target + 8, 0, 8);
    CHECK(races().size() == (target == one ? 1 : 0));
  }
  clSVMFree(context(), one);
  clSVMFree(context(), other);
}

TEST_CASE_METHOD(RaceRig, "replays race with each other and within themselves", "[out-of-order]") {
  first = make_queue(out_of_order);
  clviz::CommandBuffer commands = make_commands(first);
  record(commands, make_kernel("times", b, 0));
  commands.finalizeCommandBuffer();
  first.enqueueCommandBuffer(commands);
  first.enqueueCommandBuffer(commands);
  CHECK(has(races().at(0).text, "the event of the earlier replay"));

  commands = make_commands(first);
  commands.commandFillBuffer(b, 0, 0, 8);
  commands.commandFillBuffer(b, 0, 4, 8);
  CHECK(clviz::find_races(commands.snapshot()).size() == 1);
}

TEST_CASE_METHOD(RaceRig, "a loop gives one race with a count, and partial coverage is never called race-free") {
  for (int round = 0; round < 25; ++round) {
    first.enqueueFillBuffer(b, 0, 0, bytes);
    second.enqueueFillBuffer(b, 0, 0, bytes);
    first.finish();
    second.finish();
  }
  const clviz::Races found = races();
  REQUIRE(found.size() == 1);
  CHECK(found[0].count == 25);
  CHECK(found.gaps.empty());

  graph.pause();
  step(first).wait();
  std::ostringstream report;
  clviz::print_report(graph.snapshot(), report);
  CHECK_FALSE(has(report.str(), "No races"));
  CHECK_FALSE(races().gaps.empty());
}

TEST_CASE_METHOD(MockRig, "on random programs the races are those of a brute-force check", "[mock][random]") {
  struct Use {
    std::size_t buffer, low, high;
    bool writes;
  };
  const unsigned seed = GENERATE(range(0U, 60U));
  CAPTURE(seed);
  std::mt19937 random(seed);
  const auto below = [&](std::size_t limit) { return random() % limit; };
  std::vector<clviz::Queue> queues;
  while (queues.size() < 1 + seed % 4) queues.push_back(make_queue(below(3) == 0 ? out_of_order : 0));
  const std::vector<cl::Buffer> buffers{make_buffer(256), make_buffer(256), make_buffer(256)};
  std::vector<std::vector<Use>> uses;
  Events events;
  for (unsigned line = 1; line <= 200; ++line) {
    const clviz::Queue& queue = queues[below(queues.size())];
    Events after;
    for (std::size_t left = below(1 + seed % 7); left > 0 && !events.empty(); --left)
      after.push_back(events[events.size() - 1 - below(std::min<std::size_t>(events.size(), 5))]);
    cl::Event* event = &events.emplace_back();
    const clviz::Site site{"random.cpp", line};
    const std::size_t to = below(3), from = (to + 1 + below(2)) % 3, size = std::size_t{4} << below(7),
                      at = 4 * below(190), kind = below(20);
    if (kind < 8) {
      queue.enqueueFillBuffer(buffers[to], 0, at, size, &after, event, site);
      uses.push_back({{to, at, at + size, true}});
    } else if (kind < 15) {
      queue.enqueueCopyBuffer(buffers[from], buffers[to], at / 2, at, size, &after, event, site);
      uses.push_back({{from, at / 2, at / 2 + size, false}, {to, at, at + size, true}});
    } else if (kind < 18) {
      queue.enqueueNDRangeKernel(make_kernel("copy", buffers[from], buffers[to]), cl::NullRange, 1, cl::NullRange,
                                 &after, event, site);
      uses.push_back({{from, 0, 1024, false}, {to, 0, 1024, true}});
    } else {
      queue.enqueueBarrierWithWaitList(nullptr, event, site);
      uses.emplace_back();
    }
    if (below(40) == 0) queue.finish();
  }

  const clviz::Snapshot snapshot = graph.snapshot();
  std::set<std::tuple<std::size_t, std::size_t, std::size_t>> expected;
  for (std::size_t second = 0; second < uses.size(); ++second) {
    for (std::size_t first = 0; first < second; ++first) {
      for (const Use& a : uses[first]) {
        for (const Use& b : uses[second]) {
          const bool conflict = a.buffer == b.buffer && a.low < b.high && b.low < a.high && (a.writes || b.writes);
          if (conflict && !snapshot.happens_before(first, second)) expected.emplace(first, second, a.buffer);
        }
      }
    }
  }
  std::map<std::pair<std::size_t, std::size_t>, std::size_t> wanted, found;
  for (const auto& [first, second, buffer] : expected) ++wanted[{first, second}];
  const clviz::Races races = clviz::find_races(snapshot);
  for (const clviz::Race& race : races) found[{race.first, race.second}] += race.count;
  CHECK(races.gaps.empty());
  CHECK((found == wanted));
}

TEST_CASE_METHOD(MockRig, "large programs without races are checked whole, and floods of races are cut short",
                 "[mock]") {
  constexpr std::size_t size = 50000;
  const clviz::Queue queue = make_queue(out_of_order);
  const cl::Buffer large = make_buffer(size), small = make_buffer(size);
  for (std::size_t at = 0; at < size; ++at) queue.enqueueFillBuffer(large, 0, 4 * at, 4);
  queue.enqueueBarrierWithWaitList();
  for (std::size_t at = 0; at < size; ++at) queue.enqueueCopyBuffer(large, make_buffer(1), 0, 0, 4 * size);
  clviz::Races races = clviz::find_races(graph.snapshot());
  CHECK(races.empty());
  CHECK(races.gaps.empty());

  for (std::size_t at = 0; at < size; ++at) queue.enqueueFillBuffer(small, 0, 0, 4);
  races = clviz::find_races(graph.snapshot());
  CHECK(races.size() == 1);
  CHECK(has(races.gaps.at(0), "lower bounds"));
}

}  // namespace
}  // namespace test
