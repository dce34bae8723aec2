"""A kernel here is a plain function from a case to a symptom, so a whole search takes milliseconds."""

import math

import pytest

from verify.inputs.describe import describe
from verify.inputs.forms import form
from verify.model.failure import Failure
from verify.model.options import Options
from verify.model.outcome import Outcome, Readings, Status
from verify.model.plan import Experiment, Haste
from verify.model.remarks import quoted
from verify.model.symptoms import Symptom
from verify.problem.loaded import Loaded
from verify.search.explorer import Explorer
from verify.search.phases import search


class Pretend:
    """A runner. `symptom_of(case)` gives a symptom, True for a wrong number, or something false for a pass."""

    isolated, deadline = True, math.inf

    def __init__(self, symptom_of, loaded):
        self.symptom_of, self.loaded, self.history, self.runs = symptom_of, loaded, [], 0

    def load(self):
        return self.loaded

    def restart(self):
        self.history = []

    def run(self, experiment, timeout, haste=Haste.NONE):
        self.history.append(experiment.case)
        self.runs += 1
        symptom = self.symptom_of(experiment.case)
        if not symptom:
            return Outcome(Status.RAN, readings=Readings(values_judged=True))
        failure = Failure(Symptom.WRONG if symptom is True else symptom)
        if symptom is Symptom.REFUSED:
            return Outcome(Status.REFUSED, (failure,), why=quoted("refused"))
        return Outcome(Status.RAN, (failure,), readings=Readings(values_judged=failure.is_wrong_number))


@pytest.fixture
def explorer_for():
    def make(symptom_of, *inputs, dtypes=("float32",), **options):
        signature = describe([form(*inputs or ["m n"])], dtypes).signature
        loaded = Loaded("cpu", signature, Options(**{"seed": 0, **options}))
        return Explorer(Pretend(symptom_of, loaded), loaded)

    return make


@pytest.fixture
def faults_of(explorer_for):
    """What a whole search finds."""

    def found(*args, **keywords):
        explorer = explorer_for(*args, **keywords)
        search(explorer)
        return explorer.faults()

    return found


@pytest.fixture
def fault_at(explorer_for):
    """The one fault that a failing case leads to. `edit` changes the plain case of these sizes."""

    def explore(symptom_of, *inputs, sizes, edit=lambda case: case, **keywords):
        explorer = explorer_for(symptom_of, *inputs, **keywords)
        explorer.explore(Experiment(edit(explorer.signature.blank().with_sizes(sizes))))
        explorer.explain()
        (fault,) = explorer.faults()
        return fault

    return explore
