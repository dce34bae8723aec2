"""The sizes that the cases of the fixed list are cut to."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass

from verify.inputs.kinds.base import TensorKind
from verify.inputs.shapes import BATCH, names_in
from verify.inputs.signature import Overload, Signature
from verify.model.case import BATCH_AXES, Case
from verify.model.plan import Experiment

Listed = Iterable[Case | Experiment]  # a bare case gets the plain plan

# A size for each axis in turn.
SMALL = (5, 7, 3, 6, 4, 2)
ROUND = (32, 64, 16, 8, 8, 8)
RAGGED = (67, 131, 37, 9, 5, 3)
UNEVEN = (9, 11, 13, 10, 3, 2)
MOST_PLAIN = 2**17 + 2**14  # elements


@dataclass(frozen=True)
class Sizer:
    """Makes the cases of one form."""

    signature: Signature
    form: int
    max_elements: int

    @property
    def overload(self) -> Overload:
        return self.signature.overloads[self.form]

    @property
    def axes(self) -> list[str]:
        return [*BATCH_AXES[: self.overload.batched], *self.overload.names]

    @property
    def tensors(self) -> list[list[str]]:
        """The free axes of each tensor, outermost first."""
        kinds = [slot.kind for slot in self.overload.slots if isinstance(slot.kind, TensorKind)]
        named = [[BATCH_AXES[:1] if axis == BATCH else names_in(axis) for axis in kind.axes] for kind in kinds]
        return [[name for names in axes for name in names if self._is_free(name)] for axes in named]

    def _is_free(self, name: str) -> bool:
        allowed = self.overload.range_of(name)
        return allowed.min != allowed.max

    @property
    def row_axes(self) -> list[str]:
        """Those that come last in some tensor."""
        return list(dict.fromkeys(axes[-1] for axes in self.tensors if axes))

    @property
    def outer_axes(self) -> set[str]:
        """Those in which several tensors are stacks of matrices, as the batch and the heads of attention are."""
        stacked = [name for axes in self.tensors for name in axes[:-2]]
        inner = {name for axes in self.tensors for name in axes[-2:]}
        return {name for name in stacked if stacked.count(name) > 1} - inner

    def sized(self, pattern: tuple[int, ...], rank: int = 1) -> Case:
        names = (*BATCH_AXES[:rank], *self.overload.names) if self.overload.batched else self.overload.names
        case = self.signature.blank(self.form).with_sizes(dict(zip(names, itertools.cycle(pattern))))
        case = self.signature.capped(case.with_tensors(grad=True), self.max_elements)
        return self._with_tails(case) if pattern in (RAGGED, UNEVEN) else case

    def _with_tails(self, case: Case) -> Case:
        """An axis that is held up at its least size, which is often round, becomes odd if it may."""
        ranges = {name: self.overload.range_of(name) for name in case.sizes}
        odd = {name: size | 1 for name, size in case.axes if size == ranges[name].min}
        allowed = {name: size for name, size in odd.items() if ranges[name].nearest(size) == size}
        return self.signature.resolve(case.resized(allowed))

    def along(self, name: str, size: int, others: int, room: int = MOST_PLAIN) -> Case:
        case = self.sized((others,))
        return self.signature.capped(case.resized({name: size}), max(4 * size, room), keep=name)
