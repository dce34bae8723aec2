"""Which sizes a failure hangs on: an empty axis, a tail, a threshold, the rank, or two axes that differ."""

from collections.abc import Collection, Sequence

from verify.inputs.signature import Signature
from verify.model import factors
from verify.model.case import BATCH_AXES, Case
from verify.model.factors import VALUE_NEEDS, Factor, Need, leading_axes, with_leading_axes
from verify.search.causes.passing import Passes, passes_thrice
from verify.search.shrink import TOO_LARGE_TO_VARY

_BLOCKS = (2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096)
_MOST_WORK = 2**18


def _rounded_up(case: Case, names: Collection[str], block: int) -> Case:
    return case.resized({name: max(-(-case.sizes[name] // block), 1) * block for name in names})


def _least_rounding(case: Case, signature: Signature, passes: Passes) -> tuple[list[str], int] | None:
    """The least block to which rounding up makes it pass, and the fewest axes that need it."""

    def works(names: Collection[str], block: int) -> bool:
        candidate = _rounded_up(case, names, block)
        affordable = signature.work(signature.resolve(candidate)) <= max(_MOST_WORK, 2 * signature.work(case))
        affordable &= all(
            candidate.sizes[name] <= 2 * max(signature.looped.get(name, block), case.sizes[name], 32) for name in names
        )
        return affordable and (passes(candidate) if block < 64 else passes_thrice(candidate, passes))  # long sums blur

    choices = [[name] for name in case.sizes]
    choices += [names for names in signature.equal_axes if set(names) < case.sizes.keys()]
    if len(case.sizes) > 1:
        choices.append(list(case.sizes))
    for block in _BLOCKS:
        if names := next((names for names in choices if works(names, block)), None):
            if len(names) > 2:
                for name in list(names):
                    fewer = [other for other in names if other != name]
                    names = fewer if works(fewer, block) else names
            return names, block
    return None


def _tail(case: Case, signature: Signature, passes: Passes) -> Factor | None:
    if case.longest_axis > _BLOCKS[-1] or not (least := _least_rounding(case, signature, passes)):
        return None
    names, block = least
    rounded = _rounded_up(case, names, block)

    def passes_at(times: int, plus: int = 0) -> bool:
        return passes(rounded.resized({name: times * rounded.sizes[name] + plus for name in names}))

    failing = tuple((name, case.sizes[name]) for name in names)
    passing = tuple(rounded.sizes[name] for name in names)
    if all(size < block for _, size in failing) and passes_at(1, 1) and passes_at(5, 3):
        return factors.BelowBlock(failing, block)
    if all(map(passes_at, (3, 2, 5))):
        return factors.Tail(failing, block)
    if passes_at(2) and all(size.bit_count() == 1 for size in passing):
        return factors.NoPowerOfTwo(failing, passing, block)
    if block < 16 or any(size > block for _, size in failing):
        return None
    return factors.NotOneBlock(failing, block)


def _threshold(case: Case, passes: Passes, least: int) -> Factor | None:
    for name, size in sorted(case.axes, key=lambda axis: -axis[1]):
        if size >= least:
            for below in (size - 1, size // 2):
                if passes(case.resized({name: below})):
                    return factors.Threshold(name, size, below)
    return None


def _rank(case: Case, signature: Signature, passes: Passes) -> Factor | None:
    # Dropping an axis that is longer than 2 changes the size as much as the rank.
    if not signature.overloads[case.form].batched or any(case.sizes.get(name, 0) > 2 for name in BATCH_AXES):
        return None
    passing = tuple(count for count in range(4) if passes(with_leading_axes(case, count)))
    return factors.Rank(leading_axes(case), passing) if passing else None


def _unequal(case: Case, passes: Passes) -> Factor | None:
    sizes = set(case.sizes.values())
    if len(sizes) < 2 or max(sizes) > 4:
        return None
    all_equal = (case.with_sizes(dict.fromkeys(case.sizes, size)) for size in (max(sizes), 5, 6))
    return factors.UnequalAxes() if all(map(passes, all_equal)) else None


def _dtype_and_tail(case: Case, signature: Signature, passes: Passes) -> Factor | None:
    for dtype in signature.dtypes:
        factor = factors.DtypeAndTail(dtype, 32)
        if dtype != case.dtype and signature.work(factor.cure(case)) <= _MOST_WORK and passes(factor.cure(case)):
            return factor
    return None


def large_size_factor(case: Case, passes: Passes) -> Factor:
    """For a large case. Its size is why it was run at all."""
    threshold = _threshold(case, passes, 2) if case.elements < TOO_LARGE_TO_VARY else None
    return threshold or factors.ManyElements(case.elements)


def built_shapes_factor(failing: Case, passed: Sequence[Case]) -> Factor | None:
    """By the cases that have run, with their shapes as they were built."""

    def shapes(case: Case) -> tuple[tuple[str, tuple[int, ...]], ...]:
        return tuple((arg.name, arg.shape or ()) for arg in case.tensors)

    others = [case for case in passed if case.dtype == failing.dtype and case.elements]
    if not others or shapes(failing) in map(shapes, others):
        return None
    nearest = min(others, key=lambda case: abs(case.elements - failing.elements))
    return factors.BuiltShapes(shapes(failing), shapes(nearest), any(x.elements > failing.elements for x in others))


def size_factor(case: Case, signature: Signature, passes: Passes, known: frozenset[Need]) -> Factor | None:
    """`known` are the needs that have been found so far. Sizes of 2 or 3 may merely make room for those."""
    empty = factors.Empty(tuple(name for name, size in case.axes if size == 0))
    # Round sizes too, for a kernel that has a fault in its tails as well.
    if empty.axes and (passes(empty.cure(case)) or passes(_rounded_up(case, empty.axes, 32))):
        return empty
    others = known - {Need.DTYPE}
    least_sizes = signature.blank(case.form).sizes
    if Need.PAST_32_BITS in others:  # where the far elements lie changes with every size
        return None
    if others and all(size <= max(3, least_sizes.get(name, 0)) for name, size in case.axes):
        # Padding lanes do harm only with some values, such as a zero that outweighs a row of negative numbers.
        tail = _tail(case, signature, passes) if others <= VALUE_NEEDS else None
        return tail if tail and tail.need is not Need.SMALL else None
    # More elements are more chances of a rare value, which makes a small threshold an accident.
    least = 2
    if known:
        least = 65 if known & VALUE_NEEDS else 5
    factor = _rank(case, signature, passes) or _unequal(case, passes) or _tail(case, signature, passes)
    if factor is None:
        return _threshold(case, passes, least) or (None if known else _dtype_and_tail(case, signature, passes))
    if factor.need in (Need.SMALL, Need.ONE_BLOCK):
        # If less passes too, then more passed only because a long sum hides an error.
        return _threshold(case, passes, max(least, 5)) or factor
    return factor
