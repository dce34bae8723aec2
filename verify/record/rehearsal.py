"""Runs a drafted file at small sizes, for what no record shows: what it writes, and which sizes it takes."""

import contextlib
import math
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch

from verify.inputs.describe import describe
from verify.inputs.forms import Form
from verify.inputs.kinds.base import NoSuchInput
from verify.inputs.ranges import SizeRange
from verify.model.case import Case
from verify.modes import observation, triton
from verify.modes.active import running_kernels, synchronize
from verify.modes.device import device_name
from verify.modes.exceptions import summary
from verify.modes.memory.allocations import UNWRITTEN
from verify.modes.observation import Conditions, Observation, observing
from verify.modes.triton import adapter
from verify.problem.callee import Callee, returned
from verify.problem.definition import size_ranges
from verify.problem.importing import import_file
from verify.torch_private import Op, OpMode, name_of

Made = tuple[Mapping[str, int], str]  # the sizes and the dtype of a recorded call
_CAPS = (2**13, 2**17, 2**22)  # elements
_STEPS = (2, 4, 8, 16, 32, 64, 128, 256)


@dataclass
class Rehearsed:
    ranges: dict[str, SizeRange] = field(default_factory=dict)
    unusable: dict[int, str] = field(default_factory=dict)  # forms, and what they raised
    reference_raised: str = ""
    changed: set[str] = field(default_factory=set)  # by the kernel
    meant: set[str] = field(default_factory=set)  # those of them whose new contents can be judged
    declined: set[str] = field(default_factory=set)  # they require a gradient, and its backward pass gives none
    uses_tf32: bool = False


