"""The branches that no case reached."""

import itertools
import re
import textwrap
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from verify.model.paths import Path, Way
from verify.report.model import Branch

_NEGATED = re.compile(r"\b(?:el)?if[\s(]*(?:not\b|~)")  # Triton may drop the negation and swap the two sides
_MOST_LISTED = 5


class Line(NamedTuple):
    number: int
    text: str
    missed: str  # empty but for the line of a condition


def branch_of(path: Path) -> Branch:
    site, missed = path.site, "never true" if path.way is Way.CONDITION_TRUE else "never false"
    return Branch(site.where, "only ever one way" if _NEGATED.search(site.line) else missed, *site[1:])


def branch_lines(branches: Sequence[Branch], verbose: bool) -> Iterator[str]:
    """A condition that is never true comes first: it always guards code."""
    ordered = sorted(branches, key=lambda branch: branch.missed == "never false")
    for branch in ordered if verbose else ordered[:_MOST_LISTED]:
        yield f"not reached: {branch.where}: {branch.missed}: {textwrap.shorten(branch.line, 80)}".removesuffix(": ")
    if not verbose and len(branches) > _MOST_LISTED:
        yield f"not reached: {len(branches) - _MOST_LISTED} more branches (-v and --html show each)"


def _lines_of(branch: Branch) -> dict[int, Line]:
    number, before = int(branch.where.rpartition(":")[2]), branch.before.splitlines()
    texts = enumerate([*before, branch.line.rstrip("\n"), *branch.after.splitlines()], number - len(before))
    return {at: Line(at, text, branch.missed if at == number else "") for at, text in texts}


def listings(branches: Sequence[Branch]) -> Iterator[tuple[str, list[Line]]]:
    """Stretches of source, each with its file. Branches that lie close together share one."""
    for file, within in itertools.groupby(branches, key=lambda branch: branch.where.rpartition(":")[0]):
        stretch: dict[int, Line] = {}
        for lines in map(_lines_of, within):
            shared = stretch.keys() & lines.keys()
            if stretch and not (shared and all(stretch[at].text == lines[at].text for at in shared)):
                yield file, sorted(stretch.values())
                stretch = {}
            stretch |= {at: line for at, line in lines.items() if line.missed or at not in stretch}
        yield file, sorted(stretch.values())
