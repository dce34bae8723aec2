"""Adds what compute-sanitizer sees to what the search found."""

from collections.abc import Iterable
from dataclasses import replace

from verify.model.case import Case
from verify.model.fault import Fault
from verify.model.plan import Experiment
from verify.model.remarks import Gap, Reason, gap
from verify.model.symptoms import Check
from verify.model.target import Target
from verify.problem.loaded import Loaded
from verify.search.labels import check_of
from verify.search.reach import reach_of_case
from verify.workers.sanitizer import sanitize


def with_sanitizer(
    target: Target, loaded: Loaded, faults: list[Fault], clean: Iterable[Case]
) -> tuple[list[Fault], list[Gap]]:
    """A complaint about a known fault's case adds its source line to that fault; any other is a fault of its own."""
    if loaded.device.is_emulated:
        return faults, [gap(Check.MEMORY, Reason.SANITIZER_NEEDS_A_GPU)]
    faults, gaps = list(faults), []
    places = {fault.experiment.case: index for index, fault in enumerate(faults) if fault.experiment}
    suspects = [fault.experiment for fault in faults if check_of(fault) in (Check.MEMORY, Check.RACES)]
    cases = [*(each.case for each in suspects if each and not each.plan.is_large), *clean]
    if cases:
        for seen in sanitize(target, loaded.options, cases):
            if isinstance(seen, Gap):
                gaps.append(seen)
                continue
            case, failure = seen
            if case in places:
                faults[places[case]] = replace(faults[places[case]], sanitized_access=failure)
            else:
                faults.append(Fault(failure, Experiment(case), reach=reach_of_case(case)))
    return faults, gaps
