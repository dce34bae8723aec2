"""The contracts of the built-in ops. Backends are found by entry point, and export one function for each op."""

import importlib
import pkgutil
from dataclasses import replace
from importlib import metadata
from typing import TYPE_CHECKING

from verify.errors import UsageError, unknown

if TYPE_CHECKING:
    from verify.ops.common.contract import Contract


def op_names() -> list[str]:
    """Each module here is one op. None is imported, which spares the command line an import of torch."""
    return [module.name for module in pkgutil.iter_modules(__path__) if not module.ispkg]


def contract_of(name: str) -> "Contract":
    """Of an op, or of one kind of its inputs, as in "linear_fp8:rows"."""
    op, colon, kind = str(name).partition(":")
    if op not in op_names():
        raise unknown("op", op, op_names())
    module = importlib.import_module(f"{__name__}.{op}")
    if not hasattr(module, "CONTRACT"):
        module = importlib.import_module(f"{__name__}.contracts.{op}")
    contract = module.CONTRACT
    if not colon:
        return contract
    if kind not in contract.kinds:
        raise unknown("op", name, [op, *(f"{op}:{each}" for each in contract.kinds)])
    return replace(contract, forms=contract.kinds[kind], rare_forms=())


def backends() -> dict[str, str]:
    """The module of each installed backend, by name."""
    found = {point.name: point.value for point in metadata.entry_points(group="kernel_verify.backends")}
    if not found:
        raise UsageError("no backend is registered: install kernel-verify with pip, do not just put it on the path")
    return dict(sorted(found.items()))
