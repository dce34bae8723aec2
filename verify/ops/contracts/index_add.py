"""The contract of index_add."""

from verify.inputs.forms import form
from verify.inputs.kinds.choice import choice
from verify.inputs.kinds.indices import indices
from verify.ops.common.contract import Contract, Workload
from verify.ops.index_add import reference

_INDEX = indices("k", below="m")

CONTRACT = Contract(
    "index_add",
    reference,
    forms=(
        form("m n", 0, _INDEX, "k n"),
        form("m ...", 0, _INDEX, "k ...", alpha=choice(1, -0.3)),
        form("... m", -1, indices("k", below="m", dtype="int32"), "... k"),
        form("a m 8*b", choice(1, -2), _INDEX, "a k 8*b", alpha=choice(1, 2)),
        form("m n", 0, indices("", below="m"), "1 n"),
        form("", 0, indices("1", below=1), ""),
    ),
    workloads=(Workload("8192x4096", form("8192 4096", 0, indices("8192", below=8192), "8192 4096"), "float32"),),
)
