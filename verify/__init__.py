"""Find the smallest input on which a kernel differs from its torch reference.

Names are imported on first use: every pytest run loads this package, and torch costs seconds.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from verify import strategies
    from verify.api import assert_matches, check
    from verify.cases.specs import indices, size_of, sizes, tensor
    from verify.errors import UsageError
    from verify.oracle.close import assert_close
    from verify.report.model import Report

__all__ = [
    "Report",
    "UsageError",
    "assert_close",
    "assert_matches",
    "check",
    "indices",
    "size_of",
    "sizes",
    "strategies",
    "tensor",
]

_HOMES = {
    "Report": "report.model",
    "UsageError": "errors",
    "assert_close": "oracle.close",
    **dict.fromkeys(("assert_matches", "check"), "api"),
    **dict.fromkeys(("indices", "size_of", "sizes", "tensor"), "cases.specs"),
}


def __getattr__(name: str) -> Any:
    if name == "strategies":
        return importlib.import_module("verify.strategies")
    if name in _HOMES:
        return getattr(importlib.import_module(f"verify.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'verify' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
