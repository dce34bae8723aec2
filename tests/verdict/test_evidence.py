"""A pass is built from evidence, and any kind that is missing denies it."""

import dataclasses
import textwrap

import pytest

from verify.model.options import Options
from verify.model.reach import Reach
from verify.model.target import Target
from verify.search.evidence import Evidence, Phase
from verify.search.explorer import Explorer
from verify.search.phases import search
from verify.search.verdict import demands_of, obstacle_to_a_pass
from verify.workers.supervisor import Worker

SOLUTION = """
    import torch, triton, triton.language as tl

    @triton.jit
    def twice(out, x, n):
        i = tl.program_id(0).to(tl.int64) * 1024 + tl.arange(0, 1024)
        tl.store(out + i, 2 * tl.load(x + i, i < n, 0), i < n)

    class Model(torch.nn.Module):
        def forward(self, x):
            return 2 * x

    class ModelNew(torch.nn.Module):
        def forward(self, x):
            out = x.new_empty(x.shape)
            twice[(triton.cdiv(x.numel(), 1024),)](out, x.contiguous(), x.numel())
            return out

    def get_inputs():
        return [torch.randn(96)]
"""


@pytest.fixture(scope="module", params=["edge", "stated"])
def passing(request, tmp_path_factory):
    """The demands and the evidence of a solution that passes."""
    (path := tmp_path_factory.mktemp("evidence") / "solution.py").write_text(textwrap.dedent(SOLUTION))
    options = Options(seed=0, examples=60, fail_on=Reach(request.param))
    with Worker(Target(path.name, path=str(path)), options) as worker:
        search(explorer := Explorer(worker, worker.load()))
    explorer.evidence.finished.add(Phase.WHOLE_RUN)
    demands = demands_of(explorer.loaded, explorer.keeps_to_the_stated, is_fuzzing=False)
    assert explorer.faults() == []
    assert obstacle_to_a_pass(demands, explorer.evidence) is None
    return demands, explorer.evidence


@pytest.mark.parametrize("kind", [each.name for each in dataclasses.fields(Evidence)])
def test_without_any_one_kind_there_is_no_pass(passing, kind):
    demands, evidence = passing
    assert obstacle_to_a_pass(demands, dataclasses.replace(evidence, **{kind: getattr(Evidence(), kind)}))


def test_each_phase_and_each_kernel_is_needed(passing):
    demands, evidence = passing
    assert len(evidence.main_path) == 2
    for phase in demands.phases:
        assert obstacle_to_a_pass(demands, dataclasses.replace(evidence, finished=evidence.finished - {phase}))
    for name in evidence.main_path:
        fewer = evidence.judged_kernels - {name}
        assert obstacle_to_a_pass(demands, dataclasses.replace(evidence, judged_kernels=fewer))
