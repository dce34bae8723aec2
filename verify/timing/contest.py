"""A kernel on one piece of work, beside torch eager and torch.compile."""

import functools
import statistics
import time
import types
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch

from verify.modes.active import running_kernels
from verify.modes.device import current_mode
from verify.modes.exceptions import is_driver_error, summary
from verify.problem.callee import Callee
from verify.timing.ceilings import beside, ceiling_of, flops_of, rate_of, rates, yardstick_of
from verify.timing.expected import Expected
from verify.timing.footprint import footprint_of
from verify.timing.measure import Measurement, first_call, measure
from verify.timing.stopwatch import by_replay, host_seconds, undisturbed
from verify.timing.timings import Benchmark, stats_of
from verify.timing.work import TimedCall, Work

# Seconds. Under a steady load an H200's tensor cores slow down by up to 17% within 0.1 s.
_REST = 1.0

_compiled: dict[Hashable, Callable[..., Any]] = {}


def compiled_apart(function: Callable[..., Any]) -> Callable[..., Any]:
    def run(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    # After eight compiles of one code object torch.compile falls back on eager, so each gets its own.
    own = types.FunctionType(run.__code__.replace(), run.__globals__, closure=run.__closure__)
    return torch.compile(own, dynamic=False)


class Contest:
    def __init__(
        self,
        work: Work,
        peers: Sequence[str],
        labels: Mapping[str, Any],
        key: Hashable = None,
        rivals: Mapping[str, Callable[..., Any]] | None = None,
    ) -> None:
        """Contests with the same `key` share one compile. `rivals` are further peers, called as the reference is."""
        self.work, self._labels, self._key, self._rivals = work, labels, key or object(), rivals or {}
        self._own_call = functools.partial(TimedCall, work, work.candidate.kernel)
        self._gaps, self._was_timed = list[str](), False
        has_reference = work.candidate.problem.reference is not work.candidate.kernel
        peers = [*peers, *self._rivals] if has_reference else []
        self._peers = [peer for peer in peers if peer == "eager" or current_mode() == "gpu"]

    def _compiled(self, function: Callable[..., Any]) -> Callable[..., Any]:
        if self._key not in _compiled:
            _compiled[self._key] = compiled_apart(function)
        return _compiled[self._key]

    def _peer_call(self, peer: str) -> TimedCall:
        if peer in self._rivals:
            return TimedCall(self.work, Callee(self._rivals[peer]))
        if peer == "compile":
            return TimedCall(self.work, self.work.candidate.problem.reference, self._compiled)
        return TimedCall(self.work, self.work.candidate.problem.reference)

    @functools.cached_property
    def _expected(self) -> Expected:
        return Expected(self.work)

    @functools.cached_property
    def _flops(self) -> int:
        return flops_of(self.work)

    def _own(self) -> Measurement:
        """Its graph is let go before the peers need the memory."""
        own = measure(self._own_call, self._expected)
        if own.replay is None:
            return own
        seconds = own.seconds
        ceiling = yardstick_of(ceiling_of(self.work, self._flops, own.bytes), own.replay.written, own.bytes)
        yardstick = beside(ceiling, own.replay.graph.replay, own.replay.calls)
        if ceiling.dtype is None:  # a product's own load slows the card, so for it a second timing is no truer
            again = functools.partial(by_replay, own.replay.graph, own.replay.calls)
            seconds = undisturbed(seconds, yardstick["cost"] / rate_of(ceiling), again)
        return replace(own, seconds=seconds, facts=own.facts | {"yardstick": yardstick}, replay=None)

    @functools.cached_property
    def _peer_measurements(self) -> dict[str, Measurement]:
        measured = {}
        for peer in self._peers:
            try:
                measured[peer] = replace(measure(functools.partial(self._peer_call, peer), None), replay=None)
            except Exception as error:
                if is_driver_error(error):
                    raise
                self._gaps.append(f"{peer} as a peer: it raised {summary(error)}")
        return measured

    def build(self) -> None:
        """Compile all that `run` will need. It times nothing, so other processes may use the GPU meanwhile."""
        for peer in self._peers:
            first_call(functools.partial(self._peer_call, peer), None, peer=True)
        call, _ = first_call(self._own_call, None)
        if current_mode() == "cpu":
            footprint_of(call)

    def check(self) -> None:
        first_call(self._own_call, self._expected)

    def run(self, name: str) -> Benchmark:
        """Raises WrongResult, Untimed, or whatever the kernel raises."""
        if self._was_timed and current_mode() == "gpu":  # it looked slower, which a throttled card explains too
            time.sleep(_REST)
        self._was_timed = True
        own = self._own()
        stats, peers = stats_of(own.seconds), self._peer_measurements
        # An implementation that saves more for its backward pass gets no credit for moving it.
        traffic = min(each.bytes for each in (own, *peers.values()))
        info = {**self._labels, "pass": "backward" if self.work.backward else "forward", **own.facts, "bytes": traffic}
        for peer, each in peers.items():
            info[peer] = {"seconds": statistics.median(each.seconds), **each.facts}
        if rivals := [peer for peer in peers if peer in self._rivals]:
            info["rivals"] = rivals
        if "eager" in peers and current_mode() == "gpu":  # in turns, so that their ratio holds
            calls = [self._own_call(), self._peer_call("eager")]
            longer = max(stats["median"], info["eager"]["seconds"])
            info["host_seconds"], info["eager"]["host_seconds"] = host_seconds(calls, longer, turns=5)
        gap = ""
        if current_mode() == "cpu":
            with running_kernels():
                call = self._own_call()
            info["resources"], gap = footprint_of(call)
        elif traffic and stats["median"] > info.get("resolution", 0):
            info |= rates(ceiling_of(self.work, self._flops, traffic), self._flops, stats["median"], traffic)
        info["not_checked"] = list(filter(None, (self._expected.gap, *self._gaps, gap)))
        return Benchmark(name, stats, info)
