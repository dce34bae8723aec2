"""CUDA graphs. The tests that take `device` run on a card too, which is what confirms them."""

from pathlib import Path

import pytest
import torch
import triton
import triton.language as tl

from verify.modes.active import running_kernels
from verify.modes.cuda import library
from verify.modes.observation import CannotEmulate, Conditions, KernelFault, Observation, observing

SOUND, EARLY_FORK, UNJOINED, HOST_WAITS, DEFAULT_STREAM, STRAY_LAUNCH, NEVER_LAUNCHED = range(7)
X = torch.arange(32.0)


def launcher(name, signature):
    return library.load(Path(__file__).with_name("graphs.cu")).launcher(name, signature)


def result_of(name, variant, device="cpu", schedule=0):
    x, out = X.to(device), torch.zeros(32, device=device)
    with running_kernels(), observing(Observation(Conditions(schedule=schedule), [("x", x), ("out", out)])) as seen:
        launcher(name, "PPi")(out.data_ptr(), x.data_ptr(), variant)
    assert not seen.failures
    return out.tolist()


@pytest.mark.parametrize("schedule", range(2))
@pytest.mark.parametrize(("name", "variant"), [("captured", SOUND), ("built", 0), ("built", 1)])
def test_a_graph_keeps_the_order_and_the_arguments_of_its_nodes(device, name, variant, schedule):
    assert result_of(name, variant, device, schedule) == (2 * (X + 1)).tolist()


def test_captured_work_is_done_only_by_a_launch(device):
    assert result_of("captured", NEVER_LAUNCHED, device) == [0] * 32
    assert result_of("captured", STRAY_LAUNCH, device) == (X + 1).tolist()


@pytest.mark.no_gpu
def test_nodes_with_no_edge_between_them_run_in_both_orders():
    assert [result_of("captured", EARLY_FORK, schedule=schedule)[0] for schedule in range(2)] == [2, 1]


@pytest.mark.parametrize("variant", [UNJOINED, HOST_WAITS, DEFAULT_STREAM])
def test_a_capture_that_the_runtime_refuses(device, variant):
    with pytest.raises(KernelFault) as raised:
        result_of("captured", variant, device)
    assert raised.value.failure.check == "launch"


@triton.jit
def double(out, x):
    tl.store(out + tl.arange(0, 32), 2 * tl.load(x + tl.arange(0, 32)))


def test_torch_captures_its_own_ops_and_kernels_in_both_languages():
    with running_kernels(), observing(Observation()):
        x, calls, graph = torch.zeros(32, device="cuda"), torch.zeros((), device="cuda"), torch.cuda.CUDAGraph()

        def step():
            doubled, out = torch.empty_like(x), torch.empty_like(x)
            double[(1,)](doubled, x.flip(0))
            launcher("add_one", "PPP")(out.data_ptr(), doubled.data_ptr(), torch.cuda.current_stream().cuda_stream)
            calls.add_(1)
            return out.view(4, 8).max(1).values * calls

        step()
        with torch.cuda.graph(graph):
            assert torch.cuda.is_current_stream_capturing()
            out = step()
        assert calls.item() == 1
        for count in (2, 3):
            x.copy_(X * count)
            graph.replay()
            assert out.tolist() == [count * (2 * count * top + 1) for top in (31, 23, 15, 7)]


def test_a_view_that_copies_is_captured():
    with running_kernels(), torch.inference_mode():
        x, graph = torch.zeros(2, 2, device="cuda"), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            out = x.T.contiguous().to(torch.half)
        x[0, 1] = 5
        graph.replay()
        assert out.tolist() == [[0, 0], [5, 0]]


def test_a_graph_of_a_backward_pass():
    with running_kernels():
        x, graph = torch.zeros(3, device="cuda", requires_grad=True), torch.cuda.CUDAGraph()
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.autograd.grad((x * x).sum(), x)
        with torch.cuda.graph(graph):
            (gradient,) = torch.autograd.grad((x * x).sum(), x)
        x.detach().fill_(4)
        graph.replay()
        assert gradient.tolist() == [8] * 3


@pytest.mark.no_gpu
@pytest.mark.parametrize("read", [torch.Tensor.item, torch.Tensor.nonzero])
def test_a_value_that_is_read_during_a_capture_is_not_checked(read):
    with pytest.raises(CannotEmulate, match="while a graph is captured"), running_kernels():
        x = torch.ones(1, device="cuda")
        with torch.cuda.graph(torch.cuda.CUDAGraph()):
            read(x)
