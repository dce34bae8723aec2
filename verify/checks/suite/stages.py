"""The order of the checks. Each stage runs only while those before it are clean: wrong values have wrong gradients."""

from collections.abc import Callable, Iterator

import torch

from verify.checks import distribution, gradients, metadata, mutation, races, random, same_bits, state, streams, values
from verify.checks.trial.provenance import own_stores_reach_the_result
from verify.checks.trial.trial import Inconclusive, Trial
from verify.model.outcome import Seen
from verify.model.remarks import Reason, gap, remark
from verify.model.symptoms import Check
from verify.modes.device import current_mode
from verify.oracle.envelope import is_finite

Stage = Callable[[Trial], Iterator[Seen]]
_SURVIVABLE = frozenset({Check.MEMORY, Check.RACES, Check.MUTATION})  # if skipped, they hold no later stage up


def _is_clean(trial: Trial) -> bool:
    failed = {failure.check for failure in trial.failures}
    failed |= {failure.check for run in trial.runs for failure in run.failures}
    return not trial.fatal and not failed - {Check.STREAMS} - (trial.subject.skip & _SURVIVABLE)


def _random(trial: Trial) -> Iterator[Seen]:
    if not all(is_finite(x) for x in trial.values.values() if isinstance(x, torch.Tensor) and x.is_floating_point()):
        raise Inconclusive(remark(Reason.DROPPED_NAN))
    coin = None if trial.plan.large else random.coin_of(trial.reference)
    if coin is not None:
        random.follow_the_kernel(trial, coin)
        yield from map(random.as_random, values.results_match(trial))
        if _is_clean(trial):
            yield from random.tosses_are_fair(coin, trial.first.outputs[coin.output])
        trial.follows_the_draws = True
    else:
        trial.follows_the_draws = distribution.draws_alike(trial)
        if trial.follows_the_draws:
            yield from values.results_match(trial)
        elif trial.case.wants_gradients and trial.reference.differentiable:
            yield gap(Check.GRADIENTS, Reason.OTHER_DRAWS)
        if not trial.follows_the_draws or trial.plan.repeat:  # a match may be luck
            yield from distribution.has_the_distribution(trial)
    if _is_clean(trial) and trial.plan.repeat and trial.case.elements >= 1024 and not trial.plan.large:
        yield from random.obeys_the_seed(trial, coin)


def _later_stages(trial: Trial) -> Iterator[Stage]:
    plan, skip, reference = trial.plan, trial.subject.skip, trial.reference
    if Check.GRADIENTS not in skip and (not reference.is_random or trial.follows_the_draws):
        yield gradients.gradients_match
    if plan.large or reference.is_random:
        return
    if trial.subject.batch_invariant:
        yield same_bits.a_row_is_the_same_alone
    if trial.subject.deterministic:
        yield same_bits.every_call_is_the_same
    if plan.gradcheck:
        yield gradients.gradcheck_passes
    if plan.repeat:
        yield from (races.repeats_agree, state.every_config_agrees)
    if current_mode() == "gpu" and Check.STREAMS not in skip:
        yield from (streams.follows_the_stream, streams.follows_the_device) if plan.streams else ()
        yield from (streams.replays_in_a_graph,) if plan.graph else ()
    if plan.repeat:
        yield state.follows_new_values  # last, because it refills the first run's tensors


def _accesses(trial: Trial) -> Iterator[Seen]:
    """The mode itself sees those, so this only makes the calls."""
    backward = Check.GRADIENTS not in trial.subject.skip and (yield from gradients.can_be_differentiated(trial))
    if backward:
        trial.first.backward(trial.first.hand_back(trial.upstream))
    for config in state.configs_of(trial) if trial.first and trial.plan.repeat else ():
        trial.again(backward, config=config, sanitize=True)


def _by_the_users_comparison(trial: Trial) -> Iterator[Seen]:
    yield from mutation.nothing_overwritten(trial)
    if not trial.is_partial:
        yield from values.results_pass_the_users_comparison(trial)
    if trial.subject.batch_invariant and _is_clean(trial):
        yield from same_bits.a_row_is_the_same_alone(trial)
    if trial.subject.deterministic and _is_clean(trial):
        yield from same_bits.every_call_is_the_same(trial)
    if trial.plan.provenance and _is_clean(trial):
        trial.readings.own_stores = own_stores_reach_the_result(trial)


def all_checks(trial: Trial) -> Iterator[Seen]:
    """The caller appends each item to `trial.seen` before it takes the next."""
    if trial.plan.accesses_only:
        yield from _accesses(trial)
        return
    if trial.subject.compare:
        yield from _by_the_users_comparison(trial)
        return
    yield from metadata.same_metadata(trial)
    yield from mutation.nothing_overwritten(trial)
    if trial.is_partial or trial.first.outputs.keys().isdisjoint(trial.reference.native):
        return
    if not trial.reference.is_random:
        yield from values.results_match(trial)
        if trial.plan.other_configs:
            yield from state.another_config_is_right(trial)
    elif not trial.failures:
        yield from _random(trial)
    if trial.plan.provenance and _is_clean(trial):
        trial.readings.own_stores = own_stores_reach_the_result(trial)
    for stage in _later_stages(trial):
        if not _is_clean(trial):
            return
        yield from stage(trial)
