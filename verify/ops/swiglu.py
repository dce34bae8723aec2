"""swiglu: silu(gate) * up, with broadcasting and type promotion."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from verify.ops.common.arguments import require_float, require_same_dtype
from verify.ops.common.binding import Backend, Function, Primitive
from verify.ops.common.pointwise import binary_loop, binary_output, gradients_loop
from verify.ops.sum import sum_to_shape


def _allocate(gate: Tensor, up: Tensor) -> Tensor:
    require_float("swiglu", gate.dtype)
    require_float("swiglu", up.dtype)
    return binary_output("swiglu", gate, up)


def _launch(backend: Backend, out: Tensor, gate: Tensor, up: Tensor) -> None:
    launcher = backend.launcher("swiglu", "swiglu_forward")
    launcher(out, gate, up, binary_loop(out, gate, up), out.dtype, gate.dtype, up.dtype)


def _allocate_gradients(grad: Tensor, gate: Tensor, up: Tensor) -> tuple[Tensor, Tensor]:
    require_same_dtype("swiglu_backward", grad, gate, up)
    return binary_output("swiglu", gate, up), binary_output("swiglu", gate, up)


def _launch_gradients(backend: Backend, outputs: tuple[Tensor, Tensor], grad: Tensor, gate: Tensor, up: Tensor) -> None:
    loop = gradients_loop(outputs[0], grad, gate, up)
    backend.launcher("swiglu", "swiglu_backward")(*outputs, grad, gate, up, grad.dtype, loop)


def _backward(backend: Backend, ctx: Any, grad: Tensor) -> tuple[Tensor, ...]:
    gate, up = ctx.saved_tensors
    if grad.dtype == torch.float16 and gate.numel() < grad.numel():  # its terms can lie outside that type's range
        grad = grad.float()
    gradients = backend.operator(SWIGLU_BACKWARD)(grad, gate.to(grad.dtype), up.to(grad.dtype))
    return tuple(sum_to_shape(backend, each, x.shape) for each, x in zip(gradients, (gate, up), strict=True))


SWIGLU = Primitive(
    "swiglu(Tensor gate, Tensor up) -> Tensor",
    _allocate,
    _launch,
    lambda ctx, out, gate, up: ctx.save_for_backward(gate, up),
    _backward,
)
SWIGLU_BACKWARD = Primitive(
    "swiglu_backward(Tensor grad, Tensor gate, Tensor up) -> (Tensor, Tensor)", _allocate_gradients, _launch_gradients
)


def bind(backend: Backend) -> Function:
    call = backend.operator(SWIGLU)

    def swiglu(gate: Tensor, up: Tensor) -> Tensor:
        """`F.silu(gate) * up`, rounded once."""
        return call(gate, up)

    return swiglu


def reference(gate: Tensor, up: Tensor) -> Tensor:
    return F.silu(gate) * up
