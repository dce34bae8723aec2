"""Shapes that select each path of the transformer ops, and the promises that torch's own ops do not make."""

import math

import pytest
import torch

from verify.modes.device import as_card, device_name
from verify.ops import contract_of
from verify.ops.common.attention_plans import Sizes, parts_of_a_group
from verify.ops.common.card import Card

DEVICE = device_name()
HALF = torch.bfloat16


def normal(*shape, dtype=HALF):
    return torch.randn(shape, device=DEVICE).to(dtype)


def results(function, args, options, upstream=None):
    leaves = [x.requires_grad_() for x in args if torch.is_tensor(x) and x.is_floating_point()]
    out = function(*args, **options)
    upstream = torch.randn_like(out) if upstream is None else upstream.to(out.dtype)
    return upstream, [out, *(torch.autograd.grad(out, leaves, upstream) if out.requires_grad else ())]


def assert_near_exact(kernels, op, *args, **options):
    """The result and each gradient is within a few roundings of float64's, as a share of its largest element."""
    upstream, got = results(getattr(kernels, op), args, options)
    wide = [x.detach().double() if torch.is_tensor(x) and x.is_floating_point() else x for x in args]
    _, expected = results(contract_of(op).reference, wide, options, upstream)
    share = 2 * torch.finfo(got[0].dtype).eps + (3e-6 if got[0].dtype != torch.float64 else 1e-14)
    for ours, exact in zip(got, expected, strict=True):
        torch.testing.assert_close(ours.double(), exact, rtol=0, atol=share * exact.abs().max().item())


# Either side of what stays in registers, in packs and not, and with several rows for each team.
ROWS = [(70, 24), (9, 4096), (13, 1160), (9, 16392), (9, 2051), (21, 131), (9, 4100), (9, 8198)]
ROWS += [(11, 768), (9, 2552), (9, 5120), (9, 12288), (9, 14336)]  # held in three, four or five pieces


@pytest.mark.parametrize("shape", ROWS, ids=str)
def test_norm_rows(kernels, shape):
    last = shape[1:]
    assert_near_exact(kernels, "rms_norm", normal(*shape), last, normal(*last, dtype=torch.float32), 1e-6)
    assert_near_exact(kernels, "layer_norm", normal(*shape) + 3, last, normal(*last), normal(*last))


def test_no_column_past_the_end_of_a_row_is_centred(kernels):
    """Such a column would be 0 minus the mean, which overflows once it is scaled."""
    x = torch.full((5, 259), 2.0**115, device=DEVICE, requires_grad=True)
    out = kernels.layer_norm(x, (259,), eps=1e-12)
    assert not out.any() and torch.autograd.grad(out, x, torch.randn_like(out))[0].isfinite().all()


@pytest.mark.no_gpu
@pytest.mark.parametrize("dtype", [HALF, torch.float32], ids=str)
def test_triton_stages_no_more_of_a_row_than_a_small_card_holds(dtype):
    import kernels_triton

    with as_card("sm_86"):
        assert_near_exact(kernels_triton, "rms_norm", normal(5, 8192), (8192,), normal(8192, dtype=dtype), 1e-6)


def test_a_broadcast_gate_sums_terms_that_float16_cannot_hold(kernels):
    gate = torch.full((1,), -21.0, dtype=torch.float16, device=DEVICE, requires_grad=True)
    kernels.swiglu(gate, gate.new_ones(1000)).sum().backward()
    assert gate.grad.item() == pytest.approx(1000 * -20 * math.exp(-21), rel=0.01)


def test_swiglu_of_the_two_halves_of_one_tensor(kernels):
    gate, up = normal(5, 3, 48).chunk(2, -1)
    assert_near_exact(kernels, "swiglu", gate.detach(), up.detach())


@pytest.mark.parametrize("interleaved", [False, True])
@pytest.mark.parametrize(("pairs", "kept"), [(64, 0), (16, 40), (72, 136), (5, 1)])
def test_rope_turns_and_keeps(kernels, pairs, kept, interleaved):
    x = normal(2, 9, 3, 2 * pairs + kept).transpose(1, 2)
    angles = normal(9, pairs, dtype=torch.float32)
    assert_near_exact(kernels, "rope", x, angles.cos(), angles.sin(), interleaved=interleaved)


