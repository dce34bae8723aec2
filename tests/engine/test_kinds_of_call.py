"""Kernels are checked as they are written: each way of calling one passes when right and fails when wrong."""

import pytest
import torch

import verify


@torch.library.custom_op("verify_tests::scaled", mutates_args=())
def scaled(x: torch.Tensor, by: float) -> torch.Tensor:
    return torch.empty_like(x).copy_(x * by)


def in_place(x, y, off):
    x += y * off


def nested(x, off):
    return {"twice": 2 * x, "parts": [x.sum(-1), (x * off,)]}


MASK = verify.tensor("n", dtype=torch.bool)
CALLS = {
    "operator": lambda off: (torch.ops.verify_tests.scaled, lambda x, by: x * by * off, ["n", 0.5], {}),
    "keywords": lambda off: (
        lambda x, *, dim: x.sum(dim) * off,
        torch.sum,
        ["m n"],
        {"kwargs": {"dim": 1}},
    ),
    "nested": lambda off: (lambda x: nested(x, off), lambda x: nested(x, 1), ["m n"], {}),
    "named tuple": lambda off: (lambda x: (x.amax(0) * off, x.argmax(0)), lambda x: x.detach().max(0), ["m n"], {}),
    "in place": lambda off: (lambda x, y: in_place(x, y, off), torch.Tensor.add_, ["n", "n"], {}),
    "out": lambda off: (
        lambda x, out: torch.mul(x, 2 * off, out=out),
        lambda x, out: torch.add(x, x, out=out),
        ["n", "n"],
        {"mutates": [1]},
    ),
    "integers": lambda off: (lambda x: x * 2 * off, lambda x: x + x, ["n"], {"dtypes": [torch.int32]}),
    "mask": lambda off: (lambda x, m: torch.where(m, 0, x * off), lambda x, m: x.masked_fill(m, 0), ["n", MASK], {}),
    "count": lambda off: (lambda x, n: x * n * off, lambda x, n: x * x.numel(), ["m n", verify.size_of("m*n")], {}),
    "mixed dtypes": lambda off: (lambda x, y: x + y * off, torch.add, ["n", verify.tensor("n", dtype="fp64")], {}),
}


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize(("off", "checks"), [(1, []), (2, ["values"])])
def test_a_call(name, off, checks):
    kernel, reference, inputs, keywords = CALLS[name](off)
    report = verify.check(kernel, reference, *inputs, examples=8, **keywords)
    assert report.verdict != "error", report
    assert [finding.check for finding in report.findings] == checks, report
