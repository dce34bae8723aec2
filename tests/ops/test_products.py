"""What a search over the contracts of matmul, linear, conv2d and max_pool2d cannot be relied on to reach."""

import importlib
import math
import re
from dataclasses import replace

import pytest
import torch

from verify.modes.active import running_kernels
from verify.modes.device import device_name
from verify.modes.observation import Conditions, Observation, observing
from verify.modes.triton import recording
from verify.modes.triton.binary import Binary
from verify.ops import contract_of
from verify.ops.common import convolution_passes, rolling

DEVICE = device_name()
# Tiles are chosen by how many multiprocessors they would reach, and the emulated card has few.
SIDE = 2056 if DEVICE == "cuda" else 264
IS_HOPPER = DEVICE == "cpu" or torch.cuda.get_device_capability()[0] == 9


@pytest.fixture(params=["cuda", "triton"])
def kernels(request):
    torch.manual_seed(0)
    return importlib.import_module(f"kernels_{request.param}")


def whole(*shape, dtype=torch.float32):
    """Sums of these are exact in any order, so a kernel that rounds once must match to the bit."""
    return torch.randint(-2, 3, shape, device=DEVICE).to(dtype)


def assert_exact(kernels, op, *args, upstream_format=torch.contiguous_format, **kwargs):
    ours = [x.detach().requires_grad_() for x in args]
    theirs = [x.detach().double().requires_grad_() for x in args]
    got, expected = getattr(kernels, op)(*ours, **kwargs), contract_of(op).reference(*theirs, **kwargs)
    upstream = whole(*got.shape, dtype=got.dtype).contiguous(memory_format=upstream_format)
    results = got, *torch.autograd.grad(got, ours, upstream)
    for result, exact in zip(
        results, (expected, *torch.autograd.grad(expected, theirs, upstream.double())), strict=True
    ):
        # cuDNN may take a transform, which is exact only to rounding.
        torch.testing.assert_close(result, exact.round().to(args[0].dtype), rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
@pytest.mark.parametrize("transposed", ["", "ab"])
@pytest.mark.parametrize("batch", [(), (2,)], ids=str)
def test_the_largest_tiles(kernels, dtype, transposed, batch):
    a, b = whole(*batch, SIDE - 8, 136, dtype=dtype), whole(*batch, 136, SIDE, dtype=dtype)
    if transposed:
        a, b = a.mT.contiguous().mT, b.mT.contiguous().mT
    assert_exact(kernels, "matmul", a, b)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32], ids=str)
def test_a_large_product_with_nothing_aligned(kernels, dtype):
    assert_exact(kernels, "matmul", whole(SIDE + 147, 409, dtype=dtype), whole(409, SIDE + 149, dtype=dtype))


@pytest.mark.parametrize("features", [SIDE, SIDE + 3])
def test_bias_on_the_largest_tiles(kernels, features):
    shapes = (SIDE, 72), (features, 72), (features,)
    assert_exact(kernels, "linear", *(whole(*shape, dtype=torch.float16) for shape in shapes))


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last], ids=str)
def test_a_strided_convolution_over_many_channels(kernels, memory_format):
    x = whole(4, 64, 23, 21, dtype=torch.bfloat16).contiguous(memory_format=memory_format)
    weight = whole(96, 64, 3, 3, dtype=torch.bfloat16).contiguous(memory_format=memory_format)
    assert_exact(kernels, "conv2d", x, weight, stride=2, padding=1)
    assert kernels.conv2d(x, weight).is_contiguous(memory_format=memory_format)


@pytest.mark.parametrize("channels", [72, 75])
def test_a_pointwise_convolution_of_channels_last_images(kernels, channels):
    x = whole(3, 15, 17, channels, dtype=torch.bfloat16).permute(0, 3, 1, 2)
    weight, bias = whole(88, channels, 1, 1, dtype=torch.bfloat16), whole(88, dtype=torch.bfloat16)
    assert_exact(kernels, "conv2d", x, weight, bias, upstream_format=torch.channels_last)


