"""The text of a check file."""

import ast
import os
import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from verify.inputs.kinds.base import literal
from verify.inputs.ranges import SizeRange, spell_range
from verify.model.options import OPTION_NAMES
from verify.record.calls import AUTOCAST, Import
from verify.record.drafts import Draft, Form
from verify.report.words import counted

_WIDTH = 120
_TAKEN = {*OPTION_NAMES, "kernel", "reference", "calls", "stated", "sizes", "mutates", "inputs", "kwargs", "like"}
_TAKEN |= {"compare", "result", "verify", "torch", "sys", "Path", "Model", "ModelNew"}


def _listed(start: str, parts: Iterable[str], end: str, indent: str = "") -> str:
    parts = list(parts)
    if len(line := f"{indent}{start}{', '.join(parts)}{end}") <= _WIDTH:
        return line
    return "\n".join([f"{indent}{start}", *(f"{indent}    {part}," for part in parts), f"{indent}{end}"])


def _sometimes_absent(draft: Draft) -> list[str]:
    """Keywords that the callee takes through `**`, where None may not mean the same."""
    named = (name for name, each in draft.parameters.items() if each.default is None and each.keyword == name)
    return [name for name in named if not all(name in call.arguments for call in draft.calls)]


def _signature(function: str, draft: Draft, gathered: Sequence[str] = ()) -> str:
    parameters = {name: x for name, x in draft.parameters.items() if name not in draft.copies and name not in gathered}
    required = [name for name, x in parameters.items() if x.default is None and name not in _sometimes_absent(draft)]
    optional = [f"{name}={each.default}" for name, each in parameters.items() if name not in required]
    return _listed(f"def {function}(", [*required, *optional, *["**others"] * bool(gathered)], "):")


def _preamble(draft: Draft) -> Iterator[str]:
    return (f"    {name} = {of}" for name, of in draft.copies.items())


def _under_autocast(lines: Iterable[str], draft: Draft) -> Iterator[str]:
    """Of a function, whose first line is its signature."""
    signature, *body = lines
    yield signature
    if AUTOCAST in draft.parameters and body:
        yield f'    with torch.autocast("cuda", {AUTOCAST}, enabled={AUTOCAST} is not None):'
        body = [textwrap.indent(line, "    ") for line in body]
    yield from body


def _kernel(draft: Draft) -> Iterator[str]:
    gathered = [
        x
        for x in _sometimes_absent(draft)
        if draft.parameters[x].goes_to == "call" and x not in (*draft.copies, *draft.copies.values())
    ]

    def passed(goes_to: str) -> list[str]:
        chosen = (
            (name, each) for name, each in draft.parameters.items() if each.goes_to == goes_to and name not in gathered
        )
        if goes_to == "state":
            return [f'"{each.keyword}": {name}' for name, each in chosen]
        return [f"{each.keyword}={name}" if each.keyword else name for name, each in chosen]

    yield _signature("kernel", draft, gathered)
    yield from _preamble(draft)
    function = draft.callee.where.dotted + ".apply" * draft.callee.is_autograd
    if draft.callee.is_module:
        parts = [function, f"{{{', '.join(passed('state'))}}}", *passed("constructor")]
        yield _listed("module_ = verify.module_with(", parts, ")", "    ")
        function = "module_"
    picks = draft.comparison.picks if draft.comparison else ("result",)
    yield _listed(
        f"{'return' if picks == ('result',) else 'result ='} {function}(",
        [*passed("call"), *["**others"] * bool(gathered)],
        ")",
        "    ",
    )
    if picks != ("result",):
        yield f"    return {', '.join(picks)}"


def _statement(start: str, call: ast.Call) -> str:
    return _listed(f"{start} {ast.unparse(call.func)}(", map(ast.unparse, [*call.args, *call.keywords]), ")", "    ")


def _reference(draft: Draft) -> Iterator[str]:
    if draft.comparison is None:
        yield 'reference = "self"  # no test compares it with a function of the same arguments'
        return
    yield _signature("reference", draft)
    yield from _preamble(draft)
    computed, returned = ast.parse(draft.comparison.reference.filled()).body
    assert isinstance(computed, ast.Assign) and isinstance(computed.value, ast.Call)
    call, is_whole = computed.value, ast.unparse(returned) == "return result"
    if isinstance(call.func, ast.Call):
        yield _statement("module_ =", call.func)
        call.func = ast.Name("module_")
    yield _statement("return" if is_whole else "result =", call)
    if not is_whole:
        yield f"    {ast.unparse(returned)}"