@pytest.mark.parametrize(("length", "block"), [(256, 128), (200, 128), (131, 32), (9000, 8200), (7, 10**12)])
def test_fp8_codes_are_torchs_to_the_bit(kernels, length, block):
    x = normal(6, length) * torch.logspace(-8, 8, 6, device=DEVICE, dtype=HALF)[:, None]
    x[2, :128] = 0
    codes, scales = kernels.quantize_fp8(x, block)
    expected_codes, expected_scales = contract_of("quantize_fp8").reference(x.cpu(), min(block, length))
    assert torch.equal(scales.cpu(), expected_scales)
    assert torch.equal(codes.cpu().view(torch.uint8), expected_codes.view(torch.uint8))


@pytest.mark.no_gpu
def test_triton_encodes_every_fp8_value_on_a_card_that_cannot():
    import kernels_triton

    x = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(torch.float16)
    x = x[x.abs() <= 448][None]
    with as_card("sm_86"):
        codes, scales = kernels_triton.quantize_fp8(x, x.numel())
    assert scales.item() == 1
    assert torch.equal(codes.view(torch.uint8), x.to(torch.float8_e4m3fn).view(torch.uint8))


# One chunk; one merge; two merges; groups with a short last one; groups of groups; a whole sort.
@pytest.mark.parametrize(("length", "k"), [(256, 8), (700, 40), (4200, 300), (13001, 50), (70000, 2), (600, 600)])
@pytest.mark.parametrize("values", ["few", "special"])
def test_topk_gives_ties_to_the_lowest_index(kernels, length, k, values):
    x = torch.randint(-200, 1, (2, length), device=DEVICE).to(HALF)
    if values == "special":
        x[0] = -math.inf
        x[1, ::2] *= 0
        x[:, [5, -1]] = torch.tensor([-math.nan, math.nan], dtype=HALF, device=DEVICE)
    expected = x.cpu().sort(descending=True, stable=True)
    got = kernels.topk(x.T, k, 0)
    assert torch.equal(got.indices.T.cpu(), expected.indices[:, :k])
    torch.testing.assert_close(got.values.T.cpu(), expected.values[:, :k], rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize(("length", "k"), [(13000, 50), (9001, 2000)])
def test_sifting_tells_close_values_apart(kernels, dtype, length, k):
    x = normal(2, length, dtype=dtype) * torch.finfo(dtype).eps * 64 - 1
    assert torch.equal(kernels.topk(x, k).indices.cpu(), x.cpu().sort(descending=True, stable=True).indices[:, :k])


# Rows across the stretches that blocks fill; a row of many stretches; many picks; picks along another axis.
@pytest.mark.parametrize(
    ("shape", "k", "dim"), [((5, 41, 99), 3, -1), ((2, 20011), 40, 1), ((9, 64), 8, 1), ((70, 9), 2, 0)]
)
@pytest.mark.parametrize("dtype", [HALF, torch.float64], ids=str)
def test_the_gradient_of_topk_is_zero_but_for_the_picks(kernels, shape, k, dim, dtype):
    x = normal(*shape, dtype=dtype).requires_grad_()
    values, indices = kernels.topk(x, k, dim)
    upstream = normal(*values.shape[::-1], dtype=dtype).permute(*range(x.ndim)[::-1])
    values.backward(upstream)
    assert torch.equal(x.grad, torch.zeros_like(x).scatter(dim, indices, upstream))


def test_fp8_scales_of_any_size_divide_exactly(kernels):
    x = (
        normal(12, 128, dtype=torch.float32)
        * torch.logspace(-40, 37, 12, dtype=torch.float64).to(DEVICE).float()[:, None]
    )
    x[5, 0], x[6, 0] = -0.0, math.inf
    codes, expected = kernels.quantize_fp8(x, eps=0)[0].cpu(), contract_of("quantize_fp8").reference(x.cpu(), eps=0)[0]
    torch.testing.assert_close(codes.float(), expected.float(), rtol=0, atol=0, equal_nan=True)
    assert codes[5, 0].float().signbit()


def test_gelu_is_as_exact_as_float32_holds_it(kernels):
    x = torch.linspace(-12, 12, 20001, device=DEVICE)
    error = kernels.gelu(x) - torch.nn.functional.gelu(x.double())
    assert (error.abs() <= 2e-7 * x.abs()).all()


@pytest.mark.parametrize("size", [30, 1e9])
def test_attention_of_scores_too_large_to_scale_first(kernels, size):
    keys, values = normal(1, 1, 300, 128) * size, normal(1, 1, 300, 128)
    assert torch.equal(kernels.attention(keys, keys, values), values)


ATTENTION = {
    "several heads": (HALF, 3, 3, 130, 130, 128, 128),
    "many keys": (HALF, 2, 1, 140, 270, 128, 128),
    "a few tokens": (HALF, 4, 2, 11, 16, 64, 40),
    "a few tokens in float32": (torch.float32, 4, 2, 16, 11, 24, 64),
    "several tiles": (HALF, 1, 1, 200, 200, 64, 64),
    "grouped, fewer queries": (torch.float16, 4, 2, 70, 150, 128, 128),
    "more queries": (HALF, 1, 1, 300, 70, 72, 40),
    "the largest head": (HALF, 2, 1, 130, 70, 256, 256),
    "odd heads": (HALF, 3, 1, 40, 70, 33, 17),
    "float32": (torch.float32, 2, 1, 70, 40, 130, 130),
    "float64": (torch.float64, 1, 1, 20, 40, 256, 256),
}


@pytest.mark.parametrize("is_causal", [False, True])
@pytest.mark.parametrize("name", ATTENTION)
def test_attention_tiles(kernels, name, is_causal):
    dtype, heads, kv_heads, queries, keys, depth, value_depth = ATTENTION[name]
    shapes = (queries, heads, depth), (keys, kv_heads, depth), (keys, kv_heads, value_depth)
    tensors = [normal(2, *shape, dtype=dtype).transpose(1, 2) for shape in shapes]
    assert_near_exact(kernels, "attention", *tensors, is_causal=is_causal, enable_gqa=True)


@pytest.mark.no_gpu
@pytest.mark.parametrize("is_causal", [False, True])
@pytest.mark.parametrize(("queries", "keys"), [(21, 37), (53, 26)])
def test_the_gradients_of_the_widest_heads_fit_a_small_card(kernels, queries, keys, is_causal):
    tensors = [normal(1, *shape, 256, dtype=torch.float64) for shape in ((4, queries), (2, keys), (2, keys))]
    with as_card("sm_86"):
        assert_near_exact(kernels, "attention", *tensors, is_causal=is_causal, enable_gqa=True)


# Batches, heads, KV heads, queries, keys and depth. Tiles of keys pair up, some meet no query, and a section is short.
SWEEPS = [(1, 3, 3, 530, 520, 64), (2, 1, 1, 140, 400, 48), (1, 16, 2, 200, 270, 128)]
if DEVICE == "cuda":
    SWEEPS += [(7, 12, 3, 1500, 1410, 128), (9, 5, 5, 700, 1100, 64), (40, 8, 2, 1030, 260, 72)]
    SWEEPS += [(1, 28, 4, 2000, 2000, 128), (1, 16, 1, 3000, 2100, 64)]  # a group is cut into parts


@pytest.mark.parametrize("is_causal", [False, True])
@pytest.mark.parametrize("sizes", SWEEPS, ids=str)
def test_gradients_in_one_sweep_are_right_and_keep_their_bits(kernels, sizes, is_causal):
    batches, heads, kv_heads, queries, keys, depth = sizes
    tensors = [normal(batches, *shape, depth) for shape in ((heads, queries), (kv_heads, keys), (kv_heads, keys))]
    options = {"is_causal": is_causal, "enable_gqa": True}
    assert_near_exact(kernels, "attention", *tensors, **options)
    if DEVICE == "cuda":  # an emulator has one order anyway
        upstream, first = results(kernels.attention, tensors, options)
        for _ in range(5):
            assert all(map(torch.equal, first, results(kernels.attention, tensors, options, upstream)[1]))


@pytest.mark.parametrize("by_token", [False, True])
@pytest.mark.parametrize(("dtype", "length", "depth"), [(HALF, 140, 64), (HALF, 40, 256), (torch.float32, 20, 9)])
def test_a_group_of_heads_may_be_cut_into_parts(kernels, monkeypatch, dtype, length, depth, by_token):
    monkeypatch.setattr("verify.ops.attention.parts_of_a_group", lambda *_: 2)
    tensors = [normal(2, length, heads, depth, dtype=dtype).transpose(1, 2) for heads in (8, 2, 2)]
    tensors = [x if by_token else x.contiguous() for x in tensors]
    assert_near_exact(kernels, "attention", *tensors, is_causal=True, enable_gqa=True)


# Of 128 features on a card of 132 multiprocessors, these counts were the quickest of all that divide the group.
@pytest.mark.parametrize(
    ("batches", "heads", "kv_heads", "length", "causal", "parts"),
    [(1, 32, 8, 2048, True, 2), (1, 32, 8, 2048, False, 1), (1, 16, 1, 4096, True, 8), (4, 16, 4, 2048, True, 1)],
)
def test_a_group_is_cut_only_to_fill_the_card(batches, heads, kv_heads, length, causal, parts):
    sizes = Sizes(batches, heads, kv_heads, length, length, 128, 128, 1, 0)
    assert parts_of_a_group(sizes, causal, Card(132, 90)) == parts


def test_attention_keeps_the_heads_of_a_token_together_where_the_query_does(kernels):
    tensors = [normal(2, 5, heads, 16).transpose(1, 2) for heads in (4, 2, 2)]
    _, got = results(kernels.attention, tensors, {"enable_gqa": True})
    assert [x.stride() for x in got] == [x.stride() for x in (tensors[0], *tensors)]
    assert kernels.attention(*(x.contiguous() for x in tensors), enable_gqa=True).is_contiguous()


def test_heads_that_overflow_the_cache_start_in_sections(kernels, monkeypatch):
    length, depth = 130, 16
    one_head = length * (2 * depth + 1) * HALF.itemsize
    monkeypatch.setattr("verify.ops.attention._CACHED_BYTES", 2 * one_head)  # so the last section is half full
    tensors = [normal(1, heads, length, depth, dtype=HALF) for heads in (6, 3, 3)]
    assert_near_exact(kernels, "attention", *tensors, is_causal=True, enable_gqa=True)


@pytest.mark.parametrize("axis", [0, 1], ids=["batches", "parts of a group"])
def test_shared_keys_sum_terms_that_float16_cannot_hold(kernels, monkeypatch, axis):
    """The two queries give each key ±131,072 and ∓130,048."""
    monkeypatch.setattr("verify.ops.attention.parts_of_a_group", lambda sizes, *_: sizes.heads)
    query, key, value = (
        torch.tensor(each, dtype=torch.float16, device=DEVICE)[..., None].unsqueeze(1 - axis)
        for each in ([[1024], [-1016]], [[0, 0]], [[256, -256]] * (2 - axis))
    )
    kernels.attention(query, key.requires_grad_(), value).sum().backward()
    assert key.grad.flatten().tolist() == [1024, -1024]


def test_attention_saves_one_number_a_query_besides_its_tensors(kernels):
    tensors = [normal(1, 2, 100, 16).requires_grad_() for _ in range(3)]
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x.numel()), lambda x: x):
        kernels.attention(*tensors)
    assert sum(saved) == 4 * tensors[0].numel() + 2 * 100


