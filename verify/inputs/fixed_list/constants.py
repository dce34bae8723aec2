"""Cases whose sizes come from the numbers in the kernel itself: its blocks, windows and shared arrays."""

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

from verify.inputs.fixed_list.sizing import Sizer
from verify.inputs.kinds.choice import MOST_TRIED
from verify.inputs.signature import Signature
from verify.model.case import Argument
from verify.model.outcome import Outcome
from verify.model.plan import Experiment

_LEAST, _GREATEST = 8, 2**16  # small cases have what is below
_LEAST_WINDOW, _USUAL_BLOCK, _GREATEST_BLOCK = 4, 128, 1024
_OTHER_AXES = 2
_SEEN_ENOUGH = 8  # launches
_MOST_UNUSUAL, _MOST_USUAL = 48, 9  # cases. Ragged and round sizes have been near every power of two already
_AROUND = (1, 0, -1)

Length = tuple[int, Argument | None]  # of one axis, with the option that it was worked out from


def _is_power_of_two(number: int) -> bool:
    return number.bit_count() == 1


def constants_of(outcomes: Iterable[Outcome]) -> set[int]:
    """Those in the source, the blocks of the launches, and the arguments that no size has changed."""
    constants: set[int] = set()
    passed = defaultdict(list)
    for outcome in outcomes:
        constants |= outcome.readings.constants
        for launch in outcome.launches:
            for name, number in launch.numbers:
                passed[launch.kernel, name].append(number)
            constants.update(launch.block_sizes)
    return constants | {seen[0] for seen in passed.values() if len(seen) >= _SEEN_ENOUGH and len(set(seen)) == 1}


def _windows(sizer: Sizer) -> Iterator[tuple[int, Argument]]:
    """The options that are whole numbers."""
    for slot in sizer.overload.slots:
        for index, shown in enumerate(slot.options[:MOST_TRIED]):
            if shown.isdecimal() and _LEAST_WINDOW <= int(shown) <= _GREATEST:
                yield int(shown), Argument(slot.name, choice=index)


def _unusual(sizer: Sizer, odd: list[int], block: int) -> Iterator[Length]:
    """Each number, and the lengths that leave a whole block when it is taken away."""
    windows: list[Length] = [*_windows(sizer), *((number, None) for number in odd)]
    for window, option in windows:
        yield from ((window, option), (window + block, option))
    for (window, option), other in itertools.product(windows, odd):
        yield window + other, option


def _usual(powers: list[int], block: int) -> Iterator[Length]:
    yield from ((power, None) for power in powers[:1])
    yield block + _OTHER_AXES + 1, None  # the window may be another axis
    yield from ((power, None) for power in powers[1:])


def _around(sizer: Sizer, lengths: Iterable[Length], most: int) -> list[Experiment]:
    axes = [name for name in dict.fromkeys([*sizer.row_axes, *sizer.axes]) if name not in sizer.outer_axes]
    dtypes, listed = itertools.cycle(sizer.signature.dtypes), []
    for (length, option), name, step in itertools.product(dict.fromkeys(lengths), axes, _AROUND):
        case = replace(sizer.along(name, length + step, _OTHER_AXES), dtype=next(dtypes))
        if case.sizes[name] == length + step:
            listed.append(Experiment(sizer.signature.resolve(case.swapping(option) if option else case)))
        if len(listed) == most:
            break
    return listed


def around_constants(signature: Signature, constants: Collection[int]) -> list[Experiment]:
    """Each axis at, above and below the kernel's constants, its whole-number options and their sums with a block."""
    sizer = Sizer(signature, 0, _GREATEST)
    kept = sorted((number for number in constants if _LEAST <= number <= _GREATEST), reverse=True)
    powers = [number for number in kept if _is_power_of_two(number)]
    odd = [number for number in kept if number not in powers]
    block = next((power for power in powers if power <= _GREATEST_BLOCK), _USUAL_BLOCK)  # a multiple of the others
    unusual = _around(sizer, _unusual(sizer, odd, block), _MOST_UNUSUAL)
    return list(dict.fromkeys([*unusual, *_around(sizer, _usual(powers, block), _MOST_USUAL)]))
