"""An id names the first case in which a fault was explained. One that was accepted may have come from another case."""

from collections.abc import Iterator
from dataclasses import replace

from verify.model.fault import Fault
from verify.model.reach import Reach
from verify.search.causes.arguments import affected_arguments
from verify.search.explorer import Explorer
from verify.search.identity import may_be_behind
from verify.search.ids import accepted_by, leading_factor, plain_id
from verify.search.refining import refined
from verify.search.sighting import Sighting

_MOST_TRIED = 12


def _one_of_each_sort(explorer: Explorer, fault: Fault) -> Iterator[Sighting]:
    """Of the sightings that this fault, and no other, may be behind."""
    others = [each for each in explorer.triage.found if each is not fault]
    signature, sorts = explorer.signature, set[object]()
    for sighting in explorer.triage.explained:
        experiment, case = sighting.experiment, sighting.experiment.case
        if experiment.plan.is_large or sighting.costly or not may_be_behind(fault.failure, sighting.failure):
            continue
        if any(signature.cured(experiment, other.cures) != experiment for other in others):
            continue
        sort = (
            sighting.failure.key,
            frozenset(arg.regime.trait for arg in case.tensors),
            case.longest_axis.bit_length() // 4,
        )
        if sort not in sorts:
            sorts.add(sort)
            yield sighting


def _id_of(explorer: Explorer, sighting: Sighting) -> str:
    fault = refined(explorer.tester, sighting, ())
    assert fault.experiment is not None
    arguments = affected_arguments(explorer.tester, fault.experiment, fault.failure, leading_factor(fault))
    return plain_id(replace(fault, arguments=arguments))


def look_for_accepted_ids(explorer: Explorer) -> None:
    """Only where a fault is not accepted, while an accepted id covers nothing."""
    found, accept = explorer.triage.found, explorer.options.accept
    for place, fault in enumerate(found):
        covering = accepted_by(found, accept, explorer.loaded.mode)
        unused = set(accept).difference(covering)
        if covering[place] or not unused or fault.reach is Reach.STATED:
            continue
        sightings = list(_one_of_each_sort(explorer, fault))[:_MOST_TRIED]
        if other := next((each for each in (_id_of(explorer, x) for x in sightings) if each in unused), None):
            found[place] = replace(fault, other_ids=(other,))
