"""Whether the results of a timed call are right. A wrong kernel gets no time."""

import copy
import functools

import torch

from verify.bench.work import Call, NotTimed, Results, Work
from verify.checks.crash import summary
from verify.checks.random import coin_of
from verify.checks.reference import Reference
from verify.checks.run import same_bits
from verify.checks.trial import Trial
from verify.errors import is_out_of_memory
from verify.modes.active import running_kernels
from verify.oracle.chance import rate_is_off
from verify.oracle.envelope import Envelope
from verify.oracle.judge import judge

_ROUGHLY = 0.02  # of the norm
_TAILS = 1 - 2.0**-24  # the draw that makes any coin show tails


def _unlike(results: Results, native: Results) -> str:
    if results.keys() != native.keys():
        return f"the result holds {list(results) or 'no tensor'}, the reference's {list(native) or 'none'}"
    for name, got in results.items():
        ours, theirs = (f"{tuple(x.shape)} {x.dtype}" for x in (got, native[name]))
        if ours != theirs:
            return f"{name} is {ours}, should be {theirs}"
    return ""


def _roughly_wrong(results: Results, native: Results) -> str:
    for name, got in results.items():
        theirs = native[name].float()
        error = (got.float() - theirs).masked_fill_(~theirs.isfinite(), 0).norm()
        if not error <= _ROUGHLY * (norm := theirs.nan_to_num(0, 0, 0).norm()):
            return f"{name} is off by {float(error / norm):.1%} of its norm"
    return ""


def _wrong(results: Results, envelope: Envelope) -> str:
    for name, got in results.items():
        native, doubtful = envelope.native[name], None
        got = got.to(native.device)
        if got.is_floating_point() and not envelope.precision.fixed:
            # A sample of the envelope takes long at these sizes, and torch's own neighbours need none.
            doubtful = ~((got - native).abs_() <= native.abs().nan_to_num_(0, 0, 0) * torch.finfo(got.dtype).eps)
            if not doubtful.any():
                continue
        if mismatch := judge(envelope, name, got, judged=doubtful).mismatch:
            return str(mismatch)
    return ""


class Expected:
    def __init__(self, work: Work) -> None:
        self._work, self._coin = work, None
        self.gap = ""  # why the results are not judged, or only in part
        self.blind = False
        self._native: Results | None = None  # set where the envelope is out of reach
        with running_kernels():
            try:
                trial = Trial(work.subject, work.case, dict(work.values), hasty=False)
            except Exception as error:
                raise NotTimed(f"the reference raised {summary(error)}") from None
            self._reference = trial.reference
            if work.backward and not self._reference.differentiable:
                raise NotTimed
            if work.subject.reference is work.subject.kernel:
                self._native, again = self._native_results(), self._native_results()
                self.gap = "it has no reference, so its results after timing were only held to those before"
                self.blind = not again or not all(map(same_bits, self._native.values(), again.values()))
                self.gap = "it has no reference, and no result that repeats" if self.blind else self.gap
            elif self._reference.is_random:
                self._coin = coin_of(trial)
                self.blind = self._coin is None
                self.gap = "the values of a random reference that tosses no coin for each element" * self.blind
            elif not self._reference.native:
                raise NotTimed("the reference returns no tensor, and writes to none")
        if self._coin and work.backward:  # an element that hides its toss must not reach the gradients
            work.gradient_for(self._coin.name, self._coin.heads).masked_fill_(~self._coin.telling, 0)

    def _native_results(self) -> Results:
        call = Call(self._work, self._work.subject.reference)
        return {name: value.clone() for name, value in call.results(call()).items()}

    def _envelope_of(self, reference: Reference) -> Envelope:
        return reference.gradient_envelope(self._work.upstream) if self._work.backward else reference.envelope

    @functools.cached_property
    def _envelope(self) -> Envelope:
        return self._envelope_of(self._reference)

    def _by_the_oracle(self, outputs: Results, results: Results) -> str:
        if (coin := self._coin) is None:
            return _wrong(results, self._envelope)
        tosses = coin.tosses(outputs[coin.name].detach())
        hits, trials = int((tosses & coin.telling).sum()), int(coin.telling.sum())
        if rate_is_off(hits, trials, coin.chance, coin.slack):
            return f"{hits / trials:.1%} of its draws fall one way, and {coin.chance:.1%} should"
        follower = copy.copy(self._reference)
        follower.draws = torch.where(tosses, 0.0, _TAILS).double()
        return _wrong(results, self._envelope_of(follower))

    def problem(self, call: Call, results: Results) -> str:
        """What is wrong, or an empty string."""
        outputs = call.outputs or results
        if self.blind and self._native is not None:
            return ""
        if (unlike := _unlike(outputs, self._reference.native)) or self.blind:
            return unlike
        with running_kernels():
            if self._native is None:
                try:
                    return self._by_the_oracle(outputs, results)
                except RuntimeError as error:
                    if not is_out_of_memory(error) or self._coin:
                        raise
                vars(self).pop("_envelope", None)
                self._native = self._native_results()
                self.gap = f"the float64 reference does not fit, so results were only held to {_ROUGHLY:.0%} of torch's"
            return _roughly_wrong(results, self._native)
