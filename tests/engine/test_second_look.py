"""On a GPU the emulators take a second look, for the stray accesses and races that the hardware forgives."""

from dataclasses import replace
from pathlib import Path

import pytest
import torch

import verify
from verify.model.failure import Failure
from verify.model.options import Options
from verify.model.outcome import Outcome, Status
from verify.model.plan import Allowance, Haste
from verify.model.symptoms import Symptom
from verify.model.target import Target
from verify.replay import replay
from verify.report.findings import message_of
from verify.report.remarks import not_checked
from verify.search.explorer import Explorer
from verify.search.labels import check_of
from verify.search.phases import search
from verify.search.second_look import with_emulator
from verify.search.store.cases import saved_from_json
from verify.workers.supervisor import Worker

KERNEL = """
    import triton, triton.language as tl
    @triton.jit
    def twice(x, out, n):
        i = tl.program_id(0).to(tl.int64) * 2 + tl.arange(0, 2)
        tl.store(out + i, {value}, i < n)
    def kernel(x):
        out = torch.empty_like(x := x.contiguous())
        {before}
        twice[(triton.cdiv(x.numel(), 2),)](x, out, x.numel())
        return out
"""
RIGHT = KERNEL.format(value="2 * tl.load(x + i, i < n, 0)", before="")
OVERREAD = KERNEL.format(value="2 * tl.load(x + i)", before="")
USED_OVERREAD = KERNEL.format(value="2 * tl.load(x + i, i < n, 0) + 0 * tl.sum(tl.load(x + i))", before="")


class Forgiving(Worker):
    """Sees only the results, as a GPU does."""

    def run(self, experiment, timeout, haste=Haste.NONE):
        outcome = super().run(experiment, timeout, haste)
        seen = [failure.effect if failure.check == "memory" else failure for failure in outcome.failures]
        return replace(outcome, failures=tuple(filter(None, seen)))


class Guarded(Forgiving):
    """Has a guard page, which ends the process at a stray read."""

    def run(self, experiment, timeout, haste=Haste.NONE):
        if experiment.case.elements % 2 and Allowance.ROOM_PAST_THE_END not in experiment.plan:
            return Outcome(Status.RAN, (Failure(Symptom.ILLEGAL_ADDRESS, from_the_driver=True),), fatal=True)
        return super().run(experiment, timeout, haste)


def both_looks(path, emulated_path=None, examples=12, card=Forgiving):
    options = Options(seed=0, examples=examples)
    with Worker(Target("second", path=str(emulated_path or path)), options).without_gpu() as emulator:
        with card(Target("first", path=str(path)), options, environment=emulator.environment) as worker:
            first = Explorer(worker, worker.load())
            search(first)
        faults, gaps = with_emulator(emulator, first, [])
        return first.faults(), faults, list(map(not_checked, gaps))


def test_a_stray_read_with_right_values_is_added(kernel_file):
    before, (found,), gaps = both_looks(kernel_file(OVERREAD))
    assert (before, gaps) == ([], [])
    assert check_of(found) == "memory"
    assert "past the end of x" in message_of(found)
    assert found.experiment.plan.emulated


def test_a_wrong_number_gets_its_reason_and_stays_one_finding(kernel_file):
    (before,), (after,), _ = both_looks(kernel_file(USED_OVERREAD))
    assert (check_of(before), check_of(after)) == ("values", "memory")
    assert after.experiment == before.experiment
    assert "under emulation: " in message_of(after)
    assert "my ops.py:" in message_of(after)


@pytest.mark.parametrize("card", [Forgiving, Guarded])
def test_a_wrong_number_that_owes_nothing_to_a_stray_read_stays_apart(kernel_file, card):
    source = KERNEL.format(value="tl.load(x + i) * tl.where(n % 2, 3, 2)", before="")
    _, found, _ = both_looks(kernel_file(source), card=card)
    assert sorted(map(check_of, found)) == ["memory", "values"]


def test_a_right_kernel_stays_clean(kernel_file):
    assert both_looks(kernel_file(RIGHT)) == ([], [], [])


@pytest.mark.parametrize(
    "source",
    [KERNEL.format(value="0", before="raise OSError('no driver')"), "raise OSError('no driver')"],
    ids=["call", "import"],
)
def test_what_fails_only_under_emulation_is_not_checked(kernel_file, source):
    _, found, gaps = both_looks(kernel_file(RIGHT), kernel_file(source, "needs a card.py"))
    assert found == []
    assert [gap.check for gap in gaps] == ["memory", "races"]
    assert "no driver" in gaps[0].why


def test_one_path_that_the_emulator_cannot_run_is_named(kernel_file):
    source = KERNEL.format(value="2 * tl.load(x + i, i < n, 0)", before="if len(x) == 32: raise OSError('no wmma')")
    _, found, gaps = both_looks(kernel_file(RIGHT), kernel_file(source, "needs a card.py"), examples=40)
    assert found == []
    assert [gap.check for gap in gaps if "no wmma" in gap.why] == ["memory", "races"]


def test_a_crash_in_both_modes_is_said_once(kernel_file):
    source = KERNEL.format(value="2 * tl.load(x + i, i < n, 0)", before="if x.numel() > 40: raise OSError('full')")
    _, (found,), gaps = both_looks(kernel_file(source))
    assert (check_of(found), gaps) == ("crash", [])


@pytest.mark.gpu
def test_on_a_gpu_the_finding_replays(check_source):
    (finding,) = check_source(OVERREAD, examples=2).findings
    assert finding.check == "memory"
    assert Path(finding.reproducer).exists()
    assert [again.check for again in replay(saved_from_json(finding.case)).findings] == ["memory"]


@pytest.mark.gpu
def test_examples_on_the_gpu_reach_the_emulator():
    import kernels_triton

    report = verify.check(kernels_triton.relu, torch.relu, torch.randn(5, 7, device="cuda"), examples=10)
    assert report
    assert not [gap for gap in report.not_checked if gap.check == "races"]
