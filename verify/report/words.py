"""Small parts of sentences."""

from collections.abc import Iterable

from verify.model.failure import Held
from verify.model.outputs import Output, Role


def listed(words: Iterable[object], joiner: str = "and") -> str:
    *first, last = map(str, words)
    return f"{', '.join(first)} {joiner} {last}" if first else last


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def tensor_name(tensor: Output | Held | None) -> str:
    if isinstance(tensor, Output):
        endings = {Role.RETURNED: "", Role.WRITTEN: " after the call", Role.GRADIENT: ".grad"}
        return tensor.name + endings[tensor.role]
    assert tensor is not None
    if tensor.gradient_of:
        return f"the gradient of {tensor_name(tensor.gradient_of)}"
    return tensor.argument or f"a {tensor.shape} tensor that it allocated"


def percent(share: float) -> str:
    """To two digits, however small."""
    rounded = float(f"{100 * share:.2g}")
    return f"{rounded:.1e}%" if rounded < 1e-6 else f"{rounded:,.8f}".rstrip("0").rstrip(".") + "%"
