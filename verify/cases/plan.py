"""The fixed list that opens every search, so that no verdict hangs on a lucky seed."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace

from verify.cases import regimes
from verify.cases.case import Case
from verify.cases.layouts import geometry
from verify.cases.shapes import BATCH_AXES, names_in
from verify.cases.signature import Signature
from verify.cases.specs import LAYOUTS, Choice

_SMALL = (5, 7, 3, 6, 4, 2)
_ROUND = (32, 64, 16, 8, 8, 8)
_RAGGED = (67, 131, 37, 9, 5, 3)
_UNEVEN = (9, 11, 13, 10, 3, 2)
# Kernels take vector paths only at round sizes, and that is where alignment matters.
_SIZES_FOR = {"offset": _ROUND, "padded": _ROUND, "pitched": _ROUND, "unit-stride": (1, 5), "far": (3, 16, 4)}
_PAST_GRID = 70_001  # past the 65,535 blocks of a grid's y and z, and past 48 KB of shared memory
_PAST_BLOCK = 2**20 + 1  # past Triton's largest block
# Rows, columns and depth: aligned for tensor cores, and more tiles of 128 x 256 than a GPU has multiprocessors.
_MANY_TILES = (2296, 2568, 72)
# In elements. Fixed axes make a long case large: up to the first limit it is judged in full, then only roughly.
_MOST_JUDGED, _MOST_ROUGH = 2**17 + 2**14, 2**25 + 2**22


@dataclass(frozen=True)
class _Planner:
    signature: Signature
    form: int
    max_elements: int

    def sized(self, pattern: tuple[int, ...], rank: int = 1) -> Case:
        call = self.signature.calls[self.form]
        names = (*BATCH_AXES[: rank * call.batched], *call.names)
        case = self.signature.blank(self.form).with_sizes(dict(zip(names, itertools.cycle(pattern))))
        case = self.signature.capped(case.with_args(lambda arg: arg.shape is not None, grad=True), self.max_elements)
        return self._with_tails(case) if pattern in (_RAGGED, _UNEVEN) else case

    def _with_tails(self, case: Case) -> Case:
        """An axis that is held up at its least size, which is often round, becomes odd if it may."""
        ranges = {name: self.signature.calls[self.form].range_of(name) for name in case.sizes}
        odd = {name: size | 1 for name, size in case.axes if size == ranges[name].min}
        allowed = {name: size for name, size in odd.items() if ranges[name].nearest(size) == size}
        return self.signature.resolve(case.with_sizes({**case.sizes, **allowed}))

    def along(self, name: str, size: int, others: int, room: int = _MOST_JUDGED) -> Case:
        case = self.sized((others,))
        return self.signature.capped(case.with_sizes({**case.sizes, name: size}), max(4 * size, room), keep=name)

    def choices(self, case: Case) -> Iterator[Case]:
        """`case` with each other value of each plain argument."""
        for slot in self.signature.calls[self.form].slots:
            for index in range(1, min(len(slot.spec.values), 8) if isinstance(slot.spec, Choice) else 0):
                yield case.with_arg(slot.name, choice=index, shown="")

    def basics(self) -> Iterator[Case]:
        for index, dtype in enumerate(self.signature.dtypes):
            if self.form == 0:
                yield replace(self.sized(_SMALL), dtype=dtype, probes=("repeat",))
            if self.form == 0 or (self.form + index) % 2:
                yield replace(self.sized(_ROUND), dtype=dtype)
            else:
                yield replace(self.sized(_RAGGED if index > 1 else _SMALL), dtype=dtype)
        if "float64" in self.signature.dtypes:
            yield replace(self.sized((3, 2)), dtype="float64", probes=("gradcheck",))
        yield from self.choices(self.sized(_SMALL))
        for slot in self.signature.calls[self.form].slots:
            for regime in ("extras", "all-extras"):
                if regime in slot.regimes(self.signature.dtypes[0]):
                    yield self.sized(_SMALL).with_arg(slot.name, regime=regime)

    def crossings(self) -> Iterator[Case]:
        """Options together with strides and tails, since each option may have a kernel of its own."""
        ragged = self.sized(_UNEVEN).with_tensors(layout="padded", regime="negative")
        yield from (ragged, *self.choices(ragged))
        for layout in ("transposed", "permuted", "channels-last"):
            yield self.sized(_ROUND if layout != "channels-last" else _UNEVEN, rank=2).with_tensors(layout=layout)
        small = self.sized(_SMALL)
        yield small.with_tensors(layout="expanded")
        yield small.with_tensors(regime="inf")
        yield from (small.with_sizes({**small.sizes, name: 1}) for name in small.sizes)

    def layouts(self) -> Iterator[Case]:
        for layout in LAYOUTS[1:]:
            case = self.sized(_SIZES_FOR.get(layout, _SMALL), rank=3 if layout in ("permuted", "channels-last") else 1)
            moved = [
                arg.name
                for arg in case.tensors
                if geometry(arg.shape or (), layout) != geometry(arg.shape or (), "contiguous")
            ]
            if layout in ("transposed", "stepped", "far"):
                yield from (case.with_arg(name, layout=layout) for name in moved[:4])
            if moved and not (layout in ("stepped", "far") and len(moved) <= 4):
                yield case.with_tensors(layout=layout)
        yield self.sized((5, 1, 3)).with_tensors(layout="unit-stride")
        yield self.sized((16,)).with_tensors(layout="transposed")
        for first, second in itertools.pairwise(self.sized(_SMALL).tensors[:3]):
            yield self.sized(_SMALL).with_arg(second.name, same_as=first.name)

    def aligned_rows(self) -> Case:
        """Strides that a vector path accepts. Each form may have such a path of its own."""
        return self.sized(_ROUND).with_tensors(layout="pitched")

    def other_dtypes(self) -> Iterator[Case]:
        """Vector widths, and with them tails and alignment, differ by dtype."""
        for layout, dtype in itertools.product(("offset", "padded", "contiguous"), self.signature.dtypes[:0:-1]):
            case = self.sized(_RAGGED if layout == "contiguous" else _ROUND)
            yield replace(case.with_tensors(layout=layout), dtype=dtype)

    def upstreams(self) -> Iterator[Case]:
        for layout in ("expanded", "transposed", "stepped", "offset", "sliced", "far", "pitched"):
            yield replace(self.sized(_ROUND if layout in ("offset", "pitched") else _SMALL), upstream=(layout,))

    def values(self) -> Iterator[Case]:
        # A few hundred elements, so that a narrow range of bad values is met.
        dtypes = self.signature.dtypes
        small = self.sized((203,) if len(self.sized(_SMALL).axes) == 1 else (11, 19, 6, 3, 2, 2))
        for regime in ("large", "nan", "zeros", "masked", "negative", "large-mean", *regimes.FINITE, "inf", "ends"):
            yield small.with_tensors(regime=regime)
        for arg, regime in itertools.product(small.tensors[:3], regimes.NON_FINITE):
            yield small.with_arg(arg.name, regime=regime)
        for dtype, regime in itertools.product(dtypes[1:], ("huge", "large-mean", "small", "large", "nan")):
            if dtype == "float16" or regime in ("large", "nan"):
                yield replace(small, dtype=dtype).with_tensors(regime=regime)

    def gradients(self) -> Iterator[Case]:
        small = self.sized(_SMALL)
        yield small.with_tensors(grad=False)
        yield replace(small, no_grad=True)
        for arg in small.tensors[:4]:
            yield small.with_tensors(grad=False).with_arg(arg.name, grad=True)

    def sizes(self) -> Iterator[Case]:
        small, dtypes = self.sized(_SMALL), self.signature.dtypes
        yield replace(self.sized(_RAGGED), probes=("repeat", "stream"))
        for size, name in itertools.product((0, 1), small.sizes):
            yield small.with_sizes({**small.sizes, name: size})
        yield self.sized((1,))
        yield from (self.sized(_SMALL, rank) for rank in (0, 2, 3))
        yield replace(self.sized(_RAGGED), dtype=dtypes[-1], probes=("repeat",))
        filled = self.sized((1,)).with_sizes(dict.fromkeys(small.sizes, 4 * self.max_elements + 3))
        filled = self.signature.capped(filled, 4 * self.max_elements + 3)
        uneven = {name: size + 3 * (size % 32 == 0) for name, size in filled.axes}  # halving leaves powers of two
        yield replace(filled.with_sizes(uneven), probes=("repeat",))

    def lengths(self) -> Iterator[Case]:
        dtypes = self.signature.dtypes
        for name in self.sized(_SMALL).sizes:
            yield replace(self.along(name, 1025, 3), probes=("repeat",))
            for regime in ("masked", "ties", "negative"):
                yield self.along(name, 2500, 2).with_tensors(regime=regime)
            for dtype in dtypes[-2:]:  # sums of one sign show a narrow accumulator
                long = self.along(name, 4104, 2).with_tensors(regime="positive")
                yield replace(long, dtype=dtype, upstream_regime="positive")

    def long_views(self) -> Iterator[Case]:
        """The path for long axes is often another kernel, with strides of its own to forget."""
        for index, name in enumerate(reversed(self.sized(_SMALL).sizes)):
            long, dtypes = self.along(name, 2051 if index else 8195, 3), itertools.cycle(self.signature.dtypes)
            for layout in ("pitched", "stepped", "transposed"):
                yield replace(long.with_tensors(layout=layout), dtype=next(dtypes))
            for layout in ("pitched", "stepped"):
                yield replace(long, upstream=(layout,), dtype=next(dtypes))

    def planes(self) -> Iterator[Case]:
        """Many tiles along one axis and a few along another, where tiles are dealt out in groups."""
        thin = self.sized((3,)).with_tensors(grad=False)
        for tall, wide in itertools.islice(itertools.permutations(reversed(thin.sizes), 2), 6):
            yield self.signature.capped(thin.with_sizes({**thin.sizes, tall: 1100, wide: 133}), 2 * _MOST_JUDGED)

    def products(self) -> Iterator[Case]:
        """Where two inputs share an axis and each has one of its own: a block that stays resident takes more tiles."""
        least, slots = self.sized((1,)).with_tensors(grad=False), self.signature.calls[self.form].slots
        held = [[name for axis in slot.expressions for name in names_in(axis)] for slot in slots]
        for a, b in itertools.combinations(held, 2):
            roles = [n for n in a if n not in b], [n for n in b if n not in a], [n for n in a if n in b]
            if all(roles):
                sizes = {names[-1]: size for names, size in zip(roles, _MANY_TILES, strict=True)}
                case = self.signature.resolve(least.with_sizes({**least.sizes, **sizes}))
                if case.elements <= 2**21:
                    yield from (replace(case, dtype=dtype) for dtype in self.signature.dtypes)
                return

    def extremes(self, length: int) -> Iterator[Case]:
        for name in self.sized(_SMALL).sizes:
            case = self.along(name, length, 2 if length < _PAST_BLOCK else 1).with_tensors(regime="sparse")
            yield replace(case, upstream_regime="sparse") if length < _PAST_BLOCK else case.with_tensors(grad=False)
            if length == _PAST_GRID and case.sizes[name] < 2**16:
                whole = self.along(name, length, 1, _MOST_ROUGH).with_tensors(grad=False)
                if whole.sizes[name] >= 2**16:
                    yield replace(whole, probes=("huge",))

    def huge(self) -> Iterator[Case]:
        """Past 2^31 real elements, in the narrowest dtype: many rows of 4,096, or one long axis."""
        least = self.sized((1,)).with_tensors(grad=False, regime="normal")
        least = replace(least, dtype=min(self.signature.dtypes, key=lambda name: name[-2:]), probes=("huge",))
        names = list(least.sizes)
        for first, second in [*itertools.permutations(names, 2), *((name, name) for name in names)]:
            wide = self.signature.resolve(least.with_sizes({**least.sizes, second: 4096, first: 1024}))
            rows = (2**31 + 2**22) * 1024 // max(wide.elements, 1)
            case = self.signature.resolve(wide.with_sizes({**wide.sizes, first: rows}))
            if 2**31 < case.elements < 2**31 + 2**26 and (first == second or rows < 2**21):
                yield case
                return

    def huge_backward(self) -> Iterator[Case]:
        """The gradient of a mean over so many elements is zero in float16."""
        for case in self.huge():
            dtype = "bfloat16" if "bfloat16" in self.signature.dtypes else case.dtype
            yield replace(case.with_tensors(grad=True), dtype=dtype)


def opening_cases(signature: Signature, max_elements: int, most: int, *, huge: bool) -> list[Case]:
    """Cheap cases first. The first form gets each layout, regime and size; the others get a few of each.

    If that makes more than `most`, each group keeps its first few.
    """
    first, *others = (_Planner(signature, form, max_elements) for form in range(len(signature.calls)))
    groups = [
        first.basics(),
        first.layouts(),
        first.other_dtypes(),
        first.upstreams(),
        first.values(),
        first.gradients(),
        *(itertools.chain(planner.basics(), planner.crossings()) for planner in others),
        first.sizes(),
        first.crossings(),
        first.lengths(),
        first.long_views(),
        first.planes(),
        first.products() if huge else iter(()),
        first.extremes(_PAST_GRID),
        first.extremes(_PAST_BLOCK),
        first.huge() if huge else iter(()),
        (planner.aligned_rows() for planner in others),
        first.huge_backward() if huge else iter(()),
    ]
    turns: dict[Case, int] = {}
    for group in groups:
        for turn, case in enumerate(group):
            turns.setdefault(signature.resolve(case), turn)
    kept = set(sorted(turns, key=turns.__getitem__)[:most])
    return [case for case in turns if case in kept]
