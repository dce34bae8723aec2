"""conv2d, as an implicit matrix product. So are its two gradients, and the derivatives of each are the other two."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from verify.ops.common.arguments import autocast_lower, require_same_dtype
from verify.ops.common.binding import Backend, Function, Primitive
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
