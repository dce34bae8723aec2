"""What rms_norm and layer_norm share. Both work along the last axis, and layer_norm takes the mean away first.

The forward pass keeps two numbers for each row: its mean, and the reciprocal of its root mean square about that.
In the backward pass each of several teams walks many rows, and sums its own part of the parameters' gradients.
"""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from verify.ops.common.arguments import accumulator, contiguous_like, require_float
from verify.ops.common.binding import Backend, Function, Primitive
from verify.ops.common.layout import Shape, Strides
from verify.ops.common.rows import Rows, result_strides, rows_along
from verify.ops.sum import sum_into

_PROCESSORS, _COLUMNS_EACH = 132, 2**13  # of a large GPU; the columns that one has under way at once
_WARP_COLUMNS = 512
_LEAST_ROWS_A_TEAM = 4


def _check_shapes(x: Shape, normalized: Shape, *parameters: Shape | None) -> None:
    if not normalized:
        raise RuntimeError("Expected normalized_shape to be at least 1-dimensional, but got normalized_shape = []")
    for shape in parameters:
        if shape is not None and tuple(shape) != normalized:
            raise RuntimeError(
                f"Expected weight and bias to be of same shape as normalized_shape, but got one of shape {list(shape)} "
                f"and normalized_shape = {list(normalized)}"
            )
    if tuple(x[-len(normalized) :]) != normalized:
        raise RuntimeError(
            f"Given normalized_shape={list(normalized)}, expected input with shape [*, {str(list(normalized))[1:]}, "
            f"but got input of size {list(x)}"
        )


def normalise(
    call: Function, x: Tensor, shape: Sequence[int], weight: Tensor | None, bias: Tensor | None, eps: float
) -> Tensor:
    """Several normalized axes are made one, which copies a tensor whose strides do not allow a view."""
    _check_shapes(x.shape, tuple(shape), None if weight is None else weight.shape, None if bias is None else bias.shape)
    if len(shape) == 1:
        return call(x, weight, bias, eps)[0]
    flat = [None if each is None else each.flatten(-len(shape)) for each in (x, weight, bias)]
    return call(*flat, eps)[0].view(x.shape)


def _parameter_dtype(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> torch.dtype:
    return weight.dtype if weight is not None else bias.dtype if bias is not None else x.dtype


def _step(parameter: Tensor | None) -> int:
    return 1 if parameter is None else parameter.stride(0)


@functools.lru_cache(maxsize=4096)
def _rows(shape: Shape, *strides: Strides) -> Rows:
    """The tensors in the order given, then the row's own number."""
    return rows_along(shape, -1, *strides, result_strides(shape, (len(shape) - 1,)))


def _teams(rows: Rows) -> int:
    """As many on each multiprocessor, all at once. A long row takes whole warps."""
    columns = rows.length + -rows.length % _WARP_COLUMNS if 2 * rows.length > _WARP_COLUMNS else max(rows.length, 1)
    return min(-(-rows.kept.count // _LEAST_ROWS_A_TEAM), _PROCESSORS * max(1, _COLUMNS_EACH // columns))


def norm_primitives(op: str, centred: bool) -> tuple[Primitive, Primitive]:
    """The forward and the backward operator. `op` names them, their source file and their launchers."""

    def allocate(x: Tensor, weight: Tensor | None, bias: Tensor | None, _eps: float) -> tuple[Tensor, Tensor]:
        require_float(op, x.dtype)
        dtype = _parameter_dtype(x, weight, bias)
        if dtype not in (x.dtype, torch.float32) or (bias is not None and bias.dtype != dtype):
            raise RuntimeError(f"{op}(): expected weight and bias to be both {x.dtype} or both torch.float32")
        return contiguous_like(x), x.new_empty((*x.shape[:-1], 2), dtype=accumulator(x.dtype))

    def launch(
        backend: Backend, outputs: tuple[Tensor, Tensor], x: Tensor, weight: Tensor | None, bias: Tensor | None,
        eps: float,
    ) -> None:  # fmt: skip
        rows, dtypes = _rows(x.shape, x.stride(), outputs[0].stride()), (x.dtype, _parameter_dtype(x, weight, bias))
        backend.launcher(op, f"{op}_forward")(*outputs, x, weight, bias, _step(weight), _step(bias), eps, *dtypes, rows)

    def save(
        ctx: Any, outputs: tuple[Tensor, Tensor], x: Tensor, weight: Tensor | None, bias: Tensor | None, _eps: float
    ) -> None:
        ctx.dtype = _parameter_dtype(x, weight, bias)
        ctx.mark_non_differentiable(outputs[1])
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(outputs[1], x, weight)

    def differentiate(backend: Backend, ctx: Any, grad: Tensor | None, _moments: None) -> tuple[Tensor | None, ...]:
        if grad is None:
            return None, None, None, None
        _, of_weight, of_bias, _ = ctx.needs_input_grad
        dx, sums = backend.operator(backward)(grad, *ctx.saved_tensors, of_weight or of_bias, ctx.dtype)
        return dx, sums[0] if of_weight else None, sums[1] if of_bias else None, None

    def allocate_gradients(
        _grad: Tensor, _moments: Tensor, x: Tensor, _weight: Tensor | None, summed: bool, dtype: torch.dtype
    ) -> tuple[Tensor, Tensor]:
        parameters = 2 if centred else 1
        return contiguous_like(x), x.new_empty((parameters if summed else 0, x.shape[-1]), dtype=dtype)

    def launch_gradients(
        backend: Backend, outputs: tuple[Tensor, Tensor], grad: Tensor, moments: Tensor, x: Tensor,
        weight: Tensor | None, summed: bool, dtype: torch.dtype,
    ) -> None:  # fmt: skip
        dx, sums = outputs
        rows = _rows(x.shape, x.stride(), grad.stride(), dx.stride())
        teams = _teams(rows)
        parts = moments.new_empty((teams, *sums.shape)) if summed else None
        launcher = backend.launcher(op, f"{op}_backward")
        launcher(dx, parts, grad, moments, x, weight, _step(weight), teams, x.dtype, dtype, rows)
        if parts is not None:
            sum_into(backend, sums, parts, (0,))

    forward = Primitive(
        f"{op}(Tensor x, Tensor? weight, Tensor? bias, float eps) -> (Tensor, Tensor)",
        allocate,
        launch,
        save,
        differentiate,
    )
    backward = Primitive(
        f"{op}_backward(Tensor grad, Tensor moments, Tensor x, Tensor? weight, bool summed, ScalarType dtype)"
        " -> (Tensor, Tensor)",
        allocate_gradients,
        launch_gradients,
    )
    return forward, backward
