"""What matmul and linear share: batches of matrices as a `Product`, and the gradients of such a product."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from verify.ops.common.arguments import require_same_dtype
from verify.ops.common.binding import Backend, Function, Primitive
from verify.ops.common.layout import broadcast_strides
from verify.ops.common.product import SPLIT_DEPTH, Digit, Product, axis, follows, matmul_allows_tf32, multiply, size_of
from verify.ops.common.repacking import LEAST_WORK, PACK, is_in_packs, repacked

Ints = tuple[int, ...]

LEAST_USES = 24  # of each element of an operand that is worth copying
_LEAST_TURNED = 64  # rows and columns
_LONG_LINE, _CACHE_LINE = 512, 128  # elements; bytes. On an H100 a product of lines that split sectors takes 70% longer
_SLOW_SPLIT_DEPTH, _THIN = 64, 8  # for tiles off the tensor cores; the most rows or columns that take no tiles


def product_shape(a: Sequence[int], b: Sequence[int]) -> tuple[int, ...]:
    """The shape of `a @ b`, which must fit."""
    if len(a) == 2 and len(b) == 2 and a[1] == b[0]:
        return a[0], b[1]
    if not a or not b:
        raise RuntimeError(f"both arguments to matmul need to be at least 1D, but they are {len(a)}D and {len(b)}D")
    if a[-1] != b[-2 if len(b) > 1 else 0]:
        left, right = ("x".join(str(size) for size in shape) for shape in (a, b))
        raise RuntimeError(f"mat1 and mat2 shapes cannot be multiplied ({left} and {right})")
    batch = a[:-2] if len(b) <= 2 else _broadcast(a[:-2], b[:-2])
    return (*batch, *a[-2:-1], *b[1:][-1:])


def _broadcast(first: Sequence[int], second: Sequence[int]) -> Sequence[int]:
    # torch.broadcast_shapes costs more than a launch, so the common cases go round it.
    if not second or (len(first) == len(second) and first == second):
        return first
    return torch.broadcast_shapes(tuple(first), tuple(second))


@functools.lru_cache(maxsize=4096)
def matrix_product(
    is_half: bool, out: Ints, a: Ints, a_strides: Ints, b: Ints, b_strides: Ints, bias: Ints = (),
    bias_strides: Ints = (),
) -> Product:  # fmt: skip
    """`a @ b + bias` for a contiguous `out`, summed over the batch axes that `out` lacks. All are given as shapes."""
    out_strides = tuple(math.prod(out[index + 1 :]) for index in range(len(out)))
    results = [(out, out_strides), (out, broadcast_strides(bias, bias_strides, len(out)))]
    if len(b) == 1:
        b, b_strides = (*b, 1), (*b_strides, 0)
        results = [((*shape, 1), (*strides, 0)) for shape, strides in results]
    if len(a) == 1:
        a, a_strides = (1, *a), (0, *a_strides)
        results = [((*shape[:-1], 1, shape[-1]), (*strides[:-1], 0, strides[-1])) for shape, strides in results]
    tensors = [(a, a_strides), (b, b_strides), *results]
    rank = max(len(shape) for shape, _ in tensors)
    shapes = [(1,) * (rank - len(shape)) + tuple(shape) for shape, _ in tensors]
    in_a, in_b, in_out, in_bias = (broadcast_strides(*tensor, rank) for tensor in tensors)

    rows = Digit(a[-2], a=in_a[-2], out=in_out[-2], bias=in_bias[-2])
    columns = Digit(b[-1], b=in_b[-1], out=in_out[-1], bias=in_bias[-1])
    batch, depth = [], [Digit(a[-1], a=in_a[-1], b=in_b[-2])]
    for index in reversed(range(rank - 2)):
        size = next((each[index] for each in shapes if each[index] != 1), 1)
        digit = Digit(size, in_a[index], in_b[index], in_out[index], in_bias[index])
        if shapes[2][index] != size:
            depth.append(digit)
        elif not digit.b and (rows.size == 1 or follows(digit, rows)):
            # Matrices that meet the same b are more rows of one product, which fill its tiles better.
            rows = digit if rows.size == 1 else rows._replace(size=rows.size * size)
        else:
            batch.append(digit)
    split_depth = SPLIT_DEPTH if is_half or min(rows.size, columns.size) <= _THIN else _SLOW_SPLIT_DEPTH
    return Product(axis(batch), axis([rows]), axis([columns]), axis(depth), split_depth=split_depth)


def _product_of(out: Tensor, a: Tensor, b: Tensor, bias: Tensor | None, turned: bool) -> Product:
    added = () if bias is None else (bias.shape, bias.stride())
    of_b = (tuple(b.shape)[::-1], b.stride()[::-1]) if turned else (b.shape, b.stride())
    return matrix_product(out.itemsize == 2, out.shape, a.shape, a.stride(), *of_b, *added)


def _is_readable(x: Tensor) -> bool:
    last = x.dim() - 1
    if last == 0:
        return is_in_packs(x, last)
    return x.stride(-1) * x.stride(-2) != 0 and (is_in_packs(x, last) or is_in_packs(x, last - 1))


def _in_packs(backend: Backend, x: Tensor, axis: int) -> Tensor:
    """`axis` counts from the end. A batch of one matrix, expanded, is copied once."""
    unit = _CACHE_LINE // x.itemsize if x.shape[axis] >= _LONG_LINE else PACK
    if 0 not in x.stride()[:-2]:
        return repacked(backend, x, x.dim() + axis, unit=unit)
    distinct = x[tuple(slice(None) if stride else slice(1) for stride in x.stride()[:-2])]
    return repacked(backend, distinct, x.dim() + axis, unit=unit).expand(x.shape)


def readable(backend: Backend, x: Tensor) -> Tensor:
    if _is_readable(x):
        return x
    return _in_packs(backend, x, -2 if x.dim() > 1 and x.stride(-2) == 1 and x.stride(-1) > 1 else -1)


def _gains_from_turning(backend: Backend, product: Product, out: Tensor) -> bool:
    if not (backend.turns_float32 and out.dtype is torch.float32 and product.work >= LEAST_WORK):
        return False
    return min(size_of(product.rows), size_of(product.columns)) >= _LEAST_TURNED and not matmul_allows_tf32(out)


def _gains_from_repacking(product: Product, a: Tensor, b: Tensor) -> bool:
    """If each operand that needs it is used often, or is the smaller by far."""
    if a.itemsize != 2 or product.work < LEAST_WORK:
        return False
    rows, columns = size_of(product.rows), size_of(product.columns)
    awkward = [(own, uses) for x, own, uses in ((a, rows, columns), (b, columns, rows)) if not _is_readable(x)]
    return bool(awkward) and all(uses >= min(LEAST_USES, 4 * own) for own, uses in awkward)


def launch_product(
    backend: Backend, op: str, out: Tensor, a: Tensor, b: Tensor, bias: Tensor | None = None, turned: bool = False
) -> None:
    """`a @ b + bias`, or if `turned` with the transpose of `b`."""
    product = _product_of(out, a, b, bias, turned)
    if _gains_from_repacking(product, a, b):
        a, b = readable(backend, a), readable(backend, b)
        product = _product_of(out, a, b, bias, turned)
    elif b.dim() > 1 and _gains_from_turning(backend, product, out):
        b = _in_packs(backend, b, -2 if turned else -1)
        product = _product_of(out, a, b, bias, turned)
    multiply(backend.launcher(op, f"{op}_product"), product, out, a, b, bias, matmul_allows_tf32(out))


def summed_product(op: str) -> Primitive:
    """`a @ b` for matrices, summed or broadcast to `shape` as it is formed, on the kernels of `op`.

    It is the gradient of any matrix product, its own included.
    """

    def allocate(a: Tensor, b: Tensor, shape: Sequence[int]) -> Tensor:
        require_same_dtype(op, a, b)
        whole = product_shape(a.shape, b.shape)
        if min(a.dim(), b.dim(), len(shape)) < 2 or shape[-2] != whole[-2] or shape[-1] != whole[-1]:
            raise RuntimeError(f"a product of shape {list(whole)} cannot be summed to {list(shape)}")
        _broadcast(whole[:-2], tuple(shape[:-2]))
        return a.new_empty(shape)

    def launch(backend: Backend, out: Tensor, a: Tensor, b: Tensor, _shape: Sequence[int]) -> None:
        launch_product(backend, op, out, a, b)

    def backward(backend: Backend, ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return *product_gradients(backend.operator(primitive), grad, *ctx.saved_tensors, *ctx.operands), None

    schema = f"{op}_summed(Tensor a, Tensor b, SymInt[] shape) -> Tensor"
    primitive = Primitive(schema, allocate, launch, save_operands, backward)
    return primitive


class Operand(NamedTuple):
    """The form that a gradient must take. Autograd would copy one whose layout is not its leaf's."""

    shape: Ints
    strides: Ints

    def transposed(self) -> "Operand":
        return Operand(tuple(self.shape)[::-1], self.strides[::-1])


