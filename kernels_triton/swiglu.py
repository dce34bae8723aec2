"""swiglu."""

import torch
import triton.language as tl
from torch import Tensor

from kernels_triton._pointwise import Pointwise
from kernels_triton._pointwise_gradients import BothGradients
from verify.ops.common.pointwise import Loop


@Pointwise
def _swiglu(gate: tl.tensor, up: tl.tensor, _a: tl.tensor, _b: tl.tensor) -> tl.tensor:
    return gate * (1 / (1 + tl.exp(-gate))) * up


def swiglu_forward(out: Tensor, gate: Tensor, up: Tensor, loop: Loop, *_dtypes: torch.dtype) -> None:
    _swiglu(out, gate, up, loop)


@BothGradients
def swiglu_backward(grad: tl.tensor, gate: tl.tensor, up: tl.tensor) -> tl.tuple:
    share = 1 / (1 + tl.exp(-gate))
    return grad * up * share * (1 + gate * (1 - share)), grad * (gate * share)
