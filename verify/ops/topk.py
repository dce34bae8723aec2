"""topk: the k largest along a dim, in falling order. NaN is the largest, and of equals the first comes first.

Each chunk of a row picks its own best in order, and these runs are then merged. A long row is first sifted: each
stretch keeps the positions of its k best, in no order but their own, until k are left. A row that is much longer than
k is cut into groups before that: its k best lie in the k groups with the best maxima, so only those are sifted.

The gradient is zeros but for the picks. Where its rows lie end to end and picks are few, a block fills a stretch and
then places the picks that fall in it, while that stretch is still in the cache.
"""

from typing import Any

import torch
from torch import Tensor

from verify.ops.common.arguments import require_float, wrap_dim
from verify.ops.common.binding import Backend, Function, Primitive
from verify.ops.common.repacking import PACK
from verify.ops.common.rows import Rows, rows_along

CHUNK = 256  # candidates that one warp holds. `kChunk` in topk.cu
MERGED = 16  # runs that one pass makes into one. `kMerged` in topk.cu
SIFTED = 4096  # candidates that one block sifts. `kSifted` in topk.cu
_GROUPS = (64, 32, 16, 8)
_FEW_CANDIDATES = 1024  # that are quick to sift
_MOST_FILLED = 512  # picks of a row, as each stretch of the gradient reads them all
_SPARSE = 16  # with a pick in fewer elements, a thread for each pick is faster

Picks = tuple[Tensor, Tensor]  # values and indices, which lie alike in memory


def _allocate(x: Tensor, k: int, dim: int) -> Picks:
    require_float("topk", x.dtype)
    dim = wrap_dim(dim, x.dim())
    if not 0 <= k <= (x.shape[dim] if x.dim() else 1):
        raise RuntimeError("selected index k out of range")
    shape = [k if axis == dim else size for axis, size in enumerate(x.shape)]
    return x.new_empty(shape), x.new_empty(shape, dtype=torch.int64)


def _rows(first: Tensor, *others: Tensor) -> Rows:
    return rows_along(first.shape, -1, first.stride(), *(each.stride() for each in others))


def _sifted(backend: Backend, x: Tensor, k: int) -> Tensor:
    """The positions of the k best along the last axis, in rising order."""
    length = x.shape[-1]
    cheap = 32 if length % PACK else 16  # the maxima of smaller groups cost more than they spare the sifting
    largest = min(length // (4 * k), max(_FEW_CANDIDATES // k, cheap)) if length > SIFTED // 4 else 1
    group = next((group for group in _GROUPS if group <= largest), 1)
    chosen, candidates = None, length
    if group > 1:
        maxima = x.new_empty((*x.shape[:-1], -(-length // group)))
        backend.launcher("topk", "topk_maxima")(maxima, x, group, x.dtype, _rows(x, maxima))
        chosen, candidates = _sifted(backend, maxima, k), k * group
    while chosen is None or candidates > k:
        whole, rest = divmod(candidates, SIFTED)
        kept = x.new_empty((*x.shape[:-1], whole * k + min(rest, k)), dtype=torch.int64)
        rows = _rows(x, kept, x if chosen is None else chosen)
        backend.launcher("topk", "topk_sift")(kept, x, chosen, group, candidates, k, x.dtype, rows)
        chosen, group, candidates = kept, 1, kept.shape[-1]
    return chosen


def _pick(backend: Backend, picks: Picks, x: Tensor) -> None:
    """Along the last axis."""
    length, k = x.shape[-1], picks[0].shape[-1]

    def room(count: int) -> Picks:
        return x.new_empty((*x.shape[:-1], count)), x.new_empty((*x.shape[:-1], count), dtype=torch.int64)

    chosen = _sifted(backend, x, k) if length > max(SIFTED // 4, 2 * k) and 2 * k <= SIFTED else None
    candidates = length if chosen is None else k

    def runs_of(span: int) -> Picks:
        """Room for the best of each `span` candidates."""
        return picks if span >= candidates else room(-(-candidates // span) * min(k, span))

    span = CHUNK
    runs = runs_of(span)
    rows = _rows(x, runs[0], x if chosen is None else chosen)
    backend.launcher("topk", "topk_select")(*runs, x, chosen, candidates, k, x.dtype, rows)
    while span < candidates:
        merged = runs_of(span * MERGED)
        backend.launcher("topk", "topk_merge")(*merged, *runs, span, candidates, k, x.dtype, _rows(runs[0], merged[0]))
        runs, span = merged, span * MERGED


def _along_last(x: Tensor, dim: int) -> Tensor:
    return x.view(1) if x.dim() == 0 else x if dim in (-1, x.dim() - 1) else x.movedim(dim, -1)


def _launch(backend: Backend, picks: Picks, x: Tensor, _k: int, dim: int) -> None:
    if picks[0].numel():
        _pick(backend, (_along_last(picks[0], dim), _along_last(picks[1], dim)), _along_last(x, dim))


def _save(ctx: Any, picks: Picks, x: Tensor, _k: int, dim: int) -> None:
    ctx.shape, ctx.dim = x.shape, dim
    ctx.mark_non_differentiable(picks[1])
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(picks[1])


def _launch_gradient(backend: Backend, dx: Tensor, grad: Tensor, indices: Tensor, _shape: list[int], dim: int) -> None:
    if not grad.numel():
        dx.zero_()
        return
    rows = rows_along(grad.shape, dim, dx.stride(), grad.stride(), indices.stride())
    width = dx.numel() // rows.kept.count
    if rows.steps[0] == 1 and rows.length <= min(_MOST_FILLED, width // _SPARSE):
        backend.launcher("topk", "topk_fill")(dx, grad, indices, width, dx.dtype, rows)
    else:
        backend.launcher("topk", "topk_scatter")(dx.zero_(), grad, indices, dx.dtype, rows)


def _backward(backend: Backend, ctx: Any, grad: Tensor | None, _indices: None) -> tuple[Tensor | None, ...]:
    dx = None if grad is None else backend.operator(TOPK_BACKWARD)(grad, *ctx.saved_tensors, ctx.shape, ctx.dim)
    return dx, None, None


TOPK = Primitive("topk(Tensor x, SymInt k, int dim) -> (Tensor, Tensor)", _allocate, _launch, _save, _backward)
TOPK_BACKWARD = Primitive(
    "topk_backward(Tensor grad, Tensor indices, SymInt[] shape, int dim) -> Tensor",
    lambda grad, indices, shape, dim: grad.new_empty(size=shape),
    _launch_gradient,
)


def bind(backend: Backend) -> Function:
    call = backend.operator(TOPK)

    def topk(input: Tensor, k: int, dim: int = -1) -> Picks:
        """As `torch.topk`. Ties go to the lowest index."""
        return torch.return_types.topk(call(input, k, dim))

    return topk


def reference(input: Tensor, k: int, dim: int = -1) -> Picks:
    return torch.topk(input, k, dim)
