"""The fixed list's large cases: long axes, the widths of models, and many tiles."""

import itertools
from dataclasses import replace

from verify.inputs.fixed_list.sizing import MOST_PLAIN, Listed, Sizer
from verify.inputs.kinds import floats
from verify.inputs.signature import ONE_LONG_LOOP
from verify.model.case import Case
from verify.model.layouts import Layout
from verify.model.plan import Experiment, Extra, Fit, Plan, plan_with

PAST_GRID = 70_001  # past the 65,535 blocks of a grid's y and z, and past 48 KB of shared memory
PAST_BLOCK = 2**20 + 1  # past Triton's largest block
_MODEL_WIDTHS = (64, 96, 256, 512, 768, 1024, 1536, 2048, 3072, 5120, 8192)  # 128 and 4,096 are size classes
# Tiles of 128 are dealt out in groups of 8 rows, so the last group is short. Those of 64 outnumber any multiprocessors.
_TALL, _WIDE, _ROUND_SIDE, _FEW_TILES = 1160, 1032, 512, 133
# Rows, columns and depth: aligned for tensor cores, and more tiles of 128 x 256 than a GPU has multiprocessors.
_MANY_TILES = (2296, 2568, 72)
_MOST_LARGE = 2**25 + 2**22  # elements. Fixed axes make a long case large, and then it gets a single call


def lengths(sizer: Sizer) -> Listed:
    for name in sizer.axes:
        yield Experiment(sizer.along(name, ONE_LONG_LOOP, 3), plan_with(Extra.REPEAT))
        if name not in sizer.outer_axes:
            for regime in (floats.MASKED, floats.TIES, floats.NEGATIVE):
                yield sizer.along(name, 2500, 2).with_tensors(regime=regime)
        for dtype in sizer.signature.dtypes[-2:]:  # sums of one sign show a narrow accumulator
            long = sizer.along(name, 4104, 2).with_tensors(regime=floats.POSITIVE)
            yield replace(long, dtype=dtype, upstream_regime=floats.POSITIVE)


def model_widths(sizer: Sizer) -> Listed:
    """Kernels are specialised for these. The rows of the first tensor get each, and other rows every third."""
    dtypes = itertools.cycle(sizer.signature.dtypes)
    for index, name in enumerate(sizer.row_axes):
        for width in _MODEL_WIDTHS[index % 3 :: 3] if index else _MODEL_WIDTHS:
            if sizer.overload.range_of(name).nearest(width) == width:
                yield replace(sizer.along(name, width, 2), dtype=next(dtypes))


def long_views(sizer: Sizer) -> Listed:
    """The path for long axes is often another kernel, with strides of its own to forget."""
    for index, name in enumerate(reversed(sizer.axes)):
        long, dtypes = sizer.along(name, 2051 if index else 8195, 3), itertools.cycle(sizer.signature.dtypes)
        if name in sizer.outer_axes:
            yield replace(long.with_tensors(layout=Layout.PITCHED), upstream=(Layout.STEPPED,))
            continue
        for layout in (Layout.PITCHED, Layout.STEPPED, Layout.TRANSPOSED):
            yield replace(long.with_tensors(layout=layout), dtype=next(dtypes))
        for layout in (Layout.PITCHED, Layout.STEPPED):
            yield replace(long, upstream=(layout,), dtype=next(dtypes))


def _product_axes(sizer: Sizer) -> list[str]:
    """Rows, columns and depth, where two tensors share an axis and each has one of its own."""
    for a, b in itertools.combinations(sizer.tensors, 2):
        roles = [n for n in a if n not in b], [n for n in b if n not in a], [n for n in a if n in b]
        if all(roles):
            return [names[-1] for names in roles]
    return []


def tall_and_wide(sizer: Sizer) -> Listed:
    """Many tiles along two axes: of a product's result and of each matrix, and fewer along any other two."""
    least, capped = sizer.sized((1,)).with_tensors(grad=False), sizer.signature.capped
    planes = [tuple(axes[-2:]) for axes in (_product_axes(sizer)[:2], *sizer.tensors) if len(set(axes[-2:])) == 2]
    planes = list(dict.fromkeys(planes))[:3]
    for index, (tall, wide) in enumerate(planes):
        if index == 0:
            yield capped(sizer.sized((1,)).resized({tall: _ROUND_SIDE, wide: _ROUND_SIDE}), 2**19)
        yield capped(least.resized({tall: _TALL, wide: _ROUND_SIDE + 1 if index else _WIDE}), 2**21)
    inner = [name for name in reversed(sizer.axes) if name not in sizer.outer_axes]
    thin = sizer.sized((3,)).with_tensors(grad=False)
    for tall, wide in itertools.islice(itertools.permutations(inner, 2), 6):
        if (tall, wide) not in planes and (wide, tall) not in planes:
            yield capped(thin.resized({tall: _TALL, wide: _FEW_TILES}), 2 * MOST_PLAIN)


def many_tiles(sizer: Sizer) -> Listed:
    """On a GPU, so that a block that stays resident takes several."""
    if not (names := _product_axes(sizer)):
        return
    case = sizer.sized((1,)).with_tensors(grad=False).resized(dict(zip(names, _MANY_TILES, strict=True)))
    if sizer.signature.resolve(case).elements <= 2**21 and sizer.signature.looped.keys().isdisjoint(names):
        yield from (replace(case, dtype=dtype) for dtype in sizer.signature.dtypes)


def _long(sizer: Sizer, name: str, length: int) -> Case:
    if length < PAST_BLOCK:
        return sizer.along(name, length, 2)
    return sizer.along(name, length, 1).with_tensors(grad=False)


def extremes(sizer: Sizer, length: int) -> Listed:
    for name in sizer.axes:
        case = _long(sizer, name, length)
        yield replace(case.with_tensors(regime=floats.SPARSE), upstream_regime=floats.SPARSE)
        if length != PAST_GRID:
            continue
        yield case.with_tensors(grad=False)  # sparse values show a dropped term, and dense ones a scale that is off
        if name not in sizer.signature.looped and case.sizes[name] < 2**16:
            whole = sizer.along(name, length, 1, _MOST_LARGE).with_tensors(grad=False)
            if whole.sizes[name] >= 2**16:
                yield Experiment(whole, Plan(fit=Fit.LARGE))


def long_rivals(sizer: Sizer) -> Listed:
    """Values that crowd into one bin, and equal ones far apart, of which a second stage must pick the first."""
    for name in sizer.row_axes[:2]:
        yield _long(sizer, name, PAST_GRID).with_tensors(regime=floats.ALMOST_EQUAL, grad=False)
    for length, name in itertools.product((PAST_GRID, PAST_BLOCK), sizer.axes):
        yield _long(sizer, name, length).with_tensors(regime=floats.TIES)
