"""The contract of rms_norm."""

from verify.inputs.forms import form
from verify.inputs.kinds.choice import choice
from verify.inputs.kinds.size_of import size_of
from verify.inputs.kinds.tensor import tensor
from verify.ops.common.contract import Contract, Workload
from verify.ops.rms_norm import reference

_LAST, _EPS = (size_of("n"),), choice(1e-6, 1e-2)

CONTRACT = Contract(
    "rms_norm",
    reference,
    forms=(
        form("m n", _LAST, "n"),
        form("... n", _LAST, "n", _EPS),
        form("m 8*n", (size_of("8*n"),), tensor("8*n", dtype="float32"), _EPS),
        form("... n", _LAST),
    ),
    rare_forms=(form("m a b", (size_of("a"), size_of("b")), "a b"),),
    workloads=(Workload("16384x4096", form("16384 4096", (size_of("4096"),), "4096")),),
)
