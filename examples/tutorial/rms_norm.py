"""The RMS norm of docs/tutorial.md, repaired but for rows of no elements, a finding that the tutorial accepts."""

import torch
import triton
import triton.language as tl


@triton.jit
def rms_norm_kernel(
    out: tl.tensor, x: tl.tensor, weight: tl.tensor, row_stride: tl.int64, n: int, eps: float, BLOCK: tl.constexpr
) -> None:
    row = tl.program_id(0).to(tl.int64)
    columns = tl.arange(0, BLOCK)
    inside = columns < n
    values = tl.load(x + row * row_stride + columns, inside, 0).to(tl.float32)
    mean_square = tl.sum(values * values) / n
    scale = tl.load(weight + columns, inside, 0).to(tl.float32)
    tl.store(out + row * n + columns, values * tl.rsqrt(mean_square + eps) * scale, inside)


def rms_norm(x: torch.Tensor, weight: torch.Tensor, eps: float = 1e-6) -> torch.Tensor:
    rows, n = x.shape
    assert n <= 16384, "a row must fit one block"
    if x.stride(1) != 1:
        x = x.contiguous()
    weight = weight.contiguous()
    out = x.new_empty(rows, n)
    rms_norm_kernel[(rows,)](out, x, weight, x.stride(0), n, eps, BLOCK=triton.next_power_of_2(n))
    return out


def reference(x: torch.Tensor, weight: torch.Tensor, eps: float = 1e-6) -> torch.Tensor:
    return torch.nn.functional.rms_norm(x, x.shape[-1:], weight, eps)


kernel = rms_norm
inputs = [torch.randn(32, 1024), torch.randn(1024)]
dtypes = ["float32", "bfloat16"]
