// ATen/cuda/Atomic.cuh. Apart from the prelude, because sources that do not include it define these themselves.
#pragma once

#define KV_TORCH_ATOMICS(T)                                  \
  KV_ATOMIC_NAMED(gpuAtomicAdd, T, accumulate, T(old + value)) \
  KV_ATOMIC_NAMED(gpuAtomicMul, T, accumulate, T(old * value)) \
  KV_ATOMIC_NAMED(gpuAtomicMax, T, select, value != value || value > old ? value : old) \
  KV_ATOMIC_NAMED(gpuAtomicMin, T, select, value != value || value < old ? value : old) \
  KV_INLINE void gpuAtomicAddNoReturn(T* address, T value) { gpuAtomicAdd(address, value); }
#define KV_ATOMICS_NEW_IN_TORCH(T) KV_TORCH_ATOMICS(T) KV_ATOMIC_NAMED(atomicAdd, T, accumulate, T(old + value))

KV_TORCH_ATOMICS(float) KV_TORCH_ATOMICS(double) KV_TORCH_ATOMICS(int)
KV_ATOMICS_NEW_IN_TORCH(at::Half) KV_ATOMICS_NEW_IN_TORCH(at::BFloat16) KV_ATOMICS_NEW_IN_TORCH(int64_t)
KV_ATOMICS_NEW_IN_TORCH(int16_t) KV_ATOMICS_NEW_IN_TORCH(int8_t) KV_ATOMICS_NEW_IN_TORCH(uint8_t)
