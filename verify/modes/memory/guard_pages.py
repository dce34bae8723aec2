"""GPU memory that ends where unmapped memory begins, so that a stray access faults at once."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import torch
from cuda.bindings import driver

from verify.modes.memory.budget import BUDGET

GRANULE = 2 << 20
_IDLE_LIMIT = 256 << 20  # bytes kept mapped for reuse, since mapping costs as much as a small case


def _call(function: Callable[..., Any], *args: Any) -> Any:
    status, *results = function(*args)
    if status == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise torch.OutOfMemoryError("out of memory for a guarded tensor")
    if status != driver.CUresult.CUDA_SUCCESS:
        raise RuntimeError(f"CUDA error: {function.__name__} returned {status.name}")
    return results[0] if results else None


@dataclass(frozen=True)
class _Region:
    device: int
    start: int
    size: int
    guard: int
    mapped: tuple[tuple[int, int], ...]  # (offset, size)

    def release(self) -> None:
        # Errors are ignored: after an illegal address every call fails, and the process is about to be replaced.
        driver.cuCtxSynchronize()
        for offset, size in self.mapped:
            driver.cuMemUnmap(self.start + offset, size)
            BUDGET.guarded -= size
        driver.cuMemAddressFree(self.start - self.guard, self.size + 2 * self.guard)


def _reserve(device: int, size: int, guard: int, mapped: tuple[tuple[int, int], ...]) -> _Region:
    torch.cuda.synchronize(device)  # makes the device's context current on this thread
    BUDGET.make_room(sum(length for _, length in mapped))
    properties, access = driver.CUmemAllocationProp(), driver.CUmemAccessDesc()
    properties.type = driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    access.flags = driver.CUmemAccess_flags.CU_MEM_ACCESS_FLAGS_PROT_READWRITE
    for location in (properties.location, access.location):
        location.type, location.id = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE, device
    start = int(_call(driver.cuMemAddressReserve, size + 2 * guard, GRANULE, 0, 0)) + guard
    done: list[tuple[int, int]] = []
    try:
        for offset, length in mapped:
            handle = _call(driver.cuMemCreate, length, properties, 0)
            _call(driver.cuMemMap, start + offset, length, 0, handle, 0)
            done.append((offset, length))
            BUDGET.guarded += length
            _call(driver.cuMemRelease, handle)  # the mapping keeps the memory alive
            _call(driver.cuMemSetAccess, start + offset, length, [access], 1)
    except RuntimeError:
        _Region(device, start, size, guard, tuple(done)).release()
        raise
    return _Region(device, start, size, guard, mapped)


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
