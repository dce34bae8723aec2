// How many blocks a multiprocessor holds. Registers and static shared memory are not counted.
#pragma once
#include <kv/launch_api.h>

enum { cudaOccupancyDefault, cudaOccupancyDisableCachingOverride };

namespace kv {

inline int most_threads_of(const Kernel& kernel) { return kernel.max_threads ? min(int(kernel.max_threads), 1024) : 1024; }

inline int resident_blocks(const Kernel& kernel, int threads, size_t shared_bytes) {
  const cudaDeviceProp device;
  if (threads > most_threads_of(kernel) || shared_bytes > (kernel.dynamic_bytes < 0 ? device.sharedMemPerBlock : kernel.dynamic_bytes)) return 0;
  const size_t taken = (shared_bytes + device.reservedSharedMemPerBlock + 127) / 128 * 128;
  return min(min(card().blocks, card().threads / ((threads + 31) / 32 * 32)), int(device.sharedMemPerMultiprocessor / taken));
}

}  // namespace kv

template <class Kernel>
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, Kernel kernel, int threads, size_t shared_bytes, unsigned) {
  if (threads <= 0) return kv::failed(cudaErrorInvalidValue);
  return kv::answer(blocks, kv::resident_blocks(kv::kernel_at((const void*)kernel), threads, shared_bytes));
}

template <class Kernel>
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, Kernel kernel, int threads, size_t shared_bytes) {
  return cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(blocks, kernel, threads, shared_bytes, cudaOccupancyDefault);
}

// The largest block of those that keep the most threads resident.
template <class Kernel, class Bytes>
cudaError_t cudaOccupancyMaxPotentialBlockSizeVariableSMem(int* blocks, int* threads, Kernel function, Bytes bytes_for, int limit = 0) {
  const kv::Kernel& kernel = kv::kernel_at((const void*)function);
  int best = *threads = 0;
  for (int size = min(limit > 0 ? limit : 1024, kv::most_threads_of(kernel)); size > 0; size = (size - 1) / 32 * 32)
    if (const int resident = kv::resident_blocks(kernel, size, bytes_for(size)); resident * size > best * *threads) best = resident, *threads = size;
  return kv::answer(blocks, best * kv::card().multiprocessors);
}

template <class Kernel>
cudaError_t cudaOccupancyMaxPotentialBlockSize(int* blocks, int* threads, Kernel kernel, size_t shared_bytes = 0, int limit = 0) {
  return cudaOccupancyMaxPotentialBlockSizeVariableSMem(blocks, threads, kernel, [=](int) { return shared_bytes; }, limit);
}

// The real card holds a cluster of any allowed size, though the emulated one shows fewer multiprocessors than that.
template <class Kernel>
cudaError_t cudaOccupancyMaxActiveClusters(int* clusters, Kernel function, const cudaLaunchConfig_t* config) {
  const kv::Kernel& kernel = kv::kernel_at((const void*)function);
  const kv::Config launch = kv::configured(*config);
  const uint3 size = launch.cluster.x ? launch.cluster : kernel.cluster;
  const int threads = launch.block.x * launch.block.y * launch.block.z, blocks = size.x * size.y * size.z;
  if (!threads || !blocks) return kv::failed(cudaErrorInvalidValue);
  const int resident = kv::resident_blocks(kernel, threads, launch.shared_bytes);
  return kv::answer(clusters, resident ? max(resident * kv::card().multiprocessors / blocks, 1) : 0);
}
