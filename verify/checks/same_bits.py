"""On request: the same bits on every call, and the same bits for a row whatever else is in its batch."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

import torch

from verify.checks.needs import further_calls, needs
from verify.checks.run import KernelRaised, Run, Setting
from verify.checks.trial import Trial
from verify.inputs.kinds.base import TensorKind
from verify.inputs.shapes import BATCH
from verify.model.failure import Failure, Mismatch
from verify.model.layouts import Layout
from verify.model.outputs import Output
from verify.model.plan import Experiment
from verify.model.symptoms import Symptom
from verify.modes.device import current_device, device_name
from verify.oracle.formats import bits, comparable_form


def _other_bits(output: Output, got: torch.Tensor, expected: torch.Tensor) -> Mismatch | None:
    ours, theirs = comparable_form(got), comparable_form(expected)
    differs = (bits(got) != bits(expected)) & ~((ours != ours) & (theirs != theirs))
    if not differs.any():
        return None
    index = tuple(differs.nonzero()[0].tolist())
    return Mismatch(output, index, ours[index].item(), theirs[index].item(), 0.0, int(differs.sum()), differs.numel())


@needs(lambda trial: bool(trial.options.deterministic), further_calls)
def every_call_is_the_same(trial: Trial) -> Iterator[Failure]:
    backward, seed = trial.gradient_envelope is not None, trial.case.seed
    turns = range(current_device().calls_to_see_a_race)
    first, *later = (trial.again(backward, schedule=seed + turn) for turn in turns)
    for results, (output, before) in itertools.product(later, first.items()):
        if before is None or (now := results.get(output)) is None or trial.is_partial:
            continue
        if mismatch := _other_bits(output, now, before):
            yield Failure(Symptom.OTHER_BITS, mismatch=mismatch, by_chance=True)
            return


def _batch_dim(kind: object, axis: str) -> int | None:
    if not isinstance(kind, TensorKind) or axis not in kind.axes:
        return None
    place = kind.axes.index(axis)
    return place - len(kind.axes) if BATCH in kind.axes[:place] else place


@needs(lambda trial: bool(trial.options.batch_invariant), further_calls)
def a_row_is_the_same_alone(trial: Trial) -> Iterator[Failure]:
    axis, inputs, whole = trial.options.batch_invariant or "", trial.problem.inputs, trial.case
    case = inputs.signature.resolve(whole.resized({axis: 1})) if axis in whole.sizes else whole
    size, rows = whole.sizes.get(axis, 0), case.sizes.get(axis, 0)
    if rows >= size or whole.layouts - {Layout.CONTIGUOUS, Layout.GIVEN}:
        return
    start, values = size - rows, inputs.values(case, device_name())
    for slot in inputs.slots(case):
        if isinstance(value := trial.values[slot.name], torch.Tensor):
            dim = _batch_dim(slot.kind, axis)
            values[slot.name] = value if dim is None else value.narrow(dim, start, rows).contiguous()
    if any(values[arg.name].shape != arg.shape for arg in case.tensors):  # the axis is part of an expression
        return
    try:
        alone = Run(trial.candidate, Experiment(case, trial.plan), values, Setting()).forward()
    except KernelRaised:  # the search meets that size by itself
        return
    for output, among_others in trial.first.outputs.items():
        part = alone.get(output, among_others)
        dims = [
            dim for dim, pair in enumerate(zip(among_others.shape, part.shape, strict=False)) if pair == (size, rows)
        ]
        if len(dims) == 1 and (mismatch := _other_bits(output, among_others.narrow(dims[0], start, rows), part)):
            index = tuple(at + start * (dim == dims[0]) for dim, at in enumerate(mismatch.index))
            yield Failure(Symptom.DEPENDS_ON_THE_BATCH, mismatch=replace(mismatch, index=index))
            return
