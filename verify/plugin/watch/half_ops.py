"""Torch's sums of half types, taken in float32 as on a GPU. Some of its CPU kernels round after every term."""

from typing import Any

import torch

from verify.torch_private import Op, name_of, tree_map

_WITH_STATISTICS = ("native_layer_norm", "native_group_norm")  # their further results stay in float32
_SUMMING = frozenset(
    {
        *("mm", "bmm", "addmm", "baddbmm", "addbmm", "mv", "addmv", "dot", "convolution", "convolution_backward"),
        *(*_WITH_STATISTICS, "native_layer_norm_backward", "native_group_norm_backward", "native_batch_norm_backward"),
        *("_softmax", "_log_softmax", "_softmax_backward_data", "_log_softmax_backward_data", "logsumexp"),
        *("sum", "mean", "var", "std", "var_mean", "prod", "cumsum", "cumprod", "logcumsumexp", "linalg_vector_norm"),
        *("embedding_dense_backward", "nll_loss_forward", "nll_loss_backward", "mse_loss", "avg_pool2d", "avg_pool3d"),
        *("_adaptive_avg_pool2d", "upsample_bilinear2d", "upsample_bilinear2d_backward"),
    }
)


def _as(dtype: torch.dtype, to: torch.dtype, tree: Any) -> Any:
    def change(leaf: Any) -> Any:
        if isinstance(leaf, torch.Tensor):
            return leaf.to(to) if leaf.dtype == dtype else leaf
        return to if leaf is dtype else leaf

    return tree_map(change, tree)


def result_of(op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    name = name_of(op)
    if name not in _SUMMING:
        return op(*args, **kwargs)
    if name in ("mm", "bmm", "addmm", "baddbmm") and isinstance(
        args[-1], torch.dtype
    ):  # out_dtype, which the CPU lacks
        out, wide = kwargs.pop("out", None), [arg.float() for arg in args[:-1]]
        result = getattr(torch, name)(*wide, **kwargs).to(args[-1])
        return result if out is None else out.copy_(result)
    half = args[0].dtype
    floats = [arg.dtype for arg in args if isinstance(arg, torch.Tensor) and arg.is_floating_point()]
    asked = [each for each in (*args, *kwargs.values()) if isinstance(each, torch.dtype)]
    is_of_one_type = {*asked, *(() if "norm" in name else floats)} <= {half}
    if half not in (torch.float16, torch.bfloat16) or not is_of_one_type or "out" in kwargs:
        return op(*args, **kwargs)
    wide_args, wide_kwargs = _as(half, torch.float32, (args, kwargs))
    result = op(*wide_args, **wide_kwargs)
    return (result[0].to(half), *result[1:]) if name in _WITH_STATISTICS else _as(torch.float32, half, result)
