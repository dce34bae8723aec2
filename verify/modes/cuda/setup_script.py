"""Imports an extension that was never installed, from the CUDAExtension in a setup.py beside the importing file."""

import ast
import contextlib
import importlib.abc
import importlib.machinery
import sys
import types
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from verify.modes.cuda.extension import Extension
from verify.modes.cuda.fake_cuda import deceives


def _literal(node: ast.expr | None) -> Any:
    try:
        return ast.literal_eval(node) if node else None
    except (ValueError, TypeError):
        return None


def _declared(script: Path) -> Iterator[tuple[str, Extension]]:
    """The script is read and never run, so names and sources count only where they are written out."""
    try:
        tree = ast.parse(script.read_bytes())
    except (OSError, SyntaxError, ValueError):
        return
    for call in ast.walk(tree):
        if isinstance(call, ast.Call) and ast.unparse(call.func).endswith("CUDAExtension"):
            nodes = dict(zip(("name", "sources"), call.args, strict=False)) | {k.arg: k.value for k in call.keywords}
            name, sources, flags, folders = (
                _literal(nodes.get(key)) for key in ("name", "sources", "extra_compile_args", "include_dirs")
            )
            flags = flags if isinstance(flags, dict) else dict.fromkeys(("cxx", "nvcc"), flags or ())
            if name and sources:
                yield (
                    name,
                    Extension(
                        name=name.rpartition(".")[2],
                        sources=tuple((script.parent / source).resolve() for source in sources),
                        cflags=tuple(flags.get("cxx", ())),
                        cuda_flags=tuple(flags.get("nvcc", ())),
                        include_paths=tuple((script.parent / folder).resolve() for folder in folders or ()),
                    ),
                )


class SetupScriptFinder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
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

    def find_spec(
        self, fullname: str, path: object = None, target: object = None
    ) -> importlib.machinery.ModuleSpec | None:
        frame = sys._getframe(1)
        while frame.f_back and frame.f_globals.get("__name__", "").startswith(("importlib", "_frozen_importlib")):
            frame = frame.f_back
        for folder in Path(frame.f_code.co_filename).resolve().parents[:2] if deceives(frame) else ():
            for name, extension in _declared(folder / "setup.py"):
                if name == fullname:
                    return importlib.machinery.ModuleSpec(fullname, self, loader_state=extension)
        return None

    def exec_module(self, module: types.ModuleType) -> None:
        assert module.__spec__
        built = self._load(module.__spec__.loader_state)
        vars(module).update({name: value for name, value in vars(built).items() if not name.startswith("__")})
