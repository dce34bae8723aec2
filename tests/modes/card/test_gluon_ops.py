"""Gluon's products in each type and swizzle, and the padding and reductions of Triton's tensor descriptors."""

import itertools

import pytest
import torch
import triton
import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor
from triton.tools import tensor_descriptor

from verify.modes.device import device_name
from verify.modes.triton import emulating, watching

pytestmark = pytest.mark.usefixtures("on_hopper")

tma_load = getattr(tma, "async_load", None) or tma.async_copy_global_to_shared


@pytest.fixture
def device():
    with watching() if device_name() == "cuda" else emulating():
        yield device_name()


@gluon.jit
def product(A, B, out, DEPTH: gl.constexpr):
    a = gl.allocate_shared_memory(A.dtype, A.block_type.shape, A.layout)
    b = gl.allocate_shared_memory(B.dtype, B.block_type.shape, B.layout)
    landed = gl.allocate_shared_memory(gl.int64, [1], mbarrier.MBarrierLayout())
    mbarrier.init(landed, count=1)
    mbarrier.expect(landed, A.block_type.nbytes + B.block_type.nbytes)
    tma_load(A, [0, 0], landed, a)
    tma_load(B, [0, 0], landed, b)
    mbarrier.wait(landed, 0)
    layout: gl.constexpr = gl.NVMMADistributedLayout(version=[3, 0], warps_per_cta=[4, 1], instr_shape=[16, 16, DEPTH])
    rows, columns = gl.arange(0, 64, gl.SliceLayout(1, layout)), gl.arange(0, 16, gl.SliceLayout(0, layout))
    places = out + rows[:, None] * 16 + columns[None, :]
    gl.store(places, hopper.warpgroup_mma(a, b.permute((1, 0)), gl.load(places)))


# Tensor cores cut off the last bits of a sum, and more of them for 8-bit floats. The emulator rounds.
PRODUCTS = {"float16": 1e-6, "bfloat16": 1e-6, "float32": 1e-6, "float8_e4m3fn": 1e-3, "float8_e5m2": 1e-3, "int8": 0}


@pytest.mark.parametrize("name", PRODUCTS)
def test_products(name, device, edge_values, held_to_the_card):
    dtype, results = getattr(torch, name), {}
    of_sums, depth = torch.float if dtype.is_floating_point else torch.int32, 128 // dtype.itemsize
    a, b = torch.zeros(64, depth).to(dtype), torch.zeros(16, depth).to(dtype)
    a[:, -5], b[:, -5] = edge_values(dtype).repeat(4), edge_values(dtype)
    for swizzle in (32, 64, 128):
        layout = gl.NVMMASharedLayout(swizzle, 8 * dtype.itemsize, rank=2)
        sums = edge_values(of_sums)[torch.arange(1024) // 256 * (torch.arange(1024) // 7) % 16].to(device)
        operands = [TensorDescriptor.from_tensor(x.to(device), list(x.shape), layout) for x in (a, b)]
        product[(1,)](*operands, sums, 32 // dtype.itemsize)
        results[f"swizzle {swizzle}"] = (), sums, PRODUCTS[name]
    held_to_the_card(f"gluon-{name}.npz", results)


@triton.jit
def reduce(target, x, HOW: tl.constexpr):
    block = tl.load(x + tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16))
    if HOW == "add":
        target.atomic_add([0, 0], block)
    elif HOW == "min":
        target.atomic_min([0, 0], block)
    elif HOW == "max":
        target.atomic_max([0, 0], block)
    else:
        target.atomic_xor([0, 0], block)


@triton.jit
def shift(source, target):
    target.store([0, 0], source.load([-2, -8]))


def described(tensor, **options):
    return tensor_descriptor.TensorDescriptor(tensor, list(tensor.shape), list(tensor.stride()), [16, 16], **options)


REDUCED = {"float16": "add min max", "bfloat16": "add min max", "float32": "add", "int64": "min max"}
REDUCED |= {"int32": "add min max xor", "uint32": "min max xor", "uint64": "xor"}


def test_descriptors(device, operands, held_to_the_card):
    results = {}
    for name, how in ((name, how) for name, hows in REDUCED.items() for how in hows.split()):
        old, new, _ = operands(getattr(torch, name.removeprefix("u")))
        got, block = (x.to(device, copy=True).view(getattr(torch, name)) for x in (old, new))
        reduce[(1,)](described(got.view(16, 16)), block, how)
        results[f"{how} of {name}"] = (old, new), got.view(old.dtype), 0
    for dtype, padding in itertools.product((torch.half, torch.float), ("zero", "nan")):
        source, target = operands(dtype)[1].view(16, 16).to(device), torch.ones(16, 16, dtype=dtype, device=device)
        shift[(1,)](described(source[:5, :3], padding=padding), described(target[:9, :11]))
        results[f"{dtype} padded with {padding}"] = (), target.flatten(), 0
    held_to_the_card("triton-descriptors.npz", results)
