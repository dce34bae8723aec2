"""nvcc reads a source twice: for the device with __CUDA_ARCH__ defined, and for the host without. This makes one text
of the two, in which each declaration is as its own side sees it.
"""

import bisect
import difflib
import enum
import re
from dataclasses import dataclass

from verify.modes.cuda import cpp_text

_MENTIONS_THE_ARCH = re.compile(rb"\b__CUDA_ARCH_(?:_|FEAT_\w+)\b")
_QUALIFIER = re.compile(r"\b__(?:host|device|constant)__\b")
_OPENS_A_SCOPE = re.compile(r"(?:inline\s+)?namespace\b[\w\s:]*\{|extern\s*\{|\}")
_SUFFIX = "_on_host"


class Side(enum.Enum):
    HOST = enum.auto()
    DEVICE = enum.auto()
    EACH = enum.auto()  # a constant or a function of which each side can have its own
    COMMON = enum.auto()  # a type, which must be one for both: it is as the device sees it


@dataclass(frozen=True)
class _Declaration:
    lead: str  # the directives and system headers before it
    text: str  # from a line marker on
    words: tuple[str, ...]
    name: str
    side: Side


def may_differ(source: bytes) -> bool:
    return bool(_MENTIONS_THE_ARCH.search(source))


def name_and_side(code: str) -> tuple[str, Side]:
    code = cpp_text.without_attributes(code)
    while (shorter := re.sub(r"<[^<>;{}]*>", " ", code)) != code:  # the lists of templates
        code = shorter
    head = re.split(r"[({\[=;]|(?<!:):(?!:)", code, maxsplit=1)[0]
    words = re.findall(r"\w+", head)
    if not words or _OPENS_A_SCOPE.match(code):
        return "", Side.COMMON
    is_function = code[len(head) :].startswith("(")
    is_type = not is_function and {"struct", "class", "union", "enum"} & set(words)
    if is_type or {"typedef", "using", "static_assert"} & set(words):
        return words[-1], Side.COMMON
    if {"__global__", "__device__", "__constant__", "__shared__"} & set(words) and "__host__" not in words:
        return words[-1], Side.DEVICE
    if not ({"__device__", "constexpr"} & set(words) or ("const" in words and not is_function)):
        return words[-1], Side.HOST
    can_be_renamed = "operator" not in words and not re.search(r"::\s*\w+\s*$", head)
    return words[-1], Side.EACH if can_be_renamed else Side.COMMON


def end_of_declaration(code: str, start: int) -> int:
    if scope := _OPENS_A_SCOPE.match(code, start):
        return scope.end()
    end = start
    while code[(end := cpp_text.find(code, end, "[;{]")) : end + 1] == "{":
        head = cpp_text.without_attributes(code[start:end])
        end = cpp_text.after_group(code, end)
        is_function = ")" in head and not re.match(r"\s*(?:template\b.*>\s*)?(?:struct|class)\b", head, re.DOTALL)
        if is_function and not re.compile(r"\s*[;,({]").match(code, end):
            return end
    return min(end + 1, len(code))


def _declarations(text: str) -> tuple[list[_Declaration], str]:
    """Those at namespace scope in the user's files, and what follows the last."""
    code = "".join(" " * len(part) if system else cpp_text.code_of(part) for system, part in cpp_text.stretches(text))
    markers = list(cpp_text.LINE_MARKER.finditer(text))
    found, done = [], 0
    while first := re.compile(r"\S").search(code, done):
        start, end = first.start(), end_of_declaration(code, first.start())
        marker = markers[bisect.bisect(markers, start, key=re.Match.start) - 1]
        line = int(marker[1]) + text.count("\n", marker.end(), start) - 1
        words = tuple(re.findall(r"\w+|\S", cpp_text.one_line(text[start:end])))
        placed = f"\n# {line} {marker[2]}\n{text[start:end]}"
        found.append(_Declaration(text[done:start], placed, words, *name_and_side(code[start:end])))
        done = end
    return found, text[done:]


def _names_that_differ(device: list[_Declaration], host: list[_Declaration]) -> set[str]:
    """Of constants and functions of both sides, and of all such that use them."""
    on_device = {each.words for each in device}
    candidates = [each for each in host if each.side is Side.EACH]
    names = {each.name for each in candidates if each.words not in on_device} & {each.name for each in device}
    while users := {each.name for each in candidates if not names.isdisjoint(each.words)} - names:
        names |= users
    return names


def _renamed(text: str, names: set[str]) -> str:
    uses = re.finditer(r"((?:\.|->|\b(?:std|at|c10|torch)::)\s*)?\b(\w+)", cpp_text.code_of(text))
    for use in reversed(list(uses)):
        if use[2] in names and not use[1]:
            text = text[: use.end()] + _SUFFIX + text[use.end() :]
    return text


def merge(device_text: str, host_text: str) -> str:
    """Both were preprocessed with kv/qualifiers.h, which leaves __device__ and its like in the text."""
    (device, rest), (host, _) = _declarations(device_text), _declarations(host_text)
    differing = _names_that_differ(device, host)
    device_names = {each.name for each in device}

    def from_device(declaration: _Declaration) -> str:
        return declaration.lead + ("" if declaration.side is Side.HOST else declaration.text)

    def from_host(declaration: _Declaration, is_new: bool) -> str:
        has_its_own = declaration.side is Side.HOST or (declaration.side is Side.EACH and declaration.name in differing)
        if has_its_own or (declaration.name not in device_names if declaration.name else is_new):
            return _renamed(declaration.text, differing)
        return ""

    pieces = []
    matcher = difflib.SequenceMatcher(None, [each.words for each in device], [each.words for each in host], False)
    for change, device_start, device_end, host_start, host_end in matcher.get_opcodes():
        ours, theirs = device[device_start:device_end], host[host_start:host_end]
        if change == "equal":
            pieces += [from_device(one) + from_host(other, False) for one, other in zip(ours, theirs, strict=True)]
        else:
            pieces += [*map(from_device, ours), *(from_host(each, change == "insert") for each in theirs)]
    merged = _QUALIFIER.sub("", "".join([*pieces, rest]))
    # The markers no longer nest, and g++ ignores one that claims to enter or leave a file out of turn.
    return re.sub(r'^(# \d+ ".*") [12]\b', r"\1", merged, flags=re.MULTILINE)
