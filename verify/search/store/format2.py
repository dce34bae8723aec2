"""Migrates the cases of formats 1 and 2, so that each builds the tensors that it did."""

from dataclasses import replace

from verify.inputs.layouts import has_a_far_stride
from verify.model.case import Case
from verify.model.layouts import Layout


def case(old: Case) -> Case:
    # A far view of two rows came out contiguous. That of an upstream gradient is seen to when its shape is known.
    new = old.with_args(lambda arg: has_a_far_stride(arg.shape or (), arg.layout), layout=Layout.CONTIGUOUS)
    return replace(new, sequential=True, after=tuple(map(case, old.after)))
