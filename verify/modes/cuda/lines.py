"""Names the source line of a place in an emulated library."""

import difflib
import functools
import linecache
import re
import shutil
import subprocess
from collections.abc import Iterable
from pathlib import Path

# Source that was given as a string: the file it was written to, and where each of its lines stands in the user's file.
_origins: dict[str, dict[int, str]] = {}

_NOT_THE_USERS = re.compile(
    r"/emulator/(include|torch|runtime)/|/kernel_verify/launcher\.h|/torch/include/|^/usr/(include|lib)/"
    r"|/tl_templates/|/include/(cute|cutlass)/"
)


def trace(written: Path, source: str, callers: list[str]) -> None:
    """Match the lines of `source`, which is compiled as `written`, with those of the Python files that may hold it."""
    found = _origins.setdefault(str(written), {})
    wanted = [line.strip() for line in source.split("\n")]
    for caller in list(dict.fromkeys(callers))[:3]:
        held = [line.strip() for line in linecache.getlines(caller)]
        for ours, theirs, count in difflib.SequenceMatcher(None, wanted, held).get_matching_blocks():
            # A lone brace or blank line matches by chance.
            if sum(map(len, wanted[ours : ours + count])) > 10:
                for step in range(1, count + 1):
                    found.setdefault(ours + step, f"{Path(caller).name}:{theirs + step}")


def _name(file: str, line: int) -> str:
    return _origins.get(file, {}).get(line) or f"{Path(file).name}:{line}"


@functools.cache
def _frames(library: str, offset: int) -> list[tuple[str, int]]:
    if not shutil.which("addr2line"):
        return []
    command = ["addr2line", "--inlines", "--exe", library, hex(offset)]
    output = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False).stdout
    return [(file, int(line)) for file, line in re.findall(r"^(.+?):([1-9]\d*)", output, re.MULTILINE)]


def first_own(frames: Iterable[tuple[str, int]]) -> str:
    """The first of these lines that the user wrote: "softmax.cu:14". Empty if there is none."""
    return next((_name(*frame) for frame in frames if not _NOT_THE_USERS.search(frame[0])), "")


def where(library: str, offset: int) -> str:
    return first_own(_frames(library, offset))
