"""Which values a failure hangs on: a regime, a sign, exact ties, or digits that tf32 drops."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from verify.cases import regimes
from verify.cases.case import Argument, Case
from verify.cases.layouts import OVERLAPPING
from verify.cases.signature import Signature, Slot
from verify.cases.specs import IndexSpec
from verify.search.factors import Factor, Passes, listed, passes_thrice
from verify.search.shrink import DENSE_SUMS_BLUR

RARE_VALUES = Factor("finite", "particular values. Other draws of the same shape pass.", "some values", lambda c: c)


def _sort_of(regime: str) -> str:
    if regime in regimes.NON_FINITE or "extras" in regime:
        return "masked" if regime == "masked" else "extras" if "extras" in regime else "non-finite"
    return "finite"


def _instead(sort: str, regime: str) -> Callable[[Case], Case]:
    return lambda case: case.with_args(lambda a: a.shape is not None and _sort_of(a.regime) == sort, regime=regime)


def _untied(case: Case) -> Case:
    """An axis of stride 0 holds equal values, whatever is drawn."""
    return replace(case.with_args(lambda arg: arg.layout in OVERLAPPING, layout="contiguous"), untied=True)


def _regime(case: Case, slot: Slot, arg: Argument, passes: Passes) -> Factor | None:
    # On a long axis sparse values are no cause: they only let a dropped term be seen.
    if arg.regime == "sparse" and case.elements > DENSE_SUMS_BLUR:
        return None
    # One sign too, in case some normal values fail as well.
    options = {"negative": ["positive"], "positive": ["negative"]}.get(arg.regime, ["normal", "positive", "negative"])
    plain = next((name for name in options if passes_thrice(case.with_arg(arg.name, regime=name), passes)), None)
    if plain is None:
        return None
    if arg.regime in regimes.TIED and "float" in arg.dtype and passes(replace(case, untied=True)):
        cause = f"exact ties or zeros in {arg.name}. It passes when the values are nudged apart."
        return Factor("ties", cause, f"ties or zeros in {arg.name}", _untied)
    what, sort = f"{regimes.MEANING[arg.regime]} in {arg.name}", _sort_of(arg.regime)
    if isinstance(slot.spec, IndexSpec) and sort == "extras":
        what = f"{listed(map(str, slot.spec.also), 'or')} in {arg.name}"
    tag = arg.regime if arg.regime in ("positive", "negative") else sort
    return Factor(
        tag, f"{what}. It passes with {'ordinary' if plain == 'normal' else plain} values.", what, _instead(sort, plain)
    )


def _sign(case: Case, passes: Passes) -> Iterator[Factor]:
    for sign, other in (("positive", "negative"), ("negative", "positive")):
        if passes_thrice(case.with_tensors(regime=sign), passes):
            if not passes(case.with_tensors(regime=other)):
                cause = f"{other} values. It passes when all are {sign}."
                yield Factor(other, cause, f"{other} values", _instead("finite", sign))
            return


def tf32_factor(case: Case, passes: Passes) -> Factor | None:
    def forgiven(case: Case) -> Case:
        return case if "tf32" in case.probes else replace(case, probes=(*case.probes, "tf32"))

    # In a long sum the wider tolerance would forgive other faults too.
    if case.dtype != "float32" or max(case.sizes.values(), default=0) > 64 or not passes(forgiven(case)):
        return None
    cause = 'factors rounded to 10 bits, as tl.dot and tensor cores do by default. It passes with precision="tf32".'
    return Factor("precision", cause, "float32", forgiven)


def value_factors(case: Case, signature: Signature, passes: Passes) -> Iterator[Factor]:
    pairs = zip(signature.calls[case.form].slots, case.args, strict=True)
    special = [(slot, arg) for slot, arg in pairs if arg.regime != "normal" and not arg.same_as and not slot.given]
    yield from filter(None, (_regime(case, slot, arg, passes) for slot, arg in special))
    if not special:
        yield from _sign(case, passes)
    if case.upstream_regime != "normal" and passes(replace(case, upstream_regime="normal")):
        what = f"{regimes.MEANING[case.upstream_regime]} in the upstream gradient"
        yield Factor("finite", f"{what}.", what, lambda case: replace(case, upstream_regime="normal"))
