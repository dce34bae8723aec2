"""rope: turns pairs of the first features of the last axis, each by its own angle, and keeps the other features.

With r features that turn, pair i is features i and i + r/2, or 2i and 2i + 1 if they are interleaved.
"""

import functools
from typing import Any

import torch
from torch import Tensor

from verify.ops.add import ADD
from verify.ops.common.arguments import remembered, require_float, require_same_dtype
from verify.ops.common.binding import Backend, Function, Primitive
from verify.ops.common.layout import Shape, Strides, broadcast_strides
from verify.ops.common.pointwise import broadcast_shape
from verify.ops.common.rows import Rows, rows_along
from verify.ops.mul import MUL
from verify.ops.sum import sum_to_shape


@remembered
def _check_shapes(x: Shape, cos: Shape, sin: Shape) -> None:
    if not x or not cos or not sin:
        raise IndexError("rope(): x, cos and sin need a last axis")
    if cos[-1] != sin[-1] or 2 * cos[-1] > x[-1]:
        raise RuntimeError(
            f"rope(): the last axes of cos and sin must be equal and at most half of x's {x[-1]}, "
            f"but are {cos[-1]} and {sin[-1]}"
        )
    if broadcast_shape(broadcast_shape(x[:-1], cos[:-1]), sin[:-1]) != tuple(x[:-1]):
        raise RuntimeError(f"rope(): cos {list(cos)} and sin {list(sin)} do not broadcast to x {list(x)}")


def _allocate(x: Tensor, cos: Tensor, sin: Tensor, _interleaved: bool, _inverse: bool) -> Tensor:
    require_float("rope", x.dtype)
    require_same_dtype("rope", cos, sin)
    if cos.dtype not in (x.dtype, torch.float32):
        raise RuntimeError(f"rope(): expected cos and sin to be {x.dtype} or torch.float32, not {cos.dtype}")
    _check_shapes(x.shape, cos.shape, sin.shape)
    return torch.empty_like(x)


@functools.lru_cache(maxsize=4096)
def _rows(shape: Shape, out: Strides, x: Strides, *angles: tuple[Shape, Strides]) -> Rows:
    return rows_along(shape, -1, out, x, *(broadcast_strides(*each, len(shape)) for each in angles))


def _launch(backend: Backend, out: Tensor, x: Tensor, cos: Tensor, sin: Tensor, *options: bool) -> None:
    rows = _rows(x.shape, out.stride(), x.stride(), (cos.shape, cos.stride()), (sin.shape, sin.stride()))
    backend.launcher("rope", "rope_forward")(out, x, cos, sin, cos.shape[-1], *options, x.dtype, cos.dtype, rows)


def _save(ctx: Any, _out: Tensor, x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool, inverse: bool) -> None:
    ctx.interleaved, ctx.inverse = interleaved, inverse
    ctx.save_for_backward(x if cos.requires_grad or sin.requires_grad else None, cos, sin)


def _pairs(x: Tensor, count: int, interleaved: bool) -> tuple[Tensor, Tensor]:
    if interleaved:
        return x[..., : 2 * count : 2], x[..., 1 : 2 * count : 2]
    return x[..., :count], x[..., count : 2 * count]


def _backward(backend: Backend, ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    x, cos, sin = ctx.saved_tensors
    dx = backend.operator(ROPE)(grad, cos, sin, ctx.interleaved, not ctx.inverse)
    if x is None:
        return dx, None, None, None, None
    add, mul, dtype = backend.operator(ADD), backend.operator(MUL), torch.promote_types(x.dtype, cos.dtype)
    (x1, x2), (g1, g2) = (_pairs(each.to(dtype), cos.shape[-1], ctx.interleaved) for each in (x, grad))
    d_cos = add(mul(g1, x1), mul(g2, x2), 1.0)
    d_sin = add(mul(g1, x2), mul(g2, x1), -1.0) if ctx.inverse else add(mul(g2, x1), mul(g1, x2), -1.0)
    return dx, sum_to_shape(backend, d_cos, cos.shape), sum_to_shape(backend, d_sin, sin.shape), None, None


ROPE = Primitive(
    "rope(Tensor x, Tensor cos, Tensor sin, bool interleaved, bool inverse) -> Tensor",
    _allocate,
    _launch,
    _save,
    _backward,
)


def bind(backend: Backend) -> Function:
    call = backend.operator(ROPE)

    def rope(x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool = False) -> Tensor:
        """Turns the first r features of `x`. `cos` and `sin` are (..., r/2), and broadcast to its other axes."""
        if cos.dtype is not x.dtype and cos.is_floating_point() and cos.dtype is sin.dtype:
            dtype = torch.float32 if x.dtype is not torch.float64 else x.dtype
            cos, sin = cos.to(dtype), sin.to(dtype)
        return call(x, cos, sin, interleaved, False)

    return rope


def reference(x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool = False) -> Tensor:
    first, second = _pairs(x, cos.shape[-1], interleaved)
    turned = [first * cos - second * sin, second * cos + first * sin]
    if interleaved:
        turned = [torch.stack(turned, -1).flatten(-2)]
    return torch.cat([*(each.to(x.dtype) for each in turned), x[..., 2 * cos.shape[-1] :]], -1)
