"""Keeps only the last pass of its loop, so the slow config that needs several passes is wrong."""

import torch
import triton
import triton.language as tl
from _pieces import pair, row_start


@triton.autotune([triton.Config({"WIDTH": 256}), triton.Config({"WIDTH": 2}, num_warps=32)], key=["FLAWED"])
@triton.jit
def kernel(out, x, WIDTH: tl.constexpr, FLAWED: tl.constexpr):
    total = 0.0
    for start in range(0, 256, WIDTH):
        part = tl.sum(tl.load(x + row_start(256) + start + tl.arange(0, WIDTH)))
        total = part if FLAWED else total + part
    tl.store(out + tl.program_id(0), total)


def row_sum(x, flawed):
    out = x.new_empty(len(x))
    kernel[(len(x),)](out, x.contiguous(), FLAWED=flawed)
    return out


def reference(x):
    return x.sum(1)


faulty, twin = pair(row_sum)
inputs = ["m 256"]
dtypes = [torch.float32]
expected = "state"
