// The calls that a compiled kernel makes into the emulator's runtime.
#pragma once
#include <stddef.h>
#include <stdint.h>

struct uint3 {
  unsigned x, y, z;
};

struct dim3 {
  unsigned x, y, z;
  constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
  constexpr dim3(uint3 v) : x(v.x), y(v.y), z(v.z) {}
  constexpr operator uint3() const { return {x, y, z}; }
};

typedef struct CUstream_st* cudaStream_t;

#pragma GCC visibility push(default)
namespace kv {

struct Config {
  dim3 grid, block;
  size_t shared_bytes;
  cudaStream_t stream;
  uint3 cluster = {};  // zeros, unless the launch names one
  bool is_dependent = false, is_cooperative = false;
  Config(dim3 grid, dim3 block, size_t shared_bytes = 0, cudaStream_t stream = nullptr)
      : grid(grid), block(block), shared_bytes(shared_bytes), stream(stream) {}
};

enum class Reduction { add, min, max, bit_and, bit_or, bit_xor };
enum class Atomic { accumulate, select, swap };  // add and its like; min, max, and, or; exchange and compare-and-swap
enum class Scope { block, device };            // the threads that a fence or an atomic orders

struct Card {  // as in model/cards.py
  int arch, shared_bytes, threads, blocks, gigabytes, multiprocessors;
};

struct Kernel {  // what its source and cudaFuncSetAttribute say of one
  unsigned max_threads, max_cluster;  // 0 for no bound
  uint3 cluster;
  int dynamic_bytes = -1;  // unless it has opted in
  bool allows_large_clusters;
};

struct Entry {  // of a matrix
  unsigned row, column;
  double value;
};

const Card& card();

// Host side. After a fault these throw, and keep a Python exception for runtime.raise_pending.
void launch(const Config& config, void (*thread)(void*), void* frame, size_t frame_bytes);
void transfer(const char* name, void* to, const void* from, int fill, size_t bytes, cudaStream_t stream, bool queued);
void reject(const char* error);
void lacks(const char* what);
Kernel& kernel_at(const void* function);
cudaStream_t streams(const char* request, const void* first = nullptr, const void* second = nullptr);  // see runtime.py
int& last_error();

// A launch first calls its kernel with `probing` set, and the kernel only describes itself.
extern bool probing;
bool describe(const char* name, unsigned max_threads = 0, unsigned min_blocks = 0, unsigned max_cluster = 0);
bool describe_cluster(unsigned x = 0, unsigned y = 1, unsigned z = 1);

// Device side.
void* place_shared(const char* name, size_t bytes);  // zero bytes: the launch's dynamic shared memory
bool use_shared(const volatile void* variable);
int barrier(int vote, int line);  // returns the number of true votes
unsigned lane();
unsigned converged_lanes();
uint64_t shuffle(unsigned mask, uint64_t value, unsigned source);
unsigned match(unsigned mask, uint64_t value, uint64_t wanted);
int64_t reduce(unsigned mask, int64_t value, Reduction how);
void fence(Scope scope);
void before_atomic(const volatile void* address, size_t bytes, Atomic kind, Scope scope);
void after_atomic(bool changed);
void withhold_acquire();  // after an atomic that says it does not acquire: only a fence then does
void require_card(int arch, const char* instruction);
void condition_went(bool holds, const char* file, unsigned line), loop_went(bool holds, const char* file, unsigned line);
void loop_stepped();
// A kernel's conditions are wrapped in these, even those of a lambda that runs while it is compiled.
[[gnu::always_inline]] constexpr bool condition(bool holds, const char* file = __builtin_FILE(), unsigned line = __builtin_LINE()) {
  if (!__builtin_is_constant_evaluated()) condition_went(holds, file, line);
  return holds;
}
[[gnu::always_inline]] constexpr bool loop_goes_on(bool holds, const char* file = __builtin_FILE(), unsigned line = __builtin_LINE()) {
  if (!__builtin_is_constant_evaluated()) loop_went(holds, file, line);
  return holds;
}
[[gnu::always_inline]] constexpr void loop_steps() {
  if (!__builtin_is_constant_evaluated()) loop_stepped();
}

bool is_shared(const volatile void* pointer);
unsigned to_shared(const volatile void* pointer);
void* from_shared(unsigned address);
void require_aligned(const volatile void* pointer, size_t alignment);
void async_copy(void* to, const void* from, size_t bytes, size_t bytes_read);
void async_commit();
void async_wait(unsigned groups_left);
// Adds A times the transpose of B to this lane's sums. Each lane brings some entries of both.
void warp_product(unsigned depth, const Entry* a, unsigned a_count, const Entry* b, unsigned b_count, Entry* sums, unsigned count);
double dot(const double* a, const double* b, size_t count);

struct Unwatched {  // while one lives, accesses are neither checked nor counted
  Unwatched();
  ~Unwatched();
};
bool is_within_bounds(const volatile void* first, size_t bytes, bool writes);
bool afford(uint64_t nanoseconds);  // if the budget does not allow this work, the launch counts as run in part

[[noreturn]] void trap();
[[noreturn]] void unsupported(const char* what);

}  // namespace kv
#pragma GCC visibility pop
