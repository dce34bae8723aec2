"""What can be told about a kernel before it runs.

A value's `sources` are the kernel's pointer arguments (by position) that it may point into, and LOADED if it depends
on what memory holds.
"""

from collections.abc import Iterable, Sequence

from verify.modes.triton.ir import Block, Module, Op, Value

LOADED = -1
ANYWHERE = -2  # a pointer made from an integer
ATOMICS = {"tt.atomic_rmw", "tt.atomic_cas", "tt.descriptor_reduce", "ttng.async_tma_reduce"}
READS = {"tt.load", "tt.descriptor_load", "ttng.async_tma_copy_global_to_local", "ttg.async_copy_global_to_local"}
WRITES = {"tt.store", "tt.descriptor_store", "ttng.async_tma_copy_local_to_global"} | ATOMICS
_TAINT = frozenset({LOADED})
_CTA = 2
_POINTERS = ("ptr", "descriptor")


def origins(op: Op) -> frozenset[int]:
    """The arguments that a memory operation may touch."""
    return op.operands[0].sources - _TAINT


def is_program_scoped(op: Op) -> bool:
    """Whether it is an atomic of scope "cta", which is atomic, and orders memory, only within its own program."""
    return op.name in ATOMICS and op.integer("scope") == _CTA


def written(module: Module) -> frozenset[int]:
    return frozenset().union(*(origins(op) for op in module.walk() if op.name in WRITES))


def updated(module: Module) -> frozenset[int]:
    return written(module) & frozenset().union(*(origins(op) for op in module.walk() if op.name in READS | ATOMICS))


def polls(loop: Op, module: Module) -> bool:
    """Whether a while loop may be waiting for another program."""
    for op in loop.walk():
        if op.name == "tt.call" and polls(module.functions[callee(op)], module):
            return True
        if op.name in ATOMICS or op.attributes.get("isVolatile") == "true":
            return True
        if op.name == "tt.load" and op.lanes == 1 and origins(op) & written(module):
            return True
    return False


def callee(op: Op) -> str:
    return op.text("callee").lstrip("@").strip('"')


def captured(op: Op) -> list[int]:
    """The slots of the outer values that an operation's regions use."""
    inner = list(op.walk())[1:]
    defined = {value for each in inner for value in each.results}
    defined |= {value for each in op.walk() for blocks in each.regions for block in blocks for value in block.arguments}
    return sorted({value.slot for each in inner for value in each.operands if value not in defined})


def branches(op: Op) -> list[tuple[str, list[Value]]]:
    """Where a branch may go, each with the values that it passes."""
    if op.name == "cf.br":
        return [(op.successors[0], op.operands)]
    split = 1 + op.integers("operandSegmentSizes")[1]
    return [(op.successors[0], op.operands[1:split]), (op.successors[1], op.operands[split:])]


def fuse_multiply_adds(module: Module) -> None:
    """Contract a*b + c as the compiler does. It may also contract a product with other uses, but need not."""
    for block in (block for op in module.walk() for region in op.regions for block in region):
        for op in [op for op in block.ops if op.name in ("arith.addf", "arith.subf") and op.type.element != "f64"]:
            for side, product in enumerate(op.operands):
                maker = product.maker
                if maker and maker.name == "arith.mulf" and product.uses == 1 and maker in block.ops:
                    op.attributes["negate"] = ("addend", "product")[side] if op.name == "arith.subf" else ""
                    op.name, op.operands = "math.fma", [*maker.operands, op.operands[1 - side]]
                    block.ops.remove(maker)
                    break


class _Tracer:
    def __init__(self, module: Module) -> None:
        self.module = module
        self.changed = True

    def add(self, values: Iterable[Value], sources: frozenset[int]) -> None:
        for value in values:
            kept = sources if value.type.element in _POINTERS else sources & _TAINT
            if not kept <= value.sources:
                value.sources |= kept
                self.changed = True

    def carry(self, targets: Sequence[Value], values: Sequence[Value], control: frozenset[int]) -> None:
        for target, value in zip(targets, values, strict=True):
            self.add([target], value.sources | control)

    def region(self, blocks: list[Block], control: frozenset[int]) -> None:
        for block in blocks:
            for op in block.ops:
                self.op(op, control)
                if op.successors:
                    if op.name == "cf.cond_br":
                        control |= op.operands[0].sources
                    for label, values in branches(op):
                        self.carry(next(each for each in blocks if each.label == label).arguments, values, control)

    def op(self, op: Op, control: frozenset[int]) -> None:
        bodies = [blocks[0] for blocks in op.regions if blocks]
        deciding = op.operands
        if op.name == "scf.for":
            deciding = op.operands[:3]
        elif op.name == "scf.while":
            deciding = bodies[0].ops[-1].operands[:1]
        elif op.name in ("tt.store", "tt.atomic_rmw", "tt.descriptor_store", "tt.descriptor_reduce"):
            deciding = [op.operands[0], *op.operands[2:]]
        sources = frozenset().union(*(value.sources for value in deciding))
        inner = control | (sources & _TAINT)
        op.data_dependent = bool(inner)
        for blocks in op.regions:
            self.region(blocks, inner)
        if op.name == "scf.for":
            self.add(bodies[0].arguments[:1], inner)
            for values in (op.operands[3:], bodies[0].ops[-1].operands):
                self.carry(bodies[0].arguments[1:], values, inner)
            self.carry(op.results, bodies[0].arguments[1:], inner)
        elif op.name == "scf.while":
            for values in (op.operands, bodies[1].ops[-1].operands):
                self.carry(bodies[0].arguments, values, inner)
            for targets in (op.results, bodies[1].arguments):
                self.carry(targets, bodies[0].ops[-1].operands[1:], inner)
        elif op.name == "scf.if":
            for body in bodies:
                self.carry(op.results, body.ops[-1].operands, inner)
        elif op.name == "tt.call":
            blocks = self.module.functions[callee(op)].regions[0]
            self.carry(blocks[0].arguments, op.operands, control)
            self.region(blocks, control)
            for last in (block.ops[-1] for block in blocks if block.ops[-1].name == "tt.return"):
                self.carry(op.results, last.operands, _TAINT if last.data_dependent else control)
        elif op.name == "ttg.warp_specialize":
            partitions = bodies[1].ops[0]
            for blocks in partitions.regions:
                self.carry(blocks[0].arguments, [*op.operands, *partitions.operands], control)
            self.carry(op.results, bodies[0].ops[-1].operands, control)
        elif op.name in READS | ATOMICS | {"ttg.local_load", "ttng.warp_group_dot"}:
            self.add(op.results, frozenset({LOADED, ANYWHERE}))
        else:
            self.add(op.results, sources | {ANYWHERE} if op.name == "tt.int_to_ptr" else sources)


def trace(module: Module) -> None:
    """Fill in every value's `sources` and every operation's `data_dependent` and `in_loop`."""
    for op in module.walk():
        if op.name in ("scf.for", "scf.while") or (op.name == "tt.func" and op is not module.entry):
            for inner in op.walk():
                inner.in_loop = True
    tracer = _Tracer(module)
    blocks = module.entry.regions[0]
    for position, argument in enumerate(blocks[0].arguments):
        tracer.add([argument], frozenset({position}))
    while tracer.changed:
        tracer.changed = False
        tracer.region(blocks, frozenset())
