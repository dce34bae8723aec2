"""What each kernel of a .cu file takes of a multiprocessor. Needs nvcc, and no GPU."""

import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from verify.modes.cuda import native


@dataclass(frozen=True)
class Resources:
    kernel: str  # with its template arguments
    registers: int
    spill_bytes: int  # stored
    shared_bytes: int  # static
    stack_bytes: int


def resources(source: Path, arch: str = "sm_90") -> list[Resources]:
    account = (native.build(source, arch) / "ptxas.txt").read_text()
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
