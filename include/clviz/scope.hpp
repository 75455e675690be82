#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>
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

 private:
  std::mutex mutex_;
  std::map<std::pair<const ScopeInfo*, std::string_view>, std::shared_ptr<const ScopeInfo>> scopes_;
};

}  // namespace detail

/// Groups what this thread submits while it lives. Scopes nest, and must end in the reverse order on the same thread.
class Scope {
 public:
  explicit Scope(std::string_view name) {
    if constexpr (!detail::recording_compiled) return;
    detail::ThreadState& thread = detail::this_thread();
    info_ = detail::the<detail::ScopeTable>().child(thread.scope, name);
    thread.scope = info_.get();
  }
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;
  ~Scope() {
    if (info_ == nullptr) return;
    // Ending out of order closes the inner scopes too, so that the thread never points to one that is gone.
    const detail::ScopeInfo*& current = detail::this_thread().scope;
    const detail::ScopeInfo* open = current;
    while (open != nullptr && open != info_.get()) open = open->parent.get();
    if (open != nullptr) current = info_->parent.get();
  }

 private:
  std::shared_ptr<const detail::ScopeInfo> info_;
};

CLVIZ_END_NAMESPACE
