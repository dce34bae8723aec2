"""What a mode saw while a kernel ran. Emulators write here, and checks read."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from verify.model.failure import Failure
from verify.model.outcome import Launch
from verify.model.paths import Paths
from verify.model.remarks import Gap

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
    must_join: bool = False  # even the default stream must wait for whatever the call has queued on others
    tunes: bool = False  # on a GPU: the autotuner picks by timing, as it does in use


class KernelFault(RuntimeError):
    """A launch could not start or go on."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(f"{failure.quote} ({failure.where})" if failure.where else failure.quote)
        self.failure = failure


class CannotEmulate(RuntimeError):
    """The kernel needs something that the emulator lacks, named in the message. Never a pass, never a finding."""

    kernel = ""  # the function whose launch it stopped, if it stopped one


@dataclass(frozen=True)
class LatestLaunch:
    language: str
    stream: int
    torch_work: int  # how many kernels torch had launched by then
    record: object  # of its accesses, in the form that its emulator keeps


@dataclass
class Observation:
    conditions: Conditions = field(default_factory=Conditions)
    # The call's arguments by name. Elements of their storages that no view listed here covers are out of bounds.
    arguments: list[tuple[str, torch.Tensor]] = field(default_factory=list)
    # Every tensor that a torch op allocated during the call, kept alive so that no address is used twice.
    allocations: list[torch.Tensor] = field(default_factory=list)
    launches: list[Launch] = field(default_factory=list)
    handed: set[int] = field(default_factory=set)  # under emulation: where the storages of their tensors begin
    constants: set[int] = field(default_factory=set)  # in the source of the Triton kernels among them
    failures: list[Failure] = field(default_factory=list)  # wrong on a GPU for certain, whatever values come out
    gaps: list[Gap] = field(default_factory=list)
    paths: Paths = field(default_factory=Paths)
    notes: list[str] = field(default_factory=list)
    partial: bool = False  # a launch ran only in part, so the results mean nothing
    skipped_compiled_code: bool = False  # a function ran eagerly that torch.compile would have compiled
    cost: float = 0.0  # emulated work so far, in the unit of `Conditions.budget`
    latest_launch: LatestLaunch | None = None  # see overlap.py

    def calling(self, arguments: Mapping[str, Any]) -> contextlib.AbstractContextManager[None]:
        """Around a call of a Triton kernel, or of a function of an extension."""
        self.handed.update(x.untyped_storage().data_ptr() for x in arguments.values() if hasattr(x, "untyped_storage"))
        return contextlib.nullcontext()

    def launching(self, kernel: str, stream: int, where: str) -> None:
        """Under emulation, before each launch."""

    def other_tensors(self) -> Iterator[tuple[str, torch.Tensor]]:
        """Those that a launch may reach besides the arguments, each with words for it."""
        for tensor in self.allocations:
            dtype = str(tensor.dtype).removeprefix("torch.")
            yield f"the {tuple(tensor.shape)} {dtype} tensor that the call allocated", tensor


_current: list[Observation] = []
# The first compile error since the list was last emptied. Code that catches one and calls torch instead must not pass.
compile_errors: list[Failure] = []
# What an emulator was asked for and lacks, since the list was last emptied.
lacked: list[CannotEmulate] = []
# "cuda" once this process has loaded CUDA source, and "triton" once it has launched a Triton kernel.
own_languages: set[str] = set()
# The whole numbers in that CUDA source: see constants.py.
source_constants: set[int] = set()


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


def calling(arguments: Mapping[str, Any]) -> contextlib.AbstractContextManager[None]:
    return _current[-1].calling(arguments) if _current else contextlib.nullcontext()


@contextlib.contextmanager
def no_silent_fallback() -> Iterator[None]:
    """Code that catches every error and calls torch instead would pass, with its kernel never run."""
    lacked.clear()
    yield
    if lacked:
        error = lacked[-1]
        lacked.clear()
        raise error


def lack(what: str) -> CannotEmulate:
    """The error to raise. It is remembered too, since the caller may catch it."""
    lacked.append(CannotEmulate(what))
    return lacked[-1]


def does_not_compile(failure: Failure) -> KernelFault:
    """The error to raise for it."""
    compile_errors[:] = compile_errors[:1] or [failure]
    return KernelFault(failure)


def report(failure: Failure) -> None:
    """Record a failure that the launch can outlive. With nobody observing, it is raised."""
    observation = current()
    if observation is None:
        raise KernelFault(failure)
    if not any((seen.key, seen.where) == (failure.key, failure.where) for seen in observation.failures):
        observation.failures.append(failure)
