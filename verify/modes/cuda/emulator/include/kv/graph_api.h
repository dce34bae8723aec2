// CUDA graphs, by capture or node by node. They are kept in Python: see graphs.py.
#pragma once
#include <kv/launch_api.h>

typedef struct CUgraph_st* cudaGraph_t;
typedef struct CUgraphExec_st* cudaGraphExec_t;
typedef struct CUgraphNode_st* cudaGraphNode_t;
enum cudaStreamCaptureMode { cudaStreamCaptureModeGlobal, cudaStreamCaptureModeThreadLocal, cudaStreamCaptureModeRelaxed };
enum cudaStreamCaptureStatus { cudaStreamCaptureStatusNone, cudaStreamCaptureStatusActive, cudaStreamCaptureStatusInvalidated };
enum cudaGraphExecUpdateResult { cudaGraphExecUpdateSuccess, cudaGraphExecUpdateError, cudaGraphExecUpdateErrorTopologyChanged };
enum { cudaGraphInstantiateFlagAutoFreeOnLaunch = 1, cudaGraphInstantiateFlagUseNodePriority = 8 };

struct cudaGraphExecUpdateResultInfo {
  cudaGraphExecUpdateResult result;
  cudaGraphNode_t errorNode, errorFromNode;
};

struct cudaKernelNodeParams {
  void* func;
  dim3 gridDim, blockDim;
  unsigned sharedMemBytes;
  void **kernelParams, **extra;
};

struct cudaMemsetParams {
  void* dst;
  size_t pitch;
  unsigned value, elementSize;
  size_t width, height;
};

inline cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode) { return kv::streams("begin capture", stream), cudaSuccess; }
inline cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) { return kv::answer(graph, kv::streams("end capture", stream)); }
inline cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) { return kv::answer(status, kv::captures(stream)); }

inline cudaError_t cudaGraphCreate(cudaGraph_t* graph, unsigned) { return kv::answer(graph, kv::streams("new graph")); }
inline cudaError_t cudaGraphClone(cudaGraph_t* copy, cudaGraph_t graph) { return kv::answer(copy, kv::streams("copy graph", graph)); }
inline cudaError_t cudaGraphInstantiate(cudaGraphExec_t* copy, cudaGraph_t graph, unsigned long long = 0) { return kv::answer(copy, kv::streams("copy graph", graph)); }
inline cudaError_t cudaGraphInstantiate(cudaGraphExec_t* copy, cudaGraph_t graph, cudaGraphNode_t*, char*, size_t) { return cudaGraphInstantiate(copy, graph); }
inline cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* copy, cudaGraph_t graph, unsigned long long = 0) { return cudaGraphInstantiate(copy, graph); }
inline cudaError_t cudaGraphUpload(cudaGraphExec_t, cudaStream_t) { return cudaSuccess; }
inline cudaError_t cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t stream) { return kv::streams("launch graph", graph, stream), cudaSuccess; }
inline cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return kv::streams("destroy graph", graph), cudaSuccess; }
inline cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graph) { return kv::streams("destroy graph", graph), cudaSuccess; }

inline cudaError_t cudaGraphExecUpdate(cudaGraphExec_t graph, cudaGraph_t source, cudaGraphExecUpdateResultInfo* info) {
  const bool fits = kv::streams("update graph", graph, source);
  *info = {fits ? cudaGraphExecUpdateSuccess : cudaGraphExecUpdateErrorTopologyChanged};
  return fits ? cudaSuccess : kv::failed(cudaErrorGraphExecUpdateFailure);
}

inline cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t* nodes, size_t* count) {
  size_t at = 0;
  for (cudaStream_t node; (!nodes || at < *count) && (node = kv::streams("node", graph, (void*)at)); ++at)
    if (nodes) nodes[at] = cudaGraphNode_t(node);
  return kv::answer(count, at);
}

inline cudaError_t cudaGraphAddDependencies(cudaGraph_t graph, const cudaGraphNode_t* from, const cudaGraphNode_t* to, decltype(nullptr), size_t count) {
  for (size_t at = 0; at < count; ++at) kv::streams("depend", graph, from[at], to[at]);
  return cudaSuccess;
}

inline cudaError_t cudaGraphAddEmptyNode(cudaGraphNode_t* node, cudaGraph_t graph, const cudaGraphNode_t* before, size_t count) {
  kv::answer(node, kv::streams("new node", graph));
  for (size_t at = 0; at < count; ++at) kv::streams("depend", graph, before[at], *node);
  return cudaSuccess;
}

namespace kv {

// A node's work is captured on a stream of its own.
struct WorkOf {
  const void *graph, *node;
  const cudaStream_t stream = streams("create");

  cudaStream_t begin() const { return streams("begin capture", stream), stream; }
  cudaError_t end(cudaError_t error) const { return streams("set work", graph, node, streams("end capture", stream)), error; }
};

KV_INLINE cudaError_t set_kernel(const WorkOf& work, const cudaKernelNodeParams* given) {
  if (given->extra) lacks("a kernel node whose arguments are in `extra`");
  return work.end(cudaLaunchKernel(given->func, given->gridDim, given->blockDim, given->kernelParams, given->sharedMemBytes, work.begin()));
}

}  // namespace kv

KV_INLINE cudaError_t cudaGraphKernelNodeSetParams(cudaGraphNode_t node, const cudaKernelNodeParams* given) { return kv::set_kernel({nullptr, node}, given); }
KV_INLINE cudaError_t cudaGraphExecKernelNodeSetParams(cudaGraphExec_t graph, cudaGraphNode_t node, const cudaKernelNodeParams* given) {
  return kv::set_kernel({graph, node}, given);
}

KV_INLINE cudaError_t cudaGraphAddKernelNode(cudaGraphNode_t* node, cudaGraph_t graph, const cudaGraphNode_t* before, size_t count, const cudaKernelNodeParams* given) {
  cudaGraphAddEmptyNode(node, graph, before, count);
  return kv::set_kernel({graph, *node}, given);
}

KV_INLINE cudaError_t cudaGraphAddMemcpyNode1D(cudaGraphNode_t* node, cudaGraph_t graph, const cudaGraphNode_t* before, size_t count, void* to, const void* from,
                                               size_t bytes, cudaMemcpyKind kind) {
  cudaGraphAddEmptyNode(node, graph, before, count);
  const kv::WorkOf work{graph, *node};
  return work.end(cudaMemcpyAsync(to, from, bytes, kind, work.begin()));
}

KV_INLINE cudaError_t cudaGraphAddMemsetNode(cudaGraphNode_t* node, cudaGraph_t graph, const cudaGraphNode_t* before, size_t count, const cudaMemsetParams* given) {
  if (given->height != 1 || (given->elementSize > 1 && given->value)) kv::lacks("a memset node of several rows, or of a value wider than a byte");
  cudaGraphAddEmptyNode(node, graph, before, count);
  const kv::WorkOf work{graph, *node};
  return work.end(cudaMemsetAsync(given->dst, given->value, given->width * given->elementSize, work.begin()));
}
