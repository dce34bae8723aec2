"""The `kernel_benchmark` fixture, `--verify-save` and `--verify-against`. They import nothing until used."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from verify.errors import UsageError

if TYPE_CHECKING:
    from verify.timing.fixture import KernelBenchmark
    from verify.timing.gate import Gate
    from verify.timing.timings import Benchmark


@dataclass
class _State:
    gate: Gate | None = None
    timed: list[Benchmark] = field(default_factory=list)
    deselected: set[str] = field(default_factory=set)
    lines: list[str] = field(default_factory=list)


_STATE = pytest.StashKey[_State]()


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("kernel-verify").addoption
    add("--verify-save", metavar="NAME", help="keep the timings of kernel_benchmark as a baseline")
    add("--verify-against", metavar="NAME", help="fail each kernel_benchmark that is slower than in this baseline")
    add("--verify-threshold", type=float, metavar="PERCENT", help="how much slower is a regression (default: 3)")


def _folder(config: pytest.Config) -> Path:
    from verify.timing.baselines import FOLDER

    return config.rootpath / FOLDER


def _switched_off_by(config: pytest.Config) -> str:
    if not config.pluginmanager.hasplugin("benchmark"):
        return "the absence of pytest-benchmark"
    if config.getoption("dist", "no") != "no" and config.getoption("tx", None):
        return "xdist: run with -n 0"
    if config.getoption("benchmark_disable") and not config.getoption("benchmark_enable"):
        return "--benchmark-disable"
    if config.getoption("benchmark_skip") and not config.getoption("benchmark_only"):
        return "--benchmark-skip"
    return ""


def pytest_configure(config: pytest.Config) -> None:
    state = config.stash[_STATE] = _State()
    save, against, threshold = (config.getoption(f"verify_{name}") for name in ("save", "against", "threshold"))
    if save is None and against is None:
        return
    if cause := _switched_off_by(config):
        raise pytest.UsageError(f"--verify-save and --verify-against need timing, which is switched off by {cause}")
    from verify.timing import baselines, gate
    from verify.timing.machine import this_machine

    try:
        if save is not None:
            baselines.check_name(save)
        if against is not None:
            baseline = baselines.read_baseline(against, this_machine(), _folder(config))
            threshold = gate.THRESHOLD if threshold is None else gate.check_threshold(threshold)
            state.gate = gate.Gate(baseline, this_machine(), threshold, live=True)
    except UsageError as error:
        raise pytest.UsageError(str(error)) from None


@pytest.fixture
def kernel_benchmark(request: pytest.FixtureRequest, benchmark: Any) -> KernelBenchmark:
    """As `benchmark`, but it records device time, and gives none to a kernel whose result is wrong."""
    from verify.timing.fixture import KernelBenchmark

    state = request.config.stash[_STATE]
    return KernelBenchmark(benchmark, state.gate, state.timed, request.node.nodeid.partition("::")[0])


def pytest_deselected(items: Sequence[pytest.Item]) -> None:
    for item in items:
        # The benchmark of a built-in op is named as on the command line, and has that name for its id.
        own_name = getattr(getattr(item, "callspec", None), "id", item.nodeid)
        item.config.stash[_STATE].deselected |= {item.nodeid, own_name}


def _was_asked_for(old: Benchmark, session: pytest.Session) -> bool:
    config = session.config
    if old.name in config.stash[_STATE].deselected:
        return False
    file = config.rootpath / old.target
    for argument in config.args:
        path, _, selection = argument.partition("::")
        inside = not file.is_file() or file.resolve().is_relative_to((config.invocation_params.dir / path).resolve())
        if inside and (not selection or f"::{selection}" in old.name):
            return True
    return False


def _fail(session: pytest.Session, errors: Sequence[str]) -> None:
    """As a test of its own, so that it counts in the exit status and in JUnit."""
    hook, nodeid, location = session.config.hook, "kernel-verify::baseline", ("kernel-verify", None, "baseline")
    hook.pytest_runtest_logstart(nodeid=nodeid, location=location)
    hook.pytest_runtest_logreport(report=pytest.TestReport(nodeid, location, {}, "failed", "\n".join(errors), "call"))
    hook.pytest_runtest_logreport(report=pytest.TestReport(nodeid, location, {}, "passed", None, "teardown"))
    hook.pytest_runtest_logfinish(nodeid=nodeid, location=location)


def _conclude(session: pytest.Session, save: str | None) -> None:
    from verify.timing import baselines, table
    from verify.timing.machine import this_machine
    from verify.timing.timings import Timings, write_timings

    state = session.config.stash[_STATE]
    run = Timings(this_machine(), tuple(state.timed))
    errors = [] if state.timed or session.testsfailed else ["nothing was timed: no test called kernel_benchmark"]
    if state.gate:
        verdict = state.gate.verdict(run, lambda old: _was_asked_for(old, session))
        state.lines += table.verdict_lines(verdict)
        errors += verdict.errors
    if save and (errors or session.testsfailed):
        state.lines.append(f"the baseline {save!r} was not saved, as the run did not pass")
    elif save:
        try:
            write_timings(run, path := baselines.path_of(save, run.machine, _folder(session.config)))
            state.lines.append(f"saved {path}")
        except UsageError as error:
            errors.append(str(error))
    if errors:
        _fail(session, errors)


@pytest.hookimpl(wrapper=True, trylast=True)
def pytest_runtestloop(session: pytest.Session) -> Iterator[None]:
    result = yield
    config = session.config
    if (config.stash[_STATE].gate or config.getoption("verify_save")) and not config.getoption("collectonly"):
        _conclude(session, config.getoption("verify_save"))
    return result


@pytest.hookimpl(optionalhook=True)
def pytest_benchmark_update_machine_info(config: pytest.Config, machine_info: dict[str, Any]) -> None:
    """So that `compare` can tell the GPU of a file from --benchmark-json too."""
    if _STATE in config.stash and config.stash[_STATE].timed:
        from verify.timing.machine import this_machine

        machine_info.update(this_machine().to_json())


def pytest_terminal_summary(terminalreporter: Any, config: pytest.Config) -> None:
    state = config.stash[_STATE]
    if state.timed or state.lines:
        from verify.timing import table
        from verify.timing.machine import this_machine

        terminalreporter.section("kernel-verify timings")
        rows = [table.heading(this_machine()), *map(table.row, state.timed)] if state.timed else []
        for line in (*rows, *table.gap_lines(state.timed), *state.lines):
            terminalreporter.line(line)
