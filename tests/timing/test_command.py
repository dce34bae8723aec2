"""`kernel-verify bench`, from the command line to the files that it leaves."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from verify.timing.plot import panels_of
from verify.timing.timings import Benchmark, read_timings, stats_of

DOUBLE = """
import torch, triton, triton.language as tl

@triton.jit
def double(out, x, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, {factor} * tl.load(x + i, i < n), i < n)

def kernel(x):
    out = torch.empty_like(x)
    double[(triton.cdiv(x.numel(), {block}),)](out, x, x.numel(), {block})
    return out

def reference(x):
    return 2 * x

inputs = ["n"]
"""
PLAIN = "import os, torch\nreference, inputs = torch.relu, ['m n']\ndef kernel(x):\n    {}\n    return torch.relu(x)\n"
QUICK = ("--size", "n=4096", "--peers", "eager")
LENIENT = ("--threshold", "10000")


def write_double(factor=2, block=128):
    Path("double.py").write_text(DOUBLE.format(factor=factor, block=block))


def edit(path, change):
    data = json.loads(path.read_text())
    change(data["benchmarks"])
    path.write_text(json.dumps(data))


def test_a_file_is_timed_saved_and_gated(run, tmp_path):
    write_double()
    status, output = run("bench", "double.py", *QUICK, "--save", "main", "--json", "now.json")
    assert status == 0 and "it has no backward pass" in output
    [path] = Path("baselines").glob("*/main.json")
    saved = read_timings(path)
    assert saved == read_timings(Path("now.json")) and {"driver", "torch", "triton"} <= saved.machine.versions.keys()
    assert str(tmp_path) not in path.read_text()
    assert run("bench", tmp_path / "double.py", *QUICK, "--against", "main", *LENIENT)[0] == 0

    edit(path, lambda benchmarks: benchmarks.append({**benchmarks[0], "fullname": "gone"}))
    status, output = run("bench", "double.py", *QUICK, "--against", "main", "--save", "main", *LENIENT)
    assert status == 2 and "gone vanished" in output and "gone" in path.read_text()


@pytest.mark.no_gpu
def test_with_no_gpu_more_registers_are_a_regression(run):
    write_double()
    assert "double.py-4096-float32-emulated-forward" in run("bench", "double.py", *QUICK, "--save", "main")[1]
    write_double(block=4096)
    status, output = run("bench", "double.py", *QUICK, "--against", "main")
    assert status == 1 and "registers of double went from" in output


@pytest.mark.gpu
def test_on_a_gpu_more_time_is_a_regression(run):
    write_double()
    run("bench", "double.py", *QUICK, "--save", "main.json")

    def once_faster(benchmarks):
        benchmarks[0]["stats"] = stats_of([1e-9])
        benchmarks[0]["extra_info"].pop("yardstick", None)  # or the gate would take it for a faster card

    edit(Path("main.json"), once_faster)
    status, output = run("bench", "double.py", *QUICK, "--against", "main.json")
    assert status == 1 and "slower" in output


def test_a_wrong_kernel_gets_no_time_and_no_baseline(run):
    write_double(factor=3)
    status, output = run("bench", "double.py", *QUICK, "--save", "main", "--json", "now.json")
    assert status == 1 and "gets no time" in output and "should be" in output
    assert json.loads(Path("now.json").read_text())["benchmarks"] == [] and not Path("baselines").exists()


def test_a_hang_is_a_finding(run):
    Path("hangs.py").write_text(PLAIN.format("while True: pass"))
    status, output = run("bench", "hangs.py", *QUICK, "--timeout=0.1")
    assert status == 1 and "did not finish" in output


def test_a_crash_is_a_finding_and_the_run_goes_on(run):
    Path("aborts.py").write_text(PLAIN.format("os.abort()"))
    Path("fine.py").write_text(PLAIN.format("pass"))
    status, output = run("bench", "aborts.py", "fine.py", *QUICK, "-j2", "--json", "now.json")
    assert status == 1 and "SIGABRT" in output
    assert {each.target for each in read_timings(Path("now.json")).benchmarks} == {"fine.py"}


def test_a_kernel_that_refuses_every_size_cannot_be_timed(run):
    Path("picky.py").write_text(PLAIN.format("assert x.shape[1] == 3, 'three columns only'"))
    status, output = run("bench", "picky.py", *QUICK)
    assert status == 2 and "cannot time picky.py: it refuses" in output and "three columns only" in output


def test_the_sizes_of_a_plot_stay_out_of_the_baseline(run):
    pytest.importorskip("matplotlib")
    status, _ = run("bench", "triton:relu", "--peers", "eager", "--plot", "times.svg", "--json", "now.json")
    assert status == 0 and "torch eager" in Path("times.svg").read_text()
    assert [each.info["pass"] for each in read_timings(Path("now.json")).benchmarks] == ["forward", "backward"]


def test_a_plot_has_a_line_for_each_implementation():
    def point(megabytes):
        info = {
            "target": "cuda:relu",
            "series": "relu: float32",
            "pass": "forward",
            "bytes": megabytes * 1e6,
            "share": 0.5,
        }
        return Benchmark("", stats_of([megabytes]), info | {"eager": {"seconds": 4}})

    lines = {"cuda": {1: 1e6, 2: 2e6}, "torch eager": {1: 4e6, 2: 4e6}, "ceiling": {1: 5e5, 2: 1e6}}
    assert panels_of([point(1), point(2)]) == {"relu, forward\nfloat32": lines}


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["sofmax"], "softmax"),
        (["relu", "--against", "nothing"], "no baseline 'nothing'"),
        (["relu", "--save", "a/b"], "a baseline is a name"),
        (["--plot", "relu"], "--plot takes a file"),
        (["relu", "--size", "n=4"], "--size goes with a file"),
        (["relu", "--dtype", "float64"], "nothing was timed"),
        (["double.py", "--size", "n"], "such as n=4096"),
        (["double.py", "--size", "k=4"], "unknown axis"),
    ],
)
def test_bad_input(run, words, said):
    write_double()
    status, output = run("bench", *words)
    assert status == 2 and said in output and "Traceback" not in output


def test_the_command_line_and_the_plugin_import_no_torch():
    script = "import sys, verify.plugin.benchmarks; assert 'verify.timing' not in sys.modules; import verify.cli.bench"
    subprocess.run([sys.executable, "-c", f"{script}; assert 'torch' not in sys.modules"], check=True)
