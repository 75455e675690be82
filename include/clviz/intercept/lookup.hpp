// Extension lookup, which hands out entry points that record.
#pragma once

#include <functional>
#include <optional>
#include <string_view>

#include "clviz/commands/pointer.hpp"
#include "clviz/intercept/hook.hpp"
#include "clviz/record/submit.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail {

/// The C entry point of a command whose operands are the call's, in order.
template <class Command, class... Operands>
cl_int CL_API_CALL enqueue_entry(cl_command_queue queue, Operands... operands, cl_uint wait_count,
                                 const cl_event* wait_list, cl_event* event) {
  return submit(Command{operands...}, {queue, wait_count, wait_list, event});
}

inline cl_int CL_API_CALL usm_copy_entry(cl_command_queue queue, cl_bool blocking, void* target, const void* source,
                                         size_t size, cl_uint wait_count, const cl_event* wait_list, cl_event* event) {
  return submit(UsmCopy{target, source, size}, {queue, wait_count, wait_list, event, blocking});
}

inline cl_int CL_API_CALL usm_argument_entry(cl_kernel kernel, cl_uint index, const void* pointer) {
  return set_pointer_argument(kernel, index, ArgumentKind::usm, pointer);
}

template <class Function>
void* address_of(Function* function) {
  return reinterpret_cast<void*>(function);
}

template <class Command, class... Operands>
void* enqueue_address() {
  const EnqueueFunction<Operands...> function = enqueue_entry<Command, Operands...>;
  return address_of(function);
}

inline bool starts_with(std::string_view text, std::string_view prefix) {
  return text.substr(0, prefix.size()) == prefix;
}

/// The extensions that clviz offers. Only a program that calls `provide_extensions` compiles what is behind this.
/// Virtual functions would undo that, as they would for a `Capture`.
struct Provider {
  /// Nothing if the name is the driver's business. Null hides an entry point that could not take clviz's handles.
  std::function<std::optional<void*>(std::string_view name)> entry;
  std::function<cl_int(cl_device_id, cl_uint name, const Reply&)> device_info;
  std::function<cl_int(cl_platform_id, cl_uint name, const Reply&)> platform_info;
  const Provider* replaced;  ///< Kept, because another thread may be using it.
};

struct Provided {
  static constexpr Singleton singleton = Singleton::provided;
  std::atomic<const Provider*> provider{nullptr};
};

/// What to give the application in place of the driver's entry point `real`.
CLVIZ_COLD inline void* recording_entry(const char* function, void* real) {
  const Provider* provider = the<Provided>().provider;
  if (const auto own = provider != nullptr && function != nullptr ? provider->entry(function) : std::nullopt)
    return *own;
  if (real == nullptr) return nullptr;
  const std::string_view name = function;
  if (name == name_of(Op::acquire_egl)) return enqueue_address<AcquireEgl, cl_uint, const cl_mem*>();
  if (name == name_of(Op::release_egl)) return enqueue_address<ReleaseEgl, cl_uint, const cl_mem*>();
  if (name == name_of(Op::acquire_gl)) return enqueue_address<AcquireGl, cl_uint, const cl_mem*>();
  if (name == name_of(Op::release_gl)) return enqueue_address<ReleaseGl, cl_uint, const cl_mem*>();
  if (name == name_of(Op::usm_copy)) return address_of(usm_copy_entry);
  if (name == name_of(Op::usm_fill)) return enqueue_address<UsmFill, void*, const void*, size_t, size_t>();
  if (name == name_of(Op::usm_set)) return enqueue_address<UsmSet, void*, cl_int, size_t>();
  if (name == name_of(Op::usm_migrate))
    return enqueue_address<UsmMigrate, const void*, size_t, cl_mem_migration_flags>();
  if (name == name_of(Op::usm_advise)) return enqueue_address<UsmAdvise, const void*, size_t, cl_uint>();
  if (name == "clSetKernelArgMemPointerINTEL") return address_of(usm_argument_entry);
  if (starts_with(name, "clEnqueue") || starts_with(name, "clSetKernelArg") ||
      starts_with(name, "clCreateCommandQueue")) {
    the<Gaps>().add("The program looked up ", function, ", whose calls are not seen.");
  }
  return real;
}

}  // namespace detail

/// `clGetExtensionFunctionAddressForPlatform` for programs without interception: USM and EGL calls made through the
/// result are recorded.
inline void* extension_function(cl_platform_id platform, const char* name) {
  return detail::recording_entry(name, detail::driver().clGetExtensionFunctionAddressForPlatform(platform, name));
}

CLVIZ_END_NAMESPACE

#ifdef CLVIZ_INTERCEPTS

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the headers' names vary with their version
CLVIZ_HOOK void* clGetExtensionFunctionAddressForPlatform(cl_platform_id platform, const char* name) {
  using namespace clviz::detail;
  if (name == nullptr || !starts_with(name, registry_prefix)) return clviz::extension_function(platform, name);
  if (std::string_view(name) == registry_name) return &module_registry();
  the<Gaps>().add("Part of the program has another version or configuration of clviz, and its calls may be missing.");
  return nullptr;
}

CLVIZ_HOOK void* clGetExtensionFunctionAddress(const char* name) {
  return clviz::detail::recording_entry(name, clviz::detail::driver().clGetExtensionFunctionAddress(name));
}

CLVIZ_HOOK cl_int clGetDeviceInfo(cl_device_id device, cl_device_info name, size_t size, void* value,
                                  size_t* size_out) {
  using namespace clviz::detail;
  const Provider* provider = the<Provided>().provider;
  return provider != nullptr ? provider->device_info(device, name, {size, value, size_out})
                             : driver().clGetDeviceInfo(device, name, size, value, size_out);
}

CLVIZ_HOOK cl_int clGetPlatformInfo(cl_platform_id platform, cl_platform_info name, size_t size, void* value,
                                    size_t* size_out) {
  using namespace clviz::detail;
  const Provider* provider = the<Provided>().provider;
  return provider != nullptr ? provider->platform_info(platform, name, {size, value, size_out})
                             : driver().clGetPlatformInfo(platform, name, size, value, size_out);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

#endif
