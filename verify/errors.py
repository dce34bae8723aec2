"""Why a request cannot be carried out: it is a bad one, or memory has run out."""

import difflib
import re
from collections.abc import Iterable

_OUT_OF_MEMORY = re.compile(r"out of memory|can't allocate memory|Cannot allocate memory|bad_alloc")


class UsageError(ValueError):
    """A bad call, file or setting. The command line prints the message alone and exits with status 2."""


def unknown(what: str, name: object, known: Iterable[str]) -> UsageError:
    """An error for a name outside `known`, with the nearest one if any is near."""
    names = list(known)
    nearest = difflib.get_close_matches(str(name), names, n=1)
    hint = f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {', '.join(names)}."
    return UsageError(f"unknown {what} {name!r}. {hint}")


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or bool(_OUT_OF_MEMORY.search(str(error)))


def raise_if_out_of_memory(error: BaseException) -> None:
    """For a handler that carries on with less, which would turn a want of memory into a finding or a pass."""
    if is_out_of_memory(error):
        raise error
