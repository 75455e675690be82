#pragma once

#include <array>
#include <memory>
#include <new>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "clviz/commands/description.hpp"
#include "clviz/commands/kernel.hpp"
#include "clviz/objects/kernels.hpp"
#include "clviz/record/store.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail {

/// A kernel about to be logged: tracked, or else known only by its name.
struct Launch {
  const KernelEntry* tracked = nullptr;
  const std::string* name = nullptr;
  std::size_t argument_count = 0;
};

/// Writes one queue's records into one graph's store. The queue's lock guards it.
class alignas(64) Log {
 public:
  Log(std::shared_ptr<Store> store, std::shared_ptr<const QueueInfo> queue)
      : store_(std::move(store)), queue_(std::move(queue)) {}
  Log(const Log&) = delete;
  Log& operator=(const Log&) = delete;
  ~Log() { rest(); }

  Store& store() const { return *store_; }

  void add_command(const Record& record, const Description& description, const Launch* launch, const EventRef* events) {
    if (store_->paused.load(std::memory_order_relaxed)) return skip(record, description);
    append(record, description, launch, events);
    count_commands(*chunk_, record.commands(), std::max(newest_command_, record.stamp));
    // A replay keeps its commands alive, and the store can only count those in closed chunks.
    if (chunk_->commands > Chunk::largest) close_chunk();
  }

  /// The short way, for a kernel that is about to be launched from the same place and over the same ranges as last
  /// time. Returns the chunk that has it as its pending record, or null if it must go the long way.
  CLVIZ_ALWAYS_INLINE Chunk* add_pending(Stamp stamp, const NDRange& launch, const KernelEntry& kernel, Site site,
                                         const ThreadState& thread) noexcept {
    RecentLaunch& recent = recent_of(kernel);
    if (recent.kernel != &kernel || room_ < sizeof(Record) || store_->paused.load(std::memory_order_relaxed))
      return nullptr;
    Comparison comparison(stored_words(recent.words), NDRange::op, site, thread);
    launch.describe(comparison);
    if (!comparison.is_same() || (recent.version != kernel.version && !refresh(recent))) return nullptr;
    Chunk* const chunk = chunk_;
    if (chunk->pending.load(std::memory_order_acquire) != nullptr) return nullptr;
    chunk->pending.store(new (free_) Record{stamp, 0, recent.description, recent.launch, 0, 0, RecordKind::command},
                         std::memory_order_release);
    count_commands(*chunk, 1, stamp);
    publish(*chunk, sizeof(Record));
    return chunk;
  }

  /// Waits are logged during a pause too, because they order what was recorded before it.
  void add_wait(Record record, const Description& description, const EventRef* event) {
    if (record.kind == RecordKind::wait_for_command && store_->paused) {
      if (!queue_->in_order) return;
      record.kind = RecordKind::wait_for_queue;
    }
    const Word subject = event != nullptr ? mix(event->handle, event->queue == 0 ? event->horizon : 0)
                                          : std::min(record.subject, newest_command_);
    const bool starts_callback = Described(description.words()).op() == Op::callback && !store_->paused;
    if (starts_callback || is_news(mix(mix(this_thread().id, static_cast<Word>(record.kind)), subject))) {
      append(record, description, nullptr, event);
    }
  }

  /// Lets go of the memory that only further records would need.
  CLVIZ_COLD void rest() noexcept {
    keep_books([&] { close_chunk(); });
    if (pool_ != nullptr) pool_->seal();
    pool_.reset();
    recent_ = {};
    chunk_capacity_ = Chunk::smallest;
    said_.clear();
    untracked_.clear();
  }

 private:
  struct RecentLaunch {
    const KernelEntry* kernel = nullptr;
    std::uint64_t version = 0;
    Pool::Id description = Pool::none;
    Pool::Id launch = Pool::none;
    const Word* words = nullptr;  ///< Of the description.
  };

  RecentLaunch& recent_of(const KernelEntry& kernel) { return recent_[kernel.number % recent_.size()]; }

  CLVIZ_NOINLINE bool refresh(RecentLaunch& recent) noexcept {
    Pool::Id id = Pool::none;
    without_throwing([&] { id = intern(*recent.kernel->info, recent.kernel->arguments); });
    if (id != Pool::none) recent = {recent.kernel, recent.kernel->version, recent.description, id, recent.words};
    return id != Pool::none;
  }

  CLVIZ_ALWAYS_INLINE void publish(Chunk& chunk, std::size_t size) {
    free_ += size;
    room_ -= size;
    chunk.size.store(chunk.size.load(std::memory_order_relaxed) + size, std::memory_order_release);
  }

  CLVIZ_ALWAYS_INLINE void count_commands(Chunk& chunk, std::size_t count, Stamp newest) {
    chunk.commands += count;
    newest_command_ = newest;
    others_since_command_ = 0;
  }

  /// Notes that the command's event is not that of an older command with the same address.
  CLVIZ_COLD void skip(Record record, const Description& description) {
    if (!store_->skipped) store_->skipped = true;
    record.kind = RecordKind::unrecorded_event;
    record.event_count = 0;
    if (record.subject != 0 && is_news(record.subject)) append(record, description, nullptr, nullptr);
  }

