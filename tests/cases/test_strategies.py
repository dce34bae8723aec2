import pytest
import torch
from hypothesis import find, given, settings

import verify
from verify.cases.describe import describe
from verify.cases.drawing import examples_of
from verify.cases.dtypes import FLOATS
from verify.cases.plan import opening_cases
from verify.cases.regimes import FINITE, NON_FINITE
from verify.cases.specs import LAYOUTS, form
from verify.cases.strategies import cases

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60)


def test_the_opening_list_leaves_nothing_to_luck():
    listed = opening_cases(describe([form("... m n")], FLOATS).signature, 2**15, 1000, huge=True)
    assert {case.dtype for case in listed} == set(FLOATS)
    assert {case.args[0].layout for case in listed} == set(LAYOUTS)
    assert {case.args[0].regime for case in listed} == {*FINITE, *NON_FINITE}
    for axis in ("...0", "m", "n"):
        assert {0, 1, 70_001, 2**20 + 1} <= {case.sizes.get(axis) for case in listed}
    assert [case.args[0].grad for case in listed if case.elements > 2**31] == [False, True]


@seeded
@given(verify.strategies.inputs("b 2*c", verify.indices("b", below="c", also=[-100]), sizes={"b": verify.sizes(max=9)}))
def test_inputs_keep_their_ties_and_ranges(inputs):
    x, target = inputs
    assert len(x) == len(target) <= 9
    assert x.shape[1] % 2 == 0
    assert ((target == -100) | ((target >= 0) & (target < x.shape[1] // 2))).all()


@seeded
@given(verify.strategies.tensors(verify.tensor("n", low=0.1, high=0.7)))
def test_bounds_hold_after_rounding(x):
    assert ((x.double() >= 0.1) & (x.double() <= 0.7)).all()


def test_drawn_cases_are_varied():
    drawn = examples_of(cases(describe([form("m n")], FLOATS).signature, 2**15), 60, seed=0)
    assert len({(case.axes, case.args[0].layout, case.args[0].regime) for case in drawn}) >= 50


def test_hypothesis_shrinks_a_recipe():
    patient = settings(seeded, max_examples=1000)
    x = find(verify.strategies.tensors("m n"), lambda x: not x.is_contiguous(), settings=patient)
    assert x.numel() <= 4


@seeded
@given(verify.strategies.tensors("m n", max_elements=512))
def test_the_oracle_on_its_own(x):
    verify.assert_close(x + x, lambda x: 2 * x, x)


@pytest.mark.parametrize(
    ("got", "words"),
    [
        (torch.tensor([2.0, 4.0001]), r"out\[1\] is 4.0001, should be 4.0"),
        (torch.tensor([2.0, torch.nan]), "is nan"),
        (torch.tensor([[2.0, 4.0]]), "shape"),
        (torch.tensor([2.0, 4.0]).half(), "dtype"),
    ],
)
def test_the_oracle_says_what_is_wrong(got, words):
    with pytest.raises(AssertionError, match=words):
        verify.assert_close(got, lambda x: 2 * x, torch.tensor([1.0, 2.0]))


def test_every_form_gets_aligned_rows_with_gaps():
    signature = describe([form("m n"), form("m 8*n", 2)], FLOATS).signature
    listed = opening_cases(signature, 2**15, 1000, huge=False)
    pitched = [case for case in listed if case.args[0].layout == "pitched" and case.args[0].shape[-1] % 16 == 0]
    assert {case.form for case in pitched if case.args[0].grad} == {0, 1}
