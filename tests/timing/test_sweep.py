"""`bench --sweep`. A kernel's time here is a plain function of its case."""

import itertools
import json
from pathlib import Path

import pytest

from verify.inputs.describe import describe
from verify.inputs.forms import form
from verify.inputs.kinds.choice import choice
from verify.model.layouts import Layout
from verify.ops import contract_of, op_names
from verify.timing.sweep.drawing import ON_A_GPU, realistic_cases
from verify.timing.sweep.results import Swept, lines_of
from verify.timing.sweep.search import Sample, Sweep

DTYPES = ("bfloat16", "float32")
PRODUCT = describe([form("m k", "k n", mode=choice("fast", "exact"))], DTYPES).signature


def drawn(signature, count, seed=0):
    return list(itertools.islice(realistic_cases(signature, DTYPES, ON_A_GPU, seed), count))


def report(seconds_of, has_time=lambda: True):
    def timed(case):
        return (seconds := seconds_of(case)) and Sample(case, seconds, 1.0, 1)

    sweep = Sweep(PRODUCT, DTYPES, ON_A_GPU, timed, has_time)
    for case in drawn(PRODUCT, 60):
        sweep.take(case)
    lines = list(lines_of(Swept("kernel", sweep)))
    return sweep, [line.strip().rpartition(" (")[0] for line in lines if "slower" in line]


@pytest.mark.parametrize(
    ("is_slow", "when"),
    [
        (lambda case: case.sizes["k"] % 8 and case.sizes["k"] > 16, "k is no multiple of 8"),
        (lambda case: case.sizes["m"] <= 16, "m is 16 or less"),
        (lambda case: case.argument("y").layout == Layout.TRANSPOSED, "y is transposed"),
        (lambda case: case.argument("mode").shown == "'exact'", "mode is 'exact'"),
        (lambda case: case.dtype == "float32", "the dtype is float32"),
    ],
)
def test_a_cliff_is_reported_once_with_its_cause(is_slow, when):
    _, headlines = report(lambda case: 4.1 if is_slow(case) else 1.0)
    assert headlines == [f"4.1× slower than torch when {when}"]


def test_a_kernel_that_is_slow_everywhere_gets_no_cause():
    sweep, headlines = report(lambda case: 2.0)
    assert headlines == ["2.0× slower than torch; no one change of size, layout, option or dtype fixes it"]
    assert (sweep.mean, len(sweep.samples)) == (pytest.approx(0.5), 60)


def test_one_disturbed_time_is_no_cliff():
    times = itertools.chain([1.0, 5.0], itertools.repeat(1.0))
    sweep, headlines = report(lambda case: next(times))
    assert (headlines, sweep.mean) == ([], pytest.approx(1))


def test_a_cause_that_there_was_no_time_to_seek_is_not_denied():
    _, headlines = report(lambda case: 2.0, has_time=lambda: False)
    assert headlines == ["2.0× slower than torch; the time ran out before its cause was found"]


def test_a_change_that_could_not_be_timed_is_not_denied():
    _, headlines = report(lambda case: 2.0 if case.dtype == "float32" else None)
    assert headlines == ["2.0× slower than torch; no change that could be timed fixes it"]


@pytest.mark.parametrize("op", op_names())
def test_the_shapes_of_an_op_are_large_and_fit(op):
    signature = describe(contract_of(op).forms, DTYPES).signature
    cases = drawn(signature, 12)
    assert all(ON_A_GPU.holds(signature, case) for case in cases)
    assert max(case.elements for case in cases) >= ON_A_GPU.least_elements
    assert cases == drawn(signature, 12) != drawn(signature, 12, seed=1)


KERNEL = "import torch\nreference, inputs = torch.relu, ['m n']\ndef kernel(x):\n    {}\n    return torch.relu(x)\n"


def test_a_file_is_swept_to_text_json_and_a_picture(run):
    Path("relu.py").write_text(KERNEL.format("pass"))
    status, output = run("bench", "relu.py", "--sweep", "--time", 1, "--seed", 3, "--json", "out.json", "--plot")
    assert status == 0 and "× torch's speed over" in output
    saved = json.loads(Path("out.json").read_text())
    assert (saved["format"], saved["seed"]) == (1, 3)
    assert saved["targets"][0]["samples"][0]["sizes"].keys() == {"m", "n"}
    assert Path("bench.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [("x = x + 1", 1, "FAIL relu.py gets no time"), ("assert x.dim() == 7", 2, "cannot time relu.py: it refuses")],
)
def test_a_kernel_that_is_wrong_or_refuses_everything_does_not_pass(run, line, status, words):
    Path("relu.py").write_text(KERNEL.format(line))
    got, output = run("bench", "relu.py", "--sweep", "--time", 1, "--seed", 0)
    assert got == status and words in output


@pytest.mark.parametrize("words", [("--time", 5), ("--sweep", "--save", "main"), ("--sweep", "--time", 0)], ids=str)
def test_options_that_do_not_fit_are_refused(run, words):
    status, output = run("bench", "relu", *words)
    assert status == 2 and words[-2] in output
