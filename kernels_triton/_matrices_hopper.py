"""Products of half types on Hopper: programs stay resident, and TMA moves their tiles."""

import itertools
from dataclasses import dataclass, replace

import triton
import triton.language as tl
from torch import Tensor
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

from kernels_triton._common import multiple, pack_width, store, widen
from kernels_triton._launch import Launch, described, kernel
from kernels_triton._product import Problem, Tiling, banded, quickest
from verify.ops.common.binding import Function
from verify.ops.common.product import UNIT, Digit, Product, fastest_digit

_SHARED_BYTES = 227 * 1024
_MEMORY_RATE, _CROSSING_RATE = 3500, 36000  # bytes a ns
_RAGGED_SHARE = 32  # rows for each one past the end, from which on those cost little


@dataclass(frozen=True)
class SpecialisedTiling(Tiling):
    """Of the Gluon kernel. The rows and columns are the output's, also where the product is turned."""

    turned: bool = False


def pieces_of(width: int) -> list[int]:
    return [1 << bit for bit in reversed(range(width.bit_length())) if width >> bit & 1]


def specialised_tiling(height: int, width: int, turned: bool = False) -> SpecialisedTiling:
    """With as many stages as fit beside the results on their way out."""
    results = height * max(128, 1 << width.bit_length() - 1)
    stages = min(10, (_SHARED_BYTES - results - 2048) // (128 * (height + width)))
    rows, columns = (width, height) if turned else (height, width)
    return SpecialisedTiling(rows, columns, 64, 4, stages, 1, turned)


# With their times in ns: for each step, and for the rest of a tile. These and the Gluon kernel's are fitted to 1,300
# timings of 88 shapes on an H100, where the tile that they prefer is 2% from the best on average.
MAPPED_TILINGS = {
    Tiling(128, 256, 64, 8, 3): (622, 2700),
    Tiling(128, 128, 64, 8, 6): (355, 1800),
    Tiling(64, 192, 64, 4, 6): (340, 2300),
    Tiling(64, 128, 128, 4, 4): (460, 750),
    Tiling(64, 64, 128, 4, 6): (330, 700),
}
_WIDTHS = (64, 80, 96, 128, 144, 160, 192, 208, 224, 256)  # of the Gluon kernel
# Into unaligned rows a thread stores each of its results alone, in about 100 ns.
_WITH_NARROW_STORES = {
    tiling: (step, rest + 100 * tiling.rows * tiling.columns // (32 * tiling.warps))
    for tiling, (step, rest) in MAPPED_TILINGS.items()
}
_SHALLOW = Tiling(128, 128, 64, 4, 3)  # for a single step, where storing takes most of the time


@triton.jit
def _corner(
    tile: tl.tensor, sizes: tl.tuple, ROWS: tl.constexpr, COLUMNS: tl.constexpr, SINGLE: tl.constexpr
) -> tl.tuple:
    """The number of its matrix among those of all parts, and its first row and column."""
    row_tiles, column_tiles = tl.cdiv(sizes[0], ROWS), tl.cdiv(sizes[1], COLUMNS)
    number = 0 if SINGLE else tile // (row_tiles * column_tiles)
    row_tile, column_tile = banded(tile - number * row_tiles * column_tiles, row_tiles, column_tiles)
    return number, row_tile * ROWS, column_tile * COLUMNS


@triton.jit
def mapped_box(
    matrices: tl.tensor_descriptor, matrix: tl.tensor, down: tl.tensor, across: tl.tensor, TURNED: tl.constexpr
) -> tl.tensor:
    box = matrices.load([matrix, across, down] if TURNED else [matrix, down, across])
    flat = box.reshape(box.shape[1], box.shape[2])
    return flat.T if TURNED else flat


@triton.jit
def _raised(row: tl.tensor, m: tl.tensor, ROWS: tl.constexpr) -> tl.tensor:
    """TMA takes 4 ns over each row past the end, and under 1 over any other. So the last tile begins higher up."""
    return tl.maximum(tl.minimum(row, multiple(m + 7, 8) - ROWS), 0)


@triton.jit
def _finish(
    out: tl.tensor, sums: tl.tensor, bias: tl.tensor, bias_step: tl.tensor, corner: tl.tuple, sizes: tl.tuple,
    OUT_PACK: tl.constexpr,
) -> None:  # fmt: skip
    number, row, column = corner
    across = column + tl.arange(0, sums.shape[1])
    if bias is not None:
        sums += widen(tl.load(bias + across * bias_step, across < sizes[1], other=0))[None, :]
    if OUT_PACK == 0:
        out.store([number, row, column], sums.to(out.dtype).reshape(1, sums.shape[0], sums.shape[1]))
    else:
        down, width = (
            _raised(row, sizes[0], sums.shape[0]) + tl.arange(0, sums.shape[0])[:, None],
            multiple(sizes[1], OUT_PACK),
        )
        address = out + (tl.cast(number, tl.int64) * sizes[0] + down) * width + across[None, :]
        store(address, sums, (down >= row) & (down < sizes[0]) & (across[None, :] < width))


@kernel("out")
def _mapped_kernel(
    out: tl.tensor, a: tl.tensor_descriptor, b: tl.tensor_descriptor, b_rest: tl.tensor_descriptor, bias: tl.tensor,
    m: tl.int32, n: tl.int32, steps: tl.int32, batches: tl.int32, a_batched: tl.int32, b_batched: tl.int32,
    bias_step: tl.int64, tiles: tl.int32, programs: tl.int32, A_TURNED: tl.constexpr, B_TURNED: tl.constexpr,
    OUT_PACK: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr, REST: tl.constexpr, DEPTH: tl.constexpr,
    STAGES: tl.constexpr, SINGLE: tl.constexpr, EARLY: tl.constexpr,
) -> None:  # fmt: skip
    """`out` is contiguous. With an OUT_PACK of 0 it is a descriptor. SINGLE: one matrix, with its depth whole.

    A tile is COLUMNS + REST wide, as each side of a dot is a power of two.
    """
    if EARLY:
        gdc_launch_dependents()
        gdc_wait()
    # The stores count tiles on their own, which lets the next tile's loads begin before them.
    stored = tl.program_id(0) - programs
    for tile in tl.range(tl.program_id(0), tiles, programs, num_stages=STAGES, flatten=OUT_PACK == 0):
        number, row, column = _corner(tile, (m, n), ROWS, COLUMNS + REST, SINGLE)
        matrix, first = number % batches, number // batches * steps
        if OUT_PACK:
            row = _raised(row, m, ROWS)
        sums = tl.zeros([ROWS, COLUMNS], tl.float32)
        if REST:
            rest = tl.zeros([ROWS, REST], tl.float32)
        for step in tl.range(steps, num_stages=STAGES):
            left = mapped_box(a, matrix * a_batched, row, (first + step) * DEPTH, A_TURNED)
            right = mapped_box(b, matrix * b_batched, (first + step) * DEPTH, column, B_TURNED)
            if REST:
                further = mapped_box(b_rest, matrix * b_batched, (first + step) * DEPTH, column + COLUMNS, B_TURNED)
            sums = tl.dot(left, right, sums)
            if REST:
                rest = tl.dot(left, further, rest)
        stored += programs
        number, row, column = _corner(stored, (m, n), ROWS, COLUMNS + REST, SINGLE)
        _finish(out, sums, bias, bias_step, (number, row, column), (m, n), OUT_PACK)
        if REST:
            _finish(out, rest, bias, bias_step, (number, row, column + COLUMNS), (m, n), OUT_PACK)


def product_digits(product: Product) -> list[Digit]:
    return [fastest_digit(digits) for digits in (product.batch, product.rows, product.columns, product.depth)]


def map_of(
    tensor: str, batch: Digit, down: Digit, across: Digit, pack: int = 8
) -> tuple[list[int], list[int], bool] | None:
    """The sizes and strides of a descriptor, whose last axis is the contiguous one, and whether that is `down`."""
    turned = getattr(across, tensor) != 1
    digits = [batch if getattr(batch, tensor) else UNIT, *((across, down) if turned else (down, across))]
    strides = [getattr(digit, tensor) if digit.size > 1 else pack for digit in digits]
    if strides[2] != 1 or any(not 0 < stride < 2**39 or stride % pack for stride in strides[:2]):
        return None
    return [digit.size for digit in digits], strides, turned


def boxes_of(mapped: tuple[list[int], list[int], bool], down: int, across: int) -> tuple[list[int], ...]:
    """A descriptor's sizes, strides and box."""
    sizes, strides, turned = mapped
    return sizes, strides, [1, across, down] if turned else [1, down, across]


def is_mappable(problem: Problem) -> bool:
    product = problem.product
    batch, rows, columns, depth = digits = product_digits(product)
    if not (problem.card.hopper and problem.dtype.itemsize <= 2 and problem.aligned):
        return False
    if max(map(len, (product.batch, product.rows, product.columns, product.depth))) > 1 or rows.bias or batch.bias:
        return False
    if max(digit.size for digit in digits) > 2**30 or product.outputs * product.splits > 2**34:
        return False
    pack = pack_width(problem.dtype)
    return bool(map_of("a", batch, rows, depth, pack) and map_of("b", batch, depth, columns, pack))


def _for_few_rows(product: Product, processors: int) -> Tiling:
    """Memory sets the pace, so what counts is that every multiprocessor has loads under way."""
    _, rows, _, depth = product_digits(product)
    height = 16 if rows.size <= 16 else 32
    wide, narrow = Tiling(height, 64, 128, 4, 4, 1), Tiling(height, 32, 256, 4, 4, 1)
    if wide.count(product) >= processors:
        return wide
    if 3 * narrow.count(product) >= processors and depth.size <= 8192:  # a split would cost the host a second launch
        return narrow if narrow.count(product) > processors else replace(narrow, stages=6)
    return replace(wide, splits=2 * processors // wide.count(product))


def _specialised_tilings(product: Product, processors: int) -> dict[Tiling, tuple[int, int]]:
    """With their times, as in MAPPED_TILINGS. A step is bound by its products or by its boxes."""
    _, rows, columns, depth = product_digits(product)
    turns = (False, True) if rows.size < min(columns.size, 1024) else (False,)
    tilings: dict[Tiling, tuple[int, int]] = {}
    for height, width, turned in itertools.product((64, 128), _WIDTHS, turns):
        if width > 3 * height or (width % 64 and (depth.a if turned else depth.b) != 1):
            continue  # too few stages would fit, or a transposed box would have short lines
        tiling, pieces = specialised_tiling(height, width, turned), pieces_of(width)
        multiplying = height / 64 * 1.19 * sum(max(piece, 53) for piece in pieces)
        # Lines of the long operand cost more, and most if the programs that share them start far apart.
        of_a, of_b = (1.8 if rows.size > width else 1.36, 1.05) if turned else (1.1, 1.36)
        step = max(multiplying, of_a * height + of_b * width) + 5 * (len(pieces) - 1)
        slower = 1.03 if tiling.count(product) > processors else 1  # against the plain kernel, which stores by TMA
        tilings[tiling] = int(step * slower), 150 + height * width // 12
    return tilings


def _with_split_sectors(tilings: dict[Tiling, tuple[int, int]]) -> dict[Tiling, tuple[int, int]]:
    """A line that starts inside a sector takes twice as long to arrive."""
    return {
        tiling: (max(step, (tiling.rows + tiling.columns) * tiling.depth // 28), rest)
        for tiling, (step, rest) in tilings.items()
    }


def mapped_tiling(problem: Problem) -> Tiling:
    product, processors = problem.product, problem.card.multiprocessors
    batch, rows, columns, depth = product_digits(product)
    m, n = rows.size, columns.size
    if m <= 32 and depth.size >= 512:
        return _for_few_rows(product, processors)
    if depth.size <= _SHALLOW.depth:
        return _SHALLOW if _SHALLOW.suits(product, problem.card) else replace(_SHALLOW, rows=64, columns=64)

    def reading(tiling: Tiling) -> float:
        """Lines that several programs read cross into the far half of L2 too."""
        crossing = m * (1 + (n > tiling.columns)) + n * (1 + (m > tiling.rows))
        return batch.size * depth.size * 2 * ((m + n) / _MEMORY_RATE + crossing / _CROSSING_RATE)

    tilings = _WITH_NARROW_STORES if n % 8 else MAPPED_TILINGS
    if not n % 8 and batch.size == 1 and min(m, n) > 32:
        tilings = tilings | _specialised_tilings(product, processors)
    if max(rows.a, depth.a) % 16 or max(columns.b, depth.b) % 16:
        tilings = _with_split_sectors(tilings)
    return quickest(tilings, problem, reading)


def resident(tiling: Tiling) -> int:
    stage, results = 2 * tiling.depth * (tiling.rows + tiling.columns), 2 * tiling.rows * tiling.columns
    return max(1, _SHARED_BYTES // (tiling.stages * stage + results + 1024))


def mapped_launch(problem: Problem, tiling: Tiling) -> Function:
    if isinstance(tiling, SpecialisedTiling):
        from kernels_triton._gluon.products import specialised_launch

        return specialised_launch(problem, tiling)
    product = problem.product
    batch, rows, columns, depth = product_digits(product)
    m, n, tiles = rows.size, columns.size, tiling.count(product)
    width = 1 << tiling.columns.bit_length() - 1
    rest = tiling.columns - width
    of_a, of_b = map_of("a", batch, rows, depth), map_of("b", batch, depth, columns)
    assert of_a and of_b
    a_boxes = boxes_of(of_a, tiling.rows, tiling.depth)
    b_boxes, rest_boxes = boxes_of(of_b, tiling.depth, width), boxes_of(of_b, tiling.depth, rest)
    programs = min(tiles, resident(tiling) * problem.card.multiprocessors)
    # Programs that start early would crowd onto the multiprocessors that fall idle first.
    early = resident(tiling) == 1
    is_ragged = -m % tiling.rows * _RAGGED_SHARE > m > tiling.rows
    # Storing through a descriptor goes with a flattened loop, in which two dots take twice as long.
    out_pack = 1 if n % 8 else 0 if product.splits == 1 and tiles > programs and not rest and not is_ragged else 8
    single = batch.size * product.splits == 1
    out_map = [batch.size, m, n], [m * n, n, 1]
    run = Launch(
        _mapped_kernel.aligned,
        programs,
        *(m, n, triton.cdiv(depth.size, tiling.depth * product.splits), batch.size),
        *(int(batch.a != 0), int(batch.b != 0), columns.bias, tiles, programs),
        *(of_a[2], of_b[2], out_pack, tiling.rows, width, rest, tiling.depth, tiling.stages, single, early),
        num_warps=tiling.warps,
        launch_pdl=early,
    )

    def launch(out: Tensor, a: Tensor, b: Tensor, bias: Tensor | None) -> None:
        results = out if out_pack else described(out, *out_map, [1, tiling.rows, width])
        b_rest = described(b, *rest_boxes) if rest else None
        run(results, described(a, *a_boxes), described(b, *b_boxes), b_rest, bias)

    return launch
