"""A module's parameters and buffers are varied and compared, whatever other tensors it holds."""

import textwrap

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import verify
from verify.modes.device import device_name

FEW = {"dtypes": ["float32"], "examples": 12, "fail_on": "ordinary", "seed": 0}


def ids(kernel, reference):
    report = verify.check(kernel, reference, torch.linspace(-2, 3, 96).view(12, 8).sin(), **FEW)
    assert report.verdict != "error", report.text()
    return [finding.id for finding in report.findings]


def like(base, forward, **held):
    module = type("Kernel", (base,), {"forward": forward})(8)
    for name, make in held.items():
        setattr(module, name, make(module).to(device_name()))
    return module


@pytest.mark.parametrize("scratch", [1, 8, 64])
def test_scratch_memory_hides_no_ignored_weight(scratch):
    kernel = like(nn.LayerNorm, lambda self, x: F.layer_norm(x, (8,)), scratch=lambda _: torch.zeros(scratch))
    assert ids(kernel, nn.LayerNorm(8)) == ["values:general"]


def test_a_table_that_both_sides_read_hides_none_either():
    table = {"table": lambda _: torch.arange(8.0)}
    reference = like(nn.LayerNorm, lambda self, x: nn.LayerNorm.forward(self, x) + self.table, **table)
    kernel = like(nn.LayerNorm, lambda self, x: F.layer_norm(x, (8,)) + self.table, **table)
    assert ids(kernel, reference) == ["values:general"]


def test_a_copy_of_a_weight_is_no_fault_and_is_reported_as_not_checked():
    def forward(self, x):
        return F.layer_norm(x, (8,)) * self.packed[0] + self.packed[1]

    kernel = like(nn.LayerNorm, forward, packed=lambda self: torch.stack([self.weight, self.bias]).detach())
    report = verify.check(kernel, nn.LayerNorm(8), torch.randn(12, 8), **FEW)
    assert report.verdict == "pass", report.text()
    assert any("self.weight" in gap.why for gap in report.not_checked)


def by_assignment(self, x, correction=1):
    self.running_mean = 0.9 * self.running_mean + 0.1 * x.detach().mean(0)
    self.running_var = 0.9 * self.running_var + 0.1 * x.detach().var(0, correction=correction)
    return F.batch_norm(x, None, None, self.weight, self.bias, True)


@pytest.mark.parametrize(
    ("forward", "is_right"),
    [
        (lambda s, x: F.batch_norm(x, s.running_mean, s.running_var, s.weight, s.bias, True), True),
        (by_assignment, True),
        (lambda s, x: by_assignment(s, x, correction=0), False),
        (lambda s, x: F.batch_norm(x, None, None, s.weight, s.bias, True), False),
    ],
    ids=["in place", "by assignment", "biased variance", "not updated"],
)
def test_running_statistics_are_judged(forward, is_right):
    assert (ids(like(nn.BatchNorm1d, forward), nn.BatchNorm1d(8)) == []) == is_right


def test_running_statistics_keep_the_traced_tolerance():
    report = verify.check(nn.BatchNorm1d(8), nn.BatchNorm1d(8), torch.randn(12, 8), **FEW)
    assert report.verdict == "pass"
    assert not any("stable code" in note for note in report.subjects[0].notes)


def test_buffers_are_varied():
    kernel = like(nn.BatchNorm1d, lambda s, x: x * (1 + s.eps) ** -0.5 * s.weight + s.bias).eval()
    assert ids(kernel, nn.BatchNorm1d(8).eval()) == ["values:general"]


def test_a_module_with_no_such_buffer_is_no_pass():
    report = verify.check(nn.BatchNorm1d(8, track_running_stats=False), nn.BatchNorm1d(8), torch.randn(12, 8), **FEW)
    assert report.verdict == "error"
    assert "self.running_mean" in report.subjects[0].error


@pytest.mark.parametrize(("widest", "verdict"), [(4096, "pass"), (1024, "fail")])
def test_buffers_are_judged_at_the_stated_size_of_a_module_that_is_scaled_down(tmp_path, widest, verdict):
    source = f"""
        import torch

        class Model(torch.nn.Module):
            def __init__(self, width):
                super().__init__()
                self.linear, self.norm = torch.nn.Linear(width, width), torch.nn.BatchNorm1d(width)
            def forward(self, x):
                return self.norm(self.linear(x))

        class ModelNew(Model):
            def forward(self, x):
                out = super().forward(x)
                self.norm.running_mean[{widest}:] = 0
                return out

        get_inputs, get_init_inputs = lambda: [torch.randn(12, 1280)], lambda: [1280]
        """
    (path := tmp_path / "wide.py").write_text(textwrap.dedent(source))
    report = verify.check_file(path, fail_on="stated", allow_torch=True)
    assert report.verdict == verdict, report.text()
    assert any("parameters are large" in note for note in report.subjects[0].notes)
