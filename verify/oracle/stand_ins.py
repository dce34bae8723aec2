"""A NaN or an infinity among the inputs often spoils more of a reference's result than depends on it.

Zero times a masked NaN does so, and an FFT, and `w * x - w * mean`. A kernel may keep it out of those elements. It must
then give what the reference gives with finite numbers in those places, whichever they are.
"""

import functools
import math
from collections.abc import Iterator

import torch

from verify.oracle.envelope import Envelope, is_finite
from verify.oracle.formats import comparable_form

_NEARLY_INFINITE = 1e100
SURELY_INFINITE = 1e50
_ABOVE_THE_REST = 1024.0


def _stood_in_for(tensor: torch.Tensor, for_nan: float, seed: int) -> torch.Tensor:
    if is_finite(tensor):
        return tensor
    wide = comparable_form(tensor).double()
    generator = torch.Generator().manual_seed(seed)
    varied = 1 + torch.rand(wide.shape, generator=generator, dtype=torch.float64, device="cpu").to(wide.device)
    return wide.where(wide.isfinite(), wide.nan_to_num(for_nan, _NEARLY_INFINITE, -_NEARLY_INFINITE) * varied)


def with_stand_ins(envelope: Envelope) -> Iterator[Envelope]:
    """Nothing, if all inputs are finite."""
    inputs = [comparable_form(tensor) for tensor in envelope.source.inputs() if tensor.numel()]
    if all(map(is_finite, inputs)):
        return
    large = _ABOVE_THE_REST * (1 + max(float(tensor.abs().nan_to_num(0, 0, 0).max()) for tensor in inputs))
    has_nan = any(math.isnan(tensor.max()) for tensor in inputs)
    for seed, for_nan in enumerate((0.1, large, -large) if has_nan else (0.0, 0.0)):
        yield envelope.with_inputs(functools.partial(_stood_in_for, for_nan=for_nan, seed=seed))
