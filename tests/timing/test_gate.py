"""The gate fails on slower only, past the threshold and the noise, and never passes in silence."""

import pytest

from verify.timing.gate import Gate
from verify.timing.timings import EMULATED, Benchmark, Machine, Timings, stats_of


@pytest.mark.parametrize(
    ("factor", "spread", "options", "status", "said"),
    [
        (1, 0.002, [], 0, "2 compared"),
        (0.5, 0.002, [], 0, "100.0% faster"),
        (1.029, 0.002, [], 0, "no regression"),
        (1.05, 0.002, [], 1, "FAIL test_speed.py::a is 5.0% slower"),
        (1.05, 0.4, [], 0, "within the noise"),
        (2, 0.4, [], 1, "100.0% slower"),
        (1.05, 0.002, ["--threshold", "10"], 0, "no regression"),
        (1.02, 0.002, ["--threshold", "1%"], 1, "2.0% slower"),
    ],
)
def test_compare(run, timings_file, factor, spread, options, status, said):
    old = timings_file("old.json", {"a": 1e-6, "b": 1}, spread)
    new = timings_file("new.json", {"a": factor * 1e-6, "b": 1}, spread)
    got, output = run("compare", old, new, *options)
    assert got == status and said in output


def test_a_benchmark_that_vanished_is_an_error_and_a_new_one_a_note(run, timings_file):
    one, two = timings_file("one.json", {"a": 1}), timings_file("two.json", {"a": 1, "b": 1})
    status, output = run("compare", two, one)
    assert status == 2 and "test_speed.py::b vanished" in output and "no regression" not in output
    status, output = run("compare", one, two)
    assert status == 0 and "b is new" in output


@pytest.mark.parametrize("other", ["NVIDIA A100", EMULATED, None])
def test_another_gpu_is_an_error(run, timings_file, other):
    old, new = timings_file("old.json", {"a": 1}, gpu=other), timings_file("new.json", {"a": 1}, gpu="NVIDIA H200")
    status, output = run("compare", old, new)
    assert status == 2 and "another GPU" in output and "NVIDIA H200" in output


def test_compare_judges_emulated_times_too(run, timings_file):
    old, new = (timings_file(f"{n}.json", {"a": n}, gpu=EMULATED, info={"clock": EMULATED}) for n in (1, 2))
    assert run("compare", old, new)[0] == 1


def benchmark(seconds=1.0, **info):
    return Benchmark("it", stats_of([seconds] * 5), info)


def gate(old, gpu="NVIDIA H200"):
    return Gate(Timings(Machine(gpu), (old,)), Machine(gpu), live=True)


@pytest.mark.parametrize(
    ("times", "kept", "used"), [([1.01, 9], 1.01, 1), ([1.2, 1.0, 9], 1.0, 2), ([1.3, 1.1, 1.2, 1.0], 1.1, 3)]
)
def test_what_looks_slower_is_measured_again(times, kept, used):
    tries = iter(map(benchmark, times))
    assert gate(benchmark()).confirmed(lambda: next(tries)).median == kept
    assert len(times) - len(list(tries)) == used


def paced(seconds, cost, share=0.95):
    return benchmark(seconds, share=share, yardstick={"name": "torch's matmul", "cost": cost, "iqr": 0.002})


@pytest.mark.parametrize(
    ("seconds", "cost", "share", "said"),
    [
        (1.05, 1.0, 0.95, None),  # a slower card
        (1.02, 1.06, 0.95, "6.0% slower beside torch's matmul"),  # slower code on a faster card
        (1.0, 1.06, 0.3, None),  # work that a faster card does not help
        (1.05, 1.08, 0.3, "5.0% slower:"),
    ],
)
def test_the_state_of_the_card_cancels(seconds, cost, share, said):
    found = gate(paced(1, 1, share)).regressions(paced(seconds, cost, share))
    assert [said in each for each in found] == ([True] if said else [])


@pytest.mark.parametrize(("seconds", "cost", "slower"), [(1.035, 1.025, True), (1.0, 1.015, False), (1.05, 1.0, False)])
def test_a_copy_counts_only_where_its_speed_has_changed_beyond_its_noise(seconds, cost, slower):
    def copying(seconds, cost):
        return benchmark(seconds, share=1, unit="GB/s", yardstick={"name": "a device copy", "cost": cost, "iqr": 0})

    assert bool(gate(copying(1, 1)).regressions(copying(seconds, cost))) == slower


@pytest.mark.parametrize(
    ("seconds", "cost", "slower"), [(1.033, 1.017, False), (1.033, 1.028, True), (1.02, 1.035, True)]
)
def test_a_card_that_reads_slower_cancels(seconds, cost, slower):
    def reading(seconds, cost):
        return benchmark(seconds, share=1, unit="GB/s", yardstick={"name": "a device read", "cost": cost, "iqr": 0})

    assert bool(gate(reading(1, 1)).regressions(reading(seconds, cost))) == slower


def test_a_faster_torch_does_not_make_a_kernel_slower():
    old = Timings(Machine("H200", {"torch": "2.11"}), (paced(1, 1),))
    newer = Gate(old, Machine("H200", {"torch": "2.14"}))
    assert not newer.regressions(paced(1, 1.1))
    assert newer.regressions(paced(1.06, 1.16))


@pytest.mark.parametrize("peer", [lambda slow: {"eager": {"seconds": slow}}, lambda slow: {"ceiling": 700 / slow}])
def test_a_baseline_with_no_yardstick_holds_products_against_torch_in_the_same_run(peer):
    old = gate(benchmark(unit="TFLOP/s", **peer(1)))
    assert not old.regressions(benchmark(1.04, unit="TFLOP/s", **peer(1.03)))
    assert old.regressions(benchmark(1.07, unit="TFLOP/s", **peer(1.01)))


def test_a_pass_that_launches_nothing_is_slower_only_once_it_does():
    idle = gate(benchmark(1e-7, resolution=1e-6))
    assert not idle.regressions(benchmark(3e-7, resolution=1e-6))
    assert idle.regressions(benchmark(9e-7))


def usage(kernel="k", **changes):
    return {kernel: {"registers": 32, "spill_bytes": 0, "shared_bytes": 1024, **changes}}


@pytest.mark.parametrize(
    ("now", "said"),
    [
        (usage(), None),
        (usage("renamed", registers=24), None),
        (usage(registers=40), "registers of k went from 32 to 40"),
        (usage("renamed", spill_bytes=4), "spill bytes of renamed went from 0 to 4"),
        (usage(shared_bytes=2048), "shared bytes of k went from 1024 to 2048"),
    ],
)
def test_with_no_gpu_resources_are_gated_and_time_is_not(now, said):
    found = gate(benchmark(resources=usage()), EMULATED).regressions(benchmark(100, resources=now))
    assert found == ([f"it: {said}"] if said else [])


def test_resources_that_are_no_longer_known_are_an_error():
    verdict = gate(benchmark(resources=usage()), EMULATED).verdict(Timings(Machine(EMULATED), (benchmark(),)))
    assert verdict.judged == 0 and "could not get them" in verdict.errors[0]


def test_another_version_is_named():
    old, new = (Timings(Machine("H200", {"triton": version}), (benchmark(),)) for version in ("3.6", "3.8"))
    assert Gate(old, new.machine).verdict(new).notes == ("triton was 3.6 for the baseline, and is 3.8 now",)
