"""The launches that a device turns down."""

import math
from typing import NamedTuple

from verify.model.symptoms import Symptom
from verify.modes.device import emulated_card

Triple = tuple[int, int, int]
Violation = tuple[Symptom, str]  # and the end of a sentence about it

_GRID = (2**31 - 1, 65535, 65535)
_BLOCK = (1024, 1024, 64)
_THREADS = 1024
_PORTABLE_CLUSTER, _LARGEST_CLUSTER = 8, 16
_RESERVED_BYTES = 1024  # of shared memory, for each block


class Request(NamedTuple):
    """A launch, as the runtime describes it. Zeros stand for what is not given."""

    grid: Triple
    block: Triple
    shared: int
    shared_limit: int
    bound: int  # of __launch_bounds__
    cluster: Triple
    fixed_cluster: Triple  # the kernel's own
    cluster_bound: int
    allows_large_clusters: bool
    is_cooperative: bool
    is_dependent: bool


def _of_sizes(launch: Request) -> Violation | None:
    grid, block = launch.grid, launch.block
    bounded = ((Symptom.GRID_TOO_LARGE, "grid", grid, _GRID), (Symptom.BLOCK_TOO_LARGE, "block", block, _BLOCK))
    for symptom, what, sizes, limits in bounded:
        for axis, size, limit in zip("xyz", sizes, limits, strict=True):
            if size > limit:
                return symptom, f"a {what} of {sizes}; the limit for {axis} is {limit}"
    threads = math.prod(block)
    if threads > _THREADS:
        return Symptom.BLOCK_TOO_LARGE, f"a block of {block}, {threads} threads; the limit is {_THREADS}"
    if 0 < launch.bound < threads:
        return Symptom.BLOCK_TOO_LARGE, f"{threads} threads a block; its __launch_bounds__ allow {launch.bound}"
    if launch.shared > launch.shared_limit:
        ending = f"{launch.shared} bytes of dynamic shared memory; the limit is {launch.shared_limit}"
        return Symptom.TOO_MUCH_SHARED_MEMORY, ending
    if 0 in grid or 0 in block:
        return Symptom.EMPTY_LAUNCH, f"a grid of {grid} and a block of {block}; no size may be zero"
    return None


def _of_clusters(launch: Request) -> Violation | None:
    cluster = launch.cluster if any(launch.cluster) else launch.fixed_cluster
    if not any(cluster):
        return None
    most = _LARGEST_CLUSTER if launch.allows_large_clusters else _PORTABLE_CLUSTER
    most = min(most, launch.cluster_bound or most) if emulated_card().arch >= 90 else 1
    if any(launch.fixed_cluster) and cluster != launch.fixed_cluster:
        return Symptom.FAILED_LAUNCH, f"clusters of {cluster}, but is compiled for {launch.fixed_cluster}"
    if not 1 <= math.prod(cluster) <= most:
        return Symptom.FAILED_LAUNCH, f"clusters of {cluster}; one may have from 1 to {most} blocks"
    if any(blocks % each for blocks, each in zip(launch.grid, cluster, strict=True)):
        return Symptom.FAILED_LAUNCH, f"a grid of {launch.grid}, which is no whole number of clusters of {cluster}"
    return None


def _of_cooperation(launch: Request) -> Violation | None:
    """Against the real card. Registers and static shared memory may leave room for fewer blocks still."""
    card, threads = emulated_card(), -(-math.prod(launch.block) // 32) * 32
    by_memory = (card.shared_bytes + _RESERVED_BYTES) // (launch.shared + _RESERVED_BYTES)
    most = card.multiprocessors * min(card.blocks, card.threads // threads, by_memory)
    if launch.is_cooperative and math.prod(launch.grid) > most:
        return Symptom.GRID_TOO_LARGE, f"a cooperative grid of {launch.grid}; the card holds {most} such blocks at most"
    return None


def violation(launch: Request) -> Violation | None:
    return _of_sizes(launch) or _of_clusters(launch) or _of_cooperation(launch)
