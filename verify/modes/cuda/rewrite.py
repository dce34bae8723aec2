"""Turns preprocessed CUDA into C++ for the emulator. Every line stays where it was."""

import itertools
import re
from collections.abc import Callable, Iterator, Sequence

from verify.modes.cuda.cpp_text import (
    after_group,
    code_of,
    find,
    one_line,
    outermost,
    split,
    stretches,
    without_attributes,
)
from verify.modes.cuda.ptx import statements

# An edit replaces text[start:end].
Edit = tuple[int, int, str]
# A pass is given the text twice: first with its strings and directives blanked, then as it is.
Pass = Callable[[str, str], Iterator[Edit]]


def apply(passes: Sequence[Pass], preprocessed: str) -> str:
    return "".join(text if system else _rewrite_own(passes, text) for system, text in stretches(preprocessed))


def _rewrite_own(passes: Sequence[Pass], text: str) -> str:
    for edits_of in passes:
        pieces, done = [], 0
        for start, end, replacement in edits_of(code_of(text), text):
            pieces += [text[done:start], replacement, *re.findall(r"\n(?:#.*\n)*", text[start:end])]
            done = end
        text = "".join([*pieces, text[done:]])
    return text


def _statement_start(code: str, position: int) -> int:
    return max(code.rfind(mark, 0, position) for mark in ";{}") + 1


def _kernels(code: str, text: str) -> Iterator[Edit]:
    """A kernel keeps its own address, and begins by telling a launch its name and bounds."""
    for found in re.finditer(r"\b__global__\b", code):
        yield found.start(), found.end(), "__attribute__((noipa))"
        body = find(code, found.end(), "[{;]")
        if code[body : body + 1] == "{":
            head = code[_statement_start(code, found.start()) : body]
            bounds = re.search(r"\b__launch_bounds__\s*\(", head)
            limits = f", {head[bounds.end() : after_group(head, bounds.end() - 1) - 1]}" if bounds else ""
            if cluster := re.search(r"\b__cluster_dims__\s*\(", head):
                sizes = one_line(head[cluster.end() : after_group(head, cluster.end() - 1)])
                yield body + 1, body + 1, f"if (kv::probing) kv::describe_cluster({sizes};"
            yield body + 1, body + 1, f"if (kv::probing && kv::describe(__func__{one_line(limits)})) return;"


def _qualifiers(code: str, text: str) -> Iterator[Edit]:
    for found in re.finditer(r"\b(?:__launch_bounds__|__cluster_dims__)\s*\(|(?<!\()\b__noinline__\b", code):
        yield found.start(), after_group(code, found.end() - 1) if found[0].endswith("(") else found.end(), ""


def _shared_variables(code: str, text: str) -> Iterator[Edit]:
    """The declaration becomes a typedef, and each name a static reference, which no lambda would copy."""
    serial = itertools.count()
    for found in re.finditer(r"\b__shared__\b", code):
        start = _statement_start(code, found.start())
        if label := re.match(r"\s*(?:case\b[^:]*|default\s*):(?!:)", code[start : found.start()]):
            start += label.end()
        start = found.start() - len(code[start : found.start()].lstrip())
        end = find(code, found.end(), ";")
        declaration = one_line(code[start:end])
        dynamic = re.search(r"\bextern\b", declaration)
        declaration = re.sub(r"\b(?:extern|static|__shared__)\b", "", declaration)
        declaration = without_attributes(declaration)
        references = ""
        for first, last in [name.span(1) for name in re.finditer(r"(\w+)\s*(?:,|$)", outermost(declaration))][::-1]:
            name = declaration[first:last]
            alias = f"kv_{name}_{next(serial)}"
            declaration = declaration[:first] + alias + declaration[last:]
            size = "0" if dynamic else f"sizeof({alias})"
            references += f'; static {alias}& {name} = *({alias}*)kv::place_shared("{name}", {size})'
            references += f"; const bool {alias}_used = kv::use_shared(&{name})"
        yield start, end, f"typedef {declaration}{references}"


def _callee_start(code: str, end: int) -> int:
    """Where the expression that names a kernel starts: `ns::kernel<T, (N > 1)>`, `(*pointer)` or `table[i]`."""
    position = end
    while True:
        position = len(code[:position].rstrip())
        last = code[position - 1 : position]
        if last and last in ")]>":
            opener, depth, nested = {")": "(", "]": "[", ">": "<"}[last], 0, 0
            while position > 0:
                position -= 1
                if last == ">":
                    nested += (code[position] == ")") - (code[position] == "(")
                depth += 0 if nested else (code[position] == last) - (code[position] == opener)
                if depth == 0:
                    break
            if last == ")":
                return position
            continue
        while position > 0 and (code[position - 1].isalnum() or code[position - 1] == "_"):
            position -= 1
        joint = re.search(r"(\w+|>)?\s*(::|\.|->)\s*(?:template\s*)?$", code[max(position - 200, 0) : position])
        if not joint:
            return position
        position -= len(joint.string) - joint.start(2)
        if joint[1] in (None, "else", "return", "do"):
            return position


