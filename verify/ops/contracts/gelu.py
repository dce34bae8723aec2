"""The contract of gelu."""

from verify.inputs.forms import form
from verify.inputs.kinds.choice import choice
from verify.ops.common.contract import Contract, Workload
from verify.ops.gelu import reference

_EITHER = choice("tanh", "none")

CONTRACT = Contract(
    "gelu",
    reference,
    forms=(form("... n"), form("... n", approximate=_EITHER), form("8*m 8*n", approximate=_EITHER), form("")),
    workloads=(Workload("16384x4096", form("16384 4096")),),
)
