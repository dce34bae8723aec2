"""Baseline files: whatever is in one, it is either understood or refused by name."""

import contextlib
import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from verify.errors import UsageError
from verify.ops import backends
from verify.timing.baselines import path_of, read_baseline
from verify.timing.gate import Gate, Verdict
from verify.timing.timings import Benchmark, Machine, Timings, read_timings, stats_of, timings_from_json, write_timings

H200 = Machine("NVIDIA H200", {"driver": "580.1", "torch": "2.11.0", "triton": "3.6.0"})
INFO = {"clock": "graph", "target": "t", "resolution": 0, "resources": {"k": {"registers": 32}}}
TIMINGS = Timings(H200, tuple(Benchmark(name, stats_of([1e-5, 2e-5]), INFO) for name in "ab"))

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=200)
leaves = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3) | st.just(10**400)
anything = st.recursive(
    leaves, lambda x: st.lists(x, max_size=2) | st.dictionaries(st.text(max_size=2), x), max_leaves=3
)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    write_timings(TIMINGS, path := tmp_path_factory.mktemp("saved") / "saved.json")
    return path


def places(tree):
    for key in tree if isinstance(tree, dict) else range(len(tree)) if isinstance(tree, list) else ():
        yield tree, key
        yield from places(tree[key])


@settings(seeded, max_examples=50)
@given(st.dictionaries(st.text(min_size=1), st.lists(st.floats(1e-9, 1e3), min_size=1, max_size=9), min_size=1))
def test_what_is_written_is_read_back_and_passes_against_itself(saved, samples):
    timings = Timings(H200, tuple(Benchmark(name, stats_of(times), INFO) for name, times in samples.items()))
    write_timings(timings, path := saved.with_name("again.json"))
    assert read_timings(path) == timings
    verdict = Gate(timings, timings.machine).verdict(read_timings(path))
    assert (verdict.judged, verdict.regressions, verdict.errors) == (len(samples), (), ())


@seeded
@given(value=anything)
def test_any_value_in_any_place_is_judged_or_refused(saved, value):
    data = json.loads(saved.read_text())
    for holder, key in list(places(data)):
        original, holder[key] = holder[key], value
        with contextlib.suppress(UsageError):
            damaged = timings_from_json(data)
            for old, new in ((TIMINGS, damaged), (damaged, TIMINGS)):
                verdict = Gate(old, old.machine).verdict(new)
                assert verdict.judged or verdict.errors
        holder[key] = original


@seeded
@given(data=st.data())
def test_a_file_cut_anywhere_is_refused(saved, data):
    whole, cut = saved.read_bytes().rstrip(), saved.with_name("cut.json")
    cut.write_bytes(whole[: data.draw(st.integers(1, len(whole) - 1))])
    with pytest.raises(UsageError, match=r"cut\.json is not JSON, or is cut short"):
        read_timings(cut)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"\x89PNG\r\n", "not JSON"),
        (b'{"format": 1, "subjects": []}', "not pytest-benchmark's JSON"),
        (b'{"benchmarks": []}', "holds no benchmark"),
        (b'{"benchmarks": [{"name": "a", "real_time": 3}]}', "a has no stats"),
        (b'{"benchmarks": [{"name": "a", "stats": {"median": NaN}}]}', "median above 0"),
        (b'{"format": 2, "benchmarks": []}', "format 2"),
        (json.dumps({"benchmarks": [{"name": "a", "stats": {"median": 1}}] * 2}).encode(), "holds a 2 times"),
        (None, "cannot read"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(run, saved, content, cause):
    if content is not None:
        Path("bad.json").write_bytes(content)
    for files in ((saved, "bad.json"), ("bad.json", saved)):
        status, output = run("compare", *files)
        assert status == 2 and "bad.json" in output and cause in output


def test_each_gpu_has_its_folder(tmp_path):
    write_timings(TIMINGS, path := path_of("main", H200, tmp_path))
    assert path == tmp_path / "nvidia-h200" / "main.json"
    assert read_baseline("main", H200, tmp_path) == TIMINGS
    for name in ("main", str(path)):
        with pytest.raises(UsageError, match="another GPU"):
            read_baseline(name, Machine("NVIDIA A100"), tmp_path)
    with pytest.raises(UsageError, match="Saved there: main"):
        read_baseline("mian", H200, tmp_path)
    with pytest.raises(UsageError, match="a baseline is a name"):
        path_of("../main", H200, tmp_path)


def test_the_committed_baseline_is_usable():
    baseline = read_baseline("main", H200, Path(__file__).parents[2] / "baselines")
    assert {each.target.partition(":")[0] for each in baseline.benchmarks} == set(backends())
    assert Gate(baseline, baseline.machine).verdict(baseline) == Verdict(judged=len(baseline.benchmarks))


def test_a_killed_save_leaves_the_old_baseline_whole(tmp_path):
    write_timings(TIMINGS, path := tmp_path / "main.json")
    # The system kills it as its write passes 100 bytes.
    script = f"""
import pathlib, resource, signal
from verify.timing.timings import read_timings, write_timings
path = pathlib.Path({str(path)!r})
timings = read_timings(path)
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
write_timings(timings, path)
"""
    assert subprocess.run([sys.executable, "-B", "-c", script], check=False).returncode == -signal.SIGXFSZ
    assert [each.stat().st_size for each in tmp_path.iterdir() if each != path] == [100]
    assert read_timings(path) == TIMINGS


def test_pytest_benchmark_reads_our_files(saved, tmp_path):
    command = [sys.executable, "-m", "pytest_benchmark", "compare", "--columns=median", str(saved)]
    assert "15.0000" in subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
