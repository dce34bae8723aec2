"""The lanes past the end of a row take part in its maximum, as zeros."""

import torch
import triton
import triton.language as tl
from _pieces import larger, pair, row_start


@triton.jit
def kernel(out, x, n, FLAWED: tl.constexpr):
    best = tl.full((128,), -float("inf"), tl.float32)
    for start in range(0, n, 128):
        i = start + tl.arange(0, 128)
        best = tl.maximum(
            best, tl.load(x + row_start(n) + i, i < n, 0.0 if FLAWED else -float("inf")), tl.PropagateNan.ALL
        )
    tl.store(out + tl.program_id(0), tl.reduce(best, 0, larger))


def row_max(x, flawed):
    out = x.new_empty(len(x))
    kernel[(len(x),)](out, x.contiguous(), x.shape[1], flawed)
    return out


def reference(x):
    return x.amax(1)


faulty, twin = pair(row_max)
inputs = ["m n"]
dtypes = [torch.float32]
expected = "values"
