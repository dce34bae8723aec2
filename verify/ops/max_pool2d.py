"""max_pool2d. As in torch, a window's first maximum wins, or its last NaN.

The forward pass writes indices only on request: the backward pass finds them again, which moves fewer bytes.
"""

from typing import Any

import torch
from torch import Tensor

from verify.ops.common.arguments import require_float, require_same_dtype
from verify.ops.common.binding import Backend, Function, Primitive
from verify.ops.common.layout import Layout
from verify.ops.common.pooling import output_shape, pack_loop, pixel_loop, sides
from verify.ops.common.windows import Pair, empty_images, is_channels_last, pair

_SETTINGS = "SymInt[] kernel_size, SymInt[] stride, SymInt[] padding, SymInt[] dilation, bool ceil_mode"
_HALVING = (2, 2, 2, 2, 0, 0, 1, 1)  # kernel, stride, padding, dilation


def _allocate(x: Tensor, *settings: Any, dtype: torch.dtype | None = None) -> Tensor:
    require_float("max_pool2d", x.dtype)
    return empty_images(x, output_shape(x.shape, *settings), is_channels_last(x), dtype)


def _allocate_gradient(grad: Tensor, x: Tensor, *settings: Any) -> Tensor:
    require_same_dtype("max_pool2d", grad, x)
    if grad.shape != output_shape(x.shape, *settings):
        raise RuntimeError(f"max_pool2d(): a gradient of shape {list(grad.shape)} is not of the output's shape")
    return empty_images(x, x.shape, is_channels_last(x))


def _halving(x: Tensor, pooled: Tensor, settings: tuple[Any, ...]) -> Layout | None:
    if (*settings[0], *settings[1], *settings[2], *settings[3]) != _HALVING or x.data_ptr() % 16:
        return None
    return pack_loop(x.shape, x.stride(), pooled.shape, pooled.stride(), 16 // x.element_size())


def _search(backend: Backend, out: Tensor | None, indices: Tensor | None, x: Tensor, settings: tuple[Any, ...]) -> None:
    written: Any = indices if out is None else out
    steps, written_steps = x.stride(), written.stride()
    loop, planes = pixel_loop(written.shape, written_steps, steps, steps)
    down, across = sides(x.shape, written.shape, settings[:4], steps, written_steps)
    planes = planes.for_windows(down, across)
    backend.launcher("max_pool2d", "search_windows")(x, out, indices, x.dtype, loop, planes, down, across)


def _launch(backend: Backend, out: Tensor, x: Tensor, *settings: Any) -> None:
    if loop := _halving(x, out, settings):
        backend.launcher("max_pool2d", "halve")(out, x, x.dtype, loop, x.stride(-2))
    else:
        _search(backend, out, None, x, settings)


def _launch_gradient(backend: Backend, dx: Tensor, grad: Tensor, x: Tensor, *settings: Any) -> None:
    if loop := _halving(x, grad, settings):
        steps = x.stride(-2), grad.stride(-1), dx.stride(-2)
        backend.launcher("max_pool2d", "halve_backward")(dx, grad, x, x.dtype, loop, *steps)
        return
    indices = _allocate(x, *settings, dtype=torch.int64)
    _search(backend, None, indices, x, settings)
    loop, planes = pixel_loop(dx.shape, dx.stride(), grad.stride(), indices.stride())
    down, across = sides(x.shape, grad.shape, settings[:4], grad.stride(), indices.stride())
    backend.launcher("max_pool2d", "gather_gradients")(dx, grad, indices, x.dtype, loop, planes, down, across)


def _save(ctx: Any, _outputs: Any, x: Tensor, *settings: Any) -> None:
    ctx.save_for_backward(x)
    ctx.settings = settings


def _backward(backend: Backend, ctx: Any, grad: Tensor, *_of_indices: Any) -> tuple[Tensor | None, ...]:
    return backend.operator(MAX_POOL2D_BACKWARD)(grad, *ctx.saved_tensors, *ctx.settings), None, None, None, None, None


MAX_POOL2D = Primitive(f"max_pool2d(Tensor x, {_SETTINGS}) -> Tensor", _allocate, _launch, _save, _backward)
MAX_POOL2D_WITH_INDICES = Primitive(
    f"max_pool2d_with_indices(Tensor x, {_SETTINGS}) -> (Tensor, Tensor)",
    lambda *args: (_allocate(*args), _allocate(*args, dtype=torch.int64)),
    lambda backend, outputs, x, *settings: _search(backend, outputs[0], outputs[1], x, settings),
    _save,
    _backward,
)
MAX_POOL2D_BACKWARD = Primitive(
    f"max_pool2d_backward(Tensor grad, Tensor x, {_SETTINGS}) -> Tensor", _allocate_gradient, _launch_gradient
)


def bind(backend: Backend) -> Function:
    values, with_indices = backend.operator(MAX_POOL2D), backend.operator(MAX_POOL2D_WITH_INDICES)

    def max_pool2d(
        input: Tensor,
        kernel_size: Pair,
        stride: Pair | None = None,
        padding: Pair = 0,
        dilation: Pair = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> Any:
        """As `torch.nn.functional.max_pool2d`."""
        kernel = pair("max_pool2d", "kernel_size", kernel_size)
        if stride is None or (isinstance(stride, tuple | list) and not stride):
            stride = kernel
        return (with_indices if return_indices else values)(
            input,
            kernel,
            pair("max_pool2d", "stride", stride),
            pair("max_pool2d", "padding", padding),
            pair("max_pool2d", "dilation", dilation),
            ceil_mode,
        )

    return max_pool2d


def reference(
    input: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: Any = False,
) -> Any:
    return torch.nn.functional.max_pool2d(input, kernel_size, stride, padding, dilation, ceil_mode, return_indices)