# Rows, columns and depth that take tiles of each height: narrow and wide, turned, in pairs, with the depth split within
# a cluster, and cut into parts.
TILES = [(3, 520, 4096), (16, 72, 8192), (40, 48, 16392), (136, 264, 520), (3, 200, 136), (24, 72, 2048)]
TILES += [(40, 200, 1032), (100, 72, 520), (72, 136, 4096), (150, 392, 136), (200, 456, 136)]
ON_A_GPU = [(8, 14336, 1024), (256, 4096, 4096), (1000, 1048, 2056), (512, 4096, 2048), (1536, 1536, 520)]
ON_A_GPU += [(1500, 1531, 520), (1536, 760, 2752), (5000, 2696, 1024), (1000, 4104, 4096)]
ON_A_GPU += [(200, 5120, 1024), (321, 4104, 1024), (9, 14336, 2048)]  # short last tiles; a weight that is read once
ON_A_GPU += [(9, 2056, 4096), (150, 4104, 4096), (150, 5120, 520), (200, 14336, 2056), (321, 5120, 520)]  # turned


@pytest.mark.parametrize("sizes", [*TILES, *(pytest.param(each, marks=pytest.mark.gpu) for each in ON_A_GPU)], ids=str)
def test_each_cut_of_a_linear_layer(kernels, sizes):
    m, n, k = sizes
    assert_exact(kernels, "linear", *(whole(*shape, dtype=torch.bfloat16) for shape in ((m, k), (n, k), (n,))))


@pytest.mark.no_gpu
@pytest.mark.parametrize("sizes", [(392, 392, 64), *TILES[4:]], ids=str)
def test_no_cut_has_a_race(kernels, sizes):
    """In the first, a block has several tiles, of which TMA stores all columns but the last few."""
    m, n, k = sizes
    x, weight = whole(m, k, dtype=torch.bfloat16), whole(n, k, dtype=torch.bfloat16)
    with running_kernels(), observing(Observation(Conditions(budget=100))) as seen:
        kernels.linear(x, weight)
    assert not seen.failures


def test_a_batch_of_products_with_few_rows(kernels):
    assert_exact(kernels, "matmul", whole(2, 3, 136, dtype=torch.float16), whole(2, 136, 392, dtype=torch.float16))


def assert_exact_in_tiles(monkeypatch, tiling, m, n, k):
    """Most of Triton's tiles are chosen only for sizes too large to emulate. A plan is kept for each shape."""
    from kernels_triton import _matrices_hopper, linear

    asked = []
    monkeypatch.setattr(_matrices_hopper, "quickest", lambda tilings, *_: asked.append(tilings) or tiling(tilings))
    x, weight, bias = (whole(*shape, dtype=torch.bfloat16) for shape in ((m, k), (n, k), (n,)))
    assert torch.equal(linear(x, weight, bias), (x.double() @ weight.double().T + bias.double()).to(x.dtype))
    assert len(asked) == IS_HOPPER


@pytest.mark.parametrize("splits", [1, 2])
@pytest.mark.parametrize("tile", range(5))
def test_each_of_tritons_plain_tiles_for_hopper(tile, splits, monkeypatch):
    def tiling(tilings):
        return replace(list(tilings)[tile], splits=splits)

    assert_exact_in_tiles(monkeypatch, tiling, SIDE + 16 * tile + 8 * splits, SIDE + 176, 2064)


# Of one, two and three pieces. The last of each side is fetched from further back, unless it is also the first.
@pytest.mark.parametrize("turned", [False, True], ids=["", "turned"])
@pytest.mark.parametrize(("height", "width"), [(64, 64), (64, 80), (64, 192), (128, 96), (128, 208), (128, 256)])
def test_gluons_tiles(height, width, turned, monkeypatch):
    from kernels_triton._matrices_hopper import specialised_tiling

    def tiling(tilings):
        assert specialised_tiling(height, width, turned) in tilings
        return specialised_tiling(height, width, turned)

    assert_exact_in_tiles(monkeypatch, tiling, 203 + turned, SIDE + height + width, 712)


