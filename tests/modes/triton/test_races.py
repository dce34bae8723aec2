"""Races are found whatever the order of programs, and synchronised programs are left alone."""

import pytest
import torch
import triton
import triton.language as tl
from packaging.version import Version

from verify.modes.observation import KernelFault


@pytest.fixture(params=[0, 1])
def races(request, emulated):
    def run(kernel, *arguments, programs=6):
        with emulated(schedule=request.param) as observation:
            kernel[(programs,)](*arguments)
        assert not observation.partial
        return [fault.symptom for fault in observation.failures]

    return run


def integers(n):
    return torch.zeros(n, dtype=torch.int32)


def test_programs_may_store_the_same_value_but_not_different_ones(races):
    @triton.jit
    def store(out, own, scale):
        tl.store(out, 7 + tl.program_id(0) * scale)
        tl.store(own + tl.program_id(0), tl.load(out))

    assert races(store, integers(1), integers(6), 0) == []
    assert races(store, integers(1), integers(6), 2) != []


def test_an_update_in_place_may_not_read_another_programs_elements(races):
    @triton.jit
    def shift(out, x, distance):
        i = tl.program_id(0) * 4 + tl.arange(0, 4)
        tl.store(out + i, tl.load(x + i + distance) + 1)

    x = integers(30)
    assert races(shift, x, x, 0) == []
    assert races(shift, x, x[2:], 0) == ["read-write race"]
    assert races(shift, integers(30), x, 2) == []


def test_lanes_of_one_store_may_not_disagree(races):
    @triton.jit
    def scatter(out, scale):
        tl.store(out + tl.arange(0, 8) // 2, tl.arange(0, 8) * scale)

    assert races(scatter, integers(4), 0, programs=1) == []
    assert races(scatter, integers(4), 2, programs=1) == ["duplicate addresses in a store"]


def test_atomics_race_only_with_plain_accesses(races):
    @triton.jit
    def total(out, CLEAR: tl.constexpr):
        if CLEAR and tl.program_id(0) == 0:
            tl.store(out, 0)
        tl.atomic_add(out, 1)

    assert races(total, integers(1), False) == []
    assert races(total, integers(1), True) == ["write-write race"]


@triton.jit
def locked(total, locks, LOCKS: tl.constexpr, SEM: tl.constexpr, BARRIER: tl.constexpr):
    lock, i = locks + tl.program_id(0) % LOCKS, tl.arange(0, 1024)
    while tl.atomic_cas(lock, 0, 1, sem=SEM) == 1:
        pass
    tl.store(total + i, tl.load(total + i) + 1)
    if BARRIER:
        tl.debug_barrier()
    tl.atomic_xchg(lock, 0, sem=SEM)


def test_a_lock_orders_what_it_guards(races):
    assert races(locked, total := integers(1024), integers(2), 1, "acq_rel", True) == []
    assert total.unique().tolist() == [6]


@pytest.mark.parametrize("flaw", [(2, "acq_rel", True), (1, "relaxed", True), (1, "acq_rel", False)])
def test_a_flawed_lock_does_not(races, flaw):
    is_mended = not flaw[2] and Version(triton.__version__) >= Version("3.9")  # which puts a barrier before a release
    assert races(locked, integers(1024), integers(2), *flaw) == ([] if is_mended else ["read-write race"])


def test_a_lock_that_is_never_free_is_a_hang(races):
    with pytest.raises(KernelFault, match="hangs"):
        races(locked, integers(1024), integers(2) + 1, 1, "acq_rel", True)


def test_the_last_program_to_count_may_read_what_the_others_wrote(races):
    @triton.jit
    def finish(out, parts, counter, last):
        tl.store(parts + tl.program_id(0), tl.program_id(0) + 1)
        if tl.atomic_add(counter, 1) == last:
            tl.store(out, tl.sum(tl.load(parts + tl.arange(0, 8))))

    assert races(finish, out := integers(1), integers(8), integers(1), 5) == []
    assert out.item() == 21
    assert races(finish, out, integers(8), integers(1), 4) == ["read-write race"]


@pytest.mark.parametrize(
    ("scope", "apart", "kinds"), [("cta", 0, ["write-write race"]), ("cta", 1, []), ("gpu", 0, []), ("sys", 0, [])]
)
def test_an_atomic_of_block_scope_is_atomic_within_one_program_only(races, scope, apart, kinds):
    @triton.jit
    def count(out, apart, SCOPE: tl.constexpr):
        tl.atomic_add(out + tl.program_id(0) * apart + tl.arange(0, 256) // 256, 1, scope=SCOPE)

    assert races(count, integers(6), apart, scope) == kinds


def test_atomics_of_block_scope_are_safe_behind_a_wider_lock(races):
    @triton.jit
    def count(out, lock):
        while tl.atomic_cas(lock, 0, 1) == 1:
            pass
        tl.atomic_add(out, 1, scope="cta")
        tl.atomic_xchg(lock, 0)

    assert races(count, integers(1), integers(1)) == []


@pytest.mark.parametrize(
    ("fence", "kinds"),
    [
        ("fence.acq_rel.gpu;", []),
        ("membar.gl;", []),
        ("membar.cta;", ["read-write race"]),
        ("bar.sync 0;", ["read-write race"]),
    ],
)
def test_only_a_fence_of_the_whole_device_orders_programs(races, fence, kinds):
    @triton.jit
    def finish(out, parts, counter, FENCE: tl.constexpr):
        tl.store(parts + tl.program_id(0), 1)
        tl.inline_asm_elementwise(FENCE, "=r", [], tl.int32, False, 1)
        if tl.atomic_add(counter, 1, sem="relaxed") == 5:
            tl.inline_asm_elementwise(FENCE, "=r", [], tl.int32, False, 1)
            tl.store(out, tl.sum(tl.load(parts + tl.arange(0, 8))))

    assert races(finish, integers(1), integers(8), integers(1), fence) == kinds


@pytest.mark.parametrize(
    ("flip", "barrier", "kinds"), [(1023, False, ["read-write race"]), (1023, True, []), (1, False, [])]
)
def test_warps_of_one_program_need_a_barrier_between_them(races, flip, barrier, kinds):
    @triton.jit
    def exchange(out, scratch, FLIP: tl.constexpr, BARRIER: tl.constexpr):
        start, i = tl.program_id(0) * 1024, tl.arange(0, 1024)
        tl.store(scratch + start + i, i + 1)
        if BARRIER:
            tl.debug_barrier()
        tl.store(out + start + i, tl.load(scratch + start + (i ^ FLIP)))

    assert races(exchange, integers(2048), integers(2048), flip, barrier, programs=2) == kinds
