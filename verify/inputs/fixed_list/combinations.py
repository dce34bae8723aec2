"""Size classes, dtypes and options together, since each combination may have a kernel of its own."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

from verify.inputs.fixed_list.covering import Row, covering_rows
from verify.inputs.fixed_list.sizing import RAGGED, ROUND, SMALL, UNEVEN, Listed, Sizer
from verify.inputs.kinds import floats
from verify.model.case import Case
from verify.model.layouts import Layout
from verify.model.plan import Experiment, Extra, Plan, plan_with

_FEW = 64  # combinations, which are then all tried
_FEW_IN_A_FURTHER_FORM = 6
_SIZE_CLASS, _DTYPE, _FIRST_OPTION = range(3)  # the factors
_SMALL, _ROUND, _RAGGED = range(3)  # the first size classes
_WHOLE_TILES, _MODEL_WIDTH = 128, 4096


def _size_classes(sizer: Sizer) -> list[Case]:
    classes = [sizer.sized(SMALL), sizer.sized(ROUND), sizer.sized(RAGGED)]
    if sizer.form == 0 and sizer.row_axes:
        tiled = {name: _WHOLE_TILES for axes in sizer.tensors for name in axes[-2:]}
        classes.append(sizer.signature.capped(sizer.sized((1,)).resized(tiled), sizer.max_elements))
        classes.append(sizer.along(sizer.row_axes[0], _MODEL_WIDTH, 2))
    return classes


class Combinations:
    """A row names a size class, a dtype, and a value of each input that has several: a flag, or an ignored index."""

    def __init__(self, sizer: Sizer) -> None:
        self.sizer, self.classes, self.dtypes = sizer, _size_classes(sizer), sizer.signature.dtypes
        inputs = zip(sizer.overload.slots, self.classes[_SMALL].args, strict=True)
        every = [[arg, *slot.kind.variants(arg)] for slot, arg in inputs]
        self.options = [values for values in every if len(values) > 1]
        self.counts = [len(self.classes), len(self.dtypes), *map(len, self.options)]

    def _with_options(self, case: Case, places: Sequence[int]) -> Case:
        for values, place in zip(self.options, places, strict=True):
            if place:
                case = case.swapping(replace(values[place], layout=case.argument(values[0].name).layout))
        return case

    def _case(self, row: Row) -> Case:
        # Forms take turns at the dtypes, so that no size class always meets the same one.
        dtype = self.dtypes[(row[_DTYPE] + self.sizer.form) % len(self.dtypes)]
        return self._with_options(replace(self.classes[row[_SIZE_CLASS]], dtype=dtype), row[_FIRST_OPTION:])

    def _groups(self) -> list[Row]:
        """Each pair of factors, and as many of them together as have few combinations."""
        factors, is_first_form = tuple(range(len(self.counts))), self.sizer.form == 0
        groups: list[Row] = [*itertools.combinations(factors, 1), *itertools.combinations(factors, 2)]
        if not is_first_form:
            groups.remove((_SIZE_CLASS, _DTYPE))
        for together in (factors, factors[_DTYPE:], factors[_FIRST_OPTION:]):
            if math.prod(self.counts[each] for each in together) <= (_FEW if is_first_form else _FEW_IN_A_FURTHER_FORM):
                return [*groups, together] if together else groups
        return groups

    def _basic_rows(self) -> dict[Row, Plan]:
        rows: dict[Row, Plan] = {}
        plainest = (0,) * len(self.options)
        for dtype in range(len(self.dtypes)):
            rows[_SMALL, dtype, *plainest] = plan_with(Extra.REPEAT)
            rows[_ROUND, dtype, *plainest] = Plan()
        for index, values in enumerate(self.options):
            for value in range(1, len(values)):
                rows[_SMALL, 0, *plainest[:index], value, *plainest[index + 1 :]] = Plan()
        return rows

    def _ragged_rows(self) -> dict[Row, Plan]:
        plainest = (0,) * len(self.options)
        last = {(_RAGGED, len(self.dtypes) - 1, *plainest): plan_with(Extra.REPEAT)}
        return last | {(_RAGGED, 0, *plainest): plan_with(Extra.REPEAT, Extra.STREAMS, Extra.GRAPH)}

    def basics(self) -> Listed:
        """Each dtype at small and at round sizes, and each option by itself."""
        yield from (Experiment(self._case(row), plan) for row, plan in self._basic_rows().items())
        if "float64" in self.dtypes:
            yield Experiment(replace(self.sizer.sized((3, 2)), dtype="float64"), plan_with(Extra.GRADCHECK))

    def the_rest(self) -> Listed:
        ragged = self._ragged_rows()
        yield from (Experiment(self._case(row), plan) for row, plan in reversed(ragged.items()))
        yield from map(self._case, covering_rows(self.counts, self._groups(), [*self._basic_rows(), *ragged]))

    def of_a_further_form(self) -> Listed:
        return map(self._case, covering_rows(self.counts, self._groups()))

    def strided(self) -> Listed:
        """Each option with strides and tails. A kernel may refuse these, so they count toward no combination."""
        uneven = self.sizer.sized(UNEVEN).with_tensors(layout=Layout.PADDED, regime=floats.NEGATIVE)
        for turn in range(max(self.counts[_FIRST_OPTION:], default=1)):
            yield self._with_options(uneven, [turn % len(values) for values in self.options])
