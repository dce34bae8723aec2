"""Covering arrays: a few rows that hold every wanted combination of some factors' values."""

import itertools
from collections.abc import Iterable, Sequence

Row = tuple[int, ...]  # a value of each factor, by its place


def _holds(row: Sequence[int | None], group: Row) -> tuple[Row, tuple[int | None, ...]]:
    return group, tuple(row[factor] for factor in group)


def covering_rows(counts: Sequence[int], groups: Iterable[Row], given: Iterable[Row] = ()) -> list[Row]:
    """Rows that, with those `given`, hold every combination of values in each group of factors.

    Each starts from a combination that is missing. Every other factor takes the value that adds most, or its rarest.
    """
    groups = sorted(groups, key=len, reverse=True)
    missing: dict[tuple[Row, tuple[int | None, ...]], None] = {
        (group, values): None for group in groups for values in itertools.product(*(range(counts[x]) for x in group))
    }
    rows: list[Row] = []
    uses = [[0] * count for count in counts]

    def add(row: Row) -> None:
        for group in groups:
            missing.pop(_holds(row, group), None)
        for factor, value in enumerate(row):
            uses[factor][value] += 1

    def best(partial: list[int | None], factor: int) -> int:
        def worth(value: int) -> tuple[int, int]:
            trying = [*partial[:factor], value, *partial[factor + 1 :]]
            return sum(_holds(trying, group) in missing for group in groups if factor in group), -uses[factor][value]

        return max(range(counts[factor]), key=worth)

    for row in given:
        add(row)
    while missing:
        start = dict(zip(*next(iter(missing)), strict=True))
        partial = [start.get(factor) for factor in range(len(counts))]
        for factor, value in enumerate(partial):
            if value is None:
                partial[factor] = best(partial, factor)
        rows.append(tuple(value or 0 for value in partial))
        add(rows[-1])
    return rows
