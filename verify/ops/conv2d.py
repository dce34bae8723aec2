"""conv2d, as an implicit matrix product. So are its two gradients, and the derivatives of each are the other two."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from verify.inputs.forms import form
from verify.inputs.kinds.choice import choice
from verify.inputs.kinds.size_of import SizeOf
from verify.inputs.kinds.tensor import tensor
from verify.inputs.ranges import sizes
from verify.ops.common.arguments import autocast_lower, require_same_dtype
from verify.ops.common.binding import Backend, Function, Primitive
from verify.ops.common.contract import Contract, Workload
from verify.ops.common.convolution import output_shape
from verify.ops.common.convolution_passes import launch_input, launch_output, launch_weight
from verify.ops.common.windows import Pair, empty_images, is_channels_last, pair
from verify.ops.sum import sum_to_shape

# The padding is above, left, below, right.
_SETTINGS = "SymInt[] stride, SymInt[] padding, SymInt[] dilation, SymInt groups"


def _allocate(x: Tensor, weight: Tensor, bias: Tensor | None, *settings: Any) -> Tensor:
    require_same_dtype("conv2d", x, weight, bias)
    shape = output_shape(x.shape, weight.shape, *settings)
    if bias is not None and (bias.dim() != 1 or bias.shape[0] != weight.shape[0]):
        raise RuntimeError(
            f"Given weight of size {list(weight.shape)}, expected bias to be 1-dimensional with {weight.shape[0]} "
            f"elements, but got bias of size {list(bias.shape)} instead"
        )
    return empty_images(x, shape, is_channels_last(x) or is_channels_last(weight))


def _allocate_gradient(like: Tensor, grad: Tensor, x: Tensor, weight: Tensor, *settings: Any) -> Tensor:
    require_same_dtype("conv2d", grad, x, weight)
    if grad.shape != output_shape(x.shape, weight.shape, *settings):
        raise RuntimeError(f"conv2d(): a gradient of shape {list(grad.shape)} is not of the output's shape")
    return torch.empty_like(like)


def _save(ctx: Any, _out: Tensor, x: Tensor, weight: Tensor, _bias: Tensor | None, *settings: Any) -> None:
    ctx.save_for_backward(x, weight)
    ctx.settings = settings


def _save_all(ctx: Any, _out: Tensor, grad: Tensor, x: Tensor, weight: Tensor, *settings: Any) -> None:
    ctx.save_for_backward(grad, x, weight)
    ctx.settings = settings


def _backward(backend: Backend, ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    x, weight = ctx.saved_tensors
    dx = backend.operator(CONV2D_INPUT)(grad, x, weight, *ctx.settings) if ctx.needs_input_grad[0] else None
    dw = backend.operator(CONV2D_WEIGHT)(grad, x, weight, *ctx.settings) if ctx.needs_input_grad[1] else None
    dbias = None
    if ctx.needs_input_grad[2]:
        shape = weight.shape[0], 1, 1
        dbias = (sum_to_shape(backend, grad, shape) if grad.shape[1] else grad.new_zeros(shape)).flatten()
    return dx, dw, dbias, None, None, None, None


def _backward_of_input(backend: Backend, ctx: Any, ddx: Tensor) -> tuple[Tensor | None, ...]:
    grad, _, weight = ctx.saved_tensors
    dgrad = backend.operator(CONV2D)(ddx, weight, None, *ctx.settings) if ctx.needs_input_grad[0] else None
    dw = backend.operator(CONV2D_WEIGHT)(grad, ddx, weight, *ctx.settings) if ctx.needs_input_grad[2] else None
    return dgrad, None, dw, None, None, None, None


def _backward_of_weight(backend: Backend, ctx: Any, ddw: Tensor) -> tuple[Tensor | None, ...]:
    grad, x, _ = ctx.saved_tensors
    dgrad = backend.operator(CONV2D)(x, ddw, None, *ctx.settings) if ctx.needs_input_grad[0] else None
    dx = backend.operator(CONV2D_INPUT)(grad, x, ddw, *ctx.settings) if ctx.needs_input_grad[1] else None
    return dgrad, dx, None, None, None, None, None


CONV2D = Primitive(
    f"conv2d(Tensor x, Tensor weight, Tensor? bias, {_SETTINGS}) -> Tensor", _allocate, launch_output, _save, _backward
)
CONV2D_INPUT = Primitive(
    f"conv2d_input_gradient(Tensor grad, Tensor x, Tensor weight, {_SETTINGS}) -> Tensor",
    lambda grad, x, *rest: _allocate_gradient(x, grad, x, *rest),
    launch_input,
    _save_all,
    _backward_of_input,
)
CONV2D_WEIGHT = Primitive(
    f"conv2d_weight_gradient(Tensor grad, Tensor x, Tensor weight, {_SETTINGS}) -> Tensor",
    lambda grad, x, weight, *rest: _allocate_gradient(weight, grad, x, weight, *rest),
    launch_weight,
    _save_all,
    _backward_of_weight,
)


def _padding(padding: Pair | str, weight: Tensor, stride: Sequence[int], dilation: Sequence[int]) -> tuple[int, ...]:
    if not isinstance(padding, str):
        return pair("conv2d", "padding", padding) * 2
    if padding not in ("valid", "same"):
        raise RuntimeError(f"Invalid padding string: '{padding}'")
    if padding == "valid" or weight.dim() != 4:
        return 0, 0, 0, 0
    if stride[0] != 1 or stride[1] != 1:
        raise RuntimeError("padding='same' is not supported for strided convolutions")
    height, width = dilation[0] * (weight.shape[2] - 1), dilation[1] * (weight.shape[3] - 1)
    return height // 2, width // 2, height - height // 2, width - width // 2


def bind(backend: Backend) -> Function:
    call = backend.operator(CONV2D)

    def conv2d(
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Pair = 1,
        padding: Pair | str = 0,
        dilation: Pair = 1,
        groups: int = 1,
    ) -> Tensor:
        """As `torch.nn.functional.conv2d`."""
        stride, dilation = pair("conv2d", "stride", stride), pair("conv2d", "dilation", dilation)
        settings = stride, _padding(padding, weight, stride, dilation), dilation, groups
        x = autocast_lower(input.unsqueeze(0) if input.dim() == 3 else input)
        out = call(x, autocast_lower(weight), None if bias is None else autocast_lower(bias), *settings)
        return out.squeeze(0) if input.dim() == 3 else out

    return conv2d


def reference(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor:
    return torch.nn.functional.conv2d(input, weight, bias, stride, padding, dilation, groups)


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
