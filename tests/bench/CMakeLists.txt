# Built by tools/bench, not with the tests.
add_custom_target(benchmarks DEPENDS mock_driver)

function(add_benchmark name source)
  add_executable(${name} EXCLUDE_FROM_ALL ${source})
  target_link_libraries(${name} PRIVATE clviz::clviz)
  target_compile_definitions(${name} PRIVATE ${clviz_target_120} ${ARGN})
  add_dependencies(benchmarks ${name})
endfunction()

add_benchmark(record record.cpp)
add_benchmark(record_bare record_bare.cpp)
add_benchmark(record_wrappers_only record.cpp CLVIZ_NO_INTERCEPT)
add_benchmark(replay replay.cpp)
add_benchmark(replay_bare replay.cpp CLVIZ_NO_INTERCEPT)
add_benchmark(analysis analysis.cpp)
add_benchmark(fusion fusion.cpp)
add_benchmark(remote remote.cpp)
add_benchmark(persistent persistent.cpp)
