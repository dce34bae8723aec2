"""Once a test has left the GPU unusable, the rest run in another process, and in a new one after each such test."""

import contextlib
import multiprocessing
import os
import subprocess
import sys
from multiprocessing.connection import Connection

import pytest

from verify.plugin.watch import on_gpu

_CHANNEL = "KERNEL_VERIFY_RELAY"  # the descriptor on which a process is handed its tests
_NEXT, _LOST = "next", "lost"


class Relay:
    def __init__(self, config: pytest.Config) -> None:
        self.config, self.is_lost = config, False
        descriptor = os.environ.pop(_CHANNEL, None)
        self._parent = Connection(int(descriptor)) if descriptor else None
        self._child: tuple[subprocess.Popen[bytes], Connection] | None = None

    def _started(self) -> Connection:
        if self._child is None:
            ours, theirs = multiprocessing.Pipe()
            alone = ["-n0", "--dist=no"] if self.config.pluginmanager.hasplugin("xdist") else []
            process = subprocess.Popen(
                [sys.executable, "-m", "pytest", *map(str, self.config.invocation_params.args), *alone],
                cwd=self.config.invocation_params.dir,
                env={**os.environ, _CHANNEL: str(theirs.fileno())},
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
            )
            theirs.close()
            self._child = process, ours
        return self._child[1]

    def _end_the_child(self) -> None:
        if self._child:
            (process, channel), self._child = self._child, None
            channel.close()
            process.wait()

    def _run_elsewhere(self, item: pytest.Item, following: pytest.Item | None) -> None:
        try:
            (channel := self._started()).send((item.nodeid, following and following.nodeid))
            while (message := channel.recv()) not in (_NEXT, _LOST):
                report = self.config.hook.pytest_report_from_serializable(config=self.config, data=message)
                item.ihook.pytest_runtest_logreport(report=report)
        except (EOFError, OSError):
            message, why = _LOST, "the process that ran this test, after an earlier one had lost the GPU, ended"
            report = pytest.TestReport(item.nodeid, item.location, {}, "failed", why, "call")
            item.ihook.pytest_runtest_logreport(report=report)
        if message == _LOST:
            self._end_the_child()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> bool | None:
        if not self.is_lost:
            return None
        item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        self._run_elsewhere(item, nextitem)
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
        return True

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_teardown(self) -> None:
        self.is_lost = on_gpu.is_device_lost()

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if self._parent:
            self._parent.send(self.config.hook.pytest_report_to_serializable(config=self.config, report=report))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> None:
        if self._parent is None:
            return
        items = {item.nodeid: item for item in session.items}
        try:
            with contextlib.suppress(EOFError):
                while not self.is_lost:
                    wanted, following = self._parent.recv()
                    self.config.hook.pytest_runtest_protocol(item=items[wanted], nextitem=items.get(following))
                    self._parent.send(_LOST if self.is_lost else _NEXT)
        finally:
            os._exit(0)  # the reports and the cache are the first process's to write

    def pytest_unconfigure(self) -> None:
        self._end_the_child()
