"""The contract of axpy."""

from verify.inputs.forms import form
from verify.inputs.kinds.choice import choice
from verify.inputs.kinds.tensor import tensor
from verify.ops.axpy import reference
from verify.ops.common.contract import Contract, Workload

_ALPHA = choice(2.5, -0.3, 1, 0.0)
_PLAIN = tensor("... n", grad=False)

CONTRACT = Contract(
    "axpy",
    reference,
    forms=(
        form(_ALPHA, "... n", "... n"),
        form(_ALPHA, "8*m 8*n", "8*m 8*n"),
        form(_ALPHA, "n", "... n"),
        form(_ALPHA, "m 1", "1 n"),
        form(_ALPHA, "", ""),
        form(_ALPHA, _PLAIN, _PLAIN, out=_PLAIN, mutates=["out"]),
    ),
    workloads=(Workload("8192x8192", form(2.5, "8192 8192", "8192 8192"), "float32"),),
)
