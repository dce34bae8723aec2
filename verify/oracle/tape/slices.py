"""Values that are too large to hold in float64. Each is made a box at a time, from boxes of its operands."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import Any

import torch

from verify.oracle.tape.arithmetic import Arithmetic, Tensors
from verify.oracle.tape.axes import Axes, axes_of, joining
from verify.oracle.tape.graph import Shape, results_of
from verify.oracle.tape.program import Instruction
from verify.oracle.tape.recorder import broadcast
from verify.oracle.tape.sizes import most_at_once, slice_size

Span = tuple[int, int]
Box = tuple[Span, ...]
Memo = dict[Any, Tensors]  # the parts that several readers share, while one slice is made


class Lazy:
    shape: Shape
    operands: list[Operand]
    cheap: frozenset[int]  # the axes along which a smaller box takes less work

    def part(self, box: Box, memo: Memo) -> torch.Tensor:
        raise NotImplementedError


Operand = torch.Tensor | Lazy


def whole_box(shape: Shape) -> Box:
    return tuple((0, size) for size in shape)


def _volume(box: Box) -> int:
    return math.prod(stop - start for start, stop in box)


def part(operand: Operand, box: Box, memo: Memo | None = None) -> torch.Tensor:
    if isinstance(operand, Lazy):
        return operand.part(box, {} if memo is None else memo)
    return operand[tuple(itertools.starmap(slice, box))]


def _cheap(operand: Operand) -> frozenset[int]:
    return operand.cheap if isinstance(operand, Lazy) else frozenset(range(operand.ndim))


def _cut(span: Span, count: int) -> list[Span]:
    length = max((span[1] - span[0]) // count, 1)
    return [(start, min(start + length, span[1])) for start in range(*span, length)]


def boxes_of(operand: Operand, most: int) -> Iterator[Box]:
    """They cover it, each with about `most` elements."""
    spans, volume = [[span] for span in whole_box(operand.shape)], math.prod(operand.shape)
    for axis in sorted(_cheap(operand)):
        if volume > most:
            spans[axis] = _cut(spans[axis][0], -(-volume // most))
            volume = volume // operand.shape[axis] * spans[axis][0][1]
    return itertools.product(*spans)


def bytes_held(operands: list[Operand]) -> int:
    """In float64, so without the inputs."""
    seen: dict[int, Operand] = {}
    while operands:
        if id(each := operands.pop()) not in seen:
            seen[id(each)] = each
            operands += each.operands if isinstance(each, Lazy) else ()
    wide = (x.untyped_storage() for x in seen.values() if isinstance(x, torch.Tensor) and x.dtype == torch.float64)
    return sum({storage.data_ptr(): storage.nbytes() for storage in wide}.values())


class _Computed(Lazy):
    def __init__(self, instruction: Instruction, operands: list[Operand], arithmetic: Arithmetic, axes: Axes) -> None:
        self.instruction, self.operands, self.arithmetic, self.axes = instruction, operands, arithmetic, axes
        self.shape, self.place = instruction.step.shapes[0], 0
        self.parallel = {label for labels in axes.labels for label in labels if label is not None}
        lazy = [each for each in range(len(operands)) if isinstance(operands[each], Lazy)]
        self.cheap = frozenset(x for x in self.parallel - {*axes.summed} if all(self._eases(at, x) for at in lazy))

    def _eases(self, place: int, label: int) -> bool:
        labels = self.axes.labels[place]
        return label in labels and labels.index(label) in _cheap(self.operands[place])

    def part(self, box: Box, memo: Memo) -> torch.Tensor:
        return self.parts(box, memo)[self.place]

    def parts(self, box: Box, memo: Memo) -> Tensors:
        if (results := memo.get((self.instruction, box))) is None:
            spans = {label: span for label, span in enumerate(box) if label in self.parallel}
            made = self._made(spans | {label: (0, size) for label, size in self.axes.summed.items()}, memo)
            inner = tuple((0, b - a) if label in spans else (a, b) for label, (a, b) in enumerate(box))
            results = [part(each, inner) for each in self.arithmetic.finished(self.instruction, made)]
            if self.instruction.is_shared:
                memo[self.instruction, box] = results
        return results

    def _made(self, spans: dict[int, Span], memo: Memo) -> Tensors:
        boxes = [
            tuple((0, size) if label is None else spans[label] for label, size in zip(labels, x.shape, strict=True))
            for labels, x in zip(self.axes.labels, self.operands, strict=True)
        ]
        most = slice_size(self.arithmetic.device)
        large = [place for place, box in enumerate(boxes) if _volume(box) > 2 * most]
        eased = {label: [at for at in large if self._eases(at, label)] for label, (a, b) in spans.items() if b - a > 1}
        label = max(sorted(eased), key=lambda each: len(eased[each]), default=-1)
        if not eased.get(label):
            operands = [part(operand, box, memo) for operand, box in zip(self.operands, boxes, strict=True)]
            return self.arithmetic.compute(self.instruction, operands, is_a_slice=True)
        cuts = _cut(spans[label], -(-max(_volume(boxes[place]) for place in eased[label]) // most))
        made = (self._made(spans | {label: cut}, {}) for cut in cuts)
        if label not in self.axes.summed:
            return [torch.cat(each, label) for each in zip(*made, strict=True)]
        step, total = self.instruction.step, None
        join: Any = joining(step)
        for (start, stop), (partial,) in zip(cuts, made, strict=True):
            if step.name == "mean":
                partial = partial * ((stop - start) / (spans[label][1] - spans[label][0]))
            total = partial if total is None else join(total, partial)
        assert total is not None
        return [total]


class _Viewed(Lazy):
    """Each axis runs along one axis of the operand, or along none. `starts` is where the view begins in it."""

    def __init__(self, operand: Operand, shape: Shape, starts: list[int], runs: dict[int, tuple[int, int]]) -> None:
        self.operands, self.shape, self.starts, self.runs = [operand], shape, starts, runs
        self.cheap = frozenset(a for a in range(len(shape)) if a not in runs or runs[a][0] in _cheap(operand))

    def part(self, box: Box, memo: Memo) -> torch.Tensor:
        inner = [(start, start + 1) for start in self.starts]
        for axis, (source, stride) in self.runs.items():
            start = self.starts[source]
            inner[source] = start + box[axis][0] * stride, start + (box[axis][1] - 1) * stride + 1
        made = part(self.operands[0], tuple(inner), memo)
        strides = [made.stride(self.runs[a][0]) * self.runs[a][1] if a in self.runs else 0 for a in range(len(box))]
        return made.as_strided([stop - start for start, stop in box], strides, made.storage_offset())


def _viewed(operand: Operand, view: torch.Tensor) -> Lazy | None:
    """`view` is the same view of a contiguous tensor on the meta device."""
    shape = operand.shape
    steps = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    starts = [int(view.storage_offset()) // step % size for step, size in zip(steps, shape, strict=True)]
    runs = {}
    for axis, (size, stride) in enumerate(zip(view.shape, view.stride(), strict=True)):
        if size > 1 and stride:
            source = next(each for each, step in enumerate(steps) if step <= stride and shape[each] > 1)
            if stride % steps[source] or starts[source] + (size - 1) * stride // steps[source] >= shape[source]:
                return None
            runs[axis] = source, stride // steps[source]
    is_distinct = len({source for source, _ in runs.values()}) == len(runs)
    return _Viewed(operand, tuple(view.shape), starts, runs) if is_distinct else None


def _groups(before: Shape, after: Shape) -> Iterator[tuple[list[int], list[int]]]:
    """The runs of axes that a reshape turns into each other. Axes of size 1 are in none."""
    ours, theirs = ([axis for axis, size in enumerate(shape) if size > 1] for shape in (before, after))
    while ours:
        old, new = [ours.pop(0)], [theirs.pop(0)]
        while (gap := math.prod(before[axis] for axis in old) - math.prod(after[axis] for axis in new)) != 0:
            old.append(ours.pop(0)) if gap < 0 else new.append(theirs.pop(0))
        yield old, new


class _Reshaped(Lazy):
    def __init__(self, operand: Operand, shape: Shape) -> None:
        self.operands, self.shape, self.groups = [operand], shape, list(_groups(tuple(operand.shape), shape))
        self.cheap = frozenset(axis for old, new in self.groups for axis in new if old[0] in _cheap(operand))

    def part(self, box: Box, memo: Memo) -> torch.Tensor:
        """In each group it takes the shortest run of the operand's elements that holds the box."""
        before, inner = self.operands[0].shape, list(whole_box(self.operands[0].shape))
        firsts, lengths = [], []
        for old, new in self.groups:
            first = last = 0
            for axis in new:
                first, last = first * self.shape[axis] + box[axis][0], last * self.shape[axis] + box[axis][1] - 1
            for at, axis in enumerate(old):
                step = math.prod(before[later] for later in old[at + 1 :])
                inner[axis] = first // step, last // step + 1
                first, last = first - inner[axis][0] * step, last - inner[axis][0] * step
                if last >= step:
                    break
            firsts.append(first)
            lengths.append(math.prod(inner[axis][1] - inner[axis][0] for axis in old))
        made = part(self.operands[0], tuple(inner), memo).reshape(lengths)
        strides = [0] * len(box)
        for group, (_, new) in enumerate(self.groups):
            for at, axis in enumerate(new):
                strides[axis] = made.stride(group) * math.prod(self.shape[later] for later in new[at + 1 :])
        offset = made.storage_offset() + sum(first * made.stride(group) for group, first in enumerate(firsts))
        return made.as_strided([stop - start for start, stop in box], strides, offset)


