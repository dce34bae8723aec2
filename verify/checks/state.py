"""state and races: a result depends on the input alone, not on earlier calls, luck or the autotuner's pick."""

from collections.abc import Iterator

from verify.checks.memory import failure_of
from verify.checks.outcome import Failure
from verify.checks.reference import Reference
from verify.checks.run import Run, same_bits
from verify.checks.trial import Expectation, Trial
from verify.checks.wrong import unsteady
from verify.errors import raise_if_out_of_memory
from verify.modes.device import current_mode
from verify.modes.placement import FINITE_POISON, NAN_POISON
from verify.oracle.judge import Mismatch

_MOST_CONFIGS = 32


def repeats_agree(trial: Trial) -> Iterator[Failure]:
    """With other poison, the other guard page and another order of programs."""
    backward = trial.differentiated is not None
    for turn in range(1, 4 if current_mode() == "gpu" else 2):
        results = trial.again(backward, FINITE_POISON, schedule=trial.case.seed + turn)
        for phase in filter(None, (trial.forward, trial.differentiated)):
            if mismatch := trial.mismatch(results, phase):
                yield _why_it_differs(trial, phase, mismatch, turn)
                return


def _why_it_differs(trial: Trial, phase: Expectation, mismatch: Mismatch, turn: int) -> Failure:
    backward, schedule = phase is trial.differentiated, trial.case.seed + turn
    turns = [(FINITE_POISON, trial.case.seed), (NAN_POISON, schedule), (NAN_POISON, trial.case.seed)] * 2
    wrong = [
        trial.mismatch(trial.again(backward, poison, schedule=order), phase) is not None for poison, order in turns
    ]
    if wrong == [True, False, False] * 2:
        message = f"the result depends on memory that is no part of the input and was never written: {mismatch}"
        return Failure("memory", "read of stale memory", message)
    if wrong == [False, True, False] * 2:
        return Failure("races", "unsteady", f"the result depends on the order in which programs run: {mismatch}")
    return unsteady(trial, phase, backward, mismatch, first_was_wrong=False)


def follows_new_values(trial: Trial) -> Iterator[Failure]:
    """The same tensors, refilled: a cache keyed on shapes or addresses answers with the old result."""
    run = trial.first
    live, before = run.live, run.outputs
    try:
        reference = Reference(trial.subject, trial.case, trial.other_values)
    except Exception as error:  # the reference rejects the other values
        raise_if_out_of_memory(error)
        return
    inputs = {placed.tensor.untyped_storage().data_ptr() for placed, _ in run.placed.values()}
    run.refill(trial.other_values)
    results = run.forward()
    for name, old in before.items():
        if live[name].untyped_storage().data_ptr() not in inputs and not same_bits(live[name], old):
            yield Failure(
                "state", "shared result", f"a later call overwrote {name}, which an earlier call had returned"
            )
            return
    phase = Expectation(reference.envelope)
    if phase.envelope.torch_overflows() or not (mismatch := trial.mismatch(results, phase)):
        return
    # NaN, zero or an index can come out twice by chance.
    old = before[mismatch.name]
    telling = old.is_floating_point() and bool(old.nan_to_num(0, 0, 0).any())
    unchanged = telling and same_bits(results[mismatch.name], old)
    fresh = trial.prepare(values=trial.other_values).forward()
    # If the other values are wrong in new tensors too, and not by being the old result, other cases will say so.
    if unchanged or trial.mismatch(fresh, phase) is None:
        what = "returns the previous call's result" if unchanged else "is wrong"
        yield Failure("state", "stale", f"called again with new values in the same tensors, it {what}: {mismatch}")


def _configs(trial: Trial) -> range:
    count = max((launch.configs for launch in trial.first.observation.launches), default=1)
    return range(min(count, _MOST_CONFIGS) if count > 1 else 0)


def _constants(run: Run) -> str:
    constants = dict(pair for launch in run.observation.launches for pair in launch.constants)
    return ", ".join(f"{name}={value}" for name, value in constants.items())


def every_config_agrees(trial: Trial) -> Iterator[Failure]:
    """The autotuner picks by timing, so any of its configs can be the one that runs."""
    for config in _configs(trial):
        results = trial.again(trial.differentiated is not None, config=config, sanitize=True)
        faults, mismatch = trial.runs[-1].observation.faults, trial.mismatch(results)
        if mismatch or faults:
            problem = mismatch or failure_of(faults[0]).message
            faults.clear()
            message = f"autotune config {config} ({_constants(trial.runs[-1])}) is wrong on its own: {problem}"
            yield Failure("state", "config", message)
            return


def another_config_is_right(trial: Trial) -> Iterator[Failure]:
    """For a wrong result: it may be the fault of the one config that ran."""
    wrong = trial.mismatch(trial.first.outputs)
    for config in _configs(trial) if wrong else ():
        if trial.mismatch(trial.again(backward=False, config=config)) is None:
            message = f"autotune config ({_constants(trial.first)}) is wrong, and config {config} is right: {wrong}"
            yield Failure("state", "config", message)
            return
