"""Which noise rule each op falls under, by name."""

import math
from collections.abc import Callable
from typing import Any

import torch


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# They move, pick or compare values, and round nothing.
EXACT = _names("""
    abs neg sign sgn copysign relu clamp clamp_min clamp_max hardtanh threshold hardshrink maximum minimum fmax fmin
    floor ceil round trunc where masked_fill nan_to_num amax amin aminmax max min cummax cummin sort topk kthvalue
    median nanmedian mode threshold_backward hardtanh_backward hardshrink_backward softshrink_backward
    clone copy fill zero _unsafe_view cat stack flip roll repeat tril triu diag_embed constant_pad_nd resize set
    gather scatter index index_select index_copy index_fill take embedding masked_select masked_scatter
    _unsafe_index _unsafe_masked_index select_backward slice_backward diagonal_backward select_scatter slice_scatter
    diagonal_scatter as_strided_scatter im2col pixel_shuffle pixel_unshuffle channel_shuffle rev
    reflection_pad1d reflection_pad2d reflection_pad3d replication_pad1d replication_pad2d replication_pad3d
    upsample_nearest1d upsample_nearest2d upsample_nearest3d max_unpool2d max_unpool3d
    max_pool2d_with_indices max_pool3d_with_indices adaptive_max_pool2d adaptive_max_pool3d
    empty empty_like empty_strided empty_permuted new_empty new_empty_strided zeros zeros_like new_zeros ones ones_like
    new_ones full full_like new_full eye scalar_tensor lift_fresh_copy _efficientzerotensor _local_scalar_dense
    unsqueeze squeeze t transpose detach as_strided bernoulli rand rand_like uniform
""")

# They say which element they picked, or send it the gradient.
PICKS = _names("""
    argmax argmin max min amax amin cummax cummin sort topk kthvalue median nanmedian mode
    max_pool2d_with_indices max_pool3d_with_indices adaptive_max_pool2d adaptive_max_pool3d
""")

MAKE_WHOLE = _names("round floor ceil trunc")
KEEP_WHOLE = _names("add sub rsub mul neg clamp clamp_min clamp_max clone _to_copy")
MAKE_COMPLEX = _names("polar _fft_r2c")
ROUNDINGS = _names("round floor ceil trunc bucketize searchsorted floor_divide")

# One rounding of the result.
PRODUCTS = _names("mul div _to_copy convert_element_type")
# Rounding in proportion to the operands, since a kernel may scale them first.
DIFFERENCES = _names("add sub rsub")
# A few roundings of the result and of the argument, as fast approximations scale it before they start.
FUNCTIONS = _names("""
    exp exp2 expm1 log log2 log10 log1p sqrt rsqrt reciprocal pow sin cos tan asin acos atan atan2 sinh cosh tanh
    asinh acosh atanh sigmoid erf erfc erfinv lgamma digamma hypot fmod remainder floor_divide arange linspace
""")
# These jump at exact multiples, so some samples must leave their input where it is.
JUMPS = _names("fmod remainder floor_divide")
# Activations are computed from exp, as 2*sigmoid(2x) - 1, exp(x) - 1 and log(1 + exp(x)), and are then accurate to a
# few roundings of 1. A reference that itself calls expm1 or log1p is asking for more, and gets it.
AROUND_ONE = _names("tanh")
AROUND_ONE_INSIDE = _names("tanh expm1 log1p")
# In half types a kernel may round after these even inside a composite op.
ROUNDED_INSIDE = _names("mul div exp")