def _views(instruction: Instruction, operand: Operand) -> list[Lazy] | None:
    step = instruction.step
    if step.name in ("view", "_unsafe_view") and step.dtypes[0] == step.inputs[0].dtype:
        return [_Reshaped(operand, step.shapes[0])]
    if step.dtypes[0] != step.inputs[0].dtype or step.dtypes[0].is_complex:
        return None
    args, kwargs = step.bound([torch.empty(operand.shape, device="meta")])
    views = [_viewed(operand, view) for view in results_of(args, step.op(*args, **kwargs))]
    return [view for view in views if view is not None] if all(views) else None


def _lazily(instruction: Instruction, operands: list[Operand], arithmetic: Arithmetic) -> list[Operand] | None:
    step, most = instruction.step, most_at_once(arithmetic.device)
    tensors = [operand for operand in operands if isinstance(operand, torch.Tensor)]
    is_small = all(math.prod(shape) <= most for shape in step.shapes)
    if step.op is broadcast or step.name == "_unsafe_view" or getattr(step.op, "is_view", False):
        if tensors and (step.name not in ("view", "_unsafe_view") or tensors[0].is_contiguous()):
            return None
        views = _views(instruction, operands[0])
        return [part(x, whole_box(x.shape)) if math.prod(x.shape) <= most else x for x in views] if views else None
    is_as_given = len(tensors) == len(operands) and not any(value.is_computed for value in instruction.inputs)
    if (axes := axes_of(step)) is None or (is_as_given and step.decision):
        return None
    lazies = [_Computed(instruction, operands, arithmetic, axes) for _ in step.shapes]
    for place, lazy in enumerate(lazies):
        lazy.place = place
    return [*lazies[0].parts(whole_box(step.shapes[0]), {})] if is_small else [*lazies]


def at_full_size(instruction: Instruction, operands: list[Operand], arithmetic: Arithmetic) -> list[Operand]:
    """The results of a step with a large operand or result. If it cannot be taken in slices, it is taken whole."""
    if all(map(math.prod, instruction.step.shapes)) and (results := _lazily(instruction, operands, arithmetic)):
        return results
    whole = [part(operand, whole_box(operand.shape)) for operand in operands]
    if instruction.step.name == "write_strided":
        whole[0] = whole[0].clone()
    return [*arithmetic.finished(instruction, arithmetic.compute(instruction, whole))]
