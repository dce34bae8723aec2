"""The contract of mul."""

from verify.inputs.forms import form
from verify.inputs.kinds.choice import choice
from verify.ops.common.contract import Contract, Workload
from verify.ops.contracts.common import BINARY_FORMS
from verify.ops.mul import reference

CONTRACT = Contract(
    "mul",
    reference,
    forms=(*BINARY_FORMS, form("... n", choice(2, -0.3, 0.0))),
    workloads=(Workload("8192x8192", form("8192 8192", "8192 8192"), "float32"),),
)
