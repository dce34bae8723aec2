"""Notes which ways a kernel's code goes."""

import functools
import linecache

from verify.model.paths import Path, Site, Way
from verify.modes import observation

_BEFORE, _AFTER, _WIDEST = 2, 4, 160


@functools.lru_cache(4096)
def _site(where: str, file: str, number: int) -> Site:
    def text(first: int, last: int) -> str:
        return "".join(f"{line[:_WIDEST].rstrip()}\n" for line in linecache.getlines(file)[max(first - 1, 0) : last])

    return Site(where, text(number - _BEFORE, number - 1), text(number, number), text(number + 1, number + _AFTER))


def note(kernel: str, where: str, source: tuple[str, int], way: Way, was_taken: bool) -> None:
    """`source` is the file and the line that were compiled, which may be a copy of those that `where` names."""
    if where and (seen := observation.current()):
        seen.paths.add([(Path(kernel, _site(where, *source), way), was_taken)])
