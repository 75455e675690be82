#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string_view>
#include <utility>

#include "clviz/objects/info.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail {

/// Gives equal scopes one identity, so that a loop's commands stay equal and are stored once.
class ScopeTable {
 public:
  static constexpr Singleton singleton = Singleton::scopes;

  std::shared_ptr<const ScopeInfo> child(const ScopeInfo* parent, std::string_view name) {
    const std::lock_guard<std::mutex> lock(mutex_);
    const auto known = scopes_.find({parent, name});
    if (known != scopes_.end()) return known->second;
    // Names may never repeat. Starting over costs a few more descriptions and nothing else.
    if (scopes_.size() == std::size_t{1} << 14U) scopes_.clear();
    const auto scope = std::make_shared<ScopeInfo>();
    scope->name = name;
    if (parent != nullptr) {
      scope->parent = std::static_pointer_cast<const ScopeInfo>(parent->shared_from_this());
      scope->depth = parent->depth + 1;
    }
    return scopes_[{parent, scope->name}] = scope;
  }

  /// `scope` without the enclosing scopes that it shares with `base`.
  std::shared_ptr<const ScopeInfo> within(const ScopeInfo* scope, const ScopeInfo* base) {
    if (scope == nullptr) return nullptr;
    while (base != nullptr && base->depth > scope->depth) base = base->parent.get();
    return scope == base ? nullptr : child(within(scope->parent.get(), base).get(), scope->name);
  }

 private:
  std::mutex mutex_;
  std::map<std::pair<const ScopeInfo*, std::string_view>, std::shared_ptr<const ScopeInfo>> scopes_;
};

}  // namespace detail
CLVIZ_END_NAMESPACE
