// tower on an OpenCL device, submitted the way Leela Chess Zero submits its forward pass.
#pragma once

#include <clviz.hpp>
#include <string>

#include "../common/device.hpp"
#include "kernels.hpp"
#include "model.hpp"

namespace tower {

/// From [input][output][3x3] to Winograd's [16][input][output].
inline Floats transform_filters(const Layer& layer) {
  constexpr float g[4][3] = {{1, 0, 0}, {0.5F, 0.5F, 0.5F}, {0.5F, -0.5F, 0.5F}, {0, 0, 1}};
  const std::size_t filters = layer.inputs * layer.outputs;
  Floats u(16 * filters);
  for (std::size_t at = 0; at < u.size(); ++at) {
    const std::size_t value = at / filters;
    for (std::size_t tap = 0; tap < 9; ++tap) {
      u[at] += g[value / 4][tap / 3] * g[value % 4][tap % 3] * layer.weights[at % filters * 9 + tap];
    }
  }
  return u;
}

struct DeviceLayer {
  cl_int inputs, outputs;
  cl::Buffer weights, bias;

  DeviceLayer(const cl::Context& context, const Layer& layer)
      : inputs(static_cast<cl_int>(layer.inputs)),
        outputs(static_cast<cl_int>(layer.outputs)),
        weights(upload(context, layer.taps == 9 ? transform_filters(layer) : layer.weights)),
        bias(upload(context, layer.bias)) {}

 private:
  static cl::Buffer upload(const cl::Context& context, Floats values) {
    return {context, CL_MEM_READ_ONLY | CL_MEM_COPY_HOST_PTR, values.size() * sizeof(float), values.data()};
  }
};

/// What all threads share.
struct Network {
  cl::Device device;
  cl::Context context;
  cl::Program program;
  std::size_t channels;
  DeviceLayer input, policy;
  std::vector<Block<DeviceLayer>> blocks;
  std::array<Head<DeviceLayer>, 3> heads;

  Network(const cl::Device& target, const Model& model)
      : device(target),
        context(target),
        program(example::build(context, kernel_source)),
        channels(model.channels),
        input(context, model.input),
        policy(context, model.policy) {
    for (const Block<Layer>& block : model.blocks) {
      blocks.push_back(
          {{context, block.first}, {context, block.second}, {context, block.squeeze}, {context, block.excite}});
    }
    for (std::size_t head = 0; head < heads.size(); ++head) {
      for (const Layer& layer : model.heads[head]) heads[head].emplace_back(context, layer);
    }
  }
};

/// A queue with its own buffers and kernels. One thread uses it at a time.
class Workspace {
 public:
  Workspace(const clviz::Graph& graph, const Network& network, std::size_t max_batch)
      : net_(network), queue_(graph, network.context, network.device) {
    const std::size_t boards = max_batch * std::max(net_.channels, input_planes) * squares;
    x_ = buffer("X", boards);
    y_ = buffer("Y", boards);
    v_ = buffer("V", 4 * boards);
    m_ = buffer("M", 4 * boards);
    p_ = buffer("P", max_batch * 2 * net_.channels);
    for (std::size_t head = 0; head < results_.size(); ++head) {
      results_[head] =
          buffer(head_names[head], max_batch * size_of(net_.heads[head].back().outputs), CL_MEM_ALLOC_HOST_PTR);
    }
    // PoCL-Remote prefers a multiple of zero.
    width_ =
        round_up(16, std::max<std::size_t>(
                         1, in_transform_.getWorkGroupInfo<CL_KERNEL_PREFERRED_WORK_GROUP_SIZE_MULTIPLE>(net_.device)));
  }

  clviz::Queue& queue() { return queue_; }

  /// One pass of 21 + 9 x blocks commands.
  Outputs forward(const Floats& planes) {
    return forward(planes, [this](std::size_t batch) { enqueue_layers(batch); });
  }

  /// The same, with the layers captured once for each batch size and replayed from then on.
  Outputs forward(const Floats& planes, clviz::CaptureCache<>& cache) {
    return forward(planes, [&](std::size_t batch) {
      // [capture]
      cache.enqueue(queue_, batch, [&] { enqueue_layers(batch); });
      // [capture]
    });
  }

  /// The same, with another way to submit the layers.
  template <class Layers>
  Outputs forward(const Floats& planes, Layers layers) {
    const std::size_t batch = planes.size() / (input_planes * squares);
    queue_.enqueueWriteBuffer(x_, CL_FALSE, 0, planes.size() * sizeof(float), planes.data());
    layers(batch);
    Outputs outputs;
    std::array<void*, 3> mapped{};
    for (std::size_t head = 0; head < outputs.size(); ++head) {
      outputs[head].resize(batch * size_of(net_.heads[head].back().outputs));
      mapped[head] =
          queue_.enqueueMapBuffer(results_[head], CL_FALSE, CL_MAP_READ, 0, outputs[head].size() * sizeof(float));
    }
    queue_.finish();
    for (std::size_t head = 0; head < outputs.size(); ++head) {
      std::copy_n(static_cast<const float*>(mapped[head]), outputs[head].size(), outputs[head].begin());
      queue_.enqueueUnmapMemObject(results_[head], mapped[head]);
    }
    return outputs;
  }

  /// Every kernel of a pass.
  void enqueue_layers(std::size_t batch) {
    enqueue_input(batch);
    enqueue_blocks(batch, 0, net_.blocks.size());
    enqueue_heads(batch);
  }

