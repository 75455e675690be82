// Streams chunks through a device on three queues, with two buffers on each side so that the stages overlap.
#pragma once

#include <array>
#include <clviz.hpp>
#include <string>
#include <vector>

#include "../common/device.hpp"

namespace overlap {

inline constexpr const char* kernel_source = R"(
kernel void smooth(global const int* in, global int* out) {
  const size_t i = get_global_id(0), n = get_global_size(0);
  out[i] = in[(i + n - 1) % n] + 2 * in[i] + in[(i + 1) % n];
})";

struct Settings {
  std::size_t chunks = 6;
  std::size_t chunk_size = 1U << 16U;
  /// Lets an upload overwrite a buffer that the kernel two chunks back may still be reading.
  bool omit_event = false;
};

inline std::vector<cl_int> reference(const std::vector<cl_int>& input, std::size_t chunk_size) {
  std::vector<cl_int> output(input.size());
  for (std::size_t at = 0; at < input.size(); ++at) {
    const cl_int* chunk = &input[at - at % chunk_size];
    output[at] = chunk[(at + chunk_size - 1) % chunk_size] + 2 * input[at] + chunk[(at + 1) % chunk_size];
  }
  return output;
}

/// Returns whether the device's result is right.
inline bool stream(const clviz::Graph& graph, const cl::Device& device, const Settings& settings) {
  const cl::Context context(device);
  clviz::Kernel smooth(example::build(context, kernel_source), "smooth");
  const clviz::Queue upload(graph, context, device), compute(graph, context, device), download(graph, context, device);
  clviz::set_name(upload, "upload");
  clviz::set_name(compute, "compute");
  clviz::set_name(download, "download");

  const std::size_t bytes = settings.chunk_size * sizeof(cl_int);
  std::array<cl::Buffer, 2> in, out;
  for (std::size_t side = 0; side < 2; ++side) {
    clviz::set_name(in[side] = cl::Buffer(context, CL_MEM_READ_ONLY, bytes), "in" + std::to_string(side));
    clviz::set_name(out[side] = cl::Buffer(context, CL_MEM_WRITE_ONLY, bytes), "out" + std::to_string(side));
  }
  std::vector<cl_int> input(settings.chunks * settings.chunk_size), output(input.size());
  for (std::size_t at = 0; at < input.size(); ++at) input[at] = static_cast<cl_int>(at * at % 1009);

  std::array<cl::Event, 2> computed, downloaded;
  for (std::size_t chunk = 0; chunk < settings.chunks; ++chunk) {
    const std::size_t side = chunk % 2;
    const std::size_t first = chunk * settings.chunk_size;
    std::vector<cl::Event> in_is_free, ready(1);
    if (chunk >= 2 && !settings.omit_event) in_is_free.push_back(computed[side]);
    upload.enqueueWriteBuffer(in[side], CL_FALSE, 0, bytes, &input[first], &in_is_free, &ready.front());
    upload.flush();

    if (chunk >= 2) ready.push_back(downloaded[side]);
    example::set_arguments(smooth, in[side], out[side]);
    compute.enqueueNDRangeKernel(smooth, cl::NullRange, settings.chunk_size, cl::NullRange, &ready, &computed[side]);
    compute.flush();

    const std::vector<cl::Event> result{computed[side]};
    download.enqueueReadBuffer(out[side], CL_FALSE, 0, bytes, &output[first], &result, &downloaded[side]);
    download.flush();
  }
  download.finish();
  return output == reference(input, settings.chunk_size);
}

}  // namespace overlap
