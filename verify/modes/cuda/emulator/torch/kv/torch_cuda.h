// What the headers under ATen/cuda and c10/cuda offer to an extension, for the one emulated device.
#pragma once

namespace c10::cuda {

struct CUDAStream {
  cudaStream_t handle;
  cudaStream_t stream() const { return handle; }
  operator cudaStream_t() const { return handle; }
  DeviceIndex device_index() const { return 0; }
  void synchronize() const {}
};

inline CUDAStream getCurrentCUDAStream(DeviceIndex = -1) { return {kv::current_stream()}; }
inline CUDAStream getDefaultCUDAStream(DeviceIndex = -1) { return {nullptr}; }
inline DeviceIndex current_device() { return 0; }
inline DeviceIndex device_count() { return 1; }
inline void set_device(DeviceIndex) {}
inline void device_synchronize() {}
inline void stream_synchronize(cudaStream_t) {}

struct CUDAGuard {
  template <class... Where>
  explicit CUDAGuard(const Where&...) {}
  template <class Where> void set_device(const Where&) {}
  void set_index(DeviceIndex) {}
};
using OptionalCUDAGuard = CUDAGuard;
using CUDAStreamGuard = CUDAGuard;

KV_INLINE void check(cudaError_t error) {
  if (error != cudaSuccess) kv::reject(cudaGetErrorString(error));
}

namespace compat {
using ::max, ::min, ::rsqrt;
using std::abs, std::ceil, std::copysign, std::exp, std::floor, std::log, std::log1p, std::pow, std::sqrt, std::tan, std::tanh;
}  // namespace compat

}  // namespace c10::cuda

namespace at::cuda {

using namespace c10::cuda;

inline cudaDeviceProp* getDeviceProperties(DeviceIndex = 0) {
  static cudaDeviceProp properties;
  return &properties;
}
inline cudaDeviceProp* getCurrentDeviceProperties() { return getDeviceProperties(); }
inline int warp_size() { return warpSize; }
inline bool is_available() { return true; }

}  // namespace at::cuda

namespace at {

template <class T>
struct RestrictPtrTraits {
  typedef T* PtrType;
};

template <>
struct AccumulateTypeDevice<__half, c10::DeviceType::CUDA> {
  using type = float;
};

}  // namespace at

#define C10_CUDA_CHECK(call) c10::cuda::check(call)
#define AT_CUDA_CHECK(call) c10::cuda::check(call)
#define THCudaCheck(call) c10::cuda::check(call)
#define C10_CUDA_KERNEL_LAUNCH_CHECK() c10::cuda::check(cudaGetLastError())
#define C10_LAUNCH_BOUNDS_0
#define C10_LAUNCH_BOUNDS_1(threads) __launch_bounds__(threads)
#define C10_LAUNCH_BOUNDS_2(threads, blocks) __launch_bounds__(threads, blocks)
