"""torch.cuda as a kernel's own Python sees it with no GPU: one device, on which all work is already done."""

import contextlib
import functools
import struct
import sys
import types
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NoReturn

import torch

from verify.model.cards import SHOWN_MULTIPROCESSORS
from verify.modes.cuda import capture, graphs, streams, torch_internals
from verify.modes.cuda.generator import GENERATOR
from verify.modes.device import emulated_card
from verify.modes.observation import CannotEmulate

# These are told the truth. Anything else might believe that it has a GPU to test, or might use one.
_UNDECEIVED = frozenset({"torch", "triton", "verify", "kernels_cuda", "kernels_triton", "functorch", "hypothesis"})
_WORDS_A_STEP = 4  # of Philox


def deceives(frame: types.FrameType) -> bool:
    return frame.f_globals.get("__name__", "").partition(".")[0] not in _UNDECEIVED


def real_device(device: Any) -> Any:
    """The CPU in the place of anything that names a GPU."""
    if isinstance(device, torch.device):
        return torch.device("cpu") if device.type == "cuda" else device
    return "cpu" if type(device) is int or (isinstance(device, str) and device.partition(":")[0] == "cuda") else device


@dataclass(frozen=True)
class Properties:
    """As in emulator/include/kv/runtime_api.h."""

    name: str
    major: int
    minor: int
    total_memory: int
    max_threads_per_multi_processor: int
    shared_memory_per_block_optin: int
    shared_memory_per_multiprocessor: int
    multi_processor_count: int = SHOWN_MULTIPROCESSORS
    warp_size: int = 32
    L2_cache_size: int = 50 << 20
    max_threads_per_block: int = 1024
    regs_per_multiprocessor: int = 65536
    shared_memory_per_block: int = 49152
    is_integrated: int = 0
    is_multi_gpu_board: int = 0
    gcnArchName: str = "emulated GPU"
    uuid: str = "00000000-0000-0000-0000-000000000000"
    pci_bus_id: int = 0
    pci_device_id: int = 0
    pci_domain_id: int = 0
    clock_rate: int = 1_980_000  # kHz
    memory_clock_rate: int = 2_619_000
    memory_bus_width: int = 5120
    xcc_count: None = None  # only AMD's cards have one

    def __getattr__(self, name: str) -> NoReturn:
        """A field that a later torch has added is our gap, and one that no torch has is the caller's slip."""
        if not name.startswith("_") and hasattr(torch_internals.DEVICE_PROPERTIES, name):
            raise CannotEmulate(f"the emulated device has no property {name}")
        raise AttributeError(f"the device's properties have no attribute {name!r}")


def _properties(device: object = None) -> Properties:
    card = emulated_card()
    name, shared = f"NVIDIA {card.name} (emulated)", card.shared_bytes
    return Properties(name, *divmod(card.arch, 10), card.gigabytes << 30, card.threads, shared, shared + 1024)


def reseed_the_device(seed: int) -> None:
    GENERATOR.reseed(seed)
    torch.Generator.manual_seed(_DEFAULT_GENERATOR, GENERATOR.seed)


def _seed(seed: int) -> None:
    """The CPU's generator too, as it draws whatever the GPU's is not asked for."""
    torch.default_generator.manual_seed(seed)
    reseed_the_device(seed)


class _DeviceGenerator(torch.Generator):
    """A generator of the CPU with the Philox offset of a GPU's, from which a kernel takes its own stream."""

    offset = 0

    def manual_seed(self, seed: int) -> torch.Generator:
        self.offset = 0
        return super().manual_seed(seed)

    def get_offset(self) -> int:
        return self.offset

    def set_offset(self, offset: int) -> torch.Generator:
        self.offset = offset
        return self


class _DefaultGenerator(_DeviceGenerator):
    """Its state is a GPU's 16 bytes: the seed, then the offset. As a `generator=` it draws from a stream of its own."""

    def manual_seed(self, seed: int) -> torch.Generator:
        _seed(seed)
        return self

    def initial_seed(self) -> int:
        return GENERATOR.seed

    def get_offset(self) -> int:
        return _WORDS_A_STEP * GENERATOR.step

    def set_offset(self, offset: int) -> torch.Generator:
        GENERATOR.step = offset // _WORDS_A_STEP
        return self

    def get_state(self) -> torch.Tensor:
        return torch.tensor(list(struct.pack("QQ", GENERATOR.seed, self.get_offset())), dtype=torch.uint8)

    def set_state(self, state: torch.Tensor) -> torch.Generator:
        GENERATOR.seed, offset = struct.unpack("QQ", bytes(state.view(torch.uint8).tolist()))
        return self.set_offset(offset)


_DEFAULT_GENERATOR = _DefaultGenerator()


def _random_state(device: object = None) -> torch.Tensor:
    return torch.cat([_DEFAULT_GENERATOR.get_state(), torch.get_rng_state()])


def _restore_random_state(state: torch.Tensor, device: object = None) -> None:
    _DEFAULT_GENERATOR.set_state(state[:16])
    torch.set_rng_state(state[16:].clone())


def _giving(value: object) -> Any:
    return lambda *args, **kwargs: value


class _NoContext(contextlib.nullcontext[None], contextlib.ContextDecorator):
    def __init__(self, *args: object, **kwargs: object) -> None:
        super().__init__()


def refuse(*args: object, **kwargs: object) -> NoReturn:
    raise CannotEmulate("this use of torch.cuda needs a real GPU")


class _Refused:
    """A class, so that it can stand in an annotation."""

    __init__ = refuse


