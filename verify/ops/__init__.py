"""The contracts of the built-in ops. Backends are found by entry point, and export one function for each op."""

import importlib
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING

from verify.errors import UsageError, unknown

if TYPE_CHECKING:
    from verify.ops.contract import Contract


def op_names() -> list[str]:
    """Read from the files' text, which spares the command line an import of torch."""
    modules = sorted(Path(__file__).parent.glob("[a-z]*.py"))
    return [path.stem for path in modules if "\nCONTRACT = " in path.read_text(encoding="utf-8")]


def contract_of(name: str) -> "Contract":
    if name not in op_names():
        raise unknown("op", name, op_names())
    return importlib.import_module(f"{__name__}.{name}").CONTRACT


def backends() -> dict[str, str]:
    """The module of each installed backend, by name."""
    found = {point.name: point.value for point in metadata.entry_points(group="kernel_verify.backends")}
    if not found:
        raise UsageError("no backend is registered: install kernel-verify with pip, do not just put it on the path")
    return dict(sorted(found.items()))
