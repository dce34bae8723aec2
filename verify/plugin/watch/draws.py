"""Which of a test's random tensors a GPU would have drawn, and their values."""

from typing import Any

import torch

from verify.modes.cuda.generator import GENERATOR
from verify.torch_private import Op, arguments_by_name, name_of

_NORMAL, _UNIFORM = ("randn", "randn_like", "normal_"), ("rand", "rand_like", "uniform_")
_INTEGERS = ("randint", "randint_like")
DRAWS = frozenset({*_NORMAL, *_UNIFORM, *_INTEGERS})
_MOST_INTEGERS = 2**28  # a wider range takes two words for each number


def as_on_a_gpu(op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> torch.Tensor:
    name, named = name_of(op), arguments_by_name(op, args, kwargs)
    before = torch.get_rng_state()
    result: torch.Tensor = op(*args, **kwargs)
    low, high = named.get("low") or named.get("from") or 0, named.get("high", named.get("to", 1))
    is_narrow = (
        not result.is_complex() and result.dtype != torch.float64
        if name not in _INTEGERS
        else isinstance(high, int) and high - low < _MOST_INTEGERS
    )
    if named.get("generator") or not is_narrow or not result.numel() or result.is_meta or not result.is_contiguous():
        return result
    torch.set_rng_state(before)
    if name in _NORMAL:
        values = GENERATOR.normal(result.numel()) * named.get("std", 1) + named.get("mean", 0)
    elif name in _UNIFORM:
        values = (GENERATOR.uniform(result.numel()) * (high - low) + low).to(result.dtype)
        values = values.masked_fill(values == high, low)
    else:
        values = GENERATOR.below(high - low, result.numel()) + low
    return result.copy_(values.view(result.shape))
