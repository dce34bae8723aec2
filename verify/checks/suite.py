"""Runs every check on one case, and keeps the failures that are causes rather than consequences."""

import contextlib
import re
from collections.abc import Iterator
from dataclasses import replace

import torch

from verify.cases.case import Case
from verify.cases.tensors import NoSuchInput
from verify.checks import crash, gradients, memory, metadata, mutation, random, state, streams, values
from verify.checks.outcome import Failure, Note, Outcome, Reading, Seen
from verify.checks.run import KernelRaised
from verify.checks.subject import Subject
from verify.checks.trial import Trial
from verify.modes.active import synchronize
from verify.modes.device import current_mode, device_name
from verify.modes.observation import Gap

_PARTIAL = Gap("values", "the largest cases cost too much to emulate: only their launch limits and bounds were checked")
_WANTS_NO_GRAD = re.compile(
    r"requires? grad|automatic differentiation|no autograd formula|derivative for|implement either the backward"
)


class _Inconclusive(Exception):
    """The case can say nothing about values."""


def _results(trial: Trial, found: list[Seen]) -> Iterator[Seen]:
    """Each stage runs only while the ones before it are clean: a wrong result has wrong gradients too."""
    skip, run = trial.subject.skip, trial.first

    def clean(*harmless: str) -> bool:
        faults = [fault for each in trial.runs for fault in each.observation.faults]
        failed = {seen.check for seen in (*found, *faults) if not isinstance(seen, Gap | Note | Reading)}
        return not failed - {"streams", *harmless} - (skip & {"memory", "races", "mutation", "metadata"})

    yield from metadata.same_metadata(trial)
    yield from mutation.nothing_overwritten(trial)
    if run.observation.partial:
        return
    if "huge" in trial.case.probes:
        yield from () if trial.reference.is_random else values.roughly_matches(trial)
        return
    if trial.reference.is_random:
        yield from _random_results(trial) if clean() else ()
        if trial.reference.draws is None:
            return
    elif trial.forward.envelope.torch_overflows():
        raise _Inconclusive("torch itself overflows in this dtype")
    else:
        yield from values.result_matches(trial)
    if any(isinstance(seen, Failure) and seen.check == "metadata" for seen in found) or not clean():
        return
    if "gradients" not in skip:
        yield from gradients.gradients_match(trial)
        yield from mutation.nothing_overwritten(trial, backward=True) if "the gradient of" in str([*run.placed]) else ()
    later = [gradients.gradcheck_passes]
    if "repeat" in trial.case.probes:
        later += [state.repeats_agree, state.every_config_agrees]
    if "stream" in trial.case.probes and current_mode() == "gpu" and "streams" not in skip:
        later += [streams.follows_the_stream, streams.follows_the_device, streams.replays_in_a_graph]
    if "repeat" in trial.case.probes:
        later.append(state.follows_new_values)
    for check in () if trial.reference.is_random else later:
        if not clean() or any(isinstance(seen, Failure) for seen in found) or streams.CAPTURE_FAILED in found:
            return
        yield from check(trial)


def _random_results(trial: Trial) -> Iterator[Seen]:
    if not all(value.isfinite().all() for value in trial.values.values() if isinstance(value, torch.Tensor)):
        raise _Inconclusive("torch multiplies a dropped NaN by zero, and kernels need not")
    coin = random.coin_of(trial)
    if coin is None:
        yield random.NOT_TWO_VALUED
    else:
        random.follow_the_kernel(trial, coin)
        if trial.forward.envelope.torch_overflows():
            raise _Inconclusive("torch itself overflows in this dtype")
        seen = list(map(random.as_random, values.result_matches(trial)))
        yield from seen
        if any(isinstance(each, Failure) for each in seen):
            return
        yield from random.tosses_are_fair(trial, coin)
    if "repeat" in trial.case.probes and trial.case.elements >= 1024:
        yield from random.obeys_the_seed(trial, coin)


def _causes(failures: list[Failure], skip: frozenset[str]) -> tuple[Failure, ...]:
    """A stray access, a race or a failed launch explains the wrong numbers that follow from it."""
    failures = [failure for failure in failures if failure.check not in skip - {"values", "special-values"}]
    roots = [failure for failure in failures if failure.check in ("launch", "memory", "races")]
    if not roots:
        return tuple({failure.kind: failure for failure in reversed(failures)}.values())[::-1]
    effect = next((failure for failure in failures if failure.family in ("result", "gradient")), None)
    others = [failure for failure in failures if failure.check in ("metadata", "streams")]
    return (replace(roots[0], effect=roots[0].effect or effect), *others)


