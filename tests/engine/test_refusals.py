"""A refusal, a finding and a case that cannot be checked are never mixed up."""

import pytest
import torch

import verify


def double(x):
    return 2 * x


def contiguous_only(x):
    assert x.is_contiguous()
    return 2 * x


def test_a_refusal_is_no_finding_and_is_described():
    subject = verify.assert_matches(lambda x: contiguous_only(x), double, "m n").subjects[0]
    assert subject.refused > 0
    assert subject.cases == 200
    assert any(refusal.startswith("every non-contiguous x") for refusal in subject.refusals)


def test_strict_makes_a_refusal_a_finding():
    (finding,) = verify.check(lambda x: contiguous_only(x), double, "m n", strict=True, examples=30).findings
    assert "refuses" in finding.message


def test_the_search_moves_to_what_is_accepted_and_finds_the_fault_there():
    def picky(x):
        if x.dtype != torch.float16 or x.shape[0] % 16 or x.shape[1] % 16:
            raise ValueError("float16 in multiples of 16")
        return torch.where(x.isnan(), 0, 2 * x)

    report = verify.check(picky, double, "m n")
    assert [finding.check for finding in report.findings] == ["special-values"]
    assert report.subjects[0].cases >= 50


def test_refusing_everything_is_no_pass():
    def kernel(x):
        raise NotImplementedError("later")

    report = verify.check(kernel, double, "n")
    assert report.verdict == "error"
    assert "refused every case: NotImplementedError: later" in report.subjects[0].error
    with pytest.raises(AssertionError, match="refused every case"):
        verify.assert_matches(kernel, double, "n")


def test_a_reference_that_always_raises_is_no_pass():
    report = verify.check(lambda x: x, lambda x: 1 / 0, "n")
    assert "the reference rejected every case: ZeroDivisionError" in report.subjects[0].error


def test_an_error_out_of_torch_is_no_refusal():
    (finding,) = verify.check(lambda x: 2 * x.view(-1).view(x.shape), double, "m n", examples=60).findings
    assert finding.check == "crash"
    assert "strides of x" in finding.cause


def test_a_layout_that_the_reference_rejects_too_is_dropped():
    assert verify.check(lambda x: x.view(-1) * 2, lambda x: 2 * x.view(-1), "m n", examples=60)


def test_running_out_of_memory_is_not_checked():
    def greedy(x):
        return 2 * x if x.numel() < 1000 else x.new_empty(2**50)

    report = verify.assert_matches(greedy, double, "n", dtypes=["float32"])
    assert any("out of memory" in gap.why for gap in report.not_checked)


def test_an_oracle_out_of_memory_blames_no_kernel():
    def reference(x):
        x.new_empty(2**50 if x.element_size() == 8 and x.numel() > 1000 else 0)
        return torch.from_numpy(x.detach().cpu().numpy() + 1e4 - 1e4).to(x.device)  # only this is run in float64

    report = verify.assert_matches(torch.clone, reference, "n", dtypes=["float32"], skip=["special-values"])
    assert any("out of memory" in gap.why for gap in report.not_checked)


@pytest.mark.parametrize(
    ("inputs", "keywords", "words"),
    [
        (["m, n"], {}, "cannot read 'm,'"),
        ([], {}, "no inputs"),
        (["n", "n"], {}, "does not fit the 2 inputs"),
        (["n"], {"dtypes": ["float33"]}, "Did you mean 'float32'"),
        (["n"], {"skip": ["gradient"]}, "Did you mean 'gradients'"),
        (["n"], {"sizes": {"k": verify.sizes(max=4)}}, "unknown axis"),
        (["n"], {"mutates": [3]}, "mutates names 3"),
        (["n"], {"examples": 0}, "examples must be"),
        (["1000000 1000000"], {}, "the limit is"),
    ],
)
def test_a_bad_call_names_its_cause(inputs, keywords, words):
    with pytest.raises(verify.UsageError, match=words):
        verify.check(lambda x: x, double, *inputs, **keywords)


def test_a_check_leaves_the_callers_seed_alone():
    torch.manual_seed(5)
    state = torch.get_rng_state()
    verify.check(lambda x: 2 * x, double, "n", examples=5)
    assert torch.equal(state, torch.get_rng_state())


def test_one_seed_is_one_run():
    def cases_of(seed):
        seen = []
        verify.check(
            lambda x: seen.append((x.shape, x.stride(), x.sum().isnan().item())) or 2 * x, double, "n", seed=seed
        )
        return seen

    assert cases_of(3) == cases_of(3) != cases_of(4)


def raises_in_any_words(x):
    raise ValueError("bananas")


def checks_through_torch(x):
    torch._check(x.ndim == 5)


def unpacks_another_rank(x):
    _rows, _columns = x.shape


def slips_in_the_words_of_a_refusal(x):
    return x.size(0, "unsupported: it must be as expected")


def wraps_a_slip(x):
    try:
        return 1 / 0
    except ZeroDivisionError as error:
        raise ValueError("unsupported") from error


@pytest.mark.parametrize(
    ("raising", "verdict"),
    [
        (raises_in_any_words, "pass"),
        (checks_through_torch, "pass"),
        (unpacks_another_rank, "pass"),
        (slips_in_the_words_of_a_refusal, "fail"),
        (wraps_a_slip, "fail"),
    ],
)
def test_a_refusal_is_told_by_where_it_comes_from(raising, verdict):
    report = verify.check(lambda x: raising(x) if len(x) > 20 else 2 * x, double, "n", dtypes=["float32"], examples=60)
    assert report.verdict == verdict
    assert (report.subjects[0].refused > 0) == (verdict == "pass")


def test_sizes_that_the_kernel_wants_equal_move_together():
    widths = set()

    def kernel(x, y):
        assert x.shape[1] == y.shape[1]
        widths.add(x.shape[1])
        return torch.cat([x, y], 1)

    examples = torch.linspace(-1, 1, 48).view(2, 3, 8)
    verify.assert_matches(kernel, lambda x, y: torch.cat([x, y], 1), *examples, dtypes=["float32"], examples=80)
    assert len(widths) > 5
