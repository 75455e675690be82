// How commands and memory are told apart and named, the same in every analysis and output.
#pragma once

#include <map>
#include <string>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "clviz/record/snapshot.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail {

/// Objects have the snapshot's names. Addresses are numbered in the order of their first use.
class MemoryNames {
 public:
  explicit MemoryNames(const SnapshotData& data) : data_(data) {}

  const std::string& of(const MemoryInfo& object) const { return data_.object_names.at(&object); }

  const std::string& of(FieldKind kind, Word subject) {
    if (kind == FieldKind::object) return of(*from_word<const MemoryInfo>(subject));
    Addresses& addresses = kind == FieldKind::host ? host_ : shared_;
    while (addresses.count(subject) == 0) number_addresses(data_.nodes.at(numbered_++).data());
    return addresses[subject];
  }

 private:
  using Addresses = std::unordered_map<Word, std::string>;

  void number_addresses(const NodeData& node) {
    const auto number = [](Addresses& addresses, const char* prefix, Word address) {
      const auto [known, is_new] = addresses.try_emplace(address);
      if (is_new) known->second = prefix + std::to_string(addresses.size() - 1);
    };
    node.described().for_each_field([&](const Field& field) {
      if (field.kind == FieldKind::host) number(host_, "host", field.address());
      if (field.kind == FieldKind::shared) number(shared_, "ptr", field.address());
    });
    if (node.launch == nullptr) return;
    node.launched().for_each_argument([&](const DescribedArgument& argument) {
      if ((argument.kind == ArgumentKind::svm || argument.kind == ArgumentKind::usm) && *argument.value != 0)
        number(shared_, "ptr", *argument.value);
    });
  }

  const SnapshotData& data_;
  Addresses host_, shared_;
  std::size_t numbered_ = 0;
};

/// Numbers the kinds of command from zero: the same name, queue, place and scopes, whatever the operands.
class CommandKinds {
 public:
  explicit CommandKinds(const SnapshotData& data) : data_(data), recent_(1024) {}

  Index of(Index index) {
    const Node& node = data_.nodes[index];
    const Described described = node.data().described();
    const ReplayData* replay = node.data().replay;
    const Identity identity{&node.name(),
                            described.site().file,
                            described.scope(),
                            replay != nullptr ? replay->call.scope() : nullptr,
                            Word{described.site().line} << 32U | node.data().queue,
                            replay != nullptr};
    const Word hash = mix(mix(mix(std::get<4>(identity), to_word(&node.name())), to_word(described.scope())),
                          to_word(std::get<3>(identity)));
    auto& [cached, kind] = recent_[hash >> 54U];
    if (cached != identity) {
      cached = identity;
      const Text text{node.name(),
                      described.site().file != nullptr ? described.site().file : "",
                      scope_number(described.scope()),
                      scope_number(std::get<3>(identity)),
                      std::get<4>(identity),
                      replay != nullptr};
      kind = kinds_.try_emplace(text, count_of(kinds_)).first->second;
    }
    return kind;
  }

 private:
  using Identity = std::tuple<const std::string*, const char*, const ScopeInfo*, const ScopeInfo*, Word, bool>;
  using Text = std::tuple<std::string_view, std::string_view, Index, Index, Word, bool>;

  /// Scopes that differ only in a number, such as "pass 7", are the same step of a loop.
  Index scope_number(const ScopeInfo* scope) {
    if (scope == nullptr) return no_index;
    std::string name = scope->name;
    name.erase(std::remove_if(name.begin(), name.end(), [](char c) { return c >= '0' && c <= '9'; }), name.end());
    const Index parent = scope_number(scope->parent.get());
    return scopes_.try_emplace({parent, std::move(name)}, count_of(scopes_)).first->second;
  }

  const SnapshotData& data_;
  std::vector<std::pair<Identity, Index>> recent_;
  std::map<Text, Index> kinds_;
  std::map<std::pair<Index, std::string>, Index> scopes_;
};

inline std::string scope_path(const Node& node) {
  std::string path;
  for (const std::string& scope : node.scopes()) (path += path.empty() ? "" : "/") += scope;
  return path;
}

/// Such as `smooth (node 4, queue compute, scope filter, stream.hpp:61)`.
inline std::string command_text(const SnapshotData& data, const Node& node) {
  std::string text = node.name() + " (node " + std::to_string(&node - data.nodes.data());
  if (node.queue() != Node::none) text += ", queue " + data.queues[node.queue()].name;
  if (const std::string path = scope_path(node); !path.empty()) text += ", scope " + path;
  if (node.site().file != nullptr) text += ", " + site_text(node.site());
  return text + ')';
}

}  // namespace detail
CLVIZ_END_NAMESPACE
