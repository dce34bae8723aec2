"""Tests that take `device` run on a GPU where there is one, which is what confirms the emulator's semantics."""

import contextlib

import pytest

from verify.modes.device import device_name
from verify.modes.observation import Conditions, Observation, observing
from verify.modes.triton import emulating, watching


@pytest.fixture
def device():
    with watching() if device_name() == "cuda" else emulating():
        yield device_name()


@pytest.fixture
def emulated():
    """Emulates on any machine, and yields the observation. Keywords are conditions, or else arguments by name."""

    @contextlib.contextmanager
    def observe(**given):
        conditions = {name: given.pop(name) for name in ("budget", "schedule", "config", "sanitize") if name in given}
        with emulating(), observing(Observation(Conditions(**conditions), list(given.items()))) as observation:
            yield observation

    return observe
