"""A failure is laid to its real cause, where another one is at hand."""

import pytest
import torch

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
