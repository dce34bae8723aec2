"""The copy that puts a product's operand in packs."""

import torch
import triton.language as tl
from torch import Tensor

from kernels_triton._pointwise import Pointwise
from verify.ops.common.pointwise import Loop


@Pointwise
def _same(x: tl.tensor, _y: tl.tensor, _a: tl.tensor, _b: tl.tensor) -> tl.tensor:
    return x


def repack(out: Tensor, x: Tensor, _dtype: torch.dtype, loop: Loop) -> None:
    _same(out, x, None, loop)
