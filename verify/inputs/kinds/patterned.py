"""Structure in a float example that a kernel may rightly count on, and that drawn values therefore keep.

A product of triangular matrices that skips the zeros is correct. It must not be handed a full matrix.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from verify.errors import UsageError, unknown
from verify.inputs.kinds.base import UNEXPANDED, changed_keywords, literal
from verify.inputs.kinds.tensor import AnyValues, tensor

if TYPE_CHECKING:  # signatures are read by a process that has no torch
    from torch import Tensor

_LEAST_SIDE = 3
_LEAST_ELEMENTS = 8


@dataclass(frozen=True)
class Patterned(AnyValues):
    """With no patterns, an example whose own values are used throughout."""

    patterns: tuple[str, ...] = ()

    def finish(self, elements: Tensor) -> Tensor:
        for name in self.patterns:
            elements = _PATTERNS[name](elements)
        return elements.contiguous()

    def spelled(self) -> str:
        if not self.patterns:  # only an example can say it
            return f"<an example {literal(' '.join(self.axes))}, as it is>"
        parts = [*map(literal, (" ".join(self.axes), *self.patterns)), *changed_keywords(self, "dtype", "grad")]
        return f"verify.patterned({', '.join(parts)})"


# Each makes any values into ones of its kind, and leaves those as they are.
_VALUES: dict[str, Callable[[Tensor], Tensor]] = {
    "of zeros and ones": lambda x: (x > 0).to(x.dtype),
    "of -1 and 1": lambda x: (x > 0).to(x.dtype) * 2 - 1,
}
SQUARE: dict[str, Callable[[Tensor], Tensor]] = {
    "upper triangular": lambda x: x.triu(),
    "lower triangular": lambda x: x.tril(),
    "symmetric": lambda x: x.triu() + x.triu(1).mT,
}
_PROBABILITIES = "of rows that sum to 1"
# No example is searched for these, as its reference says what it takes. A recorded call may have no reference.
_OF_RECORDED_CALLS: dict[str, Callable[[Tensor], Tensor]] = {
    "of unit rows": lambda x: (x.double() / x.double().norm(dim=-1, keepdim=True).clamp(min=1e-30)).to(x.dtype),
    "of log-probabilities": lambda x: x.double().clamp(-30, 30).log_softmax(-1).to(x.dtype),
    "of equal halves": lambda x: x[..., : (x.shape[-1] + 1) // 2].tile(2)[..., : x.shape[-1]],
}
_PATTERNS = {
    **_VALUES,
    **SQUARE,
    **_OF_RECORDED_CALLS,
    _PROBABILITIES: lambda x: x.double().clamp(-4, 4).softmax(-1).to(x.dtype),
}


def patterns_of(example: Tensor) -> tuple[str, ...]:
    if (
        not example.is_floating_point()
        or example.element_size() == 1
        or example.is_meta
        or example.numel() < _LEAST_ELEMENTS
    ):
        return ()
    x = example.detach().cpu().double()
    # Constant or nearly empty tensors are placeholders, such as an `out` that has not been written.
    if not x.isfinite().all() or x.min() == x.max():
        return ()
    found = [name for name, impose in _VALUES.items() if impose(x).equal(x)]
    if x.ndim > 1 and x.shape[-1] == x.shape[-2] >= _LEAST_SIDE and x.count_nonzero() * x.shape[-1] >= x.numel():
        found += [name for name, impose in SQUARE.items() if impose(x).equal(x)]
    slack = 1e-5 if example.element_size() > 2 else 5e-3
    if not found and x.shape[-1] > 1 and x.min() >= 0 and (x.sum(-1) - 1).abs().max() < slack:
        found.append(_PROBABILITIES)
    return tuple(found)


def recorded_patterns_of(example: Tensor) -> tuple[str, ...]:
    if (found := patterns_of(example)) or example.numel() < _LEAST_ELEMENTS or example.min() == example.max():
        return found
    x = example.cpu().float()
    slack = {"of equal halves": 0, "of unit rows": 1e-2, "of log-probabilities": 5e-2}
    fitting = (name for name, impose in _OF_RECORDED_CALLS.items() if (impose(x) - x).abs().max() <= slack[name])
    return tuple(fitting)[:1] if x.shape[-1] > 1 else ()


def patterned(shape: str, *patterns: str, dtype: object = None, grad: bool = True) -> Patterned:
    """A finite float tensor with a structure, such as "of unit rows" or "lower triangular".

    Args:
        shape: As in `verify.tensor`.
        *patterns: One or more of "of unit rows", "of rows that sum to 1", "of log-probabilities", "of equal halves",
            "of zeros and ones", "of -1 and 1", "symmetric", "lower triangular" and "upper triangular".
        dtype: Its own dtype. With None it follows the tested one.
        grad: Whether its gradient is checked.
    """
    if not patterns:
        raise UsageError(f"patterned takes one pattern at least: {', '.join(_PATTERNS)}")
    for name in patterns:
        if name not in _PATTERNS:
            raise unknown("pattern", name, _PATTERNS)
    plain = tensor(shape, dtype=dtype)
    return Patterned(plain.axes, plain.dtype, -math.inf, None, UNEXPANDED, grad, patterns)
