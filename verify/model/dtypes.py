"""The one table of dtypes. They go by name, so that a case is plain data."""

import enum
from dataclasses import dataclass

from verify.errors import unknown

TF32 = "tf32"  # no dtype, but the bits that tensor cores take of a float32. A cast to float16 keeps the same ones


class Numbers(enum.Enum):
    FLOAT = enum.auto()
    INTEGER = enum.auto()
    BOOL = enum.auto()


@dataclass(frozen=True)
class DType:
    name: str  # as torch spells it
    numbers: Numbers
    bytes: int
    aliases: tuple[str, ...] = ()

    @property
    def is_float(self) -> bool:
        return self.numbers is Numbers.FLOAT

    @property
    def is_half(self) -> bool:
        return self.is_float and self.bytes == 2

    @property
    def is_8_bit_float(self) -> bool:
        return self.is_float and self.bytes == 1


# Plainest first: a failing case shrinks toward the start.
_TABLE = (
    DType("float32", Numbers.FLOAT, 4, ("fp32", "f32", "float")),
    DType("float64", Numbers.FLOAT, 8, ("fp64", "f64", "double")),
    DType("float16", Numbers.FLOAT, 2, ("fp16", "f16", "half")),
    DType("bfloat16", Numbers.FLOAT, 2, ("bf16",)),
    DType("float8_e4m3fn", Numbers.FLOAT, 1, ("e4m3", "fp8_e4m3")),
    DType("float8_e5m2", Numbers.FLOAT, 1, ("e5m2", "fp8_e5m2")),
    DType("float8_e4m3fnuz", Numbers.FLOAT, 1),
    DType("float8_e5m2fnuz", Numbers.FLOAT, 1),
    DType("int64", Numbers.INTEGER, 8, ("long",)),
    DType("int32", Numbers.INTEGER, 4, ("int",)),
    DType("int16", Numbers.INTEGER, 2, ("short",)),
    DType("int8", Numbers.INTEGER, 1),
    DType("uint8", Numbers.INTEGER, 1),
    DType("bool", Numbers.BOOL, 1),
)
DTYPES = {dtype.name: dtype for dtype in _TABLE}
FLOATS = tuple(
    dtype.name for dtype in _TABLE if dtype.is_float and not dtype.is_8_bit_float
)  # those that are tested by default

_SPELLINGS = {spelling: dtype.name for dtype in _TABLE for spelling in (dtype.name, *dtype.aliases)}


def dtype_name(dtype: object) -> str:
    """The one name of `torch.float16`, "torch.float16", "half" and "fp16"."""
    spelling = str(dtype).strip().lower().removeprefix("torch.")
    if spelling not in _SPELLINGS:
        raise unknown("dtype", str(dtype), DTYPES)
    return _SPELLINGS[spelling]
