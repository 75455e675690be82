#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "clviz/intercept/command_buffer_entries.hpp"
#include "clviz/intercept/dot_entries.hpp"

CLVIZ_BEGIN_NAMESPACE

/// The revisions to offer. By default those of the headers that the caller is compiled with, or the newest if the
/// headers do not declare the extensions.
struct ExtensionVersions {
  cl_uint command_buffer;
  cl_uint mutable_dispatch;
};

#if defined(CL_KHR_COMMAND_BUFFER_EXTENSION_VERSION) && \
    defined(CL_KHR_COMMAND_BUFFER_MUTABLE_DISPATCH_EXTENSION_VERSION)
#define CLVIZ_HEADER_VERSIONS \
  { CL_KHR_COMMAND_BUFFER_EXTENSION_VERSION, CL_KHR_COMMAND_BUFFER_MUTABLE_DISPATCH_EXTENSION_VERSION }
#elif defined(cl_khr_command_buffer)
#define CLVIZ_HEADER_VERSIONS \
  { detail::khr::version(0, 9, 0), detail::khr::version(0, 9, 0) }
#else
#define CLVIZ_HEADER_VERSIONS \
  { detail::khr::version(0, 9, 8), detail::khr::version(0, 9, 5) }
#endif

namespace detail {

class ExtensionProvider {
 public:
  ExtensionProvider(Backend backend, ExtensionVersions versions) : backend_(backend), versions_(versions) {}

  std::optional<void*> entry(std::string_view name) const noexcept {
    if (void* record = record_entry(name, versions_.command_buffer)) return record;
    if (name == "clCreateCommandBufferKHR") {
      if (backend_ == Backend::automatic) return address_of(create_buffer_entry<Backend::automatic>);
      return backend_ == Backend::native ? address_of(create_buffer_entry<Backend::native>)
                                         : address_of(create_buffer_entry<Backend::emulated>);
    }
    if (name == "clRetainCommandBufferKHR") return address_of(retain_buffer_entry);
    if (name == "clReleaseCommandBufferKHR") return address_of(release_buffer_entry);
    if (name == "clFinalizeCommandBufferKHR") return address_of(finalize_entry);
    if (name == "clEnqueueCommandBufferKHR") return address_of(enqueue_buffer_entry);
    if (name == "clGetCommandBufferInfoKHR") return address_of(buffer_info_entry);
    if (name == "clUpdateMutableCommandsKHR") {
      return versions_.mutable_dispatch >= khr::version(0, 9, 2) ? address_of(update_entry)
                                                                 : address_of(chained_update_entry);
    }
    if (name == "clGetMutableCommandInfoKHR") return address_of(command_info_entry);
    if (name == "clCreateDotGraphEXT") return address_of(create_graph_entry);
    if (name == "clRetainDotGraphEXT") return address_of(retain_graph_entry);
    if (name == "clReleaseDotGraphEXT") return address_of(release_graph_entry);
    if (name == "clDotPrintCommandBufferEXT") return address_of(print_buffer_entry);
    if (starts_with(name, "clCommand") || name.find("CommandBuffer") != std::string_view::npos) return nullptr;
    return std::nullopt;
  }

  cl_int device_info(cl_device_id device, cl_uint name, const Reply& reply) const noexcept {
    const auto query = driver().clGetDeviceInfo;
    const auto queue_properties = [&] { return info<cl_command_queue_properties>(query, device, 0x102A); };
    if (device == nullptr) return CL_INVALID_DEVICE;
    switch (name) {
      case CL_DEVICE_EXTENSIONS: return list_names(query, device, name, reply);
      case khr::device_extensions_with_version: return list_versions(query, device, name, reply);
      case khr::device_required_queue_properties: return reply(cl_command_queue_properties{0});
      case khr::device_supported_queue_properties: return reply(queue_properties());
      case khr::device_mutable_capabilities: return reply(khr::every_field);
      case khr::device_capabilities: {
        constexpr cl_uint max_device_queues = 0x1051;
        const bool lists_order = versions_.command_buffer < khr::version(0, 9, 6) &&
                                 (queue_properties() & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE) != 0;
        return reply(khr::can_printf | khr::can_run_simultaneously | (lists_order ? khr::can_run_out_of_order : 0) |
                     (info<cl_uint>(query, device, max_device_queues) != 0 ? khr::can_enqueue_on_device : 0));
      }
      default: return query(device, name, reply.room, reply.value, reply.size);
    }
  }