# The second leaves its last parts empty.
@pytest.mark.parametrize(
    "sizes", [(1, 520, 1024), (2, 2, 65537), (7, 300, 1023), (70000, 1, 4), (3001, 9, 11)], ids=str
)
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32], ids=str)
def test_thin_products(kernels, sizes, dtype):
    m, n, k = sizes
    assert_exact(kernels, "linear", *(whole(*shape, dtype=dtype) for shape in ((m, k), (n, k), (n,))))


# Depth in a single turn of the warps, in several with a rest, cut into parts, and next to none.
@pytest.mark.parametrize(
    "sizes", [(1, 2051, 130), (3, 333, 1031), (4, 41, 4099), (1, 140001, 1), (9, 7001, 3)], ids=str
)
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32], ids=str)
def test_thin_products_with_lines_side_by_side(kernels, sizes, dtype):
    m, n, k = sizes
    few, wide = whole(2, m, k, dtype=dtype), whole(2, k, n, dtype=dtype)
    assert_exact(kernels, "matmul", few, wide)
    assert torch.equal(kernels.matmul(wide.mT, few.mT), (wide.mT.double() @ few.mT.double()).to(dtype))


def test_few_float32_tiles_share_a_short_depth(kernels):
    assert_exact(kernels, "linear", whole(40, 523), whole(70, 523), whole(70))


def test_a_copy_into_packs_leaves_an_expanded_batch_expanded(kernels):
    a, b = whole(3, 131, 133, dtype=torch.float16), whole(1, 133, 135, dtype=torch.float16).expand(3, -1, -1)
    assert torch.equal(kernels.matmul(a, b).double(), a.double() @ b.double())


CONVOLUTIONS = {
    "padded channels": ((2, 3, 40, 40), (62, 3, 7, 7), {"stride": 2, "padding": 3}),
    "groups of whole packs": ((3, 48, 17, 15), (144, 24, 3, 3), {"padding": 2, "dilation": 2, "groups": 2}),
    "many filters": ((2, 64, 8, 8), (264, 64, 3, 3), {"padding": 1}),
    "a matrix product": ((3, 40, 16, 16), (136, 40, 1, 1), {}),
    "depthwise": ((2, 40, 28, 19), (40, 1, 3, 3), {"padding": 1, "groups": 40}),
    "depthwise, a window of 5": ((2, 8, 31, 22), (8, 1, 5, 5), {"padding": 2, "groups": 8}),
    "depthwise, a window of 7": ((2, 8, 30, 13), (8, 1, 7, 7), {"padding": (3, 4), "groups": 8}),
    "depthwise, no padding": ((2, 24, 20, 17), (24, 1, 3, 3), {"groups": 24}),
    "depthwise, two filters a channel": ((2, 9, 27, 21), (18, 1, 3, 3), {"padding": 2, "groups": 9}),
    "depthwise, low and wide": ((3, 16, 5, 47), (16, 1, 3, 3), {"padding": (0, 1), "groups": 16}),
    "depthwise, a tall window": ((2, 16, 14, 30), (16, 1, 7, 5), {"padding": 3, "groups": 16}),
    "depthwise, strided": ((2, 9, 19, 21), (18, 1, 4, 3), {"stride": 2, "padding": 2, "groups": 9}),
}


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last], ids=str)
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_each_way_to_convolve(kernels, name, memory_format):
    *shapes, options = CONVOLUTIONS[name]
    tensors = [whole(*shape, dtype=torch.float16).contiguous(memory_format=memory_format) for shape in shapes]
    assert_exact(kernels, "conv2d", *tensors, **options)
    if name.startswith("depthwise"):
        assert_exact(kernels, "conv2d", *tensors, upstream_format=torch.channels_last, **options)


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last], ids=str)
@pytest.mark.parametrize("taps", [3, 5, 7])
def test_the_gradient_of_a_weight_that_rolls_down_long_strips(kernels, taps, memory_format, monkeypatch):
    """Only a large image has such strips of itself. Here there are threads for two."""
    rolled, roll = [], convolution_passes._roll_for_weight
    monkeypatch.setattr(convolution_passes, "_roll_for_weight", lambda *args: rolled.append(roll(*args)) or rolled[-1])
    monkeypatch.setattr(rolling, "_BUSY_NARROW_THREADS", 2 * 16 * 9)
    monkeypatch.setattr(rolling, "_BUSY_THREADS", {3: 24, 5: 48, 7: 80}[taps])
    x = whole(1, 16, 53, 9, dtype=torch.float16).contiguous(memory_format=memory_format)
    weight = whole(16, 1, taps, taps, dtype=torch.float16)
    assert_exact(kernels, "conv2d", x, weight, upstream_format=memory_format, padding=taps // 2, groups=16)
    assert rolled == [True]


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last], ids=str)
@pytest.mark.parametrize("channels", [16, 24, pytest.param(128, marks=pytest.mark.gpu)])
def test_the_parts_of_a_weights_gradient(kernels, channels, memory_format):
    shapes = (8, channels, 20, 20), (channels + 16, channels, 3, 3)
    tensors = [whole(*shape, dtype=torch.bfloat16).contiguous(memory_format=memory_format) for shape in shapes]
    assert_exact(kernels, "conv2d", *tensors, padding=1, upstream_format=memory_format)


