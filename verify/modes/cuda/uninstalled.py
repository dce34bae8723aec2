"""Imports an extension that was never installed, from what its project's pyproject.toml or setup.py says of it."""

import contextlib
import glob
import importlib.abc
import importlib.machinery
import re
import sys
import tomllib
import types
from collections.abc import Callable, Iterator
from pathlib import Path

import msgspec

from verify.errors import UsageError
from verify.files import validated
from verify.modes.cuda.extension import Extension
from verify.modes.cuda.fake_cuda import deceives
from verify.modes.cuda.setup_script import declared_by

_TABLE = "tool.kernel-verify.extensions"


class _Entry(msgspec.Struct, forbid_unknown_fields=True):
    sources: list[str]
    includes: list[str] = []
    defines: list[str] = []


def _from_the_table(path: Path, name: str) -> Extension | None:
    try:
        tables = tomllib.loads(path.read_text(encoding="utf-8-sig"))["tool"]["kernel-verify"]["extensions"]
    except (OSError, ValueError, LookupError, TypeError):
        return None
    try:
        entry = validated(tables, dict[str, _Entry]).get(name)
    except UsageError as error:
        raise UsageError(f"{path}: [{_TABLE}]: {error}") from None
    if entry is None:
        return None
    sources = []
    for pattern in entry.sources or [""]:
        if not (matches := sorted(glob.glob(pattern, root_dir=path.parent, recursive=True))):
            raise UsageError(f'{path}: no file matches {pattern!r}, a source of [{_TABLE}."{name}"]')
        sources += [(path.parent / match).resolve() for match in matches]
    flags = tuple(f"-D{define}" for define in entry.defines)
    includes = tuple((path.parent / folder).resolve() for folder in entry.includes)
    return Extension(name.rpartition(".")[2], tuple(dict.fromkeys(sources)), flags, flags, include_paths=includes)


def _may_declare(script: Path, name: str, importer: Path) -> bool:
    """Most imports that fail are of optional packages, and must not start a script. Nor must another user's run."""
    try:
        text, is_foreign = script.read_text(errors="replace"), script.stat().st_uid != importer.stat().st_uid
    except OSError:
        return False
    is_named = re.search(rf"""["'.]{re.escape(name.rpartition(".")[2])}["']""", text)
    return bool(is_named) and "CUDAExtension" in text and not is_foreign


class ExtensionFinder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Asked last, so only for a module that nothing else can find."""

    def __init__(self, load: Callable[[Extension], types.ModuleType]) -> None:
        self._load = load

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        sys.meta_path.append(self)
        try:
            yield
        finally:
            sys.meta_path.remove(self)

    def _find(self, name: str, importer: Path, depth: int, must_exist: bool) -> Extension | None:
        for folder in importer.parents[: depth + 2]:  # up to the folder above `src`
            if extension := _from_the_table(folder / "pyproject.toml", name):
                return extension
            if importer.name == "setup.py" or not _may_declare(script := folder / "setup.py", name, importer):
                continue
            with self._removed():  # the script may import its own package
                declared = declared_by(script)
            if name in declared.extensions:
                return declared.extensions[name]
            if declared.error and must_exist:
                why = f"{script} raised {type(declared.error).__name__}: {declared.error}"
                raise ImportError(f'no module named {name!r}, and {why}. Name its sources in [{_TABLE}."{name}"]')
        return None

    @contextlib.contextmanager
    def _removed(self) -> Iterator[None]:
        sys.meta_path.remove(self)
        try:
            yield
        finally:
            sys.meta_path.append(self)

    def find_spec(
        self, fullname: str, path: object = None, target: object = None
    ) -> importlib.machinery.ModuleSpec | None:
        frame, is_imported = sys._getframe(1), False
        while frame.f_back and frame.f_globals.get("__name__", "").startswith(("importlib", "_frozen_importlib")):
            frame, is_imported = frame.f_back, is_imported or frame.f_code.co_name == "_find_and_load"
        if not deceives(frame):
            return None
        package = frame.f_globals.get("__package__")
        depth = len(package.split(".")) if package else 0
        extension = self._find(fullname, Path(frame.f_code.co_filename).resolve(), depth, is_imported)
        return importlib.machinery.ModuleSpec(fullname, self, loader_state=extension) if extension else None

    def exec_module(self, module: types.ModuleType) -> None:
        assert module.__spec__
        built = self._load(module.__spec__.loader_state)
        vars(module).update({name: value for name, value in vars(built).items() if not name.startswith("__")})
