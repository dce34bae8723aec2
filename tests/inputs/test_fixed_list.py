"""No verdict hangs on a seed: each fault here is met by a listed case."""

import itertools
from dataclasses import replace

import pytest
import torch
import triton
import triton.language as tl
from hypothesis import strategies as st

import verify
from verify.checks.suite import summing
from verify.inputs.describe import describe
from verify.inputs.fixed_list import around_constants, constants_of, fixed_list
from verify.inputs.fixed_list.covering import covering_rows
from verify.inputs.forms import form
from verify.inputs.kinds import floats
from verify.model.dtypes import FLOATS
from verify.model.outcome import Launch, Outcome, Readings, Status
from verify.model.plan import Fit
from verify.model.reach import Reach
from verify.modes import observation
from verify.modes.constants import in_python, note_cuda_source
from verify.modes.device import current_device
from verify.modes.memory.dry import dry_result
from verify.search.reach import reach_of_case

SIZE_CLASSES = {
    "small": lambda m, n: max(m, n) < 8,
    "round": lambda m, n: m % 32 == n % 32 == 0,
    "ragged": lambda m, n: m % 2 and n % 2 and min(m, n) > 64,
    "whole tiles": lambda m, n: m % 128 == n % 128 == 0,
    "a model's width": lambda m, n: n == 4096,
}


def listed(*written, dtypes=FLOATS):
    inputs = describe([form(*written)], dtypes)
    return inputs, [each.case for each in fixed_list(inputs.signature, 2**15, 10**6, huge=False)]


def combinations(*options):
    """The size class, dtype and options of each plain case."""
    for case in listed("m n", *options)[1]:
        x, *chosen = case.args
        for name, holds in SIZE_CLASSES.items():
            if x.layout == "contiguous" and x.regime.name == "normal" and 0 not in x.shape and holds(*x.shape):
                yield name, case.dtype, *(arg.choice for arg in chosen)


@pytest.mark.parametrize("counts", [(1,), (3, 4), (6, 4, 2, 2, 3), (8,) * 7])
def test_a_covering_array_holds_every_pair_in_few_rows(counts):
    pairs = list(itertools.combinations(range(len(counts)), min(2, len(counts))))
    rows = covering_rows(counts, pairs)
    for pair in pairs:
        assert {tuple(row[x] for x in pair) for row in rows} == set(
            itertools.product(*(range(counts[x]) for x in pair))
        )
    assert len(rows) <= 2 * max(counts) ** 2


def test_every_pair_of_size_class_dtype_and_option():
    rows = list(combinations(*[st.sampled_from("abcde")] * 4))
    values = [SIZE_CLASSES, FLOATS, *[range(5)] * 4]
    for first, second in itertools.combinations(range(6), 2):
        assert {(row[first], row[second]) for row in rows} == set(itertools.product(values[first], values[second]))


def test_every_combination_where_there_are_few():
    assert set(combinations(st.booleans())) == set(itertools.product(SIZE_CLASSES, FLOATS, range(2)))
    rows = combinations(st.booleans(), st.sampled_from("abcd"), st.booleans())
    assert {row[1:] for row in rows} == set(itertools.product(FLOATS, range(2), range(4), range(2)))


@pytest.mark.parametrize("shape", ["m n", "... n", "b m n"])
def test_the_widths_of_models_and_tensors_both_tall_and_wide(shape):
    shapes = [(case.args[0].shape, case.wants_gradients) for case in listed(shape)[1] if case.elements > 1]
    assert {shape[-1] for shape, _ in shapes} >= {64, 96, 128, 256, 512, 768, 1024, 2048, 3072, 4096, 5120, 8192}
    assert any(min(shape[-2:]) > 1024 for shape, _ in shapes if len(shape) > 1)
    assert any(min(shape[-2:]) >= 512 and backward for shape, backward in shapes if len(shape) > 1)


