"""The axes of a problem's definition: constants, variables, arithmetic on them, and the constraints between them."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from verify.errors import UsageError
from verify.problem.formats.arithmetic import Expression, expression_of
from verify.problem.formats.problem_files import ConstAxis, ExprAxis, Operand, ProblemDefinition, VarAxis

_WORD = re.compile(r"[^\W\d]\w*")
_POLYNOMIAL = re.compile(r"\w+([*+-]\w+)*")


@dataclass
class Axes:
    constants: dict[str, int]
    variables: list[str]
    expressions: dict[str, Expression]  # each after those that it uses
    constraints: list[Expression] = field(default_factory=list)  # those on axes alone; the reference sees to the rest

    def resolved(self, variables: Mapping[str, int]) -> dict[str, int]:
        """Every axis. Raises ValueError if the definition does not allow these sizes."""
        sizes = self.constants | {name: variables[name] for name in self.variables}
        for name, code in self.expressions.items():
            size = code.value(sizes)
            if not isinstance(size, int | float) or size < 0 or size % 1:
                raise ValueError(f"the axis {name} would be {size!r}")
            sizes[name] = int(size)
        for code in self.constraints:
            if not code.value(sizes):
                raise ValueError(f"the definition requires {code.text}")
        return sizes

    def constrain(self, texts: Collection[str], stated: Collection[Mapping[str, int]]) -> None:
        """A constraint that a stated workload breaks is left out, as the formats' own tools enforce none."""
        every = [self.resolved(variables) for variables in stated]
        for code in filter(None, (expression_of(text, every[0]) for text in texts)):
            try:
                holds = all(code.value(sizes) for sizes in every)
            except ValueError:
                holds = False
            if holds and not code.names <= self.constants.keys():
                self.constraints.append(code)

    def spelled(self, axis: str | int) -> str | None:
        """As a shape string has it, if one can."""
        if axis not in self.expressions:
            return str(self.constants.get(str(axis), axis))
        parts = {name: self.spelled(name) for name in self.expressions[str(axis)].names}
        if all(part and part.isdigit() for part in parts.values()):
            return str(int(self.expressions[str(axis)].value({k: int(v or 0) for k, v in parts.items()})))
        if not all(part and not set(part) & set("+-") for part in parts.values()):
            return None
        text = _WORD.sub(lambda word: parts.get(word[0]) or "?", "".join(self.expressions[str(axis)].text.split()))
        return text if _POLYNOMIAL.fullmatch(text) else None


def shape_of(operand: Operand, sizes: Mapping[str, int]) -> tuple[int, ...]:
    return tuple(sizes[axis] if isinstance(axis, str) and axis in sizes else int(axis) for axis in operand.shape or ())


def axes_of(definition: ProblemDefinition, where: object) -> Axes:
    declared = definition.axes
    for name in (*declared, *definition.inputs):
        if not _WORD.fullmatch(name):
            raise UsageError(f"{where}: {name!r} is no name for an axis or an input")
    for name, operand in (*definition.inputs.items(), *definition.outputs.items()):
        for axis in operand.shape or ():
            if axis not in declared and not str(axis).isdecimal():
                raise UsageError(f"{where}: the shape of {name} has the axis {axis!r}, which `axes` lacks")
    constants = {name: axis.value for name, axis in declared.items() if isinstance(axis, ConstAxis)}
    axes = Axes(constants, [name for name, axis in declared.items() if isinstance(axis, VarAxis)], {})
    waiting = {name: axis.expression for name, axis in declared.items() if isinstance(axis, ExprAxis)}
    while waiting:
        known = {*constants, *axes.variables, *axes.expressions}
        ready = {name: code for name, text in waiting.items() if (code := expression_of(text, known))}
        if not ready:
            name, text = next(iter(waiting.items()))
            raise UsageError(f"{where}: the axis {name} is {text!r}, which is not arithmetic on the other axes")
        axes.expressions |= ready
        waiting = {name: text for name, text in waiting.items() if name not in ready}
    return axes
