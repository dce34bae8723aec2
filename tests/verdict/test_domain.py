"""`ordinary` keeps near the stated sizes and signs, and a finding says how to forbid a freedom that was inferred."""

import pytest
import torch

import verify

PLAIN = {"dtypes": ["float32"], "skip": ["gradients", "special-values"], "seed": 0}


def decay(rate, kernel=lambda x, rate: x * rate.clamp(max=0).exp(), **keywords):
    x = torch.linspace(-1, 1, len(rate))
    return verify.check(kernel, lambda x, rate: x * rate.exp(), x, rate, **PLAIN, examples=100, **keywords)


def test_a_fault_that_needs_the_other_sign_is_edge_and_names_its_argument():
    report = decay(-torch.linspace(1, 2, 40))
    finding = report.findings[0]
    assert (finding.id, finding.reach) == ("values:sign:rate", "edge")
    assert 'give rate as verify.tensor("m", high=0)' in report.text()
    assert any(note.startswith("rate is negative") for note in report.subjects[0].notes)
    assert decay(-torch.linspace(1, 2, 40), fail_on="ordinary").verdict == "pass"


def test_a_few_elements_promise_no_sign():
    assert decay(-torch.linspace(1, 2, 15)).reach == "ordinary"


def test_a_fault_within_the_kept_sign_stays_ordinary():
    report = decay(-torch.linspace(1, 2, 40), lambda x, rate: x * rate.exp() + len(x) % 8)
    assert [(finding.id, finding.reach) for finding in report.findings] == [("values:tail", "ordinary")]
    assert report.findings[0].forbid == 'sizes = {"m": verify.sizes(multiple_of=8)}, for x.shape[0]'


@pytest.mark.parametrize(
    ("stated", "limit", "reach"), [(64, 8000, "ordinary"), (64, 8192, "edge"), (1024, 16000, "ordinary")]
)
def test_an_axis_is_ordinary_up_to_8192_or_16_times_its_stated_size(stated, limit, reach):
    def check(**keywords):
        example = torch.linspace(-1, 1, stated)
        return verify.check(lambda x: x * (2 + (len(x) > limit)), lambda x: 2 * x, example, **PLAIN, **keywords)

    assert [(finding.id, finding.reach) for finding in check().findings] == [("values:large", reach)]
    assert check(fail_on="ordinary").verdict == ("fail" if reach == "ordinary" else "pass")


@pytest.mark.parametrize(("is_asked", "reach"), [(True, "stated"), (False, "edge")])
def test_a_declined_gradient_is_stated_only_if_an_example_requires_it(is_asked, reach):
    class Scale(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x, by: ctx.save_for_backward(by) or x * by)
        backward = staticmethod(
            torch.autograd.function.once_differentiable(lambda c, up: (up * c.saved_tensors[0], None))
        )

    x, by = (torch.linspace(-1, end, 20).requires_grad_(is_asked) for end in (1, 2))
    report = verify.check(Scale.apply, lambda x, by: x * by, x, by, dtypes=["float32"], examples=30)
    assert [(finding.id, finding.reach) for finding in report.findings] == [("gradients:general", reach)]
    assert ("grad=False" in report.findings[0].forbid) != is_asked