def _forwarding(arguments: str) -> tuple[str, str]:
    """The parameters of a lambda, and its call's arguments. A 0 or NULL may be a pointer, but not once forwarded."""
    commas = [-1, *(comma.start() for comma in re.finditer(",", outermost(arguments))), len(arguments)]
    written = [arguments[before + 1 : after].strip() for before, after in itertools.pairwise(commas)]
    passed = [each if each in ("0", "__null") else f"kv_{number}" for number, each in enumerate(written)]
    if "..." in arguments or all(each.startswith("kv_") for each in passed):
        return "const auto&... kv_args", "kv_args..."
    return ", ".join(f"const auto& kv_{number}" for number in range(len(passed))), ", ".join(passed)


def _launches(code: str, text: str) -> Iterator[Edit]:
    for found in re.finditer(r"(?<!operator)<<\s*<(?!<)", code):  # between two << there may be a blanked string
        start = _callee_start(code, found.start())
        close = find(code, found.end(), r">\s*>\s*>\s*\(")
        opening = code.find("(", close)
        if opening < 0:
            continue
        callee = one_line(text[start : found.start()])
        taken, passed = _forwarding(code[opening + 1 : after_group(code, opening) - 1])
        yield start, found.end(), f"kv::launcher([=]({taken}) {{ {callee}({passed}); }}, kv::Config("
        yield close, opening, "))"


def _casts_of_kernels(code: str, text: str) -> Iterator[Edit]:
    pointer = r"\s*(?:const\s+)?void\s*\*\s*"
    call = r"\bcudaLaunch(?:(?:Cooperative)?Kernel\s*\(|KernelExC\s*\([^,()]*,)"
    cast = rf"{call}\s*(\({pointer}\)|reinterpret_cast\s*<{pointer}>)"
    for found in re.finditer(cast, code):
        yield *found.span(1), ""


def _is_a_plain_condition(code: str) -> bool:
    return bool(code.strip()) and not re.search(r";|(?<![=!<>])=(?!=)", code)


def conditions(code: str, text: str) -> Iterator[Edit]:
    """Each `if` and `for` in the body of a kernel says which way it went. This pass comes before the others."""
    edits: list[Edit] = []
    for kernel in re.finditer(r"\b__global__\b", code):
        body = find(code, kernel.end(), "[{;]")
        end = after_group(code, body) if code[body : body + 1] == "{" else body
        for found in re.compile(r"\b(if|for)\s*(constexpr\s*)?\(").finditer(code, body, end):
            parts = split(code, found.end(), after_group(code, found.end() - 1) - 1, ";")
            if len(parts) != (1 if found[1] == "if" else 3):
                continue
            first, last = parts[len(parts) // 2]
            if not _is_a_plain_condition(code[first:last]):
                continue
            if found[2]:
                edits.append((first, first, f"kv::condition(bool(({one_line(text[first:last])}))); "))
            else:
                function = "condition" if found[1] == "if" else "loop_goes_on"
                edits += [(first, first, f"kv::{function}(bool(("), (last, last, ")))")]
                for start, stop in parts[2:]:
                    edits.append((stop, stop, f"{', ' if code[start:stop].strip() else ''}kv::loop_steps()"))
    yield from sorted(edits)


def substitution(pattern: str, replacement: str) -> Pass:
    """A pass that replaces a pattern wherever it starts outside a string."""

    def edits(code: str, text: str) -> Iterator[Edit]:
        for found in re.finditer(pattern, text):
            if code[found.start()] == text[found.start()]:
                yield found.start(), found.end(), found.expand(replacement)

    return edits


# There is no driver to load, so such a source must not build: it is then not checked, and no fault of its own is found.
_driver = substitution(r'\bdlopen(?=\s*\(\s*"libcuda)', "cuDriverLibrary")

CUDA = (statements.edits, _kernels, _shared_variables, _launches, _casts_of_kernels, _qualifiers, _driver)
# A .cpp file goes to the host's compiler alone, which knows no launch.
CPP = (_kernels, _shared_variables, _qualifiers, _driver)
