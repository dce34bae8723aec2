"""matmul: vectors, matrices and broadcast batches of them."""

from typing import Any

import torch
from torch import Tensor

from verify.ops.common.arguments import autocast_lower, require_same_dtype
from verify.ops.common.binding import Backend, Function, Primitive
from verify.ops.common.matrices import (
    launch_product,
    product_gradients,
    product_shape,
    save_operands,
    summed_product,
)


def _allocate(a: Tensor, b: Tensor) -> Tensor:
    require_same_dtype("matmul", a, b)
    return a.new_empty(product_shape(a.shape, b.shape))


def _launch(backend: Backend, out: Tensor, a: Tensor, b: Tensor) -> None:
    launch_product(backend, "matmul", out, a, b)


def _backward(backend: Backend, ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    a, b = ctx.saved_tensors
    return product_gradients(backend.operator(MATMUL_SUMMED), grad, a, b, *ctx.operands)


MATMUL = Primitive("matmul(Tensor a, Tensor b) -> Tensor", _allocate, _launch, save_operands, _backward)
MATMUL_SUMMED = summed_product("matmul")


def bind(backend: Backend) -> Function:
    call = backend.operator(MATMUL)

    def matmul(input: Tensor, other: Tensor) -> Tensor:
        """As `torch.matmul`."""
        return call(autocast_lower(input), autocast_lower(other))

    return matmul


def reference(input: Tensor, other: Tensor) -> Tensor:
    return torch.matmul(input, other)
