"""Gluon on Hopper: a pipelined product with a partition that fetches, and a switch for each fault of protocol."""

import pytest
import torch
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.language.nvidia.ampere import async_copy
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor

from verify.modes.observation import KernelFault
from verify.modes.triton import recording
from verify.modes.triton.binary import Binary

# Triton 3.9 knows them by their new names alone, and 3.6 by their old ones.
tma_load = getattr(tma, "async_load", tma.async_copy_global_to_shared)
tma_store = getattr(tma, "async_store", tma.async_copy_shared_to_global)
async_load = getattr(async_copy, "async_load", async_copy.async_copy_global_to_shared)

# A number that is passed at run time, so that all share one compilation.
EARLY_READ, EARLY_REFILL, WRONG_BYTES, EARLY_SUMS, EARLY_REUSE, WILD_STAGE = map(gl.constexpr, range(2, 8))
EARLY_EXPECT = gl.constexpr(8)
pytestmark = pytest.mark.usefixtures("on_hopper")


@gluon.jit
def fetch(A, B, a, b, full, empty, steps, fault):
    for step in range(steps):
        stage = step % (3 if fault == WILD_STAGE else 2)
        mbarrier.expect(full.index(stage), 2 * A.block_type.nbytes, fault == EARLY_EXPECT)
        mbarrier.wait(empty.index(stage), step // 2 % 2 ^ 1)
        mbarrier.expect(full.index(stage), 2 * A.block_type.nbytes, fault != EARLY_EXPECT)
        tma_load(A, [gl.program_id(0) * 64, step * 64], full.index(stage), a.index(stage))
        tma_load(B, [0, step * 64], full.index(stage), b.index(stage), fault != WRONG_BYTES)


@gluon.jit
def multiply(C, a, b, full, empty, steps, fault, FENCES: gl.constexpr):
    layout: gl.constexpr = gl.NVMMADistributedLayout(version=[3, 0], warps_per_cta=[4, 1], instr_shape=[16, 64, 16])
    sums = gl.zeros([64, 64], gl.float32, layout)
    for step in range(steps):
        stage = step % 2
        mbarrier.wait(full.index(stage), step // 2 % 2, (fault != EARLY_READ) | (step != 1))
        under_way = hopper.warpgroup_mma(a.index(stage), b.index(stage).permute((1, 0)), sums, is_async=True)
        mbarrier.arrive(empty.index(stage), count=1, pred=fault == EARLY_REFILL)
        if fault == EARLY_SUMS and step == steps - 1:
            sums = hopper.warpgroup_mma_wait(1, (under_way,))
        else:
            sums = hopper.warpgroup_mma_wait(0, (under_way,))
        mbarrier.arrive(empty.index(stage), count=1, pred=fault != EARLY_REFILL)
    out = gl.allocate_shared_memory(gl.float16, [64, 64], C.layout)
    for half in range(2):
        out.store((sums + half).to(gl.float16))
        if FENCES:
            hopper.fence_async_shared()
        tma_store(C, [gl.program_id(0) * 64, 64 * half], out)
        if fault != EARLY_REUSE:
            tma.store_wait(0)


@gluon.jit
def product(A, B, C, steps, fault, FENCES: gl.constexpr):
    a = gl.allocate_shared_memory(gl.float16, [2, 64, 64], A.layout)
    b = gl.allocate_shared_memory(gl.float16, [2, 64, 64], B.layout)
    full = gl.allocate_shared_memory(gl.int64, [2, 1], mbarrier.MBarrierLayout())
    empty = gl.allocate_shared_memory(gl.int64, [2, 1], mbarrier.MBarrierLayout())
    for stage in gl.static_range(2):
        mbarrier.init(full.index(stage), count=1)
        mbarrier.init(empty.index(stage), count=1)
    gl.warp_specialize(
        [(multiply, (C, a, b, full, empty, steps, fault, FENCES)), (fetch, (A, B, a, b, full, empty, steps, fault))],
        [1],
        [24],
    )


def launch(device, fault=0, fences=True):
    generator = torch.Generator().manual_seed(0)
    a, b = (torch.randint(-2, 3, (rows, 296), generator=generator).to(device, torch.half) for rows in (100, 64))
    c, layout = a.new_zeros(100, 128), gl.NVMMASharedLayout.get_default_for([64, 64], gl.float16)
    product[(2,)](*(TensorDescriptor.from_tensor(x, [64, 64], layout) for x in (a, b, c)), 5, fault, fences)
    return c.float(), a.float() @ b.float().T


def test_a_specialised_product(device):
    got, exact = launch(device)
    assert torch.equal(got, torch.cat([exact, exact + 1], 1))


@pytest.mark.parametrize("schedule", range(2))
@pytest.mark.parametrize(
    ("fault", "symptom"),
    [
        (0, None),
        (EARLY_READ.value, "access before a copy has landed"),
        (EARLY_REFILL.value, "buffer refilled while in use"),
        (WRONG_BYTES.value, "deadlock"),
        (EARLY_SUMS.value, "accumulator used before its wait"),
        (EARLY_REUSE.value, "buffer refilled while in use"),
        (EARLY_EXPECT.value, "barrier misuse"),
        (WILD_STAGE.value, "illegal address"),
    ],
)
def test_a_fault_of_protocol(emulated, schedule, fault, symptom):
    with emulated(schedule=schedule) as seen:
        try:
            launch("cpu", fault)
        except KernelFault as stopped:
            seen.failures.append(stopped.failure)
    found = {failure.symptom for failure in seen.failures}
    assert symptom in found if symptom else not found
    assert all(failure.where.startswith("test_gluon.py:") for failure in seen.failures)


def test_a_proxy_fence_is_missing_unless_the_compiler_adds_it(emulated, monkeypatch):
    with emulated() as seen, recording() as calls:
        launch("cpu", fences=False)
    assert bool(seen.failures) == ("fence.proxy.async" not in Binary(calls[0]).compiled.asm["ptx"])
    monkeypatch.setattr(Binary, "adds_proxy_fence", lambda binary, op: False)
    with emulated() as seen:
        launch("cpu", fences=False)
    assert [failure.symptom for failure in seen.failures] == ["missing fence"]


@gluon.jit
def staged(out, x, n, GROUPS_LEFT: gl.constexpr, num_warps: gl.constexpr):
    layout: gl.constexpr = gl.BlockedLayout([1], [32], [num_warps], [0])
    i = gl.arange(0, 64, layout)
    stages = gl.allocate_shared_memory(gl.float32, [2, 64], gl.SwizzledSharedLayout(1, 1, 1, [0]))
    for stage in gl.static_range(2):
        async_load(stages.index(stage), x + 64 * stage + i, 64 * stage + i < n)
        async_copy.commit_group()
    async_copy.wait_group(GROUPS_LEFT)
    gl.store(out + i, stages.index(0).load(layout) + stages.index(1).load(layout))


def test_copies_are_padded_and_num_warps_may_be_a_parameter(device):
    x, out = torch.arange(100.0, device=device), torch.empty(64, device=device)
    staged[(1,)](out, x, 100, 0, num_warps=2)
    assert torch.equal(out, x[:64] + torch.nn.functional.pad(x[64:], (0, 28)))


def test_a_load_before_the_wait_for_its_group(emulated):
    with emulated() as seen:
        staged[(1,)](torch.empty(64), torch.ones(128), 128, 1, num_warps=2)
    assert [failure.symptom for failure in seen.failures] == ["access before a copy has landed"]
