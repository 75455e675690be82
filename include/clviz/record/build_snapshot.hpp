// Turns a graph's logs into a snapshot.
#pragma once

#include <algorithm>
#include <deque>
#include <memory>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include "clviz/record/object_names.hpp"
#include "clviz/record/queues.hpp"
#include "clviz/record/replay_info.hpp"
#include "clviz/record/snapshot.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail {

/// The stored description of a node that no call describes.
template <Op Which>
inline constexpr Word bare_description[1 + header_words] = {header_words, static_cast<Word>(Which)};

class SnapshotBuilder {
 public:
  explicit SnapshotBuilder(Store& store)
      : store_(store), blocked_calls_(the<QueueTable>().blocked_calls(store)), contents_(store.contents()) {}

  Snapshot build() && {
    collect();
    if (store_.timeline != nullptr) times_ = store_.timeline->all();
    std::sort(times_.begin(), times_.end(), by_stamp);

    auto user_event = created_user_events_.begin();
    for (const Entry& entry : entries_) {
      const Record& record = *entry.record;
      for (; user_event != created_user_events_.end() && *user_event < record.stamp; ++user_event) {
        user_events_[*user_event] = add_event(Op::user_event, count_of(data_->waits));
      }
      switch (record.kind) {
        case RecordKind::command: add_command(record, *entry.chunk); break;
        case RecordKind::unrecorded_event: add_unrecorded_event(record, *entry.chunk); break;
        case RecordKind::refused: break;
        default: add_wait(record, *entry.chunk);
      }
    }
    data_->order = std::move(ordering_).finish();
    if (store_.timeline != nullptr) data_->node_times.resize(data_->nodes.size());
    name_objects(*data_);
    list_gaps();
    return Snapshot(std::move(data_));
  }

 private:
  struct Entry {
    const Record* record;
    const Chunk* chunk;
  };

  /// A command that returned an event.
  struct Source {
    Stamp stamp;
    std::uint16_t type;
    Vertex vertex;  ///< Of an unrecorded command, once something has waited for it.
    Vertex after;   ///< The recorded command that an unrecorded one follows.
    Index older;    ///< The previous source with the same handle.
  };

  struct PairHash {
    std::size_t operator()(const std::pair<Word, Word>& pair) const {
      return static_cast<std::size_t>(mix(mix(0, pair.first), pair.second) >> 16U);
    }
  };
  using PairMap = std::unordered_map<std::pair<Word, Word>, Index, PairHash>;

  struct QueueLog {
    Index index = no_index;
    std::size_t most_records = 0;
    std::vector<Stamp> stamps;
  };

  /// Gathers the newest records in the order of their stamps.
  void collect() {
    std::size_t commands = 0;
    std::size_t bytes = 0;
    for (const auto& chunk : contents_.chunks) {
      bytes += chunk->size;
      log_of(*chunk).most_records += chunk->size / sizeof(Record);
    }
    reserve_large(entries_, bytes / sizeof(Record));
    data_->dropped = contents_.evicted;
    Stamp previous = 0;
    bool sorted = true;
    bool any_user_event = false;
    for (const auto& chunk : contents_.chunks) {
      if (data_->storage.empty() || data_->storage.back() != chunk->pool) data_->storage.push_back(chunk->pool);
      chunk->for_each([&](const Record& record) {
        if (record.stamp <= contents_.cleared || record.stamp >= contents_.end) return;
        (record.stamp > contents_.cut ? commands : data_->dropped) += record.commands();
        if (record.stamp <= contents_.cut) return;
        entries_.push_back({&record, chunk.get()});
        sorted = sorted && std::exchange(previous, record.stamp) <= record.stamp;
        for (const EventRef& event : record.events()) any_user_event = any_user_event || event.type == CL_COMMAND_USER;
      });
    }
    if (!sorted) {
      std::stable_sort(entries_.begin(), entries_.end(),
                       [](const Entry& a, const Entry& b) { return a.record->stamp < b.record->stamp; });
    }
    auto first = entries_.begin();
    for (; commands > contents_.max_commands; ++first) {
      commands -= first->record->commands();
      data_->dropped += first->record->commands();
    }
    reserve_large(data_->nodes, commands + commands / 8);
    ordering_ = Ordering(commands + commands / 8);
    entries_.erase(entries_.begin(), first);
    if (any_user_event) collect_user_events();
  }

