"""Reads what a sandboxed worker sends. An ordinary pickle could run any code outside the sandbox."""

import dataclasses
import enum
import importlib
import io
import pickle
from typing import Any, ClassVar

MOST_BYTES = 2**24
_PLAIN_DATA = ("verify.model.", "verify.inputs.", "verify.problem.loaded", "verify.problem.memo", "verify.timing.")


def _member(kind: object, name: str) -> object:
    """Some versions of Python pickle an enum's member as a call of `getattr`."""
    if not isinstance(kind, enum.EnumType):
        raise pickle.UnpicklingError("it asks for an attribute")
    return kind.__members__[name]


def _holds_only_data(kind: type) -> bool:
    return issubclass(kind, enum.Enum | tuple | Exception) or dataclasses.is_dataclass(kind)


class _Unpickler(pickle._Unpickler):  # the one in C has no say over what is given a state
    dispatch: ClassVar[dict[int, Any]] = dict(pickle._Unpickler.dispatch)
    stack: list[Any]

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("builtins", "getattr"):
            return _member
        found = vars(importlib.import_module(module)).get(name) if module.startswith(_PLAIN_DATA) else None
        if not isinstance(found, type) or found.__module__ != module or not _holds_only_data(found):
            raise pickle.UnpicklingError(f"{module}.{name} is not plain data")
        return found

    def load_build(self) -> None:
        if callable(self.stack[-2]) or isinstance(self.stack[-2], enum.Enum):
            raise pickle.UnpicklingError("it would change something that others share")
        super().load_build()  # type: ignore[misc]

    dispatch[pickle.BUILD[0]] = load_build


def plain_data(message: bytes) -> Any:
    """Raises UnpicklingError."""
    try:
        return _Unpickler(io.BytesIO(message)).load()
    except Exception as error:
        raise pickle.UnpicklingError(str(error)[:200]) from None
