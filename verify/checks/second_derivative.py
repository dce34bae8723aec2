"""gradients: one that carries a graph gives the reference's second derivative. One with no graph promises none."""

import functools
from collections.abc import Iterator, Mapping

import torch

from verify.checks.needs import further_calls, needs, reference
from verify.checks.run import KernelRaised
from verify.checks.trial import Trial
from verify.errors import raise_if_out_of_memory
from verify.inputs.building import upstream_gradient
from verify.model.failure import Failure, Rule
from verify.model.outputs import Output, Role
from verify.model.plan import Extra
from verify.model.reach import Reach
from verify.model.regimes import Trait
from verify.model.symptoms import Check
from verify.modes.exceptions import is_driver_error
from verify.oracle.envelope import Convert, Results
from verify.oracle.formats import roundoff
from verify.problem.reference import Graph

RULE = Rule(
    Check.GRADIENTS,
    "second-derivative",
    lead="a gradient carries a graph, and differentiating it once more is wrong",
    cause="a backward pass that autograd can follow only in part, as through a saved result that has no graph.",
    repair="mark the backward pass with @once_differentiable, or make every step of it differentiable.",
)
_MOST_ELEMENTS, _ROUNDINGS = 2**12, 16


def _first_derivatives(graph: Graph, upstream: Results) -> dict[str, torch.Tensor]:
    """Those that carry a graph. In the middle of a model the upstream gradient has one too."""
    outputs, leaves = graph
    handed_back = [gradient.to(outputs[output].dtype).clone().requires_grad_() for output, gradient in upstream.items()]
    wanted = list(leaves.values())
    found = torch.autograd.grad(
        [outputs[x] for x in upstream], wanted, handed_back, create_graph=True, allow_unused=True
    )
    return {name: each for name, each in zip(leaves, found, strict=True) if each is not None and each.requires_grad}


def _second_derivatives(graph: Graph, first: Mapping[str, torch.Tensor], along: Mapping[str, torch.Tensor]) -> Results:
    """By `backward`, which also runs the node that @once_differentiable leaves there to raise an error."""
    carried = [name for name in along if name in first]
    torch.autograd.backward([first[name] for name in carried], [along[name].to(first[name].dtype) for name in carried])
    found = {name: torch.zeros_like(leaf) if leaf.grad is None else leaf.grad for name, leaf in graph[1].items()}
    return {Output(Role.GRADIENT, name): each for name, each in found.items()}


def _of_the_reference(trial: Trial, along: Mapping[str, torch.Tensor], convert: Convert) -> Results:
    with torch.enable_grad():
        graph = trial.reference.graph(convert)
        first = _first_derivatives(graph, {output: convert(x) for output, (x, _) in trial.upstream.items()})
        return _second_derivatives(graph, first, {name: convert(x) for name, x in along.items()})


def _is_small_and_smooth(trial: Trial) -> bool:
    is_plain = all(arg.regime.trait is Trait.PLAIN for arg in trial.case.tensors)
    return trial.gradient_envelope is not None and is_plain and 0 < trial.case.elements <= _MOST_ELEMENTS


def _is_an_edge_case(trial: Trial) -> bool:
    """No stated call asks for a second derivative."""
    return trial.options.reach is Reach.EDGE and not trial.plan.stated


@needs(Extra.REPEAT, reference, _is_an_edge_case, further_calls, _is_small_and_smooth)
def is_right_or_absent(trial: Trial) -> Iterator[Failure]:
    if not trial.first.has_own_backward:
        return
    run = trial.prepare(sanitize=False)
    run.forward()
    graph = run.live, run.leaves
    try:
        with run.watching(backward=True):
            first = _first_derivatives(graph, {output: x for output, (x, _) in trial.upstream.items()})
            along = {
                name: upstream_gradient(trial.case, 100 + at, x.detach())[0]
                for at, (name, x) in enumerate(first.items())
            }
            got = _second_derivatives(graph, first, along) if first else {}
    except KernelRaised as raised:  # to refuse is not to be wrong in silence
        if is_driver_error(raised.error):
            raise
        return
    if not got:
        return
    try:
        envelope = trial.reference.envelope_of(functools.partial(_of_the_reference, trial, along))
    except RuntimeError as error:  # torch has no second derivative there either
        raise_if_out_of_memory(error)
        return
    mismatch = None if envelope.torch_overflows() else trial.mismatch(got, envelope)
    # The witnesses round as a first derivative may. A missing term is far beyond any rounding.
    if mismatch and mismatch.of_the_norm > _ROUNDINGS * roundoff(envelope.dtype):
        yield RULE.broken(mismatch=mismatch, backward=True)
