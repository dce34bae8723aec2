"""linear_fp8 on each of its paths."""

import itertools
import math

import pytest
import torch

import verify
from verify.modes.device import device_name
from verify.ops import contract_of

DEVICE = device_name()
CODES = torch.float8_e4m3fn
reference = contract_of("linear_fp8").reference


def operands(m, n, k, by_block):
    """Small whole codes, and scales that are powers of two: every sum is exact, on tensor cores too."""
    x, weight = (torch.randint(-2, 3, (rows, k), device=DEVICE).to(CODES) for rows in (m, n))
    blocks = math.ceil(k / 128)
    shapes = [(m, blocks), (math.ceil(n / 128), blocks)] if by_block else [(m, 1), (n, 1)]
    x_scale, weight_scale = (2.0 ** torch.randint(-1, 2, shape, device=DEVICE) for shape in shapes)
    return x, x_scale, weight, weight_scale


def assert_exact(kernels, *args, **options):
    got, expected = kernels.linear_fp8(*args, **options), reference(*args, **options)
    torch.testing.assert_close(got, expected, rtol=0, atol=0, equal_nan=True)


SHAPES = [(3, 131, 257), (130, 136, 272), (70, 131, 259), (130, 136, 1424)]
if DEVICE == "cuda":  # every tile, pairs of blocks, a depth that a cluster splits, and rows of the result unaligned
    SHAPES += [(2048, 4104, 4112), (2050, 2051, 400), (600, 1536, 528), (64, 7168, 2064), (5, 264, 8208), (1, 13, 48)]


@pytest.mark.parametrize("by_block", [False, True], ids=["rows", "blocks"])
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_each_block_meets_its_own_scales(kernels, shape, by_block):
    args = operands(*shape, by_block)
    for dtype in (torch.float32, torch.bfloat16, torch.float16)[: 3 if DEVICE == "cuda" else 1]:
        assert_exact(kernels, *args, out_dtype=dtype)


@pytest.mark.parametrize("by_block", [False, True], ids=["rows", "blocks"])
@pytest.mark.parametrize("tile", [(64, 64), (64, 128), (128, 64), (128, 128), (128, 256)], ids=str)
def test_a_round_of_steps_and_a_rest_in_each_tile_for_half_results(kernels, tile, by_block):
    """As many tiles as multiprocessors, with the last of each side short."""
    processors = torch.cuda.get_device_properties().multi_processor_count if DEVICE == "cuda" else 4
    assert_exact(kernels, *operands(tile[0] - 3, tile[1] * processors - 8, 1424, by_block))


@pytest.mark.parametrize("shape", [(2048, 1, 1024), (1, 2048, 1024)], ids=str)
def test_a_large_product_with_a_single_column_or_row(kernels, shape):
    assert_exact(kernels, *operands(*shape, by_block=True))


def test_any_operand_may_lie_by_column(kernels):
    assert_exact(kernels, *(x.t().contiguous().t() for x in operands(112, 144, 144, by_block=True)))


@pytest.mark.parametrize("depth", [1, 48])
def test_every_code_has_its_value(kernels, depth):
    codes = torch.zeros(256, depth, dtype=torch.uint8, device=DEVICE)
    codes[:, -1] = torch.arange(256)
    ones = torch.ones(256, 1, device=DEVICE)
    assert_exact(kernels, codes.view(CODES), ones, codes.view(CODES), ones, out_dtype=torch.float32)


def test_it_takes_what_quantize_fp8_gives_and_keeps_a_nan_to_its_row(kernels):
    x = torch.randn(2, 3, 300, device=DEVICE)
    x[1, 1, 299] = math.nan
    _, _, weight, weight_scale = operands(1, 130, 300, by_block=True)
    out = kernels.linear_fp8(*kernels.quantize_fp8(x), weight, weight_scale, torch.float32)
    dense = weight.float() * weight_scale.repeat_interleave(128, 0).repeat_interleave(128, 1)[:130, :300]
    assert torch.equal(out.isnan(), (x @ dense.t()).isnan())
    assert (out - x @ dense.t()).nan_to_num().norm() < 0.04 * out.nan_to_num().norm()


def test_scales_of_two_kinds_and_other_dtypes_are_refused(kernels):
    by_row, by_block = operands(2, 3, 300, by_block=False), operands(2, 3, 300, by_block=True)
    with pytest.raises(RuntimeError, match=r"\(\(2, 1\), \(3, 1\)\) for rows, or \(\(2, 3\), \(1, 3\)\) for blocks"):
        kernels.linear_fp8(*by_row[:2], *by_block[2:])
    with pytest.raises(RuntimeError, match=r"expected input \(\.\.\., k\) and weight \(n, k\)"):
        kernels.linear_fp8(by_row[0][:, 1:], *by_row[1:])
    for position in range(4):
        with pytest.raises(RuntimeError, match=r"must be .*, not .*float16"):
            kernels.linear_fp8(*(x.half() if index == position else x for index, x in enumerate(by_row)))
    with pytest.raises(NotImplementedError, match="out_dtype"):
        kernels.linear_fp8(*by_row, torch.float64)


def test_the_reference_gives_each_code_the_scales_of_its_block():
    x, x_scale, weight, weight_scale = operands(2, 130, 259, by_block=True)
    expected = torch.zeros(2, 130, device=DEVICE)
    for column, block in itertools.product(range(130), range(3)):
        depths = slice(128 * block, 128 * block + 128)
        sums = x[:, depths].float() @ weight[column, depths].float()
        expected[:, column] += sums * x_scale[:, block] * weight_scale[column // 128, block]
    assert torch.equal(reference(x, x_scale, weight, weight_scale, torch.float32), expected)


def test_a_kind_keeps_to_its_own_scales():
    def by_row_alone(input, input_scale, weight, weight_scale):
        return (input.float() @ weight.float().t() * input_scale * weight_scale.t()).bfloat16()

    verify.assert_matches(by_row_alone, like="linear_fp8:rows", examples=20, seed=0)
    with pytest.raises(verify.UsageError, match="linear_fp8:rows"):
        verify.check(by_row_alone, like="linear_fp8:row")
