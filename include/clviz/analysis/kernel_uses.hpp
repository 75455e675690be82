// How a kernel uses its arguments. Most drivers hide that under ordinary build options, so the source is read.
#pragma once

#include <memory>
#include <unordered_map>
#include <vector>

#include "clviz/objects/info.hpp"
#include "clviz/source/reader.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail {

class KernelUses {
 public:
  /// For each argument. One that nothing is known about may be read and written.
  const std::vector<Access>& of(const KernelInfo& kernel) {
    if (&kernel == recent_) return *recent_uses_;
    const auto [known, is_new] = uses_.try_emplace(&kernel);
    if (is_new) known->second = work_out(kernel);
    recent_ = &kernel;
    return *(recent_uses_ = &known->second);
  }

  const Unit& unit_of(const ProgramText& program) {
    std::unique_ptr<Unit>& unit = units_[&program];
    if (unit == nullptr) unit = std::make_unique<Unit>(program.source, program.options, known_without_device);
    return *unit;
  }

 private:
  static Access declared(const Type& type) {
    if (type.is_image())
      return type.is_write_only ? Access::write : type.is_read_write ? Access::read_write : Access::read;
    return type.is_const || type.space == Type::Space::constant ? Access::read : Access::read_write;
  }

  std::vector<Access> work_out(const KernelInfo& kernel) {
    const bool is_declared = kernel.declared.size() == kernel.argument_count;
    std::vector<Access> uses =
        is_declared ? kernel.declared : std::vector<Access>(kernel.argument_count, Access::read_write);
    if (kernel.program == nullptr) return uses;
    const Unit* unit = &unit_of(*kernel.program);
    const Function* function = unit->text.doubt ? nullptr : unit->function(kernel.name);
    if (function == nullptr || function->parameters.size() != uses.size()) return uses;
    const Reading reading = Reader::read(*unit, *function, std::nullopt, {});
    for (std::size_t index = 0; index < uses.size(); ++index) {
      const Type& type = function->parameters[index].type;
      if (!is_declared) uses[index] = declared(type);
      if (type.pointers == 0 || reading.doubt || unit->text.guess) continue;
      uses[index] =
          static_cast<Access>(static_cast<unsigned>(uses[index]) & static_cast<unsigned>(reading.access(index)));
      // A cast can take `const` away. A pointer that was only lost sight of has no size.
      const auto stores = [&](const Touch& touch) {
        return touch.argument == index && writes(touch.access) && touch.size != 0;
      };
      if (std::any_of(reading.touches.begin(), reading.touches.end(), stores)) uses[index] = reading.access(index);
    }
    return uses;
  }

  std::unordered_map<const ProgramText*, std::unique_ptr<Unit>> units_;
  std::unordered_map<const KernelInfo*, std::vector<Access>> uses_;
  const KernelInfo* recent_ = nullptr;
  const std::vector<Access>* recent_uses_ = nullptr;
};

}  // namespace detail
CLVIZ_END_NAMESPACE
