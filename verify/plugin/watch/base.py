"""What is kept of one test, in either mode."""

import contextlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch

from verify.model.symptoms import Symptom
from verify.modes.memory.placement import NAN_POISON
from verify.modes.observation import Observation, observing
from verify.search.ids import GENERAL
from verify.torch_private import Op, WatchingMode, is_torch_own

_NEEDS = {
    Symptom.EMPTY_LAUNCH: "empty",
    Symptom.OFFSET_OVERFLOW: "offsets",
    Symptom.COMPILE_ERROR: "compile",
    Symptom.WRONG_STREAM: "default",
    **dict.fromkeys((Symptom.GRID_TOO_LARGE, Symptom.BLOCK_TOO_LARGE, Symptom.TOO_MUCH_SHARED_MEMORY), "large"),
}


def id_of(symptom: Symptom) -> str:
    """A test's inputs are not varied, so only the symptom can say what the fault needs."""
    return f"{symptom.check}:{_NEEDS.get(symptom, GENERAL)}"


def poison(tensor: torch.Tensor) -> None:
    tensor.new_empty(0, dtype=torch.uint8).set_(tensor.untyped_storage()).fill_(NAN_POISON)


class _Ops(WatchingMode):
    def __init__(self, watch: "Watch") -> None:
        super().__init__()
        self.watch = watch

    def handle(self, op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if is_torch_own(op):
            return self.watch.result_of(op, args, kwargs)
        with self.watch.calling({f"argument {at}": arg for at, arg in enumerate(args)}):
            return self.look_inside(op, args, kwargs)


@dataclass
class Watch(Observation):
    why_skipped: str = ""
    _launched_before: bool = False

    @property
    def has_launched(self) -> bool:
        return self._launched_before or bool(self.launches)

    def begin_anew(self) -> None:
        """After a report. Each subtest gets one of its own, and answers for its own launches alone."""
        self._launched_before = self.has_launched
        self.failures, self.launches, self.gaps = [], [], []
        self.paths.clear()

    def result_of(self, op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Of one of torch's own ops."""
        raise NotImplementedError

    def close(self) -> None:
        """After each part of the test, however that ended."""

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        with observing(self):
            try:
                with _Ops(self):
                    yield
            finally:
                self.close()

    @property
    def kernels(self) -> Counter[str]:
        return Counter(launch.kernel for launch in self.launches)
