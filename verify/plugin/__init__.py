"""The pytest plugin. Every pytest run loads it, so it imports nothing heavy until a test asks."""

import argparse
import itertools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pytest

from verify.errors import UsageError, unknown
from verify.model.dtypes import FLOATS
from verify.model.options import ids_named
from verify.plugin import options
from verify.plugin.options import FOUND, NOT_CHECKED, PROFILES

pytest_plugins = ["verify.plugin.benchmarks"]
if os.environ.get("KERNEL_VERIFY_RECORD"):
    pytest_plugins.append("verify.plugin.record.tests")

_KERNELS = "kernel-verify kernels"


def pytest_addoption(parser: pytest.Parser) -> None:
    options.add_to(parser)


def _watch_kernels(config: pytest.Config, given: argparse.Namespace) -> None:
    if not given.verify_kernels or config.pluginmanager.has_plugin(_KERNELS):
        return
    if given.verify_arch:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    from verify.plugin.kernels import KernelsPlugin

    config.pluginmanager.register(KernelsPlugin(config, given.verify_arch), _KERNELS)


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    _watch_kernels(early_config, early_config.known_args_namespace)


def _backends() -> list[str]:
    from verify.ops import backends

    return list(backends())


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "verify(**keywords): defaults for this test's checks, such as examples=50")
    config.addinivalue_line(
        "markers", "verify_backend(name): deselected unless --verify-backend names it, or is absent"
    )
    config.addinivalue_line("markers", "verify_gpu: skipped where there is no GPU")
    try:
        options.dtypes(config)
        ids_named(options.chosen(config, "verify_accept"))
        for path in options.accepted_files(config):
            from verify.search.store.accepted import read_accepted

            read_accepted(path)
        for name in options.chosen(config, "verify_backend"):
            if name not in _backends():
                raise unknown("backend", name, _backends())
        _watch_kernels(config, config.option)  # if a conftest.py has named this plugin
    except UsageError as error:
        raise pytest.UsageError(str(error)) from None


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    """A test that takes `verify_backend` or `verify_dtype` runs once for each, by name."""
    if "verify_backend" in metafunc.fixturenames:
        marked = [pytest.param(name, marks=pytest.mark.verify_backend(name)) for name in _backends()]
        metafunc.parametrize("verify_backend", marked)
    if "verify_dtype" in metafunc.fixturenames:
        metafunc.parametrize("verify_dtype", options.dtypes(metafunc.config) or FLOATS)


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if chosen := set(options.chosen(config, "verify_backend")):
        others = {item for item in items if any(chosen.isdisjoint(m.args) for m in item.iter_markers("verify_backend"))}
        config.hook.pytest_deselected(items=list(others))
        items[:] = [item for item in items if item not in others]


def pytest_runtest_setup(item: pytest.Item) -> None:
    if item.get_closest_marker("verify_gpu"):
        from verify.modes.device import current_mode

        if current_mode() != "gpu":
            pytest.skip("needs a GPU")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Iterator[None]:
    from verify.model import ambient

    config, marker = item.config, item.get_closest_marker("verify")
    given = {"examples": PROFILES.get(config.getoption("verify_profile")), "seed": config.getoption("verify_seed")}
    given |= {
        "arch": config.getoption("verify_arch"),
        "fail_on": config.getoption("verify_fail_on"),
        "allow_smaller": config.getoption("verify_allow_smaller") or None,
        "allow_torch": config.getoption("verify_allow_torch") or None,
    }
    written = {**(marker.kwargs if marker else {}), **{key: value for key, value in given.items() if value is not None}}
    written["accept"] = (*ids_named(written.get("accept", ())), *options.chosen(config, "verify_accept"))
    verbose = config.getoption("verbose") > 0
    with ambient.within(
        ambient.Ambient(written, options.dtypes(config), options.accepted_files(config), verbose)
    ) as test:
        try:
            return (yield)
        finally:
            item.user_properties += [(NOT_CHECKED, line) for line in dict.fromkeys(test.not_checked)]
            if config.getoption("verify_save_accepted"):  # as properties, which xdist carries to its controller
                item.user_properties += [(FOUND, found) for found in test.found]


def _save_accepted(path: Path, reports: Iterable[Any]) -> None:
    """Tests may check one kernel in several ways, so ids are only ever added."""
    from verify.model.target import Target
    from verify.search.store.accepted import write_accepted

    found = (value for report in reports for name, value in getattr(report, "user_properties", ()) if name == FOUND)
    write_accepted(path, ((Target(name, path=file, attribute=part), ids, False) for name, file, part, ids in found))


def pytest_sessionfinish(session: pytest.Session) -> None:
    config, reporter = session.config, session.config.pluginmanager.get_plugin("terminalreporter")
    if (path := config.getoption("verify_save_accepted")) and reporter and not hasattr(config, "workerinput"):
        _save_accepted(config.invocation_params.dir / path, itertools.chain(*reporter.stats.values()))


def pytest_terminal_summary(terminalreporter: Any) -> None:
    """A green run still says what it could not see."""
    passed = terminalreporter.stats.get("passed", ())
    lines = [line for report in passed for name, line in report.user_properties if name == NOT_CHECKED]
    if lines:
        from verify.report.words import counted

        terminalreporter.section(NOT_CHECKED)
        for line in dict.fromkeys(lines):
            terminalreporter.line(f"{line} ({counted(lines.count(line), 'test')})")
