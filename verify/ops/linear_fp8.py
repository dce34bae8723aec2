"""linear_fp8: a product of e4m3 codes, with a float32 scale for each row or for each block of them."""

import functools
import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from verify.ops.common.arguments import UnsupportedDtype, remembered
from verify.ops.common.binding import Backend, Function, Primitive
from verify.ops.common.layout import Shape, Strides
from verify.ops.common.product import Digit, Product, axis

BLOCK = 128

CODES = torch.float8_e4m3fn
_RESULTS = (torch.bfloat16, torch.float16, torch.float32)


class ScaleSteps(NamedTuple):
    """As in scaled.cuh. Scales by row have no stride along the blocks."""

    input_row: int
    input_block: int
    weight_row: int
    weight_block: int
    weight_shift: int  # 2^weight_shift rows of the weight share a scale


def _blocks(size: int) -> int:
    return (size + BLOCK - 1) // BLOCK


@remembered
def _is_by_block(x: Shape, x_scale: Shape, weight: Shape, weight_scale: Shape) -> bool:
    """Raises unless the shapes fit one of the two kinds of scales."""
    if not x or len(weight) != 2 or x[-1] != weight[1]:
        raise RuntimeError(f"linear_fp8(): expected input (..., k) and weight (n, k), not {list(x)} and {list(weight)}")
    (n, k), given = weight, (tuple(x_scale), tuple(weight_scale))
    by_row = (*x[:-1], 1), (n, 1)
    if given == by_row:
        return False
    by_block = (*x[:-1], _blocks(k)), (_blocks(n), _blocks(k))
    if given == by_block:
        return True
    raise RuntimeError(
        f"linear_fp8(): expected scales of shapes {by_row} for rows, or {by_block} for blocks, but got {given}"
    )


def _allocate(x: Tensor, x_scale: Tensor, weight: Tensor, weight_scale: Tensor, dtype: torch.dtype) -> Tensor:
    if x.dtype is not CODES or weight.dtype is not CODES:
        raise UnsupportedDtype(f"linear_fp8(): input and weight must be {CODES}, not {x.dtype} and {weight.dtype}")
    if x_scale.dtype is not torch.float32 or weight_scale.dtype is not torch.float32:
        raise RuntimeError(f"linear_fp8(): the scales must be float32, not {x_scale.dtype} and {weight_scale.dtype}")
    if dtype not in _RESULTS:
        raise UnsupportedDtype(f"linear_fp8(): out_dtype must be bfloat16, float16 or float32, not {dtype}")
    _is_by_block(x.shape, x_scale.shape, weight.shape, weight_scale.shape)
    return x.new_empty((*x.shape[:-1], weight.shape[0]), dtype=dtype)


@functools.lru_cache(maxsize=4096)
def _product(m: int, n: int, k: int, a: Strides, b: Strides) -> Product:
    rows, columns, depth = Digit(m, a=a[0], out=n), Digit(n, b=b[0], out=1), Digit(k, a=a[1], b=b[1])
    return Product((), axis([rows]), axis([columns]), axis([depth]), given_splits=1, longest_run=16)


def _as_matrix(x: Tensor) -> Tensor:
    """Several leading axes are made one, which copies a tensor whose strides do not allow a view."""
    return x if x.dim() == 2 else x.reshape(math.prod(x.shape[:-1]), x.shape[-1])


def _launch(
    backend: Backend, out: Tensor, x: Tensor, x_scale: Tensor, weight: Tensor, weight_scale: Tensor, dtype: torch.dtype
) -> None:
    if not out.numel():
        return
    by_block = _is_by_block(x.shape, x_scale.shape, weight.shape, weight_scale.shape)
    x, x_scale = _as_matrix(x), _as_matrix(x_scale)
    if by_block:
        steps = ScaleSteps(*x_scale.stride(), *weight_scale.stride(), BLOCK.bit_length() - 1)  # type: ignore[call-arg]
    else:
        steps = ScaleSteps(x_scale.stride(0), 0, weight_scale.stride(0), 0, 0)
    product = _product(x.shape[0], *weight.shape, x.stride(), weight.stride())
    backend.launcher("linear_fp8", "linear_fp8_forward")(out, x, weight, x_scale, weight_scale, steps, dtype, product)


LINEAR_FP8 = Primitive(
    "linear_fp8(Tensor x, Tensor x_scale, Tensor weight, Tensor weight_scale, ScalarType dtype) -> Tensor",
    _allocate,
    _launch,
)


def bind(backend: Backend) -> Function:
    call = backend.operator(LINEAR_FP8)

    def linear_fp8(
        input: Tensor,
        input_scale: Tensor,
        weight: Tensor,
        weight_scale: Tensor,
        out_dtype: torch.dtype = torch.bfloat16,
    ) -> Tensor:
        """`linear` of e4m3 codes times their scales.

        Those are (..., 1) and (n, 1) for rows, or (..., ceil(k/128)) and (ceil(n/128), ceil(k/128)) for blocks.
        """
        tensors = [x.detach() if x.requires_grad else x for x in (input, input_scale, weight, weight_scale)]
        return call(*tensors, out_dtype)

    return linear_fp8


def _spread(scale: Tensor, dim: int, size: int) -> Tensor:
    """A scale for each of the `size` places along `dim`, or one for them all."""
    return scale if scale.shape[dim] in (1, size) else scale.repeat_interleave(BLOCK, dim).narrow(dim, 0, size)


def reference(
    input: Tensor, input_scale: Tensor, weight: Tensor, weight_scale: Tensor, out_dtype: torch.dtype = torch.bfloat16
) -> Tensor:
    n, k = weight.shape
    x = input.float() * _spread(input_scale, -1, k)
    w = weight.float() * _spread(_spread(weight_scale, 1, k), 0, n)
    with torch.autocast("cuda" if input.is_cuda else "cpu", enabled=False):
        return F.linear(x, w).to(out_dtype).detach()
