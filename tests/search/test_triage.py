"""Each fault is reported once, and no fault hides another."""

import pytest

from verify.inputs.kinds import floats
from verify.model import factors
from verify.model.case import Argument, Case
from verify.model.factors import Need
from verify.model.failure import Failure
from verify.model.fault import Cause, Fault
from verify.model.layouts import Layout
from verify.model.plan import Experiment
from verify.model.regimes import NORMAL
from verify.model.symptoms import Check, Symptom
from verify.search.identity import is_same_fault, supersedes
from verify.search.labels import check_of
from verify.search.phases import search

STRIDES, TAIL = factors.Strides("x"), factors.Tail((("n", 3),), 4)
HALF = factors.Dtypes(("float16",), ("float32",))


def fault(symptom, *needed, regime=NORMAL, layout=Layout.CONTIGUOUS, **fields):
    case = Case(0, "float32", (), (Argument("x", (3,), "float32", layout, regime),))
    return Fault(Failure(symptom, **fields), Experiment(case), Cause(needed))


def values(regime):
    return factors.Values(regime, NORMAL, "x")


@pytest.mark.parametrize(
    ("known", "new", "same"),
    [
        (fault(Symptom.WRONG, STRIDES), fault(Symptom.NAN, STRIDES, TAIL), True),
        (fault(Symptom.WRONG, STRIDES, TAIL), fault(Symptom.WRONG, STRIDES), False),
        (fault(Symptom.WRONG), fault(Symptom.WRONG, TAIL), True),
        (fault(Symptom.WRONG, layout=Layout.STEPPED), fault(Symptom.WRONG, TAIL), False),
        (fault(Symptom.WRONG, TAIL), fault(Symptom.WRONG, TAIL, backward=True), False),
        (fault(Symptom.WRONG, TAIL, HALF), fault(Symptom.WRONG, TAIL), True),
        (fault(Symptom.WRONG, HALF), fault(Symptom.WRONG, TAIL), False),
        (fault(Symptom.NAN, values(floats.LARGE)), fault(Symptom.INFINITE, values(floats.LARGE)), False),
        (fault(Symptom.NAN, values(floats.MASKED)), fault(Symptom.NAN, values(floats.INF), regime=floats.INF), True),
        (fault(Symptom.RAISED, site="a.py:3"), fault(Symptom.RAISED, site="a.py:9"), False),
        (fault(Symptom.WRONG, factors.RareValues()), fault(Symptom.WRONG, regime=floats.SMALL), True),
        (
            fault(Symptom.STRAY_READ, factors.FarOffsets("x")),
            fault(Symptom.OFFSET_OVERFLOW, factors.ManyElements(2**31)),
            True,
        ),
        (fault(Symptom.FIRST_CALL), fault(Symptom.STALE_RESULT), True),
        (fault(Symptom.READ_WRITE_RACE, effect=Failure(Symptom.WRONG)), fault(Symptom.WRONG, TAIL), True),
        (fault(Symptom.READ_WRITE_RACE), fault(Symptom.WRONG, TAIL), False),
        (fault(Symptom.STRAY_READ, TAIL, where="a.py:3"), fault(Symptom.STRAY_READ, HALF, where="a.py:3"), True),
        (fault(Symptom.STRAY_READ, TAIL, where="a.py:3"), fault(Symptom.STRAY_READ, STRIDES, where="a.py:3"), False),
        (fault(Symptom.READ_WRITE_RACE), fault(Symptom.WRONG, STRIDES), False),
    ],
)
def test_whether_two_failures_are_one_fault(known, new, same):
    assert is_same_fault(known, new) == same


@pytest.mark.parametrize(
    ("found", "check"),
    [
        (fault(Symptom.WRONG, TAIL), Check.VALUES),
        (fault(Symptom.WRONG, TAIL, backward=True), Check.GRADIENTS),
        (fault(Symptom.WRONG, values(floats.NAN), regime=floats.NAN), Check.SPECIAL_VALUES),
        (fault(Symptom.WRONG, factors.Ties("x")), Check.SPECIAL_VALUES),
        (fault(Symptom.NAN, factors.Ties("x")), Check.VALUES),
        (fault(Symptom.ILLEGAL_ADDRESS, factors.FarOffsets("x")), Check.LAUNCH),
        (fault(Symptom.STRAY_READ, STRIDES, effect=Failure(Symptom.WRONG)), Check.VALUES),
        (fault(Symptom.STRAY_READ, TAIL, effect=Failure(Symptom.WRONG)), Check.MEMORY),
    ],
)
def test_the_check_follows_from_the_symptom_and_the_factors(found, check):
    assert check_of(found) is check


def test_three_faults_are_three_findings(faults_of):
    def symptom_of(case):
        (x,) = case.args
        if 0 in x.shape:
            return Symptom.EMPTY_LAUNCH
        return x.layout == Layout.TRANSPOSED or x.regime == floats.NAN

    needs = [fault.cause.needs for fault in faults_of(symptom_of)]
    assert needs == [{Need.STRIDES}, {Need.NON_FINITE_VALUES}, {Need.EMPTY}]


def test_one_fault_with_two_symptoms_is_one_finding(faults_of):
    def symptom_of(case):
        return case.args[0].layout != Layout.CONTIGUOUS and (Symptom.NAN if case.seed % 2 else Symptom.STRAY_READ)

    assert len(faults_of(symptom_of)) == 1


def test_the_search_goes_on_behind_a_refusal(explorer_for):
    def symptom_of(case):
        return Symptom.REFUSED if case.sizes["n"] % 16 else case.args[0].regime == floats.MASKED

    explorer = explorer_for(symptom_of)
    search(explorer)
    assert [fault.cause.needs for fault in explorer.faults()] == [{Need.MASKS}]
    assert [known.cause.needs for known in explorer.triage.known if known.refusal] == [{Need.TAIL}]


def test_a_failure_that_needs_an_earlier_call_is_state(explorer_for):
    explorer = explorer_for(lambda case: case.elements > (*case.after, *runner.history)[0].elements)
    runner = explorer.tester.runner
    search(explorer)
    (found,) = explorer.faults()
    assert (found.failure.symptom, len(found.experiment.case.after)) == (Symptom.AFTER_OTHER_CALLS, 1)


@pytest.mark.parametrize(
    ("new", "old", "replaces"),
    [
        (fault(Symptom.WRONG), fault(Symptom.WRONG, factors.RareValues()), True),
        (fault(Symptom.WRONG), fault(Symptom.WRONG, factors.BelowBlock((("n", 1),), 2)), True),
        (fault(Symptom.WRONG), fault(Symptom.WRONG, TAIL), False),
        (fault(Symptom.WRONG, TAIL), fault(Symptom.WRONG, factors.RareValues()), False),
        (fault(Symptom.WRONG, backward=True), fault(Symptom.WRONG, factors.RareValues()), False),
    ],
)
def test_a_fault_that_showed_by_luck_gives_way_to_one_that_always_shows(new, old, replaces):
    assert supersedes(new, old) == replaces
