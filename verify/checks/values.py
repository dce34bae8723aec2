"""values and special-values: the result is the reference's, to within rounding."""

from collections.abc import Iterator

import torch

from verify.checks.outcome import Failure, Seen
from verify.checks.trial import Trial
from verify.checks.wrong import compare

_CHUNK, _STRETCH = 2**26, 256


def result_matches(trial: Trial) -> Iterator[Seen]:
    """The search tells the two checks apart, once it knows which inputs the failure needs."""
    yield from compare(trial, trial.forward, trial.first.outputs, backward=False)


def roughly_matches(trial: Trial) -> Iterator[Seen]:
    """For tensors too large for the oracle. A wrapped offset gives unrelated values, so a loose bound finds it."""
    for name, native in trial.reference.native.items():
        got = trial.first.outputs.get(name)
        if got is None or got.numel() != native.numel() or not native.is_floating_point() or native.numel() < 1024:
            continue
        chunks = zip(got.reshape(-1).split(_CHUNK), native.reshape(-1).split(_CHUNK), strict=True)
        for number, (ours, theirs) in enumerate(chunks):
            size = theirs.float().abs().nan_to_num_(0, 0, 0)
            wrong = ~((ours.float() - theirs).abs_() <= (size + size.mean()) / 2) & theirs.isfinite()
            # Rounding can tip single elements over a kink, so only a stretch of wrong ones counts, or a NaN.
            whole = wrong[: len(wrong) // _STRETCH * _STRETCH].view(-1, _STRETCH)
            if (whole.sum(1) > _STRETCH // 4).any() or (wrong & ours.isnan()).any():
                at = int(torch.argmax(wrong.byte()))
                values = f"is {ours[at].item():.6g}, should be about {theirs[at].item():.6g}"
                yield Failure("values", "result: wrong", f"element {number * _CHUNK + at:,} of {name} {values}")
                return
