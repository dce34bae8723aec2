"""Decides an operator's allocations and launches once for each kind of call, and replays them.

Calls are of one kind if their tensors have the same shapes, strides, dtypes, alignment and device, and their other
arguments are equal. The second such call is recorded, so shapes that never return cost nothing but a key.
"""

import contextvars
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from verify.ops.common import dispatch

Function = Callable[..., Any]
Watch = Callable[[Function], Function]  # from a launcher to one whose calls are recorded
T = TypeVar("T")

_MOST_KINDS = 1024  # of one operator
_READS_ELEMENTS = frozenset(("item", "tolist", "numpy", "equal", "__bool__", "__int__", "__float__", "__index__"))
_ALLOCATORS = frozenset((Tensor.new_empty, Tensor.new_empty_strided, torch.empty_like))
_under_way: contextvars.ContextVar["_Recording | None"] = contextvars.ContextVar("recording", default=None)


def setting(read: Callable[[], T]) -> T:
    """For global state that a launch depends on: a replay holds only while `read` gives the same."""
    value = read()
    if recording := _under_way.get():
        recording.conditions.append(f"{recording.spelled(read)}() == {recording.spelled(value)}")
    return value


def _holds_tensors(value: Any) -> bool:
    return isinstance(value, Tensor) or (isinstance(value, tuple | list) and any(map(_holds_tensors, value)))


class _Recording(TorchFunctionMode):
    """Writes down, as Python source, each call that makes or changes a tensor. Questions about one are left out."""

    def __init__(self, args: Sequence[Any]) -> None:
        super().__init__()
        self.conditions: list[str] = []
        self._parameters = [f"argument{position}" for position in range(len(args))]
        self._names = {id(x): name for x, name in zip(args, self._parameters, strict=True) if isinstance(x, Tensor)}
        self._alive: list[Tensor] = []  # so that no id is used again
        self._constants: dict[str, Any] = {}
        self._lines: list[str] = []
        self._is_complete, self._in_a_launcher = True, False

    def spelled(self, value: Any) -> str:
        if isinstance(value, Tensor):
            self._is_complete &= id(value) in self._names
            return self._names.get(id(value), "None")
        if isinstance(value, list) or _holds_tensors(value):
            items = "".join(f"{self.spelled(each)}, " for each in value)
            return f"[{items}]" if isinstance(value, list) else f"({items})"
        name = f"constant{len(self._constants)}"
        self._constants[name] = value
        return name

    def _name(self, result: Any, name: str) -> None:
        if isinstance(result, Tensor):
            self._names[id(result)] = name
            self._alive.append(result)
        elif isinstance(result, tuple | list):
            for index, each in enumerate(result):
                self._name(each, f"{name}[{index}]")

    def _write(self, function: Function, args: Sequence[Any], kwargs: dict[str, Any], result: Any) -> None:
        passed = [*map(self.spelled, args), *(f"{key}={self.spelled(value)}" for key, value in kwargs.items())]
        name = f"made{len(self._lines)}"
        self._lines.append(f"{name} = {self.spelled(function)}({', '.join(passed)})")
        self._name(result, name)

    def __torch_function__(self, function: Function, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        if self._in_a_launcher:
            return result
        if function in _ALLOCATORS and result.is_cuda:
            self._write(dispatch.empty_on_gpu, (tuple(result.shape), result.stride(), result.dtype), {}, result)
        elif result is None or _holds_tensors(result):
            self._write(function, args, kwargs or {}, result)
        elif function.__name__ in _READS_ELEMENTS:
            self._is_complete = False
        return result

    def watch(self, launcher: Function) -> Function:
        def launch(*args: Any) -> None:
            self._in_a_launcher = True
            launcher(*args)
            self._in_a_launcher = False
            self._write(launcher, args, {}, None)

        return launch

    def script(self, outputs: Any, run: Function) -> Function:
        """What was recorded, as a function. It is `run` if a tensor came from elsewhere, or its elements were read."""
        parameters, last = ", ".join(self._parameters), f"return {self.spelled(outputs)}"
        if not self._is_complete:
            return run
        guards = [f"if not {each}: return run({parameters})" for each in self.conditions]
        scope = {**self._constants, "run": run}
        exec("\n ".join([f"def replay({parameters}):", *guards, *self._lines, last]), scope)
        return scope["replay"]


def _key_function(types: Sequence[str]) -> Function:
    """Written out for the types of a schema, because a loop over the arguments costs as much as a launch."""
    names, parts = [f"argument{position}" for position in range(len(types))], []
    for name, kind in zip(names, types, strict=True):
        facts = f"{name}.shape, {name}.stride(), {name}.dtype, {name}.data_ptr() & 15"
        if kind == "Tensor":
            parts.append(facts)
        elif kind == "Tensor?":
            parts.append(f"None if {name} is None else ({facts})")
        elif kind.startswith("float"):
            parts.append(f"{name} or str({name})")  # -0.0 equals 0.0
        else:
            parts.append(f"tuple({name})" if kind.endswith("]") else name)
    return eval(f"lambda {', '.join(names)}: ({names[types.index('Tensor')]}.get_device(), {', '.join(parts)})")


def replayed(types: Sequence[str], run: Function, run_watched: Callable[..., Any]) -> Function:
    """`run`, for arguments of these schema types. `run_watched(watch, *args)` does the same, on watched launchers."""
    if "Tensor" not in types or any(kind.startswith("Tensor") and kind not in ("Tensor", "Tensor?") for kind in types):
        return run  # where a written tensor lies among the others matters too
    key_of, scripts = _key_function(types), dict[Any, Function]()

    def record(*args: Any) -> Any:
        tensors = [id(x) for x in args if isinstance(x, Tensor)]
        if len(set(tensors)) < len(tensors):  # a recording could not tell which of the two a launch meant
            return run(*args)
        recording = _Recording(args)
        token = _under_way.set(recording)
        try:
            with recording:
                outputs = run_watched(recording.watch, *args)
        finally:
            _under_way.reset(token)
        scripts[key_of(*args)] = recording.script(outputs, run)
        return outputs

    def call(*args: Any) -> Any:
        key = key_of(*args)
        if script := scripts.get(key):
            return script(*args)
        if len(scripts) >= _MOST_KINDS:
            scripts.clear()
        scripts[key] = record
        return run(*args)

    return call