  cl_int platform_info(cl_platform_id platform, cl_uint name, const Reply& reply) const noexcept {
    const auto query = driver().clGetPlatformInfo;
    if (name == CL_PLATFORM_EXTENSIONS) return list_names(query, platform, name, reply);
    if (name == khr::platform_extensions_with_version) return list_versions(query, platform, name, reply);
    return query(platform, name, reply.room, reply.value, reply.size);
  }

 private:
  std::array<khr::NameVersion, 4> offered() const {
    return {{{versions_.command_buffer, "cl_khr_command_buffer"},
             {versions_.mutable_dispatch, "cl_khr_command_buffer_mutable_dispatch"},
             {khr::version(0, 2, 0), "cl_ext_dot_graph"},
             {khr::version(0, 2, 0), "cl_ext_command_buffer_dot_print"}}};
  }

  /// The driver's extensions of its own command buffers go too, since they could not take these.
  static bool is_replaced(std::string_view extension) {
    return extension.find("command_buffer") != std::string_view::npos || extension == "cl_ext_dot_graph";
  }

  template <class Query, class Handle>
  cl_int list_names(Query query, Handle handle, cl_uint name, const Reply& reply) const noexcept {
    return as_c_call([&] {
      std::size_t size = 0;
      if (const cl_int error = query(handle, name, 0, nullptr, &size)) return error;
      const std::string given = text_info(query, handle, name) + ' ';
      std::string names;
      for (std::size_t at = 0, end = 0; (end = given.find(' ', at)) != std::string::npos; at = end + 1) {
        if (end != at && !is_replaced(given.substr(at, end - at))) names.append(given, at, end - at + 1);
      }
      for (const khr::NameVersion& extension : offered()) (names += extension.name) += ' ';
      names.back() = '\0';
      return reply.bytes(names.data(), names.size());
    });
  }

  template <class Query, class Handle>
  cl_int list_versions(Query query, Handle handle, cl_uint name, const Reply& reply) const noexcept {
    return as_c_call([&] {
      auto all = array_info<khr::NameVersion>(query, handle, name);
      // Code asks this for the revision even on OpenCL 1.2, where the driver has no answer.
      all.erase(std::remove_if(all.begin(), all.end(), [](const auto& one) { return is_replaced(one.name); }),
                all.end());
      for (const khr::NameVersion& extension : offered()) all.push_back(extension);
      return reply(all);
    });
  }

  Backend backend_;
  ExtensionVersions versions_;
};

}  // namespace detail

/// From now on, code that asks any driver finds `cl_khr_command_buffer`, `cl_khr_command_buffer_mutable_dispatch`,
/// `cl_ext_dot_graph` and `cl_ext_command_buffer_dot_print`, and gets clviz's. It needs interception.
inline cl_int provide_extensions(Backend backend = Backend::automatic,
                                 ExtensionVersions versions = CLVIZ_HEADER_VERSIONS) {
  if (interception() == Interception::none) {
    return detail::raise(detail::fail(CL_INVALID_OPERATION, "clviz::provide_extensions",
                                      "it needs interception, which is off; use clviz::CommandBuffer directly."));
  }
  auto& provider = detail::the<detail::Provided>().provider;
  const detail::ExtensionProvider own(backend, versions);
  provider = new detail::Provider{[own](std::string_view name) { return own.entry(name); },
                                  [own](auto... query) { return own.device_info(query...); },
                                  [own](auto... query) { return own.platform_info(query...); }, provider};
  return CL_SUCCESS;
}

#undef CLVIZ_HEADER_VERSIONS

CLVIZ_END_NAMESPACE
