"""The contract of conv2d."""

from verify.inputs.forms import form
from verify.inputs.kinds.choice import choice
from verify.inputs.kinds.size_of import SizeOf
from verify.inputs.kinds.tensor import tensor
from verify.inputs.ranges import sizes
from verify.ops.common.contract import Contract, Workload
from verify.ops.conv2d import reference

_TAPS = {"r": sizes(min=1, max=5), "s": sizes(min=1, max=5), "o": sizes(min=1)}
_DENSE = ("contiguous", "channels-last")
_WIDE, _RAGGED, _SIDE = sizes(min=64, max=96, multiple_of=32), sizes(min=33, max=47), sizes(min=16, max=24)

CONTRACT = Contract(
    "conv2d",
    reference,
    forms=(
        form("b c h+r-1 w+s-1", "o c r s", sizes=_TAPS | {"h": sizes(min=1), "w": sizes(min=1)}),
        form("b c h w", "o c 3 3", "o", padding=1, sizes={"o": sizes(min=1), "h": sizes(min=1), "w": sizes(min=1)}),
        form(
            "b g*c h+2*r w+2*s",
            "g*o c r s",
            "g*o",
            stride=choice(1, 2, (3, 1), (2, 3)),
            padding=choice(0, 1, (0, 3), (4, 2)),
            dilation=choice(1, 2, (1, 2)),
            groups=SizeOf("g"),
            sizes=_TAPS | {"g": sizes(min=1)},
        ),
        form(
            "c h+r w+s",
            "o c r s",
            padding=choice("same", "valid"),
            dilation=choice(1, (2, 3)),
            sizes=_TAPS,
        ),
        # Large tiles, and 16-byte accesses along channels.
        form(
            tensor("b c h w", layouts=_DENSE),
            tensor("o c r r", layouts=_DENSE),
            "o",
            padding=choice(1, 0),
            sizes={"b": sizes(min=2, max=3), "c": _WIDE, "o": _WIDE, "h": _SIDE, "w": _SIDE, "r": sizes(min=2, max=3)},
        ),
    ),
    rare_forms=(
        # Depthwise.
        form(
            tensor("b 8*g h w", layouts=_DENSE),
            tensor("8*g 1 r r", layouts=_DENSE),
            "8*g",
            stride=choice(1, 2),
            padding=choice(1, 3),
            groups=SizeOf("8*g"),
            sizes={"g": sizes(min=1), "h": sizes(min=5), "w": sizes(min=5), "r": sizes(min=1, max=7)},
        ),
        # Windows that roll.
        form(
            tensor("b 8*g h w", layouts=_DENSE),
            "8*g 1 2*r+1 2*r+1",
            "8*g",
            padding=choice(1, 0, 3),
            groups=SizeOf("8*g"),
            sizes={"b": sizes(min=1), "g": sizes(min=3, max=5), "h": _SIDE, "w": _SIDE, "r": sizes(min=1, max=3)},
        ),
        form(
            tensor("2 8*g h w", layouts=_DENSE),
            "8*g 1 5 5",
            padding=2,
            groups=SizeOf("8*g"),
            sizes={"g": sizes(min=1, max=2), "h": _SIDE, "w": _SIDE},
        ),
        # And for the weight's gradient too, which takes several columns or a single strip of rows.
        form(
            tensor("b 8*g h w", layouts="channels-last"),
            "8*g 1 3 3",
            padding=1,
            groups=SizeOf("8*g"),
            sizes={"b": sizes(min=1, max=2), "g": sizes(min=4, max=5), "h": _SIDE, "w": _SIDE},
        ),
        form("1 c 5 w", "c 1 3 3", padding=1, groups=SizeOf("c"), sizes={"c": _RAGGED, "w": sizes(min=45, max=70)}),
        # Channels that are padded to whole packs; with a window of 1, a matrix product.
        form(
            "b c h w",
            "o c r r",
            sizes={
                "b": sizes(min=2, max=3),
                "c": _RAGGED,
                "o": _RAGGED,
                "h": _SIDE,
                "w": _SIDE,
                "r": sizes(min=1, max=3),
            },
        ),
    ),
    workloads=(
        Workload("64x64x56x56-3x3", form("64 64 56 56", "64 64 3 3", padding=1), flops=2 * 64**3 * 56**2 * 9),
        Workload(
            "64x256x14x14-3x3-channels-last",
            form(*(tensor(shape, layouts="channels-last") for shape in ("64 256 14 14", "256 256 3 3")), padding=1),
            flops=2 * 64 * 256**2 * 14**2 * 9,
        ),
        Workload("32x256x56x56-3x3-depthwise", form("32 256 56 56", "256 1 3 3", padding=1, groups=SizeOf("256"))),
        Workload(
            "32x256x56x56-3x3-depthwise-channels-last",
            form(tensor("32 256 56 56", layouts="channels-last"), "256 1 3 3", padding=1, groups=SizeOf("256")),
        ),
    ),
)
