// The kernels of tower. Convolutions are Winograd's F(2x2, 3x3): an 8x8 board is 16 tiles of 4x4 transformed values.
// Boards are [batch][channel][64]; transformed data is [16][channel][batch][tile].
#pragma once

namespace tower {

inline constexpr const char* kernel_source = R"(
#define TILES 16

#define LOAD_PATCH(patch, board, tile)                                       \
  for (int i = 0; i < 16; ++i) {                                             \
    const int rank = (tile) / 4 * 2 - 1 + i / 4, file = (tile) % 4 * 2 - 1 + i % 4; \
    patch[i] = rank >= 0 && rank < 8 && file >= 0 && file < 8 ? (board)[rank * 8 + file] : 0.0f; \
  }

void store_transformed(const float* d, global float* v, int stride) {
  float t[16];
  for (int i = 0; i < 4; ++i) {
    t[i] = d[i] - d[8 + i];
    t[4 + i] = d[4 + i] + d[8 + i];
    t[8 + i] = d[8 + i] - d[4 + i];
    t[12 + i] = d[4 + i] - d[12 + i];
  }
  for (int i = 0; i < 16; i += 4) {
    v[i * stride] = t[i] - t[i + 2];
    v[(i + 1) * stride] = t[i + 1] + t[i + 2];
    v[(i + 2) * stride] = t[i + 2] - t[i + 1];
    v[(i + 3) * stride] = t[i + 1] - t[i + 3];
  }
}

void load_output(float* out, global const float* m, int stride) {
  float t[8];
  for (int i = 0; i < 4; ++i) {
    t[i] = m[i * stride] + m[(4 + i) * stride] + m[(8 + i) * stride];
    t[4 + i] = m[(4 + i) * stride] - m[(8 + i) * stride] - m[(12 + i) * stride];
  }
  for (int i = 0; i < 2; ++i) {
    out[2 * i] = t[4 * i] + t[4 * i + 1] + t[4 * i + 2];
    out[2 * i + 1] = t[4 * i + 1] - t[4 * i + 2] - t[4 * i + 3];
  }
}

int square_of(int tile, int i) { return (tile / 4 * 2 + i / 2) * 8 + tile % 4 * 2 + i % 2; }

kernel void in_transform(global const float* restrict x, global float* restrict v, int channels, int batch) {
  const int tile = get_global_id(0), c = get_global_id(1), n = get_global_id(2);
  if (tile >= TILES) return;
  float patch[16];
  LOAD_PATCH(patch, x + (n * channels + c) * 64, tile)
  store_transformed(patch, v + (c * batch + n) * TILES + tile, channels * batch * TILES);
}

// For each of the 16 transformed values, m = transpose(u) v. A work-item has 4 outputs for 2 tiles.
kernel void batched_gemm(global const float* restrict u, global const float* restrict v, global float* restrict m,
                         int inputs, int outputs, int columns) {
  local float us[16][32], vs[16][16];
  const int lx = get_local_id(0), ly = get_local_id(1), e = get_global_id(2);
  const int row0 = get_group_id(0) * 32, column0 = get_group_id(1) * 16, id = ly * get_local_size(0) + lx;
  float sum[4][2] = {{0.0f}};
  for (int k0 = 0; k0 < inputs; k0 += 16) {
    for (int i = id; i < 512; i += 64) us[i / 32][i % 32] = u[(e * inputs + k0 + i / 32) * outputs + row0 + i % 32];
    for (int i = id; i < 256; i += 64) vs[i / 16][i % 16] = v[(e * inputs + k0 + i / 16) * columns + column0 + i % 16];
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int k = 0; k < 16; ++k) {
      for (int i = 0; i < 8; ++i) sum[i / 2][i % 2] += us[k][lx * 4 + i / 2] * vs[k][ly * 2 + i % 2];
    }
    barrier(CLK_LOCAL_MEM_FENCE);
  }
  for (int i = 0; i < 8; ++i) {
    m[(e * outputs + row0 + lx * 4 + i / 2) * columns + column0 + ly * 2 + i % 2] = sum[i / 2][i % 2];
  }
}

