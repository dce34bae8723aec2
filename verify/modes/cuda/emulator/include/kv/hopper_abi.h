// The calls into the runtime for what came with Hopper: clusters, mbarriers, TMA, wgmma and dependent launches.
#pragma once
#include <kv/abi.h>

#pragma GCC visibility push(default)
namespace kv {

// The first ten are in the order of CUtensorMapDataType.
enum class Element : uint8_t { u8, u16, u32, s32, u64, s64, f16, f32, f64, bf16, tf32, e4m3, e5m2, s8, f32_ftz };

constexpr unsigned width_of(Element element) { return "\1\2\4\4\10\10\2\4\10\2\4\1\1\1\4"[int(element)]; }

struct TensorMap {  // what a CUtensorMap holds here. The innermost axis comes first
  static constexpr uint64_t encoded = 0x70616d726f736e65;
  uint64_t mark;
  char* base;
  uint64_t sizes[5], strides[5];  // in elements, and in bytes
  uint16_t box[5];
  uint8_t steps[5], rank, swizzle_bytes;
  Element element;
  bool fills_with_nan;
};

enum class MapField { global_address, global_dim, global_stride, box_dim, element_stride };

struct Store {  // how a copy meets what is there
  bool reduces;
  Reduction how;
  Element element;
};

struct WarpgroupProduct {
  unsigned columns;
  Element d, a, b;
  bool saturates, adds, negates, transposes_a, transposes_b, holds_a;
  uint64_t b_descriptor, a_descriptor;
  uint32_t a_registers[4];
};

void require_hopper(const char* instruction);

uint3 cluster_size();
unsigned cluster_rank();
void* in_block(const volatile void* shared, unsigned rank);  // the same place in a block of the cluster
unsigned rank_of(const volatile void* shared);
void cluster_arrive();
void cluster_wait();
void grid_barrier();
int named_barrier(unsigned name, unsigned threads, bool waits, bool vote = false);  // zero threads: all. Returns the true votes
void await_predecessor();
void let_dependents_start();

void mbarrier_init(void* barrier, unsigned arrivals);
void mbarrier_invalidate(void* barrier);
uint64_t mbarrier_arrive(void* barrier, unsigned arrivals, unsigned bytes, bool drops);  // returns the arrivals that were due, above the phase's parity
void mbarrier_arrive_after_copies(void* barrier, bool is_counted);
void mbarrier_expect(void* barrier, int bytes);  // below zero, they have arrived
bool mbarrier_try_wait(void* barrier, unsigned parity);

// `blocks` has a bit for each block of the cluster that gets a copy, or none for the one that `to` lies in.
void bulk_load(void* to, const void* from, size_t bytes, void* barrier, unsigned blocks, Store store = {});
void bulk_store(void* to, const void* from, size_t bytes, Store store);
void tensor_load(void* to, const void* map, const int* at, unsigned rank, void* barrier, unsigned blocks);
void tensor_store(const void* map, const int* at, unsigned rank, const void* from, Store store);
void replace_in_map(void* map, MapField field, unsigned axis, uint64_t value);
void copy_map(void* to, const void* from);  // by a whole warp
void bulk_commit();
void bulk_wait(unsigned groups_left);
void proxy_fence();

void warpgroup_product(const WarpgroupProduct* product, ...);  // followed by the address of each accumulator register
void warpgroup_fence();
void warpgroup_commit();
void warpgroup_wait(unsigned groups_left);

// Matrix descriptors have room for only 18 bits of an address, so a library that has any needs short ones.
bool needs_short_addresses(const void* within_library);

}  // namespace kv
#pragma GCC visibility pop
