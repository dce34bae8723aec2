"""What each kernel of a .cu file or an extension takes of a multiprocessor. Needs nvcc, and no GPU."""

import contextlib
import re
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from verify.modes.cuda import emulated, native, runtime
from verify.modes.cuda.extension import Extension


@dataclass(frozen=True)
class Resources:
    kernel: str  # with its template arguments
    registers: int
    spill_bytes: int  # stored
    shared_bytes: int  # static
    stack_bytes: int


@contextlib.contextmanager
def recording() -> Iterator[list[Path | Extension]]:
    """With no GPU: collects the source of every kernel that is launched, once each."""
    launched: list[Path | Extension] = []

    def hear(library: Path) -> None:
        if (source := emulated.sources[library]) not in launched:
            launched.append(source)

    runtime.launch_listeners.append(hear)
    try:
        yield launched
    finally:
        runtime.launch_listeners.remove(hear)


def resources(source: Path | Extension, arch: str = "sm_90") -> list[Resources]:
    folder = native.assemble(source, arch) if isinstance(source, Extension) else native.build(source, arch)
    account = (folder / "ptxas.txt").read_text()
    _, *pieces = re.split(r"Compiling entry function '(\w+)'", account)
    found = [
        Resources(
            kernel=name,
            registers=_number("registers", entry),
            spill_bytes=_number("bytes spill stores", entry),
            shared_bytes=_number("bytes smem", entry),
            stack_bytes=_number("bytes stack frame", entry),
        )
        for name, entry in zip(_readable(pieces[::2]), pieces[1::2], strict=True)
    ]
    return sorted(found, key=lambda each: each.kernel)


def _number(unit: str, entry: str) -> int:
    found = re.search(rf"(\d+) {unit}", entry)
    return int(found[1]) if found else 0


def _readable(symbols: list[str]) -> list[str]:
    if not symbols or not shutil.which("c++filt"):
        return symbols
    names = subprocess.run(["c++filt", "-p", *symbols], capture_output=True, text=True, check=True).stdout
    return names.replace("(anonymous namespace)::", "").splitlines()