// Ends one convolution and starts the next, passing the board through local memory.
kernel void out_in_transform(global const float* restrict m, global float* restrict v, global const float* restrict bias,
                             int channels, int batch, local float* boards) {
  const int c = get_global_id(0), tile = get_global_id(1), n = get_global_id(2);
  const int at = (c * batch + n) * TILES + tile, stride = channels * batch * TILES;
  local float* board = boards + get_local_id(0) * 64;
  if (tile < TILES) {
    float out[4];
    load_output(out, m + at, stride);
    for (int i = 0; i < 4; ++i) board[square_of(tile, i)] = fmax(out[i] + bias[c], 0.0f);
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  if (tile < TILES) {
    float patch[16];
    LOAD_PATCH(patch, board, tile)
    store_transformed(patch, v + at, stride);
  }
}

kernel void out_transform(global const float* restrict m, global float* restrict y, global const float* restrict bias,
                          global const float* restrict residual, int channels, int batch, int relu) {
  const int c = get_global_id(0), tile = get_global_id(1), n = get_global_id(2);
  if (tile >= TILES) return;
  float out[4];
  load_output(out, m + (c * batch + n) * TILES + tile, channels * batch * TILES);
  for (int i = 0; i < 4; ++i) {
    const int at = (n * channels + c) * 64 + square_of(tile, i);
    const float value = out[i] + bias[c] + (residual ? residual[at] : 0.0f);
    y[at] = relu ? fmax(value, 0.0f) : value;
  }
}

kernel void average_pool(global const float* restrict y, global float* restrict pooled) {
  local float rows[8];
  const int row = get_local_id(0), plane = get_global_id(1);
  float sum = 0.0f;
  for (int i = 0; i < 8; ++i) sum += y[plane * 64 + row * 8 + i];
  rows[row] = sum;
  barrier(CLK_LOCAL_MEM_FENCE);
  if (row != 0) return;
  for (int i = 1; i < 8; ++i) sum += rows[i];
  pooled[plane] = sum / 64.0f;
}

kernel void gemv(global const float* restrict x, global const float* restrict weights, global const float* restrict bias,
                 global float* restrict y, int inputs, int outputs, int relu) {
  local float xs[64];
  const int o = get_global_id(0), n = get_global_id(1), id = get_local_id(0);
  float sum = 0.0f;
  for (int k0 = 0; k0 < inputs; k0 += 64) {
    xs[id] = k0 + id < inputs ? x[n * inputs + k0 + id] : 0.0f;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int k = 0; o < outputs && k < min(64, inputs - k0); ++k) sum += weights[(k0 + k) * outputs + o] * xs[k];
    barrier(CLK_LOCAL_MEM_FENCE);
  }
  if (o < outputs) y[n * outputs + o] = relu ? fmax(sum + bias[o], 0.0f) : sum + bias[o];
}

kernel void apply_se(global const float* restrict y, global const float* restrict gates, global float* restrict x,
                     int channels) {
  const int row = get_global_id(0), plane = get_global_id(1);
  const int gate = plane / channels * 2 * channels + plane % channels;
  const float scale = 1.0f / (1.0f + exp(-gates[gate])), shift = gates[gate + channels];
  for (int i = plane * 64 + row * 8; i < plane * 64 + row * 8 + 8; ++i) x[i] = fmax(scale * y[i] + shift + x[i], 0.0f);
}

kernel void convolve1(global const float* restrict x, global const float* restrict weights,
                      global const float* restrict bias, global float* restrict y, int inputs, int outputs) {
  const int square = get_global_id(0), o = get_global_id(1), n = get_global_id(2);
  float sum = bias[o];
  for (int k = 0; k < inputs; ++k) sum += weights[k * outputs + o] * x[(n * inputs + k) * 64 + square];
  y[(n * outputs + o) * 64 + square] = fmax(sum, 0.0f);
}
)";

}  // namespace tower
