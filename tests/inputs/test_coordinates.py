"""A smaller case is a slice of a larger one."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import verify
from verify.inputs.building import upstream_gradient
from verify.inputs.coordinates import ByCoordinate
from verify.inputs.describe import describe
from verify.inputs.forms import form
from verify.inputs.kinds import floats, indices
from verify.model.regimes import NORMAL

LARGER, SMALLER = {"...0": 3, "...1": 4, "m": 40, "n": 5000}, {"...0": 2, "m": 7, "n": 33}
CUT = (0, slice(2), slice(7), slice(33))
# A sparse tensor has spikes at both ends of its longest axis, and a masked one -inf at an end of each row.
SLICED = [regime for regime in (*floats.FINITE, *floats.FUZZ_ONLY) if regime != floats.SPARSE]


def drawn(written, sizes, regime=NORMAL, **changes):
    inputs = describe([form(written, written)], ["float32"])
    case = replace(inputs.signature.blank().with_sizes(sizes).with_tensors(regime=regime), **changes)
    return list(inputs.values(inputs.signature.resolve(case)).values())


@pytest.mark.parametrize("regime", SLICED, ids=lambda regime: regime.name)
def test_floats(regime):
    assert drawn("... m n", LARGER, regime)[1][CUT].equal(drawn("... m n", SMALLER, regime)[1])


@pytest.mark.parametrize(
    ("written", "regime"),
    [
        (verify.tensor("... m n", low=-1, high=2), NORMAL),
        (verify.tensor("... m n", dtype="int16"), floats.ZEROS),
        (verify.tensor("... m n", dtype="bool"), NORMAL),
        (verify.indices("... m n", below=90), NORMAL),
        (verify.indices("... m n", below=90, also=[-1, -100]), indices.EXTRAS),
    ],
)
def test_other_kinds(written, regime):
    smaller = drawn(written, SMALLER, regime, untied=True)[0]
    assert drawn(written, LARGER, regime, untied=True)[0][CUT].equal(smaller)
    assert len(smaller.unique()) > 1


def test_a_smaller_case_keeps_the_special_values_that_lie_in_it():
    larger, smaller = (drawn("m n", {"m": m, "n": n}, floats.INF)[0] for m, n in ((60, 60), (40, 30)))
    kept = larger[:40, :30].isinf() | smaller.isfinite()
    assert larger[:40, :30].isinf().any()
    assert larger[:40, :30][kept].equal(smaller[kept])
    assert drawn("m n", {"m": 1, "n": 1}, floats.NAN)[0].isnan().all()


def test_upstream_gradients():
    case = describe([form("n")], ["float32"]).signature.blank()
    larger, smaller = (upstream_gradient(case, 0, torch.empty(shape))[0] for shape in ((4, 9, 70), (5, 6)))
    assert larger[0, :5, :6].equal(smaller)


def test_seeds_and_arguments_get_other_values():
    tensors = [*drawn("m n", {"m": 9, "n": 9}), *drawn("m n", {"m": 9, "n": 9}, seed=1)]
    assert len(torch.stack(tensors).unique()) == 4 * 81


def test_normal_values_are_normal_and_independent():
    x = ByCoordinate([0, 0]).standard_normal((400, 400))
    assert (x.mean(), x.var(), (x**4).mean()) == pytest.approx((0, 1, 3), abs=0.06)
    assert np.linalg.svd(x, compute_uv=False)[0] == pytest.approx(2 * 400**0.5, rel=0.03)  # the edge of the spectrum
    assert abs((x * x.T).mean()) < 0.02


def test_whole_numbers_fill_their_range_evenly():
    counts = np.bincount(ByCoordinate([0, 0]).integers(-3, 4, (100, 160), endpoint=True).ravel() + 3)
    assert counts.tolist() == pytest.approx([2000] * 8, rel=0.08)
