// Runs the clspv program for a replay. POSIX only.
#pragma once

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <map>
#include <string>
#include <vector>

#include "clviz/vulkan/replay/sources.hpp"

extern char** environ;  // NOLINT(readability-redundant-declaration): not every system declares it.

CLVIZ_BEGIN_NAMESPACE
namespace vulkan {

/// Compiles each program with `clspv`, a path or a name to find on the PATH, and these further options.
inline Modules compile_with(std::string clspv = "clspv", std::vector<std::string> options = {}) {
  using detail::porting::Refusal;
  using Compiled = std::map<std::pair<std::string, std::vector<std::string>>, Spirv>;
  return [clspv = std::move(clspv), options = std::move(options),
          compiled = Compiled()](const ModuleRequest& request) mutable {
    if (request.source.empty()) throw Refusal("its program was not built from source; pass a ready module.");
    Spirv& words = compiled[{request.source, request.options}];
    if (!words.empty()) return words;
    std::string folder = std::filesystem::temp_directory_path() / "clviz-XXXXXX";
    if (mkdtemp(folder.data()) == nullptr) throw Refusal("cannot make " + folder + "; set TMPDIR.");
    const std::shared_ptr<void> clean_up(nullptr, [&](void*) {
      std::error_code ignored;
      std::filesystem::remove_all(folder, ignored);
    });
    const std::string source = folder + "/program.cl", module = folder + "/program.spv", log = folder + "/log";
    std::ofstream(source, std::ios::binary) << request.source;
    std::vector<std::string> command{clspv, "-w", source, "-o", module};
    command.insert(command.end(), request.options.begin(), request.options.end());
    command.insert(command.end(), options.begin(), options.end());
    std::vector<char*> arguments(command.size() + 1);
    std::transform(command.begin(), command.end(), arguments.begin(), [](std::string& word) { return word.data(); });
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, log.c_str(), O_WRONLY | O_CREAT, 0600);
    pid_t child = 0;
    const int error = posix_spawnp(&child, clspv.c_str(), &actions, nullptr, arguments.data(), environ);
    posix_spawn_file_actions_destroy(&actions);
    if (error != 0) throw Refusal("cannot run " + clspv + ": " + std::generic_category().message(error) + ".");
    int status = 0;
    while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
    }
    std::string first_line;
    std::getline(std::ifstream(log), first_line);
    if (status != 0) throw Refusal("clspv failed: " + first_line, CL_BUILD_PROGRAM_FAILURE);
    return words = read_spirv(module);
  };
}

}  // namespace vulkan
CLVIZ_END_NAMESPACE
