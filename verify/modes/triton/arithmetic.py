"""Operations that work lane by lane."""

import math
from collections.abc import Callable

import numpy as np

from verify.modes.triton import formats
from verify.modes.triton.formats import Array, signed, unsigned
from verify.modes.triton.ir import Op

Function = Callable[..., Array]
Builder = Callable[[Op], Function]


def divide(a: Array, b: Array) -> Array:
    """Toward zero. Nothing traps on a GPU: dividing by zero sets every bit."""
    if b.min() > 0 and a.min() >= 0:
        return a // b
    return np.where(b == 0, ~np.zeros_like(a), (a - np.fmod(a, b)) // b)


def remainder(a: Array, b: Array) -> Array:
    return a - divide(a, b) * b


def multiply_high(a: Array, b: Array) -> Array:
    """The upper half of the product of unsigned integers."""
    if a.itemsize == 4:
        return (np.multiply(a, b, dtype=np.uint64) >> 32).astype(np.uint32)
    a_low, a_high, b_low, b_high = a & 0xFFFFFFFF, a >> 32, b & 0xFFFFFFFF, b >> 32
    middle = a_high * b_low + (a_low * b_low >> 32)
    return a_high * b_high + (middle >> 32) + (a_low * b_high + (middle & 0xFFFFFFFF) >> 32)


def _halves(x: Array) -> tuple[Array, Array]:
    scaled = x * (2.0**27 + 1)
    high = scaled - (scaled - x)
    return high, x - high


def fused_multiply_add(a: Array, b: Array, c: Array) -> Array:
    """a*b + c in float64, such that rounding it to the operands' type rounds only once."""
    product = np.multiply(a, b, dtype=np.float64)
    total = product + c
    part = total - product
    lost = (product - (total - part)) + (c - part)  # Knuth's sum
    if a.itemsize < 8:  # to odd
        bits, is_inexact = total.view(np.int64), np.isfinite(lost) & (lost != 0)
        return np.where(is_inexact, bits - ((lost > 0) != (total > 0)) | 1, bits).view(np.float64)
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    lost = lost + (a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low)  # Dekker's product
    total = np.where(np.isinf(c) & np.isfinite(a) & np.isfinite(b), c, total)
    return np.where(np.isfinite(lost) & (lost != 0), total + lost, total)


def _float_remainder(a: Array, b: Array) -> Array:
    """Through the rounded quotient, as it is compiled. C's fmod is exact."""
    return np.where(np.isinf(b), a, fused_multiply_add(-np.trunc(a / b), b, a))


def flushed(x: Array) -> Array:
    """Triton links the math library with float32's subnormals taken as zero."""
    return np.where(abs(x) < np.finfo(np.float32).tiny, x * 0, x) if x.dtype == np.float32 else x


def exponential(x: Array) -> Array:
    """In float32 a GPU raises 2 to a rounded product, so the error grows with |x|."""
    return np.exp2(x * np.float32(math.log2(math.e))) if x.itemsize == 4 else np.exp(x)


def lane_by_lane(function: Callable[[float], float]) -> Function:
    return lambda x: np.fromiter(map(function, x.ravel().tolist()), np.float64, x.size).reshape(x.shape)


def _on_bits(function: Function) -> Function:
    return lambda a, b: function(unsigned(a), unsigned(b)).view(a.dtype)


FLOAT: dict[str, Function] = {
    **{"arith.addf": np.add, "arith.subf": np.subtract, "arith.mulf": np.multiply, "arith.divf": np.divide},
    **{
        "arith.remf": _float_remainder,
        "tt.precise_divf": np.divide,
        "tt.precise_sqrt": np.sqrt,
        "math.exp": exponential,
    },
    **{f"math.{name}": getattr(np, name) for name in ("exp2", "log", "log2", "sin", "cos", "sqrt", "tanh")},
    **{"math.rsqrt": lambda x: 1 / np.sqrt(x), "math.erf": lane_by_lane(math.erf), "arith.truncf": lambda x: x},
    **{"arith.sitofp": signed, "arith.uitofp": unsigned},
}
EXACT: dict[str, Function] = {
    **{"arith.addi": np.add, "arith.subi": np.subtract, "arith.muli": np.multiply, "math.absi": np.abs},
    **{"arith.divsi": divide, "arith.divui": _on_bits(divide), "tt.mulhiui": _on_bits(multiply_high)},
    **{"arith.remsi": remainder, "arith.remui": _on_bits(remainder)},
    **{"arith.andi": np.bitwise_and, "arith.ori": np.bitwise_or, "arith.xori": np.bitwise_xor},
    **{"arith.shli": np.left_shift, "arith.shrsi": np.right_shift, "arith.shrui": _on_bits(np.right_shift)},
    **{"arith.maxsi": np.maximum, "arith.maxui": _on_bits(np.maximum)},
    **{"arith.minsi": np.minimum, "arith.minui": _on_bits(np.minimum)},
    **{"arith.maxnumf": np.fmax, "arith.minnumf": np.fmin, "arith.maximumf": np.maximum, "arith.minimumf": np.minimum},
    **{
        "arith.negf": np.negative,
        "math.absf": np.abs,
    },
    **{"math.floor": lambda x: np.floor(flushed(x)), "math.ceil": lambda x: np.ceil(flushed(x))},
}
# -0 is less than 0.
_OF_EQUALS: dict[str, Function] = {
    **dict.fromkeys(("arith.maxnumf", "arith.maximumf"), np.bitwise_and),
    **dict.fromkeys(("arith.minnumf", "arith.minimumf"), np.bitwise_or),
}
_ORDERS: list[Function] = [np.less, np.less_equal, np.greater, np.greater_equal]
_ORDERED: list[Function] = [
    *(np.equal, np.greater, np.greater_equal, np.less, np.less_equal),
    *(lambda a, b: (a < b) | (a > b), lambda a, b: (a == a) & (b == b)),
]


def _float(op: Op) -> Function:
    function, element = FLOAT[op.name], op.type.element
    return lambda *operands: formats.rounded(function(*operands), element)


def extreme(name: str) -> Function:
    """A maximum or minimum of floats."""
    function, of_equals = EXACT[name], _on_bits(_OF_EQUALS[name])
    return lambda a, b: np.where(a == b, of_equals(a, b), function(a, b))


def _exact(op: Op) -> Function:
    function = EXACT[op.name]
    if op.type.element == "i1" and op.name not in ("arith.andi", "arith.ori", "arith.xori"):
        return lambda *operands: (function(*map(signed, operands)) & 1).astype(bool)
    return extreme(op.name) if op.name in _OF_EQUALS else function


def _compare_integers(op: Op) -> Function:
    predicate = op.integer("predicate")
    if predicate < 2:
        return np.not_equal if predicate else np.equal
    order, read = _ORDERS[(predicate - 2) % 4], signed if predicate < 6 else unsigned
    return lambda a, b: order(read(a), read(b))


def _compare_floats(op: Op) -> Function:
    predicate = op.integer("predicate")
    if predicate < 8:
        return _ORDERED[predicate - 1]
    # Each unordered predicate is the negation of an ordered one.
    opposite = _ORDERED[6 if predicate == 14 else 13 - predicate]
    return np.not_equal if predicate == 13 else lambda a, b: ~opposite(a, b)


def _fma(op: Op) -> Function:
    element, negate = op.type.element, op.attributes.get("negate")

    def fma(a: Array, b: Array, c: Array) -> Array:
        a, c = -a if negate == "product" else a, -c if negate == "addend" else c
        if negate is not None and a.itemsize < 8:  # fused by the compiler, so the kernel cannot count on its last bit
            return formats.rounded(np.multiply(a, b, dtype=np.float64) + c, element)
        return formats.rounded(fused_multiply_add(a, b, c), element)

    return fma


def _clamp(op: Op) -> Function:
    larger, smaller = (np.maximum, np.minimum) if op.integer("propagateNan") else (np.fmax, np.fmin)
    return lambda x, low, high: smaller(larger(x, low), high)


def _select(op: Op) -> Function:
    # A scalar may choose between whole tensors.
    padding = (..., *[None] * (len(op.type.shape) - len(op.operands[0].type.shape)))

    def select(condition: Array, a: Array, b: Array) -> Array:
        return np.where(condition[padding], a, b)

    return select


def _convert(op: Op) -> Function:
    source, target = op.operands[0].type.element, op.type.element
    dtype = formats.held(target)
    narrow = formats.truncated if op.attributes.get("rounding") == "0" else formats.rounded
    conversions: dict[str, Function] = {
        "arith.extf": lambda x: x.astype(dtype, copy=False),
        "arith.extsi": lambda x: signed(x).astype(dtype),
        "arith.extui": lambda x: unsigned(x).astype(dtype),
        "arith.trunci": lambda x: (x & 1 if target == "i1" else x).astype(dtype),
        "arith.fptosi": lambda x: formats.cast_to_integer(x, dtype),
        "arith.fptoui": lambda x: formats.cast_to_integer(x, np.dtype(dtype.str.replace("i", "u"))).view(dtype),
        "tt.fp_to_fp": lambda x: narrow(x, target),
    }
    return conversions.get(op.name) or (
        lambda x: formats.decode(formats.encode(x, source).view(formats.stored(target)), target)
    )


_CONVERSIONS = ("extf", "extsi", "extui", "trunci", "fptosi", "fptoui", "bitcast")
BUILDERS: dict[str, Builder] = {
    **dict.fromkeys(FLOAT, _float),
    **dict.fromkeys(EXACT, _exact),
    **dict.fromkeys(("tt.fp_to_fp", "tt.bitcast", *(f"arith.{name}" for name in _CONVERSIONS)), _convert),
    **{"arith.cmpi": _compare_integers, "arith.cmpf": _compare_floats, "arith.select": _select},
    **{"math.fma": _fma, "tt.clampf": _clamp},
}
