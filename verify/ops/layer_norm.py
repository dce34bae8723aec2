"""layer_norm: (x - mean) / sqrt(variance + eps) * weight + bias, over the last axes."""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor

from verify.ops.common.arguments import accumulator, autocast_higher
from verify.ops.common.binding import Backend, Function
from verify.ops.common.norms import norm_primitives, normalise

LAYER_NORM, LAYER_NORM_BACKWARD = norm_primitives("layer_norm", centred=True)


def bind(backend: Backend) -> Function:
    call = backend.operator(LAYER_NORM)

    def layer_norm(
        input: Tensor,
        normalized_shape: Sequence[int],
        weight: Tensor | None = None,
        bias: Tensor | None = None,
        eps: float = 1e-5,
    ) -> Tensor:
        """As `F.layer_norm`. `weight` and `bias` may be float32 beside an input of any dtype."""
        weight = None if weight is None else autocast_higher(weight)
        bias = None if bias is None else autocast_higher(bias)
        return normalise(call, autocast_higher(input), normalized_shape, weight, bias, eps)

    return layer_norm


def reference(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    if all(each is None or each.dtype == input.dtype for each in (weight, bias)):
        return F.layer_norm(input, normalized_shape, weight, bias, eps)
    wide = accumulator(input.dtype)
    parameters = [None if each is None else each.to(wide) for each in (weight, bias)]
    return F.layer_norm(input.to(wide), normalized_shape, parameters[0], parameters[1], eps).to(input.dtype)
