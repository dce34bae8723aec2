"""Hypothesis strategies that draw recipes, not elements."""

import functools
from dataclasses import replace
from typing import TypeVar

from hypothesis import strategies as st

from verify.inputs.kinds import floats
from verify.inputs.signature import Signature, Slot
from verify.model.case import BATCH_AXES, Argument, Case
from verify.model.layouts import LAYOUTS, Layout
from verify.model.plan import Experiment, Extra, Plan, plan_with
from verify.model.regimes import Regime

T = TypeVar("T")

PRIMES = (3, 5, 7, 13, 31, 61, 97, 127, 251, 509, 1021, 2053, 4099, 8191, 12289, 50021, 65537)
BOUNDARIES = tuple(sorted({*PRIMES, 12, 24, 48, 96, 384, 768, *(2**k + d for k in range(17) for d in (-1, 0, 1))}))


@functools.cache
def _axis_sizes() -> st.SearchStrategy[int]:
    """Small sizes, then the sizes at which blocks begin and end."""
    modest = [size for size in BOUNDARIES if size <= 300]
    return st.one_of(*map(st.sampled_from, (range(1, 41), modest, BOUNDARIES)))


@functools.cache
def _often_first(options: tuple[T, ...]) -> st.SearchStrategy[T]:
    """The plainest option a third of the time, as fast paths take only that."""
    return st.sampled_from([options[0]] * (len(options) // 2) + list(options))


_SHARED_REGIME = st.none() | st.sampled_from([*floats.FINITE, *floats.NON_FINITE])
_UPSTREAM = st.lists(_often_first(LAYOUTS), min_size=1, max_size=2)


def _argument(draw: st.DrawFn, slot: Slot, dtype: str, layout: Layout | None, regime: Regime | None) -> Argument:
    if slot.options:
        return Argument(slot.name, choice=draw(st.integers(0, len(slot.options) - 1)))
    allowed = tuple(each for each in slot.regimes(dtype) if not each.fuzz_only)
    return Argument(
        slot.name,
        layout=layout or draw(_often_first(slot.layouts)),
        regime=regime if regime is not None and regime in allowed else draw(_often_first(allowed)),
        grad=draw(st.sampled_from([True, True, False])),
    )


@st.composite
def experiments(draw: st.DrawFn, signature: Signature, max_elements: int) -> Experiment:
    """Any case of the signature. The count of elements is capped, not each axis, so long thin shapes occur."""
    form = draw(st.integers(0, signature.forms - 1))
    overload, dtype = signature.overloads[form], draw(st.sampled_from(signature.dtypes))
    rank = draw(st.integers(0, 3)) if overload.batched else 0
    sizes = {name: draw(_axis_sizes()) for name in (*BATCH_AXES[:rank], *overload.names)}
    layout = draw(st.sampled_from([None, None, Layout.CONTIGUOUS]))
    regime = draw(_SHARED_REGIME)
    args = [_argument(draw, slot, dtype, layout, regime) for slot in overload.slots]
    if len(args) > 1 and draw(st.integers(0, 15)) == 15:
        args[1] = replace(args[1], same_as=args[0].name)
    case = Case(
        form,
        dtype,
        tuple(sizes.items()),
        tuple(args),
        seed=draw(st.integers(0, 2**16)),
        upstream=tuple(draw(_UPSTREAM)),
        upstream_regime=draw(_often_first(floats.UPSTREAM)),
        no_grad=draw(st.integers(0, 15)) == 15,
    )
    plan = draw(st.sampled_from([Plan(), Plan(), Plan(), plan_with(Extra.REPEAT)]))
    cap = draw(st.sampled_from([max_elements // 16, max_elements // 4, max_elements]))
    return Experiment(signature.capped(case, cap, keep=draw(st.sampled_from(["", *sizes]))), plan)


def cases(signature: Signature, max_elements: int) -> st.SearchStrategy[Case]:
    return experiments(signature, max_elements).map(lambda experiment: experiment.case)
