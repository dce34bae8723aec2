"""Workers share a card and leave it to a timing. The locks are tried here with no GPU."""

import fcntl
import os
import threading

import pytest

from verify.grading.worker import GradingWorker
from verify.model.options import Options
from verify.modes import clock
from verify.modes.turns import WAITING, alone, lock_folder, sharing_the_card, try_to_lock
from verify.problem.targets import file_target
from verify.workers import spares
from verify.workers.activity import ActivityWriter, activity_since


@pytest.fixture
def locks(tmp_path, monkeypatch):
    """As another worker has them."""
    monkeypatch.setenv("KERNEL_VERIFY_CACHE", str(tmp_path))
    with (lock_folder() / "gate").open("rb") as gate, (lock_folder() / "room").open("rb") as room:
        yield gate, room


def is_free(room, kind):
    is_locked = try_to_lock(room, kind)
    fcntl.flock(room, fcntl.LOCK_UN)
    return is_locked


def test_cases_share_the_card_and_a_timing_has_it_alone(locks):
    room = locks[1]
    with sharing_the_card(lambda: True):
        assert is_free(room, fcntl.LOCK_SH) and not is_free(room, fcntl.LOCK_EX)
        with alone():
            assert not is_free(room, fcntl.LOCK_SH)
        assert is_free(room, fcntl.LOCK_SH)
    assert is_free(room, fcntl.LOCK_EX)


def test_a_compile_holds_nobody_up(locks):
    with sharing_the_card(lambda: True):
        with clock.paused("compiling"):
            assert is_free(locks[1], fcntl.LOCK_EX)
        assert not is_free(locks[1], fcntl.LOCK_EX)


def test_a_running_case_gives_way_once_its_work_is_off_the_card(locks):
    events, steps = [], [0]

    def drain():
        events.append("drained" if "capturing" in events else "capturing")
        return events[-1] == "drained"

    def time_something():
        for file in locks:
            fcntl.flock(file, fcntl.LOCK_EX)
        before = steps[0]
        threading.Event().wait(0.05)
        events.append(f"{steps[0] - before} steps")
        for file in locks:
            fcntl.flock(file, fcntl.LOCK_UN)

    with sharing_the_card(drain):
        (other := threading.Thread(target=time_something, daemon=True)).start()
        while other.is_alive():
            steps[0] += 1
    assert events[:3] == ["capturing", "drained", "0 steps"]


def test_a_wait_for_the_card_does_not_give_a_hang_new_time(monkeypatch):
    with open(os.memfd_create("activity"), "rb") as file:
        write = ActivityWriter(file.fileno())
        for now, pause in [(10.0, None), (13.0, WAITING), (20.0, None)]:
            monkeypatch.setattr("verify.workers.activity.time.monotonic", lambda now=now: now)
            write(pause)
        monkeypatch.undo()
        assert activity_since(file.fileno(), 0).since == 17


@pytest.mark.parametrize("is_sandboxed", [False, True], ids=["bare", "sandboxed"])
def test_a_spare_serves_one_solution(files, request, monkeypatch, is_sandboxed):
    if is_sandboxed:
        request.getfixturevalue("sandbox")
    monkeypatch.setattr(GradingWorker, "wants_spares", lambda self: True)
    monkeypatch.setattr(spares, "_spares", waiting := [])
    top = "import builtins\nassert not hasattr(builtins, 'mark')\nbuiltins.mark = 1"
    target = file_target(*map(str, files("return times(x)", top)))
    for turn in range(3):
        expected = waiting[0].process if turn else None
        with GradingWorker(target, Options(sandbox=is_sandboxed)) as worker:
            assert worker.load().signature
            assert not turn or (worker._process is expected) == target.path.startswith("/tmp/" * is_sandboxed)
    for spare in list(waiting):
        spares._expire(spare)
    assert not waiting
