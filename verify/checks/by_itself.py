"""With no reference: finite inputs give finite results, and a gradient is the slope of the forward pass."""

import statistics
from collections.abc import Iterator

import torch

from verify.checks.needs import further_calls, needs, no_reference, right_results
from verify.checks.trial import Trial
from verify.inputs.building import upstream_gradient
from verify.model.failure import Failure, Rule
from verify.model.outputs import Output, Role
from verify.model.plan import Extra
from verify.model.regimes import Trait
from verify.model.symptoms import Check
from verify.oracle.envelope import is_finite
from verify.oracle.formats import comparable_form

FINITE = Rule(
    Check.VALUES,
    "not-finite",
    lead="finite inputs give a result that is not finite",
    cause="an overflow, a division by zero or an input outside its domain. That may be by design, as in log.",
)
SLOPE = Rule(
    Check.GRADIENTS,
    "finite-differences",
    lead="a gradient is not the slope of the kernel's own forward pass",
    cause="the backward pass. That may be by design, as in a straight-through estimator.",
)
_STEPS = (1.0, 1.4, 2.0, 2.8)
_LEAST_STEP = {2: 2**-5, 4: 2**-8, 8: 2**-8}  # of the input's size, by the bytes of the coarsest result
_LEAST_GAP, _SPREADS = 0.05, 8
_MOST_ELEMENTS = 2**16


def _has_finite_inputs(trial: Trial) -> bool:
    floats = (x for x in trial.values.values() if torch.is_tensor(x) and x.is_floating_point())
    return all(x.numel() and is_finite(x) for x in floats)


@needs(no_reference, right_results, _has_finite_inputs)
def results_are_finite(trial: Trial) -> Iterator[Failure]:
    """Of extreme inputs the true result may be too large to hold, so there only NaN counts."""
    is_everyday = all(arg.regime.trait in (Trait.PLAIN, Trait.ONE_SIGN) for arg in trial.case.tensors)
    for output, result in trial.first.outputs.items():
        if result.is_floating_point():
            wide = comparable_form(result)
            spoiled = ~wide.isfinite() if is_everyday else wide.isnan()
            if spoiled.any():
                place = spoiled.nonzero()[0].tolist()
                yield FINITE.broken(quote=f"{output.name}{place or ''} is {wide[tuple(place)].item()}")
                return


def _norm(tensor: torch.Tensor) -> float:
    return float(torch.linalg.vector_norm(tensor.double()))


def _gap(trial: Trial, name: str, gradient: torch.Tensor, step: torch.Tensor) -> float:
    """By what share the results move otherwise than the gradient says, between two calls on either side."""
    value = trial.values[name]
    ahead, behind = ((value.double() + way * step).to(value.dtype) for way in (1, -1))
    after, before = (trial.again(False, values={**trial.values, name: each}) for each in (ahead, behind))
    moves = [
        upstream.double() * (later.double() - earlier.double())
        for output, (upstream, _) in trial.upstream.items()
        if (later := after[output]) is not None and (earlier := before[output]) is not None
    ]
    said = gradient.double() * (ahead.double() - behind.double())
    size = abs(float(said.sum())) + _norm(said) + sum(map(_norm, moves))
    return (sum(float(each.sum()) for each in moves) - float(said.sum())) / size if size else 0.0


def _is_plain(trial: Trial) -> bool:
    tensors = trial.case.tensors
    is_plain = all(arg.regime.trait is Trait.PLAIN and not arg.same_as for arg in tensors)
    return trial.gradient_envelope is not None and is_plain and 0 < trial.case.elements <= _MOST_ELEMENTS


@needs(no_reference, Extra.REPEAT, further_calls, _is_plain)
def gradients_are_slopes(trial: Trial) -> Iterator[Failure]:
    """Rounding, kinks and curvature move the gap from one step to the next. A wrong gradient keeps it."""
    results = trial.again(backward=True)
    differentiated = [*trial.first.leaves.values(), *(trial.first.outputs[output] for output in trial.upstream)]
    coarsest = min(tensor.element_size() for tensor in differentiated)
    for place, name in enumerate(trial.first.leaves):
        gradient, value = results.get(Output(Role.GRADIENT, name)), trial.values[name]
        if gradient is None or not is_finite(gradient) or 0 in trial.first.args[name].stride():
            continue
        # Along the gradient a wrong scale shows, and along a random direction a missing term.
        direction = (
            upstream_gradient(trial.case.with_plain_upstream(), 200 + place, value)[0].double() + gradient.sign()
        )
        step = direction * _LEAST_STEP[coarsest] * _norm(value) / max(_norm(direction), 1e-30)
        gaps = [_gap(trial, name, gradient, times * step) for times in _STEPS]
        if trial.is_partial or not all(abs(gap) > _LEAST_GAP for gap in gaps):
            continue
        if abs(mean := statistics.fmean(gaps)) > _SPREADS * statistics.stdev(gaps):
            yield SLOPE.broken(quote=f"that of {name} is off by {abs(mean):.0%}", backward=True)
            return
