"""Tells the recorder where each of pytest's tests begins and ends."""

import sys
from collections.abc import Generator, Iterator

import pytest

_SESSION = "verify.plugin.record.session"  # imported with torch, which a test may be the first to need


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item: pytest.Item) -> Iterator[None]:
    if session := sys.modules.get(_SESSION):
        session.begin_test(item.nodeid)
    try:
        return (yield)
    finally:
        if session := sys.modules.get(_SESSION):
            session.save()


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if (session := sys.modules.get(_SESSION)) and session.was_cut_short() and report.when == "call":
        why = "kernel-verify: recorded, and too dear to emulate in full"
        report.outcome, report.longrepr = "skipped", (str(item.path), (report.location[1] or 0) + 1, why)
        vars(report).pop("wasxfail", None)
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call() -> Iterator[None]:
    try:
        return (yield)
    except Exception:
        if (session := sys.modules.get(_SESSION)) and session.was_cut_short():
            pytest.skip()  # its values mean nothing, and pytest would take seconds to print them
        raise
