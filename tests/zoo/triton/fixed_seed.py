"""Drops the same elements on every call."""

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from _pieces import blocks, fresh, lanes, pair


@triton.jit(do_not_specialize=["seed"])
def kernel(out, x, n, seed):
    i = lanes()
    tl.store(out + i, tl.load(x + i, i < n, 0) * tl.where(tl.rand(seed, i) < 0.25, 0.0, 1 / 0.75), i < n)


def dropout(x, flawed):
    out, seed = fresh(x), 42 if flawed else int(torch.randint(2**31, ()))
    kernel[blocks(len(x))](out, x.contiguous(), len(x), seed)
    return out


def reference(x):
    return F.dropout(x, 0.25)


faulty, twin = pair(dropout)
inputs = ["n"]
dtypes = [torch.float32]
expected = "random"
