// The runtime calls that launchers use. The device has the limits of the chosen card.
// They are C++ functions, so that none binds to the real runtime, which torch has loaded.
#pragma once
#include <kv/integers.h>
#include <kv/launch.h>

enum cudaError {
  cudaSuccess = 0, cudaErrorInvalidValue = 1, cudaErrorMemoryAllocation = 2, cudaErrorInvalidConfiguration = 9,
  cudaErrorInvalidDevice = 101, cudaErrorNotReady = 600, cudaErrorIllegalAddress = 700, cudaErrorLaunchFailure = 719,
  cudaErrorNotSupported = 801, cudaErrorGraphExecUpdateFailure = 910, cudaErrorUnknown = 999,
};
enum cudaMemcpyKind {
  cudaMemcpyHostToHost, cudaMemcpyHostToDevice, cudaMemcpyDeviceToHost, cudaMemcpyDeviceToDevice, cudaMemcpyDefault,
};
enum cudaFuncAttribute { cudaFuncAttributeMaxDynamicSharedMemorySize = 8, cudaFuncAttributePreferredSharedMemoryCarveout,
                         cudaFuncAttributeNonPortableClusterSizeAllowed = 14 };
enum cudaFuncCache { cudaFuncCachePreferNone, cudaFuncCachePreferShared, cudaFuncCachePreferL1, cudaFuncCachePreferEqual };
enum { cudaSharedmemCarveoutDefault = -1, cudaSharedmemCarveoutMaxL1, cudaSharedmemCarveoutMaxShared = 100 };
#define cudaStreamDefault 0x00  // a flag, which is also passed as a stream
enum cudaRoundMode { cudaRoundNearest, cudaRoundZero, cudaRoundPosInf, cudaRoundMinInf };
enum { cudaStreamNonBlocking = 1, cudaEventDefault = 0, cudaEventBlockingSync = 1, cudaEventDisableTiming = 2 };
typedef cudaError cudaError_t;
typedef struct CUevent_st* cudaEvent_t;
#define cudaStreamLegacy ((cudaStream_t)1)
#define cudaStreamPerThread ((cudaStream_t)2)

struct cudaDeviceProp {
  char name[256] = "emulated GPU";
  size_t totalGlobalMem = size_t(kv::card().gigabytes) << 30, totalConstMem = 65536;
  size_t sharedMemPerBlock = 49152, sharedMemPerBlockOptin = kv::card().shared_bytes, sharedMemPerMultiprocessor = sharedMemPerBlockOptin + 1024;
  int major = kv::card().arch / 10, minor = kv::card().arch % 10, multiProcessorCount = kv::card().multiprocessors, warpSize = 32, l2CacheSize = 50 << 20;
  int maxThreadsPerBlock = 1024, maxThreadsPerMultiProcessor = kv::card().threads, maxBlocksPerMultiProcessor = kv::card().blocks;
  int regsPerBlock = 65536, regsPerMultiprocessor = 65536, cooperativeLaunch = 1;
  int integrated = 0, isMultiGpuBoard = 0, concurrentKernels = 1, unifiedAddressing = 1, managedMemory = 1, ECCEnabled = 1;
  int memoryBusWidth = 5120, asyncEngineCount = 3, pciBusID = 0, pciDeviceID = 0, pciDomainID = 0;
  int persistingL2CacheMaxSize = 0, accessPolicyMaxWindowSize = 0, clusterLaunch = kv::card().arch >= 90;
  size_t reservedSharedMemPerBlock = 1024, textureAlignment = 512, memPitch = INT_MAX;
  int maxThreadsDim[3] = {1024, 1024, 64}, maxGridSize[3] = {INT_MAX, 65535, 65535};
};

#define KV_DEVICE_ATTRIBUTES(X)                                                                                   \
  X(MaxThreadsPerBlock, maxThreadsPerBlock) X(WarpSize, warpSize) X(MultiProcessorCount, multiProcessorCount)     \
  X(MaxBlockDimX, maxThreadsDim[0]) X(MaxBlockDimY, maxThreadsDim[1]) X(MaxBlockDimZ, maxThreadsDim[2])           \
  X(MaxGridDimX, maxGridSize[0]) X(MaxGridDimY, maxGridSize[1]) X(MaxGridDimZ, maxGridSize[2])                    \
  X(MaxSharedMemoryPerBlock, sharedMemPerBlock) X(MaxSharedMemoryPerBlockOptin, sharedMemPerBlockOptin)           \
  X(MaxSharedMemoryPerMultiprocessor, sharedMemPerMultiprocessor) X(MaxRegistersPerBlock, regsPerBlock)           \
  X(MaxThreadsPerMultiProcessor, maxThreadsPerMultiProcessor) X(MaxBlocksPerMultiprocessor, maxBlocksPerMultiProcessor) \
  X(ComputeCapabilityMajor, major) X(ComputeCapabilityMinor, minor) X(L2CacheSize, l2CacheSize)                   \
  X(CooperativeLaunch, cooperativeLaunch) X(ClusterLaunch, clusterLaunch) X(Integrated, integrated)               \
  X(MaxRegistersPerMultiprocessor, regsPerMultiprocessor) X(TotalConstantMemory, totalConstMem)                   \
  X(GlobalMemoryBusWidth, memoryBusWidth) X(ReservedSharedMemoryPerBlock, reservedSharedMemPerBlock)
