"""Triton kernels: run with no GPU, with a GPU's semantics, or watched on one."""

import contextlib
import functools
from collections.abc import Iterator

from verify.modes.observation import no_silent_fallback
from verify.modes.triton import adapter, gpu, launch, tuning
from verify.modes.triton.adapter import preload
from verify.modes.triton.binary import Resources
from verify.modes.triton.launch import rounds_to_tf32
from verify.modes.triton.record import recording, resources

__all__ = ["Resources", "emulating", "preload", "recording", "resources", "rounds_to_tf32", "watching"]

_modes: list[bool] = []  # whether each context that is open emulates


@functools.cache
def _patches(emulated: bool) -> list[adapter.Patch]:
    def tune(tuner: object, *args: object, **kwargs: object) -> object:
        return tuning.tune(tuner, args, kwargs, emulated)

    if emulated:
        return [*adapter.routes(launch.emulate, tune), *adapter.stand_in_driver()]
    return adapter.routes(gpu.watch, tune, gpu.compile_off_the_clock, gpu.load_off_the_clock)


@contextlib.contextmanager
def _mode(emulated: bool) -> Iterator[None]:
    if _modes[-1:] == [emulated]:
        yield
        return
    with contextlib.ExitStack() as stack:
        stack.enter_context(adapter.patched(_patches(emulated)))
        if interpreted := adapter.interpreted_class():
            stack.enter_context(adapter.patched([(interpreted, "run", adapter.launch_interpreted)]))
            stack.enter_context(adapter.interpreted_as_compiled())
        if emulated:
            stack.enter_context(no_silent_fallback())
        _modes.append(emulated)
        stack.callback(_modes.pop)
        yield


def emulating() -> contextlib.AbstractContextManager[None]:
    """Within this, `kernel[grid](...)` runs on CPU tensors, and Triton sees the emulated card."""
    return _mode(emulated=True)


def watching() -> contextlib.AbstractContextManager[None]:
    """Within this, launches on a GPU are recorded, and compiling stops the case's clock."""
    return _mode(emulated=False)
