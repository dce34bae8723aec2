"""Large cases get one call and no copies, and the same comparison as any other."""

import pytest
import torch

import verify
from verify.model.options import Options
from verify.model.outcome import Status
from verify.model.plan import Experiment, Fit, Plan
from verify.model.remarks import Reason
from verify.model.target import Target
from verify.modes.device import current_mode
from verify.report.causes import cause_text
from verify.report.failures import failure_text
from verify.search.explorer import Explorer
from verify.workers.supervisor import Worker

DOUBLE = """
    class Double(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: 2 * x)
        @staticmethod
        def backward(ctx, grad):
            {backward}
    {name} = Double.apply
"""


def huge_case(signature, sizes=(512, 512), grad=False):
    """Planned as a large one, at a size that any machine has room for."""
    case = signature.blank().with_sizes(dict(zip("mn", sizes, strict=True))).with_tensors(grad=grad)
    return Experiment(signature.resolve(case), Plan(fit=Fit.LARGE))


@pytest.fixture
def worker_for(kernel_file):
    return lambda source: Worker(Target("kernel", path=str(kernel_file(source))), Options(seed=0))


@pytest.fixture
def outcome_of(worker_for):
    def run(source, *args, **kwargs):
        with worker_for(source) as worker:
            return worker.run(huge_case(worker.load().signature, *args, **kwargs), 60)

    return run


def is_clean(outcome):
    return (outcome.status, outcome.failures, outcome.gaps) == (Status.RAN, (), ())


@pytest.mark.parametrize(
    ("wrong", "cause", "elements"), [("True", "the kernel itself", 1), ("len(x) > 300", "m = 301", 301)]
)
def test_it_stands_only_for_a_fault_of_size(worker_for, wrong, cause, elements):
    with worker_for(f"kernel = lambda x: -x if {wrong} else 2 * x") as worker:
        explorer = Explorer(worker, worker.load())
        explorer.explore(huge_case(explorer.signature))
        explorer.explain()
    (found,) = explorer.faults()
    assert (found.failure.check, found.experiment.case.elements) == ("values", elements)
    assert cause in cause_text(found)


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
def test_a_result_that_is_all_rounding_passes(outcome_of, reference, kernel):
    source = f"reference = lambda x: {reference}\nkernel = lambda x: {kernel}"
    assert is_clean(outcome_of(source, (4096, 96)))


def test_a_row_that_rounding_tips_over_a_kink_is_forgiven(outcome_of):
    source = """
        dtypes = ["float16"]
        reference = lambda x: x * (x.sum(1, True) > 10)
        kernel = lambda x: x * (x.float().sum(1, True) > 10)
    """
    assert is_clean(outcome_of(source, (8192, 256)))


def test_one_wrong_row_is_found(outcome_of):
    kernel = "kernel = lambda x: 2 * x * (torch.arange(len(x), device=x.device) != 5000)[:, None]"
    (failure,) = outcome_of(kernel, (5200, 256)).failures
    assert failure_text(failure).startswith("out[5000, ")


def test_a_nan_at_the_edge_of_the_domain_is_forgiven(outcome_of):
    source = """
        dtypes = ["bfloat16"]
        reference = lambda x: (x * 3 - 1.125 - x * x).sqrt()
        kernel = lambda x: (x.float() * 3 - 1.125 - x.float() ** 2).sqrt().to(x.dtype)
    """
    assert is_clean(outcome_of(source))


def test_a_long_sum_is_held_against_the_kernel_only_if_the_reference_keeps_it(outcome_of):
    source = 'dtypes = ["bfloat16"]\nreference = lambda x: {}\nkernel = lambda x: {}'
    kept, lost, sizes = "x.abs().sum(0)", "sum(x.abs())", (1024, 64)
    assert is_clean(outcome_of(source.format(lost, kept), sizes))
    assert [failure.check for failure in outcome_of(source.format(kept, lost), sizes).failures] == ["values"]


def test_an_error_of_a_thousandth_is_found(outcome_of):
    (failure,) = outcome_of("kernel = lambda x: 2.002 * x").failures
    assert failure.mismatch.wrong == 512 * 512


def test_float64_results_past_the_range_of_float32_are_compared(outcome_of):
    source = 'dtypes = ["float64"]\nreference = lambda x: x * 1e100\nkernel = lambda x: x * 1e50 * {}'
    assert is_clean(outcome_of(source.format("1e50")))
    assert outcome_of(source.format("1e51")).failures


def test_the_backward_pass_is_compared_too(outcome_of):
    backward = "return 2 * grad * (torch.arange(len(grad), device=grad.device) < 300)[:, None]"
    (failure,) = outcome_of(DOUBLE.format(name="kernel", backward=backward), grad=True).failures
    assert (failure.check, failure.backward) == ("gradients", True)
    assert "x.grad" in failure_text(failure)
    assert is_clean(outcome_of(DOUBLE.format(name="kernel", backward="return 2 * grad"), grad=True))


@pytest.mark.parametrize("large", [False, True])
def test_a_device_fault_in_the_backward_pass_of_the_reference_ends_the_worker(worker_for, large):
    backward = 'raise RuntimeError("CUDA error: an illegal memory access was encountered")'
    with worker_for(DOUBLE.format(name="reference", backward=backward) + "    kernel = lambda x: 2 * x") as worker:
        outcome = worker.run(
            huge_case(worker.load().signature, grad=True).planned(fit=Fit.LARGE if large else Fit.WHOLE), 60
        )
    assert (outcome.status, outcome.failures, outcome.fatal) == (Status.DROPPED, (), True)
    assert outcome.gaps[0].remark.reason is Reason.REFERENCE_HAS_NO_GRADIENT


@pytest.mark.gpu
def test_a_backward_pass_with_no_room_is_not_checked(outcome_of):
    rows = torch.cuda.get_device_properties(0).total_memory // 4096 // 4 // 6  # six such tensors would fill the card
    outcome = outcome_of("kernel = lambda x: 2 * x", (rows, 4096), grad=True)
    assert outcome.status is Status.UNCHECKED
    assert outcome.gaps[0].remark.reason is Reason.NO_ROOM_FOR_BACKWARD


@pytest.mark.skipif(current_mode() == "gpu", reason="a GPU says when it is out of memory")
def test_a_gather_over_short_axes_is_stopped_before_it_takes_gigabytes(worker_for):
    source = """
        import verify
        def kernel(pages, table):
            return pages[table].amax((1, 2))
        reference, inputs = kernel, ("2 1024", verify.indices("m n", below=2))
    """
    with worker_for(source) as worker:
        signature = worker.load().signature
        small, vast = (worker.run(huge_case(signature, (n, n)).planned(fit=Fit.WHOLE), 60) for n in (64, 200))
    assert is_clean(small)
    assert (vast.status, vast.why.reason) == (Status.UNCHECKED, Reason.REFERENCE_TOO_LARGE)
