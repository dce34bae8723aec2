"""Every op is a well-behaved torch operator."""

import functools
import inspect
import pickle
from pathlib import Path

import pytest
import torch
from torch.autograd import forward_ad
from torch.utils._python_dispatch import TorchDispatchMode

from verify.modes.device import device_name

DEVICE = device_name()


def seeded(function):
    def call(*args):
        torch.manual_seed(1)
        return function(*args)

    return call


class Calls(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator.namespace.startswith("kernels_"):
            self.seen.append((operator, args))
        return operator(*args, **(kwargs or {}))


def copied(args, grad):
    return tuple(x.detach().clone().requires_grad_(grad and x.requires_grad) if torch.is_tensor(x) else x for x in args)


def test_opcheck(op, monkeypatch):
    # opcheck looks for written inputs with allclose, which torch lacks for 8-bit floats.
    allclose = torch.allclose
    monkeypatch.setattr(torch, "allclose", lambda x, y, **options: allclose(x.double(), y.double(), **options))
    with Calls() as calls:
        op.results(op.function, op.arguments())
    (forward, args), *later = calls.seen
    torch.library.opcheck(forward, copied(args, grad=True))
    for operator, args in later:
        torch.library.opcheck(operator, copied(args, grad=False), test_utils=("test_schema", "test_faketensor"))


def test_opcheck_of_the_operators_for_numbers_and_for_out(kernels):
    x, y, out = torch.randn(3, 4, 5, device=DEVICE)
    with Calls() as calls:
        kernels.add(x.requires_grad_(), 2.0)
        kernels.axpy(2.0, x.detach(), y, out=out)
    assert len(calls.seen) == 2
    for operator, args in calls.seen:
        torch.library.opcheck(operator, copied(args, grad=True))


def test_compiles_whole_for_any_size(op):
    torch.compiler.reset()
    compiled = torch.compile(lambda *args: op.function(*args), fullgraph=True, dynamic=True, backend="aot_eager")
    for size in (3, 5):
        args = op.arguments(size=size)
        torch.testing.assert_close(op.results(seeded(compiled), args), op.results(seeded(op.function), args))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64], ids=str)
def test_autocast_picks_the_dtypes_that_torch_picks(op, dtype):
    args = op.arguments(dtype)
    got, expected = (
        op.results(torch.autocast(DEVICE, torch.bfloat16)(function), args) for function in (op.function, op.reference)
    )
    assert [x.dtype for x in got] == [x.dtype for x in expected]
    if op.name != "dropout":
        torch.testing.assert_close([x.double() for x in got], [x.double() for x in expected], rtol=0.05, atol=0.1)


def promised_second_derivative(name):
    """The last cell of the op's row in the manual."""
    manual = (Path(__file__).parents[2] / "docs" / "ops.md").read_text()
    (row,) = [line for line in manual.splitlines() if line.startswith(f"| `{name}(")]
    return row.split("|")[-2].strip()


def test_the_second_derivative_is_as_the_manual_promises(op):
    args, function = op.arguments(torch.float64, size=2), seeded(op.function)

    def passes():
        return torch.autograd.gradgradcheck(function, args, fast_mode=True, nondet_tol=1e-12)

    match promised_second_derivative(op.name):
        case "yes":
            assert passes()
        case "raises":
            with pytest.raises(NotImplementedError, match="has no derivative"):
                passes()
        case promise:
            assert promise == "no gradient"
            assert not any(x.requires_grad for each in (function, op.reference) for x in op.results(each, args))


def test_meta_tensors_get_shapes(op):
    got, expected = op.results(op.function, op.arguments(device="meta")), op.results(op.reference, op.arguments())
    assert [(x.shape, x.dtype, x.device.type) for x in got] == [(x.shape, x.dtype, "meta") for x in expected]


def test_runs_in_inference_mode(op):
    args = op.arguments()
    with torch.inference_mode():
        got = seeded(op.function)(*args)
    torch.testing.assert_close(got, seeded(op.function)(*args))


def test_a_replay_gives_what_a_fresh_decision_does(op):
    for _ in range(3):
        args = op.arguments()
        replayed = op.results(seeded(op.function), args)
    with Calls():  # under a mode nothing is replayed
        torch.testing.assert_close(replayed, op.results(seeded(op.function), args))


def test_looks_like_a_function_of_its_package(op):
    assert pickle.loads(pickle.dumps(op.function)) is op.function
    assert op.function.__doc__
    assert set(inspect.signature(op.function).parameters) <= set(inspect.signature(op.reference).parameters)


def test_a_tangent_is_never_dropped_in_silence(kernels):
    x = torch.randn(4, device=DEVICE)
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="jvp"):
        kernels.relu(forward_ad.make_dual(x, x))


def test_a_lazily_negated_tensor_is_read_as_negated(kernels):
    x = torch.randn(5, dtype=torch.complex64, device=DEVICE).conj().imag
    assert x.is_neg()
    assert torch.equal(kernels.relu(x), x.relu())


def test_an_overwritten_saved_tensor_is_noticed(kernels):
    x, y = torch.randn(4, device=DEVICE, requires_grad=True), torch.randn(4, device=DEVICE)
    product = kernels.mul(x, y)
    kernels.axpy(2.0, y, y, out=y)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.sum().backward()


def test_out_is_written_under_compile(kernels):
    x, y, out = torch.randn(3, 8, device=DEVICE)
    torch.compile(functools.partial(kernels.axpy, 2.0), fullgraph=True, backend="aot_eager")(x, y, out := out.clone())
    torch.testing.assert_close(out, 2 * x + y)
