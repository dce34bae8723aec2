"""A stand-in has the real one's limits and sizes."""

import math

import pytest
import torch
import triton

from verify.modes.active import running_kernels
from verify.modes.observation import KernelFault

PROBES = "stand_ins.cu"
emulated = pytest.mark.no_gpu


@pytest.mark.parametrize("variant", range(3))
def test_cub_transposes_a_tile(probe, device, variant):
    x, out = torch.arange(1000.0, device=device), torch.zeros(1000, device=device)
    assert not probe("tiles", out, x, 1000, variant, block=64, schedule=variant).failures
    assert out.tolist() == (x + x % 512 // 8).tolist()


@emulated
def test_cubs_storage_needs_a_barrier_before_it_is_used_again(probe):
    failures = probe("tiles", torch.zeros(1000), torch.arange(1000.0), 1000, 3, block=64).failures
    assert {failure.symptom for failure in failures} == {"race on shared memory"}


@emulated
def test_the_rows_of_a_half_fragment_are_whole_words(probe):
    assert not probe("fragment_rows", torch.zeros(32), torch.zeros(256), 18).failures
    with pytest.raises(KernelFault, match="divisible by 4"):
        probe("fragment_rows", torch.zeros(32), torch.zeros(256), 17)


@emulated
def test_the_opt_in_leaves_room_for_static_shared_memory(probe):
    assert not probe("both_kinds", torch.zeros(32), shared=65536, allow=(227 << 10) - 128).failures
    with pytest.raises(KernelFault, match="cudaFuncSetAttribute fails"):
        probe("both_kinds", torch.zeros(32), shared=65536, allow=227 << 10)


@pytest.mark.parametrize(("variant", "codes"), [(0, [0, 127, 128, 254, 254, 255]), (1, [0, 127, 129, 254, 254, 255])])
def test_a_scale_is_a_bare_exponent(probe, device, variant, codes):
    x, out = torch.tensor([0, 1, -3, 3e38, math.inf, math.nan], device=device), torch.zeros(6, device=device)
    probe("scales", out, x, variant=variant, block=6)
    assert out.tolist() == codes


@emulated
def test_occupancy_knows_the_kernel_and_all_show_one_card(probe):
    probe("occupancy", out := torch.zeros(4, dtype=torch.int32))
    with running_kernels():
        by_torch = torch.cuda.get_device_properties(0).multi_processor_count
        by_triton = triton.runtime.driver.active.utils.get_device_properties(0)["multiprocessor_count"]
    assert out.tolist() == [256, 8, 0, by_torch] and by_torch == by_triton


@emulated
def test_a_launch_that_ran_in_part_leaves_its_counter_as_it_was(probe):
    assert probe("counted", torch.zeros(1), grid=100_000, budget=1e-4).partial
    probe("counted", out := torch.zeros(1), grid=3)
    assert out.item() == 1
