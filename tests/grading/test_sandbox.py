"""What a sandboxed solution can and cannot do. All that it reaches for is set up here."""

import os
import pickle
import socket
from pathlib import Path

import psutil
import pytest

import verify
from verify.model.outcome import Outcome, Status
from verify.model.reach import Reach
from verify.workers.processes import fork_server
from verify.workers.untrusted import plain_data

REPORT = """
import json, os, socket, sys

def works(attempt):
    try:
        attempt()
    except OSError:
        return False
    return True

raise RuntimeError(" ".join(name for name, is_so in {{
    "own folder": works(lambda: open("note", "w").close()),
    "secret variable": "SECRET" in os.environ or b"SECRET" in open("/proc/self/environ", "rb").read(),
    "secret file": works(lambda: open({secret!r}).close()),
    "other builds": works(lambda: open({build!r}).close()),
    "own source": works(lambda: open(__file__, "a").close()),
    "installation": os.access(torch.__file__, os.W_OK) or os.access("/proc/self/exe", os.W_OK),
    "root": works(lambda: open("/note", "w").close()),
    "network": works(lambda: socket.create_connection(("127.0.0.1", {port}), 5).close()),
    "other processes": sum(map(str.isdigit, os.listdir("/proc"))) > 3,
    "capabilities": "CapEff:\\t0000000000000000" not in open("/proc/self/status").read(),
}}.items() if is_so) + ".")
"""


def test_it_has_its_own_folder_and_nothing_else(sandbox, files, tmp_path_factory, monkeypatch):
    secret, build = tmp_path_factory.mktemp("other") / "token", tmp_path_factory.mktemp("cache") / "cuda/other-0"
    build.parent.mkdir()
    secret.touch()
    build.touch()
    monkeypatch.setenv("SECRET", "1")
    monkeypatch.setenv("KERNEL_VERIFY_CACHE", str(build.parents[1]))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        top = REPORT.format(secret=str(secret), build=str(build), port=listener.getsockname()[1])
        grade = verify.grade(*files("return x", top), sandbox=True)
    assert "RuntimeError: own folder." in grade.error


@pytest.mark.parametrize(("factor", "ids"), [(2, []), (3, ["values:general"])])
def test_it_is_graded_as_outside(sandbox, files, factor, ids):
    """The server imports what was slow to, and lives to fork the worker that confirms a finding."""
    server = fork_server(for_sandboxes=True)
    grade = verify.grade(*files(f"return times(x, {factor})", "import torch._dynamo"), sandbox=True)
    assert server.alive
    assert ([finding.id for finding in grade.findings], bool(grade)) == (ids, not ids), grade.feedback


def test_a_crash_is_told_from_inside(sandbox, files):
    report = verify.check_file(*files("import os\nos.abort()"), sandbox=True, fail_on="stated")
    assert "SIGABRT" in report.findings[0].message, report


@pytest.mark.parametrize(
    ("top", "limit"),
    [
        ("held = b'x' * 2**30", "1 GB of memory"),
        (
            "from subprocess import Popen\n[Popen(['sleep', '77.25'], start_new_session=True) for _ in range(260)]",
            "256 processes",
        ),
    ],
    ids=["memory", "processes"],
)
def test_it_is_stopped_at_its_limits(sandbox, files, monkeypatch, top, limit):
    monkeypatch.setenv("KERNEL_VERIFY_SANDBOX_GB", "1" if "GB" in limit else "8")
    grade = verify.grade(*files("return x", f"{top}\ntime.sleep(100)"), sandbox=True)
    assert limit in grade.error
    sleepers = [each for each in psutil.process_iter(["cmdline"]) if each.info["cmdline"] == ["sleep", "77.25"]]
    assert not psutil.wait_procs(sleepers, timeout=60)[1]


class _Command:
    def __init__(self, function, *args):
        self.call = function, args

    def __reduce__(self):
        return self.call


def test_what_it_sends_runs_no_code(tmp_path):
    for message in (
        _Command(os.mkdir, str(tmp_path / "made")),
        _Command(Path, "x"),
        _Command(getattr, Outcome, "failure"),
    ):
        with pytest.raises(pickle.UnpicklingError):
            plain_data(pickle.dumps(message))
    assert not (tmp_path / "made").exists()
    assert plain_data(pickle.dumps(Outcome(Status.RAN))) == Outcome(Status.RAN)


@pytest.mark.parametrize("shared", [Outcome, Reach.STATED])
def test_nor_does_it_change_what_other_grades_use(shared):
    state = pickle.dumps((None, {"changed": 1}), protocol=2)[2:-1]
    with pytest.raises(pickle.UnpicklingError, match="share"):
        plain_data(pickle.dumps(shared, protocol=2)[:-1] + state + pickle.BUILD + pickle.STOP)


def test_a_toolkit_may_be_a_link_within_another_shown_folder(sandbox, files, tmp_path_factory, monkeypatch):
    shown, real = tmp_path_factory.mktemp("local"), tmp_path_factory.mktemp("cuda-13")
    (real / "version").touch()
    (shown / "cuda").symlink_to(real)
    monkeypatch.setenv("KERNEL_VERIFY_SANDBOX_READS", f"{shown}:{shown / 'cuda'}")
    grade = verify.grade(*files("return times(x)", f"open({str(shown / 'cuda/version')!r})"), sandbox=True)
    assert grade, grade.feedback
