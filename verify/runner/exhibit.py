"""A case's inputs spelled out, for a script that has torch and nothing of ours."""

import ast
import math
from dataclasses import dataclass
from typing import Any

from verify.cases.layouts import Geometry


@dataclass(frozen=True)
class Literal:
    elements: list[float] | None  # None where they are in the exhibit's file
    dtype: str
    geometry: Geometry

    @staticmethod
    def source_of(value: Any) -> str | None:
        """Python source for a plain value, if it has any."""
        if type(value).__name__ == "dtype" and str(value).startswith("torch."):
            return str(value)
        if type(value) is float and not math.isfinite(value):
            return f'float("{value}")'
        try:
            return repr(value) if ast.literal_eval(repr(value)) == value else None
        except (ValueError, SyntaxError):
            return None


@dataclass(frozen=True)
class Exhibit:
    tensors: dict[str, Literal]  # arguments, and the gradient handed back for each of `upstream`
    plain: dict[str, str]
    upstream: tuple[str, ...]
    stored: bytes
