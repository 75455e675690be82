cmake_minimum_required(VERSION 3.22)

file(STRINGS include/clviz/base/config.hpp version_line REGEX "define CLVIZ_VERSION")
string(REGEX MATCH "[0-9.]+" version "${version_line}")
project(clviz VERSION ${version} LANGUAGES CXX DESCRIPTION "See, check and replay what an OpenCL program submits")

option(CLVIZ_BUILD_TESTS "Build the tests and benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(CLVIZ_BUILD_EXAMPLES "Build the examples" ${PROJECT_IS_TOP_LEVEL})
option(CLVIZ_BUILD_VULKAN "Build the tests, example and benchmark of the Vulkan replay too" OFF)
option(CLVIZ_INSTALL "Generate install rules" ${PROJECT_IS_TOP_LEVEL})

include(GNUInstallDirs)
include(cmake/Dependencies.cmake)
include(cmake/clvizVulkan.cmake)

add_library(clviz INTERFACE)
add_library(clviz::clviz ALIAS clviz)
target_compile_features(clviz INTERFACE cxx_std_17)
target_include_directories(clviz INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(clviz INTERFACE
  "$<BUILD_INTERFACE:${clviz_opencl_targets}>" $<INSTALL_INTERFACE:OpenCL::OpenCL>
  $<BUILD_INTERFACE:fmt::fmt> $<INSTALL_INTERFACE:fmt::fmt> Threads::Threads ${CMAKE_DL_LIBS})

if(CLVIZ_INSTALL)
  include(cmake/Install.cmake)
endif()

if(CLVIZ_BUILD_TESTS OR CLVIZ_BUILD_EXAMPLES)
  include(cmake/Development.cmake)
  enable_testing()
endif()
if(CLVIZ_BUILD_EXAMPLES)
  add_subdirectory(examples)
endif()
if(CLVIZ_BUILD_TESTS)
  add_subdirectory(tests)
endif()
