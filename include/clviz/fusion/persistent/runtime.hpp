// The OpenCL C that every persistent kernel starts with.
#pragma once

#include <cstddef>

#include "clviz/base/config.hpp"

CLVIZ_BEGIN_NAMESPACE
namespace detail::persistent {

/// A resident work-group runs a stage in chunks. A chunk is `slots` of the stage's own groups, side by side.
inline constexpr const char* work_item_source = R"(
typedef struct {
  uint3 id, size, group, groups, offset;
  uint dimensions;
} clviz_item;

CLVIZ_INLINE uint3 clviz_split(uint index, uint3 sizes) {
  return (uint3)(index % sizes.x, index / sizes.x % sizes.y, index / sizes.x / sizes.y);
}
CLVIZ_INLINE size_t clviz_axis(uint3 values, uint d, uint beyond) {
  return d == 0 ? values.x : d == 1 ? values.y : d == 2 ? values.z : beyond;
}
CLVIZ_INLINE size_t clviz_join(uint3 ids, uint3 sizes) { return (ids.z * sizes.y + ids.y) * sizes.x + ids.x; }

#define clviz_get_work_dim() (clviz_me.dimensions + 0)
#define clviz_get_global_id(d) clviz_axis(clviz_me.offset + clviz_me.group * clviz_me.size + clviz_me.id, (d), 0)
#define clviz_get_global_size(d) clviz_axis(clviz_me.groups * clviz_me.size, (d), 1)
#define clviz_get_global_offset(d) clviz_axis(clviz_me.offset, (d), 0)
#define clviz_get_local_id(d) clviz_axis(clviz_me.id, (d), 0)
#define clviz_get_local_size(d) clviz_axis(clviz_me.size, (d), 1)
#define clviz_get_enqueued_local_size clviz_get_local_size
#define clviz_get_group_id(d) clviz_axis(clviz_me.group, (d), 0)
#define clviz_get_num_groups(d) clviz_axis(clviz_me.groups, (d), 1)
#define clviz_get_global_linear_id() \
  clviz_join(clviz_me.group * clviz_me.size + clviz_me.id, clviz_me.groups * clviz_me.size)
#define clviz_get_local_linear_id() clviz_join(clviz_me.id, clviz_me.size)

#define clviz_barrier() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)

CLVIZ_INLINE bool clviz_any(local uint* votes, bool mine) {
  clviz_barrier();
  if (get_local_id(0) == 0) *votes = 0;
  clviz_barrier();
  if (mine) *votes = 1;
  clviz_barrier();
  return *votes != 0;
}
)";

/// The words before the table of stages, which are zero between launches. Each counter has a cache line of its own.
inline constexpr std::size_t counter_words = 160;

/// For the first work-item of each group. Nothing here waits for a group that is not already running.
///
/// A group joins by taking a ticket while the poll is open. The first closes it once all have joined or a short time
/// has passed, and publishes the count: occupancy discovery, after Sorensen and others (OOPSLA 2016).
/// A wait that outlasts its bound traps, which the driver reports as an error from every later call.
inline constexpr const char* nvidia_source = R"(
enum { clviz_poll = 0, clviz_residents = 32, clviz_arrivals = 64, clviz_exits = 96, clviz_owner = 128 };
enum { clviz_closed = 1 << 30 };

CLVIZ_INLINE uint clviz_peek(global uint* counter) {
  uint value;
  asm volatile("ld.relaxed.gpu.global.u32 %0, [%1];" : "=r"(value) : "l"(counter) : "memory");
  return value;
}

CLVIZ_INLINE uint clviz_wait(global uint* counter, uint target) {
  for (uint polls = 0; polls < CLVIZ_MAX_POLLS; ++polls) {
    uint value;
    asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(value) : "l"(counter) : "memory");
    if (value >= target) return value;
  }
  asm volatile("trap;");
  return 0;
}

CLVIZ_INLINE void clviz_arrive(global uint* counters) {
  asm volatile("red.release.gpu.global.add.u32 [%0], 1;" : : "l"(counters + clviz_arrivals) : "memory");
}

// Launches that overlap take turns with the counters.
CLVIZ_INLINE void clviz_claim(global uint* counters) {
  ulong launch;
  asm volatile("mov.u64 %0, %%gridid;" : "=l"(launch));
  const uint own = (uint)launch | 1u << 31;
  for (uint polls = 0; polls < CLVIZ_MAX_POLLS; ++polls) {
    const uint owner = atomic_cmpxchg(counters + clviz_owner, 0, own);
    asm volatile("fence.acq_rel.gpu;" : : : "memory");
    if (owner == 0 || owner == own) return;
  }
  asm volatile("trap;");
}

