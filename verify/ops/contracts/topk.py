"""The contract of topk."""

from verify.inputs.forms import form
from verify.inputs.kinds.choice import choice
from verify.inputs.kinds.size_of import size_of
from verify.inputs.ranges import sizes
from verify.ops.common.contract import Contract, Workload
from verify.ops.topk import reference

CONTRACT = Contract(
    "topk",
    reference,
    forms=(
        form("m n+7", choice(2, 1, 8), sizes={"n": sizes(min=1)}),
        form("... k+n", size_of("k")),
        form("k+m n", size_of("k"), choice(0, -2)),
        # Rows that are cut into groups.
        form("m n", choice(3, 50), sizes={"m": sizes(max=3), "n": sizes(min=1025)}),
    ),
    rare_forms=(
        form("", 1),
        # Runs that are merged, once and twice.
        form("m n", choice(40, 300), sizes={"m": sizes(max=3), "n": sizes(min=300, max=1000)}),
        form("m n", 2100, sizes={"m": sizes(max=2), "n": sizes(min=4100, max=4400)}),
    ),
    workloads=(
        Workload("8-of-65536x256", form("65536 256", 8), "float32", varied=65536),
        Workload("50-of-256x128256", form("256 128256", 50), "float32"),
    ),
)
