"""An inline extension is cut in two for the real compiler, or else built whole."""

import subprocess

import pytest
import torch

from verify.modes.cuda import native_extension, toolchain
from verify.modes.cuda.extension import Extension, load_built
from verify.modes.cuda.native_split import DoesNotSplit, split

SOURCE = """
#include <torch/extension.h>
constexpr int kThreads = 128;  // a brace { in a comment
namespace {
__host__ __device__ int blocks(int n) { return (n + kThreads - 1) / kThreads; }
__device__ float twice(float x) { return 2 * x; }

template <typename T>
static __global__ void __launch_bounds__(kThreads) scale(T* out, const T* x, int n) {
#define AT (blockIdx.x * kThreads + threadIdx.x)
  if (AT < n) out[AT] = twice(x[AT]);
}
}
#define LAUNCH(T) scale<T><<<blocks(n), min(n, kThreads)>>>(out.data_ptr<T>(), x.data_ptr<T>(), n)

torch::Tensor run(torch::Tensor x) {
  TORCH_CHECK(x.is_cuda(), "x must be on the GPU: __device__");
  auto out = torch::empty_like(x);
  int n = x.numel();
  AT_DISPATCH_FLOATING_TYPES(x.scalar_type(), "run", [&] { LAUNCH(scalar_t); });
  return out;
}
"""
KERNEL = "__global__ void k() {}\n"


def test_each_half_has_its_own_side_alone():
    halves = split(SOURCE)
    assert "torch" not in halves.device and "twice(x[AT])" in halves.device
    assert "twice" not in halves.host and "<<<" not in halves.host and "#define AT" in halves.host
    assert "kThreads = 128" in halves.host and "kThreads = 128" in halves.device


def test_a_variable_of_the_device_has_no_second_copy_on_the_host():
    host = split(f"__constant__ float table[4];\n{KERNEL}void f() {{ cudaMemcpyToSymbol(table, 0, 0); }}").host
    assert host.count("table") == 1


@pytest.mark.parametrize(
    "source",
    [
        "void plain() {}\nvoid f() { plain<<<1, 1>>>(); }",
        "void f() { __shared__ float x; }",
        "void f() { auto g = [] __device__() {}; }",
        "#include <thrust/sort.h>",
        "#ifdef __CUDACC__\n#endif",
        "#define MAKE(name) __global__ void name() {}",
    ],
)
def test_what_gxx_would_take_otherwise_is_built_whole(source):
    with pytest.raises(DoesNotSplit):
        split(f"{KERNEL}{source}\n")


@pytest.mark.skipif(toolchain.find_nvcc() is None, reason="needs nvcc")
def test_the_halves_build_and_hold_each_instance_that_is_launched(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "9.0")
    (main := tmp_path / "main.cpp").write_text(
        "#include <torch/extension.h>\ntorch::Tensor run(torch::Tensor x);\n"
        'PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("run", run); }'
    )
    (cuda := tmp_path / "cuda.cu").write_text(SOURCE)
    extension, folder = Extension("in_halves", (main, cuda), inline=True), tmp_path / "built"
    folder.mkdir()
    native_extension._build_in_halves(extension, folder)
    symbols = subprocess.run(["nm", "-C", folder / "in_halves.so"], capture_output=True, text=True).stdout
    assert "scale<float>" in symbols and "scale<double>" in symbols
    with pytest.raises(RuntimeError, match="must be on the GPU"):
        load_built(extension, folder / "in_halves.so").run(torch.ones(3))
