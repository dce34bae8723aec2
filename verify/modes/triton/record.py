"""The record of launches."""

import contextlib
from collections.abc import Iterator

from verify.model.outcome import Launch
from verify.modes import observation
from verify.modes.constants import in_python
from verify.modes.triton.adapter import Call
from verify.modes.triton.binary import Binary, Resources

_recorders: list[list[Call]] = []
_configs = [1]


@contextlib.contextmanager
def recording() -> Iterator[list[Call]]:
    """Collect the launches made under `emulating()` or `watching()`, for `resources`."""
    calls: list[Call] = []
    _recorders.append(calls)
    try:
        yield calls
    finally:
        _recorders.pop()


def resources(launch: Call, arch: int = 90) -> Resources:
    """Compile a recorded launch for a compute capability (90 for sm_90). Needs no GPU."""
    return Binary(launch, arch).resources


@contextlib.contextmanager
def tuned(configs: int) -> Iterator[None]:
    """The launches within come from an autotuner that holds this many configs. With 0 they are its trials."""
    _configs.append(configs)
    try:
        yield
    finally:
        _configs.pop()


def launched(call: Call, grid: tuple[int, ...]) -> None:
    observation.own_languages.add("triton")
    if not _configs[-1]:
        return
    for calls in _recorders:
        calls.append(call)
    if watcher := observation.current():
        constants = {each.name: call.arguments[each.name] for each in call.kernel.params if each.is_constexpr}
        sizes = {value for value in constants.values() if type(value) is int and value > 1 and not value & (value - 1)}
        shown = tuple((name, repr(value)) for name, value in constants.items())
        numbers = tuple((name, value) for name, value in call.arguments.items() if type(value) is int)
        launch = Launch("triton", call.kernel.__name__, grid, tuple(sorted(sizes)), shown, _configs[-1], numbers)
        watcher.launches.append(launch)
        watcher.constants.update(in_python(call.kernel.fn))
