"""How far from the user's own inputs a case lies, and with it a fault."""

import math
from dataclasses import replace

from verify.inputs.kinds import floats
from verify.inputs.signature import Signature
from verify.model.case import Argument, Case
from verify.model.factors import Empty, Need, Values
from verify.model.fault import Fault
from verify.model.layouts import OVERLAPPING, Layout
from verify.model.plan import Experiment, Extra
from verify.model.reach import Reach
from verify.model.regimes import NORMAL, Regime, Trait
from verify.model.symptoms import Check

_EVERYDAY = (Trait.PLAIN, Trait.ONE_SIGN, Trait.EXTRAS, Trait.LENGTHS)
_PLAIN_LAYOUTS = (Layout.CONTIGUOUS, Layout.GIVEN)
_FROM_A_SUM = frozenset({Layout.CONTIGUOUS, *OVERLAPPING})  # the gradients that `sum` and `mean` hand back
_OF_ANY_CASE = frozenset({Need.TIES, Need.SIDE_STREAM, Need.GRAPH})  # what an ordinary case can have by the way


def _is_everyday(regime: Regime) -> bool:
    """Sparse values are there only to let one term of a long sum be seen."""
    return (regime.trait in _EVERYDAY and not regime.is_foreign) or regime == floats.SPARSE


def has_sparse_values(case: Case) -> bool:
    return any(arg.regime == floats.SPARSE for arg in case.tensors)


def _is_ordinary(arg: Argument) -> bool:
    return 0 not in (arg.shape or ()) and arg.layout in _PLAIN_LAYOUTS and _is_everyday(arg.regime) and not arg.same_as


def reach_of_case(case: Case) -> Reach:
    is_ordinary = (
        all(map(_is_ordinary, case.tensors))
        and 0 not in case.sizes.values()
        and case.elements < 2**31
        and not case.is_far
        and _FROM_A_SUM.issuperset(case.upstream)
        and (_is_everyday(case.upstream_regime) or case.upstream_regime == floats.CONSTANT)
        and all(reach_of_case(earlier) is Reach.ORDINARY for earlier in case.after)
    )
    return Reach.ORDINARY if is_ordinary else Reach.EDGE


def reach_of(fault: Fault) -> Reach:
    """For a fault that was not met on the stated inputs. It is ordinary only with a case to show for it."""
    needs_zeros = any(isinstance(each, Values) and each.regime == floats.SPARSE for each in fault.cause.factors)
    is_undefined = fault.failure.mismatch and math.isnan(fault.failure.mismatch.expected)  # as a mean of nothing is
    if fault.failure.rule or fault.failure.is_unasked or is_undefined:
        return Reach.EDGE
    if fault.failure.check is Check.STREAMS or fault.cause.needs & _OF_ANY_CASE or needs_zeros:
        return Reach.EDGE
    return reach_of_case(fault.experiment.case) if fault.experiment else Reach.ORDINARY


def _at_most(signature: Signature, case: Case, axis: str) -> int:
    size, allowed = case.sizes[axis], signature.overloads[case.form].range_of(axis)
    limit = signature.ordinary_up_to.get(axis, size)
    return size if size <= limit else replace(allowed, max=limit).nearest(size)


def made_ordinary(experiment: Experiment, signature: Signature) -> Experiment | None:
    """The nearest ordinary experiment, if there is one."""
    case = Empty(()).cure(experiment.case).with_tensors(layout=Layout.CONTIGUOUS, same_as="")
    case = case.with_args(lambda arg: not _is_everyday(arg.regime), regime=NORMAL)
    case = case.resized({name: _at_most(signature, case, name) for name in case.sizes})
    upstream = tuple(layout if layout in _FROM_A_SUM else Layout.CONTIGUOUS for layout in case.upstream)
    regime = case.upstream_regime if _is_everyday(case.upstream_regime) else NORMAL
    case = signature.resolve(replace(case, upstream=upstream, upstream_regime=regime))
    return experiment.on(case).without(Extra.STREAMS, Extra.GRAPH) if reach_of_case(case) is Reach.ORDINARY else None
