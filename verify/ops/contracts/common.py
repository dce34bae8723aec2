"""Inputs that several contracts share."""

from verify.inputs.forms import form
from verify.inputs.kinds.tensor import tensor
from verify.inputs.ranges import sizes

BINARY_FORMS = (
    form("... n", "... n"),
    form("8*m 8*n", "8*m 8*n"),  # whole packs, which the vector and the transposing paths want
    form("... n", "n"),
    form("m 1", "1 n"),
    form("a 1 c", "a b 1"),
    form("", "..."),
    form("... n", tensor("... n", dtype="float32")),
)

# For the forms that reach large tiles, 16-byte accesses and Hopper's TMA, with each operand either way round.
DENSE, ALIGNED = ("contiguous", "transposed"), sizes(min=136, max=320, multiple_of=8)
# For those whose depth is cut into parts.
DEEP = {"m": sizes(max=40), "n": sizes(max=40), "k": sizes(min=2048)}