#define KV_NAME(name, field) cudaDevAttr##name,
enum cudaDeviceAttr { kvBeforeDeviceAttributes = 999, KV_DEVICE_ATTRIBUTES(KV_NAME) };  // apart from CUDA's own numbers
#undef KV_NAME

namespace kv {

inline cudaError_t failed(cudaError_t error) { return cudaError_t(last_error() = error); }

template <class T, class Value>
cudaError_t answer(T* result, Value value) {
  *result = T(value);
  return cudaSuccess;
}

KV_INLINE cudaError_t transferred(const char* name, void* to, const void* from, int fill, size_t bytes,
                                  cudaStream_t stream, bool queued) {
  transfer(name, to, from, fill, bytes, stream, queued);
  return cudaSuccess;
}

}  // namespace kv

inline cudaError_t cudaPeekAtLastError() { return cudaError_t(kv::last_error()); }
inline cudaError_t cudaGetLastError() {
  const cudaError_t error = cudaPeekAtLastError();
  kv::last_error() = cudaSuccess;
  return error;
}
inline const char* cudaGetErrorString(cudaError_t error) {
  switch (error) {
    case cudaSuccess: return "no error";
    case cudaErrorInvalidValue: return "invalid argument";
    case cudaErrorMemoryAllocation: return "out of memory";
    case cudaErrorInvalidConfiguration: return "invalid configuration argument";
    case cudaErrorInvalidDevice: return "invalid device ordinal";
    case cudaErrorNotSupported: return "operation not supported";
    default: return "unknown error";
  }
}
inline const char* cudaGetErrorName(cudaError_t error) { return cudaGetErrorString(error); }

inline cudaError_t cudaGetDevice(int* device) { return kv::answer(device, 0); }
inline cudaError_t cudaGetDeviceCount(int* count) { return kv::answer(count, 1); }
// A tensor on the CPU says that its device is -1.
inline cudaError_t cudaSetDevice(int device) { return device > 0 ? kv::failed(cudaErrorInvalidDevice) : cudaSuccess; }
inline cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  return device > 0 ? kv::failed(cudaErrorInvalidDevice) : kv::answer(properties, cudaDeviceProp());
}
inline cudaError_t cudaMemGetInfo(size_t* free, size_t* total) { return kv::answer(free, *total = cudaDeviceProp().totalGlobalMem); }
inline cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device) {
  if (device > 0) return kv::failed(cudaErrorInvalidDevice);
#define KV_VALUE(name, field) int(cudaDeviceProp().field),
  const int values[] = {KV_DEVICE_ATTRIBUTES(KV_VALUE)};
#undef KV_VALUE
  const size_t at = attribute - kvBeforeDeviceAttributes - 1;
  if (at >= sizeof values / sizeof *values) kv::lacks("a device attribute that is given by its number");
  return kv::answer(value, values[at]);
}

template <class Kernel>
cudaError_t cudaFuncSetAttribute(Kernel* function, cudaFuncAttribute attribute, int value) {
  kv::Kernel& kernel = kv::kernel_at((const void*)function);
  switch (attribute) {
    case cudaFuncAttributeMaxDynamicSharedMemorySize:
      return value < 0 || value > kv::card().shared_bytes ? kv::failed(cudaErrorInvalidValue) : kv::answer(&kernel.dynamic_bytes, value);
    case cudaFuncAttributePreferredSharedMemoryCarveout: return value < -1 || value > 100 ? kv::failed(cudaErrorInvalidValue) : cudaSuccess;
    case cudaFuncAttributeNonPortableClusterSizeAllowed: return kv::answer(&kernel.allows_large_clusters, value);
    default: return kv::lacks("cudaFuncSetAttribute with this attribute"), cudaErrorNotSupported;
  }
}
template <class Kernel>
cudaError_t cudaFuncSetCacheConfig(Kernel*, cudaFuncCache) { return cudaSuccess; }

