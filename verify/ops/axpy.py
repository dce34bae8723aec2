"""axpy: alpha * x + y as one fused multiply-add, so that the result is rounded once."""

import torch
from torch import Tensor

from verify.ops.add import save_terms, term_gradients
from verify.ops.common.arguments import require_float
from verify.ops.common.binding import Backend, Function, Primitive
from verify.ops.common.pointwise import binary_loop, binary_output, binary_result, broadcast_shape


def _launch(backend: Backend, out: Tensor, alpha: float, x: Tensor, y: Tensor) -> None:
    backend.launcher("axpy", "axpy_forward")(out, x, y, alpha, binary_loop(out, x, y), out.dtype, x.dtype, y.dtype)


def _check_out(_alpha: float, x: Tensor, y: Tensor, out: Tensor) -> None:
    shape, *_ = binary_result("axpy", x.shape, x.dtype, y.shape, y.dtype)
    require_float("axpy", out.dtype)
    if out.shape != shape:
        raise RuntimeError(f"output with shape {list(out.shape)} doesn't match the broadcast shape {list(shape)}")
    if out.numel() != 0 and any(size > 1 and step == 0 for size, step in zip(shape, out.stride(), strict=True)):
        raise RuntimeError(
            "unsupported operation: more than one element of the written-to tensor refers to a single memory location"
        )


def _span(x: Tensor) -> int:
    return (1 + sum((size - 1) * stride for size, stride in zip(x.shape, x.stride(), strict=True))) * x.itemsize


def _apart_from(out: Tensor, x: Tensor) -> Tensor:
    """`x`, safe to read while `out` is written."""
    gap = x.data_ptr() - out.data_ptr()
    same = not gap and (x.shape, x.stride(), x.dtype) == (out.shape, out.stride(), out.dtype)
    if same or not out.numel() or not -_span(x) < gap < _span(out):
        return x
    if _span(x) == x.nbytes and _span(out) == out.nbytes:
        raise RuntimeError(
            "unsupported operation: some elements of the input tensor and the written-to tensor refer to a single "
            "memory location. Please clone() the tensor before performing the operation."
        )
    return x.clone()  # views with gaps may interleave or may collide


def _launch_into(backend: Backend, _nothing: None, alpha: float, x: Tensor, y: Tensor, out: Tensor) -> None:
    _launch(backend, out, alpha, _apart_from(out, x), _apart_from(out, y))


AXPY = Primitive(
    "axpy(float alpha, Tensor x, Tensor y) -> Tensor",
    lambda alpha, x, y: binary_output("axpy", x, y),
    _launch,
    lambda ctx, out, alpha, x, y: save_terms(ctx, (x, alpha), (y, 1.0)),
    lambda backend, ctx, grad: (None, *term_gradients(backend, ctx, grad)),
)
AXPY_INTO = Primitive("axpy_into(float alpha, Tensor x, Tensor y, Tensor(a!) out) -> ()", _check_out, _launch_into)


def bind(backend: Backend) -> Function:
    call, call_into = backend.operator(AXPY), backend.operator(AXPY_INTO)

    def axpy(alpha: float, x: Tensor, y: Tensor, out: Tensor | None = None) -> Tensor:
        """`alpha * x + y`, rounded once. `out` may be x or y."""
        if out is None:
            return call(alpha, x, y)
        if torch.is_grad_enabled() and (x.requires_grad or y.requires_grad or out.requires_grad):
            raise RuntimeError(
                "axpy(): functions with out=... arguments don't support automatic differentiation, "
                "but one of the arguments requires grad."
            )
        if out.numel() == 0 and out.shape != broadcast_shape(x.shape, y.shape):
            out.resize_(broadcast_shape(x.shape, y.shape))
        call_into(alpha, x, y, out)
        if not torch.compiler.is_compiling():
            torch.autograd.graph.increment_version(out)
        return out

    return axpy


def reference(alpha: float, x: Tensor, y: Tensor, out: Tensor | None = None) -> Tensor:
    result = alpha * x + y
    return result if out is None else out.copy_(result)
