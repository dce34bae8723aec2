"""quantize_fp8: e4m3 codes, and one float32 scale for each block of the last axis."""

import torch
import torch.nn.functional as F
from torch import Tensor

from verify.ops.common.arguments import require_float
from verify.ops.common.binding import Backend, Function, Primitive
from verify.ops.common.rows import rows_along

LARGEST_CODE = 448


def _allocate(x: Tensor, block: int, _eps: float) -> tuple[Tensor, Tensor]:
    require_float("quantize_fp8", x.dtype)
    if x.dim() == 0:
        raise IndexError("quantize_fp8(): the input needs a last axis")
    if block < 1:
        raise ValueError(f"quantize_fp8(): block must be at least 1, not {block}")
    scales = x.new_empty((*x.shape[:-1], (x.shape[-1] + block - 1) // block), dtype=torch.float32)
    return x.new_empty(size=x.shape, dtype=torch.float8_e4m3fn), scales


def _launch(backend: Backend, outputs: tuple[Tensor, Tensor], x: Tensor, block: int, eps: float) -> None:
    codes, scales = outputs
    if x.numel():
        rows = rows_along(x.shape, -1, x.stride(), codes.stride(), scales.stride())
        launcher = backend.launcher("quantize_fp8", "quantize_fp8_forward")
        launcher(codes, scales, x, min(block, rows.length), eps, x.dtype, rows)


QUANTIZE_FP8 = Primitive("quantize_fp8(Tensor x, int block, float eps) -> (Tensor, Tensor)", _allocate, _launch)


def bind(backend: Backend) -> Function:
    call = backend.operator(QUANTIZE_FP8)

    def quantize_fp8(input: Tensor, block: int = 128, eps: float = 1e-4) -> tuple[Tensor, Tensor]:
        """The codes of `input / scale`, and the scales `max(amax, eps) / 448`. The last block may be short."""
        return call(input.detach() if input.requires_grad else input, block, eps)

    return quantize_fp8


def reference(input: Tensor, block: int = 128, eps: float = 1e-4) -> tuple[Tensor, Tensor]:
    length = input.size(-1)
    blocks = F.pad(input.detach().float(), (0, -length % block)).unflatten(-1, (-(-length // block), block))
    scales = blocks.abs().amax(-1).clamp(min=eps) / LARGEST_CODE
    codes = (blocks / scales[..., None]).flatten(-2)[..., :length]
    return codes.to(torch.float8_e4m3fn), scales
