"""A call of torch.utils.cpp_extension.load or load_inline, and what is common to building it in either mode."""

import functools
import importlib.util
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from verify.modes.constants import note_cuda_source
from verify.modes.cuda import lines, toolchain, torch_internals

_SCRATCH_PREFIX = "kernel-verify-inline-"


@dataclass(frozen=True)
class Extension:
    name: str
    sources: tuple[Path, ...]
    cflags: tuple[str, ...] = ()
    cuda_flags: tuple[str, ...] = ()
    link_flags: tuple[str, ...] = ()
    include_paths: tuple[Path, ...] = ()
    with_cuda: bool = True
    is_python_module: bool = True
    inline: bool = False  # the sources were strings, and their files will not last

    @property
    def header_folders(self) -> list[Path]:
        named = re.findall(r"(?:^|\s)-(?:I|isystem)\s*(\S+)", " ".join((*self.cflags, *self.cuda_flags)))
        return [*self.include_paths, *map(Path, named)]

    @functools.cached_property
    def files(self) -> dict[Path, bytes]:
        return toolchain.with_headers(self.sources, self.header_folders)

    @property
    def text(self) -> bytes:
        return b"\n".join(self.files.values())

    def key(self) -> list[object]:
        names = [source.name for source in self.sources]
        flags = [self.cflags, self.cuda_flags, self.link_flags, self.with_cuda]
        return [self.name, names, flags, *self.files.values(), torch.__version__, torch.__file__, sys.version]

    def source_flags(self, source: Path) -> list[str]:
        """Those of the user's flags that change what the source means."""
        given = " ".join(self.cuda_flags if source.suffix == ".cu" else self.cflags)
        kept = [f"-{letter}{value}" for letter, value in re.findall(r"(?:^|\s)-([DUI]|isystem)\s*(\S+)", given)]
        return [*kept, *(f"-I{path}" for path in self.include_paths), f"-DTORCH_EXTENSION_NAME={self.name}"]

    def sources_in(self, folder: Path) -> list[Path]:
        """The files to compile. Inline ones are copied to `folder`, where messages and debug lines can name them."""
        return [Path(shutil.copy(source, folder)) if self.inline else source for source in self.sources]

    def note_origins(self, folder: Path) -> None:
        """Find the lines of inline source in the Python files that are running, so that findings point there."""
        if self.inline:
            for source in self.sources:
                lines.trace(folder / source.name, self.files[source].decode(errors="replace"), list(calling_files()))


def calling_files() -> Iterator[str]:
    frame: Any = sys._getframe()
    while frame := frame.f_back:
        if frame.f_globals.get("__name__", "").partition(".")[0] not in ("torch", "verify", "importlib"):
            yield frame.f_code.co_filename


def load_built(extension: Extension, library: Path) -> Any:
    """What torch would return for it."""
    note_cuda_source(extension.text)
    if not extension.is_python_module:
        torch.ops.load_library(str(library))
        return str(library)
    # pybind11 remembers modules by their full name, and many files use the same one.
    spec = importlib.util.spec_from_file_location(f"{library.parent.name}.{extension.name}", library)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def interception(build: Callable[[Extension], object]) -> list[torch_internals.Replacement]:
    """Replacements that send `load` and `load_inline` to `build`."""

    def intercept(call: dict[str, Any]) -> object:
        folder = Path(call["build_directory"]).resolve()
        sources = tuple(Path(os.fspath(source)).resolve() for source in call["sources"])
        cuda = any(source.suffix in (".cu", ".cuh") for source in sources)
        extension = Extension(
            name=call["name"],
            sources=sources,
            cflags=tuple(call["extra_cflags"] or ()),
            cuda_flags=tuple(call["extra_cuda_cflags"] or ()),
            link_flags=tuple(call["extra_ldflags"] or ()),
            include_paths=tuple(Path(path).resolve() for path in call["extra_include_paths"] or ()),
            with_cuda=cuda or bool(call["with_cuda"]),
            is_python_module=call["is_python_module"],
            inline=sources[0] == folder / "main.cpp",
        )
        try:
            return build(extension)
        finally:
            if folder.name.startswith(_SCRATCH_PREFIX):
                shutil.rmtree(folder, ignore_errors=True)

    return torch_internals.extension_builder(intercept, lambda: tempfile.mkdtemp(prefix=_SCRATCH_PREFIX))
