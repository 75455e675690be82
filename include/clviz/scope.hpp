#pragma once

#include <memory>
#include <string_view>

#include "clviz/objects/scopes.hpp"

CLVIZ_BEGIN_NAMESPACE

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
