#pragma once

#include <type_traits>
#include <utility>

#include "clviz/base/error.hpp"
#include "clviz/base/site.hpp"
#include "clviz/record/waits.hpp"

CLVIZ_BEGIN_NAMESPACE

/// A list of either kind of event, as CLHPP passes it: by a pointer that may be null.
class WaitList {
 public:
  WaitList(const cl::vector<cl::Event>* events = nullptr) { view(events); }
  template <class E, std::enable_if_t<std::is_base_of_v<cl::Event, E> && !std::is_same_v<cl::Event, E>, int> = 0>
  WaitList(const cl::vector<E>* events) {
    view(events);
  }

  cl_uint size() const { return size_; }
  const cl_event* data() const { return data_; }

 private:
  template <class E>
  void view(const cl::vector<E>* events) {
    static_assert(sizeof(E) == sizeof(cl_event));
    if (events == nullptr || events->empty()) return;
    size_ = static_cast<cl_uint>(events->size());
    data_ = reinterpret_cast<const cl_event*>(events->data());
  }

  cl_uint size_ = 0;
  const cl_event* data_ = nullptr;
};

/// A `cl::Event` whose waits are seen without interception, and with their place in the source.
class Event : public cl::Event {
 public:
  Event() = default;
  explicit Event(const cl_event& event, bool retain = false) : cl::Event(event, retain) {}
  Event(cl::Event event) : cl::Event(std::move(event)) {}
  Event& operator=(const cl_event& event) {
    cl::Event::operator=(event);
    return *this;
  }

  cl_int wait(Site site = Site::here()) const {
    return detail::raise_as(detail::wait_for_events(1, &object_, site), "clWaitForEvents");
  }

  static cl_int waitForEvents(const cl::vector<cl::Event>& events, Site site = Site::here()) {
    return wait_for(&events, site);
  }
  template <class E>
  static cl_int waitForEvents(const cl::vector<E>& events, Site site = Site::here()) {
    return wait_for(&events, site);
  }

  template <class T>
  cl_int getInfo(cl_event_info name, T* value, Site site = Site::here()) const {
    const auto query = [site](cl_event event, cl_uint what, size_t size, void* out, size_t* size_out) {
      return detail::query_event(event, what, size, out, size_out, site);
    };
    return detail::raise_as(cl::detail::getInfo(query, object_, name, value), "clGetEventInfo");
  }
  template <cl_event_info Name>
  auto getInfo(cl_int* error = nullptr, Site site = Site::here()) const {
    decltype(cl::Event::getInfo<Name>()) value{};
    const cl_int code = getInfo(Name, &value, site);
    if (error != nullptr) *error = code;
    return value;
  }

  template <class T>
  cl_int getProfilingInfo(cl_profiling_info name, T* value) const {
    return detail::raise_as(cl::detail::getInfo(&detail::query_profile, object_, name, value),
                            "clGetEventProfilingInfo");
  }
  template <cl_profiling_info Name>
  cl_ulong getProfilingInfo(cl_int* error = nullptr) const {
    cl_ulong value = 0;
    const cl_int code = getProfilingInfo(Name, &value);
    if (error != nullptr) *error = code;
    return value;
  }

  cl_int setCallback(cl_int status, detail::EventCallback callback, void* data = nullptr, Site site = Site::here()) {
    return detail::raise_as(detail::set_event_callback(object_, status, callback, data, site), "clSetEventCallback");
  }

 private:
  static cl_int wait_for(WaitList events, Site site) {
    return detail::raise_as(detail::wait_for_events(events.size(), events.data(), site), "clWaitForEvents");
  }
};
static_assert(sizeof(Event) == sizeof(cl::Event));

CLVIZ_END_NAMESPACE
