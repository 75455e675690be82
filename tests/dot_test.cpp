// The DOT text, and the files it goes to.
#include <sys/resource.h>

#include <csignal>
#include <regex>

#include "support/files.hpp"
#include "support/rig.hpp"

namespace test {
namespace {

namespace fs = std::filesystem;

TEST_CASE_METHOD(Rig, "a program gives the same text in every run", "[out-of-order][graphviz]") {
  const clviz::Queue upload = make_queue(), compute = make_queue(out_of_order);
  const cl::Buffer a = make_buffer(), b = make_buffer();
  clviz::set_name(upload, "upload");
  clviz::set_name(a, "input");
  const Ints values = all(1);
  const clviz::Site site{"some/folder/app.cpp", 7};
  Events written(1);
  upload.enqueueWriteBuffer(a, CL_FALSE, 0, bytes, values.data(), nullptr, &written.front(), site);
  upload.flush();
  {
    const clviz::Scope scope("layer");
    compute.enqueueNDRangeKernel(make_kernel("copy", a, b), cl::NullRange, elements, 4, &written, nullptr, site);
    compute.enqueueBarrierWithWaitList(nullptr, nullptr, site);
    compute.enqueueNDRangeKernel(make_kernel("add", b, 2), cl::NullRange, elements, 4, nullptr, nullptr, site);
  }
  compute.finish(site);
  upload.enqueueFillBuffer(b, 0, 0, bytes, nullptr, nullptr, site);
  if (std::getenv("CLVIZ_UPDATE_REFERENCES") != nullptr) graph.print_dot(CLVIZ_TESTS_DIR "/reference/every_edge.dot");
  CHECK(dot() == contents(CLVIZ_TESTS_DIR "/reference/every_edge.dot"));
  CHECK(count(render(dot()), "class=\"node\"") == 5);

  clviz::DotOptions plain;
  plain.color = false;
  CHECK_FALSE(std::regex_search(dot(plain), std::regex("#[0-9a-f]{6}")));
  CHECK(has(dot(plain), R"(label="add\nq1")"));
  upload.finish();
}

TEST_CASE_METHOD(Rig, "any text in a label stays text", "[graphviz]") {
  const clviz::Queue queue = make_queue();
  const cl::Buffer buffer = make_buffer();
  const std::string text = "a\"b\\N\\ <T>&amp;é\nz\x01\xff]";
  clviz::set_name(queue, "queue " + text);
  clviz::set_name(buffer, "buffer " + text);
  const clviz::Scope scope("scope " + text);
  queue.enqueueFillBuffer(buffer, 0, 0, bytes);
  queue.finish();
  const std::string svg = render(dot());
  const std::string shown = " a&quot;b\\N\\ &lt;T&gt;&amp;amp;é";
  for (const char* kind : {">queue", ">buffer", ">scope"}) CHECK(has(svg, kind + shown + "</text>"));
  CHECK(count(svg, ">z\\x01\\xFF]") == 3);
  CHECK(has(svg, "xlink:title=\"writes buffer a&quot;b\\N\\ &lt;T&gt;"));
}

TEST_CASE_METHOD(Rig, "very long and very short names are valid DOT", "[graphviz]") {
  const clviz::Queue queue = make_queue();
  const std::string name = GENERATE(std::string(40000, 'x'), std::string("]"), std::string("\\"), std::string("\n"));
  clviz::set_name(queue, name);
  const clviz::Scope scope(name);
  step(queue).wait();
  CHECK(has(filter("nop", dot(verbose())), "node_0"));
}

TEST_CASE_METHOD(Rig, "an empty graph is valid DOT", "[graphviz]") {
  CHECK(count(render(dot()), "class=\"node\"") == 0);
}

TEST_CASE_METHOD(Rig, "printing does not wait for commands in flight", "[gates]") {
  const clviz::Queue queue = make_queue();
  cl::UserEvent gate(context);
  step(queue, {gate});
  queue.flush();
  const std::string waiting = dot();
  CHECK(has(waiting, "node_0 -> node_1"));
  CHECK(dot() == waiting);
  gate.setStatus(CL_COMPLETE);
  queue.finish();
  CHECK(has(dot(), "clFinish()"));
}

TEST_CASE_METHOD(Rig, "without a path each print makes a new file with a portable name") {
  const Folder folder;
  const fs::path before = fs::current_path();
  fs::current_path(folder.path);
  const Names made{graph.print_dot(), graph.print_dot(), graph.print_dot(verbose())};
  fs::current_path(before);
  CHECK(folder.size() == 3);
  for (const std::string& name : made) {
    CHECK(std::regex_match(name, std::regex(R"(clviz_\d{4}-\d\d-\d\d_\d\d-\d\d-\d\d(_\d)?\.dot)")));
    CHECK(has(contents(folder.path / name), "digraph"));
  }
}

TEST_CASE_METHOD(Rig, "a path that cannot be written gives an error that names it") {
  const Folder folder;
  for (const fs::path& path : {folder.path / "missing" / "out.dot", folder.path, fs::path("/dev/full"), fs::path()}) {
    CHECK(graph.print_dot(path) != CL_SUCCESS);
    CHECK(has(clviz::last_error(), '"' + path.string() + '"'));
  }
  CHECK(folder.size() == 0);
  std::ofstream closed;
  CHECK(graph.print_dot(closed) != CL_SUCCESS);
}

TEST_CASE_METHOD(Rig, "running out of room leaves the earlier file whole") {
  const Folder folder;
  const fs::path path = folder.path / "out.dot";
  std::ofstream(path) << "earlier";
  rlimit limit{};
  getrlimit(RLIMIT_FSIZE, &limit);
  const rlimit tiny{100, limit.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &tiny);
  const cl_int error = graph.print_dot(path);
  setrlimit(RLIMIT_FSIZE, &limit);
  static_cast<void>(std::signal(SIGXFSZ, handler));
  CHECK(error != CL_SUCCESS);
  CHECK(has(clviz::last_error(), path.string()));
  CHECK(contents(path) == "earlier");
  CHECK(folder.size() == 1);
}

TEST_CASE_METHOD(Rig, "printing over a file keeps links to it and its permissions") {
  const Folder folder;
  std::ofstream(folder.path / "real.dot") << "earlier";
  fs::permissions(folder.path / "real.dot", fs::perms::owner_read | fs::perms::owner_write);
  fs::create_symlink("real.dot", folder.path / "link.dot");
  REQUIRE(graph.print_dot(folder.path / "link.dot") == CL_SUCCESS);
  CHECK(contents(folder.path / "real.dot") == dot());
  CHECK(fs::status(folder.path / "real.dot").permissions() == (fs::perms::owner_read | fs::perms::owner_write));
}

}  // namespace
}  // namespace test
