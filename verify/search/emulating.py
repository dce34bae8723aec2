"""Adds what the emulators see to a search on a GPU, which can win a race or get away with a small stray read."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

from verify.cases.case import Case
from verify.checks.outcome import PARTIAL, Failure, Outcome
from verify.errors import UsageError
from verify.modes.observation import Gap
from verify.runner.supervisor import Runner
from verify.runner.target import DEFAULT_TIMEOUT, Description
from verify.search.explorer import Explorer
from verify.search.results import Found

EMULATED = "emulated"  # the probe of a case whose fault only an emulator shows
HIDDEN_CHECKS = ("memory", "races")
_STOPPING_CHECKS = ("crash", "launch")
_CASES, _MOST_REASONS = 100, 3


@dataclass
class _Accesses:
    """A runner that reports stray accesses and races alone. On anything else the GPU has the last word."""

    emulator: Runner
    stops_on_gpu: bool  # then a case that stops here too is no limit of the emulator
    known: set[str] = field(default_factory=set)  # kinds that a finding accounts for already
    isolated: bool = True

    @property
    def history(self) -> list[Case]:
        return self.emulator.history

    def describe(self) -> Description:
        return self.emulator.describe()

    def restart(self) -> None:
        self.emulator.restart()

    def run(self, case: Case, timeout: float, hasty: bool = False) -> Outcome:
        outcome = self.emulator.run(case, timeout, hasty)
        if outcome.status == "refused":
            return outcome
        kept = [seen for seen in outcome.failures if seen.check in HIDDEN_CHECKS and seen.kind not in self.known]
        stopped = next((seen for seen in outcome.failures if seen.check in _STOPPING_CHECKS), None)
        if stopped and not kept:
            return Outcome("dropped" if self.stops_on_gpu else "unchecked", why=stopped.message, fatal=outcome.fatal)
        return replace(outcome, failures=tuple(kept))


def _explained(found: Found, access: Failure) -> Found:
    """The access names the source line. With plain strides it is also the reason for a wrong number."""
    assert found.case is not None
    wrong_number = found.failure.check in ("values", "gradients") or found.failure.effect is not None
    is_reason = wrong_number and found.case.layouts <= {"contiguous", "offset"}
    message = f"{found.failure.message}\nunder emulation: {access.message}"
    check = access.check if is_reason else found.failure.check
    return replace(found, failure=replace(found.failure, check=check, message=message))


def not_emulated(why: str) -> list[Gap]:
    return [Gap(check, f"what only the emulator sees: {why}") for check in HIDDEN_CHECKS]


def with_emulator(
    emulator: Runner, on_gpu: Explorer, faults: list[Found], saved: Iterable[Case], show: Callable[[Explorer], None]
) -> tuple[list[Found], list[Gap]]:
    try:
        description = emulator.describe()
    except UsageError as error:
        return faults, not_emulated(str(error))
    if description.signature is None:
        return faults, not_emulated(description.failure.message if description.failure else description.gaps[0].why)
    stops = any(found.failure.check in _STOPPING_CHECKS for found in faults)
    runner, faults, options = _Accesses(emulator, stops), list(faults), on_gpu.options
    for index, found in enumerate(faults):
        if found.case and "huge" not in found.case.probes and description.signature.fits(found.case):
            outcome = runner.run(found.case, options.timeout or DEFAULT_TIMEOUT, hasty=True)
            if outcome.status == "ran" and outcome.failures:
                faults[index] = _explained(found, outcome.failures[0])
                runner.known.add(outcome.failures[0].kind)
    options = replace(options, examples=min(options.examples or _CASES, _CASES), strict=False)
    explorer = Explorer(runner, replace(description, options=options), show)
    explorer.triage.known += on_gpu.triage.known
    explorer.search(saved)
    for found in explorer.triage.found:
        assert found.case is not None
        case = replace(found.case, probes=(*found.case.probes, EMULATED))
        failure = replace(found.failure, message=f"under emulation: {found.failure.message}", claim=None)
        faults.append(replace(found, case=case, failure=failure, after_cases=on_gpu.ran + found.after_cases))
    reasons = [why for why, _ in explorer.tally.reasons["unchecked"].most_common() if why != PARTIAL.why]
    if not reasons and explorer.ran < explorer.tally.statuses["unchecked"]:
        reasons = [PARTIAL.why]  # the GPU has run the largest cases, so this matters only if most are that large
    return faults, [gap for why in reasons[:_MOST_REASONS] for gap in not_emulated(why)]
