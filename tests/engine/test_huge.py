"""Cases too large for the oracle: the loose comparison finds gross faults, and never blames rounding."""

from dataclasses import replace

import pytest
import torch

import verify
from verify.runner.supervisor import Worker
from verify.runner.target import Options, Target
from verify.search.explorer import Explorer

DOUBLE = """
    class Double(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: 2 * x)
        @staticmethod
        def backward(ctx, grad):
            {backward}
    {name} = Double.apply
"""


@pytest.fixture
def run_as_huge(kernel_file):
    """Explores one case by the loose comparison, at a size that any machine has room for."""

    def run(source, sizes=(512, 512), grad=False):
        path = kernel_file(source)
        with Worker(Target(path.name, path=str(path)), Options(seed=0)) as worker:
            explorer = Explorer(worker, worker.describe(), lambda _: None)
            case = explorer.signature.blank().with_sizes(dict(zip("mn", sizes, strict=True))).with_tensors(grad=grad)
            return explorer.explore(replace(case, probes=("huge",))), explorer.findings()

    return run


@pytest.mark.parametrize(
    ("wrong", "cause", "elements"), [("True", "the kernel itself", 1), ("len(x) > 300", "m = 301", 1204)]
)
def test_it_stands_only_for_a_fault_of_size(run_as_huge, wrong, cause, elements):
    _, (found,) = run_as_huge(f"kernel = lambda x: -x if {wrong} else 2 * x")
    assert (found.failure.check, found.case.elements) == ("values", elements)
    assert cause in found.cause


def test_elements_that_rounding_tips_over_a_kink_are_forgiven():
    def reference(x):
        return (x * 7).floor() % 2

    spec = verify.tensor("m 64", low=-4, high=4)
    assert verify.check(lambda x: (x / (1 / 7)).floor() % 2, reference, spec, dtypes=["float32"], skip=["gradients"])


@pytest.mark.parametrize(
    ("reference", "kernel"),
    [
        ("(x - x.mean(1, True)).sum(1)", "(x - x.flip(1).mean(1, True)).flip(1).sum(1)"),
        ("x.sum(1) - x.sum(1)", "x.sum(1) - x.flip(1).cumsum(1)[:, -1]"),
    ],
)
def test_a_result_that_is_all_rounding_is_not_checked(run_as_huge, reference, kernel):
    outcome, found = run_as_huge(f"reference = lambda x: {reference}\nkernel = lambda x: {kernel}", (4096, 96))
    assert not found
    assert "cannot tell a fault from rounding" in outcome.gaps[0].why


def test_a_kernel_is_not_blamed_where_the_reference_loses_a_long_sum(run_as_huge):
    source = """
        dtypes = ["bfloat16"]
        reference = lambda x: sum(x.abs())
        kernel = lambda x: x.abs().sum(0)
    """
    outcome, found = run_as_huge(source, (2048, 1024))
    assert not found
    assert "cannot tell a fault from rounding" in outcome.gaps[0].why


def test_a_long_sum_that_only_the_kernel_loses_is_found(run_as_huge):
    source = """
        dtypes = ["bfloat16"]
        reference = lambda x: x.abs().sum(0)
        kernel = lambda x: x.abs().sum(0) * (len(x) < 2048)
    """
    _, (found,) = run_as_huge(source, (2048, 1024))
    assert "m = 2,048" in found.cause


def test_float64_results_past_the_range_of_float32_are_compared(run_as_huge):
    source = 'dtypes = ["float64"]\nreference = lambda x: x * 1e100\nkernel = lambda x: x * 1e50 * 1e50'
    outcome, _ = run_as_huge(source)
    assert (outcome.status, outcome.failures, outcome.gaps) == ("ran", (), ())


def test_the_backward_pass_is_compared_too(run_as_huge):
    backward = "return 2 * grad * (torch.arange(len(grad), device=grad.device) < 300)[:, None]"
    _, (found,) = run_as_huge(DOUBLE.format(name="kernel", backward=backward), grad=True)
    assert (found.failure.check, found.failure.backward) == ("gradients", True)
    assert "x.grad" in found.failure.message
    outcome, _ = run_as_huge(DOUBLE.format(name="kernel", backward="return 2 * grad"), grad=True)
    assert (outcome.status, outcome.failures, outcome.gaps) == ("ran", (), ())


@pytest.mark.parametrize("probes", [(), ("huge",)])
def test_a_device_fault_in_the_backward_pass_of_the_reference_ends_the_worker(kernel_file, probes):
    backward = 'raise RuntimeError("CUDA error: an illegal memory access was encountered")'
    path = kernel_file(DOUBLE.format(name="reference", backward=backward) + "    kernel = lambda x: 2 * x")
    with Worker(Target(path.name, path=str(path)), Options(seed=0)) as worker:
        signature = worker.describe().signature
        case = signature.resolve(replace(signature.blank().with_tensors(grad=True), probes=probes))
        outcome = worker.run(case, 10)
    assert (outcome.status, outcome.failures, outcome.fatal) == ("dropped", (), True)
    assert "the reference cannot be differentiated" in outcome.gaps[0].why


@pytest.mark.gpu
def test_a_backward_pass_with_no_room_is_not_checked(run_as_huge):
    rows = torch.cuda.mem_get_info()[1] // 4096 // 4 // 6  # six float32 tensors of this size would fill the card
    outcome, found = run_as_huge("kernel = lambda x: 2 * x", (rows, 4096), grad=True)
    assert (outcome.status, found) == ("unchecked", [])
    assert "GB of free memory" in outcome.gaps[0].why
