"""The text of an asm statement as C++ statements."""

import re
from collections.abc import Iterator, Sequence

from verify.modes.cuda.ptx import arithmetic, device
from verify.modes.cuda.ptx.instruction import Instruction, Untranslatable, variable_of

_STATEMENT = re.compile(r"\s*([{};]|[\w$]+\s*:(?!:)|[^;]+)")
_INSTRUCTION = re.compile(r"(?:@(\S+)\s+)?([a-z]\w*)((?:\.[\w:]+)*)(\s.*|[{\[%$].*|)", re.DOTALL)
_DECLARATION = re.compile(r"\.reg\s*\.(\w+)\s+([^.]+)", re.DOTALL)
_OPERAND = re.compile(r"\{[^}]*\}|\[[^\]]*\]|[^,\s][^,]*")
_LOCAL = re.compile(r"(?<![\w.:'])([abcxyzwTW]|old|value|other)\b")
_OF_THE_HEADERS = re.compile(
    r"(?<![\w.:\"])(Bits|Vector|each|field|lesser|greater|saturated|to_integer|to_whole|shifted_right|extracted|inserted"
    r"|odd_sum|to_float|by_table|permuted|reversed|dot_of_bytes|atomic|source_lane|(load|store|transposed)_matrix"
    r"|mma|[tb]?f(16|32|64)|e\dm\d|[su][48]|s32|r[zmp]|rna|ftz|sat|relu|satfinite)\b"
)


def _declared(names: str) -> Iterator[str]:
    for name in (each.strip() for each in names.split(",")):
        counted = re.fullmatch(r"(.*)<(\d+)>", name)
        yield from (f"{counted[1]}{number}" for number in range(int(counted[2]))) if counted else [name]


def _label(name: str) -> str:
    return variable_of(f"label_{name.rstrip(': ')}")


def _branch(op: Instruction) -> str:
    op.allow("uni")
    return f"goto {_label(op.operands[0])};"


def _with_local_labels(code: str, labels: list[str]) -> str:
    if len(set(labels)) < len(labels) or not set(re.findall(r"goto (\w+)", code)) <= set(labels):
        raise Untranslatable("a branch into another statement")
    return f"__label__ {', '.join(labels)}; {code}" if labels else code


def _instruction(text: str, registers: set[str], predicates: set[str], on_device: bool) -> str:
    if not (parts := _INSTRUCTION.fullmatch(text)):
        raise Untranslatable(text.split()[0])
    operands = tuple(operand.strip() for operand in _OPERAND.findall(parts[4]))
    op = Instruction(parts[2], tuple(parts[3].split(".")[1:]), operands, registers, predicates, on_device)
    translators = arithmetic.TRANSLATORS | (device.TRANSLATORS | {"bra": _branch} if on_device else {})
    try:
        code = translators[op.name](op)
    except (
        LookupError,
        ValueError,
        StopIteration,
    ):  # an instruction, a modifier or a count of operands that is unknown
        raise Untranslatable(str(op)) from None
    return f"if ({op.bits(parts[1])}) {{ {code} }}" if parts[1] else f"{{ {code} }}"


def _without_clashes(code: str) -> str:
    """It stands in the user's function, where any short name may mean something else."""
    return _LOCAL.sub(r"kv_\g<0>_", _OF_THE_HEADERS.sub(r"kv::ptx::\g<0>", code))


def translated(ptx: str, operands: Sequence[str], on_device: bool) -> str:
    """One line, in which each of `operands` is a variable. Without `on_device` only arithmetic is taken."""
    registers, predicates, code, labels = set(operands), set[str](), list[str](), list[str]()
    for text in _STATEMENT.findall(re.sub(r"//.*|(?s:/\*.*?\*/)", "", ptx).strip()):
        if text in "{};":
            code.append(text)
        elif text.endswith(":"):
            labels.append(_label(text))
            code.append(f"{labels[-1]}:;")
        elif declaration := _DECLARATION.fullmatch(text):
            names = list(_declared(declaration[2]))
            registers.update(names)
            predicates.update(names if declaration[1] == "pred" else ())
            code += [f"Bits {name}; {name} = 0;" for name in map(variable_of, names)]  # a branch may pass over these
        else:
            code.append(_instruction(text, registers, predicates, on_device))
    if code.count("{") != code.count("}"):
        raise Untranslatable("a scope that reaches into another statement")
    return _without_clashes(f"{{ {_with_local_labels(' '.join(code), labels)} }}")
