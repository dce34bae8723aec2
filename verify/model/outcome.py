"""What one experiment came to."""

import enum
from dataclasses import dataclass, field
from typing import Literal

from verify.model.case import Case
from verify.model.failure import Failure, Key
from verify.model.outputs import Output
from verify.model.paths import Path
from verify.model.remarks import Gap, Remark
from verify.model.symptoms import Check

BIAS_LIMIT = 0.1  # ulps
COARSEST_RESOLUTION = 0.1  # of a pass
STATED_SECONDS = 60.0  # nominal, that a launch of a stated case may take to emulate

REFILLED_CALLS = 20  # that a grade needs

Seen = Failure | Gap | Remark  # what a check yields


class Status(enum.Enum):
    RAN = enum.auto()
    REFUSED = enum.auto()  # the kernel turned the input down
    DROPPED = enum.auto()  # the reference did
    UNCHECKED = enum.auto()  # this device cannot run it
    BROKEN = enum.auto()  # kernel-verify itself failed


@dataclass(frozen=True)
class Launch:
    backend: Literal["cuda", "triton"]
    kernel: str
    grid: tuple[int, ...]
    block_sizes: tuple[int, ...] = ()  # threads a block, or the power-of-two constexprs; the fuzzer aims at these
    constants: tuple[tuple[str, str], ...] = ()  # (name, repr) of each constexpr; a new set is a new compile
    configs: int = 1  # how many configs its autotuner holds
    numbers: tuple[tuple[str, int], ...] = field(default=(), compare=False)  # each argument that is a whole number


def function_of(kernel: str) -> str:
    """Without the template arguments that specialise it."""
    return kernel.partition("<")[0].strip("() ")


@dataclass(frozen=True)
class KernelTime:
    name: str
    seconds: float
    is_own: bool  # no op of torch's launched it


@dataclass
class Readings:
    """Figures that mean something only over many cases. None where the case did not measure one."""

    values_judged: bool = False  # those of every result, written argument and buffer
    unjudged: tuple[Output, ...] = ()
    ratio: float = 0.0  # the worst error, in tolerances
    zeros_would_pass: bool | None = None
    bias: float | None = None  # in ulps, away from zero
    gradient_bias: float | None = None
    differentiated: bool = False
    own_kernel: bool | None = None  # a kernel of the target's own was launched
    own_stores: bool | None = None  # and what it stored reaches the result
    can_be_emulated: bool = False  # the target has CUDA source or a Triton kernel
    skipped_compiled_code: bool = False  # a function ran eagerly that torch.compile would have compiled
    narrow_types: tuple[str, ...] = ()  # that a wrong result shows signs of, the narrowest first
    resolutions: dict[Output, float | None] = field(default_factory=dict)
    picks: bool = False  # the reference picks among elements, as argmax does, so ties matter
    constants: frozenset[int] = frozenset()  # in the kernel's source. A GPU shows no launch of CUDA code
    branches: tuple[tuple[Path, bool], ...] = ()  # of each condition that was reached, and whether it was taken
    witnesses: int = 0  # most of what a judgement costs
    witness_seconds: float = 0.0  # nominal, of one for each pass
    digest: int | None = None  # of the inputs. Cases that share one count once
    refilled_calls: int = 0  # that were judged
    call_seconds: tuple[float, ...] = ()  # of those that were timed
    kernel_times: tuple[KernelTime, ...] = ()  # within one call


@dataclass(frozen=True)
class Outcome:
    status: Status
    failures: tuple[Failure, ...] = ()  # for a refusal, the refusal
    why: Remark | None = None  # it did not run
    gaps: tuple[Gap, ...] = ()
    notes: tuple[Remark, ...] = ()
    readings: Readings = field(default_factory=Readings)
    launches: tuple[Launch, ...] = ()
    cost: float = 0.0
    fatal: bool = False  # the process can run no further case
    realised: Case | None = None  # with the shapes that the user's function built, if they were estimates
    not_emulated: str | None = None  # the kernel function that stopped the emulator; empty if it was none

    def failure(self, key: Key) -> Failure | None:
        return next((failure for failure in self.failures if failure.key == key), None)

    def relative_of(self, other: Failure) -> Failure | None:
        """The first failure of the same family."""
        return next((failure for failure in self.failures if failure.family == other.family), None)


def unchecked(why: Remark, check: Check = Check.VALUES, fatal: bool = False) -> Outcome:
    """A case that could not run, which the report must own up to."""
    return Outcome(Status.UNCHECKED, why=why, gaps=(Gap(check, why),), fatal=fatal)
