"""The ring of stages of a product. One warp fills them, and one or two warpgroups multiply 64 rows each.

Each side of a product is a power of two, so b comes in pieces that lie side by side, each with its own descriptor and
sums. A descriptor's axes are the matrix, the lines and the depth. If it is turned, the last two change places. A turn
is a stage and the parity of its barriers.
"""

from dataclasses import dataclass

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.language.nvidia.hopper import mbarrier

from kernels_triton._gluon.common import HEIGHT, barriers, boxes, sums_layout, tma_load


@dataclass(frozen=True)
class Form:
    """The constants of a kernel."""

    rows: int  # of a tile
    columns: int
    stages: int
    a_turned: bool = False
    b_turned: bool = False

    fetching_warps, fetching_registers = 1, 40
    gathers = False  # each thread that fetches copies a part of a, and arrives when that is done


@gluon.constexpr_function
def _box_layout(depth: int) -> gl.NVMMASharedLayout:
    return gl.NVMMASharedLayout(128, 1024 // depth, 3)


@gluon.jit
def make_ring(b: gl.tuple, FORM: gl.constexpr) -> gl.tuple:
    """The boxes of a, those of each piece of b, and the barriers that tell when a stage is full and when empty."""
    GROUPS: gl.constexpr = FORM.rows // HEIGHT
    DEPTH: gl.constexpr = b[0].block_shape[1 if FORM.b_turned else 2]
    of_a = gl.allocate_shared_memory(b[0].dtype, [GROUPS * FORM.stages, 1, HEIGHT, DEPTH], _box_layout(DEPTH))
    of_b = [boxes(piece, FORM.stages) for piece in b]
    full = barriers(FORM.stages, 1 + FORM.gathers * 32 * FORM.fetching_warps)
    return of_a, of_b, full, barriers(FORM.stages, GROUPS)


@gluon.jit
def _role(ROLE: gl.constexpr, own: gl.tuple, job: gl.tuple, FORM: gl.constexpr, GROUP: gl.constexpr) -> None:
    """`warp_specialize` takes no function that is a constant."""
    if GROUP < 0:
        ROLE(own, job, FORM)
    else:
        ROLE(own, job, FORM, GROUP)


@gluon.jit
def take_roles(
    MULTIPLY: gl.constexpr, results: gl.tuple, FETCH: gl.constexpr, operands: gl.tuple, job: gl.tuple,
    FORM: gl.constexpr,
) -> None:  # fmt: skip
    if FORM.rows == HEIGHT:
        gl.warp_specialize(
            [
                (_role, (MULTIPLY, results, job, FORM, gl.constexpr(0))),
                (_role, (FETCH, operands, job, FORM, gl.constexpr(-1))),
            ],
            [FORM.fetching_warps],
            [FORM.fetching_registers],
        )
    else:
        gl.warp_specialize(
            [
                (_role, (MULTIPLY, results, job, FORM, gl.constexpr(0))),
                (_role, (MULTIPLY, results, job, FORM, gl.constexpr(1))),
                (_role, (FETCH, operands, job, FORM, gl.constexpr(-1))),
            ],
            [4, FORM.fetching_warps],
            [252 - FORM.fetching_registers // 2, FORM.fetching_registers],
        )


@gluon.jit
def first_turn() -> gl.tuple:
    return gl.to_tensor(0), gl.to_tensor(0)


@gluon.jit
def next_turn(turn: gl.tuple, ring: gl.tuple) -> gl.tuple:
    wraps = turn[0] + 1 == ring[2].shape[0]
    return gl.where(wraps, 0, turn[0] + 1), turn[1] ^ wraps.to(gl.int32)


@gluon.jit
def box_of_rows(ring: gl.tuple, stage: gl.tensor, GROUP: gl.constexpr) -> gl.tensor:
    return ring[0].index(ring[0].shape[0] // ring[2].shape[0] * stage + GROUP)


@gluon.jit
def left_operand(ring: gl.tuple, stage: gl.tensor, GROUP: gl.constexpr, TURNED: gl.constexpr) -> gl.tensor:
    box = box_of_rows(ring, stage, GROUP).reshape([HEIGHT, ring[0].shape[3]])
    return box.permute((1, 0)) if TURNED else box


@gluon.jit
def right_operand(piece: gl.tensor, stage: gl.tensor, TURNED: gl.constexpr) -> gl.tensor:
    box = piece.index(stage).reshape([piece.shape[2], piece.shape[3]])
    return box if TURNED else box.permute((1, 0))


@gluon.constexpr_function
def _bytes(a: gl.tensor, count: int, b: gl.tuple) -> int:
    return (count and count * a.block_type.nbytes) + sum(piece.block_type.nbytes for piece in b)


@gluon.jit
def fill(
    ring: gl.tuple, turn: gl.tuple, a: gl.tensor, b: gl.tuple, matrices: gl.tuple, rows: gl.tuple, column: gl.tensor,
    depth: gl.tensor, FORM: gl.constexpr,
) -> gl.tuple:  # fmt: skip
    """Fills a stage, with a box from each of `rows`. Returns the next turn."""
    stage, arrived = turn[0], ring[2].index(turn[0])
    mbarrier.wait(ring[3].index(stage), turn[1] ^ 1)
    mbarrier.expect(arrived, _bytes(a.type, len(rows), b.type))
    for piece in gl.static_range(len(b)):
        corner = [matrices[1], depth, column] if FORM.b_turned else [matrices[1], column, depth]
        tma_load(b[piece], corner, arrived, ring[1][piece].index(stage))
        column += b[piece].block_shape[2 if FORM.b_turned else 1]
    for group in gl.static_range(len(rows)):
        box = box_of_rows(ring, stage, group)
        corner = [matrices[0], depth, rows[group]] if FORM.a_turned else [matrices[0], rows[group], depth]
        # Lines that are not fetched reach only sums that are not written.
        tma_load(a, corner, arrived, box if a.block_shape[1] == HEIGHT else box.slice(0, a.block_shape[1], 1))
    return next_turn(turn, ring)


@gluon.jit
def _zero_sums(WIDTH: gl.constexpr) -> gl.tensor:
    return hopper.warpgroup_mma_init(gl.zeros([HEIGHT, WIDTH], gl.float32, sums_layout(WIDTH)))


@gluon.jit
def _settled(sums: gl.tuple, PENDING: gl.constexpr) -> gl.tuple:
    settled = hopper.warpgroup_mma_wait(PENDING, sums)
    return settled if len(sums) > 1 else (settled,)


@gluon.jit
def sweep(ring: gl.tuple, turn: gl.tuple, steps: gl.tensor, FORM: gl.constexpr, GROUP: gl.constexpr) -> gl.tuple:
    """Each piece's sums over the next stages, and the turn after them."""
    _, of_b, full, empty = ring
    sums, previous = [_zero_sums(box.shape[3 if FORM.b_turned else 2]) for box in of_b], 0
    for step in range(steps):
        stage, running = turn[0], ()
        mbarrier.wait(full.index(stage), turn[1])
        if FORM.gathers:
            hopper.fence_async_shared()
        for piece in gl.static_range(len(of_b)):
            left = left_operand(ring, stage, GROUP, FORM.a_turned)
            right = right_operand(of_b[piece], stage, FORM.b_turned)
            running += (hopper.warpgroup_mma(left, right, sums[piece], is_async=True),)  # type: ignore[assignment]
        sums = [hopper.warpgroup_mma_init(each) for each in _settled(running, len(of_b))]
        mbarrier.arrive(empty.index(previous), pred=step > 0)
        turn, previous = next_turn(turn, ring), stage
    results = _settled(sums, 0)
    mbarrier.arrive(empty.index(previous), pred=steps > 0)
    return results, turn


@gluon.jit
def read_bias(bias: gl.tuple, first: gl.tensor, end: gl.tensor, COUNT: gl.constexpr) -> gl.tuple:
    """Before the sums are formed, in few registers. `bias` is empty, or a pointer and a stride."""
    places = gl.minimum(first + gl.arange(0, COUNT, gl.BlockedLayout([1], [32], [4], [0])), end - 1)
    return (gl.load(bias[0] + places * bias[1]),) if len(bias) > 0 else ()


@gluon.jit
def add_bias(sums: gl.tensor, terms: gl.tuple) -> gl.tensor:
    """To each row."""
    if len(terms) > 0:
        sums += gl.convert_layout(terms[0], gl.SliceLayout(0, sums.type.layout)).to(gl.float32)[None, :]
    return sums


@gluon.jit
def piece_columns(ring: gl.tuple, column: gl.tensor, FORM: gl.constexpr) -> gl.tuple:
    """Where each piece begins."""
    columns = (column,)
    for piece in gl.static_range(len(ring[1]) - 1):
        columns += (columns[piece] + ring[1][piece].shape[3 if FORM.b_turned else 2],)  # type: ignore[assignment]
    return columns


@gluon.jit
def read_piece_bias(bias: gl.tuple, ring: gl.tuple, columns: gl.tuple, end: gl.tensor, FORM: gl.constexpr) -> gl.tuple:
    terms = ()
    for piece in gl.static_range(len(columns)):
        terms += (read_bias(bias, columns[piece], end, ring[1][piece].shape[3 if FORM.b_turned else 2]),)  # type: ignore[assignment]
    return terms


@gluon.jit
def write(out: gl.tensor, results: gl.tensor, rows: gl.tuple, columns: gl.tuple, step: gl.tensor) -> None:
    """Into aligned rows that are `step` apart. Each side is given as where it begins, and the range to be written."""
    LANES: gl.constexpr = min(results.shape[1] // 8, 32)
    PACKS: gl.constexpr = gl.BlockedLayout([1, 8], [32 // LANES, LANES], [4, 1], [1, 0])
    down = rows[0] + gl.arange(0, results.shape[0], gl.SliceLayout(1, PACKS))[:, None]
    across = columns[0] // 8 * 8 + gl.arange(0, results.shape[1], gl.SliceLayout(0, PACKS))[None, :]
    wanted = (down >= rows[1]) & (down < rows[2]) & (across >= columns[1] // 8 * 8) & (across < columns[2] // 8 * 8)
    places = gl.multiple_of(out + down.to(gl.int64) * (step // 8 * 8) + across, [16, 16])
    gl.store(places, gl.convert_layout(results.to(out.dtype.element_ty), PACKS), wanted)
