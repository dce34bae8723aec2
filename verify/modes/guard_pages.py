"""GPU memory that ends where unmapped memory begins, so that a stray access faults at once."""

import ctypes
import functools
from collections import defaultdict
from collections.abc import Iterable
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p
from dataclasses import dataclass
from typing import Any

import torch

from verify.modes.gpu_budget import BUDGET

GRANULE = 2 << 20
_IDLE_LIMIT = 256 << 20  # bytes kept mapped for reuse, since mapping costs as much as a small case
_OUT_OF_MEMORY = 2


class _Properties(ctypes.Structure):
    """CUmemAllocationProp."""

    _fields_ = (
        ("type", c_int),
        ("handle_types", c_int),
        ("location_type", c_int),
        ("location_id", c_int),
        ("win32", c_void_p),
        ("flags", c_uint64),
    )


@functools.cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def _call(name: str, *args: Any) -> None:
    status = getattr(_driver(), name)(*args)
    if status == _OUT_OF_MEMORY:
        raise torch.OutOfMemoryError("out of memory for a guarded tensor")
    if status:
        raise RuntimeError(f"CUDA error: {name} returned {status}")


@dataclass(frozen=True)
class _Region:
    device: int
    start: int
    size: int
    guard: int
    mapped: tuple[tuple[int, int], ...]  # (offset, size)

    def release(self) -> None:
        # Errors are ignored: after an illegal address every call fails, and the process is about to be replaced.
        _driver().cuCtxSynchronize()
        for offset, size in self.mapped:
            _driver().cuMemUnmap(c_uint64(self.start + offset), c_size_t(size))
            BUDGET.guarded -= size
        _driver().cuMemAddressFree(c_uint64(self.start - self.guard), c_size_t(self.size + 2 * self.guard))


def _reserve(device: int, size: int, guard: int, mapped: tuple[tuple[int, int], ...]) -> _Region:
    torch.cuda.synchronize(device)  # makes the device's context current on this thread
    BUDGET.make_room(sum(length for _, length in mapped))
    base, done = c_uint64(), list[tuple[int, int]]()
    _call("cuMemAddressReserve", byref(base), c_size_t(size + 2 * guard), c_size_t(GRANULE), c_uint64(0), c_uint64(0))
    properties = _Properties(type=1, location_type=1, location_id=device)
    read_write = (c_int * 3)(1, device, 3)
    try:
        for offset, length in mapped:
            handle, address = c_uint64(), c_uint64(base.value + guard + offset)
            _call("cuMemCreate", byref(handle), c_size_t(length), byref(properties), c_uint64(0))
            _call("cuMemMap", address, c_size_t(length), c_size_t(0), handle, c_uint64(0))
            done.append((offset, length))
            BUDGET.guarded += length
            _call("cuMemRelease", handle)  # the mapping keeps the memory alive
            _call("cuMemSetAccess", address, c_size_t(length), read_write, c_size_t(1))
    except RuntimeError:
        _Region(device, base.value + guard, size, guard, tuple(done)).release()
        raise
    return _Region(device, base.value + guard, size, guard, mapped)


_idle: defaultdict[tuple[int, int], list[_Region]] = defaultdict(list)


class _Lease:
    """Lends a region to torch, which keeps this object alive for as long as the storage."""

    def __init__(self, region: _Region, reusable: bool) -> None:
        self.region, self.reusable = region, reusable
        self.__cuda_array_interface__ = {
            "shape": (region.size,),
            "typestr": "|u1",
            "data": (region.start, False),
            "version": 2,
        }

    def __del__(self) -> None:
        region = self.region
        held = sum(size * len(regions) for (_, size), regions in _idle.items())
        room = _IDLE_LIMIT if BUDGET.limit is None else min(_IDLE_LIMIT, BUDGET.limit // 8)
        if self.reusable and held + region.size <= room:
            _idle[region.device, region.size].append(region)
        else:
            region.release()


def _round_up(size: int) -> int:
    return -(-size // GRANULE) * GRANULE


def guarded_bytes(size: int, device: torch.device) -> torch.Tensor:
    """At least `size` bytes, with unmapped memory on both sides."""
    size = _round_up(size)
    idle = _idle[device.index, size]
    region = idle.pop() if idle else _reserve(device.index, size, max(size, 16 * GRANULE), ((0, size),))
    return torch.as_tensor(_Lease(region, reusable=True), device=device)


def sparse_bytes(size: int, used: Iterable[tuple[int, int]], device: torch.device) -> torch.Tensor:
    """`size` bytes of addresses, of which only the ranges in `used` are memory. Wrapped offsets fault too."""
    granules = sorted({g for start, end in used for g in range(start // GRANULE, _round_up(end) // GRANULE)})
    size = _round_up(size)
    region = _reserve(device.index, size, 2 * size, tuple((granule * GRANULE, GRANULE) for granule in granules))
    return torch.as_tensor(_Lease(region, reusable=False), device=device)
