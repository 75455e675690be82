// fuse, its promises, and fusion on a live queue.
#include "support/fusion.hpp"

namespace test {
namespace {

TEST_CASE_METHOD(FusionRig, "kernels of different programs fuse although their names collide", "[fusion]") {
  const std::string common = R"(
    typedef struct Pair { T first, second; } Pair;
    enum { STEP = SIZE };
    constant T table[2] = {STEP, 2};
    T helper(T v);
    kernel void k(global T* restrict a, global const int* b, T4 v) {
      const Pair pair = {table[1], v.y};
      a[get_global_id(0)] = helper(a[get_global_id(0)]) + pair.first * pair.second + b[get_global_id(0) / 2];
    }
    T helper(T v) { return v * table[0]; })";
  for (const char* options_text : {"-DT=int -DT4=int4 -D SIZE=3", "-DT=uint -DT4=uint4 -DSIZE=5"}) {
    build_options = options_text;
    launch(common, size, cl::NullRange, x, y, cl_int4{{1, -2, 3, 4}});
  }
  CHECK(fuse() == 1);
  CHECK(has(explanation(), "Fused commands 0 to 1"));
  const Ints before = read(x);
  queue.enqueueCommandBuffer(fused);
  queue.finish();
  CHECK(read(x)[2] == ((before[2] * 3 - 4 + 9) * 5 - 4 + 9));
  CHECK(names() == Names{"fused_k_to_k"});
  CHECK(has(dot(), R"(fused_k_to_k\nk x2)"));
  CHECK(has(clviz::fusion_notes(fused).at(0).source, "kernel void fused_k_to_k("));
}

TEST_CASE_METHOD(FusionRig, "products are rounded between stages as they are in memory", "[fusion]") {
  stage("b[i] = as_int(1.0f + a[i] / 77.0f);", x, y);
  commands.commandBarrierWithWaitList();
  commands.commandCopyBuffer(y, x, 0, 0, 4 * size);
  for (const char* statement : {"a[i] = a[i] * b[i]", "a[i] += -1.1f", "a[i] *= b[i]", "a[i] = a[i] - 0.3f"}) {
    launch(std::string("kernel void k(global float* a, global float* b) { size_t i = get_global_id(0); ") + statement +
               "; }",
           size, cl::NullRange, x, y);
  }
  CHECK(fuse() == 4);
}

TEST_CASE_METHOD(FusionRig, "what is not proved safe stays apart, with kernel, line and reason", "[fusion]") {
  stage("a[i] += 1;", x, y);
  std::string reason = "not proved to stay within a work-item";
  SECTION("a neighbour") { stage("b[i] = a[i + 1];", x, y); }
  SECTION("through another parameter") { stage("a[i] = b[i + 1];", y, x); }
  SECTION("through a sub-buffer") {
    const cl_buffer_region region{0, 8 * size};
    stage("b[i] = a[63 - i];", x.createSubBuffer(0, CL_BUFFER_CREATE_TYPE_REGION, &region), y);
  }
  SECTION("as another type") {
    stage("b[i] = ((global float*)a)[i] > 0;", x, y);
    reason = "as another type";
  }
  CHECK(fuse() == 2);
  const clviz::FusionNote note = clviz::fusion_notes(fused).at(0);
  CHECK((note.first == 1 && note.kernel == "k" && note.line == 3 && has(note.reason, reason)));
}

TEST_CASE_METHOD(FusionRig, "options that change arithmetic are not mixed, and binaries stay unfused", "[fusion]") {
  stage("a[i] += 1;", x, y);
  build_options = "-cl-fast-relaxed-math";
  stage("a[i] += 1;", x, y);
  const cl::Program binary(context, {device}, program.getInfo<CL_PROGRAM_BINARIES>());
  binary.build();
  clviz::Kernel add(binary, "add");
  example::set_arguments(add, x, 1);
  record(commands, add);
  record(commands, add);
  CHECK(fuse() == 4);
  CHECK(has(explanation(), "other options"));
  CHECK(has(explanation(), "not built from source (2 times)"));
}

TEST_CASE_METHOD(FusionRig, "ranges of different sizes fuse under a guard, unless a kernel depends on its groups",
                 "[fusion]") {
  const bool knows_groups = GENERATE(false, true);
  stage(std::string("a[i] = get_global_size(0)") + (knows_groups ? " + get_group_id(0);" : ";"), x, y, 9, 3);
  stage("b[i] = a[i] + get_global_size(0);", x, y, 512);
  CHECK(fuse() == (knows_groups ? 2 : 1));
}

TEST_CASE_METHOD(FusionRig, "guards that cut the range hold in every work-group", "[fusion]") {
  const std::size_t local = GENERATE(1U, 8U, 32U);
  stage("if (i >= n) return; a[i] += 1;", x, y, size, local);
  stage("if (i < n + 5) b[i] += a[i];", x, y, size, local);
  stage("a[i] *= b[i];", x, y, size, local);
  CHECK(fuse() == 1);
}

TEST_CASE_METHOD(FusionRig, "OpenCL C 1.1 fuses", "[fusion]") {
  build_options = "-cl-std=CL1.1";
  stage("a[i] = get_global_size(0);", x, y, 8);
  stage("b[i] = a[i];", x, y);
  CHECK(fuse() == 1);
}

TEST_CASE_METHOD(FusionRig, "a fused kernel that does not build leaves the commands, its source and its log",
                 "[fusion]") {
  // The reader cannot know that the compiler defines this, so the fused source checks.
  for (const char* step : {"a[i] += 1;", "a[i] *= 3;"})
    stage(std::string("\n#ifdef __clang__\n") + step + "\n#endif\n", x, y);
  commands.finalizeCommandBuffer();
  fused = clviz::fuse(commands);
  CHECK(fused.size() == 2);
  const clviz::FusionNote note = clviz::fusion_notes(fused).at(0);
  CHECK(has(note.reason, "did not build"));
  CHECK(has(note.source, "kernel void fused_k_to_k("));
  CHECK(has(note.build_log, "does not define __clang__ as expected"));
  const Ints before = read(x);
  queue.enqueueCommandBuffer(fused);
  queue.finish();
  CHECK(read(x)[1] == (before[1] + 1) * 3);
}

TEST_CASE_METHOD(FusionRig, "an empty buffer fuses to nothing, and an unfinished one is refused", "[fusion]") {
  CHECK_FALSE(clviz::fuse(commands));
  CHECK(fuse() == 0);
  CHECK(queue.enqueueCommandBuffer(fused) == CL_SUCCESS);
}

TEST_CASE_METHOD(FusionRig, "a launch stays within the device's parameter limit", "[fusion]") {
  const std::size_t limit = device.getInfo<CL_DEVICE_MAX_PARAMETER_SIZE>() / sizeof(cl_ulong);
  for (std::size_t made = 0; made < std::min<std::size_t>(limit, 512) + 2; ++made)
    record(commands, make_kernel("add", make_buffer(), 1));
  CHECK(fuse() == 2);
}

TEST_CASE_METHOD(FusionRig, "fused commands keep their order among others on an out-of-order queue",
                 "[fusion][out-of-order]") {
  queue = make_queue(out_of_order);
  commands = make_commands(queue);
  cl_uint filled = 0;
  commands.commandFillBuffer(b, 1, 0, bytes, nullptr, &filled);
  record(commands, make_kernel("add", y, 1));
  const std::vector<cl_uint> done{
      record(commands, make_kernel("add", b, 2), {record(commands, make_kernel("times", b, 3), {filled})})};
  commands.commandCopyBuffer(b, x, 0, 0, bytes, &done);
  CHECK(fuse() == 3);
  CHECK(edges(fused.snapshot()) == "0e1 1e2");
  CHECK(result(queue, fused) == all(5));
}

TEST_CASE_METHOD(FusionRig, "a fused buffer takes updates by the original's numbers, and proves them again",
                 "[fusion]") {
  record(commands, make_kernel("add", b, 1));
  record(commands, make_kernel("times", b, 2));
  stage("b[i] = a[15 - i];", x, y, elements);
  promises.updatable = {{1, 1}};
  REQUIRE(fuse() == 1);
  CHECK(fused.set_arg(1, 1, 10) == CL_SUCCESS);
  CHECK(result(queue, fused) == all(10));
  CHECK(fused.set_arg(0, 1, 2) == CL_SUCCESS);
  CHECK(result(queue, fused) == all(120));
  CHECK(fused.set_arg(0, 5, 2) == CL_INVALID_ARG_INDEX);
  CHECK(fused.rebind(x, b) == CL_SUCCESS);
  CHECK(fused.size() == 2);
  CHECK(result(queue, fused) == all(1220));
  CHECK(read(y)[0] == 1220);
  CHECK(result(queue, commands) == all(2442));
}

TEST_CASE_METHOD(FusionRig, "stages that share within a work-group fuse on a promise, with local memory too",
                 "[fusion]") {
  stage("if (i >= n) return; a[i] = i * i;", x, y, size, 8);
  stage(
      "local int tile[2][4], one; const int l = get_local_id(0); tile[l / 4][l % 4] = a[i ^ 1]; if (l == 0) one = 1;"
      "barrier(CLK_LOCAL_MEM_FENCE); b[i] = tile[1 - l / 4][0] + one;",
      x, y, size, 8);
  launch(
      "kernel void k(global int* b, local int* t) { t[get_local_id(0)] = b[get_global_id(0)]; b[get_global_id(0)] += "
      "t[get_local_id(0)]; }",
      size, 8, y, cl::Local(32));
  CHECK(fuse() == 2);
  promises.within_groups = true;
  CHECK(fuse() == 1);
  CHECK(has(explanation(), "3 kernels, 1 barriers"));
}

TEST_CASE_METHOD(FusionRig, "no_barriers fuses what cannot be proved, and the check catches a broken promise",
                 "[fusion][racy]") {
  const bool keeps_promise = GENERATE(true, false);
  stage("a[i * i % 1021] = i;", x, y, 8, 1);
  stage(keeps_promise ? "b[i] = a[i * i % 1021];" : "b[i] = a[(7 - i) * (7 - i)];", x, y, 8, 1);
  promises.no_barriers = true;
  CHECK(fuse(keeps_promise) == 1);
  // Work-items that run in step may keep even this promise.
  if (device.getInfo<CL_DEVICE_TYPE>() == CL_DEVICE_TYPE_CPU)
    CHECK(has(clviz::check_fusion(fused).difference, "differs at byte") != keeps_promise);
}

TEST_CASE_METHOD(FusionRig, "promoted buffers are never stored", "[fusion]") {
  SECTION("private") {
    stage("vstore2((int2)(a[i], i), i, b);", x, y);
    stage("b[i] = a[2 * i] * a[2 * i + 1];", y, z);
    promises.promote_private = {y};
  }
  SECTION("local") {
    y = make_buffer(size);
    stage("b[i] = a[i] + 1;", x, y, size, 8);
    stage("b[i] = a[i ^ 7];", y, z, size, 8);
    promises.within_groups = true;
    promises.promote_local = {y};
  }
  const Ints stored = read(y);
  CHECK(fuse() == 1);
  CHECK(has(explanation(), "1 promoted"));
  queue.enqueueCommandBuffer(fused);
  queue.finish();
  CHECK(read(y) == stored);
}

TEST_CASE_METHOD(FusionRig, "a buffer that must be stored is not promoted", "[fusion]") {
  stage("b[i] += a[i];", x, y);
  stage("b[i] = a[i];", y, z);
  commands.commandCopyBuffer(z, x, 0, 0, 4);
  promises.promote_private = {y, z};
  CHECK(fuse() == 2);
  CHECK(has(explanation(), "reads it before anything writes it"));
  CHECK(has(explanation(), "not all its uses are in one fused launch"));
}

TEST_CASE_METHOD(FusionRig, "a live queue fuses, and loses nothing when that is cancelled", "[fusion]") {
  const clviz::Queue other = make_queue();
  const int ending = GENERATE(range(0, 6));
  CAPTURE(ending);
  REQUIRE(clviz::start_fusion(queue) == CL_SUCCESS);
  run(queue, make_kernel("add", b, 1));
  const clviz::Event event = run(queue, make_kernel("times", b, 3));
  CHECK(names().empty());
  cl_int value = 3;
  if (ending == 0) CHECK(clviz::complete_fusion(queue) == CL_SUCCESS);
  if (ending == 1) CHECK(clviz::cancel_fusion(queue) == CL_SUCCESS);
  if (ending == 2) CHECK(queue.enqueueReadBuffer(b, CL_TRUE, 0, sizeof value, &value) == CL_SUCCESS);
  if (ending == 3) CHECK(queue.finish() == CL_SUCCESS);
  if (ending == 4) CHECK(event.wait() == CL_SUCCESS);
  const cl::Event last = run(other, make_kernel("add", b, 10), {event});
  queue.flush();
  last.wait();
  CHECK(clviz::complete_fusion(queue) == CL_SUCCESS);
  CHECK(value == 3);
  CHECK(read(b) == all(13));
  CHECK(names().at(0) == (ending == 0 ? "fused_add_to_times" : "add"));
  CHECK(graph.snapshot().happens_before(0, names().size() - 1));
}

}  // namespace
}  // namespace test
