"""The contract of grouped_linear."""

import torch.nn.functional as F
from torch import Tensor

from verify.inputs.forms import Form, form
from verify.inputs.kinds import segments
from verify.inputs.ranges import SizeRange, sizes
from verify.ops.common.contract import Contract, Workload
from verify.ops.contracts.common import ALIGNED
from verify.ops.grouped_linear import reference


def _by_grouped_mm(input: Tensor, weight: Tensor, offsets: Tensor) -> Tensor:
    return F.grouped_mm(input, weight.mT, offs=offsets[1:])


_FEW = sizes(min=1, max=9)  # groups: the reference loops over them
_NARROW = sizes(min=16, max=32, multiple_of=16)


def _form(dtype: str = "int32", **ranges: SizeRange) -> Form:
    return form("t k", "e n k", segments.offsets("e+1", total="t", dtype=dtype), sizes={"e": _FEW, **ranges})


def _workload(t: int, e: int, n: int, k: int) -> Workload:
    call = form(f"{t} {k}", f"{e} {n} {k}", segments.offsets(f"{e}+1", total=t))
    return Workload(f"{t}-on-{e}x{n}x{k}", call, flops=2 * t * n * k)


CONTRACT = Contract(
    "grouped_linear",
    reference,
    forms=(
        _form(),
        # Aligned rows, for tensor cores and TMA, and groups that start and end inside a tile.
        _form(e=sizes(min=3, max=4), t=sizes(min=216, max=400), n=ALIGNED, k=sizes(min=72, max=136, multiple_of=8)),
        # As in decoding: more groups than a warp has lanes, and few tokens for each.
        _form(e=sizes(min=33, max=140), t=sizes(max=200), n=_NARROW, k=_NARROW),
    ),
    rare_forms=(_form("int64"),),
    workloads=(
        _workload(16384, 8, 14336, 4096),
        _workload(32768, 128, 1536, 2048),
        _workload(512, 128, 1536, 2048),
    ),
    peers={"grouped_mm": _by_grouped_mm},
)
