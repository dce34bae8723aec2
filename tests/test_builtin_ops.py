"""The property tests and gradcheck of every built-in op. They follow from its contract; none is written by hand."""

import importlib
from dataclasses import replace

import pytest
import torch

from verify.api import with_defaults
from verify.engine import examine
from verify.inputs.describe import describe
from verify.model.options import DEFAULT_EXAMPLES, Options
from verify.model.target import Target
from verify.modes.device import device_name
from verify.ops import backends, contract_of, op_names
from verify.problem.callee import Callee, outputs_of
from verify.report.text import subject_text


@pytest.mark.parametrize("op", op_names())
def test_properties(op, verify_backend):
    options = with_defaults(Options())
    # Half of a profile's cases, which still take in every form and dtype. `kernel-verify check` runs them all.
    options = replace(options, examples=(options.examples or DEFAULT_EXAMPLES) // 2)
    subject = examine(Target(f"{verify_backend}:{op}", op, verify_backend), options)
    assert subject.verdict == "pass", subject_text(subject)
    assert subject.refused == 0, subject_text(subject)
    assert "kernel-verify itself failed" not in subject_text(subject)


@pytest.mark.parametrize("op", op_names())
def test_gradcheck(op, verify_backend):
    contract = contract_of(op)
    inputs = describe(contract.forms + contract.rare_forms, ["float64"])
    kernel = Callee(getattr(importlib.import_module(backends()[verify_backend]), op))
    reference, checked = Callee(contract.reference), 0
    for form in range(inputs.signature.forms):
        case = inputs.signature.blank(form).with_tensors(grad=True)
        case = inputs.signature.resolve(case.with_sizes(dict.fromkeys(case.sizes, 3)))
        slots, values = inputs.slots(case), inputs.values(case, device_name())
        names = [arg.name for arg in case.args if arg.grad and arg.dtype == "float64"]

        def call(*leaves, callee=kernel, slots=slots, values=values, names=names):
            torch.manual_seed(0)  # finite differences need one dropout mask
            given = values | dict(zip(names, leaves, strict=True))
            return tuple(outputs_of(callee(slots, given), slots, given).values())

        leaves = [values[name].requires_grad_() for name in names]
        try:
            expected = call(*leaves, callee=reference)
        except (RuntimeError, IndexError):  # out= with gradients, or a window larger than the input
            continue
        assert [out.requires_grad for out in call(*leaves)] == [out.requires_grad for out in expected]
        if any(out.dtype == torch.float64 and out.requires_grad for out in expected):
            assert torch.autograd.gradcheck(call, leaves, fast_mode=True, nondet_tol=1e-12)
        checked += 1
    assert checked
