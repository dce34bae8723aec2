"""The shape that an example states: running it where it fits, and telling whether a fault shows there."""

from dataclasses import dataclass, replace

from verify.cases.case import Case
from verify.checks.outcome import ORACLE_ELEMENTS, Outcome
from verify.modes.device import Mode
from verify.modes.observation import Gap
from verify.search.results import Found
from verify.search.tally import Tally
from verify.search.tester import Tester

_LOOSELY = "the stated shape is too large for the oracle, so it was compared loosely with torch"


@dataclass
class Stated:
    tester: Tester
    example: Case
    mode: Mode
    outcome: Outcome | None = None

    @property
    def too_large(self) -> bool:
        return max(self.example.elements, self.tester.signature.example_weight) > ORACLE_ELEMENTS[self.mode]

    def case(self, tally: Tally) -> Case | None:
        """The example as far as this mode can run it. What is left out is said in `tally`."""
        if not self.too_large:
            return self.example
        if self.mode == "cpu":
            why = f"the stated shape, of {self.example.elements:,} elements, is too large to emulate"
            tally.gaps[Gap("values", why)] = None
            return None
        tally.notes[_LOOSELY] = None
        return replace(self.example.with_tensors(grad=False), probes=("huge",))

    def shows(self, found: Found) -> bool | None:
        """Whether the fault's own values, layout and dtype fail at the example's sizes too."""
        case, failure = found.case, found.failure
        if case is None or self.outcome is None or self.outcome.status == "unchecked":
            return None
        if case.axes == self.example.axes or any(seen.family == failure.family for seen in self.outcome.failures):
            return True
        if self.too_large or failure.kind in ("hang", "side stream", "graph"):
            return None
        case = replace(case, axes=self.example.axes, seed=self.example.seed, probes=(*case.probes, "whole"))
        # A glance costs a third as much, but sees no access that leaves the values right.
        outcome = self.tester.probe(replace(case, probes=(*case.probes, "glance")), failure)
        unseen = failure.check in ("memory", "races") or any(arg.layout == "far" for arg in case.args)
        if unseen and not outcome.failures:
            outcome = self.tester.probe(case, failure)
        return None if outcome.status == "unchecked" else bool(outcome.failures) and outcome.status == "ran"
