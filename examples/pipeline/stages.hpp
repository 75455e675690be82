// Element-wise stages, each from a program of its own, with macros and helpers whose names collide.
#pragma once

#include <array>
#include <clviz.hpp>
#include <cmath>
#include <vector>

#include "../common/device.hpp"

namespace pipeline {

inline constexpr std::array<const char*, 4> sources{R"(
#define REAL float
REAL apply(REAL x, REAL bias) { return x + bias; }
kernel void bias(global const REAL* in, global REAL* out, REAL amount, int n) {
  const int i = get_global_id(0);
  if (i >= n) return;
  out[i] = apply(in[i], amount);
})",
                                                    R"(
typedef float REAL;
REAL apply(REAL x, REAL mean, REAL scale) { return (x - mean) * scale; }
kernel void batch_norm(global const REAL* in, global REAL* out, REAL mean, REAL scale, int n) {
  const int i = get_global_id(0);
  if (i < n) out[i] = apply(in[i], mean, scale);
})",
                                                    R"(
// GELU with a rational sigmoid.
float apply(float x) { return x * (0.5f + 0.5f * x / (1.0f + fabs(x))); }
kernel void gelu(global const float* restrict in, global float* restrict out) {
  const size_t i = get_global_id(0);
  out[i] = apply(in[i]);
})",
                                                    R"(
#define AT get_global_id(0)
kernel void residual_add(global const float* in, global float* out, global const float* skip) { out[AT] = in[AT] + skip[AT]; }
)"};

/// Runs the four stages in turn, from `input` to `output` through two intermediate buffers.
class Pipeline {
 public:
  cl::Buffer input, output;
  std::vector<cl::Buffer> intermediates;

  Pipeline(const cl::Context& context, std::size_t elements, std::size_t stages) : values_(elements), stages_(stages) {
    for (std::size_t at = 0; at < elements; ++at) values_[at] = static_cast<float>(at % 2001) / 500.0F - 2.0F;
    const std::size_t bytes = elements * sizeof(float);
    input = cl::Buffer(context, CL_MEM_READ_WRITE | CL_MEM_COPY_HOST_PTR, bytes, values_.data());
    output = cl::Buffer(context, CL_MEM_READ_WRITE, bytes);
    while (intermediates.size() < 2) intermediates.emplace_back(context, CL_MEM_READ_WRITE, bytes);
    for (const char* name : {"bias", "batch_norm", "gelu", "residual_add"})
      kernels_.emplace_back(example::build(context, sources[kernels_.size()]), name);
  }

  void enqueue(const cl::CommandQueue& queue) {
    const auto count = static_cast<cl_int>(values_.size());
    for (std::size_t stage = 0; stage < stages_; ++stage) {
      const cl::Buffer& in = stage == 0 ? input : intermediates[stage % 2];
      const cl::Buffer& out = stage + 1 == stages_ ? output : intermediates[(stage + 1) % 2];
      cl::Kernel& kernel = kernels_[stage % 4];
      if (stage % 4 == 0) example::set_arguments(kernel, in, out, 0.25F, count);
      if (stage % 4 == 1) example::set_arguments(kernel, in, out, 0.5F, 0.3F, count);
      if (stage % 4 == 2) example::set_arguments(kernel, in, out);
      if (stage % 4 == 3) example::set_arguments(kernel, in, out, input);
      queue.enqueueNDRangeKernel(kernel, cl::NullRange, values_.size());
    }
  }

  /// Whether `output` is what plain C++ computes.
  bool is_right(const cl::CommandQueue& queue) const {
    std::vector<float> found(values_.size());
    queue.enqueueReadBuffer(output, CL_TRUE, 0, found.size() * sizeof(float), found.data());
    for (std::size_t at = 0; at < found.size(); ++at) {
      float x = values_[at];
      for (std::size_t stage = 0; stage < stages_; ++stage) {
        const std::array<float, 4> next{x + 0.25F, (x - 0.5F) * 0.3F, x * (0.5F + 0.5F * x / (1 + std::abs(x))),
                                        x + values_[at]};
        x = next[stage % 4];
      }
      if (!(std::abs(found[at] - x) < 1e-4F)) return false;
    }
    return true;
  }

 private:
  std::vector<float> values_;
  std::size_t stages_;
  std::vector<cl::Kernel> kernels_;
};

}  // namespace pipeline
