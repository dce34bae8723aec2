"""What is written down of a call's arguments."""

import math
import zlib
from typing import Any

import torch

from verify.inputs.kinds.patterned import recorded_patterns_of
from verify.record.calls import Values

_LONGEST_TEXT, _LONGEST_LIST = 60, 16
_ROWS = 64  # that are searched for patterns
_SAMPLED = 61


def source_of(value: Any) -> str | None:
    """The text of a plain value. None for any other."""
    if type(value) is float and not math.isfinite(value):
        return f'float("{value}")'
    if value is None or type(value) in (bool, int, float, torch.dtype):
        return repr(value)
    if isinstance(value, float):  # numpy's
        return source_of(float(value))
    if isinstance(value, torch.device):
        return '"cuda"'
    if type(value) is str and len(value) <= _LONGEST_TEXT:
        return f'"{value}"' if repr(value) == f"'{value}'" and '"' not in value else repr(value)
    if type(value) in (tuple, list, torch.Size) and len(value) <= _LONGEST_LIST:
        parts = [source_of(each) for each in value]
        inner = ", ".join(filter(None, parts))
        if None not in parts:
            return f"[{inner}]" if type(value) is list else f"({inner}{',' * (len(parts) == 1)})"
    return None


def sample(tensor: torch.Tensor) -> torch.Tensor:
    """A few elements, by which a copy or a cast of the tensor is known again. They are never stored."""
    count = tensor.numel()
    places = torch.linspace(0, max(count - 1, 0), min(count, _SAMPLED), dtype=torch.float64, device="cpu").long()
    tensor = tensor.detach()
    return (tensor.float() if tensor.element_size() == 1 else tensor).take(places.to(tensor.device)).double().cpu()


def _of_floats(tensor: torch.Tensor) -> Values | None:
    tensor = tensor.float() if tensor.element_size() == 1 else tensor
    low, high = map(float, tensor.aminmax())
    if math.isnan(low):  # an output that nothing has written yet
        return None
    if math.isinf(low) or math.isinf(high):  # a mask
        return Values(-1e30, 1e30, tensor.numel())
    some = tensor
    while some.ndim > 2 and some.numel() > _ROWS * some.shape[-1]:
        some = some[0]
    is_square = some.ndim == 2 and some.shape[0] == some.shape[1] <= 4 * _ROWS
    some = some[:_ROWS] if some.ndim == 2 and not is_square else some
    nonzero = tensor.numel() if low > 0 or high < 0 else int(tensor.count_nonzero())
    return Values(low, high, nonzero, recorded_patterns_of(some))


def _of_integers(tensor: torch.Tensor) -> Values:
    every = tensor.cpu().long()
    negatives = every[every < 0].unique().tolist()
    extras = tuple(negatives) if len(negatives) == 1 and tensor.element_size() > 1 else ()
    usual = every[every >= 0] if extras else every.flatten()
    rows = every.reshape(-1, every.shape[-1] if every.ndim else 1)
    steps, ordered = rows.diff(), rows.sort().values
    return Values(
        low=int(usual.min()) if len(usual) else 0,
        high=int(usual.max()) if len(usual) else 0,
        nonzero=int(usual.count_nonzero()),
        extras=extras,
        total=int(every.sum()),
        rising=bool((steps >= 0).all()),
        unique=len(usual.unique()) == len(usual),
        unique_rows=bool(((ordered.diff() > 0) | (ordered[:, 1:] < 0)).all()),
        steps=(int(steps.min()), int(steps.max())) if steps.numel() else (0, 0),
        digest=zlib.crc32(every.numpy().tobytes()),
    )


def values_of(tensor: torch.Tensor) -> Values | None:
    if not tensor.numel():
        return None
    return (_of_floats if tensor.is_floating_point() else _of_integers)(tensor.detach())
