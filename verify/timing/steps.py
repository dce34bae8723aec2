"""A worker's tasks for the whole steps of a decoder. They are timed by the wall clock, so the host's work counts."""

import copy
import functools
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType

import torch
from torch import Tensor

from verify.model.target import Target
from verify.modes.active import synchronize
from verify.modes.device import current_mode, device_name
from verify.modes.exceptions import is_driver_error, summary
from verify.timing.decoder import Decoder, Dimensions, ops_of
from verify.timing.job import PEERS, Job, Piece, Timed, Untimed
from verify.timing.measure import WrongResult, starting
from verify.timing.stopwatch import by_wall_clock
from verify.timing.tasks import explained
from verify.timing.tasks import machine as machine  # a task of every worker
from verify.timing.timings import EMULATED, Benchmark, stats_of

Step = Callable[[], dict[str, Tensor]]

_DTYPE, _PAGE_SIZE = "bfloat16", 16
_ERROR_ALLOWED = 2  # times torch's own


@dataclass(frozen=True)
class _Scale:
    model: Dimensions
    tokens: tuple[tuple[int, int], ...]  # of each piece: its sequences, and their length
    rounds: int
    calls: tuple[int, ...]  # of each piece, in a round


_SCALES = {
    "gpu": _Scale(Dimensions(2048, 5632, 4, 16, 4, 32000), ((4, 2048), (8, 1024)), rounds=15, calls=(3, 20)),
    "cpu": _Scale(Dimensions(32, 48, 1, 2, 1, 40), ((2, 8), (2, 32)), rounds=3, calls=(1, 1)),
}


def _drawn(*shape: int) -> Tensor:
    """The same on every call, and exact in bfloat16."""
    generator = torch.Generator(device_name()).manual_seed(0)
    return torch.randn(shape, device=device_name(), generator=generator).bfloat16()


def _tokens(model: Decoder, *shape: int) -> Tensor:
    generator = torch.Generator(device_name()).manual_seed(0)
    return torch.randint(model.size.vocabulary, shape, device=device_name(), generator=generator)


def _training(model: Decoder, sequences: int, length: int, compiled: bool) -> Step:
    tokens, parameters = _tokens(model, sequences, length + 1), dict(model.named_parameters())
    given, following = tokens[:, :-1].contiguous(), tokens[:, 1:].flatten()

    def loss_of() -> Tensor:
        return model.ops.cross_entropy(model(given).flatten(0, 1), following)

    forward = torch.compile(loss_of, dynamic=False) if compiled else loss_of
    names = [f"the gradient of {name}" for name in parameters]

    def step() -> dict[str, Tensor]:
        loss = forward()
        gradients = torch.autograd.grad(loss, list(parameters.values()))
        return {"the loss": loss.detach(), **dict(zip(names, gradients, strict=True))}

    return step


