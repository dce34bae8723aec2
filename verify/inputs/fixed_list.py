"""The fixed list that opens every search, so that no verdict hangs on a lucky seed."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace

from verify.inputs.kinds import floats, indices
from verify.inputs.kinds.base import WholeNumbers
from verify.inputs.kinds.indices import Indices
from verify.inputs.kinds.segments import Segments
from verify.inputs.layouts import geometry
from verify.inputs.shapes import names_in
from verify.inputs.signature import ONE_LONG_LOOP, Signature
from verify.model.case import BATCH_AXES, Case
from verify.model.dtypes import DTYPES
from verify.model.layouts import LAYOUTS, Layout
from verify.model.plan import Experiment, Extra, Fit, Plan, plan_with
from verify.model.regimes import NORMAL

Listed = Iterator[Case | Experiment]  # a bare case gets the plain plan

_REPEAT, _LARGE = plan_with(Extra.REPEAT), Plan(fit=Fit.LARGE)
_SMALL = (5, 7, 3, 6, 4, 2)
_ROUND = (32, 64, 16, 8, 8, 8)
_RAGGED = (67, 131, 37, 9, 5, 3)
_UNEVEN = (9, 11, 13, 10, 3, 2)
# Kernels take vector paths only at round sizes, and that is where alignment matters.
_SIZES_FOR = {
    Layout.OFFSET: _ROUND,
    Layout.PADDED: _ROUND,
    Layout.PITCHED: _ROUND,
    Layout.UNIT_STRIDE: (1, 5),
    Layout.FAR: (3, 16, 4),
}
_PAST_GRID = 70_001  # past the 65,535 blocks of a grid's y and z, and past 48 KB of shared memory
_PAST_BLOCK = 2**20 + 1  # past Triton's largest block
# Rows, columns and depth: aligned for tensor cores, and more tiles of 128 x 256 than a GPU has multiprocessors.
_MANY_TILES = (2296, 2568, 72)
# In elements. Fixed axes make a long case large: past the first limit it gets a single call.
_MOST_PLAIN, _MOST_LARGE = 2**17 + 2**14, 2**25 + 2**22


@dataclass(frozen=True)
class _Lister:
    signature: Signature
    form: int
    max_elements: int

    def sized(self, pattern: tuple[int, ...], rank: int = 1) -> Case:
        overload = self.signature.overloads[self.form]
        names = (*BATCH_AXES[:rank], *overload.names) if overload.batched else overload.names
        case = self.signature.blank(self.form).with_sizes(dict(zip(names, itertools.cycle(pattern))))
        case = self.signature.capped(case.with_tensors(grad=True), self.max_elements)
        return self._with_tails(case) if pattern in (_RAGGED, _UNEVEN) else case

    def _with_tails(self, case: Case) -> Case:
        """An axis that is held up at its least size, which is often round, becomes odd if it may."""
        ranges = {name: self.signature.overloads[self.form].range_of(name) for name in case.sizes}
        odd = {name: size | 1 for name, size in case.axes if size == ranges[name].min}
        allowed = {name: size for name, size in odd.items() if ranges[name].nearest(size) == size}
        return self.signature.resolve(case.resized(allowed))

    def along(self, name: str, size: int, others: int, room: int = _MOST_PLAIN) -> Case:
        case = self.sized((others,))
        return self.signature.capped(case.resized({name: size}), max(4 * size, room), keep=name)

    def variants(self, case: Case) -> Iterator[Case]:
        """`case` with each value that one of its inputs must take: an option, an ignored index."""
        for slot, arg in zip(self.signature.slots(case), case.args, strict=True):
            yield from map(case.swapping, slot.kind.variants(arg))

    def basics(self) -> Listed:
        for index, dtype in enumerate(self.signature.dtypes):
            if self.form == 0:
                yield Experiment(replace(self.sized(_SMALL), dtype=dtype), _REPEAT)
            if self.form == 0 or (self.form + index) % 2:
                yield replace(self.sized(_ROUND), dtype=dtype)
            else:
                yield replace(self.sized(_RAGGED if index > 1 else _SMALL), dtype=dtype)
        if "float64" in self.signature.dtypes:
            yield Experiment(replace(self.sized((3, 2)), dtype="float64"), plan_with(Extra.GRADCHECK))
        yield from self.variants(self.sized(_SMALL))

    def _whole_number_variants(self, case: Case) -> Iterator[Case]:
        for slot, arg in zip(self.signature.slots(case), case.args, strict=True):
            if isinstance(slot.kind, Segments) or (
                isinstance(slot.kind, Indices) and (slot.kind.low or slot.kind.unique)
            ):
                yield from map(case.swapping, slot.kind.variants(arg))

    def structures(self) -> Iterator[Case]:
        """Segments, lengths and pages: with room for several blocks, and pointing at rows past element 2^31."""
        small = self.sized(_SMALL)
        if not any(isinstance(slot.kind, WholeNumbers) for slot in self.signature.slots(small)):
            return
        for arg in small.tensors[:4]:
            far = small.with_tensors(regime=indices.ENDS).with_arg(arg.name, layout=Layout.FAR)
            yield from (far, *itertools.islice(self._whole_number_variants(far), 1))
        for name in small.sizes:
            yield from self._whole_number_variants(self.along(name, 331, 4))

    def unread(self) -> Iterator[Case]:
        """Stale pages, padding rows and masked keys."""
        for pattern in (_SMALL, _UNEVEN, _ROUND):
            yield self.sized(pattern).with_tensors(regime=floats.UNREAD, grad=False)

    def like_the_example(self) -> Iterator[Case]:
        """Axes that are equal there are tied again, at other sizes."""
        stated = self.signature.example.sizes if self.signature.example else {}
        for pattern in (_SMALL, _RAGGED) if len(set(stated.values())) < len(stated) or 1 in stated.values() else ():
            others = {**dict(zip(dict.fromkeys(stated.values()), itertools.cycle(pattern))), 1: 1}
            tied = self.sized(pattern).resized({name: others[size] for name, size in stated.items()})
            yield self.signature.capped(tied, 4 * self.max_elements)

    def crossings(self) -> Iterator[Case]:
        """Options together with strides and tails, since each option may have a kernel of its own."""
        ragged = self.sized(_UNEVEN).with_tensors(layout=Layout.PADDED, regime=floats.NEGATIVE)
        yield from (ragged, *self.variants(ragged))
        for layout in (Layout.TRANSPOSED, Layout.PERMUTED, Layout.CHANNELS_LAST):
            yield self.sized(_ROUND if layout != Layout.CHANNELS_LAST else _UNEVEN, rank=2).with_tensors(layout=layout)
        small = self.sized(_SMALL)
        yield small.with_tensors(layout=Layout.EXPANDED)
        yield small.with_tensors(regime=floats.INF)
        yield from (small.resized({name: 1}) for name in small.sizes)

    def layouts(self) -> Iterator[Case]:
        for layout in LAYOUTS[1:]:
            case = self.sized(
                _SIZES_FOR.get(layout, _SMALL), rank=3 if layout in (Layout.PERMUTED, Layout.CHANNELS_LAST) else 1
            )
            moved = [
                arg.name
                for arg in case.tensors
                if geometry(arg.shape or (), layout) != geometry(arg.shape or (), Layout.CONTIGUOUS)
            ]
            if layout in (Layout.TRANSPOSED, Layout.STEPPED, Layout.FAR):
                yield from (case.with_arg(name, layout=layout) for name in moved[:4])
            if moved and not (layout in (Layout.STEPPED, Layout.FAR) and len(moved) <= 4):
                yield case.with_tensors(layout=layout)
        yield self.sized((5, 1, 3)).with_tensors(layout=Layout.UNIT_STRIDE)
        yield self.sized((16,)).with_tensors(layout=Layout.TRANSPOSED)
        for first, second in itertools.pairwise(self.sized(_SMALL).tensors[:3]):
            yield self.sized(_SMALL).with_arg(second.name, same_as=first.name)

    def aligned_rows(self) -> Case:
        """Strides that a vector path accepts. Each form may have such a path of its own."""
        return self.sized(_ROUND).with_tensors(layout=Layout.PITCHED)

    def other_dtypes(self) -> Iterator[Case]:
        """Vector widths, and with them tails and alignment, differ by dtype."""
        for layout, dtype in itertools.product(
            (Layout.OFFSET, Layout.PADDED, Layout.CONTIGUOUS), self.signature.dtypes[:0:-1]
        ):
            case = self.sized(_RAGGED if layout == Layout.CONTIGUOUS else _ROUND)
            yield replace(case.with_tensors(layout=layout), dtype=dtype)

    def upstreams(self) -> Iterator[Case]:
        for layout in (
            Layout.EXPANDED,
            Layout.TRANSPOSED,
            Layout.STEPPED,
            Layout.OFFSET,
            Layout.SLICED,
            Layout.FAR,
            Layout.PITCHED,
        ):
            yield replace(
                self.sized(_ROUND if layout in (Layout.OFFSET, Layout.PITCHED) else _SMALL), upstream=(layout,)
            )

    def values(self) -> Iterator[Case]:
        # A few hundred elements, so that a narrow range of bad values is met.
        dtypes = self.signature.dtypes
        small = self.sized((203,) if len(self.sized(_SMALL).axes) == 1 else (11, 19, 6, 3, 2, 2))
        for regime in (
            floats.LARGE,
            floats.NAN,
            floats.ZEROS,
            floats.MASKED,
            floats.NEGATIVE,
            floats.LARGE_MEAN,
            *floats.FINITE,
            floats.INF,
            indices.ENDS,
        ):
            yield small.with_tensors(regime=regime)
        for arg, regime in itertools.product(small.tensors[:3], floats.NON_FINITE):
            yield small.with_arg(arg.name, regime=regime)
        for dtype, regime in itertools.product(
            dtypes[1:], (floats.HUGE, floats.LARGE_MEAN, floats.SMALL, floats.LARGE, floats.NAN)
        ):
            if dtype == "float16" or regime in (floats.LARGE, floats.NAN):
                yield replace(small, dtype=dtype).with_tensors(regime=regime)

    def gradients(self) -> Iterator[Case]:
        small = self.sized(_SMALL)
        yield small.with_tensors(grad=False)
        yield replace(small, no_grad=True)
        for arg in small.tensors[:4]:
            yield small.with_tensors(grad=False).with_arg(arg.name, grad=True)

    def sizes(self) -> Listed:
        small, dtypes = self.sized(_SMALL), self.signature.dtypes
        yield Experiment(self.sized(_RAGGED), plan_with(Extra.REPEAT, Extra.STREAMS, Extra.GRAPH))
        for size, name in itertools.product((0, 1), small.sizes):
            yield small.resized({name: size})
        yield self.sized((1,))
        yield from (self.sized(_SMALL, rank) for rank in (0, 2, 3))
        yield Experiment(replace(self.sized(_RAGGED), dtype=dtypes[-1]), _REPEAT)
        filled = self.sized((1,)).with_sizes(dict.fromkeys(small.sizes, 4 * self.max_elements + 3))
        filled = self.signature.capped(filled, 4 * self.max_elements + 3)
        uneven = {name: size + 3 for name, size in filled.axes if size % 32 == 0}  # halving leaves powers of two
        yield Experiment(filled.resized(uneven), _REPEAT)

    def lengths(self) -> Listed:
        dtypes = self.signature.dtypes
        for name in self.sized(_SMALL).sizes:
            yield Experiment(self.along(name, ONE_LONG_LOOP, 3), _REPEAT)
            for regime in (floats.MASKED, floats.TIES, floats.NEGATIVE):
                yield self.along(name, 2500, 2).with_tensors(regime=regime)
            for dtype in dtypes[-2:]:  # sums of one sign show a narrow accumulator
                long = self.along(name, 4104, 2).with_tensors(regime=floats.POSITIVE)
                yield replace(long, dtype=dtype, upstream_regime=floats.POSITIVE)

    def long_views(self) -> Iterator[Case]:
        """The path for long axes is often another kernel, with strides of its own to forget."""
        for index, name in enumerate(reversed(self.sized(_SMALL).sizes)):
            long, dtypes = self.along(name, 2051 if index else 8195, 3), itertools.cycle(self.signature.dtypes)
            for layout in (Layout.PITCHED, Layout.STEPPED, Layout.TRANSPOSED):
                yield replace(long.with_tensors(layout=layout), dtype=next(dtypes))
            for layout in (Layout.PITCHED, Layout.STEPPED):
                yield replace(long, upstream=(layout,), dtype=next(dtypes))

    def planes(self) -> Iterator[Case]:
        """Many tiles along one axis and a few along another, where tiles are dealt out in groups."""
        thin = self.sized((3,)).with_tensors(grad=False)
        for tall, wide in itertools.islice(itertools.permutations(reversed(thin.sizes), 2), 6):
            yield self.signature.capped(thin.resized({tall: 1100, wide: 133}), 2 * _MOST_PLAIN)

    def products(self) -> Iterator[Case]:
        """Where two inputs share an axis and each has one of its own: a block that stays resident takes more tiles."""
        least, slots = self.sized((1,)).with_tensors(grad=False), self.signature.overloads[self.form].slots
        held = [[name for axis in slot.kind.expressions for name in names_in(axis)] for slot in slots]
        for a, b in itertools.combinations(held, 2):
            roles = [n for n in a if n not in b], [n for n in b if n not in a], [n for n in a if n in b]
            if all(roles):
                sizes = {names[-1]: size for names, size in zip(roles, _MANY_TILES, strict=True)}
                case = self.signature.resolve(least.resized(sizes))
                if case.elements <= 2**21 and self.signature.looped.keys().isdisjoint(sizes):
                    yield from (replace(case, dtype=dtype) for dtype in self.signature.dtypes)
                return

    def extremes(self, length: int) -> Listed:
        for name in self.sized(_SMALL).sizes:
            case = self.along(name, length, 2 if length < _PAST_BLOCK else 1).with_tensors(regime=floats.SPARSE)
            yield (
                replace(case, upstream_regime=floats.SPARSE) if length < _PAST_BLOCK else case.with_tensors(grad=False)
            )
            if length == _PAST_GRID:  # sparse values show a dropped term, and dense ones a scale that is slightly off
                yield case.with_tensors(regime=NORMAL, grad=False)
            if length == _PAST_GRID and name not in self.signature.looped and case.sizes[name] < 2**16:
                whole = self.along(name, length, 1, _MOST_LARGE).with_tensors(grad=False)
                if whole.sizes[name] >= 2**16:
                    yield Experiment(whole, _LARGE)

    def long_ties(self) -> Iterator[Case]:
        """Equal candidates in blocks far apart, where a second stage must pick the first of them."""
        for length, name in itertools.product((_PAST_GRID, _PAST_BLOCK), self.sized(_SMALL).sizes):
            case = self.along(name, length, 2 if length < _PAST_BLOCK else 1).with_tensors(regime=floats.TIES)
            yield case if length < _PAST_BLOCK else case.with_tensors(grad=False)

    def huge(self) -> Iterator[Experiment]:
        """Past 2^31 real elements, in the narrowest dtype: many rows of 4,096, or one long axis."""
        least = self.sized((1,)).with_tensors(grad=False, regime=NORMAL)
        least = replace(least, dtype=min(self.signature.dtypes, key=lambda name: DTYPES[name].bytes))
        names = [name for name in least.sizes if name not in self.signature.looped and not self.signature.is_built]
        for first, second in [*itertools.permutations(names, 2), *((name, name) for name in names)]:
            wide = self.signature.resolve(least.resized({second: 4096, first: 1024}))
            rows = (2**31 + 2**22) * 1024 // max(wide.elements, 1)
            case = self.signature.resolve(wide.resized({first: rows}))
            if 2**31 < case.elements < 2**31 + 2**26 and (first == second or rows < 2**21):
                yield Experiment(case, _LARGE)
                return

    def huge_backward(self) -> Listed:
        """The gradient of a mean over so many elements is zero in float16."""
        for forward in self.huge():
            dtype = "bfloat16" if "bfloat16" in self.signature.dtypes else forward.case.dtype
            yield forward.on(replace(forward.case.with_tensors(grad=True), dtype=dtype))


def aligned_cases(signature: Signature, max_elements: int) -> list[Case]:
    """The plainest case of each dtype at round sizes, which is where a kernel takes its main path."""
    round_sizes = _Lister(signature, 0, max_elements).sized(_ROUND)
    return [signature.resolve(replace(round_sizes, dtype=dtype)) for dtype in signature.dtypes]


def is_long_tie(case: Case) -> bool:
    return case.longest_axis > 2**14 and any(arg.regime == floats.TIES for arg in case.tensors)


def fixed_list(signature: Signature, max_elements: int, most: int, *, huge: bool) -> list[Experiment]:
    """Cheap cases first. The first form gets each layout, regime and size; the others get a few of each.

    If that makes more than `most`, each group keeps its first few.
    """
    first, *others = (_Lister(signature, form, max_elements) for form in range(signature.forms))
    groups: list[Listed] = [
        first.basics(),
        first.layouts(),
        first.other_dtypes(),
        first.upstreams(),
        first.unread(),  # first, as any regime with NaN would trip such a kernel too
        first.values(),
        first.gradients(),
        first.structures(),
        first.like_the_example(),
        *(itertools.chain(lister.basics(), lister.crossings()) for lister in others),
        first.sizes(),
        first.crossings(),
        first.lengths(),
        first.long_views(),
        first.planes(),
        first.products() if huge else iter(()),
        first.extremes(_PAST_GRID),
        first.extremes(_PAST_BLOCK),
        first.long_ties(),
        first.huge() if huge else iter(()),
        (lister.aligned_rows() for lister in others),
        first.huge_backward() if huge else iter(()),
    ]
    turns: dict[Experiment, int] = {}
    for group in groups:
        for turn, listed in enumerate(group):
            experiment = listed if isinstance(listed, Experiment) else Experiment(listed)
            turns.setdefault(experiment.on(signature.resolve(experiment.case)), turn)
    kept = set(sorted(turns, key=turns.__getitem__)[:most])
    return [experiment for experiment in turns if experiment in kept]
