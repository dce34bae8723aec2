"""What one case came to, as plain data."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from verify.errors import unknown
from verify.modes.observation import Gap, Launch

CHECKS = (
    "values",
    "special-values",
    "metadata",
    "gradients",
    "mutation",
    "crash",
    "launch",
    "memory",
    "races",
    "streams",
    "state",
    "random",
)
BIAS_LIMIT = 0.1  # ulps
ORACLE_ELEMENTS = {"cpu": 2**23, "gpu": 2**27}  # the oracle holds a dozen float64 copies
PARTIAL = Gap("values", "the largest cases cost too much to emulate: only their launch limits and bounds were checked")
NO_BACKWARD = Gap("gradients", "the kernel has no backward")
OUR_FAULT = "kernel-verify itself failed on some cases"


def check_names(names: Iterable[str] | str) -> tuple[str, ...]:
    listed = [names] if isinstance(names, str) else list(names)
    for name in listed:
        if name not in CHECKS:
            raise unknown("check", name, CHECKS)
    return tuple(listed)


@dataclass(frozen=True)
class Claim:
    """What a correct kernel does on this case, simple enough for a script to test with torch alone."""

    about: Literal["value", "gradient", "shape", "dtype", "unchanged", "runs", "differentiates"]
    subject: str = ""  # "out[0]", or an argument's name
    index: tuple[int, ...] = ()
    expected: float | str | tuple[int, ...] = 0.0
    tolerance: float = 0.0


@dataclass(frozen=True)
class Failure:
    check: str
    kind: str  # its identity: cases that fail in the same kind may show the same fault
    message: str
    claim: Claim | None = None
    effect: Failure | None = None  # the wrong result that a stray read led to
    error_map: tuple[tuple[float, ...], ...] = ()  # the share of wrong elements in each patch of the result
    backward: bool = False  # it takes a backward pass to show
    by_chance: bool = False  # it depends on order or luck
    pooled: bool = False  # it rests on many elements or calls, so no smaller case is sought

    @property
    def family(self) -> str:
        """Wrong numbers of any sort are one family: garbage is NaN in one case and finite in the next."""
        return self.kind.partition(": ")[0] if self.kind.startswith(("result: ", "gradient: ")) else self.kind


def hang(limit: str) -> Failure:
    return Failure("crash", "hang", f"the kernel hangs: it was stopped after {limit}")


@dataclass(frozen=True)
class Note:
    text: str


@dataclass(frozen=True)
class Reading:
    """A figure that means something only over many cases: "ratio", "weak", "bias", "gradient bias"."""

    name: str
    value: float


Seen = Failure | Gap | Note | Reading


@dataclass(frozen=True)
class Outcome:
    # "dropped": the reference rejects the case. "unchecked": this mode cannot run it.
    status: Literal["ran", "refused", "dropped", "unchecked"]
    failures: tuple[Failure, ...] = ()  # for a refusal, the refusal
    why: str = ""
    gaps: tuple[Gap, ...] = ()
    notes: tuple[str, ...] = ()
    readings: tuple[Reading, ...] = ()
    launches: tuple[Launch, ...] = ()
    cost: float = 0.0
    fatal: bool = False  # the process can run no further case

    def failure(self, kind: str) -> Failure | None:
        return next((failure for failure in self.failures if failure.kind == kind), None)
