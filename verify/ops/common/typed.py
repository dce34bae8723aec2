"""Holds the arguments of an op's public function to its annotations, as torch's parser of arguments does."""

import inspect
import operator
import types
import typing
from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any

import torch
from torch import Tensor

Function = Callable[..., Any]

_WORDS = {
    Tensor: "a Tensor",
    bool: "a bool",
    int: "an int",
    float: "a number",
    str: "a str",
    torch.dtype: "a torch.dtype",
    Sequence[int]: "a tuple of ints",
    types.NoneType: "None",
}
_KINDS = {word: kind for kind, word in _WORDS.items()}


def _as_int(value: Any) -> Any:
    if isinstance(value, bool):
        return NotImplemented
    if isinstance(value, int | torch.SymInt):
        return value
    if isinstance(value, Tensor) and (value.numel() != 1 or value.is_floating_point()):
        return NotImplemented
    return operator.index(value) if hasattr(value, "__index__") else NotImplemented


def _as_ints(value: Any) -> Any:
    if not isinstance(value, tuple | list):
        return NotImplemented
    for each in value:
        if type(each) is not int:
            converted = tuple(_as_int(item) for item in value)
            return NotImplemented if any(item is NotImplemented for item in converted) else converted
    return value


def _converted(value: Any, word: str) -> Any:
    """NotImplemented for a value that is not of that kind."""
    if word == "a tuple of ints":
        return _as_ints(value)
    if word == "an int":
        return _as_int(value)
    if word == "a number":
        return float(value) if isinstance(value, int | float | Real | torch.SymInt | torch.SymFloat) else NotImplemented
    return value if isinstance(value, _KINDS[word]) else NotImplemented


def _accepted(value: Any, op: str, name: str, words: tuple[str, ...]) -> Any:
    for word in words:
        converted = _converted(value, word)
        if converted is not NotImplemented:
            return converted
    given = type(value).__name__
    if isinstance(value, tuple | list) and value:
        given += " of " + " and ".join(dict.fromkeys(type(each).__name__ for each in value))
    raise TypeError(f"{op}(): argument '{name}' must be {' or '.join(words)}, not {given}")


def _guard(op: str, name: str, annotation: Any) -> str:
    """A statement that lets the usual types pass with no call."""
    is_union = typing.get_origin(annotation) in (typing.Union, types.UnionType)
    kinds = typing.get_args(annotation) if is_union else (annotation,)
    words = tuple(_WORDS[kind] for kind in kinds)
    usual = [f"{name} is None"] if types.NoneType in kinds else []
    usual += [f"isinstance({name}, Tensor)"] if Tensor in kinds else []
    usual += [f"type({name}) is {kind.__name__}" for kind in kinds if kind in (bool, int, float, str)]
    return f"if not ({' or '.join(usual) or False}): {name} = _accepted({name}, {op!r}, {name!r}, {words!r})"


def typed(op: str, function: Function) -> Function:
    """`function`, but an argument of another type than its annotation raises a TypeError.

    A float arrives as a float, and an int as an int, whatever number stood for it. The wrapper is written out for these
    parameters, because a loop over them would cost as much as a launch.
    """
    parameters, annotations = inspect.signature(function).parameters.values(), typing.get_type_hints(function)
    bare = inspect.Signature([inspect.Parameter(each.name, each.kind) for each in parameters])
    passed = (f"{each.name}={each.name}" if each.kind is each.KEYWORD_ONLY else each.name for each in parameters)
    guards = [_guard(op, each.name, annotations[each.name]) for each in parameters if each.name in annotations]
    body = "".join(f"\n  {line}" for line in (*guards, f"return _function({', '.join(passed)})"))
    scope: dict[str, Any] = {}
    exec(compile(f"def wrap(_function):\n def {op}{bare}:{body}\n return {op}", f"<{op}>", "exec"), globals(), scope)
    wrapper = scope["wrap"](function)
    wrapper.__defaults__, wrapper.__kwdefaults__ = function.__defaults__, function.__kwdefaults__
    wrapper.__doc__, wrapper.__annotations__ = function.__doc__, annotations
    return wrapper
