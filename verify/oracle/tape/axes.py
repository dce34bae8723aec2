"""Along which axes a step can be taken in slices."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import torch

from verify.oracle.tape.graph import Shape, Step
from verify.oracle.tape.kinds import Kind
from verify.torch_private import Op, arguments_by_name

Labels = tuple[int | None, ...]
_ELEMENTWISE = frozenset({"_to_copy", "masked_fill", "where", "threshold_backward", "hardtanh_backward"})
_JOINED_BY = {"sum": torch.add, "mean": torch.add, "amax": torch.maximum, "amin": torch.minimum}
_ALONG_AXES = frozenset(
    """
    sum mean amax amin max min argmax argmin prod any all cumsum cumprod cummax cummin logcumsumexp sort topk kthvalue
    cat flip gather scatter scatter_add index_select index_add index_fill slice_scatter
    """.split()  # noqa: SIM905
)


class Axes(NamedTuple):
    """For each axis of each input, the axis of the result that it follows. Labels past those are summed over."""

    labels: list[Labels]
    summed: dict[int, int]  # the size of each


def _broadcast(shape: Shape, made: Shape) -> Labels:
    start = len(made) - len(shape)
    return tuple(start + axis if size == made[start + axis] else None for axis, size in enumerate(shape))


def _leading(step: Step, count: int) -> Axes:
    made = step.shapes[0]
    shapes = (value.shape for value in step.inputs)
    return Axes([tuple(a if a < count and size == made[a] else None for a, size in enumerate(x)) for x in shapes], {})


def _along(step: Step, dims: Sequence[int] | int | None) -> Axes | None:
    first, made = step.inputs[0].shape, step.shapes[0]
    if not first:
        return None
    along = {dim % len(first) for dim in ([dims] if isinstance(dims, int) else dims or range(len(first)))}
    others = [axis for axis in range(len(first)) if axis not in along]
    places = dict(zip(others, others if len(made) == len(first) else range(len(others)), strict=True))
    alike = [value.shape for value in step.inputs if len(value.shape) == len(first)]
    labels = {axis: at for axis, at in places.items() if all(shape[axis] == made[at] for shape in alike)}
    summed = {len(made) + axis: first[axis] for axis in along} if joining(step) else {}
    labels |= {label - len(made): label for label in summed}
    ranks = (len(value.shape) for value in step.inputs)
    return Axes(
        [tuple(map(labels.get, range(rank))) if rank == len(first) else (None,) * rank for rank in ranks], summed
    )


def _of_a_product(step: Step) -> Axes:
    rank, depth = len(step.shapes[0]), step.inputs[0].shape[-1]
    if step.name in ("mm", "bmm"):
        batch = tuple(range(rank - 2))
        return Axes([(*batch, rank - 2, rank), (*batch, rank, rank - 1)], {rank: depth})
    is_of_the_weight = step.name.endswith("backward") and not step.args[-1][0]
    images, rest = (rank if is_of_the_weight else 0, *[None] * (rank - 1)), (None,) * rank
    summed = {rank: step.inputs[0].shape[0]} if is_of_the_weight else {}
    return Axes([*[images] * (len(step.inputs) - 1), rest], summed)


def joining(step: Step) -> object:
    """The function that joins the results for two stretches of what it sums over, if there is one."""
    if step.name in ("max", "min") and len(step.args) == 1:
        return _JOINED_BY[f"a{step.name}"]
    return torch.add if step.kind is Kind.PRODUCT else _JOINED_BY.get(step.name)


def axes_of(step: Step) -> Axes | None:
    if not isinstance(step.op, Op) or not step.inputs or len(set(step.shapes)) > 1:
        return None
    made = step.shapes[0]
    if torch.Tag.pointwise in step.op.tags or step.name in _ELEMENTWISE:
        return Axes([_broadcast(value.shape, made) for value in step.inputs], {})
    if step.kind is Kind.PRODUCT:
        return _of_a_product(step)
    if step.name in _ALONG_AXES:
        named = arguments_by_name(step.op, step.args, step.kwargs)
        return _along(step, named.get("dim", named.get("dims")))
    if step.name in ("tril", "triu", "constant_pad_nd"):
        return _leading(step, len(made) - (len(step.args[1]) // 2 if "pad" in step.name else 2))
    if (planes := re.search(r"(?:pool|pad)(\d)d", step.name)) is not None:
        return _leading(step, len(made) - int(planes[1]))
    return None
