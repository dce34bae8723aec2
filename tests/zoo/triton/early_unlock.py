"""One thread releases a lock while the other warps may still be storing."""

import torch
import triton
import triton.language as tl
from _pieces import pair


@triton.jit
def kernel(total, lock, x, m, FLAWED: tl.constexpr):
    i = tl.arange(0, 512)
    part = tl.zeros((512,), tl.float32)
    for row in range(tl.program_id(0), m, tl.num_programs(0)):
        part += tl.load(x + tl.cast(row, tl.int64) * 512 + i)
    while tl.atomic_cas(lock, 0, 1) == 1:
        pass
    tl.store(total + i, tl.load(total + i) + part)
    if not FLAWED:
        tl.debug_barrier()
    tl.atomic_xchg(lock, 0)


def column_sum(x, flawed):
    total = x.new_zeros(512)
    kernel[(min(len(x), 64),)](total, x.new_zeros(1, dtype=torch.int32), x.contiguous(), len(x), flawed)
    return total


def reference(x):
    return x.sum(0)


faulty, twin = pair(column_sum)
inputs = ["m 512"]
dtypes = [torch.float32]
expected = "races"
mended_by_triton = (3, 9)  # which puts a barrier before each release
