"""The order of the checks. Each stage runs only while those before it are clean: wrong values have wrong gradients."""

from collections.abc import Callable, Iterator

import torch

from verify.checks import gradients, metadata, mutation, random, rough, state, streams
from verify.checks.outcome import Failure, Seen
from verify.checks.trial import Inconclusive, Trial
from verify.checks.wrong import compare
from verify.modes.device import current_mode

Check = Callable[[Trial], Iterator[Seen]]
_SURVIVABLE = frozenset({"memory", "races", "mutation"})  # if skipped, these do not hold the later stages up


def _is_clean(trial: Trial) -> bool:
    failed = {seen.check for seen in trial.seen if isinstance(seen, Failure)}
    failed |= {fault.check for run in trial.runs for fault in run.observation.faults}
    return not failed - {"streams"} - (trial.subject.skip & _SURVIVABLE) and streams.CAPTURE_FAILED not in trial.seen


def _values(trial: Trial) -> Iterator[Seen]:
    """The search tells values from special-values, once it knows which inputs the failure needs."""
    if trial.forward.envelope.torch_overflows():
        raise Inconclusive("torch itself overflows in this dtype")
    yield from compare(trial, trial.forward, trial.first.outputs, backward=False)


def _random(trial: Trial) -> Iterator[Seen]:
    if not all(value.isfinite().all() for value in trial.values.values() if isinstance(value, torch.Tensor)):
        raise Inconclusive("torch multiplies a dropped NaN by zero, and kernels need not")
    coin = random.coin_of(trial)
    if coin is None:
        yield random.NOT_TWO_VALUED
    else:
        random.follow_the_kernel(trial, coin)
        yield from map(random.as_random, _values(trial))
        if _is_clean(trial):
            yield from random.tosses_are_fair(trial, coin)
    if _is_clean(trial) and "repeat" in trial.case.probes and trial.case.elements >= 1024:
        yield from random.obeys_the_seed(trial, coin)


def _later_stages(trial: Trial) -> Iterator[Check]:
    probes, skip, reference = trial.case.probes, trial.subject.skip, trial.reference
    if "huge" in probes:
        yield from [rough.gradients_match] * ("gradients" not in skip)
        return
    if "gradients" not in skip and (not reference.is_random or reference.draws is not None):
        yield gradients.gradients_match
    if reference.is_random:
        return
    if "gradcheck" in probes:
        yield gradients.gradcheck_passes
    if "repeat" in probes:
        yield from (state.repeats_agree, state.every_config_agrees)
    if "stream" in probes and current_mode() == "gpu" and "streams" not in skip:
        yield from (streams.follows_the_stream, streams.follows_the_device, streams.replays_in_a_graph)
    if "repeat" in probes:
        yield state.follows_new_values  # last, because it refills the first run's tensors


def all_checks(trial: Trial) -> Iterator[Seen]:
    """The caller appends each item to `trial.seen` before it takes the next."""
    yield from metadata.same_metadata(trial)
    yield from mutation.nothing_overwritten(trial)
    if trial.first.observation.partial or trial.first.outputs.keys().isdisjoint(trial.reference.native):
        return
    if "huge" in trial.case.probes:
        yield from rough.result_matches(trial)
    elif not trial.reference.is_random:
        yield from _values(trial)
        if "configs" in trial.case.probes:
            yield from state.another_config_is_right(trial)
    elif not any(isinstance(seen, Failure) for seen in trial.seen):
        yield from _random(trial)
    for check in _later_stages(trial):
        if not _is_clean(trial):
            return
        yield from check(trial)
