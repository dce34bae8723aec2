"""With no GPU, the stated size is judged or there is no pass."""

import pytest

import verify

pytestmark = pytest.mark.no_gpu

SOLUTION = """
import torch, triton, triton.language as tl

@triton.jit
def doubled(out, x, count):
    places = tl.program_id(0).to(tl.int64) * 4096 + tl.arange(0, 4096)
    tl.store(out + places, 2 * tl.load(x + places, places < count, 0.0), places < count)

class Model(torch.nn.Module):
    def forward(self, x):
        return 2 * x

class ModelNew(torch.nn.Module):
    def forward(self, x):
        out = torch.empty_like(x)
        doubled[(min(triton.cdiv(x.numel(), 4096), {programs}),)](out, x, x.numel())
        return out

def get_inputs():
    return [torch.randn({count})]
"""


@pytest.fixture
def check(tmp_path):
    def run(count, programs, **keywords):
        (tmp_path / "solution.py").write_text(SOLUTION.format(count=count, programs=programs))
        return verify.check_file(tmp_path / "solution.py", fail_on="stated", **keywords).subjects[0]

    return run


def test_a_large_one_is_judged_in_full(check):
    assert check(2**23 + 1, programs=2049).verdict == "pass"
    assert check(2**23 + 1, programs=2048).reach == "stated"


def test_one_that_is_too_large_passes_only_on_request(check):
    subject = check(2**30, programs=2**20)
    assert (subject.verdict, "--allow-smaller" in subject.error) == ("error", True)
    subject = check(2**30, programs=2**20, allow_smaller=True)
    assert (subject.verdict, subject.settings["allow_smaller"]) == ("pass", True)