  /// A user event is a node if a command waits for it. It stands where it was created, if that was seen.
  void collect_user_events() {
    for (const Entry& entry : entries_) {
      if (entry.record->kind != RecordKind::command) continue;
      for (const EventRef& event : entry.record->events()) {
        if (event.type == CL_COMMAND_USER && event.horizon < entry.record->stamp &&
            interception() != Interception::none) {
          created_user_events_.push_back(event.horizon);
        }
      }
    }
    std::sort(created_user_events_.begin(), created_user_events_.end());
    created_user_events_.erase(std::unique(created_user_events_.begin(), created_user_events_.end()),
                               created_user_events_.end());
  }

  static bool by_stamp(const Measured& a, const Measured& b) {
    return std::pair(a.stamp, a.queue) < std::pair(b.stamp, b.queue);
  }

  Measured measured(Stamp stamp, std::uint64_t queue) const {
    const auto found = std::lower_bound(times_.begin(), times_.end(), Measured{stamp, queue}, by_stamp);
    return found != times_.end() && found->stamp == stamp && found->queue == queue ? *found : Measured();
  }

  QueueLog& log_of(const Chunk& chunk) {
    if (chunk.queue.get() != recent_queue_ || recent_log_ == nullptr) {
      recent_queue_ = chunk.queue.get();
      recent_log_ = &logs_[recent_queue_];
    }
    return *recent_log_;
  }

  /// The thread as far as ordering goes, for which each run of a callback is a new one.
  Index thread_of(const Word* description, bool is_new = false) {
    const Word id = Described(stored_words(description)).thread();
    if (id == recent_thread_.first && !is_new) return recent_thread_.second;
    const auto [known, is_first] = threads_.try_emplace(id);
    if (is_first || is_new) {
      known->second = count_of(thread_numbers_);
      thread_numbers_.push_back((id & in_callback) != 0 ? &callback_number_ : &own_numbers_.emplace_back(no_index));
    }
    recent_thread_ = *known;
    return known->second;
  }

  /// Output numbers only the threads that submit, and all callbacks as one.
  Index number_of(Index thread) {
    Index& number = *thread_numbers_[thread];
    if (number == no_index) number = data_->threads++;
    return number;
  }

  Vertex add_event(Op op, Index waits_before, Vertex after = no_index) {
    const Word* description = op == Op::user_event ? bare_description<Op::user_event> : bare_description<Op::external>;
    const Vertex vertex = ordering_.add_event(count_of(data_->nodes), after);
    data_->nodes.emplace_back(NodeData{description + 1, nullptr, nullptr, no_index, no_index, vertex, waits_before});
    if (op == Op::external) ++externals_;
    return vertex;
  }

  void add_command(const Record& record, const Chunk& chunk) {
    QueueLog& log = log_of(chunk);
    if (log.index == no_index) {
      log.index = count_of(data_->queues);
      std::string name = chunk.queue->name.get();
      data_->queues.push_back({name.empty() ? "q" + std::to_string(log.index) : std::move(name), chunk.queue->in_order,
                               chunk.queue->is_remote});
      data_->devices.push_back(chunk.queue->device);
      ordering_.add_queue(chunk.queue->in_order, log.most_records);
      reserve_large(log.stamps, log.most_records);
    }
    wait_list_.clear();
    for (const EventRef& event : record.events()) wait_list_.push_back(vertex_for(event));

    const Span<const Word> description = (*chunk.pool)[record.description];

    const Ordering::Command command{
        log.index, thread_of(description.first), Described(description).op(), {wait_list_.data(), wait_list_.size()}};
    if (store_.timeline != nullptr) {
      data_->node_times.resize(data_->nodes.size());
      data_->node_times.push_back(measured(record.stamp, chunk.queue->serial));
    }
    Vertex vertex = no_index;
    if (record.is_replay) {
      vertex = add_replay(Described(description), command);
    } else {
      const Word* launch = record.launch != Pool::none ? (*chunk.pool)[record.launch].first : nullptr;
      vertex = ordering_.add_command(count_of(data_->nodes), command);
      data_->nodes.emplace_back(NodeData{description.first, launch, nullptr, command.queue, number_of(command.thread),
                                         vertex, count_of(data_->waits)});
    }
    log.stamps.push_back(record.stamp);
    if (record.subject != 0) add_source(record, chunk, vertex, no_index);
  }

