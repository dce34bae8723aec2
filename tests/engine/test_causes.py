"""A failure is laid to its real cause, where another one is at hand."""

import re

import pytest
import torch
from hypothesis import strategies as st

import verify
from verify.replay import replay
from verify.search.store.cases import saved_from_json

PLAIN = {"dtypes": ["float32"], "skip": ["gradients"]}
TUNED = """
    import triton, triton.language as tl
    @triton.autotune([triton.Config({{"TIMES": times}}) for times in {configs}], key=[])
    @triton.jit
    def scale(x, out, n, TIMES: tl.constexpr):
        i = tl.program_id(0).to(tl.int64) * 1024 + tl.arange(0, 1024)
        tl.store(out + i, TIMES * tl.load(x + i, i < n, 0), i < n)
    def kernel(x):
        out = torch.empty_like(x := x.contiguous())
        scale[(triton.cdiv(x.numel(), 1024),)](x, out, x.numel())
        return out
"""


@pytest.mark.parametrize(("configs", "check"), [((3, 2), "state"), ((2, 3), "state"), ((3, 4), "values")])
def test_a_bad_config_is_named_wherever_it_stands(check_source, configs, check):
    (finding,) = check_source(TUNED.format(configs=configs), examples=3).findings
    assert finding.check == check
    assert ("TIMES=3" in finding.message) == (check == "state")
    assert [again.check for again in replay(saved_from_json(finding.case)).findings] == [check]


def test_running_out_of_shared_memory_while_loading_is_a_failed_launch(check_source):
    source = """
        import triton
        def kernel(x):
            raise triton.OutOfResources(300_000, 232_448, "shared memory")
    """
    assert [finding.check for finding in check_source(source, examples=1).findings] == ["launch"]


def test_a_fault_that_the_reference_shares_is_a_note(check_source):
    subject = check_source("kernel = reference = lambda x: x * (3 if x.stride(1) == 2 and x.shape[1] > 1 else 2)")
    assert subject.verdict == "pass"
    assert any("reference's own result changes" in note for note in subject.notes)


def test_rare_values_are_no_threshold_of_size():
    report = verify.check(lambda x: torch.where(x.abs() < 1e-4, 0, x), torch.clone, "n", **PLAIN)
    (finding,) = report.findings
    assert "values" in finding.cause


def test_a_wrong_sign_is_not_reported_again_between_masks():
    report = verify.check(lambda x: x.amax(1).clamp(min=0), lambda x: x.amax(1), "m n", **PLAIN)
    assert [finding.check for finding in report.findings] == ["values"]


def test_tf32_is_named_and_the_search_goes_on_behind_it():
    def kernel(a, b):
        a, b = ((x.view(torch.int32) & -(2**13)).view(torch.float32) for x in (a, b))
        return a[:, :40] @ b[:40]

    rounding, cut = verify.check(kernel, torch.mm, "m k", "k n", **PLAIN).findings
    assert 'precision="tf32"' in rounding.cause
    assert "k = 41" in cut.cause


def test_an_expanded_axis_is_no_second_cause_of_a_fault_at_equal_values():
    def kernel(x):
        return x.masked_fill((x[:, :1] - x[:, 1:2] == 0) & (x[:, :1] != 0), 0)

    (finding,) = verify.check(kernel, torch.clone, "m n+2", dtypes=["float64"], skip=["gradients"]).findings
    assert "ties" in finding.cause


@pytest.mark.parametrize(
    ("kernel", "reference"),
    [(lambda x, y: x.clamp(min=0) + 0 * y, lambda x, y: x + 0 * y), (lambda x, y: x * 1, lambda x, y: x + y / 64)],
    ids=["a zero", "an ignored input"],
)
def test_a_narrow_type_is_not_blamed_for_other_faults(kernel, reference):
    report = verify.check(kernel, reference, "n", "n", **PLAIN, fail_on="ordinary", examples=30)
    assert report.findings
    assert not any("arithmetic in" in finding.cause for finding in report.findings)


def test_a_bias_on_every_input_is_ordinary():
    def kernel(x):
        return (x.float().sin() * 1.003).to(x.dtype)

    for seed in (1, 2):
        (finding,) = verify.check(kernel, torch.sin, "m n", dtypes=["bfloat16"], skip=["gradients"], seed=seed).findings
        assert finding.reach == "ordinary"


@pytest.mark.parametrize(
    ("kernel", "reference", "words"),
    [
        (lambda x: x.nan_to_num(0, torch.inf, -torch.inf), torch.clone, "drop NaN"),
        (lambda x: x + 0 * x.isnan().any() / ~x.isnan().any() if len(x) else x * 1, torch.clone, ""),
        (lambda x: x.sum() + (len(x) == 0), torch.sum, ""),
        (lambda x: x.sum() * len(x) * (1 / len(x)), torch.sum, "return before the launch"),
    ],
    ids=["a dropped NaN", "a NaN that spreads", "a wrong empty sum", "a crash on nothing"],
)
def test_a_repair_fits_its_finding_or_is_left_out(kernel, reference, words):
    (finding,) = verify.check(kernel, reference, "n", **PLAIN).findings
    assert finding.reach == "edge"
    assert words in finding.repair if words else not finding.repair


def test_built_inputs_are_shown_and_blamed_as_they_were_built():
    def make(most, mode):
        return torch.randn(int(torch.randint(most, 2 * most, ()))), mode

    inputs = verify.built_by(make, most=verify.sizes(min=1, max=60), mode=st.sampled_from([0, 5]))
    report = verify.check(lambda x, mode: x + (len(x) % 8 > 0), lambda x, mode: x * 1, inputs, **PLAIN, examples=50)
    (finding,) = report.findings
    most, seed = map(int, re.findall(r"\d+", finding.inputs[0]))
    torch.manual_seed(seed)
    shape = str(tuple(make(most, 0)[0].shape))
    assert [line.split()[:2] for line in finding.inputs[1:]] == [["x", shape], ["mode", "0"]]
    assert f"x {shape}" in finding.cause
