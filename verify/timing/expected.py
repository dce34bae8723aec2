"""Whether the results of a timed call are right. A wrong kernel gets no time."""

import copy
import functools

from verify.checks.random import coin_of, rate_is_unfair
from verify.model.plan import Experiment
from verify.modes.active import running_kernels
from verify.modes.exceptions import summary
from verify.oracle.compare import compare, unlike
from verify.oracle.envelope import Envelope
from verify.oracle.formats import same_bits
from verify.problem.reference import Reference
from verify.report.failures import failure_text, mismatch_text
from verify.report.words import tensor_name
from verify.timing.job import Untimed
from verify.timing.work import Results, TimedCall, Work

_STEADY = 0.02  # of the norm: how far a call with no reference may move from the one before timing


def _moved(results: Results, native: Results) -> str:
    for name, got in results.items():
        theirs = native[name].float()
        error = (got.float() - theirs).masked_fill_(~theirs.isfinite(), 0).norm()
        if not error <= _STEADY * (norm := theirs.nan_to_num(0, 0, 0).norm()):
            return f"{tensor_name(name)} is off by {float(error / norm):.1%} of its norm"
    return ""


def _wrong(results: Results, envelope: Envelope) -> str:
    mismatch = compare(envelope, results).mismatch
    return mismatch_text(mismatch) if mismatch else ""


class Expected:
    def __init__(self, work: Work) -> None:
        self._work, self._coin = work, None
        self.gap = ""  # why the results are not judged, or only in part
        self.blind = False
        self._native: Results | None = None  # set where there is no reference
        with running_kernels():
            try:
                self._reference = work.candidate.problem.run_reference(Experiment(work.case), work.values)
            except Exception as error:
                raise Untimed(f"the reference raised {summary(error)}") from None
            if work.backward and not self._reference.differentiable:
                raise Untimed
            if work.candidate.problem.reference is work.candidate.kernel:
                self._native, again = self._native_results(), self._native_results()
                self.blind = not again or not all(map(same_bits, self._native.values(), again.values()))
                if self.blind:
                    self.gap = "it has no reference, and no result that repeats"
                else:
                    self.gap = "it has no reference, so its results after timing were only held to those before"
            elif self._reference.is_random:
                self._coin = coin_of(self._reference)
                self.blind = self._coin is None
                if self.blind:
                    self.gap = "the values of a random reference that tosses no coin for each element"
            elif not self._reference.native:
                raise Untimed("the reference returns no tensor, and writes to none")
        if self._coin and work.backward:  # an element that hides its toss must not reach the gradients
            work.gradient_for(self._coin.output, self._coin.heads).masked_fill_(~self._coin.sides_differ, 0)

    def _native_results(self) -> Results:
        call = TimedCall(self._work, self._work.candidate.problem.reference)
        return {name: value.clone() for name, value in call.results(call()).items()}

    def _envelope_of(self, reference: Reference) -> Envelope:
        return reference.gradient_envelope(self._work.upstream) if self._work.backward else reference.envelope

    @functools.cached_property
    def _envelope(self) -> Envelope:
        return self._envelope_of(self._reference)

    def _by_the_oracle(self, outputs: Results, results: Results) -> str:
        if (coin := self._coin) is None:
            return _wrong(results, self._envelope)
        got = outputs[coin.output].detach()
        if unfair := rate_is_unfair(coin, got):
            return failure_text(unfair)
        follower = copy.copy(self._reference)
        follower.draws = coin.draws_behind(got)
        return _wrong(results, self._envelope_of(follower))

    def problem(self, call: TimedCall, results: Results) -> str:
        """What is wrong, or an empty string."""
        outputs = call.outputs or results
        if self.blind and self._native is not None:
            return ""
        for failure in unlike(outputs, self._reference.native):
            return failure_text(failure)
        if self.blind:
            return ""
        with running_kernels():
            return self._by_the_oracle(outputs, results) if self._native is None else _moved(results, self._native)
