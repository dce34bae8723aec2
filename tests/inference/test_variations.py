"""Optional parameters that a kernel shares with its reference are varied."""

import pytest
import torch

import verify
from verify.model.options import Options
from verify.problem.definition import Definition, candidate_of
from verify.problem.memo import Memo


def reference(x, bias=None, negate=False, scale=2.0, inplace=False):
    y = (x.mul_(scale) if inplace else x * scale) + (0 if bias is None else bias)
    return -y if negate else y


def ignores_negate(x, bias=None, negate=False):
    return reference(x, bias)


def needs_its_bias(x, bias=None):
    return reference(x, bias) + (bias is None)


def test_each_is_changed_alone_unless_the_reference_then_writes():
    definition = Definition(reference, reference, ["n", "n"], {"scale": 3.0})
    signature = candidate_of(definition, Options(), Memo()).problem.inputs.signature
    options = [{slot.name: slot.options[0] for slot in each.slots if slot.options} for each in signature.overloads]
    assert options == [
        {"scale": "3.0"},
        {"scale": "3.0", "negate": "True"},
        {"bias": "None", "scale": "3.0"},
        {"bias": "None", "scale": "2.0"},
    ]


@pytest.mark.parametrize("kernel", [ignores_negate, needs_its_bias])
def test_a_branch_that_the_inputs_miss_is_reached(kernel):
    inputs, keywords = (torch.randn(9), torch.randn(9)), {"dtypes": ["float32"], "examples": 50, "seed": 0}
    assert verify.check(kernel, reference, *inputs, fail_on="stated", **keywords)
    assert verify.check(kernel, reference, *inputs, fail_on="ordinary", **keywords).reach == "ordinary"
