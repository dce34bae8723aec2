"""Builds a torch extension as torch does, in a folder that is keyed on its content."""

import contextlib
import functools
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import ninja
import torch

from verify.errors import UsageError
from verify.files import write_atomically
from verify.modes import observation
from verify.modes.cuda import diagnosis, lean_headers, toolchain, torch_internals
from verify.modes.cuda.extension import Extension, interception, load_built
from verify.modes.cuda.uninstalled import ExtensionFinder

_COMPLAINTS = "complaints.txt"
_loaded: dict[Path, Any] = {}


def _build(extension: Extension, folder: Path, first_paths: Sequence[Path] = ()) -> None:
    home = toolchain.nvcc().parent.parent if extension.with_cuda else None
    spare = toolchain.spare_header_flags()
    # The wheels hold the runtime under its versioned name alone, and torch links with -lcudart.
    for runtime in toolchain.in_wheels("lib/libcudart.so.*")[:1]:
        (folder / "libcudart.so").unlink(missing_ok=True)
        (folder / "libcudart.so").symlink_to(runtime)
    path = os.pathsep.join(filter(None, [os.environ.get("PATH"), ninja.BIN_DIR]))
    with mock.patch.dict(os.environ, PATH=path):
        torch_internals.build_extension(
            str(home) if home else None,
            name=extension.name,
            sources=[str(source) for source in extension.sources_in(folder)],
            extra_cflags=[*extension.cflags, *spare],
            extra_cuda_cflags=[*extension.cuda_flags, *(f"-Xcompiler={flag}" for flag in spare)],
            extra_ldflags=[*extension.link_flags, f"-L{folder}"],
            extra_include_paths=[str(each) for each in (*first_paths, *extension.include_paths)],
            build_directory=str(folder),
            verbose=False,
            with_cuda=extension.with_cuda,
        )


def _build_leanly_if_it_can_be(extension: Extension, folder: Path) -> None:
    if lean_headers.suits(extension):
        try:
            return _build(extension, folder, lean_headers.include_paths(extension, folder))
        except RuntimeError as error:  # as a rule, only torch's own headers can say that it does not compile
            if diagnosis.binding_is_broken(str(error), extension.text):
                raise
    _build(extension, folder)


def _make(extension: Extension, folder: Path) -> None:
    """Leaves the library, or the compiler's complaints so that a failure is not paid for twice."""
    try:
        _build_leanly_if_it_can_be(extension, folder)
    except RuntimeError as error:
        if "Error building extension" not in str(error):
            raise
        if re.search(r"No such file|cannot find -l|unsupported GNU|terminated program|No space left", str(error)):
            reason = diagnosis.first_error(str(error))[0]
            raise UsageError(f"this machine cannot build {extension.name}: {reason}") from None
        write_atomically(folder / _COMPLAINTS, str(error))


def load(extension: Extension) -> Any:
    key = [*extension.key(), *lean_headers.key()]
    if extension.with_cuda:
        observation.own_languages.add("cuda")
        devices = [torch.cuda.get_device_capability(index) for index in range(torch.cuda.device_count())]
        key += [toolchain.version(toolchain.nvcc()), os.environ.get("TORCH_CUDA_ARCH_LIST") or sorted(set(devices))]
    folder = toolchain.folder_for(extension.name, key)
    if folder not in _loaded:
        extension.note_origins(folder)
        toolchain.cached(extension.name, key, functools.partial(_make, extension))
        if (folder / _COMPLAINTS).exists():
            raise diagnosis.broken(extension.name, (folder / _COMPLAINTS).read_text("utf-8"))
        with diagnosis.unresolved_symbols(extension.name, emulated=False):
            _loaded[folder] = load_built(extension, folder / f"{extension.name}.so")
    return _loaded[folder]


@functools.cache
def _replacements() -> list[torch_internals.Replacement]:
    return interception(load)


@contextlib.contextmanager
def building() -> Iterator[None]:
    """On a GPU: `load` and `load_inline` build into our cache, off the clock, and never wait on a stale lock."""
    with torch_internals.replaced(_replacements()), ExtensionFinder(load).installed():
        yield
