"""What a kernel's code changes in torch or in our checks holds while that code runs, and no longer."""

import contextlib
import functools
import operator
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch

from verify.torch_private import global_module_hooks

_ABSENT = object()
_JUDGING = ("verify.oracle.", "verify.checks.")


def _matmul_precision() -> str:
    """Torch's own getter raises once its older and its newer switches have both been used."""
    if torch.backends.mkldnn.matmul.fp32_precision == "bf16":  # type: ignore[attr-defined]
        return "medium"
    return "high" if torch.backends.cuda.matmul.fp32_precision == "tf32" else "highest"


def _hooks() -> list[dict[Any, Any]]:
    return [dict(hooks) for hooks in global_module_hooks()]


def _set_hooks(wanted: list[dict[Any, Any]]) -> None:
    for hooks, entries in zip(global_module_hooks(), wanted, strict=True):
        hooks.clear()
        hooks.update(entries)


# How to read and to write each switch.
_SWITCHES: tuple[tuple[Callable[[], Any], Callable[[Any], Any]], ...] = (
    (torch.get_default_dtype, torch.set_default_dtype),
    (_matmul_precision, torch.set_float32_matmul_precision),
    (functools.partial(torch.is_autocast_enabled, "cuda"), functools.partial(torch.set_autocast_enabled, "cuda")),
    (functools.partial(torch.is_autocast_enabled, "cpu"), functools.partial(torch.set_autocast_enabled, "cpu")),
    (_hooks, _set_hooks),
)


def with_its_classes(module: Any) -> list[Any]:
    classes = (value for value in vars(module).values() if isinstance(value, type))
    return [module, *(each for each in classes if each.__module__.startswith(module.__name__))]


@functools.cache
def _torch_namespaces() -> list[Any]:
    modules = torch, torch.nn.functional, torch.nn.init, torch.linalg, torch.special, torch.fft, torch.func
    return [*modules, torch.autograd, torch.Tensor, *with_its_classes(torch.nn)]


def _judging_namespaces() -> list[Any]:
    return [module for name, module in list(sys.modules.items()) if name.startswith(_JUDGING)]


def _assign(owner: Any, name: str, value: Any) -> None:
    if value is not _ABSENT:
        setattr(owner, name, value)
    elif name in vars(owner):
        delattr(owner, name)


def _changed_names(owner: Any, before: dict[str, Any]) -> list[str]:
    now = vars(owner)
    if len(now) == len(before) and all(map(operator.is_, now.values(), before.values())):
        return []
    # A new name in a module is a submodule that has been imported. In a class it hides an inherited one.
    names = {*before, *now} if isinstance(owner, type) else before
    return [name for name in names if now.get(name, _ABSENT) is not before.get(name, _ABSENT)]


class Patches:
    def __init__(self, guarded: Iterable[Any] = ()) -> None:
        """`guarded` are further modules and classes that the reference depends on."""
        self._owners = [*_torch_namespaces(), *_judging_namespaces(), *guarded]
        self._names: list[tuple[Any, str, Any]] = []
        self._switches: list[tuple[Callable[[Any], Any], Any]] = []

    def __bool__(self) -> bool:
        return bool(self._names or self._switches)

    def _put_in_place(self) -> None:
        for patch in self._names:
            _assign(*patch)
        for write, value in self._switches:
            write(value)

    def share(self) -> None:
        """Let the changes so far hold for the reference too."""
        self._put_in_place()
        self._names, self._switches = [], []

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        """Puts the changes so far in place. At the end they are taken out, along with any new ones."""
        namespaces = [(owner, vars(owner).copy()) for owner in self._owners]
        switches = [(read, write, read()) for read, write in _SWITCHES]
        self._put_in_place()
        try:
            yield
        finally:
            self._names, self._switches = [], []
            for owner, before in namespaces:
                for name in _changed_names(owner, before):
                    self._names.append((owner, name, vars(owner).get(name, _ABSENT)))
                    _assign(owner, name, before.get(name, _ABSENT))
            for read, write, value in switches:
                if (now := read()) != value:
                    self._switches.append((write, now))
                    write(value)
