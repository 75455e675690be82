// Scratch files, and Graphviz as the judge of DOT text.
#pragma once

#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>

#include "catch.hpp"

namespace test {

struct Folder {
  std::filesystem::path path;

  Folder() {
    std::string name = (std::filesystem::temp_directory_path() / "clviz-test-XXXXXX").string();
    REQUIRE(mkdtemp(name.data()) != nullptr);
    path = name;
  }
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;
  ~Folder() {
    std::error_code ignored;
    std::filesystem::remove_all(path, ignored);
  }

  std::ptrdiff_t size() const { return std::distance(std::filesystem::directory_iterator(path), {}); }
};

inline std::string contents(const std::filesystem::path& path) {
  std::ostringstream text;
  text << std::ifstream(path, std::ios::binary).rdbuf();
  return text.str();
}

/// What `command` prints for `input`. It must succeed without a warning.
inline std::string filter(const std::string& command, const std::string& input) {
  const Folder folder;
  std::ofstream(folder.path / "in", std::ios::binary) << input;
  const int status = std::system(("cd " + folder.path.string() + " && " + command + " <in >out 2>errors").c_str());
  CHECK(contents(folder.path / "errors").empty());
  INFO(contents(folder.path / "errors"));
  REQUIRE(status == 0);
  return contents(folder.path / "out");
}

inline std::string render(const std::string& dot) { return filter("dot -Tsvg", dot); }

}  // namespace test
