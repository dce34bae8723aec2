"""The search comes before the shrinking, and no id or verdict hangs on the seed or the clock."""

import pytest

from verify.model.symptoms import Symptom
from verify.search.evidence import Phase
from verify.search.ids import ids_of
from verify.search.phases import search
from verify.search.tester import Tester


def cases_of(explorer):
    cases, symptom_of = [], explorer.tester.runner.symptom_of
    explorer.tester.runner.symptom_of = lambda case: cases.append(case) or symptom_of(case)
    search(explorer)
    return cases


def test_a_fault_in_the_first_case_keeps_no_listed_case_waiting(explorer_for):
    right, wrong = (cases_of(explorer_for(lambda case, fails=fails: fails)) for fails in (False, True))
    assert wrong[:100] == right[:100]


@pytest.mark.parametrize(
    "fails",
    [
        lambda case: True,
        lambda case: case.sizes["n"] % 32 != 0,
        lambda case: case.sizes["m"] > 1000,
        lambda case: case.args[0].layout != "contiguous",
    ],
    ids=["always", "tail", "large", "strides"],
)
def test_a_faulty_kernel_takes_at_most_three_times_the_runs_of_its_twin(explorer_for, fails):
    assert len(cases_of(explorer_for(fails))) <= 3 * len(cases_of(explorer_for(lambda case: False)))


def test_the_fixed_list_has_the_same_values_on_every_seed(explorer_for):
    first, second = (cases_of(explorer_for(lambda case: False, seed=seed)) for seed in (1, 2))
    assert first[:100] == second[:100]
    assert first != second


def test_a_fault_of_odd_sizes_has_one_id_on_every_seed(faults_of):
    def symptom_of(case):
        return -(-case.sizes["n"] // 16) % 2 and (Symptom.NAN if case.sizes["m"] % 3 else Symptom.WRONG)

    ids = {tuple(ids_of(faults_of(symptom_of, seed=seed))) for seed in range(6)}
    assert [len(each) for each in ids] == [1]


def test_a_fault_behind_another_is_found(faults_of):
    found = faults_of(lambda case: case.sizes["n"] % 8 != 0 or case.sizes["m"] > 2000)
    assert ids_of(found) == ["values:tail", "values:large"]


def test_when_time_is_short_what_has_failed_is_explained_at_once(explorer_for, monkeypatch):
    monkeypatch.setattr(Tester, "share_of_time_used", 0.6)
    assert 1 in [case.elements for case in cases_of(explorer_for(lambda case: True))[:4]]


def test_drawn_cases_leave_time_for_what_follows_them(explorer_for, monkeypatch):
    monkeypatch.setattr(Tester, "share_of_time_used", 0.8)
    search(explorer := explorer_for(lambda case: False, examples=5000))
    assert explorer.ran < 1000
    assert Phase.FIXED_LIST in explorer.evidence.finished


@pytest.mark.parametrize(
    ("accepted", "is_covered"), [("memory:tail", True), ("values:tail", True), ("memory:large", False)]
)
def test_an_id_that_another_case_gave_a_fault_still_covers_it(explorer_for, accepted, is_covered):
    def symptom_of(case):
        return case.sizes["n"] % 16 and (Symptom.STRAY_READ if case.sizes["m"] % 2 else Symptom.WRONG)

    search(explorer := explorer_for(symptom_of, accept=(accepted,)))
    assert len(explorer.faults()) == 1
    assert explorer.has_failed != is_covered
