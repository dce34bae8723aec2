"""Runs one experiment, and tells the kernel's errors from the reference's and from a want of memory."""

import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace

from verify.checks import crash, launch
from verify.checks.accesses import make_the_calls, survives_alone
from verify.checks.needs import CheckFunction
from verify.checks.run import KernelRaised
from verify.checks.suite.dry_run import dry_run
from verify.checks.suite.order import CHECKS
from verify.checks.suite.summing import summed_up
from verify.checks.trial import Inconclusive, RunAgain, Trial
from verify.errors import is_out_of_memory
from verify.inputs.kinds.base import NoSuchInput
from verify.model.outcome import Outcome, Status
from verify.model.plan import Experiment, Fit, Haste, Question
from verify.model.remarks import NO_BACKWARD, Gap, Reason, gap, quoted, remark
from verify.model.symptoms import Check, Symptom
from verify.modes.exceptions import is_driver_error, summary
from verify.problem.bounds import TooLarge
from verify.problem.expected import expected_of, nothing_expected, with_fewer_gradients
from verify.problem.problem import Candidate, Problem
from verify.problem.reference import Reference

# How torch says that something in the kernel cannot be differentiated.
_NO_DERIVATIVE = re.compile(
    r"call numpy\(\) on Tensor that requires grad|don't support automatic differentiation"
    r"|no autograd formula|derivative for \S+ is not implemented|implement either the backward"
)
Expected = Callable[[Problem, Experiment, Collection[str]], Reference]


def _reference_rejects_the_layout(trial: Trial) -> bool:
    run = trial.prepare()
    try:
        trial.problem.reference(run.slots, run.args)
    except Exception:
        return True
    return False


def _again_with_fewer_gradients(trial: Trial, left_out: Gap) -> Outcome:
    case = replace(next(with_fewer_gradients(trial.problem, trial.case)), after=())
    outcome = _run(trial.candidate, trial.experiment.on(case), trial.haste)
    return replace(outcome, gaps=(*outcome.gaps, left_out))


def _after_an_exception(trial: Trial, raised: KernelRaised) -> Outcome:
    writes_with_a_gradient = any(slot.mutable and slot.name in trial.runs[-1].leaves for slot in trial.runs[-1].slots)
    in_place = gap(Check.GRADIENTS, Reason.IN_PLACE_NOT_DIFFERENTIATED)
    if _NO_DERIVATIVE.search(str(raised.error)) and trial.case.wants_gradients:
        return _again_with_fewer_gradients(trial, in_place if writes_with_a_gradient else NO_BACKWARD)
    ending = crash.interpret(raised, lambda: trial.prepare().forward())
    is_an_exception = any(failure.symptom in (Symptom.RAISED, Symptom.REFUSED) for failure in ending.failures)
    if writes_with_a_gradient and is_an_exception and not raised.backward:  # a cache need not take one
        return _again_with_fewer_gradients(trial, in_place)
    if raised.by_torch and not ending.fatal and trial.problem.has_reference and _reference_rejects_the_layout(trial):
        return Outcome(Status.DROPPED, why=quoted(summary(raised.error)))
    return summed_up(trial, ending)


def _judged(trial: Trial, checks: Iterable[CheckFunction]) -> Outcome:
    try:
        for check in checks:
            for seen in check(trial):
                trial.seen.append(seen)  # at once: the rest of the check may ask what has failed
    except Inconclusive as reason:
        return summed_up(trial, Outcome(Status.DROPPED, why=reason.why, fatal=reason.fatal))
    except (KernelRaised, RunAgain) as error:
        interruption = error
    else:
        return summed_up(trial, Outcome(Status.RAN))
    # Outside the handler: an exception that a further call raises must not seem to follow from this one.
    if isinstance(interruption, KernelRaised):
        return _after_an_exception(trial, interruption)
    return _run(trial.candidate, trial.experiment, trial.haste)


def _before_the_kernel(error: Exception) -> Outcome:
    """The inputs could not be made, or the reference does not take them."""
    if isinstance(error, TooLarge):
        return Outcome(Status.UNCHECKED, why=error.gap.remark, gaps=(error.gap,))
    if isinstance(error, NoSuchInput):
        return Outcome(Status.DROPPED, why=error.why)
    if is_out_of_memory(error):
        return crash.OUT_OF_MEMORY
    return Outcome(Status.DROPPED, why=quoted(summary(error)), fatal=is_driver_error(error))


def _trial(
    candidate: Candidate, experiment: Experiment, haste: Haste, checks: Iterable[CheckFunction], expected: Expected
) -> Outcome:
    try:
        reference = expected(candidate.problem, experiment, candidate.weights_left_alone(experiment.case))
    except Exception as error:
        return _before_the_kernel(error)
    trial = Trial(candidate, experiment, reference, haste)
    try:
        return _judged(trial, checks)
    except Exception as error:
        if isinstance(error, NoSuchInput) or is_out_of_memory(error):
            return _before_the_kernel(error)
        if is_driver_error(error):  # a launch on another stream can fail after its call has returned
            return launch.driver_failure(error, backward=False)
        raise
    finally:
        trial.release()


def _with_no_reference(candidate: Candidate, experiment: Experiment, haste: Haste) -> Outcome:
    alone = _trial(candidate, experiment, haste, [survives_alone], nothing_expected)
    if alone.failures or alone.status is not Status.RAN or experiment.plan.is_large:
        return alone
    compared = _trial(candidate, experiment, haste, CHECKS, expected_of)
    return compared if compared.failures or compared.fatal or compared.readings.values_judged else alone


def _run(candidate: Candidate, experiment: Experiment, haste: Haste) -> Outcome:
    try:
        candidate = candidate.for_case(experiment.case)
        if experiment.plan.fit is Fit.DRY:
            return dry_run(candidate, experiment)
    except Exception as error:
        return _before_the_kernel(error)
    has_reference = candidate.problem.has_reference
    if experiment.plan.question is Question.ACCESSES:
        return _trial(
            candidate, experiment, haste, [make_the_calls], expected_of if has_reference else nothing_expected
        )
    if not has_reference:
        return _with_no_reference(candidate, experiment, haste)
    return _trial(candidate, experiment, haste, CHECKS, expected_of)


def run_experiment(candidate: Candidate, experiment: Experiment, haste: Haste = Haste.NONE) -> Outcome:
    for earlier in experiment.case.after:
        if _run(candidate, Experiment(earlier), Haste.SOME).fatal:
            return Outcome(Status.UNCHECKED, why=remark(Reason.GPU_LOST_EARLIER), fatal=True)
    return _run(candidate, experiment, haste)
