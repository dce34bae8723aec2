"""A factor: something about a case without which its failure goes away."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from verify.cases.case import Case
from verify.cases.signature import Signature

Passes = Callable[[Case], bool]
VALUE_TAGS = frozenset({"finite", "positive", "negative", "non-finite", "masked", "ties"})


@dataclass(frozen=True)
class Factor:
    tag: str  # its sort: "strides", "dtype", "empty", ...
    cause: str  # as the cause of a finding
    refused: str  # as what a kernel refuses
    # Takes the factor out of any case. What still fails afterwards is another fault, and the search can move on to it.
    cure: Callable[[Case], Case]


def cured(signature: Signature, case: Case, factors: Iterable[Factor]) -> Case:
    for factor in factors:
        case = signature.resolve(factor.cure(case))
    return case


def passes_thrice(case: Case, passes: Passes) -> bool:
    """A lucky draw can pass as well."""
    return all(passes(replace(case, seed=case.seed + turn)) for turn in range(3 if case.elements <= 4096 else 1))


def with_sign_held(case: Case, factors: Iterable[Factor]) -> Case:
    """Where a sign is the cause, fix it, so that it outlasts the new draws that other sizes bring."""
    signs = [factor.tag for factor in factors if factor.tag in ("positive", "negative")]
    return case.with_tensors(regime=signs[0]) if signs else case


def listed(words: Iterable[str], joiner: str = "and") -> str:
    *first, last = words
    return f"{', '.join(first)} {joiner} {last}" if first else last