# Widths of two pieces. In the input's gradient the filters are transposed.
WIDE = [(2, 640, 32, 640), (8, 320, 64, 320), (16, 192, 32, 384), (64, 512, 7, 512)]


@pytest.mark.parametrize("sizes", [(2, 160, 8, 192), *(pytest.param(x, marks=pytest.mark.gpu) for x in WIDE)], ids=str)
def test_channels_last_tiles_of_any_width(kernels, sizes):
    batch, channels, side, filters = sizes
    shapes = (batch, channels, side, side), (filters, channels, 3, 3)
    tensors = [whole(*shape, dtype=torch.bfloat16).contiguous(memory_format=torch.channels_last) for shape in shapes]
    bias = whole(filters, dtype=torch.bfloat16)
    assert_exact(kernels, "conv2d", *tensors, bias, padding=1, upstream_format=torch.channels_last)


def compiled_input_gradient(dtype, *shapes):
    """The emulator runs Triton's IR, and so misses what only the compiler's back end does."""
    from kernels_triton import conv2d

    x, weight = (whole(*each, dtype=dtype).contiguous(memory_format=torch.channels_last) for each in shapes)
    out = conv2d(x.requires_grad_(), weight, padding=1)
    one_thread = torch.autograd.set_multithreading_enabled(False)
    with one_thread, running_kernels(), recording() as calls, observing(Observation(Conditions())):
        out.backward(torch.ones_like(out))
    return [Binary(call) for call in calls]


def test_no_number_is_widened_by_the_shift_that_ptxas_gets_wrong():
    """See `shown`. Triton 3.6 makes that shift."""
    binaries = compiled_input_gradient(torch.bfloat16, (2, 160, 8, 8), (128, 160, 3, 3))
    assert binaries and not any(re.search(r"shl\.b64.*, 31;", each.compiled.asm["ptx"]) for each in binaries)


def test_a_small_gradient_in_float64_compiles():
    """It is where the layout pass of Triton 3.6 is likeliest to fail."""
    binaries = compiled_input_gradient(torch.float64, (1, 1, 2, 2), (2, 1, 2, 2))
    assert "_windows_kernel" in [each.resources.kernel for each in binaries]


