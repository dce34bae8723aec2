"""A problem's inputs: its workloads, and what the search may try between them. Constant axes never move."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from verify.errors import UsageError, unknown
from verify.inputs.kinds.built import built_by
from verify.inputs.kinds.choice import choice
from verify.inputs.kinds.size_of import SizeOf
from verify.inputs.kinds.tensor import AnyValues
from verify.modes.cuda import apparent_device
from verify.modes.device import current_mode
from verify.problem.formats.flashinfer_rules import INDEX_CACHE, PACKED_KEYS, is_an_indexer
from verify.problem.formats.problem_axes import Axes, axes_of, shape_of
from verify.problem.formats.problem_files import Custom, Random, Scalar, Source, Stored, WorkloadLine
from verify.problem.formats.problem_places import Problem
from verify.problem.formats.problem_values import Distribution, distribution_of, dtype_of, read_stored, stored_path
from verify.problem.formats.workloads import Workload, accepted_ranges, without_the_memory
from verify.problem.memo import Memo
from verify.problem.shapes_only import stated_inputs

CustomInputs = Callable[[dict[str, Any], torch.device], Mapping[str, Any]]


@dataclass(frozen=True)
class ProblemInputs:
    """The arguments of a call are the definition's inputs, and then the axes that none of their shapes shows."""

    problem: Problem
    axes: Axes
    distributions: Mapping[str, Distribution]
    custom_inputs: CustomInputs | None = None

    @functools.cached_property
    def _shown_at(self) -> dict[str, tuple[int, int]]:
        inputs = enumerate(self.problem.definition.inputs.values())
        return {str(axis): (place, dim) for place, operand in inputs for dim, axis in enumerate(operand.shape or ())}

    @functools.cached_property
    def _unseen_axes(self) -> list[str]:
        return [axis for axis in self.axes.variables if axis not in self._shown_at]

    @property
    def names(self) -> list[str]:
        inputs = self.problem.definition.inputs
        return [*inputs, *(f"{axis}_" if axis in inputs else axis for axis in self._unseen_axes)]

    @property
    def _lines(self) -> list[WorkloadLine]:
        return list(self.problem.workloads.values())

    @property
    def has_stored(self) -> bool:
        return any(isinstance(source, Stored) for line in self._lines for source in line.inputs.values())

    def sizes_in(self, arguments: Sequence[Any]) -> dict[str, int]:
        shown = {axis: self._shown_at[axis] for axis in self.axes.variables if axis in self._shown_at}
        variables = {axis: arguments[place].shape[dim] for axis, (place, dim) in shown.items()}
        unseen = zip(self._unseen_axes, arguments[len(self.problem.definition.inputs) :], strict=True)
        return self.axes.resolved(variables | dict(unseen))

    def require_the_defined_shapes(self, arguments: Sequence[Any]) -> None:
        sizes = self.sizes_in(arguments)
        for (name, operand), value in zip(self.problem.definition.inputs.items(), arguments, strict=False):
            if operand.shape is not None and value.shape != shape_of(operand, sizes):
                raise ValueError(f"the definition gives {name} the shape {operand.shape}")

    def _custom(self, sizes: Mapping[str, int], sources: Mapping[str, Source]) -> Mapping[str, Any]:
        if not any(isinstance(source, Custom) for source in sources.values()):
            return {}
        assert self.custom_inputs is not None
        scalars = {name: source.value for name, source in sources.items() if isinstance(source, Scalar)}
        device = torch.device("cuda") if current_mode() == "gpu" else apparent_device()
        made = self.custom_inputs({**sizes, **scalars}, device)
        for name, source in sources.items():
            if isinstance(source, Custom) and name not in made:
                function = self.problem.definition.custom_inputs_entrypoint
                raise UsageError(f"{self.problem.path}: {function} gives no input named {name}")
        return made

    def arguments(self, variables: Mapping[str, int], sources: Mapping[str, Source]) -> list[Any]:
        sizes = self.axes.resolved(variables)
        custom, made = self._custom(sizes, sources), []
        for name, operand in self.problem.definition.inputs.items():
            source, shape = sources.get(name, Random()), shape_of(operand, sizes)
            dtype = getattr(torch, operand.dtype)
            if isinstance(source, Custom):
                made.append(custom[name])
            elif isinstance(source, Scalar):
                made.append(source.value)
            else:
                if isinstance(source, Stored):
                    path = stored_path(source, self.problem.root, str(self.problem.path))
                    tensor = read_stored(path, source.tensor_key, shape, operand.dtype)
                else:
                    tensor = self.distributions[name].draw(shape).to(dtype)
                made.append(tensor.item() if operand.shape is None else tensor)
        return [*made, *(sizes[axis] for axis in self._unseen_axes)]

    def _of_line(self, line: WorkloadLine, seed: int = 0) -> list[Any]:
        return self.arguments(line.axes, line.inputs)  # torch has been seeded

    @functools.cached_property
    def _scalars(self) -> dict[str, list[Any]]:
        """What each workload sets them to."""
        names = self.problem.definition.inputs
        given = {name: [line.inputs.get(name) for line in self._lines] for name in names}
        return {
            name: [each.value for each in sources if isinstance(each, Scalar)]
            for name, sources in given.items()
            if all(isinstance(each, Scalar) for each in sources)
        }

    def _axis_behind(self, scalar: str) -> str | None:
        """A whole number that equals an axis in every workload is taken to be that axis."""
        values = self._scalars[scalar]
        every = [self.axes.resolved(line.axes) for line in self._lines]
        axes = [axis for axis in every[0] if axis not in self.axes.constants and [x[axis] for x in every] == values]
        if not all(type(value) is int for value in values):
            return None
        return scalar if scalar in axes else next(iter(axes), None)

    def _choices(self) -> dict[str, Any]:
        free = (name for name in self._scalars if not self._axis_behind(name))
        return {name: choice(*dict.fromkeys(self._scalars[name])) for name in free}

    def _as_shapes(self) -> list[Any] | None:
        """None if shapes and bounds cannot say all that the problem does."""
        written: list[Any] = []
        for name, operand in self.problem.definition.inputs.items():
            if name in self._scalars:
                behind = self._axis_behind(name)
                axis = behind and self.axes.spelled(behind)
                written.append(self._choices()[name] if behind is None else axis and SizeOf(axis))
                continue
            axes, drawn = [self.axes.spelled(axis) for axis in operand.shape or ()], self.distributions[name]
            is_random = all(isinstance(line.inputs.get(name, Random()), Random) for line in self._lines)
            if not is_random or operand.shape is None or None in axes or drawn.has_structure:
                return None
            written.append(AnyValues(tuple(filter(None, axes)), operand.dtype, drawn.low, drawn.high))
        if None in written or self.axes.constraints or not all(map(self.axes.spelled, self.axes.expressions)):
            return None
        return [*written, *map(SizeOf, self._unseen_axes)]

    def _as_a_function(self, memo: Memo) -> list[Any]:
        first = self._lines[0]

        def make(**drawn: Any) -> list[Any]:
            sizes = self.axes.resolved(drawn)
            behind = {name: self._axis_behind(name) for name in self._scalars}
            scalars = {name: Scalar(sizes[axis] if axis else drawn[name]) for name, axis in behind.items()}
            return self.arguments(drawn, first.inputs | scalars)

        def accepts(sizes: Mapping[str, int]) -> bool:
            try:
                without_the_memory(
                    lambda: make(**{name: values[0] for name, values in self._scalars.items()} | dict(sizes))
                )
            except Exception:
                return False
            return True

        stated = [{axis: line.axes[axis] for axis in self.axes.variables} for line in self._lines]
        return [built_by(make, **self._choices() | memo.recall("ranges", lambda: accepted_ranges(accepts, stated)))]

    def _as_examples(self) -> list[Any]:
        """Only stored values tell that an input holds offsets or indices. An axis of size 1 tells nothing."""

        def merit(line: WorkloadLine) -> tuple[int, int]:
            sizes, inputs = self.axes.resolved(line.axes), self.problem.definition.inputs.values()
            dull = sum(line.axes[axis] < 2 for axis in self.axes.variables)
            return dull, sum(math.prod(shape_of(operand, sizes)) for operand in inputs)

        return stated_inputs(lambda: self._of_line(min(self._lines, key=merit)))

    def described(self, memo: Memo) -> tuple[list[Any], list[Workload]]:
        """The inputs as a user would write them, and the workloads."""
        shapes = self._as_shapes()
        options = (
            [] if shapes or self.has_stored else [name for name in self._choices() if name not in self.axes.variables]
        )
        workloads = [
            Workload(
                line.uuid,
                {axis: line.axes[axis] for axis in self.axes.variables},
                functools.partial(self._of_line, line),
                {name: self._scalars[name][number] for name in options},
            )
            for number, line in enumerate(self._lines)
        ]
        return shapes or (self._as_examples() if self.has_stored else self._as_a_function(memo)), workloads


