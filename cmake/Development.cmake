# Settings for clviz's own programs. Consumers get none of them.
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_CXX_EXTENSIONS OFF)
if(NOT CMAKE_CXX_STANDARD)
  set(CMAKE_CXX_STANDARD 17)
endif()
set(CLVIZ_SANITIZE "" CACHE STRING "Sanitizers for the tests, as for -fsanitize=")
option(CLVIZ_WERROR "Treat warnings as errors" OFF)

if(NOT MSVC)
  add_compile_options(-Wall -Wextra -Wpedantic -Wconversion -Wshadow $<$<BOOL:${CLVIZ_WERROR}>:-Werror>)
endif()
if(CLVIZ_SANITIZE)
  add_compile_options(-fsanitize=${CLVIZ_SANITIZE} -fno-sanitize-recover=all -g1)
  add_link_options(-fsanitize=${CLVIZ_SANITIZE})
endif()

set(clviz_target_120 CL_HPP_TARGET_OPENCL_VERSION=120 CL_HPP_MINIMUM_OPENCL_VERSION=120)
# Some CLHPP releases choose between 1.2 and 2.0 calls at run time only if the minimum is lower still.
set(clviz_target_300 CL_HPP_TARGET_OPENCL_VERSION=300 CL_HPP_MINIMUM_OPENCL_VERSION=110)
