"""The autotuner runs an accumulating kernel many times, and nothing clears the total between them."""

import torch
import triton
import triton.language as tl
from _pieces import pair


@triton.jit
def kernel(total, x, n, WIDTH: tl.constexpr):
    i = tl.program_id(0).to(tl.int64) * WIDTH + tl.arange(0, WIDTH)
    tl.atomic_add(total, tl.sum(tl.load(x + i, i < n, 0)))


CONFIGS = [triton.Config({"WIDTH": width}) for width in (512, 1024)]
careless = triton.autotune(CONFIGS, key=["n"])(kernel)
careful = triton.autotune(CONFIGS, key=[], reset_to_zero=["total"])(kernel)


def add_up(x, flawed):
    total = x.new_zeros(())
    tuned = careless if flawed else careful
    tuned[lambda meta: (triton.cdiv(len(x), meta["WIDTH"]),)](total, x.contiguous(), len(x))
    return total


faulty, twin = pair(add_up)
reference = torch.sum
inputs = ["n"]
dtypes = [torch.float32]
expected = "state"
