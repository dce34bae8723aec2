"""A recorded call, as plain data. It holds shapes, options and a few facts about values, and no tensor's elements."""

import ast
import math
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

FORMAT = 1
AUTOCAST = "autocast_to"  # the argument that stands for the autocast around a call
# How the command learns what is asked of it.
FOLDER_VARIABLE, PACKAGES_VARIABLE, BUDGET_VARIABLE = (
    f"KERNEL_VERIFY_RECORD{end}" for end in ("", "_PACKAGES", "_BUDGET")
)


class Values(msgspec.Struct, frozen=True, omit_defaults=True):
    """Of a tensor's finite elements. For integers, `low` and `high` leave the extras out."""

    low: float
    high: float
    nonzero: int
    patterns: tuple[str, ...] = ()
    extras: tuple[int, ...] = ()  # negative values that stand apart, as an ignored index does
    total: int = 0
    rising: bool = False  # along the last axis, as `unique_rows` is
    unique: bool = False
    unique_rows: bool = False
    steps: tuple[int, int] = (0, 0)  # the least and the greatest difference of neighbours
    digest: int = 0  # tells two tensors of integers that are the same


class Tensor(msgspec.Struct, frozen=True):
    shape: tuple[int, ...]
    dtype: str
    grad: bool
    values: Values | None  # None if they were never computed

    @property
    def looks_like_offsets(self) -> bool:
        values, is_a_row = self.values, len(self.shape) == 1 and self.dtype.startswith("int")
        # A row that counts from 0 in ones is more likely of positions.
        return bool(
            is_a_row and values and values.rising and values.low == 0 and not values.extras and values.steps[1] > 1
        )


class Import(msgspec.Struct, frozen=True):
    module: str
    name: str
    root: str  # the folder to import from. Empty for an installed package

    @property
    def dotted(self) -> str:
        return f"{self.module}.{self.name}"


class Template(msgspec.Struct, frozen=True):
    """Source text with holes. Each hole lists the texts that fitted it in every call so far, the likeliest first."""

    text: str
    holes: tuple[tuple[str, ...], ...] = ()
    imports: tuple[Import, ...] = ()

    def merged(self, other: "Template") -> "Template | None":
        if self.text != other.text:
            return None
        pairs = zip(self.holes, other.holes, strict=True)
        holes = tuple(tuple(each for each in ours if each in theirs) for ours, theirs in pairs)
        return Template(self.text, holes, self.imports) if all(holes) else None

    def filled(self) -> str:
        return self.text.format(*(hole[0] for hole in self.holes))

    def names(self) -> set[str]:
        """The variables that it uses, once it is filled."""
        return {node.id for node in ast.walk(ast.parse(self.filled())) if isinstance(node, ast.Name)}


class Comparison(msgspec.Struct, frozen=True):
    """What a test held a call's results to."""

    name: str
    reference: Template  # statements that end in a `return`, over the call's arguments
    picks: tuple[str, ...]  # the parts of the call's `result` that these stand for
    shared: tuple[str, ...] = ()  # the optional parameters that both have, by one name and with one default


class Callee(msgspec.Struct, frozen=True):
    """A function, the `apply` of an autograd function, or a module's class."""

    where: Import
    is_autograd: bool = False
    is_module: bool = False


class Argument(msgspec.Struct, frozen=True):
    """`value` is a tensor, a list of tensors, or the source text of a plain value."""

    value: Tensor | tuple[Tensor, ...] | str
    default: str | None = None
    keyword: str = ""  # what the callee calls it. Empty if it goes by position
    goes_to: str = "call"  # or to a module's "constructor", or its "state"; or AUTOCAST


class Call(msgspec.Struct, frozen=True):
    callee: Callee
    arguments: dict[str, Argument]
    test: str = ""
    comparison: Comparison | None = None
    was_cut_short: bool = False
    was_made: bool = True  # and not varied from one that was

    def tensors(self) -> dict[str, Tensor]:
        """Those in a list have names such as `xs[0]`."""
        found = {}
        for name, argument in self.arguments.items():
            if isinstance(argument.value, Tensor):
                found[name] = argument.value
            elif isinstance(argument.value, tuple):
                found |= {f"{name}[{at}]": each for at, each in enumerate(argument.value)}
        return found

    def without_gradients(self, names: Collection[str]) -> "Call":
        def changed(name: str, value: Any) -> Any:
            if isinstance(value, tuple):
                return tuple(changed(f"{name}[{at}]", each) for at, each in enumerate(value))
            return replace(value, grad=False) if name in names and isinstance(value, Tensor) else value

        return replace(
            self, arguments={x: replace(each, value=changed(x, each.value)) for x, each in self.arguments.items()}
        )

    def options(self) -> dict[str, str]:
        return {name: each.value for name, each in self.arguments.items() if isinstance(each.value, str)}

    @property
    def elements(self) -> int:
        return max(math.prod(each.shape) for each in self.tensors().values())


class Log(msgspec.Struct):
    """What one test or script adds."""

    calls: list[Call] = []
    left_out: dict[str, str] = {}  # a function or a kernel that ran, and why it has no call here
    format: int = FORMAT


def read_logs(folder: Path) -> Iterator[Log]:
    for path in sorted(folder.glob("*.jsonl")):
        for line in path.read_bytes().splitlines(keepends=True):
            if line.endswith(b"\n"):  # a process that is killed may leave half a line
                yield msgspec.json.decode(line, type=Log)
