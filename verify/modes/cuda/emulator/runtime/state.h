// The launch under way. There is one at a time, and one thread of it runs at a time.
#pragma once
#include <kv/hopper_abi.h>

#include <algorithm>
#include <cstdarg>
#include <cstdio>
#include <cstring>
#include <string>
#include <vector>

#define KV_PUBLIC __attribute__((visibility("default")))
#define KV_HOT inline __attribute__((always_inline))
#define KV_COLD __attribute__((noinline))
#define KV_CALLER (reinterpret_cast<uintptr_t>(__builtin_return_address(0)) - 1)

extern "C" {
KV_PUBLIC uint3 kv_thread_index, kv_block_index, kv_block_size, kv_grid_size;
}

namespace kv {

using Address = uintptr_t;

// Nanoseconds of a nominal core. Work is counted in these and never timed.
namespace cost {
constexpr uint64_t block = 100, thread = 15, wait = 25, access = 12, atomic = 25;
}

constexpr unsigned most_threads = 8192;  // of the blocks that run together

struct Awaited;

struct Thread {
  void* stack_pointer;  // null until the thread starts
  char* stack;
  uint3 index;
  unsigned number;   // among the blocks that run together, each of which starts at a multiple of 32
  unsigned mask;     // of the warp operation that it waits at; zero if it waits to converge
  unsigned group;    // the lanes that it was released with
  Address site;      // where it waits
  unsigned polls;    // looks at memory that nobody changed
  unsigned products; // of matrices, in this block
  uint32_t synced;   // the tick of its last warp operation
  uint32_t fenced[2], acquired[2];  // for each Scope, those of its last fence, and atomic or volatile access
  uint32_t acquired_before[2], withheld[2];  // `acquired` before its last atomic, and after one that does not acquire
  bool may_time_out, has_accumulators;
  Awaited* awaited;  // while it is parked
};

struct Problem {
  std::string check;  // the name of a check, and `kind` is then a value of Symptom; or "unsupported", "gap" or "note"
  std::string kind, message;
  Address site, other_site;
  bool fatal;
};

struct Settings {
  uint64_t budget;
  uint64_t schedule;
  bool sanitize;
};

struct Launch {
  Settings settings;
  void (*body)(void*);
  void* frame;
  size_t frame_bytes;
  const char* name;
  Address kernel, site;  // of its code, and of the launch in the host's
  Address image;         // where the kernel's library is loaded
  size_t image_bytes;
  Kernel described;
  unsigned threads, stride;  // of a block, and the same in whole warps
  uint3 cluster, group;      // the blocks that run together are a cluster, or all of a cooperative grid
  unsigned together;         // how many those are
  bool has_short_addresses, is_cooperative;
  size_t dynamic_bytes, shared_limit;
  uint64_t spent;        // see `cost`
  uint64_t next_review;  // the value of `spent` at which a long block is looked at again
  bool progressed;       // since the last review, a thread ended or reached new memory
  bool has_triggered;    // its dependent launch
  bool blocks_remain, stopped, partial;
};

inline Card chosen_card;
inline Launch run;
inline Thread threads[most_threads];
inline Thread* current;  // null in host code
inline unsigned running_rank, first_thread;  // of the running block, among those that run together
inline uint3 first_block;
inline std::vector<Problem> problems;

// Goes up whenever another thread runs or threads synchronise, and so dates every access.
inline uint32_t tick;

__attribute__((format(printf, 1, 2))) inline std::string text(const char* format, ...) {
  char buffer[512];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(buffer, sizeof buffer, format, arguments);
  va_end(arguments);
  return buffer;
}

inline std::string coordinates(uint3 index, uint3 size) {
  if (size.z > 1) return text("(%u, %u, %u)", index.x, index.y, index.z);
  return size.y > 1 ? text("(%u, %u)", index.x, index.y) : text("%u", index.x);
}

inline unsigned rank_of_thread(unsigned number) { return number / run.stride; }

inline uint3 block_index(unsigned rank) {
  const uint3 size = run.group;
  return {first_block.x + rank % size.x, first_block.y + rank / size.x % size.y, first_block.z + rank / size.x / size.y};
}

inline std::string block_name(unsigned rank) { return "block " + coordinates(block_index(rank), kv_grid_size); }

inline std::string thread_name(const Thread& thread) {
  const unsigned rank = rank_of_thread(thread.number);
  return "thread " + coordinates(thread.index, kv_block_size) + (rank == running_rank ? "" : " of " + block_name(rank));
}

inline std::string who() {
  if (!current) return run.name;
  return text("%s of block %s of %s", thread_name(*current).c_str(), coordinates(kv_block_index, kv_grid_size).c_str(), run.name);
}

// Lets a caller skip the wording of a problem that would be dropped.
inline bool is_new(const char* kind, Address site) {
  if (problems.size() >= 16) return false;
  return std::none_of(problems.begin(), problems.end(), [&](auto& seen) { return seen.site == site && seen.kind == kind; });
}

inline void note(const char* check, const char* kind, std::string message, Address site, Address other_site = 0) {
  if (is_new(kind, site)) problems.push_back({check, kind, std::move(message), site, other_site, false});
}

[[noreturn]] void leave_block();

// Ends the launch from within a thread.
[[noreturn]] inline void fail(const char* check, const char* kind, std::string message, Address site) {
  problems.push_back({check, kind, std::move(message), site, 0, true});
  run.stopped = true;
  leave_block();
}

}  // namespace kv
