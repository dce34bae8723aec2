"""A long build shows that it is building: on a terminal, in a log and from Python."""

import io
import shutil
import sys
from pathlib import Path

import pytest

import verify
from verify.report import terminal, waiting

# Each build lasts until the test has seen it named, or else for a minute.
WAIT = "for n in $(seq 600); do [ -e seen ] && break; sleep 0.1; done"
BUILDS = {
    "compiling slow.cu": f"""
        import subprocess
        from verify.modes.cuda import toolchain
        toolchain.cached("slow.cu", [__file__], lambda folder: subprocess.run(["sh", "-c", {WAIT!r}]))
    """,
    "compiling": f"""
        import subprocess
        subprocess.run(["./nvcc", "-c", {WAIT!r}])
    """,
}


class Screen(io.StringIO):
    def __init__(self, awaited, is_terminal):
        super().__init__()
        self.awaited, self.is_terminal, self.seen = awaited, is_terminal, Path("seen").resolve()

    def isatty(self):
        return self.is_terminal

    def write(self, text):
        if self.awaited in text:
            self.seen.touch()
        return super().write(text)


@pytest.mark.parametrize("activity", BUILDS, ids=["ours", "the file's own"])
@pytest.mark.parametrize("way", ["terminal", "log", "python"])
def test_a_long_build_is_shown_while_it_lasts(write_kernel, check, monkeypatch, tmp_path, way, activity):
    monkeypatch.setenv("KERNEL_VERIFY_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(terminal, "_QUIET_SECONDS", 0)
    monkeypatch.setattr(waiting, "QUIET_SECONDS", 0)
    monkeypatch.setattr(sys, "stderr", screen := Screen(activity, is_terminal=way == "terminal"))
    shutil.copy(shutil.which("bash"), "nvcc")
    file = write_kernel("slow.py", before=BUILDS[activity])
    if way == "python":
        assert verify.check_file(file, examples=2)
    else:
        assert check(file).status == 0
    assert activity in screen.getvalue()
