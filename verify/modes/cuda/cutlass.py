"""CUTLASS and CuTe are ordinary source to the emulator, but for two things."""

from collections.abc import Mapping
from pathlib import Path

from verify.modes.cuda import host_and_device

_LANDMARKS = (("cutlass", "cutlass.h"), ("cute", "config.hpp"))


def _roots(files: Mapping[Path, bytes]) -> set[Path]:
    return {path.parents[1] for path in files if path.parts[-2:] in _LANDMARKS}


def flags(files: Mapping[Path, bytes]) -> list[str]:
    """Its classes declare names that they have already used, which nvcc allows."""
    return ["-fpermissive"] if _roots(files) else []


def others_test_the_arch(files: Mapping[Path, bytes]) -> bool:
    """Its own tests of __CUDA_ARCH__ choose between two ways to the same result, so the host may take the device's."""
    folders = [root / name for root in _roots(files) for name, _ in _LANDMARKS]
    return any(host_and_device.may_differ(text) for path, text in files.items() if not set(folders) & set(path.parents))
