"""The contract of linear_fp8."""

from typing import Any

import torch
from torch import Tensor

from verify.inputs.forms import Form, form
from verify.inputs.kinds.choice import choice
from verify.inputs.kinds.tensor import AnyValues, tensor
from verify.inputs.ranges import sizes
from verify.ops.common import dispatch
from verify.ops.common.contract import Contract, Workload
from verify.ops.linear_fp8 import BLOCK, CODES, reference


def _by_scaled_mm(input: Tensor, input_scale: Tensor, weight: Tensor, weight_scale: Tensor) -> Tensor:
    return dispatch.scaled_mm(input, weight.t(), input_scale, weight_scale.t(), out_dtype=torch.bfloat16)


def _codes(shape: str, **narrowed: Any) -> AnyValues:
    return tensor(shape, dtype=CODES, grad=False, **narrowed)


def _scales(shape: str, **narrowed: Any) -> AnyValues:
    # Finite, because it is open whether an infinite scale meets each code or their sum.
    return tensor(shape, dtype="float32", low=0, grad=False, **narrowed)


def _by_row(m: str, n: str, k: str, **options: Any) -> Form:
    return form(_codes(f"{m} {k}"), _scales(f"{m} 1"), _codes(f"{n} {k}"), _scales(f"{n} 1"), **options)


def _by_block(m: str, n: str, k: str, layouts: str | None = None, **options: Any) -> Form:
    of_input, of_weight = _scales(f"{m} {k}/{BLOCK}", layouts=layouts), _scales(f"{n}/{BLOCK} {k}/{BLOCK}")
    return form(_codes(f"{m} {k}"), of_input, _codes(f"{n} {k}"), of_weight, **options)


def _workloads(m: int, n: int, k: int) -> tuple[Workload, ...]:
    sides = str(m), str(n), str(k)
    # torch reads an input's block scales only if they lie by column.
    calls = {"rows": _by_row(*sides), "blocks": _by_block(*sides, layouts="transposed")}
    return tuple(Workload(f"{m}x{n}x{k}-{kind}", call, flops=2 * m * n * k) for kind, call in calls.items())


_OTHER_RESULTS = choice(torch.float32, torch.float16)
_PAST_A_BLOCK, _WHOLE_BLOCKS = sizes(min=BLOCK + 1, max=3 * BLOCK), sizes(min=BLOCK, max=3 * BLOCK, multiple_of=BLOCK)
_ALIGNED = {"k": sizes(min=48, multiple_of=16)}
# Aligned rows and several tiles, for tensor cores and TMA.
_TILES = {"m": sizes(min=72, max=200), "n": sizes(min=168, max=320), "k": sizes(min=176, max=400, multiple_of=16)}

_BLOCK_FORMS = (
    _by_block("m", "n", "k"),
    # Several blocks each way, of which the last is short, at any depth.
    _by_block("m", "n", "k", sizes={"m": sizes(max=9), "n": _PAST_A_BLOCK, "k": _PAST_A_BLOCK}),
    # Whole blocks, which are all that some kernels take.
    _by_block("m", "n", "k", sizes={"m": sizes(max=70), "n": _WHOLE_BLOCKS, "k": _WHOLE_BLOCKS}),
    _by_block("m", "n", "k", sizes=_TILES),
    _by_block("...", "n", "k"),
    _by_block("m", "n", "k", out_dtype=_OTHER_RESULTS, sizes=_ALIGNED),
)
_ROW_FORMS = (
    _by_row("m", "n", "k"),
    _by_row("m", "n", "k", sizes=_TILES),
    _by_row("m", "n", "k", out_dtype=_OTHER_RESULTS, sizes=_ALIGNED),
)

CONTRACT = Contract(
    "linear_fp8",
    reference,
    forms=_BLOCK_FORMS + _ROW_FORMS,
    rare_forms=(_by_row("...", "n", "k"),),
    kinds={"blocks": _BLOCK_FORMS, "rows": _ROW_FORMS},
    workloads=(*_workloads(4096, 7168, 16384), *_workloads(4096, 4096, 4096), *_workloads(64, 7168, 16384)),
    peers={"scaled_mm": _by_scaled_mm},
)
