"""What the `kernel_benchmark` fixture hands to a test."""

import itertools
from collections.abc import Callable
from typing import Any

import pytest

from verify.modes.active import running_kernels
from verify.modes.observation import CannotEmulate
from verify.timing.contest import Contest
from verify.timing.gate import Gate
from verify.timing.job import PEERS, Untimed
from verify.timing.timings import Benchmark
from verify.timing.work import work_of_call


class KernelBenchmark:
    """The `kernel_benchmark` fixture. It is called like pytest-benchmark's `benchmark`.

    Attributes:
        reference: Set it first, to have results checked and peers timed.
        peers: Which of `"eager"` and `"compile"` to time beside the kernel. By default both.
        group: As in pytest-benchmark.
        extra_info: As in pytest-benchmark. The rate, the peers and the other figures are added to it.
    """

    def __init__(self, benchmark: Any, gate: Gate | None, timed: list[Benchmark], file: str) -> None:
        self.reference: Callable[..., Any] | None = None
        self.peers: tuple[str, ...] = PEERS
        self.group, self.extra_info = benchmark.group, benchmark.extra_info
        self._benchmark, self._gate, self._timed, self._file = benchmark, gate, timed, file

    @property
    def stats(self) -> Any:
        """pytest-benchmark's statistics, of device times."""
        return self._benchmark.stats

    def __call__(self, kernel: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Time `kernel(*args, **kwargs)` on copies of the tensors, then make that very call and return its result.

        Args:
            kernel: The function to time.
            *args: Its arguments.
            **kwargs: Its keyword arguments.
        """
        __tracebackhide__ = True
        return self._time(kernel, args, kwargs, backward=False)

    def backward(self, kernel: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Time the backward pass alone: for the arguments that require a gradient, or else for all that can.

        Args:
            kernel: The function to time.
            *args: Its arguments.
            **kwargs: Its keyword arguments.
        """
        __tracebackhide__ = True
        return self._time(kernel, args, kwargs, backward=True)

    def _time(self, kernel: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], backward: bool) -> Any:
        __tracebackhide__ = True
        entries: dict[Any, Any] = {**dict(enumerate(args)), **kwargs}
        try:
            work = work_of_call(kernel, self.reference, entries, backward)
            contest = Contest(work, self.peers, {"target": self._file, "group": self.group})
            if self._benchmark.disabled:
                contest.check()
            else:
                self.record(lambda: contest.run(self._benchmark.fullname))
        except CannotEmulate as error:
            pytest.skip(f"needs a GPU: {error}")
        except Untimed as error:
            raise pytest.fail.Exception(f"not timed: {error.why or 'there is no gradient'}", pytrace=False) from None
        with running_kernels():
            return kernel(*args, **kwargs)

    def record(self, measure: Callable[[], Benchmark]) -> None:
        """Hand a measurement to pytest-benchmark, and fail the test if it is a regression.

        Args:
            measure: Takes one measurement. It is called again if that looks slower than the baseline's.
        """
        __tracebackhide__ = True
        timed = self._gate.confirmed(measure) if self._gate else measure()
        self.extra_info.update(timed.info)
        self._benchmark.group, self._benchmark.extra_info = timed.info["group"], self.extra_info
        self._benchmark.fullname = timed.name
        # pytest-benchmark reads its timer before and after each round, so this one makes it store device times.
        readings = itertools.chain.from_iterable((0.0, seconds) for seconds in timed.stats["data"])

        def device_clock() -> float:
            return next(readings, 0.0)

        self._benchmark._timer = device_clock
        self._benchmark.pedantic(lambda: None, rounds=timed.stats["rounds"])
        self._timed.append(Benchmark(timed.name, timed.stats, self.extra_info))
        if self._gate and (regressions := self._gate.regressions(timed)):
            pytest.fail("\n".join(regressions), pytrace=False)
