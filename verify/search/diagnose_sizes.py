"""Which sizes a failure hangs on: an empty axis, a tail, a threshold, the rank, or two axes that differ."""

import functools
from collections.abc import Callable, Collection
from dataclasses import replace

from verify.cases.case import Case
from verify.cases.shapes import BATCH_AXES
from verify.cases.signature import Signature
from verify.search.factors import VALUE_TAGS, Factor, Passes, listed, passes_thrice
from verify.search.shrink import TOO_LARGE_TO_VARY

_BLOCKS = (2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096)
_MOST_WORK = 2**18


def _label(name: str) -> str:
    return f"leading axis {name.removeprefix('...')}" if name in BATCH_AXES else name


def _resized(change: Callable[[int], int], names: Collection[str]) -> Callable[[Case], Case]:
    return lambda case: case.with_sizes({name: change(size) if name in names else size for name, size in case.axes})


def _to_multiple(block: int) -> Callable[[int], int]:
    return lambda size: max(size // block, 1) * block


def _rounded_up(case: Case, names: Collection[str], block: int) -> Case:
    return _resized(lambda size: max(-(-size // block), 1) * block, names)(case)


def _least_rounding(case: Case, signature: Signature, passes: Passes) -> tuple[list[str], int] | None:
    """The least block to which rounding up makes it pass, and the fewest axes that need it."""

    def works(names: Collection[str], block: int) -> bool:
        candidate = _rounded_up(case, names, block)
        affordable = signature.work(signature.resolve(candidate)) <= max(_MOST_WORK, 2 * signature.work(case))
        return affordable and (passes(candidate) if block < 64 else passes_thrice(candidate, passes))  # long sums blur

    sets = [[name] for name in case.sizes] + [list(case.sizes)] * (len(case.sizes) > 1)
    for block in _BLOCKS:
        if names := next((names for names in sets if works(names, block)), None):
            for name in list(names) if len(names) > 2 else ():
                names = fewer if works(fewer := [other for other in names if other != name], block) else names
            return names, block
    return None


def _tail(case: Case, signature: Signature, passes: Passes) -> Factor | None:
    if max(case.sizes.values(), default=0) > _BLOCKS[-1] or not (least := _least_rounding(case, signature, passes)):
        return None
    names, block = least
    rounded = _rounded_up(case, names, block)

    def passes_at(times: int, plus: int = 0) -> bool:
        return passes(_resized(lambda size: times * size + plus, names)(rounded))

    who, sizes = listed(map(_label, names)), listed(f"{_label(name)} = {case.sizes[name]}" for name in names)
    if all(case.sizes[name] < block for name in names) and passes_at(1, 1) and passes_at(5, 3):
        cure = _resized(functools.partial(max, block), names)
        return Factor("small", f"{sizes}. It passes from {block} up.", f"{who} below {block}", cure)
    if all(map(passes_at, (3, 2, 5))):
        cause = f"{sizes}, which is no multiple of {block}. It passes at a multiple."
        return Factor("tail", cause, f"{who} not a multiple of {block}", _resized(_to_multiple(block), names))
    good = listed(str(rounded.sizes[name]) for name in names)
    if passes_at(2) and all(rounded.sizes[name].bit_count() == 1 for name in names):
        cure = _resized(lambda size: max(block, 1 << size.bit_length() >> 1), names)
        return Factor("tail", f"{sizes}. It passes at {good}: powers of two only.", f"{who} not a power of two", cure)
    if block < 16 or any(case.sizes[name] > block for name in names):
        return None
    # It may fill exactly one block: the padding lanes are wrong below that, and the second block above.
    return Factor(
        "one block", f"{sizes}. It passes at {good}.", f"{who} other than {good}", _resized(lambda _: block, names)
    )


def _threshold(case: Case, passes: Passes, least: int) -> Factor | None:
    for name, size in sorted(case.axes, key=lambda axis: -axis[1]):
        for below in (size - 1, size // 2) if size >= least else ():
            if passes(case.with_sizes(case.sizes | {name: below})):
                cause = f"{_label(name)} = {size:,}. It passes at {below:,}."
                cure = _resized(functools.partial(min, below), [name])
                return Factor("large", cause, f"{_label(name)} above {below:,}", cure)
    return None


def _rank(case: Case, signature: Signature, passes: Passes) -> Factor | None:
    def rank_of(case: Case) -> int:
        return sum(name in BATCH_AXES for name in case.sizes)

    def ranked(case: Case, rank: int) -> Case:
        named = {name: size for name, size in case.axes if name not in BATCH_AXES}
        return case.with_sizes({name: case.sizes.get(name, 2) for name in BATCH_AXES[:rank]} | named)

    # Dropping an axis that is longer than 2 changes the size as much as the rank.
    if not signature.calls[case.form].batched or any(case.sizes.get(name, 0) > 2 for name in BATCH_AXES):
        return None
    if not (good := [rank for rank in range(4) if passes(ranked(case, rank))]):
        return None
    takes = listed(map(str, good), "or")
    cause = f"the rank, with {rank_of(case)} leading axes. It passes with {takes}."
    refused = f"other than {takes} leading axes"
    return Factor("rank", cause, refused, lambda case: case if rank_of(case) in good else ranked(case, good[-1]))


def _unequal(case: Case, passes: Passes) -> Factor | None:
    def equal(case: Case) -> Case:
        return case.with_sizes(dict.fromkeys(case.sizes, min(max(case.sizes.values(), default=0), 67)))

    sizes = set(case.sizes.values())
    if len(sizes) < 2 or max(sizes) > 4:
        return None
    if not all(passes(case.with_sizes(dict.fromkeys(case.sizes, size))) for size in (max(sizes), 5, 6)):
        return None
    return Factor("unequal", "axes of different sizes. It passes when all are equal.", "axes of different sizes", equal)


def _dtype_and_tail(case: Case, signature: Signature, passes: Passes) -> Factor | None:
    """One test in a wrapper can ask for several things at once, such as half precision and multiples of 16."""

    def joint(dtype: str, case: Case) -> Case:
        return replace(_resized(_to_multiple(32), case.sizes)(case), dtype=dtype)

    for dtype in (dtype for dtype in signature.dtypes if dtype != case.dtype):
        if signature.work(joint(dtype, case)) <= _MOST_WORK and passes(joint(dtype, case)):
            cause = f"the dtype and the sizes. It passes in {dtype} at multiples of 32."
            return Factor("tail", cause, f"anything but {dtype} in multiples of 32", functools.partial(joint, dtype))
    return None


def size_factor(case: Case, signature: Signature, passes: Passes, others: Collection[str]) -> Factor | None:
    """`others` are the tags of the factors known so far. Sizes of 2 or 3 may merely make room for those."""
    if "huge" in case.probes and case.elements < 2**31:
        large = Factor("large", f"a tensor of {case.elements:,} elements.", "large tensors", lambda case: case)
        return (case.elements < TOO_LARGE_TO_VARY and _threshold(case, passes, 2)) or large
    if "huge" in case.probes:
        cause = f"a tensor of {case.elements:,} elements, whose offsets do not fit 32 bits."
        return Factor("far", cause, "more than 2^31 elements", lambda case: case)
    filled = _resized(lambda size: size or 2, case.sizes)
    if 0 in case.sizes.values() and passes(filled(case)):
        empty = listed(_label(name) for name, size in case.axes if size == 0)
        return Factor("empty", f"an empty tensor ({empty} = 0). It passes with elements.", "empty tensors", filled)
    largest, explained = max(case.sizes.values(), default=0), bool(set(others) - {"dtype"})
    if explained and largest <= 3:
        # Padding lanes do harm only with some values, such as a zero that outweighs a row of negative numbers.
        tail = _tail(case, signature, passes) if set(others) <= {*VALUE_TAGS, "dtype"} else None
        return tail if tail and tail.tag != "small" else None
    factor = _rank(case, signature, passes) or _unequal(case, passes) or _tail(case, signature, passes)
    # More elements are more chances of a rare value, which makes a small threshold an accident.
    least = 65 if VALUE_TAGS & set(others) else 5 if others else 2
    if factor is not None:
        # If less passes too, then more passed only because a long sum hides an error.
        return (factor.tag in ("small", "one block") and _threshold(case, passes, max(least, 5))) or factor
    return _threshold(case, passes, least) or (None if others else _dtype_and_tail(case, signature, passes))
