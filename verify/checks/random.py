"""random: a kernel whose reference draws random numbers has the same distribution, and obeys torch's seed."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch

from verify.checks import distribution, values
from verify.checks.needs import needs, no_failure, oracle, some_results
from verify.checks.trial import Inconclusive, Trial
from verify.model.failure import Failure
from verify.model.outcome import Seen
from verify.model.outputs import Output
from verify.model.plan import Extra
from verify.model.remarks import Reason, gap, remark
from verify.model.symptoms import Check, Symptom
from verify.oracle.chance import NotScriptable, dependent_lag, generators, rate_is_off
from verify.oracle.envelope import is_finite
from verify.oracle.formats import same_bits
from verify.oracle.tape.graph import Step
from verify.oracle.tape.kinds import Kind
from verify.problem.reference import Reference

_HIGHEST = 1 - 2.0**-24  # the draw that makes any coin show tails
_ELEMENTWISE = (Kind.MOVE, Kind.CAST, Kind.TEST)
_SLACK = 2.0**-12  # a generator may round the chance, to 16 bits for one


@dataclass(frozen=True)
class Coin:
    """A reference that gives each element of one output `heads` with probability `chance`, and else `tails`."""

    output: Output
    heads: torch.Tensor
    tails: torch.Tensor
    chance: float
    slack: float

    @property
    def sides_differ(self) -> torch.Tensor:
        """Where the two sides are too far apart for rounding to confuse them."""
        gap, tiny = (self.heads.double() - self.tails).abs(), torch.finfo(self.heads.dtype).tiny
        return (gap > 0.05 * (self.heads.double().abs() + self.tails.abs())) & (gap > tiny) & gap.isfinite()

    def tosses(self, got: torch.Tensor) -> torch.Tensor:
        got = got.double().reshape(self.heads.shape)
        return ((got - self.heads).abs() <= (got - self.tails).abs()) | (got == self.heads)

    def mask(self, got: torch.Tensor) -> torch.Tensor:
        return self.tosses(got).double().masked_fill(~self.sides_differ, math.nan)

    def draws_behind(self, got: torch.Tensor) -> torch.Tensor:
        """Uniform numbers with which the reference makes the same tosses."""
        return torch.where(self.tosses(got), 0.0, _HIGHEST).double()


def _mixes_its_draws(reference: Reference) -> bool:
    steps = (step for step in reference.trace.after_draws if isinstance(step, Step))
    return not all(step.kind in _ELEMENTWISE or torch.Tag.pointwise in getattr(step.op, "tags", ()) for step in steps)


def coin_of(reference: Reference) -> Coin | None:
    if _mixes_its_draws(reference):
        return None
    output, native = next(iter(reference.native.items()))

    def given(draws: torch.Tensor | float) -> torch.Tensor:
        reference.draws = draws
        return reference.forward()[output]

    try:
        heads, tails, low, high = given(0.0), given(_HIGHEST), 0.0, _HIGHEST
        for _ in range(0 if same_bits(heads, tails) else 16):
            middle = (low + high) / 2
            low, high = (middle, high) if same_bits(given(middle), heads) else (low, middle)
        draws = torch.rand(native.shape, dtype=torch.float64, device=native.device)
        draws = torch.where(draws < 0.5, draws * 2 * low, high + (draws * 2 - 1) * (_HIGHEST - high))
        if not native.is_floating_point() or not same_bits(given(draws), torch.where(draws <= low, heads, tails)):
            return None
    except NotScriptable:
        return None
    finally:
        reference.draws = None
    # A reference that draws in a half type has itself only that many chances to choose from.
    return Coin(output, heads, tails, (low + high) / 2, max(_SLACK, torch.finfo(native.dtype).eps / 2))


def follow_the_kernel(trial: Trial, coin: Coin) -> None:
    """Hand the reference the kernel's own draws. Values and gradients can then be judged as for any op."""
    trial.reference.draws = coin.draws_behind(trial.first.outputs[coin.output])
    trial.silent[coin.output] = ~coin.sides_differ


def as_random(seen: Seen) -> Seen:
    if isinstance(seen, Failure) and seen.is_wrong_number:
        return replace(seen, symptom=Symptom.NEITHER_VALUE, by_chance=True)
    return seen


