"""What this GPU can do at best, measured in the same run, and how near to it some work comes."""

import functools
import math
import statistics
from dataclasses import dataclass
from typing import Any

import torch

from verify.modes.device import current_mode
from verify.ops.common.dispatch import scaled_mm
from verify.oracle.formats import coarsest
from verify.timing import stopwatch
from verify.timing.changes import COPY, READ
from verify.timing.work import TimedCall, Work
from verify.torch_private import Op, OpMode, name_of

_COPIED = 2**29  # bytes
_SIDE = 4096
_COMPUTE_BOUND_FROM = 16  # operations for each byte
_READING_FROM = 16  # bytes for each that is written
_HOST = 5e-5
_FP8 = torch.float8_e4m3fn


@dataclass(frozen=True)
class Ceiling:
    """A device copy, or with a dtype torch's matrix product in it."""

    dtype: torch.dtype | None = None
    only_reads: bool = False  # in place of the copy

    @property
    def name(self) -> str:
        if self.dtype is None:
            return READ if self.only_reads else COPY
        return f"torch's matmul in {str(self.dtype).removeprefix('torch.')}"

    def action(self) -> tuple[stopwatch.Action, int]:
        """And the bytes that it reads and writes, or its operations."""
        if self.dtype is None:
            source = torch.empty(_copied_bytes() // 4, device="cuda").fill_(1.2345)
            if self.only_reads:
                return functools.partial(torch.dot, source, source.clone()), 2 * source.nbytes
            return functools.partial(torch.empty_like(source).copy_, source), 2 * source.nbytes
        # Zeros would draw less power and run faster.
        drawn = torch.float32 if self.dtype is _FP8 else self.dtype
        generator = torch.Generator("cuda")
        a, b = torch.randn(2, _SIDE, _SIDE, dtype=drawn, device="cuda", generator=generator).to(self.dtype)
        if self.dtype is _FP8:
            one = torch.ones((), device="cuda")
            return functools.partial(scaled_mm, a, b.t(), one, one, out_dtype=torch.bfloat16), 2 * _SIDE**3
        return functools.partial(torch.matmul, a, b), 2 * _SIDE**3


@functools.cache
def _copied_bytes() -> int:
    return min(_COPIED, torch.cuda.mem_get_info()[0] // 8)


@functools.cache
def rate_of(ceiling: Ceiling) -> float:
    action, amount = ceiling.action()
    return amount / statistics.median(stopwatch.by_events([action], _HOST))


def _attention_flops(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor) -> int:
    return 2 * math.prod(query.shape[:-1]) * key.shape[-2] * (query.shape[-1] + value.shape[-1])


def _flops_in(op: Op, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any) -> int:
    """Torch's own formulas refuse grouped heads, and count the gradient of a grouped weight as a full one's."""
    name = name_of(op)
    if name.startswith("_scaled_dot_product"):
        return _attention_flops(*args[1:4]) * 5 // 2 if name.endswith("backward") else _attention_flops(*args[:3])
    if name == "convolution_backward":
        grad, x, weight, is_transposed, wanted = *args[:3], args[7], args[10]
        return 2 * (x if is_transposed else grad).numel() * math.prod(weight.shape[1:]) * sum(wanted[:2])
    if "mm" not in name and "conv" not in name:
        return 0
    from torch.utils.flop_counter import flop_registry  # it imports Triton

    formula = flop_registry.get(op.overloadpacket)
    return formula(*args, **kwargs, out_val=result) if formula else 0


class _Counting(OpMode):
    flops = 0

    def handle(self, op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        result = op(*args, **kwargs)
        self.flops += _flops_in(op, args, kwargs, result)
        return result


def flops_of(work: Work) -> int:
    """Of matrix products, convolutions and attention."""
    if work.flops is not None:
        return work.flops
    call = TimedCall(work, work.candidate.problem.reference)
    with _Counting() as counting:
        call()
    return counting.flops


def ceiling_of(work: Work, flops: int, traffic: int) -> Ceiling:
    if flops <= _COMPUTE_BOUND_FROM * traffic:
        return Ceiling()
    dtypes = [value.dtype for value in work.values.values() if torch.is_tensor(value)]
    if dtypes.count(_FP8) > 1 and current_mode() == "gpu" and torch.cuda.get_device_capability() >= (8, 9):
        return Ceiling(_FP8)
    return Ceiling(coarsest(dtypes or [torch.float32]))


def yardstick_of(ceiling: Ceiling, written: int, traffic: int) -> Ceiling:
    """Two H200s that copy equally fast can differ by 3% in work that only reads."""
    return Ceiling(only_reads=True) if ceiling.dtype is None and _READING_FROM * written < traffic else ceiling


def beside(ceiling: Ceiling, replay: stopwatch.Action, calls: int) -> dict[str, Any]:
    """A call's cost: the bytes or operations that the ceiling gets through in its time, on a card in the same state."""
    action, amount = ceiling.action()
    ratios = [ratio * amount / calls for ratio in stopwatch.in_turns(replay, action)]
    low, middle, high = statistics.quantiles(ratios, n=4, method="inclusive")
    return {"name": ceiling.name, "cost": middle, "iqr": high - low}


def rates(ceiling: Ceiling, flops: int, seconds: float, traffic: int) -> dict[str, Any]:
    amount, scale, unit = (traffic, 1e9, "GB/s") if ceiling.dtype is None else (flops, 1e12, "TFLOP/s")
    rate, best = amount / scale / seconds, rate_of(ceiling) / scale
    return {"flops": flops, "rate": rate, "unit": unit, "ceiling": best, "share": rate / best}