_TENSOR_TYPES = ("Float", "Double", "Half", "BFloat16", "Long", "Int", "Short", "Char", "Byte", "Bool")
_FAKES: dict[str, object] = {
    **dict.fromkeys(("is_available", "is_initialized", "is_bf16_supported", "is_tf32_supported"), _giving(True)),
    **dict.fromkeys(("set_device", "empty_cache", "init"), _giving(None)),
    **dict.fromkeys(("reset_peak_memory_stats", "check_error", "set_per_process_memory_fraction"), _giving(None)),
    **dict.fromkeys(("reset_accumulated_memory_stats", "reset_max_memory_cached"), _giving(None)),
    **dict.fromkeys(("current_device", "memory_allocated", "max_memory_allocated", "memory_reserved"), _giving(0)),
    **dict.fromkeys(("max_memory_reserved", "get_sync_debug_mode"), _giving(0)),
    **dict.fromkeys(("reset_max_memory_allocated", "ipc_collect", "set_sync_debug_mode"), _giving(None)),
    **dict.fromkeys(("device", "device_of", "_DeviceGuard"), _NoContext),
    **{"graph": graphs.capturing, "CUDAGraph": graphs.CUDAGraph, "graph_pool_handle": graphs.pool_handle},
    "make_graphed_callables": _Refused,
    **dict.fromkeys(("manual_seed", "manual_seed_all"), _seed),
    **{f"{kind}Tensor": getattr(torch, f"{kind}Tensor") for kind in _TENSOR_TYPES},
    "device_count": _giving(1),
    "get_device_properties": _properties,
    "get_device_capability": lambda device=None: divmod(emulated_card().arch, 10),
    "get_device_name": lambda device=None: _properties().name,
    "mem_get_info": lambda device=None: (_properties().total_memory,) * 2,
    "is_current_stream_capturing": lambda: capture.capture_of(streams.current().cuda_stream) is not None,
    "current_stream": streams.current,
    "default_stream": _giving(streams.DEFAULT),
    "set_stream": streams.select,
    "stream": streams.selecting,
    "synchronize": streams.synchronize,
    "Stream": streams.Stream,
    "ExternalStream": streams.ExternalStream,
    "get_arch_list": lambda: [f"sm_{emulated_card().arch}"],
    "Event": streams.Event,
    "StreamContext": streams.selecting,
    "default_generators": (_DEFAULT_GENERATOR,),
    "get_rng_state_all": lambda: [_random_state()],
    "set_rng_state_all": lambda states: _restore_random_state(*states),
    "initial_seed": torch.initial_seed,
    "get_rng_state": _random_state,
    "set_rng_state": _restore_random_state,
}
# torch.accelerator has the rest under the names of torch.cuda.
_OF_THE_ACCELERATOR = _FAKES | {
    "current_accelerator": _giving(torch.device("cuda")),
    "current_device_index": _giving(0),
    "set_device_index": _giving(None),
    "device_index": _NoContext,
    "get_memory_info": _FAKES["mem_get_info"],
    "Graph": _Refused,
}
del _OF_THE_ACCELERATOR["get_device_capability"]  # which there lists dtypes


class _DeviceModule(types.ModuleType):
    """The class of torch.cuda and its parts while emulating. Their contents stay as they are, for torch's own use."""

    def __getattribute__(self, name: str) -> Any:
        real, fakes = super().__getattribute__(name), _OF_THE_ACCELERATOR if self is torch.accelerator else _FAKES
        return fakes[name] if name in fakes and deceives(sys._getframe(1)) else real


def _forking(fork: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(fork)
    @contextlib.contextmanager
    def fork_rng(devices: Any = None, enabled: bool = True, *args: Any, **kwargs: Any) -> Iterator[None]:
        state = _DEFAULT_GENERATOR.get_state()
        with fork([], enabled, *args, **kwargs), contextlib.ExitStack() as stack:
            if enabled and (devices is None or list(devices)):
                stack.callback(_DEFAULT_GENERATOR.set_state, state)
            yield

    return fork_rng


class _GeneratorMaker(type):
    def __call__(cls, device: Any = "cpu") -> torch.Generator:
        return torch.Generator(device) if real_device(device) == device else _DeviceGenerator()

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, torch.Generator)


class _Generator(metaclass=_GeneratorMaker):
    pass


def _standing_in(name: str, function: Callable[..., Any]) -> property:
    return property(lambda module: vars(module)[name] if torch_internals.is_dynamos(sys._getframe(1)) else function)


class _TorchModule(types.ModuleType):
    """The class of torch while emulating. Generator is the one maker of things on a device that no mode sees."""

    @property
    def Generator(self) -> type:
        return _Generator if deceives(sys._getframe(1)) else vars(self)["Generator"]

    is_autocast_enabled = _standing_in("is_autocast_enabled", torch_internals.is_autocast_enabled)
    get_autocast_dtype = _standing_in("get_autocast_dtype", torch_internals.get_autocast_dtype)
    get_autocast_gpu_dtype = _standing_in("get_autocast_gpu_dtype", torch_internals.get_autocast_dtype)


def replacements() -> list[torch_internals.Replacement]:
    modules = (torch.cuda, torch.cuda.memory, torch.cuda.random, torch.cuda.streams, torch.cuda.graphs)
    marks = ("range_push", "range_pop", "range_start", "range_end", "mark")
    return [
        *((module, "__class__", _DeviceModule) for module in (*modules, torch.accelerator)),
        (torch, "__class__", _TorchModule),
        *((torch.cuda.nvtx, name, _giving(0)) for name in marks),
        (torch.random, "fork_rng", _forking(torch.random.fork_rng)),
    ]
