"""The oracle's work on a dear case is done once for a problem, and lets nothing pass that the oracle would not."""

import pytest
import torch

from verify.checks.leeway import leeway_of, resolutions_if_right
from verify.model.options import Options
from verify.model.plan import Allowance, Experiment, plan_with
from verify.oracle.compare import compare
from verify.problem.definition import Definition, candidate_of
from verify.problem.expected import expected_of
from verify.problem.memo import Memo

REFERENCES = {"elementwise": lambda x: (8 * x).exp(), "sums": lambda x: (x @ x.T).relu()}


def posed(function):
    x = torch.randn(300, 257, generator=torch.Generator().manual_seed(0))
    candidate = candidate_of(Definition(function, function, [x]), Options(dtypes=("float32",)), Memo())
    signature = candidate.problem.inputs.signature
    case = signature.resolve(signature.example.with_tensors(grad=False))
    experiment = Experiment(case, plan_with(Allowance.UNBUDGETED))
    return candidate, experiment, leeway_of(candidate, experiment, is_wanted=True)[1]


@pytest.mark.parametrize("function", REFERENCES.values(), ids=REFERENCES)
def test_it_accepts_only_what_the_oracle_does(function):
    candidate, experiment, leeway = posed(function)
    reference = expected_of(candidate.problem, experiment)
    ((output, native),) = reference.native.items()
    smallest = native.masked_fill(native == 0, torch.inf).argmin()
    accepted = []
    for exponent in range(-23, -5):
        one, tail = native.clone(), native.clone()
        one.view(-1)[smallest] *= 1 + 2**exponent
        tail.view(-1)[-1] *= 1 + 2**exponent
        for got in (one, tail, native * (1 + 2**exponent)):
            accepted.append(resolutions_if_right([leeway], reference, {output: got}) is not None)
            assert not (accepted[-1] and compare(reference.envelope, {output: got}).mismatch)
    assert all(accepted[:3]) and not any(accepted[-2:])


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_it_accepts_no_special_value(value):
    candidate, experiment, leeway = posed(REFERENCES["sums"])
    reference = expected_of(candidate.problem, experiment)
    ((output, native),) = reference.native.items()
    got = native.clone()
    got[7, 7] = value
    assert resolutions_if_right([leeway], reference, {output: got}) is None


def test_it_holds_for_its_own_inputs_alone():
    candidate, experiment, leeway = posed(REFERENCES["sums"])
    same = expected_of(candidate.problem, experiment)
    other = candidate.problem.run_reference(experiment, {name: -value for name, value in same.values.items()})
    (resolution,) = resolutions_if_right([leeway], same, same.native).values()
    assert 0 < resolution < 1e-3
    assert resolutions_if_right([leeway], other, other.native) is None


def test_a_random_reference_has_none():
    assert posed(lambda x: torch.dropout(x, 0.5, True))[2] is None
