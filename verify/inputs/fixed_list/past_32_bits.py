"""Tensors of more than 2^31 elements. A GPU judges them; with none they get a dry run, for limits and bounds."""

import itertools
import math
from dataclasses import replace

from verify.inputs.fixed_list.sizing import Listed, Sizer
from verify.inputs.kinds.base import Kind
from verify.inputs.kinds.indices import Indices
from verify.inputs.kinds.tensor import AnyValues
from verify.model.case import Case
from verify.model.dtypes import DTYPES
from verify.model.plan import REAL_UP_TO, Experiment, Fit, Plan

_PAST_32_BITS = 2**31 + 2**22


def _many_elements(sizer: Sizer) -> list[Case]:
    """Many rows of 4,096, or one long axis. There may be no such case."""
    signature, resolve = sizer.signature, sizer.signature.resolve
    dtype = min(signature.dtypes, key=lambda name: DTYPES[name].bytes)
    least = replace(sizer.sized((1,)).with_tensors(grad=False), dtype=dtype)
    names = [name for name in sizer.axes if name not in signature.looped and not signature.is_built]
    for first, second in [*itertools.permutations(names, 2), *((name, name) for name in names)]:
        wide = resolve(least.resized({second: 4096, first: 1024}))
        rows = _PAST_32_BITS * 1024 // max(wide.elements, 1)
        case = resolve(wide.resized({first: rows}))
        if 2**31 < case.elements < 2**31 + 2**26 and (first == second or rows < 2**21):
            return [case]
    return []


def on_a_gpu(sizer: Sizer) -> Listed:
    for case in _many_elements(sizer):
        yield Experiment(case, Plan(fit=Fit.LARGE))
        # The gradient of a mean over so many elements is zero in float16.
        dtype = "bfloat16" if "bfloat16" in sizer.signature.dtypes else case.dtype
        yield Experiment(replace(case.with_tensors(grad=True), dtype=dtype), Plan(fit=Fit.LARGE))


def _may_be_zeros(kind: Kind) -> bool:
    if isinstance(kind, Indices):
        return not kind.low and not kind.unique
    return type(kind) is AnyValues and (kind.low or 0) <= 0 <= (kind.high or 0)


def dry_runs(sizer: Sizer) -> Listed:
    """Untouched memory holds zeros, which must be a valid input."""
    for case in _many_elements(sizer):
        inputs = zip(sizer.overload.slots, case.args, strict=True)
        if all(_may_be_zeros(slot.kind) for slot, arg in inputs if math.prod(arg.shape or ()) > REAL_UP_TO):
            yield Experiment(case, Plan(fit=Fit.DRY))
