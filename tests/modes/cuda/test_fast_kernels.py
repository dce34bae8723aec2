import pytest
import torch
import torch.nn.functional as F
from torch.utils.cpp_extension import load_inline

from verify.modes.active import running_kernels
from verify.modes.observation import CannotEmulate, KernelFault, Observation, observing

PROBES = "fast.cu"
emulated = pytest.mark.no_gpu


def whole(count, device="cpu"):
    """Small whole numbers, with which every format and every order of a sum is exact."""
    return torch.randint(-4, 5, (count,), generator=torch.Generator().manual_seed(count)).float().to(device)


@pytest.mark.parametrize(
    ("name", "variant", "m", "n", "k"),
    [
        *(("warp_matrices", at, *shape) for at, shape in enumerate([(16, 16, 16), (32, 8, 16), (8, 32, 16)])),
        ("warp_matrices", 3, 16, 16, 8),
        ("warp_matrices", 4, 16, 16, 16),
        *(("product", at, 16, 8, k) for at, k in enumerate([16, 8, 32])),
    ],
)
def test_tensor_cores(probe, device, name, variant, m, n, k):
    x, out = whole((m + n) * k, device), torch.empty(m, n, device=device)
    assert not probe(name, out, x, 8, variant, schedule=variant).failures
    assert out.tolist() == (x[: m * k].view(m, k) @ x[m * k :].view(k, n) + 1).tolist()


def test_an_accumulator_lies_as_on_the_card(probe, device):
    out = torch.empty(32, 8, device=device)
    probe("accumulator_layout", out, torch.arange(256.0, device=device))
    assert out[5].tolist() == [18, 19, 146, 147, 26, 27, 154, 155]


@emulated
def test_a_row_of_a_fragment_must_be_aligned(probe):
    with pytest.raises(KernelFault, match=r"divisible by 16 \(fast.cu:\d+\)"):
        probe("warp_matrices", torch.empty(256), whole(512), n=1)


@pytest.mark.parametrize(("variant", "read"), [(0, 4), (0, 1), (4, 4), (5, 4)])
def test_asynchronous_copies(probe, device, variant, read):
    x, out = torch.arange(1.0, 257, device=device), torch.empty(256, device=device)
    assert not probe("copy", out, x, 4 * read, variant, block=64).failures
    assert out.flip(0).tolist() == F.pad(x.view(-1, 4)[:, :read], (0, 4 - read)).flatten().tolist()


@emulated
@pytest.mark.parametrize("variant", [1, 2, 3], ids=["one group left", "no wait", "barrier before the wait"])
def test_a_read_before_the_wait_is_a_race(probe, variant):
    failures = probe("copy", torch.empty(256), torch.arange(256.0), 16, variant, block=64).failures
    assert {failure.symptom for failure in failures} == {"race on shared memory"}
    assert "has waited for its asynchronous copy" in failures[0].quote
    assert failures[0].where.startswith("fast.cu:")


def test_loads_stores_atomics_and_predicates_in_ptx(probe, device):
    x, out = torch.arange(132.0, device=device), torch.zeros(65, device=device)
    assert not probe("memory_in_ptx", out, x).failures
    rows = x[4:].view(32, 4).tolist()
    expected = [[rows[t ^ 1][0], row[3] if t % 2 else row[1] + row[2]] for t, row in enumerate(rows)]
    assert (out[:64].view(32, 2).tolist(), out[64].item()) == (expected, 16)


@emulated
def test_an_access_in_ptx_is_checked_like_any_other(probe):
    (failure,) = probe("memory_in_ptx", torch.zeros(65), torch.zeros(200)[:128]).failures
    assert "past the end of x" in failure.quote
    with pytest.raises(KernelFault, match="divisible by 16"):
        probe("memory_in_ptx", torch.zeros(65), torch.zeros(200), n=1)


def exclusive(x):
    return x.cumsum(-1) - x


def in_pairs(first, second):
    return torch.stack([first.flatten(), second.flatten()], 1).flatten()


@pytest.mark.parametrize(
    ("variant", "expected"),
    [
        (0, lambda x: F.pad(torch.stack([x.sum(), x[:140:2].max()]), (0, 190))),
        (2, lambda x: x.cumsum(0)),
        (3, lambda x: exclusive(x) - x.sum() * (torch.arange(192) % 2)),
        (4, lambda x: x.sort(descending=True, stable=True).indices),
        (5, lambda x: in_pairs(F.pad(x[::2].view(12, 8).sum(1, True), (0, 7)), exclusive(x[1::2].view(3, 32)))),
        (6, lambda x: in_pairs(x[::2].view(6, 16).cumsum(1), exclusive(x[1::2].view(6, 16)))),
        (7, lambda x: x.cummax(0).values.clamp(min=5)),
    ],
    ids=["reduce", "inclusive", "exclusive", "sort", "warps", "cooperative groups", "prefix"],
)
def test_block_primitives(probe, device, variant, expected):
    x, out = whole(187) + torch.arange(187) // 32, torch.empty(187, device=device)
    assert not probe("block_primitives", out, x.to(device), 187, variant, block=96, schedule=variant).failures
    assert out.tolist() == expected(F.pad(x, (0, 5)))[:187].tolist()


