"""Runs one case through the checks, and keeps the failures that are causes rather than consequences."""

import contextlib
import re
from collections.abc import Iterable
from dataclasses import replace

from verify.cases.case import Case
from verify.cases.tensors import NoSuchInput
from verify.checks import crash, memory
from verify.checks.bulk import Bounded, TooBulky, require_room_for_backward
from verify.checks.outcome import NO_BACKWARD, ORACLE_ELEMENTS, PARTIAL, Failure, Note, Outcome, Reading
from verify.checks.run import KernelRaised
from verify.checks.stages import all_checks
from verify.checks.streams import CAPTURE_FAILED
from verify.checks.subject import Subject
from verify.checks.trial import Inconclusive, Trial
from verify.errors import is_out_of_memory
from verify.modes.active import synchronize
from verify.modes.device import current_mode, device_name
from verify.modes.observation import Gap

_LONG_AXIS = 1024
# How torch says that something in the kernel cannot be differentiated.
_NO_DERIVATIVE = re.compile(
    r"call numpy\(\) on Tensor that requires grad|don't support automatic differentiation"
    r"|no autograd formula|derivative for \S+ is not implemented|implement either the backward"
)


def _causes(failures: Iterable[Failure], skip: frozenset[str]) -> tuple[Failure, ...]:
    """A stray access, a race or a failed launch explains the wrong numbers that follow from it."""
    distinct: dict[str, Failure] = {}
    for failure in failures:
        # Whether wrong numbers fall under values or special-values is known only once they are shrunk.
        if failure.check not in skip - {"values"}:
            distinct.setdefault(failure.kind, failure)
    root = next((failure for failure in distinct.values() if failure.check in ("launch", "memory", "races")), None)
    if root is None:
        return tuple(distinct.values())
    effect = next((failure for failure in distinct.values() if failure.family in ("result", "gradient")), None)
    apart = [failure for failure in distinct.values() if failure.check in ("metadata", "streams")]
    return (replace(root, effect=root.effect or effect), *apart)


def _reference_rejects_the_layout(trial: Trial) -> bool:
    run = trial.prepare()
    try:
        trial.subject.reference(run.slots, run.args)
    except Exception:
        return True
    return False


def _summed_up(trial: Trial, ending: Outcome) -> Outcome:
    """`ending` is how the checks ended: by running out, or by an exception."""
    fatal, skip = ending.fatal or CAPTURE_FAILED in trial.seen, trial.subject.skip
    failures = [*memory.mode_saw_no_fault(trial), *(() if fatal else memory.margins_untouched(trial))]
    failures += [seen for seen in trial.seen if isinstance(seen, Failure)]
    causes = _causes([*failures, *(ending.failures if ending.status == "ran" else ())], skip)
    if ending.failures and not causes:  # a refusal, or an end that the user has asked to skip
        unjudged = Outcome("unchecked", why=ending.failures[0].message, fatal=fatal)
        return ending if ending.status == "refused" else unjudged
    observations = [run.observation for run in trial.runs]
    partial = any(observation.partial for observation in observations)
    gaps = [*ending.gaps, *[PARTIAL] * partial, *(gap for each in observations for gap in each.gaps)]
    notes = [note for each in observations for note in each.notes]
    launched = any(run.launched_its_own for run in trial.runs)
    return Outcome(
        "ran" if causes else "unchecked" if observations[0].partial else ending.status,
        causes,
        ending.why or PARTIAL.why * partial,
        (*gaps, *(seen for seen in trial.seen if isinstance(seen, Gap))),
        (*notes, *(seen.text for seen in trial.seen if isinstance(seen, Note))),
        (Reading("own kernel", launched), *(seen for seen in trial.seen if isinstance(seen, Reading))),
        tuple(dict.fromkeys(observations[0].launches[:64])),
        sum(observation.cost for observation in observations),
        fatal,
    )


def _judged(trial: Trial) -> Outcome:
    ending = Outcome("ran")
    try:
        for seen in all_checks(trial):
            trial.seen.append(seen)
    except Inconclusive as reason:
        ending = Outcome("dropped", why=str(reason), fatal=reason.fatal)
    except KernelRaised as raised:
        if _NO_DERIVATIVE.search(str(raised.error)) and any(arg.grad for arg in trial.case.args):
            forward_only = run_case(trial.subject, replace(trial.case.with_tensors(grad=False), after=()), trial.hasty)
            return replace(forward_only, gaps=(*forward_only.gaps, NO_BACKWARD))
        ending = crash.interpret(raised)
        from_torch = raised.error is raised.run.allocations.torch_error and not ending.fatal
        if from_torch and _reference_rejects_the_layout(trial):
            return Outcome("dropped", why=crash.summary(raised.error))
    return _summed_up(trial, ending)


def _trial(subject: Subject, case: Case, hasty: bool) -> Trial:
    if case.is_huge_backward and current_mode() == "gpu":
        require_room_for_backward(case)
    inputs = subject.inputs.values(case, device_name())
    # A GPU says when it is out of memory. Linux hands it out, and then kills.
    at_risk = current_mode() == "cpu" and max(case.sizes.values(), default=0) > _LONG_AXIS
    try:
        with Bounded(max(ORACLE_ELEMENTS["cpu"], 4 * case.elements)) if at_risk else contextlib.nullcontext():
            trial = Trial(subject, case, inputs, hasty)
    except Exception as error:
        if not any(arg.grad for arg in case.args) or is_out_of_memory(error) or crash.is_driver_error(error):
            raise
        trial = Trial(subject, case.with_tensors(grad=False), inputs, hasty)  # as for out=, or a trip through numpy
    synchronize()
    if not trial.reference.native:
        raise NoSuchInput("the reference returns no tensor and writes to no argument")
    return trial


def run_case(subject: Subject, case: Case, hasty: bool = False) -> Outcome:
    """`hasty` judges with fewer samples, for a failure that will be confirmed."""
    for earlier in case.after:
        if run_case(subject, earlier, hasty=True).fatal:
            return Outcome("unchecked", why="an earlier call left the GPU unusable", fatal=True)
    trial = None
    try:
        trial = _trial(subject, case, hasty)
        return _judged(trial)
    except TooBulky as error:
        return Outcome("unchecked", why=str(error), gaps=(error.gap,))
    except Exception as error:
        if is_out_of_memory(error):
            return crash.OUT_OF_MEMORY
        if trial is None:
            return Outcome("dropped", why=crash.summary(error), fatal=crash.is_driver_error(error))
        if crash.is_driver_error(error):  # a launch on another stream can fail after its call has returned
            return crash.driver_fault(error, backward=False)
        raise
    finally:
        if trial is not None:
            trial.release()
