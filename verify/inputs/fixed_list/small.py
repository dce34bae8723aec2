"""The fixed list's small cases: layouts, values, gradients, and the least sizes."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

from verify.inputs.fixed_list.sizing import RAGGED, ROUND, SMALL, UNEVEN, Listed, Sizer
from verify.inputs.kinds import floats, indices
from verify.inputs.kinds.base import WholeNumbers
from verify.inputs.kinds.indices import Indices
from verify.inputs.kinds.segments import Segments
from verify.inputs.layouts import geometry
from verify.model.case import Case
from verify.model.layouts import LAYOUTS, Layout
from verify.model.plan import Experiment, Extra, plan_with

# Kernels take vector paths only at round sizes, and that is where alignment matters.
_SIZES_FOR = {
    Layout.OFFSET: ROUND,
    Layout.PADDED: ROUND,
    Layout.PITCHED: ROUND,
    Layout.UNIT_STRIDE: (1, 5),
    Layout.FAR: (3, 16, 4),
}
_UPSTREAM_LAYOUTS = (
    *(Layout.EXPANDED, Layout.TRANSPOSED, Layout.STEPPED, Layout.OFFSET),
    *(Layout.SLICED, Layout.FAR, Layout.PITCHED),
)
_UNLIKE_LAYOUTS = (Layout.CONTIGUOUS, Layout.STEPPED, Layout.PITCHED, Layout.SLICED, Layout.TRANSPOSED)
_EVERY_REGIME = (
    *(floats.LARGE, floats.NAN, floats.ZEROS, floats.MASKED, floats.NEGATIVE, floats.LARGE_MEAN),
    *(*floats.FINITE, floats.INF, indices.ENDS),
)


def _moved_by(layout: Layout, case: Case) -> list[str]:
    """The tensors whose shapes have room for the layout."""
    shapes = {arg.name: arg.shape or () for arg in case.tensors}
    return [name for name, shape in shapes.items() if geometry(shape, layout) != geometry(shape, Layout.CONTIGUOUS)]


def layouts(sizer: Sizer) -> Listed:
    for layout in LAYOUTS[1:]:
        rank = 3 if layout in (Layout.PERMUTED, Layout.CHANNELS_LAST) else 1
        case = sizer.sized(_SIZES_FOR.get(layout, SMALL), rank)
        moved = _moved_by(layout, case)
        if layout in (Layout.TRANSPOSED, Layout.STEPPED, Layout.FAR):
            yield from (case.with_arg(name, layout=layout) for name in moved[:4])
        if moved and not (layout in (Layout.STEPPED, Layout.FAR) and len(moved) <= 4):
            yield case.with_tensors(layout=layout)
    for name in dict.fromkeys([*sizer.axes[:1], *sizer.row_axes[:1]]):  # a single stride of 2^31
        two_rows = sizer.sized((1,)).resized({name: 2}).with_tensors(layout=Layout.FAR)
        yield replace(two_rows, upstream=(Layout.FAR,))
    yield sizer.sized((5, 1, 3)).with_tensors(layout=Layout.UNIT_STRIDE)
    yield sizer.sized((16,)).with_tensors(layout=Layout.TRANSPOSED)
    for first, second in itertools.pairwise(sizer.sized(SMALL).tensors[:3]):
        yield sizer.sized(SMALL).with_arg(second.name, same_as=first.name)


def other_dtypes(sizer: Sizer) -> Listed:
    """Vector widths, and with them alignment, differ by dtype."""
    for layout, dtype in itertools.product((Layout.OFFSET, Layout.PADDED), sizer.signature.dtypes[:0:-1]):
        yield replace(sizer.sized(ROUND).with_tensors(layout=layout), dtype=dtype)


def upstreams(sizer: Sizer) -> Listed:
    for layout in _UPSTREAM_LAYOUTS:
        yield replace(sizer.sized(ROUND if layout in (Layout.OFFSET, Layout.PITCHED) else SMALL), upstream=(layout,))


def unread(sizer: Sizer) -> Listed:
    """Stale pages, padding rows and masked keys."""
    for pattern in (SMALL, UNEVEN, ROUND):
        yield sizer.sized(pattern).with_tensors(regime=floats.UNREAD, grad=False)


def values(sizer: Sizer) -> Listed:
    # A few hundred elements, so that a narrow range of bad values is met.
    small = sizer.sized((203,) if len(sizer.axes) == 1 else (11, 19, 6, 3, 2, 2))
    dtypes = sizer.signature.dtypes
    if any(floats.SPREAD in slot.regimes(dtypes[0]) for slot in sizer.overload.slots):
        for case, dtype in itertools.product((small, sizer.sized(RAGGED)), dtypes[:2]):
            yield replace(case, dtype=dtype).with_tensors(regime=floats.SPREAD)
    for regime in _EVERY_REGIME:
        yield small.with_tensors(regime=regime)
    for arg, regime in itertools.product(small.tensors[:3], floats.NON_FINITE):
        yield small.with_arg(arg.name, regime=regime)
    for dtype in dtypes[1:]:
        narrow = (floats.HUGE, floats.LARGE_MEAN, floats.SMALL) if dtype == "float16" else ()
        yield from (replace(small, dtype=dtype).with_tensors(regime=x) for x in (*narrow, floats.LARGE, floats.NAN))


def gradients(sizer: Sizer) -> Listed:
    small = sizer.sized(SMALL)
    yield small.with_tensors(grad=False)
    yield replace(small, no_grad=True)
    for arg in small.tensors[:4]:
        yield small.with_tensors(grad=False).with_arg(arg.name, grad=True)


def _structure_variants(sizer: Sizer, case: Case) -> Iterator[Case]:
    for slot, arg in zip(sizer.overload.slots, case.args, strict=True):
        if isinstance(slot.kind, Segments) or (isinstance(slot.kind, Indices) and (slot.kind.low or slot.kind.unique)):
            yield from map(case.swapping, slot.kind.variants(arg))


def structures(sizer: Sizer) -> Listed:
    """Segments, lengths and pages: with room for several blocks, and pointing at rows past element 2^31."""
    if not any(isinstance(slot.kind, WholeNumbers) for slot in sizer.overload.slots):
        return
    small = sizer.sized(SMALL)
    for arg in small.tensors[:4]:
        far = small.with_tensors(regime=indices.ENDS).with_arg(arg.name, layout=Layout.FAR)
        yield from (far, *itertools.islice(_structure_variants(sizer, far), 1))
    for name in sizer.axes:
        yield from _structure_variants(sizer, sizer.along(name, 331, 4))


def like_the_example(sizer: Sizer) -> Listed:
    """Axes that are equal there are tied again, at other sizes."""
    stated = sizer.signature.example.sizes if sizer.signature.example else {}
    if len(set(stated.values())) == len(stated) and 1 not in stated.values():
        return
    for pattern in (SMALL, RAGGED):
        others = {**dict(zip(dict.fromkeys(stated.values()), itertools.cycle(pattern))), 1: 1}
        tied = sizer.sized(pattern).resized({name: others[size] for name, size in stated.items()})
        yield sizer.signature.capped(tied, 4 * sizer.max_elements)


def crossings(sizer: Sizer) -> Listed:
    """What every form gets, since each may have a kernel of its own."""
    for layout in (Layout.TRANSPOSED, Layout.PERMUTED, Layout.CHANNELS_LAST, Layout.PITCHED):
        pattern = UNEVEN if layout == Layout.CHANNELS_LAST else ROUND
        case = sizer.sized(pattern, rank=1 if layout == Layout.PITCHED else 2)
        if _moved_by(layout, case):
            yield case.with_tensors(layout=layout)
    small = mixed = sizer.sized(SMALL)
    # In one layout two tensors often have equal strides, and one can be taken for the other.
    for arg, layout in zip(small.tensors, itertools.cycle(_UNLIKE_LAYOUTS)):
        mixed = mixed.with_arg(arg.name, layout=layout)
    if len(small.tensors) > 1:
        yield mixed
    yield small.with_tensors(layout=Layout.EXPANDED)
    yield small.with_tensors(regime=floats.INF)
    yield from (small.resized({name: 1}) for name in sizer.axes)


def sizes(sizer: Sizer) -> Listed:
    small, signature = sizer.sized(SMALL), sizer.signature
    for size, name in itertools.product((0, 1), sizer.axes):
        yield small.resized({name: size})
    yield sizer.sized((1,))
    yield from (sizer.sized(SMALL, rank) for rank in (0, 2, 3))
    most = 4 * sizer.max_elements + 3
    filled = signature.capped(sizer.sized((1,)).with_sizes(dict.fromkeys(sizer.axes, most)), most)
    uneven = {name: size + 3 for name, size in filled.axes if size % 32 == 0}  # halving leaves powers of two
    yield Experiment(filled.resized(uneven), plan_with(Extra.REPEAT))
