// Runs one block, or the blocks of one cluster. A warp runs until all its lanes wait, and warps take their turns in a
// seeded order. A block runs until all its warps wait for another block.
#pragma once
#include "ordering.h"
#include "shared.h"

namespace kv {

struct Warp {
  unsigned live, ready, waiting, at_barrier, parked;  // sets of lanes. Those that are waiting are at a warp operation
  unsigned meetings;                                  // see `meet_whole_warp`
  uint64_t posted[32], shown[32];                     // operands of a warp operation, before and after its lanes have met
};

struct Block {
  unsigned order[32], warp_count, turn;
  bool lanes_descend;
  uint64_t random;
  int barrier_line, votes, votes_counted;
  Thread* first_at_barrier;
  bool warp_yields;  // a lane of the running warp is polling, so the other warps must get their turn
  bool has_ended;
  uint32_t last_barrier;  // while another block runs
};

// What a parked thread waits for.
struct Awaited {
  virtual std::string words() const = 0;
  virtual int blame() const { return 0; }  // of a deadlock, the wait with the most is reported
};

inline Warp warps[most_threads / 32];
inline Block block;
inline std::vector<Block> resting;  // by rank, where several blocks run together
inline void* host;
inline uint64_t idle_polls;  // since anything changed
inline unsigned timeouts;    // the same, for waits that were given up as nothing else could run
inline bool block_yields;

void blocks_begin();
void block_ends();
bool release_barriers_of_the_ended();
void thread_pauses();

inline uint64_t mix(uint64_t x) {
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
  x = (x ^ x >> 27) * 0x94d049bb133111eb;
  return x ^ x >> 31;
}

inline void shuffle_warps() {
  if (!run.settings.schedule) return;
  for (unsigned i = block.warp_count; i > 1; --i) std::swap(block.order[i - 1], block.order[mix(++block.random) % i]);
  block.lanes_descend = mix(++block.random) & 1;
}

inline void release(Warp& warp, Thread* lanes, unsigned group, unsigned ordered) {
  for (unsigned rest = group; rest; rest &= rest - 1) {
    const int lane = __builtin_ctz(rest);
    warp.shown[lane] = warp.posted[lane];
    lanes[lane].group = group;
  }
  warp.waiting &= ~group;
  warp.ready |= group;
  ordering::sync_lanes(lanes, ordered);
}

// Called when no lane of the warp can run. Releases the warp operations that all their lanes have reached.
inline void resolve(Warp& warp, Thread* lanes) {
  unsigned converging = 0;
  for (unsigned unseen = warp.waiting; unseen;) {
    const unsigned mask = lanes[__builtin_ctz(unseen)].mask;
    unsigned group = 0;
    for (unsigned rest = unseen; rest; rest &= rest - 1) group |= lanes[__builtin_ctz(rest)].mask == mask ? rest & -rest : 0;
    unseen &= ~group;
    if (!mask) converging = group;
    else if (group == (mask & warp.live)) release(warp, lanes, group, mask);
  }
  if (!converging || (warp.ready && !block.warp_yields)) return;
  // Like the hardware, let the lanes that are furthest behind catch up, unless they may be waiting for the others.
  Address earliest = ~Address(0);
  for (unsigned rest = converging; rest; rest &= rest - 1) earliest = std::min(earliest, lanes[__builtin_ctz(rest)].site);
  unsigned group = 0;
  for (unsigned rest = converging; rest; rest &= rest - 1) group |= lanes[__builtin_ctz(rest)].site == earliest ? rest & -rest : 0;
  if (block.warp_yields) group = converging;
  release(warp, lanes, group, group | ~warp.live);
}

inline void note_progress() { idle_polls = timeouts = 0; }

inline void wake(Thread& thread) {
  Warp& warp = warps[thread.number / 32];
  warp.parked &= ~(1u << thread.number % 32);
  warp.ready |= 1u << thread.number % 32;
}

inline void enter(unsigned rank) {
  if (rank == running_rank) return;
  shared::change_block(running_rank, rank);
  block.last_barrier = ordering::last_barrier;
  resting[running_rank] = block;
  block = resting[running_rank = rank];
  ordering::last_barrier = block.last_barrier;
  first_thread = rank * run.stride;
  kv_block_index = block_index(rank);
  run.spent += cost::block + run.dynamic_bytes / 8;
}

inline unsigned lanes_of(unsigned rank, unsigned Warp::*set) {
  unsigned lanes = 0;
  for (unsigned w = 0; w < block.warp_count; ++w) lanes |= warps[rank * block.warp_count + w].*set;
  return lanes;
}

inline bool enter_next_ready_block() {
  for (unsigned step = 1; step <= run.together; ++step) {
    const unsigned rank = (running_rank + (run.settings.schedule & 2 ? run.together - step : step)) % run.together;
    if (lanes_of(rank, &Warp::ready)) return enter(rank), true;
  }
  return false;
}

inline bool is_in(const Thread& thread, unsigned Warp::*set) { return warps[thread.number / 32].*set >> thread.number % 32 & 1; }

// A try_wait may fail on the card too, and its thread may have other work. One that only tries again is stuck.
inline bool time_out() {
  bool any = false;
  if (++timeouts > 64) return false;
  for (Thread* thread = threads; thread < threads + run.together * run.stride; ++thread)
    if (is_in(*thread, &Warp::parked) && thread->may_time_out) wake(*thread), any = true;
  return any;
}

[[noreturn]] inline void deadlock() {
  const auto blame = [](const Thread& thread) { return is_in(thread, &Warp::parked) ? 2 + thread.awaited->blame() : int(is_in(thread, &Warp::waiting)); };
  current = std::max_element(threads, threads + run.together * run.stride, [&](auto& a, auto& b) { return blame(a) < blame(b); });
  enter(rank_of_thread(current->number));
  if (is_in(*current, &Warp::parked)) fail("crash", "deadlock", who() + " waits forever " + current->awaited->words(), current->site);
  fail("crash", "deadlock", text("%s waits forever at a warp operation: its mask 0x%08x names lanes that never get there",
                                 who().c_str(), current->mask), current->site);
}

// No thread of the running block can go on. Returns false when all blocks have ended.
KV_COLD inline bool find_other_work() {
  if (!lanes_of(running_rank, &Warp::live) && !std::exchange(block.has_ended, true)) block_ends();
  if (enter_next_ready_block()) return true;
  if (std::none_of(warps, warps + run.together * block.warp_count, [](const Warp& warp) { return warp.live; })) return false;
  if (!release_barriers_of_the_ended() && !time_out()) deadlock();
  return enter_next_ready_block();
}

// Every warp has had its turn. Returns false when all blocks have ended.
inline bool next_round() {
  unsigned live = 0, ready = 0, stuck = 0;
  Warp* const own = &warps[first_thread / 32];
  for (const Warp* warp = own; warp < own + block.warp_count; ++warp) live |= warp->live, ready |= warp->ready, stuck |= warp->waiting | warp->parked;
  block.turn = 0;
  if (ready) return !std::exchange(block_yields, false) || enter_next_ready_block();
  if (!live || stuck) return (live || run.together > 1) && find_other_work();
  for (Warp* warp = own; warp < own + block.warp_count; ++warp) warp->ready = std::exchange(warp->at_barrier, 0);
  block.votes_counted = block.votes;
  block.votes = 0;
  block.first_at_barrier = nullptr;
  ordering::pass_barrier();
  shuffle_warps();
  return !std::exchange(block_yields, false) || enter_next_ready_block();
}

KV_COLD inline bool find_ready_warp() {
  for (;;) {
    const unsigned w = block.order[block.turn];
    Warp& warp = warps[w];
    if (!warp.ready && warp.waiting) resolve(warp, &threads[w * 32]);
    if (warp.ready && !block.warp_yields) return true;
    block.warp_yields = false;
    if (++block.turn == block.warp_count && !next_round()) return false;
  }
}

// Makes the next thread current. Returns null when the block has ended.
KV_HOT Thread* advance() {
  if (run.settings.sanitize) thread_pauses();
  if (!warps[block.order[block.turn]].ready && !find_ready_warp()) return nullptr;
  const unsigned w = block.order[block.turn];
  unsigned& ready = warps[w].ready;
  const unsigned lane = block.lanes_descend ? 31 - __builtin_clz(ready) : __builtin_ctz(ready);
  ready &= ~(1u << lane);
  current = &threads[w * 32 + lane];
  kv_thread_index = current->index;
  ++tick;
  return current;
}

// A fiber runs one new thread after another, so threads that never wait cost no switch.
[[noreturn]] inline void fiber() {
  for (char* stack = current->stack;; current->stack = stack) {
    run.body(run.frame);
    warps[current->number / 32].live &= ~(1u << current->number % 32);
    current->stack_pointer = nullptr;
    note_progress();
    run.progressed = true;
    if (advance() && !current->stack_pointer) continue;
    stacks.give_back(stack);
    void* ended;
    kv_switch(&ended, current->stack_pointer ? current->stack_pointer : host);
  }
}

KV_HOT void resume_current(void** from) {
  kv_switch(from, current->stack_pointer ? current->stack_pointer : prepare(current->stack = stacks.take(), fiber));
}

// The running thread has entered itself in a set of its warp, and gives way until it is ready again.
KV_HOT void wait() {
  Thread* self = current;
  run.spent += cost::wait;
  if (advance() != self) resume_current(&self->stack_pointer);
}

void leave_block() {
  for (Thread& thread : threads) thread.stack_pointer = nullptr;
  stacks.take_all_back();
  void* abandoned;
  kv_switch(&abandoned, host);
  __builtin_unreachable();
}

inline void number_threads() {
  const uint3 size = kv_block_size;
  for (unsigned number = 0; number < run.together * run.stride; ++number) {
    const unsigned i = number % run.stride;
    threads[number].number = number;
    threads[number].index = {i % size.x, i / size.x % size.y, i / size.x / size.y};
  }
}

inline void prepare_block(unsigned rank, uint64_t number) {
  block.warp_count = run.stride / 32;
  for (unsigned w = 0; w < block.warp_count; ++w) {
    Warp& warp = warps[block.order[w] = rank * block.warp_count + w];
    warp.live = warp.ready = ~0u >> (32 - std::min(32u, run.threads - w * 32));
    warp.waiting = warp.at_barrier = warp.parked = warp.meetings = 0;
  }
  Thread* const own = threads + rank * run.stride;
  if (run.settings.sanitize)
    for (Thread* thread = own; thread < own + run.stride; ++thread)
      thread->synced = thread->fenced[0] = thread->fenced[1] = thread->acquired[0] = thread->acquired[1] = thread->withheld[0] = thread->withheld[1] = 0;
  for (Thread* thread = own; thread < own + run.threads; ++thread) thread->products = thread->has_accumulators = 0;
  block.turn = block.votes = 0;
  block.lanes_descend = block.warp_yields = block.has_ended = false;
  block.first_at_barrier = nullptr;
  block.last_barrier = ordering::last_barrier;
  block.random = mix(run.settings.schedule) + mix(number * run.together + rank);
  run.spent += cost::block + cost::thread * run.threads;
  shuffle_warps();
}

// `number` counts the groups of blocks that run together.
inline void run_block(uint64_t number) {
  const uint3 size = run.group, count{kv_grid_size.x / size.x, kv_grid_size.y / size.y, kv_grid_size.z / size.z};
  kv_block_index = first_block = {unsigned(number % count.x) * size.x, unsigned(number / count.x % count.y) * size.y,
                                  unsigned(number / count.x / count.y) * size.z};
  blocks_begin();
  ordering::begin_block();
  note_progress();
  resting.resize(run.together);
  for (unsigned rank = run.together - 1; rank > 0; --rank) prepare_block(rank, number), resting[rank] = block;
  prepare_block(running_rank = first_thread = 0, number);
  if (run.together > 1 && run.settings.schedule) enter(mix(block.random) % run.together);
  advance();
  resume_current(&host);
  current = nullptr;
}

}  // namespace kv
