"""Records this process, from the moment that it imports torch until it ends."""

import atexit
import contextlib
import os
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from verify.modes import observation
from verify.modes.active import running_kernels
from verify.modes.cuda import building
from verify.modes.device import current_device
from verify.modes.observation import Conditions, observing
from verify.modes.triton import adapter
from verify.plugin.record.economy import Economizing, Economy
from verify.plugin.record.recorder import Recorder
from verify.record.calls import BUDGET_VARIABLE, FOLDER_VARIABLE, PACKAGES_VARIABLE
from verify.torch_private import Op, WatchingMode, is_torch_own, runs_on_cuda_in_cpp

recorder: Recorder | None = None


class _Emulated(Economy):
    def launching(self, kernel: str, stream: int, where: str) -> None:
        self.partial = self.is_spent  # then the CUDA emulator skips it
        self.conditions = replace(self.conditions, budget=max(self.budget - self.cost, 1e-3))
        if recorder and sys.getprofile():  # which is off within Triton's launches
            recorder.launching_from(sys._getframe(), kernel)


class _CustomOps(WatchingMode):
    """On a GPU, a call of an op whose CUDA code is in C++ counts as a launch."""

    def handle(self, op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if recorder and not is_torch_own(op) and runs_on_cuda_in_cpp(op):
            recorder.launching_from(sys._getframe(), str(op))
        return op(*args, **kwargs)


@contextlib.contextmanager
def _profiled_by(profile: Any) -> Iterator[None]:
    before = sys.getprofile()
    sys.setprofile(profile)
    try:
        yield
    finally:
        sys.setprofile(before)


def _seeing_tritons_launches(own: Recorder) -> contextlib.AbstractContextManager[None]:
    launch = adapter.JITFunction.run

    def run(kernel: Any, *args: Any, warmup: bool, **kwargs: Any) -> Any:
        with _profiled_by(None):
            if not warmup:
                own.launching(kernel.__name__, kernel.fn.__module__)
            if own.economy and own.economy.is_spent and not warmup:
                return own.economy.skip_a_launch((args, kwargs))
            return launch(kernel, *args, warmup=warmup, **kwargs)

    return adapter.patched([(adapter.JITFunction, "run", run)])


def begin_test(name: str) -> None:
    """Each test has the whole budget."""
    if recorder:
        recorder.test = name
    if recorder and (economy := recorder.economy):
        economy.cost, economy.partial = 0.0, False
        for seen in (economy.launches, economy.failures, economy.gaps, observation.lacked):
            seen.clear()


def was_cut_short() -> bool:
    return bool(recorder and recorder.economy and recorder.economy.partial)


def save() -> None:
    if recorder and ((log := recorder.take_log()).calls or log.left_out):
        with Path(os.environ[FOLDER_VARIABLE], f"{os.getpid()}.jsonl").open("ab") as file:
            file.write(msgspec.json.encode(log) + b"\n")


def start() -> None:
    global recorder
    economy, stack = None, contextlib.ExitStack()
    if current_device().is_emulated:
        economy = _Emulated(Conditions(config=0, sanitize=False), budget=float(os.environ[BUDGET_VARIABLE]))
    recorder = Recorder(os.environ[PACKAGES_VARIABLE].split(), economy)
    stack.callback(save)
    stack.enter_context(Economizing(economy) if economy else _CustomOps())
    stack.enter_context(recorder)  # beneath the emulated device, which must see who asks it
    if economy:
        stack.enter_context(running_kernels())
        stack.callback(observation.lacked.clear)
        stack.enter_context(observing(economy))
    else:
        stack.enter_context(building())
    stack.enter_context(_seeing_tritons_launches(recorder))
    stack.enter_context(_profiled_by(recorder.profile))
    atexit.register(stack.close)
