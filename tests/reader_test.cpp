// The reader of OpenCL C, without a device.
#include "support/rig.hpp"

namespace test {
namespace {

namespace reader = clviz::detail;

std::string preprocessed(const std::string& text, const std::string& options = "") {
  const reader::Unit unit(text, options, reader::known_without_device);
  std::string out = unit.text.doubt ? "doubt: " + unit.text.doubt.reason : unit.text.guess ? "guess: " : "";
  for (const reader::Token& token : unit.text.doubt ? reader::Tokens() : unit.text.tokens) (out += token.text) += ' ';
  return out;
}

/// "own" if each work-item keeps to its own elements of `a`, "shared" if that is not proved, or else the doubt.
std::string verdict(const std::string& body, const std::string& helpers = "",
                    const reader::Bounds& global = {64, 1, 1}) {
  const reader::Unit unit(
      helpers + "\nkernel void k(global int* a, global const int* b, int n) { int i = get_global_id(0); " + body + " }",
      "", reader::known_without_device);
  if (unit.text.doubt) return unit.text.doubt.reason;
  const reader::Reading reading = reader::Reader::read(
      unit, *unit.function("k"), reader::Grid{global, {8, 1, 1}, {}, 2}, {std::nullopt, std::nullopt, 50});
  if (reading.doubt) return reading.doubt.reason;
  REQUIRE(reading.access(0) != reader::Access::none);
  for (const reader::Touch& first : reading.touches) {
    for (const reader::Touch& second : reading.touches) {
      if (first.argument == 0 && second.argument == 0 && !stay_within_item(first, second)) return "shared";
    }
  }
  return "own";
}

TEST_CASE("the preprocessor follows C") {
  CHECK(preprocessed("#define f(x, ...) x + f(__VA_ARGS__) #x\n#define g f\ng(1, 2, 3)") == "1 + f ( 2 , 3 ) \"1\" ");
  CHECK(preprocessed("#define CAT_(a, b) a##b\n#define CAT(a, b) CAT_(a, b)\nCAT(float, W) CAT_(x, W) CAT_(, y)",
                     "-D W=4") == "float4 xW y ");
  CHECK(preprocessed("#if defined(A) && A > 1 || -1 > 0u && !B\nyes\n#elif 1 / 0\nno\n#else\n#error\n#endif", "-DA") ==
        "yes ");
  CHECK(preprocessed("#if 0\n#if 1\nit's\n#endif\n#else\nb __LINE__\n#endif") == "b 6 ");
  CHECK(preprocessed("#ifdef cl_khr_fp64\na\n#endif") == "guess: ");
  CHECK(preprocessed("#include <x.h>\n") == "guess: ");
}

TEST_CASE("source reads the same however it was saved") {
  const std::string clean =
      "// gr\xC3\xB6\xC3\x9F"
      "e\n#define A \\\n  1\nint x = A; /* \xE9 */\nint y = __LINE__;\n";
  const auto with_line_ends = [&](const char* end) {
    std::string text;
    for (const char c : clean) text += c == '\n' ? end : std::string(1, c);
    return text;
  };
  for (const std::string& text :
       {clean, "\xEF\xBB\xBF" + clean, with_line_ends("\r\n"), with_line_ends("\r"), with_line_ends(" \n")}) {
    CHECK(preprocessed(text) == "int x = 1 ; int y = 5 ; ");
  }
}

TEST_CASE("the reader proves what people write") {
  for (const char* body : {
           "if (i >= n) return; a[i] = b[0] + b[b[i]];",
           "global int* p = a + 2 * i; *p = p[1]; *(p + 1) = 0;",
           "const size_t j = get_group_id(0) * get_local_size(0) + get_local_id(0); a[j] = a[i];",
           "vstore4(vload4(i, a) + 1, i, a); a[4 * i + 3] = ((global int4*)a)[i].x;",
           "for (int j = i; j < 1000; j += get_global_size(0)) a[j] += 1;",
           "for (int c = 0; c < 3; ++c) { a[c * 64 + i]++; } a[128 + i] = 0;",
           "for (uint c = 0; c < 4; c++) a[(i << 2) + c] = c;",
           "a[n - 1 - i] = 0;",
           "if (i == 0) a[0] = 1; a[i] = 2;",
           "switch (n) { case 1: a[i] = 1; break; default: a[i] = 2; } do { a[i]--; } while (a[i] > 0);",
           "put(a, at(i), 3); a[mad24(i, 2, 1)] = sizeof(int4);",
       }) {
    CAPTURE(body);
    CHECK(
        verdict(body, "inline int at(int i) { return 2 * i; }\nvoid put(global int* p, int i, int v) { p[i] = v; }") ==
        "own");
  }
  CHECK(verdict("int y = get_global_id(1); if (i >= n || y >= 4) return; a[y * n + i] = 0;", "", {64, 8, 1}) == "own");
  CHECK(verdict("int y = get_global_id(1); if (i < n && y < 4) a[y * n + i] = 0;", "", {64, 8, 1}) == "own");
}

TEST_CASE("the reader is not fooled") {
  for (const char* body : {
           "a[0] = i;",
           "a[i] = a[i + 1];",
           "a[i / 2] = 0;",
           "a[b[i]] = 0;",
           "a[get_local_id(0)] = 0;",
           "atomic_inc(a + i);",
           "a[i] = a[2 * i];",
           "vstore4((int4)(0), 0, a + 3 * i);",
           "a[(uchar)(i * 8)] = 0;",
           "a[(uint)i * 0x8000000] = 0;",
           "if (n > 3) i = 0; a[i] = 0;",
           "int* p = &i; *p = 0; a[i] = 0;",
           "n > 3 && (i = 0); a[i] = 0;",
           "for (int c = 0; c < 2; ++c) { a[i] = 0; (i)++; }",
           "while (n--) { a[i] = 0; i = 0; }",
           "for (int c = 0; c < 5; ++c) a[4 * i + c] = 0;",
           "for (int c = 0; c < 4; ++c) { c += 1; a[4 * i + c] = 0; }",
           "int c; for (c = 0; c < 4; ++c) {} a[4 * i + c] = a[4 * i];",
           "for (int c = 0; c < 4 || n; ++c) a[4 * i + c] = 0;",
           "for (int j = i; j < 1000; j += 32) a[j] = 0;",
           "for (int c = 0; c < 2; ++c) a[c * 63 + i] = 0;",
           "global int* p = n ? a : (global int*)b; p[i] = 0; a[i] = 1;",
           "global int* p[1] = {a}; p[0][0] = 0;",
           "*(global int*)(ulong)a = 0;",
           "global int* p = a + i; for (int c = 0; c < 2; ++c) *p++ = 0;",
           "{ int i = 0; a[i] = 0; }",
           "a[pick(i)] = 0;",
           "switch (n) { case 1: i = 0; case 2: a[i] = 0; }",
           "int c = 0; for (int r = 0; r < 2; ++r) { a[i + c] = 0; c = 1; }",
           "int c = 0, d = 0; while (n--) { a[i + d] = 0; d = c; c = 1; }",
       }) {
    CAPTURE(body);
    CHECK(verdict(body, "int pick(int i) { if (i > 3) return 0; return i; }") == "shared");
  }
  for (const char* guard : {"", "if (i > n) return;", "if (i >= n && y > 0) return;",
                            "if (n > 0) { if (i >= n) return; }", "if (i >= n) {}", "stop(i, n);"}) {
    CAPTURE(guard);
    CHECK(verdict("int y = get_global_id(1); " + std::string(guard) + " a[y * n + i] = 0;",
                  "void stop(int i, int n) { if (i >= n) return; }", {64, 8, 1}) == "shared");
  }
}

TEST_CASE("what is not understood, too large or too deep is declined") {
  CHECK(has(verdict("goto end; end: a[i] = 0;"), "goto"));
  CHECK(has(verdict("printf(\"x\");"), "printf"));
  CHECK(has(verdict("a[i] = f(1);", "int f(int x) { return f(x) + 1; }"), "nested"));
  CHECK(has(verdict("a[i] = " + std::string(100000, '(') + "1" + std::string(100000, ')') + ";"), "nested"));
  CHECK(has(verdict(std::string(100000, '{') + std::string(100000, '}')), "nested"));
  CHECK(has(preprocessed(std::string(9U << 20U, ' ')), "8 MiB"));
  std::string bomb = "#define A0 x x\n", loops;
  for (int level = 1; level < 40; ++level) {
    bomb += "#define A" + std::to_string(level) + " A" + std::to_string(level - 1) + " A" + std::to_string(level - 1) +
            "\n";
    loops += "while (n) ";
  }
  CHECK(has(preprocessed(bomb + "A39"), "4 million"));
  CHECK(has(verdict(loops + "a[i] = 0;"), "too long"));
}

}  // namespace
}  // namespace test
