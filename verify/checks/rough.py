"""values and gradients of a case that is too large for the oracle: gross faults, and none that may be rounding."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

import torch

from verify.cases.tensors import upstream_gradient
from verify.checks import gradients
from verify.checks.mutation import nothing_overwritten
from verify.checks.outcome import ORACLE_ELEMENTS, Failure, Seen
from verify.checks.reference import Reference
from verify.checks.trial import Trial
from verify.checks.wrong import compare
from verify.modes.device import current_mode, device_name
from verify.modes.observation import Gap
from verify.oracle.envelope import Envelope
from verify.oracle.loose import difference, loose_bound

EnvelopeOf = Callable[[Reference], Envelope]

_FEWEST_JUDGED = 1024
_SMALL_ELEMENTS, _SAMPLES = 2**18, 8
_MOST_BLURRED = 1 / 16  # the share of a small case's elements whose tolerance may pass the loose bound
_LONG_SUM = 64  # elements of the case to one of the result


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
        if (tolerance > loose_bound(small.native[name])).double().mean() > _MOST_BLURRED:
            return True
        if native.element_size() > 2 or trial.case.elements < _LONG_SUM * native.numel():
            return False
    return difference(envelope_of(trial.reference).exact[name], native, share=1 / 4) is not None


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
        if (found := difference(got, native)) is None:
            continue
        if not found.gross or _may_be_rounding(trial, name, native, envelope_of):
            yield Gap(check, f"{name} in the largest cases: a loose comparison cannot tell a fault from rounding")
            continue
        ours, theirs = (tensor.reshape(-1)[found.at].item() for tensor in (got, native))
        message = f"element {found.at:,} of {name} is {ours:.6g}, should be about {theirs:.6g}"
        yield Failure(check, kind, message, backward=backward)
        return


def result_matches(trial: Trial) -> Iterator[Seen]:
    if trial.reference.is_random:
        return
    outputs, natives = trial.first.outputs, trial.reference.native
    seen = list(_compare(trial, outputs, natives, lambda reference: reference.envelope, backward=False))
    fits = max(trial.case.elements, *(native.numel() for native in natives.values())) <= ORACLE_ELEMENTS[current_mode()]
    in_doubt = bool(seen) and isinstance(seen[-1], Gap)
    if in_doubt and fits and not trial.forward.envelope.torch_overflows():
        yield from compare(trial, trial.forward, outputs, backward=False)
    else:
        yield from seen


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
    yield from _compare(trial, found, natives, envelope_of, backward=True)
