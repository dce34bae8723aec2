"""Cases too large for the oracle, against torch's own results. A wrapped offset gives unrelated values, so a loose
bound finds it."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

import torch

from verify.cases.tensors import upstream_gradient
from verify.checks import gradients
from verify.checks.mutation import nothing_overwritten
from verify.checks.outcome import ORACLE_ELEMENTS, Failure, Seen
from verify.checks.reference import Reference
from verify.checks.trial import Trial
from verify.modes.device import current_mode, device_name
from verify.modes.observation import Gap
from verify.oracle.envelope import Envelope

EnvelopeOf = Callable[[Reference], Envelope]

_CHUNK, _STRETCH = 2**26, 256
_FEWEST_JUDGED = 1024
_SMALL_ELEMENTS, _SAMPLES = 2**18, 8
_LONG_SUM = 64  # elements of the case to one of the result


def _bound(native: torch.Tensor) -> torch.Tensor:
    size = native.to(torch.promote_types(native.dtype, torch.float32)).abs().nan_to_num_(0, 0, 0)
    return size.add_(size.mean()).div_(2).add_(torch.finfo(native.dtype).tiny / 8)  # subnormals have few digits


def _first_wrong(got: torch.Tensor, native: torch.Tensor, share: float = 1.0) -> int | None:
    chunks = zip(got.reshape(-1).split(_CHUNK), native.reshape(-1).split(_CHUNK), strict=True)
    for number, (ours, theirs) in enumerate(chunks):
        bound = _bound(theirs).mul_(share)
        wrong = ~((ours.to(bound.dtype) - theirs).abs_() <= bound) & theirs.isfinite()
        # Rounding can tip single elements over a kink, so only a stretch of wrong ones counts, or a NaN.
        whole = wrong[: len(wrong) // _STRETCH * _STRETCH].view(-1, _STRETCH)
        if (whole.sum(1) > _STRETCH // 4).any() or (wrong & ours.isnan()).any():
            return number * _CHUNK + int(torch.argmax(wrong.byte()))
    return None


def _small_envelope(trial: Trial, envelope_of: EnvelopeOf) -> Envelope | None:
    inputs = trial.subject.inputs
    small = inputs.signature.capped(replace(trial.case, probes=()), _SMALL_ELEMENTS)
    if small.elements > ORACLE_ELEMENTS[current_mode()]:
        return None
    try:
        envelope = envelope_of(Reference(trial.subject, small, inputs.values(small, device_name())))
    except Exception:  # the reference takes only some sizes
        return None
    for _ in range(_SAMPLES):
        envelope.sample()
    return envelope


def _may_be_rounding(trial: Trial, name: str, native: torch.Tensor, envelope_of: EnvelopeOf) -> bool:
    """Whether rounding alone can pass the loose bound, as in a sum that cancels or a long one in a half type."""
    if (small := _small_envelope(trial, envelope_of)) and name in small.native:
        _, tolerance = small.excess(name, small.native[name])
        if (tolerance > _bound(small.native[name])).double().mean() > 1 / 8:
            return True
        if native.element_size() > 2 or trial.case.elements < _LONG_SUM * native.numel():
            return False
    return _first_wrong(envelope_of(trial.reference).exact[name], native, share=1 / 4) is not None


def _compare(
    trial: Trial,
    results: Mapping[str, torch.Tensor | None],
    natives: Mapping[str, torch.Tensor],
    envelope_of: EnvelopeOf,
    backward: bool,
) -> Iterator[Seen]:
    check, kind = ("gradients", "gradient: wrong") if backward else ("values", "result: wrong")
    for name, native in natives.items():
        got, count = results.get(name), native.numel()
        if got is None or got.numel() != count or not native.is_floating_point() or count < _FEWEST_JUDGED:
            continue
        if (at := _first_wrong(got, native)) is None:
            continue
        if _may_be_rounding(trial, name, native, envelope_of):
            yield Gap(check, f"{name} in the largest cases: a loose comparison cannot tell a fault from rounding")
            continue
        ours, theirs = (tensor.reshape(-1)[at].item() for tensor in (got, native))
        message = f"element {at:,} of {name} is {ours:.6g}, should be about {theirs:.6g}"
        yield Failure(check, kind, message, backward=backward)
        return


def result_matches(trial: Trial) -> Iterator[Seen]:
    if not trial.reference.is_random:
        yield from _compare(trial, trial.first.outputs, trial.reference.native, lambda ref: ref.envelope, False)


def gradients_match(trial: Trial) -> Iterator[Seen]:
    if not (yield from gradients.can_be_differentiated(trial)):
        return

    def envelope_of(reference: Reference) -> Envelope:
        places = {name: reference.differentiable.index(name) for name in trial.upstream}
        made = {name: upstream_gradient(reference.case, at, reference.native[name])[0] for name, at in places.items()}
        return reference.gradient_envelope(made)

    natives = {}
    if not trial.reference.is_random:
        every = yield from gradients.of_the_reference(trial, trial.reference.gradients)
        # A weight's gradient sums over all the rows, and a few wrong ones do not move it.
        natives = {name: value for name, value in (every or {}).items() if 2 * value.numel() > trial.case.elements}
    torch.cuda.empty_cache()  # guarded memory cannot be taken from torch's cache
    found = trial.first.backward(trial.first.hand_back(trial.upstream))
    yield from (replace(failure, backward=True) for failure in nothing_overwritten(trial, backward=True))
    yield from _compare(trial, found, natives, envelope_of, True)
