"""random: a kernel whose reference draws random numbers has the same distribution, and obeys torch's seed."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch

from verify.checks.outcome import Failure, Seen
from verify.checks.run import same_bits
from verify.checks.trial import Trial
from verify.modes.observation import Gap
from verify.oracle.chance import NotScriptable, dependent_lag, generators, rate_is_off

_HIGHEST = 1 - 2.0**-24
_SLACK = 2.0**-12  # a generator may round the chance, to 16 bits for one
NOT_TWO_VALUED = Gap("random", "values and gradients: the reference does not pick between two values for each element")


@dataclass(frozen=True)
class Coin:
    """A reference that gives each element of one output `heads` with probability `chance`, and else `tails`."""

    name: str
    heads: torch.Tensor
    tails: torch.Tensor
    chance: float
    slack: float

    @property
    def telling(self) -> torch.Tensor:
        """Where the two sides are too far apart for rounding to confuse them."""
        gap, tiny = (self.heads.double() - self.tails).abs(), torch.finfo(self.heads.dtype).tiny
        return (gap > 0.05 * (self.heads.double().abs() + self.tails.abs())) & (gap > tiny) & gap.isfinite()

    def tosses(self, got: torch.Tensor) -> torch.Tensor:
        got = got.double().reshape(self.heads.shape)
        return ((got - self.heads).abs() <= (got - self.tails).abs()) | (got == self.heads)

    def mask(self, got: torch.Tensor) -> torch.Tensor:
        return self.tosses(got).double().masked_fill(~self.telling, math.nan)


def coin_of(trial: Trial) -> Coin | None:
    reference = trial.reference
    name, native = next(iter(reference.native.items()))

    def given(draws: torch.Tensor | float) -> torch.Tensor:
        reference.draws = draws
        return reference.forward()[name]

    try:
        heads, tails, low, high = given(0.0), given(_HIGHEST), 0.0, _HIGHEST
        for _ in range(0 if same_bits(heads, tails) else 16):
            low, high = (
                ((low + high) / 2, high) if same_bits(given((low + high) / 2), heads) else (low, (low + high) / 2)
            )
        draws = torch.rand(native.shape, dtype=torch.float64, device=native.device)
        draws = torch.where(draws < 0.5, draws * 2 * low, high + (draws * 2 - 1) * (_HIGHEST - high))
        if not native.is_floating_point() or not same_bits(given(draws), torch.where(draws <= low, heads, tails)):
            return None
    except NotScriptable:
        return None
    finally:
        reference.draws = None
    # A reference that draws in a half type has itself only that many chances to choose from.
    return Coin(name, heads, tails, (low + high) / 2, max(_SLACK, torch.finfo(native.dtype).eps / 2))


def follow_the_kernel(trial: Trial, coin: Coin) -> None:
    """Hand the reference the kernel's own draws. Values and gradients can then be judged as for any op."""
    tosses = coin.tosses(trial.first.outputs[coin.name])
    trial.reference.draws = torch.where(tosses, 0.0, _HIGHEST).double()
    trial.silent[coin.name] = ~coin.telling


def as_random(seen: Seen) -> Seen:
    if isinstance(seen, Failure) and seen.check == "values":
        message = f"an element is neither of the two values that it can take: {seen.message}"
        return replace(seen, check="random", message=message, claim=None, by_chance=True)
    return seen


def _failure(kind: str, message: str) -> Failure:
    return Failure("random", kind, message, by_chance=True, pooled=True)


def tosses_are_fair(trial: Trial, coin: Coin) -> Iterator[Failure]:
    mask = coin.mask(trial.first.outputs[coin.name])
    hits, trials = int(mask.nansum()), int(coin.telling.sum())
    if rate_is_off(hits, trials, coin.chance, coin.slack):
        shares = hits / trials, coin.chance
        if coin.heads.abs().sum() < coin.tails.abs().sum():
            shares = 1 - shares[0], 1 - shares[1]
        yield _failure("rate", f"it keeps {shares[0]:.1%} of {trials:,} elements, and should keep {shares[1]:.1%}")
    elif (lag := dependent_lag(mask, mask, coin.chance, coin.slack)) is not None:
        yield _failure("positions", f"elements {lag:,} apart are not drawn independently")


def obeys_the_seed(trial: Trial, coin: Coin | None) -> Iterator[Failure]:
    name = next(iter(trial.reference.native))
    first = trial.prepare().forward()[name]
    overwritten = any(generator.initial_seed() != trial.case.seed for generator in generators())
    following = trial.prepare().forward(seed=None)[name]
    reseeded = trial.prepare().forward(seed=1)[name]
    if any(run.observation.partial for run in trial.runs):
        return
    if coin is not None:
        ignored = not torch.equal(coin.tosses(first), coin.tosses(trial.first.outputs[name]))
    else:  # atomics may move the last digits
        ignored = not torch.allclose(first.double(), trial.first.outputs[name].double(), 0.05, 0.05, equal_nan=True)
    if ignored or overwritten:
        faults = ["gives other results after the same torch.manual_seed"] * ignored
        yield _failure("seed", "it " + ", and ".join(faults + ["overwrites torch's seed"] * overwritten))
        return
    for other, when in ((following, "two calls in a row"), (reseeded, "calls under two seeds")):
        if coin is not None:
            lag = dependent_lag(coin.mask(first), coin.mask(other), coin.chance, coin.slack)
        else:
            lag = 0 if same_bits(first, other) and _varies_widely(trial, name) else None
        if lag is not None:
            yield _failure("calls", f"{when} share their random numbers" + f", shifted by {lag:,}" * bool(lag))
            return


def _varies_widely(trial: Trial, name: str) -> bool:
    """Whether two calls of the reference differ so much that an exact repeat is out of the question."""
    return int((trial.reference.forward()[name] != trial.reference.forward()[name]).sum()) >= 2000
