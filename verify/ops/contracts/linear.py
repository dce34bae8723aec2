"""The contract of linear."""

from verify.inputs.forms import form
from verify.inputs.kinds.tensor import tensor
from verify.inputs.ranges import sizes
from verify.ops.common.contract import Contract, Workload
from verify.ops.contracts.common import ALIGNED, DEEP, DENSE
from verify.ops.linear import reference

CONTRACT = Contract(
    "linear",
    reference,
    forms=(
        form("m k", "n k", "n"),
        form("m k", "n k"),
        form("... k", "n k", "n"),
        form("... k", "k"),
        form("m k", "n k", "m 1"),
        # Rows of the output need not be aligned.
        form(
            tensor("m k", layouts=DENSE),
            tensor("n k", layouts=DENSE),
            "n",
            sizes={"m": ALIGNED, "n": sizes(min=136, max=320), "k": ALIGNED},
        ),
        # A depth that is cut into parts: here in the forward pass, and then in the weight's gradient.
        form("m k", "n k", "n", sizes=DEEP),
        form("b m k", "n k", "n", sizes={"b": sizes(min=32), "m": sizes(min=64), "n": sizes(max=9), "k": sizes(max=9)}),
    ),
    # As in decoding.
    rare_forms=(
        form(
            "m 8*k", "n 8*k", "n", sizes={"m": sizes(max=16), "n": sizes(min=256, max=520), "k": sizes(min=64, max=300)}
        ),
    ),
    workloads=tuple(
        Workload(f"{m}x{n}x4096", form(f"{m} 4096", f"{n} 4096", str(n)), flops=2 * m * n * 4096)
        for m, n in ((4096, 4096), (8, 14336), (256, 4096))
    ),
)
