find_package(Catch2 QUIET)
if(NOT Catch2_FOUND)
  clviz_fetch(Catch2 catchorg/Catch2 v3.8.1)
  set(Catch2_VERSION 3)
endif()
find_package(PkgConfig REQUIRED)
pkg_check_modules(clblast REQUIRED IMPORTED_TARGET clblast)

add_library(test_settings INTERFACE)
target_link_libraries(test_settings INTERFACE clviz::clviz)
target_compile_definitions(test_settings INTERFACE ${clviz_target_300} CLVIZ_TESTS_DIR="${CMAKE_CURRENT_SOURCE_DIR}")
target_compile_options(test_settings INTERFACE -Wno-deprecated-declarations)
if(Catch2_VERSION VERSION_LESS 3)
  add_library(test_main STATIC support/main.cpp)
  target_link_libraries(test_main PUBLIC Catch2::Catch2)
  target_compile_options(test_main PRIVATE -O0 -fno-sanitize=all)
  target_link_libraries(test_settings INTERFACE test_main)
else()
  target_link_libraries(test_settings INTERFACE Catch2::Catch2WithMain)
  target_compile_definitions(test_settings INTERFACE CLVIZ_CATCH2_V3)
endif()

add_library(mock_driver MODULE mock/driver.cpp)
target_link_libraries(mock_driver PRIVATE ${clviz_opencl_targets})
target_compile_options(mock_driver PRIVATE -O2 -fvisibility=hidden)
target_link_options(mock_driver PRIVATE -Wl,-Bsymbolic)
file(GENERATE OUTPUT mock_vendors/mock.icd CONTENT "$<TARGET_FILE:mock_driver>\n")
set(mock_environment OCL_ICD_VENDORS=${CMAKE_CURRENT_BINARY_DIR}/mock_vendors CLVIZ_PLATFORM=do-nothing)

if(CLVIZ_SANITIZE)
  set(too_slow "~[slow]")
endif()

# Unity builds compile the library once for several files.
function(add_suite name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE test_settings)
  set_target_properties(${name} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 13)
  add_dependencies(${name} mock_driver)
  add_test(NAME ${name}.device COMMAND ${name} "~[mock]~[usm]~[own-process]~[provided]~[apart]")
  add_test(NAME ${name}.mock COMMAND ${name} "[mock]${too_slow}")
  set_tests_properties(${name}.device PROPERTIES TIMEOUT 300)
  set_tests_properties(${name}.mock PROPERTIES TIMEOUT 300 ENVIRONMENT "${mock_environment}")
endfunction()

set(wrapper_tests capture_test.cpp command_buffer_test.cpp commands_test.cpp faults_test.cpp ordering_test.cpp
  random_programs_test.cpp selection_test.cpp)
add_suite(tests ${wrapper_tests} dot_test.cpp extensions_test.cpp interception_test.cpp lifetimes_test.cpp random_replays_test.cpp
  folding_test.cpp fusion_test.cpp persistent_test.cpp random_fusion_test.cpp reader_test.cpp races_test.cpp refusals_test.cpp remote_test.cpp scale_test.cpp threads_test.cpp timing_test.cpp update_test.cpp
  vulkan_plan_test.cpp)
target_link_libraries(tests PRIVATE PkgConfig::clblast)
add_test(NAME tests.own_process COMMAND tests "[own-process]")
set_tests_properties(tests.own_process PROPERTIES ENVIRONMENT "${mock_environment}")

add_test(NAME tests.provided COMMAND tests "[provided]")
set_tests_properties(tests.provided PROPERTIES TIMEOUT 300)

# The tests with threads are not among these.
if(NOT CLVIZ_SANITIZE STREQUAL thread)
  add_suite(wrappers_only ${wrapper_tests})
  target_compile_definitions(wrappers_only PRIVATE CLVIZ_NO_INTERCEPT)
endif()

if(CLVIZ_BUILD_VULKAN)
  add_executable(vulkan_tests vulkan/replay_test.cpp)
  target_link_libraries(vulkan_tests PRIVATE test_settings)
  clviz_link_vulkan(vulkan_tests)
  clviz_compile_kernels(vulkan_tests SOURCES vulkan/ready.cl OPTIONS -w)
  target_compile_definitions(vulkan_tests PRIVATE
    CLVIZ_CLSPV="${CLVIZ_CLSPV}" CLVIZ_READY_MODULE="${CMAKE_CURRENT_BINARY_DIR}/vulkan_tests.spirv/ready.spv")
  add_test(NAME vulkan.replay COMMAND vulkan_tests)
  set_tests_properties(vulkan.replay PROPERTIES TIMEOUT 300)
endif()

add_subdirectory(bench)
