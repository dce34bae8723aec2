"""Triton's IR as plain data, read from MLIR's generic text form, in which every operation has the same syntax."""

from __future__ import annotations

import functools
import linecache
import math
import os
import re
from collections import ChainMap
from collections.abc import Iterator
from dataclasses import dataclass, field

_TYPE = re.compile(r"tensor<(?:[^<>]|<[^<>]*>)*>|![\w.]+(?:<(?:[^<>]|<[^<>]*>)*>)?|\w+")
_STRING = r'"(?:[^"\\]|\\.)*"'
_HEAD = re.compile(r'(?:(%[^=]+) = )?"([\w.]+)"\(([^)]*)\)(?:\[([^\]]*)\])?(.*)')
_TAIL = re.compile(r"(.*) : \([^()]*\) -> (.*?)(?: loc\((.*)\))?")
_ATTRIBUTE = re.compile(rf"([\w.]+) = ({_STRING}|dense<[^>]*>|array<[^>]*>|[^,}} ]+)")
_FLAG = re.compile(r"(?:\{|, )([A-Za-z_]\w*)(?=[,}])")  # an attribute with no value
_ARGUMENT = re.compile(rf"(%[^:]+): ({_TYPE.pattern})")
_ORIGIN = re.compile(r"\s*# src\[(.+?:\d+)(?:-\d+)?\]:")
_PLACE = re.compile(rf"({_STRING}):(\d+):(\d+)|(#loc\d*)")


@dataclass(frozen=True)
class Type:
    element: str  # "f32", "i1", "ptr", "descriptor", or "memdesc" for shared memory
    shape: tuple[int, ...] = ()
    pointee: str = ""
    is_unsigned: bool = False  # only a descriptor tells


@dataclass(eq=False)
class Value:
    slot: int  # its place among the values of a running function
    type: Type = Type("")
    maker: Op | None = None
    uses: int = 0
    sources: frozenset[int] = frozenset()  # see `flow`


@dataclass(eq=False)
class Block:
    label: str = ""
    arguments: list[Value] = field(default_factory=list)
    ops: list[Op] = field(default_factory=list)


@dataclass(eq=False)
class Op:
    name: str
    operands: list[Value]
    results: list[Value] = field(default_factory=list)
    attributes: dict[str, str] = field(default_factory=dict)
    regions: list[list[Block]] = field(default_factory=list)
    successors: list[str] = field(default_factory=list)
    where: str = ""  # "my_ops.py:14": the innermost line that is not Triton's own
    source: tuple[str, int] = ("", 0)  # the same as a path and a number
    position: tuple[int, int] = (0, 0)  # line and column, as the compiler writes them into PTX
    data_dependent: bool = False  # whether it runs, or what it touches, depends on what memory holds
    in_loop: bool = False

    @property
    def type(self) -> Type:
        return self.results[0].type

    @property
    def lanes(self) -> int:
        return max((math.prod(value.type.shape) for value in self.results or self.operands), default=1)

    def integer(self, name: str, default: int = 0) -> int:
        return int(self.attributes.get(name, default))

    def integers(self, name: str) -> list[int]:
        """The numbers of `array<i32: 1, 0>` or `dense<[1, 0]>`."""
        return [int(number) for number in re.findall(r"(?<!\w)-?\d+", self.attributes.get(name, ""))]

    def text(self, name: str) -> str:
        return _unquote(self.attributes[name])

    def walk(self) -> Iterator[Op]:
        yield self
        for region in self.regions:
            for block in region:
                for op in block.ops:
                    yield from op.walk()


@dataclass(frozen=True)
class Module:
    functions: dict[str, Op]
    entry: Op
    slots: int

    def walk(self) -> Iterator[Op]:
        for function in self.functions.values():
            yield from function.walk()


def _unquote(string: str) -> str:
    def unescape(match: re.Match[bytes]) -> bytes:
        return bytes.fromhex(match[1].decode()) if match[1] else match[2]

    return re.sub(rb"\\(?:([0-9A-F]{2})|(.))", unescape, string.strip('"').encode()).decode(errors="replace")


@functools.cache
def _type(text: str) -> Type:
    if match := re.fullmatch(r"!tt\.tensordesc<(.*)>", text):
        block = _type(match[1] if match[1].startswith("tensor") else f"tensor<{match[1]}>")
        return Type("descriptor", block.shape, re.sub("^[su]i", "i", block.element), block.element[0] == "u")
    if match := re.fullmatch(r"!ttg\.memdesc<(.*)>", text):
        block = _type(f"tensor<{match[1]}>")
        return Type("memdesc", block.shape, block.element)
    if match := re.fullmatch(r"tensor<((?:\d+x)*)(.*)>", text):
        inner = _type(match[2])
        return Type(inner.element, tuple(map(int, match[1].split("x")[:-1])), inner.pointee)
    if match := re.fullmatch(r"!tt\.ptr<(\w+).*>", text):
        return Type("ptr", (), match[1])
    return Type(text)


