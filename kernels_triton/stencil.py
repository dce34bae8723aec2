"""Convolutions with few channels in a group. A thread takes a pack of lanes, and a strip of rows."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from kernels_triton._common import hidden, multiple, pack_width, store, widen
from kernels_triton._lab import knob
from kernels_triton._launch import Launch, all_aligned, kernel, planned
from kernels_triton._product import BIAS, OUT, SIZE, A, B, X, Y, zero_sums
from kernels_triton._windows import typed
from verify.ops.common.product import Product, size_of

_THREADS = tl.constexpr(128)


@triton.jit
def _moved(at: tl.tuple, times: tl.tensor, digit: tl.tuple) -> tl.tuple:
    return (
        times, at[A] + times * digit[A], at[B] + times * digit[B], at[OUT] + times * digit[OUT],
        at[BIAS] + times * digit[BIAS], at[Y] + times * digit[Y], at[X] + times * digit[X],
    )  # fmt: skip


@triton.jit
def _lanes(data: tl.tensor, offset: tl.tensor, PACK: tl.constexpr) -> tl.tensor:
    return data + multiple(offset, PACK) + tl.arange(0, PACK)[None, :]


@kernel("out", "a", "b")
def _stencil_kernel(
    out: tl.tensor, a: tl.tensor, b: tl.tensor, bias: tl.tensor, digits: tl.tuple, image: tl.tuple, threads: tl.int32,
    omit_outside: tl.int32, PACK: tl.constexpr, ROWS: tl.constexpr, TAPS: tl.constexpr,
) -> None:  # fmt: skip
    """If it takes several TAPS at a time, a tap down is a row down, so that one load serves them all."""
    corner, lane, near, row, far, farthest, down, across = [typed(digit, tl.int32) for digit in digits]
    height, width = typed(image, tl.uint32)
    index = tl.program_id(0) * _THREADS + tl.arange(0, _THREADS)[:, None]
    lanes, strips, exists = lane[SIZE] // PACK, tl.cdiv(row[SIZE], ROWS), index < threads
    corner, index = _moved(corner, index % lanes * PACK, lane), index // lanes
    corner, index = _moved(corner, index % near[SIZE], near), index // near[SIZE]
    first, index = index % strips * ROWS, index // strips
    corner = _moved(_moved(_moved(corner, first, row), index % far[SIZE], far), index // far[SIZE], farthest)
    rows = tl.where(exists, row[SIZE] - first, 0)

    sums = (zero_sums(out, _THREADS, PACK),) * ROWS
    for top in range(0, down[SIZE], TAPS):
        taps = tl.minimum(down[SIZE] - top, TAPS)
        for column in tl.range(across[SIZE], num_stages=1):
            at = _moved(_moved(corner, top, down), column, across)
            pixels: tl.tuple = ()
            counts: tl.tuple = ()
            for i in tl.static_range(ROWS + TAPS - 1):
                y, x = (at[Y] + i * row[Y]).to(tl.uint32), (at[X] + i * row[X]).to(tl.uint32)
                inside = exists & (i < rows + taps - 1) & (y < height) & (x < width)
                pixels += (widen(tl.load(_lanes(a, at[A] + i * row[A], PACK), inside, other=0)),)
                counts += (inside | (omit_outside == 0),)
            for tap in tl.static_range(TAPS):
                weights = widen(tl.load(_lanes(b, at[B] + tap * down[B], PACK), exists & (tap < taps), other=0))
                added: tl.tuple = ()
                for i in tl.static_range(ROWS):
                    added += (tl.where(counts[i + tap] & (tap < taps), sums[i] + pixels[i + tap] * weights, sums[i]),)
                sums = added
    terms = zero_sums(out, _THREADS, PACK)
    if bias is not None:
        terms = widen(tl.load(bias + corner[BIAS] + tl.arange(0, PACK)[None, :] * lane[BIAS], exists, other=0))
    for i in tl.static_range(ROWS):
        store(_lanes(out, corner[OUT] + i * row[OUT], PACK), sums[i] + terms, i < rows)


@planned
def _plan(product: Product, pack: int, slides: bool, _dtype: torch.dtype, _biased: bool) -> Launch:
    rows = knob("STRIP", 8 if pack == 1 else 4)
    threads = size_of(product.columns + product.batch) // pack * triton.cdiv(size_of(product.rows), rows)
    digits = (product.origin, *product.columns, *product.rows, *product.batch, *product.depth)
    return Launch(
        _stencil_kernel.aligned if pack > 1 else _stencil_kernel.general,
        triton.cdiv(threads, _THREADS.value),
        *(tuple(map(hidden, digits)), hidden(product.image), threads, int(product.omit_outside)),
        *(pack, rows, 3 if slides else 1),
    )


def stencil_product(
    out: Tensor, a: Tensor, b: Tensor, bias: Tensor | None, dtype: torch.dtype, product: Product, run: int, slides: bool
) -> None:
    pack = pack_width(dtype) if not run % pack_width(dtype) and all_aligned(out, a, b) else 1
    _plan(product, pack, slides, dtype, bias is not None)(out, a, b, bias)
