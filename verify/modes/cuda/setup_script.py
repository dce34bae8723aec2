"""The extensions that a project's setup.py declares. The script is run, with a `setup` that builds nothing."""

import ast
import contextlib
import functools
import io
import os
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch

from verify.modes.cuda import toolchain, torch_internals
from verify.modes.cuda.extension import Extension


@dataclass(frozen=True)
class Declared:
    extensions: Mapping[str, Extension]  # by the name that they are imported under
    error: BaseException | None = None  # what ended the script early


def _extension(
    folder: Path,
    name: str,
    sources: Iterable[Any],
    include_dirs: Iterable[Any] | None = None,
    define_macros: Iterable[tuple[str, str | None]] | None = None,
    extra_compile_args: Any = None,
    **others: Any,
) -> Extension:
    flags = extra_compile_args or ()
    flags = flags if isinstance(flags, dict) else dict.fromkeys(("cxx", "nvcc"), flags)
    macros = [f"-D{macro}" if value is None else f"-D{macro}={value}" for macro, value in define_macros or ()]

    def kept(compiler: str) -> tuple[str, ...]:
        # The limited API serves a wheel that is built once for many Pythons. Torch's headers need the whole.
        return tuple(flag for flag in map(str, (*flags.get(compiler, ()), *macros)) if "Py_LIMITED_API" not in flag)

    return Extension(
        name=name.rpartition(".")[2],
        sources=tuple((folder / source).resolve() for source in sources),
        cflags=kept("cxx"),
        cuda_flags=kept("nvcc"),
        include_paths=tuple((folder / each).resolve() for each in include_dirs or ()),
    )


def _written_out(script: Path) -> Iterator[tuple[str, Extension]]:
    """What can be read from a script that does not run here: the arguments that are literals."""
    for call in ast.walk(ast.parse(script.read_bytes())):
        if not (isinstance(call, ast.Call) and ast.unparse(call.func).endswith("CUDAExtension")):
            continue
        nodes = dict(zip(("name", "sources"), call.args, strict=False)) | {k.arg: k.value for k in call.keywords}
        literals = {}
        for key, node in nodes.items():
            with contextlib.suppress(ValueError, TypeError):
                literals[str(key)] = ast.literal_eval(node)
        if {"name", "sources"} <= literals.keys():
            yield literals["name"], _extension(script.parent, **literals)


@contextlib.contextmanager
def _cuda_home() -> Iterator[str]:
    """Scripts leave their CUDA sources out where there is no toolkit, and ask the one that there is for its version."""
    if nvcc := toolchain.find_nvcc():
        yield str(nvcc.parent.parent)
        return
    with tempfile.TemporaryDirectory() as home:
        version, stand_in = torch.version.cuda or "13.0", Path(home, "bin/nvcc")
        stand_in.parent.mkdir()
        stand_in.write_text(f"#!/bin/sh\necho 'Cuda compilation tools, release {version}, V{version}.0'\n")
        stand_in.chmod(0o700)
        yield home


def _run(script: Path, found: dict[str, Extension]) -> None:
    import setuptools  # slow to import

    def cuda_extension(name: str, sources: Iterable[Any], *args: Any, **kwargs: Any) -> SimpleNamespace:
        found[name] = _extension(script.parent, name, sources := list(sources), *args[:2], **kwargs)
        return SimpleNamespace(name=name, sources=sources, **kwargs)

    def setup(**keywords: Any) -> None:
        raise SystemExit(0)

    build = torch_internals.cpp_extension()
    with _cuda_home() as home:
        replacements: list[torch_internals.Replacement] = [
            (setuptools, "setup", setup),
            (build, "CUDAExtension", cuda_extension),
            (build, "CUDA_HOME", home),
            (sys, "argv", [str(script), "build_ext"]),
            (sys, "path", [str(script.parent), *sys.path]),
        ]
        with (
            torch_internals.replaced(replacements),
            contextlib.chdir(script.parent),
            contextlib.redirect_stdout(io.StringIO()),
        ):
            exec(compile(script.read_bytes(), script, "exec"), {"__name__": "__main__", "__file__": os.fspath(script)})


@functools.cache
def declared_by(script: Path) -> Declared:
    found: dict[str, Extension] = {}
    try:
        _run(script, found)
    except (Exception, SystemExit) as error:
        if isinstance(error, SyntaxError):
            return Declared(found, error)
        if not isinstance(error, SystemExit) or error.code:
            return Declared(dict(_written_out(script)) | found, error)
    return Declared(found)
