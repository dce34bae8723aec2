"""Graphs, devices, synchronisation and tensors past 2^31 elements."""

import pytest
import torch

from verify.ops import contract_of

pytestmark = pytest.mark.gpu

ROWS, COLUMNS = 2**16 + 1, 2**15  # the last row starts at element 2^31


def captured(function):
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        function()
    with torch.cuda.graph(graph, stream=stream):
        return graph, function()


def test_a_graph_of_both_passes_replays_on_new_inputs(op):
    args, fresh = op.arguments(), op.arguments()
    graph, replayed = captured(lambda: op.results(op.function, args))
    for old, new in zip(args, fresh, strict=True):
        if torch.is_tensor(old):
            old.detach().copy_(new)
    torch.manual_seed(1)
    graph.replay()
    torch.manual_seed(1)
    torch.testing.assert_close(replayed, op.results(op.function, fresh))


@pytest.mark.parametrize(
    ("name", "shapes"), [("linear", [(8, 2048), (3072, 2048)]), ("attention", [(2, 4, 512, 64)] * 3)]
)
def test_a_launch_by_tma_follows_its_tensors_to_new_addresses_and_back(kernels, name, shapes):
    calls = [[torch.randn(shape, device="cuda", dtype=torch.bfloat16) for shape in shapes] for _ in range(4)]
    for args in calls * 2:
        exact = contract_of(name).reference(*(x.float() for x in args))
        assert (getattr(kernels, name)(*args) - exact).norm() < 0.01 * exact.norm()


def test_dropout_differs_between_replays(kernels):
    x = torch.ones(1000, device="cuda")
    graph, out = captured(lambda: kernels.dropout(x))
    graph.replay()
    first = out.clone()
    graph.replay()
    assert not torch.equal(first, out)


@pytest.mark.filterwarnings("ignore:Synchronization debug mode")
def test_nothing_waits_for_the_device(op):
    args = op.arguments()
    expected = op.results(op.function, args)
    torch.cuda.set_sync_debug_mode("error")
    try:
        got = op.results(op.function, args)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert [x.shape for x in got] == [x.shape for x in expected]


def test_a_cpu_tensor_is_refused(op):
    with pytest.raises(RuntimeError, match="runs on cuda here, but got a tensor on cpu"):
        op.function(*op.arguments(device="cpu"))


def test_runs_on_the_device_of_its_tensors(op):
    last = torch.device("cuda", torch.cuda.device_count() - 1)
    args = op.arguments(device=last)
    got = op.results(op.function, args)
    assert {x.device for x in got} == {last}
    if op.name != "dropout":
        expected = op.results(op.reference, args)
        torch.testing.assert_close([x.double() for x in got], [x.double() for x in expected], rtol=1e-2, atol=1e-2)


def test_a_model_compiles_with_inductor(kernels):
    def loss(x, bias, target):
        hidden = kernels.relu(kernels.add(x.t().sin(), bias))
        return kernels.cross_entropy(kernels.mul(kernels.softmax(hidden, 0), 3.0), target) + kernels.sum(hidden)

    x, bias = (torch.randn(shape, device="cuda", requires_grad=True) for shape in [(24, 40), (24,)])
    target = torch.randint(24, (40,), device="cuda")
    got, expected = (each(x, bias, target) for each in (torch.compile(loss, fullgraph=True), loss))
    torch.testing.assert_close(got, expected)
    torch.testing.assert_close(torch.autograd.grad(got, (x, bias)), torch.autograd.grad(expected, (x, bias)))


@pytest.fixture
def huge():
    torch.cuda.empty_cache()
    if torch.cuda.mem_get_info()[0] < 6 * ROWS * COLUMNS * 2:
        pytest.skip("needs 24 GiB of free GPU memory")
    yield torch.randn(ROWS, COLUMNS, dtype=torch.bfloat16, device="cuda")
    torch.cuda.empty_cache()


# Each keeps rows apart, so that the last rows alone must give the last rows of the result.
BY_ROW = {
    "relu": lambda kernels, x: kernels.relu(x),
    "add": lambda kernels, x: kernels.add(x, x[-1].detach()),
    "mul": lambda kernels, x: kernels.mul(x[:, 1:], 3.0),
    "axpy": lambda kernels, x: kernels.axpy(0.5, x, x),
    "softmax": lambda kernels, x: kernels.softmax(x, 1),
    "sum": lambda kernels, x: kernels.sum(x, 1),
    "rms_norm": lambda kernels, x: kernels.rms_norm(x, (COLUMNS,)),
    "layer_norm": lambda kernels, x: kernels.layer_norm(x, (COLUMNS,)),
    "gelu": lambda kernels, x: kernels.gelu(x),
    "swiglu": lambda kernels, x: kernels.swiglu(x, x[-1].detach()),
    "rope": lambda kernels, x: kernels.rope(x, *x[-2:, :64].detach()),
    "topk": lambda kernels, x: kernels.topk(x, 4).values,
    "quantize_fp8": lambda kernels, x: kernels.quantize_fp8(x)[0].view(torch.uint8),
    "attention": lambda kernels, x: kernels.attention(
        x.view(-1, 1, 256, 128), *x[-2:].detach().view(2, 1, 1, 256, 128)
    ),
    "argmax": lambda kernels, x: kernels.argmax(x, 1),
    "cross_entropy": lambda kernels, x: kernels.cross_entropy(x, (x[:, 0] > 0).long(), reduction="none"),
    "index_add": lambda kernels, x: kernels.index_add(x, 1, torch.arange(2, device="cuda"), x[:, 2:4].detach()),
}


@pytest.mark.parametrize("name", BY_ROW)
def test_rows_past_two_to_the_31(kernels, huge, name):
    def last_rows(x):
        out = BY_ROW[name](kernels, x.requires_grad_())
        gradients = torch.autograd.grad(out, x, out.detach()) if out.requires_grad else ()
        return [each[-2:].detach().clone() for each in (out, *gradients)]

    torch.testing.assert_close(last_rows(huge.detach()), last_rows(huge[-2:].clone()))


def test_one_row_of_more_than_two_to_the_31(kernels, huge):
    x = huge.view(-1).fill_(1)
    assert kernels.sum(x, dtype=torch.float32).item() == pytest.approx(x.numel(), rel=1e-6)
    out = kernels.dropout(x)
    assert out[-COLUMNS:].float().mean().item() == pytest.approx(1, abs=0.05)
    assert not torch.equal(out[-COLUMNS:], out[:COLUMNS])
    x[-3] = 2
    assert kernels.argmax(x).item() == x.numel() - 3
