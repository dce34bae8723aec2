"""Dtypes by name, so that a case is plain data."""

from verify.errors import unknown

# Plainest first: a failing case shrinks toward the start.
FLOATS = ("float32", "float64", "float16", "bfloat16")
INTEGERS = ("int64", "int32", "int16", "int8", "uint8", "bool")

_ALIASES = {
    **dict.fromkeys(("fp32", "f32", "float"), "float32"),
    **dict.fromkeys(("fp64", "f64", "double"), "float64"),
    **dict.fromkeys(("fp16", "f16", "half"), "float16"),
    "bf16": "bfloat16",
    "long": "int64",
    "int": "int32",
    "short": "int16",
}


def dtype_name(dtype: object) -> str:
    """The one name of `torch.float16`, "torch.float16", "half" and "fp16"."""
    name = str(dtype).strip().lower().removeprefix("torch.")
    name = _ALIASES.get(name, name)
    if name not in FLOATS + INTEGERS:
        raise unknown("dtype", str(dtype), FLOATS + INTEGERS)
    return name
