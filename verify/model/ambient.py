"""What the pytest plugin tells the checks that a test makes, and what they tell it back."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Ambient:
    keywords: Mapping[str, Any]  # defaults, as for `verify.check`
    dtypes: tuple[str, ...]  # the only ones wanted, if any
    accepted: tuple[Path, ...] = ()  # files of accepted findings
    verbose: bool = False
    found: list[tuple[str, str, str, list[str]]] = field(
        default_factory=list
    )  # a target's name, path, attribute and ids
    not_checked: list[str] = field(default_factory=list)


_stack: list[Ambient] = []


def current() -> Ambient | None:
    return _stack[-1] if _stack else None


@contextlib.contextmanager
def within(ambient: Ambient) -> Iterator[Ambient]:
    _stack.append(ambient)
    try:
        yield ambient
    finally:
        _stack.pop()
