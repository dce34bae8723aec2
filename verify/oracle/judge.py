"""Whether one result lies within the envelope, and if not, where it is worst."""

import math
from dataclasses import dataclass

import torch

from verify.oracle.envelope import Envelope
from verify.oracle.formats import ulp

_MERCY = 1.5  # how much further out than torch a kernel may be, where torch itself is outside
_SHARP = 16  # ulps of tolerance. Past it terms have cancelled, and what is left may lean in any correct kernel


@dataclass(frozen=True)
class Mismatch:
    name: str
    index: tuple[int, ...]  # of the worst element
    got: float
    expected: float
    tolerance: float
    wrong: torch.Tensor

    @property
    def kind(self) -> str:
        if math.isnan(self.got):
            return "NaN"
        if math.isinf(self.got):
            return "infinite"
        return "wrong" if math.isfinite(self.expected) else "finite"

    def __str__(self) -> str:
        place = f"[{', '.join(map(str, self.index))}]" if self.index else ""
        digits = next((n for n in range(6, 17) if f"{self.got:.{n}g}" != f"{self.expected:.{n}g}"), 17) + 1
        got, expected = (repr(float(f"{v:.{digits}g}")) if type(v) is float else v for v in (self.got, self.expected))
        margin = f" ± {self.tolerance:.2g}" if self.tolerance and math.isfinite(self.expected) else ""
        count = int(self.wrong.sum())
        share = f"{count:,} of {self.wrong.numel():,} elements {'is' if count == 1 else 'are'} wrong"
        return f"{self.name}{place} is {got}, should be {expected}{margin}; {share}"


@dataclass(frozen=True)
class Judgement:
    mismatch: Mismatch | None = None
    ratio: float = 0.0  # the worst error, in tolerances
    by_mercy: bool = False


def _ratios(envelope: Envelope, name: str, got: torch.Tensor, judged: torch.Tensor | None) -> torch.Tensor:
    error, tolerance = envelope.excess(name, got)
    ratios = (error / tolerance).nan_to_num_(0, math.inf)
    return ratios if judged is None else ratios.masked_fill_(~judged, 0)


def judge(
    envelope: Envelope, name: str, got: torch.Tensor, *, judged: torch.Tensor | None = None, hasty: bool = False
) -> Judgement:
    """Sample until every element is covered. `hasty` rejects sooner, for results that are checked again later."""
    if got.numel() == 0:
        return Judgement()
    native = envelope.native[name]
    if not envelope.precision.fixed:
        unlike_torch = (got != native) & ~(got.isnan() & native.isnan())
        judged = unlike_torch if judged is None else judged & unlike_torch
    while (worst := float((ratios := _ratios(envelope, name, got, judged)).max())) > 1:
        # A kink flips in about half of the samples, so a few elements far out prove little; a great many do.
        far_out = int((ratios > 16).sum())
        hopeless = envelope.samples >= 6 and far_out >= (1 if hasty else max(16, got.numel() // 4))
        hopeless |= hasty and envelope.samples >= 2 and worst > 1e30  # NaN or inf, which noise seldom explains
        wanted = min(max(envelope.samples // 3, 1), 8)
        if hopeless or not sum(envelope.sample() for _ in range(wanted)):
            break
    else:
        return Judgement(ratio=worst)
    if not envelope.precision.fixed and got.is_floating_point():
        torch_worst = float(_ratios(envelope, name, native, native.isfinite() & envelope.exact[name].isfinite()).max())
        if 1 < torch_worst < math.inf and worst <= _MERCY * torch_worst:
            return Judgement(ratio=1.0, by_mercy=True)
    index = tuple(int(i) for i in torch.unravel_index(ratios.argmax(), ratios.shape))
    expected = envelope.exact[name][index]
    if native.is_floating_point() and expected.to(native.dtype).isinf():
        expected = expected.to(native.dtype)
    tolerance = float(envelope.excess(name, got)[1][index])
    return Judgement(Mismatch(name, index, got[index].item(), expected.item(), tolerance, ratios > 1), worst)


def bias(envelope: Envelope, name: str, got: torch.Tensor) -> float | None:
    """How far a half-precision result leans away from zero, in ulps, beyond what torch's does.

    Truncation and a scale that is off by one percent stay inside the envelope, but lean one way every time.
    """
    native, exact = envelope.native[name], envelope.exact[name]
    if envelope.precision.fixed or native.dtype not in (torch.float16, torch.bfloat16) or got.dtype != native.dtype:
        return None
    info = torch.finfo(native.dtype)
    usable = (exact.abs() > info.tiny) & (exact.abs() < info.max) & got.isfinite() & native.isfinite()
    usable &= envelope.excess(name, got)[1] <= _SHARP * ulp(exact.abs().nan_to_num(0), native.dtype)
    exact = exact[usable]
    if exact.numel() < 24 or exact[:256].unique().numel() < 16:  # one repeated value rounds the same way each time
        return None
    rounded, step = exact.to(native.dtype).double(), ulp(exact, native.dtype) * exact.sign()
    ours, torchs = (float(((x[usable].double() - rounded) / step).clamp(-1, 1).mean()) for x in (got, native))
    return min(ours, ours - torchs, key=abs)
