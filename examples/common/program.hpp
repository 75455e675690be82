// The command line and error reporting of the examples.
#pragma once

#include <algorithm>
#include <charconv>
#include <clviz.hpp>
#include <iostream>
#include <stdexcept>
#include <string>
#include <vector>

namespace example {

/// Takes options off the command line one by one.
class Options {
 public:
  Options(int count, char** words) : words_(words + 1, words + count) {}

  bool flag(const std::string& name) {
    const auto word = declare(name, "");
    if (word == words_.end()) return false;
    words_.erase(word);
    return true;
  }

  std::string text(const std::string& name, const std::string& fallback) {
    const auto word = declare(name, fallback.empty() ? " VALUE" : " " + fallback);
    if (word == words_.end()) return fallback;
    if (word + 1 == words_.end()) throw std::invalid_argument(name + " needs a value");
    std::string value = word[1];
    words_.erase(word, word + 2);
    return value;
  }

  /// Positive numbers with commas between them.
  std::vector<std::size_t> numbers(const std::string& name, const std::string& fallback) {
    const std::string list = text(name, fallback);
    std::vector<std::size_t> values;
    for (const char *at = list.data(), *end = at + list.size(); at <= end; ++at) {
      at = std::from_chars(at, end, values.emplace_back()).ptr;
      if (values.back() == 0 || (at != end && *at != ','))
        throw std::invalid_argument(name + " needs a positive number");
    }
    return values;
  }

  std::size_t number(const std::string& name, std::size_t fallback) {
    return numbers(name, std::to_string(fallback)).front();
  }

  /// Refuses whatever is left, `--help` too, by listing the options.
  void done() const {
    if (!words_.empty()) throw std::invalid_argument("options, with their defaults:" + usage_);
  }

 private:
  std::vector<std::string>::iterator declare(const std::string& name, const std::string& value) {
    usage_ += " [" + name + value + "]";
    return std::find(words_.begin(), words_.end(), name);
  }

  std::vector<std::string> words_;
  std::string usage_;
};

/// The options that say what to write about a recording.
class Outputs {
 public:
  Outputs(Options& options, const std::string& name)
      : dot_path_(options.text("--dot", name + ".dot")),
        trace_path_(options.text("--trace", "")),
        reports_(options.flag("--report")) {
    graph_.timing = options.flag("--timing");
    dot_.verbose = options.flag("--verbose");
    dot_.fold = !options.flag("--no-fold");
    dot_.data_flow = options.flag("--data-flow");
  }

  clviz::Graph make_graph() const { return clviz::Graph(graph_); }

  void write(const clviz::Snapshot& snapshot) const {
    if (reports_) clviz::print_report(snapshot, std::cout);
    if (!trace_path_.empty()) clviz::print_trace(snapshot, trace_path_);
    clviz::print_dot(snapshot, dot_path_, dot_);
    std::cout << "Wrote " << dot_path_ << '\n';
  }

 private:
  std::string dot_path_, trace_path_;
  bool reports_;
  clviz::GraphOptions graph_;
  clviz::DotOptions dot_;
};

/// The body of `main`.
inline int run(int count, char** words, int (*program)(Options&)) noexcept {
  try {
    Options options(count, words);
    return program(options);
  } catch (const std::exception& error) {
    std::cerr << words[0] << ": " << error.what() << '\n';
    if (clviz::last_error() != error.what() && !clviz::last_error().empty()) std::cerr << clviz::last_error() << '\n';
    return 1;
  }
}

}  // namespace example
