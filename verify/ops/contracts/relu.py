"""The contract of relu."""

from verify.inputs.forms import form
from verify.ops.common.contract import Contract, Workload
from verify.ops.relu import reference

CONTRACT = Contract(
    "relu",
    reference,
    forms=(form("... n"), form("8*m 8*n"), form("")),
    workloads=(Workload("8192x8192", form("8192 8192"), "float32"),),
)