def test_an_infinite_weight_on_tensor_cores_spares_the_pixels_that_it_missed(kernels):
    x, weight = whole(2, 64, 24, 24, dtype=torch.float16).requires_grad_(), whole(64, 64, 3, 3, dtype=torch.float16)
    weight[0, 0, 0, 0] = math.inf
    kernels.conv2d(x, weight).sum().backward()
    expected = torch.zeros_like(x, dtype=torch.bool)
    expected[:, 0, :22, :22] = True
    assert torch.equal(x.grad.isinf(), expected) and not x.grad.isnan().any()


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last], ids=str)
def test_an_infinity_in_a_rolling_window_reaches_only_what_it_met(kernels, memory_format):
    x, weight = whole(2, 16, 23, 22).contiguous(memory_format=memory_format), torch.ones(16, 1, 3, 3, device=DEVICE)
    x[0, 0, 22, 21] = weight[1, 0, 0, 0] = math.inf
    out = kernels.conv2d(x.requires_grad_(), weight.requires_grad_(), groups=16)
    dx, dw = torch.autograd.grad(out, (x, weight), torch.ones_like(out))
    assert (~dw.isfinite()).nonzero().tolist() == [[0, 0, 2, 2]]
    expected = torch.zeros_like(x, dtype=torch.bool)
    expected[:, 1, :21, :20] = True
    assert torch.equal(dx.isinf(), expected) and not dx.isnan().any()


def test_an_infinite_weight_reaches_only_the_pixels_that_it_met(kernels):
    x, weight = whole(1, 1, 3, 3).requires_grad_(), torch.ones(1, 1, 2, 2, device=DEVICE)
    weight[0, 0, 0, 0] = math.inf
    kernels.conv2d(x, weight).sum().backward()
    assert x.grad[0, 0].tolist() == [[math.inf, math.inf, 1], [math.inf, math.inf, 2], [1, 2, 1]]


def test_a_frozen_weight_does_not_keep_its_input(kernels):
    saved, weight = [], whole(4, 3)
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x.shape), lambda _: None):
        kernels.linear(whole(2, 3).requires_grad_(), weight)
    assert saved == [weight.shape]


@pytest.mark.parametrize("width", [7, 20])
def test_pooling_a_narrow_image_with_long_strides(kernels, width):
    assert_exact(kernels, "max_pool2d", whole(3, 5, 30, width), kernel_size=7, ceil_mode=True)


def test_pooling_takes_the_first_maximum_or_the_last_nan(kernels):
    x = torch.tensor([[[1, 1, math.nan, 0], [1, 1, math.nan, 9]]], device=DEVICE, requires_grad=True)
    kernels.max_pool2d(x, 2).sum().backward()
    assert x.grad.flatten().nonzero().flatten().tolist() == [0, 6]
    assert kernels.max_pool2d(x, 2, return_indices=True)[1].flatten().tolist() == [0, 6]


@pytest.mark.parametrize(
    ("op", "shapes", "kwargs"),
    [
        ("matmul", [(2, 1, 2, 3), (2, 3, 2)], {}),
        ("matmul", [(3,), (2, 3, 2)], {}),
        ("linear", [(2, 2, 3), (2, 3), (2,)], {}),
        ("conv2d", [(1, 2, 4, 3), (2, 1, 2, 2), (2,)], {"stride": (2, 1), "padding": (1, 0), "groups": 2}),
    ],
)
def test_second_derivatives(kernels, op, shapes, kwargs):
    args = [torch.randn(shape, dtype=torch.float64, device=DEVICE, requires_grad=True) for shape in shapes]
    assert torch.autograd.gradgradcheck(lambda *each: getattr(kernels, op)(*each, **kwargs), args, fast_mode=True)


