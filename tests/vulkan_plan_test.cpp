// The plan for a port to Vulkan.
#include <random>

#include "support/files.hpp"
#include "support/fusion.hpp"

namespace test {
namespace {

namespace vulkan = clviz::vulkan;
using Indexes = std::vector<std::size_t>;

std::string guide_of(const vulkan::Plan& plan) {
  std::ostringstream out;
  REQUIRE(vulkan::print_guide(plan, out) == CL_SUCCESS);
  return out.str();
}

TEST_CASE_METHOD(FusionRig, "only conflicts in memory get barriers, and chains share them") {
  const cl::Buffer other = make_buffer();
  for (const cl::Buffer& target : {b, other}) {
    for (int step = 0; step < 3; ++step) record(commands, make_kernel("add", target, 1));
  }
  record(commands, make_kernel("copy", x, y));
  record(commands, make_kernel("copy", x, z));
  const vulkan::Plan plan = vulkan::make_plan(commands);
  REQUIRE(plan.submissions().size() == 1);
  CHECK(plan.submissions()[0].commands == Indexes{0, 3, 6, 7, 1, 4, 2, 5});
  REQUIRE(plan.barriers().size() == 2);
  CHECK(plan.barriers()[0].before == 1);
  CHECK(plan.barriers()[1].source_access == vulkan::access::shader_write);
  CHECK(plan.barriers()[1].target_access == (vulkan::access::shader_read | vulkan::access::shader_write));
}

TEST_CASE_METHOD(FusionRig, "a barrier has the stages and accesses of its hazards") {
  commands.commandFillBuffer(x, 1, 0, 32);
  commands.commandFillBuffer(x, 2, 32, 32);
  record(commands, make_kernel("copy", x, y));
  commands.commandFillBuffer(x, 3, 128, 32);
  const std::vector<vulkan::Barrier> barriers = vulkan::make_plan(commands).barriers();
  const auto masks = [&](std::size_t at) {
    return Indexes{barriers[at].before, barriers[at].source_stages, barriers[at].source_access,
                   barriers[at].target_stages, barriers[at].target_access};
  };
  REQUIRE(barriers.size() == 2);
  CHECK(masks(0) == Indexes{2, vulkan::stage::transfer, vulkan::access::transfer_write, vulkan::stage::compute_shader,
                            vulkan::access::shader_read});
  CHECK(masks(1) == Indexes{3, vulkan::stage::compute_shader, 0, vulkan::stage::transfer, 0});
}

TEST_CASE_METHOD(FusionRig, "random copies get as many barriers as their longest chain of conflicts", "[random]") {
  std::mt19937 random(GENERATE(range(0U, 10U)));
  struct Copy {
    std::size_t from, to, size, depth;
  };
  std::vector<Copy> copies;
  while (copies.size() < 60) {
    Copy next{random() % 480, random() % 480, 1 + random() % 32, 0};
    const auto meet = [](std::size_t a, std::size_t a_size, std::size_t c, std::size_t c_size) {
      return a < c + c_size && c < a + a_size;
    };
    if (meet(next.from, next.size, next.to, next.size)) continue;
    for (const Copy& one : copies) {
      if (meet(one.to, one.size, next.from, next.size) || meet(one.to, one.size, next.to, next.size) ||
          meet(one.from, one.size, next.to, next.size))
        next.depth = std::max(next.depth, one.depth + 1);
    }
    REQUIRE(commands.commandCopyBuffer(x, x, next.from, next.to, next.size) == CL_SUCCESS);
    copies.push_back(next);
  }
  const vulkan::Plan plan = vulkan::make_plan(commands);
  std::size_t passed = 0;
  for (const std::size_t command : plan.submissions().at(0).commands) {
    if (passed < plan.barriers().size() && plan.barriers()[passed].before == command) ++passed;
    CHECK(passed == copies[command].depth);
  }
  CHECK(passed == plan.barriers().size());
}

TEST_CASE_METHOD(FusionRig, "events between queues become semaphores, and host waits fences") {
  const clviz::Queue second = make_queue();
  clviz::set_name(b, "a \"name\"\n");
  Ints host(elements);
  queue.enqueueWriteBuffer(b, CL_FALSE, 0, bytes, host.data());
  const Events done{run(queue, make_kernel("add", b, 1))};
  queue.flush();
  run(second, make_kernel("copy", b, x), done);
  second.enqueueReadBuffer(x, CL_TRUE, 0, bytes / 2, host.data());
  run(queue, make_kernel("add", b, 1));
  queue.enqueueUnmapMemObject(b, queue.enqueueMapBuffer(b, CL_TRUE, CL_MAP_READ, 0, bytes));
  queue.finish();

  const vulkan::Plan plan = vulkan::make_plan(graph.snapshot());
  REQUIRE(plan.submissions().size() == 4);
  CHECK(plan.submissions()[1].commands == Indexes{2, 3});
  CHECK(plan.submissions()[2].commands == Indexes{4});
  CHECK(plan.submissions()[2].is_read_by_host);
  CHECK_FALSE(plan.submissions()[0].is_read_by_host);
  CHECK(plan.barriers().size() == 2);
  REQUIRE(plan.semaphores().size() == 1);
  CHECK(Indexes{plan.semaphores()[0].from, plan.semaphores()[0].to} == Indexes{0, 1});
  REQUIRE(plan.fences().size() == 3);
  CHECK(plan.fences()[0].submissions == Indexes{0, 1});
  REQUIRE(plan.staging().size() == 2);
  CHECK(Indexes{plan.staging()[1].command, plan.staging()[1].bytes, plan.staging()[1].is_to_host ? 1U : 0U} ==
        Indexes{3, bytes / 2, 1});
  CHECK(plan.resources().at(0).usage == (vulkan::buffer_usage::transfer_target | vulkan::buffer_usage::storage));
  CHECK(plan.resources().at(0).is_mapped);
  CHECK(has(guide_of(plan), "for the semaphore of submission 0"));
  CHECK(has(guide_of(plan), "k: push constant"));
}

TEST_CASE_METHOD(FusionRig, "a plan is valid DOT", "[graphviz]") {
  clviz::set_name(b, R"(a "name"\)");
  queue.enqueueFillBuffer(b, 1, 0, bytes);
  const Events first{run(queue, make_kernel("add", b, 1))};
  queue.flush();
  run(make_queue(), make_kernel("add", b, 1), first).wait();
  std::ostringstream out;
  REQUIRE(vulkan::print_dot(vulkan::make_plan(graph.snapshot()), out) == CL_SUCCESS);
  const std::string picture = render(out.str());
  for (const char* part : {"a &quot;name&quot;\\", "semaphore", "TRANSFER_WRITE", "vkWaitForFences"})
    CHECK(has(picture, part));
}

TEST_CASE_METHOD(FusionRig, "images get their usage, and their maps staging") {
  const cl::Image2D from(context, CL_MEM_READ_WRITE, {CL_RGBA, CL_FLOAT}, 4, 4),
      to(context, CL_MEM_READ_WRITE, {CL_RGBA, CL_FLOAT}, 4, 4);
  clviz::Kernel kernel(example::build(context,
                                      "kernel void k(read_only image2d_t a, write_only image2d_t b) { write_imagef(b, "
                                      "(int2)0, read_imagef(a, (int2)0)); }"),
                       "k");
  example::set_arguments(kernel, from, to);
  std::size_t pitch = 0;
  queue.enqueueUnmapMemObject(
      from, queue.enqueueMapImage(from, CL_TRUE, CL_MAP_WRITE, {0, 0, 0}, {2, 2, 1}, &pitch, nullptr));
  run(queue, kernel).wait();
  const vulkan::Plan plan = vulkan::make_plan(graph.snapshot());
  CHECK(plan.resources().at(0).usage ==
        (vulkan::image_usage::sampled | vulkan::image_usage::transfer_source | vulkan::image_usage::transfer_target));
  CHECK(plan.resources().at(1).usage == vulkan::image_usage::storage);
  REQUIRE(plan.staging().size() == 2);
  CHECK(plan.staging()[1].bytes == 64);
  CHECK_FALSE(plan.staging()[1].is_to_host);
  CHECK(plan.barriers().size() == 1);
}

TEST_CASE_METHOD(FusionRig, "the plan lists what will not port, with its place") {
  record(commands, make_kernel("copy", b, b));
  commands.commandNDRangeKernel({}, make_kernel("add", b, 1), 4, 8, 4);
  launch(
      "kernel void k(global int* a, global const int* maybe) {\n int8 v = (int8)1;\n a[0] = v.s7 + (maybe ? *maybe : "
      "0); }",
      1, 1, x, cl::Buffer());
  const vulkan::Plan plan = vulkan::make_plan(commands);
  const std::string guide = guide_of(plan);
  for (const char* part : {"copy (node 0", "arguments overlap", "-global-offset-push-constant", "maybe is null",
                           "k, line 2: It uses int8", "-long-vector", "1 dispatches of 2 x 1 x 1 groups of 4 x 1 x 1"})
    CHECK(has(guide, part));
  CHECK(plan.obstacles().at(0).stops_replay);
}

TEST_CASE_METHOD(FusionRig, "writes that a declaration or a macro hides still get their barrier") {
  launch(GENERATE("kernel void k(global const int* a) { ((global int*)a)[0] = 1; }",
                  "kernel void k(global int* a) {\n#ifdef VULKAN\na[0] = 1;\n#endif\n}"),
         1, 1, x);
  commands.commandCopyBuffer(x, y, 0, 0, 4);
  CHECK(vulkan::make_plan(commands).barriers().size() == 1);
}

TEST_CASE_METHOD(FusionRig, "a fence that would wait for a held command is pointed out", "[gates][out-of-order]") {
  const clviz::Queue unordered = make_queue(out_of_order);
  cl::UserEvent gate(context);
  step(unordered, {gate});
  step(unordered).wait();
  gate.setStatus(CL_COMPLETE);
  unordered.finish();
  const std::string guide = guide_of(vulkan::make_plan(graph.snapshot()));
  CHECK(has(guide, "a user event holds back"));
  CHECK(has(guide, "semaphore that the host signals"));
}

TEST_CASE_METHOD(FusionRig, "shared memory does not port", "[svm]") {
  void* shared = clSVMAlloc(context(), CL_MEM_READ_WRITE, bytes, 0);
  commands.command_svm_fill(shared, 1, bytes);
  CHECK(has(guide_of(vulkan::make_plan(commands)), "It uses SVM"));
  commands = {};
  clSVMFree(context(), shared);
}

}  // namespace
}  // namespace test
