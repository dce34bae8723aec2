"""rms_norm: x / sqrt(mean(x * x) + eps) * weight, over the last axes."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from verify.ops.common import dispatch
from verify.ops.common.arguments import accumulator, autocast_higher
from verify.ops.common.binding import Backend, Function
from verify.ops.common.norms import norm_primitives, normalise

RMS_NORM, RMS_NORM_BACKWARD = norm_primitives("rms_norm", centred=False)
_AUTOCASTS = dispatch.has_a_gpu_autocast_rule("rms_norm")  # not in every torch


def bind(backend: Backend) -> Function:
    call = backend.operator(RMS_NORM)

    def rms_norm(
        input: Tensor, normalized_shape: Sequence[int], weight: Tensor | None = None, eps: float | None = None
    ) -> Tensor:
        """As `F.rms_norm`."""
        if input.dim() < len(normalized_shape):
            raise ValueError(f"Input tensor must have at least {len(normalized_shape)} dimensions, not {input.dim()}")
        if _AUTOCASTS:
            input = autocast_higher(input)
        wide = accumulator(input.dtype)
        if weight is not None and weight.dtype not in (input.dtype, torch.float32):
            weight = weight.to(wide)
        eps = torch.finfo(wide).eps if eps is None else eps
        return normalise(call, input, normalized_shape, weight, None, eps)

    return rms_norm


def reference(
    input: Tensor, normalized_shape: Sequence[int], weight: Tensor | None = None, eps: float | None = None
) -> Tensor:
    if weight is None or weight.dtype == input.dtype:
        return F.rms_norm(input, list(normalized_shape), weight, eps)
    wide = accumulator(input.dtype)
    return F.rms_norm(input.to(wide), list(normalized_shape), weight.to(wide), eps).to(input.dtype)
