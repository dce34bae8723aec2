"""dropout with a counter-based mask, which the backward pass draws again instead of storing it.

Element i of the output's memory is kept if word i % 4 of Philox-4x32-7(seed, i // 4) is at least p * 2**32. The seed
is drawn on the device from torch's generator, which is what makes each replay of a CUDA graph differ.
"""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from verify.ops.common.arguments import require_float
from verify.ops.common.binding import Backend, Function, Primitive
from verify.ops.common.pointwise import dense_loop


def _allocate(x: Tensor, _seed: Tensor, _p: float) -> Tensor:
    require_float("dropout", x.dtype)
    return torch.empty_like(x)


def _launch(backend: Backend, out: Tensor, x: Tensor, seed: Tensor, p: float, *_: object) -> None:
    threshold, scale = min(round(p * 2**32), 2**32 - 1), 1 / (1 - p) if p < 1 else 0.0
    layout = dense_loop(x.shape, out.stride(), x.stride())
    backend.launcher("dropout", "dropout_forward")(out, x, seed, threshold, scale, x.dtype, layout)


def _save(ctx: Any, out: Tensor, _x: Tensor, seed: Tensor, p: float, *_: object) -> None:
    ctx.p, ctx.strides = p, out.stride()
    ctx.save_for_backward(seed)


def _allocate_gradient(grad: Tensor, _seed: Tensor, _p: float, strides: Sequence[int]) -> Tensor:
    """In the output's memory order, to which the mask is tied."""
    return grad.new_empty_strided(grad.shape, strides)


def _backward(backend: Backend, ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    dx = backend.operator(DROPOUT_BACKWARD)(grad, *ctx.saved_tensors, ctx.p, ctx.strides)
    return dx, *(None,) * (len(ctx.needs_input_grad) - 1)


DROPOUT = Primitive("dropout(Tensor x, Tensor seed, float p) -> Tensor", _allocate, _launch, _save, _backward)
DROPOUT_BACKWARD = Primitive(
    "dropout_backward(Tensor grad, Tensor seed, float p, SymInt[] strides) -> Tensor",
    _allocate_gradient,
    _launch,
    _save,
    _backward,
)


def bind(backend: Backend) -> Function:
    call = backend.operator(DROPOUT)

    def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
        """As `F.dropout`, with a mask of its own."""
        if not 0 <= p <= 1:
            raise ValueError(f"dropout probability has to be between 0 and 1, but got {p}")
        if p == 0 or not training:
            return input
        out = call(input, torch.randint(2**63 - 1, size=(), device=input.device), p)
        return input.copy_(out) if inplace else out

    return dropout


def reference(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    return F.dropout(input, p, training, inplace)
