// Hopper's instructions other than wgmma and TMA. Each kernel writes what its threads saw.
#include <kernel_verify/launcher.h>

#define t threadIdx.x
#define PROBE(name, grid, threads, ...)                                         \
  __global__ void __VA_ARGS__ name##_kernel(uint32_t* out, const uint32_t* x);  \
  static void name(uint32_t* out, const uint32_t* x) { name##_kernel<<<grid, threads>>>(out, x); } \
  KV_EXPORT(name)                                                               \
  __global__ void __VA_ARGS__ name##_kernel(uint32_t* out, const uint32_t* x)

__device__ unsigned address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

#define STORE(form, list)                                                                                        \
  for (int at = t; at < 128; at += 32) sheet[at] = 0;                                                            \
  __syncwarp();                                                                                                  \
  asm volatile("stmatrix.sync.aligned.m8n8." form ".shared.b16 [%0], {" list "};" ::"r"(address(sheet + t * 5 % 32 * 4)), \
               "r"(own), "r"(own + 0x1000100), "r"(own + 0x2000200), "r"(own + 0x3000300) : "memory");           \
  __syncwarp();                                                                                                  \
  for (int at = t; at < 128; at += 32) out[at] = sheet[at];                                                      \
  out += 128;

PROBE(matrices, 1, 32) {
  __shared__ __align__(16) uint32_t sheet[128];
  const unsigned own = 0x20001 + 0x20002 * t;
  STORE("x1", "%1") STORE("x2", "%1, %2") STORE("x4", "%1, %2, %3, %4")
  STORE("x1.trans", "%1") STORE("x2.trans", "%1, %2") STORE("x4.trans", "%1, %2, %3, %4")
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;" : "=r"(out[t]) : "r"(own));
}

// After each step: whether a wait would pass for parity 0, for parity 1, and for the state of the last arrival.
#define STEP(text)                                                                                         \
  asm volatile(text : "+l"(state) : "r"(address(&barrier)) : "memory");                                    \
  asm volatile("{ .reg .pred p; mbarrier.test_wait.parity.shared::cta.b64 p, [%3], 0; selp.b32 %0, 1, 0, p;" \
               "mbarrier.test_wait.parity.shared::cta.b64 p, [%3], 1; selp.b32 %1, 1, 0, p;"               \
               "mbarrier.test_wait.shared::cta.b64 p, [%3], %4; selp.b32 %2, 1, 0, p; }"                   \
               : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]) : "r"(address(&barrier)), "l"(state) : "memory"); \
  out += 4;
#define PENDING asm volatile("mbarrier.pending_count.b64 %0, %1;" : "=r"(out[-1]) : "l"(state));

PROBE(phases, 1, 1) {
  __shared__ uint64_t barrier;
  uint64_t state = 0;
  STEP("mbarrier.init.shared::cta.b64 [%1], 4; mbarrier.arrive.noComplete.shared::cta.b64 %0, [%1], 1;") PENDING
  STEP("mbarrier.arrive.noComplete.shared::cta.b64 %0, [%1], 2;") PENDING
  STEP("mbarrier.arrive.shared::cta.b64 %0, [%1];")
  STEP("mbarrier.arrive.expect_tx.shared::cta.b64 %0, [%1], 48;")
  STEP("mbarrier.arrive.shared::cta.b64 %0, [%1], 3;")
  STEP("mbarrier.complete_tx.relaxed.cta.shared::cta.b64 [%1], 32;")
  STEP("mbarrier.complete_tx.relaxed.cta.shared::cta.b64 [%1], 16;")
  STEP("mbarrier.arrive_drop.shared::cta.b64 %0, [%1], 2;")
  STEP("mbarrier.complete_tx.relaxed.cta.shared::cta.b64 [%1], 16;")
  STEP("mbarrier.arrive.shared::cta.b64 %0, [%1], 2;")
  STEP("mbarrier.expect_tx.relaxed.cta.shared::cta.b64 [%1], 16;")
  STEP("mbarrier.arrive.noComplete.shared::cta.b64 %0, [%1], 1;") PENDING
  STEP("mbarrier.arrive.shared::cta.b64 %0, [%1];")
  STEP("mbarrier.inval.shared::cta.b64 [%1]; mbarrier.init.shared::cta.b64 [%1], 1; mbarrier.arrive.shared::cta.b64 %0, [%1];")
}

PROBE(votes, 1, 96) {
  for (const unsigned mask : {~0u, 0xffff0000u, 0x80000006u}) {
    if (mask >> t % 32 & 1)
      asm volatile("{ .reg .pred p; elect.sync %0|p, %2; selp.b32 %1, 1, 0, p; }" : "=r"(out[t]), "=r"(out[96 + t]) : "r"(mask));
    __syncwarp();
    out += 192;
  }
  for (const unsigned limit : {0, 40, 64}) {
    if (t < 64)
      asm volatile("{ .reg .pred p, q; setp.lt.u32 p, %3, %4; bar.red.popc.u32 %0, 1, 64, p;"
                   "bar.red.and.pred q, 2, 64, p; selp.b32 %1, 1, 0, q; bar.red.or.pred q, 1, 64, !p; selp.b32 %2, 1, 0, q; }"
                   : "=r"(out[t]), "=r"(out[64 + t]), "=r"(out[128 + t]) : "r"(t), "r"(limit) : "memory");
    out += 192;
  }
}

