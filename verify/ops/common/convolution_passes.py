"""Launches each pass of a convolution: as a stencil, as a product of windows, or as a product of matrices."""

import math
from typing import Any

import torch
from torch import Tensor

from verify.ops.common.arguments import accumulator
from verify.ops.common.binding import Backend
from verify.ops.common.convolution import Convolution, input_products, output_product, weight_product
from verify.ops.common.matrices import launch_product
from verify.ops.common.product import Product, matmul_allows_tf32, multiply
from verify.ops.common.repacking import LEAST_WORK, PACK, copy, empty_in_packs, is_in_packs, repacked
from verify.ops.common.replay import setting
from verify.ops.common.rolling import Rolling, rolling_of
from verify.ops.common.stencil import MOST_FILTERS, stencil_of, tap_sums_of
from verify.ops.common.windows import is_channels_last
from verify.ops.sum import sum_into

_LEAST_TURNED = 2**14  # elements
_STEP = 64  # depths. If each tap has whole steps, a tile of the weight is a plain matrix whichever way it lies


def _convolution(x: Tensor, weight: Tensor, y: Tensor, *settings: Any) -> Convolution:
    stride, padding, dilation, groups = settings
    tensors = (x.shape, x.stride(), weight.shape, weight.stride(), y.shape, y.stride())
    return Convolution(*tensors, tuple(stride), tuple(padding[:2]), tuple(dilation), groups)


def _rolling(product: Product, **packed: Tensor) -> Rolling | None:
    """Registers do not hold the weights in float64."""
    if packed["a"].dtype is torch.float64:
        return None
    return rolling_of(product, tuple(packed), not any(each.data_ptr() % 16 for each in packed.values()))


def _multiply(backend: Backend, product: Product, out: Tensor, a: Tensor, b: Tensor, bias: Tensor | None) -> None:
    if rolling := _rolling(product, a=a, b=b, out=out):
        return backend.launcher("rolling", "rolling_product")(out, a, b, bias, out.dtype, *rolling)
    if stencil := stencil_of(product):
        launcher = backend.launcher("stencil", "stencil_product")
        return launcher(out, a, b, bias, out.dtype, stencil.product, stencil.run, stencil.slides)
    # torch lets convolutions use tf32 by default. Here they do so only when matrix products may as well.
    tf32 = matmul_allows_tf32(out) and setting(lambda: torch.backends.cudnn.conv.fp32_precision) == "tf32"  # type: ignore[attr-defined]
    return multiply(backend.launcher("conv2d", "conv2d_product"), product, out, a, b, bias, tf32)


def _gains_from_repacking(y: Tensor, weight: Tensor, groups: int, *packed: int) -> bool:
    """`packed` are the counts in a group that must be whole packs. Only a single group can be padded."""
    if y.itemsize != 2 or y.numel() * math.prod(weight.shape[1:]) < LEAST_WORK:
        return False
    return groups == 1 or not any(count % PACK for count in packed)


def _is_depthwise(weight: Tensor, groups: int) -> bool:
    return weight.shape[1] == 1 and weight.shape[0] <= MOST_FILTERS * groups


def _by_channels(backend: Backend, out: Tensor, weight: Tensor) -> Tensor:
    """A depthwise weight is read beside the channels of a channels-last image."""
    is_depthwise = weight.shape[:2] == (out.shape[1], 1) and not weight.shape[0] % PACK
    return repacked(backend, weight, 0) if is_depthwise and is_channels_last(out) else weight


def _laid_like(backend: Backend, grad: Tensor, x: Tensor) -> Tensor:
    """A stencil reads both images along the same axis, and a gradient may come in any layout."""
    axis = 1 if is_channels_last(x) else 3
    is_worth_it = grad.stride(axis) != 1 and grad.shape[axis] >= PACK and grad.numel() >= _LEAST_TURNED
    return repacked(backend, grad, axis) if is_worth_it else grad


def _is_pointwise(y: Tensor, weight: Tensor, stride: Any, padding: Any, _: Any, groups: int) -> bool:
    """A product of matrices, which is read best as it lies."""
    is_one_tap = weight.shape[2:] == tuple(stride) == (1, 1) and not any(padding)
    return is_one_tap and groups == 1 and y.itemsize == 2 and y.numel() > 0


