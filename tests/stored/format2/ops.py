import torch
import triton
import triton.language as tl

import verify

FAULTY = True


def reference(x):
    return 2 * x


@triton.jit
def double(x, out, n, BLOCK: tl.constexpr, MASKED: tl.constexpr):
    i = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, 2 * (tl.load(x + i, i < n) if MASKED else tl.load(x + i)), i < n)


def tail(x):
    x = x.contiguous()
    out = torch.empty_like(x)
    if x.numel():
        double[(triton.cdiv(x.numel(), 64),)](x, out, x.numel(), 64, not FAULTY)
    return out


def strides(x):
    return 2 * x + (FAULTY and not x.is_contiguous())


def large(x):
    return 2 * x + (FAULTY and x.shape[1] > 1024)


def general(x):
    return (3 if FAULTY else 2) * x


def special_values(x):
    return 2 * (torch.where(x.isnan(), 0, x) if FAULTY else x)


class Doubling(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return 2 * x

    @staticmethod
    def backward(ctx, gradient):
        return (1 if FAULTY else 2) * gradient


def gradients(x):
    return Doubling.apply(x)


def pick(x, rows, count, offsets):
    return x[rows.clamp(min=0)] * count


def wrong_pick(x, rows, count, offsets):
    return x[rows if FAULTY else rows.clamp(min=0)] * count


def check_pick():
    x, rows = verify.tensor("m n", low=-2, high=2), verify.indices("k", below="m", also=[-1])
    written = x, rows, verify.size_of("n"), verify.offsets("b+1", total="m")
    return verify.check(wrong_pick, pick, *written, sizes={"n": verify.sizes(max=9)}, dtypes=["float32"], seed=0)


inputs = ["m n"]
dtypes = ["float32"]
