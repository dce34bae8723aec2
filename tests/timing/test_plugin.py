"""`kernel_benchmark`, `--verify-save` and `--verify-against` in another project."""

import json
import sys
from xml.etree import ElementTree

import pytest

from verify.timing.timings import read_timings, stats_of

TESTS = """
import torch, kernels_triton
from verify.modes.device import device_name

x = torch.linspace(-1, 1, 512, device=device_name())

def test_forward(kernel_benchmark):
    kernel_benchmark.reference, kernel_benchmark.peers = torch.relu, ["eager"]
    kernel_benchmark.extra_info["mine"] = 1
    assert torch.equal(kernel_benchmark(kernels_triton.relu, x), torch.relu(x))

def test_backward(kernel_benchmark):
    kernel_benchmark.backward(kernels_triton.relu, x)
"""
AGAINST = ("--verify-against", "main", "--verify-threshold", "10000", "--junitxml", "junit.xml")


@pytest.fixture
def project(pytester, monkeypatch):
    """Inner runs share this process's torch, which cannot be imported twice."""
    monkeypatch.setattr("_pytest.pytester.SysModulesSnapshot.restore", lambda self: None)
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)
    pytester.makeini("[pytest]\naddopts = --import-mode=importlib")
    pytester.makepyfile(test_speed=TESTS)
    yield pytester
    for name in ("test_speed", "test_untimed", "test_wrong"):
        sys.modules.pop(name, None)


@pytest.fixture
def baseline(project):
    project.runpytest("--verify-save", "main", "--benchmark-json", "theirs.json").assert_outcomes(passed=2)
    [path] = project.path.glob("baselines/*/main.json")
    return path


def failures(project):
    cases = ElementTree.parse(project.path / "junit.xml").iter("testcase")
    return {case.get("name"): failure.text for case in cases for failure in case.iter("failure")}


def test_pytest_benchmark_stores_the_same_times(project, baseline):
    ours, theirs = read_timings(baseline), read_timings(project.path / "theirs.json")
    assert ours == theirs and ours.benchmarks[0].info["mine"] == 1
    project.runpytest(*AGAINST).assert_outcomes(passed=2)


def test_a_regression_fails_its_test_in_junit(project, baseline):
    data = json.loads(baseline.read_text())
    data["benchmarks"][0]["stats"] = stats_of([1e-12])
    for usage in data["benchmarks"][0]["extra_info"].get("resources", {}).values():
        usage["registers"] = 0
    baseline.write_text(json.dumps(data))
    assert project.runpytest(*AGAINST, "--verify-save", "main").ret == 1
    assert list(failures(project)) == ["test_forward"] and json.loads(baseline.read_text()) == data


def test_a_benchmark_that_vanished_fails_in_junit(project, baseline):
    baseline.write_text(baseline.read_text().replace("test_backward", "test_old_name"))
    assert project.runpytest(*AGAINST).ret == 1
    assert "test_speed.py::test_old_name vanished" in failures(project)["baseline"]


@pytest.mark.parametrize("selection", [("-k", "forward"), ("test_speed.py::test_forward",)])
def test_one_that_was_not_asked_for_has_not_vanished(project, baseline, selection):
    result = project.runpytest(*AGAINST, *selection)
    assert result.ret == 0 and "1 of the baseline's benchmarks were no part of this run" in result.stdout.str()


@pytest.mark.parametrize("option", ["--verify-save", "--verify-against"])
@pytest.mark.parametrize(("switch", "cause"), [("-n1", "xdist"), ("--benchmark-disable", "--benchmark-disable")])
def test_timing_that_is_switched_off_is_an_error(project, option, switch, cause):
    if cause == "xdist":
        pytest.importorskip("xdist")
    result = project.runpytest(option, "main", switch)
    assert result.ret == pytest.ExitCode.USAGE_ERROR and f"switched off by {cause}" in result.stderr.str()


def test_a_missing_baseline_and_a_run_that_times_nothing_are_errors(project):
    assert "no baseline 'main'" in project.runpytest(*AGAINST).stderr.str()
    project.makepyfile(test_untimed="def test_nothing(): pass")
    result = project.runpytest("test_untimed.py", "--verify-save", "main")
    assert result.ret == 1 and "nothing was timed" in result.stdout.str()


@pytest.mark.parametrize("switch", ["--benchmark-enable", "--benchmark-disable"])
def test_a_wrong_kernel_fails_whether_or_not_timing_is_on(project, switch):
    project.makepyfile(test_wrong=TESTS.replace("torch.relu, [", "torch.abs, ["))
    result = project.runpytest("test_wrong.py", "-k", "forward", switch, "--junitxml", "junit.xml")
    assert result.ret == 1 and "before timing" in failures(project)["test_forward"]
