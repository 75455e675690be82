# A consumer of clviz. WAY is subdirectory, fetch or package, and CLVIZ is where the source is.
cmake_minimum_required(VERSION 3.22)
project(consumer CXX)

if(WAY STREQUAL subdirectory)
  add_subdirectory(${CLVIZ} clviz)
elseif(WAY STREQUAL fetch)
  include(FetchContent)
  FetchContent_Declare(clviz SOURCE_DIR ${CLVIZ})
  FetchContent_MakeAvailable(clviz)
else()
  find_package(clviz 0.1 REQUIRED)
endif()
if(TARGET diamond OR TARGET tests)
  message(FATAL_ERROR "A consumer must not get clviz's own programs")
endif()

add_executable(consumer consumer.cpp)
target_link_libraries(consumer PRIVATE clviz::clviz)
