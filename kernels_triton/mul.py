"""mul, and arithmetic with numbers."""

import torch
import triton.language as tl
from torch import Tensor

from kernels_triton._pointwise import Pointwise
from kernels_triton._pointwise_gradients import BothGradients
from verify.ops.common.pointwise import Loop


@Pointwise
def _mul(x: tl.tensor, y: tl.tensor, _a: tl.tensor, _b: tl.tensor) -> tl.tensor:
    return x * y


@Pointwise
def _affine(x: tl.tensor, _y: tl.tensor, factor: tl.tensor, shift: tl.tensor) -> tl.tensor:
    return tl.fma(factor.to(x.dtype), x, shift.to(x.dtype))


def mul_forward(out: Tensor, x: Tensor, y: Tensor, loop: Loop, *_dtypes: torch.dtype) -> None:
    _mul(out, x, y, loop)


@BothGradients
def mul_backward(grad: tl.tensor, x: tl.tensor, y: tl.tensor) -> tl.tuple:
    return grad * y, grad * x


def affine_forward(out: Tensor, x: Tensor, factor: float, shift: float, _dtype: torch.dtype, loop: Loop) -> None:
    _affine(out, x, None, loop, factor, shift)
