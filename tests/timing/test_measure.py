"""A wrong kernel gets no time, and the time that a right one gets is its own."""

import gc
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F

from verify.modes.device import device_name
from verify.timing import stopwatch
from verify.timing.ceilings import Ceiling, flops_of, yardstick_of
from verify.timing.contest import Contest
from verify.timing.job import Untimed
from verify.timing.measure import WrongResult, _peak_bytes
from verify.timing.work import work_of_call


def normal(*shape, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(device_name(), dtype)


def timed(kernel, reference, *args, backward=False, peers=()):
    work = work_of_call(kernel, reference, dict(enumerate(args)), backward)
    return Contest(work, peers, {}).run("it")


def wrong_from(call):
    calls = []

    def kernel(x):
        calls.append(None)
        return torch.relu(x) + (len(calls) >= call)

    return kernel


class DoubledGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, grad):
        return 2 * grad


def test_a_wrong_result_gets_no_time():
    with pytest.raises(WrongResult, match=r"before timing, out\[.*should be"):
        timed(wrong_from(1), torch.relu, normal(8, 8))


@pytest.mark.parametrize("reference", [torch.relu, None])
def test_nor_does_one_that_goes_wrong_while_it_is_timed(reference):
    with pytest.raises(WrongResult, match="after timing"):
        timed(wrong_from(8), reference, normal(8, 8))


def test_nor_does_one_that_is_remembered():
    memory = {}
    with pytest.raises(WrongResult, match="before timing"):
        timed(lambda x: memory.setdefault(x.data_ptr(), torch.relu(x)), torch.relu, normal(8, 8))


def test_nor_does_one_of_another_dtype():
    with pytest.raises(WrongResult, match="float64, should be"):
        timed(lambda x: torch.relu(x).double(), torch.relu, normal(8, 8))


def test_nor_does_a_wrong_gradient():
    assert timed(DoubledGradient.apply, torch.clone, normal(8, 8)).median > 0
    with pytest.raises(WrongResult, match=r"args\[0\].grad"):
        timed(DoubledGradient.apply, torch.clone, normal(8, 8), backward=True)


def test_another_order_of_summation_is_right():
    benchmark = timed(lambda x: x.flip(1).sum(1), lambda x: x.sum(1), normal(16, 3000), peers=["eager"])
    assert benchmark.info["bytes"] == 4 * (16 * 3000 + 16)
    assert benchmark.info["eager"]["seconds"] > 0
    assert benchmark.stats["rounds"] == len(benchmark.stats["data"]) >= 3


def test_a_kernel_with_no_backward_pass_says_so():
    with pytest.raises(Untimed, match="no backward"):
        timed(lambda x: torch.relu(x.detach()), torch.relu, normal(8, 8), backward=True)


def test_work_in_place_is_checked_and_leaves_the_callers_tensors_alone():
    def add_into(scale):
        def kernel(x, y):
            x.add_(y, alpha=scale)

        return kernel

    x, y = normal(8, 8), normal(8, 8) + 1
    assert timed(add_into(1), add_into(1), x, y).info["clock"] != "events"
    assert torch.equal(x, normal(8, 8))
    with pytest.raises(WrongResult, match="after the call"):
        timed(add_into(2), add_into(1), x, y)


def test_copies_keep_strides_and_alignment():
    x, seen = normal(9, 9).t()[1:, ::2], set()

    def kernel(x):
        seen.add((x.stride(), x.storage_offset()))
        return torch.relu(x)

    timed(kernel, torch.relu, x)
    assert seen == {(x.stride(), x.storage_offset())}


@pytest.mark.parametrize("backward", [False, True])
def test_a_random_kernel_is_held_to_its_own_draws(backward):
    def dropout(p, scale):
        return lambda x: x * (torch.rand_like(x) >= p) * scale

    def reference(x):
        return F.dropout(x, 0.5)

    x = normal(64, 64)
    assert timed(dropout(0.5, 2), reference, x, backward=backward).median > 0
    for faulty in (dropout(0.5, 1.9), dropout(0.25, 2)):
        with pytest.raises(WrongResult):
            timed(faulty, reference, x, backward=backward)


@pytest.mark.parametrize(("backward", "products"), [(False, 1), (True, 2)])
def test_operations_are_counted_on_the_reference(backward, products):
    work = work_of_call(torch.mm, torch.matmul, {0: normal(4, 5), 1: normal(5, 6)}, backward)
    assert flops_of(work) == products * 2 * 4 * 5 * 6


