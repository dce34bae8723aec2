"""state: a result depends on the input alone, not on earlier calls or the autotuner's pick."""

from collections.abc import Iterator

import torch

from verify.checks.needs import further_calls, needs, oracle, some_results
from verify.checks.run import Run
from verify.checks.trial import Trial
from verify.errors import raise_if_out_of_memory
from verify.model.failure import Failure, Mismatch
from verify.model.plan import Extra, Question
from verify.model.symptoms import Symptom
from verify.oracle.formats import comparable_form, same_bits

_MOST_CONFIGS = 32


def _is_distinctive(result: torch.Tensor) -> bool:
    """NaN, zero or an index can come out twice by chance."""
    return result.is_floating_point() and bool(comparable_form(result).nan_to_num(0, 0, 0).any())


@needs(Extra.REPEAT, lambda trial: not trial.plan.is_large and not trial.is_partial)
def launches_again(trial: Trial) -> Iterator[Failure]:
    """With no reference: a kernel that was handed an input is not launched for other values, and the result stays."""
    first = trial.first
    handed = [
        x for x in trial.case.tensors if first.args[x.name].untyped_storage().data_ptr() in first.observation.handed
    ]
    if all(same_bits(trial.values[arg.name], trial.other_values[arg.name]) for arg in handed):
        return
    outputs = (second := trial.prepare(values=trial.other_values)).forward()
    repeated = (
        output for output, old in first.outputs.items() if _is_distinctive(old) and same_bits(outputs[output], old)
    )
    if not second.observation.launches and (output := next(repeated, None)):
        yield Failure(Symptom.PREVIOUS_RESULT, tensor=output)


@needs(Extra.REPEAT, oracle, further_calls)
def follows_new_values(trial: Trial) -> Iterator[Failure]:
    """The same tensors, refilled: a cache keyed on shapes or addresses answers with the old result."""
    run = trial.first
    live, before = run.live, run.outputs
    asked = trial.experiment.planned(question=Question.ACCESSES) if trial.plan.is_refilled else trial.experiment
    try:
        reference = trial.problem.run_reference(asked, trial.other_values)
    except Exception as error:  # the reference rejects the other values
        raise_if_out_of_memory(error)
        return
    inputs = {placed.tensor.untyped_storage().data_ptr() for placed, _ in run.placed.values()}
    run.refill(trial.other_values)
    outputs = run.forward()
    for output, old in before.items():
        if live[output].untyped_storage().data_ptr() not in inputs and not same_bits(live[output], old):
            yield Failure(Symptom.SHARED_RESULT, tensor=output)
            return
    if trial.plan.is_refilled:  # other values have been judged many times over
        return
    envelope = reference.envelope
    if envelope.is_open or envelope.torch_overflows() or not (mismatch := trial.mismatch(outputs, envelope)):
        return
    if _is_distinctive(old := before[mismatch.output]) and same_bits(outputs[mismatch.output], old):
        yield Failure(Symptom.PREVIOUS_RESULT, mismatch=mismatch)
    # If the other values are wrong in new tensors too, other cases will say so.
    elif trial.mismatch(trial.prepare(values=trial.other_values).forward(), envelope) is None:
        yield Failure(Symptom.STALE_RESULT, mismatch=mismatch)


def configs_of(trial: Trial) -> range:
    count = max((launch.configs for launch in trial.first.observation.launches), default=1)
    return range(min(count, _MOST_CONFIGS) if count > 1 else 0)


def _bad_config(run: Run, effect: Failure, right: int | None = None) -> Failure:
    constants = dict(pair for launch in run.observation.launches for pair in launch.constants)
    return Failure(Symptom.BAD_CONFIG, got=tuple(constants.items()), expected=right, effect=effect)


def _wrong(mismatch: Mismatch) -> Failure:
    return Failure(mismatch.symptom, mismatch=mismatch)


@needs(Extra.REPEAT, oracle, further_calls)
def every_config_agrees(trial: Trial) -> Iterator[Failure]:
    """The autotuner picks by timing, so any of its configs can be the one that runs."""
    for config in configs_of(trial):
        outputs = trial.again(trial.gradient_envelope is not None, config=config, sanitize=True)
        run, mismatch = trial.runs[-1], trial.mismatch(outputs)
        if mismatch or run.failures:
            effect = _wrong(mismatch) if mismatch else run.failures[0]
            run.observation.failures.clear()
            yield _bad_config(run, effect)
            return


@needs(Extra.OTHER_CONFIGS, oracle, some_results, lambda trial: not trial.reference.is_random)
def another_config_is_right(trial: Trial) -> Iterator[Failure]:
    """For a wrong result: it may be the fault of the one config that ran."""
    if (mismatch := trial.mismatch(trial.first.outputs)) is None:
        return
    for config in configs_of(trial):
        if trial.mismatch(trial.again(backward=False, config=config)) is None:
            yield _bad_config(trial.first, _wrong(mismatch), right=config)
            return
