"""The oracle on its own, for people who write their own tests."""

from collections.abc import Callable
from typing import Any

import torch

from verify.errors import unknown
from verify.modes.torch_private import named_leaves, tree_leaves, tree_map
from verify.oracle.envelope import Envelope, Precision
from verify.oracle.judge import judge


def _plain(tensor: torch.Tensor) -> torch.Tensor:
    """A subclass could answer every comparison as it likes."""
    tensor = tensor if type(tensor) is torch.Tensor else torch.Tensor.as_subclass(tensor, torch.Tensor)
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def tensors_of(result: Any, root: str = "out") -> dict[str, torch.Tensor]:
    """The numbers in a result, as real tensors by name. None is left out."""
    leaves = {
        name: torch.tensor(leaf, dtype=torch.float64 if isinstance(leaf, float) else None)
        if isinstance(leaf, int | float)
        else leaf
        for name, leaf in named_leaves(result, root).items()
    }
    return {name: _plain(leaf) for name, leaf in leaves.items() if isinstance(leaf, torch.Tensor)}


def assert_close(
    got: Any,
    reference: Callable[..., Any],
    *inputs: Any,
    rtol: float | None = None,
    atol: float | None = None,
    precision: str | None = None,
) -> None:
    """Raise AssertionError unless `got` is `reference(*inputs)`, to within what rounding can explain."""
    __tracebackhide__ = True
    if precision not in (None, "tf32"):
        raise unknown("precision", precision, ["tf32"])

    def compute(convert: Callable[[torch.Tensor], torch.Tensor]) -> dict[str, torch.Tensor]:
        copies = tree_map(lambda x: convert(x.detach().clone()) if isinstance(x, torch.Tensor) else x, inputs)
        with torch.no_grad():
            return tensors_of(reference(*copies))

    native, results = compute(lambda x: x), tensors_of(got)
    if not native or results.keys() != native.keys():
        raise AssertionError(
            f"the result holds {list(results) or 'no tensor'}, the reference's {list(native) or 'none'}"
        )
    dtypes = [leaf.dtype for leaf in tree_leaves(inputs) if isinstance(leaf, torch.Tensor)]
    envelope = Envelope(compute, native, dtypes, Precision(rtol, atol, precision == "tf32"))
    for name, expected in native.items():
        result = results[name].detach().to(expected.device)
        for what, ours, theirs in (
            ("shape", [*result.shape], [*expected.shape]),
            ("dtype", result.dtype, expected.dtype),
        ):
            if ours != theirs:
                raise AssertionError(f"{name} has {what} {ours}, should have {theirs}")
        if mismatch := judge(envelope, name, result).mismatch:
            raise AssertionError(str(mismatch))
