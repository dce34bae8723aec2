"""What a GPU MODE problem's own `check_implementation` asks of a result, learned by calling it."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from verify.errors import raise_if_out_of_memory
from verify.model.dtypes import dtype_name
from verify.modes.exceptions import summary
from verify.torch_private import Op, OpMode, name_of, tree_leaves, tree_map

_COMPARISONS = frozenset({"sub", "eq", "ne", "equal", "isclose", "allclose"})
_LONGEST_COMPLAINT = 300


@dataclass(frozen=True)
class Demands:
    is_elementwise: bool  # it holds each result to the reference's, which the oracle does more finely
    dtypes: tuple[str | None, ...] = ()  # for each result whose dtype it does not mind, the one to judge it in

    def in_common_dtypes(self, result: Any) -> Any:
        dtypes = iter(self.dtypes)

        def cast(leaf: Any) -> Any:
            if not isinstance(leaf, torch.Tensor) or (name := next(dtypes, None)) is None:
                return leaf
            would_truncate = leaf.is_floating_point() and not getattr(torch, name).is_floating_point
            return leaf if would_truncate else leaf.to(getattr(torch, name))

        return tree_map(cast, result) if any(self.dtypes) else result


def complaint_of(check: Callable[..., Any], data: Any, result: Any) -> str:
    """Empty if it accepts the result. Some return a verdict and a message, and some only what is wrong."""
    try:
        answer = check(data, result)
    except Exception as error:
        raise_if_out_of_memory(error)
        return f"it raised {summary(error)}"
    if isinstance(answer, bool):
        answer = answer, ""
    if isinstance(answer, tuple):
        answer = "" if answer[0] else answer[1] or "it gives no reason"
    return str(answer or "")[:_LONGEST_COMPLAINT]


def _tensors(tree: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def _copied(tree: Any) -> Any:
    return tree_map(lambda leaf: leaf.clone() if isinstance(leaf, torch.Tensor) else leaf, tree)


class _Comparisons(OpMode):
    """Sees which results are compared with their equal, element by element."""

    def __init__(self, results: list[torch.Tensor]) -> None:
        super().__init__()
        self.waiting = results

    def handle(self, op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if name_of(op) in _COMPARISONS and len(sides := _tensors(args[:2])) == 2:
            self.waiting = [result for result in self.waiting if not all(_is_near(side, result) for side in sides)]
        return op(*args, **kwargs)


def _is_near(side: torch.Tensor, result: torch.Tensor) -> bool:
    if side.shape != result.shape or side.device != result.device:
        return False
    return torch.allclose(side.double(), result.double(), rtol=1e-3, atol=1e-6, equal_nan=True)


def _in_another_dtype(result: torch.Tensor) -> torch.Tensor:
    if result.is_floating_point():
        return result.to(torch.float32 if result.dtype == torch.float64 else torch.float64)
    return result.to(torch.int32 if result.dtype == torch.int64 else torch.int64)


def demands_of(check: Callable[..., Any], reference: Callable[[Any], Any], make_data: Callable[[], Any]) -> Demands:
    """From the reference's own result on the smallest stated input. If that cannot be had, the oracle judges."""
    with contextlib.suppress(Exception), torch.no_grad():  # the search reports a reference that raises
        data = make_data()
        expected = _copied(reference(_copied(data)))
        has_doubles = any(tensor.dtype == torch.float64 for tensor in _tensors(data))

        def common_dtype(result: torch.Tensor) -> str | None:
            changed = tree_map(lambda leaf: _in_another_dtype(leaf) if leaf is result else leaf, expected)
            if complaint_of(check, _copied(data), changed):
                return None
            # A reference that works in float64 does so to be exact, and asks no such thing of a kernel.
            return "float32" if result.dtype == torch.float64 and not has_doubles else dtype_name(result.dtype)

        with _Comparisons(_tensors(expected)) as comparisons:
            complaint_of(check, _copied(data), expected)
        if comparisons.waiting or not _uses(check, reference):
            return Demands(is_elementwise=False)
        return Demands(is_elementwise=True, dtypes=tuple(map(common_dtype, _tensors(expected))))
    return Demands(is_elementwise=True)


def _uses(check: Callable[..., Any], reference: Callable[..., Any]) -> bool:
    """A check of residuals may meet a result's equal by chance, as the eigenvectors of a diagonal matrix are."""
    held = [cell.cell_contents for cell in getattr(check, "__closure__", None) or ()]
    held += getattr(check, "keywords", {}).values()
    return any(each is reference for each in held) or "ref_kernel" in getattr(
        getattr(check, "__code__", None), "co_names", ()
    )
