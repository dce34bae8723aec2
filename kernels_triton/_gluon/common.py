"""What the Gluon kernels share, and the one private name of Triton's that they need."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import triton
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language import _core
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor

from kernels_triton._launch import described

HEIGHT = gl.constexpr(64)  # the rows of a warpgroup

# Triton 3.6 has only the older names, and 3.9 only the newer.
tma_load = getattr(tma, "async_load", tma.async_copy_global_to_shared)
tma_store = getattr(tma, "async_store", tma.async_copy_shared_to_global)


def describer(dtype: torch.dtype, shape: Sequence[int], strides: Sequence[int], box: list[int]) -> Callable[..., Any]:
    """From a tensor to its descriptor."""
    swizzle = min(128, box[-1] * dtype.itemsize) if len(box) > 1 else 0
    layout, sizes = gl.NVMMASharedLayout(swizzle, 8 * dtype.itemsize, len(box)), list(shape)
    steps = [*(step if size > 1 else 16 for size, step in zip(shape[:-1], strides, strict=False)), 1]
    return lambda x: described(x, sizes, steps, box, kind=TensorDescriptor, layout=layout)


@gluon.constexpr_function
def sums_layout(columns: int, depth: int = 16) -> Any:
    return gl.NVMMADistributedLayout(version=[3, 0], warps_per_cta=[4, 1], instr_shape=[16, columns, depth])


@gluon.jit
def barriers(COUNT: gl.constexpr, ARRIVALS: gl.constexpr) -> gl.tensor:
    made = gl.allocate_shared_memory(gl.int64, [COUNT, 1], mbarrier.MBarrierLayout())
    for number in gl.static_range(COUNT):
        mbarrier.init(made.index(number), count=ARRIVALS)
    return made


@gluon.jit
def boxes(tensor: gl.tensor, COUNT: gl.constexpr) -> gl.tensor:
    """Shared memory for so many boxes of a descriptor."""
    return gl.allocate_shared_memory(tensor.dtype, _stacked(COUNT, tensor.block_shape), tensor.layout)


@gluon.constexpr_function
def _stacked(count: int, box: Sequence[int]) -> list[int]:
    return [count, *box]


@gluon.jit
def start_product(left: gl.tensor, right: gl.tensor) -> gl.tensor:
    LAYOUT: gl.constexpr = sums_layout(right.shape[1], 256 // right.dtype.primitive_bitwidth)
    unused = gl.full([HEIGHT, right.shape[1]], 0, gl.float32, LAYOUT)
    return hopper.warpgroup_mma(left, right, unused, use_acc=False, is_async=True)


@gluon.jit
def as_operand(weights: gl.tensor, right: gl.tensor) -> gl.tensor:
    """Sums, rounded to be the left operand of a product with `right`."""
    return gl.convert_layout(weights.to(right.dtype), gl.DotOperandLayout(0, sums_layout(right.shape[-1]), 2))


@_core.builtin
def add_to_box(tensor: Any, corner: Any, values: Any, _semantic: Any = None) -> None:
    """`tma.async_atomic_add`, which Triton 3.6 has only in its builder."""
    corner = _semantic._convert_to_ir_values(corner, require_i64=False)
    kind = triton._C.libtriton.ir.DESCRIPTOR_REDUCE_KIND.ADD
    _semantic.builder.create_async_tma_reduce(kind, tensor.handle, corner, values.handle)
