"""Times a problem's reference, eager and compiled, by the very clock that times its solutions. It runs in a worker."""

import functools
import statistics
from dataclasses import replace
from typing import Any

import torch

from verify.checks.call_clock import AS_IN_USE, TIMED_CALLS, WARM_UPS, CallClock
from verify.checks.refills import unwritten_weights
from verify.checks.run import KernelRaised, Run
from verify.model.plan import Experiment
from verify.modes.active import running_kernels
from verify.modes.device import current_device, device_name
from verify.problem.callee import Callee
from verify.problem.problem import Candidate, Problem
from verify.timing.ceilings import Ceiling, ceiling_of, flops_of, rate_of
from verify.timing.contest import compiled_apart
from verify.timing.job import PEERS
from verify.timing.standard import Standard
from verify.timing.work import Work, bytes_of

_ABOVE_A_COPY = 1.5  # no kernel moves bytes this much faster than a copy, which gets near to the memory's peak

_compiled: dict[Experiment, Callee] = {}


class _Compiled(Callee):
    """Its function is a whole callee, compiled."""

    def __call__(self, slots: Any, values: Any) -> Any:
        return self.function(slots, values)


def _compiled_callee(callee: Callee) -> Callee:
    if callee.state:
        return _Compiled(compiled_apart(callee), initial=callee.initial)
    return replace(callee, function=compiled_apart(callee.function))


def _run_of(peer: str, problem: Problem, experiment: Experiment) -> Run:
    if problem.options.precision == "tf32":
        torch.set_float32_matmul_precision("high")
        torch.backends.cudnn.allow_tf32 = True
    callee = problem.reference
    if peer == "compile":
        callee = _compiled.setdefault(experiment, _compiled_callee(callee))
    values = problem.inputs.values(experiment.case, device_name())
    return Run(Candidate(problem, callee), experiment, values, AS_IN_USE)


def _seconds(run: Run, calls: int) -> float | None:
    clock, values = CallClock(run), {held.argument: elements for held, (_, elements) in run.placed.items()}
    refill = functools.partial(run.write, values, unwritten_weights(run))
    try:
        for _ in range(calls):
            clock.call(refill)
    except KernelRaised:
        return None
    return statistics.median(clock.seconds[-TIMED_CALLS:])


def least_seconds(read: int, written: int, cached: int, rate: float, eager: float | None) -> float:
    """Inputs count only if eager torch takes as long as reading them does: a gather reads few of them."""

    def moving(count: int) -> float:
        return max(count - cached, 0) / (_ABOVE_A_COPY * rate)

    return moving(read + written) if eager is not None and eager >= moving(read + written) else moving(written)


def _with_the_limits(standard: Standard, run: Run) -> Standard:
    """`run` is eager torch's, and has been called."""
    arguments = [value for value in run.args.values() if torch.is_tensor(value)]
    read = bytes_of(arguments)
    traffic = bytes_of([*arguments, *run.outputs.values()])
    work = Work(run.candidate, run.case, run.args)
    flops = flops_of(work)
    ceiling, cached = ceiling_of(work, flops, traffic), torch.cuda.get_device_properties(None).L2_cache_size
    least = least_seconds(read, traffic - read, cached, rate_of(Ceiling()), standard.peers["eager"])
    return replace(standard, at_the_ceiling=(flops if ceiling.dtype else traffic) / rate_of(ceiling), least=least)


def _posed(candidate: Candidate, experiment: Experiment) -> tuple[Problem, Experiment]:
    """The experiment may come from a solution whose module holds other tensors, so only its arguments count."""
    problem = candidate.problem.for_case(experiment.case)
    signature, regimes = problem.inputs.signature, {arg.name: arg.regime for arg in experiment.case.args}
    stated = [*(each.case for each in signature.workloads), signature.full_size, signature.example]
    case = next(each for each in stated if each and each.form == experiment.case.form)
    case = replace(case, args=tuple(replace(x, regime=regimes.get(x.name, x.regime), grad=False) for x in case.args))
    return problem, experiment.on(problem.inputs.realised(signature.resolve(case)))


@running_kernels()
def build(candidate: Candidate, experiment: Experiment) -> None:
    """Compiles, and times nothing."""
    _seconds(_run_of("compile", *_posed(candidate, experiment)), calls=1)


@running_kernels()
def measure(candidate: Candidate, experiment: Experiment) -> Standard:
    problem, experiment = _posed(candidate, experiment)
    runs = {peer: _run_of(peer, problem, experiment) for peer in PEERS}
    standard = Standard({peer: _seconds(run, WARM_UPS + TIMED_CALLS) for peer, run in runs.items()})
    return standard if current_device().is_emulated else _with_the_limits(standard, runs["eager"])
