"""The ways that a kernel's code can go."""

import enum
from collections.abc import Iterable
from typing import NamedTuple


class Way(enum.StrEnum):
    MASKED_OFF = enum.auto()
    CONDITION_FALSE = enum.auto()
    CONDITION_TRUE = enum.auto()
    LOOP_REPEATED = enum.auto()

    @property
    def is_a_branch(self) -> bool:
        return self in (Way.CONDITION_FALSE, Way.CONDITION_TRUE)


class Site(NamedTuple):
    where: str  # "my_ops.py:14"
    # Its source with a few lines around it, which also tells two files of one name apart.
    before: str = ""
    line: str = ""
    after: str = ""

    @property
    def place(self) -> tuple[str, int]:
        file, _, number = self.where.rpartition(":")
        return file, int(number)


class Path(NamedTuple):
    kernel: str
    site: Site
    way: Way


class Paths(dict[Path, bool]):
    """A path is listed once its site is reached, with whether it was ever taken."""

    def add(self, paths: Iterable[tuple[Path, bool]]) -> None:
        for path, was_taken in paths:
            self[path] = was_taken or self.get(path, False)

    def never_taken(self) -> list[Path]:
        """In the order of the source."""
        return sorted((path for path, was_taken in self.items() if not was_taken), key=lambda path: path.site.place)
