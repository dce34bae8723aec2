// What the headers under ATen/cuda and c10/cuda offer to an extension, for the one emulated device.
#pragma once

// All of this is in the precompiled prelude, where on a GPU machine the source has to include it. strictness.py reads
// the warning that each use gives.
#define KV_FROM(header) [[deprecated("kv needs " header)]]

namespace c10::cuda {

struct CUDAStream {
  cudaStream_t handle;
  cudaStream_t stream() const { return handle; }
  operator cudaStream_t() const { return handle; }
  DeviceIndex device_index() const { return 0; }
  void synchronize() const { cudaStreamSynchronize(handle); }
  bool query() const { return synchronize(), true; }
};

KV_FROM("c10/cuda/CUDAStream.h") inline CUDAStream getCurrentCUDAStream(DeviceIndex = -1) { return {kv::streams("current")}; }
KV_FROM("c10/cuda/CUDAStream.h") inline CUDAStream getDefaultCUDAStream(DeviceIndex = -1) { return {nullptr}; }
inline CUDAStream getStreamFromPool(bool = false, DeviceIndex = -1) { return {kv::streams("create")}; }
inline CUDAStream getStreamFromExternal(cudaStream_t handle, DeviceIndex) { return {handle}; }
inline void setCurrentCUDAStream(CUDAStream stream) { kv::streams("select", stream.handle); }
KV_FROM("c10/cuda/CUDAFunctions.h") inline DeviceIndex current_device() { return 0; }
inline DeviceIndex device_count() { return 1; }
inline void set_device(DeviceIndex) {}
inline void device_synchronize() { cudaDeviceSynchronize(); }
inline void stream_synchronize(cudaStream_t stream) { cudaStreamSynchronize(stream); }

struct CUDAGuard {
  template <class... Where>
  KV_FROM("c10/cuda/CUDAGuard.h") explicit CUDAGuard(const Where&...) {}
  template <class Where> void set_device(const Where&) {}
  void set_index(DeviceIndex) {}
};
using OptionalCUDAGuard = CUDAGuard;

struct CUDAStreamGuard {
  CUDAStream outer{kv::streams("current")};
  KV_FROM("c10/cuda/CUDAGuard.h") explicit CUDAStreamGuard(CUDAStream stream) { setCurrentCUDAStream(stream); }
  // While a failed launch unwinds, a request would drop the Python exception that is kept for it.
  ~CUDAStreamGuard() {
    if (!std::uncaught_exceptions()) setCurrentCUDAStream(outer);
  }
};

KV_FROM("c10/cuda/CUDAException.h") KV_INLINE void check(cudaError_t error) {
  if (error != cudaSuccess) kv::reject(cudaGetErrorString(error));
}

namespace compat {
using ::max, ::min, ::rsqrt;
using std::abs, std::ceil, std::copysign, std::exp, std::floor, std::log, std::log1p, std::pow, std::sqrt, std::tan, std::tanh;
}  // namespace compat

}  // namespace c10::cuda

namespace at::cuda {

using namespace c10::cuda;

struct CUDAEvent {
  cudaEvent_t handle;
  explicit CUDAEvent(unsigned = 0) { cudaEventCreate(&handle); }
  operator cudaEvent_t() const { return handle; }
  cudaEvent_t event() const { return handle; }
  void record(cudaStream_t stream = kv::streams("current")) { cudaEventRecord(handle, stream); }
  void block(cudaStream_t stream) { cudaStreamWaitEvent(stream, handle); }
  void synchronize() const { cudaEventSynchronize(handle); }
  bool query() const { return synchronize(), true; }
};

inline cudaDeviceProp properties;
KV_FROM("ATen/cuda/CUDAContextLight.h") inline cudaDeviceProp* getDeviceProperties(DeviceIndex = 0) { return &properties; }
KV_FROM("ATen/cuda/CUDAContextLight.h") inline cudaDeviceProp* getCurrentDeviceProperties() { return &properties; }
inline int warp_size() { return warpSize; }
inline bool is_available() { return true; }

}  // namespace at::cuda

namespace at {

template <class T>
struct RestrictPtrTraits {
  typedef T* PtrType;
};

}  // namespace at

template <>
#if __has_include(<torch/headeronly/core/AccumulateType.h>)
struct torch::headeronly::AccumulateTypeDevice<__half, c10::DeviceType::CUDA> {
#else
struct at::AccumulateTypeDevice<__half, c10::DeviceType::CUDA> {
#endif
  using type = float;
};

#define C10_CUDA_CHECK(call) c10::cuda::check(call)
#define AT_CUDA_CHECK(call) c10::cuda::check(call)
#define THCudaCheck(call) c10::cuda::check(call)
#define C10_CUDA_KERNEL_LAUNCH_CHECK() c10::cuda::check(cudaGetLastError())
#define C10_LAUNCH_BOUNDS_0
#define C10_LAUNCH_BOUNDS_1(threads) __launch_bounds__(threads)
#define C10_LAUNCH_BOUNDS_2(threads, blocks) __launch_bounds__(threads, blocks)
