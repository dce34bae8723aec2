"""What only the real compiler knows about a launch: its resources, vector widths, barriers and warps."""

import functools
import re
import subprocess
import tempfile
from dataclasses import dataclass
from typing import Any

import numpy as np

from verify.errors import UsageError
from verify.modes import clock
from verify.modes.device import emulated_card
from verify.modes.triton import adapter, compiler, flow
from verify.modes.triton.formats import Array
from verify.modes.triton.ir import Locations, Op

_ACCESS = re.compile(r"\b(ld|st|cp\.async)(?:\.[\w:]+)*?\.global((?:\.[\w:]+)*)(?:.*\], *(\w+))?")
_BARRIER = re.compile(r"\bbar(rier)?\.(cta\.)?sync")
_PROXY_FENCE = "fence.proxy.async"


@dataclass(frozen=True)
class Resources:
    kernel: str
    registers: int  # a thread
    spills: int  # bytes of local memory, a thread
    shared: int  # bytes, a program


@functools.lru_cache(maxsize=256)
def _usage(cubin: bytes) -> tuple[int, int]:
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        listing = subprocess.run([adapter.cuobjdump(), "-res-usage", file.name], capture_output=True, text=True).stdout
    if not (match := re.search(r"REG:(\d+) STACK:(\d+)", listing)):
        raise UsageError(f"{adapter.cuobjdump()} cannot read the compiled kernel")
    return int(match[1]), int(match[2])


@functools.lru_cache(maxsize=16)
def _instructions(ptx: str) -> list[tuple[tuple[int, int], str]]:
    """The instructions on global memory, barriers and proxy fences, each with the line and column that it came from."""
    found, position, inline = [], (0, 0), False
    for line in ptx.splitlines():
        if "inline asm" in line:
            inline = "begin" in line
        elif match := re.match(r"\s*\.loc\s+\d+ (\d+) (\d+)", line):
            # Each further line of inline assembly may be counted as a further line of the source.
            if not (inline and int(match[2]) == position[1]):
                position = int(match[1]), int(match[2])
        elif ".global" in line or _PROXY_FENCE in line or _BARRIER.search(line):
            found.append((position, line))
    return found


class Binary:
    """A launch, compiled once something is asked of it."""

    def __init__(self, call: adapter.Call, arch: int | None = None) -> None:
        self.call, self.arch = call, arch or emulated_card().arch

    @functools.cached_property
    def compiled(self) -> Any:
        with clock.paused(f"compiling {self.call.kernel.__name__}"):
            try:
                return self.call.compile(self.arch)
            except (adapter.TritonError, RuntimeError) as error:
                raise compiler.launch_failure(self.call.kernel, error) from error

    @property
    def resources(self) -> Resources:
        registers, spills = _usage(self.compiled.asm["cubin"])
        return Resources(self.call.kernel.__name__, registers, spills, self.compiled.metadata.shared)

    def vector_bytes(self, op: Op) -> int:
        """The narrowest access that a load or store became."""
        widths = []
        for position, line in _instructions(self.compiled.asm["ptx"]):
            match = _ACCESS.search(line) if position == op.position and op.name not in flow.ATOMICS else None
            if match and (match[1] == "st") == (op.name == "tt.store"):
                count, bits = re.search(r"\.v(\d)", match[2]), re.search(r"\.[bufs](\d+)$", match[2])
                widths.append(int(bits[1]) // 8 * int(count[1] if count else 1) if bits else int(match[3], 0))
        return min(widths, default=0)

    def may_wait(self, first: Op, second: Op, anywhere: bool) -> bool:
        """Whether the code has a barrier between two operations, or else `anywhere` at all."""
        listing = _instructions(self.compiled.asm["ptx"])
        starts, ends = ([n for n, (at, _) in enumerate(listing) if at == op.position] for op in (first, second))
        if not (starts and ends):
            return True
        between = listing if anywhere or starts[0] > ends[-1] else listing[starts[0] : ends[-1]]
        return any(_BARRIER.search(line) for _, line in between)

    def adds_proxy_fence(self, op: Op) -> bool:
        """Whether the compiler puts one before an operation of its own accord."""
        return any(at == op.position and _PROXY_FENCE in line for at, line in _instructions(self.compiled.asm["ptx"]))

    def warps(self, op: Op) -> Array | None:
        """For each lane of a memory operation, the first warp that holds it. None if that cannot be told."""
        text, shape = self.compiled.asm["ttgir"], op.operands[0].type.shape
        if not shape:
            return np.zeros(1, np.int64) if op.operands[0].type.element == "ptr" else None
        locations = Locations(text)
        uses = re.findall(rf"{op.name} .* : \(?tensor<{'x'.join(map(str, shape))}x!tt.*?, (#\w+)>.* loc\((.*)\)", text)
        names = {name for name, at in uses if [place[1:] for place in locations.stack(at)[:1]] == [op.position]}
        fields = r"sizePerThread = \[(.*?)\], threadsPerWarp = \[(.*?)\], warpsPerCTA = \[(.*?)\], order = \[(.*?)\]"
        if len(names) != 1 or not (layout := re.search(rf"{names.pop()} = #ttg.blocked<{{{fields}}}", text)):
            return None
        each, threads, warps, order = (np.array(group.split(","), int) for group in layout.groups())
        warp, indices = np.zeros(shape, np.int64), np.indices(shape, sparse=True)
        for axis in order[::-1]:
            warp = warp * warps[axis] + indices[axis] // (each[axis] * threads[axis]) % warps[axis]
        return warp.ravel()
