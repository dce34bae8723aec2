"""Cuts a .cu file in two, so that nvcc sees none of torch's headers and g++ takes them precompiled.

The host's half declares each kernel and launches it as nvcc would have it do. A wrong cut leaves a name undefined on
one side, so it fails to build, and the source is then built whole.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from verify.modes.cuda import cpp_text
from verify.modes.cuda.host_and_device import Side, end_of_declaration, name_and_side

_STRING = r"""(?:R"(\w*)\((?s:.*?)\)\1"|"(?:\\.|[^"\\\n])*"|(?<![0-9a-fA-F])'(?:\\.|[^'\\\n])+')"""
_NOT_CODE = re.compile(rf"{_STRING}|//(?:\\\n|.)*|/\*(?s:.*?)\*/|^[ \t]*#(?:\\\n|/\*(?s:.*?)\*/|.)*", re.MULTILINE)
_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*["<]([^">\n]+)[">]', re.MULTILINE)
_OF_TORCH = re.compile(r"(?:torch|ATen|c10)/[\w/]+\.h")
_SAME_FOR_GXX = re.compile(r"\w+(?:\.h)?")  # the standard library's, and CUDA's own outside Thrust and CUB
_ASKS_FOR_THE_COMPILER = re.compile(r"\b__(?:CUDACC|NVCC)\w*")
_NAMES_TORCH = re.compile(r"\b(?:torch|at|c10)\b")
_HALF_TYPES = re.compile(r"\b(?:at|c10)::(?:Half|BFloat16)\b")
_LAUNCH = re.compile(r"((?:\w+::)*(\w+)\s*(?:<[^;{}]*?>\s*)??)<<<([^;]*?)>>>(?=\s*\()")


class DoesNotSplit(Exception):
    pass


@dataclass(frozen=True)
class Halves:
    host: str
    device: str
    kernels: frozenset[str]

    def kernels_among(self, symbols: Iterable[str]) -> list[str]:
        """`symbols` are demangled."""
        named = re.compile(rf"(?:void )?(?:\w+::)*(?:{'|'.join(self.kernels)})(?:[<(]|$)")
        return list(filter(named.match, symbols))

    def device_with(self, wanted: Iterable[str]) -> str:
        """With each instance of a template that the host's half has turned out to launch."""
        instances = [f"template __global__ {symbol};" for symbol in wanted if symbol.startswith("void ")]
        text = "\n".join([self.device, *instances])
        headers = ["cfloat", "cstdint", "limits"]  # torch's would have brought them
        headers += ["cuda_fp16.h"] * ("half" in text) + ["cuda_bf16.h"] * ("bfloat16" in text)
        opening = [f"#include <{header}>" for header in headers]
        if _HALF_TYPES.search(text):
            opening += ["#include <c10/util/BFloat16.h>", "#include <c10/util/Half.h>"]
            opening.append("namespace at { using c10::BFloat16; using c10::Half; }")
        return "\n".join([*opening, text, ""])


def _blank(text: str) -> str:
    return re.sub(".", " ", text)


def _directives_of(text: str) -> str:
    """They hold past the declaration that they stand in, but for a pragma."""
    kept = (found[0] for found in _NOT_CODE.finditer(text) if re.match(r"\s*#(?!\s*pragma)", found[0]))
    return "".join(f"\n{directive}\n" for directive in kept) + "\n" * text.count("\n")


def _declarations(source: str) -> Iterator[tuple[str, str, str]]:
    """What leads up to each, its text, and its code alone."""
    code, done = _NOT_CODE.sub(lambda found: _blank(found[0]), source), 0
    while first := re.compile(r"\S").search(code, done):
        start, end = first.start(), end_of_declaration(code, first.start())
        yield source[done:start], source[start:end], code[start:end]
        done = end
    yield source[done:], "", ""


def _with_plain_launches(text: str, kernels: frozenset[str]) -> str:
    def call(launch: re.Match[str]) -> str:
        if launch[2] not in kernels:
            raise DoesNotSplit
        return f"__cudaPushCallConfiguration({launch[3]}) ? (void)0 : {launch[1]}"

    return _LAUNCH.sub(call, text)


def _kernel_halves(text: str, code: str) -> tuple[str, str]:
    """It must be visible from the other half."""
    body = cpp_text.find(code, 0, "[{;]")
    head = re.sub(r"\b(?:static|inline)\b", "", _NOT_CODE.sub(lambda x: x[0] if x[0][0] != "/" else " ", text[:body]))
    return f"{cpp_text.without_attributes(head)};{_directives_of(text[body:])}", head + text[body:]


def _halves_of(text: str, code: str) -> tuple[str, str]:
    side, nothing = name_and_side(code)[1], _directives_of(text)
    if re.fullmatch(r"namespace\s*\{", code):
        return "inline namespace unnamed {", "inline namespace unnamed {"
    if side is Side.DEVICE or (side is Side.COMMON and "__device__" in code and "__host__" not in code):
        return nothing, text
    if side is Side.HOST or _NAMES_TORCH.search(_HALF_TYPES.sub("", code)):
        if re.search(r"\b__(?:device|shared|managed)__\b", code):  # g++ would overlook it
            raise DoesNotSplit
        return text, nothing
    if side is Side.EACH and not re.search("inline|static|constexpr", code.partition("(")[0]):
        return text.replace("__host__", "inline", 1), text
    return text, text


def split(source: str) -> Halves:
    """Raises DoesNotSplit."""
    is_known = (_OF_TORCH.fullmatch(name) or _SAME_FOR_GXX.fullmatch(name) for name in _INCLUDE.findall(source))
    if not all(is_known) or _ASKS_FOR_THE_COMPILER.search(source):
        raise DoesNotSplit
    host = device = ""
    kernels = set[str]()
    for lead, text, code in _declarations(source):
        if "__global__" in code.partition("{")[0]:
            kernels.add(name_and_side(code)[0])
            for_host, for_device = _kernel_halves(text, code)
        else:
            for_host, for_device = _halves_of(text, code)
        host, device = host + lead + for_host, device + lead + for_device
    if not kernels or "__global__" in "".join(found[0] for found in _NOT_CODE.finditer(host) if "#" in found[0]):
        raise DoesNotSplit
    device = _INCLUDE.sub(lambda found: "" if _OF_TORCH.fullmatch(found[1]) else found[0], device)
    return Halves(_with_plain_launches(host, frozenset(kernels)), device, frozenset(kernels))
