"""With no GPU: the registers, spills and shared memory that a call's kernels would take on sm_90."""

from collections.abc import Callable

from verify.modes import triton
from verify.modes.active import running_kernels
from verify.modes.cuda import resources as cuda
from verify.modes.cuda.toolchain import BuildError, find_nvcc
from verify.timing.timings import RESOURCES

Footprint = dict[str, dict[str, int]]


def footprint_of(call: Callable[[], object]) -> tuple[Footprint, str]:
    """Also says why it is incomplete. A CUDA file counts whole, so the paths that only large sizes take are in it."""
    with running_kernels(), triton.recording() as launches, cuda.recording() as sources:
        call()
    usage = [(each.kernel, each.registers, each.spills, each.shared) for each in map(triton.resources, launches)]
    why = "" if launches or sources else "it launches no kernel of its own"
    if sources and not find_nvcc():
        sources, why = [], "CUDA source needs nvcc: pip install 'kernel-verify[nvcc]'"
    for source in sources:
        try:
            usage += [(k.kernel, k.registers, k.spill_bytes, k.shared_bytes) for k in cuda.resources(source)]
        except BuildError as error:
            why = "nvcc fails: " + next((line for line in str(error).splitlines() if "error" in line), "").strip()
    found: Footprint = {}
    for kernel, *amounts in usage:  # of one kernel launched with several sets of constants, the largest counts
        named = zip(RESOURCES, amounts, strict=True)
        found[kernel] = {what: max(amount, found.get(kernel, {}).get(what, 0)) for what, amount in named}
    return found, f"registers, spills and shared memory: {why}" if why else ""
