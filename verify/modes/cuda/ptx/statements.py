"""The pass that replaces each asm statement of a source."""

import codecs
import json
import re
from collections.abc import Iterator

from verify.modes.cuda.cpp_text import after_group, find, one_line, split
from verify.modes.cuda.ptx.instruction import Untranslatable, variable_of
from verify.modes.cuda.ptx.translate import translated

_START = re.compile(r"\b(?:asm|__asm|__asm__)\s*(?:(?:volatile|__volatile__)\s*)?\(")
_LITERAL = re.compile(r'^#.*|R"(\w*)\(((?s:.*?))\)\1"|"((?:\\.|[^"\\\n])*)"', re.MULTILINE)
_CASTS = {"f": "float", "d": "double"}


def _joined(literals: str) -> str:
    return "".join(raw or codecs.decode(plain, "unicode_escape") for _, raw, plain in _LITERAL.findall(literals))


def _operands(code: str, text: str, start: int, end: int) -> Iterator[tuple[str, str]]:
    """The constraint and the expression of each."""
    for first, last in split(code, start, end, ","):
        if (opening := code.find("(", first, last)) >= 0:
            yield _joined(text[first:opening]), one_line(text[opening : after_group(code, opening)])


def _statement(code: str, text: str, start: int, end: int) -> str:
    template, *lists = split(code, start, end, ":")
    ptx = re.sub("%([%=])", lambda escape: "%" if escape[1] == "%" else "", _joined(text[slice(*template)]))
    operands = [operand for span in lists[:2] for operand in _operands(code, text, *span)]
    names, before, after = [f"%{number}" for number in range(len(operands))], [], []
    body = translated(ptx, names, on_device=True)
    # An operand that the text never names is left alone: such a statement only holds back the compiler.
    named = set(re.findall(r"\w+", body))
    named |= {variable_of(f"%{each}") for at, (tie, _) in enumerate(operands) if tie.isdigit() for each in (at, tie)}
    for variable, (constraint, expression) in zip(map(variable_of, names), operands, strict=True):
        if constraint[0] in "=+":
            before.append(f"auto& {variable}_out = {expression};")
            if variable not in named:
                continue
            after.append(f"kv::ptx::assign({variable}_out, {variable});")
            expression = f"({variable}_out)"
        value = f"kv::ptx::bits_of({_CASTS.get(constraint[-1], '')}{expression})"
        is_unread = constraint[0] == "=" and "@" not in ptx  # one that a predicate skips keeps what it held
        before.append(f"kv::ptx::Bits {variable} = {0 if is_unread else value};")
        if constraint.isdigit():  # an input in the register of an output
            before.append(f"{variable_of(f'%{constraint}')} = {variable};")
    return f"do {{ {' '.join([*before, body, *after])} }} while (0)"


def edits(code: str, text: str) -> Iterator[tuple[int, int, str]]:
    """One that cannot be translated stops a launch that reaches it, and no other."""
    for found in _START.finditer(code):
        end = find(code, found.end(), r"\)")
        try:
            replacement = _statement(code, text, found.end(), end)
        except Untranslatable as error:
            replacement = f"kv::unsupported({json.dumps(f'inline PTX ({error})')})"
        yield found.start(), end + 1, replacement
