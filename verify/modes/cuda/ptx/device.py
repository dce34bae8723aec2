"""The instructions that reach memory or other lanes."""

import re
from collections.abc import Callable
from dataclasses import replace

from verify.modes.cuda.ptx import arithmetic, hopper
from verify.modes.cuda.ptx.instruction import (
    ORDERS,
    SCOPES,
    SHARED,
    Instruction,
    Untranslatable,
    integer_type,
    is_float,
    items_of,
    width_of,
)

_ATOMICS = {
    **dict.fromkeys(("add", "inc", "dec", "xor"), "accumulate"),
    **dict.fromkeys(("min", "max", "and", "or"), "select"),
    **dict.fromkeys(("exch", "cas"), "swap"),
}
_VECTORS = ("v2", "v4", "v8")


def _scope(op: Instruction) -> str:
    return f"kv::Scope::{'block' if op.has('cta', 'cluster') else 'device'}"


def _ordered(op: Instruction, code: str) -> str:
    fence = f"kv::fence({_scope(op)});"
    return f"{fence if op.has('release', 'acq_rel') else ''} {code} {fence if op.has('acquire', 'acq_rel') else ''}"


def _place(op: Instruction, operand: str, count: int) -> str:
    op.allow("global", *SHARED, "volatile", *ORDERS, *SCOPES, *_VECTORS)
    qualifier = "volatile " if op.has("volatile", *ORDERS) else ""
    vector = f"{qualifier}Vector<{integer_type(op.type)}, {count}>"
    return f"auto& kv_place = *({vector}*){op.address(operand, bool(op.has(*SHARED)))};"


def _load(op: Instruction) -> str:
    op = op.without_hints()
    to, address = items_of(op.operands[0]), op.operands[1]
    moves = " ".join(op.assigned(f"kv_place.at[{at}]", each) for at, each in enumerate(to))
    return _ordered(op, f"{_place(op, address, len(to))} {moves}")


def _counted(op: Instruction, translate: Callable[[Instruction], str]) -> str:
    """A store or a reduction in another block, whose bytes an mbarrier there counts."""
    plain = tuple(each for each in op.modifiers if each not in ("async", hopper.COUNTS_BYTES, *ORDERS))
    size = len(items_of(op.operands[1])) * width_of(op.type) // 8
    counted = f"kv::mbarrier_expect({op.address(op.operands[2], bool(op.has(*SHARED)))}, -{size});"
    return op.only_from(90) + translate(replace(op, modifiers=plain, operands=op.operands[:2])) + counted


def _store(op: Instruction) -> str:
    if op.has("async"):
        return _counted(op, _store)
    op = op.without_hints()
    address, values = op.operands[0], items_of(op.operands[1])
    moves = " ".join(f"kv_place.at[{at}] = {op.bits(each, op.type)};" for at, each in enumerate(values))
    return _ordered(op, f"{_place(op, address, len(values))} {moves}")


def _vector_of_atomics(op: Instruction) -> str:
    """Each element is atomic on its own."""
    *results, address, values = op.operands
    size, plain = width_of(op.type) // 8, tuple(each for each in op.modifiers if each not in _VECTORS)
    code = [op.only_from(90), f"kv::require_aligned({op.address(address, False)}, {size * len(items_of(values))});"]
    for at, value in enumerate(items_of(values)):
        operands = (*(items_of(each)[at] for each in results), f"[{address.strip('[] ')} + {at * size}]", value)
        code.append(_atomic(replace(op, modifiers=plain, operands=operands)))
    return " ".join(code)


def _atomic(op: Instruction) -> str:
    if op.has("async"):
        return _counted(op, _atomic)
    op = op.without_hints()
    if op.has(*_VECTORS):
        return _vector_of_atomics(op)
    op.allow("global", *SHARED, *ORDERS, *SCOPES, "noftz", *_ATOMICS)
    to, address, *operands = op.operands if op.name == "atom" else ("_", *op.operands)
    name, kind, values = op.has(*_ATOMICS), integer_type(op.type), [op.bits(each, op.type) for each in operands]
    flushes = op.type == "f32" and op.has("global")
    plain = replace(op, name=name, modifiers=("ftz", op.type) if flushes else (op.type,))
    result = "value" if name == "exch" else arithmetic.formula(plain, ["old", "value", "other"][: 1 + len(values)])
    how = f"kv::Atomic::{_ATOMICS[name]}, {_scope(op)}, {int(not is_float(op.type))}, {values[0]}, {values[-1]}"
    update = f"[]({kind} old, {kind} value, {kind} other) {{ return {kind}({result}); }}"
    code = op.assigned(f"atomic<{kind}>({op.address(address, bool(op.has(*SHARED)))}, {how}, {update})", to)
    return _ordered(op, code + ("kv::withhold_acquire();" if op.has("relaxed", "release") else ""))


def _address_cast(op: Instruction) -> str:
    op.allow("to", "global", *SHARED)
    (value,) = op.sources()
    if op.has(*SHARED):
        value = f"kv::to_shared((void*){value})" if op.has("to") else f"kv::from_shared({value})"
    return op.assigned(value)


def _async_copy(op: Instruction) -> str:
    if op.has("bulk"):
        return hopper.bulk_copy(op)
    if op.has("mbarrier"):
        return hopper.arrival_after_copies(op)
    if op.modifiers == ("async", "commit_group"):
        return "kv::async_commit();"
    if op.modifiers == ("async", "wait_all"):
        return "kv::async_commit(), kv::async_wait(0);"
    if op.modifiers == ("async", "wait_group"):
        return f"kv::async_wait({op.bits(op.operands[0])});"
    op = op.without_hints()
    op.allow("async", "global", *SHARED)
    to, source, size, *limit = op.operands
    read = op.bits(limit[0] if limit else size)
    if limit and limit[0].lstrip("!") in op.predicates:  # it says to ignore the source
        read = f"{read} ? 0 : {op.bits(size)}"
    return f"kv::async_copy({op.address(to, True)}, {op.address(source, False)}, {op.bits(size)}, uint32_t({read}));"


