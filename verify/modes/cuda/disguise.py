"""Lets Python that was written for a GPU run with none: its CUDA tensors are CPU tensors that say otherwise."""

import contextlib
import functools
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from verify.modes import compiled, other_languages
from verify.modes.cuda import (
    cuda_only,
    emulated_extension,
    fake_cuda,
    gatekeepers,
    graphs,
    inductor,
    native_extension,
    on_import,
    raw_kernels,
    residence,
    runtime,
    streams,
    tile_kernels,
    torch_internals,
    tvm_binding,
)
from verify.modes.cuda.extension import Extension, interception
from verify.modes.cuda.fake_cuda import deceives, real_device
from verify.modes.cuda.uninstalled import ExtensionFinder
from verify.modes.observation import lack, no_silent_fallback

_Tensor: Any = torch.Tensor
_ANSWERS = {
    _Tensor.is_cuda.__get__: True,
    _Tensor.is_cpu.__get__: False,
    _Tensor.device.__get__: streams.DEVICE,
    _Tensor.get_device: 0,
}
_DOING_NOTHING: dict[Any, Callable[..., Any]] = {
    _Tensor.cuda: lambda tensor, *args, **kwargs: tensor,
    _Tensor.pin_memory: lambda tensor, *args, **kwargs: tensor,
    _Tensor.record_stream: lambda *args: None,
}

# These return only when the current stream has done its work.
_WAITING = {_Tensor.item, _Tensor.tolist, _Tensor.cpu, _Tensor.__bool__, _Tensor.__int__, _Tensor.__float__}


def _names_a_gpu(device: Any) -> bool:
    return isinstance(device, int | str | torch.device) and real_device(device) != device


def _with_real_devices(func: Any, args: Any, kwargs: Any) -> Any:
    if func in _DOING_NOTHING:
        return _DOING_NOTHING[func](*args, **kwargs)
    if func is _Tensor.to and len(args) > 1:
        args = (args[0], real_device(args[1]), *args[2:])
    elif func is _Tensor.type and len(args) > 1 and isinstance(args[1], str):
        args = (args[0], args[1].replace(".cuda", ""), *args[2:])
    if "device" in kwargs and func is not torch.device:
        kwargs = {**kwargs, "device": real_device(kwargs["device"])}
    if "pin_memory" in kwargs:
        kwargs = {**kwargs, "pin_memory": False}
    if func in cuda_only.STAND_INS:
        return cuda_only.STAND_INS[func](func, args, kwargs)
    if isinstance(func, torch_internals.OPERATOR_TYPES):
        with runtime.pending_first():
            return func(*args, **kwargs)
    return func(*args, **kwargs)


class _OnTheCpu(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_dynamo_compiling():  # a warm-up call, in the file that first imports it
            if "device" in kwargs:
                kwargs = {**kwargs, "device": real_device(kwargs["device"])}
            return args[0] if func is _Tensor.cuda else func(*args, **kwargs)
        if func in _ANSWERS and args[0].is_cpu and deceives(sys._getframe(1)):
            return _ANSWERS[func]
        if func in _WAITING and deceives(sys._getframe(1)):
            if streams.is_captured(streams.current().cuda_stream):  # on a GPU it is an error, unless it is a CPU tensor
                raise lack("a tensor is read while a graph is captured, which is not emulated")
            streams.current().synchronize()
        device = args[1] if func is _Tensor.to and len(args) > 1 and "device" not in kwargs else kwargs.get("device")
        residence.is_for_the_gpu = to_the_gpu = func is _Tensor.cuda or _names_a_gpu(device)
        result = _with_real_devices(func, args, kwargs)
        residence.is_for_the_gpu = False
        names_the_cpu = isinstance(device, str | torch.device) and str(device) == "cpu" and deceives(sys._getframe(1))
        if to_the_gpu or names_the_cpu or func is _Tensor.cpu:
            return residence.arrived(result, args[0] if args else None, to_the_gpu)
        return result


_MODE = _OnTheCpu()
_ON_IMPORT = {
    **inductor.CHANGES,
    **raw_kernels.CHANGES,
    **tile_kernels.CHANGES,
    **other_languages.CHANGES,
    **gatekeepers.CHANGES,
    **tvm_binding.CHANGES,
}
_depth = 0


def _disguised(function: Callable[..., Any]) -> Callable[..., Any]:
    """torch leaves the mode while it runs an op or a backward pass. This enters it again for the user's code there."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        with emulating() if _depth else contextlib.nullcontext():
            return function(*args, **kwargs)

    return call


def _registering_for_the_cpu(register: Callable[..., Any]) -> Callable[..., Any]:
    """Library.impl, for which a user's CUDA kernel is the one that CPU tensors get."""
    taken: set[tuple[str, str]] = set()

    def impl(self: Any, op_name: Any, fn: Any, dispatch_key: str = "", **options: Any) -> Any:
        frame: types.FrameType | None = sys._getframe(1)
        while frame and frame.f_globals.get("__name__", "").startswith(("torch.library", "torch._library")):
            frame = frame.f_back
        key = dispatch_key or self.dispatch_key
        if frame and deceives(frame) and key != "Meta" and fn is not torch.library.fallthrough_kernel:
            name = (self.ns, str(op_name))
            if key == "CPU" and name in taken:
                return None
            if key == "CUDA":
                taken.add(name)
                dispatch_key, options = "CPU", {**options, "allow_override": True}
            fn = _disguised(fn)
        return register(self, op_name, fn, dispatch_key, **options)

    return impl


def _load(extension: Extension) -> Any:
    return (emulated_extension if extension.with_cuda else native_extension).load(extension)


@functools.cache
def _replacements() -> list[torch_internals.Replacement]:
    return [
        *interception(_load),
        *torch_internals.backward_wrapper(_disguised),
        torch_internals.cuda_initialiser(fake_cuda.refuse),
        torch_internals.default_device_filter(real_device),
        *torch_internals.autocast_on_the_cpu(),
        (torch.library.Library, "impl", _registering_for_the_cpu(torch.library.Library.impl)),
        (torch.cuda, "manual_seed_all", fake_cuda.reseed_the_device),  # which torch.manual_seed calls
        *fake_cuda.replacements(),
    ]


@contextlib.contextmanager
def emulating() -> Iterator[None]:
    """With no GPU: extensions are built for the emulator, and code outside torch finds a CUDA device."""
    global _depth
    with contextlib.ExitStack() as stack:
        runtime.follow_the_card()
        if not _depth:
            stack.enter_context(torch_internals.replaced(_replacements()))
            stack.enter_context(ExtensionFinder(_load).installed())
            stack.enter_context(streams.restoring_the_selection())
            stack.enter_context(graphs.ending_captures())
            stack.enter_context(no_silent_fallback())
            stack.enter_context(compiled.switched_off())
            stack.enter_context(inductor.emulating())
            stack.enter_context(on_import.changing(_ON_IMPORT))
        if not torch_internals.mode_is_active(_MODE):
            stack.enter_context(_MODE)
        _depth += 1
        try:
            with runtime.pending_first():
                yield
        finally:
            _depth -= 1


def apparent_device() -> torch.device:
    """With no GPU: the device that a user's code sees its tensors on."""
    return streams.DEVICE if _depth else torch.device("cpu")
