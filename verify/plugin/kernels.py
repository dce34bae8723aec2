"""`pytest --verify-kernels`: a project's own tests, unchanged, with every launch checked."""

import contextlib
import math
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import pytest

from verify.model.target import Target
from verify.modes import observation
from verify.modes.active import running_kernels
from verify.modes.cuda import residence
from verify.modes.device import as_card, current_mode
from verify.modes.observation import CannotEmulate, KernelFault
from verify.plugin import ledger, options
from verify.plugin.relay import Relay
from verify.plugin.watch.base import Watch, id_of
from verify.plugin.watch.emulated import Emulated
from verify.plugin.watch.on_gpu import OnGpu
from verify.report.failures import failure_text
from verify.report.remarks import remark_text
from verify.search.store.accepted import read_accepted
from verify.settings import project_settings

_WATCH = pytest.StashKey[Watch]()


def _skip(report: pytest.TestReport | pytest.CollectReport, path: Path, why: str) -> None:
    line = report.location[1] or 0 if isinstance(report, pytest.TestReport) else 0
    report.outcome, report.longrepr = "skipped", (str(path), line + 1, f"kernel-verify: {why}")
    vars(report).pop("wasxfail", None)


class KernelsPlugin:
    def __init__(self, config: pytest.Config, arch: str | None) -> None:
        """The device is there from now on, as a conftest.py may ask for it."""
        self.config, self.is_emulated = config, current_mode() == "cpu"
        self._broken_imports: dict[Path, str] = {}  # a module that caught the error may go on without its kernel
        session = contextlib.ExitStack()
        session.enter_context(as_card(arch))
        session.enter_context(running_kernels())
        session.callback(observation.lacked.clear)
        config.add_cleanup(session.close)
        if self.is_emulated:
            residence.is_tracked = True

    def pytest_configure(self, config: pytest.Config) -> None:
        project = project_settings()
        self._accepted_ids = {*project.options.accept, *options.chosen(config, "verify_accept")}
        self._accepted = [*project.accepted, *map(read_accepted, options.accepted_files(config))]
        config.pluginmanager.register(Relay(config))

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        if isinstance(collector, pytest.Module):
            if observation.lacked and report.failed:
                _skip(report, collector.path, f"needs a GPU: {observation.lacked[0]}")
            elif observation.lacked:
                self._broken_imports[collector.path] = f"needs a GPU: {observation.lacked[0]}"
            elif observation.compile_errors:
                self._broken_imports[collector.path] = failure_text(observation.compile_errors[0])
            observation.lacked.clear()
            observation.compile_errors.clear()
        return report

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Iterator[None]:
        budget = self.config.getoption("verify_budget")
        item.stash[_WATCH] = Emulated(test_file=str(item.path), budget=budget) if self.is_emulated else OnGpu()
        with item.stash[_WATCH].running():
            return (yield)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Iterator[None]:
        with item.stash[_WATCH].running():
            return (yield)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> Iterator[None]:
        if not self.is_emulated:  # the device may be lost by now
            item.stash[_WATCH] = OnGpu()
            return (yield)
        item.stash[_WATCH] = Emulated(test_file=str(item.path), budget=math.inf)  # a finalizer must run to its end
        with item.stash[_WATCH].running():
            return (yield)

    def _why_not_judged(self, item: pytest.Item, watch: Watch, error: BaseException | None, has_ended: bool) -> str:
        if watch.why_skipped or isinstance(error, CannotEmulate):  # a fixture of a wider scope raises its error again
            return watch.why_skipped or f"needs a GPU: {error}"
        if not has_ended or watch.has_launched or not self.is_emulated:
            return ""
        if watch.skipped_compiled_code:
            return "needs a GPU: it runs no kernel but those that torch.compile would make"
        return self._broken_imports.get(item.path, "")

    def _judge(self, item: pytest.Item, report: pytest.TestReport, watch: Watch, error: BaseException | None) -> None:
        watch.close()  # a subtest is reported while its test is still under way
        failures = list(dict.fromkeys([*watch.failures, *([error.failure] if isinstance(error, KernelFault) else [])]))
        target = Target(item.nodeid, path=str(item.path), attribute=getattr(item, "originalname", item.name))
        accepted = self._accepted_ids.union(*(table.ids_for(target) for table in self._accepted))
        lines = {f"{id_of(each.symptom)}   {failure_text(each)}": id_of(each.symptom) in accepted for each in failures}
        is_expected = hasattr(report, "wasxfail") and report.skipped
        if not all(lines.values()) and not is_expected:
            own = "" if report.longrepr is None or isinstance(error, KernelFault) else f"\n\n{report.longreprtext}"
            faults = "\n".join(line for line, is_accepted in lines.items() if not is_accepted)
            report.outcome, report.longrepr = "failed", faults + ("" if watch.why_skipped else own)
            vars(report).pop("wasxfail", None)
        elif why := self._why_not_judged(item, watch, error, report.when == "call"):
            _skip(report, item.path, why)
        elif lines and report.failed:  # an accepted fault that ends the launch, or spoils its result
            report.outcome, report.wasxfail = "skipped", f"kernel-verify: accepted: {next(iter(lines))}"
        if failures and self.config.getoption("verify_save_accepted"):
            ids = [id_of(each.symptom) for each in failures]
            report.user_properties.append((options.FOUND, (target.name, target.path, target.attribute, ids)))
        if report.passed and report.when == "call":
            unchecked = [f"{gap.check}: {remark_text(gap.remark)}" for gap in watch.gaps]
            report.user_properties += [(options.NOT_CHECKED, line) for line in unchecked]
        if report.when == "call" or not report.passed:
            ledger.attach(report, watch.kernels, watch.paths, [line for line, is_so in lines.items() if is_so])
            watch.begin_anew()

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        watch = item.stash.get(_WATCH, None)
        if watch and (report.when != "teardown" or watch.failures):
            self._judge(item, report, watch, call.excinfo and call.excinfo.value)
        if watch and report.when == "teardown":
            del item.stash[_WATCH]
        return report

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        ledger.summarise(terminalreporter, self.is_emulated)
