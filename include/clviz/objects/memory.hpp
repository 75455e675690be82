// The live memory objects and samplers. Knowing them is also how an eight-byte kernel argument is told from a number.
#pragma once

#include <memory>
#include <mutex>

#include "clviz/driver/driver.hpp"
#include "clviz/objects/handle_table.hpp"
#include "clviz/objects/info.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail {

constexpr bool is_image_type(cl_mem_object_type type) {
  return type > CL_MEM_OBJECT_BUFFER && type <= CL_MEM_OBJECT_IMAGE1D_BUFFER;
}

struct MemoryEntry : Tracked {
  std::shared_ptr<const MemoryInfo> info;
};

class MemoryTable : public TableOf<MemoryEntry> {
 public:
  static constexpr Singleton singleton = Singleton::memory;

  /// Null if `memory` is not a memory object.
  const MemoryInfo* info_of(cl_mem memory) {
    if (memory == nullptr) return nullptr;
    const MemoryEntry* entry = find(memory);
    // Without interception, a released sampler stays in the table.
    if (entry == nullptr || entry->info->type == MemoryInfo::sampler) entry = add(memory, entry != nullptr);
    return entry != nullptr ? entry->info.get() : nullptr;
  }

  /// Starts tracking `memory`. The driver says when it dies, so this needs no interception.
  CLVIZ_COLD const MemoryEntry* add(cl_mem memory, bool just_created) {
    auto made = std::make_shared<MemoryInfo>();
    made->type = info<cl_mem_object_type>(clGetMemObjectInfo, memory, CL_MEM_TYPE);
    if (made->type == MemoryInfo::sampler) return nullptr;
    made->flags = info<cl_mem_flags>(clGetMemObjectInfo, memory, CL_MEM_FLAGS);
    made->size = info<std::size_t>(clGetMemObjectInfo, memory, CL_MEM_SIZE);
    if ((made->flags & CL_MEM_USE_HOST_PTR) != 0) made->host = info<void*>(clGetMemObjectInfo, memory, CL_MEM_HOST_PTR);
    if (is_image_type(made->type)) {
      const auto count = [&](cl_uint name) {
        return std::max<std::size_t>(1, info<std::size_t>(clGetImageInfo, memory, name));
      };
      made->pixel_size = count(CL_IMAGE_ELEMENT_SIZE);
      made->pixels = {count(CL_IMAGE_WIDTH),
                      count(made->type == CL_MEM_OBJECT_IMAGE1D_ARRAY ? CL_IMAGE_ARRAY_SIZE : CL_IMAGE_HEIGHT),
                      count(made->type == CL_MEM_OBJECT_IMAGE2D_ARRAY ? CL_IMAGE_ARRAY_SIZE : CL_IMAGE_DEPTH)};
    }
    if (auto* parent = info<cl_mem>(clGetMemObjectInfo, memory, CL_MEM_ASSOCIATED_MEMOBJECT)) {
      if (info_of(parent) != nullptr) made->parent = find(parent)->info;
      made->offset = info<std::size_t>(clGetMemObjectInfo, memory, CL_MEM_OFFSET);
    }
    std::unique_lock<std::mutex> lock(mutex);
    if (const MemoryEntry* added_meanwhile = just_created ? nullptr : find(memory)) return added_meanwhile;
    const MemoryEntry& entry = assign(memory, [&](MemoryEntry& fresh) { fresh.info = made; });
    lock.unlock();
    clSetMemObjectDestructorCallback(
        memory, [](cl_mem dead, void* identity) { the<MemoryTable>().remove(dead, identity); }, made.get());
    return &entry;
  }

  CLVIZ_COLD void add(cl_sampler sampler) {
    const auto made = std::make_shared<MemoryInfo>();
    const std::lock_guard<std::mutex> lock(mutex);
    assign(sampler, [&](MemoryEntry& fresh) { fresh.info = made; });
  }

  /// With an `identity`, spares a newer object that already has the same handle.
  CLVIZ_COLD void remove(const void* handle, const void* identity = nullptr) {
    const std::lock_guard<std::mutex> lock(mutex);
    MemoryEntry* entry = find(handle);
    if (entry == nullptr || (identity != nullptr && entry->info.get() != identity)) return;
    entry->info.reset();
    erase(entry);
  }
};

}  // namespace detail
CLVIZ_END_NAMESPACE