def _decoding(model: Decoder, sequences: int, length: int, compiled: bool) -> Step:
    size, tokens, ops = model.size, _tokens(model, sequences, 1), model.ops
    drawn = _drawn(size.layers, 2, sequences, length, size.kv_heads, size.head_size).to(model.embedding.weight.dtype)
    caches = [[each.clone() for each in layer] for layer in drawn]
    pages = [[each.view(-1, _PAGE_SIZE, *each.shape[2:]) for each in layer] for layer in caches]
    table = torch.arange(sequences * length // _PAGE_SIZE, dtype=torch.int32, device=tokens.device).view(sequences, -1)
    lengths, is_paged = table.new_full([sequences], length), isinstance(ops, ModuleType)  # a backend, not torch

    def attend(layer: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        keys, values = caches[layer]
        keys[:, -1:], values[:, -1:] = key, value
        if is_paged:
            return ops.paged_attention(query[:, 0], *pages[layer], table, lengths)[:, None]
        return ops.attention(*[each.transpose(1, 2) for each in (query, keys, values)], enable_gqa=True).transpose(1, 2)

    def step() -> dict[str, Tensor]:
        return {"the logits": model(tokens, length - 1, attend)}

    return torch.no_grad()(torch.compile(step, dynamic=False) if compiled else step)


_STEPS = {"training": _training, "decoding": _decoding}


@functools.cache
def _torch_model() -> Decoder:
    torch.manual_seed(0)
    with torch.device(device_name()):
        return Decoder(ops_of("torch"), _SCALES[current_mode()].model).bfloat16()


def _step_of(model: Decoder, piece: Piece, compiled: bool = False) -> Step:
    sequences, length = _SCALES[current_mode()].tokens[piece.size]
    return list(_STEPS.values())[piece.size](model, sequences, length, compiled)


@functools.cache
def _started(piece: Piece, contestant: str) -> Step:
    """Of a backend or a peer, once it has compiled all that it needs. They share the parameters."""
    model, is_peer = copy.copy(_torch_model()), contestant in PEERS
    if not is_peer:
        model.ops = ops_of(contestant)
    with starting(is_peer):
        step = _step_of(model, piece, compiled=contestant == "compile")
        step()
    return step


def _require_right(piece: Piece, step: Step, when: str) -> None:
    eager = _started(piece, "eager")
    with starting(peer=True):
        exact, native = _step_of(copy.deepcopy(_torch_model()).float(), piece)(), eager()
    with starting(peer=False):
        got = step()
    for name, truth in exact.items():
        error, of_torch = (float((each[name].float() - truth).norm() / truth.norm()) for each in (got, native))
        if not error <= _ERROR_ALLOWED * max(of_torch, torch.finfo(torch.bfloat16).eps):
            raise WrongResult(f"{when} timing, {name} is off by {error:.1%} of its norm, and torch's by {of_torch:.1%}")


def _in_turns(steps: dict[str, Step], rounds: int, calls: int) -> dict[str, list[float]]:
    def turn(step: Step) -> None:
        for _ in range(calls):
            step()
        synchronize()

    seconds: dict[str, list[float]] = {name: [] for name in steps}
    synchronize()
    for _ in range(rounds):
        for name, step in steps.items():
            seconds[name] += [each / calls for each in by_wall_clock(functools.partial(turn, step), 1)]
    return seconds


def _peer_steps(job: Job, piece: Piece) -> tuple[dict[str, Step], list[str]]:
    """And why any is missing, which is no fault of the kernels."""
    steps, gaps = {}, []
    for peer in job.peers:
        try:
            if peer == "eager" or current_mode() == "gpu":
                steps[peer] = _started(piece, peer)
        except Exception as error:
            if is_driver_error(error):
                raise
            gaps.append(f"{peer} as a peer: it raised {summary(error)}")
    return steps, gaps


def benchmark(job: Job, piece: Piece, target: Target) -> Benchmark:
    scale, own = _SCALES[current_mode()], _started(piece, target.backend)
    _require_right(piece, own, "before")
    peers, gaps = _peer_steps(job, piece)
    with starting(peer=True):
        seconds = _in_turns({target.backend: own} | peers, scale.rounds, scale.calls[piece.size])
    _require_right(piece, own, "after")
    samples, family = seconds.pop(target.backend), f"{target.op}-{piece.label}"
    info = {
        **{"target": target.name, "group": family, "series": f"{target.op}: {piece.label}", "pass": "step"},
        "clock": "wall" if current_mode() == "gpu" else EMULATED,
        "bytes": sum(each.nbytes for each in _torch_model().parameters()),
        "not_checked": gaps,
        **{peer: {"seconds": statistics.median(theirs)} for peer, theirs in seconds.items()},
    }
    if "eager" in seconds and current_mode() == "gpu":  # hosts differ in speed, far more than cards do
        ratios = stats_of(ours / theirs for ours, theirs in zip(samples, seconds["eager"], strict=True))
        info["yardstick"] = {"name": "torch eager", "cost": ratios["median"], "iqr": ratios["iqr"]}
    return Benchmark(piece.name(target), stats_of(samples), info)


def pieces(job: Job) -> list[Piece]:
    if job.options.dtypes and _DTYPE not in job.options.dtypes:
        return []
    dtype = _DTYPE if current_mode() == "gpu" else f"{_DTYPE}-{EMULATED}"
    sizes = zip(_STEPS, _SCALES[current_mode()].tokens, strict=True)
    return [
        Piece(index, f"{sequences}x{length}-{dtype}-{name}", backward=False, only_plotted=False)
        for index, (name, (sequences, length)) in enumerate(sizes)
    ]


def build(job: Job, piece: Piece) -> Untimed | None:
    try:
        explained(False, lambda: (_peer_steps(job, piece), [_started(piece, each.backend) for each in job.targets]))
    except Untimed as untimed:
        return untimed
    torch.cuda.empty_cache()
    return None


def time(job: Job, piece: Piece, target: Target) -> Timed:
    try:
        return explained(False, lambda: benchmark(job, piece, target))
    except Untimed as untimed:
        return untimed
