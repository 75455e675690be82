# For programs that use <clviz/vulkan/replay.hpp>. Nothing is looked for until one of these is called.

# Links a target with clviz and with what the Vulkan replay needs.
function(clviz_link_vulkan target)
  find_package(Vulkan REQUIRED)
  find_package(SPIRV-Headers REQUIRED)
  find_package(SPIRV-Tools REQUIRED)
  target_link_libraries(${target} PRIVATE clviz::clviz Vulkan::Vulkan SPIRV-Headers::SPIRV-Headers SPIRV-Tools-static)
endfunction()

# clviz_compile_kernels(<target> SOURCES <file.cl>... [OPTIONS <clspv option>...])
# Builds <target>.spirv/<file>.spv in the current binary folder, with the clspv that CLVIZ_CLSPV names.
function(clviz_compile_kernels target)
  cmake_parse_arguments(PARSE_ARGV 1 given "" "" "SOURCES;OPTIONS")
  find_program(CLVIZ_CLSPV clspv REQUIRED)
  set(folder ${CMAKE_CURRENT_BINARY_DIR}/${target}.spirv)
  file(MAKE_DIRECTORY ${folder})
  foreach(source IN LISTS given_SOURCES)
    cmake_path(ABSOLUTE_PATH source)
    cmake_path(GET source STEM LAST_ONLY name)
    add_custom_command(OUTPUT ${folder}/${name}.spv DEPENDS ${source} VERBATIM
      COMMAND ${CLVIZ_CLSPV} ${given_OPTIONS} ${source} -o ${folder}/${name}.spv)
    target_sources(${target} PRIVATE ${folder}/${name}.spv)
  endforeach()
endfunction()
