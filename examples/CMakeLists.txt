foreach(example diamond overlap pipeline split_inference tower)
  add_executable(${example} ${example}.cpp)
  target_link_libraries(${example} PRIVATE clviz::clviz)
  target_compile_definitions(${example} PRIVATE ${clviz_target_120} CL_HPP_ENABLE_EXCEPTIONS)
endforeach()

# Each checks its own result.
add_test(NAME example.diamond COMMAND diamond)
add_test(NAME example.overlap COMMAND overlap)
add_test(NAME example.pipeline COMMAND pipeline)
add_test(NAME example.split_inference COMMAND split_inference --one-device)
add_test(NAME example.tower COMMAND tower --blocks 2 --channels 32 --batch 1,3 --passes 2 --threads 2)
add_test(NAME example.tower_captured
  COMMAND tower --blocks 2 --channels 32 --batch 1,3 --passes 3 --threads 3 --graph-capture --dot captured.dot)
add_test(NAME example.overlap_racing COMMAND overlap --omit-event --timing --report --dot racing.dot)

if(CLVIZ_BUILD_VULKAN)
  add_executable(to_vulkan to_vulkan.cpp)
  clviz_link_vulkan(to_vulkan)
  target_compile_definitions(to_vulkan PRIVATE ${clviz_target_120} CL_HPP_ENABLE_EXCEPTIONS)
  add_test(NAME vulkan.example COMMAND to_vulkan --clspv ${CLVIZ_CLSPV} --blocks 1 --channels 32 --runs 1)
endif()
