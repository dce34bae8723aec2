"""Stops a case before it takes more memory than there is."""

import contextlib
import itertools
import math
import time
from typing import Any

import torch

from verify.inputs.infer.probing import MATMULS
from verify.inputs.signature import Signature
from verify.model.case import Case
from verify.model.dtypes import DTYPES
from verify.model.plan import Experiment
from verify.model.remarks import Gap, Reason, gap
from verify.model.symptoms import Check
from verify.modes.device import current_device
from verify.torch_private import Op, OpMode, name_of

_SPARE_BYTES = 10 << 30  # for the comparison, and for the other workers on this GPU
_SLICES_BYTES = 8 << 30  # what the oracle holds of a large case
WAITING_BYTES = 2 << 30  # of timed calls that are judged once the card has been given back
_ORACLE_BYTES = 100  # for each element
_LONG_AXIS = 1024
_VAST = 2**25  # elements, for which the oracle takes over a gigabyte
_PATIENCE = 3.0  # seconds: a worker that has crashed holds its memory until it is gone


class TooLarge(MemoryError):
    def __init__(self, left_out: Gap) -> None:
        super().__init__(left_out)
        self.gap = left_out


def bytes_needed(signature: Signature, experiment: Experiment, asks_the_oracle: bool = True) -> float:
    """About how much device memory an experiment takes."""
    if experiment.is_large_backward:
        return math.inf
    case = experiment.case
    inputs = sum(math.prod(arg.shape or ()) * DTYPES[arg.dtype].bytes for arg in case.tensors)
    if not asks_the_oracle:
        return 3 * inputs + 4 * signature.weight(case) * DTYPES[case.dtype].bytes
    if experiment.plan.is_refilled:  # a second set of inputs and results
        inputs += inputs + signature.weight(case) * DTYPES[case.dtype].bytes
    if experiment.plan.is_large:
        return 2 * inputs + 3 * signature.weight(case) * DTYPES[case.dtype].bytes + _SLICES_BYTES
    return 6 * inputs + _ORACLE_BYTES * signature.weight(case)


def require_room_for_backward(case: Case) -> None:
    """Each input is held four times: its values, the kernel's copy and two gradients. So is a result as large."""
    if current_device().is_emulated:
        return
    sizes = [math.prod(arg.shape or ()) * getattr(torch, arg.dtype).itemsize for arg in case.tensors]
    needed = 4 * (sum(sizes) + max(sizes)) + _SPARE_BYTES
    torch.cuda.empty_cache()
    deadline = time.monotonic() + _PATIENCE
    while needed > (memory := torch.cuda.mem_get_info())[0]:
        if needed > memory[1] or time.monotonic() > deadline:
            raise TooLarge(gap(Check.LAUNCH, Reason.NO_ROOM_FOR_BACKWARD, round(needed / 1e9)))
        time.sleep(0.1)


def _elements_made(op: Op, args: tuple[Any, ...]) -> int:
    name, shapes = name_of(op), [arg.shape for arg in args if isinstance(arg, torch.Tensor)]
    if name in MATMULS:
        return math.prod(shapes[-2][:-1]) * shapes[-1][-1]
    if "scaled_dot_product" in name or "cdist" in name:
        return math.prod(shapes[0][:-1]) * shapes[1][-2]
    if name == "index" and (indices := [index for index in args[1] if index is not None]):
        kept = [size for size, index in itertools.zip_longest(shapes[0], args[1]) if index is None]
        is_by_mask = any(index.dtype == torch.bool for index in indices)
        return 0 if is_by_mask else math.prod(kept) * max(index.numel() for index in indices)
    if torch.Tag.pointwise in op.tags and shapes:
        return math.prod(
            max(shape[axis] for shape in shapes if len(shape) >= -axis) for axis in range(-max(map(len, shapes)), 0)
        )
    return 0


class _Bounded(OpMode):
    """Stops a reference before it makes a vast tensor of small inputs, as attention does of a long sequence."""

    def __init__(self, most_elements: float) -> None:
        super().__init__()
        self.most_elements = most_elements

    def handle(self, op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if _elements_made(op, args) > self.most_elements:
            raise TooLarge(gap(Check.VALUES, Reason.REFERENCE_TOO_LARGE))
        return op(*args, **kwargs)


def within_memory(signature: Signature, experiment: Experiment) -> contextlib.AbstractContextManager[Any]:
    """For the reference. A GPU says when it is out of memory. Linux hands it out, and then kills."""
    case, device = experiment.case, current_device()
    if not device.is_emulated:
        return contextlib.nullcontext()
    if experiment.plan.stated:
        return _Bounded(max(device.most_judged, case.elements))
    if case.longest_axis > _LONG_AXIS:
        return _Bounded(max(device.large_from, 4 * case.elements))
    # Short axes multiply too, as in a gather of whole pages. Sizes that the user chose are run whatever they take.
    if case.elements**2 > _VAST and case.sizes != signature.blank(case.form).sizes:
        return _Bounded(max(_VAST, 4 * signature.weight(case)))
    return contextlib.nullcontext()
