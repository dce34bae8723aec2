"""Times a problem's reference, eager and compiled, by the very clock that times its solutions. It runs in a worker."""

import functools
from dataclasses import replace
from typing import Any

import torch

from verify.checks.call_clock import AS_IN_USE, TIMED_CALLS, WARM_UPS, CallClock, wait_for_the_full_clock
from verify.checks.refills import unwritten_weights
from verify.checks.run import KernelRaised, Run
from verify.errors import is_out_of_memory
from verify.model.plan import Experiment
from verify.modes.device import current_device, device_name
from verify.modes.turns import alone
from verify.problem.callee import Callee
from verify.problem.problem import Candidate, Problem
from verify.timing.ceilings import Ceiling, ceiling_of, flops_of, rate_of
from verify.timing.contest import compiled_apart
from verify.timing.job import PEERS
from verify.timing.standard import Standard, undisturbed
from verify.timing.work import Work, bytes_of
from verify.torch_private import compiling_in_this_process

_ABOVE_A_COPY = 1.5  # no kernel moves bytes this much faster than a copy, which gets near to the memory's peak
_COPY_OF_THE_PEAK = 0.8


def _compiled_callee(callee: Callee) -> Callee:
    """A module is compiled as its users would: whole, and with its own weights."""
    function = callee.function.to(device_name()) if isinstance(callee.function, torch.nn.Module) else callee.function
    return replace(callee, function=compiled_apart(function))


def _run_of(peer: str, problem: Problem, experiment: Experiment, values: dict[str, Any]) -> Run:
    if problem.options.precision == "tf32":
        torch.set_float32_matmul_precision("high")
        torch.backends.cudnn.allow_tf32 = True
    callee = _compiled_callee(problem.reference) if peer == "compile" else problem.reference
    return Run(Candidate(problem, callee), experiment, values, AS_IN_USE)


def _seconds(run: Run, calls: int) -> float | None:
    if calls > 1:
        wait_for_the_full_clock()
    clock, values = CallClock(run), {held.argument: elements for held, (_, elements) in run.placed.items()}
    refill = functools.partial(run.write, values, unwritten_weights(run))
    try:
        for _ in range(calls):
            clock.call(refill)
    except KernelRaised as raised:
        if is_out_of_memory(raised.error):  # other workers may be the cause, and the answer is kept
            raise raised.error from None
        return None
    return undisturbed(clock.seconds[-TIMED_CALLS:])


def least_seconds(read: int, written: int, cached: int, rate: float, eager: float | None) -> float:
    """Inputs count only if eager torch takes as long as reading them does: a gather reads few of them."""

    def moving(count: int) -> float:
        return max(count - cached, 0) / (_ABOVE_A_COPY * rate)

    return moving(read + written) if eager is not None and eager >= moving(read + written) else moving(written)


def copy_rate(measured: float, card: Any) -> float:
    """Another program on the card slows a copy, but not what its memory can do."""
    peak: float = 2 * card.memory_clock_rate * 1e3 * card.memory_bus_width / 8
    return max(measured, _COPY_OF_THE_PEAK * peak)


def _with_the_limits(standard: Standard, run: Run) -> Standard:
    """`run` is eager torch's, and has been called."""
    arguments = [value for value in run.args.values() if torch.is_tensor(value)]
    read = bytes_of(arguments)
    traffic = bytes_of([*arguments, *run.outputs.values()])
    work = Work(run.candidate, run.case, run.args)
    flops = flops_of(work)
    ceiling, card = ceiling_of(work, flops, traffic), torch.cuda.get_device_properties(None)
    rate = copy_rate(rate_of(Ceiling()), card)
    least = least_seconds(read, traffic - read, card.L2_cache_size, rate, standard.peers["eager"])
    return replace(standard, at_the_ceiling=(flops if ceiling.dtype else traffic) / rate_of(ceiling), least=least)


def measure(candidate: Candidate, experiment: Experiment) -> Standard:
    problem = candidate.problem.for_case(experiment.case)
    experiment = experiment.on(problem.inputs.realised(experiment.case))
    values = problem.inputs.values(experiment.case, device_name())
    runs = {peer: _run_of(peer, problem, experiment, values) for peer in PEERS}
    with compiling_in_this_process():
        for run in runs.values():
            _seconds(run, calls=1)
    with alone():
        standard = Standard({peer: _seconds(run, WARM_UPS + TIMED_CALLS) for peer, run in runs.items()})
        return standard if current_device().is_emulated else _with_the_limits(standard, runs["eager"])
