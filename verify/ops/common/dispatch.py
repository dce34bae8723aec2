"""The private torch names that binding an op needs, in one place."""

from collections.abc import Callable
from typing import Any

import torch
from torch.autograd import forward_ad

_dispatch_modes = torch._C._len_torch_dispatch_stack
_function_modes = torch._C._is_torch_function_mode_enabled
_transforms = torch._C._are_functorch_transforms_active
_tracing = torch._C._is_tracing


def intercepted() -> bool:
    """Whether a mode, a transform or a tracer expects to see each op pass through the dispatcher."""
    return _dispatch_modes() > 0 or _function_modes() or _transforms() or _tracing() or forward_ad._current_level >= 0


def carries_tangents() -> bool:
    return forward_ad._current_level >= 0


def below_autograd(operator: Callable[..., Any], *args: Any) -> Any:
    with torch._C._AutoDispatchBelowAutograd():
        return operator(*args)


# `torch.cuda.current_device` and the handle of a device's current stream, with no checks and no objects made.
current_gpu: Any = getattr(torch._C, "_cuda_getDevice", None)
current_stream: Any = getattr(torch._C, "_cuda_getCurrentRawStream", None)

# `torch.empty_strided` on the current GPU, from sizes, strides and a dtype. Inductor's code calls it too.
empty_on_gpu: Any = torch._C._dynamo.guards._empty_strided_cuda  # type: ignore[attr-defined]

scaled_mm = torch._scaled_mm


def has_a_gpu_autocast_rule(op: str) -> bool:
    return torch._C._dispatch_has_kernel_for_dispatch_key(f"aten::{op}", "AutocastCUDA")