  /// Returns the vertex at which the replay ends.
  Vertex add_replay(const Described& call, const Ordering::Command& command) {
    const ReplayInfo* commands = nullptr;
    call.for_each_field(
        [&](const Field& field) { commands = static_cast<const ReplayInfo*>(from_word<const Info>(field.address())); });
    const ReplayData* replay = &data_->replays.emplace_back(ReplayData{call, count_of(data_->nodes)});
    const Ordering::Replayed placed = ordering_.add_replay(count_of(data_->nodes), command, *commands->dag);
    for (Vertex inner = 0; inner < commands->dag->size(); ++inner) {
      if (commands->dag->is_junction(inner)) continue;
      const StepInfo& step = *commands->steps[commands->dag->node(inner)];
      data_->nodes.emplace_back(NodeData{step.description(), step.launch(), replay, command.queue,
                                         number_of(command.thread), placed.first + inner, count_of(data_->waits)});
    }
    return placed.last;
  }

  void add_unrecorded_event(const Record& record, const Chunk& chunk) {
    const QueueLog& log = log_of(chunk);
    const bool follows = chunk.queue->in_order && !log.stamps.empty();
    add_source(record, chunk, no_index, follows ? ordering_.command(log.index, log.stamps.size() - 1) : no_index);
  }

  void add_source(const Record& record, const Chunk& chunk, Vertex vertex, Vertex after) {
    Index& newest = newest_source_.try_emplace({chunk.queue->serial, record.subject}, no_index).first->second;
    sources_.push_back({record.stamp, record.event_type, vertex, after, newest});
    newest = count_of(sources_) - 1;
  }

  /// Null if the event is not that of a logged command.
  Source* source_of(const EventRef& event) {
    const auto newest = newest_source_.find({Word{event.queue}, event.handle});
    Index index = newest != newest_source_.end() ? newest->second : no_index;
    while (index != no_index && sources_[index].stamp > event.horizon) index = sources_[index].older;
    if (index == no_index) return nullptr;
    // A pause logs each address once, so only a recorded command's type says anything.
    const bool is_recorded = sources_[index].after == no_index && sources_[index].vertex != no_index;
    return !is_recorded || sources_[index].type == event.type ? &sources_[index] : nullptr;
  }

  /// The vertex of an event in a wait list, which is added if it has none yet.
  Vertex vertex_for(const EventRef& event) {
    if (event.type == CL_COMMAND_USER) {
      const auto [known, is_new] = user_events_.try_emplace(event.horizon, no_index);
      if (is_new) known->second = add_event(Op::user_event, 0);
      return known->second;
    }
    if (Source* source = source_of(event)) {
      if (source->vertex == no_index) source->vertex = add_event(Op::external, 0, source->after);
      return source->vertex;
    }
    const auto [known, is_new] = external_events_.try_emplace(external_key(event), no_index);
    if (is_new) known->second = add_event(Op::external, 0);
    return known->second;
  }

  /// On a queue of this graph, a new event at the same address would have been logged. Elsewhere it may have come with
  /// any new command, and two nodes for one event say nothing false.
  std::pair<Word, Word> external_key(const EventRef& event) {
    if (own_queues_.empty()) {
      for (const auto& chunk : contents_.chunks) {
        if (chunk->queue != nullptr) own_queues_.insert(chunk->queue->serial);
      }
    }
    return {event.handle, mix(mix(event.queue, event.type), own_queues_.count(event.queue) != 0 ? 0 : event.horizon)};
  }

  /// The vertex of an event that the host waited for, or of the last one known to precede it, or `no_index`.
  Vertex awaited_vertex(const EventRef& event) {
    if (event.type == CL_COMMAND_USER) {
      const auto known = user_events_.find(event.horizon);
      return known != user_events_.end() ? known->second : no_index;
    }
    if (const Source* source = source_of(event)) return source->vertex != no_index ? source->vertex : source->after;
    const auto known = external_events_.find(external_key(event));
    return known != external_events_.end() ? known->second : no_index;
  }

