"""Timing is a request to the worker that has checked the kernel."""

from verify.engine import examine_with
from verify.model.options import Options
from verify.problem.targets import file_target
from verify.timing.job import Job
from verify.timing.session import Timer
from verify.workers.supervisor import Worker

KERNEL = """


def note(event):
    with open({log!r}, "a") as log:
        print(event, file=log)

def kernel(x):
    note("called")
    return x + x

def reference(x):
    return 2 * x

note("loaded")
inputs, dtypes = ["n"], ["float64"]
"""


def test_one_loaded_kernel_is_checked_and_then_timed(tmp_path):
    log, file = tmp_path / "log", tmp_path / "double.py"
    file.write_text(KERNEL.format(log=str(log)))
    target, options = file_target(str(file)), Options(examples=3, seed=0)
    with Worker(target, options) as worker:
        assert examine_with(worker, target).verdict == "pass"
        log.write_text("")
        events = list(Timer(Job((target,), options, sizes=(("n", 64),), peers=("eager",)), worker).events())
    assert [timed.info["pass"] for _, _, timed in events] == ["forward", "backward"]
    assert all("float64" in timed.name for _, _, timed in events)  # as the file says
    assert set(log.read_text().split()) == {"called"}
