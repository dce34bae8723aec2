"""Operations on whole blocks come out as on a GPU."""

import contextvars
import math

import pytest
import torch
import triton
import triton.language as tl
from packaging.version import Version
from triton.tools.tensor_descriptor import TensorDescriptor


@triton.jit
def tiles(out, x, FUNCTION: tl.constexpr):
    at = tl.program_id(0) * 1024 + tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)[None, :]
    tl.store(out + at, FUNCTION(tl.load(x + at)))


@pytest.fixture
def apply(device):
    def run(function, x):
        out = torch.empty_like(x, device=device)
        tiles[(len(x),)](out, x.to(device), function)
        return out.cpu()

    return run


@pytest.fixture
def x():
    return torch.randint(0, 16, (3, 32, 32), generator=torch.Generator().manual_seed(0)).float()


def test_reductions(apply, x):
    @triton.jit
    def reduce(t):
        return tl.sum(t, 0)[None, :] + tl.max(t, 1)[:, None] * 1000 + tl.min(t) + tl.argmax(t, 1)[:, None] * 100000

    rows = x.amax(2, keepdim=True) * 1000 + x.argmax(2, keepdim=True) * 100000
    assert torch.equal(apply(reduce, x), x.sum(1, keepdim=True) + rows + x.amin((1, 2), keepdim=True))


def test_max_passes_over_nan(apply, x):
    @triton.jit
    def largest(t):
        return tl.max(t, 1, keep_dims=True).broadcast_to(32, 32)

    x[:, :, ::3] = math.nan
    assert torch.equal(apply(largest, x), x.nan_to_num(-1).amax(2, keepdim=True).expand_as(x))


@triton.jit
def _recurrence(gate_a, value_a, gate_b, value_b):
    return gate_a * gate_b, value_a * gate_b + value_b


def test_scans_keep_their_order(apply, x):
    @triton.jit
    def scan(t):
        _, running = tl.associative_scan((t % 2, t), 1, _recurrence)
        return running + tl.cumsum(t, 0, reverse=True) * 1000

    running = x.clone()
    for column in range(1, 32):
        running[..., column] += running[..., column - 1] * (x[..., column] % 2)
    assert torch.equal(apply(scan, x), running + x.flip(1).cumsum(1).flip(1) * 1000)


def test_sort_gather_and_histogram(apply, x):
    @triton.jit
    def shuffle(t):
        counts = tl.histogram(t.to(tl.int32).reshape(1024), 32)
        return tl.sort(t, 1) + tl.gather(t, t.to(tl.int32), 0) * 16 + counts[None, :] * 256

    counts = torch.stack([tile.long().flatten().bincount(minlength=32) for tile in x])
    assert torch.equal(apply(shuffle, x), x.sort(2).values + x.gather(1, x.long()) * 16 + counts[:, None] * 256)


def test_rearranging(apply, x):
    @triton.jit
    def rearrange(t):
        even, odd = tl.split(tl.trans(t).reshape(32, 16, 2))
        return tl.flip(tl.join(odd, even).reshape(32, 32), 0)

    assert torch.equal(apply(rearrange, x), x.mT.reshape(3, 32, 16, 2).flip(1, 3).reshape(3, 32, 32))


@triton.jit
def _identity():
    return (tl.arange(0, 32)[:, None] == tl.arange(0, 32)[None, :]).to(tl.float32)


@triton.jit
def default_dot(t):
    return tl.dot(t, _identity())


@triton.jit
def exact_dot(t):
    return tl.dot(t, _identity(), input_precision="ieee")


@pytest.mark.parametrize(("function", "kept"), [(default_dot, -8192), (exact_dot, -1)])
def test_a_float32_dot_drops_13_bits_by_default(apply, function, kept):
    x = torch.randn(2, 32, 32, generator=torch.Generator().manual_seed(0))
    assert torch.equal(apply(function, x), (x.view(torch.int32) & kept).view(torch.float32))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.int8])
def test_a_dot_accumulates_wider_than_its_operands(apply, x, dtype):
    @triton.jit
    def square(t):
        return tl.dot(t, t) % 127

    assert torch.equal(apply(square, x.to(dtype)).float(), x @ x % 127)


@pytest.mark.skipif(Version(triton.__version__) >= Version("3.9"), reason="Triton 3.9 has no block pointers")
@pytest.mark.filterwarnings("ignore:tl.make_block_ptr is deprecated")
def test_block_pointers_pad_and_clip(device):
    @triton.jit
    def copy(out, x, rows, columns):
        source = tl.make_block_ptr(x, (rows, columns), (columns, 1), (0, 0), (8, 8), (1, 0))
        block = tl.load(tl.advance(source, (1, 2)), boundary_check=(0, 1), padding_option="nan")
        tl.store(tl.make_block_ptr(out, (6, 7), (7, 1), (0, 0), (8, 8), (1, 0)), block, boundary_check=(0, 1))

    x, out = torch.arange(30.0, device=device).reshape(5, 6), torch.zeros(6, 7, device=device)
    copy[(1,)](out, x, 5, 6)
    torch.testing.assert_close(out, torch.nn.functional.pad(x[1:, 2:], (0, 3, 0, 2), value=math.nan), equal_nan=True)


def test_tensor_descriptors_from_the_host_and_the_device(device):
    @triton.jit
    def copy(out, source, rows):
        target = tl.make_tensor_descriptor(out, (rows, 24), (24, 1), (8, 32))
        target.store([tl.program_id(0) * 8, 0], source.load([tl.program_id(0) * 8, 0]) + 1)

    def launch():
        triton.set_allocator(lambda size, alignment, stream: torch.empty(size, dtype=torch.int8, device=device))
        copy[(2,)](out, TensorDescriptor.from_tensor(x, [8, 32]), 11)

    x, out = torch.arange(200.0, device=device).reshape(10, 20), torch.zeros(12, 24, device=device)
    contextvars.copy_context().run(launch)
    assert torch.equal(out[:11], torch.nn.functional.pad(x, (0, 4, 0, 1)) + 1)
    assert not out[11].any()


@pytest.mark.parametrize("kind", ["e4m3", "e2m1"])
def test_a_product_with_a_scale_for_each_run(device, kind):
    @triton.jit
    def scaled(out, a, scales, b, K: tl.constexpr, KIND: tl.constexpr):
        m, k = tl.arange(0, 32), tl.arange(0, 64)
        left = tl.load(a + m[:, None] * K + tl.arange(0, K))
        exponents = tl.load(scales + m[:, None] * 2 + tl.arange(0, 2))
        right = tl.load(b + k[:, None] * 32 + m)
        tl.store(out + m[:, None] * 32 + m, tl.dot_scaled(left, exponents, KIND, right, None, "bf16"))

    generator = torch.Generator().manual_seed(0)
    codes, exponents = torch.randint(16, (32, 64), generator=generator), torch.randint(4, (32, 2), generator=generator)
    numbers = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])[codes % 8] * (1 - codes // 8 * 2)
    packed = codes[:, ::2] | codes[:, 1::2] << 4
    a = packed.to(torch.uint8) if kind == "e2m1" else numbers.to(torch.float8_e4m3fn)
    b, out = torch.randint(-3, 4, (64, 32), generator=generator).bfloat16(), torch.empty(32, 32, device=device)
    scaled[(1,)](out, a.to(device), (exponents + 126).to(device, torch.uint8), b.to(device), a.shape[1], kind)
    assert torch.equal(out.cpu(), (numbers * 2.0 ** (exponents - 1).repeat_interleave(32, 1)) @ b.float())
