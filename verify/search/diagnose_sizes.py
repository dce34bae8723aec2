"""Which sizes a failure hangs on: an empty axis, a tail, a threshold, the rank, or two axes that differ."""

from collections.abc import Callable, Collection
from dataclasses import replace

from verify.cases.case import Case
from verify.cases.shapes import BATCH_AXES
from verify.cases.signature import Signature
from verify.search.factors import Factor, listed

Passes = Callable[[Case], bool]
_BLOCKS = (2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096)
_MOST_ELEMENTS = 2**18


def _label(name: str) -> str:
    return f"leading axis {name.removeprefix('...')}" if name in BATCH_AXES else name


def _resized(change: Callable[[int], int], names: Collection[str]) -> Callable[[Case], Case]:
    return lambda case: case.with_sizes({name: change(size) if name in names else size for name, size in case.axes})


def _to_multiple(block: int) -> Callable[[int], int]:
    return lambda size: max(size // block, 1) * block


def _to_power(least: int) -> Callable[[int], int]:
    return lambda size: max(least, 1 << size.bit_length() >> 1)


def _rounding(case: Case, signature: Signature, passes: Passes) -> Factor | None:
    """The least block to which rounding up makes it pass, and the fewest axes that need it."""

    def rounded(names: Collection[str], block: int) -> Case:
        return _resized(lambda size: max(-(-size // block), 1) * block, names)(case)

    def works(names: Collection[str], block: int) -> bool:
        candidate = signature.resolve(rounded(names, block))
        affordable = signature.work(candidate) <= max(_MOST_ELEMENTS, 2 * signature.work(case))
        return (
            affordable
            and passes(candidate)
            and (candidate.elements > 64 or passes(replace(candidate, seed=case.seed + 7)))
        )

    for block in _BLOCKS:
        sets = [[name] for name in case.sizes] + [list(case.sizes)] * (len(case.sizes) > 1)
        if names := next((names for names in sets if works(names, block)), None):
            for name in list(names) if len(names) > 2 else ():
                names = fewer if works(fewer := [other for other in names if other != name], block) else names
            break
    else:
        return None
    who, sizes = listed(map(_label, names)), listed(f"{_label(name)} = {case.sizes[name]}" for name in names)
    if passes(_resized(lambda size: 3 * block + 1, names)(case)) and passes(
        _resized(lambda size: 5 * block + 3, names)(case)
    ):
        cure = _resized(lambda size: max(size, block), names)
        return Factor("small", f"{sizes}. It passes from {block} up.", f"{who} below {block}", cure)
    if passes(_resized(lambda size: 3 * block, names)(case)):
        cause = f"{sizes}, which is no multiple of {block}. It passes at a multiple."
        return Factor("tail", cause, f"{who} not a multiple of {block}", _resized(_to_multiple(block), names))
    cause = (
        f"{sizes}. It passes at {listed(str(rounded(names, block).sizes[name]) for name in names)}: powers of two only."
    )
    return Factor("tail", cause, f"{who} not a power of two", _resized(_to_power(block), names))


def _threshold(case: Case, passes: Passes, least: int) -> list[Factor]:
    factors = []
    for name, size in sorted(case.axes, key=lambda axis: -axis[1]):
        below = next(
            (
                below
                for below in (size - 1, size // 2)
                if size >= least and passes(case.with_sizes({**case.sizes, name: below}))
            ),
            0,
        )
        if below:
            cause = f"{_label(name)} = {size:,}. It passes at {below:,}."
            factors.append(
                Factor(
                    "large",
                    cause,
                    f"{_label(name)} above {below:,}",
                    _resized(lambda s, most=below: min(s, most), [name]),
                )
            )  # type: ignore[misc]
    return factors[:1]


def _rank(case: Case, signature: Signature, passes: Passes) -> Factor | None:
    def ranked(case: Case, rank: int) -> Case:
        named = {name: size for name, size in case.axes if name not in BATCH_AXES}
        return case.with_sizes({**{name: case.sizes.get(name, 2) for name in BATCH_AXES[:rank]}, **named})

    if not signature.calls[case.form].batched:
        return None
    good = [rank for rank in range(4) if passes(ranked(case, rank))]
    if not good:
        return None
    now = sum(name in BATCH_AXES for name in case.sizes)

    def cure(case: Case) -> Case:
        return case if sum(name in BATCH_AXES for name in case.sizes) in good else ranked(case, good[-1])

    takes = listed(map(str, good), "or")
    return Factor("rank", f"{now} leading axes. It passes with {takes}.", f"other than {takes} leading axes", cure)


def size_factors(case: Case, signature: Signature, passes: Passes, explained: bool) -> list[Factor]:
    """`explained`: another factor is known, for which sizes of 2 or 3 merely make room."""
    sizes = case.sizes
    if "huge" in case.probes:
        cause = f"a tensor of {case.elements:,} elements, whose offsets do not fit 32 bits."
        return [Factor("far", cause, "more than 2^31 elements", lambda case: case)]
    filled = _resized(lambda size: size or 2, sizes)
    if 0 in sizes.values() and passes(filled(case)):
        empty = listed(_label(name) for name, size in case.axes if size == 0)
        return [Factor("empty", f"an empty tensor ({empty} = 0). It passes with elements.", "empty tensors", filled)]
    largest = max(sizes.values(), default=0)
    if explained and largest <= 3:
        return []
    if rank := _rank(case, signature, passes):
        return [rank]

    def equal(case: Case) -> Case:
        return case.with_sizes(dict.fromkeys(case.sizes, min(max(case.sizes.values(), default=0), 67)))

    if (
        len(set(sizes.values())) > 1
        and largest <= 4
        and all(passes(case.with_sizes(dict.fromkeys(sizes, n))) for n in (largest, 5, 6))
    ):
        return [
            Factor(
                "unequal", "axes of different sizes. It passes when all are equal.", "axes of different sizes", equal
            )
        ]
    rounding = _rounding(case, signature, passes) if largest <= _BLOCKS[-1] else None
    if factors := [rounding] if rounding else _threshold(case, passes, least=2):
        return factors
    # One test can ask for several things at once, such as half precision and multiples of 16.
    for dtype in signature.dtypes[1:] if not explained else ():

        def joint(case: Case, dtype: str = dtype) -> Case:
            return replace(_resized(_to_multiple(32), case.sizes)(case), dtype=dtype)

        if signature.work(joint(case)) <= _MOST_ELEMENTS and passes(joint(case)):
            what = f"anything but {dtype} in multiples of 32"
            return [Factor("tail", f"the dtype and the sizes. It passes in {dtype} at multiples of 32.", what, joint)]
    return []
