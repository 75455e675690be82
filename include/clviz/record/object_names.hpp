#pragma once

#include <array>
#include <string>
#include <utility>
#include <vector>

#include "clviz/record/snapshot.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail {

/// Names the memory objects of a snapshot: as the user did, or else by kind and order of first use.
inline void name_objects(SnapshotData& data) {
  std::array<std::size_t, 4> counts{};
  const auto name = [&](const MemoryInfo& object, const auto& self) -> void {
    if (data.object_names.count(&object) != 0) return;
    if (object.parent != nullptr) self(*object.parent, self);
    static constexpr std::array<const char*, 4> prefixes{"buf", "img", "sampler", "pipe"};
    const std::size_t kind = object.type == CL_MEM_OBJECT_BUFFER  ? 0
                             : object.pixel_size != 0             ? 1
                             : object.type == MemoryInfo::sampler ? 2
                                                                  : 3;
    std::string given = object.name.get();
    data.object_names[&object] = given.empty() ? prefixes[kind] + std::to_string(counts[kind]++) : std::move(given);
  };

  std::vector<const Word*> recent(4096);
  const auto is_new = [&](const Word* words) {
    return std::exchange(recent[mix(0, to_word(words)) >> 52U], words) != words;
  };
  for (const Node& node : data.nodes) {
    const NodeData& fields = node.data();
    if (fields.launch != nullptr && is_new(fields.launch)) {
      fields.launched().for_each_argument([&](const DescribedArgument& argument) {
        if (argument.kind == ArgumentKind::object) name(argument.object(), name);
      });
    } else if (fields.launch == nullptr && is_new(fields.description)) {
      fields.described().for_each_field([&](const Field& field) {
        if (field.kind == FieldKind::object) name(field.object(), name);
      });
    }
  }
}

}  // namespace detail
CLVIZ_END_NAMESPACE
