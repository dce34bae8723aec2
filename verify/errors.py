"""The error for a request that cannot be carried out."""

import difflib
from collections.abc import Iterable


class UsageError(ValueError):
    """A bad call, file or setting. The command line prints the message alone and exits with status 2."""


def unknown(what: str, name: object, known: Iterable[str]) -> UsageError:
    """An error for a name outside `known`, with the nearest one if any is near."""
    names = list(known)
    nearest = difflib.get_close_matches(str(name), names, n=1)
    hint = f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {', '.join(names)}."
    return UsageError(f"unknown {what} {name!r}. {hint}")
