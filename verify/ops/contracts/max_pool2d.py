"""The contract of max_pool2d."""

from verify.inputs.forms import form
from verify.inputs.kinds.choice import choice
from verify.inputs.kinds.size_of import SizeOf
from verify.inputs.ranges import sizes
from verify.ops.common.contract import Contract, Workload
from verify.ops.max_pool2d import reference

_SOME = sizes(min=1)

CONTRACT = Contract(
    "max_pool2d",
    reference,
    forms=(
        form("b c h+2 w+2", 2, sizes={"c": _SOME}),
        form("b c h+3 w+3", choice(3, 1, (2, 3)), stride=choice(2, 1, (3, 1), 4), sizes={"c": _SOME}),
        # With a smaller image, a dilated window could miss it altogether, and torch would write out of bounds.
        form(
            "b c h+3 w+3",
            choice(3, 2, (2, 4)),
            stride=choice(2, 1, (1, 3), None),
            padding=choice(1, 0, (0, 1)),
            dilation=choice(1, 2, (3, 1)),
            ceil_mode=choice(False, True),
            return_indices=choice(False, True),
            sizes={"c": _SOME},
        ),
        form("c h+k w+k", SizeOf("k"), ceil_mode=choice(False, True), sizes={"c": _SOME, "k": sizes(min=1, max=7)}),
        # 16-byte accesses.
        form("b c 2*h 8*w", 2, sizes={"c": _SOME, "h": _SOME, "w": _SOME}),
    ),
    workloads=(Workload("64x64x112x112-2", form("64 64 112 112", 2)),),
)
