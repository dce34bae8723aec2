"""Finds the steps of `state = state * decay + term`, which a kernel may take as a scan or in chunks."""

from collections import defaultdict
from collections.abc import Callable

from verify.oracle.tape.graph import Step, Value
from verify.oracle.tape.kinds import Kind

_LEAST_FACTORS = 8  # in a row, for a chain of any other form. A formula has fewer
_CHUNK = 64  # terms
_CHAINS = (Kind.MOVE, Kind.CAST, Kind.SCALE, Kind.ADD)


def _multiplies(step: Step | None) -> bool:
    return step is not None and step.name == "mul" and len(step.inputs) == 2


class Recurrences:
    def __init__(self, steps: list[Step], moves: Callable[[Step], bool]) -> None:
        self._moves = moves
        self._factors: dict[Step | None, int] = defaultdict(int)  # in the longest elementwise chain that ends there
        self._states: dict[Step | None, int] = {}  # each such sum, and the place of its term
        self._chained: set[Step | None] = set()  # those that follow or precede another
        self._carried: set[Value] = set()  # the states that they start from
        for step in steps:
            if step.kind in _CHAINS:
                before = max((self._factors[value.step] for value in step.inputs), default=0)
                self._factors[step] = before + _multiplies(step)
            if step.kind is Kind.ADD and len(step.inputs) == 2:
                self._note(step)
        longest = max(self._factors.values(), default=0)
        self._length = longest if longest >= _LEAST_FACTORS or self._chained else 0

    def _origin(self, value: Value) -> Value:
        while value.step is not None and len(value.step.inputs) == 1 and self._moves(value.step):
            value = value.step.inputs[0]
        return value

    def _source(self, value: Value) -> Step | None:
        return self._origin(value).step

    def _note(self, step: Step) -> None:
        for place, scaled in enumerate(map(self._source, step.inputs)):
            if scaled is not None and _multiplies(scaled):
                self._states.setdefault(step, 1 - place)
                if earlier := [each for each in map(self._source, scaled.inputs) if each and each in self._states]:
                    self._states[step] = 1 - place
                    self._chained |= {step, *earlier}
                    self._note_what_came_before(earlier[0], place, scaled)

    def _note_what_came_before(self, earlier: Step, place: int, scaled: Step) -> None:
        """The first step's state is no step's result. It stands where the next step has its own."""
        if (product := self._source(earlier.inputs[place])) is not None and _multiplies(product):
            position = list(map(self._source, scaled.inputs)).index(earlier)
            self._carried.add(self._origin(product.inputs[position]))

    def term_of(self, step: Step, is_backward: bool) -> int | None:
        """Which operand a step of a recurrence adds to its state. A backward pass has one step fewer."""
        return self._states.get(step) if step in self._chained or (is_backward and self._chained) else None

    def decay_of(self, step: Step) -> tuple[int, int] | None:
        """Which operand it multiplies its state by, and the recurrence's length."""
        if not self._length or not _multiplies(step):
            return None
        first, second = (self._factors[value.step] for value in step.inputs)
        return (int(second < first), self._length) if max(first, second) >= 2 and first != second else None

    def terms_in_a_decays_gradient(self, step: Step) -> int:
        """For a state times its gradient. In chunks, that is a running sum of differences."""
        states = (x.step in self._chained or x in self._carried for x in map(self._origin, step.inputs))
        is_of_two_states = _multiplies(step) and all(states)
        return min(self._length, _CHUNK) if is_of_two_states else 1