def save_operands(ctx: Any, _out: Tensor, a: Tensor, b: Tensor, *_others: Any) -> None:
    """Each is kept only for the other's gradient, so a frozen weight does not hold on to its input."""
    ctx.save_for_backward(a if ctx.needs_input_grad[1] else None, b if ctx.needs_input_grad[0] else None)
    ctx.operands = Operand(a.shape, a.stride()), Operand(b.shape, b.stride())


def product_gradients(
    summed: Function, grad: Tensor, a: Tensor | None, b: Tensor | None, first: Operand, second: Operand
) -> tuple[Tensor | None, Tensor | None]:
    """Of `a @ b`: for `a` if `b` is given, and for `b` if `a` is."""
    row, column = len(first.shape) == 1, len(second.shape) == 1
    grad = grad.unsqueeze(-1) if column else grad
    grad = grad.unsqueeze(-2) if row else grad
    da = None if b is None else _gradient(summed, grad, b.unsqueeze(0) if column else b.mT, first, 0)
    db = None if a is None else _gradient(summed, a.unsqueeze(1) if row else a.mT, grad, second, 1)
    return da, db


def _gradient(summed: Function, left: Tensor, right: Tensor, operand: Operand, vector_axis: int) -> Tensor:
    shape, strides = operand
    if len(shape) == 1:
        return summed(left, right, (shape[0], 1) if vector_axis else (1, shape[0])).squeeze(vector_axis)
    if strides[-2] == 1 and strides[-1] != 1:
        return summed(right.mT, left.mT, (*shape[:-2], shape[-1], shape[-2])).mT
    return summed(left, right, shape)
