"""A regime: one way to fill a tensor. Each kind of input has its own."""

import enum
from dataclasses import dataclass, field


class Trait(enum.Enum):
    """What is special about a regime's values. The search decides by this, and never by a regime's name."""

    PLAIN = enum.auto()
    ONE_SIGN = enum.auto()
    TIED = enum.auto()  # exact ties or zeros are the point
    EXTREME = enum.auto()  # finite, but very large, very small or far from zero
    MASKED = enum.auto()  # runs of -inf
    NON_FINITE = enum.auto()
    UNREAD = enum.auto()  # NaN where the reference's result does not depend on it
    LENGTHS = enum.auto()  # segments of particular lengths, none of them empty
    EMPTY_SEGMENTS = enum.auto()
    EXTRAS = enum.auto()  # indices with a meaning of their own, such as the one that a loss ignores


@dataclass(frozen=True)
class Regime:
    """Regimes are stored and compared by name. A signature swaps each for the regime of that name in its kind."""

    name: str
    meaning: str = field(default="", compare=False)
    trait: Trait = field(default=Trait.PLAIN, compare=False)
    includes: tuple[Trait, ...] = field(default=(), compare=False)  # what parts of such a tensor may have as well
    fuzz_only: bool = field(default=False, compare=False)
    is_foreign: bool = field(default=False, compare=False)  # a sign that the stated values never have

    @property
    def is_finite(self) -> bool:
        return self.trait not in (Trait.MASKED, Trait.NON_FINITE, Trait.UNREAD)


NORMAL = Regime("normal", "normal values")
GIVEN = Regime("given", "the given values")  # those of an example tensor or of a module's parameter
FRESH = Regime("fresh", "values like the stated ones")  # from the example's generator, or else with its distribution
SIGNED = Regime("signed", "values like the stated ones, of either sign")
