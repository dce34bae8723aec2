"""A module that was scaled down for the search is timed at its stated sizes too."""

import pytest

from verify.model.options import Options
from verify.modes.active import running_kernels
from verify.problem.load import load
from verify.problem.targets import file_target
from verify.timing import sizes
from verify.timing.contest import Contest
from verify.timing.job import Job
from verify.timing.work import work_of_case

MODULE = """
import torch

Model = ModelNew = torch.nn.Linear

def get_init_inputs():
    return [1056, 1056]

def get_inputs():
    return [torch.rand(4, 1056)]
"""


@pytest.mark.no_gpu
def test_a_gpu_would_time_the_stated_module(tmp_path, monkeypatch):
    (path := tmp_path / "wide.py").write_text(MODULE)
    target = file_target(str(path))
    monkeypatch.setattr(sizes, "current_mode", lambda: "gpu")
    with running_kernels():
        stated, smaller = sizes.sizes_of(load(target, Options())[0], Job((target,)))
    assert (stated.candidate.kernel.function.in_features, stated.label) == (1056, "4x1056-float32")
    assert smaller.candidate.kernel.function.in_features < 1056
    assert Contest(work_of_case(stated.candidate, stated.case), (), {}).run("it").median > 0
