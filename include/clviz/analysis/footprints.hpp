// The memory that each command touches.
#pragma once

#include <map>
#include <unordered_map>
#include <utility>
#include <vector>

#include "clviz/analysis/kernel_uses.hpp"
#include "clviz/commands/extent.hpp"
#include "clviz/record/snapshot.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail {

struct Footprint {
  /// Zero is the application's address space, which SVM shares. Each other number is the storage of one object.
  Index space = 0;
  Extent extent;
  Access access = Access::none;
  bool is_exact = true;  ///< Otherwise the command may use less than this, or nothing.
  FieldKind kind = FieldKind::object;
  Word subject = 0;  ///< The `MemoryInfo` or the address, for its name.
};

class Footprints {
 public:
  explicit Footprints(const SnapshotData& data) : data_(data) { pair_maps(); }

  Index space_count() const { return count_of(spaces_) + 1; }
  KernelUses& kernels() { return uses_; }
  /// The map that an unmap ends, or `no_index`.
  Index map_of(Index unmap) const {
    const auto found = maps_.find(unmap);
    return found != maps_.end() ? found->second : no_index;
  }

  /// Whether some launch so far had an argument, or the size of an allocation, that was not seen.
  bool met_unknown() const { return met_unknown_; }

  /// Valid until the next call. An unmap touches what its map did.
  const std::vector<Footprint>& of(Index node) {
    found_.clear();
    const Op op = data_.nodes[node].data().described().op();
    if ((op == Op::unmap || op == Op::svm_unmap) && map_of(node) != no_index) node = map_of(node);
    const NodeData& data = data_.nodes[node].data();
    if (data.launch != nullptr) {
      add_arguments(data.launched());
      return found_;
    }
    data.described().for_each_field([&](const Field& field) {
      if (field.access == Access::none) return;
      const Part part = field.part();
      if (field.kind == FieldKind::object)
        return add_object(field.object(), field.access, part, op != Op::native_kernel);
      const Extent extent = part.is_whole() ? Extent{field.address(), 1} : Extent::of(part, field.address());
      found_.push_back({0, extent, field.access, true, field.kind, field.address()});
    });
    return found_;
  }

 private:
  void pair_maps() {
    std::multimap<std::pair<Word, Word>, Index> open;
    for (Index node = 0; node < data_.nodes.size(); ++node) {
      const Described described = data_.nodes[node].data().described();
      const Op op = described.op();
      if (!is_map(op) && op != Op::unmap && op != Op::svm_unmap) continue;
      std::pair<Word, Word> key;
      described.for_each_field(
          [&](const Field& field) { (field.kind == FieldKind::mapped ? key.second : key.first) = field.address(); });
      if (is_map(op)) {
        open.emplace(key, node);
      } else if (const auto map = open.lower_bound(key); map != open.end() && map->first == key) {
        maps_[node] = map->second;
        open.erase(map);
      }
    }
  }

  void add_arguments(const DescribedLaunch& launch) {
    const std::vector<Access>& uses = uses_.of(launch.kernel());
    met_unknown_ = met_unknown_ || launch.reaches_further();
    launch.for_each_argument([&](const DescribedArgument& argument) {
      Access access = uses[argument.index];
      if (argument.kind == ArgumentKind::unset) met_unknown_ = true;
      if (access == Access::none) return;
      if (argument.kind == ArgumentKind::object && argument.object().type != MemoryInfo::sampler) {
        if ((argument.object().flags & CL_MEM_READ_ONLY) != 0) access = Access::read;
        if ((argument.object().flags & CL_MEM_WRITE_ONLY) != 0 && writes(access)) access = Access::write;
        add_object(argument.object(), access, {}, false);
      } else if ((argument.kind == ArgumentKind::svm || argument.kind == ArgumentKind::usm) && *argument.value != 0) {
        const bool is_known = argument.allocation[1] != 0;
        met_unknown_ = met_unknown_ || !is_known;
        const Extent extent =
            is_known ? Extent{argument.allocation[0], argument.allocation[1]} : Extent{*argument.value, 1};
        found_.push_back({0, extent, access, false, FieldKind::shared, *argument.value});
      }
    });
  }

  void add_object(const MemoryInfo& object, Access access, const Part& part, bool is_exact) {
    const MemoryInfo& root = object.root();
    Footprint footprint{0, {}, access, is_exact, FieldKind::object, to_word(&object)};
    Word base = 0;
    for (const MemoryInfo* level = &object; level != nullptr; level = level->parent.get()) base += level->offset;
    if (root.host != nullptr && root.pixel_size == 0) {
      base += to_word(root.host);
    } else {
      footprint.space = spaces_.try_emplace(&root, space_count()).first->second;
    }

    if (root.pixel_size != 0) {
      // Its storage is measured in pixels.
      const Word row = root.pixels[0];
      const Word slice = row * root.pixels[1];
      footprint.extent = part.is_whole() ? Extent{0, slice * root.pixels[2]}
                                         : Extent{part.origin(0) + part.origin(1) * row + part.origin(2) * slice,
                                                  part.extent(0),
                                                  part.extent(1),
                                                  part.extent(2),
                                                  row,
                                                  slice};
    } else if (object.type == CL_MEM_OBJECT_IMAGE1D_BUFFER && !part.is_whole()) {
      footprint.extent = {base + part.origin(0) * object.pixel_size, part.extent(0) * object.pixel_size};
    } else if (object.pixel_size != 0) {
      footprint.extent = {base, object.parent->size};
      footprint.is_exact = false;
    } else {
      footprint.extent = part.is_whole() ? Extent{base, object.size} : Extent::of(part, base);
    }
    found_.push_back(footprint);
  }

  const SnapshotData& data_;
  KernelUses uses_;
  std::unordered_map<const MemoryInfo*, Index> spaces_;
  std::unordered_map<Index, Index> maps_;
  std::vector<Footprint> found_;
  bool met_unknown_ = false;
};

}  // namespace detail
CLVIZ_END_NAMESPACE
