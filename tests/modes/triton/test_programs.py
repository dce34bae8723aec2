"""Control flow, arguments and atomics come out as on a GPU, however the programs of a launch differ."""

import linecache
import runpy

import pytest
import torch
import triton
import triton.language as tl


@triton.jit
def _next_term(n):
    if n % 2 == 0:
        return n // 2
    return 3 * n + 1


def test_programs_take_their_own_ways(device):
    @triton.jit
    def wander(out):
        n = tl.program_id(0)
        if n % 7 == 0:
            return
        total = tl.zeros((4,), tl.int32)
        for i in range(n, 0, -3):
            if i % 2:
                total += i * tl.arange(0, 4)
        while n != 1:
            n = _next_term(n)
            total += 1000
        tl.store(out + tl.program_id(0) * 4 + tl.arange(0, 4), total)

    def expected(n):
        total = sum(i for i in range(n, 0, -3) if i % 2) * torch.arange(4)
        while n != 1:
            n, total = 3 * n + 1 if n % 2 else n // 2, total + 1000
        return total.tolist()

    out = torch.zeros(40, 4, dtype=torch.int32, device=device)
    wander[(40,)](out)
    assert out.tolist() == [expected(n) if n % 7 else [0] * 4 for n in range(40)]


def test_a_grid_of_three_axes(device):
    @triton.jit
    def number(out):
        x, y, z = tl.program_id(0), tl.program_id(1), tl.program_id(2)
        tl.store(out + (x * tl.num_programs(1) + y) * tl.num_programs(2) + z, x * 100 + y * 10 + z)

    out = torch.zeros(24, dtype=torch.int32, device=device)
    number[lambda arguments: (2, 3, 4)](out)
    number[(0,)](out[:0])
    assert out.tolist() == [x * 100 + y * 10 + z for x in range(2) for y in range(3) for z in range(4)]


def test_tuples_none_and_a_choice_of_pointers(device):
    @triton.jit
    def choose(out, pair, steps, missing=None):
        i = tl.arange(0, 4)
        if missing is None:
            tl.store(out + i, tl.load(tl.where(i % 2 == 0, pair[0] + i * steps[0], pair[1] + i * steps[1])))

    a, out = torch.arange(16.0, device=device), torch.zeros(4, device=device)
    choose[(1,)](out, (a, -a), (1, 3))
    assert out.tolist() == [0, -3, 2, -9]


def test_a_masked_load_with_no_other_is_zero(device):
    @triton.jit
    def pad(out, x):
        i = tl.arange(0, 4)
        tl.store(out + i, tl.load(x + i, i < 2))

    out = torch.ones(4, device=device)
    pad[(1,)](out, torch.ones(2, device=device))
    assert out.tolist() == [1, 1, 0, 0]


def test_a_warmed_up_kernel_reports_its_resources_and_launches(device):
    @triton.jit
    def fill(out, value, BLOCK: tl.constexpr):
        tl.store(out + tl.arange(0, BLOCK), value)

    out = torch.zeros(8, device=device)
    compiled = fill.warmup(out, 2.0, BLOCK=8, grid=(1,))
    compiled._init_handles()
    assert not out.any()
    assert (0 < compiled.n_regs <= 255, compiled.n_spills, compiled.metadata.shared) == (True, 0, 0)
    compiled[(1, 1, 1)](out, 3.0, 8)
    assert out.tolist() == [3] * 8


def test_each_atomic_sees_the_one_before(device):
    @triton.jit
    def count(tickets, counter, largest):
        i = tl.program_id(0) * 8 + tl.arange(0, 8)
        tl.store(tickets + i, tl.atomic_add(counter + i % 2, 1))
        tl.atomic_max(largest + i % 2, -2.5 - i)

    tickets, counter = (torch.zeros(n, dtype=torch.int32, device=device) for n in (80, 2))
    largest = torch.full((2,), -1e9, device=device)
    count[(10,)](tickets, counter, largest)
    assert tickets.reshape(40, 2).sort(0).values.T.tolist() == [list(range(40))] * 2
    assert (counter.tolist(), largest.tolist()) == ([40, 40], [-2.5, -3.5])


@pytest.mark.parametrize(("dtype", "stuck"), [(torch.bfloat16, 256), (torch.float16, 2048), (torch.float32, 3000)])
def test_atomic_sums_round_at_every_step(device, dtype, stuck):
    @triton.jit
    def count(total):
        tl.atomic_add(total, 1.0)

    total = torch.zeros(1, dtype=dtype, device=device)
    count[(3000,)](total)
    assert total.item() == stuck


def test_programs_wait_for_each_other(device):
    @triton.jit
    def rotate(values, arrived):
        me, everyone = tl.program_id(0), tl.num_programs(0)
        for phase in range(2):
            value = tl.load(values + phase * everyone + (me + 1) % everyone, volatile=True)
            tl.store(values + (phase + 1) * everyone + me, value)
            tl.atomic_add(arrived + phase, 1)
            while tl.atomic_add(arrived + phase, 0) < everyone:
                pass

    values = torch.arange(5, dtype=torch.int32, device=device).repeat(3, 1)
    rotate[(5,)](values, torch.zeros(2, dtype=torch.int32, device=device))
    assert values[2].tolist() == [2, 3, 4, 0, 1]


def test_an_edit_to_a_class_that_is_passed_as_an_argument_is_seen(tmp_path, emulated):
    source = """
import triton
import triton.language as tl

@tl.core._aggregate
class Maker:
    value: tl.tensor

    @triton.constexpr_function
    def __init__(self, value):
        self.value = value

    @triton.jit
    def make():
        return {}

@triton.jit
def fill(out, MAKER: tl.constexpr):
    tl.store(out, MAKER.make())
"""
    for number in (10, 200):
        (tmp_path / "maker.py").write_text(source.format(number))
        linecache.clearcache()
        module, out = runpy.run_path(str(tmp_path / "maker.py")), torch.zeros(1)
        with emulated():
            module["fill"][(1,)](out, module["Maker"])
        assert out.item() == number