def _form(form: Form, draft: Draft) -> str:
    parts = []
    for name, parameter in draft.parameters.items():
        values = form.options.get(name, (parameter.default,))
        if listed := [text for key, text in form.tensors.items() if key.startswith(f"{name}[")]:
            parts.append(f"{name}=[{', '.join(listed)}]")
        elif name in form.tensors:
            parts.append(f"{name}={form.tensors[name]}")
        elif values != (parameter.default,) and name not in draft.copies:
            is_plain = len(values) == 1 and not re.search("[\"']", str(values[0]))
            parts.append(f"{name}={values[0]}" if is_plain else f"{name}=verify.one_of({', '.join(map(str, values))})")
    return _listed("dict(", parts, "),", "    ")


def _range(allowed: SizeRange) -> str:
    return str(allowed.min) if allowed.min == allowed.max else spell_range(allowed)


def _settings(draft: Draft) -> Iterator[str]:
    yield from ("calls = [", *(_form(form, draft) for form in draft.forms), "]")
    ranges = {name: draft.ranges.get(name, SizeRange()) for name in draft.axis_names}
    if narrowed := [f'"{name}": {_range(allowed)}' for name, allowed in ranges.items() if allowed != SizeRange()]:
        yield _listed("sizes = {", narrowed, "}")
    yield _listed("stated = {", (f'"{name}": {size}' for name, size in draft.forms[0].sizes.items()), "}")
    yield f"dtypes = {literal(tuple(draft.dtypes))}"
    if draft.mutates:
        yield f"mutates = {literal(draft.mutates)}"
    if draft.overwrites:
        yield f"overwrites = {literal(draft.overwrites)}  # it was seen to change them"
    if draft.uses_tf32:
        yield 'precision = "tf32"  # its float32 products are `tl.dot`\'s default'
    if draft.is_too_large:
        yield "allow_smaller = True  # the stated call may be too large to emulate"
    yield 'fail_on = "ordinary"'


def _imports(imports: Sequence[Import], body: str, draft: Draft, folder: Path) -> tuple[str, str]:
    """With the body, in which each name that nothing else has is then short."""
    lines, names = [], [each.name for each in imports]
    for each in imports:
        is_free = names.count(each.name) == 1 and each.name not in {*_TAKEN, *draft.parameters}
        short = each.name if is_free else each.dotted.replace(".", "_")
        lines.append(f"from {each.module} import {each.name}" + f" as {short}" * (not is_free))
        body = re.sub(rf"(?<![\w.]){re.escape(each.dotted)}\b", short, body)
    roots = [os.path.relpath(root, folder) for root in dict.fromkeys(each.root for each in imports) if root]
    paths = [f"sys.path.insert(0, str((Path(__file__).parent / {literal(root)}).resolve()))" for root in roots]
    standard = ["import sys", "from pathlib import Path"] if paths else []
    packages = [f"import {package}" for package in ("torch", "verify") if f"{package}." in body]
    return "\n\n".join("\n".join(group) for group in (standard, packages, paths, sorted(lines)) if group), body


def source_of(draft: Draft, folder: Path) -> str:
    """For a file in `folder`."""
    tests = sorted({call.test.partition("[")[0] for call in draft.calls} - {""})
    origin = f", as in {tests[0]}" if tests else ""
    summary = f"{draft.callee.where.dotted}, from {counted(draft.made, 'call')}{origin}."
    comments = [line for text in (summary, *draft.notes) for line in textwrap.wrap(" ".join(text.split()), _WIDTH - 2)]
    imports = [draft.callee.where, *(draft.comparison.reference.imports if draft.comparison else ())]
    kernel, reference = (_under_autocast(write(draft), draft) for write in (_kernel, _reference))
    body = "\n".join([*kernel, "", "", *reference, *[""] * (2 if draft.comparison else 1), *_settings(draft)])
    head, body = _imports(list(dict.fromkeys(imports)), body, draft, folder)
    return "\n".join([*(f"# {line}" for line in comments), "", head, "", "", body, ""])
