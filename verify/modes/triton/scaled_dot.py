"""`tl.dot_scaled`: a product of narrow floats, each run of which has a scale of its own."""

import ml_dtypes
import numpy as np

from verify.modes.observation import CannotEmulate
from verify.modes.triton import formats
from verify.modes.triton.arithmetic import Builder, Function
from verify.modes.triton.formats import Array, full, unsigned
from verify.modes.triton.ir import Op, Type
from verify.modes.triton.tensors import product_of

_E2M1 = 4
_ELEMENTS = {0: "f8E4M3FN", 1: "f8E5M2", _E2M1: "e2m1", 5: "bf16", 6: "f16"}  # by Triton's numbers for them
_FOUR_BITS = np.arange(16, dtype=np.uint8).view(ml_dtypes.float4_e2m1fn).astype(np.float32)


def _numbers(x: Array, kind: Type, element: int, packed_along: int) -> Array:
    x = full(x, kind.shape)
    if element != _E2M1:
        is_raw = kind.element.startswith("i")
        return formats.decode(np.ascontiguousarray(x), _ELEMENTS[element]) if is_raw else x
    pairs = np.stack([_FOUR_BITS[unsigned(x) & 15], _FOUR_BITS[unsigned(x) >> 4]], packed_along)
    shape = list(x.shape)
    shape[packed_along] *= 2
    return pairs.reshape(shape)


def _scaled(lines: Array, scales: Array, kind: Type) -> Array:
    scales = full(scales, kind.shape)
    if kind.element == "i8":  # a bare exponent
        scales = np.where(scales == -1, np.nan, np.ldexp(1.0, unsigned(scales).astype(np.int32) - 127))
    return lines * np.repeat(scales, lines.shape[-1] // kind.shape[-1], -1)


def _dot_scaled(op: Op) -> Function:
    elements = [op.integer(f"{side}_elem_type") for side in "ab"]
    if not set(elements) <= _ELEMENTS.keys():
        raise CannotEmulate(f"tl.dot_scaled on 6-bit floats ({op.where})")
    along_k = [op.attributes.get(f"{side}_k_pack") != "false" for side in ("lhs", "rhs")]
    has_scales = op.integers("operandSegmentSizes")[3:]

    def dot(a: Array, b: Array, accumulator: Array, *scales: Array) -> Array:
        rows = _numbers(a, op.operands[0].type, elements[0], -1 if along_k[0] else -2)
        columns = _numbers(b, op.operands[1].type, elements[1], -2 if along_k[1] else -1).swapaxes(-1, -2)
        given = iter(zip(scales, (operand.type for operand in op.operands[3:]), strict=True))
        rows, columns = (
            _scaled(x, *next(given)) if has else x for x, has in zip((rows, columns), has_scales, strict=True)
        )
        return formats.rounded(product_of(rows, columns.swapaxes(-1, -2)) + accumulator, op.type.element)

    return dot


BUILDERS: dict[str, Builder] = {"tt.dot_scaled": _dot_scaled}
