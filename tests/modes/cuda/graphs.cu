// CUDA graphs through the runtime. Each launcher leaves 2 * (x + 1) in `out`, unless a variant breaks it.
#include <kernel_verify/launcher.h>

__global__ void add(float* out, const float* x, float term) { out[threadIdx.x] = x[threadIdx.x] + term; }
__global__ void twice(float* out) { out[threadIdx.x] *= 2; }

static cudaError_t launch(cudaGraph_t graph) {
  cudaGraphExec_t ready;
  if (const cudaError_t error = cudaGraphInstantiate(&ready, graph)) return error;
  cudaGraphDestroy(graph);
  cudaGraphLaunch(ready, nullptr);
  cudaDeviceSynchronize();
  return cudaGraphExecDestroy(ready);
}

enum Variant { kSound, kEarlyFork, kUnjoined, kHostWaits, kDefaultStream, kStrayLaunch, kNeverLaunched };

static cudaError_t captured(float* out, const float* x, int variant) {
  cudaStream_t own, side;
  cudaEvent_t forked, joined;
  cudaGraph_t graph;
  cudaStreamCreateWithFlags(&own, cudaStreamNonBlocking), cudaStreamCreateWithFlags(&side, cudaStreamNonBlocking);
  cudaEventCreate(&forked), cudaEventCreate(&joined);
  cudaStreamBeginCapture(variant == kDefaultStream ? nullptr : own, cudaStreamCaptureModeGlobal);
  if (variant == kEarlyFork) cudaEventRecord(forked, own);
  cudaMemcpyAsync(out, x, 32 * sizeof *x, cudaMemcpyDeviceToDevice, own);
  add<<<1, 32, 0, own>>>(out, out, 1);
  if (variant != kEarlyFork) cudaEventRecord(forked, own);
  cudaStreamWaitEvent(side, forked);
  twice<<<1, 32, 0, variant == kStrayLaunch ? nullptr : side>>>(out);
  if (variant == kHostWaits) cudaStreamSynchronize(side);
  cudaEventRecord(joined, side);
  if (variant != kUnjoined) cudaStreamWaitEvent(own, joined);
  if (const cudaError_t error = cudaStreamEndCapture(own, &graph)) return error;
  return variant == kNeverLaunched ? cudaSuccess : launch(graph);
}
KV_EXPORT(captured)

// The second node is added first. The term is 5 until the graph is updated: by its node, or from a second graph.
static cudaError_t built(float* out, const float* x, int by_node) {
  float term = 5;
  void* arguments[] = {&out, &x, &term};
  const cudaKernelNodeParams adding{(void*)add, 1, 32, 0, arguments}, doubling{(void*)twice, 1, 32, 0, arguments};
  cudaGraph_t graphs[2];
  cudaGraphNode_t first[2], second;
  for (int at = 0; at < 2; ++at, term = 1) {
    cudaGraphCreate(&graphs[at], 0);
    cudaGraphAddKernelNode(&second, graphs[at], nullptr, 0, &doubling);
    cudaGraphAddKernelNode(&first[at], graphs[at], nullptr, 0, &adding);
    cudaGraphAddDependencies(graphs[at], &first[at], &second, nullptr, 1);
  }
  cudaGraphExec_t ready;
  cudaGraphExecUpdateResultInfo info;
  cudaGraphInstantiate(&ready, graphs[0]);
  if (by_node) cudaGraphExecKernelNodeSetParams(ready, first[0], &adding);
  else cudaGraphExecUpdate(ready, graphs[1], &info);
  term = 7;
  return cudaGraphLaunch(ready, nullptr);
}
KV_EXPORT(built)

static void add_one(float* out, const float* x, cudaStream_t stream) { add<<<1, 32, 0, stream>>>(out, x, 1); }
KV_EXPORT(add_one)