@pytest.mark.parametrize(("backward", "products"), [(False, 1), (True, 2)])
def test_a_grouped_convolution_counts_only_its_own_channels(backward, products):
    def depthwise(x, weight):
        return F.conv2d(x, weight, groups=8)

    work = work_of_call(depthwise, depthwise, {0: normal(2, 8, 6, 6), 1: normal(8, 1, 3, 3)}, backward)
    assert flops_of(work) == products * 2 * (2 * 8 * 4 * 4) * 9


@pytest.mark.parametrize(("backward", "products"), [(False, 2), (True, 5)])
def test_grouped_heads_are_counted_by_their_queries(backward, products):
    def attention(query, key, value):
        return F.scaled_dot_product_attention(query, key, value, enable_gqa=True)

    tensors = [normal(1, heads, 32, 16, dtype=torch.bfloat16) for heads in (4, 2, 2)]
    work = work_of_call(attention, attention, dict(enumerate(tensors)), backward)
    assert flops_of(work) == products * 2 * 4 * 32 * 32 * 16


def test_a_round_in_which_the_gpu_waited_for_the_host_is_taken_again(monkeypatch):
    pauses = []

    class Event:
        """Only the first pause is too short, and the round behind it takes the host's time."""

        def __init__(self, enable_timing=False):
            self.record = self.synchronize = lambda: None
            self.query = lambda: bool(pauses) and pauses[-1] == pauses[0]
            self.elapsed_time = lambda _end: 50.0 if self.query() else 1.0

    monkeypatch.setattr(torch.cuda, "Event", Event)
    monkeypatch.setattr(stopwatch, "keep_gpu_busy", pauses.append)
    assert set(stopwatch.by_events([lambda: None], host=1e-4)) == {5e-4}


def on_the_default_stream(x):
    with torch.cuda.stream(torch.cuda.default_stream()):
        return torch.relu(x)


def half_on_the_default_stream(x):
    return on_the_default_stream(x).clone()


def waiting(x):
    torch.cuda.synchronize()
    return torch.relu(x)


@pytest.mark.gpu
@pytest.mark.parametrize("kernel", [on_the_default_stream, half_on_the_default_stream, waiting])
def test_what_a_graph_would_miss_is_timed_by_events(kernel):
    x = normal(256, 256)
    assert timed(kernel, torch.relu, x).info["clock"] == "events"
    assert F.dropout(x).count_nonzero() < x.numel()  # the generator has outlived the capture
    assert timed(torch.relu, torch.relu, x).info["clock"] == "graph"


def test_earlier_garbage_is_not_taken_off_a_peak(monkeypatch):
    memory = SimpleNamespace(held=1000)

    class Garbage:
        def __init__(self):
            self.itself = self

        def __del__(self):
            memory.held -= 1000

    class Call:
        tensors = inputs = ()

        def __init__(self):
            self.many = [[] for _ in range(10**6)]  # which wakes the collector

        def __call__(self):
            memory.held += 300

    names = "requested_bytes.all.current", "requested_bytes.all.peak"
    monkeypatch.setattr(torch.cuda, "memory_stats", lambda: dict.fromkeys(names, memory.held))
    monkeypatch.setattr(torch.cuda, "reset_peak_memory_stats", lambda: None)
    gc.collect()
    Garbage()
    assert _peak_bytes(Call) == 300


@pytest.mark.gpu
def test_figures_on_a_gpu():
    x = normal(1024, 1024)
    info = timed(lambda x: torch.relu(x).clone(), torch.relu, x, peers=["eager"]).info
    assert (info["peak_bytes"], info["eager"]["peak_bytes"]) == (2 * x.nbytes, x.nbytes)
    assert info["unit"] == "GB/s" and info["share"] == pytest.approx(info["rate"] / info["ceiling"])
    assert info["host_seconds"] > 0
    assert timed(torch.mm, torch.matmul, x, x).info["unit"] == "TFLOP/s"


@pytest.mark.parametrize(
    ("timings", "kept"), [([1.02], 1.02), ([1.12, 1.12, 1.0], 1.0), ([1.2, 1.3, 1.1, 1.2, 1.3], 1.1)], ids=str
)
def test_a_time_that_its_yardstick_contradicts_is_taken_again(timings, kept):
    first, *later = ([seconds] * 5 for seconds in timings)
    assert stopwatch.undisturbed(first, 1.0, lambda: later.pop(0)) == [kept] * 5
    assert not later


@pytest.mark.parametrize(
    ("dtype", "written", "name"),
    [(None, 500, "a device copy"), (None, 1, "a device read"), (torch.float16, 1, "torch's matmul in float16")],
)
def test_work_is_held_against_its_like(dtype, written, name):
    assert yardstick_of(Ceiling(dtype), written, 1000).name == name
