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
    return bool(_dispatch_modes() or _function_modes() or _transforms() or _tracing() or carries_tangents())


def carries_tangents() -> bool:
    return forward_ad._current_level >= 0


def below_autograd(operator: Callable[..., Any], *args: Any) -> Any:
    with torch._C._AutoDispatchBelowAutograd():
        return operator(*args)


def current_gpu() -> int:
    """`torch.cuda.current_device` without its check that CUDA is initialised, which a tensor on it implies."""
    return torch._C._cuda_getDevice()


def current_stream(gpu: int) -> int:
    return torch._C._cuda_getCurrentRawStream(gpu)
