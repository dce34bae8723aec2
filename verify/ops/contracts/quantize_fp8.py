"""The contract of quantize_fp8."""

from verify.inputs.forms import form
from verify.inputs.kinds.choice import choice
from verify.inputs.ranges import sizes
from verify.ops.common.contract import Contract, Workload
from verify.ops.quantize_fp8 import reference

CONTRACT = Contract(
    "quantize_fp8",
    reference,
    forms=(
        form("m 128*n"),
        form("... n"),
        form("m 8*n", choice(32, 64, 2048)),
        form("m n", choice(3, 1, 100), choice(1e-10, 1.0)),
    ),
    # Blocks too long for registers.
    rare_forms=(form("m n", choice(8200, 601), sizes={"m": sizes(max=3), "n": sizes(min=8200, max=9000)}),),
    workloads=(Workload("16384x4096", form("16384 4096")),),
)
