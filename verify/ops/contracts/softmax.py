"""The contract of softmax."""

from verify.inputs.forms import form
from verify.inputs.kinds.choice import choice
from verify.ops.common.contract import Contract, Workload
from verify.ops.softmax import reference

CONTRACT = Contract(
    "softmax",
    reference,
    forms=(
        form("m n"),
        form("... n"),
        form("m n", choice(1, 0)),
        form("... m n", choice(-2, 0, 1, -1)),
        form("", choice(0, -1)),
    ),
    workloads=(Workload("8192x8192", form("8192 8192")), Workload("4096x50257", form("4096 50257"))),
)
