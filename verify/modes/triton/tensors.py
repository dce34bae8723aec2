"""Operations that make, rearrange or multiply whole blocks."""

import numpy as np

from verify.modes.triton import formats
from verify.modes.triton.arithmetic import Builder, Function
from verify.modes.triton.formats import Array, full
from verify.modes.triton.ir import Op, Type

TF32, _BF16X3 = 0, 3


def constant(op: Op) -> Array:
    """The value of an operation with no operands."""
    element, shape = op.type.element, op.type.shape
    dtype = formats.held(element)
    if op.name == "tt.make_range":
        return np.arange(op.integer("start"), op.integer("end"), dtype=dtype)[None]
    text = op.attributes["value"] if op.name == "arith.constant" else "0"
    words = text.removeprefix("dense<").translate(str.maketrans("[],>", "    ")).split()
    if text.startswith('dense<"'):
        raw = np.frombuffer(bytes.fromhex(words[0].strip('"')[2:]), formats.stored(element))
        values = formats.decode(raw, element)
    else:
        values = np.concatenate([_number(word, element) for word in words])
    return values.reshape(1, *(shape if values.size > 1 else [1] * len(shape)))


def _number(word: str, element: str) -> Array:
    if word in ("true", "false"):
        return np.array([word == "true"])
    if formats.held(element).kind != "f":
        return np.array([int(word)]).astype(formats.held(element))
    if word.startswith("0x"):
        dtype = formats.stored(element)
        return formats.decode(np.array([int(word, 16)], f"u{dtype.itemsize}").view(dtype), element)
    return formats.rounded(np.array([float(word)]), element)


def _splat(op: Op) -> Function:
    shape = (-1, *[1] * len(op.type.shape))
    return lambda x: x.reshape(shape)


def _expand_dims(op: Op) -> Function:
    index = (*[slice(None)] * (op.integer("axis") + 1), None)
    return lambda x: x[index]


def _reshape(op: Op) -> Function:
    before, after = op.operands[0].type.shape, op.type.shape
    return lambda x: full(x, before).reshape(len(x), *after)


def _transpose(op: Op) -> Function:
    order = (0, *(axis + 1 for axis in op.integers("order")))
    return lambda x: x.transpose(order)


def _concatenate(op: Op) -> Function:
    shape = op.operands[0].type.shape
    return lambda a, b: np.concatenate([full(x, shape, max(len(a), len(b))) for x in (a, b)], axis=1)


def _gather(op: Op) -> Function:
    axis, source_shape = op.integer("axis"), op.operands[0].type.shape

    def gather(source: Array, indices: Array) -> Array:
        # Lanes with a wild index are harmless on a GPU so long as nothing uses them.
        inside = full(indices, op.type.shape) % source_shape[axis]
        return np.take_along_axis(full(source, source_shape), inside, axis + 1)

    return gather


def _histogram(op: Op) -> Function:
    (bins,), shape = op.type.shape, op.operands[0].type.shape

    def histogram(x: Array, mask: Array | None = None) -> Array:
        counted = (x >= 0) & (x < bins)
        counted = full(counted if mask is None else counted & mask, shape)
        programs = len(counted)
        slots = full(x, shape, programs).reshape(programs, -1) + np.arange(programs)[:, None] * bins
        counts = np.bincount(slots[counted.reshape(programs, -1)], minlength=programs * bins)
        return counts.reshape(programs, bins).astype(np.int32)

    return histogram


def _tf32(x: Array) -> Array:
    """Tensor cores ignore the last 13 bits of a float32; they do not round."""
    return (x.view(np.uint32) & 0xFFFFE000).view(np.float32)


def _two_bfloat16(x: Array) -> Array:
    high = formats.rounded(x, "bf16")
    return np.where(np.isfinite(high), high + formats.rounded(x - high, "bf16"), high)


def product_of(a: Array, b: Array) -> Array:
    """Equal rows give equal bits, as on tensor cores.

    BLAS sums the edges of a tile in another order than its middle, so it works in float64, where that is lost in the
    rounding to float32. Float64 itself is summed without it.
    """
    if a.dtype == np.float64:
        return np.einsum("...ik,...kj->...ij", np.ascontiguousarray(a), np.ascontiguousarray(b))
    return a.astype(np.float64, order="C") @ b.astype(np.float64, order="C")


def precision_of(op: Op, left: Type) -> int | None:
    return op.integer("inputPrecision", 2) if left.element == "f32" else None


def dot_of(op: Op, left: Type, right: Type) -> Function:
    element = op.type.element
    precision = precision_of(op, left)
    losses: dict[int | None, Function] = {TF32: _tf32, _BF16X3: _two_bfloat16}
    whole = left.element.startswith("i")
    prepare = losses.get(precision, lambda x: x)

    def dot(a: Array, b: Array, accumulator: Array) -> Array:
        a, b = full(prepare(a), left.shape), full(prepare(b), right.shape)
        product = product_of(a, b)
        if not np.isfinite(product).all():  # a product is never rounded, so one that is too large leaves an infinity be
            product = np.where(np.isinf(accumulator) & np.isfinite(a.astype(np.float64) @ b), 0, product)
        return formats.rounded(product.astype(np.int64 if whole else accumulator.dtype) + accumulator, element)

    return dot


def _add_pointer(op: Op) -> Function:
    size = formats.stored(op.type.pointee).itemsize
    return lambda pointers, offsets: pointers + np.multiply(formats.signed(offsets), size, dtype=np.int64)


CONSTANTS = {"arith.constant", "tt.make_range", "ub.poison"}
VIEWS: dict[str, Builder] = {
    **{"tt.splat": _splat, "tt.unsplat": _splat, "tt.expand_dims": _expand_dims, "tt.trans": _transpose},
    **dict.fromkeys(("tt.broadcast", "ttg.convert_layout"), lambda op: lambda x: x),
}
BUILDERS: dict[str, Builder] = {
    **VIEWS,
    **{"tt.reshape": _reshape, "tt.cat": _concatenate, "tt.gather": _gather, "tt.histogram": _histogram},
    "tt.dot": lambda op: dot_of(op, op.operands[0].type, op.operands[1].type),
    "tt.addptr": _add_pointer,
    "tt.join": lambda op: lambda a, b: np.stack(np.broadcast_arrays(a, b), axis=-1),
}