def place_in_source(path: str, number: int) -> str:
    """As in "my_ops.py:14". Helion marks the Triton that it writes with the user's lines, a run of them at a time."""
    found = None
    for line in reversed(linecache.getlines(path)[:number]):
        if origin := _ORIGIN.match(line):
            found = origin[1]
        elif found or line.lstrip().startswith("def "):
            break
    return found or f"{os.path.basename(path)}:{number}"


class Locations:
    def __init__(self, text: str) -> None:
        self.aliases = dict(line.split(" = ", 1) for line in text.split("\n") if line.startswith("#loc"))
        self.known: dict[str, list[tuple[str, int, int]]] = {}

    def stack(self, location: str) -> list[tuple[str, int, int]]:
        """The file, line and column of each call, innermost first."""
        if location not in self.known:
            self.known[location] = [
                place
                for path, line, column, alias in _PLACE.findall(location)
                for place in (self.stack(self.aliases[alias]) if alias else [(_unquote(path), int(line), int(column))])
            ]
        return self.known[location]


class _Reader:
    def __init__(self, text: str, library: str) -> None:
        self.lines = (line.strip() for line in text.split("\n") if line and not line.startswith("#"))
        self.locations, self.library = Locations(text), library
        self.slots, self.place = 0, functools.cache(place_in_source)

    def value(self, name: str, scope: dict[str, Value]) -> Value:
        if name not in scope:
            scope[name] = Value(self.slots)
            self.slots += 1
        return scope[name]

    def region(self, outer: list[dict[str, Value]]) -> tuple[list[Block], str]:
        """The blocks up to the closing brace, and the line that holds the brace."""
        scopes = [{}, *outer]
        blocks: list[Block] = []
        while not (line := next(self.lines)).startswith("}"):
            if line.startswith("^"):
                blocks.append(Block(re.split("[(:]", line)[0]))
                for name, kind in _ARGUMENT.findall(line):
                    blocks[-1].arguments.append(self.value(name, scopes[0]))
                    blocks[-1].arguments[-1].type = _type(kind)
            else:
                blocks = blocks or [Block()]
                blocks[-1].ops.append(self.op(line, scopes))
        return blocks, line

    def op(self, line: str, scopes: list[dict[str, Value]]) -> Op:
        if not (head := _HEAD.fullmatch(line)):
            raise ValueError(f"unreadable IR: {line}")
        results, name, operands, successors, rest = head.groups("")
        op = Op(name, [], successors=re.findall(r"\^\w+", successors))
        for operand in operands.replace(",", " ").split():
            # Only the blocks of a function can use a value ahead of the line that defines it.
            op.operands.append(ChainMap(*scopes).get(operand) or self.value(operand, scopes[-2]))
            op.operands[-1].uses += 1
        while line.endswith("{"):
            blocks, line = self.region(scopes)
            op.regions.append(blocks)
        if not (tail := _TAIL.fullmatch(rest + line if op.regions else rest)):
            raise ValueError(f"unreadable IR: {line}")
        op.attributes = dict.fromkeys(_FLAG.findall(tail[1]), "") | dict(_ATTRIBUTE.findall(tail[1]))
        names = []
        for group in results.replace(",", " ").split():
            stem, _, count = group.partition(":")
            names += [f"{stem}#{index}" for index in range(int(count))] if count else [stem]
        for result, kind in zip(names, _TYPE.findall(tail[2]), strict=True):
            op.results.append(self.value(result, scopes[0]))
            op.results[-1].type, op.results[-1].maker = _type(kind), op
        if places := self.locations.stack(tail[3] or ""):
            path, number, _ = next((place for place in places if not place[0].startswith(self.library)), places[0])
            op.where, op.source, op.position = self.place(path, number), (path, number), places[0][1:]
        return op


def _without_layouts(text: str) -> str:
    """Gluon's types say which thread or bank holds each element, which changes no value."""
    while (shorter := re.sub(r"#tt\w+\.\w+<\{[^<>]*\}>", "#layout", text)) != text:
        text = shorter
    return re.sub(r"(?:, #(?!loc)[\w.]+)+(?:, mutable)?(?:, [\dx]+)?>", ">", text)


def parse(text: str, library: str) -> Module:
    """Read a module. Source lines under the folder `library` are passed over in favour of their callers."""
    reader = _Reader(_without_layouts(text) if "#ttg." in text else text, library)
    (block,) = reader.op(next(reader.lines), []).regions[0]
    functions = {op.text("sym_name"): op for op in block.ops if op.name == "tt.func" and op.regions[0][0].ops}
    entry = next(op for op in functions.values() if op.attributes.get("sym_visibility", '"public"') == '"public"')
    return Module(functions, entry, reader.slots)
