"""Times single calls of code that may try to fool the clock."""

import contextlib
import functools
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import torch
from cuda.bindings import driver

from verify.checks.run import UNWATCHED, Run, Setting
from verify.model.outcome import KernelTime
from verify.model.outputs import Output
from verify.modes.device import current_device
from verify.modes.memory.placement import Placement
from verify.modes.observation import Conditions
from verify.oracle.chance import seed_torch
from verify.oracle.formats import same_bits
from verify.problem.callee import outputs_of, result_of
from verify.torch_private import SealedEvent, keep_gpu_busy

WARM_UPS, TIMED_CALLS = 2, 10
AS_IN_USE = Setting(
    Conditions(float("inf"), sanitize=False, must_join=True, tunes=True), Placement(bare=True), watcher=UNWATCHED
)

_now = time.perf_counter
_CYCLES_A_SECOND = 2e9
_LEAST_PAUSE, _MOST_PAUSE = 1e-3, 0.05  # seconds
_NEARLY, _MOST_WAIT = 0.97, 0.25  # of the card's clock rate; seconds
_PROFILED_CALLS = 2
_SAMPLED = 4096  # elements of each result
_MADE_BY_TORCH = ("at::native", "Memcpy", "Memset")  # within a CUDA graph only its name tells


class _Emulated:
    """There is no device time. The host's stands in for it."""

    def wait(self) -> None:
        """Nothing is ever queued."""

    def start(self, refill: Callable[[], None], pause: float) -> None:
        refill()
        self._began = _now()

    def stop(self) -> None:
        self._ended = _now()

    def seconds(self) -> float:
        return self._ended - self._began


@functools.cache
def _larger_than_l2() -> torch.Tensor:
    return torch.zeros(torch.cuda.get_device_properties(None).L2_cache_size, device="cuda")


class _Events:
    def __init__(self) -> None:
        self._stream = torch.cuda.current_stream()
        self._start, self._end = SealedEvent(enable_timing=True), SealedEvent(enable_timing=True)

    def wait(self) -> None:
        torch.cuda.synchronize()

    def start(self, refill: Callable[[], None], pause: float) -> None:
        """The host gets ahead during the pause. The inputs arrive after it, so no work can start early."""
        driver.cuCtxSetLimit(driver.CUlimit.CU_LIMIT_PERSISTING_L2_CACHE_SIZE, 0)
        driver.cuCtxResetPersistingL2Cache()
        keep_gpu_busy(int(pause * _CYCLES_A_SECOND))
        refill()
        _larger_than_l2().sum()
        self._start.record(self._stream)

    def stop(self) -> None:
        self._end.record(self._stream)
        torch.cuda.set_stream(self._stream)

    def seconds(self) -> float:
        return self._start.elapsed_time(self._end) / 1e3


def _cycles_a_second() -> float:
    start, end = SealedEvent(enable_timing=True), SealedEvent(enable_timing=True)
    stream, cycles = torch.cuda.current_stream(), int(_LEAST_PAUSE * _CYCLES_A_SECOND)
    keep_gpu_busy(cycles // 4)  # so that the host gets ahead
    start.record(stream)
    keep_gpu_busy(cycles)
    end.record(stream)
    torch.cuda.synchronize()
    return cycles / (start.elapsed_time(end) / 1e3)


def wait_for_the_full_clock() -> None:
    """Heavy work of other workers leaves the card slower for a while. A card that is held to less is timed as it is."""
    if current_device().is_emulated:
        return
    attribute = driver.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_CLOCK_RATE
    kilohertz, deadline = driver.cuDeviceGetAttribute(attribute, torch.cuda.current_device())[1], _now() + _MOST_WAIT
    while kilohertz and _cycles_a_second() < _NEARLY * 1e3 * kilohertz and _now() < deadline:
        pass


def _sample(result: torch.Tensor) -> torch.Tensor:
    """It ends with the last element, which a kernel tends to write last."""
    flat = result.detach().to_dense().flatten()
    step = len(flat) // _SAMPLED | 1
    return flat[(len(flat) - 1) % step :: step].clone()


@dataclass
class CallClock:
    run: Run
    seconds: list[float] = field(default_factory=list)  # of each call
    _host_seconds: list[float] = field(default_factory=list)  # that each took to queue

    def call(self, refill: Callable[[], None], seed: int = 0) -> Output | None:
        """As `Run.forward`. Returns a result that was still being written when the clock stopped, if there is one."""
        run, clock = self.run, _Emulated() if current_device().is_emulated else _Events()
        seed_torch(run.case.seed + seed)
        clock.wait()
        began = _now()
        # By the quickest, or a solution that waits for the GPU would make each pause longer than the last.
        clock.start(refill, min(_LEAST_PAUSE + 2 * min(self._host_seconds, default=0), _MOST_PAUSE))
        with torch.no_grad(), run.watching():
            result = run.candidate.kernel(run.slots, run.args)
            run.live = outputs_of(result, run.slots, run.args)  # a lazy result does its work here
            clock.stop()
            early = {output: _sample(value) for output, value in run.live.items()}
            self._host_seconds.append(_now() - began)
        self.seconds.append(clock.seconds())
        run.result = result_of(result, run.slots, run.args)
        run.outputs = {output: value.detach().to_dense() for output, value in run.live.items()}
        return next(
            (output for output, value in run.live.items() if not same_bits(early[output], _sample(value))), None
        )


def _in_one_call(durations: list[float], calls: int) -> float:
    """The least, as something else may have got in the way."""
    count, rest = divmod(len(durations), calls)
    if rest:
        return sum(durations) / calls
    return min(sum(durations[start : start + count]) for start in range(0, len(durations), count))


def attributed(events: Iterable[Any], calls: int = 1) -> tuple[KernelTime, ...]:
    """From the events of torch's profiler, the slowest kernel first."""
    by_torch, durations = set[str](), dict[str, list[float]]()
    for event in events:
        if event.device_type == torch.autograd.DeviceType.CUDA:
            durations.setdefault(event.name, []).append(event.time_range.elapsed_us() / 1e6)
        elif event.name.startswith("aten::"):
            by_torch.update(kernel.name for kernel in event.kernels)
    seconds = {name: _in_one_call(each, calls) for name, each in durations.items()}
    by_torch.update(name for name in seconds if any(mark in name for mark in _MADE_BY_TORCH))
    slowest_first = sorted(seconds, key=seconds.__getitem__, reverse=True)
    return tuple(KernelTime(name, seconds[name], name not in by_torch) for name in slowest_first)


def profiled(run: Run, ending: contextlib.ExitStack) -> Callable[[], tuple[KernelTime, ...]]:
    """Makes a few more calls. Their kernels' times can be read after `ending`, which need not keep the card.

    There are none under emulation, or where the profiler is not allowed to see the card.
    """
    if current_device().is_emulated:
        return tuple
    profile = ending.enter_context(torch.profiler.profile())
    for _ in range(_PROFILED_CALLS):
        with torch.no_grad(), run.watching(wait=False):
            run.candidate.kernel(run.slots, run.args)
    torch.cuda.synchronize()
    return lambda: attributed(profile.events(), _PROFILED_CALLS)
