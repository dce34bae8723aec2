"""What the Triton zoo's kernels have in common. Each file holds one kernel, with its fault behind a switch."""

import functools

import torch
import triton
import triton.language as tl

BLOCK = tl.constexpr(1024)


def pair(function):
    """The faulty form of `function(*inputs, flawed)`, and its twin."""
    return functools.partial(function, flawed=True), functools.partial(function, flawed=False)


def blocks(n):
    return (triton.cdiv(n, BLOCK.value),)


def fresh(x):
    return torch.empty(x.shape, dtype=x.dtype, device=x.device)


@triton.jit
def lanes():
    return tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)


@triton.jit
def row_start(width):
    return tl.program_id(0).to(tl.int64) * width


@triton.jit
def _multiply(out, x, y, n):
    i = lanes()
    tl.store(out + i, tl.load(x + i, i < n, 0) * tl.load(y + i, i < n, 0), i < n)


def multiply_dense(x, y, out):
    """Right only for contiguous tensors of one shape."""
    _multiply[blocks(out.numel())](out, x, y, out.numel())
    return out


def multiply(x, y):
    return multiply_dense(x.contiguous(), y.contiguous(), fresh(x))


@triton.jit
def larger(a, b):
    return tl.maximum(a, b, tl.PropagateNan.ALL)


@triton.jit
def _matmul(out, a, b, m, n, k, DEPTH: tl.constexpr, PRECISION: tl.constexpr):
    tiles = tl.cdiv(n, 64)
    rows = (tl.program_id(0) // tiles).to(tl.int64) * 64 + tl.arange(0, 64)[:, None]
    columns = (tl.program_id(0) % tiles).to(tl.int64) * 64 + tl.arange(0, 64)[None, :]
    total = tl.zeros((64, 64), tl.float32)
    for start in range(0, k, DEPTH):
        inner = start + tl.arange(0, DEPTH).to(tl.int64)
        left = tl.load(a + rows * k + inner[None, :], (rows < m) & (inner[None, :] < k), 0)
        right = tl.load(b + inner[:, None] * n + columns, (inner[:, None] < k) & (columns < n), 0)
        total = tl.dot(left, right, total, input_precision=PRECISION)
    tl.store(out + rows * n + columns, total, (rows < m) & (columns < n))


def tiled_matmul(a, b, depth, precision):
    (m, k), n = a.shape, b.shape[1]
    out, grid = a.new_empty(m, n), (triton.cdiv(m, 64) * triton.cdiv(n, 64),)
    _matmul[grid](out, a.contiguous(), b.contiguous(), m, n, k, depth, precision)
    return out


def elementwise(kernel):
    """The wrapper of `kernel(out, x, n, FLAWED)`."""

    def launch(x, flawed):
        out = fresh(x)
        kernel[blocks(x.numel())](out, x.contiguous(), x.numel(), flawed)
        return out

    return launch


def scaling(gradients):
    """A differentiable x * weight, whose backward pass is `gradients(grad, x, weight, needed, flawed)`."""

    class Scale(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, weight, flawed):
            ctx.save_for_backward(x, weight)
            ctx.flawed = flawed
            return multiply(x, weight)

        @staticmethod
        def backward(ctx, grad):
            x, weight = ctx.saved_tensors
            return *gradients(grad, x, weight, ctx.needs_input_grad, ctx.flawed), None

    return lambda x, weight, flawed: Scale.apply(x, weight, flawed)