@pytest.mark.parametrize("shapes", [("m k", "k n"), ("b m k", "b n k")])
def test_a_product_gets_more_tiles_than_multiprocessors_with_a_short_last_group(shapes):
    tiles = [(-(-case.sizes["m"] // 64), -(-case.sizes["n"] // 64)) for case in listed(*shapes)[1]]
    assert any(rows * columns > 170 and columns > 8 and rows > 8 and rows % 8 for rows, columns in tiles)


@pytest.mark.parametrize(
    ("low", "high", "dtype"), [(-10, 0, None), (100, 5000, None), (-6e4, 6e4, None), (-(10**6), 10**6, "int32")]
)
def test_bounded_inputs_reach_both_ends_on_ordinary_cases(low, high, dtype):
    inputs, cases = listed(verify.tensor("m n", low=low, high=high, dtype=dtype), dtypes=["float32"])
    ordinary = [case for case in cases if reach_of_case(case) is Reach.ORDINARY and 0 < case.elements < 500]
    tensors = [inputs.values(case)["x"] for case in ordinary]
    (x, *_) = [x.float() for x in tensors if (x.min(), x.max()) == (low, high)]
    assert x.histc(8, low, high).min() > 10


def test_the_ends_of_a_references_domain_are_only_approached():
    inputs, cases = listed(replace(verify.tensor("n", low=0, high=1), open_ends=True), dtypes=["bfloat16"])
    spread = [inputs.values(case)["x"] for case in cases if case.args[0].regime == floats.SPREAD]
    assert spread and all(0 < x.min() < 0.01 and 0.99 < x.max() < 1 for x in spread)


def test_a_long_row_has_almost_equal_values():
    inputs, cases = listed("m n")
    (row, *_) = [
        inputs.values(x)["x"][0] for x in cases if x.args[0].regime == floats.ALMOST_EQUAL and x.sizes["n"] > 2**16
    ]
    assert len(row.unique()) > 1000
    assert len(row.bfloat16().unique()) == 1


def lengths_around(constants, *options):
    signature = describe([form("m n", *options)], FLOATS).signature
    return [each.case for each in around_constants(signature, constants)]


@pytest.mark.parametrize("axis", "mn")
def test_each_axis_is_tried_around_the_constants_and_their_sums(axis):
    lengths = {case.sizes[axis] for case in lengths_around({3, 64, 100, 3000, 2**40})}
    assert lengths >= {99, 100, 101, 163, 164, 165, 2999, 3000, 3001, 63, 64, 65}
    assert max(lengths) < 10_000


def test_a_length_is_tried_a_block_past_its_own_window():
    cases = lengths_around({32}, st.sampled_from([20, 300]))
    assert {(case.sizes["n"] - int(case.args[1].shown)) for case in cases} >= {-1, 0, 1, 31, 32, 33}
    assert {case.args[1].shown for case in cases if case.sizes["n"] - int(case.args[1].shown) == 32} == {"20", "300"}


def test_an_argument_that_follows_the_sizes_is_no_constant():
    launches = [Launch("triton", "k", (1,), (64,), numbers=(("n", n), ("window", 100))) for n in range(30, 40)]
    outcomes = [Outcome(Status.RAN, launches=(each,), readings=Readings(constants=frozenset({9}))) for each in launches]
    assert constants_of(outcomes) == {9, 64, 100}


def test_the_constants_of_cuda_source(monkeypatch):
    monkeypatch.setattr(observation, "source_constants", set())
    note_cuda_source(b"""
#define TILE 48
#if __CUDA_ARCH__ >= 800
constexpr int kSlots = 3 * TILE;  // 777 in a comment: n > 778
__global__ void k(int n) { __shared__ float a[kSlots * 2], b[1500]; if (n <= 3000) a[0] = 1.5f; }
void run() { k<<<(n + 95) / 96, 96>>>(n); }""")
    assert observation.source_constants == {48, 144, 288, 1500, 3000, 96}


WINDOW = tl.constexpr(100)


@triton.jit
def last_columns(x, out, n, BLOCK: tl.constexpr, FAULTY: tl.constexpr):
    """Skips the blocks before the window, and if faulty one more where the window starts in a block's last column."""
    row, first = tl.program_id(0).to(tl.int64), tl.maximum(n - WINDOW, 0)
    total = tl.zeros([BLOCK], tl.float32)
    for start in range((first + FAULTY) // BLOCK * BLOCK, n, BLOCK):
        column = start + tl.arange(0, BLOCK)
        total += tl.load(x + row * n + column, (column >= first) & (column < n), other=0)
    tl.store(out + row, tl.sum(total))


def test_the_constants_of_python_source():
    assert in_python(last_columns.fn) >= {100}
    assert in_python(torch.add) == set()


@pytest.mark.parametrize("faulty", [True, False])
def test_a_fault_at_length_minus_window(faulty, monkeypatch):
    if current_device().is_emulated:  # the constants of another kernel change nothing
        monkeypatch.setattr(summing, "source_constants", {1024})

    def kernel(x):
        out = x.new_empty(len(x))
        last_columns[(len(x),)](x.contiguous(), out, x.shape[1], 512, int(faulty))
        return out

    sizes = {"m": verify.sizes(min=1, max=4), "n": verify.sizes(min=1, max=2000)}
    written = verify.tensor("m n", low=1, high=2, grad=False)
    report = verify.check(kernel, lambda x: x[:, -100:].sum(1), written, sizes=sizes, dtypes=["float32"], seed=0)
    assert report.verdict == ("fail" if faulty else "pass")
    assert not faulty or ", 611)" in report.text()


@triton.jit
def negate(x, out, n, stride, NARROW: tl.constexpr):
    first = tl.program_id(0) if NARROW == "position" else tl.program_id(0).to(tl.int64)
    i = first * 1024 + tl.arange(0, 1024)
    step = tl.cast(stride, tl.int32 if NARROW == "stride" else tl.int64)
    tl.store(out + i, -tl.load(x + i.to(tl.int64) * step, i < n), i < n)


@pytest.mark.parametrize(("narrow", "words"), [("", ""), ("position", "2,151,677,952"), ("stride", "2^31 in x")])
def test_a_position_or_a_single_stride_past_32_bits_is_found_with_no_gpu(narrow, words):
    def kernel(x):
        out = x.new_empty(len(x))
        negate[(triton.cdiv(len(x), 1024),)](x, out, len(x), x.stride(0), narrow)
        return out

    written = verify.tensor("n", grad=False)
    report = verify.check(kernel, torch.neg, written, sizes={"n": verify.sizes(min=1)}, dtypes=["bfloat16"])
    assert [(finding.id, finding.reach) for finding in report.findings] == [("launch:offsets", "edge")] * bool(narrow)
    assert all(words in finding.cause for finding in report.findings)


def dry_runs(*written):
    signature = describe([form(*written)], FLOATS).signature
    return [each.case for each in fixed_list(signature, 2**15, 10**6, huge=False) if each.plan.fit is Fit.DRY]


def test_no_dry_run_is_made_where_zeros_are_no_valid_input():
    assert dry_runs(verify.indices("m n", below=9))
    assert not dry_runs(verify.indices("m n", low=1, below=9))
    assert not dry_runs(verify.tensor("m n", low=1))


def test_a_dry_run_skips_the_copies_that_count_as_views():
    x, aten = torch.ones(2048, 1024).T, torch.ops.aten
    copies = [(aten.to.dtype, (x, torch.half)), (aten.contiguous.default, (x,)), (aten.reshape.default, (x, [-1]))]
    views = [(aten.to.dtype, (x, x.dtype)), (aten.contiguous.default, (x.T,)), (aten.reshape.default, (x.T, [-1]))]
    assert not any(dry_result(op, args, {}).any() for op, args in copies)
    assert all(dry_result(op, args, {}) is NotImplemented for op, args in views)


def test_every_form_has_a_case_in_which_no_two_tensors_have_the_same_strides():
    inputs = describe([form("m n"), form("m n", "m n", "m n")], FLOATS)
    cases = [each.case for each in fixed_list(inputs.signature, 2**15, 10**6, huge=False) if each.case.form == 1]
    assert any(len({inputs.geometry(arg).strides[0] for arg in case.args}) == 3 for case in cases)
