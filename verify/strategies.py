"""Hypothesis strategies, for people who write their own `@given` tests."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch
from hypothesis import assume
from hypothesis import strategies as st

from verify.inputs.building import distinct
from verify.inputs.describe import describe
from verify.inputs.forms import Form
from verify.inputs.kinds.base import NoSuchInput
from verify.inputs.ranges import SizeRange
from verify.inputs.strategies import cases
from verify.model.dtypes import FLOATS, dtype_name
from verify.model.layouts import Layout
from verify.modes.device import device_name

__all__ = ["dtypes", "inputs", "shapes", "tensors"]

_MAX_ELEMENTS = 2**15


def dtypes() -> st.SearchStrategy[torch.dtype]:
    """The four float dtypes."""
    return st.sampled_from([getattr(torch, name) for name in FLOATS])


def shapes(shape: str = "...", *, max_elements: int = _MAX_ELEMENTS) -> st.SearchStrategy[tuple[int, ...]]:
    """Shapes that fit a string such as "m n", with sizes at and around block boundaries.

    Args:
        shape: Names of axes. Equal names have equal sizes, and `...` is 0 to 3 leading axes.
        max_elements: The most elements in a tensor of that shape.
    """
    return cases(describe([Form((shape,))], FLOATS).signature, max_elements).map(lambda case: case.args[0].shape or ())


def inputs(
    *written: Any,
    dtypes: Iterable[object] = FLOATS,
    sizes: Mapping[str, SizeRange] | None = None,
    max_elements: int = _MAX_ELEMENTS,
    device: str | None = None,
) -> st.SearchStrategy[tuple[Any, ...]]:
    """The arguments of one call, in every layout and value regime.

    Args:
        *written: One input for each argument, written as for `verify.check`.
        dtypes: The float dtypes to draw from.
        sizes: The sizes that each axis may take, as in `{"k": verify.sizes(max=64)}`.
        max_elements: The most elements in one tensor.
        device: Where the tensors go. By default the GPU, if there is one.
    """
    described = describe([Form(written, sizes=sizes or {})], [dtype_name(dtype) for dtype in dtypes])

    @st.composite
    def calls(draw: st.DrawFn) -> tuple[Any, ...]:
        case = draw(cases(described.signature, max_elements))
        # Offsets past 2^31 need memory that is only mapped where it is used, which is the engine's business.
        case = case.with_args(lambda arg: arg.layout == Layout.FAR, layout=Layout.SLICED)
        try:
            values = described.values(case, device or device_name())
        except NoSuchInput:
            assume(False)
        for arg in case.tensors:
            layout, elements = described.geometry(arg), values[arg.name]
            view = elements.new_zeros(layout.extent).as_strided(layout.shape, layout.strides, layout.offset)
            distinct(view, layout.strides).copy_(distinct(elements, layout.strides))
            values[arg.name] = values[arg.same_as] if arg.same_as else view
        return tuple(values.values())

    return calls()


def tensors(shape: Any = "...", **keywords: Any) -> st.SearchStrategy[torch.Tensor]:
    """One tensor.

    Args:
        shape: A shape such as `"m n"`, or a kind such as `verify.tensor(...)`.
        **keywords: Those of `inputs`.
    """
    return inputs(shape, **keywords).map(lambda arguments: arguments[0])
