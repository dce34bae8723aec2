"""What a mode saw while a kernel ran. Emulators write here, and checks read."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True)
class Conditions:
    """How to run the launches of one call."""

    # Emulated work allowed for one launch, in seconds of a nominal core. It is counted, never timed, so that a
    # busy machine reaches the same verdict. Past it only the first and last programs run.
    budget: float = 1.0
    schedule: int = 0  # seeds the order of programs, blocks and warps
    config: int | None = None  # autotuned kernels run this config alone (modulo their count)
    sanitize: bool = True  # look for stray accesses and races; off for repeats of a call that was clean
    stream: int = 0  # with no GPU: the handle of the current stream, 0 for the default one


@dataclass(frozen=True)
class Launch:
    backend: Literal["cuda", "triton"]
    kernel: str
    grid: tuple[int, ...]
    block_sizes: tuple[int, ...] = ()  # threads a block, or the power-of-two constexprs; the fuzzer aims at these
    constants: tuple[tuple[str, str], ...] = ()  # (name, repr) of each constexpr; a new set is a new compile
    configs: int = 1  # how many configs its autotuner holds


@dataclass(frozen=True)
class Fault:
    """Something that is wrong on a GPU for certain, whatever values come out."""

    check: Literal["memory", "races", "launch", "streams", "crash"]
    kind: str  # the same for every case that shows this fault: "read out of bounds"
    message: str  # "reads 3 elements past the end of x"
    where: str = ""  # "my_ops.py:14"


@dataclass(frozen=True)
class Gap:
    """Something that this mode could not tell."""

    check: str
    why: str


class KernelFault(RuntimeError):
    """A launch could not start or go on."""

    def __init__(self, fault: Fault) -> None:
        super().__init__(f"{fault.message} ({fault.where})" if fault.where else fault.message)
        self.fault = fault


class CannotEmulate(RuntimeError):
    """The kernel needs something that the emulator lacks, named in the message. Never a pass, never a finding."""


@dataclass
class Observation:
    conditions: Conditions = field(default_factory=Conditions)
    # The call's arguments by name. Elements of their storages that no view listed here covers are out of bounds.
    arguments: list[tuple[str, torch.Tensor]] = field(default_factory=list)
    # Every tensor that a torch op allocated during the call, kept alive so that no address is used twice.
    allocations: list[torch.Tensor] = field(default_factory=list)
    launches: list[Launch] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    partial: bool = False  # a launch ran only in part, so the results mean nothing
    cost: float = 0.0  # emulated work so far, in the unit of `Conditions.budget`


_current: list[Observation] = []


def current() -> Observation | None:
    """The observation under way. With none, emulators run every launch in full, at their fastest."""
    return _current[-1] if _current else None


@contextlib.contextmanager
def observing(observation: Observation) -> Iterator[Observation]:
    _current.append(observation)
    try:
        yield observation
    finally:
        _current.pop()


def report(fault: Fault) -> None:
    """Record a fault that the launch can outlive. With nobody observing, it is raised."""
    observation = current()
    if observation is None:
        raise KernelFault(fault)
    if not any((seen.kind, seen.where) == (fault.kind, fault.where) for seen in observation.faults):
        observation.faults.append(fault)
