from pathlib import Path

import pytest

RIGHT = "def kernel(x): return x + x\n"
DESCRIBED = "def reference(x): return 2 * x\ninputs = ['m n']\n"


def assert_refused(ending, words):
    assert ending.status == 2
    assert words in ending.err + ending.out
    assert "Traceback" not in ending.err + ending.out
    assert len([line for line in ending.err.splitlines() if not line.startswith("...")]) <= 1


@pytest.mark.parametrize(
    ("command", "words"),
    [
        (["nope.py"], "no such file: nope.py"),
        (["nope/"], "no such file: nope/"),
        (["x" * 5000 + ".py"], "xxx"),
        (["empty"], "empty holds no Python file"),
        (["helpers"], "no file in helpers defines `kernel` or `ModelNew`"),
        (["sofmax"], "Did you mean 'softmax'?"),
        (["cuda:sofmax"], "Did you mean 'softmax'?"),
        (["relu", "--backend", "trition"], "Did you mean 'triton'?"),
        (["relu", "--ref", "torch.relu"], "go with a file"),
        (["a.py:kernal"], "Did you mean 'kernel'?"),
        (["a.py", "--ref", "torch.ad"], "Did you mean"),
        (["a.py", "--ref", "nope.py"], "no such file: nope.py"),
        (["a.py", "--inputs", "m, n"], "bad shape 'm, n'"),
        (["a.py", "--inputs", "m", "m"], "does not fit the 2 inputs"),
        (["a.py", "--inputs", "1000000 1000000"], "the limit is"),
        (["a.py", "--like", "rellu"], "Did you mean 'relu'?"),
        (["a.py", "--dtype", "fp17"], "unknown dtype 'fp17'"),
        (["a.py", "--skip", "gradient"], "Did you mean 'gradients'?"),
        (["a.py", "--examples", "0"], "examples must be"),
        (["a.py", "--examples", "1000000000"], "examples must be"),
        (["a.py", "--timeout", "nan"], "timeout must be"),
        (["a.py", "--jobs", "0"], "--jobs must be"),
        (["a.cu"], "is not Python"),
    ],
    ids=lambda value: " ".join(value)[:40] if isinstance(value, list) else "",
)
def test_a_bad_command(write, check, command, words):
    write("a.py", RIGHT + DESCRIBED)
    write("a.cu")
    write("helpers/util.py")
    Path("empty").mkdir()
    assert_refused(check(*command), words)


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("", "defines neither `kernel` nor `ModelNew`"),
        ("x = 1\ndef kernel(:", "a.py:2: syntax error"),
        ("\0\1\2", "null bytes"),
        ("import not_installed", "No module named 'not_installed' (a.py:1)"),
        ("raise SystemExit(0)", "SystemExit"),
        ("input()", "EOFError"),
        (RIGHT, "defines no `reference`"),
        ("kernel = 3\n" + DESCRIBED, "the kernel must be callable"),
        (RIGHT + DESCRIBED + "inputs = 'm n'", "inputs is a list"),
        (RIGHT + DESCRIBED + "inputs = ['m; n']", "bad shape"),
        (RIGHT + DESCRIBED + "def reference(x): raise KeyError('no')", "the reference rejected every case"),
        (DESCRIBED + "def kernel(x): raise ValueError('not today')", "the kernel refused every case"),
        ("class ModelNew: ...", "name the problem's file with --ref"),
    ],
)
def test_a_bad_file(write, check, source, words):
    assert_refused(check(write("a.py", source)), words)


@pytest.mark.parametrize("option", ["--json", "--junit", "--html"])
@pytest.mark.parametrize(
    ("path", "words"), [(".", "names a folder"), ("a.py/report", "cannot write a.py/report"), ("a.py", "a source file")]
)
def test_a_bad_path_for_a_report_is_refused_before_the_run(write, check, engine, option, path, words):
    assert_refused(check(write("a.py", RIGHT + DESCRIBED), option, path), words)
    assert not engine.calls


def test_two_reports_need_two_files(check, engine):
    assert_refused(check("relu", "--junit", "out", "--html", "./out"), "--junit and --html both name")


DEEP = 5000


@pytest.mark.parametrize(
    "line",
    [
        f"= {'[' * DEEP}{']' * DEEP}",
        f"= {'{a = ' * DEEP}1{'}' * DEEP}",
        f"{'.a' * 2000} = 1",  # it parses, and is too deep to print
    ],
    ids=["arrays", "tables", "dotted keys"],
)
@pytest.mark.parametrize(
    ("file", "key", "words"),
    [
        ("pyproject.toml", "[tool.kernel-verify]\nseed", ()),
        ("ids.toml", "[accept]\nrelu", ("--accepted", "ids.toml")),
        ("ids.toml", "[accept]\nrelu", ("--save-accepted", "ids.toml")),
    ],
    ids=["settings", "accepted", "save-accepted"],
)
def test_deeply_nested_toml(write, check, engine, file, key, words, line):
    write(file, key + line)
    assert_refused(check("relu", *words), file)
    assert not engine.calls
