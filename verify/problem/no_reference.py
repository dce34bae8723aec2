"""`reference="self"`: the kernel on contiguous inputs stands in for a reference, in float32 where it takes that."""

import itertools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from verify.errors import raise_if_out_of_memory
from verify.inputs.kinds.base import TensorKind
from verify.inputs.signature import Slot
from verify.modes.device import current_device
from verify.modes.exceptions import is_driver_error
from verify.modes.memory.allocations import Allocations
from verify.modes.memory.placement import FINITE_POISON, Placement
from verify.oracle.tape.recorder import running_a_kernel
from verify.problem.callee import Callee
from verify.torch_private import tree_leaves, tree_map

SELF = "self"
_HALF_TYPES = (torch.float16, torch.bfloat16)


def _in_the_dtype_of(narrow: Any, wide: Any) -> Any:
    is_widened = torch.is_tensor(narrow) and torch.is_tensor(wide) and narrow.shape == wide.shape
    return wide.to(narrow.dtype) if is_widened else narrow


@dataclass(frozen=True)
class OwnReference(Callee):
    takes_float32: bool = False

    def _call(self, slots: Sequence[Slot], values: Mapping[str, Any]) -> Any:
        """What it never writes holds other poison than in the call under test."""
        allocations = Allocations([], Placement(FINITE_POISON, guard_start=True), not current_device().is_emulated)
        with running_a_kernel(), self.patches.applied(), allocations:
            return super().__call__(slots, values)

    def __call__(self, slots: Sequence[Slot], values: Mapping[str, Any]) -> Any:
        following = (slot.name for slot in slots if isinstance(slot.kind, TensorKind) and slot.kind.dtype is None)
        wide = {name: values[name].float() for name in following if values[name].dtype in _HALF_TYPES}
        if not wide or not self.takes_float32 or any(slot.is_written for slot in slots):
            return self._call(slots, values)
        narrow = self._call(slots, values)
        try:
            return tree_map(_in_the_dtype_of, narrow, self._call(slots, {**values, **wide}))
        except Exception as error:  # it refuses float32 here, which the cases in float32 will show
            raise_if_out_of_memory(error)
            if is_driver_error(error):
                raise
            return narrow


def own_reference(kernel: Callee, dtypes: Collection[str]) -> OwnReference:
    return OwnReference(**vars(kernel), takes_float32="float32" in dtypes)


def _relations(shapes: Sequence[torch.Size]) -> Iterator[tuple[tuple[int, int], tuple[int, int], float, int]]:
    """Pairs of axes, with the factor and the excess that lead from the first to the second."""
    axes = [(place, dim) for place, shape in enumerate(shapes) for dim in range(len(shape))]
    for first, second in itertools.permutations(axes, 2):
        size, other = shapes[first[0]][first[1]], shapes[second[0]][second[1]]
        if size == other:
            yield first, second, 1, 0
        elif size > 1 and other > 1 and other not in shapes[first[0]]:
            if other % size == 0 or size % other == 0:
                yield first, second, other / size, 0
            if abs(other - size) == 1:
                yield first, second, 1, other - size


def guessed_domain(written: Any, pinned: Collection[int]) -> Callable[..., None]:
    """For inference to ask, with no reference. It takes sizes that keep every relation which the examples have.

    Sizes in `pinned` stay. So do all, if a tensor of integers may point into another.
    """
    examples = [leaf for leaf in tree_leaves(written) if torch.is_tensor(leaf)]
    stated = [example.shape for example in examples]
    has_integers = any(not x.is_floating_point() and x.dtype != torch.bool for x in examples)
    relations = list(_relations(stated))

    def takes(*args: Any, **kwargs: Any) -> None:
        shapes = [leaf.shape for leaf in tree_leaves((args, kwargs)) if torch.is_tensor(leaf)]
        sizes = zip(itertools.chain(*stated), itertools.chain(*shapes), strict=True)
        has_moved = any(was != now and (has_integers or was in pinned) for was, now in sizes)
        if has_moved or any(shapes[a][i] * times + plus != shapes[b][j] for (a, i), (b, j), times, plus in relations):
            raise ValueError("the kernel may count on these sizes")

    return takes