def _matrices(op: Instruction) -> str:
    op.allow("sync", "aligned", "m8n8", "x1", "x2", "x4", "trans", *SHARED)
    registers, address = op.operands if op.name == "ldmatrix" else op.operands[::-1]
    code = [f"void* const kv_row = {op.address(address, bool(op.has(*SHARED)))};"]
    for at, register in enumerate(items_of(registers)):
        where = f"kv_row, {at}, {int(bool(op.has('trans')))}"
        if op.name == "ldmatrix":
            code.append(op.assigned(f"load_matrix({where})", register))
        else:
            code.append(f"{op.only_from(90)} store_matrix({where}, {op.bits(register)});")
    return " ".join([*code, "__syncwarp();"])


def _product(op: Instruction) -> str:
    shape = next(filter(None, (re.fullmatch(r"m(8|16)n8k(\d+)", modifier) for modifier in op.modifiers)))
    op.allow("sync", "aligned", "row", "col", "satfinite", shape[0])
    if shape[0] == "m8n8k4" and op.type != "f64":  # four products at once, in a layout of their own
        raise Untranslatable(str(op))
    to, *sources = map(items_of, op.operands)
    code = [op.only_from(89) if op.types[1][0] == "e" else "", f"Bits kv_d[{len(to)}] = {{}};"]
    for name, registers, kind in zip("abc", sources, op.types[1:], strict=True):
        code.append(f"const Bits kv_{name}[] = {{{', '.join(op.bits(each, kind) for each in registers)}}};")
    code.append(f"mma<{shape[1]}, {shape[2]}, {', '.join(op.types)}, {op.flags}>(kv_d, kv_a, kv_b, kv_c);")
    return " ".join([*code, *(op.assigned(f"kv_d[{at}]", register) for at, register in enumerate(to))])


def _shuffle(op: Instruction) -> str:
    value, step, limits, mask = op.sources()
    to, *is_valid = op.operands[0].split("|")
    code = [f"const int kv_lane = source_lane('{op.has('up', 'down', 'bfly', 'idx')[0]}', {step}, {limits});"]
    code.append(op.assigned(f"kv::shuffle({mask}, {value}, kv_lane < 0 ? kv::lane() : kv_lane)", to))
    return " ".join([*code, *(op.assigned("kv_lane >= 0", each) for each in is_valid)])


def _vote(op: Instruction) -> str:
    op.allow("sync", "ballot", "all", "any", "uni")
    vote, mask = op.sources()
    return op.assigned(f"__{op.modifiers[1]}_sync({mask}, {vote})")


def _warp_reduction(op: Instruction) -> str:
    op.allow("sync", "add", "min", "max", "and", "or", "xor")
    if is_float(op.type) or width_of(op.type) != 32:
        raise Untranslatable(str(op))
    value, mask = op.sources()
    return op.assigned(f"__reduce_{op.modifiers[1]}_sync({mask}, {integer_type(op.type)}({value}))")


def _barrier_with_votes(op: Instruction) -> str:
    op.allow("red", "cta", "aligned", "popc", "and", "or")
    name, *threads, vote = op.sources()
    votes = f"kv::named_barrier({name}, {threads[0] if threads else 0}, true, {'!' if op.has('and') else ''}{vote})"
    return op.assigned({"popc": votes, "and": f"!{votes}", "or": f"!!{votes}"}[op.has("popc", "and", "or")])


def _barrier(op: Instruction) -> str:
    if op.modifiers == ("warp", "sync"):
        return f"__syncwarp({op.bits(op.operands[0])});"
    if op.has("cluster"):
        op.allow("cluster", "arrive", "wait", "aligned", *ORDERS)
        return f"{op.only_from(90)} kv::cluster_{op.has('arrive', 'wait')}();"
    if op.has("red"):
        return _barrier_with_votes(op)
    op.allow("sync", "arrive", "cta", "aligned")
    name, threads, *_ = (*map(op.bits, op.operands), "0")
    return f"kv::named_barrier({name}, {threads}, {int(not op.has('arrive'))});"


def _fence(op: Instruction) -> str:
    if op.has("proxy", "mbarrier_init"):
        return hopper.fence(op)
    op.allow("sc", "gl", *ORDERS, *SCOPES)
    return f"kv::fence({_scope(op)});"


TRANSLATORS: dict[str, Callable[[Instruction], str]] = {
    **{"ld": _load, "ldu": _load, "st": _store, "atom": _atomic, "red": _atomic, "cvta": _address_cast},
    **{"cp": _async_copy, "ldmatrix": _matrices, "stmatrix": _matrices, "mma": _product},
    **{"shfl": _shuffle, "vote": _vote, "redux": _warp_reduction},
    **{"bar": _barrier, "barrier": _barrier, "membar": _fence, "fence": _fence},
    **dict.fromkeys(("prefetch", "prefetchu", "nanosleep", "createpolicy"), lambda op: ""),
    "movmatrix": lambda op: op.assigned(f"transposed_matrix({op.bits(op.operands[1])})"),
    "activemask": lambda op: op.assigned("__activemask()"),
    **hopper.TRANSLATORS,
    "trap": lambda op: "kv::trap();",
}
