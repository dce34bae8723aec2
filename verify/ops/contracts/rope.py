"""The contract of rope."""

from typing import Any

from verify.inputs.forms import form
from verify.inputs.kinds.choice import choice
from verify.inputs.kinds.tensor import tensor
from verify.ops.common.contract import Contract, Workload
from verify.ops.rope import reference


def _angles(shape: str, **narrowed: Any) -> tuple[Any, Any]:
    """Any two numbers within 1 of 0 stand for a cosine and a sine."""
    return tensor(shape, low=-1, high=1, **narrowed), tensor(shape, low=-1, high=1, **narrowed)


_EITHER = choice(True, False)

CONTRACT = Contract(
    "rope",
    reference,
    forms=(
        form("b s h 2*r", *_angles("s 1 r", grad=False)),
        form("b s h 2*r+p", *_angles("s 1 r", grad=False)),
        form("b s h 16*r+8*p", *_angles("s 1 8*r", grad=False, dtype="float32")),
        form("b s h 2*r+p", *_angles("s 1 r", grad=False), interleaved=True),
        form("b s h 16*r+8*p", *_angles("s 1 8*r", grad=False), interleaved=True),
    ),
    rare_forms=(
        form("b s h 2*r+p", *_angles("b s 1 r"), interleaved=_EITHER),
        form("... 2*r", *_angles("r", dtype="float32")),
    ),
    workloads=(Workload("4x4096x32x128", form("4 4096 32 128", *_angles("4096 1 64", grad=False)), varied=4096),),
)
