"""The contract of dropout."""

from verify.inputs.forms import form
from verify.inputs.kinds.choice import choice
from verify.ops.common.contract import Contract, Workload
from verify.ops.dropout import reference

CONTRACT = Contract(
    "dropout",
    reference,
    forms=(
        form("... n", choice(0.5, 0.1, 0.9)),
        form("m 8*n", choice(0.5, 0.25)),
        form("... n", choice(0.0, 1.0)),
        form("... n", 0.5, training=False),
        form("", 0.5),
        form("m n"),
    ),
    workloads=(Workload("8192x8192", form("8192 8192", 0.1)),),
)
