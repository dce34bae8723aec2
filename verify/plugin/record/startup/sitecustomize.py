"""Python imports this as it starts. It starts the recorder once torch has been imported, and costs nothing before."""

import importlib.machinery
import importlib.util
import os
import sys
from typing import Any


class _AfterTorch:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != "torch" or (spec := importlib.machinery.PathFinder.find_spec(name, path)) is None:
            return None
        loader: Any = spec.loader
        execute = loader.exec_module

        def execute_and_record(module: Any) -> None:
            execute(module)
            sys.meta_path.remove(self)
            from verify.plugin.record import session

            session.start()

        loader.exec_module = execute_and_record
        return spec


def _run_the_hidden_one() -> None:
    others = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
    if (spec := importlib.machinery.PathFinder.find_spec("sitecustomize", others)) and spec.loader:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


if __name__ == "sitecustomize":
    sys.meta_path.insert(0, _AfterTorch())
    _run_the_hidden_one()
