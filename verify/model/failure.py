"""A failure: the symptom that one case showed, with the evidence."""

from __future__ import annotations

import enum
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from verify.model.outputs import Output
from verify.model.symptoms import BY_PASS, WRONG_NUMBERS, Check, Symptom

UNASKED = "unasked"  # the site of a gradient that the kernel declines to give, and that no example requires
ErrorMap = tuple[tuple[float, ...], ...]  # the share of wrong elements in each patch of a result


@dataclass(frozen=True)
class Mismatch:
    """The worst element of an output that is wrong."""

    output: Output
    index: tuple[int, ...]
    got: float
    expected: float
    tolerance: float
    wrong: int = 0  # elements
    total: int = 0
    error_map: ErrorMap = ()
    absent: bool = False  # the gradient is None, and so counts as zeros
    in_common: float = 0.0  # the share by which a whole stretch is too large, where that is what fails
    of_the_norm: float = math.inf  # the largest error, over the largest element

    @property
    def symptom(self) -> Symptom:
        if math.isnan(self.got):
            return Symptom.NAN
        if math.isinf(self.got):
            return Symptom.INFINITE
        return Symptom.WRONG if math.isfinite(self.expected) else Symptom.FINITE


@dataclass(frozen=True)
class Held:
    """A tensor in watched memory: an argument, the gradient handed back for an output, or one that the kernel made."""

    argument: str = ""
    gradient_of: Output | None = None
    shape: tuple[int, ...] = ()


class Side(enum.Enum):
    """Where a stray write landed."""

    BEFORE = enum.auto()
    BETWEEN = enum.auto()
    AFTER = enum.auto()


class Key(NamedTuple):
    """Two failures with one key look alike, and may be one fault."""

    symptom: Symptom
    backward: bool = False
    site: str = ""


@dataclass(frozen=True)
class Rule:
    """A property that one check looks for by itself. It names its own id and cause, and its findings are `edge`."""

    check: Check
    name: str  # the last part of the id
    lead: str  # what is wrong
    cause: str
    repair: str = ""

    def broken(self, **evidence: Any) -> Failure:
        return Failure(Symptom.BROKEN_RULE, site=self.name, rule=self, **evidence)


@dataclass(frozen=True)
class Failure:
    symptom: Symptom
    quote: str = ""  # the words of whatever saw it first: an exception, a compiler, an emulator
    where: str = ""  # "my_ops.py:14"
    site: str = ""  # tells failures of one symptom apart: an exception's type and line
    backward: bool = False  # it takes a backward pass to show
    by_chance: bool = False  # it depends on order or luck
    # The evidence. Each symptom has the parts that its sentence in `report/failures.py` needs.
    mismatch: Mismatch | None = None
    tensor: Output | Held | None = None
    got: object = None
    expected: object = None
    count: int = 0
    error_type: str = ""  # of the exception that is quoted
    from_the_driver: bool = False
    swallowed: bool = False  # the wrapper caught it, and went on without the kernel
    effect: Failure | None = None  # the wrong result that a stray access led to, or that earlier calls brought out
    is_independent: bool = False  # a wrong result that owes nothing to the stray access beside it
    rule: Rule | None = None

    @property
    def check(self) -> Check:
        if self.rule:
            return self.rule.check
        return Check.GRADIENTS if self.backward and self.symptom.check is Check.VALUES else self.symptom.check

    @property
    def is_unasked(self) -> bool:
        return self.site == UNASKED

    @property
    def is_wrong_number(self) -> bool:
        return self.symptom in WRONG_NUMBERS

    @property
    def key(self) -> Key:
        return Key(self.symptom, self.backward and self.symptom in BY_PASS, self.site)

    @property
    def family(self) -> Key:
        """Wrong numbers of any sort are one family: garbage is NaN in one case and finite in the next."""
        return Key(Symptom.WRONG, self.backward, self.site) if self.is_wrong_number else self.key
