"""(dx, dy) = function(grad, x, y) elementwise, in one pass. Both outputs lie as the loop's first tensor does."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from kernels_triton._common import axes_of, coordinates, holds_packs, multiple, offset_of, pack_width, store, widen
from kernels_triton._launch import Launch, all_aligned, kernel, planned
from kernels_triton._lines import tile_rows
from kernels_triton._pointwise import FLAT_PACKS
from verify.ops.common.pointwise import Loop


@kernel("dx", "dy", "grad", "x", "y")
def _gradients_kernel(
    dx: tl.tensor, dy: tl.tensor, grad: tl.tensor, x: tl.tensor, y: tl.tensor, count: tl.int64, axes: tl.tuple,
    FUNCTION: tl.constexpr, PACKS: tl.constexpr, PACK: tl.constexpr,
) -> None:  # fmt: skip
    """Each row of the tile is one pack."""
    index, within = tile_rows(PACKS) * PACK, tl.arange(0, PACK)[None, :]
    at, inside = coordinates(index, axes), index < count
    upstream = widen(tl.load(grad + multiple(offset_of(at, axes, 1), PACK) + within, inside, other=0))
    xs = widen(tl.load(x + multiple(offset_of(at, axes, 2), PACK) + within, inside, other=0))
    ys = widen(tl.load(y + multiple(offset_of(at, axes, 3), PACK) + within, inside, other=0))
    of_x, of_y = FUNCTION(upstream, xs, ys)
    to = multiple(offset_of(at, axes, 0), PACK) + within
    store(dx + to, of_x, inside)
    store(dy + to, of_y, inside)


class BothGradients:
    """Decorates the function of one element, and is then its launcher."""

    def __init__(self, function: Any) -> None:
        self.jitted = triton.jit(function)

    def __call__(
        self, dx: Tensor, dy: Tensor, grad: Tensor, x: Tensor, y: Tensor, dtype: torch.dtype, loop: Loop
    ) -> None:
        _plan(self, loop, dtype, all_aligned(dx, dy, grad, x, y))(dx, dy, grad, x, y)


@planned
def _plan(function: BothGradients, loop: Loop, dtype: torch.dtype, aligned: bool) -> Launch:
    pack = pack_width(dtype)
    if not (aligned and all(holds_packs(loop, tensor, pack) for tensor in range(len(loop.strides)))):
        pack = 1
    form = _gradients_kernel.aligned if pack > 1 else _gradients_kernel.general
    programs = triton.cdiv(loop.count, FLAT_PACKS * pack)
    return Launch(form, programs, loop.count, axes_of(loop), function.jitted, FLAT_PACKS, pack)
