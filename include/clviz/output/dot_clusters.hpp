// The nested frames of a DOT picture: host waits, scopes, replays and loops.
#pragma once

#include <algorithm>
#include <string>
#include <unordered_map>
#include <vector>

#include "clviz/output/dot_style.hpp"
#include "clviz/output/labels.hpp"
#include "clviz/output/picture.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail {

class DotClusters {
 public:
  DotClusters(const SnapshotData& data, const Picture& picture, bool verbose, Sink& out)
      : data_(data), picture_(picture), verbose_(verbose), out_(out) {
    if (!picture.folding) return;
    for (const Loop& loop : picture.folding->loops)
      depths_.push_back(std::max(shared_depth(loop), loop.parent != no_index ? depths_[loop.parent] : 0));
  }

  /// Closes and opens frames until they are those of `node`.
  CLVIZ_ALWAYS_INLINE void enter(Index node) {
    const Setting setting = setting_of(node);
    if (picture_.folding || setting != setting_) change_to(node);
    setting_ = setting;
  }

  void close() { switch_to({}); }

 private:
  struct Frame {
    enum class Kind { wait, scope, replay, loop } kind;
    const void* subject;

    bool operator==(const Frame& other) const { return subject == other.subject; }
  };
  using Frames = std::vector<Frame>;
  using Setting = std::tuple<Index, const ReplayData*, const ScopeInfo*>;

  Setting setting_of(Index index) const {
    const NodeData& node = data_.nodes[index].data();
    return {data_.order.awaited_by[node.vertex], node.replay, node.described().scope()};
  }

  static void add_scopes(Frames& frames, const ScopeInfo* scope) {
    const std::size_t outer = frames.size();
    for (; scope != nullptr; scope = scope->parent.get()) frames.push_back({Frame::Kind::scope, scope});
    std::reverse(frames.begin() + static_cast<std::ptrdiff_t>(outer), frames.end());
  }

  /// A replay lies within the scopes of its call, and holds the scopes of its commands.
  void list_frames(Index node, Frames& frames) const {
    const auto [wait, replay, scope] = setting_of(node);
    frames.clear();
    if (wait != no_index) frames.push_back({Frame::Kind::wait, &data_.waits[wait]});
    if (replay != nullptr) {
      add_scopes(frames, replay->call.scope());
      frames.push_back({Frame::Kind::replay, replay});
    }
    add_scopes(frames, scope);
  }

  /// How many frames hold all iterations of a loop.
  std::size_t shared_depth(const Loop& loop) const {
    Frames shared, own;
    Index previous = no_index;
    for (Index position = loop.start; position < loop.end() && (previous == no_index || !shared.empty()); ++position) {
      if (!picture_.folding->is_node(position)) continue;
      const Index node = picture_.folding->steps[position];
      if (previous != no_index && setting_of(node) == setting_of(previous)) continue;
      list_frames(node, previous == no_index ? shared : own);
      if (previous != no_index)
        shared.erase(std::mismatch(shared.begin(), shared.end(), own.begin(), own.end()).first, shared.end());
      previous = node;
    }
    return shared.size();
  }

  void change_to(Index node) {
    list_frames(node, wanted_);
    if (const auto& folding = picture_.folding) {
      for (Index loop = folding->innermost[folding->positions[node]]; loop != no_index;
           loop = folding->loops[loop].parent) {
        wanted_.insert(wanted_.begin() + static_cast<std::ptrdiff_t>(depths_[loop]),
                       {Frame::Kind::loop, &folding->loops[loop]});
      }
    }
    switch_to(wanted_);
  }

  void switch_to(const Frames& wanted) {
    const auto [stale, fresh] = std::mismatch(open_.begin(), open_.end(), wanted.begin(), wanted.end());
    for (auto frame = stale; frame != open_.end(); ++frame) out_ << "  }\n";
    for (auto frame = fresh; frame != wanted.end(); ++frame) {
      static constexpr std::array<const char*, 4> prefixes{"", "scope_", "replay_", "loop_"};
      const auto kind = static_cast<std::size_t>(frame->kind);
      out_ << "  subgraph cluster_" << prefixes[kind] << counts_[kind]++ << " {\n    " << attributes_of(*frame)
           << "; labeljust=l;\n";
    }
    open_ = wanted;
  }

  const std::string& attributes_of(const Frame& frame) {
    const auto* wait = static_cast<const WaitData*>(frame.subject);
    const void* key = frame.kind == Frame::Kind::wait ? wait->description : frame.subject;
    if (texts_.size() > 4096) texts_.clear();
    std::string& text = texts_[key];
    if (!text.empty()) return text;
    const auto make = [&](const std::string& label, const std::string& tooltip,
                          const char* style) -> const std::string& {
      return text = fmt::format("label={}; tooltip={}; {}", dot_string(label),
                                dot_string(tooltip.empty() ? label : tooltip, true), style);
    };
    switch (frame.kind) {
      case Frame::Kind::wait: {
        const std::string site = site_text(wait->described().site());
        return make(wait_text(*wait) + (verbose_ && !site.empty() ? " " + site : ""), site,
                    "style=solid; color=gray50; penwidth=1");
      }
      case Frame::Kind::scope:
        return make(static_cast<const ScopeInfo*>(frame.subject)->name, "",
                    R"(style="rounded,dashed"; color=gray60; penwidth=1)");
      case Frame::Kind::replay: {
        const auto& replay = *static_cast<const ReplayData*>(frame.subject);
        const auto& time = picture_.timing.busy ? picture_.timing.on_device[replay.first_node] : std::nullopt;
        return make("command buffer" + (time ? ", " + duration_text(time->length()) : ""),
                    site_text(replay.call.site()), "style=rounded; color=gray40; penwidth=2");
      }
      default:
        return make("x" + std::to_string(static_cast<const Loop*>(frame.subject)->count),
                    "details are those of the first iteration", "style=solid; color=black; penwidth=2");
    }
  }

  const SnapshotData& data_;
  const Picture& picture_;
  bool verbose_;
  Sink& out_;
  std::vector<std::size_t> depths_;  ///< By loop.
  Frames open_, wanted_;
  Setting setting_{no_index, nullptr, nullptr};
  std::array<std::size_t, 4> counts_{};
  std::unordered_map<const void*, std::string> texts_;
};

}  // namespace detail
CLVIZ_END_NAMESPACE
