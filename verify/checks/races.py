"""races: a result does not depend on the order in which threads run. The emulators also see races that spare it."""

from collections.abc import Iterator

from verify.checks.needs import further_calls, needs, oracle
from verify.checks.trial import Trial
from verify.model.failure import Failure, Mismatch
from verify.model.outputs import Role
from verify.model.plan import Extra
from verify.model.symptoms import Symptom
from verify.modes.device import current_device
from verify.modes.memory.placement import FINITE_POISON, NAN_POISON
from verify.oracle.compare import MaybeResults
from verify.oracle.envelope import Envelope
from verify.oracle.formats import same_bits


def unsteady(trial: Trial, envelope: Envelope, mismatch: Mismatch, first_was_wrong: bool) -> Failure:
    """One call was right and another wrong. More calls show whether that is luck or a rule."""
    backward = mismatch.output.role is Role.GRADIENT
    later = [trial.mismatch(trial.again(backward), envelope) is not None for _ in range(4)]
    symptom = Symptom.UNSTEADY
    if first_was_wrong and not any(later):
        symptom = Symptom.FIRST_CALL
    elif not first_was_wrong and all(later):
        symptom = Symptom.LATER_CALLS
    return Failure(symptom, mismatch=mismatch, by_chance=True)


def _are_the_first_again(trial: Trial, results: MaybeResults) -> bool:
    first = trial.first.outputs
    return all(got is not None and output in first and same_bits(got, first[output]) for output, got in results.items())


@needs(Extra.REPEAT, oracle, further_calls)
def repeats_agree(trial: Trial) -> Iterator[Failure]:
    """With other poison, the other guard page and another order of programs."""
    backward = trial.gradient_envelope is not None
    for turn in range(1, current_device().calls_to_see_a_race):
        schedule = trial.case.seed + turn
        results = trial.again(backward, FINITE_POISON, schedule=schedule)
        if not backward and _are_the_first_again(trial, results):
            continue
        for envelope in filter(None, (trial.envelope, trial.gradient_envelope)):
            if mismatch := trial.mismatch(results, envelope):
                yield _why_it_differs(trial, envelope, mismatch, schedule)
                return


def _why_it_differs(trial: Trial, envelope: Envelope, mismatch: Mismatch, schedule: int) -> Failure:
    """Change the poison alone, the order alone and neither, twice over."""
    backward, first = mismatch.output.role is Role.GRADIENT, trial.case.seed
    turns = [(FINITE_POISON, first), (NAN_POISON, schedule), (NAN_POISON, first)] * 2
    results = (trial.again(backward, poison, schedule=order) for poison, order in turns)
    wrong = [trial.mismatch(each, envelope) is not None for each in results]
    if wrong == [True, False, False] * 2:
        return Failure(Symptom.STALE_MEMORY, mismatch=mismatch)
    if wrong == [False, True, False] * 2:
        return Failure(Symptom.UNSTEADY, mismatch=mismatch)
    return unsteady(trial, envelope, mismatch, first_was_wrong=False)
