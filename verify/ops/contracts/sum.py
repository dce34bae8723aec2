"""The contract of sum."""

from verify.inputs.forms import form
from verify.inputs.kinds.choice import choice
from verify.inputs.kinds.tensor import tensor
from verify.inputs.ranges import sizes
from verify.ops.common.contract import Contract, Workload
from verify.ops.sum import reference

CONTRACT = Contract(
    "sum",
    reference,
    forms=(
        form("... n"),
        form("m n", choice(1, 0)),
        form("... n", choice(-1, 0, -2), keepdim=choice(False, True)),
        form("a b c", choice((0, 2), (1, 2), (-2, 0), (0, 1, 2), 1), keepdim=choice(False, True)),
        form("a b c d", choice((0, 2, 3), (0, 2), (1, 3))),
        form("a 8*b 8*c", choice((0, 2), 0, 1)),
        # Rows that are split among blocks though strided, and rows in ragged segments.
        form(tensor("m n", layouts="stepped"), 1, sizes={"m": sizes(max=2), "n": sizes(min=40_000, max=70_000)}),
        form("a b c", choice((0, 2)), sizes={"b": sizes(max=3), "c": sizes(min=67)}),
        form("", choice(None, 0, -1, ())),
    ),
    workloads=(
        Workload("8192x8192-dim1", form("8192 8192", 1)),
        Workload("8192x8192-dim0", form("8192 8192", 0)),
        Workload("64x1001x1001-dim1", form("64 1001 1001", 1)),
    ),
)
