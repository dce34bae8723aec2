"""The kinds of step. All that the oracle knows of an op is its kind, or its spelling in ops that have one."""

import enum
import functools
from typing import Any

import torch

from verify.torch_private import Op, name_of


class Kind(enum.Enum):
    MOVE = enum.auto()  # it moves, picks or clips values, and rounds nothing
    TEST = enum.auto()  # from floats to bools or codes
    BITS = enum.auto()  # it needs its operand in the very dtype that it was traced with
    CAST = enum.auto()  # to a narrower float
    SCALE = enum.auto()
    ADD = enum.auto()
    FUNCTION = enum.auto()
    SUM = enum.auto()  # along some axes
    SCAN = enum.auto()
    WINDOW = enum.auto()  # a short sum with fixed weights
    SCATTER = enum.auto()  # a sum that torch itself keeps in the tensor's dtype, by atomics
    CHAIN = enum.auto()  # of factors
    PRODUCT = enum.auto()  # of matrices, or a convolution
    OTHER = enum.auto()


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# They say which element they picked, or send it the gradient.
PICKS = _names("""
    argmax argmin max min amax amin cummax cummin sort topk kthvalue median nanmedian mode
    max_pool2d_with_indices max_pool3d_with_indices adaptive_max_pool2d adaptive_max_pool3d
""")
TO_WHOLE_NUMBERS = _names("round floor ceil trunc")
TO_CODES = TO_WHOLE_NUMBERS | _names("bucketize searchsorted floor_divide")
# A rounding of the operand can move the result by any amount.
JUMPS = TO_CODES | _names("""
    sign sgn copysign threshold hardshrink threshold_backward hardtanh_backward hardshrink_backward
    softshrink_backward fmod remainder
""")
# Kernels take these from exp or log, and are then accurate to a few roundings of 1. So they do the second set inside an
# activation. A reference that itself calls one of those asks for more.
NEAR_ONE, NEAR_ONE_INSIDE = _names("tanh sinh asinh atanh"), _names("expm1 log1p")
# The least and the greatest argument of each function that has any but 0.
DOMAINS = dict.fromkeys(_names("asin acos atanh erfinv"), (-1, 1)) | {"acosh": (1, None), "log1p": (-1, None)}

_BY_NAME = {
    Kind.MOVE: PICKS
    | TO_WHOLE_NUMBERS
    | _names("""
        abs neg sign sgn copysign relu clamp clamp_min clamp_max hardtanh threshold hardshrink maximum minimum fmax fmin
        where masked_fill nan_to_num aminmax frexp threshold_backward hardtanh_backward hardshrink_backward
        softshrink_backward _unsafe_view cat stack flip roll repeat tril triu diag_embed constant_pad_nd gather scatter
        index index_select index_copy index_fill index_put _index_put_impl _unsafe_index_put take embedding
        masked_select masked_scatter _unsafe_index _unsafe_masked_index select_backward slice_backward
        diagonal_backward select_scatter slice_scatter diagonal_scatter as_strided_scatter im2col pixel_shuffle
        pixel_unshuffle channel_shuffle reflection_pad1d reflection_pad2d reflection_pad3d replication_pad1d
        replication_pad2d replication_pad3d upsample_nearest1d upsample_nearest2d upsample_nearest3d max_unpool2d
        max_unpool3d complex conj_physical unsafe_split unsafe_split_with_sizes _unique2 unique_dim unique_consecutive
    """),
    Kind.BITS: _names("nextafter"),
    Kind.SCALE: _names("mul div"),
    Kind.ADD: _names("add sub"),
    Kind.FUNCTION: _names("""
        exp exp2 expm1 log log2 log10 log1p sqrt rsqrt reciprocal pow sin cos tan asin acos atan atan2 sinh cosh tanh
        asinh acosh atanh sigmoid erf erfc erfinv lgamma digamma hypot fmod remainder floor_divide
    """),
    Kind.SUM: _names("sum mean"),
    Kind.SCAN: _names("cumsum"),
    Kind.WINDOW: _names("""
        trace col2im unfold_backward max_pool2d_with_indices_backward max_pool3d_with_indices_backward
        adaptive_max_pool2d_backward adaptive_max_pool3d_backward reflection_pad1d_backward reflection_pad2d_backward
        replication_pad1d_backward replication_pad2d_backward upsample_nearest1d_backward upsample_nearest2d_backward
        avg_pool2d avg_pool3d _adaptive_avg_pool2d _adaptive_avg_pool3d avg_pool2d_backward avg_pool3d_backward
        _adaptive_avg_pool2d_backward _adaptive_avg_pool3d_backward
    """),
    Kind.SCATTER: _names("index_add scatter_add embedding_dense_backward"),
    Kind.CHAIN: _names("prod cumprod"),
    Kind.PRODUCT: _names("mm bmm convolution convolution_backward"),
}
_KINDS = {name: kind for kind, names in _BY_NAME.items() for name in names}
_PUTS = _names("index_put _index_put_impl _unsafe_index_put")


def holds_floats(dtype: torch.dtype) -> bool:
    """An 8-bit float is a code: it is never computed with."""
    return dtype.is_complex or (dtype.is_floating_point and dtype.itemsize > 1)


@functools.cache
def _holds_all_of(wide: torch.dtype, narrow: torch.dtype) -> bool:
    return not holds_floats(narrow) or torch.promote_types(wide, narrow) == wide


@functools.cache
def _by_name(op: Op) -> Kind:
    if op.is_view:
        return Kind.BITS if op is torch.ops.aten.view.dtype else Kind.MOVE
    return _KINDS.get(name_of(op), Kind.OTHER)


def kind_of(
    op: Op, args: tuple[Any, ...], kwargs: dict[str, Any], reads: list[torch.dtype], gives: list[torch.dtype]
) -> Kind:
    kind, name = _by_name(op), name_of(op)
    if kind is Kind.BITS:
        return kind
    if not any(map(holds_floats, gives)):
        return Kind.TEST if name not in PICKS and any(map(holds_floats, reads)) else Kind.MOVE
    if not reads:
        return Kind.MOVE
    if name == "_to_copy":
        return Kind.MOVE if _holds_all_of(gives[0], reads[0]) else Kind.CAST
    if name in _PUTS and len(args) > 3 and args[3]:
        return Kind.SCATTER
    if kwargs.get("rounding_mode") or kwargs.get("decimals"):
        return Kind.FUNCTION
    return Kind.OTHER if kwargs.get("reduce") else kind
