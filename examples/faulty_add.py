"""A Triton add that is right on contiguous tensors alone. Try: kernel-verify check examples/faulty_add.py"""

import torch
import triton
import triton.language as tl


@triton.jit
def add_kernel(out: tl.tensor, x: tl.tensor, y: tl.tensor, count: int, BLOCK: tl.constexpr) -> None:
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    inside = at < count
    tl.store(out + at, tl.load(x + at, inside, 0) + tl.load(y + at, inside, 0), inside)


def my_add(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    out = x.new_empty(x.shape)
    add_kernel[(triton.cdiv(out.numel(), 1024),)](out, x.contiguous(), y, out.numel(), BLOCK=1024)
    return out


kernel, reference, inputs = my_add, torch.add, ["m n", "m n"]
