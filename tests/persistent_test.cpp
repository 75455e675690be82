// The persistent launch: kernels that read what other work-groups wrote.
#include <random>

#include "../examples/tower/network.hpp"
#include "support/fusion.hpp"

namespace test {
namespace {

struct PersistentRig : FusionRig {
  PersistentRig() { promises.across_groups = true; }

  /// Reads `a` backwards into `b`, so that no neighbour can be proved to fuse with it.
  void reverse(const cl::Buffer& from, const cl::Buffer& to, const cl::NDRange& local = cl::NullRange) {
    stage("b[i] = a[get_global_size(0) - 1 - i] + n;", from, to, size, local);
  }

  /// A kernel with eight groups of four and a local array `t`, among stages with other group sizes.
  void between_others(const std::string& body, const std::string& helpers = "") {
    reverse(x, y);
    launch(helpers +
               "kernel void k(global int* a, global int* b, int n) {\nlocal int t[4];\n"
               "const int i = get_global_id(0), l = get_local_id(0), g = get_group_id(0);\n" +
               body + "}",
           32, 4, y, z, cl_int{3});
    stage("local int u[16]; u[get_local_id(0)] = a[63 - i]; barrier(CLK_LOCAL_MEM_FENCE); b[i] = u[15 - i % 16];", z, x,
          size, 16);
  }
};

TEST_CASE_METHOD(PersistentRig, "kernels that read other groups' output share a launch only when asked",
                 "[fusion][persistent]") {
  for (int round = 0; round < 5; ++round) reverse(x, y), reverse(y, x);
  promises.across_groups = GENERATE(false, true);
  CHECK(fuse() == (promises.across_groups ? 1 : 10));
  CHECK(has(explanation(), "as clviz_persistent: 10 kernels") == promises.across_groups);
}

TEST_CASE_METHOD(PersistentRig, "each stage sees its own ids and sizes", "[fusion][persistent]") {
  const std::string text = R"(
int describe(uint d) {
  return get_global_id(d) + 3 * get_local_id(d) + 5 * get_group_id(d) + 7 * get_global_size(d) +
         11 * get_local_size(d) + 13 * get_num_groups(d) + 17 * get_global_offset(d);
}
kernel void k(global const int* a, global int* b) {
  int at = 0, sum = get_work_dim();
  for (int d = 2; d >= 0; --d) {
    at = at * get_global_size(d) + get_global_id(d) - get_global_offset(d);
    sum = sum * 31 + describe(d);
  }
  b[at] = sum + a[1023 - at] % 5 + a[at / 2] % 7;
})";
  clviz::Kernel kernel(example::build(context, text), "k");
  const std::vector<std::array<cl::NDRange, 3>> ranges{
      {cl::NullRange, 60, 5}, {cl::NDRange(3, 9), {6, 10}, {3, 2}}, {cl::NDRange(1, 2, 3), {4, 6, 10}, {2, 3, 5}}};
  // So many shapes that they come from the table instead of being constants.
  const std::size_t extra = GENERATE(0U, 9U);
  for (std::size_t at = 0; at < ranges.size() + extra; ++at) {
    const auto own = at < ranges.size() ? ranges[at] : std::array<cl::NDRange, 3>{at, 3 * at, at};
    example::set_arguments(kernel, buffers[at % 3], buffers[(at + 1) % 3]);
    REQUIRE(commands.commandNDRangeKernel({}, kernel, own[0], own[1], own[2]) == CL_SUCCESS);
  }
  CHECK(fuse() == 1);
}

TEST_CASE_METHOD(PersistentRig, "groups that go different ways around barriers keep their results",
                 "[fusion][persistent]") {
  const std::string sync = " barrier(CLK_LOCAL_MEM_FENCE); ";
  const std::string rotate = "t[l] = v;" + sync + "v += t[(l + 1) % 4];" + sync;
  const std::vector<std::string> bodies{
      "if (g % 3 == 1) return; int v = a[i];" + rotate + "if (l == 2) return; b[i] = v;",
      "int v = a[i]; if (g & 1) {" + rotate + "} else if (g & 2) { v *= 2;" + rotate + "} else v = 7; b[i] = v;",
      "int v = a[i]; for (int k = 0; k < g; ++k) {" + rotate + "} b[i] = v;",
      "int v = a[i]; for (int k = 0; k < n; k++) { if (k == g) continue;" + rotate + "} b[i] = v;",
      "int v = a[i], k = 0; while (k < 9) { if (++k > g) break;" + rotate +
          "if (k == 5) { b[i] = -v; return; } } b[i] = v;",
      "int v = a[i], k = g; do {" + rotate +
          "for (int j = 0; j < 3; ++j) { if (j == l) break; ++v; } } while (--k > 2); b[i] = v;",
      "int v = 0; for (int k = l; k < 16; k += 4) v += a[k]; for (uint k = i; k < 24; k += get_local_size(0)) { if (k "
      "== 22) break; v ^= a[k]; } for (int k = l - 2; k < 8; k += 4) v += k;" +
          rotate + "b[i] = v;",
      "int w[2] = {a[i], a[i + 1]}, v = w[0]; if (n == 0) { for (int k = 0; k < 4; k += n * 0) {" + rotate +
          "} } b[i] = v + w[1];",
  };
  between_others(bodies[GENERATE_COPY(range(std::size_t{0}, bodies.size()))]);
  CHECK(fuse() == 1);
}

TEST_CASE_METHOD(PersistentRig, "helpers may have barriers, results and early returns", "[fusion][persistent]") {
  between_others("int v = a[i]; v += sum(t, a[i + 1], g); const int w = sum(t, v, 0); put(b + i, w);", R"(
int sum(local int* t, int mine, int skip) {
  if (skip == 5) return -1;
  t[get_local_id(0)] = mine;
  for (int step = 2; step > 0; step /= 2) {
    barrier(CLK_LOCAL_MEM_FENCE);
    if (get_local_id(0) < step) t[get_local_id(0)] += t[get_local_id(0) + step];
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  const int all = t[0];
  barrier(CLK_LOCAL_MEM_FENCE);
  return all;
}
void put(global int* to, int value) { barrier(CLK_GLOBAL_MEM_FENCE); *to = value; }
)");
  CHECK(fuse() == 1);
}

TEST_CASE_METHOD(PersistentRig, "arguments of every kind reach their stage", "[fusion][persistent]") {
  const std::string text = R"(
int pick(constant int* from, int at) { return from[at]; }
kernel void k(constant int* a, global int* b, global const int* maybe, local int* t, char c, long l, float2 f) {
  t[get_local_id(0)] = pick(a, 63 - get_global_id(0));
  barrier(CLK_LOCAL_MEM_FENCE);
  b[get_global_id(0)] = t[0] % 100 + c + (int)(l >> 33) + (int)(f.x * f.y) + (maybe ? maybe[1] : 0);
})";
  for (std::size_t at = 0; at < 12; ++at) {
    const auto number = static_cast<float>(at);
    launch(text, size, 8, buffers[at % 2], buffers[1 - at % 2], at % 3 == 0 ? z : cl::Buffer(), cl::Local(32 + 4 * at),
           static_cast<cl_char>(3 - at), cl_long{-5} * (cl_long{1} << (30 + at)), cl_float2{{number, 1.5F}});
  }
  CHECK(fuse() == 1);
}

TEST_CASE_METHOD(PersistentRig, "a stage that does not fit stays alone, with the reason", "[fusion][persistent]") {
  const auto [body, items, local, reason] = GENERATE(table<std::string, std::size_t, std::size_t, std::string>({
      {"b[i] = a[i / 2];", 512, 0, "over 256 work-items"},
      {"b[i] = a[i / 2] + get_local_size(0) * 0;", 64, 0, "whose size the driver chooses"},
      {"while (atomic_or(a, 0) == -77 && n-- > 0) {} b[i] = 1;", 64, 8, "may wait for another group"},
      {"switch (n) { case 50: barrier(CLK_LOCAL_MEM_FENCE); } b[i] = a[i / 2];", 64, 8, "barrier from a switch"},
      {"local int t[8]; event_t e = async_work_group_copy(t, a, 8, 0); wait_group_events(1, &e); b[i] = t[1];", 64, 8,
       "needs real work-groups"},
  }));
  promises.persistent.largest_stage = 256;
  reverse(x, y), reverse(y, x);
  stage(body, x, y, items, local != 0 ? cl::NDRange(local) : cl::NullRange);
  reverse(y, z), reverse(z, x);
  CHECK(fuse() == 3);
  CHECK(count(explanation(), reason) == 1);
}

TEST_CASE_METHOD(PersistentRig, "long element-wise runs keep the fusion that needs no barrier",
                 "[fusion][persistent]") {
  reverse(x, y), reverse(y, x);
  for (int round = 0; round < 20; ++round) stage("a[i] += b[i / 2];", y, x);
  CHECK(fuse() == 2);
  CHECK(has(explanation(), "20 kernels, 0 barriers"));
}

TEST_CASE_METHOD(PersistentRig, "hundreds of buffers fit, and depth does not change the source",
                 "[fusion][persistent]") {
  std::vector<cl::Buffer> weights;
  for (cl_int layer = 0; layer < 600; ++layer) {
    weights.push_back(numbered(layer));
    launch(
        "kernel void k(global int* a, global int* b, global const int* w) {"
        " const int i = get_global_id(0); b[i] = (a[63 - i] + w[i]) % 1000; }",
        size, cl::NullRange, buffers[layer % 2 != 0 ? 1 : 0], buffers[layer % 2 != 0 ? 0 : 1], weights.back());
  }
  CHECK(fuse() <= 5);
  std::set<std::string> sources;
  for (const clviz::FusionNote& note : clviz::fusion_notes(fused)) {
    if (note.is_fused) sources.insert(note.source);
  }
  CHECK(sources.size() <= 2);
  CHECK(count(*sources.begin(), "% 1000") == 1);
}

TEST_CASE_METHOD(PersistentRig, "a persistent launch follows updates and replays again", "[fusion][persistent]") {
  reverse(x, y), reverse(y, x);
  REQUIRE(fuse() == 1);
  const Ints before = read(z);
  REQUIRE(fused.set_arg(1, 2, cl_int{-40}) == CL_SUCCESS);
  REQUIRE(fused.rebind(x, z) == CL_SUCCESS);
  CHECK(fused.size() == 1);
  for (int round = 0; round < 20; ++round) queue.enqueueCommandBuffer(fused);
  queue.finish();
  CHECK(read(z)[5] == before[5] + 200);

  clviz::CommandBuffer outer = queue.capture([&] { queue.enqueueCommandBuffer(fused); }, options);
  CHECK(outer.rebind(z, y) == CL_INVALID_OPERATION);
  CHECK(has(clviz::last_error(), "rebind the fused buffer"));
}

TEST_CASE_METHOD(PersistentRig, "replays that overlap all run", "[fusion][persistent][many-commands]") {
  for (int round = 0; round < 40; ++round) stage("atomic_add(a + i / 2, 1);", x, y, 2048);
  REQUIRE(fuse() == 1);
  const cl_int before = read(x)[1000];
  const clviz::Queue other = make_queue();
  for (int round = 0; round < 10; ++round) queue.enqueueCommandBuffer(fused), other.enqueueCommandBuffer(fused);
  queue.finish(), other.finish();
  CHECK(read(x)[1000] == before + 20 * 40 * 2);
}

TEST_CASE_METHOD(PersistentRig, "writes through rows and lanes keep kernels apart", "[fusion]") {
  const std::string text = GENERATE(
      "kernel void k(global int a[][4], global int b[][4]) { int i = get_global_id(0); b[i][0] = a[63 - i][0] + 1; }",
      "typedef int row[4]; kernel void k(global row* a, global row* b) { int i = get_global_id(0); global int* r = "
      "b[i]; *r = a[63 - i][0]; }",
      "kernel void k(global int4* a, global int4* b) { int i = get_global_id(0); b[i][1] = a[63 - i][1] + 1; }");
  launch(text, size, cl::NullRange, x, y);
  launch(text, size, cl::NullRange, y, x);
  promises.across_groups = false;
  CHECK(fuse() == 2);
}

TEST_CASE_METHOD(PersistentRig, "random programs keep their bytes in any shape", "[fusion][persistent][random]") {
  const unsigned seed = GENERATE(range(0U, 3U));
  std::mt19937 random(seed);
  const cl_buffer_region half{2048, 2048};
  std::vector<cl::Buffer> all = buffers;
  all.push_back(z.createSubBuffer(CL_MEM_READ_WRITE, CL_BUFFER_CREATE_TYPE_REGION, &half));
  for (int command = 0; command < 60; ++command) {
    const std::size_t from = random() % 4, to = from >= 2           ? random() % 2
                                                : random() % 3 == 0 ? 1 - from
                                                                    : 2 + random() % 2;
    const std::size_t local = std::size_t{1} << random() % 5, items = local * (1 + random() % 32);
    stage(random() % 2 == 0 ? "b[i] = (b[i] + a[i * 7 % 512]) % 9973;"
                            : "local int t[16]; t[get_local_id(0)] = a[511 - i]; barrier(CLK_LOCAL_MEM_FENCE);"
                              "b[i] = (b[i] * 3 + t[get_local_size(0) - 1 - get_local_id(0)]) % 9973;",
          all[from], all[to], items, local);
  }
  // More groups than any device holds at once, so that some come late.
  promises.persistent = {std::array<std::size_t, 3>{0, 3, 20000}[seed], 32, 0};
  CHECK(fuse() == 1);
}

TEST_CASE_METHOD(PersistentRig, "timing keeps one candidate and leaves the buffers alone", "[fusion][persistent]") {
  for (int round = 0; round < 4; ++round) reverse(x, y), reverse(y, x);
  commands.finalizeCommandBuffer();
  const Ints before = read(x);
  fused = clviz::fuse_fastest(commands, promises);
  REQUIRE(fused);
  CHECK(read(x) == before);
  CHECK(count(explanation(), "Kept ") == 1);
  CHECK(has(explanation(), "no fusion: 8 commands in"));
  CHECK(has(explanation(), "persistent {"));
  REQUIRE(fused.set_arg(0, 2, cl_int{0}) == CL_SUCCESS);
  queue.enqueueCommandBuffer(fused);
  queue.finish();
  CHECK(read(x)[0] == before[0] + 350);
}

// It needs a device with many groups, and ends the context.
TEST_CASE_METHOD(PersistentRig, "a wait that outlasts its bound fails the replay", "[apart][trap]") {
  stage("for (int k = 0; i == 0 && k < 200000; ++k) b[0] = a[(b[0] + k) & 511];", x, y, 1024);
  stage("b[i] = a[1023 - i];", y, x, 1024);
  promises.persistent.max_polls = 1000;
  REQUIRE(fuse(false) == 1);
  cl::Event event;
  REQUIRE(queue.enqueueCommandBuffer(fused, {}, &event) == CL_SUCCESS);
  CHECK(event.wait() != CL_SUCCESS);
  cl_int first = 0;
  CHECK(queue.enqueueReadBuffer(x, CL_TRUE, 0, sizeof first, &first) != CL_SUCCESS);
}

TEST_CASE_METHOD(Rig, "tower runs in one launch", "[fusion][persistent][many-commands]") {
  tower::Model model(2, 32);
  const tower::Network network(device, model);
  tower::Workspace workspace(graph, network, 1);
  clviz::FusionOptions options;
  options.across_groups = true;
  options.persistent.largest_stage = 1U << 16U;
  const clviz::CommandBuffer fused =
      clviz::fuse(workspace.queue().capture([&] { workspace.enqueue_layers(1); }), options);
  INFO(clviz::explain_fusion(fused));
  CHECK(fused.size() == 1);
  for (int pass = 0; pass < 2; ++pass) {
    const tower::Floats planes = tower::random_floats(model.random, tower::input_planes * tower::squares, 1);
    const tower::Outputs outputs =
        workspace.forward(planes, [&](std::size_t) { workspace.queue().enqueueCommandBuffer(fused); });
    CHECK(tower::difference(model.reference(planes), outputs) < 1e-3F);
  }
}

}  // namespace
}  // namespace test