  void add_wait(const Record& record, const Chunk& chunk) {
    const Span<const Word> description = (*chunk.pool)[record.description];
    const bool is_callback = Described(description).op() == Op::callback;
    const Index thread = thread_of(description.first, is_callback);
    const QueueLog& log = log_of(chunk);
    const auto count = static_cast<std::size_t>(std::upper_bound(log.stamps.begin(), log.stamps.end(), record.subject) -
                                                log.stamps.begin());
    Vertex target = no_index;
    if (record.kind == RecordKind::wait_for_event) {
      target = awaited_vertex(record.events()[0]);
    } else if (count != 0 && (record.kind == RecordKind::wait_for_queue || log.stamps[count - 1] == record.subject)) {
      target = ordering_.command(log.index, count - 1);
    }
    if (target == no_index) return;

    // One call that waits for several events has a record for each.
    if (std::exchange(last_wait_, record.stamp) != record.stamp) {
      data_->waits.push_back({description.first, count_of(data_->nodes), *thread_numbers_[thread]});
      if (store_.timeline != nullptr) data_->wait_times.push_back(measured(record.stamp, 0));
    }
    const Index wait = count_of(data_->waits) - 1;

    if (record.kind == RecordKind::wait_for_queue) {
      ordering_.wait_for_queue(wait, thread, log.index, count);
    } else {
      ordering_.wait_for(wait, thread, target, is_callback);
    }
  }

  void list_gaps() {
    std::vector<std::string>& gaps = data_->gaps;
    if constexpr (!recording_compiled) {
      gaps.emplace_back("Nothing is recorded: CLVIZ_DISABLE is defined.");
      return;
    }
    if (interception() == Interception::none) {
      gaps.emplace_back(
          "Partial coverage: interception is off, so only calls on clviz::Queue, Event and Kernel are seen.");
    } else if (interception() == Interception::module) {
      gaps.emplace_back(
          "Partial coverage: only calls from libraries that include clviz are seen. Link them before OpenCL to see "
          "all.");
    }
    for (const std::string& gap : the<Gaps>().all()) gaps.push_back("Partial coverage: " + gap);
    if (data_->dropped != 0) gaps.push_back(std::to_string(data_->dropped) + " older commands were dropped.");
    if (!store_.has_queue)
      gaps.emplace_back("No queue has been attached. One assigned through a cl::CommandQueue& needs Graph::attach.");
    if (store_.joined_late)
      gaps.emplace_back(
          "A queue was assigned through a cl::CommandQueue&; commands before its first use as a clviz::Queue are "
          "missing.");
    if (blocked_calls_ != 0)
      gaps.push_back(std::to_string(blocked_calls_) + " blocking commands have not returned yet and are not shown.");
    if (store_.skipped) gaps.emplace_back("Commands submitted while paused, and the order they impose, are not shown.");
    if (externals_ != 0)
      gaps.emplace_back(
          "External nodes are events of commands outside this recording; what those wait for is not shown.");
  }

  const Store& store_;
  std::size_t blocked_calls_;
  Store::Contents contents_;
  std::shared_ptr<SnapshotData> data_ = std::make_shared<SnapshotData>();
  std::vector<Entry> entries_;
  std::vector<Measured> times_;
  Ordering ordering_{0};
  std::unordered_map<const QueueInfo*, QueueLog> logs_;
  const QueueInfo* recent_queue_ = nullptr;
  QueueLog* recent_log_ = nullptr;
  std::unordered_map<Word, Index> threads_;
  std::pair<Word, Index> recent_thread_{0, 0};
  std::vector<Index*> thread_numbers_;
  std::deque<Index> own_numbers_;
  Index callback_number_ = no_index;
  std::vector<Source> sources_;
  PairMap newest_source_;
  std::vector<Stamp> created_user_events_;
  std::unordered_map<Stamp, Vertex> user_events_;
  PairMap external_events_;
  std::unordered_set<Word> own_queues_;
  std::size_t externals_ = 0;
  std::vector<Vertex> wait_list_;
  Stamp last_wait_ = 0;
};

inline Snapshot build_snapshot(Store& store) { return SnapshotBuilder(store).build(); }

}  // namespace detail
CLVIZ_END_NAMESPACE
