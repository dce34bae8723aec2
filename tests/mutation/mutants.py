"""Small faults to plant in kernel source. Only code that runs on the device is changed."""

import ast
import re
import tomllib
from dataclasses import dataclass, replace
from pathlib import Path

# Each operator as a pattern and its replacement.
CUDA = [
    ("drop a barrier", r"__sync(?:threads|warp)\(\);", ";"),
    ("drop a mask", r"\bif \([^()\n]* < [^()\n]*\)(?! (?:return|continue|break))", "if (true)"),
    ("drop a mask", r"\bif \([^()\n]* [<>]= [^()\n]*\)(?= (?:return|continue|break))", "if (false)"),
    ("shift a bound", r"(?<=\w) < (?!k[A-Z]|[A-Z]\b|\d|decltype|sizeof)", " <= "),
    ("shift a bound", r"(?<=\w) >= (?=[a-z])", " > "),
    ("swap a stride", r"\b(strides|steps|of)\[0\]", r"\1[1]"),
    ("swap a stride", r"\b(strides|steps|of)\[[12]\]", r"\1[0]"),
    ("swap a stride", r" \* (?:\w+\.)?stride\b", ""),
    ("narrow an index", r"\bconst int64_t(?= \w+ = [^;]* \* )", "const int"),
    ("narrow an index", r"\bint64_t(?=\(blockIdx)", "int"),
    ("narrow an accumulator", r"\bAcc<T>(?= \w+ = 0;)", "T"),
]
TRITON = [
    ("drop a barrier", r"tl\.debug_barrier\(\)", "pass"),
    ("shift a bound", r"(?<=[\w)]) < (?![A-Z\d])", " <= "),
    ("shift a bound", r"(?<=[\w)]) >= ", " > "),
    ("swap a stride", r"\b(strides|steps|starts)\[0\]", r"\1[1]"),
    ("swap a stride", r"\b(strides|steps|starts)\[[12]\]", r"\1[0]"),
    ("narrow an index", r"\.to\(tl\.int64\)", ".to(tl.int32)"),
    ("narrow an accumulator", r"(?<=[( ])widen\(", "("),
]
_MASK_POSITION = {"load": 1, "store": 2, "atomic_add": 2}


@dataclass(frozen=True)
class Mutant:
    file: str  # "kernels_cuda/relu.cu"
    operator: str
    line: int
    column: int
    old: str
    new: str

    @property
    def name(self):
        return f"{self.file}:{self.line}:{self.column} {self.old.strip()!r} -> {self.new.strip()!r}"

    def apply(self, source):
        lines = source.split("\n")
        text = lines[self.line - 1]
        lines[self.line - 1] = text[: self.column] + self.new + text[self.column + len(self.old) :]
        return "\n".join(lines)

    def is_named_by(self, entry, source):
        """`entry` is one of equivalent.toml."""
        file, _, piece = entry.partition(": ")
        return file == self.file and piece in replace(self, new=f"{{{self.old}|{self.new}}}").apply(source)


def equivalents():
    groups = tomllib.loads(Path(__file__).with_name("equivalent.toml").read_text())["group"]
    return [entry for group in groups for entry in group["mutants"]]


def _cuda_device_lines(source):
    for start in re.finditer(r"\b(?:__global__|__device__|KV_INLINE)\b[^{;#]*\{", source):
        depth = 0
        for brace in re.finditer(r"[{}]", source[start.end() - 1 :]):
            depth += 1 if brace[0] == "{" else -1
            if not depth:
                break
        first = source.count("\n", 0, start.end()) + 1
        yield from range(first, first + source.count("\n", start.end(), start.end() + brace.start()) + 1)


def _triton_functions(source):
    for node in ast.walk(ast.parse(source)):
        decorators = map(ast.unparse, getattr(node, "decorator_list", ()))
        if any(name.startswith(("triton.jit", "kernel(")) for name in decorators):
            yield node


def _dropped_masks(file, source, function):
    for call in (node for node in ast.walk(function) if isinstance(node, ast.Call)):
        position = _MASK_POSITION.get(ast.unparse(call.func).removeprefix("tl."))
        named = [keyword.value for keyword in call.keywords if keyword.arg == "mask"]
        for mask in [*call.args[position : position + 1], *named] if position else ():
            if mask.lineno == mask.end_lineno:
                old = ast.get_source_segment(source, mask)
                yield Mutant(file, "drop a mask", mask.lineno, mask.col_offset, old, f"({old}) | True")


def mutants_of(file, source):
    if file.endswith(".py"):
        functions = list(_triton_functions(source))
        numbers = {number for each in functions for number in range(each.body[0].lineno, each.end_lineno + 1)}
        found = [mutant for each in functions for mutant in _dropped_masks(file, source, each)]
        rules, comment = TRITON, r'#|"""'
    else:
        numbers, found, rules, comment = set(_cuda_device_lines(source)), [], CUDA, "//"
    lines = source.split("\n")
    for number in sorted(numbers):
        code = re.split(comment, lines[number - 1])[0]
        for operator, pattern, new in rules:
            found += [
                Mutant(file, operator, number, m.start(), m[0], m.expand(new)) for m in re.finditer(pattern, code)
            ]
    return found
