"""Calls of torch that a GPU takes and the CPU does not, or takes otherwise."""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel


def _with_out_dtype(product: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    rest, factors = dict(kwargs), [arg for arg in args if not isinstance(arg, torch.dtype)]
    dtype = rest.pop("out_dtype", args[-1] if len(factors) < len(args) else None)
    if dtype is None:
        return product(*args, **rest)
    out = rest.pop("out", None)
    result = product(*(x.to(dtype) if isinstance(x, torch.Tensor) else x for x in factors), **rest)
    return result if out is None else out.copy_(result)


def _attention(attend: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """Each back end of a GPU computes the same function. The CPU has two of them."""
    if torch.backends.cuda.math_sdp_enabled():
        return attend(*args, **kwargs)
    with sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.MATH]):
        return attend(*args, **kwargs)


STAND_INS: dict[Any, Callable[[Callable[..., Any], Any, dict[str, Any]], Any]] = {
    **dict.fromkeys((torch.mm, torch.bmm, torch.addmm, torch.baddbmm), _with_out_dtype),
    torch.nn.functional.scaled_dot_product_attention: _attention,
}
