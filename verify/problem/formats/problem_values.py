"""The values of a workload's inputs: drawn as its format draws them, or read from a safetensors file."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import safetensors
import torch

from verify.errors import UsageError
from verify.model.dtypes import DTYPES, dtype_name
from verify.problem.formats.problem_files import Operand, Stored, content_of, inside

Shape = tuple[int, ...]
_INTEGER_REACH = 1024


@dataclass(frozen=True)
class Distribution:
    draw: Callable[[Shape], torch.Tensor]
    low: float | None = None  # the bounds within which the search may choose other values
    high: float | None = None
    has_structure: bool = False  # its elements depend on each other, so the search may choose none


def _uniform(low: float, high: float) -> Distribution:
    return Distribution(lambda shape: torch.empty(shape).uniform_(low, high), low, high)


def _causal_mask(dtype: torch.dtype) -> Distribution:
    return Distribution(
        lambda shape: torch.full(shape, torch.finfo(dtype).min, dtype=dtype).triu(1), has_structure=True
    )


def _angles(shape: Shape) -> torch.Tensor:
    return torch.randn(shape).clamp(-math.pi, math.pi)


_NORMAL = Distribution(torch.randn)
_PROBABILITIES = Distribution(lambda shape: torch.randn(shape).softmax(-1), has_structure=True)
_ZEROS_AND_ONES = Distribution(lambda shape: torch.randint(2, shape), has_structure=True)
_WEIGHTS = Distribution(lambda shape: torch.randn(shape) / math.sqrt(shape[-1] or 1))
# SOL-ExecBench tells what an input is for by its name.
_BY_NAME = {
    r".*norm\d*_weight": Distribution(torch.ones),
    r".*norm\d*_bias": Distribution(torch.zeros),
    r"(x|text|aspect_ratio|drop|attention)_mask": _ZEROS_AND_ONES,
    r"cos|cos_cached|rope_cos": Distribution(lambda shape: _angles(shape).cos(), -1, 1),
    r"sin|sin_cached|rope_sin": Distribution(lambda shape: _angles(shape).sin(), -1, 1),
    r"(.*_)?(r?std|var|variance)\d*": Distribution(lambda shape: torch.randn(shape).abs() + 0.1, 0.1),
    r"A": _uniform(-1, -0.001),
    r"A_log": _uniform(-5, -1),
    r"g": _uniform(-5, 0),
    r"A_cumsum": Distribution(lambda shape: torch.empty(shape).uniform_(-0.1, 0).cumsum(-1), has_structure=True),
    r"(attn|attention|routing)_weights": _PROBABILITIES,
}


def dtype_of(name: str, operand: Operand, where: object) -> torch.dtype:
    if operand.dtype not in DTYPES:
        raise UsageError(
            f"{where}: {name} has the dtype {operand.dtype!r}. Those that can be checked: {', '.join(DTYPES)}"
        )
    return getattr(torch, operand.dtype)


def _by_purpose(name: str, operand: Operand, shape: Shape, dtype: torch.dtype) -> Distribution:
    words = (operand.description or "").lower()
    is_causal = name in ("attention_mask", "causal_mask") or ("attention mask" in words and "causal" in words)
    if is_causal and len(shape) > 1 and shape[-1] == shape[-2]:
        return _causal_mask(dtype)
    if name.endswith("_mask") and re.search(r"binary|\{0, 1\}|0 or 1|1\.0 for valid|0\.0 for masked", words):
        return _ZEROS_AND_ONES
    for pattern, distribution in _BY_NAME.items():
        if re.fullmatch(pattern, name):
            return distribution
    if "softmax" in words and "output" in words:
        return _PROBABILITIES
    is_a_matrix_of_weights = len(shape) > 1 and re.fullmatch(r"(weight|.*_(weights?|projs?|weight_matrix))\d*", name)
    return _WEIGHTS if is_a_matrix_of_weights else _NORMAL


def distribution_of(name: str, operand: Operand, shape: Shape, op_type: str | None, goes_by_name: bool) -> Distribution:
    """For a `random` input, which has this shape in some workload."""
    dtype = getattr(torch, operand.dtype)
    if dtype == torch.bool:
        return Distribution(lambda shape: torch.randint(2, shape))
    if not dtype.is_floating_point:
        low, high = max(torch.iinfo(dtype).min, -_INTEGER_REACH), min(torch.iinfo(dtype).max, _INTEGER_REACH - 1)
        return Distribution(lambda shape: torch.randint(low, high + 1, shape), low, high)
    if dtype.itemsize == 1:
        return Distribution(lambda shape: torch.randn(shape).clamp(-2, 2))
    if op_type == "sampling" and name == "probs":
        return _PROBABILITIES
    return _by_purpose(name, operand, shape, dtype) if goes_by_name and operand.shape else _NORMAL


def stored_path(stored: Stored, root: Path, where: str) -> Path:
    """SOL-ExecBench's paths start at the top of its repository, which is some folder above the problem's."""
    what = f"{where}: the path {stored.path!r}"
    candidates = [inside(folder, stored.path, what) for folder in (root, *root.parents)]
    return next((path for path in candidates if path.exists()), candidates[0])


def read_stored(path: Path, key: str, shape: Shape, dtype: str) -> torch.Tensor:
    content_of(path, most=100)  # it says why a file cannot be read, and knows an LFS pointer
    try:
        with safetensors.safe_open(path, "pt") as file:
            keys = file.keys()
            if key not in keys:
                raise UsageError(f"{path} has no tensor {key!r}, only {', '.join(keys)}")
            tensor: torch.Tensor = file.get_tensor(key)
    except safetensors.SafetensorError as error:
        raise UsageError(f"{path} is no safetensors file, or is cut short: {error}") from None
    if tensor.shape != shape or dtype_name(tensor.dtype) != dtype:
        found = f"{tuple(tensor.shape)} {dtype_name(tensor.dtype)}"
        raise UsageError(f"{path}: {key} is {found}, but the definition and the workload make it {shape} {dtype}")
    return tensor
