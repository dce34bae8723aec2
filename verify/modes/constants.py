"""The whole numbers that a kernel's source holds, around which the search tries sizes."""

import functools
import math
import re
import types
from typing import Any

from verify.modes import observation

_DEFINED = re.compile(
    r"#\s*define\s+(\w+)[ \t]+([\w *()]+)$|\b(?:constexpr|const)\s[\w: ]*?(\w+)\s*=([\w *()]+)[;,]", re.M
)
_SHARED = re.compile(r"\b__shared__\b[^;]*")
_COMPARED = re.compile(r"(?:\s[<>]=?|==)\s*(\d{3,5})\b(?![.\d])|<<<[^;]*?,\s*(\d+)\s*(?:,|>>>)")


def _product(text: str, named: dict[str, int]) -> int:
    """Of numbers and names, as in `4 * BLOCK`. 0 for anything else."""
    factors = [factor.strip("() ") for factor in text.split("*")]
    return math.prod(int(x) if x.isdecimal() and len(x) < 10 else named.get(x, 0) for x in factors) % 2**64


def note_cuda_source(source: bytes) -> None:
    """Named constants, the lengths of shared arrays, thresholds and block sizes."""
    code = re.sub(r"//.*|/\*[\s\S]*?\*/|#\s*(?:el)?if\b.*", "", source.decode(errors="replace"))
    named: dict[str, int] = {}
    for match in _DEFINED.finditer(code):
        named[match[1] or match[3]] = _product(match[2] or match[4], named)
    lengths = [length for declared in _SHARED.findall(code) for length in re.findall(r"\[([^][]+)\]", declared)]
    written = [*lengths, *(first or second for first, second in _COMPARED.findall(code))]
    observation.source_constants.update(named.values(), (_product(text, named) for text in written))


@functools.lru_cache(256)
def _in_function(function: types.FunctionType) -> frozenset[int]:
    found: set[int] = set()
    waiting, seen = [function], {function}
    while waiting:
        each = waiting.pop()
        used = (each.__globals__.get(name) for name in each.__code__.co_names)
        for value in (*each.__code__.co_consts, *(each.__defaults__ or ()), *used):
            if type(value).__name__ == "constexpr":  # Triton's wrapper of a global
                value = vars(value)["value"]
            if type(value) is int:
                found.add(value)
            elif type(value) is types.FunctionType and value.__globals__ is function.__globals__ and value not in seen:
                seen.add(value)
                waiting.append(value)
    return frozenset(found)


def in_python(function: Any) -> frozenset[int]:
    """The literals and globals that a function uses, or one in its file that it calls. A module's are its forward's."""
    function = getattr(type(function), "forward", function)
    return _in_function(function) if type(function) is types.FunctionType else frozenset()
