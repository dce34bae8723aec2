"""grouped_linear: each run of tokens meets a weight of its own, as the experts of a mixture do.

The offsets stay on the device, where a small launch makes a plan of them. It cuts the tokens into segments: those
before the first offset, one for each group, and those after the last offset. Its first row says where each segment
starts, and its second how many tiles of rows come before it. Both end with the total. After them comes a count of
the tiles that blocks have claimed, for a kernel that deals them out as it goes.
"""

import functools
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from verify.ops.common.arguments import autocast_lower, require_same_dtype
from verify.ops.common.binding import Backend, Function, Primitive
from verify.ops.common.layout import Strides
from verify.ops.common.matrices import LEAST_USES, readable
from verify.ops.common.product import Digit, Product, axis, matmul_allows_tf32
from verify.ops.common.repacking import LEAST_WORK, repacked


class Grouping(NamedTuple):
    """As in groups.cuh."""

    groups: int
    tokens: int
    step: int  # of the offsets
    by_depth: bool  # the groups divide the depth, and each has a result of its own. Otherwise they divide the rows


def _require_offsets(offsets: Tensor) -> None:
    if offsets.dtype not in (torch.int32, torch.int64):
        raise RuntimeError(f"grouped_linear(): offsets are int32 or int64, not {offsets.dtype}")


def _allocate(x: Tensor, weight: Tensor, offsets: Tensor) -> Tensor:
    require_same_dtype("grouped_linear", x, weight)
    _require_offsets(offsets)
    ranks_fit = (x.dim(), weight.dim(), offsets.dim()) == (2, 3, 1)
    if not ranks_fit or x.shape[1] != weight.shape[2] or offsets.shape[0] != weight.shape[0] + 1:
        raise RuntimeError(
            "grouped_linear(): expected input (t, k), weight (e, n, k) and offsets (e + 1,), "
            f"not {list(x.shape)}, {list(weight.shape)} and {list(offsets.shape)}"
        )
    return x.new_empty((x.shape[0], weight.shape[1]))


def _allocate_outer(left: Tensor, right: Tensor, offsets: Tensor) -> Tensor:
    require_same_dtype("grouped_linear", left, right)
    _require_offsets(offsets)
    if (left.dim(), right.dim(), offsets.dim()) != (2, 2, 1) or left.shape[0] != right.shape[0]:
        raise RuntimeError(
            f"grouped_linear(): {list(left.shape)} and {list(right.shape)} are not rows of the same tokens"
        )
    return left.new_empty((offsets.shape[0] - 1, left.shape[1], right.shape[1]))


@functools.lru_cache(maxsize=4096)
def _rows_product(t: int, e: int, n: int, k: int, x: Strides, weight: Strides) -> Product:
    """As if every group had every token."""
    batch, rows = Digit(e, b=weight[0]), Digit(t, a=x[0], out=n)
    columns, depth = Digit(n, b=weight[1], out=1), Digit(k, a=x[1], b=weight[2])
    return Product(axis([batch]), axis([rows]), axis([columns]), axis([depth]), given_splits=1)


@functools.lru_cache(maxsize=4096)
def _depth_product(t: int, e: int, n: int, k: int, left: Strides, right: Strides) -> Product:
    """A group starts at any token, so no run of them is aligned."""
    batch, rows = Digit(e, out=n * k), Digit(n, a=left[1], out=k)
    columns, depth = Digit(k, b=right[1], out=1), Digit(t, a=left[0], b=right[0])
    return Product(axis([batch]), axis([rows]), axis([columns]), axis([depth]), given_splits=1, longest_run=1)


def _multiply(
    backend: Backend, product: Product, out: Tensor, a: Tensor, b: Tensor, offsets: Tensor, by_depth: bool
) -> None:
    grouping = Grouping(offsets.shape[0] - 1, a.shape[0], offsets.stride(0), by_depth)
    plan = out.new_empty(2 * (grouping.groups + 3) + 1, dtype=torch.int64)
    launcher = backend.launcher("grouped_linear", "grouped_linear_product")
    launcher(out, plan, a, b, offsets, out.dtype, offsets.dtype, product, grouping, matmul_allows_tf32(out))


def _launch(backend: Backend, out: Tensor, x: Tensor, weight: Tensor, offsets: Tensor) -> None:
    if not out.numel():
        return
    t, (e, n, k) = x.shape[0], weight.shape
    if x.itemsize == 2 and e and t * n * k >= LEAST_WORK:
        x = repacked(backend, x, 1)
        weight = readable(backend, weight) if t >= LEAST_USES * e else weight
    _multiply(backend, _rows_product(t, e, n, k, x.stride(), weight.stride()), out, x, weight, offsets, by_depth=False)


def _launch_outer(backend: Backend, out: Tensor, left: Tensor, right: Tensor, offsets: Tensor) -> None:
    if not out.numel():
        return
    t, (e, n, k) = left.shape[0], out.shape
    if out.itemsize == 2 and t * n * k >= LEAST_WORK:
        left, right = repacked(backend, left, 1), repacked(backend, right, 1)
    product = _depth_product(t, e, n, k, left.stride(), right.stride())
    _multiply(backend, product, out, left, right, offsets, by_depth=True)


def _save(ctx: Any, _out: Tensor, a: Tensor, b: Tensor, offsets: Tensor) -> None:
    """Each operand is kept only for the other's gradient."""
    ctx.save_for_backward(a if ctx.needs_input_grad[1] else None, b if ctx.needs_input_grad[0] else None, offsets)
    ctx.is_transposed = b.stride(-2) == 1 and b.stride(-1) != 1


def _backward(backend: Backend, ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    (x, weight, offsets), outer = ctx.saved_tensors, backend.operator(GROUPED_OUTER)
    dx = None if weight is None else backend.operator(GROUPED_LINEAR)(grad, weight.mT, offsets)
    if x is None:
        return dx, None, None
    # Autograd would copy a gradient whose layout is not its leaf's.
    return dx, outer(x, grad, offsets).mT if ctx.is_transposed else outer(grad, x, offsets), None


def _outer_backward(backend: Backend, ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    (left, right, offsets), linear = ctx.saved_tensors, backend.operator(GROUPED_LINEAR)
    of_left = None if right is None else linear(right, grad, offsets)
    return of_left, None if left is None else linear(left, grad.mT, offsets), None


GROUPED_LINEAR = Primitive(
    "grouped_linear(Tensor x, Tensor weight, Tensor offsets) -> Tensor", _allocate, _launch, _save, _backward
)
# `left.T @ right` over the tokens of each group, which is the gradient of a weight.
GROUPED_OUTER = Primitive(
    "grouped_outer(Tensor left, Tensor right, Tensor offsets) -> Tensor",
    _allocate_outer,
    _launch_outer,
    _save,
    _outer_backward,
)


def bind(backend: Backend) -> Function:
    call = backend.operator(GROUPED_LINEAR)

    def grouped_linear(input: Tensor, weight: Tensor, offsets: Tensor) -> Tensor:
        """`linear(input[offsets[i] : offsets[i + 1]], weight[i])` for each i, one below the other."""
        return call(autocast_lower(input), autocast_lower(weight), offsets)

    return grouped_linear


def reference(input: Tensor, weight: Tensor, offsets: Tensor) -> Tensor:
    groups = input.split(offsets.diff().tolist())
    return torch.cat([F.linear(tokens, own) for tokens, own in zip(groups, weight.unbind(), strict=True)])
