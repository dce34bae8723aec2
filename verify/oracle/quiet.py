"""Keeps Python out of the way of a long tape."""

import contextlib
import gc
from collections.abc import Iterator

import torch

from verify.torch_private import without_function_modes


@contextlib.contextmanager
def without_collecting() -> Iterator[None]:
    """A tape has no cycles, and the collector would walk all of it again and again as it grows."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@contextlib.contextmanager
def judging() -> Iterator[None]:
    """The oracle's own ops need no gradients, and none of the emulators' disguise."""
    with without_collecting(), without_function_modes(), torch.no_grad():
        yield