  // The parts of a pass. All that one leaves for the next is in `boards()`.

  const cl::Buffer& boards() const { return x_; }

  void enqueue_input(std::size_t batch) {
    const clviz::Scope scope("input");
    batch_ = batch;
    convolve3(net_.input, x_);
  }

  void enqueue_blocks(std::size_t batch, std::size_t first, std::size_t end) {
    batch_ = batch;
    for (std::size_t block = first; block < end; ++block) enqueue_block(net_.blocks[block]);
  }

  void enqueue_heads(std::size_t batch) {
    batch_ = batch;
    for (std::size_t head = 0; head < results_.size(); ++head) enqueue_head(head);
  }

 private:
  static constexpr std::array<const char*, 3> head_names{"policy", "value", "moves left"};

  static std::size_t size_of(cl_int count) { return static_cast<std::size_t>(count); }
  static std::size_t round_up(std::size_t size, std::size_t step) { return (size + step - 1) / step * step; }
  cl_int batch() const { return static_cast<cl_int>(batch_); }

  cl::Buffer buffer(const char* name, std::size_t floats, cl_mem_flags flags = 0) const {
    cl::Buffer made(net_.context, CL_MEM_READ_WRITE | flags, floats * sizeof(float));
    clviz::set_name(made, name);
    return made;
  }

  void launch(const cl::Kernel& kernel, const cl::NDRange& global, const cl::NDRange& local = cl::NullRange,
              clviz::Site site = clviz::Site::here()) {
    queue_.enqueueNDRangeKernel(kernel, cl::NullRange, global, local, nullptr, nullptr, site);
  }

  void enqueue_block(const Block<DeviceLayer>& block) {
    const clviz::Scope scope("residual block");
    const cl_int channels = block.first.outputs;
    transform_input(block.first);
    multiply(block.first);
    example::set_arguments(out_in_transform_, m_, v_, block.first.bias, channels, batch(),
                           cl::Local(2 * squares * sizeof(float)));
    launch(out_in_transform_, {net_.channels, width_, batch_}, {2, width_, 1});
    multiply(block.second);
    transform_output(block.second, y_, false);
    example::set_arguments(average_pool_, y_, p_);
    launch(average_pool_, {8, batch_ * net_.channels}, {8, 1});
    connect(block.squeeze, p_, m_, true);
    connect(block.excite, m_, p_, false);
    example::set_arguments(apply_se_, y_, p_, x_, channels);
    launch(apply_se_, {8, batch_ * net_.channels});
  }

  void enqueue_head(std::size_t head) {
    const clviz::Scope scope(head_names[head]);
    const Head<DeviceLayer>& layers = net_.heads[head];
    if (head == 0) convolve3(net_.policy, y_);
    example::set_arguments(convolve1_, head == 0 ? y_ : x_, layers[0].weights, layers[0].bias, v_, layers[0].inputs,
                           layers[0].outputs);
    launch(convolve1_, {squares, head_planes, batch_});
    if (layers.size() == 3) connect(layers[1], v_, m_, true);
    connect(layers.back(), layers.size() == 3 ? m_ : v_, results_[head], false);
  }

  void convolve3(const DeviceLayer& layer, const cl::Buffer& target) {
    transform_input(layer);
    multiply(layer);
    transform_output(layer, target, true);
  }

  void transform_input(const DeviceLayer& layer) {
    example::set_arguments(in_transform_, x_, v_, layer.inputs, batch());
    launch(in_transform_, {width_, size_of(layer.inputs), batch_});
  }

  void multiply(const DeviceLayer& layer) {
    example::set_arguments(gemm_, layer.weights, v_, m_, layer.inputs, layer.outputs, 16 * batch());
    launch(gemm_, {net_.channels / 4, 8 * batch_, 16}, {8, 8, 1});
  }

  void transform_output(const DeviceLayer& layer, const cl::Buffer& target, bool relu) {
    example::set_arguments(out_transform_, m_, target, layer.bias, cl::Buffer(), layer.outputs, batch(), cl_int{relu});
    launch(out_transform_, {net_.channels, width_, batch_});
  }

  void connect(const DeviceLayer& layer, const cl::Buffer& source, const cl::Buffer& target, bool relu) {
    example::set_arguments(gemv_, source, layer.weights, layer.bias, target, layer.inputs, layer.outputs, cl_int{relu});
    launch(gemv_, {round_up(size_of(layer.outputs), 64), batch_}, {64, 1});
  }

  const Network& net_;
  clviz::Queue queue_;
  clviz::Kernel in_transform_{net_.program, "in_transform"};
  clviz::Kernel gemm_{net_.program, "batched_gemm"};
  clviz::Kernel out_in_transform_{net_.program, "out_in_transform"};
  clviz::Kernel out_transform_{net_.program, "out_transform"};
  clviz::Kernel average_pool_{net_.program, "average_pool"};
  clviz::Kernel gemv_{net_.program, "gemv"};
  clviz::Kernel apply_se_{net_.program, "apply_se"};
  clviz::Kernel convolve1_{net_.program, "convolve1"};
  cl::Buffer x_, y_, v_, m_, p_;
  std::array<cl::Buffer, 3> results_;
  std::size_t width_ = 16;
  std::size_t batch_ = 1;
};

}  // namespace tower
