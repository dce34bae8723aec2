"""The instructions for mbarriers, TMA, wgmma, clusters and dependent launches."""

import re
from collections.abc import Callable

from verify.modes.cuda.ptx.instruction import ORDERS, SCOPES, SHARED, Instruction, Untranslatable, items_of

COUNTS_BYTES = "mbarrier::complete_tx::bytes"
_REDUCTIONS = {"add": "add", "min": "min", "max": "max", "and": "bit_and", "or": "bit_or", "xor": "bit_xor"}
_REDUCTIONS |= {"inc": "inc", "dec": "dec"}
_MAP_FIELDS = ("global_address", "global_dim", "global_stride", "box_dim", "element_stride")
_DEPENDENCIES = {"wait": "kv::await_predecessor();", "launch_dependents": "kv::let_dependents_start();"}
_RANKS = ("1d", "2d", "3d", "4d", "5d")
_OF_A_BULK_COPY = ("reduce", "async", "bulk", "tensor", "tile", "global", *_RANKS, *SHARED, *_REDUCTIONS)


def _only_on_hopper(op: Instruction) -> str:
    return f'kv::require_hopper("{op}");'


def _mbarrier(op: Instruction) -> str:
    name, is_shared = op.modifiers[0], bool(op.has(*SHARED))
    op.allow(name, "parity", "expect_tx", "noComplete", *SHARED, *ORDERS, *SCOPES)
    if name == "pending_count":
        return op.assigned(f"{op.bits(op.operands[1])} >> 1")
    needs = op.only_from(90) if op.has("try_wait", "expect_tx", "complete_tx", "shared::cluster") else ""
    operands = op.operands[1:] if name in ("arrive", "arrive_drop", "try_wait", "test_wait") else op.operands
    barrier, numbers = op.address(operands[0], is_shared), [op.bits(each) for each in operands[1:]]
    if name == "init":
        return f"kv::mbarrier_init({barrier}, {numbers[0]});"
    if name == "inval":
        return f"kv::mbarrier_invalidate({barrier});"
    if name in ("expect_tx", "complete_tx"):
        return f"{needs} kv::mbarrier_expect({barrier}, {'-' if name == 'complete_tx' else ''}int({numbers[0]}));"
    if name in ("try_wait", "test_wait"):  # the state that an arrival returns has the parity of its phase
        return needs + op.assigned(f"kv::mbarrier_try_wait({barrier}, {numbers[0]})")
    if name in ("arrive", "arrive_drop"):
        arrivals, size = ("1", numbers[0]) if op.has("expect_tx") else (numbers[0] if numbers else "1", "0")
        return needs + op.assigned(f"kv::mbarrier_arrive({barrier}, {arrivals}, {size}, {int(name == 'arrive_drop')})")
    raise Untranslatable(str(op))


def arrival_after_copies(op: Instruction) -> str:
    op.allow("async", "mbarrier", "arrive", "noinc", *SHARED)
    barrier = op.address(op.operands[0], bool(op.has(*SHARED)))
    return f"kv::mbarrier_arrive_after_copies({barrier}, {int(bool(op.has('noinc')))});"


def _box(op: Instruction, operand: str) -> tuple[str, str]:
    """For `[map, {x, y}]`: a declaration, and the arguments that name the map and the coordinates."""
    tensor_map, listed = operand.strip("[] ").split(",", 1)
    coordinates = [f"int({op.bits(each)})" for each in items_of(listed)]
    if op.has(*_RANKS) != f"{len(coordinates)}d":
        raise Untranslatable(str(op))
    return (
        f"const int kv_at[] = {{{', '.join(coordinates)}}};",
        f"{op.address(tensor_map, False)}, kv_at, {len(coordinates)}",
    )


def _how_it_is_stored(op: Instruction) -> str:
    if not op.has("reduce"):
        return "kv::Store{}"
    element = re.sub(r"^b(?=\d)", "u", op.type) if op.types else "u8"  # a tensor map has its own
    return f"kv::Store{{true, kv::Reduction::{_REDUCTIONS[op.has(*_REDUCTIONS)]}, kv::Element::{element}}}"


def _bulk_load(op: Instruction) -> str:
    op.allow(*_OF_A_BULK_COPY, COUNTS_BYTES, "multicast::cluster")
    operands, blocks = op.operands, "0"
    if op.has("multicast::cluster"):
        operands, blocks = operands[:-1], f"uint16_t({op.bits(operands[-1])})"
    to, barrier = op.address(operands[0], True), op.address(operands[-1], True)
    if op.has("tensor"):
        declaration, box = _box(op, operands[1])
        call = f"{declaration} kv::tensor_load({to}, {box}, {barrier}, {blocks});"
    else:
        source = op.address(operands[1], not op.has("global"))
        size = f"uint32_t({op.bits(operands[2])})"
        call = f"kv::bulk_load({to}, {source}, {size}, {barrier}, {blocks}, {_how_it_is_stored(op)});"
    return f"if ({blocks}) {{ {call} }}" if op.has("multicast::cluster") else call


