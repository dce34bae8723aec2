"""The contract of attention."""

from typing import Any

from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from verify.inputs.forms import Form, form
from verify.inputs.kinds.choice import choice
from verify.inputs.ranges import sizes
from verify.ops.attention import reference
from verify.ops.common.contract import Contract, Workload
from verify.ops.common.heads import LARGEST_HEAD


def _by_cudnn(*args: Any, **kwargs: Any) -> Tensor:
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        return reference(*args, **kwargs)


_RANGES = {
    "d": sizes(min=1, max=LARGEST_HEAD),
    "e": sizes(min=1, max=LARGEST_HEAD),
    "w": sizes(min=1, max=LARGEST_HEAD // 16),
    "s": sizes(max=300),  # both lengths at once, so that the work is its square
    "g": sizes(min=1),
}
_FEW_TILES, _WIDEST = sizes(min=17, max=40), sizes(min=LARGEST_HEAD // 2 + 1, max=LARGEST_HEAD)
_EITHER, _SCALE = choice(True, False), choice(0.3, 1.0, -0.5, 0.0)


def _form(*shapes: str, **options: Any) -> Form:
    return form(*shapes, sizes={axis: _RANGES[axis] for axis in _RANGES if axis in " ".join(shapes)}, **options)


def _causal(batches: int, heads: int, kv_heads: int, length: int, depth: int) -> Workload:
    own, shared = (f"{batches} {count} {length} {depth}" for count in (heads, kv_heads))
    call = form(own, shared, shared, is_causal=True, enable_gqa=heads != kv_heads)
    flops = 2 * batches * heads * length * length * depth
    return Workload(f"{own.replace(' ', 'x')}-causal", call, flops=flops, varied=length, backward_factor=2.5)


CONTRACT = Contract(
    "attention",
    reference,
    forms=(
        _form("b h m 16*w", "b h n 16*w", "b h n 16*w"),
        _form("b h s 16*w", "b h s 16*w", "b h s 16*w"),
        _form("b h s 16*w", "b h s 16*w", "b h s 16*w", is_causal=_EITHER),
        _form("b h m d", "b h n d", "b h n d", is_causal=_EITHER),
        _form("b h m 16*w", "b h n 16*w", "b h n 16*w", is_causal=_EITHER, scale=_SCALE),
        _form("b g*h m 16*w", "b h n 16*w", "b h n 16*w", is_causal=_EITHER, enable_gqa=True),
    ),
    rare_forms=(
        _form("... m d", "... n d", "... n e", is_causal=_EITHER),
        _form("b h m d", "1 h n d", "b 1 n d"),
        # The widest heads have the smallest tiles, which meet the mask's diagonal in their own way.
        form("2 m d", "2 n d", "2 n d", is_causal=True, sizes={"m": _FEW_TILES, "n": _FEW_TILES, "d": _WIDEST}),
        # So many heads on so few that even an emulated card shares each group out among blocks.
        form("1 48 m 16", "1 2 n 16", "1 2 n 16", enable_gqa=True, sizes={"m": _FEW_TILES, "n": _FEW_TILES}),
    ),
    workloads=(_causal(4, 32, 8, 4096, 128), _causal(16, 16, 16, 1024, 64)),
    peers={"cudnn": _by_cudnn},
)
