"""Changes libraries that are slow to import, or seldom installed, once someone imports them."""

import contextlib
import importlib.abc
import importlib.machinery
import sys
from collections.abc import Callable, Iterator, Mapping
from types import ModuleType
from typing import Any

from verify.modes.cuda import torch_internals

# By a module's name: what to replace in it.
Changes = Mapping[str, Callable[[Any], list[torch_internals.Replacement]]]


class _Finder(importlib.abc.MetaPathFinder):
    def __init__(self, changes: Changes, undoing: contextlib.ExitStack) -> None:
        self.changes, self.undoing = changes, undoing

    def change(self, name: str, module: ModuleType) -> None:
        self.undoing.enter_context(torch_internals.replaced(self.changes[name](module)))

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        spec: Any = importlib.machinery.PathFinder.find_spec(name, path) if name in self.changes else None
        if spec is not None:
            execute = spec.loader.exec_module

            def execute_and_change(module: ModuleType) -> None:
                execute(module)
                self.change(name, module)

            spec.loader.exec_module = execute_and_change
        return spec


@contextlib.contextmanager
def changing(changes: Changes) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        finder = _Finder(changes, stack)
        for name in filter(sys.modules.get, changes):
            finder.change(name, sys.modules[name])
        sys.meta_path.insert(0, finder)
        stack.callback(sys.meta_path.remove, finder)
        yield
