"""Recognises offsets and counts among example tensors, and whatever repeats what they say."""

import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from verify.inputs.infer.axes import Axis
from verify.inputs.infer.probing import ByName, prober_for
from verify.inputs.kinds.base import Kind
from verify.inputs.kinds.following import Longest, Respelled
from verify.inputs.kinds.segments import Segments, Spelling, lengths_in, spelled_as
from verify.model.dtypes import dtype_name
from verify.torch_private import tree_leaves

_SPELLINGS: tuple[Spelling, ...] = ("offsets", "ends", "counts")  # those that give every length, the plainest first
_LEAST_TOTAL = 4


@dataclass(frozen=True)
class Cut:
    """An argument that cuts some axes into segments."""

    spelling: Spelling
    lengths: tuple[int, ...]
    axes: tuple[Axis, ...]
    source: str = ""  # an earlier argument that says the same


def _rows_of_integers(values: Mapping[str, Any]) -> dict[str, list[int]]:
    tensors = {name: x for name, x in values.items() if isinstance(x, torch.Tensor) and x.ndim == 1 and not x.is_meta}
    return {name: x.tolist() for name, x in tensors.items() if not x.is_floating_point() and x.dtype != torch.bool}


def _axes_of_size(values: Mapping[str, Any], size: int, but: str) -> tuple[Axis, ...]:
    """The outermost such axes: tokens come before the heads that happen to be as many."""
    tensors = {name: x for name, x in values.items() if isinstance(x, torch.Tensor) and name != but}
    found = [(name, x.shape.index(size)) for name, x in tensors.items() if size in x.shape]
    longest = {name for name, _ in found if max(tensors[name].shape) == size}
    outermost = min((dim for _, dim in found), default=0)
    return tuple((name, dim) for name, dim in found if dim == outermost or name in longest)


def _cut(name: str, row: list[int], values: Mapping[str, Any]) -> Cut | None:
    if len(row) > 1:
        for spelling in _SPELLINGS:
            lengths = lengths_in(row, spelling)
            total = int(lengths.sum())
            is_cut = (lengths >= 0).all() and (spelling != "offsets" or row[0] == 0) and total >= _LEAST_TOTAL
            # With as many elements as it cuts, it is more likely an index for each.
            if is_cut and total not in (len(row), len(row) - 1) and (axes := _axes_of_size(values, total, but=name)):
                return Cut(spelling, tuple(lengths.tolist()), axes)
    return None


def _is_blind_to(call: ByName, values: Mapping[str, Any], tails: Mapping[Axis, int]) -> bool:
    """Whether the reference neither reads nor writes these axes from these positions on."""

    def tail(tensors: Mapping[str, Any], name: str, dim: int) -> torch.Tensor:
        return tensors[name].movedim(dim, 0)[tails[name, dim] :]

    def watched(given: Mapping[str, Any], disturbed: bool) -> list[torch.Tensor]:
        if disturbed:
            for name, dim in tails:
                part = tail(given, name, dim)
                part.copy_(part * -9 + 1 if part.is_floating_point() else torch.zeros_like(part))
        before = {axis: tail(given, *axis).clone() for axis in tails}
        results = [x.clone() for x in tree_leaves(call(given)) if torch.is_tensor(x)]
        results += [torch.tensor(disturbed) for axis in tails if not tail(given, *axis).equal(before[axis])]
        for axis in tails:
            tail(given, *axis).zero_()
        return [x.double().nan_to_num() for x in (*results, *given.values()) if torch.is_tensor(x)]

    probers = [prober_for(functools.partial(watched, disturbed=each), values, {}, real=True) for each in (False, True)]
    if probers[0] is None or probers[1] is None:
        return False
    return all(map(torch.equal, probers[0].result({}), probers[1].result({})))


@dataclass
class Cuts:
    by_name: dict[str, Cut] = field(default_factory=dict)
    longest: dict[str, str] = field(default_factory=dict)  # an int argument, and whose longest segment it is

    def placeholders(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """The examples, with one element for each segment, so that this count can be tied to other axes."""
        kept = {name: value for name, value in values.items() if name not in self.longest}
        return kept | {name: values[name].new_zeros(len(cut.lengths)) for name, cut in self.by_name.items()}

    def around(self, call: ByName) -> ByName:
        """The reference, given placeholders of any length: each becomes even segments of its axis."""

        def call_with_segments(values: Mapping[str, Any]) -> Any:
            made, lengths = dict(values), {}
            for name, cut in self.by_name.items():
                count, total = len(values[name]), values[cut.axes[0][0]].shape[cut.axes[0][1]]
                lengths[name] = np.diff(np.arange(count + 1) * total // count)
                elements = torch.from_numpy(spelled_as(lengths[name], cut.spelling))
                made[name] = elements.to("cpu" if values[name].is_meta else values[name].device, values[name].dtype)
            return call(made | {name: int(lengths[source].max()) for name, source in self.longest.items()})

        return call_with_segments if self.by_name else call

    def add_up_by_chance(self, call: ByName, values: Mapping[str, Any]) -> bool:
        """Indices and lengths may add up as counts do. Unlike counts, they reach no further than the largest."""
        if any(cut.spelling != "counts" for cut in self.by_name.values()):
            return False
        cuts = [cut for cut in self.by_name.values() if max(cut.lengths) < sum(cut.lengths)]
        tails = {axis: min(max(cut.lengths) + 1, sum(cut.lengths) - 1) for cut in cuts for axis in cut.axes}
        return bool(tails) and _is_blind_to(call, values, tails)

    def tied_axes(self) -> Iterator[frozenset[Axis]]:
        for name, cut in self.by_name.items():
            yield frozenset(cut.axes)
            yield frozenset({(name, 0), (cut.source or name, 0)})

    def kinds(self, values: Mapping[str, Any], expressions: Mapping[str, list[str]]) -> dict[str, Kind]:
        kinds: dict[str, Kind] = {name: Longest(source) for name, source in self.longest.items()}
        for name, cut in self.by_name.items():
            count, dtype = expressions[name][0], dtype_name(values[name].dtype)
            if cut.spelling == "offsets":
                count = str(int(count) + 1) if count.isdigit() else f"{count}+1"
            if cut.source:
                kinds[name] = Respelled((count,), dtype, cut.spelling, cut.source, self.by_name[cut.source].spelling)
            else:
                kinds[name] = Segments((count,), expressions[cut.axes[0][0]][cut.axes[0][1]], cut.spelling, dtype)
        return kinds


def find_cuts(values: Mapping[str, Any]) -> Cuts:
    cuts, rows = Cuts(), _rows_of_integers(values)
    for name, row in rows.items():
        if name not in cuts.by_name and (cut := _cut(name, row, values)):
            cuts.by_name[name] = cut
            for other, spelling in ((other, spelling) for other in rows for spelling in (*_SPELLINGS, "starts")):
                if other not in cuts.by_name and rows[other] == spelled_as(cut.lengths, spelling).tolist():
                    cuts.by_name[other] = Cut(spelling, cut.lengths, cut.axes, source=name)
    for name, value in values.items():
        matching = [source for source, cut in cuts.by_name.items() if type(value) is int and max(cut.lengths) == value]
        if matching and (value >= _LEAST_TOTAL or "max" in name.lower()):
            # With the same example for queries and keys, one is the source of both.
            cuts.longest[name] = cuts.by_name[matching[0]].source or matching[0]
    return cuts