def _bulk_store(op: Instruction) -> str:
    op.allow(*_OF_A_BULK_COPY, "bulk_group", "noftz")
    store, source = _how_it_is_stored(op), op.address(op.operands[1], True)
    if op.has("tensor"):
        declaration, box = _box(op, op.operands[0])
        return f"{declaration} kv::tensor_store({box}, {source}, {store});"
    return (
        f"kv::bulk_store({op.address(op.operands[0], False)}, {source}, uint32_t({op.bits(op.operands[2])}), {store});"
    )


def bulk_copy(op: Instruction) -> str:
    if op.has("prefetch"):
        call = ""
    elif op.has("commit_group"):
        call = "kv::bulk_commit();"
    elif op.has("wait_group"):
        call = f"kv::bulk_wait({op.bits(op.operands[0])});"
    else:
        call = (_bulk_store if op.has("bulk_group") else _bulk_load)(op.without_hints())
    return op.only_from(90) + call


def fence(op: Instruction) -> str:
    """Barriers count as set up, and tensor maps as written, for whoever is ordered after that."""
    if op.has("mbarrier_init", "tensormap::generic"):
        return op.only_from(90)
    op.allow("proxy", "async", "global", *SHARED)
    return op.only_from(90) + ("" if op.has("global") else "kv::proxy_fence();")


def _tensor_map(op: Instruction) -> str:
    if op.has("cp_fenceproxy"):
        return (
            f"{op.only_from(90)} kv::copy_map({op.address(op.operands[0], False)}, {op.address(op.operands[1], True)});"
        )
    op.allow("replace", "tile", "global", "b1024", *SHARED, *_MAP_FIELDS)
    tensor_map, (axis, value) = op.address(op.operands[0], bool(op.has(*SHARED))), ("0", *op.operands[1:])[-2:]
    field = f"kv::MapField::{op.has(*_MAP_FIELDS)}"
    return f"{_only_on_hopper(op)} kv::replace_in_map({tensor_map}, {field}, {op.bits(axis)}, {op.bits(value)});"


def _product(op: Instruction) -> str:
    shape = next(filter(None, (re.fullmatch(r"m64n(\d+)k\d+", modifier) for modifier in op.modifiers)))
    op.allow("mma_async", "sync", "aligned", "satfinite", shape[0])
    sums, a, b, adds, *rest = op.operands
    holds_a, flags = a.startswith("{"), [op.bits(each) for each in rest]
    signs, turns = flags[:2] or ["1", "1"], ["0", "0", *flags[2:]][-2:]
    fields = [
        shape[1],
        *(f"kv::Element::{kind}" for kind in op.types),
        str(int(bool(op.has("satfinite")))),
        *(f"bool({each})" for each in (op.bits(adds), f"int({signs[0]}) != int({signs[1]})", *turns, int(holds_a))),
        op.bits(b),
        f"0, {{{', '.join(f'uint32_t({op.bits(each)})' for each in items_of(a))}}}" if holds_a else op.bits(a),
    ]
    # The runtime sums in the variables themselves, and so sees who else touches them. Each must be an operand.
    registers = items_of(sums)
    if len(op.types) != 3 or not all(re.fullmatch(r"%\d+", each) for each in registers):
        raise Untranslatable(f"{op} on registers of its own")
    places = ", ".join(f"&{op.bits(each)}_out" for each in registers)
    product = f"const kv::WarpgroupProduct kv_product{{{', '.join(fields)}}};"
    return f"(void)&kv::ptx::has_descriptors<>; {product} kv::warpgroup_product(&kv_product, {places});"


def _warpgroup(op: Instruction) -> str:
    if op.has("mma_async"):
        return _only_on_hopper(op) + _product(op)
    call = {"fence": "fence", "commit_group": "commit", "wait_group": "wait"}[op.modifiers[0]]
    return f"{_only_on_hopper(op)} kv::warpgroup_{call}({', '.join(map(op.bits, op.operands))});"


def _mapped(op: Instruction) -> str:
    op.allow("shared::cluster")
    is_shared = bool(op.has("shared::cluster"))
    place = f"kv::in_block({op.address(op.operands[1], is_shared)}, {op.bits(op.operands[2])})"
    return op.only_from(90) + op.assigned(f"kv::to_shared({place})" if is_shared else place)


def _rank(op: Instruction) -> str:
    op.allow("shared::cluster")
    return op.only_from(90) + op.assigned(f"kv::rank_of({op.address(op.operands[1], bool(op.has(*SHARED)))})")


def _elected(op: Instruction) -> str:
    leader, is_elected = op.operands[0].split("|")
    choice = f"const unsigned kv_leader = __builtin_ctz(__ballot_sync({op.bits(op.operands[1])}, 1));"
    results = op.assigned("kv_leader", leader) + op.assigned("kv_leader == kv::lane()", is_elected)
    return op.only_from(90) + choice + results


TRANSLATORS: dict[str, Callable[[Instruction], str]] = {
    **{"mbarrier": _mbarrier, "wgmma": _warpgroup, "mapa": _mapped, "elect": _elected},
    **{"tensormap": _tensor_map, "getctarank": _rank},
    "griddepcontrol": lambda op: op.only_from(90) + _DEPENDENCIES[op.modifiers[0]],
    "setmaxnreg": lambda op: op.only_from(90),  # registers are not counted
}
