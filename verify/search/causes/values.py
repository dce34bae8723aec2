"""Which values a failure hangs on: a regime, a sign, or exact ties."""

from collections.abc import Iterator
from dataclasses import replace

from verify.inputs.kinds.floats import NEGATIVE, POSITIVE, SPARSE
from verify.inputs.signature import Signature
from verify.model.case import Argument, Case
from verify.model.dtypes import DTYPES
from verify.model.factors import Factor, Ties, UpstreamValues, Values
from verify.model.regimes import FRESH, GIVEN, NORMAL, Trait
from verify.search.causes.passing import Passes, passes_thrice
from verify.search.shrink import DENSE_SUMS_BLUR

_OPPOSITE = {POSITIVE: NEGATIVE, NEGATIVE: POSITIVE}


def _regime(case: Case, arg: Argument, passes: Passes) -> Factor | None:
    # On a long axis sparse values are no cause: they only let a dropped term be seen.
    if arg.regime == SPARSE and case.longest_axis > DENSE_SUMS_BLUR:
        return None
    # One sign too, in case some normal values fail as well.
    others = [_OPPOSITE[arg.regime]] if arg.regime in _OPPOSITE else [NORMAL, POSITIVE, NEGATIVE]
    if arg.regime in (GIVEN, FRESH):  # they are a cause only if they differ from everyday ones in what matters
        others = [NORMAL]
    passing = next((each for each in others if passes_thrice(case.with_arg(arg.name, regime=each), passes)), None)
    if passing is None:
        return None
    if arg.regime.trait is Trait.TIED and DTYPES[arg.dtype].is_float and passes(replace(case, untied=True)):
        return Ties(arg.name)
    return Values(arg.regime, passing, arg.name)


def _sign(case: Case, passes: Passes) -> Iterator[Factor]:
    for sign, other in _OPPOSITE.items():
        if passes_thrice(case.with_tensors(regime=sign), passes):
            if not passes(case.with_tensors(regime=other)):
                yield Values(other, sign)
            return


def value_factors(case: Case, signature: Signature, passes: Passes, with_signs: bool) -> Iterator[Factor]:
    """Without `with_signs` plain values are left alone: a misread element is wrong whatever its sign."""
    inputs = zip(signature.slots(case), case.args, strict=True)
    special = [arg for slot, arg in inputs if arg.regime != NORMAL and not arg.same_as and not slot.given]
    yield from filter(None, (_regime(case, arg, passes) for arg in special))
    if with_signs and not special:
        yield from _sign(case, passes)
    if case.upstream_regime != NORMAL and passes(replace(case, upstream_regime=NORMAL)):
        yield UpstreamValues(case.upstream_regime)
