"""Adds what compute-sanitizer sees to what the search found."""

from collections.abc import Iterable
from dataclasses import replace

from verify.cases.case import Case
from verify.modes.observation import Gap
from verify.runner.sanitizer import sanitize
from verify.runner.target import Description, Target
from verify.search.results import Found

_CAUSE = "the access that compute-sanitizer names. The result itself came out right."


def with_sanitizer(
    target: Target, description: Description, faults: list[Found], clean: Iterable[Case]
) -> tuple[list[Found], list[Gap]]:
    """A complaint about a known fault's case adds its source line to that fault; any other is a fault of its own."""
    if description.mode == "cpu":
        return faults, [Gap("memory", "--sanitize needs a GPU; the emulator has checked bounds and races itself")]
    known = [found.case for found in faults if found.case and found.failure.check in ("memory", "races")]
    cases = [case for case in (*known, *clean) if "huge" not in case.probes]
    faults, gaps = list(faults), []
    for seen in sanitize(target, description.options, cases) if cases else ():
        if isinstance(seen, Gap):
            gaps.append(seen)
            continue
        case, failure = seen
        index = next((index for index, found in enumerate(faults) if found.case == case), None)
        if index is None:
            faults.append(Found(failure, case, _CAUSE))
        else:
            earlier = faults[index].failure
            message = f"{earlier.message}\n{failure.message}"
            faults[index] = replace(faults[index], failure=replace(earlier, message=message))
    return faults, gaps
