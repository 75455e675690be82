// The weights of tower, and the same network in plain C++ to check the device against.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <random>
#include <stdexcept>
#include <vector>

namespace tower {

using Floats = std::vector<float>;

inline constexpr std::size_t squares = 64;
inline constexpr std::size_t input_planes = 112;
inline constexpr std::size_t head_planes = 4;

/// The policy, the value and the moves left, each for the whole batch.
using Outputs = std::array<Floats, 3>;

inline Floats random_floats(std::mt19937& random, std::size_t count, float limit) {
  Floats values(count);
  for (float& value : values) value = (static_cast<float>(random() % 2001) / 1000.0F - 1.0F) * limit;
  return values;
}

/// Weights are [input][output][tap]: nine taps for a 3x3 convolution, else one.
struct Layer {
  std::size_t inputs, outputs, taps;
  Floats weights, bias;

  Layer(std::mt19937& random, std::size_t in, std::size_t out, std::size_t tap_count = 1, float gain = 2.0F)
      : inputs(in),
        outputs(out),
        taps(tap_count),
        weights(random_floats(random, in * out * taps, gain / std::sqrt(static_cast<float>(in * taps)))),
        bias(random_floats(random, out, 0.05F)) {}

  /// Applies it to planes of `area` values: boards, or single numbers.
  Floats operator()(const Floats& x, std::size_t area, bool relu) const {
    const std::size_t batch = x.size() / (inputs * area);
    Floats y(batch * outputs * area);
    for (std::size_t plane = 0; plane < batch * outputs; ++plane) {
      float* out = &y[plane * area];
      std::fill_n(out, area, bias[plane % outputs]);
      for (std::size_t in = 0; in < inputs; ++in) {
        accumulate(out, &x[(plane / outputs * inputs + in) * area], &weights[(in * outputs + plane % outputs) * taps],
                   area);
      }
    }
    for (float& value : y) value = relu ? std::max(value, 0.0F) : value;
    return y;
  }

 private:
  void accumulate(float* out, const float* in, const float* filter, std::size_t area) const {
    for (std::size_t tap = 0; tap < taps; ++tap) {
      for (std::size_t at = 0; at < area; ++at) {
        // Unsigned, so that stepping off the board on either side gives a large number.
        const std::size_t row = at / 8 + (taps == 1 ? 0 : tap / 3 - 1);
        const std::size_t column = at % 8 + (taps == 1 ? 0 : tap % 3 - 1);
        if (row < 8 && column < 8) out[at] += filter[tap] * in[row * 8 + column];
      }
    }
  }
};

template <class L>
struct Block {
  L first, second, squeeze, excite;
};

/// A 1x1 convolution and then fully connected layers.
template <class L>
using Head = std::vector<L>;

struct Model {
  std::mt19937 random{1};  // NOLINT(cert-msc32-c, cert-msc51-cpp): the same network in every run
  std::size_t channels;
  Layer input, policy;
  std::vector<Block<Layer>> blocks;
  std::array<Head<Layer>, 3> heads;

  Model(std::size_t block_count, std::size_t width)
      : channels(width), input(random, input_planes, width, 9), policy(random, width, width, 9) {
    if (width % 32 != 0) throw std::invalid_argument("the number of channels must be a multiple of 32");
    for (std::size_t block = 0; block < block_count; ++block) {
      blocks.push_back({{random, width, width, 9},
                        {random, width, width, 9, 0.5F},
                        {random, width, width / 4},
                        {random, width / 4, 2 * width, 1, 0.2F}});
    }
    heads[0] = {{random, width, head_planes}, {random, head_planes * squares, 1858}};
    heads[1] = {{random, width, head_planes}, {random, head_planes * squares, 32}, {random, 32, 3}};
    heads[2] = {{random, width, head_planes}, {random, head_planes * squares, 32}, {random, 32, 1}};
  }

  Outputs reference(const Floats& planes) const {
    Floats x = input(planes, squares, true);
    for (const Block<Layer>& block : blocks) {
      const Floats y = block.second(block.first(x, squares, true), squares, false);
      Floats pooled(y.size() / squares);
      for (std::size_t at = 0; at < y.size(); ++at) pooled[at / squares] += y[at] / squares;
      const Floats gates = block.excite(block.squeeze(pooled, 1, true), 1, false);
      for (std::size_t at = 0; at < x.size(); ++at) {
        const std::size_t gate = at / squares / channels * 2 * channels + at / squares % channels;
        x[at] = std::max(y[at] / (1.0F + std::exp(-gates[gate])) + gates[gate + channels] + x[at], 0.0F);
      }
    }
    Outputs outputs;
    for (std::size_t head = 0; head < heads.size(); ++head) {
      Floats y = heads[head][0](head == 0 ? policy(x, squares, true) : x, squares, true);
      for (std::size_t at = 1; at < heads[head].size(); ++at) y = heads[head][at](y, 1, at + 1 < heads[head].size());
      outputs[head] = y;
    }
    return outputs;
  }
};

/// The largest difference, relative to the largest expected value. Not a number if any value is not.
inline float difference(const Outputs& expected, const Outputs& actual) {
  float largest = 0;
  float worst = 0;
  for (std::size_t head = 0; head < expected.size(); ++head) {
    for (std::size_t at = 0; at < expected[head].size(); ++at) {
      const float error = std::abs(expected[head][at] - actual[head].at(at));
      if (std::isnan(error)) return error;
      largest = std::max(largest, std::abs(expected[head][at]));
      worst = std::max(worst, error);
    }
  }
  return worst / largest;
}

}  // namespace tower
