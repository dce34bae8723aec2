"""Hypothesis strategies that draw recipes, not elements."""

import functools
from dataclasses import replace

from hypothesis import strategies as st

from verify.cases import regimes
from verify.cases.case import Argument, Case
from verify.cases.shapes import BATCH_AXES
from verify.cases.signature import Signature, Slot
from verify.cases.specs import LAYOUTS, Choice

PRIMES = (3, 5, 7, 13, 31, 61, 97, 127, 251, 509, 1021, 2053, 4099, 8191, 12289, 50021, 65537)
BOUNDARIES = tuple(sorted({*PRIMES, 12, 24, 48, 96, 384, 768, *(2**k + d for k in range(17) for d in (-1, 0, 1))}))


@functools.cache
def _axis_sizes() -> st.SearchStrategy[int]:
    """Small sizes, then the sizes at which blocks begin and end."""
    modest = [size for size in BOUNDARIES if size <= 300]
    return st.one_of(*map(st.sampled_from, (range(1, 41), modest, BOUNDARIES)))


@functools.cache
def _often_first(options: tuple[str, ...]) -> st.SearchStrategy[str]:
    """The plainest option a third of the time, as fast paths take only that."""
    return st.sampled_from([options[0]] * (len(options) // 2) + list(options))


_SHARED_REGIME = st.none() | st.sampled_from([*regimes.FINITE, *regimes.NON_FINITE])
_UPSTREAM = st.lists(_often_first(LAYOUTS), min_size=1, max_size=2)


def _argument(draw: st.DrawFn, slot: Slot, dtype: str, layout: str | None, regime: str | None) -> Argument:
    if isinstance(slot.spec, Choice):
        return Argument(slot.name, choice=draw(st.integers(0, len(slot.spec.values) - 1)))
    allowed = tuple(name for name in slot.regimes(dtype) if name not in regimes.FUZZ_ONLY)
    return Argument(
        slot.name,
        layout=layout or draw(_often_first(slot.layouts)),
        regime=regime if regime is not None and regime in allowed else draw(_often_first(allowed)),
        grad=draw(st.sampled_from([True, True, False])),
    )


@st.composite
def cases(draw: st.DrawFn, signature: Signature, max_elements: int) -> Case:
    """Any case of the signature. The count of elements is capped, not each axis, so long thin shapes occur."""
    form = draw(st.integers(0, len(signature.calls) - 1))
    call, dtype = signature.calls[form], draw(st.sampled_from(signature.dtypes))
    rank = draw(st.integers(0, 3)) if call.batched else 0
    sizes = {name: draw(_axis_sizes()) for name in (*BATCH_AXES[:rank], *call.names)}
    layout = draw(st.sampled_from([None, None, "contiguous"]))
    regime = draw(_SHARED_REGIME)
    args = [_argument(draw, slot, dtype, layout, regime) for slot in call.slots]
    if len(args) > 1 and draw(st.integers(0, 15)) == 15:
        args[1] = replace(args[1], same_as=args[0].name)
    case = Case(
        form,
        dtype,
        tuple(sizes.items()),
        tuple(args),
        seed=draw(st.integers(0, 2**16)),
        upstream=tuple(draw(_UPSTREAM)),
        upstream_regime=draw(_often_first(regimes.UPSTREAM)),
        no_grad=draw(st.integers(0, 15)) == 15,
        probes=draw(st.sampled_from([(), (), (), ("repeat",)])),
    )
    cap = draw(st.sampled_from([max_elements // 16, max_elements // 4, max_elements]))
    return signature.capped(case, cap, keep=draw(st.sampled_from(["", *sizes])))
