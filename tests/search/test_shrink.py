from dataclasses import replace

import pytest

import verify
from verify.inputs.describe import describe
from verify.inputs.forms import form
from verify.inputs.kinds import floats
from verify.inputs.kinds.choice import choice
from verify.model.dtypes import FLOATS
from verify.model.layouts import Layout
from verify.model.plan import Allowance, Extra, plan_with
from verify.model.regimes import NORMAL
from verify.search.shrink import plainest_plan, shrink


def shrunk(fails, sizes, *inputs, edit=lambda case: case, ranges=None, **keywords):
    signature = describe([form(*inputs or ["m n"], sizes=ranges)], FLOATS).signature
    case = signature.resolve(edit(signature.blank().with_sizes(sizes)))
    assert fails(case)
    return shrink(signature, case, fails, **keywords)


@pytest.mark.parametrize(
    ("fails", "smallest"),
    [
        (lambda m, n: n > 3000, (1, 3001)),
        (lambda m, n: n % 32 == 1 and n > 32, (1, 33)),
        (lambda m, n: m > 4 and n > 128, (5, 129)),
        (lambda m, n: m != n, (1, 2)),
    ],
)
def test_sizes_end_at_the_least_that_fails(fails, smallest):
    case = shrunk(lambda case: fails(**case.sizes), {"m": 67, "n": 4097})
    assert (case.sizes["m"], case.sizes["n"]) == smallest


def test_sizes_keep_to_their_range():
    case = shrunk(lambda case: True, {"m": 50, "n": 640}, ranges={"n": verify.sizes(min=20, multiple_of=16)})
    assert case.sizes == {"m": 1, "n": 32}


def test_an_empty_axis_stays_only_if_it_is_needed():
    assert shrunk(lambda case: True, {"m": 0, "n": 9}).sizes == {"m": 1, "n": 1}
    assert shrunk(lambda case: case.sizes["m"] == 0, {"m": 0, "n": 9}).sizes == {"m": 0, "n": 1}


def test_all_that_the_failure_does_not_need_becomes_plain():
    def odd(case):
        case = case.with_tensors(layout=Layout.STEPPED, regime=floats.HUGE, grad=True).with_arg("z", choice=2, shown="")
        return replace(case, dtype="bfloat16", upstream=(Layout.EXPANDED,))

    def fails(case):
        return case.argument("y").layout == Layout.STEPPED

    case = shrunk(fails, {"n": 9}, "n", "n", choice(1, 2, 3), edit=odd)
    assert [(arg.layout, arg.regime, arg.grad) for arg in case.tensors] == [
        (Layout.CONTIGUOUS, NORMAL, False),
        (Layout.STEPPED, NORMAL, False),
    ]
    assert (case.dtype, case.args[2].shown, case.has_plain_upstream) == ("float32", "1", True)


def test_odd_values_give_way_to_their_sign():
    def fails(case):
        return case.args[0].regime in (floats.NEGATIVE_MEAN, floats.NEGATIVE)

    case = shrunk(fails, {"m": 3, "n": 3}, edit=lambda case: case.with_tensors(regime=floats.NEGATIVE_MEAN))
    assert case.args[0].regime == floats.NEGATIVE


def test_it_keeps_to_its_runs():
    tried = []
    shrunk(lambda case: tried.append(case) or case.sizes["n"] > 3000, {"m": 67, "n": 4097}, runs=5)
    assert len(tried) == 1 + 5


def test_a_plan_keeps_only_the_checks_that_show_the_failure():
    plan = plan_with(Extra.REPEAT, Extra.STREAMS, Allowance.UNBUDGETED)
    assert plainest_plan(plan, lambda plan: Extra.STREAMS in plan) == plan_with(Extra.STREAMS, Allowance.UNBUDGETED)