def _by_pixels(y: Tensor, x: Tensor, weight: Tensor, *settings: Any) -> list[Tensor] | None:
    """The three as matrices, if the convolution is pointwise and both images have a row for each pixel."""
    if not _is_pointwise(y, weight, *settings) or y.numel() * weight.shape[1] < LEAST_WORK:
        return None
    if not all(each.is_contiguous(memory_format=torch.channels_last) for each in (y, x)):
        return None
    images = [each.as_strided((each.numel() // each.shape[1], each.shape[1]), (each.shape[1], 1)) for each in (y, x)]
    return [*images, weight.as_strided(weight.shape[:2], weight.stride()[:2])]


def launch_output(
    backend: Backend, out: Tensor, x: Tensor, weight: Tensor, bias: Tensor | None, *settings: Any
) -> None:
    if matrices := _by_pixels(out, x, weight, *settings):
        launch_product(backend, "matmul", matrices[0], matrices[1], matrices[2], bias, turned=True)
        return
    if bias is None and _is_pointwise(out, weight, *settings) and x.is_contiguous() and out.is_contiguous():
        launch_product(backend, "matmul", out.flatten(2), weight[:, :, 0, 0], x.flatten(2))
        return
    if _is_depthwise(weight, settings[-1]):
        weight = _by_channels(backend, out, weight)
    elif _gains_from_repacking(out, weight, settings[-1], weight.shape[1]):
        x, weight = repacked(backend, x, 1, padded=True), repacked(backend, weight, 1, padded=True)
    product = output_product(_convolution(x, weight, out, *settings), 0 if bias is None else bias.stride(0))
    _multiply(backend, product, out, x, weight, bias)


def launch_input(backend: Backend, dx: Tensor, grad: Tensor, _x: Tensor, weight: Tensor, *settings: Any) -> None:
    if matrices := _by_pixels(grad, dx, weight, *settings):
        launch_product(backend, "matmul", matrices[1], matrices[0], matrices[2])
        return
    filters = weight.shape[0] // settings[-1]
    if filters == 1 and weight.shape[1] <= MOST_FILTERS:
        grad, weight = _laid_like(backend, grad, dx), _by_channels(backend, dx, weight)
    elif _gains_from_repacking(grad, weight, settings[-1], filters):
        grad = repacked(backend, grad, 1, padded=True)
        if filters % _STEP or not is_in_packs(weight, 1):
            weight = repacked(backend, weight, 0, padded=True)
    products = input_products(_convolution(dx, weight, grad, *settings))
    if sum(product.outputs for product in products) < dx.numel():
        dx.zero_()  # the stride steps over some pixels
    for product in products:
        _multiply(backend, product, dx, grad, weight, None)


def _roll_for_weight(backend: Backend, dw: Tensor, grad: Tensor, x: Tensor, *settings: Any) -> bool:
    """False if the window does not roll, or if the threads' sums would far outweigh the images."""
    rolling = _rolling(output_product(_convolution(x, dw, grad, *settings), 0), a=x, out=grad)
    if rolling is None:
        return False
    sizes, steps = zip(*rolling.parts, strict=True)
    if math.prod(sizes) > 2 * grad.numel():
        return False
    parts = dw.new_empty(sizes, dtype=torch.float32)
    backend.launcher("rolling", "rolling_taps")(parts, x, grad, dw.dtype, *rolling)
    kept = dw.as_strided([size if step else 1 for size, step in zip(sizes, steps, strict=True)], steps)
    sums = kept if kept.is_contiguous() else dw.new_empty(kept.shape)
    sum_into(backend, sums, parts, [axis for axis, step in enumerate(steps) if not step])
    if sums is not kept:
        copy(backend, kept, sums)
    return True


def launch_weight(backend: Backend, dw: Tensor, grad: Tensor, x: Tensor, _weight: Tensor, *settings: Any) -> None:
    if dw.is_contiguous() and (matrices := _by_pixels(grad, x, dw, *settings)):
        launch_product(backend, "matmul", matrices[2], matrices[0].t(), matrices[1])
        return
    (filters, channels), whole = dw.shape[:2], dw
    if _is_depthwise(dw, settings[-1]):
        grad = _laid_like(backend, grad, x)
        if _roll_for_weight(backend, dw, grad, x, *settings):
            return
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
