"""The contract of argmax."""

from verify.inputs.forms import form
from verify.inputs.kinds.choice import choice
from verify.inputs.ranges import sizes
from verify.ops.argmax import reference
from verify.ops.common.contract import Contract, Workload

CONTRACT = Contract(
    "argmax",
    reference,
    forms=(
        form("m n", choice(1, 0)),
        form("... n"),
        form("... n", choice(-1, 0, -2, None), keepdim=choice(False, True)),
        form("a 8*b 8*c", choice(1, 0, None)),
        form("", choice(None, 0, -1)),
        # Columns that are split among blocks, and fill no tile.
        form("m n", 0, sizes={"m": sizes(min=4100, max=5000), "n": sizes(min=9, max=11)}),
    ),
    workloads=(Workload("8192x8192-dim1", form("8192 8192", 1)),),
)