// The rank and the number of residents. A group that came late has neither.
CLVIZ_INLINE uint2 clviz_enter(global uint* counters) {
  clviz_claim(counters);
  const uint ticket = atomic_inc(counters + clviz_poll);
  if (ticket >= clviz_closed) return 0;
  if (ticket != 0) return (uint2)(ticket, clviz_wait(counters + clviz_residents, 1));
  for (uint polls = 0; polls < 16 && clviz_peek(counters + clviz_poll) < get_num_groups(0); ++polls) {}
  const uint residents = atomic_or(counters + clviz_poll, clviz_closed);
  atomic_xchg(counters + clviz_residents, residents);
  return (uint2)(0, residents);
}

// The last group to leave, resident or late, clears the counters.
CLVIZ_INLINE void clviz_leave(global uint* counters) {
  asm volatile("fence.acq_rel.gpu;" : : : "memory");
  if (atomic_inc(counters + clviz_exits) != get_num_groups(0) - 1) return;
  asm volatile("fence.acq_rel.gpu;" : : : "memory");
  for (uint at = 0; at <= clviz_exits; at += 32) counters[at] = 0;
  asm volatile("fence.acq_rel.gpu;" : : : "memory");
  atomic_xchg(counters + clviz_owner, 0);
}
)";

/// With one work-group, its own barriers order everything.
inline constexpr const char* one_group_source = R"(
#define clviz_wait(counter, target)
#define clviz_arrive(counters)
#define clviz_enter(counters) (uint2)(0, 1)
#define clviz_leave(counters)
)";

/// A row of the table starts with its variant, its first chunk, and the chunks of the phase that it opens, if any.
/// Only the groups that have a chunk in a phase wait for the one before, and only they are waited for.
/// Each row is fetched while the one before runs.
inline constexpr const char* main_loop_source = R"(
  const uint clviz_thread = get_local_id(0);
  local uint clviz_rows[2][CLVIZ_ROW], clviz_votes, clviz_place[2];
  global const uint* clviz_next = clviz_table + CLVIZ_COUNTERS;
  for (uint word = clviz_thread; word < CLVIZ_ROW; word += CLVIZ_GROUP) clviz_rows[0][word] = clviz_next[word];
  if (clviz_thread == 0) {
    const uint2 place = clviz_enter(clviz_table);
    clviz_place[0] = place.x;
    clviz_place[1] = place.y;
  }
  clviz_barrier();
  const uint clviz_rank = CLVIZ_MANY ? clviz_place[0] : 0, clviz_count = CLVIZ_MANY ? clviz_place[1] : 1;
  uint clviz_workers = 0, clviz_arrived = 0;
  for (uint clviz_stage = 0; clviz_stage < (clviz_count != 0 ? clviz_stages : 0); ++clviz_stage) {
    local const uint* row = clviz_rows[clviz_stage % 2];
    const bool opens_phase = CLVIZ_MANY && row[2] != 0;
    if (opens_phase && clviz_thread == 0 && clviz_rank < clviz_workers) clviz_arrive(clviz_table);
    clviz_next += CLVIZ_ROW;
    uint ahead[(CLVIZ_ROW - 1) / CLVIZ_GROUP + 1];
    for (uint at = 0; at * CLVIZ_GROUP < CLVIZ_ROW; ++at) {
      const uint word = at * CLVIZ_GROUP + clviz_thread;
      ahead[at] = word < CLVIZ_ROW ? clviz_next[word] : 0;
    }
    if (opens_phase) {
      clviz_arrived += clviz_workers;
      clviz_workers = min(row[2], clviz_count);
      if (clviz_thread == 0 && clviz_rank < clviz_workers) clviz_wait(clviz_table + clviz_arrivals, clviz_arrived);
      clviz_barrier();
    }
    const uint first_chunk = row[1] == 0 ? clviz_rank : (clviz_rank + clviz_count - row[1] % clviz_count) % clviz_count;
    CLVIZ_STAGE
    for (uint at = 0; at * CLVIZ_GROUP < CLVIZ_ROW; ++at) {
      const uint word = at * CLVIZ_GROUP + clviz_thread;
      if (word < CLVIZ_ROW) clviz_rows[(clviz_stage + 1) % 2][word] = ahead[at];
    }
    clviz_barrier();
  }
  if (clviz_thread == 0) clviz_leave(clviz_table);
)";

}  // namespace detail::persistent
CLVIZ_END_NAMESPACE