  /// Whether this has not been logged since the last command. A polling loop or a long pause must not push commands
  /// out.
  bool is_news(Word fact) {
    if (others_since_command_++ < 2) {
      if (!said_.empty()) said_ = std::unordered_set<Word>();
      return true;
    }
    if (said_.size() == std::size_t{1} << 16U) said_.clear();
    return said_.insert(fact).second;
  }

  void append(Record record, const Description& description, const Launch* launch, const EventRef* events) {
    if (pool_ == nullptr) next_pool();
    for (;; next_pool()) {
      record.description = pool_->intern<Described>(description.words());
      if (launch != nullptr) record.launch = intern(*launch, record.description);
      if (record.description != Pool::none && (launch == nullptr || record.launch != Pool::none)) break;
    }
    const std::size_t size = Record::bytes_with(record.event_count);
    if (size > room_) next_chunk(size);
    auto* stored = new (free_) Record(record);
    if (events != nullptr)
      std::uninitialized_copy_n(events, record.event_count, reinterpret_cast<EventRef*>(stored + 1));
    publish(*chunk_, size);
  }

  Pool::Id intern(const Launch& launch, Pool::Id description) {
    const KernelEntry* kernel = launch.tracked;
    if (kernel == nullptr) return intern_untracked(launch);
    RecentLaunch& recent = recent_of(*kernel);
    const bool is_known = recent.kernel == kernel && recent.version == kernel->version;
    const Pool::Id id = is_known ? recent.launch : intern(*kernel->info, kernel->arguments);
    if (id != Pool::none && description != Pool::none)
      recent = {kernel, kernel->version, description, id, (*pool_)[description].first};
    return id;
  }

  Pool::Id intern(const KernelInfo& kernel, const Arguments& arguments) {
    LaunchWords words;
    describe_launch(words, kernel, arguments);
    return pool_->intern<DescribedLaunch>({words.begin(), words.size()});
  }

  Pool::Id intern_untracked(const Launch& launch) {
    Untracked& known = untracked_[*launch.name];
    if (known.id == Pool::none || known.argument_count != launch.argument_count) {
      const auto kernel = std::make_shared<KernelInfo>();
      kernel->name = *launch.name;
      kernel->argument_count = launch.argument_count;
      known = {launch.argument_count, intern(*kernel, Arguments(launch.argument_count))};
    }
    return known.id;
  }

  CLVIZ_COLD void next_pool() {
    close_chunk();
    std::size_t capacity = Pool::smallest;
    if (pool_ != nullptr) {
      const bool one_is_too_large = pool_->bytes_used() < pool_->capacity() * sizeof(Word) / 2;
      capacity = one_is_too_large ? 2 * pool_->capacity() : std::min(4 * pool_->capacity(), Pool::largest);
    }
    const auto full = std::exchange(pool_, std::make_shared<Pool>(capacity));
    if (full != nullptr) full->seal();
    pool_bytes_counted_ = 0;
    recent_ = {};
    untracked_.clear();
  }

  CLVIZ_COLD void next_chunk(std::size_t needed) {
    close_chunk();
    const auto chunk = std::make_shared<Chunk>();
    chunk->capacity = std::max(needed, chunk_capacity_);
    chunk->bytes.reset(new unsigned char[chunk->capacity]);
    chunk->pool = pool_;
    chunk->queue = queue_;
    chunk_capacity_ = std::min(2 * chunk_capacity_, store_->open(chunk));
    chunk_ = chunk.get();
    free_ = chunk->bytes.get();
    room_ = chunk->capacity;
  }

  CLVIZ_COLD void close_chunk() {
    Chunk* const chunk = std::exchange(chunk_, nullptr);
    room_ = 0;
    if (chunk == nullptr) return;
    if (chunk->pending != nullptr) the<UnfinishedChunks>().add(*chunk);
    chunk->weight = sizeof(Chunk) + chunk->capacity + pool_->bytes_used() - pool_bytes_counted_;
    pool_bytes_counted_ = pool_->bytes_used();
    store_->close(*chunk);
  }

  struct Untracked {
    std::size_t argument_count = 0;
    Pool::Id id = Pool::none;
  };

  std::shared_ptr<Store> store_;
  std::shared_ptr<Pool> pool_;
  Chunk* chunk_ = nullptr;  // The store's.
  unsigned char* free_ = nullptr;
  std::size_t room_ = 0;
  Stamp newest_command_ = 0;
  std::size_t others_since_command_ = 0;
  std::array<RecentLaunch, 32> recent_{};
  std::shared_ptr<const QueueInfo> queue_;
  std::size_t chunk_capacity_ = Chunk::smallest;
  std::size_t pool_bytes_counted_ = 0;
  std::unordered_set<Word> said_;
  std::unordered_map<std::string, Untracked> untracked_;
};

}  // namespace detail
CLVIZ_END_NAMESPACE
