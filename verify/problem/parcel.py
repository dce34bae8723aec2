"""Packs a call of `verify.check` for a worker, and says whether the worker can import the kernel."""

import ast
import base64
import importlib
import io
import json
import pickle
import sys
import traceback
import types
from pathlib import Path
from typing import Any

import cloudpickle
import torch

from verify.model.target import Origin
from verify.modes.device import current_mode
from verify.problem.importing import import_file, module_of
from verify.torch_private import PICKLED_STORAGE

_SCRIPT = "__kernel_verify_main__"
# What a call that was saved in format 1 may name, and where each is now.
_MOVED = {
    ("verify.cases.specs", "TensorSpec"): ("verify.inputs.kinds.tensor", "AnyValues"),
    ("verify.cases.specs", "tensor"): ("verify.inputs.kinds.tensor", "tensor"),
    ("verify.cases.specs", "IndexSpec"): ("verify.inputs.kinds.indices", "Indices"),
    ("verify.cases.specs", "indices"): ("verify.inputs.kinds.indices", "indices"),
    ("verify.cases.specs", "SizeOf"): ("verify.inputs.kinds.size_of", "SizeOf"),
    ("verify.cases.specs", "size_of"): ("verify.inputs.kinds.size_of", "size_of"),
    ("verify.cases.specs", "SizeRange"): ("verify.inputs.ranges", "SizeRange"),
    ("verify.cases.specs", "sizes"): ("verify.inputs.ranges", "sizes"),
    ("verify.oracle.close", "assert_close"): ("verify.close", "assert_close"),
}


def _script_is_guarded() -> bool:
    """Whether the running script called us from under `if __name__ == "__main__"`, so that importing it is safe."""
    path = getattr(sys.modules["__main__"], "__file__", None)
    lines = [frame.lineno for frame in traceback.extract_stack() if (frame.filename, frame.name) == (path, "<module>")]
    if not path or not lines or not Path(path).is_file():
        return False
    guards = [node for node in ast.parse(Path(path).read_bytes()).body if isinstance(node, ast.If)]
    return any("__main__" in ast.unparse(g.test) and g.lineno <= (lines[0] or 0) <= (g.end_lineno or 0) for g in guards)


class _ByName(pickle.Pickler):
    """Refuses whatever another process could not look up by name, and notes the files of the modules it names."""

    def __init__(self, file: io.BytesIO, files: dict[str, str]) -> None:
        super().__init__(file)
        self.files = files

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type | types.FunctionType):
            file = getattr(sys.modules.get(value.__module__), "__file__", None)
            if value.__module__ == "__main__" and not _script_is_guarded():
                raise pickle.PicklingError("defined in a script or a notebook")
            if file and file.endswith(".py"):
                self.files[value.__module__] = str(Path(file).resolve())
        return NotImplemented


class _ByFile(pickle.Unpickler):
    """Test runners import modules under names that only they can resolve, so fall back on the file."""

    def __init__(self, data: str, files: dict[str, str]) -> None:
        super().__init__(io.BytesIO(base64.b64decode(data)))
        self.files = files

    def find_class(self, module: str, name: str) -> Any:
        module, name = _MOVED.get((module, name), (module, name))
        if (module, name) == PICKLED_STORAGE and current_mode() == "cpu":  # it may have been packed on a GPU
            return lambda data: torch.load(io.BytesIO(data), map_location="cpu", weights_only=False)
        if module == "__main__":
            import_file(Path(self.files[module]), module := _SCRIPT)
        elif module in self.files and module not in sys.modules:
            try:
                importlib.import_module(module)
            except ModuleNotFoundError:
                import_file(Path(self.files[module]), module)
        return super().find_class(module, name)


def _by_name(value: Any, files: dict[str, str]) -> bytes | None:
    buffer = io.BytesIO()
    try:
        _ByName(buffer, files).dump(value)
    except Exception:  # a __reduce__ can raise anything
        return None
    return buffer.getvalue()


def pack(kernel: Any, rest: Any) -> tuple[str, bool]:
    """The parcel, empty if it cannot be pickled at all, and whether the kernel is in it by name."""
    files: dict[str, str] = {}
    by_name = _by_name(kernel, files)
    try:
        parts = [by_name or cloudpickle.dumps(kernel), _by_name(rest, files) or cloudpickle.dumps(rest)]
    except Exception:
        return "", False
    encoded = [base64.b64encode(part).decode() for part in parts]
    return json.dumps({"parts": encoded, "files": files}), by_name is not None


def unpack(parcel: str) -> tuple[Any, Any]:
    contents = json.loads(parcel)
    kernel, rest = (_ByFile(part, contents["files"]).load() for part in contents["parts"])
    return kernel, rest


def origin_of(kernel: Any) -> Origin | None:
    """For a function that its file defines at the top, and for the `apply` of such a class."""
    owner = getattr(kernel, "__self__", None)
    named = owner if isinstance(owner, type) else kernel
    module, name = sys.modules.get(getattr(named, "__module__", "")), getattr(named, "__qualname__", "")
    file = getattr(module, "__file__", None)
    if not file or not file.endswith(".py") or getattr(module, name, None) is not named:
        return None
    return origin_at(Path(file).resolve(), name if named is kernel else f"{name}.{kernel.__name__}")


def origin_at(path: Path, attribute: str) -> Origin:
    root, module = module_of(path)
    return Origin(str(path), module, str(root), attribute)
