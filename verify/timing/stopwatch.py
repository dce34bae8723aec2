"""Device time by graph replay or by events, and the host's time apart from it."""

import contextlib
import functools
import itertools
import math
import statistics
import time
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch

from verify.torch_private import keep_gpu_busy, stop_allocating_to

Action = Callable[[], Any]

_ROUND = 2e-3  # seconds; events are good to about a microsecond
_WARM_UP, _MEASURE = 0.03, 0.06  # seconds
_TURN, _SETTLE = 1e-3, 0.04  # seconds
_LEAST_ROUNDS, _MOST_ROUNDS = 5, 30
_MOST_DOUBLINGS = 2
_DISTURBED, _MOST_RETAKES = 1.04, 4  # on an H200 a time and its yardstick's reckoning of it agree to 2%
_CYCLES_A_SECOND = 2e9


def _between_events(actions: Sequence[Action]) -> Callable[[], float]:
    """Queue the actions. The result waits for them, and gives their seconds."""
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    for action in actions:
        action()
    end.record()

    def seconds() -> float:
        end.synchronize()
        return start.elapsed_time(end) / 1e3

    return seconds


def rough_seconds(action: Action) -> float:
    return max(min(_between_events([action])() for _ in range(2)), 1e-6)


def calls_a_round(seconds: float, most: int) -> int:
    return min(math.ceil(_ROUND / seconds), most)


def _rounds(seconds_a_round: float) -> int:
    return min(max(round(_MEASURE / seconds_a_round), _LEAST_ROUNDS), _MOST_ROUNDS)


def by_replay(graph: torch.cuda.CUDAGraph, calls: int) -> list[float]:
    """Seconds a call, for each round. All rounds are queued at once, so the GPU never waits for the host."""
    once = rough_seconds(graph.replay)
    replays = calls_a_round(once, 8)
    for _ in range(min(math.ceil(_WARM_UP / once), 200)):
        graph.replay()
    pending = [_between_events([graph.replay] * replays) for _ in range(_rounds(once * replays))]
    return [seconds() / (replays * calls) for seconds in pending]


def undisturbed(samples: list[float], expected: float, again: Callable[[], list[float]]) -> list[float]:
    """The best of a few timings, if the first is well over the `expected` seconds.

    For 0.1 s or more after a large reference, a card can run 12% slower.
    """
    for _ in range(_MOST_RETAKES):
        if statistics.median(samples) <= _DISTURBED * expected:
            break
        samples = min(samples, again(), key=statistics.median)
    return samples


def in_turns(first: Action, second: Action) -> list[float]:
    """For each round, the time of one action over the other's. A turn is too short to move the card's clock."""
    once = [rough_seconds(first), rough_seconds(second)]
    turns = [[action] * math.ceil(_TURN / seconds) for action, seconds in zip((first, second), once, strict=True)]
    a_round = sum(len(turn) * seconds for turn, seconds in zip(turns, once, strict=True))
    for _ in range(math.ceil(_SETTLE / a_round)):
        for action in itertools.chain(*turns):
            action()
    pending = [[_between_events(turn) for turn in turns] for _ in range(_rounds(a_round))]
    return [(one() / len(turns[0])) / (other() / len(turns[1])) for one, other in pending]


def by_events(actions: Sequence[Action], host: float) -> list[float]:
    """Each round is queued behind a pause in which the host, at `host` seconds a call, gets ahead.

    The pause grows if the host has slowed down. No pause is long enough for a call that waits for the GPU.
    """
    once, turns = rough_seconds(actions[0]), itertools.cycle(actions)
    calls = calls_a_round(max(once, host), 32)
    for action in itertools.islice(turns, min(math.ceil(_WARM_UP / once), 100)):
        action()
    pause, samples = 2 * min(host * calls, 2 * _ROUND) + 1e-4, list[float]()
    doublings = _MOST_DOUBLINGS
    while len(samples) < _rounds(once * calls):
        keep_gpu_busy(int(pause * _CYCLES_A_SECOND))
        (resumed := torch.cuda.Event()).record()
        seconds = _between_events(list(itertools.islice(turns, calls)))
        if resumed.query() and doublings:  # the GPU may have waited for the host
            pause, doublings = 2 * pause, doublings - 1
        else:
            samples.append(max(seconds() / calls, 1e-9))
    return samples


def by_wall_clock(action: Action, calls: int) -> list[float]:
    samples = []
    for _ in range(calls):
        began = time.perf_counter()
        action()
        samples.append(time.perf_counter() - began)
    return samples


def host_seconds(actions: Sequence[Action], device_seconds: float, turns: int) -> list[float]:
    """For each action, its best turn: a host's speed drifts. A turn is too short to fill the launch queue."""
    best, calls = [math.inf] * len(actions), min(max(round(0.005 / device_seconds), 2), 20)
    for _, (index, action) in itertools.product(range(turns), enumerate(actions)):
        torch.cuda.synchronize()
        best[index] = min(best[index], statistics.median(by_wall_clock(action, calls)))
    torch.cuda.synchronize()
    return best


@functools.cache
def side_stream() -> torch.cuda.Stream:
    """Always the same one, as torch caches memory for each stream apart."""
    return torch.cuda.Stream()


def _record(graph: torch.cuda.CUDAGraph, pool: Any, action: Action) -> None:
    graph.capture_begin(pool)
    try:
        action()
    finally:
        graph.capture_end()


def capture(action: Action) -> torch.cuda.CUDAGraph | None:
    """On the current stream, which must not be the default one. None if that fails, or records no work."""
    graph, pool = torch.cuda.CUDAGraph(), torch.cuda.graph_pool_handle()
    torch.cuda.synchronize()
    free, total = torch.cuda.mem_get_info()
    if free < total // 2:  # nothing can be given back during a capture
        torch.cuda.empty_cache()
    with warnings.catch_warnings(record=True, action="always") as said:
        try:
            _record(graph, pool, action)
        except Exception:
            _recover(pool)
            return None
    return None if any("Graph is empty" in str(each.message) for each in said) else graph


def _recover(pool: Any) -> None:
    """A failed capture leaves an error pending, the allocator diverted and torch's generator unusable."""
    with contextlib.suppress(RuntimeError):
        stop_allocating_to(pool)
    with contextlib.suppress(RuntimeError):
        torch.zeros(1, device="cuda")
    _record(torch.cuda.CUDAGraph(), None, lambda: torch.zeros(1, device="cuda"))
