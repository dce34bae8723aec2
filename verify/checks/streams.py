"""streams: the kernel runs on the current stream and its tensors' device, and a captured graph follows its inputs."""

from collections.abc import Iterator

import torch

from verify.checks.outcome import Failure, Seen
from verify.checks.run import KernelRaised
from verify.checks.trial import Trial
from verify.errors import raise_if_out_of_memory
from verify.modes.active import synchronize
from verify.modes.observation import Gap
from verify.modes.torch_private import keep_gpu_busy

_CYCLES = 60_000_000  # about 30 ms: longer than the host takes to reach the launch


def follows_the_stream(trial: Trial) -> Iterator[Failure]:
    """The inputs are written late on a side stream, so a launch on any other stream reads what was there before."""
    run = trial.prepare(values=trial.other_values, watched=False)
    backward = trial.differentiated is not None
    synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        blank = {name: (torch.zeros_like(gradient), layout) for name, (gradient, layout) in trial.upstream.items()}
        handed_back = run.hand_back(blank) if backward else {}
        run.forward()  # a stream's first allocation waits for the whole device, which would hide the fault
        if backward:
            run.backward(handed_back)
        keep_gpu_busy(_CYCLES)
        run.refill(trial.values)
        results: dict[str, torch.Tensor | None] = {**run.forward()}
        if backward:
            keep_gpu_busy(_CYCLES)
            run.refill({f"the gradient of {name}": gradient for name, (gradient, _) in trial.upstream.items()})
            results |= run.backward(handed_back)
    if mismatch := trial.mismatch(results):
        message = f"on a side stream it does not wait for its inputs, so it launches on another stream: {mismatch}"
        yield Failure("streams", "side stream", message)


def replays_in_a_graph(trial: Trial) -> Iterator[Seen]:
    run = trial.prepare(values=trial.other_values, watched=False)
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
        yield Gap("streams", "graph replay: the kernel waits for the GPU, so it cannot be captured")
        return
    try:
        with torch.cuda.graph(graph):
            results = run.forward(seed=None, wait=False)
    except (KernelRaised, RuntimeError):
        yield CAPTURE_FAILED
        return
    run.refill(trial.values)
    graph.replay()
    synchronize()
    if mismatch := trial.mismatch(results):
        yield Failure("streams", "graph", f"a captured graph, replayed on new inputs, is wrong: {mismatch}")


def follows_the_device(trial: Trial) -> Iterator[Seen]:
    if torch.cuda.device_count() < 2:
        yield Gap("streams", "a second device: this process sees one GPU")
        return
    other = (torch.cuda.current_device() + 1) % torch.cuda.device_count()
    try:
        results = trial.prepare(device=other).forward()
    except KernelRaised as raised:
        raise_if_out_of_memory(raised.error)
        problem: object = str(raised.error).strip().partition("\n")[0]
        if isinstance(raised.error, AssertionError | ValueError) and not raised.launched:
            return
    else:
        astray = [name for name, value in results.items() if value.ndim and value.get_device() != other]
        problem = f"{astray[0]} is on {results[astray[0]].device}" if astray else trial.mismatch(results)
    if problem:
        yield Failure("streams", "device", f"with its inputs on a GPU that is not the current one: {problem}")


CAPTURE_FAILED = Gap("streams", "graph replay: the kernel cannot be captured")
