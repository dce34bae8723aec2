"""cross_entropy of logits and class labels, fused: the log-probabilities are never stored.

The forward pass fills `saved` with four numbers for each row, one kind after another: its loss, its share of a mean's
divisor, its maximum, and the log of its sum of exp(x - maximum). Then come the divisor and the sum of all weights.
"""

import functools
from typing import Any

import torch
from torch import Tensor

from verify.ops.common.arguments import (
    accumulator,
    remembered,
    require_float,
    require_same_dtype,
    under_autocast,
)
from verify.ops.common.binding import Backend, Function, Primitive
from verify.ops.common.layout import Shape, Strides
from verify.ops.common.rows import Rows, result_strides, rows_along
from verify.ops.sum import sum_into

_ONE_BLOCK_ROWS = 32768  # more rows than this are summed by many blocks first


@remembered
def _check_shapes(x: Shape, target: Shape, weight: Shape | None) -> None:
    if not x:
        raise IndexError("Dimension out of range: the input of cross_entropy needs an axis of classes")
    classes, expected = (x[0], ()) if len(x) == 1 else (x[1], (x[0], *x[2:]))
    if len(target) != len(expected) or target != expected:
        batch = target[0] if target else 0
        if expected and batch != expected[0]:
            raise ValueError(f"Expected input batch_size ({expected[0]}) to match target batch_size ({batch}).")
        raise RuntimeError(f"Expected target size {list(expected)}, got {list(target)}")
    if weight is not None and (len(weight) != 1 or weight[0] != classes):
        raise RuntimeError(
            f"weight tensor should be defined either for all {classes} classes or no classes "
            f"but got weight tensor of shape: {list(weight)}"
        )


def _allocate(
    x: Tensor, target: Tensor, weight: Tensor | None, _ignored: int, smoothing: float, reduction: str, wide: bool
) -> tuple[Tensor, Tensor]:
    require_float("cross_entropy", x.dtype)
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"{reduction} is not a valid value for reduction")
    if not 0 <= smoothing <= 1:
        raise RuntimeError(f"label_smoothing must be between 0.0 and 1.0. Got: {smoothing}")
    _check_shapes(x.shape, target.shape, None if weight is None else weight.shape)
    if target.dtype is not torch.int64:
        raise RuntimeError(f"expected target dtype to be Long or Byte, but got {target.dtype}")
    saved = x.new_empty(4 * target.numel() + 2, dtype=accumulator(x.dtype))
    loss = (saved if wide else x).new_empty(size=target.shape if reduction == "none" else ())
    require_same_dtype("cross_entropy", loss, weight)
    return loss, saved


@functools.lru_cache(maxsize=4096)
def _rows(shape: Shape, *strides: Strides) -> Rows:
    """The tensors in the order given, then the row's own number. Those with no class axis repeat along it."""
    dim = int(len(shape) > 1)
    spread = [(*each[:dim], 0, *each[dim:]) if len(each) < len(shape) else each for each in strides]
    return rows_along(shape, dim, *spread, result_strides(shape, (dim,)))


def _launch(
    backend: Backend, outputs: tuple[Tensor, Tensor], x: Tensor, target: Tensor, weight: Tensor | None, *options: Any
) -> None:
    (loss, saved), (ignored, smoothing, reduction, _) = outputs, options
    rows, weight_step = _rows(x.shape, x.stride(), target.stride()), 0 if weight is None else weight.stride(0)
    per_row, count, dtype = reduction == "none", rows.kept.count, loss.dtype
    backend.launcher("cross_entropy", "cross_entropy_forward")(
        loss, saved, x, target, weight, weight_step, ignored, smoothing, per_row, x.dtype, dtype, rows
    )
    if per_row:
        return
    terms, length = saved, count
    if count > _ONE_BLOCK_ROWS:
        terms, length = saved.new_empty(2), 1
        sum_into(backend, terms, saved[: 2 * count].view(2, count), (1,))
    reduce = backend.launcher("cross_entropy", "cross_entropy_reduce")
    reduce(loss, saved, terms, length, count, reduction == "mean", dtype)


def _save(ctx: Any, outputs: tuple[Tensor, Tensor], x: Tensor, target: Tensor, weight: Tensor, *options: Any) -> None:
    if weight is not None and weight.requires_grad:
        raise RuntimeError("cross_entropy is not differentiable with respect to argument 'weight'")
    ctx.options = options[:2]
    ctx.mark_non_differentiable(outputs[1])
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(outputs[1], x, target, weight)


def _launch_gradient(
    backend: Backend, dx: Tensor, grad: Tensor, saved: Tensor, x: Tensor, target: Tensor, weight: Tensor, *options: Any
) -> None:
    rows = _rows(x.shape, x.stride(), dx.stride(), target.stride(), grad.stride() or (0,) * target.dim())
    weight_step = 0 if weight is None else weight.stride(0)
    backend.launcher("cross_entropy", "cross_entropy_backward")(
        dx, grad, saved, x, target, weight, weight_step, *options, x.dtype, grad.dtype, rows
    )


def _backward(backend: Backend, ctx: Any, grad: Tensor | None, _saved: None) -> tuple[Tensor | None, ...]:
    dx = None if grad is None else backend.operator(CROSS_ENTROPY_BACKWARD)(grad, *ctx.saved_tensors, *ctx.options)
    return dx, *(None,) * 6


_INPUTS = "Tensor x, Tensor target, Tensor? weight, int ignore_index, float label_smoothing"
CROSS_ENTROPY = Primitive(
    f"cross_entropy({_INPUTS}, str reduction, bool wide) -> (Tensor, Tensor)", _allocate, _launch, _save, _backward
)
CROSS_ENTROPY_BACKWARD = Primitive(
    f"cross_entropy_backward(Tensor grad, Tensor saved, {_INPUTS}) -> Tensor",
    lambda grad, saved, x, *_: torch.empty_like(x),
    _launch_gradient,
)


def bind(backend: Backend) -> Function:
    call = backend.operator(CROSS_ENTROPY)

    def cross_entropy(
        input: Tensor,
        target: Tensor,
        weight: Tensor | None = None,
        *,
        ignore_index: int = -100,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
    ) -> Tensor:
        """As `F.cross_entropy` with class labels. A label out of range gives NaN."""
        if target.dtype is not torch.int64:
            if target.is_floating_point() and target.shape == input.shape:
                raise NotImplementedError("cross_entropy takes class labels as its target, not probabilities")
            target = target.long() if target.dtype is torch.uint8 else target
        if input.dim() == 1 and target.shape == (1,):
            target = target[0]
        wide = under_autocast(input)
        if weight is not None and under_autocast(weight):
            weight = weight.float()
        return call(input, target, weight, ignore_index, label_smoothing, reduction, wide)[0]

    return cross_entropy
