"""From a running frame to what a check file can import and call, with its arguments."""

import functools
import inspect
import keyword
import site
import sys
from dataclasses import dataclass
from pathlib import Path
from types import FrameType
from typing import Any

import torch

from verify.model.dtypes import DTYPES
from verify.plugin.record.values import source_of
from verify.record.calls import AUTOCAST, Callee, Import
from verify.torch_private import every_parameter

_MOST_LISTED = 16
_CONSTRUCTED = "_kernel_verify_constructed"  # on a module: the arguments that it was made with


class NotDescribed(Exception):
    """No check file could make this call. The message says why."""


@dataclass(frozen=True)
class Passed:
    """An argument while the call is under way. The fields are those of `Argument`."""

    value: Any
    default: str | None = None
    keyword: str = ""
    goes_to: str = "call"


def is_plain_tensor(value: Any) -> bool:
    if type(value) not in (torch.Tensor, torch.nn.Parameter):
        return False
    return value.layout == torch.strided and not value.is_meta and str(value.dtype).removeprefix("torch.") in DTYPES


def tensors_in(value: Any) -> list[torch.Tensor]:
    """The value itself, or the elements of a list that holds nothing else."""
    listed = list(value) if type(value) in (list, tuple) else [value]
    return listed if len(listed) <= _MOST_LISTED and all(map(is_plain_tensor, listed)) else []


@functools.cache
def _module_and_root(name: str) -> tuple[str, str]:
    file = getattr(sys.modules.get(name), "__file__", None)
    if not file:
        raise NotDescribed("it is in no file")
    path = Path(file).absolute()
    if name == "__main__":
        if "__main__" not in path.read_text(errors="replace"):
            raise NotDescribed(f"importing it would run {path.name}, which has no `__main__` guard")
        name = path.stem
    place = (path.parent if path.stem == "__init__" else path.with_suffix("")).parts
    parts = tuple(name.split("."))
    if place[-len(parts) :] != parts or not all(map(str.isidentifier, parts)):
        raise NotDescribed(f"{path.name} cannot be imported by name")
    root = str(Path(*place[: -len(parts)]))
    return name, "" if root in (*site.getsitepackages(), site.getusersitepackages()) else root


def _importable(value: Any, module: str, name: str) -> Import:
    """From the shortest path that offers it."""
    if "<" in name or vars(sys.modules.get(module, sys)).get(name) is not value:
        raise NotDescribed("it cannot be imported by name")
    full, root = _module_and_root(module)
    parts = full.split(".")
    above = (".".join(parts[:count]) for count in range(1, len(parts)))
    return Import(
        next((each for each in above if vars(sys.modules.get(each, sys)).get(name) is value), full), name, root
    )


def defaults_of(function: Any) -> dict[str, Any]:
    try:
        parameters = inspect.signature(getattr(function, "_init_fn", function)).parameters.values()
    except (TypeError, ValueError):
        return {}
    return {each.name: each.default for each in parameters if each.default is not each.empty}


def _arguments(frame: FrameType, function: Any, skipped: int, by_position: bool = False) -> dict[str, Passed]:
    names, rest, keywords, values = inspect.getargvalues(frame)
    if rest and values[rest]:
        raise NotDescribed(f"it is given *{rest}")
    defaults, passed = defaults_of(function), {}
    for at, name in enumerate(names[skipped:], start=skipped):
        default = source_of(defaults[name]) if name in defaults else None
        if name in defaults and default is None and values[name] is defaults[name]:
            if by_position:
                raise NotDescribed(f"its argument {name} is a {type(values[name]).__name__}")
            continue
        is_positional = by_position or at < frame.f_code.co_posonlyargcount
        passed[name] = Passed(values[name], default, "" if is_positional else name)
    for name, value in values[keywords].items() if keywords else ():
        if not name.isidentifier() or keyword.iskeyword(name):
            raise NotDescribed(f"it is given the keyword {name!r}")
        passed[name] = Passed(value, None, name)
    return passed


def _first_argument(frame: FrameType) -> Any:
    return frame.f_locals.get(frame.f_code.co_varnames[0]) if frame.f_code.co_argcount else None


def note_construction(frame: FrameType) -> None:
    """For the frame of an `__init__`. The first one to run is that of the module's own class."""
    module = _first_argument(frame)
    if isinstance(module, torch.nn.Module) and _CONSTRUCTED not in vars(module):
        try:
            passed = _arguments(frame, type(module).__init__, skipped=1)
        except NotDescribed:
            passed = {"*": Passed(...)}
        plain = {name: each for name, each in passed.items() if source_of(each.value) is not None and each.keyword}
        # Plain data alone, so that the module still pickles and copies as it did.
        made = {name: (each.value, each.default) for name, each in plain.items()}
        vars(module)[_CONSTRUCTED] = made if len(plain) == len(passed) else None


def _of_a_module(frame: FrameType, module: torch.nn.Module) -> tuple[Callee, dict[str, Passed]]:
    owner, constructed = type(module), vars(module).get(_CONSTRUCTED)
    where = _importable(owner, owner.__module__, owner.__qualname__)
    if constructed is None or "forward" in vars(module):
        raise NotDescribed("it is made from objects, and not from plain values")
    passed = _arguments(frame, owner.forward, skipped=1)

    def add(name: str, argument: Passed) -> None:
        while name in passed:
            name += "_"
        passed[name] = argument

    for name, parameter in every_parameter(module).items():
        add(
            name.replace(".", "_") if name[0].isalpha() else f"p{name.replace('.', '_')}",
            Passed(parameter, "None", name, "state"),
        )
    if not module.training:
        add("training", Passed(False, "True", "training", "state"))
    for name, (value, default) in constructed.items():
        add(name, Passed(value, default, name, "constructor"))
    return Callee(where, is_module=True), passed


def callee_of(frame: FrameType) -> tuple[Callee, dict[str, Passed]] | None:
    """None for the frame of a method, a closure or a decorator's wrapper, which the function within speaks for."""
    code, module = frame.f_code, frame.f_globals["__name__"]
    if code.co_name == "forward" and isinstance(first := _first_argument(frame), torch.nn.Module):
        return _of_a_module(frame, first)
    owner, _, method = code.co_qualname.partition(".")
    found = frame.f_globals.get(owner)
    if method == "forward" and isinstance(found, type) and issubclass(found, torch.autograd.Function):
        takes_context = found.setup_context is torch.autograd.Function.setup_context
        passed = _arguments(frame, found.forward, int(takes_context), by_position=True)
        return Callee(_importable(found, module, owner), is_autograd=True), passed
    if method or not callable(found):
        return None
    return Callee(_importable(found, module, owner)), _arguments(frame, found, skipped=0)


def require_describable(passed: dict[str, Passed]) -> None:
    for name, each in passed.items():
        if not tensors_in(each.value) and source_of(each.value) is None:
            raise NotDescribed(f"its argument {name} is a {type(each.value).__name__}")


def autocast(is_emulated: bool) -> dict[str, Passed]:
    """It is kept as one more argument. With no GPU, the CPU's stands in for CUDA's."""
    device = "cpu" if is_emulated else "cuda"
    dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else None
    return {AUTOCAST: Passed(dtype, "None", AUTOCAST, AUTOCAST)}
