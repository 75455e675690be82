// The least program that needs every dependency.
#define CL_HPP_TARGET_OPENCL_VERSION 120
#define CL_HPP_MINIMUM_OPENCL_VERSION 120
#include <clviz.hpp>
#include <sstream>

int main() {
  std::ostringstream dot;
  clviz::Graph().print_dot(dot);
  return dot.str().rfind("digraph", 0) == 0 ? 0 : 1;
}