@emulated
def test_a_reduction_needs_a_barrier_before_its_storage_is_reused(probe):
    failures = probe("block_primitives", torch.empty(192), torch.arange(192.0), 192, 1, block=96).failures
    assert {failure.symptom for failure in failures} == {"race on shared memory"}


@pytest.mark.parametrize(
    ("variant", "expected"),
    list(enumerate([torch.sum, torch.max, lambda x: x.cumsum(0), exclusive, lambda x: -(-x).sort().values])),
)
def test_cub_on_whole_arrays(probe, device, variant, expected):
    x, out = whole(1001), torch.zeros(1001, device=device)
    assert not probe("whole_arrays", out, x.to(device), 1001, variant).failures
    assert out[: expected(x).numel()].tolist() == expected(x).flatten().tolist()


@emulated
def test_a_librarys_operands_are_checked(probe):
    (failure,) = probe("whole_arrays", torch.zeros(1), torch.zeros(64)[:50], 51).failures
    assert "reads 1 element past the end of x" in failure.quote
    assert failure.where.startswith("fast.cu:")


@pytest.mark.parametrize("variant", range(2))
def test_launching_by_a_function(probe, device, variant):
    x, out = whole(64, device), torch.empty(64, device=device)
    assert not probe("by_function", out, x, 3, variant).failures
    assert out.tolist() == (3 * x).tolist()


CUBLAS = """
#include <ATen/cuda/CUDAContext.h>
#include <cublas_v2.h>

torch::Tensor product(torch::Tensor a, torch::Tensor b, int64_t variant) {
  const int batches = a.size(0), m = a.size(1), k = a.size(2), n = b.size(1);
  auto c = torch::ones({batches, m, n}, a.options());
  const float alpha = 2, beta = 3;
  cublasHandle_t handle = at::cuda::getCurrentCUDABlasHandle();
  if (variant == 0 || variant == 5) {
    TORCH_CHECK(!cublasGemmStridedBatchedEx(handle, CUBLAS_OP_T, CUBLAS_OP_N, n, m, k, &alpha, b.data_ptr(), CUDA_R_16F,
        k, n * k, a.data_ptr(), CUDA_R_16F, k, m * k, &beta, c.data_ptr(), CUDA_R_16F, n, m * n, batches,
        variant ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT), "cuBLAS refused");
    return c;
  }
  float *left = a.data_ptr<float>(), *right = b.data_ptr<float>(), *out = c.data_ptr<float>();
  for (int row = 0; variant == 1 && row < m; ++row)
    cublasSgemv(handle, CUBLAS_OP_T, k, n, &alpha, right, k, left + row * k, 1, &beta, out + row * n, 1);
  const int stride = variant == 3 ? k + 1 : variant == 4 ? k - 1 : k;
  TORCH_CHECK(variant == 1 || !cublasSgemm(handle, CUBLAS_OP_T, CUBLAS_OP_N, n, m, k, &alpha, right, stride, left, k,
                                           &beta, out, n), "cuBLAS refused");
  return c;
}
"""


@pytest.fixture
def by_cublas():
    with running_kernels():
        declaration = "torch::Tensor product(torch::Tensor a, torch::Tensor b, int64_t variant);"
        yield load_inline("by_cublas", declaration, CUBLAS, functions=["product"]).product


@pytest.mark.parametrize(
    ("variant", "batches", "dtype"), [(0, 2, torch.half), (1, 1, torch.float), (2, 1, torch.float)]
)
def test_cublas(by_cublas, device, variant, batches, dtype):
    a, b = (whole(batches * rows * 7, device).view(batches, rows, 7) for rows in (3, 5))
    assert by_cublas(a.to(dtype), b.to(dtype), variant).tolist() == (2 * a @ b.mT + 3).tolist()


@emulated
def test_cublas_takes_only_some_types_together(by_cublas):
    with pytest.raises(RuntimeError, match="cuBLAS refused"):
        by_cublas(torch.ones(1, 3, 7).half(), torch.ones(1, 5, 7).half(), 5)


@emulated
def test_cublas_checks_its_strides(by_cublas):
    a, b = torch.ones(1, 3, 7), torch.ones(1, 8, 7)[:, :5]
    with observing(Observation(arguments=[("a", a), ("b", b)])) as seen:
        by_cublas(a, b, 3)
    assert [failure.symptom for failure in seen.failures] == ["read out of bounds"]
    with pytest.raises(RuntimeError, match="cuBLAS refused"):
        by_cublas(a, b, 4)


@pytest.mark.no_gpu
def test_scratch_memory_that_may_be_too_small_for_cub_is_not_checked(probe):
    x, out = torch.ones(100_000), torch.zeros(100_000)
    probe("stale_scratch", out, x, n=len(x), variant=1 << 16)
    assert out[-1] == len(x)
    with pytest.raises(CannotEmulate, match="scratch memory"):
        probe("stale_scratch", out, x, n=len(x))
