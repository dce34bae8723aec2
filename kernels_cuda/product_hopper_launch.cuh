// Decides whether the copy engine can read a product's operands, and launches the Hopper kernel if so.
#pragma once
#include <utility>

#include "product_hopper.cuh"

namespace hopper {

// Maps the matrices of `lines` x `along` elements that the batch digits count.
inline bool map_matrices(Mapped& to, const Product& p, const void* data, int64_t Step::* stride, Digit lines,
                         Digit along, unsigned box_lines) {
  to.transposed = along.step.*stride != 1;
  if (to.transposed) std::swap(lines, along);
  int64_t sizes[4] = {along.size, lines.size}, strides[4] = {along.step.*stride, lines.step.*stride};
  for (int i = 0; i < 2; ++i) {
    const Digit digit = digit_of(p, p.batch, i);
    to.batched[i] = digit.step.*stride != 0;
    sizes[2 + i] = to.batched[i] ? digit.size : 1;
    strides[2 + i] = digit.step.*stride;
  }
  return map_tensor(to.map, data, sizes, strides, box_lines);
}

template <class T>
bool launch(const Operands<T>& t, const Product& p, cudaStream_t stream) {
  static const bool built = [] {
    cudaFuncAttributes attributes{};
    cudaFuncGetAttributes(&attributes, wgmma_product<T>);
    return attributes.maxThreadsPerBlock >= kThreads;
  }();
  if (!built) return false;
  if (p.rows.count != 1 || p.columns.count != 1 || p.depth.count != 1 || p.batch.count > 2 || t.parts) return false;
  const Digit rows = digit_of(p, p.rows), columns = digit_of(p, p.columns), depth = digit_of(p, p.depth);
  const Digit inner = digit_of(p, p.batch), outer = digit_of(p, p.batch, 1);
  // A narrow product would mostly multiply padding.
  if (columns.size <= kBox || depth.size == 0 || columns.step.out != 1 || p.batch.size > INT32_MAX) return false;
  if (rows.step.bias || inner.step.bias || outer.step.bias) return false;
  Job<T> job{};
  if (!map_matrices(job.a, p, t.a, &Step::a, rows, depth, kBox)) return false;
  if (!map_matrices(job.b, p, t.b, &Step::b, columns, depth, kBox)) return false;
  if (!map_matrices(job.out, p, t.out, &Step::out, rows, columns, 16)) job.unmapped_out = t.out;
  job.bias = t.bias;
  job.bias_stride = columns.step.bias;
  job.out_strides[0] = rows.step.out, job.out_strides[1] = inner.step.out, job.out_strides[2] = outer.step.out;
  job.rows = int(rows.size), job.columns = int(columns.size), job.inner_batch = int(inner.size);
  job.steps = int(ceil_div(depth.size, kBox));
  // With an odd count of row tiles, a pair would leave one block idle in each column.
  job.cluster = ceil_div(rows.size, kRows) % 2 ? 1 : 2;
  job.row_tiles = int(ceil_div(rows.size, kRows * job.cluster));
  job.column_tiles = int(ceil_div(columns.size, kColumns));
  job.tiles = p.batch.size * job.row_tiles * job.column_tiles;

  const int64_t clusters = lesser(job.tiles, multiprocessors() / job.cluster);
  cudaLaunchAttribute cluster{cudaLaunchAttributeClusterDimension};
  cluster.val.clusterDim = {unsigned(job.cluster), 1, 1};
  const cudaLaunchConfig_t config{dim3(clusters * job.cluster), dim3(kThreads), sizeof(Shared), stream, &cluster, 1};
  cudaFuncSetAttribute(wgmma_product<T>, cudaFuncAttributeMaxDynamicSharedMemorySize, sizeof(Shared));
  cudaLaunchKernelEx(&config, wgmma_product<T>, job);
  return true;
}

}  // namespace hopper
