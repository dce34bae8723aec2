"""Lets a module that Inductor wrote for a GPU run with none. Each of its kernels runs in its first config."""

import contextlib
import os
from types import ModuleType
from typing import Any
from unittest import mock

import torch

from verify.modes.cuda import on_import, streams, torch_internals


def _plain_launches(module: ModuleType) -> list[torch_internals.Replacement]:
    compile_kernel = module.AsyncCompile.triton

    def load_kernel(*args: Any, **kwargs: Any) -> Any:
        # Inductor then compiles nothing, and launches through `kernel[grid]`, which the emulator takes.
        with mock.patch.dict(os.environ, TRITON_INTERPRET="1"):
            return compile_kernel(*args, **kwargs)

    replacements: list[torch_internals.Replacement] = [(module.AsyncCompile, "triton", load_kernel)]
    if hasattr(module.AsyncCompile, "_precompile_module_level_kernels"):
        replacements.append((module.AsyncCompile, "_precompile_module_level_kernels", lambda self, scope: None))
    return replacements


def _empty(shape: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
    return torch.empty_strided(shape, strides, dtype=dtype, device="cpu")


def emulating() -> contextlib.AbstractContextManager[None]:
    return torch_internals.replaced(
        torch_internals.inductors_helpers(_empty, lambda device: streams.current().cuda_stream)
    )


CHANGES: on_import.Changes = {"torch._inductor.async_compile": _plain_launches}
