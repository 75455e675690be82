// Usage: replay device          A table of direct, emulated and native submission on $CLVIZ_PLATFORM.
//        replay overhead WAY    Nanoseconds a command for each chain. WAY is direct, emulated, extension or provided.
#include <clviz.hpp>
#include <functional>

#include "../../examples/common/device.hpp"
#include "harness.hpp"

namespace {

using Submit = std::function<void()>;

/// Dependent kernels: by queue order, or on an out-of-order queue by events.
class Chain {
 public:
  Chain(const cl::Context& context, const cl::Program& program, std::size_t length, bool in_order)
      : queue_(context, in_order ? 0 : cl_command_queue_properties{CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE}),
        buffer_(context, CL_MEM_READ_WRITE, elements * sizeof(cl_int)),
        kernel_(program, "add"),
        length_(length),
        in_order_(in_order) {
    example::set_arguments(kernel_, buffer_, 1);
  }

  void finish() const { queue_.finish(); }

  /// At its cheapest: no argument is set again.
  Submit direct() const {
    return [this] {
      cl_event previous = nullptr;
      for (std::size_t at = 0; at < length_; ++at) {
        cl_event next = nullptr;
        clEnqueueNDRangeKernel(queue_(), kernel_(), 1, nullptr, &elements, nullptr, previous != nullptr ? 1 : 0,
                               previous != nullptr ? &previous : nullptr,
                               in_order_ || at + 1 == length_ ? nullptr : &next);
        if (previous != nullptr) clReleaseEvent(previous);
        previous = next;
      }
    };
  }

  /// Empty if the driver cannot do it.
  Submit replayed(clviz::Backend backend) const {
    clviz::CommandBuffer commands(queue_, {backend});
    if (!commands) return {};
    for (std::vector<cl_uint> previous; commands.size() < length_;) {
      cl_uint next = 0;
      commands.commandNDRangeKernel({}, kernel_, cl::NullRange, elements, cl::NullRange, &previous, &next);
      previous.assign(in_order_ ? 0 : 1, next);
    }
    commands.finalizeCommandBuffer();
    return [commands] { commands.enqueueCommandBuffer(); };
  }

  /// Through whatever answers for cl_khr_command_buffer.
  Submit through_extension() const {
    const clviz::detail::NativeSupport found(clviz::detail::Recording::target_of(queue_()));
    const auto lookup = [&](auto& function, const char* name) {
      clviz::detail::bind(function, clGetExtensionFunctionAddressForPlatform(found.platform, name));
      if (function == nullptr) throw std::runtime_error("nothing offers cl_khr_command_buffer");
    };
    void* (*create)(cl_uint, const cl_command_queue*, const cl_ulong*, cl_int*) = nullptr;
    cl_int (*record)(void*, void*, void*, cl_kernel, cl_uint, const size_t*, const size_t*, const size_t*, cl_uint,
                     const cl_uint*, cl_uint*, void*) = nullptr;
    cl_int (*finalize)(void*) = nullptr;
    cl_int (*enqueue)(cl_uint, void*, void*, cl_uint, void*, void*) = nullptr;
    lookup(create, "clCreateCommandBufferKHR");
    lookup(record, "clCommandNDRangeKernelKHR");
    lookup(finalize, "clFinalizeCommandBufferKHR");
    lookup(enqueue, "clEnqueueCommandBufferKHR");
    void* commands = create(1, &queue_(), nullptr, nullptr);
    cl_uint point = 0;
    cl_int error = CL_SUCCESS;
    for (std::size_t at = 0; at < length_; ++at) {
      const cl_uint previous = point;
      const bool waits = !in_order_ && at != 0;
      error |= record(commands, nullptr, nullptr, kernel_(), 1, nullptr, &elements, nullptr, waits ? 1 : 0,
                      waits ? &previous : nullptr, in_order_ ? nullptr : &point, nullptr);
    }
    if ((error | finalize(commands) | enqueue(0, nullptr, commands, 0, nullptr, nullptr)) != CL_SUCCESS)
      throw std::runtime_error("the extension failed");
    return [=] { enqueue(0, nullptr, commands, 0, nullptr, nullptr); };
  }

 private:
  static constexpr std::size_t elements = 64;

  cl::CommandQueue queue_;
  cl::Buffer buffer_;
  clviz::Kernel kernel_;
  std::size_t length_;
  bool in_order_;
};

void print_overhead(const Chain& chain, std::size_t length, const std::string& way) {
  const Submit submit = way == "direct"     ? chain.direct()
                        : way == "emulated" ? chain.replayed(clviz::Backend::emulated)
                                            : chain.through_extension();
  const std::size_t rounds = 1000000 / length;
  const double total = bench::nanoseconds([&] {
    for (std::size_t round = 0; round < rounds; ++round) submit();
  });
  fmt::print("{:.2f} ", total / static_cast<double>(rounds * length));
}

/// The ways take turns, in changing order, so that drift and what ran before hit them alike.
void print_times(const Chain& chain, std::size_t length) {
  const std::vector<Submit> ways{chain.direct(), chain.replayed(clviz::Backend::emulated),
                                 chain.replayed(clviz::Backend::native)};
  std::vector<std::vector<double>> submitted(ways.size()), completed(ways.size());
  std::vector<std::size_t> order{0, 1, 2};
  for (std::size_t round = 0; round < 300 + 30000 / length; ++round) {
    std::next_permutation(order.begin(), order.end());
    for (const std::size_t way : order) {
      if (!ways[way]) continue;
      completed[way].push_back(bench::nanoseconds([&] {
        submitted[way].push_back(bench::nanoseconds(ways[way]));
        chain.finish();
      }));
    }
  }
  for (std::size_t way = 0; way < ways.size(); ++way) {
    if (ways[way])
      fmt::print(" {:.1f} / {:.1f}", bench::median(submitted[way]) / 1000, bench::median(completed[way]) / 1000);
    fmt::print(" |");
  }
  fmt::print(" {:+.1f}% |\n", 100 * (bench::median(completed[1]) / bench::median(completed[0]) - 1));
}

}  // namespace

int main(int count, char** words) {
  const std::string way = count == 3 ? words[2] : "";
  if (count < 2) return 2;
  if (way == "provided") clviz::provide_extensions();
  const cl::Device device = example::choose_device();
  const cl::Context context(device);
  const cl::Program program =
      example::build(context, "kernel void add(global int* b, int k) { b[get_global_id(0)] += k; }");
  if (way.empty()) {
    fmt::print(
        "{}, microseconds to submit / complete:\n\n| Kernels | Direct | Emulated | Native | Emulated against direct "
        "|\n|---|---|---|---|---|\n",
        device.getInfo<CL_DEVICE_NAME>());
  }
  for (const bool in_order : {true, false}) {
    for (const std::size_t length : {10U, 100U, 374U}) {
      const Chain chain(context, program, length, in_order);
      if (way.empty()) fmt::print("| {}, {} |", length, in_order ? "in order" : "out of order");
      way.empty() ? print_times(chain, length) : print_overhead(chain, length, way);
    }
  }
  return 0;
}
