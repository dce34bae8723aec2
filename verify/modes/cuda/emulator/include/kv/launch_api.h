// The runtime's functions that launch a kernel.
#pragma once
#include <kv/hopper_abi.h>
#include <kv/runtime_api.h>

#include <utility>

enum cudaLaunchAttributeID {
  cudaLaunchAttributeIgnore = 0, cudaLaunchAttributeCooperative = 2, cudaLaunchAttributeClusterDimension = 4,
  cudaLaunchAttributeClusterSchedulingPolicyPreference = 5, cudaLaunchAttributeProgrammaticStreamSerialization = 6, cudaLaunchAttributePriority = 8,
  cudaLaunchAttributePreferredClusterDimension = 11,
};
enum cudaClusterSchedulingPolicy { cudaClusterSchedulingPolicyDefault, cudaClusterSchedulingPolicySpread, cudaClusterSchedulingPolicyLoadBalancing };

union cudaLaunchAttributeValue {
  uint3 clusterDim, preferredClusterDim;
  int cooperative, programmaticStreamSerializationAllowed, priority;
  cudaClusterSchedulingPolicy clusterSchedulingPolicyPreference;
};

struct cudaLaunchAttribute {
  cudaLaunchAttributeID id;
  cudaLaunchAttributeValue val;
};

struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  size_t dynamicSmemBytes;
  cudaStream_t stream;
  cudaLaunchAttribute* attrs;
  unsigned numAttrs;
};

KV_INLINE void cudaGridDependencySynchronize() { kv::await_predecessor(); }
KV_INLINE void cudaTriggerProgrammaticLaunchCompletion() { kv::let_dependents_start(); }

namespace kv {

KV_INLINE Config configured(const cudaLaunchConfig_t& given) {
  Config config(given.gridDim, given.blockDim, given.dynamicSmemBytes, given.stream);
  for (const cudaLaunchAttribute* each = given.attrs; each < given.attrs + given.numAttrs; ++each) switch (each->id) {
    case cudaLaunchAttributeCooperative: config.is_cooperative = each->val.cooperative; break;
    case cudaLaunchAttributeClusterDimension: config.cluster = each->val.clusterDim; break;
    case cudaLaunchAttributeProgrammaticStreamSerialization: config.is_dependent = each->val.programmaticStreamSerializationAllowed; break;
    case cudaLaunchAttributeIgnore: case cudaLaunchAttributePriority: case cudaLaunchAttributeClusterSchedulingPolicyPreference: break;  // hints
    default: lacks("a launch with this attribute");
  }
  return config;
}

template <class... Parameters, class... Arguments>
KV_INLINE cudaError_t launch_with(const Config& config, void (*kernel)(Parameters...), Arguments&&... arguments) {
  launcher([=](const auto&... each) { kernel(each...); }, config).template operator()<Parameters...>(arguments...);
  return cudaSuccess;
}

// Each kernel names the one for its own parameters when it describes itself, so its address is enough to launch it.
template <class Signature>
struct Listed;

template <class... Parameters>
struct Listed<void(Parameters...)> {
  template <size_t... At>
  static KV_INLINE void spread(const void* kernel, const Config& config, void** listed, std::index_sequence<At...>) {
    launch_with(config, reinterpret_cast<void (*)(Parameters...)>(kernel), *static_cast<Parameters*>(listed[At])...);
  }

  __attribute__((noipa)) static void launch(const void* kernel, Config config, void** listed) {
    config.site = uintptr_t(__builtin_return_address(0)) - 1;
    spread(kernel, config, listed, std::index_sequence_for<Parameters...>());
  }
};

KV_INLINE cudaError_t launch_listed(const Config& config, const void* kernel, void** listed) {
  LaunchListed* const launch = kernel_at(kernel).launch_listed;
  if (!launch) lacks("a launch by address of a kernel whose parameters are references, have defaults or lack names");
  return launch(kernel, config, listed), cudaSuccess;
}

}  // namespace kv

template <class... Parameters, class... Arguments>
KV_INLINE cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...), Arguments&&... arguments) {
  return kv::launch_with(kv::configured(*config), kernel, arguments...);
}

template <class Kernel>
KV_INLINE cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, Kernel* kernel, void** listed) {
  return kv::launch_listed(kv::configured(*config), (const void*)kernel, listed);
}

template <class Kernel>
KV_INLINE cudaError_t cudaLaunchKernel(Kernel* kernel, dim3 grid, dim3 block, void** listed, size_t shared_bytes = 0, cudaStream_t stream = nullptr) {
  return kv::launch_listed({grid, block, shared_bytes, stream}, (const void*)kernel, listed);
}

template <class Kernel>
KV_INLINE cudaError_t cudaLaunchCooperativeKernel(Kernel* kernel, dim3 grid, dim3 block, void** listed, size_t shared_bytes = 0, cudaStream_t stream = nullptr) {
  kv::Config config(grid, block, shared_bytes, stream);
  config.is_cooperative = true;
  return kv::launch_listed(config, (const void*)kernel, listed);
}
