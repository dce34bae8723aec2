"""Files as people save them, and settings as they write them."""

from pathlib import Path

import pytest

SOURCE = """\
# größe × 2
from helpers import FACTOR
print("loading", flush=True)
def kernel(x):
    print("called")
    return FACTOR * x
def reference(x):
    return 2 * x
inputs = ["m n"]
if __name__ == "__main__":
    raise SystemExit("ran as a script")
"""


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("windows.py", b"\xef\xbb\xbf" + SOURCE.replace("\n", "\r\n").encode()),
        ("latin.py", b"# coding: latin-1\n" + SOURCE.encode("latin-1")),
        ("mes noyaux/1 été (v2.1).py", SOURCE.encode()),
        ("shadow/random.py", SOURCE.encode()),
    ],
    ids=["bom-crlf", "latin-1", "spaces-accents", "stdlib-name"],
)
def test_a_file_is_read_as_python_reads_it(write, check, name, content):
    write(Path(name).with_name("helpers.py"), "FACTOR = 2")
    Path(name).write_bytes(content)
    ending = check(Path(name).parent)
    assert ending.verdicts == {name: "pass"}
    assert "loading" not in ending.out
    assert "called" not in ending.out
    assert not list(Path().rglob("__pycache__"))


def test_relative_imports_within_a_package(write, write_kernel, check):
    write("package/__init__.py")
    write("package/common.py", "FACTOR = 2")
    write("package/ops/__init__.py")
    write_kernel("package/ops/double.py", "FACTOR * x", before="from ..common import FACTOR")
    assert check("package").verdicts == {"package/ops/double.py": "pass"}


@pytest.mark.parametrize("alias", ["fp16", "half", "torch.float16", "Float16", "f16,half"])
def test_one_dtype_has_many_names(write_kernel, check, engine, alias):
    check(write_kernel("a.py"), "--dtype", alias)
    assert engine.calls[0][1].dtypes == ("float16",)


def test_the_command_line_outranks_the_file_and_the_file_the_project(write, write_kernel, cli, monkeypatch):
    settings = '\ufeff[tool.kernel-verify]\r\nexamples = 3\r\ndtypes = ["bf16"]\r\nseed = 11\r\nskip = ["streams"]'
    write("pyproject.toml", settings)
    write_kernel("deep/a.py", before="import torch\nexamples = 4\ndtypes = [torch.double]")
    monkeypatch.chdir("deep")
    (subject,) = cli("check", "a.py", "--examples", 2).report["subjects"]
    assert (subject["cases"], subject["seed"]) == (2, 11)
    assert list(subject["coverage"]["rank"]["2"]) == ["float64"]
    assert {"check": "streams", "why": "skipped on request"} in subject["not_checked"]


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ("[tool.kernel-verify]\nexampels = 3", "'exampels'. Did you mean 'examples'?"),
        ("[tool.kernel-verify]\nmy-key = 3", "'my-key'"),
        ('[tool.kernel-verify]\nexamples = "3"', "examples must be a whole number"),
        ('[tool.kernel-verify]\ndtypes = ["fp17"]', "unknown dtype 'fp17'"),
        ("[tool.kernel-verify]\nskip = 3", "unknown check 3"),
        ("[tool.kernel_verify]\nseed = 3", "is spelled [tool.kernel-verify]"),
        ("[tool]\nkernel-verify = 3", "must be a table"),
        ("[tool.kernel-verify\n", "line 1"),
    ],
)
def test_a_bad_setting_is_named(write, check, settings, words):
    write("pyproject.toml", settings)
    ending = check("relu")
    assert (ending.status, ending.out) == (2, "")
    assert "pyproject.toml" in ending.err
    assert words in ending.err
