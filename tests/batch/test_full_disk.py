"""A findings folder with no space left loses reproducers and the means to resume, but no result."""

import builtins
from pathlib import Path

import pytest

from verify.files import findings_dir


@pytest.fixture
def fill_up(monkeypatch):
    """From the call on, whatever is written under the findings folder goes to /dev/full."""

    def open_on_a_full_disk(path, mode="r", *args, **keywords):
        is_full = "w" in mode and path.is_relative_to(findings_dir())
        return builtins.open("/dev/full" if is_full else path, mode, *args, **keywords)

    return lambda: monkeypatch.setattr(Path, "open", open_on_a_full_disk)


@pytest.mark.parametrize("command", [("check", "--examples", 2), ("fuzz", "--time", 0.01, "--examples", 2)], ids=str)
def test_a_folder_that_is_full_from_the_start(write_kernel, cli, fill_up, command):
    write_kernel("ks/right.py")
    write_kernel("ks/wrong.py", "x + x + 1")
    fill_up()
    ending = cli(*command, "ks", "--jobs", 1, "--dtype", "float32")
    assert (ending.status, ending.verdicts) == (1, {"ks/right.py": "pass", "ks/wrong.py": "fail"})
    assert ending.err.count("cannot be resumed") == 1
    assert "No space left on device" in ending.err


def test_a_folder_that_fills_up_during_the_run(write_kernel, check, engine, fill_up):
    names = [str(write_kernel(f"ks/{name}.py")) for name in "abc"]
    engine.on["ks/b.py"] = fill_up
    ending = check("ks")
    assert (ending.status, ending.verdicts) == (0, dict.fromkeys(names, "pass"))
    assert ending.err.count("cannot be resumed") == 1
