"""`tl.inline_asm_elementwise`: fences, and whatever computes on registers alone."""

import math
import re
from collections.abc import Callable

import numpy as np

from verify.modes.observation import CannotEmulate
from verify.modes.triton import formats
from verify.modes.triton.formats import Array, full, unsigned
from verify.modes.triton.ir import Op, Type
from verify.modes.triton.libdevice import real_function
from verify.modes.triton.machine import Frame, Step
from verify.modes.triton.memory import address

Results = Callable[..., list[Array]]
_IN_LIBDEVICE = {"ex2": "exp2", "lg2": "log2", "abs": "fabs", "max": "fmax", "min": "fmin"}
_IN_LIBDEVICE |= {name: name for name in ("add", "sub", "mul", "div", "rcp", "sqrt", "rsqrt", "sin", "cos", "tanh")}


def _instructions(op: Op) -> str:
    return " ".join(re.sub("//.*", "", op.text("asm_string")).split())


def is_fence(op: Op) -> bool:
    """Inline assembly that only orders memory or waits. Its result means nothing."""
    pattern = r"\s*((membar|fence|griddepcontrol|nanosleep|bar\.sync|cp\.async\.bulk\.wait_group)[^;$]*;?\s*)+"
    return op.name == "tt.elementwise_inline_asm" and bool(re.fullmatch(pattern, _instructions(op)))


def orders_programs(op: Op) -> bool:
    """Whether it is a fence whose scope is wider than one program."""
    return is_fence(op) and bool(
        re.search(r"\b(membar|fence)(\.(sc|acq_rel|acquire|release))?\.(gl|gpu|sys)\b", _instructions(op))
    )


def _one_function(op: Op) -> Results | None:
    """The commonest use, such as `tanh.approx.f32 $0, $1;`, needs no compiler."""
    match = re.fullmatch(r"\{? ?(\w+)([\w.]*) \$0((?: ?, ?\$\d)+) ?;? ?\}?", _instructions(op))
    if not match or match[1] not in _IN_LIBDEVICE or len(op.results) > 1 or op.integer("packed_element") > 1:
        return None
    *modifiers, kind = match[2].split(".")
    elements = {value.type.element for value in (*op.operands, *op.results)}
    if elements != {kind} or not set(modifiers) <= {"", "approx", "ftz", "full", "rn"}:
        return None
    function = real_function(_IN_LIBDEVICE[match[1]], kind)
    order = [int(number) - 1 for number in re.findall(r"\d", match[3])]
    return lambda *operands: [function(*(operands[index] for index in order))]


def _register_bytes(kind: Type, pack: int) -> int:
    """Narrow elements of one pack share registers of 32 bits."""
    size = formats.stored(kind.element).itemsize
    return max(size, min(size * pack, 4))


def _compiled(op: Op) -> Results:
    from verify.modes.cuda.ptx import lanes  # slow to import, and seldom needed
    from verify.modes.cuda.ptx.instruction import Untranslatable

    pack, kinds = op.integer("packed_element"), [value.type for value in (*op.results, *op.operands)]
    counts = [pack * formats.stored(kind.element).itemsize // _register_bytes(kind, pack) for kind in kinds]
    columns = [slice(sum(counts[:at]), sum(counts[: at + 1])) for at in range(len(kinds))]
    try:
        run = lanes.compiled(op.text("asm_string"), sum(counts))
    except Untranslatable as error:
        raise CannotEmulate(f"inline PTX ({error}) ({op.where})") from None

    def results(*operands: Array) -> list[Array]:
        shape = (max(map(len, operands), default=1), *op.type.shape)
        elements, outputs = math.prod(shape), len(op.results)
        rows = np.zeros((-(-elements // pack), sum(counts)), np.uint64)
        for kind, where, x in zip(kinds[outputs:], columns[outputs:], operands, strict=True):
            stored = formats.encode(address(x) if kind.element == "ptr" else x, kind.element)
            flat = np.resize(unsigned(full(stored, op.type.shape, shape[0])), len(rows) * pack)
            rows[:, where] = flat.view(f"u{_register_bytes(kind, pack)}").reshape(len(rows), -1)
        run(rows)
        found = []
        for kind, where in zip(kinds[:outputs], columns, strict=False):
            raw = rows[:, where].astype(f"u{_register_bytes(kind, pack)}").ravel().view(formats.stored(kind.element))
            found.append(formats.decode(raw[:elements], kind.element).reshape(shape))
        return found

    return results


def _step(op: Op) -> Step:
    def nothing(*operands: Array) -> list[Array]:
        return [np.zeros([1] * (len(op.type.shape) + 1), formats.held(each.type.element)) for each in op.results]

    function = nothing if is_fence(op) else _one_function(op) or _compiled(op)
    awaits_predecessor = "griddepcontrol.wait" in _instructions(op)
    triggers = "griddepcontrol.launch_dependents" in _instructions(op)
    awaits_stores = re.search(r"cp\.async\.bulk\.wait_group\S* (\d+)", _instructions(op))

    def step(frame: Frame) -> None:
        if awaits_stores and frame.partition:
            frame.partition.wait(frame.partition.stores, int(awaits_stores[1]))
        if triggers:
            _trigger(frame)
        if awaits_predecessor:
            _await_the_predecessor(frame)
        results = function(*(frame.values[operand.slot] for operand in op.operands))
        for result, value in zip(op.results, results, strict=True):
            frame.values[result.slot] = value

    return step


def _trigger(frame: Frame) -> None:
    frame.run.has_triggered = True


def _await_the_predecessor(frame: Frame) -> None:
    if frame.run.predecessor:
        frame.run.predecessor.wait(frame.programs)


STEPS: dict[str, Callable[[Op], Step]] = {
    "tt.elementwise_inline_asm": _step,
    # Before Triton 3.9 these two were inline assembly.
    "tt.grid_dependency_launch_dependents": lambda op: _trigger,
    "tt.grid_dependency_wait": lambda op: _await_the_predecessor,
}
