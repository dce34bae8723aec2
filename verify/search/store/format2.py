"""Migrates the cases of formats 1 and 2, so that each builds the tensors that it did."""

from dataclasses import replace

from verify.model.case import Case


def case(old: Case) -> Case:
    return replace(old, sequential=True, after=tuple(map(case, old.after)))
