// Timing, the trace and the report. Nothing here depends on how fast the machine is.
#include "support/files.hpp"
#include "support/mock.hpp"

namespace test {
namespace {

clviz::Graph timed_graph() {
  clviz::GraphOptions options;
  options.timing = true;
  return clviz::Graph(options);
}

/// Without its line breaks.
std::string report_of(const clviz::Graph& graph) {
  std::ostringstream out;
  REQUIRE(clviz::print_report(graph.snapshot(), out) == CL_SUCCESS);
  std::string text = out.str();
  for (std::size_t at = 0; (at = text.find("\n    ", at)) != std::string::npos;) text.replace(at, 5, " ");
  return text;
}

TEST_CASE_METHOD(Rig, "a timed graph has device times, a critical path and idle gaps", "[profiling]") {
  graph = timed_graph();
  const clviz::Queue queue = make_queue(), side = make_queue();
  const cl::Buffer buffer = make_buffer();
  const cl::Event first = run(queue, make_kernel("add", buffer, 1));
  queue.flush();
  run(side, make_kernel("times", buffer, 2), {first});
  side.finish();
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  queue.enqueueFillBuffer(buffer, 0, 0, bytes);
  queue.finish();

  const clviz::Timing timing = clviz::analyze_time(graph.snapshot());
  REQUIRE(timing.busy);
  clviz::Duration sum{0};
  for (const auto& interval : timing.on_device) sum += interval.value().length();
  CHECK(timing.critical_path == std::vector<std::size_t>{0, 1, 2});
  CHECK(timing.critical_time == sum);
  CHECK(timing.on_device[0]->end <= timing.on_device[1]->start);
  CHECK(std::any_of(timing.idle_gaps.begin(), timing.idle_gaps.end(),
                    [](const auto& gap) { return gap.before == 2 && gap.length >= std::chrono::milliseconds(15); }));
  CHECK(timing.submitting > clviz::Duration(0));
  CHECK(timing.waiting > clviz::Duration(0));
  CHECK(has(dot(), "fillcolor=\"0.09 0.90 1\""));
  CHECK(has(report_of(graph), "Bound by "));
}

TEST_CASE_METHOD(MockRig, "useless timestamps are unavailable, and events are released promptly", "[mock]") {
  CHECK_FALSE(clviz::analyze_time(graph.snapshot()).elapsed);
  graph = timed_graph();
  const clviz::Queue queue = make_queue();
  const long events = control.events;
  for (int round = 0; round < 100; ++round) queue.enqueueNDRangeKernel(nop, cl::NullRange, 1);
  CHECK(control.events == events);
  const clviz::Timing timing = clviz::analyze_time(graph.snapshot());
  CHECK(timing.submitting);
  CHECK_FALSE(timing.busy);
  CHECK_FALSE(timing.on_device.at(0));
  CHECK(has(dot(), "Device times are unavailable"));
  CHECK(has(report_of(graph), "unavailable"));
  CHECK_FALSE(has(report_of(graph), "Bound by"));
}

TEST_CASE_METHOD(Rig, "the trace follows the format, timed or not, and keeps text as text", "[out-of-order][python]") {
  if (GENERATE(false, true)) graph = timed_graph();
  const clviz::Queue queue = make_queue(out_of_order);
  const std::string text = "a\"b\\n <T> é";
  clviz::set_name(queue, text + "\x01\xff");
  const clviz::Scope scope(text);
  const cl::Event top = step(queue);
  step(queue, {step(queue, {top}), step(queue, {top}), top});
  queue.finish();
  std::ostringstream out;
  REQUIRE(clviz::print_trace(graph.snapshot(), out) == CL_SUCCESS);
  const std::string found = filter("python3 " CLVIZ_TESTS_DIR "/support/check_trace.py", out.str());
  CHECK(has(found, "\n4 arrows"));
  CHECK(has(found, text + "\\x01\\xFF\n"));
  CHECK(count(found, "\n" + text + "\n") == 4);
  CHECK(clviz::print_trace(graph.snapshot(), "/dev/full") != CL_SUCCESS);
}

TEST_CASE_METHOD(MockRig, "the report finds needless waits, and leaves needed ones alone", "[mock]") {
  const clviz::Queue queue = make_queue(), other = make_queue();
  const cl::Buffer a = make_buffer(), b = make_buffer();
  Ints input(elements), host(elements), more(elements);
  const auto at = [](unsigned line) { return clviz::Site{"app.cpp", line}; };
  for (int round = 0; round < 3; ++round) {
    queue.enqueueWriteBuffer(a, CL_TRUE, 0, bytes, input.data(), nullptr, nullptr, at(1));
    run(queue, make_kernel("add", a, 1));
    queue.finish(at(2));
    run(queue, make_kernel("times", a, 1));
    queue.finish(at(3));  // The other queue reads what this one wrote.
    run(other, make_kernel("copy", a, b));
    other.enqueueReadBuffer(b, CL_FALSE, 0, bytes, host.data());
    other.finish(at(4));  // The host reads.
    other.enqueueReadBuffer(b, CL_TRUE, 0, bytes, host.data(), nullptr, nullptr, at(5));
    other.enqueueReadBuffer(b, CL_TRUE, 0, bytes, more.data(), nullptr, nullptr, at(6));
  }
  const std::string report = report_of(graph);
  const std::string advice = report.substr(report.find("Advice"), report.find("By kernel") - report.find("Advice"));
  CHECK(has(advice, "Needless wait, 3 times: clFinish() at app.cpp:2"));
  CHECK(has(advice, "app.cpp:1) blocking"));
  CHECK(has(advice, "app.cpp:5) is followed by another blocking read"));
  for (const char* needed : {"app.cpp:3", "app.cpp:4", "app.cpp:6"}) CHECK_FALSE(has(advice, needed));
  CHECK(has(report, "No races."));
  CHECK(has(report, "576 B"));
}

TEST_CASE_METHOD(MockRig, "the report never tells a program to drop a wait that it needs at times", "[mock]") {
  const clviz::Queue queue = make_queue(), other = make_queue();
  const cl::Buffer a = make_buffer(), b = make_buffer();
  Ints host(elements);
  const int kind = GENERATE(range(0, 3));
  for (int round = 0; round < 6; ++round) {
    clviz::Event event = run(queue, make_kernel("add", b, 1));
    if (kind == 1 || (kind == 0 && round % 3 == 1))
      queue.enqueueReadBuffer(b, CL_FALSE, 0, bytes, host.data(), nullptr, &event);
    if (kind == 1) event.getInfo<CL_EVENT_COMMAND_EXECUTION_STATUS>();
    if (kind == 2) {
      queue.enqueueCopyBufferRect(b, a, {0, 0, 0}, {4, 0, 0}, {8, 4, 1}, 0, 0, 16, 0);
      other.enqueueCopyBufferRect(make_buffer(), a, {0, 0, 0}, {0, 0, 0}, {4, 4, 1}, 0, 0, 16, 0);
    }
    queue.finish();
    if (kind == 2) other.enqueueReadBuffer(a, CL_TRUE, 0, bytes, host.data());
  }
  CHECK_FALSE(has(report_of(graph), "Needless"));
}

TEST_CASE_METHOD(MockRig, "the report finds serialised work, and says whether fusing would gain", "[mock]") {
  const clviz::Queue queue = make_queue();
  const cl::Buffer a = make_buffer(), b = make_buffer();
  const std::size_t size = GENERATE(64U, 1U << 24U);
  const bool is_independent = GENERATE(false, true);
  for (int round = 0; round < 30; ++round) {
    queue.enqueueNDRangeKernel(make_kernel("add", a, 1), cl::NullRange, size);
    queue.enqueueNDRangeKernel(make_kernel("times", is_independent ? b : a, 1), cl::NullRange, size);
  }
  const std::string report = report_of(graph);
  CHECK(has(report, "Independent work, 30 times: times") == is_independent);
  CHECK(has(report, "Worth capturing and fusing: 2 launches from add") == (size == 64));
  CHECK(has(report, "would gain nothing") == (size != 64));
  CHECK(has(report, "timing_test.cpp:"));
}

}  // namespace
}  // namespace test
