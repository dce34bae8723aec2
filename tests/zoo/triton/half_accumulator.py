"""Keeps a running sum in bfloat16."""

import torch
import triton
import triton.language as tl
from _pieces import pair


@triton.jit
def kernel(out, x, m, n, SUM: tl.constexpr):
    column = tl.program_id(0).to(tl.int64) * 32 + tl.arange(0, 32)
    total = tl.zeros((32,), SUM)
    for start in range(0, m, 32):
        row = start + tl.arange(0, 32).to(tl.int64)[:, None]
        tile = tl.load(x + row * n + column[None, :], (row < m) & (column[None, :] < n), 0)
        total += tl.sum(tile.to(tl.float32), 0).to(SUM)
    tl.store(out + column, total, column < n)


def column_sum(x, flawed):
    out = x.new_empty(x.shape[1])
    kernel[(triton.cdiv(len(out), 32),)](out, x.contiguous(), *x.shape, tl.bfloat16 if flawed else tl.float32)
    return out


def reference(x):
    return x.sum(0)


faulty, twin = pair(column_sum)
inputs = ["m n"]
dtypes = [torch.bfloat16]
expected = "values"