def rate_is_unfair(coin: Coin, got: torch.Tensor) -> Failure | None:
    hits, trials = int((coin.tosses(got) & coin.sides_differ).sum()), int(coin.sides_differ.sum())
    if not rate_is_off(hits, trials, coin.chance, coin.slack):
        return None
    kept, wanted = hits / trials, coin.chance
    if coin.heads.abs().sum() < coin.tails.abs().sum():
        kept, wanted = 1 - kept, 1 - wanted
    return Failure(Symptom.KEEP_RATE, got=kept, expected=wanted, count=trials, by_chance=True)


def tosses_are_fair(coin: Coin, got: torch.Tensor) -> Iterator[Failure]:
    mask = coin.mask(got)
    if unfair := rate_is_unfair(coin, got):
        yield unfair
    elif (lag := dependent_lag(mask, mask, coin.chance, coin.slack)) is not None:
        yield Failure(Symptom.DEPENDENT_POSITIONS, count=lag, by_chance=True)


def obeys_the_seed(trial: Trial, coin: Coin | None) -> Iterator[Failure]:
    output = next(iter(trial.reference.native))
    first = trial.prepare().forward()[output]
    overwritten = any(generator.initial_seed() != trial.case.seed for generator in generators())
    following = trial.prepare().forward(seed=None)[output]
    reseeded = trial.prepare().forward(seed=1)[output]
    if trial.is_partial:
        return
    if coin is not None:
        ignored = not torch.equal(coin.tosses(first), coin.tosses(trial.first.outputs[output]))
    else:  # atomics may move the last digits
        ignored = not torch.allclose(first.double(), trial.first.outputs[output].double(), 0.05, 0.05, equal_nan=True)
    if ignored or overwritten:
        yield Failure(Symptom.SEED_OVERWRITTEN if overwritten else Symptom.SEED_IGNORED, by_chance=True)
        return
    for other, symptom in ((following, Symptom.DEPENDENT_CALLS), (reseeded, Symptom.DEPENDENT_SEEDS)):
        if coin is not None:
            lag = dependent_lag(coin.mask(first), coin.mask(other), coin.chance, coin.slack)
        else:
            lag = 0 if same_bits(first, other) and _varies_widely(trial, output) else None
        if lag is not None:
            yield Failure(symptom, count=lag, by_chance=True)
            return


def _varies_widely(trial: Trial, output: Output) -> bool:
    """Whether two calls of the reference differ so much that an exact repeat is out of the question."""
    return int((trial.reference.native[output] != trial.reference.forward(turn=1)[output]).sum()) >= 2000


def _by_its_own_mask(trial: Trial, coin: Coin) -> Iterator[Seen]:
    follow_the_kernel(trial, coin)
    trial.follows_the_draws = True
    yield from map(as_random, values.first_call_matches(trial))
    if no_failure(trial):
        yield from tosses_are_fair(coin, trial.first.outputs[coin.output])


def _by_its_draws(trial: Trial) -> Iterator[Seen]:
    trial.follows_the_draws = distribution.draws_alike(trial)
    if trial.follows_the_draws:
        yield from values.first_call_matches(trial)
    elif trial.case.wants_gradients and trial.reference.differentiable:
        yield gap(Check.GRADIENTS, Reason.OTHER_DRAWS)
    if not trial.follows_the_draws or Extra.REPEAT in trial.plan:  # a match may be luck
        yield from distribution.has_the_distribution(trial)


@needs(oracle, some_results, lambda trial: trial.reference.is_random and Check.METADATA not in trial.failed_checks)
def draws_are_fair(trial: Trial) -> Iterator[Seen]:
    if not all(is_finite(x) for x in trial.values.values() if isinstance(x, torch.Tensor) and x.is_floating_point()):
        raise Inconclusive(remark(Reason.DROPPED_NAN))
    coin = None if trial.plan.is_large else coin_of(trial.reference)
    yield from _by_its_own_mask(trial, coin) if coin else _by_its_draws(trial)
    if Extra.REPEAT in trial.plan and no_failure(trial) and trial.case.elements >= 1024 and not trial.plan.is_large:
        yield from obeys_the_seed(trial, coin)
