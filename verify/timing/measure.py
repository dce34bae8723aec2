"""Times one implementation of some work, with a check of its results before and after."""

import contextlib
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch

from verify.modes import clock
from verify.modes.active import running_kernels, synchronize
from verify.modes.device import current_mode
from verify.oracle.quiet import without_collecting
from verify.timing import stopwatch
from verify.timing.expected import Expected
from verify.timing.job import Untimed
from verify.timing.work import Results, TimedCall, bytes_of

_L2_TIMES = 10  # what the rotating copies add up to
_MOST_CALLS = 256  # in one graph
_EVENT_RESOLUTION = 1e-6
_EMULATED_ROUNDS = 9
_POISON = 0x7B  # as every byte of a number: huge, in any dtype


class WrongResult(AssertionError):
    """A kernel's result differs from its reference's."""


@dataclass(frozen=True)
class Replay:
    """A graph of calls that was timed, and can be timed again."""

    graph: torch.cuda.CUDAGraph
    calls: int
    written: int  # bytes a call
    held: Any  # the memory that it works on


@dataclass(frozen=True)
class Measurement:
    seconds: list[float]
    bytes: int  # that the pass reads and writes, each once
    facts: dict[str, Any] = field(default_factory=dict)
    replay: Replay | None = None


def _require_right(expected: Expected | None, call: TimedCall, results: Results, when: str) -> None:
    synchronize()
    if expected and (problem := expected.problem(call, results)):
        raise WrongResult(f"{when} timing, {problem}")


@contextlib.contextmanager
def starting(peer: bool) -> Iterator[None]:
    if peer and current_mode() == "gpu":  # it is compiled for the settings that it is timed under
        yield
    else:
        with running_kernels(), clock.running():
            yield


def first_call(
    make: Callable[[], TimedCall], expected: Expected | None, peer: bool = False
) -> tuple[TimedCall, Results]:
    """Builds and tunes on decoy values, which also shows up a kernel that remembers its result."""
    with starting(peer):
        call = make()
        call.refill(decoy=True)
        call()
        call.refill()
        results = call.results(call())
        synchronize()
    _require_right(expected, call, results, "before")
    return call, results


def _check_again(expected: Expected | None, call: TimedCall) -> None:
    call.refill()
    _require_right(expected, call, call.results(call()), "after")


def _traffic(call: TimedCall, results: Results) -> int:
    return bytes_of([*call.inputs, *call.saved, *results.values()])


@without_collecting()  # earlier garbage that is freed meanwhile would be taken off the peak
def _peak_bytes(make: Callable[[], TimedCall]) -> int:
    """Beyond the inputs. For a backward pass that includes the forward one's outputs, and what it saves."""
    before = torch.cuda.memory_stats()["requested_bytes.all.current"]
    call = make()
    inputs = {x.data_ptr(): x.untyped_storage().nbytes() for x in (*call.tensors, *call.inputs)}
    torch.cuda.reset_peak_memory_stats()
    call()
    return max(torch.cuda.memory_stats()["requested_bytes.all.peak"] - before - sum(inputs.values()), 0)


def _copies(traffic: int) -> int:
    wanted = math.ceil(_L2_TIMES * torch.cuda.get_device_properties(None).L2_cache_size / max(traffic, 1))
    room = torch.cuda.mem_get_info()[0] + torch.cuda.memory_reserved() - torch.cuda.memory_allocated()
    return max(min(max(wanted, 2), _MOST_CALLS, room // (4 * max(traffic, 1))), 1)


def _by_graph(
    make: Callable[[], TimedCall], expected: Expected | None, copies: int, laps: int, earlier: Results
) -> tuple[list[float], Replay] | None:
    """None unless a replay gives the right result: a launch on another stream is silently left out of a graph."""
    synchronize()
    with torch.cuda.stream(stopwatch.side_stream()):  # a backward pass runs on the stream of its forward pass
        calls = [make() for _ in range(copies)]
        returned: list[Any] = [None] * copies  # held, so that outputs rotate as inputs do
        last = calls[-1]
        last.refill(decoy=True)
        last()

        def run_all() -> None:
            for index in range(laps * copies):
                returned[index % copies] = None
                returned[index % copies] = calls[index % copies]()

        graph = stopwatch.capture(run_all)
    synchronize()
    if graph is None:
        return None
    # Memory that outlives a call may be the caller's own, and is not ours to poison.
    lasting = {x.untyped_storage().data_ptr() for x in (*earlier.values(), *last.inputs, *last.saved)}

    def replayed() -> Results:
        for result in last.results(returned[-1]).values():
            if result.untyped_storage().data_ptr() not in lasting:
                result.new_empty(0, dtype=torch.uint8).set_(result.untyped_storage()).fill_(_POISON)
        last.refill()
        graph.replay()
        return last.results(returned[-1])

    if expected and expected.problem(last, replayed()):
        return None
    seconds = stopwatch.by_replay(graph, laps * copies)
    _require_right(expected, last, replayed(), "after")
    return seconds, Replay(graph, laps * copies, bytes_of([*earlier.values()]), (calls, returned))


def _on_the_gpu(
    make: Callable[[], TimedCall], expected: Expected | None, call: TimedCall, results: Results
) -> Measurement:
    tensors = [*call.inputs, *results.values()]
    if tensors and not any(tensor.is_cuda for tensor in tensors):
        raise Untimed("none of its tensors is on the GPU")
    traffic, rough = _traffic(call, results), stopwatch.rough_seconds(call)
    [host] = stopwatch.host_seconds([call], rough, turns=2)
    facts = {"clock": "graph", "host_seconds": host, "peak_bytes": _peak_bytes(make)}
    copies = _copies(traffic) if call.inputs else 1
    # What a call writes in place is only right after a single lap.
    in_place = any(slot.mutable for slot in call.work.slots)
    laps = 1 if in_place else math.ceil(stopwatch.calls_a_round(max(rough - host, rough / 8), _MOST_CALLS) / copies)
    trusts_a_graph = expected is None or not expected.blind  # unjudged, a replay could leave out a launch
    if trusts_a_graph and (timed := _by_graph(make, expected, copies, laps, results)):
        return Measurement(timed[0], traffic, facts, timed[1])
    seconds = stopwatch.by_events([call, *(make() for _ in range(copies - 1))], host)
    _check_again(expected, call)
    return Measurement(seconds, traffic, facts | {"clock": "events", "resolution": _EVENT_RESOLUTION})


def measure(make: Callable[[], TimedCall], expected: Expected | None) -> Measurement:
    """`make` gives calls on fresh copies of the inputs. A peer is taken on trust, and comes with no `expected`."""
    call, results = first_call(make, expected, peer=expected is None)
    if current_mode() == "gpu":
        return _on_the_gpu(make, expected, call, results)
    with running_kernels():
        once = stopwatch.by_wall_clock(call, 1)[0]
        # The least of a few calls is one that no other process interrupted.
        calls = 4 if once < 0.02 else 1
        seconds = [min(stopwatch.by_wall_clock(call, calls)) for _ in range(_EMULATED_ROUNDS if once < 0.2 else 3)]
        _check_again(expected, call)
    return Measurement(seconds, _traffic(call, results), {"clock": "emulated"})