@pytest.mark.parametrize(
    ("op", "shapes", "kwargs"),
    [
        ("matmul", [(), (3,)], {}),
        ("matmul", [(2, 3), (2, 3)], {}),
        ("matmul", [(2, 1, 3), (4, 3, 1)], {}),
        ("linear", [(2, 3), (1, 4, 3)], {}),
        ("linear", [(2, 3), (4, 3), (3,)], {}),
        ("conv2d", [(4, 4), (1, 1, 2, 2)], {}),
        ("conv2d", [(1, 2, 4, 4), (1, 3, 2, 2)], {}),
        ("conv2d", [(1, 2, 4, 4), (3, 1, 2, 2)], {"groups": 2}),
        ("conv2d", [(1, 1, 4, 4), (1, 1, 3, 3)], {"dilation": 2}),
        ("conv2d", [(1, 1, 4, 4), (2, 1, 3, 3), (1,)], {}),
        ("conv2d", [(1, 1, 0, 4), (1, 1, 1, 1)], {"padding": 1}),
        ("conv2d", [(1, 1, 4, 4), (1, 1, 1, 1)], {"stride": 0}),
        ("conv2d", [(1, 1, 4, 4), (1, 1, 1, 1)], {"stride": 1.0}),
        ("conv2d", [(1, 1, 4, 4), (1, 1, 1, 1)], {"padding": -1}),
        ("conv2d", [(1, 1, 4, 4), (1, 1, 1, 1)], {"padding": "same", "stride": 2}),
        ("conv2d", [(1, 1, 4, 4), (1, 1, 1, 1)], {"padding": "full"}),
        ("max_pool2d", [(4, 4)], {"kernel_size": 2}),
        ("max_pool2d", [(1, 0, 4, 4)], {"kernel_size": 2}),
        ("max_pool2d", [(1, 1, 4)], {"kernel_size": 2}),
        ("max_pool2d", [(1, 4, 4)], {"kernel_size": (2, 2, 2)}),
        ("max_pool2d", [(1, 4, 4)], {"kernel_size": 2, "padding": 2}),
        ("max_pool2d", [(1, 4, 4)], {"kernel_size": 2, "stride": 0}),
    ],
)
def test_bad_arguments_raise_as_in_torch(kernels, op, shapes, kwargs):
    args = [torch.ones(shape, device=DEVICE) for shape in shapes]
    with pytest.raises((RuntimeError, TypeError)) as expected:
        contract_of(op).reference(*args, **kwargs)
    with pytest.raises(expected.type):
        getattr(kernels, op)(*args, **kwargs)


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["ieee", "tf32"])
def test_float32_is_rounded_to_tf32_only_on_request(kernels, precision, monkeypatch):
    if torch.cuda.get_device_capability() < (8, 0):
        pytest.skip("this card has no tf32")
    monkeypatch.setattr(torch.backends.cuda.matmul, "allow_tf32", precision == "tf32")
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    x, identity = torch.full((64, 64), 1 + 2**-15, device=DEVICE), torch.eye(64, device=DEVICE)
    for out in kernels.matmul(x, identity), kernels.conv2d(x[..., None], identity[..., None, None]):
        assert out.unique().tolist() == [1 if precision == "tf32" else 1 + 2**-15]


@pytest.mark.gpu
@pytest.mark.parametrize("op", ["matmul", "conv2d", "max_pool2d"])
def test_more_elements_than_32_bits_count(kernels, op):
    if torch.cuda.mem_get_info()[0] < 20 << 30:
        pytest.skip("needs 20 GiB")
    x = torch.randint(-2, 3, (8200, 16, 128, 128), device=DEVICE, dtype=torch.float16).requires_grad_()
    second = {"matmul": whole(128, 128).half(), "conv2d": whole(16, 16, 1, 2).half(), "max_pool2d": 2}[op]
    out = getattr(kernels, op)(x, second)
    out.backward(torch.ones_like(out[0]).expand_as(out))
    last = x.detach()[-2:].double().requires_grad_()
    expected = contract_of(op).reference(last, second if op == "max_pool2d" else second.double())
    expected.sum().backward()
    assert torch.equal(out[-2:], expected.round().half())
    assert torch.equal(x.grad[-2:], last.grad.round().half())