# Sums of products of their tensor arguments, in any order.
MATRIX_PRODUCTS = _names("mm bmm mv dot vdot addmm baddbmm addbmm addmv convolution convolution_backward")
PLAIN_PRODUCTS = _names("mm bmm mv")
# Sums that torch itself keeps in the tensor's own dtype, by atomics.
SCATTERED_SUMS = _names("index_add scatter_add index_put _index_put_impl _unsafe_index_put embedding_dense_backward")
SUMS = (
    MATRIX_PRODUCTS
    | SCATTERED_SUMS
    | _names("""
    sum nansum cumsum trace col2im unfold_backward max_pool2d_with_indices_backward max_pool3d_with_indices_backward
    adaptive_max_pool2d_backward adaptive_max_pool3d_backward reflection_pad1d_backward reflection_pad2d_backward
    replication_pad1d_backward replication_pad2d_backward upsample_nearest1d_backward upsample_nearest2d_backward
""")
)
PLAIN_SUMS = _names("sum mean")
# Sums with weights of their own, so that counting nonzero terms by the op itself would come out too low.
AVERAGES = _names("""
    mean avg_pool2d avg_pool3d _adaptive_avg_pool2d _adaptive_avg_pool3d avg_pool2d_backward avg_pool3d_backward
    _adaptive_avg_pool2d_backward _adaptive_avg_pool3d_backward
""")
# One rounding for each factor.
CHAINS = _names("prod cumprod")


def casts_to_a_code(name: str, source: torch.Tensor, kwargs: dict[str, Any]) -> bool:
    target = kwargs.get("dtype") or source.dtype
    is_a_code = (
        target != torch.bool and not target.is_complex and (not target.is_floating_point or target.itemsize == 1)
    )
    return name == "_to_copy" and source.is_floating_point() and is_a_code


def shifts_left(name: str, args: tuple[Any, ...]) -> bool:
    """For an op on integers."""
    return "lshift" in name or "left_shift" in name or (name == "mul" and isinstance(args[1], int) and args[1] == 16)


def terms_averaged(name: str, args: tuple[Any, ...], result: torch.Tensor) -> float:
    """A bound on the terms in one element of an average."""
    if name.startswith("avg_pool"):
        window = args[2 if name.endswith("backward") else 1]
        return float(max(window) ** int(name[8]))
    return max(args[0].numel() / max(result.numel(), 1), 1.0) * (1 if name == "mean" else 4)


def bias_of(name: str, args: tuple[Any, ...]) -> torch.Tensor | None:
    """What a fused product adds to its result, in a shape that broadcasts to it."""
    if name == "convolution" and args[2] is not None:
        return args[2].reshape(-1, *[1] * (args[1].ndim - 2))
    return args[0] if name in ("addmm", "addmv", "baddbmm", "addbmm") else None


def _logsumexp(x: torch.Tensor, dim: int) -> torch.Tensor:
    peak = x.amax(dim, keepdim=True)
    return peak + (x - peak).exp().sum(dim, keepdim=True).log()


def _log_softmax(x: torch.Tensor, dim: int, half_to_float: bool = False) -> torch.Tensor:
    """By a saved log-sum-exp: the least stable form that sound kernels use."""
    return x - _logsumexp(x, dim) if x.numel() else x.clone()


def _var_mean(
    x: torch.Tensor, dim: Any = None, *, correction: float | None = None, keepdim: bool = False
) -> tuple[torch.Tensor, torch.Tensor]:
    mean = x.mean(dim, keepdim=True)
    centred = x - mean
    count = x.numel() // max(mean.numel(), 1)
    freedom = count - (1 if correction is None else correction)
    variance = (centred * centred).mean(dim, keepdim=keepdim) * (count / freedom if freedom > 0 else math.inf)
    return variance, mean.view(variance.shape)


_aten = torch.ops.aten
COMPOSITES: dict[Any, Callable[..., Any]] = {
    _aten._log_softmax.default: _log_softmax,
    _aten._softmax.default: lambda x, dim, half_to_float: _log_softmax(x, dim).exp(),
    _aten.var_mean.correction: _var_mean,
    _aten.var.correction: lambda *args, **kwargs: _var_mean(*args, **kwargs)[0],
    _aten.std.correction: lambda *args, **kwargs: _var_mean(*args, **kwargs)[0].sqrt(),
}
