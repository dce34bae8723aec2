"""Replays a failure in a fresh worker. What shows only after other calls is a matter of state."""

from dataclasses import dataclass, replace

from verify.cases.case import Case
from verify.checks.outcome import Failure
from verify.search.shrink import shrink
from verify.search.tester import Tester

REPLAYS = 8
_FRESH_REPLAYS = 3
AFTER_OTHERS = "after other calls"


@dataclass(frozen=True)
class Confirmed:
    case: Case
    failure: Failure
    shows: tuple[int, int] | None = None


def _shown(tester: Tester, case: Case, failure: Failure, fresh: bool) -> Failure | None:
    outcome = tester.run(case, fresh=fresh)
    return outcome.failure(failure.kind) or next((f for f in outcome.failures if f.family == failure.family), None)


def replay(tester: Tester, case: Case, failure: Failure) -> Confirmed | None:
    """None if it never shows."""
    first = _shown(tester, case, failure, fresh=True)
    if first is not None and not first.by_chance:
        return Confirmed(case, first)
    if failure.kind == "hang":  # too dear to count, and a busy machine is the likelier reason
        return None
    each_fresh = failure.check == "state"
    count = _FRESH_REPLAYS if each_fresh else REPLAYS
    shown = [seen for seen in (first, *(_shown(tester, case, failure, each_fresh) for _ in range(count - 1))) if seen]
    return Confirmed(case, shown[0], (len(shown), count)) if shown else None


def blame_history(tester: Tester, case: Case, failure: Failure, history: list[Case]) -> Confirmed | None:
    """The fewest earlier calls after which the case fails."""

    def fails_after(earlier: list[Case], case: Case = case) -> bool:
        return bool(tester.run(replace(case, after=tuple(earlier)), fresh=True).failures)

    history = [replace(earlier, probes=(), after=()) for earlier in history[:300]]
    kept = next((part for part in (history[:1], history[-1:], history) if part and fails_after(part)), None)
    if kept is None:
        return None
    while len(kept) > 1:
        halves = kept[: len(kept) // 2], kept[len(kept) // 2 :]
        if (half := next((half for half in halves if fails_after(half)), None)) is None:
            break
        kept = half
    small = shrink(tester.signature, case, lambda other: fails_after(kept, other), runs=10)
    if tester.run(small, fresh=True).failures:  # it slipped to a fault that needs no history
        small = case
    small = replace(small, after=tuple(kept))
    seen = next(iter(tester.run(small, fresh=True).failures), failure)
    calls = "another call" if len(kept) == 1 else f"{len(kept)} other calls"
    message = f"right in a new process, but wrong after {calls}: {seen.message}"
    return Confirmed(small, Failure("state", AFTER_OTHERS, message, error_map=seen.error_map))


def blame_config(tester: Tester, case: Case, confirmed: Confirmed) -> Confirmed:
    """A wrong result is the autotuner's if another config gets both `case` and its shrunk form right."""
    if confirmed.failure.family != "result" or "huge" in case.probes:
        return confirmed
    small, first = (replace(each, probes=(*each.probes, "configs")) for each in (confirmed.case, case))
    blamed = tester.run(small).failure("config")
    return Confirmed(small, blamed) if blamed and tester.run(first).failure("config") else confirmed


def confirm(tester: Tester, case: Case, small: Case, failure: Failure, history: list[Case]) -> Confirmed | None:
    """`case` failed after `history`, and `small` is its shrunk form. None only for a hang that does not come back."""
    for candidate in dict.fromkeys((small, case)):
        if confirmed := replay(tester, candidate, failure):
            return blame_config(tester, case, confirmed)
    tester.forget()
    if failure.kind == "hang":
        return None
    if tester.runner.isolated and (confirmed := blame_history(tester, case, failure, history)):
        return confirmed
    # The search saw it with a full judgement, so it is real, however rare.
    check = "races" if failure.check in ("values", "gradients") and tester.runner.isolated else failure.check
    return Confirmed(case, replace(failure, check=check, claim=None), (0, REPLAYS))