// Work is done by the time its launch returns. These only keep account of what has waited for what.
inline cudaError_t cudaDeviceSynchronize() { return kv::streams("synchronize"), cudaSuccess; }
inline cudaError_t cudaStreamSynchronize(cudaStream_t stream) { return kv::streams("host waits", stream), cudaSuccess; }
inline cudaError_t cudaStreamQuery(cudaStream_t stream) { return cudaStreamSynchronize(stream); }
inline cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  return kv::answer(stream, kv::streams(flags & cudaStreamNonBlocking ? "create" : "create blocking"));
}
inline cudaError_t cudaStreamCreate(cudaStream_t* stream) { return cudaStreamCreateWithFlags(stream, cudaStreamDefault); }
inline cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int) { return cudaStreamCreateWithFlags(stream, flags); }
inline cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) { return *least = 0, kv::answer(greatest, -5); }
inline cudaError_t cudaStreamDestroy(cudaStream_t) { return cudaSuccess; }
inline cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned = 0) { return kv::streams("wait", stream, event), cudaSuccess; }
inline cudaError_t cudaEventCreate(cudaEvent_t* event, unsigned = 0) { return kv::answer(event, kv::streams("create")); }
inline cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) { return cudaEventCreate(event); }
inline cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream = nullptr) { return kv::streams("record", event, stream), cudaSuccess; }
inline cudaError_t cudaEventSynchronize(cudaEvent_t event) { return kv::streams("host waits", event), cudaSuccess; }
inline cudaError_t cudaEventQuery(cudaEvent_t event) { return cudaEventSynchronize(event); }
inline cudaError_t cudaEventDestroy(cudaEvent_t) { return cudaSuccess; }
inline cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t, cudaEvent_t) { return kv::answer(milliseconds, 1); }

template <class T>
cudaError_t cudaMallocAsync(T** address, size_t bytes, cudaStream_t) {
  if (posix_memalign((void**)address, 256, bytes)) return kv::failed(cudaErrorMemoryAllocation);
  memset((void*)*address, 0xff, bytes);  // NaN, so that a read before the first write shows
  return cudaSuccess;
}
template <class T>
cudaError_t cudaMalloc(T** address, size_t bytes) {
  if (kv::streams("any captures")) kv::lacks("cudaMalloc while a graph is captured");
  return cudaMallocAsync(address, bytes, nullptr);
}
template <class T> cudaError_t cudaMallocManaged(T** address, size_t bytes, unsigned = 1) { return cudaMalloc(address, bytes); }
template <class T> cudaError_t cudaMallocHost(T** address, size_t bytes) { return cudaMalloc(address, bytes); }
inline cudaError_t cudaFree(void* address) { return free(address), address ? cudaDeviceSynchronize() : cudaSuccess; }
// A graph keeps its memory for every launch.
inline cudaError_t cudaFreeAsync(void* address, cudaStream_t stream) { return kv::captures(stream) ? void() : free(address), cudaSuccess; }
inline cudaError_t cudaFreeHost(void* address) { return cudaFree(address); }

KV_INLINE cudaError_t cudaMemset(void* to, int value, size_t bytes) {
  return kv::transferred("cudaMemset", to, nullptr, value, bytes, nullptr, true);
}
KV_INLINE cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t stream = nullptr) {
  return kv::transferred("cudaMemsetAsync", to, nullptr, value, bytes, stream, true);
}
KV_INLINE cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
  if (kind != cudaMemcpyDeviceToDevice) cudaStreamSynchronize(nullptr);
  return kv::transferred("cudaMemcpy", to, from, 0, bytes, nullptr, kind == cudaMemcpyDeviceToDevice);
}
KV_INLINE cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind, cudaStream_t stream = nullptr) {
  kv::transfer("cudaMemcpyAsync", to, from, 0, bytes, stream, true);
  // A copy to host memory that is not pinned returns only when it is done.
  return kind == cudaMemcpyDeviceToHost && !kv::captures(stream) ? cudaStreamSynchronize(stream) : cudaSuccess;
}
template <class T>
cudaError_t cudaMemcpyToSymbol(T& symbol, const void* from, size_t bytes, size_t offset = 0, cudaMemcpyKind = {}) {
  if (offset + bytes > sizeof symbol) return kv::failed(cudaErrorInvalidValue);
  return kv::transferred("cudaMemcpyToSymbol", (char*)&symbol + offset, from, 0, bytes, nullptr, false);
}
template <class T>
cudaError_t cudaMemcpyToSymbolAsync(T& symbol, const void* from, size_t bytes, size_t offset = 0, cudaMemcpyKind = {},
                                    cudaStream_t stream = nullptr) {
  if (offset + bytes > sizeof symbol) return kv::failed(cudaErrorInvalidValue);
  return kv::transferred("cudaMemcpyToSymbolAsync", (char*)&symbol + offset, from, 0, bytes, stream, true);
}
template <class T>
cudaError_t cudaMemcpyFromSymbol(void* to, T& symbol, size_t bytes, size_t offset = 0, cudaMemcpyKind = {}) {
  if (offset + bytes > sizeof symbol) return kv::failed(cudaErrorInvalidValue);
  return kv::transferred("cudaMemcpyFromSymbol", to, (const char*)&symbol + offset, 0, bytes, nullptr, false);
}
template <class T> cudaError_t cudaGetSymbolAddress(void** address, T& symbol) { return kv::answer(address, &symbol); }
