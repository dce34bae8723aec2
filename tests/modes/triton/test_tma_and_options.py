"""Descriptors are as strict as TMA, and a launch's options are not ignored."""

import pytest
import torch
import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait
from triton.tools.tensor_descriptor import TensorDescriptor

from verify.modes.device import as_card
from verify.modes.observation import KernelFault

with_tma = pytest.mark.skipif(
    torch.cuda.is_available() and torch.cuda.get_device_capability()[0] < 9, reason="needs a card with TMA, or none"
)


@triton.jit
def move(target, source, row, column):
    target.store([row, 0], source.load([0, column]))


def described(x):
    return TensorDescriptor.from_tensor(x, [4, 16])


@pytest.mark.parametrize(
    ("arch", "row", "column", "symptoms"),
    [
        ("sm_90", 0, 4, []),
        ("sm_90", 0, -4, []),
        ("sm_90", 0, 2, ["misaligned access"]),
        ("sm_90", -2, 0, ["illegal instruction"]),
        ("sm_80", -2, 2, []),
    ],
)
def test_the_offsets_that_tma_takes(emulated, arch, row, column, symptoms):
    with as_card(arch), emulated() as seen:
        move[(1,)](described(torch.zeros(4, 16)), described(torch.ones(4, 32)), row, column)
    assert [failure.symptom for failure in seen.failures] == symptoms


@with_tma
def test_a_store_writes_whole_pieces(device):
    table = torch.zeros(4, 16, device=device)
    move[(1,)](described(table[:3, :5]), described(torch.ones(4, 16, device=device)), 0, 0)
    assert table.tolist() == [[1] * 8 + [0] * 8] * 3 + [[0] * 16]


@with_tma
@pytest.mark.parametrize(("dtype", "greater"), [(torch.int32, 2), (torch.uint32, -1)])
def test_a_maximum_through_a_descriptor_knows_its_sign(device, dtype, greater):
    @triton.jit
    def keep_greater(target, source):
        target.atomic_max([0, 0], source.load([0, 0]))

    target, source = (torch.full((4, 16), value, dtype=torch.int32, device=device) for value in (2, -1))
    keep_greater[(1,)](described(target.view(dtype)), described(source.view(dtype)))
    assert target.unique().tolist() == [greater]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64], ids=str)
def test_equal_rows_of_a_product_have_equal_bits(device, dtype):
    @triton.jit
    def product(out, row, b):
        i = tl.arange(0, 32)
        rows = tl.load(row + tl.zeros([16, 1], tl.int32) + i)
        tl.store(out + tl.arange(0, 16)[:, None] * 32 + i, tl.dot(rows, tl.load(b + i[:, None] * 32 + i)))

    b = torch.randn(33, 32, generator=torch.Generator().manual_seed(0)).to(device, dtype)
    out = torch.empty(16, 32, device=device, dtype=torch.promote_types(dtype, torch.float32))
    product[(1,)](out, b[32], b)
    assert len(out.unique(dim=0)) == 1


@triton.jit
def add_one(out, x, TRIGGERS: tl.constexpr, WAITS: tl.constexpr):
    if TRIGGERS:
        gdc_launch_dependents()
    if WAITS:
        gdc_wait()
    i = tl.program_id(0) * 8 + tl.arange(0, 8)
    tl.store(out + i, tl.load(x + i) + 1)


@pytest.mark.parametrize(
    ("triggers", "waits", "is_dependent", "races"),
    [(True, False, True, True), (True, True, True, False), (False, False, True, False), (True, False, False, False)],
)
def test_a_dependent_launch_must_wait(emulated, triggers, waits, is_dependent, races):
    x, middle, out = torch.zeros(16), torch.zeros(16), torch.zeros(16)
    with emulated() as seen:
        add_one[(2,)](middle, x, triggers, False)
        add_one[(2,)](out, middle, False, waits, launch_pdl=is_dependent)
    assert [failure.symptom for failure in seen.failures] == ["access before the dependency wait"] * races


def test_a_cooperative_grid_must_fit_the_card(emulated):
    x = torch.zeros(8 * 5000)
    with emulated(), pytest.raises(KernelFault, match="a cooperative grid must fit"):
        add_one[(5000,)](x, x, False, False, launch_cooperative_grid=True)


def test_a_launch_that_ran_in_part_leaves_its_counter_as_it_was(emulated):
    @triton.jit
    def count(out, counter):
        tl.store(out + tl.program_id(0) * 1024 + tl.arange(0, 1024), 1.0)
        if tl.atomic_add(counter, 1) == tl.num_programs(0) - 1:
            tl.atomic_xchg(counter, 0)

    counter = torch.zeros(1, dtype=torch.int32)
    with emulated(budget=1e-4) as seen:
        count[(1000,)](torch.zeros(1000, 1024), counter)
    assert seen.partial and counter.item() == 0
