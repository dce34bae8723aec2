"""conv2d, as an implicit matrix product. So are its two gradients, and the derivatives of each are the other two."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from verify.inputs.forms import form
from verify.inputs.kinds.choice import choice
from verify.inputs.kinds.size_of import SizeOf
from verify.inputs.kinds.tensor import tensor
from verify.inputs.ranges import sizes
from verify.ops.common.arguments import accumulator, autocast_lower, require_same_dtype, require_tensors
from verify.ops.common.binding import Backend, Function, Primitive
from verify.ops.common.contract import Contract, Workload
from verify.ops.common.convolution import Convolution, input_products, output_product, output_shape, weight_product
from verify.ops.common.matrices import launch_product
from verify.ops.common.product import Product, matmul_allows_tf32, multiply
from verify.ops.common.repacking import LEAST_WORK, PACK, copy, empty_in_packs, repacked
from verify.ops.common.stencil import MOST_FILTERS, stencil_of, tap_sums_of
from verify.ops.common.windows import Pair, empty_images, is_channels_last, pair
from verify.ops.sum import sum_into, sum_to_shape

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


def _convolution(x: Tensor, weight: Tensor, y: Tensor, *settings: Any) -> Convolution:
    stride, padding, dilation, groups = settings
    tensors = (x.shape, x.stride(), weight.shape, weight.stride(), y.shape, y.stride())
    return Convolution(*tensors, tuple(stride), tuple(padding[:2]), tuple(dilation), groups)


def _multiply(backend: Backend, product: Product, out: Tensor, a: Tensor, b: Tensor, bias: Tensor | None) -> None:
    if stencil := stencil_of(product):
        launcher = backend.launcher("stencil", "stencil_product")
        return launcher(out, a, b, bias, out.dtype, stencil.product, stencil.run, stencil.slides)
    # torch lets convolutions use tf32 by default. Here they do so only when matrix products may as well.
    tf32 = matmul_allows_tf32(out) and torch.backends.cudnn.conv.fp32_precision == "tf32"  # type: ignore[attr-defined]
    return multiply(backend.launcher("conv2d", "conv2d_product"), product, out, a, b, bias, tf32)


def _gains_from_repacking(y: Tensor, weight: Tensor, groups: int, *packed: int) -> bool:
    """`packed` are the counts in a group that must be whole packs. Only a single group can be padded."""
    if y.itemsize != 2 or y.numel() * math.prod(weight.shape[1:]) < LEAST_WORK:
        return False
    return groups == 1 or not any(count % PACK for count in packed)


def _by_channels(backend: Backend, out: Tensor, weight: Tensor) -> Tensor:
    """A depthwise weight is read beside the channels of a channels-last image."""
    is_depthwise = weight.shape[:2] == (out.shape[1], 1) and not weight.shape[0] % PACK
    return repacked(backend, weight, 0) if is_depthwise and is_channels_last(out) else weight


def _is_a_matrix_product(
    out: Tensor, x: Tensor, weight: Tensor, stride: Any, padding: Any, _: Any, groups: int
) -> bool:
    """Of the weight and each image's channels, which is read best as it lies."""
    is_pointwise = weight.shape[2:] == tuple(stride) == (1, 1) and not any(padding) and groups == 1
    return is_pointwise and out.itemsize == 2 and out.numel() > 0 and x.is_contiguous() and out.is_contiguous()


def _launch(backend: Backend, out: Tensor, x: Tensor, weight: Tensor, bias: Tensor | None, *settings: Any) -> None:
    if bias is None and _is_a_matrix_product(out, x, weight, *settings):
        launch_product(backend, "matmul", out.flatten(2), weight[:, :, 0, 0], x.flatten(2))
        return
    if weight.shape[1] == 1 and weight.shape[0] <= MOST_FILTERS * settings[-1]:
        weight = _by_channels(backend, out, weight)
    elif _gains_from_repacking(out, weight, settings[-1], weight.shape[1]):
        x, weight = repacked(backend, x, 1, padded=True), repacked(backend, weight, 1, padded=True)
    product = output_product(_convolution(x, weight, out, *settings), 0 if bias is None else bias.stride(0))
    _multiply(backend, product, out, x, weight, bias)


def _launch_input(backend: Backend, dx: Tensor, grad: Tensor, _x: Tensor, weight: Tensor, *settings: Any) -> None:
    filters = weight.shape[0] // settings[-1]
    if filters == 1 and weight.shape[1] <= MOST_FILTERS:
        weight = _by_channels(backend, dx, weight)
    elif _gains_from_repacking(grad, weight, settings[-1], filters):
        grad, weight = repacked(backend, grad, 1, padded=True), repacked(backend, weight, 0, padded=True)
    products = input_products(_convolution(dx, weight, grad, *settings))
    if sum(product.outputs for product in products) < dx.numel():
        dx.zero_()  # the stride steps over some pixels
    for product in products:
        _multiply(backend, product, dx, grad, weight, None)


def _launch_weight(backend: Backend, dw: Tensor, grad: Tensor, x: Tensor, _weight: Tensor, *settings: Any) -> None:
    (filters, channels), whole = dw.shape[:2], dw
    if channels <= MOST_FILTERS and (by_taps := tap_sums_of(weight_product(_convolution(x, dw, grad, *settings)))):
        parts = dw.new_empty((by_taps[0].splits, dw.numel()), dtype=accumulator(dw.dtype))
        backend.launcher("stencil", "stencil_taps")(parts, x, grad, dw.dtype, *by_taps)
        sum_into(backend, dw, parts, (0,))  # both in the order of the weight's memory
        return
    if _gains_from_repacking(grad, dw, settings[-1], filters // settings[-1], channels):
        grad, x = repacked(backend, grad, 1, padded=True), repacked(backend, x, 1, padded=True)
        if filters % PACK or channels % PACK:
            whole = empty_in_packs(dw, (grad.shape[1], *dw.shape[1:]), 1)
    _multiply(backend, weight_product(_convolution(x, whole, grad, *settings)), whole, x, grad, None)
    if whole is not dw:
        copy(backend, dw, whole[:filters, :channels])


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
    f"conv2d(Tensor x, Tensor weight, Tensor? bias, {_SETTINGS}) -> Tensor", _allocate, _launch, _save, _backward
)
CONV2D_INPUT = Primitive(
    f"conv2d_input_gradient(Tensor grad, Tensor x, Tensor weight, {_SETTINGS}) -> Tensor",
    lambda grad, x, *rest: _allocate_gradient(x, grad, x, *rest),
    _launch_input,
    _save_all,
    _backward_of_input,
)
CONV2D_WEIGHT = Primitive(
    f"conv2d_weight_gradient(Tensor grad, Tensor x, Tensor weight, {_SETTINGS}) -> Tensor",
    lambda grad, x, weight, *rest: _allocate_gradient(weight, grad, x, weight, *rest),
    _launch_weight,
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
        require_tensors("conv2d", input, weight, weight if bias is None else bias)
        if not isinstance(groups, int | torch.SymInt):
            groups = operator.index(groups)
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
    ),
)
