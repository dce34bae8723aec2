"""Loads a .cu file that exports launchers with KV_EXPORT, for the GPU or for the emulator."""

from __future__ import annotations

import ctypes
import functools
import re
import struct
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch

from verify.errors import UsageError
from verify.model.failure import Failure
from verify.model.symptoms import Symptom
from verify.modes import observation
from verify.modes.constants import note_cuda_source
from verify.modes.cuda import emulated, native, runtime, streams, toolchain, torch_internals
from verify.modes.device import current_mode
from verify.modes.observation import KernelFault

Launcher = Callable[..., None]
_Call = Callable[[bytes], bytes | None]


class _Parameter(ctypes.Structure):
    _fields_ = (("code", ctypes.c_int), ("bytes", ctypes.c_int))


class _Export(ctypes.Structure):
    _fields_ = (
        # Keeping the interpreter's lock is cheaper than a launch is long.
        ("call", ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.c_char_p)),
        ("parameters", ctypes.POINTER(_Parameter)),
        ("count", ctypes.c_size_t),
    )


def _spelled_out(signature: str) -> str:
    """ "2P q" as "PPq"."""
    return re.sub(r"(\d+)([^\ds])", lambda run: run[2] * int(run[1]), signature.replace(" ", ""))


def _exported(binary: Path, source: Path, name: str) -> tuple[_Call, str]:
    """The function, and its signature."""
    describe = getattr(ctypes.PyDLL(str(binary)), f"kv_export_{name}", None)
    if describe is None:
        raise UsageError(f"{source.name} has no KV_EXPORT({name})")
    describe.restype = ctypes.POINTER(_Export)
    export = describe().contents
    exported = "".join(
        f"{each.bytes}s" if chr(each.code) == "s" else chr(each.code) for each in export.parameters[: export.count]
    )
    return export.call, exported


def _bind(binary: Path, source: Path, name: str, signature: str) -> _Call:
    call, exported = _exported(binary, source, name)
    if exported != _spelled_out(signature):
        raise UsageError(f"{name} in {source.name} takes {exported!r}, but is called with {signature!r}")
    return call


def _launch_error(name: str, source: Path, error: bytes) -> KernelFault:
    return KernelFault(Failure(Symptom.FAILED_LAUNCH, f"{name} failed: {error.decode()}", source.name))


@dataclass(frozen=True)
class _NativeLibrary:
    source: Path
    binary: Path

    def launcher(self, name: str, signature: str) -> Launcher:
        """`signature` holds a code of the struct module for each parameter."""
        call, pack = _bind(self.binary, self.source, name, signature), struct.Struct(signature).pack

        def launch(*arguments: object) -> None:
            if error := call(pack(*arguments)):
                raise _launch_error(name, self.source, error)

        return launch


@dataclass(frozen=True)
class _EmulatedLibrary:
    source: Path
    binary: Callable[
        ..., Path
    ]  # with hooks under an observation, and without for speed; each is built when first needed

    def launcher(self, name: str, signature: str) -> Launcher:
        pack = struct.Struct(signature).pack

        @functools.cache
        def bound(hooked: bool) -> _Call:
            return _bind(self.binary(hooked=hooked), self.source, name, signature)

        def launch(*arguments: object) -> None:
            if error := bound(observation.current() is not None)(pack(*arguments)):
                runtime.raise_pending()
                raise _launch_error(name, self.source, error)

        bound(observation.current() is not None)
        return launch


Library = _NativeLibrary | _EmulatedLibrary


@dataclass(frozen=True)
class Built:
    launch: Launcher
    signature: str


def emulated_export(binary: Path, source: Path, name: str) -> Built:
    """A launcher of a library that is built for the emulator, with whatever signature it has."""
    _, signature = _exported(binary, source, name)
    return Built(_EmulatedLibrary(source, lambda hooked: binary).launcher(name, signature), signature)


@functools.cache
def load(source: Path) -> Library:
    """Build `source` unless the cache has it: with nvcc for this machine's GPUs, or else with g++ for the emulator.

    Args:
        source: A `.cu` file whose launchers are marked with `KV_EXPORT`.
    """
    note_cuda_source(b"\n".join(reversed(toolchain.with_headers([source], []).values())))
    if current_mode() == "cpu":
        runtime.attach()
        return _EmulatedLibrary(source, functools.cache(functools.partial(emulated.build, source)))
    observation.own_languages.add("cuda")
    capabilities = {torch.cuda.get_device_capability(index) for index in range(torch.cuda.device_count())}
    arches = [f"sm_{major}{minor}" for major, minor in sorted(capabilities)]
    return _NativeLibrary(source, native.build(source, *arches) / "library.so")


def current_stream(device: torch.device) -> int:
    """The handle to pass to a launcher as its stream.

    Args:
        device: The device of the launcher's tensors.
    """
    return torch_internals.raw_stream(device) if current_mode() == "gpu" else streams.current().cuda_stream
