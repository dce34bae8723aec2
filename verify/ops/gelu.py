"""gelu: x times the normal distribution function of x, or its approximation by tanh."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from verify.ops.common.arguments import require_float, require_same_dtype
from verify.ops.common.binding import Backend, Function, Primitive
from verify.ops.common.pointwise import binary_loop, unary_loop


def _allocate(x: Tensor, _by_tanh: bool) -> Tensor:
    require_float("gelu", x.dtype)
    return torch.empty_like(x)


def _launch(backend: Backend, out: Tensor, x: Tensor, by_tanh: bool) -> None:
    backend.launcher("gelu", "gelu_forward")(out, x, by_tanh, x.dtype, unary_loop(out, x))


def _save(ctx: Any, _out: Tensor, x: Tensor, by_tanh: bool) -> None:
    ctx.by_tanh = by_tanh
    ctx.save_for_backward(x)


def _allocate_gradient(grad: Tensor, x: Tensor, _by_tanh: bool) -> Tensor:
    require_same_dtype("gelu_backward", grad, x)
    return torch.empty_like(x)


def _launch_gradient(backend: Backend, dx: Tensor, grad: Tensor, x: Tensor, by_tanh: bool) -> None:
    backend.launcher("gelu", "gelu_backward")(dx, grad, x, by_tanh, dx.dtype, binary_loop(dx, grad, x))


def _backward(backend: Backend, ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
    return backend.operator(GELU_BACKWARD)(grad, *ctx.saved_tensors, ctx.by_tanh), None


GELU = Primitive("gelu(Tensor x, bool by_tanh) -> Tensor", _allocate, _launch, _save, _backward)
GELU_BACKWARD = Primitive(
    "gelu_backward(Tensor grad, Tensor x, bool by_tanh) -> Tensor", _allocate_gradient, _launch_gradient
)


def bind(backend: Backend) -> Function:
    call = backend.operator(GELU)

    def gelu(input: Tensor, approximate: str = "none") -> Tensor:
        """As `F.gelu`."""
        if approximate not in ("none", "tanh"):
            raise RuntimeError("approximate argument must be either none or tanh.")
        return call(input, approximate == "tanh")

    return gelu


def reference(input: Tensor, approximate: str = "none") -> Tensor:
    return F.gelu(input, approximate=approximate)
