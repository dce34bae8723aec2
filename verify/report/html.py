"""A report as one HTML page that needs no script and no other file."""

import itertools
import math
import re
import shlex
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from verify.model.dtypes import FLOATS
from verify.report.branches import listings
from verify.report.characters import visible
from verify.report.model import SubjectReport
from verify.report.report import Report, counts_of, gist, tally_line
from verify.report.text import resolution_text, settings_text

_MOST_GRIDS = 200  # in a larger run, a subject that passed gets only its row and its remarks
_SHADES = 4


@dataclass(frozen=True)
class Cell:
    count: int
    shade: int


@dataclass(frozen=True)
class Grid:
    dtypes: list[str]
    aspects: dict[str, dict[str, list[Cell]]]


def _naturally(sort: str) -> list[Any]:
    return [sort != "empty", *(int(part) if part.isdigit() else part for part in re.split(r"(\d+)", sort))]


def _grid(coverage: Mapping[str, Mapping[str, Mapping[str, int]]]) -> Grid:
    rows = [counts for sorts in coverage.values() for counts in sorts.values()]
    seen = {dtype for counts in rows for dtype in counts}
    dtypes = [dtype for dtype in FLOATS if dtype in seen] + sorted(seen.difference(FLOATS))
    most = max((count for counts in rows for count in counts.values()), default=1)

    def cell(count: int) -> Cell:
        return Cell(count, math.ceil(_SHADES * (math.log1p(count) / math.log1p(max(most, 16)))))

    return Grid(
        dtypes,
        {
            aspect: {
                sort: [cell(sorts[sort].get(dtype, 0)) for dtype in dtypes] for sort in sorted(sorts, key=_naturally)
            }
            for aspect, sorts in coverage.items()
        },
    )


def _patches(error_map: Sequence[Sequence[float]]) -> Iterator[tuple[int, int, int, float]]:
    """Row, column, length and share of each run of equally wrong patches."""
    for row, shares in enumerate(error_map):
        column = 0
        for share, run in itertools.groupby(shares):
            length = len(list(run))
            if share:
                yield row, column, length, share
            column += length


def _worst_first(report: Report) -> Iterator[tuple[int, SubjectReport]]:
    for verdict in ("fail", "error", "pass"):
        yield from ((index, subject) for index, subject in enumerate(report.subjects) if subject.verdict == verdict)


def html_chunks(report: Report) -> Iterator[str]:
    import jinja2  # only a run that asks for a page pays for it

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("verify.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        grid=_grid, patches=_patches, gist=gist, settings=settings_text, resolution=resolution_text, quote=shlex.quote
    )
    environment.filters.update(listings=listings)
    verdicts = Counter(subject.verdict for subject in report.subjects)
    chunks = environment.get_template("page.html.jinja").generate(
        verdict=report.verdict,
        headline=tally_line(report, verdicts),
        count=verdicts.total(),
        counts=counts_of(report),
        all_grids=verdicts.total() <= _MOST_GRIDS,
        subjects=lambda: _worst_first(report),
    )
    return map(visible, chunks)
