"""An online softmax computes -inf - -inf when a whole block of a row is masked."""

import torch
import triton
import triton.language as tl
from _pieces import fresh, pair, row_start


@triton.jit
def kernel(out, x, n, FLAWED: tl.constexpr):
    x, out = x + row_start(n), out + row_start(n)
    peak, total = -float("inf"), 0.0
    for start in range(0, n, 64):
        i = start + tl.arange(0, 64)
        logits = tl.load(x + i, i < n, -float("inf"))
        higher = tl.maximum(peak, tl.max(logits))
        shift = higher if FLAWED else tl.where(higher == -float("inf"), 0.0, higher)
        peak, total = higher, total * tl.exp(peak - shift) + tl.sum(tl.exp(logits - shift))
    for start in range(0, n, 64):
        i = start + tl.arange(0, 64)
        tl.store(out + i, tl.exp(tl.load(x + i, i < n, 0) - peak) / total, i < n)


def softmax(x, flawed):
    out = fresh(x)
    kernel[(len(x),)](out, x.contiguous(), x.shape[1], flawed)
    return out


def reference(x):
    return x.softmax(1)


faulty, twin = pair(softmax)
inputs = ["m n"]
dtypes = [torch.float32]
expected = "special-values"
