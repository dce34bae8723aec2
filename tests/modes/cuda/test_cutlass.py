"""The habits of CUTLASS's headers that g++ would not take as they are. The header here only imitates them."""

import pytest
import torch

from verify.modes.cuda import library

HEADER = """
#include <cccl/cuda/std/utility>
#include <cuComplex.h>
#define UNROLL #pragma unroll
template <class T> struct Pair { T at[2]; };
template <class T> struct Doubler {
  using Pair = Pair<T>;
  __host__ __device__ static void apply(Pair& pair) {
    UNROLL
    for (T& each : pair.at) each *= 2;
  }
};
"""
SOURCE = """
#include "cutlass/cutlass.h"
#include <kernel_verify/launcher.h>
template <class T> __global__ void twice(Pair<T>* x) { Doubler<T>::apply(*x); }
struct size { int n; };
__global__ void unusual(const int& reference) {}
__global__ void hiding(size size) {}
static cudaError_t by_address(Pair<float>* x) {
  const void* const kernel = (const void*)twice<float>;
  void* arguments[] = {&x};
  return cudaLaunchKernel(kernel, 1, 1, arguments);
}
KV_EXPORT(by_address)
"""


@pytest.mark.no_gpu
def test_a_kernel_that_is_written_and_launched_as_cutlass_does(tmp_path):
    (tmp_path / "cutlass").mkdir()
    (tmp_path / "cutlass" / "cutlass.h").write_text(HEADER)
    (tmp_path / "twice.cu").write_text(SOURCE)
    x = torch.tensor([3.0, 4.0])
    library.load(tmp_path / "twice.cu").launcher("by_address", "P")(x.data_ptr())
    assert x.tolist() == [6, 8]
