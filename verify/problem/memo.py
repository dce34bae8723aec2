"""What loading a target has worked out by asking its reference, so that the next worker need not ask again."""

import pickle
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

T = TypeVar("T")


@dataclass
class Memo:
    answers: dict[str, bytes] = field(default_factory=dict)  # pickled: the process that keeps them has no torch

    def recall(self, question: str, work_out: Callable[[], T]) -> T:
        if question not in self.answers:
            self.answers[question] = pickle.dumps(work_out())
        return pickle.loads(self.answers[question])
