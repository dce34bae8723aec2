"""Times single calls of code that may try to fool the clock."""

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
_LEAST_PAUSE, _MOST_PAUSE = 2e-3, 0.05  # seconds
_SAMPLED = 4096  # elements of each result
_MADE_BY_TORCH = ("at::native", "Memcpy", "Memset")  # within a CUDA graph only its name tells


class _Emulated:
    """There is no device time. The host's stands in for it."""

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

    def start(self, refill: Callable[[], None], pause: float) -> None:
        """The host gets ahead during the pause. The inputs arrive after it, so no work can start early."""
        torch.cuda.synchronize()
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


def _sample(result: torch.Tensor) -> torch.Tensor:
    """It ends with the last element, which a kernel tends to write last."""
    flat = result.detach().to_dense().flatten()
    step = len(flat) // _SAMPLED | 1
    return flat[(len(flat) - 1) % step :: step].clone()


@dataclass
class CallClock:
    run: Run
    seconds: list[float] = field(default_factory=list)  # of each call
    _host_seconds: float = 0.0

    def call(self, refill: Callable[[], None], seed: int = 0) -> Output | None:
        """As `Run.forward`. Returns a result that was still being written when the clock stopped, if there is one."""
        run, clock = self.run, _Emulated() if current_device().is_emulated else _Events()
        seed_torch(run.case.seed + seed)
        began = _now()
        clock.start(refill, min(_LEAST_PAUSE + 2 * self._host_seconds, _MOST_PAUSE))
        with torch.no_grad(), run.watching():
            result = run.candidate.kernel(run.slots, run.args)
            run.live = outputs_of(result, run.slots, run.args)  # a lazy result does its work here
            clock.stop()
            early = {output: _sample(value) for output, value in run.live.items()}
            self._host_seconds = _now() - began
        self.seconds.append(clock.seconds())
        run.result = result_of(result, run.slots, run.args)
        run.outputs = {output: value.detach().to_dense() for output, value in run.live.items()}
        return next(
            (output for output, value in run.live.items() if not same_bits(early[output], _sample(value))), None
        )


def attributed(events: Iterable[Any]) -> tuple[KernelTime, ...]:
    """From the events of torch's profiler, the slowest kernel first."""
    by_torch, seconds = set[str](), dict[str, float]()
    for event in events:
        if event.device_type == torch.autograd.DeviceType.CUDA:
            seconds[event.name] = seconds.get(event.name, 0) + event.time_range.elapsed_us() / 1e6
        elif event.name.startswith("aten::"):
            by_torch.update(kernel.name for kernel in event.kernels)
    by_torch.update(name for name in seconds if any(mark in name for mark in _MADE_BY_TORCH))
    slowest_first = sorted(seconds, key=seconds.__getitem__, reverse=True)
    return tuple(KernelTime(name, seconds[name], name not in by_torch) for name in slowest_first)


def profiled(run: Run) -> Callable[[], tuple[KernelTime, ...]]:
    """Makes one more call. Reading its kernels' times can wait until the card has been given back.

    There are none under emulation, or where the profiler is not allowed to see the card.
    """
    if current_device().is_emulated:
        return tuple
    with torch.profiler.profile() as profile:
        with torch.no_grad(), run.watching(wait=False):
            run.candidate.kernel(run.slots, run.args)
        torch.cuda.synchronize()
    return lambda: attributed(profile.events())
