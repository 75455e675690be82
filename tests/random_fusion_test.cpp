// Seeded generated kernels, safe and subtly unsafe, give the same bytes fused and unfused.
#include <random>

#include "support/fusion.hpp"

namespace test {
namespace {

TEST_CASE_METHOD(FusionRig, "generated kernels give the same bytes fused and unfused", "[fusion][random]") {
  // Each writes a different element for each work-item, so that a kernel alone has no race.
  static const std::vector<std::string> writes{"b[i] += V;",
                                               "b[i] += V;",
                                               "if (i < n) b[i] ^= V;",
                                               "if (i >= n) return; b[i] = V;",
                                               "b[2 * i] = V;",
                                               "b[i + 1] = V;",
                                               "b[63 - i] -= V;",
                                               "vstore2((int2)(V, i), i, b);",
                                               "for (int j = i; j < 150; j += get_global_size(0)) b[j] += V;",
                                               "global int* p = b + i; if (n == 50) p += 1; *p = V;",
                                               "for (int c = 0; c < 2; ++c) b[c * 64 + i] += V;"};
  static const std::vector<std::string> reads{"a[i]",     "a[i]",      "a[i]",           "a[i] * 3",
                                              "i",        "a[0]",      "a[i + 1]",       "a[2 * i]",
                                              "a[i ^ 1]", "a[i + 64]", "vload2(i, a).y", "a[(uchar)(i + 250)]"};
  const unsigned seed = GENERATE(range(0U, 10U));
  std::mt19937 random(seed);
  std::string sources;
  // One program for all, since building is what takes the time.
  for (int stage = 0; stage < 12; ++stage) {
    std::string body = writes[random() % (seed % 2 == 0 ? 4 : writes.size())];
    body.replace(body.find('V'), 1, reads[random() % (seed % 3 == 0 ? 5 : reads.size())]);
    sources += "kernel void k" + std::to_string(stage) +
               "(global const int* a, global int* b, int n) { const int i = get_global_id(0); " + body + " }\n";
  }
  CAPTURE(seed, sources);
  const cl::Program built = example::build(context, sources);
  for (int stage = 0; stage < 12; ++stage) {
    clviz::Kernel kernel(built, ("k" + std::to_string(stage)).c_str());
    const std::size_t from = random() % 3;
    example::set_arguments(kernel, buffers[from], buffers[(from + 1 + random() % 2) % 3], 50);
    commands.commandNDRangeKernel({}, kernel, cl::NullRange, random() % 4 == 0 ? 40 : size);
  }
  CHECK(fuse() < (seed % 6 == 0 ? 2 : 12));
}

}  // namespace
}  // namespace test
