// cuRAND's device generators. Every state type is Philox here: the same distributions, not the same numbers.
#pragma once
#include <cuda_runtime.h>

struct curandStatePhilox4_32_10 {
  unsigned long long seed, subsequence, position;
};
struct curandStateXORWOW : curandStatePhilox4_32_10 {};
typedef curandStatePhilox4_32_10 curandStatePhilox4_32_10_t;
typedef curandStateXORWOW curandStateXORWOW_t, curandState, curandState_t;

KV_INLINE void curand_init(unsigned long long seed, unsigned long long subsequence, unsigned long long offset,
                           curandStatePhilox4_32_10* state) {
  *state = {seed, subsequence, offset};
}

inline unsigned curand(curandStatePhilox4_32_10* state) {
  const auto [seed, subsequence, position] = *state;
  state->position = position + 1;
  unsigned a = position >> 2, b = position >> 34, c = subsequence, d = subsequence >> 32;
  for (unsigned round = 0; round < 10; ++round) {
    const uint64_t left = uint64_t(a) * 0xd2511f53, right = uint64_t(c) * 0xcd9e8d57;
    a = unsigned(right >> 32) ^ b ^ (unsigned(seed) + round * 0x9e3779b9), b = right;
    c = unsigned(left >> 32) ^ d ^ (unsigned(seed >> 32) + round * 0xbb67ae85), d = left;
  }
  return position & 2 ? (position & 1 ? d : c) : (position & 1 ? b : a);
}

// Above zero and up to one.
inline float curand_uniform(curandStatePhilox4_32_10* state) { return curand(state) * 0x1p-32f + 0x1p-33f; }
inline double curand_uniform_double(curandStatePhilox4_32_10* state) { return (curand(state) + 1.0) * 0x1p-32; }

inline float curand_normal(curandStatePhilox4_32_10* state) {
  const float radius = sqrtf(-2 * logf(curand_uniform(state)));
  return radius * sinpif(2 * curand_uniform(state));
}

#define KV_FOUR(name, Result, one) \
  inline Result name(curandStatePhilox4_32_10* state) { return {one(state), one(state), one(state), one(state)}; }
KV_FOUR(curand4, uint4, curand) KV_FOUR(curand_uniform4, float4, curand_uniform) KV_FOUR(curand_normal4, float4, curand_normal)
#undef KV_FOUR