def _validate(problem: Problem, axes: Axes, where: str, line: WorkloadLine) -> None:
    definition = problem.definition
    for axis in axes.variables:
        if axis not in line.axes:
            raise UsageError(f"{where}: `axes` lacks {axis}")
    try:
        sizes = axes.resolved(line.axes)
    except ValueError as error:
        raise UsageError(f"{where}: {error}") from None
    for axis, size in line.axes.items():
        if axis not in sizes:
            raise unknown(f"axis in {where}:", axis, sizes)
        if size != sizes[axis]:
            raise UsageError(f"{where}: {axis} is {size}, but the definition makes it {sizes[axis]}")
    for name, source in line.inputs.items():
        if name not in definition.inputs:
            raise unknown(f"input in {where}:", name, definition.inputs)
        operand = definition.inputs[name]
        if isinstance(source, Custom) and not definition.custom_inputs_entrypoint:
            raise UsageError(f"{where}: {name} is `custom`, but {problem.path} has no `custom_inputs_entrypoint`")
        if isinstance(source, Scalar) and operand.shape:
            raise UsageError(f"{where}: {name} is a `scalar`, but the definition gives it the shape {operand.shape}")
        if isinstance(source, Stored):
            path = stored_path(source, problem.root, where)
            read_stored(path, source.tensor_key, shape_of(operand, sizes), operand.dtype)


def inputs_of(problem: Problem, goes_by_name: bool) -> ProblemInputs:
    """With `goes_by_name`, an input's name chooses its distribution. Raises UsageError for whatever does not fit."""
    definition, lines = problem.definition, list(problem.workloads.values())
    axes = axes_of(definition, problem.path)
    for name, operand in (*definition.inputs.items(), *definition.outputs.items()):
        dtype_of(name, operand, problem.path)
    for where, line in problem.workloads.items():
        _validate(problem, axes, where, line)
    axes.constrain(definition.constraints or (), [line.axes for line in lines])
    sizes = axes.resolved(lines[0].axes)
    distributions = {
        name: distribution_of(name, operand, shape_of(operand, sizes), definition.op_type, goes_by_name)
        for name, operand in definition.inputs.items()
    }
    if is_an_indexer(definition):
        distributions[INDEX_CACHE] = PACKED_KEYS
    return ProblemInputs(problem, axes, distributions)
