"""Arithmetic on the axes of a problem's definition. No expression can take long, or much memory."""

import ast
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

_ALLOWED = (
    *(ast.Expression, ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.Name, ast.Load, ast.Constant),
    *(ast.operator, ast.unaryop, ast.boolop, ast.cmpop, ast.Tuple, ast.List),
)
_LONGEST = 1000  # characters
_MOST_BITS = 128


def _evaluated(node: ast.expr, sizes: Mapping[str, int]) -> Any:
    return eval(compile(ast.Expression(node), "", "eval"), {"__builtins__": {}}, dict(sizes))


def _require_bounds(node: ast.AST, sizes: Mapping[str, int]) -> None:
    """From the inside out, so that each operand is known to be cheap before it is worked out."""
    for child in ast.iter_child_nodes(node):
        _require_bounds(child, sizes)
    if not isinstance(node, ast.BinOp):
        return
    left, right = _evaluated(node.left, sizes), _evaluated(node.right, sizes)
    if not isinstance(left, int | float) or not isinstance(right, int | float):
        raise TypeError("it is arithmetic on something that is no number")
    grows_fast = isinstance(node.op, ast.LShift) or (isinstance(node.op, ast.Pow) and abs(left) > 1)
    if max(abs(left), abs(right)) > 2**_MOST_BITS or (grows_fast and right > _MOST_BITS):
        raise OverflowError("it is far too large")


@dataclass(frozen=True)
class Expression:
    text: str
    tree: ast.Expression

    @property
    def names(self) -> set[str]:
        return {node.id for node in ast.walk(self.tree) if isinstance(node, ast.Name)}

    def value(self, sizes: Mapping[str, int]) -> Any:
        """Raises ValueError."""
        try:
            _require_bounds(self.tree, sizes)
            value = _evaluated(self.tree.body, sizes)
        except (ArithmeticError, TypeError, RecursionError) as error:
            raise ValueError(f"{self.text} cannot be worked out: {error}") from None
        if isinstance(value, int | float) and abs(value) >= 2**63:
            raise ValueError(f"{self.text} cannot be worked out: it is far too large")
        return value


def expression_of(text: str, axes: Collection[str]) -> Expression | None:
    """None for anything but arithmetic and comparisons on these axes."""
    if len(text) > _LONGEST:
        return None
    try:
        expression = Expression(text, ast.parse(text.strip(), mode="eval"))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    is_arithmetic = all(isinstance(node, _ALLOWED) for node in ast.walk(expression.tree))
    return expression if is_arithmetic and expression.names <= set(axes) else None
