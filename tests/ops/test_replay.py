"""A call is decided once for each kind, and a replay never stands in for a call of another kind."""

import math

import pytest
import torch

from verify.modes.device import device_name
from verify.ops.common import replay

DEVICE = device_name()


class Scaling:
    """An operator whose launcher writes `x * factor + y`, and which counts how often it is decided."""

    def __init__(self, prepare=lambda x: x):
        self.decisions, self._prepare = 0, prepare
        self.call = replay.replayed(["Tensor", "Tensor?", "float"], self._run, self._run_watched)

    def _run(self, *args):
        return self._run_watched(lambda launcher: launcher, *args)

    def _run_watched(self, watch, x, y, factor):
        self.decisions += 1
        out = x.new_empty(x.shape)
        watch(self._launcher)(out, self._prepare(x), y, factor)
        return out

    @staticmethod
    def _launcher(out, x, y, factor):
        out.copy_(x * factor if y is None else x * factor + y)

    def warmed(self, *args):
        for _ in range(3):
            self.call(*args)
        return self


def test_it_is_decided_twice_and_replayed_on_new_tensors():
    op, (x, y) = Scaling(lambda x: x.t().clone().mul_(2).t()).warmed(*torch.randn(2, 4, 8), 3.0), torch.randn(2, 4, 8)
    first, second = op.call(x, y, 3.0), op.call(y, x, 3.0)
    torch.testing.assert_close((first, second), (6 * x + y, 6 * y + x))
    assert op.decisions == 2


OTHER_KINDS = {
    "shape": (torch.ones(3, 4), None, 0.0),
    "strides": (torch.ones(4, 4).t(), None, 0.0),
    "dtype": (torch.ones(4, 4).double(), None, 0.0),
    "alignment": (torch.ones(17)[1:].view(4, 4), None, 0.0),
    "an optional tensor": (torch.ones(4, 4), torch.ones(4, 4), 0.0),
    "a number": (torch.ones(4, 4), None, 1.0),
    "the sign of zero": (torch.ones(4, 4), None, -0.0),
}


@pytest.mark.parametrize("name", OTHER_KINDS)
def test_another_kind_is_decided_afresh(name):
    op = Scaling().warmed(torch.ones(4, 4), None, 0.0)
    op.call(*OTHER_KINDS[name])
    assert op.decisions == 3


def test_one_tensor_passed_twice_leaves_no_trace():
    x, y = torch.randn(2, 8)
    torch.testing.assert_close(Scaling().warmed(x, x, 2.0).call(x, y, 2.0), 2 * x + y)


def test_a_changed_setting_is_followed():
    state, x = {"negated": False}, torch.randn(8)
    op = Scaling(lambda x: -x if replay.setting(lambda: state["negated"]) else x).warmed(x, None, 1.0)
    assert op.decisions == 2
    state["negated"] = True
    assert torch.equal(op.call(x, None, 1.0), -x)


def test_what_depends_on_elements_or_on_another_tensor_is_not_replayed():
    op = Scaling(lambda x: x / x.sum().item()).warmed(torch.ones(4), None, 1.0)
    assert op.call(torch.full([4], 2.0), None, 1.0).tolist() == [0.25] * 4
    others = [torch.ones(4)]
    op = Scaling(lambda x: others[-1]).warmed(torch.ones(4), None, 1.0)
    others.append(torch.zeros(4))
    assert op.call(torch.ones(4), None, 1.0).tolist() == [0] * 4


def test_ever_new_numbers_are_forgotten():
    op, x = Scaling().warmed(torch.ones(1), None, math.pi), torch.ones(1)
    for factor in range(replay._MOST_KINDS):
        op.call(x, None, float(factor))
    before = op.decisions
    op.call(x, None, math.pi)
    assert op.decisions == before + 1


def test_a_product_that_copies_its_operands_first_replays_the_copies(kernels):
    for _ in range(3):
        x, weight = (torch.randint(-2, 3, (rows, 163), device=DEVICE).bfloat16() for rows in (162, 165))
        got = kernels.linear(x, weight)
    assert torch.equal(got, (x.double() @ weight.double().t()).bfloat16())