def test_a_head_past_the_limit_is_refused_by_name(kernels):
    with pytest.raises(NotImplementedError, match="at most 256 features, not 257"):
        kernels.attention(*normal(3, 1, 2, 257))


def paged(lengths, heads=8, kv_heads=2, depth=64, page_size=16, dtype=HALF):
    """Whatever lies past a sequence's end is NaN, and its unused pages are numbered -1."""
    width = -(-max(lengths) // page_size)
    table = torch.randperm(len(lengths) * width, device=DEVICE).view(-1, width).int()
    lengths = torch.tensor(lengths, device=DEVICE)
    is_stale = (torch.arange(width * page_size, device=DEVICE) >= lengths[:, None]).view(-1, width, page_size)
    caches = normal(2, table.numel(), page_size, kv_heads, depth, dtype=dtype)
    caches[:, table] = caches[:, table].masked_fill(is_stale[..., None, None], math.nan)
    return [normal(len(lengths), heads, depth, dtype=dtype), *caches, table.masked_fill(is_stale[..., 0], -1), lengths]


@pytest.mark.parametrize(
    ("lengths", "options"),
    [
        ([1, 0, 17, 64], {}),
        ([2600, 3, 0], {"heads": 2, "kv_heads": 1, "depth": 128}),
        ([70, 9], {"heads": 40, "depth": 256, "page_size": 7}),
        ([530], {"depth": 19, "dtype": torch.float32}),
    ],
    ids=str,
)
def test_paged_attention_reads_no_stale_token(kernels, lengths, options):
    assert_near_exact(kernels, "paged_attention", *paged(lengths, **options))


@pytest.mark.parametrize("length", [40, 600])
def test_a_page_that_does_not_exist_spoils_its_own_sequence(kernels, length):
    args = paged([length] * 3, heads=2)
    expected = kernels.paged_attention(*args)
    args[3][0, 1], args[3][1, 2] = -1, 2**30
    got = kernels.paged_attention(*args)
    assert got[:2].isnan().all()
    assert torch.equal(got[2], expected[2])
