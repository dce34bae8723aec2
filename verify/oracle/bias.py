"""Truncation, and a scale that is off by one percent, stay inside the envelope of a half type but lean one way."""

import torch

from verify.model.outputs import Output
from verify.oracle.envelope import Envelope
from verify.oracle.formats import ulp
from verify.oracle.quiet import judging

_LEAST = 24  # elements
_SHARP = 16  # ulps of tolerance. Past it terms have cancelled, and what is left may lean in any correct kernel


@judging()
def bias(envelope: Envelope, output: Output, got: torch.Tensor) -> float | None:
    """How far a half-precision result leans away from zero, in ulps, beyond what torch's does."""
    native = envelope.native[output]
    if envelope.precision.fixed or native.dtype not in (torch.float16, torch.bfloat16) or got.dtype != native.dtype:
        return None
    if output not in envelope.whole or got.numel() < _LEAST:
        return None
    piece, info = envelope.whole[output], torch.finfo(native.dtype)
    exact = piece.exact
    usable = (exact.abs() > info.tiny) & (exact.abs() < info.max) & got.isfinite() & native.isfinite()
    usable &= piece.comparer.excess(got)[1] <= _SHARP * ulp(exact.abs().nan_to_num(0), native.dtype)
    exact = exact[usable]
    if exact.numel() < _LEAST or exact[:256].unique().numel() < 16:  # one repeated value rounds the same way each time
        return None
    rounded, step = exact.to(native.dtype).double(), ulp(exact, native.dtype) * exact.sign()
    ours, torchs = (float(((x[usable].double() - rounded) / step).clamp(-1, 1).mean()) for x in (got, native))
    return min(ours, ours - torchs, key=abs)
