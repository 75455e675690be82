// A libFuzzer target: any bytes, read as OpenCL C, must be followed or declined without a crash or a hang.
#define CL_HPP_TARGET_OPENCL_VERSION 120
#define CL_HPP_MINIMUM_OPENCL_VERSION 120
#include <clviz/source/reader.hpp>

extern "C" int LLVMFuzzerTestOneInput(const unsigned char* data, std::size_t size) {
  using namespace clviz::detail;
  const Unit unit({reinterpret_cast<const char*>(data), size}, "-DN=4", known_without_device);
  for (std::size_t at = 0; !unit.text.doubt && at < std::min<std::size_t>(unit.functions.size(), 4); ++at) {
    const Grid grid{{64, 8, 1}, {8, 1, 1}, {3, 0, 0}, 2};
    const Reading reading = Reader::read(unit, unit.functions[at], grid, {7, 50, 1 << 30, -1});
    for (const Touch& touch : reading.touches) stay_within_item(reading.touches[0], touch);
  }
  return 0;
}
