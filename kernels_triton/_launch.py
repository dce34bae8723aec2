"""Finds the launchers, and launches kernels with few compiles and little work on the host."""

import functools
import importlib
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import triton
from triton.tools.tensor_descriptor import TensorDescriptor

from kernels_triton._direct import relauncher
from verify.modes import observation
from verify.modes.device import current_mode
from verify.ops.common import dispatch
from verify.ops.common.binding import Backend, Function

MAX_GRID = 2**31 - 1


class TritonBackend(Backend):
    turns_float32 = True  # tiles lie in shared memory as they do outside it, where a column of them fills one bank
    sweeps_only_long = True
    least_split = 256  # a program has four warps
    busy_splits = most_splits = 2640  # few programs fit at once, so they come in waves, and the last should be short

    def bind(self, op: str) -> Function:
        # Importing a submodule later would put it in the place of the function of the same name.
        importlib.import_module(f"{self.package}.{op}")
        return super().bind(op)


def _find(op: str, name: str) -> Function:
    launcher = getattr(importlib.import_module(f"{__package__}.{op}"), name)
    if current_mode() == "gpu":
        return launcher
    from verify.modes.triton import emulating

    def emulated(*args: Any) -> None:
        with emulating():
            launcher(*args)

    return emulated


BACKEND = TritonBackend("kernels_triton", _find)


@dataclass(frozen=True)
class Kernel:
    """Triton compiles anew for each pattern of aligned pointers and of integers that are 1 or a multiple of 16.

    A kernel here has two forms instead: one for when all its bulk pointers are aligned, and one that assumes nothing.
    """

    aligned: Any
    general: Any


def kernel(*bulk: str, jit: Function = triton.jit) -> Callable[[Function], Kernel]:
    """In place of `triton.jit`. Annotate numbers as `tl.int64` or `tl.float64`, so that their type is fixed too."""

    def decorate(function: Function) -> Kernel:
        parameters = inspect.signature(function).parameters
        names = [name for name, each in parameters.items() if "constexpr" not in str(each.annotation)]
        others = [name for name in names if name not in bulk]
        return Kernel(jit(function, do_not_specialize=others), jit(function, do_not_specialize=names))

    return decorate


def all_aligned(*tensors: torch.Tensor | None) -> bool:
    bits = 0
    for tensor in tensors:
        if tensor is not None:
            bits |= tensor.data_ptr()
    return not bits % 16


def described(
    x: torch.Tensor, shape: list[int], strides: list[int], box: list[int], *, kind: type = TensorDescriptor,
    layout: Any = None,
) -> Any:  # fmt: skip
    """A `TensorDescriptor`, without the checks that its constructor would repeat on every call. A plan made them."""
    descriptor: Any = object.__new__(kind)
    descriptor.base, descriptor.shape, descriptor.strides, descriptor.block_shape = x, shape, strides, box
    descriptor.layout = layout  # only Gluon's has one
    return descriptor


def _is_hooked() -> bool:
    """Whether a profiler, such as Proton, wants to hear of each launch."""
    hooks = triton.knobs.runtime.launch_enter_hook
    return bool(getattr(hooks, "calls", hooks))


class Launch:
    """A launch with all but its leading arguments settled, to be cached on whatever settled them.

    That must include the dtypes, which arguments are None, each descriptor's shape and strides, and for an aligned
    kernel the alignment, because later calls go straight to the code that the first one compiled.
    """

    def __init__(self, function: Any, programs: int, *settled: Any, **options: int | None) -> None:
        self._function, self._grid, self._settled, self._options = function, (programs, 1, 1), settled, options
        self._compiled: dict[int, Function] = {}

    def __call__(self, *leading: Any) -> None:
        if not self._grid[0]:
            return
        if observation.current() is not None or current_mode() != "gpu":
            self._through_jit(leading)
        elif (compiled := self._compiled.get(gpu := dispatch.current_gpu())) and not _is_hooked():
            compiled(dispatch.current_stream(gpu), *leading)
        else:
            self._compiled[gpu] = relauncher(self._through_jit(leading), self._grid[0], leading, self._settled)

    def _through_jit(self, leading: tuple[Any, ...]) -> Any:
        return self._function[self._grid](*leading, *self._settled, **self._options)


def launch_tiles(function: Any, tiles: int, layout: tuple, constants: tuple, warps: int) -> Function:
    """One program for each tile, in as many grids as that takes. The number of a grid's first tile follows `layout`."""
    grids = [
        Launch(function, min(tiles - first, MAX_GRID), *layout, first, *constants, num_warps=warps)
        for first in range(0, tiles, MAX_GRID)
    ]

    def launch(*leading: Any) -> None:
        for grid in grids:
            grid(*leading)

    return launch


planned = functools.lru_cache(maxsize=4096)
