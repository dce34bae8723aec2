"""The contract of add."""

from verify.inputs.forms import form
from verify.inputs.kinds.choice import choice
from verify.inputs.kinds.tensor import tensor
from verify.ops.add import reference
from verify.ops.common.contract import Contract, Workload
from verify.ops.contracts.common import BINARY_FORMS

CONTRACT = Contract(
    "add",
    reference,
    forms=(
        *BINARY_FORMS,
        form("... n", "n", alpha=choice(2, -0.3, 0)),
        form("... n", choice(1, -2.5), alpha=choice(1, 0.3)),
    ),
    workloads=(
        Workload("8192x8192", form("8192 8192", "8192 8192"), "float32"),
        Workload("8192x8192-transposed", form("8192 8192", tensor("8192 8192", layouts="transposed"))),
        Workload("8191x4097-row", form("8191 4097", "4097")),
    ),
)
