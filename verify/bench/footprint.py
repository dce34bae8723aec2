"""With no GPU: the registers, spills and shared memory that a call's kernels would take on sm_90."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from verify.modes import triton
from verify.modes.active import running_kernels
from verify.modes.cuda import resources as cuda
from verify.modes.cuda.toolchain import find_nvcc

Footprint = dict[str, dict[str, int]]


def _sources(function: Any) -> list[Path]:
    package = getattr(sys.modules.get(getattr(function, "__module__", "")), "__file__", None)
    source = Path(package or ".").resolve().with_name(f"{getattr(function, '__qualname__', '')}.cu")
    return [source] if source.is_file() else []


def footprint_of(call: Callable[[], object], function: Any) -> tuple[Footprint, str]:
    """Also says why it is incomplete. A CUDA file counts whole, so the paths that only large sizes take are in it."""
    with running_kernels(), triton.recording() as launches:
        call()
    sources = _sources(function)
    usage = [(each.kernel, each.registers, each.spills, each.shared) for each in map(triton.resources, launches)]
    for source in sources if find_nvcc() else ():
        usage += [(each.kernel, each.registers, each.spill_bytes, each.shared_bytes) for each in cuda.resources(source)]
    found: Footprint = {}
    for kernel, *amounts in usage:  # of one kernel launched with several sets of constants, the largest counts
        named = zip(("registers", "spill_bytes", "shared_bytes"), amounts, strict=True)
        found[kernel] = {what: max(amount, found.get(kernel, {}).get(what, 0)) for what, amount in named}
    if sources and not find_nvcc():
        return found, "registers, spills and shared memory of CUDA source need nvcc: pip install 'kernel-verify[nvcc]'"
    return found, "" if found else "registers, spills and shared memory: it launches no kernel that can be compiled"