def _reference_rejects_the_layout(trial: Trial) -> bool:
    run = trial.prepare()
    try:
        trial.subject.reference(run.slots, run.args)
    except Exception:
        return True
    return False


def _judged(trial: Trial) -> Outcome:
    found: list[Seen] = []
    outcome = Outcome("ran")
    try:
        for seen in _results(trial, found):
            found.append(seen)
    except _Inconclusive as reason:
        outcome = Outcome("dropped", why=str(reason))
    except KernelRaised as raised:
        outcome = crash.interpret(raised)
        if _WANTS_NO_GRAD.search(str(raised.error)) and any(arg.grad for arg in trial.case.args):
            undifferentiated = run_case(trial.subject, trial.case.with_tensors(grad=False), trial.hasty)
            return replace(undifferentiated, gaps=(*undifferentiated.gaps, gradients.NO_BACKWARD))
        if raised.error is raised.run.allocations.torch_error and not outcome.fatal:
            if _reference_rejects_the_layout(trial):
                return Outcome("dropped", why=crash.summary(raised.error))
    seen_by_mode = list(memory.mode_saw_no_fault(trial))
    if not outcome.fatal and streams.CAPTURE_FAILED not in found:
        seen_by_mode += memory.margins_untouched(trial)
    observations = [run.observation for run in trial.runs]
    failures = _causes([*seen_by_mode, *(s for s in found if isinstance(s, Failure))], trial.subject.skip)
    if outcome.status == "refused" and not failures:
        return outcome
    if outcome.status == "ran":
        failures = _causes([*failures, *outcome.failures], trial.subject.skip)
        if outcome.failures and not failures:  # the kernel did not finish, in a way that the user skips
            return replace(outcome, status="unchecked", failures=(), why=outcome.failures[0].message)
    partial = any(observation.partial for observation in observations)
    own_kernel = any(run.observation.launches or run.allocations.has_foreign_writer for run in trial.runs)
    return Outcome(
        "ran" if failures else "unchecked" if observations and observations[0].partial else outcome.status,
        failures,
        outcome.why or _PARTIAL.why * partial,
        (
            *outcome.gaps,
            *[_PARTIAL] * partial,
            *(g for o in observations for g in o.gaps),
            *(s for s in found if isinstance(s, Gap)),
        ),
        (*(note for o in observations for note in o.notes), *(s.text for s in found if isinstance(s, Note))),
        (*(seen for seen in found if isinstance(seen, Reading)), Reading("own kernel", own_kernel)),
        tuple(dict.fromkeys(observations[0].launches[:64])) if observations else (),
        sum(observation.cost for observation in observations),
        outcome.fatal or streams.CAPTURE_FAILED in found,
    )


def _trial(subject: Subject, case: Case, hasty: bool) -> Trial:
    inputs = subject.inputs.values(case, device_name())
    try:
        trial = Trial(subject, case, inputs, hasty)
    except Exception as error:
        if not any(arg.grad for arg in case.args) or crash.is_driver_error(error):
            raise
        trial = Trial(subject, case.with_tensors(grad=False), inputs, hasty)  # as for out=, or a trip through numpy
    synchronize()
    if not trial.reference.native:
        raise NoSuchInput("the reference returns no tensor and writes to no argument")
    return trial


def run_case(subject: Subject, case: Case, hasty: bool = False) -> Outcome:
    """`hasty` judges with fewer samples, for a failure that will be confirmed."""
    for earlier in case.after:
        with contextlib.suppress(Exception):
            run_case(subject, earlier, hasty=True)
    try:
        try:
            trial = _trial(subject, case, hasty)
        except Exception as error:
            if crash.is_out_of_memory(error):
                raise
            return Outcome("dropped", why=crash.summary(error), fatal=crash.is_driver_error(error))
        return _judged(trial)
    except Exception as error:
        if not crash.is_out_of_memory(error):
            raise
        return Outcome("unchecked", why="out of memory", gaps=(Gap("values", "some cases ran out of memory"),))
