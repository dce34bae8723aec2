"""The contract of paged_attention."""

from typing import Any

from verify.inputs.forms import Form, form
from verify.inputs.kinds.choice import choice
from verify.inputs.kinds.indices import indices
from verify.inputs.kinds.tensor import tensor
from verify.inputs.ranges import sizes
from verify.ops.common.contract import Contract, Workload
from verify.ops.common.heads import LARGEST_HEAD
from verify.ops.paged_attention import reference

_RANGES = {
    "d": sizes(min=1, max=LARGEST_HEAD),
    "c": sizes(min=1, max=LARGEST_HEAD // 16),
    "g": sizes(min=1),
    "h": sizes(min=1),
    "s": sizes(min=1),
    "w": sizes(min=1),
}


def _form(query: str, cache: str, dtype: str = "int32", **options: Any) -> Form:
    floats = [tensor(shape, grad=False) for shape in (query, cache, cache)]
    table = indices("b w", below="p", dtype=dtype)
    lengths = indices("b", low=1, below=f"{cache.split()[1]}*w+1", dtype=dtype)
    ranges = {axis: _RANGES[axis] for axis in _RANGES if axis in f"{query} {cache} w"}
    return form(*floats, table, lengths, sizes=ranges, **options)


_CACHE = tensor("16384 16 8 128", grad=False)
_DECODING = form(
    *(tensor("32 32 128", grad=False), _CACHE, _CACHE),
    indices("32 512", below=16384, unique=True, dtype="int32"),
    indices("32", low=8192, below=8193, dtype="int32"),
)

CONTRACT = Contract(
    "paged_attention",
    reference,
    forms=(
        _form("b h 16*c", "p 16 h 16*c"),
        _form("b g*h 16*c", "p 16 h 16*c"),
        _form("b g*h d", "p s h d", "int64"),
        _form("b g*h 16*c", "p s h 16*c", scale=choice(0.3, 1.0, -0.5, 0.0)),
    ),
    workloads=(Workload("32x8192-32on8x128", _DECODING, varied=0),),
)