#define SPECIAL(name) asm volatile("mov.u32 %0, %%" name ";" : "=r"(*out++));

PROBE(places, dim3(4, 6), 1, __cluster_dims__(2, 3, 1)) {
  __shared__ uint32_t word;
  out += 16 * (blockIdx.y * 4 + blockIdx.x);
  SPECIAL("cluster_ctarank") SPECIAL("cluster_nctarank") SPECIAL("cluster_ctaid.x") SPECIAL("cluster_ctaid.y")
  SPECIAL("cluster_nctaid.y") SPECIAL("clusterid.x") SPECIAL("clusterid.y") SPECIAL("nclusterid.x") SPECIAL("nclusterid.z")
  asm volatile("{ .reg .b32 twin; mapa.shared::cluster.u32 twin, %2, 4; getctarank.shared::cluster.u32 %0, twin;"
               "getctarank.shared::cluster.u32 %1, %2; }" : "=r"(out[0]), "=r"(out[1]) : "r"(address(&word)));
}

#define REMOTE(text) \
  asm volatile(text ::"r"(twin + 1024 * row++), "r"(address(sent)), "r"(counted), "r"(sent[t]), "r"(4 * t) : "memory");
#define BULK(how) \
  if (t) ++row; else REMOTE("cp.reduce.async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes." how " [%0], [%1], 1024, [%2];")
#define EACH(text, type) \
  REMOTE("{ .reg .b32 to; add.u32 to, %0, %4; " text ".shared::cluster.mbarrier::complete_tx::bytes." type " [to], %3, [%2]; }")

// Each block works on the other's rows. `x` has 256 old values and 256 new ones.
PROBE(remote, 2, 256, __cluster_dims__(2, 1, 1)) {
  constexpr int kRows = 12;
  __shared__ __align__(16) uint32_t rows[kRows][256], sent[256];
  __shared__ uint64_t barrier;
  for (auto& each : rows) each[t] = x[t];
  sent[t] = x[256 + t];
  if (t == 0) asm volatile("mbarrier.init.shared::cta.b64 [%0], 1; mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address(&barrier)), "r"(1024 * kRows) : "memory");
  asm volatile("fence.proxy.async; barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
  unsigned twin, counted, row = 0;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(twin) : "r"(address(rows)), "r"(1 - blockIdx.x));
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(counted) : "r"(address(&barrier)), "r"(1 - blockIdx.x));
  BULK("add.s32") BULK("min.s32") BULK("max.u32") BULK("inc.u32") BULK("dec.u32") BULK("xor.b32")
  EACH("st.async.weak", "b32") EACH("red.async.relaxed.cluster", "add.u32") EACH("red.async.relaxed.cluster", "min.s32")
  EACH("red.async.relaxed.cluster", "inc.u32")
  if (t == 0) REMOTE("cp.async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes [%0], [%1], 1024, [%2];")
  if (t == 0)  // each fetches one half of the last row for both
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%0], [%1], 512, [%2], %3;" ::"r"(
                 address(&rows[kRows - 1][128 * blockIdx.x])), "l"(x + 384 - 128 * blockIdx.x), "r"(address(&barrier)), "h"(uint16_t(3)) : "memory");
  unsigned is_done = 0;
  for (int tries = 0; tries < 40 && !is_done; ++tries) {
    __nanosleep(100000);
    asm volatile("{ .reg .pred p; mbarrier.test_wait.parity.acquire.cluster.shared::cta.b64 p, [%1], 0; selp.b32 %0, 1, 0, p; }"
                 : "=r"(is_done) : "r"(address(&barrier)) : "memory");
  }
  for (int at = 0; at < kRows; ++at) out[(blockIdx.x * kRows + at) * 256 + t] = is_done ? rows[at][t] : 0;
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

#define VECTORS(name, form)                                                                                     \
  PROBE(name, 1, 64) {                                                                                          \
    for (int at = 4 * t; at < 4 * t + 4; ++at) out[at] = x[at];                                                 \
    const uint32_t* const add = x + 256 + 4 * t;                                                                \
    asm volatile("red.global." form " [%0], {%1, %2, %3, %4};" ::"l"(out + 4 * t), "r"(add[0]), "r"(add[1]), "r"(add[2]), "r"(add[3]) : "memory"); \
  }
VECTORS(sums_of_float32, "add.v4.f32")
VECTORS(sums_of_float16, "add.noftz.v4.f16x2")
VECTORS(sums_of_bfloat16, "add.noftz.v4.bf16x2")
VECTORS(maxima_of_float16, "max.noftz.v4.f16x2")