class _Zeroing(OpMode):
    """What a skipped launch would have written may be used as a size or an index."""

    def handle(self, op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        result = op(*args, **kwargs)
        return result.zero_() if name_of(op) in UNWRITTEN and not result.is_floating_point() else result


@contextlib.contextmanager
def _launching_nothing() -> Iterator[None]:
    skipping = Observation(Conditions(config=0, sanitize=False), partial=True)
    with adapter.patched([(adapter.JITFunction, "run", lambda *args, **kwargs: None)]), observing(skipping):
        yield


class _Stage:
    def __init__(self, module: Any, call: Mapping[str, Any], ranges: Mapping[str, SizeRange], made: Made):
        sizes, dtype = made
        self.kernel, self.dtypes = Callee(module.kernel), module.dtypes
        self.reference = Callee(module.reference) if callable(module.reference) else None
        self.ranges = {name: allowed for name, allowed in ranges.items() if name in sizes}
        self.inputs = describe([Form((), call, sizes=self.ranges)], self.dtypes)
        self.signature, self.declined = self.inputs.signature, set[str]()
        self.recorded = self.signature.resolve(replace(self.signature.blank(), dtype=dtype).with_sizes(sizes))

    def _values(self, case: Case) -> dict[str, Any]:
        values = self.inputs.values(case, device_name())
        return {name: x.requires_grad_() if case.argument(name).grad else x for name, x in values.items()}

    def raised_by(self, callee: Callee, case: Case) -> str:
        try:
            values = self._values(case)
            with (
                _launching_nothing(),
                torch.no_grad(),
                _Zeroing() if callee is self.kernel else contextlib.nullcontext(),
            ):
                callee(self.signature.slots(case), values)
        except Exception as error:
            return summary(error)
        return ""

    def changed_by(self, callee: Callee, case: Case) -> set[str]:
        """Forward or backward. Whatever else goes wrong is for the check to find."""
        try:
            values = self._values(case := self.signature.resolve(case.with_tensors(grad=True)))
        except NoSuchInput:
            return set()
        handed = {name: x.clone() if torch.is_tensor(x) else x for name, x in values.items()}
        with contextlib.suppress(Exception), observing(Observation(Conditions(budget=5.0, config=0))):
            outputs = returned(callee(self.signature.slots(case), handed)).values()
            if live := [each for each in outputs if each.requires_grad]:
                with contextlib.suppress(NotImplementedError):  # then it gives none
                    torch.autograd.backward(live, [torch.randn_like(each) for each in live])
                self.declined = {x.name for x in case.tensors if x.grad and values[x.name].grad is None}
        synchronize()
        return {name for name, x in values.items() if torch.is_tensor(x) and not _same(x, handed[name])}


def _same(first: torch.Tensor, second: torch.Tensor) -> bool:
    return first.shape == second.shape and first.double().nan_to_num().equal(second.double().nan_to_num())


def _taken(takes: Callable[[int], bool], size: int, allowed: SizeRange, seen: Sequence[int]) -> SizeRange:
    """The widest range that holds every recorded size, and whose next size after `size` is taken."""
    common = math.gcd(size, *seen)
    for step in (step for step in (allowed.multiple_of, *_STEPS) if common % step == 0 == step % allowed.multiple_of):
        if takes(size + step if (size + step).bit_count() > 1 else size + 2 * step):
            return replace(allowed, multiple_of=step)
    if all(each.bit_count() == 1 for each in (size, *seen)) and (takes(2 * size) or len(set(seen)) > 1):
        return replace(allowed, min=min(size, *seen), power_of_two=True)
    return SizeRange(min(seen), min(seen)) if len(set(seen)) == 1 else replace(allowed, multiple_of=common)


def _learn_sizes(stage: _Stage, case: Case, seen: Mapping[str, Sequence[int]], found: Rehearsed) -> None:
    """The reference sets the domain. With none, the Python around the launches does."""
    for name, size in case.axes:
        allowed = found.ranges.get(name, stage.ranges.get(name, SizeRange()))

        def takes(other: int, name: str = name) -> bool:
            free = stage.signature.with_ranges({name: SizeRange()})
            return not stage.raised_by(stage.reference or stage.kernel, free.resolve(case.resized({name: other})))

        if allowed.min != allowed.max and not allowed.power_of_two:
            allowed = _taken(takes, size, allowed, seen[name])
            least = allowed.nearest(1)
            while least < min(size, *seen[name]) and not takes(least):
                least = allowed.nearest(2 * least)
                allowed = replace(allowed, min=min(least, size, *seen[name]))
            found.ranges[name] = allowed


def _rehearse(stage: _Stage, index: int, seen: Mapping[str, Sequence[int]], found: Rehearsed) -> None:
    errors = ["", ""]
    for case in dict.fromkeys(stage.signature.capped(stage.recorded, cap) for cap in _CAPS):
        errors = [stage.raised_by(callee, case) if callee else "" for callee in (stage.kernel, stage.reference)]
        if not any(errors):
            break
    if errors[0]:
        found.unusable[index] = errors[0]
    elif errors[1]:
        found.reference_raised = errors[1]
    else:
        if case.elements <= _CAPS[-1]:
            _learn_sizes(stage, case, seen, found)
        with triton.recording() as launches:
            changed = stage.changed_by(stage.kernel, case)
        found.uses_tf32 |= any(map(triton.rounds_to_tf32, launches))
        found.changed |= changed
        found.declined |= stage.declined
        if changed and stage.reference:
            found.meant |= changed & stage.changed_by(stage.reference, case)
        elif changed:
            with_gradients = stage.signature.resolve(case.with_tensors(grad=True))
            found.meant |= {name for name in changed if not with_gradients.argument(name).grad}


def rehearse(path: Path, made: Sequence[Made], seen: Mapping[str, Sequence[int]]) -> Rehearsed:
    """`made` has a call for each form, and `seen` every recorded size of each axis."""
    found = Rehearsed()
    with warnings.catch_warnings(action="ignore"), running_kernels():
        module = import_file(path)
        ranges = size_ranges(getattr(module, "sizes", {}))
        for index, call in enumerate(module.calls):
            _rehearse(_Stage(module, call, ranges | found.ranges, made[index]), index, seen, found)
        observation.lacked.clear()
    return found
