// The runtime's functions that launch a kernel.
#pragma once
#include <kv/hopper_abi.h>
#include <kv/runtime_api.h>

#include <utility>

enum cudaLaunchAttributeID {
  cudaLaunchAttributeIgnore = 0, cudaLaunchAttributeCooperative = 2, cudaLaunchAttributeClusterDimension = 4,
  cudaLaunchAttributeClusterSchedulingPolicyPreference = 5, cudaLaunchAttributeProgrammaticStreamSerialization = 6, cudaLaunchAttributePriority = 8,
};
enum cudaClusterSchedulingPolicy { cudaClusterSchedulingPolicyDefault, cudaClusterSchedulingPolicySpread, cudaClusterSchedulingPolicyLoadBalancing };

union cudaLaunchAttributeValue {
  uint3 clusterDim;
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

template <class... Parameters, size_t... At>
KV_INLINE cudaError_t launch_listed(const Config& config, void (*kernel)(Parameters...), void** listed, std::index_sequence<At...>) {
  return launch_with(config, kernel, *static_cast<Parameters*>(listed[At])...);
}

}  // namespace kv

template <class... Parameters, class... Arguments>
KV_INLINE cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...), Arguments&&... arguments) {
  return kv::launch_with(kv::configured(*config), kernel, arguments...);
}

// For these, rewrite.py takes away the cast of the kernel to void*, which would hide its parameters.
template <class... Parameters>
KV_INLINE cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...), void** listed) {
  return kv::launch_listed(kv::configured(*config), kernel, listed, std::index_sequence_for<Parameters...>());
}

#define KV_LAUNCH(name, cooperative)                                                                                      \
  template <class... Parameters>                                                                                          \
  KV_INLINE cudaError_t name(void (*kernel)(Parameters...), dim3 grid, dim3 block, void** listed, size_t shared_bytes = 0, cudaStream_t stream = nullptr) { \
    kv::Config config(grid, block, shared_bytes, stream);                                                                 \
    config.is_cooperative = cooperative;                                                                                  \
    return kv::launch_listed(config, kernel, listed, std::index_sequence_for<Parameters...>());                           \
  }
KV_LAUNCH(cudaLaunchKernel, false)
KV_LAUNCH(cudaLaunchCooperativeKernel, true)
#undef KV_LAUNCH
