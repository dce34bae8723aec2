"""Learns from a kernel's refusals which sizes it takes, one axis at a time, starting from a case that it accepts."""

from collections.abc import Callable, Sequence

from verify.inputs.ranges import SizeRange
from verify.model.case import Case
from verify.model.outcome import Status
from verify.model.plan import Experiment, Plan, Question
from verify.search.tester import Tester

_STEPS = (2, 4, 8, 16, 32, 64, 128, 256)
_MOST_GROWTH = 16


def _furthest(takes: Callable[[int], bool], sizes: list[int], start: int) -> int:
    """The last of `sizes` up to which all are taken."""
    return next(
        (before for before, size in zip([start, *sizes], sizes, strict=False) if not takes(size)), [start, *sizes][-1]
    )


def _range(takes: Callable[[int], bool], size: int, allowed: SizeRange) -> SizeRange:
    """For an axis whose next size is refused."""
    if takes(size - allowed.multiple_of) and takes(size // 2 + allowed.multiple_of):  # the example is at a limit
        return SizeRange(allowed.min, size, allowed.multiple_of)
    halves = [size >> shift for shift in range(1, size.bit_length()) if size % (1 << shift) == 0]
    doubles = [size << shift for shift in range(1, _MOST_GROWTH.bit_length())]
    least, most = _furthest(takes, halves, size), _furthest(takes, doubles, size)
    limit = None if most == doubles[-1] else most
    for step in (step for step in _STEPS if size % step == 0 and step % allowed.multiple_of == 0):
        others = [other for other in (size + step, size - step, size + 2 * step) if 0 < other <= (limit or 4 * size)]
        if (odd := [other for other in others if other.bit_count() > 1]) and all(map(takes, odd)):
            return SizeRange(
                max(min(least, size - step), allowed.min, step) if takes(size - step) else least, limit, step
            )
    return (
        SizeRange(least, limit, power_of_two=True) if size.bit_count() == 1 and least < most else SizeRange(size, size)
    )


def accepted_sizes(tester: Tester, case: Case) -> tuple[dict[str, SizeRange], dict[str, str]]:
    """Ranges for the axes whose next size after that in `case` is refused, and which of them follow others."""
    signature, overload = tester.signature, tester.signature.overloads[case.form]

    def status(names: Sequence[str], size: int) -> Status | None:
        other = signature.resolve(case.with_tensors(grad=False).resized(dict.fromkeys(names, size)))
        if any(other.sizes[name] != size for name in names) or size < 1:
            return None
        return tester.run(Experiment(other, Plan(question=Question.ACCESSES))).status

    def range_of(names: Sequence[str]) -> SizeRange | None:
        size, allowed = case.sizes[names[0]], overload.range_of(names[0])
        if not size or status(names, size + allowed.multiple_of) is not Status.REFUSED:
            return None
        return _range(lambda other: status(names, other) in (Status.RAN, Status.UNCHECKED), size, allowed)

    ranges = {name: narrower for name in case.sizes if (narrower := range_of([name]))}
    follows: dict[str, str] = {}
    for equal in signature.equal_axes:
        # Axes that cannot move alone may move together, as the head sizes of keys and values do.
        stuck = [name for name in equal if name in ranges and ranges[name].min == ranges[name].max]
        if len(stuck) > 1 and len({case.sizes[name] for name in stuck}) == 1:
            ranges = {name: each for name, each in ranges.items() if name not in stuck}
            ranges |= {stuck[0]: together} if (together := range_of(stuck)) else {}
            follows |= dict.fromkeys(stuck[1:], stuck[0])
    return ranges, follows
