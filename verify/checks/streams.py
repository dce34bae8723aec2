"""streams: the kernel runs on the current stream and its tensors' device, and a captured graph follows its inputs."""

from collections.abc import Iterator

import torch

from verify.checks.needs import further_calls, gpu, needs, not_skipped, oracle
from verify.checks.run import UNWATCHED, KernelRaised
from verify.checks.trial import Trial
from verify.errors import raise_if_out_of_memory
from verify.model.failure import Failure
from verify.model.outcome import Seen
from verify.model.outputs import Output
from verify.model.plan import Extra
from verify.model.remarks import Reason, gap
from verify.model.symptoms import Check, Symptom
from verify.modes.active import synchronize
from verify.modes.exceptions import summary
from verify.torch_private import keep_gpu_busy

_CYCLES = 60_000_000  # about 30 ms: longer than the host takes to reach the launch


def _is_right_unwatched(trial: Trial) -> bool:
    """Or else it is not the stream that makes the difference."""
    return trial.mismatch(trial.prepare(watcher=UNWATCHED).forward()) is None


@needs(Extra.STREAMS, gpu, oracle, not_skipped(Check.STREAMS), further_calls)
def follows_the_stream(trial: Trial) -> Iterator[Failure]:
    """The inputs are written late on a side stream, so a launch on any other stream reads what was there before."""
    run = trial.prepare(values=trial.other_values, watcher=UNWATCHED)
    backward = trial.gradient_envelope is not None
    synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        blank = {output: (torch.zeros_like(x), layout) for output, (x, layout) in trial.upstream.items()}
        handed_back = run.hand_back(blank) if backward else {}
        run.forward()  # a stream's first allocation waits for the whole device, which would hide the fault
        if backward:
            run.backward(handed_back)
        keep_gpu_busy(_CYCLES)
        run.refill(trial.values)
        results: dict[Output, torch.Tensor | None] = {**run.forward()}
        if backward:
            keep_gpu_busy(_CYCLES)
            run.refill_upstream(trial.upstream)
            results |= run.backward(handed_back)
    synchronize()  # the results are copies made on that stream, and are compared on this one
    if (mismatch := trial.mismatch(results)) and _is_right_unwatched(trial):
        yield Failure(Symptom.WRONG_ON_A_SIDE_STREAM, mismatch=mismatch)


@needs(Extra.GRAPH, gpu, oracle, not_skipped(Check.STREAMS), further_calls)
def replays_in_a_graph(trial: Trial) -> Iterator[Seen]:
    run = trial.prepare(values=trial.other_values, watcher=UNWATCHED)
    graph = torch.cuda.CUDAGraph()
    try:
        # A capture that fails leaves torch's generator unusable, so first look for the usual reason.
        torch.cuda.set_sync_debug_mode("error")
        try:
            run.forward(wait=False)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    except KernelRaised as raised:
        raise_if_out_of_memory(raised.error)
        yield gap(Check.STREAMS, Reason.GRAPH_WAITS)
        return
    try:
        with torch.cuda.graph(graph):
            results = run.forward(seed=None, wait=False)
    except (KernelRaised, RuntimeError):
        trial.fatal = True
        yield gap(Check.STREAMS, Reason.GRAPH_NOT_CAPTURED)
        return
    run.refill(trial.values)
    graph.replay()
    synchronize()
    if (mismatch := trial.mismatch(results)) and _is_right_unwatched(trial):
        yield Failure(Symptom.WRONG_IN_A_GRAPH, mismatch=mismatch)


@needs(Extra.STREAMS, gpu, oracle, not_skipped(Check.STREAMS), further_calls)
def follows_the_device(trial: Trial) -> Iterator[Seen]:
    if torch.cuda.device_count() < 2:
        yield gap(Check.STREAMS, Reason.ONE_GPU)
        return
    other = (torch.cuda.current_device() + 1) % torch.cuda.device_count()
    try:
        results = trial.prepare(device=other).forward()
    except KernelRaised as raised:
        raise_if_out_of_memory(raised.error)
        is_refusal = isinstance(raised.error, AssertionError | ValueError) and not raised.launched
        if not is_refusal:
            yield Failure(Symptom.WRONG_ON_A_SECOND_DEVICE, effect=Failure(Symptom.RAISED, summary(raised.error)))
        return
    for output, value in results.items():
        if value.ndim and value.get_device() != other:
            astray = Failure(Symptom.DEVICE, tensor=output, got=str(value.device), expected=f"cuda:{other}")
            yield Failure(Symptom.WRONG_ON_A_SECOND_DEVICE, effect=astray)
            return
    if mismatch := trial.mismatch(results):
        yield Failure(Symptom.WRONG_ON_A_SECOND_DEVICE, effect=Failure(mismatch.symptom, mismatch=mismatch))
