import pytest
import torch
from hypothesis import find, given, settings

import verify
from verify.inputs.describe import describe
from verify.inputs.drawing import examples_of
from verify.inputs.fixed_list import fixed_list
from verify.inputs.forms import form
from verify.inputs.kinds.floats import FINITE, NON_FINITE, UNREAD
from verify.inputs.strategies import cases
from verify.model.dtypes import FLOATS
from verify.model.layouts import LAYOUTS

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60)


def opening_cases(*args, **keywords):
    return [experiment.case for experiment in fixed_list(*args, **keywords)]


def test_the_opening_list_leaves_nothing_to_luck():
    listed = opening_cases(describe([form("... m n")], FLOATS).signature, 2**15, 1000, huge=True)
    assert {case.dtype for case in listed} == set(FLOATS)
    assert {case.args[0].layout for case in listed} == set(LAYOUTS)
    assert {case.args[0].regime for case in listed} == {*FINITE, *NON_FINITE, UNREAD}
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


def test_an_axis_with_a_round_least_size_gets_a_tail_where_it_may():
    sizes = {"m": verify.sizes(min=128, multiple_of=8), "n": verify.sizes(min=256), "k": verify.sizes(min=128, max=128)}
    signature = describe([form("m"), form("m k", "k n", sizes=sizes)], FLOATS).signature
    listed = [case for case in opening_cases(signature, 2**15, 1000, huge=False) if case.form == 1]
    assert {"float16", "bfloat16"} & {case.dtype for case in listed if case.sizes["n"] % 2}
    assert {(case.sizes["m"] % 8, case.sizes["k"]) for case in listed} == {(0, 128)}


@pytest.mark.parametrize("shapes", [("m k", "k n"), ("... m k", "n k", "n"), ("b m k", "b k n")])
def test_a_product_on_a_gpu_gets_more_large_tiles_than_there_are_multiprocessors(shapes):
    signature = describe([form(*shapes)], FLOATS).signature

    def crowded(huge):
        listed = opening_cases(signature, 2**15, 1000, huge=huge)
        aligned = [case for case in listed if all(case.sizes[axis] % 8 == 0 for axis in "mnk")]
        return {case.dtype for case in aligned if (case.sizes["m"] // 128) * (case.sizes["n"] // 256) > 160}

    assert crowded(huge=True) == set(FLOATS)
    assert not crowded(huge=False)
