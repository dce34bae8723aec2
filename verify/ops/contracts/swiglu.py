"""The contract of swiglu."""

from verify.inputs.forms import form
from verify.inputs.kinds.tensor import tensor
from verify.ops.common.contract import Contract, Workload
from verify.ops.swiglu import reference

CONTRACT = Contract(
    "swiglu",
    reference,
    forms=(
        form("... n", "... n"),
        form("8*m 8*n", "8*m 8*n"),
    ),
    rare_forms=(
        form("... n", "n"),
        form("m 1", "1 n"),
        form("... n", tensor("... n", dtype="float32")),
    ),
    workloads=(Workload("16384x4096", form("16384 4096", "16384 4096")),),
)
