"""Runs one experiment, and tells the kernel's errors from the reference's and from a want of memory."""

import re
from dataclasses import replace

from verify.checks import crash, launch
from verify.checks.suite.hollow import launch_hollow
from verify.checks.suite.stages import all_checks
from verify.checks.suite.summing import summed_up
from verify.checks.trial.bounds import TooLarge, require_room_for_backward, within_memory
from verify.checks.trial.exceptions import is_driver_error, summary
from verify.checks.trial.run import KernelRaised
from verify.checks.trial.subject import Subject
from verify.checks.trial.trial import Inconclusive, Trial
from verify.checks.trial.unread import values_of
from verify.errors import is_out_of_memory
from verify.inputs.kinds.base import NoSuchInput
from verify.model.dtypes import DTYPES
from verify.model.outcome import Outcome, Status
from verify.model.plan import Experiment, Haste
from verify.model.remarks import NO_BACKWARD, Reason, quoted, remark
from verify.modes.active import synchronize
from verify.modes.device import current_mode

# How torch says that something in the kernel cannot be differentiated.
_NO_DERIVATIVE = re.compile(
    r"call numpy\(\) on Tensor that requires grad|don't support automatic differentiation"
    r"|no autograd formula|derivative for \S+ is not implemented|implement either the backward"
)


def _reference_rejects_the_layout(trial: Trial) -> bool:
    run = trial.prepare()
    try:
        trial.subject.reference(run.slots, run.args)
    except Exception:
        return True
    return False


def _judged(trial: Trial) -> Outcome:
    ending = Outcome(Status.RAN)
    try:
        for seen in all_checks(trial):
            trial.seen.append(seen)
    except Inconclusive as reason:
        ending = Outcome(Status.DROPPED, why=reason.why, fatal=reason.fatal)
    except KernelRaised as raised:
        if _NO_DERIVATIVE.search(str(raised.error)) and trial.case.wants_gradients:
            forward_only = trial.experiment.on(replace(trial.case.with_tensors(grad=False), after=()))
            outcome = run_experiment(trial.subject, forward_only, trial.haste)
            return replace(outcome, gaps=(*outcome.gaps, NO_BACKWARD))
        ending = crash.interpret(raised, lambda: trial.prepare().forward())
        if raised.by_torch and not ending.fatal and _reference_rejects_the_layout(trial):
            return Outcome(Status.DROPPED, why=quoted(summary(raised.error)))
    return summed_up(trial, ending)


def _trial(subject: Subject, experiment: Experiment, haste: Haste) -> Trial:
    case = subject.inputs.realised(experiment.case)
    experiment = experiment.on(case)
    if experiment.is_large_backward and current_mode() == "gpu":
        require_room_for_backward(case)
    values = values_of(subject, experiment)
    try:
        with within_memory(subject.inputs.signature, experiment):
            trial = Trial(subject, experiment, values, haste)
    except Exception as error:
        if not case.wants_gradients or is_out_of_memory(error) or is_driver_error(error):
            raise
        # The reference may have no gradient, as for out= or a trip through numpy.
        trial = Trial(subject, experiment.on(case.with_tensors(grad=False)), values, haste)
    synchronize()
    if not trial.reference.native:
        raise NoSuchInput(remark(Reason.REFERENCE_HAS_NO_OUTPUT))
    has_indices = any(arg.dtype and not DTYPES[arg.dtype].is_float for arg in case.tensors)
    if has_indices and not trial.reference.is_random and trial.reference.trace.tape.is_open:
        raise NoSuchInput(remark(Reason.LEFT_OPEN))
    return trial


def run_experiment(subject: Subject, experiment: Experiment, haste: Haste = Haste.NONE) -> Outcome:
    for earlier in experiment.case.after:
        if run_experiment(subject, Experiment(earlier), haste=Haste.SOME).fatal:
            return Outcome(Status.UNCHECKED, why=remark(Reason.GPU_LOST_EARLIER), fatal=True)
    trial = None
    try:
        subject = subject.for_case(experiment.case)
        if experiment.plan.hollow:
            return launch_hollow(subject, experiment)
        trial = _trial(subject, experiment, haste)
        return _judged(trial)
    except TooLarge as error:
        return Outcome(Status.UNCHECKED, why=error.gap.remark, gaps=(error.gap,))
    except NoSuchInput as error:
        return Outcome(Status.DROPPED, why=error.why)
    except Exception as error:
        if is_out_of_memory(error):
            return crash.OUT_OF_MEMORY
        if trial is None:
            return Outcome(Status.DROPPED, why=quoted(summary(error)), fatal=is_driver_error(error))
        if is_driver_error(error):  # a launch on another stream can fail after its call has returned
            return launch.driver_failure(error, backward=False)
        raise
    finally:
        if trial is not None:
            trial.release()
